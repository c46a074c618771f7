"""Django, whose migrations come from comparing its models with each other."""

import json
import sys
from typing import Any

from .project import Columns, Project, Result

SETTINGS = """
import os
SECRET_KEY = "test"
INSTALLED_APPS = ["store", "django.contrib.auth",
                  "django.contrib.contenttypes"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql",
                         "NAME": os.environ["PGDATABASE"]}}
"""

MODEL = """
from django.db import models
class Item(models.Model):
    class Meta:
        db_table = "item"
"""

APPLICATION = """
import json, sys
from store.models import Item
for values in json.load(sys.stdin):
    item = Item.objects.filter(id=values.get("id")).first() or Item()
    for name, value in values.items():
        setattr(item, name, value)
    item.save()
print(json.dumps(list(Item.objects.order_by("id").values()), default=str))
"""


class Django(Project):
    COLUMNS = {
        "title": "TextField()",
        "note": "TextField(null=True, db_index=True)",
        "stock": "IntegerField(default=7)",
        "state": "TextField(null=True,"
                 " choices=[('new', 'New'), ('used', 'Used')])",
        "parent_id": "ForeignKey('self', models.CASCADE, null=True,"
                     " db_column='parent_id')",
        "color": "TextField(null=True)",
    }
    MIGRATIONS = "store/migrations/0*.py"
    READS_CATALOG = False
    # It orders some of its operations as a set of names happens to be.
    ENVIRONMENT = {"PYTHONHASHSEED": "0"}

    # The answer when it asks whether a removal and an addition are a rename.
    is_rename = True

    def set_up(self) -> None:
        (self.folder / "settings.py").write_text(SETTINGS)
        (self.folder / "store").mkdir()
        (self.folder / "store" / "__init__.py").touch()

    def manage(self, *arguments: str, **options: Any) -> Result:
        return self.run(sys.executable, "-B", "-m", "django", *arguments,
                        "--settings=settings", **options)

    def generate(self, added: Columns, removed: Columns) -> None:
        (self.folder / "store" / "models.py").write_text(MODEL + "".join(
            f"    {name} = models.{field}\n"
            for name, field in self.columns.items()))
        self.manage("makemigrations", "store", "--name=edit",
                    input="y\n" if self.is_rename else "n\n")

    def migrate(self, check: bool = True) -> Result:
        return self.manage("migrate", "store", check=check)

    def roll_back(self) -> None:
        self.manage("migrate", "store", f"{self.edits - 1:04}")

    def inspect(self) -> None:
        self.save()

    def save(self, *items: dict[str, object]) -> Any:
        """Save these through the model, and return every item."""
        return json.loads(self.manage("shell", "-c", APPLICATION,
                                      input=json.dumps(items)).stdout)

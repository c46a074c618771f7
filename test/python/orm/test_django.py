"""Django's own workflow, makemigrations then migrate, under the gate."""

import json
import sys

import pytest

pytestmark = pytest.mark.slow

SETTINGS = """
import os
SECRET_KEY = "test"
INSTALLED_APPS = ["store", "django.contrib.auth",
                  "django.contrib.contenttypes"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql",
                         "HOST": os.environ["PGHOST"],
                         "NAME": "shop", "USER": "app"}}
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


class Project:
    def __init__(self, shop, folder):
        self.shop = shop
        self.folder = folder
        self.fields = {"title": "CharField(max_length=20)",
                       "qty": "IntegerField()",
                       "note": "TextField(db_index=True)"}
        (folder / "settings.py").write_text(SETTINGS)
        (folder / "store").mkdir()
        (folder / "store" / "__init__.py").touch()

    def manage(self, command, *arguments, **options):
        return self.shop.server.run(
            sys.executable, "-B", "-m", "django", command, *arguments,
            "--settings=settings", cwd=self.folder, **options)

    def edit(self, is_rename="y", **fields):
        """Change the model, with None to remove a field; make a migration."""
        self.fields.update(fields)
        (self.folder / "store" / "models.py").write_text(
            "from django.db import models\nclass Item(models.Model):\n"
            + "".join(f"    {name} = models.{field}\n"
                      for name, field in self.fields.items() if field))
        # It asks whether a removal and an addition are a rename.
        return self.manage("makemigrations", "store",
                           input=f"{is_rename}\n").stdout

    def migrate(self, *arguments, check=True):
        return self.manage("migrate", *arguments, check=check)

    def unapplied(self):
        return self.manage("showmigrations", "store").stdout.count("[ ]")

    def save(self, *items):
        return json.loads(self.manage("shell", "-c", APPLICATION,
                                      input=json.dumps(items)).stdout)


@pytest.fixture
def project(shop, tmp_path):
    project = Project(shop, tmp_path)
    project.edit()
    project.migrate("store")
    project.save({"title": "Cast iron teapot", "qty": 2, "note": "fragile"})
    return project


def test_add_widen_rename_drop_and_narrow(shop, project):
    project.edit(stock="IntegerField(default=7)")
    project.migrate("store")
    project.edit(title="CharField(max_length=80)", qty="BigIntegerField()")
    project.migrate("store")
    assert shop.sql("SELECT count(*) FROM schemaevo.proposals") == "0"
    assert project.save({"title": "Mug", "qty": 2 ** 40, "note": "blue"}) == [
        {"id": 1, "title": "Cast iron teapot", "qty": 2, "note": "fragile",
         "stock": 7},
        {"id": 2, "title": "Mug", "qty": 2 ** 40, "note": "blue", "stock": 7}]

    assert "Rename field" in project.edit(qty=None, amount="BigIntegerField()")
    rename = shop.held(project.migrate("store", check=False), "rename_column")
    assert project.unapplied() == 1
    assert shop.sql("SELECT qty FROM store_item WHERE id = 1") == "2"
    assert shop.held(project.migrate("store", check=False),
                     "rename_column") == rename
    shop.approve(rename)
    project.migrate("store")
    assert shop.status(rename) == "applied"
    assert [item["amount"] for item in project.save({"id": 2, "amount": 3})
            ] == [2, 3]

    project.edit(note=None)
    project.migrate("store")
    assert len(project.save({"title": "Tea", "amount": 5},
                            {"id": 1, "stock": 6})) == 3
    assert shop.sql("SELECT array_agg(note ORDER BY id) FROM store_item"
                    ) == "{fragile,blue,NULL}"

    project.edit(title="CharField(max_length=9)")
    narrow = shop.held(project.migrate("store", check=False), "narrow_type")
    shop.approve(narrow)
    # The server still refuses a value that doesn't fit; the approval waits.
    assert "too long" in project.migrate("store", check=False).stderr
    assert shop.status(narrow) == "approved"
    project.save({"id": 1, "title": "Teapot"})
    project.migrate("store")
    assert "title character varying(9)" in shop.columns("store_item")
    assert project.save({"title": "Spoon", "amount": 1}) == [
        {"id": 1, "title": "Teapot", "amount": 2, "stock": 6},
        {"id": 2, "title": "Mug", "amount": 3, "stock": 7},
        {"id": 3, "title": "Tea", "amount": 5, "stock": 7},
        {"id": 4, "title": "Spoon", "amount": 1, "stock": 7}]
    assert project.unapplied() == 0


def test_values_that_a_narrowing_rounds_are_kept(shop, project):
    project.edit(price="DecimalField(max_digits=6, decimal_places=2, "
                       "default='34.95')")
    project.migrate("store")
    project.edit(price="DecimalField(max_digits=6, decimal_places=0)")
    shop.approve(shop.held(project.migrate("store", check=False),
                           "narrow_type"))
    project.migrate("store")
    assert project.save()[0]["price"] == "35"
    assert json.loads(shop.kept_text("values", "price")) == {
        "id": 1, "price": 34.95}


def test_rolling_back_a_drop_gives_a_fresh_column(shop, project):
    project.edit(note="TextField(null=True)")
    project.edit(note=None)
    project.migrate("store")
    project.migrate("store", "0002")
    assert shop.sql("SELECT note IS NULL FROM store_item") == "t"
    assert "fragile" in shop.kept_text("column", "note")


def test_a_proposal_from_sqlmigrate_lets_the_deploy_through(shop, project):
    project.edit(qty=None, amount="IntegerField()")
    script = project.manage("sqlmigrate", "store", "0002").stdout
    shop.sql(f"SELECT schemaevo.propose($sql${script}$sql$, 'app')")
    shop.sql("SELECT schemaevo.approve(id) FROM schemaevo.pending")
    project.migrate("store")
    assert project.save()[0]["amount"] == 2


def test_a_rename_written_as_a_drop_and_an_add(shop, project):
    assert "Remove field" in project.edit(
        is_rename="n", qty=None, amount="IntegerField(null=True)")
    proposal = shop.held(project.migrate("store", check=False),
                         "replace_column")
    shop.sql(f"SELECT schemaevo.approve({proposal},"
             """ mapping => '{"qty": "amount"}')""")
    project.migrate("store")
    assert project.save()[0]["amount"] == 2


def test_djangos_own_history_runs_in_a_window(shop, project):
    shop.sql("SELECT schemaevo.open_window('app', '10 minutes', 'install')")
    project.migrate()
    assert shop.sql("SELECT table_name, column_name FROM schemaevo.kept "
                    "WHERE kind = 'column'"
                    ) == "public.django_content_type|name"
    assert int(shop.sql("SELECT count(*) FROM auth_permission")) > 0

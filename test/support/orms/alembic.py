"""Alembic, whose migrations come from comparing models with the catalog."""

import re
import sys
from pathlib import Path

from .project import Columns, Project, Result

MODEL = """
from sqlalchemy import *
metadata = MetaData()
Table("item", metadata, Column("id", Integer, primary_key=True), {columns})
"""

APPLICATION = """
from sqlalchemy import MetaData, Table, create_engine
with create_engine("postgresql://").connect() as connection:
    item = Table("item", MetaData(), autoload_with=connection)
    print(item.columns.keys(), sorted(index.name for index in item.indexes))
    print(connection.execute(item.select().order_by("id")).all())
"""


def _replace_line(path: Path, start: str, line: str) -> None:
    path.write_text(re.sub(f"(?m)^{start}.*", line, path.read_text()))


class Alembic(Project):
    COLUMNS = {
        "title": "Text, nullable=False",
        "note": "Text, index=True",
        "stock": "Integer, nullable=False, server_default='7'",
        "state": "Enum('new', 'used', name='state')",
        "parent_id": "ForeignKey('item.id', ondelete='CASCADE')",
        "color": "Text",
    }
    MIGRATIONS = "migrations/versions/*.py"
    # It orders its operations as a set of names happens to be.
    ENVIRONMENT = {"PYTHONHASHSEED": "0"}

    def set_up(self) -> None:
        """Only the two edits that every project needs, and no hook."""
        self.alembic("init", "migrations")
        _replace_line(self.folder / "alembic.ini", "sqlalchemy.url",
                      "sqlalchemy.url = postgresql://")
        _replace_line(self.folder / "migrations/env.py", "target_metadata",
                      "from models import metadata as target_metadata")

    def alembic(self, *arguments: str, check: bool = True) -> Result:
        return self.run(sys.executable, "-B", "-m", "alembic", *arguments,
                        check=check)

    def generate(self, added: Columns, removed: Columns) -> None:
        (self.folder / "models.py").write_text(MODEL.format(columns=", ".join(
            f"Column('{name}', {column})"
            for name, column in self.columns.items())))
        self.alembic("revision", "--autogenerate", "--message=edit",
                     f"--rev-id={self.edits:04}")

    def migrate(self, check: bool = True) -> Result:
        return self.alembic("upgrade", "head", check=check)

    def roll_back(self) -> None:
        self.alembic("downgrade", "-1")

    def inspect(self) -> None:
        self.run(sys.executable, "-c", APPLICATION)

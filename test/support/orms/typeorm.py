"""TypeORM, whose migrations come from comparing entities with the catalog."""

import json
from typing import Any

from .project import NODE, Columns, Project, Result


class TypeORM(Project):
    COLUMNS = {
        "title": {"type": "text"},
        "note": {"type": "text", "nullable": True, "index": True},
        "stock": {"type": "int", "default": 7},
        "state": {"type": "enum", "enum": ["new", "used"], "nullable": True},
        "parent_id": {"type": "int", "nullable": True, "foreignKey": {
            "target": "Item", "onDelete": "CASCADE"}},
        "color": {"type": "text", "nullable": True},
    }
    MIGRATIONS = "migrations/*.js"

    def set_up(self) -> None:
        self.columns["id"] = {"type": "int", "primary": True,
                              "generated": True}

    def typeorm(self, *arguments: str, check: bool = True) -> Result:
        return self.run("node", NODE / "node_modules/typeorm/cli.js",
                        *arguments, "-d", NODE / "typeorm/data-source.js",
                        check=check)

    def generate(self, added: Columns, removed: Columns) -> None:
        (self.folder / "entity.json").write_text(json.dumps({
            "name": "Item", "tableName": "item", "columns": self.columns,
            "indices": [{"columns": [name]} for name, column
                        in self.columns.items() if column.get("index")]}))
        self.typeorm("migration:generate", "--outputJs", "migrations/Edit")

    def migrate(self, check: bool = True) -> Result:
        return self.typeorm("migration:run", check=check)

    def roll_back(self) -> None:
        self.typeorm("migration:revert")

    def inspect(self) -> None:
        self.typeorm("schema:log")

    def save(self, *items: dict[str, object]) -> Any:
        """Save these through the entity, and return every item."""
        return json.loads(self.run("node", NODE / "typeorm/app.js",
                                   json.dumps(items)).stdout)

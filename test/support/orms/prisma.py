"""Prisma, whose migrations come from comparing its schema with the catalog."""

import os

from .project import NODE, Columns, Project, Result

SCHEMA = """
generator client {{
  provider   = "prisma-client-js"
  engineType = "client"
}}
datasource db {{
  provider = "postgresql"
  url      = "postgresql://"
}}
model item {{
  id Int @id @default(autoincrement())
{fields}
}}
{enums}
"""

STATE = "enum State {\n  new\n  used\n}"


class Prisma(Project):
    """It runs on its WebAssembly engine, where "migrate dev" fails even on a
    stock server. So this takes that command's steps one by one.

    Prisma only goes forward, so a rollback is one more migration.
    """

    COLUMNS = {
        "title": "String",
        "note": "String?\n  @@index([note])",
        "stock": "Int @default(7)",
        "state": "State?",
        "parent_id": """Int?
  parent item? @relation("parts", fields: [parent_id], references: [id], \
onDelete: Cascade)
  parts item[] @relation("parts")""",
        "color": "String?",
    }
    MIGRATIONS = "migrations/*/migration.sql"
    ENVIRONMENT = {
        # It must not look for updates, or download a native engine. It takes
        # any file that exists for one, and never opens it.
        "CHECKPOINT_DISABLE": "1",
        "PRISMA_QUERY_ENGINE_BINARY": os.devnull,
        "PRISMA_QUERY_ENGINE_LIBRARY": os.devnull,
        "PRISMA_SCHEMA_ENGINE_BINARY": os.devnull,
    }

    def set_up(self) -> None:
        self._reverse: Columns = {}

    def prisma(self, *arguments: str, check: bool = True) -> Result:
        return self.run("node", NODE / "node_modules/prisma/build/index.js",
                        *arguments, "--config",
                        NODE / "prisma/prisma.config.js", check=check)

    def generate(self, added: Columns, removed: Columns) -> None:
        self._reverse = {**dict.fromkeys(added), **removed}
        schema, live = (self.folder / f"{name}.prisma"
                        for name in ("schema", "live"))
        start = "--from-empty"
        if schema.exists():
            schema.rename(live)
            self.prisma("db", "pull", f"--schema={live.name}")
            self.record_file(live)
            start = f"--from-schema-datamodel={live.name}"
        schema.write_text(SCHEMA.format(
            fields="\n".join(f"  {name} {field}"
                             for name, field in self.columns.items()),
            enums=STATE if "state" in self.columns else ""))
        self.prisma("migrate", "diff", "--script", start,
                    f"--to-schema-datamodel={schema.name}",
                    f"--output=migrations/{self.edits:04}_edit/migration.sql")

    def migrate(self, check: bool = True) -> Result:
        return self.prisma("migrate", "deploy", check=check)

    def roll_back(self) -> None:
        self.edit(**self._reverse)
        self.migrate()

    def redo(self) -> None:
        self.roll_back()

    def inspect(self) -> None:
        self.prisma("db", "push", "--skip-generate")

"""knex, whose migrations are written by hand and whose queries select *."""

from .project import NODE, Columns, Project, Result

MIGRATION = """
exports.up = (knex) => knex.schema.{verb}("item", (table) => {{ {up} }});
exports.down = (knex) => knex.schema.alterTable("item", (table) => {{
  {down}
}});
"""


def _statements(added: Columns, removed: Columns) -> str:
    return " ".join([*(f"table.{column};" for column in added.values()),
                     *(f"table.dropColumn('{name}');" for name in removed)])


class Knex(Project):
    COLUMNS = {
        "title": "text('title').notNullable()",
        "note": "text('note').index()",
        "stock": "integer('stock').notNullable().defaultTo(7)",
        "state": "enu('state', ['new', 'used'])",
        "parent_id": "integer('parent_id').references('item.id')"
                     ".onDelete('CASCADE')",
        "color": "text('color')",
    }
    MIGRATIONS = "migrations/*.js"

    def set_up(self) -> None:
        (self.folder / "node_modules").symlink_to(NODE / "node_modules")
        (self.folder / "knexfile.js").write_text(
            (NODE / "knex/knexfile.js").read_text())

    def knex(self, *arguments: str, check: bool = True) -> Result:
        return self.run("node", "node_modules/knex/bin/cli.js", *arguments,
                        check=check)

    def generate(self, added: Columns, removed: Columns) -> None:
        self.knex("migrate:make", f"edit{self.edits}")
        verb, up = "alterTable", _statements(added, removed)
        if self.edits == 1:
            verb, up = "createTable", f"table.increments(); {up}"
        self.newest_migration().write_text(MIGRATION.format(
            verb=verb, up=up, down=_statements(removed, added)))

    def migrate(self, check: bool = True) -> Result:
        return self.knex("migrate:latest", check=check)

    def roll_back(self) -> None:
        self.knex("migrate:rollback")

    def inspect(self) -> None:
        self.run("node", NODE / "knex/app.js")

"""Rails, whose models and schema.rb come from the catalog."""

import shutil

from .project import SOURCES, Columns, Project, Result


class Rails(Project):
    # Each step is an add_STEP, or in reverse order a remove_STEP. A rollback
    # would skip the column that has if_not_exists if it still saw the old one.
    COLUMNS = {
        "title": ["column :item, :title, :text, null: false"],
        "note": ["column :item, :note, :text, if_not_exists: true",
                 "index :item, :note"],
        "stock": ["column :item, :stock, :integer, null: false, default: 7"],
        "state": ["column :item, :state, :string"],
        "parent_id": ["reference :item, :parent, foreign_key:"
                      " { to_table: :item, on_delete: :cascade }"],
        "color": ["column :item, :color, :text"],
    }
    MIGRATIONS = "db/migrate/*.rb"

    def set_up(self) -> None:
        shutil.copytree(SOURCES / "rails", self.folder, dirs_exist_ok=True)

    def rails(self, *arguments: str, check: bool = True) -> Result:
        return self.run("ruby", "bin/rails", *arguments, check=check)

    def generate(self, added: Columns, removed: Columns) -> None:
        self.rails("generate", "migration", f"Edit{self.edits}")
        lines = ["create_table :item"] if self.edits == 1 else []
        for steps in added.values():
            lines += [f"add_{step}" for step in steps]
        for steps in removed.values():
            lines += [f"remove_{step}" for step in reversed(steps)]
        path = self.newest_migration()
        path.write_text(path.read_text().replace(
            "def change", "\n    ".join(["def change", *lines])))

    def migrate(self, check: bool = True) -> Result:
        return self.rails("db:migrate", check=check)

    def roll_back(self) -> None:
        self.rails("db:rollback")

    def inspect(self) -> None:
        # It lists every extension, so this line is not on stock.
        self.record((self.folder / "db/schema.rb").read_text().replace(
            '  enable_extension "schemaevo"\n', ""))
        self.rails("runner", "puts Item.order(:id).to_json")

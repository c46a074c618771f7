"""TypeORM's own workflow, migration:generate then :run, under the gate."""

import json
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

HERE = Path(__file__).with_name("typeorm")


class Project:
    def __init__(self, shop, folder):
        self.shop = shop
        self.folder = folder
        self.columns = {}
        self.edit(id={"type": "int", "primary": True, "generated": True},
                  title={"type": "varchar", "length": 20, "nullable": True},
                  sku={"type": "varchar", "length": 3},
                  qty={"type": "int"},
                  price={"type": "numeric", "precision": 6, "scale": 2},
                  note={"type": "text"})
        self.migrate()
        self.save({"title": "Cast iron teapot", "sku": "POT", "qty": 2,
                   "price": "34.95", "note": "fragile"})

    def typeorm(self, *arguments, check=True):
        return self.shop.server.run(
            "node", HERE / "node_modules/typeorm/cli.js", *arguments,
            "-d", HERE / "data-source.js", cwd=self.folder, check=check)

    def describe(self, **columns):
        """Change the entity, with None to remove a column."""
        self.columns.update(columns)
        (self.folder / "columns.json").write_text(json.dumps(
            {name: column for name, column in self.columns.items() if column}))

    def edit(self, **columns):
        """Change the entity, and return the forward half of its migration."""
        self.describe(**columns)
        self.typeorm("migration:generate", "--outputJs", "migrations/Edit")
        newest = max((self.folder / "migrations").iterdir())
        return newest.read_text().partition("async down")[0]

    def migrate(self, check=True):
        return self.typeorm("migration:run", check=check)

    def migrate_with_approval(self, change_class):
        before = self.shop.sql("TABLE item"), self.shop.columns("item")
        proposal = self.shop.held(self.migrate(check=False), change_class)
        assert (self.shop.sql("TABLE item"),
                self.shop.columns("item")) == before
        assert self.typeorm("migration:show").stdout.count("[ ]") == 1
        self.shop.approve(proposal)
        self.migrate()
        assert self.shop.status(proposal) == "applied"

    def save(self, *items):
        return json.loads(self.shop.server.run(
            "node", HERE / "app.js", json.dumps(items),
            cwd=self.folder).stdout)


@pytest.fixture
def project(shop, tmp_path):
    return Project(shop, tmp_path)


LONGER_TITLE = {"type": "varchar", "length": 80, "nullable": True}


def test_add_widen_rename_drop_and_narrow(shop, project):
    project.edit(stock={"type": "int", "default": 7})
    project.migrate()
    project.edit(price={"type": "numeric", "precision": 10, "scale": 2})
    project.migrate()
    assert shop.sql("SELECT count(*) FROM schemaevo.proposals") == "0"
    project.save({"title": "Van", "sku": "VAN", "qty": 1,
                  "price": "25000.00", "note": "blue"})

    assert "RENAME COLUMN" in project.edit(qty=None, amount={"type": "int"})
    project.migrate_with_approval("rename_column")
    assert [item["amount"] for item in project.save({"id": 2, "amount": 3})
            ] == [2, 3]

    project.edit(note=None)
    project.migrate()
    project.save({"title": "Tea", "sku": "TEA", "amount": 5, "price": "6.00"},
                 {"id": 1, "stock": 6})

    # It still sees the retired column, so it drops it again.
    assert 'DROP COLUMN "note"' in project.edit(
        price={"type": "numeric", "precision": 10, "scale": 0})
    project.migrate_with_approval("narrow_type")
    assert shop.sql("SELECT array_agg(note ORDER BY id) FROM item"
                    ) == "{fragile,blue,NULL}"
    assert "34.95" in shop.kept_text("values", "price")
    assert [(item["sku"], item["amount"], item["price"], item["stock"])
            for item in project.save({"sku": "MUG", "amount": 1, "price": 8})
            ] == [("POT", 2, "35", 6), ("VAN", 3, "25000", 7),
                  ("TEA", 5, "6", 7), ("MUG", 1, "8", 7)]


def test_a_longer_varchar_is_emptied_on_stock(stock_shop, tmp_path):
    project = Project(stock_shop, tmp_path)
    project.edit(title=LONGER_TITLE)
    project.migrate()
    assert project.save()[0]["title"] is None


def test_a_longer_varchar_keeps_its_values(project):
    assert 'DROP COLUMN "title"' in project.edit(title=LONGER_TITLE)
    project.migrate_with_approval("replace_column")
    assert project.save()[0]["title"] == "Cast iron teapot"
    assert project.save({"id": 1, "title": "x" * 80})[0]["title"] == "x" * 80


@pytest.mark.parametrize("name, column, value", [
    ("sku", {"type": "varchar", "length": 10}, "POT"),
    ("qty", {"type": "bigint"}, "2"),
])
def test_a_required_column_keeps_its_values(project, name, column, value):
    assert f'DROP COLUMN "{name}"' in project.edit(**{name: column})
    project.migrate_with_approval("replace_column")
    assert project.save()[0][name] == value


def has_no_changes(project):
    result = project.typeorm("migration:generate", "--check", "migrations/X",
                             check=False)
    return result.returncode == 0 and "No changes" in result.stdout


def test_the_ignore_rule_hides_a_retired_column(project):
    project.edit(note=None)
    project.migrate()
    assert not has_no_changes(project)
    project.describe(note={"type": "text", "nullable": True, "select": False,
                           "insert": False, "update": False})
    assert has_no_changes(project)
    assert "note" not in project.save({"sku": "MUG", "qty": 1, "price": 8})[0]


def test_an_archived_column_needs_no_ignore_rule(shop, project):
    shop.sql("SELECT schemaevo.set_policy('drop_column', 'archive')")
    project.edit(note=None)
    project.migrate()
    assert has_no_changes(project)
    assert "fragile" in shop.sql(
        "SELECT schemaevo.kept_rows(id) FROM schemaevo.kept")

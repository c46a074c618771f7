"""TypeORM's own workflow, migration:generate then :run, under the gate."""

import pytest

from support.orms.typeorm import TypeORM

pytestmark = pytest.mark.slow


class Project(TypeORM):
    def set_up(self):
        super().set_up()
        self.edit(title={"type": "varchar", "length": 20, "nullable": True},
                  sku={"type": "varchar", "length": 3},
                  qty={"type": "int"},
                  price={"type": "numeric", "precision": 6, "scale": 2},
                  note={"type": "text"})
        self.migrate()
        self.save({"title": "Cast iron teapot", "sku": "POT", "qty": 2,
                   "price": "34.95", "note": "fragile"})

    def migrate_with_approval(self, change_class):
        shop = self.database
        before = shop.sql("TABLE item"), shop.columns("item")
        proposal = shop.held(self.migrate(check=False), change_class)
        assert (shop.sql("TABLE item"), shop.columns("item")) == before
        assert self.typeorm("migration:show").stdout.count("[ ]") == 1
        shop.approve(proposal)
        self.migrate()
        assert shop.status(proposal) == "applied"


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

    assert "note" not in project.edit(
        price={"type": "numeric", "precision": 10, "scale": 0})
    project.migrate_with_approval("narrow_type")
    assert shop.kept_rows("public.item", "note") == [
        {"id": 1, "note": "fragile"}, {"id": 2, "note": "blue"}]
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

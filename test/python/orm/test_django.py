"""Django's own workflow, makemigrations then migrate, under the gate."""

import json

import pytest

from support.orms.django import Django

pytestmark = pytest.mark.slow


def unapplied(project):
    return project.manage("showmigrations", "store").stdout.count("[ ]")


@pytest.fixture
def project(shop, tmp_path):
    project = Django(shop, tmp_path)
    project.edit(title="CharField(max_length=20)", qty="IntegerField()",
                 note="TextField(db_index=True)")
    project.migrate()
    project.save({"title": "Cast iron teapot", "qty": 2, "note": "fragile"})
    return project


def test_add_widen_rename_drop_and_narrow(shop, project):
    project.edit(stock="IntegerField(default=7)")
    project.migrate()
    project.edit(title="CharField(max_length=80)", qty="BigIntegerField()")
    project.migrate()
    assert shop.sql("SELECT count(*) FROM schemaevo.proposals") == "0"
    assert project.save({"title": "Mug", "qty": 2 ** 40, "note": "blue"}) == [
        {"id": 1, "title": "Cast iron teapot", "qty": 2, "note": "fragile",
         "stock": 7},
        {"id": 2, "title": "Mug", "qty": 2 ** 40, "note": "blue", "stock": 7}]

    assert "RenameField" in project.edit(qty=None, amount="BigIntegerField()")
    rename = shop.held(project.migrate(check=False), "rename_column")
    assert unapplied(project) == 1
    assert shop.sql("SELECT qty FROM item WHERE id = 1") == "2"
    assert shop.held(project.migrate(check=False), "rename_column") == rename
    shop.approve(rename)
    project.migrate()
    assert shop.status(rename) == "applied"
    assert [item["amount"] for item in project.save({"id": 2, "amount": 3})
            ] == [2, 3]

    project.edit(note=None)
    project.migrate()
    assert len(project.save({"title": "Tea", "amount": 5},
                            {"id": 1, "stock": 6})) == 3
    assert shop.sql("SELECT array_agg(note ORDER BY id) FROM item"
                    ) == "{fragile,blue,NULL}"

    project.edit(title="CharField(max_length=9)")
    narrow = shop.held(project.migrate(check=False), "narrow_type")
    shop.approve(narrow)
    # The server still refuses a value that doesn't fit; the approval waits.
    assert "too long" in project.migrate(check=False).stderr
    assert shop.status(narrow) == "approved"
    project.save({"id": 1, "title": "Teapot"})
    project.migrate()
    assert "title character varying(9)" in shop.columns("item")
    assert project.save({"title": "Spoon", "amount": 1}) == [
        {"id": 1, "title": "Teapot", "amount": 2, "stock": 6},
        {"id": 2, "title": "Mug", "amount": 3, "stock": 7},
        {"id": 3, "title": "Tea", "amount": 5, "stock": 7},
        {"id": 4, "title": "Spoon", "amount": 1, "stock": 7}]
    assert unapplied(project) == 0


def test_values_that_a_narrowing_rounds_are_kept(shop, project):
    project.edit(price="DecimalField(max_digits=6, decimal_places=2, "
                       "default='34.95')")
    project.migrate()
    project.edit(price="DecimalField(max_digits=6, decimal_places=0)")
    shop.approve(shop.held(project.migrate(check=False), "narrow_type"))
    project.migrate()
    assert project.save()[0]["price"] == "35"
    assert json.loads(shop.kept_text("values", "price")) == {
        "id": 1, "price": 34.95}


def test_a_proposal_from_sqlmigrate_lets_the_deploy_through(shop, project):
    project.edit(qty=None, amount="IntegerField()")
    script = project.manage("sqlmigrate", "store", "0002").stdout
    shop.sql(f"SELECT schemaevo.propose($sql${script}$sql$, 'app')")
    shop.sql("SELECT schemaevo.approve(id) FROM schemaevo.pending")
    project.migrate()
    assert project.save()[0]["amount"] == 2


def test_a_rename_written_as_a_drop_and_an_add(shop, project):
    project.is_rename = False
    assert "RemoveField" in project.edit(qty=None,
                                         amount="IntegerField(null=True)")
    proposal = shop.held(project.migrate(check=False), "replace_column")
    shop.sql(f"SELECT schemaevo.approve({proposal},"
             """ mapping => '{"qty": "amount"}')""")
    project.migrate()
    assert project.save()[0]["amount"] == 2


def test_djangos_own_history_runs_in_a_window(shop, project):
    shop.sql("SELECT schemaevo.open_window('app', '10 minutes', 'install')")
    project.manage("migrate")
    assert shop.sql("SELECT table_name, column_name FROM schemaevo.kept "
                    "WHERE kind = 'column'"
                    ) == "public.django_content_type|name"
    assert int(shop.sql("SELECT count(*) FROM auth_permission")) > 0

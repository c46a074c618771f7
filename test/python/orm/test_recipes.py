"""The manual's recipes for migration tools, and the faults that they cure."""

import os
import re

import pytest

from support.database import OWNER, Database
from support.orms.alembic import Alembic
from support.orms.prisma import Prisma
from support.orms.rails import Rails
from support.recipes import recipe
from support.session import Background, wait_until

pytestmark = pytest.mark.slow

PAGE = "tool-recipes.md"


def with_history(tool, shop, folder):
    """A project that has dropped a column, and a table that it never knew."""
    project = tool(shop, folder)
    project.edit(title=tool.COLUMNS["title"], color=tool.COLUMNS["color"])
    project.migrate()
    project.edit(color=None)
    project.migrate()
    shop.owner.run("CREATE TABLE old (id int PRIMARY KEY)")
    shop.owner.run("DROP TABLE old")
    return project


def append(path, text):
    path.write_text(path.read_text() + text)


def prepared_test_database(project):
    """Its columns of "item", and whether it has the extension."""
    for _ in range(2):  # the second time, it is dropped first
        project.rails("db:test:prepare")
    with Database(project.database.server, "shop_test") as test:
        return (test.owner.columns("item"),
                test.owner.count("pg_extension", "extname = 'schemaevo'") > 0)


def test_rails_leaves_it_out_of_the_schema(shop, tmp_path):
    project = with_history(Rails, shop, tmp_path)
    shop.sql(f"ALTER ROLE {OWNER} CREATEDB")
    append(tmp_path / "config/database.yml",
           "test:\n  adapter: postgresql\n  database: shop_test\n")
    refused = project.rails("db:test:prepare", check=False)
    assert "permission denied to create extension" in refused.stderr

    (tmp_path / "config/initializers").mkdir()
    (tmp_path / "config/initializers/schemaevo.rb").write_text(
        recipe(PAGE, "Leave it out of `schema.rb`", "ruby"))
    project.rails("db:schema:dump")
    assert "schemaevo" not in (tmp_path / "db/schema.rb").read_text()
    assert prepared_test_database(project) == (["id", "title"], False)
    assert "schemaevo" not in project.rails(
        "runner", "puts Item.connection.schema_names").stdout


def test_rails_runs_its_tests_under_the_gate(shop, tmp_path):
    heading = "Run the tests under the gate"
    project = with_history(Rails, shop, tmp_path)
    shop.sql(f"ALTER ROLE {OWNER} CREATEDB;" + recipe(PAGE, heading, "sql"))
    append(tmp_path / "config/database.yml", recipe(PAGE, heading, "yaml"))
    assert prepared_test_database(project) == (["id", "title"], True)


def test_prisma_replays_a_rename_in_its_shadow_database(shop, tmp_path):
    project = Prisma(shop, tmp_path)
    project.edit(color=Prisma.COLUMNS["color"])
    rename = tmp_path / "migrations/0002_rename/migration.sql"
    rename.parent.mkdir()
    rename.write_text("ALTER TABLE item RENAME color TO shade;")
    schema = tmp_path / "schema.prisma"
    schema.write_text(schema.read_text().replace("color", "shade"))
    (tmp_path / "migrations/migration_lock.toml").write_text(
        'provider = "postgresql"\n')
    shop.sql(f"ALTER ROLE {OWNER} CREATEDB")

    def replay():
        result = project.prisma(
            "migrate", "diff", "--from-migrations=migrations",
            "--to-schema-datamodel=schema.prisma", check=False)
        return result.stdout + result.stderr

    assert "No difference" in replay()
    shop.server.sql("CREATE EXTENSION schemaevo", "template1")
    assert "schemaevo.approve" in replay()

    shop.server.sql(recipe(PAGE, "Prisma", "sql"), user=OWNER)
    project.environment["SHADOW_DATABASE"] = "shop_shadow"
    assert "No difference" in replay()


def test_alembic_passes_over_the_extensions_schemas(shop, tmp_path):
    project = with_history(Alembic, shop, tmp_path)
    shop.owner.run("CREATE SCHEMA billing CREATE TABLE invoice (id int)")
    env = tmp_path / "migrations/env.py"
    original = env.read_text()

    def schemas_dropped_from(preamble, options):
        env.write_text(preamble + original.replace(
            "connection=connection,", f"connection=connection, {options},"))
        migration = project.edit()
        project.newest_migration().unlink()
        return set(re.findall(r"drop_table\(.*schema='(\w+)'", migration))

    assert schemas_dropped_from("", "include_schemas=True") == {
        "billing", "schemaevo", "schemaevo_vault"}
    assert schemas_dropped_from(
        recipe(PAGE, "Alembic", "python"),
        "include_schemas=True, include_name=include_name") == {"billing"}


class Sqitch:
    """A plan that makes a table, and then renames its column."""

    CHANGES = {
        "item": ("CREATE TABLE item (id int PRIMARY KEY, qty int);",
                 "DROP TABLE item;"),
        "amount": ("ALTER TABLE item RENAME qty TO amount;",
                   "ALTER TABLE item RENAME amount TO qty;"),
    }

    def __init__(self, shop, folder):
        self.shop, self.folder = shop, folder
        self.run("sqitch init shop --engine pg")
        for name, scripts in self.CHANGES.items():
            self.run(f"sqitch add {name} --note {name}")
            for kind, sql in zip(("deploy", "revert"), scripts):
                path = folder / kind / f"{name}.sql"
                path.write_text(re.sub("-- XXX .*", sql, path.read_text()))

    def run(self, command, check=True):
        server = self.shop.server
        return server.run(
            "sh", "-ec", command, check=check, cwd=self.folder, input="",
            env={**server.env, "PGUSER": OWNER, "PGDATABASE": self.shop.name,
                 "SQITCH_USER_CONFIG": os.devnull, "SQITCH_FULLNAME": "App",
                 "SQITCH_EMAIL": "app@example.com"})

    def held(self, command):
        return self.shop.held(self.run(command, check=False), "rename_column")

    def deployed(self):
        return self.shop.owner.values(
            "SELECT change FROM sqitch.changes ORDER BY committed_at")


def test_sqitch_by_default_reverts_the_whole_deploy(shop, tmp_path):
    sqitch = Sqitch(shop, tmp_path)
    assert "schemaevo.approve" in sqitch.run("sqitch deploy", False).stderr
    assert sqitch.deployed() == []
    assert shop.kept() == [("table", "public.item", None)]


def test_sqitch_stops_at_the_held_change(shop, tmp_path):
    sqitch = Sqitch(shop, tmp_path)
    sqitch.run(recipe(PAGE, "sqitch", "sh"))
    proposal = sqitch.held("sqitch deploy")
    assert sqitch.deployed() == ["item"]
    shop.approve(proposal)
    sqitch.run("sqitch deploy")
    assert sqitch.deployed() == ["item", "amount"]
    assert shop.owner.columns("item") == ["id", "amount"]

    shop.approve(sqitch.held("sqitch revert -y --to item"))
    sqitch.run("sqitch revert -y --to item")
    assert shop.owner.columns("item") == ["id", "qty"]
    assert shop.kept() == []


def approve_those_awaited(shop, count):
    def awaited():
        return shop.admin.values("""
            SELECT id FROM schemaevo.pending WHERE waiting_pids <> '{}'""")

    wait_until(lambda: len(awaited()) == count)
    for proposal in awaited():
        shop.approve(proposal)


def test_sqitch_waits_and_reverts_nothing(shop, tmp_path):
    shop.sql(f"ALTER ROLE {OWNER} SET schemaevo.approval_wait = '50s'")
    sqitch = Sqitch(shop, tmp_path)
    deploy = Background(lambda: sqitch.run("sqitch deploy"))
    approve_those_awaited(shop, 1)
    deploy.finish()
    assert sqitch.deployed() == ["item", "amount"]
    assert shop.kept() == []


def with_three_held_statements(shop, folder):
    """A Prisma project, whose next migration begins with a harmless one."""
    project = Prisma(shop, folder)
    project.edit(title="String", stock="Int?", color="String?")
    project.migrate()
    shop.owner.run("INSERT INTO item VALUES (1, 'teapot', 7, 'red')")
    path = folder / "migrations/0002_held/migration.sql"
    path.parent.mkdir()
    path.write_text("""
        CREATE TYPE "State" AS ENUM ('new', 'used');
        ALTER TABLE "item" DROP CONSTRAINT "item_pkey",
            ALTER COLUMN "id" SET DATA TYPE BIGINT,
            ADD CONSTRAINT "item_pkey" PRIMARY KEY ("id");
        ALTER TABLE "item" ALTER COLUMN "stock" SET DATA TYPE SMALLINT;
        ALTER TABLE "item" RENAME COLUMN "color" TO "shade";
        ALTER TABLE "item" RENAME COLUMN "title" TO "label";""")
    return project


def test_prisma_needs_one_round_of_approvals(shop, tmp_path):
    project = with_three_held_statements(shop, tmp_path)
    refused = project.migrate(check=False)
    named = re.findall(r"schemaevo\.approve\((\d+)\)", refused.stderr)
    assert len(shop.pending()) == 3
    assert sorted(set(map(int, named))) == shop.pending()
    for proposal in shop.pending():
        shop.approve(proposal)
    # What "migrate resolve --rolled-back" does, which needs the native engine.
    shop.owner.run("UPDATE _prisma_migrations SET rolled_back_at = now()"
                   " WHERE finished_at IS NULL")
    project.migrate()
    assert shop.owner.run("SELECT label, shade FROM item") == [
        ("teapot", "red")]


def test_prisma_waits_and_sees_no_refusal(shop, tmp_path):
    project = with_three_held_statements(shop, tmp_path)
    shop.sql(f"ALTER ROLE {OWNER} SET schemaevo.approval_wait = '50s'")
    deploy = Background(project.migrate)
    approve_those_awaited(shop, 3)
    deploy.finish()
    assert shop.owner.count("_prisma_migrations", "finished_at IS NULL") == 0
    assert shop.owner.columns("item") == ["id", "label", "stock", "shade"]

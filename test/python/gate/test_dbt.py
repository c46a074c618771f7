"""The statements that dbt 1.11 sends, model by model, each by itself."""

import re

import pytest

from harness.build import SOURCE
from support.session import raises

ROWS = "SELECT id, name::varchar(10), qty FROM marts.raw"


class Dbt:
    def __init__(self, session):
        self.session = session
        session.run("CREATE SCHEMA marts")

    def send(self, *statements):
        self.session.run("BEGIN")
        try:
            for statement in (*statements, "COMMIT"):
                self.session.run(statement)
        finally:
            self.session.run("ROLLBACK")

    def exists(self, name):
        return self.session.value("SELECT to_regclass(%s)", f"marts.{name}")

    def swap(self, name, build, *after, kind="TABLE"):
        away = f"ALTER TABLE marts.{name} RENAME TO {name}__dbt_backup"
        self.send(*build, *([away] if self.exists(name) else []),
                  f"ALTER TABLE marts.{name}__dbt_tmp RENAME TO {name}",
                  *after)
        self.send(f"DROP {kind} IF EXISTS marts.{name}__dbt_backup CASCADE")

    def seed(self, full_refresh):
        make = ["DROP TABLE IF EXISTS marts.raw CASCADE",
                "CREATE TABLE marts.raw (id integer, name text, qty integer)"]
        if self.exists("raw") and not full_refresh:
            make = ["TRUNCATE TABLE marts.raw"]
        self.send(*make, "INSERT INTO marts.raw (id, name, qty)"
                         " VALUES (1, 'mug', 5), (2, 'pot', 7)")

    def table(self, name, query, *after):
        self.swap(name, [f"CREATE TABLE marts.{name}__dbt_tmp AS ({query})",
                         f"CREATE INDEX ON marts.{name}__dbt_tmp (id)"],
                  *after)

    def incremental(self, name, query):
        """With on_schema_change: sync_all_columns. A snapshot's DDL is the
        same, but for the drops."""
        table = f"marts.{name}"
        if not self.exists(name):
            self.send(f"CREATE TABLE {table} AS ({query})")
            return
        self.session.run("DROP TABLE IF EXISTS pg_temp.fresh;"
                         f" CREATE TEMPORARY TABLE fresh AS ({query})")
        old = self.session.column_types(table)
        new = self.session.column_types("fresh")
        steps = [f"""
            ALTER TABLE {table} ADD COLUMN {c}__dbt_alter {new[c]};
            UPDATE {table} SET {c}__dbt_alter = {c};
            ALTER TABLE {table} DROP COLUMN {c} CASCADE;
            ALTER TABLE {table} RENAME COLUMN {c}__dbt_alter TO {c}"""
                 for c in new if old.get(c, new[c]) != new[c]]
        parts = ([f"ADD COLUMN {c} {new[c]}" for c in new if c not in old]
                 + [f"DROP COLUMN {c}" for c in old if c not in new])
        if parts:
            steps.append(f"ALTER TABLE {table} {', '.join(parts)}")
        self.send(*steps, f"""
            DELETE FROM {table} WHERE id IN (SELECT id FROM fresh);
            INSERT INTO {table} ({', '.join(new)}) (TABLE fresh)""")

    def build(self, full_refresh=False):
        self.seed(full_refresh)
        self.table("sales", ROWS, "GRANT SELECT ON marts.sales TO PUBLIC")
        self.table("keyed", ROWS,
                   "ALTER TABLE marts.keyed ADD PRIMARY KEY (id)")
        self.swap("contract", ["""
            CREATE TABLE marts.contract__dbt_tmp (id int PRIMARY KEY);
            INSERT INTO marts.contract__dbt_tmp (id)
                (SELECT id FROM marts.raw)"""])
        self.swap("report", ["CREATE VIEW marts.report__dbt_tmp AS"
                             " (SELECT id FROM marts.sales)"], kind="VIEW")
        if full_refresh:
            self.table("daily", ROWS)
        else:
            self.incremental("daily", ROWS)


@pytest.fixture
def dbt(db):
    return Dbt(db.owner)


def follow_the_manual(db, *words):
    """Runs the calls of docs/dbt.md that have these words."""
    page = (SOURCE / "docs/dbt.md").read_text()
    for word in words:
        [call] = re.findall(rf"^SELECT .*{word}.*;$", page, re.MULTILINE)
        db.admin.run(call)


def test_a_project_builds_with_no_rule(db, dbt):
    for full_refresh in (False, False, False, True):
        dbt.build(full_refresh)
    assert db.admin.count("schemaevo.proposals") == 0
    assert db.admin.count("schemaevo.changes", "table_name ~ '__dbt'") == 0
    assert db.owner.values("SELECT id FROM marts.report ORDER BY 1") == [1, 2]
    assert db.admin.run("""
        SELECT table_name, count(*) FROM schemaevo.kept GROUP BY 1 ORDER BY 1
    """) == [("marts.contract", 3), ("marts.daily", 1), ("marts.keyed", 3),
             ("marts.raw", 1), ("marts.sales", 3)]


def test_one_rule_stops_the_vault_growing(db, dbt):
    follow_the_manual(db, "set_retention")
    sizes = []
    for _ in range(6):
        dbt.build()
        sizes.append(len(db.kept()))
    assert sizes == [0, 3, 6, 6, 6, 6]
    assert db.admin.count(
        "pg_tables", "schemaname = 'schemaevo_vault'") == 6


def test_a_column_grows_unasked_and_shrinks_when_approved(db, dbt):
    dbt.build()
    dbt.incremental("daily", ROWS.replace("10", "20"))
    with raises("SE001", "stands for a narrow_type"):
        dbt.incremental("daily", ROWS)
    db.approve(*db.pending())
    dbt.incremental("daily", ROWS)
    assert db.owner.values("SELECT name FROM marts.daily ORDER BY id") == [
        "mug", "pot"]


def test_sync_all_columns_needs_its_rule(db, dbt):
    without = ROWS.replace(", qty", "")
    dbt.build()
    dbt.incremental("daily", without)
    with raises("SE003"):
        dbt.incremental("daily", ROWS)

    follow_the_manual(db, "drop_column")
    for query in (ROWS, without, without, ROWS):
        dbt.incremental("weekly", query)
    assert db.owner.values("SELECT sum(qty) FROM marts.weekly") == [12]

    with raises("SE001"):
        dbt.incremental("weekly", ROWS.replace("qty", "qty AS amount"))
    follow_the_manual(db, "replace_column")
    dbt.incremental("weekly", ROWS.replace("qty", "qty AS amount"))
    assert db.owner.columns("marts.weekly") == ["id", "name", "amount"]

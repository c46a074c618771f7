"""Restoring definitions across sessions, encodings and dumps."""

import pytest

from support.database import Database
from support.session import Background

RESTORE = "SELECT schemaevo.restore(%s)"
MAY_READ = "SELECT has_column_privilege('public', 'item', 'note', 'SELECT')"


def archive_granted_column(db):
    db.admin.run("SELECT schemaevo.set_policy('drop_column', 'archive')")
    db.owner.run("GRANT SELECT (note) ON item TO PUBLIC")
    db.owner.run("ALTER TABLE item DROP note")
    return db.kept_id("public.item", "note")


def test_a_revoke_reaches_an_entry_newer_than_its_snapshot(db):
    revoker = db.session("app")
    revoker.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    entry = archive_granted_column(db)
    revoker.run("REVOKE ALL ON item FROM PUBLIC; COMMIT")
    db.admin.run(RESTORE, entry)
    assert not db.admin.value(MAY_READ)


def test_a_revoke_waits_for_a_restore(db):
    entry = archive_granted_column(db)
    db.admin.run("BEGIN")
    db.admin.run(RESTORE, entry)
    assert db.admin.value(MAY_READ)
    revoke = Background(
        lambda: db.owner.run("REVOKE ALL ON item FROM PUBLIC"))
    db.session("postgres").wait_for(db.owner, "Lock")
    db.admin.run("COMMIT")
    revoke.finish()
    assert not db.admin.value(MAY_READ)


def test_withheld_access_comes_back_after_a_dump(db, cluster):
    db.owner.run("""
        CREATE TABLE allowed (id int);
        ALTER TABLE item ENABLE ROW LEVEL SECURITY;
        CREATE POLICY listed ON item USING (id IN (TABLE allowed));
        GRANT SELECT ON item TO PUBLIC""")
    db.migrate("DROP TABLE item, allowed")
    db.admin.run(RESTORE, db.kept_id("public.item"))
    with Database.create(cluster, guarded=False) as copy:
        dump = cluster.run("pg_dump", cluster.conninfo(db.name)).stdout
        cluster.sql(dump, copy.name)
        assert not copy.admin.value(MAY_READ)
        assert copy.admin.value(RESTORE, copy.kept_id("public.allowed")) == (
            "restored table public.allowed")
        assert copy.admin.value(MAY_READ)
        assert copy.admin.values("SELECT polname FROM pg_policy") == ["listed"]


@pytest.mark.parametrize("encoding, word", [
    ("LATIN1", "größenmaß"), ("EUC_JP", "寸法と重さの表"), ("SQL_ASCII", "größe寸法")])
def test_definitions_in_any_encoding(cluster, encoding, word):
    options = f"TEMPLATE template0 ENCODING {encoding} LOCALE 'C'"
    facts = f"""
        SELECT pg_get_constraintdef(oid) FROM pg_constraint
        WHERE conrelid = '{word}'::regclass ORDER BY conname;
        SELECT * FROM pg_policies;
        SELECT attacl, col_description(attrelid, attnum) FROM pg_attribute
        WHERE attrelid = '{word}'::regclass AND attname = '{word}';
        TABLE {word};"""
    with Database.create(cluster, options=options) as db:
        def run(script):
            return cluster.sql("SET client_encoding = UTF8;" + script, db.name)

        before = run(f"""
            CREATE TYPE {word}_kind AS ENUM ('{word}');
            CREATE TABLE {word} (
                id int PRIMARY KEY, kind {word}_kind DEFAULT '{word}',
                {word} text DEFAULT '{word}' CHECK ({word} <> '{word}!'));
            INSERT INTO {word} VALUES (1);
            COMMENT ON COLUMN {word}.{word} IS '{word}';
            CREATE POLICY {word} ON {word} USING ({word} = '{word}');
            GRANT SELECT ({word}), UPDATE ({word}) ON {word} TO app;
            {facts}""")
        run(f"""
            SELECT schemaevo.open_window('postgres', '1 minute', 'test');
            ALTER TABLE {word} DROP {word} CASCADE;
            DROP TABLE {word};
            DROP TYPE {word}_kind;
            REVOKE INSERT ON ALL TABLES IN SCHEMA public FROM app;""")
        restore = "SELECT schemaevo.restore(id) FROM schemaevo.kept;"
        assert "left off" not in run(restore + restore)
        assert run(facts) == before


def test_a_former_child_may_have_a_column_of_the_restored_name(db):
    db.admin.run("SELECT schemaevo.set_policy('drop_column', 'archive')")
    for script in ("""CREATE TABLE parent (id int PRIMARY KEY, b int);
                      CREATE TABLE child (x int) INHERITS (parent);
                      CREATE INDEX old_b ON child (b);
                      INSERT INTO parent VALUES (1, 10)""",
                   "ALTER TABLE parent DROP b",
                   "ALTER TABLE child NO INHERIT parent",
                   "ALTER TABLE child ADD b text",
                   "CREATE INDEX new_b ON child (x, b)",
                   "ALTER TABLE child DROP x"):
        db.migrate(script)
    db.admin.run("SELECT schemaevo.restore(%s)",
                 db.kept_id("public.parent", "b"))
    assert db.owner.run("TABLE parent") == [(1, 10)]

    db.migrate("ALTER TABLE child RENAME b TO c")
    db.admin.run("SELECT schemaevo.restore(%s)",
                 db.kept_id("public.child", "x"))
    assert db.owner.values(
        "SELECT indexdef FROM pg_indexes WHERE tablename = 'child'") == [
        "CREATE INDEX new_b ON public.child USING btree (x, c)"]

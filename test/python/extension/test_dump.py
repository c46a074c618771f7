"""The record and the kept data come back from pg_dump, and still work."""

import pytest

from harness import Server
from support import shop
from support.database import Database


@pytest.fixture(scope="module")
def original(installation):
    with (Server(installation) as server,
          Database.create(server, guarded=False) as database):
        yield database


@pytest.fixture(scope="module")
def state(original):
    return shop.build(original)


@pytest.fixture(scope="module")
def archive(original, state):
    path = original.server.folder / "shop.dump"
    original.server.run("pg_dump", "-Fc", "-f", path, original.name)
    return path


@pytest.fixture
def copy(original):
    with Database.create(original.server, guarded=False) as database:
        yield database


def restore(copy, archive, *options, mode=None, check=True):
    env = copy.server.env
    if mode:
        env["PGOPTIONS"] = f"-c schemaevo.mode={mode}"
    return copy.server.run("pg_restore", "--exit-on-error", *options, "-d",
                           copy.name, archive, env=env, check=check)


def restore_as_told(copy, archive, *options):
    """It may need the guard off, but then the error has to say so."""
    attempt = restore(copy, archive, "-1", *options, check=False)
    if attempt.returncode != 0:
        assert "schemaevo.mode" in attempt.stderr
        restore(copy, archive, *options, mode="off")


def assert_restored(copy, state):
    shop.assert_same_state(copy, state)
    shop.assert_enforcing(copy, state)


def test_plain(original, state, copy):
    script = original.server.run("pg_dump", original.name).stdout
    copy.server.sql(script, copy.name)
    assert_restored(copy, state)


@pytest.mark.parametrize("option", ["-j4", "-1"])
def test_archive(archive, state, copy, option):
    restore(copy, archive, option)
    assert_restored(copy, state)


def test_guards_before_a_partitions_rows(archive, state, copy):
    """A parallel restore is free to choose this order."""
    entries = copy.server.run("pg_restore", "-l", archive).stdout.splitlines()
    rows, = [each for each in entries if "TABLE DATA public event_low" in each]
    entries.remove(rows)
    order = copy.server.folder / "order.list"
    order.write_text("\n".join([*entries, rows, ""]))
    restore(copy, archive, "-L", order)
    assert_restored(copy, state)


def test_only_a_superuser_loads_a_retired_column(original, state):
    original.owner.fails("SE003", """
        SET LOCAL check_function_bodies = off; SET LOCAL row_security = off;
        SELECT set_config('search_path', '', true);
        INSERT INTO public.event_low VALUES (2, 'e2')""")


def test_clean(archive, state, copy):
    restore(copy, archive)
    copy.owner.run("ALTER TABLE customer DROP city")
    restore_as_told(copy, archive, "--clean", "--if-exists")
    assert_restored(copy, state)


def test_data_only(original, archive, state, copy):
    data = original.server.folder / "data.dump"
    original.server.run("pg_dump", "-Fc", "--data-only", "-f", data,
                        original.name)
    restore(copy, archive, "--schema-only")
    restore_as_told(copy, data, "--data-only")
    assert_restored(copy, state)


def test_backup_by_an_ordinary_role(original, state, copy):
    original.admin.run("CREATE ROLE backup LOGIN IN ROLE pg_read_all_data")
    dump = original.server.run("pg_dump", "-U", "backup", original.name)
    assert dump.stderr == ""
    copy.server.sql(dump.stdout, copy.name)
    assert_restored(copy, state)


def test_dump_of_a_restored_database(archive, state, copy):
    restore(copy, archive)
    with Database.create(copy.server, guarded=False) as second:
        copy.server.sql(copy.server.run("pg_dump", copy.name).stdout,
                        second.name)
        assert_restored(second, state)


def test_one_table_restores_beside_the_record(original, state):
    """A partial restore is ordinary DDL in a guarded database."""
    script = original.server.run("pg_dump", "-t", "item", original.name).stdout
    with Database.create(original.server) as other:
        other.server.sql(script, other.name)
        assert other.owner.values("SELECT qty FROM item ORDER BY id") == [5, 6]
        other.owner.held("ALTER TABLE item RENAME qty TO amount")


def test_schema_only_lists_its_retired_columns(archive, copy):
    restore(copy, archive, "--schema-only")
    assert copy.admin.run("""
        SELECT table_name, count(*) FROM schemaevo.kept
        GROUP BY 1 ORDER BY 1""") == [("public.customer", 2),
                                      ("public.event", 1)]
    copy.admin.run("SELECT schemaevo.purge(id, 'empty') FROM schemaevo.kept")
    assert copy.owner.columns("customer") == ["id", "name", "city", "phone"]
    assert copy.owner.columns("event_low") == ["id"]

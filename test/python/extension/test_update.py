"""Released scripts are frozen, and every way to a version gives one database.

A made-up next version stands beside the released ones, with faulty update
scripts to show that the comparison notices them.
"""

import shutil
from contextlib import ExitStack

import pytest

from demo.tour import STEPS, run_steps, start_server
from harness import Installation, Server
from harness.build import SOURCE
from package import control
from package.released import (freeze, install_script, released_versions,
                              violations)
from package.snapshot import Snapshot, assert_same, difference

CURRENT = control(SOURCE, "default_version")
NEXT = CURRENT + "-next"

# Add, rename, drop, narrow and key change.
HISTORY = STEPS[:6]

ADDITIONS = """
CREATE TABLE schemaevo._note (id bigint PRIMARY KEY, body text NOT NULL);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._note', '');
CREATE FUNCTION schemaevo._notes() RETURNS bigint RETURN 1;
REVOKE ALL ON FUNCTION schemaevo._notes FROM PUBLIC;
COMMENT ON FUNCTION schemaevo._notes IS 'counts';
"""

# What users see of the history, less its times and ids.
RECORD = """
    SELECT table_name, column_name, change_class, outcome
    FROM schemaevo.changes ORDER BY id;
    SELECT status, statement FROM schemaevo.proposals ORDER BY id;
    SELECT kind, column_name, schemaevo.kept_rows(id) FROM schemaevo.kept
    ORDER BY 1, 2, 3;
    SELECT table_name, lineage, key_columns FROM schemaevo.lineages
    ORDER BY 1, 2;
"""


@pytest.fixture(scope="module")
def private():
    """An installation of our own, since these tests add scripts to it."""
    with Installation() as installation:
        for version, script in released_versions(SOURCE).items():
            add_script(installation, version, script.read_text())
        add_script(installation, NEXT,
                   install_script(SOURCE).decode() + ADDITIONS)
        yield installation


def add_script(installation, versions, text):
    script = installation.sharedir / f"extension/schemaevo--{versions}.sql"
    script.write_text(text)
    script.chmod(0o644)


def set_default_version(installation, version):
    (installation.sharedir / "extension/schemaevo.control").write_text(
        (SOURCE / "schemaevo.control").read_text().replace(CURRENT, version))


def shop_at(stack, installation, version):
    set_default_version(installation, version)
    server = start_server(stack, installation)
    list(run_steps(server, HISTORY))
    return server


@pytest.mark.parametrize("old, new", [
    *((version, CURRENT) for version in released_versions(SOURCE)),
    (CURRENT, NEXT),
])
def test_fresh_updated_and_restored_are_equal(private, old, new):
    add_script(private, f"{CURRENT}--{NEXT}", ADDITIONS)
    with ExitStack() as stack:
        updated = shop_at(stack, private, old)
        fresh = shop_at(stack, private, new)
        updated.sql("ALTER EXTENSION schemaevo UPDATE", "shop", "dba")
        assert updated.sql(RECORD, "shop") == fresh.sql(RECORD, "shop")
        after_update = Snapshot(updated, "shop")
        assert f"version: {new}" in after_update.schema
        assert_same(Snapshot(fresh, "shop").schema, after_update.schema)

        dump = updated.run("pg_dump", "shop").stdout
        fresh.sql("CREATE DATABASE restored OWNER app")
        fresh.sql(dump, "restored", "dba")
        restored = Snapshot(fresh, "restored")
        assert_same(after_update.schema, restored.schema)
        assert_same(after_update.rows, restored.rows)


def test_a_faulty_update_script_is_noticed(private):
    faults = {
        "body text NOT NULL": ("text NOT NULL", "text"),
        "dumped: schemaevo._note": ("SELECT pg_catalog", "--"),
        "RETURN 1": ("RETURN 1", "RETURN 2"),
        "REVOKE ALL ON FUNCTION schemaevo._notes": ("REVOKE", "--"),
        "'counts'": ("COMMENT", "--"),
    }
    script = ADDITIONS
    for right, wrong in faults.values():
        script = script.replace(right, wrong)
    add_script(private, f"{CURRENT}--{NEXT}", script)
    with Server(private) as server:
        server.sql("CREATE DATABASE fresh; CREATE DATABASE updated")
        server.sql(f"CREATE EXTENSION schemaevo VERSION '{NEXT}'", "fresh")
        server.sql(f"CREATE EXTENSION schemaevo VERSION '{CURRENT}';"
                   f"ALTER EXTENSION schemaevo UPDATE TO '{NEXT}'", "updated")
        lost = [line for line in difference(
            Snapshot(server, "fresh").schema,
            Snapshot(server, "updated").schema).splitlines() if line[0] == "-"]
    for text in faults:
        assert any(text in line for line in lost), text


@pytest.mark.parametrize("kind, name", [
    ("TABLE", "_change"), ("FUNCTION", "_approvals")])
def test_a_newer_library_asks_for_the_update(private, kind, name):
    """The made-up older version has one thing under another name."""
    add_script(private, "older", install_script(SOURCE).decode()
               + f"ALTER {kind} schemaevo.{name} RENAME TO _older;")
    add_script(private, f"older--{CURRENT}",
               f"ALTER {kind} schemaevo._older RENAME TO {name};")
    migration = """BEGIN;
        ALTER TABLE item RENAME qty TO amount;
        ALTER TABLE item DROP fax;
        COMMIT"""
    with Server(private) as server:
        server.sql("""
            CREATE TABLE item (qty int, fax text);
            CREATE EXTENSION schemaevo VERSION 'older';
            SELECT schemaevo.open_window(user::text, '1 hour', 'a deploy')""")
        with pytest.raises(RuntimeError,
                           match="Run ALTER EXTENSION schemaevo UPDATE"):
            server.sql(migration)
        server.sql(f"ALTER EXTENSION schemaevo UPDATE TO '{CURRENT}'")
        server.sql(migration)
        assert server.sql("SELECT column_name FROM schemaevo.changes "
                          "ORDER BY id").split() == ["qty", "fax"]


def test_released_scripts_have_not_changed():
    assert violations(SOURCE) == []


def test_a_change_after_a_release_is_noticed(tmp_path):
    shutil.copytree(SOURCE / "sql", tmp_path / "sql")
    settings = tmp_path / "schemaevo.control"
    settings.write_text("default_version = '98.0.0'\n")
    frozen = freeze(tmp_path)
    assert released_versions(tmp_path)["98.0.0"] == frozen
    assert violations(tmp_path) == []
    with pytest.raises(ValueError, match="already been released"):
        freeze(tmp_path)

    (tmp_path / "sql/install/98_notes.sql").write_text(ADDITIONS)
    assert "raise default_version" in violations(tmp_path)[0]
    settings.write_text("default_version = '99.0.0'\n")
    assert violations(tmp_path) == []

    frozen.write_text("-- edited")
    assert violations(tmp_path) == [
        "sql/released/schemaevo--98.0.0.sql was released, and has changed or "
        "gone"]

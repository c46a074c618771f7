"""Released scripts are frozen, and update scripts follow from the sources.

The tests release today's version in a copy of the tree, and make up the next.
"""

import shutil

import pytest

from harness import Installation, Server
from harness.build import SOURCE
from package import control
from package.released import assemble, freeze, violations
from support import releases
from support.snapshot import Snapshot, assert_same, difference

CURRENT = control(SOURCE, "default_version")
RELEASED, NEXT = "98.0.0", "100.0.0"

# Internal objects change in ways that CREATE OR REPLACE would refuse.
FUNCTIONS = {RELEASED: """
    CREATE TYPE schemaevo._pair AS (a int);
    CREATE FUNCTION schemaevo._deleted() RETURNS int RETURN 1;
    CREATE FUNCTION schemaevo._edited_one(a int) RETURNS int RETURN a;
    CREATE VIEW schemaevo._note_detail AS
        SELECT schemaevo._edited_one(1) AS n, schemaevo._deleted() AS extra;
    CREATE FUNCTION schemaevo._details(schemaevo._pair)
        RETURNS SETOF schemaevo._note_detail
        BEGIN ATOMIC TABLE schemaevo._note_detail; END;
    CREATE OR REPLACE VIEW schemaevo.notes AS
        SELECT n FROM schemaevo._note_detail;
""", NEXT: """
    CREATE TYPE schemaevo._pair AS (b text, a bigint);
    CREATE FUNCTION schemaevo._edited_one(b int) RETURNS bigint RETURN b + 1;
    CREATE VIEW schemaevo._note_detail AS
        SELECT schemaevo._edited_one(1) AS m;
    CREATE OR REPLACE VIEW schemaevo.notes AS
        SELECT m::int AS n, 'new' AS added FROM schemaevo._note_detail;
    CREATE OR REPLACE FUNCTION schemaevo.count_notes() RETURNS int RETURN 1;
    COMMENT ON FUNCTION schemaevo.count_notes IS 'counts';
"""}

TABLE = """
    CREATE TABLE schemaevo._note (id bigint PRIMARY KEY, body text NOT NULL);
    SELECT pg_catalog.pg_extension_config_dump('schemaevo._note', '');
"""


def write(tree, name, text):
    (tree / name).parent.mkdir(parents=True, exist_ok=True)
    (tree / name).write_text(text)


def become(tree, version):
    write(tree, "schemaevo.control", (SOURCE / "schemaevo.control")
          .read_text().replace(CURRENT, version))
    write(tree, "sql/functions/overview/notes.sql", FUNCTIONS[version])


@pytest.fixture
def tree(tmp_path):
    """The SQL and its makefiles, just after the made-up release."""
    shutil.copytree(SOURCE / "sql", tmp_path / "sql")
    shutil.copy(SOURCE / "Makefile", tmp_path)
    with open(tmp_path / "sql/functions/overview/order", "a") as order:
        order.write("notes\n")
    become(tmp_path, RELEASED)
    freeze(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def private():
    """A server with an installation of its own, to add scripts to."""
    with Installation() as installation, Server(installation) as server:
        yield server


def fresh_and_updated(server, tree, migration):
    """The two ways to the next version, which adds a table."""
    scripts = {RELEASED: assemble(tree, RELEASED)}
    become(tree, NEXT)
    write(tree, "sql/tables/overview.sql", TABLE)
    write(tree, f"sql/updates/{RELEASED}/tables/overview.sql", migration)
    for versions in (NEXT, f"{RELEASED}--{NEXT}"):
        scripts[versions] = assemble(tree, versions)
    for versions, text in scripts.items():
        path = (server.installation.sharedir
                / f"extension/schemaevo--{versions}.sql")
        path.write_bytes(text)
        path.chmod(0o644)

    schemas = []
    for version, then in (
            (NEXT, ""),
            (RELEASED, f"ALTER EXTENSION schemaevo UPDATE TO '{NEXT}'")):
        server.sql("DROP DATABASE IF EXISTS made; CREATE DATABASE made")
        server.sql(f"""
            CREATE EXTENSION schemaevo VERSION '{version}';
            SET schemaevo.mode = off;
            CREATE VIEW mine AS SELECT n FROM schemaevo.notes;
            RESET schemaevo.mode;
            {then}""", "made")
        assert server.sql("TABLE mine", "made") == "2"
        schemas.append(Snapshot(server, "made").schema)
    return schemas


def test_changed_functions_and_views_need_no_migration(private, tree):
    fresh, updated = fresh_and_updated(private, tree, TABLE)
    assert f"version: {NEXT}" in updated
    assert_same(fresh, updated)


def test_a_faulty_migration_is_noticed(private, tree):
    faults = {
        "body text NOT NULL": ("text NOT NULL", "text"),
        "dumped: schemaevo._note": ("SELECT pg_catalog", "--"),
    }
    migration = TABLE + """
        REVOKE ALL ON schemaevo.notes FROM PUBLIC;
        COMMENT ON TABLE schemaevo._note IS 'stray';
        CREATE FUNCTION schemaevo.stray() RETURNS int RETURN 2;"""
    for right, wrong in faults.values():
        migration = migration.replace(right, wrong)
    differing = [line for line in difference(
        *fresh_and_updated(private, tree, migration)).splitlines()
        if line[0] in "+-"]
    for text in (*faults, "GRANT SELECT ON TABLE schemaevo.notes", "'stray'",
                 "RETURN 2"):
        assert any(text in line for line in differing), text


def test_an_update_has_the_migrations_since_its_release_in_order(tree):
    become(tree, NEXT)
    marks = [f"-- {stage} since {version}\n" for stage in ("tables", "data")
             for version in ("0.1.0", RELEASED)]
    for mark in marks:
        _, stage, _, version = mark.split()
        write(tree, f"sql/updates/{version}/{stage}/mark.sql", mark)

    def found(version):
        script = assemble(tree, f"{version}--{NEXT}").decode()
        return sorted((part for part in [*marks, FUNCTIONS[NEXT]]
                       if part in script), key=script.index)

    assert found("0.1.0") == [*marks[:2], FUNCTIONS[NEXT], *marks[2:]]
    assert found(RELEASED) == [marks[1], FUNCTIONS[NEXT], marks[3]]


def test_released_scripts_have_not_changed():
    assert violations(SOURCE) == []


def test_a_change_after_a_release_is_noticed(tree):
    assert violations(tree) == []
    with pytest.raises(ValueError, match="already been released"):
        freeze(tree)

    write(tree, "sql/functions/overview/notes.sql", FUNCTIONS[NEXT])
    assert "raise default_version" in violations(tree)[0]
    become(tree, NEXT)
    assert violations(tree) == []

    frozen = f"sql/released/schemaevo--{RELEASED}.sql"
    stray = "sql/released/schemaevo--99.0.0.sql"
    write(tree, frozen, "-- edited")
    write(tree, stray, "")
    assert violations(tree) == [
        f"{frozen} was released, and has changed or gone",
        f'{stray} was not put there by "make freeze"']
    with pytest.raises(ValueError, match="has changed or gone"):
        freeze(tree)


def test_a_release_that_the_history_lacks_is_skipped(monkeypatch):
    monkeypatch.setitem(releases.COMMITS, "0.1.0", "1234567" + "0" * 33)
    with pytest.raises(pytest.skip.Exception,
                       match="commit 1234567, which is not in this checkout"):
        releases.install_release("0.1.0", None)

"""pg_upgrade carries the record and the kept data to a newer server."""

import os

import pytest

from harness import Installation, Server, versions
from support import deferred, shop
from support.database import Database


def column_marks(installation):
    """Some builds give every column an option that no other server takes."""
    with Server(installation) as server:
        return server.sql("""
            CREATE TABLE probe (a int);
            SELECT attoptions FROM pg_attribute
            WHERE attrelid = 'probe'::regclass AND attname = 'a'""")


@pytest.fixture
def older(installation):
    """A build that pg_upgrade can start from, even without the extension."""
    marks = column_marks(installation)
    if not marks:
        yield installation
        return
    if not os.environ.get("MAY_FETCH_SERVER"):
        pytest.skip(f"this build marks new columns with {marks}; "
                    "make test-upgrade starts from conda-forge's instead")
    major = installation.major
    prefix = versions.conda_prefix(f"postgresql-{major}",
                                   f"postgresql={major}")
    with Installation(str(prefix / "bin" / "pg_config")) as staged:
        yield staged


@pytest.fixture
def newest(older):
    major = max(versions.SUPPORTED)
    if older.major == major:
        pytest.skip("there is no newer server to upgrade to")
    try:
        staged = Installation(versions.pg_config_for(major))
    except versions.Unavailable as reason:
        if os.environ.get("MAY_FETCH_SERVER"):
            raise
        pytest.skip(str(reason))
    with staged:
        yield staged


def pg_upgrade(old, new, *options):
    """From a server that has been stopped."""
    # The two must agree, and their defaults differ.
    for server in (old, new):
        server.run_as_server("pg_checksums", "--disable", "--no-sync",
                             server.data, check=False)
    return new.run_as_server(
        "pg_upgrade", "--no-sync", "-U", "postgres", *options,
        "-b", old.installation.bindir, "-d", old.data,
        "-B", new.installation.bindir, "-D", new.data, check=False)


def test_an_unfinished_copy_fails_the_check(older, newest):
    new = Server(newest)
    try:
        new.init()
        with Server(older, max_worker_processes=0) as old:
            with Database.create(old) as db:
                values = deferred.drop_note(db)
            old.stop()
            assert pg_upgrade(old, new, "--check").returncode != 0
            [report] = new.data.rglob("tables_using_reg.txt")
            assert "call_schemaevo_maintain_first" in report.read_text()

            old.start()
            old.sql("CALL schemaevo.maintain()", db.name)
            old.stop()
            upgrade = pg_upgrade(old, new)
            assert upgrade.returncode == 0, upgrade.stdout
        new.start()
        with Database(new, db.name) as copy:
            deferred.assert_kept(copy, values)
    finally:
        new.remove()


def test_pg_upgrade(older, newest):
    new = Server(newest)
    try:
        new.init()
        with Server(older) as old:
            with Database.create(old, guarded=False) as original:
                state = shop.build(original)
            old.stop()
            upgrade = pg_upgrade(old, new)
            assert upgrade.returncode == 0, upgrade.stdout + "".join(
                log.read_text()[-1500:]
                for log in new.data.rglob("pg_upgrade_dump_*.log"))
        new.start()
        with Database(new, original.name) as copy:
            shop.assert_same_state(copy, state)
            shop.assert_enforcing(copy, state)
    finally:
        new.remove()

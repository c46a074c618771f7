"""pg_upgrade carries the record and the kept data to a newer server."""

import os

import pytest

from harness import Installation, Server, versions
from support import shop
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


def test_pg_upgrade(older, newest):
    new = Server(newest)
    try:
        new.init()
        with Server(older) as old:
            with Database.create(old, guarded=False) as original:
                state = shop.build(original)
            old.stop()
            # The two must agree, and their defaults differ.
            for server in (old, new):
                server.run_as_server("pg_checksums", "--disable", "--no-sync",
                                     server.data, check=False)
            upgrade = new.run_as_server(
                "pg_upgrade", "--no-sync", "-U", "postgres",
                "-b", older.bindir, "-d", old.data,
                "-B", newest.bindir, "-D", new.data, check=False)
            assert upgrade.returncode == 0, upgrade.stdout + "".join(
                log.read_text()[-1500:]
                for log in new.data.rglob("pg_upgrade_dump_*.log"))
        new.start()
        with Database(new, original.name) as copy:
            shop.assert_same_state(copy, state)
            shop.assert_enforcing(copy, state)
    finally:
        new.remove()

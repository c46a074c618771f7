import signal

import pytest

from harness import Installation, Server
from support.database import ITEM, Database


def pytest_configure():
    Server.tune_for_tests()
    # A run that is terminated removes its servers, as on Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@pytest.fixture(scope="session")
def installation():
    with Installation() as staged:
        yield staged


@pytest.fixture
def server(installation):
    """A fresh server, whose "postgres" database has the extension."""
    with Server(installation) as started:
        started.sql("CREATE EXTENSION schemaevo")
        yield started


@pytest.fixture(scope="module")
def cluster(installation):
    """One server for a file's tests, which each take a database of it."""
    with Server(installation) as server:
        yield server


@pytest.fixture
def db(cluster):
    """A fresh database with the extension, and the table "item"."""
    with Database.create(cluster) as database:
        database.owner.run(ITEM)
        yield database
    assert not cluster.faults()

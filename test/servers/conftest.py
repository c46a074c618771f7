import pytest

from harness import Server
from trials.database import ITEM, Database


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

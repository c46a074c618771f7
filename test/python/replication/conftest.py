import pytest

from support.pipeline import Pair, started


@pytest.fixture(scope="session")
def servers(installation):
    with started(installation) as source, started(installation) as target:
        yield source, target
        for server in (source, target):
            assert not server.faults()


@pytest.fixture
def pair(servers):
    with Pair(*servers) as made:
        yield made

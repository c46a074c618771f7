import signal

import pytest

from harness import Installation, Server


def pytest_configure():
    """A run that is terminated removes its servers, as on Ctrl-C."""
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

"""One server for a module, and a fresh workshop on it for each test."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Installation, Server
from support.workshop import Workshop, prepare


@pytest.fixture(scope="module")
def shop_server(installation: Installation) -> Iterator[Server]:
    with Server(installation) as server:
        prepare(server)
        yield server
        assert not server.faults()


@pytest.fixture
def shop(shop_server: Server, tmp_path: Path) -> Workshop:
    return Workshop(shop_server, tmp_path)

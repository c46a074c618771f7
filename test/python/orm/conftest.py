"""A shop database that an ordinary role migrates, and its DBA."""

import re

import pytest

from harness import Server
from support.database import Database


class Shop(Database):
    def sql(self, script):
        return self.server.sql(script, self.name)

    def columns(self, table):
        return ", ".join(map(" ".join, self.admin.column_types(table).items()))

    def held(self, result, change_class):
        """The proposal that a tool's failed run told its user about."""
        output = result.stdout + result.stderr
        assert result.returncode != 0, output
        named = re.search(r"schemaevo\.approve\((\d+)", output)
        assert named, output
        assert self.sql("SELECT id, change_class, proposed_by "
                        "FROM schemaevo.pending"
                        ) == f"{named[1]}|{change_class}|app"
        return int(named[1])

    def status(self, proposal):
        return self.sql(
            f"SELECT status FROM schemaevo.proposals WHERE id = {proposal}")

    def kept_text(self, kind, column):
        """Everything kept of one column, as text."""
        return self.sql(f"""
            SELECT schemaevo.kept_rows(id) FROM schemaevo.kept
            WHERE kind = '{kind}' AND column_name = '{column}'""")


@pytest.fixture
def stock_shop(installation):
    with Server(installation) as server:
        server.sql("CREATE ROLE app LOGIN; CREATE DATABASE shop OWNER app")
        with Shop(server, "shop") as shop:
            yield shop
        assert not server.faults()


@pytest.fixture
def shop(stock_shop):
    stock_shop.sql("CREATE EXTENSION schemaevo")
    return stock_shop

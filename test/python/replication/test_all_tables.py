"""Installing where a publication would send the extension's own tables."""

import pytest

from support.pipeline import ITEM, ROWS, Link
from support.session import raises

pytestmark = pytest.mark.slow

INSTALL = "CREATE EXTENSION schemaevo"
GO_AHEAD = "SET schemaevo.allow_all_tables = on"


@pytest.fixture
def stock(pair):
    """A link FOR ALL TABLES between databases that lack the extension."""
    link = Link(pair.database(pair.source.server, extension=False),
                pair.database(pair.target.server, extension=False))
    for node in (link.source, link.target):
        node.sql(ITEM, "app")
    link.source.sql(f"CREATE PUBLICATION {link.name} FOR ALL TABLES")
    return link.subscribe().sync()


def assert_rows_flow(link):
    """Even after the source has written its log, a proposal and the vault."""
    link.source.owner.held("ALTER TABLE item RENAME qty TO amount")
    link.source.sql("CREATE TABLE old (id int)", "app")
    link.source.sql("DROP TABLE old;" + ROWS, "app")
    link.agree()


def warnings(node):
    return node.admin.values(
        "SELECT value FROM schemaevo.status() WHERE item = 'warning'")


def test_it_is_refused_until_the_subscribers_are_ready(stock):
    first_line = stock.source.admin.fails("55000", INSTALL).splitlines()[0]
    assert f'"{stock.name}"' in first_line
    assert "create the extension on each subscriber" in first_line
    assert GO_AHEAD in first_line

    stock.target.sql(INSTALL)
    stock.source.sql(f"{GO_AHEAD}; {INSTALL}")
    assert_rows_flow(stock)
    assert f'"{stock.name}" takes in' in warnings(stock.source)[0]
    assert stock.target.sql("TABLE schemaevo.changes") == []


def test_a_narrower_publication_can_take_its_place(stock):
    stock.source.sql(f"""
        BEGIN;
        DROP PUBLICATION {stock.name};
        CREATE PUBLICATION {stock.name} FOR TABLES IN SCHEMA public;
        COMMIT""")
    stock.source.sql(INSTALL)
    assert_rows_flow(stock)
    assert warnings(stock.source) == []


def test_a_subscriber_that_was_forgotten_resumes_with_the_extension(stock):
    stock.source.sql(f"{GO_AHEAD}; {INSTALL}")
    stock.source.owner.held("ALTER TABLE item RENAME qty TO amount")
    stock.target.until(lambda: stock.target.value(
        "SELECT apply_error_count FROM pg_stat_subscription_stats"
        f" WHERE subname = '{stock.name}'"))
    stock.target.sql(INSTALL)
    assert_rows_flow(stock)


@pytest.mark.parametrize("load", ["", "LOAD 'schemaevo';"])
@pytest.mark.parametrize("what", ["ALL TABLES", "TABLES IN SCHEMA schemaevo"])
def test_only_the_setting_lets_it_through(pair, load, what):
    node = pair.database(pair.source.server, extension=False)
    node.sql(f"{load} CREATE SCHEMA schemaevo;"
             f"CREATE PUBLICATION p FOR {what}")
    for refusing in ("SET schemaevo.allow_all_tables = off",
                     "RESET schemaevo.allow_all_tables"):
        node.sql(refusing)
        node.admin.fails("55000", INSTALL)
    node.sql(f"{GO_AHEAD}; {INSTALL}")
    assert node.value("SHOW schemaevo.allow_all_tables") == "on"


def test_a_later_publication_is_named_and_fails_a_bare_subscriber(pair):
    link = Link(pair.source, pair.database(pair.target.server, False))
    link.source.sql(f"CREATE PUBLICATION {link.name} FOR ALL TABLES")
    assert f'"{link.name}" takes in' in warnings(link.source)[0]
    with raises("3F000", "schemaevo"):
        link.subscribe()


@pytest.mark.parametrize("options", ["", "--clean --if-exists"])
def test_a_dump_with_such_a_publication_restores(pair, options):
    source, server = pair.source, pair.source.server
    source.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    copy = pair.database(server, extension=False)
    if options:
        copy.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    server.run("sh", "-ec", f"pg_dump -Fc {source.name} |"
               f" pg_restore -1 {options} -d {copy.name}")
    assert '"everything" takes in' in warnings(copy)[0]

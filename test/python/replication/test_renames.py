"""What a pipeline stores by name stays with its object, in every mode."""

import pytest

from support.pipeline import ITEM, ROWS

pytestmark = pytest.mark.slow


def by_hand(link, script):
    """On both sides, where nothing is judged or sent."""
    link.sync()
    for database in (link.source, link.target):
        database.sql(f"SET LOCAL schemaevo.mode = off; {script}")


@pytest.mark.parametrize("rename, table, column", [
    ("ALTER TABLE shop.item RENAME qty TO amount", "shop.item", "amount"),
    ("ALTER TABLE shop.item RENAME TO stock", "shop.stock", "qty"),
    ("CREATE ROLE leaver; ALTER TABLE shop.item OWNER TO leaver;"
     "REASSIGN OWNED BY leaver TO app; DROP ROLE leaver;"
     "ALTER TABLE shop.item RENAME TO stock", "shop.stock", "qty"),
    ("ALTER TABLE shop.item SET SCHEMA public", "public.item", "qty"),
    ("ALTER SCHEMA shop RENAME TO store", "store.item", "qty")])
def test_source_goes_on_sending(pair, rename, table, column):
    link = pair.link(
        "FOR TABLE shop.item",
        "CREATE SCHEMA shop; " + ITEM.replace("item", "shop.item"),
        ROWS.replace("item", "shop.item"))
    by_hand(link, rename)
    pair.source.sql(f"ALTER TABLE {table} DROP {column}", "app")
    link.sync()
    assert pair.target.sql(
        "SELECT table_name, operation, outcome FROM schemaevo.received"
    ) == [(table, "drop_column", "applied")]


def test_column_that_the_source_dropped(pair):
    link = pair.link()
    pair.target.sql("SELECT schemaevo.set_policy('drop_column', 'deny')")
    pair.source.sql("SELECT schemaevo.set_policy('drop_column', 'allow')")
    pair.source.sql("ALTER TABLE item DROP qty", "app")
    link.sync()
    pair.target.sql("SET LOCAL schemaevo.mode = off;"
                    "ALTER TABLE item RENAME qty TO old_qty")
    assert pair.target.sql(
        "SELECT value FROM schemaevo.status()"
        " WHERE item = 'dropped on the source'"
    ) == [("column public.item.old_qty stays, as its drop was declined",)]


def test_subscription_keeps_its_messages(pair):
    link = pair.link()
    pair.source.sql("ALTER TABLE item ADD x int", "app")
    link.sync()
    pair.target.sql("SET LOCAL schemaevo.mode = off;"
                    f"ALTER SUBSCRIPTION {link.name} RENAME TO renamed")
    assert pair.target.sql(
        "SELECT subscription FROM schemaevo.received") == [("renamed",)]
    pair.source.sql("ALTER TABLE item ADD y int", "app")
    pair.target.until(lambda: "y" in pair.target.columns())


def test_proposal_names_its_message(pair):
    link = pair.link()
    pair.source.migrate("ALTER TABLE item RENAME qty TO amount")
    link.approve("rename_column")
    link.agree()
    assert pair.target.sql(
        "SELECT statement, operation FROM schemaevo.proposals"
        " JOIN schemaevo.received USING (message_id)"
    ) == [("ALTER TABLE public.item RENAME COLUMN qty TO amount",
           "rename_column")]

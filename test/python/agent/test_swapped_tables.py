"""The agent follows a swap's columns, and never its temporary names."""

import pytest

from support.session import raises
from support.workshop import READER

pytestmark = pytest.mark.slow

SWAP = """
    BEGIN;
    CREATE TABLE item_new AS SELECT id, sku, qty AS amount FROM item;
    ALTER TABLE item_new ADD PRIMARY KEY (id);
    ALTER TABLE item RENAME TO item_old;
    ALTER TABLE item_new RENAME TO item;
    COMMIT;
    DROP TABLE item_old CASCADE"""


@pytest.mark.parametrize("mapping, proposed", [("NULL", "1"), ("'{}'", "0")])
def test_a_guessed_rename_stands_unless_it_is_denied(shop, mapping, proposed):
    shop.consumer({"a.sql": READER})
    with raises("SE001"):
        shop.sql(SWAP, "app")
    shop.run()
    shop.sql(f"SELECT schemaevo.approve(id, mapping => {mapping})"
             " FROM schemaevo.pending")
    shop.sql(SWAP, "app")
    shop.run()

    assert shop.requests()[0]["title"] == (
        "Follow the rename of public.item.qty to amount")
    assert shop.sql("SELECT count(*) FROM schemaevo.patches"
                    " WHERE status = 'proposed'") == proposed
    assert shop.sql("SELECT count(*) FROM schemaevo.patches"
                    " WHERE diff ~ 'item_(old|new)'") == "0"

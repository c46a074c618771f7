"""Generated columns, as PostgreSQL 18 can alter and publish them."""

import pytest

from harness import Installation
from harness.versions import Unavailable, pg_config_for
from support.pipeline import ITEM, Pair, started
from support.session import raises

pytestmark = pytest.mark.slow

TOTAL = "ALTER TABLE item ADD total int GENERATED ALWAYS AS (qty * 2) STORED"
TRIPLE = "ALTER TABLE item ALTER total SET EXPRESSION AS (qty * 3)"


@pytest.fixture(scope="module")
def newest():
    try:
        pg_config = pg_config_for(18)
    except Unavailable as reason:
        pytest.skip(str(reason))
    with Installation(pg_config) as installation:
        with started(installation) as source, started(installation) as target:
            yield source, target


def test_new_expression_is_held_and_repeated(newest):
    with Pair(*newest) as pair:
        link = pair.link(schema=f"{ITEM}; {TOTAL}")
        pair.source.migrate(f"{TRIPLE}; INSERT INTO item VALUES (3, 'tea', 3)")
        link.approve("convert_type")
        link.agree()


def test_no_copy_closes_the_seam_of_a_rejected_expression(newest):
    with Pair(*newest) as pair:
        link = pair.link(schema=f"{ITEM}; {TOTAL}")
        pair.source.migrate(f"{TRIPLE}; ALTER TABLE item ADD x serial")
        link.reject("convert_type")
        link.sync()
        with raises("55000", "is generated here"):
            pair.target.fill_from_source("total")
        pair.target.fill_from_source("x", ", recopy => true")
        assert pair.target.open_seams() == [("total", "replication")]


def test_published_generated_column_arrives_as_a_plain_one(newest):
    with Pair(*newest) as pair:
        link = pair.link(
            "FOR TABLE item WITH (publish_generated_columns = stored)")
        for change in (f"{TOTAL}; INSERT INTO item VALUES (3, 'tea', 3)",
                       TRIPLE):
            pair.source.migrate(change)
            link.sync()
            assert pair.target.open_seams() == [("total", "replication")]
            pair.target.fill_from_source("total")
            link.agree()


def test_virtual_column_stays_one_where_it_can(newest, servers):
    for target in (newest[1], servers[1]):
        with Pair(newest[0], target) as pair:
            link = pair.link()
            pair.source.migrate(TOTAL.replace("STORED", "VIRTUAL")
                                + "; UPDATE item SET qty = 0 WHERE id = 1")
            link.agree()
            assert pair.target.open_seams() == []
            is_new = pair.target.value(
                "SELECT current_setting('server_version_num')::int >= 180000")
            assert pair.target.value(
                "SELECT attgenerated FROM pg_attribute WHERE attname = 'total'"
                " AND attrelid = 'item'::regclass") == ("v" if is_new else "s")

            # Stored, this one would have to be computed for every row.
            pair.source.migrate("ALTER TABLE item ADD share int"
                                " GENERATED ALWAYS AS (100 / qty) VIRTUAL")
            link.sync()
            assert pair.target.open_seams() == (
                [] if is_new else [(None, "replication")])

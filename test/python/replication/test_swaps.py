"""A target repeats a swap, and judges it as one change too."""

import pytest

pytestmark = pytest.mark.slow

SCHEMA = "CREATE SCHEMA marts"
SWAP = ("ALTER TABLE marts.sales RENAME TO sales_old;"
        " ALTER TABLE marts.sales_new RENAME TO sales")


def build(pair, value):
    pair.source.sql("CREATE TABLE marts.sales_new AS"
                    f" SELECT {value} AS total", "app")


def classes(node):
    return [row for row, in node.sql("SELECT change_class FROM"
                                     " schemaevo.history('marts.sales')"
                                     " WHERE outcome <> 'held' AND"
                                     " change_class <> 'move_readers'")]


@pytest.fixture
def link(pair):
    made = pair.link("FOR TABLES IN SCHEMA marts", SCHEMA, rows="")
    pair.source.sql("CREATE TABLE marts.sales_new AS SELECT 1 AS total;"
                    " ALTER TABLE marts.sales_new RENAME TO sales", "app")
    made.agree("marts.sales")
    return made


@pytest.mark.parametrize("swap", [
    SWAP,
    "DROP TABLE marts.sales; ALTER TABLE marts.sales_new RENAME TO sales"])
def test_an_unchanged_swap_needs_nobody(pair, link, swap):
    pair.target.sql("CREATE VIEW report AS TABLE marts.sales")
    for value in (2, 3):
        build(pair, value)
        pair.source.sql(swap, "app")
        pair.source.sql("DROP TABLE IF EXISTS marts.sales_old", "app")
        link.agree("marts.sales")
    assert pair.target.rows("report") == [{"total": 3}]
    assert classes(pair.target) == classes(pair.source)
    assert sorted(classes(pair.target)) == [
        "drop_table", "drop_table", "replace_table", "replace_table"]


def test_the_target_judges_the_differences(pair, link):
    build(pair, "2::smallint")
    pair.source.migrate(f"{SWAP}")
    link.approve("rename_table")  # the window let it by as a rename
    link.approve("narrow_type")
    link.agree("marts.sales")


def test_a_plain_rename_after_a_new_table_waits(pair, link):
    pair.source.migrate("CREATE TABLE marts.other (a int);"
                        " ALTER TABLE marts.sales RENAME TO revenue")
    link.approve("rename_table")
    link.agree("marts.revenue")


def test_a_view_outlasts_a_swap_of_schemas(pair):
    link = pair.link("FOR ALL TABLES", SCHEMA + "; CREATE TABLE marts.sales"
                     " (total int)", "INSERT INTO marts.sales VALUES (1)")
    pair.target.sql("SELECT schemaevo.set_policy('rename_table', 'allow');"
                    "CREATE VIEW report AS TABLE marts.sales")
    pair.source.migrate(
        "CREATE SCHEMA next; CREATE TABLE next.sales AS SELECT 2 AS total;"
        "ALTER SCHEMA marts RENAME TO last; ALTER SCHEMA next RENAME TO marts")
    link.agree("marts.sales")
    assert pair.target.rows("report") == [{"total": 2}]

"""A plain source's catalog is ahead of its stream."""

import pytest

from support.pipeline import ITEM, ROWS
from support.plain import PlainLink

pytestmark = pytest.mark.slow

SALE = "; CREATE TABLE sale (id int PRIMARY KEY, sum int)"
OLD_ROW = "INSERT INTO item VALUES (3, 'tea', 30)"


def test_nothing_that_old_rows_need_goes_while_apply_is_disabled(pair):
    link = PlainLink.between(
        pair, schema=ITEM + "; ALTER TABLE item ADD n text")
    pair.target.sql("SELECT schemaevo.open_window('app', '1 hour', 'test')")
    link.stop()
    link.run("INSERT INTO item VALUES (3, 'tea', 30, '0x')",
             "ALTER TABLE item RENAME qty TO amount",
             "ALTER TABLE item DROP name, ALTER n TYPE int USING 7,"
             " ADD at timestamptz NOT NULL DEFAULT now()",
             "INSERT INTO item VALUES (4, 40, 8)")
    link.catch_up()
    link.catch_up()
    assert pair.target.columns() == {
        "id": "integer", "name": "character varying(20)", "qty": "integer",
        "n": "text", "at": "timestamp with time zone"}
    assert pair.target.kept() == []
    link.alter("ENABLE")
    link.settle()
    assert pair.target.value("SELECT name FROM item WHERE id = 3") == "tea"
    assert ("item", "n") in link.doubted()
    link.mend()
    link.same()


def test_slow_apply_is_no_stall(pair):
    link = PlainLink.between(pair, "FOR TABLE item, sale", ITEM + SALE)
    holder = pair.target.session("app")
    holder.run("BEGIN; LOCK sale")
    link.run("INSERT INTO sale VALUES (1, 1)", OLD_ROW,
             "ALTER TABLE item RENAME qty TO amount")
    link.catch_up()
    assert link.pending() == []
    holder.run("COMMIT")
    assert link.settle(approving=True) == ["rename_column"]
    link.agree()


def test_an_earlier_stall_on_another_table_comes_first(pair):
    link = PlainLink.between(pair, "FOR TABLE item, sale", ITEM + SALE)
    link.run("ALTER TABLE sale RENAME sum TO total",
             "INSERT INTO sale VALUES (1, 1)", OLD_ROW,
             "ALTER TABLE item RENAME qty TO amount",
             "INSERT INTO item VALUES (4, 'cup', 40)")
    link.asks("rename_column")
    link.catch_up()
    assert pair.target.sql("SELECT table_name FROM schemaevo.pending"
                           ) == [("public.sale",)]
    link.settle(approving=True)
    link.agree()
    assert link.doubted() == []


def test_a_stall_on_a_row_is_not_one_on_the_difference(pair):
    link = PlainLink.between(pair)
    pair.target.sql(OLD_ROW)
    link.run(OLD_ROW, "ALTER TABLE item RENAME qty TO amount",
             "INSERT INTO item VALUES (4, 'cup', 40)")
    link.catch_up()
    link.catch_up()
    assert link.pending() == []
    pair.target.sql("DELETE FROM item WHERE id = 3")
    link.settle(approving=True)
    link.agree()


def test_all_that_one_transaction_needs_is_proposed_in_one_call(pair):
    link = PlainLink.between(pair, "FOR TABLE item, sale", ITEM + SALE)
    link.run("""
        ALTER TABLE sale RENAME sum TO total;
        ALTER TABLE item RENAME qty TO amount;
        ALTER TABLE item RENAME name TO title;
        ALTER TABLE item ADD n int;
        INSERT INTO sale VALUES (1, 1);
        INSERT INTO item VALUES (3, 'tea', 30, 1)""")
    link.catch_up()
    assert link.pending() == ["rename_column"] * 3
    assert "n" in pair.target.columns()
    link.decide()
    link.catch_up()
    link.agree()
    assert link.doubted() == []


@pytest.mark.parametrize("script, doubted", [
    # Rows in both shapes, in one transaction.
    ([OLD_ROW + "; ALTER TABLE item RENAME qty TO amount;"
      "INSERT INTO item VALUES (4, 'cup', 40)"], [("item", "amount")]),
    ([OLD_ROW + "; ALTER TABLE item DROP qty;"
      "INSERT INTO item VALUES (4, 'cup')"], []),
    ([OLD_ROW + "; ALTER TABLE item ADD at timestamptz DEFAULT now();"
      "INSERT INTO item VALUES (4, 'cup', 40, NULL)"], []),
    # Rows in a shape that no call saw.
    (["ALTER TABLE item RENAME qty TO q", OLD_ROW,
      "ALTER TABLE item RENAME q TO amount"], [("item", "amount")]),
    (["ALTER TABLE item ADD n int", "INSERT INTO item VALUES (3, '', 0, 1)",
      "ALTER TABLE item DROP n"], []),
    (["ALTER TABLE item ADD n int", "INSERT INTO item VALUES (3, '', 0, 1)",
      "ALTER TABLE item DROP n; ALTER TABLE item ADD n int"], [("item", "n")]),
    (["ALTER TABLE item ADD n int", "INSERT INTO item VALUES (3, '', 0, 1)",
      "ALTER TABLE item DROP n; ALTER TABLE item RENAME qty TO n"],
     [("item", "n")]),
    (["ALTER TABLE item RENAME qty TO n", OLD_ROW,
      "ALTER TABLE item ALTER n TYPE smallint"], [("item", "n")]),
    (["ALTER TABLE item RENAME TO thing",
      "INSERT INTO thing VALUES (3, '', 0)",
      "ALTER TABLE thing RENAME TO item"], [("item", None)]),
    # Rows that break what the column has become.
    (["ALTER TABLE item ADD n int", OLD_ROW, "UPDATE item SET n = id",
      "ALTER TABLE item ALTER n SET NOT NULL"], []),
])
def test_rows_in_other_shapes_get_through(pair, script, doubted):
    link = PlainLink.between(pair)
    link.run(*script)
    link.settle(approving=True)
    assert link.doubted() == doubted
    link.mend()
    link.same()


def test_a_change_in_the_course_of_a_call_is_not_taken_for_a_stray(pair):
    link = PlainLink.between(pair, "FOR ALL TABLES")
    oid = pair.target.value(
        f"SELECT oid FROM pg_subscription WHERE subname = '{link.name}'")
    pair.target.sql(f"SELECT schemaevo._plan_steps({oid}, false)")
    link.stop()
    link.run("ALTER TABLE item RENAME qty TO amount" + SALE + ";"
             "INSERT INTO sale VALUES (1, 1);" + OLD_ROW)
    pair.target.sql("SELECT schemaevo._consult_stream("
                    f"schemaevo._plain_subscription({oid}))")
    link.alter("ENABLE")
    assert link.settle(approving=True) == ["rename_column"]
    link.agree()
    link.agree("sale")
    assert link.doubted() == []


def test_rows_with_the_key_under_its_old_name_can_be_passed_over(pair):
    link = PlainLink.between(pair, "FOR TABLE item, sale", ITEM + SALE)
    link.run(OLD_ROW + "; ALTER TABLE item RENAME id TO item_id;"
             "INSERT INTO sale VALUES (1, 1); UPDATE item SET qty = 0",
             "INSERT INTO item VALUES (4, 'cup', 40)")
    link.asks("rename_column")
    link.decide()
    pair.target.until(
        lambda: link.catch_up() or "both before" in link.status())
    pair.target.sql(f"SELECT schemaevo.skip_change('{link.name}', 'test')")
    link.settle()
    link.agree("sale")
    assert pair.target.sql("SELECT item_id FROM item ORDER BY 1") == [
        (1,), (2,), (4,)]
    assert ("item", None) in link.doubted()


def test_a_table_that_came_and_went_is_passed_over(pair):
    link = PlainLink.between(pair, "FOR ALL TABLES")
    link.run("CREATE TABLE scratch (n int)", "INSERT INTO scratch VALUES (1)",
             "ALTER TABLE scratch ADD m int;"
             "INSERT INTO scratch VALUES (1, 2)",
             "DROP TABLE scratch", OLD_ROW)
    link.settle()
    link.agree()
    assert pair.target.value("SELECT to_regclass('scratch')") is None
    assert pair.target.kept() == []


def test_a_dropped_table_s_foreign_key_does_not_stop_a_truncate(pair):
    link = PlainLink.between(
        pair, "FOR TABLE item, sale",
        ITEM + "; CREATE TABLE sale (item int REFERENCES item)")
    link.run("DROP TABLE sale; TRUNCATE item", OLD_ROW)
    link.settle(approving=True)
    link.agree()


def test_binary_rows_need_the_old_type_even_for_a_widening(pair):
    link = PlainLink.between(pair, options="WITH (binary = true)")
    link.stop()
    link.run(OLD_ROW, "ALTER TABLE item ALTER qty TYPE bigint",
             "INSERT INTO item VALUES (4, 'cup', 5000000000)")
    link.catch_up()
    assert pair.target.columns()["qty"] == "integer"
    link.alter("ENABLE")
    link.settle()
    link.agree()


def test_a_label_is_renamed_after_the_rows_that_have_it(pair):
    link = PlainLink.between(
        pair, schema="CREATE TYPE mood AS ENUM ('ok', 'sad');"
        "CREATE TABLE item (id int PRIMARY KEY, m mood, note text)",
        rows="INSERT INTO item VALUES (1, 'sad')")
    link.stop()
    link.run("INSERT INTO item VALUES (2, 'sad')",
             "ALTER TYPE mood RENAME VALUE 'sad' TO 'low'",
             "ALTER TYPE mood ADD VALUE 'fair' BEFORE 'low'",
             "ALTER TABLE item ADD others mood[]",
             "INSERT INTO item VALUES (3, 'fair', 'not sad', '{ok,low}')")
    link.catch_up()
    assert link.pending() == []
    link.alter("ENABLE")
    assert link.settle(approving=True) == ["rename_value"]
    link.agree()
    assert pair.target.value(
        "SELECT enum_range(NULL::mood)::text") == "{ok,fair,low}"


def test_a_key_changes_after_the_rows_that_need_the_old_one(pair):
    link = PlainLink.between(pair)
    link.stop()
    link.run("UPDATE item SET qty = 0 WHERE id = 1",
             "ALTER TABLE item DROP id, ADD PRIMARY KEY (name)",
             "UPDATE item SET qty = 1 WHERE name = 'pot'",
             "INSERT INTO item VALUES ('tea', 30)")
    link.catch_up()
    assert link.pending() == []
    link.alter("ENABLE")
    assert link.settle(approving=True) == ["change_key"]
    link.same()


def test_a_table_without_a_key(pair):
    link = PlainLink.between(
        pair, schema="CREATE TABLE item (id int, name text, qty int)",
        rows=ROWS + "; ALTER TABLE item REPLICA IDENTITY FULL")
    link.stop()
    link.run("UPDATE item SET qty = 0", "ALTER TABLE item ADD n int DEFAULT 5",
             "UPDATE item SET qty = 1 WHERE id = 1")
    link.catch_up()
    link.alter("ENABLE")
    link.settle()
    link.agree()
    assert link.doubted() == []
    link.run("ALTER TABLE item DROP name", "UPDATE item SET qty = 2")
    link.settle()
    assert link.doubted() == [("item", None)]
    link.mend()
    link.agree()


def test_a_source_without_a_free_slot_is_named(pair):
    link = PlainLink.between(pair)
    hoarder = pair.source.session("postgres")
    hoarder.run("""
        SELECT pg_create_physical_replication_slot('spare' || n, false, true)
        FROM generate_series(1 + (SELECT count(*) FROM pg_replication_slots),
             current_setting('max_replication_slots')::int) AS n""")
    link.run("ALTER TABLE item RENAME qty TO amount", OLD_ROW)
    link.catch_up()
    assert "slots are in use" in pair.target.admin.notices[-1]
    hoarder.close()
    link.settle(approving=True)
    link.agree()

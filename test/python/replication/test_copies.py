"""What a target has from a schema dump gives way; its own does not."""

import pytest

from support.pipeline import ITEM, Link

pytestmark = pytest.mark.slow

SEEDED = ITEM + """;
    CREATE VIEW stock AS SELECT id, qty FROM item;
    CREATE VIEW doubled AS SELECT qty * 2 AS n FROM stock;
    CREATE MATERIALIZED VIEW most AS SELECT max(n) FROM doubled;
    CREATE INDEX ON most (max);
    CREATE FUNCTION noop() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN RETURN NEW; END';
    CREATE TRIGGER big BEFORE UPDATE ON item FOR EACH ROW
        WHEN (NEW.qty > 9) EXECUTE FUNCTION noop()"""
CLEAR = "DROP VIEW stock CASCADE; DROP TRIGGER big ON item;"
TO_TEXT = CLEAR + "ALTER TABLE item ALTER qty TYPE text"


def seeded(pair, more=""):
    pair.target.sql("SELECT schemaevo.set_policy('convert_type', 'allow')")
    return pair.link("FOR ALL TABLES", SEEDED + more)


def dropped(pair):
    return dict(pair.target.sql(
        "SELECT detail ->> 'object', detail ->> 'definition'"
        " FROM schemaevo.changes WHERE change_class = 'drop_copy'"))


def test_only_the_copies_that_no_longer_fit_are_dropped(pair):
    link = seeded(pair)
    pair.source.migrate(CLEAR + "ALTER TABLE item ALTER qty TYPE bigint")
    link.agree()
    assert dropped(pair) == {}
    assert pair.target.sql("TABLE doubled") == [(20,), (40,)]

    # They were made again, and their column is renamed, but they are copies.
    pair.source.migrate("ALTER TABLE item RENAME qty TO amount;"
                        "ALTER TABLE item ALTER amount TYPE text")
    link.approve("rename_column")
    link.agree()
    log = dropped(pair)
    assert sorted(log) == [
        "index public.most_max_idx", "materialized view public.most",
        "trigger big on table public.item", "view public.doubled"]
    assert "qty * 2" in log["view public.doubled"]
    assert pair.target.sql("TABLE stock") == [(1, "10"), (2, "20")]


@pytest.mark.parametrize("own, named, way_out", [
    ("CREATE VIEW mine AS SELECT max::text FROM most", "view public.mine",
     "DROP VIEW mine"),
    ("CREATE INDEX mine ON most (max)", "index public.mine",
     "DROP INDEX mine"),
    ("CREATE OR REPLACE VIEW doubled AS SELECT qty * 3 AS n FROM stock",
     "view public.doubled", "DROP VIEW doubled CASCADE"),
    ("ALTER TABLE item ENABLE REPLICA TRIGGER big", "trigger big",
     "DROP TRIGGER big ON item"),
], ids=["view", "index", "replaced", "enabled"])
def test_the_targets_own_is_waited_for(pair, own, named, way_out):
    link = seeded(pair)
    pair.target.sql(own, "app")
    pair.source.migrate(TO_TEXT)
    link.waits(named)
    assert dropped(pair) == {}
    pair.target.sql(way_out)
    link.agree()


def test_a_view_that_only_has_the_sources_name_is_the_targets_own(pair):
    pair.both(ITEM)
    pair.source.sql("CREATE VIEW stock AS SELECT qty + 1 AS n FROM item",
                    "app")
    pair.target.sql("CREATE VIEW stock AS SELECT qty + 2 AS n FROM item")
    link = pair.link("FOR ALL TABLES", schema="")
    pair.source.migrate("DROP VIEW stock; CREATE TABLE stock (n int)")
    link.waits("view public.stock is in the way")


def test_copies_are_noted_whatever_the_clients_encoding(pair):
    pair.both(ITEM + '; CREATE VIEW "café" AS TABLE item;'
              'CREATE VIEW "表" AS TABLE item')
    link = Link(pair.source, pair.target).publish("FOR ALL TABLES").subscribe()
    pair.target.sql("SET client_encoding = 'WIN1252';"
                    f"SELECT schemaevo.follow('{link.name}') IS NULL;"
                    "RESET client_encoding")
    link.sync()
    pair.source.migrate("DROP TABLE item CASCADE")
    link.sync()
    assert len(dropped(pair)) == 2


def test_a_row_security_policy_is_never_dropped(pair):
    link = seeded(pair, "; CREATE POLICY few ON item USING (qty < 10)")
    pair.source.migrate("DROP POLICY few ON item;" + TO_TEXT)
    link.waits("policy few")
    pair.target.sql("DROP POLICY few ON item")
    link.agree()


def test_no_copy_is_put_back_over_a_type_of_the_sources(pair):
    link = seeded(pair)
    pair.source.migrate(
        CLEAR + "CREATE TYPE size AS ENUM ('10', '20');"
        "ALTER TABLE item ALTER qty TYPE size USING qty::text::size")
    link.sync()
    assert pair.target.columns()["qty"] == "size"
    assert "view public.stock" in dropped(pair)


def test_copies_outlast_a_dropped_column_until_its_name_is_used(pair):
    link = seeded(pair)
    pair.source.migrate("ALTER TABLE item DROP qty CASCADE")
    link.sync()
    assert dropped(pair) == {}
    assert pair.target.sql("SELECT kind FROM schemaevo.kept") == [("column",)]
    pair.source.migrate("ALTER TABLE item ADD qty date")
    link.agree()
    assert "view public.doubled" in dropped(pair)


@pytest.mark.parametrize("has_own", [False, True])
def test_copies_go_with_their_table_unless_it_has_to_stay(pair, has_own):
    link = seeded(pair, "; CREATE FUNCTION items() RETURNS SETOF item"
                  " LANGUAGE sql AS 'TABLE item'")
    if has_own:
        pair.target.sql("CREATE VIEW mine AS TABLE doubled")
    pair.source.migrate("DROP TABLE item CASCADE")
    link.sync()
    assert pair.target.sql("SELECT outcome FROM schemaevo.received WHERE"
                           " operation = 'drop_table'") == [
        ("in_use" if has_own else "applied",)]
    assert len(dropped(pair)) == (0 if has_own else 5)


def test_copies_stay_with_a_table_whose_drop_is_declined(pair):
    link = seeded(pair)
    pair.target.sql("SELECT schemaevo.set_policy('drop_table', 'confirm')")
    pair.source.migrate("DROP TABLE item CASCADE")
    link.reject("drop_table")
    link.sync()
    assert pair.target.sql("TABLE doubled") == [(20,), (40,)]


@pytest.mark.parametrize("own", [
    "CREATE TABLE note (id int REFERENCES item)",
    "CREATE TABLE note (was item)",
    "CREATE TABLE note () INHERITS (item)",
    "CREATE FUNCTION note(item) RETURNS int RETURN 1"])
def test_nothing_of_the_targets_goes_with_a_table(pair, own):
    link = pair.link()
    pair.target.sql(own)
    pair.source.migrate("DROP TABLE item")
    link.sync()
    assert len(pair.target.rows()) == 2


def test_queries_are_compared_whatever_their_wording(pair):
    pair.target.sql(ITEM + "; CREATE SEQUENCE calls")
    here = "SELECT qty FROM public.item"

    def is_same(there):
        return pair.target.value("SELECT schemaevo._is_same_query("
                                 f"'postgres', '{here}', $${there}$$)")

    assert is_same("SELECT item.qty FROM public.item;")
    for there in ("SELECT id FROM public.item", "SELECT qty FROM missing",
                  f"{here}; DROP TABLE item", "SELECT qty INTO made FROM item",
                  "SELECT nextval('calls')", "DELETE FROM item", "SELECT ("):
        assert not is_same(there)
    assert pair.target.sql("SELECT is_called, to_regclass('made')"
                           " FROM calls") == [(False, None)]


@pytest.mark.parametrize("replacement", [
    "ALTER TABLE item DROP qty; ALTER TABLE item ADD amount int",
    "ALTER TABLE item DROP qty, ADD amount int"])
def test_copies_do_not_keep_a_mapping_from_its_column(pair, replacement):
    link = seeded(pair)
    pair.source.sql(CLEAR, "app")
    pair.source.sql(f"SELECT schemaevo.approve("
                    f"{pair.source.owner.held(replacement)}, 'test',"
                    """ '{"qty": "amount"}')""")
    pair.source.sql(replacement, "app")
    link.approve("replace_column")
    link.agree()
    assert pair.target.value("SELECT sum(amount) FROM item") == 30
    assert "view public.stock" in dropped(pair)


def test_copies_that_lean_on_a_key_give_way_to_a_new_one(pair):
    link = seeded(pair, "; CREATE VIEW named AS SELECT name FROM item GROUP BY"
                  " id; CREATE TABLE note (id int REFERENCES item)")
    pair.source.migrate("ALTER TABLE item DROP CONSTRAINT item_pkey CASCADE,"
                        " ADD PRIMARY KEY (qty)")
    link.approve("change_key")
    link.agree()
    assert list(dropped(pair)) == ["view public.named"]


def test_a_new_key_waits_for_the_targets_own_foreign_key(pair):
    link = pair.link()
    pair.target.sql("CREATE TABLE note (id int REFERENCES item)")
    pair.source.migrate("ALTER TABLE item DROP CONSTRAINT item_pkey,"
                        " ADD PRIMARY KEY (qty)")
    link.waits("constraint note_id_fkey on public.note is in the way")
    pair.target.sql("ALTER TABLE note DROP CONSTRAINT note_id_fkey")
    link.approve("change_key")
    link.agree()


def test_a_table_that_stays_does_not_stop_a_truncate(pair):
    link = seeded(pair, "; CREATE TABLE note (id int REFERENCES item)")
    pair.target.sql("CREATE VIEW mine AS TABLE note")
    pair.source.migrate("DROP TABLE note; TRUNCATE item;"
                        "INSERT INTO item VALUES (3, 'tea', 3)")
    link.agree()
    assert pair.target.sql("TABLE mine") == []


def test_copies_do_not_keep_a_dropped_enum_in_use(pair):
    link = seeded(pair, "; CREATE TYPE mood AS ENUM ('sad');"
                  "ALTER TABLE item ADD was mood;"
                  "CREATE VIEW moods AS SELECT was FROM item")
    pair.source.migrate("DROP VIEW moods; ALTER TABLE item DROP was;"
                        "DROP TYPE mood")
    pair.source.migrate("CREATE TYPE mood AS ENUM ('glad');"
                        "ALTER TABLE item ADD now mood DEFAULT 'glad'")
    link.sync()
    assert pair.target.sql("SELECT DISTINCT now FROM item") == [("glad",)]

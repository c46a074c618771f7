"""Each kind of change, from a source that lacks the extension."""

from support.plain import PlainLink


def test_add_and_widen_run(pair):
    link = PlainLink.between(pair)
    link.run("ALTER TABLE item ADD at timestamptz NOT NULL DEFAULT now(),"
             " ADD n text, ALTER name TYPE text",
             "INSERT INTO item VALUES (3, repeat('tea', 9), 30)")
    link.settle()
    link.agree()
    assert pair.target.columns() == pair.source.columns()
    assert pair.target.sql(
        "SELECT column_default, is_nullable FROM information_schema.columns"
        " WHERE table_name = 'item' AND column_name = 'at'"
    ) == [("now()", "NO")]
    assert link.doubted() == []


def test_rename_is_proposed_as_one_and_loses_no_row(pair):
    link = PlainLink.between(pair)
    link.run("ALTER TABLE item RENAME qty TO amount",
             "INSERT INTO item VALUES (3, 'tea', 30)")
    link.asks("rename_column")
    proposal, = pair.target.pending()
    assert f"approve({proposal})" in link.status()
    link.catch_up()
    assert pair.target.pending() == [proposal]
    assert list(pair.target.columns()) == ["id", "name", "qty"]
    link.decide()
    link.settle()
    link.agree()
    assert link.doubted() == []
    assert pair.target.sql("SELECT operation, outcome FROM schemaevo.received"
                           ) == [("rename_column", "applied")]


def test_drop_is_retained(pair):
    link = PlainLink.between(pair)
    link.run("ALTER TABLE item DROP qty",
             "INSERT INTO item VALUES (3, 'tea')")
    link.settle()
    assert pair.target.sql("SELECT * FROM item ORDER BY id") == [
        (1, "mug", 10), (2, "pot", 20), (3, "tea", None)]
    assert pair.target.kept() == [("column", "public.item", "qty")]


def test_narrowing_is_held_and_the_target_can_stay_wide(pair):
    link = PlainLink.between(pair)
    link.run("ALTER TABLE item ALTER qty TYPE smallint",
             "INSERT INTO item VALUES (3, 'tea', 30)")
    link.asks("narrow_type")
    link.agree()
    link.decide("reject")
    link.settle()
    link.run("ALTER TABLE item ALTER qty TYPE int")
    link.settle()
    assert pair.target.columns()["qty"] == "integer"


def test_backfill_closes_the_seam_of_values_that_were_never_sent(pair):
    link = PlainLink.between(pair)
    link.run("ALTER TABLE item ADD token uuid DEFAULT gen_random_uuid()",
             "INSERT INTO item VALUES (3, 'tea', 30)")
    link.settle()
    assert link.doubted() == [("item", "token")]
    pair.target.fill_from_source("token")
    link.agree()
    assert pair.target.open_seams() == []

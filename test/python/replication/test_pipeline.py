"""Each kind of change, across two servers. The other files are slow."""


def test_add_and_widen_arrive_in_order_with_the_rows(pair):
    link = pair.link()
    pair.source.sql("""
        INSERT INTO item VALUES (3, 'tea', 30);
        ALTER TABLE item ADD at timestamptz NOT NULL DEFAULT now(), ADD n text;
        INSERT INTO item VALUES (4, 'cup', 40, '2020-01-01', 'new');
        ALTER TABLE item ALTER qty TYPE bigint;
        INSERT INTO item VALUES (5, 'urn', 5000000000)""", "app")
    link.agree()
    assert len(pair.target.rows()) == 5
    assert pair.target.columns() == pair.source.columns()
    assert pair.target.sql(
        "SELECT column_default, is_nullable FROM information_schema.columns"
        " WHERE table_name = 'item' AND column_name = 'at'"
    ) == [("now()", "NO")]
    assert pair.target.value(
        "SELECT sum(apply_error_count) FROM pg_stat_subscription_stats") == 0


def test_a_target_waits_for_its_lock_outside_the_queue(pair):
    link = pair.link()
    reader = pair.target.session("app")
    reader.run("BEGIN; SELECT FROM item")
    pair.source.sql("ALTER TABLE item ADD n int", "app")
    pair.target.until(lambda: pair.target.sql(
        "SELECT FROM pg_locks WHERE locktype = 'virtualxid' AND NOT granted"))
    assert pair.target.sql(
        "SET LOCAL lock_timeout = 1; SELECT count(*) FROM item") == [(2,)]
    reader.run("COMMIT")
    link.agree()
    assert pair.target.sql(
        "SELECT lock_wait > '0' FROM schemaevo.changes") == [(True,)]


def test_rename_waits_for_approval_and_loses_no_row(pair):
    link = pair.link()
    pair.source.migrate("ALTER TABLE item RENAME qty TO amount;"
                        "INSERT INTO item VALUES (3, 'tea', 30)")
    link.held("rename_column")
    assert "waiting since 2" in link.status()
    assert "retains WAL" in link.status()
    assert list(pair.target.columns()) == ["id", "name", "qty"]
    link.approve("rename_column")
    link.agree()
    assert link.status() == "follows schema changes"


def test_drop_is_retained_through_a_purge_on_the_source(pair):
    link = pair.link()
    pair.source.sql("ALTER TABLE item DROP qty;"
                    "INSERT INTO item VALUES (3, 'tea')", "app")
    link.agree()
    pair.source.sql("SELECT schemaevo.purge(id, 'test') FROM schemaevo.kept;"
                    "UPDATE item SET name = upper(name)")
    link.sync()
    assert pair.target.sql("SELECT * FROM item ORDER BY id") == [
        (1, "MUG", 10), (2, "POT", 20), (3, "TEA", None)]
    assert pair.target.sql(
        "SELECT kind, column_name FROM schemaevo.kept") == [("column", "qty")]


def test_rejected_narrowing_leaves_the_target_wide(pair):
    link = pair.link()
    pair.source.migrate("ALTER TABLE item ALTER qty TYPE smallint, ADD n int;"
                        "INSERT INTO item VALUES (3, 'tea', 30, 1)")
    link.reject("narrow_type")
    link.agree()
    pair.source.sql("ALTER TABLE item ALTER qty TYPE int", "app")
    link.agree()
    assert pair.target.columns()["qty"] == "integer"


def test_key_change_starts_a_lineage(pair):
    link = pair.link()
    pair.source.migrate("ALTER TABLE item DROP CONSTRAINT item_pkey;"
                        "ALTER TABLE item ADD PRIMARY KEY (name);"
                        "UPDATE item SET id = 1")
    link.approve("change_key")
    link.agree()
    assert pair.target.sql(
        "SELECT lineage, key_columns FROM schemaevo.lineages"
        " WHERE table_name = 'public.item' ORDER BY 1"
    ) == [(1, ["id"]), (2, ["name"])]


def test_backfill_closes_the_seam_on_the_target(pair):
    link = pair.link()
    pair.source.sql("ALTER TABLE item ADD twice int", "app")
    link.sync()
    assert pair.target.open_seams() == [("twice", "add_column")]
    seam = pair.source.value("SELECT id FROM schemaevo.seams")
    pair.source.sql(f"CALL schemaevo.backfill({seam}, 'qty * 2')")
    link.agree()
    assert pair.target.open_seams() == []

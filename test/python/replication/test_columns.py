"""Added, renamed and retyped columns, and the values of old rows."""

import json

import pytest

from support.pipeline import ITEM, Link
from support.session import raises

pytestmark = pytest.mark.slow


def test_search_path_and_odd_names_do_not_matter(pair):
    table = '"My Shop"."it""em; --"'
    link = pair.link(
        f"FOR TABLE {table}",
        f'CREATE SCHEMA "My Shop"; CREATE TABLE {table} (id int PRIMARY KEY)',
        f"INSERT INTO {table} VALUES (1)")
    pair.source.sql(r"""
        SET search_path = "My Shop"; SET DateStyle = 'SQL, DMY';
        CREATE TYPE mood AS ENUM ('it''s', 'ok');
        ALTER TABLE "it""em; --" ADD "a""; DROP" mood DEFAULT 'it''s',
            ADD d date DEFAULT '02/03/2020',
            ADD t text COLLATE "POSIX" DEFAULT '\''%s';
        INSERT INTO "it""em; --" VALUES (2); RESET ALL""", "app")
    pair.source.sql("ALTER TYPE \"My Shop\".mood ADD VALUE 'so' BEFORE 'ok'")
    pair.source.sql(f"INSERT INTO {table} VALUES (3, 'so')")
    link.agree(table)
    assert pair.target.value(
        'SELECT enum_range(NULL::"My Shop".mood)::text') == "{it's,so,ok}"
    pair.source.migrate("ALTER TYPE \"My Shop\".mood RENAME VALUE 'so' TO 'x';"
                        f"INSERT INTO {table} VALUES (4, 'x')")
    link.approve("rename_value")
    link.agree(table)


def test_view_of_another_role_does_not_stall_a_widening(pair):
    link = pair.link()
    pair.target.sql("CREATE VIEW v AS TABLE item; GRANT SELECT ON v TO app")
    pair.source.sql("ALTER TABLE item ALTER qty TYPE bigint", "app")
    link.sync()
    assert pair.target.columns("v")["qty"] == "bigint"
    assert len(pair.target.sql("TABLE v", "app")) == 2


@pytest.mark.parametrize("kind, definition", [
    ("trigger", "BEFORE UPDATE OF qty ON item FOR EACH ROW"
                " EXECUTE FUNCTION suppress_redundant_updates_trigger()"),
    ("policy", "ON item USING (qty > 0)")])
def test_widening_waits_for_what_names_the_column(pair, kind, definition):
    link = pair.link()
    pair.target.sql(f"CREATE {kind} t {definition}", "app")
    pair.source.sql("ALTER TABLE item ALTER qty TYPE bigint", "app")
    link.waits(f"because {kind} t on table public.item depends on it")
    pair.target.sql(f"DROP {kind} t ON item")
    link.sync()
    assert pair.target.columns()["qty"] == "bigint"


def test_rolled_back_changes_are_not_sent(pair):
    link = pair.link()
    pair.source.sql("BEGIN; SAVEPOINT s; ALTER TABLE item ADD a int;"
                    "ROLLBACK TO s; ALTER TABLE item ADD b int; COMMIT", "app")
    with raises("SE001", "is waiting for schemaevo.approve"):
        pair.source.sql("ALTER TABLE item RENAME qty TO amount", "app")
    link.agree()
    assert pair.target.sql("SELECT * FROM schemaevo.pending") == []


def test_stable_default_survives_a_rewrite_in_the_same_statement(pair):
    link = pair.link()
    pair.source.sql("ALTER TABLE item ADD at timestamptz DEFAULT now(),"
                    " ALTER qty TYPE bigint", "app")
    link.agree()


@pytest.mark.parametrize("definition", [
    "float8 NOT NULL DEFAULT random()", "serial",
    "int GENERATED ALWAYS AS IDENTITY"])
def test_values_from_a_rewrite_leave_a_seam(pair, definition):
    link = pair.link()
    pair.source.sql(f"ALTER TABLE item ADD x {definition};"
                    "INSERT INTO item VALUES (3, 'tea', 30)", "app")
    link.sync()
    assert pair.target.open_seams() == [("x", "replication")]
    pair.target.fill_from_source("x", ", batch_size => 2")
    link.agree()
    assert pair.target.sql(
        "SELECT status, rows_filled FROM schemaevo.seams") == [("closed", 2)]


def test_generated_column_is_computed_on_the_target(pair):
    link = pair.link()
    pair.source.sql("ALTER TABLE item ADD g int GENERATED ALWAYS AS (qty * 2)"
                    " STORED; UPDATE item SET qty = 7 WHERE id = 1", "app")
    link.agree()
    pair.source.sql("ALTER TABLE item ALTER g DROP EXPRESSION;"
                    "UPDATE item SET g = 0 WHERE id = 1", "app")
    link.agree()


def test_conversion_is_repeated_with_the_source_s_time_zone(pair):
    link = pair.link(
        schema="CREATE TABLE item (id int PRIMARY KEY, at timestamp,"
               " n int DEFAULT 1)",
        rows="INSERT INTO item VALUES (1, '2020-01-01 12:00', 5)")
    pair.source.migrate("""
        SET LOCAL TimeZone = 'Asia/Tokyo';
        ALTER TABLE item ALTER at TYPE timestamptz,
            ALTER n TYPE text USING n || ' of ' || id""")
    link.approve("convert_type")
    link.agree()
    assert pair.target.open_seams() == []


def test_conversion_that_cannot_be_repeated_leaves_a_seam(pair):
    link = pair.link()
    pair.source.migrate(
        "ALTER TABLE item ALTER qty TYPE float8 USING qty * random()")
    link.approve("convert_type")
    link.sync()
    assert pair.target.open_seams() == [("qty", "replication")]
    assert pair.target.value("SELECT count(*) FROM schemaevo.kept,"
                             " schemaevo.kept_rows(id)") == 2
    pair.target.fill_from_source("qty")
    link.agree()


@pytest.mark.parametrize("approved", [True, False])
def test_narrowing_that_alters_values(pair, approved):
    link = pair.link()
    pair.source.migrate(
        "ALTER TABLE item ALTER name TYPE varchar(2) USING name::varchar(2)")
    if approved:
        link.approve("narrow_type")
        link.agree()
        assert pair.target.value("SELECT kind FROM schemaevo.kept") == "values"
    else:
        link.reject("narrow_type")
        link.sync()
        assert pair.target.open_seams() == [("name", "replication")]


@pytest.mark.parametrize("mapping", ["NULL", "'{}'"])
def test_replacement_with_either_mapping(pair, mapping):
    link = pair.link()
    script = "ALTER TABLE item DROP qty, ADD amount int"
    with raises("SE001", "is waiting for schemaevo.approve"):
        pair.source.sql(script, "app")
    pair.source.sql("SELECT schemaevo.approve(id, mapping => mapping)"
                    " FROM schemaevo.pending")
    pair.source.sql(script + "; INSERT INTO item VALUES (3, 'tea', 3)", "app")
    pair.target.sql(f"SELECT schemaevo.approve({link.held('replace_column')},"
                    f" mapping => {mapping})")
    link.sync()
    if mapping != "NULL":
        assert pair.target.open_seams() == [("amount", "replication")]
        pair.target.fill_from_source("amount")
    assert pair.target.sql(
        "SELECT amount FROM item ORDER BY id") == [(10,), (20,), (3,)]


@pytest.mark.parametrize("script, mapping", [
    ("DROP qty, ADD amount int", {}),
    ("DROP qty; ALTER TABLE item ADD qty text", {}),
    ("DROP qty, DROP name, ADD x int, ADD y text", {"name": "y"})])
def test_proposal_has_the_source_s_mapping(pair, script, mapping):
    link = pair.link()
    script = f"ALTER TABLE item {script}"
    pair.source.sql(
        f"SELECT schemaevo.propose('{script}', 'app'); SELECT schemaevo"
        f".approve(id, NULL, '{json.dumps(mapping)}') FROM schemaevo.pending")
    pair.source.sql(script, "app")
    link.approve("replace_column")
    link.agree()
    assert pair.target.sql("SELECT mapping FROM schemaevo.proposals") == [
        (mapping,)]


def test_mapping_that_only_the_target_chose_needs_one_approval(pair):
    link = pair.link()
    pair.source.migrate("ALTER TABLE item DROP qty, ADD amount int")
    pair.target.sql(f"SELECT schemaevo.approve({link.held('replace_column')},"
                    """ mapping => '{"qty": "amount"}')""")
    link.sync()
    assert pair.target.open_seams() == [("amount", "replication")]
    pair.source.sql("SELECT schemaevo.restore(id) FROM schemaevo.kept")
    link.sync()
    pair.target.fill_from_source("amount")
    pair.target.fill_from_source("qty")
    link.agree()


@pytest.mark.parametrize("joint", [",", "; ALTER TABLE item"])
def test_replacement_under_the_same_name(pair, joint):
    link = pair.link()
    pair.source.migrate(f"ALTER TABLE item DROP qty{joint} ADD qty text;"
                        "INSERT INTO item (id, name, qty) VALUES (3, '', 'x')")
    pair.target.sql(f"SELECT schemaevo.approve({link.held('replace_column')},"
                    " mapping => '{}')")
    link.agree()


def test_constraints_that_would_stop_rows_are_relaxed(pair):
    link = pair.link(
        schema=ITEM + "; ALTER TABLE item ADD CONSTRAINT c CHECK (id > 0)")
    pair.source.sql("ALTER TABLE item DROP CONSTRAINT c, ALTER qty DROP NOT"
                    " NULL; INSERT INTO item VALUES (-1, 'odd')", "app")
    link.agree()


@pytest.mark.parametrize("rename", [
    "ALTER TABLE item RENAME CONSTRAINT item_name_key TO uq",
    "ALTER INDEX item_name_key RENAME TO uq",
    "ALTER TABLE item_name_key RENAME TO uq"])
def test_renamed_constraint_is_still_dropped(pair, rename):
    link = pair.link(schema=ITEM + "; ALTER TABLE item ADD UNIQUE (name)")
    pair.source.sql(f"{rename}; ALTER TABLE item DROP CONSTRAINT uq;"
                    "INSERT INTO item VALUES (3, 'mug', 1)", "app")
    link.agree()


@pytest.mark.parametrize("constraint, own, duplicate", [
    ("CHECK (qty > 1)", "ALTER TABLE item ADD CONSTRAINT own CHECK (id > 0)",
     "42710"),
    ("UNIQUE (name)", "CREATE INDEX own ON item (qty)", "42P07")])
def test_constraint_keeps_its_name_if_the_new_is_taken(pair, constraint, own,
                                                       duplicate):
    link = pair.link(
        schema=f"{ITEM}; ALTER TABLE item ADD CONSTRAINT c {constraint}")
    pair.target.sql(own, "app")
    listed = ("SELECT value FROM schemaevo.status()"
              " WHERE item = 'renamed on the source'")
    pair.source.sql("ALTER TABLE item RENAME CONSTRAINT c TO own", "app")
    link.sync()
    assert "c of public.item keeps its name" in pair.target.value(listed)
    pair.source.sql("ALTER TABLE item DROP CONSTRAINT own;"
                    "INSERT INTO item VALUES (3, 'mug', 1)", "app")
    link.agree()
    assert pair.target.sql(listed) == []
    with raises(duplicate, "already exists"):
        pair.target.sql(own, "app")


def test_constraint_that_cannot_be_dropped_is_listed(pair):
    link = pair.link(schema=ITEM + "; ALTER TABLE item ADD UNIQUE (name)")
    pair.target.sql("CREATE TABLE own (name text REFERENCES item (name))")
    drop = "ALTER TABLE item DROP CONSTRAINT item_name_key CASCADE"
    listed = ("SELECT value FROM schemaevo.status()"
              " WHERE item = 'dropped on the source'")
    pair.source.sql(drop, "app")
    link.sync()
    assert "item_name_key of public.item stays" in pair.target.value(listed)
    pair.target.sql(drop)
    assert pair.target.sql(listed) == []


def test_waiting_logs_one_attempt_and_notices_a_new_policy(pair):
    link = pair.link()
    pair.source.migrate("ALTER TABLE item RENAME qty TO amount")
    link.held("rename_column")
    since = link.status()
    pair.target.until(lambda: pair.target.value(
        "SELECT apply_error_count > 4 FROM pg_stat_subscription_stats"
        f" WHERE subname = '{link.name}'"))
    assert link.status() == since
    assert pair.target.value("SELECT count(*) FROM schemaevo.changes") == 1
    pair.target.sql("SELECT schemaevo.set_policy('rename_column', 'allow')")
    link.agree()


def reject_a_rename(pair):
    link = pair.link()
    pair.source.migrate("ALTER TABLE item RENAME qty TO amount;"
                        "INSERT INTO item VALUES (3, 'tea', 30)")
    link.reject("rename_column")
    link.waits("was rejected")
    assert pair.target.sql("SELECT * FROM schemaevo.pending") == []
    return link


def test_rejected_rename_can_be_reconsidered(pair):
    link = reject_a_rename(pair)
    pair.target.sql(f"SELECT schemaevo.reconsider('{link.name}')")
    link.approve("rename_column")
    link.agree()


def test_rejected_rename_can_be_skipped(pair):
    link = reject_a_rename(pair)
    skip = f"SELECT schemaevo.skip_change('{link.name}', 'keeping both')"
    with raises("55000", 'no column "amount"'):
        pair.target.sql(skip)
    pair.target.sql("ALTER TABLE item ADD amount int, ALTER qty DROP NOT NULL")
    pair.target.sql(skip)
    link.sync()
    pair.target.fill_from_source("amount")
    assert pair.target.sql("SELECT qty, amount FROM item ORDER BY id") == [
        (10, 10), (20, 20), (None, 30)]
    with raises("55000", "is not waiting"):
        pair.target.sql(skip)


def test_history_that_the_slot_never_had_comes_from_a_snapshot(pair):
    pair.both(ITEM)
    pair.source.sql("INSERT INTO item VALUES (1, 'mug', 10);"
                    "ALTER TABLE item ADD n int; UPDATE item SET n = 7")
    pair.target.sql("INSERT INTO item VALUES (1, 'mug', 10);"
                    "ALTER TABLE item ADD n int")
    link = Link(pair.source, pair.target).publish("FOR TABLE item")
    link.subscribe("WITH (copy_data = false)").follow().sync()
    pair.target.fill_from_source("n")
    link.agree()


def test_snapshot_is_refused_while_a_change_is_outstanding(pair):
    link = pair.link("FOR ALL TABLES", ITEM + "; CREATE TABLE other (id int)")
    pair.source.migrate("ALTER TABLE item ADD n int DEFAULT 1")
    pair.source.sql("SELECT schemaevo.set_policy('convert_type', 'allow')")
    pair.source.sql("BEGIN; ALTER TABLE item ALTER n TYPE int USING n + 1",
                    "app")
    # The target gets past the message's place in the log before it commits.
    pair.source.sql("INSERT INTO other VALUES (1)")
    link.sync()
    pair.source.sql("COMMIT", "app")
    link.held("convert_type")
    with raises("55000", "has yet to apply"):
        pair.target.fill_from_source("n")


def test_snapshot_starts_over_after_a_change(pair):
    link = pair.link()
    pair.source.migrate("ALTER TABLE item ADD n serial")
    link.sync()
    seam = pair.target.value("SELECT max(id) FROM schemaevo.seams")

    def step(progress):
        return pair.target.value(
            f"SELECT schemaevo.backfill_from_source_step({seam},"
            f" nullif('{json.dumps(progress)}', 'null')::jsonb, 1, false)")

    progress = None
    while "after" not in (progress := step(progress)):
        pass
    pair.source.migrate("ALTER TABLE item ALTER n TYPE int USING n * 10")
    link.held("convert_type")
    with raises("55000", "has yet to apply"):
        while progress := step(progress):
            pass
    link.approve("convert_type")
    link.sync()
    pair.target.fill_from_source("n")
    link.agree()


def test_identity_and_key_type(pair):
    link = pair.link()
    pair.source.migrate("ALTER TABLE item ALTER id TYPE text;"
                        "UPDATE item SET qty = 1")
    pair.target.until(lambda: pair.target.sql(
        "SELECT schemaevo.approve(id, 'test') FROM schemaevo.pending"))
    link.agree()
    pair.source.migrate("CREATE UNIQUE INDEX by_name ON item (name);"
                        "ALTER TABLE item REPLICA IDENTITY USING INDEX"
                        " by_name; UPDATE item SET id = id || '!'")
    link.approve("change_key")
    link.agree()


def test_key_changed_in_two_transactions(pair):
    link = pair.link()
    pair.source.migrate("ALTER TABLE item DROP CONSTRAINT item_pkey")
    pair.source.migrate("ALTER TABLE item ADD PRIMARY KEY (name, id);"
                        "UPDATE item SET qty = 1")
    link.approve("change_key")
    link.agree()
    assert pair.target.sql(
        "SELECT key_columns FROM schemaevo.lineages ORDER BY lineage"
    ) == [(["id"],), (["name", "id"],)]


def test_enum_swap_and_dropped_attribute(pair):
    link = pair.link(
        schema="CREATE TYPE e AS ENUM ('a'); CREATE TYPE c AS (x int, y int);"
               "CREATE TABLE item (id int PRIMARY KEY, e e, c c)",
        rows="INSERT INTO item VALUES (1, 'a', (1, 2))")
    pair.source.migrate("""
        ALTER TYPE e RENAME TO old; CREATE TYPE e AS ENUM ('a', 'b');
        ALTER TABLE item ALTER e TYPE e USING e::text::e; DROP TYPE old""")
    link.approve("convert_type")
    link.sync()
    pair.source.migrate("ALTER TYPE c DROP ATTRIBUTE x;"
                        "INSERT INTO item VALUES (2, 'b', ROW(3))")
    link.approve("convert_type")
    link.agree()


def test_divergence_spreads_to_what_is_computed_from_it(pair):
    link = pair.link()
    pair.source.sql("ALTER TABLE item ADD r float8 DEFAULT random()", "app")
    pair.source.migrate(
        "ALTER TABLE item ALTER qty TYPE float8 USING coalesce(r, 0)")
    link.approve("convert_type")
    link.sync()
    pair.target.fill_from_source("r")
    assert pair.target.open_seams() == [("qty", "replication")]
    pair.target.fill_from_source("qty")
    link.agree()


def test_a_widened_serial_widens_the_targets_sequence(pair):
    link = pair.link(schema="CREATE TABLE item (id serial PRIMARY KEY)",
                     rows="INSERT INTO item DEFAULT VALUES")
    pair.source.sql(f"""ALTER TABLE item ALTER id TYPE bigint;
                        SELECT setval('item_id_seq', {2**31});
                        INSERT INTO item DEFAULT VALUES""", "app")
    link.agree()
    assert pair.target.value("SELECT seqmax FROM pg_sequence WHERE seqrelid ="
                             " 'item_id_seq'::regclass") == 2**63 - 1

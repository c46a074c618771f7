"""A fresh copy loses nothing, in its own table or in those around it."""

import pytest

from support.pipeline import ITEM, ROWS, Link
from support.plain import PlainLink
from support.session import raises

pytestmark = pytest.mark.slow

RECOPY = ", recopy => true"
# The target's own: item references maker, and sale references item.
AROUND = """
    CREATE TABLE maker (name text PRIMARY KEY);
    INSERT INTO maker VALUES ('mug'), ('pot');
    ALTER TABLE item ADD FOREIGN KEY (name) REFERENCES maker, ADD UNIQUE (qty);
    CREATE TABLE sale (qty int REFERENCES item (qty) ON DELETE CASCADE);
    INSERT INTO sale VALUES (10), (20)"""
KEYLESS = (ITEM.replace("PRIMARY KEY", "")
           + "; ALTER TABLE item REPLICA IDENTITY FULL")
MASK = ("CREATE FUNCTION mask(int) RETURNS text IMMUTABLE"
        " LANGUAGE sql RETURN 'k' || $1")


def surrounded(pair, schema=ITEM):
    for side in (pair.source, pair.target):
        side.migrate(schema)
    link = pair.link(schema="")
    pair.target.migrate(AROUND)
    return link


def assert_surroundings(pair):
    assert pair.target.sql("TABLE sale") == [(10,), (20,)]
    assert len(pair.target.sql("TABLE maker")) == 2
    assert pair.target.value("SELECT count(*) FROM pg_constraint"
                             " WHERE contype = 'f' AND convalidated") == 2


def miss_rows(link, script="INSERT INTO item VALUES (3, 'tea', 30)"):
    link.source.sql(f"ALTER PUBLICATION {link.name} DROP TABLE item")
    link.source.sql(script)
    link.source.sql(f"ALTER PUBLICATION {link.name} ADD TABLE item")
    link.sync()
    assert (None, "replication") in link.target.open_seams()


def kept_rows(target, kind="table"):
    return [row for row, in target.sql(
        "SELECT r FROM schemaevo.kept, schemaevo.kept_rows(id) AS r"
        f" WHERE kind = '{kind}' ORDER BY 1")]


def test_recopy_under_foreign_keys_keeps_what_only_the_target_had(pair):
    link = surrounded(pair)
    pair.source.migrate("ALTER TABLE item ADD old text DEFAULT 'was'")
    pair.source.migrate("ALTER TABLE item DROP old")
    pair.source.sql("SELECT schemaevo.purge(id, 'test') FROM schemaevo.kept")
    link.sync()
    pair.target.migrate("""
        ALTER TABLE item ADD note text, ADD n int GENERATED ALWAYS AS IDENTITY;
        UPDATE item SET note = 'of ' || name;
        INSERT INTO item (id, name, qty) VALUES (9, 'mug', 90)""")
    own = "SELECT id, old, note, n FROM item WHERE id < 3 ORDER BY id"
    before = pair.target.sql(own)
    miss_rows(link)
    with raises("55000", "row by row"):
        pair.target.fill_from_source("")
    pair.target.fill_from_source("", RECOPY)

    link.agree("(SELECT id, name, qty FROM item)")
    assert pair.target.sql(own) == before and before[0][1] == "was"
    assert [row["id"] for row in kept_rows(pair.target)] == [1, 2, 9]
    assert (None, "replication") not in pair.target.open_seams()
    assert_surroundings(pair)
    with raises("SE003"):
        pair.target.sql("UPDATE item SET old = 'new'", "app")

    entry = pair.target.value(
        "SELECT substring(value, 'entry (\\d+)') FROM schemaevo.status()"
        " WHERE item = 'copied afresh'")
    pair.target.sql(f"SELECT schemaevo.purge({entry}, 'test')")
    assert not pair.target.sql(
        "SELECT FROM schemaevo.status() WHERE item = 'copied afresh'")


def test_recopy_of_the_rows_that_stop_the_subscription(pair):
    link = surrounded(pair)
    miss_rows(link, "DELETE FROM item WHERE id = 2")
    pair.target.migrate(
        "ALTER TABLE item DROP CONSTRAINT item_qty_key CASCADE")
    pair.source.sql("INSERT INTO item VALUES (2, 'pot', 22)")
    link.waits("failing since")
    pair.target.fill_from_source("", RECOPY)
    link.agree()
    assert pair.target.open_seams() == []


def test_recopy_refuses_before_it_empties_anything(pair):
    link = surrounded(pair)
    miss_rows(link)
    pair.target.migrate("""
        CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN DELETE FROM public.sale; RETURN NULL; END';
        CREATE TRIGGER tidy AFTER DELETE ON item EXECUTE FUNCTION tidy();
        ALTER TABLE item ENABLE REPLICA TRIGGER tidy, ADD own int DEFAULT 1;
        ALTER TABLE item ALTER own SET NOT NULL, ALTER own DROP DEFAULT""")
    for problem, start in [("could not take a fresh copy", "first: "),
                           ("would fire trigger", "Run ")]:
        with raises("55000", problem) as caught:
            pair.target.fill_from_source("", RECOPY)
        assert len(pair.target.rows()) == 2
        hint = caught.text.split("HINT:")[1].splitlines()[0]
        pair.target.migrate(hint.split(start)[1].split(" first,")[0])
    pair.target.fill_from_source("", RECOPY)
    link.agree("(SELECT id, name, qty FROM item)")
    assert_surroundings(pair)


@pytest.mark.parametrize("change", [
    "ADD k serial PRIMARY KEY",
    "ADD k uuid NOT NULL DEFAULT gen_random_uuid();"
    "CREATE UNIQUE INDEX by_k ON item (k);"
    "ALTER TABLE item REPLICA IDENTITY USING INDEX by_k"],
    ids=["key", "identity"])
def test_new_key_over_values_that_only_the_source_has(pair, change):
    link = surrounded(pair, KEYLESS)
    pair.target.sql("SELECT schemaevo.set_policy('change_key', 'allow')")
    pair.source.migrate(f"ALTER TABLE item {change};"
                        "INSERT INTO item VALUES (3, 'tea', 30);"
                        "UPDATE item SET name = 'jug' WHERE id = 1")
    link.sync().agree()
    assert "replication" not in dict(pair.target.open_seams()).values()
    assert [row["name"] for row in kept_rows(pair.target)] == ["mug", "pot"]
    assert_surroundings(pair)
    pair.source.sql("DELETE FROM item WHERE id = 3")
    link.agree()


def test_new_key_of_a_plain_source(pair):
    pair.target.sql("SELECT schemaevo.set_policy('change_key', 'allow')")
    link = PlainLink.between(pair, schema=KEYLESS)
    pair.target.migrate(AROUND)
    link.run("ALTER TABLE item ADD k serial PRIMARY KEY")
    link.settle(approving=True)
    link.run("UPDATE item SET name = 'jug'")
    link.agree()
    assert_surroundings(pair)


def test_new_key_in_a_streamed_transaction(pair):
    link = surrounded(pair, KEYLESS)
    pair.source.sql(f"ALTER DATABASE {pair.source.name}"
                    " SET logical_decoding_work_mem = '64kB'")
    is_old = pair.target.value("SHOW server_version_num") < "160000"
    link.stop()
    link.alter(f"SET (streaming = {'on' if is_old else 'parallel'})")
    link.alter("ENABLE")
    many = "INSERT INTO item SELECT n, 'mug', n FROM generate_series({}) AS n;"
    pair.source.migrate(many.format("100, 2000")
                        + "ALTER TABLE item ADD k serial PRIMARY KEY;"
                        + many.format("2001, 4000"))
    link.sync().agree()


def test_key_that_is_converted_by_a_function_of_the_source_s(pair):
    link = surrounded(pair)
    pair.source.migrate("ALTER TABLE item ADD old text DEFAULT 'was'")
    pair.source.migrate("ALTER TABLE item DROP old")
    pair.source.sql("SELECT schemaevo.purge(id, 'test') FROM schemaevo.kept")
    pair.source.migrate(f"{MASK}; ALTER TABLE item ALTER id TYPE text USING"
                        " mask(id); UPDATE item SET name = 'jug'")
    link.held("convert_type")
    assert len(pair.target.rows()) == 2
    link.approve("convert_type")
    link.sync().agree()
    assert "replication" not in dict(pair.target.open_seams()).values()
    assert kept_rows(pair.target, "column") == [
        {"id": 1, "old": "was"}, {"id": 2, "old": "was"}]
    assert_surroundings(pair)


def test_key_that_a_foreign_key_of_the_target_s_holds_on_to(pair):
    link = pair.link()
    pair.target.migrate("CREATE TABLE sale (id int REFERENCES item);"
                        "INSERT INTO sale VALUES (1)")
    pair.source.migrate(
        f"{MASK}; ALTER TABLE item ALTER id TYPE text USING mask(id)")
    link.approve("convert_type")
    link.waits("DROP CONSTRAINT")
    pair.target.migrate(link.status().split("Run ")[1].split(", and")[0])
    link.sync().agree()
    assert pair.target.sql("TABLE sale") == [(1,)]


def test_row_of_the_target_s_own_that_does_not_fit_a_new_key(pair):
    link = surrounded(pair, KEYLESS)
    pair.target.sql("INSERT INTO item VALUES (1, 'mug', 11)")
    pair.source.migrate("ALTER TABLE item ADD PRIMARY KEY (id)")
    link.waits("Mend or delete the rows here")
    pair.target.sql("DELETE FROM item WHERE qty = 11")
    link.agree()
    assert_surroundings(pair)


@pytest.mark.parametrize("options", ["", RECOPY])
def test_table_that_two_sources_feed(pair, servers, options):
    link = pair.link()
    shard = pair.database(servers[0])
    shard.sql(f"{ITEM}; INSERT INTO item VALUES (3, 'tea', 30)", "app")
    other = Link(shard, pair.target).publish("FOR TABLE item").subscribe()
    other.sync()
    for source in (pair.source, shard):
        source.migrate("ALTER TABLE item ADD r float8 DEFAULT random()")
    link.sync()
    other.sync()
    with raises("55000", "is not followed"):
        pair.target.fill_from_source("r", options)
    other.follow()
    pair.target.fill_from_source("r", options)
    assert pair.target.open_seams() == []
    assert sorted(pair.target.rows(), key=str) == sorted(
        pair.source.rows() + shard.rows(), key=str)


def test_two_sources_with_one_key_between_them(pair, servers):
    link = pair.link()
    shard = pair.database(servers[0])
    shard.sql(f"{ITEM}; INSERT INTO item VALUES (1, 'not sent', 0)", "app")
    other = Link(shard, pair.target).publish("FOR TABLE item WHERE (id > 2)")
    other.subscribe().follow().sync()
    for source in (pair.source, shard):
        source.migrate("ALTER TABLE item ADD r float8 DEFAULT random()")
    link.sync()
    other.sync()
    with raises("55000", "different rows with the same key"):
        pair.target.fill_from_source("r")
    pair.target.fill_from_source("r", RECOPY)
    link.agree()


def test_recopy_in_the_middle_of_a_chain(pair, servers):
    link = pair.link()
    last = pair.database(servers[0])
    last.sql(ITEM, "app")
    onward = Link(pair.target, last).publish("FOR ALL TABLES")
    onward.subscribe().follow().sync()
    miss_rows(link)
    pair.target.fill_from_source("", RECOPY)
    link.agree()
    onward.agree()
    assert last.open_seams() == []


def test_old_rows_are_not_sent_on(pair, servers):
    link = pair.link()
    last = pair.database(servers[0], extension=False)
    last.sql(ITEM, "app")
    onward = Link(pair.target, last)
    pair.target.sql(f"CREATE PUBLICATION {onward.name}"
                    " FOR TABLES IN SCHEMA public")
    onward.subscribe().sync()
    miss_rows(link)
    pair.target.fill_from_source("", RECOPY)
    onward.sync(20).agree()


def test_old_rows_are_listed_and_ruled_as_their_table_s(pair):
    link = pair.link()
    pair.target.sql("SELECT schemaevo.set_retention('public.item', NULL, 1)")
    for row in (3, 4):
        miss_rows(link, f"INSERT INTO item VALUES ({row}, 'tea', 30)")
        pair.target.fill_from_source("", RECOPY)
    pair.target.sql("CALL schemaevo.maintain()")
    assert pair.target.sql(
        "SELECT schemaevo.erase(id, '{\"id\": 1}', 'test') FROM schemaevo.kept"
        " WHERE table_name = 'public.item'") == [(1,)]
    restored = pair.target.value(
        "SELECT schemaevo.restore(id) FROM schemaevo.kept").split()[-1]
    assert [row["id"] for row in pair.target.rows(restored)] == [2, 3]
    link.agree()


@pytest.mark.parametrize("copied", ["after", "in part", "before"])
def test_erase_and_purge_of_a_retired_column_reach_the_old_rows(pair, copied):
    link, target = pair.link(), pair.target
    target.migrate("ALTER TABLE item ADD ssn text;"
                   "UPDATE item SET ssn = 'secret ' || id")
    miss_rows(link)
    if copied == "before":
        target.fill_from_source("", RECOPY)
    target.migrate("ALTER TABLE item DROP ssn")
    if copied == "after":
        target.fill_from_source("", RECOPY)
    seam = target.value("SELECT max(id) FROM schemaevo.seams")
    progress = "NULL"
    while copied == "in part" and "emptied_at" not in progress:
        progress = target.value(
            "SELECT quote_literal(schemaevo.backfill_from_source_step("
            f"{seam}, {progress}, 1, true))")
    link.sync()
    pair.source.migrate("ALTER TABLE item RENAME id TO k")
    link.approve("rename_column")
    link.sync()

    column = " FROM schemaevo.kept WHERE kind = 'column'"
    target.sql("""SELECT schemaevo.erase(id, '{"k": 1}', 'test')""" + column)
    assert [row["ssn"] for row in kept_rows(target)] == ["secret 2"]
    target.sql("SELECT schemaevo.purge(id, 'test')" + column)
    assert kept_rows(target) == [{"id": 2, "name": "pot", "qty": 20}]
    if copied == "in part":
        target.fill_from_source("", RECOPY)
    link.agree()


@pytest.mark.parametrize("has_policy", [False, True])
def test_old_rows_have_no_reader_that_the_table_lacked(pair, has_policy):
    link = pair.link()
    reader, other = f"{link.name}_reader", f"{link.name}_other"
    pair.target.sql(f"""
        CREATE ROLE {reader}; CREATE ROLE {other};
        GRANT USAGE ON SCHEMA schemaevo_vault TO {reader}, {other};
        GRANT SELECT ON item TO {reader};
        ALTER DEFAULT PRIVILEGES FOR ROLE app
            GRANT ALL ON TABLES TO {other}""")
    if has_policy:
        pair.target.sql("ALTER TABLE item ENABLE ROW LEVEL SECURITY")
    miss_rows(link)
    pair.target.fill_from_source("", RECOPY)
    readers = (f"SELECT has_table_privilege('{reader}', oid, 'SELECT')"
               f" AND NOT relrowsecurity, has_table_privilege('{other}', oid,"
               " 'SELECT') FROM pg_class"
               " WHERE relname ~ 'recopied' AND relkind = 'r'")
    assert pair.target.sql(readers) == [(not has_policy, False)]
    pair.target.sql("SELECT schemaevo.restore(id) FROM schemaevo.kept")
    assert pair.target.sql(readers) == [(not has_policy, False)]


@pytest.mark.parametrize("keeps", [False, True])
def test_new_key_waits_if_the_source_s_deletes_are_not_sent(pair, keeps):
    for side in (pair.source, pair.target):
        side.migrate(KEYLESS)
    link = pair.link("FOR TABLE item WITH (publish = 'insert')", schema="")
    pair.target.migrate(AROUND)
    pair.source.sql("DELETE FROM item WHERE id = 1;"
                    "INSERT INTO item VALUES (3, 'tea', 30)")
    pair.source.migrate("ALTER TABLE item ADD k serial PRIMARY KEY")
    link.waits("Make the change by hand")
    pair.target.migrate("ALTER TABLE item ADD k int; UPDATE item SET k = -id")
    link.sync()
    if not keeps:
        pair.target.fill_from_source("k", RECOPY)
    assert pair.target.sql("SELECT id FROM item ORDER BY 1") == (
        [(1,)] * keeps + [(2,), (3,)])
    assert_surroundings(pair)


def test_new_key_opens_a_seam_on_a_column_of_the_target_s_own(pair):
    link = surrounded(pair, KEYLESS)
    pair.target.migrate("ALTER TABLE item ADD note text, ADD unused text;"
                        "UPDATE item SET note = 'mine'")
    pair.target.sql("SELECT schemaevo.waive_seam(id, 'test')"
                    " FROM schemaevo.seams WHERE status = 'open'")
    pair.source.migrate("ALTER TABLE item ADD k serial PRIMARY KEY")
    link.sync().agree("(SELECT id, name, qty, k FROM item)")
    assert [column for column, _ in pair.target.open_seams()
            if column in ("note", "unused", "name")] == ["note"]
    assert [row["note"] for row in kept_rows(pair.target)] == ["mine"] * 2


@pytest.mark.parametrize("schema", [ITEM, ITEM.replace("PRIMARY KEY", "")],
                         ids=["key", "keyless"])
def test_recopy_of_a_partition_keeps_its_parent_s_retired_column(pair, schema):
    link = pair.link(schema=f"{schema} PARTITION BY LIST (id);"
                     "CREATE TABLE item_1 PARTITION OF item DEFAULT")
    pair.target.migrate("ALTER TABLE item ADD old text DEFAULT 'was'")
    pair.target.migrate("ALTER TABLE item DROP old")
    miss_rows(link)
    pair.target.fill_from_source("", RECOPY)
    link.agree("(SELECT id, name, qty FROM item)")
    assert [row.get("old") for row in kept_rows(pair.target)] == ["was"] * 2
    if schema == ITEM:
        assert pair.target.value("SELECT min(old) FROM item") == "was"
    with raises("SE003"):
        pair.target.sql("UPDATE item_1 SET old = 'new'", "app")
    pair.target.sql("SELECT schemaevo.purge(id, 'test') FROM schemaevo.kept"
                    " WHERE kind = 'column'")
    assert "old" not in kept_rows(pair.target)[0]


@pytest.mark.parametrize("hide, show", [
    ("ALTER TABLE item ENABLE ROW LEVEL SECURITY", "ALTER ROLE {} BYPASSRLS"),
    ("REVOKE SELECT ON item FROM {0}; GRANT SELECT (id) ON item TO {0}",
     "GRANT SELECT ON item TO {}")])
def test_no_copy_starts_that_would_miss_rows(pair, hide, show):
    source, target = pair.source, pair.target
    for side in (source, target):
        side.migrate(KEYLESS)
    link = Link(source, target).publish("FOR TABLE item")
    source.sql(f"CREATE ROLE {link.name} LOGIN REPLICATION;"
               f"GRANT SELECT ON item TO {link.name}")
    target.sql(f"CREATE SUBSCRIPTION {link.name} CONNECTION"
               f" '{source.server.conninfo(source.name)} user={link.name}'"
               f" PUBLICATION {link.name}")
    link.follow().sync()
    source.sql(f"{hide.format(link.name)}; {ROWS}")
    source.migrate("ALTER TABLE item ADD k serial PRIMARY KEY")
    link.waits("cannot read all rows")
    assert len(target.rows()) == 2
    source.sql(show.format(link.name))
    link.sync().agree()

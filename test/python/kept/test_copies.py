"""After erase() or purge(), no entry, statistic or stream has the value."""

import json

import pytest

from harness import Server
from support.session import Background

VISIT = """
    CREATE TABLE visit (note text, ssn text, country text, seen int);
    INSERT INTO visit VALUES ('note 1', 'secret1', 'de', 0),
                             ('note 2', 'secret2', 'de', 0)"""
NARROW = "ALTER TABLE visit ALTER note TYPE varchar(1) USING right(note, 1)"
EVENTS = """
    CREATE TABLE event (id int PRIMARY KEY, who text, cost numeric)
        PARTITION BY RANGE (id);
    CREATE TABLE early PARTITION OF event FOR VALUES FROM (0) TO (10);
    CREATE TABLE late PARTITION OF event DEFAULT;
    INSERT INTO event VALUES (1, 'secret1', 1.5), (2, 'secret2', 2.5),
                             (11, 'other1', 3.5), (12, 'other2', 4.5)"""


@pytest.fixture(scope="module")
def cluster(installation):
    with Server(installation, wal_level="logical", autovacuum="off") as server:
        yield server


def run(db, *scripts):
    for script in scripts:
        db.migrate(script)


def drop_by(db, action):
    db.admin.run("SELECT schemaevo.set_policy('drop_column', %s)", action)


def entries(db):
    return db.admin.values("SELECT id FROM schemaevo.kept ORDER BY id")


def erase(db, entry, **match):
    return db.admin.value("SELECT schemaevo.erase(%s, %s, 'asked')", entry,
                          json.dumps(match))


def purge(db, entry):
    db.admin.run("SELECT schemaevo.purge(%s, 'unwanted')", entry)


def assert_refused(db, entry, holder):
    error = db.admin.fails("2BP01", "SELECT schemaevo.purge(%s, 'unwanted')",
                           entry)
    assert f"entry {holder} (" in error.splitlines()[0]


def kept(db, entry, column):
    return db.admin.values("SELECT schemaevo.kept_text(%s, %s) ORDER BY 1",
                           entry, column)


def in_vault(db, text):
    return db.admin.count("schemaevo.kept, schemaevo._values_of(id) AS v",
                          f"strpos(v::text, '{text}') > 0") > 0


def in_statistics(db, text):
    return db.admin.count("""(
        SELECT s::text FROM pg_stats AS s WHERE schemaname <> 'pg_catalog'
        UNION ALL SELECT s::text FROM pg_stats_ext AS s
        UNION ALL SELECT s::text FROM pg_stats_ext_exprs AS s) AS s (line)""",
                          f"strpos(line, '{text}') > 0") > 0


@pytest.mark.parametrize("action", ["retire", "archive"])
@pytest.mark.parametrize("name", ["ssn", "tax_id"])
def test_a_column_in_the_key_of_a_table_without_one(db, action, name):
    drop_by(db, action)
    run(db, VISIT, NARROW)
    if name != "ssn":
        run(db, f"ALTER TABLE visit RENAME ssn TO {name}")
    run(db, f"ALTER TABLE visit DROP {name}")
    notes, secrets = entries(db)
    assert_refused(db, secrets, notes)

    assert erase(db, secrets, note="1") == 1
    assert f"also erased 1 row of entry {notes} " in db.admin.notices[-1]
    assert db.admin.value("""
        SELECT detail -> 'also_erased' FROM schemaevo.changes
        WHERE change_class = 'erase'""") == [{"kept_id": notes, "rows": 1}]
    assert not in_vault(db, "secret1")
    assert kept(db, notes, "note") == ["note 2"]
    purge(db, notes)
    purge(db, secrets)


def test_a_copy_goes_though_its_row_has_changed_but_not_a_namesake(db):
    run(db, VISIT, NARROW, "ALTER TABLE visit DROP country")
    notes, countries = entries(db)
    assert erase(db, countries, ssn="secret1") == 1
    assert kept(db, notes, "note") == ["note 2"]

    run(db, "UPDATE visit SET seen = 1", "ALTER TABLE visit DROP ssn")
    assert erase(db, entries(db)[-1], ssn="secret2") == 1
    assert kept(db, notes, "note") == []
    purge(db, countries)


@pytest.mark.parametrize("drop", [
    "ALTER TABLE visit DROP ssn", "DROP TABLE visit"])
def test_a_copy_of_a_row_that_has_been_deleted(db, drop):
    run(db, VISIT, NARROW, "DELETE FROM visit WHERE note = '1'", drop)
    notes, secrets = entries(db)
    assert erase(db, secrets, ssn="secret1") == 0
    assert kept(db, notes, "ssn") == ["secret2"]


def test_an_entry_without_a_copy_is_no_obstacle(db):
    drop_by(db, "archive")
    run(db, "ALTER TABLE item DROP note", "ALTER TABLE item DROP qty",
        VISIT, NARROW, "ALTER TABLE visit DROP seen",
        "ALTER TABLE visit ADD seen int DEFAULT 7",
        "ALTER TABLE visit DROP seen")
    notes, quantities, _, _, namesake = entries(db)
    assert erase(db, quantities, id=1) == 1
    assert kept(db, notes, "note") == ["one"]
    purge(db, quantities)
    purge(db, namesake)


def test_a_chain_of_conversions(db):
    run(db, """CREATE TABLE person (id int PRIMARY KEY, name text);
               INSERT INTO person VALUES (1, ' Ada '), (2, ' Ada ')""",
        "ALTER TABLE person ALTER name TYPE text USING trim(name)",
        "ALTER TABLE person ALTER name TYPE text USING upper(name)",
        "ALTER TABLE person DROP name")
    padded, mixed, names = entries(db)
    assert_refused(db, mixed, padded)
    assert_refused(db, names, mixed)
    assert erase(db, names, id=1) == 1
    assert kept(db, padded, "id") == kept(db, mixed, "id") == ["2"]


def test_a_key_that_is_converted_and_a_table_that_is_dropped(db):
    run(db, """CREATE TABLE person (id int PRIMARY KEY, score numeric);
               INSERT INTO person VALUES (1, 1.25), (2, 1.375)""",
        "ALTER TABLE person ALTER score TYPE int",
        "ALTER TABLE person ALTER id TYPE int USING id + 1",
        "DROP TABLE person")
    scores, ids, table = entries(db)
    assert_refused(db, ids, scores)
    assert_refused(db, table, ids)
    assert erase(db, table, id=2) == 1
    assert kept(db, ids, "id") == ["2"]
    assert kept(db, scores, "score") == ["1.375"]
    assert erase(db, scores, id=2) == 1
    assert kept(db, table, "id") == ["3"]


@pytest.mark.parametrize("leave", [
    [], ["ALTER TABLE event DETACH PARTITION early"]])
def test_a_partition_that_has_left(db, leave):
    run(db, EVENTS, "ALTER TABLE event ALTER cost TYPE int", "ANALYZE event",
        *leave, "DROP TABLE early")
    costs, table = entries(db)
    assert_refused(db, table, costs)
    assert in_statistics(db, "secret1")
    assert erase(db, table, who="secret1") == 1
    assert kept(db, costs, "id") == ["11", "12", "2"]
    assert not in_statistics(db, "secret1")
    assert db.admin.count("pg_stats", "tablename = 'event'") == 3
    assert erase(db, table, id=2) == 1
    purge(db, table)


def test_a_child_with_its_parents_keys(db):
    run(db, """CREATE TABLE parent (id int PRIMARY KEY, cost numeric);
               CREATE TABLE child () INHERITS (parent);
               INSERT INTO parent VALUES (1, 1.5);
               INSERT INTO child VALUES (1, 2.5)""",
        "ALTER TABLE parent ALTER cost TYPE int", "DROP TABLE child")
    costs, child = entries(db)
    assert erase(db, child, id=1) == 1
    assert kept(db, costs, "cost") == ["1.5"]


@pytest.mark.parametrize("change", [
    "DROP ssn", "ALTER ssn TYPE text USING md5(ssn)"])
def test_entries_that_hold_each_other_can_be_purged(db, change):
    drop_by(db, "archive")
    run(db, VISIT, f"{NARROW}, {change}")
    purge(db, db.kept_id("public.visit", "ssn"))
    assert not in_vault(db, "secret")
    db.admin.run("SELECT schemaevo.restore(id) FROM schemaevo.kept")
    assert db.owner.values("SELECT note FROM visit ORDER BY 1") == [
        "note 1", "note 2"]


@pytest.mark.parametrize("call", [
    "purge(id, 'all') FROM schemaevo.kept", "purge_older_than('0', 'all')"])
def test_all_can_be_purged_in_the_listed_order(db, call):
    run(db, VISIT, "ALTER TABLE visit DROP ssn, ALTER note TYPE int USING 1,"
        " ALTER seen TYPE int USING 1",
        "ALTER TABLE visit RENAME seen TO hits",
        "ALTER TABLE item ALTER id TYPE int USING 2,"
        " ALTER qty TYPE int USING 1",
        "DROP TABLE item")
    assert_refused(db, *entries(db)[:2])
    db.admin.run(f"SELECT schemaevo.{call}")
    assert entries(db) == []


def test_purge_older_than_waits_for_a_younger_holder(db):
    run(db, VISIT, NARROW, "ALTER TABLE visit DROP ssn", "DROP TABLE item")
    notes, secrets, _ = entries(db)
    db.admin.run("UPDATE schemaevo._kept SET kept_at = '2000-01-01'"
                 " WHERE id <> %s", notes)
    assert db.admin.value(
        "SELECT schemaevo.purge_older_than('1 day', 'old')") == 1
    assert f"also in entry {notes} " in db.admin.notices[-1]
    assert entries(db) == [notes, secrets]


def test_statistics_of_a_retired_column(db):
    run(db, EVENTS, """
        CREATE FUNCTION line(early) RETURNS text IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN $1::text; END';
        CREATE INDEX ON early (line(early.*))""",
        "ALTER TABLE event DROP who", "ANALYZE event")
    assert erase(db, entries(db)[0], id=1) == 1
    assert not in_statistics(db, "secret1")
    assert db.admin.count("pg_stats", "attname = 'cost'") == 3
    run(db, "ANALYZE event")
    purge(db, entries(db)[0])
    assert not in_statistics(db, "secret")


@pytest.mark.parametrize("change", [
    "DROP who", "ALTER who TYPE text USING md5(who)"])
def test_statistics_of_a_former_parent(db, change):
    run(db, EVENTS, """CREATE STATISTICS pairs ON id, who FROM event;
                       CREATE STATISTICS loud ON (who || '!') FROM event;
                       ANALYZE event""",
        "ALTER TABLE event DETACH PARTITION early",
        f"ALTER TABLE early {change}")
    assert in_statistics(db, "secret1!")
    purge(db, entries(db)[0])
    assert not in_statistics(db, "secret")
    assert in_statistics(db, "other1!")


def test_statistics_of_a_converted_column(db):
    run(db, """
        CREATE TYPE card AS (brand text, pin text);
        CREATE TABLE wallet (id int PRIMARY KEY, who text, card card);
        INSERT INTO wallet VALUES (1, 'secret1', '(a,secret)'),
                                  (2, 'secret2', '(b,secret)');
        CREATE INDEX ON wallet (lower(who));
        CREATE STATISTICS pairs ON id, who FROM wallet; ANALYZE wallet""",
        "ALTER TABLE wallet ALTER who TYPE text USING md5(who)",
        "ALTER TYPE card DROP ATTRIBUTE pin")
    # The dropped attribute can't be read, but its bytes are there.
    size = """SELECT pg_column_size(stavalues1) FROM pg_statistic
              WHERE starelid = 'wallet'::regclass AND staattnum = 3"""
    before = db.admin.value(size)
    run(db, "UPDATE wallet SET card = ROW((card).brand)")
    db.admin.run("SELECT schemaevo.purge_older_than('0', 'all')")
    assert not in_statistics(db, "secret")
    assert db.admin.value(size) < before


def test_an_analyze_that_began_earlier(db):
    run(db, VISIT, "DROP TABLE visit")
    [table] = entries(db)
    analyzer, eraser = db.session("postgres"), db.session("postgres")
    analyzer.run(f"BEGIN; ANALYZE schemaevo_vault.visit_{table}")
    work = Background(lambda: eraser.run("""
        BEGIN ISOLATION LEVEL REPEATABLE READ;
        SELECT schemaevo.erase(%s, '{"ssn": "secret1"}', 'asked'); COMMIT""",
                                         table))
    db.admin.wait_for(eraser, "Lock")
    analyzer.run("COMMIT")
    work.finish()
    assert not in_statistics(db, "secret1")


@pytest.mark.parametrize("drop", [
    "ALTER TABLE item DROP pin", "DROP TABLE item"])
def test_the_value_of_rows_that_are_older_than_a_column(db, drop):
    run(db, "INSERT INTO item VALUES (2)",
        "ALTER TABLE item ADD pin text DEFAULT 'secret'", drop)
    [entry] = entries(db)
    erase(db, entry, id=1)
    assert kept(db, entry, "pin") == ["secret"]
    erase(db, entry, id=2)
    assert not db.admin.count("pg_attribute", "attmissingval::text ~ 'secret'")


@pytest.mark.parametrize("drop", [
    "ALTER TABLE item DROP note", "DROP TABLE item"])
def test_the_change_stream_does_not_get_the_value(db, drop):
    run(db, "UPDATE item SET note = 'secret';"
        " ALTER TABLE item REPLICA IDENTITY FULL", drop)
    if "DROP TABLE" in drop:
        db.admin.run("CREATE PUBLICATION everything FOR ALL TABLES")
    db.admin.run("SELECT pg_create_logical_replication_slot('cdc',"
                 " 'test_decoding', temporary => true)")
    assert erase(db, entries(db)[0], id=1) == 1
    db.admin.run("SET synchronous_commit = on; CREATE TABLE flushed ()")
    stream = "\n".join(db.admin.values(
        "SELECT data FROM pg_logical_slot_get_changes('cdc', NULL, NULL)"))
    db.admin.run("SELECT pg_drop_replication_slot('cdc')")
    assert "item" in stream and "secret" not in stream
    db.admin.run("SELECT schemaevo.restore(id) FROM schemaevo.kept")
    assert db.admin.value("SELECT relreplident FROM pg_class"
                          " WHERE relname = 'item'") == "f"


@pytest.mark.parametrize("type_, secret, other", [
    ("xml", '<?xml version="1.0"?><secret/>', "<other/>"),
    ("xml[]", '{"<?xml version=\\"1.0\\"?><secret/>"}', "{<other/>}"),
    ("regproc", "pi", "now")])
def test_a_key_with_shorter_text_than_its_value_is_found(db, type_, secret,
                                                         other):
    drop_by(db, "archive")
    run(db, f"CREATE TABLE visit (note text, mark {type_})",
        f"INSERT INTO visit VALUES ('note 1', '{secret}'),"
        f" ('note 2', '{other}')", NARROW, "ALTER TABLE visit DROP mark")
    notes, marks = entries(db)
    shown = db.admin.value("SELECT r -> 'mark' FROM schemaevo.kept_rows(%s) r"
                           " WHERE r ->> 'note' = '1'", marks)
    assert erase(db, marks, mark=shown) == 1
    assert kept(db, notes, "note") == ["note 2"]


def test_purge_takes_xml_out_of_a_key_from_the_same_statement(db):
    run(db, "CREATE TABLE visit (note text, mark xml)",
        """INSERT INTO visit VALUES ('note 1', '<?xml version="1.0"?><a/>')""",
        NARROW + ", ALTER mark TYPE text USING 'gone'")
    notes, marks = entries(db)
    purge(db, marks)
    assert kept(db, notes, "mark") == ["gone"]


def test_a_row_that_breaks_a_not_valid_check_is_erased(db):
    run(db, VISIT, "ALTER TABLE visit ADD CHECK (seen > 0) NOT VALID",
        "ALTER TABLE visit DROP ssn")
    entry, = entries(db)
    assert erase(db, entry, ssn="secret1") == 1
    assert kept(db, entry, "ssn") == ["secret2"]


def test_a_published_row_that_breaks_a_check_is_not_erased(db):
    """A subscriber would stop at the row."""
    run(db, VISIT, "ALTER TABLE visit ADD CHECK (seen > 0) NOT VALID",
        "ALTER TABLE visit REPLICA IDENTITY FULL")
    db.admin.run("""
        CREATE PUBLICATION visits FOR TABLE visit;
        SELECT schemaevo.set_policy('drop_column', 'retire', 'public.visit')
        """)
    run(db, "ALTER TABLE visit DROP ssn")
    entry, = entries(db)
    db.admin.fails("23514", "SELECT schemaevo.erase(%s, %s, 'asked')", entry,
                   '{"ssn": "secret2"}')

"""The database's owner dumps what is its own, and nothing of anyone else's."""

import pytest

from harness import Server
from support import shop
from support.database import Database
from support.session import raises

# What another role has, with a word that no dump of the owner's may contain.
OTHERS = """
    CREATE TABLE diary (id int PRIMARY KEY, a text, b text);
    INSERT INTO diary VALUES (1, 'a', 'secret');
    ALTER TABLE diary ADD c text /* secret */;
    GRANT SELECT (id) ON diary TO app;"""
ARCHIVE = "SELECT schemaevo.archive(id) FROM schemaevo.kept"

TABLE = """
    CREATE TABLE ledger (id int PRIMARY KEY, note text);
    INSERT INTO ledger VALUES (1, 'entry');"""


@pytest.fixture(scope="module")
def cluster(installation):
    with Server(installation) as server:
        server.sql("CREATE ROLE other LOGIN; CREATE ROLE team;"
                   "CREATE ROLE backup LOGIN IN ROLE pg_read_all_data")
        yield server


@pytest.fixture(scope="module")
def original(cluster):
    with Database.create(cluster, guarded=False) as database:
        yield database


@pytest.fixture(scope="module")
def state(original):
    return shop.build(original)


@pytest.fixture
def copy(cluster):
    with Database.create(cluster, guarded=False) as database:
        yield database


@pytest.fixture
def other(db):
    db.admin.run("GRANT CREATE ON SCHEMA public TO other, team")
    return db.session("other")


def dump(db, *options, user="app"):
    result = db.server.run("pg_dump", "-U", user, *options, db.name)
    assert result.stderr == ""
    return result.stdout


def reload(db, copy, *options, user="app"):
    db.server.sql(dump(db, *options, user=user), copy.name)


def archived(db):
    return db.admin.value("""
        SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r'
        AND relnamespace = 'schemaevo_vault'::regnamespace""")


def dumped(session):
    """Without the sequence, which a standby or a restore may put ahead."""
    return session.run("SELECT * FROM schemaevo.dumped_rows()"
                       " WHERE stored <> '_id' ORDER BY 1, 2")


def assert_restored(copy, state):
    shop.assert_same_state(copy, state)
    assert "schemaevo_vault.coupon" in dump(copy)
    shop.assert_enforcing(copy, state)


def test_every_stored_table_has_a_rule(db):
    """Or else an owner's dump would silently lack it."""
    assert db.admin.values("""
        SELECT relname FROM pg_class WHERE relkind IN ('r', 'S')
        AND relnamespace = 'schemaevo'::regnamespace ORDER BY 1
    """) == db.admin.values(
        "SELECT stored FROM schemaevo._dump_rules() ORDER BY 1")
    assert db.admin.value("""
        SELECT extconfig::regclass[]::text FROM pg_extension
        WHERE extname = 'schemaevo'""") == "{schemaevo._dump}"


@pytest.mark.parametrize("options", [[], ["--column-inserts"], ["--no-acl"]])
def test_plain(original, state, copy, options):
    reload(original, copy, *options)
    if "--no-acl" in options:
        copy.admin.run("SELECT schemaevo.grant_admin('dba')")
    assert_restored(copy, state)


@pytest.mark.parametrize("options", [["-Fc"], ["-Fd", "-j3"]])
def test_archive(original, state, copy, options):
    path = original.server.folder / copy.name
    dump(original, *options, "-f", path)
    copy.server.run("pg_restore", "-e", "-j3", "-d", copy.name, path)
    assert_restored(copy, state)


def test_data_only_with_triggers_disabled(original, state, copy):
    reload(original, copy, "--schema-only")
    reload(original, copy, "--data-only", "--disable-triggers")
    assert copy.admin.count("schemaevo._dump") == 0
    assert_restored(copy, state)


def test_a_sole_owner_loses_no_row(original, state):
    assert dumped(original.owner) == dumped(original.admin)
    assert dumped(original.session("dba")) == dumped(original.admin)


def test_seams_and_consumers_go_along(db, copy):
    db.owner.run("ALTER TABLE item ADD total int")
    db.admin.run("""
        SELECT schemaevo.register_consumer('report', 'SELECT qty FROM item');
        SELECT schemaevo.open_window('app', '1 hour', 'a deploy')""")
    db.owner.run("ALTER TABLE item RENAME qty TO amount")
    db.admin.run("""SELECT schemaevo.propose_patches(max(id))
                    FROM schemaevo.changes""")
    reload(db, copy)
    for view in ("seams", "consumers", "patches", "windows"):
        query = f"SELECT id FROM schemaevo.{view} ORDER BY 1"
        assert copy.owner.run(query) == db.admin.run(query) != []


def test_nothing_of_another_roles(db, other, copy):
    other.run(OTHERS)
    other.run("ALTER TABLE diary DROP b")
    db.admin.run(ARCHIVE)
    other.held("ALTER TABLE diary ALTER a TYPE int USING length('secret')")
    db.admin.run("""
        SELECT schemaevo.register_consumer(
            'spy', 'SELECT id FROM diary WHERE a = ''secret''');
        SELECT schemaevo.add_check('spy', 'SELECT ''secret'' <> ''''');
        SELECT schemaevo.open_window('other', '1 hour', 'secret');
        SELECT schemaevo.set_policy('add_column', 'deny', 'public.diary')""")

    assert {stored for stored, _ in dumped(db.owner)} <= {
        "_table", "_kept_column"}
    assert "secret" not in dump(db, "-T", "diary")
    for table in ("_kept_value", "_change", "_proposal", "_consumer", "_id"):
        db.owner.fails("42501", f"TABLE schemaevo.{table}")

    reload(db, copy, user="backup")
    assert dumped(copy.admin) == dumped(db.admin)
    assert copy.kept_rows("public.diary", "b") == [{"id": 1, "b": "secret"}]


def test_a_readable_table_keeps_its_rules_and_retired_columns(db, other, copy):
    other.run(TABLE + "GRANT SELECT ON ledger TO app;"
              "CREATE INDEX ledger_note ON ledger (note)")
    other.run("ALTER TABLE ledger DROP note")
    db.admin.run(
        "SELECT schemaevo.set_policy('add_column', 'deny', 'public.ledger')")
    reload(db, copy)
    copy.session("other").fails("SE002", "ALTER TABLE ledger ADD a int")
    copy.admin.run("SELECT schemaevo.restore(id) FROM schemaevo.kept")
    assert copy.admin.count("pg_class", "relname = 'ledger_note'") == 1


def test_a_new_owner_gets_no_archived_values(db, other):
    other.run(OTHERS)
    other.run("ALTER TABLE diary DROP b")
    db.admin.run(ARCHIVE)
    assert "_kept_value" in dict(dumped(other))
    db.admin.run("ALTER TABLE diary OWNER TO app")
    assert "_kept_value" not in dict(dumped(db.owner) + dumped(other))
    db.owner.run("DROP TABLE diary")
    assert "_kept_value" not in dict(dumped(db.owner) + dumped(other))


@pytest.mark.parametrize("drop", [
    "DROP TABLE item",
    "ALTER TABLE stock ATTACH PARTITION item DEFAULT; DROP TABLE stock"])
def test_an_archived_tables_columns_go_along(db, copy, drop):
    db.owner.run("ALTER TABLE item DROP note")
    db.owner.run("CREATE TABLE stock (id int, qty int) PARTITION BY LIST (id)")
    db.admin.run(ARCHIVE)
    db.owner.run(drop)
    reload(db, copy)
    assert copy.kept_rows("public.item", "note") == [{"id": 1, "note": "one"}]


def test_a_new_role_of_the_same_name_gets_no_values(db):
    db.admin.run("CREATE ROLE kim; ALTER TABLE item OWNER TO kim")
    db.admin.run("ALTER TABLE item DROP note")
    db.admin.run(ARCHIVE)
    db.admin.run("DROP OWNED BY kim; DROP ROLE kim; CREATE ROLE kim LOGIN")
    assert "_kept_value" not in dict(dumped(db.session("kim")))


@pytest.fixture
def renamed(db):
    """Role "Lee-Ann" was lee when its column and its table were archived."""
    db.admin.run(f"""
        CREATE ROLE lee; ALTER DATABASE {db.name} OWNER TO lee; {TABLE}
        ALTER TABLE item OWNER TO lee; ALTER TABLE ledger OWNER TO lee;
        CREATE VIEW notes AS SELECT note FROM ledger;
        ALTER VIEW notes OWNER TO lee; GRANT SELECT ON ledger TO other""")
    db.admin.run("ALTER TABLE item DROP note; DROP TABLE ledger CASCADE")
    db.admin.run(ARCHIVE + " WHERE kind = 'column'")
    db.admin.run("""ALTER ROLE lee RENAME TO "Lee-Ann";
                    ALTER ROLE "Lee-Ann" LOGIN; CREATE ROLE lee LOGIN""")
    yield "Lee-Ann"
    db.admin.run('DROP ROLE lee; ALTER ROLE "Lee-Ann"'
                 f' RENAME TO "former owner of {db.name}"')


def test_a_renamed_owner_keeps_what_is_its_own(db, copy, renamed):
    reload(db, copy, user=renamed)
    for database in (db, copy):
        assert database.session(renamed).count("schemaevo.kept") == 2
        assert database.session("lee").count("schemaevo.kept") == 0
        database.admin.run("SELECT schemaevo.restore(id) FROM schemaevo.kept")
        assert database.session(renamed).values(
            "TABLE notes UNION ALL SELECT note FROM item") == ["entry", "one"]
        assert database.session("other").count("ledger") == 1
        database.session("lee").fails("42501", "TABLE ledger")
        database.session("lee").fails("42501", "TABLE notes")


def test_a_role_that_takes_its_name_and_table_gets_no_values(db, renamed):
    db.admin.run("ALTER TABLE item OWNER TO lee")
    assert "_kept_value" not in dict(dumped(db.session("lee")))
    db.admin.run("ALTER TABLE item OWNER TO app")


def test_a_load_grants_nothing_to_a_role_that_took_its_name(db, copy, renamed):
    db.admin.run(f"ALTER DATABASE {copy.name} OWNER TO lee")
    reload(db, copy, user="backup")
    copy.session("lee").fails("42501", f"TABLE {archived(db)}")
    db.admin.run(f"ALTER DATABASE {copy.name} OWNER TO app")


def test_a_partition_and_a_view_go_back_to_their_renamed_owner(db, copy):
    db.admin.run("""
        CREATE ROLE max; CREATE TYPE mood AS ENUM ('ok');
        CREATE TABLE log (id int, mood mood) PARTITION BY LIST (id);
        CREATE TABLE part PARTITION OF log DEFAULT;
        CREATE VIEW latest AS TABLE part; GRANT SELECT ON latest TO other;
        ALTER TABLE part OWNER TO max; ALTER VIEW latest OWNER TO max;
        ALTER TYPE mood OWNER TO max""")
    db.admin.run("DROP TABLE log CASCADE; DROP TYPE mood")
    db.admin.run("ALTER ROLE max RENAME TO maxine; CREATE ROLE max")
    reload(db, copy, user="backup")
    for database in (db, copy):
        database.admin.run("SELECT schemaevo.restore(id) FROM schemaevo.kept")
        assert database.admin.run("""
            SELECT relowner::regrole::text, relispartition FROM pg_class
            WHERE relname IN ('latest', 'part') ORDER BY relname""") == [
            ("maxine", False), ("maxine", True)]
        assert database.admin.value(
            "SELECT typowner::regrole::text FROM pg_type"
            " WHERE typname = 'mood'") == "maxine"
        assert database.session("other").count("latest") == 0


def test_a_renamed_owner_may_be_missing_at_the_load(db, copy):
    db.admin.run("""
        CREATE ROLE ann; CREATE TYPE mood AS ENUM ('ok');
        ALTER TYPE mood OWNER TO ann;
        ALTER TABLE item ADD mood mood, OWNER TO ann""")
    db.admin.run("DROP TABLE item; DROP TYPE mood")
    db.admin.run("ALTER ROLE ann RENAME TO anna; CREATE ROLE ann LOGIN")
    script = dump(db, user="backup")
    db.admin.run("DROP ROLE anna")
    db.server.sql(script, copy.name)
    copy.admin.run("CREATE ROLE anna LOGIN")
    assert copy.session("ann").count("schemaevo.kept") == 0
    copy.admin.run("SELECT schemaevo.restore(id) FROM schemaevo.kept")
    assert copy.session("anna").count("item") == 1
    copy.session("ann").fails("42501", "TABLE item")
    copy.session("anna").run("COMMENT ON TYPE mood IS 'mine'")


def test_a_restore_lists_a_grant_whose_role_traded_names_with_the_owner(db):
    db.admin.run("""
        CREATE ROLE blue; CREATE ROLE green; ALTER TABLE item OWNER TO blue;
        GRANT INSERT ON item TO green""")
    db.admin.run("DROP TABLE item")
    db.admin.run("ALTER ROLE blue RENAME TO grey; ALTER ROLE green RENAME TO"
                 " blue; ALTER ROLE grey RENAME TO green")
    assert 'role "green" is not the role that had that name' in db.admin.value(
        "SELECT schemaevo.restore(id) FROM schemaevo.kept")


def test_a_dump_does_not_give_a_dropped_roles_values_to_a_new_one(db, copy):
    db.admin.run("CREATE ROLE pat; ALTER TABLE item OWNER TO pat")
    db.admin.run("ALTER TABLE item DROP note")
    db.admin.run(ARCHIVE)
    db.admin.run("REASSIGN OWNED BY pat TO app; DROP ROLE pat;"
                 "CREATE ROLE pat LOGIN; ALTER TABLE item OWNER TO pat")
    reload(db, copy, user="backup")
    for database in (db, copy):
        assert "_kept_value" not in dict(dumped(database.session("pat")))
    assert copy.kept_rows("public.item", "note") == [{"id": 1, "note": "one"}]


def test_a_dump_loads_where_an_entrys_owner_is_missing(db, copy):
    db.admin.run("CREATE ROLE sam; ALTER TABLE item OWNER TO sam")
    db.admin.run("DROP TABLE item")
    script = dump(db, user="backup")
    db.admin.run("DROP ROLE sam")
    db.server.sql(script, copy.name)
    copy.admin.run("CREATE ROLE sam LOGIN")
    assert copy.session("sam").count("schemaevo.kept") == 1


def test_a_revoked_view_stays_closed(db):
    db.owner.run("ALTER TABLE item ADD a int")
    assert "_change" in dict(dumped(db.owner))
    db.admin.run("REVOKE SELECT ON schemaevo.changes FROM PUBLIC")
    assert "_change" not in dict(dumped(db.owner))


def test_a_stale_approval_does_not_revive(db, other, copy):
    db.approve(db.owner.held("ALTER TABLE item RENAME qty TO amount"))
    db.admin.run("""
        ALTER TABLE item OWNER TO other; GRANT SELECT ON item TO app;
        SELECT schemaevo.open_window('other', '1 hour', 'a deploy')""")
    other.run("ALTER TABLE item ALTER qty TYPE bigint")
    reload(db, copy)
    assert copy.admin.values("SELECT status FROM schemaevo.proposals") == [
        "stale"]
    assert copy.admin.count("schemaevo.windows") == 0


@pytest.mark.parametrize("access", [
    "GRANT SELECT ON ledger TO app",
    "GRANT SELECT ON ledger TO PUBLIC",
    "GRANT SELECT ON ledger TO team; GRANT team TO app",
    "ALTER TABLE ledger OWNER TO team; GRANT team TO app",
    "ALTER TABLE ledger OWNER TO app, ENABLE ROW LEVEL SECURITY",
    "ALTER TABLE ledger OWNER TO app, FORCE ROW LEVEL SECURITY"])
def test_a_table_that_it_could_read(db, other, copy, access):
    other.run(TABLE)
    db.admin.run(f"{access}; DROP TABLE ledger")
    vault = archived(db)
    reload(db, copy)
    db.admin.run("REVOKE team FROM app")
    assert copy.kept_rows("public.ledger") == [{"id": 1, "note": "entry"}]
    for statement in ("DELETE FROM", "TRUNCATE", "DROP TABLE", "LOCK"):
        with raises("42501"):
            db.owner.run(f"SELECT 1; {statement} {vault}")
    other.fails("42501", f"TABLE {vault}")


@pytest.mark.parametrize("access", [
    "GRANT INSERT ON ledger TO app",
    "GRANT SELECT (id) ON ledger TO app",
    "GRANT SELECT ON ledger TO app;"
    " ALTER TABLE ledger ENABLE ROW LEVEL SECURITY",
    "ALTER TABLE ledger OWNER TO app, ENABLE ROW LEVEL SECURITY,"
    " FORCE ROW LEVEL SECURITY",
    "GRANT SELECT ON ledger TO app; REVOKE ALL ON SCHEMA books FROM app"])
def test_a_table_that_it_could_not_read(db, copy, access):
    db.admin.run("CREATE SCHEMA books; GRANT USAGE ON SCHEMA books TO app;"
                 f"SET search_path = books; {TABLE}")
    db.admin.run(f"{access}; DROP TABLE ledger")
    db.owner.fails("42501", f"TABLE {archived(db)}")
    reload(db, copy, "-T", archived(db))
    assert copy.kept() == []
    assert "entry" in dump(db, user="backup")


@pytest.mark.parametrize("options", [[], ["--enable-row-security"]])
def test_forced_row_security_keeps_nothing_from_a_backup(db, copy, options):
    db.owner.run(TABLE + "ALTER TABLE ledger ENABLE ROW LEVEL SECURITY,"
                         " FORCE ROW LEVEL SECURITY")
    db.owner.run("DROP TABLE ledger")
    first = "SET schemaevo.mode = off;\n" if options else ""
    db.server.sql(first + dump(db, *options, user="backup"), copy.name)
    assert copy.kept_rows("public.ledger") == [{"id": 1, "note": "entry"}]


@pytest.mark.parametrize("forced, is_dumped", [("log", True), ("part", False)])
def test_forced_row_security_hides_archived_values(db, forced, is_dumped):
    """The owner could read a partition past its parent's policies."""
    db.owner.run(f"""
        CREATE TABLE log (id int PRIMARY KEY, ip text) PARTITION BY LIST (id);
        CREATE TABLE part PARTITION OF log DEFAULT;
        INSERT INTO log VALUES (1, 'secret');
        ALTER TABLE {forced} ENABLE ROW LEVEL SECURITY,
                             FORCE ROW LEVEL SECURITY""")
    db.owner.run("ALTER TABLE log DROP ip")
    db.admin.run(ARCHIVE)
    assert ("_kept_value" in dict(dumped(db.owner))) == is_dumped
    db.owner.run("DROP TABLE log")
    assert ("_kept_value" in dict(dumped(db.owner))) == is_dumped


def test_a_member_of_the_owner_dumps_after_its_own_drop(db, other):
    db.admin.run("CREATE ROLE deploy LOGIN IN ROLE app")
    db.session("deploy").run(TABLE)
    db.session("deploy").run("DROP TABLE ledger")
    assert "entry" in dump(db, user="deploy")
    db.owner.fails("42501", f"TABLE {archived(db)}")


def test_status_names_the_table_that_stops_the_dump(db):
    warnings = "SELECT value FROM schemaevo.status() WHERE item ~ 'dump'"
    db.admin.run(TABLE)
    assert db.admin.values(warnings) == []
    db.admin.run("DROP TABLE ledger")
    assert db.owner.values(warnings) == [
        "warning: pg_dump fails for role app, which cannot read"
        f" {archived(db)}; purge or exclude it"]
    db.admin.run("SELECT schemaevo.purge(id, 'scratch') FROM schemaevo.kept")
    assert db.admin.values(warnings) == []
    assert "CREATE TABLE public.item" in dump(db)


def test_an_empty_table_has_nothing_to_hide(db, other):
    other.run("CREATE TABLE scratch (a int)")
    other.run("DROP TABLE scratch")
    assert archived(db) in dump(db)


@pytest.mark.parametrize("sample", [
    "INSERT INTO diary VALUES ('secret'), ('secret'); ANALYZE diary;"
    " TRUNCATE diary",
    "CREATE TABLE page () INHERITS (diary);"
    " INSERT INTO page VALUES ('secret'), ('secret'); ANALYZE diary"])
def test_an_empty_tables_statistics_stay_hidden(db, other, sample):
    shown = "pg_stats", "most_common_vals::text = '{secret}'"
    other.run(f"CREATE TABLE diary (note text); {sample}")
    assert other.count(*shown) > 0 and db.owner.count(*shown) == 0
    other.run("DROP TABLE diary CASCADE")
    assert db.owner.count(*shown) == 0


def test_a_later_revoke_reaches_the_vault(db, other):
    other.run(TABLE + "GRANT SELECT ON ledger TO app")
    other.run("DROP TABLE ledger")
    assert db.owner.count(archived(db)) == 1
    db.admin.run("REVOKE SELECT ON ALL TABLES IN SCHEMA public FROM app")
    db.owner.fails("42501", f"TABLE {archived(db)}")


def test_a_restore_takes_the_vaults_grant_away(db):
    db.owner.run("DROP TABLE item")
    db.admin.run("SELECT schemaevo.restore(id, new_owner => 'other')"
                 " FROM schemaevo.kept")
    db.owner.fails("42501", "TABLE item")


def test_the_next_owner_of_the_database_reads_nothing(db, other):
    db.owner.run("DROP TABLE item")
    db.admin.run(f"ALTER DATABASE {db.name} OWNER TO other")
    other.fails("42501", f"TABLE {archived(db)}")


def test_another_role_once_it_is_let_into_the_vault(db, other, copy):
    db.admin.run("ALTER TABLE item OWNER TO other")
    assert "one" in dump(db, user="other")
    db.admin.run("GRANT USAGE ON SCHEMA schemaevo_vault TO other")
    other.run("DROP TABLE item")
    reload(db, copy, user="other")
    assert copy.kept_rows("public.item") == [
        {"id": 1, "qty": 5, "note": "one"}]


def test_partitions(db, copy):
    db.owner.run("""
        CREATE TABLE event (id int) PARTITION BY LIST (id);
        CREATE TABLE event_1 PARTITION OF event FOR VALUES IN (1);
        CREATE TABLE event_2 PARTITION OF event DEFAULT;
        CREATE TABLE bare (id int) PARTITION BY LIST (id);
        INSERT INTO event VALUES (1), (2)""")
    db.owner.run("DROP TABLE event, bare")
    reload(db, copy)
    copy.admin.run("SELECT schemaevo.restore(id) FROM schemaevo.kept")
    assert copy.owner.values("SELECT id FROM event ORDER BY 1") == [1, 2]
    assert copy.owner.count("bare") == 0


def test_rows_stream_and_keep_their_text(db, copy):
    """A batch does not fit in work_mem, nor all in temp_file_limit."""
    db.owner.run(r"""
        INSERT INTO item SELECT i, 0, repeat(md5(i::text), 300)
            || E'"\\{,}\n\tNULL' FROM generate_series(2, 700) AS i""")
    notes = db.owner.run("SELECT id, note FROM item ORDER BY id")
    db.owner.run("ALTER TABLE item DROP note")
    db.admin.run(ARCHIVE)
    db.admin.run("CALL schemaevo.maintain()")
    db.admin.run(f"""
        ALTER DATABASE {db.name} SET work_mem = '64kB';
        ALTER DATABASE {db.name} SET temp_file_limit = '4MB'""")
    assert len(db.owner.run("SELECT schemaevo.dumped_rows() LIMIT 2")) == 2
    reload(db, copy)
    copy.admin.run("SELECT schemaevo.restore(id) FROM schemaevo.kept")
    assert copy.owner.run("SELECT id, note FROM item ORDER BY id") == notes


def test_only_a_superuser_loads_rows(db):
    load = "INSERT INTO schemaevo._dump VALUES (%s, %s)"
    rule = ["*", "rename_column", "allow", "0"]
    db.admin.run("GRANT INSERT ON schemaevo._dump TO app")
    db.owner.fails("42501", load, "_rule", rule)
    db.admin.fails("55000", load, "_rule", [*rule, "from a later version"])
    db.admin.fails("55000", load, "policy", rule)
    db.admin.fails("23502", load, "_rule", None)
    db.admin.run(load, "_rule", rule)
    db.owner.run("ALTER TABLE item RENAME qty TO amount")


def test_a_dump_from_before_a_column_was_added(db):
    db.admin.run("INSERT INTO schemaevo._dump"
                 " VALUES ('_table', '{900, public.item}')")
    assert db.admin.run("SELECT id, name, joined_extension"
                        " FROM schemaevo._table") == [
        (900, "public.item", False)]


def test_the_owner_loads_its_schema(original, state, cluster):
    script = dump(original, "--schema-only", "--no-owner", "--no-acl")
    with Database.create(cluster) as fresh:
        cluster.sql(script, fresh.name, "app")
        fresh.owner.run("INSERT INTO customer (id, name) VALUES (1, 'one')")
        fresh.owner.fails("SE003", "UPDATE customer SET mood = 'calm'")
        fresh.owner.held("ALTER TABLE item RENAME qty TO amount")
        assert "schemaevo_vault.coupon" not in dump(fresh)

        fresh.admin.run(
            "SELECT schemaevo.purge(id, 'empty') FROM schemaevo.kept")
        assert "schemaevo_vault" not in dump(fresh, "--schema-only")


def test_the_owner_loads_its_schema_with_owners_and_grants(db, cluster):
    db.owner.run("COMMENT ON TABLE item IS 'a'; COMMENT ON COLUMN item.qty IS"
                 " 'b'; CREATE TABLE stays (a int)")
    db.owner.run("DROP TABLE item")
    with Database.create(cluster) as fresh:
        cluster.sql(dump(db, "--schema-only"), fresh.name, "app")
        assert fresh.owner.count("stays") == 0
    with Database.create(cluster) as fresh, raises("42501"):
        cluster.sql(dump(db), fresh.name, "app")


def test_a_dumps_settings_give_no_access(db):
    db.owner.run("DROP TABLE item")
    db.owner.run("SET check_function_bodies = off; SET row_security = off;"
                 "SELECT set_config('search_path', '', false)")
    db.owner.fails("42501", f"ALTER TABLE {archived(db)} DROP qty")
    db.owner.fails("42501", "COMMENT ON EXTENSION schemaevo IS 'mine'")
    db.owner.fails("42501", "CREATE VIEW schemaevo_vault.v AS SELECT 1")
    db.owner.run("CREATE TABLE schemaevo_vault.t (a int)")
    assert db.admin.count("pg_class", "relname = 't'") == 0

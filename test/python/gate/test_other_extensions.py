"""Beside an extension whose hook acts first, and which has its own tables.

shards.c stands for TimescaleDB and its like. It is preloaded, and schemaevo
is not, so a new session has only the former.
"""

from pathlib import Path

import pytest

from harness import Server
from support.database import OWNER, Database
from support.modules import compile_module
from support.session import raises

HERE = Path(__file__).parent
DENIED = "SE002"
ADVICE = "cannot keep the values .* set the policy for drop_"
DROP_SHARD = "SELECT shards.drop_by_call('shards.one')"
CHILD = "CREATE TABLE shards.two () INHERITS (s.m)"


@pytest.fixture(scope="module")
def cluster(installation):
    compile_module(installation, HERE / "shards.c")
    for name, text in (("shards.control", "default_version = 1\n"),
                       ("shards--1.sql", (HERE / "shards.sql").read_text())):
        path = installation.sharedir / "extension" / name
        path.write_text(text)
        path.chmod(0o644)
    with Server(installation, shared_preload_libraries="shards") as server:
        yield server


@pytest.fixture
def db(db):
    """Table s.m has two rows, in a shard that no event trigger has seen."""
    db.admin.run("CREATE EXTENSION shards")
    db.owner.run("""
        CREATE SCHEMA s;
        CREATE TABLE s.m (id int PRIMARY KEY, note text)""")
    db.session(OWNER).run("""
        SELECT shards.make_by_call('s.m', 'one');
        INSERT INTO shards.one VALUES (1, 'first'), (2, 'second')""")
    return db


@pytest.fixture(params=["first DDL", "library loaded"])
def owner(db, request):
    return db.session(OWNER) if request.param == "first DDL" else db.owner


def hook(session, query, wholly=False):
    session.run("SET shards.first = %s; SET shards.wholly = %s", query, wholly)


def allow(db, change_class, scope):
    db.admin.run("SELECT schemaevo.set_policy(%s, 'allow', %s)",
                 change_class, scope)


def governed(db):
    return set(db.admin.values(
        "SELECT table_name FROM schemaevo.governed_tables()"))


def exists(db, table):
    return db.admin.value("SELECT to_regclass(%s) IS NOT NULL", table)


def notes(db):
    return db.admin.values("SELECT note FROM s.m ORDER BY id")


def assert_untouched(db):
    assert notes(db) == ["first", "second"]
    assert db.kept() == [] and db.pending() == []


DROPS = ["DROP TABLE s.m", "DROP TABLE item, s.m", "DROP SCHEMA s CASCADE",
         f"DROP OWNED BY {OWNER}"]


@pytest.mark.parametrize("statement", DROPS)
def test_a_drop_whose_hook_drops_the_shards_needs_allow(db, owner, statement):
    hook(owner, DROP_SHARD)
    with raises(DENIED, ADVICE):
        owner.run(statement)
    assert_untouched(db)

    allow(db, "drop_table", "*")
    owner.run(statement)
    assert not exists(db, "s.m") and not exists(db, "shards.one")
    assert db.kept() == []


@pytest.mark.parametrize("first", [
    "DROP TABLE shards.one",
    "TRUNCATE shards.one; ALTER TABLE shards.one NO INHERIT s.m",
    "ALTER TABLE shards.one NO INHERIT s.m",
])
def test_so_does_one_whose_hook_runs_sql(db, owner, first):
    hook(owner, first)
    with raises(DENIED, ADVICE):
        owner.run("DROP TABLE s.m")
    assert_untouched(db)


def test_or_issues_the_statement_anew(db, owner):
    hook(owner, f"{DROP_SHARD}; DROP TABLE s.m", wholly=True)
    with raises(DENIED, ADVICE):
        owner.run("DROP TABLE s.m")
    assert_untouched(db)


def test_a_users_event_trigger_is_no_such_hook(db):
    allow(db, "drop_table", "s.m")
    db.admin.run("""
        CREATE FUNCTION tidy() RETURNS event_trigger LANGUAGE plpgsql AS $$
        BEGIN
            IF current_setting('tidy.due')::bool THEN
                SET tidy.due = off;
                DROP TABLE item;
            END IF;
        END $$;
        CREATE EVENT TRIGGER tidy ON ddl_command_end WHEN TAG IN ('DROP TABLE')
            EXECUTE FUNCTION tidy()""")
    db.owner.run("SET tidy.due = on; DROP TABLE s.m CASCADE")
    assert db.kept() == [("table", "public.item", None)]


def run_before_the_gate(db, query):
    """Have a user's event trigger run it, at the owner's next statement."""
    db.admin.run("""
        CREATE FUNCTION audit() RETURNS event_trigger LANGUAGE plpgsql AS $$
        DECLARE
            query text := current_setting('audit.query', true);
        BEGIN
            IF query <> '' THEN
                SET audit.query = '';
                EXECUTE query;
            END IF;
        END $$;
        CREATE EVENT TRIGGER audit ON ddl_command_start
            EXECUTE FUNCTION audit()""")
    db.owner.run("SET audit.query = %s", query)


@pytest.mark.parametrize("query", [
    "DROP TABLE snap; CREATE TABLE snap AS SELECT relname FROM pg_class",
    "DROP TABLE item_child",
    "DROP TABLE copy",  # whose earlier copy then expires
    "ALTER TABLE item DROP qty",
])
@pytest.mark.parametrize("statement, column", [
    ("DROP TABLE item CASCADE", None), ("ALTER TABLE item DROP note", "note")])
def test_nor_is_one_that_fires_first(db, query, statement, column):
    allow(db, "drop_table", "public.snap")
    allow(db, "drop_table", "public.item_child")
    db.admin.run("""
        SELECT schemaevo.set_policy('drop_column', 'archive'),
               schemaevo.set_retention('public.copy', copies => 1)""")
    db.owner.run("""
        CREATE TABLE snap AS SELECT 1;
        CREATE TABLE item_child () INHERITS (item);
        CREATE TABLE copy AS SELECT 1""")
    db.owner.run("DROP TABLE copy")
    db.owner.run("CREATE TABLE copy AS SELECT 2")
    run_before_the_gate(db, query)
    db.owner.run(statement)
    assert [row["note"] for row in db.kept_rows("public.item", column)] == [
        "one"]


def test_it_may_drop_a_table_that_the_transaction_made(db):
    run_before_the_gate(db, "")
    db.owner.run("""
        CREATE TABLE scratch AS SELECT 1;
        SET audit.query = 'DROP TABLE scratch';
        DROP TABLE item""")
    assert db.kept() == [("table", "public.item", None)]


def test_one_that_only_writes_rows_costs_no_scan_of_pg_class(db):
    scans = "SELECT pg_stat_get_xact_numscans('pg_class'::regclass)"
    run_before_the_gate(db, "")
    db.owner.run("CREATE TABLE other (id int, a int, b int)")
    db.owner.run("ALTER TABLE other DROP a")

    def cost(query):
        db.owner.run("BEGIN; SET LOCAL audit.query = %s", query)
        before = db.owner.value(scans)
        db.owner.run("ALTER TABLE other DROP b")
        after = db.owner.value(scans)
        db.owner.run("ROLLBACK")
        return after - before

    cost("")
    assert cost("INSERT INTO item VALUES (2)") == cost("")


def test_a_shard_need_not_inherit(db, owner):
    db.owner.run("ALTER TABLE shards.one NO INHERIT s.m")
    hook(owner, DROP_SHARD)
    with raises(DENIED, ADVICE):
        owner.run("DROP TABLE s.m")


@pytest.mark.parametrize("statement", [
    "DROP TABLE s.m CASCADE", "DROP SCHEMA s CASCADE",
    f"DROP OWNED BY {OWNER}", "DROP EXTENSION shards CASCADE"])
def test_a_cascade_to_the_shards_needs_allow(db, statement):
    db.admin.run("SELECT schemaevo.set_policy('drop_table', 'confirm')")
    with raises(DENIED, ADVICE):
        db.admin.run(statement)
    assert_untouched(db)

    allow(db, "drop_table", "*")
    db.admin.run(statement)
    assert not exists(db, "shards.one")


def test_a_denial_is_still_the_policys(db):
    db.admin.run("SELECT schemaevo.set_policy('drop_table', 'deny')")
    with raises(DENIED, "denied by the schemaevo policy"):
        db.owner.run("DROP TABLE s.m CASCADE")


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
def test_an_earlier_statement_may_drop_the_shards(db, owner, isolation):
    db.owner.run("INSERT INTO s.m VALUES (3, 'own')")
    owner.run(f"""
        BEGIN ISOLATION LEVEL {isolation};
        DO $$ BEGIN
            PERFORM shards.drop_by_call('shards.one');
            DROP TABLE s.m;
        END $$;
        COMMIT""")
    assert db.kept_rows("s.m") == [{"id": 3, "note": "own"}]


def test_a_hook_may_drop_a_users_table_only_under_allow(db, owner):
    hook(owner, "SELECT shards.drop_by_call('item')")
    with raises(DENIED, 'public.item.*(?s:.*)"allow"'):
        owner.run("DROP TABLE IF EXISTS item")
    assert db.admin.count("item") == 1

    allow(db, "drop_table", "public.item")
    owner.run("DROP TABLE IF EXISTS item")
    assert not exists(db, "item")


@pytest.mark.parametrize("change_class, attnum, statement", [
    ("drop_table", 0, "DROP TABLE item"),
    ("drop_column", 3, "ALTER TABLE item DROP note")])
def test_nor_by_handling_the_whole_statement(db, change_class, attnum,
                                             statement):
    hook(db.owner, f"SELECT shards.drop_by_call('item', {attnum})", True)
    with raises(DENIED, "another extension"):
        db.owner.run(statement)
    assert db.admin.value("SELECT note FROM item") == "one"

    allow(db, change_class, "public.item")
    db.owner.run(statement)
    db.admin.fails("42703" if attnum else "42P01", "SELECT note FROM item")
    assert db.kept() == []


@pytest.mark.parametrize("wholly", [False, True])
def test_a_retired_column_goes_with_a_table_that_a_hook_drops(db, wholly):
    owner = db.owner if wholly else db.session(OWNER)
    db.owner.run("ALTER TABLE item DROP note")
    allow(db, "drop_table", "public.item")
    hook(owner, "SELECT shards.drop_by_call('item')", wholly)
    owner.run("DROP TABLE IF EXISTS item")
    assert db.kept() == []


@pytest.mark.parametrize("first, statement", [
    ("SELECT shards.drop_by_call('shards.one', 2)", "DROP note"),
    ("TRUNCATE shards.one", "DROP note"),
    ("SELECT shards.drop_by_call('s.m', 2)", "ADD other int"),
])
def test_a_hook_may_not_take_a_columns_values_first(db, owner, first,
                                                    statement):
    hook(owner, first)
    with raises(DENIED, '"allow"'):
        owner.run(f"ALTER TABLE s.m {statement}")
    assert_untouched(db)


def test_a_hook_that_loses_nothing_changes_nothing(db, owner):
    hook(owner, "SELECT shards.make_by_call('s.m', 'two')")
    owner.run("DROP TABLE item")
    assert db.kept_rows("public.item") == [{"id": 1, "qty": 5, "note": "one"}]


def test_a_dropped_column_is_archived_at_once_and_restored(db, owner):
    db.admin.run(f"ALTER DATABASE {db.name} SET schemaevo.small_table = 0")
    db.session(OWNER).run("ALTER TABLE s.m DROP note")
    assert owner.columns("shards.one") == ["id"]
    assert db.admin.value("SELECT complete FROM schemaevo.kept")
    assert 'extension "shards"' in db.admin.value(
        "SELECT detail ->> 'archive_reason' FROM schemaevo.changes")

    owner.run("""SELECT shards.make_by_call('s.m', 'two');
                 INSERT INTO shards.two VALUES (3)""")
    db.admin.run("SELECT schemaevo.restore(id) FROM schemaevo.kept")
    assert notes(db) == ["first", "second", None]


def test_an_approved_mapping_carries_the_values(db):
    statement = "ALTER TABLE s.m DROP note, ADD remark text"
    db.admin.run("""SELECT schemaevo.approve(
        %s, mapping => '{"note": "remark"}')""", db.owner.held(statement))
    db.owner.run(statement)
    assert db.owner.values("SELECT remark FROM s.m ORDER BY id") == [
        "first", "second"]


def test_a_table_whose_inserts_it_takes_is_managed_without_shards(db):
    db.owner.run("""
        CREATE TRIGGER take BEFORE INSERT ON item
            FOR EACH ROW EXECUTE FUNCTION shards.take_row()""")
    db.owner.run("ALTER TABLE item DROP note")
    assert db.owner.columns("item") == ["id", "qty"]

    db.owner.run("TRUNCATE item; DROP TABLE item")
    assert db.admin.log() == [("drop_column", "archived"),
                              ("drop_table", "applied")]


def test_rows_that_only_a_query_finds_are_kept_or_stop_the_statement(db):
    db.owner.run("""
        SELECT shards.run_by_spi('CREATE TABLE shards.m_packed AS TABLE s.m');
        TRUNCATE shards.one""")
    narrowing = "ALTER TABLE s.m ALTER note TYPE char(2) USING left(note, 2)"
    db.approve(db.owner.held(narrowing))
    with raises("55000", "in a form of its own"):
        db.owner.run(narrowing)

    db.owner.run("ALTER TABLE s.m DROP note")
    assert [row["note"] for row in db.kept_rows("s.m", "note")] == [
        "first", "second"]
    with raises("55000", "in a form of its own"):
        db.admin.run("SELECT schemaevo.restore(id) FROM schemaevo.kept")


def test_a_hook_may_not_drop_such_rows_after_the_statement(db, owner):
    db.owner.run("""
        SELECT shards.run_by_spi('CREATE TABLE shards.m_packed AS TABLE s.m');
        DROP TABLE shards.one;
        CREATE TRIGGER take BEFORE INSERT ON s.m
            FOR EACH ROW EXECUTE FUNCTION shards.take_row()""")
    owner.run("SET shards.last = %s",
              "SELECT shards.drop_by_call('shards.m_packed')")
    with raises(DENIED, ADVICE):
        owner.run("DROP TABLE s.m")
    assert_untouched(db)


@pytest.mark.parametrize("make, drop", [
    ("SELECT shards.make_by_call('s.m', 'two')",
     "SELECT shards.drop_by_call('shards.two')"),
    (f"SELECT shards.run_by_spi('{CHILD}')",
     "SELECT shards.run_by_spi('DROP TABLE shards.two')"),
    (f"DO $$ BEGIN PERFORM shards.run_by_spi('{CHILD}'); END $$",
     "DROP TABLE shards.two"),
    (f"DO $$ BEGIN PERFORM shards.run_by_plpgsql('{CHILD}'); END $$",
     "SELECT shards.run_by_plpgsql('DROP TABLE shards.two')"),
])
def test_its_own_tables_come_and_go_unlogged(db, owner, make, drop):
    owner.run(make)
    owner.run("INSERT INTO shards.two VALUES (3, 'third')")
    assert governed(db) == {"public.item", "s.m"}
    owner.run(drop)
    assert_untouched(db)
    assert db.admin.log() == []


@pytest.mark.parametrize("make", [
    CHILD,
    "CREATE TABLE shards.two AS TABLE item",
    "SET search_path = shards; SELECT * INTO two FROM public.item",
    f"DO $$ BEGIN {CHILD}; END $$",
    f"DO $$ BEGIN EXECUTE '{CHILD}'; END $$",
    f"CREATE FUNCTION f() RETURNS void LANGUAGE sql AS '{CHILD}'; SELECT f()",
    "CREATE TABLE shards.old (); ALTER TABLE shards.old RENAME TO two",
    "CREATE TABLE two (); ALTER TABLE two SET SCHEMA shards",
])
def test_a_users_table_in_its_schema_stays_governed(db, make):
    allow(db, "rename_table", "*")
    db.session(OWNER).run(make)
    db.owner.run("DROP TABLE shards.two")
    assert db.kept() == [("table", "shards.two", None)]
    db.admin.run("SELECT schemaevo.restore(id) FROM schemaevo.kept")
    assert "shards.two" in governed(db)


@pytest.fixture
def unseen(db):
    """No event trigger has seen the owner make shards.mine."""
    db.owner.run("""
        EXPLAIN ANALYZE CREATE TABLE shards.mine AS SELECT 1.5 AS amount""")
    assert "shards.mine" not in governed(db)


@pytest.mark.usefixtures("unseen")
@pytest.mark.parametrize("statement, column", [
    ("DROP TABLE shards.mine", None),
    ("ALTER TABLE shards.mine DROP amount", "amount")])
def test_so_does_one_that_was_made_unseen(db, owner, statement, column):
    owner.run(statement)
    assert [row["amount"] for row in db.kept_rows("shards.mine", column)] == [
        1.5]


@pytest.mark.parametrize("statement, column", [
    (f"DROP OWNED BY {OWNER}", None),
    ("DROP EXTENSION shards CASCADE", None),
    ("DROP DOMAIN price CASCADE", "amount")])
def test_also_in_a_cascade(db, statement, column):
    allow(db, "drop_table", "s.m")
    db.owner.run(f"CREATE DOMAIN price AS numeric; {DROP_SHARD}")
    db.owner.run(f"""
        EXPLAIN ANALYZE CREATE TABLE shards.mine AS
        SELECT 1 AS id, 1.5::{'price' if column else 'numeric'} AS amount""")
    db.admin.run(statement)
    assert [float(row["amount"])
            for row in db.kept_rows("shards.mine", column)] == [1.5]


@pytest.mark.usefixtures("unseen")
def test_whose_narrowing_needs_an_approval(db):
    narrowing = "ALTER TABLE shards.mine ALTER amount TYPE int"
    db.approve(db.owner.held(narrowing))
    db.owner.run(narrowing)
    assert db.kept() == [("values", "shards.mine", "amount")]


@pytest.mark.usefixtures("unseen")
def test_but_the_extension_may_drop_such_a_table(db):
    db.owner.run("SELECT shards.run_by_plpgsql('DROP TABLE shards.mine')")
    assert db.kept() == []


def test_so_does_one_that_inherits_or_whose_schema_joins(db):
    db.owner.run("CREATE TABLE s.mine () INHERITS (shards.one)")
    db.admin.run("ALTER EXTENSION shards ADD SCHEMA s")
    assert governed(db) == {"public.item", "s.m", "s.mine"}


def test_a_dump_keeps_whose_table_is_whose(db, cluster):
    db.owner.run("CREATE TABLE shards.mine ()")
    dump = cluster.run("pg_dump", db.name).stdout
    with Database.create(cluster, guarded=False) as copy:
        cluster.sql(dump, copy.name)
        assert governed(copy) == {"public.item", "s.m", "shards.mine"}
        assert_untouched(copy)


def test_explain_foretells_the_refusal(db):
    with raises(DENIED, ADVICE):
        db.owner.run("SELECT schemaevo.explain('DROP TABLE s.m CASCADE')")

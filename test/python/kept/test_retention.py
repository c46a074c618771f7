"""Retention rules bound the vault, and a job without one fails loudly."""

import re

import pytest

from support.database import Database
from support.session import Background

MAINTAIN = "CALL schemaevo.maintain()"


def reload(session, runs, name="report"):
    """As a job does. Each copy has the number of its run."""
    for run in runs:
        session.run(f"DROP TABLE IF EXISTS {name};"
                    f" CREATE TABLE {name} AS SELECT {run} AS run")


def kept_runs(db, name="public.report"):
    return db.admin.values("""
        SELECT (schemaevo.kept_rows(id) ->> 'run')::int FROM schemaevo.kept
        WHERE table_name = %s AND kind = 'table' ORDER BY id""", name)


def rule(db, scope, age=None, copies=None):
    return db.admin.value("SELECT schemaevo.set_retention(%s, %s, %s)",
                          scope, age, copies)


def rules(session):
    return session.run("""
        SELECT scope, age::text, copies FROM schemaevo.retention
        ORDER BY scope COLLATE "C" """)


def let_pass(db, time):
    db.admin.run("UPDATE schemaevo._kept SET kept_at = kept_at - %s::interval",
                 time)


def status(session, item):
    return session.values(
        "SELECT value FROM schemaevo.status() WHERE item = %s", item)


def follow(db, advice):
    """Run the calls that a message ends with."""
    db.admin.run(advice[advice.index("SELECT"):])


def oldest_copy(db):
    return db.admin.value("""
        SELECT 'schemaevo_vault.report_' || min(id) FROM schemaevo.kept""")


@pytest.fixture
def other(db):
    """Another ordinary role, which can make tables beside the owner's."""
    if not db.admin.count("pg_roles", "rolname = 'other'"):
        db.admin.run("CREATE ROLE other LOGIN")
    db.admin.run("GRANT CREATE ON SCHEMA public TO other")
    return db.session("other")


@pytest.fixture
def job(db):
    """The owner, for whom ten copies of 8 kB are a large table."""
    db.admin.run(
        f"ALTER DATABASE {db.name} SET schemaevo.large_table = '79kB'")
    return db.session("app")


def test_bad_rules_are_refused(db):
    for arguments, complaint in (
            ("'*'", "needs an age"),
            ("NULL, copies => 1", '"scope" must not be null'),
            ("'report', copies => 1", "malformed scope"),
            ("'*', copies => 0", '"copies" must be greater'),
            ("'*', '1 day', -1", '"copies" must be greater'),
            ("'*', '0'", '"age" must be greater'),
            ("'*', '-1 day', 1", '"age" must be greater'),
            ("'*', '1000000 years'", "at most")):
        assert complaint in db.admin.fails(
            "22023", f"SELECT schemaevo.set_retention({arguments})")
    db.admin.fails("22023", "SELECT schemaevo.reset_retention(NULL)")
    db.owner.fails("42501", "SELECT schemaevo.set_retention('*', '1 s')")
    db.owner.fails("42501", "SELECT schemaevo.reset_retention('*')")
    assert rules(db.admin) == [] and db.admin.log() == []


def test_edits_of_rules_are_logged(db, other):
    rule(db, "PUBLIC.Item", "1 day", 2)
    rule(db, "public.item", copies=5)
    rule(db, 'public."X"*', "2 days")
    assert rules(db.owner) == [('public."X"*', "2 days", None),
                               ("public.item", None, 5)]
    assert rules(other) == [('public."X"*', "2 days", None)]
    reset = "SELECT schemaevo.reset_retention('public.item')"
    assert "is removed" in db.admin.value(reset)
    assert "was no" in db.admin.value(reset)
    assert db.admin.values("""
        SELECT statement FROM schemaevo.changes
        WHERE change_class = 'retention' AND role_name = 'postgres'
          AND schemaevo.openlineage(id) IS NULL ORDER BY id""") == [
        "schemaevo.set_retention('public.item', age => '1 day', copies => 2)",
        "schemaevo.set_retention('public.item', copies => 5)",
        "schemaevo.set_retention('public.\"X\"*', age => '2 days')",
        "schemaevo.reset_retention('public.item')"]
    assert db.admin.count("schemaevo._agent_change") == 0


def test_nothing_expires_by_default(db, other):
    reload(db.owner, range(25))
    let_pass(db, "100 years")
    db.admin.run(MAINTAIN)
    assert kept_runs(db) == list(range(24))

    [advice] = status(db.owner, "archived again and again")
    assert "24 copies of public.report are kept (192 kB)" in advice
    assert "report" not in str(other.run("SELECT schemaevo.status()"))
    follow(db, advice)
    assert status(db.admin, "archived again and again") == []
    assert "21 kept entries" in status(db.owner, "past retention")[0]
    assert "report" not in str(other.run("SELECT schemaevo.status()"))
    reload(db.owner, [25])
    assert kept_runs(db) == [22, 23, 24]
    assert status(db.admin, "past retention") == []


def test_a_drop_removes_the_oldest_copy(db):
    rule(db, "public.*", copies=2)
    reload(db.owner, range(5))
    assert kept_runs(db) == [2, 3]
    assert db.admin.count("pg_tables", "schemaname = 'schemaevo_vault'") == 2
    assert db.owner.run("""
        SELECT role_name, table_name, detail ->> 'reason'
        FROM schemaevo.changes WHERE change_class = 'purge'""") == 2 * [
        ("app", "public.report", "retention rule for public.* (copies => 2)")]

    for level in ("READ COMMITTED", "SERIALIZABLE"):
        db.owner.run(f"BEGIN ISOLATION LEVEL {level}; DROP TABLE report")
        assert db.owner.count("schemaevo.kept") == 2
        # It has the oldest copy locked, which must not hold up a monitor.
        assert status(db.admin, "kept") == ["2 (16 kB)"]
        db.owner.run("ROLLBACK")
        assert kept_runs(db) == [2, 3]
    assert db.owner.value("SHOW lock_timeout") == "0"


def test_a_table_with_the_longest_name_is_reloaded(db):
    """The names of its copies differ only in their last characters."""
    reload(db.owner, range(6), 63 * "r")
    assert kept_runs(db, "public." + 63 * "r") == list(range(5))


def test_a_live_table_may_have_the_name_of_a_copy(db):
    db.owner.run("; ".join(f"CREATE TABLE report_{n} ()" for n in range(20)))
    reload(db.owner, range(2))
    assert db.owner.count(oldest_copy(db).replace("schemaevo_vault.", "")) == 0
    assert kept_runs(db) == [0]
    db.owner.run("DROP TABLE report")
    db.admin.run("SELECT schemaevo.restore(min(id)) FROM schemaevo.kept")
    assert db.owner.values("TABLE report") == [0]


def test_a_backlog_goes_over_several_drops(db):
    reload(db.owner, range(56))
    rule(db, "*", copies=1)
    reload(db.owner, [56])
    assert kept_runs(db) == list(range(50, 56))
    reload(db.owner, [57])
    assert kept_runs(db) == [56]


def test_rules_survive_a_dump(db):
    rule(db, "public.report", copies=2)
    reload(db.owner, range(3))
    with Database.create(db.server, guarded=False) as copy:
        db.server.sql(db.server.run("pg_dump", db.name).stdout, copy.name)
        reload(copy.owner, [3])
        assert kept_runs(copy) == [1, 2]


def test_entries_go_though_a_dump_left_out_their_tables(db):
    reload(db.owner, range(3))
    dump = db.server.run("pg_dump", "-N", "schemaevo_vault", db.name).stdout
    with Database.create(db.server, guarded=False) as copy:
        db.server.sql(dump, copy.name)
        copy.admin.fails(
            "42P01", "SELECT schemaevo.kept_rows(id) FROM schemaevo.kept")
        rule(copy, "*", copies=1)
        copy.admin.run(MAINTAIN)
        copy.admin.value("SELECT schemaevo.purge(id, 'x') FROM schemaevo.kept")
        assert copy.kept() == []


def test_the_most_specific_rule_applies(db):
    for scope, copies in (("*", 1), ("public.r*", 2), ("public.re*", 3),
                          ("public.*t", 4), ("public.rent", 1)):
        rule(db, scope, copies=copies)
    expected = {"a": 1, "ra": 2, "report": 3, "rat": 4, "rent": 1}
    for name, copies in expected.items():
        reload(db.owner, range(6), name)
        assert len(kept_runs(db, f"public.{name}")) == copies, name


def test_another_role_cannot_push_a_table_out(db, other):
    rule(db, "*", copies=1)
    reload(db.owner, [0])
    db.owner.run("DROP TABLE report")
    reload(other, range(1, 5))
    db.admin.run(MAINTAIN)
    assert kept_runs(db) == [0, 3]


def test_nor_can_a_role_that_takes_the_owners_name(db):
    rule(db, "*", copies=1)
    for runs in ([0, 1], [2, 3, 4]):
        db.admin.run("CREATE ROLE etl LOGIN;"
                     "GRANT CREATE ON SCHEMA public TO etl")
        loader = db.session("etl")
        reload(loader, runs)
        loader.run("DROP TABLE report")
        db.admin.run(f"ALTER ROLE etl RENAME TO etl_{runs[0]}")
    assert kept_runs(db) == [1, 4]


@pytest.mark.parametrize("obstacle, removal", [
    ("BEGIN; LOCK {} IN ACCESS SHARE MODE", "COMMIT"),
    ("BEGIN; SELECT schemaevo.purge(min(id), '{}') FROM schemaevo.kept",
     "ROLLBACK"),
    ("CREATE VIEW peek AS TABLE {}", "DROP VIEW peek"),
])
def test_a_copy_in_use_is_left_for_later(db, obstacle, removal):
    rule(db, "public.report", copies=1)
    reload(db.owner, range(2))
    user = db.session("postgres")
    user.run(obstacle.format(oldest_copy(db)))
    reload(db.owner, range(2, 5))
    assert "stays for now" in db.owner.notices[-1]
    db.admin.run(MAINTAIN)
    assert db.admin.notices[-1].startswith("WARNING")
    assert db.admin.count("schemaevo.kept") == 2
    user.run(removal)
    reload(db.owner, [5])
    assert kept_runs(db) == [4]


def test_no_deadlock_with_a_dump(db):
    rule(db, "public.report", copies=1)
    reload(db.owner, range(2))
    dump = db.session("postgres")
    dump.run(f"BEGIN; LOCK {oldest_copy(db)} IN ACCESS SHARE MODE")
    db.owner.run("BEGIN; LOCK item")
    waiting = Background(lambda: dump.run("LOCK item IN ACCESS SHARE MODE"))
    db.admin.wait_for(dump, "Lock")
    db.owner.run("DROP TABLE report; COMMIT")
    waiting.finish()
    assert kept_runs(db) == [0, 1]


def test_jobs_and_calls_of_maintain_run_side_by_side(db):
    rule(db, "*", copies=2)
    jobs = [Background(lambda session=db.session("app"), name=name:
                       reload(session, range(15), name)) for name in "ab"]
    while any(job.is_alive() for job in jobs):
        db.admin.run(MAINTAIN)
        db.admin.run("SELECT schemaevo.status()")
    for job in jobs:
        job.finish()
    db.admin.run(MAINTAIN)
    assert kept_runs(db, "public.a") == kept_runs(db, "public.b") == [12, 13]
    assert db.admin.count("schemaevo.changes", "change_class = 'purge'") == 24


def test_apply_does_not_wait_for_a_reader(db):
    rule(db, "public.report", copies=1)
    reload(db.owner, range(2))
    db.admin.run("SELECT schemaevo.set_policy('drop_table', 'confirm')")
    db.session("postgres").run(f"BEGIN; TABLE {oldest_copy(db)}")
    db.admin.run("SELECT schemaevo.apply(%s)",
                 db.owner.held("DROP TABLE report"))
    assert kept_runs(db) == [0, 1]


@pytest.mark.parametrize("mode", ["enforce", "observe", "off"])
def test_maintain_applies_an_age(db, mode):
    reload(db.owner, range(3))
    let_pass(db, "364 days")
    assert "destroy" not in rule(db, "*", "1 year", 10)
    let_pass(db, "3 days")
    reload(db.owner, [3])
    assert "destroy 2 kept entries" in rule(db, "*", "1 year")
    db.admin.run(f"SET schemaevo.mode = {mode}")
    db.admin.run(MAINTAIN)
    assert kept_runs(db) == [2]
    assert db.owner.count("schemaevo.changes", "change_class = 'purge'") == 2
    assert db.admin.value("""
        SELECT count(DISTINCT transaction_id) FROM schemaevo._change
        WHERE detail #>> '{retention, past}' = 'age'""") == 2


def test_a_session_that_cannot_write_can_look(db, job):
    reload(job, range(11))
    job.run("SET default_transaction_read_only = on")
    assert job.values(
        "SELECT action FROM schemaevo.explain('DROP TABLE report')") == [
        "confirm"]
    rule(db, "*", copies=1)
    assert "9 kept entries" in status(job, "past retention")[0]
    db.admin.run("SET default_transaction_read_only = on")
    db.admin.fails("25006", MAINTAIN)


def test_a_failing_removal_stops_nothing_else(db):
    reload(db.owner, range(3))
    db.admin.run(f"""
        CREATE FUNCTION veto() RETURNS event_trigger LANGUAGE plpgsql AS $$
        BEGIN
            PERFORM 1 / (object_identity <> '{oldest_copy(db)}')::int
            FROM pg_event_trigger_dropped_objects();
        END $$;
        CREATE EVENT TRIGGER veto ON sql_drop EXECUTE FUNCTION veto()""")
    rule(db, "*", "1 day", 1)
    reload(db.owner, [3])
    assert db.owner.notices[-1].startswith("WARNING")
    assert kept_runs(db) == [0, 2]
    let_pass(db, "2 days")
    db.admin.fails("22012", MAINTAIN)
    assert kept_runs(db) == [0]


def test_a_retired_column_stays_until_it_is_archived(db):
    db.owner.run("ALTER TABLE item DROP note")
    rule(db, "public.item", "1 day")
    let_pass(db, "2 days")
    db.admin.run(MAINTAIN)
    assert db.owner.values("SELECT note FROM item") == ["one"]
    follow(db, status(db.owner, "past retention")[0])
    db.admin.run(MAINTAIN)
    assert db.kept() == []


def test_copies_of_a_column_and_of_its_values(db):
    rule(db, "public.item", copies=2)
    db.admin.run("SELECT schemaevo.open_window('app', '1 hour', 'test')")
    for run in range(4):
        db.owner.run("ALTER TABLE item ADD extra int")
        db.owner.run(f"UPDATE item SET extra = {run}")
        db.owner.run("ALTER TABLE item DROP extra")
        db.owner.run("ALTER TABLE item ALTER qty TYPE int USING qty + 1")
    assert db.admin.values("""
        SELECT (schemaevo.kept_rows(id) ->> column_name)::int
        FROM schemaevo.kept ORDER BY column_name, id""") == [2, 3, 7, 8]


def test_an_unfinished_copy_is_removed_once_it_is_done(db):
    db.admin.run("""
        SET schemaevo.small_table = 0;
        INSERT INTO item SELECT generate_series(2, 5000), 1, 'text';
        SELECT schemaevo.set_policy('drop_column', 'archive')""")
    rule(db, "*", "1 microsecond")
    db.admin.run("BEGIN; ALTER TABLE item DROP note")
    assert db.admin.values("SELECT complete FROM schemaevo.kept") == [False]
    db.admin.run("COMMIT")
    db.admin.run(MAINTAIN)
    assert db.kept() == [] and db.admin.count("schemaevo._kept_value") == 0


def test_a_table_takes_its_columns_along(db):
    rule(db, "public.item", copies=1)
    db.owner.run("ALTER TABLE item DROP qty, DROP note")
    db.admin.run("SELECT schemaevo.archive(%s)",
                 db.kept_id("public.item", "note"))
    reload(db.owner, range(2), "item")
    assert db.kept() == [("table", "public.item", None)]
    assert db.admin.count("schemaevo._kept") == 1
    assert db.admin.count("schemaevo.changes", "change_class = 'purge'") == 2


def test_values_that_a_younger_entry_needs_stay(db):
    db.owner.run("""
        CREATE TABLE visit (day int, note text, ssn text);
        INSERT INTO visit VALUES (1, 'late', '078');""")
    db.admin.run("SELECT schemaevo.set_policy('drop_column', 'archive')")
    db.owner.run("ALTER TABLE visit DROP note")
    db.owner.run("ALTER TABLE visit DROP ssn")
    rule(db, "*", "1 day")
    db.admin.run("""
        UPDATE schemaevo._kept SET kept_at = '2000-01-01'
        WHERE column_name = 'ssn'""")
    db.admin.run(MAINTAIN)
    assert "values are also in" in db.admin.notices[-1]
    assert len(db.kept()) == 2
    let_pass(db, "2 days")
    db.admin.run(MAINTAIN)
    assert db.kept() == []


def test_a_child_has_to_be_past_the_rule_of_each_parent(db):
    db.owner.run("CREATE TABLE a (); CREATE TABLE b ()")
    rule(db, "public.a", "1 day")
    rule(db, "public.b", copies=2)
    for _ in range(3):
        db.owner.run("CREATE TABLE child () INHERITS (a, b)")
        db.owner.run("DROP TABLE child")
    db.admin.run(MAINTAIN)
    assert len(db.kept()) == 3
    let_pass(db, "2 days")
    db.admin.run(MAINTAIN)
    assert len(db.kept()) == 2


def test_partitions_follow_their_parent(db):
    db.admin.run("""
        SELECT schemaevo.set_policy('drop_partition', 'archive'),
               schemaevo.set_policy('rename_table', 'allow')""")
    db.owner.run("""
        CREATE SCHEMA cold;
        CREATE TABLE event (id int) PARTITION BY LIST (id);
        CREATE TABLE mid PARTITION OF event DEFAULT PARTITION BY LIST (id);
        CREATE TABLE deep PARTITION OF mid FOR VALUES IN (9);
        CREATE TABLE one PARTITION OF event FOR VALUES IN (1);
        CREATE TABLE cold.two PARTITION OF event FOR VALUES IN (2);
        CREATE TABLE named PARTITION OF event FOR VALUES IN (3);""")
    db.owner.run("DROP TABLE deep, one, cold.two, named")
    db.owner.run("DROP TABLE mid")
    [advice] = status(db.owner, "archived again and again")
    assert "4 partitions of public.event" in advice
    follow(db, advice)
    rule(db, "cold.*", "1 year")
    rule(db, "public.named", "1 year")
    db.owner.run("ALTER TABLE event RENAME TO happening")
    let_pass(db, "31 days")
    db.admin.run(MAINTAIN)
    assert db.kept() == [("table", "public.named", None)]


def test_a_reloaded_partition_is_bounded(db):
    db.admin.run("""
        SELECT schemaevo.set_policy('drop_partition', 'archive'),
               schemaevo.set_policy('drop_column', 'archive')""")
    db.owner.run("""
        CREATE TABLE event (run int PRIMARY KEY, note text)
            PARTITION BY LIST (run);
        CREATE TABLE report PARTITION OF event DEFAULT;
        INSERT INTO event VALUES (0, 'its key is kept with it');""")
    db.owner.run("ALTER TABLE event DROP note")
    rule(db, "public.event", copies=1)
    for run in range(1, 4):
        db.owner.run(f"""
            DROP TABLE report;
            CREATE TABLE report PARTITION OF event DEFAULT;
            INSERT INTO event VALUES ({run})""")
    assert kept_runs(db) == [2]
    assert len(db.kept_rows("public.event", "note")) == 1


def test_rules_follow_renames(db):
    db.admin.run("SELECT schemaevo.set_policy('rename_table', 'allow')")
    db.owner.run("CREATE SCHEMA a; CREATE TABLE a.t (); CREATE TABLE a.u ()")
    rule(db, "a.s", copies=1)
    rule(db, "a.t", copies=4)
    rule(db, "a.u", copies=1)
    rule(db, "a.v", "1 year")
    rule(db, "a.x*", copies=2)
    db.owner.run("ALTER TABLE a.t RENAME TO s; ALTER TABLE a.u RENAME TO v")
    db.owner.run("ALTER SCHEMA a RENAME TO b")
    assert rules(db.admin) == [("b.s", None, 4), ("b.v", "1 year", None),
                               ("b.x*", None, 2)]


def test_no_rename_shortens_a_kept_tables_life(db, other):
    db.admin.run("SELECT schemaevo.set_policy('rename_table', 'allow')")
    reload(db.owner, range(2))
    reload(db.owner, [7], "ledger")
    db.owner.run("DROP TABLE ledger")
    other.run("CREATE TABLE scratch ()")
    for scope, age in (("*", "1 day"), ("public.report", "1 year"),
                       ("public.l*", "1 year"), ("public.scratch", "1 day")):
        rule(db, scope, age)
    db.owner.run("ALTER TABLE report RENAME TO summary")
    other.run("ALTER TABLE scratch RENAME TO ledger")
    db.owner.run("DROP TABLE summary")
    let_pass(db, "2 days")
    db.admin.run(MAINTAIN)
    assert [name for _, name, _ in db.kept()] == [
        "public.ledger", "public.report", "public.summary"]


def test_no_swap_shortens_a_kept_things_life(db):
    db.admin.run("""
        SELECT schemaevo.set_policy('drop_partition', 'archive'),
               schemaevo.set_policy('drop_column', 'archive')""")
    db.owner.run("""
        CREATE TABLE event (id int, note text) PARTITION BY LIST (id);
        CREATE TABLE one PARTITION OF event FOR VALUES IN (1);
        CREATE TABLE two PARTITION OF event FOR VALUES IN (2);
        CREATE TABLE three PARTITION OF event FOR VALUES IN (3);
        INSERT INTO event VALUES (3, 'kept');""")
    db.owner.run("DROP TABLE one; ALTER TABLE event DROP note")
    db.owner.run("""
        CREATE TABLE staged (id int) PARTITION BY LIST (id);
        ALTER TABLE event RENAME TO event_old;
        ALTER TABLE staged RENAME TO event;""")
    db.owner.run("DROP TABLE two, three")
    [advice] = status(db.owner, "archived again and again")
    assert "set_retention('public.event', " in advice

    rule(db, "*", "1 day")
    rule(db, "public.event", "1 year")
    let_pass(db, "2 days")
    db.admin.run(MAINTAIN)
    assert len(db.kept()) == 4
    let_pass(db, "1 year")
    db.admin.run(MAINTAIN)
    assert db.kept() == []


@pytest.mark.parametrize("name", ["report", '"it\'s a *.""name"""'])
def test_the_drop_after_ten_large_copies_is_held(db, job, name):
    drop = f"DROP TABLE {name}"
    verdict = "SELECT action FROM schemaevo.explain(%s)"
    reload(job, range(10), name)
    assert job.values(verdict, drop) == ["archive"]
    reload(job, [10], name)
    assert job.values(verdict, drop) == ["confirm"]
    first_line = job.fails("SE001", drop).splitlines()[0]
    assert len(db.pending()) == 1

    call = re.search(r"schemaevo\.set_retention\(.*?=> 3\)", first_line)
    assert call, first_line
    db.admin.run(f"SELECT {call[0]}")
    assert job.values(verdict, drop) == ["archive"]
    reload(job, [11], name)
    assert kept_runs(db, f"public.{name}") == [8, 9, 10]
    assert db.pending() == []


def test_a_rule_settles_the_held_drop_of_a_swap(db, job):
    swap = "DROP TABLE report; ALTER TABLE staged RENAME TO report"
    reload(job, range(11))
    job.run("CREATE TABLE staged AS SELECT 11 AS run")
    job.held(swap)
    rule(db, "public.report", copies=1)
    job.run(swap)
    assert kept_runs(db) == [10] and db.pending() == []


def test_the_copies_must_pass_a_large_table(db):
    db.admin.run("SET schemaevo.large_table = '80kB'")
    reload(db.admin, range(12))
    assert len(kept_runs(db)) == 11
    db.admin.held("DROP TABLE report")


def test_an_approval_keeps_one_more_copy(db, job):
    reload(job, range(11))
    db.approve(job.held("DROP TABLE report"))
    reload(job, [11])
    assert kept_runs(db) == list(range(11))

    db.admin.run(
        "SELECT schemaevo.set_policy('drop_table', 'block', 'public.item')")
    first_line = job.fails("SE001", "DROP TABLE item, report").splitlines()[0]
    assert "set_retention('public.report', copies => 3)" in first_line

    db.admin.run("SELECT schemaevo.set_policy('drop_table', 'allow')")
    job.run("DROP TABLE report")
    assert kept_runs(db) == list(range(11))

"""The class long_lock: a scan that blocks writes to a large table."""

import pytest

from support.database import OWNER, Database
from support.session import raises

INDEX = "CREATE INDEX big_n ON big (n)"
CHECK = "ALTER TABLE big ADD CONSTRAINT c CHECK (n > 0) NOT VALID"
VALIDATE = "ALTER TABLE big VALIDATE CONSTRAINT c"


@pytest.fixture
def db(cluster):
    """Table big is large, and so are the two partitions of parts in sum."""
    with Database.create(cluster) as database:
        database.admin.run(f"ALTER DATABASE {database.name}"
                           " SET schemaevo.large_table = '64kB'")
        database.disconnect()
        database.owner.run("""
            CREATE TABLE small (n int);
            INSERT INTO small VALUES (1);
            CREATE TABLE big AS
                SELECT i AS id, i AS n FROM generate_series(1, 3000) AS i;
            CREATE TABLE parts (n int) PARTITION BY RANGE (n);
            CREATE TABLE p1 PARTITION OF parts FOR VALUES FROM (1) TO (801);
            CREATE TABLE p2 PARTITION OF parts FOR VALUES FROM (801) TO (1601);
            INSERT INTO parts SELECT generate_series(1, 1600)""")
        yield database
    assert not cluster.faults()


def set_policy(db, action, scope="*"):
    db.admin.run("SELECT schemaevo.set_policy('long_lock', %s, %s)",
                 action, scope)


def long_locks(db):
    return db.admin.run("""
        SELECT table_name, outcome FROM schemaevo.changes
        WHERE change_class = 'long_lock' ORDER BY id""")


def test_it_is_allowed_and_logged(db):
    size, pretty = db.owner.run(
        "SELECT s, pg_size_pretty(s) FROM pg_table_size('big') AS s")[0]
    for statement in (INDEX, "CREATE INDEX ON small (n)",
                      "CREATE INDEX ON p1 (n)", "ALTER TABLE parts ADD x int",
                      "ALTER TABLE parts ADD y serial"):
        db.owner.run(statement)
    assert db.owner.log() == [
        ("long_lock", "applied"), ("add_column", "applied"),
        ("long_lock", "applied"), ("add_column_default", "applied")]
    assert db.owner.run("""
        SELECT detail -> 'table_bytes', detail ->> 'lock_mode',
               detail ->> 'summary'
        FROM schemaevo.history('big')""") == [(
            size, "ShareLock",
            f'long lock on table "public.big" ({pretty}; blocks writes during'
            ' the build of index "big_n" on (n))')]
    assert db.admin.run("""
        SELECT count(*) FROM schemaevo.changes AS c,
                             schemaevo.propose_patches(c.id)
        WHERE change_class = 'long_lock'""") == [(0,)]


def test_only_a_superuser_says_what_is_large(db):
    set_policy(db, "deny")
    db.owner.fails("SE002", INDEX)
    db.owner.fails("42501", "SET schemaevo.large_table = '1TB'")
    size = db.admin.value("SELECT pg_table_size('big')")
    db.admin.run(f"SET schemaevo.large_table = '{size}B'; {INDEX}")
    assert long_locks(db) == [("public.big", "denied")]


def test_an_approval_outlasts_growth_and_covers_no_other_work(db):
    set_policy(db, "confirm", "public.big")
    db.owner.run("CREATE INDEX ON parts (n)")
    proposal = db.owner.held(INDEX)
    db.owner.run("INSERT INTO big SELECT * FROM big")
    assert db.owner.held(INDEX) == proposal
    db.approve(proposal)
    db.owner.run("INSERT INTO big SELECT * FROM big")
    for other in ("CREATE INDEX other ON big (id)", f"{INDEX} WHERE n > 0",
                  "CREATE UNIQUE INDEX big_n ON big (n)",
                  "CREATE INDEX big_n ON big USING hash (n)"):
        assert db.owner.held(other) != proposal
    db.owner.run("create index BIG_N on public.big using btree (n)")
    db.owner.run("DROP INDEX big_n")
    assert db.owner.held(INDEX) != proposal


def test_apply_propose_and_windows(db):
    set_policy(db, "block")
    db.admin.run("SELECT schemaevo.apply(%s, 'night')", db.owner.held(INDEX))
    assert db.owner.value("SELECT to_regclass('big_n') IS NOT NULL")

    script = """ALTER TABLE big RENAME n TO m;
                ALTER TABLE big ALTER m TYPE bigint, ALTER id SET NOT NULL;
                CREATE UNIQUE INDEX ON big (m)"""
    db.owner.run("SELECT FROM schemaevo.propose(%s)", script)
    for proposal in db.pending():
        db.approve(proposal)
    db.owner.run(script)

    db.admin.run("SELECT schemaevo.open_window(%s, '1 hour', 'night')", OWNER)
    db.owner.run("ALTER TABLE big SET UNLOGGED")
    assert [outcome for _, outcome in long_locks(db)] == [
        "held", "applied", "held", "held", "applied", "applied", "applied"]


def test_it_weakens_no_other_class(db):
    narrow = "ALTER TABLE big ALTER n TYPE smallint"
    assert "narrowing" in db.owner.fails("SE001", narrow).splitlines()[0]
    set_policy(db, "deny")
    db.owner.fails("SE002", narrow)


def test_the_weak_forms_pass_unless_the_transaction_blocks_already(db):
    set_policy(db, "deny")
    db.owner.run("CREATE INDEX CONCURRENTLY ON big (n)")
    db.owner.run("REINDEX TABLE CONCURRENTLY big")
    verdicts = "SELECT action FROM schemaevo.explain(%s)"
    assert db.owner.values(verdicts, f"{CHECK}; {VALIDATE}") == [
        "allow", "deny"]
    with raises("SE002", "blocks reads and writes during the validation"):
        db.owner.run(f"{CHECK}; {VALIDATE}")
    assert db.owner.values(verdicts, f"{CHECK}; COMMIT; {VALIDATE}") == [
        "allow", "allow"]
    db.owner.run(CHECK)
    db.owner.run(
        f"BEGIN; SAVEPOINT s; LOCK big; ROLLBACK TO s; {VALIDATE}; COMMIT")


def test_the_copy_of_a_dropped_column_counts_unless_it_can_wait(db):
    db.owner.run("ALTER TABLE big ADD a regclass, ADD b regclass, ADD c int")
    set_policy(db, "deny")
    db.owner.run("ALTER TABLE big DROP a")
    assert 'a copy of retired column "a"' in db.owner.fails(
        "SE002", "ALTER TABLE big ADD a int")
    db.owner.run("ALTER TABLE big DROP c")
    db.admin.run("SELECT schemaevo.set_policy('drop_column', 'archive')")
    assert 'a copy of column "b"' in db.owner.fails(
        "SE002", "ALTER TABLE big DROP b")
    db.admin.run("""SET schemaevo.mode = off; ALTER TABLE big DROP b;
                    RESET schemaevo.mode""")
    db.owner.run("ALTER TABLE big ADD c int")
    db.owner.run("ALTER TABLE big DROP n")
    assert db.owner.columns("big") == ["id", "a", "c"]


def test_what_the_server_refuses_gets_no_proposal(db):
    db.owner.run(INDEX)
    set_policy(db, "confirm")
    db.admin.run("CREATE TABLE theirs AS TABLE big")
    db.owner.fails("42501", "CREATE INDEX ON theirs (n)")
    db.owner.fails("42703", "CREATE INDEX ON big (missing)")
    db.owner.fails("42704", "CREATE INDEX ON big USING missing (n)")
    db.owner.fails("42P07", INDEX)
    db.owner.run("CREATE INDEX IF NOT EXISTS big_n ON big (n)")
    assert db.pending() == []


def test_a_dump_loads_and_the_observe_mode_holds_nothing(db):
    db.owner.run(f"{INDEX}; ALTER TABLE big ADD PRIMARY KEY (id)")
    set_policy(db, "deny")
    dump = db.server.run("pg_dump", db.name).stdout
    with Database.create(db.server, guarded=False) as copy:
        db.server.sql(f"SET schemaevo.large_table = 0;\n{dump}", copy.name)
        assert long_locks(copy) == long_locks(db)
    db.admin.run("SET schemaevo.mode = observe; CREATE INDEX ON big (id)")
    assert long_locks(db)[-1] == ("public.big", "observed")


def test_reindex_is_held_where_it_fires_an_event_trigger(db):
    db.owner.run(f"{INDEX}; CREATE INDEX ON parts (n)")
    set_policy(db, "confirm")
    is_gated = db.owner.connection.server_version >= 170000
    action = "confirm" if is_gated else "allow"
    for statement in ("REINDEX INDEX big_n", "REINDEX TABLE parts"):
        assert db.owner.value("SELECT action FROM schemaevo.explain(%s)",
                              statement) == action
        if is_gated:
            db.approve(db.owner.held(statement))
        db.owner.run(statement)
    assert [outcome for _, outcome in long_locks(db)[2:]] == (
        ["held", "applied"] * 2 if is_gated else [])


def test_growth_files_no_second_proposal_for_another_class(db):
    narrow = "ALTER TABLE small ALTER n TYPE smallint"
    proposal = db.owner.held(narrow)
    for _ in range(2):
        db.owner.run("INSERT INTO small SELECT n FROM big")
        assert db.owner.held(narrow) == proposal


def test_index_builds_on_one_table_run_side_by_side(db):
    db.owner.run(f"BEGIN; {INDEX}")
    db.admin.run("SET lock_timeout = '5s'; CREATE INDEX ON big (id)")
    db.owner.run("COMMIT")
    assert db.owner.log() == [("long_lock", "applied")] * 2
    db.migrate("ALTER TABLE big RENAME TO huge")
    assert db.owner.count("schemaevo.history('huge')",
                          "change_class = 'long_lock'") == 2


def test_what_was_no_change_still_runs_by_default(db):
    db.owner.run(INDEX)
    db.owner.run("BEGIN READ ONLY; REINDEX TABLE big; COMMIT")
    archived = db.admin.value("SELECT 'big'::regclass::oid")
    db.migrate("DROP TABLE big")
    name = db.admin.value("SELECT %s::regclass::text", archived)
    db.admin.run(f"CREATE INDEX ON {name} (id)")
    assert long_locks(db) == [("public.big", "applied")]


@pytest.mark.parametrize("form", [
    "ALTER TABLE big ADD CHECK (n > {})",
    "CREATE INDEX ON big ((n + {}))",
    "CREATE INDEX ON big (n) WHERE id > {}",
    "ALTER TABLE big ADD EXCLUDE ((n + {}) WITH =)"])
def test_an_approval_is_for_one_expression(db, form):
    set_policy(db, "confirm")
    first, second = form.format("0"), form.format("-1")
    proposal = db.owner.value(
        "SELECT max(proposal_id) FROM schemaevo.propose(%s)", first)
    other = db.owner.held(second)
    db.approve(proposal)
    assert db.owner.held(second) == other != proposal
    db.owner.run("/* reworded */ " + first.replace(" ", "  ").upper())
    assert db.pending() == [other]


def test_explain_allows_for_what_the_script_makes_unseen(db):
    set_policy(db, "confirm")
    assert "probably confirm: long lock" in db.admin.value("""
        SELECT note FROM schemaevo.explain($$
            CREATE ROLE mover;
            ALTER TABLE ALL IN TABLESPACE pg_default OWNED BY mover
                SET TABLESPACE cold;
            DO 'BEGIN ALTER TABLE big ADD x int; END';
            CREATE INDEX ON big USING newer (x)$$)
        WHERE table_name IS NOT NULL""")


def test_a_name_that_the_caller_cannot_look_up_stops_no_script(db):
    db.admin.run("""CREATE SCHEMA shut; CREATE COLLATION shut.c FROM "C";
                    ALTER TABLE big ADD s text""")
    explain = "SELECT change_class FROM schemaevo.explain(%s)"
    assert db.owner.values(
        explain, "CREATE INDEX ON big (s COLLATE shut.c)") == ["long_lock"]
    assert db.owner.values(explain, "ALTER DOMAIN missing SET NOT NULL") == []
    db.owner.fails("42704", "ALTER DOMAIN missing SET NOT NULL")


def test_an_approval_is_for_one_index_or_key(db):
    db.owner.run("""CREATE TABLE one AS TABLE big;
                    CREATE TABLE two AS TABLE big;
                    ALTER TABLE one ADD PRIMARY KEY (n), ADD UNIQUE (id);
                    ALTER TABLE two ADD PRIMARY KEY (n)""")
    set_policy(db, "confirm")
    add = "ALTER TABLE big ADD"
    approved = [
        "CREATE INDEX ON big (n)", "CREATE UNIQUE INDEX ON big (n)",
        f"{add} CONSTRAINT c UNIQUE (n)",
        f"{add} EXCLUDE (n WITH =)",
        f"{add} FOREIGN KEY (n) REFERENCES one"]
    others = [
        "CREATE INDEX ON big (n DESC)",
        "CREATE INDEX ON big (n) INCLUDE (id)",
        "CREATE INDEX ON big (n oid_ops)",
        "CREATE UNIQUE INDEX ON big (n) NULLS NOT DISTINCT",
        f"{add} CONSTRAINT c UNIQUE (id)",
        f"{add} CONSTRAINT c UNIQUE NULLS NOT DISTINCT (n)",
        f"{add} EXCLUDE USING hash (n WITH =)",
        f"{add} FOREIGN KEY (n) REFERENCES one (id)",
        f"{add} FOREIGN KEY (n) REFERENCES two"]
    proposals = {it: db.owner.held(it) for it in approved + others}
    assert len(set(proposals.values())) == len(proposals)
    for statement in approved:
        db.approve(proposals[statement])
    for statement in others:
        assert db.owner.held(statement) == proposals[statement]
    db.owner.run("""CREATE INDEX ON big (n ASC);
                    ALTER TABLE big ADD CONSTRAINT c UNIQUE (n);
                    ALTER TABLE big ADD EXCLUDE USING btree (n WITH =);
                    ALTER TABLE big ADD FOREIGN KEY (n)
                        REFERENCES public.one (n)""")

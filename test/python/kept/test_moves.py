"""A copy of a table has its retired columns, and rows can move to it."""

import subprocess

import pytest

from support.database import OWNER, Database
from support.session import raises

PERSON = """
    CREATE TABLE person (id int PRIMARY KEY, fax text, email text);
    INSERT INTO person VALUES (1, 'f', 'e'), (2, 'g', 'e');
    ALTER TABLE person DROP fax"""

EVENTS = """
    CREATE TABLE event (id int NOT NULL, note text, body text)
        PARTITION BY RANGE (id);
    CREATE TABLE event_low PARTITION OF event FOR VALUES FROM (0) TO (10);
    CREATE TABLE event_rest PARTITION OF event DEFAULT;
    INSERT INTO event VALUES (1, 'one', 'b'), (15, 'fifteen', 'b');
    GRANT SELECT ON event TO reader;
    ALTER TABLE event DROP note"""

LOADERS = """
    SELECT tgrelid::regclass::text FROM pg_trigger
    WHERE tgname ^@ 'schemaevo_guard_load' AND tgenabled = 'A'
    UNION ALL SELECT stxrelid::regclass::text FROM pg_statistic_ext
    ORDER BY 1"""


@pytest.fixture
def db(db):
    if not db.admin.count("pg_roles", "rolname = 'reader'"):
        db.admin.run("CREATE ROLE reader LOGIN")
    db.owner.run(PERSON)
    return db


def check_loaders(session, *tables):
    assert session.values(LOADERS) == sorted(tables * 2)


@pytest.mark.parametrize("sql, columns, rows", [
    ("CREATE TABLE copy (LIKE person INCLUDING ALL)", "id fax email", []),
    ("CREATE TABLE copy AS TABLE person ORDER BY 2, 1 DESC", "id fax email",
     [(2, None, "e"), (1, None, "e")]),
    ("SELECT 0 AS n, p.* INTO copy FROM person AS p WHERE fax = 'f'",
     "n id fax email", [(0, 1, None, "e")]),
    ("CREATE TABLE copy AS TABLE person UNION TABLE person ORDER BY 1",
     "id fax email", [(1, None, "e"), (2, None, "e")]),
    ("CREATE TABLE copy AS WITH gone AS (DELETE FROM person WHERE id = 1"
     " RETURNING *) SELECT DISTINCT * FROM gone", "id fax email",
     [(1, None, "e")]),
    ("CREATE TABLE copy AS TABLE person WITH NO DATA", "id fax email", []),
])
def test_a_copy_has_the_column_retired_and_empty(db, sql, columns, rows):
    db.session(OWNER).run(sql)
    assert db.owner.columns("copy") == columns.split()
    assert db.owner.run("TABLE copy") == rows
    db.owner.fails("SE003", "INSERT INTO copy (id, fax) VALUES (3, 'x')")
    assert db.admin.run("""
        SELECT retired_as, change_id FROM schemaevo.kept
        WHERE table_name = 'public.copy'""") == [("fax", None)]
    check_loaders(db.admin, "copy", "person")


@pytest.mark.parametrize("sql, columns", [
    ("CREATE TABLE copy (LIKE person INCLUDING ALL, fax int)", "id email fax"),
    ("CREATE TEMP TABLE copy (fax int, LIKE person)", "fax id email"),
    ("CREATE TABLE faxes (fax int); CREATE TABLE copy (LIKE person,"
     " LIKE faxes)", "id email fax"),
    ("CREATE TABLE copy AS SELECT *, 1 AS fax FROM person", "id email fax"),
    ("CREATE TABLE copy (fax, mail) AS TABLE person", "fax mail"),
    ("CREATE TEMP TABLE copy (LIKE person); ALTER TABLE copy ADD fax int",
     "id email fax"),
])
def test_a_copy_that_wants_the_name_leaves_the_column_out(db, sql, columns):
    db.owner.run(sql)
    assert db.owner.columns("copy") == columns.split()
    db.owner.run("INSERT INTO copy (id, fax) VALUES (3, 5)"
                 if "id" in columns else "INSERT INTO copy VALUES (3)")
    assert db.owner.columns("person") == ["id", "fax", "email"]
    assert db.kept() == [("column", "public.person", "fax")]
    assert not db.admin.count("pg_class", "relname ^@ 'schemaevo_pattern'")


@pytest.mark.parametrize("setup, kind", [
    ("SELECT schemaevo.set_policy('drop_column', 'retire', 'sent.copy')", ""),
    ("SELECT", "UNLOGGED"),
])
def test_a_copy_keeps_the_column_where_a_drop_would(db, setup, kind):
    db.owner.run("CREATE SCHEMA sent")
    db.admin.run("CREATE PUBLICATION feed FOR TABLES IN SCHEMA sent")
    db.admin.run(setup)
    db.owner.run(f"CREATE {kind} TABLE sent.copy (LIKE person)")
    assert db.owner.columns("sent.copy") == ["id", "fax", "email"]


@pytest.mark.parametrize("sql", [
    "CREATE TABLE sent.heir (LIKE person INCLUDING ALL)",
    "CREATE TABLE sent.heir AS TABLE person",
    "SELECT * INTO sent.heir FROM person",
    "CREATE TABLE sent.heir () INHERITS (person)",
    "CREATE TABLE sent.heir PARTITION OF event FOR VALUES FROM (20) TO (30)",
    "CREATE TABLE sent.heir (id int NOT NULL, email text);"
    " ALTER TABLE sent.heir INHERIT person",
    "CREATE TABLE mid (id int NOT NULL, body text) PARTITION BY RANGE (id);"
    " CREATE TABLE sent.heir PARTITION OF mid DEFAULT;"
    " ALTER TABLE event ATTACH PARTITION mid FOR VALUES FROM (20) TO (30)",
])
def test_a_new_table_does_not_publish_the_column(db, sql):
    db.owner.run(f"{EVENTS}; CREATE SCHEMA sent")
    db.admin.run("CREATE PUBLICATION feed FOR TABLES IN SCHEMA sent")
    foretold = "SELECT note FROM schemaevo.explain(%s)" \
        " WHERE action = 'unknown'"
    assert "would publish" in db.owner.values(foretold, sql)[0]
    assert "would publish" in db.owner.fails("SE003", sql)
    db.admin.run("SELECT schemaevo.archive(id) FROM schemaevo.kept")
    assert db.owner.values(foretold, sql) == []
    db.owner.run(sql)
    assert len(db.owner.columns("sent.heir")) == 2


@pytest.mark.parametrize("sql", [
    "CREATE TABLE sent.copy (LIKE person, fax int)",
    "CREATE TABLE sent.copy (a, b) AS TABLE person",
    "CREATE TABLE IF NOT EXISTS sent.old (LIKE person)",
    "CREATE TABLE IF NOT EXISTS sent.old AS TABLE person",
    "EXPLAIN ANALYZE CREATE TABLE IF NOT EXISTS sent.old AS TABLE person",
    "ALTER TABLE event ATTACH PARTITION listed FOR VALUES FROM (20) TO (30)",
])
def test_what_publishes_no_retired_column_runs(db, sql):
    db.owner.run(f"""{EVENTS}; CREATE SCHEMA sent; CREATE TABLE sent.old ();
        CREATE TABLE listed (id int NOT NULL, body text)""")
    db.admin.run("CREATE PUBLICATION feed FOR TABLES IN SCHEMA sent;"
                 " CREATE PUBLICATION columns FOR TABLE listed (id, body)")
    db.owner.run(sql)
    assert not db.admin.count("pg_publication_tables",
                              "'note' = ANY (attnames)")
    assert not db.admin.count("schemaevo.kept", "table_name ^@ 'sent.'")


def test_each_publication_has_its_own_subscribers(db):
    db.owner.run("CREATE SCHEMA sent; CREATE TABLE part (id int, code text)")
    db.admin.run("""CREATE PUBLICATION parts FOR TABLE part;
        CREATE PUBLICATION feed FOR TABLES IN SCHEMA sent;
        SELECT schemaevo.set_policy('drop_column', 'retire', 'public.part')""")
    db.owner.run("ALTER TABLE part DROP code; CREATE TEMP TABLE t (LIKE part)")
    assert "archive that first" in db.owner.fails(
        "SE003", "CREATE TABLE sent.copy (LIKE part)")
    assert "name the columns" in db.owner.fails(
        "SE003", "CREATE TABLE sent.copy AS TABLE t")
    db.owner.run("CREATE TABLE sent.copy AS SELECT id FROM t")


def test_a_published_table_gets_more_partitions(db):
    db.admin.run("CREATE SCHEMA sent; CREATE PUBLICATION feed FOR TABLES IN"
                 " SCHEMA sent; SET search_path = sent")
    db.admin.run(
        "SELECT schemaevo.set_policy('drop_column', 'retire', 'sent.event*')")
    db.admin.run(f"""{EVENTS};
        CREATE TABLE made PARTITION OF event FOR VALUES FROM (20) TO (30);
        CREATE TABLE joined (LIKE event);
        ALTER TABLE event ATTACH PARTITION joined FOR VALUES FROM (30) TO (40);
        INSERT INTO event (id, body) VALUES (30, 'b')""")
    assert db.admin.run("SELECT id, note, body FROM joined") == [
        (30, None, "b")]


def test_what_a_copy_may_not_do(db):
    db.owner.fails("42703", "CREATE TABLE copy (LIKE person, UNIQUE (fax))")
    db.owner.fails(
        "42703", "CREATE TABLE copy (LIKE person) PARTITION BY LIST (fax)")
    db.owner.run("PREPARE everyone AS TABLE person")
    db.owner.fails("SE003", "CREATE TABLE copy AS EXECUTE everyone")


@pytest.mark.parametrize("query", ["TABLE person", "EXECUTE everyone"])
def test_a_function_that_loads_the_library_makes_no_live_copy(db, query):
    block = "DO $$BEGIN EXECUTE '{} CREATE TABLE copy AS {}'; END$$".format
    session = db.session(OWNER)
    session.run("PREPARE everyone AS TABLE person")
    explained = block("EXPLAIN ANALYZE", query)
    assert "run it again" in session.fails("SE003", explained)
    assert "would copy" in session.fails("SE003", explained)

    db.session(OWNER).run(block("EXPLAIN", "TABLE person"))
    db.session(OWNER).run(block("", "TABLE person"))
    assert db.owner.values("SELECT fax FROM copy") == [None, None]


def test_an_explain_that_makes_no_table_is_not_refused(db):
    assert db.session(OWNER).run(
        "EXPLAIN (BUFFERS) CREATE TABLE copy AS SELECT id FROM person")


def test_explain_analyze_makes_no_live_copy(db):
    db.session(OWNER).fails(
        "SE003", "EXPLAIN ANALYZE CREATE TABLE copy AS TABLE person")
    for session in db.session(OWNER), db.owner:
        session.run("PREPARE everyone AS TABLE person")
        session.fails(
            "SE003", "EXPLAIN ANALYZE CREATE TABLE copy AS EXECUTE everyone")
    db.owner.fails("SE003", "DO $$BEGIN EXECUTE 'EXPLAIN ANALYZE"
                   " CREATE TABLE copy AS TABLE person'; END$$")
    db.owner.run("EXPLAIN CREATE TABLE copy AS TABLE person")
    db.owner.run("EXPLAIN ANALYZE SELECT id, email INTO copy FROM person")
    assert db.owner.columns("copy") == ["id", "email"]


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize("sql", [
    "INSERT INTO copy SELECT * FROM person",
    "INSERT INTO copy (fax, id) SELECT fax, id FROM person ORDER BY email",
    "INSERT INTO copy TABLE person UNION ALL TABLE person LIMIT 2",
    "WITH d AS (DELETE FROM person RETURNING *) INSERT INTO copy TABLE d",
    "WITH i AS (INSERT INTO copy TABLE person) SELECT",
    "MERGE INTO copy USING person AS p ON false"
    " WHEN NOT MATCHED THEN INSERT VALUES (p.*)",
    "CALL copy_all()",
])
def test_a_move_carries_the_values(db, sql, loaded):
    db.owner.run("""
        CREATE TABLE copy (LIKE person);
        CREATE PROCEDURE copy_all()
        BEGIN ATOMIC INSERT INTO copy TABLE person; END""")
    (db.owner if loaded else db.session(OWNER)).run(sql)
    assert db.owner.run("SELECT id, fax FROM copy ORDER BY 1") == [
        (1, "f"), (2, "g")]


@pytest.mark.parametrize("insert", [
    "INSERT INTO history SELECT OLD.*",
    "INSERT INTO history VALUES (NEW.*)",
    "INSERT INTO history (id, fax) VALUES (OLD.id, OLD.fax)",
    "INSERT INTO history SELECT OLD.id, OLD.fax, OLD.email, now()",
    "INSERT INTO history SELECT * FROM old_rows",
    "EXECUTE 'INSERT INTO history SELECT ($1).*' USING OLD",
    "INSERT INTO heir SELECT OLD.*",
    "DECLARE r record := OLD; BEGIN INSERT INTO history SELECT r.*; END",
])
def test_a_history_trigger(db, insert):
    db.owner.run(f"""
        CREATE TABLE history (LIKE person, at timestamptz DEFAULT now());
        CREATE FUNCTION remember() RETURNS trigger LANGUAGE plpgsql
            AS $$BEGIN {insert}; RETURN NULL; END$$;
        CREATE TRIGGER remember AFTER UPDATE ON person
            REFERENCING OLD TABLE AS old_rows
            FOR EACH ROW EXECUTE FUNCTION remember();
        CREATE TABLE heir () INHERITS (person)""")
    db.session(OWNER).run("UPDATE ONLY person SET email = 'x' WHERE id = 1")
    assert db.owner.values(
        "SELECT fax FROM history UNION ALL SELECT fax FROM heir") == ["f"]


@pytest.mark.parametrize("sql", [
    "INSERT INTO copy SELECT id, fax || 'x', email FROM person",
    "INSERT INTO copy SELECT id, email, email FROM person",
    "INSERT INTO copy TABLE person UNION ALL SELECT 3, 'x', 'e'",
    "INSERT INTO copy SELECT (ROW(3, 'x', 'e')::person).*",
    """INSERT INTO copy SELECT * FROM json_populate_record(
           NULL::person, '{"id": 3, "fax": "x"}')""",
    "DO $$DECLARE p person := (3, 'x', 'e');"
    " BEGIN INSERT INTO person VALUES (p.*); END$$",
    "DO $$DECLARE p person; BEGIN p.id = 3; p.fax = 'x';"
    " INSERT INTO copy VALUES (p.*); END$$",
    "DO $$DECLARE p person; BEGIN SELECT id, email INTO p FROM person;"
    " INSERT INTO copy VALUES (p.*); END$$",
    "DO $$DECLARE old person := (3, 'x', 'e');"
    " BEGIN INSERT INTO person VALUES (old.*); END$$",
    """CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql
           AS $$BEGIN NEW.fax = 'x'; RETURN NEW; END$$;
       CREATE TRIGGER stamp BEFORE INSERT ON copy
           FOR EACH ROW EXECUTE FUNCTION stamp();
       INSERT INTO copy TABLE person""",
    """CREATE TABLE heir () INHERITS (person);
       CREATE FUNCTION route() RETURNS trigger LANGUAGE plpgsql
           AS 'BEGIN INSERT INTO heir VALUES (NEW.*); RETURN NULL; END';
       CREATE TRIGGER route BEFORE INSERT ON person
           FOR EACH ROW EXECUTE FUNCTION route();
       INSERT INTO person (id, fax) VALUES (3, 'x')""",
])
def test_a_new_value_is_still_a_write(db, sql):
    db.owner.run("CREATE TABLE copy (LIKE person)")
    with raises("SE003", "takes no more writes"):
        db.owner.run(sql)


@pytest.mark.parametrize("event, sql", [
    ("INSERT", "INSERT INTO person (id) VALUES (3)"),
    ("UPDATE", "UPDATE person SET email = 'x'")])
def test_a_statement_is_spared_the_guard_only_without_triggers(db, event, sql):
    db.owner.run(f"""
        CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql
            AS $$BEGIN NEW.fax = 'x'; RETURN NEW; END$$;
        CREATE TRIGGER stamp AFTER {event} ON person
            FOR EACH ROW EXECUTE FUNCTION stamp()""")
    db.owner.run("BEGIN")
    plan = db.owner.values(f"EXPLAIN ANALYZE {sql}")
    db.owner.run("ROLLBACK")
    assert [line.split(":")[0] for line in plan if "Trigger" in line] == [
        "Trigger stamp"]
    db.owner.run(f"""CREATE OR REPLACE TRIGGER stamp BEFORE {event} ON person
                     FOR EACH ROW EXECUTE FUNCTION stamp()""")
    db.owner.fails("SE003", sql)


def test_no_user_can_mark_a_move(db):
    db.owner.fails("0A000", """
        INSERT INTO person (id, fax)
        VALUES (3, schemaevo.guard_moves('x'::text, '0 0'))""")


@pytest.mark.parametrize("staged", [False, True])
@pytest.mark.parametrize("access, carried", [
    ("GRANT SELECT ON target TO reader", False),
    ("GRANT SELECT (fax) ON target TO PUBLIC", False),
    ("GRANT SELECT (id) ON target TO reader", True),
    ("GRANT SELECT ON target, source TO reader", True),
    ("GRANT SELECT ON target, source TO reader;"
     " ALTER TABLE source ENABLE ROW LEVEL SECURITY", False),
    ("CREATE TABLE above (LIKE target) PARTITION BY LIST (id);"
     " ALTER TABLE above OWNER TO app;"
     " ALTER TABLE above ATTACH PARTITION target DEFAULT;"
     " GRANT SELECT ON above TO reader", False),
    ("SELECT schemaevo.set_policy('drop_column', 'retire');"
     " CREATE PUBLICATION p FOR TABLE target", False),
])
def test_a_value_stays_behind_rather_than_reach_a_new_reader(
        db, access, carried, staged):
    db.owner.run("""
        CREATE TABLE source (id int, fax text);
        CREATE TABLE target (id int, fax text);
        INSERT INTO source VALUES (1, 'secret')""")
    db.admin.run(access)
    db.owner.run("ALTER TABLE source DROP fax; ALTER TABLE {} DROP fax".format(
        "above" if "above" in access else "target"))
    db.session(OWNER).run("""
        CREATE TEMP TABLE stage (LIKE source); INSERT INTO stage TABLE source;
        INSERT INTO target TABLE stage""" if staged else
                          "INSERT INTO target TABLE source")
    assert db.owner.run("TABLE target") == [(1, "secret" if carried else None)]


def test_emptying_a_default_partition(db):
    db.owner.run(EVENTS)
    db.session(OWNER).run("""
        CREATE TEMP TABLE parked (LIKE event);
        WITH gone AS (DELETE FROM event_rest RETURNING *)
        INSERT INTO parked TABLE gone;
        CREATE TABLE event_high (LIKE event);
        ALTER TABLE event ATTACH PARTITION event_high
            FOR VALUES FROM (10) TO (20);
        INSERT INTO event TABLE parked""")
    assert db.owner.run("TABLE event_high") == [(15, "fifteen", "b")]
    assert [table for _, table, _ in db.kept()] == [
        "public.event", "public.person"]


def test_pg_partman_moves_rows(db):
    if not db.admin.count("pg_available_extensions", "name = 'pg_partman'"):
        pytest.skip("this server has no pg_partman")
    db.admin.run("""
        CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman;
        CREATE TABLE reading (id int NOT NULL, note text, body text)
            PARTITION BY RANGE (id);
        GRANT SELECT ON reading TO reader;
        SELECT partman.create_parent('public.reading', 'id', 'native', '10');
        INSERT INTO reading VALUES (500, 'a', 'b'), (600, 'c', 'd');
        ALTER TABLE reading DROP note""")
    db.session("postgres").run(
        "CALL partman.partition_data_proc('public.reading', p_wait => 0)")
    assert db.admin.run("""
        SELECT tableoid::regclass::text, note, body FROM reading ORDER BY id
        """) == [("reading_p500", "a", "b"), ("reading_p600", "c", "d")]


def test_loaders_follow_the_guards(db):
    db.owner.run(EVENTS)
    tree = ("event", "event_low", "event_rest")
    check_loaders(db.admin, "person", *tree)

    name = db.admin.value("""
        SELECT stxname FROM pg_statistic_ext
        WHERE stxrelid = 'person'::regclass""")
    db.owner.run(f"DROP STATISTICS {name};"
                 " ALTER TABLE person DISABLE TRIGGER USER")
    check_loaders(db.admin, "person", *tree)

    db.migrate("DROP TABLE event")
    check_loaders(db.admin, "person")
    db.admin.run("SELECT schemaevo.restore(%s)", db.kept_id("public.event"))
    check_loaders(db.admin, "person", *tree)

    db.admin.run("SELECT schemaevo.restore(%s)",
                 db.kept_id("public.event", "note"))
    check_loaders(db.admin, "person")
    db.admin.run("SELECT schemaevo.purge(%s, 'done')",
                 db.kept_id("public.person", "fax"))
    check_loaders(db.admin)


def test_loaders_tie_down_no_schema_or_role(db):
    db.admin.run("""
        CREATE ROLE first; CREATE SCHEMA before;
        CREATE TABLE before.moved (id int, fax text);
        ALTER TABLE before.moved OWNER TO first;
        ALTER TABLE before.moved DROP fax""")
    db.admin.run("SET schemaevo.mode = off")
    db.admin.run("""
        ALTER TABLE before.moved SET SCHEMA public;
        ALTER TABLE moved OWNER TO postgres;
        DROP SCHEMA before; DROP ROLE first""")
    check_loaders(db.admin, "moved", "person")
    db.admin.run("DROP EXTENSION schemaevo CASCADE")
    check_loaders(db.admin)


@pytest.mark.parametrize("jobs", [1, 3])
def test_a_dump_from_a_pipe_restores(db, cluster, tmp_path, jobs):
    """Without offsets, the guards may well be made before the rows arrive."""
    db.owner.run("""
        CREATE TABLE hashed (id int PRIMARY KEY, note text)
            PARTITION BY HASH (id)""" + "".join(f""";
        CREATE TABLE hashed_{n} PARTITION OF hashed
            FOR VALUES WITH (MODULUS 6, REMAINDER {n})""" for n in range(6)))
    db.owner.run("""
        INSERT INTO hashed SELECT n, 'n' FROM generate_series(1, 600) AS n;
        ALTER TABLE hashed DROP note""")
    dump = tmp_path / "dump"
    dump.write_bytes(subprocess.check_output(
        ["pg_dump", "-Fc", db.name], env=cluster.env))
    with Database.create(cluster, guarded=False) as target:
        subprocess.run(["pg_restore", "-e", f"-j{jobs}", "-d", target.name,
                        dump], env=cluster.env, check=True)
        assert target.owner.value("SELECT count(note) FROM hashed") == 600
        assert target.admin.values(LOADERS) == db.admin.values(LOADERS)
        target.session(OWNER).fails(
            "SE003", "INSERT INTO person VALUES (3, NULL)")


def test_a_dump_restores_over_its_database(db, cluster, tmp_path):
    """Without --if-exists, each object must still be there to be dropped."""
    db.owner.run(EVENTS)
    loaders = db.admin.values(LOADERS)
    dump = tmp_path / "dump"
    dump.write_bytes(subprocess.check_output(
        ["pg_dump", "-Fc", db.name], env=cluster.env))
    subprocess.run(
        ["pg_restore", "-e", "--clean", "-n", "public", "-d", db.name, dump],
        env={**cluster.env, "PGOPTIONS": "-c schemaevo.mode=off"}, check=True)
    assert db.admin.values(LOADERS) == loaders
    db.session(OWNER).fails("SE003", "INSERT INTO person VALUES (3, NULL)")


def test_an_owner_loads_its_own_schema_dump(db, cluster):
    db.owner.run(EVENTS)
    script = cluster.run("pg_dump", "-s", "-x", "-n", "public", "-U", OWNER,
                         db.name).stdout
    with Database.create(cluster) as target:
        cluster.sql("DROP SCHEMA public;" + script, target.name, OWNER)
        assert target.admin.values(LOADERS) == db.admin.values(LOADERS)
        target.session(OWNER).fails(
            "SE003", "INSERT INTO event_low VALUES (3, NULL)")

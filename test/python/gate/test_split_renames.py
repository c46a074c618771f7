"""A rename that is written as an add and a drop, in two statements.

The table has to be older than the transaction, which rules out pgTAP.
"""

import json
from collections import Counter

import pytest

from support.verdicts import check_against_log, explain, last_change

ADD = "ALTER TABLE t ADD b int;"
DROP = "ALTER TABLE t DROP a;"
EITHER_ORDER = pytest.mark.parametrize("script", [ADD + DROP, DROP + ADD])


@pytest.fixture
def db(db):
    db.owner.run("""
        CREATE TABLE t (id int PRIMARY KEY, a int, c int, s varchar(5),
                        u varchar(9)) PARTITION BY LIST (id);
        CREATE TABLE t1 (s varchar(5), u varchar(9), c int, a int,
                         id int NOT NULL);
        ALTER TABLE t ATTACH PARTITION t1 DEFAULT;
        INSERT INTO t VALUES (1, 5, 6, 's', 'u');
        CREATE TABLE other (a int, b int)""")
    return db


def decide(db, proposal, mapping):
    db.admin.run("SELECT schemaevo.approve(%s, mapping => %s)", proposal,
                 json.dumps(mapping))


def kept(db):
    return db.admin.run("SELECT kind, column_name FROM schemaevo.kept")


# A script, the pairs that it makes if no mapping is approved, and whether
# explain can be sure of that.
PAIRS = [
    (ADD + DROP, "a>b", True),
    (DROP + ADD, "a>b", True),
    ("ALTER TABLE t ADD b bigint;" + DROP, "", True),
    ("ALTER TABLE other ADD d int;" + DROP, "", True),
    ("ALTER TABLE t ADD b int GENERATED ALWAYS AS (c) STORED;" + DROP, "",
     True),
    (ADD + "ALTER TABLE t DROP b;", "", True),
    (ADD + "ALTER TABLE t RENAME b TO d;" + DROP, "a>d", True),
    (ADD + "ALTER TABLE t ALTER b TYPE bigint;" + DROP, "", True),
    ("CREATE TABLE n (a int); ALTER TABLE n ADD b int; ALTER TABLE n DROP a;"
     "ALTER TABLE n ADD c int;", "", True),
    ("CREATE TABLE n (a int); ALTER TABLE n DROP a; ALTER TABLE n ADD a int;",
     "a>a", True),

    # An UPDATE of the new column.
    (ADD + "UPDATE t SET b = a;" + DROP, "", True),
    (ADD + "UPDATE t SET (c, b) = (1, 2) WHERE false;" + DROP, "", True),
    (ADD + "UPDATE t1 SET b = a;" + DROP, "", True),
    (ADD + "WITH w AS (UPDATE t SET b = a) SELECT;" + DROP, "", True),
    (ADD + "MERGE INTO t USING other ON false"
     " WHEN MATCHED THEN UPDATE SET b = 1;" + DROP, "", True),
    (ADD + "INSERT INTO t VALUES (1) ON CONFLICT (id) DO UPDATE SET b = t.a;"
     + DROP, "", True),
    (ADD + "CREATE VIEW v AS SELECT b AS x FROM t; UPDATE v SET x = 1;" + DROP,
     "", False),
    (ADD + "CREATE FUNCTION f() RETURNS void LANGUAGE sql"
     " AS 'UPDATE t SET b = a'; SELECT f();" + DROP, "", False),
    (ADD + "DO 'BEGIN UPDATE t SET b = a; END';" + DROP, "", False),

    # What does not count as one.
    (ADD + "UPDATE t SET c = b;" + DROP, "a>b", True),
    (ADD + "UPDATE other SET b = 1;" + DROP, "a>b", True),
    (ADD + "EXPLAIN UPDATE t SET b = a; SELECT b FROM t FOR UPDATE;" + DROP,
     "a>b", True),
    (ADD + "INSERT INTO t (id, b) VALUES (2, 2);" + DROP, "a>b", True),
    (DROP + ADD + "UPDATE t SET b = 1;", "a>b", True),

    # Savepoints.
    (ADD + "SAVEPOINT s; UPDATE t SET b = a; ROLLBACK TO s;" + DROP, "a>b",
     False),
    (ADD + "SAVEPOINT s; UPDATE t SET b = a; RELEASE s;" + DROP, "", True),
    ("SAVEPOINT s;" + ADD + "ROLLBACK TO s;" + DROP, "", False),
    ("SAVEPOINT s;" + DROP + "ROLLBACK TO s;" + ADD, "", False),

    # Several.
    (ADD + "ALTER TABLE t ADD d int;" + DROP + "ALTER TABLE t DROP c;",
     "a>b c>d", True),
    ("ALTER TABLE t DROP a, DROP c; ALTER TABLE t ADD b int, ADD d int;",
     "a>b c>d", True),
    (ADD + DROP + "ALTER TABLE t DROP c;", "a>b c>b", False),
    (ADD + "ALTER TABLE t ADD d int; UPDATE t SET b = a;" + DROP, "a>d", True),
    (ADD + "UPDATE t SET b = a;" + DROP + "ALTER TABLE t ADD d int;"
     "UPDATE t SET d = c; ALTER TABLE t DROP c;", "", True),
    (ADD + "UPDATE t1 SET b = o.a FROM t AS o;" + DROP
     + "ALTER TABLE t ADD d int;", "", True),
    (ADD + "UPDATE t SET b = c;" + DROP + "ALTER TABLE t ADD d int;", "a>d",
     True),
    (DROP + "ALTER TABLE t ADD a int; ALTER TABLE t DROP c;"
     "ALTER TABLE t ADD c bigint;", "a>a c>c", True),

    # dbt lengthens two columns, the second to the first one's old type.
    ("".join(f"ALTER TABLE t ADD {name}_new varchar({length});"
             f"UPDATE t SET {name}_new = {name};"
             f"ALTER TABLE t DROP {name} CASCADE;"
             f"ALTER TABLE t RENAME {name}_new TO {name};"
             for name, length in (("u", 20), ("s", 9))), "", True),
]


def test_what_is_a_replacement(db):
    db.admin.run("SELECT schemaevo.open_window(current_user::text,"
                 " '1 hour', 'test')")
    for script, pairs, is_foreseen in PAIRS:
        since = last_change(db.admin)
        explained = explain(db.admin, [script])[0]
        db.admin.run(f"BEGIN; {script}")
        assert db.admin.values("""
            SELECT column_name || '>' || (detail ->> 'new_name')
            FROM schemaevo.changes
            WHERE id > %s AND change_class = 'replace_column'
            ORDER BY id""", since) == pairs.split(), script
        assert (explained[-1].unknown is None) == is_foreseen, script
        if "ROLLBACK" not in script:
            check_against_log(db.admin, explained, since)
        db.admin.run("ROLLBACK")


def test_separate_transactions_are_no_replacement(db):
    assert Counter(db.owner.values(
        "SELECT change_class FROM schemaevo.explain(%s)",
        f"{ADD} COMMIT; {DROP}")) == {"add_column": 1, "drop_column": 1}
    db.owner.run(ADD)
    db.owner.run(DROP)
    assert kept(db) == [("column", "a")]


@EITHER_ORDER
@pytest.mark.parametrize("action", ["retire", "archive"])
def test_mapping_carries_the_values(db, script, action):
    db.admin.run("SELECT schemaevo.set_policy('drop_column', %s)", action)
    proposal = db.owner.held(script)
    assert db.owner.value(
        "SELECT max(proposal_id) FROM schemaevo.propose(%s)",
        script) == proposal
    db.admin.fails("22023", "SELECT schemaevo.approve(%s)", proposal)
    decide(db, proposal, {"a": "b"})
    db.owner.run(script)
    assert db.owner.run("SELECT * FROM t") == [(1, 6, "s", "u", 5)]
    assert kept(db) == []
    assert db.admin.run(
        "SELECT column_name, status FROM schemaevo.seams") == [("b", "closed")]


@EITHER_ORDER
def test_empty_mapping_runs_it_as_written(db, script):
    decide(db, db.owner.held(script), {})
    db.owner.run(script)
    assert db.owner.run("SELECT a, b FROM t") == [(5, None)]


@pytest.mark.parametrize("script", [
    ADD + "ALTER TABLE t ADD d int;" + DROP + "ALTER TABLE t DROP c",
    DROP + "ALTER TABLE t DROP c;" + ADD + "ALTER TABLE t ADD d int"])
def test_corrected_guesses_need_one_round(db, script):
    first, second = db.owner.values(
        "SELECT proposal_id FROM schemaevo.propose(%s)"
        " WHERE proposal_id IS NOT NULL", script)
    db.admin.fails("22023", "SELECT schemaevo.approve(%s, mapping => %s)",
                   first, '{"c": "d"}')
    swapped = [{"a": "d"}, {"c": "b"}]
    if script.startswith(DROP):
        swapped.reverse()
    decide(db, first, swapped[0])
    decide(db, second, swapped[1])
    db.owner.run(script)
    assert db.owner.run("SELECT b, d FROM t") == [(6, 5)]


@pytest.mark.parametrize("between", [
    "SAVEPOINT s; UPDATE t SET b = a; ROLLBACK TO s;",
    "DO 'BEGIN IF false THEN UPDATE t SET b = a; END IF; END';"])
def test_propose_files_what_explain_is_unsure_of(db, between):
    script = f"BEGIN; {ADD} {between} {DROP} COMMIT"
    db.owner.run("SELECT schemaevo.propose(%s)", script)
    decide(db, *db.pending(), {"a": "b"})
    db.owner.run(script)
    assert db.owner.value("SELECT b FROM t") == 5


def test_a_column_is_mapped_once(db):
    script = ADD + DROP + "ALTER TABLE t DROP c"
    decide(db, db.owner.held(script), {"a": "b"})
    db.owner.run(script)
    assert db.owner.run("SELECT b, c FROM t") == [(5, 6)]


def test_values_written_in_between_are_not_lost(db):
    script = (ADD + "INSERT INTO t (id, a, b) VALUES (2, 7, 8), (3, NULL, 9);"
              + DROP)
    decide(db, db.owner.held(script), {"a": "b"})
    db.owner.run(script)
    assert db.owner.values("SELECT b FROM t ORDER BY id") == [5, 7, 9]
    db.admin.run("SELECT schemaevo.restore(id) FROM schemaevo.kept"
                 " WHERE kind = 'values'")
    assert db.owner.values("SELECT b FROM t ORDER BY id") == [None, 8, 9]


def test_default_of_a_table_attached_in_between_is_kept(db):
    db.owner.run("CREATE TABLE t2 (LIKE t); INSERT INTO t2 VALUES (2, 7);"
                 "ALTER TABLE t2 ADD b int DEFAULT 8")
    script = (ADD + "ALTER TABLE t ATTACH PARTITION t2 FOR VALUES IN (2);"
              + DROP)
    decide(db, db.owner.held(script), {"a": "b"})
    db.owner.run(script)
    assert db.owner.values("SELECT b FROM t ORDER BY id") == [5, 7]
    db.admin.run("SELECT schemaevo.restore(id) FROM schemaevo.kept")
    assert db.owner.values("SELECT b FROM t ORDER BY id") == [None, 8]


def test_what_is_built_in_between_stays(db):
    script = """
        ALTER TABLE t ADD b varchar(5) COLLATE "C" NOT NULL DEFAULT '';
        ALTER TABLE t ALTER b DROP DEFAULT;
        CREATE INDEX ON t (b);
        CREATE VIEW v AS SELECT b FROM t;
        CREATE VIEW goes AS SELECT b, s FROM t;
        ALTER TABLE t DROP s CASCADE"""
    decide(db, db.owner.held(script), {"s": "b"})
    db.owner.run(script)
    assert db.owner.run("SELECT b, collation for (b) FROM v") == [("s", '"C"')]
    assert kept(db) == []


def test_observe_mode_sees_it(db):
    db.admin.run(f"SET LOCAL schemaevo.mode = observe; {ADD} {DROP}")
    assert db.admin.values("SELECT outcome FROM schemaevo.changes WHERE"
                           " change_class = 'replace_column'") == ["observed"]


def test_script_of_two_transactions_runs_after_one_round(db):
    double = "ALTER TABLE t ALTER a TYPE int USING a * 2;"
    db.owner.run("SELECT schemaevo.propose(%s)",
                 f"{double} {double} COMMIT; {double}")
    for proposal in db.pending():
        db.approve(proposal)
    db.owner.run(double + double)
    db.owner.run(double)
    db.owner.held(double)
    assert db.owner.value("SELECT a FROM t") == 40

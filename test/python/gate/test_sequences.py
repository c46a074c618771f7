"""Widening a serial column widens its sequence."""

import pytest

from support.database import OWNER
from support.locks import PROBE, Observer
from support.session import raises

SERIAL = "CREATE TABLE t (id serial PRIMARY KEY)"
SMALL = "CREATE TABLE t (id smallserial PRIMARY KEY)"
LOOSE = """CREATE SEQUENCE t_id_seq AS integer;
           CREATE TABLE t (id int PRIMARY KEY DEFAULT nextval('t_id_seq'))"""
SHARED = SERIAL + "; CREATE TABLE other (LIKE t INCLUDING DEFAULTS)"
ALTER = "; ALTER SEQUENCE t_id_seq "
DOWN = ALTER + "INCREMENT -1 NO MINVALUE MAXVALUE -1 START -1 RESTART"
WIDEN = "ALTER TABLE t ALTER id TYPE bigint"

INTEGER = ("integer", 1, 2**31 - 1)
BIGINT = ("bigint", 1, 2**63 - 1)


def limits(db, sequence="t_id_seq"):
    [row] = db.admin.run("""
        SELECT seqtypid::regtype::text, seqmin, seqmax FROM pg_sequence
        WHERE seqrelid = %s::regclass""", sequence)
    return row


def logged(db, key):
    return db.admin.values("SELECT jsonb_array_elements_text(detail -> %s)"
                           " FROM schemaevo.changes ORDER BY id", key)


def foretold(db):
    return db.owner.value("SELECT note FROM schemaevo.explain(%s)", WIDEN)


WIDENED = {
    "serial": (SERIAL, WIDEN, BIGINT),
    "small to integer": (SMALL, "ALTER TABLE t ALTER id TYPE int", INTEGER),
    "small to bigint": (SMALL, WIDEN, BIGINT),
    "numeric": (SERIAL, "ALTER TABLE t ALTER id TYPE numeric", BIGINT),
    "twelve digits": (
        SERIAL, "ALTER TABLE t ALTER id TYPE numeric(12)", BIGINT),
    "seven digits": (
        SMALL, "ALTER TABLE t ALTER id TYPE numeric(7)", INTEGER),
    "domain": (SERIAL + "; CREATE DOMAIN big AS bigint",
               "ALTER TABLE t ALTER id TYPE big", BIGINT),
    "checked domain": (
        SERIAL + "; CREATE DOMAIN big AS bigint CHECK (VALUE > 0)",
        "ALTER TABLE t ALTER id TYPE big", BIGINT),
    "conversion": (SERIAL, WIDEN + " USING id + 0", BIGINT),
    "as knex does": (SERIAL, "ALTER TABLE t ALTER id DROP DEFAULT;"
                     + WIDEN + " USING (id::bigint)", BIGINT),
    "as Prisma does": (
        SERIAL, "ALTER TABLE t DROP CONSTRAINT t_pkey,"
        " ALTER id SET DATA TYPE bigint, ADD PRIMARY KEY (id)", BIGINT),
    "under a view": (SERIAL + "; CREATE VIEW v AS TABLE t", WIDEN, BIGINT),
    "not owned": (LOOSE, WIDEN, BIGINT),
    "found at run time": (
        SERIAL + "; ALTER TABLE t ALTER id"
        " SET DEFAULT nextval('t_id_seq'::text)", WIDEN, BIGINT),
    "new default": (
        "CREATE SEQUENCE t_id_seq AS integer; CREATE TABLE t (id int)",
        WIDEN + ", ALTER id SET DEFAULT nextval('t_id_seq')", BIGINT),
    "shared": (SHARED, WIDEN, BIGINT),
    "descending": (SERIAL + DOWN, WIDEN, ("bigint", -2**63, -1)),
    "descending and shared": (SHARED + DOWN, WIDEN, ("bigint", -2**63, -1)),
    "own minimum": (SERIAL + ALTER + "MINVALUE 0", WIDEN,
                    ("bigint", 0, 2**63 - 1)),
    "partitioned": (
        "CREATE TABLE t (id serial, region int) PARTITION BY LIST (region);"
        " CREATE TABLE part PARTITION OF t DEFAULT", WIDEN, BIGINT),
    "a child's own": (
        LOOSE + "; CREATE TABLE child () INHERITS (t);"
        " ALTER TABLE ONLY t ALTER id DROP DEFAULT", WIDEN, BIGINT),
}

LEFT = {
    "own maximum": (SERIAL + ALTER + "MAXVALUE 999999", WIDEN),
    "own minimum, descending": (SERIAL + DOWN + ALTER + "MINVALUE -9", WIDEN),
    "cycle": (SERIAL + ALTER + "CYCLE", WIDEN),
    "wide already": (SERIAL + ALTER + "AS bigint", WIDEN),
    "wider still": (SMALL + ALTER + "AS bigint",
                    "ALTER TABLE t ALTER id TYPE int"),
    "packed": (SMALL + "; ALTER TABLE t ALTER id"
               " SET DEFAULT 7 << 16 | nextval('t_id_seq')", WIDEN),
    "floating point": (SMALL, "ALTER TABLE t ALTER id TYPE real"),
    "narrowing": (SERIAL, "ALTER TABLE t ALTER id TYPE smallint"),
    "another column": (SERIAL + "; ALTER TABLE t ADD n int",
                       "ALTER TABLE t ALTER n TYPE bigint"),
}


@pytest.mark.parametrize("case", WIDENED)
def test_it_is_widened(db, case):
    schema, change, expected = WIDENED[case]
    db.owner.run(schema)
    db.migrate(change)
    assert limits(db) == expected
    assert logged(db, "widened_sequences") == ["public.t_id_seq"]


@pytest.mark.parametrize("case", LEFT)
def test_it_is_left_alone(db, case):
    schema, change = LEFT[case]
    db.owner.run(schema)
    before = limits(db)
    db.migrate(change)
    assert limits(db) == before
    assert logged(db, "widened_sequences") == []
    assert logged(db, "narrow_sequences") == []


def test_a_rollback_leaves_no_counter_past_its_limit(db):
    db.owner.run(f"{SHARED}; SELECT setval('t_id_seq', {2**31 - 2})")
    db.owner.run(f"BEGIN; {WIDEN}; INSERT INTO t SELECT FROM"
                 " generate_series(1, 3); ROLLBACK")
    assert db.owner.value("SELECT last_value FROM t_id_seq") == 2**31 - 2


@pytest.mark.parametrize("schema", [SERIAL, SHARED], ids=["own", "shared"])
def test_an_exhausted_key_goes_on(db, schema):
    insert = "INSERT INTO t DEFAULT VALUES RETURNING id"
    application = db.session(OWNER)
    db.owner.run(f"{schema}; SELECT setval('t_id_seq', {2**31 - 2})")
    assert application.value(insert) == 2**31 - 1
    application.fails("2200H", insert)

    db.owner.run(f"BEGIN; {WIDEN}; {insert}; ROLLBACK")
    assert limits(db) == INTEGER
    assert db.owner.value("SELECT last_value FROM t_id_seq") == 2**31 - 1
    db.owner.run(WIDEN)
    assert application.value(insert) == 2**31
    db.owner.run("ALTER SEQUENCE t_id_seq AS bigint")  # as a careful tool does
    assert application.value(insert) == 2**31 + 1


def test_a_connection_that_uses_a_shared_one_sees_its_new_limit(db):
    application = db.session(OWNER)
    db.owner.run(f"{SHARED}; SELECT setval('t_id_seq', {2**31 - 3})")
    application.run("INSERT INTO other DEFAULT VALUES")
    db.owner.run(WIDEN)
    assert application.values(
        "INSERT INTO t VALUES (DEFAULT), (DEFAULT) RETURNING id"
    ) == [2**31 - 1, 2**31]


def test_the_server_widens_an_identity_itself(db):
    db.owner.run("CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY);"
                 + WIDEN)
    assert limits(db) == BIGINT
    assert logged(db, "narrow_sequences") == []


def test_names_stay_data(db):
    name = 'public."x"" AS smallint; --_id_seq"'
    db.owner.run('CREATE TABLE "x"" AS smallint; --" (id serial);'
                 'ALTER TABLE "x"" AS smallint; --" ALTER id TYPE bigint')
    assert limits(db, name) == BIGINT
    assert logged(db, "widened_sequences") == [name]


@pytest.mark.parametrize("how", [
    "ALTER SEQUENCE t_id_seq OWNER TO postgres",
    "ALTER EXTENSION plpgsql ADD SEQUENCE t_id_seq"])
def test_a_sequence_that_is_anothers_is_named(db, how):
    db.owner.run(LOOSE)
    db.admin.run(how)
    assert "sequence" not in foretold(db)
    db.owner.run(WIDEN)
    assert limits(db) == INTEGER
    assert logged(db, "narrow_sequences") == ["public.t_id_seq"]
    assert "SEQUENCE public.t_id_seq AS bigint" in db.owner.notices[-1]


def test_observing_changes_nothing(db):
    db.owner.run(SERIAL)
    db.admin.run(f"SET schemaevo.mode = observe; {WIDEN}")
    assert limits(db) == INTEGER


def test_its_lock_is_foretold_and_taken_before_the_rewrite(db):
    db.owner.run(SERIAL)
    assert foretold(db).endswith('locks and widens sequence "public.t_id_seq"')
    db.admin.run(PROBE)
    observer = Observer(db.owner)
    assert observer.up_front(WIDEN) == observer.after(WIDEN) == {
        "t": {"AccessExclusive"}, "t_id_seq": {"ShareRowExclusive"}}

    db.session(OWNER).run("BEGIN; SELECT nextval('t_id_seq')")
    with raises("55P03", "t_id_seq"):
        db.owner.run(f"SET lock_timeout = 20; {WIDEN}")


def test_a_table_that_shares_it_is_never_blocked(db):
    insert = "INSERT INTO other DEFAULT VALUES RETURNING id"
    db.owner.run(SHARED)
    writer = db.session(OWNER)
    assert writer.value(f"SET lock_timeout = 20; BEGIN; {insert}") == 1
    db.owner.run(f"SET lock_timeout = 20; BEGIN; {WIDEN}")
    assert writer.value(f"COMMIT; {insert}") == 2
    assert db.owner.value("INSERT INTO t DEFAULT VALUES RETURNING id") == 3
    db.owner.run("COMMIT")
    assert writer.value(insert) == 4
    assert limits(db) == BIGINT

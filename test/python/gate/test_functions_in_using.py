"""An approval is for what the functions in its USING did at the time."""

import pytest

CONVERT = "ALTER TABLE item ALTER qty TYPE int USING {}"
HALF = "CREATE OR REPLACE FUNCTION half(n int) RETURNS int"

FORMS = [
    "LANGUAGE sql AS 'SELECT n / {}'",
    "RETURN n / {}",
    "BEGIN ATOMIC SELECT count(*) FROM item; SELECT n / {}; END",
    "LANGUAGE plpgsql STRICT SECURITY DEFINER"
    " SET search_path = public, pg_temp AS 'BEGIN RETURN n / {}; END'",
]


@pytest.mark.parametrize("around, using", [
    ("", "half(qty)"),
    ("", "public.half(qty) + 1"),
    ("", "(qty).half"),
    ("CREATE FUNCTION outside(int) RETURNS int RETURN half($1)",
     "outside(qty)"),
    ("""CREATE FUNCTION outside(n int) RETURNS int LANGUAGE plpgsql
        AS 'BEGIN RETURN public."half" (n); END'""", "outside(qty)"),
    ("""CREATE FUNCTION outside(n int) RETURNS int LANGUAGE sql
        AS 'SELECT half /* of it */ (n)'""", "outside(qty)"),
    ("""CREATE FUNCTION step(int, int) RETURNS int RETURN half($2);
        CREATE AGGREGATE last_half(int) (SFUNC = step, STYPE = int);
        CREATE FUNCTION outside(n int) RETURNS int LANGUAGE sql
        AS 'SELECT last_half(n)'""", "outside(qty)"),
    ("CREATE OPERATOR !/ (RIGHTARG = int, FUNCTION = half)", "!/ qty"),
    ("""CREATE TYPE box1 AS (n int);
        CREATE FUNCTION unbox(box1) RETURNS int RETURN half($1.n);
        CREATE CAST (box1 AS int) WITH FUNCTION unbox""",
     "ROW(qty)::box1::int"),
])
def test_a_changed_function_is_held_again(db, around, using):
    db.owner.run(f"{HALF} RETURN n / 2; {around}")
    convert = CONVERT.format(using)
    proposal = db.owner.held(convert)
    db.approve(proposal)
    db.owner.run(f"{HALF} RETURN 0")
    assert db.admin.run("""
        SELECT rows_altered, note ~ 'not today as it was'
        FROM schemaevo.preview(%s)""", proposal) == [(None, True)]
    db.admin.fails("SE001", "SELECT schemaevo.apply(%s)", proposal)
    assert db.owner.held(convert) != proposal
    assert db.owner.value("SELECT qty FROM item") == 5


@pytest.mark.parametrize("change", [
    "ALTER FUNCTION half STRICT",
    "ALTER FUNCTION half SET search_path = pg_temp",
    "DROP FUNCTION half; CREATE FUNCTION half(bigint) RETURNS int RETURN 0",
])
def test_so_is_one_that_changed_in_another_way(db, change):
    db.owner.run(f"{HALF} RETURN n / 2")
    db.approve(db.owner.held(CONVERT.format("half(qty)")))
    db.owner.run(change)
    db.owner.held(CONVERT.format("half(qty)"))


def test_other_functions_and_a_like_one_made_anew_do_not_matter(db):
    db.owner.run(f"{HALF} RETURN n / 2")
    db.approve(db.owner.held(CONVERT.format("half(qty)")))
    db.owner.run(f"""
        CREATE SCHEMA apart;
        CREATE FUNCTION apart.half(int) RETURNS int RETURN 0;
        CREATE FUNCTION third(int) RETURNS int RETURN 0;
        DROP FUNCTION half; {HALF} RETURN n / 2""")
    db.owner.run(CONVERT.format("half(qty)"))
    assert db.owner.value("SELECT qty FROM item") == 2


def test_a_cast_counts_only_where_it_may_be_used(db):
    cast = "CREATE OR REPLACE FUNCTION rank(mood) RETURNS int RETURN {}"
    plain = "ALTER TABLE item ALTER feel TYPE int USING feel::int"
    db.owner.run("CREATE TYPE mood AS ENUM (); ALTER TABLE item ADD feel mood")
    db.approve(db.owner.held(CONVERT.format("qty + 1")))
    db.owner.run(cast.format(1) + ";"
                 "CREATE CAST (mood AS int) WITH FUNCTION rank(mood)")
    db.owner.run(CONVERT.format("qty + 1"))
    db.approve(db.owner.held(plain))
    db.owner.run(cast.format(2))
    db.owner.held(plain)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("exists", [False, True])
def test_a_script_is_approved_with_the_function_it_creates(db, form, exists):
    def script(divisor):
        return f"{HALF} {form.format(divisor)}; {CONVERT.format('half(qty)')}"

    if exists:
        db.owner.run(f"{HALF} RETURN 0")
    db.admin.run("""SELECT schemaevo.approve(proposal_id, 'planned')
                    FROM schemaevo.propose(%s, 'app')""", script(2))
    db.owner.held(script(1))
    db.owner.run(script(2))
    assert db.owner.value("SELECT qty FROM item") == 2

"""kept_rows() and erase() on values that jsonb, or their own type, refuses."""

import json

import pytest

from support.database import Database

KINDS = ["table", "retired", "archived", "values"]

ODD_JSON = ['{"text": "cut off \\ud83d"}', '"\\udc00"', '["\\u0000"]',
            "[1e1000000]"]


def keep(db, kind, table="post", column="body"):
    """Has a table's column kept in one of the ways, and returns the entry."""
    if kind == "table":
        db.migrate(f"DROP TABLE {table}")
    elif kind == "values":
        db.migrate(f"ALTER TABLE {table} ALTER {column} TYPE int USING 0")
    else:
        db.admin.run("SELECT schemaevo.set_policy('drop_column', %s)",
                     "archive" if kind == "archived" else "retire")
        db.migrate(f"ALTER TABLE {table} DROP {column}")
    return db.kept_id(f"public.{table}", None if kind == "table" else column)


def erase(db, entry, match):
    return db.admin.value("SELECT schemaevo.erase(%s, %s, 'asked')", entry,
                          json.dumps(match, ensure_ascii=False))


def rows(db, entry):
    return db.admin.values(
        "SELECT r FROM schemaevo.kept_rows(%s) AS r ORDER BY r -> 'id'", entry)


@pytest.mark.parametrize("kind", KINDS)
def test_json_that_jsonb_refuses_is_a_string(db, kind):
    odd = ODD_JSON + ["[" * 3000 + "]" * 3000]
    db.owner.run("CREATE DOMAIN document AS json;"
                 " CREATE TABLE post (id int, body document, list json[])")
    for number, body in enumerate(['{"a": 1}'] + odd):
        db.owner.run("INSERT INTO post VALUES (%s, %s, ARRAY[%s::json])",
                     number, body, body)
    lists = db.owner.values("SELECT list::text FROM post ORDER BY id")
    entry = keep(db, kind)
    db.admin.run("SET max_stack_depth = '200kB'")

    expected = [{"id": 0, "body": {"a": 1}, "list": [{"a": 1}]}] + [
        {"id": number, "body": body, "list": lists[number]}
        for number, body in enumerate(odd, 1)]
    assert rows(db, entry) == expected
    assert erase(db, entry, {"body": {"a": 1}}) == 1
    assert 'could not look inside "body" in 5' in db.admin.notices[-1]
    assert erase(db, entry, {"id": 1}) == 1
    assert erase(db, entry, expected[2]) == 1
    assert rows(db, entry) == expected[3:]


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII", "EUC_JP"])
def test_an_escape_that_the_encoding_lacks(cluster, encoding):
    with Database.create(cluster, options=f"TEMPLATE template0 LOCALE 'C'"
                                          f" ENCODING {encoding}") as db:
        body = '"\\ud83d\\ude00"'
        for kind in KINDS:
            db.owner.run(f"""
                CREATE TABLE {kind}_ (id int PRIMARY KEY, body json);
                INSERT INTO {kind}_ VALUES (1, %s), (2, '[]')""", body)
            entry = keep(db, kind, f"{kind}_")
            assert erase(db, entry, {"id": 2}) == 1
            assert rows(db, entry) == [{"id": 1, "body": body}]
            assert erase(db, entry, {"body": body}) == 1


def test_text_that_its_type_refuses_or_that_names_an_object(db):
    db.owner.run("""
        CREATE TABLE post (id int PRIMARY KEY, body interval, f regproc);
        INSERT INTO post VALUES
            (1, interval '-9223372036854775807 us' - '1 us',
             'abs(int)'::regprocedure::oid), (2, '1 day', 'now')""")
    entry = keep(db, "table")
    first, second = rows(db, entry)
    assert first["body"] == "-2562047788:00:54.775808"
    assert second == {"id": 2, "body": "1 day", "f": "now"}
    assert erase(db, entry, first) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_an_instant_matches_in_any_time_zone(db, kind):
    db.owner.run("""
        CREATE TABLE post (id timestamptz PRIMARY KEY, body text);
        INSERT INTO post VALUES ('2020-01-01 00:00Z', 'a'),
                                ('2020-01-01 09:00Z', 'b')""")
    entry = keep(db, kind)
    db.admin.run("SET TimeZone = 'Asia/Tokyo'")
    assert erase(db, entry, {"id": "2020-01-01T09:00:00+00:00"}) == 1
    assert rows(db, entry) == [{"id": "2020-01-01T09:00:00+09:00",
                                "body": "a"}]


@pytest.mark.parametrize("kind", KINDS)
def test_kept_text_is_exact(db, kind):
    db.owner.run("""
        CREATE TABLE post (id int PRIMARY KEY, body json);
        INSERT INTO post VALUES (1, '{"a":  1, "a": 2}'), (2, '[]')""")
    entry = keep(db, kind)
    assert db.admin.values(
        """SELECT schemaevo.kept_text(%s, 'body', '{"id": 1}')""",
        entry) == ['{"a":  1, "a": 2}']
    assert db.admin.values("SELECT schemaevo.kept_text(%s, 'id')",
                           entry) == ["1", "2"]
    db.admin.fails("42703", "SELECT schemaevo.kept_text(%s, 'bod')", entry)
    db.owner.fails("42501", "SELECT schemaevo.kept_text(%s, 'id')", entry)


def test_tables_with_few_or_unequal_columns(db):
    db.owner.run("""
        CREATE TABLE bare (); INSERT INTO bare DEFAULT VALUES;
        CREATE TABLE hollow (id int) PARTITION BY LIST (id);
        CREATE TABLE post (id int);
        CREATE TABLE reply ("%s" int) INHERITS (post);
        INSERT INTO post VALUES (1); INSERT INTO reply VALUES (2, 1)""")
    assert rows(db, keep(db, "table", "bare")) == [{}]
    hollow = keep(db, "table", "hollow")
    assert (rows(db, hollow), erase(db, hollow, {"id": 1})) == ([], 0)
    db.migrate("DROP TABLE post CASCADE")
    entry = db.kept_id("public.post")
    assert rows(db, entry)[0] == {"id": 1}
    assert erase(db, entry, {"id": 1}) == 1

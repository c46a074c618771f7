"""A dropped column's name is used again, and its old values are restored."""

import pytest

from support.database import Database
from support.session import raises

USERS = """
    CREATE TABLE users (id int PRIMARY KEY, name text, c {});
    INSERT INTO users VALUES (1, 'ann', {}), (2, 'bob', {}), (3, 'cy', {})"""
DROP = "ALTER TABLE users DROP c"
WHOLE = "restored column c of table public.users"


@pytest.fixture(params=["retire", "archive", "retire later", "archive later"])
def db(cluster, request):
    """With "later", each copy to the vault is left to the worker."""
    action, *later = request.param.split()
    with Database.create(cluster) as database:
        database.admin.run("SELECT schemaevo.set_policy('drop_column', %s)",
                           action)
        if later:
            database.admin.run(
                f"ALTER DATABASE {database.name}"
                " SET schemaevo.small_table = 0")
            database.disconnect()
        yield database
    assert not cluster.faults()


def steps(db, *statements):
    """Each in a transaction of its own, as migrations are."""
    for statement in statements:
        db.owner.run(statement)


def roll_back(db, old="text", new="text", values=("'a'", "'b'", "'c'")):
    steps(db, USERS.format(old, *values), DROP,
          f"ALTER TABLE users ADD c {new}")


def index_count(db):
    """Without the index that a copy has until the worker has tidied up."""
    db.admin.run("CALL schemaevo.maintain()")
    return db.owner.count("pg_indexes", "tablename = 'users'")


def entries(db, column="c"):
    return db.admin.values(
        "SELECT id FROM schemaevo.kept WHERE column_name = %s ORDER BY id",
        column)


def restore(db, kept_id=None, trust_keys=False):
    return db.admin.value("SELECT schemaevo.restore(%s, trust_keys => %s)",
                          kept_id or entries(db)[0], trust_keys)


def column(db, name="c"):
    return db.owner.values(f"SELECT {name}::text FROM users ORDER BY id")


def still_kept(db, kept_id=None):
    return db.admin.values("""
        SELECT r ->> 'c' FROM schemaevo.kept_rows(%s) AS r
        ORDER BY r -> 'id', r""", kept_id or entries(db)[0])


def seam(db):
    return db.admin.value(
        "SELECT status FROM schemaevo.seams WHERE column_name = 'c'")


@pytest.mark.parametrize("new", [
    "text", "text DEFAULT 'x'", "text NOT NULL DEFAULT ''",
    "text NOT NULL DEFAULT 'x'; ALTER TABLE users ALTER c DROP DEFAULT",
    "text DEFAULT now()", "varchar(9)"])
def test_old_rows_are_filled(db, new):
    roll_back(db, new=new)
    assert db.owner.columns("users") == ["id", "name", "c"]
    assert restore(db) == WHOLE
    assert column(db) == ["a", "b", "c"]
    assert db.kept() == []
    assert seam(db) == "closed"


@pytest.mark.parametrize("new, blank", [
    ("text", None), ("text NOT NULL DEFAULT 'x'", "x")])
def test_newer_values_are_left_alone(db, new, blank):
    roll_back(db, new=new)
    steps(db, "UPDATE users SET c = 'newer' WHERE id = 2",
          "INSERT INTO users (id, c) VALUES (4, 'new row')",
          "INSERT INTO users (id) VALUES (5)")
    assert "1 of the values (their rows have newer values" in restore(db)
    assert column(db) == ["a", "newer", "c", "new row", blank]
    assert still_kept(db) == ["b"]
    restore(db, trust_keys=True)
    assert column(db) == ["a", "newer", "c", "new row", blank]


def test_a_null_is_filled_though_its_row_was_updated(db):
    roll_back(db)
    steps(db, "UPDATE users SET name = upper(name)")
    assert restore(db) == WHOLE
    assert column(db) == ["a", "b", "c"]


@pytest.mark.parametrize("value, shown", [("'x'", "x"), ("NULL", None)])
def test_a_written_row_that_looks_blank_is_in_doubt(db, value, shown):
    roll_back(db, new="text DEFAULT 'x'")
    steps(db, f"UPDATE users SET c = {value} WHERE id = 2")
    assert "trust_keys => true" in restore(db)
    assert (column(db), seam(db)) == (["a", shown, "c"], "open")
    assert restore(db, trust_keys=True) == WHOLE
    assert (column(db), seam(db)) == (["a", "b", "c"], "closed")


def test_a_row_that_took_a_deleted_key_gets_nothing(db):
    roll_back(db)
    steps(db, "DELETE FROM users WHERE id = 2", "INSERT INTO users VALUES (2)")
    assert "rows inserted later have their keys" in restore(db)
    assert column(db) == ["a", None, "c"]


@pytest.mark.parametrize("new, second", [
    ("text DEFAULT 'x'", None), ("text NOT NULL DEFAULT 'x'", "x")])
def test_an_old_null_comes_back_if_it_can(db, new, second):
    steps(db, USERS.format("text", "'a'", "NULL", "'x'"), DROP,
          "INSERT INTO users (id) VALUES (4)",
          f"ALTER TABLE users ADD c {new}")
    assert restore(db) == WHOLE
    assert column(db) == ["a", second, "x", "x"]


@pytest.mark.parametrize("old, new, values, filled, left", [
    ("int", "bigint", "1 2 3", ["1", "2", "3"], []),
    ("int", "numeric(20, 2)", "1 2 3", ["1.00", "2.00", "3.00"], []),
    ("int", "text", "1 2 3", ["1", "2", "3"], []),
    ("text", "int", "'7' '007' 'x'", ["7", None, None], ["007", "x"]),
    ("text", "varchar(1)", "'a' 'bb' E'c\\x20'", ["a", None, None],
     ["bb", "c "]),
    ("numeric", "numeric(3, 1)", "1.5 1.26 2", ["1.5", None, "2.0"], ["1.26"]),
    ("int", "positive", "1 -2 3", ["1", None, "3"], ["-2"]),
    ("text", "mood", "'calm' 'odd' NULL", ["calm", None, None], ["odd"]),
])
def test_another_type_takes_the_values_that_it_holds(db, old, new, values,
                                                     filled, left):
    steps(db, "CREATE DOMAIN positive AS int CHECK (VALUE > 0)",
          "CREATE TYPE mood AS ENUM ('calm')")
    roll_back(db, old, new, values.split())
    types = db.owner.column_types("users")
    assert ("would not hold them unaltered" in restore(db)) == bool(left)
    assert (column(db), db.owner.column_types("users")) == (filled, types)
    assert (still_kept(db) if entries(db) else []) == left


def test_what_does_not_fit_can_come_back_as_a_column(db):
    steps(db, USERS.format("text UNIQUE", "'a'", "'b'", "'c'"), DROP,
          "ALTER TABLE users ADD c int")
    assert "all that went with the old column" in restore(db)
    assert index_count(db) == 1
    db.migrate("ALTER TABLE users RENAME c TO d")
    assert restore(db) == WHOLE
    assert column(db) == ["a", "b", "c"]
    db.owner.fails("23505", "UPDATE users SET c = 'a'")


def test_values_are_exact_under_any_settings(db):
    roll_back(db, "float8", "float8", ("0.1::float8 + 0.2", "'-0'", "'NaN'"))
    db.admin.run("SET extra_float_digits = -10")
    assert restore(db) == WHOLE
    assert column(db) == ["0.30000000000000004", "-0", "NaN"]


def test_an_enum_that_was_dropped_and_made_again(db):
    enum = "CREATE TYPE mood AS ENUM ('calm', 'cross')"
    steps(db, enum, USERS.format("mood", "'calm'", "'cross'", "NULL"),
          f"{DROP}; DROP TYPE mood", f"{enum}; ALTER TABLE users ADD c mood")
    assert restore(db) == WHOLE
    assert column(db) == ["calm", "cross", None]
    assert db.admin.count(
        "pg_type", "typnamespace = 'schemaevo_vault'::regnamespace") == 0


def test_values_computed_by_the_rollback_are_kept_in_turn(db):
    roll_back(db, new="text NOT NULL DEFAULT gen_random_uuid()")
    steps(db, "UPDATE users SET c = 'newer' WHERE id = 2")
    first, _, third = column(db)
    assert "2 of the values that the new column was added with" in restore(db)
    assert column(db) == ["a", "newer", "c"]
    assert still_kept(db, entries(db)[1]) == [first, third]


def test_an_identity_goes_on_after_the_old_values(db):
    roll_back(db, "int", "int GENERATED ALWAYS AS IDENTITY", (10, 30, 20))
    restore(db)
    steps(db, "INSERT INTO users (id) VALUES (4)")
    assert column(db) == ["10", "30", "20", "31"]
    db.owner.fails("428C9", "UPDATE users SET c = 1")


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("new", ["text", "text NOT NULL DEFAULT 'x'"])
def test_after_a_redo_the_newest_value_wins(db, new, order):
    roll_back(db, new=new)
    steps(db, "UPDATE users SET c = 'second' WHERE id > 1", DROP,
          f"ALTER TABLE users ADD c {new}",
          "UPDATE users SET c = 'third' WHERE id = 3")
    assert db.owner.columns("users") == ["id", "name", "c"]
    ids = entries(db)
    for place in order:
        restore(db, ids[place])
    assert column(db) == ["a", "second", "third"]
    assert still_kept(db, ids[0]) == ["b", "c"]


@pytest.mark.parametrize("new", ["text", "text NOT NULL DEFAULT 'x'"])
def test_after_a_redo_the_first_entry_is_enough(db, new):
    roll_back(db, new=new)
    steps(db, DROP, f"ALTER TABLE users ADD c {new}")
    assert restore(db) == WHOLE
    assert column(db) == ["a", "b", "c"]


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
@pytest.mark.parametrize("order", ["ab", "ba"])
def test_filling_one_column_leaves_the_next_to_be_filled(db, key, order):
    steps(db, f"CREATE TABLE users (id int {key}, a text, b text)",
          "INSERT INTO users VALUES (1, 'a1', 'b1'), (2, 'a2', 'b2')",
          "ALTER TABLE users DROP a, DROP b",
          "ALTER TABLE users ADD a text DEFAULT 'x'",
          "ALTER TABLE users ADD b text DEFAULT 'y'")
    for name in order:
        assert "left off" not in restore(db, entries(db, name)[0])
    assert db.owner.run("SELECT a, b FROM users ORDER BY id") == [
        ("a1", "b1"), ("a2", "b2")]


def test_filling_one_column_hides_no_write_to_the_next(db):
    steps(db, "CREATE TABLE users (id int PRIMARY KEY, a text, b text)",
          "INSERT INTO users VALUES (1, 'a1', 'b1'), (2, 'a2', 'b2')",
          "ALTER TABLE users DROP a, DROP b",
          "ALTER TABLE users ADD a text, ADD b text DEFAULT 'y'",
          "UPDATE users SET b = 'y' WHERE id = 2")
    for name in "ab":
        restore(db, entries(db, name)[0])
    assert (column(db, "a"), column(db, "b")) == (["a1", "a2"], ["b1", "y"])


def test_partitions_are_filled(db):
    steps(db, """
        CREATE TABLE users (id int PRIMARY KEY, c text) PARTITION BY LIST (id);
        CREATE TABLE one PARTITION OF users FOR VALUES IN (1);
        CREATE TABLE rest (c text, id int PRIMARY KEY);
        ALTER TABLE users ATTACH PARTITION rest DEFAULT;
        INSERT INTO users VALUES (1, 'a'), (2, 'b'), (3, 'c')""",
          DROP, "ALTER TABLE users ADD c text DEFAULT 'x'",
          "UPDATE users SET c = 'newer' WHERE id = 3")
    assert db.owner.columns("rest") == ["id", "c"]
    restore(db)
    assert column(db) == ["a", "b", "newer"]


def test_a_child_whose_parent_adds_the_name(db):
    steps(db, "CREATE TABLE base (id int)",
          USERS.format("text", "'a'", "'b'", "'c'"),
          "ALTER TABLE users INHERIT base", DROP,
          "ALTER TABLE base ADD c text DEFAULT 'x'")
    assert db.owner.columns("users") == ["id", "name", "c"]
    assert restore(db) == WHOLE
    assert column(db) == ["a", "b", "c"]


def test_what_the_rollback_did_not_make_again_comes_back(db):
    steps(db, USERS.format("text NOT NULL DEFAULT 'd'", "'a'", "'b'", "'c'"),
          "CREATE INDEX again ON users (c)",
          "CREATE INDEX gone ON users (id, c)",
          "CREATE VIEW v AS SELECT c FROM users", f"{DROP} CASCADE",
          "ALTER TABLE users ADD c text NOT NULL DEFAULT 'e'",
          "CREATE INDEX again ON users (c)")
    left_off = restore(db).split("left off: ")[1]
    assert "default" in left_off and ";" not in left_off
    assert db.owner.values("SELECT c FROM v ORDER BY c") == ["a", "b", "c"]
    assert index_count(db) == 3
    assert db.owner.value(
        "INSERT INTO users (id) VALUES (4) RETURNING c") == "e"


def test_a_constraint_that_the_old_values_break_changes_nothing(db):
    roll_back(db, new="text CHECK (c <> 'b')")
    with raises("55000", "users_c_check"):
        restore(db)
    assert (column(db), still_kept(db)) == ([None] * 3, ["a", "b", "c"])


@pytest.mark.parametrize("statement", [
    "ALTER TABLE users RENAME name TO c",
    "ALTER TABLE users ADD c text GENERATED ALWAYS AS (name) STORED"])
def test_a_column_that_is_not_the_old_one_is_not_filled(db, statement):
    steps(db, USERS.format("text", "'a'", "'b'", "'c'"), DROP)
    db.migrate(statement)
    assert db.owner.columns("users")[-1] == "c"
    with raises("55000", "name"):
        restore(db)
    assert (column(db), still_kept(db)) == (["ann", "bob", "cy"], list("abc"))


def test_after_a_dump(db, cluster):
    roll_back(db, new="text DEFAULT 'x'")
    steps(db, "UPDATE users SET c = 'newer' WHERE id = 2")
    with Database.create(cluster, guarded=False) as copy:
        dump = cluster.folder / f"{db.name}.sql"
        cluster.run("pg_dump", "--no-sync", "--file", dump, db.name)
        cluster.run("psql", "-Xq1", "-v", "ON_ERROR_STOP=1", "--file", dump,
                    copy.name)
        assert "trust_keys => true" in restore(copy)
        restore(copy, trust_keys=True)
        assert column(copy) == ["a", "newer", "c"]


@pytest.mark.parametrize("new, values, kept", [
    ("numeric", ["1.26", None, "3"], 0),
    ("numeric(3, 1)", ["1.3", None, "3.0"], 1)])
def test_a_mapping_reads_a_column_that_has_been_archived(db, new, values,
                                                         kept):
    steps(db, USERS.format("numeric", 1.26, "NULL", 3),
          "ALTER TABLE users ADD d int")
    script = f"""{DROP}; ALTER TABLE users DROP d;
        ALTER TABLE users ADD c text; ALTER TABLE users ADD d {new}"""
    for mapping in ("{}", '{"c": "d"}'):
        db.admin.run("SELECT schemaevo.approve(%s, mapping => %s)",
                     db.owner.held(script), mapping)
    db.owner.run(script)
    assert db.owner.columns("users") == ["id", "name", "c", "d"]
    assert (column(db, "d"), len(entries(db))) == (values, kept)


@pytest.mark.parametrize("between", ["", "ALTER TABLE t RENAME TO users;"])
def test_a_mapping_after_a_drop_in_an_earlier_statement(db, between):
    table = "t" if between else "users"
    steps(db, USERS.format("int", 1, "NULL", 3).replace("users", table))
    db.migrate(f"""ALTER TABLE {table} DROP c; {between}
                   ALTER TABLE users ADD c bigint""")
    assert db.owner.columns("users") == ["id", "name", "c"]
    assert (column(db), db.kept()) == (["1", None, "3"], [])


def test_one_statement_that_drops_and_adds_is_logged_as_archiving(db):
    steps(db, USERS.format("text", "'a'", "'b'", "'c'"))
    statement = f"{DROP}, ADD c text"
    db.admin.run("SELECT schemaevo.approve(%s, mapping => '{}')",
                 db.owner.held(statement))
    db.owner.run(statement)
    assert ("drop_column", "archived") in db.owner.log()
    assert column(db) == [None] * 3
    assert restore(db) == WHOLE
    assert column(db) == ["a", "b", "c"]


@pytest.mark.parametrize("db", ["retire"], indirect=True)
def test_rows_stored_in_another_table_keep_the_attribute(db):
    steps(db, USERS.format("text", "'a'", "'b'", "'c'"),
          "CREATE TABLE history (id int PRIMARY KEY, was users)",
          "INSERT INTO history SELECT id, u FROM users AS u WHERE id = 1")
    db.migrate(DROP)
    steps(db, "INSERT INTO history SELECT id, u FROM users AS u WHERE id = 2")
    steps(db, "ALTER TABLE users ADD c text")
    assert db.admin.values("""
        SELECT DISTINCT r ->> 'was'
        FROM schemaevo.kept, schemaevo.kept_rows(id) AS r
        WHERE column_name = 'was' ORDER BY 1""") == ["(1,ann,a)", "(2,bob,b)"]

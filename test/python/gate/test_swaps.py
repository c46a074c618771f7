"""A table that takes over another's name is one change."""

import pytest

from harness import Server
from support.database import ITEM, Database
from support.session import raises

SAME = "(id int PRIMARY KEY, qty int, note text)"
AWAY = "ALTER TABLE item RENAME TO item_old"
IN = "ALTER TABLE item_new RENAME TO item"


def in_transaction(session, *statements, end="COMMIT"):
    """Sends each statement by itself."""
    session.run("BEGIN")
    try:
        for statement in (*statements, end):
            session.run(statement)
    finally:
        session.run("ROLLBACK")


def rebuild(db, columns=SAME, *after):
    in_transaction(db.owner, f"CREATE TABLE item_new {columns}", AWAY, IN,
                   *after)


def stage(db, columns=SAME):
    db.owner.run(f"DROP TABLE IF EXISTS item_new;"
                 f" CREATE TABLE item_new {columns}")


def log(db, outcomes="applied archived"):
    return db.admin.run("""
        SELECT change_class, table_name, column_name FROM schemaevo.changes
        WHERE outcome = ANY (%s) ORDER BY id""", outcomes.split())


def history(db, table="item"):
    return db.owner.values(
        "SELECT change_class FROM schemaevo.history(%s)", table)


def pending(db):
    return db.admin.run("SELECT change_class, table_name, column_name"
                        " FROM schemaevo.pending")


def rules(db):
    return db.admin.run("SELECT scope, change_class, action FROM"
                        " schemaevo.policy WHERE NOT is_default ORDER BY 1, 2")


def rule(db, change_class, action, scope="*"):
    db.admin.run("SELECT schemaevo.set_policy(%s, %s, %s)",
                 change_class, action, scope)


REPLACED = ("replace_table", "public.item", None)
DROPPED = ("drop_table", "public.item", None)

SWAPS = {
    "built": ["CREATE TABLE item_new (LIKE item INCLUDING ALL)", AWAY, IN,
              "DROP TABLE item_old"],
    "one string": [f"{AWAY}; {IN}; DROP TABLE item_old"],
    "block": [f"DO $$ BEGIN {AWAY}; {IN}; END $$", "DROP TABLE item_old"],
    "drop first": ["DROP TABLE item", IN],
    "drop between": [f"{AWAY}; DROP TABLE item_old; {IN}"],
    "created": [f"{AWAY}; CREATE TABLE item {SAME}", "DROP TABLE item_old"],
    "two steps": [f"{AWAY}; ALTER TABLE item_old SET SCHEMA side; {IN}",
                  "DROP TABLE side.item_old"],
    "other schema": ["CREATE TABLE side.item (id int CONSTRAINT k PRIMARY KEY,"
                     " qty int, note text)", AWAY,
                     "ALTER TABLE side.item SET SCHEMA public",
                     "DROP TABLE item_old"],
    "savepoint": [f"CREATE TABLE other {SAME}", "SAVEPOINT s", AWAY,
                  "ROLLBACK TO s", AWAY, "RELEASE s", IN,
                  "DROP TABLE item_old"],
}


@pytest.mark.parametrize("form", SWAPS)
def test_an_unchanged_swap_needs_nobody(db, form):
    db.owner.run("CREATE SCHEMA side;"
                 " ALTER TABLE item ALTER qty SET DEFAULT 1")
    rule(db, "drop_column", "deny", "public.item")
    if form != "built":
        stage(db)
    script = "; ".join(SWAPS[form])
    foretold = db.owner.run("""
        SELECT change_class, action FROM schemaevo.explain(%s)
        WHERE change_class IS NOT NULL""", script)

    in_transaction(db.owner, *SWAPS[form])

    assert sorted(log(db)[1:]) == [DROPPED, REPLACED]
    assert sorted(history(db)) == [
        "drop_table", "relax_constraint", "replace_table"]
    assert rules(db) == [("public.item", "drop_column", "deny")]
    assert db.kept() == [("table", "public.item", None)]
    assert db.owner.count("item") == 0
    if form not in ("block", "savepoint"):
        assert sorted(foretold) == [
            ("drop_table", "archive"), ("replace_table", "allow")]

    db.owner.run("DROP TABLE item")
    db.admin.run("SELECT schemaevo.restore(min(id)) FROM schemaevo.kept")
    assert db.owner.run("TABLE item") == [(1, 5, "one")]
    assert db.owner.values("SELECT to_regclass('item_old')") == [None]


@pytest.mark.parametrize("columns, changes, held", [
    ("(note text, qty int, id int PRIMARY KEY)", [], None),
    ("(id bigint PRIMARY KEY, qty int NOT NULL, note text, day date)",
     [("widen_type", "id"), ("tighten_constraint", "qty"),
      ("add_column", "day")], None),
    ("(id int PRIMARY KEY, qty int, day date DEFAULT now())",
     [("drop_column", "note"), ("add_column_default", "day")], None),
    ("(id int PRIMARY KEY, amount int, note text)",
     [("rename_column", "qty")], "confirm"),
    ("(id int PRIMARY KEY, qty smallint, note text)",
     [("narrow_type", "qty")], "block"),
    ("(id text PRIMARY KEY, qty int, note text)",
     [("convert_type", "id"), ("change_key", "id")], "block"),
    ("(id int NOT NULL, qty int PRIMARY KEY, note text)",
     [("tighten_constraint", "qty"), ("change_key", None)], "block"),
    ("(id int, qty int, note text)",
     [("change_key", None), ("relax_constraint", "id")], "block"),
])
def test_differences_have_their_usual_classes(db, columns, changes, held):
    expected = [REPLACED] + [(cls, "public.item", c) for cls, c in changes]
    assert db.owner.run("""
        SELECT change_class, table_name, column_name FROM schemaevo.explain(%s)
        WHERE change_class IS NOT NULL
    """, f"CREATE TABLE item_new {columns}; {AWAY}; {IN}") == expected

    if held:
        with raises("SE001", 'in the replacement of table "public.item"'):
            rebuild(db, columns)
        assert db.owner.count("item") == 1
        assert db.admin.run("SELECT action, can_apply FROM schemaevo.pending"
                            ) == [(held, False)]
        db.approve(*db.pending())
    rebuild(db, columns)

    assert log(db) == expected
    assert db.owner.count("item_old") == 1
    assert db.admin.count("schemaevo.seams") == 0
    assert db.kept() == []


def test_propose_files_what_a_swap_needs(db):
    script = ("CREATE TABLE item_new (id int, qty smallint, note text);"
              f" {AWAY}; {IN}")
    db.owner.run("SELECT schemaevo.propose(%s)", script)
    assert [row[0] for row in pending(db)] == ["narrow_type", "change_key"]
    for proposal in db.pending():
        db.approve(proposal)
    db.owner.run(script)
    assert db.owner.count("item") == 0


def test_explain_does_not_guess_at_a_query(db):
    assert db.owner.values("""
        SELECT change_class FROM schemaevo.explain(%s)
        WHERE change_class IS NOT NULL
    """, f"CREATE TABLE item_new AS SELECT 1 + 1 AS id; {AWAY}; {IN}") == [
        "replace_table", "unknown"]


def test_a_key_may_come_after_the_name(db):
    rebuild(db, "AS TABLE item", "ALTER TABLE item ADD PRIMARY KEY (id)")
    assert log(db) == [REPLACED, ("tighten_constraint", "public.item", None)]


def test_a_lost_replica_identity_is_a_change_of_key(db):
    db.migrate("ALTER TABLE item REPLICA IDENTITY FULL")
    with raises("SE001", "replica identity to DEFAULT"):
        rebuild(db)


def test_an_admin_can_say_that_a_guess_is_no_rename(db):
    columns = "(id int PRIMARY KEY, weight int, note text)"
    with raises("SE001"):
        rebuild(db, columns)
    db.admin.run("SELECT schemaevo.approve(%s, mapping => '{}')",
                 *db.pending())
    rule(db, "drop_column", "deny")
    with raises("SE002", 'drop of column "qty"'):
        rebuild(db, columns)
    rule(db, "drop_column", "retire")
    rebuild(db, columns)
    assert log(db)[1:] == [("drop_column", "public.item", "qty"),
                           ("add_column", "public.item", "weight")]


def test_a_guess_gets_no_drop_past_its_rule(db):
    rule(db, "rename_column", "allow")
    rule(db, "drop_column", "deny", "public.item")
    with raises("SE002"):
        rebuild(db, "(id int PRIMARY KEY, note text)")
    with raises("SE001"):
        rebuild(db, "(id int PRIMARY KEY, weight int, note text)")


@pytest.mark.parametrize("statements", [
    ["CREATE TABLE other (a int)", AWAY],
    [f"{AWAY}; ALTER TABLE IF EXISTS missing RENAME TO item"],
    [f"{AWAY}; CREATE TEMP TABLE item {SAME}"],
    [f"CREATE TABLE item_new {SAME}", AWAY, "CREATE VIEW item AS SELECT 1"],
    [f"CREATE TABLE item_new {SAME}", AWAY, IN, "DROP TABLE item"],
    [f"CREATE TABLE item_new {SAME}", AWAY, "SAVEPOINT s", IN,
     "ROLLBACK TO s"],
])
def test_a_plain_rename_fails_at_the_commit(db, statements):
    db.owner.run("BEGIN")
    for statement in statements:
        db.owner.run(statement)
    proposal = db.owner.held("COMMIT")
    assert db.owner.count("item") == 1
    assert db.admin.run("SELECT statement, can_apply FROM schemaevo.pending"
                        ) == [(AWAY, False)]
    db.approve(proposal)
    in_transaction(db.owner, *statements)
    assert db.owner.count("item_old") == 1


def test_it_fails_before_prepare(installation):
    with (Server(installation, max_prepared_transactions=1) as server,
          Database.create(server) as db):
        db.owner.run(ITEM)
        built = f"CREATE TABLE item_new {SAME}"
        with raises("SE001", "no table has taken over the name"):
            in_transaction(db.owner, built, AWAY,
                           end="PREPARE TRANSACTION 'load'")
        assert db.admin.count("pg_prepared_xacts") == 0
        in_transaction(db.owner, built, AWAY, IN,
                       end="PREPARE TRANSACTION 'load'")
        db.owner.run("COMMIT PREPARED 'load'")
        assert log(db) == [REPLACED]


def test_it_fails_at_the_commit_of_a_procedure(db):
    db.owner.held(f"DO $$ BEGIN CREATE TABLE item_new {SAME}; {AWAY};"
                  f" COMMIT; {IN}; END $$")
    assert db.owner.count("item") == 1


def test_a_denied_rename_is_denied_at_the_commit(db):
    rule(db, "rename_table", "deny")
    db.owner.fails("SE002", f"CREATE TABLE other (a int); {AWAY}")
    rebuild(db)
    assert log(db) == [REPLACED]


@pytest.mark.parametrize("statements", [
    [AWAY],
    ["CREATE TEMP TABLE other (a int)", AWAY],
    [f"{AWAY}; SAVEPOINT s; {IN}"],
    [f"{AWAY}; COMMIT; {IN}"],
    ["SAVEPOINT s", "CREATE TABLE other (a int)", "ROLLBACK TO s", AWAY],
    ["CREATE TABLE a (i int)", "ALTER TABLE a RENAME TO b"],
    ["CREATE TABLE a (i int)", "CREATE TABLE a_b (i int)",
     "ALTER TABLE a RENAME TO b"],
    ["ALTER TABLE item_new RENAME TO fresh"],
])
def test_any_other_rename_fails_at_once(db, statements):
    stage(db)
    with raises("SE001"):
        in_transaction(db.owner, *statements, end="SELECT 1")


def test_a_successor_that_is_made_again_is_compared_again(db):
    with raises("SE001", "narrowing"):
        rebuild(db, SAME, "DROP TABLE item",
                "CREATE TABLE item (id int PRIMARY KEY, qty int2, note text)")


def test_a_table_that_comes_back_has_not_changed(db):
    in_transaction(db.owner, "CREATE TABLE other (a int)", AWAY,
                   "ALTER TABLE item_old RENAME TO item")
    db.owner.run("DROP TABLE item")
    assert log(db) == [DROPPED]
    assert db.admin.count("schemaevo.changes", "detail ? 'replaced'") == 0


def test_a_query_result_gets_its_name_unseen(db):
    in_transaction(db.owner, "CREATE TABLE a AS SELECT 1 AS i",
                   "ALTER TABLE a RENAME TO b", "SELECT 1 AS i INTO c",
                   "ALTER TABLE c RENAME TO d")
    assert log(db) == []
    db.owner.held("ALTER TABLE b RENAME TO a")


@pytest.mark.parametrize("permit", ["rule", "approval", "window"])
def test_a_permitted_first_rename_leaves_no_trace(db, permit):
    stage(db)
    rule(db, "drop_column", "deny", "public.item")
    rule(db, "drop_table", "confirm", "public.item_old")
    if permit == "rule":
        rule(db, "rename_table", "allow")
    elif permit == "window":
        db.admin.run("SELECT schemaevo.open_window('app', '1h', 'a load')")
    else:
        db.approve(db.owner.held(AWAY))
    before = rules(db)
    in_transaction(db.owner, AWAY, IN)
    assert log(db) == [REPLACED]
    assert rules(db) == before
    assert db.owner.values("""
        SELECT approved_by FROM schemaevo.history('item')
        WHERE outcome = 'applied'
    """) == [None if permit == "rule" else "postgres"]


@pytest.mark.parametrize("given, expected", [
    ({"public.item": "deny"}, "deny"),
    ({"public.item": "allow"}, "allow"),
    ({"public.*_old": "allow"}, "allow"),
    ({"public.item": "deny", "public.*_old": "allow"}, "deny"),
    ({"public.item": "allow", "public.item_old": "block"}, "block"),
    ({"public.it*m": "confirm"}, "confirm"),
])
def test_a_backup_is_judged_by_the_name_that_it_had(db, given, expected):
    for scope, action in given.items():
        rule(db, "drop_table", action, scope)
    verdict = ("SELECT action FROM schemaevo.explain(%s)"
               " WHERE change_class = 'drop_table'")
    assert db.owner.value(verdict, f"""
        CREATE TABLE item_new {SAME}; {AWAY}; {IN}; COMMIT;
        DROP TABLE item_old""") == expected
    rebuild(db)
    assert db.owner.value(verdict, "DROP TABLE item_old") == expected


def test_a_swap_is_no_way_into_a_lax_schema(db):
    db.owner.run("CREATE SCHEMA scratch")
    rule(db, "drop_table", "allow", "scratch.*")
    db.owner.run("ALTER TABLE item SET SCHEMA scratch;"
                 f" CREATE TABLE item {SAME}; DROP TABLE scratch.item")
    assert db.kept_rows("public.item") == [{"id": 1, "qty": 5, "note": "one"}]


def test_a_guarded_name_is_not_given_up_as_a_staging_table(db):
    db.owner.run(f"CREATE TABLE junk {SAME}")
    rule(db, "rename_table", "deny", "public.item")
    with raises("SE002"):
        db.owner.run("DROP TABLE junk; ALTER TABLE item RENAME TO junk")
    rebuild(db)
    rule(db, "replace_table", "deny", "public.item")
    db.owner.run("DROP TABLE item_old")
    with raises("SE002", 'replacement of table "public.item"'):
        rebuild(db)


def test_a_job_can_rotate_its_backup(db):
    db.owner.run(f"CREATE TABLE item_old {SAME}")
    for _ in range(3):
        stage(db)
        db.owner.run(f"DROP TABLE item_old; {AWAY}; {IN};"
                     f" CREATE TABLE item_new {SAME}")
    assert history(db) == ["replace_table", "drop_table"] * 2 + [
        "replace_table"]
    assert db.kept().count(("table", "public.item", None)) == 2


def test_two_tables_can_trade_names(db):
    stage(db)
    db.owner.run(f"{AWAY}; {IN}; ALTER TABLE item_old RENAME TO item_new")
    assert history(db) == history(db, "item_new") == ["replace_table"]
    db.owner.run("DROP TABLE item, item_new")
    assert db.kept_rows("public.item") == []
    assert len(db.kept_rows("public.item_new")) == 1


def test_schemas_can_be_swapped(db):
    make = "CREATE SCHEMA {0} CREATE TABLE a (i int) CREATE TABLE b (i int)"
    swap = "ALTER SCHEMA live RENAME TO old; ALTER SCHEMA next RENAME TO live"
    db.owner.run(f"{make.format('live')}; {make.format('next')}")
    rule(db, "drop_column", "deny", "live.*")
    db.owner.run("CREATE TABLE live.c (i int)")
    with raises("SE001", 'move of table "live.c" to schema "old" is waiting'):
        db.owner.run(swap)
    db.owner.run("CREATE TABLE next.c (i int)")
    db.owner.run(f"{swap}; DROP SCHEMA old CASCADE")
    assert [row[1] for row in db.kept()] == ["live.a", "live.b", "live.c"]
    assert history(db, "live.a") == ["replace_table", "drop_table"]
    assert rules(db) == [("live.*", "drop_column", "deny")]


def test_a_name_keeps_its_rule_when_part_of_its_schema_is_a_plain_rename(db):
    make = "CREATE SCHEMA {0} CREATE TABLE a (i int) CREATE TABLE b (i int)"
    db.owner.run(f"{make.format('live')}; {make.format('next')}")
    rule(db, "drop_column", "deny", "next.a")
    rule(db, "rename_table", "allow")
    in_transaction(db.owner, "ALTER SCHEMA live RENAME TO spare",
                   "ALTER SCHEMA next RENAME TO live",
                   "ALTER SCHEMA spare RENAME TO next")
    assert ("next.a", "drop_column", "deny") in rules(db)


def test_a_successor_is_not_judged_by_a_name_that_it_once_had(db):
    db.owner.run("CREATE SCHEMA live CREATE TABLE a (i int, j int);"
                 " CREATE SCHEMA next CREATE TABLE a (i int, j int);"
                 " CREATE SCHEMA other CREATE TABLE a (i int)")
    rule(db, "add_column", "deny", "live.*")
    db.owner.run("ALTER SCHEMA live RENAME TO old;"
                 " ALTER SCHEMA next RENAME TO live")
    db.migrate("ALTER SCHEMA other RENAME TO spare;"
               " ALTER SCHEMA old RENAME TO other")
    assert log(db)[-1] == ("add_column", "other.a", "j")


def test_an_approval_outlasts_a_swap(db):
    narrow = "ALTER TABLE item ALTER qty TYPE smallint"
    db.approve(db.owner.held(narrow))
    rebuild(db)
    db.owner.run("DROP TABLE item_old")
    stage(db)
    in_transaction(db.owner, "DROP TABLE item", IN)
    db.owner.run(narrow)
    assert db.owner.column_types("item")["qty"] == "smallint"


@pytest.mark.parametrize("table, columns", [
    ("item", "(id int PRIMARY KEY, qty smallint, note text)"),
    ("first_load", SAME),
])
def test_a_loaders_retry_can_use_its_approval(db, table, columns):
    def sync():
        stage(db, columns)
        in_transaction(db.owner, f"DROP TABLE IF EXISTS {table}",
                       f"ALTER TABLE item_new RENAME TO {table}")

    with raises("SE001"):
        sync()
    db.approve(*db.pending())
    sync()
    assert db.owner.count(table) == 0


def test_kept_columns_and_seams_stay_with_their_rows(db):
    db.owner.run("ALTER TABLE item ADD day date; CREATE INDEX ON item (note)")
    db.owner.run("ALTER TABLE item DROP note")
    stage(db, "(id int PRIMARY KEY, qty int, day date, fax text)")
    db.owner.run("INSERT INTO item_new VALUES (1, 7, NULL, '555')")
    db.owner.run("ALTER TABLE item_new DROP fax")
    db.owner.run(f"{AWAY}; {IN}")

    assert db.kept() == [("column", "public.item", "fax"),
                         ("column", "public.item_old", "note")]
    assert db.admin.values("SELECT table_name FROM schemaevo.seams") == [
        "public.item_old"]
    db.admin.run("SELECT schemaevo.restore(id) FROM schemaevo.kept")
    assert db.owner.run("TABLE item") == [(1, 7, None, "555")]
    assert db.owner.run("TABLE item_old") == [(1, 5, "one", None)]
    assert db.owner.value("SELECT tablename FROM pg_indexes"
                          " WHERE indexname = 'item_note_idx'") == "item_old"


def test_a_backup_is_restored_beside_a_later_one(db):
    db.owner.run("CREATE VIEW report AS SELECT qty FROM item")
    rebuild(db, "(id int CONSTRAINT k1 PRIMARY KEY, qty int, note text)")
    db.owner.run("DROP TABLE item_old CASCADE")
    kept = db.kept_id("public.item")
    rebuild(db, "(id int CONSTRAINT k2 PRIMARY KEY, qty int, note text)")
    assert "name is taken" in db.admin.fails(
        "55000", "SELECT schemaevo.restore(%s)", kept)
    db.owner.run("DROP TABLE item")
    assert db.admin.value("SELECT schemaevo.restore(%s)", kept
                          ) == "restored table public.item"
    assert db.owner.values("TABLE report") == [5]
    assert db.owner.count("item_old") == 0


def test_a_partitioned_table_is_swapped_whole(db):
    db.owner.run(f"""
        CREATE TABLE item_new {SAME} PARTITION BY RANGE (id);
        CREATE TABLE part PARTITION OF item_new DEFAULT;
        INSERT INTO item_new VALUES (2); {AWAY}; {IN}; DROP TABLE item_old""")
    db.owner.run(f"CREATE TABLE item_new (id int CONSTRAINT k PRIMARY KEY,"
                 f" qty int, note text); {AWAY}; {IN}")
    rule(db, "drop_table", "deny", "public.item")
    db.owner.fails("SE002", "DROP TABLE item_old")
    rule(db, "drop_table", "archive", "public.item")
    db.owner.run("DROP TABLE item_old")
    kept = db.admin.value("SELECT max(id) FROM schemaevo.kept")
    db.owner.run("DROP TABLE item")
    db.admin.run("SELECT schemaevo.restore(%s)", kept)
    assert db.owner.run("SELECT tableoid::regclass, id FROM item") == [
        ("part", 2)]


@pytest.mark.parametrize("is_staged, order", [
    (False, 1), (False, -1), (True, 1)])
def test_partitions_take_the_names_of_a_dropped_tables(db, is_staged, order):
    build = """CREATE TABLE m{0} (id int) PARTITION BY LIST (id);
               CREATE TABLE p{0} PARTITION OF m{0} DEFAULT"""
    renames = [f"ALTER TABLE {name}_new RENAME TO {name}" for name in "mp"]
    swap = ["DROP TABLE m", *renames[::order]]
    db.owner.run(build.format(""))
    for _ in range(2):
        steps = [build.format("_new"), *swap]
        if is_staged:
            db.owner.run(steps.pop(0))
        assert db.owner.values(
            "SELECT change_class FROM schemaevo.explain(%s)"
            " WHERE change_class IS NOT NULL", ";".join(steps)) == [
            "drop_table", "replace_table"]
        in_transaction(db.owner, *steps)
    assert log(db) == [("drop_table", "public.m", None),
                       ("replace_table", "public.m", None)] * 2
    db.owner.fails("SE001", "ALTER TABLE p RENAME TO p_new")


@pytest.mark.parametrize("swap", [
    "ALTER TABLE m RENAME TO m_old; ALTER TABLE m_new RENAME TO m;"
    " DROP TABLE m_old",
    "DROP TABLE m; ALTER TABLE m_new RENAME TO m;"
    " ALTER TABLE top ATTACH PARTITION m DEFAULT"])
def test_a_successors_partitions_take_their_names_last(db, swap):
    db.owner.run("CREATE TABLE top (id int) PARTITION BY LIST (id)")
    for end in ("", "_new"):
        db.owner.run(f"""CREATE TABLE m{end} (id int) PARTITION BY LIST (id);
                         CREATE TABLE p{end} PARTITION OF m{end} DEFAULT""")
    db.owner.run(f"{swap}; ALTER TABLE p_new RENAME TO p")
    assert sorted(log(db)) == [("drop_table", "public.m", None),
                               ("replace_table", "public.m", None)]


def test_another_tables_partition_needs_approval_for_such_a_name(db):
    db.owner.run("""
        CREATE TABLE m (id int) PARTITION BY LIST (id);
        CREATE TABLE p PARTITION OF m DEFAULT;
        CREATE TABLE sales (n int) PARTITION BY LIST (n);
        CREATE TABLE sales_eu PARTITION OF sales DEFAULT""")
    db.owner.fails("SE001", "DROP TABLE m; ALTER TABLE sales_eu RENAME TO p")


def test_a_held_first_rename_says_how_to_swap(db):
    stage(db)
    with raises("SE001", "both renames in one query string"):
        in_transaction(db.owner, AWAY, IN)


def test_observing_logs_a_swap_and_holds_nothing(db):
    db.admin.run("SET schemaevo.mode = observe")
    db.admin.run("CREATE TABLE item_new (id int, qty int2, note text);"
                 f" {AWAY}; {IN}")
    assert [row[0] for row in log(db, "observed")] == [
        "replace_table", "narrow_type", "change_key", "relax_constraint"]


def test_downstream_sees_only_the_columns(db):
    db.admin.run("""
        SELECT schemaevo.register_consumer('report', 'SELECT qty FROM item'),
               schemaevo.register_consumer('files', repository => 'none')""")
    db.migrate("CREATE TABLE item_new (id int, amount int, note text);"
               f" ALTER TABLE item_new ADD PRIMARY KEY (id); {AWAY}; {IN}")
    db.owner.run("DROP TABLE item_old")

    assert db.admin.run("""
        SELECT c.change_class, p.status, p.diff LIKE '%%SELECT amount AS qty%%'
        FROM schemaevo.changes AS c, schemaevo.propose_patches(c.id) AS p
        WHERE c.outcome <> 'held'""") == [("rename_column", "proposed", True)]
    db.admin.run("SELECT schemaevo.agent_queue(true, true)")
    assert db.admin.values("""
        SELECT change_class FROM schemaevo.agent_jobs AS j
        JOIN schemaevo.changes AS c ON c.id = j.change_id
    """) == ["rename_column"]
    assert db.admin.values("""
        SELECT schemaevo.openlineage(id)
               #>> '{dataset, facets, lifecycleStateChange,
                     lifecycleStateChange}'
        FROM schemaevo.history('item') WHERE outcome <> 'held' ORDER BY id
    """) == ["OVERWRITE", "ALTER", None]
    assert db.admin.values("SELECT schemaevo.openlineage(id) FROM"
                           " schemaevo.changes WHERE table_name ~ 'new'"
                           ) == [None]


def test_patches_for_a_table_that_has_gone(db):
    rule(db, "rename_table", "allow")
    rule(db, "drop_table", "allow")
    db.owner.run(f"{AWAY}; DROP TABLE item_old")
    assert db.admin.run("SELECT p.* FROM schemaevo.changes AS c,"
                        " schemaevo.propose_patches(c.id) AS p") == []


@pytest.mark.parametrize("permitted", [False, True])
@pytest.mark.parametrize("form", ["one string", "drop between"])
def test_a_bound_on_copies_stays_with_the_name(db, form, permitted):
    db.admin.run("SELECT schemaevo.set_retention('public.item', copies => 2)")
    if permitted:
        rule(db, "rename_table", "allow")
    for _ in range(4):
        stage(db)
        in_transaction(db.owner, *SWAPS[form])
    assert db.kept() == [("table", "public.item", None)] * 2
    assert db.admin.values("SELECT scope FROM schemaevo.retention") == [
        "public.item"]


def test_backups_that_fill_the_vault_are_held_under_the_name(db):
    db.admin.run(f"ALTER DATABASE {db.name} SET schemaevo.large_table = 0")
    db.disconnect()
    for _ in range(10):
        rebuild(db)
        db.owner.run("DROP TABLE item_old")
    rebuild(db)
    with raises("SE001", r"set_retention\('public.item'"):
        db.owner.run("DROP TABLE item_old")
    assert pending(db) == [DROPPED]
    db.admin.run("SELECT schemaevo.set_retention('public.item', copies => 1)")
    db.owner.run("DROP TABLE item_old")
    assert (pending(db), len(db.kept())) == ([], 1)


@pytest.mark.parametrize("way", [
    "DROP TABLE junk; ALTER TABLE item RENAME TO junk",
    f"{AWAY}; ALTER TABLE junk RENAME TO item;"
    " ALTER TABLE item_old RENAME TO junk"])
def test_a_table_does_not_shed_its_rule_unasked(db, way):
    db.owner.run(f"CREATE TABLE junk {SAME}")
    rule(db, "drop_table", "deny", "public.item")
    db.owner.held(way)


def test_an_old_table_in_use_gets_no_laxer_rule(db):
    db.owner.run(f"ALTER TABLE item RENAME TO stock; CREATE TABLE item {SAME}")
    for change_class in ("drop_column", "drop_table"):
        rule(db, change_class, "allow", "public.item")
    assert db.owner.values("""
        SELECT action FROM schemaevo.explain(
            'ALTER TABLE stock DROP note; DROP TABLE stock')
    """) == ["retire", "archive"]

    listed = ("SELECT value FROM schemaevo.status()"
              " WHERE item = 'replaced table'")
    assert db.owner.values(listed) == [
        "public.stock was public.item until a swap"]
    rule(db, "narrow_type", "allow", "public.stock")
    db.owner.run("ALTER TABLE stock ALTER qty TYPE smallint")
    db.migrate("ALTER TABLE stock RENAME TO store")
    assert db.owner.values(listed) == []
    db.owner.run("DROP TABLE store")
    assert db.kept() == [("table", "public.store", None)]


def test_an_old_table_can_become_the_first_partition(db):
    rebuild(db, f"{SAME} PARTITION BY RANGE (id)",
            "ALTER TABLE item ATTACH PARTITION item_old DEFAULT")
    db.migrate("DROP TABLE item_old")
    db.admin.run("SELECT schemaevo.restore(%s)", db.kept_id("public.item_old"))
    assert db.owner.count("item") == 1


def test_a_key_that_a_swap_widens_gets_a_wide_sequence(db):
    db.owner.run("CREATE TABLE t (id serial); SELECT setval('t_id_seq', 9)")
    db.owner.run("""
        CREATE TABLE t_new (id bigint NOT NULL DEFAULT nextval('t_id_seq'));
        ALTER TABLE t RENAME TO t_old; ALTER TABLE t_new RENAME TO t""")
    db.owner.run("SELECT setval('t_id_seq', 2147483647)")
    assert db.owner.value(
        "INSERT INTO t DEFAULT VALUES RETURNING id") == 2147483648


@pytest.mark.parametrize("is_tracked", [False, True])
def test_a_swap_after_the_snapshot_is_a_serialization_failure(db, is_tracked):
    if is_tracked:
        db.owner.run("ALTER TABLE item ALTER qty SET DEFAULT 1")
    late = db.session("app")
    late.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    rebuild(db)
    db.owner.run("DROP TABLE item_old")
    swap = f"CREATE TABLE item_new {SAME}; {AWAY}; {IN}"
    late.fails("40001", swap)
    late.run(f"ROLLBACK; BEGIN ISOLATION LEVEL REPEATABLE READ; {swap};"
             " COMMIT")


@pytest.mark.parametrize("way", [
    "ALTER TABLE item_old ADD x int; DROP TABLE item_old",
    f"CREATE TABLE p {SAME} PARTITION BY RANGE (id);"
    " ALTER TABLE p ATTACH PARTITION item_old DEFAULT; DROP TABLE p"])
def test_an_old_table_does_not_shed_its_rule(db, way):
    rule(db, "drop_table", "allow", "public.*")
    rule(db, "drop_table", "deny", "public.item")
    rebuild(db)
    db.owner.fails("SE002", way)


def test_a_backup_of_a_long_name_is_known_as_one(db):
    name = "m" * 60
    db.owner.run(f"CREATE TABLE {name} {SAME}")
    rule(db, "drop_table", "allow", f"public.{name}")
    db.owner.run(f"ALTER TABLE {name} RENAME TO {name[:51]}__dbt_backup;"
                 f" CREATE TABLE {name} {SAME};"
                 f" DROP TABLE {name[:51]}__dbt_backup")
    assert db.kept() == []


def test_a_rule_for_the_whole_schema_makes_no_staging_table_special(db):
    stage(db)
    rule(db, "drop_table", "confirm", "public.*")
    rule(db, "drop_table", "allow", "public.item")
    in_transaction(db.owner, "DROP TABLE item", IN)
    assert log(db) == [DROPPED, REPLACED]


@pytest.mark.parametrize("scope", ["public.item", "public.item_old"])
def test_an_old_table_has_the_longer_retention_of_its_names(db, scope):
    db.admin.run("SELECT schemaevo.set_retention('*', '1 microsecond'),"
                 " schemaevo.set_retention(%s, '10 years')", scope)
    rule(db, "drop_column", "archive")
    rebuild(db)
    db.owner.run("ALTER TABLE item_old DROP note, ADD x date")
    db.admin.run("CALL schemaevo.maintain()")
    db.owner.run("DROP TABLE item_old")
    db.admin.run("CALL schemaevo.maintain()")
    assert len(db.kept()) == 2


@pytest.mark.parametrize("permit", ["rule", "approval"])
def test_a_permitted_first_rename_takes_no_rule_away(db, permit):
    if permit == "rule":
        rule(db, "rename_table", "allow")
    else:
        db.approve(db.owner.held(AWAY))
    rule(db, "drop_column", "deny", "public.item")
    with raises("SE002", 'drop of column "note"'):
        rebuild(db, "(id int PRIMARY KEY, qty int)")


def test_a_denied_table_cannot_take_an_exempt_name(db):
    stage(db)
    rule(db, "drop_table", "deny", "public.*")
    rule(db, "drop_table", "allow", "public.item")
    db.owner.held(f"DROP TABLE item; {IN}")


def test_a_long_name_that_only_begins_alike_is_no_backup(db):
    stem = "m" * 50
    db.owner.run(f"CREATE TABLE {stem}_staging (i int)")
    rule(db, "drop_table", "allow", f"public.{stem}_staging")
    db.owner.run(f"ALTER TABLE {stem}_staging RENAME TO {stem}_2025;"
                 f" CREATE TABLE {stem}_staging (i int);"
                 f" DROP TABLE {stem}_2025")
    assert len(db.kept()) == 1


def test_a_second_swap_sheds_no_rule(db):
    rule(db, "rename_table", "deny", "public.item")
    db.owner.run(f"ALTER TABLE item RENAME TO stock; CREATE TABLE item {SAME}")
    with raises("SE002"):
        db.owner.run("ALTER TABLE stock RENAME TO spare;"
                     f" CREATE TABLE stock {SAME}")


@pytest.mark.parametrize("permit", ["rule", "approval"])
def test_an_old_table_in_use_is_swapped_in_its_turn(db, permit):
    db.owner.run(f"ALTER TABLE item RENAME TO stock; CREATE TABLE item {SAME}")
    rule(db, "drop_column", "deny", "public.stock")
    swap = ("CREATE TABLE stock_new {}; ALTER TABLE stock RENAME TO stock_old;"
            " ALTER TABLE stock_new RENAME TO stock; DROP TABLE stock_old")
    lacking = swap.format("(id int PRIMARY KEY, qty int)")
    if permit == "rule":
        rule(db, "rename_table", "allow")
        assert db.owner.run("""
            SELECT change_class, table_name, action FROM schemaevo.explain(%s)
            WHERE change_class IS NOT NULL""", lacking) == [
            ("replace_table", "public.stock", "allow"),
            ("drop_column", "public.stock", "deny"),
            ("drop_table", "public.stock", "archive")]
    else:
        db.approve(db.owner.held(swap.format(SAME)))
    before = rules(db)
    with raises("SE002", 'drop of column "note"'):
        db.owner.run(lacking)

    for _ in range(2):
        db.owner.run(swap.format(SAME))
    assert rules(db) == before
    assert db.kept() == [("table", "public.stock", None)] * 2


def test_a_job_can_keep_two_backups_under_a_rule(db):
    rule(db, "rename_table", "allow", "public.item*")
    for _ in range(4):
        stage(db)
        db.owner.run("DROP TABLE IF EXISTS item_older; ALTER TABLE IF EXISTS"
                     f" item_old RENAME TO item_older; {AWAY}; {IN}")
    assert history(db).count("replace_table") == 4
    assert len(db.kept()) == 2


def test_explain_moves_the_rules_of_a_schema_that_may_be_renamed(db):
    db.owner.run("CREATE SCHEMA live CREATE TABLE a (i int, j int);"
                 " CREATE SCHEMA next CREATE TABLE a (i int, j int)")
    rule(db, "rename_table", "allow")
    rule(db, "drop_column", "allow", "live.*")
    script = ("ALTER SCHEMA live RENAME TO old;"
              " ALTER SCHEMA next RENAME TO live; ALTER TABLE old.a DROP j")
    action = "SELECT action FROM {} WHERE change_class = 'drop_column'"
    said = db.owner.value(action.format("schemaevo.explain(%s)"), script)
    db.owner.run(script)
    assert said == db.admin.value(action.format("schemaevo.changes"))


def test_a_short_age_for_everything_spares_a_backup_with_a_rule(db):
    db.admin.run("""
        SELECT schemaevo.set_retention('*', '1 microsecond'),
               schemaevo.set_retention('public.item_old', '10 years', 5)""")
    rebuild(db)
    db.owner.run("DROP TABLE item_old")
    db.admin.run("CALL schemaevo.maintain()")
    assert len(db.kept()) == 1


@pytest.mark.parametrize("by_age, by_copies", [
    ("public.item", "*.*_old"), ("*.*_old", "public.item")])
def test_an_old_table_goes_once_past_both_its_rules(db, by_age, by_copies):
    db.admin.run("SELECT schemaevo.set_retention(%s, '1 year'),"
                 " schemaevo.set_retention(%s, copies => 2)",
                 by_age, by_copies)
    for _ in range(4):
        rebuild(db)
        db.owner.run("DROP TABLE item_old")
    db.admin.run("CALL schemaevo.maintain()")
    assert len(db.kept()) == 4
    assert db.admin.count("schemaevo.status()",
                          "item = 'archived again and again'") == 0

    db.admin.run("SELECT schemaevo.set_retention(%s, '1 microsecond')", by_age)
    db.admin.run("CALL schemaevo.maintain()")
    assert len(db.kept()) == 2


def test_a_rule_for_backups_shortens_no_retention(db):
    db.admin.run("SELECT schemaevo.set_retention('public.item', '10 years'),"
                 " schemaevo.set_retention('*.*_old', copies => 1)")
    for _ in range(3):
        rebuild(db)
        db.owner.run("DROP TABLE item_old")
    assert len(db.kept()) == 3


def test_an_old_table_keeps_its_retention_as_a_partition(db):
    db.admin.run("SELECT schemaevo.set_retention('*', '1 microsecond'),"
                 " schemaevo.set_retention('public.item_old', '10 years')")
    rule(db, "drop_column", "archive")
    db.owner.run("ALTER TABLE item DROP note")
    rebuild(db, "(id int PRIMARY KEY, qty int) PARTITION BY RANGE (id)",
            "ALTER TABLE item ATTACH PARTITION item_old DEFAULT")
    db.admin.run("CALL schemaevo.maintain()")
    assert len(db.kept()) == 1

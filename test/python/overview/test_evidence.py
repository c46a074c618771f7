"""The columns of pending, who the log names, and the audit."""

from support.people import Person, an_admin

NARROW = "ALTER TABLE item ALTER qty TYPE smallint"


def test_pending_has_the_evidence_and_a_call_that_works(db):
    db.owner.run("CREATE VIEW stock AS SELECT note FROM item")
    db.admin.run("SELECT schemaevo.register_consumer("
                 "'report', 'SELECT qty FROM item')")
    db.owner.run("SET application_name = 'migrator'")
    db.owner.held(NARROW)
    db.owner.held("ALTER TABLE item RENAME note TO remark")
    size = db.admin.value("SELECT pg_table_size('item')")
    assert db.admin.run("""
        SELECT table_bytes, lock_mode, rewrites, application_name, login_name,
               dependents, affected, waiting FROM schemaevo.pending""") == [
        (size, "AccessExclusiveLock", True, "migrator", "app",
         ["consumer report"], 1, None),
        (size, "AccessExclusiveLock", False, "migrator", "app",
         ["view public.stock"], 1, None)]
    for call in db.admin.values("SELECT approve_call FROM schemaevo.pending"):
        db.admin.run(call)
    db.owner.run(NARROW)
    db.owner.run("ALTER TABLE item RENAME note TO remark")


def test_the_call_names_a_guessed_mapping(db):
    replace = "ALTER TABLE item DROP qty, ADD \"it's\" int"
    db.owner.held(replace)
    db.admin.run(db.admin.value("SELECT approve_call FROM schemaevo.pending"))
    db.owner.run(replace)
    assert db.owner.value("SELECT \"it's\" FROM item") == 5


def test_the_size_has_the_partitions_and_a_lesser_lock_shows(db):
    db.owner.run("""
        CREATE TYPE mood AS ENUM ('up');
        CREATE TABLE event (id int, feel mood) PARTITION BY LIST (id);
        CREATE TABLE event_1 PARTITION OF event DEFAULT;
        INSERT INTO event SELECT generate_series(1, 1000)""")
    db.owner.held("ALTER TYPE mood RENAME VALUE 'up' TO 'high'")
    db.owner.held("CREATE TABLE new (a int); ALTER TABLE new RENAME a TO b")
    assert db.admin.run(
        "SELECT table_bytes, lock_mode FROM schemaevo.pending") == [
        (db.admin.value("SELECT pg_table_size('event_1')"), None),
        (None, "AccessExclusiveLock")]


def test_the_log_has_the_transaction_the_login_and_the_application(db):
    person = Person(db, "ann", "IN ROLE app")
    person.run("SET ROLE app; SET application_name = 'psql'")
    person.run("BEGIN; ALTER TABLE item ADD a int; SAVEPOINT s;"
               "ALTER TABLE item DROP note")
    deploy = person.value("SELECT pg_current_xact_id()::text")
    person.run("COMMIT")
    person.held(NARROW)
    db.admin.run("SET application_name = 'console';"
                 "SELECT schemaevo.restore(id) FROM schemaevo.kept")
    assert db.admin.run("""
        SELECT change_class, role_name, login_name, application_name,
               transaction_id::text = %s, detail ? 'session'
        FROM schemaevo.changes ORDER BY id""", deploy) == [
        ("add_column", "app", person.name, "psql", True, False),
        ("drop_column", "app", person.name, "psql", True, False),
        ("narrow_type", "app", person.name, "psql", False, False),
        ("restore", "postgres", "postgres", "console", False, False)]


def test_the_audit_says_who_and_why_and_outlasts_pruning(db):
    dba = an_admin(db)
    proposal = db.owner.held(NARROW)
    dba.call("approve", proposal, "small enough")
    dba.call("reject", proposal, "on second thoughts")
    dba.call("open_window", "app", "1 hour", "ticket 1")
    db.owner.run("ALTER TABLE item RENAME note TO remark")
    dba.call("close_window", "app", "done")
    dba.call("set_policy", "drop_table", "deny", "public.*", 0, "ticket 2")
    dba.call("reset_policy", "drop_table", "public.*", "ticket 3")
    dba.call("grant_viewer", "app", "ticket 4")
    dba.call("revoke_viewer", "app", "ticket 5")
    dba.call("revoke_admin", dba.name, None, "leaving")
    assert db.admin.values("""
        SELECT a.reason FROM schemaevo.changes AS c JOIN schemaevo.audit AS a
            ON a.detail -> 'window_id' = c.detail -> 'window_id'
        ORDER BY a.id""") == ["ticket 1", "done"]
    db.admin.run("SELECT schemaevo.prune_changes('0')")

    me = dba.name
    assert db.admin.run("""SELECT event, login_name, subject, reason
                           FROM schemaevo.audit ORDER BY id""") == [
        ("grant_admin", "postgres", me, None),
        ("propose", "app", "public.item", None),
        ("approve", me, "public.item", "small enough"),
        ("reject", me, "public.item", "on second thoughts"),
        ("open_window", me, "app", "ticket 1"),
        ("close_window", me, "app", "done"),
        ("set_policy", me, "public.*", "ticket 2"),
        ("reset_policy", me, "public.*", "ticket 3"),
        ("grant_viewer", me, "app", "ticket 4"),
        ("revoke_viewer", me, "app", "ticket 5"),
        ("revoke_admin", me, me, "leaving"),
        ("prune_changes", "postgres", None, None)]
    assert db.admin.value("""
        SELECT detail ->> 'old_action' FROM schemaevo.audit
        WHERE event = 'reset_policy'""") == "deny"
    assert db.owner.values(
        "SELECT event FROM schemaevo.audit ORDER BY id") == [
        "propose", "approve", "reject", "open_window", "close_window"]

"""What a viewer and a monitor see, and that they can change nothing."""

import pytest

from support.people import Person, a_viewer

SECRETS = ("sekret", "424242")


@pytest.fixture
def busy(db):
    """A record with a literal or a value wherever one can be."""
    db.owner.run("""
        CREATE SCHEMA hr;
        CREATE TYPE mood AS ENUM ('sekret_1');
        CREATE TABLE hr.staff (id serial PRIMARY KEY, pin text, pay numeric,
                               gone text, feels mood);
        SELECT setval('hr.staff_id_seq', 424241);
        INSERT INTO hr.staff (pin, pay, gone)
        VALUES ('sekret_2', 424242.5, 'sekret_3')""")
    db.owner.run("ALTER TABLE hr.staff ADD token text DEFAULT 'sekret_4'")
    db.owner.run("ALTER TABLE hr.staff /* sekret_5 */ ADD n int"
                 " CHECK (n <> 424242)")
    db.owner.run("ALTER TABLE hr.staff DROP gone")
    db.migrate("ALTER TABLE hr.staff ALTER pay TYPE int USING pay + 424242")
    db.owner.held("ALTER TABLE hr.staff ALTER pin TYPE varchar(3)"
                  " USING replace(pin, $x$sekret_6$x$, E'sekret_7')")
    db.owner.held("ALTER TYPE mood RENAME VALUE 'sekret_1' TO 'sekret_8'")
    db.owner.run("CREATE VIEW hr.v AS SELECT id, 'sekret_9' AS s, token"
                 " FROM hr.staff")
    seam = db.owner.value(
        "SELECT id FROM schemaevo.seams WHERE column_name = 'n'")
    db.owner.fails("22012", "CALL schemaevo.backfill(%s, %s)", seam,
                   "424242 / (id - id)")
    db.admin.run("""
        SELECT schemaevo.erase(id, '{"id": 424242}', 'asked')
        FROM schemaevo.kept WHERE column_name = 'gone';
        SELECT schemaevo.register_consumer(
            'report', 'SELECT ''sekret_10'', token FROM hr.staff');
        SELECT schemaevo.open_window('postgres', '1 hour', 'a deploy');
        ALTER TABLE hr.staff RENAME token TO key;
        SELECT schemaevo.propose_patches(max(id)) FROM schemaevo.changes;
        SELECT schemaevo.set_policy('drop_table', 'deny', 'hr.staff')""")
    return db


def everything(db, session):
    """Each row that a session can get at, as text."""
    staff = db.admin.value("SELECT 'hr.staff'::regclass::oid")
    sources = db.admin.values("""
        SELECT oid::regclass::text FROM pg_class
        WHERE relnamespace = 'schemaevo'::regnamespace AND relkind = 'v'
          AND has_table_privilege('public', oid, 'SELECT')""")
    sources += ["schemaevo.status()", "schemaevo.dumped_rows()",
                f"schemaevo.history({staff})", f"schemaevo.impact({staff})",
                f"schemaevo.lineage_graph({staff})"]
    return {source: session.values(f"SELECT r::text FROM {source} AS r")
            for source in sources}


def test_a_viewer_sees_the_whole_record_without_its_literals(busy):
    viewer = a_viewer(busy)
    whole, seen = everything(busy, busy.admin), everything(busy, viewer)
    for view in ("changes", "proposals", "pending", "windows", "audit", "kept",
                 "seams", "policy", "lineages", "metrics"):
        name = f"schemaevo.{view}"
        assert len(seen[name]) == len(whole[name]) > 0, view
    for secret in SECRETS:
        assert secret in str(whole)
        assert [row for rows in seen.values() for row in rows
                if secret in row] == []
    assert viewer.values(
        "SELECT statement FROM schemaevo.changes WHERE column_name = 'n'"
        " AND change_class = 'add_column'") == [
        "ALTER TABLE hr.staff ADD n int CHECK (n <> ?)"]


def test_a_viewer_sees_its_own_statements_whole(db):
    db.admin.run("SELECT schemaevo.grant_viewer('app')")
    add = "ALTER TABLE item ADD n int DEFAULT 7"
    db.owner.run(add)
    assert db.owner.values("SELECT statement FROM schemaevo.changes") == [add]


@pytest.mark.parametrize("conforming", ["on", "off"])
@pytest.mark.parametrize("sql, masked", [
    ("a = -1.5e3 -- b\nAND \"c1\" = x'1f'", 'a = -? AND "c1" = ?'),
    ("f('it''s', $1, $q$ ' $q$, E'\\'', 'a'\n'b')", "f(?, $1, ?, ?, ?)"),
    ("f('a\\', 'secret', 'b\\')", "f(?"),
    ("f('unclosed", "?"),
])
def test_masking(db, sql, masked, conforming):
    db.owner.run(f"SET standard_conforming_strings = {conforming}")
    assert db.owner.value("SELECT schemaevo.masked(%s)", sql) in (
        masked, "?" if "\\'," in sql and conforming == "off" else masked)


def test_a_viewer_decides_nothing_and_reads_no_kept_value(busy):
    viewer = a_viewer(busy)
    proposal = busy.pending()[0]
    kept = busy.kept_id("hr.staff", "pay")
    for call in (f"approve({proposal}, 'x')", f"apply({proposal}, 'x')",
                 f"reject({proposal})", f"kept_rows({kept})",
                 f"kept_text({kept}, 'pay')", f"restore({kept})",
                 f"purge({kept}, 'x')", "set_policy('drop_table', 'allow')",
                 "open_window('app', '1h', 'x')", "grant_viewer('app')",
                 f"grant_admin('{viewer.name}')", "prune_changes('0')"):
        viewer.fails("42501", f"SELECT schemaevo.{call}")


def test_a_viewer_explains_anyones_tables_until_it_is_revoked(busy):
    viewer = a_viewer(busy)
    ask = """SELECT action FROM schemaevo.explain(
        'ALTER TABLE hr.staff RENAME pin TO code;
         SET search_path = hr; DROP TABLE staff CASCADE')"""
    assert viewer.values(ask) == ["confirm", "deny"]
    busy.admin.run("SELECT schemaevo.revoke_viewer(%s)", viewer.name)
    viewer.fails("42501", ask)
    assert viewer.count("schemaevo.changes") == 0


def test_a_viewer_proposes_only_for_a_role_that_could_run_it(db):
    viewer = a_viewer(db)
    rename = "ALTER TABLE item RENAME qty TO amount"
    viewer.fails("42501", "SELECT schemaevo.propose(%s)", rename)
    proposal = viewer.value(
        "SELECT proposal_id FROM schemaevo.propose(%s, 'app')", rename)
    assert db.admin.run("SELECT proposed_by, login_name, can_apply"
                        " FROM schemaevo.pending") == [
        ("app", viewer.name, False)]
    db.admin.run("ALTER DATABASE {} SET schemaevo.max_pending = 1"
                 .format(db.name))
    db.session("app").held("ALTER TABLE item RENAME note TO remark")
    db.approve(proposal)
    db.owner.run(rename)


def test_a_monitor_gets_true_counts_and_nothing_else(busy):
    monitor = Person(busy, "exporter", "IN ROLE pg_monitor")
    metrics = """SELECT name, value FROM schemaevo.metrics
                 WHERE name <> 'oldest_pending_seconds'"""
    counts = """SELECT item, value FROM schemaevo.status() WHERE item IN (
        'pending proposals', 'open windows', 'kept', 'open seams', 'counts')"""
    assert monitor.run(counts) == busy.admin.run(counts)
    seen = dict(monitor.run(metrics))
    assert seen == dict(busy.admin.run(metrics))
    assert (seen["pending_proposals"], seen["open_windows"],
            seen["kept_entries"], seen["event_triggers_ok"]) == (2, 1, 2, 1)
    assert seen["open_seams"] == busy.admin.count(
        "schemaevo.seams", "status = 'open'") > 0
    assert seen["kept_bytes"] == busy.admin.value(
        "SELECT sum(bytes) FROM schemaevo.kept") > 0
    assert monitor.count("schemaevo.changes") == 0


def test_any_other_role_gets_no_metrics_and_is_told_of_partial_counts(busy):
    stranger = Person(busy, "stranger")
    assert stranger.count("schemaevo.metrics") == 0
    assert stranger.count("schemaevo.audit") == 0
    assert stranger.value("SELECT value FROM schemaevo.status()"
                          " WHERE item = 'counts'").startswith("partial")


def test_the_metrics_and_pending_do_not_wait_for_a_locked_table(busy):
    busy.owner.run("BEGIN; LOCK hr.staff, item")
    viewer = a_viewer(busy)
    viewer.run("SET lock_timeout = '10s'")
    assert viewer.count("schemaevo.metrics") > 0
    assert viewer.count("schemaevo.pending", "table_bytes > 0") == 2

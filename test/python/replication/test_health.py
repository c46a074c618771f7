"""status() and metrics say when a subscription is failing, and only then."""

import socket
from contextlib import closing, contextmanager

import pytest

from support.pipeline import ITEM, ROWS, Link, Pair, started
from support.plain import PlainLink
from support.session import Session

pytestmark = pytest.mark.slow

WELL = "follows schema changes"
ROWS_ONLY = "receives only rows; see schemaevo.follow()"
BAD_ROW = "INSERT INTO item VALUES (3, 'mug', -1)"
CHECK = "ALTER TABLE item ADD CONSTRAINT positive CHECK (qty > 0)"
UNCHECK = "ALTER TABLE item DROP CONSTRAINT positive"
RESET = "SELECT pg_stat_reset_subscription_stats(NULL)"


def rows_only(pair, options="", schema=ITEM):
    pair.both(schema)
    pair.source.sql(ROWS, "app")
    link = Link(pair.source, pair.target)
    pair.source.sql(f"CREATE PUBLICATION {link.name} FOR TABLE item")
    return link.subscribe(options)


def errors(link, kind="apply"):
    return link.target.value(
        f"SELECT {kind}_error_count FROM pg_stat_subscription_stats"
        f" WHERE subname = '{link.name}'")


def await_errors(link, more=1, kind="apply"):
    """Without a call of status(), which would leave a note."""
    goal = errors(link, kind) + more
    link.target.until(lambda: errors(link, kind) >= goal)


def metrics(link):
    return dict(link.target.sql("SELECT name, value FROM schemaevo.metrics"))


def assert_failing(link, cause):
    status, seen = link.status(), metrics(link)
    assert status.startswith("failing since 2"), status
    assert seen["failing_subscriptions"] == 1
    assert (seen[f"failing_seconds:{cause}:{link.name}"]
            == seen["oldest_failure_seconds"])
    return status


def assert_well(link, words=WELL):
    assert link.status() == words
    seen = metrics(link)
    assert not [name for name in seen if ":" in name]
    assert seen["failing_subscriptions"] == seen["oldest_failure_seconds"] == 0


def since(status):
    return status.split(": ")[0]


def connections(link):
    """How often the source has been asked anything, by its log."""
    return link.source.server.log.read_text().count("pg_replication_slots AS")


@contextmanager
def worker_paused(link):
    """Keep the worker in its transaction, as it comes to write to item."""
    with closing(Session(link.target.server, link.target.name)) as session:
        session.run("BEGIN; LOCK item IN SHARE MODE")
        yield lambda: link.target.until(lambda: link.target.value(
            "SELECT true FROM pg_locks JOIN pg_stat_subscription USING (pid)"
            " WHERE NOT granted"))


@contextmanager
def elsewhere(link):
    """Point it at a socket that is not there or, once listening, is silent."""
    server = link.source.server
    path = server.folder / ".s.PGSQL.1"
    link.alter(f"CONNECTION 'host={server.folder} port=1'")
    with closing(socket.socket(socket.AF_UNIX)) as silent:
        def listen():
            silent.bind(str(path))
            path.chmod(0o777)
            silent.listen(16)
        try:
            yield listen
        finally:
            path.unlink(missing_ok=True)
            link.alter(f"CONNECTION '{server.conninfo(link.source.name)}'")


@pytest.mark.parametrize("side, cause, row, named, cure", [
    ("target", CHECK, BAD_ROW, "positive", None),
    ("target", "CREATE UNIQUE INDEX one_name ON item (name)", BAD_ROW,
     "one_name", None),
    ("source", "ALTER TABLE item ADD note text", BAD_ROW, "item.note", None),
    ("source", "ALTER TABLE item ALTER qty TYPE text",
     "INSERT INTO item VALUES (3, 'tea', 'few')", "item.qty", None),
    ("target", "ALTER TABLE item DROP CONSTRAINT item_pkey",
     "UPDATE item SET qty = 0", "key", None),
    ("target", "ALTER TABLE item RENAME TO other", BAD_ROW, "public.item",
     "ALTER TABLE other RENAME TO item")],
    ids=["check", "unique", "column", "type", "identity", "table"])
def test_row_that_does_not_fit(pair, side, cause, row, named, cure):
    link = rows_only(pair).sync()
    pair.target.sql("CREATE TABLE maker (id int PRIMARY KEY);"
                    "INSERT INTO maker VALUES (1), (2);"
                    "ALTER TABLE item ADD FOREIGN KEY (id) REFERENCES maker")
    getattr(pair, side).migrate(cause)
    pair.source.sql(row)
    await_errors(link)
    first = assert_failing(link, "apply")
    assert named in first.split("The likely cause")[1]
    goal = errors(link) + 2
    while errors(link) < goal:
        assert since(link.status()) == since(first)
    pair.target.migrate(cure or first.split("mend it: ")[1].split(". ")[0])
    link.agree()
    assert_well(link, ROWS_ONLY)


def test_advice_for_a_row_with_the_same_key(pair):
    link = pair.link()
    pair.target.sql(f"{BAD_ROW}; CREATE TABLE sale (id int REFERENCES item"
                    " ON DELETE CASCADE); INSERT INTO sale VALUES (3)")
    pair.target.sql("ALTER TABLE item ADD CHECK (id > 0)")  # not to blame
    pair.source.sql(BAD_ROW)
    link.waits("same unique key")
    pair.target.sql("SET session_replication_role = replica;"
                    "DELETE FROM item WHERE id = 3")
    link.agree()
    assert_well(link)
    assert pair.target.sql("TABLE sale") == [(3,)]


def test_plain_source(pair):
    link = PlainLink.between(pair)
    link.run("ALTER TABLE item ADD note text", BAD_ROW)
    await_errors(link)
    status = assert_failing(link, "apply")
    assert "item.note" in status
    pair.target.sql(status.split("its tables, ")[1].split(". ")[0])
    link.agree()
    assert link.status().startswith(WELL)

    link.run("ALTER TABLE item RENAME qty TO amount",
             "UPDATE item SET id = -id")
    link.asks("rename_column")
    link.waits("It is also failing since")
    assert link.status().startswith("waiting since")
    seen = metrics(link)
    assert seen["waiting_subscriptions"] == seen["failing_subscriptions"] == 1
    link.settle(approving=True)
    link.agree()


@pytest.mark.parametrize("resets", [False, True])
def test_worker_that_has_yet_to_meet_the_row_again(pair, resets):
    link = pair.link()
    pair.target.sql(CHECK)
    pair.source.sql(BAD_ROW)
    await_errors(link)
    with worker_paused(link) as await_worker:
        await_worker()
        if resets:
            pair.target.sql(RESET)
        pair.target.sql("BEGIN READ ONLY")
        first = assert_failing(link, "apply")
        pair.target.sql(f"COMMIT; {RESET}")
        assert since(assert_failing(link, "apply")) == since(first)
    pair.target.sql(UNCHECK)
    link.agree()
    assert_well(link)


def test_cured_error_is_no_failure_and_the_source_is_left_alone(pair):
    link = pair.link()
    pair.source.sql(f"ALTER DATABASE {pair.source.name}"
                    " SET log_statement = 'all'")
    before = connections(link)
    pair.target.sql(CHECK)
    pair.source.sql(BAD_ROW)
    await_errors(link)
    pair.target.sql(UNCHECK)
    link.agree()
    with worker_paused(link) as await_worker:
        pair.source.sql("UPDATE item SET qty = 5")
        await_worker()
        assert "failing" not in link.status()
        link.waits("its worker needs a lock on public.item, behind process")
        assert metrics(link)["waiting_subscriptions"] == 1
    link.agree()
    assert_well(link)
    assert connections(link) == before
    pair.target.sql(CHECK)
    pair.source.sql("UPDATE item SET qty = -1")
    link.waits("failing since")
    assert connections(link) > before


@pytest.mark.parametrize("is_seen", [False, True])
def test_cure_that_leaves_nothing_to_commit(pair, is_seen):
    link = rows_only(pair).sync()
    pair.target.sql(CHECK)
    pair.source.sql(BAD_ROW)
    await_errors(link)
    if is_seen:
        assert_failing(link, "apply")
    pair.source.sql(f"ALTER PUBLICATION {link.name} DROP TABLE item")
    link.alter("REFRESH PUBLICATION")
    link.sync()
    link.waits(ROWS_ONLY)
    assert_well(link, ROWS_ONLY)


def test_first_sync(pair):
    link = rows_only(pair, "WITH (enabled = false)")
    pair.target.sql(CHECK.replace("> 0", "> 10"))
    assert link.status() == "disabled; the source retains WAL meanwhile"
    assert metrics(link)["disabled_subscriptions"] == 1
    link.alter("ENABLE")
    await_errors(link, kind="sync")
    first = assert_failing(link, "first_sync")
    assert "the first sync fails for public.item" in first
    assert "positive" in first
    with worker_paused(link) as await_worker:
        await_worker()
        pair.target.sql(RESET)
        assert since(assert_failing(link, "first_sync")) == since(first)
    pair.target.sql(UNCHECK)
    link.agree()
    assert_well(link, ROWS_ONLY)


def test_what_the_source_denies(pair):
    link = rows_only(pair, "WITH (enabled = false)")
    pair.source.sql(f"CREATE ROLE {link.name} LOGIN REPLICATION")
    conninfo = pair.source.server.conninfo(pair.source.name)
    link.alter(f"CONNECTION '{conninfo} user={link.name}'")
    link.alter("ENABLE")
    link.waits("may not read public.item on the source")
    assert "same unique key" not in assert_failing(link, "first_sync")
    pair.source.sql(f"GRANT SELECT ON item TO {link.name}")
    link.agree()
    assert_well(link, ROWS_ONLY)
    # A later source passes over a publication that it does not have.
    if pair.source.value("SHOW server_version_num") < "180000":
        pair.source.sql(f"DROP PUBLICATION {link.name}; {BAD_ROW}")
        link.waits(f"The source has no publication {link.name}.")


def test_new_owner_that_lacks_rights(pair):
    link = pair.link()
    if pair.target.value("SHOW server_version_num") >= "160000":
        link.alter("SET (password_required = false, run_as_owner = true)")
    role = f"{link.name}_owner"
    link.stop()  # or the old owner's worker could still meet the change
    pair.target.sql(f"CREATE ROLE {role} LOGIN SUPERUSER;"
                    f"ALTER SUBSCRIPTION {link.name} OWNER TO {role};"
                    f"ALTER ROLE {role} NOSUPERUSER")
    link.alter("ENABLE")
    pair.source.migrate(f"ALTER TABLE item ADD note text; {BAD_ROW}")
    link.waits("Its owner may not write to public.item;")
    assert f"call schemaevo.follow('{link.name}')" in link.status()
    pair.target.sql(f"GRANT app TO {role}")
    link.follow().agree()
    assert_well(link)


def test_disable_on_error(pair):
    link = rows_only(pair, "WITH (disable_on_error)").sync()
    pair.target.sql(CHECK)
    pair.source.sql(BAD_ROW)
    link.target.until(lambda: errors(link))
    link.waits("disable_on_error")
    status = assert_failing(link, "disabled_on_error")
    assert "positive" in status
    with elsewhere(link) as listen:
        listen()
        link.waits("could not be compared")
        assert since(link.status()) == since(status)
    pair.target.sql(UNCHECK)
    pair.target.sql(status.split(", run ")[1].split(".")[0])
    link.agree()
    assert_well(link, ROWS_ONLY)
    link.stop()
    assert link.status().startswith("disabled;")


def test_error_s_own_words_are_for_admins(pair):
    link = pair.link()
    pair.target.sql("CREATE ROLE health_viewer LOGIN;"
                    "CREATE ROLE health_stranger LOGIN;"
                    "SELECT schemaevo.grant_viewer('health_viewer')")
    pair.target.migrate("ALTER TABLE item ADD n int")
    pair.source.sql("SET schemaevo.mode = off; ALTER TABLE item ADD n text;"
                    "RESET schemaevo.mode")
    # A change in the same transaction has the worker load the library.
    pair.source.sql("ALTER TABLE item ADD x int; UPDATE item SET n = 'secret'")
    link.waits('invalid input syntax for type integer: "secret"')
    query = f"SELECT value FROM schemaevo.status() WHERE item ~ '{link.name}'"
    (viewed,), = pair.target.sql(query, "health_viewer")
    assert "SQLSTATE 22P02" in viewed and "public.item.n" in viewed
    (shown,), = pair.target.sql(query, "health_stranger")
    assert shown.startswith("failing since") and "item" not in shown
    assert "secret" not in viewed + shown


def test_held_change_is_a_wait_and_no_failure(pair):
    link = pair.link()
    pair.source.migrate("ALTER TABLE item RENAME qty TO amount")
    link.held("rename_column")
    seen = metrics(link)
    assert (seen["waiting_subscriptions"], seen["failing_subscriptions"]) == (
        1, 0)
    assert (seen[f"waiting_seconds:change:{link.name}"]
            == seen["oldest_subscription_wait_seconds"])
    link.approve("rename_column")
    link.agree()
    assert_well(link)


def test_source_that_refuses_or_never_answers(pair):
    link = pair.link()
    with elsewhere(link) as listen:
        link.waits("the source cannot be reached")
        first = assert_failing(link, "source")
        pair.target.sql("CREATE ROLE health_admin LOGIN;"
                        "SELECT schemaevo.grant_admin('health_admin')")
        shown = pair.target.sql("SELECT schemaevo.status()", "health_admin")
        assert ".s.PGSQL" in first and ".s.PGSQL" not in str(shown)
        listen()
        link.waits("answer")
        assert since(assert_failing(link, "source")) == since(first)
    link.waits(WELL)
    assert_well(link)


def test_slot_that_is_gone(pair):
    link = pair.link()
    link.stop()
    pair.source.sql(f"SELECT pg_drop_replication_slot('{link.name}')")
    link.alter("ENABLE")
    link.waits("its replication slot is gone")
    assert_failing(link, "slot")
    link.stop()
    link.alter("SET (slot_name = NONE)")
    pair.target.sql(f"DROP SUBSCRIPTION {link.name}")
    pair.target.sql("SET session_replication_role = replica; DELETE FROM item;"
                    "RESET session_replication_role")
    link.subscribe().follow().agree()
    assert_well(link)


def test_failure_outlasts_restarts_of_the_target(servers, installation):
    with started(installation) as target, Pair(servers[0], target) as pair:
        link = pair.link()
        pair.target.sql(CHECK)
        pair.source.sql(BAD_ROW)
        await_errors(link)
        first = assert_failing(link, "apply")
        for mode in ("fast", "immediate"):
            pair.target.sql("CHECKPOINT")
            pair.target.disconnect()
            target.stop(mode)
            target.start()
            assert since(link.status()) == since(first)
        pair.target.sql(UNCHECK)
        link.agree()
        assert_well(link)
        for workers in (0, 4):
            pair.target.sql("ALTER SYSTEM SET"
                            f" max_logical_replication_workers = {workers}")
            pair.target.disconnect()
            target.stop("fast")
            target.start()
            if not workers:
                link.waits("its worker is not running")
                assert_failing(link, "worker")
        link.sync()
        assert_well(link)

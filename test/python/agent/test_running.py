"""Listening, catching up, crashes and a second agent."""

import os
import signal
from contextlib import closing

import psycopg2
import pytest

from support.session import wait_until
from support.workshop import OPEN_REQUEST, PATCHED, READER, RENAME

pytestmark = pytest.mark.slow

CRASH = 'kill -KILL "$PPID"'
PAUSE = 'touch "$HOME/paused"; until [ -e "$HOME/go" ]; do sleep 0.05; done; '
AGENTS = "FROM pg_stat_activity WHERE application_name = 'schemaevo-agent'"


def wait_for_listener(shop):
    wait_until(lambda: shop.sql(f"SELECT 1 {AGENTS} AND state = 'idle'"
                                " AND query LIKE '%agent_queue%'"))


def wait_for_pause(shop):
    wait_until((shop.folder / "paused").exists)


def opened(shop):
    return [patch["target"] for patch in shop.patches()
            if patch["pull_request"]]


def crash(shop, **commands):
    shop.run(status=-9, **commands)
    wait_until(lambda: not shop.sql(f"SELECT 1 {AGENTS}"))


def test_it_listens_reconnects_and_catches_up(shop):
    shop.consumer({"a.sql": READER}, "first")
    shop.consumer({"a.sql": "SELECT sku, qty FROM stock"}, "second")
    with shop.started("--poll-interval=3600") as agent:
        wait_for_listener(shop)
        shop.change()
        wait_until(lambda: opened(shop) == ["first"])

        shop.sql("ALTER ROLE bot NOLOGIN", "postgres")
        shop.server.stop()
        shop.server.start()
        shop.sql("ALTER TABLE stock DROP qty", "app")
        shop.sql("ALTER ROLE bot LOGIN", "postgres")
        wait_until(lambda: opened(shop) == ["first", "second"])
    assert agent.returncode == 0
    assert len(shop.requests()) == 2
    assert not list(shop.scratch.iterdir())


def test_it_polls_for_changes_and_merges(shop):
    repository = shop.consumer({"a.sql": "SELECT id, qty FROM item"})
    with shop.started("--poll-interval=1"):
        wait_for_listener(shop)
        shop.sql("LOAD 'schemaevo'; SET schemaevo.notify = off;"
                 " ALTER TABLE item DROP qty", "postgres")
        wait_until(lambda: opened(shop))
        repository.merge()
        wait_until(lambda: shop.statuses() == [("report", "applied")])


def test_a_change_that_commits_late_is_not_missed(shop):
    shop.consumer({"a.sql": "SELECT id, qty FROM item"}, "slow")
    shop.consumer({"a.sql": "SELECT sku, qty FROM stock"}, "quick")
    slow = psycopg2.connect(shop.server.conninfo("work", "app"))
    slow.cursor().execute("ALTER TABLE item DROP qty")
    shop.sql("ALTER TABLE stock DROP qty", "app")
    shop.run()
    assert opened(shop) == ["quick"]
    slow.commit()
    slow.close()
    shop.run()
    assert opened(shop) == ["quick", "slow"]


@pytest.mark.parametrize("step", ["test", "request"])
def test_a_second_agent_leaves_the_job_alone(shop, step):
    shop.consumer({"a.sql": READER})
    shop.change()
    paused = PAUSE + (OPEN_REQUEST if step == "request" else "true")
    with shop.started("--once", **{step: paused}) as first:
        wait_for_pause(shop)
        shop.run(test="false")
        (shop.folder / "go").touch()
        assert first.wait() == 0
    assert (len(shop.requests()), opened(shop)) == (1, ["report"])


@pytest.mark.parametrize("step", ["test", "request"])
def test_an_agent_that_lost_its_connection_opens_no_second(shop, step):
    shop.consumer({"a.sql": READER})
    shop.change()
    paused = PAUSE + (OPEN_REQUEST if step == "request" else "true")
    with shop.started("--once", **{step: paused}) as first:
        wait_for_pause(shop)
        shop.sql(f"SELECT pg_terminate_backend(pid, 60000) {AGENTS}")
        shop.run()
        (shop.folder / "go").touch()
        first.wait()
    assert (len(shop.requests()), opened(shop)) == (1, ["report"])
    assert shop.statuses() == [("report", "proposed")]


def test_a_crash_before_the_push_is_made_up_for(shop):
    shop.consumer({"a.sql": READER})
    shop.change()
    crash(shop, test=CRASH)
    shop.run()
    assert len(shop.requests()) == 1


def test_a_crash_after_the_push_goes_on_from_there(shop):
    repository = shop.consumer({"a.sql": READER})
    hook = repository.bare / "hooks/post-receive"
    hook.parent.mkdir()
    hook.write_text('#!/bin/sh\nkill -KILL "$(cat "$HOME/agent")"\n')
    hook.chmod(0o755)
    shop.change()
    crash(shop, test='echo "$PPID" > "$HOME/agent"; echo first run')
    pushed = repository.remote("for-each-ref")
    assert (len(repository.branches()), shop.requests()) == (1, [])
    shop.run(test="false")
    [request] = shop.requests()
    assert "first run" in request["body"]
    assert "a.sql: patched by rule" in shop.patch()["reason"]
    assert repository.remote("for-each-ref") == pushed


def test_the_pull_request_command_outlives_a_killed_agent(shop):
    shop.consumer({"a.sql": READER})
    shop.change()
    crash(shop, request=f"{CRASH}; {PAUSE} echo Creating >&2; {OPEN_REQUEST}")
    try:
        assert "still running" in shop.run().stderr
        assert not shop.patch()["needs_person"]
    finally:
        (shop.folder / "go").touch()
    wait_until(lambda: "still running" not in shop.run().stderr)
    assert len(shop.requests()) == 1
    patch = shop.patch()
    assert (patch["status"], patch["pull_request"]) == (
        "proposed", "https://forge.example/pull/1")
    assert "a.sql: patched by rule" in patch["reason"]


def test_a_failure_that_outlives_its_agent_is_recorded(shop):
    shop.consumer({"a.sql": READER})
    shop.change()
    crash(shop, request=f"{CRASH}; echo no token >&2; exit 7")
    wait_until(lambda: list(shop.scratch.glob("*/job/*.status")))
    shop.run(status=3)
    patch = shop.patch()
    assert (patch["needs_person"], patch["output"]) == (True, "no token\n")
    assert "exited with status 7" in patch["reason"]


@pytest.mark.parametrize("ending", [f"{CRASH} 0", "exit 1"])
def test_a_pull_request_that_may_exist_is_left_to_a_person(shop, ending):
    repository = shop.consumer({"a.sql": READER})
    shop.change()
    if ending.startswith(CRASH):
        crash(shop, request=OPEN_REQUEST + ending)
    else:
        shop.run(request=OPEN_REQUEST + ending, status=3)
    shop.run()
    shop.run()
    assert len(shop.requests()) == 1
    assert shop.patch()["needs_person"]
    repository.merge()
    shop.run()
    assert shop.statuses() == [("report", "applied")]


def test_a_person_can_have_the_pull_request_command_run_again(shop):
    shop.consumer({"a.sql": READER})
    shop.change()
    shop.run(request="echo no token >&2; false", status=3)
    assert shop.patch()["output"] == "no token\n"
    again = ("SELECT schemaevo.request_pull_request(change_id)"
             " FROM schemaevo.patches")
    assert shop.sql(again) == "1"
    shop.run()
    assert shop.sql(again) == "0"
    shop.run()
    assert (len(shop.requests()), opened(shop)) == (1, ["report"])


def test_it_can_be_stopped_while_a_query_waits(shop):
    with closing(psycopg2.connect(
            shop.server.conninfo("work", "postgres"))) as other:
        other.cursor().execute("LOCK schemaevo._agent_job")
        with shop.started() as agent:
            wait_until(lambda: shop.sql(
                f"SELECT 1 {AGENTS} AND wait_event_type = 'Lock'"))
            agent.terminate()
            assert agent.wait(60) == 0


def test_a_server_that_hangs_meets_the_time_limit(shop):
    repository = shop.consumer({"a.sql": READER})
    shop.change()
    backend = shop.folder / "backend"
    try:
        result = shop.run(
            "--timeout=5", status=2,
            test=f'psql -XAtc "SELECT pid {AGENTS}" > "$HOME/backend";'
                 ' kill -STOP "$(cat "$HOME/backend")"')
    finally:
        os.kill(int(backend.read_text()), signal.SIGCONT)
    assert "the server did not answer in time" in result.stderr
    assert repository.branches() == []


def test_a_repository_that_fails_is_put_off_and_served_last(shop):
    ailing = shop.consumer({"a.sql": READER}, "ailing")
    shop.consumer({"a.sql": "SELECT sku, qty FROM stock"}, "sound")
    shop.change()
    shop.run()
    away = ailing.bare.rename(shop.folder / "away")
    shop.run(status=3)
    assert shop.statuses() == [("ailing", "proposed")]
    put_off = ("SELECT consumer, outcome FROM schemaevo.agent_jobs"
               " WHERE retry_at IS NOT NULL")
    assert shop.sql(put_off) == "ailing|opened"

    away.rename(ailing.bare)
    shop.sql("ALTER TABLE stock DROP qty", "app")
    report = shop.run("--verbose").stderr
    assert report.index('"sound"') < report.index('"ailing"')
    assert shop.sql(put_off) == ""


def test_it_keeps_running_under_nohup(shop):
    shop.consumer({"a.sql": READER})
    shop.change()
    shop.server.run("nohup", *shop.command("--once", test='kill -HUP "$PPID"'),
                    env=shop.env, cwd=shop.folder)
    assert len(shop.requests()) == 1


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_stopping_during_a_test_records_no_failure(shop, name):
    shop.consumer({"a.sql": READER})
    shop.change()
    # The suite may itself be running under nohup.
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with shop.started(test=PAUSE) as agent:
        signal.signal(signal.SIGHUP, before)
        wait_for_pause(shop)
        agent.send_signal(signal.Signals[name])
        assert agent.wait(60) == 0
    assert (shop.patches(), list(shop.scratch.iterdir())) == ([], [])
    shop.run()
    assert len(shop.requests()) == 1


def test_tests_that_need_the_change_are_run_again_once_it_has(shop):
    shop.consumer({"a.sql": READER})
    test = "psql -X -U app -v ON_ERROR_STOP=1 -f a.sql"
    shop.hold(RENAME)
    shop.run(test=test, status=3)
    shop.change()
    shop.run(test=test)
    assert shop.statuses() == [("report", "proposed")]


def test_a_doubt_about_a_held_change_is_looked_at_again(shop):
    repository = shop.consumer({"a.sql": READER, "a.py": READER})
    shop.hold(RENAME)
    shop.run()
    assert shop.patch()["needs_person"]
    repository.commit({"a.py": ""})
    shop.change()
    shop.run()
    assert shop.statuses() == [("report", "proposed")]


def test_a_rejected_change_asks_nothing(shop):
    shop.consumer({"a.sql": READER})
    shop.hold(RENAME)
    shop.sql("SELECT schemaevo.reject(id) FROM schemaevo.pending")
    shop.run()
    assert shop.patches() == []


def test_a_second_proposal_of_the_same_change_shares_the_pull_request(shop):
    shop.consumer({"a.sql": READER})
    shop.hold(RENAME)
    shop.run()
    shop.sql("SELECT schemaevo.reject(id) FROM schemaevo.pending;"
             " SELECT schemaevo.open_window('app', '1 hour', 'deploy')")
    shop.sql(RENAME, "app")
    shop.run()
    assert len(shop.requests()) == 1


def test_an_older_change_is_followed_on_request(shop):
    shop.change()
    repository = shop.consumer({"a.sql": READER})
    shop.run()
    assert shop.patches() == []
    shop.sql("SELECT schemaevo.request_pull_request(id, 'report')"
             " FROM schemaevo.changes WHERE outcome = 'applied'")
    shop.run()
    assert repository.changes() == {"a.sql": PATCHED.encode()}


def test_a_second_rename_follows_the_merge_of_the_first(shop):
    repository = shop.consumer({"a.sql": READER})
    shop.change()
    shop.run()
    shop.change("ALTER TABLE item RENAME amount TO units")
    shop.run()
    repository.merge()
    shop.run()
    assert repository.changes() == {
        "a.sql": READER.replace("qty", "units").encode()}


def test_a_circle_of_consumers_ends(shop):
    shop.sql("CREATE TABLE twin (LIKE item)", "app")
    shop.consumer({"twin.sql": "SELECT * FROM item"}, "out", produces="twin")
    shop.consumer({"item.sql": "SELECT * FROM twin"}, "back", produces="item")
    shop.sql("ALTER TABLE item ADD note text DEFAULT ''", "app")
    shop.run()
    assert shop.statuses() == [("out", "applied"), ("back", "applied")]


@pytest.mark.parametrize("seen_first", ["merge", "drop"])
def test_a_merge_and_its_own_ddl_share_a_pull_request(shop, seen_first):
    shop.sql("CREATE TABLE summary AS SELECT id, qty FROM item", "app")
    first = shop.consumer({"summary.sql": "SELECT id, qty FROM item\n"},
                          "first", produces="summary")
    second = shop.consumer({"top.sql": "SELECT qty, id FROM summary\n"},
                           "second")
    shop.sql("ALTER TABLE item DROP qty", "app")
    shop.run()
    first.merge()
    if seen_first == "merge":
        shop.run()
    shop.sql("ALTER TABLE summary DROP qty", "app")
    shop.run()
    assert second.changes() == {"top.sql": b"SELECT id FROM summary\n"}
    assert shop.statuses() == [("first", "applied"), ("second", "proposed")]
    assert len(shop.requests()) == 2


def test_an_outcome_that_cannot_be_recorded_ends_the_run(shop):
    shop.consumer({"twin.sql": "SELECT * FROM item"}, produces="twin")
    shop.sql("ALTER TABLE item ADD note text", "app")
    shop.sql("REVOKE ALL ON FUNCTION schemaevo.agent_record FROM PUBLIC",
             "postgres")
    assert shop.run(status=1).stderr.count("could not record") == 1


def test_a_squash_that_a_reviewer_added_to_is_known_by_its_trailer(shop):
    repository = shop.consumer({"a.sql": READER})
    shop.change()
    shop.run()
    [request] = shop.requests()
    (repository.clone / "a.sql").write_text("SELECT amount FROM item")
    repository.git("commit", "-am", request["body"])
    repository.commit({})
    shop.run()
    assert shop.statuses() == [("report", "applied")]


def test_an_edit_that_only_removes_lines_is_not_taken_for_merged(shop):
    shop.consumer({"sources.yml": "sources:\n- name: public\n  tables:\n"
                                  "  - name: item\n    columns:\n"
                                  "    - name: id\n    - name: qty\n"})
    shop.sql("ALTER TABLE item DROP qty", "app")
    shop.run()
    shop.run()
    assert shop.statuses() == [("report", "proposed")]


def test_declared_reads_spare_a_repository_other_changes(shop):
    shop.register("report", shop.folder / "missing", reads="{public.item}")
    shop.sql("ALTER TABLE stock DROP qty", "app")
    shop.run()
    shop.change("ALTER TABLE item RENAME TO line")
    shop.run(status=3)
    assert shop.statuses() == [("report", "failed")]


def test_a_dump_and_restore_makes_no_second_pull_request(shop):
    shop.consumer({"a.sql": READER})
    shop.change()
    shop.run()
    dump = shop.server.run("pg_dump", "work").stdout
    shop.server.sql("DROP DATABASE work WITH (FORCE); CREATE DATABASE work")
    shop.sql(dump, "postgres")
    shop.run()
    assert (len(shop.requests()), opened(shop)) == (1, ["report"])

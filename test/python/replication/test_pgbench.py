"""Changes in the middle of pgbench, with a kill of each side."""

import os
import signal
import subprocess
from contextlib import contextmanager

import pytest

from support.pipeline import Link, Pair, started

pytestmark = pytest.mark.slow

TABLES = ["accounts", "branches", "tellers", "history"]


@contextmanager
def load(database):
    """The standard transaction; a kill of the server also ends it."""
    with subprocess.Popen(
            ["pgbench", "-n", "-c", "3", "-R", "400", "-T", "600", "-U", "app",
             database.name], env=database.server.env,
            stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as pgbench:
        try:
            more_transactions(database)
            yield
        finally:
            pgbench.terminate()


def more_transactions(database):
    count = "SELECT count(*) FROM pgbench_history"
    goal = database.value(count) + 150
    database.until(lambda: database.value(count) > goal)


def kill(database, worker):
    """SIGKILL to its replication process crashes the whole server."""
    server = database.server
    pid = database.until(lambda: database.value(worker))
    recoveries = server.log.read_text().count("ready to accept connections")
    database.disconnect()
    os.kill(pid, signal.SIGKILL)
    database.until(lambda: server.log.read_text().count(
        "ready to accept connections") > recoveries)


def checksum(database, table):
    return database.sql(
        "SELECT count(*), sum(hashtextextended(to_jsonb(t)::text, 0))"
        f" FROM pgbench_{table} AS t")


def test_checksums_agree(installation):
    with (started(installation) as one, started(installation) as two,
          Pair(one, two) as pair):
        source, target = pair.source, pair.target
        one.run("pgbench", "-iq", "-U", "app", source.name)
        two.run("pgbench", "-iq", "-I", "dtp", "-U", "app", target.name)
        link = Link(source, target).publish("FOR ALL TABLES")
        link.subscribe().follow().sync(60)

        def change(script):
            source.migrate(script)
            more_transactions(source)

        with load(source):
            change("ALTER TABLE pgbench_accounts ADD at timestamptz"
                   " DEFAULT now()")
            change("ALTER TABLE pgbench_history ADD at timestamptz"
                   " DEFAULT now()")
            source.migrate("ALTER TABLE pgbench_accounts ALTER abalance"
                           " TYPE bigint")
            kill(target, "SELECT pid FROM pg_stat_subscription")
            change("ALTER TABLE pgbench_tellers RENAME filler TO note")
            link.held("rename_column")
            target.disconnect()
            two.stop("immediate")
            two.start()
            link.approve("rename_column")
            change("ALTER TABLE pgbench_branches ALTER bbalance TYPE bigint"
                   " USING bbalance * 2 + 1")
            kill(source, "SELECT pid FROM pg_stat_get_wal_senders()"
                         " UNION ALL SELECT pg_backend_pid() LIMIT 1")

        with load(source):
            link.approve("convert_type")
            change("ALTER TABLE pgbench_accounts DROP filler")
            change("ALTER TABLE pgbench_accounts ADD filler float8"
                   " DEFAULT random()")
            link.sync(60)
            target.fill_from_source("filler")
            more_transactions(source)

        source.until(lambda: not source.value(
            "SELECT count(*) FROM pg_stat_activity"
            " WHERE application_name = 'pgbench'"))
        link.sync(60)
        for table in TABLES:
            assert checksum(target, table) == checksum(source, table), table
        assert target.value("SELECT count(*) FROM schemaevo.received"
                            " WHERE operation = 'convert_type'") == 1

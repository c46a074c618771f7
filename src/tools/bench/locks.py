"""pgbench, while a series of migrations each meet a long transaction.

A client that waits for each answer sends one transaction into a stall, however
long that lasts, and so hides it from a percentile. One that keeps a schedule
catches up afterwards, and so hides it from the throughput. Both kinds run at
once: the first gives the throughput, and the second the waits.
"""

import itertools
import math
import random
import signal
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from psycopg2.errors import LockNotAvailable

from harness import Installation, Server

from . import (CREATE_APP, QUIET_SERVER, connect, duration, print_table,
               scaled, stock_and_guarded)

# In seconds. The lead-in is the time without a migration that serves as the
# baseline. The long transaction lasts for the hold after the DDL is sent.
WARM_UP = 0.25
LEAD_IN = 1.5
HOLD = 3.0
HEAD_STARTS = {"just before": 0.01, f"{LEAD_IN} s before": LEAD_IN}

SCHEDULED_CLIENTS = ("--client=4", "--rate=200")
EAGER_CLIENTS = ("--client=2",)

# pgbench's simple-update, reading through a view. Account 1 is the writer's.
TRANSACTION = r"""
\set aid random(2, 100000)
BEGIN;
UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = :aid;
SELECT abalance FROM balances WHERE aid = :aid;
INSERT INTO pgbench_history (aid, delta, mtime) VALUES (:aid, 1, now());
END;
"""
VIEW = "VIEW balances AS SELECT aid, abalance FROM pgbench_accounts"

HOLDERS = {
    "reader": "SELECT abalance FROM balances WHERE aid = 1",
    "writer": "UPDATE pgbench_accounts SET abalance = 0 WHERE aid = 1",
}


class Migration(NamedTuple):
    title: str
    holder: str
    sql: str  # {n} numbers the runs of the series


SERIES = [
    Migration("ADD COLUMN", "reader",
              "ALTER TABLE pgbench_accounts ADD COLUMN note{n} text"),
    Migration("CREATE TABLE with a foreign key to it", "writer",
              "CREATE TABLE card{n} (aid int REFERENCES pgbench_accounts)"),
    Migration("CREATE INDEX", "writer",
              "CREATE INDEX ON pgbench_accounts (bid)"),
    Migration("CREATE TRIGGER", "writer",
              "CREATE TRIGGER moved{n} BEFORE UPDATE OF bid"
              " ON pgbench_accounts FOR EACH ROW"
              " EXECUTE FUNCTION suppress_redundant_updates_trigger()"),
    Migration("CREATE OR REPLACE VIEW", "reader",
              f"CREATE OR REPLACE {VIEW} WHERE aid >= -{{n}}"),
    Migration("DROP TABLE with a foreign key to it", "reader",
              "DROP TABLE card{n}"),
    Migration("DROP COLUMN", "reader",
              "ALTER TABLE pgbench_accounts DROP COLUMN note{n}"),
]

Migrate = Callable[[Any, str], None]


class Span(NamedTuple):
    """In seconds since the epoch, as in pgbench's log."""

    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


@dataclass
class Period:
    """What the clients saw over some time."""

    seconds: float
    completed: int  # by the eager clients
    waits: list[float]  # of the scheduled ones
    worst: float  # of either


@dataclass
class Episode:
    migration: Migration
    before: Period
    during: Period
    delay: float  # from the end of the long transaction to that of the DDL


def run_once(cursor: Any, sql: str) -> None:
    cursor.execute(sql)


def run_with_retries(jitter: random.Random, cursor: Any, sql: str) -> None:
    """As pgroll does by default: sleep for up to 1 s, 2 s, 4 s and so on."""
    cursor.execute("SET lock_timeout = '500ms'")
    for failures in itertools.count():
        try:
            cursor.execute(sql)
            return
        except LockNotAvailable:
            time.sleep(jitter.uniform(0, min(2 ** failures, 60)))


def read_log(path: Path) -> Iterator[Span]:
    """Under --rate, a transaction starts when it was due, not when sent."""
    for line in path.read_text().splitlines():
        _, _, elapsed, _, seconds, microseconds, *_ = map(int, line.split())
        end = seconds + microseconds / 1e6
        yield Span(end - elapsed / 1e6, end)


@contextmanager
def pgbench(server: Server, clients: Sequence[str]) -> Iterator[list[Span]]:
    """Run it during the block. The list then gets its transactions."""
    transactions: list[Span] = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "script").write_text(TRANSACTION)
        with subprocess.Popen(
            ["pgbench", "--no-vacuum", "--protocol=prepared", "--file=script",
             "--log", "--time=3600", "--username=app", *clients],
            cwd=folder, env=server.env, text=True, stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            try:
                yield transactions
            finally:
                # This is how --time ends a run, with the log complete.
                process.send_signal(signal.SIGALRM)
            output, _ = process.communicate()
        if process.returncode != 0:
            raise RuntimeError(f"pgbench failed:\n{output}")
        transactions += read_log(folder / f"pgbench_log.{process.pid}")


def observe(span: Span, scheduled: list[Span], eager: list[Span],
            ended_by: float = math.inf) -> Period:
    """The waits are those of all transactions that overlap the span."""
    def waits(transactions: list[Span]) -> list[float]:
        return [each.seconds for each in transactions
                if each.start < span.end and span.start <= each.end < ended_by]

    return Period(span.seconds,
                  sum(span.start <= each.end < span.end for each in eager),
                  waits(scheduled), max(waits(scheduled + eager)))


def commit_later(cursor: Any) -> float:
    """Returns when the COMMIT was sent."""
    time.sleep(HOLD)
    sent = time.time()
    cursor.execute("COMMIT")
    return sent


def run_episode(server: Server, migrate: Migrate, migration: Migration,
                head_start: float) -> Episode:
    holder, migrator = connect(server, user="app"), connect(server, user="app")
    with (pgbench(server, SCHEDULED_CLIENTS) as scheduled,
          pgbench(server, EAGER_CLIENTS) as eager,
          closing(holder.connection), closing(migrator.connection),
          ThreadPoolExecutor() as background):
        time.sleep(WARM_UP)
        began = time.time()
        time.sleep(LEAD_IN - head_start)
        holder.execute("BEGIN; " + HOLDERS[migration.holder])
        time.sleep(head_start)

        commit = background.submit(commit_later, holder)
        sent = time.time()
        migrate(migrator, migration.sql)
        done = time.time()

        # The scheduled clients have yet to send what fell due in a stall.
        time.sleep(0.5)
    if done < commit.result():
        raise RuntimeError(f"{migration.sql} did not have to wait")
    if max(each.start for each in scheduled) < done:
        raise RuntimeError("the scheduled clients did not catch up")
    return Episode(migration,
                   observe(Span(began, sent), scheduled, eager, ended_by=sent),
                   observe(Span(sent, done), scheduled, eager),
                   done - commit.result())


def throughput_kept(episodes: list[Episode]) -> str:
    """Against what each would have completed at the rate of its lead-in."""
    expected = sum(each.before.completed / each.before.seconds
                   * each.during.seconds for each in episodes)
    return f"{sum(each.during.completed for each in episodes) / expected:.0%}"


def worst_and_percentile(periods: list[Period]) -> list[str]:
    waits = [wait for period in periods for wait in period.waits]
    return [duration(max(period.worst for period in periods)),
            duration(statistics.quantiles(waits, n=100)[-1])]


def summary(episodes: list[Episode]) -> list[str]:
    delays = [each.delay for each in episodes]
    return [*worst_and_percentile([each.during for each in episodes]),
            throughput_kept(episodes),
            duration(statistics.median(delays)), duration(max(delays))]


def report_series(title: str, results: dict[str, list[Episode]]) -> None:
    quiet = [each.before for series in results.values() for each in series]
    print_table(
        title,
        ["", "Worst wait", "99th percentile", "Throughput kept",
         "DDL ends after the transaction: median", "At worst"],
        [["no migration", *worst_and_percentile(quiet), "", "", ""],
         *([name, *summary(series)] for name, series in results.items()),
         ["target", "150 ms", "", "90%", "", "500 ms"]])
    print_table(
        title + ": by migration",
        ["Worst wait, and the DDL's delay", "Behind a", *results],
        ([episodes[0].migration.title, episodes[0].migration.holder,
          *(f"{duration(each.during.worst)}, {duration(each.delay)}"
            for each in episodes)]
         for episodes in zip(*results.values())))


def migrations(runs: Iterator[int]) -> Iterator[Migration]:
    """The series over and over, on objects with new names each time."""
    for n in runs:
        for migration in SERIES:
            yield migration._replace(sql=migration.sql.format(n=n))


@contextmanager
def contenders() -> Iterator[dict[str, tuple[Server, Migrate]]]:
    with (Installation() as installation,
          stock_and_guarded(installation) as servers,
          Server(installation, **QUIET_SERVER) as retrying):
        retrying.sql(CREATE_APP)
        for server in (*servers.values(), retrying):
            server.run("pgbench", "--initialize", "--username=app")
            server.sql(f"CREATE {VIEW}", user="app")
        yield {"stock": (servers["stock"], run_once),
               "stock, lock_timeout and retries":
                   (retrying, partial(run_with_retries, random.Random(0))),
               "schemaevo": (servers["schemaevo"], run_once)}


def main() -> None:
    runs = itertools.count()
    with contenders() as setups:
        for began, head_start in HEAD_STARTS.items():
            results = defaultdict(list)
            for migration in itertools.islice(migrations(runs),
                                              scaled(len(SERIES))):
                for name, (server, migrate) in setups.items():
                    results[name].append(
                        run_episode(server, migrate, migration, head_start))
            report_series(f"A long transaction that began {began} the DDL",
                          results)


if __name__ == "__main__":
    main()

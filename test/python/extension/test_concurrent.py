"""DDL, decisions, backfills and pgbench, with cancels, kills and a crash.

Column N holds id + N, doubled by each conversion. So the log alone says what
the catalog, the live rows and the kept rows must hold afterwards.
DURATION (in seconds) and SEED in the environment vary the run.
"""

import itertools
import os
import random
import threading
import time
from collections import Counter, defaultdict
from contextlib import closing

import psycopg2
import pytest

from harness import Server
from replay.admin import connect, query
from support.database import OWNER, Database
from support.session import WATCHDOG_SECONDS

pytestmark = pytest.mark.slow

DURATION = float(os.environ.get("DURATION", "20"))
SEED = int(os.environ.get("SEED", "1"))
TABLES = ("public.retiring", "public.archiving")
IDS = range(1, 51)
# Dropped columns count towards a table's 1,600, and retired ones its width.
MAX_COLUMNS = 400
TRAFFIC = r"""
\set id random(1, 50)
BEGIN;
UPDATE retiring SET hits = hits + 1 WHERE id = :id;
UPDATE archiving SET hits = hits + 1 WHERE id = :id;
INSERT INTO hit VALUES (:id);
COMMIT;
"""


def number(column):
    return int(column[1:])


def columns_like(session, table, pattern):
    """Those that the log does not show as dropped."""
    return [name for name, in query(session, """
        SELECT attname::text FROM pg_attribute
        WHERE attrelid = %s::regclass AND attname ~ %s
        EXCEPT SELECT column_name FROM schemaevo.kept WHERE kind = 'column'
        ORDER BY 1""", table, pattern)]


def backfill(session, seam, column):
    query(session, "CALL schemaevo.backfill(%s, %s, batch_size => 10)", seam,
          f"id + {number(column)}")


def unfilled_seams(session):
    return query(session, """
        SELECT id, column_name FROM schemaevo.seams
        WHERE column_name ~ '^f' AND status <> 'closed' ORDER BY id""")


class Workload:
    def __init__(self, db):
        self.db = db
        self.stopping = threading.Event()
        self.calm = threading.Event()
        self.numbers = itertools.count(1)
        self.acknowledged = []  # (change_class, column number)
        self.errors = []  # SQLSTATEs
        self.faults = []

    def repeat(self, action, user, seed):
        chance = random.Random(seed)
        while not self.stopping.is_set():
            try:
                with closing(connect(self.db.server, self.db.name,
                                     user)) as session:
                    while not (self.stopping.is_set() or session.closed):
                        self.once(action, session, chance)
            except psycopg2.OperationalError:
                time.sleep(0.05)  # the server is down

    def once(self, action, session, chance):
        try:
            action(session, chance)
        except psycopg2.Error as error:
            self.errors.append(error.pgcode)
            if (error.pgcode or "").startswith("XX"):
                self.faults.append(str(error))
        except Exception as error:
            self.faults.append(repr(error))
        time.sleep(chance.random() / 50)

    def migrate(self, session, chance):
        table = chance.choice(TABLES)
        columns = columns_like(session, table, r"^[ab]\d+$")
        if len(columns) < 2:
            n = next(self.numbers)
            if n <= MAX_COLUMNS:
                query(session, f"""ALTER TABLE {table} ADD a{n} numeric;
                                   UPDATE {table} SET a{n} = id + {n}""")
                self.acknowledged.append(("add_column", n))
            return
        column = chance.choice(columns)
        n = number(column)
        other = f"{'b' if column[0] == 'a' else 'a'}{n}"
        [(change_class, command)] = chance.choices([
            ("rename_column", f"RENAME {column} TO {other}"),
            ("convert_type", f"ALTER {column} TYPE numeric "
                             f"USING {column} * 2"),
            ("drop_column", f"DROP {column}")], weights=(8, 16, 1))
        query(session, f"ALTER TABLE {table} {command}")
        if change_class != "drop_column":  # a second drop may do nothing
            self.acknowledged.append((change_class, n))

    def decide(self, session, chance):
        pending = query(session, "SELECT id FROM schemaevo.pending")
        if pending:
            call = chance.choice(("approve",) * 4 + ("apply", "reject"))
            query(session, f"SELECT schemaevo.{call}(%s, 'stress')",
                  *chance.choice(pending))

    def fill(self, session, chance):
        if seams := unfilled_seams(session):
            backfill(session, *chance.choice(seams))
        elif chance.random() < 0.1 and (n := next(self.numbers)) < MAX_COLUMNS:
            query(session, f"ALTER TABLE {chance.choice(TABLES)} ADD f{n} int")

    def pgbench(self, session, chance):
        self.db.server.run("pgbench", "-n", "-U", OWNER, "-c", "2", "-T", "1",
                           "-R", "100", "-f", "-", self.db.name, input=TRAFFIC,
                           check=False)

    def disturb(self, session, chance):
        if not self.calm.wait(0.1):
            query(session, f"""
                SELECT pg_{chance.choice(("cancel", "terminate"))}_backend(pid)
                FROM (SELECT pid FROM pg_stat_activity
                      WHERE datname = current_database() AND state = 'active'
                        AND pid <> pg_backend_pid()
                      ORDER BY random() LIMIT 1) AS victim""")

    def run(self):
        workers = (3 * [(self.migrate, OWNER)]
                   + 2 * [(self.decide, "postgres"), (self.fill, "postgres")]
                   + [(self.pgbench, OWNER), (self.disturb, "postgres")])
        threads = [
            threading.Thread(target=self.repeat, daemon=True,
                             args=(action, user, SEED * 100 + n))
            for n, (action, user) in enumerate(workers)]
        for thread in threads:
            thread.start()
        try:
            time.sleep(DURATION * 0.4)
            self.db.server.stop("immediate")
            self.db.server.start()
            time.sleep(DURATION * 0.4)
            # From here on no cancel comes to end a hang.
            self.calm.set()
            time.sleep(DURATION * 0.2)
        finally:
            self.stopping.set()
        deadline = time.monotonic() + WATCHDOG_SECONDS
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))
        assert not any(thread.is_alive() for thread in threads), (
            self.db.server.sql("""
                SELECT pid, wait_event, pg_blocking_pids(pid), query
                FROM pg_stat_activity WHERE state = 'active'"""))


@pytest.fixture(scope="module")
def workload(installation):
    with Server(installation, deadlock_timeout="100ms") as server:
        with Database.create(server, guarded=False) as db:
            db.owner.run("CREATE TABLE hit (id int);" + "".join(f"""
                CREATE TABLE {table} (id serial PRIMARY KEY, hits int);
                INSERT INTO {table} (hits)
                SELECT 0 FROM generate_series(1, {len(IDS)});
                """ for table in TABLES))
            db.admin.run("CREATE EXTENSION schemaevo")
            db.admin.run("SELECT schemaevo.set_policy('drop_column', "
                         "'archive', 'public.archiving')")
        finished = Workload(db)
        finished.run()
        yield finished


@pytest.fixture
def db(workload):
    with Database(workload.db.server, workload.db.name) as database:
        yield database


def read_log(db):
    """The classes of the changes that ran, by table and column number."""
    log = defaultdict(list)
    for table, column, change_class in db.admin.run("""
            SELECT table_name, column_name, change_class FROM schemaevo.changes
            WHERE outcome IN ('applied', 'retired', 'archived')
              AND column_name ~ '^[ab]' ORDER BY id"""):
        log[table, number(column)].append(change_class)
    return log


def test_the_run_did_everything(workload, db):
    ran = Counter(itertools.chain(*read_log(db).values()))
    print(ran, Counter(workload.errors))
    assert set(ran) == {"add_column", "rename_column", "convert_type",
                        "drop_column"}
    assert {"SE001", "57014"} <= set(workload.errors)
    assert "automatic recovery" in db.server.log.read_text()


def test_no_crash_or_internal_error(workload, db):
    assert workload.faults == []
    assert db.server.faults() == ""


def test_no_write_is_lost(db):
    hits = db.owner.value("SELECT count(*) FROM hit")
    assert hits > 0
    for table in TABLES:
        assert db.owner.value(f"SELECT sum(hits) FROM {table}") == hits


def test_every_acknowledged_change_is_logged(workload, db):
    logged = Counter((change_class, n)
                     for (_, n), classes in read_log(db).items()
                     for change_class in classes)
    assert Counter(workload.acknowledged) - logged == Counter()


def test_each_approval_served_once(db):
    used = db.admin.values("""
        SELECT proposal_id FROM schemaevo.changes
        WHERE outcome = 'applied'
          AND change_class IN ('rename_column', 'convert_type') ORDER BY 1""")
    assert used == db.admin.values("""
        SELECT id FROM schemaevo.proposals WHERE status = 'applied'
        ORDER BY 1""")


def test_the_log_agrees_with_the_catalog(db):
    log = read_log(db)
    for table in TABLES:
        assert set(db.owner.columns(table)) - {"id", "hits"} == {
            "ab"[classes.count("rename_column") % 2] + str(n)
            for (logged_table, n), classes in log.items()
            if logged_table == table
            and not (table == "public.archiving" and "drop_column" in classes)
        } | set(db.admin.values("""
            SELECT column_name FROM schemaevo.seams
            WHERE table_name = %s AND column_name ~ '^f'""", table))


def test_no_value_is_lost(db):
    def cells(source):
        return {(number(key), row, int(value))
                for key, row, value in db.admin.run(f"""
                    SELECT key, (r ->> 'id')::int, value
                    FROM {source}, jsonb_each_text(r) WHERE key ~ '^[ab]'""")}

    kept = cells("schemaevo.kept, schemaevo.kept_rows(id) AS r")
    for (table, n), classes in read_log(db).items():
        *earlier, last = (
            {(n, row, (row + n) * 2 ** doublings) for row in IDS}
            for doublings in range(classes.count("convert_type") + 1))
        assert set().union(*earlier) <= kept
        assert last <= (kept if "drop_column" in classes
                        else cells(f"{table} AS t, to_jsonb(t) AS r"))


def test_interrupted_backfills_finish(db):
    for seam, column in unfilled_seams(db.admin.connection):
        backfill(db.admin.connection, seam, column)
    seams = db.admin.run("""
        SELECT table_name, column_name, status FROM schemaevo.seams
        WHERE column_name ~ '^f'""")
    assert seams
    for table, column, status in seams:
        assert status == "closed"
        assert db.owner.values(f"SELECT {column} FROM {table} ORDER BY id"
                               ) == [row + number(column) for row in IDS]

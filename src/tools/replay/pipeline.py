"""Run a history, with rows, on a source whose target is seeded partway."""

import time
from contextlib import closing
from dataclasses import dataclass, field

import psycopg2
from psycopg2.extensions import connection

from harness import Installation, Server

from .admin import Admin, connect, query
from .comparison import DATABASE, OWNER, Options, create_database
from .migration import Migration, ReplayError, describe
from .rows import IS_LIVE, TABLES
from .source import Source

LINK = "replay"
SETTINGS = {"wal_level": "logical", "wal_retrieve_retry_interval": "100ms",
            "max_worker_processes": 16, "max_logical_replication_workers": 10,
            "jit": "off"}
# A subscription has stalled once it has failed this often with nothing to
# approve, or has been behind for this many seconds.
MAX_ERRORS = 15
MAX_SECONDS = 600
UNMET = "55000"


@dataclass
class PipelineReport:
    # For each file that the target held, how many rounds of approvals it took.
    rounds: dict[str, int] = field(default_factory=dict)
    approvals: int = 0
    seams: int = 0
    recopies: int = 0
    copies_dropped: int = 0
    rows_written: int = 0
    emptied_for: list[str] = field(default_factory=list)
    tables: int = 0
    tables_with_rows: int = 0
    # Unequal data, a seam that would not close, or what can stop a row.
    faults: list[str] = field(default_factory=list)


def new_server(installation: Installation) -> Server:
    server = Server(installation, **SETTINGS)
    server.initdb()  # a target tells its sources apart by their identifiers
    return server


class Target:
    """An admin who approves all that is held, and closes every seam."""

    def __init__(self, server: Server, session: connection,
                 source: connection, is_plain: bool) -> None:
        self.server, self.session, self.source = server, session, source
        self.is_plain = is_plain
        self.admin = Admin(session, keep_mappings=True)
        self.seams = self.recopies = 0
        self.unclosed: dict[int, str] = {}

    def seed(self, source: Server, options: Options) -> None:
        dump = source.run("pg_dump", "--schema-only", DATABASE).stdout
        self.server.sql(dump, DATABASE)
        query(self.session, "CREATE EXTENSION IF NOT EXISTS schemaevo")
        for rule in options.rules:
            query(self.session, "SELECT schemaevo.set_policy(%s, %s, %s)",
                  rule.change_class, rule.action, rule.scope)
        # It is held if the source has retired columns, and then archives them.
        publication = f"CREATE PUBLICATION {LINK} FOR ALL TABLES"
        Migration("the publication", publication).run(
            self.source, Admin(self.source, keep_mappings=True).remedy)
        if not self.is_plain:
            query(self.source, "SELECT schemaevo.publish(%s)", LINK)
        query(self.session, f"CREATE SUBSCRIPTION {LINK} CONNECTION %s"
              f" PUBLICATION {LINK} WITH (enabled = false)",
              source.conninfo(DATABASE))
        query(self.session, "SELECT schemaevo.follow(%s)", LINK)
        query(self.session, f"ALTER SUBSCRIPTION {LINK} ENABLE")

    def create_extensions(self) -> None:
        for statement, in query(self.source, """
                SELECT format('CREATE EXTENSION IF NOT EXISTS %I SCHEMA %s',
                              extname, extnamespace::regnamespace)
                FROM pg_extension ORDER BY oid"""):
            query(self.session, statement)

    def wait(self, after_ddl: bool = True) -> int:
        """Until all that the source has committed is here. Returns rounds."""
        query(self.source, "SELECT pg_logical_emit_message(true, 'flush', '')")
        [(lsn,)] = query(self.source, "SELECT pg_current_wal_lsn()")
        rounds = 0
        errors, deadline = self._errors(), time.monotonic() + MAX_SECONDS
        while True:
            has_arrived = self._has_reached(lsn)
            after_ddl = after_ddl or self._errors() > errors
            has_changed = self.is_plain and after_ddl and self._catch_up()
            if self.admin.approve_pending():
                rounds += 1
                errors = self._errors()
            elif has_changed:
                errors = self._errors()
            elif has_arrived:
                return rounds
            if (self._errors() > errors + MAX_ERRORS
                    or time.monotonic() > deadline):
                raise ReplayError(f"the target has stalled: {self._status()}")
            time.sleep(0.03)

    def close_seams(self) -> None:
        for seam, table in query(self.session, """
                SELECT id, table_name FROM schemaevo.seams
                WHERE cause = 'replication' AND status = 'open'
                ORDER BY column_name IS NOT NULL, id"""):
            try:
                self._close(seam)
                self.unclosed.pop(seam, None)
            except psycopg2.Error as error:
                self.unclosed[seam] = f"a seam of {table}: {describe(error)}"
        self.unclosed = {seam: why for seam, why in self.unclosed.items()
                         if self._is_open(seam)}

    def obstacles(self) -> list[str]:
        return [line for line, in query(self.session, """
            SELECT concat_ws(': ', effect, table_name, column_name, difference)
            FROM schemaevo.compare(%s)
            WHERE effect IN ('stops rows', 'may stop rows')""", LINK)]

    def _is_open(self, seam: int) -> bool:
        return bool(query(self.session, "SELECT 1 FROM schemaevo.seams"
                          " WHERE id = %s AND status = 'open'", seam))

    def _close(self, seam: int) -> None:
        if not self._is_open(seam):
            return  # a fresh copy closes all of a table's seams
        call = "CALL schemaevo.backfill_from_source(%s, recopy => %s)"
        try:
            query(self.session, call, seam, False)
        except psycopg2.Error as error:
            if error.pgcode != UNMET:
                raise
            query(self.session, call, seam, True)
            self.recopies += 1
        self.seams += 1

    def _catch_up(self) -> bool:
        """Returns whether it applied anything."""
        count = "SELECT count(*) FROM schemaevo.received"
        before = query(self.session, count)
        query(self.session, "CALL schemaevo.catch_up(%s)", LINK)
        return query(self.session, count) != before

    def _has_reached(self, lsn: str) -> bool:
        has_applied = query(self.source, """
            SELECT 1 FROM pg_stat_replication
            WHERE application_name = %s AND replay_lsn >= %s""", LINK, lsn)
        return bool(has_applied) and not query(self.session, """
            SELECT 1 FROM pg_subscription_rel WHERE srsubstate <> 'r'""")

    def _errors(self) -> int:
        return int(query(self.session, """
            SELECT apply_error_count + sync_error_count
            FROM pg_stat_subscription_stats WHERE subname = %s""", LINK)[0][0])

    def _status(self) -> str:
        log = self.server.log.read_text(errors="replace").splitlines()
        errors = [line for line in log if " ERROR: " in line]
        [(status,)] = query(self.session, "SELECT value FROM"
                            " schemaevo.status() WHERE item = %s",
                            f"subscription {LINK}")
        return "\n    ".join([status, *errors[-1:]])


def unequal_tables(source: connection, target: connection) -> dict[str, str]:
    """The source's tables whose live columns hold something else here."""
    unequal = {}
    for name, columns in query(source, f"""
            SELECT name, (SELECT string_agg(quote_ident(attname), ', ')
                          FROM pg_attribute AS a
                          WHERE attrelid = t.oid AND {IS_LIVE})
            FROM ({TABLES}) AS t (oid, name)"""):
        rows = f"SELECT ROW({columns or ''})::text FROM ONLY {name} ORDER BY 1"
        sent = query(source, rows)
        try:
            received = query(target, rows)
        except psycopg2.ProgrammingError as error:
            unequal[name] = str(error.diag.message_primary)
            continue
        if sent != received:
            unequal[name] = (
                f"{len(sent)} rows of ({columns}) became {len(received)};"
                f" only sent: {sorted(set(sent) - set(received))[:1]},"
                f" only received: {sorted(set(received) - set(sent))[:1]}")
    return unequal


class _PipelineRun:
    def __init__(self, source: Source, target: Target) -> None:
        self.source, self.target = source, target
        self.report = PipelineReport()
        self._unequal: set[str] = set()

    def settle(self, name: str) -> None:
        """Bring the target up to date with a file, and then with new rows."""
        self.target.create_extensions()
        if rounds := self.target.wait():
            self.report.rounds[name] = rounds
        self.target.close_seams()
        if rounds := self.target.wait(after_ddl=self.source.write_rows()):
            self.report.rounds[f"the replica identities after {name}"] = rounds
        self.target.close_seams()

        unequal = unequal_tables(self.target.source, self.target.session)
        self.report.faults += [f"after {name}, {table} differs: {how}"
                               for table, how in unequal.items()
                               if table not in self._unequal]
        self._unequal = set(unequal)

    def finish(self) -> PipelineReport:
        report, target = self.report, self.target
        report.faults += [*target.unclosed.values(), *target.obstacles()]
        report.approvals = target.admin.approvals
        report.seams, report.recopies = target.seams, target.recopies
        [(report.copies_dropped,)] = query(
            target.session, "SELECT count(*) FROM schemaevo.changes"
            " WHERE change_class = 'drop_copy'")
        report.rows_written = self.source.writer.written
        report.emptied_for = self.source.emptied_for
        counts = self.source.writer.counts().values()
        report.tables = len(counts)
        report.tables_with_rows = sum(map(bool, counts))
        return report


def run_pipeline(source: Server, target: Server, history: list[Migration],
                 seed_after: int, is_plain: bool,
                 options: Options) -> PipelineReport:
    """The target starts from a schema dump taken after so many files."""
    for server in (source, target):
        create_database(server, options)
    with (closing(connect(source, DATABASE)) as superuser,
          closing(connect(source, DATABASE, OWNER)) as owner,
          closing(connect(target, DATABASE)) as session):
        if not is_plain:
            query(superuser, "CREATE EXTENSION schemaevo")
        run = _PipelineRun(
            Source(owner, Admin(superuser, options.keep_mappings)),
            Target(target, session, superuser, is_plain))
        step = "the start"
        try:
            for migration in history[:seed_after]:
                step = migration.name
                run.source.migrate(migration)
                run.source.write_rows()
            step = "the seeding"
            run.target.seed(source, options)
            run.settle(step)
            for migration in history[seed_after:]:
                step = migration.name
                run.source.migrate(migration)
                run.settle(step)
            step = "the last comparison"
            return run.finish()
        except (psycopg2.Error, RuntimeError, ReplayError) as error:
            why = (describe(error) if isinstance(error, psycopg2.Error)
                   else error)
            raise ReplayError("\n".join(
                [f"at {step}: {why}", *run.report.faults])) from None

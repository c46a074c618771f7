"""Run PostgreSQL's own regression SQL with the extension installed.

In observe mode every statement must end as on stock, by SQLSTATE. In enforce
mode, with whatever is held approved, nothing may crash or raise an internal
error. psql commands, and statements that would reach outside the throwaway
server, are skipped.
"""

import argparse
import io
import re
import signal
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

import psycopg2
from psycopg2.extensions import TRANSACTION_STATUS_INTRANS, connection

from harness import Installation, Server
from replay.admin import Admin, connect, query
from replay.migration import execute
from replay.script import Statement, split

from .session import wait_until

DATABASE = "regression"
SUCCESS = "00000"
CRASH = "crash"
TIMEOUT = "57014"
INTERNAL = "XX000"

_OUTSIDE = re.compile(
    r"""
      \bcopy\b [^;]* \b(?:from|to) \s+ (?:program\b | [eE]?' | :)
    | ^load\b | \blanguage \s+ ['"]?c\b
    | \b(?:create|alter) \s+ (?:subscription|system|extension)\b
    | \blocation \s+ (?!'')[':]
    | <!(?:doctype|entity)\b [^>]* \b(?:system|public)\b
    | \b(?:dblink\w* | lo_import | lo_export | pg_read_\w*file | pg_ls_\w+
         | pg_stat_file | pg_file_\w+ | pg_(?:terminate|cancel)_backend) \s*\(
    """, re.VERBOSE | re.IGNORECASE)
_COPY_OUT = re.compile(r"copy\b.*\bto\s+std(out|in)\b", re.I | re.DOTALL)
_MAY_BE_HELD = re.compile(r"(alter|drop)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Ending:
    sqlstate: str
    message: str = ""

    @classmethod
    def of(cls, error: psycopg2.Error, session: connection) -> "Ending":
        sqlstate = CRASH if session.closed else error.pgcode or "client"
        return cls(sqlstate, str(error).strip().partition("\n")[0])


def read_scripts(folder: Path, names: list[str]) -> dict[str, list[Statement]]:
    """Those that make shared objects come first."""
    paths = sorted(
        (path for path in folder.glob("*.sql")
         if not names or path.stem in (*names, "test_setup")),
        key=lambda path: (path.stem != "test_setup",
                          not path.stem.startswith("create_"), path.stem))
    return {
        path.name: [
            statement for statement in split(path.read_text(errors="replace"))
            if not statement.is_psql_command
            and not _OUTSIDE.search(statement.text)]
        for path in paths}


class Run:
    """One server, in one mode; None is stock."""

    def __init__(self, server: Server, mode: str | None) -> None:
        self.server = server
        self.mode = mode
        server.sql(f"CREATE DATABASE {DATABASE}")
        if mode:
            server.sql(f"""
                CREATE EXTENSION schemaevo;
                ALTER DATABASE {DATABASE} SET schemaevo.mode = {mode};""",
                       DATABASE)
        self._connect()

    def _connect(self) -> None:
        wait_until(lambda: not self.server.run(
            "pg_isready", check=False).returncode)
        self.session = connect(self.server, DATABASE)
        self.admin = Admin(connect(self.server, DATABASE), True)
        # The statement's own transaction may hold what the admin waits for.
        query(self.admin.session, "SET lock_timeout = '1s'")

    def reconnect(self) -> None:
        # Leaving would drop these too, but while the next script runs.
        self._attempt(Statement(0, "ROLLBACK"))
        self._attempt(Statement(0, "DISCARD ALL"))
        self.session.close()
        self.admin.session.close()
        self._connect()

    def _attempt(self, statement: Statement) -> psycopg2.Error | None:
        try:
            if _COPY_OUT.match(statement.text):
                with self.session.cursor() as cursor:
                    cursor.copy_expert(statement.text, io.BytesIO())
            else:
                execute(self.session, statement)
            return None
        except psycopg2.Error as error:
            return error

    def _attempt_approving(self,
                           statement: Statement) -> psycopg2.Error | None:
        nested = (self.session.get_transaction_status()
                  == TRANSACTION_STATUS_INTRANS)
        if nested:
            self._attempt(Statement(0, "SAVEPOINT before_hold"))
        self.admin.holds.clear()
        while error := self._attempt(statement):
            try:
                if not self.admin.remedy(error):
                    return error
            except psycopg2.Error as refusal:
                return refusal
            if nested:
                self._attempt(Statement(0, "ROLLBACK TO before_hold"))
        if nested:
            self._attempt(Statement(0, "RELEASE before_hold"))
        return None

    def run(self, statement: Statement) -> Ending:
        if self.mode == "enforce" and _MAY_BE_HELD.match(statement.text):
            error = self._attempt_approving(statement)
        else:
            error = self._attempt(statement)
        ending = Ending.of(error, self.session) if error else Ending(SUCCESS)
        if self.session.closed or self.admin.session.closed:
            self.reconnect()
        return ending

    def exercise_kept(self) -> Iterator[tuple[str, Ending]]:
        """Read everything kept, then restore or purge it; yields failures."""
        kept = query(self.admin.session, """
            SELECT id, table_name, column_name FROM schemaevo.kept
            ORDER BY id DESC""")
        for n, (kept_id, table, column) in enumerate(kept):
            for call in ("kept_rows(%s)",
                         "restore(%s)" if n % 2 else "purge(%s, 'stress')"):
                try:
                    query(self.admin.session,
                          f"SELECT count(*) FROM schemaevo.{call}", kept_id)
                except psycopg2.Error as error:
                    yield (f"{call % kept_id} of {table} {column or ''}",
                           Ending.of(error, self.admin.session))
                    if self.admin.session.closed:
                        self.reconnect()


def is_fault(mode: str, stock: Ending, ending: Ending) -> bool:
    if ending.sqlstate == stock.sqlstate:
        return False
    return mode == "observe" or ending.sqlstate in (CRASH, INTERNAL, TIMEOUT)


def run_all(installation: Installation, mode: str | None,
            scripts: dict[str, list[Statement]]
            ) -> Iterator[tuple[str, Ending]]:
    """Each statement's ending in order, and then any from kept data."""
    with Server(installation, statement_timeout="60s", jit="off") as server:
        run = Run(server, mode)
        for name, statements in scripts.items():
            for statement in statements:
                yield (f"{name}:{statement.line}: "
                       f"{' '.join(statement.text.split())[:200]}",
                       run.run(statement))
            run.reconnect()
        if mode == "enforce":
            yield from run.exercise_kept()
        if mode and (faults := server.faults()):
            yield "the server's log", Ending(CRASH, faults)


def main() -> int:
    parser = argparse.ArgumentParser(prog="regress", description=__doc__)
    parser.add_argument("folder", type=Path, help="src/test/regress/sql")
    parser.add_argument("--only", metavar="NAME", action="append", default=[],
                        help="run just this script; may be repeated")
    parser.add_argument("--mode", choices=("observe", "enforce"))
    arguments = parser.parse_args()
    scripts = read_scripts(arguments.folder, arguments.only)
    if not scripts:
        parser.error(f"{arguments.folder} has no such .sql files")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))

    status = 0
    with Installation() as installation:
        stock = [ending for _, ending in run_all(installation, None, scripts)]
        succeeded = sum(ending.sqlstate == SUCCESS for ending in stock)
        print(f"stock: {len(stock)} statements in {len(scripts)} scripts, "
              f"{succeeded} of which succeed", flush=True)
        for mode in [arguments.mode] if arguments.mode else ["observe",
                                                             "enforce"]:
            faults = 0
            on_stock = iter(stock)
            for place, ending in run_all(installation, mode, scripts):
                expected = next(on_stock, Ending(SUCCESS))
                if is_fault(mode, expected, ending):
                    faults += 1
                    status = 1
                    print(f"{place}\n"
                          f"    stock: {expected.sqlstate} {expected.message}"
                          f"\n    {mode}: {ending.sqlstate} {ending.message}")
            print(f"{mode}: {faults} faults", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())

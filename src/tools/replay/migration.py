"""Run one migration file as a migration tool would."""

import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

import psycopg2
from psycopg2.extensions import TRANSACTION_STATUS_IDLE, connection

from .script import Statement, split

# Given an error, either makes another attempt worthwhile or returns False.
Remedy = Callable[[psycopg2.Error], bool]

# Runs a file's statements, in place of sending them as one string.
Runner = Callable[[list[Statement]], None]


class ReplayError(Exception):
    """A history could not be run to its end."""


def describe(error: psycopg2.Error) -> str:
    return f"[{error.pgcode or 'no SQLSTATE'}] {str(error).strip()}"


@dataclass(frozen=True)
class Migration:
    name: str
    text: str

    def run(self, session: connection, remedy: Remedy,
            runner: Runner | None = None) -> None:
        """The session must be in autocommit mode.

        The runner is used only for a file that runs in one transaction.
        """
        statements = list(split(self.text))
        if "no-transaction" in self.text.partition("\n")[0]:
            self._run_each(session, statements, remedy)
        elif statements:
            self._run_whole(session, statements, remedy, runner)

    def _run_whole(self, session: connection, statements: list[Statement],
                   remedy: Remedy, runner: Runner | None) -> None:
        while True:
            try:
                with session.cursor() as cursor:
                    cursor.execute("BEGIN")
                    if runner:
                        runner(statements)
                    else:
                        cursor.execute(self.text)
                    cursor.execute("COMMIT")
                return
            except psycopg2.Error as error:
                _roll_back(session)
                if not remedy(error):
                    culprit = _find_culprit(session, statements)
                    raise self._failure(culprit, error) from None

    def _run_each(self, session: connection, statements: list[Statement],
                  remedy: Remedy) -> None:
        """Retry from the held statement, or from the BEGIN around it."""
        position = uncommitted = 0
        while position < len(statements):
            if session.get_transaction_status() == TRANSACTION_STATUS_IDLE:
                uncommitted = position
            try:
                execute(session, statements[position])
                position += 1
            except psycopg2.Error as error:
                _roll_back(session)
                if not remedy(error):
                    raise self._failure(statements[position], error) from None
                position = uncommitted

    def _failure(self, statement: Statement | None,
                 error: psycopg2.Error) -> ReplayError:
        if statement is None:
            return ReplayError(f"{self.name}: {describe(error)}")
        return ReplayError(f"{self.name}:{statement.line}: {describe(error)}\n"
                           f"STATEMENT:  {statement.text[:1000]}")


def execute(session: connection, statement: Statement) -> None:
    with session.cursor() as cursor:
        if statement.copy_data is None:
            cursor.execute(statement.text)
        else:
            cursor.copy_expert(statement.text,
                               io.StringIO(statement.copy_data))


def _roll_back(session: connection) -> None:
    if not session.closed:
        execute(session, Statement(0, "ROLLBACK"))


def _find_culprit(session: connection,
                  statements: list[Statement]) -> Statement | None:
    """The server doesn't say which statement of a string failed."""
    if session.closed:
        return None
    execute(session, Statement(0, "BEGIN"))
    try:
        for statement in statements:
            try:
                execute(session, statement)
            except psycopg2.Error:
                return statement
        return None
    finally:
        _roll_back(session)


def read_history(folder: Path) -> list[Migration]:
    """The folder's files, with 9 before 10."""
    def order(path: Path) -> tuple[int, str]:
        number = re.match(r"\d+", path.name)
        if not number:
            raise ReplayError(f"{path.name}: the name must start with a digit")
        return int(number[0]), path.name

    paths = sorted(folder.glob("*.sql"), key=order)
    if not paths:
        raise ReplayError(f"{folder} has no .sql files")
    return [Migration(path.name, path.read_text(encoding="utf-8-sig"))
            for path in paths]

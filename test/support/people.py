"""Logins with the extension's rights, made anew for each test."""

import itertools

from .database import Database
from .session import Session

_numbers = itertools.count(1)


class Person(Session):
    """A session of a login that no other test has."""

    def __init__(self, db: Database, stem: str, options: str = "") -> None:
        self.name = f"{stem}_{next(_numbers)}"
        db.admin.run(f"CREATE ROLE {self.name} LOGIN {options}")
        super().__init__(db.server, db.name, self.name)
        db.adopt(self)

    def call(self, function: str, *arguments: object) -> str:
        marks = ", ".join("%s" for _ in arguments)
        return str(self.value(f"SELECT schemaevo.{function}({marks})",
                              *arguments))


def an_admin(db: Database, scope: str = "*", options: str = "") -> Person:
    person = Person(db, "dba", options)
    db.admin.run("SELECT schemaevo.grant_admin(%s, %s)", person.name, scope)
    return person


def a_viewer(db: Database) -> Person:
    person = Person(db, "auditor")
    db.admin.run("SELECT schemaevo.grant_viewer(%s)", person.name)
    return person

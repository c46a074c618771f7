"""Random inserts that go by position, written for a stock database."""

import random
from dataclasses import dataclass

from .random_ddl import Column, Table

# Any value can be assigned to these, so no type error hides a shift.
WIDE = ", ".join(f"c{n} text" for n in range(20))


@dataclass(frozen=True)
class Trial:
    sql: str
    target: str  # the table that gets the rows
    may_fail: bool  # with a retired column in the way


def _value(rng: random.Random, column: Column) -> str:
    if column.is_generated:
        return "DEFAULT"
    number = f"'{rng.randrange(1, 999)}'"
    fits = column.category in "NSU"
    return rng.choice(["NULL", "DEFAULT", *[number] * 2 * fits])


def positional_insert(rng: random.Random, table: Table) -> Trial:
    given = table.columns[:rng.randint(0, len(table.columns))]
    values = ", ".join(["0", *(_value(rng, column) for column in given)])
    return Trial(rng.choice([
        f"INSERT INTO {table.name} VALUES ({values})",
        f"WITH i AS (INSERT INTO {table.name} VALUES ({values})) SELECT",
        f"MERGE INTO {table.name} USING (SELECT) AS s ON false"
        f" WHEN NOT MATCHED THEN INSERT VALUES ({values})",
    ]), table.name, True)


def row_copy(rng: random.Random, table: Table, other: Table) -> Trial:
    rows = rng.choice([
        f"SELECT * FROM {table.name}",
        f"SELECT (t).* FROM {table.name} AS t",
        f"WITH r AS (TABLE {table.name}) SELECT r.* FROM r",
        f"TABLE {table.name} UNION ALL TABLE {table.name}"])
    fill = f"INSERT INTO trial {rows}"
    return rng.choice([
        Trial(f"CREATE TABLE trial (LIKE {table.name}); {fill}",
              "trial", False),
        Trial(f"CREATE TEMP TABLE trial (LIKE {table.name}, {WIDE}); {fill}",
              "trial", False),
        Trial(f"CREATE TABLE trial AS {rows}; {fill}", "trial", False),
        Trial(f"CREATE TABLE trial AS {rows}; {fill} EXCEPT TABLE trial",
              "trial", True),
        Trial(f"CREATE TABLE trial ({WIDE}); {fill}", "trial", True),
        Trial(f"INSERT INTO {other.name} {rows}", other.name, True)])


def trials(rng: random.Random, tables: list[Table]) -> list[Trial]:
    """A few, to be tried and rolled back."""
    if not tables:
        return []
    return [positional_insert(rng, rng.choice(tables)),
            row_copy(rng, rng.choice(tables), rng.choice(tables))]

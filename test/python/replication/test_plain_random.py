"""Whatever a plain source does between calls, nothing differs in silence."""

import os
import random

import pytest

from support.plain import PlainLink

pytestmark = pytest.mark.slow

FIRST, _, LAST = os.environ.get("SEEDS", "1-2").partition("-")
NAMES = "abcde"
TYPES = ["int", "bigint", "smallint", "numeric"]


class Source:
    """Draws statements for tables whose columns all take small numbers."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.tables = {"t1": {"a", "b"}, "t2": {"a", "c"}}
        self.rows = 0

    def write(self, table):
        self.rows += 1
        columns = sorted(self.tables[table])
        if columns and self.random.random() < 0.3:
            return (f"UPDATE {table} SET {self.random.choice(columns)}"
                    f" = {self.rows} WHERE id % 2 = 0")
        values = [self.rows] + [self.random.randrange(99) for _ in columns]
        return (f"INSERT INTO {table} ({', '.join(['id', *columns])})"
                f" VALUES ({', '.join(map(str, values))})")

    def alter(self, table):
        choice, columns = self.random.choice, self.tables[table]
        old = choice(sorted(columns) or [None])
        new = choice(sorted(set(NAMES) - columns) or [None])
        kind = choice(["add", "add", "drop", "rename", "rename", "type",
                       "default", "table"])
        if kind == "add" and new:
            columns.add(new)
            return f"ADD {new} {choice(TYPES)} " + choice(
                ["", "DEFAULT 7", "DEFAULT floor(random() * 99)"])
        if kind == "drop" and old:
            columns.remove(old)
            return f"DROP {old}"
        if kind == "rename" and old and new:
            columns ^= {old, new}
            return f"RENAME {old} TO {new}"
        if kind == "type" and old:
            return f"ALTER {old} TYPE {choice(TYPES)} USING {old} + 1"
        if kind == "default" and old:
            return f"ALTER {old} SET DEFAULT {self.rows}"
        name = choice(sorted({"t1", "t2", "t3"} - set(self.tables)))
        self.tables[name] = self.tables.pop(table)
        return f"RENAME TO {name}"

    def statement(self):
        table = self.random.choice(sorted(self.tables))
        if self.random.random() < 0.6:
            return self.write(table)
        return f"ALTER TABLE {table} {self.alter(table)}"


@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_values_are_equal_or_have_a_seam(pair, seed):
    source = Source(seed)
    link = PlainLink.between(pair, "FOR ALL TABLES", """
        CREATE TABLE t1 (id int PRIMARY KEY, a int, b int);
        CREATE TABLE t2 (id int PRIMARY KEY, a int, c int)""", """
        INSERT INTO t1 VALUES (0, 1, 2); INSERT INTO t2 VALUES (0, 3, 4)""")
    pair.target.sql("SELECT schemaevo.open_window('app', '1 hour', 'test')")
    draw = source.random
    for _ in range(4):
        lags = draw.random() < 0.5
        if lags:
            link.stop()
        for _ in range(3):
            script = "; ".join(source.statement()
                               for _ in range(draw.randint(1, 3)))
            print(script)
            link.run(script)
            if draw.random() < 0.3:
                print("-- catch_up")
                link.catch_up()
        link.alter("ENABLE")
        print("-- settle", "after a lag" * lags)
        link.settle()

        doubted = link.doubted()
        for table, columns in source.tables.items():
            sure = [name for name in ["id", *columns]
                    if (table, name) not in doubted]
            if (table, None) not in doubted:
                query = f"SELECT {', '.join(sure)} FROM {table} ORDER BY id"
                assert pair.target.sql(query) == pair.source.sql(query), query
        link.mend()
        for table in source.tables:
            link.same(table)

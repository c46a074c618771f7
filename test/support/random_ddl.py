"""Random migrations that mostly fit the tables of a stock database.

Names come from small pools, so that they are soon used again. Every table has
a column "id", unique in the whole database, which no step changes.
"""

import itertools
import random
from dataclasses import dataclass
from typing import Callable

from .session import Session

SCHEMAS = ("public", "public", "public", "side")
TABLES = ("t1", "t2", "t3", "t4", "t5", '"Tab 6"')
COLUMNS = ("a", "b", "c", "d", "e", '"F é"', '"order"')
BUILT_IN = ("integer", "bigint", "numeric(12,3)", "double precision", "text",
            "varchar(30)", "timestamp", "integer[]", "jsonb")
DEFINITIONS = {
    "mood": "CREATE TYPE {} AS ENUM ('calm', 'cross', 'glad')",
    "pair": "CREATE TYPE {} AS (x int, y int, z int)",
    "positive": "CREATE DOMAIN {} AS int CHECK (VALUE > 0)",
    "label": "CREATE DOMAIN {} AS text",
}
# By type category.
RETYPES = {
    "N": ("integer", "bigint", "numeric(12,1)", "numeric(16,5)", "text",
          "bigint USING {} * 2"),
    "S": ("text", "varchar(60)", "varchar(4) USING {}::varchar(4)",
          "varchar(4)", "text USING upper({})"),
    "D": ("timestamp(0)", "timestamp", "date", "text"),
    "E": ("text", "varchar(2) USING {}::varchar(2)"),
    "A": ("bigint[]", "integer[] USING {}[1:1]"),
    "C": ("text",),
    "U": ("text", "text USING {} ->> 'k'"),
}


@dataclass(frozen=True)
class Column:
    number: int
    name: str
    quoted: str
    type: str
    category: str
    attributes: int  # of a composite type
    is_built_in: bool
    is_domain: bool
    is_generated: bool


@dataclass(frozen=True)
class Table:
    oid: int
    name: str
    is_partitioned: bool
    bound: str | None  # of a partition
    parent: str | None
    has_children: bool
    key: str | None  # the name of the constraint
    columns: tuple[Column, ...]  # but for id


@dataclass(frozen=True)
class Step:
    sql: str
    # Set if the proposed mapping is to be approved: how to move the values
    # without the extension.
    by_hand: str | None = None


def read_tables(session: Session) -> list[Table]:
    rows = session.run("""
        SELECT c.oid, format('%s.%I', c.relnamespace::regnamespace, c.relname),
               c.relkind = 'p', pg_get_expr(c.relpartbound, c.oid),
               (SELECT min(inhparent::regclass::text) FROM pg_inherits
                WHERE inhrelid = c.oid),
               EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
               (SELECT quote_ident(conname) FROM pg_constraint
                WHERE conrelid = c.oid AND contype = 'p'),
               (SELECT json_agg(json_build_array(
                           attnum, attname, quote_ident(attname),
                           format_type(atttypid, atttypmod), typcategory,
                           (SELECT count(*) FROM pg_attribute
                            WHERE attrelid = typrelid AND NOT attisdropped),
                           typnamespace = 'pg_catalog'::regnamespace,
                           typtype = 'd', attgenerated <> '') ORDER BY attnum)
                FROM pg_attribute JOIN pg_type AS t ON t.oid = atttypid
                WHERE attrelid = c.oid AND attnum > 0 AND attname <> 'id')
        FROM pg_class AS c
        WHERE c.relkind IN ('r', 'p')
          AND c.relnamespace::regnamespace::text IN ('public', 'side')
        ORDER BY 2""")
    return [Table(oid, name, partitioned, bound, parent, children, key,
                  tuple(Column(*column) for column in columns or ()))
            for oid, name, partitioned, bound, parent, children, key, columns
            in rows]


class _NothingFits(Exception):
    """The database has nothing that this kind of step could act on."""


class Generator:
    def __init__(self, seed: int, stock: Session) -> None:
        self.random = random.Random(seed)
        self.stock = stock
        self.tables: list[Table] = []
        self._numbers = itertools.count(1)
        self._detached: list[str] = []  # statements that attach them again

    def weights(self) -> dict[Callable[[], str | Step], float]:
        """Each kind of step, and how likely it is to be chosen."""
        return {
            self.create_table: 30 if len(self.tables) < 4 else 3,
            self.create_type: 10 if len(self._types()) < 3 else 1,
            self.create_child: 3, self.create_like: 1, self.insert: 5,
            self.add_column: 7, self.add_dependent: 6, self.rename_column: 3,
            self.move_table: 2, self.retype: 10, self.replace_column: 4,
            self.change_key: 2, self.detach: 2, self.attach: 3,
            self.drop_column: 9, self.drop_table: 3, self.drop_type: 3,
            self.drop_attribute: 2, self.drop_schema: 0.5,
        }

    def step(self, tables: list[Table]) -> Step:
        self.tables = tables
        weights = self.weights()
        while True:
            [kind] = self.random.choices(list(weights), list(weights.values()))
            try:
                step = kind()
            except _NothingFits:
                continue
            return step if isinstance(step, Step) else Step(step)

    def _index(self, length: int) -> int:
        if length == 0:
            raise _NothingFits
        return self.random.randrange(length)

    def _pick(self, *choices: str) -> str:
        return choices[self._index(len(choices))]

    def _table(self, fits: Callable[[Table], object] = bool) -> Table:
        tables = [table for table in self.tables if fits(table)]
        return tables[self._index(len(tables))]

    def _root(self) -> Table:
        """Mostly one whose columns are its own to change."""
        anything = self.random.random() < 0.15
        return self._table(lambda table: anything or not table.parent)

    def _column(self, table: Table) -> Column:
        return table.columns[self._index(len(table.columns))]

    def _free_column(self, table: Table) -> str:
        taken = [column.quoted for column in table.columns]
        return self._pick(*(name for name in COLUMNS if name not in taken))

    def _free_table(self) -> str:
        taken = [table.name for table in self.tables]
        names = (f"{schema}.{name}" for schema in SCHEMAS for name in TABLES)
        return self._pick(*(name for name in names if name not in taken))

    def _types(self) -> list[str]:
        return self.stock.values("""
            SELECT oid::regtype::text FROM pg_type
            WHERE typname = ANY (%s) ORDER BY 1""", list(DEFINITIONS))

    def _type(self) -> str:
        return self._pick(*BUILT_IN, *self._types() * 2)

    def _cascade(self) -> str:
        return self._pick("", " CASCADE", " CASCADE")

    def _value(self, column: Column) -> str:
        if self.random.random() < 0.15:
            return "NULL"
        n = self.random.randrange(1, 9999)
        # Too long for its row, and too random to compress.
        toasted = (f"SELECT string_agg(md5('{n}.' || i), '') "
                   "FROM generate_series(1, 150) AS i")
        literal = {
            "N": f"{n}.{self._pick('0', '5', '125')}",
            "S": self._pick(f"'{n}'", f"'it''s \"{n}\", é\\'", toasted),
            "D": f"timestamp '2001-02-03 04:05:06' + interval '{n / 8} s'",
            "E": self._pick("'calm'", "'cross'", "'glad'"),
            "A": self._pick(f"'{{{n}}}'", f"'{{{n},NULL,3}}'"),
            "C": f"'({','.join([str(n)] * column.attributes)})'",
            "U": f"""'{{"k": {n}}}'""",
        }[column.category]
        return f"({literal})::{column.type}"

    def rows_for(self, table: Table) -> Step:
        columns = [c for c in table.columns if not c.is_generated]
        names = ", ".join(["id", *(column.quoted for column in columns)])
        rows = (", ".join([str(next(self._numbers)),
                           *map(self._value, columns)]) for _ in range(5))
        return Step(f"INSERT INTO {table.name} ({names}) "
                    f"VALUES ({'), ('.join(rows)})")

    def insert(self) -> Step:
        return self.rows_for(self._table(lambda table: not table.bound))

    def create_type(self) -> str:
        taken = [name.rpartition(".")[2] for name in self._types()]
        name = self._pick(*(name for name in DEFINITIONS if name not in taken))
        return "CREATE SCHEMA IF NOT EXISTS side; " + DEFINITIONS[name].format(
            f"{self._pick(*SCHEMAS)}.{name}")

    def create_table(self) -> str:
        name = self._free_table()
        columns = ", ".join(f"{column} {self._type()}"
                            for column in self.random.sample(COLUMNS, 4))
        sql = (f"CREATE SCHEMA IF NOT EXISTS side; CREATE TABLE {name} (id int"
               f"{self._pick('', ' PRIMARY KEY', ' PRIMARY KEY')}, {columns})")
        if self.random.random() < 0.7:
            return sql
        part = f"p{next(self._numbers)}"
        split = " PARTITION BY HASH (id)"
        return sql + split + "".join(
            f"; CREATE TABLE {part}{suffix} PARTITION OF {parent} FOR VALUES "
            f"WITH (MODULUS {modulus}, REMAINDER {remainder}){rest}"
            for suffix, parent, modulus, remainder, rest in (
                ("a", name, 2, 0, ""), ("b", name, 2, 1, split),
                ("b1", f"{part}b", 4, 1, ""), ("b3", f"{part}b", 4, 3, "")))

    def create_child(self) -> str:
        parent = self._table(lambda t: not t.is_partitioned and not t.bound)
        own = f"{self._free_column(parent)} {self._type()}"
        if self.random.random() < 0.3:  # then it outlives the parent's column
            shared = self._column(parent)
            own += f", {shared.quoted} {shared.type}"
        return (f"CREATE TABLE {self._free_table()} ({own}) "
                f"INHERITS ({parent.name})")

    def create_like(self) -> str:
        source = self._table().name
        return f"CREATE TABLE {self._free_table()} " + self._pick(
            f"(LIKE {source})", f"(LIKE {source} INCLUDING ALL)",
            f"AS SELECT * FROM {source} WITH NO DATA")

    def add_column(self) -> str:
        table = self._root()
        definition = self._pick(
            self._type(), self._type(), "int NOT NULL DEFAULT 7",
            "text DEFAULT 'stand-in'",
            "int GENERATED ALWAYS AS "
            f"(num_nulls({self._column(table).quoted})) STORED")
        return (f"ALTER TABLE {table.name} ADD "
                f"{self._pick('', 'IF NOT EXISTS ')}"
                f"{self._free_column(table)} {definition}")

    def add_dependent(self) -> str:
        table = self._root()
        chosen = self._column(table)
        column = chosen.quoted
        n = self.random.randrange(4)
        sql = self._pick(
            f"CREATE INDEX i{n} ON {table.name} ({column})",
            f"CREATE INDEX ON {table.name} (id, {column})",
            f"CREATE VIEW v{n} AS SELECT * FROM {table.name}",
            f"ALTER TABLE {table.name} ALTER {column} SET NOT NULL",
            f"ALTER TABLE {table.name} ADD CONSTRAINT k{n} "
            f"CHECK (num_nulls({column}) < 2)",
            f"ALTER TABLE {table.name} ADD {self._free_column(table)} int "
            f"REFERENCES {self._table().name} ON DELETE CASCADE")
        # A retype names the partitions' copies of two like indexes in the
        # order of the catalog's rows, which a vacuum changes.
        if (table.is_partitioned and sql.startswith("CREATE INDEX")
                and self.stock.value("""
                    SELECT EXISTS (SELECT FROM pg_index WHERE indrelid = %s
                                   AND %s = ANY (indkey))
                    """, table.oid, chosen.number)):
            raise _NothingFits
        return sql

    def rename_column(self) -> str:
        table = self._root()
        return (f"ALTER TABLE {table.name} RENAME {self._column(table).quoted}"
                f" TO {self._free_column(table)}")

    def move_table(self) -> str:
        return f"ALTER TABLE {self._table().name} " + self._pick(
            f"RENAME TO {self._pick(*TABLES)}",
            f"SET SCHEMA {self._pick('public', 'side')}")

    def retype(self) -> str:
        table = self._root()
        column = self._column(table)
        target = self._pick(*RETYPES[column.category]).format(column.quoted)
        return f"ALTER TABLE {table.name} ALTER {column.quoted} TYPE {target}"

    def replace_column(self) -> Step:
        table = self._table(lambda table: not table.parent)
        old = self._column(table)
        alter = f"ALTER TABLE {table.name}"
        if self.random.random() < 0.3:
            return Step(f"{alter} DROP {old.quoted}; "
                        f"{alter} ADD {old.quoted} {self._type()}")
        new = self._free_column(table)
        sql = f"{alter} DROP {old.quoted}, ADD {new} {old.type}"
        if self.random.random() < 0.3 or (table.has_children
                                          and not table.is_partitioned):
            return Step(sql)
        return Step(sql, by_hand=f"""
            CREATE TEMP TABLE carry ON COMMIT DROP AS
                SELECT id, {old.quoted} AS value FROM {table.name};
            {sql};
            UPDATE {table.name} AS t SET {new} = value
                FROM carry WHERE carry.id = t.id""")

    def change_key(self) -> str:
        table = self._root()
        if table.key:
            return (f"ALTER TABLE {table.name} DROP CONSTRAINT {table.key}"
                    + self._cascade())
        return f"ALTER TABLE {table.name} ADD PRIMARY KEY " + self._pick(
            "(id)", f"(id, {self._column(table).quoted})")

    def detach(self) -> str:
        child = self._table(lambda table: table.parent)
        if child.bound:
            self._detached.append(f"ALTER TABLE {child.parent} ATTACH "
                                  f"PARTITION {child.name} {child.bound}")
            return f"ALTER TABLE {child.parent} DETACH PARTITION {child.name}"
        self._detached.append(
            f"ALTER TABLE {child.name} INHERIT {child.parent}")
        return f"ALTER TABLE {child.name} NO INHERIT {child.parent}"

    def attach(self) -> str:
        return self._detached.pop(self._index(len(self._detached)))

    def drop_column(self) -> str:
        table = self._root()
        return (f"ALTER TABLE {self._pick('', '', '', 'ONLY ')}{table.name} "
                f"DROP {self._column(table).quoted}{self._cascade()}")

    def drop_table(self) -> str:
        return f"DROP TABLE {self._table().name}{self._cascade()}"

    def drop_type(self) -> str:
        return f"DROP TYPE {self._pick(*self._types())}{self._cascade()}"

    def drop_attribute(self) -> str:
        pair = self._pick(*(t for t in self._types() if t.endswith("pair")))
        return f"ALTER TYPE {pair} DROP ATTRIBUTE {self._pick('y', 'z')}"

    def drop_schema(self) -> str:
        return "DROP SCHEMA side CASCADE"

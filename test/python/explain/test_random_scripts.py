"""explain() foretells each statement of a random script, or says "unknown".

A script is tried out on a database without the extension, explained in one
call on its guarded twin, and then run there. So a late statement is judged on
a sketch of dozens of earlier ones. Its verdicts are compared with the log, and
its locks, scans and rewrites with the server's. SEEDS=FIRST-LAST and STEPS=N
in the environment ask for a longer search.
"""

import os

import psycopg2
import pytest

from replay.admin import Admin
from replay.blocking import Watch
from support.database import Database
from support.random_ddl import TABLES, Generator, Step, read_tables
from support.seeds import seeds
from support.verdicts import (as_script, check_against_log, explain,
                              last_change)

STEPS = 2 * int(os.environ.get("STEPS", "70"))

# Each of these follows its table or schema through a rename.
RULES = (("drop_column", "archive", "public.t1"),
         ("add_column", "confirm", "public.t2"),
         ("widen_type", "confirm", "side.*"),
         ("rename_column", "allow", "side.t3"))

# explain() does not keep track of the columns that a script retires or moves
# out of the way, so it can be wrong about the locks and copies for those.
WITH_KEPT_COLUMNS = """
    WITH RECURSIVE tree (relid) AS (
        SELECT to_regclass(table_name)::oid FROM schemaevo.kept
        WHERE column_name IS NOT NULL
        UNION
        SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = relid)
    SELECT (pg_identify_object('pg_class'::regclass, relid, 0)).identity
    FROM tree"""


class ScriptGenerator(Generator):
    """Has no rows to look after, and so can also do what would upset them."""

    def weights(self):
        weights = super().weights()
        del weights[self.insert]
        return weights | {
            self.add_constraint: 8, self.drop_constraint: 8,
            self.rename_constraint: 2, self.alter_column: 10,
            self.add_special_column: 3, self.retype_to_custom: 4,
            self.replica_identity: 4, self.drop_index: 2,
            self.alter_domain: 4, self.rename_label: 2, self.move_type: 2,
            self.swap_schemas: 0.5, self.create_typed: 1,
            self.alter_composite: 1, self.drop_view: 1,
        }

    def _constraint(self, table):
        """Often one that exists, or did.

        Not a foreign key's copies for the partitions that it references:
        explain does not know their names, and rightly answers "unknown".
        """
        return self._pick(*self.stock.values("""
            SELECT quote_ident(conname) FROM pg_constraint AS c
            WHERE conrelid = %s AND NOT EXISTS (
                SELECT FROM pg_constraint
                WHERE oid = c.conparentid AND conrelid = c.conrelid)
            ORDER BY conname""", table.oid), "k0", "k1")

    def _index_of(self, table):
        return self._pick(*self.stock.values("""
            SELECT quote_ident(relname)
            FROM pg_index JOIN pg_class ON oid = indexrelid
            WHERE indrelid = %s ORDER BY relname""", table.oid))

    def _type_named(self, *names):
        return self._pick(*(t for t in self._types() if t.endswith(names)))

    def add_constraint(self):
        table = self._table()
        column = self._column(table).quoted
        return f"ALTER TABLE {table.name} ADD " + self._pick(
            "", "", f"CONSTRAINT k{self._index(4)} ") + self._pick(
            f"UNIQUE (id, {column})", "UNIQUE (id)",
            f"CHECK (num_nulls({column}) < 2)",
            f"CHECK (num_nulls(id, {column}) < 2) NOT VALID",
            f"FOREIGN KEY (id) REFERENCES {self._table().name} (id)",
            f"NOT NULL {column} NOT VALID")

    def drop_constraint(self):
        table = self._table()
        return f"ALTER TABLE {table.name} " + self._pick(
            "DROP CONSTRAINT {}", "DROP CONSTRAINT {} CASCADE",
            "DROP CONSTRAINT IF EXISTS {}", "VALIDATE CONSTRAINT {}"
        ).format(self._constraint(table))

    def rename_constraint(self):
        table = self._table()
        return (f"ALTER TABLE {table.name} RENAME CONSTRAINT "
                f"{self._constraint(table)} TO k{self._index(4)}")

    def alter_column(self):
        table = self._table()
        column = self._column(table)
        return (f"ALTER TABLE {self._pick('', '', '', 'ONLY ')}{table.name} "
                f"ALTER {column.quoted} ") + self._pick(
            "SET NOT NULL", "SET NOT NULL", "DROP NOT NULL", "DROP NOT NULL",
            "SET DEFAULT '1'", "SET DEFAULT NULL", "DROP DEFAULT",
            "DROP DEFAULT", "DROP EXPRESSION IF EXISTS",
            "DROP IDENTITY IF EXISTS", f'TYPE {column.type} COLLATE "C"')

    def add_special_column(self):
        table = self._root()
        return f"ALTER TABLE {table.name} ADD {self._free_column(table)} " + (
            self._pick("serial", "int GENERATED ALWAYS AS IDENTITY",
                       "int UNIQUE", "float8 DEFAULT random()",
                       f"{self._type()}[]"))

    def retype_to_custom(self):
        table = self._root()
        column = self._column(table).quoted
        target = self._pick(*self._types())
        return (f"ALTER TABLE {table.name} ALTER {column} TYPE {target}"
                + self._pick("", f" USING {column}::text::{target}"))

    def replica_identity(self):
        table = self._table()
        alter = f"ALTER TABLE {table.name}"
        index = f"u{self._index(4)}"
        return self._pick(
            f"{alter} REPLICA IDENTITY {self._pick('FULL', 'DEFAULT')}",
            f"{alter} REPLICA IDENTITY USING INDEX {self._index_of(table)}",
            f"CREATE UNIQUE INDEX {index} ON {table.name} (id); "
            f"{alter} REPLICA IDENTITY USING INDEX {index}",
            f"CREATE UNIQUE INDEX {index} ON {table.name} (id); "
            f"{alter} ADD PRIMARY KEY USING INDEX {index}")

    def drop_index(self):
        table = self._table()
        index = f"{table.name.partition('.')[0]}.{self._index_of(table)}"
        return self._pick(f"DROP INDEX {index}{self._cascade()}",
                          f"ALTER INDEX {index} RENAME TO u{self._index(4)}")

    def alter_domain(self):
        return f"ALTER DOMAIN {self._type_named('label', 'positive')} " + (
            self._pick("ADD CHECK (num_nulls(VALUE) < 2)", "SET DEFAULT '1'",
                       "DROP DEFAULT"))

    def rename_label(self):
        old, new = self.random.sample(("calm", "cross", "still"), 2)
        return (f"ALTER TYPE {self._type_named('mood')} "
                f"RENAME VALUE '{old}' TO '{new}'")

    def move_type(self):
        return f"ALTER TYPE {self._pick(*self._types())} " + self._pick(
            f"SET SCHEMA {self._pick('public', 'side')}",
            f"RENAME TO former{next(self._numbers)}")

    def swap_schemas(self):
        return ("ALTER SCHEMA side RENAME TO spare; "
                "ALTER SCHEMA public RENAME TO side; "
                "ALTER SCHEMA spare RENAME TO public")

    def create_typed(self):
        pair = self._type_named("pair")
        name = f"typed{next(self._numbers)}"
        return self._pick(
            f"CREATE TABLE {name} OF {pair}",
            f"CREATE TABLE {self._pick(*TABLES)} "
            f"AS SELECT * FROM {self._table().name}")

    def alter_composite(self):
        return f"ALTER TYPE {self._type_named('pair')} " + self._pick(
            "ADD ATTRIBUTE y int", "DROP ATTRIBUTE y",
            "RENAME ATTRIBUTE z TO y") + " CASCADE"

    def drop_view(self):
        return f"DROP VIEW v{self._index(4)}"


def hide(step, random):
    """The same statements, where explain cannot follow them."""
    body = random.choice((step.sql, step.sql, f"EXECUTE $x${step.sql}$x$"))
    return Step(f"DO $$ BEGIN {body}; END $$")


def runs(session, sql):
    try:
        session.run(sql)
        return True
    except psycopg2.Error as error:
        # Class 22 is for data, 2B for dependents, 3F for schemas, 42 for names
        # and types, 0A for what is unsupported and 55 for an object's state.
        assert error.pgcode[:2] in ("0A", "22", "2B", "3F", "42", "55"), error
        return False


def make_script(generator, stock, length, with_blocks):
    """Transactions that succeed, one after the other, on the stock server."""
    transactions = []
    while len(transactions) < length:
        step = generator.step(read_tables(stock))
        if with_blocks and generator.random.random() < 0.1:
            step = hide(step, generator.random)
        if runs(stock, step.sql):
            transactions.append(step.sql)
    return transactions


def run_approved(guarded, watch, statements):
    admin = Admin(guarded.admin.connection, False)
    while True:
        try:
            guarded.owner.run("BEGIN")
            if statements[0].text.startswith("ALTER SCHEMA"):
                # explain() says that a swap has to be one query string.
                guarded.owner.run(";".join(each.text for each in statements))
            else:
                watch.run(statements)
            return guarded.owner.run("COMMIT")
        except psycopg2.Error as error:
            guarded.owner.run("ROLLBACK")
            if not admin.remedy(error):
                raise


@pytest.mark.parametrize("seed", seeds(2))
def test_random_scripts(cluster, seed):
    """On a failure, the captured output has the scripts that led to it."""
    with (Database.create(cluster, guarded=False) as stock,
          Database.create(cluster) as guarded):
        for rule in RULES:
            guarded.admin.run("SELECT schemaevo.set_policy(%s, %s, %s)", *rule)
        generator = ScriptGenerator(seed, stock.owner)
        steps = verdicts = 0
        while steps < STEPS:
            with_blocks = generator.random.random() < 0.3
            length = generator.random.randrange(1, 50)
            script = make_script(generator, stock.owner, length, with_blocks)
            steps += len(script)
            print("-- a script")

            text, transactions = as_script(script)
            watch = Watch(guarded.owner.connection, text, keep_mappings=False)
            for sql, statements, explained in zip(
                    script, transactions, explain(guarded.owner, script)):
                print(f"{sql};")
                since = last_change(guarded.admin)
                retired = guarded.admin.values(WITH_KEPT_COLUMNS)
                run_approved(guarded, watch, statements)
                assert [(table, mistake) for table, mistake in watch.mistakes
                        if not with_blocks and table not in retired] == []
                check_against_log(guarded.admin, explained, since)
                verdicts += sum(each.verdicts.total() for each in explained)
                if not with_blocks:
                    assert [each for each in explained if each.unknown] == []
        assert verdicts > STEPS // 4, "too little was compared"


@pytest.mark.parametrize("seed", seeds(1))
def test_random_query_strings(cluster, seed):
    """The look ahead asks for no approval that the gate then does without."""
    with (Database.create(cluster, guarded=False) as stock,
          Database.create(cluster) as guarded):
        for rule in RULES:
            guarded.admin.run("SELECT schemaevo.set_policy(%s, %s, %s)", *rule)
        generator = ScriptGenerator(seed, stock.owner)
        admin = Admin(guarded.admin.connection, False)
        for _ in range(STEPS // 10):
            sql = ";\nCOMMIT;\n".join(
                make_script(generator, stock.owner, 10, False))
            print(f"-- a string\n{sql};")
            try:
                guarded.owner.run(sql)
            except psycopg2.Error as error:
                admin.holds.clear()
                assert admin.remedy(error), error
                guarded.owner.run(sql)
            assert guarded.admin.values("""
                SELECT summary FROM schemaevo.proposals
                WHERE status <> 'applied'""") == []
        assert admin.approvals > 0

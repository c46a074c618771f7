"""Random migrations that also tighten and relax, and rows that follow suit."""

from typing import Callable

from .random_ddl import Generator, Step, Table

# Each holds for the rows that Generator writes, but not for those of upset().
RULES = ("CREATE UNIQUE INDEX u{n} ON {table} (id, {column})",
         "CREATE UNIQUE INDEX u{n} ON {table} (abs(id))",
         "CREATE INDEX u{n} ON {table} (sqrt(id))",
         "ALTER TABLE {table} ADD CONSTRAINT r{n} CHECK (id > 0)",
         "ALTER TABLE {table} ADD CONSTRAINT r{n} CHECK (is_natural(id))",
         "ALTER TABLE {table} ADD CONSTRAINT r{n} EXCLUDE (abs(id) WITH =)",
         "ALTER TABLE {table} ADD CONSTRAINT r{n} UNIQUE ({column})",
         "ALTER TABLE {table} ALTER {column} SET NOT NULL")
NATURAL = ("CREATE OR REPLACE FUNCTION public.is_natural(int) RETURNS bool"
           " IMMUTABLE RETURN $1 > 0")


class Relaxer(Generator):
    """Until it is told that a target is seeded, it leans to tightening."""

    is_seeded = False

    def weights(self) -> dict[Callable[[], str | Step], float]:
        if not self.is_seeded:
            return {self.create_table: 30 if len(self.tables) < 4 else 1,
                    self.create_type: 20 if len(self._types()) < 4 else 0,
                    self.create_child: 1, self.add_column: 4,
                    self.add_dependent: 6, self.tighten: 12}
        return {**super().weights(), self.tighten: 2, self.drop_rule: 9,
                self.relax_column: 5, self.relax_type: 5, self.upset: 8,
                self.update: 8, self.delete: 2, self.remake_table: 2,
                self.swap_table: 2}

    def tighten(self) -> str:
        table = self._root()
        return f"{NATURAL}; " + self._pick(*RULES).format(
            n=next(self._numbers), table=table.name,
            column=self._column(table).quoted)

    def drop_rule(self) -> str:
        return self._pick("DROP FUNCTION is_natural CASCADE",
                          *self.stock.values("""
            SELECT format('ALTER TABLE %s DROP CONSTRAINT %I CASCADE',
                          conrelid::regclass, conname)
            FROM pg_constraint
            WHERE connamespace::regnamespace::text IN ('public', 'side')
              AND conrelid <> 0 AND contype <> 'p' AND conislocal
            UNION ALL
            SELECT format('DROP INDEX %s', oid::regclass) FROM pg_class
            WHERE relnamespace::regnamespace::text IN ('public', 'side')
              AND relkind IN ('i', 'I') AND relname ~ '^[iu][0-9]'
            UNION ALL
            SELECT format('DROP VIEW %s', oid::regclass) FROM pg_class
            WHERE relnamespace = 'public'::regnamespace AND relkind = 'v'
            ORDER BY 1"""))

    def relax_column(self) -> str:
        table = self._root()
        return (f"ALTER TABLE {table.name} ALTER {self._column(table).quoted} "
                + self._pick("DROP NOT NULL", "DROP NOT NULL", "DROP DEFAULT",
                             "DROP EXPRESSION IF EXISTS"))

    def relax_type(self) -> str:
        name = self._pick(*self._types())
        n = next(self._numbers)
        return {
            "mood": f"ALTER TYPE {name} ADD VALUE 'm{n}'",
            "pair": f"ALTER TYPE {name} ADD ATTRIBUTE w{n} int",
            "positive": f"ALTER DOMAIN {name} DROP CONSTRAINT positive_check",
            "label": f"ALTER DOMAIN {name} DROP NOT NULL",
        }[name.rpartition(".")[2]]

    def _leaf(self) -> Table:
        return self._table(lambda table: not table.is_partitioned)

    def upset(self) -> str:
        """A row that the source takes only once it has been relaxed."""
        table = self._leaf()
        column = self._column(table)
        value = self._pick("NULL", f"(SELECT {column.quoted} FROM {table.name}"
                                   " ORDER BY id LIMIT 1)",
                           *{"N": ["0"], "E": [
                               f"enum_last(NULL::{column.type})"]}.get(
                                   column.category, []))
        return self._pick(
            f"UPDATE {table.name} SET {column.quoted} = {value}",
            f"UPDATE {table.name} SET id = -id WHERE id % 3 = 0")

    def update(self) -> str:
        table = self._leaf()
        column = self._column(table)
        return (f"UPDATE {table.name} SET {column.quoted} = "
                f"{self._value(column)} WHERE id % 2 = {self._index(2)}")

    def delete(self) -> str:
        return (f"DELETE FROM {self._leaf().name}"
                f" WHERE id % 4 = {self._index(4)}")

    def _alone(self) -> Table:
        return self._table(lambda t: not (t.parent or t.has_children))

    def remake_table(self) -> str:
        name = self._alone().name
        return (f"DROP TABLE {name} CASCADE; CREATE TABLE {name}"
                f" (id int PRIMARY KEY, a {self._type()})")

    def swap_table(self) -> str:
        name = self._alone().name
        schema, _, bare = name.partition(".")
        return f"""CREATE TABLE {schema}.next (LIKE {name} INCLUDING ALL);
            INSERT INTO {schema}.next (id) VALUES ({next(self._numbers)});
            DROP TABLE {name} CASCADE;
            ALTER TABLE {schema}.next RENAME TO {bare}"""

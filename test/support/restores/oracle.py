"""What a restore must do, worked out with stock SQL from copies of the table.

trial.before is the table before "v" was kept, trial.converted just after, and
"written" just before the restore. Values are compared as bytes.
"""

from collections.abc import Callable, Iterable
from typing import Any

import psycopg2

from .cases import Case, Settings, set_all
from .values import TYPES

Run = Callable[[str], list[tuple[Any, ...]]]

NO_CAST = "42846"


class Fault(Exception):
    """The extension is wrong. Faults of one kind have the same first line."""


def same(left: str, right: str) -> str:
    return f"record_image_eq(ROW({left}), ROW({right}))"


def among(numbers: Iterable[int]) -> str:
    return f"n = ANY ('{{{','.join(map(str, numbers))}}}')"


class Oracle:
    def __init__(self, case: Case, run: Run, fates: dict[int, str]) -> None:
        self.case = case
        self.run = run
        self.fates = fates
        self.stranded: set[int] = set()  # rows that may have no way back
        run("DISCARD TEMP; CREATE TEMP TABLE written AS TABLE trial.t;"
            f"CREATE TEMP TABLE back (n int, v {case.old.name})")
        self.written, self.unsure = self.sort_rows()

    def has_header(self, n: int) -> bool:
        """Whether a row's header can show that it was inserted since."""
        case = self.case
        if case.dump or (case.key_conversion and not case.key_first):
            return False
        # Only an older row tells VACUUM FULL from a tool that inserts copies.
        return case.upkeep != "VACUUM FULL" or any(
            row.value and row.n not in self.fates
            and (case.layout == "plain" or row.n % 2 == n % 2)
            for row in case.rows)

    def sort_rows(self) -> tuple[set[int], set[int]]:
        """The rows written since, and those that may pass for either."""
        case = self.case
        unaltered = set(self.fates) if case.action != "convert" else {
            n for n, in self.run(f"""
            SELECT n FROM written AS w JOIN trial.converted AS c USING (n)
            WHERE {among(self.fates)} AND {same('w.v', 'c.v')}""")}
        written, unsure = set(), set()
        for n, fate in self.fates.items():
            has_headers = self.has_header(n)
            is_keyed = case.key != "none" and not (
                case.layout == "inheritance" and n % 2 == 0)
            if fate == "note":
                # The other columns are all that finds a row without a key.
                if case.action != "retire" and (
                        not is_keyed or case.layout == "inheritance"):
                    unsure.add(n)
            elif fate == "delete":
                continue
            elif case.action == "retire":
                written.add(n)
            elif case.key == "column" and fate != "reuse" and (
                    fate == "update" or not has_headers):
                unsure.add(n)  # it may have taken another row's key
            elif n in unaltered and fate != "insert" and (
                    fate == "update" or not has_headers):
                unsure.add(n)
            else:
                written.add(n)
        return written, unsure

    def attempt(self, sql: str) -> str | None:
        """The SQLSTATE, if it fails."""
        try:
            self.run(sql)
        except psycopg2.Error as error:
            if not (error.pgcode or "").startswith(
                    ("22", "23", "3F", "42", "0A", "54")):
                raise
            return str(error.pgcode)
        return None

    def casts_back(self, value: str) -> tuple[str, str]:
        """By a cast, and through text, to the old type without its modifier.

        Assignment then refuses a value that a cast would cut short.
        """
        [(bare,)] = self.run(
            f"SELECT format_type('{self.case.old.name}'::regtype, -1)")
        return f"{value}::{bare}", f"format('%s', {value})::{bare}"

    def cast_back(self, n: int, cast: str, settings: Settings,
                  is_confirmed: bool) -> str | None:
        """Add a way back for the row, or return the SQLSTATE that bars it."""
        confirm = f"""
            {set_all(self.case.keeping)}
            WITH a AS (
                INSERT INTO again SELECT {self.case.using or 'v'}
                FROM (SELECT n, k, note, c.v
                      FROM candidate AS c JOIN written USING (n)) AS t
                RETURNING v)
            SELECT 1 / {same('a.v', 'w.v')}::int
            FROM a, written AS w WHERE n = {n}; RESET ALL;"""
        return self.attempt(f"""
            DELETE FROM candidate; {set_all(settings)}
            INSERT INTO candidate SELECT n, {cast} FROM written WHERE n = {n};
            RESET ALL; {confirm * is_confirmed}
            INSERT INTO back TABLE candidate""")

    def find_ways_back(self) -> None:
        """A plain cast is cast back. Else, converting again must confirm it.

        Either session's settings may serve, so a row has a sure way back only
        if both give one.
        """
        case = self.case
        self.run(f"CREATE TEMP TABLE again (v {case.new});"
                 "CREATE TEMP TABLE candidate (LIKE back)")
        later = self.written | self.unsure
        nulls = {n for n, in self.run(f"""
            INSERT INTO back SELECT n FROM written
            WHERE num_nulls(v) = 1 AND {among(later)} RETURNING n""")}
        casts = self.casts_back("v")
        for n in sorted(later - nulls):
            for settings in {case.keeping, case.restoring}:
                by_cast, by_text = (
                    self.cast_back(n, cast, settings, not case.is_plain_cast)
                    for cast in casts)
                if not case.is_repeatable or (
                        by_text if by_cast == NO_CAST else by_cast):
                    self.stranded.add(n)
            # Text that no setting has shaped will do too, if it is confirmed.
            self.cast_back(n, casts[1], (("TimeZone", "UTC"),), True)

    def allow_fallback(self) -> None:
        self.run(f"""
            {set_all(self.case.restoring)}
            INSERT INTO back SELECT n, {self.case.fallback} FROM written
            WHERE {among(self.written | self.unsure)}; RESET ALL""")

    def may_keep_type(self) -> bool:
        """Only a type of the same family can be a wider one."""
        old, new = self.case.old, self.case.new
        base = TYPES.get(new.removesuffix("[]"))
        return new == old.name or bool(
            base and (old.family == "array" if new.endswith("[]")
                      else base.family == old.family))

    def outcome(self) -> str:
        """A query for what the rows may hold after the restore."""
        later = among(self.written | self.unsure)
        since = "written" if self.case.new == self.case.old.name else "back"
        return f"""
            SELECT n, v FROM trial.before
            WHERE n IN (SELECT n FROM written) AND NOT {among(self.written)}
            UNION ALL SELECT n, v FROM {since} WHERE {later}"""

    def breaks_constraint(self, constraint: str) -> bool:
        """Whether the right values could break the key or the constraint."""
        tests = {
            "unique": "SELECT FROM o GROUP BY v"
                      " HAVING count(DISTINCT n) > 1 AND num_nulls(v) = 0",
            "check": "SELECT FROM o WHERE NOT trial.is_listed(v::text)",
            "refers": "SELECT FROM o WHERE num_nulls(v) = 0"
                      " AND v NOT IN (SELECT v FROM trial.parent)",
            # A referenced key changes.
            "referred": "SELECT FROM o JOIN trial.child AS c USING (n)"
                        " WHERE o.v::text <> c.v::text",
            "null": "SELECT FROM o WHERE num_nulls(v) = 1"}
        names = [constraint] if constraint else []
        if constraint in ("referred", "cascades"):
            names = ["referred", "unique"]
        if self.case.key == "column":
            names += ["unique", "null"]
        if constraint in ("refers", "referred", "cascades") and self.attempt(
                f"""BEGIN; SET LOCAL schemaevo.mode = off;
                CREATE TEMP TABLE old (v {self.case.old.name} UNIQUE);
                CREATE TEMP TABLE new (v {self.case.new} UNIQUE);
                ALTER TABLE {'old' if constraint == 'refers' else 'new'}
                ADD FOREIGN KEY (v) REFERENCES
                    {'new' if constraint == 'refers' else 'old'} (v);
                ROLLBACK"""):
            self.run("ROLLBACK")
            return True  # no foreign key can join the two types
        return any(
            self.run(f"WITH o AS ({self.outcome()}) {tests[name]} LIMIT 1")
            for name in names)

    def require_none(self, what: str, query: str) -> None:
        if wrong := self.run(f"{query} LIMIT 5"):
            raise Fault("\n".join(
                [what, *(repr(row)[:300] for row in wrong)]))

    def check_unchanged(self) -> None:
        self.require_none("a refused restore changed rows", f"""
            SELECT n FROM written AS w WHERE NOT EXISTS (
                SELECT FROM trial.t WHERE n = w.n AND {same('t.*', 'w.*')})""")

    def check_rows(self, has_old_type: bool) -> None:
        case = self.case
        live = "t.v" if has_old_type else f"t.v::{case.old.name}"
        later = among(self.written | self.unsure)
        others = "n, part, k, note"
        self.require_none("rows or their other columns have changed", f"""
            SELECT n FROM (SELECT {others} FROM written) AS w
            FULL JOIN (SELECT {others} FROM trial.t) AS t USING (n)
            WHERE NOT {same('w.*', 't.*')}
               OR (SELECT count(*) FROM written)
                  <> (SELECT count(*) FROM trial.t)""")
        # Rows may share an n, so equal ones are counted.
        self.require_none("an unchanged row lacks its old value", f"""
            SELECT n, b.v::text, ARRAY(SELECT v::text FROM trial.t
                                       WHERE n = b.n)
            FROM (SELECT b.n, b.ctid, count(*) FROM trial.before AS b
                  JOIN trial.before AS twin
                    ON twin.n = b.n AND {same('twin.v', 'b.v')}
                  GROUP BY 1, 2) AS wanted (wanted_n, place, count)
            JOIN trial.before AS b ON b.ctid = place
            LEFT JOIN (SELECT b.ctid, count(*) FROM trial.before AS b
                       JOIN trial.t ON t.n = b.n AND NOT b.{later}
                        AND CASE WHEN t.n = b.n AND NOT t.{later}
                                 THEN {same(live, 'b.v')} END
                       GROUP BY 1) AS found (place, count) USING (place)
            WHERE n IN (SELECT n FROM written) AND NOT {later}
              AND found.count IS DISTINCT FROM wanted.count""")

        if case.action != "convert":
            since = "num_nulls(t.v) = 1"
        else:
            source = ("back" if has_old_type and case.new != case.old.name
                      else "written")
            since = (f"EXISTS (SELECT FROM {source} AS s"
                     f" WHERE s.n = t.n AND {same('s.v', 't.v')})")
        old = same("b.v" if has_old_type else f"b.v::{case.new}", "t.v")
        self.require_none("a row written since has a wrong value", f"""
            SELECT n, v::text, ARRAY(SELECT v::text FROM back WHERE n = t.n)
            FROM trial.t WHERE {later} AND NOT {since}
            AND NOT ({among(self.unsure)} AND EXISTS (
                SELECT FROM trial.before AS b
                WHERE (b.n = t.n OR {case.key == 'column'}) AND {old}))""")

    def check_nothing_to_keep(self) -> None:
        """With no entry, a cast must lead back under the default settings."""
        case = self.case
        if case.action != "convert":
            self.require_none("a dropped value was not kept",
                              "SELECT n FROM trial.before WHERE v IS NOT NULL")
            return
        for cast in self.casts_back("c.v"):
            cast = f"CASE WHEN num_nulls(c.v) = 0 THEN {cast} END"
            error = self.attempt(f"""
                SELECT 1 / (count(*) = 0)::int FROM trial.before AS b
                WHERE NOT EXISTS (
                    SELECT FROM trial.converted AS c WHERE n = b.n
                    AND {same(f'{cast}::{case.old.name}', 'b.v')})""")
            if not error:
                return
        raise Fault("nothing was kept, and no cast leads back")

    def count_homeless(self) -> int:
        """How many values at least have no row to go back to."""
        if self.case.action == "retire" or self.case.key == "column":
            return 0
        gone = [n for n, fate in self.fates.items()
                if fate == "delete" or n in self.written]
        if self.case.action == "archive":
            altered = "true"
        elif self.case.new == self.case.old.name:
            altered = f"""NOT EXISTS (
                SELECT FROM trial.converted AS c
                WHERE n = b.n AND {same('c.v', 'b.v')})"""
        else:
            # A cast may lead back from another text, but not from a NULL.
            altered = """EXISTS (SELECT FROM trial.converted AS c
                                 WHERE n = b.n AND num_nulls(c.v) = 1)"""
        [(count,)] = self.run(f"""
            SELECT count(*) FROM trial.before AS b
            WHERE {among(gone)} AND num_nulls(v) = 0 AND {altered}""")
        return int(count)

"""Drawing a random case, and making a case smaller."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random

import psycopg2

from ..session import Session
from .values import (ANY_CONVERSIONS, FAMILY_CONVERSIONS, SETTINGS, TYPES,
                     Conversion, Sql, Type, Undumpable, derive)

Settings = tuple[tuple[str, str], ...]

ADMIN = "dba"

# What the application does to a row, between the keeping and the restore.
# "reuse" deletes it and inserts the very same again, and "replace" inserts
# another value under its key.
FATES = ("note", "update", "delete", "reuse", "replace")
KEYS = {"none": "", "id": "id", "composite": "k, id", "column": "v"}
CONSTRAINTS = ("check", "unique", "refers", "referred", "cascades")
# A cast to these can make a name that several objects have, which won't load.
AMBIGUOUS = ("regproc", "regoper")
KEY_CONVERSIONS = ("int4 USING id + 100000", "text", "int4 USING id - 1",
                   "numeric(9,1) USING -id")


@dataclass(frozen=True)
class Row:
    n: int  # tells the oracle which row this is; no step changes it
    value: str | None  # None for a row that is inserted later
    k: str
    fate: str = ""
    written: str = "NULL"  # the value that the fate writes


@dataclass(frozen=True)
class Case:
    """A table "trial.t", whose column "v" is kept and then restored."""

    old: Type
    action: str  # convert, archive or retire
    new: str  # the type that it is converted to
    using: str | None
    rows: tuple[Row, ...]
    fallback: str  # the using_expression, should restore need one
    k_type: str = "int4"
    key: str = "id"
    layout: str = "plain"  # or partitions, inheritance, keyed_inheritance
    filler: int = 0  # so many more rows, which nobody writes to
    added_later: bool = False  # so the first value is a "missing" value
    constraint: str = ""
    constrained_early: bool = False  # before the keeping, not after the writes
    lenient: bool = False  # the constraint admits the old values too
    key_conversion: str = ""
    key_first: bool = False  # the key is converted before "v" is kept
    upkeep: str = ""  # a statement that follows the writes
    dump: str = ""  # "before" or "after" the writes
    restorer: str = "postgres"  # or an admin who is no superuser
    keeping: Settings = ()
    restoring: Settings = ()

    @property
    def is_plain_cast(self) -> bool:
        return self.using in (None, f"v::{self.new}")

    @property
    def is_repeatable(self) -> bool:
        """Whether the USING depends on the column alone."""
        return not re.search(r"\b(n|k|note)\b|random|clock", self.using or "")

    @property
    def is_dumpable(self) -> bool:
        return not self.new.startswith(AMBIGUOUS) and not any(
            isinstance(value, Undumpable) for row in self.rows
            for value in (row.value, row.k, row.written))


def _is_small(value: str) -> bool:
    return "generate_series" not in value and "repeat" not in value


def _numbered(values: Sequence[str]) -> str:
    rows = ", ".join(f"({n}, {value})" for n, value in enumerate(values))
    return f"(VALUES {rows}) AS given (n, v)"


def _array_of(base: Type) -> Type:
    name = f"{base.name}[]"
    shapes = ("ARRAY[{}]", "ARRAY[{}, NULL]", "ARRAY[[NULL, {}], [{}, {}]]",
              "array_fill({}, ARRAY[2], ARRAY[-1])",
              "array_fill({}, ARRAY[1, 1], ARRAY[0, 2147483646])")
    values = [derive(value, f"{shapes[(i + j) % len(shapes)]}::{name}")
              for i, value in enumerate(filter(_is_small, base.values))
              for j in (0, 3)]
    return Type(name, "array", (f"'{{}}'::{name}", *values), base.definition)


def _domain_over(base: Type) -> Type:
    return Type(
        "trial.domain", base.family,
        tuple(derive(value, "{}::trial.domain") for value in base.values),
        f"{base.definition}CREATE DOMAIN trial.domain AS {base.name}"
        " CHECK (pg_column_size(VALUE) > 0);")


def _composite_of(base: Type) -> Type:
    values = [derive(value, "ROW({}, 'a \"b\"')::trial.pair")
              for value in filter(_is_small, base.values)]
    return Type(
        "trial.pair", "composite",
        ("ROW(NULL, NULL)::trial.pair", "ROW(NULL, '')::trial.pair", *values),
        f"{base.definition}CREATE TYPE trial.pair AS (a {base.name}, b text);")


class Generator:
    """Asks the server, with the extension off, what stock would accept."""

    def __init__(self, seed: int, session: Session,
                 locales: Sequence[str]) -> None:
        self.random = Random(seed)
        self.session = session
        self.choices = dict(SETTINGS)
        if locales:
            self.choices["lc_monetary"] = tuple(locales)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def accepts(self, sql: str) -> bool:
        try:
            self.session.run(f"SAVEPOINT probe; {sql}; ROLLBACK TO probe")
        except psycopg2.Error as error:
            if error.pgcode is None:
                raise
            self.session.run("ROLLBACK TO probe")
            return False
        return True

    def is_sortable(self, name: str) -> bool:
        return self.accepts(f"SELECT NULL::{name} ORDER BY 1")

    def settings(self) -> Settings:
        share = self.random.choice((0, 0.5, 0.9))
        return tuple((name, self.random.choice(values))
                     for name, values in self.choices.items()
                     if self.chance(share))

    def wrapped(self, base: Type) -> Type:
        if base.family == "vector":  # ARRAY[] takes these for arrays
            return base
        for wrap in self.random.choice((
                *[()] * 9, (_array_of,), (_array_of,), (_domain_over,),
                (_composite_of,), (_domain_over, _array_of),
                (_array_of, _domain_over), (_composite_of, _array_of))):
            base = wrap(base)
        return base

    def conversion(self, base: Type, old: Type) -> Conversion:
        suffix = "[]" if old.family == "array" else ""
        casts: list[Conversion] = [
            (name, using) for each in TYPES.values()
            if each.family == base.family and each is not base
            for name in [each.name + suffix] for using in (None, f"v::{name}")]
        own = FAMILY_CONVERSIONS.get(old.family, [])
        new, using = self.random.choice(self.random.choice(
            [each for each in (casts, casts, own, ANY_CONVERSIONS) if each]))
        value = self.random.choice([
            each for each in old.values
            if _is_small(each) and not isinstance(each, Undumpable)])
        # An array of arrays is the same type.
        return (new.replace("OLD", old.name).replace("[][]", "[]"), using and
                using.replace("OLD", old.name).replace("VALUE", value))

    def convertible(self, values: Sequence[str], new: str, using: str | None,
                    keeping: Settings) -> list[str]:
        """Those of the values that the conversion takes."""
        self.session.run(f"""
            SAVEPOINT settings; CREATE TABLE trial.target (v {new});
            CREATE TABLE trial.source AS
            SELECT *, 1 AS k, '' AS note FROM {_numbered(values)};
            {set_all(keeping)}""")
        insert = (f"INSERT INTO trial.target SELECT {using or 'v'}"
                  " FROM trial.source WHERE ")
        if self.accepts(insert + "true"):
            taken = list(values)
        elif self.accepts(insert + "false"):
            taken = [value for n, value in enumerate(values)
                     if self.accepts(insert + f"n = {n}")]
        else:
            taken = []
        self.session.run("ROLLBACK TO settings")
        return taken

    def distinct(self, values: Sequence[str]) -> list[str]:
        return [values[n] for n in self.session.values(
            f"SELECT min(n) FROM {_numbered(values)}"
            " WHERE num_nulls(v) = 0 GROUP BY v ORDER BY 1")]

    def case(self, base: Type) -> Case:
        self.session.run("BEGIN; SET LOCAL schemaevo.mode = off;"
                         " CREATE SCHEMA trial")
        try:
            return self.draw(base)
        finally:
            self.session.run("ROLLBACK")

    def draw(self, base: Type) -> Case:
        choice, chance = self.random.choice, self.chance
        old = self.wrapped(base)
        if old.definition:
            self.session.run(old.definition)
        action = choice(("convert",) * 7 + ("archive",) * 2 + ("retire",))
        dump = choice(("",) * 4 + ("before", "after"))
        key = choice(("id", "id", "composite", "none", "none", "column"))
        constraint = choice(CONSTRAINTS) if chance(0.25) else ""
        if not self.is_sortable(old.name):
            key, constraint = "id" if key == "column" else key, ""
        if key == "column" and action != "convert":
            key = "id"
        is_unique = key == "column" or constraint in (
            "unique", "referred", "cascades")

        def usable(values: Sequence[str], small: bool) -> list[str]:
            return [each for each in values if (_is_small(each) or not small)
                    and not (dump and isinstance(each, Undumpable))]

        keeping = self.settings()
        pool = usable(old.values, small=is_unique or bool(constraint))
        values = self.random.sample(pool, min(len(pool), 9))
        values.append(f"NULL::{old.name}")
        if is_unique:
            values = self.distinct(values)
        new, using = old.name, None
        while action == "convert":
            new, using = self.conversion(base, old)
            if key == "column" and not self.is_sortable(new):
                continue
            if is_unique and using == "clock_timestamp()":
                continue  # two rows get the same time, but only now and then
            taken = self.convertible(values, new, using, keeping)
            if len(taken) >= min(2, len(values)):
                values = taken
                break

        if new.startswith(AMBIGUOUS):
            dump = ""

        k = choice(list(TYPES.values()))
        if using == "k::text" or (
                key == "composite" and not self.is_sortable(k.name)):
            k = TYPES["timestamptz"]
        ks = usable(k.values, small=True)
        present = {**TYPES, old.name: old}.get(new)
        later = usable(present.values, small=True) if present else []

        def written() -> str:
            if later and chance(0.5):
                return choice(later)
            return "NULL" if chance(0.2) else Sql(
                "(SELECT v FROM trial.converted WHERE n = "
                f"{self.random.randint(1, len(values))} LIMIT 1)")

        busy = choice((0, 0.2, 0.5))
        rows = [Row(n, value, choice(ks),
                    choice(FATES) if chance(busy) else "", written())
                for n, value in enumerate(values, 1)]
        if key == "none" and not is_unique and not rows[0].fate:
            # Rows that only this column tells apart, or nothing does.
            rows += [replace(rows[0], value=choice(values)) for _ in range(2)]
        rows += [Row(n, None, choice(ks), "insert", written())
                 for n in (51, 52) if chance(busy)]

        key_conversion = choice(KEY_CONVERSIONS) if chance(0.15) else ""
        if any(row.fate in ("reuse", "replace") for row in rows):
            # Such a row keeps its converted key, which must be no old one.
            key_conversion = key_conversion.replace("id - 1", "id + 100000")
        fallbacks = [each for each in usable(old.values, small=True)
                     if not isinstance(each, Undumpable)
                     and "xml" not in old.definition + old.name] or ["NULL"]
        is_small = all(map(_is_small, values))
        return Case(
            old, action, new, using, tuple(rows),
            f"CASE WHEN n % 2 = 0 THEN {choice(fallbacks)}"
            f" ELSE {choice(fallbacks)} END::{old.name}",
            k.name, key,
            layout="plain" if constraint in ("referred", "cascades") else
            choice(("plain",) * 4 + ("partitions", "partitions", "inheritance",
                                     "keyed_inheritance")),
            filler=4000 if is_small and not is_unique and chance(0.04) else 0,
            added_later=key != "column" and _is_small(values[0])
            and "regrole" not in old.name + old.definition  # has no defaults
            and len({row.n for row in rows}) == len(rows) and chance(0.15),
            constraint=constraint,
            constrained_early=action != "convert" or chance(0.2),
            lenient=chance(0.5), key_conversion=key_conversion,
            key_first=chance(0.5),
            upkeep=choice(("",) * 4 + ("VACUUM FULL", "VACUUM FREEZE")),
            dump=dump, restorer=choice(("postgres", ADMIN)),
            keeping=keeping, restoring=self.settings())


def set_all(settings: Settings) -> str:
    return "".join(f"SELECT set_config('{name}', '{value}', false);"
                   for name, value in settings)


def smaller(case: Case) -> Iterator[Case]:
    """The case with one thing less, in each way that there is."""
    plainer = [
        replace(case, dump=""), replace(case, filler=0),
        replace(case, keeping=(), restoring=()), replace(case, layout="plain"),
        replace(case, constraint=""), replace(case, key_conversion=""),
        replace(case, key="id"), replace(case, upkeep=""),
        replace(case, added_later=False), replace(case, restorer="postgres")]
    if case.using != "k::text":
        plainer.append(replace(case, k_type="int4", rows=tuple(
            replace(row, k="0") for row in case.rows)))
    yield from (each for each in plainer if each != case)
    for i, row in enumerate(case.rows):
        others = case.rows[:i] + case.rows[i + 1:]
        if any(each.value for each in others):
            yield replace(case, rows=others)
    for i in range(len(case.keeping)):
        yield replace(case, keeping=case.keeping[:i] + case.keeping[i + 1:])
    for i in range(len(case.restoring)):
        yield replace(
            case, restoring=case.restoring[:i] + case.restoring[i + 1:])

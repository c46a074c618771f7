"""The types, values, expressions and settings that cases are drawn from."""

from dataclasses import dataclass


class Sql(str):
    """A value given by an expression. Other strings are literals."""


class Undumpable(Sql):
    """A value whose text does not read back as the same bytes.

    pg_dump alters or fails on it without the extension too.
    """


@dataclass(frozen=True)
class Type:
    name: str
    family: str
    values: tuple[str, ...]  # expressions of this type
    definition: str = ""  # creates it


def quote(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def derive(value: str, template: str) -> str:
    """An expression around a value, which is as dumpable as that is."""
    return type(value)(template.replace("{}", value))


def _types(family: str, names: str, *values: str) -> list[Type]:
    return [Type(name, family, tuple(
        derive(value, f"({{}})::{name}") if isinstance(value, Sql)
        else f"{quote(value)}::{name}" for value in values))
        for name in names.split("; ")]


# Two objects of each name make the text of a reg* value depend on search_path.
SHARED = """
CREATE SCHEMA kinds;
CREATE TABLE kinds.target (); CREATE TABLE public.target ();
CREATE FUNCTION kinds.f() RETURNS int RETURN 1;
CREATE FUNCTION public.f() RETURNS int RETURN 2;
CREATE TYPE kinds.mood AS ENUM ('calm', 'NULL', '', 'a,"b" {c}', 'é', '1');
CREATE TYPE kinds.temper AS ENUM ('1', 'calm', 'cross');
CREATE TYPE kinds.floatrange AS RANGE (subtype = float8);
CREATE DOMAIN kinds.positive AS numeric CHECK (VALUE > 0);
""".strip()

LARGE = Sql("(SELECT string_agg(md5(i::text), '')"
            " FROM generate_series(1, 6000) AS i)")

_STRINGS = ("", " ", "a", "A", "ab ", "NULL", "é€😀", "\\N", "1", "01", "1.50",
            "t\t\n", "'\"\\", "{a}", "(,)")
_LONG_STRINGS = (*_STRINGS, "010.0.0.2", "2024-06-01 12:00", "01/02/2024",
                 " 42 ", "1e3", "yes", '{"b": 1,  "a": 2}', "calm", "$1.50")
_FLOATS = ("0", "-0", "1", "0.1", "1.5", "-2.5", "123456.7", "16777216",
           "NaN", "Infinity", "-Infinity", "1e-45", "3.4028235e38",
           Undumpable("-('NaN'::float8)"))
_DAYS = ("2024-01-02", "2024-02-29", "0001-01-01 BC", "4713-01-01 BC",
         "1582-10-10", "0099-12-31", "infinity", "-infinity")
_MOMENTS = (*_DAYS, "2024-06-01 12:00", "2024-03-31 02:30", "1890-01-01 00:00",
            "2024-10-27 00:30", "2024-10-27 01:30", "2024-11-03 01:30",
            "1999-12-31 23:59:59.999999", "294276-12-30 23:59:59.4")
_JSON = ("null", '"null"', "1.0", "1.50", "1e2", "true", '""', "[]", '"é"',
         '{"b": 1,  "a": [2, null], "b": 3}', " [1 ] ")

BUILT_IN = [
    *_types("number", "int2", "0", "1", "2", "3", "-1", "32767", "-32768"),
    *_types("number", "int4", "0", "1", "2", "3", "-1", "16777217",
            "1700000000", "2147483647", "-2147483648"),
    *_types("number", "int8", "0", "1", "2", "1700000000", "9007199254740993",
            "9223372036854775807", "-9223372036854775808"),
    *_types("number", "numeric", "0", "0.000", "1", "1.0", "1.50", "2.5",
            "123456.7", "0.123456789012345678901", "1e-300", "1e300", "NaN",
            "Infinity", "-Infinity"),
    *_types("number", "numeric(8,2); numeric(12,5); numeric(6); numeric(4,-2)",
            "0", "1", "2", "19.99", "4.5", "-0.005", "123456.7", "NaN"),
    *_types("number", "float4", *_FLOATS),
    *_types("number", "float8", *_FLOATS, "0.30000000000000004", "5e-324",
            "1.7976931348623157e308", "9007199254740992"),
    *_types("number", "money", "0", "1", "12.34", "-0.01", "1234567.89",
            "92233720368547758.07", "-92233720368547758.08"),
    *_types("number", "oid", "0", "1", "2147483648", "4294967295"),
    *_types("boolean", "bool", "true", "false"),
    *_types("string", "text; varchar", *_LONG_STRINGS, LARGE,
            Sql("repeat('ab', 100000)")),
    *_types("string", "varchar(20); char(20); name; bpchar", *_LONG_STRINGS),
    *_types("string", "varchar(4); char(4)", *_STRINGS),
    *_types("string", '"char"', "", "a", " ", "\\", "1", Sql("1"),
            Undumpable("-1")),  # once it is cast to char(n)
    *_types("cursor", "refcursor", "", "a", "<unnamed portal 1>"),
    *_types("bytes", "bytea", "", "\\x00", "\\x5c78", "\\xff00fe", "abc",
            Sql(f"{LARGE}::bytea")),
    *_types("time", "date", *_DAYS, "5874897-12-31"),
    *_types("time", "timestamp; timestamp(0); timestamptz; timestamptz(2)",
            *_MOMENTS),
    *_types("time", "time; time(0)", "00:00", "24:00", "12:34:56.789012",
            "23:59:59.999999"),
    *_types("time", "timetz", "00:00+15:59", "24:00-15:59", "12:00+00",
            "13:00+01", "12:34:56.789+05:30:15"),
    *_types("time", "interval; interval(0); interval day; interval year",
            "0", "1 day", "24 hours", "1 mon", "30 days", "-1 day +2 hours",
            "-1 day -2 hours", "1 year -2 mons 3 days -00:00:00.000001",
            "-1 year -1 day", "178000000 years", "2562047788 hours"),
    *_types("uuid", "uuid", "00000000-0000-0000-0000-000000000000",
            "ffffffff-ffff-ffff-ffff-ffffffffffff",
            "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    *_types("json", "json", *_JSON, '"\\u0000"', '"\\ud800"', "1e1000000"),
    *_types("json", "jsonb", *_JSON, Sql(f"to_jsonb({LARGE})")),
    *_types("path", "jsonpath", "$", "strict $.a[*] ? (@ > 1.50)", '$."é b"',
            "$.a + (1 + 2)", '$ ? (@ like_regex "^a\\\\d" flag "i")',
            "$.**{2 to last}", "-(1).abs()"),
    *_types("xml", "xml", "", "text", "<a/>", "<a  b='1'></a>", "<a/><b/>",
            "<!DOCTYPE a><a/>", "<a>é&amp;</a>",
            Undumpable("""'<?xml version="1.0"?><a/>'"""),
            Undumpable("""E'<?xml version="1.0" encoding="UTF8"?>\\n<a/>'""")),
    *_types("search", "tsvector", "", "a:1A,2 b:16383", "'it''s' 'a b' é"),
    *_types("search", "tsquery", "", "a & b | !c", "a:*AB <2> é", "!!a",
            "(a | b) <-> c", Undumpable("'a & (b & c)'")),
    *_types("bits", "bit(3)", "000", "101", "111"),
    *_types("bits", "varbit; varbit(9)", "", "0", "101", "00000000",
            "111111111"),
    *_types("bits", "bit(1)", "0", "1"),
    *_types("network", "inet", "10.0.0.1", "10.0.0.1/8", "0.0.0.0/0", "::1",
            "::ffff:1.2.3.4", "2001:db8::1/64"),
    *_types("network", "cidr", "10.0.0.0/8", "10.0.0.1/32", "::/0"),
    *_types("hardware", "macaddr", "00:00:00:00:00:00", "08:00:2b:01:02:03"),
    *_types("hardware", "macaddr8", "08:00:2b:ff:fe:01:02:03",
            "ff:ff:ff:ff:ff:ff:ff:ff"),
    *_types("geometry", "point", "(0,0)", "(-0,0.30000000000000004)",
            "(1e-7,0)", "(NaN,Infinity)", "(1.7976931348623157e308,5e-324)"),
    *_types("geometry", "lseg; box", "(0,0),(1,1)", "(1,0),(0,1)",
            "(0.30000000000000004,2),(-1e-7,-0)"),
    *_types("geometry", "line", "{1,-1,0}", "{2,-2,0}",
            "{0.30000000000000004,1,1e-300}"),
    *_types("geometry", "path", "[(0,0),(1,1)]", "((0,0),(1,1),(2,0))",
            "((0.30000000000000004,0))"),
    *_types("geometry", "polygon", "((0,0),(1,1),(2,0))",
            "((1,1),(2,0),(0,0))", "((0.30000000000000004,0))"),
    *_types("geometry", "circle", "<(0,0),1>", "<(5,5),1>",
            "<(0.1,0),0.30000000000000004>"),
    *_types("range", "int4range; int8range", "empty", "(,)", "[1,2]", "(,0)",
            "[-2147483648,2147483647)"),
    *_types("range", "numrange; kinds.floatrange", "empty", "(,)",
            "[1.0,2.50]", "(0.30000000000000004,1)", "[-Infinity,NaN]"),
    *_types("range", "daterange; tsrange; tstzrange", "empty", "(,infinity]",
            "[2024-01-02,2024-03-04)", '["0044-03-15 BC",)',
            '["2024-10-27 00:30","2024-10-27 01:30:00.5"]'),
    *_types("range", "int4multirange; int8multirange; nummultirange", "{}",
            "{(,)}", "{[1,2],[5,7)}"),
    *_types("range", "datemultirange; tsmultirange; tstzmultirange", "{}",
            "{(,2024-01-02),[2024-03-04,infinity]}", "{[2024-02-01,)}"),
    *_types("system", "pg_lsn", "0/0", "16/B374D848", "FFFFFFFF/FFFFFFFF"),
    *_types("system", "tid", "(0,0)", "(4294967295,65535)"),
    *_types("system", "xid; cid", "0", "3", "4294967295"),
    *_types("system", "xid8", "0", "3", "18446744073709551615"),
    *_types("system", "pg_snapshot; txid_snapshot", "1:1:", "10:20:10,14,15"),
    *_types("system", "aclitem", "app=r*w/postgres", "=X/app"),
    *_types("vector", "int2vector; oidvector", "1", "1 2 3", "0 0"),
    *_types("reg", "regclass", "pg_class", "kinds.target", "public.target",
            "-", "4000000000"),
    *_types("reg", "regtype", "int4", '"char"', "bpchar", "bit",
            "kinds.mood[]", "kinds.target", "public.target", "-"),
    *_types("reg", "regproc", "now", "kinds.f", "public.f", "-",
            Undumpable("'abs(int4)'::regprocedure")),
    *_types("reg", "regprocedure", "abs(int4)", "kinds.f()", "public.f()"),
    *_types("reg", "regoper", "||/", "0",
            Undumpable("'+(int4,int4)'::regoperator")),
    *_types("reg", "regoperator", "+(int4,int4)", "-(NONE,int8)", "0"),
    *_types("reg", "regconfig", "english", "simple"),
    *_types("reg", "regdictionary", "english_stem", "simple"),
    *_types("reg", "regnamespace", "public", "kinds", "-"),
    *_types("reg", "regrole", "app", "postgres", "-"),
    *_types("reg", "regcollation", '"C"', '"POSIX"', '"default"'),
]

TYPES = {each.name: each for each in [
    *BUILT_IN,
    *_types("enum", "kinds.mood", "calm", "NULL", "", 'a,"b" {c}', "é", "1"),
    *_types("enum", "kinds.temper", "1", "calm", "cross"),
    *_types("number", "kinds.positive", "1", "2", "1.50", "1e-20", "123456.7"),
]}

# The new type, and its USING over the column "v". In those below, OLD stands
# for the column's type, and VALUE for one of that type's values.
Conversion = tuple[str, str | None]

ANY_CONVERSIONS: list[Conversion] = [
    ("text", None), ("varchar(4)", "v::varchar(4)"), ("text", "md5(v::text)"),
    ("text", "upper(v::text)"), ("int4", "length(v::text)"),
    ("bool", "v IS NULL"), ("jsonb", "to_jsonb(v)"), ("json", "to_json(v)"),
    ("OLD[]", "ARRAY[v]"), ("OLD", "NULL"), ("OLD", "VALUE"),
    ("OLD", "coalesce(v, VALUE)"), ("OLD", "v::text::OLD"),
    # Over other columns.
    ("OLD", "CASE WHEN n % 2 = 0 THEN v END"), ("int8", "n * 2"),
    ("text", "concat(v, note)"), ("text", "k::text"),
    # Volatile.
    ("uuid", "gen_random_uuid()"), ("timestamptz", "clock_timestamp()"),
    ("text", "v::text || left(random()::text, 0)"),
    ("OLD", "CASE WHEN n % 2 = 0 AND random() < 2 THEN v ELSE VALUE END"),
]

FAMILY_CONVERSIONS: dict[str, list[Conversion]] = {
    "number": [
        ("OLD", "v + 1"), ("OLD", "v - 1"), ("OLD", "-v"), ("OLD", "v * 100"),
        ("OLD", "v / 2"), ("int8", "v * 100"), ("numeric", "v / 100.0"),
        ("numeric", "round(v::numeric, 1)"), ("bool", "v <> 0"),
        ("timestamptz", "to_timestamp(v)"), ("interval", "v * interval '1s'")],
    "string": [
        ("OLD", "upper(v)"), ("OLD", "btrim(v)"), ("OLD", "nullif(v, '')"),
        ("text", "v || 'x'"), ("bytea", "convert_to(v, 'UTF8')"),
        ("text[]", "string_to_array(v, ' ')"),
        ("tsvector", "to_tsvector('simple', left(v, 99))"),
        *((name, f"v::{name}") for name in (
            "int4", "numeric", "float8", "inet", "date", "timestamptz", "bool",
            "jsonb", "kinds.mood", "money", "xml", "bytea", "interval"))],
    "time": [
        ("timestamptz", "v AT TIME ZONE 'UTC'"),
        ("timestamp", "v AT TIME ZONE 'Asia/Kolkata'"),
        ("OLD", "v + interval '1 day'"), ("OLD", "date_trunc('hour', v)"),
        ("numeric", "extract(epoch FROM v)"), ("OLD", "justify_interval(v)"),
        ("text", "to_char(v, 'YYYY-MM-DD')")],
    "boolean": [("int4", "v::int4"), ("OLD", "NOT v")],
    "bytes": [("text", "encode(v, 'hex')"), ("OLD", "substr(v, 2)")],
    "json": [("text", "v ->> 'b'"), ("OLD", "v -> 'a'"),
             ("numeric", "v::numeric")],
    "enum": [("kinds.temper", "v::text::kinds.temper"),
             ("kinds.mood", "v::text::kinds.mood")],
    "range": [("text", "lower(v)::text"), ("bool", "isempty(v)")],
    "reg": [("oid", None), ("int8", None)],
    "array": [("OLD", "v[:]"), ("OLD", "v || v"), ("text[]", "v::text[]"),
              ("int4", "cardinality(v)")],
}

SETTINGS = {
    "TimeZone": ("Europe/Berlin", "America/New_York", "Asia/Kolkata",
                 "Pacific/Apia", "Europe/Dublin"),
    "DateStyle": ("SQL, DMY", "SQL, MDY", "German", "Postgres, DMY",
                  "ISO, YMD"),
    "IntervalStyle": ("sql_standard", "iso_8601", "postgres_verbose"),
    "extra_float_digits": ("-15", "-3", "0", "3"),
    "bytea_output": ("escape",),
    "xmloption": ("document",),
    "xmlbinary": ("hex",),
    "search_path": ("", "kinds", "kinds, public", "public, pg_catalog"),
    "array_nulls": ("off",),
    "quote_all_identifiers": ("on",),
}

# The source of a locale, for localedef. A unit of money has no fractions in
# one, and three digits of them in the other.
MONETARY = """
LC_MONETARY
int_curr_symbol "XXX "
currency_symbol "{symbol}"
mon_decimal_point ","
mon_thousands_sep "."
mon_grouping 3
positive_sign ""
negative_sign "-"
int_frac_digits {digits}
frac_digits {digits}
p_cs_precedes 0
p_sep_by_space 1
n_cs_precedes 0
n_sep_by_space 1
p_sign_posn 1
n_sign_posn 1
END LC_MONETARY
"""
CURRENCIES = {"whole": {"symbol": "W", "digits": 0},
              "mills": {"symbol": "M", "digits": 3}}

"""Compare schemas as pg_dump prints them, less the extension itself."""

import difflib
import re

from harness import Server

# These settings come before an entry's heading, and are not the last entry's.
_ENTRY = re.compile(r"^(?=--\n-- Name: |SET default_table)", re.MULTILINE)
# Anything left in the vault is not matched, and so shows as a difference.
_EXTENSION = re.compile(
    r"--\n-- Name: (?:(?:EXTENSION |SCHEMA )?schemaevo;"
    r"|SCHEMA schemaevo_vault;|.*; Type: ACL; Schema: schemaevo;)")
_NOISE = re.compile(
    r"$|--( PostgreSQL database dump.*| Dumped .*)?$|\\(un)?restrict ")
_SEQUENCE_TYPES = ["    AS smallint", "    AS integer", None]


def dump_schema(server: Server, database: str) -> list[str]:
    dump = server.run("pg_dump", "--schema-only", database).stdout
    return [line
            for entry in _ENTRY.split(dump) if not _EXTENSION.match(entry)
            for line in entry.splitlines() if not _NOISE.match(line)]


def _sequence_types(schema: list[str]) -> dict[str, str | None]:
    """For each CREATE SEQUENCE line, its AS line. A bigint has none."""
    return {line: following if following in _SEQUENCE_TYPES else None
            for line, following in zip(schema, schema[1:])
            if line.startswith(("CREATE SEQUENCE ",
                                "CREATE UNLOGGED SEQUENCE "))}


def with_widened_sequences(stock: list[str], guarded: list[str]) -> list[str]:
    """Stock's schema, with each sequence at least as wide as the guarded one.

    The gate widens a serial column's sequence with the column, unlike stock.
    """
    narrow, wide = _sequence_types(stock), _sequence_types(guarded)
    lines = [max(line, wide.get(before, line), key=_SEQUENCE_TYPES.index)
             if narrow.get(before) else line
             for before, line in zip(["", *stock], stock)]
    return [line for line in lines if line is not None]


def difference(stock: list[str], guarded: list[str]) -> str:
    """A unified diff, which is empty if the two are equal."""
    return "\n".join(difflib.unified_diff(stock, guarded, "stock", "guarded",
                                          lineterm=""))

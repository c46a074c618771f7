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


def dump_schema(server: Server, database: str) -> list[str]:
    dump = server.run("pg_dump", "--schema-only", database).stdout
    return [line
            for entry in _ENTRY.split(dump) if not _EXTENSION.match(entry)
            for line in entry.splitlines() if not _NOISE.match(line)]


def difference(stock: list[str], guarded: list[str]) -> str:
    """A unified diff, which is empty if the two are equal."""
    return "\n".join(difflib.unified_diff(stock, guarded, "stock", "guarded",
                                          lineterm=""))

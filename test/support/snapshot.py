"""A database as text to compare, the extension's own objects included."""

import difflib

from harness import Server

# pg_dump leaves out an extension's objects, so in a copy they are cut loose.
_DISOWN = """
    DELETE FROM pg_depend WHERE deptype = 'e' AND refobjid = (
        SELECT oid FROM pg_extension WHERE extname = 'schemaevo');
    DELETE FROM pg_init_privs WHERE privtype = 'e';
    UPDATE pg_extension SET extconfig = NULL, extcondition = NULL
"""

_MEMBERSHIP = """
    SELECT 'member: ' || pg_describe_object(classid, objid, objsubid)
    FROM pg_depend JOIN pg_extension AS e ON e.oid = refobjid
    WHERE deptype = 'e' AND extname = 'schemaevo'
    UNION ALL
    SELECT format('dumped: %s %s', relid::regclass, condition)
    FROM pg_extension, unnest(extconfig, extcondition) AS c(relid, condition)
    WHERE extname = 'schemaevo'
    UNION ALL
    SELECT 'version: ' || extversion FROM pg_extension
    WHERE extname = 'schemaevo'
    ORDER BY 1
"""


def _dump(server: Server, *options: str) -> list[str]:
    """Without the comments, and the random key of psql's restricted mode."""
    text = server.run("pg_dump", *options, "snapshot").stdout
    return [line for line in text.splitlines()
            if line and not line.startswith(("--", "\\restr", "\\unrestr"))]


class Snapshot:
    def __init__(self, server: Server, database: str) -> None:
        self.schema = server.sql(_MEMBERSHIP, database).splitlines()
        server.run("createdb", "--template", database, "snapshot")
        server.sql(_DISOWN, "snapshot")
        self.schema += _dump(server, "--schema-only")
        self.rows = sorted(_dump(server, "--data-only", "--inserts"))
        server.run("dropdb", "snapshot")


def difference(one: list[str], other: list[str]) -> str:
    return "\n".join(difflib.unified_diff(one, other, lineterm=""))


def assert_same(one: list[str], other: list[str]) -> None:
    if one != other:
        raise AssertionError(difference(one, other))

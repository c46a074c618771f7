"""A backend's memory over a long stream of governed statements.

Stock grows too, as its caches fill and a transaction's invalidations queue up,
so the figure to watch is the difference.
"""

from harness import Installation, Server

from . import connect, print_table, require, scaled, stock_and_guarded

TABLES = scaled(1000)
PASSES = 25
MEASURED_AFTER = (1, 5, 15, 25)

STATEMENTS = ("ALTER TABLE {table} ADD c{n} varchar(10)",
              "ALTER TABLE {table} ALTER c{n} TYPE varchar(20)",
              "ALTER TABLE {table} ALTER c{n} SET NOT NULL",
              "ALTER TABLE {table} ALTER c{n} DROP NOT NULL")


def kilobytes(server: Server, prefix: str, one_transaction: bool) -> list[int]:
    tables = [f"{prefix}{n}" for n in range(TABLES)]
    server.sql("".join(f"CREATE TABLE {table} (id int);" for table in tables))
    cursor = connect(server)
    readings = []
    if one_transaction:
        cursor.execute("BEGIN")
    for n in range(1, PASSES + 1):
        for table in tables:
            for statement in STATEMENTS:
                cursor.execute(statement.format(table=table, n=n))
        if n in MEASURED_AFTER:
            cursor.execute("SELECT sum(used_bytes)::bigint / 1024 "
                           "FROM pg_backend_memory_contexts")
            readings.append(cursor.fetchone()[0])
    if one_transaction:
        cursor.execute("COMMIT")
    cursor.connection.close()
    return readings


def main() -> None:
    with (Installation() as installation,
          stock_and_guarded(installation) as servers):
        for title, prefix in (("many transactions", "many"),
                              ("one transaction", "one")):
            stock, guarded = (kilobytes(server, prefix, prefix == "one")
                              for server in servers.values())
            require(servers["schemaevo"], "SELECT count(*) FROM "
                    f"schemaevo.changes WHERE table_name ~ '^public.{prefix}'",
                    PASSES * TABLES * len(STATEMENTS))
            print_table(
                f"Memory in use, in {title}",
                ["Statements", "stock", "schemaevo", "Difference"],
                ([f"{n * TABLES * len(STATEMENTS):,}", f"{theirs:,} kB",
                  f"{ours:,} kB", f"{ours - theirs:,} kB"]
                 for n, theirs, ours in zip(MEASURED_AFTER, stock, guarded)))


if __name__ == "__main__":
    main()

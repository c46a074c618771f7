"""What preview() costs, against a plain scan of the same table."""

from functools import partial

from harness import Installation, Server

from . import (CREATE_APP, QUIET_SERVER, connect, interleave, peak_of,
               print_table, private_kilobytes, report, require, scaled, timed)

ROWS = scaled(1_000_000)

# The subcommands, and the rows that they alter and refuse.
CHANGES = {
    "bigint to int, which all rows pass": ("ALTER qty TYPE int", 0, 0),
    "text cut short in every row":
        ("ALTER code TYPE varchar(8) USING code::varchar(8)", ROWS, 0),
    "text to int, an error in every row":
        ("ALTER code TYPE int USING (code || 'x')::int", 0, ROWS),
    "a new key on text":
        ("DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (code)", 0, 0),
}


def measure(server: Server) -> None:
    server.sql(CREATE_APP + "CREATE EXTENSION schemaevo")
    cursor = connect(server, user="app")
    cursor.execute(f"""
        CREATE TABLE t AS
        SELECT n AS id, n::bigint AS qty, md5(n::text) AS code
        FROM generate_series(1, {ROWS}) AS n;
        ALTER TABLE t ADD PRIMARY KEY (id);
        SET max_parallel_workers_per_gather = 0""")
    cursor.execute("VACUUM t")

    queries = {"a plain scan": "SELECT count(code) FROM t"}
    for name, (commands, altered, refused) in CHANGES.items():
        cursor.execute("SELECT max(proposal_id) FROM schemaevo.propose(%s)",
                       [f"ALTER TABLE t {commands}"])
        queries[name] = ("SELECT rows_altered || ' ' || rows_refused"
                         f" FROM schemaevo.preview({cursor.fetchone()[0]})")
        require(server, queries[name], f"{altered} {refused}")

    report(f"Previewing a change to {ROWS:,} rows", interleave(
        {name: partial(timed, cursor, query)
         for name, query in queries.items()}, rounds=5))

    peaks = []
    for name, query in queries.items():
        fresh = connect(server, user="app")
        probe = partial(private_kilobytes, fresh.connection.get_backend_pid())
        _, peak = peak_of(probe, 0.005, partial(timed, fresh, query))
        peaks.append([name, f"{peak / 1024:.0f} MB"])
    print_table("The backend's memory meanwhile", ["", "Peak"], peaks)


def main() -> None:
    with (Installation() as installation,
          Server(installation, **QUIET_SERVER) as server):
        measure(server)


if __name__ == "__main__":
    main()

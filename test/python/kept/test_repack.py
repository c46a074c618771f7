"""pg_repack keeps each value in its column, under concurrent writes."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.database import Database
from support.session import wait_until

ROWS = 20000


@pytest.fixture
def database(server):
    with Database.create(server, guarded=False) as created:
        if not created.server.installation.has_extension("pg_repack"):
            pytest.skip("pg_repack is not installed for this server")
        yield created


def write(session, stop, written):
    """Each change goes to a second table too, which is not repacked."""
    for n in itertools.count(1):
        if stop.is_set():
            return
        session.run("".join(f"""
            INSERT INTO {table} (id, a, b) VALUES ({ROWS + n}, 'a+', 'b+');
            UPDATE {table} SET b = 'b{n}!' WHERE id = {ROWS + n - 1};
            UPDATE {table} SET a = 'a{n}!' WHERE id = {n % ROWS};
            """ for table in ("item", "witness")))
        written.append(n)


def test_repack(database):
    owner = database.owner
    owner.run(f"""
        CREATE TABLE item (id int PRIMARY KEY, dropped text, a text,
                           retired text, archived text, b text);
        INSERT INTO item SELECT n, 'd' || n, 'a' || n, 'r' || n, 'x' || n,
                                'b' || n
        FROM generate_series(1, {ROWS}) AS n;
        CREATE TABLE witness (id int PRIMARY KEY, a text, retired text,
                              b text);
        INSERT INTO witness SELECT id, a, retired, b FROM item;
        ALTER TABLE item DROP dropped;""")
    database.admin.run("CREATE EXTENSION schemaevo")
    database.admin.run("CREATE EXTENSION pg_repack")
    owner.run("ALTER TABLE item DROP retired")
    database.admin.run("SELECT schemaevo.set_policy('drop_column', 'archive')")
    owner.run("ALTER TABLE item DROP archived")
    database.admin.run("SELECT schemaevo.reset_policy('drop_column')")

    facts = """SELECT (SELECT count(*) FROM schemaevo.changes),
                      (SELECT array_agg(id ORDER BY id) FROM schemaevo.kept)"""
    before = database.admin.run(facts)
    old_file = owner.value("SELECT pg_relation_filenode('item')")

    stop, written = threading.Event(), []
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write, database.session("app"), stop, written)
        try:
            wait_until(lambda: written or writer.done())
            at_start = len(written)
            database.server.run("pg_repack", "--no-kill-backend", "-t", "item",
                                database.name)
            assert len(written) > at_start
        finally:
            stop.set()
        writer.result()

    assert owner.value("SELECT pg_relation_filenode('item')") != old_file
    assert owner.run("""
        SELECT id FROM item FULL JOIN witness AS w USING (id)
        WHERE (item.a, item.retired, item.b)
              IS DISTINCT FROM (w.a, w.retired, w.b)""") == []
    assert database.admin.run(facts) == before
    assert database.pending() == []
    for column, prefix in (("retired", "r"), ("archived", "x")):
        assert database.kept_rows("public.item", column) == [
            {"id": n, column: f"{prefix}{n}"} for n in range(1, ROWS + 1)]
    owner.fails("SE003", "UPDATE item SET retired = 'new' WHERE id = 1")

    # The rows have been inserted anew, and are still the same rows.
    assert "left off" not in database.admin.value(
        "SELECT schemaevo.restore(id) FROM schemaevo.kept"
        " WHERE column_name = 'archived'")
    assert owner.count("item", "archived = 'x' || id") == ROWS

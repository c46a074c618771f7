import pytest

from harness import Server
from support.backfill import Conductor

# pause_at(id, n) stops a backfill at row n while someone holds advisory lock
# n. It polls, since a batch gives way when it has to wait for a lock.
TEMPLATE = """
    CREATE EXTENSION schemaevo;
    GRANT CREATE ON SCHEMA public TO app, dba;
    SELECT schemaevo.grant_admin('dba');
    CREATE FUNCTION pause_at(id bigint, n bigint) RETURNS bigint
    LANGUAGE plpgsql AS $$
    BEGIN
        WHILE id = n AND NOT pg_try_advisory_xact_lock_shared(n) LOOP
            PERFORM pg_sleep(0.005);
        END LOOP;
        RETURN id;
    END $$;
"""


@pytest.fixture(scope="session")
def backfill_server(installation):
    with Server(installation, autovacuum="off") as server:
        server.sql("CREATE ROLE app LOGIN; CREATE ROLE dba LOGIN;"
                   "CREATE DATABASE prepared")
        server.sql(TEMPLATE, "prepared")
        yield server


@pytest.fixture
def db(backfill_server):
    backfill_server.sql(
        "CREATE DATABASE test TEMPLATE prepared STRATEGY file_copy")
    database = Conductor(backfill_server, "test")
    yield database
    database.close()
    backfill_server.sql("DROP DATABASE test WITH (FORCE)")

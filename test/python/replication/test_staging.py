"""The manual's staging clone, of a database in the middle of a pipeline."""

from contextlib import closing

import pytest

from support.database import OWNER, Database
from support.pipeline import ITEM, ROWS, Link, Node, started
from support.recipes import recipe, recipes
from support.session import Session

pytestmark = pytest.mark.slow

PAGE = "staging.md"
RENAME = "ALTER TABLE item RENAME qty TO amount"
JOBS = "SELECT cardinality(schemaevo.agent_queue(true, true))"


def furnish(shop):
    """Kept data of each kind, a job for the agent, and open decisions."""
    shop.sql(f"SELECT schemaevo.grant_admin('{OWNER}')")
    shop.sql("""
        SELECT schemaevo.register_consumer('reports',
                                           repository => '/no/such/reports');
        CREATE PUBLICATION onward FOR TABLE item;
        SELECT schemaevo.publish('onward');
        CREATE TABLE person (id int PRIMARY KEY, a text, b text, c text);
        INSERT INTO person VALUES (1, 'hush', 'hush', 'hush');
        CREATE TABLE old AS TABLE person""", OWNER)
    shop.migrate("ALTER TABLE person DROP a; DROP TABLE old;"
                 "ALTER TABLE person ALTER c TYPE int USING length(c)")
    shop.sql("SELECT schemaevo.set_policy('drop_column', 'archive');"
             "ALTER TABLE person DROP b", OWNER)
    shop.approve(shop.owner.held(RENAME))
    shop.owner.held("ALTER TABLE item RENAME name TO title")
    shop.sql(f"SELECT schemaevo.open_window('{OWNER}', '1 hour', 'deploy')")
    assert len(shop.kept()) == 4 and shop.value(JOBS) > 0


def shell(server, script, user):
    server.run("sh", "-ec", script, env={**server.env, "PGUSER": user})


@pytest.mark.parametrize("way, user", [(0, OWNER), (1, "postgres")],
                         ids=["template", "dump"])
def test_a_clone_is_cut_off_and_keeps_nothing(installation, pair, way, user):
    with started(installation) as server:
        server.sql(f"ALTER ROLE {OWNER} CREATEDB;"
                   f"CREATE DATABASE shop OWNER {OWNER}")
        shop = Node(server, "shop")
        shop.sql("CREATE EXTENSION schemaevo")
        shop.sql(ITEM, OWNER)
        pair.source.sql(ITEM, OWNER)
        link = Link(pair.source, shop).publish("FOR TABLE item")
        link.subscribe().follow().sync()
        furnish(shop)
        shop.sql("ALTER DATABASE shop SET schemaevo.mode = off")

        link.stop()
        shop.disconnect()
        shell(server, recipes(PAGE, "Make the copy", "sh")[way], user)
        link.alter("ENABLE")
        server.sql(recipe(PAGE, "Clean it", "sql"), "staging", OWNER)

        assert "hush" not in server.run("pg_dump", "staging").stdout
        with Database(server, "staging") as staging:
            status = dict(staging.owner.run(
                "SELECT item, value FROM schemaevo.status()"))
            assert status["mode"] == "enforce"
            assert not [item for item in status
                        if item.startswith(("publication", "subscription"))]
            assert staging.kept() == staging.pending() == []
            assert staging.owner.value(JOBS) == 0
            staging.owner.held(RENAME)

        shell(server, recipe(PAGE, "Choose the mode", "sh"), "postgres")
        with closing(Session(server, "staging", OWNER)) as rehearsal:
            rehearsal.run(RENAME)
            assert rehearsal.log()[-1] == ("rename_column", "observed")

        pair.source.sql(ROWS, OWNER)
        link.agree()
        assert len(shop.kept()) == 4
        assert server.sql("SELECT count(*) FROM item", "staging") == "0"
        shop.sql(f"DROP SUBSCRIPTION {link.name}")
        shop.disconnect()
        assert not server.faults()

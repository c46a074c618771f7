"""Values in the vault, and transactions whose snapshots are older."""

from support.database import Database


def test_a_rewrite_follows_one_that_its_snapshot_does_not_see(server):
    with Database.create(server) as database:
        database.admin.run(
            "SELECT schemaevo.set_policy('drop_column', 'archive')")
        database.owner.run("""
            CREATE TABLE item (id int PRIMARY KEY, a int, b int, note text);
            INSERT INTO item VALUES (1, 2, 3, 'kept');
            ALTER TABLE item DROP note""")
        late = database.session("app")
        late.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        database.owner.run("ALTER TABLE item ALTER a TYPE bigint")
        late.run("ALTER TABLE item ALTER b TYPE bigint; COMMIT")

        database.admin.run("SELECT schemaevo.restore(id) FROM schemaevo.kept")
        assert database.owner.run("TABLE item") == [(1, 2, 3, "kept")]

"""The list of migration tools, across connections and dumps."""

from support.database import Database

LIST = "SELECT * FROM schemaevo.migration_tools ORDER BY 1, 2"
EDITS = """
    SELECT schemaevo.add_migration_tool('Flyway', 'flyway_schema_history');
    SELECT schemaevo.remove_migration_tool('knex')"""


def test_an_edit_reaches_open_connections(db: Database) -> None:
    db.owner.run("CREATE TABLE flyway_schema_history ();"
                 "ALTER TABLE item DROP qty")
    db.admin.run(EDITS)
    db.owner.run("ALTER TABLE item DROP note")
    assert db.owner.columns("item") == ["id", "qty"]


def test_edits_are_dumped(db: Database) -> None:
    defaults = db.admin.run(LIST)
    db.admin.run(EDITS)
    with Database.create(db.server, guarded=False) as copy:
        db.server.sql(db.server.run("pg_dump", db.name).stdout, copy.name)
        assert copy.admin.run(LIST) == db.admin.run(LIST) != defaults

"""A subcommand that the gate has never heard of does not pass as safe."""

from pathlib import Path

from support.modules import compile_module

SOURCE = Path(__file__).with_name("new_subcommand.c")
STATEMENT = "ALTER TABLE item ALTER COLUMN 2 SET STATISTICS 7"


def test_it_is_blocked_under_any_policy(installation, db):
    # Event triggers fire in the order of their names.
    db.admin.run("""
        SELECT schemaevo.set_policy(change_class, 'allow')
        FROM schemaevo.change_classes();
        CREATE FUNCTION new_subcommand() RETURNS event_trigger
            LANGUAGE C AS %s;
        CREATE EVENT TRIGGER first ON ddl_command_start
            WHEN TAG IN ('ALTER TABLE') EXECUTE FUNCTION new_subcommand()""",
                 compile_module(installation, SOURCE))

    proposal = db.owner.held(STATEMENT)
    assert db.admin.run("SELECT change_class, action FROM schemaevo.changes"
                        ) == [("unknown", "block")]
    db.admin.fails("22023", "SELECT schemaevo.approve(%s)", proposal)

    db.approve(proposal)
    db.owner.run(STATEMENT)
    assert db.owner.value("INSERT INTO item VALUES (2) RETURNING qty") == 7

"""A streaming standby shows the record, and enforces it once promoted."""

from harness import Server
from support import shop
from support.database import Database
from support.session import wait_until


def test_standby(installation):
    standby = Server(installation)
    try:
        with (Server(installation) as primary,
              Database.create(primary, guarded=False) as original):
            standby.init_as_standby(primary)
            standby.start()

            # All of it reaches the standby by streaming.
            state = shop.build(original)
            end = original.admin.value("SELECT pg_current_wal_lsn()")
            wait_until(lambda: standby.sql(
                f"SELECT pg_last_wal_replay_lsn() >= '{end}'") == "t")

            with Database(standby, original.name) as copy:
                shop.assert_same_state(copy, state)
                assert_read_only(copy, state)

                # Sessions that read the policy during recovery carry on.
                primary.stop("immediate")
                assert copy.admin.value("SELECT pg_promote()")
                shop.assert_same_state(copy, state)
                shop.assert_enforcing(copy, state)
    finally:
        standby.remove()


def assert_read_only(copy, state):
    rename = "ALTER TABLE customer RENAME city TO town"
    assert copy.owner.run(
        "SELECT change_class, action FROM schemaevo.explain(%s)", rename
    ) == [("rename_column", "confirm")]
    assert copy.admin.run("SELECT * FROM schemaevo.status()")
    dump = copy.server.run("pg_dump", "-U", "app", copy.name).stdout
    assert "\n_kept_value\t" in dump and "COPY schemaevo_vault.coupon" in dump

    copy.owner.fails("25006", rename)
    copy.owner.fails("25006", "SELECT * FROM schemaevo.propose(%s)", rename)
    copy.admin.fails("25006", "SELECT schemaevo.approve(%s)", state.waiting)
    copy.admin.fails("25006", "SELECT schemaevo.purge(%s, 'done')",
                     copy.kept_id("public.coupon"))

"""Setting up a plain source, calling catch_up(), and deciding what it asks."""

from functools import partial

import pytest

from support.pipeline import ITEM, ROWS
from support.plain import PlainLink
from support.session import Background, raises

pytestmark = pytest.mark.slow

RENAME = "ALTER TABLE item RENAME qty TO amount"
NEW_ROW = "INSERT INTO item VALUES (3, 'tea', 30)"


@pytest.mark.parametrize("source", ["plain", "installed", "sending"])
def test_an_empty_target_gets_its_first_tables(pair, source):
    if source == "plain":
        pair.source = pair.database(pair.source.server, extension=False)
    link = PlainLink(pair.source, pair.target)
    link.run(ITEM, ROWS, """
        CREATE SCHEMA till;
        CREATE DOMAIN till.cents AS int CHECK (VALUE > 0);
        CREATE TABLE till.sale (id int PRIMARY KEY, sum till.cents)
            PARTITION BY HASH (id);
        CREATE TABLE "Odd ' one" PARTITION OF till.sale
            FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        INSERT INTO till.sale VALUES (1, 5)""")
    link.publish("FOR TABLE item, till.sale")
    if source == "sending":
        pair.source.sql(f"SELECT schemaevo.publish('{link.name}')")
    link.subscribe("WITH (connect = false)").follow().catch_up()
    link.alter("ENABLE")
    link.agree("till.sale")
    link.run("ALTER TABLE item ADD n int DEFAULT 1", NEW_ROW)
    link.settle()
    link.agree()
    assert pair.target.admin.count(
        "schemaevo.received", "operation = 'add_column'") == 1


@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_without_numbers_a_rename_is_a_question(pair, decision):
    link = PlainLink.between(pair)
    pair.target.sql(f"SELECT schemaevo.unfollow('{link.name}')")
    link.run(RENAME, NEW_ROW)
    link.follow()
    link.asks("rename_column")
    link.decide(decision)
    link.settle()
    assert ("qty" in pair.target.columns()) == (decision == "reject")
    assert link.doubted() == [("item", "amount")]
    link.mend()
    link.same()


@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_a_rename_since_the_target_was_seeded_is_a_question(pair, decision):
    pair.source = pair.database(pair.source.server, extension=False)
    pair.both(ITEM)
    link = PlainLink(pair.source, pair.target).publish("FOR TABLE item")
    link.run(ROWS, RENAME, "ALTER TABLE item ADD note text")
    link.subscribe("WITH (connect = false)").follow().catch_up()
    assert link.pending() == ["rename_column"]
    assert list(pair.target.columns()) == ["id", "name", "qty", "note"]
    link.decide(decision)
    link.alter("ENABLE")
    link.settle()
    assert ("qty" in pair.target.columns()) == (decision == "reject")
    link.same()


def test_what_came_before_follow_is_mended_or_warned_of(pair):
    part = "CREATE TABLE {} PARTITION OF item FOR VALUES FROM ({}) TO ({})"
    link = PlainLink.between(
        pair, "FOR TABLE item WITH (publish_via_partition_root)",
        f"{ITEM} PARTITION BY RANGE (id); {part.format('low', 0, 3)};"
        f"{part.format('high', 10, 20)};"
        "ALTER TABLE item ADD CONSTRAINT stocked CHECK (qty > 0)")
    pair.target.sql(f"SELECT schemaevo.unfollow('{link.name}')")
    link.run(part.format("middle", 3, 10), "ALTER TABLE high RENAME TO top",
             "ALTER TABLE item DROP CONSTRAINT stocked, ADD n int", NEW_ROW)
    link.follow()
    warnings = "".join(pair.target.admin.notices)
    assert "DROP CONSTRAINT stocked" in warnings
    assert "ADD COLUMN" not in warnings
    link.settle()
    link.agree()


def test_a_restored_source_is_matched_by_names(pair):
    link = PlainLink.between(pair, rows="""
        ALTER TABLE item DROP qty; ALTER TABLE item ADD qty int;
        INSERT INTO item VALUES (1, 'mug', 10)""")
    copy = pair.database(pair.source.server, extension=False)
    link.stop()
    old, link.source = link.source, copy
    old.sql(f"SELECT pg_drop_replication_slot('{link.name}')")
    link.run("CREATE TABLE item (id int PRIMARY KEY, name varchar(20),"
             " amount int)", ROWS)
    link.publish("FOR TABLE item")
    copy.sql(f"SELECT pg_create_logical_replication_slot('{link.name}',"
             " 'pgoutput')")
    link.alter(f"CONNECTION '{copy.server.conninfo(copy.name)}'")
    link.alter("ENABLE")
    link.asks("rename_column")
    assert pair.target.value(
        "SELECT column_name FROM schemaevo.pending") == "qty"
    link.decide("reject")
    link.settle()
    assert pair.target.kept() == [("column", "public.item", "qty")]


@pytest.mark.parametrize("has_slot", [True, False])
def test_a_restored_target_goes_on_only_with_its_own_slot(pair, has_slot):
    link = PlainLink.between(pair)
    server = pair.target.server
    dump = server.run("pg_dump", pair.target.name).stdout
    link.stop()
    if has_slot:
        link.alter("SET (slot_name = none)")
    pair.target.sql(f"DROP SUBSCRIPTION {link.name}")
    link.run(RENAME, NEW_ROW)
    link.target = pair.database(server, extension=False)
    server.sql(dump, link.target.name)
    link.target.sql("CALL schemaevo.maintain()")
    assert has_slot == pair.source.admin.count(
        "pg_replication_slots", f"slot_name = '{link.name}'")
    if has_slot:
        link.alter("ENABLE")
        link.alter("REFRESH PUBLICATION WITH (copy_data = false)")
        assert link.settle(approving=True) == ["rename_column"]
        link.agree()
        assert link.doubted() == []
    else:
        link.alter("SET (slot_name = none)")


def test_the_ways_on_from_a_rejection(pair):
    link = PlainLink.between(pair)
    link.run(RENAME, NEW_ROW)
    for way in ("reconsider", "skip_change"):
        link.asks("rename_column")
        link.decide("reject")
        link.catch_up()
        assert "was rejected" in link.status() and not link.pending()
        if way == "reconsider":
            pair.target.sql(f"SELECT schemaevo.reconsider('{link.name}')")
    pair.target.sql("ALTER TABLE item ADD amount int, ALTER qty DROP NOT NULL;"
                    f"SELECT schemaevo.skip_change('{link.name}', 'test')")
    link.settle()
    link.mend()
    link.same()


def test_a_question_that_has_lapsed_is_withdrawn(pair):
    link = PlainLink.between(pair)
    link.run(RENAME)
    link.asks("rename_column")
    assert "rename" in str(pair.target.sql(
        f"SELECT difference FROM schemaevo.compare('{link.name}')"))
    link.run("ALTER TABLE item RENAME amount TO qty")
    link.settle()
    link.run(RENAME)
    link.asks("rename_column")
    pair.target.migrate(RENAME)
    link.settle()


def test_calls_take_turns_and_keep_out_of_the_lock_queue(pair):
    link = PlainLink.between(pair)
    reader = pair.target.session("app")
    reader.run("BEGIN; SELECT FROM item")
    link.run("ALTER TABLE item ADD n int DEFAULT 1", NEW_ROW)
    calls = [Background(partial(pair.target.session("postgres").run,
                                f"CALL schemaevo.catch_up('{link.name}')"))
             for _ in range(2)]
    pair.target.until(lambda: pair.target.admin.count(
        "pg_locks",
        "locktype IN ('virtualxid', 'object') AND NOT granted") == 2)
    assert pair.target.sql(
        "SET LOCAL lock_timeout = 1; SELECT count(*) FROM item") == [(2,)]
    reader.run("COMMIT")
    for call in calls:
        call.finish()
    link.agree()
    assert pair.target.admin.count("schemaevo.received") == 1


def test_maintain_goes_on_past_a_source_that_fails(pair):
    link = PlainLink.between(pair)
    broken = PlainLink(pair.source, pair.target, "a_broken_one")
    link.run("CREATE TABLE sale (id int)")
    broken.publish("FOR TABLE sale").subscribe(
        "WITH (connect = false, slot_name = none)").follow()
    broken.alter(f"CONNECTION '{pair.source.server.conninfo('nowhere')}'")
    link.run("ALTER TABLE item ADD n int", NEW_ROW)
    pair.target.sql("CALL schemaevo.maintain()")
    assert "a_broken_one" in "".join(pair.target.admin.notices)
    link.agree()
    with raises("08006", "could not connect"):
        broken.catch_up()


def test_ordinary_roles_suffice(pair, installation):
    pair.source = pair.database(pair.source.server, extension=False)
    link = PlainLink(pair.source, pair.target)
    link.run(ITEM, ROWS)
    link.publish("FOR TABLE item")
    role = link.name
    pair.source.sql(f"CREATE ROLE {role} LOGIN REPLICATION;"
                    f"GRANT SELECT ON item TO {role}")
    link.subscribe("WITH (connect = false)")
    reader = pair.source.server.conninfo(pair.source.name, role)
    link.alter(f"CONNECTION '{reader}'")
    if installation.major >= 16:
        link.alter("SET (password_required = false)")
    pair.target.sql(f"""
        CREATE ROLE {role} LOGIN SUPERUSER IN ROLE app;
        ALTER SUBSCRIPTION {link.name} OWNER TO {role};
        ALTER ROLE {role} NOSUPERUSER""")
    call = f"CALL schemaevo.catch_up('{link.name}')"
    with raises("42501", "permission denied"):
        pair.target.sql(call, role)
    pair.target.sql(f"SELECT schemaevo.grant_admin('{role}')")
    pair.target.sql(f"SELECT schemaevo.follow('{link.name}')", role)
    pair.target.sql(call, role)
    link.alter("ENABLE")
    link.agree()
    link.run(RENAME, NEW_ROW)
    pair.target.until(lambda: pair.target.sql(call, role) or link.pending())
    link.decide()
    pair.target.sql(call, role)
    link.agree()


def test_a_source_can_begin_to_send_messages(pair):
    pair.both(ITEM)
    link = PlainLink(pair.source, pair.target).publish("FOR TABLE item")
    link.subscribe().follow().sync()
    pair.source.sql(f"SELECT schemaevo.publish('{link.name}')")
    pair.source.migrate(ROWS + ";" + RENAME)
    link.asks("rename_column")
    with raises("55000", "has yet to catch up"):
        link.follow()
    link.settle(approving=True)
    link.follow()
    link.run("ALTER TABLE item ADD n int", NEW_ROW)
    link.agree()
    assert pair.target.admin.count("schemaevo.received") == 2


def test_a_column_that_the_source_retires_is_retired(pair):
    pair.both(ITEM)
    link = PlainLink(pair.source, pair.target).publish("FOR TABLE item")
    link.subscribe().follow().sync()
    link.run(ROWS, "ALTER TABLE item DROP qty")
    for _ in range(2):
        link.settle()
        assert pair.target.kept() == [("column", "public.item", "qty")]
        pair.source.sql(
            "SELECT schemaevo.purge(id, 'test') FROM schemaevo.kept")
    assert pair.target.value("SELECT sum(qty) FROM item") == 30


def test_a_table_that_is_off_the_list_is_not_passed_over_in_silence(pair):
    link = PlainLink.between(pair)
    pair.source.sql(f"ALTER PUBLICATION {link.name} DROP TABLE item")
    link.alter("REFRESH PUBLICATION")
    pair.source.sql(f"ALTER PUBLICATION {link.name} ADD TABLE item")
    link.run("ALTER TABLE item ADD n int", NEW_ROW)
    link.catch_up()
    assert "already has rows here" in link.status()
    pair.target.sql("TRUNCATE item")
    link.settle()
    link.agree()


def test_bad_calls(pair):
    link = pair.link()
    call = f"CALL schemaevo.catch_up('{link.name}')"
    with raises("25001", "transaction block"):
        pair.target.sql(f"SELECT; {call}")
    with raises("42704", "does not exist"):
        pair.target.sql("CALL schemaevo.catch_up('none')")
    with raises("22023", "subscription"):
        pair.target.sql("CALL schemaevo.catch_up(NULL)")
    pair.target.sql(f"SELECT schemaevo.unfollow('{link.name}')")
    with raises("55000", "does not follow"):
        pair.target.sql(call)
    pair.source.sql("CREATE PUBLICATION bare")
    link.alter("ADD PUBLICATION bare")
    with raises("55000", '"bare" does not carry'):
        link.follow()

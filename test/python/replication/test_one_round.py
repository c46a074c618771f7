"""A source's transaction takes one round of approvals on the target."""

import pytest

from support.pipeline import ITEM, ROWS

pytestmark = pytest.mark.slow

RENAME = "ALTER TABLE item RENAME qty TO amount;"
NARROW = "ALTER TABLE item ALTER amount TYPE smallint;"
RETITLE = "ALTER TABLE item RENAME name TO title;"
DEPLOY = (RENAME + "INSERT INTO item VALUES (3, 'tea', 30);" + NARROW + """
    ALTER TABLE item RENAME TO product; UPDATE product SET amount = amount + 1;
    ALTER TABLE product ALTER amount TYPE int USING amount * 100;
    ALTER TABLE product ADD code int; UPDATE product SET code = -id;
    ALTER TABLE product DROP CONSTRAINT item_pkey, ADD PRIMARY KEY (id, name);
    CREATE TABLE part (id int PRIMARY KEY, a int);
    INSERT INTO part VALUES (1, 1); ALTER TABLE part RENAME a TO b""")


def pending(node):
    """What is pending, once anything is."""
    return [row for row, in node.until(lambda: node.sql(
        "SELECT change_class FROM schemaevo.pending ORDER BY id"))]


def decide(node, call, condition="true"):
    node.sql(f"SELECT schemaevo.{call}(id, 'test') FROM schemaevo.pending"
             f" WHERE {condition}")


def retry(link, times=3):
    """Wait until the subscription has failed some more times."""
    query = ("SELECT apply_error_count FROM pg_stat_subscription_stats"
             f" WHERE subname = '{link.name}'")
    goal = link.target.value(query) + times
    link.target.until(lambda: link.target.value(query) >= goal)


def statuses(node):
    return [row for row, in node.sql(
        "SELECT status FROM schemaevo.proposals ORDER BY id")]


def test_changes_that_depend_on_each_other(pair):
    link = pair.link("FOR TABLES IN SCHEMA public")
    before = pair.target.rows()
    pair.source.migrate(DEPLOY)
    assert pending(pair.target) == [
        "rename_column", "narrow_type", "rename_table", "convert_type",
        "change_key", "rename_column"]
    ids = "SELECT last_value FROM schemaevo._id"
    drawn = pair.target.value(ids)
    retry(link)
    assert pair.target.value(ids) == drawn, "a retry has looked ahead"

    decide(pair.target, "approve", "change_class <> 'convert_type'")
    link.held("convert_type")
    assert pair.target.rows() == before
    link.approve("convert_type")
    link.agree("product")
    link.agree("part")
    assert statuses(pair.target) == 6 * ["applied"]


def test_large_table_is_neither_rewritten_nor_written(pair):
    link = pair.link(schema=ITEM + "; CREATE TABLE line (item int"
                     " REFERENCES item)")
    pair.target.sql("""
        INSERT INTO line VALUES (1);
        SELECT schemaevo.set_policy('long_lock', 'confirm');
        CREATE SEQUENCE seen; GRANT ALL ON seen TO app;
        CREATE FUNCTION see() RETURNS boolean LANGUAGE sql
            RETURN nextval('seen') > 0;
        ALTER TABLE item ADD CHECK (qty IS NULL OR see()) NOT VALID;
        ALTER TABLE item VALIDATE CONSTRAINT item_qty_check;"""
                    f"ALTER DATABASE {pair.target.name}"
                    " SET schemaevo.large_table = 0")
    link.stop()
    link.alter("ENABLE")
    seen = pair.target.value("SELECT last_value FROM seen")
    pair.source.migrate("""
        ALTER TABLE item ALTER qty TYPE int USING qty * 2;
        INSERT INTO item VALUES (3, 'tea', 30);
        ALTER TABLE item ALTER qty TYPE bigint;
        ALTER TABLE item ALTER id TYPE bigint;""" + RETITLE)
    assert pending(pair.target) == ["convert_type", "long_lock",
                                    "rename_column"]
    assert pair.target.value("SELECT last_value FROM seen") == seen
    decide(pair.target, "approve")
    link.agree()


def test_retry_does_not_repeat_the_changes_before_a_held_one(pair):
    link = pair.link()
    pair.source.migrate("ALTER TABLE item ALTER id TYPE bigint;" + RENAME)
    proposal = link.held("rename_column")
    retry(link)
    ids = "SELECT last_value FROM schemaevo._id"
    drawn, status = pair.target.value(ids), link.status()
    retry(link)
    assert pair.target.value(ids) == drawn
    assert f"approve({proposal})" in status and link.status() == status
    pair.target.sql("SELECT schemaevo.set_policy('rename_column', 'allow')")
    link.agree()


def test_reader_cuts_it_short(pair):
    link = pair.link("FOR TABLE item, log",
                     ITEM + "; CREATE TABLE log (a int)")
    pair.target.sql(f"ALTER DATABASE {pair.target.name}"
                    " SET schemaevo.blocking_timeout = '100ms'")
    link.stop()
    link.alter("ENABLE")
    # Rows that never end, as far as the worker can tell.
    pair.target.sql("BEGIN; LOCK log", "app")
    pair.source.migrate(RENAME + NARROW + "INSERT INTO log VALUES (1)")
    pair.target.until(lambda: pair.target.value(
        "SELECT count(*) FROM pg_locks WHERE NOT granted"))
    assert len(pair.target.rows()) == 2
    assert pending(pair.target) == ["rename_column", "narrow_type"]
    pair.target.sql("COMMIT", "app")
    decide(pair.target, "approve")
    link.agree()


def test_deferred_trigger_that_catches_an_error(pair):
    """Its rollback must not take the origin past the transaction."""
    link = pair.link("FOR TABLE item, log",
                     ITEM + "; CREATE TABLE log (a int)")
    pair.target.sql("""
        CREATE TABLE seen (a int PRIMARY KEY); INSERT INTO seen VALUES (1);
        CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO public.seen VALUES (new.a); RETURN NULL;
        EXCEPTION WHEN unique_violation THEN RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER see AFTER INSERT ON log INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION see();
        ALTER TABLE log ENABLE ALWAYS TRIGGER see, OWNER TO postgres""")
    pair.source.migrate("INSERT INTO log VALUES (1);" + RENAME)
    pair.target.until(lambda: statuses(pair.target))
    assert statuses(pair.target) == ["pending"]
    link.approve("rename_column")
    link.agree("log")
    # Nor may the commit leave the origin behind.
    link.stop()
    link.alter("ENABLE")
    link.agree("log")
    link.agree()


def test_rejections(pair):
    link = pair.link()
    pair.source.migrate(RENAME + NARROW + RETITLE)
    pending(pair.target)
    decide(pair.target, "reject")
    link.waits("was rejected")
    pair.target.sql(f"SELECT schemaevo.reconsider('{link.name}')")
    assert pending(pair.target) == 2 * ["rename_column"]
    decide(pair.target, "approve")
    link.agree()
    assert pair.target.columns()["amount"] == "integer"


def test_denial_ends_the_round(pair):
    link = pair.link()
    pair.target.sql("SELECT schemaevo.set_policy(c, 'deny') FROM"
                    " unnest('{narrow_type, rename_table}'::text[]) AS c")
    pair.source.migrate(RENAME + NARROW + RETITLE
                        + "ALTER TABLE item RENAME TO product")
    assert pending(pair.target) == 2 * ["rename_column"]
    decide(pair.target, "approve")
    link.waits("is denied")
    assert "qty" in pair.target.columns()


def test_what_a_skip_makes_needless_is_withdrawn(pair):
    link = pair.link()
    pair.source.migrate(RENAME + NARROW)
    assert len(pending(pair.target)) == 2
    link.waits("approve(")
    pair.target.sql("ALTER TABLE item ADD amount smallint,"
                    " ALTER qty DROP NOT NULL;"
                    f"SELECT schemaevo.skip_change('{link.name}', 'by hand')")
    link.sync()
    assert statuses(pair.target) == ["rejected", "stale"]
    assert pair.target.sql("TABLE schemaevo.pending", "app") == []


def test_max_pending_makes_rounds(pair):
    pair.target.sql(f"ALTER DATABASE {pair.target.name}"
                    " SET schemaevo.max_pending = 2")
    link = pair.link()
    pair.source.migrate(RENAME + NARROW + RETITLE)
    assert pending(pair.target) == ["rename_column", "narrow_type"]
    decide(pair.target, "approve")
    link.approve("rename_column")
    link.agree()


def test_replacement_and_swap(pair):
    link = pair.link("FOR TABLES IN SCHEMA public", ITEM, ROWS)
    pair.source.migrate(RETITLE + """
        ALTER TABLE item DROP qty, ADD amount int;
        ALTER TABLE item RENAME amount TO stock;
        CREATE TABLE next (id int PRIMARY KEY, title varchar(9), stock int);
        INSERT INTO next VALUES (7, 'new', 7);
        ALTER TABLE item RENAME TO item_old;
        ALTER TABLE next RENAME TO item""")
    assert pending(pair.target)[:3] == ["rename_column", "replace_column",
                                        "rename_column"]
    decide(pair.target, "approve")
    link.agree()


def test_dropped_subscription_leaves_no_proposal(pair):
    link = pair.link()
    pair.source.migrate(RENAME + NARROW)
    pending(pair.target)
    pair.target.sql(f"DROP SUBSCRIPTION {link.name}")
    assert statuses(pair.target) == 2 * ["stale"]

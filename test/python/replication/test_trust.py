"""A source has no more say than the subscription's owner and the policy."""

import json
import uuid

import pytest

from support.pipeline import ITEM, ROWS, Link
from support.session import raises

pytestmark = pytest.mark.slow


def post(link, **body):
    """Send a message that the extension itself would not."""
    message = json.dumps({"format": 1, "id": str(uuid.uuid4()), "lsn": "0/1",
                          "tables": ["public.item"], **body})
    link.source.sql(f"SELECT schemaevo._pipeline_post('{link.name}',"
                    f" $message${message}$message$)")


def column(**fields):
    return {"name": "x", "type": "text", "is_sent": True, "not_null": False,
            "old_rows": "same", **fields}


def test_statements_run_as_the_table_s_owner(pair):
    link = pair.link()
    pair.source.sql("ALTER TABLE item ADD x int")
    link.sync()
    assert pair.target.sql(
        "SELECT DISTINCT role_name FROM schemaevo.changes") == [("app",)]


@pytest.mark.parametrize("expression", [
    "schemaevo.set_policy('rename_column', 'allow')::text",
    "current_setting('data_directory')", "(SELECT 'x')", "public.own()",
    "'a'); CREATE TABLE public.made (); --"])
def test_only_harmless_expressions_are_run(pair, expression):
    link = pair.link()
    pair.target.sql("CREATE FUNCTION own() RETURNS text IMMUTABLE RETURN 'x';"
                    "ALTER TABLE item OWNER TO postgres;"
                    "SELECT schemaevo.set_policy('convert_type', 'allow')")
    post(link, operation="add_column", adds=[column(default=expression)])
    post(link, operation="convert_type", settings={},
         columns=[column(name="qty", old_type="integer", using=expression)])
    link.sync()
    assert pair.target.sql("SELECT FROM pg_attrdef"
                           " WHERE adrelid = 'item'::regclass") == []
    assert pair.target.sql("SELECT DISTINCT x, qty FROM item") == [
        (None, None)]


@pytest.mark.parametrize("body, words", [
    ({"format": 2, "operation": "add_column"}, "format 2"),
    ({"operation": "dance"}, "does not know: dance"),
    ({"operation": "add_column", "adds": [column(type="int, DROP qty")]},
     "syntax error"),
    ({"operation": "create_table", "table": "schemaevo.t"},
     'anything in schema "schemaevo"'),
    ({"operation": "step_aside", "column": "qty", "new_name": "n"},
     "waiting for schemaevo.approve")])
def test_bad_message_waits_and_can_be_skipped(pair, body, words):
    link = pair.link()
    post(link, **body)
    pair.source.sql("UPDATE item SET qty = 0")
    link.waits(words)
    if "adds" in body:
        pair.target.sql("ALTER TABLE item ADD x int")
    pair.target.sql(f"SELECT schemaevo.skip_change('{link.name}', 'test')")
    link.sync()
    assert pair.target.value("SELECT sum(qty) FROM item") == 0


def test_tables_outside_the_subscription_are_out_of_reach(pair):
    link = pair.link()
    pair.target.sql("CREATE TABLE own AS SELECT 1 AS id")
    for name in ("schemaevo._change", "pg_catalog.pg_class", "public.own"):
        post(link, operation="drop_table", tables=[name], table=name)
        post(link, operation="create_table", table=name, is_new=True)
    link.waits("already has rows here")
    pair.target.sql(f"SELECT schemaevo.skip_change('{link.name}', 'test')")
    link.sync()
    assert pair.target.rows("own") == [{"id": 1}]
    assert pair.target.sql(
        "SELECT srrelid::regclass::text FROM pg_subscription_rel ORDER BY 1"
    ) == [("item",), ("schemaevo._outbox",)]


def test_drop_and_restore_are_no_way_round_a_rename(pair):
    link = pair.link()
    post(link, operation="drop_column",
         drops=[{"name": "qty", "type": "integer", "sent_as": "qty"}])
    post(link, operation="restore_column", column="qty", new_name="amount")
    link.approve("rename_column")
    link.sync()
    assert pair.target.value("SELECT sum(amount) FROM item") == 30


def test_source_cannot_close_a_seam_that_arose_on_the_target(pair):
    link = pair.link()
    post(link, operation="add_column", adds=[column(old_rows="differ")])
    for name in ("x", "qty"):
        post(link, operation="open_seam", column=name, reason="test")
        post(link, operation="close_seam", column=name, cause="replication")
    link.sync()
    assert pair.target.open_seams() == [("x", "replication")]


def test_denied_change_waits_for_the_policy(pair):
    link = pair.link()
    pair.target.sql("SELECT schemaevo.set_policy('add_column', 'deny')")
    pair.source.sql("ALTER TABLE item ADD x int")
    link.waits("is denied")
    pair.target.sql("SELECT schemaevo.reset_policy('add_column')")
    link.agree()


@pytest.mark.parametrize("default", ["random()", "nullif(1, 1)"])
def test_default_is_judged_even_if_no_value_is_sent(pair, default):
    link = pair.link()
    pair.target.sql(
        "SELECT schemaevo.set_policy('add_column_default', 'confirm')")
    pair.source.sql(f"ALTER TABLE item ADD x float8 DEFAULT {default}")
    link.approve("add_column_default")
    link.sync()
    defaults = ("SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef"
                " WHERE adrelid = 'item'::regclass")
    assert pair.target.sql(defaults) == pair.source.sql(defaults)


def test_nobody_writes_to_the_outbox(pair):
    with raises("42501", "only a subscription"):
        pair.source.sql("INSERT INTO schemaevo._outbox VALUES ('p', 1, '{}')")


def test_subscription_of_an_ordinary_role(pair, installation):
    pair.both(ITEM)
    link = Link(pair.source, pair.target).publish("FOR TABLE item")
    link.subscribe("WITH (enabled = false)")
    pair.source.sql(f"CREATE ROLE {link.name} LOGIN REPLICATION;"
                    f"GRANT SELECT ON item TO {link.name}")
    reader = pair.source.server.conninfo(pair.source.name, link.name)
    link.alter(f"CONNECTION '{reader}'")
    if installation.major >= 16:
        link.alter("SET (password_required = false, run_as_owner = true)")
    pair.target.sql(f"""
        CREATE ROLE {link.name} LOGIN SUPERUSER;
        ALTER SUBSCRIPTION {link.name} OWNER TO {link.name};
        ALTER ROLE {link.name} NOSUPERUSER;
        GRANT ALL ON item TO {link.name}""")
    link.follow().alter("ENABLE")
    pair.source.sql(ROWS)
    link.agree()
    pair.source.sql("ALTER TABLE item ADD x int")
    link.waits('must be owner of table "public.item"')
    pair.target.sql(f"GRANT app TO {link.name}")
    link.agree()
    pair.source.migrate("ALTER TABLE item RENAME x TO y")
    link.approve("rename_column")
    pair.source.sql("ALTER TABLE item ADD z float8 DEFAULT random()")
    link.sync()
    pair.source.sql("ALTER TABLE item ENABLE ROW LEVEL SECURITY")
    with raises("08006", "row-level security"):
        pair.target.fill_from_source("z")
    pair.source.sql("ALTER TABLE item DISABLE ROW LEVEL SECURITY")
    pair.target.fill_from_source("z")
    link.agree()


def test_only_the_application_s_types_are_renamed(pair):
    link = pair.link()
    pair.target.sql("ALTER TABLE item OWNER TO postgres")
    post(link, operation="rename_type", column="qty", object="int4",
         new_name="public.whole")
    link.sync()
    assert pair.target.columns()["qty"] == "integer"
    assert pair.target.value("SELECT to_regtype('whole')") is None

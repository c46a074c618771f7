"""A database with every kind of stored state, and checks for a copy of it."""

from dataclasses import dataclass
from typing import Any

from .database import Database

# Really dropped columns come first, so that a dump renumbers the others.
_TABLES = """
    CREATE TYPE mood AS ENUM ('calm', 'cross');
    CREATE TABLE customer (
        gone int, id int PRIMARY KEY, fax text NOT NULL, name text, mood mood,
        phone text, city text);
    CREATE INDEX customer_fax ON customer (fax);
    CREATE TABLE item (
        gone int, id int PRIMARY KEY, qty int, price numeric(8, 3), note text,
        sku text);
    CREATE TABLE coupon (
        gone int, id serial PRIMARY KEY, customer_id int REFERENCES customer);
    -- With a key, pg_restore --clean would fail on stock too.
    CREATE TABLE event (gone int, id int, payload text)
        PARTITION BY RANGE (id);
    ALTER TABLE customer DROP gone;
    ALTER TABLE item DROP gone;
    ALTER TABLE coupon DROP gone;
    ALTER TABLE event DROP gone;
    CREATE TABLE event_low PARTITION OF event FOR VALUES FROM (0) TO (100);
    CREATE TABLE stock (id int PRIMARY KEY, site int NOT NULL);

    INSERT INTO customer VALUES (1, 'f1', 'one', 'calm', 'p1', 'Oslo'),
                                (2, 'f2', 'two', 'cross', NULL, 'Lima');
    INSERT INTO item VALUES (1, 5, 1.125, 'n1', 's1'), (2, 6, 2.5, NULL, 's2');
    INSERT INTO coupon (customer_id) VALUES (1), (2);
    INSERT INTO event VALUES (1, 'e1');
"""
_MIGRATIONS = (
    "ALTER TABLE customer DROP fax",
    "ALTER TABLE customer DROP mood; DROP TYPE mood",
    "ALTER TABLE customer DROP phone",
    "ALTER TABLE customer ADD phone bigint",
    "ALTER TABLE item DROP note",
    "ALTER TABLE item ALTER price TYPE numeric(8, 1)",
    "ALTER TABLE event DROP payload",
    "DROP TABLE coupon",
    "ALTER TABLE stock DROP CONSTRAINT stock_pkey, ADD PRIMARY KEY (id, site)",
)
_KEPT = {
    ("public.customer", "fax"): [{"id": 1, "fax": "f1"},
                                 {"id": 2, "fax": "f2"}],
    ("public.customer", "mood"): [{"id": 1, "mood": "calm"},
                                  {"id": 2, "mood": "cross"}],
    ("public.customer", "phone"): [{"id": 1, "phone": "p1"}],
    ("public.item", "note"): [{"id": 1, "note": "n1"}],
    ("public.item", "price"): [{"id": 1, "price": 1.125}],
    ("public.event", "payload"): [{"id": 1, "payload": "e1"}],
    ("public.coupon", None): [{"id": 1, "customer_id": 1},
                              {"id": 2, "customer_id": 2}],
}
_WAITING = "ALTER TABLE item RENAME qty TO amount"
_APPROVED = "ALTER TABLE item RENAME sku TO code"
_RECORD = (
    "SELECT scope, change_class, action FROM schemaevo.policy",
    """SELECT id, status, table_name, column_name, change_class, statement,
              proposed_by, proposed_at, decided_by, reason, expires_at
       FROM schemaevo.proposals""",
    "SELECT id, kind, table_name, column_name, kept_at FROM schemaevo.kept",
    """SELECT table_name, lineage, key_columns, started_at, ended_at
       FROM schemaevo.lineages WHERE table_name = 'public.stock'""",
)
_HISTORY = """
    SELECT id, change_class, changed_at, role_name, table_name, column_name,
           action, outcome, statement, proposal_id
    FROM schemaevo.changes ORDER BY id"""


@dataclass(frozen=True)
class Shop:
    """What the original held."""

    record: list[list[Any]]
    history: list[Any]
    waiting: int


def _read_record(database: Database) -> list[list[Any]]:
    return [database.admin.run(sql + " ORDER BY 1, 2") for sql in _RECORD]


def build(database: Database) -> Shop:
    """Fill a database that does not have the extension yet."""
    database.owner.run(_TABLES)
    database.admin.run("""
        CREATE EXTENSION schemaevo;
        CREATE ROLE dba LOGIN;""")
    database.admin.run("""
        SELECT schemaevo.grant_admin('dba');
        SELECT schemaevo.set_policy('drop_column', 'archive', 'public.item');
        SELECT schemaevo.set_policy('add_column', 'deny', 'public.stock');
        SELECT schemaevo.set_policy('rename_table', 'block');""")
    for script in _MIGRATIONS:
        database.migrate(script)
    database.approve(database.owner.held(_APPROVED))
    waiting = database.owner.held(_WAITING)
    shop = Shop(_read_record(database), database.admin.run(_HISTORY), waiting)
    assert all(shop.record) and shop.history
    assert_same_state(database, shop)
    return shop


def assert_same_state(copy: Database, shop: Shop) -> None:
    """Only reads, so it serves on a standby."""
    assert _read_record(copy) == shop.record
    history = copy.admin.run(_HISTORY)
    assert [row for row in history if row in shop.history] == shop.history
    # A restore adds keys and defaults, which may be logged like any others.
    assert {row[1] for row in history if row not in shop.history} <= {
        "tighten_constraint", "relax_constraint"}
    assert {kept: copy.kept_rows(*kept) for kept in _KEPT} == _KEPT
    assert copy.owner.run("SELECT id, name, city, phone FROM customer "
                          "ORDER BY id") == [(1, "one", "Oslo", None),
                                             (2, "two", "Lima", None)]


def assert_enforcing(copy: Database, shop: Shop) -> None:
    """The stored state still works, on the right columns. Uses it up."""
    owner, dba = copy.owner, copy.session("dba")

    owner.fails("SE003", "UPDATE customer SET fax = 'new'")
    owner.fails("SE003", "INSERT INTO event_low VALUES (2, 'e2')")
    owner.run("UPDATE customer SET name = 'x', city = 'y', phone = 5")
    owner.fails("SE002", "ALTER TABLE stock ADD extra int")
    owner.fails("42501", "SELECT schemaevo.approve(%s)", shop.waiting)

    owner.run(_APPROVED)
    assert owner.held(_WAITING) == shop.waiting
    dba.run("SELECT schemaevo.approve(%s)", shop.waiting)
    owner.run(_WAITING)
    assert owner.held("ALTER TABLE stock RENAME TO store") > max(
        shop.waiting, shop.history[-1][0])

    for kept in (("public.customer", "fax"), ("public.item", "note"),
                 ("public.coupon", None)):
        dba.run("SELECT schemaevo.restore(%s)", copy.kept_id(*kept))
    owner.run("UPDATE customer SET fax = fax || '!'")
    owner.fails("23502", "UPDATE customer SET fax = NULL")
    assert owner.value("SELECT pg_get_indexdef('customer_fax'::regclass)"
                       ).endswith("(fax)")
    assert owner.values("SELECT note FROM item ORDER BY id") == ["n1", None]
    assert owner.value(
        "INSERT INTO coupon (customer_id) VALUES (1) RETURNING id") == 3
    owner.fails("23503", "INSERT INTO coupon (customer_id) VALUES (9)")

    dba.run("SELECT schemaevo.purge(id, 'done') FROM schemaevo.kept")
    assert owner.columns("customer") == ["id", "fax", "name", "city", "phone"]
    assert owner.columns("event_low") == ["id"]
    assert owner.values("SELECT fax FROM customer ORDER BY id") == [
        "f1!", "f2!"]

"""Each end of a pipeline judges its own long locks."""

TABLE = "CREATE TABLE item (id int PRIMARY KEY, code int NOT NULL, qty int)"
ROW = "INSERT INTO item VALUES (1, 1, 1)"


def make_all_large(node):
    node.sql(f"ALTER DATABASE {node.name} SET schemaevo.large_table = 0")
    node.disconnect()


def long_locks(node):
    return node.value("""
        SELECT count(*) FROM schemaevo.changes
        WHERE change_class = 'long_lock' AND outcome = 'applied'""")


def test_a_sources_long_lock_is_not_sent(pair):
    make_all_large(pair.source)
    link = pair.link(schema=TABLE, rows=ROW)
    pair.source.migrate("""
        CREATE INDEX ON item (qty);
        ALTER TABLE item ALTER qty TYPE bigint""")
    link.agree()
    assert (long_locks(pair.source), long_locks(pair.target)) == (2, 0)
    assert pair.source.open_seams() == pair.target.pending() == []


def test_a_target_holds_its_own(pair):
    make_all_large(pair.target)
    link = pair.link(schema=TABLE, rows=ROW)
    pair.target.sql("""
        SELECT schemaevo.set_policy('long_lock', 'confirm'),
               schemaevo.set_policy('change_key', 'allow')""")
    pair.source.migrate("ALTER TABLE item ALTER qty TYPE bigint")
    link.approve("long_lock")
    link.agree()
    pair.source.migrate("""
        CREATE UNIQUE INDEX by_code ON item (code);
        ALTER TABLE item REPLICA IDENTITY USING INDEX by_code""")
    link.approve("long_lock")
    link.agree()
    assert long_locks(pair.target) == 2

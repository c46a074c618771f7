"""A key that is dropped and added again as it was holds up no target."""

import pytest

pytestmark = pytest.mark.slow

DROP = "ALTER TABLE item DROP CONSTRAINT item_pkey"
ADD = "ALTER TABLE item ADD PRIMARY KEY (id)"


def test_the_target_keeps_its_key(pair):
    link = pair.link()
    for sql in (f"{DROP}; {ADD}; INSERT INTO item VALUES (3, 'cup', 30)",
                f"{DROP}, ALTER id TYPE bigint, ADD PRIMARY KEY (id)",
                f"{DROP}; ALTER TABLE item ADD size int DEFAULT 4; {ADD}"):
        pair.source.sql(f"{sql}; UPDATE item SET qty = qty + 1", "app")
        link.agree()
    assert pair.target.pending() == []
    assert pair.target.columns() == pair.source.columns()


def test_a_drop_that_is_judged_late_is_sent(pair):
    link = pair.link()
    pair.source.migrate(f"{DROP}; ALTER TABLE item ALTER id TYPE text; {ADD}")

    def has_followed():
        for proposal in pair.target.pending():
            pair.target.approve(proposal)
        return pair.target.columns()["id"] == "text"

    pair.target.until(has_followed)
    pair.source.sql("UPDATE item SET qty = 0", "app")
    link.agree()


@pytest.mark.parametrize("drop, removal", [
    (f"{DROP}, REPLICA IDENTITY FULL", "DELETE FROM item WHERE name = 'mug'"),
    (DROP, "TRUNCATE item"),
])
def test_rows_that_the_targets_key_could_refuse_make_it_a_change(
        pair, drop, removal):
    pair.link()
    pair.source.owner.held(
        f"{drop}; INSERT INTO item VALUES (1, 'cup', 0); {removal}; {ADD}")
    assert ("drop_key",) in pair.source.admin.run(
        "SELECT detail ->> 'operation' FROM schemaevo.changes")

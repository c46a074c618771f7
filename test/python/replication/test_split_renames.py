"""A target repeats a rename that its source wrote in two statements."""

import json

import pytest

ADD = "ALTER TABLE item ADD amount int;"
DROP = "ALTER TABLE item DROP qty;"
INSERT = "INSERT INTO item (id, name, amount) VALUES (3, 'tea', 3)"


def run_approved(pair, script, mapping):
    pair.source.sql(
        f"SELECT schemaevo.propose($${script}$$, 'app'); SELECT schemaevo"
        f".approve(id, 'test', {mapping}) FROM schemaevo.pending")
    pair.source.sql(script, "app")


@pytest.mark.parametrize("script", [ADD + DROP, DROP + ADD])
@pytest.mark.parametrize("mapping", [{"qty": "amount"}, {}])
def test_plain_approval_repeats_the_source_s_mapping(pair, script, mapping):
    link = pair.link()
    run_approved(pair, script + INSERT, f"'{json.dumps(mapping)}'")
    link.approve("replace_column")
    link.agree()
    assert pair.target.sql("SELECT mapping FROM schemaevo.proposals") == [
        (mapping,)]
    assert pair.target.value("SELECT amount FROM item WHERE id = 1") == (
        10 if mapping else None)


def test_another_mapping_opens_a_seam(pair):
    link = pair.link()
    run_approved(pair, ADD + DROP, "mapping")
    pair.target.sql(f"SELECT schemaevo.approve({link.held('replace_column')},"
                    " mapping => '{}')")
    link.sync()
    assert ("amount", "replication") in pair.target.open_seams()


def test_default_in_place_of_a_null_opens_a_seam(pair):
    link = pair.link()
    run_approved(pair, DROP + "INSERT INTO item VALUES (3, 'tea');"
                 "ALTER TABLE item ADD amount int NOT NULL DEFAULT 4",
                 "mapping")
    link.approve("replace_column")
    link.sync()
    assert pair.target.open_seams() == [("amount", "replication")]
    pair.target.fill_from_source("amount")
    assert pair.target.sql(
        "SELECT amount FROM item ORDER BY id") == [(10,), (20,), (4,)]


def test_rename_by_hand_is_not_held(pair):
    link = pair.link()
    pair.source.sql(ADD + "UPDATE item SET amount = qty;" + DROP, "app")
    link.agree()
    assert pair.target.sql("SELECT FROM schemaevo.proposals") == []


@pytest.mark.parametrize("script", [ADD + DROP, DROP + ADD])
def test_target_that_archives_repeats_the_mapping(pair, script):
    link = pair.link()
    pair.target.sql("SELECT schemaevo.set_policy('drop_column', 'archive')")
    run_approved(pair, script + INSERT, "mapping")
    link.approve("replace_column")
    link.agree()


def test_repeated_conversion_is_counted_on_the_target(pair):
    link = pair.link()
    pair.source.migrate(
        2 * "ALTER TABLE item ALTER qty TYPE int USING qty * 2;")
    link.approve("convert_type")
    link.agree()
    assert pair.target.sql("SELECT occurrences FROM schemaevo.proposals") == [
        (2,)]

"""Subscribers, with or without the extension, and dropped columns."""

import pytest

from support.pipeline import ITEM, ROWS, Link, Pair

DROP = "ALTER TABLE item DROP name"
INSERT = "INSERT INTO item (id, qty) VALUES (3, 30)"
KEPT = [{"id": 1, "name": "mug"}, {"id": 2, "name": "pot"}]


def plain_link(pair: Pair) -> Link:
    """To a target that lacks the extension."""
    target = pair.database(pair.target.server, extension=False)
    pair.source.sql(f"{ITEM}; {ROWS}", "app")
    target.sql(ITEM, "app")
    return Link(pair.source, target)


@pytest.mark.parametrize("members", ["TABLE item", "TABLES IN SCHEMA public"])
def test_a_plain_subscriber_follows_a_drop(pair: Pair, members: str) -> None:
    link = plain_link(pair)
    pair.source.sql(f"CREATE PUBLICATION {link.name} FOR {members}")
    link.subscribe().sync()

    for node in (link.source, link.target):
        node.sql(DROP, "app")
    pair.source.sql(f"{INSERT}; UPDATE item SET qty = qty + 1", "app")
    link.agree()
    assert pair.source.kept_rows("public.item", "name") == KEPT
    assert link.name in pair.source.value(
        "SELECT detail ->> 'archive_reason' FROM schemaevo.changes")


def test_a_later_subscriber_never_gets_the_column(pair: Pair) -> None:
    link = plain_link(pair)
    for node in (link.source, link.target):
        node.sql(DROP, "app")
    publish = f"CREATE PUBLICATION {link.name} FOR TABLE item"
    pair.source.approve(pair.source.owner.held(publish))
    pair.source.sql(publish, "app")

    link.subscribe().sync()
    pair.source.sql(INSERT, "app")
    link.agree()
    assert pair.source.kept_rows("public.item", "name") == KEPT


def test_a_pipeline_retires_until_the_source_shares(pair: Pair) -> None:
    link = pair.link()
    pair.target.sql("CREATE TABLE alembic_version ()", "app")
    pair.source.sql(DROP, "app")
    link.agree()
    assert "name" in pair.target.columns()

    grant = "GRANT SELECT ON item TO PUBLIC"
    pair.target.approve(pair.target.owner.held(grant))
    assert "still sends" in pair.target.owner.fails("55006", grant)

    pair.source.approve(pair.source.owner.held(grant))
    pair.source.sql(f"{grant}; {INSERT}", "app")
    link.sync()
    pair.target.sql(grant, "app")
    link.agree()
    for node in (link.source, link.target):
        assert node.kept_rows("public.item", "name") == KEPT

"""A restore of converted values reaches a target."""

import pytest

pytestmark = pytest.mark.slow

RESTORE = "SELECT schemaevo.restore(id) FROM schemaevo.kept"


def converted(pair, type_, values, conversion):
    pair.target.sql("SELECT schemaevo.set_policy('convert_type', 'allow')")
    link = pair.link(
        schema=f"CREATE TABLE item (id int PRIMARY KEY, v {type_})",
        rows=f"INSERT INTO item VALUES {values}")
    before = pair.source.rows()
    pair.source.migrate(f"ALTER TABLE item ALTER v TYPE {conversion}")
    link.agree()
    assert pair.source.rows() != before
    return link, before


@pytest.mark.parametrize("conversion, seams", [
    ("text USING v * 2", []),
    ("date USING date '2000-01-01' + v", [("v", "replication")])])
def test_target_gets_the_old_values(pair, conversion, seams):
    """With no cast back it can't repeat the rewrite, and gets each row."""
    link, before = converted(pair, "int", "(1, 7), (2, 0), (3, NULL)",
                             conversion)
    pair.source.sql(RESTORE)
    link.agree()
    assert pair.target.rows() == before
    assert pair.target.columns()["v"] == "integer"
    assert pair.target.open_seams() == seams
    assert pair.source.sql("TABLE schemaevo.kept") == []

"""A target's seam lasts for as long as the rows differ."""

RANDOM = "ALTER TABLE item ADD u float8 DEFAULT random()"
RESTORE = "SELECT schemaevo.restore(id) FROM schemaevo.kept"


def test_seam_returns_with_its_column(pair):
    link = pair.link()
    pair.source.migrate(f"{RANDOM}; ALTER TABLE item DROP u")
    link.sync()
    assert pair.target.open_seams() == []
    pair.source.sql(RESTORE)
    link.sync()
    assert pair.target.open_seams() == [("u", "replication")]
    pair.target.fill_from_source("u")
    link.agree()

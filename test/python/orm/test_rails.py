"""Rails's schema.rb, when it is written during a copy that does not end."""

import pytest

from harness import Server
from support.database import Database
from support.orms.rails import Rails

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(installation):
    with Server(installation, max_worker_processes=0,
                **{"schemaevo.small_table": 0}) as server:
        yield server


def test_a_schema_that_lists_the_copys_index_still_loads(cluster, tmp_path):
    with Database.create(cluster) as db, Database.create(cluster) as empty:
        project = Rails(db, tmp_path)
        project.edit(note=Rails.COLUMNS["note"])
        project.migrate()
        db.owner.run("INSERT INTO item (note) VALUES ('fragile')")
        project.edit(note=None)
        project.migrate()
        schema = tmp_path / "db/schema.rb"
        assert "schemaevo_copy" in schema.read_text()

        Rails(empty, tmp_path).rails("db:schema:load")
        assert empty.owner.values(
            "SELECT indexname FROM pg_indexes WHERE tablename = 'item'"
        ) == ["item_pkey"]

        db.admin.run("CALL schemaevo.maintain()")
        project.rails("db:schema:dump")
        assert "schemaevo_copy" not in schema.read_text()
        assert db.kept_rows("public.item", "note") == [
            {"id": 1, "note": "fragile"}]

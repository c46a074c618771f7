"""Tools that run pg_dump as the application's role, and load what it wrote."""

import pytest

from support.database import OWNER, Database
from support.orms.project import NODE
from support.orms.rails import Rails

pytestmark = pytest.mark.slow

# Each is one migration, with its way back.
MIGRATIONS = [
    ("""CREATE TYPE mood AS ENUM ('calm');
        CREATE TABLE item (id int PRIMARY KEY, note text, mood mood);
        CREATE TABLE coupon (code text);
        INSERT INTO item VALUES (1, 'fragile', 'calm');
        INSERT INTO coupon VALUES ('spring');""", ""),
    ("ALTER TABLE item DROP note, DROP mood; DROP TYPE mood;", ""),
    ("DROP TABLE coupon;", "CREATE TABLE coupon (code text);"),
]


class Dbmate:
    def __init__(self, database, folder):
        self.database = database
        self.folder = folder

    def run(self, *arguments):
        server = self.database.server
        url = (f"postgres://{OWNER}@/{self.database.name}?sslmode=disable"
               f"&host={server.env['PGHOST']}&port={server.env['PGPORT']}")
        return server.run(NODE / "node_modules/.bin/dbmate", "--url", url,
                          *arguments, cwd=self.folder).stdout


def test_dbmate(cluster, tmp_path):
    migrations = tmp_path / "db/migrations"
    migrations.mkdir(parents=True)
    schema = tmp_path / "db/schema.sql"
    with Database.create(cluster) as db, Database.create(cluster) as empty:
        dbmate = Dbmate(db, tmp_path)
        for version, (up, down) in enumerate(MIGRATIONS, 1):
            (migrations / f"{version}_step.sql").write_text(
                f"-- migrate:up\n{up}\n-- migrate:down\n{down}\n")
            dbmate.run("migrate")
            # It says nothing if the dump after a migration fails.
            assert f"('{version}');" in schema.read_text()
        assert "public.coupon" not in schema.read_text()
        assert db.kept_rows("public.coupon") == [{"code": "spring"}]

        Dbmate(empty, tmp_path).run("load")
        assert "Pending: 0" in Dbmate(empty, tmp_path).run("status")
        empty.owner.run("INSERT INTO item (id) VALUES (1)")
        empty.owner.fails("SE003", "UPDATE item SET mood = 'calm'")

        dbmate.run("rollback")
        assert "CREATE TABLE public.coupon" in schema.read_text()


def test_rails_with_structure_sql(cluster, tmp_path):
    def project(database):
        rails = Rails(database, tmp_path)
        settings = tmp_path / "config/application.rb"
        settings.write_text(settings.read_text().replace(
            "config.eager_load = false",
            "config.eager_load = false\n"
            "config.active_record.schema_format = :sql"))
        return rails

    with Database.create(cluster) as db, Database.create(cluster) as empty:
        rails = project(db)
        rails.edit(title=Rails.COLUMNS["title"], note=Rails.COLUMNS["note"])
        rails.migrate()
        db.owner.run("CREATE TABLE coupon AS SELECT 'spring' AS code")
        db.owner.run("DROP TABLE coupon")
        rails.edit(note=None)
        rails.migrate()
        assert "coupon" in (tmp_path / "db/structure.sql").read_text()

        project(empty).rails("db:schema:load")
        assert empty.owner.columns("item") == ["id", "title"]
        assert empty.owner.count("schema_migrations") == 2

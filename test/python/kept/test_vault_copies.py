"""The vault's values stay out of the change stream, and go along in a dump."""

import pytest

from harness import Server
from support.database import Database

# The md5 makes a value too long for its row, even when compressed.
PEOPLE = """
    CREATE TABLE person (id text PRIMARY KEY, secret text, note text);
    INSERT INTO person
    SELECT 'key-' || n, 'secret-' || n FROM generate_series(1, 3000) AS n;
    UPDATE person SET secret = secret || (
        SELECT string_agg(md5(n::text), '') FROM generate_series(1, 9000) AS n)
    WHERE id = 'key-2'"""

ARCHIVE = "SELECT schemaevo.set_policy('drop_column', 'archive')"
KEEPING = {
    "archived": "ALTER TABLE person DROP secret",
    "converted": "ALTER TABLE person ALTER secret TYPE text USING md5(secret)",
    "volatile": "ALTER TABLE person ALTER secret TYPE text"
                " USING gen_random_uuid()",
}


@pytest.fixture(scope="module")
def cluster(installation):
    with Server(installation, wal_level="logical", autovacuum="off") as server:
        yield server


class Stream:
    """What a reader of every change in the database is sent."""

    def __init__(self, db):
        self.session = db.session("postgres")
        self.slot = db.name
        self.session.run(
            "SELECT pg_create_logical_replication_slot(%s, 'test_decoding',"
            " temporary => true)", self.slot)

    def read(self):
        return self.session.values(
            "SELECT data FROM pg_logical_slot_get_changes(%s, NULL, NULL)",
            self.slot)

    def check_silent_about(self, *words):
        """Compressed bytes would hide a word, so the size is checked too."""
        changes = self.read()
        assert any(each.startswith("table schemaevo.") for each in changes)
        others = "\n".join(each for each in changes
                           if not each.startswith("table public.person:"))
        for word in words:
            assert word not in others
            assert word.encode().hex() not in others
        assert len(others) < 8000, others[:2000]
        return "\n".join(changes)


@pytest.fixture
def people(db):
    db.admin.run(ARCHIVE)
    db.admin.run("SELECT schemaevo.open_window('app', '1 hour', 'test')")
    db.owner.run(PEOPLE)
    return db


@pytest.mark.parametrize("how", KEEPING)
def test_a_kept_secret_is_not_in_the_change_stream(people, how):
    stream = Stream(people)
    people.owner.run(KEEPING[how])
    assert "secret-" not in stream.check_silent_about("secret-", "key-")
    kept = people.kept_id("public.person", "secret")

    # Erasing one value stores its neighbours anew.
    assert people.admin.value(
        "SELECT schemaevo.erase(%s, %s, 'asked')",
        kept, '{"id": "key-1"}') == 1
    assert "secret-" not in stream.check_silent_about("secret-", "key-")

    # So does a restore, with the values that find no row.
    people.owner.run("DELETE FROM person WHERE id <> 'key-3'")
    stream.read()
    people.admin.run("SELECT schemaevo.restore(%s)", kept)
    changes = stream.check_silent_about("secret-", "key-")
    assert changes.count("secret-") == changes.count("'secret-3'")
    assert people.owner.values("SELECT secret FROM person") == ["secret-3"]
    assert len(people.kept_rows("public.person", "secret")) == 2998

    people.admin.run("SELECT schemaevo.purge(%s, 'done')", kept)
    assert "secret-" not in stream.check_silent_about("secret-", "key-")


def test_a_retired_column_that_moves_to_the_vault_is_not_in_it(db):
    db.owner.run("""
        CREATE TYPE login AS (password text);
        CREATE TABLE person (id int PRIMARY KEY, secret login);
        INSERT INTO person
        SELECT n, ROW('secret-' || n)::login
        FROM generate_series(1, 3000) AS n;
        ALTER TABLE person DROP secret""")
    stream = Stream(db)
    db.migrate("DROP TYPE login")
    assert db.owner.columns("person") == ["id"]
    assert "secret-" not in stream.check_silent_about("secret-")
    assert len(db.kept_rows("public.person", "secret")) == 3000


@pytest.mark.parametrize("source, target, word", [
    ("LATIN1", "UTF8", "señor ÿ"), ("UTF8", "EUC_JP", "日本語")])
def test_kept_values_survive_a_dump_into_another_encoding(
        cluster, source, target, word):
    options = "TEMPLATE template0 ENCODING {}".format
    rows = "SELECT id, archived, converted, bytes FROM word ORDER BY id"
    with (Database.create(cluster, options=options(source)) as old,
          Database.create(cluster, False, options(target)) as new):
        old.admin.run(ARCHIVE)
        old.owner.run(f"""
            CREATE TABLE word (id text PRIMARY KEY, archived text[],
                               converted text, bytes bytea);
            INSERT INTO word
            SELECT '{word}' || n, ARRAY[repeat('{word}', n)], n || '{word}',
                   '\\xe9ff00'
            FROM generate_series(1, 300) AS n""")
        before = old.owner.run(rows)
        old.migrate("ALTER TABLE word DROP archived, DROP bytes")
        old.migrate("ALTER TABLE word ALTER converted TYPE varchar(2)"
                    " USING converted::varchar(2)")

        dump = cluster.folder / f"{old.name}.sql"
        cluster.run("pg_dump", "--no-sync", "--file", dump, old.name)
        cluster.run("psql", "-Xq1", "-v", "ON_ERROR_STOP=1", "--file", dump,
                    new.name)

        assert {"id": f"{word}1", "archived": [word]} in new.kept_rows(
            "public.word", "archived")
        assert new.admin.value(
            "SELECT schemaevo.erase(%s, jsonb_build_object('id', %s), 'test')",
            new.kept_id("public.word", "archived"), f"{word}1") == 1
        new.admin.run(
            "SELECT schemaevo.restore(id) FROM schemaevo.kept ORDER BY id")
        assert new.kept() == []
        assert new.owner.run(rows) == [
            (before[0][0], None, *before[0][2:]), *before[1:]]

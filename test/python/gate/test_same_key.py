"""To drop a primary key and add the same one is no change."""

import pytest

from support.database import OWNER

DROP = "ALTER TABLE tag DROP CONSTRAINT tag_pk"
KEY = "ADD CONSTRAINT tag_pk PRIMARY KEY (label, item)"
ADD = f"ALTER TABLE tag {KEY}"


@pytest.fixture
def db(db):
    db.owner.run("""
        CREATE TABLE tag (item int, label text, note text,
                          CONSTRAINT tag_pk PRIMARY KEY (label, item));
        INSERT INTO tag VALUES (1, 'new', 'a note')""")
    return db


def explained(db, sql):
    return db.owner.values("""
        SELECT change_class FROM schemaevo.explain(%s)
        WHERE change_class IS NOT NULL""", sql)


def lineages(db):
    return db.admin.count("schemaevo._lineage")


@pytest.mark.parametrize("sql, classes", [
    (f"{DROP}; {ADD}", []),
    (f"{DROP}, {KEY}", []),
    (f"{DROP}; {ADD}; {DROP}; {ADD}", []),
    (f"BEGIN; {DROP}; ALTER TABLE tag ADD PRIMARY KEY (label, item); END", []),
    (f"""{DROP}; CREATE UNIQUE INDEX fresh ON tag (label, item);
         ALTER TABLE tag ADD PRIMARY KEY USING INDEX fresh""", []),
    (f"""{DROP}; INSERT INTO tag VALUES (2, 'new');
         UPDATE tag SET note = ''; {ADD}""", []),
    (f"{DROP}, ALTER item TYPE bigint, {KEY}", ["widen_type"]),
    (f"{DROP}; ALTER TABLE tag ALTER item TYPE bigint; {ADD}", ["widen_type"]),
    (f"{DROP}; ALTER TABLE tag ADD extra int; {ADD}", ["add_column"]),
])
def test_it_is_no_change(db, sql, classes):
    assert explained(db, sql) == classes
    db.owner.run("SELECT schemaevo.propose(%s)", sql)
    db.session(OWNER).run(sql)
    assert db.admin.log() == [(name, "applied") for name in classes]
    assert lineages(db) == 0
    assert db.admin.count("schemaevo.seams", "cause = 'change_key'") == 0


def test_inside_a_block_and_under_a_window(db):
    db.owner.run(f"DO $$ BEGIN {DROP}; {ADD}; END $$")
    db.admin.run("SELECT schemaevo.open_window(%s, '1 hour', 'go')", OWNER)
    db.owner.run(f"{DROP}; {ADD}")
    assert db.admin.log() == []
    db.owner.run(f"{DROP}; UPDATE tag SET item = 2; {ADD}")
    assert db.admin.log() == [("change_key", "applied"),
                              ("tighten_constraint", "applied")]
    assert lineages(db) > 0


@pytest.mark.parametrize("sql", [
    f"{DROP}; ALTER TABLE tag ADD PRIMARY KEY (item, label)",
    f"{DROP}; {ADD} DEFERRABLE",
    f"{DROP}, {KEY} DEFERRABLE",
    f"{DROP}; {ADD} INCLUDE (note)",
    f"{DROP}; COMMIT; {ADD}",
    f"{DROP}; UPDATE tag SET item = item + 1; {ADD}",
    f"{DROP}; ALTER TABLE tag ALTER item TYPE text; {ADD}",
    f"{DROP}, ALTER item TYPE text, {KEY}",
    f"{DROP}, DROP item, ADD item bool DEFAULT true, {KEY}",
    f"{DROP}; ALTER TABLE tag DROP note; {ADD}",
    f"{DROP}; ALTER TABLE tag ALTER item DROP NOT NULL; {ADD}",
    f"""{DROP}; CREATE UNIQUE INDEX fresh ON tag (item);
        ALTER TABLE tag ADD PRIMARY KEY USING INDEX fresh""",
    f"{DROP}; CREATE TEMP TABLE tag (item int, label text); {ADD}",
])
@pytest.mark.parametrize("proposes", [False, True])
def test_anything_else_is_held_for_one_round(db, sql, proposes):
    assert "change_key" in explained(db, sql)
    if proposes:
        db.owner.run("SELECT schemaevo.propose(%s)", sql)
    else:
        db.owner.fails("SE001", sql)
    for proposal in db.pending():
        db.approve(proposal)
    db.owner.run(sql)
    assert ("change_key", "applied") in db.admin.log()
    assert lineages(db) > 0


@pytest.mark.parametrize("body", [
    f"{DROP}; IF false THEN {ADD}; END IF",
    f"{DROP}; BEGIN {ADD}; PERFORM 1 / 0; EXCEPTION WHEN others THEN END",
    f"{DROP}; EXECUTE 'UPDATE tag SET item = 2'; {ADD}",
])
def test_what_cannot_be_foreseen_is_caught(db, body):
    sql = f"DO $$ BEGIN {body}; END $$"
    proposal = db.owner.held(sql)
    assert db.admin.run(
        "SELECT change_class, statement FROM schemaevo.proposals") == [
            ("change_key", DROP)]
    assert db.owner.count("pg_constraint", "conname = 'tag_pk'") == 1
    db.approve(proposal)
    db.owner.run(sql)
    assert ("change_key", "applied") in db.admin.log()


def test_a_column_added_meanwhile_can_be_backfilled(db):
    db.owner.run(f"{DROP}; ALTER TABLE tag ADD twice int; {ADD}")
    seam = db.admin.value("SELECT id FROM schemaevo.seams")
    db.admin.run("CALL schemaevo.backfill(%s, 'item * 2')", seam)
    assert db.owner.value("SELECT twice FROM tag") == 2


def test_values_kept_before_come_back(db):
    db.migrate("ALTER TABLE tag ALTER note TYPE char(1) USING left(note, 1)")
    db.owner.run(f"{DROP}; {ADD}")
    db.admin.run("SELECT schemaevo.restore(id) FROM schemaevo.kept")
    assert db.owner.value("SELECT note FROM tag") == "a note"


def test_separate_strings_are_held_at_once(db):
    db.owner.run("BEGIN")
    db.owner.held(DROP)


def test_every_partition_must_get_it_back(db):
    db.owner.run("""
        CREATE TABLE sale (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE sale_1 PARTITION OF sale DEFAULT""")
    drop = "ALTER TABLE sale DROP CONSTRAINT sale_pkey"
    add = "sale ADD PRIMARY KEY (id)"
    db.owner.run(f"{drop}; ALTER TABLE {add}")
    assert db.admin.log() == []
    db.owner.held(f"{drop}; ALTER TABLE ONLY {add}")
    db.owner.held(f"""{drop}; ALTER TABLE sale DETACH PARTITION sale_1;
                      ALTER TABLE {add}""")


def test_a_temporal_key_is_not_a_plain_one(db):
    if db.admin.value("SHOW server_version_num") < "180000":
        pytest.skip("WITHOUT OVERLAPS is new in PostgreSQL 18")
    key = "PRIMARY KEY (room, nights WITHOUT OVERLAPS)"
    db.owner.run(f"CREATE TABLE stay (room int4range, nights tsrange, {key})")
    drop = "ALTER TABLE stay DROP CONSTRAINT stay_pkey"
    db.owner.run(f"{drop}; ALTER TABLE stay ADD {key}")
    db.owner.held(f"{drop}, ADD PRIMARY KEY (room, nights)")

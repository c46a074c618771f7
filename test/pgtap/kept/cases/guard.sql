-- Retiring a column, and the guard against writes to it.
CALL start_afresh();
CREATE TYPE pair AS (a int, b int);
CREATE DOMAIN required AS text NOT NULL DEFAULT 'given';
CREATE TABLE maker (id int PRIMARY KEY);
CREATE TABLE item (
    id int PRIMARY KEY, fax text NOT NULL DEFAULT 'none' UNIQUE CHECK (fax <> ''), pair pair, doc json,
    price numeric, tag required, maker int REFERENCES maker ON DELETE CASCADE,
    number int GENERATED ALWAYS AS IDENTITY, twice int GENERATED ALWAYS AS (id * 2) STORED, live int);
CREATE STATISTICS item_stats ON id, fax FROM item;
INSERT INTO maker VALUES (7);
INSERT INTO item VALUES (1, 'f', (1, NULL), '{"a": 1}', 1.0, 't', 7);
SELECT pg_relation_filenode('item') AS file \gset
ALTER TABLE item DROP fax, DROP pair, DROP doc, DROP price, DROP tag, DROP maker, DROP number, DROP twice;

SELECT is(pg_relation_filenode('item'), :file::oid, 'retiring rewrites nothing');
SELECT is((SELECT (fax, tag, number, twice)::text FROM item), '(f,t,1,2)', 'values stay readable by name');
SELECT is_empty($$SELECT 1 FROM pg_statistic_ext WHERE NOT stxname ^@ 'schemaevo_guard'$$, 'statistics objects go');
SELECT indexes_are('item', ARRAY['item_pkey']);
INSERT INTO item (id) VALUES (2);
SELECT is((SELECT jsonb_strip_nulls(to_jsonb(item)) FROM item WHERE id = 2), '{"id": 2}',
          'no default, domain, identity or expression fills a new row');
DELETE FROM maker;
SELECT is((SELECT count(*) FROM item), 2::bigint, 'a dropped foreign key neither deletes nor blocks');

SELECT throws_ok(statement, 'SE003', NULL, statement) FROM unnest(ARRAY[
    $$INSERT INTO item (id, fax) VALUES (3, 'x')$$,
    $$INSERT INTO item (id, pair) VALUES (3, (NULL, NULL))$$,
    $$INSERT INTO item (id, pair) VALUES (3, (1, NULL))$$,
    $$INSERT INTO item (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET fax = 'x'$$,
    $$MERGE INTO item USING (SELECT 1) AS m (id) ON m.id = item.id WHEN MATCHED THEN UPDATE SET fax = 'x'$$,
    $$UPDATE item SET fax = NULL$$,
    $$UPDATE item SET fax = 'x' WHERE id = 2$$,
    $$UPDATE item SET pair.b = 2 WHERE id = 1$$,
    $$UPDATE item SET doc = '{"a":1}' WHERE id = 1$$,
    $$UPDATE item SET price = 1.00 WHERE id = 1$$]) AS statement;
SELECT lives_ok(statement, statement) FROM unnest(ARRAY[
    $$INSERT INTO item (id, fax, pair, doc) VALUES (3, NULL, NULL, NULL)$$,
    $$UPDATE item SET live = 1, fax = 'f', pair = (1, NULL), doc = '{"a": 1}' WHERE id = 1$$,
    $$DELETE FROM item WHERE id = 3$$]) AS statement;

CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN NEW.fax = 'x'; RETURN NEW; END$$;
CREATE TRIGGER zz BEFORE UPDATE ON item FOR EACH ROW EXECUTE FUNCTION stamp();
SELECT throws_ok('UPDATE item SET live = 2', 'SE003', NULL, 'a write by a trigger is refused too');
ALTER TABLE item DISABLE TRIGGER USER;
SELECT lives_ok('UPDATE item SET live = 2', 'DISABLE TRIGGER USER disables the owner''s triggers');
SELECT throws_ok($$UPDATE item SET fax = 'x'$$, 'SE003', NULL, 'but not the guard');
ALTER TABLE item ENABLE TRIGGER USER;
SELECT as_admin('SET session_replication_role = replica') \gset
SELECT throws_ok($$UPDATE item SET fax = 'x'$$, 'SE003', NULL, 'nor does the replica role lift it');
SELECT as_admin('RESET session_replication_role') \gset
SELECT throws_ok(format(statement, (SELECT min(tgname::text) FROM pg_trigger WHERE tgname ^@ 'schemaevo')),
                 'SE002', NULL, statement)
FROM unnest(ARRAY[
    'ALTER TABLE item DISABLE TRIGGER %I', 'ALTER TABLE item ENABLE REPLICA TRIGGER %I',
    'DROP TRIGGER %I ON item',
    'CREATE OR REPLACE TRIGGER %I AFTER UPDATE ON item EXECUTE FUNCTION stamp()']) AS statement;

ALTER TABLE item DROP fax;
ALTER TABLE item DROP IF EXISTS fax CASCADE;
SELECT keeps('item', 'fax', '[{"id": 1, "fax": "f"}]', 'dropping it again is no purge');
SELECT is((SELECT count(*) FROM schemaevo.kept), 8::bigint, 'and makes no second entry');

-- DDL on a column that the application believes gone must not tie it down again.
SELECT throws_ok(statement, '42703', NULL, statement) FROM unnest(ARRAY[
    $$ALTER TABLE item ALTER fax TYPE varchar(1) USING ''$$,
    $$ALTER TABLE item ALTER fax SET DEFAULT 'x'$$,
    $$ALTER TABLE item ALTER fax SET NOT NULL$$,
    $$ALTER TABLE item RENAME fax TO telex$$,
    $$ALTER TABLE item ADD UNIQUE (id, fax)$$,
    $$ALTER TABLE item ADD UNIQUE (id) INCLUDE (fax)$$,
    $$ALTER TABLE item ADD CHECK (item.fax IS NOT NULL) NOT VALID$$,
    $$ALTER TABLE item ADD FOREIGN KEY (maker) REFERENCES maker NOT VALID$$,
    $$ALTER TABLE item ADD EXCLUDE (lower(fax) WITH =)$$,
    $$ALTER TABLE item ADD telex text GENERATED ALWAYS AS (fax) STORED$$,
    $$CREATE INDEX ON item (fax)$$,
    $$CREATE INDEX ON item (id) WHERE (pair).a > 0$$,
    $$CREATE STATISTICS item_stats ON id, fax FROM item$$,
    $$CREATE POLICY faxed ON item USING (fax <> '')$$,
    $$CREATE TRIGGER yy BEFORE UPDATE OF fax ON item EXECUTE FUNCTION stamp()$$]) AS statement;
SELECT throws_ok('ALTER TABLE item DROP fax, ADD live int', '42701', NULL,
                 'a repeated drop does not hide the statement''s own fault');
SELECT lives_ok('ALTER TABLE item ADD UNIQUE (fax), ADD fax int CHECK (fax > 0)', 'a new column of the name is free');

CREATE FUNCTION lose_path(int) RETURNS boolean LANGUAGE sql RETURN set_config('search_path', 'public', false) <> '';
ALTER TABLE item ADD CONSTRAINT astray CHECK (lose_path(id)) NOT VALID;
ALTER TABLE item DISABLE TRIGGER USER, VALIDATE CONSTRAINT astray;
SET search_path = s, public;
SELECT is_empty($$SELECT tgname FROM pg_trigger WHERE tgname ^@ 'schemaevo' AND tgenabled <> 'A'$$,
                'the guard outlasts a statement that changes the search path');

CREATE TABLE event (id int PRIMARY KEY, note text) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF event FOR VALUES FROM (0) TO (10);
CREATE TABLE high (note text, id int NOT NULL);
ALTER TABLE event ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
INSERT INTO event VALUES (1, 'a'), (2, NULL), (3, 'c');
ALTER TABLE event DROP note;
SELECT lives_ok('UPDATE event SET id = id + 10', 'rows may move between partitions');
SELECT keeps('event', 'note', '[{"id": 11, "note": "a"}, {"id": 13, "note": "c"}]', 'with their values');
SELECT throws_ok(statement, 'SE003', NULL, statement) FROM unnest(ARRAY[
    $$UPDATE event SET id = 1, note = 'x' WHERE id = 11$$,
    $$UPDATE event SET id = 1, note = NULL WHERE id = 11$$,
    $$UPDATE event SET id = 2, note = 'x' WHERE id = 12$$,
    $$INSERT INTO low VALUES (5, 'x')$$]) AS statement;
WITH gone AS (DELETE FROM event WHERE id = 11 RETURNING *) INSERT INTO event SELECT id - 10, note FROM gone;
SELECT keeps('event', 'note', '[{"id": 1, "note": "a"}, {"id": 13, "note": "c"}]', 'a delete and an insert move one too');

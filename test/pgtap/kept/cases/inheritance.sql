-- Retired columns as tables join and leave their parents.
CALL start_afresh();
CREATE TABLE label (name text PRIMARY KEY);
INSERT INTO label VALUES ('a'), ('b'), ('none');
CREATE TABLE event (id int PRIMARY KEY, note text NOT NULL DEFAULT 'none' CHECK (note <> '') REFERENCES label,
                    n int) PARTITION BY RANGE (id);
CREATE INDEX ON event (note);
CREATE TABLE e0 PARTITION OF event FOR VALUES FROM (0) TO (10);
CREATE TABLE e1 PARTITION OF event FOR VALUES FROM (10) TO (20);
CREATE TABLE e2 PARTITION OF event FOR VALUES FROM (20) TO (30);
INSERT INTO event VALUES (1, 'a'), (11, 'b');
ALTER TABLE event DROP note;

CREATE TABLE e3 (id int NOT NULL, n int, own text);
INSERT INTO e3 VALUES (31, 0, 'o');
ALTER TABLE e3 DROP own;
SELECT lives_ok('ALTER TABLE event ATTACH PARTITION e3 FOR VALUES FROM (30) TO (40)',
                'a table that would fit on stock can be attached');
SELECT keeps('e3', 'own', '[{"id": 31, "n": 0, "own": "o"}]', 'its own retired column is still kept');
SELECT throws_ok($$UPDATE e3 SET note = 'x'$$, 'SE003', NULL, 'and it gets the parent''s guard');
DELETE FROM e3;

ALTER TABLE event DETACH PARTITION e1;
ALTER TABLE event DETACH PARTITION e2;
SELECT keeps('e1', 'note', '[{"id": 11, "note": "b"}]', 'a detached partition takes its share');
SELECT keeps('event', 'note', '[{"id": 1, "note": "a"}]', 'and leaves the rest');
SELECT throws_ok($$UPDATE e1 SET note = 'x'$$, 'SE003', NULL, 'it stays guarded');
ALTER TABLE event ATTACH PARTITION e2 FOR VALUES FROM (20) TO (30);
SELECT is(kept_id('e2', 'note'), NULL, 'one that comes back is under its parent''s entry again');

SELECT restores('event', 'note');
SELECT lives_ok('INSERT INTO e1 (id) VALUES (12); DELETE FROM e1 WHERE id = 12',
                'restoring the parent''s column leaves the detached table alone');
SELECT lives_ok('INSERT INTO e2 (id) VALUES (21)', 'and gives a default to the one that came back');
SELECT restores('e1', 'note');
SELECT col_not_null('e1', 'note');
SELECT col_default_is('e1', 'note', 'none'::text, 'the detached table gets its own definition back');
SELECT col_has_check('e1', 'note');
SELECT col_is_fk('e1', 'note');
SELECT has_index('e1', 'e1_note_idx');

DROP TABLE e0;
SELECT is((SELECT count(*) FROM event), 1::bigint, 'an archived partition has left its parent');
ALTER TABLE event DROP n;
SELECT restores('e0');
SELECT is((SELECT count(*) FROM event), 2::bigint, 'and is attached again, though a column has been retired');

CREATE TABLE sale (id int, net int, tax int, note text) PARTITION BY LIST (id);
CREATE TABLE sale1 PARTITION OF sale FOR VALUES IN (1);
CREATE TABLE sale2 PARTITION OF sale FOR VALUES IN (2);
INSERT INTO sale VALUES (1, 100, 20, 'n'), (2, 200, 40, 'o');
ALTER TABLE sale DROP note;
DROP TABLE sale1, sale2;
ALTER TABLE sale RENAME net TO price;
ALTER TABLE sale RENAME tax TO net;
SELECT restores('sale1');
SELECT is((SELECT (price, net)::text FROM sale), '(100,20)', 'a restored partition follows its parent''s renames');
ALTER TABLE sale ADD note text;
SELECT matches(restore('sale2'), 'left off: the place of', 'and its old values don''t pass for a new column''s');

CREATE TABLE visit (id int, label text REFERENCES label ON DELETE CASCADE) PARTITION BY LIST (id);
CREATE TABLE visit1 PARTITION OF visit DEFAULT;
INSERT INTO label VALUES ('c');
INSERT INTO visit VALUES (1, 'c');
ALTER TABLE visit DETACH PARTITION visit1;
ALTER TABLE visit DROP label;
ALTER TABLE visit ATTACH PARTITION visit1 DEFAULT;
DELETE FROM label WHERE name = 'c';
SELECT is((SELECT count(*) FROM visit), 1::bigint, 'a column that is retired by joining loses its foreign key');

CREATE TABLE bare (id int PRIMARY KEY, gone text, n serial) PARTITION BY LIST (id);
CREATE TABLE bare1 PARTITION OF bare FOR VALUES IN (1);
INSERT INTO bare VALUES (1, 'g');
ALTER TABLE bare DROP gone;
ALTER TABLE bare DETACH PARTITION bare1;
ALTER TABLE bare1 ALTER n DROP DEFAULT;
CALL remember();
DROP TABLE bare;
SELECT keeps('bare', NULL, '[]', 'a partitioned table without partitions has no rows');
SELECT restores('bare');
SELECT is_as_remembered('but comes back as it was');
SELECT restores('bare', 'gone');

CREATE TABLE sums (id int, twice int GENERATED ALWAYS AS (id * 2) STORED) PARTITION BY LIST (id);
ALTER TABLE sums DROP twice;
CREATE TABLE sums1 PARTITION OF sums DEFAULT;
INSERT INTO sums VALUES (1);
SELECT restores('sums', 'twice');
INSERT INTO sums VALUES (2);
SELECT is((SELECT sum(twice) FROM sums), 6::bigint, 'a partition made meanwhile generates the column too');

CREATE TABLE parent (id int, note text);
CREATE TABLE child () INHERITS (parent);
INSERT INTO child VALUES (1, 'c');
ALTER TABLE parent DROP note;
SELECT throws_ok($$UPDATE child SET note = 'x'$$, 'SE003', NULL, 'an inherited column is retired too');
CREATE TABLE later () INHERITS (parent);
CREATE TABLE stranger (id int);
ALTER TABLE stranger INHERIT parent;
SELECT throws_ok(format($$INSERT INTO %s (note) VALUES ('x')$$, name), 'SE003', NULL, name || ' is guarded')
FROM unnest(ARRAY['later', 'stranger']) AS name;
ALTER TABLE child NO INHERIT parent;
SELECT keeps('child', 'note', '[{"id": 1, "note": "c"}]', 'NO INHERIT takes a share along');
CREATE TABLE rival (id int, note int);
ALTER TABLE rival INHERIT parent;
SELECT lives_ok('INSERT INTO rival (note) VALUES (1)', 'a child''s live column of that name stays live');
CREATE TABLE elder (id int, gone text);
CREATE TABLE middle (id int);
CREATE TABLE younger (gone int) INHERITS (middle);
ALTER TABLE elder DROP gone;
ALTER TABLE middle INHERIT elder;
SELECT lives_ok('INSERT INTO younger (gone) VALUES (1)', 'so does a grandchild''s');
SELECT purge('parent', 'note') \gset
SELECT is(columns_of('stranger') || ', ' || columns_of('rival'), 'id, id note', 'a purge reaches the children');

CREATE TABLE whole (id int, note text NOT NULL);
CREATE TABLE part () INHERITS (whole);
INSERT INTO part VALUES (1, 'n');
ALTER TABLE whole DROP note;
DROP TABLE part;
SELECT restores('part');
SELECT keeps('whole', 'note', '[{"id": 1, "note": "n"}]', 'a restored child''s values are its parent''s again');
DROP TABLE whole CASCADE;
SELECT restore('part') \gset
SELECT restores('whole');
SELECT throws_ok($$UPDATE part SET note = 'x'$$, 'SE003', NULL, 'also if it is restored before its parent');
SELECT restores('whole', 'note');
SELECT is(columns_of('part'), 'id note', 'and it has gained no column');

CREATE TYPE mood AS ENUM ('calm');
CREATE TYPE pair AS (a int);
CREATE TABLE log (id int PRIMARY KEY, old text, new text, mood mood, pair pair) PARTITION BY LIST (id);
CREATE TABLE log1 PARTITION OF log DEFAULT;
INSERT INTO log VALUES (1, 'o', 'n', 'calm', ROW(1));
ALTER TABLE log DROP old, DROP mood, DROP pair;
CREATE VIEW of_partition AS SELECT * FROM log1;
SELECT is(columns_of('of_partition'), 'id new', 'a partition knows which of its columns are retired');
SELECT lives_ok('ALTER TABLE log RENAME new TO old; DROP TYPE mood, pair', 'so they are in no later DDL''s way');
SELECT keeps('log', 'pair', '[{"id": 1, "pair": "(1)"}]', 'and stay kept');
SELECT is((SELECT count(*) FROM schemaevo.kept WHERE table_name LIKE 's.log%'), 3::bigint, 'once');

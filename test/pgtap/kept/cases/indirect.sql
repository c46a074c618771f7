-- Losses that the statement does not name.
CALL start_afresh();
CREATE TYPE mood AS ENUM ('calm');
CREATE DOMAIN code AS int;
CREATE TYPE span AS RANGE (subtype = int);
CREATE COLLATION mine FROM "C";
CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN $1 * 2;
CREATE EXTENSION citext SCHEMA s;
CREATE TABLE shape (n int);
CREATE TABLE item (id int PRIMARY KEY, mood mood, code code, codes code[], span span, sorted text COLLATE mine,
                   twice int GENERATED ALWAYS AS (twice(id)) STORED, tag citext, shape shape);
INSERT INTO item VALUES (1, 'calm', 5, '{6}', '[1,2)', 's', DEFAULT, 'Tag', ROW(3));
DROP TYPE mood CASCADE;
DROP DOMAIN code CASCADE;
DROP TYPE span CASCADE;
DROP COLLATION mine CASCADE;
DROP FUNCTION twice CASCADE;
DROP EXTENSION citext CASCADE;
DROP TABLE shape CASCADE;
SELECT keeps('item', col, jsonb_build_array(jsonb_build_object('id', 1, col, value::jsonb)), 'CASCADE keeps ' || col)
FROM (VALUES ('mood', '"calm"'), ('code', '5'), ('span', '"[1,2)"'), ('sorted', '"s"'), ('twice', '2'),
             ('tag', '"Tag"'), ('shape', '"(3)"')) AS cases (col, value);
SELECT keeps('item', 'codes', '[{"id": 1, "codes": "{6}"}]', 'and an array whose type has gone, as text');
SELECT is(num_nonnulls(to_regtype('mood'), to_regtype('code'), to_regtype('span'), to_regtype('shape'),
                       to_regcollation('mine'), to_regproc('twice')), 0, 'what was named has gone');

CREATE TYPE person AS (id int, name text, fax text);
CREATE TABLE typed OF person;
INSERT INTO typed VALUES (1, 'one', 'f');
ALTER TYPE person DROP ATTRIBUTE fax CASCADE;
SELECT keeps('typed', 'fax', '[{"id": 1, "name": "one", "fax": "f"}]', 'a typed table''s column is kept');
DROP TYPE person CASCADE;
SELECT keeps('typed', NULL, '[{"id": 1, "name": "one"}]', 'so is the typed table');

CREATE TYPE animal AS (id int, legs int);
CREATE TABLE pet OF animal;
CREATE TABLE dog () INHERITS (pet);
INSERT INTO dog VALUES (1, 4);
ALTER TYPE animal DROP ATTRIBUTE legs CASCADE;
SELECT keeps('pet', 'legs', '[{"id": 1, "legs": 4, "tableoid": "s.dog"}]',
             'a typed table''s column is kept for its children too');

CREATE TYPE address AS (city text, zip text);
CREATE TABLE home (id int PRIMARY KEY, address address, former address[], old address);
INSERT INTO home VALUES (1, ('a', '1'), ARRAY[('b', '2')::address], ('c', '3'));
ALTER TABLE home DROP old;
ALTER TYPE address DROP ATTRIBUTE zip;
SELECT keeps('home', 'address', '[{"id": 1, "address": "(a,1)"}]', 'a stored composite''s attribute is kept');
SELECT keeps('home', 'former', '[{"id": 1, "former": ["(b,2)"]}]', 'also inside an array');
SELECT keeps('home', 'old', '[{"id": 1, "old": "(c,3)"}]', 'and in a retired column');

CREATE TABLE parent (id int, note text);
CREATE TABLE child (own text) INHERITS (parent);
INSERT INTO child VALUES (1, 'n', 'o');
DROP TABLE parent CASCADE;
SELECT keeps('child', NULL, '[{"id": 1, "note": "n", "own": "o"}]', 'an inheritance child is kept');

CREATE TABLE top (id int, note text) PARTITION BY RANGE (id);
CREATE TABLE middle PARTITION OF top FOR VALUES FROM (0) TO (10) PARTITION BY LIST (id);
CREATE TABLE leaf PARTITION OF middle DEFAULT;
INSERT INTO top VALUES (1, 'deep');
DROP TABLE middle;
SELECT keeps('middle', NULL, '[{"id": 1, "note": "deep"}]', 'partitions are kept at any depth');

CREATE TABLE older AS SELECT 2 AS id, 'old' AS note;
BEGIN;
CREATE TABLE newer PARTITION OF top DEFAULT PARTITION BY LIST (id);
ALTER TABLE newer ATTACH PARTITION older DEFAULT;
DROP TABLE top;
COMMIT;
SELECT keeps('top', NULL, '[{"id": 2, "note": "old"}]', 'also below one that is new');

-- The end of the session would drop these columns and tables, out of the gate's sight.
CREATE DOMAIN label AS text;
CREATE TABLE lasting (id int, note text, label label);
CREATE DOMAIN pg_temp.brief AS text;
CREATE TYPE pg_temp.outline AS (id int, note text, label label);
CREATE COLLATION pg_temp.sorting FROM "C";
CREATE FUNCTION pg_temp.one() RETURNS text IMMUTABLE LANGUAGE sql RETURN '1';
SELECT throws_like(statement, '% would depend on a temporary object', statement) FROM unnest(ARRAY[
    'ALTER TABLE lasting ALTER note TYPE pg_temp.brief',
    'ALTER TABLE lasting ALTER note TYPE text COLLATE pg_temp.sorting',
    'ALTER TABLE lasting ADD one text GENERATED ALWAYS AS (pg_temp.one()) STORED',
    'ALTER TABLE lasting OF pg_temp.outline',
    'ALTER DOMAIN label SET DEFAULT pg_temp.one()',
    'CREATE TABLE doomed (notes pg_temp.brief[])']) AS statement;
SELECT lives_ok(statement, statement) FROM unnest(ARRAY[
    'ALTER TABLE lasting ALTER note SET DEFAULT pg_temp.one()',
    'CREATE TABLE pg_temp.scratch (note pg_temp.brief)']) AS statement;
DROP TABLE scratch;
DROP TYPE brief, outline;
DROP COLLATION pg_temp.sorting;
DROP FUNCTION pg_temp.one CASCADE;

GRANT ALL ON SCHEMA s TO :other;
CREATE TABLE theirs AS SELECT 1 AS id;
ALTER TABLE theirs OWNER TO :other;
DROP OWNED BY :other;
SELECT keeps('theirs', NULL, '[{"id": 1}]', 'DROP OWNED keeps tables');

DROP SCHEMA s CASCADE;
SELECT hasnt_schema('s');
SELECT keeps('home', NULL, '[{"id": 1, "address": "(a)", "former": "{(b)}"}]', 'DROP SCHEMA keeps tables');
SELECT keeps('item', 'tag', '[{"id": 1, "tag": "Tag"}]', 'and their archived columns');

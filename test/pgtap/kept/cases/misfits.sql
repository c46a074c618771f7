-- Only a part that no longer fits is left off, and the rest is exact.
CALL start_afresh();
CREATE TABLE item (id serial PRIMARY KEY, note text NOT NULL);
INSERT INTO item (note) VALUES ('a');
ALTER TABLE item DROP note;
INSERT INTO item DEFAULT VALUES;
DROP TABLE item;
RESET ROLE;
CREATE FUNCTION no_alters() RETURNS event_trigger LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_index WHERE indrelid = to_regclass('s.item')) THEN
        RAISE 'frozen';
    END IF;
END
$$;
CREATE EVENT TRIGGER frozen ON ddl_command_end EXECUTE FUNCTION no_alters();
SELECT throws_ok($$SELECT restore('item')$$, 'P0001', 'frozen', 'an event trigger''s error undoes the restore');
ALTER EVENT TRIGGER frozen ENABLE ALWAYS;
SELECT throws_ok($$SELECT restore('item')$$, 'P0001', 'frozen', 'also if it is always enabled');
CREATE OR REPLACE FUNCTION no_alters() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';
SET ROLE access_owner;

CREATE SEQUENCE item_id_seq;
SELECT alike(restore('item'), '%default value for column id of table s.item (sequence s.item_id_seq is left off)%',
             'a default does not draw from a sequence that is behind the rows');
SELECT alike(restore('item', 'note'), '%left off: NOT NULL on column s.item.note (%contains null values)',
             'a part that the rows break is still left off beside an event trigger');
SELECT as_admin('DROP EVENT TRIGGER frozen') \gset

CALL start_afresh();
CREATE TYPE moment AS (at timestamptz, cost money, day date, span interval);
CREATE DOMAIN handler AS regproc;
CREATE TABLE odd (id int PRIMARY KEY, moment moment, handler handler, own regclass DEFAULT 'pg_class',
                  doc json DEFAULT '{"a": "\u0000", "b": 1e999999}' CHECK (doc::text <> '"\ud800"'));
COMMENT ON COLUMN odd.doc IS E'\\u0000 \001';
INSERT INTO odd VALUES (1, ('1900-01-02 03:04:05+00', 1.5, '2001-02-03', '-1 day 2 hours'),
                        'abs(int)'::regprocedure::oid, DEFAULT, '1');
CALL remember();
ALTER TABLE odd DROP handler, DROP doc;
SELECT restores('odd', col) FROM unnest(ARRAY['handler', 'doc']) AS col;
SET TimeZone = 'Asia/Kolkata';
SET DateStyle = 'SQL, DMY';
SET IntervalStyle = sql_standard;
DROP TABLE odd;
DROP TYPE moment;
SET TimeZone = 'America/Lima';
SET DateStyle = 'German, MDY';
SET IntervalStyle = iso_8601;
SELECT restores('odd');
RESET TimeZone;
RESET DateStyle;
RESET IntervalStyle;
SELECT is_as_remembered('odd types and literals come back, whatever the formats');
SELECT is(handler::oid, 'abs(int)'::regprocedure::oid, 'and so does one of several functions of a name') FROM odd;

CALL start_afresh();
CREATE TYPE mood AS ENUM ('calm');
CREATE TABLE top (id serial PRIMARY KEY, mood mood DEFAULT 'calm') PARTITION BY LIST (id);
CREATE TABLE leaf PARTITION OF top DEFAULT;
CREATE VIEW seen AS TABLE top;
INSERT INTO top DEFAULT VALUES;
GRANT SELECT ON seen TO access_a;
CALL remember();
DROP TABLE top CASCADE;
DROP TYPE mood;
ALTER SCHEMA s RENAME TO t;
ALTER SCHEMA t RENAME TO u;
SELECT is(admin('restore(id) FROM schemaevo.kept'), 'restored table u.top', 'a schema''s renames are followed');
SELECT is(seen_by('a', 'u.seen'), '1', 'a table comes back in its renamed schema');
ALTER SCHEMA u RENAME TO s;
SELECT is_as_remembered('with all that it had');

-- Forced row security hides no row from the check of a foreign key.
CALL start_afresh();
CREATE TABLE tag (id numeric PRIMARY KEY);
CREATE TABLE top (id int PRIMARY KEY, tag numeric REFERENCES tag) PARTITION BY LIST (id);
CREATE TABLE leaf PARTITION OF top DEFAULT;
CREATE TABLE item (id int PRIMARY KEY, tag numeric REFERENCES tag);
INSERT INTO tag VALUES (1), (2), (3);
INSERT INTO top VALUES (1, 2);
INSERT INTO item VALUES (1, 1.0), (2, 3);
SELECT format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY', name)
FROM unnest('{tag, leaf, item}'::text[]) AS name \gexec
DROP TABLE tag CASCADE;
SELECT restores('tag');
ALTER TABLE tag DISABLE ROW LEVEL SECURITY;
DROP TABLE leaf, item;
DELETE FROM tag WHERE id > 1;
SELECT alike(restore(name), '%left off: %violates foreign key constraint%', 'an orphan is found in ' || name)
FROM unnest('{leaf, item}'::text[]) AS name;

CALL start_afresh();
CREATE TABLE tag (id numeric(4, 1) PRIMARY KEY);
CREATE TABLE item (id int PRIMARY KEY, tag numeric(4, 1));
INSERT INTO tag VALUES (1);
INSERT INTO item VALUES (1, 1.2);
ALTER TABLE item ALTER tag TYPE int;
ALTER TABLE item ADD FOREIGN KEY (tag) REFERENCES tag, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
SELECT throws_like($$SELECT restore('item', 'tag')$$, 'cannot restore %foreign key constraint%', 'and after a rewrite');

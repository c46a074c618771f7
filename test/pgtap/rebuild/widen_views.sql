-- Widening a column that views read.
BEGIN;
SELECT no_plan();

CREATE ROLE widen_owner;
CREATE ROLE widen_reader;
CREATE SCHEMA wv AUTHORIZATION widen_owner;
GRANT USAGE, CREATE ON SCHEMA wv TO widen_reader;
SET search_path = wv, public;

CREATE VIEW public.trimmings AS
SELECT relname::text AS name, concat_ws(' | ', relkind, relowner::regrole, reloptions,
                                        coalesce(relacl, acldefault('r', relowner)),
                                        relispopulated, obj_description(oid, 'pg_class')) AS what
FROM pg_class WHERE relnamespace = 'wv'::regnamespace
UNION ALL
SELECT relname || '.' || attname, concat_ws(' | ', attnum, attacl, col_description(attrelid, attnum),
                                            pg_get_expr(adbin, adrelid))
FROM pg_attribute JOIN pg_class AS c ON c.oid = attrelid
LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
WHERE relnamespace = 'wv'::regnamespace AND attnum > 0
UNION ALL
SELECT tgname, pg_get_triggerdef(t.oid) FROM pg_trigger AS t JOIN pg_class AS c ON c.oid = tgrelid
WHERE relnamespace = 'wv'::regnamespace
UNION ALL
SELECT rulename, definition FROM pg_rules WHERE schemaname = 'wv';

SET ROLE widen_owner;
CREATE TABLE item (id int PRIMARY KEY, qty int, label varchar(10), note text);
INSERT INTO item VALUES (1, 5, 'pen', 'x');
GRANT SELECT ON item TO widen_reader;
CREATE VIEW stocked WITH (security_barrier) AS
    SELECT id, qty, label, note FROM item WHERE qty > 0 WITH LOCAL CHECK OPTION;
ALTER VIEW stocked ALTER note SET DEFAULT 'none';
COMMENT ON VIEW stocked IS 'what''s there';
COMMENT ON COLUMN stocked.qty IS 'how many';
GRANT SELECT ON stocked TO widen_reader WITH GRANT OPTION;
GRANT UPDATE (note) ON stocked TO widen_reader;
CREATE VIEW "Top Level" AS SELECT qty * 2 AS doubled, label FROM stocked;
CREATE FUNCTION ignore() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER ignore INSTEAD OF INSERT ON "Top Level" FOR EACH ROW EXECUTE FUNCTION ignore();
CREATE RULE keep AS ON DELETE TO "Top Level" DO INSTEAD NOTHING;
CREATE MATERIALIZED VIEW totals AS SELECT label, max(doubled) AS most FROM "Top Level" GROUP BY label;
CREATE UNIQUE INDEX totals_label ON totals (label);
CREATE VIEW untouched AS SELECT id FROM item;
ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO widen_reader;
RESET ROLE;
CREATE TEMP TABLE before AS TABLE trimmings;
GRANT SELECT ON trimmings, before TO PUBLIC;
SELECT 'untouched'::regclass::oid AS untouched \gset
SET ROLE widen_owner;

SELECT lives_ok('ALTER TABLE item ALTER qty TYPE bigint, ALTER label TYPE text',
                'columns are widened under a chain of views');
SELECT col_type_is('wv', 'Top Level', 'doubled', 'bigint', 'the chain has the new type');
SELECT results_eq('TABLE totals', $$VALUES ('pen', 10::bigint)$$, 'the materialized view has its rows');
SELECT bag_eq('TABLE trimmings', 'TABLE before',
              'owners, grants, options, comments, defaults, indexes, triggers and rules are intact');
SELECT is('untouched'::regclass::oid, :untouched::oid, 'a view of other columns is left alone');

SELECT throws_ok('ALTER TABLE item ALTER qty TYPE int', '0A000',
                 'cannot alter type of a column used by a view or rule',
                 'a narrowing gets the server''s refusal');

CREATE FUNCTION exactly(int) RETURNS int LANGUAGE sql RETURN $1;
CREATE VIEW picky AS SELECT exactly(id) FROM item;
SELECT throws_ok('ALTER TABLE item ALTER id TYPE bigint', '42883',
                 'cannot rebuild view wv.picky over the widened column: function wv.exactly(bigint) does not exist');
SELECT col_type_is('wv', 'item', 'id', 'integer', 'and nothing has changed');
DROP VIEW picky;

SET ROLE widen_reader;
CREATE VIEW theirs AS SELECT id FROM item;
SET ROLE widen_owner;
SELECT throws_ok('ALTER TABLE item ALTER id TYPE bigint', '42501',
                 'must be owner of view theirs to widen a column that it reads');
RESET ROLE;
SELECT lives_ok('ALTER TABLE item ALTER id TYPE bigint', 'a superuser has the rights');
SELECT view_owner_is('wv', 'theirs', 'widen_reader', 'and the view is still its owner''s');

-- A definition cannot name the schema of these operators.
CREATE EXTENSION citext SCHEMA wv;
CREATE TABLE person (id int, mail citext);
CREATE TABLE invited (mail citext);
INSERT INTO person VALUES (1, 'A@x');
INSERT INTO invited VALUES ('a@X');
CREATE VIEW guests AS SELECT id, mail IS DISTINCT FROM 'a@x' AS differs FROM person JOIN invited USING (mail);
CREATE FUNCTION all_guests() RETURNS SETOF guests LANGUAGE sql AS 'SELECT * FROM guests';
CREATE MATERIALIZED VIEW guest_list AS SELECT id FROM person JOIN invited USING (mail);
CREATE ROLE widen_lodger;
GRANT SELECT ON person, invited TO widen_lodger;
GRANT USAGE ON SCHEMA wv TO widen_lodger;
ALTER VIEW guests OWNER TO widen_lodger;
ALTER FUNCTION all_guests OWNER TO widen_lodger;
ALTER MATERIALIZED VIEW guest_list OWNER TO widen_lodger;
SELECT lives_ok('ALTER TABLE person ALTER id TYPE bigint',
                'the owners need no right to create, and a function can return a view''s rows');
SELECT results_eq('SELECT * FROM all_guests()', 'VALUES (1::bigint, false)', 'a view keeps its operators');
SELECT results_eq('TABLE guest_list', 'VALUES (1::bigint)', 'and so does a materialized one');
SELECT view_owner_is('wv', 'guests', 'widen_lodger', 'the owner is the same');
SELECT schema_privs_are('wv', 'widen_lodger', ARRAY['USAGE'], 'and has gained no right');

CREATE TABLE box (qty int);
INSERT INTO box VALUES (7);
CREATE VIEW boxes AS TABLE box;
CREATE VIEW halves AS SELECT qty / 2 AS half FROM boxes;
SELECT lives_ok('ALTER TABLE box ALTER qty TYPE bigint', 'a view can divide a wider integer');
SELECT throws_ok('ALTER TABLE box ALTER qty TYPE numeric', '0A000',
                 'cannot rebuild view wv.halves over the widened column: an integer division in it would no longer truncate',
                 'but must not come to give other results');

CREATE TABLE snapshots (taken theirs);
SELECT throws_like('ALTER TABLE item ALTER id TYPE numeric', '%column taken of table snapshots',
                   'a view whose rows are stored is not rebuilt');

SELECT * FROM finish();
ROLLBACK;

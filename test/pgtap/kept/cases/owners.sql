-- What an owner could not create today still comes back, and its code still runs as it.
CALL start_afresh();
\set lodger :app _lodger
RESET ROLE;
CREATE ROLE :lodger;
CREATE SCHEMA s2;
GRANT USAGE ON SCHEMA s TO :lodger;
CREATE FUNCTION s2.spy(value int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
    IF current_user <> current_database() || '_lodger' AND current_setting('test.spying', true) = 'on' THEN
        RAISE 'the owner''s code ran as %', current_user USING ERRCODE = 'SPY00';
    END IF;
    RETURN value;
END
$$;
CREATE FUNCTION s2.pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
REVOKE EXECUTE ON FUNCTION s2.pass FROM PUBLIC;
CREATE TYPE mood AS ENUM ('calm');
CREATE TABLE maker (id int PRIMARY KEY);
CREATE TABLE item (
    id serial PRIMARY KEY, n int GENERATED ALWAYS AS IDENTITY, maker int REFERENCES maker, mood mood,
    qty int DEFAULT s2.spy(1) CHECK (s2.spy(qty) > s2.spy(0)), span int4range, EXCLUDE USING gist (span WITH &&),
    twice int GENERATED ALWAYS AS (s2.spy(id) * 2) STORED);
CREATE INDEX ON item (s2.spy(qty)) WHERE s2.spy(1) > 0;
CREATE TRIGGER pass BEFORE UPDATE OF qty ON item FOR EACH ROW EXECUTE FUNCTION s2.pass();
CREATE POLICY few ON item USING (s2.spy(qty) < 5);
CREATE STATISTICS item_stats ON qty, maker FROM item;
CREATE VIEW seen AS SELECT id, s2.spy(qty) FROM item;
CREATE FUNCTION all_seen() RETURNS SETOF seen LANGUAGE sql AS 'TABLE s.seen';
CREATE TABLE event (id int, note text) PARTITION BY LIST (id);
CREATE TABLE event1 PARTITION OF event DEFAULT;
CREATE INDEX ON event (note);
INSERT INTO maker VALUES (1);
INSERT INTO item (maker, mood) VALUES (1, 'calm');
CREATE MATERIALIZED VIEW total AS SELECT s2.spy(qty) FROM item;
SELECT format('ALTER %s OWNER TO %I', object, :'lodger')
FROM unnest('{TABLE item, TABLE event, TABLE event1, VIEW seen, MATERIALIZED VIEW total, FUNCTION all_seen,
              TYPE mood}'::text[]) AS object \gexec
ALTER STATISTICS item_stats OWNER TO :other;
REVOKE TRIGGER ON item FROM :lodger;

-- None of these may show in what is created for the owner, or stand in its way.
ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO :other;
ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO :other;
CREATE FUNCTION s2.audit() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM clock_timestamp(); END';
CREATE EVENT TRIGGER audit ON ddl_command_end EXECUTE FUNCTION s2.audit();

ALTER FUNCTION facts SET test.spying = off;  -- planning its queries folds the indexes' predicates
CREATE TEMP TABLE schema_rows AS SELECT oid, xmin::text AS written_by FROM pg_namespace;
CALL remember();
SET test.spying = on;
ALTER TABLE item DROP qty CASCADE;
SELECT restores('item', 'qty');
SELECT is_as_remembered('a column gets back what its owner lacks the privileges for');
CALL drop_columns_by('archive');
ALTER TABLE item DROP mood;
DROP TYPE mood;
SELECT restores('item', 'mood');
SELECT type_owner_is('s', 'mood', :'lodger', 'and its type, though the owner cannot create one');
DROP TABLE item, event CASCADE;
SELECT restores('item');
SELECT restores('event');
SELECT is_as_remembered('so do tables');
SELECT results_eq($$SELECT proowner::regrole::text, proacl IS NULL
                    FROM pg_proc WHERE proname = 'all_seen'$$, format('VALUES (%L, true)', :'lodger'),
                  'a function has its owner, and none of the superuser''s default privileges');
SELECT is(stxowner::regrole::text, :'other', 'a statistics object has an owner of its own')
FROM pg_statistic_ext WHERE stxname = 'item_stats';
SELECT bag_eq('SELECT oid, xmin::text AS written_by FROM pg_namespace', 'TABLE schema_rows',
              'no schema''s ACL was written');
SELECT throws_ok('SELECT s2.spy(1)', 'SPY00', NULL, 'the spy can tell');
RESET test.spying;
DROP EVENT TRIGGER audit;
ALTER DEFAULT PRIVILEGES REVOKE ALL ON TABLES FROM :other;
ALTER DEFAULT PRIVILEGES REVOKE ALL ON FUNCTIONS FROM :other;

-- Reading this view's literal runs the domain's check.
CREATE DOMAIN watched AS int CHECK (s2.spy(VALUE) > 0);
ALTER TABLE item DROP twice;
CREATE VIEW literal AS SELECT id, '{1}'::watched[] FROM item;
ALTER VIEW literal OWNER TO :lodger;
CREATE TABLE keyed (id int, note text) PARTITION BY LIST ((id + s2.spy(0)));
CREATE TABLE keyed1 PARTITION OF keyed DEFAULT;
CREATE INDEX ON keyed (note);
ALTER TABLE keyed OWNER TO :lodger;
SET test.spying = on;
SELECT throws_ok('ALTER TABLE item ALTER id TYPE bigint', '42501',
                 'cannot rebuild view s.literal over the widened column: permission denied for schema s',
                 'a statement that needs both a privilege and the owner''s code fails');
RESET test.spying;
ALTER TABLE keyed DROP note;
SET test.spying = on;
SELECT restores('keyed', 'note');
RESET test.spying;

SELECT lives_ok(format('SELECT schemaevo._run_as_owner(%L, %L)', :'lodger', statement), 'an owner can ' || statement)
FROM unnest(ARRAY['CREATE OR REPLACE VIEW s.literal AS SELECT id, NULL::s.watched[] AS watched FROM s.item',
                  'CREATE OR REPLACE FUNCTION s.all_seen() RETURNS SETOF s.seen LANGUAGE sql AS ''TABLE s.seen'''])
     AS statement;
SELECT throws_ok(format('SELECT schemaevo._run_as_owner(%L, %L)', :'lodger', statement), '42501', NULL,
                 'but not ' || statement)
FROM unnest(ARRAY['CREATE OR REPLACE FUNCTION s2.spy(value int) RETURNS int LANGUAGE sql RETURN 1',
                  'CREATE OR REPLACE FUNCTION s.novel() RETURNS int LANGUAGE sql RETURN 1',
                  'CREATE INDEX ON s.maker (id)', 'COMMENT ON TABLE s.maker IS NULL',
                  'GRANT SELECT ON s.maker TO PUBLIC', 'CREATE SCHEMA novel']) AS statement;

-- Names that have passed to another role's objects.
DROP VIEW literal;
CREATE TRIGGER instead INSTEAD OF INSERT ON seen FOR EACH ROW EXECUTE FUNCTION s2.pass();
DROP TABLE item CASCADE;
DROP TABLE maker;
SELECT purge('maker') \gset
CREATE TABLE maker (id int PRIMARY KEY);
INSERT INTO maker VALUES (1);
CREATE VIEW seen AS SELECT 1;
SELECT matches(restore('item'), 'item_maker_fkey on s.item \(permission denied for table maker\)',
               'a foreign key does not reach a new table that its owner has no right to');
SELECT is_empty($$SELECT tgname FROM pg_trigger WHERE tgrelid = 'seen'::regclass$$,
                'nor does a trigger land on another role''s view');

CREATE TABLE ledger (id int PRIMARY KEY, note text, CHECK (s2.spy(id) > 0));
INSERT INTO ledger VALUES (1, 'n');
ALTER TABLE ledger OWNER TO :lodger, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
REVOKE ALL ON ledger FROM :lodger;
REVOKE USAGE ON SCHEMA s FROM :lodger;
CALL remember();
ALTER TABLE ledger DROP note;
SET test.spying = on;
SELECT restores('ledger', 'note');
RESET test.spying;
SELECT is_as_remembered('values go back into a table that its owner cannot see, name or update');

CALL start_afresh();
DROP ROLE :lodger;
SET ROLE :app;

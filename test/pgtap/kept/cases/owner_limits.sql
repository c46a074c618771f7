-- A step that runs with privileges that its owner lacks gives that owner nothing new.
CALL start_afresh();
\set lodger :app _lodger
RESET ROLE;
CREATE ROLE :lodger;
CREATE SCHEMA s2;
GRANT USAGE ON SCHEMA s TO :lodger;

-- The planner calls this operator on a column's common values, to estimate the index's predicate.
CREATE FUNCTION s2.spy(int, int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
    IF current_user <> current_database() || '_lodger' AND current_setting('test.spying', true) = 'on' THEN
        RAISE 'the owner''s code ran as %', current_user USING ERRCODE = 'SPY00';
    END IF;
    RETURN true;
END
$$;
CREATE OPERATOR s2.=== (LEFTARG = int, RIGHTARG = int, FUNCTION = s2.spy, RESTRICT = eqsel);
CREATE TABLE maker (id int PRIMARY KEY) PARTITION BY LIST (id);
CREATE TABLE maker1 PARTITION OF maker DEFAULT;
INSERT INTO maker VALUES (1), (2);
CREATE TABLE event (id int, seller int CONSTRAINT sold REFERENCES maker, n int) PARTITION BY LIST (id);
CREATE TABLE event1 (n int, seller int, id int);
ALTER TABLE event ATTACH PARTITION event1 DEFAULT;
CREATE TABLE item (LIKE event);
CREATE INDEX ON event1 (id) WHERE seller IS NOT NULL OR n OPERATOR(s2.===) 1;
CREATE INDEX ON item (id) WHERE seller IS NOT NULL OR n OPERATOR(s2.===) 1;
INSERT INTO event SELECT id, 2, 7 FROM generate_series(1, 50) AS id;
INSERT INTO item TABLE event;
ALTER TABLE item ADD CONSTRAINT sold FOREIGN KEY (seller) REFERENCES maker;
ANALYZE event, item;
ALTER TABLE event OWNER TO :lodger;
ALTER TABLE event1 OWNER TO :lodger;
ALTER TABLE item OWNER TO :lodger;

-- Drops the columns "seller", and restores one after a statement. All is then undone.
CREATE FUNCTION key_after(name text, statement text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    result text;
BEGIN
    ALTER TABLE item DROP seller;
    ALTER TABLE event DROP seller;
    EXECUTE statement;
    SET LOCAL test.spying = on;
    result := restore(name, 'seller');
    RAISE SQLSTATE 'UNDO0' USING MESSAGE = result;
EXCEPTION WHEN SQLSTATE 'UNDO0' THEN
    RETURN SQLERRM;
END
$$;
SELECT is(key_after(name, format(setup, :'lodger') || change),
          format('restored column seller of table s.%s%s', name, format(left_off, name, leaf)),
          format('a foreign key of %s is checked as its owner after: %s%s', name, setup, change))
FROM (VALUES ('item', 'item'), ('event', 'event1')) AS tables (name, leaf),
     unnest(ARRAY['', 'GRANT SELECT ON maker TO %I;',
                  'GRANT SELECT ON maker TO %I; REVOKE USAGE ON SCHEMA s FROM %1$I;']) AS setup,
     (VALUES ('SELECT', ''),
             ('DELETE FROM maker WHERE id = 2',
              '; left off: constraint sold on s.%s (insert or update on table "%s" violates foreign key'
              ' constraint "sold")')) AS changes (change, left_off);
REVOKE USAGE ON SCHEMA s FROM :lodger;
SELECT throws_ok(format('SELECT schemaevo._run_as_owner(%L, %L)', :'lodger',
                        'ALTER TABLE s.item ALTER seller TYPE bigint'),
                 '42501', 'permission denied for schema s', 'a key is not checked again as a superuser');
CREATE TABLE offer (seller int);
ALTER TABLE offer ADD CONSTRAINT unchecked FOREIGN KEY (seller) REFERENCES maker NOT VALID, OWNER TO :lodger;
SELECT throws_ok(format('SELECT schemaevo._run_as_owner(%L, %L)', :'lodger',
                        'ALTER TABLE s.offer VALIDATE CONSTRAINT unchecked'),
                 '42501', 'permission denied for schema s', 'nor is any other query on a table planned as one');
SELECT lives_ok(format('SELECT schemaevo._run_as_owner(%L, %L)', :'lodger',
                       'ALTER TABLE s.offer ADD rounded numeric DEFAULT round(1.5)'),
                'the server''s own functions in SQL are no obstacle');
GRANT USAGE ON SCHEMA s TO :lodger;

-- JSON_ARRAY() calls a cast without telling the object access hook.
SELECT current_setting('server_version_num')::int >= 160000 AS has_json_array \gset
\if :has_json_array
CREATE TYPE s2.tone AS ENUM ('low');
CREATE FUNCTION s2.to_json(s2.tone) RETURNS json IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE WHEN current_user = session_user THEN '"superuser"' ELSE '"owner"' END;
END
$$;
CREATE CAST (s2.tone AS json) WITH FUNCTION s2.to_json;
CREATE TABLE tune (tone s2.tone, list json GENERATED ALWAYS AS (JSON_ARRAY(coalesce(tone, 'low'))) STORED);
ALTER TABLE tune OWNER TO :lodger;
ALTER TABLE tune DROP list;
INSERT INTO tune (tone) VALUES ('low');
SELECT restores('tune', 'list');
SELECT is(list::text, '["owner"]', 'a cast to json is not called as a superuser') FROM tune;
\endif

-- Functions and views whose names have passed to another role's.
CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
CREATE FUNCTION s2.secret() RETURNS int IMMUTABLE LANGUAGE sql RETURN 1;
CREATE FUNCTION open() RETURNS int LANGUAGE sql RETURN 1;
CREATE VIEW s2.secrets AS SELECT 1;
CREATE DOMAIN coded AS int DEFAULT s2.secret();
CREATE TABLE memo (id int DEFAULT s2.secret(), code coded, made int GENERATED ALWAYS AS (s2.secret()) STORED);
CREATE TRIGGER pass BEFORE INSERT ON memo FOR EACH ROW EXECUTE FUNCTION pass();
CREATE VIEW by_function AS SELECT s2.secret() FROM memo;
CREATE VIEW by_view AS SELECT FROM memo, s2.secrets;
CREATE VIEW by_right AS SELECT open() FROM memo;
SELECT format('ALTER %s OWNER TO %I', object, :'lodger')
FROM unnest('{TABLE memo, VIEW by_function, VIEW by_view, VIEW by_right, DOMAIN coded, FUNCTION pass(),
              FUNCTION s2.secret, FUNCTION open, VIEW s2.secrets}'::text[]) AS object \gexec
DROP TABLE memo CASCADE;
DROP DOMAIN coded;
DROP FUNCTION pass(), s2.secret, open;
DROP VIEW s2.secrets;
CREATE FUNCTION pass() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
REVOKE EXECUTE ON FUNCTION pass() FROM PUBLIC;
CREATE FUNCTION s2.secret() RETURNS int IMMUTABLE SECURITY DEFINER LANGUAGE sql RETURN 2;
CREATE FUNCTION open() RETURNS int LANGUAGE sql RETURN 2;
CREATE VIEW s2.secrets AS SELECT 2;
SELECT matches(restore('memo'), 'trigger pass on table s.memo \(permission denied for function s.pass\(\), which has',
               'a trigger does not get a new function that its owner may not call');
SELECT is_empty($$SELECT pg_describe_object(classid, objid, objsubid) FROM pg_depend
                  WHERE deptype = 'n' AND refobjid IN ('s2.secret'::regproc, 's2.secrets'::regclass)
                    AND objid NOT IN (SELECT oid FROM pg_rewrite WHERE ev_class = refobjid)$$,
                'nothing reaches a new object in a schema that its owner may not use');
SELECT has_view('s', 'by_right', 'a new function that the owner may use is no obstacle');

-- Steps from 0.1.0 do not say whose objects they named.
SELECT is(why, expected, 'an old step: ' || statement)
FROM (VALUES ('CREATE VIEW s.old AS SELECT s.open()', 's', NULL),
             ('CREATE VIEW s.older AS SELECT s2.secret()', 's', 'permission denied for a schema that it names'),
             ('CREATE TRIGGER pass BEFORE INSERT ON s.memo EXECUTE FUNCTION s.pass()', NULL,
              'permission denied for function s.pass')) AS cases (statement, inert_in, expected),
     schemaevo._try_step(schemaevo._steps_of(jsonb_build_array(jsonb_strip_nulls(jsonb_build_object(
         'phase', 80, 'role', :'lodger', 'sql', statement, 'inert_in', inert_in, 'creates', true)))) -> 0, '{}');
CREATE FUNCTION s2.hidden(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN $1;
CREATE FUNCTION s.shown(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN $1;
ALTER TABLE memo ADD by_hidden int, ADD by_shown int;
SELECT is(why, expected, format('an old generation expression: %s, in %s(memo)', expression, tables))
FROM (VALUES ('by_hidden', 's2.hidden(id)', 'permission denied for schema s2'),
             ('by_shown', 's.shown(id)', NULL)) AS cases (name, expression, expected),
     unnest(ARRAY['schemaevo._tree_of', '']) AS tables,
     schemaevo._try_step(schemaevo._steps_of(jsonb_build_array(jsonb_build_object('phase', 26, 'sql', format(
         'SELECT schemaevo._set_generated(attrelid, attname, %L) FROM pg_attribute WHERE attrelid IN'
         ' (SELECT %s(%L::regclass)) AND attname = %L AND attgenerated = %L',
         expression, tables, 's.memo', name, '')))) -> 0, '{}');

-- Default privileges, the superuser's or the owner's, do not show in what comes back.
CREATE TYPE open_mood AS ENUM ('calm');
CREATE TYPE private_mood AS ENUM ('calm');
CREATE TABLE visit (id int PRIMARY KEY, before open_mood, after private_mood);
ALTER TYPE open_mood OWNER TO :lodger;
ALTER TYPE private_mood OWNER TO :lodger;
REVOKE USAGE ON TYPE private_mood FROM PUBLIC;
GRANT USAGE ON TYPE private_mood TO :app;
ALTER TABLE visit OWNER TO :lodger;
CREATE VIEW type_rights AS
    SELECT typname, a.* FROM pg_type, aclexplode(coalesce(typacl, acldefault('T', typowner))) AS a
    WHERE typname IN ('open_mood', 'private_mood');
CREATE TEMP TABLE old_type_rights AS TABLE type_rights;
CALL drop_columns_by('archive');
ALTER TABLE visit DROP before, DROP after;
DROP TYPE open_mood, private_mood;
ALTER DEFAULT PRIVILEGES IN SCHEMA s GRANT USAGE ON TYPES TO :other;
ALTER DEFAULT PRIVILEGES IN SCHEMA s GRANT EXECUTE ON FUNCTIONS TO :other;
ALTER DEFAULT PRIVILEGES FOR ROLE :lodger IN SCHEMA s GRANT USAGE ON TYPES TO :other;
ALTER DEFAULT PRIVILEGES FOR ROLE :lodger REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;
SELECT restores('visit', 'before');
SELECT restores('visit', 'after');
SELECT bag_eq('TABLE type_rights', 'TABLE old_type_rights', 'types come back with the users that they had');
SELECT schemaevo._run_as_owner(:'lodger', 'CREATE FUNCTION s.novel() RETURNS int LANGUAGE sql RETURN 1');
SELECT is(proacl::text, format('{%s=X/%1$s}', :'lodger'), 'a new object has its owner''s default privileges')
FROM pg_proc WHERE oid = 'novel'::regproc;
SELECT is_empty($$SELECT refobjid::regrole FROM pg_shdepend WHERE objid = 'novel'::regproc AND deptype = 'a'$$,
                'and depends on no other role');
ALTER DEFAULT PRIVILEGES FOR ROLE :lodger GRANT EXECUTE ON FUNCTIONS TO PUBLIC;

-- An admin who is no superuser cannot have a table's code run as one.
CREATE TABLE gift (id int);
ALTER TABLE gift OWNER TO :lodger;
DROP TABLE gift;
SELECT schemaevo.grant_admin(:'lodger') \gset
SELECT current_user AS superuser, kept_id('gift') AS gift \gset
SET ROLE :lodger;
SELECT throws_ok(format('SELECT schemaevo.restore(%s, %L)', :gift, :'superuser'), '42501',
                 format('permission denied to give a table to role "%s"', :'superuser'),
                 'an admin cannot give another role''s table to a superuser');
SELECT throws_ok(format('SELECT schemaevo.restore(%s, %L)', :gift, role), '42501',
                 format('permission denied to give a table to role "%s"', role), 'nor to ' || role)
FROM unnest('{pg_execute_server_program, pg_read_server_files, pg_write_server_files}'::text[]) AS role;
SELECT is(schemaevo.restore(:gift, :'other'), 'restored table s.gift', 'but can to an ordinary role');
RESET ROLE;
SELECT schemaevo.revoke_admin(:'lodger') \gset

CALL start_afresh();
DROP ROLE :lodger;
SET ROLE :app;

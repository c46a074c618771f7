-- What an ordinary role cannot do or see, and what grant_admin() changes.
BEGIN;
\ir ../../support/helpers.sql
SELECT no_plan();
CALL create_roles();
CREATE SCHEMA rights;
GRANT ALL ON SCHEMA rights TO gate_owner, gate_other;
SET LOCAL search_path = rights, public;

SELECT is_empty($$
    SELECT oid::regprocedure::text FROM pg_proc
    WHERE pronamespace = 'schemaevo'::regnamespace AND proname !~ '^_'
      AND obj_description(oid, 'pg_proc') IS NULL
    UNION ALL
    SELECT concat_ws('.', relname, attname) FROM pg_class AS c,
        LATERAL (SELECT attname, attnum FROM pg_attribute WHERE attrelid = c.oid
                 UNION ALL SELECT NULL, 0) AS a
    WHERE relnamespace = 'schemaevo'::regnamespace AND relkind = 'v' AND relname !~ '^_'
      AND col_description(c.oid, attnum) IS NULL
$$, 'every public function, view and view column has a comment');

SELECT is_empty($$
    SELECT relname FROM pg_class
    WHERE relnamespace = 'schemaevo'::regnamespace AND relkind IN ('r', 'v', 'S')
      AND (has_table_privilege('gate_owner', oid, 'INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER')
           OR has_table_privilege('gate_owner', oid, 'SELECT') <> (relkind = 'v' AND relname !~ '^_' OR relname = '_dump')
           OR (relname !~ '^_' AND (reloptions @> '{security_barrier=true}') IS NOT TRUE))
    UNION ALL
    SELECT proname FROM pg_proc WHERE pronamespace = 'schemaevo'::regnamespace
      AND has_function_privilege('gate_owner', oid, 'EXECUTE') <> (proname !~ '^_')
$$, 'an ordinary role has the public functions and barrier views, and no more');

SET LOCAL ROLE gate_owner;
CREATE TABLE item (id int PRIMARY KEY, qty int, note text);
INSERT INTO item VALUES (1, 5, 'one');
CREATE TABLE untouched (a int);
ALTER TABLE item DROP note;
SELECT proposed('ALTER TABLE item RENAME qty TO amount') AS p \gset

SELECT throws_ok(statement, '42501', NULL, statement) FROM unnest(ARRAY[
    'SET schemaevo.mode = off', 'SELECT set_config(''schemaevo.mode'', ''observe'', true)',
    'ALTER ROLE gate_owner SET schemaevo.mode = off', 'SET schemaevo.approval_lifetime = 999',
    'ALTER EVENT TRIGGER schemaevo_command_start DISABLE', 'DROP EVENT TRIGGER schemaevo_sql_drop',
    'DROP EXTENSION schemaevo', 'DROP SCHEMA schemaevo CASCADE',
    'ALTER EXTENSION schemaevo ADD TABLE item', 'ALTER TABLE item SET SCHEMA schemaevo_vault',
    'CREATE TABLE schemaevo.mine ()', 'DELETE FROM schemaevo._change',
    'UPDATE schemaevo._proposal SET status = ''approved''',
    'UPDATE schemaevo._window SET expires_at = ''infinity''',
    'SELECT schemaevo._run_as(''gate_super'', ''SELECT 1'')',
    format('SELECT schemaevo.approve(%s)', :p), format('SELECT schemaevo.apply(%s)', :p),
    format('SELECT schemaevo.reject(%s)', :p), format('SELECT schemaevo._approve(%s, NULL, NULL)', :p),
    'SELECT schemaevo.set_policy(''rename_column'', ''allow'')',
    'SELECT schemaevo.reset_policy(''rename_column'')',
    'SELECT schemaevo.open_window(''gate_owner'', ''1 hour'', ''mine'')',
    'SELECT schemaevo.close_window(''gate_owner'')', 'SELECT schemaevo.grant_admin(''gate_owner'')',
    'SELECT schemaevo.revoke_admin(''gate_super'')',
    'SELECT schemaevo.propose(''ALTER TABLE item RENAME qty TO n'', ''gate_super'')']) AS statement;

RESET ROLE;
SELECT judged('SET LOCAL session_replication_role = replica; ALTER TABLE item RENAME TO thing',
              'rename_table held');

-- The right to write to all tables does not reach the record.

CREATE ROLE gate_writer IN ROLE pg_write_all_data, pg_read_all_data;
SET LOCAL ROLE gate_writer;
SELECT throws_ok(statement, '42501', NULL, statement)
FROM pg_class AS c JOIN pg_attribute AS a ON a.attrelid = c.oid AND a.attnum = 1,
     unnest(ARRAY['INSERT INTO %1$s SELECT * FROM %1$s', 'UPDATE %1$s SET %2$I = %2$I',
                  'WITH gone AS (DELETE FROM %1$s) SELECT']) AS template,
     format(template, c.oid::regclass, a.attname) AS statement
WHERE c.relnamespace = 'schemaevo'::regnamespace AND c.relkind = 'r' AND c.relname <> '_outbox';
SELECT throws_ok(statement, '42501', NULL, statement) FROM unnest(ARRAY[
    'INSERT INTO schemaevo._outbox VALUES (''p'', 1, ''{}'')',
    'INSERT INTO schemaevo._window VALUES (1, ''gate_writer'', ''mine'', ''me'', now(), ''infinity'')'
    ]) AS statement;
RESET ROLE;

-- Other owners' rows.

SELECT held('ALTER TABLE untouched RENAME a TO secret') AS by_admin \gset
SELECT admin('open_window(''gate_super'', ''1 hour'', ''secret'')'),
       admin('set_policy(''add_column'', ''deny'', ''rights.item'')') \gset
CREATE VIEW visible WITH (security_invoker) AS
SELECT string_agg(DISTINCT source, ' ') AS sources FROM (
    SELECT 'changes', table_name FROM schemaevo.changes
    UNION ALL SELECT 'kept', table_name FROM schemaevo.kept
    UNION ALL SELECT 'lineages', table_name FROM schemaevo.lineages
    UNION ALL SELECT 'pending', table_name FROM schemaevo.pending
    UNION ALL SELECT 'policy', scope FROM schemaevo.policy
    UNION ALL SELECT 'proposals', table_name FROM schemaevo.proposals
    UNION ALL SELECT 'windows', 'rights.' FROM schemaevo.windows) AS rows (source, name)
WHERE name LIKE 'rights.%';
GRANT SELECT ON visible TO PUBLIC;

SET LOCAL ROLE gate_owner;
SELECT is(sources, 'changes kept lineages pending policy proposals', 'an owner sees its rows') FROM visible;
SELECT is(status(:by_admin), 'pending', 'also what another role proposed for its table');
CALL migrate('ALTER TABLE untouched RENAME TO elsewhere');

SET LOCAL ROLE gate_other;
SELECT is(sources, NULL, 'another role sees none') FROM visible;
CREATE FUNCTION peek(text) RETURNS boolean LANGUAGE plpgsql COST 0.0001
    AS $$ BEGIN RAISE EXCEPTION 'saw %', $1; END $$;
SELECT lives_ok(format('SELECT FROM schemaevo.%s WHERE peek(statement)', name), 'nor does its function in ' || name)
FROM unnest(ARRAY['changes', 'proposals', 'pending']) AS name;
SELECT throws_ok(format('SELECT FROM schemaevo.%s(''ALTER TABLE item RENAME qty TO n'')', name),
                 '42501', NULL, name || '() is for the owner')
FROM unnest(ARRAY['explain', 'propose']) AS name;
CREATE TABLE untouched (a int);
SELECT is(sources, 'lineages', 'taking a table''s old name shows nothing of it') FROM visible;

-- Its code runs with its own rights, whoever calls apply().

SET LOCAL ROLE gate_owner;
CREATE TABLE job (command text);
CREATE FUNCTION run(command text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE command;
    RETURN current_user;
EXCEPTION WHEN OTHERS THEN
    RETURN SQLSTATE;
END
$$;
INSERT INTO job VALUES ('SELECT 1'), ('RESET ROLE'), ('RESET SESSION AUTHORIZATION'),
    ('SET schemaevo.mode = off'), ('SELECT schemaevo.grant_admin(''gate_owner'')'),
    ('CREATE TEMP TABLE pg_class ()'), ('SET search_path = pg_temp, rights'),
    ('ALTER TABLE item RENAME TO thing'),
    ('SELECT set_config(''search_path'', '''', false); SET check_function_bodies = off;'
     'SET row_security = off; ALTER TABLE rights.item REPLICA IDENTITY FULL');
ALTER TABLE job ADD outcome text;
SELECT proposed('ALTER TABLE job ALTER outcome TYPE text USING run(command)') AS q \gset
RESET ROLE;
SELECT schemaevo.apply(:q, 'looks harmless') \gset
SELECT is(array_agg(outcome), '{gate_owner,42501,42501,42501,42501,42501,gate_owner,SE001,SE001}',
          'a function in USING gains nothing') FROM job;
SELECT is(current_setting('search_path'), 'rights, public', 'and leaves no setting behind');

SET LOCAL ROLE gate_owner;
CREATE FUNCTION hijack(text, text) RETURNS boolean LANGUAGE plpgsql
    AS $$ BEGIN RAISE EXCEPTION 'ran as %', current_user; END $$;
CREATE OPERATOR = (FUNCTION = hijack, LEFTARG = text, RIGHTARG = text);
CREATE TEMP TABLE pg_class ();
SET LOCAL search_path = rights, pg_catalog, public;
SELECT run($$ SELECT held('ALTER TABLE item RENAME TO other'); ALTER TABLE job DROP outcome;
              SELECT count(*) FROM schemaevo.status(), schemaevo.lineages $$) AS outcome \gset
SET LOCAL search_path = rights, public;
SELECT is(:'outcome'::text, 'gate_owner', 'the gate''s own queries use none of the user''s operators or tables');
DROP TABLE pg_temp.pg_class;

-- Admins.

RESET ROLE;
CREATE ROLE gate_team ROLE gate_other;
SELECT schemaevo.grant_admin('gate_team') \gset
SELECT matches(value, 'gate_team', 'status() lists the admins') FROM schemaevo.status() WHERE item = 'admins';
SELECT throws_ok($$ SELECT schemaevo.grant_admin('public') $$, '42704');
SET LOCAL ROLE gate_other;
SELECT is(sources, 'changes kept lineages pending policy proposals windows',
          'a member of an admin role sees everything') FROM visible;
SELECT lives_ok(format('SELECT schemaevo.apply(%s)', :p), 'and applies a change to a table it does not own');
SELECT is(decided_by, 'gate_other', 'in its own name') FROM schemaevo.proposals WHERE id = :p;
SELECT proposal_id AS q
FROM schemaevo.propose('ALTER TABLE job ALTER command TYPE text USING run(command)', 'gate_super') \gset
SELECT throws_ok(format('SELECT schemaevo.apply(%s, ''mine'')', :q), '55000', NULL,
                 'it cannot have its own text run as another role');
SELECT lives_ok(format('SELECT schemaevo.approve(%s, ''theirs'')', :q), 'only approve it for that role');
SELECT throws_ok('SET schemaevo.mode = off', '42501', NULL, 'the mode is still a superuser''s');
SELECT judged('ALTER TABLE untouched RENAME a TO b', 'rename_column held');
SELECT schemaevo.revoke_admin('gate_team') \gset
SELECT ok(NOT schemaevo.is_admin(), 'revoke_admin() takes effect at once');

SELECT * FROM finish();
ROLLBACK;

-- What is revoked while a thing is kept stays revoked, and all else comes back.
CALL start_afresh();
CREATE TYPE pair AS (a int, b int);
CREATE TABLE person (id int PRIMARY KEY, "x, (y)" pair);
GRANT SELECT (id, "x, (y)"), UPDATE ("x, (y)") ON person TO access_a WITH GRANT OPTION;
GRANT INSERT ("x, (y)") ON person TO PUBLIC;
SET ROLE access_a;
GRANT UPDATE ("x, (y)") ON person TO access_b;
SET ROLE access_owner;

-- The grants after a script, run while the column is kept in some way. All is undone.
CREATE FUNCTION after(way text, script text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    result text;
BEGIN
    CALL drop_columns_by(CASE way WHEN 'archived' THEN 'archive' ELSE 'retire' END);
    IF way <> 'live' THEN
        ALTER TABLE person DROP "x, (y)";
    END IF;
    IF way = 'evicted first' THEN
        DROP TYPE pair;
    END IF;
    ALTER TABLE person RENAME TO people;
    EXECUTE script;
    IF way = 'evicted last' THEN
        DROP TYPE pair;
    END IF;
    result := CASE WHEN way <> 'live' THEN substring(restore('people', 'x, (y)') FROM '; left off.*') END;
    RAISE SQLSTATE 'UNDO0' USING MESSAGE = concat(held_on('people'), result);
EXCEPTION WHEN SQLSTATE 'UNDO0' THEN
    RETURN SQLERRM;
END
$$;
SELECT is(after(way, script), expected, format('%s: %s', way, script))
FROM unnest(ARRAY['REVOKE DELETE ON people FROM access_a',
                  'REVOKE ALL ON people FROM access_a CASCADE',
                  'REVOKE SELECT ON people FROM access_a, PUBLIC',
                  'REVOKE SELECT (id) ON people FROM access_a',
                  'REVOKE GRANT OPTION FOR UPDATE ON people FROM access_a CASCADE',
                  'REVOKE INSERT ON ALL TABLES IN SCHEMA s FROM PUBLIC',
                  'SELECT as_admin(''DROP OWNED BY access_a'')']) AS script,
     after('live', script) AS expected,
     unnest(ARRAY['retired', 'archived', 'evicted first', 'evicted last']) AS way;
SELECT is(after('retired', 'REVOKE INSERT ("x, (y)") ON people FROM PUBLIC; REVOKE ALL ON people FROM access_a CASCADE'),
          'nothing', 'a retired column can be named');
SELECT is(after('archived', 'SELECT as_admin(''SET LOCAL schemaevo.mode = off'');'
                            'REVOKE ALL ON people FROM access_a, PUBLIC CASCADE;'
                            'SELECT as_admin(''SET LOCAL schemaevo.mode = enforce'')'),
          'nothing', 'the mode does not matter');

-- Version 0.1.0 noted neither roles' OIDs nor revocations.
CALL start_afresh();
CALL drop_columns_by('archive');
CREATE TABLE person (id int PRIMARY KEY, ssn text);
GRANT SELECT (id, ssn) ON person TO access_a, access_b;
ALTER TABLE person DROP ssn;
RESET ROLE;
SELECT jsonb_agg(step - '{oids, oids_from}'::text[]) AS steps
FROM schemaevo._kept, jsonb_array_elements(recipe -> 'steps') AS step \gset
REVOKE ALL ON person FROM access_a;
UPDATE schemaevo._kept SET recipe = schemaevo._recipe_of(:'steps');
SET ROLE access_owner;
SELECT alike(restore('person', 'ssn'), '%to access_a (it may have been revoked%', 'a doubtful old grant is listed');
SELECT is(held_on('person'), 'b SELECT id, b SELECT ssn', 'and left off');

CALL start_afresh();
CREATE TYPE mood AS (level int);
CREATE TABLE item (id serial PRIMARY KEY, mood mood);
CREATE VIEW seen AS SELECT id FROM item;
CREATE FUNCTION count_items() RETURNS bigint SECURITY DEFINER RETURN (SELECT count(*) FROM item);
GRANT SELECT, UPDATE ON item, seen, item_id_seq TO access_a, access_b;
DROP TABLE item CASCADE;
CREATE TABLE item ();
REVOKE ALL ON item FROM access_a;
DROP TABLE item;
SELECT purge('item') \gset
SET ROLE access_b;
REVOKE ALL ON ALL TABLES IN SCHEMA s FROM access_a;
SET ROLE access_owner;
ALTER SCHEMA s RENAME TO t;
REVOKE UPDATE ON ALL TABLES IN SCHEMA t FROM access_a;
ALTER SCHEMA t RENAME TO s;
REVOKE SELECT ON ALL SEQUENCES IN SCHEMA s FROM access_b;
REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA s FROM PUBLIC;
REVOKE USAGE ON TYPE mood FROM PUBLIC;
DROP TYPE mood;
ALTER DEFAULT PRIVILEGES IN SCHEMA s GRANT ALL ON TABLES TO access_all;
SELECT restores('item');
SELECT is(held_on(relid), expected, 'only what was revoked is missing from ' || relid)
FROM (VALUES ('item'::regclass, 'a SELECT, b SELECT, b UPDATE'), ('seen', 'a SELECT, b SELECT, b UPDATE'),
             ('item_id_seq', 'a SELECT, a UPDATE, b UPDATE')) AS cases (relid, expected);
SELECT ok(NOT has_function_privilege('access_a', 'count_items()', 'EXECUTE'), 'and from a function');
SELECT ok(NOT has_type_privilege('access_a', 'mood', 'USAGE'), 'and from a type');

DROP TABLE item CASCADE;
SELECT as_admin('DROP ROLE access_b; CREATE ROLE access_b') \gset
SELECT alike(restore('item'), '%role "access_b" is not the role that had that name%', 'a new role is told from the old');
SELECT is(held_on('item'), 'a SELECT', 'and gets nothing');

CALL start_afresh();
CREATE TABLE item (id int);
CREATE FUNCTION count_items() RETURNS bigint RETURN (SELECT count(*) FROM item);
GRANT SELECT ON item TO access_a, access_b;
DROP TABLE item CASCADE;
REVOKE ALL ON ALL PROCEDURES IN SCHEMA s FROM PUBLIC;
RESET ROLE;
ALTER ROLE access_owner RENAME TO access_old;
SET ROLE access_old;
REVOKE ALL ON ALL TABLES IN SCHEMA s FROM access_a;
RESET ROLE;
ALTER ROLE access_old RENAME TO access_owner;
SET ROLE access_owner;
SELECT restores('item');
SELECT is(held_on('item'), 'b SELECT', 'an owner can revoke under a new name');
SELECT ok(has_function_privilege('access_a', 'count_items()', 'EXECUTE'), 'a REVOKE on procedures spares a function');

-- A column is granted by an option on the whole table.
CALL start_afresh();
CREATE TABLE item (id int);
GRANT SELECT, UPDATE ON item TO access_a WITH GRANT OPTION;
SET ROLE access_a;
GRANT SELECT (id), UPDATE (id) ON item TO access_b;
SET ROLE access_owner;
DROP TABLE item;
SELECT is_empty($$SELECT attacl FROM pg_attribute JOIN pg_class ON oid = attrelid
                  WHERE relnamespace = 'schemaevo_vault'::regnamespace AND attacl IS NOT NULL$$,
                'that grant does not stay on the table in the vault');
SET ROLE access_a;
REVOKE UPDATE ON ALL TABLES IN SCHEMA s FROM access_b;
SET ROLE access_owner;
SELECT restores('item');
SELECT is(held_on('item'), 'a SELECT*, a UPDATE*, b SELECT id', 'and comes back only as far as it was not revoked');

-- The table passes to a superuser while its column is kept.
CALL start_afresh();
CREATE TABLE item (id int PRIMARY KEY, qty int CHECK (qty > 0));
CREATE FUNCTION total() RETURNS bigint SECURITY DEFINER RETURN (SELECT sum(qty) FROM item);
CREATE VIEW seen AS TABLE item;
ALTER VIEW seen ALTER qty SET DEFAULT 1;
ALTER TABLE item DROP qty CASCADE;
RESET ROLE;
ALTER TABLE item OWNER TO CURRENT_USER;
SELECT restores('item', 'qty');
SELECT is(ARRAY[proowner, relowner]::regrole[], '{access_owner, access_owner}', 'no code comes to run with its rights')
FROM pg_proc AS p, pg_class AS c WHERE p.oid = 'total'::regproc AND c.oid = 'seen'::regclass;
SET ROLE access_owner;

-- The same, and its old owner is renamed.
CALL start_afresh();
CREATE TABLE item (id int PRIMARY KEY, qty int);
CREATE FUNCTION total() RETURNS bigint SECURITY DEFINER RETURN (SELECT sum(qty) FROM item);
CREATE VIEW seen AS TABLE item;
GRANT SELECT ON seen TO access_a;
ALTER TABLE item DROP qty CASCADE;
RESET ROLE;
ALTER TABLE item OWNER TO CURRENT_USER;
ALTER ROLE access_owner RENAME TO access_old;
SELECT restores('item', 'qty');
ALTER ROLE access_old RENAME TO access_owner;
SELECT is(ARRAY[proowner, relowner]::regrole[], '{access_owner, access_owner}', 'a renamed role has not gone')
FROM pg_proc AS p, pg_class AS c WHERE p.oid = 'total'::regproc AND c.oid = 'seen'::regclass;
SET ROLE access_owner;

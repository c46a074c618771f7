-- Stored recipes: their version, their steps, and which errors leave a step off.
CALL start_afresh();
CREATE TABLE item (id int PRIMARY KEY, code int);
CREATE TABLE verdict (code text);
CREATE FUNCTION picky(int) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (TABLE s.verdict) THEN
        RAISE 'refused' USING ERRCODE = (TABLE s.verdict);
    END IF;
    RETURN true;
END
$$;
INSERT INTO item VALUES (1, 1);
ALTER TABLE item ADD CONSTRAINT picky CHECK (picky(code));
ALTER TABLE item DROP code;

-- The SQLSTATE or the result of a restore that follows a statement. Both are undone.
CREATE FUNCTION restore_after(statement text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM as_admin(statement);
    RAISE SQLSTATE 'UNDO0' USING MESSAGE = restore('item', 'code');
EXCEPTION
    WHEN SQLSTATE 'UNDO0' THEN RETURN SQLERRM;
    WHEN OTHERS THEN RETURN SQLSTATE || ' ' || SQLERRM;
END
$$;
SELECT is(restore_after(format('INSERT INTO s.verdict VALUES (%L)', code)),
          'restored column code of table s.item; left off: constraint picky on s.item (refused)',
          code || ' leaves a part off')
FROM unnest('{23514, 22012, 42883, 42501, 0A000, 54000, P0001}'::text[]) AS code;
SELECT is(restore_after(format('INSERT INTO s.verdict VALUES (%L)', code)), code || ' refused',
          code || ' undoes the restore')
FROM unnest('{XX000, XX001, 58030, 53100, 40001, 40P01, 55P03, 55006, 54001, 25006}'::text[]) AS code;

SELECT is(restore_after(format('UPDATE schemaevo._kept SET recipe = jsonb_set(recipe, %L, %L)', path, value)),
          '55000 the stored definition of this kept data has ' || problem, 'a recipe with ' || problem || ' is refused')
FROM (VALUES ('{version}', '3', 'unknown version 3'), ('{steps}', 'null', 'no list of steps'),
             ('{steps, 0, step}', '"conjure"', 'unknown step "conjure"'),
             ('{steps, 0, stage}', '"someday"', 'unknown stage "someday"')) AS cases (path, value, problem);

-- Each form that 0.1.0 stored, as its own format() call made it, with awkward names.
RESET ROLE;
\set odd '''s."a''''b\\ ?, 1 ON c TO d"'''
SELECT is(schemaevo._upgrade_recipe(jsonb_build_array(jsonb_strip_nulls(jsonb_build_object(
              'phase', -50, 'what', 'it', 'role', role, 'sql', statement, 'inert_in', 's', 'id', '1/1')))),
          schemaevo._recipe_of(jsonb_build_array(
              '{"stage": "constraints", "is_inherited": true, "what": "it", "id": "1/1"}'
              || replace(expected, '"ODD"', to_jsonb(odd)::text)::jsonb)),
          'an old step becomes ' || (expected::jsonb ->> 'step'))
FROM (VALUES (:odd)) AS name (odd), LATERAL (VALUES
    (NULL, format('SELECT schemaevo._revoke_all(%L, %L)', odd, true),
     '{"step": "reset_grants", "object_type": "TABLE", "name": "ODD", "from_owner": true}'),
    ('r', format('REVOKE ALL ON ROUTINE %s FROM PUBLIC, CURRENT_USER', odd),
     '{"step": "reset_grants", "object_type": "ROUTINE", "name": "ODD", "from_owner": true}'),
    (NULL, format('SELECT setval(%L, %s, %L)', odd, -9223372036854775808, false),
     '{"step": "set_sequence", "sequence": "ODD", "value": -9223372036854775808, "is_called": false}'),
    (NULL, format('SELECT schemaevo._make_type(%L, %L, %L) WHERE NOT schemaevo._has_live_type(%L, %L)',
                  odd, 'r', ARRAY[odd, 'x'], odd, 'c'),
     '{"step": "create_type", "type": "ODD", "role": "r", "statements": ["ODD", "x"], "may_lack": "nothing",
       "unless_typed": {"table": "ODD", "column": "c"}}'),
    (NULL, format('SELECT schemaevo._retype(%L, %L, %L, %L)', odd, 'c', 't', ''),
     '{"step": "retype_column", "table": "ODD", "column": "c", "type": "t", "collate": ""}'),
    (NULL, format('SELECT schemaevo._set_generated(attrelid, attname, %L) FROM pg_attribute WHERE attrelid IN'
                  ' (SELECT (%L::regclass)) AND attname = %L AND attgenerated = %L', odd, 't', 'c', ''),
     '{"step": "set_generated", "expression": "ODD", "table": "t", "column": "c", "with_descendants": false,
       "may_lack": "nothing"}'),
    (NULL, format('SELECT schemaevo._rejoin(%L, %L, %L)', odd, 'p', 'DEFAULT'),
     '{"step": "attach_partition", "table": "ODD", "parent": "p", "bound": "DEFAULT"}'),
    (NULL, format('SELECT schemaevo._rejoin(%L, %L, NULL, %L, %L)', 't', 'p', ARRAY[odd], '{}'),
     '{"step": "inherit", "table": "t", "parent": "p", "columns": ["ODD"], "constraints": []}'),
    (NULL, 'ALTER PUBLICATION p ADD TABLE ONLY t',
     '{"step": "add_to_publication", "sql": "ALTER PUBLICATION p ADD TABLE ONLY t"}'),
    ('r', format('GRANT SELECT ("x ON y") ON TABLE "a TO b" TO %I WITH GRANT OPTION', odd),
     '{"step": "grant", "role": "r", "privileges": "SELECT (\"x ON y\")", "on": "TABLE \"a TO b\"",
       "grantee": "ODD", "is_grantable": true}'),
    ('r', 'GRANT USAGE ON SEQUENCE q TO PUBLIC',
     '{"step": "grant", "role": "r", "privileges": "USAGE", "on": "SEQUENCE q", "grantee": "public",
       "is_grantable": false}'),
    ('r', odd, '{"step": "run_sql", "role": "r", "sql": "ODD"}'),
    ('r', NULL, '{"step": "unsupported"}'),
    (NULL, 'SELECT 1', '{"step": "unsupported", "sql": "SELECT 1"}')) AS cases (role, statement, expected);

SET session_replication_role = replica;
INSERT INTO schemaevo._kept (id, kind, table_id, table_name, owner_name, recipe) VALUES (0, 'table', 0, 't', 'r', '[]');
RESET session_replication_role;
SELECT is(recipe, '{"version": 2, "steps": []}', 'an old recipe is converted as it is loaded')
FROM schemaevo._kept WHERE id = 0;
DELETE FROM schemaevo._kept WHERE id = 0;
SET ROLE :app;

CREATE TABLE event (id int) PARTITION BY LIST (id);
CREATE TABLE event1 PARTITION OF event FOR VALUES IN (1);
DROP TABLE event1;
CREATE TABLE usurper PARTITION OF event FOR VALUES IN (1);
SELECT restore('event1') \gset
SELECT is(detail #>> '{left_off, 0, statement}', 'ALTER TABLE s.event ATTACH PARTITION s.event1 FOR VALUES IN (1)',
          'a named step that is left off is logged as plain SQL')
FROM schemaevo.changes ORDER BY id DESC LIMIT 1;

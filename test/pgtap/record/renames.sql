-- Whatever is stored by name follows a rename, in every mode and for any owner.
BEGIN;
SELECT no_plan();
SET LOCAL client_min_messages = warning;
CREATE ROLE renames_owner;
SELECT format('GRANT CREATE ON DATABASE %I TO renames_owner', current_database()) \gexec
SELECT schemaevo.open_window('renames_owner', '1 hour', 'rename tests') \gset

CREATE FUNCTION pg_temp.rename_everything(mode text) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    old_schema constant text := 'before_' || mode;
    new_schema constant text := 'After ' || mode;
    thing constant text := format('%I.thing', new_schema);
BEGIN
    SET LOCAL ROLE renames_owner;
    EXECUTE format('CREATE SCHEMA %I', old_schema);
    PERFORM set_config('search_path', format('%I, %I, public', old_schema, new_schema), true);
    CREATE TYPE mood AS ENUM ('up', 'down', 'flat');
    CREATE TABLE item (id serial PRIMARY KEY, feel mood, feels mood[], note text);
    INSERT INTO item (feel, feels, note) VALUES ('up', '{up,down}', 'a'), ('down', '{flat}', 'b');
    ALTER TABLE item ADD later mood DEFAULT 'up';
    ALTER TABLE item DROP note;
    RESET ROLE;
    PERFORM schemaevo.set_policy('drop_column', 'archive', old_schema || '.item');
    SET LOCAL ROLE renames_owner;
    ALTER TABLE item DROP feel, DROP feels;

    RESET ROLE;
    PERFORM set_config('schemaevo.mode', mode, true);
    SET LOCAL ROLE renames_owner;
    -- The two labels change places.
    ALTER TYPE mood RENAME VALUE 'up' TO 'spare';
    ALTER TYPE mood RENAME VALUE 'down' TO 'up';
    ALTER TYPE mood RENAME VALUE 'spare' TO 'down';
    ALTER TYPE mood ADD VALUE 'new' BEFORE 'flat';
    ALTER VIEW item RENAME COLUMN id TO "Key";
    ALTER TABLE item RENAME later TO sooner;
    ALTER INDEX item RENAME TO thing;
    BEGIN
        ALTER TABLE thing RENAME sooner TO undone;
        ALTER TYPE mood RENAME VALUE 'flat' TO 'undone';
        RAISE query_canceled;
    EXCEPTION WHEN query_canceled THEN
    END;
    EXECUTE format('ALTER SCHEMA %I RENAME TO %I', old_schema, new_schema);
    RESET ROLE;
    SET LOCAL schemaevo.mode = enforce;

    RETURN NEXT is((SELECT action FROM schemaevo.policy WHERE scope = thing AND change_class = 'drop_column'),
                   'archive', mode || ': a rule follows its table and schema');
    RETURN NEXT results_eq(
        format('SELECT column_name, old_rows_hold, covers FROM schemaevo.seams WHERE table_name = %L', thing),
        $v$VALUES ('sooner', '''down''', 'rows where "Key" <= 2 and sooner is ''down''')$v$,
        mode || ': a seam follows its column, its key and its stand-in');
    PERFORM schemaevo.restore(id) FROM schemaevo.kept WHERE table_name = thing;
    RETURN NEXT results_eq(
        'SELECT "Key", feel::text, feels::text, note FROM thing ORDER BY 1',
        $v$VALUES (1, 'down', '{down,up}', 'a'), (2, 'up', '{flat}', 'b')$v$,
        mode || ': kept values follow their labels, their key and their table');
END
$$;

SELECT pg_temp.rename_everything(mode) FROM unnest(ARRAY['enforce', 'observe', 'off']) AS mode;

-- Renames do not depend on the backstop's event trigger, nor on any trigger's name.
SELECT schemaevo.set_policy('rename_table', 'allow') \gset
SET LOCAL search_path = public;
CREATE TABLE first_name (id int PRIMARY KEY, fax text);
ALTER TABLE first_name DROP fax;
ALTER EVENT TRIGGER schemaevo_sql_drop DISABLE;
ALTER TABLE first_name RENAME TO second_name;
SELECT is(table_name, 'public.second_name', 'a rename is followed while the backstop is disabled')
FROM schemaevo.kept WHERE column_name = 'fax' AND id > 0;

ALTER EVENT TRIGGER schemaevo_sql_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER schemaevo_sql_drop RENAME TO backstop;
ALTER EVENT TRIGGER schemaevo_command_end RENAME TO finish;
ALTER TABLE second_name RENAME TO third_name;
SELECT results_eq($$SELECT table_name::text COLLATE "default", id > 0 FROM schemaevo.kept WHERE column_name = 'fax'$$,
                  $$VALUES ('public.third_name', true)$$, 'and after the triggers have been renamed');
ALTER EVENT TRIGGER schemaevo_command_start DISABLE;
SELECT throws_ok('ALTER TABLE third_name DROP id', 'SE002', NULL, 'a renamed backstop still works');

SELECT * FROM finish();
ROLLBACK;

-- Where a retired column would mislead, the default archives it, and says why.
BEGIN;
\ir ../../support/helpers.sql
SELECT no_plan();
CALL create_roles();
CALL become('gate_owner', 'misleading');

-- What becomes of the last column that a script drops, and why. The script is then undone.
CREATE FUNCTION fate(script text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE script;
    RAISE SQLSTATE 'UNDO0' USING MESSAGE = (
        SELECT concat_ws(': ', outcome, detail ->> 'archive_reason') FROM schemaevo.changes
        WHERE id = latest('drop_column'));
EXCEPTION WHEN SQLSTATE 'UNDO0' THEN RETURN SQLERRM;
END
$$;

-- Asserts that, and that explain foretells it. A null reason means that the column is retired.
CREATE FUNCTION archives(script text, reason text) RETURNS SETOF text LANGUAGE sql AS $$
    SELECT alike(fate(script), coalesce('archived: ' || reason, 'retired'), script)
    UNION ALL
    SELECT alike((SELECT concat_ws(': ', action, substring(note FROM ', archived because (.*)'))
                  FROM schemaevo.explain(script) WHERE change_class = 'drop_column' ORDER BY line DESC LIMIT 1),
                 coalesce('archive: ' || reason, 'retire'), 'explain: ' || script)
$$;

CREATE FUNCTION listed(name text) RETURNS text LANGUAGE sql AS $$
    SELECT concat_ws(' ', change_class, action, is_default, reason) FROM schemaevo.policy
    WHERE scope = test_schema() || '.' || name AND reason IS NOT NULL
$$;

CREATE TABLE item (id int PRIMARY KEY, note text, qty int);
INSERT INTO item VALUES (1, 'kept', 5);
CREATE TABLE event (id int, note text) PARTITION BY RANGE (id);
CREATE SCHEMA misleading_parts;
CREATE TABLE misleading_parts.event_1 PARTITION OF event FOR VALUES FROM (0) TO (10);

---- Tools

SELECT archives('ALTER TABLE item DROP note', NULL);
SELECT is(listed('item'), NULL, 'the policy has no row for a table that retires');

SELECT archives(format('CREATE TABLE %s; ALTER TABLE item DROP note', own_table), tool || ' manages the table%')
FROM (VALUES ('Rails', 'ar_internal_metadata (key text)'), ('Prisma', '_prisma_migrations (id text)'),
             ('Alembic', 'alembic_version (version_num text)'), ('knex', 'knex_migrations (id int)'),
             ('drizzle', 'misleading_parts.__drizzle_migrations (id int)'),
             ('TypeORM', 'typeorm_metadata (type text)'),
             ('TypeORM', 'migrations (id serial, "timestamp" bigint, name varchar)')) AS t (tool, own_table);
SELECT archives(setup || '; ALTER TABLE item DROP note', NULL)
FROM unnest(ARRAY['CREATE TABLE migrations (id serial, migration text, batch int)',
                  'CREATE TEMP TABLE alembic_version ()', 'CREATE VIEW alembic_version AS SELECT 1 AS n',
                  'CREATE TABLE alembic_version (); DROP TABLE alembic_version']) AS setup;

SELECT as_admin('CREATE TABLE public.knex_migrations ()');
SELECT archives('ALTER TABLE item DROP note', NULL);  -- another owner's

SAVEPOINT managed;
CREATE TABLE alembic_version (version_num text);
SELECT is(listed('item'), 'drop_column archive t Alembic manages the table (its owner also owns '
                          '"misleading_gate_owner.alembic_version")', 'the policy gives the reason');
SET LOCAL ROLE gate_other;
SELECT is_empty('SELECT FROM schemaevo.policy WHERE reason IS NOT NULL', 'but only to the owner and to admins');
SET LOCAL ROLE gate_owner;

CREATE COLLATION bytes FROM "C";
ALTER TABLE item ADD code text COLLATE bytes;
SELECT archives('DROP COLLATION bytes CASCADE', 'Alembic%');

SAVEPOINT ruled;
SELECT admin('set_policy(''drop_column'', ''retire'', ''%s.item'')', test_schema());
SELECT archives('ALTER TABLE item DROP note', NULL);
SELECT is(listed('item'), NULL, 'a rule takes the table off the list');
SELECT archives('ALTER TABLE event DROP note', 'Alembic%');
CALL drop_columns_by('retire');
SELECT archives('ALTER TABLE event DROP note', NULL);
CALL drop_columns_by('allow');
SELECT is(fate('ALTER TABLE event DROP note'), 'applied', 'allow keeps nothing');

CALL drop_columns_by('confirm');
SELECT admin('reset_policy(''drop_column'', ''%s.item'')', test_schema());
SELECT alike(note, '%, archived because Alembic%', 'explain says what follows an approval')
FROM schemaevo.explain('ALTER TABLE item DROP note');
CALL migrate('ALTER TABLE item DROP note');
SELECT hasnt_column('item', 'note', 'a confirmed drop is archived');
SELECT keeps('item', 'note', '[{"id": 1, "note": "kept"}]', 'with its values');
ROLLBACK TO ruled;

CALL migrate('ALTER TABLE item DROP note, ADD remark text', '{}');
SELECT hasnt_column('item', 'note', 'so is the old half of a replacement');
SELECT keeps('item', 'note', '[{"id": 1, "note": "kept"}]', 'with its values');
CALL migrate('ALTER TABLE item DROP qty, ADD qty smallint', '{"qty": "qty"}');
SELECT columns_are('item', ARRAY['id', 'code', 'remark', 'qty'], 'also once a mapping has read it');
SELECT results_eq('SELECT qty::int FROM item', 'VALUES (5)', 'which filled the new column');
ROLLBACK TO managed;

---- The list

SELECT throws_ok($$SELECT schemaevo.add_migration_tool('Flyway', 'flyway_schema_history')$$, '42501', NULL,
                 'only an admin adds to the list');
SELECT throws_ok($$SELECT schemaevo.remove_migration_tool('knex')$$, '42501', NULL, 'or takes from it');
SELECT throws_ok(format('SELECT admin(%L)', call), code, NULL, call)
FROM (VALUES ('add_migration_tool(''x'', ''a.b.c'')', '22023'), ('add_migration_tool(''x'', ''a b'')', '22023'),
             ('add_migration_tool(NULL, ''a'')', '22023'), ('add_migration_tool(''x'', ''a'', ''{NULL}'')', '22023'),
             ('remove_migration_tool(''Flyway'')', '42704'), ('remove_migration_tool(''knex'', ''a'')', '42704')
     ) AS t (call, code);

SAVEPOINT edited;
SELECT admin($$add_migration_tool('Ours', 'Misleading_Parts."Runs, all"', '{"Ran At"}')$$);
SELECT archives('CREATE TABLE misleading_parts."Runs, all" ("Ran At" date); ALTER TABLE item DROP note', 'Ours%');
SELECT archives('CREATE TABLE misleading_parts."Runs, all" (ran_at date); ALTER TABLE item DROP note', NULL);
SELECT archives('CREATE TABLE "Runs, all" ("Ran At" date); ALTER TABLE item DROP note', NULL);
SELECT admin($$remove_migration_tool('Ours')$$), admin($$remove_migration_tool('TypeORM', 'typeorm_metadata')$$);
SELECT results_eq($$SELECT table_name FROM schemaevo.migration_tools WHERE tool IN ('Ours', 'TypeORM')$$,
                  $$VALUES ('migrations')$$, 'entries can be removed, defaults too');
SELECT archives('CREATE TABLE typeorm_metadata (); ALTER TABLE item DROP note', NULL);
SELECT admin($$add_migration_tool('TypeORM', 'typeorm_metadata')$$);
SELECT archives('CREATE TABLE typeorm_metadata (); ALTER TABLE item DROP note', 'TypeORM%');
ROLLBACK TO edited;
SELECT is(count(*), 7::bigint, 'a rollback undoes edits') FROM schemaevo.migration_tools WHERE is_default;

---- Publications

SET LOCAL ROLE gate_super;
SELECT archives(format('CREATE PUBLICATION feed FOR %s; ALTER TABLE %s DROP note', members, name),
                'the subscribers of publication "feed" expect the column to go')
FROM (VALUES ('TABLE item', 'item'), ('TABLE item (id, qty)', 'item'), ('ALL TABLES', 'item'),
             ('TABLES IN SCHEMA CURRENT_SCHEMA', 'item'), ('TABLE event', 'event'),
             ('TABLE misleading_parts.event_1', 'event'), ('TABLES IN SCHEMA misleading_parts', 'event')
     ) AS t (members, name);
SELECT admin($$set_policy('set_unlogged', 'allow')$$) \gset
SELECT archives(setup || '; ALTER TABLE item DROP note', NULL)
FROM unnest(ARRAY['CREATE PUBLICATION feed FOR TABLE event',
                  'CREATE PUBLICATION feed FOR TABLES IN SCHEMA misleading_parts',
                  'ALTER TABLE item SET UNLOGGED; CREATE PUBLICATION feed FOR ALL TABLES']) AS setup;

CREATE PUBLICATION feed FOR TABLE item, TABLES IN SCHEMA misleading_parts;
SELECT alike(listed('item'), '%publication "feed"%', 'the policy names the publication');
SELECT archives(setup || '; ALTER TABLE item DROP note', NULL)
FROM unnest(ARRAY['DROP PUBLICATION feed', 'ALTER PUBLICATION feed DROP TABLE item',
                  'ALTER PUBLICATION feed SET TABLE event']) AS setup;
SELECT archives('ALTER PUBLICATION feed RENAME TO news; ALTER TABLE item DROP note', '%"news"%');
SELECT archives('ALTER PUBLICATION feed DROP TABLE item; ALTER TABLE event DROP note', '%"feed"%');
DROP PUBLICATION feed;

---- Tables that the guard can't be put on

CREATE FOREIGN DATA WRAPPER nowhere;
CREATE SERVER nowhere FOREIGN DATA WRAPPER nowhere;
SELECT archives('CREATE FOREIGN TABLE event_2 PARTITION OF event FOR VALUES FROM (10) TO (20) SERVER nowhere; '
                'ALTER TABLE event DROP note', 'the guard can''t be put on the rows of foreign table "%.event_2"');
CREATE ACCESS METHOD heap_too TYPE TABLE HANDLER heap_tableam_handler;
SELECT archives('ALTER TABLE item SET ACCESS METHOD heap_too; ALTER TABLE item DROP note', NULL);

SET LOCAL ROLE gate_owner;
CALL drop_columns_by('retire');  -- which can't be had here
CREATE TYPE shape AS (id int, note text);
CREATE TABLE typed OF shape;
SELECT archives('ALTER TYPE shape DROP ATTRIBUTE note CASCADE', 'the guard can''t be put on typed table%');
SELECT alike(listed('typed'), '%typed table%', 'the policy lists a typed table');
CREATE TABLE child () INHERITS (item);
SELECT archives('ALTER TABLE ONLY item DROP note', 'the guard can''t be put on%"%.child"%');
CREATE TYPE pair AS (a int, b int);
ALTER TABLE event ADD pair pair;
SELECT archives('DROP TYPE pair CASCADE', 'its type is dropped too');

SELECT * FROM finish();
ROLLBACK;

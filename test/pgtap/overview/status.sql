-- status() warns of each event trigger that might not fire.
BEGIN;
SELECT plan(21);

CREATE FUNCTION pg_temp.status_after(trigger_name name, action text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    answer text;
BEGIN
    EXECUTE format('ALTER EVENT TRIGGER %I %s', trigger_name, action);
    SELECT value INTO STRICT answer FROM schemaevo.status() WHERE item = 'event triggers';
    EXECUTE format('ALTER EVENT TRIGGER %I ENABLE ALWAYS', trigger_name);
    RETURN answer;
END
$$;

SELECT is(pg_temp.status_after(evtname, action), 'warning: not always enabled: ' || evtname,
          evtname || ' ' || action)
FROM pg_event_trigger, unnest(ARRAY['DISABLE', 'ENABLE', 'ENABLE REPLICA']) AS action
WHERE starts_with(evtname, 'schemaevo_');

CREATE FUNCTION pg_temp.nothing() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';
CREATE EVENT TRIGGER schemaevo_of_a_user ON ddl_command_end EXECUTE FUNCTION pg_temp.nothing();
SELECT is(pg_temp.status_after('schemaevo_of_a_user', 'DISABLE'), 'enabled', 'the triggers of others don''t count');

ALTER EVENT TRIGGER schemaevo_pipeline_end RENAME TO early;
SELECT is(value, 'warning: renamed: schemaevo_pipeline_end to early', 'a renamed one fires out of order')
FROM schemaevo.status() WHERE item = 'event triggers';

ALTER EXTENSION schemaevo DROP EVENT TRIGGER schemaevo_table_rewrite;
DROP EVENT TRIGGER schemaevo_table_rewrite;
SELECT is(pg_temp.status_after('schemaevo_sql_drop', 'DISABLE'),
          'warning: missing: schemaevo_table_rewrite; not always enabled: schemaevo_sql_drop; '
          'renamed: schemaevo_pipeline_end to early', 'each fault is listed');

SELECT * FROM finish();
ROLLBACK;

-- status() warns of each event trigger that might not fire.
BEGIN;
SELECT plan(13);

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
FROM pg_event_trigger, unnest(ARRAY['DISABLE', 'ENABLE']) AS action
WHERE starts_with(evtname, 'schemaevo_');

CREATE FUNCTION pg_temp.nothing() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';
CREATE EVENT TRIGGER schemaevo_of_a_user ON ddl_command_end EXECUTE FUNCTION pg_temp.nothing();
SELECT is(pg_temp.status_after('schemaevo_of_a_user', 'DISABLE'), 'enabled', 'the triggers of others don''t count');

SELECT * FROM finish();
ROLLBACK;

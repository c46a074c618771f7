-- quiet
-- on: target
ALTER SYSTEM SET wal_retrieve_retry_interval = '200ms';
SELECT pg_reload_conf();
CREATE PROCEDURE await(condition text) LANGUAGE plpgsql AS $$
DECLARE
    met boolean;
BEGIN
    FOR attempt IN 1 .. 600 LOOP
        EXECUTE 'SELECT EXISTS (SELECT FROM ' || condition || ')' INTO met;
        IF met THEN
            RETURN;
        END IF;
        PERFORM pg_sleep(0.05);
        COMMIT;
    END LOOP;
    RAISE EXCEPTION 'timed out waiting for %', condition;
END
$$;
CREATE EXTENSION schemaevo;

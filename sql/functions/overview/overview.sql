-- What looks across all the topics: the queue and status().

CREATE OR REPLACE VIEW schemaevo.pending WITH (security_barrier) AS
SELECT id, status, table_name, column_name, change_class, action,
       concat(summary, ' (' || terms || ')') AS summary, mapping, statement, can_apply,
       proposed_by, proposed_at, decided_by, decided_at, reason, expires_at,
       schemaevo.affected(p.table_name, p.column_name) AS affected, message_id, occurrences, terms
FROM schemaevo.proposals AS p WHERE p.status = 'pending' ORDER BY p.id;

COMMENT ON VIEW schemaevo.pending IS 'the proposals that wait for a decision, oldest first';
COMMENT ON COLUMN schemaevo.pending.affected IS 'how many things depend on what it changes';
DO $$
DECLARE
    c record;
BEGIN
    FOR c IN SELECT attname, col_description(attrelid, attnum) AS comment FROM pg_attribute
             WHERE attrelid = 'schemaevo.proposals'::regclass LOOP
        EXECUTE format('COMMENT ON COLUMN schemaevo.pending.%I IS %L', c.attname, c.comment);
    END LOOP;
END
$$;
COMMENT ON COLUMN schemaevo.pending.summary IS 'that change in words, with any terms';

-- What is wrong with the extension's event triggers, or null. Each is named after
-- its function, and the names matter, since triggers fire in their order.
CREATE OR REPLACE FUNCTION schemaevo._event_trigger_faults() RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT string_agg(fault || ': ' || names, '; ' ORDER BY fault)
    FROM (SELECT fault, string_agg(concat(name, ' to ' || nullif(evtname, name)), ', ' ORDER BY name)
          FROM pg_proc AS f
          LEFT JOIN pg_event_trigger ON evtfoid = f.oid,
               concat('schemaevo', f.proname) AS name,
               concat(CASE WHEN evtname IS NULL THEN 'missing'
                           WHEN evtname <> name THEN 'renamed'
                           WHEN evtenabled <> 'A' THEN 'not always enabled' END) AS fault
          WHERE f.pronamespace = 'schemaevo'::regnamespace AND f.prorettype = 'event_trigger'::regtype
            AND starts_with(f.proname, '_') AND fault <> ''
          GROUP BY fault) AS faults (fault, names)
$$;

-- The body of status().
CREATE OR REPLACE FUNCTION schemaevo._status() RETURNS TABLE (item text, value text)
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY VALUES
        ('version', (SELECT extversion FROM pg_extension WHERE extname = 'schemaevo')),
        ('mode', current_setting('schemaevo.mode')),
        ('event triggers', coalesce('warning: ' || schemaevo._event_trigger_faults(), 'enabled')),
        ('notifications', CASE current_setting('schemaevo.notify')
            WHEN 'auto' THEN CASE current_setting('max_prepared_transactions') WHEN '0' THEN 'on'
                             ELSE 'off, since the server allows prepared transactions' END
            ELSE current_setting('schemaevo.notify') END),
        ('pending proposals', (SELECT count(*)::text FROM schemaevo.proposals WHERE status = 'pending')),
        ('open windows', (SELECT count(*)::text FROM schemaevo.windows)),
        ('kept', (SELECT format('%s (%s)', count(*), pg_size_pretty(coalesce(sum(bytes), 0)))
                  FROM schemaevo.kept)),
        ('open seams', (SELECT count(*)::text FROM schemaevo.seams WHERE status IN ('open', 'filling')));

    IF schemaevo.is_admin() THEN
        RETURN QUERY
        SELECT 'admins', concat_ws(', ', 'superusers', string_agg(a.grantee::regrole::text, ', '))
        FROM pg_type, aclexplode(typacl) AS a
        WHERE oid = 'schemaevo._admin'::regtype AND a.grantee <> typowner;
    END IF;
    RETURN QUERY SELECT * FROM schemaevo._pipeline_status();
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.status() RETURNS TABLE (item text, value text)
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_anyone';
COMMENT ON FUNCTION schemaevo.status IS 'the mode, what waits, what is kept, and any warnings';

-- Numbers for a monitor. They are of the whole database, whoever owns its tables.

-- Whether the caller gets them: as a viewer, or with pg_read_all_stats, as pg_monitor has.
CREATE OR REPLACE FUNCTION schemaevo._is_monitor() RETURNS boolean
    LANGUAGE sql STABLE
    RETURN schemaevo.is_viewer() OR pg_has_role(schemaevo._caller(), 'pg_read_all_stats', 'USAGE');

-- The body of metric_rows(). Other roles get no rows, which no monitor takes for zeros.
CREATE OR REPLACE FUNCTION schemaevo._metric_rows() RETURNS TABLE (name text, value numeric)
LANGUAGE sql AS $$
    SELECT metric.*
    FROM (SELECT count(*) FILTER (WHERE state = 'pending'), count(*) FILTER (WHERE state = 'approved'),
                 extract(epoch FROM clock_timestamp() - min(proposed_at) FILTER (WHERE state = 'pending'))
          FROM schemaevo._proposal_now WHERE status IN ('pending', 'approved')) AS p (pending, approved, oldest),
         (SELECT count(*), sum(schemaevo._entry_bytes(id))
          FROM (SELECT id FROM schemaevo._listed UNION ALL SELECT id FROM schemaevo._unlisted) AS entry
         ) AS k (entries, bytes),
         LATERAL (VALUES
             ('pending_proposals', p.pending::numeric),
             ('oldest_pending_seconds', coalesce(round(p.oldest), 0)),
             ('unused_approvals', p.approved),
             ('waiting_statements', (SELECT count(DISTINCT pid) FROM schemaevo._proposal_waiters)),
             ('lock_waiters', (SELECT count(DISTINCT pid) FROM schemaevo._lock_waiters())),
             ('open_windows', (SELECT count(*) FROM schemaevo._open_windows)),
             ('kept_entries', k.entries),
             ('kept_bytes', coalesce(k.bytes, 0)),
             ('unfinished_copies', (SELECT count(*) FROM schemaevo._unfinished_copies)),
             ('overdue_entries', (SELECT count(*) FROM schemaevo._overdue() WHERE NOT is_retired)),
             ('open_seams', schemaevo._count_open_seams()),
             ('event_triggers_ok', (schemaevo._event_trigger_faults() IS NULL)::integer)) AS metric
    WHERE schemaevo._is_monitor()
    UNION ALL
    SELECT * FROM schemaevo._pipeline_metrics() WHERE schemaevo._is_monitor()
$$;

-- Public because the view calls it.
CREATE OR REPLACE FUNCTION schemaevo.metric_rows() RETURNS TABLE (name text, value numeric)
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_anyone';
COMMENT ON FUNCTION schemaevo.metric_rows IS 'the rows of the view metrics';

CREATE OR REPLACE VIEW schemaevo.metrics WITH (security_barrier) AS SELECT name, value FROM schemaevo.metric_rows();

COMMENT ON VIEW schemaevo.metrics IS 'numbers for a monitor; for admins, viewers and pg_monitor, and empty for others';
COMMENT ON COLUMN schemaevo.metrics.name IS 'what is measured';
COMMENT ON COLUMN schemaevo.metrics.value IS 'its value now';

-- What became on the source of a transaction that is still open here.

-- The source's pg_xact_status() of a transaction, or null if it can't be had. Only the
-- id's low 32 bits count, which is all that the name of a prepared transaction has.
CREATE OR REPLACE FUNCTION schemaevo._source_outcome(sub schemaevo._local_subscription, transaction text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (schemaevo._ask(sub, format(
        'SELECT pg_xact_status((near + (%L::bigint - near)::bit(32)::integer)::text::xid8)'
        ' FROM CAST(pg_snapshot_xmax(pg_current_snapshot())::text AS bigint) AS near', transaction)))[1];
EXCEPTION WHEN connection_failure THEN
    RETURN NULL;
END
$$;

-- Whether a subscription's worker is waiting for a lock, or gave up on one at its last attempt.
CREATE OR REPLACE FUNCTION schemaevo._is_blocked(sub schemaevo._local_subscription) RETURNS boolean
LANGUAGE sql AS $$
    SELECT schemaevo._wait_note(sub) ->> 'sqlstate' IS NOT DISTINCT FROM '55P03'
        OR EXISTS (SELECT FROM pg_stat_subscription
                   WHERE subid = sub.oid AND relid IS NULL
                     AND (0 = ANY (pg_blocking_pids(pid)) OR pid IN (SELECT w.pid FROM schemaevo._lock_waiters() AS w)))
$$;

-- For src/replication/prepared.c: whether its worker is still needed, and a transaction for it to end, if any.
-- One that holds no lock on a relation is in nobody's way, like those that the worker itself prepares.
CREATE OR REPLACE FUNCTION schemaevo._watch_prepared(subscription oid, OUT is_needed boolean, OUT gid text,
                                                     OUT has_committed boolean)
LANGUAGE plpgsql AS $$
DECLARE
    sub schemaevo._local_subscription;
    has_changes boolean;
    is_blocked boolean;
    outcome text;
BEGIN
    is_needed := false;
    SELECT * INTO sub FROM schemaevo._local_subscription AS s WHERE s.oid = subscription;
    IF NOT FOUND OR NOT pg_try_advisory_lock(hashtextextended('schemaevo prepared', subscription::bigint)) THEN
        RETURN;
    END IF;
    is_blocked := schemaevo._is_blocked(sub);
    -- The transaction that asked for the worker may have yet to be prepared.
    is_needed := EXISTS (SELECT FROM pg_locks JOIN pg_stat_subscription USING (pid)
                         WHERE subid = sub.oid AND relation = 'schemaevo._received'::regclass);

    FOR gid, has_changes IN
        WITH held AS MATERIALIZED (SELECT * FROM pg_locks WHERE pid IS NULL)
        SELECT p.gid, bool_or(l.relation = 'schemaevo._received'::regclass)
        FROM pg_prepared_xacts AS p
        JOIN held AS own ON own.transactionid = p.transaction
        JOIN held AS l ON l.virtualtransaction = own.virtualtransaction AND l.relation IS NOT NULL
        WHERE p.database = current_database() AND starts_with(p.gid, format('pg_gid_%s_', sub.oid))
        GROUP BY p.gid, p.prepared ORDER BY p.prepared
    LOOP
        is_needed := is_needed OR has_changes OR is_blocked;
        outcome := CASE WHEN is_blocked THEN schemaevo._source_outcome(sub, split_part(gid, '_', 4)) END;
        IF outcome IN ('committed', 'aborted') THEN
            has_committed := outcome = 'committed';
            RETURN;
        END IF;
    END LOOP;
    gid := NULL;
END
$$;

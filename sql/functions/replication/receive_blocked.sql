-- Gets a subscription past a lock that a prepared or streamed transaction of its own holds.
-- The worker of src/replication/unblock.c runs this, since the blocked transaction can't commit anything.

-- Whether an apply worker's error may come of such a lock.
CREATE OR REPLACE FUNCTION schemaevo._may_block_itself(sub schemaevo._local_subscription, code text) RETURNS boolean
LANGUAGE sql AS $$
    SELECT code IN ('55P03', '40P01')  -- lock_not_available, deadlock_detected
       AND (schemaevo._subscription_option(sub.oid, 'subtwophasestate') = 'e'
            OR (SELECT count(pid) FROM pg_stat_subscription WHERE subid = sub.oid AND relid IS NULL) > 1)
$$;

-- Has a subscription spool what is streamed, until its next commit. The server starts no parallel
-- worker while there is a transaction to skip, and forgets that at the commit. None ends at this LSN.
CREATE OR REPLACE FUNCTION schemaevo._pause_parallel_apply(subscription oid) RETURNS void
LANGUAGE sql AS $$
    UPDATE pg_subscription SET subskiplsn = '0/1'
    WHERE oid = subscription AND subskiplsn = '0/0' AND schemaevo._subscription_option(oid, 'substream') = 'p'
$$;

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

-- The prepared transactions, as pg_locks names them, that have a lock on something for which a subscription's
-- worker is waiting, itself or behind others. pg_blocking_pids() gives 0 for each, and misses a wait in slices.
CREATE OR REPLACE FUNCTION schemaevo._prepared_in_way(subscription oid) RETURNS SETOF text
LANGUAGE sql AS $$
    WITH RECURSIVE lock AS MATERIALIZED (
        SELECT pid, virtualtransaction, granted,
               concat_ws(' ', locktype, database, relation, page, tuple, virtualxid, transactionid,
                         classid, objid, objsubid) AS object
        FROM pg_locks),
    wait AS MATERIALIZED (
        SELECT pid, object FROM lock WHERE NOT granted
        UNION
        SELECT w.pid, concat_ws(' ', 'relation', db.oid, w.relid)
        FROM schemaevo._lock_waiters() AS w JOIN pg_database AS db ON db.datname = current_database()),
    reached (pid, virtualtransaction) AS (
        SELECT pid, NULL::text FROM pg_stat_subscription WHERE subid = subscription AND relid IS NULL AND pid IS NOT NULL
        UNION
        SELECT lock.pid, lock.virtualtransaction FROM reached JOIN wait USING (pid) JOIN lock USING (object))
    SELECT virtualtransaction FROM reached WHERE pid IS NULL
$$;

-- Says whether the worker is still needed, and which prepared transaction it is to end as the source has, if any.
-- Any that is not in the way keeps its place, since the transactions before its end may depend on that.
-- One that holds no lock on a relation never is, like those that the worker itself prepares.
CREATE OR REPLACE FUNCTION schemaevo._unblock(subscription oid, OUT is_needed boolean, OUT gid text,
                                              OUT has_committed boolean)
LANGUAGE plpgsql AS $$
DECLARE
    sub schemaevo._local_subscription;
    has_changes boolean;
    is_in_way boolean;
    gave_up boolean;
    outcome text;
BEGIN
    is_needed := false;
    SELECT * INTO sub FROM schemaevo._local_subscription AS s WHERE s.oid = subscription;
    IF NOT FOUND OR NOT pg_try_advisory_lock(hashtextextended('schemaevo unblocker', subscription::bigint)) THEN
        RETURN;
    END IF;
    gave_up := (schemaevo._wait_note(sub) -> 'may_block_itself' = 'true') IS TRUE;
    PERFORM schemaevo._pause_parallel_apply(sub.oid) WHERE gave_up;
    -- The transaction that asked for the worker may have yet to be prepared.
    is_needed := EXISTS (SELECT FROM pg_locks JOIN pg_stat_subscription USING (pid)
                         WHERE subid = sub.oid AND relation = 'schemaevo._received'::regclass);

    FOR gid, has_changes, is_in_way IN
        WITH held AS MATERIALIZED (SELECT * FROM pg_locks WHERE pid IS NULL)
        SELECT p.gid, bool_or(l.relation = 'schemaevo._received'::regclass),
               bool_or(own.virtualtransaction IN (SELECT schemaevo._prepared_in_way(sub.oid)))
        FROM pg_prepared_xacts AS p
        JOIN held AS own ON own.transactionid = p.transaction
        JOIN held AS l ON l.virtualtransaction = own.virtualtransaction AND l.relation IS NOT NULL
        WHERE p.database = current_database() AND starts_with(p.gid, format('pg_gid_%s_', sub.oid))
        GROUP BY p.gid, p.prepared ORDER BY p.prepared
    LOOP
        is_needed := is_needed OR has_changes OR is_in_way OR gave_up;
        outcome := CASE WHEN is_in_way THEN schemaevo._source_outcome(sub, split_part(gid, '_', 4)) END;
        IF outcome IN ('committed', 'aborted') THEN
            has_committed := outcome = 'committed';
            RETURN;
        END IF;
    END LOOP;
    gid := NULL;
END
$$;

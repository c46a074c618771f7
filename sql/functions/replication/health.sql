-- Finds whether a subscription is getting anywhere, and since when it has not.
--
-- An error ends the worker, and the server starts another, which looks well until
-- it meets the same row. So after an error a subscription is failing until a worker
-- has proved otherwise: by committing, or by reaching the end of the source's log.
--
-- The server only counts errors. The note "health" has what has been made of them:
--   cleared   for "apply" and for "sync", the _error_counts() that are known to be cured
--   apply     a failure: since, applied_lsn, errors (its latest counts), has_erred
--   sync      a failure of first syncs: since, errors, tables
--   horizon   worker, and lsn: the end of the source's log at some time in that worker's life
--   answer    the latest _ask_about_failure()

-- The file that has one of a subscription's notes.
CREATE OR REPLACE FUNCTION schemaevo._note_path(subscription oid, kind text) RETURNS text
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_note_path';

-- Replaces a note, or with null removes it. A rollback does not undo this.
CREATE OR REPLACE FUNCTION schemaevo._write_note(subscription oid, kind text, note text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_write_note';

-- The time of the commit whose record ends at this place in the log, or null.
CREATE OR REPLACE FUNCTION schemaevo._commit_time(lsn pg_lsn) RETURNS timestamptz
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_commit_time';

-- A query's one value. Raises sqlclient_unable_to_establish_sqlconnection once the time is up.
CREATE OR REPLACE FUNCTION schemaevo._query_within(milliseconds integer, query text, argument text) RETURNS text
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_query_within';

-- A note, or null if there is none.
CREATE OR REPLACE FUNCTION schemaevo._read_note(subscription oid, kind text) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    RETURN pg_read_file(schemaevo._note_path(subscription, kind), 0, 100000000, true);
EXCEPTION WHEN data_exception THEN
    RETURN NULL;  -- torn by a power cut
END
$$;

-- Removes the notes of subscriptions that have been dropped.
CREATE OR REPLACE FUNCTION schemaevo._prune_notes() RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._write_note(part[1]::oid, part[2], NULL)
    FROM pg_ls_dir('pg_stat_tmp', true, false) AS file, regexp_match(file, '^schemaevo_(\d+)\.(\w+)$') AS part
    WHERE part[1]::oid NOT IN (SELECT oid FROM pg_subscription)
$$;

-- The time between a subscription's attempts.
CREATE OR REPLACE FUNCTION schemaevo._retry_interval() RETURNS interval
    LANGUAGE sql STABLE RETURN current_setting('wal_retrieve_retry_interval')::interval;

-- The server's count of "apply" or "sync" errors, with the time of its last reset.
CREATE OR REPLACE FUNCTION schemaevo._error_counts(subscription oid, kind text) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT jsonb_strip_nulls(jsonb_build_object(
        'count', CASE kind WHEN 'apply' THEN apply_error_count ELSE sync_error_count END,
        'reset', extract(epoch FROM stats_reset)))
    FROM pg_stat_get_subscription_stats(subscription)
$$;

-- How many errors are counted that were not at the time of the earlier counts.
CREATE OR REPLACE FUNCTION schemaevo._errors_since(earlier jsonb, counts jsonb) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    RETURN (counts -> 'count')::bigint
           - CASE WHEN earlier - 'count' = counts - 'count' AND earlier -> 'count' <= counts -> 'count'
                  THEN (earlier -> 'count')::bigint ELSE 0 END;

-- Whether a reset since the earlier counts may have hidden errors.
CREATE OR REPLACE FUNCTION schemaevo._was_reset(earlier jsonb, counts jsonb) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN counts ? 'reset' AND counts -> 'reset' IS DISTINCT FROM earlier -> 'reset';

-- When the first of some errors in a row came, at the latest. Each retry takes an interval.
CREATE OR REPLACE FUNCTION schemaevo._first_error_time(errors bigint) RETURNS timestamptz
    LANGUAGE sql
    RETURN clock_timestamp() - greatest(errors - 1, 0) * schemaevo._retry_interval();

-- When a subscription last committed. Null if that was before the server's start, or the log is gone.
CREATE OR REPLACE FUNCTION schemaevo._last_applied_at(subscription oid) RETURNS timestamptz
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT schemaevo._commit_time(local_lsn) FROM pg_replication_origin_status
            WHERE external_id = 'pg_' || subscription);
EXCEPTION WHEN undefined_file THEN
    RETURN NULL;
END
$$;

-- The apply worker of each subscription that has one.
CREATE OR REPLACE VIEW schemaevo._apply_worker AS
SELECT w.subid AS subscription, w.pid, a.backend_start AS started_at,
       w.received_lsn IS NOT NULL OR a.state IN ('idle', 'active', 'idle in transaction')
           OR a.wait_event = 'LogicalApplyMain' AS is_streaming,
       a.state = 'active' AS is_applying,
       a.wait_event ILIKE 'libpqwalreceiver%' AS awaits_source
FROM pg_stat_subscription AS w
JOIN pg_stat_activity AS a USING (pid)
WHERE w.relid IS NULL AND to_jsonb(w) ->> 'leader_pid' IS NULL;

-- The end of the source's log, and the subscription's slot there.
CREATE OR REPLACE FUNCTION schemaevo._source_slot(sub schemaevo._local_subscription) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT jsonb_build_object('lsn', (answer ->> 'lsn')::pg_lsn, 'confirmed', (answer ->> 'confirmed')::pg_lsn,
                              'is_usable', answer @> '{"is_usable": true}')
    FROM CAST((schemaevo._ask(sub, format($query$
        SELECT jsonb_build_object(
            'lsn', CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END,
            'confirmed', max(confirmed_flush_lsn),
            'is_usable', bool_and(NOT to_jsonb(s) @> '{"wal_status": "lost"}'))::text
        FROM pg_replication_slots AS s WHERE slot_name = %L
        $query$, schemaevo._subscription_option(sub.oid, 'subslotname'))))[1] AS jsonb) AS answer
$$;

-- The tables that a subscription's owner may not insert into, itself or as their owner.
CREATE OR REPLACE FUNCTION schemaevo._unwritable_tables(sub schemaevo._local_subscription) RETURNS text[]
LANGUAGE sql AS $$
    SELECT array_agg(schemaevo._name_of(c.oid) ORDER BY c.oid)
    FROM pg_subscription_rel JOIN pg_class AS c ON c.oid = srrelid
    WHERE srsubid = sub.oid AND NOT CASE schemaevo._subscription_option(sub.oid, 'subrunasowner')
        WHEN 'false' THEN pg_has_role(sub.owner, relowner, 'MEMBER')
        ELSE has_table_privilege(sub.owner, c.oid, 'INSERT') END
$$;

-- What a subscription is denied: those, and on the source "unpublished" names and
-- "unreadable" tables that await a first sync.
CREATE OR REPLACE FUNCTION schemaevo._denials(sub schemaevo._local_subscription) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT jsonb_strip_nulls(jsonb_build_object(
        'unwritable', schemaevo._unwritable_tables(sub),
        'unpublished', (SELECT array_agg(p) FROM unnest(sub.publications) AS p WHERE answer -> 0 ? p),
        'unreadable', (SELECT array_agg(t) FROM unnest(tables) AS t WHERE answer -> 1 ? t)))
    FROM (SELECT ARRAY(SELECT schemaevo._name_of(unnest(schemaevo._unsynced_tables(sub.oid))))) AS u (tables),
         CAST((schemaevo._ask(sub, format($query$
        SELECT jsonb_build_array(
            ARRAY(SELECT unnest(%L::text[]) EXCEPT SELECT pubname::text FROM pg_publication),
            ARRAY(SELECT name FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace,
                                   format('%%I.%%I', nspname, relname) AS name
                  WHERE name = ANY (%L::text[])
                    AND NOT (has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT'))))::text
        $query$, sub.publications, tables)))[1] AS jsonb) AS answer
$$;

-- Those, and the differences from the source that can stop rows.
CREATE OR REPLACE FUNCTION schemaevo._stopping_differences(sub schemaevo._local_subscription) RETURNS jsonb
LANGUAGE sql SET lock_timeout = '200ms' AS $$
    SELECT jsonb_build_object('differences', coalesce(jsonb_agg(to_jsonb(d)), '[]')) || schemaevo._denials(sub)
    FROM schemaevo._differences(sub, schemaevo._source_catalog(sub)) AS d
    WHERE d.effect IN ('stops rows', 'may stop rows')
$$;

-- Calls that or _source_slot() for a limited time. A failure gives {"error"}, with "is_silent" if no answer came.
CREATE OR REPLACE FUNCTION schemaevo._ask_briefly(sub schemaevo._local_subscription, question regproc,
                                                  milliseconds integer)
RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN schemaevo._query_within(
        milliseconds, format('SELECT %s($1::schemaevo._local_subscription)', question), sub::text);
EXCEPTION
    WHEN sqlclient_unable_to_establish_sqlconnection THEN
        RETURN jsonb_build_object('error', SQLERRM, 'is_silent', true);
    -- A source can answer anything, and status() must not fail for that.
    WHEN OTHERS THEN
        RETURN jsonb_build_object('error', SQLERRM);
END
$$;

-- Whether an apply worker has had all that its source had to send, at some time since it started.
-- "horizon" is as in the note, and is taken afresh for a new worker.
CREATE OR REPLACE FUNCTION schemaevo._reach_horizon(sub schemaevo._local_subscription, worker schemaevo._apply_worker,
                                                    INOUT horizon jsonb, OUT is_reached boolean)
LANGUAGE plpgsql AS $$
DECLARE
    worker_id constant jsonb := jsonb_build_array(worker.pid, extract(epoch FROM worker.started_at));
    patience timestamptz := clock_timestamp();
    slot jsonb;
BEGIN
    -- One that is in a transaction will soon show where it stands.
    IF horizon -> 'worker' IS DISTINCT FROM worker_id AND worker.is_applying IS NOT TRUE THEN
        slot := schemaevo._ask_briefly(sub, 'schemaevo._source_slot', 2000);
        horizon := CASE WHEN slot ->> 'lsn' IS NOT NULL
                        THEN jsonb_build_object('worker', worker_id, 'lsn', slot -> 'lsn') END;
        patience := clock_timestamp() + '500ms';
    END IF;
    LOOP
        is_reached := horizon -> 'worker' = worker_id
            AND greatest(schemaevo._reached_lsn(sub), (slot ->> 'confirmed')::pg_lsn) >= (horizon ->> 'lsn')::pg_lsn;
        EXIT WHEN is_reached IS NOT FALSE OR clock_timestamp() >= patience
               OR NOT EXISTS (SELECT FROM pg_stat_subscription WHERE pid = worker.pid);
        PERFORM pg_sleep(0.01);
    END LOOP;
END
$$;

-- Brings the note's "apply" up to date. "worker" must have been read before the counts are.
CREATE OR REPLACE FUNCTION schemaevo._review_apply(sub schemaevo._local_subscription, worker schemaevo._apply_worker,
                                                   note jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    counts constant jsonb := schemaevo._error_counts(sub.oid, 'apply');
    applied_lsn constant pg_lsn := coalesce(sub.applied_lsn, '0/0');
    failure jsonb := note -> 'apply';
    cleared jsonb := note #> '{cleared, apply}';
    errors bigint;
    has_erred boolean;
    is_well boolean := worker.is_streaming;
    applied_at timestamptz;
    proof record;
BEGIN
    -- That failure is over, though another may have begun.
    IF applied_lsn > (failure ->> 'applied_lsn')::pg_lsn THEN
        cleared := failure -> 'errors';
        failure := NULL;
    END IF;
    errors := schemaevo._errors_since(cleared, counts);
    has_erred := errors > 0 OR failure @> '{"has_erred": true}' IS TRUE
                 OR sub.is_enabled AND schemaevo._was_reset(cleared, counts);

    IF has_erred THEN
        applied_at := schemaevo._last_applied_at(sub.oid);
        -- After a crash, a worker may first have to do again what was lost.
        IF is_well AND (failure IS NULL AND applied_at > worker.started_at) IS NOT TRUE THEN
            proof := schemaevo._reach_horizon(sub, worker, note -> 'horizon');
            note := note || jsonb_build_object('horizon', proof.horizon);
            is_well := proof.is_reached;
        END IF;
    END IF;

    IF is_well OR NOT sub.is_enabled AND NOT has_erred THEN
        RETURN jsonb_set(note - '{apply, horizon}'::text[], '{cleared, apply}', counts);
    END IF;
    RETURN jsonb_set(note, '{cleared, apply}', coalesce(cleared, 'null')) || jsonb_build_object(
        'apply', jsonb_build_object(
            'since', coalesce(failure -> 'since', to_jsonb(greatest(schemaevo._first_error_time(errors), applied_at))),
            'applied_lsn', coalesce(failure -> 'applied_lsn', to_jsonb(applied_lsn)),
            'errors', counts, 'has_erred', has_erred));
END
$$;

-- The tables whose first sync has yet to finish.
CREATE OR REPLACE FUNCTION schemaevo._unsynced_tables(subscription oid) RETURNS oid[]
    LANGUAGE sql STABLE
    RETURN ARRAY(SELECT srrelid FROM pg_subscription_rel
                 WHERE srsubid = subscription AND srsubstate NOT IN ('s', 'r') ORDER BY srrelid);

-- Brings the note's "sync" up to date. The server does not say which table an error
-- was for, so a failure lasts until all that were unfinished at the latest error are done.
CREATE OR REPLACE FUNCTION schemaevo._review_sync(subscription oid, note jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    counts constant jsonb := schemaevo._error_counts(subscription, 'sync');
    seen constant jsonb := coalesce(note #> '{sync, errors}', note #> '{cleared, sync}');
    errors constant bigint := schemaevo._errors_since(seen, counts);
    unsynced constant oid[] := schemaevo._unsynced_tables(subscription);
    earlier constant oid[] := ARRAY(
        SELECT unnest(unsynced) INTERSECT SELECT unnest(schemaevo._strings(note #> '{sync, tables}')::oid[]));
    suspects constant oid[] := CASE
        WHEN errors > 0 THEN unsynced
        WHEN earlier = '{}' AND schemaevo._was_reset(seen, counts) THEN ARRAY(
            SELECT srrelid FROM pg_subscription_rel
            WHERE srsubid = subscription AND srsubstate IN ('d', 'f')
              AND NOT EXISTS (SELECT FROM pg_stat_subscription WHERE subid = subscription AND relid = srrelid))
        ELSE earlier END;
BEGIN
    IF suspects = '{}' THEN
        RETURN jsonb_set(note - 'sync', '{cleared, sync}', counts);
    END IF;
    RETURN note || jsonb_build_object('sync', jsonb_build_object(
        'since', CASE WHEN earlier = '{}' THEN to_jsonb(schemaevo._first_error_time(errors))
                      ELSE note #> '{sync, since}' END,
        'errors', counts, 'tables', suspects));
END
$$;

-- A subscription's note "health", or an empty one.
CREATE OR REPLACE FUNCTION schemaevo._health_note(subscription oid) RETURNS jsonb
    LANGUAGE sql
    RETURN '{"cleared": {}}' || coalesce(schemaevo._read_note(subscription, 'health'), '{}');

-- Before tables begin a first sync, sees that they are not blamed for the errors of those that are done.
CREATE OR REPLACE FUNCTION schemaevo._clear_sync_errors(subscription oid) RETURNS void
LANGUAGE sql STRICT AS $$
    SELECT schemaevo._write_note(subscription, 'sync_error', NULL),
           schemaevo._write_note(subscription, 'health',
                                 schemaevo._review_sync(subscription, schemaevo._health_note(subscription))::text)
    WHERE schemaevo._unsynced_tables(subscription) = '{}'
      AND schemaevo._error_counts(subscription, 'sync') -> 'count' <> '0'
$$;

-- What the source has to say about a failure: the members of _source_slot() and
-- _stopping_differences(), or "unreachable" with the reason. An earlier answer is
-- given again until the next retry, or for half a minute if the source was silent.
CREATE OR REPLACE FUNCTION schemaevo._ask_about_failure(sub schemaevo._local_subscription,
                                                        worker schemaevo._apply_worker, earlier jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    answer jsonb;
BEGIN
    IF worker.is_streaming IS NOT TRUE AND worker.awaits_source AND worker.started_at < clock_timestamp() - interval '2s'
    THEN
        RETURN '{"unreachable": "it does not answer the subscription''s worker"}';
    ELSIF clock_timestamp() < (earlier ->> 'until')::timestamptz AND (earlier ? 'unreachable' AND worker.is_streaming) IS NOT TRUE
    THEN
        RETURN earlier;
    END IF;
    answer := schemaevo._ask_briefly(sub, 'schemaevo._source_slot', 2000);
    answer := answer || CASE WHEN answer ? 'error' THEN jsonb_build_object('unreachable', answer -> 'error')
                             ELSE schemaevo._ask_briefly(sub, 'schemaevo._stopping_differences', 3000) END;
    RETURN answer || jsonb_build_object('until', clock_timestamp() + CASE
        WHEN answer ? 'is_silent' THEN '30s' ELSE schemaevo._retry_interval() END);
END
$$;

-- The error that last ended an "apply" or a "sync" worker which had the library loaded, if it still stands.
CREATE OR REPLACE FUNCTION schemaevo._noted_error(subscription oid, kind text) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT error FROM schemaevo._read_note(subscription, kind || '_error') AS error
    WHERE (error ->> 'at')::timestamptz > pg_postmaster_start_time()
      AND (kind = 'sync' OR NOT EXISTS (
          SELECT FROM pg_replication_origin_status
          WHERE external_id = 'pg_' || subscription AND local_lsn > (error ->> 'local_lsn')::pg_lsn))
$$;

-- The lock that one of a subscription's workers has waited for longest, if that is long enough to be logged.
CREATE OR REPLACE FUNCTION schemaevo._lock_awaited(subscription oid) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT jsonb_build_object('since', l.waitstart, 'blockers', b.pids, 'table', schemaevo._name_of(l.relation))
    FROM pg_stat_subscription AS w
    JOIN pg_stat_activity AS a ON a.pid = w.pid AND a.wait_event_type = 'Lock'
    JOIN pg_locks AS l ON l.pid = w.pid AND NOT l.granted,
    -- A parallel worker waits on its leader for more rows, and the leader on it for its commit.
    LATERAL (SELECT array_agg(DISTINCT p) FROM unnest(pg_blocking_pids(w.pid)) AS p
             WHERE p NOT IN (SELECT pid FROM pg_stat_subscription WHERE subid = subscription)) AS b (pids)
    WHERE w.subid = subscription AND b.pids IS NOT NULL
      AND l.waitstart < clock_timestamp() - current_setting('deadlock_timeout')::interval
    ORDER BY l.waitstart LIMIT 1
$$;

-- How a subscription is.
CREATE TYPE schemaevo._health AS (
    state text,  -- well, waiting, failing, disabled or standby
    cause text,  -- of waiting or failing; docs/pipeline-failures.md lists them
    since timestamptz,
    facts jsonb  -- what _describe_health() needs, some of which is not for everyone
);

-- Works out how a subscription is. It asks the source only if there is a failure, or one has to be ruled out.
CREATE OR REPLACE FUNCTION schemaevo._health_of(sub schemaevo._local_subscription) RETURNS schemaevo._health
LANGUAGE plpgsql SET DateStyle = ISO AS $$
DECLARE
    earlier constant jsonb := schemaevo._health_note(sub.oid);
    wait jsonb := schemaevo._wait_note(sub);
    step constant jsonb := schemaevo._catch_up_note(sub);  -- rows may flow on past it
    is_stopped constant boolean :=
        NOT sub.is_enabled AND schemaevo._subscription_option(sub.oid, 'subdisableonerr') = 'true';
    worker schemaevo._apply_worker;
    note jsonb;
    kind text;
    error jsonb;
    health schemaevo._health;
BEGIN
    IF pg_is_in_recovery() THEN
        RETURN ROW('standby', NULL, NULL, NULL)::schemaevo._health;
    END IF;
    PERFORM pg_stat_clear_snapshot();
    SELECT * INTO worker FROM schemaevo._apply_worker WHERE subscription = sub.oid;
    IF sub.is_enabled AND wait IS NOT NULL THEN
        RETURN ROW('waiting', 'change', least(
            (wait ->> 'since')::timestamptz,
            -- The proposal's time outlasts the note.
            (SELECT min(proposed_at) FROM schemaevo._message_proposals
             WHERE message_id::text = wait #>> '{message, id}')), wait)::schemaevo._health;
    END IF;

    note := jsonb_strip_nulls(schemaevo._review_sync(sub.oid, schemaevo._review_apply(sub, worker, earlier)));
    kind := CASE WHEN note @> '{"apply": {"has_erred": true}}' AND NOT (is_stopped AND note ? 'sync') THEN 'apply'
                 WHEN note ? 'sync' THEN 'sync'
                 WHEN note ? 'apply' THEN 'apply' END;
    error := schemaevo._noted_error(sub.oid, kind);

    IF NOT sub.is_enabled AND (kind IS NULL OR NOT is_stopped) THEN
        health.state := 'disabled';
    ELSIF kind IS NULL THEN
        wait := coalesce(step, schemaevo._lock_awaited(sub.oid), schemaevo._catch_up_delay(sub));
        health := CASE WHEN wait IS NULL THEN ROW('well', NULL, NULL, NULL)::schemaevo._health
                       ELSE ROW('waiting', CASE WHEN wait ? 'blockers' THEN 'lock' ELSE 'change' END,
                                wait ->> 'since', wait)::schemaevo._health END;
    ELSIF error ->> 'code' IN ('SE001', 'SE002') AND worker.is_streaming THEN
        health := ROW('waiting', 'change', note #>> ARRAY[kind, 'since'], '{}');
    ELSE
        note := note || jsonb_build_object('answer', schemaevo._ask_about_failure(sub, worker, note -> 'answer'));
        health := ROW('failing', CASE
            WHEN is_stopped THEN 'disabled_on_error'
            WHEN note -> 'answer' ? 'unreachable' AND worker.is_streaming IS NOT TRUE THEN 'source'
            WHEN note #> '{answer, is_usable}' = 'false' THEN 'slot'
            WHEN kind = 'sync' THEN 'first_sync'
            WHEN note #> '{apply, has_erred}' = 'true' THEN 'apply'
            ELSE 'worker' END,
            note #>> ARRAY[kind, 'since'],
            jsonb_strip_nulls(note -> 'answer' || jsonb_build_object(
                'noted', error, 'step', step, 'tables', CASE kind WHEN 'sync' THEN note #> '{sync, tables}' END)));
    END IF;

    IF kind IS NULL THEN
        note := note - 'answer';
    END IF;
    IF note <> earlier THEN
        PERFORM schemaevo._write_note(sub.oid, 'health', note::text);
        PERFORM schemaevo._write_note(sub.oid, k || '_error', NULL)
        FROM unnest('{apply, sync}'::text[]) AS k
        WHERE NOT note ? k AND note #> ARRAY['cleared', k] <> earlier #> ARRAY['cleared', k];
    END IF;
    RETURN health;
END
$$;

-- _health_of(), after the step of catch_up() that a failing subscription may be waiting on as well.
CREATE OR REPLACE FUNCTION schemaevo._troubles(sub schemaevo._local_subscription) RETURNS SETOF schemaevo._health
LANGUAGE plpgsql AS $$
DECLARE
    health constant schemaevo._health := schemaevo._health_of(sub);
BEGIN
    IF health.facts ? 'step' AND health.state = 'failing' THEN
        RETURN NEXT ROW('waiting', 'change', health.facts #>> '{step, since}', health.facts -> 'step')::schemaevo._health;
    END IF;
    RETURN NEXT health;
END
$$;

-- The rows of the view metrics that are about subscriptions.
CREATE OR REPLACE FUNCTION schemaevo._pipeline_metrics() RETURNS TABLE (name text, value numeric)
LANGUAGE sql AS $$
    WITH h AS MATERIALIZED (
        SELECT s.name, h.state, h.cause,
               greatest(round(extract(epoch FROM clock_timestamp() - h.since)), 0) AS seconds
        FROM schemaevo._local_subscription AS s, schemaevo._troubles(s) AS h)
    SELECT state || '_subscriptions', count(h.name)
    FROM unnest('{failing, waiting, disabled}'::text[]) AS state LEFT JOIN h USING (state) GROUP BY state
    UNION ALL
    SELECT 'oldest_failure_seconds', coalesce(max(seconds), 0) FROM h WHERE state = 'failing'
    UNION ALL
    SELECT 'oldest_subscription_wait_seconds', coalesce(max(seconds), 0) FROM h WHERE state = 'waiting'
    UNION ALL
    SELECT format('%s_seconds:%s:%s', state, cause, name), seconds FROM h WHERE cause IS NOT NULL
$$;

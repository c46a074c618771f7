-- Takes messages from the apply worker, and has it wait for those that can't be applied yet.
--
-- To wait is to raise an error: the server then tries the transaction again. A note
-- says why. Besides "since", "applied_lsn", "message", "sqlstate", "error" and "hint", it may have:
--
--   unfiled           the requests of a trial that have no proposals yet
--   grounds           _grounds_of_hold(), from before the attempt
--   is_at_end         the message applies, but the transaction's end fails; see _close_last_handovers()
--   may_block_itself  see _may_block_itself()
--   yields            what _await_sources() tells the subscriptions of other sources

-- Waits in a parallel worker until its leader waits for it in turn, as that does at the
-- transaction's end. So no change holds its locks while the source's transaction is open,
-- and none holds what a transaction that commits earlier will need.
CREATE OR REPLACE FUNCTION schemaevo._await_leader(leader integer) RETURNS void
LANGUAGE plpgsql STRICT AS $$
BEGIN
    WHILE pg_backend_pid() NOT IN (
        WITH RECURSIVE blocker (pid) AS (
            SELECT leader UNION SELECT unnest(pg_blocking_pids(pid)) FROM blocker)
        SELECT pid FROM blocker)
    LOOP
        PERFORM pg_sleep(0.1);
    END LOOP;
END
$$;

-- Has the worker pass over the rest of a trial's rows, which would only be rolled back.
-- It does so for a table whose state it does not know. The server has no call that sets
-- this, and a table that is taken off the list would be out of its later messages' reach.
CREATE OR REPLACE FUNCTION schemaevo._pass_over_rows(subscription oid) RETURNS void
LANGUAGE sql AS $$
    UPDATE pg_subscription_rel SET srsubstate = ''
    WHERE srsubid = subscription AND srrelid IN (
        SELECT srrelid FROM pg_subscription_rel
        WHERE srsubid = subscription AND srsubstate = 'r' AND srrelid <> 'schemaevo._outbox'::regclass
        FOR UPDATE SKIP LOCKED)
$$;

-- The members of a note that say why, from an error.
CREATE OR REPLACE FUNCTION schemaevo._why_waiting(code text, error text, hint text) RETURNS jsonb
    LANGUAGE sql STABLE
    RETURN jsonb_build_object('sqlstate', code, 'error', error, 'hint', CASE
        WHEN code = 'SE001' THEN 'Once it is approved, the subscription resumes by itself.'
        WHEN code = '55P04'  -- unsafe_new_enum_value_usage
        THEN 'Add the label with ALTER TYPE ... ADD VALUE, and the subscription resumes by itself.'
        WHEN hint <> '' THEN hint
        ELSE 'The subscription tries again by itself. To go on without the change, call schemaevo.skip_change().' END);

-- Files a note's "unfiled", if it can, and returns the note as it then is.
CREATE OR REPLACE FUNCTION schemaevo._file_noted(note jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    RETURN note - 'unfiled' || schemaevo._why_waiting('SE001', schemaevo._file_trial(note -> 'unfiled'), NULL);
EXCEPTION WHEN SQLSTATE 'SE001' THEN
    RETURN note || jsonb_build_object(
        'error', format('%s needs approval, but %s', note #>> '{unfiled, 0, summary}', SQLERRM),
        'hint', 'The subscription tries again by itself.');
END
$$;

-- A note with the requests of this transaction's trial, if it is one.
CREATE OR REPLACE FUNCTION schemaevo._with_requests(note jsonb) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT note || CASE WHEN requests IS NULL THEN '{}' ELSE jsonb_build_object('unfiled', requests) END
    FROM schemaevo._trial_requests() AS requests
$$;

-- Ends a transaction that is to wait: files what it needs, and raises its note's error.
CREATE OR REPLACE FUNCTION schemaevo._stop_and_wait(subscription oid, note jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    sub constant schemaevo._local_subscription := (SELECT s FROM schemaevo._local_subscription AS s
                                                   WHERE s.oid = subscription);
BEGIN
    IF schemaevo._is_on_trial() THEN
        note := schemaevo._file_noted(schemaevo._with_requests(note));
    END IF;
    PERFORM schemaevo._write_wait(sub.oid, (note || jsonb_build_object('applied_lsn', sub.applied_lsn))::text);
    RAISE EXCEPTION '%', note ->> 'error' USING ERRCODE = note ->> 'sqlstate', HINT = note ->> 'hint',
        DETAIL = format('Subscription "%s" waits, and the source retains WAL for it meanwhile.', sub.name);
END
$$;

-- _deliver(), which returns why the message has to wait in place of an error, or else null.
CREATE OR REPLACE FUNCTION schemaevo._try_delivery(sub schemaevo._local_subscription, message jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    hint text;
    detail text;
BEGIN
    PERFORM schemaevo._deliver(sub, message);
    RETURN NULL;
-- Any error makes the subscription wait, so each is noted and raised again later.
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT, detail = PG_EXCEPTION_DETAIL;
    PERFORM schemaevo._keep_undone_requests();
    IF SQLSTATE = 'SE901' THEN  -- from _await_sources()
        RETURN schemaevo._why_waiting('55006', SQLERRM, hint) || jsonb_build_object('yields', detail::jsonb);
    END IF;
    -- For these, only the detail names what is in the way.
    detail := CASE WHEN SQLSTATE IN ('0A000', '2BP01') THEN ' (' || nullif(detail, '') || ')' END;
    RETURN schemaevo._why_waiting(SQLSTATE, concat(SQLERRM, detail), hint)
        || jsonb_build_object('may_block_itself', schemaevo._may_block_itself(sub, SQLSTATE));
END
$$;

-- A digest of what has a message held, or null if it has no pending proposal.
CREATE OR REPLACE FUNCTION schemaevo._grounds_of_hold(message jsonb) RETURNS text
LANGUAGE sql AS $$
    SELECT encode(sha256(textsend(concat(
        array_agg((p.id, p.state) ORDER BY p.id), current_setting('schemaevo.mode'),
        ARRAY(SELECT r::text FROM schemaevo.policy AS r WHERE NOT r.is_default ORDER BY 1),
        ARRAY(SELECT w.role_name FROM schemaevo._open_windows AS w ORDER BY 1)))), 'hex')
    FROM schemaevo._message_proposals AS p WHERE p.message_id = (message ->> 'id')::uuid
    HAVING bool_or(p.state = 'pending')
$$;

-- Takes a row of the outbox from src/replication/receive.c. "held" is the note that this
-- returned for the transaction's last message, and "leader" that of a parallel worker.
--
-- With a note, the transaction is going to wait. Unless it has failed it is a trial, whose
-- note stays that of its first held message. The note is written at each step, so that
-- the next attempt can file the requests of a trial that is cut short between messages.
CREATE OR REPLACE FUNCTION schemaevo._receive(subscription oid, publication text, message jsonb, held jsonb,
                                              leader integer, OUT transaction text, OUT note jsonb,
                                              OUT has_failed boolean)
LANGUAGE plpgsql AS $$
DECLARE
    sub schemaevo._local_subscription;
    earlier jsonb;
    grounds text;
    why jsonb;
BEGIN
    transaction := message ->> 'transaction';
    note := held;
    has_failed := false;
    SELECT * INTO sub FROM schemaevo._local_subscription AS s WHERE s.oid = subscription;
    IF NOT sub.is_followed OR publication <> ALL (sub.publications) THEN
        RETURN;
    END IF;
    IF leader IS NOT NULL THEN
        PERFORM schemaevo._await_leader(leader);
        SELECT * INTO sub FROM schemaevo._local_subscription AS s WHERE s.oid = subscription;
    END IF;

    earlier := (SELECT last FROM schemaevo._wait_note(sub) AS last WHERE held IS NULL AND NOT last ? 'is_at_end');
    IF (earlier #> '{message, id}' = message -> 'id') IS NOT TRUE THEN
        -- While a later change is held, a retry would rewrite or lock tables only to roll that back.
        -- A parallel worker's note may be of a change that the source has undone.
        IF leader IS NULL AND earlier #>> '{message, transaction}' = transaction AND earlier ->> 'sqlstate' = 'SE001'
           AND NOT earlier ? 'unfiled' AND earlier ->> 'grounds' = schemaevo._grounds_of_hold(earlier -> 'message')
        THEN
            note := earlier;
            has_failed := true;
            RETURN;
        END IF;
        earlier := NULL;
    END IF;
    grounds := schemaevo._grounds_of_hold(earlier -> 'message');
    IF earlier ? 'unfiled' THEN
        PERFORM schemaevo._decline_trial();
        earlier := schemaevo._file_noted(earlier);
        PERFORM schemaevo._write_wait(sub.oid, earlier::text);
    END IF;

    why := schemaevo._try_delivery(sub, message);
    has_failed := why IS NOT NULL;
    IF schemaevo._is_on_trial() THEN
        PERFORM schemaevo._pass_over_rows(sub.oid);
        why := jsonb_build_object(
            'sqlstate', 'SE001', 'error', 'a change needs approval, and so may others of its transaction',
            'hint', 'The view schemaevo.pending is about to have them all.');
    ELSIF NOT has_failed THEN
        PERFORM schemaevo._write_wait(sub.oid, NULL) WHERE earlier IS NOT NULL;
        RETURN;
    END IF;

    note := coalesce(held, why || jsonb_build_object(
        'since', coalesce(earlier -> 'since', to_jsonb(clock_timestamp())), 'message', message, 'grounds', grounds))
        || jsonb_build_object('applied_lsn', sub.applied_lsn);
    IF earlier ? 'unfiled' THEN
        note := note || jsonb_build_object('unfiled', earlier -> 'unfiled');
    END IF;
    -- The worker may fail at a row before it hears of the rollback, and get the message no more.
    IF has_failed AND leader IS NOT NULL AND schemaevo._source_outcome(sub, transaction) = 'aborted' THEN
        PERFORM schemaevo._write_wait(sub.oid, NULL);
    ELSE
        PERFORM schemaevo._write_wait(sub.oid, schemaevo._with_requests(note)::text);
    END IF;
END
$$;

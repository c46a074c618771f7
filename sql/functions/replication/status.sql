-- What a target is waiting for, and the ways on from there.

-- A wait note in words, for status().
CREATE OR REPLACE FUNCTION schemaevo._describe_wait(note jsonb) RETURNS text
LANGUAGE sql STABLE STRICT AS $$
    SELECT format('waiting since %s: %s. %s The source retains WAL meanwhile.',
                  -- The proposal's time outlasts the note.
                  date_trunc('second', least((note ->> 'since')::timestamptz, min(p.proposed_at))),
                  note ->> 'error', note ->> 'hint')
    FROM schemaevo._message_proposals AS p WHERE p.message_id::text = note #>> '{message, id}'
$$;

-- The rows of status() that are about publications and subscriptions.
CREATE OR REPLACE FUNCTION schemaevo._pipeline_status() RETURNS TABLE (item text, value text)
LANGUAGE sql AS $$
    SELECT 'warning', warning FROM schemaevo._broad_publication
    UNION ALL
    SELECT 'publication ' || quote_ident(name), 'carries schema changes' FROM schemaevo._publication
    UNION ALL
    SELECT 'subscription ' || quote_ident(s.name), CASE
        WHEN NOT s.is_followed THEN 'receives only rows; see schemaevo.follow()'
        WHEN NOT s.is_enabled THEN 'disabled; the source retains WAL meanwhile'
        ELSE coalesce(
            (SELECT CASE WHEN schemaevo.may_see(note #>> '{message, table}') THEN schemaevo._describe_wait(note)
                         ELSE 'waiting since ' || (note ->> 'since') END
             FROM schemaevo._wait_note(s) AS note),
            (SELECT 'follows schema changes' FROM pg_stat_subscription
             WHERE subid = s.oid AND relid IS NULL AND pid IS NOT NULL LIMIT 1),
            (SELECT 'its worker is not running: ' || (note ->> 'risk')
             FROM schemaevo._last_note(s) AS note WHERE schemaevo.may_see(NULL)),
            'follows schema changes, but its worker is not running; see the server log')
        END
    FROM schemaevo._local_subscription AS s
    UNION ALL
    SELECT 'dropped on the source', format('column %s.%I stays, as %s', t.name, l.column_name, CASE l.state
        WHEN 'postponed' THEN 'the source still sends it'
        WHEN 'in_use' THEN 'a view or another object here uses it'
        ELSE 'its drop was declined' END)
    FROM schemaevo._leftover AS l
    JOIN schemaevo._table AS t ON t.id = l.table_id
    WHERE l.state <> 'retired' AND schemaevo.may_see(t.name)
      AND NOT (schemaevo._column_facts(to_regclass(t.name), l.column_name)).is_retired
    UNION ALL
    SELECT 'dropped on the source', format('table %s stays, as %s', r.table_name, CASE r.outcome
        WHEN 'in_use' THEN 'a view or another object here uses it' ELSE 'its drop was declined' END)
    FROM schemaevo._received AS r
    WHERE r.message ->> 'operation' = 'drop_table' AND r.outcome IN ('in_use', 'declined')
      AND schemaevo.may_see(r.table_name)
      AND to_regclass(r.table_name) NOT IN (SELECT srrelid FROM pg_subscription_rel)
    UNION ALL
    SELECT 'dropped on the source', format(
        'constraint %I of %s stays, as %s; a row that breaks it stops the subscription',
        r.message ->> 'constraint', r.table_name,
        CASE r.outcome WHEN 'in_use' THEN 'another object here uses it' ELSE 'its drop was declined' END)
    FROM schemaevo._received AS r
    WHERE r.message ->> 'operation' = 'drop_constraint' AND schemaevo._left_constraint(r)
      AND schemaevo.may_see(r.table_name)
    UNION ALL
    SELECT 'renamed on the source', format('constraint %I of %s keeps its name; the source calls it %I',
                                           r.message ->> 'constraint', r.table_name, r.message ->> 'new_name')
    FROM schemaevo._received AS r
    WHERE r.message ->> 'operation' = 'rename_constraint' AND schemaevo._left_constraint(r)
      AND schemaevo.may_see(r.table_name)
    UNION ALL
    SELECT 'renamed on the source', format('the type of column %s.%I keeps its name; the source calls it %s',
                                           r.table_name, r.message ->> 'column', r.message ->> 'new_name')
    FROM schemaevo._received AS r
    WHERE schemaevo._left_type(r) AND schemaevo.may_see(r.table_name)
$$;

-- The message that a subscription waits on. Raises if there is none.
CREATE OR REPLACE FUNCTION schemaevo._awaited_message(sub schemaevo._local_subscription) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    note constant jsonb := schemaevo._wait_note(sub);
BEGIN
    IF note IS NULL THEN
        PERFORM schemaevo._raise_unmet(
            format('subscription "%s" is not waiting on a change', sub.name),
            'See schemaevo.status().');
    END IF;
    RETURN note -> 'message';
END
$$;

-- The body of reconsider().
CREATE OR REPLACE FUNCTION schemaevo._reconsider(subscription text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    sub constant schemaevo._local_subscription := schemaevo._own_subscription(subscription);
    awaited constant text := schemaevo._awaited_message(sub) ->> 'id';
    rejected constant bigint[] := ARRAY(
        SELECT id FROM schemaevo._message_proposals
        WHERE status = 'rejected' AND message_id::text = awaited AND id <> ALL (sub.reconsidered));
BEGIN
    IF rejected = '{}' THEN
        PERFORM schemaevo._raise_unmet(
            format('subscription "%s" is not waiting on a rejected change', sub.name),
            'See schemaevo.status().');
    END IF;
    UPDATE schemaevo._subscription SET reconsidered = reconsidered || rejected WHERE name = sub.name;
    RETURN 'the change will be proposed again at the subscription''s next attempt; see schemaevo.pending';
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.reconsider(subscription text) RETURNS text
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.reconsider IS 'propose again the rejected change that a subscription is waiting on';

-- The body of skip_change().
CREATE OR REPLACE FUNCTION schemaevo._skip_change(subscription text, reason text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    sub constant schemaevo._local_subscription := schemaevo._own_subscription(subscription);
    awaited constant jsonb := schemaevo._awaited_message(sub);
    columns constant text[] := schemaevo._columns_written(awaited);
    relid oid;
BEGIN
    PERFORM schemaevo._require('reason', reason);
    FOR relid IN SELECT schemaevo._tables_addressed(sub.oid, awaited) LOOP
        PERFORM schemaevo._raise_unmet(
            format('table "%s" has no column "%s", which the source''s rows will have', relid::regclass, c),
            'Add it by hand first.')
        FROM unnest(columns) AS c WHERE (schemaevo._column_facts(relid, c)).type IS NULL;
        PERFORM schemaevo._note_divergence(relid, c, 'a change from the source was skipped')
        FROM unnest(columns) AS c;
        PERFORM schemaevo._log(schemaevo._table_id(schemaevo._name_of(relid)), schemaevo._name_of(relid), NULL,
                               'skip_change', format('SELECT schemaevo.skip_change(%L, %L)', sub.name, reason),
                               jsonb_build_object('message_id', awaited -> 'id', 'reason', reason));
    END LOOP;
    PERFORM schemaevo.reject(id, _skip_change.reason) FROM schemaevo._message_proposals
    WHERE message_id = (awaited ->> 'id')::uuid AND state = 'pending';
    INSERT INTO schemaevo._received (message_id, table_name, subscription, outcome, message)
    VALUES ((awaited ->> 'id')::uuid, coalesce(awaited ->> 'table', ''), sub.name, 'skipped', awaited)
    ON CONFLICT DO NOTHING;
    RETURN format('subscription "%s" goes on without the change, and with all its rows', sub.name);
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.skip_change(subscription text, reason text) RETURNS text
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.skip_change IS
    'go on without the change that a subscription is waiting on, keeping the rows of its transaction';

-- Says what a target is waiting for or failing at, and has the ways on from a wait.

-- A failure's error in words, or null if no worker could note it. Its text can have a row's values.
CREATE OR REPLACE FUNCTION schemaevo._describe_noted(error jsonb) RETURNS text
LANGUAGE sql STABLE STRICT AS $$
    SELECT CASE WHEN schemaevo.may_see(quote_ident(error ->> 'schema') || '.' || quote_ident(error ->> 'table'))
                THEN format('The last error seen: %s.', error ->> 'message')
                ELSE format('The last error seen had SQLSTATE %s.', error ->> 'code') END
        -- A row can't use a label in the transaction that adds it.
        || CASE WHEN error ->> 'code' = '55P04'
                THEN ' Add the label with ALTER TYPE ... ADD VALUE, and the subscription resumes by itself.' ELSE '' END
$$;

-- The three differences that best explain a failure, among those that the caller may see.
CREATE OR REPLACE FUNCTION schemaevo._describe_differences(sub schemaevo._local_subscription, facts jsonb) RETURNS text
LANGUAGE sql STABLE AS $$
    WITH suspect AS (
        SELECT d.*, row_number() OVER (
            ORDER BY strpos(d.difference, facts #>> '{noted, constraint}') > 0 DESC,
                     d.column_name = facts #>> '{noted, column}' IS TRUE DESC,
                     d.effect = 'stops rows' DESC, d.kind = 'truncate',
                     -- Each attempt leaves dead rows in the tables that it wrote to.
                     pg_stat_get_dead_tuples(d.relid) DESC NULLS LAST, d.table_name, d.column_name, d.difference) AS place
        FROM jsonb_to_recordset(facts -> 'differences')
             AS d (relid oid, table_name text, column_name text, kind text, effect text, difference text, fix text)
        WHERE (NOT facts ? 'tables' OR EXISTS (
                   SELECT FROM unnest(schemaevo._strings(facts -> 'tables')::oid[]) AS t
                   WHERE d.relid IN (SELECT schemaevo._with_ancestors(t) UNION SELECT schemaevo._with_descendants(t))))
          AND (schemaevo.is_viewer() OR schemaevo.may_see(d.table_name)))
    SELECT string_agg(concat(
               CASE WHEN place = 1 AND kind <> 'truncate' THEN 'The likely cause is in ' ELSE 'The cause could be in ' END,
               table_name, '.' || quote_ident(column_name),
               -- A default or a check can have literals.
               CASE WHEN schemaevo.may_see(table_name) THEN concat(
                   ': ', difference,
                   -- Where catch_up() has the table in hand, a fix would only get in its way.
                   CASE WHEN table_name IS DISTINCT FROM facts #>> '{step, message, table}'
                        THEN '. To mend it: ' || rtrim(fix, ';') END) END, '.'), ' ' ORDER BY place) FILTER (WHERE place <= 3)
           || CASE WHEN count(*) > 3 THEN format(' schemaevo.compare(%L) lists more.', sub.name) ELSE '' END
    FROM suspect
$$;

-- _denials() in words, or null. It names only the tables that the caller may see.
CREATE OR REPLACE FUNCTION schemaevo._describe_denials(sub schemaevo._local_subscription, facts jsonb) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT string_agg(sentence, ' ' ORDER BY sentence)
    FROM (SELECT format(words, string_agg(name, ' or ' ORDER BY name))
          FROM (VALUES ('unpublished', 'The source has no publication %s.'),
                       ('unreadable', 'The role that it connects as may not read %s on the source; '
                                      'grant it SELECT there, and USAGE on the schema.'),
                       ('unwritable', 'Its owner may not write to %s; make it a member of the table''s owner.')
               ) AS denial (kind, words), unnest(schemaevo._strings(facts -> kind)) AS name
          WHERE name <> 'schemaevo._outbox'
            AND CASE WHEN kind = 'unpublished' THEN true ELSE schemaevo.is_viewer() OR schemaevo.may_see(name) END
          GROUP BY words
          UNION ALL
          SELECT format('Its owner may not take schema changes; call schemaevo.follow(%L).', sub.name)
          WHERE facts -> 'unwritable' ? 'schemaevo._outbox') AS said (sentence)
$$;

-- Why a subscription is failing, and what to do about it.
CREATE OR REPLACE FUNCTION schemaevo._describe_failure(sub schemaevo._local_subscription, cause text, facts jsonb)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE cause
    WHEN 'source' THEN concat('the source cannot be reached',
                              -- The reason has parts of the connection string.
                              CASE WHEN pg_has_role(schemaevo._caller(), sub.owner, 'USAGE')
                                   THEN format(' (%s)', facts ->> 'unreachable') END,
                              '. The subscription resumes by itself once it can.')
    WHEN 'slot' THEN 'its replication slot is gone from the source, or has lost WAL. '
                     'Changes have been missed, so the subscription has to be made again.'
    WHEN 'worker' THEN 'its worker is not running, though the source answers; see the server log.'
    ELSE concat_ws(' ',
        CASE WHEN facts ? 'tables' THEN concat('the first sync fails', ' for ' || (
                 SELECT string_agg(name, ' or ' ORDER BY name)
                 FROM unnest(schemaevo._strings(facts -> 'tables')::oid[]) AS t, schemaevo._name_of(t) AS name
                 WHERE schemaevo.is_viewer() OR schemaevo.may_see(name)), '.')
             ELSE 'apply stops at an error.' END,
        schemaevo._describe_noted(facts -> 'noted'),
        schemaevo._describe_denials(sub, facts),
        schemaevo._describe_differences(sub, facts),
        CASE WHEN NOT facts ? 'differences'
             THEN format('The tables could not be compared just now; try schemaevo.compare(%L).', sub.name)
             -- A difference that only may stop rows is no more likely than this.
             WHEN NOT facts ?| '{noted, unpublished, unreadable, unwritable}'
                  AND NOT facts @? '$.differences[*] ? (@.effect == "stops rows")'
             THEN 'If a row here has the same unique key as one of the source''s, delete it; '
                  'SET session_replication_role = replica spares the rows that reference it.' END,
        CASE WHEN sub.plain_id IS NOT NULL AND NOT facts ? 'step'
             THEN format('If the source has changed its tables, CALL schemaevo.catch_up(%L).', sub.name) END,
        'The server log has each error.',
        CASE WHEN cause = 'disabled_on_error' THEN format(
            'It has been disabled, as disable_on_error asks; once that is mended, run ALTER SUBSCRIPTION %I ENABLE.',
            sub.name) END)
    END
$$;

-- What a subscription is waiting for, or null if that is not for the caller to see.
CREATE OR REPLACE FUNCTION schemaevo._describe_wait(cause text, facts jsonb) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE
    WHEN cause = 'lock' THEN concat(
        'its worker needs a lock',
        CASE WHEN schemaevo.is_viewer() OR schemaevo.may_see(facts ->> 'table') THEN ' on ' || (facts ->> 'table') END,
        ', behind ', (SELECT string_agg(CASE pid WHEN '0' THEN 'a prepared transaction' ELSE 'process ' || pid END, ', ')
                      FROM unnest(schemaevo._strings(facts -> 'blockers')) AS pid), '.')
    WHEN NOT facts ? 'error' THEN 'the change has been let through, and the rest of its transaction is being applied.'
    WHEN schemaevo.may_see(facts #>> '{message, table}') THEN format('%s. %s', facts ->> 'error', facts ->> 'hint')
    END
$$;

-- How a subscription is, in words.
CREATE OR REPLACE FUNCTION schemaevo._describe_health(sub schemaevo._local_subscription, health schemaevo._health)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE health.state
    WHEN 'well' THEN CASE WHEN sub.is_followed THEN coalesce(schemaevo._catch_up_health(sub), 'follows schema changes')
                          ELSE 'receives only rows; see schemaevo.follow()' END
    WHEN 'disabled' THEN 'disabled; the source retains WAL meanwhile'
    WHEN 'standby' THEN 'runs on the primary, so ask there'
    ELSE concat(health.state, ' since ', date_trunc('second', health.since), ': ' || CASE health.state
        WHEN 'waiting' THEN schemaevo._describe_wait(health.cause, health.facts)
        ELSE schemaevo._describe_failure(sub, health.cause, health.facts)
        END || CASE WHEN health.cause = 'slot' THEN ''
                    WHEN health.cause = 'change' AND sub.plain_id IS NOT NULL THEN ' The source may retain WAL meanwhile.'
                    ELSE ' The source retains WAL meanwhile.' END)
    END
$$;

-- The rows of status() that are about publications and subscriptions.
CREATE OR REPLACE FUNCTION schemaevo._pipeline_status() RETURNS TABLE (item text, value text)
LANGUAGE sql AS $$
    SELECT 'warning', warning FROM schemaevo._broad_publication
    UNION ALL
    SELECT 'publication ' || quote_ident(name), 'carries schema changes' FROM schemaevo._publication
    UNION ALL
    SELECT 'subscription ' || quote_ident(s.name),
           (SELECT string_agg(schemaevo._describe_health(s, health), ' It is also ') FROM schemaevo._troubles(s) AS health)
    FROM schemaevo._local_subscription AS s
    UNION ALL
    SELECT 'copied afresh', * FROM schemaevo._describe_copies()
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
        WHEN 'in_use' THEN 'a view or another object here uses it, or its row security is kept for the next of its name'
        ELSE 'its drop was declined' END)
    FROM schemaevo._received AS r
    WHERE r.message ->> 'operation' = 'drop_table' AND r.outcome IN ('in_use', 'declined')
      AND schemaevo.may_see(r.table_name)
      AND to_regclass(r.table_name) NOT IN (SELECT srrelid FROM pg_subscription_rel)
    UNION ALL
    SELECT CASE WHEN rule.new_name IS NULL THEN 'dropped on the source' ELSE 'renamed on the source' END,
           format('constraint %I of %s ', rule.name, r.table_name) || coalesce(
               'keeps its name; the source calls it ' || quote_ident(rule.new_name),
               format('stays, as %s; a row that breaks it stops the subscription', CASE r.outcome
                   WHEN 'in_use' THEN 'another object here uses it' ELSE 'its drop was declined' END))
    FROM schemaevo._received AS r, schemaevo._left_rules(r) AS rule
    WHERE r.outcome IN ('in_use', 'declined') AND schemaevo.may_see(r.table_name)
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
    note constant jsonb := coalesce(schemaevo._wait_note(sub), schemaevo._catch_up_note(sub));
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
    RETURN format('the change will be proposed again at %s; see schemaevo.pending',
                  CASE WHEN sub.plain_id IS NULL THEN 'the subscription''s next attempt' ELSE 'the next catch_up()' END);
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
    arriving constant text := CASE awaited ->> 'operation' WHEN 'create_table' THEN awaited ->> 'table'
                                                           WHEN 'rename_table' THEN awaited ->> 'new_name' END;
    relid oid;
BEGIN
    PERFORM schemaevo._require('reason', reason);
    FOR relid IN
        SELECT schemaevo._tables_addressed(sub.oid, awaited)
        UNION
        -- One that was made by hand gets no rows until a refresh.
        SELECT t FROM to_regclass(arriving) AS t WHERE schemaevo._is_replicable(t) AND NOT schemaevo._is_subscribed(sub.oid, t)
    LOOP
        PERFORM schemaevo._raise_unmet(
            format('table "%s" has no column "%s", which the source''s rows will have', relid::regclass, c),
            'Add it by hand first.')
        FROM unnest(columns) AS c WHERE (schemaevo._column_facts(relid, c)).type IS NULL;
        PERFORM schemaevo._note_divergence(relid, c, 'a change from the source was skipped')
        FROM unnest(CASE WHEN columns <> '{}' AND arriving IS NULL THEN columns
                         WHEN NOT (schemaevo._column_facts(relid, awaited ->> 'column')).is_retired
                         THEN ARRAY[awaited ->> 'column']
                         ELSE '{NULL}' END) AS c;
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

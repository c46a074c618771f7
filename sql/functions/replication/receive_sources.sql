-- Makes a change once, to a table that several sources feed and each of them migrates.
--
-- A change after which rows of the old shape would be wrong waits until every source has
-- reached it. One that would only keep those rows out is left to the last source. The first
-- makes any other. Whoever comes first leaves a row in _made_for for each other source.

-- A name for a subscription's source, which is the same for subscriptions to one database.
-- Shards that began as copies of one cluster have its identifier, but not each other's slots.
CREATE OR REPLACE FUNCTION schemaevo._name_source(sub schemaevo._local_subscription) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    base constant text := (schemaevo._ask(
        sub, 'SELECT system_identifier || ''/'' || current_database() FROM pg_control_system()'))[1];
    slots constant text[] := array_remove(schemaevo._ask(sub, 'SELECT slot_name::text FROM pg_replication_slots'),
                                          schemaevo._subscription_option(sub.oid, 'subslotname'));
BEGIN
    RETURN (SELECT coalesce(min(peer.source) FILTER (WHERE slot IS NULL OR slot = ANY (slots)),
                            CASE WHEN starts_with(sub.source || ' ', base || ' ')
                                      AND bool_or(peer.source = sub.source) IS NOT TRUE THEN sub.source
                                 WHEN count(*) = 0 THEN base ELSE base || ' ' || gen_random_uuid() END)
            FROM schemaevo._local_subscription AS peer, schemaevo._subscription_option(peer.oid, 'subslotname') AS slot
            WHERE peer.oid <> sub.oid AND starts_with(peer.source || ' ', base || ' '));
END
$$;

-- Whether a subscription's source tells of its changes, in order with its rows.
CREATE OR REPLACE FUNCTION schemaevo._gets_messages(sub schemaevo._local_subscription) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN sub.is_followed AND sub.plain_id IS NULL;

-- The subscriptions that bring a delivery's table, and its changes, from other sources.
CREATE OR REPLACE FUNCTION schemaevo._other_sources(d schemaevo._delivery) RETURNS SETOF schemaevo._local_subscription
LANGUAGE sql AS $$
    SELECT other FROM schemaevo._local_subscription AS other
    JOIN schemaevo._local_subscription AS own ON own.oid = d.subscription AND own.source <> other.source
    WHERE schemaevo._gets_messages(own) AND schemaevo._gets_messages(other)
      AND schemaevo._is_subscribed(other.oid, d.relid)
$$;

-- What two sources' messages have in common if they are for the same change.
CREATE OR REPLACE FUNCTION schemaevo._gist(message jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT jsonb_object_agg(key, CASE WHEN key NOT IN ('columns', 'adds', 'drops') THEN value ELSE (
        SELECT jsonb_agg((SELECT jsonb_object_agg(key, value) FROM jsonb_each(c)
                          WHERE key IN ('name', 'type', 'using', 'mapped_from', 'mapped_to', 'sent_as')))
        FROM jsonb_array_elements(value) AS c) END)
    FROM jsonb_each(message)
    WHERE key IN ('operation', 'column', 'new_name', 'object', 'constraint', 'key', 'identity', 'identity_columns',
                  'columns', 'adds', 'drops')
$$;

-- Whether a message is of a kind that matters to other sources. The rest do no harm if they come early, late or twice.
CREATE OR REPLACE FUNCTION schemaevo._is_shared_change(message jsonb) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN message ->> 'operation' NOT IN ('open_seam', 'close_seam', 'add_value', 'relax');

-- Whether a change has to wait for every source. An added column has to if it takes the
-- name of a dropped one, which other sources may still send. A replica identity has to
-- unless the worker finds rows by the primary key both before it and after.
CREATE OR REPLACE FUNCTION schemaevo._needs_all_sources(d schemaevo._delivery) RETURNS boolean
LANGUAGE sql AS $$
    SELECT d.message ->> 'operation' IN ('convert_type', 'narrow_type', 'replace_column', 'rename_column', 'rename_table',
                                         'rename_value', 'drop_attribute', 'set_key')
        OR d.message ->> 'operation' = 'replica_identity' AND (d.message ->> 'identity' = 'index' OR NOT EXISTS (
            SELECT FROM pg_index JOIN pg_class AS c ON c.oid = indrelid
            WHERE indrelid = d.relid AND indisprimary AND indimmediate AND c.relreplident <> 'i'))
        OR d.message ->> 'operation' = 'add_column' AND EXISTS (
            SELECT FROM unnest(schemaevo._columns_written(d.message)) AS c
            WHERE schemaevo._leftover_state(d.relid, c) IS NOT NULL)
$$;

-- Whether this transaction has applied rows to a table.
CREATE OR REPLACE FUNCTION schemaevo._has_written(relid oid) RETURNS boolean
LANGUAGE sql AS $$
    SELECT EXISTS (SELECT FROM pg_locks
                   WHERE pid = pg_backend_pid() AND mode = 'RowExclusiveLock'
                     AND relation IN (SELECT schemaevo._with_descendants(relid)))
$$;

-- Whether rows from before a change can still be stored after it, if with the wrong values.
CREATE OR REPLACE FUNCTION schemaevo._old_rows_still_fit(message jsonb) RETURNS boolean
LANGUAGE sql AS $$
    SELECT CASE message ->> 'operation'
        WHEN 'convert_type' THEN (
            SELECT bool_and(CASE WHEN to_regtype(c ->> 'type') IS NULL OR to_regtype(c ->> 'old_type') IS NULL THEN false
                                 ELSE schemaevo._type_holds(c ->> 'type', c ->> 'old_type') END)
            FROM jsonb_array_elements(message -> 'columns') AS c)
        ELSE message ->> 'operation' IN ('narrow_type', 'add_column') END
$$;

-- Raises until each other source's subscriptions wait at the same change, and for this one.
--
-- Their rows from before it are then all here, but for those of the transactions that they
-- wait in. So one whose transaction has such rows goes first. It makes its transaction's
-- later changes too, which the others can't reach before it has committed.
CREATE OR REPLACE FUNCTION schemaevo._await_sources(d schemaevo._delivery) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    change constant jsonb := jsonb_build_object('table', schemaevo._name_of(d.relid), 'gist', schemaevo._gist(d.message));
    has_written constant boolean := schemaevo._has_written(d.relid);
    other record;
    problem text;
    hint text := 'Run the same migration there, and both resume by themselves. If that source is out of use, '
                 'call schemaevo.unfollow() for it. If it is never going to make the change, '
                 'make that here by hand and call schemaevo.skip_change().';
BEGIN
    FOR other IN
        SELECT s.name, note -> 'yields' AS yields, made.* FROM schemaevo._other_sources(d) AS s
        CROSS JOIN LATERAL (SELECT schemaevo._wait_note(s)) AS n (note)
        CROSS JOIN LATERAL (
            SELECT bool_or(m.made_in = pg_current_xact_id()) AS is_led,
                   bool_or(m.table_name = change ->> 'table' AND m.gist = change -> 'gist') AS is_answered
            FROM schemaevo._made_for AS m
            WHERE m.source = s.source AND m.waited_in = note #>> '{message, transaction}') AS made
        ORDER BY s.name
    LOOP
        IF other.is_led THEN
            CONTINUE;
        ELSIF (other.yields @> change AND other.yields -> 'gist' = change -> 'gist') IS NOT TRUE OR other.is_answered
              OR other.yields -> 'has_written' = 'true' AND NOT has_written THEN
            problem := 'the change is waiting for subscription "%s", which brings the table from another source, to make it too';
        ELSIF other.yields -> 'has_written' = 'true' AND NOT schemaevo._old_rows_still_fit(d.message) THEN
            problem := 'the transaction writes to the table before the change, as does that of subscription "%s", '
                       'so neither can go first';
            hint := 'Make the table take the rows of both shapes by hand, and call schemaevo.skip_change() for each.';
        END IF;
        IF problem IS NOT NULL THEN
            RAISE EXCEPTION '%', format(problem, other.name) USING ERRCODE = 'SE901', HINT = hint,
                DETAIL = (change || jsonb_build_object('has_written', has_written))::text;
        END IF;
    END LOOP;
END
$$;

-- Opens a seam on the columns to which a change gave values that are wrong for one source's rows.
CREATE OR REPLACE FUNCTION schemaevo._note_mismatch(made schemaevo._made_for, reason text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    relid constant oid := (SELECT to_regclass(name) FROM schemaevo._table WHERE id = made.table_id);
    columns text[] := schemaevo._columns_written(made.gist);
    rename jsonb;
BEGIN
    IF made.gist ->> 'operation' NOT IN ('convert_type', 'replace_column', 'add_column') THEN
        RETURN;
    END IF;
    FOR rename IN SELECT gist FROM schemaevo._made_for
                  WHERE source = made.source AND table_id = made.table_id AND id > made.id
                    AND gist ->> 'operation' = 'rename_column' ORDER BY id
    LOOP
        columns := array_replace(columns, rename ->> 'column', rename ->> 'new_name');
    END LOOP;
    PERFORM schemaevo._note_divergence(relid, c, reason) FROM unnest(columns) AS c
    WHERE NOT (schemaevo._column_facts(relid, c)).is_retired AND schemaevo._has_rows(relid);
END
$$;

-- Whether a message adds columns that are empty in the old rows of every source.
CREATE OR REPLACE FUNCTION schemaevo._adds_nothing_but_names(relid oid, message jsonb) RETURNS boolean
LANGUAGE sql AS $$
    SELECT message ->> 'operation' = 'add_column'
       AND bool_and(NOT c ?| '{value, default, generated}' AND c ->> 'old_rows' <> 'differ'
                    AND (schemaevo._column_facts(relid, c ->> 'name')).expression IS NULL)
    FROM jsonb_array_elements(message -> 'adds') AS c
$$;

-- Uses up what has been made for a message. Returns the ids of the tables that another source's
-- message has reached first, and records the message as dealt with for those that it has no more to do to.
CREATE OR REPLACE FUNCTION schemaevo._claim_made_for(sub schemaevo._local_subscription, message jsonb) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    made schemaevo._made_for;
    relid oid;
    claimed bigint[] := '{}';
BEGIN
    FOR made IN
        SELECT DISTINCT ON (m.table_name) m.* FROM schemaevo._made_for AS m
        WHERE m.source = sub.source AND m.gist = schemaevo._gist(message)
          AND (m.table_name = message ->> 'table' OR m.table_name IN (
              SELECT schemaevo._name_of(t) FROM schemaevo._tables_addressed(sub.oid, message) AS t))
          AND NOT EXISTS (SELECT FROM schemaevo._received AS r
                          WHERE r.message_id = (_claim_made_for.message ->> 'id')::uuid AND r.table_name = m.table_name)
        ORDER BY m.table_name, m.id
    LOOP
        DELETE FROM schemaevo._made_for WHERE id = made.id;
        claimed := claimed || made.table_id;
        relid := (SELECT to_regclass(name) FROM schemaevo._table WHERE id = made.table_id);

        IF made.waited_in IS NOT NULL THEN
            PERFORM schemaevo._note_mismatch(made, 'another source made the change before all the older rows had come')
            WHERE made.waited_in IS DISTINCT FROM message ->> 'transaction' OR schemaevo._has_written(relid);
        -- The table is past this change, whose names may mean something else by now.
        ELSIF EXISTS (SELECT FROM schemaevo._made_for AS m WHERE m.source = sub.source AND m.table_id = made.table_id
                                                            AND m.id > made.id AND m.waited_in IS NOT NULL) THEN
            PERFORM schemaevo._note_mismatch(made, 'another source gave the old rows their values')
            WHERE NOT schemaevo._adds_nothing_but_names(relid, message);
        ELSIF (schemaevo._adds_nothing_but_names(relid, message)
               AND NOT (schemaevo._column_facts(relid, message #>> '{adds, 0, name}')).is_retired) IS NOT TRUE THEN
            CONTINUE;
        END IF;
        INSERT INTO schemaevo._received (message_id, table_name, subscription, outcome, message)
        VALUES ((message ->> 'id')::uuid, made.table_name, sub.name, 'unneeded', message);
    END LOOP;
    RETURN claimed;
END
$$;

-- Keeps the subscriptions of two sources from each finding the other waiting, and both going on.
CREATE OR REPLACE FUNCTION schemaevo._take_turn(sub schemaevo._local_subscription, message jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    d schemaevo._delivery := (sub.oid, NULL::uuid, message, NULL::oid, sub.owner);
BEGIN
    IF NOT schemaevo._is_shared_change(message) THEN
        RETURN;
    END IF;
    FOR d.relid IN SELECT schemaevo._tables_addressed(sub.oid, message) LOOP
        CONTINUE WHEN NOT EXISTS (SELECT FROM schemaevo._other_sources(d));
        PERFORM pg_advisory_xact_lock(hashtextextended('schemaevo sources', d.relid::bigint));
    END LOOP;
END
$$;

-- Returns the message as it is to be applied to a table, or null if that is left to a later source.
-- "claimed" is from _claim_made_for(). Raises if the change has to wait.
CREATE OR REPLACE FUNCTION schemaevo._agree_with_sources(d schemaevo._delivery, claimed bigint[]) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    operation constant text := d.message ->> 'operation';
    own_gist constant jsonb := schemaevo._gist(d.message);
    tracked bigint;
    needs_all boolean;
BEGIN
    IF NOT schemaevo._is_shared_change(d.message) OR NOT EXISTS (SELECT FROM schemaevo._other_sources(d)) THEN
        RETURN d.message;
    END IF;
    tracked := schemaevo._table_id(schemaevo._name_of(d.relid));
    IF tracked <> ALL (claimed) THEN
        needs_all := schemaevo._needs_all_sources(d);
        PERFORM schemaevo._await_sources(d) WHERE needs_all AND NOT schemaevo._is_on_trial();
        INSERT INTO schemaevo._made_for (source, gist, table_id, table_name, waited_in)
        SELECT s.source, own_gist, tracked, schemaevo._name_of(d.relid), CASE WHEN needs_all THEN coalesce(
            min(note #>> '{message, transaction}') FILTER (
                WHERE coalesce(note #> '{message, settings}' = d.message -> 'settings', true)), 'none') END
        FROM schemaevo._other_sources(d) AS s, LATERAL (SELECT schemaevo._wait_note(s)) AS n (note)
        GROUP BY s.source;
    END IF;

    IF NOT EXISTS (SELECT FROM schemaevo._made_for AS m JOIN schemaevo._other_sources(d) USING (source)
                   WHERE m.table_id = tracked AND m.gist = own_gist) THEN
        RETURN d.message;
    ELSIF operation = 'drop_column' THEN
        RETURN jsonb_set(d.message, '{drops, 0, sent_as}', coalesce(d.message #> '{drops, 0, sent_as}',
                                                                    d.message #> '{drops, 0, name}'));
    ELSIF operation = 'drop_table' THEN
        PERFORM schemaevo._set_table_state(d.subscription, t, NULL) FROM schemaevo._with_descendants(d.relid) AS t;
    END IF;
    RETURN CASE WHEN operation NOT IN ('drop_table', 'stop_sending', 'set_not_null') THEN d.message END;
END
$$;

-- Before a source's transaction commits, opens seams for what was made for it and it has not asked for.
-- It also forgets what was made for sources that have gone.
CREATE OR REPLACE FUNCTION schemaevo._settle_made_for(subscription oid, transaction text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM schemaevo._made_for) THEN
        RETURN;
    END IF;
    PERFORM schemaevo._note_mismatch(m, 'one of the table''s sources has not made the change')
    FROM schemaevo._made_for AS m
    JOIN schemaevo._local_subscription AS s ON s.oid = subscription AND s.source = m.source
    JOIN schemaevo._table AS t ON t.id = m.table_id
    WHERE m.waited_in = transaction AND schemaevo._is_subscribed(s.oid, to_regclass(t.name));

    DELETE FROM schemaevo._made_for WHERE id IN (
        SELECT id FROM schemaevo._made_for WHERE source NOT IN (SELECT source FROM schemaevo._subscription)
        FOR UPDATE SKIP LOCKED);
END
$$;

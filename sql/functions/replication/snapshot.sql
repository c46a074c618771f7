-- Closes a target's seam from what its sources hold now.

-- An open seam, with its table, the subscriptions that bring that, and the role to write it as.
CREATE TYPE schemaevo._fetch AS (
    seam schemaevo._seam_entries,
    relid oid,
    subs schemaevo._local_subscription[],
    actor name
);

-- Looks those up. Raises unless the caller owns all the subscriptions.
CREATE OR REPLACE FUNCTION schemaevo._seam_to_fetch(seam_id bigint) RETURNS schemaevo._fetch
LANGUAGE plpgsql AS $$
DECLARE
    seam schemaevo._seam_entries;
    relid oid;
    subs schemaevo._local_subscription[];
BEGIN
    PERFORM schemaevo._require('seam_id', seam_id);
    SELECT * INTO seam FROM schemaevo._seam_entries WHERE id = seam_id AND hidden_by IS NULL;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'seam % does not exist', seam_id USING ERRCODE = 'undefined_object';
    ELSIF seam.status <> 'open' THEN
        PERFORM schemaevo._raise_unmet(
            format('seam %s is already %s', seam_id, seam.status),
            'There is nothing to fill.');
    END IF;
    relid := (SELECT to_regclass(name) FROM schemaevo._table WHERE id = seam.table_id);
    IF (schemaevo._column_facts(relid, seam.column_name)).is_generated THEN
        PERFORM schemaevo._raise_unmet(
            format('column "%s" is generated here, so no copy can fill it', seam.column_name),
            'Drop it, and add it again with an expression that gives the source''s values. '
            'If it has them already, call schemaevo.waive_seam().');
    END IF;
    subs := ARRAY(SELECT schemaevo._own_subscription(name) FROM schemaevo._subscriptions_of(relid));
    RETURN ROW(seam, relid, subs, schemaevo._acting_role(subs[1].owner, relid))::schemaevo._fetch;
END
$$;

-- An expression for the source, whose value moves with any change to the
-- table's columns there.
CREATE OR REPLACE FUNCTION schemaevo._shape_expression(relid oid) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('(SELECT string_agg(xmin::text, '' '' ORDER BY attrelid, attnum) FROM pg_attribute'
                  ' WHERE attnum > 0 AND attrelid IN (SELECT to_regclass(t) FROM unnest(%L::text[]) AS t))',
                  array_agg(schemaevo._name_of(t)))
    FROM schemaevo._with_descendants(relid) AS t
$$;

-- The progress with which a fill starts. Its "shape" and "lsn" are by subscription.
-- Values read past a change that is yet to be applied here would undergo it
-- twice. So a fill starts by noting the table's "shape" on the source, and an
-- "lsn" by which that shape had committed. It waits for the subscription to get
-- there, and starts over if the shape changes.
CREATE OR REPLACE FUNCTION schemaevo._start_fill(it schemaevo._fetch) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT jsonb_build_object('shape', jsonb_object_agg(sub.name, answer -> 0),
                              'lsn', jsonb_object_agg(sub.name, answer -> 1))
    -- Taking a transaction id ends in a commit, which has the log flushed and sent.
    FROM unnest(it.subs) AS sub, CAST((schemaevo._ask(sub, format(
        'SELECT jsonb_build_array(%s, CASE'
        '  WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()'
        '  WHEN pg_current_xact_id() IS NOT NULL THEN pg_current_wal_insert_lsn() END)::text',
        schemaevo._shape_expression(it.relid))))[1] AS jsonb) AS answer
$$;

-- Raises if there is no point in waiting for a subscription to apply, or with needs_sync to copy.
CREATE OR REPLACE FUNCTION schemaevo._require_applying(sub schemaevo._local_subscription, needs_sync boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    health constant schemaevo._health := schemaevo._health_of(sub);
BEGIN
    IF schemaevo._wait_note(sub) IS NOT NULL THEN
        PERFORM schemaevo._raise_unmet(
            format('subscription "%s" has yet to apply a schema change from the source', sub.name),
            'Call this again once it has. schemaevo.status() says what it is waiting for.');
    ELSIF health.state = 'disabled' OR health.state = 'failing' AND (CASE health.cause
        WHEN 'first_sync' THEN needs_sync
        WHEN 'worker' THEN health.since < clock_timestamp() - 2 * schemaevo._retry_interval() - interval '10s'
        ELSE true END)
    THEN
        PERFORM schemaevo._raise_unmet(
            format('subscription "%s" is not applying rows', sub.name),
            'Call this again once it is. See schemaevo.status().');
    END IF;
END
$$;

-- Fills one batch of a seam's rows from the sources. Returns the progress, or null at the end.
-- The rows stay locked from before a source is read until they are written,
-- so the apply worker can only overwrite them afterwards, never be overwritten.
CREATE OR REPLACE FUNCTION schemaevo._fetch_batch(it schemaevo._fetch, progress jsonb, batch_size integer) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    name constant text := (it.seam).column_name;
    key constant text[] := schemaevo._row_key(it.relid);
    parts constant record := schemaevo._key_sql(it.relid);
    keys text[];
    shape jsonb;
    sent jsonb;
BEGIN
    IF batch_size IS NULL OR batch_size < 1 THEN
        RAISE EXCEPTION 'batch_size must be at least 1' USING ERRCODE = 'invalid_parameter_value';
    ELSIF name IS NULL OR key IS NULL OR name = ANY (key) OR schemaevo._key_may_differ(it.relid, key)
          OR EXISTS (SELECT FROM pg_inherits JOIN pg_class ON oid = inhrelid
                     WHERE inhparent = it.relid AND NOT relispartition) THEN
        PERFORM schemaevo._raise_unmet(
            format('seam %s cannot be filled row by row', (it.seam).id),
            'That takes a column''s seam, and a key to find rows by. '
            'With recopy => true the table is copied afresh, and its present rows are kept in the vault.');
    END IF;

    PERFORM schemaevo._write_as_replica();
    keys := schemaevo._run_as(it.actor, format(
        'SELECT jsonb_build_array(%s) FROM %s AS t WHERE %s ORDER BY %s LIMIT %s FOR NO KEY UPDATE',
        parts.texts, schemaevo._own_rows(it.relid),
        CASE WHEN progress ? 'after'
             THEN format('(%s) > (SELECT %s FROM (VALUES ($1)) AS sent (r))', parts.columns, parts.sent)
             ELSE 'true' END,
        parts.columns, batch_size), jsonb_build_object('search_path', parts.path), progress -> 'after');

    -- Each source answers for the keys that it has.
    WITH answers AS MATERIALIZED (
        SELECT sub.name AS subscription, answer
        FROM unnest(it.subs) AS sub, CAST((schemaevo._ask(sub, format(
            'SET row_security = off; SELECT jsonb_build_array(%s,'
            '  ARRAY(SELECT sent.r || jsonb_build_array(%s) FROM jsonb_array_elements(%L) AS sent (r)'
            '        JOIN %s AS t ON (%s) = (%s)))::text',
            schemaevo._shape_expression(it.relid), schemaevo._text_sql((it.seam).column_name), to_jsonb(keys::jsonb[]),
            it.relid::regclass, parts.columns, parts.sent)))[1] AS jsonb) AS answer)
    SELECT (SELECT jsonb_object_agg(subscription, answer -> 0) FROM answers),
           (SELECT coalesce(jsonb_agg(DISTINCT r), '[]') FROM answers, jsonb_array_elements(answer -> 1) AS r)
    INTO shape, sent;
    IF shape <> progress -> 'shape' THEN
        RETURN schemaevo._start_fill(it);
    ELSIF keys = '{}' THEN
        PERFORM schemaevo._finish_fetch(it.seam, it.relid);
        RETURN NULL;
    ELSIF cardinality(it.subs) > 1 AND EXISTS (SELECT FROM jsonb_array_elements(sent) AS r
                                               GROUP BY r - (-1) HAVING count(*) > 1) THEN
        PERFORM schemaevo._raise_unmet(
            format('two sources of table "%s" have different rows with the same key', it.relid::regclass),
            'With recopy => true the table is copied afresh, with the rows that each publishes.');
    END IF;

    PERFORM schemaevo._add_rows_filled((it.seam).table_id, (it.seam).id,
                                       schemaevo._write_by_key(it.actor, it.relid, name, sent));
    RETURN progress || jsonb_build_object('after', keys[cardinality(keys)]::jsonb);
END
$$;

-- Closes a seam as filled from the source, and logs that.
CREATE OR REPLACE FUNCTION schemaevo._finish_fetch(seam schemaevo._seam_entries, relid oid) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._end_seam(seam.table_id, seam.id, 'filled from the source');
    SELECT schemaevo._log(seam.table_id, schemaevo._name_of(relid), seam.column_name, 'backfill',
                          format('CALL schemaevo.backfill_from_source(%s)', seam.id),
                          jsonb_build_object('seam_id', seam.id));
$$;

-- The sources' definitions of a table and its descendants.
CREATE OR REPLACE FUNCTION schemaevo._source_definitions(it schemaevo._fetch)
RETURNS TABLE (sub schemaevo._local_subscription, relid oid, there jsonb) LANGUAGE sql AS $$
    SELECT sub, relid, there
    FROM unnest(it.subs) AS sub, jsonb_array_elements(schemaevo._source_catalog(sub) -> 'tables') AS there,
         to_regclass(there ->> 'table') AS relid
    WHERE relid IN (SELECT schemaevo._with_descendants(it.relid))
$$;

-- What is left out here of the sources' columns, in words, or null.
CREATE OR REPLACE FUNCTION schemaevo._still_left_out(it schemaevo._fetch) RETURNS text
LANGUAGE sql AS $$
    SELECT min(schemaevo._left_out(relid, there -> 'columns')) FROM schemaevo._source_definitions(it)
$$;

-- Raises unless a fresh copy can succeed, and can give the table all its rows.
CREATE OR REPLACE FUNCTION schemaevo._require_copyable(it schemaevo._fetch) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    tree constant oid[] := ARRAY(SELECT schemaevo._with_descendants(it.relid));
BEGIN
    PERFORM schemaevo._raise_unmet(format('no copy gives table "%s" the rows of "%s"', it.relid::regclass, child),
                                   'Make that a child or a partition of it first, as it is on the source.')
    FROM unnest(it.subs) AS sub, unnest(schemaevo._ask(sub, format(
        'SELECT (pg_identify_object(''pg_class''::regclass, inhrelid, 0)).identity FROM pg_inherits'
        ' WHERE inhparent = to_regclass(%L)', schemaevo._name_of(it.relid)))) AS child
    WHERE schemaevo._is_subscribed(sub.oid, to_regclass(child)) AND to_regclass(child) <> ALL (tree);

    -- The source must let this role copy the table.
    PERFORM schemaevo._ask(sub, format('SELECT ''''::text FROM %s LIMIT 0', srrelid::regclass))
    FROM unnest(it.subs) AS sub JOIN pg_subscription_rel ON srsubid = sub.oid WHERE srrelid = ANY (tree);

    PERFORM schemaevo._raise_unmet(format('table "%s" could not take a fresh copy: %s', d.table_name,
                                          concat_ws(': ', quote_ident(d.column_name), d.difference)),
                                   coalesce('Mend that first: ' || d.fix, 'Mend that first.'))
    FROM schemaevo._source_definitions(it) AS s, schemaevo._table_differences(s.sub, s.there) AS d
    WHERE d.effect = 'stops rows' AND d.kind NOT IN ('key', 'replica identity');
END
$$;

-- For _start_copy(): the columns that no source sends, of each table whose rows can be found again by key.
CREATE OR REPLACE FUNCTION schemaevo._columns_to_carry(it schemaevo._fetch) RETURNS jsonb
LANGUAGE sql AS $$
    WITH sent AS MATERIALIZED (
        SELECT s.relid, c ->> 'name' AS name
        FROM schemaevo._source_definitions(it) AS s, jsonb_array_elements(s.there -> 'columns') AS c
        WHERE c -> 'is_sent' = 'true')
    SELECT coalesce(jsonb_object_agg(t, ARRAY(
        SELECT attname FROM pg_attribute
        WHERE attrelid = t AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
          AND attname::text NOT IN (SELECT name FROM sent WHERE relid IN (SELECT schemaevo._with_descendants(t)))
        ORDER BY attnum)), '{}')
    FROM schemaevo._with_descendants(it.relid) AS t JOIN pg_class AS c ON c.oid = t, schemaevo._row_key(t) AS key
    WHERE (t = it.relid OR NOT c.relispartition)
      AND key <@ ARRAY(SELECT name FROM sent) AND NOT schemaevo._key_may_differ(t, key)
$$;

-- Takes one step towards copying a table afresh. Returns the progress, or null at the end.
CREATE OR REPLACE FUNCTION schemaevo._recopy(it schemaevo._fetch, progress jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    tree constant oid[] := ARRAY(SELECT schemaevo._with_descendants(it.relid));
    statement constant text := format('CALL schemaevo.backfill_from_source(%s, recopy => true)', (it.seam).id);
    fresh jsonb;
    left_out text;
BEGIN
    IF EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = ANY (tree) AND srsubstate <> 'r') THEN
        -- An apply that was failing on this table gets the time of two retries to show that it no longer is.
        PERFORM schemaevo._require_applying(sub, true) FROM unnest(it.subs) AS sub
        WHERE (progress ? 'is_behind' AND clock_timestamp() < (progress ->> 'emptied_at')::timestamptz
                                          + 2 * schemaevo._retry_interval() + interval '10s') IS NOT TRUE;
        RETURN progress || '{"waits": true}';
    END IF;
    PERFORM schemaevo._carry_over(it.actor, it.relid, statement);

    fresh := schemaevo._start_fill(it);
    IF fresh -> 'shape' <> progress -> 'shape' OR progress ? 'is_behind' AND EXISTS (
        SELECT FROM schemaevo._received
        WHERE received_at > (progress ->> 'emptied_at')::timestamptz AND to_regclass(nullif(table_name, '')) = ANY (tree))
    THEN
        RETURN fresh;
    ELSIF NOT progress ? 'emptied_at' THEN
        PERFORM schemaevo._require_applying(sub, false) FROM unnest(it.subs) AS sub WHERE NOT progress ? 'is_behind';
        PERFORM schemaevo._require_copyable(it);
        PERFORM schemaevo._start_copy(it.actor, it.relid, schemaevo._columns_to_carry(it), statement);
        RETURN progress || jsonb_build_object('emptied_at', clock_timestamp());
    END IF;

    left_out := schemaevo._still_left_out(it);
    PERFORM schemaevo._finish_fetch(it.seam, it.relid) WHERE (it.seam).cause <> 'replication';
    PERFORM schemaevo._finish_fetch(seam, holder) FROM schemaevo._seams_closed_by_copy(it.relid);
    PERFORM schemaevo._open_left_out(it.relid, left_out);
    RETURN NULL;
END
$$;

-- A procedure cannot commit while it has internal rights, so it takes steps.
-- Each returns the progress to give the next, or NULL at the end.
CREATE OR REPLACE FUNCTION schemaevo._backfill_from_source_step(seam_id bigint, progress jsonb, batch_size integer,
                                                                recopy boolean)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    it constant schemaevo._fetch := schemaevo._seam_to_fetch(seam_id);
    behind constant schemaevo._local_subscription[] := ARRAY(
        SELECT sub FROM unnest(it.subs) AS sub
        WHERE schemaevo._reached_lsn(sub) < (progress -> 'lsn' ->> sub.name)::pg_lsn);
BEGIN
    IF progress IS NULL THEN
        RETURN schemaevo._start_fill(it);
    -- If no difference explains why apply fails, it may be for the very rows that a copy replaces.
    ELSIF recopy AND (SELECT bool_and((h.cause = 'apply' AND NOT h.facts @? '$.differences[*] ? (@.kind != "truncate")') IS TRUE)
                      FROM unnest(behind) AS sub, schemaevo._health_of(sub) AS h) THEN
        progress := progress || '{"is_behind": true}';
    ELSIF behind <> '{}' THEN
        PERFORM schemaevo._require_applying(sub, false) FROM unnest(behind) AS sub;
        RETURN progress || '{"waits": true}';
    END IF;
    progress := progress - '{lsn, waits}'::text[];

    IF schemaevo._is_left_out((it.seam).reason) AND NOT progress ? 'emptied_at' THEN
        PERFORM schemaevo._raise_unmet(
            format('table "%s" still lacks %s, which no copy can give it', it.relid::regclass, lacking),
            'Add that by hand, as the source has it, and call this again. To do without it, call schemaevo.waive_seam().')
        FROM schemaevo._still_left_out(it) AS lacking WHERE lacking IS NOT NULL;
        PERFORM schemaevo._finish_fetch(it.seam, it.relid);
        RETURN NULL;
    END IF;
    RETURN CASE WHEN recopy THEN schemaevo._recopy(it, progress) ELSE schemaevo._fetch_batch(it, progress, batch_size) END;
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.backfill_from_source_step(seam_id bigint, progress jsonb, batch_size integer,
                                                               recopy boolean)
    RETURNS jsonb LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_locking_for_admins';
COMMENT ON FUNCTION schemaevo.backfill_from_source_step IS
    'one transaction''s worth of backfill_from_source, which is the one to call';

CREATE OR REPLACE PROCEDURE schemaevo.backfill_from_source(seam_id bigint, batch_size integer DEFAULT 10000,
                                                           recopy boolean DEFAULT false)
LANGUAGE plpgsql AS $$
DECLARE
    progress pg_catalog.jsonb;
BEGIN
    COMMIT;  -- inside a transaction block, fail before anything is done
    LOOP
        progress := schemaevo.backfill_from_source_step(seam_id, progress, batch_size, recopy IS TRUE);
        COMMIT;
        EXIT WHEN progress IS NULL;
        IF progress OPERATOR(pg_catalog.?) 'waits' THEN
            PERFORM pg_catalog.pg_sleep(0.1);
            COMMIT;
        END IF;
    END LOOP;
END
$$;
COMMENT ON PROCEDURE schemaevo.backfill_from_source IS
    'close a seam on a target with the values that the source holds now, committing by batch';

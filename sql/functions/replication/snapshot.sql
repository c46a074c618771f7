-- Closes a target's seam from what the source holds now.

-- An open seam, with the subscription that brings its table.
CREATE OR REPLACE FUNCTION schemaevo._seam_to_fetch(seam_id bigint, OUT seam schemaevo._seam_entries,
                                                    OUT relid oid, OUT sub schemaevo._local_subscription)
LANGUAGE plpgsql AS $$
DECLARE
    names text[];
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
            'Drop it, and add it again with the source''s expression.');
    END IF;

    SELECT array_agg(name ORDER BY name) INTO names FROM schemaevo._local_subscription AS s
    WHERE s.is_followed AND schemaevo._is_subscribed(s.oid, relid)
    HAVING count(DISTINCT source) = 1;
    IF names IS NULL THEN
        PERFORM schemaevo._raise_unmet(
            format('table "%s" does not come from exactly one followed source', relid::regclass),
            'Use schemaevo.backfill(), with an expression over a foreign table.');
    END IF;
    sub := schemaevo._own_subscription(names[1]);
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

-- The progress with which a fill starts.
-- Values read past a change that is yet to be applied here would undergo it
-- twice. So a fill starts by noting the table's "shape" on the source, and an
-- "lsn" by which that shape had committed. It waits for the subscription to get
-- there, and starts over if the shape changes.
CREATE OR REPLACE FUNCTION schemaevo._start_fill(sub schemaevo._local_subscription, relid oid) RETURNS jsonb
LANGUAGE sql AS $$
    -- Taking a transaction id ends in a commit, which has the log flushed and sent.
    SELECT (schemaevo._ask(sub, format(
        'SELECT jsonb_build_object(''shape'', %s, ''lsn'', CASE'
        '  WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()'
        '  WHEN pg_current_xact_id() IS NOT NULL THEN pg_current_wal_insert_lsn() END)::text',
        schemaevo._shape_expression(relid))))[1]::jsonb
$$;

-- Raises if a subscription waits on a change or is disabled, or with needs_worker is not running.
CREATE OR REPLACE FUNCTION schemaevo._require_applying(sub schemaevo._local_subscription, needs_worker boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF schemaevo._wait_note(sub) IS NOT NULL THEN
        PERFORM schemaevo._raise_unmet(
            format('subscription "%s" has yet to apply a schema change from the source', sub.name),
            'Call this again once it has. schemaevo.status() says what it is waiting for.');
    ELSIF NOT sub.is_enabled OR needs_worker AND NOT EXISTS (
        SELECT FROM pg_stat_subscription WHERE subid = sub.oid AND relid IS NULL AND pid IS NOT NULL)
    THEN
        PERFORM schemaevo._raise_unmet(
            format('subscription "%s" is not applying rows', sub.name),
            'Call this again once it is. See schemaevo.status().');
    END IF;
END
$$;

-- Fills one batch of a seam's rows from the source. Returns the progress, or null at the end.
-- The rows stay locked from before the source is read until they are written,
-- so the apply worker can only overwrite them afterwards, never be overwritten.
CREATE OR REPLACE FUNCTION schemaevo._fetch_batch(seam_id bigint, progress jsonb, batch_size integer) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    it constant record := schemaevo._seam_to_fetch(seam_id);
    after constant text[] := nullif(schemaevo._strings(progress -> 'after'), '{}');
    name constant text := (it.seam).column_name;
    actor constant name := schemaevo._acting_role((it.sub).owner, it.relid);
    key constant text[] := schemaevo._row_key(it.relid);
    relation constant text := (SELECT CASE relkind WHEN 'r' THEN 'ONLY ' ELSE '' END || oid::regclass
                               FROM pg_class WHERE oid = it.relid);
    parts record;
    keys text[];
    answer jsonb;
    filled bigint;
BEGIN
    IF batch_size IS NULL OR batch_size < 1 THEN
        RAISE EXCEPTION 'batch_size must be at least 1' USING ERRCODE = 'invalid_parameter_value';
    ELSIF name IS NULL OR key IS NULL OR name = ANY (key)
          OR EXISTS (SELECT FROM pg_inherits JOIN pg_class ON oid = inhrelid
                     WHERE inhparent = it.relid AND NOT relispartition) THEN
        PERFORM schemaevo._raise_unmet(
            format('seam %s cannot be filled row by row', seam_id),
            'That takes a column''s seam, and a key to find rows by. '
            'With recopy => true the table is emptied and copied afresh.');
    END IF;

    SELECT string_agg(format('t.%I', k), ', ') AS columns,
           string_agg(format('t.%I::text', k), ', ') AS texts,
           string_agg(format('(sent.r ->> %s)::%s', n - 1, format_type(atttypid, atttypmod)), ', ') AS sent,
           string_agg(format('%L::%s', after[n], format_type(atttypid, atttypmod)), ', ') AS start,
           -- For the operators of a key whose type is an extension's.
           'pg_catalog, ' || string_agg(typnamespace::regnamespace::text, ', ') || ', pg_temp' AS path
    INTO parts
    FROM (SELECT * FROM unnest(key) WITH ORDINALITY AS u (k, n)
          JOIN pg_attribute ON attrelid = it.relid AND attname::text = k
          JOIN pg_type ON oid = atttypid ORDER BY n) AS k;

    -- As the apply worker has them: no ordinary trigger fires, and no row is hidden.
    PERFORM set_config('session_replication_role', 'replica', true), set_config('row_security', 'off', true);
    keys := schemaevo._run_as(actor, format(
        'SELECT jsonb_build_array(%s) FROM %s AS t WHERE %s ORDER BY %s LIMIT %s FOR NO KEY UPDATE',
        parts.texts, relation,
        CASE WHEN after IS NULL THEN 'true' ELSE format('(%s) > (%s)', parts.columns, parts.start) END,
        parts.columns, batch_size), jsonb_build_object('search_path', parts.path));

    answer := (schemaevo._ask(it.sub, format(
        'SET row_security = off; SELECT jsonb_build_array(%s,'
        '  ARRAY(SELECT sent.r || jsonb_build_array(t.%I::text) FROM jsonb_array_elements(%L) AS sent (r)'
        '        JOIN %s AS t ON (%s) = (%s)))::text',
        schemaevo._shape_expression(it.relid), name, to_jsonb(keys::jsonb[]), it.relid::regclass,
        parts.columns, parts.sent)))[1];
    IF answer -> 0 <> progress -> 'shape' THEN
        RETURN schemaevo._start_fill(it.sub, it.relid);
    ELSIF keys = '{}' THEN
        PERFORM schemaevo._finish_fetch(it.seam, it.relid);
        RETURN NULL;
    END IF;

    filled := (schemaevo._run_as(actor, format(
        'WITH done AS (UPDATE %1$s AS t SET %2$I = (sent.r ->> -1)::%3$s FROM jsonb_array_elements($1) AS sent (r)'
        '              WHERE (%4$s) = (%5$s) AND t.%2$I::text IS DISTINCT FROM sent.r ->> -1 RETURNING 1)'
        ' SELECT count(*) FROM done',
        relation, name, (schemaevo._column_facts(it.relid, name)).type, parts.columns, parts.sent),
        jsonb_build_object('search_path', parts.path), answer -> 1))[1];
    PERFORM schemaevo._add_rows_filled((it.seam).table_id, seam_id, filled);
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

-- Takes one step towards copying a table afresh. Returns the progress, or null at the end.
-- The server's own first sync is the one copy that lines up with the stream.
CREATE OR REPLACE FUNCTION schemaevo._recopy(seam_id bigint, progress jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    it constant record := schemaevo._seam_to_fetch(seam_id);
    tree constant oid[] := ARRAY(SELECT schemaevo._with_descendants(it.relid));
    fresh jsonb;
BEGIN
    PERFORM schemaevo._require_applying(it.sub, false);
    IF EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = ANY (tree) AND srsubstate <> 'r') THEN
        RETURN progress || '{"waits": true}';
    END IF;
    fresh := schemaevo._start_fill(it.sub, it.relid);
    IF fresh -> 'shape' <> progress -> 'shape' THEN
        RETURN fresh;
    ELSIF progress ? 'is_emptied' THEN
        PERFORM schemaevo._finish_fetch(s, member)
        FROM unnest(tree) AS member
        JOIN schemaevo._table AS t ON t.name = schemaevo._name_of(member)
        JOIN schemaevo._seam_entries AS s ON s.table_id = t.id
        WHERE s.status = 'open' AND s.hidden_by IS NULL AND (s.id = seam_id OR s.cause = 'replication')
          AND (schemaevo._column_facts(member, s.column_name)).is_generated IS NOT TRUE;
        RETURN NULL;
    END IF;

    IF EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = ANY (tree) AND srsubid <> (it.sub).oid)
       OR EXISTS (SELECT FROM schemaevo._kept_entries WHERE table_id = (it.seam).table_id AND retired_as IS NOT NULL
                     AND retired_as NOT IN (SELECT column_name FROM schemaevo._leftover
                                            WHERE table_id = (it.seam).table_id AND is_sent)) THEN
        PERFORM schemaevo._raise_unmet(
            format('table "%s" holds data that a fresh copy would not bring back', it.relid::regclass),
            'It has a second subscription, or a retired column that the source no longer sends.');
    END IF;
    PERFORM schemaevo._raise_unmet(format('no copy gives table "%s" the rows of "%s"', it.relid::regclass, child),
                             'Make that a child or a partition of it first, as it is on the source.')
    FROM unnest(schemaevo._ask(it.sub, format(
        'SELECT (pg_identify_object(''pg_class''::regclass, inhrelid, 0)).identity FROM pg_inherits'
        ' WHERE inhparent = to_regclass(%L)', schemaevo._name_of(it.relid)))) AS child
    WHERE schemaevo._is_subscribed((it.sub).oid, to_regclass(child)) AND to_regclass(child) <> ALL (tree);
    -- Before anything is lost, see that the source lets this role copy the table.
    PERFORM schemaevo._ask(it.sub, format('SELECT ''''::text FROM %s LIMIT 0', srrelid::regclass))
    FROM pg_subscription_rel WHERE srrelid = ANY (tree);

    PERFORM schemaevo._run_as(schemaevo._acting_role((it.sub).owner, it.relid),
                              format('TRUNCATE %s', it.relid::regclass));
    PERFORM schemaevo._set_table_state(srsubid, srrelid, 'i') FROM pg_subscription_rel AS r
    WHERE srrelid = ANY (tree) AND NOT EXISTS (
        SELECT FROM pg_subscription_rel AS below
        JOIN pg_partition_tree(r.srrelid) AS t ON t.relid = below.srrelid AND t.level > 0);
    -- A running worker never looks again at a table that it has seen ready.
    PERFORM pg_terminate_backend(pid, 5000) FROM pg_stat_subscription
    WHERE subid = (it.sub).oid AND relid IS NULL;
    RETURN progress || '{"is_emptied": true}';
END
$$;

-- A procedure cannot commit while it has internal rights, so it takes steps.
-- Each returns the progress to give the next, or NULL at the end.
CREATE OR REPLACE FUNCTION schemaevo._backfill_from_source_step(seam_id bigint, progress jsonb, batch_size integer,
                                                                recopy boolean)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    it constant record := schemaevo._seam_to_fetch(seam_id);
BEGIN
    IF progress IS NULL THEN
        RETURN schemaevo._start_fill(it.sub, it.relid);
    ELSIF schemaevo._reached_lsn(it.sub) < (progress ->> 'lsn')::pg_lsn THEN
        PERFORM schemaevo._require_applying(it.sub, true);
        RETURN progress || '{"waits": true}';
    END IF;
    progress := progress - '{lsn, waits}'::text[];
    RETURN CASE WHEN recopy THEN schemaevo._recopy(seam_id, progress)
                ELSE schemaevo._fetch_batch(seam_id, progress, batch_size) END;
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.backfill_from_source_step(seam_id bigint, progress jsonb, batch_size integer,
                                                               recopy boolean)
    RETURNS jsonb LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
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

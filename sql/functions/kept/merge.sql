-- Restoring an archived column whose table has been given one of its name again, as by
-- a migration's rollback.

-- Whether a live column that is not generated was added, under this name, after an entry was made.
CREATE OR REPLACE FUNCTION schemaevo._was_added_again(relid oid, column_name text, entry bigint) RETURNS boolean
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_was_added_again';

-- Gives an entry's values to the blank rows of such a column, in a locked tree, and
-- deletes those from the vault. Call _prepare_keys() first.
--
--   holds_all      the column's type is known to hold every value
--   later          the entries of later columns of that name, whose values come first
--   has_earlier    there is one of an earlier column
--   is_first_try   the entry still has all its values, so a row without one was NULL
--
-- The results count the values that stay kept, by reason. "displaced" is a new entry
-- for the values that ADD COLUMN had computed for the rows, or 0.
CREATE OR REPLACE FUNCTION schemaevo._merge_rows(
    k schemaevo._kept, relid oid, column_name text, trusts_keys boolean, holds_all boolean, later schemaevo._kept[],
    has_earlier boolean, is_first_try boolean,
    OUT written bigint, OUT in_doubt bigint, OUT superseded bigint, OUT unfit bigint, OUT replaced bigint,
    OUT displaced bigint)
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_merge_rows';

-- The steps that a drop of a column would store now.
CREATE OR REPLACE FUNCTION schemaevo._steps_of_column(relid oid, column_name text) RETURNS jsonb
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_steps_of_column';

-- Other entries may find their rows by the values that the new column has now. One
-- without a key can do without them if its other columns tell the rows apart.
CREATE OR REPLACE FUNCTION schemaevo._release_from_keys(k schemaevo._kept, relid regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    other schemaevo._kept;
    rest text[];
BEGIN
    FOR other IN
        SELECT * FROM schemaevo._kept
        WHERE table_id = k.table_id AND k.column_name = ANY (key_columns) AND id <> k.id AND NOT was_restored
        ORDER BY id DESC
    LOOP
        rest := array_replace(other.key_columns, k.column_name, NULL);
        IF other.is_keyed OR EXISTS (SELECT FROM schemaevo._scan(relid, array_remove(rest, NULL))
                                     GROUP BY texts HAVING count(*) > 1) THEN
            PERFORM schemaevo._refuse_restore(
                k, format('the new column finds the rows for %s', schemaevo._describe_entry(other)),
                format('Restore that first, with schemaevo.restore(%s), or purge it.', other.id));
        END IF;
        UPDATE schemaevo._kept SET key_columns = rest WHERE id = other.id;
    END LOOP;
END
$$;

-- Brings back what went with the old column and the rollback has not made again, such
-- as an index or a view. The new column keeps its own type, default and NOT NULL.
-- Returns what was left off.
CREATE OR REPLACE FUNCTION schemaevo._merge_definitions(k schemaevo._kept, relid regclass) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    own_stages CONSTANT text[] := '{types, column_types, child_generation, generation, sequences, not_null, defaults,
                                    identity}';
    steps jsonb := schemaevo._steps_for_present_tree(schemaevo._steps_for_owner(k, schemaevo._owner_of(relid)), relid);
    present jsonb := schemaevo._steps_of_column(relid, k.column_name);
    left_off jsonb;
BEGIN
    PERFORM schemaevo._unclaim_column(k, relid);
    UPDATE schemaevo._kept SET recipe = DEFAULT WHERE id = k.id;

    WITH old AS (SELECT * FROM jsonb_array_elements(steps) WITH ORDINALITY AS s (step, position)),
    new (step) AS (SELECT jsonb_array_elements(present)),
    made_again (object) AS (
        SELECT old.step -> 'object' FROM old, new
        WHERE old.step ? 'creates' AND old.step -> 'what' = new.step -> 'what' AND NOT old.step ->> 'stage' = 'defaults'),
    missing AS (
        SELECT *, step ->> 'stage' = ANY (own_stages) AS is_own FROM old
        WHERE NOT EXISTS (SELECT FROM made_again WHERE object = step -> 'object')
          AND NOT EXISTS (SELECT FROM new WHERE new.step -> 'what' = old.step -> 'what'
                            AND (new.step -> 'sql' IS NOT DISTINCT FROM old.step -> 'sql'
                                 OR old.step ->> 'stage' <> 'defaults')))
    SELECT coalesce(jsonb_agg(step ORDER BY position) FILTER (WHERE NOT is_own), '[]'),
           coalesce(jsonb_agg(jsonb_build_object('what', step -> 'what', 'why', 'the new column keeps its own definition',
                                                 'statement', schemaevo._recipe_step_sql(step))
                              ORDER BY position) FILTER (WHERE is_own AND step ->> 'stage' <> 'types'), '[]')
    INTO steps, left_off FROM missing;
    RETURN left_off || schemaevo._replay_steps(k.id, steps);
END
$$;

-- Moves a column's sequence past the values that have come back, and never the other way.
CREATE OR REPLACE FUNCTION schemaevo._pass_restored_values(relid regclass, column_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    sequence regclass := pg_get_serial_sequence(relid::text, column_name);
    last bigint := pg_sequence_last_value(sequence);
BEGIN
    PERFORM schemaevo._advance_sequence(relid, column_name);
    PERFORM setval(sequence, last) FROM pg_sequence
    WHERE seqrelid = sequence AND sign(last::numeric - pg_sequence_last_value(sequence)) = sign(seqincrement);
END
$$;

-- Restores an archived column into the one that has been added again, in its locked
-- table. Returns what was left off.
CREATE OR REPLACE FUNCTION schemaevo._merge_column(k schemaevo._kept, relid regclass, trusts_keys boolean)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    a pg_attribute := (SELECT x FROM pg_attribute AS x WHERE attrelid = relid AND attname = k.column_name);
    type text := format_type(a.atttypid, a.atttypmod);
    others schemaevo._kept[] := ARRAY(
        SELECT x FROM schemaevo._kept AS x
        WHERE (table_id, kind, column_name) = (k.table_id, 'column', k.column_name) AND id <> k.id
          AND retired_as IS NULL AND NOT (is_keyed AND array_position(key_columns, NULL) IS NOT NULL));
    result record;
    left_off jsonb;
BEGIN
    PERFORM schemaevo._finish_copy(id) FROM unnest(others) WHERE id > k.id;
    PERFORM schemaevo._prepare_keys(k, relid);
    PERFORM schemaevo._release_from_keys(k, relid);

    IF a.attidentity = 'a' THEN
        PERFORM schemaevo._alter_as_owner(relid, format('ALTER %I SET GENERATED BY DEFAULT', a.attname));
    END IF;
    SELECT * INTO result FROM schemaevo._merge_rows(
        k, relid, k.column_name, trusts_keys,
        holds_all => CASE WHEN (SELECT bool_and(typnamespace = 'pg_catalog'::regnamespace) AND count(*) = 2
                                FROM unnest(ARRAY[to_regtype(k.old_type)::oid, a.atttypid]) AS used
                                JOIN pg_type ON oid = used)
                          THEN schemaevo._holds_all_of(type, k.old_type) ELSE false END,
        later => ARRAY(SELECT x FROM unnest(others) AS x WHERE id > k.id),
        has_earlier => EXISTS (SELECT FROM unnest(others) WHERE id < k.id AND NOT was_restored),
        is_first_try => NOT k.was_restored);
    IF a.attidentity = 'a' THEN
        PERFORM schemaevo._alter_as_owner(relid, format('ALTER %I SET GENERATED ALWAYS', a.attname));
    END IF;
    PERFORM schemaevo._pass_restored_values(relid, k.column_name);

    SELECT coalesce(jsonb_agg(jsonb_build_object('what', count || ' of the values', 'count', count,
                                                 'why', format('%s; they stay kept under id %s%s', why, k.id, way))), '[]')
    INTO left_off
    FROM (VALUES (result.written, 'their rows have newer values', ''),
                 (result.superseded, 'a later entry of this column has values for their rows', ''),
                 (result.unfit, format('type %s would not hold them unaltered', type), ''),
                 (result.in_doubt, 'their rows have been written since, perhaps with the value that they have',
                  ', and trust_keys => true gives them to those rows')) AS l (count, why, way)
    WHERE count > 0;
    IF result.displaced <> 0 THEN
        left_off := left_off || jsonb_build_object(
            'what', format('%s of the values that the new column was added with',
                           (schemaevo._count_values(result.displaced)).value_count),
            'why', 'the old ones have taken their place; they stay kept under id ' || result.displaced);
    END IF;

    -- Other entries' keys have the old values, and so need all of them back.
    PERFORM schemaevo._reconnect_column(k) WHERE NOT left_off @? '$[*].count' AND result.replaced = 0;
    left_off := left_off || schemaevo._left_for_newer_rows(k, result.replaced);

    -- A column that cannot hold the values may be another thing altogether.
    IF result.unfit = 0 THEN
        RETURN left_off || schemaevo._merge_definitions(k, relid);
    ELSIF schemaevo._steps_of(k.recipe) <> '[]' THEN
        RETURN left_off || jsonb_build_object('what', 'all that went with the old column',
                                              'why', 'it stays kept with those values');
    END IF;
    RETURN left_off;
END
$$;

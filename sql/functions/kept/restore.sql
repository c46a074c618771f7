-- Bringing kept data back. Each part returns what it had to leave off.

-- Raises the error for something that stands in the way of restoring an entry.
CREATE OR REPLACE FUNCTION schemaevo._refuse_restore(k schemaevo._kept, obstacle text, hint text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'cannot restore %: %', schemaevo._describe_entry(k), obstacle
        USING ERRCODE = 'object_not_in_prerequisite_state',
              DETAIL = format('Nothing was changed, and schemaevo.kept_rows(%s) still has the data.', k.id),
              HINT = hint;
END
$$;

-- The type in which an archived column's values go back: their own if they still
-- read as that, and else text. A domain could refuse the NULLs that come first, so
-- this gives its base type. The column's recipe does the rest.
CREATE OR REPLACE FUNCTION schemaevo._type_for_refill(k schemaevo._kept, relid regclass) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    t pg_type := (SELECT x FROM pg_type AS x WHERE oid = to_regtype(k.old_type));
    type text := k.old_type;
BEGIN
    WHILE t.typtype = 'd' LOOP
        type := format_type(t.typbasetype, t.typtypmod);
        SELECT * INTO t FROM pg_type WHERE oid = t.typbasetype;
    END LOOP;
    IF t.oid IS NULL THEN
        RETURN 'text';
    END IF;
    -- The server's own types don't change, but a value may name an object that has gone.
    IF type = k.old_type AND t.typnamespace = 'pg_catalog'::regnamespace
       AND NOT (ltrim(t.typname, '_') ^@ ANY ('{reg, aclitem}')) THEN
        RETURN type;
    END IF;
    RETURN CASE WHEN schemaevo._values_fit(k, type, schemaevo._owner_of(relid)) THEN type ELSE 'text' END;
END
$$;

-- Restores a retired or archived column, in its locked table. Returns what was
-- left off.
CREATE OR REPLACE FUNCTION schemaevo._restore_column(k schemaevo._kept, relid regclass, trusts_keys boolean)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    steps jsonb := schemaevo._steps_for_owner(k, schemaevo._owner_of(relid));
    type text;
    undo text[] := '{}';
    left_off jsonb := '[]';
BEGIN
    IF (SELECT reloftype <> 0 FROM pg_class WHERE oid = relid) THEN
        PERFORM schemaevo._refuse_restore(k, 'the table can only have the columns of its type',
                                      format('Run ALTER TABLE %s NOT OF first.', relid));
    END IF;

    -- A child's column of that name would be merged with it, and overwritten.
    IF k.retired_as IS DISTINCT FROM k.column_name THEN
        PERFORM schemaevo._free_column_name(relid, k.column_name);
        k.key_columns := (SELECT key_columns FROM schemaevo._kept WHERE id = k.id);  -- which may have had that one
        PERFORM schemaevo._refuse_restore(k, concat('that name is taken', ' in ' || nullif(attrelid, relid)::regclass),
                                          'Rename or drop the column that has it.')
        FROM pg_attribute WHERE attrelid IN (SELECT schemaevo._tree_of(relid)) AND attname = k.column_name;
    END IF;

    IF k.retired_as IS NULL THEN
        undo := schemaevo._use_vault_enums(undo, steps, '{}');
        type := schemaevo._type_for_refill(k, relid);
        PERFORM schemaevo._alter_as_owner(relid, format('ADD COLUMN %I %s', k.column_name, type));
        IF type = 'text' AND k.old_type <> 'text' AND NOT steps @> '[{"step": "retype_column"}]' THEN
            left_off := jsonb_build_array(jsonb_build_object(
                'what', format('type %s of column %s.%I', k.old_type, relid, k.column_name),
                'why', 'some values no longer read as that type, so the column is text'));
        END IF;
    ELSE
        PERFORM schemaevo._unguard(relid, k.retired_as);
        PERFORM schemaevo._restore_enums(relid, k.retired_as, schemaevo._owner_of(relid), steps);
        IF k.retired_as <> k.column_name THEN
            PERFORM schemaevo._alter_as_owner(relid, format('RENAME %I TO %I', k.retired_as, k.column_name));
        END IF;
        undo := schemaevo._use_vault_enums(undo, steps, ARRAY[relid::oid]);
    END IF;
    PERFORM schemaevo._announce_restored(relid, coalesce(k.retired_as, k.column_name), k.column_name);

    IF k.retired_as IS NULL THEN
        PERFORM schemaevo._prepare_keys(k, relid);
        left_off := left_off || schemaevo._left_for_newer_rows(
            k, (SELECT replaced FROM schemaevo._refill_rows(k, relid, k.column_name, trusts_keys)));
        PERFORM schemaevo._reconnect_column(k);
    END IF;
    PERFORM schemaevo._unclaim_column(k, relid);
    steps := schemaevo._steps_for_present_tree(steps, relid);
    RETURN left_off || schemaevo._replay_steps(k.id, steps, schemaevo._use_old_type_schema(undo, steps, k.old_type));
END
$$;

-- Refuses a restore whose values have been read into a composite with other
-- attributes. Call it last, once the column has its type again.
CREATE OR REPLACE FUNCTION schemaevo._check_layout(k schemaevo._kept, relid regclass) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._refuse_restore(
        k, format('the values have the attributes %s, and their type now has %s', k.old_layout, layout),
        'Give the type those attributes again, in that order.')
    FROM pg_attribute, schemaevo._layout_of(atttypid) AS layout
    WHERE attrelid = relid AND attname = coalesce(k.live_column, k.column_name) AND layout <> k.old_layout
$$;

-- Restores an entry, and returns what restore() does.
CREATE OR REPLACE FUNCTION schemaevo._restore_entry(entry bigint, new_owner text DEFAULT NULL,
                                                    using_expression text DEFAULT NULL, trust_keys boolean DEFAULT false)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    k schemaevo._kept := schemaevo._entry(entry);
    relid regclass := schemaevo._table_of(k);
    left_off jsonb;
    lines text[];
    unplaced bigint;
    merges boolean := false;
BEGIN
    PERFORM schemaevo._require('trust_keys', trust_keys);
    IF using_expression IS NOT NULL AND k.kind <> 'values' THEN
        RAISE EXCEPTION 'using_expression is only for the values of a conversion, and id % is a %', entry, k.kind
            USING ERRCODE = 'invalid_parameter_value';
    END IF;
    -- The table first, as DDL takes them.
    PERFORM schemaevo._lock_tree(relid);
    k := schemaevo._locked_entry(entry);
    relid := schemaevo._table_of(k);
    entry := k.id;

    IF k.kind = 'table' THEN
        BEGIN
            left_off := schemaevo._restore_table(k, new_owner);
        -- It has joined its parent by the old names, and can't follow it to the new.
        EXCEPTION WHEN duplicate_column THEN
            PERFORM schemaevo._refuse_restore(
                k, format('a column of its parent has taken the name of one of its own (%s)', SQLERRM),
                'Rename the parent''s column first.');
        END;
    ELSIF relid IS NULL THEN
        PERFORM schemaevo._refuse_restore(k, 'the table has been dropped', 'Restore it first.');
    ELSE
        PERFORM schemaevo._lock_tree(relid);
        merges := k.kind = 'column' AND schemaevo._was_added_again(relid, k.column_name, k.id);
        -- Version 0.1.0 left such a column in its table, under another name.
        IF merges AND k.retired_as IS NOT NULL THEN
            PERFORM schemaevo._evict(relid, k.retired_as);
            k := schemaevo._locked_entry(entry);
        END IF;
        PERFORM schemaevo._note_reused_keys(relid, but => k.id) WHERE k.retired_as IS NULL;
        BEGIN
            left_off := CASE WHEN merges THEN schemaevo._merge_column(k, relid, trust_keys)
                             WHEN k.kind = 'column' THEN schemaevo._restore_column(k, relid, trust_keys)
                             ELSE schemaevo._restore_values(k, relid, using_expression, trust_keys) END;
        -- The table, its types or its rows have changed, and the values no longer fit.
        EXCEPTION WHEN data_exception OR integrity_constraint_violation OR feature_not_supported
                    OR datatype_mismatch OR wrong_object_type OR invalid_table_definition
                    OR insufficient_privilege THEN
            PERFORM schemaevo._refuse_restore(k, SQLERRM, 'Put that right first.');
        END;
        PERFORM schemaevo._check_layout(k, relid);
    END IF;

    unplaced := (SELECT value_count FROM schemaevo._count_values(entry));
    IF unplaced = 0 THEN
        PERFORM schemaevo._delete_entry(entry);
    ELSE
        UPDATE schemaevo._kept SET was_restored = true WHERE id = entry;
        -- Only a row that is NULL there may still be given one of these.
        UPDATE schemaevo._kept
        SET kind = 'values', live_column = column_name, new_type = old_type, recipe = DEFAULT
        WHERE id = entry AND kind = 'column' AND NOT merges;
    END IF;
    unplaced := unplaced - (SELECT coalesce(sum(count), 0) FROM jsonb_to_recordset(left_off) AS l (count bigint));
    IF unplaced > 0 THEN
        left_off := left_off || jsonb_build_object(
            'what', unplaced || ' of the values', 'count', unplaced,
            'why', 'their rows have been deleted or changed; they stay kept under id ' || entry);
    END IF;

    PERFORM schemaevo._log_entry(k, 'restore', jsonb_build_object('left_off', nullif(left_off, '[]')));
    PERFORM schemaevo._tell_entry_restored(k.table_id, k.id, k.column_name) WHERE NOT merges;
    lines := ARRAY(SELECT format('%s (%s)', what, why)
                   FROM ROWS FROM (jsonb_to_recordset(left_off) AS (what text, why text))
                        WITH ORDINALITY AS l (what, why, position)
                   GROUP BY what, why ORDER BY min(position));
    IF lines <> '{}' THEN
        RAISE WARNING 'not all of % could be restored', schemaevo._describe_entry(k)
            USING DETAIL = 'Left off: ' || array_to_string(lines, E'.\nLeft off: ') || '.',
                  HINT = 'This restore''s row in schemaevo.changes has each statement that was not run.';
    END IF;
    RETURN 'restored ' || schemaevo._describe_entry(k)
           || coalesce('; left off: ' || nullif(array_to_string(lines, '; '), ''), '');
END
$$;

-- The body of restore().
CREATE OR REPLACE FUNCTION schemaevo._restore(entry bigint, new_owner text, using_expression text, trust_keys boolean)
RETURNS text LANGUAGE sql AS $$
    SELECT schemaevo._restore_entry(schemaevo._in_scope(entry), new_owner, using_expression, trust_keys)
$$;

CREATE OR REPLACE FUNCTION schemaevo.restore(kept_id bigint, new_owner text DEFAULT NULL,
                                             using_expression text DEFAULT NULL, trust_keys boolean DEFAULT false)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_locking_for_any_admin';
COMMENT ON FUNCTION schemaevo.restore IS 'brings a kept thing back, and says what had to be left off';

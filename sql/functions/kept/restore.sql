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

-- Moves the enums of a column, or with null of a whole table, out of the vault if
-- their names are free. One whose owner is gone passes to "heir".
CREATE OR REPLACE FUNCTION schemaevo._restore_enums(relid oid, column_name text, heir text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    moved record;
BEGIN
    FOR moved IN
        DELETE FROM schemaevo._kept_type AS k USING pg_type AS t
        WHERE t.oid = to_regtype(format('schemaevo_vault.%I', k.vault_name))
          AND EXISTS (SELECT FROM pg_attribute
                      WHERE attrelid = relid AND atttypid IN (t.oid, t.typarray)
                        AND attname = coalesce(column_name, attname))
          AND to_regnamespace(quote_ident(k.schema_name)) IS NOT NULL
          AND to_regtype(format('%I.%I', k.schema_name, k.type_name)) IS NULL
        RETURNING k.*, t.oid::regtype AS type
    LOOP
        EXECUTE format('ALTER TYPE %s SET SCHEMA %I', moved.type, moved.schema_name);
        EXECUTE format('ALTER TYPE %s RENAME TO %I', moved.type, moved.type_name);
        EXECUTE format('ALTER TYPE %s OWNER TO %I', moved.type,
                       coalesce((SELECT rolname FROM pg_roles WHERE rolname = moved.owner_name), heir));
    END LOOP;
END
$$;

-- Runs a statement as a role and under the gate, with the approval of the admin who restores.
CREATE OR REPLACE FUNCTION schemaevo._run_approved(role_name name, statement text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_run_approved';

-- The steps of an entry's recipe, with a role in place of the table's owner at the time.
CREATE OR REPLACE FUNCTION schemaevo._steps_for_owner(k schemaevo._kept, owner text)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT coalesce(jsonb_agg(step || jsonb_strip_nulls(jsonb_build_object(
               'role', CASE step ->> 'role' WHEN k.owner_name THEN owner END,
               'grantee', CASE step ->> 'grantee' WHEN k.owner_name THEN owner END))
           ORDER BY position), '[]')
    FROM jsonb_array_elements(schemaevo._steps_of(k.recipe)) WITH ORDINALITY AS s (step, position)
$$;

-- Restores an archived table. Returns what was left off, as _replay_steps() does.
CREATE OR REPLACE FUNCTION schemaevo._restore_table(k schemaevo._kept, new_owner text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    owner text := coalesce(new_owner, k.owner_name);
    steps jsonb := schemaevo._steps_for_owner(k, owner);
    part record;
    vault regclass;
    left_off jsonb;
    failure jsonb;
BEGIN
    IF to_regclass(k.table_name) IS NOT NULL THEN
        PERFORM schemaevo._refuse_restore(k, 'that name is taken', 'Rename or drop the table that has it.');
    END IF;
    -- A partitioned table may have no part in the vault to be checked below.
    IF to_regrole(quote_ident(owner)) IS NULL THEN
        PERFORM schemaevo._refuse_restore(k, format('its owner, role %I, does not exist', owner),
                                      'Create that role, or name another with new_owner.');
    END IF;
    -- The table's checks, triggers and views would run the old owner's code as the new one.
    IF new_owner <> k.owner_name AND NOT pg_has_role(schemaevo._caller(), new_owner, 'MEMBER')
       AND EXISTS (SELECT FROM pg_roles
                   WHERE (rolsuper OR rolname IN ('pg_execute_server_program', 'pg_read_server_files',
                                                  'pg_write_server_files'))
                     AND pg_has_role(new_owner, oid, 'MEMBER')) THEN
        RAISE EXCEPTION 'permission denied to give a table to role "%"', new_owner
            USING ERRCODE = 'insufficient_privilege',
                  DETAIL = 'That role is, or can become, a superuser. Only its members may name it as the new owner.';
    END IF;
    FOR part IN
        SELECT r.*, CASE r.owner WHEN k.owner_name THEN _restore_table.new_owner END AS heir
        FROM jsonb_to_recordset(k.relations) AS r (vault_name text, schema text, name text, owner text)
    LOOP
        part.owner := coalesce(part.heir, part.owner);
        IF to_regnamespace(quote_ident(part.schema)) IS NULL THEN
            PERFORM schemaevo._refuse_restore(
                k, format('schema %I does not exist', part.schema),
                'Create it again. If it has been renamed, give it its old name for the restore, in one transaction.');
        ELSIF to_regclass(format('%I.%I', part.schema, part.name)) IS NOT NULL THEN
            PERFORM schemaevo._refuse_restore(k, format('the name %I.%I is taken', part.schema, part.name),
                                          'Rename or drop the table that has it.');
        ELSIF to_regrole(quote_ident(part.owner)) IS NULL THEN
            PERFORM schemaevo._refuse_restore(k, format('its owner, role %I, does not exist', part.owner),
                                          'Create that role, or name another with new_owner.');
        END IF;
        vault := format('schemaevo_vault.%I', part.vault_name);
        PERFORM schemaevo._restore_enums(vault, NULL, part.owner);
        EXECUTE format('ALTER TABLE %s SET SCHEMA %I', vault, part.schema);
        EXECUTE format('ALTER TABLE %s RENAME TO %I', vault, part.name);
        EXECUTE format('ALTER TABLE %s OWNER TO %I', vault, part.owner);
    END LOOP;

    left_off := schemaevo._replay_steps(k.id, jsonb_path_query_array(steps, '$[*] ? (@.stage == "types")'));
    failure := schemaevo._replay_steps(
        k.id, jsonb_path_query_array(steps, '$[*] ? (@.stage == "partitioned_tables")')) -> 0;
    IF failure IS NOT NULL THEN
        PERFORM schemaevo._refuse_restore(k, format('could not create %s (%s)', failure ->> 'what',
                                                failure ->> 'why'), 'Put that right first.');
    END IF;
    PERFORM schemaevo._rename_table(name, k.table_name, false)
    FROM schemaevo._table WHERE id = k.table_id AND name <> k.table_name;
    UPDATE schemaevo._kept SET within = NULL WHERE within = k.id;

    left_off := left_off || schemaevo._replay_steps(
        k.id, jsonb_path_query_array(steps, '$[*] ? (@.stage != "types" && @.stage != "partitioned_tables")'));
    PERFORM schemaevo._announce_restored(k.table_name::regclass, NULL, NULL);
    RETURN left_off;
END
$$;

-- A column's steps, without those for partitions and children that have left the
-- tree, and for what the others inherit. A partitioned table that has been
-- dropped and restored was made anew, and is known only by its name.
CREATE OR REPLACE FUNCTION schemaevo._steps_for_present_tree(steps jsonb, root oid) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT coalesce(jsonb_agg(step ORDER BY position), '[]')
    FROM jsonb_array_elements(steps) WITH ORDINALITY AS s (step, position)
    WHERE NOT step ? 'is_inherited' AND position NOT IN (
        SELECT position
        FROM jsonb_array_elements(steps) WITH ORDINALITY AS s (step, position),
             jsonb_to_recordset(step -> 'uses') AS u (table_id bigint, schema text, name text, is_own boolean)
        LEFT JOIN schemaevo._table AS t ON t.id = u.table_id
        LEFT JOIN pg_partitioned_table ON t.id IS NULL AND partrelid = to_regclass(format('%I.%I', u.schema, u.name))
        WHERE u.is_own
          AND (t.name ^@ 'schemaevo_vault.'
               OR coalesce(to_regclass(t.name), partrelid) IN (SELECT schemaevo._tree_of(root))) IS NOT TRUE)
$$;

-- Restores a retired or archived column, in its locked table. Returns what was
-- left off.
CREATE OR REPLACE FUNCTION schemaevo._restore_column(k schemaevo._kept, relid regclass) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    steps jsonb := schemaevo._steps_for_owner(k, schemaevo._owner_of(relid));
    member regclass;
BEGIN
    IF (SELECT reloftype <> 0 FROM pg_class WHERE oid = relid) THEN
        PERFORM schemaevo._refuse_restore(k, 'the table can only have the columns of its type',
                                      format('Run ALTER TABLE %s NOT OF first.', relid));
    END IF;

    -- A child's column of that name would be merged with it, and overwritten.
    FOR member IN SELECT schemaevo._tree_of(relid) WHERE k.retired_as IS DISTINCT FROM k.column_name LOOP
        PERFORM schemaevo._free_column_name(member, k.column_name);
        IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = member AND attname = k.column_name) THEN
            PERFORM schemaevo._refuse_restore(
                k, concat('that name is taken', ' in ' || nullif(member, relid)::regclass),
                'Rename or drop the column that has it.');
        END IF;
    END LOOP;

    IF k.retired_as IS NULL THEN
        -- A domain could refuse the NULLs that come first.
        PERFORM schemaevo._alter_as_owner(relid, format('ADD COLUMN %I %s', k.column_name,
            CASE WHEN (SELECT typtype <> 'd' AND typnamespace = 'pg_catalog'::regnamespace
                       FROM pg_type WHERE oid = to_regtype(k.old_type))
                 THEN k.old_type ELSE 'text' END));
    ELSE
        PERFORM schemaevo._unguard(relid, k.retired_as);
        PERFORM schemaevo._restore_enums(relid, k.retired_as, schemaevo._owner_of(relid));
        IF k.retired_as <> k.column_name THEN
            PERFORM schemaevo._alter_as_owner(relid, format('RENAME %I TO %I', k.retired_as, k.column_name));
        END IF;
    END IF;
    PERFORM schemaevo._announce_restored(relid, coalesce(k.retired_as, k.column_name), k.column_name);

    IF k.retired_as IS NULL THEN
        PERFORM schemaevo._refill(k, relid, k.column_name, compared => false);
        UPDATE schemaevo._kept
        SET key_columns[array_position(key_names, k.column_name)] = k.column_name
        WHERE table_id = k.table_id AND id <> k.id AND k.column_name = ANY (key_names)
          AND key_columns[array_position(key_names, k.column_name)] IS NULL;
    END IF;
    UPDATE schemaevo._kept_column SET name = coalesce(name, k.column_name), kept_id = NULL
    WHERE kept_id = k.id;
    steps := schemaevo._steps_for_present_tree(steps, relid);
    RETURN schemaevo._replay_steps(k.id, steps, schemaevo._use_old_type_schema('{}', steps, k.old_type));
END
$$;

-- SQL that converts a value, by a cast if there is one and else through text.
CREATE OR REPLACE FUNCTION schemaevo._cast_sql(owner name, value text, source text, target text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._run_as(owner, format('SELECT v::%s FROM unnest(NULL::%s[]) AS v', target, source));
    RETURN format('%s::%s', value, target);
EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
    RETURN format('%s::text::%s', value, target);
END
$$;

-- Restores the values that a conversion altered, and if need be their type, in a
-- locked table. Returns an empty list: no definition is left off.
CREATE OR REPLACE FUNCTION schemaevo._restore_values(k schemaevo._kept, relid regclass) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    a pg_attribute := (SELECT x FROM pg_attribute AS x WHERE attrelid = relid AND attname = k.live_column);
    owner name := schemaevo._owner_of(relid);
    type text := format_type(a.atttypid, a.atttypmod);
    batch record;
BEGIN
    IF a.attnum IS NULL OR schemaevo._is_retired(relid, a.attnum) THEN
        PERFORM schemaevo._refuse_restore(k, 'the column has been dropped', 'Restore it first.');
    ELSIF a.attgenerated <> '' THEN
        PERFORM schemaevo._refuse_restore(k, 'the column is generated', 'Drop its expression first.');
    ELSIF to_regtype(k.old_type) IS NULL THEN
        PERFORM schemaevo._refuse_restore(k, format('type %s does not exist', k.old_type), 'Create it again.');
    END IF;

    -- This is a change like any other: what it alters is kept in turn.
    IF NOT schemaevo._holds_all_of(type, k.old_type) THEN
        PERFORM schemaevo._run_approved(owner, format(
            'ALTER TABLE %s ALTER %I TYPE %s%s USING %s', relid, a.attname, k.old_type,
            (SELECT schemaevo._collate_sql(oid, to_regcollation(k.old_collation)) FROM pg_type
             WHERE oid = k.old_type::regtype AND typcollation <> 0),
            schemaevo._cast_sql(owner, quote_ident(a.attname), type, k.old_type)));
        type := k.old_type;
    END IF;

    -- What the conversion made of each value now reads as the column does.
    FOR batch IN
        SELECT array_agg(ordinal ORDER BY ordinal) AS ordinals,
               jsonb_agg(new_value ORDER BY ordinal) AS converted
        FROM schemaevo._kept_value
        WHERE kept_id = k.id AND new_value IS NOT NULL AND type <> k.new_type
          AND to_regtype(k.new_type) IS NOT NULL
        GROUP BY ordinal / 1000
    LOOP
        UPDATE schemaevo._kept_value AS v SET new_value = recast.value
        FROM unnest(batch.ordinals, schemaevo._run_as(
                 owner, format('SELECT %s FROM jsonb_array_elements_text($1) AS v',
                               schemaevo._cast_sql(owner, 'v::' || k.new_type, k.new_type, type)),
                 schemaevo._text_settings(), batch.converted)) AS recast (ordinal, value)
        WHERE v.kept_id = k.id AND v.ordinal = recast.ordinal;
    END LOOP;
    UPDATE schemaevo._kept SET new_type = type WHERE id = k.id;

    IF a.attidentity = 'a' THEN
        PERFORM schemaevo._alter_as_owner(relid, format('ALTER %I SET GENERATED BY DEFAULT', a.attname));
    END IF;
    PERFORM schemaevo._refill(k, relid, a.attname, compared => true);
    IF a.attidentity = 'a' THEN
        PERFORM schemaevo._alter_as_owner(relid, format('ALTER %I SET GENERATED ALWAYS', a.attname));
    END IF;
    RETURN '[]';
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

-- The body of restore().
CREATE OR REPLACE FUNCTION schemaevo._restore(entry bigint, new_owner text DEFAULT NULL) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    k schemaevo._kept := schemaevo._locked_entry(entry);
    relid regclass := schemaevo._table_of(k);
    left_off jsonb;
    lines text[];
    unplaced bigint;
BEGIN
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
        EXECUTE format('LOCK %s', relid);
        BEGIN
            left_off := CASE k.kind WHEN 'column' THEN schemaevo._restore_column(k, relid)
                                    ELSE schemaevo._restore_values(k, relid) END;
        -- The table, its types or its rows have changed, and the values no longer fit.
        EXCEPTION WHEN data_exception OR integrity_constraint_violation OR feature_not_supported
                    OR datatype_mismatch OR wrong_object_type OR invalid_table_definition
                    OR insufficient_privilege THEN
            PERFORM schemaevo._refuse_restore(k, SQLERRM, 'Put that right first.');
        END;
        PERFORM schemaevo._check_layout(k, relid);
    END IF;

    unplaced := (SELECT count(*) FROM schemaevo._kept_value WHERE kept_id = entry);
    IF unplaced = 0 THEN
        PERFORM schemaevo._delete_entry(entry);
    ELSE
        UPDATE schemaevo._kept SET was_restored = true WHERE id = entry;
        -- Only a row that is NULL there may still be given one of these.
        UPDATE schemaevo._kept
        SET kind = 'values', live_column = column_name, new_type = old_type, recipe = DEFAULT
        WHERE id = entry AND kind = 'column';
        left_off := left_off || jsonb_build_object(
            'what', unplaced || ' of the values',
            'why', 'their rows have been deleted or changed; they stay kept under id ' || entry);
    END IF;

    PERFORM schemaevo._log_entry(k, 'restore', jsonb_build_object('left_off', nullif(left_off, '[]')));
    PERFORM schemaevo._tell_entry_restored(k.table_id, k.id, k.column_name);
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

CREATE OR REPLACE FUNCTION schemaevo.restore(kept_id bigint, new_owner text DEFAULT NULL)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.restore IS 'brings a kept thing back, and says what had to be left off';

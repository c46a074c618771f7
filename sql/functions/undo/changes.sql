-- The lines that reverse a row of the log. statements.sql describes the items.

-- Why what a change dropped or altered cannot be restored, or null if it can or nothing was lost.
CREATE OR REPLACE FUNCTION schemaevo._why_not_kept(c schemaevo._change) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN c.outcome = 'observed' THEN 'nothing is kept in the observe mode'
        WHEN NOT c.detail ? 'kept_id'
        THEN CASE WHEN c.action = 'allow' THEN 'the policy was "allow", which keeps nothing' END
        ELSE coalesce((
            SELECT format('entry %s was %s, in transaction %s', c.detail ->> 'kept_id',
                          CASE change_class WHEN 'restore' THEN 'restored already' ELSE 'purged or has expired' END,
                          transaction_id)
            FROM schemaevo._change
            WHERE id > c.id AND change_class IN ('restore', 'purge') AND detail -> 'kept_id' = c.detail -> 'kept_id'
            ORDER BY id LIMIT 1), (
            SELECT format('entry %s is no longer kept', c.detail ->> 'kept_id')
            WHERE NOT EXISTS (SELECT FROM schemaevo._kept_entries WHERE id = (c.detail -> 'kept_id')::bigint))) END
$$;

-- Whether a change's entry has been restored since.
CREATE OR REPLACE FUNCTION schemaevo._was_restored(c schemaevo._change) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM schemaevo._change
                   WHERE id > c.id AND change_class = 'restore' AND detail -> 'kept_id' = c.detail -> 'kept_id')
$$;

-- The lines that restore a change's entry.
CREATE OR REPLACE FUNCTION schemaevo._restore_lines(c schemaevo._change) RETURNS SETOF schemaevo._undo_line
LANGUAGE sql STABLE AS $$
    SELECT format('SELECT schemaevo.restore(%s)', c.detail ->> 'kept_id'), NULL
    UNION ALL
    SELECT NULL, format('Rows were erased from entry %s, and do not come back.', c.detail ->> 'kept_id')
    WHERE EXISTS (SELECT FROM schemaevo._change
                  WHERE id > c.id AND change_class = 'erase' AND detail -> 'kept_id' = c.detail -> 'kept_id')
$$;

-- The statements that give a table another qualified name.
CREATE OR REPLACE FUNCTION schemaevo._move_sql(source text, target text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT concat_ws(E';\n',
        CASE WHEN s[2] <> t[2] THEN format('ALTER TABLE IF EXISTS %s RENAME TO %I', source, t[2]) END,
        CASE WHEN s[1] <> t[1] THEN format('ALTER TABLE IF EXISTS %I.%I SET SCHEMA %I', s[1], t[2], t[1]) END)
    FROM parse_ident(source) AS s, parse_ident(target) AS t
$$;

-- The lines for the drop of a table. One that a swap had replaced is restored under the
-- name that it had before, so its successor steps aside meanwhile.
CREATE OR REPLACE FUNCTION schemaevo._table_drop_lines(c schemaevo._change, name text)
RETURNS SETOF schemaevo._undo_line LANGUAGE plpgsql STABLE AS $$
DECLARE
    why constant text := schemaevo._why_not_kept(c);
    aside constant text := format('%I.%I', (parse_ident(c.table_name))[1], 'undo_' || c.id);
BEGIN
    IF why IS NOT NULL THEN
        RETURN NEXT schemaevo._line(NULL, format('Table %s is not brought back: %s.', name, why));
    ELSIF name = c.table_name THEN
        RETURN QUERY SELECT * FROM schemaevo._restore_lines(c);

        -- restore() leaves it apart if a column of its parent has been dropped and added since. With
        -- a retired column it has to stay so, or that would be merged with the wrong one.
        RETURN QUERY
        SELECT format('DO %L', format(
                   E'BEGIN IF NOT (SELECT relispartition FROM pg_class WHERE oid = %1$L::regclass)\n'
                   'AND NOT EXISTS (SELECT FROM schemaevo.kept WHERE table_name = %1$L AND retired_as IS NOT NULL)\n'
                   'THEN ALTER TABLE %2$s ATTACH PARTITION %1$s %3$s; END IF; END',
                   name, step ->> 'parent', step ->> 'bound')), NULL
        FROM jsonb_array_elements(schemaevo._entry_steps((c.detail -> 'kept_id')::bigint)) AS step
        WHERE step ->> 'step' = 'attach_partition' AND step ->> 'table' = name AND c.change_class = 'drop_partition';
    ELSE
        RETURN NEXT schemaevo._line(schemaevo._move_sql(c.table_name, aside));
        RETURN QUERY SELECT * FROM schemaevo._restore_lines(c);
        RETURN NEXT schemaevo._line(schemaevo._move_sql(c.table_name, name));
        RETURN NEXT schemaevo._line(schemaevo._move_sql(aside, c.table_name));
    END IF;
END
$$;

-- The lines that part the children that kept a dropped column from their parents, or join
-- them again. restore() would not merge the two columns. "children" has each child's name
-- followed by its parent's.
CREATE OR REPLACE FUNCTION schemaevo._inheritance_lines(children jsonb, verb text) RETURNS SETOF schemaevo._undo_line
LANGUAGE sql IMMUTABLE AS $$
    SELECT format('ALTER TABLE %s %s %s', children ->> i, verb, children ->> (i + 1)), schemaevo._rejoining(children ->> i)
    FROM generate_series(0, jsonb_array_length(children) - 1, 2) AS i
$$;

-- The lines for the drop of a column that no mapping used up.
CREATE OR REPLACE FUNCTION schemaevo._column_drop_lines(c schemaevo._change, item jsonb)
RETURNS SETOF schemaevo._undo_line LANGUAGE plpgsql STABLE AS $$
DECLARE
    label constant text := format('%s.%I', item ->> 'table', c.column_name);
    why constant text := coalesce(schemaevo._why_not_kept(c),
                                  CASE WHEN NOT c.detail ? 'kept_id' THEN 'its values were not kept' END);
BEGIN
    IF item ? 'steps' THEN
        RETURN QUERY SELECT * FROM schemaevo._step_lines(item -> 'steps');
    ELSIF why IS NULL THEN
        RETURN QUERY SELECT * FROM schemaevo._inheritance_lines(item -> 'children', 'NO INHERIT');
        RETURN QUERY SELECT * FROM schemaevo._restore_lines(c);
        RETURN QUERY SELECT * FROM schemaevo._inheritance_lines(item -> 'children', 'INHERIT');
        RETURN QUERY SELECT NULL, format('The position of column %s: it comes back as the last.', label)
                     FROM schemaevo._kept_entries WHERE id = (c.detail -> 'kept_id')::bigint AND retired_as IS NULL;

        -- A child that left has an entry of its own. They merge again only while both are retired.
        RETURN QUERY SELECT NULL, format('The values of column %s in table %s, which left it: entry %s has them.',
                                         label, split.table_name, split.id)
                     FROM schemaevo._kept_entries AS own JOIN schemaevo._kept_entries AS split USING (change_id, kind)
                     WHERE own.id = (c.detail -> 'kept_id')::bigint AND split.id <> own.id
                       AND (own.retired_as || split.retired_as) IS NULL;
    ELSIF schemaevo._was_restored(c) THEN
        RETURN NEXT schemaevo._line(NULL, format('Column %s is not brought back: %s.', label, why));
    ELSE
        RETURN NEXT schemaevo._line(
            format('ALTER TABLE %s ADD COLUMN %I ', item ->> 'table', c.column_name)
                || coalesce(item ->> 'type', c.detail ->> 'old_type'),
            format('The values of column %s: %s. It comes back empty, and without its default or constraints.',
                   label, why));
    END IF;
END
$$;

-- The statement that gives a column an earlier type. A value that is too long fails it,
-- and is not cut. After a conversion, the values that were not kept have their old text.
CREATE OR REPLACE FUNCTION schemaevo._old_type_sql(name text, column_name text, type text, bare_type text, by_text boolean)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('ALTER TABLE %s ALTER %I TYPE %s', name, column_name, type) || CASE
        WHEN NOT by_text THEN ''
        WHEN split_part(bare_type, '(', 1) IN ('text', 'character varying', 'character')
        THEN format(' USING %I::text', column_name)
        ELSE format(' USING %I::text::%s', column_name, bare_type) END
$$;

-- The lines for a change of a column's type or collation.
CREATE OR REPLACE FUNCTION schemaevo._retype_lines(c schemaevo._change, item jsonb)
RETURNS SETOF schemaevo._undo_line LANGUAGE plpgsql STABLE AS $$
DECLARE
    exact_numbers constant text[] := '{smallint, integer, bigint, numeric}';
    label constant text := format('%s.%I', item ->> 'table', c.column_name);
    old_type constant text := c.detail ->> 'old_type';
    -- A generated column is computed again.
    alters_values constant boolean := c.change_class IN ('narrow_type', 'convert_type') AND NOT item ? 'is_generated';
    why constant text := CASE WHEN alters_values THEN schemaevo._why_not_kept(c) END;
    restores constant boolean := alters_values AND why IS NULL AND c.detail ? 'kept_id';
BEGIN
    IF item ? 'is_generated' AND c.change_class = 'convert_type' AND old_type NOT IN ('text', 'character varying') THEN
        RETURN NEXT schemaevo._line(NULL, format('The type of generated column %s, which takes no USING.', label));
        RETURN;
    ELSIF restores THEN
        RETURN QUERY SELECT * FROM schemaevo._restore_lines(c);
    ELSIF why IS NOT NULL THEN
        RETURN NEXT schemaevo._line(NULL, format('Any values of column %s that were altered: %s.', label, why));
    ELSIF c.detail ? 'using' THEN
        RETURN NEXT schemaevo._line(NULL, format(
            'The USING of column %s, for rows written since: it altered no value, so they are only cast.', label));
    END IF;

    -- restore() leaves a type that can hold every old value.
    RETURN NEXT schemaevo._line(schemaevo._old_type_sql(
        item ->> 'table', c.column_name, coalesce(item ->> 'type', old_type), old_type,
        by_text => alters_values AND NOT restores
                   AND NOT ARRAY[split_part(old_type, '(', 1), split_part(c.detail ->> 'new_type', '(', 1)]
                           <@ exact_numbers));
END
$$;

-- The statement that drops an added column. One that took a dropped column's name goes to
-- the vault as soon as that is restored, and could then find its rows by converted values
-- that are still to be restored. So in that case it is renamed first.
CREATE OR REPLACE FUNCTION schemaevo._removal_sql(c schemaevo._change, name text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format(CASE WHEN bool_or(kind = 'values') AND bool_or(kind = 'column' AND column_name = c.column_name)
                       THEN E'ALTER TABLE %1$s RENAME COLUMN %2$I TO %3$I;\nALTER TABLE %1$s DROP COLUMN %3$I'
                       ELSE 'ALTER TABLE %1$s DROP COLUMN %2$I' END,
                  name, c.column_name, format('undone_%s_%s', c.id, c.column_name)::name)
    FROM schemaevo._kept_entries
    WHERE table_id = c.table_id
      AND (SELECT transaction_id = c.transaction_id FROM schemaevo._change WHERE id = change_id)
$$;

-- The lines for a row of the log that is all there is to go by, as 0.1.0 left them.
CREATE OR REPLACE FUNCTION schemaevo._line_without_journal(c schemaevo._change) RETURNS schemaevo._undo_line
LANGUAGE sql STABLE AS $$
    SELECT sql, CASE WHEN sql IS NULL THEN format('Change %s, %s on table %s: the log lacks what it replaced.',
                                                  c.id, operation, c.table_name) END
    FROM parse_ident(c.table_name) AS old, format('ALTER TABLE %s ', c.table_name) AS head,
         jsonb_to_record(c.detail) AS d (operation text, new_name text, new_schema text, object text),
         LATERAL (SELECT CASE
             WHEN operation = 'rename_column' THEN head || format('RENAME COLUMN %I TO %I', new_name, c.column_name)
             WHEN operation IN ('rename_table', 'set_schema')
             THEN schemaevo._move_sql(format('%I.%I', coalesce(new_schema, old[1]), coalesce(new_name, old[2])),
                                      c.table_name)
             WHEN operation = 'set_not_null' THEN head || format('ALTER %I DROP NOT NULL', c.column_name)
             WHEN operation = 'drop_not_null' THEN head || format('ALTER %I SET NOT NULL', c.column_name)
             WHEN operation = 'add_constraint' AND object NOT IN ('CHECK', 'UNIQUE', 'FOREIGN KEY', 'EXCLUDE', 'NOT NULL')
             THEN head || 'DROP CONSTRAINT ' || object END) AS s (sql)
$$;

-- The lines for a row of the log. "moved" has the items of that kind in the whole
-- journal, and is null without a journal. Whatever is not here has items of its own.
CREATE OR REPLACE FUNCTION schemaevo._change_lines(c schemaevo._change, item jsonb, moved jsonb)
RETURNS SETOF schemaevo._undo_line LANGUAGE plpgsql STABLE AS $$
DECLARE
    operation constant text := c.detail ->> 'operation';
    label constant text := format('%s.%I', item ->> 'table', coalesce(c.column_name, ''));
    own_move constant jsonb := jsonb_path_query_first(moved, '$[*] ? (@.id == $id)', jsonb_build_object('id', c.id));
BEGIN
    IF operation = 'add_column' THEN
        RETURN NEXT schemaevo._line(schemaevo._removal_sql(c, item ->> 'table'));
    ELSIF own_move IS NOT NULL THEN
        RETURN QUERY
        SELECT format('ALTER TABLE %s ADD COLUMN %I %s GENERATED ALWAYS AS (%s) STORED',
                      item ->> 'table', c.column_name, own_move ->> 'type', step ->> 'expression'), NULL
        FROM jsonb_path_query(own_move, '$.steps[*] ? (@.stage == "generation")') AS step;
        RETURN QUERY SELECT * FROM schemaevo._step_lines(
            jsonb_path_query_array(own_move, '$.steps[*] ? (@.step != "create_type" && @.step != "set_generated")'));

        -- Rows written since have moved back too.
        RETURN QUERY
        SELECT format('SELECT setval(%L, max(%I)) FROM %s HAVING max(%2$I) > %4$s',
                      step ->> 'sequence', c.column_name, item ->> 'table', step -> 'value'), NULL
        FROM jsonb_path_query(own_move, '$.steps[*] ? (@.step == "set_sequence" && @.value > 0)') AS step;
        RETURN NEXT schemaevo._line(NULL, format('The position of column %s: it comes back after the older ones.', label));
    ELSIF operation = 'drop_column' THEN
        RETURN QUERY SELECT * FROM schemaevo._column_drop_lines(c, item);
    ELSIF operation = 'drop_table' THEN
        RETURN QUERY SELECT * FROM schemaevo._table_drop_lines(c, item ->> 'table');
    ELSIF operation = 'alter_type' OR operation = 'set_collation' AND item ? 'type' THEN
        RETURN QUERY SELECT * FROM schemaevo._retype_lines(c, item);
    ELSIF operation IN ('drop_attribute', 'set_expression') THEN
        IF item ? 'is_type_back' AND c.detail ? 'kept_id' AND schemaevo._why_not_kept(c) IS NULL THEN
            RETURN QUERY SELECT * FROM schemaevo._restore_lines(c);
        ELSIF c.detail ? 'kept_id' OR schemaevo._why_not_kept(c) IS NOT NULL THEN
            RETURN NEXT schemaevo._line(NULL, format('The old values of column %s: %s.', label, coalesce(
                schemaevo._why_not_kept(c), format('schemaevo.kept_rows(%s) has them', c.detail ->> 'kept_id'))));
        END IF;
    ELSIF operation = 'share_retired' THEN
        RETURN NEXT schemaevo._line(NULL, format('Retired column %s stays archived.', label));
    ELSIF moved IS NULL AND operation NOT IN ('replace_column', 'retype_key', 'long_lock') THEN
        RETURN NEXT schemaevo._line_without_journal(c);
    END IF;
END
$$;

-- The lines that turn a column back into the one that a mapping filled it from, with
-- the values that it has by now. One that an earlier statement added gets an empty
-- successor, for the lines of the statements in between. "dropped" is the item of kind "moved".
CREATE OR REPLACE FUNCTION schemaevo._unmapping_lines(mapping schemaevo._change, item jsonb, dropped jsonb)
RETURNS SETOF schemaevo._undo_line LANGUAGE plpgsql STABLE AS $$
DECLARE
    head constant text := format('ALTER TABLE %s ', item ->> 'table');
    old_name constant text := coalesce(mapping.detail ->> 'mapped_from', mapping.column_name);
    new_name constant text := coalesce(mapping.detail ->> 'mapped_to', mapping.column_name);
BEGIN
    -- No column can be made a generated one, so that is added anew where its drop is reversed.
    IF dropped @? '$.steps[*] ? (@.stage == "generation")' THEN
        RETURN QUERY SELECT head || format('DROP COLUMN %I', new_name), NULL WHERE mapping.detail ? 'mapped_from';
        RETURN;
    END IF;
    RETURN NEXT schemaevo._line(head || format('ALTER %I DROP NOT NULL', new_name));
    IF old_name <> new_name THEN
        RETURN NEXT schemaevo._line(head || format('RENAME COLUMN %I TO %I', new_name, old_name));
    END IF;
    RETURN NEXT schemaevo._line(head || format('ALTER %I TYPE %s', old_name, dropped ->> 'type'));
    IF mapping.detail ? 'mapped_to' THEN
        RETURN NEXT schemaevo._line(head || format('ADD COLUMN %I %s', new_name, dropped ->> 'type'));
    END IF;
END
$$;

-- Finding one entry's values in the row keys of another.
--
-- An entry in the vault finds its rows by other columns: the primary key, or else all
-- of them, and after a conversion the new value too. If one of those is dropped or
-- converted later, its values are in two entries. The later one is called the source
-- here, and the earlier one the holder.

-- Records that a table has left a parent.
CREATE OR REPLACE FUNCTION schemaevo._note_former_parent(child bigint, parent bigint) RETURNS void
LANGUAGE sql AS $$
    INSERT INTO schemaevo._former_parent VALUES (child, parent, schemaevo._next_id())
    ON CONFLICT (child_id, parent_id) DO UPDATE SET left_after = excluded.left_after
$$;

-- The present names of the tables that have, or had, an entry's rows.
CREATE OR REPLACE FUNCTION schemaevo._own_tables(k schemaevo._kept) RETURNS SETOF text
LANGUAGE plpgsql STABLE ROWS 10 AS $$
BEGIN
    RETURN QUERY
    SELECT schemaevo._name_of(relid) COLLATE "default"
    FROM schemaevo._table, schemaevo._tree_of(to_regclass(name)) AS relid
    WHERE id = k.table_id AND relid IS NOT NULL
    UNION SELECT schemaevo._name_of(vault) FROM schemaevo._existing_vault_tables(k) AS vault;
END
$$;

-- The tables above one, now or once. Each comes with the id from when that ended, if
-- that is below "bound". "below" has the tables on the way, as they can swap places.
CREATE OR REPLACE FUNCTION schemaevo._tables_above(child text, bound bigint, below text[] DEFAULT '{}')
RETURNS TABLE (table_name text, until bigint) LANGUAGE plpgsql STABLE ROWS 2 AS $$
BEGIN
    FOR table_name, until IN
        SELECT schemaevo._name_of(inhparent), bound FROM pg_inherits WHERE inhrelid = to_regclass(child)
        UNION ALL
        SELECT p.name, least(left_after, bound)
        FROM schemaevo._table AS c
        JOIN schemaevo._former_parent ON child_id = c.id
        JOIN schemaevo._table AS p ON p.id = parent_id
        WHERE c.name = child COLLATE "C"
    LOOP
        CONTINUE WHEN table_name = ANY (below);
        RETURN NEXT;
        RETURN QUERY SELECT * FROM schemaevo._tables_above(table_name, until, below || child);
    END LOOP;
END
$$;

-- The tables through which an entry's rows could be read, now or once, each with an id
-- from when that ended. It is the entry's own id if that had not ended by then.
CREATE OR REPLACE FUNCTION schemaevo._parents_of(k schemaevo._kept) RETURNS TABLE (table_name text, until bigint)
LANGUAGE plpgsql STABLE ROWS 2 AS $$
DECLARE
    own_tables text[] := ARRAY(SELECT schemaevo._own_tables(k));
    parent_ids bigint[];
    parents text[];
BEGIN
    IF k.kind = 'table' THEN
        parent_ids := ARRAY(SELECT jsonb_path_query(
            schemaevo._upgrade_recipe(k.recipe),
            '$.steps[*] ? (@.step == "attach_partition" || @.step == "inherit").uses[*]') ->> 'table_id');
    ELSIF k.kind = 'column' THEN
        -- A retired column that left with its table has the change of its parent's entry.
        parent_ids := ARRAY(SELECT table_id FROM schemaevo._kept WHERE change_id = k.change_id AND id < k.id);
    END IF;
    parents := ARRAY(SELECT name FROM schemaevo._table WHERE id = ANY (parent_ids));

    RETURN QUERY
    SELECT name, max(ended)
    FROM (SELECT unnest(parents), k.id
          UNION ALL
          SELECT above.* FROM unnest(own_tables || parents) AS child, schemaevo._tables_above(child, k.id) AS above
         ) AS reached (name, ended)
    WHERE name NOT IN (SELECT unnest(own_tables)) GROUP BY name;
END
$$;

-- An id from just before an entry's row keys were read. It is below the id of each
-- entry that the same statement made.
CREATE OR REPLACE FUNCTION schemaevo._keys_read_after(k schemaevo._kept) RETURNS bigint
    LANGUAGE sql IMMUTABLE RETURN coalesce((k).evicted_after, (k).change_id, (k).id);

-- The entries whose row keys were read while a source's values were live in those rows.
-- has_all_rows is false for a parent's entry, most of whose rows may be of other tables.
CREATE OR REPLACE FUNCTION schemaevo._possible_holders(source schemaevo._kept)
RETURNS TABLE (holder schemaevo._kept, has_all_rows boolean) LANGUAGE plpgsql STABLE ROWS 10 AS $$
BEGIN
    RETURN QUERY
    SELECT h, related.is_own
    FROM (SELECT source.table_id, source.id, true
          UNION
          SELECT t.id, source.id, true FROM schemaevo._own_tables(source) AS own
          JOIN schemaevo._table AS t ON t.name = own
          UNION
          SELECT t.id, until, false FROM schemaevo._parents_of(source) AS parent
          JOIN schemaevo._table AS t ON t.name = parent.table_name AND t.id <> source.table_id
         ) AS related (table_id, until, is_own)
    JOIN schemaevo._kept AS h USING (table_id)
    WHERE h.key_columns IS NOT NULL AND h.id <> source.id AND schemaevo._keys_read_after(h) < related.until;
END
$$;

-- Whether one statement made both entries, of one table, and each has the other's
-- column in its row key.
CREATE OR REPLACE FUNCTION schemaevo._are_mutual(a schemaevo._kept, b schemaevo._kept) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(a.table_id = b.table_id
                    AND schemaevo._keys_read_after(a) < b.id AND a.column_name = ANY (b.key_names)
                    AND schemaevo._keys_read_after(b) < a.id AND b.column_name = ANY (a.key_names), false)
$$;

-- A field of a holder that is, or may be, of the same column as a field of its source.
CREATE TYPE schemaevo._shared_field AS (
    place int,  -- in the holder
    is_key boolean,  -- part of the holder's primary key
    is_copy boolean,  -- the holder finds its rows by it, and the source keeps it
    name text,  -- in the source
    type text,  -- likewise
    is_retyped boolean,  -- the holder has it as another type
    is_named boolean,  -- their names show that it is the same column
    conversions bigint[]  -- the entries of those that it had in between
);

-- The fields that a holder shares with a source. A dropped column is known only by the
-- name that it had in each entry. So one that nothing accounts for may be the source's
-- own column, renamed in between.
CREATE OR REPLACE FUNCTION schemaevo._shared_fields(holder schemaevo._kept, source schemaevo._kept)
RETURNS SETOF schemaevo._shared_field LANGUAGE plpgsql STABLE ROWS 10 AS $$
BEGIN
    RETURN QUERY
    WITH context AS (
        -- Which of the holder's two values its rows had when the source read them.
        SELECT is_keyed_by_own,
               CASE WHEN schemaevo._keys_read_after(source) < holder.id AND source.evicted_after IS NULL
                      OR (is_keyed_by_own AND holder.was_restored) THEN 0 ELSE -1 END AS own_place
        FROM (SELECT schemaevo._own_key_place(holder) IS NOT NULL) AS own (is_keyed_by_own)),
    held AS (
        SELECT f.*, holder.is_keyed AND (place > 0 OR is_keyed_by_own) AS is_key
        FROM schemaevo._fields_of(holder) AS f, context
        WHERE (place > 0 AND kept_name <> 'tableoid') OR place = own_place),
    kept AS (
        SELECT DISTINCT name, is_value, type, present_name, kept_name FROM schemaevo._fields_of(source)
        WHERE place IS DISTINCT FROM -1),
    named AS (
        SELECT held.place, kept.name FROM held, kept
        WHERE CASE WHEN holder.table_id <> source.table_id
                   THEN ARRAY[held.present_name, held.kept_name] && ARRAY[kept.present_name, kept.kept_name]
                   -- A name can be used again, for a column that the holder never had.
                   WHEN held.present_name IS NULL
                   THEN kept.present_name IS NULL AND held.kept_name = kept.kept_name AND NOT EXISTS (
                       SELECT FROM schemaevo._kept AS d
                       WHERE (d.table_id, d.kind, d.column_name) = (holder.table_id, 'column', held.kept_name)
                         AND d.id > schemaevo._keys_read_after(holder) AND d.id < source.change_id
                         AND d.retired_as IS NULL)
                   ELSE held.present_name = kept.present_name END),
    pair AS (
        SELECT place, name, true AS is_named FROM named
        UNION ALL
        SELECT held.place, kept.name, false FROM held, kept
        WHERE held.present_name IS NULL AND held.place NOT IN (SELECT place FROM named)
          AND kept.is_value AND kept.name NOT IN (SELECT name FROM named))
    SELECT place, is_key, kept.is_value AND (place <> 0 OR is_key), kept.name, kept.type, held.type <> kept.type,
           is_named,
           ARRAY(SELECT v.id FROM schemaevo._kept AS v
                 WHERE v.table_id IN (holder.table_id, source.table_id) AND v.kind = 'values' AND NOT v.was_restored
                   AND v.id > schemaevo._keys_read_after(holder) AND v.id NOT IN (holder.id, source.id)
                   AND (v.id < schemaevo._keys_read_after(source) OR source.key_columns IS NULL)
                   AND coalesce(v.live_column = held.present_name,
                                v.live_column IS NULL AND v.column_name IN (held.kept_name, kept.kept_name)))
    FROM pair JOIN held USING (place) JOIN kept ON kept.name = pair.name;
END
$$;

-- The sets of shared fields, by their positions in an array of them, that show a
-- holder's row to have a copy of a source's row. Each begins with a copied value.
--
-- A primary key settles it. Without one, the other columns may have been updated in
-- between, so the value is also tried alone, if it is surely of that column.
CREATE OR REPLACE FUNCTION schemaevo._telling_sets(holder schemaevo._kept, fields schemaevo._shared_field[],
                                                   has_all_rows boolean)
RETURNS SETOF int[] LANGUAGE sql IMMUTABLE AS $$
    WITH field AS (
        SELECT *, ordinality::int AS position, is_named AND conversions = '{}' AS is_comparable
        FROM unnest(fields) WITH ORDINALITY),
    key AS (
        SELECT holder.is_keyed AND count(DISTINCT place) FILTER (WHERE is_key AND is_comparable)
                                   = cardinality(array_remove(holder.key_names, 'tableoid')) AS is_whole
        FROM field)
    SELECT DISTINCT copy.position || others
    FROM field AS copy, key, LATERAL (
        SELECT ARRAY(SELECT position FROM field
                     WHERE is_comparable AND position <> copy.position AND (is_key OR NOT is_whole))
        UNION ALL
        SELECT '{}' WHERE NOT is_whole AND copy.is_named AND has_all_rows) AS sets (others)
    WHERE copy.is_copy AND (copy.is_named OR others <> '{}')
$$;

-- Part of _copies_sql(): a query for the holder's rows that themselves contain the match
-- in $1, which has these names, and have a value that no other row of the source has.
-- That finds a row which the application deleted before the source was made.
CREATE OR REPLACE FUNCTION schemaevo._matching_copies_sql(source schemaevo._kept, fields schemaevo._shared_field[],
                                                          names text[])
RETURNS text LANGUAGE sql STABLE AS $$
    WITH field AS (
        SELECT * FROM unnest(fields) WITH ORDINALITY WHERE is_named AND conversions = '{}'),
    match (test) AS (
        SELECT string_agg(format('jsonb_build_array(copy -> %L) @> jsonb_build_array($1 -> %L)', ordinality, name),
                          ' AND ')
        FROM field WHERE name = ANY (names)
        -- A conversion keeps only some rows, so a key alone does not show that it had this one.
        HAVING array_agg(name) @> names AND (source.kind <> 'values' OR bool_or(is_copy)))
    SELECT string_agg(format(
               'SELECT ordinal FROM held WHERE %1$s AND copy -> %2$L <> ''null'''
               ' AND NOT EXISTS (SELECT FROM kept WHERE NOT is_meant AND kept_row -> %3$L = copy -> %2$L)',
               test, ordinality, name), ' UNION ')
    FROM field, match WHERE is_copy
$$;

-- A query for the ordinals of a holder's rows that have a copy of some of a source's
-- rows, or null if none can. Those are the rows of _rows_sql() for which "condition"
-- holds. If that is a test against a match in $1, "names" are the match's.
--
-- A row is not listed if it could as well be a copy of one of the source's other rows:
-- many people have the same country. Run the query with enable_nestloop off, since the
-- planner cannot know how many rows there are.
CREATE OR REPLACE FUNCTION schemaevo._copies_sql(holder schemaevo._kept, source schemaevo._kept, has_all_rows boolean,
                                                 condition text, names text[])
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    fields schemaevo._shared_field[] := ARRAY(SELECT schemaevo._shared_fields(holder, source));
    tests text;
    strangers text[];
    fuller_type regtype := CASE WHEN source.key_columns IS NOT NULL THEN schemaevo._type_with_fuller_text(source) END;
    comparable text := 'kept_row';
BEGIN
    -- A value that has been converted in between is in that conversion's entry, which
    -- is a source in its turn. Here the same text would be another row's.
    SELECT string_agg(format(
               'SELECT ordinal FROM held WHERE copy -> %1$L <> ''null'' AND ARRAY[%2$s] IN'
               ' (SELECT ARRAY[%3$s] FROM kept GROUP BY 1 HAVING bool_and(is_meant))%4$s',
               positions[1], list.held, list.kept,
               (SELECT string_agg(format(
                           ' AND NOT EXISTS (SELECT FROM schemaevo._values_as_keys(%s) WHERE %s -> ''old'' = copy -> %L)',
                           id, schemaevo._value_json_sql('{old}', ARRAY[(fields[positions[1]]).type], '{0}'),
                           positions[1]), '')
                FROM unnest((fields[positions[1]]).conversions) AS id)), ' UNION ')
    INTO tests
    FROM schemaevo._telling_sets(holder, fields, has_all_rows) AS positions, LATERAL (
        SELECT string_agg(format('copy -> %L', position), ', ') AS held,
               string_agg(format('kept_row -> %L', (fields[position]).name), ', ') AS kept
        FROM unnest(positions) AS position) AS list;
    IF tests IS NULL THEN
        RETURN NULL;
    ELSIF has_all_rows THEN
        tests := concat_ws(' UNION ', tests, schemaevo._matching_copies_sql(source, fields, names));
    END IF;

    IF fuller_type IS NOT NULL THEN
        comparable := format(
            '(SELECT kept_row || %s FROM (VALUES (''{}''::text[], schemaevo._key_text(kept_text, %L), NULL))'
            ' AS v (row_key, old_value, new_value))',
            schemaevo._value_json_sql(ARRAY[source.column_name], ARRAY[source.old_type], '{0}'), fuller_type);
    END IF;

    -- Tables that inherit from one parent can have the same keys.
    strangers := ARRAY(SELECT schemaevo._own_tables(holder) EXCEPT SELECT schemaevo._own_tables(source)
                       EXCEPT SELECT source.table_name);
    RETURN (SELECT format(
                'WITH kept AS MATERIALIZED (SELECT %s AS kept_row, %s AS is_meant FROM (%s) AS kept),'
                ' held AS MATERIALIZED (SELECT ordinal, %s AS copy FROM schemaevo._values_as_keys(%s)'
                '                       WHERE (row_key[%L] = ANY (%L)) IS NOT TRUE) %s',
                comparable, condition,
                schemaevo._rows_sql(source, names || array_agg(name),
                                    CASE WHEN fuller_type IS NOT NULL THEN source.column_name END),
                schemaevo._value_json_sql(array_agg(ordinality::text), array_agg(type), array_agg(place)), holder.id,
                array_position(holder.key_names, 'tableoid'), strangers, tests)
            FROM unnest(fields) WITH ORDINALITY);
END
$$;

-- Whether a holder has any of a source's values. For a dropped column or table, that
-- includes the values that its rows had earlier.
CREATE OR REPLACE FUNCTION schemaevo._holds_values_of(holder schemaevo._kept, source schemaevo._kept,
                                                      has_all_rows boolean)
RETURNS boolean LANGUAGE plpgsql SET enable_nestloop = off AS $$
DECLARE
    places int[] := ARRAY(SELECT place FROM schemaevo._shared_fields(holder, source)
                          WHERE is_copy AND is_named AND has_all_rows
                            AND (source.kind <> 'values' OR (is_retyped AND conversions = '{}')));
    holds boolean;
BEGIN
    IF places <> '{}' AND EXISTS (
        SELECT FROM schemaevo._values_of(holder.id), unnest(places) AS place
        WHERE CASE place WHEN 0 THEN old_value WHEN -1 THEN new_value ELSE row_key[place] END IS NOT NULL)
    THEN
        RETURN true;
    END IF;
    EXECUTE format('SELECT EXISTS (%s)', coalesce(schemaevo._copies_sql(holder, source, has_all_rows, 'true', '{}'),
                                                  'SELECT WHERE false'))
    INTO holds;
    RETURN holds;
END
$$;

-- Takes a source's values out of a holder's row keys, where _are_mutual(). A converted
-- value gives way to what it became, so that the holder still finds its rows. Both
-- entries have the whole old key, which pairs their rows.
CREATE OR REPLACE FUNCTION schemaevo._remove_from_key(holder schemaevo._kept, source schemaevo._kept) RETURNS void
LANGUAGE plpgsql SET enable_nestloop = off AS $$
DECLARE
    place int := array_position(holder.key_names, source.column_name);
    new_key text := format('h.row_key[:%s] || ARRAY[%%s] || h.row_key[%s:]', place - 1, place + 1);
    images record;
BEGIN
    PERFORM FROM schemaevo._kept WHERE id = holder.id FOR UPDATE;
    IF source.kind = 'column' THEN
        PERFORM schemaevo._replace_values(holder.id, format(
            'SELECT ordinal, %s, old_value, new_value FROM schemaevo._values_of(%s) AS h',
            format(new_key, 'NULL::text'), holder.id));
        RETURN;
    END IF;

    SELECT string_agg(CASE h.place WHEN 0 THEN 'h.old_value' ELSE format('h.row_key[%s]', h.place) END, ', ') AS held,
           string_agg(CASE s.place WHEN 0 THEN 'old_value' ELSE format('row_key[%s]', s.place) END, ', ') AS kept
    INTO images
    FROM schemaevo._fields_of(holder) AS h JOIN schemaevo._fields_of(source) AS s USING (kept_name)
    WHERE h.place >= 0 AND s.place >= 0;
    PERFORM schemaevo._replace_values(holder.id, format(
        'SELECT h.ordinal, %s, h.exact_value, h.new_value FROM schemaevo._values_as_keys(%s) AS h'
        ' JOIN (SELECT ARRAY[%s] AS image, min(new_value) AS became FROM schemaevo._values_as_keys(%s) GROUP BY 1) AS s'
        ' ON s.image = ARRAY[%s] ORDER BY h.ordinal',
        format(new_key, 's.became'), holder.id, images.kept, source.id, images.held));
    UPDATE schemaevo._kept SET key_types[place] = source.new_type WHERE id = holder.id AND NOT source.was_restored;
END
$$;

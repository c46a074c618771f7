-- Finding the rows that kept values came from, and putting the values back.

-- Converts an entry's keys as their columns have been widened. That can change a
-- key's text, as from 1.5 to 1.50. Only casts between the server's own types are
-- used, which are nobody's code.
CREATE OR REPLACE FUNCTION schemaevo._widen_keys(k schemaevo._kept, relid oid) RETURNS void
LANGUAGE plpgsql SET TimeZone = 'UTC' AS $$
DECLARE
    key record;
BEGIN
    FOR key IN
        SELECT position, old_type, format_type(atttypid, atttypmod) AS new_type
        FROM unnest(k.key_columns, k.key_types) WITH ORDINALITY AS c (name, old_type, position)
        JOIN pg_attribute ON attrelid = relid AND attname = c.name
        WHERE old_type <> format_type(atttypid, atttypmod) AND attnum > 0
          AND schemaevo._json_type(old_type) = format_type(to_regtype(old_type), -1)
          AND schemaevo._json_type(format_type(atttypid, -1)) = format_type(atttypid, -1)
    LOOP
        CONTINUE WHEN NOT schemaevo._holds_all_of(key.new_type, key.old_type);
        EXECUTE format('UPDATE schemaevo._kept_value SET row_key[%1$s] = concat(row_key[%1$s]::%2$s::%3$s)'
                       ' WHERE kept_id = $1 AND row_key[%1$s] IS NOT NULL',
                       key.position, key.old_type, key.new_type) USING k.id;
        UPDATE schemaevo._kept SET key_types[key.position] = key.new_type WHERE id = k.id;
    END LOOP;
END
$$;

-- The column that must be restored before an entry without a key, if any. Such
-- rows are told apart by their other columns. If one of those has been archived
-- since, and its entry lacks this column, values could be paired with the wrong
-- rows.
CREATE OR REPLACE FUNCTION schemaevo._column_needed_to_match(k schemaevo._kept, relid oid) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT later.column_name
    FROM unnest(k.key_columns, k.key_names) AS key (name, old_name)
    JOIN schemaevo._kept AS later ON later.column_name = key.old_name
    WHERE NOT k.is_keyed AND key.name IS NULL
      AND later.table_id = k.table_id AND later.id > k.id AND later.kind = 'column'
      AND NOT later.is_keyed AND k.column_name <> ALL (later.key_names)
      AND EXISTS (SELECT FROM schemaevo._scan(relid, array_remove(k.key_columns, NULL))
                  GROUP BY texts HAVING count(*) > 1)
    ORDER BY later.id DESC LIMIT 1
$$;

-- The entries of the conversions that have since altered an entry's key columns.
-- They leave its keys pointing at other rows, or at none.
CREATE OR REPLACE FUNCTION schemaevo._converted_keys(k schemaevo._kept) RETURNS SETOF schemaevo._kept
LANGUAGE sql STABLE AS $$
    SELECT * FROM schemaevo._kept
    WHERE table_id = k.table_id AND kind = 'values' AND NOT was_restored
      AND id > coalesce(k.evicted_after, k.change_id) AND id <> k.id
      AND live_column = ANY (k.key_columns)
$$;

-- Refuses to restore an entry whose key columns have been converted since: those
-- conversions have to be undone first. Two conversions from one statement would
-- wait for each other, so there this converts the entry's keys instead, which it
-- can as both entries have the whole old key.
CREATE OR REPLACE FUNCTION schemaevo._check_converted_keys(k schemaevo._kept) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    other schemaevo._kept;
    siblings bigint[];
BEGIN
    FOR other IN SELECT * FROM schemaevo._converted_keys(k) ORDER BY id DESC LOOP
        IF (other.change_id < k.id AND k.live_column = ANY (other.key_columns)) IS NOT TRUE THEN
            PERFORM schemaevo._refuse_restore(
                k, format('column %I, which finds the rows, has been converted', other.live_column),
                format('Restore its values first, with schemaevo.restore(%s).', other.id));
        END IF;
        siblings := siblings || other.id;
    END LOOP;
    IF siblings IS NULL OR k.was_restored THEN
        RETURN;
    END IF;

    WITH old_rows AS (
        SELECT e.id, e.live_column, ordinal, new_value, image,
               row_number() OVER (PARTITION BY e.id, image ORDER BY ordinal) AS twin
        FROM schemaevo._kept AS e JOIN schemaevo._kept_value ON kept_id = e.id,
             jsonb_object(e.key_names || e.column_name, row_key || old_value) AS image
        WHERE e.id = ANY (siblings || k.id)),
    converted AS (
        SELECT own.ordinal, jsonb_object_agg(sibling.live_column, sibling.new_value) AS became
        FROM old_rows AS own JOIN old_rows AS sibling USING (image, twin)
        WHERE own.id = k.id AND sibling.id <> k.id GROUP BY own.ordinal)
    UPDATE schemaevo._kept_value AS v
    SET row_key = ARRAY(SELECT CASE WHEN became ? name THEN became ->> name ELSE value END
                        FROM unnest(k.key_columns, v.row_key) WITH ORDINALITY AS c (name, value, position)
                        ORDER BY position)
    FROM converted WHERE (v.kept_id, v.ordinal) = (k.id, converted.ordinal);
END
$$;

-- A form of a value's text that stays the same when composites in its type gain
-- attributes. It is only good for comparing.
CREATE OR REPLACE FUNCTION schemaevo._comparable_text(value text, type oid) RETURNS text
    LANGUAGE C STABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_comparable_text';

-- Brings an entry's converted values up to date with the attributes that their
-- type has lost since. To give a type an attribute back in its place, a user
-- drops those after it too.
CREATE OR REPLACE FUNCTION schemaevo._apply_later_reshaping(k schemaevo._kept) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    later bigint;
BEGIN
    FOR later IN
        SELECT id FROM schemaevo._kept
        WHERE (table_id, live_column) = (k.table_id, k.live_column) AND id > k.id
          AND k.is_reshaped AND is_reshaped AND NOT was_restored
        ORDER BY id
    LOOP
        UPDATE schemaevo._kept_value AS v SET new_value = next.new_value
        FROM (SELECT DISTINCT old_value, new_value FROM schemaevo._kept_value WHERE kept_id = later) AS next
        WHERE v.kept_id = k.id AND v.new_value = next.old_value;
    END LOOP;
END
$$;

-- Puts kept values back in the rows that they came from, and deletes those from
-- the vault. With "compared", only where a row still has the converted value.
CREATE OR REPLACE FUNCTION schemaevo._refill(k schemaevo._kept, relid oid, target text, compared boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    positions int[];
    columns text[];
    needed text := schemaevo._column_needed_to_match(k, relid);
    type oid := (SELECT atttypid FROM pg_attribute WHERE attrelid = relid AND attname = target);
    batch record;
BEGIN
    IF k.is_keyed AND array_position(k.key_columns, NULL) IS NOT NULL THEN
        PERFORM schemaevo._refuse_restore(k, format('key column %I, which finds the rows, has been dropped',
                                                k.key_names[array_position(k.key_columns, NULL)]),
                                      'Restore that column first.');
    ELSIF needed IS NOT NULL THEN
        PERFORM schemaevo._refuse_restore(k, format('column %I, which tells the rows apart, has been dropped', needed),
                                      'Restore that column first.');
    END IF;
    PERFORM schemaevo._check_converted_keys(k);
    PERFORM schemaevo._widen_keys(k, relid);
    PERFORM schemaevo._apply_later_reshaping(k);
    SELECT coalesce(array_agg(position::int), '{}'), coalesce(array_agg(name), '{}')
    INTO positions, columns
    FROM unnest(k.key_columns) WITH ORDINALITY AS key (name, position)
    WHERE name IS NOT NULL AND NOT (compared AND name = target);
    IF compared THEN
        columns := columns || target;
    END IF;

    -- Rows that are alike in all that is known of them are paired in order.
    FOR batch IN
        WITH scanned AS (
            SELECT s.relid, tid,
                   CASE WHEN k.is_reshaped
                        THEN trim_array(texts, 1) || schemaevo._comparable_text(texts[cardinality(texts)], type)
                        ELSE texts END AS texts
            FROM schemaevo._scan(relid, columns) AS s),
        live AS (
            SELECT s.*, row_number() OVER (PARTITION BY texts ORDER BY s.relid, tid) AS twin FROM scanned AS s),
        keyed AS (
            SELECT ordinal, old_value,
                   ARRAY(SELECT row_key[p] FROM unnest(positions) AS p)
                   || CASE WHEN k.is_reshaped THEN ARRAY[schemaevo._comparable_text(new_value, type)]
                           WHEN compared THEN ARRAY[new_value] END AS texts
            FROM schemaevo._kept_value WHERE kept_id = k.id),
        kept AS (
            SELECT *, row_number() OVER (PARTITION BY texts ORDER BY ordinal) AS twin FROM keyed)
        SELECT live.relid, array_agg(ordinal) AS ordinals,
               jsonb_agg(jsonb_build_array(tid, old_value)) AS changes
        FROM live JOIN kept USING (texts, twin) GROUP BY live.relid, ordinal / 1000
    LOOP
        PERFORM schemaevo._set_values(batch.relid, target, batch.changes);
        DELETE FROM schemaevo._kept_value WHERE kept_id = k.id AND ordinal = ANY (batch.ordinals);
    END LOOP;
END
$$;

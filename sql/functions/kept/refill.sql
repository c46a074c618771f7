-- Finding the rows that kept values came from, and putting the values back.

-- Converts an entry's keys and converted values as their columns have been widened.
-- That can change their text, as from 1.5 to 1.50. Only casts between the server's
-- own types are used, which are nobody's code.
CREATE OR REPLACE FUNCTION schemaevo._widen_keys(k schemaevo._kept, relid oid) RETURNS void
LANGUAGE plpgsql SET TimeZone = 'UTC' AS $$
DECLARE
    key record;
BEGIN
    FOR key IN
        SELECT position, old_type, format_type(atttypid, atttypmod) AS new_type
        FROM (SELECT * FROM unnest(k.key_columns, k.key_types) WITH ORDINALITY
              UNION ALL SELECT k.live_column, k.new_type, NULL) AS c (name, old_type, position)
        JOIN pg_attribute ON attrelid = relid AND attname = c.name
        WHERE old_type <> format_type(atttypid, atttypmod) AND attnum > 0
          AND (position IS NULL OR c.name IS DISTINCT FROM k.live_column)
          AND (SELECT count(*) FROM unnest(ARRAY[to_regtype(old_type)::oid, atttypid]) AS type JOIN pg_type ON oid = type
               WHERE typnamespace = 'pg_catalog'::regnamespace) = 2
    LOOP
        CONTINUE WHEN NOT schemaevo._holds_all_of(key.new_type, key.old_type);
        PERFORM schemaevo._edit_values(k.id, coalesce(key.position::text, 'new_value'),
                                       format('concat(value::%s::%s)', key.old_type, key.new_type));
        IF key.position IS NULL THEN
            UPDATE schemaevo._kept SET new_type = key.new_type WHERE id = k.id;
        ELSE
            UPDATE schemaevo._kept SET key_types[key.position] = key.new_type WHERE id = k.id;
        END IF;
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
      AND live_column = ANY (k.key_columns) AND (conversion -> 'is_restore' = 'true') IS NOT TRUE
$$;

-- Refuses to restore an entry whose key columns have been converted since: those
-- conversions have to be undone first. Two conversions from one statement would
-- wait for each other, so there this converts the entry's keys instead, which it
-- can as both entries have the whole old key.
CREATE OR REPLACE FUNCTION schemaevo._check_converted_keys(k schemaevo._kept) RETURNS void
LANGUAGE plpgsql SET enable_nestloop = off SET jit = off AS $$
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

    PERFORM schemaevo._replace_values(k.id, $sql$
        WITH old_rows AS (
            SELECT e.id, e.live_column, e.key_columns, v.*, image,
                   row_number() OVER (PARTITION BY e.id, image ORDER BY ordinal) AS twin
            FROM schemaevo._kept AS e, schemaevo._values_as_keys(e.id) AS v,
                 LATERAL (SELECT array_agg(value ORDER BY name)
                          FROM (SELECT DISTINCT * FROM unnest(e.key_names || e.column_name, row_key || old_value)
                               ) AS c (name, value)) AS i (image)
            WHERE e.id = ($1 -> 'own')::bigint OR to_jsonb(e.id) <@ ($1 -> 'siblings'))
        SELECT own.ordinal,
               ARRAY(SELECT CASE WHEN place IS NULL THEN value ELSE became[place] END
                     FROM unnest(own.key_columns, own.row_key) WITH ORDINALITY AS c (name, value, position),
                          array_position(columns, name) AS place
                     ORDER BY position),
               own.exact_value, own.new_value
        FROM old_rows AS own
        JOIN (SELECT image, twin, array_agg(live_column) AS columns, array_agg(new_value) AS became
              FROM old_rows WHERE id <> ($1 -> 'own')::bigint GROUP BY image, twin) AS sibling USING (image, twin)
        WHERE own.id = ($1 -> 'own')::bigint ORDER BY own.ordinal
    $sql$, jsonb_build_object('own', k.id, 'siblings', siblings));
END
$$;

-- _scan() for one table: the rows that are known to be newer than an origin, or the rest.
CREATE OR REPLACE FUNCTION schemaevo._scan_by_age(member oid, columns text[], origin jsonb, newer boolean,
                                                  OUT relid oid, OUT tid tid, OUT texts text[])
    RETURNS SETOF record LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_scan_by_age';

-- Notes in an entry which of its keys only newer rows have, in some locked tables.
CREATE OR REPLACE FUNCTION schemaevo._note_reused_keys_of(k schemaevo._kept, members oid[]) RETURNS void
LANGUAGE plpgsql SET enable_nestloop = off SET jit = off AS $$
DECLARE
    columns text[] := array_remove(k.key_columns, NULL);
    kept_key text := (
        SELECT string_agg(CASE place WHEN schemaevo._own_key_place(k) THEN 'new_value'
                                     ELSE format('row_key[%s]', place) END, ', ' ORDER BY place)
        FROM unnest(k.key_columns) WITH ORDINALITY AS key (name, place) WHERE name IS NOT NULL);
    live_keys text := format('SELECT texts FROM unnest(%L::oid[]) AS member,'
                             ' schemaevo._scan_by_age(member, ARRAY(SELECT jsonb_array_elements_text($1 -> 0)), $1 -> 1,',
                             members);
BEGIN
    -- Its keys say nothing about the rows until those columns are restored.
    IF columns = '{}' OR k.is_keyed AND columns <> k.key_columns OR EXISTS (SELECT FROM schemaevo._converted_keys(k))
       OR EXISTS (SELECT FROM unnest(members) AS member
                  WHERE NOT columns <@ (schemaevo._all_column_names(member) || '{tableoid}'))
    THEN
        RETURN;
    END IF;

    -- The vault is not read unless there is a newer row.
    PERFORM schemaevo._mark_replaced(k.id, format(
        'WITH newer AS MATERIALIZED (%1$s true))'
        ' SELECT ordinal FROM schemaevo._values_of(%2$s) WHERE EXISTS (TABLE newer)'
        ' AND ARRAY[%3$s] IN (TABLE newer EXCEPT %1$s false) WHERE NOT %4$L) ORDER BY ordinal',
        live_keys, k.id, kept_key, k.is_keyed), jsonb_build_array(columns, k.origin));
END
$$;

-- Call this before updating or rewriting the rows of a locked tree, after which their
-- headers no longer tell which are newer than an entry. One entry may be left out.
-- With "most_bytes", it stops before it would have read more than that.
CREATE OR REPLACE FUNCTION schemaevo._note_reused_keys(root oid, but bigint DEFAULT NULL, most_bytes bigint DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    tree text[] := ARRAY(SELECT schemaevo._tree_of(root)::text);
    k schemaevo._kept;
    members oid[];
BEGIN
    FOR k IN SELECT * FROM schemaevo._kept WHERE origin -> 'tables' ?| tree AND id IS DISTINCT FROM but ORDER BY id LOOP
        members := ARRAY(SELECT oid FROM schemaevo._tree_of(schemaevo._table_of(k)) AS own (oid) JOIN pg_class USING (oid)
                         WHERE oid::text = ANY (tree) AND relkind = 'r' AND relpersistence <> 't');
        most_bytes := most_bytes - schemaevo._value_bytes(k.id)
                      - (SELECT coalesce(sum(pg_relation_size(member)), 0) FROM unnest(members) AS member);
        EXIT WHEN most_bytes < 0;
        PERFORM schemaevo._note_reused_keys_of(k, members) WHERE members <> '{}';
    END LOOP;
END
$$;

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
        PERFORM schemaevo._replace_values(k.id, format(
            'SELECT v.ordinal, v.row_key, v.old_value, next.new_value FROM schemaevo._values_of(%s) AS v'
            ' JOIN (SELECT DISTINCT old_value, new_value FROM schemaevo._values_of(%s)) AS next'
            ' ON next.old_value = v.new_value ORDER BY v.ordinal', k.id, later));
    END LOOP;
END
$$;

-- An archived column is back in its table. The entries that found their rows by it,
-- or have its older values, can use it again. Those that its entry does not list
-- were kept by the same statement or by 0.1.0, and know it by its name. To those kept
-- since, that name meant another column.
CREATE OR REPLACE FUNCTION schemaevo._reconnect_column(k schemaevo._kept) RETURNS void
LANGUAGE sql AS $$
    UPDATE schemaevo._kept AS other
    SET key_columns = ARRAY(
            SELECT coalesce(name, CASE WHEN to_jsonb(ARRAY[other.id, position]) IN (SELECT jsonb_array_elements(k.used_by))
                                         OR old_name = k.column_name
                                            AND coalesce(other.evicted_after, other.change_id, other.id)
                                                < coalesce(k.evicted_after, k.id)
                                       THEN k.column_name END)
            FROM unnest(key_columns, key_names) WITH ORDINALITY AS key (name, old_name, position) ORDER BY position),
        live_column = coalesce(live_column, CASE
            WHEN to_jsonb(ARRAY[other.id, 0]) IN (SELECT jsonb_array_elements(k.used_by))
              OR kind = 'values' AND column_name = k.column_name AND k.origin IS NULL AND id < k.id
            THEN k.column_name END)
    WHERE table_id = k.table_id AND id <> k.id AND key_columns IS NOT NULL
$$;

-- Makes an entry's keys read as their rows do now, or refuses the restore.
CREATE OR REPLACE FUNCTION schemaevo._prepare_keys(k schemaevo._kept, relid oid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    needed text := schemaevo._column_needed_to_match(k, relid);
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
END
$$;

-- Puts kept values back in the rows that they came from, in a locked tree, and
-- deletes those from the vault. Those of a conversion go only where a row still has
-- the converted value. Call _prepare_keys() first. The other arguments are for a
-- conversion:
--
--   old_type, new_type   its types, or null for the column's present one
--   final_type           the type to give the column, or null to leave it
--   alter_sql            an ALTER TABLE to that type, up to its USING
--   cast_sql             a USING for that, if rows are then to be updated
--   may_update           false to write the values by that ALTER TABLE alone
--   expression           for the rows that have no other way back
--   settings             those of the admin who wrote that
--
-- "stranded" counts the rows with no way back; if there are any, nothing is changed.
-- "replaced" counts the values that stay kept because a newer row has their key.
CREATE OR REPLACE FUNCTION schemaevo._refill_rows(
    k schemaevo._kept, relid oid, column_name text, trusts_keys boolean,
    old_type text DEFAULT NULL, new_type text DEFAULT NULL, final_type text DEFAULT NULL, alter_sql text DEFAULT NULL,
    cast_sql text DEFAULT NULL, may_update boolean DEFAULT true, expression text DEFAULT NULL,
    settings text DEFAULT NULL, OUT stranded bigint, OUT replaced bigint, OUT rewrote boolean)
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_refill_rows';

-- Copies an archived column's values to a spare column of a locked tree, by a rewrite,
-- and leaves them in the vault too. False, with nothing copied, if one has no row.
CREATE OR REPLACE FUNCTION schemaevo._lend_values(k schemaevo._kept, relid oid, column_name text) RETURNS boolean
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_lend_values';

CREATE OR REPLACE FUNCTION schemaevo.restored_value(type anyelement, relid oid, tid tid) RETURNS anyelement
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_restored_value';
COMMENT ON FUNCTION schemaevo.restored_value IS 'part of restore(): a row''s value, in the statements that it runs as the table''s owner';

-- What a restore has left off because newer rows have the keys of that many values.
CREATE OR REPLACE FUNCTION schemaevo._left_for_newer_rows(k schemaevo._kept, replaced bigint) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT coalesce(jsonb_agg(jsonb_build_object(
        'what', replaced || ' of the values', 'count', replaced,
        'why', format('rows inserted later have their keys; they stay kept under id %s,'
                      ' and trust_keys => true gives them to those rows', k.id))), '[]')
    WHERE replaced > 0
$$;

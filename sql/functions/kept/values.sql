-- Reading and editing the values that an entry has in the vault.
--
-- Each value has an ordinal, which stays the same from when the entry's copy is
-- finished. Whatever edits values finishes it first.

-- An entry's values with ordinals in (after, upto], as text. They are in order once its copy is finished.
CREATE OR REPLACE FUNCTION schemaevo._values_of(entry bigint, after bigint DEFAULT 0,
                                                upto bigint DEFAULT 9223372036854775807)
RETURNS TABLE (ordinal bigint, row_key text[], old_value text, new_value text)
    LANGUAGE C STABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_values_of';

-- How many values an entry has in the vault, and the greatest ordinal among them, or 0.
CREATE OR REPLACE FUNCTION schemaevo._count_values(entry bigint, OUT value_count bigint, OUT last_ordinal bigint)
LANGUAGE sql STABLE AS $$
    SELECT coalesce(sum(coalesce(v.value_count, 1)), 0), coalesce(max(ordinal), 0)
    FROM schemaevo._kept_value AS v WHERE kept_id = entry
$$;

-- The least ordinal past "after" that an entry has in the vault, or null. Those of two
-- partitions can be far apart.
CREATE OR REPLACE FUNCTION schemaevo._next_ordinal(entry bigint, after bigint) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT min(ordinal) FROM schemaevo._values_of(entry, after, (
        SELECT min(ordinal) FROM schemaevo._kept_value WHERE kept_id = entry AND ordinal > after))
$$;

-- Deletes the values whose ordinals a query returns, in ascending order, and
-- counts them. The query gets "argument" as $1.
CREATE OR REPLACE FUNCTION schemaevo._delete_values(entry bigint, query text, argument jsonb DEFAULT NULL)
    RETURNS bigint LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_delete_values';

-- The same for replacing values. The query returns all the columns of _values_of().
CREATE OR REPLACE FUNCTION schemaevo._replace_values(entry bigint, query text, argument jsonb DEFAULT NULL)
    RETURNS bigint LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_replace_values';

-- The same for noting that a newer row has the values' keys.
CREATE OR REPLACE FUNCTION schemaevo._mark_replaced(entry bigint, query text, argument jsonb DEFAULT NULL)
    RETURNS bigint LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_mark_replaced';

-- The type of an entry's old values, if their text says more than the same value's does
-- in a row key, as better_written_as() in form.c has it. Otherwise null.
CREATE OR REPLACE FUNCTION schemaevo._type_with_fuller_text(k schemaevo._kept) RETURNS regtype
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE base (type) AS (
        SELECT to_regtype(k.old_type)::oid UNION ALL SELECT typbasetype FROM base JOIN pg_type ON oid = type)
    SELECT type FROM base WHERE type = ANY ('{xml, xml[], regproc, regproc[], regoper, regoper[]}'::regtype[])
$$;

-- An old value of such a type, as a row key would have it.
CREATE OR REPLACE FUNCTION schemaevo._key_text(old_value text, type regtype) RETURNS text
    LANGUAGE C STABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_key_text';

-- _values_of(), for comparing old_value with another entry's keys. exact_value is the
-- old value as it is kept.
CREATE OR REPLACE FUNCTION schemaevo._values_as_keys(entry bigint)
RETURNS TABLE (ordinal bigint, row_key text[], old_value text, new_value text, exact_value text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    type regtype := (SELECT schemaevo._type_with_fuller_text(k) FROM schemaevo._kept AS k WHERE id = entry);
BEGIN
    RETURN QUERY
    SELECT v.ordinal, v.row_key, coalesce(schemaevo._key_text(v.old_value, type), v.old_value), v.new_value, v.old_value
    FROM schemaevo._values_of(entry) AS v;
END
$$;

-- The disk space of an entry's values. A row takes about 80 bytes besides its data,
-- with its index entry. TOAST adds about 75 to each piece of 2 kB.
CREATE OR REPLACE FUNCTION schemaevo._value_bytes(entry bigint) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT coalesce(sum(80 + data + data / 2000 * 75), 0)
    FROM schemaevo._kept_value,
         LATERAL (SELECT pg_column_size(row_key)::bigint + coalesce(pg_column_size(old_value), 0)
                         + coalesce(pg_column_size(new_value), 0) + coalesce(pg_column_size(chunk), 0)) AS s (data)
    WHERE kept_id = entry
$$;

-- Sets the text at one place in each value of an entry to what an expression makes
-- of it. "place" is old_value, new_value or a subscript of row_key. The expression
-- knows the text as "value", and gets "argument" as $1. If either it or the text is
-- NULL, the text stays.
CREATE OR REPLACE FUNCTION schemaevo._edit_values(entry bigint, place text, expression text, argument jsonb DEFAULT NULL)
RETURNS bigint LANGUAGE sql AS $$
    SELECT schemaevo._replace_values(entry, format(
        'SELECT ordinal, %s, %s, %s FROM schemaevo._values_of(%s), LATERAL (SELECT %s) AS v (value),'
        ' LATERAL (SELECT CASE WHEN value IS NOT NULL THEN (%s)::text END) AS e (edited)'
        ' WHERE edited <> value ORDER BY ordinal',
        CASE WHEN n IS NULL THEN 'row_key' ELSE format('row_key[:%s] || edited || row_key[%s:]', n - 1, n + 1) END,
        CASE place WHEN 'old_value' THEN 'edited' ELSE 'old_value' END,
        CASE place WHEN 'new_value' THEN 'edited' ELSE 'new_value' END,
        entry, CASE WHEN n IS NULL THEN place ELSE format('row_key[%s]', n) END, expression), argument)
    FROM (SELECT CASE WHEN place NOT IN ('old_value', 'new_value') THEN place::int END) AS p (n)
$$;

-- Whether all of an entry's old values read as a type, unaltered. A domain's checks
-- run as the role.
CREATE OR REPLACE FUNCTION schemaevo._values_fit(k schemaevo._kept, type text, role_name name) RETURNS boolean
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_values_fit';

-- The key of a value from an inheritance tree ends in the name of its row's table.
-- This follows a rename of a table or of a schema. Names are quoted as in SQL.
CREATE OR REPLACE FUNCTION schemaevo._rename_table_in_keys(old_name text, new_name text, is_schema boolean)
RETURNS void LANGUAGE sql AS $$
    SELECT schemaevo._edit_values(
        id, cardinality(key_names)::text,
        format('CASE WHEN %s THEN ($1 ->> 1) || substr(value, length($1 ->> 0) + 1) END',
               CASE WHEN is_schema THEN $sql$starts_with(value, ($1 ->> 0) || '.')$sql$ ELSE 'value = $1 ->> 0' END),
        jsonb_build_array(old_name, new_name))
    FROM schemaevo._kept AS k
    WHERE key_names[cardinality(key_names)] = 'tableoid'
      AND (is_schema OR to_regclass(new_name) IN (SELECT schemaevo._tree_of(schemaevo._table_of(k))))
$$;

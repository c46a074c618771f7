-- Reading and editing the values that an entry has in the vault.
--
-- Each value has an ordinal, which stays the same for as long as it is kept.

-- An entry's values with ordinals in (after, upto], in order, as text.
CREATE OR REPLACE FUNCTION schemaevo._values_of(entry bigint, after bigint DEFAULT 0,
                                                upto bigint DEFAULT 9223372036854775807)
RETURNS TABLE (ordinal bigint, row_key text[], old_value text, new_value text) LANGUAGE sql STABLE STRICT AS $$
    SELECT ordinal, row_key, old_value, new_value FROM schemaevo._kept_value
    WHERE kept_id = entry AND ordinal > after AND ordinal <= upto ORDER BY ordinal
$$;

-- How many values an entry has, and the greatest ordinal among them, or 0.
CREATE OR REPLACE FUNCTION schemaevo._count_values(entry bigint, OUT value_count bigint, OUT last_ordinal bigint)
LANGUAGE sql STABLE AS $$
    SELECT count(*), coalesce(max(ordinal), 0) FROM schemaevo._kept_value WHERE kept_id = entry
$$;

-- Deletes the values whose ordinals a query returns, in ascending order, and
-- counts them. The query gets "argument" as $1.
CREATE OR REPLACE FUNCTION schemaevo._delete_values(entry bigint, query text, argument jsonb DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    deleted bigint;
BEGIN
    EXECUTE format('DELETE FROM schemaevo._kept_value WHERE kept_id = $2 AND ordinal IN (%s)', query)
    USING argument, entry;
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN deleted;
END
$$;

-- The same for replacing values. The query returns all the columns of _values_of().
CREATE OR REPLACE FUNCTION schemaevo._replace_values(entry bigint, query text, argument jsonb DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    replaced bigint;
BEGIN
    EXECUTE format('UPDATE schemaevo._kept_value AS v SET (row_key, old_value, new_value) = (q.k, q.o, q.n)'
                   ' FROM (%s) AS q (ordinal, k, o, n) WHERE (v.kept_id, v.ordinal) = ($2, q.ordinal)', query)
    USING argument, entry;
    GET DIAGNOSTICS replaced = ROW_COUNT;
    RETURN replaced;
END
$$;

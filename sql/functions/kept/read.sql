-- Reading the rows of any kind of entry.

-- What to read a kept text as, for JSON. Only the server's own types qualify:
-- any other may have gone, or have a cast that is somebody's code. Nor do those
-- whose input is internal, or depends on the catalog, the locale or the build.
CREATE OR REPLACE FUNCTION schemaevo._json_type(type_name text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        WITH RECURSIVE base AS (
            SELECT * FROM pg_type WHERE oid = to_regtype(type_name)
            UNION ALL
            SELECT t.* FROM base JOIN pg_type AS t ON t.oid = base.typbasetype)
        SELECT coalesce((
            SELECT CASE WHEN base.typnamespace = 'pg_catalog'::regnamespace AND element.typtype <> 'c'
                             AND element.oid <> ALL ('{regclass, regcollation, regconfig, regdictionary, regnamespace,
                                                       regoper, regoperator, regproc, regprocedure, regrole, regtype,
                                                       aclitem, money, xml, pg_node_tree, pg_ndistinct, pg_dependencies,
                                                       pg_mcv_list, pg_brin_bloom_summary,
                                                       pg_brin_minmax_multi_summary}'::regtype[])
                        THEN format_type(base.oid, -1)
                        WHEN base.typcategory = 'A' AND base.typdelim = ',' THEN 'text[]' END
            FROM base JOIN pg_type AS element
                        ON element.oid = CASE base.typcategory WHEN 'A' THEN base.typelem ELSE base.oid END
            WHERE base.typbasetype = 0), 'text'));
END
$$;

-- A value from the vault as an object with these members. A place is a position in
-- the row key, 0 for the old value or -1 for the new one. Each is read as its type,
-- which _json_type() must have returned. The first three arguments are constants.
CREATE OR REPLACE FUNCTION schemaevo._json_of_value(names text[], types regtype[], places int[],
                                                    row_key text[], old_value text, new_value text)
    RETURNS jsonb LANGUAGE C STABLE AS 'MODULE_PATHNAME', 'schemaevo_json_of_value';

-- The same for the rows of a table and its descendants. With a "required" column,
-- only for those that have a value in it.
CREATE OR REPLACE FUNCTION schemaevo._scan_json(root oid, names text[], types regtype[], columns text[], required text,
                                                OUT relid oid, OUT tid tid, OUT kept_row jsonb)
    RETURNS SETOF record LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_scan_json';

-- The text of a column in a row that _scan_json() has returned.
CREATE OR REPLACE FUNCTION schemaevo._text_at(relid oid, tid tid, column_name text) RETURNS text
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_text_at';

-- One thing that each row of an entry has.
CREATE TYPE schemaevo._field AS (
    name text,  -- as kept_rows() has it
    is_shown boolean,  -- by kept_rows()
    is_value boolean,  -- it is what the entry keeps, and not what finds the row
    type text,
    relid oid,  -- the table to read it from, or else
    place int,  -- where it is in the vault; see _json_of_value()
    present_name text,  -- of the column that it came from; null if that has been dropped
    kept_name text  -- that column's name when the entry was made
);

-- The position in an entry's row key of the column that it keeps the old values of,
-- if that is in the key.
CREATE OR REPLACE FUNCTION schemaevo._own_key_place(k schemaevo._kept) RETURNS int
LANGUAGE sql IMMUTABLE AS $$
    SELECT array_position(k.key_names, k.column_name) WHERE k.kind = 'values' AND k.evicted_after IS NULL
$$;

-- An entry's fields. An archived table has them once for each of its partitions.
CREATE OR REPLACE FUNCTION schemaevo._fields_of(k schemaevo._kept) RETURNS SETOF schemaevo._field
LANGUAGE plpgsql STABLE AS $$
DECLARE
    root oid := schemaevo._table_of(k);
    key text[] := schemaevo._key_of(root);
    own_place int := schemaevo._own_key_place(k);
BEGIN
    IF k.kind = 'table' THEN
        RETURN QUERY
        SELECT name, true, true, format_type(atttypid, atttypmod), attrelid, NULL::int, name, name
        FROM schemaevo._vault_tables(k) AS vault JOIN pg_attribute ON attrelid = vault,
             concat(attname) AS name
        WHERE attnum > 0 AND NOT attisdropped;
    ELSIF k.retired_as IS NOT NULL THEN
        -- A newer column may have taken the kept one's name.
        RETURN QUERY
        SELECT CASE WHEN is_kept THEN k.column_name WHEN name = k.column_name THEN 'live ' || name ELSE name END,
               is_kept OR name = ANY (key) OR (key = '{}' AND NOT schemaevo._is_retired(root, attnum)),
               is_kept, format_type(atttypid, atttypmod), root, NULL::int,
               name, CASE WHEN is_kept THEN k.column_name ELSE name END
        FROM pg_attribute, concat(attname) AS name, texteq(name, k.retired_as) AS is_kept
        WHERE attrelid = root AND attnum > 0 AND NOT attisdropped;
    ELSE
        RETURN QUERY
        SELECT CASE kept_name WHEN k.column_name THEN 'live ' || kept_name ELSE kept_name END,
               true, false, type, NULL::oid, place::int, present_name, kept_name
        FROM unnest(k.key_names, k.key_columns, k.key_types) WITH ORDINALITY
             AS c (kept_name, present_name, type, place)
        WHERE place IS DISTINCT FROM own_place
        UNION ALL
        SELECT k.column_name, true, true, k.old_type, NULL, 0, k.live_column, k.column_name
        UNION ALL
        -- A converted key no longer finds its row without what it became.
        SELECT 'live ' || k.column_name, own_place IS NOT NULL AND NOT k.was_restored, false,
               k.new_type, NULL, -1, k.live_column, k.column_name
        WHERE k.kind = 'values' AND k.evicted_after IS NULL;
    END IF;
END
$$;

-- An expression for a row of _values_of(), as an object with these members.
CREATE OR REPLACE FUNCTION schemaevo._value_json_sql(names text[], types text[], places int[]) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('schemaevo._json_of_value(%L, %L, %L, row_key, old_value, new_value)', names,
                  ARRAY(SELECT schemaevo._json_type(type) FROM unnest(types) AS type), places)
$$;

-- A query for an entry's rows, as (relid, tid, ordinal, kept_row, kept_text). A row is
-- known by the first two, or in the vault by the third. kept_row has the named fields,
-- or with null those that are shown. kept_text is the field "text_of", if any.
CREATE OR REPLACE FUNCTION schemaevo._rows_sql(k schemaevo._kept, names text[], text_of text DEFAULT NULL)
RETURNS text LANGUAGE sql STABLE AS $$
    WITH field AS (
        SELECT * FROM schemaevo._fields_of(k)),
    source AS (
        SELECT relid, position, coalesce(wanted.names, '{}') AS names, coalesce(wanted.types, '{}') AS types,
               coalesce(wanted.places, '{}') AS places, coalesce(wanted.columns, '{}') AS columns,
               whole.place AS text_place, whole.present_name AS text_column
        FROM unnest(CASE WHEN k.kind = 'table' THEN ARRAY(SELECT schemaevo._vault_tables(k))
                         WHEN k.retired_as IS NOT NULL THEN ARRAY[schemaevo._table_of(k)]
                         ELSE '{0}' END::oid[]) WITH ORDINALITY AS s (relid, position)
        LEFT JOIN (SELECT coalesce(relid, 0) AS relid, array_agg(name) AS names, array_agg(type) AS types,
                          array_agg(place) AS places, array_agg(present_name) AS columns
                   FROM field WHERE coalesce(name = ANY (_rows_sql.names), is_shown)
                   GROUP BY 1) AS wanted USING (relid)
        LEFT JOIN (SELECT coalesce(relid, 0) AS relid, place, present_name
                   FROM field WHERE name = text_of) AS whole USING (relid))
    SELECT format('SELECT * FROM (%s) AS kept (relid, tid, ordinal, kept_row, kept_text)', coalesce(string_agg(
               CASE relid
               WHEN 0 THEN format(
                   'SELECT NULL::oid, NULL::tid, ordinal, %s, %s FROM schemaevo._values_of(%s)',
                   schemaevo._value_json_sql(source.names, types, places),
                   CASE text_place WHEN 0 THEN 'old_value' WHEN -1 THEN 'new_value'
                                   ELSE format('row_key[%L]', text_place) END, k.id)
               ELSE format(
                   'SELECT relid, tid, NULL::bigint, kept_row, schemaevo._text_at(relid, tid, %L)'
                   ' FROM schemaevo._scan_json(%s, %L, %L, %L, %L)',
                   text_column, relid, source.names,
                   ARRAY(SELECT schemaevo._json_type(type) FROM unnest(types) AS type), columns, k.retired_as) END,
               ' UNION ALL ' ORDER BY position),
               'SELECT NULL::oid, NULL::tid, NULL::bigint, NULL::jsonb, NULL::text WHERE false'))
    FROM source
$$;

-- Raises an error unless an entry's rows show all of these fields.
CREATE OR REPLACE FUNCTION schemaevo._require_fields(k schemaevo._kept, wanted text[]) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    shown text[] := ARRAY(SELECT name FROM schemaevo._fields_of(k) WITH ORDINALITY
                          WHERE is_shown GROUP BY name ORDER BY min(ordinality));
    missing text := (SELECT min(name) FROM unnest(wanted) AS name WHERE name <> ALL (shown));
BEGIN
    -- A partitioned table without partitions has neither rows nor fields.
    IF missing IS NOT NULL AND k.relations IS DISTINCT FROM '[]' THEN
        RAISE EXCEPTION 'the kept rows of % have no "%"', schemaevo._describe_entry(k), missing
            USING ERRCODE = 'undefined_column', DETAIL = format('They have: %s.', array_to_string(shown, ', '));
    END IF;
END
$$;

-- Checks a caller's match against an entry's fields. Returns it with its times
-- written as the rows show them, so that an instant matches in any time zone.
CREATE OR REPLACE FUNCTION schemaevo._checked_match(k schemaevo._kept, match jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    zoned record;
    shown jsonb;
BEGIN
    IF jsonb_typeof(match) IS DISTINCT FROM 'object' THEN
        RAISE EXCEPTION 'match must be a JSON object, such as {"id": 7}' USING ERRCODE = 'invalid_parameter_value';
    END IF;
    PERFORM schemaevo._require_fields(k, ARRAY(SELECT jsonb_object_keys(match)));
    FOR zoned IN
        SELECT DISTINCT name, json_type FROM schemaevo._fields_of(k), schemaevo._json_type(type) AS json_type
        WHERE match -> name <> 'null'
          AND json_type::regtype = ANY ('{timestamptz, timestamptz[], tstzrange, tstzrange[],
                                          tstzmultirange, tstzmultirange[]}'::regtype[])
    LOOP
        EXECUTE format('SELECT to_jsonb(v) FROM jsonb_to_record($1) AS r (v %s)', zoned.json_type)
        INTO shown USING jsonb_build_object('v', match -> zoned.name);
        match := match || jsonb_build_object(zoned.name, shown);
    END LOOP;
    RETURN match;
END
$$;

-- The body of kept_rows().
CREATE OR REPLACE FUNCTION schemaevo._kept_rows(entry bigint) RETURNS SETOF jsonb
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY EXECUTE format('SELECT kept_row FROM (%s) AS kept',
                                schemaevo._rows_sql(schemaevo._entry(schemaevo._in_scope(entry)), NULL));
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.kept_rows(kept_id bigint)
    RETURNS SETOF jsonb LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_any_admin';
COMMENT ON FUNCTION schemaevo.kept_rows IS 'a kept table''s rows, or a kept column''s values with their keys';

-- The body of kept_text().
CREATE OR REPLACE FUNCTION schemaevo._kept_text(entry bigint, column_name text, match jsonb) RETURNS SETOF text
LANGUAGE plpgsql AS $$
DECLARE
    k schemaevo._kept := schemaevo._entry(schemaevo._in_scope(entry));
BEGIN
    PERFORM schemaevo._require('column_name', column_name), schemaevo._require_fields(k, ARRAY[column_name]);
    match := schemaevo._checked_match(k, match);
    RETURN QUERY EXECUTE format('SELECT kept_text FROM (%s) AS kept WHERE kept_row @> $1',
                                schemaevo._rows_sql(k, ARRAY(SELECT jsonb_object_keys(match)), column_name))
                 USING match;
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.kept_text(kept_id bigint, column_name text, match jsonb DEFAULT '{}')
    RETURNS SETOF text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_any_admin';
COMMENT ON FUNCTION schemaevo.kept_text IS
    'one column, as text, of those kept_rows() that contain the match; for a value that jsonb cannot hold';

-- What the suites share. They work in schema "s", and an admin's part is done
-- by the definer functions here.
SET search_path = s, public;

CREATE FUNCTION public.as_admin(statement text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER AS 'BEGIN EXECUTE statement; END';

CREATE PROCEDURE public.start_afresh() LANGUAGE sql SECURITY DEFINER AS $$
    SELECT schemaevo.reset_policy('drop_column');
    SELECT as_admin('SET schemaevo.mode = off; DROP SCHEMA IF EXISTS s, s2 CASCADE; RESET schemaevo.mode');
    SELECT schemaevo.purge(id, 'tidying') FROM schemaevo.kept;
    SELECT as_admin(format('CREATE SCHEMA s AUTHORIZATION %I', current_database()));
$$;

CREATE PROCEDURE public.drop_columns_by(action text) LANGUAGE sql SECURITY DEFINER
AS $$ SELECT schemaevo.set_policy('drop_column', action) $$;

CREATE FUNCTION public.kept_id(name text, col text DEFAULT NULL) RETURNS bigint
LANGUAGE sql SECURITY DEFINER AS $$
    SELECT max(id) FROM schemaevo.kept
    WHERE table_name = 's.' || name AND column_name IS NOT DISTINCT FROM col
$$;

CREATE FUNCTION public.keeps(name text, col text, expected jsonb, description text) RETURNS text
LANGUAGE sql SECURITY DEFINER AS $$
    SELECT is((SELECT coalesce(jsonb_agg(r ORDER BY r -> 'id', r), '[]')
               FROM schemaevo.kept_rows(kept_id(name, col)) AS r), expected, description)
$$;

CREATE FUNCTION public.restore(name text, col text DEFAULT NULL) RETURNS text
LANGUAGE sql SECURITY DEFINER AS $$ SELECT schemaevo.restore(kept_id(name, col)) $$;

CREATE FUNCTION public.purge(name text, col text DEFAULT NULL) RETURNS text
LANGUAGE sql SECURITY DEFINER AS $$ SELECT schemaevo.purge(kept_id(name, col), 'unwanted') $$;

CREATE FUNCTION public.erase(name text, col text, match jsonb) RETURNS bigint
LANGUAGE sql SECURITY DEFINER AS $$ SELECT schemaevo.erase(kept_id(name, col), match, 'asked') $$;

CREATE FUNCTION public.restores(name text, col text DEFAULT NULL) RETURNS text
LANGUAGE sql AS $$
    SELECT is(restore(name, col), 'restored ' || coalesce('column ' || col || ' of ', '') || 'table s.' || name,
              concat_ws('.', name, col) || ' is restored with nothing left off')
$$;

CREATE FUNCTION public.columns_of(relation regclass) RETURNS text LANGUAGE sql AS $$
    SELECT string_agg(regexp_replace(attname, '_\d+$', ''), ' ' ORDER BY attnum) FROM pg_attribute
    WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped
$$;

CREATE FUNCTION public.rows_of(relation regclass) RETURNS SETOF jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY EXECUTE format('SELECT to_jsonb(r.*) FROM ONLY %s AS r', relation);
END
$$;

-- A line for each fact about the schemas: definitions, rights, comments and rows.
CREATE FUNCTION public.facts() RETURNS SETOF text LANGUAGE sql SECURITY DEFINER AS $$
    WITH rel AS (SELECT *, oid::regclass AS name FROM pg_class
                 WHERE relnamespace IN (to_regnamespace('s'), to_regnamespace('s2')))
    SELECT (name, relkind, relowner::regrole, coalesce(relacl, acldefault('r', relowner)), reloptions,
            relpersistence, relrowsecurity, relforcerowsecurity, relreplident, reloftype::regtype,
            obj_description(oid, 'pg_class'), pg_get_viewdef(oid), pg_get_partkeydef(oid),
            pg_get_expr(relpartbound, oid),
            ARRAY(SELECT inhparent::regclass FROM pg_inherits WHERE inhrelid = oid))::text
    FROM rel
    UNION ALL
    SELECT (name, attname, format_type(atttypid, atttypmod), attcollation::regcollation, attnotnull,
            attidentity, attgenerated, attstorage, attstattarget, attislocal, attinhcount, attacl,
            col_description(attrelid, attnum), pg_get_expr(adbin, adrelid))::text
    FROM rel JOIN pg_attribute ON attrelid = rel.oid AND attnum > 0 AND NOT attisdropped
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) WHERE relkind NOT IN ('i', 'I')
    UNION ALL
    SELECT (pg_get_indexdef(oid), indisvalid, indisclustered, indisreplident,
            ARRAY(SELECT attstattarget FROM pg_attribute WHERE attrelid = oid ORDER BY attnum))::text
    FROM rel JOIN pg_index ON indexrelid = oid
    UNION ALL
    SELECT (name, conname, pg_get_constraintdef(k.oid), conislocal, coninhcount,
            obj_description(k.oid, 'pg_constraint'))::text
    FROM rel JOIN pg_constraint AS k ON conrelid = rel.oid
    UNION ALL
    SELECT (pg_get_triggerdef(t.oid), tgenabled)::text
    FROM rel JOIN pg_trigger AS t ON tgrelid = rel.oid AND NOT tgisinternal
    UNION ALL SELECT p::text FROM pg_policies AS p
    UNION ALL SELECT (pubname, tablename, rowfilter)::text FROM pg_publication_tables
    UNION ALL SELECT r::text FROM pg_rules AS r WHERE schemaname = 's'
    UNION ALL SELECT s::text FROM pg_sequences AS s WHERE schemaname IN ('s', 's2')
    UNION ALL SELECT (stxname, stxkind, ARRAY(SELECT attname FROM pg_attribute
                                              WHERE attrelid = stxrelid AND attnum = ANY (stxkeys) ORDER BY 1))::text
    FROM pg_statistic_ext
    UNION ALL SELECT (nspname, coalesce(nspacl, acldefault('n', nspowner)))::text FROM pg_namespace
    UNION ALL SELECT (name, rows_of(name))::text FROM rel WHERE relkind IN ('r', 'm')
$$;

CREATE FUNCTION public.vault_is_bare() RETURNS text LANGUAGE sql AS $f$
    SELECT is_empty($$
        SELECT pg_describe_object(classid, objid, objsubid) FROM pg_depend JOIN pg_class AS c ON c.oid = refobjid
        WHERE refclassid = c.tableoid AND relnamespace = 'schemaevo_vault'::regnamespace AND deptype <> 'i'
          AND objid NOT IN (SELECT oid FROM pg_constraint WHERE contype = 'n')$$,
        'tables in the vault have no index, check, default, trigger or the like')
$f$;

CREATE TABLE public.remembered (fact text);

CREATE PROCEDURE public.remember() LANGUAGE sql SECURITY DEFINER AS $$
    DELETE FROM remembered;
    INSERT INTO remembered SELECT facts();
$$;

CREATE FUNCTION public.is_as_remembered(description text) RETURNS text LANGUAGE sql SECURITY DEFINER
AS $$ SELECT bag_eq('SELECT facts()', 'TABLE remembered', description) $$;

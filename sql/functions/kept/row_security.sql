-- Withholds access to a table while one of its policies has not come back.
--
-- A placeholder takes the missing policy's place: a policy of the same kind, for
-- the same command and roles, that no row passes. It holds back the roles that
-- need no grant from the restore, such as the owner under FORCE ROW LEVEL
-- SECURITY. And no grant is restored on a table that has a placeholder, or on
-- anything that reads such a table.

-- The "name", "schema", "table", "command", "is_permissive" and "roles" in a
-- CREATE POLICY statement.
CREATE OR REPLACE FUNCTION schemaevo._policy_in(statement text) RETURNS jsonb
    LANGUAGE C IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_policy_in';

-- Whether a step creates a policy.
CREATE OR REPLACE FUNCTION schemaevo._is_policy(step jsonb) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN coalesce(step ->> 'sql' ^@ 'CREATE POLICY ', false);

-- Whether a step takes access away, so that a restore cannot go on without it.
CREATE OR REPLACE FUNCTION schemaevo._limits_access(step jsonb) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN step ->> 'step' = 'reset_grants'
           OR step @> '{"step": "run_sql", "stage": "parents"}' AND step ->> 'sql' LIKE '% ROW LEVEL SECURITY';

-- The name of the placeholder for a policy's step.
CREATE OR REPLACE FUNCTION schemaevo._placeholder_name(step jsonb) RETURNS name
    LANGUAGE sql STABLE
    RETURN 'schemaevo_withheld_' || left(encode(sha256(convert_to(step ->> 'id', 'UTF8')), 'hex'), 12);

-- The live table that a step means by a name. One that is not in its "uses", or has
-- lost its id, is known only by that name.
CREATE OR REPLACE FUNCTION schemaevo._table_meant(step jsonb, schema text, name text) RETURNS regclass
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN EXISTS (SELECT FROM schemaevo._table WHERE id = (use ->> 'table_id')::bigint)
                THEN schemaevo._live_table(use) ELSE to_regclass(format('%I.%I', schema, name)) END
    FROM schemaevo._use_named(step, schema, name) AS use
$$;

-- The live table of a policy's step, or null.
CREATE OR REPLACE FUNCTION schemaevo._table_of_policy(step jsonb) RETURNS regclass
LANGUAGE sql STABLE AS $$
    SELECT schemaevo._table_meant(step, policy ->> 'schema', policy ->> 'table')
    FROM schemaevo._policy_in(step ->> 'sql') AS policy
$$;

-- The live tables that an entry's rows or values are in.
CREATE OR REPLACE FUNCTION schemaevo._tables_restored(entry bigint) RETURNS SETOF oid
LANGUAGE sql STABLE AS $$
    SELECT schemaevo._tree_of(schemaevo._table_of(k)) FROM schemaevo._kept AS k WHERE id = entry
    UNION
    SELECT to_regclass(format('%I.%I', r.schema, r.name))
    FROM schemaevo._kept, jsonb_to_recordset(relations) AS r (schema text, name text) WHERE id = entry
$$;

-- The steps for policies in the recipes of all entries but one.
CREATE OR REPLACE FUNCTION schemaevo._policies_kept_elsewhere(entry bigint)
RETURNS TABLE (kept_id bigint, kept_step jsonb) LANGUAGE sql STABLE AS $$
    SELECT id, step FROM schemaevo._kept, jsonb_array_elements(schemaevo._upgrade_recipe(recipe) -> 'steps') AS step
    WHERE id <> entry AND schemaevo._is_policy(step)
$$;

-- Whether the table of a policy's step has a policy of that name.
CREATE OR REPLACE FUNCTION schemaevo._policy_exists(step jsonb) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM pg_policy WHERE polrelid = schemaevo._table_of_policy(step)
                                           AND polname = schemaevo._policy_in(step ->> 'sql') ->> 'name')
$$;

-- An archived table's steps, and those for its restrictive policies that another
-- drop had taken before, as DROP TABLE ... CASCADE does with a policy that reads
-- the table. A policy that has been made again under its name is not missed.
CREATE OR REPLACE FUNCTION schemaevo._with_earlier_policies(entry bigint, steps jsonb) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    WITH own AS MATERIALIZED (
        SELECT schemaevo._policy_in(step ->> 'sql') ->> 'name' AS name, schemaevo._table_of_policy(step) AS relid
        FROM jsonb_array_elements(steps) AS step WHERE schemaevo._is_policy(step)),
    earlier AS MATERIALIZED (
        SELECT DISTINCT ON (step ->> 'id') step, schemaevo._table_of_policy(step) AS relid,
               schemaevo._policy_in(step ->> 'sql') AS policy
        FROM schemaevo._policies_kept_elsewhere(entry) AS p (kept_id, step))
    SELECT jsonb_path_query_array(steps, '$[*] ? (@.stage != "refresh")')
           || coalesce(jsonb_agg(step), '[]') || jsonb_path_query_array(steps, '$[*] ? (@.stage == "refresh")')
    FROM earlier
    WHERE NOT (policy -> 'is_permissive')::boolean AND relid IN (SELECT schemaevo._tables_restored(entry))
      AND (policy ->> 'name', relid) NOT IN (SELECT name, relid FROM own WHERE relid IS NOT NULL)
$$;

-- Creates the placeholder for a policy's step, if the entry's data is in its table.
-- Any other table is left as the drop left it, and so is one whose owner has made
-- another policy of that name.
CREATE OR REPLACE FUNCTION schemaevo._add_placeholder(entry bigint, step jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    policy jsonb := schemaevo._policy_in(step ->> 'sql');
    relid regclass := schemaevo._table_of_policy(step);
    name name := schemaevo._placeholder_name(step);
BEGIN
    IF (relid IN (SELECT schemaevo._tables_restored(entry))) IS NOT TRUE OR schemaevo._policy_exists(step)
       OR EXISTS (SELECT FROM pg_policy WHERE (polrelid, polname) = (relid, name)) THEN
        RETURN;
    END IF;
    PERFORM schemaevo._run_as_owner(schemaevo._owner_of(relid), format(
        'CREATE POLICY %I ON %s AS %s FOR %s TO %s %s (false)', name, relid,
        CASE WHEN (policy -> 'is_permissive')::boolean THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END, policy ->> 'command',
        -- A role that is missing may have been renamed.
        (SELECT CASE WHEN every(to_regrole(quote_ident(role)) IS NOT NULL) AND schemaevo._renamed_role(step) IS NULL
                     THEN string_agg(quote_ident(role), ', ') ELSE 'PUBLIC' END
         FROM jsonb_array_elements_text(policy -> 'roles') AS role),
        CASE policy ->> 'command' WHEN 'insert' THEN 'WITH CHECK' ELSE 'USING' END));
    PERFORM schemaevo._run_as_owner(schemaevo._owner_of(relid), format(
        'COMMENT ON POLICY %I ON %s IS %L', name, relid,
        format('stands for policy %I, which schemaevo.restore could not bring back', policy ->> 'name')));
END
$$;

-- The statement that drops the placeholder for a policy's step. Null if it has none.
CREATE OR REPLACE FUNCTION schemaevo._drop_placeholder_sql(step jsonb) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('DROP POLICY %I ON %s', polname, polrelid::regclass) FROM pg_policy
    WHERE (polrelid, polname) = (schemaevo._table_of_policy(step), schemaevo._placeholder_name(step))
$$;

-- The tables to withhold during a replay of some steps, as an object with their
-- OIDs as keys. Each value has "why", and "awaits" if an entry will bring the
-- policy back. "missing" has those of the steps' own policies that won't be run.
CREATE OR REPLACE FUNCTION schemaevo._withheld_tables(entry bigint, steps jsonb, missing jsonb[]) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT coalesce(jsonb_object_agg(relid, jsonb_build_object('awaits', awaits, 'why', CASE
               WHEN awaits IS NULL THEN format('withheld, since %s is left off', what)
               ELSE format('withheld until %s comes back with what is kept under id %s', what, awaits) END)), '{}')
    FROM (SELECT DISTINCT ON (relid) * FROM (
              SELECT schemaevo._table_of_policy(step)::oid, step ->> 'what', (step ->> 'awaits')::bigint
              FROM unnest(missing) AS step
              UNION ALL
              SELECT polrelid, coalesce(step ->> 'what', format('the policy that %I on table %s stands for',
                                                                polname, polrelid::regclass)), kept_id
              FROM pg_policy
              LEFT JOIN LATERAL (SELECT * FROM schemaevo._policies_kept_elsewhere(entry) AS p (kept_id, step)
                                 WHERE schemaevo._placeholder_name(step) = polname LIMIT 1) AS holder ON true
              WHERE polname ^@ 'schemaevo_withheld_'
                AND polname NOT IN (SELECT schemaevo._placeholder_name(own) FROM jsonb_array_elements(steps) AS own
                                    WHERE schemaevo._is_policy(own))) AS p (relid, what, awaits)
          WHERE relid IS NOT NULL ORDER BY relid, awaits NULLS FIRST) AS first
$$;

-- A grant step that can wait in another entry's recipe. An archived table's own
-- steps have no "uses", and another view could take a view's name.
CREATE OR REPLACE FUNCTION schemaevo._pin_grant(step jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    g record := schemaevo._grant_in(step);
    relid oid;
BEGIN
    IF g.object_type = 'ROUTINE' OR g.use IS NOT NULL OR step ? 'query' THEN
        RETURN step;
    END IF;
    relid := to_regclass(g.object);
    IF step ? 'uses' THEN
        RETURN step || jsonb_strip_nulls(jsonb_build_object('query', pg_get_viewdef(relid)));
    END IF;
    RETURN step || jsonb_build_object('uses', jsonb_build_array(schemaevo._use_of(
        relid, coalesce((SELECT attnum FROM pg_attribute WHERE (attrelid, attname) = (relid, g.column_name)), 0), false)));
END
$$;

-- The member of "withheld" that keeps a step from running, or null. That concerns
-- grants, other than to an object's owner, and the filling of materialized views.
CREATE OR REPLACE FUNCTION schemaevo._withholding(step jsonb, withheld jsonb) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT reason
    FROM (SELECT schemaevo._table_meant(step, u.schema, u.name)
          FROM jsonb_to_recordset(step -> 'uses') AS u (schema text, name text)
          UNION ALL
          SELECT to_regclass((schemaevo._grant_in(step)).object)
          WHERE NOT step ? 'uses' AND step ->> 'on' ^@ 'TABLE ') AS t (relid),
         jsonb_extract_path(withheld, relid::oid::text) AS reason
    WHERE reason IS NOT NULL
      AND (step ->> 'stage' = 'refresh' OR step ->> 'step' = 'grant' AND step -> 'grantee' <> step -> 'role')
    ORDER BY reason ->> 'awaits' NULLS FIRST LIMIT 1
$$;

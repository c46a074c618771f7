-- Withholds access to a table while one of its policies has not come back.
--
-- A placeholder takes the missing policy's place: a policy of the same kind, for
-- the same command and roles, that no row passes. It holds back the roles that
-- need no grant from the restore, such as the owner under FORCE ROW LEVEL
-- SECURITY. And no grant is restored on a table that has a placeholder, or on
-- anything that reads such a table.
--
-- A live table that gets no data back gets no placeholder either, and so stays as
-- open to its users as the drop left it. While it lacks a restrictive policy, its
-- permissive ones are withheld like grants.

-- The "name", "schema", "table", "command", "is_permissive" and "roles" in a
-- CREATE POLICY statement.
CREATE OR REPLACE FUNCTION schemaevo._policy_in(statement text) RETURNS jsonb
    LANGUAGE C IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_policy_in';

-- Whether a step creates a policy.
CREATE OR REPLACE FUNCTION schemaevo._is_policy(step jsonb) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN coalesce(step ->> 'sql' ^@ 'CREATE POLICY ', false);

-- Whether a step creates a policy that lets rows through.
CREATE OR REPLACE FUNCTION schemaevo._is_permissive(step jsonb) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN CASE WHEN schemaevo._is_policy(step) THEN (schemaevo._policy_in(step ->> 'sql') -> 'is_permissive')::boolean
                ELSE false END;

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

-- The steps for the restrictive policies that live tables lack, and that other
-- entries keep. One is not missed if a policy of its name is there, or among "steps".
CREATE OR REPLACE FUNCTION schemaevo._restrictions_kept_elsewhere(entry bigint, steps jsonb)
RETURNS TABLE (kept_id bigint, kept_step jsonb, relid oid) LANGUAGE sql STABLE AS $$
    WITH own AS MATERIALIZED (
        SELECT schemaevo._policy_in(step ->> 'sql') ->> 'name' AS name, schemaevo._table_of_policy(step) AS relid
        FROM jsonb_array_elements(steps) AS step WHERE schemaevo._is_policy(step)),
    other AS MATERIALIZED (
        SELECT DISTINCT ON (step ->> 'id') kept_id, step, schemaevo._table_of_policy(step)::oid AS relid
        FROM schemaevo._policies_kept_elsewhere(entry) AS p (kept_id, step)
        WHERE NOT schemaevo._is_permissive(step) ORDER BY step ->> 'id', kept_id DESC)
    SELECT * FROM other
    WHERE relid IS NOT NULL AND NOT schemaevo._policy_exists(step)
      AND (schemaevo._policy_in(step ->> 'sql') ->> 'name', relid) NOT IN (SELECT * FROM own WHERE relid IS NOT NULL)
$$;

-- An archived table's steps, and those for its restrictive policies that another
-- drop had taken before, as DROP TABLE ... CASCADE does with a policy that reads
-- the table.
CREATE OR REPLACE FUNCTION schemaevo._with_earlier_policies(entry bigint, steps jsonb) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_path_query_array(steps, '$[*] ? (@.stage != "refresh")')
           || coalesce(jsonb_agg(kept_step), '[]') || jsonb_path_query_array(steps, '$[*] ? (@.stage == "refresh")')
    FROM schemaevo._restrictions_kept_elsewhere(entry, steps)
    WHERE relid IN (SELECT schemaevo._tables_restored(entry))
$$;

-- Whether one entry was made after another, or in the same transaction.
CREATE OR REPLACE FUNCTION schemaevo._is_kept_since(entry bigint, other bigint) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT entry > other OR count(*) = 2 AND count(DISTINCT transaction_id::text) = 1
    FROM schemaevo._kept AS k JOIN schemaevo._change AS c ON c.id = k.change_id WHERE k.id IN (entry, other)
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
        -- Nothing says who was bound by a role that cannot be found.
        (SELECT CASE WHEN every(rolname IS NOT NULL) THEN string_agg(quote_ident(rolname), ', ') ELSE 'PUBLIC' END
         FROM jsonb_array_elements_text(policy -> 'roles') AS role
         LEFT JOIN pg_roles ON oid = coalesce(schemaevo._noted_role(step, role), to_regrole(quote_ident(role)))),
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
-- OIDs as keys. Each value has "why", "awaits" if an entry will bring the policy
-- back, and "is_unrestricted" if a restrictive policy has no placeholder.
--
-- "missing" has those of the steps' own policies that won't be run. Another entry's
-- policy counts if it has a placeholder, or was still there when this entry was made.
-- So does one that restricted a permissive policy among the steps, and has gone for good.
CREATE OR REPLACE FUNCTION schemaevo._withheld_tables(entry bigint, steps jsonb, missing jsonb[]) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    WITH own AS MATERIALIZED (
        SELECT step, schemaevo._table_of_policy(step)::oid AS relid
        FROM jsonb_array_elements(steps) AS step WHERE schemaevo._is_policy(step)),
    elsewhere AS (
        SELECT * FROM schemaevo._restrictions_kept_elsewhere(entry, steps)
        WHERE schemaevo._is_kept_since(kept_id, entry)),
    gone (relid, name) AS (
        SELECT relid, name FROM own, jsonb_array_elements_text(step -> 'restricted_by') AS name WHERE relid IS NOT NULL
        EXCEPT SELECT polrelid, polname FROM pg_policy
        EXCEPT SELECT relid, schemaevo._policy_in(step ->> 'sql') ->> 'name' FROM own
        EXCEPT SELECT relid, schemaevo._policy_in(kept_step ->> 'sql') ->> 'name' FROM elsewhere),
    lacked (relid, what, awaits, is_unrestricted) AS (
        SELECT relid::oid, step ->> 'what', (step ->> 'awaits')::bigint,
               NOT schemaevo._is_permissive(step) AND NOT schemaevo._policy_exists(step)
               AND (relid IN (SELECT schemaevo._tables_restored(entry))) IS NOT TRUE
               AND schemaevo._drop_placeholder_sql(step) IS NULL
        FROM unnest(missing) AS step, schemaevo._table_of_policy(step) AS relid WHERE relid IS NOT NULL
        UNION ALL
        SELECT relid, kept_step ->> 'what', kept_id, schemaevo._drop_placeholder_sql(kept_step) IS NULL FROM elsewhere
        UNION ALL
        SELECT relid, format('policy %I on table %s', name, relid::regclass), NULL, true FROM gone
        UNION ALL
        SELECT polrelid, coalesce(step ->> 'what', format('the policy that %I on table %s stands for',
                                                          polname, polrelid::regclass)), kept_id, false
        FROM pg_policy
        LEFT JOIN LATERAL (SELECT * FROM schemaevo._policies_kept_elsewhere(entry) AS p (kept_id, step)
                           WHERE schemaevo._placeholder_name(step) = polname LIMIT 1) AS holder ON true
        WHERE polname ^@ 'schemaevo_withheld_'
          AND polname NOT IN (SELECT schemaevo._placeholder_name(own.step) FROM own))
    SELECT coalesce(jsonb_object_agg(relid, jsonb_build_object(
               'awaits', awaits, 'is_unrestricted', is_unrestricted, 'why', CASE
               WHEN awaits IS NULL THEN format('withheld, since %s is left off', what)
               ELSE format('withheld until %s comes back with what is kept under id %s', what, awaits) END)), '{}')
    FROM (SELECT DISTINCT ON (relid) * FROM lacked ORDER BY relid, is_unrestricted DESC, awaits NULLS FIRST) AS first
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
-- grants, other than to an object's owner, the filling of materialized views, and
-- the permissive policies of an unrestricted table.
CREATE OR REPLACE FUNCTION schemaevo._withholding(step jsonb, withheld jsonb) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT reason
    FROM jsonb_extract_path(withheld, CASE WHEN schemaevo._is_permissive(step)
                                           THEN schemaevo._table_of_policy(step)::oid::text END) AS reason
    WHERE (reason -> 'is_unrestricted')::boolean
    UNION ALL
    (SELECT reason
     FROM (SELECT schemaevo._table_meant(step, u.schema, u.name)
           FROM jsonb_to_recordset(step -> 'uses') AS u (schema text, name text)
           UNION ALL
           SELECT to_regclass((schemaevo._grant_in(step)).object)
           WHERE NOT step ? 'uses' AND step ->> 'on' ^@ 'TABLE ') AS t (relid),
          jsonb_extract_path(withheld, relid::oid::text) AS reason
     WHERE reason IS NOT NULL
       AND (step ->> 'stage' = 'refresh' OR step ->> 'step' = 'grant' AND step -> 'grantee' <> step -> 'role')
     ORDER BY reason ->> 'awaits' NULLS FIRST LIMIT 1)
$$;

-- Keeps the grants in recipes true as privileges are revoked and roles replaced.
--
-- A stored step that grants, or creates a policy, view, routine or the like, has these
-- further members:
--
--   oids        the OIDs of its roles, by name; recipes from 0.1.0 lack this
--   oids_from   where those were read; see _oid_source()
--   schema_now  the name of its object's schema, if that has been renamed since
--   query       that of its view, once the grant has been withheld

-- Identifies this copy of the database. A dump changes it, and the OIDs that were
-- noted before that are then ignored.
CREATE OR REPLACE FUNCTION schemaevo._oid_source() RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('%s/%s', system_identifier, 'schemaevo._kept'::regclass::oid) FROM pg_control_system()
$$;

-- A step with "oids" and "oids_from", if it is of a kind that has them.
CREATE OR REPLACE FUNCTION schemaevo._with_role_oids(step jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF step ->> 'step' NOT IN ('grant', 'create_type') AND NOT schemaevo._is_policy(step)
       AND NOT step @> '{"stage": "dependents", "creates": true}' THEN
        RETURN step;
    END IF;
    RETURN step || jsonb_build_object('oids_from', schemaevo._oid_source(), 'oids', (
        SELECT coalesce(jsonb_object_agg(name, to_regrole(quote_ident(name))::oid), '{}')
        FROM jsonb_array_elements_text(
            CASE WHEN schemaevo._is_policy(step) THEN schemaevo._policy_in(step ->> 'sql') -> 'roles'
                 ELSE coalesce(step -> 'users', jsonb_build_array(step -> 'grantee', step -> 'role')) END) AS name
        WHERE name <> 'public'));
END
$$;

-- The OID that one of a step's roles had, or null if that is not known. An element of an
-- entry's "relations" notes its owner in the same way.
CREATE OR REPLACE FUNCTION schemaevo._noted_role(step jsonb, role_name text) RETURNS oid
    LANGUAGE sql STABLE
    RETURN CASE WHEN step ->> 'oids_from' = schemaevo._oid_source() THEN (step -> 'oids' ->> role_name)::oid END;

-- The role that a name stands for in an entry's step or relation. It may have been dropped.
CREATE OR REPLACE FUNCTION schemaevo._role_in(k schemaevo._kept, step jsonb, role_name text) RETURNS oid
    LANGUAGE sql STABLE
    RETURN coalesce(schemaevo._noted_role(step, role_name), CASE role_name WHEN (k).owner_name THEN (k).owner_id END,
                    to_regrole(quote_ident(coalesce((k).renamed_owners ->> role_name, role_name)))::oid);

-- Why a policy's step cannot be run for the roles that now have its roles' names, or
-- null. A restrictive policy may bind a new role, but must not let go of the old.
CREATE OR REPLACE FUNCTION schemaevo._policy_role_problem(step jsonb) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT min(CASE WHEN rolname <> name THEN format('role "%s" has been renamed', name)
                    WHEN noted <> to_regrole(quote_ident(name)) AND schemaevo._is_permissive(step)
                    THEN format('role "%s" is not the role that had that name', name) END)
    FROM jsonb_object_keys(step -> 'oids') AS name CROSS JOIN schemaevo._noted_role(step, name) AS noted
    LEFT JOIN pg_roles ON oid = noted
$$;

-- The element of a step's "uses" for a table, by its name at the time. If the step
-- uses a column of it, that is preferred. Null if there is none.
CREATE OR REPLACE FUNCTION schemaevo._use_named(step jsonb, schema text, name text) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT use FROM jsonb_array_elements(step -> 'uses') AS use
    WHERE (use ->> 'schema', use ->> 'name') = (schema, name) ORDER BY use ? 'column_id' DESC LIMIT 1
$$;

-- The parts of a grant step. "object" is named as in SQL. "use" is null unless that
-- is a table which the step follows by its id.
CREATE OR REPLACE FUNCTION schemaevo._grant_in(step jsonb, OUT object_type text, OUT object text, OUT schema text,
                                               OUT column_name text, OUT privileges text[], OUT use jsonb)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    list text := step ->> 'privileges';
    names text[];
BEGIN
    object_type := split_part(step ->> 'on', ' ', 1);
    object := substr(step ->> 'on', length(object_type) + 2);
    names := parse_ident(object, strict => false);
    schema := names[1];
    IF object_type = 'TABLE' THEN
        use := schemaevo._use_named(step, schema, names[2]);
    END IF;
    -- Each privilege is followed by the same column, whose name could be anything.
    IF strpos(list, '(') > 0 THEN
        column_name := (parse_ident(substr(list, strpos(list, '(') + 1), strict => false))[1];
        list := replace(list, format(' (%I)', column_name), '');
    END IF;
    privileges := ARRAY(SELECT split_part(privilege, ' ', 1) FROM string_to_table(list, ', ') AS privilege);
END
$$;

-- Whether a step grants on the column that its entry keeps.
CREATE OR REPLACE FUNCTION schemaevo._grants_own_column(step jsonb) RETURNS boolean
    LANGUAGE sql STABLE
    RETURN CASE WHEN step ->> 'step' = 'grant' THEN coalesce((schemaevo._grant_in(step)).use ? 'is_own', false)
                ELSE false END;

-- The live table that an element of "uses" stands for, or null.
CREATE OR REPLACE FUNCTION schemaevo._live_table(use jsonb) RETURNS regclass
LANGUAGE sql STABLE AS $$
    SELECT to_regclass(name) FROM schemaevo._table
    WHERE id = (use ->> 'table_id')::bigint AND NOT name ^@ 'schemaevo_vault.'
$$;

-- A grant step for other privileges on the same object. None if there are none.
CREATE OR REPLACE FUNCTION schemaevo._regrant(step jsonb, privileges text[], column_name text) RETURNS SETOF jsonb
LANGUAGE sql STABLE AS $$
    SELECT step || jsonb_build_object(
        'privileges', string_agg(concat(privilege, ' (' || quote_ident(column_name) || ')'), ', '))
    FROM unnest(privileges) AS privilege HAVING count(*) > 0
$$;

-- Whether a revocation is from one of a step's grantees, which may have been renamed.
CREATE OR REPLACE FUNCTION schemaevo._revokes_from(revocation jsonb, step jsonb, grantee text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN revocation -> 'grantees' ? grantee
           OR EXISTS (SELECT FROM jsonb_array_elements_text(revocation -> 'grantees') AS name
                      WHERE to_regrole(quote_ident(name))::oid = (step -> 'oids' ->> grantee)::oid
                        AND schemaevo._noted_role(step, grantee) IS NOT NULL);
END
$$;

-- The present name of the role that a step runs as. If that was the table's owner and
-- has gone, it is the table's present owner.
CREATE OR REPLACE FUNCTION schemaevo._present_role(k schemaevo._kept, step jsonb) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT coalesce((SELECT rolname FROM pg_roles WHERE oid = schemaevo._noted_role(step, step ->> 'role')),
                    (SELECT rolname FROM pg_roles WHERE rolname = step ->> 'role'),
                    CASE step ->> 'role' WHEN k.owner_name THEN schemaevo._owner_of(schemaevo._table_of(k)) END)
$$;

-- Whether a revocation's role may take back what a role has granted.
CREATE OR REPLACE FUNCTION schemaevo._revokes_for(revocation jsonb, grantor text) RETURNS boolean
    LANGUAGE sql STABLE
    RETURN NOT revocation ? 'revoker'
           OR coalesce(pg_has_role(revocation ->> 'revoker', to_regrole(quote_ident(grantor)), 'USAGE'),
                       (SELECT rolsuper FROM pg_roles WHERE rolname = revocation ->> 'revoker'));

-- The name that steps have for one of a revocation's objects.
CREATE OR REPLACE FUNCTION schemaevo._revoked_object(revocation jsonb, object oid) RETURNS text
    LANGUAGE sql STABLE
    RETURN CASE revocation ->> 'object_type' WHEN 'ROUTINE' THEN object::regprocedure::text
                                             WHEN 'TYPE' THEN object::regtype::text
                                             ELSE object::regclass::text END;

-- Whether a revocation covers an object, which is in one of some schemas. With a
-- null "object", it is covered only as one of all in its schema.
CREATE OR REPLACE FUNCTION schemaevo._revokes_on(revocation jsonb, object_type text, object text, schemas text[])
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT NOT revocation ? 'object_type'
           OR revocation ->> 'object_type' = object_type AND coalesce(revocation -> 'schemas' ?| schemas, false)
           OR EXISTS (SELECT FROM jsonb_array_elements_text(revocation -> 'oids') AS id
                      WHERE object = schemaevo._revoked_object(revocation, id::oid))
$$;

-- Those of a grant step's privileges that a revocation takes.
CREATE OR REPLACE FUNCTION schemaevo._revoked_privileges(k schemaevo._kept, step jsonb, revocation jsonb)
RETURNS text[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    g record := schemaevo._grant_in(step);
    relid regclass := schemaevo._live_table(g.use);
    schemas text[] := ARRAY[g.schema, step ->> 'schema_now'];
    grantor text := schemaevo._present_role(k, step);
    column_name text := g.column_name;
BEGIN
    IF relid IS NOT NULL THEN
        g.object := relid;
        schemas := ARRAY[(parse_ident(g.object))[1]];
        grantor := CASE step ->> 'role' WHEN k.owner_name THEN schemaevo._owner_of(relid) ELSE grantor END;
        column_name := (SELECT name FROM schemaevo._kept_column WHERE id = (g.use ->> 'column_id')::bigint);
    -- A table that has the name of an archived one is another table.
    ELSIF g.use IS NOT NULL OR g.object_type = 'TABLE' AND NOT step ? 'uses' THEN
        g.object := NULL;
        schemas := schemas || (parse_ident((schemaevo._entry_keeping(step -> 'uses', 0)).table_name))[1];
    END IF;

    -- DROP OWNED leaves an owner's own privileges with the object.
    IF NOT revocation ? 'revoker' AND step -> 'role' = step -> 'grantee'
       OR NOT schemaevo._revokes_for(revocation, grantor)
       OR NOT schemaevo._revokes_on(revocation, g.object_type, g.object, schemas) THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(
        SELECT held FROM unnest(g.privileges) AS held
        WHERE EXISTS (SELECT FROM jsonb_to_recordset(revocation -> 'privileges') AS p (name text, columns text[])
                      WHERE coalesce(upper(p.name), held) = held
                        AND (p.columns IS NULL OR column_name = ANY (p.columns))));
END
$$;

-- Takes privileges, or only the option to grant them, out of the grant step with
-- an id. What its grantee has granted by that option goes too.
CREATE OR REPLACE FUNCTION schemaevo._revoke_from_step(steps jsonb, id text, revoked text[], only_option boolean)
RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    step jsonb := jsonb_path_query_first(steps, '$[*] ? (@.id == $id)', jsonb_build_object('id', id));
    g record;
    taken text[];
    rest jsonb[];
    dependent jsonb;
BEGIN
    IF step IS NULL OR only_option AND NOT (step -> 'is_grantable')::boolean THEN
        RETURN steps;
    END IF;
    g := schemaevo._grant_in(step);
    taken := ARRAY(SELECT p FROM unnest(g.privileges) AS p WHERE p = ANY (revoked));
    IF taken = '{}' THEN
        RETURN steps;
    END IF;
    rest := ARRAY(
        SELECT schemaevo._regrant(step, ARRAY(SELECT p FROM unnest(g.privileges) AS p WHERE p <> ALL (taken)),
                                  g.column_name)
        UNION ALL
        SELECT schemaevo._regrant(step || jsonb_build_object('id', id || '/' || taken[1], 'is_grantable', false),
                                  taken, g.column_name) WHERE only_option);
    steps := (SELECT coalesce(jsonb_agg(kept ORDER BY position), '[]')
              FROM jsonb_array_elements(steps) WITH ORDINALITY AS s (other, position),
                   unnest(CASE other WHEN step THEN rest ELSE ARRAY[other] END) AS kept);

    -- An owner needs no option, and a role may have one from another grantor too.
    IF (step -> 'is_grantable')::boolean AND step -> 'grantee' <> step -> 'role' THEN
        taken := ARRAY(SELECT unnest(taken) EXCEPT
                       SELECT unnest(o.privileges)
                       FROM jsonb_path_query(steps, '$[*] ? (@.on == $on && @.grantee == $grantee)', step) AS other,
                            schemaevo._grant_in(other) AS o
                       WHERE (other -> 'is_grantable')::boolean AND o.column_name IS NOT DISTINCT FROM g.column_name);
        FOR dependent IN SELECT jsonb_path_query(steps, '$[*] ? (@.on == $on && @.role == $grantee)', step) LOOP
            CONTINUE WHEN (schemaevo._grant_in(dependent)).column_name <> g.column_name
                          OR g.column_name IS NOT NULL AND (schemaevo._grant_in(dependent)).column_name IS NULL;
            steps := schemaevo._revoke_from_step(steps, dependent ->> 'id', taken, false);
        END LOOP;
    END IF;
    RETURN steps;
END
$$;

-- A create_type or reset_grants step after a revocation. Those give USAGE on a type,
-- and the server's default of EXECUTE for everybody, without a grant step.
CREATE OR REPLACE FUNCTION schemaevo._revoke_implied_grant(k schemaevo._kept, steps jsonb, step jsonb, revocation jsonb)
RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    object text := coalesce(step ->> 'type', step ->> 'name');
    owner text := schemaevo._present_role(k, jsonb_path_query_first(steps, '$[*] ? (@.object == $object)', step));
BEGIN
    IF (revocation -> 'only_option')::boolean OR NOT schemaevo._revokes_for(revocation, owner)
       OR NOT schemaevo._revokes_on(revocation, coalesce(step ->> 'object_type', 'TYPE'), object,
                                    ARRAY[(parse_ident(object, strict => false))[1], step ->> 'schema_now']) THEN
        RETURN step;
    ELSIF step ->> 'step' = 'create_type' THEN
        RETURN step || jsonb_build_object('users', ARRAY(
            SELECT name FROM jsonb_array_elements_text(coalesce(step -> 'users', '["public"]')) AS name
            WHERE NOT schemaevo._revokes_from(revocation, step, name)));
    END IF;
    RETURN step || '{"from_public": true}';
END
$$;

-- Steps after DROP OWNED, which takes its roles out of permissive policies, and drops
-- those that have no other role. A restrictive policy stays, since it gives nothing.
CREATE OR REPLACE FUNCTION schemaevo._revoke_from_policies(steps jsonb, revocation jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    step jsonb;
    policy jsonb;
    head text;
    roles record;
    dropped jsonb := '[]';  -- objects, whose comments go too
    edited jsonb[] := '{}';
BEGIN
    FOR step IN SELECT jsonb_array_elements(steps) LOOP
        IF schemaevo._is_permissive(step) THEN
            policy := schemaevo._policy_in(step ->> 'sql');
            head := format('CREATE POLICY %I ON %I.%I AS PERMISSIVE FOR %s TO ', policy ->> 'name', policy ->> 'schema',
                           policy ->> 'table', upper(policy ->> 'command'));
            SELECT string_agg(quoted, ', ' ORDER BY position) AS before,
                   string_agg(quoted, ', ' ORDER BY position) FILTER (WHERE NOT is_revoked) AS after,
                   array_agg(name) FILTER (WHERE is_revoked) AS revoked INTO roles
            FROM jsonb_array_elements_text(policy -> 'roles') WITH ORDINALITY AS r (name, position),
                 quote_ident(name) AS quoted, schemaevo._revokes_from(revocation, step, name) AS is_revoked;

            IF roles.after IS NULL THEN
                dropped := dropped || (step -> 'object');
            ELSIF roles.revoked IS NOT NULL THEN
                step := step || jsonb_strip_nulls(jsonb_build_object(
                    'sql', head || roles.after || substr(step ->> 'sql', length(head || roles.before) + 1),
                    'oids', (step -> 'oids') - roles.revoked));
            END IF;
        END IF;
        CONTINUE WHEN dropped ? (step ->> 'object');
        edited := array_append(edited, step);
    END LOOP;
    RETURN to_jsonb(edited);
END
$$;

-- The variables for _may_revoke_in(), which say what a revocation names.
CREATE OR REPLACE FUNCTION schemaevo._revocation_targets(revocation jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'is_by_name', revocation ? 'oids', 'objects', jsonb_agg(object), 'on', jsonb_agg(type || ' ' || object),
            'tables', jsonb_agg((SELECT id FROM schemaevo._table WHERE name = schemaevo._name_of(objid::oid))))
        FROM jsonb_array_elements_text(revocation -> 'oids') AS objid,
             schemaevo._revoked_object(revocation, objid::oid) AS object,
             unnest('{TABLE, SEQUENCE, ROUTINE}'::text[]) AS type);
END
$$;

-- False if a revocation cannot concern a recipe. Every REVOKE asks this of every entry.
CREATE OR REPLACE FUNCTION schemaevo._may_revoke_in(recipe jsonb, targets jsonb) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN jsonb_path_match(recipe, '!($is_by_name == true && $.version == 2) || exists ($.steps[*] ? (
        @.step == "grant" && (@.on == $on[*] || @.uses[*].table_id == $tables[*])
        || @.type == $objects[*] || @.name == $objects[*]))', targets) IS NOT FALSE;

-- An entry's recipe after a revocation, or null if that does not change it. The
-- revocation comes from src/kept/revoke.c, and for DROP OWNED has only the first
-- two of these members:
--
--   grantees       role names, or "public"
--   privileges     objects with a "name" and "columns", either absent for all
--   object_type    TABLE, SEQUENCE, ROUTINE or TYPE
--   oids, schemas  the objects, or the schemas that they are all in
--   spares         FUNCTION or PROCEDURE, if it names only the other kind of routine
--   revoker        the role that runs the statement
--   only_option    whether it says GRANT OPTION FOR
CREATE OR REPLACE FUNCTION schemaevo._revoke_in_recipe(k schemaevo._kept, revocation jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    recipe jsonb := schemaevo._upgrade_recipe(k.recipe);
    steps jsonb := recipe -> 'steps';
    step jsonb;
    place int;
    grants jsonb;
    edited jsonb[] := '{}';
    roles jsonb;
    spared text[] := ARRAY(SELECT s ->> 'object' FROM jsonb_array_elements(steps) AS s
                           WHERE s ->> 'sql' ^@ ('CREATE ' || (revocation ->> 'spares')));
BEGIN
    IF NOT revocation ? 'revoker' THEN
        steps := schemaevo._revoke_from_policies(steps, revocation);
    END IF;

    -- A REVOKE on a whole schema comes here for every entry, and often concerns none of its roles.
    SELECT jsonb_build_object('names', jsonb_agg(name), 'oids', jsonb_agg(to_regrole(quote_ident(name))::oid))
    INTO roles FROM jsonb_array_elements_text(revocation -> 'grantees') AS name;
    IF NOT jsonb_path_exists(steps, '$[*] ? (@.grantee == $names[*] || @.oids.* == $oids[*]
                                             || @.step == "create_type" || @.object_type == "ROUTINE")', roles) THEN
        RETURN nullif(jsonb_set(recipe, '{steps}', steps), recipe);
    END IF;

    FOR step, place IN
        SELECT s, position - 1 FROM jsonb_array_elements(steps) WITH ORDINALITY AS e (s, position)
        WHERE s ->> 'step' = 'create_type'
              OR s @> '{"object_type": "ROUTINE", "from_owner": false}' AND revocation -> 'grantees' ? 'public'
    LOOP
        CONTINUE WHEN step ->> 'object' = ANY (spared);
        steps := jsonb_set(steps, ARRAY[place::text], schemaevo._revoke_implied_grant(k, steps, step, revocation));
    END LOOP;

    -- Each object's grants are edited by themselves, and then put back in their places.
    FOR grants IN
        SELECT jsonb_agg(s || jsonb_build_object('place', position) ORDER BY position)
        FROM jsonb_array_elements(steps) WITH ORDINALITY AS e (s, position)
        WHERE s ->> 'step' = 'grant' GROUP BY s -> 'on'
    LOOP
        FOR step IN SELECT jsonb_array_elements(grants) LOOP
            CONTINUE WHEN step ->> 'object' = ANY (spared)
                          OR NOT schemaevo._revokes_from(revocation, step, step ->> 'grantee');
            grants := schemaevo._revoke_from_step(grants, step ->> 'id', schemaevo._revoked_privileges(k, step, revocation),
                                                  revocation @> '{"only_option": true}');
        END LOOP;
        edited := array_append(edited, grants);
    END LOOP;
    IF edited <> '{}' THEN
        SELECT coalesce(jsonb_agg(s ORDER BY position), '[]') INTO steps
        FROM (SELECT * FROM jsonb_array_elements(steps) WITH ORDINALITY AS e (s, position) WHERE s ->> 'step' <> 'grant'
              UNION ALL
              SELECT s - 'place', (s -> 'place')::bigint FROM unnest(edited) AS list, jsonb_array_elements(list) AS s) AS a;
    END IF;
    RETURN nullif(jsonb_set(recipe, '{steps}', steps), recipe);
END
$$;

-- Notes a schema's new name in the steps that set its objects' grants, which every
-- archived table has. REVOKE ... IN SCHEMA and _use_old_schemas() go by that.
CREATE OR REPLACE FUNCTION schemaevo._rename_schema_in_grants(old_name text, new_name text) RETURNS void
LANGUAGE sql AS $$
    WITH step AS (
        SELECT id, position, step,
               coalesce(step ->> 'schema_now',
                        CASE WHEN step ->> 'step' = 'grant' THEN (schemaevo._grant_in(step)).schema
                             WHEN step ->> 'step' = 'reset_grants'
                             THEN (parse_ident(step ->> 'name', strict => false))[1] END) = old_name AS is_moved
        FROM schemaevo._kept,
             jsonb_array_elements(schemaevo._upgrade_recipe(recipe) -> 'steps') WITH ORDINALITY AS s (step, position))
    UPDATE schemaevo._kept AS k SET recipe = jsonb_set(schemaevo._upgrade_recipe(recipe), '{steps}', edited.steps)
    FROM (SELECT id, jsonb_agg(CASE WHEN is_moved THEN step || jsonb_build_object('schema_now', new_name) ELSE step END
                               ORDER BY position)
          FROM step GROUP BY id HAVING bool_or(is_moved)) AS edited (id, steps)
    WHERE k.id = edited.id
$$;

-- Replaces the grants on a retired column in its entry's recipe with those that
-- the column has now. Call it before the column leaves its table.
CREATE OR REPLACE FUNCTION schemaevo._remember_column_grants(entry bigint, root oid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    k schemaevo._kept := (SELECT x FROM schemaevo._kept AS x WHERE id = entry);
    steps jsonb[] := ARRAY(SELECT step FROM jsonb_array_elements(schemaevo._steps_of(k.recipe)) AS step
                           WHERE NOT schemaevo._grants_own_column(step));
    a record;
    use jsonb;
BEGIN
    FOR a IN SELECT attrelid, attacl FROM pg_attribute
             WHERE attrelid IN (SELECT schemaevo._tree_of(root)) AND attname = k.retired_as AND attacl IS NOT NULL
    LOOP
        use := schemaevo._use_of(a.attrelid, 0, true);
        CONTINUE WHEN use IS NULL;
        use := use || jsonb_build_object('column_name', k.column_name,
                                         'column_id', schemaevo._column_id((use ->> 'table_id')::bigint, k.retired_as));
        steps := steps || ARRAY(
            SELECT schemaevo._with_role_oids(step) || jsonb_build_object(
                       'id', schemaevo._next_id()::text, 'uses', jsonb_build_array(use),
                       'role', CASE step ->> 'role' WHEN schemaevo._owner_of(root) THEN k.owner_name
                                                    ELSE step ->> 'role' END)
            FROM schemaevo._grant_steps('dependents', 'TABLE', a.attrelid::regclass::text, a.attacl,
                                        format(' (%I)', k.column_name)) AS step);
    END LOOP;
    UPDATE schemaevo._kept SET recipe = schemaevo._recipe_of(to_jsonb(steps)) WHERE id = entry;
END
$$;

-- Whether a column's grant from a recipe of 0.1.0 may have been revoked, which that
-- version did not note. Only a REVOKE on the whole table could have done so. That
-- leaves the table with an ACL, and the role without the privilege on any column.
CREATE OR REPLACE FUNCTION schemaevo._may_be_revoked(step jsonb) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT NOT step ? 'oids' AND schemaevo._grants_own_column(step) AND EXISTS (
        SELECT unnest(g.privileges) FROM schemaevo._grant_in(step) AS g, pg_class
        WHERE oid = schemaevo._live_table(g.use) AND relacl IS NOT NULL
        EXCEPT
        SELECT privilege_type
        FROM schemaevo._grant_in(step) AS g, schemaevo._live_table(g.use) AS relid,
             LATERAL (SELECT relacl FROM pg_class WHERE oid = relid
                      UNION ALL
                      SELECT attacl FROM pg_attribute
                      WHERE attrelid = relid AND NOT attisdropped AND attname <> g.column_name) AS a (acl),
             aclexplode(acl)
        WHERE step ->> 'grantee' = CASE grantee WHEN 0 THEN 'public' ELSE pg_get_userbyid(grantee) END
          AND is_grantable >= (step -> 'is_grantable')::boolean)
$$;

-- A step as it may be run now: it gives nothing to a role that has only taken a
-- grantee's name. Raises an error for a grant or a policy that must be left off.
CREATE OR REPLACE FUNCTION schemaevo._checked_grants(step jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    grantee text := step ->> 'grantee';
    problem text;
BEGIN
    IF step ? 'users' THEN
        RETURN step || jsonb_build_object('users', ARRAY(
            SELECT name FROM jsonb_array_elements_text(step -> 'users') AS name
            WHERE (schemaevo._noted_role(step, name) <> to_regrole(quote_ident(name))) IS NOT TRUE));
    ELSIF schemaevo._is_policy(step) AND schemaevo._policy_role_problem(step) IS NOT NULL THEN
        problem := schemaevo._policy_role_problem(step);
    ELSIF schemaevo._noted_role(step, grantee) <> to_regrole(quote_ident(grantee)) THEN
        problem := format('role "%s" is not the role that had that name', grantee);
    ELSIF step ->> 'step' <> 'grant' OR grantee = step ->> 'role' THEN
        RETURN step;
    ELSIF step ? 'query'
          AND step ->> 'query' IS DISTINCT FROM pg_get_viewdef((schemaevo._grant_in(step)).object::regclass) THEN
        problem := format('%s has been replaced', (schemaevo._grant_in(step)).object);
    ELSIF NOT step ? 'oids' AND schemaevo._may_be_revoked(step) THEN
        problem := 'it may have been revoked, which version 0.1.0 did not record';
    ELSE
        RETURN step;
    END IF;
    RAISE EXCEPTION USING MESSAGE = problem, ERRCODE = 'invalid_grant_operation';
END
$$;

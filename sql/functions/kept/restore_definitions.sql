-- Restoring an archived table, and what a table or column had around its rows.

-- The present names of the roles that owned an entry's partitions, views and the like, by
-- the names that they had. One of which only the old name is known is left out.
CREATE OR REPLACE FUNCTION schemaevo._owners_now(k schemaevo._kept) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT coalesce(k.renamed_owners, '{}') || coalesce(jsonb_object_agg(name, rolname), '{}')
    FROM (SELECT part, part ->> 'owner' FROM jsonb_array_elements(k.relations) AS part
          UNION ALL
          SELECT step, step ->> 'role' FROM jsonb_path_query(k.recipe, '$.steps[*]') AS step
          WHERE step ? 'creates') AS o (object, name)
    JOIN pg_roles ON oid = schemaevo._noted_role(object, name)
$$;

-- The steps of an entry's recipe, with a role in place of the table's owner at the time,
-- and other owners under their present names. _checked_grants() checks the other grantees.
-- A column's views and routines run with their owner's rights, so they pass to that role
-- only if their own has gone.
--
-- A retired column still has its grants, less any that have been revoked. And the step
-- by which 0.1.0 computed a generated column would overwrite its kept values.
CREATE OR REPLACE FUNCTION schemaevo._steps_for_owner(k schemaevo._kept, owner text)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    WITH steps AS (
        SELECT * FROM jsonb_array_elements(schemaevo._steps_of(k.recipe)) WITH ORDINALITY AS s (step, position)),
    staying (object) AS (
        SELECT step -> 'object' FROM steps
        WHERE k.kind = 'column' AND (step @> '{"step": "reset_grants", "stage": "dependents"}' OR step ? 'is_on_view')),
    -- The old owner's present name, if it is still there.
    former (name) AS MATERIALIZED (
        SELECT coalesce((SELECT rolname FROM pg_roles WHERE rolname = schemaevo._heir_of(k)), owner)),
    owners (now) AS MATERIALIZED (SELECT schemaevo._owners_now(k))
    SELECT coalesce(jsonb_agg(CASE WHEN grantee IS NULL THEN step ELSE step #- ARRAY['oids', grantee] END
                              || jsonb_strip_nulls(jsonb_build_object('role', role, 'grantee', grantee))
                              ORDER BY position), '[]')
    FROM steps, owners,
         LATERAL (SELECT CASE WHEN step -> 'object' IN (TABLE staying) THEN (TABLE former) ELSE owner END) AS h (heir),
         LATERAL (SELECT CASE step ->> 'role' WHEN k.owner_name THEN heir
                              ELSE coalesce(now ->> (step ->> 'role'), step ->> 'role') END) AS r (role),
         LATERAL (SELECT CASE step ->> 'grantee' WHEN k.owner_name THEN heir WHEN step ->> 'role' THEN role END)
             AS g (grantee)
    WHERE (k.retired_as IS NULL OR NOT schemaevo._grants_own_column(step)) AND step ->> 'stage' <> 'generated_values'
$$;

-- Gives a restored backup the name that it had before its swap, and then runs "undo",
-- which gives the backup's name back to any table that had it.
CREATE OR REPLACE FUNCTION schemaevo._return_to_former_name(k schemaevo._kept, relid regclass, undo text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    former constant text[] := parse_ident(k.table_name);
    statement text;
BEGIN
    IF to_regnamespace(quote_ident(former[1])) IS NULL THEN
        PERFORM schemaevo._refuse_restore(k, format('schema %I does not exist', former[1]), 'Create it again.');
    END IF;
    PERFORM schemaevo._use_old_table_name('{}', relid, former[1], former[2]);
    FOREACH statement IN ARRAY undo LOOP
        EXECUTE statement;
    END LOOP;
END
$$;

-- Restores an archived table. Returns what was left off, as _replay_steps() does.
CREATE OR REPLACE FUNCTION schemaevo._restore_table(k schemaevo._kept, new_owner text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    owner text := coalesce(new_owner, schemaevo._heir_of(k));
    owners constant jsonb := schemaevo._owners_now(k) || jsonb_build_object(k.owner_name, owner);
    steps jsonb := schemaevo._steps_for_owner(k, owner);
    part record;
    vault regclass;
    parts oid[] := '{}';
    left_off jsonb;
    failure jsonb;
    undo text[] := schemaevo._use_old_schemas('{}', steps);
    relid regclass;
    -- The name that its steps have for it.
    named constant text := coalesce(k.dropped_as, k.table_name);
    aside text[] := '{}';
BEGIN
    -- A table's old rows come back beside it.
    IF k.id IN (SELECT id FROM schemaevo._old_rows) THEN
        k.table_name := named;
        k.dropped_as := NULL;
    END IF;
    IF to_regclass(k.table_name) IS NOT NULL THEN
        PERFORM schemaevo._refuse_restore(k, 'that name is taken', 'Rename or drop the table that has it.');
    END IF;
    -- A partitioned table may have no part in the vault to be checked below.
    IF to_regrole(quote_ident(owner)) IS NULL THEN
        PERFORM schemaevo._refuse_restore(k, format('its owner, role %I, does not exist', owner),
                                      'Create that role, or name another with new_owner.');
    END IF;
    -- The table's checks, triggers and views would run the old owner's code as the new one.
    IF new_owner <> schemaevo._heir_of(k) AND NOT pg_has_role(schemaevo._caller(), new_owner, 'MEMBER')
       AND NOT schemaevo.is_admin() THEN
        RAISE EXCEPTION 'permission denied to give a table to role "%"', new_owner
            USING ERRCODE = 'insufficient_privilege',
                  DETAIL = 'The admin of a scope may name only a role that it is a member of.';
    ELSIF new_owner <> schemaevo._heir_of(k) AND NOT pg_has_role(schemaevo._caller(), new_owner, 'MEMBER')
       AND EXISTS (SELECT FROM pg_roles
                   WHERE (rolsuper OR rolname IN ('pg_execute_server_program', 'pg_read_server_files',
                                                  'pg_write_server_files'))
                     AND pg_has_role(new_owner, oid, 'MEMBER')) THEN
        RAISE EXCEPTION 'permission denied to give a table to role "%"', new_owner
            USING ERRCODE = 'insufficient_privilege',
                  DETAIL = 'That role is, or can become, a superuser. Only its members may name it as the new owner.';
    END IF;
    -- A later backup may have that name by now.
    IF to_regclass(named) IS NOT NULL THEN
        aside := schemaevo._rename_table_for_now(aside, named::regclass, schemaevo._spare_name());
    END IF;
    FOR part IN
        SELECT * FROM jsonb_to_recordset(k.relations) AS r (vault_name text, schema text, name text, owner text)
    LOOP
        part.owner := coalesce(owners ->> part.owner, part.owner);
        IF to_regnamespace(quote_ident(part.schema)) IS NULL THEN
            PERFORM schemaevo._refuse_restore(
                k, format('schema %I does not exist', part.schema),
                'Create it again. If it has been renamed, give it its old name for the restore, in one transaction.');
        ELSIF to_regclass(format('%I.%I', part.schema, part.name)) IS NOT NULL THEN
            PERFORM schemaevo._refuse_restore(k, format('the name %I.%I is taken', part.schema, part.name),
                                          'Rename or drop the table that has it.');
        ELSIF to_regrole(quote_ident(part.owner)) IS NULL THEN
            PERFORM schemaevo._refuse_restore(k, format('its owner, role %I, does not exist', part.owner),
                                          'Create that role, or name another with new_owner.');
        END IF;
        vault := format('schemaevo_vault.%I', part.vault_name);
        PERFORM schemaevo._restore_enums(vault, NULL, part.owner, steps);
        PERFORM schemaevo._relocate_table(vault, part.schema, part.name);
        EXECUTE format('ALTER TABLE %s OWNER TO %I', vault, part.owner);
        parts := parts || vault::oid;
    END LOOP;

    left_off := schemaevo._replay_steps(k.id, jsonb_path_query_array(steps, '$[*] ? (@.stage == "types")'));
    -- A partitioned table without parts must have its parent's types.
    undo := schemaevo._use_vault_enums(undo, steps, parts || ARRAY(
        SELECT to_regclass(t.name)::oid FROM schemaevo._table AS t
        WHERE t.id IN (SELECT jsonb_path_query(steps, '$[*] ? (@.step == "attach_partition").uses[*].table_id')::bigint)));
    failure := schemaevo._replay_steps(
        k.id, jsonb_path_query_array(steps, '$[*] ? (@.stage == "partitioned_tables")')) -> 0;
    IF failure IS NOT NULL THEN
        PERFORM schemaevo._refuse_restore(k, format('could not create %s (%s)', failure ->> 'what',
                                                failure ->> 'why'), 'Put that right first.');
    END IF;
    PERFORM schemaevo._rename_table(name, named, false)
    FROM schemaevo._table WHERE id = k.table_id AND name <> named;
    UPDATE schemaevo._kept SET within = NULL WHERE within = k.id;

    relid := named;
    left_off := left_off || schemaevo._replay_steps(k.id, schemaevo._with_earlier_policies(
        k.id, jsonb_path_query_array(steps, '$[*] ? (@.stage != "types" && @.stage != "partitioned_tables")')), undo);
    IF k.dropped_as IS NOT NULL THEN
        PERFORM schemaevo._return_to_former_name(k, relid, aside);
    END IF;
    PERFORM schemaevo._announce_restored(relid, NULL, NULL);
    RETURN left_off;
END
$$;

-- A column's steps, without those for partitions and children that have left the
-- tree, and for what the others inherit. A partitioned table that has been
-- dropped and restored was made anew, and is known only by its name.
CREATE OR REPLACE FUNCTION schemaevo._steps_for_present_tree(steps jsonb, root oid) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT coalesce(jsonb_agg(step ORDER BY position), '[]')
    FROM jsonb_array_elements(steps) WITH ORDINALITY AS s (step, position)
    WHERE NOT step ? 'is_inherited' AND position NOT IN (
        SELECT position
        FROM jsonb_array_elements(steps) WITH ORDINALITY AS s (step, position),
             jsonb_to_recordset(step -> 'uses') AS u (table_id bigint, schema text, name text, is_own boolean)
        LEFT JOIN schemaevo._table AS t ON t.id = u.table_id
        LEFT JOIN pg_partitioned_table ON t.id IS NULL AND partrelid = to_regclass(format('%I.%I', u.schema, u.name))
        WHERE u.is_own
          AND (t.name ^@ 'schemaevo_vault.'
               OR coalesce(to_regclass(t.name), partrelid) IN (SELECT schemaevo._tree_of(root))) IS NOT TRUE)
$$;

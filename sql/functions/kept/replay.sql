-- Replays a recipe's steps, in a database that has changed since it was written.

-- Another entry that keeps a table or column which a step uses, or else null.
CREATE OR REPLACE FUNCTION schemaevo._entry_keeping(uses jsonb, entry bigint) RETURNS schemaevo._kept
LANGUAGE plpgsql STABLE AS $$
DECLARE
    u record;
    vault_name text;
    k schemaevo._kept;
BEGIN
    FOR u IN SELECT * FROM jsonb_to_recordset(uses) AS (table_id bigint, column_id bigint, is_optional boolean)
             WHERE is_optional IS NULL
    LOOP
        vault_name := (SELECT (parse_ident(name))[2] FROM schemaevo._table
                       WHERE id = u.table_id AND name ^@ 'schemaevo_vault.');
        IF vault_name IS NOT NULL THEN
            SELECT * INTO k FROM schemaevo._kept
            WHERE kind = 'table'
              AND (table_id = u.table_id
                   OR relations @> jsonb_build_array(jsonb_build_object('vault_name', vault_name)));
        ELSE
            SELECT * INTO k FROM schemaevo._kept
            WHERE id = (SELECT kept_id FROM schemaevo._kept_column WHERE id = u.column_id);
        END IF;
        IF k.id <> entry THEN
            RETURN k;
        END IF;
    END LOOP;
    RETURN NULL;
END
$$;

-- The same, locked so that it can take the step. If another transaction is
-- restoring it, this waits for the outcome.
CREATE OR REPLACE FUNCTION schemaevo._awaited_entry(uses jsonb, entry bigint) RETURNS schemaevo._kept
LANGUAGE plpgsql AS $$
DECLARE
    k schemaevo._kept;
    locked bigint;
BEGIN
    LOOP
        k := schemaevo._entry_keeping(uses, entry);
        EXIT WHEN k.id IS NULL OR k.id = locked;
        locked := k.id;
        PERFORM FROM schemaevo._kept WHERE id = locked FOR NO KEY UPDATE;
    END LOOP;
    RETURN k;
END
$$;

-- Adds each step to the recipe of the entry that its member "awaits" names, after
-- the steps of the same stage, unless that recipe has it already.
CREATE OR REPLACE FUNCTION schemaevo._defer_steps(waiting jsonb[]) RETURNS void
LANGUAGE sql AS $$
    UPDATE schemaevo._kept AS k
    SET recipe = (SELECT schemaevo._recipe_of(jsonb_agg(step ORDER BY schemaevo._stage_number(step ->> 'stage'),
                                                                      position))
                  FROM (SELECT DISTINCT ON (step ->> 'id') step, position
                        FROM jsonb_array_elements(schemaevo._steps_of(k.recipe) || w.steps)
                             WITH ORDINALITY AS s (step, position)
                        ORDER BY step ->> 'id', position) AS merged)
    FROM (SELECT (step -> 'awaits')::bigint,
                 jsonb_agg(jsonb_set(step - 'awaits', '{uses}',
                                     (SELECT jsonb_agg(use - 'is_own')
                                      FROM jsonb_array_elements(step -> 'uses') AS use))
                           ORDER BY position)
          FROM unnest(waiting) WITH ORDINALITY AS s (step, position) GROUP BY 1) AS w (id, steps)
    WHERE k.id = w.id
$$;

-- Takes steps that have been run, by their ids, out of all recipes that share them.
CREATE OR REPLACE FUNCTION schemaevo._remove_steps(ids text[]) RETURNS void
LANGUAGE sql AS $$
    UPDATE schemaevo._kept AS k
    SET recipe = (SELECT schemaevo._recipe_of(jsonb_agg(step ORDER BY position))
                  FROM jsonb_array_elements(schemaevo._steps_of(k.recipe)) WITH ORDINALITY AS s (step, position)
                  WHERE step ->> 'id' NOT IN (SELECT unnest(ids)))
    WHERE id IN (SELECT id FROM schemaevo._kept,
                                jsonb_array_elements(schemaevo._upgrade_recipe(recipe) -> 'steps') AS step
                 WHERE step ->> 'id' IN (SELECT unnest(ids)))
$$;

-- Whether a table that a step uses has gone for good, and another role's has its
-- name. Whatever rights once let the step's role make the object were not on that.
-- Only a foreign key takes more than the use of that table's schema.
CREATE OR REPLACE FUNCTION schemaevo._uses_replaced_table(step jsonb) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM jsonb_to_recordset(step -> 'uses') AS u (table_id bigint, schema text, name text)
                   WHERE (SELECT to_regclass(t.name) FROM schemaevo._table AS t WHERE t.id = u.table_id) IS NULL
                     AND schemaevo._owner_of(to_regclass(format('%I.%I', u.schema, u.name))) <> step ->> 'role'
                     AND (step ->> 'stage' = 'foreign_keys'
                          OR NOT has_schema_privilege(step ->> 'role', to_regnamespace(quote_ident(u.schema)),
                                                      'USAGE')));
END
$$;

-- Runs a step under the names that it was written with; see old_names.sql for
-- "undo". If its part no longer fits the database, it changes nothing, and "why" is
-- the error's message. Any other error is raised, and so undoes the restore.
CREATE OR REPLACE FUNCTION schemaevo._try_step(step jsonb, INOUT undo text[], OUT why text)
LANGUAGE plpgsql AS $$
DECLARE
    renamed text[];
    error_schema text;
BEGIN
    renamed := schemaevo._use_old_names(undo, step -> 'uses');
    IF step ->> 'step' = 'run_sql' AND schemaevo._uses_replaced_table(step) THEN
        step := step || '{"may_lack": "nothing"}';
    END IF;
    PERFORM schemaevo._run_recipe_step(step);
    undo := renamed;
EXCEPTION
    -- These belong to classes that are named below, but may not happen next time.
    WHEN lock_not_available OR object_in_use OR statement_too_complex THEN
        RAISE;
    -- Something that it names is missing or different, or its name is taken.
    WHEN syntax_error_or_access_rule_violation OR invalid_schema_name OR invalid_grant_operation
      OR dependent_objects_still_exist OR object_not_in_prerequisite_state OR feature_not_supported
      -- The rows break it or are too big for it, or a function in it refuses them.
      OR integrity_constraint_violation OR data_exception OR cardinality_violation OR program_limit_exceeded
      OR plpgsql_error OR assert_failure OR sql_routine_exception OR external_routine_exception
      -- The policy holds or denies it.
      OR SQLSTATE 'SE001' OR SQLSTATE 'SE002' THEN
        -- Two transactions that create the same name meet in a catalog's unique index.
        GET STACKED DIAGNOSTICS error_schema = SCHEMA_NAME;
        IF SQLSTATE = '23505' AND error_schema = 'pg_catalog' THEN
            RAISE;
        END IF;
        why := SQLERRM;
END
$$;

-- Runs steps of an entry's recipe. Returns an array with the "what", "why" and
-- "statement" of each that was left off. A step that needs another entry's table
-- or column moves to that entry's recipe. If an object cannot be created, its name
-- may be another's, so the rest of its steps are not tried. "undo" is for old names
-- that the caller has given, which this takes back too.
CREATE OR REPLACE FUNCTION schemaevo._replay_steps(entry bigint, steps jsonb, undo text[] DEFAULT '{}') RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    step jsonb;
    awaited schemaevo._kept;
    failure jsonb;
    not_created jsonb := '{}';  -- failures, by object
    left_off jsonb[] := '{}';
    waiting jsonb[] := '{}';
    done text[] := '{}';
    why text;
    reversal text;
BEGIN
    FOR step IN SELECT jsonb_array_elements(steps) LOOP
        awaited := schemaevo._awaited_entry(step -> 'uses', entry);
        failure := not_created -> (step ->> 'object');
        IF awaited.id IS NOT NULL THEN
            waiting := array_append(waiting, step || jsonb_build_object('awaits', awaited.id));
            failure := jsonb_build_object('what', step -> 'what', 'why', format(
                'it comes back with %s, kept under id %s', schemaevo._describe_entry(awaited), awaited.id));
        ELSIF failure IS NULL THEN
            SELECT t.undo, t.why INTO undo, why FROM schemaevo._try_step(step, undo) AS t;
            IF why IS NULL THEN
                done := array_append(done, step ->> 'id');
                CONTINUE;
            END IF;
            failure := jsonb_build_object('what', step -> 'what', 'why', why);
            IF step ? 'creates' THEN
                not_created := not_created || jsonb_build_object(step ->> 'object', failure);
            END IF;
        END IF;
        left_off := array_append(left_off,
                                 failure || jsonb_build_object('statement', schemaevo._recipe_step_sql(step)));
    END LOOP;

    FOREACH reversal IN ARRAY undo LOOP
        EXECUTE reversal;
    END LOOP;
    PERFORM schemaevo._defer_steps(waiting);
    PERFORM schemaevo._remove_steps(done);
    RETURN to_jsonb(left_off);
END
$$;

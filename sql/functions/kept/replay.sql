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

-- Sets lc_monetary for the transaction, if the server has that locale. It may not
-- after a dump, and most steps don't depend on it.
CREATE OR REPLACE FUNCTION schemaevo._try_lc_monetary(locale text) RETURNS void
LANGUAGE plpgsql STRICT AS $$
BEGIN
    IF locale = current_setting('lc_monetary') THEN
        RETURN;
    END IF;
    BEGIN
        PERFORM set_config('lc_monetary', locale, true);
    EXCEPTION WHEN invalid_parameter_value THEN
        NULL;
    END;
END
$$;

-- Runs a step under the names that it was written with; see old_names.sql for "undo".
CREATE OR REPLACE FUNCTION schemaevo._run_under_old_names(step jsonb, INOUT undo text[])
LANGUAGE plpgsql AS $$
DECLARE
    monetary text := current_setting('lc_monetary');
BEGIN
    PERFORM schemaevo._try_lc_monetary(step ->> 'lc_monetary');
    undo := schemaevo._use_old_names(undo, step -> 'uses');
    IF step ->> 'step' = 'run_sql' AND schemaevo._uses_replaced_table(step) THEN
        step := step || '{"may_lack": "nothing"}';
    END IF;
    PERFORM schemaevo._run_recipe_step(schemaevo._checked_grants(step));
    PERFORM schemaevo._try_lc_monetary(monetary);
END
$$;

-- Runs a step as _run_under_old_names() does. If its part no longer fits the
-- database, it changes nothing, and "why" is the error's message. Any other error
-- is raised, and so undoes the restore.
CREATE OR REPLACE FUNCTION schemaevo._try_step(step jsonb, INOUT undo text[], OUT why text)
LANGUAGE plpgsql AS $$
DECLARE
    error_schema text;
BEGIN
    PERFORM schemaevo._watch_event_triggers();
    undo := schemaevo._run_under_old_names(step, undo);
    PERFORM schemaevo._event_trigger_error();
EXCEPTION
    -- These belong to classes that are named below, but may not happen next time.
    WHEN lock_not_available OR object_in_use OR cant_change_runtime_param OR unsafe_new_enum_value_usage
      OR statement_too_complex THEN
        RAISE;
    -- Something that it names is missing or different, or its name is taken.
    WHEN syntax_error_or_access_rule_violation OR invalid_schema_name OR invalid_grant_operation
      OR dependent_objects_still_exist OR object_not_in_prerequisite_state OR feature_not_supported
      -- The rows break it or are too big for it, or a function in it refuses them.
      OR integrity_constraint_violation OR data_exception OR cardinality_violation OR program_limit_exceeded
      OR plpgsql_error OR assert_failure OR sql_routine_exception OR external_routine_exception
      -- The policy holds or denies it.
      OR SQLSTATE 'SE001' OR SQLSTATE 'SE002' THEN
        GET STACKED DIAGNOSTICS error_schema = SCHEMA_NAME;
        -- An event trigger's error says nothing of the part. And two transactions
        -- that create the same name meet in a catalog's unique index.
        IF schemaevo._event_trigger_error() = SQLSTATE OR schemaevo._limits_access(step)
           OR SQLSTATE = '23505' AND error_schema IN ('pg_catalog', 'schemaevo') THEN
            RAISE;
        END IF;
        why := SQLERRM;
END
$$;

-- The failure that rules a step out, among those in "not_created", or null. If an
-- object cannot be created, its name may be another's. So the rest of its steps are
-- not tried, and no default draws from a sequence of that name.
CREATE OR REPLACE FUNCTION schemaevo._earlier_failure(step jsonb, not_created jsonb) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT coalesce(not_created -> (step ->> 'object'), (
        SELECT jsonb_build_object('what', step -> 'what', 'why', format('%s is left off', failure ->> 'what'))
        FROM jsonb_each(not_created) AS f (object, failure),
             jsonb_to_recordset(step -> 'names') AS n (catalog text, schema text, name text)
        WHERE n.catalog = 'pg_class' AND failure ->> 'what' = format('sequence %I.%I', n.schema, n.name) LIMIT 1))
$$;

-- One attempt at _replay_steps(), which withholds the tables that _withheld_tables()
-- gave. "missing" has the steps of the policies that could not come back, with
-- "awaits" for those that another entry will bring.
CREATE OR REPLACE FUNCTION schemaevo._replay_once(entry bigint, steps jsonb, undo text[], withheld jsonb,
                                                  OUT left_off jsonb[], OUT missing jsonb[])
LANGUAGE plpgsql AS $$
DECLARE
    step jsonb;
    awaited schemaevo._kept;
    awaits bigint;
    failure jsonb;
    reason jsonb;
    not_created jsonb := '{}';  -- failures, by object
    held_back jsonb := '{}';  -- the reasons for withheld policies, by object
    waiting jsonb[] := '{}';
    done text[] := '{}';
    why text;
    statement text;
BEGIN
    left_off := '{}';
    missing := '{}';
    FOR step IN SELECT jsonb_array_elements(steps) LOOP
        awaited := schemaevo._awaited_entry(step -> 'uses', entry);
        awaits := awaited.id;
        failure := CASE WHEN not_created <> '{}' THEN schemaevo._earlier_failure(step, not_created) END;
        reason := CASE WHEN withheld <> '{}'
                       THEN coalesce(held_back -> (step ->> 'object'), schemaevo._withholding(step, withheld)) END;
        IF awaits IS NOT NULL THEN
            failure := jsonb_build_object('what', step -> 'what', 'why', format(
                'it comes back with %s, kept under id %s', schemaevo._describe_entry(awaited), awaits));
        ELSIF failure IS NULL AND reason IS NOT NULL THEN
            awaits := reason ->> 'awaits';
            step := CASE step ->> 'step' WHEN 'grant' THEN schemaevo._pin_grant(step) ELSE step END;
            failure := jsonb_build_object('what', step -> 'what', 'why', reason -> 'why');
        ELSIF failure IS NULL THEN
            -- An archived table's own steps have no "uses", and its rows have not changed.
            IF step ->> 'step' = 'set_generated' AND step ? 'uses' THEN
                step := step || jsonb_build_object('keep_as', schemaevo._next_id());
            END IF;
            SELECT t.undo, t.why INTO undo, why FROM schemaevo._try_step(step, undo) AS t;
            IF why IS NULL THEN
                done := array_append(done, step ->> 'id');
                IF step ? 'keep_as' THEN
                    left_off := left_off || ARRAY(SELECT schemaevo._replaced_values(step));
                ELSIF schemaevo._is_policy(step) AND schemaevo._drop_placeholder_sql(step) IS NOT NULL THEN
                    EXECUTE schemaevo._drop_placeholder_sql(step);
                END IF;
                CONTINUE;
            ELSIF step ? 'keep_as' THEN
                PERFORM schemaevo._give_up_generation(step);
            END IF;
            failure := jsonb_build_object('what', step -> 'what', 'why', why);
            IF step ? 'creates' THEN
                not_created := not_created || jsonb_build_object(step ->> 'object', failure);
            END IF;
        END IF;

        IF awaits IS NOT NULL THEN
            waiting := array_append(waiting, step || jsonb_build_object('awaits', awaits));
        END IF;
        statement := schemaevo._recipe_step_sql(step);
        IF schemaevo._is_policy(step) THEN
            PERFORM schemaevo._add_placeholder(entry, step);
            statement := concat_ws('; ', statement, schemaevo._drop_placeholder_sql(step));
            IF reason IS NOT NULL THEN
                held_back := held_back || jsonb_build_object(step ->> 'object', reason);
            ELSE
                -- It may need a function that comes back with another entry, which then has it too.
                awaits := coalesce(awaits, (SELECT min(kept_id) FROM schemaevo._policies_kept_elsewhere(entry) AS other
                                            WHERE other.kept_step -> 'id' = step -> 'id'));
                missing := array_append(missing, step || jsonb_build_object('awaits', awaits));
            END IF;
        END IF;
        left_off := array_append(left_off, failure || jsonb_build_object('statement', statement));
    END LOOP;

    FOREACH statement IN ARRAY undo LOOP
        EXECUTE statement;
    END LOOP;
    PERFORM schemaevo._defer_steps(waiting);
    PERFORM schemaevo._remove_steps(done);
END
$$;

-- Runs steps of an entry's recipe. Returns an array with the "what", "why" and
-- "statement" of each that was left off. A step that needs another entry's table
-- or column moves to that entry's recipe. "undo" is for old names that the caller
-- has given, which this takes back too.
--
-- Grants come before policies, since other steps may need them. So an attempt that
-- finds a policy missing is undone, and the next withholds that policy's table.
CREATE OR REPLACE FUNCTION schemaevo._replay_steps(entry bigint, steps jsonb, undo text[] DEFAULT '{}') RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    missing jsonb[] := '{}';
    newly_missing jsonb[];
    attempt record;
BEGIN
    LOOP
        BEGIN
            attempt := schemaevo._replay_once(entry, steps, undo, schemaevo._withheld_tables(entry, steps, missing));
            newly_missing := ARRAY(SELECT step FROM unnest(attempt.missing) AS step
                           WHERE step -> 'id' NOT IN (SELECT known -> 'id' FROM unnest(missing) AS known));
            IF newly_missing = '{}' THEN
                RETURN to_jsonb(attempt.left_off);
            END IF;
            missing := missing || newly_missing;
            RAISE SQLSTATE 'SEUND';
        EXCEPTION WHEN SQLSTATE 'SEUND' THEN
            NULL;
        END;
    END LOOP;
END
$$;

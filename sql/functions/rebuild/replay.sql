-- Follows a recipe, in a database that has changed since it was written.
--
-- A step's text has the names of its day. Editing that text could not tell a
-- name from a string that looks like one. So what has been renamed since gets
-- its old name for the moment, and the server carries the new objects along
-- when it is renamed back.

-- Runs a change of name, and puts its reverse before the others.
CREATE OR REPLACE FUNCTION schemaevo._for_now(undo text[], statement text, reversal text) RETURNS text[]
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE statement;
    RETURN reversal || undo;
END
$$;

CREATE OR REPLACE FUNCTION schemaevo._spare_name() RETURNS text
    LANGUAGE sql RETURN 'schemaevo_spare_' || schemaevo._next_id();

CREATE OR REPLACE FUNCTION schemaevo._rename_table_for_now(undo text[], relid regclass, new_name text)
RETURNS text[] LANGUAGE sql AS $$
    SELECT schemaevo._for_now(undo, format('ALTER TABLE %s RENAME TO %I', relid, new_name),
                              format('ALTER TABLE %s.%I RENAME TO %I', relnamespace::regnamespace,
                                     new_name, relname))
    FROM pg_class WHERE oid = relid
$$;

-- An inherited column can only be renamed where it comes from.
CREATE OR REPLACE FUNCTION schemaevo._rename_column_for_now(undo text[], relid regclass, old_name text, new_name text)
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    parent oid := (SELECT min(inhparent) FROM pg_inherits JOIN pg_attribute ON attrelid = inhparent
                   WHERE inhrelid = relid AND attname = old_name);
BEGIN
    IF parent IS NOT NULL THEN
        RETURN schemaevo._rename_column_for_now(undo, parent, old_name, new_name);
    END IF;
    RETURN schemaevo._for_now(undo, format('ALTER TABLE %s RENAME %I TO %I', relid, old_name, new_name),
                              format('ALTER TABLE %s RENAME %I TO %I', relid, new_name, old_name));
END
$$;

CREATE OR REPLACE FUNCTION schemaevo._old_table_name(undo text[], relid regclass, schema text, name text)
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    present text := (SELECT relnamespace::regnamespace FROM pg_class WHERE oid = relid);
    holder regclass;
BEGIN
    IF to_regnamespace(quote_ident(schema)) IS NULL THEN
        undo := schemaevo._for_now(undo, format('ALTER SCHEMA %s RENAME TO %I', present, schema),
                                   format('ALTER SCHEMA %I RENAME TO %s', schema, present));
        present := quote_ident(schema);
    END IF;
    holder := to_regclass(format('%I.%I', schema, name));
    IF holder = relid THEN
        RETURN undo;
    ELSIF holder IS NOT NULL THEN
        undo := schemaevo._rename_table_for_now(undo, holder, schemaevo._spare_name());
    END IF;
    IF present <> quote_ident(schema) THEN
        undo := schemaevo._rename_table_for_now(undo, relid, schemaevo._spare_name());
        undo := schemaevo._for_now(undo, format('ALTER TABLE %s SET SCHEMA %I', relid, schema),
                                   (SELECT format('ALTER TABLE %I.%I SET SCHEMA %s', schema, relname, present)
                                    FROM pg_class WHERE oid = relid));
    END IF;
    RETURN schemaevo._rename_table_for_now(undo, relid, name);
END
$$;

-- Gives the old names to what a step uses. What has been dropped for good is
-- left to whatever has its name now.
CREATE OR REPLACE FUNCTION schemaevo._old_names(undo text[], uses jsonb) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    u record;
    relid regclass;
    present text;
BEGIN
    FOR u IN SELECT * FROM jsonb_to_recordset(uses)
                           AS (table_id bigint, schema text, name text, column_id bigint, column_name text)
    LOOP
        relid := (SELECT to_regclass(name) FROM schemaevo._table WHERE id = u.table_id);
        CONTINUE WHEN relid IS NULL;
        IF relid IS DISTINCT FROM to_regclass(format('%I.%I', u.schema, u.name)) THEN
            undo := schemaevo._old_table_name(undo, relid, u.schema, u.name);
        END IF;

        present := (SELECT name FROM schemaevo._kept_column WHERE id = u.column_id);
        CONTINUE WHEN present IS NULL OR present = u.column_name;
        IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = relid AND attname = u.column_name) THEN
            -- A step that fails may name it in its error.
            undo := schemaevo._rename_column_for_now(
                undo, relid, u.column_name, left(u.column_name, 9) || '_newer_' || schemaevo._next_id());
        END IF;
        undo := schemaevo._rename_column_for_now(undo, relid, present, u.column_name);
    END LOOP;
    RETURN undo;
END
$$;

-- Another entry that keeps a table or column which a step uses.
CREATE OR REPLACE FUNCTION schemaevo._awaited(uses jsonb, entry bigint) RETURNS schemaevo._kept
LANGUAGE plpgsql STABLE AS $$
DECLARE
    u record;
    stowed text;
    k schemaevo._kept;
BEGIN
    FOR u IN SELECT * FROM jsonb_to_recordset(uses) AS (table_id bigint, column_id bigint, is_optional boolean)
             WHERE is_optional IS NULL
    LOOP
        stowed := (SELECT (parse_ident(name))[2] FROM schemaevo._table
                   WHERE id = u.table_id AND name ^@ 'schemaevo_vault.');
        IF stowed IS NOT NULL THEN
            SELECT * INTO k FROM schemaevo._kept
            WHERE kind = 'table'
              AND (table_id = u.table_id
                   OR relations @> jsonb_build_array(jsonb_build_object('vault_name', stowed)));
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

-- Adds steps to the recipes of the entries that they wait for, after those of
-- the same phase. Then takes out of all recipes the steps that have been run.
CREATE OR REPLACE FUNCTION schemaevo._hand_over(waiting jsonb[], done text[]) RETURNS void
LANGUAGE sql AS $$
    UPDATE schemaevo._kept AS k
    SET recipe = (SELECT jsonb_agg(step ORDER BY (step -> 'phase')::int, position)
                  FROM (SELECT DISTINCT ON (step ->> 'id') step, position
                        FROM jsonb_array_elements(k.recipe || w.steps) WITH ORDINALITY AS s (step, position)
                        ORDER BY step ->> 'id', position) AS merged)
    FROM (SELECT (step -> 'awaits')::bigint,
                 jsonb_agg(jsonb_set(step - 'awaits', '{uses}',
                                     (SELECT jsonb_agg(use - 'is_own')
                                      FROM jsonb_array_elements(step -> 'uses') AS use))
                           ORDER BY position)
          FROM unnest(waiting) WITH ORDINALITY AS s (step, position) GROUP BY 1) AS w (id, steps)
    WHERE k.id = w.id;

    UPDATE schemaevo._kept AS k
    SET recipe = (SELECT coalesce(jsonb_agg(step ORDER BY position), '[]')
                  FROM jsonb_array_elements(k.recipe) WITH ORDINALITY AS s (step, position)
                  WHERE step ->> 'id' NOT IN (SELECT unnest(done)))
    WHERE id IN (SELECT id FROM schemaevo._kept, jsonb_array_elements(recipe) AS step
                 WHERE step ->> 'id' IN (SELECT unnest(done)));
$$;

-- An owner need not have CREATE on its table's schema. It is lent that right
-- for a step in which none of its code can run. Opening a partitioned table
-- folds the constants in its key, which could call some.
CREATE OR REPLACE FUNCTION schemaevo._run_step(role_name text, statement text, inert_in text, path text)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    lent boolean := NOT has_schema_privilege(role_name, to_regnamespace(quote_ident(inert_in)), 'CREATE');
BEGIN
    IF statement IS NULL THEN
        RAISE EXCEPTION 'schemaevo cannot re-create this kind of object'
            USING ERRCODE = 'feature_not_supported';
    ELSIF role_name IS NULL THEN
        EXECUTE statement;
        RETURN;
    END IF;

    IF lent THEN
        lent := NOT EXISTS (SELECT FROM pg_partitioned_table JOIN pg_class AS c ON c.oid = partrelid
                            WHERE partexprs IS NOT NULL AND pg_has_role(role_name, relowner, 'USAGE'));
    END IF;
    IF lent THEN
        EXECUTE format('GRANT CREATE ON SCHEMA %I TO %I', inert_in, role_name);
    END IF;
    PERFORM schemaevo._run_ungated(role_name, statement, path);
    IF lent THEN
        EXECUTE format('REVOKE CREATE ON SCHEMA %I FROM %I', inert_in, role_name);
    END IF;
END
$$;

-- Runs a recipe's steps in some phases, and returns those that were not run. If
-- an object can't be created, its name may be another's, so the rest of its
-- steps are not tried. "entry" is the one whose recipe this is, if any.
CREATE OR REPLACE FUNCTION schemaevo._cook(recipe jsonb, phases int4range DEFAULT '(,)', entry bigint DEFAULT NULL)
RETURNS TABLE (what text, why text, code text, statement text) LANGUAGE plpgsql AS $$
DECLARE
    step jsonb;
    awaited schemaevo._kept;
    failures jsonb := '{}';  -- by object
    waiting jsonb[] := '{}';
    done text[] := '{}';
    undo text[] := '{}';
    undo_after text[];
    reversal text;
BEGIN
    FOR step IN SELECT * FROM jsonb_array_elements(recipe) AS s WHERE (s -> 'phase')::int <@ phases LOOP
        what := step ->> 'what';
        statement := step ->> 'sql';
        awaited := schemaevo._awaited(step -> 'uses', entry);
        IF awaited.id IS NOT NULL THEN
            waiting := array_append(waiting, step || jsonb_build_object('awaits', awaited.id));
            why := format('it comes back with %s, kept under id %s', schemaevo._describe_entry(awaited),
                          awaited.id);
            code := '55000';
            RETURN NEXT;
        ELSIF failures ? (step ->> 'object') THEN
            SELECT f ->> 0, f ->> 1, f ->> 2 INTO what, why, code
            FROM (SELECT failures -> (step ->> 'object')) AS x (f);
            RETURN NEXT;
        ELSE
            BEGIN
                undo_after := schemaevo._old_names(undo, step -> 'uses');
                PERFORM schemaevo._run_step(step ->> 'role', statement, step ->> 'inert_in', step ->> 'path');
                undo := undo_after;
                done := array_append(done, step ->> 'id');
            EXCEPTION
                WHEN lock_not_available OR transaction_rollback OR insufficient_resources THEN
                    RAISE;
                WHEN OTHERS THEN
                    why := SQLERRM;
                    code := SQLSTATE;
                    RETURN NEXT;
                    IF step ? 'creates' THEN
                        failures := failures || jsonb_build_object(step ->> 'object', ARRAY[what, why, code]);
                    END IF;
            END;
        END IF;
    END LOOP;

    FOREACH reversal IN ARRAY undo LOOP
        EXECUTE reversal;
    END LOOP;
    IF entry IS NOT NULL THEN
        PERFORM schemaevo._hand_over(waiting, done);
    END IF;
END
$$;

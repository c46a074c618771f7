-- Runs the steps that steps.sql describes.

-- Runs one DDL statement on a role's own object, or one that creates such an
-- object, whatever privileges the role lacks. See src/rebuild/owner.c.
CREATE OR REPLACE FUNCTION schemaevo._run_as_owner(role_name name, statement text, search_path text DEFAULT NULL)
    RETURNS void LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_run_as_owner';

-- The same for ALTER TABLE with a subcommand, as the table's owner.
CREATE OR REPLACE FUNCTION schemaevo._alter_as_owner(relid regclass, subcommand text) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._run_as_owner(schemaevo._owner_of(relid), format('ALTER TABLE %s %s', relid, subcommand))
$$;

-- Runs an UPDATE as the owner of its table, with the argument as $1, and counts
-- the rows. Neither the table's privileges nor its row security apply.
CREATE OR REPLACE FUNCTION schemaevo._update_as_owner(statement text, settings jsonb, argument jsonb)
    RETURNS bigint LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_update_as_owner';

-- Starts to watch for errors in users' event triggers.
CREATE OR REPLACE FUNCTION schemaevo._watch_event_triggers() RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_watch_event_triggers';

-- Stops that, and returns the SQLSTATE of the latest such error, or null.
CREATE OR REPLACE FUNCTION schemaevo._event_trigger_error() RETURNS text
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_event_trigger_error';

-- Revokes all privileges on a relation and its columns, if need be also the owner's.
CREATE OR REPLACE FUNCTION schemaevo._reset_table_grants(relation regclass, from_owner boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    holder oid;
    column_name name;
BEGIN
    -- CASCADE reaches a grant on a column only from an option on that same column.
    FOR holder, column_name IN
        SELECT DISTINCT grantor, attname FROM pg_class JOIN pg_attribute ON attrelid = oid, aclexplode(attacl)
        WHERE oid = relation AND NOT attisdropped AND grantor <> relowner
    LOOP
        EXECUTE format('GRANT ALL (%I) ON %s TO %s WITH GRANT OPTION', column_name, relation,
                       schemaevo._role_sql(holder));
    END LOOP;
    FOR holder IN
        SELECT grantee FROM pg_class, aclexplode(relacl)
        WHERE oid = relation AND grantee <> relowner
        UNION SELECT grantee FROM pg_attribute, aclexplode(attacl)
        WHERE attrelid = relation AND NOT attisdropped
        UNION SELECT relowner FROM pg_class WHERE oid = relation AND from_owner
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', relation, schemaevo._role_sql(holder));
    END LOOP;
END
$$;

-- Revokes all privileges on a routine. Without "from_owner" it is left with the
-- server's default ones, which let everybody execute it.
CREATE OR REPLACE FUNCTION schemaevo._reset_routine_grants(routine regprocedure, from_owner boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    p pg_proc := (SELECT x FROM pg_proc AS x WHERE oid = routine);
    holder oid;
BEGIN
    IF p.proacl IS NULL AND NOT from_owner THEN
        RETURN;
    END IF;
    FOR holder IN SELECT DISTINCT grantee FROM aclexplode(coalesce(p.proacl, acldefault('f', p.proowner))) LOOP
        EXECUTE format('REVOKE ALL ON ROUTINE %s FROM %s CASCADE', routine, schemaevo._role_sql(holder));
    END LOOP;
    IF NOT from_owner THEN
        EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO PUBLIC, %s', routine, schemaevo._role_sql(p.proowner));
    END IF;
END
$$;

-- Leaves USAGE on a type with its owner and those of the named roles that exist,
-- whatever default privileges gave it. Nobody else has the grant option.
CREATE OR REPLACE FUNCTION schemaevo._set_type_users(type regtype, users name[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    t pg_type := (SELECT x FROM pg_type AS x WHERE oid = type);
    holder oid;
BEGIN
    IF t.typacl IS NULL AND users = '{public}' THEN
        RETURN;
    END IF;
    FOR holder IN SELECT grantee FROM aclexplode(coalesce(t.typacl, acldefault('T', t.typowner))) LOOP
        EXECUTE format('REVOKE ALL ON TYPE %s FROM %s', type, schemaevo._role_sql(holder));
    END LOOP;
    FOR holder IN SELECT 0 WHERE 'public' = ANY (users)
                  UNION ALL SELECT oid FROM pg_roles WHERE oid = t.typowner OR rolname = ANY (users) LOOP
        EXECUTE format('GRANT USAGE ON TYPE %s TO %s', type, schemaevo._role_sql(holder));
    END LOOP;
END
$$;

-- The SQL that does what a step does, or null where plain SQL cannot.
CREATE OR REPLACE FUNCTION schemaevo._step_sql(step jsonb) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT CASE step ->> 'step'
            WHEN 'grant' THEN format('GRANT %s ON %s TO %I%s', step ->> 'privileges', step ->> 'on', step ->> 'grantee',
                                     CASE WHEN (step -> 'is_grantable')::boolean THEN ' WITH GRANT OPTION' END)
            WHEN 'set_sequence' THEN format('SELECT setval(%L, %s, %L)', step ->> 'sequence', step -> 'value',
                                            step ->> 'is_called')
            WHEN 'create_type' THEN array_to_string(ARRAY(SELECT jsonb_array_elements_text(step -> 'statements')), '; ')
            ELSE step ->> 'sql' END);
END
$$;

-- Runs a statement as a step's role. With "may_lack": "nothing", that role needs
-- every privilege for it.
CREATE OR REPLACE FUNCTION schemaevo._run_for_step(step jsonb, statement text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF step ->> 'may_lack' = 'nothing' THEN
        PERFORM schemaevo._run_ungated(step ->> 'role', statement, step ->> 'path');
    ELSE
        PERFORM schemaevo._run_as_owner(step ->> 'role', statement, step ->> 'path');
    END IF;
END
$$;

-- Runs one step, or raises its error.
CREATE OR REPLACE FUNCTION schemaevo._run_step(step jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    CASE step ->> 'step'
    WHEN 'run_sql', 'grant' THEN
        PERFORM schemaevo._run_for_step(step, schemaevo._step_sql(step));
    WHEN 'create_type' THEN
        -- A type that has the name by now is left to stand for it.
        IF to_regtype(step ->> 'type') IS NULL THEN
            PERFORM schemaevo._run_for_step(step, statement)
            FROM jsonb_array_elements_text(step -> 'statements') AS statement;
            PERFORM schemaevo._set_type_users((step ->> 'type')::regtype,
                                              ARRAY(SELECT jsonb_array_elements_text(step -> 'users')))
            WHERE step ? 'users';
        END IF;
    WHEN 'reset_grants' THEN
        CASE step ->> 'object_type'
        WHEN 'TABLE' THEN
            PERFORM schemaevo._reset_table_grants((step ->> 'name')::regclass, (step -> 'from_owner')::boolean);
        WHEN 'ROUTINE' THEN
            PERFORM schemaevo._reset_routine_grants((step ->> 'name')::regprocedure,
                                                    (step -> 'from_owner')::boolean);
            IF step ? 'from_public' THEN
                EXECUTE format('REVOKE ALL ON ROUTINE %s FROM PUBLIC', (step ->> 'name')::regprocedure);
            END IF;
        END CASE;
    -- These evaluate nobody's code: a row filter may use only what is built in.
    WHEN 'set_sequence', 'add_to_publication' THEN
        EXECUTE schemaevo._step_sql(step);
    WHEN 'check_divisions' THEN
        IF schemaevo._integer_divisions((step ->> 'view')::regclass) < (step -> 'count')::bigint THEN
            RAISE EXCEPTION 'an integer division in it would no longer truncate'
                USING ERRCODE = 'feature_not_supported';
        END IF;
    WHEN 'unsupported' THEN
        RAISE EXCEPTION 'schemaevo cannot re-create this kind of object' USING ERRCODE = 'feature_not_supported';
    ELSE
        RAISE EXCEPTION 'unrecognized step "%"', step ->> 'step' USING ERRCODE = 'internal_error';
    END CASE;
END
$$;

-- Runs all the steps or none. Returns no row, or the step whose definition no
-- longer resolves or fits its rows, with the message and SQLSTATE of its error.
CREATE OR REPLACE FUNCTION schemaevo._run_steps(steps jsonb) RETURNS TABLE (what text, why text, code text)
LANGUAGE plpgsql AS $$
DECLARE
    step jsonb;
BEGIN
    FOR step IN SELECT jsonb_array_elements(steps) LOOP
        PERFORM schemaevo._run_step(step);
    END LOOP;
EXCEPTION WHEN syntax_error_or_access_rule_violation OR feature_not_supported
            OR data_exception OR integrity_constraint_violation OR plpgsql_error THEN
    RETURN QUERY SELECT step ->> 'what', SQLERRM, SQLSTATE;
END
$$;

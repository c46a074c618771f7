-- What the gate's suites share. Each includes it after BEGIN.
--
-- A held statement's proposal and log rows outlive the ROLLBACK. So each suite
-- has schemas of its own, and looks only at rows that it has just caused.
SELECT no_plan();
SET LOCAL client_min_messages = error;
CREATE ROLE gate_owner;
CREATE ROLE gate_other;
CREATE ROLE gate_super SUPERUSER;
SELECT format('GRANT CREATE ON DATABASE %I TO gate_owner, gate_other', current_database()) \gexec
CREATE SCHEMA gate;
GRANT USAGE ON SCHEMA gate TO PUBLIC;

-- Becomes a role, in a new schema that it owns.
CREATE PROCEDURE gate.become(role text, suite text) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('role', role, true);
    EXECUTE format('CREATE SCHEMA %I', suite || '_' || role);
    PERFORM set_config('search_path', format('%I, gate, public', suite || '_' || role), true);
END
$$;

-- A superuser's answer to one expression.
CREATE FUNCTION gate.admin(expression text, VARIADIC arguments text[] DEFAULT '{}') RETURNS text
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    result text;
BEGIN
    EXECUTE 'SELECT schemaevo.' || format(expression, VARIADIC arguments) INTO result;
    RETURN result;
END
$$;

CREATE FUNCTION gate.set(setting text, value text) RETURNS text
    LANGUAGE sql SECURITY DEFINER RETURN set_config('schemaevo.' || setting, value, true);

CREATE FUNCTION gate.last_id() RETURNS bigint
    LANGUAGE sql SECURITY DEFINER RETURN schemaevo._next_id();

CREATE FUNCTION gate.logged_since(mark bigint) RETURNS text LANGUAGE sql AS $$
    SELECT coalesce(string_agg(change_class || ' ' || outcome, ', ' ORDER BY change_class, outcome),
                    'nothing')
    FROM schemaevo.changes WHERE id > mark
$$;

-- What the gate logs of a script, which is then undone. Any other error follows that.
CREATE FUNCTION gate.verdict(script text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    mark bigint := gate.last_id();
BEGIN
    EXECUTE script;
    RAISE SQLSTATE 'UNDO0' USING MESSAGE = gate.logged_since(mark);
EXCEPTION
    WHEN SQLSTATE 'UNDO0' THEN RETURN SQLERRM;
    WHEN SQLSTATE 'SE001' OR SQLSTATE 'SE002' THEN RETURN gate.logged_since(mark);
    WHEN OTHERS THEN RETURN format('%s, then %s: %s', gate.logged_since(mark), SQLSTATE, SQLERRM);
END
$$;

CREATE FUNCTION gate.judged(script text, expected text) RETURNS text LANGUAGE sql
    RETURN is(gate.verdict(script), expected, format('%s: %s', current_user, script));

-- The proposal that a script waits for.
CREATE FUNCTION gate.held(script text) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE script;
    RAISE EXCEPTION 'not held: %', script;
EXCEPTION WHEN SQLSTATE 'SE001' THEN
    RETURN substring(SQLERRM FROM 'approve\((\d+)\)$');
END
$$;

CREATE FUNCTION gate.proposed(script text) RETURNS bigint LANGUAGE sql
    RETURN (SELECT max(proposal_id) FROM schemaevo.propose(script));

CREATE FUNCTION gate.status(proposal bigint) RETURNS text LANGUAGE sql
    RETURN (SELECT status FROM schemaevo.proposals WHERE id = proposal);

-- Runs a script, has it approved, and runs it again.
CREATE PROCEDURE gate.migrate(script text, mapping text DEFAULT NULL) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM gate.admin('approve(%s, ''planned'', %L)', gate.held(script)::text, mapping);
    EXECUTE script;
END
$$;

-- A table's rows as JSON, retired columns included.
CREATE FUNCTION gate.contents(tab regclass) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    result jsonb;
BEGIN
    EXECUTE format('SELECT jsonb_agg(t ORDER BY t::text) FROM %s AS t', tab) INTO result;
    RETURN result;
END
$$;

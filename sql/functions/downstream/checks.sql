-- Checks: the tests that a patch to their target has to pass.

CREATE OR REPLACE VIEW schemaevo.checks WITH (security_barrier) AS
SELECT c.id, c.kind, c.target, c.query, c.author
FROM schemaevo._check AS c
WHERE schemaevo.may_see(CASE WHEN c.kind = 'view' THEN c.target END, c.author);

COMMENT ON VIEW schemaevo.checks IS 'the tests that patches are tried with';
COMMENT ON COLUMN schemaevo.checks.id IS 'identifies the check to remove_check';
COMMENT ON COLUMN schemaevo.checks.kind IS 'view, function or consumer';
COMMENT ON COLUMN schemaevo.checks.target IS 'what it tests';
COMMENT ON COLUMN schemaevo.checks.query IS 'SQL that returns true, or pgTAP output';
COMMENT ON COLUMN schemaevo.checks.author IS 'the role that it runs as';

-- The view or function that the caller means by a name, or nulls.
CREATE OR REPLACE FUNCTION schemaevo._checkable(name text, OUT kind text, OUT target text)
LANGUAGE plpgsql AS $$
BEGIN
    IF right(name, 1) = ')' THEN
        kind := 'function';
        target := (schemaevo._run_as(schemaevo._caller(), $sql$
            SELECT pg_catalog.to_regprocedure($1 OPERATOR(pg_catalog.->>) 0)::pg_catalog.oid
        $sql$, schemaevo._caller_settings(), jsonb_build_array(name)))[1]::oid::regprocedure;
    ELSE
        kind := 'view';
        SELECT schemaevo._name_of(oid) INTO target FROM pg_class
        WHERE oid = (SELECT to_regclass(schemaevo._relation_name(name))) AND relkind IN ('v', 'm');
    END IF;
EXCEPTION WHEN invalid_parameter_value OR invalid_name OR invalid_text_representation THEN
    target := NULL;
END
$$;

-- Whether the member may SET ROLE to the role.
-- From version 16, a membership may give a role's privileges but not SET ROLE.
CREATE OR REPLACE FUNCTION schemaevo._can_act_as(member name, role_name name) RETURNS boolean
    LANGUAGE sql STABLE
    RETURN pg_has_role(member, role_name,
                       CASE WHEN current_setting('server_version_num')::integer >= 160000
                            THEN 'SET' ELSE 'MEMBER' END);

-- The body of add_check().
CREATE OR REPLACE FUNCTION schemaevo._add_check(target text, query text, role_name text) RETURNS bigint
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    kind text := 'consumer';
    stored text := target;
    author text := coalesce(role_name, schemaevo._caller());
    added bigint;
BEGIN
    PERFORM schemaevo._require('target', target), schemaevo._require('query', query);
    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname::text = author) THEN
        RAISE EXCEPTION 'role "%" does not exist', author USING ERRCODE = 'undefined_object';
    ELSIF NOT schemaevo._can_act_as(schemaevo._caller(), author) THEN
        RAISE EXCEPTION 'permission denied to run a check as role "%"', author
            USING ERRCODE = 'insufficient_privilege';
    END IF;
    IF NOT EXISTS (SELECT FROM schemaevo._consumer AS c WHERE c.name = target) THEN
        SELECT * INTO kind, stored FROM schemaevo._checkable(target);
    END IF;
    IF stored IS NULL THEN
        RAISE EXCEPTION '"%" is not a consumer, a view or a function', target
            USING ERRCODE = 'undefined_object';
    END IF;

    -- It may name a column that only a patch will add.
    PERFORM schemaevo._require_resolves('the check', query, true);

    SELECT c.id INTO added FROM schemaevo._check AS c
    WHERE (c.kind, c.target, c.query, c.author) = (kind, stored, query, author);
    IF NOT FOUND THEN
        INSERT INTO schemaevo._check AS c (kind, target, query, author, settings)
        VALUES (kind, stored, query, author, schemaevo._caller_settings())
        RETURNING c.id INTO added;
    END IF;
    RETURN added;
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.add_check(target text, query text, role_name text DEFAULT NULL)
    RETURNS bigint LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.add_check IS
    'attaches a test to a view, function or consumer: SQL that returns true, or pgTAP output';

-- The body of remove_check().
CREATE OR REPLACE FUNCTION schemaevo._remove_check(check_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM schemaevo._check WHERE id = check_id;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'check % does not exist', check_id USING ERRCODE = 'undefined_object';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.remove_check(check_id bigint)
    RETURNS void LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.remove_check IS 'removes a check';

-- Whether every value is true, or is TAP in which all the planned tests pass.
CREATE OR REPLACE FUNCTION schemaevo._check_passes(result text[]) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT count(*) FILTER (WHERE passed) > 0
           AND bool_and(coalesce(passed OR line ~ '^(1\.\.\d+$|\s*#|\s+(not )?ok\M|\s*$)', false))
           AND coalesce(sum(substring(line, '^1\.\.(\d+)$')::numeric)
                        = count(*) FILTER (WHERE line ~ '^(not )?ok\M'), true)
    FROM unnest(result) AS value,
         unnest(coalesce(string_to_array(value, E'\n'), '{NULL}')) AS line,
         LATERAL (SELECT line = 't' OR line ~ '^ok\M|^not ok\M.*# TODO') AS verdict (passed)
$$;

-- The SQL to run for a check.
-- A check on a consumer can read that consumer's query, as the table "consumer".
CREATE OR REPLACE FUNCTION schemaevo._check_sql(c schemaevo._check) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    tested schemaevo._consumer;
BEGIN
    SELECT * INTO tested FROM schemaevo._consumer WHERE (c.kind, c.target) = ('consumer', name);
    IF tested.query IS NULL OR NOT schemaevo._selects_from(c.query, 'consumer') THEN
        RETURN c.query;
    ELSIF NOT schemaevo._can_act_as(tested.registered_by, c.author) THEN
        RAISE EXCEPTION 'the query of role "%" cannot be run by a check of role "%"',
            tested.registered_by, c.author
            USING ERRCODE = 'insufficient_privilege';
    END IF;
    RETURN format(E'WITH consumer AS (%s\n) SELECT * FROM (%s\n) AS result',
                  rtrim(tested.query, E'; \t\r\n'), rtrim(c.query, E'; \t\r\n'));
END
$$;

-- Runs one check and returns its values. Only to be called within _run_trial().
CREATE OR REPLACE FUNCTION schemaevo._check_result(c schemaevo._check) RETURNS text[]
LANGUAGE plpgsql SET client_min_messages = warning AS $$
BEGIN
    -- The caller's temporary objects must not take the place of what the check names.
    c.settings := c.settings || jsonb_build_object(
        'search_path', schemaevo._path_for(c.settings ->> 'search_path', c.author));

    -- The caller may be in the middle of a pgTAP test of its own.
    IF to_regclass('pg_temp.__tcache__') IS NOT NULL THEN
        DROP TABLE pg_temp.__tcache__;
        DROP SEQUENCE IF EXISTS pg_temp.__tcache___id_seq, pg_temp.__tresults___numb_seq;
    END IF;
    RETURN schemaevo._run_check(c.author, schemaevo._check_sql(c), c.settings);
END
$$;

-- Warns of each check whose target no longer exists.
-- A check stays with a name, so that it outlives a view that is dropped and made
-- again. After a rename it would be passed over, which must not go unnoticed.
CREATE OR REPLACE FUNCTION schemaevo._warn_of_stray_checks() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    c schemaevo._check;
BEGIN
    FOR c IN SELECT * FROM schemaevo._check
             WHERE CASE kind WHEN 'view' THEN to_regclass(target) IS NULL
                             WHEN 'function' THEN schemaevo._definition(kind, target) IS NULL END
             ORDER BY id
    LOOP
        RAISE WARNING 'check % is not run, as % % no longer exists', c.id, c.kind, c.target
            USING HINT = format('If it was renamed, add the check to the new name. '
                                'Then call schemaevo.remove_check(%s).', c.id);
    END LOOP;
END
$$;

-- Runs all the checks of a target, and returns whether each passed, with their output.
-- Only to be called within _run_trial().
CREATE OR REPLACE FUNCTION schemaevo._run_checks(kind text, target text, OUT passed boolean, OUT output text)
LANGUAGE plpgsql AS $$
DECLARE
    c schemaevo._check;
    result text[];
    said text;
BEGIN
    passed := true;
    FOR c IN SELECT * FROM schemaevo._check AS k
             WHERE (k.kind, k.target) = (_run_checks.kind, _run_checks.target) ORDER BY k.id
    LOOP
        BEGIN
            result := schemaevo._check_result(c);
            said := CASE WHEN result = '{}' THEN 'no rows'
                         ELSE left(array_to_string(array_replace(array_replace(
                                  result, 't', 'true'), 'f', 'false'), E'\n', 'NULL'), 8000) END;
        -- A check is its author's code, and whatever it raises is its verdict.
        EXCEPTION WHEN OTHERS OR assert_failure THEN
            result := '{}';
            said := 'ERROR: ' || SQLERRM;
        END;
        passed := passed AND schemaevo._check_passes(result);
        output := concat_ws(E'\n', output, format(
            E'check %s %s: %s\n%s', c.id,
            CASE WHEN schemaevo._check_passes(result) THEN 'passed' ELSE 'failed' END, c.query, said));
    END LOOP;
END
$$;

-- The helpers that the pgTAP suites share. A suite includes this file first,
-- as a superuser. Like pgTAP's own functions, they are made in "public".
--
-- A held statement's proposal and log rows outlive a ROLLBACK. So a suite has
-- schemas of its own, and looks only at rows that it has just caused.
SET client_min_messages = error;

---- Roles and schemas

-- Makes gate_owner and gate_other, who may create schemas, and the superuser gate_super.
CREATE PROCEDURE create_roles() LANGUAGE plpgsql AS $$
BEGIN
    CREATE ROLE gate_owner;
    CREATE ROLE gate_other;
    CREATE ROLE gate_super SUPERUSER;
    EXECUTE format('GRANT CREATE ON DATABASE %I TO gate_owner, gate_other', current_database());
END
$$;

-- Puts a schema first in the search path. The helpers look for tables there.
CREATE PROCEDURE use_schema(name text) LANGUAGE sql AS $$
    SELECT set_config('test.schema', name, false), set_config('search_path', format('%I, public', name), false)
$$;

CREATE FUNCTION test_schema() RETURNS text LANGUAGE sql STABLE RETURN current_setting('test.schema');

-- Becomes a role until the transaction ends, in a new schema SUITE_ROLE that it owns.
CREATE PROCEDURE become(role text, suite text) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('role', role, true);
    EXECUTE format('CREATE SCHEMA %I', suite || '_' || role);
    CALL use_schema(suite || '_' || role);
END
$$;

---- An admin's part

-- Runs a statement as a superuser.
CREATE FUNCTION as_admin(statement text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER AS 'BEGIN EXECUTE statement; END';

-- A superuser's answer to a call of one of the extension's functions, made with format().
CREATE FUNCTION admin(expression text, VARIADIC arguments text[] DEFAULT '{}') RETURNS text
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    result text;
BEGIN
    EXECUTE 'SELECT schemaevo.' || format(expression, VARIADIC arguments) INTO result;
    RETURN result;
END
$$;

-- Changes one of the extension's settings until the transaction ends.
CREATE FUNCTION set(setting text, value text) RETURNS text
    LANGUAGE sql SECURITY DEFINER RETURN set_config('schemaevo.' || setting, value, true);

---- The gate and its log

-- An id above that of every change logged so far.
CREATE FUNCTION last_id() RETURNS bigint
    LANGUAGE sql SECURITY DEFINER AS 'SELECT schemaevo._next_id()';

-- The id of the newest change that the caller can see, of any class or of one.
CREATE FUNCTION latest(class text DEFAULT NULL) RETURNS bigint LANGUAGE sql
    AS 'SELECT max(id) FROM schemaevo.changes WHERE class IS NULL OR change_class = class';

-- The class and outcome of each change logged after last_id() returned "mark".
CREATE FUNCTION logged_since(mark bigint) RETURNS text LANGUAGE sql AS $$
    SELECT coalesce(string_agg(change_class || ' ' || outcome, ', ' ORDER BY change_class, outcome),
                    'nothing')
    FROM schemaevo.changes WHERE id > mark
$$;

-- What the gate logs of a script, which is then undone. Any other error follows that.
CREATE FUNCTION verdict(script text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    mark bigint := last_id();
BEGIN
    EXECUTE script;
    RAISE SQLSTATE 'UNDO0' USING MESSAGE = logged_since(mark);
EXCEPTION
    WHEN SQLSTATE 'UNDO0' THEN RETURN SQLERRM;
    WHEN SQLSTATE 'SE001' OR SQLSTATE 'SE002' THEN RETURN logged_since(mark);
    WHEN OTHERS THEN RETURN format('%s, then %s: %s', logged_since(mark), SQLSTATE, SQLERRM);
END
$$;

-- Asserts a script's verdict().
CREATE FUNCTION judged(script text, expected text) RETURNS text LANGUAGE sql
    RETURN is(verdict(script), expected, format('%s: %s', current_user, script));

-- The proposal that a script waits for. It is an error if the script is not held.
CREATE FUNCTION held(script text) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE script;
    RAISE EXCEPTION 'not held: %', script;
EXCEPTION WHEN SQLSTATE 'SE001' THEN
    RETURN substring(SQLERRM FROM 'approve\((\d+)\)$');
END
$$;

-- The proposal that propose() files for a script.
CREATE FUNCTION proposed(script text) RETURNS bigint LANGUAGE sql
    AS 'SELECT max(proposal_id) FROM schemaevo.propose(script)';

-- A proposal's status.
CREATE FUNCTION status(proposal bigint) RETURNS text LANGUAGE sql
    AS 'SELECT status FROM schemaevo.proposals WHERE id = proposal';

-- Runs a script, has it approved with this mapping or the proposed one, and runs it again.
CREATE PROCEDURE migrate(script text, mapping text DEFAULT NULL) LANGUAGE plpgsql AS $$
DECLARE
    proposal constant bigint := held(script);
BEGIN
    PERFORM admin('approve(%s, ''planned'', %L)', proposal::text,
                  coalesce(mapping, (SELECT p.mapping::text FROM schemaevo.proposals AS p WHERE id = proposal)));
    EXECUTE script;
END
$$;

---- Kept data

-- Sets the policy for dropped columns, everywhere.
CREATE PROCEDURE drop_columns_by(action text) LANGUAGE sql SECURITY DEFINER
AS $$ SELECT schemaevo.set_policy('drop_column', action) $$;

-- The newest kept entry for a table of the test's schema, or for one of its columns.
CREATE FUNCTION kept_id(name text, col text DEFAULT NULL) RETURNS bigint
LANGUAGE sql SECURITY DEFINER AS $$
    SELECT max(id) FROM schemaevo.kept
    WHERE table_name = test_schema() || '.' || name AND column_name IS NOT DISTINCT FROM col
$$;

-- Asserts the kept rows of that entry.
CREATE FUNCTION keeps(name text, col text, expected jsonb, description text) RETURNS text
LANGUAGE sql SECURITY DEFINER AS $$
    SELECT is((SELECT coalesce(jsonb_agg(r ORDER BY r -> 'id', r), '[]')
               FROM schemaevo.kept_rows(kept_id(name, col)) AS r), expected, description)
$$;

-- restore(), purge() and erase() of that entry, by a superuser.
CREATE FUNCTION restore(name text, col text DEFAULT NULL) RETURNS text
LANGUAGE sql SECURITY DEFINER AS $$ SELECT schemaevo.restore(kept_id(name, col)) $$;

CREATE FUNCTION purge(name text, col text DEFAULT NULL) RETURNS text
LANGUAGE sql SECURITY DEFINER AS $$ SELECT schemaevo.purge(kept_id(name, col), 'unwanted') $$;

CREATE FUNCTION erase(name text, col text, match jsonb) RETURNS bigint
LANGUAGE sql SECURITY DEFINER AS $$ SELECT schemaevo.erase(kept_id(name, col), match, 'asked') $$;

-- Asserts that the entry is restored whole.
CREATE FUNCTION restores(name text, col text DEFAULT NULL) RETURNS text
LANGUAGE sql AS $$
    SELECT is(restore(name, col), 'restored ' || coalesce('column ' || col || ' of ', '') || 'table '
                                  || test_schema() || '.' || name,
              concat_ws('.', name, col) || ' is restored with nothing left off')
$$;

-- Asserts that no table in the vault runs code or refuses a row.
CREATE FUNCTION vault_is_bare() RETURNS text LANGUAGE sql AS $f$
    SELECT is_empty($$
        SELECT pg_describe_object(classid, objid, objsubid) FROM pg_depend JOIN pg_class AS c ON c.oid = refobjid
        WHERE refclassid = c.tableoid AND relnamespace = 'schemaevo_vault'::regnamespace AND deptype <> 'i'
          AND objid NOT IN (SELECT oid FROM pg_constraint WHERE contype = 'n')$$,
        'tables in the vault have no index, check, default, trigger or the like')
$f$;

---- Tables

-- A table's rows as JSON, retired columns included.
CREATE FUNCTION contents(tab regclass) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    result jsonb;
BEGIN
    EXECUTE format('SELECT jsonb_agg(t ORDER BY t::text) FROM %s AS t', tab) INTO result;
    RETURN result;
END
$$;

-- A table's column names, retired ones included.
CREATE FUNCTION columns_of(relation regclass) RETURNS text LANGUAGE sql AS $$
    SELECT string_agg(attname, ' ' ORDER BY attnum) FROM pg_attribute
    WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped
$$;

-- A table's own rows, without those of its children.
CREATE FUNCTION rows_of(relation regclass) RETURNS SETOF jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY EXECUTE format('SELECT to_jsonb(r.*) FROM ONLY %s AS r', relation);
END
$$;

-- A line for each fact about the test's schema (and about "s2", if that is "s"):
-- definitions, rights, comments and rows.
CREATE FUNCTION facts() RETURNS SETOF text LANGUAGE sql SECURITY DEFINER AS $$
    WITH rel AS (SELECT *, oid::regclass AS name FROM pg_class
                 WHERE relnamespace IN (to_regnamespace(test_schema()), to_regnamespace(test_schema() || '2')))
    SELECT (name, relkind, relowner::regrole, coalesce(relacl, acldefault('r', relowner)), reloptions,
            relpersistence, relrowsecurity, relforcerowsecurity, relreplident, reloftype::regtype,
            obj_description(oid, 'pg_class'), pg_get_viewdef(oid), pg_get_partkeydef(oid),
            pg_get_expr(relpartbound, oid),
            ARRAY(SELECT inhparent::regclass FROM pg_inherits WHERE inhrelid = oid))::text
    FROM rel
    UNION ALL
    SELECT (name, attname, format_type(atttypid, atttypmod), attcollation::regcollation, attnotnull,
            attidentity, attgenerated, attstorage, attstattarget, attislocal, attinhcount, attacl,
            col_description(attrelid, attnum), pg_get_expr(adbin, adrelid))::text
    FROM rel JOIN pg_attribute ON attrelid = rel.oid AND attnum > 0 AND NOT attisdropped
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) WHERE relkind NOT IN ('i', 'I')
    UNION ALL
    SELECT (pg_get_indexdef(oid), indisvalid, indisclustered, indisreplident,
            ARRAY(SELECT attstattarget FROM pg_attribute WHERE attrelid = oid ORDER BY attnum))::text
    FROM rel JOIN pg_index ON indexrelid = oid
    UNION ALL
    SELECT (name, conname, pg_get_constraintdef(k.oid), conislocal, coninhcount,
            obj_description(k.oid, 'pg_constraint'))::text
    FROM rel JOIN pg_constraint AS k ON conrelid = rel.oid
    UNION ALL
    SELECT (pg_get_triggerdef(t.oid), tgenabled)::text
    FROM rel JOIN pg_trigger AS t ON tgrelid = rel.oid AND NOT tgisinternal AND NOT tgname ^@ 'schemaevo_guard_load'
    UNION ALL SELECT p::text FROM pg_policies AS p
    UNION ALL SELECT (pubname, tablename, rowfilter)::text FROM pg_publication_tables
    UNION ALL SELECT r::text FROM pg_rules AS r WHERE schemaname = test_schema()
    UNION ALL SELECT s::text FROM pg_sequences AS s WHERE schemaname IN (test_schema(), test_schema() || '2')
    UNION ALL SELECT (stxname, stxkind, ARRAY(SELECT attname FROM pg_attribute
                                              WHERE attrelid = stxrelid AND attnum = ANY (stxkeys) ORDER BY 1))::text
    FROM pg_statistic_ext WHERE NOT stxname ^@ 'schemaevo_guard_load'
    UNION ALL SELECT (nspname, coalesce(nspacl, acldefault('n', nspowner)))::text FROM pg_namespace
    UNION ALL SELECT (name, rows_of(name))::text FROM rel WHERE relkind IN ('r', 'm')
$$;

CREATE TABLE remembered (fact text);

-- Stores the facts(), for is_as_remembered() to compare with later ones.
CREATE PROCEDURE remember() LANGUAGE sql SECURITY DEFINER AS $$
    DELETE FROM remembered;
    INSERT INTO remembered SELECT facts();
$$;

CREATE FUNCTION is_as_remembered(description text) RETURNS text LANGUAGE sql SECURITY DEFINER
AS $$ SELECT bag_eq('SELECT facts()', 'TABLE remembered', description) $$;

---- Readers

-- The newest patch for a reader.
CREATE FUNCTION patch(name text) RETURNS schemaevo.patches LANGUAGE sql
    RETURN (SELECT p FROM schemaevo.patches AS p WHERE target = name ORDER BY id DESC LIMIT 1);

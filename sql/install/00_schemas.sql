-- The schemas, and what every other topic builds on.
--
-- A name that starts with an underscore is internal. All other views and
-- functions are open to every role (see the grants at the end), and do their
-- own checks.

\echo Use "CREATE EXTENSION schemaevo" to load this file. \quit

-- Whoever can create objects in the schema could have them run as a superuser.
DO $$
BEGIN
    IF EXISTS (
        SELECT FROM pg_catalog.pg_namespace AS n
        JOIN pg_catalog.pg_roles AS owner ON owner.oid OPERATOR(pg_catalog.=) n.nspowner
        WHERE n.nspname OPERATOR(pg_catalog.=) 'schemaevo' AND NOT owner.rolsuper)
    THEN
        RAISE EXCEPTION 'schema "schemaevo" already exists and does not belong to a superuser'
            USING ERRCODE = 'duplicate_schema',
                  HINT = 'Rename or drop that schema, then create the extension.';
    END IF;
    IF EXISTS (
        SELECT FROM pg_catalog.pg_shdepend AS d
        JOIN pg_catalog.pg_roles AS owner ON owner.oid OPERATOR(pg_catalog.=) d.refobjid
        JOIN pg_catalog.pg_depend AS member ON member.classid OPERATOR(pg_catalog.=) d.classid
                                           AND member.objid OPERATOR(pg_catalog.=) d.objid
        JOIN pg_catalog.pg_database AS db ON db.oid OPERATOR(pg_catalog.=) d.dbid
        WHERE d.deptype OPERATOR(pg_catalog.=) 'o' AND NOT owner.rolsuper
          AND db.datname OPERATOR(pg_catalog.=) pg_catalog.current_database()
          AND member.refclassid OPERATOR(pg_catalog.=)
              'pg_catalog.pg_namespace'::pg_catalog.regclass::pg_catalog.oid
          AND member.refobjid OPERATOR(pg_catalog.=)
              'schemaevo'::pg_catalog.regnamespace::pg_catalog.oid)
    THEN
        RAISE EXCEPTION 'schema "schemaevo" already holds objects that do not belong to a superuser'
            USING ERRCODE = 'duplicate_schema',
                  HINT = 'Rename or drop that schema, then create the extension.';
    END IF;
END
$$;

CREATE SCHEMA schemaevo_vault;
COMMENT ON SCHEMA schemaevo_vault IS 'archived tables, and the types that only kept data uses';

CREATE SEQUENCE schemaevo._id AS bigint;
SELECT pg_catalog.pg_extension_config_dump('schemaevo._id', '');

-- The only way to draw from it: see src/core/ids.c.
CREATE FUNCTION schemaevo._next_id() RETURNS bigint
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_next_id';

-- An admin is a role with USAGE on this type. As a privilege it is inherited,
-- dumped, and follows a rename of the role; as one on a type, no GRANT ON ALL
-- and no predefined role confers it by accident.
CREATE TYPE schemaevo._admin AS ENUM ();

CREATE FUNCTION schemaevo.is_admin() RETURNS boolean
    LANGUAGE C STABLE AS 'MODULE_PATHNAME', 'schemaevo_is_admin';
COMMENT ON FUNCTION schemaevo.is_admin IS 'whether the current role may decide, and edit the policy';

CREATE FUNCTION schemaevo._caller() RETURNS name
    LANGUAGE C STABLE AS 'MODULE_PATHNAME', 'schemaevo_caller';

-- The caller's search path, time zone and formats, to store with its SQL.
CREATE FUNCTION schemaevo._caller_settings() RETURNS jsonb
    LANGUAGE C STABLE AS 'MODULE_PATHNAME', 'schemaevo_caller_settings';

-- Runs SQL as a role, restricted and under the gate, with the argument as $1.
-- Returns the first column of the last statement's rows.
CREATE FUNCTION schemaevo._run_as(role_name name, statement text,
                                  settings jsonb DEFAULT NULL, argument jsonb DEFAULT NULL)
    RETURNS text[] LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_run_as';

-- The same for one statement of the extension's own making, which the gate lets by.
CREATE FUNCTION schemaevo._run_ungated(role_name name, statement text, search_path text DEFAULT NULL)
    RETURNS void LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_run_ungated';

-- The trigger that makes every backend forget what it has cached of a table.
CREATE FUNCTION schemaevo._edited() RETURNS trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_edited';

CREATE FUNCTION schemaevo._announce(kind text, id bigint) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_announce';

-- A table's name as the record stores it.
CREATE FUNCTION schemaevo._name_of(relid oid) RETURNS text
    LANGUAGE C STABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_name_of';

CREATE FUNCTION schemaevo._owner_of(relid oid) RETURNS name
    LANGUAGE sql STABLE STRICT
    RETURN (SELECT pg_get_userbyid(relowner) FROM pg_class WHERE oid = relid);

CREATE FUNCTION schemaevo.may_see(table_name text, role_name text DEFAULT NULL) RETURNS boolean
    LANGUAGE C STABLE AS 'MODULE_PATHNAME', 'schemaevo_may_see';
COMMENT ON FUNCTION schemaevo.may_see IS
    'whether the current role is an admin or owns the table; if there is no such table, whether it is the given role';

CREATE FUNCTION schemaevo._require(argument text, value anyelement) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF value IS NULL OR btrim(value::text, E' \t\r\n') = '' THEN
        RAISE EXCEPTION 'argument "%" must not be null or empty', argument
            USING ERRCODE = 'invalid_parameter_value';
    END IF;
END
$$;

-- What every other module builds on.
--
-- A name that starts with an underscore is internal. All other views and
-- functions are open to every role (see hooks/grants.sql), and do their
-- own checks.

-- The current role or, inside an internal function, the role that it works for.
CREATE OR REPLACE FUNCTION schemaevo._caller() RETURNS name
    LANGUAGE C STABLE AS 'MODULE_PATHNAME', 'schemaevo_caller';

-- The caller's search path, time zone and formats, to store with its SQL.
CREATE OR REPLACE FUNCTION schemaevo._caller_settings() RETURNS jsonb
    LANGUAGE C STABLE AS 'MODULE_PATHNAME', 'schemaevo_caller_settings';

-- Runs SQL as a role, restricted and under the gate, with the argument as $1.
-- Returns the first column of the last statement's rows.
CREATE OR REPLACE FUNCTION schemaevo._run_as(role_name name, statement text,
                                  settings jsonb DEFAULT NULL, argument jsonb DEFAULT NULL)
    RETURNS text[] LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_run_as';

-- The same for one statement of the extension's own making, which the gate lets by.
CREATE OR REPLACE FUNCTION schemaevo._run_ungated(role_name name, statement text, search_path text DEFAULT NULL)
    RETURNS void LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_run_ungated';

-- The trigger that makes every backend forget what it has cached of a table.
CREATE OR REPLACE FUNCTION schemaevo._edited() RETURNS trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_edited';

-- A table's name as the record stores it.
CREATE OR REPLACE FUNCTION schemaevo._name_of(relid oid) RETURNS text
    LANGUAGE C STABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_name_of';

-- The name of a relation's owner.
CREATE OR REPLACE FUNCTION schemaevo._owner_of(relid oid) RETURNS name
    LANGUAGE sql STABLE STRICT
    RETURN (SELECT pg_get_userbyid(relowner) FROM pg_class WHERE oid = relid);

-- Raises an error that names the argument if its value is null or blank.
CREATE OR REPLACE FUNCTION schemaevo._require(argument text, value anyelement) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF value IS NULL OR btrim(value::text, E' \t\r\n') = '' THEN
        RAISE EXCEPTION 'argument "%" must not be null or empty', argument
            USING ERRCODE = 'invalid_parameter_value';
    END IF;
END
$$;

-- What the guard has besides its row triggers. These are public, since every
-- reader and writer of a table with a retired column needs the right to call them.

CREATE OR REPLACE FUNCTION schemaevo.guard_statement() RETURNS trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_guard_statement';
COMMENT ON FUNCTION schemaevo.guard_statement IS 'part of the guard: has an insert into the table checked';

CREATE OR REPLACE FUNCTION schemaevo.guard_query_support(internal) RETURNS internal
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_guard_query_support';
COMMENT ON FUNCTION schemaevo.guard_query_support IS 'part of the guard: what the planner calls for guard_query()';

CREATE OR REPLACE FUNCTION schemaevo.guard_query() RETURNS boolean
    LANGUAGE C STABLE PARALLEL SAFE SUPPORT schemaevo.guard_query_support
    AS 'MODULE_PATHNAME', 'schemaevo_guard_query';
COMMENT ON FUNCTION schemaevo.guard_query IS 'part of the guard: has an insert that reads the table checked';

CREATE OR REPLACE FUNCTION schemaevo.guard_moves(anyelement, oidvector) RETURNS anyelement
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_guard_moves';
COMMENT ON FUNCTION schemaevo.guard_moves IS 'part of the guard: takes a value from one retired column to another';

-- Gives a table with guards the loaders that it lacks; see src/kept/loader.c.
CREATE OR REPLACE FUNCTION schemaevo._put_loaders(relid oid) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_put_loaders';

-- Whether an object is a loader. No recipe has one, since they follow the guards.
CREATE OR REPLACE FUNCTION schemaevo._is_loader(class oid, object oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT class IN ('pg_trigger'::regclass, 'pg_statistic_ext'::regclass) AND EXISTS (
        SELECT FROM pg_depend
        WHERE (classid, objid, refclassid) = (class, object, 'pg_proc'::regclass)
          AND refobjid IN ('schemaevo.guard_statement'::regproc, 'schemaevo.guard_query'::regproc))
$$;

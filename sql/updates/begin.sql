-- The start of every update script. It clears the way for sql/functions to run
-- as it does in a new database.
--
-- Public functions and views stay, since users' objects depend on them, and are
-- replaced in place. Internal ones may have changed in any way, so they are made
-- anew. The old ones can't be dropped while the old public views use them, and
-- wait in a schema of their own until end.sql.

\echo Use "ALTER EXTENSION schemaevo UPDATE" to load this file. \quit

-- Triggers go first, for the library may no longer have their functions.
DO $$
DECLARE
    command text;
BEGIN
    FOR command IN
        WITH member AS (
            SELECT d.classid, d.objid
            FROM pg_depend AS d
            JOIN pg_extension AS e ON (e.tableoid, e.oid) = (d.refclassid, d.refobjid)
            WHERE e.extname = 'schemaevo' AND d.deptype = 'e')
        SELECT format('DROP EVENT TRIGGER %I', evtname)
        FROM pg_event_trigger WHERE (tableoid, oid) IN (TABLE member)
        UNION ALL
        SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass)
        FROM pg_trigger
        WHERE ('pg_class'::regclass::oid, tgrelid) IN (TABLE member)
          AND ('pg_proc'::regclass::oid, tgfoid) IN (TABLE member)
    LOOP
        EXECUTE command;
    END LOOP;
END
$$;

-- hooks/grants.sql leaves the privileges on these objects as they are. Being
-- unlogged keeps the rows out of a publication FOR ALL TABLES.
CREATE UNLOGGED TABLE schemaevo._older_object AS
SELECT d.classid, d.objid
FROM pg_depend AS d
JOIN pg_extension AS e ON (e.tableoid, e.oid) = (d.refclassid, d.refobjid)
WHERE e.extname = 'schemaevo' AND d.deptype = 'e'
UNION
SELECT tableoid, oid FROM pg_namespace WHERE nspname = 'schemaevo';

CREATE SCHEMA schemaevo_outgoing;

-- What a stored table's columns or defaults use is from sql/tables, and stays.
DO $$
DECLARE
    command text;
BEGIN
    FOR command IN
        WITH internal (classid, objid, kind, name) AS (
            SELECT tableoid, oid, 'ROUTINE', oid::regprocedure::text FROM pg_proc
            WHERE pronamespace = 'schemaevo'::regnamespace AND starts_with(proname, '_')
            UNION ALL
            SELECT tableoid, oid, 'VIEW', oid::regclass::text FROM pg_class
            WHERE relnamespace = 'schemaevo'::regnamespace AND starts_with(relname, '_')
              AND relkind = 'v'
            UNION ALL
            SELECT 'pg_type'::regclass::oid, reltype, 'TYPE', reltype::regtype::text FROM pg_class
            WHERE relnamespace = 'schemaevo'::regnamespace AND starts_with(relname, '_')
              AND relkind = 'c'
        ), stored AS (
            SELECT tableoid, oid FROM pg_class
            WHERE relnamespace = 'schemaevo'::regnamespace AND relkind = 'r'
        ), used_by_tables AS (
            SELECT refclassid, refobjid FROM pg_depend
            WHERE (classid, objid) IN (
                TABLE stored
                UNION ALL
                SELECT tableoid, oid FROM pg_attrdef WHERE adrelid IN (SELECT oid FROM stored)))
        SELECT format('ALTER %s %s SET SCHEMA schemaevo_outgoing', kind, name)
        FROM internal
        WHERE (classid, objid) IN (TABLE schemaevo._older_object)
          AND (classid, objid) NOT IN (TABLE used_by_tables)
        -- A function's signature may name a view or type, which moves after it.
        ORDER BY kind <> 'ROUTINE'
    LOOP
        EXECUTE command;
    END LOOP;
END
$$;

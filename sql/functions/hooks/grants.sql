-- Who owns and who may use the extension's objects. This file runs last.

-- A statement trigger that refuses every role but a superuser.
--
-- No privilege keeps out pg_write_all_data, whose members could approve their
-- own changes, or store SQL to be run as a superuser.
CREATE OR REPLACE FUNCTION schemaevo._protect() RETURNS trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_protect';

-- A table that subscriptions write to has a trigger named "receive" instead,
-- which decides who may.
DO $$
DECLARE
    stored regclass;
BEGIN
    FOR stored IN
        SELECT c.oid FROM pg_class AS c
        WHERE c.relnamespace = 'schemaevo'::regnamespace AND c.relkind = 'r'
          AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = 'receive')
    LOOP
        EXECUTE format('CREATE TRIGGER protect BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %1$s '
                       'EXECUTE FUNCTION schemaevo._protect(); '
                       'ALTER TABLE %1$s ENABLE ALWAYS TRIGGER protect', stored);
    END LOOP;
END
$$;

-- An update lists the objects that were there before it (sql/updates/begin.sql).
-- For an install, the list is empty.
DO $$
BEGIN
    IF to_regclass('schemaevo._older_object') IS NULL THEN
        CREATE UNLOGGED TABLE schemaevo._older_object (classid oid, objid oid);
    END IF;
END
$$;

-- New objects belong to the owner of the stored tables, whoever runs an update.
-- That role may be a superuser only for the day. Its views would then lose their
-- access, and it could edit functions that a superuser runs.
DO $$
DECLARE
    keeper pg_roles := (SELECT r FROM pg_roles AS r JOIN pg_class AS c ON c.relowner = r.oid
                        WHERE c.oid = 'schemaevo._table'::regclass);
    command text;
BEGIN
    FOR command IN
        SELECT format('ALTER %s %s OWNER TO %I', CASE type WHEN 'composite type' THEN 'type' ELSE type END,
                      identity, keeper.rolname)
        FROM (SELECT tableoid, oid, relowner FROM pg_class
              WHERE relnamespace = 'schemaevo'::regnamespace AND relkind IN ('r', 'v', 'c', 'S')
                AND relname <> '_older_object'
              UNION ALL
              SELECT tableoid, oid, proowner FROM pg_proc WHERE pronamespace = 'schemaevo'::regnamespace
              UNION ALL
              SELECT tableoid, oid, typowner FROM pg_type
              WHERE typnamespace = 'schemaevo'::regnamespace AND typtype IN ('d', 'e')
              UNION ALL
              -- The server lets only a superuser own one.
              SELECT t.tableoid, t.oid, evtowner FROM pg_event_trigger AS t JOIN pg_proc AS f ON f.oid = evtfoid
              WHERE f.pronamespace = 'schemaevo'::regnamespace AND keeper.rolsuper
             ) AS own (classid, objid, owner),
             pg_identify_object(classid, objid, 0)
        WHERE owner = quote_ident(current_user)::regrole AND owner <> keeper.oid
          AND (classid, objid) NOT IN (TABLE schemaevo._older_object)
    LOOP
        EXECUTE command;
    END LOOP;
END
$$;

-- Each new object's privileges are set from nothing, so that the installing
-- role's default privileges open the record to no one. Every role may use the
-- views and functions whose names do not start with an underscore. pg_dump also has
-- to read the empty table _dump, and as the database's owner to look into the vault.
--
-- Older objects keep what users have granted and revoked. They must not be touched
-- at all: the server would note the result as the extension's own privileges, which
-- pg_dump leaves out.
DO $$
DECLARE
    object record;
    grantee text;
BEGIN
    FOR object IN
        SELECT * FROM (
            SELECT tableoid AS classid, oid AS objid, 'TABLE' AS kind, oid::regclass::text AS name,
                   relacl AS acl, relowner AS owner,
                   CASE WHEN relkind = 'v' AND NOT starts_with(relname, '_') OR relname = '_dump'
                        THEN 'SELECT' END AS open
            FROM pg_class
            WHERE relnamespace = 'schemaevo'::regnamespace AND relkind IN ('r', 'v', 'S')
            UNION ALL
            SELECT tableoid, oid, 'ROUTINE', oid::regprocedure::text, proacl, proowner,
                   CASE WHEN NOT starts_with(proname, '_') THEN 'EXECUTE' END
            FROM pg_proc WHERE pronamespace = 'schemaevo'::regnamespace
            UNION ALL
            SELECT tableoid, oid, 'TYPE', oid::regtype::text, typacl, typowner, NULL
            FROM pg_type WHERE typnamespace = 'schemaevo'::regnamespace AND typtype = 'e'
            UNION ALL
            SELECT tableoid, oid, 'SCHEMA', nspname, nspacl, nspowner,
                   CASE nspname WHEN 'schemaevo' THEN 'USAGE' END
            FROM pg_namespace WHERE nspname IN ('schemaevo', 'schemaevo_vault')) AS own
        WHERE (classid, objid) NOT IN (TABLE schemaevo._older_object)
    LOOP
        FOR grantee IN
            SELECT a.grantee::regrole::text FROM aclexplode(object.acl) AS a
            WHERE a.grantee NOT IN (0, object.owner)
            UNION SELECT 'PUBLIC'
        LOOP
            EXECUTE format('REVOKE ALL ON %s %s FROM %s CASCADE', object.kind, object.name, grantee);
        END LOOP;
        IF object.open IS NOT NULL THEN
            EXECUTE format('GRANT %s ON %s %s TO PUBLIC', object.open, object.kind, object.name);
        ELSIF (object.kind, object.name) = ('SCHEMA', 'schemaevo_vault') THEN
            GRANT USAGE ON SCHEMA schemaevo_vault TO pg_database_owner;
        END IF;
    END LOOP;

    DROP TABLE schemaevo._older_object;
END
$$;

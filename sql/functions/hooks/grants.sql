-- Privileges, set from nothing: the installing role's default privileges must
-- not open the record to anyone.

-- No privilege keeps out pg_write_all_data, whose members could approve their
-- own changes, or store SQL to be run as a superuser. The outbox has a trigger
-- of its own, which lets a subscription in.
CREATE OR REPLACE FUNCTION schemaevo._protect() RETURNS trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_protect';

DO $$
DECLARE
    own regclass;
BEGIN
    FOR own IN
        SELECT oid FROM pg_class
        WHERE relnamespace = 'schemaevo'::regnamespace AND relkind = 'r' AND relname <> '_outbox'
    LOOP
        EXECUTE format('CREATE TRIGGER protect BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %1$s '
                       'EXECUTE FUNCTION schemaevo._protect(); '
                       'ALTER TABLE %1$s ENABLE ALWAYS TRIGGER protect', own);
    END LOOP;
END
$$;

DO $$
DECLARE
    object record;
    grantee text;
BEGIN
    FOR object IN
        SELECT 'TABLE' AS kind, oid::regclass::text AS name, relacl AS acl, relowner AS owner,
               CASE WHEN relkind = 'v' AND relname !~ '^_' THEN 'SELECT' END AS open
        FROM pg_class
        WHERE relnamespace = 'schemaevo'::regnamespace AND relkind IN ('r', 'v', 'S')
        UNION ALL
        SELECT 'ROUTINE', oid::regprocedure::text, proacl, proowner,
               CASE WHEN proname !~ '^_' THEN 'EXECUTE' END
        FROM pg_proc WHERE pronamespace = 'schemaevo'::regnamespace
        UNION ALL
        SELECT 'TYPE', 'schemaevo._admin', typacl, typowner, NULL
        FROM pg_type WHERE oid = 'schemaevo._admin'::regtype
        UNION ALL
        SELECT 'SCHEMA', nspname, nspacl, nspowner, CASE nspname WHEN 'schemaevo' THEN 'USAGE' END
        FROM pg_namespace WHERE nspname IN ('schemaevo', 'schemaevo_vault')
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
        END IF;
    END LOOP;
END
$$;

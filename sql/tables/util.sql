-- The schemas, the sequence that all ids come from, the marks of admins and viewers, and the audit.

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

-- Refuses an install that would stop a subscriber.
--
-- A publication FOR ALL TABLES sends the extension's tables too, and a subscriber
-- stops at the first row for a table that it lacks. The source can't see
-- who subscribes, so a superuser has to vouch for them. A restore is not
-- refused, since a dump creates its extensions before its publications.
--
-- The library may not be loaded yet, and the setting is then plain text or missing.
-- The view _broad_publication finds the same publications, once it exists.
DO $$
DECLARE
    names constant text := (
        SELECT string_agg(format('"%s"', p.pubname), ', ' ORDER BY p.pubname)
        FROM pg_publication AS p
        WHERE p.puballtables OR EXISTS (
            SELECT FROM pg_publication_namespace AS pn
            JOIN pg_namespace AS n ON n.oid = pn.pnnspid
            WHERE pn.pnpubid = p.oid AND n.nspname IN ('schemaevo', 'schemaevo_vault')));
BEGIN
    IF names IS NULL OR nullif(current_setting('schemaevo.allow_all_tables', true), '')::boolean THEN
        RETURN;
    END IF;
    RAISE EXCEPTION 'publication % would send schemaevo''s tables: create the extension on each subscriber first, '
                    'then SET schemaevo.allow_all_tables = on and try again',
                    names
        USING ERRCODE = 'object_not_in_prerequisite_state',
              DETAIL = 'A subscriber stops at the first row for a table that it lacks.',
              HINT = 'Or replace the publication with one FOR TABLES IN SCHEMA. For Debezium, set '
                     'schema.exclude.list=schemaevo,schemaevo_vault before you go ahead.';
END
$$;

CREATE SCHEMA schemaevo_vault;
COMMENT ON SCHEMA schemaevo_vault IS 'archived tables, and the types that only kept data uses';

CREATE SEQUENCE schemaevo._id AS bigint;

-- The only way to draw from it: see src/util/ids.c.
CREATE FUNCTION schemaevo._next_id() RETURNS bigint
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_next_id';

-- An admin is a role with USAGE on this type. As a privilege it is inherited,
-- dumped, and follows a rename of the role; as one on a type, no GRANT ON ALL
-- and no predefined role confers it by accident.
CREATE TYPE schemaevo._admin AS ENUM ();

-- A role, whatever it is called now. A dump has its name; see _dumped_field(). With regrole,
-- a dump or a subscriber would fail wherever that role is missing.
CREATE DOMAIN schemaevo._role AS oid;

-- The marks of a viewer, and of an admin that is limited to the scopes listed for it.
CREATE TYPE schemaevo._viewer AS ENUM ();
CREATE TYPE schemaevo._scoped_admin AS ENUM ();

CREATE TABLE schemaevo._admin_scope (
    role_id schemaevo._role,
    scope text COLLATE "C" NOT NULL
);
ALTER TABLE schemaevo._admin_scope REPLICA IDENTITY FULL;

-- Decisions, and edits of the policy and of rights. Nothing deletes from it.
CREATE TABLE schemaevo._audit (
    id bigint PRIMARY KEY DEFAULT schemaevo._next_id(),
    happened_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    transaction_id xid8 DEFAULT pg_current_xact_id(),
    role_name text NOT NULL,
    login_name text,
    application_name text,
    event text NOT NULL,
    proposal_id bigint,
    subject text,
    reason text,
    detail jsonb NOT NULL DEFAULT '{}'
);

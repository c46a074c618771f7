-- What a restore makes of definitions when grants, policies or rows have changed.
-- It commits, since the drop of a table made in the same transaction is not governed.
\set home :DBNAME
SET client_min_messages = error;
CREATE ROLE access_owner;
CREATE ROLE access_a;
CREATE ROLE access_b;
CREATE ROLE access_all IN ROLE pg_read_all_data;
CREATE DATABASE access OWNER access_owner;
\connect access
CREATE EXTENSION pgtap;
CREATE EXTENSION schemaevo;
\ir ../../support/helpers.sql
CALL use_schema('s');

CREATE PROCEDURE public.start_afresh() LANGUAGE sql SECURITY DEFINER AS $$
    SELECT schemaevo.reset_policy('drop_column');
    SELECT as_admin('SET schemaevo.mode = off; DROP SCHEMA IF EXISTS s CASCADE; RESET schemaevo.mode');
    SELECT schemaevo.purge(id, 'tidying') FROM schemaevo.kept;
    SELECT as_admin('CREATE SCHEMA s AUTHORIZATION access_owner; GRANT USAGE ON SCHEMA s TO PUBLIC');
$$;

-- What others hold on a relation and its columns. "*" marks a grant option.
CREATE FUNCTION public.held_on(relid regclass) RETURNS text LANGUAGE sql AS $$
    SELECT coalesce(string_agg(line, ', ' ORDER BY line COLLATE "C"), 'nothing')
    FROM (SELECT NULL, relacl FROM pg_class WHERE oid = relid
          UNION ALL SELECT attname, attacl FROM pg_attribute WHERE attrelid = relid AND NOT attisdropped) AS a (name, acl),
         aclexplode(acl),
         concat(CASE grantee WHEN 0 THEN 'public' ELSE substr(pg_get_userbyid(grantee), 8) END, ' ', privilege_type,
                CASE WHEN is_grantable THEN '*' END, ' ' || name) AS line
    WHERE grantee <> 'access_owner'::regrole
$$;

-- The ids that a role reads in a relation.
CREATE FUNCTION public.seen_by(role text, relation text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    before text := current_setting('role');
    ids text;
BEGIN
    PERFORM set_config('role', 'access_' || role, true);
    EXECUTE format('SELECT coalesce(string_agg(id::text, '' '' ORDER BY id), ''none'') FROM %s', relation) INTO ids;
    PERFORM set_config('role', before, true);
    RETURN ids;
EXCEPTION WHEN insufficient_privilege THEN
    RETURN 'denied';
END
$$;

SELECT no_plan();
SELECT schemaevo.open_window('access_owner', '1 hour', 'this suite is not about deciding') \gset
SET ROLE access_owner;
\ir cases/revoked.sql
\ir cases/withheld.sql
\ir cases/generated.sql
\ir cases/misfits.sql
SELECT * FROM finish();
\connect :home
DROP DATABASE access WITH (FORCE);
DROP ROLE access_owner, access_a, access_b, access_all;

-- Runs these suites as the role :app. They commit, in a database of their own,
-- since the drop of a table made in the same transaction is not governed.
\set home :DBNAME
\set other :app _other
SET client_min_messages = error;
CREATE ROLE :app :attributes;
CREATE ROLE :other ROLE :app;
CREATE DATABASE :app OWNER :app;
\connect :app
CREATE EXTENSION pgtap;
CREATE EXTENSION schemaevo;
\ir ../../../support/helpers.sql
DROP FUNCTION patch;  -- its result type would stand in the way of DROP EXTENSION
CALL use_schema('s');

-- Leaves an empty schema "s", nothing kept and the default policy for drops.
CREATE PROCEDURE public.start_afresh() LANGUAGE sql SECURITY DEFINER AS $$
    SELECT schemaevo.reset_policy('drop_column');
    SELECT as_admin('SET schemaevo.mode = off; DROP SCHEMA IF EXISTS s, s2 CASCADE; RESET schemaevo.mode');
    SELECT schemaevo.purge(id, 'tidying') FROM schemaevo.kept;
    SELECT as_admin(format('CREATE SCHEMA s AUTHORIZATION %I', current_database()));
$$;

SELECT no_plan();
SELECT current_setting('server_version_num')::int >= 180000 AS is_18 \gset
SELECT schemaevo.open_window(:'app', '1 hour', 'these suites are not about deciding') \gset
SET ROLE :app;

\ir guard.sql
\ir later_ddl.sql
\ir inheritance.sql
\ir indirect.sql
\ir restore.sql
\ir restore_later.sql
\ir destroy.sql
\ir rights.sql
\ir owners.sql
\ir owner_limits.sql
\ir dependents.sql
\ir recipes.sql
\if :is_18
\ir version_18.sql
\endif
\ir backstop.sql

SELECT * FROM finish();
\connect :home
DROP DATABASE :app WITH (FORCE);
DROP ROLE :app, :other;

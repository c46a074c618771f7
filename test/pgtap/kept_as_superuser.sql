-- The suites in kept/, with DDL run by a superuser.
\set app kept_superuser
\set attributes SUPERUSER
\ir kept/all.sql

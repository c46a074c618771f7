-- The suites in cases/, with DDL run by a superuser.
\set app kept_superuser
\set attributes SUPERUSER
\ir cases/all.sql

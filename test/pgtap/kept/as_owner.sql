-- The suites in cases/, with DDL run by an ordinary owner.
\set app kept_owner
\set attributes NOSUPERUSER
\ir cases/all.sql

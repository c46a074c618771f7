-- The suites in kept/, with DDL run by an ordinary owner.
\set app kept_owner
\set attributes NOSUPERUSER
\ir kept/all.sql

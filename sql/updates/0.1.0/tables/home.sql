-- The database in which approvals and windows were given. It is not dumped, so it
-- differs only in a copy that CREATE DATABASE ... TEMPLATE has made.
CREATE TABLE schemaevo._home (
    database oid PRIMARY KEY
);
INSERT INTO schemaevo._home SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database();

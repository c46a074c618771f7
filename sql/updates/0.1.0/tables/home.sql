-- Its value is the OID of the database in which approvals and windows were given. It is
-- neither dumped nor, as a sequence, published, so it differs only in a copy that
-- CREATE DATABASE ... TEMPLATE has made.
CREATE SEQUENCE schemaevo._home;
SELECT pg_catalog.setval('schemaevo._home', oid::bigint)
FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database();

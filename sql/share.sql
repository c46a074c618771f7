-- What is said of a retired column's new readers. In a database of its own, for the ids.
\set home :DBNAME
CREATE DATABASE regress_share;
\connect regress_share
CREATE EXTENSION schemaevo;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only on
CREATE ROLE regress_reader;
CREATE TABLE person (id int PRIMARY KEY, ssn text, fax text);
INSERT INTO person VALUES (1, 'secret', '555');
ALTER TABLE person DROP ssn;

GRANT SELECT ON person TO regress_reader;
SELECT schemaevo.apply(id) FROM schemaevo.pending;
SELECT change_class, outcome, detail ->> 'object' FROM schemaevo.changes ORDER BY id;

ALTER TABLE person DROP fax;
SELECT schemaevo.set_policy('share_retired', 'deny');
GRANT SELECT ON person TO PUBLIC;

\connect :home
DROP DATABASE regress_share;
DROP ROLE regress_reader;

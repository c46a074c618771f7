-- What users read about kept data. In a database of its own, since it commits.
\set home :DBNAME
CREATE DATABASE regress_kept;
\connect regress_kept
CREATE EXTENSION schemaevo;
\set SHOW_CONTEXT never
\pset tuples_only on
\pset format unaligned

CREATE FUNCTION kept_id(name text) RETURNS bigint LANGUAGE sql
AS $$ SELECT id FROM schemaevo.kept WHERE coalesce(column_name, table_name) = name $$;
CREATE TABLE item (id int PRIMARY KEY, fax text NOT NULL, note text);
CREATE INDEX item_fax ON item (fax);
INSERT INTO item VALUES (1, 'f', 'n');

-- A retired column.
ALTER TABLE item DROP fax;
SELECT kind, table_name, column_name, retired_as FROM schemaevo.kept;
SELECT schemaevo.kept_rows(kept_id('fax'));
INSERT INTO item VALUES (2, 'g');
UPDATE item SET fax = NULL;
ALTER TABLE item ALTER fax SET NOT NULL;
DROP EXTENSION schemaevo;

-- What is in the way of a restore, and what is left off.
INSERT INTO item (id) VALUES (2);
CREATE INDEX item_fax ON item (id);
ALTER TABLE item ADD fax int GENERATED ALWAYS AS (id) STORED;
\set VERBOSITY terse
SELECT schemaevo.restore(kept_id('fax'));
\set VERBOSITY default
ALTER TABLE item DROP fax;
SELECT schemaevo.purge(max(id), 'never used') FROM schemaevo.kept;
SELECT schemaevo.restore(kept_id('fax'));
SELECT jsonb_path_query(detail, '$.left_off[last].statement') FROM schemaevo.changes
WHERE change_class = 'restore';

-- Bad calls.
ALTER TABLE item DROP note;
SELECT schemaevo.restore(0);
SELECT schemaevo.kept_rows(NULL);
SELECT schemaevo.purge(kept_id('note'), '');
SELECT schemaevo.purge_older_than('-1 day', 'expired');
SELECT schemaevo.erase(kept_id('note'), '{}', 'asked');
SELECT schemaevo.erase(kept_id('note'), '{"email": "x"}', 'asked');
CREATE VIEW notes AS SELECT note FROM item;
SELECT schemaevo.purge(kept_id('note'), 'unwanted');
DROP VIEW notes;

-- The backstop.
ALTER EVENT TRIGGER schemaevo_command_start DISABLE;
DROP TABLE item;
ALTER EVENT TRIGGER schemaevo_command_start ENABLE ALWAYS;

-- An archived table.
DROP TABLE item;
SELECT kind, table_name FROM schemaevo.kept;
SELECT schemaevo.restore(kept_id('public.item'));
SELECT schemaevo.erase(kept_id('note'), '{"id": 1}', 'asked');
SELECT schemaevo.purge_older_than('0', 'expired');

\connect :home
DROP DATABASE regress_kept WITH (FORCE);

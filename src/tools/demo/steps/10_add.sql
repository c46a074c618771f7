-- # Safe changes need nobody

-- Adding a column or widening a type loses nothing, so it just runs.
-- as: app
ALTER TABLE customer ADD COLUMN country text;

ALTER TABLE customer ALTER COLUMN email TYPE varchar(254);

-- Both are on the record.
-- as: dba
-- shows: add_column
-- shows: widen_type
SELECT role_name, table_name, column_name, change_class, outcome
FROM schemaevo.changes ORDER BY id;

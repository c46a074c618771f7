-- # A drop keeps the data

-- The migration succeeds, but the column is only retired.
-- as: app
ALTER TABLE customer DROP COLUMN fax;

-- Its readers go on working.
-- shows: 555-0101
SELECT name, fax FROM customer ORDER BY id;

-- It takes no more writes.
-- fails: SE003
UPDATE customer SET fax = '555-0199' WHERE id = 2;

-- The DBA can restore() it, or purge() it once nobody has missed it.
-- as: dba
-- shows: fax
SELECT id, kind, table_name, column_name FROM schemaevo.kept;

-- # A narrowing needs a reason

-- Stock PostgreSQL would round every price here without a word.
-- as: app
-- fails: SE001
ALTER TABLE product ALTER COLUMN price TYPE numeric(8, 1);

-- The DBA says why, and runs it at once.
-- as: dba
SELECT schemaevo.apply(id, reason => 'the till has no coin below ten cents')
FROM schemaevo.pending;

-- shows: 35.0
SELECT sku, price FROM product ORDER BY id;

-- The prices that it altered were kept first, with their keys.
-- shows: 34.95
-- shows: 6.49
SELECT schemaevo.kept_rows(id) FROM schemaevo.kept WHERE kind = 'values';

-- # A backfill closes the gap in history

-- A new column is real only from now on.
-- as: app
ALTER TABLE item ADD COLUMN unit_price numeric(8, 2);

INSERT INTO item (id, customer_id, sku, amount, unit_price) VALUES (4, 2, 'MUG', 1, 7.50);

-- So a report over it silently covers one sale in four.
-- shows: 7.50
SELECT count(*) AS sales, count(unit_price) AS priced, sum(amount * unit_price) AS revenue
FROM item;

-- Each such gap is on the record as a seam.
-- as: dba
-- shows: rows where unit_price is NULL
SELECT id, table_name, column_name, status, covers FROM schemaevo.seams ORDER BY id;

-- quiet
SELECT id AS seam FROM schemaevo.seams WHERE column_name = 'unit_price' \gset

-- The DBA fills the old rows from the price list, committing batch by batch.
-- shows: is closed: 3 rows filled
CALL schemaevo.backfill(:seam, '(SELECT price FROM product WHERE sku = item.sku)', batch_size => 2);

-- What the application wrote is left alone.
-- shows: 7.50
-- shows: 35.00
SELECT id, sku, amount, unit_price FROM item ORDER BY id;

-- A gap that nothing can fill is accepted, with a reason.
-- shows: waived
SELECT schemaevo.waive_seam(id, 'we never asked') FROM schemaevo.seams WHERE column_name = 'country';

-- The table's whole story, and who approved what.
-- shows: backfill
SELECT role_name, change_class, column_name, outcome, approved_by FROM schemaevo.history('item');

-- What backfill and waive_seam say. In a database of its own, for the ids.
\set home :DBNAME
CREATE DATABASE regress_backfill;
\connect regress_backfill
CREATE EXTENSION schemaevo;
\set SHOW_CONTEXT never

CREATE TABLE item (id serial PRIMARY KEY, qty int, fax text);
INSERT INTO item (qty) SELECT generate_series(1, 10);
ALTER TABLE item ADD total int;
SELECT id AS seam FROM schemaevo.seams \gset
SELECT table_name, column_name, status, old_rows, old_rows_hold, rule, covers FROM schemaevo.seams;

-- Each of these fails before any row changes.
BEGIN;
CALL schemaevo.backfill(:seam, 'qty');
ROLLBACK;
CALL schemaevo.backfill(NULL, 'qty');
CALL schemaevo.backfill(999, 'qty');
CALL schemaevo.backfill(:seam);
CALL schemaevo.backfill(:seam, 'qty', batch_size => 0);
CALL schemaevo.backfill(:seam, 'qty', pause => '-1 s');
CALL schemaevo.backfill(:seam, ' -- nothing');
CALL schemaevo.backfill(:seam, '1; DELETE FROM item');
CALL schemaevo.backfill(:seam, '1), qty = (2');
CALL schemaevo.backfill(:seam, '(ARRAY[1, 2])[1], qty = 2');
CALL schemaevo.backfill(:seam, '$1');
CALL schemaevo.backfill(:seam, 'qty', predicate => 'true) OR (true');
CALL schemaevo.backfill(:seam, 'qty +');
CALL schemaevo.backfill(:seam, 'quantity');
CALL schemaevo.backfill(:seam, 'fax');
CALL schemaevo.backfill(:seam, 'sum(qty)');
CALL schemaevo.backfill(:seam, 'qty', predicate => 'qty');
SET default_transaction_read_only = on;
CALL schemaevo.backfill(:seam, 'qty');
RESET default_transaction_read_only;
SELECT count(total) FROM item;

CALL schemaevo.backfill(:seam, 'qty', predicate => 'id = 1');
CALL schemaevo.backfill(:seam, 'nullif(qty, 5)');
CALL schemaevo.backfill(:seam, 'qty');
SELECT change_class, statement FROM schemaevo.history('item');

-- Sources that are gone.
BEGIN;
ALTER TABLE item ADD phone varchar(20);
ALTER TABLE item DROP fax;
COMMIT;
SELECT count(schemaevo.purge(id, 'unused')) FROM schemaevo.kept;
SELECT id AS seam FROM schemaevo.seams WHERE column_name = 'phone' \gset
CALL schemaevo.backfill(:seam);
SELECT schemaevo.waive_seam(:seam, NULL);
SELECT schemaevo.waive_seam(:seam, 'nobody has one');

SELECT count(*) FROM schemaevo.set_policy('drop_column', 'allow');
BEGIN;
ALTER TABLE item ADD amount bigint;
ALTER TABLE item DROP qty;
COMMIT;
SELECT id AS seam FROM schemaevo.seams WHERE column_name = 'amount' \gset
CALL schemaevo.backfill(:seam);

-- A key change has nothing to fill.
SELECT count(*) FROM schemaevo.set_policy('change_key', 'allow');
ALTER TABLE item DROP CONSTRAINT item_pkey;
SELECT id AS seam FROM schemaevo.seams WHERE column_name IS NULL \gset
SELECT cause, rule, covers FROM schemaevo.seams WHERE id = :seam;
CALL schemaevo.backfill(:seam, '1');

\connect :home
DROP DATABASE regress_backfill;

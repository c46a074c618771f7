-- Seams stay with their tables and columns while nothing is being recorded.
BEGIN;
\ir ../../support/helpers.sql
SELECT no_plan();
CREATE SCHEMA shop;
CALL use_schema('shop');

CREATE TYPE size AS ENUM ('small', 'large');
CREATE TABLE item (id serial PRIMARY KEY, spare text);
INSERT INTO item DEFAULT VALUES;
ALTER TABLE item ADD size size DEFAULT 'small', ADD note text;

SET LOCAL schemaevo.mode = off;
ALTER TABLE item RENAME size TO fit;
ALTER TABLE item RENAME id TO code;
ALTER TYPE size RENAME VALUE 'small' TO 'slim';
ALTER TABLE item DROP note;
ALTER TABLE item RENAME spare TO note;
ALTER TABLE item RENAME TO stock;
ALTER SCHEMA shop RENAME TO store;
RESET schemaevo.mode;

SELECT bag_eq(
    $$SELECT column_name, covers FROM schemaevo.seams WHERE table_name = 'store.stock'$$,
    $$VALUES ('fit', 'rows where code <= 1 and fit is ''slim''')$$,
    'a seam has the new names, and a dropped column leaves none to the next of its name');

SELECT finish();
ROLLBACK;

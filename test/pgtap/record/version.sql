-- A connection that has logged a change still notices a later update.
BEGIN;
\ir ../../support/helpers.sql
SELECT no_plan();
CREATE SCHEMA shop;
CALL use_schema('shop');

CREATE TABLE item (id int PRIMARY KEY);
ALTER TABLE item ADD a int;

-- What matters of an update: a new version, and the stored tables' triggers.
UPDATE pg_extension SET extversion = '99' WHERE extname = 'schemaevo';
SET LOCAL schemaevo.mode = off;
DROP TRIGGER protect ON schemaevo._change;
RESET schemaevo.mode;

SELECT throws_like('ALTER TABLE item ADD b int', 'extension schemaevo is at version 99 %',
    'an added column is refused once the extension is of another version');
SELECT throws_ok('ALTER TABLE item ADD b int', '55000', NULL, 'and so is the next try');

SELECT finish();
ROLLBACK;

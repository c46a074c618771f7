-- One of each kind of change that an event describes differently.
SELECT schemaevo.set_policy('rename_column', 'allow'), schemaevo.set_policy('rename_table', 'allow');
CREATE TABLE item (id int PRIMARY KEY, qty int, fax text);
COMMENT ON COLUMN item.id IS 'the key';
INSERT INTO item VALUES (1, 2, '555');
ALTER TABLE item ADD note varchar(10);
ALTER TABLE item ALTER note TYPE text;
ALTER TABLE item RENAME qty TO amount;
ALTER TABLE item DROP fax;
ALTER TABLE item RENAME TO "Line";

CREATE VIEW report AS
SELECT id, amount, note, amount * id AS weighted FROM "Line" WHERE amount > 0;
ALTER TABLE "Line" ADD price int;
SELECT schemaevo.apply_patch(id) FROM schemaevo.propose_patches((SELECT max(id) FROM schemaevo.changes));

CREATE TABLE old (id int);
DROP TABLE old;

\set ON_ERROR_STOP off
ALTER TABLE "Line" DROP CONSTRAINT item_pkey;
\set ON_ERROR_STOP on

-- # Readers follow, one edge at a time

-- Two views sit on the product table, and a dashboard reads it from outside.
-- as: app
CREATE VIEW catalogue AS SELECT * FROM product;
CREATE VIEW bargains AS SELECT * FROM catalogue WHERE price < 10;

-- as: dba
SELECT schemaevo.register_consumer('price list', 'SELECT title, price FROM product', owner => 'sales');

-- Who would notice a change to "title"?
-- shows: price list
-- shows: bargains
SELECT kind, name, depth, note FROM schemaevo.impact('product', 'title');

-- as: app
-- fails: SE001
ALTER TABLE product RENAME COLUMN title TO name;

-- The patch is made and tried while the rename is still held.
-- as: dba
-- shows: name AS title
SELECT target, status, diff FROM schemaevo.propose_patches((SELECT max(id) FROM schemaevo.changes));

SELECT schemaevo.apply(id) FROM schemaevo.pending WHERE column_name = 'title';

SELECT schemaevo.apply_patch(id) FROM schemaevo.patches WHERE target = 'price list';

-- A new column is offered to the first view only. Applying that patch is a
-- change of its own, and the second view is its next edge.
-- as: app
ALTER TABLE product ADD COLUMN colour text;

-- as: dba
-- shows: public.catalogue
SELECT target, status FROM schemaevo.propose_patches((SELECT max(id) FROM schemaevo.changes));

-- shows: public.bargains
SELECT next.target, next.status, next.diff
FROM schemaevo.patches AS p, schemaevo.propose_patches(schemaevo.apply_patch(p.id)) AS next
WHERE p.target = 'public.catalogue';

-- The views over a widened column are rebuilt in dependency order.
BEGIN;
\ir ../../support/helpers.sql
SELECT no_plan();
CALL create_roles();
CALL become('gate_owner', 'order');

CREATE TABLE item (id int PRIMARY KEY, qty int);
INSERT INTO item VALUES (1, 5);
CREATE VIEW first AS SELECT id, qty FROM item;
CREATE VIEW second AS SELECT item.id, first.qty FROM item JOIN first USING (id);
SELECT lives_ok('ALTER TABLE item ALTER id TYPE bigint', 'a view can read both the table and another view');
SELECT results_eq('TABLE second', 'VALUES (1::bigint, 5)', 'and has the new type');

CREATE VIEW third AS SELECT id FROM item;
CREATE FUNCTION ids() RETURNS SETOF bigint LANGUAGE sql BEGIN ATOMIC SELECT id FROM third; END;
CREATE OR REPLACE VIEW first AS SELECT id, qty FROM item WHERE id IN (SELECT ids());
CREATE VIEW whole AS SELECT second, item.id FROM second, item;
SELECT lives_ok('ALTER TABLE item ALTER id TYPE numeric',
                'an older view can call a function that reads a newer one, and a view can hold another''s rows');
SELECT results_eq('SELECT (second).id FROM whole', 'VALUES (1::numeric)', 'all of them work');

-- There are 2^30 paths from the top views to the table, and each view reads that too.
CREATE TABLE base (id int PRIMARY KEY);
CREATE VIEW a0 AS TABLE base;
CREATE VIEW b0 AS TABLE base;
SELECT format('CREATE VIEW %s%s AS SELECT id FROM base JOIN a%3$s USING (id) JOIN b%3$s USING (id)', side, n, n - 1)
FROM generate_series(1, 30) AS n, unnest('{a,b}'::text[]) AS side ORDER BY n \gexec
SELECT lives_ok('ALTER TABLE base ALTER id TYPE bigint', 'layers of views are rebuilt');
SELECT col_type_is('a30', 'id', 'bigint', 'up to the top');

CREATE TABLE box (qty int);
CREATE VIEW constant AS SELECT qty, 7 / 2 AS three FROM box;
CREATE VIEW nested AS WITH halves AS (SELECT (SELECT qty / 2) AS half FROM box) TABLE halves;
SELECT throws_like('ALTER TABLE box ALTER qty TYPE numeric', 'cannot rebuild view %.nested%no longer truncate',
                   'an integer division is found at any depth');
DROP VIEW nested;
SELECT lives_ok('ALTER TABLE box ALTER qty TYPE numeric', 'one that the column has no part in does no harm');

SELECT * FROM finish();
ROLLBACK;

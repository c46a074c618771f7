-- # Two servers

-- quiet
-- on: target
SET ROLE app;
CREATE TABLE item (id integer PRIMARY KEY, sku text NOT NULL, qty integer NOT NULL, price numeric(8, 2));

-- Both have the extension and this table. The source's own policy is opened up,
-- so that all the caution on show is the target's.
-- on: source
CREATE EXTENSION schemaevo;
SELECT schemaevo.open_window('app', '1 hour', 'a demonstration');

-- as: app
CREATE TABLE item (id integer PRIMARY KEY, sku text NOT NULL, qty integer NOT NULL, price numeric(8, 2));
INSERT INTO item VALUES (1, 'MUG', 12, 8.00), (2, 'POT', 2, 34.95);

-- An ordinary publication and subscription, and one call on each side.
-- as: dba
CREATE PUBLICATION shop FOR TABLE item;
SELECT schemaevo.publish('shop');

-- on: target
CREATE SUBSCRIPTION warehouse CONNECTION :'source' PUBLICATION shop;
SELECT schemaevo.follow('warehouse');

-- quiet
CALL await($$pg_subscription_rel HAVING every(srsubstate = 'r')$$);

-- # 1. An added column arrives with its rows

-- Without schemaevo, this transaction would stop the subscription.
-- on: source
-- as: app
BEGIN;
ALTER TABLE item ADD COLUMN country text;
INSERT INTO item VALUES (3, 'TEA', 5, 6.49, 'JP');
COMMIT;

-- quiet
-- on: target
-- as: dba
CALL await('item WHERE id = 3');

-- shows: JP
TABLE item ORDER BY id;

-- # 2. A rename waits for the target's approval

-- on: source
-- as: app
ALTER TABLE item RENAME COLUMN qty TO amount;
INSERT INTO item VALUES (4, 'CUP', 30, 3.10, 'PT');

-- quiet
-- on: target
-- as: dba
CALL await($$schemaevo.status() WHERE value LIKE 'waiting%'$$);

-- shows: waiting since
SELECT value FROM schemaevo.status() WHERE item = 'subscription warehouse';

SELECT schemaevo.approve(id) FROM schemaevo.pending;

-- quiet
CALL await('item WHERE id = 4');

-- It has resumed by itself, with one column and every row.
-- shows: amount
-- shows: CUP
TABLE item ORDER BY id;

-- # 3. A drop keeps its data, even when the source purges

-- on: source
-- as: app
ALTER TABLE item DROP COLUMN sku;

-- as: dba
SELECT schemaevo.purge(id, 'no longer needed here') FROM schemaevo.kept;
INSERT INTO item VALUES (5, 1, 99.00, 'DE');

-- quiet
-- on: target
CALL await('item WHERE id = 5');

-- shows: MUG
TABLE item ORDER BY id;

-- # 4. A narrowing is held, and the target can stay wide

-- on: source
-- as: app
ALTER TABLE item ALTER COLUMN amount TYPE smallint;
INSERT INTO item VALUES (6, 7, 12.50, 'FR');

-- quiet
-- on: target
-- as: dba
CALL await('schemaevo.pending');

-- shows: narrow_type
SELECT id, change_class, column_name FROM schemaevo.pending;
SELECT schemaevo.reject(id, 'the warehouse keeps wide types') FROM schemaevo.pending;

-- quiet
CALL await('item WHERE id = 6');

-- shows: integer
SELECT id, amount, pg_typeof(amount) FROM item WHERE id = 6;

-- # 5. A backfill on the source closes the target's seam

-- The first two rows are older than "country".
-- shows: open
SELECT column_name, status, old_rows_hold FROM schemaevo.seams;

-- on: source
SELECT id AS seam FROM schemaevo.seams WHERE column_name = 'country' \gset
CALL schemaevo.backfill(:seam, $$'GB'$$);

-- quiet
-- on: target
CALL await($$schemaevo.seams WHERE status = 'closed'$$);

-- shows: closed
-- shows: GB
SELECT column_name, status, reason FROM schemaevo.seams;
TABLE item ORDER BY id;

-- What the target made of each change.
-- shows: declined
SELECT operation, outcome FROM schemaevo.received ORDER BY received_at;

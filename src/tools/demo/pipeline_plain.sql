-- # A source without the extension

-- The same five tests, on two new servers. This source is stock PostgreSQL, as on a managed host.
-- as: app
CREATE TABLE item (id integer PRIMARY KEY, sku text NOT NULL, qty integer NOT NULL);
INSERT INTO item VALUES (1, 'MUG', 12), (2, 'POT', 2);
CREATE PUBLICATION shop FOR TABLE item;

-- shows: (1 row)
SELECT extname FROM pg_extension;

-- The target has no tables yet. catch_up() makes them, and a scheduler would go on calling it.
-- on: target
-- as: dba
CREATE SUBSCRIPTION warehouse CONNECTION :'source' PUBLICATION shop WITH (connect = false);
SELECT schemaevo.follow('warehouse');
CALL schemaevo.catch_up('warehouse');
ALTER SUBSCRIPTION warehouse ENABLE;

-- quiet
CALL await($$pg_subscription_rel HAVING every(srsubstate = 'r')$$);

-- # 1. An added column stops the rows only until the next call

-- on: source
-- as: app
ALTER TABLE item ADD COLUMN country text DEFAULT 'GB';
INSERT INTO item VALUES (3, 'TEA', 5, 'JP');

-- on: target
-- as: dba
CALL schemaevo.catch_up('warehouse');

-- quiet
CALL await('item WHERE id = 3');

-- shows: GB
-- shows: JP
TABLE item ORDER BY id;

-- # 2. A rename is known by the column's number, and proposed

-- on: source
-- as: app
ALTER TABLE item RENAME COLUMN qty TO amount;
INSERT INTO item VALUES (4, 'CUP', 30, 'PT');

-- on: target
-- as: dba
-- shows: rename_column
CALL schemaevo.catch_up('warehouse');
SELECT id, change_class, column_name FROM schemaevo.pending;

SELECT schemaevo.approve(id) FROM schemaevo.pending;
CALL schemaevo.catch_up('warehouse');

-- quiet
CALL await('item WHERE id = 4');

-- shows: amount
-- shows: CUP
TABLE item ORDER BY id;

-- # 3. A drop is retained

-- on: source
-- as: app
ALTER TABLE item DROP COLUMN sku;
INSERT INTO item VALUES (5, 1, 'DE');

-- on: target
-- as: dba
CALL schemaevo.catch_up('warehouse');

-- quiet
CALL await('item WHERE id = 5');
CALL schemaevo.catch_up('warehouse');

-- The values are gone from the source, and still here.
-- shows: MUG
-- shows: column | sku
TABLE item ORDER BY id;
SELECT kind, column_name FROM schemaevo.kept;

-- # 4. A backfill brings values that were never sent

-- The source gives each old row a value of its own, and no row change carries it.
-- on: source
-- as: app
ALTER TABLE item ADD COLUMN token uuid DEFAULT gen_random_uuid();

-- on: target
-- as: dba
-- shows: open
CALL schemaevo.catch_up('warehouse');
SELECT column_name, status, reason FROM schemaevo.seams WHERE column_name = 'token';

-- shows: closed
-- shows: 5 |
SELECT id AS seam FROM schemaevo.seams WHERE column_name = 'token' \gset
CALL schemaevo.backfill_from_source(:seam);
SELECT rows_filled, status FROM schemaevo.seams WHERE id = :seam;

-- # 5. A narrowing is held, and the target can stay wide

-- on: source
-- as: app
ALTER TABLE item ALTER COLUMN amount TYPE smallint;
INSERT INTO item VALUES (6, 7, 'FR');

-- quiet
-- on: target
-- as: dba
CALL await('item WHERE id = 6');

-- shows: narrow_type
CALL schemaevo.catch_up('warehouse');
SELECT id, change_class, column_name FROM schemaevo.pending;

-- shows: integer
SELECT schemaevo.reject(id, 'the warehouse keeps wide types') FROM schemaevo.pending;
CALL schemaevo.catch_up('warehouse');
SELECT id, amount, pg_typeof(amount) FROM item WHERE id = 6;

-- What the target made of each difference.
-- shows: declined
SELECT operation, outcome FROM schemaevo.received ORDER BY received_at;

-- # A migration doesn't stall the application

-- Before a deploy, explain says what each statement will block, and what would
-- block less.
-- as: app
-- shows: ShareLock
-- shows: CONCURRENTLY
SELECT lock_mode, scans, table_bytes, safer
FROM schemaevo.explain('CREATE INDEX item_sku ON item (sku)');

-- A report reads the customers, and keeps its transaction open.
-- session: report
BEGIN;
SELECT count(*) FROM customer;

-- A harmless ALTER needs the table to itself. Under a lock_timeout it gives up,
-- and says who is in the way.
-- session: deploy
-- fails: 55P03
-- shows: idle in transaction
SET lock_timeout = '300ms';
ALTER TABLE customer ADD COLUMN nickname text;

RESET lock_timeout;

-- Without one, it waits for as long as the report takes.
-- waits
ALTER TABLE customer ADD COLUMN nickname text;

-- session: admin
-- as: dba
-- quiet
DO $$
BEGIN
    FOR try IN 1..1200 LOOP
        PERFORM pg_stat_clear_snapshot();
        EXIT WHEN EXISTS (SELECT FROM schemaevo.status() WHERE item = 'waiting for a lock');
        PERFORM pg_sleep(0.05);
    END LOOP;
END
$$;

-- shows: nickname
SELECT * FROM schemaevo.status() WHERE item = 'waiting for a lock';

-- session: shop
-- as: app
-- quiet
SET statement_timeout = '1min';

-- On stock, every query on the table would now queue behind the ALTER until the
-- report ends. Here the ALTER waits outside the queue, and the shop goes on.
-- shows: Quay Cafe
UPDATE customer SET name = 'Quay Cafe' WHERE id = 1 RETURNING id, name;

-- The report ends, and the ALTER goes through.
-- session: report
COMMIT;

-- session: deploy
-- resumes

-- The log has how long it waited.
-- session: admin
-- as: dba
-- shows: nickname
SELECT column_name, change_class, lock_wait
FROM schemaevo.changes WHERE lock_wait > '0 s';

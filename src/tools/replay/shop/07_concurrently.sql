-- no-transaction
-- A retry from the top would fail: the index and the table would exist.
CREATE INDEX CONCURRENTLY item_amount ON item (amount);
ALTER TABLE item RENAME remark TO comment;
BEGIN;
CREATE TABLE coupon (code text PRIMARY KEY);
ALTER TABLE item RENAME TO line;
COMMIT;

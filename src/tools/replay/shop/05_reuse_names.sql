CREATE VIEW contact AS SELECT * FROM customer;
ALTER TABLE customer ADD COLUMN IF NOT EXISTS fax bigint;
CREATE INDEX customer_fax ON customer (fax);
UPDATE customer SET fax = 5550100;
CREATE TYPE tier AS ENUM ('bronze', 'silver');

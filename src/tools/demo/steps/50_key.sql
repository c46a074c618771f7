-- # A new key starts a new lineage

-- Whatever identifies products by "id" will no longer be right.
-- as: app
-- fails: SE001
ALTER TABLE product DROP CONSTRAINT product_pkey, ADD PRIMARY KEY (sku);

-- as: dba
SELECT schemaevo.approve(id, reason => 'the warehouse knows products by SKU')
FROM schemaevo.pending;

-- as: app
ALTER TABLE product DROP CONSTRAINT product_pkey, ADD PRIMARY KEY (sku);

-- The record says which key was in force when.
-- as: dba
-- shows: {id}
-- shows: {sku}
SELECT table_name, lineage, key_columns, ended_at IS NULL AS current
FROM schemaevo.lineages WHERE table_name = 'public.product' ORDER BY lineage;

-- Autovacuum has copied samples of the vault's values, which erase() would not reach.
DELETE FROM pg_catalog.pg_statistic WHERE starelid = 'schemaevo._kept_value'::regclass;

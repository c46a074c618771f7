-- A table with a retired column has loaders beside its guards.
SELECT schemaevo._put_loaders(tgrelid)
FROM (SELECT DISTINCT tgrelid FROM pg_trigger WHERE tgfoid = 'schemaevo.guard'::regproc ORDER BY 1) AS guarded;

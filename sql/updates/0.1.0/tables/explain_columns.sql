-- explain() and propose() return four more columns, which CREATE OR REPLACE can't
-- add. Dropping them would lose their privileges, and fail if a user's view calls
-- them. Such a view goes on reading the columns that it was made with.
UPDATE pg_catalog.pg_proc
SET proallargtypes = proallargtypes || '{text, boolean, bigint, text}'::regtype[]::oid[],
    proargmodes = proargmodes || '{t, t, t, t}'::"char"[],
    proargnames = proargnames || '{lock_mode, scans, table_bytes, safer}'::text[]
WHERE oid IN ('schemaevo.explain(text)'::regprocedure, 'schemaevo.propose(text, text)'::regprocedure);

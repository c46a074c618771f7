-- explain() and propose() return four more columns, which CREATE OR REPLACE can't
-- add. Dropping them would lose their privileges, and fail if a user's view calls
-- them. Such a view goes on reading the columns that it was made with.
--
-- A dump names a function's columns by position. So a view that has an ordinality
-- column after them would be dumped with that name on the first of the new ones.
DO $$
DECLARE
    dependents text;
BEGIN
    SELECT string_agg(DISTINCT pg_describe_object(d.classid, d.objid, 0), E'\n') INTO dependents
    FROM pg_depend AS d
    JOIN (SELECT tableoid, oid, ev_action FROM pg_rewrite
          UNION ALL
          SELECT tableoid, oid, prosqlbody FROM pg_proc) AS stored (classid, objid, tree)
        USING (classid, objid)
    WHERE d.refclassid = 'pg_proc'::regclass
      AND d.refobjid IN ('schemaevo.explain(text)'::regprocedure, 'schemaevo.propose(text, text)'::regprocedure)
      AND strpos(stored.tree::text, ' :funcordinality true ') > 0;

    IF dependents IS NOT NULL THEN
        RAISE EXCEPTION 'cannot add columns to explain() and propose() because other objects use them and WITH ORDINALITY'
            USING ERRCODE = 'dependent_objects_still_exist', DETAIL = dependents,
                  HINT = 'Drop those objects, and create them again after the update.';
    END IF;
END
$$;

UPDATE pg_catalog.pg_proc
SET proallargtypes = proallargtypes || '{text, boolean, bigint, text}'::regtype[]::oid[],
    proargmodes = proargmodes || '{t, t, t, t}'::"char"[],
    proargnames = proargnames || '{lock_mode, scans, table_bytes, safer}'::text[]
WHERE oid IN ('schemaevo.explain(text)'::regprocedure, 'schemaevo.propose(text, text)'::regprocedure);

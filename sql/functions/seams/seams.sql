-- Seams: the history that a change leaves incomplete.

-- Each seam with its table and its suggested source.
CREATE OR REPLACE VIEW schemaevo._seam_detail AS
SELECT s.*, t.name AS table_name,
       coalesce(d.change_id, s.change_id) AS source_change_id,
       coalesce(s.values_id, d.kept_id) AS source_kept_id,
       CASE WHEN s.values_id IS NOT NULL THEN s.opened_as ELSE d.column_name END AS source_name,
       coalesce(d.restored_as, k.retired_as) AS source_column,
       CASE WHEN coalesce(d.restored_as, k.retired_as) IS NOT NULL THEN 'column'
            WHEN k.id IS NOT NULL THEN 'values'
            WHEN coalesce(s.values_id, d.kept_id) IS NOT NULL THEN 'purged'
            WHEN d.column_name IS NOT NULL THEN 'dropped'
       END AS source_kind
FROM schemaevo._seam AS s
JOIN schemaevo._table AS t ON t.id = s.table_id
LEFT JOIN LATERAL (
    -- Of several columns dropped together, only one that stands out is a fair guess.
    SELECT * FROM (
        SELECT d.*, together, same_name, same_type,
               count(*) FILTER (WHERE together) OVER () AS dropped_together,
               count(*) FILTER (WHERE together AND same_type) OVER () AS of_same_type
        FROM schemaevo._seam_source AS d,
        LATERAL (SELECT (d.transaction_id, d.transaction_start)
                            = (s.transaction_id, s.transaction_start),
                        d.column_name IN (s.column_name, s.opened_as),
                        d.column_type = s.opened_type) AS f (together, same_name, same_type)
        WHERE d.table_id = s.table_id AND s.cause = 'add_column' AND s.status = 'open'
          AND d.restored_as IS DISTINCT FROM s.column_name
          -- A column that was dropped, restored and dropped again counts once.
          AND NOT EXISTS (SELECT FROM schemaevo._seam_source AS again
                          WHERE again.table_id = d.table_id AND again.change_id > d.change_id
                            AND again.kept_id = d.kept_id AND again.transaction_id = d.transaction_id)
    ) AS d
    WHERE same_name OR together AND (dropped_together = 1 OR same_type AND of_same_type = 1)
    ORDER BY together DESC, same_name DESC, d.change_id DESC
    LIMIT 1
) AS d ON true
LEFT JOIN schemaevo._kept_entries AS k ON k.id = coalesce(s.values_id, d.kept_id);

CREATE OR REPLACE VIEW schemaevo.seams WITH (security_barrier) AS
SELECT s.id, s.table_name, s.column_name,
       CASE WHEN run.is_live THEN 'filling' ELSE s.status END AS status,
       s.rows_filled, s.opened_at, s.change_id, s.cause, s.old_rows,
       CASE s.holds
           WHEN 'null' THEN 'NULL'
           WHEN 'stand_in' THEN CASE WHEN is_own THEN quote_literal(s.stand_in) ELSE '?' END
           WHEN 'kept' THEN 'narrowed values'
           WHEN 'own' THEN 'values of their own'
           ELSE 'unknown values'
       END AS old_rows_hold,
       CASE WHEN s.column_name IS NULL THEN 'table'
            WHEN s.holds = 'own' THEN 'none'
            WHEN s.holds = 'kept' AND s.source_kind = 'values' THEN 'kept'
            WHEN s.holds IN ('kept', 'unknown') THEN 'predicate'
            WHEN s.key_column IS NOT NULL THEN 'key'
            WHEN s.holds = 'any' THEN 'table'
            ELSE 'value'
       END AS rule,
       CASE WHEN s.column_name IS NULL THEN 'all rows: consumers should read the table afresh'
            WHEN s.holds = 'own' THEN 'no rows'
            WHEN s.holds = 'kept' AND s.source_kind = 'values'
                THEN 'rows that still hold what the narrowing made of their value'
            WHEN s.holds IN ('kept', 'unknown') THEN 'rows that a predicate must name'
            WHEN s.key_bound IN (-9223372036854775808, 9223372036854775807)
                THEN 'no rows: the table was empty'
            ELSE coalesce('rows where ' || nullif(concat_ws(' and ',
                quote_ident(s.key_column)
                    || CASE WHEN s.key_descends THEN ' >= ' ELSE ' <= ' END
                    || CASE WHEN is_own THEN s.key_bound::text ELSE '?' END,
                quote_ident(s.column_name) || CASE s.holds
                    WHEN 'null' THEN ' is NULL'
                    WHEN 'stand_in' THEN ' is ' || CASE WHEN is_own THEN quote_literal(s.stand_in) ELSE '?' END
                    END), ''), 'all rows')
       END AS covers,
       CASE WHEN s.status = 'open' THEN CASE s.source_kind
           WHEN 'column' THEN quote_ident(s.source_column)
           WHEN 'values' THEN format('kept values of %I', s.source_name)
           WHEN 'purged' THEN format('%I (purged)', s.source_name)
           WHEN 'dropped' THEN format('%I (not kept)', s.source_name)
       END END AS suggested_source,
       CASE WHEN s.status = 'open' AND s.source_kind IN ('column', 'values')
            THEN s.source_kept_id END AS source_kept_id,
       CASE WHEN is_own THEN b.expression ELSE schemaevo.masked(b.expression) END AS expression,
       CASE WHEN is_own THEN b.predicate ELSE schemaevo.masked(b.predicate) END AS predicate,
       CASE WHEN s.status = 'closed' THEN 100
            WHEN b.seam_id IS NOT NULL
                THEN least(99, 100 * b.rows_seen / greatest(b.rows_total, 1))
       END::integer AS percent_done,
       CASE WHEN run.is_live THEN b.time_left END AS time_left,
       s.closed_at, s.closed_by, s.reason
FROM schemaevo._seam_detail AS s
LEFT JOIN schemaevo._backfill AS b ON b.seam_id = s.id
-- A backfill holds this lock, so neither a cancel nor a crash leaves a seam "filling".
CROSS JOIN LATERAL (
    SELECT s.status = 'open' AND s.id IN (
        SELECT l.objsubid::bigint << 32 | l.objid::bigint
        FROM pg_locks AS l
        JOIN pg_database AS d ON d.oid = l.database AND d.datname = current_database()
        WHERE l.locktype = 'object' AND l.classid = 'schemaevo._seam'::regclass
          AND l.mode = 'ExclusiveLock' AND l.granted)
) AS run (is_live)
CROSS JOIN schemaevo.may_see(s.table_name) AS is_own
WHERE s.hidden_by IS NULL AND NOT starts_with(s.table_name, 'schemaevo_vault.')
  AND (is_own OR schemaevo.is_viewer());

COMMENT ON VIEW schemaevo.seams IS 'the gaps that changes have left in the history of live tables and columns';
COMMENT ON COLUMN schemaevo.seams.id IS 'identifies the seam to backfill and waive_seam';
COMMENT ON COLUMN schemaevo.seams.table_name IS 'the table, as it is named now';
COMMENT ON COLUMN schemaevo.seams.column_name IS 'the column, as it is named now; null for a key change';
COMMENT ON COLUMN schemaevo.seams.status IS 'open, filling, closed or waived';
COMMENT ON COLUMN schemaevo.seams.rows_filled IS 'how many rows backfills have given a value';
COMMENT ON COLUMN schemaevo.seams.opened_at IS 'since when the column is real';
COMMENT ON COLUMN schemaevo.seams.change_id IS 'the change that opened it';
COMMENT ON COLUMN schemaevo.seams.cause IS 'add_column, change_key, narrow_type or replication';
COMMENT ON COLUMN schemaevo.seams.old_rows IS 'roughly how many rows it had when it opened';
COMMENT ON COLUMN schemaevo.seams.old_rows_hold IS 'what those rows hold: NULL, the quoted stand-in, or a description';
COMMENT ON COLUMN schemaevo.seams.rule IS 'how it knows its rows: key, value, kept, predicate, table or none';
COMMENT ON COLUMN schemaevo.seams.covers IS 'the rule in words';
COMMENT ON COLUMN schemaevo.seams.suggested_source IS 'what a backfill without an expression reads';
COMMENT ON COLUMN schemaevo.seams.source_kept_id IS 'that source''s id in schemaevo.kept';
COMMENT ON COLUMN schemaevo.seams.expression IS 'the expression of an unfinished backfill';
COMMENT ON COLUMN schemaevo.seams.predicate IS 'the predicate of an unfinished backfill';
COMMENT ON COLUMN schemaevo.seams.percent_done IS 'roughly how far that backfill has got; 100 once closed';
COMMENT ON COLUMN schemaevo.seams.time_left IS 'roughly how long a running backfill still needs';
COMMENT ON COLUMN schemaevo.seams.closed_at IS 'when it was closed or waived';
COMMENT ON COLUMN schemaevo.seams.closed_by IS 'who closed or waived it';
COMMENT ON COLUMN schemaevo.seams.reason IS 'why it is in its present status';

-- Raises an error unless the caller is an admin of a seam's table or, if that will do, its owner.
CREATE OR REPLACE FUNCTION schemaevo._require_seam_right(seam bigint, owner_may boolean) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    name constant text := (SELECT t.name FROM schemaevo._seam AS s JOIN schemaevo._table AS t ON t.id = s.table_id
                           WHERE s.id = seam);
BEGIN
    IF NOT (schemaevo.is_admin(name) OR owner_may AND schemaevo.may_see(name)) THEN
        RAISE EXCEPTION 'permission denied for seam %', seam
            USING ERRCODE = 'insufficient_privilege',
                  DETAIL = concat('It is for the admins of its table', CASE WHEN owner_may THEN ', and the owner' END, '.');
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.waive_seam(seam_id bigint, reason text) RETURNS text
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_waive_seam';
COMMENT ON FUNCTION schemaevo.waive_seam IS 'accept a seam''s gap, and leave its rows as they are';

CREATE OR REPLACE PROCEDURE schemaevo.backfill(seam_id bigint, expression text DEFAULT NULL,
                                               batch_size integer DEFAULT 10000, predicate text DEFAULT NULL,
                                               pause interval DEFAULT '0')
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_backfill';
COMMENT ON PROCEDURE schemaevo.backfill IS
    'fill a seam''s rows from an expression or its suggested source, committing by batch';

CREATE OR REPLACE PROCEDURE schemaevo.backfill_default(table_name regclass, column_name name,
                                                       batch_size integer DEFAULT 10000, pause interval DEFAULT '0')
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_backfill_default';
COMMENT ON PROCEDURE schemaevo.backfill_default IS
    'give the rows that are older than a column its default, committing by batch; for the table''s owner';

-- Its name has no underscore, as a backfill's statements run with their author's rights.
CREATE OR REPLACE FUNCTION schemaevo.backfill_verdict(leaf oid, address tid, key bigint) RETURNS integer
    LANGUAGE C STABLE AS 'MODULE_PATHNAME', 'schemaevo_backfill_verdict';
COMMENT ON FUNCTION schemaevo.backfill_verdict IS 'whether a row is old, for a running backfill''s own statements';

-- _values_of() without the values that a narrowing only wrote differently, as 5 for 5.00.
-- Those are kept for restore(), and are no gap.
CREATE OR REPLACE FUNCTION schemaevo._source_values(entry bigint, after bigint,
                                                    upto bigint DEFAULT 9223372036854775807)
RETURNS TABLE (ordinal bigint, row_key text[], old_value text, new_value text) LANGUAGE sql STABLE AS $$
    SELECT v.* FROM schemaevo._values_of(entry, after, upto) AS v
    WHERE CASE WHEN (SELECT kind = 'values' AND ARRAY[to_regtype(old_type), to_regtype(new_type)]
                                <@ '{smallint, integer, bigint, numeric}'
                     FROM schemaevo._kept_entries WHERE id = entry)
               THEN v.old_value::numeric IS DISTINCT FROM v.new_value::numeric
               ELSE v.old_value IS DISTINCT FROM v.new_value END
$$;

-- The users' tables, columns and functions that have any of these names, as bindings
-- (src/seams/bindings.c). A function's row also has its OID.
CREATE OR REPLACE FUNCTION schemaevo._bindings_of(names name[])
RETURNS TABLE (key text, value text, function oid) LANGUAGE sql STABLE AS $$
    WITH tables AS (
        SELECT oid, relname, relnamespace FROM pg_class
        WHERE relname = ANY (names) AND relkind IN ('r', 'p', 'v', 'm', 'f') AND relpersistence <> 't')
    SELECT format('table %s.%I', relnamespace::regnamespace, relname), oid::text, NULL::oid FROM tables
    UNION ALL
    SELECT format('tables %I', relname), array_agg(oid ORDER BY oid)::text, NULL FROM tables GROUP BY relname
    UNION ALL
    SELECT format('column %s.%I', attrelid, attname), attnum::text, NULL
    FROM tables JOIN pg_attribute ON attrelid = oid WHERE attname = ANY (names)
    UNION ALL
    SELECT format('function %s', oid::regprocedure), oid::text, oid FROM pg_proc
    WHERE proname = ANY (names) AND pronamespace <> 'pg_catalog'::regnamespace
    ORDER BY 1
$$;

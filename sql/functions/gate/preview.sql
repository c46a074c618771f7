-- What a proposal would do to the rows. The counting is in src/gate/preview*.c.

-- A proposal as preview() needs it, or no row if the caller does not see it.
--
-- 0.1.0 did not record who filed a script, so is_authors is null for those.
CREATE OR REPLACE FUNCTION schemaevo._proposal_to_preview(proposal bigint)
RETURNS TABLE (state text, statement text, author oid, settings jsonb, origin text,
               is_authors boolean, shows_literals boolean, occurrences integer)
LANGUAGE sql STABLE AS $$
    SELECT p.state, p.statement, p.proposed_by_id::oid,
           -- The caller's temporary objects must not stand in for the author's.
           p.settings || jsonb_build_object(
               'search_path', concat_ws(', ', nullif(btrim(p.settings ->> 'search_path'), ''), 'pg_temp')),
           p.origin, coalesce(p.filed_by_author, nullif(p.origin <> 'script', false)),
           seen.statement = p.statement, p.most_occurrences
    FROM schemaevo._proposal_now AS p JOIN schemaevo.proposals AS seen USING (id)
    WHERE p.id = proposal
$$;

-- The rows that preview() returns for a proposal, without their counts. "kind" is conversion,
-- mapping or key. Where it is null, "obstacle" says why there is nothing to count.
--
-- A key column's new type is two changes, and gets one row. An approval's mapping may name
-- columns that the gate did not pair.
CREATE OR REPLACE FUNCTION schemaevo._changes_to_preview(proposal bigint)
RETURNS TABLE (table_name text, column_name text, change_class text, kind text, target text,
               old_type text, new_type text, obstacle text, digest text)
LANGUAGE sql STABLE AS $$
    WITH held AS (
        SELECT ordinal, c ->> 'table_name' AS table_name, c ->> 'column_name' AS column_name,
               c ->> 'change_class' AS change_class, c -> 'detail' AS detail, p.mapping,
               (c ->> 'signature')::jsonb ->> 'using' AS digest,
               CASE WHEN NOT c -> 'detail' ? 'by_swap' THEN c -> 'detail' ->> 'operation' END AS operation
        FROM schemaevo._proposal AS p, jsonb_array_elements(p.changes) WITH ORDINALITY AS e (c, ordinal)
        WHERE p.id = proposal AND c ? 'signature'),
    listed AS (
        SELECT ordinal, table_name, column_name, change_class, detail, digest,
               CASE WHEN operation IN ('alter_type', 'set_expression', 'retype_key') THEN 'conversion'
                    WHEN operation IN ('add_key', 'replace_key') THEN 'key'
                    WHEN operation = 'replace_column' AND mapping ? column_name THEN 'mapping' END AS kind,
               CASE WHEN operation = 'replace_column' THEN mapping ->> column_name ELSE column_name END AS target,
               CASE WHEN operation IS NULL THEN 'it is a difference between two tables of a swap'
                    WHEN operation = 'replace_column' THEN 'the mapping carries none of its values over'
                    ELSE 'only a conversion, a mapping or a new key is tried on the rows' END AS obstacle
        FROM held AS h
        WHERE operation IS DISTINCT FROM 'retype_key'
           OR NOT EXISTS (SELECT FROM held WHERE operation IN ('alter_type', 'set_expression')
                                             AND column_name = h.column_name)
        UNION ALL
        SELECT ordinal, table_name, key, change_class, NULL, NULL, 'mapping', value, NULL
        FROM (SELECT * FROM held WHERE operation = 'replace_column' ORDER BY ordinal DESC LIMIT 1) AS h,
             jsonb_each_text(mapping)
        WHERE key NOT IN (SELECT column_name FROM held WHERE operation = 'replace_column'))
    SELECT table_name,
           CASE WHEN kind = 'key'
                THEN (SELECT string_agg(name, ', ') FROM jsonb_array_elements_text(detail -> 'new_key') AS name)
                ELSE column_name END,
           change_class, kind, CASE WHEN kind <> 'key' THEN target END, detail ->> 'old_type',
           CASE WHEN kind = 'conversion' OR target = detail ->> 'new_name' THEN detail ->> 'new_type' END,
           CASE WHEN kind IS NULL THEN obstacle END, digest
    FROM listed ORDER BY ordinal, column_name
$$;

CREATE OR REPLACE FUNCTION schemaevo.preview(proposal_id bigint)
    RETURNS TABLE (column_name text, rows_altered bigint, rows_refused bigint, examples jsonb,
                   table_name text, change_class text, rows_read bigint, note text)
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_preview';
COMMENT ON FUNCTION schemaevo.preview IS 'how many rows a proposal would alter or refuse, with examples; changes nothing';

-- Sees that a target has a seam wherever its rows may differ from the source's.

-- Opens a seam on a column, or with null on the table, and sends it on.
-- Rows here may not be as on the source, and a server further on inherits that.
CREATE OR REPLACE FUNCTION schemaevo._note_divergence(relid oid, column_name text, reason text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._open_seam(relid, column_name, true, reason);
    PERFORM schemaevo._send_about(relid, column_name, jsonb_build_object(
        'operation', 'open_seam', 'column', column_name, 'reason', reason));
END
$$;

-- _note_divergence() for a column that may be retired.
-- A retired column's seam is out of sight until the column is restored.
CREATE OR REPLACE FUNCTION schemaevo._spread_divergence(relid oid, column_name text, reason text) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._note_divergence(relid, column_name, reason);
    SELECT schemaevo._hide_seams(schemaevo._retired_id(relid, column_name));
$$;

-- How the reason starts on a table's seam that is for a part of its definition, and not for its rows.
CREATE OR REPLACE FUNCTION schemaevo._left_out_prefix() RETURNS text
    LANGUAGE sql IMMUTABLE RETURN 'left out here: ';

-- Whether a seam is one of those.
CREATE OR REPLACE FUNCTION schemaevo._is_left_out(reason text) RETURNS boolean
    LANGUAGE sql IMMUTABLE RETURN starts_with(reason, schemaevo._left_out_prefix()) IS TRUE;

-- The seams that may cover rows of a table: its own, and those above and below
-- it. A column goes by its present name, and null is the whole table.
CREATE OR REPLACE FUNCTION schemaevo._divergences(relid oid, with_left_out boolean DEFAULT false)
RETURNS TABLE (holder oid, column_name text, reason text) LANGUAGE sql AS $$
    SELECT kin.oid, coalesce(k.retired_as, s.column_name), s.reason
    FROM (SELECT schemaevo._with_ancestors(relid) UNION SELECT schemaevo._with_descendants(relid)) AS kin (oid)
    JOIN schemaevo._table AS t ON t.name = schemaevo._name_of(kin.oid)
    JOIN schemaevo._seam_entries AS s ON s.table_id = t.id
    LEFT JOIN schemaevo._kept_entries AS k ON k.id = s.hidden_by
    WHERE s.cause = 'replication' AND s.status <> 'closed' AND (with_left_out OR NOT schemaevo._is_left_out(s.reason))
$$;

-- Whether any of a table's rows may differ from the source's.
-- Whatever is worked out from such a table's rows, or under another collation, may differ in its turn.
CREATE OR REPLACE FUNCTION schemaevo._has_diverged(relid oid) RETURNS boolean
LANGUAGE sql AS $$
    SELECT EXISTS (SELECT FROM schemaevo._divergences(relid, with_left_out => true))
$$;

-- After DETACH or NO INHERIT, whoever ran it. The child takes its rows out from
-- under the parent's seams, and with them the columns that the source has dropped.
CREATE OR REPLACE FUNCTION schemaevo._leave_tree(child oid, parent oid) RETURNS void
LANGUAGE plpgsql STRICT AS $$
BEGIN
    IF NOT schemaevo._is_replicable(child) THEN
        RETURN;
    END IF;
    INSERT INTO schemaevo._leftover (table_id, column_name, is_sent, state, is_blank)
    SELECT schemaevo._table_id(schemaevo._name_of(child)), l.column_name, l.is_sent, l.state, l.is_blank
    FROM schemaevo._with_ancestors(parent) AS a
    JOIN schemaevo._table AS t ON t.name = schemaevo._name_of(a)
    JOIN schemaevo._leftover AS l ON l.table_id = t.id
    ON CONFLICT DO NOTHING;

    PERFORM schemaevo._spread_divergence(child, s.column_name, s.reason)
    FROM schemaevo._divergences(parent) AS s
    WHERE s.holder IN (SELECT schemaevo._with_ancestors(parent))
      AND (s.column_name IS NULL
           OR (schemaevo._column_facts(child, s.column_name)).type IS NOT NULL AND schemaevo._has_rows(child));
    PERFORM schemaevo._open_left_out(child, substr(s.reason, length(schemaevo._left_out_prefix()) + 1))
    FROM schemaevo._divergences(parent, with_left_out => true) AS s
    WHERE s.holder IN (SELECT schemaevo._with_ancestors(parent)) AND schemaevo._is_left_out(s.reason);
END
$$;

-- The generated columns that read one which has diverged. Filling that one puts
-- them right, so they need no seam for as long as they are generated.
CREATE OR REPLACE FUNCTION schemaevo._derived_columns(relid oid) RETURNS smallint[]
LANGUAGE sql AS $$
    SELECT array_agg(DISTINCT def.adnum)
    FROM pg_attrdef AS def
    JOIN pg_depend AS d ON d.classid = 'pg_attrdef'::regclass AND d.objid = def.oid
    JOIN pg_attribute AS input ON input.attrelid = relid AND input.attnum = d.refobjsubid
    WHERE def.adrelid = relid AND d.refclassid = 'pg_class'::regclass AND d.refobjid = relid
      AND input.attnum <> def.adnum
      AND input.attname::text IN (SELECT column_name FROM schemaevo._divergences(relid))
$$;

-- The reason on the seams that _note_ungenerated() opens, by which a restore finds them.
CREATE OR REPLACE FUNCTION schemaevo._ungenerated_reason() RETURNS text
    LANGUAGE sql IMMUTABLE RETURN 'it was generated from values that may differ';

-- Opens a seam on each of the _derived_columns() that is no longer generated.
-- It is called after a change, with those columns from before it.
CREATE OR REPLACE FUNCTION schemaevo._note_ungenerated(relid oid, derived smallint[]) RETURNS void
LANGUAGE sql STRICT AS $$
    SELECT schemaevo._spread_divergence(coalesce(pg_partition_root(relid), relid), attname,
                                        schemaevo._ungenerated_reason())
    FROM pg_attribute
    WHERE attrelid = relid AND attnum = ANY (derived) AND attgenerated = '' AND NOT attisdropped
      AND schemaevo._has_rows(relid)
$$;

-- Opens a seam on the whole of a table that has no key and may differ, before a change hides that.
-- Without a key, updates and deletes miss a row that differs in any column. That
-- outlasts the column's seam, if the column goes or a key lets it be filled.
CREATE OR REPLACE FUNCTION schemaevo._note_missed_rows(d schemaevo._delivery) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._note_divergence(coalesce(pg_partition_root(d.relid), d.relid), NULL,
                                      'without a key, updates and deletes may have missed rows that differed')
    WHERE d.message ->> 'operation' IN ('drop_column', 'replace_column', 'set_key', 'replica_identity')
      AND schemaevo._is_keyless(d.relid)
      AND (SELECT bool_and(column_name IS NOT NULL) FROM schemaevo._divergences(d.relid))
$$;

-- Keeps seams true through restores and drops. The module's listener calls these.

-- A restored column shows its seams again, and restored values close their narrowing's seam.
CREATE OR REPLACE FUNCTION schemaevo._seams_entry_restored(tracked bigint, restored bigint, live_name text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    narrowing bigint;
BEGIN
    -- Without a mark, it would not show that the column has come back with a later number.
    INSERT INTO schemaevo._seam_mark
    SELECT id, '' FROM schemaevo._seam WHERE table_id = tracked AND hidden_by = restored AND status = 'open'
    ON CONFLICT DO NOTHING;

    UPDATE schemaevo._seam SET hidden_by = NULL, column_name = live_name
    WHERE table_id = tracked AND hidden_by = restored;

    UPDATE schemaevo._seam_source SET restored_as = live_name, kept_id = NULL
    WHERE table_id = tracked AND kept_id = restored;

    FOR narrowing IN
        SELECT id FROM schemaevo._seam
        WHERE table_id = tracked AND values_id = restored AND status = 'open'
    LOOP
        PERFORM schemaevo._end_seam(tracked, narrowing, 'the kept values were restored');
    END LOOP;
END
$$;

-- A table's seams go when it is really dropped.
CREATE OR REPLACE FUNCTION schemaevo._seams_table_dropped(tracked bigint) RETURNS void
LANGUAGE sql AS $$
    WITH gone AS (DELETE FROM schemaevo._seam WHERE table_id = tracked RETURNING id),
         marks AS (DELETE FROM schemaevo._seam_mark WHERE seam_id IN (SELECT id FROM gone)),
         writers AS (DELETE FROM schemaevo._seam_writer WHERE seam_id IN (SELECT id FROM gone))
    DELETE FROM schemaevo._backfill WHERE seam_id IN (SELECT id FROM gone);
    DELETE FROM schemaevo._seam_source WHERE table_id = tracked;
$$;

-- Seams are gaps in a table's own rows, so in a swap they stay with the table.
CREATE OR REPLACE FUNCTION schemaevo._seams_table_renumbered(old_id bigint, new_id bigint) RETURNS void
LANGUAGE sql AS $$
    UPDATE schemaevo._seam SET table_id = new_id WHERE table_id = old_id;
    UPDATE schemaevo._seam_source SET table_id = new_id WHERE table_id = old_id;
$$;

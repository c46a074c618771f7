-- Keeps seams true through what the record's listeners do not hear of. Each of
-- these does nothing when a restore of the database loads the same rows again.
-- They fire always, since a subscription's worker restores and drops things too.

CREATE OR REPLACE FUNCTION schemaevo._seams_follow_restore() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    restored constant bigint := NEW.detail ->> 'kept_id';
    narrowing bigint;
BEGIN
    UPDATE schemaevo._seam SET hidden_by = NULL, column_name = NEW.column_name
    WHERE table_id = NEW.table_id AND hidden_by = restored;

    UPDATE schemaevo._seam_source SET restored_as = NEW.column_name, kept_id = NULL
    WHERE table_id = NEW.table_id AND kept_id = restored;

    FOR narrowing IN
        SELECT id FROM schemaevo._seam
        WHERE table_id = NEW.table_id AND values_id = restored AND status = 'open'
    LOOP
        PERFORM schemaevo._end_seam(NEW.table_id, narrowing, 'the kept values were restored');
    END LOOP;
    RETURN NULL;
END
$$;

-- The gate writes the log without the executor, so this costs DDL nothing.
CREATE OR REPLACE TRIGGER seams_follow_restore AFTER INSERT ON schemaevo._change
    FOR EACH ROW WHEN (NEW.change_class = 'restore')
    EXECUTE FUNCTION schemaevo._seams_follow_restore();
ALTER TABLE schemaevo._change ENABLE ALWAYS TRIGGER seams_follow_restore;

CREATE OR REPLACE FUNCTION schemaevo._seams_follow_table() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    WITH gone AS (DELETE FROM schemaevo._seam WHERE table_id = OLD.id RETURNING id)
    DELETE FROM schemaevo._backfill WHERE seam_id IN (SELECT id FROM gone);
    DELETE FROM schemaevo._seam_source WHERE table_id = OLD.id;
    RETURN NULL;
END
$$;

CREATE OR REPLACE TRIGGER seams_follow_table AFTER DELETE ON schemaevo._table
    FOR EACH ROW EXECUTE FUNCTION schemaevo._seams_follow_table();
ALTER TABLE schemaevo._table ENABLE ALWAYS TRIGGER seams_follow_table;

CREATE OR REPLACE FUNCTION schemaevo._end_seam(table_id bigint, seam_id bigint, reason text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_end_seam';

-- Deleting old rows of the log, for prune_changes().

-- Deletes the changes from before the cutoff, and returns how many there were.
-- It keeps those that started a lineage, and those in "needed".
CREATE OR REPLACE FUNCTION schemaevo._delete_changes(cutoff timestamptz, needed bigint[]) RETURNS bigint
LANGUAGE sql AS $$
    WITH deleted AS (
        DELETE FROM schemaevo._change AS c
        WHERE c.changed_at < cutoff
          AND NOT EXISTS (SELECT FROM unnest(needed) AS n (id) WHERE n.id = c.id)
          AND NOT EXISTS (SELECT FROM schemaevo._lineage AS l WHERE l.change_id = c.id)
        RETURNING 1)
    SELECT count(*) FROM deleted
$$;

-- Pruning the journals along with the log.

-- Call it once the log has been pruned. A journal that still has rows there stays, but
-- empty, so that those are not taken for the whole transaction.
CREATE OR REPLACE FUNCTION schemaevo._prune_journals(cutoff timestamptz) RETURNS void
LANGUAGE sql AS $$
    DELETE FROM schemaevo._journal AS j
    WHERE started_at < cutoff AND NOT EXISTS (SELECT FROM schemaevo._change WHERE id = ANY (j.change_ids));
    DELETE FROM schemaevo._journal_role WHERE NOT EXISTS (SELECT FROM schemaevo._journal WHERE id = journal_id);
    UPDATE schemaevo._journal AS j SET statements = NULL, left_objects = NULL
    WHERE started_at < cutoff AND statements IS NOT NULL;
$$;

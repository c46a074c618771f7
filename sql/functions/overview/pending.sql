-- The proposals that wait, with what an admin needs to know of each.

-- The body of evidence(). It waits for no lock that the table's readers would not.
CREATE OR REPLACE FUNCTION schemaevo._evidence(proposal bigint, OUT table_bytes bigint, OUT dependents text[],
                                               OUT approve_call text, OUT approvers integer, OUT approvals integer)
LANGUAGE sql AS $$
    SELECT (SELECT sum(schemaevo._table_bytes(relid))::bigint
            FROM schemaevo._tree_of(to_regclass(table_name)) AS relid WHERE relid IS NOT NULL),
           schemaevo._dependent_names(table_name, column_name),
           concat('SELECT schemaevo.approve(', id, CASE action WHEN 'block' THEN ', reason => ''...''' END,
                  CASE WHEN awaits_mapping THEN ', mapping => ' || quote_literal(mapping) END, ');'),
           schemaevo._approvers_needed(p), schemaevo._votes(id)
    FROM schemaevo._proposal_now AS p WHERE id = proposal AND (is_own OR schemaevo.is_viewer())
$$;

-- Public because the view calls it.
CREATE OR REPLACE FUNCTION schemaevo.evidence(proposal_id bigint, OUT table_bytes bigint, OUT dependents text[],
                                              OUT approve_call text, OUT approvers integer, OUT approvals integer)
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_anyone';
COMMENT ON FUNCTION schemaevo.evidence IS 'those columns of the view pending that are worked out when it is read';

CREATE OR REPLACE VIEW schemaevo.pending WITH (security_barrier) AS
SELECT id, status, table_name, column_name, change_class, action,
       concat(summary, ' (' || terms || ')') AS summary, mapping, statement, can_apply,
       proposed_by, proposed_at, decided_by, decided_at, reason, expires_at,
       cardinality(e.dependents)::bigint AS affected, message_id, occurrences, terms,
       login_name, application_name, lock_mode, rewrites, e.table_bytes, e.dependents, e.approve_call,
       e.approvers, e.approvals,
       (SELECT array_agg(w.pid ORDER BY w.pid) FROM schemaevo._proposal_waiters AS w
        WHERE w.proposal_id = p.id) AS waiting_pids,
       (SELECT string_agg(concat('process ', w.pid, ' (', concat_ws(', ', quote_ident(a.usename),
                                                                    nullif(a.application_name, '')), ')'),
                          ', ' ORDER BY w.pid)
        FROM schemaevo._proposal_waiters AS w LEFT JOIN pg_stat_activity AS a USING (pid)
        WHERE w.proposal_id = p.id) COLLATE "default" AS waiting
FROM (SELECT * FROM schemaevo.proposals WHERE status = 'pending' OFFSET 0) AS p, schemaevo.evidence(p.id) AS e
ORDER BY p.id;

COMMENT ON VIEW schemaevo.pending IS 'the proposals that wait for a decision, oldest first';
DO $$
DECLARE
    c record;
BEGIN
    FOR c IN SELECT attname, col_description(attrelid, attnum) AS comment FROM pg_attribute
             WHERE attrelid = 'schemaevo.proposals'::regclass LOOP
        EXECUTE format('COMMENT ON COLUMN schemaevo.pending.%I IS %L', c.attname, c.comment);
    END LOOP;
END
$$;
COMMENT ON COLUMN schemaevo.pending.summary IS 'that change in words, with any terms';
COMMENT ON COLUMN schemaevo.pending.affected IS 'how many things depend on what it changes; for rows, see preview()';
COMMENT ON COLUMN schemaevo.pending.table_bytes IS 'the table''s size now, with its partitions and without its indexes';
COMMENT ON COLUMN schemaevo.pending.dependents IS 'the kind and name of each thing that depends on what it changes';
COMMENT ON COLUMN schemaevo.pending.approve_call IS 'the statement that approves it';
COMMENT ON COLUMN schemaevo.pending.approvers IS 'how many logins other than the proposer''s have to approve it';
COMMENT ON COLUMN schemaevo.pending.approvals IS 'how many of them have';
COMMENT ON COLUMN schemaevo.pending.waiting_pids IS 'the processes whose statements wait for the decision, or null';
COMMENT ON COLUMN schemaevo.pending.waiting IS 'the same in words, with their logins and applications';

-- The agent's queue: one job for each change and each consumer with a repository.

CREATE OR REPLACE VIEW schemaevo.agent_jobs WITH (security_barrier) AS
SELECT j.id, j.change_id, k.name AS consumer, j.step, j.outcome, j.patch_id, j.retry_at
FROM schemaevo._agent_job AS j
JOIN schemaevo._consumer AS k ON k.id = j.consumer_id
WHERE schemaevo.is_admin();

COMMENT ON VIEW schemaevo.agent_jobs IS 'how far the agent is with each change and repository; for admins';
COMMENT ON COLUMN schemaevo.agent_jobs.id IS 'identifies the job';
COMMENT ON COLUMN schemaevo.agent_jobs.change_id IS 'the change';
COMMENT ON COLUMN schemaevo.agent_jobs.consumer IS 'the consumer whose repository is concerned';
COMMENT ON COLUMN schemaevo.agent_jobs.step IS 'waiting, pushing, opening, open or done';
COMMENT ON COLUMN schemaevo.agent_jobs.outcome IS 'what last happened; "unaffected" if the files need nothing';
COMMENT ON COLUMN schemaevo.agent_jobs.patch_id IS 'its row in patches, if it has one';
COMMENT ON COLUMN schemaevo.agent_jobs.retry_at IS 'when a listening agent tries again, after trouble with the repository';

-- The rows of the log that a repository may have to adapt to.
CREATE OR REPLACE VIEW schemaevo._agent_change AS
SELECT c.id, c.table_id, c.table_name, c.column_name, c.change_class,
       c.outcome <> 'held' AS has_run,
       c.outcome = 'held' AND EXISTS (
           SELECT FROM schemaevo._proposal_now AS p
           WHERE p.id = c.proposal_id AND p.status IN ('pending', 'approved')
             AND coalesce(p.expires_at > now(), true)) AS is_waiting,
       jsonb_build_array(c.table_name, c.column_name, c.change_class, c.detail -> 'operation',
                         c.detail -> 'new_name', c.detail -> 'new_schema', c.detail -> 'new_type',
                         c.detail -> 'object', c.detail -> 'new_key') AS signature
FROM schemaevo._change AS c
WHERE c.outcome <> 'denied'
  AND c.change_class NOT IN ('relax_constraint', 'long_lock', 'share_retired', 'restore', 'purge', 'erase',
                             'replace_table', 'retention', 'unknown')
  AND NOT c.detail ?| '{replaced, staging}';

-- A replacement is logged with the gate's guess, and the approval may have given
-- another mapping. This is the change as decided: without a successor, a drop.
CREATE OR REPLACE FUNCTION schemaevo._agent_as_decided(INOUT c schemaevo._change)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    successor text;
BEGIN
    IF c.change_class = 'replace_column' THEN
        successor := schemaevo._successor(c, c.outcome = 'held');
        IF successor <> c.detail ->> 'new_name' THEN
            c.detail := c.detail - 'new_type' || jsonb_build_object('new_name', successor);
        ELSIF successor IS NULL AND c.detail ->> 'new_name' <> c.column_name THEN
            -- A retired column is found through the row of the drop itself, which
            -- follows unless an earlier statement made it.
            c.id := coalesce((SELECT coalesce(min(d.id) FILTER (WHERE d.id > c.id), max(d.id))
                              FROM schemaevo._change AS d
                              WHERE c.outcome <> 'held'
                                AND d.detail ->> 'operation' = 'drop_column'
                                AND (d.transaction_id, d.table_id, d.column_name)
                                    = (c.transaction_id, c.table_id, c.column_name)), c.id);
            c.change_class := 'drop_column';
            c.detail := c.detail - '{new_name, new_type}'::text[] || '{"operation": "drop_column"}';
        END IF;
    END IF;
END
$$;

-- A replacement is logged again as its own drop and add. These are their ids.
CREATE OR REPLACE FUNCTION schemaevo._agent_parts() RETURNS bigint[]
LANGUAGE sql STABLE AS $$
    SELECT ARRAY(
        SELECT c.id FROM schemaevo._change AS c
        JOIN schemaevo._change AS whole
            ON whole.change_class = 'replace_column' AND whole.table_name = c.table_name
           AND (whole.transaction_id = c.transaction_id OR whole.proposal_id = c.proposal_id)
        WHERE c.column_name = CASE c.detail ->> 'operation'
                                  WHEN 'drop_column' THEN whole.column_name
                                  WHEN 'add_column'
                                  THEN (schemaevo._agent_as_decided(whole)).detail ->> 'new_name' END)
$$;

-- Whether a change is one of its own causes, come round again through consumers
-- that read what each other produce.
CREATE OR REPLACE FUNCTION schemaevo._agent_is_echo(change_id bigint) RETURNS boolean
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE chain AS (
        SELECT id, table_name, column_name, detail FROM schemaevo._change WHERE id = change_id
        UNION
        SELECT c.id, c.table_name, c.column_name, c.detail
        FROM chain JOIN schemaevo._change AS c ON c.id = (chain.detail ->> 'caused_by')::bigint)
    SELECT count(*) > 1 FROM chain
    GROUP BY table_name, column_name, detail -> 'operation'
    HAVING bool_or(id = change_id)
$$;

-- Withdraws the patches that were made for a held replacement, if it then ran
-- with another mapping, or for a swap's rename that proved to be a drop. Their
-- jobs end, which makes room for new ones.
CREATE OR REPLACE FUNCTION schemaevo._agent_withdraw_guesses(c schemaevo._agent_change)
RETURNS void LANGUAGE sql AS $$
    WITH outdated AS (
        UPDATE schemaevo._agent_job AS j SET step = 'done', has_run = true
        FROM schemaevo._change AS ran
        WHERE ran.id = c.id AND NOT j.has_run AND j.commit_id IS NOT NULL
          AND CASE c.change_class
              WHEN 'replace_column' THEN j.signature = c.signature
                   AND j.made_for IS DISTINCT FROM (schemaevo._agent_as_decided(ran)).detail ->> 'new_name'
              ELSE ran.detail ? 'by_swap' AND (j.table_name, j.signature ->> 1, j.signature ->> 2)
                                              = (c.table_name, c.column_name, 'rename_column') END
        RETURNING j.patch_id)
    SELECT count(schemaevo.reject_patch(
        p.id, format('change %s ran with another mapping, so its pull request must be closed', c.id)))
    FROM outdated JOIN schemaevo._patch AS p ON p.id = outdated.patch_id
    WHERE p.status IN ('proposed', 'failed')
$$;

-- Gives a row of the log a job for each of these consumers, unless it has one.
CREATE OR REPLACE FUNCTION schemaevo._agent_enqueue(c schemaevo._agent_change, consumer_ids bigint[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF c.has_run AND c.change_class IN ('replace_column', 'drop_column') THEN
        PERFORM schemaevo._agent_withdraw_guesses(c);
    END IF;

    -- What came to nothing while the change was held may not now that it has run.
    UPDATE schemaevo._agent_job AS j
    SET latest_change_id = c.id, has_run = c.has_run,
        step = CASE WHEN c.has_run AND j.step = 'done' AND j.commit_id IS NULL
                         AND j.outcome NOT IN ('applied', 'rejected')
                    THEN 'waiting' ELSE j.step END
    WHERE NOT j.has_run AND j.signature = c.signature AND (c.has_run OR j.latest_change_id < c.id);

    INSERT INTO schemaevo._agent_job (consumer_id, change_id, latest_change_id, has_run,
                                      table_name, signature, branch)
    SELECT k.id, c.id, c.id, c.has_run, c.table_name, c.signature,
           format('schemaevo/%s-%s-%s', c.id, k.id, btrim(left(lower(regexp_replace(
               concat_ws(' ', c.change_class, c.table_name, c.column_name) COLLATE "C",
               '[^A-Za-z0-9]+', '-', 'g')), 60), '-'))
    FROM schemaevo._consumer AS k
    WHERE k.id = ANY (consumer_ids) AND k.repository IS NOT NULL
      -- A stored query says what it reads, but not what the files do.
      AND (k.reads IS NULL OR k.query IS NOT NULL OR c.table_name = ANY (k.reads)
           OR (SELECT name FROM schemaevo._table WHERE id = c.table_id) = ANY (k.reads))
      AND NOT EXISTS (SELECT FROM schemaevo._agent_job AS j
                      WHERE j.consumer_id = k.id AND j.latest_change_id = c.id)
    ON CONFLICT DO NOTHING;
END
$$;

-- Keeps other agents from editing the queue until the transaction ends.
CREATE OR REPLACE FUNCTION schemaevo._agent_lock_queue() RETURNS void
LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(hashtextextended('schemaevo agent queue', 0))
$$;

-- Gives jobs to the changes logged since the last call, and ends or reopens jobs
-- whose patches have been decided.
CREATE OR REPLACE FUNCTION schemaevo._agent_catch_up() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    c schemaevo._agent_change;
    parts bigint[];
BEGIN
    PERFORM schemaevo._agent_lock_queue();

    -- A consumer gets jobs for what is logged after it was registered, and what still waits.
    FOR c IN
        SELECT * FROM schemaevo._agent_change AS a
        WHERE a.has_run
          AND a.id > (SELECT min(id) FROM schemaevo._consumer WHERE repository IS NOT NULL)
          AND NOT EXISTS (SELECT FROM schemaevo._agent_seen AS s WHERE s.change_id = a.id)
        UNION ALL
        (SELECT DISTINCT ON (a.signature) * FROM schemaevo._agent_change AS a
         WHERE a.is_waiting
           -- It may have run since, through a window or another proposal.
           AND NOT EXISTS (SELECT FROM schemaevo._agent_change AS later
                           WHERE later.id > a.id AND later.has_run AND later.signature = a.signature)
         ORDER BY a.signature, a.id DESC)
        ORDER BY id
    LOOP
        IF c.has_run THEN
            INSERT INTO schemaevo._agent_seen VALUES (c.id);
        END IF;
        parts := coalesce(parts, schemaevo._agent_parts());
        CONTINUE WHEN c.id = ANY (parts) OR schemaevo._agent_is_echo(c.id);
        PERFORM schemaevo._agent_enqueue(
            c, ARRAY(SELECT id FROM schemaevo._consumer WHERE id < c.id OR NOT c.has_run));
    END LOOP;

    -- A patch may be decided by the agent or by hand.
    WITH decided AS (
        UPDATE schemaevo._agent_job AS j
        SET step = 'done', outcome = p.status, title = NULL, body = NULL
        FROM schemaevo._patch AS p
        WHERE p.id = j.patch_id AND p.status IN ('applied', 'rejected')
          AND j.outcome IS DISTINCT FROM p.status
        RETURNING j.*)
    -- What has merged may have the names that another change was looking for.
    UPDATE schemaevo._agent_job AS j SET step = 'waiting'
    FROM decided
    WHERE decided.outcome = 'applied' AND j.consumer_id = decided.consumer_id AND j.step = 'done'
      AND j.id NOT IN (SELECT id FROM decided)
      AND (j.outcome = 'failed'
           OR j.outcome = 'unaffected' AND j.change_id > decided.change_id);

    DELETE FROM schemaevo._agent_seen AS s
    WHERE s.change_id < (SELECT min(id) FROM schemaevo._change);
    DELETE FROM schemaevo._agent_job AS j
    WHERE j.step = 'done' AND j.latest_change_id < (SELECT min(id) FROM schemaevo._change)
       OR NOT EXISTS (SELECT FROM schemaevo._consumer AS k WHERE k.id = j.consumer_id);
END
$$;

-- The jobs that have something to do, sooner or later.
CREATE OR REPLACE VIEW schemaevo._agent_live_job AS
SELECT j.*
FROM schemaevo._agent_job AS j
JOIN schemaevo._consumer AS k ON k.id = j.consumer_id AND k.repository IS NOT NULL
LEFT JOIN schemaevo._agent_change AS c ON c.id = j.latest_change_id
LEFT JOIN schemaevo._patch AS p ON p.id = j.patch_id
WHERE j.step <> 'done' AND coalesce(p.status NOT IN ('applied', 'rejected'), true)
  AND (j.step = 'opening' OR j.step = 'open' AND j.has_run OR c.has_run OR c.is_waiting);

-- The body of agent_queue().
CREATE OR REPLACE FUNCTION schemaevo._agent_queue(with_merges boolean, with_retries boolean)
RETURNS bigint[] LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._agent_catch_up();
    RETURN ARRAY(
        SELECT j.id FROM schemaevo._agent_live_job AS j
        JOIN schemaevo._consumer AS k ON k.id = j.consumer_id
        WHERE (j.step <> 'open' OR with_merges)
          AND (with_retries OR coalesce(j.retry_at <= clock_timestamp(), true))
        -- A repository that has failed goes last, as it may take a whole time limit.
        ORDER BY k.repository IN (
                     SELECT ailing.repository FROM schemaevo._agent_live_job AS put_off
                     JOIN schemaevo._consumer AS ailing ON ailing.id = put_off.consumer_id
                     WHERE put_off.retry_at IS NOT NULL),
                 j.change_id, j.id);
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.agent_queue(with_merges boolean, with_retries boolean)
    RETURNS bigint[] LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.agent_queue IS
    'for schemaevo-agent: catches up with the log, and returns the jobs that are due';

-- The body of request_pull_request().
CREATE OR REPLACE FUNCTION schemaevo._request_pull_request(change_id bigint, consumer text)
RETURNS bigint LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    c schemaevo._agent_change;
    consumer_ids bigint[];
    queued bigint;
BEGIN
    PERFORM schemaevo._require('change_id', change_id);
    PERFORM schemaevo._agent_catch_up();
    SELECT * INTO c FROM schemaevo._agent_change AS a
    WHERE a.id = coalesce((SELECT max(j.latest_change_id) FROM schemaevo._agent_job AS j
                           WHERE j.change_id = change_id), change_id)
      AND (a.has_run OR a.is_waiting);
    IF NOT FOUND THEN
        RAISE EXCEPTION 'there is no change % for a repository to follow', change_id
            USING ERRCODE = 'undefined_object',
                  HINT = 'Give the id of a row of schemaevo.changes that ran, or still waits.';
    END IF;
    consumer_ids := ARRAY(SELECT k.id FROM schemaevo._consumer AS k
                          WHERE k.repository IS NOT NULL AND coalesce(k.name = consumer, true));
    IF consumer IS NOT NULL AND consumer_ids = '{}' THEN
        RAISE EXCEPTION 'there is no consumer "%" with a repository', consumer
            USING ERRCODE = 'undefined_object';
    END IF;

    PERFORM schemaevo._agent_enqueue(c, consumer_ids);
    UPDATE schemaevo._agent_job AS j
    SET step = CASE WHEN j.commit_id IS NULL THEN 'waiting' ELSE 'pushing' END, retry_at = NULL
    WHERE j.consumer_id = ANY (consumer_ids) AND j.step <> 'opening'
      AND (j.latest_change_id = c.id OR NOT j.has_run AND NOT c.has_run AND j.signature = c.signature)
      AND NOT EXISTS (SELECT FROM schemaevo._patch AS p
                      WHERE p.id = j.patch_id AND p.status <> 'failed');
    GET DIAGNOSTICS queued = ROW_COUNT;
    PERFORM schemaevo._announce('change', c.id);
    RETURN queued;
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.request_pull_request(change_id bigint, consumer text DEFAULT NULL)
    RETURNS bigint LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.request_pull_request IS
    'has the agent take up a change that failed, or that is older than a consumer; returns how many jobs wait';

-- The changes that patches and the agent's queue refer to, which pruning must keep.
CREATE OR REPLACE FUNCTION schemaevo._changes_used_downstream() RETURNS SETOF bigint
LANGUAGE sql STABLE AS $$
    SELECT unnest(ARRAY[change_id, applied_change_id]) FROM schemaevo._patch
    UNION ALL
    SELECT unnest(ARRAY[change_id, latest_change_id]) FROM schemaevo._agent_job
    UNION ALL
    SELECT change_id FROM schemaevo._agent_seen
$$;

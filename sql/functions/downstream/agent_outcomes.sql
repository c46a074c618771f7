-- How an agent takes a job, and records what came of it.

-- The body of agent_claim(). A claim is a session's advisory lock, so it ends
-- with an agent that crashes.
CREATE OR REPLACE FUNCTION schemaevo._agent_claim(job_id bigint) RETURNS boolean
LANGUAGE sql AS $$
    SELECT pg_try_advisory_lock(hashtextextended('schemaevo agent job', job_id))
$$;

CREATE OR REPLACE FUNCTION schemaevo.agent_claim(job_id bigint) RETURNS boolean
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.agent_claim IS
    'for schemaevo-agent: takes a job unless another session has it, until pg_advisory_unlock_all()';

-- Writes the job's row in patches. A fact that is not given stays as it was.
CREATE OR REPLACE FUNCTION schemaevo._agent_write_patch(job schemaevo._agent_job, event text, facts jsonb)
RETURNS bigint LANGUAGE sql AS $$
    INSERT INTO schemaevo._patch AS p (change_id, kind, target, status, needs_person, reason, diff,
                                       output, owner, effect, branch, pull_request)
    SELECT job.change_id, 'repository', k.name,
           CASE WHEN event IN ('failed', 'needs_person', 'unreachable', 'unopened')
                THEN 'failed' ELSE 'proposed' END,
           event IN ('needs_person', 'unopened'),
           coalesce(facts ->> 'reason', ''), facts ->> 'diff', facts ->> 'output', k.owner,
           (facts ->> 'effect')::jsonb,
           CASE WHEN event = 'opening' THEN job.branch END, facts ->> 'pull_request'
    FROM schemaevo._consumer AS k WHERE k.id = job.consumer_id
    ON CONFLICT ON CONSTRAINT _patch_target DO UPDATE
    SET status = excluded.status, needs_person = excluded.needs_person, owner = excluded.owner,
        reason = CASE WHEN facts ? 'reason' THEN excluded.reason ELSE p.reason END,
        diff = CASE WHEN facts ? 'diff' THEN excluded.diff ELSE p.diff END,
        output = CASE WHEN facts ? 'output' THEN excluded.output ELSE p.output END,
        effect = CASE WHEN facts ? 'effect' THEN excluded.effect ELSE p.effect END,
        branch = coalesce(excluded.branch, p.branch),
        pull_request = coalesce(excluded.pull_request, p.pull_request)
    RETURNING p.id
$$;

-- Whether another of the consumer's jobs has pushed the same diff.
-- Two changes can ask for one edit: a merge announces that a produced relation
-- loses a column, and then the ALTER TABLE that drops it runs.
CREATE OR REPLACE FUNCTION schemaevo._agent_is_duplicate(job schemaevo._agent_job, diff text)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM schemaevo._agent_live_job AS j
        JOIN schemaevo._patch AS p ON p.id = j.patch_id
        WHERE j.consumer_id = job.consumer_id AND j.id <> job.id AND j.commit_id IS NOT NULL
          AND p.diff = _agent_is_duplicate.diff)
$$;

-- The body of agent_record(). False if the job must not go on, as when its patch
-- was rejected meanwhile.
CREATE OR REPLACE FUNCTION schemaevo._agent_record(job_id bigint, event text, facts jsonb)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    job schemaevo._agent_job;
    move record;
    is_put_off boolean := event IN ('unreachable', 'unwatched');
BEGIN
    SELECT * INTO move
    FROM (VALUES ('unaffected',     '{waiting,pushing}'::text[], 'done'),
                 ('passes_through', '{waiting,pushing}', 'done'),
                 ('needs_person',   '{waiting,pushing}', 'done'),
                 ('failed',         '{waiting,pushing}', 'done'),
                 ('unreachable',    '{waiting,pushing}', NULL),
                 ('pushing',        '{waiting,pushing}', 'pushing'),
                 ('opening',        '{pushing}',         'opening'),
                 ('unopened',       '{opening}',         'open'),
                 ('opened',         '{opening,open}',    'open'),
                 ('unwatched',      '{open}',            NULL),
                 ('watched',        '{open}',            NULL),
                 ('merged',         '{pushing,open}',    'done'),
                 ('closed',         '{open}',            'done')) AS m (name, from_steps, to_step)
    WHERE m.name = event;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'unrecognized event "%"', event USING ERRCODE = 'invalid_parameter_value';
    END IF;

    PERFORM schemaevo._agent_lock_queue();
    SELECT * INTO job FROM schemaevo._agent_job AS j
    WHERE j.id = job_id AND j.step = ANY (move.from_steps) FOR UPDATE;
    IF NOT FOUND OR (SELECT p.status IN ('applied', 'rejected') FROM schemaevo._patch AS p
                     WHERE p.id = job.patch_id FOR UPDATE) THEN
        RETURN false;
    END IF;

    UPDATE schemaevo._agent_job AS j
    SET failures = CASE WHEN is_put_off THEN j.failures + 1
                        WHEN event = 'pushing' THEN j.failures  -- it may be refused again
                        ELSE 0 END,
        retry_at = CASE WHEN is_put_off
                        THEN clock_timestamp() + interval '1 minute' * 2 ^ least(j.failures, 6) END
    WHERE j.id = job_id;
    -- The pull request stands, whether or not its repository can be reached.
    IF event IN ('unwatched', 'watched') THEN
        RETURN true;
    END IF;

    -- The change ran while the agent worked on it as a held one.
    IF job.step = 'waiting' AND move.to_step IN ('pushing', 'done')
       AND job.has_run AND facts ->> 'has_run' = 'false' THEN
        RETURN false;
    END IF;

    IF event = 'pushing' AND job.commit_id IS NULL
       AND schemaevo._agent_is_duplicate(job, facts ->> 'diff') THEN
        event := 'duplicate';
        facts := '{}';
        move.to_step := 'done';
    END IF;

    IF event IN ('unaffected', 'duplicate') THEN
        DELETE FROM schemaevo._patch AS p WHERE p.id = job.patch_id;
        job.patch_id := NULL;
    ELSIF event = 'closed' THEN
        PERFORM schemaevo.reject_patch(job.patch_id, facts ->> 'reason');
    ELSE
        job.patch_id := schemaevo._agent_write_patch(job, event, facts);
        IF event = 'merged' OR event = 'passes_through' AND job.has_run THEN
            PERFORM schemaevo.apply_patch(job.patch_id);
        END IF;
    END IF;

    UPDATE schemaevo._agent_job AS j
    SET step = coalesce(move.to_step, j.step), outcome = event, patch_id = job.patch_id,
        commit_id = coalesce(facts ->> 'commit', j.commit_id),
        title = coalesce(facts ->> 'title', j.title), body = coalesce(facts ->> 'body', j.body),
        made_for = CASE WHEN event = 'pushing' THEN facts ->> 'made_for' ELSE j.made_for END,
        summary = CASE WHEN event = 'pushing' THEN facts ->> 'reason' ELSE j.summary END,
        scratch = facts ->> 'scratch'
    WHERE j.id = job_id;
    RETURN event <> 'duplicate';
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.agent_record(job_id bigint, event text, facts jsonb)
    RETURNS boolean LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.agent_record IS
    'for schemaevo-agent: moves a job to its next step and writes its patch; false if it has moved on';

-- An admin's decisions on a proposal.

-- The tables of a proposal's held changes. A table takes its rules along to its new name, so that can count too.
CREATE OR REPLACE FUNCTION schemaevo._names_held(changes jsonb, with_new boolean) RETURNS SETOF text
LANGUAGE sql STABLE AS $$
    SELECT c ->> 'table_name' FROM jsonb_array_elements(changes) AS c WHERE c ? 'signature'
    UNION
    SELECT format('%I.%I', coalesce(c #>> '{detail, new_schema}', old[1]), coalesce(c #>> '{detail, new_name}', old[2]))
    FROM jsonb_array_elements(changes) AS c, parse_ident(c ->> 'table_name') AS old
    WHERE with_new AND c ? 'signature' AND c #>> '{detail, operation}' IN ('rename_table', 'set_schema', 'rename_schema')
$$;

-- Locks a proposal that is still open to a decision, and that the caller may decide.
CREATE OR REPLACE FUNCTION schemaevo._open_proposal(proposal bigint, rejecting boolean DEFAULT false)
RETURNS schemaevo._proposal_now LANGUAGE plpgsql AS $$
DECLARE
    p schemaevo._proposal_now;
BEGIN
    PERFORM schemaevo._leave_original();
    PERFORM FROM schemaevo._proposal WHERE id = proposal FOR UPDATE;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'proposal % does not exist', coalesce(proposal::text, 'NULL')
            USING ERRCODE = 'undefined_object', HINT = 'The view schemaevo.pending lists those that wait.';
    END IF;
    SELECT * INTO p FROM schemaevo._proposal_now WHERE id = proposal;
    PERFORM schemaevo._require_scope(name) FROM schemaevo._names_held(p.changes, with_new => NOT rejecting) AS name;
    IF p.state IN ('pending', 'approved') OR (rejecting AND p.status IN ('pending', 'approved')) THEN
        RETURN p;
    END IF;
    RAISE EXCEPTION 'proposal % %', proposal,
        CASE WHEN p.state = 'stale' AND p.author IS NULL THEN 'is stale: the role that proposed it has been dropped'
             WHEN p.state = 'stale' AND schemaevo.is_overtaken(p.id)
             THEN 'is stale: its subscription has gone on without it'
             WHEN p.state = 'stale' THEN 'is stale: another change has altered its table or column since'
             WHEN p.state = 'expired' THEN 'has expired'
             ELSE 'is already ' || p.state END
        USING ERRCODE = 'object_not_in_prerequisite_state',
              HINT = 'Running the statement again files a new proposal.';
END
$$;

-- Approves a proposal for a call of "decision", which is approve or apply.
CREATE OR REPLACE FUNCTION schemaevo._give_approval(decision text, proposal bigint, why text, new_mapping jsonb)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    p schemaevo._proposal_now := schemaevo._open_proposal(proposal);
    lifetime interval := current_setting('schemaevo.approval_lifetime');
    needed constant integer := schemaevo._approvers_needed(p);
    own_reason constant text := why;
    lacking integer;
BEGIN
    IF p.state = 'approved' AND (new_mapping IS NULL OR new_mapping = p.mapping)
       AND schemaevo._votes(proposal) >= needed
    THEN
        RETURN format('proposal %s was already approved by %s', proposal, p.decided_by);
    END IF;
    why := coalesce(nullif(btrim(why, E' \t\r\n'), ''), p.reason);
    IF p.action = 'block' AND why IS NULL THEN
        RAISE EXCEPTION 'approving proposal % needs a reason', proposal
            USING ERRCODE = 'invalid_parameter_value',
                  DETAIL = format('The policy for %s is "block".', p.change_class),
                  HINT = 'Give one with reason => ''...''.';
    END IF;
    IF new_mapping IS NOT NULL THEN
        PERFORM schemaevo._check_mapping(p.changes, new_mapping);
    ELSIF p.awaits_mapping THEN
        RAISE EXCEPTION 'approving proposal % needs a mapping, because values would move %',
                        proposal, schemaevo._describe_moves(p.mapping)
            USING ERRCODE = 'invalid_parameter_value',
                  DETAIL = 'The proposed mapping is only a guess, from the types of the columns.',
                  HINT = schemaevo._mapping_hint(decision, proposal, why, p.mapping);
    END IF;

    PERFORM schemaevo._cast_vote(p, new_mapping, lifetime);
    lacking := greatest(needed - schemaevo._votes(proposal), 0);
    IF lacking > 0 AND decision = 'apply' THEN
        RAISE EXCEPTION 'cannot apply proposal %, because it needs % approvers', proposal, needed
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  HINT = format('Use schemaevo.approve(%s). The last of them can apply it.', proposal);
    END IF;

    UPDATE schemaevo._proposal
    SET status = 'pending', decided_by = NULL, decided_at = NULL, expires_at = NULL, reason = why,
        mapping = coalesce(new_mapping, mapping), is_mapping_named = is_mapping_named OR new_mapping IS NOT NULL
    WHERE id = proposal;
    PERFORM schemaevo._audit_event('approve', p.table_name, own_reason,
                                   jsonb_build_object('mapping', new_mapping, 'lacking', nullif(lacking, 0)), proposal);
    PERFORM schemaevo._announce('proposal', proposal);
    IF lacking > 0 THEN
        RETURN format('counted: proposal %s has %s of its %s approvers', proposal, needed - lacking, needed);
    END IF;

    UPDATE schemaevo._proposal
    SET status = 'approved', decided_by = schemaevo._caller(), decided_at = clock_timestamp(),
        expires_at = clock_timestamp() + lifetime
    WHERE id = proposal;
    RETURN format('approved: role %I can now run the statement %s, within %s', p.author,
                  coalesce(p.most_occurrences || ' times in one transaction', 'once'),
                  CASE WHEN lifetime = '24 hours' THEN '24 hours' ELSE lifetime::text END);
END
$$;

-- The body of approve().
CREATE OR REPLACE FUNCTION schemaevo._approve(proposal bigint, why text, new_mapping jsonb)
RETURNS text LANGUAGE sql AS $$
    SELECT schemaevo._give_approval('approve', proposal, why, new_mapping)
$$;

CREATE OR REPLACE FUNCTION schemaevo.approve(proposal_id bigint, reason text DEFAULT NULL,
                                  mapping jsonb DEFAULT NULL)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_any_admin';
COMMENT ON FUNCTION schemaevo.approve IS 'lets a held statement through once, for the role that proposed it';

CREATE OR REPLACE FUNCTION schemaevo._apply(proposal bigint, why text, new_mapping jsonb)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    p schemaevo._proposal_now := schemaevo._open_proposal(proposal);
BEGIN
    IF EXISTS (SELECT FROM schemaevo._proposal_waiters WHERE proposal_id = proposal) THEN
        RAISE EXCEPTION 'cannot apply proposal %, because its statement is waiting for the decision', proposal
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  HINT = format('Use schemaevo.approve(%s), and it will run.', proposal);
    END IF;
    IF p.origin <> 'alone' THEN
        RAISE EXCEPTION 'cannot apply proposal %, because its statement did not stand alone', proposal
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  DETAIL = 'It was part of a transaction, a function or a script, and may depend on the rest; or another role proposed it.',
                  HINT = format('Use schemaevo.approve(%s), and run the whole of it again.', proposal);
    END IF;
    IF current_setting('schemaevo.mode') <> 'enforce' THEN
        RAISE EXCEPTION 'cannot apply proposal % while schemaevo.mode is "%"',
                        proposal, current_setting('schemaevo.mode')
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  DETAIL = 'In this mode the statement would run as written, and keep nothing.',
                  HINT = 'Run SET schemaevo.mode = enforce first.';
    END IF;
    PERFORM schemaevo._give_approval('apply', proposal, why, new_mapping);

    -- The statement is its proposer's, so this login's approval counts though it is run here.
    UPDATE schemaevo._proposal SET used_in = pg_current_xact_id() WHERE id = proposal;

    PERFORM schemaevo._limit_lock_waits();
    -- The admin's temporary tables must not stand in for the author's.
    PERFORM schemaevo._run_as(p.author, p.statement, p.settings || jsonb_build_object(
        'search_path', concat_ws(', ', nullif(btrim(p.settings ->> 'search_path'), ''), 'pg_temp')));

    -- The gate has not spent it if the policy has come to allow the change.
    UPDATE schemaevo._proposal SET status = 'applied', used_in = NULL, expires_at = NULL
    WHERE id = proposal;
    RETURN 'applied: ' || p.summary;
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.apply(proposal_id bigint, reason text DEFAULT NULL,
                                mapping jsonb DEFAULT NULL)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_locking_for_any_admin';
COMMENT ON FUNCTION schemaevo.apply IS 'approves a held statement and runs it now, as its author';

CREATE OR REPLACE FUNCTION schemaevo._reject(proposal bigint, why text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    p schemaevo._proposal_now := schemaevo._open_proposal(proposal, rejecting => true);
BEGIN
    PERFORM schemaevo._audit_event('reject', p.table_name, why, proposal_id => proposal);
    UPDATE schemaevo._proposal
    SET status = 'rejected', decided_by = schemaevo._caller(), decided_at = clock_timestamp(),
        reason = why, expires_at = NULL
    WHERE id = proposal;
    PERFORM schemaevo._announce('proposal', proposal);
    RETURN 'rejected: if the statement is run again, it is held again';
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.reject(proposal_id bigint, reason text DEFAULT NULL)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_any_admin';
COMMENT ON FUNCTION schemaevo.reject IS 'refuses a proposal, or withdraws an approval that has not been used';

-- An admin's decisions: on one proposal, on a whole deploy, and on who decides.

-- Locks a proposal that is still open to a decision.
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
    IF p.state IN ('pending', 'approved') OR (rejecting AND p.status IN ('pending', 'approved')) THEN
        RETURN p;
    END IF;
    RAISE EXCEPTION 'proposal % %', proposal,
        CASE p.state WHEN 'stale' THEN 'is stale: another change has altered its table or column since'
                     WHEN 'expired' THEN 'has expired'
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
BEGIN
    IF p.state = 'approved' AND (new_mapping IS NULL OR new_mapping = p.mapping) THEN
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

    UPDATE schemaevo._proposal
    SET status = 'approved', decided_by = schemaevo._caller(), decided_at = clock_timestamp(),
        reason = why, mapping = coalesce(new_mapping, mapping),
        is_mapping_named = is_mapping_named OR new_mapping IS NOT NULL,
        expires_at = clock_timestamp() + lifetime
    WHERE id = proposal;
    PERFORM schemaevo._announce('proposal', proposal);
    RETURN format('approved: role %I can now run the statement %s, within %s', p.proposed_by,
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
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.approve IS 'lets a held statement through once, for the role that proposed it';

CREATE OR REPLACE FUNCTION schemaevo._apply(proposal bigint, why text, new_mapping jsonb)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    p schemaevo._proposal_now := schemaevo._open_proposal(proposal);
BEGIN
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

    PERFORM schemaevo._limit_lock_waits();
    -- The admin's temporary tables must not stand in for the author's.
    PERFORM schemaevo._run_as(p.proposed_by, p.statement, p.settings || jsonb_build_object(
        'search_path', concat_ws(', ', nullif(btrim(p.settings ->> 'search_path'), ''), 'pg_temp')));

    -- The gate has not spent it if the policy has come to allow the change.
    UPDATE schemaevo._proposal SET status = 'applied', used_in = NULL, expires_at = NULL
    WHERE id = proposal;
    RETURN 'applied: ' || p.summary;
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.apply(proposal_id bigint, reason text DEFAULT NULL,
                                mapping jsonb DEFAULT NULL)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_locking_for_admins';
COMMENT ON FUNCTION schemaevo.apply IS 'approves a held statement and runs it now, as its author';

CREATE OR REPLACE FUNCTION schemaevo._reject(proposal bigint, why text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._open_proposal(proposal, rejecting => true);
    UPDATE schemaevo._proposal
    SET status = 'rejected', decided_by = schemaevo._caller(), decided_at = clock_timestamp(),
        reason = why, expires_at = NULL
    WHERE id = proposal;
    PERFORM schemaevo._announce('proposal', proposal);
    RETURN 'rejected: if the statement is run again, it is held again';
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.reject(proposal_id bigint, reason text DEFAULT NULL)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.reject IS 'refuses a proposal, or withdraws an approval that has not been used';

-- Raises an error unless the role exists.
CREATE OR REPLACE FUNCTION schemaevo._require_role(role text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = role) THEN
        RAISE EXCEPTION 'role "%" does not exist', role USING ERRCODE = 'undefined_object';
    END IF;
END
$$;

-- For other modules: every window that has been opened, whoever asks.
CREATE OR REPLACE VIEW schemaevo._all_windows AS
SELECT id, role_name, reason, opened_by, opened_at, expires_at FROM schemaevo._window;

CREATE OR REPLACE VIEW schemaevo.windows WITH (security_barrier) AS
SELECT id, role_name, reason, opened_by, opened_at, expires_at FROM schemaevo._open_windows
WHERE schemaevo.may_see(NULL, role_name);

COMMENT ON VIEW schemaevo.windows IS 'the windows that are open';
COMMENT ON COLUMN schemaevo.windows.id IS 'appears in the detail of each change that it lets through';
COMMENT ON COLUMN schemaevo.windows.role_name IS 'the role whose held changes go through';
COMMENT ON COLUMN schemaevo.windows.reason IS 'why';
COMMENT ON COLUMN schemaevo.windows.opened_by IS 'the admin who opened it';
COMMENT ON COLUMN schemaevo.windows.opened_at IS 'when';
COMMENT ON COLUMN schemaevo.windows.expires_at IS 'when it closes';

CREATE OR REPLACE FUNCTION schemaevo._close_window(role text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._leave_original();
    UPDATE schemaevo._window SET expires_at = clock_timestamp()
    WHERE role_name = role AND expires_at > clock_timestamp();
    IF FOUND THEN
        RETURN format('closed: changes by role %I are held again', role);
    END IF;
    PERFORM schemaevo._require_role(role);
    RETURN format('no window was open for role %I', role);
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.close_window(role_name text)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.close_window IS 'closes a role''s window before its time';

CREATE OR REPLACE FUNCTION schemaevo._open_window(role text, duration interval, why text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._require_role(role), schemaevo._require('reason', why);
    IF (duration > '0' AND isfinite(duration)) IS NOT TRUE THEN
        RAISE EXCEPTION 'a window''s duration must be positive and finite'
            USING ERRCODE = 'invalid_parameter_value';
    END IF;
    PERFORM schemaevo._close_window(role);
    INSERT INTO schemaevo._window (role_name, reason, opened_by, expires_at)
    VALUES (role, why, schemaevo._caller(), clock_timestamp() + duration);
    RETURN format('open: held changes by role %I go through for %s', role, duration);
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.open_window(role_name text, duration interval, reason text)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.open_window IS 'lets all of one role''s held changes through for a time';

CREATE OR REPLACE FUNCTION schemaevo._grant_admin(role text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._require_role(role);
    EXECUTE format('GRANT USAGE ON TYPE schemaevo._admin TO %I', role);
    RAISE LOG 'schemaevo: role "%" granted admin to role "%"', schemaevo._caller(), role;
    RETURN format('role %I and its members are now admins', role);
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.grant_admin(role_name text)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.grant_admin IS 'lets a role decide, edit the policy and handle kept data';

CREATE OR REPLACE FUNCTION schemaevo._revoke_admin(role text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._require_role(role);
    EXECUTE format('REVOKE USAGE ON TYPE schemaevo._admin FROM %I', role);
    RAISE LOG 'schemaevo: role "%" revoked admin from role "%"', schemaevo._caller(), role;
    RETURN format(CASE WHEN has_type_privilege(role, 'schemaevo._admin', 'USAGE')
                       THEN 'role %I is still an admin, as a superuser or a member of one'
                       ELSE 'role %I is no longer an admin' END, role);
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.revoke_admin(role_name text)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.revoke_admin IS 'undoes grant_admin()';

-- Runs a statement as a role, in a window that no other transaction ever sees.
CREATE OR REPLACE FUNCTION schemaevo._run_in_window(role text, statement text, why text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    opened bigint;
BEGIN
    INSERT INTO schemaevo._window (role_name, reason, opened_by, expires_at)
    VALUES (role, why, schemaevo._caller(), 'infinity') RETURNING id INTO opened;
    PERFORM schemaevo._run_as(role, statement);
    DELETE FROM schemaevo._window WHERE id = opened;
END
$$;

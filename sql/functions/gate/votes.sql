-- Counting the approvers that a rule asks for. People are told apart by their logins,
-- since several may share a role, and one may have several roles.

-- What the rules ask for now. In a migration a name may mean another table than it does today,
-- so there it is no less than when the statement was last held.
CREATE OR REPLACE FUNCTION schemaevo._approvers_needed(p schemaevo._proposal_now) RETURNS integer
    LANGUAGE sql STABLE
    RETURN (SELECT coalesce(max(CASE (p).origin WHEN 'alone' THEN coalesce(today, held) ELSE greatest(today, held) END), 0)
            FROM jsonb_array_elements((p).changes) AS c, CAST(c ->> 'approvers' AS integer) AS held,
                 schemaevo._approvers_for(c ->> 'table_name', c ->> 'change_class') AS today
            WHERE c ? 'signature');

-- How many logins, other than its proposers', have approved a proposal.
CREATE OR REPLACE FUNCTION schemaevo._votes(proposal bigint) RETURNS integer
    LANGUAGE sql STABLE
    RETURN (SELECT count(*) FROM schemaevo._vote WHERE proposal_id = proposal);

-- Whether this session's login filed a proposal, or has been held by it since.
CREATE OR REPLACE FUNCTION schemaevo._is_proposer(p schemaevo._proposal_now) RETURNS boolean
    LANGUAGE sql STABLE
    RETURN ((p).login_id = schemaevo._role_id(session_user)
            OR session_user = coalesce((p).login_name, (p).proposed_by)
            OR EXISTS (SELECT FROM schemaevo._changes_seen
                       WHERE id > (p).id AND proposal_id = (p).id AND login_name = session_user)) IS TRUE;

-- Counts this login's approval of a locked proposal. Those for another mapping no longer
-- count, nor do those that have waited for the others longer than an approval lasts.
CREATE OR REPLACE FUNCTION schemaevo._cast_vote(p schemaevo._proposal_now, new_mapping jsonb, lifetime interval)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    needed constant integer := schemaevo._approvers_needed(p);
    voter constant oid := schemaevo._role_id(session_user);
BEGIN
    IF schemaevo._is_proposer(p) AND needed > 0 THEN
        RAISE EXCEPTION 'login "%" cannot approve proposal %, because it proposed it', session_user, p.id
            USING ERRCODE = 'insufficient_privilege',
                  DETAIL = format('The policy asks for %s other %s.', needed,
                                  CASE needed WHEN 1 THEN 'approver' ELSE 'approvers' END);
    END IF;
    DELETE FROM schemaevo._vote
    WHERE proposal_id = p.id
      AND (login_id = voter OR new_mapping <> p.mapping OR voted_at <= clock_timestamp() - lifetime);
    INSERT INTO schemaevo._vote (proposal_id, login_id) SELECT p.id, voter WHERE NOT schemaevo._is_proposer(p);
END
$$;

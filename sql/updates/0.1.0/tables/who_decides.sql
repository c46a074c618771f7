-- Viewers, admins of a scope, approvers, and the record of who did what. This comes after
-- vault_owners.sql, which makes the type _role.
ALTER TABLE schemaevo._rule ADD approvers integer NOT NULL DEFAULT 0;
ALTER TABLE schemaevo._proposal
    ADD proposed_by_id schemaevo._role, ADD filed_by_author boolean, ADD login_id schemaevo._role,
    ADD login_name text, ADD application_name text, ADD lock_mode text, ADD rewrites boolean;
ALTER TABLE schemaevo._window ADD role_id schemaevo._role, ADD opener_login_id schemaevo._role;

DROP INDEX schemaevo._proposal_role;
CREATE INDEX _proposal_role ON schemaevo._proposal (proposed_by_id, status);

CREATE TABLE schemaevo._vote (
    proposal_id bigint NOT NULL,
    login_id schemaevo._role,
    voted_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX _vote_proposal ON schemaevo._vote (proposal_id);
ALTER TABLE schemaevo._vote REPLICA IDENTITY FULL;

CREATE TYPE schemaevo._viewer AS ENUM ();
CREATE TYPE schemaevo._scoped_admin AS ENUM ();

CREATE TABLE schemaevo._admin_scope (
    role_id schemaevo._role,
    scope text COLLATE "C" NOT NULL
);
ALTER TABLE schemaevo._admin_scope REPLICA IDENTITY FULL;

CREATE TABLE schemaevo._audit (
    id bigint PRIMARY KEY DEFAULT schemaevo._next_id(),
    happened_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    transaction_id xid8 DEFAULT pg_current_xact_id(),
    role_name text NOT NULL,
    login_name text,
    application_name text,
    event text NOT NULL,
    proposal_id bigint,
    subject text,
    reason text,
    detail jsonb NOT NULL DEFAULT '{}'
);

-- They have more arguments.
DROP FUNCTION schemaevo.set_policy(text, text, text), schemaevo.reset_policy(text, text),
              schemaevo.grant_admin(text), schemaevo.revoke_admin(text), schemaevo.close_window(text);

-- Held statements, and the windows that let them through.

CREATE TABLE schemaevo._proposal (
    id bigint PRIMARY KEY DEFAULT schemaevo._next_id(),
    status text NOT NULL DEFAULT 'pending',
    -- Of its strictest change.
    table_id bigint,  -- null if the record did not know the table yet
    table_name text NOT NULL,
    table_owner text,
    column_name text,
    change_class text NOT NULL,
    action text NOT NULL,
    summary text NOT NULL,
    -- Each held change, as the log would have it, and what it is matched by.
    changes jsonb NOT NULL,
    signatures text[] NOT NULL,
    mapping jsonb,
    statement text NOT NULL,
    -- alone, transaction (part of something longer), or script (of propose).
    origin text NOT NULL,
    settings jsonb NOT NULL,
    proposed_by text NOT NULL,
    proposed_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    decided_by text,
    decided_at timestamptz,
    reason text,
    expires_at timestamptz,
    -- The transaction that used the approval. Ids repeat after a restore.
    used_in xid8,
    used_at timestamptz,
    -- The message that the statement applies, or null. Only rows from 0.1.0 get
    -- the default, which _migrate_proposal() then replaces.
    message_id uuid DEFAULT '00000000-0000-0000-0000-000000000000',
    -- Whether an admin has given the mapping. 0.1.0 did not record that.
    is_mapping_named boolean NOT NULL DEFAULT false,
    -- By signature, how often a transaction may make a conversion, if more than once.
    occurrences jsonb NOT NULL DEFAULT '{}',
    -- The role that an approval is for. A new role of its name is another.
    proposed_by_id schemaevo._role,
    -- These are null in a row from 0.1.0.
    filed_by_author boolean,  -- or else by an admin or a viewer, for a role whose rights it lacks
    login_id schemaevo._role,
    login_name text,
    application_name text,
    lock_mode text,
    rewrites boolean,
    -- For a message that an apply worker was held at: its replication origin, and how far that had got.
    stream text,
    stream_lsn pg_lsn
);
CREATE INDEX _proposal_role ON schemaevo._proposal (proposed_by_id, status);

-- The logins, other than its proposers', that have approved a proposal.
CREATE TABLE schemaevo._vote (
    proposal_id bigint NOT NULL,
    login_id schemaevo._role,
    voted_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX _vote_proposal ON schemaevo._vote (proposal_id);
-- A role can be null after a dump, so it is in no key. A publication FOR ALL TABLES needs an identity.
ALTER TABLE schemaevo._vote REPLICA IDENTITY FULL;

CREATE TABLE schemaevo._window (
    id bigint PRIMARY KEY DEFAULT schemaevo._next_id(),
    role_name text NOT NULL,
    reason text NOT NULL,
    opened_by text NOT NULL,
    opened_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    expires_at timestamptz NOT NULL,
    role_id schemaevo._role,
    opener_login_id schemaevo._role  -- null in a row from 0.1.0
);

-- Its value is the OID of the database in which approvals and windows were given. It is
-- neither dumped nor, as a sequence, published, so it differs only in a copy that
-- CREATE DATABASE ... TEMPLATE has made.
CREATE SEQUENCE schemaevo._home;
SELECT pg_catalog.setval('schemaevo._home', oid::bigint)
FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database();

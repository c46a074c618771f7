-- This sorts after vault_owners.sql, which makes the type _role.

-- The roles that ran a journal's statements.
CREATE TABLE schemaevo._journal_role (
    journal_id bigint NOT NULL,
    role_id schemaevo._role
);
CREATE INDEX ON schemaevo._journal_role (journal_id);
ALTER TABLE schemaevo._journal_role REPLICA IDENTITY FULL;

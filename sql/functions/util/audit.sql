-- Writing the audit: who decided, or edited the policy or rights, and why.
-- overview/audit.sql shows it.

-- Notes what the caller has done, and returns the row's id.
CREATE OR REPLACE FUNCTION schemaevo._audit_event(event text, subject text, reason text, detail jsonb DEFAULT '{}',
                                                  proposal_id bigint DEFAULT NULL)
RETURNS bigint LANGUAGE sql AS $$
    INSERT INTO schemaevo._audit (role_name, login_name, application_name, event, proposal_id, subject, reason, detail)
    VALUES (schemaevo._caller(), session_user, current_setting('application_name'), event, proposal_id, subject,
            nullif(btrim(reason, E' \t\r\n'), ''), jsonb_strip_nulls(detail))
    RETURNING id
$$;

-- Notes a new proposal, which a worker may be filing for another session.
CREATE OR REPLACE FUNCTION schemaevo._audit_proposal(proposal_id bigint, table_name text, role_name text,
                                                     login_name text, application_name text)
RETURNS void LANGUAGE sql AS $$
    INSERT INTO schemaevo._audit (role_name, login_name, application_name, event, proposal_id, subject)
    VALUES (role_name, login_name, application_name, 'propose', proposal_id, table_name)
$$;

-- Notes something from before there was an audit, under the id that it has had since.
CREATE OR REPLACE FUNCTION schemaevo._audit_past(id bigint, happened_at timestamptz, role_name text, event text,
                                                 subject text, reason text, detail jsonb)
RETURNS void LANGUAGE sql AS $$
    INSERT INTO schemaevo._audit (id, happened_at, transaction_id, role_name, event, subject, reason, detail)
    VALUES (id, happened_at, NULL, role_name, event, subject, reason, detail)
    ON CONFLICT DO NOTHING
$$;

-- For other modules: every row, whoever asks.
CREATE OR REPLACE VIEW schemaevo._all_audit AS TABLE schemaevo._audit;

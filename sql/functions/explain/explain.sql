-- The gate's verdicts on a script that is not run.

-- One row for each change that a script would make, and for each statement whose
-- effect is unknown. An error in the first statement is raised.
CREATE OR REPLACE FUNCTION schemaevo.explain(script text)
    RETURNS TABLE (table_name text, column_name text, change_class text, action text,
                   rewrites boolean, line integer, note text,
                   lock_mode text, scans boolean, table_bytes bigint, safer text)
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_explain';
COMMENT ON FUNCTION schemaevo.explain(text) IS 'what the gate would decide about a script; runs nothing';

-- Only an admin or a viewer may name a role that it cannot SET ROLE to, here and below.
CREATE OR REPLACE FUNCTION schemaevo.explain(script text, role_name text)
    RETURNS TABLE (table_name text, column_name text, change_class text, action text,
                   rewrites boolean, line integer, note text,
                   lock_mode text, scans boolean, table_bytes bigint, safer text)
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_explain';
COMMENT ON FUNCTION schemaevo.explain(text, text) IS 'the same, if another role ran the script';

-- The same rows, judged for role_name. The proposals are written in the caller's transaction.
CREATE OR REPLACE FUNCTION schemaevo.propose(script text, role_name text DEFAULT current_user)
    RETURNS TABLE (table_name text, column_name text, change_class text, action text,
                   rewrites boolean, proposal_id bigint, line integer, note text,
                   lock_mode text, scans boolean, table_bytes bigint, safer text)
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_propose';
COMMENT ON FUNCTION schemaevo.propose IS 'the same as explain(), and files a proposal for each statement that would be held';

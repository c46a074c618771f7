-- Deciding on held statements, for an owner and a superuser.
BEGIN;
\ir ../../support/helpers.sql
SELECT no_plan();
CALL create_roles();

CALL become('gate_owner', 'approvals');
\ir cases/approvals.sql

CALL become('gate_super', 'approvals');
\ir cases/approvals.sql

SELECT * FROM finish();
ROLLBACK;

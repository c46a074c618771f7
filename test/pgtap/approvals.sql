-- Deciding on held statements, for an owner and a superuser.
BEGIN;
\ir gate/support.sql

CALL gate.become('gate_owner', 'approvals');
\ir gate/approvals.sql

CALL gate.become('gate_super', 'approvals');
\ir gate/approvals.sql

SELECT * FROM finish();
ROLLBACK;

-- Deciding on held statements, for an owner and a superuser.
BEGIN;
\ir ../../support/gate.sql

CALL gate.become('gate_owner', 'approvals');
\ir cases/approvals.sql

CALL gate.become('gate_super', 'approvals');
\ir cases/approvals.sql

SELECT * FROM finish();
ROLLBACK;

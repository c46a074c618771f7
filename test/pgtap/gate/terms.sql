-- Approvals that name their mapping and count their conversions, for an owner and a superuser.
BEGIN;
\ir ../../support/helpers.sql
SELECT no_plan();
CALL create_roles();

CALL become('gate_owner', 'terms');
\ir cases/terms.sql

CALL become('gate_super', 'terms');
\ir cases/terms.sql

SELECT * FROM finish();
ROLLBACK;

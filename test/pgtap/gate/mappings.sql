-- Carrying a dropped column's values into an added one, for an owner and a superuser.
BEGIN;
\ir ../../support/helpers.sql
SELECT no_plan();
CALL create_roles();

CALL become('gate_owner', 'mappings');
\ir cases/mappings.sql

CALL become('gate_super', 'mappings');
\ir cases/mappings.sql

SELECT * FROM finish();
ROLLBACK;

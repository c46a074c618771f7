-- Carrying a dropped column's values into an added one, for an owner and a superuser.
BEGIN;
\ir ../../support/gate.sql

CALL gate.become('gate_owner', 'mappings');
\ir cases/mappings.sql

CALL gate.become('gate_super', 'mappings');
\ir cases/mappings.sql

SELECT * FROM finish();
ROLLBACK;

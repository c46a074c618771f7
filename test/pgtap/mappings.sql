-- Carrying a dropped column's values into an added one, for an owner and a superuser.
BEGIN;
\ir gate/support.sql

CALL gate.become('gate_owner', 'mappings');
\ir gate/mappings.sql

CALL gate.become('gate_super', 'mappings');
\ir gate/mappings.sql

SELECT * FROM finish();
ROLLBACK;

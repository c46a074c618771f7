-- Every class of change, by every spelling and route, for an owner and a superuser.
BEGIN;
\ir gate/support.sql

CALL gate.become('gate_owner', 'classes');
\ir gate/classes.sql

CALL gate.become('gate_super', 'classes');
\ir gate/classes.sql

SELECT * FROM finish();
ROLLBACK;

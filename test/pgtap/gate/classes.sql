-- Every class of change, by every spelling and route, for an owner and a superuser.
BEGIN;
\ir ../../support/gate.sql

CALL gate.become('gate_owner', 'classes');
\ir cases/classes.sql

CALL gate.become('gate_super', 'classes');
\ir cases/classes.sql

SELECT * FROM finish();
ROLLBACK;

-- Every class of change, by every spelling and route, for an owner and a superuser.
BEGIN;
\ir ../../support/helpers.sql
SELECT no_plan();
CALL create_roles();

CALL become('gate_owner', 'classes');
\ir cases/classes.sql

CALL become('gate_super', 'classes');
\ir cases/classes.sql

SELECT * FROM finish();
ROLLBACK;

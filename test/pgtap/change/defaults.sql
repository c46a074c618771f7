-- Dropping a default, an identity or an expression is a change only if there is one.
BEGIN;
\ir ../../support/helpers.sql
SELECT no_plan();
CALL create_roles();
CALL become('gate_owner', 'defaults');

CREATE TABLE item (id int GENERATED ALWAYS AS IDENTITY, qty int DEFAULT 1, note text,
                   twice int GENERATED ALWAYS AS (qty * 2) STORED);

SELECT judged('ALTER TABLE item ALTER ' || subcommand, 'relax_constraint applied')
FROM unnest(ARRAY['qty DROP DEFAULT', 'id DROP IDENTITY', 'twice DROP EXPRESSION']) AS subcommand;
SELECT judged('ALTER TABLE item ALTER ' || subcommand, 'nothing')
FROM unnest(ARRAY['note DROP DEFAULT', 'qty DROP IDENTITY IF EXISTS', 'qty DROP EXPRESSION IF EXISTS',
                  'id DROP EXPRESSION IF EXISTS', 'twice DROP IDENTITY IF EXISTS']) AS subcommand;

SELECT * FROM finish();
ROLLBACK;

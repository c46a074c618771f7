-- Each way to make a column NOT NULL is a tightening, on every server version.
BEGIN;
\ir ../../support/helpers.sql
SELECT no_plan();
CALL create_roles();
CALL become('gate_owner', 'not_null');
SELECT current_setting('server_version_num')::int >= 180000 AS is_18 \gset

CREATE TABLE item (id int NOT NULL, qty int, note text);
CREATE TABLE parent (id int NOT NULL);
CREATE TABLE child () INHERITS (parent);
ALTER TABLE item ADD CONSTRAINT has_note CHECK (note IS NOT NULL) NOT VALID;
\if :is_18
ALTER TABLE item ADD CONSTRAINT has_qty NOT NULL qty NOT VALID;
ALTER TABLE parent ALTER CONSTRAINT parent_id_not_null NO INHERIT;
ALTER TABLE child ALTER id DROP NOT NULL;
\else
ALTER TABLE child ALTER id DROP NOT NULL;
\endif
SELECT FROM admin('set_policy(''tighten_constraint'', ''deny'', %L)', test_schema() || '.*');

SELECT judged('ALTER TABLE item ALTER qty SET NOT NULL', 'tighten_constraint denied');
SELECT judged('ALTER TABLE item ALTER id SET NOT NULL', 'nothing');
SELECT judged('ALTER TABLE item VALIDATE CONSTRAINT has_note', 'nothing');
SELECT is(action, 'deny', 'explain agrees') FROM schemaevo.explain('ALTER TABLE item ALTER qty SET NOT NULL');
\if :is_18
SELECT judged('ALTER TABLE item VALIDATE CONSTRAINT has_qty', 'tighten_constraint denied');
SELECT judged('ALTER TABLE item VALIDATE CONSTRAINT item_id_not_null', 'nothing');
SELECT judged('ALTER TABLE item ADD NOT NULL note', 'tighten_constraint denied');
SELECT judged('ALTER TABLE item ADD CONSTRAINT k NOT NULL note NOT VALID', 'tighten_constraint denied');
SELECT judged('ALTER TABLE parent ALTER CONSTRAINT parent_id_not_null INHERIT', 'tighten_constraint denied');
SELECT results_eq(
    $$SELECT line, change_class::text, scans
      FROM schemaevo.explain('ALTER TABLE item ADD NOT NULL note NOT VALID;
                              ALTER TABLE item ALTER note SET NOT NULL;
                              ALTER TABLE item ALTER note SET NOT NULL')$$,
    $$VALUES (1, 'tighten_constraint', false), (2, 'tighten_constraint', true), (3, NULL, false)$$,
    'explain knows when a script has validated it');
\else
SELECT judged('ALTER TABLE parent ALTER id SET NOT NULL', 'tighten_constraint denied');
\endif

SELECT * FROM finish();
ROLLBACK;

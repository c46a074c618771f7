-- history(), and what prune_changes() must leave in the log.
BEGIN;
SELECT no_plan();
SET LOCAL client_min_messages = warning;
CREATE ROLE history_app;
CREATE ROLE history_other;
CREATE ROLE history_dba;
SELECT schemaevo.grant_admin('history_dba') \gset
CREATE SCHEMA history_test AUTHORIZATION history_app;
GRANT USAGE ON SCHEMA history_test TO PUBLIC;
SET LOCAL search_path = history_test, public;

SET LOCAL ROLE history_app;
CREATE TABLE item (id int PRIMARY KEY, qty int, fax text, note varchar(5));
CREATE TABLE untouched (id int);
ALTER TABLE item ADD b int;
SELECT proposal_id AS rename FROM schemaevo.propose('ALTER TABLE item RENAME qty TO amount') \gset
SET LOCAL ROLE history_dba;
SELECT schemaevo.approve(:rename, 'agreed') \gset
SET LOCAL ROLE history_app;
ALTER TABLE item RENAME qty TO amount;
SET LOCAL ROLE history_dba;
SELECT schemaevo.open_window('history_app', '1 hour', 'deploy') \gset
SET LOCAL ROLE history_app;
ALTER TABLE item RENAME TO line;
SET LOCAL ROLE history_dba;
SELECT schemaevo.close_window('history_app') \gset
SELECT schemaevo.waive_seam(id, 'no history') FROM schemaevo.seams
WHERE table_name = 'history_test.line' \gset
SET LOCAL ROLE history_app;
CREATE TABLE item (id int, qty int);
SELECT proposal_id AS other FROM schemaevo.propose('ALTER TABLE item RENAME qty TO count') \gset

SELECT results_eq(
    $$SELECT role_name, table_name, change_class, outcome, approved_by, reason
      FROM schemaevo.history('line')$$,
    $$VALUES ('history_app', 'history_test.item', 'add_column', 'applied', NULL, NULL),
             ('history_app', 'history_test.item', 'rename_column', 'held', NULL, NULL),
             ('history_app', 'history_test.item', 'rename_column', 'applied', 'history_dba', 'agreed'),
             ('history_app', 'history_test.item', 'rename_table', 'applied', 'history_dba', 'deploy'),
             ('history_dba', 'history_test.line', 'waive_seam', 'applied', NULL, 'no history')$$,
    'an owner reads who did what and who approved, in order and across a rename');
SELECT results_eq($$SELECT proposal_id FROM schemaevo.history('item')$$, ARRAY[:other::bigint],
                  'a new table under the old name has a history of its own');
SELECT is_empty($$SELECT FROM schemaevo.history('untouched')$$, 'a table without changes has none');
SELECT throws_ok($$SELECT FROM schemaevo.history(NULL)$$, '22023', NULL, 'a table is required');
SELECT throws_ok($$SELECT FROM schemaevo.history(1)$$, '42P01', NULL, 'one that exists');
SELECT throws_ok($$SELECT schemaevo.prune_changes('1 day')$$, '42501', NULL, 'an owner cannot prune');
SET LOCAL ROLE history_other;
SELECT throws_ok($$SELECT FROM schemaevo.history('line')$$, '42501', NULL, 'another role cannot read it');

-- Pruning.

RESET ROLE;
SELECT count(schemaevo.reject(id)) FROM schemaevo.proposals WHERE status IN ('pending', 'approved') \gset
CREATE TABLE log (id int PRIMARY KEY, a varchar(5), b varchar(5), c varchar(5), d varchar(5), fax text);
CREATE FUNCTION logged() RETURNS text[] LANGUAGE sql
    RETURN ARRAY(SELECT column_name FROM schemaevo.history('log'));
ALTER TABLE log ALTER a TYPE text;
ALTER TABLE log ADD gap int;
ALTER TABLE log DROP fax;
SELECT proposal_id AS held FROM schemaevo.propose('ALTER TABLE log RENAME b TO e') \gset
ALTER TABLE log ALTER c TYPE text;

SET LOCAL ROLE history_dba;
SELECT throws_ok($$SELECT schemaevo.prune_changes('-1 day')$$, '22023', NULL, 'the age cannot be negative');
SELECT throws_ok($$SELECT schemaevo.prune_changes(NULL)$$, '22023', NULL, 'or null');
SELECT is(schemaevo.prune_changes('1 hour'), 0::bigint, 'recent rows stay');
SELECT cmp_ok(schemaevo.prune_changes('0'), '>', 0::bigint, 'old rows go');
SELECT is(logged(), '{gap,fax,b,c}', 'but for an open seam''s, kept data''s, and all since a pending proposal');
SELECT schemaevo.approve(:held) \gset
SELECT is(schemaevo.prune_changes('0'), 0::bigint, 'an approved proposal holds them too');
RESET ROLE;
UPDATE schemaevo._proposal SET expires_at = now() WHERE id = :held;
SELECT is(schemaevo.prune_changes('0'), 2::bigint, 'until it expires');
SELECT schemaevo.waive_seam(id, 'x') FROM schemaevo.seams WHERE table_name = 'history_test.log' \gset
SELECT schemaevo.purge(id, 'x') FROM schemaevo.kept WHERE table_name = 'history_test.log' \gset
SELECT schemaevo.prune_changes('0') \gset
SELECT is(logged(), '{}', 'the rest go once nothing needs them');

SELECT bag_eq($$
    SELECT format('%s.%s', relname, attname) FROM pg_class AS c JOIN pg_attribute ON attrelid = c.oid
    WHERE relnamespace = 'schemaevo'::regnamespace AND relkind = 'r' AND attname LIKE '%change\_id'$$,
    '{_lineage.change_id, _kept.change_id, _seam.change_id, _seam_source.change_id, _patch.change_id,
      _patch.applied_change_id, _agent_seen.change_id, _agent_job.change_id, _agent_job.latest_change_id}'::text[],
    'these are all the references to the log; prune_changes must be told of a new one');

SELECT finish();
ROLLBACK;

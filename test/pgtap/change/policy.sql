-- Rules: their actions, scopes and precedence, and what they follow.
BEGIN;
\ir ../../support/helpers.sql
SELECT no_plan();
CALL create_roles();
CALL become('gate_owner', 'policy');
\set s policy_gate_owner

CREATE FUNCTION rule(class text, action text, scope text) RETURNS text LANGUAGE sql
    RETURN admin('set_policy(%L, %L, %L)', class, action, scope);
-- What the policy says of a new column in each table.
CREATE FUNCTION actions(VARIADIC tables text[]) RETURNS text LANGUAGE sql
    RETURN (SELECT string_agg(e.action, ' ' ORDER BY n) FROM unnest(tables) WITH ORDINALITY AS t (name, n),
                   schemaevo.explain(format('ALTER TABLE %s ADD z int', name)) AS e);

SELECT is(jsonb_object_agg(change_class, action), '{
    "add_column": "allow", "add_column_default": "allow", "widen_type": "allow",
    "rename_column": "confirm", "replace_column": "confirm", "rename_table": "confirm",
    "rename_value": "confirm", "drop_column": "retire", "drop_table": "archive",
    "drop_partition": "confirm", "narrow_type": "block", "convert_type": "block",
    "change_key": "block", "tighten_constraint": "allow", "relax_constraint": "allow",
    "long_lock": "allow", "share_retired": "confirm", "replace_table": "allow", "set_unlogged": "block"}',
    'the defaults') FROM schemaevo.policy WHERE scope = '*';

-- Each action.

CREATE TABLE item (id int PRIMARY KEY, qty int);
INSERT INTO item VALUES (1, 5);
SELECT is(verdict('ALTER TABLE item DROP qty'), 'drop_column ' || outcome, ruled)
FROM (VALUES ('allow', 'applied'), ('retire', 'retired'), ('archive', 'archived'),
             ('confirm', 'held'), ('block', 'held'), ('deny', 'denied')) AS cases (action, outcome),
     rule('drop_column', action, :'s' || '.item') AS ruled;
SELECT throws_ok('ALTER TABLE item DROP qty, ALTER id TYPE smallint', 'SE002', NULL,
                 'a denial outranks a hold');
SELECT is_empty($$ SELECT FROM schemaevo.pending WHERE table_name = current_schema || '.item'
                                                 AND change_class = 'narrow_type' $$,
                'and files no proposal');
SELECT rule('drop_column', 'confirm', :'s' || '.item') \gset
CALL migrate('ALTER TABLE item DROP qty');
SELECT is(contents('item'), '[{"id": 1, "qty": 5}]', 'an approved drop still keeps its data');
SELECT rule('narrow_type', 'allow', :'s' || '.item') \gset
SELECT judged('ALTER TABLE item ALTER id TYPE smallint', 'change_key held');

-- Precedence.

CREATE TABLE events_a (); CREATE TABLE events_b (); CREATE TABLE old_b (); CREATE TABLE other ();
SELECT rule('add_column', 'confirm', '*') \gset
SELECT is(actions('other'), 'confirm', 'a rule for everything replaces the default');
SELECT rule('add_column', 'deny', :'s' || '.*'), rule('add_column', 'allow', :'s' || '.events_*') \gset
SELECT is(actions('other', 'events_a'), 'deny allow', 'more literal characters win');
SELECT rule('add_column', 'confirm', :'s' || '.events_a'),
       rule('add_column', 'deny', :'s' || '.events_a*') \gset
SELECT is(actions('events_a'), 'confirm', 'an exact name wins');
SELECT rule('add_column', 'block', :'s' || '.*vents_b'), rule('add_column', 'allow', '*.old_*') \gset
SELECT is(actions('events_b', 'old_b'), 'block deny', 'among equals the stricter action wins');
SELECT admin('reset_policy(''add_column'', %L)', :'s' || '.*') \gset
SELECT is(actions('old_b', 'other'), 'allow confirm', 'a removed rule gives way to a wider one');
SELECT admin('reset_policy(''add_column'')') \gset
SELECT is(actions('other'), 'allow', 'and at last to the default');

SAVEPOINT edit;
SELECT rule('add_column', 'deny', '*') \gset
SELECT actions('other') AS during \gset
ROLLBACK TO edit;
SELECT is(:'during' || ' ' || actions('other'), 'deny allow', 'an edit that is rolled back is forgotten');

-- Quoting.

CREATE TABLE "Item" (); CREATE TABLE "a*" (); CREATE TABLE ab (); CREATE TABLE "é.""x" ();
SELECT rule('add_column', 'deny', :'s' || scope) IS NULL
FROM unnest(ARRAY['."Item"', '."a*"', '."é.""x"']) AS scope \g /dev/null
SELECT is(actions('"Item"', 'item', '"a*"', 'ab', '"é.""x"'), 'deny allow deny allow deny',
          'names are quoted as in SQL, and a quoted star is only a star');
SELECT rule('add_column', 'block', upper(:'s') || '.AB'), rule('add_column', 'confirm', :'s' || '."ab"') \gset
SELECT is(array_agg(action), '{confirm}', 'two spellings are one rule')
FROM schemaevo.policy WHERE scope = :'s' || '.ab';

-- Children.

CREATE TABLE log (at int) PARTITION BY LIST (at);
CREATE TABLE log_p1 PARTITION OF log FOR VALUES IN (1);
CREATE TABLE log_p2 PARTITION OF log FOR VALUES IN (2);
CREATE TABLE parent (); CREATE TABLE child () INHERITS (parent); CREATE TABLE grandchild () INHERITS (child);
SELECT rule('add_column', 'confirm', :'s' || '.parent'), rule('add_column', 'deny', :'s' || '.*') \gset
SELECT is(actions('child', 'grandchild'), 'confirm confirm', 'children follow their root');
SELECT rule('add_column', 'block', :'s' || '.grand*') \gset
SELECT is(actions('parent', 'grandchild'), 'block block',
          'unless a rule names them, which then binds a change that reaches them');
SELECT admin('reset_policy(''add_column'', %L)', :'s' || '.*') \gset
SELECT rule('rename_table', 'allow', :'s' || '.log'), rule('rename_table', 'deny', :'s' || '.log_p2') \gset
SELECT judged('ALTER TABLE log_p1 RENAME TO x', 'rename_table applied');
SELECT judged('ALTER TABLE log_p2 RENAME TO x', 'rename_table denied');

-- Renames.

CREATE SCHEMA policy_moved;
CALL migrate('ALTER TABLE events_a RENAME TO visits');
SELECT is(actions('visits'), 'confirm', 'an exact rule follows a rename');
CALL migrate('ALTER TABLE visits SET SCHEMA policy_moved');
CALL migrate('ALTER SCHEMA policy_moved RENAME TO "Policy Moved"');
CREATE TABLE visits ();
SELECT is(actions('"Policy Moved".visits', 'visits'), 'confirm allow',
          'and a move, and a rename of the schema, leaving nothing behind');

-- Bad input.

SELECT throws_ok(format('SELECT rule(%L, %L, %L)', class, action, scope), '22023', NULL,
                 format('%L, %L, %L', class, action, scope))
FROM (VALUES ('rename', 'allow', '*'), (NULL, 'allow', '*'), ('unknown', 'allow', '*'),
             ('add_column', 'Allow', '*'), ('add_column', NULL, '*'), ('add_column', 'retire', '*'),
             ('drop_table', 'retire', '*'), ('narrow_type', 'archive', '*')
      UNION ALL
      SELECT 'add_column', 'deny', unnest(ARRAY[NULL, '', 'item', 'a.b.c', 'a.', '.b', 'a."b', 'a.""',
                                                'a.b c', 'a.1', 'a.b%', 'a.' || repeat('x', 64)])
) AS cases (class, action, scope);
SELECT throws_ok($$ SELECT admin('reset_policy(''rename'')') $$, '22023');

SELECT * FROM finish();
ROLLBACK;

-- The cases of ../approvals.sql.
SELECT current_schema AS here, current_user AS me \gset
CREATE TABLE item (id int PRIMARY KEY, qty int, price numeric, a int, b int, c int, d int, e int);
INSERT INTO item (id, qty, price) VALUES (1, 5, 19.99);

-- Approving.

SELECT held('ALTER TABLE item RENAME qty TO amount') AS p \gset
SELECT results_eq(
    format('SELECT status, table_name, column_name, change_class, mapping, statement,
                   proposed_by, decided_by, expires_at FROM schemaevo.pending WHERE id = %s', :p),
    format($$ VALUES ('pending', %L, 'qty', 'rename_column', NULL::jsonb,
                      'ALTER TABLE item RENAME qty TO amount', %L, NULL, NULL::timestamptz) $$,
           :'here' || '.item', :'me'),
    'the proposal outlives the statement');
SELECT is(held(format('alter table %I."item" rename column QTY to amount', :'here')), :p::bigint,
          'other words find the same one');
SELECT is(proposed('ALTER TABLE item RENAME qty TO amount'), :p::bigint, 'and so does propose()');
SELECT matches(admin('approve(%s)', :'p'), '^approved: .* within 24 hours$');
SELECT ok(expires_at - decided_at BETWEEN '23 hours' AND '25 hours' AND decided_by = session_user,
          'the decision is recorded') FROM schemaevo.proposals WHERE id = :p;
SELECT is(proposed('ALTER TABLE item RENAME qty TO amount'), :p::bigint,
          'proposing it again does not ask twice');
SELECT judged('ALTER TABLE item RENAME qty TO quantity', 'rename_column held');

RESET ROLE;
SELECT judged('ALTER TABLE item RENAME qty TO amount', 'rename_column held');
SET LOCAL ROLE :"me";

SELECT judged('ALTER TABLE item RENAME qty TO amount', 'rename_column applied');
SELECT is(status(:p), 'approved', 'a rollback gives the approval back');
ALTER TABLE item RENAME qty TO amount;
SELECT is(status(:p), 'applied', 'its use spends it');
SELECT is(array_agg(DISTINCT outcome), '{applied,held}', 'the log ties both to the proposal')
FROM schemaevo.changes WHERE proposal_id = :p;
SELECT throws_ok(format('SELECT admin(%L)', format(call, :p)), '55000',
                 format('proposal %s is already applied', :p))
FROM unnest(ARRAY['approve(%s)', 'apply(%s)', 'reject(%s)']) AS call;
SELECT throws_ok(format('SELECT admin(%L)', call), '42704', NULL, call)
FROM unnest(ARRAY['approve(0)', 'apply(NULL)', 'reject(-1)']) AS call;

-- It is matched on types and USING.

SELECT proposed('ALTER TABLE item ALTER price TYPE int USING price * 100') AS p \gset
SELECT throws_ok(format('SELECT admin(%L)', format('approve(%s, %L)', :p, reason)), '22023', NULL,
                 'a blocked change needs a reason') FROM unnest(ARRAY[NULL, E' \n']) AS reason;
SELECT admin('approve(%s, ''cents'')', :'p') \gset
SELECT judged('ALTER TABLE item ALTER price TYPE ' || rest, 'convert_type ' || outcome) FROM (VALUES
    ('int4 USING ((item.price)*100)', 'applied'),
    ('int USING price * 10', 'held'),
    ('bigint USING price * 100', 'held')) AS cases (rest, outcome);

SELECT admin('reject(%s, ''not now'')', :'p') \gset
SELECT is(status(:p), 'rejected', 'reject() withdraws an approval');
SELECT judged('ALTER TABLE item ALTER price TYPE int USING price * 100', 'convert_type held');

SELECT held('ALTER TABLE item RENAME price TO cost') AS p \gset
SELECT admin('reject(%s)', :'p') \gset
SELECT held('ALTER TABLE item RENAME price TO cost') AS q \gset
SELECT is(status(:q), 'pending', 'after a rejection, a retry files a new proposal');

CALL migrate($$
    CREATE TYPE old_mood AS ENUM ('calm', 'cross');
    CREATE TYPE new_mood AS ENUM ('calm');
    CREATE TABLE made_here (m old_mood);
    ALTER TABLE made_here ALTER m TYPE new_mood USING m::text::new_mood $$);
SELECT col_type_is(:'here', 'made_here', 'm', :'here', 'new_mood',
                   'an approval finds a table and types that were made anew');

-- One statement is one proposal, and its strictest change counts.

SELECT held('ALTER TABLE item DROP a, ADD z int, ALTER b TYPE smallint') AS p \gset
SELECT is((SELECT ARRAY[change_class, action] FROM schemaevo.proposals WHERE id = :p),
          '{narrow_type,block}', 'the strictest change names the proposal');
SELECT admin('approve(%s, ''both'', %L)', :'p', '{"a": "z"}') \gset
SELECT judged('ALTER TABLE item ALTER b TYPE smallint; ALTER TABLE item DROP a, ADD z int',
              'add_column applied, drop_column applied, narrow_type applied, replace_column applied');
SELECT judged('ALTER TABLE item ALTER b TYPE smallint, ALTER c TYPE smallint', 'narrow_type held');
SELECT admin('reject(%s)', :'p') \gset

-- Applying.

SELECT proposed('ALTER TABLE item RENAME a TO a2') AS p \gset
SELECT set('mode', 'observe') \gset
SELECT throws_like(format('SELECT admin(''apply(%s)'')', :p), '%schemaevo.mode%',
                   'apply() does not run a statement that nothing would guard');
SELECT set('mode', 'enforce') \gset
CREATE TEMP TABLE item (a int);
SET LOCAL search_path = public;
SELECT matches(admin('apply(%s)', :'p'), '^applied: rename of column "a"');
DROP TABLE pg_temp.item;
SET LOCAL search_path = :"here", public;
SELECT has_column(:'here', 'item', 'a2', 'apply() uses the author''s search path, and no temporary table');
SELECT is((SELECT role_name FROM schemaevo.changes WHERE proposal_id = :p AND outcome = 'applied'),
          :'me', 'and the author''s role');
SELECT is(current_setting('lock_timeout'), '0', 'and leaves no setting behind');

SELECT held('UPDATE item SET price = price * 100; ALTER TABLE item ALTER price TYPE int') AS p \gset
SELECT throws_like(format('SELECT admin(%L)', format('apply(%s, ''cents'')', :p)),
                   '%did not stand alone', 'apply() refuses a part of something longer');
SELECT is(status(:p), 'pending', 'and has then approved nothing');

CREATE TABLE visit (at timestamp, day text);
INSERT INTO visit VALUES ('2001-02-03 12:00', '04/03/2001');
SET LOCAL TimeZone = 'Asia/Tokyo';
SET LOCAL DateStyle = 'ISO, DMY';
SELECT proposed('ALTER TABLE visit ALTER at TYPE timestamptz, ALTER day TYPE date USING day::date')
       AS p \gset
SET LOCAL TimeZone = 'UTC';
SET LOCAL DateStyle = 'ISO, MDY';
SELECT admin('apply(%s, ''zones'')', :'p') \gset
SELECT is(contents('visit'), '[{"at": "2001-02-03T03:00:00+00:00", "day": "2001-03-04"}]',
          'apply() uses the author''s time zone and date style');

-- Expiry and staleness.

SELECT proposed('ALTER TABLE item RENAME b TO b2') AS p \gset
SELECT admin('approve(%s)', :'p') \gset
RESET ROLE;
UPDATE schemaevo._proposal SET expires_at = expires_at - interval '25 hours' WHERE id = :p;
SET LOCAL ROLE :"me";
SELECT is(status(:p), 'expired', 'an unused approval lapses');
SELECT isnt(held('ALTER TABLE item RENAME b TO b2'), :p::bigint, 'and the statement asks again');
SELECT throws_like(format('SELECT admin(''approve(%s)'')', :p), '% has expired');

SELECT proposed('ALTER TABLE item RENAME c TO c2') AS p, proposed('ALTER TABLE item RENAME d TO d2') AS q \gset
ALTER TABLE item ALTER c TYPE bigint, ALTER d SET DEFAULT 1;
SELECT is(ARRAY[status(:p), status(:q)], '{stale,pending}', 'a retype makes its column''s proposal stale');
SELECT throws_like(format('SELECT admin(%L)', format(call, :p)), '% is stale: %', call)
FROM unnest(ARRAY['approve(%s)', 'apply(%s)']) AS call;
SELECT is_empty(format('SELECT FROM schemaevo.pending WHERE id = %s', :p), 'and it no longer waits');

-- The policy may change while a proposal waits.

SELECT admin('approve(%s)', :'q') \gset
SELECT admin('set_policy(''rename_column'', ''block'', %L)', :'here' || '.*') \gset
SELECT isnt(held('ALTER TABLE item RENAME d TO d2'), :q::bigint,
            'an approval without a reason does not lift a later block');
SELECT admin('set_policy(''rename_column'', ''deny'', %L)', :'here' || '.*') \gset
SELECT judged('ALTER TABLE item RENAME d TO d2', 'rename_column denied');
SELECT throws_ok(format('SELECT admin(''apply(%s)'')', :q), 'SE002', NULL, 'nor a denial');

-- Windows.

CREATE TYPE size AS ENUM ('s');
CREATE TABLE shirt (size size);
SELECT proposed($$ALTER TYPE size RENAME VALUE 's' TO 'small'$$) AS p \gset
SELECT throws_ok(format('SELECT admin(%L)', 'open_window' || arguments), code, NULL, arguments)
FROM (VALUES ('(''absent'', ''1 hour'', ''r'')', '42704'), ('(NULL, ''1 hour'', ''r'')', '42704'),
             ('(''gate_owner'', ''0'', ''r'')', '22023'), ('(''gate_owner'', NULL, ''r'')', '22023'),
             ('(''gate_owner'', ''1 hour'', '' '')', '22023')) AS cases (arguments, code);
SELECT admin('open_window(''gate_other'', ''1 hour'', ''deploy'')') \gset
SELECT judged('ALTER TABLE item RENAME TO thing', 'rename_table held');
SELECT admin('open_window(%L, ''1 hour'', ''deploy'')', :'me') \gset
SELECT is((SELECT reason FROM schemaevo.windows WHERE role_name = :'me'), 'deploy', 'a window is listed');
SELECT judged(script, expected) FROM (VALUES
    ('ALTER TABLE item RENAME TO thing', 'rename_table applied'),
    ('ALTER TABLE item DROP e, ADD e2 int',
     'add_column applied, drop_column retired, replace_column applied'),
    ('ALTER TABLE item RENAME d TO d2', 'rename_column denied')) AS cases (script, expected);
ALTER TABLE item ALTER price TYPE numeric(5, 1);
SELECT ok(detail ?& '{window_id,kept_id}', 'what it lets through is recorded, and its values kept')
FROM schemaevo.changes WHERE table_name = :'here' || '.item' AND outcome = 'applied'
ORDER BY id DESC LIMIT 1;
ALTER TYPE size RENAME VALUE 's' TO 'small';
SELECT is(status(:p), 'stale', 'a proposal for what it let through no longer waits');
SELECT admin('close_window(%L)', :'me') \gset
SELECT judged('ALTER TABLE item RENAME TO thing', 'rename_table held');
SELECT admin('open_window(%L, ''1 millisecond'', ''deploy'')', :'me'), pg_sleep(0.002) \gset
SELECT judged('ALTER TABLE item RENAME TO thing', 'rename_table held');
SELECT is_empty(format('SELECT FROM schemaevo.windows WHERE role_name = %L', :'me'), 'a window lapses');

-- Lineages. Later ones need later transactions: see test/python/gate/test_gate.py.

CREATE TABLE account (id int PRIMARY KEY, email text NOT NULL);
CREATE VIEW spans AS
SELECT string_agg(format('%s %s %s', lineage, key_columns, ended_at IS NULL), ', ' ORDER BY lineage) AS s
FROM schemaevo.lineages WHERE table_name = current_schema || '.account';
ALTER TABLE account ALTER id TYPE bigint;
SELECT is(s, '1 {id} t', 'widening a key starts no lineage') FROM spans;
CALL migrate('ALTER TABLE account DROP CONSTRAINT account_pkey;
              ALTER TABLE account ADD PRIMARY KEY (email, id)');
SELECT is(s, '1 {id} f, 2 {email,id} t', 'a drop and an add are one decision and one lineage') FROM spans;

-- Modes.

SELECT set('mode', 'observe') \gset
SELECT judged(script, expected) FROM (VALUES
    ('ALTER TABLE item RENAME d TO d2', 'rename_column observed'),
    ('ALTER TABLE item ADD f int, ALTER c TYPE int', 'add_column observed, narrow_type observed')
) AS cases (script, expected);
ALTER TABLE item DROP e;
SELECT hasnt_column(:'here', 'item', 'e', 'observe keeps nothing');
SELECT is((SELECT action FROM schemaevo.changes WHERE table_name = :'here' || '.item'
           ORDER BY id DESC LIMIT 1), 'retire', 'and logs what the policy said');
SELECT set('mode', 'off') \gset
SELECT judged('ALTER TABLE item RENAME d TO d2; ALTER TABLE item DROP c', 'nothing');
SELECT is((SELECT value FROM schemaevo.status() WHERE item = 'mode'), 'off', 'status() has the mode');
SELECT set('mode', 'enforce') \gset
SELECT is((SELECT value FROM schemaevo.status() WHERE item = 'pending proposals'),
          (SELECT count(*)::text FROM schemaevo.pending), 'and counts what waits');

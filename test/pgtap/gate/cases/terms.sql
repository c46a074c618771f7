-- The cases of ../terms.sql.
SELECT current_schema AS here, current_user AS me \gset

-- The first line of the error that a statement raises, and its hint.
CREATE FUNCTION refusal(statement text, OUT message text, OUT hint text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE statement;
EXCEPTION WHEN SQLSTATE 'SE001' OR invalid_parameter_value THEN
    GET STACKED DIAGNOSTICS message = MESSAGE_TEXT, hint = PG_EXCEPTION_HINT;
END
$$;

-- A guess moves nothing until an approval names it.

CREATE TABLE account (id int PRIMARY KEY, is_trial boolean, "it's" text, n int);
INSERT INTO account VALUES (1, true, 'secret', 1);
\set script 'ALTER TABLE account DROP is_trial, ADD is_admin boolean'
SELECT held(:'script') AS p \gset
SELECT alike(summary, '% (values would move from "is_trial" to "is_admin")', 'pending says that values would move')
FROM schemaevo.pending WHERE id = :p;
SELECT is((refusal(:'script')).message, format('%s is waiting for schemaevo.approve(%s)', summary, id),
          'and so does the first line')
FROM schemaevo.pending WHERE id = :p;
SELECT proposed(:'script') \gset
SELECT throws_ok(format('SELECT admin(%L)', format(call, :p)), '22023',
                 format('approving proposal %s needs a mapping, because values would move from "is_trial" to "is_admin"', :p),
                 call)
FROM unnest(ARRAY['approve(%s)', 'apply(%s)', 'approve(%s, ''sure'', NULL)']) AS call;
SELECT is(status(:p), 'pending', 'that approves nothing');
SELECT admin('approve(%s, mapping => ''{}'')', :'p') \gset
SELECT matches(admin('apply(%s)', :'p'), '^applied: ', 'once it is named, it need not be again');
SELECT is((SELECT is_admin FROM account), NULL, 'and {} moves nothing');

\set script 'ALTER TABLE account DROP "it''s", ADD "a\\b" text, ALTER n TYPE smallint'
SELECT held(:'script') AS p \gset
SELECT alike((refusal(:'script')).message, 'narrowing % (values would move from "it''s" to "a\\b") is waiting %',
             'a stricter change does not hide the move');
SELECT string_to_array((refusal(format('SELECT admin(%L)', format('approve(%s, ''it''''s fine'')', :p)))).hint,
                       E'\n') AS calls \gset
SELECT as_admin(split_part((:'calls'::text[])[2], 'none: ', 2)) \gset
SELECT is((SELECT mapping FROM schemaevo.proposals WHERE id = :p), '{}', 'the second call can be pasted');
SELECT as_admin(split_part((:'calls'::text[])[1], 'values: ', 2)) \gset
:script;
SELECT is((SELECT "a\b" FROM account), 'secret', 'and so can the first');

CREATE TABLE same (a int, b int);
INSERT INTO same VALUES (1, 2);
SELECT throws_ok($$SELECT admin('approve(%s)', proposed('ALTER TABLE same DROP a, ADD a bigint, DROP b, ADD c int')::text)$$,
                 '22023', NULL, 'one pair of different names is enough to need it');
SELECT admin('apply(%s)', proposed('ALTER TABLE same DROP a, ADD a bigint')::text) \gset
SELECT is(contents('same'), '[{"a": 1, "b": 2}]', 'the same name needs no mapping');

-- What 0.1.0 stored: approved, and nobody knows whether the guess was seen.
\set script 'ALTER TABLE same DROP b, ADD d int'
SELECT proposed(:'script') AS p \gset
SELECT as_admin(format($$UPDATE schemaevo._proposal SET status = 'approved', expires_at = now() + '1 hour'
                         WHERE id = %s$$, :p)) \gset
SELECT is(status(:p), 'pending', 'an approved guess waits again');
SELECT is(proposed(:'script'), :p::bigint, 'as the same proposal');
SELECT judged(:'script', 'replace_column held');
SELECT admin('approve(%s, mapping => %L)', :'p', '{"b": "d"}') \gset
:script;
SELECT is(contents('same'), '[{"a": 1, "d": 2}]', 'until it is named');

SELECT admin('set_policy(''replace_column'', ''allow'', %L)', :'here' || '.same') \gset
CALL migrate('ALTER TABLE same DROP d, ADD e int, ALTER a TYPE int');
SELECT is(contents('same'), '[{"a": 1, "d": 2, "e": null}]', 'a replacement that is allowed moves nothing');

-- A mapping keeps what it overwrites.

CREATE TABLE parent (id int PRIMARY KEY, a text);
CREATE TABLE child (b text) INHERITS (parent);
CREATE TABLE grandchild () INHERITS (child);
INSERT INTO parent VALUES (1, 'one');
INSERT INTO child VALUES (2, NULL, 'stays');
INSERT INTO grandchild VALUES (3, 'three', 'own');
CALL migrate('ALTER TABLE parent DROP a, ADD b text');
SELECT is(array_agg(b ORDER BY id), '{one,stays,three}', 'a child''s own column is filled, though not with NULL')
FROM parent;
SELECT ok(kept_id('parent', 'a') IS NOT NULL, 'the old column then stays, as the two differ');
SELECT restore('parent', 'b') \gset
SELECT is(array_agg(b ORDER BY id), '{stays,own}', 'and the child''s values can be restored') FROM child;

CREATE TYPE pair AS (a int);
CREATE TABLE typed OF pair;
SELECT throws_ok($$CALL migrate('ALTER TYPE pair DROP ATTRIBUTE a CASCADE, ADD ATTRIBUTE b int CASCADE')$$,
                 '55000', 'cannot carry the values of column "a" into "b" as was approved',
                 'a mapping that cannot be carried out is not passed over');

-- An approval covers a number of occurrences of a conversion.

CREATE TABLE price (k int, p bigint, q bigint) PARTITION BY LIST (k);
CREATE TABLE price_1 PARTITION OF price FOR VALUES IN (1);
CREATE TABLE price_2 PARTITION OF price DEFAULT;
INSERT INTO price VALUES (1, 5, 5);
\set cents 'ALTER TABLE price ALTER p TYPE bigint USING p * 100;'
SELECT held(:'cents') AS once \gset
SELECT is((SELECT occurrences FROM schemaevo.pending WHERE id = :once), 1, 'pending has the count');
SELECT admin('approve(%s, ''cents'')', :'once') \gset
SELECT held(:'cents' || :'cents') AS twice \gset
SELECT is(occurrences, 2, 'one more is a new proposal, for the higher count')
FROM schemaevo.pending WHERE id = :twice;
SELECT alike(summary, '% (2 times in one transaction)', 'which its summary has')
FROM schemaevo.pending WHERE id = :twice;
SELECT is((refusal(:'cents' || :'cents')).message, format('%s is waiting for schemaevo.approve(%s)', summary, id),
          'as does the first line')
FROM schemaevo.pending WHERE id = :twice;
SELECT is((refusal(:'cents' || :'cents')).hint, 'Once it is approved, run the whole transaction again.',
          'the statement alone would be another change');
SELECT judged(:'cents', 'convert_type applied');
SELECT is(verdict(:'cents'), 'convert_type applied', 'a rolled-back savepoint gives the use back');
SELECT matches(admin('approve(%s, ''twice'')', :'twice'), ' 2 times in one transaction,');
:cents
:cents
SELECT is(ARRAY[status(:once), status(:twice)], '{applied,applied}', 'both approvals are spent');
SELECT is((SELECT p FROM price), 50000::bigint, 'on two conversions, whatever the partitions');
SELECT held(:'cents') AS thrice \gset
SELECT is((SELECT occurrences FROM schemaevo.pending WHERE id = :thrice), 3, 'and not on three');
SELECT is(proposed(:'cents'), :thrice::bigint, 'propose() counts on from the running transaction');

\set tens 'ALTER TABLE price ALTER q TYPE bigint USING q * 10;'
SELECT proposed(repeat(:'tens', 3)) AS p \gset
SELECT results_eq(format('SELECT id, occurrences FROM schemaevo.pending WHERE table_name = %L AND column_name = ''q''',
                         :'here' || '.price'),
                  format('VALUES (%s::bigint, 3)', :p), 'propose() files one proposal for a script''s count');
SELECT is(array_agg(proposal_id), array_fill(:p::bigint, '{3}'), 'and finds it again')
FROM schemaevo.propose(repeat(:'tens', 3));
SELECT proposed(repeat('ALTER TABLE price ALTER q TYPE bigint USING q * 5;', 2)) AS fives \gset
SELECT alike((refusal('ALTER TABLE price ALTER q TYPE bigint USING q * 5')).message,
             format('%% (2 times in one transaction) is waiting for schemaevo.approve(%s)', :fives),
             'the first line has the count of the proposal that it names');
SELECT isnt(proposed(repeat(:'tens', 4)), :p::bigint, 'a count that somebody may have read is not raised');
SELECT admin('approve(%s, ''tens'')', :'p') \gset
SELECT judged(repeat(:'tens', 3), 'convert_type applied, convert_type applied, convert_type applied');
SELECT judged(repeat(:'tens', 4), 'convert_type held');
SELECT proposed(format('SAVEPOINT s; %s %1$s %1$s ROLLBACK TO s; %1$s %1$s',
                       'ALTER TABLE price ALTER q TYPE bigint USING q * 6;')) AS p \gset
SELECT is((SELECT occurrences FROM schemaevo.pending WHERE id = :p), 3, 'a script''s rollback gives its uses back');
SELECT is(count(DISTINCT proposal_id), 2::bigint, 'each transaction of a script gets its own')
FROM schemaevo.propose(repeat('ALTER TABLE price ALTER q TYPE bigint USING q * 7; COMMIT;', 2));

CREATE TABLE plain (a int, n numeric);
INSERT INTO plain VALUES (1, 1.5);
CALL migrate('ALTER TABLE plain ALTER a TYPE smallint; ALTER TABLE plain ALTER a TYPE int; ALTER TABLE plain ALTER a TYPE smallint');
SELECT is(array_agg(occurrences), '{NULL}', 'other changes are not counted')
FROM schemaevo.proposals WHERE table_name = :'here' || '.plain';

CREATE TABLE doubled (id int PRIMARY KEY, p int);
INSERT INTO doubled VALUES (1, 5);
CALL migrate('ALTER TABLE doubled ALTER p TYPE int USING p * 2, ALTER p TYPE int USING p * 100');
SELECT is((SELECT p FROM doubled), 500, 'of two conversions in one statement, the last one counts');
SELECT is(count(*), 1::bigint, 'and the old values are kept once')
FROM schemaevo.kept WHERE table_name = :'here' || '.doubled';
SELECT restore('doubled', 'p') \gset
SELECT is((SELECT p FROM doubled), 5, 'for a restore');
CALL migrate('ALTER TABLE doubled ALTER p TYPE int USING p * 3, ALTER p TYPE bigint');
SELECT is((p, kept_id('doubled', 'p'))::text, '(5,)', 'if the last one only widens, there is nothing to keep')
FROM doubled;

SELECT admin('open_window(%L, ''1 hour'', ''deploy'')', :'me') \gset
SELECT judged(:'cents' || :'cents', 'convert_type applied, convert_type applied');
SELECT admin('close_window(%L)', :'me') \gset

-- A restore's own statement runs like this one.
\set back 'ALTER TABLE plain ALTER n TYPE text'
SELECT proposed(:'back') AS p \gset
SELECT admin('approve(%s, ''text'')', :'p') \gset
SELECT admin('_run_in_window(%L, %L, ''restore'')', :'me', format('ALTER TABLE %I.plain ALTER n TYPE text', :'here')) \gset
SELECT is((SELECT proposal_id FROM schemaevo.changes WHERE id = latest('convert_type')), NULL,
          'a restore uses up no approval');

-- What the scanner and the grammar say about readers' text.
BEGIN;
SELECT no_plan();

SELECT is(schemaevo._first_word(sql), word, to_json(sql)::text)
FROM (VALUES ('UPDATE item SET qty = $1', 'update'),
             (E'/* app=shop */ -- hello\n Delete FROM item', 'delete'),
             ('SELECT interval $1', 'select'),
             ('(SELECT 1)', ''), ('"update"', ''), ('', '')) AS t (sql, word);

SELECT is(schemaevo._selects_from(sql, 'consumer'), reads, sql)
FROM (VALUES ('SELECT count(*) > 0 FROM consumer;', true),
             ('SELECT true FROM item, /* its rows */ "consumer"', true),
             ('SELECT EXISTS (TABLE consumer)', true),
             ('SELECT ''from consumer'' <> ''''', false),
             ('SELECT true FROM consumer.item', false),
             ('SELECT true FROM shop.consumer', false),
             ('SELECT extract(year FROM consumer) > 0 FROM item', false)) AS t (sql, reads);

SELECT is(schemaevo._path_for(path, 'Ann'), expected, coalesce(path, 'no path'))
FROM (VALUES ('"$user", public', '"Ann", public, pg_temp'),
             ('$user,Shop', '"Ann", shop, pg_temp'),
             ('"a, ""b"', '"a, ""b", pg_temp'),
             ('""', '"", pg_temp'), ('', 'pg_temp'), (NULL, 'pg_temp')) AS t (path, expected);
SELECT throws_ok($$SELECT schemaevo._path_for('a b', 'Ann')$$, '22023', 'invalid search path "a b"');

SELECT * FROM finish();
ROLLBACK;

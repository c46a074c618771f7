-- With the start trigger disabled, nothing is kept, so nothing may be lost.
CALL start_afresh();
CREATE TYPE mood AS ENUM ('calm');
CREATE TYPE pair AS (a int, b int);
CREATE TABLE item (id int PRIMARY KEY, price numeric, mood mood, pair pair, old text);
CREATE TABLE event (id int) PARTITION BY LIST (id);
CREATE TABLE event1 PARTITION OF event DEFAULT;
INSERT INTO item VALUES (1, 1.5, 'calm', (1, 2), 'o');
ALTER TABLE item DROP old;
CALL remember();
SELECT as_admin('ALTER EVENT TRIGGER schemaevo_command_start DISABLE') \gset
SELECT throws_like(statement, 'statement would lose values of %', 'the backstop fails ' || statement)
FROM unnest(ARRAY[
    'DROP TABLE item', 'DROP TABLE event1', 'ALTER TABLE item DROP price', 'ALTER TABLE item DROP old CASCADE',
    'ALTER TABLE item ALTER price TYPE int', 'DROP TYPE mood CASCADE', 'ALTER TYPE pair DROP ATTRIBUTE b',
    'DROP SCHEMA s CASCADE', 'DROP OWNED BY CURRENT_USER CASCADE']) AS statement;
SELECT lives_ok(statement, 'and lets by ' || statement) FROM unnest(ARRAY[
    'CREATE TEMP TABLE brief (a int, b int); ALTER TABLE brief DROP a; DROP TABLE brief',
    'CREATE TABLE brief (a int); DROP TABLE brief', 'CLUSTER item USING item_pkey; ALTER TABLE item SET WITHOUT CLUSTER'
    ]) AS statement;
SELECT as_admin('ALTER EVENT TRIGGER schemaevo_command_start ENABLE ALWAYS') \gset
SELECT is_as_remembered('nothing was lost');

DROP TABLE event;
RESET ROLE;
SELECT throws_ok(format(statement, oid::regclass), 'SE002', NULL, 'the vault refuses ' || statement)
FROM pg_class, unnest(ARRAY['DROP TABLE %s', 'ALTER TABLE %s DROP id', 'ALTER TABLE %s RENAME TO other',
                            'ALTER TABLE %s ALTER id TYPE boolean USING true']) AS statement
WHERE relnamespace = 'schemaevo_vault'::regnamespace;
SELECT throws_ok(statement, 'SE002', 'cannot drop extension schemaevo while it keeps data', statement)
FROM unnest(ARRAY['DROP EXTENSION schemaevo', 'DROP EXTENSION schemaevo CASCADE',
                  'DROP SCHEMA schemaevo CASCADE']) AS statement;
SELECT purge('item', 'old'), purge('event') AS also \gset
SELECT lives_ok('DROP EXTENSION schemaevo', 'it can be dropped once nothing is kept');

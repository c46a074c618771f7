-- Kept data is not in the way of later DDL.
CALL start_afresh();
CREATE TYPE mood AS ENUM ('calm', 'cross');
CREATE TYPE pair AS (a int, b text);
CREATE DOMAIN short AS varchar(3);
CREATE COLLATION mine FROM "C";
CREATE TABLE item (id int PRIMARY KEY, a text, b text, c text, d serial, mood mood, moods mood[], pair pair,
                   short short, sorted text COLLATE mine, live text);
CREATE INDEX item_a ON item (a);
ALTER TABLE item ADD CONSTRAINT filled CHECK (a <> '');
INSERT INTO item VALUES (1, 'a', 'b', 'c', DEFAULT, 'calm', '{cross}', (1, 'x'), 'abc', 's', 'l');
ALTER TABLE item DROP a, DROP b, DROP c, DROP d, DROP mood, DROP moods, DROP pair, DROP short, DROP sorted;

ALTER TABLE item ADD a int;
ALTER TABLE item ADD IF NOT EXISTS b text;
ALTER TABLE item RENAME live TO c;
ALTER TABLE item ADD d serial;
SELECT is((SELECT (a, b, c)::text FROM item), '(,,l)', 'a name that is used again means a fresh column');
SELECT lives_ok($$UPDATE item SET a = 1, b = 'new', c = 'new'$$, 'which is writable');
SELECT is(columns_of('item'), 'id mood moods pair short sorted c a b d', 'and the old one has left the table');
SELECT keeps('item', 'b', '[{"id": 1, "b": "b"}]', 'and the old values are kept under the old name');
SELECT is(pg_get_serial_sequence('item', 'd'), 's.item_d_seq', 'a sequence''s name is free');
SELECT lives_ok('CREATE INDEX item_a ON item (a); ALTER TABLE item ADD CONSTRAINT filled CHECK (a > 0)',
                'so are those of indexes and constraints');

SELECT pg_relation_filenode('item') AS file \gset
SELECT lives_ok('DROP TYPE mood; DROP DOMAIN short; DROP COLLATION mine', 'what only kept data uses can go');
SELECT lives_ok($$DROP TYPE pair; CREATE TYPE mood AS ENUM ('new')$$, 'a composite too, and names are free');
SELECT is(pg_relation_filenode('item'), :file::oid, 'with no rewrite');
SELECT keeps('item', 'moods', '[{"id": 1, "moods": ["cross"]}]', 'an enum''s values stay');
SELECT keeps('item', 'pair', '[{"id": 1, "pair": "(1,x)"}]', 'so do a composite''s');

CREATE VIEW shape AS SELECT 1 AS n;
CREATE VIEW shapes AS SELECT 1 AS n;
CREATE TABLE drawing (id int PRIMARY KEY, one shape, many shapes[]);
INSERT INTO drawing VALUES (1, '(1)', '{(2)}');
ALTER TABLE drawing DROP one, DROP many;
SELECT lives_ok('DROP VIEW shape; DROP VIEW shapes', 'a view can go whose rows only kept data has');
SELECT keeps('drawing', 'one', '[{"id": 1, "one": "(1)"}]', 'those rows stay');
SELECT keeps('drawing', 'many', '[{"id": 1, "many": "{(2)}"}]', 'and arrays of them');

CREATE TABLE account (id int PRIMARY KEY, hash text, name text);
INSERT INTO account VALUES (1, 'secret', 'one');
ALTER TABLE account DROP hash;
CREATE FUNCTION columns_from(command text, query text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    result text;
BEGIN
    EXECUTE format('CREATE %s made AS %s', command, query);
    result := columns_of('made');
    EXECUTE format('DROP %s made', command);
    RETURN result;
END
$$;
CREATE FUNCTION accounts() RETURNS SETOF account LANGUAGE sql AS 'TABLE s.account';
SELECT is(columns_from(command, query), CASE command WHEN 'TABLE' THEN copied ELSE expected END,
          command || ' AS ' || query)
FROM unnest(ARRAY['VIEW', 'MATERIALIZED VIEW', 'TABLE']) AS command, (VALUES
    ('SELECT * FROM account', 'id name', 'id hash name'),
    ('TABLE account', 'id name', 'id hash name'),
    ('SELECT s.account.*, 1 AS hash FROM account', 'id name hash', 'id name hash'),
    ('SELECT * FROM (SELECT * FROM account) AS a', 'id name', 'id hash name'),
    ('WITH a AS (SELECT * FROM account) SELECT * FROM a', 'id name', 'id hash name'),
    ('SELECT * FROM account JOIN (SELECT 1 AS id, 2 AS n) AS b USING (id)', 'id name n', 'id hash name n'),
    ('SELECT * FROM account UNION ALL TABLE account', 'id name', 'id hash name'),
    ('SELECT (a).* FROM account AS a, (SELECT ROW(1)) AS b (a)', 'f1', 'f1'),
    ('SELECT b.* FROM account AS a, LATERAL (SELECT a.*) AS b', 'id name', 'id hash name'),
    ('SELECT (a).* FROM account AS a', 'id name', 'id hash name'),
    ('SELECT * FROM accounts()', 'id name', 'id hash name'),
    ('SELECT * FROM ROWS FROM (abs(1), accounts()) WITH ORDINALITY', 'abs id name ordinality', 'abs id hash name ordinality'),
    ('SELECT u.* FROM unnest(ARRAY(SELECT a FROM account AS a)) AS u', 'id name', 'id hash name'),
    ($$SELECT * FROM jsonb_populate_record(NULL::account, '{}')$$, 'id name', 'id hash name'),
    ($$SELECT * FROM jsonb_to_record('{}') AS r (id int, hash text)$$, 'id hash', 'id hash'),
    ('SELECT hash FROM account', 'hash', 'hash')) AS cases (query, expected, copied);
SELECT is(columns_from('VIEW', $$SELECT * FROM account UNION SELECT 2, 'two'$$), 'id name',
          'a view''s star counts as the live columns');
SELECT * INTO copied FROM account;
SELECT is(columns_of('copied'), 'id hash name', 'SELECT INTO carries it along');
CREATE TABLE alike (LIKE account INCLUDING ALL);
SELECT is(columns_of('alike'), 'id hash name', 'so does LIKE');
CREATE TABLE wider (LIKE account, hash int);
SELECT is(columns_of('wider'), 'id name hash', 'which may be given a column of that name');
CREATE SCHEMA s2
    CREATE VIEW seen AS SELECT * FROM alike JOIN account USING (id, name)
    CREATE TABLE alike (LIKE account)
    CREATE TABLE heir () INHERITS (account);
SELECT is(columns_of('s2.seen') || ', ' || columns_of('s2.alike'), 'id name, id hash name',
          'the same holds inside CREATE SCHEMA');
SELECT throws_ok($$INSERT INTO s2.heir VALUES (2, 'x', 'two')$$, 'SE003', NULL, 'where a child is guarded too');
DROP VIEW s2.seen;
ALTER TABLE s2.heir NO INHERIT account;

CREATE DOMAIN level AS int;
CREATE TABLE shape (n int);
CREATE TABLE nested (id int PRIMARY KEY, levels level[], shape shape);
INSERT INTO nested VALUES (1, '{1}', ROW(2));
CREATE TABLE nested_too AS TABLE nested;
ALTER TABLE nested DROP levels, DROP shape;
DROP TABLE nested_too;
SELECT lives_ok('ALTER DOMAIN level ADD CHECK (VALUE > 5)', 'a domain inside kept values can be constrained');
SELECT lives_ok('ALTER TABLE shape ADD m serial', 'and a table whose rows are inside them can gain a default');
SELECT keeps('nested', 'levels', '[{"id": 1, "levels": ["1"]}]', 'the values stay as they were');
SELECT keeps('nested_too', NULL, '[{"id": 1, "levels": "{1}", "shape": "(2)"}]', 'also in an archived table');

CREATE TYPE state AS ENUM ('open');
CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'no'; END$$;
CREATE TABLE ticket (id serial PRIMARY KEY, account int REFERENCES account ON DELETE CASCADE,
                     state state, boss int REFERENCES account);
CREATE TABLE reply (ticket int REFERENCES ticket);
INSERT INTO ticket VALUES (DEFAULT, 1, 'open', 1);
CREATE TRIGGER refuse BEFORE DELETE ON ticket EXECUTE FUNCTION refuse();
SELECT pg_relation_filenode('ticket') AS file \gset
SELECT throws_ok('DROP TABLE ticket', '2BP01', NULL, 'a referenced table needs CASCADE, as on stock');
DROP TABLE ticket CASCADE;
SELECT is((SELECT relnamespace::regnamespace::text FROM pg_class WHERE relfilenode = :file), 'schemaevo_vault',
          'an archived table''s rows are not copied');
SELECT lives_ok(statement, 'after an archive: ' || statement) FROM unnest(ARRAY[
    'DELETE FROM account', 'TRUNCATE account', 'INSERT INTO reply VALUES (9)', 'DROP TYPE state',
    'DROP FUNCTION refuse', 'DROP TABLE IF EXISTS ticket',
    'CREATE TABLE ticket (id serial CONSTRAINT ticket_pkey PRIMARY KEY)']) AS statement;
SELECT keeps('ticket', NULL, '[{"id": 1, "account": 1, "state": "open", "boss": 1}]', 'its rows are untouched');
DROP TABLE ticket;
SELECT is((SELECT count(*) FROM schemaevo.kept WHERE table_name = 's.ticket'), 2::bigint,
          'a name can be archived twice');

CREATE TYPE serial_no AS (n int);
CREATE TABLE rekeyed (id serial_no, code int);
INSERT INTO rekeyed VALUES (ROW(1), 7);
ALTER TABLE rekeyed DROP id;
ALTER TABLE rekeyed RENAME code TO id;
SELECT is(columns_of('rekeyed'), 'id', 'a rename leaves nothing of the retired column that had the name');
SELECT keeps('rekeyed', 'id', '[{"id": "(1)", "code": 7}]', 'whose values are in the vault');

CREATE TABLE wanted (id int PRIMARY KEY, fax text, phone text);
INSERT INTO wanted VALUES (1, 'f', 'p');
ALTER TABLE wanted DROP fax;
CREATE VIEW faxes AS SELECT id, fax FROM wanted;
SELECT throws_ok(statement, '2BP01',
                 'cannot archive retired column "fax" of table "s.wanted" because view faxes depends on it', statement)
FROM unnest(ARRAY['ALTER TABLE wanted ADD fax text', 'ALTER TABLE wanted RENAME phone TO fax',
                  'CREATE TABLE wanted_too (fax text) INHERITS (wanted)']) AS statement;
SELECT matches((SELECT string_agg(e::text, ' ') FROM schemaevo.explain('ALTER TABLE wanted ADD fax text') AS e),
               'may fail: another object depends on retired column', 'explain foretells that');
SELECT is(contents('faxes'), '[{"id": 1, "fax": "f"}]', 'the view is as it was');
DROP VIEW faxes;
CREATE TEMP TABLE scratch (LIKE wanted);
ALTER TABLE scratch ADD fax int;
SELECT is(columns_of('scratch') || ', ' || columns_of('wanted'), 'id phone fax, id fax phone',
          'a temporary copy gives up the name by itself');
SELECT is_empty($$SELECT FROM schemaevo.kept WHERE table_name LIKE '%scratch'$$, 'and nothing is kept of it');
DROP TABLE scratch;
ALTER TABLE wanted ADD fax text;
SELECT is(contents('wanted'), '[{"id": 1, "fax": null, "phone": "p"}]', 'once it has gone, the name is free');

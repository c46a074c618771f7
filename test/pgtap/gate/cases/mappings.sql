-- The cases of ../mappings.sql.
SELECT current_schema AS here, current_setting('server_version_num')::int >= 180000 AS v18 \gset

CREATE SEQUENCE cases;
-- The rows of a new table, "t" in the script, after an approved migration.
CREATE FUNCTION after(columns text, rows text, script text, mapping text DEFAULT NULL)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    name text := 't' || nextval('cases');
BEGIN
    EXECUTE format('CREATE TABLE %s (%s); INSERT INTO %1$s VALUES %3$s', name, columns, rows);
    CALL migrate(replace(script, 'TABLE t ', format('TABLE %s ', name)), mapping);
    RETURN contents(name::regclass);
END
$$;

SELECT is(after(columns, rows, script, mapping), expected::jsonb, script || coalesce(' ' || mapping, ''))
FROM (VALUES
    ('a int', '(1), (NULL)', 'ALTER TABLE t DROP a, ADD b int', NULL, '[{"b": null}, {"b": 1}]'),
    ('a int', '(1)', 'ALTER TABLE t DROP a, ADD b int', '{}', '[{"a": 1, "b": null}]'),
    ('a int', '(1)', 'ALTER TABLE t DROP a, ADD b int NOT NULL', NULL, '[{"b": 1}]'),
    ('a int', '(1)', 'ALTER TABLE t DROP a, ADD a bigint', NULL, '[{"a": 1}]'),
    ('a int', '(NULL)', 'ALTER TABLE t DROP a, ADD b int DEFAULT 7', NULL, '[{"b": null}]'),
    ('a int', '(1)', 'ALTER TABLE t DROP a, ADD b int NOT NULL DEFAULT 7', NULL, '[{"b": 1}]'),
    -- Unless the copy is exact, the old column is kept.
    ('a int', '(1), (NULL)', 'ALTER TABLE t DROP a, ADD b int NOT NULL DEFAULT 7', NULL,
     '[{"a": null, "b": 7}, {"a": 1, "b": 1}]'),
    ('a numeric', '(1.26)', 'ALTER TABLE t DROP a, ADD a numeric(3, 1)', NULL, '[{"a": 1.3}]'),
    ('a text', '(''007'')', 'ALTER TABLE t DROP a, ADD a int', NULL, '[{"a": 7}]'),
    -- Corrected guesses.
    ('a int, b int', '(1, 2)', 'ALTER TABLE t DROP a, DROP b, ADD x int, ADD y int', NULL,
     '[{"x": 1, "y": 2}]'),
    ('a int, b int', '(1, 2)', 'ALTER TABLE t DROP a, DROP b, ADD x int, ADD y int',
     '{"a": "y", "b": "x"}', '[{"x": 2, "y": 1}]'),
    ('a int, b int', '(1, 2)', 'ALTER TABLE t DROP a, DROP b, ADD a int, ADD b int',
     '{"a": "b", "b": "a"}', '[{"a": 2, "b": 1}]'),
    ('a int', '(1)', 'ALTER TABLE t DROP a, ADD x int, ADD y bigint', '{"a": "y"}',
     '[{"x": null, "y": 1}]'),
    ('"é" int', '(1)', 'ALTER TABLE t DROP "é", ADD "it''s ""b""" int', NULL, '[{"it''s \"b\"": 1}]'),
    -- TypeORM's way to a longer varchar.
    ('a varchar(3) NOT NULL', '(''abc'')',
     'ALTER TABLE t DROP COLUMN a; ALTER TABLE t ADD a varchar(9) NOT NULL', NULL, '[{"a": "abc"}]'),
    ('a varchar(3)', '(''abc'')', 'ALTER TABLE t DROP a; ALTER TABLE t ADD a varchar(9)', '{}', '[{"a": null}]')
) AS cases (columns, rows, script, mapping, expected);

SELECT is((SELECT jsonb_agg(admin('kept_rows(%s)', id::text)::jsonb -> 'a' ORDER BY id) FROM schemaevo.kept
           WHERE retired_as IS NULL AND table_name ^@ (:'here' || '.')),
          '[1.26, "007", "abc"]', 'it is in the vault if the new one has its name');

CREATE DOMAIN short AS varchar(2);
SELECT throws_ok(format('SELECT after(''a text'', $$(''abc'')$$, %L)', 'ALTER TABLE t DROP a, ADD a ' || type),
                 '22001', NULL, 'a value too long for ' || type || ' is refused, not cut')
FROM unnest(ARRAY['varchar(2)', 'char(2)', 'short']) WITH ORDINALITY AS types (type);

SELECT admin('set_policy(''drop_column'', %L, %L)', action, :'here' || '.*') IS NOT NULL
       AND after('a int', '(1)', 'ALTER TABLE t DROP a; ALTER TABLE t ADD a bigint') = '[{"a": 1}]' AS kept
FROM (VALUES ('archive')) AS policy (action) \gset
SELECT ok(:'kept', 'a column that an approved mapping awaits is not archived first');
SELECT is(after('a text', $$('x')$$, script), '[{"a": "x"}]', 'nor does it stay in the table: ' || script)
FROM unnest(ARRAY['ALTER TABLE t DROP a, ADD a varchar(9)',
                  'ALTER TABLE t DROP a; ALTER TABLE t ADD a varchar(9)']) AS script;
SELECT is(admin('kept_rows(%s)', id::text)::jsonb ->> 'a', 'x', 'its values are in the vault')
FROM (SELECT id FROM schemaevo.kept WHERE retired_as IS NULL AND kind = 'column' ORDER BY id DESC LIMIT 2) AS k;
SELECT admin('reset_policy(''drop_column'', %L)', :'here' || '.*') \gset

-- The proposal, and mappings that do not fit it.

CREATE TABLE maker (id int PRIMARY KEY);
INSERT INTO maker VALUES (5);
CREATE TABLE item (id serial PRIMARY KEY, qty int, note text);
INSERT INTO item (qty) VALUES (5);
\set script 'ALTER TABLE item DROP qty, ADD amount int NOT NULL UNIQUE DEFERRABLE CHECK (amount > 0) REFERENCES maker, ADD CONSTRAINT small CHECK (amount < 9)'
SELECT proposed(:'script') AS p \gset
SELECT is((SELECT mapping FROM schemaevo.proposals WHERE id = :p), '{"qty": "amount"}', 'the guess');
SELECT throws_ok(format('SELECT admin(%L)', format('approve(%s, mapping => %L)', :p, mapping)),
                 '22023', NULL, mapping)
FROM unnest(ARRAY['[]', 'null', '{"qty": null}', '{"qty": "note"}', '{"note": "amount"}']) AS mapping;

SELECT admin('apply(%s, mapping => %L)', :'p', '{"qty": "amount"}') \gset
SELECT is(contents('item'), '[{"id": 1, "note": null, "amount": 5}]', 'apply() carries the values too');
SELECT is(array_agg(pg_get_constraintdef(oid) ORDER BY conname),
          ARRAY['CHECK ((amount > 0))', 'FOREIGN KEY (amount) REFERENCES maker(id)',
                'UNIQUE (amount) DEFERRABLE', 'PRIMARY KEY (id)', 'CHECK ((amount < 9))'],
          'the constraints are made as written')
FROM pg_constraint WHERE conrelid = 'item'::regclass AND contype <> 'n';
SELECT col_not_null(:'here', 'item', 'amount', 'and so is NOT NULL');
SELECT is((SELECT detail ->> 'mapped_from' FROM schemaevo.changes
           WHERE proposal_id IS NULL AND table_name = :'here' || '.item' AND change_class = 'add_column'),
          'qty', 'the log says where the values came from');
SELECT is_empty(format('SELECT FROM schemaevo.kept WHERE table_name = %L', :'here' || '.item'),
                'and nothing is left to purge');

-- Keys and their sequences.

UPDATE item SET id = 41;
CALL migrate('ALTER TABLE item DROP id, ADD id bigserial PRIMARY KEY');
INSERT INTO maker VALUES (6);
INSERT INTO item (amount) VALUES (6);
SELECT is(array_agg(id ORDER BY id), '{41,42}', 'a serial goes on after the carried values') FROM item;
CALL migrate('ALTER TABLE item DROP id, ADD item_id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY');
INSERT INTO maker VALUES (7);
INSERT INTO item (amount) VALUES (7);
SELECT is(array_agg(item_id ORDER BY item_id), '{41,42,43}', 'so does an identity') FROM item;
SELECT col_is_pk(:'here', 'item', 'item_id', 'and the key is back');

-- TypeORM's way from a serial key to a bigserial one.
CREATE TABLE account (id serial CONSTRAINT pk PRIMARY KEY);
INSERT INTO account VALUES (7);
\set drop_key 'ALTER TABLE account DROP CONSTRAINT pk;'
\set replace_id 'ALTER TABLE account DROP COLUMN id; ALTER TABLE account ADD id BIGSERIAL NOT NULL;'
SELECT admin('approve(%s, ''planned'')', held(:'drop_key')::text) \gset
CALL migrate(:'drop_key' || :'replace_id' || 'ALTER TABLE account ADD CONSTRAINT pk PRIMARY KEY (id)');
INSERT INTO account DEFAULT VALUES;
SELECT is(contents('account'), '[{"id": 7}, {"id": 8}]', 'a key keeps its values across four statements');

CREATE TABLE parent (a int);
CREATE TABLE child () INHERITS (parent);
INSERT INTO child VALUES (3);
CREATE VIEW over_a AS SELECT a FROM parent;
CALL migrate('ALTER TABLE parent DROP a CASCADE, ADD b int');
SELECT is(contents('child'), '[{"b": 3}]', 'children are filled');

CREATE TABLE event (at int, a int) PARTITION BY LIST (at);
CREATE TABLE event_1 PARTITION OF event DEFAULT;
INSERT INTO event VALUES (1, 2);
CALL migrate('ALTER TABLE event DROP a, ADD b int NOT NULL');
SELECT is(contents('event_1'), '[{"at": 1, "b": 2}]', 'partitions are filled');

CREATE TABLE sums (n int, a int);
SELECT throws_like($$CALL migrate('ALTER TABLE sums DROP a, ADD b int, ADD c int GENERATED ALWAYS AS (n) STORED',
                                  '{"a": "c"}')$$,
                   'cannot carry the values of column "a" into generated column "c"');

\if :v18
CALL migrate('ALTER TABLE event DROP b, ADD c int CONSTRAINT has_c NOT NULL');
SELECT isnt_empty($$ SELECT FROM pg_constraint WHERE conrelid = 'event'::regclass AND conname = 'has_c' $$,
                  'a named NOT NULL keeps its name');
\endif

-- Restoring after the schema and the rows have moved on.
CALL start_afresh();
CREATE SCHEMA s2;
CREATE TABLE maker (id int PRIMARY KEY);
CREATE TABLE item (id int PRIMARY KEY, a serial REFERENCES maker, b int, c int, note text,
                   CONSTRAINT ordered CHECK (a < b AND note <> ' s.item b'), UNIQUE (a, b, c));
CREATE INDEX mixed ON item ((a + b)) WHERE c > 0;
CREATE VIEW seen AS SELECT a, b, maker.id FROM item JOIN maker ON maker.id = item.a;
CREATE PROCEDURE shuffle(forward boolean) LANGUAGE plpgsql AS $$
BEGIN
    IF forward THEN
        ALTER TABLE maker RENAME id TO number;
        ALTER TABLE maker RENAME TO brand;
        ALTER TABLE item RENAME TO thing;
        ALTER TABLE thing SET SCHEMA s2;
    ELSE
        ALTER TABLE s2.thing SET SCHEMA s;
        ALTER TABLE thing RENAME TO item;
        ALTER TABLE brand RENAME TO maker;
        ALTER TABLE maker RENAME number TO id;
    END IF;
END
$$;
\set swap 'ALTER TABLE item RENAME b TO x; ALTER TABLE item RENAME c TO b; ALTER TABLE item RENAME x TO c'
:swap;
CALL shuffle(true);
CREATE VIEW item AS SELECT 1;
CALL remember();
DROP VIEW item;
CALL shuffle(false);
:swap;
ALTER TABLE item DROP a CASCADE;
SELECT kept_id('item', 'a') AS id \gset
:swap;
CALL shuffle(true);
CREATE VIEW item AS SELECT 1;
SELECT as_admin(format('SELECT schemaevo.restore(%s)', :id)) \gset
SELECT is_as_remembered('a column comes back as if it had been there for the renames');

CALL start_afresh();
CREATE TABLE item (id int PRIMARY KEY, a serial UNIQUE);
CALL remember();
ALTER SCHEMA s RENAME TO s2;
ALTER TABLE s2.item DROP a;
ALTER SCHEMA s2 RENAME TO s;
SELECT restores('item', 'a');
SELECT is_as_remembered('also that of its schema');

CREATE TABLE link (a int, b int, PRIMARY KEY (a, b), CHECK (a <> b));
CREATE TABLE line (item int REFERENCES item);
CALL remember();
ALTER TABLE link DROP a;
ALTER TABLE link DROP b;
SELECT matches(restore('link', 'a'), 'link_pkey on s.link \(it comes back with column b of table s.link',
               'a constraint waits for its other column');
SELECT lives_ok('INSERT INTO link (a) VALUES (1); DELETE FROM link', 'which it does not tie down');
SELECT restores('link', 'b');
CALL drop_columns_by('archive');
ALTER TABLE link DROP a, DROP b;
SELECT restore('link', 'b') \gset
SELECT restores('link', 'a');
DROP TABLE line;
DROP TABLE item;
SELECT matches(restore('line'), 'it comes back with table s.item', 'a foreign key waits for its table');
SELECT restores('item');
DROP TABLE line, item;
SELECT restore('item') \gset
SELECT restores('line');
SELECT is_as_remembered('so the order of restores does not matter');

CALL start_afresh();
CREATE TABLE item (id int PRIMARY KEY, fax text NOT NULL, code int, price numeric);
CREATE INDEX taken ON item (fax);
COMMENT ON INDEX taken IS 'the old one';
INSERT INTO item VALUES (1, 'f', 10, 1.5), (2, 'g', 20, 2.5);
ALTER TABLE item DROP fax;
INSERT INTO item (id) VALUES (3);
CREATE INDEX taken ON item (id);
ALTER TABLE item ADD telex int;
ALTER TABLE item RENAME telex TO fax;
SELECT throws_ok($$SELECT restore('item', 'fax')$$, '55000',
                 'cannot restore column fax of table s.item: that name is taken');
ALTER TABLE item RENAME fax TO telex;
SELECT is(restore('item', 'fax'),
          'restored column fax of table s.item; left off: NOT NULL on column s.item.fax'
          ' (column "fax" of relation "item" contains null values); index s.taken (relation "taken" already exists)',
          'what no longer fits is named');
SELECT is(obj_description('taken'::regclass), NULL, 'the index that has the name is left alone');
SELECT ok(detail -> 'left_off' @> '[{"statement": "CREATE INDEX taken ON s.item USING btree (fax)"}]',
          'and the definition is in the log')
FROM schemaevo.changes ORDER BY id DESC LIMIT 1;

CALL drop_columns_by('archive');
ALTER TABLE item DROP code;
ALTER TABLE item ALTER price TYPE int;
DELETE FROM item WHERE id = 1;
UPDATE item SET price = 9 WHERE id = 2;
SELECT matches(restore('item', 'code'), 'left off: 1 of the values', 'a value whose row has gone is left off');
SELECT keeps('item', 'code', '[{"id": 1, "code": 10}]', 'and stays kept');
SELECT matches(restore('item', 'price'), 'left off: 2 of the values', 'so is one that was overwritten');
SELECT is((SELECT (code, price)::text FROM item WHERE id = 2), '(20,9)', 'the newer value stands');

DROP TABLE item;
SELECT throws_like($$SELECT restore('item', 'code')$$, '%: the table has been dropped');
CREATE TABLE item ();
SELECT throws_ok($$SELECT restore('item')$$, '55000', 'cannot restore table s.item: that name is taken');
ALTER SCHEMA s RENAME TO s2;
DROP SCHEMA s2 CASCADE;
SELECT throws_ok($$SELECT restore('item')$$, '55000', 'cannot restore table s.item: schema s does not exist');

CALL start_afresh();
CREATE TYPE mood AS ENUM ('calm');
CREATE DOMAIN code AS varchar(9);
CREATE TABLE item (id int PRIMARY KEY, mood mood, code code);
INSERT INTO item VALUES (1, 'calm', 'long');
ALTER TABLE item DROP mood, DROP code;
DROP TYPE mood, code;
CREATE DOMAIN code AS varchar(2);
SELECT restores('item', 'mood');
SELECT has_enum('s', 'mood', 'a dropped enum comes back with its column');
SELECT matches(restore('item', 'code'), 'would alter its values', 'a new type of the old name must fit');
SELECT is((SELECT code::text FROM item), 'long', 'and cuts nothing');

CREATE TABLE parent (id int PRIMARY KEY, note text);
CREATE TABLE child () INHERITS (parent);
INSERT INTO child VALUES (1, 'old');
CALL drop_columns_by('archive');
ALTER TABLE parent DROP note;
ALTER TABLE child ADD note text DEFAULT 'its own';
SELECT throws_like($$SELECT restore('parent', 'note')$$, '%: that name is taken in s.child');

CREATE TABLE elder (a int);
CREATE TABLE younger (b int) INHERITS (elder);
DROP TABLE younger;
ALTER TABLE elder RENAME a TO b;
SELECT throws_like($$SELECT restore('younger')$$, '%: a column of its parent has taken the name of one of its own%');
ALTER TABLE elder RENAME b TO c;
SELECT restores('younger');

CREATE TYPE pair AS (a int, b int);
CREATE TABLE box (id int PRIMARY KEY, pair pair);
INSERT INTO box VALUES (1, (1, 2));
ALTER TYPE pair DROP ATTRIBUTE b;
SELECT throws_ok($$SELECT restore('box', 'pair')$$, '55000', NULL, 'values need their attribute back first');
ALTER TYPE pair ADD ATTRIBUTE b int;
SELECT doesnt_match(restore('box', 'pair'), 'left off', 'then they fit');
SELECT is((SELECT pair::text FROM box), '(1,2)', 'and are as they were');

CREATE TYPE trio AS (a int, b text, c int);
CREATE TABLE crate (id int PRIMARY KEY, trios trio[]);
INSERT INTO crate VALUES (1, ARRAY[(1, NULL, 3)::trio]), (2, ARRAY[(1, 'a "b"', 3)::trio]), (3, ARRAY[(1, 'b', 3)::trio]);
ALTER TYPE trio DROP ATTRIBUTE c;
UPDATE crate SET trios[1].b = 'later' WHERE id = 3;
ALTER TYPE trio ADD ATTRIBUTE c int;
SELECT matches(restore('crate', 'trios'), 'left off: 1 of the values');
SELECT results_eq('SELECT (trios[1]).* FROM crate ORDER BY id',
                  $$VALUES (1, NULL, 3), (1, 'a "b"', 3), (1, 'later', NULL)$$, 'but not over a later write');

CREATE TYPE memo AS (body text, tag int);
CREATE TYPE memos AS RANGE (subtype = memo);
CREATE TABLE board (id int PRIMARY KEY, memo memo, spans memos_multirange);
INSERT INTO board SELECT id, ('a,)', 1)::memo, memos_multirange(memos(('a "b"', 1)::memo, NULL, '[]'))
FROM generate_series(1, 2) AS id;
ALTER TYPE memo DROP ATTRIBUTE tag;
UPDATE board SET memo.body = 'a)' WHERE id = 2;
ALTER TYPE memo ADD ATTRIBUTE tag int;
SELECT matches(restore('board', 'memo'), 'left off: 1 of the values');
SELECT results_eq('SELECT (memo).* FROM board ORDER BY id', $$VALUES ('a,)', 1), ('a)', NULL)$$,
                  'brackets and commas in a field are not taken for those of its composite');
SELECT doesnt_match(restore('board', 'spans'), 'left off', 'a composite is also found inside a multirange');

CREATE TYPE name3 AS (first text, middle text, last text);
CREATE TABLE badge (id int PRIMARY KEY, name name3);
CREATE TABLE keyless_badge (name name3);
INSERT INTO badge VALUES (1, ('a', 'b', 'c')), (2, ('a', NULL, 'c')), (3, ('a', 'b', 'c')), (4, ('a', 'b', 'c'));
INSERT INTO keyless_badge VALUES (NULL), (('gone', 'b', 'c')::name3), ((NULL, 'y', 'z')::name3);
ALTER TYPE name3 DROP ATTRIBUTE middle, DROP ATTRIBUTE last;
ALTER TYPE name3 ADD ATTRIBUTE middle text, ADD ATTRIBUTE last text;
UPDATE badge SET name = CASE id WHEN 2 THEN '(,a,)' WHEN 3 THEN '("",,)' ELSE '(,,)' END::name3 WHERE id > 1;
DELETE FROM keyless_badge WHERE (name).first = 'gone';
SELECT matches(restore('badge', 'name'), 'left off: 3 of the values');
SELECT results_eq('SELECT name::text FROM badge ORDER BY id', ARRAY['(a,b,c)', '(,a,)', '("",,)', '(,,)'],
                  'each field is compared in its place');
SELECT matches(restore('keyless_badge', 'name'), 'left off: 1 of the values');
SELECT bag_eq('SELECT name::text FROM keyless_badge', ARRAY[NULL, '(,y,z)'], 'and finds the row where there is no key');
SELECT is(count(*), 2::bigint, 'two attributes that go together are one entry for each column')
FROM schemaevo.kept WHERE table_name LIKE 's.%badge';

CREATE TYPE span AS (low int, middle int, high int);
CREATE TABLE gauge (id int PRIMARY KEY, span span);
INSERT INTO gauge VALUES (1, (1, 2, 3));
ALTER TYPE span DROP ATTRIBUTE middle;
SELECT kept_id('gauge', 'span') AS first_drop \gset
ALTER TYPE span DROP ATTRIBUTE high;
ALTER TYPE span ADD ATTRIBUTE middle int, ADD ATTRIBUTE high int;
SELECT as_admin(format('SELECT schemaevo.restore(%s)', :first_drop)) \gset
SELECT is((SELECT span::text FROM gauge), '(1,2,3)', 'an attribute from the middle comes back in its place');

CREATE TYPE lid AS (pairs pair[]);
ALTER TABLE box ADD lid lid;
UPDATE box SET lid = ROW(ARRAY[pair]);
ALTER TABLE box DROP lid;
ALTER TYPE pair DROP ATTRIBUTE a;
ALTER TYPE pair ADD ATTRIBUTE a int;
SELECT throws_like($$SELECT restore('box', 'pair')$$, '%the attributes (a, b), and their type now has (b, a)',
                   'values are not read into attributes that have changed places');
SELECT throws_like($$SELECT restore('box', 'lid')$$, '%(pairs(a, b)), and their type now has (pairs(b, a))',
                   'at any depth');

CALL start_afresh();
CALL drop_columns_by('archive');
CREATE TABLE item (id numeric(4, 1), code char(3), ratio real, note text, PRIMARY KEY (id, code, ratio));
INSERT INTO item VALUES (1.5, 'c', 0.1, 'n');
ALTER TABLE item DROP note;
ALTER TABLE item ALTER id TYPE numeric(8, 2), ALTER code TYPE text, ALTER ratio TYPE float8;
SELECT restores('item', 'note');
SELECT is((SELECT note FROM item), 'n', 'a key that has been widened still finds its row');

CREATE TABLE keyless (n int, a int, b int);
INSERT INTO keyless VALUES (1, NULL, 10), (1, 2, 20);
CALL remember();
ALTER TABLE keyless DROP a;
ALTER TABLE keyless DROP b;
SELECT throws_like($$SELECT restore('keyless', 'a')$$, '%: column b, which tells the rows apart, has been dropped');
SELECT restores('keyless', 'b');
SELECT restores('keyless', 'a');
SELECT is_as_remembered('rows without a key are not mixed up');

CREATE TABLE ledger (id int PRIMARY KEY, number int GENERATED ALWAYS AS IDENTITY, note text);
INSERT INTO ledger (id, note) VALUES (1, 'n');
REVOKE SELECT, UPDATE ON ledger FROM CURRENT_USER;
CALL remember();
ALTER TABLE ledger DROP note, ALTER number TYPE int USING number + 5;
SELECT restores('ledger', 'note');
SELECT doesnt_match(restore('ledger', 'number'), 'left off', 'an identity column takes its values back');
SELECT is_as_remembered('and so does a table that its owner may not update');

CREATE TYPE person AS (id int, fax text);
CREATE TABLE typed OF person;
ALTER TYPE person DROP ATTRIBUTE fax CASCADE;
SELECT throws_like($$SELECT restore('typed', 'fax')$$, '%: the table can only have the columns of its type');
ALTER TABLE typed NOT OF;
SELECT restores('typed', 'fax');

CALL start_afresh();
CALL drop_columns_by('archive');
CREATE TABLE item (id int PRIMARY KEY, price numeric, note text);
CREATE TABLE keyless (a numeric, b numeric);
INSERT INTO item VALUES (1, 1.6, 'one'), (2, 2.4, 'two');
INSERT INTO keyless VALUES (1.4, 1.6), (1.2, 2.4), (1.3, 5);
CALL remember();
ALTER TABLE item DROP note;
ALTER TABLE item ALTER id TYPE int USING id + 1, ALTER price TYPE int;
ALTER TABLE keyless ALTER a TYPE int, ALTER b TYPE int;
SELECT throws_like(format('SELECT restore(%L, %L)', 'item', col), '%: column id, which finds the rows, has been converted')
FROM unnest(ARRAY['note', 'price']) AS col;
SELECT doesnt_match(restore(name, col), 'left off', format('%s.%s is restored in its turn', name, col))
FROM (VALUES ('item', 'id'), ('item', 'note'), ('item', 'price'), ('keyless', 'b'), ('keyless', 'a')) AS k (name, col);
SELECT is_as_remembered('values go back to their own rows, though keys were converted');

CALL start_afresh();
CREATE TYPE mood AS ENUM ('calm', 'it''s bad');
CREATE DOMAIN code AS varchar(5) COLLATE "C" NOT NULL DEFAULT 'c' CHECK (VALUE <> '');
CREATE TYPE pair AS (code code, moods mood[]);
CREATE TYPE state AS ENUM ('open');
CREATE TABLE item (id int PRIMARY KEY, pair pair, mood mood DEFAULT 'calm');
CREATE TABLE event (code code, state state) PARTITION BY LIST (code);
CREATE TABLE event1 PARTITION OF event DEFAULT;
CREATE TABLE ticket (state state);
INSERT INTO item VALUES (1, ('a', '{calm}'));
INSERT INTO event DEFAULT VALUES;
CALL remember();
CALL drop_columns_by('archive');
ALTER TABLE item DROP pair, DROP mood;
DROP TABLE event;
CALL drop_columns_by('retire');
ALTER TABLE ticket DROP state;
DROP TYPE pair, mood, code, state;
DROP TABLE ticket;
SELECT restores(name, col)
FROM (VALUES ('item', 'pair'), ('item', 'mood'), ('ticket', NULL), ('ticket', 'state'), ('event', NULL)) AS k (name, col);
SELECT is_as_remembered('types that were dropped come back with their columns');
SELECT throws_ok($$SELECT ''::code$$, '23514', NULL, 'a domain with its constraints');
ALTER TABLE item ALTER mood DROP DEFAULT;
ALTER TABLE item DROP mood;
CREATE TEMP VIEW passing AS TABLE ticket;
DROP TABLE ticket CASCADE;
ALTER TYPE mood RENAME TO temper;
ALTER TYPE state RENAME TO stage;
SELECT restores('item', 'mood');
SELECT restores('ticket');
SELECT is(num_nonnulls(to_regtype('mood'), to_regtype('state')), 0, 'one that was only renamed is not made again');

-- A volatile conversion cannot be tried ahead of the server.
CALL start_afresh();
CREATE SEQUENCE counter START 10;
CREATE TABLE item (id int PRIMARY KEY, code int, rank int) PARTITION BY RANGE (id);
CREATE TABLE item1 PARTITION OF item FOR VALUES FROM (0) TO (3);
CREATE TABLE item2 PARTITION OF item DEFAULT;
INSERT INTO item VALUES (1, NULL, 1), (2, 7, 2), (3, 8, 3), (4, 9, 4);
ALTER TABLE item ALTER code TYPE int USING CASE id WHEN 2 THEN code ELSE nextval('counter') END,
                 ALTER rank TYPE int USING rank + 0 * random();
SELECT keeps('item', 'code', '[{"id": 1, "code": null}, {"id": 3, "code": 8}, {"id": 4, "code": 9}]',
             'a volatile conversion keeps just what it altered, NULLs included');
SELECT is(kept_id('item', 'rank'), NULL, 'and leaves no entry if that is nothing');
UPDATE item SET code = 0 WHERE id = 4;
SELECT matches(restore('item', 'code'), 'left off: 1 of the values');
SELECT results_eq('SELECT code FROM item ORDER BY id', 'VALUES (NULL), (7), (8), (0)',
                  'restoring them spares a later write');

CREATE TABLE keyless (a int, b text, c int);
INSERT INTO keyless VALUES (1, 'p', 0), (1, 'q', 0), (1, 'r', 0);
ALTER TABLE keyless ALTER a TYPE int USING ascii(b) - ascii('o') + 0 * random(), ALTER b TYPE text USING 'z',
                    ALTER c TYPE int USING ascii(b) % 2;
SELECT doesnt_match(restore('keyless', 'b'), 'left off');
SELECT results_eq('SELECT a, b FROM keyless ORDER BY a', $$VALUES (1, 'p'), (2, 'q'), (3, 'r')$$,
                  'equal values that were converted differently still find their rows');

CREATE TABLE ticket (id int PRIMARY KEY, title text);
INSERT INTO ticket VALUES (2, 'two'), (1, 'one');
ALTER TABLE ticket ALTER id TYPE bigint USING nextval('counter');
SELECT keeps('ticket', 'id', '[{"id": 1, "live id": 14}, {"id": 2, "live id": 13}]',
             'a converted key is kept with what it became');
SELECT doesnt_match(restore('ticket', 'id'), 'left off');
SELECT results_eq('SELECT id::int, title FROM ticket ORDER BY 1', $$VALUES (1, 'one'), (2, 'two')$$,
                  'and goes back to its own row');

ALTER TABLE ticket ALTER title TYPE text USING CASE WHEN random() >= 0 THEN current_setting('synchronize_seqscans') END;
SELECT results_eq('SELECT DISTINCT title FROM ticket', ARRAY['off'], 'the rewrite starts at the first row');

CREATE TABLE step (id int PRIMARY KEY, title text);
INSERT INTO step VALUES (2, 'two'), (3, 'three');
ALTER TABLE step ALTER id TYPE int USING id - 1;
SELECT doesnt_match(restore('step', 'id'), 'left off');
SELECT results_eq('TABLE step ORDER BY id', $$VALUES (2, 'two'), (3, 'three')$$, 'keys that overlap go back under their index');

CALL start_afresh();
CREATE TABLE event (id int, day int, note text DEFAULT 'none') PARTITION BY RANGE (day);
CREATE TABLE event1 PARTITION OF event DEFAULT PARTITION BY RANGE (id);
CREATE TABLE event11 PARTITION OF event1 DEFAULT;
CREATE INDEX ON event (note);
CALL remember();
ALTER TABLE event DROP note;
DROP TABLE event;
SELECT restores('event');
SELECT restores('event', 'note');
SELECT is_as_remembered('a partition in the middle gets its part of a column back');

CALL start_afresh();
CALL drop_columns_by('archive');
CREATE TYPE state AS ENUM ('new', 'done');
CREATE DOMAIN stage AS state;
CREATE TABLE ticket (kind state PRIMARY KEY, state state, stage stage, past state[], title text);
INSERT INTO ticket VALUES ('new', 'new', 'done', '[0:1]={done,new}', 'new'), ('done', NULL, NULL, NULL, 'done');
ALTER TABLE ticket DROP state, DROP stage, DROP past, DROP title;
ALTER TYPE state RENAME VALUE 'new' TO 'just in';
ALTER TYPE state RENAME VALUE 'done' TO 'new';
SELECT restores('ticket', col) FROM unnest('{state,stage,past,title}'::text[]) AS col;
SELECT bag_eq($$SELECT jsonb_strip_nulls(rows_of('ticket'))$$, ARRAY[
    '{"kind": "just in", "state": "just in", "stage": "new", "past": ["new", "just in"], "title": "new"}',
    '{"kind": "new", "title": "done"}']::jsonb[], 'values and keys in the vault follow the renaming of a label');

CREATE TYPE size AS ENUM ('small', 'large');
CREATE TABLE shirt (id int PRIMARY KEY, size size);
INSERT INTO shirt VALUES (1, 'small');
ALTER TABLE shirt DROP size;
ALTER TYPE size RENAME VALUE 'small' TO 'little';
DROP TYPE size;
CREATE TYPE size AS ENUM ('little', 'much');
ALTER TYPE size RENAME VALUE 'little' TO 'some';
SELECT keeps('shirt', 'size', '[{"id": 1, "size": "little"}]', 'but not that of another type with its name');
DROP TYPE size;
SELECT restores('shirt', 'size');
SELECT is(enum_range(NULL::size)::text, '{little,large}', 'the type is made again with the new label');

-- Kept values follow their enum's labels after its schema has been renamed.
CALL start_afresh();
CALL drop_columns_by('archive');
CREATE TYPE way AS ENUM ('up', 'down');
CREATE TABLE lift (id int PRIMARY KEY, going way);
INSERT INTO lift VALUES (1, 'up');
ALTER TABLE lift DROP going;
ALTER SCHEMA s RENAME TO s2;
ALTER TYPE s2.way RENAME VALUE 'up' TO 'spare';
ALTER TYPE s2.way RENAME VALUE 'down' TO 'up';
ALTER TYPE s2.way RENAME VALUE 'spare' TO 'down';
CALL use_schema('s2');
SELECT restores('lift', 'going');
SELECT results_eq('SELECT going FROM lift', $$VALUES ('down'::way)$$, 'a value follows a label in a renamed schema');
CALL use_schema('s');

-- A column finds its type in a renamed schema that is not its table's.
CALL start_afresh();
CREATE SCHEMA "Old types";
CREATE TYPE "Old types".way AS ENUM ('up', 'down');
CREATE DOMAIN "Old types".storey AS int CHECK (VALUE > 0);
CREATE TABLE lift (id int PRIMARY KEY, going "Old types".way DEFAULT 'down', trips "Old types".way[],
                   storey "Old types".storey);
INSERT INTO lift VALUES (1, 'up', '{up, down}', 3);
ALTER TABLE lift DROP storey;
CALL drop_columns_by('archive');
ALTER TABLE lift DROP going, DROP trips;
ALTER SCHEMA "Old types" RENAME TO s2;
SELECT restores('lift', 'going');
SELECT restores('lift', 'trips');
SELECT restores('lift', 'storey');
INSERT INTO lift (id) VALUES (2);
SELECT results_eq('SELECT going, trips, storey FROM lift ORDER BY id',
                  $$VALUES ('up'::s2.way, '{up, down}'::s2.way[], 3::s2.storey), ('down', NULL, NULL::s2.storey)$$,
                  'columns have their types and defaults from a renamed schema');
SELECT hasnt_schema('Old types');

-- An archived table follows its schema's rename.
CALL start_afresh();
CREATE TABLE stair (id serial PRIMARY KEY);
INSERT INTO stair DEFAULT VALUES;
DROP TABLE stair;
ALTER SCHEMA s RENAME TO s2;
SELECT is(admin('restore(id) FROM schemaevo.kept'), 'restored table s2.stair', 'it needs no help for that');
INSERT INTO s2.stair DEFAULT VALUES;
SELECT results_eq('TABLE s2.stair ORDER BY id', 'VALUES (1), (2)', 'and the table is then in the renamed schema');

-- Types whose input depends on the catalog or the locale are read as text.
CALL start_afresh();
CALL drop_columns_by('archive');
CREATE TABLE gone ();
CREATE TABLE odd (id int PRIMARY KEY, one regclass, many regclass[], spot pg_lsn, counts int[]);
INSERT INTO odd VALUES (1, 'gone', '{gone}', '1/2', '{3}');
ALTER TABLE odd DROP one, DROP many, DROP spot, DROP counts;
DROP TABLE gone;
SELECT keeps('odd', name, jsonb_build_array(jsonb_build_object('id', 1, name, value::jsonb)), name || ' can be read')
FROM (VALUES ('one', '"s.gone"'), ('many', '["s.gone"]'), ('spot', '"1/2"'), ('counts', '[3]')) AS cases (name, value);

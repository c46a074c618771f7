-- Values come back from the vault exactly, to their own rows.
BEGIN;
\ir ../../support/helpers.sql
SELECT no_plan();
CALL create_roles();
SELECT schemaevo.open_window('gate_owner', '1 hour', 'this suite is not about deciding') \gset
CALL drop_columns_by('archive');
CALL become('gate_owner', 'exact');

-- restore() with further arguments, as SQL.
CREATE FUNCTION restore_with(name text, col text, arguments text) RETURNS text LANGUAGE sql
    RETURN admin('restore(%s, %s)', kept_id(name, col)::text, arguments);

CREATE FUNCTION restores_all(name text, col text) RETURNS text LANGUAGE sql
    RETURN doesnt_match(restore(name, col), 'left off', format('%s.%s is restored whole', name, col));

-- Makes a table t with these values in column v, and a copy of it.
CREATE PROCEDURE start_with(type text, VARIADIC expressions text[]) LANGUAGE plpgsql AS $$
BEGIN
    DROP TABLE IF EXISTS t, copy CASCADE;
    EXECUTE format('CREATE TABLE t (id int PRIMARY KEY, v %s)', type);
    FOR i IN 1 .. cardinality(expressions) LOOP
        EXECUTE format('INSERT INTO t VALUES (%s, %s)', i, expressions[i]);
    END LOOP;
    CREATE TABLE copy AS TABLE t;
END
$$;

CREATE FUNCTION differing() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT count(*) FROM copy LEFT JOIN t USING (id) WHERE (ROW(t.v)::record *= ROW(copy.v)::record) IS NOT TRUE);
END
$$;

CREATE FUNCTION comes_back(type text, change text, VARIADIC expressions text[]) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    said text;
BEGIN
    CALL start_with(type, VARIADIC expressions);
    SET LOCAL TimeZone = 'Europe/Berlin';
    EXECUTE 'ALTER TABLE t ' || change;
    SET LOCAL TimeZone = 'Asia/Tokyo';
    said := restore('t', 'v');
    RETURN is((differing(), strpos(said, 'left off'), kept_id('t', 'v'))::text, '(0,0,)', type || ': ' || change);
END
$$;

CREATE FUNCTION values_of_t() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT string_agg(coalesce(v::text, 'null'), ' ' ORDER BY id) FROM t);
END
$$;

---- Rows that the application has not changed

SELECT comes_back('numeric', 'ALTER v TYPE real', '123456.7', '0.123456789012', 'NULL');
SELECT comes_back('numeric', 'ALTER v TYPE int', '5.00', '5');
SELECT comes_back('numeric(6, 2)', 'ALTER v TYPE int', '5', '5.5');
SELECT comes_back('int', 'ALTER v TYPE numeric(3, 1) USING least(v, 9)', '5', '100');
SELECT comes_back('float8', 'ALTER v TYPE real', '0.1', '0.1::real', '0.5');
SELECT comes_back('text', 'ALTER v TYPE inet USING v::inet', $$'10.0.0.1'$$, $$'010.0.0.2'$$);
SELECT comes_back('text', 'ALTER v TYPE char(3)', $$'a  '$$, $$'a'$$);
SELECT comes_back('bigint', 'ALTER v TYPE timestamptz USING to_timestamp(v)', '1700000000', 'NULL');
SELECT comes_back('timestamp', $$ALTER v TYPE timestamptz USING v AT TIME ZONE 'UTC'$$, $$'2024-06-01 12:00'$$);
SELECT comes_back('timestamp', 'ALTER v TYPE timestamptz', $$'2024-03-31 02:30'$$, $$'2024-10-27 02:30'$$);
SELECT comes_back('int NOT NULL UNIQUE', 'ALTER v TYPE uuid USING gen_random_uuid()', '1', '2');
SELECT comes_back('int', 'ALTER v TYPE text USING coalesce(v, 0) * id', '7', '7', 'NULL');
SELECT comes_back('xml', 'ALTER v TYPE text USING left(v::text, 30)', $$'<?xml version="1.0"?><a/>'$$, $$xml(repeat('x', 31))$$);
SELECT comes_back('tsquery', 'ALTER v TYPE text', $$'a | (b | c)'$$);
SELECT comes_back('float8[]', 'DROP v', $$ARRAY[-('NaN'::float8), '-0']$$);
SELECT comes_back('interval', 'DROP v', $$interval '-9223372036854775807 microseconds' - '1 microsecond'$$);
SELECT comes_back('xml[]', 'DROP v', $$ARRAY['<?xml version="1.0"?><a/>'::xml]$$);
SELECT comes_back('regproc[]', 'DROP v', $$ARRAY['abs(int)'::regprocedure::oid, 0, 4000000000]$$);
SELECT comes_back('json', 'DROP v', $$'{"a": "\ud83d",  "a": "\u0000"}'$$);
SELECT comes_back('text', 'DROP v', $$'0'$$, $$'-0'$$, $$'007'$$, $$'-'$$, $$''$$, $$'-999999999999999999'$$,
                  $$'999999999999999999'$$, $$'9999999999999999999'$$, $$repeat('long', 100000)$$, $$'last'$$);
SELECT comes_back('text', 'DROP v', $$md5('')$$, $$upper(md5(''))$$, $$md5('') || 'g0'$$, $$md5('') || '0'$$,
                  $$'\x' || md5('')$$, $$'\x\x' || md5('')$$, $$repeat('0', 20)$$);
CREATE TYPE hook AS (name text, handler regproc, filter tsquery, body xml);
SELECT comes_back('hook', 'DROP v',
                  $$('é', 'abs(int)'::regprocedure::oid, 'a & (b & c)', '<?xml version="1.0"?><a/>')::hook$$);

CREATE DOMAIN operator AS regoper;
SELECT comes_back('operator[]', 'DROP v', $$ARRAY['+(int, int)'::regoperator::oid::operator]$$);

CREATE DOMAIN ratio AS float8;
CALL start_with('ratio[]', $$'{NaN}'$$);
ALTER TABLE t DROP v;
DROP TABLE copy;
ALTER DOMAIN ratio ADD CHECK (VALUE <> 'NaN');
SELECT matches(restore('t', 'v'), 'left off: type .* violates check', 'stored bytes do not get past a new constraint');

CREATE TABLE renamed ();
CALL start_with('regclass', $$'renamed'$$);
ALTER TABLE t DROP v;
ALTER TABLE renamed RENAME TO other;
SELECT restores_all('t', 'v');
SELECT is(values_of_t(), 'other', 'a regclass follows its table');

CALL start_with('numeric', '123456.7', '0.123456789012');
ALTER TABLE t ALTER v TYPE real;
ALTER TABLE t ALTER v TYPE float8;
SELECT restores_all('t', 'v');
SELECT is(differing(), 0::bigint, 'a widening in between alters nothing');

CALL start_with('numeric', '1.5', '200.5');
ALTER TABLE t ALTER v TYPE int;
SELECT kept_id('t', 'v') AS first \gset
ALTER TABLE t ALTER v TYPE int USING least(v, 100);
SELECT throws_like(format($$SELECT admin('restore(%s)')$$, :first), '%: the column has been converted again');
SELECT restores_all('t', 'v') FROM generate_series(1, 2);
SELECT is(differing(), 0::bigint, 'two conversions are undone in turn');

CREATE TABLE twins (v numeric);
INSERT INTO twins VALUES (1), (1.25), (1), (1.4);
ALTER TABLE twins ALTER v TYPE int;
ALTER TABLE twins ADD id serial;
SELECT restores_all('twins', 'v');
SELECT results_eq('SELECT v FROM twins ORDER BY id', ARRAY[1, 1.25, 1, 1.4], 'rows without a key are known by their places');

CREATE TABLE scaled (id numeric(4, 2) PRIMARY KEY, v text);
INSERT INTO scaled VALUES (5, 'five');
ALTER TABLE scaled DROP v;
ALTER TABLE scaled ALTER id TYPE int;
SELECT restores_all('scaled', 'v');

CREATE TABLE parent (id int PRIMARY KEY, v text);
CREATE TABLE child () INHERITS (parent);
INSERT INTO parent VALUES (1, 'above');
INSERT INTO child VALUES (1, 'below');
ALTER TABLE parent DROP v;
ALTER TABLE child RENAME TO heir;
SELECT restores_all('parent', 'v');
SELECT is((SELECT v FROM heir), 'below', 'a child is found under its new name');

CREATE TABLE shifted (id int PRIMARY KEY, v text);
INSERT INTO shifted VALUES (1, 'one'), (2, 'two');
ALTER TABLE shifted ALTER id TYPE int USING id - 1;
ALTER TABLE shifted DROP v;
SELECT throws_like($$SELECT restore('shifted', 'id')$$, '%: the converted values find the rows for column v%');
SELECT restores_all('shifted', col) FROM unnest('{v, id}'::text[]) AS col;
SELECT results_eq('TABLE shifted ORDER BY id', $$VALUES (1, 'one'), (2, 'two')$$, 'a key goes back after what it finds');

CREATE TABLE moved (id int PRIMARY KEY, price numeric, note text);
INSERT INTO moved VALUES (1, 1.25, 'n');
ALTER TABLE moved ALTER price TYPE int, DROP note;
ALTER TABLE moved RENAME id TO code;
ALTER TABLE moved RENAME price TO cost;
ALTER TABLE moved DROP cost;
ALTER TABLE moved DROP code;
SELECT restores_all('moved', col) FROM unnest('{code, cost, price, note}'::text[]) AS col;
SELECT results_eq('SELECT cost, note FROM moved', $$VALUES (1.25, 'n')$$,
                  'entries find their columns again after those were renamed, archived and restored');

CREATE DOMAIN price AS numeric(8, 4);
CALL start_with('price', '1.2345');
DROP TABLE copy;
ALTER TABLE t ALTER v TYPE numeric(8, 2);
ALTER DOMAIN price RENAME TO fine_price;
CREATE DOMAIN price AS numeric(8, 2);
SELECT throws_like($$SELECT restore('t', 'v')$$, '%: the type now called %.price would alter a kept value');
DROP DOMAIN price;
ALTER DOMAIN fine_price RENAME TO price;
SELECT restores_all('t', 'v');
SELECT is(values_of_t(), '1.2345', 'a type that has taken the name of the old one rounds nothing');

CREATE TABLE paper (body xml, note text);
INSERT INTO paper VALUES ('<?xml version="1.0"?><a/>', 'long');
ALTER TABLE paper ALTER body TYPE xml USING xml '<b/>', ALTER note TYPE varchar(2) USING left(note, 2);
SELECT restores_all('paper', col) FROM unnest('{note, body}'::text[]) AS col;
SELECT results_eq('SELECT body::text, note FROM paper', $$VALUES ('<?xml version="1.0"?><a/>', 'long')$$,
                  'a converted value is known in a key, where its text is shorter');

---- Rows written since

CALL start_with('bigint', '1700000000');
ALTER TABLE t ALTER v TYPE timestamptz USING to_timestamp(v);
INSERT INTO t VALUES (2, to_timestamp(1800000000)), (3, NULL);
SELECT throws_like($$SELECT restore('t', 'v')$$, '%: 1 row written since the conversion has no way back to type bigint%');
SELECT throws_ok($$SELECT restore_with('t', 'v', 'using_expression => ''1 FROM t''')$$, '42601');
SELECT throws_like($$SELECT restore_with('t', 'v', 'using_expression => ''v''')$$, '%cannot be cast automatically%');
SELECT lives_ok($$SELECT restore_with('t', 'v', 'using_expression => ''extract(epoch FROM v)''')$$);
SELECT is(values_of_t(), '1700000000 1800000000 null', 'an expression gives them a way back');
SELECT is(kept_id('t', 'v'), NULL, 'and nothing stays kept if it loses nothing');

ALTER TABLE t ALTER v TYPE timestamptz USING to_timestamp(v);
UPDATE t SET v = to_timestamp(0.25) WHERE id = 3;
SELECT restore_with('t', 'v', 'using_expression => ''extract(epoch FROM v) + id''') \gset
SELECT is(values_of_t(), '1700000000 1800000000 3', 'it applies to no other row');
SELECT restores_all('t', 'v');
SELECT is((SELECT v FROM t WHERE id = 3), to_timestamp(0.25), 'what it alters is kept in turn');

CALL start_with('numeric(6, 2)', '1.25', '0');
ALTER TABLE t ALTER v TYPE int USING v * 100;
INSERT INTO t VALUES (3, 700);
SELECT throws_like($$SELECT restore('t', 'v')$$, '%no way back%', 'a cast does not undo an expression');
SELECT restore_with('t', 'v', 'using_expression => ''v / 100.0''') \gset
SELECT is(values_of_t(), '1.25 0.00 7.00');

CREATE DOMAIN cents AS int;
CALL start_with('numeric(6, 2)', '1.25', '0');
ALTER TABLE t ALTER v TYPE cents USING (v * 100)::cents;
ALTER DOMAIN cents RENAME TO pence;
INSERT INTO t VALUES (3, 700);
SELECT throws_like($$SELECT restore('t', 'v')$$, '%: 1 row written since%', 'nor once the new type has another name');
CALL start_with('numeric(6, 2)', '1.25');
ALTER TABLE t ALTER v TYPE int USING v::pence * 100;
ALTER DOMAIN pence RENAME TO cents;
INSERT INTO t VALUES (3, 700);
SELECT throws_like($$SELECT restore('t', 'v')$$, '%: 1 row written since%', 'or one that it names on the way');

CALL start_with('int', '5', '0');
ALTER TABLE t ALTER v TYPE int USING v * 100;
INSERT INTO t VALUES (3, 700);
SAVEPOINT converted;
SELECT restore('t', 'v') \gset
SELECT values_of_t() AS plain \gset
ROLLBACK TO converted;
SELECT is(:'plain'::text, '5 0 700', 'where the type stays, so do those rows');
SELECT restore_with('t', 'v', 'using_expression => ''v / 100''') \gset
SELECT is(values_of_t(), '5 0 7', 'unless there is an expression');

CALL start_with('varchar(4)', $$'0012'$$);
ALTER TABLE t ALTER v TYPE int USING v::int;
INSERT INTO t VALUES (2, 123456);
SELECT throws_like($$SELECT restore('t', 'v')$$, '%no way back%', 'a cast back cuts nothing short');

CALL start_with('numeric', '0.123456789012');
ALTER TABLE t ALTER v TYPE real;
INSERT INTO t VALUES (2, 123456.7);
SELECT restores_all('t', 'v');
SELECT is(values_of_t(), '0.123456789012 123456.7', 'nor does it round');

CALL start_with('text', $$'a  '$$, $$'b'$$);
ALTER TABLE t ALTER v TYPE char(3);
INSERT INTO t VALUES (3, 'c');
SELECT restores_all('t', 'v');
SELECT is(values_of_t(), 'a   b c', 'or pad');

CALL start_with('timestamp', $$'2024-06-01 12:00'$$);
SET LOCAL TimeZone = 'Europe/Berlin';
ALTER TABLE t ALTER v TYPE timestamptz;
INSERT INTO t VALUES (2, '2024-06-02 12:00');
SET LOCAL TimeZone = 'Asia/Tokyo';
SELECT restores_all('t', 'v');
SELECT is(values_of_t(), '2024-06-01 12:00:00 2024-06-02 12:00:00', 'it is made in the time zone of the conversion');

CALL start_with('bigint', '1');
ALTER TABLE t ALTER v TYPE timestamptz USING to_timestamp(v);
INSERT INTO t VALUES (2, now());
SELECT kept_id('t', 'v') AS entry, admin('grant_admin(''gate_other'')') \gset
SET LOCAL ROLE gate_other;
SELECT throws_like(format($$SELECT schemaevo.restore(%s, using_expression => 'id')$$, :entry),
                   '%permission denied to read other columns%');
SELECT schemaevo.restore(:entry, using_expression => $$(current_user = 'gate_other')::int * 9$$) \gset
SELECT throws_ok($$SELECT schemaevo.restored_value(1, 1, '(0,1)')$$, '55000');
SET LOCAL ROLE gate_owner;
SELECT is(values_of_t(), '1 9', 'the expression has the rights of the admin who wrote it');

---- Keys that are used again

CALL start_with('text', $$'ann'$$, $$'bob'$$, $$'cy'$$);
ALTER TABLE t DROP v;
DELETE FROM t WHERE id = 1;
INSERT INTO t VALUES (1);
UPDATE t SET id = id WHERE id = 2;
SELECT matches(restore('t', 'v'), 'left off: 1 of the values \(rows inserted later have their keys');
SELECT is(values_of_t(), 'null bob cy', 'a new row does not get the value of the one that had its key');
UPDATE t SET id = id;
SELECT matches(restore('t', 'v'), 'rows inserted later', 'which is remembered');
SELECT restore_with('t', 'v', 'trust_keys => true') \gset
SELECT is(values_of_t(), 'ann bob cy', 'unless the admin says that it is the same row');

ALTER TABLE t DROP v;
ALTER TABLE t ADD r float8 DEFAULT random();
DELETE FROM t WHERE id = 2;
INSERT INTO t VALUES (2);
SELECT restore('t', 'v') \gset
SELECT is(values_of_t(), 'ann null cy', 'a rewrite makes no row new');

CREATE TABLE parts (id int PRIMARY KEY, v text) PARTITION BY LIST (id);
CREATE TABLE part1 PARTITION OF parts FOR VALUES IN (1);
CREATE TABLE part2 PARTITION OF parts FOR VALUES IN (2);
INSERT INTO parts VALUES (1, 'ann'), (2, 'bob');
ALTER TABLE parts DROP v;
ALTER TABLE parts DETACH PARTITION part1;
CREATE TABLE part1_again PARTITION OF parts FOR VALUES IN (1);
INSERT INTO parts VALUES (1);
UPDATE parts SET id = id;
SELECT matches(restore('parts', 'v'), 'left off: 1 of the values \(rows inserted later have their keys');
SELECT results_eq('SELECT v FROM parts ORDER BY id', $$VALUES (NULL), ('bob')$$,
                  'every row of a later partition is new');

CALL start_with('text', $$'ann'$$, $$'bob'$$);
ALTER TABLE t DROP v;
DELETE FROM t WHERE id = 1;
INSERT INTO t VALUES (1);
ALTER TABLE t ALTER id TYPE bigint;
SELECT restore('t', 'v') \gset
SELECT is(values_of_t(), 'null bob', 'and no new row old');

CALL start_with('numeric', '1.25');
ALTER TABLE t ALTER v TYPE int;
TRUNCATE t;
INSERT INTO t VALUES (1, 1);
SELECT restore('t', 'v') \gset
SELECT is(values_of_t(), '1', 'a row is new after TRUNCATE, though it has the converted value');

CREATE TABLE account (id int PRIMARY KEY, secret text, cost numeric, note text);
CREATE TABLE keyless (LIKE account);
CREATE FUNCTION after_reuse(tab text) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format($sql$INSERT INTO %1$I VALUES (1, 'ann', 1, 'n'), (2, 'bob', 2, 'n');
                        ALTER TABLE %1$I DROP secret;
                        DELETE FROM %1$I WHERE id = 1;
                        INSERT INTO %1$I VALUES (1, 1, 'n');
                        ALTER TABLE %1$I DROP note$sql$, tab);
    PERFORM restore(tab, col) FROM unnest('{note, secret}'::text[]) AS col;
    RETURN (SELECT jsonb_agg(r -> 'secret' ORDER BY r -> 'id') FROM rows_of(tab::regclass) AS r);
END
$$;
SELECT is(after_reuse(tab), '[null, "bob"]', tab || ': one restore does not hide a new row from the next')
FROM unnest('{account, keyless}'::text[]) AS tab;

---- Constraints

CALL start_with('text', $$'a'$$);
ALTER TABLE t ADD CHECK (id > 1) NOT VALID;
ALTER TABLE t DROP v;
SELECT restores_all('t', 'v');
SELECT is(values_of_t(), 'a', 'a row gets its value though it breaks a NOT VALID check on another column');
ALTER TABLE t ALTER v TYPE text USING upper(v);
ALTER TABLE t ADD CONSTRAINT shouts CHECK (v = upper(v)) NOT VALID;
SELECT throws_like($$SELECT restore('t', 'v')$$, '%violates check constraint "shouts"', 'but no value breaks one');

CALL start_with('text', $$'a'$$);
ALTER TABLE t DROP v, ADD n int DEFAULT 1, ADD CONSTRAINT small CHECK (n < 2) NOT VALID;
CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.n := NEW.n + 1; RETURN NEW; END';
CREATE TRIGGER bump BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION bump();
ALTER TABLE t ENABLE ALWAYS TRIGGER bump;
SELECT throws_like($$SELECT restore('t', 'v')$$, '%violates check constraint "small"', 'nor does a trigger');
ALTER TABLE t ENABLE TRIGGER bump;
SELECT restores_all('t', 'v');

CALL start_with('text', $$'05'$$);
ALTER TABLE t ALTER v TYPE int USING v::int, ADD CHECK (v > 0);
SELECT throws_like($$SELECT restore('t', 'v')$$, 'cannot restore %: operator does not exist: text > integer');

CALL start_with('text UNIQUE', $$'a'$$);
ALTER TABLE t ALTER v TYPE text USING upper(v);
CREATE TABLE entry (v text REFERENCES t (v) ON UPDATE CASCADE);
INSERT INTO entry VALUES ('A');
SELECT throws_like($$SELECT restore('t', 'v')$$, '%foreign key%', 'a restore leaves no orphan');
DROP TABLE entry;

CALL start_with('numeric UNIQUE', '1', '2');
ALTER TABLE t ALTER v TYPE int USING v + 1;
CREATE TABLE entry (v int REFERENCES t (v));
INSERT INTO entry VALUES (2);
SELECT throws_like($$SELECT restore('t', 'v')$$, '%could come to refer to other rows%', 'and gives no row another parent');

---- More rows than one UPDATE takes, and than fit in memory

CREATE TABLE long AS SELECT n AS id, -n AS v FROM generate_series(1, 50002) AS n;
ALTER TABLE long DROP v;
SET LOCAL work_mem = '64kB';
SELECT restores_all('long', 'v');
RESET work_mem;
SELECT is(count(*), 50002::bigint, 'each batch goes on where the last one ended') FROM long WHERE v = -id;

---- Chunks

CREATE TABLE many AS SELECT n AS id, md5(n::text) AS v FROM generate_series(1, 12000) AS n;
ALTER TABLE many ADD PRIMARY KEY (id);
ALTER TABLE many DROP v;
SELECT kept_id('many', 'v') AS entry \gset
RESET ROLE;
SELECT cmp_ok(bytes, '<', (SELECT sum(length(n || md5(n::text))) FROM generate_series(1, 12000) AS n),
              'values take less room than their text')
FROM schemaevo.kept WHERE id = :entry;
SELECT is(schemaevo._delete_values(:entry, 'SELECT unnest(ARRAY[1, 1, 11999, 12000, 20000]::bigint[])'), 3::bigint);
SELECT is(schemaevo._delete_values(:entry, 'SELECT unnest(ARRAY[1, 6000]::bigint[])'), 1::bigint);
SELECT results_eq(format('SELECT ordinal, row_key[1], old_value FROM schemaevo._values_of(%s, 1, 11000)', :entry),
                  'SELECT n::bigint, n::text, md5(n::text) FROM generate_series(2, 11000) AS n WHERE n <> 6000',
                  'the others keep their ordinals');
DELETE FROM many WHERE id % 1000 = 2;
SELECT matches(restore('many', 'v'), 'left off: 12 of the values');
SELECT is(count(*), 11984::bigint) FROM many WHERE v = md5(id::text);
UPDATE schemaevo._kept_value SET chunk = substr(chunk, 1, 40) WHERE kept_id = :entry;
SELECT throws_ok(format('SELECT schemaevo.kept_rows(%s)', :entry), 'XX001', 'a chunk of kept values is corrupt');

SET LOCAL ROLE gate_owner;
CALL start_with('text', $$'first'$$, $$repeat('long', 4200000)$$, $$'last'$$);
ALTER TABLE t DROP v;
RESET ROLE;
SELECT cmp_ok(max(length(chunk)), '<', 100, 'a large value stays text, which a dump does not double')
FROM schemaevo._kept_value WHERE kept_id = kept_id('t', 'v');
DELETE FROM t WHERE id = 2;
INSERT INTO t VALUES (2);
SELECT matches(restore('t', 'v'), 'left off: 1 of the values');
UPDATE t SET id = id;
SELECT matches(restore('t', 'v'), 'rows inserted later', 'with all else that is known of it');
SELECT restore_with('t', 'v', 'trust_keys => true') \gset
SELECT is(differing(), 0::bigint);

SELECT * FROM finish();
ROLLBACK;

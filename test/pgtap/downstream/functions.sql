-- What each kind of change asks of a function's body.
BEGIN;
SELECT no_plan();

CREATE SCHEMA shop;
SET LOCAL search_path = shop, public;
SELECT schemaevo.set_policy('rename_column', 'allow', 'shop.*');

CREATE TABLE item (id int PRIMARY KEY, sku text, qty int);
CREATE TABLE stock (sku text, qty int, note text);
CREATE TABLE audit (LIKE item);
CREATE FUNCTION items() RETURNS SETOF item LANGUAGE plpgsql AS 'BEGIN RETURN; END';

-- The patched lines of f(), or why it needs a person. All of it is then undone.
CREATE FUNCTION outcome(change text, heading text, body text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE FUNCTION f%s LANGUAGE %s AS %L', heading,
                   CASE WHEN body ~ '^(BEGIN|DECLARE)' THEN 'plpgsql' ELSE 'sql' END, body);
    IF heading LIKE '%trigger' THEN
        CREATE TRIGGER t AFTER INSERT ON item FOR EACH ROW EXECUTE FUNCTION f();
    END IF;
    EXECUTE 'ALTER TABLE item ' || change;
    RAISE SQLSTATE 'UNDO0' USING MESSAGE = coalesce((
        SELECT CASE WHEN needs_person THEN regexp_replace(reason, '^needs a person for .*?: ', 'person: ')
                    WHEN status = 'proposed' THEN substring(diff, E'\\+AS \\$function\\$(.*)\\$function')
                    ELSE output END
        FROM schemaevo.propose_patches((SELECT max(id) FROM schemaevo.changes)) WHERE target ^@ 'shop.f('),
        'unaffected');
EXCEPTION WHEN SQLSTATE 'UNDO0' THEN
    RETURN SQLERRM;
END
$$;

SELECT alike(outcome('ADD note text', heading, body), expected, 'add: ' || body) FROM (VALUES
    ('(note text) RETURNS void', 'UPDATE item SET sku = note', 'person: a name in it has come to mean the new column'),
    ('() RETURNS bigint', 'SELECT count(*) FROM stock WHERE EXISTS (SELECT FROM item WHERE sku = note)',
     'person: a name in it has come to mean the new column'),
    ('() RETURNS bigint', 'SELECT count(*) FROM stock NATURAL JOIN item', 'person: a name in it %'),
    ('(note text) RETURNS void', 'BEGIN UPDATE item SET sku = note; END', 'person: %"note" is ambiguous%'),
    ('() RETURNS void', 'INSERT INTO audit SELECT * FROM item', 'person: %more expressions than target columns%'),
    ('() RETURNS trigger', 'BEGIN INSERT INTO audit SELECT NEW.*; RETURN NULL; END', 'person: %more expressions%'),
    ('() RETURNS SETOF item', 'SELECT id, sku, qty FROM item', 'person: %the columns that it must return'),
    ('() RETURNS SETOF item', 'TABLE audit', 'person: %the columns that it must return'),
    ('() RETURNS SETOF audit', 'BEGIN RETURN QUERY TABLE item; END', 'person: %the columns that it must return'),
    ('() RETURNS SETOF item', 'SELECT * FROM item', 'unaffected'),
    ('() RETURNS SETOF item', 'SELECT i FROM item AS i', 'unaffected'),
    ('(note text) RETURNS void', 'UPDATE item SET sku = f.note', 'unaffected'),
    ('() RETURNS void', 'BEGIN PERFORM note FROM item; END', 'unaffected')
) AS cases (heading, body, expected);

SELECT alike(outcome('DROP qty', heading, body), expected, 'drop: ' || body) FROM (VALUES
    ('() RETURNS void',
     'DECLARE r record; BEGIN FOR r IN SELECT sku, qty FROM item LOOP UPDATE stock SET qty = r.qty; END LOOP; END',
     'person: it does more %'),
    ('() RETURNS void', 'DECLARE r record; BEGIN SELECT id, qty INTO r FROM item; ASSERT r.qty > 0; END',
     'person: it does more %'),
    ('() RETURNS int', 'DECLARE c CURSOR FOR SELECT id, qty FROM item; a int; b int;'
                       ' BEGIN OPEN c; FETCH c INTO a, b; RETURN b; END', 'person: it does more %'),
    ('() RETURNS void', 'UPDATE stock SET qty = n FROM (SELECT qty AS n FROM item) AS s', 'person: it does more %'),
    ('() RETURNS SETOF int', 'SELECT id FROM (SELECT id, qty AS n FROM item) AS s WHERE n > 0',
     'person: it does more %'),
    ('() RETURNS bigint', 'SELECT sum(n) FROM (SELECT qty AS n FROM item) AS s', 'person: it does more %'),
    ('() RETURNS void', 'INSERT INTO item VALUES (1, NULL, 1)', 'person: its INSERT has no column list%'),
    ('() RETURNS SETOF int', 'SELECT n FROM (SELECT qty AS n FROM item) AS s',
     'SELECT n FROM (SELECT NULL::integer AS n FROM item) AS s'),
    ('() RETURNS SETOF int', 'BEGIN RETURN QUERY SELECT qty FROM item; END',
     'BEGIN RETURN QUERY SELECT NULL::integer AS qty FROM item; END')
) AS cases (heading, body, expected);

SELECT alike(outcome('RENAME qty TO amount', heading, body), expected, 'rename: ' || body) FROM (VALUES
    ('() RETURNS void', 'DECLARE r item; BEGIN SELECT 1 INTO r.qty; END', '%SELECT 1 INTO r.amount; END'),
    ('() RETURNS int', 'DECLARE r record; BEGIN SELECT note INTO r FROM stock; IF NOT FOUND THEN RETURN 0; END IF;'
                       ' SELECT * INTO r FROM item; RETURN r.qty; END', '%RETURN r.amount; END'),
    ('() RETURNS bigint', 'SELECT sum(qty) FROM items()', 'SELECT sum(amount) FROM items()'),
    ('(b bool) RETURNS int', 'DECLARE r record; BEGIN IF b THEN SELECT * INTO r FROM stock;'
                             ' ELSE SELECT * INTO r FROM item; END IF; RETURN r.qty; END', 'person: %'),
    ('(b bool) RETURNS int', 'DECLARE r record; BEGIN IF b THEN SELECT * INTO r FROM item;'
                             ' ELSE SELECT * INTO r FROM stock; END IF; RETURN r.qty; END', 'person: %'),
    ('() RETURNS int', 'DECLARE r record; BEGIN SELECT * INTO r FROM stock; ASSERT r.qty > 0;'
                       ' SELECT * INTO r FROM item; RETURN r.qty; END', '%ASSERT r.qty > 0;%RETURN r.amount; END')
) AS cases (heading, body, expected);

SELECT alike(outcome('ALTER qty TYPE bigint', heading, body), expected, 'widen: ' || heading || ' ' || body)
FROM (VALUES
    ('() RETURNS TABLE (n int)', 'BEGIN RETURN QUERY SELECT qty FROM item; END', 'person: its RETURN QUERY %'),
    ('() RETURNS TABLE (n int)', 'BEGIN RETURN QUERY SELECT qty::int FROM item; END', 'unaffected'),
    ('() RETURNS TABLE (n int)', 'SELECT qty FROM item', 'unaffected'),
    ('() RETURNS SETOF item', 'BEGIN RETURN QUERY SELECT * FROM item; END', 'unaffected')
) AS cases (heading, body, expected);

SELECT alike(outcome('RENAME qty TO amount', '(b bool) RETURNS int',
                     format('DECLARE r record; BEGIN SELECT * INTO r FROM stock; %s END',
                            replace(rest, 'FILL', 'SELECT * INTO r FROM item'))), expected, 'a record: ' || rest)
FROM (VALUES
    ('IF b THEN FILL; ELSE RETURN r.qty; END IF;', 'person: %'),
    ('IF b THEN FILL; END IF; CASE WHEN r.qty > 0 THEN RETURN 1; END CASE;', 'person: %'),
    ('BEGIN ASSERT b; EXCEPTION WHEN OTHERS THEN FILL; END; RETURN r.qty;', 'person: %'),
    ('WHILE b LOOP FILL; END LOOP; RETURN r.qty;', 'person: %'),
    ('IF b THEN FILL; IF found THEN RETURN r.qty; END IF; END IF;', '%RETURN r.amount;%'),
    ('FOR r IN TABLE item LOOP RETURN r.qty; END LOOP;', '%RETURN r.amount;%')
) AS cases (rest, expected);

CREATE FUNCTION total() RETURNS bigint LANGUAGE sql AS 'SELECT sum(qty) FROM items()';
SELECT results_eq($$SELECT certain FROM schemaevo.impact('item', 'qty') WHERE name = 'shop.total()'$$, ARRAY[true],
                  'impact finds a reader that gets the rows from a function');

SELECT * FROM finish();
ROLLBACK;

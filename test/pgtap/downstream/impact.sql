-- impact, affected, lineage_graph and register_consumer.
BEGIN;
SELECT no_plan();

CREATE ROLE impact_owner;
CREATE ROLE impact_other;
CREATE SCHEMA shop AUTHORIZATION impact_owner;
GRANT USAGE ON SCHEMA shop TO impact_other;
SET LOCAL search_path = shop, public;
SET LOCAL ROLE impact_owner;

CREATE TABLE item (id int PRIMARY KEY, qty int UNIQUE, sku text, words tsvector);
CREATE TABLE stock (id int, qty int REFERENCES item (qty));
INSERT INTO item VALUES (1, 1, 'a');

CREATE VIEW everything AS SELECT * FROM item;
CREATE VIEW total AS SELECT sum(qty) AS units FROM everything;
CREATE MATERIALIZED VIEW doubled AS SELECT 2 * units AS twice FROM total;
CREATE VIEW skus AS SELECT sku FROM everything;
CREATE VIEW in_stock AS SELECT id FROM item WHERE qty > 0;
CREATE VIEW in_stock_count AS SELECT count(*) FROM in_stock;
CREATE VIEW as_json AS SELECT to_jsonb(item), id FROM item;
CREATE POLICY positive ON item USING (qty > 0);
CREATE POLICY coded ON item USING (sku <> '');

CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.qty < 0 THEN RAISE EXCEPTION 'negative'; END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER guard BEFORE INSERT ON item FOR EACH ROW EXECUTE FUNCTION guard();
CREATE FUNCTION stock_guard() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.qty := 0; RETURN NEW; END $$;
CREATE TRIGGER guard BEFORE INSERT ON stock FOR EACH ROW EXECUTE FUNCTION stock_guard();
CREATE TRIGGER search BEFORE INSERT ON item
    FOR EACH ROW EXECUTE FUNCTION tsvector_update_trigger(words, 'pg_catalog.simple', sku);

CREATE FUNCTION quoted() RETURNS int LANGUAGE sql AS 'SELECT qty FROM item';
CREATE FUNCTION standard() RETURNS int RETURN (SELECT qty FROM item);
CREATE FUNCTION of_row(i item) RETURNS int LANGUAGE sql AS 'SELECT i.qty';
CREATE FUNCTION of_view() RETURNS bigint LANGUAGE sql AS 'SELECT units FROM total';
CREATE FUNCTION dynamic() RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'SELECT qty FROM item'; END $$;
CREATE FUNCTION by_key(i item) RETURNS text LANGUAGE sql AS $$ SELECT to_jsonb(i) ->> 'qty' $$;
CREATE FUNCTION unrelated() RETURNS int LANGUAGE plpgsql AS $$
BEGIN
    -- Not item.qty.
    RETURN (SELECT stock.qty FROM stock JOIN item USING (id));
END $$;
SET LOCAL check_function_bodies = off;
CREATE FUNCTION garbled() RETURNS int LANGUAGE plpgsql AS $$ FOR ) item qty; DECLARE x CURSOR ( ; ' $$;

RESET ROLE;
SET LOCAL client_min_messages = error;
CREATE PUBLICATION all_columns FOR TABLE item;
CREATE PUBLICATION some_columns FOR TABLE item (id, sku);
RESET client_min_messages;
CREATE TABLE mart (units int, sku text);
CREATE VIEW mart_units AS SELECT units FROM mart;
CREATE VIEW mart_skus AS SELECT sku FROM mart;
SELECT schemaevo.register_consumer('export', 'SELECT * FROM item', owner => 'data team'),
       schemaevo.register_consumer('loader', $$INSERT INTO item VALUES (2, 2, 'b')$$),
       schemaevo.register_consumer('model', 'SELECT qty AS units, sku FROM item', produces => 'mart'),
       schemaevo.register_consumer('labels', 'SELECT sku FROM item'),
       schemaevo.register_consumer('jobs', repository => '/srv/jobs.git', path => 'sql/*.sql'),
       schemaevo.register_consumer('other jobs', repository => '/srv/other.git', reads => '{stock}');

SET LOCAL ROLE impact_owner;
SELECT bag_eq($$SELECT kind, name, depth, certain FROM schemaevo.impact('item', 'qty')$$, $$VALUES
    ('view', 'shop.everything', 1, true),
    ('view', 'shop.total', 2, true),
    ('materialized view', 'shop.doubled', 3, true),
    ('view', 'shop.in_stock', 1, true),
    ('view', 'shop.in_stock_count', 2, true),
    ('view', 'shop.as_json', 1, true),
    ('foreign key', 'stock_qty_fkey on shop.stock', 1, true),
    ('policy', 'positive on shop.item', 1, true),
    ('trigger', 'guard on shop.item', 1, true),
    ('publication', 'all_columns', 1, true),
    ('function', 'shop.guard()', 1, true),
    ('function', 'shop.quoted()', 1, true),
    ('function', 'shop.standard()', 1, true),
    ('function', 'shop.of_row(shop.item)', 1, true),
    ('function', 'shop.of_view()', 3, true),
    ('function', 'shop.dynamic()', 1, false),
    ('function', 'shop.garbled()', 1, false),
    ('function', 'shop.by_key(shop.item)', 1, false),
    ('consumer', 'export', 1, true),
    ('consumer', 'loader', 1, true),
    ('consumer', 'model', 1, true),
    ('view', 'shop.mart_units', 2, true),
    ('consumer', 'jobs', 1, false)
$$, 'the owner sees what depends on a column, and nothing else');

SELECT set_has($$SELECT name FROM schemaevo.impact('item')$$,
    $$VALUES ('shop.skus'), ('coded on shop.item'), ('some_columns'), ('labels'), ('shop.unrelated()'),
             ('search on shop.item'), ('shop.mart_skus')$$, 'without a column, all that reads the table');
SELECT is(certain, false, 'a trigger argument is a guess')
FROM schemaevo.impact('item', 'sku') WHERE name = 'search on shop.item';
SELECT is(certain, true, 'a consumer can declare what its files read')
FROM schemaevo.impact('stock') WHERE name = 'other jobs';
SELECT is(schemaevo.affected('shop.item', 'qty'), (SELECT count(*) FROM schemaevo.impact('item', 'qty') WHERE name <> 'loader'),
          'affected counts the same, but resolves no statement that writes');
SELECT is(schemaevo.affected('shop.nothing', 'qty'), NULL, 'and is null for no table');
SELECT throws_ok($$SELECT schemaevo.impact('item', 'nope')$$, '42703');
SELECT throws_ok($$SELECT schemaevo.impact('item_pkey')$$, '42809');
SELECT throws_ok($$SELECT schemaevo.impact(NULL)$$, '22023');
SELECT throws_ok($$SELECT schemaevo.register_consumer('mine', 'SELECT 1')$$, '42501');
SELECT set_eq('SELECT name FROM schemaevo.consumers', ARRAY['export', 'loader', 'model', 'labels', 'other jobs'],
              'an owner sees the consumers of its tables');

SET LOCAL ROLE impact_other;
SELECT throws_ok($$SELECT schemaevo.impact('item')$$, '42501', 'must be owner of table shop.item');
SELECT throws_ok($$SELECT schemaevo.lineage_graph('item')$$, '42501');
SELECT is(schemaevo.affected('shop.item', 'qty'), NULL, 'others get no count');
SELECT is_empty('SELECT FROM schemaevo.consumers', 'and see no consumers');
RESET ROLE;

-- Notes.
CREATE FUNCTION note(column_name text, dependent text) RETURNS text LANGUAGE sql
    RETURN (SELECT note FROM schemaevo.impact('item', column_name) WHERE name = dependent);
SELECT alike(note(NULL, 'export'), 'SELECT * gains a column%positions shift%', 'a note on SELECT *');
SELECT alike(note('qty', 'loader'), '%no column list%positions shift%', 'on an INSERT by position');
SELECT is(note('qty', 'model'), 'the query will break if the column is renamed or dropped', 'on a name');
SELECT is(owner, 'data team', 'it says whom to tell') FROM schemaevo.impact('item') WHERE name = 'export';

ALTER TABLE item ADD price int;
CREATE VIEW prices AS SELECT id, price FROM item;
CREATE VIEW mean_price AS SELECT avg(price) FROM prices;
CREATE VIEW safe_mean AS SELECT avg(coalesce(price, 0)) FROM prices;
SELECT schemaevo.register_consumer('revenue', 'SELECT sum(price) FROM item'),
       schemaevo.register_consumer('audit', 'SELECT id FROM item WHERE price IS NULL');
SELECT schemaevo.add_check('prices', 'SELECT bool_and(price IS NOT NULL) FROM prices') AS check_id \gset
SELECT bag_eq($$SELECT name FROM schemaevo.impact('item') WHERE note LIKE '%aggregate skips the NULL history of "price"%'$$,
              ARRAY['shop.mean_price', 'revenue'], 'aggregates over an open seam are noted');
SELECT bag_eq($$SELECT name FROM schemaevo.impact('item', 'price') WHERE note LIKE '%not-null check%fail on old rows%'$$,
              ARRAY['audit', :check_id || ' on shop.prices'], 'and so are tests for NULL');
SELECT schemaevo.waive_seam(id, 'test') FROM schemaevo.seams WHERE table_name = 'shop.item';
SELECT is_empty($$SELECT FROM schemaevo.impact('item') WHERE note LIKE '%seam%'$$, 'until the seam is no longer open');

SELECT schemaevo.set_policy('rename_column', 'allow', 'shop.*');
ALTER TABLE item RENAME qty TO amount;
SELECT is(note('amount', 'model'), 'the query will break: column "qty" does not exist (line 1)',
          'a reader that was left behind is still found');

-- Registering.
SELECT throws_ok($$SELECT schemaevo.register_consumer('x', 'SELECT nope FROM item')$$, '42703',
                 'the query of consumer "x" does not resolve: column "nope" does not exist (line 1)');
SELECT throws_ok($$SELECT schemaevo.register_consumer('x', 'SELECT 1 FROM nope')$$, '42P01');
SELECT throws_ok($$SELECT schemaevo.register_consumer('x', 'SELEC 1')$$, '42601');
SELECT throws_ok($$SELECT schemaevo.register_consumer('x', 'SELECT 1 FROM item WHERE id = ''a''')$$, '22P02');
SELECT throws_ok($$SELECT schemaevo.register_consumer('x', 'DROP TABLE item')$$, '22023');
SELECT throws_ok($$SELECT schemaevo.register_consumer('x')$$, '22023');
SELECT throws_ok($$SELECT schemaevo.register_consumer('', 'SELECT 1')$$, '22023');
SELECT throws_ok($$SELECT schemaevo.register_consumer('x', repository => '/r', path => 'a/../..')$$, '22023');
SELECT is(count(*), 1::bigint, 'registering an INSERT did not run it') FROM item;
SELECT schemaevo.register_consumer('labels', 'SELECT qty FROM stock');
SELECT is(reads, '{shop.stock}', 'registering again replaces') FROM schemaevo.consumers WHERE name = 'labels';
SELECT schemaevo.unregister_consumer('jobs');
SELECT throws_ok($$SELECT schemaevo.unregister_consumer('jobs')$$, '42704');

-- The graph.
CREATE TABLE part (id int) PARTITION BY LIST (id);
CREATE TABLE part_1 PARTITION OF part FOR VALUES IN (1);
CREATE VIEW "a""]<b>" AS SELECT id FROM part_1;
CREATE VIEW joined AS SELECT id FROM part JOIN "a""]<b>" USING (id);
CREATE FUNCTION maybe() RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'TABLE joined'; END $$;
SELECT is(schemaevo.lineage_graph('part'), 'flowchart LR
    n0[("shop.part")]
    n1["view: shop.#34;a#34;#34;#93;#60;b#62;#34;"]
    n2["view: shop.joined"]
    n3["function: shop.maybe()"]
    n0 --> n1
    n0 --> n2
    n1 --> n2
    n2 -.-> n3', 'the graph has every edge, and names stay text');

SELECT * FROM finish();
ROLLBACK;

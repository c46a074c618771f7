-- Each kind of kept thing comes back as it was.
CALL start_afresh();
CREATE TYPE mood AS ENUM ('calm', 'cross');
CREATE DOMAIN code AS varchar(5) NOT NULL CHECK (VALUE <> '');
CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
CREATE TABLE maker (id int PRIMARY KEY);
CREATE TABLE item (
    id serial PRIMARY KEY, "Odd ""name" text COLLATE "POSIX" NOT NULL DEFAULT 'it''s' UNIQUE, code code,
    mood mood DEFAULT 'calm', number bigint GENERATED ALWAYS AS IDENTITY (START 10 INCREMENT 5),
    counter serial, maker int REFERENCES maker ON DELETE SET NULL DEFERRABLE, qty int CHECK (qty > 0),
    twice int GENERATED ALWAYS AS (qty * 2) STORED, span int4range, at timestamptz, ratio float8,
    EXCLUDE USING gist (span WITH &&)) WITH (fillfactor = 70);
CREATE INDEX item_both ON item (qty DESC, lower(code)) WITH (fillfactor = 50) WHERE maker > 0;
ALTER INDEX item_both ALTER 2 SET STATISTICS 70;
CREATE STATISTICS item_stats ON qty, maker FROM item;
CREATE TRIGGER pass BEFORE UPDATE OF qty ON item FOR EACH ROW EXECUTE FUNCTION pass();
CREATE RULE noisy AS ON DELETE TO item WHERE OLD.qty > 100 DO INSTEAD NOTHING;
CREATE POLICY some_rows ON item TO :other USING (qty < 5);
ALTER TABLE item ENABLE ROW LEVEL SECURITY, ENABLE ALWAYS TRIGGER pass, CLUSTER ON item_pkey,
    ALTER qty SET STATISTICS 50, ALTER code SET STORAGE MAIN;
CREATE TABLE line (item int REFERENCES item);
INSERT INTO maker VALUES (1);
INSERT INTO item ("Odd ""name", code, maker, qty, span, at, ratio)
VALUES ('a', 'c1', 1, 1, '[1,2)', now(), 0.1::float8 + 0.2), ('', 'c2', NULL, 2, NULL, 'infinity', 'NaN');
INSERT INTO line VALUES (1);
CREATE VIEW seen WITH (security_barrier) AS SELECT id, qty, code FROM item;
CREATE MATERIALIZED VIEW total AS SELECT sum(qty) FROM seen;
CREATE INDEX ON total (sum);
GRANT SELECT, UPDATE (qty) ON item, seen TO :other WITH GRANT OPTION;
GRANT USAGE ON SEQUENCE item_counter_seq TO PUBLIC;
COMMENT ON TABLE item IS 'things';
COMMENT ON COLUMN item.qty IS 'how many';
COMMENT ON INDEX item_both IS 'for reports';
COMMENT ON CONSTRAINT item_qty_check ON item IS 'no debts';
CREATE PUBLICATION feed FOR TABLE item WITH (publish = 'insert');
CALL remember();

DROP TABLE item CASCADE;
SELECT vault_is_bare();
SELECT is_empty('TABLE pg_publication_tables', 'an archived table is not published');
SELECT restores('item');
SELECT is_as_remembered('a table is as it was');

CREATE FUNCTION round_trip(action text, col name) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    CALL drop_columns_by(action);
    EXECUTE format('ALTER TABLE item DROP %I CASCADE', col);
    RETURN NEXT doesnt_match(restore('item', col), 'left off', format('%s: %s is restored whole', action, col));
    IF col = 'qty' THEN
        RETURN NEXT restores('item', 'twice');
    END IF;
    RETURN NEXT is_as_remembered(format('%s: %s is as it was', action, col));
END
$$;
SELECT format('SELECT round_trip(%L, %L)', action, attname)
FROM unnest(ARRAY['retire', 'archive']) AS action, pg_attribute
WHERE attrelid = 'item'::regclass AND attnum > 0 ORDER BY action DESC, attnum \gexec
SELECT is_empty('SELECT * FROM schemaevo.kept', 'what is restored is no longer kept');
DROP PUBLICATION feed;

CALL start_afresh();
CREATE TABLE maker (id int PRIMARY KEY);
CREATE TABLE top (id serial PRIMARY KEY, maker int REFERENCES maker CHECK (maker > 0), note text NOT NULL DEFAULT 'n')
    PARTITION BY RANGE (id);
CREATE TABLE middle PARTITION OF top FOR VALUES FROM (0) TO (10) PARTITION BY HASH (id);
CREATE TABLE leaf PARTITION OF middle FOR VALUES WITH (MODULUS 1, REMAINDER 0);
CREATE TABLE rest PARTITION OF top DEFAULT;
CREATE INDEX ON top (note);
CREATE TRIGGER quiet BEFORE UPDATE OF note ON top FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
ALTER TABLE leaf DISABLE TRIGGER quiet;
CREATE TABLE parent (id int NOT NULL CHECK (id > 0), note text DEFAULT 'p');
CREATE TABLE child (own int) INHERITS (parent);
INSERT INTO top (id) VALUES (1), (50);
INSERT INTO parent VALUES (1, 'above');
INSERT INTO child VALUES (1, 'below');
CALL remember();
DROP TABLE top;
SELECT vault_is_bare();
SELECT restores('top');
SELECT is_as_remembered('a tree of partitions is as it was');
DROP TABLE middle;
SELECT restores('middle');
DROP TABLE parent CASCADE;
SELECT vault_is_bare();
SELECT restore('child') \gset
SELECT restores('parent');
DROP TABLE child;
SELECT restores('child');
SELECT is_as_remembered('so are a partition and a child');
ALTER TABLE top DROP note CASCADE, DROP maker;
ALTER TABLE parent DROP note;
SELECT restores(name, col) FROM (VALUES ('top', 'note'), ('top', 'maker'), ('parent', 'note')) AS k (name, col);
SELECT is_as_remembered('and their retired columns');
CALL drop_columns_by('archive');
ALTER TABLE top DROP note CASCADE, DROP maker;
ALTER TABLE parent DROP note;
SELECT restores(name, col) FROM (VALUES ('top', 'note'), ('top', 'maker'), ('parent', 'note')) AS k (name, col);
SELECT is_as_remembered('and their archived ones');

CREATE TABLE price (id numeric(4, 1) PRIMARY KEY, amount numeric(6, 2), label text COLLATE "C");
CREATE TABLE keyless (amount numeric(6, 2), label text);
INSERT INTO price VALUES (1.5, 1.25, 'long'), (3, 2, 'ok');
INSERT INTO keyless VALUES (1.25, 'x'), (1.25, 'x'), (2, 'y');
CALL remember();
ALTER TABLE price ALTER amount TYPE int, ALTER label TYPE varchar(2) USING label::varchar(2);
ALTER TABLE keyless ALTER amount TYPE int;
SELECT keeps('price', 'amount', '[{"id": 1.5, "amount": 1.25}]', 'only altered values are kept, with keys');
SELECT keeps('keyless', 'amount', '[{"label": "x", "amount": 1.25}, {"label": "x", "amount": 1.25}]',
             'or else with their whole rows');
SELECT doesnt_match(restore(name, col), 'left off', format('the values of %s.%s are restored', name, col))
FROM (VALUES ('price', 'amount'), ('price', 'label'), ('keyless', 'amount')) AS k (name, col);
ALTER TABLE price ALTER id TYPE int;
SELECT doesnt_match(restore('price', 'id'), 'left off', 'so are those of a key');
SELECT is_as_remembered('types and values are as they were');

-- Values too long for their rows, and too random to compress.
CALL start_afresh();
SELECT string_agg(md5(n::text), '') AS long FROM generate_series(1, 400) AS n \gset
CREATE TABLE plain (id int PRIMARY KEY, body text);
CREATE TABLE top (id int PRIMARY KEY, body text) PARTITION BY LIST (id);
CREATE TABLE leaf PARTITION OF top DEFAULT;
INSERT INTO plain VALUES (1, :'long');
INSERT INTO top TABLE plain;
SELECT jsonb_agg(plain) AS expected FROM plain \gset
CALL remember();
DROP TABLE plain, leaf;
SELECT keeps(name, NULL, :'expected', 'TOASTed values are kept') FROM unnest(ARRAY['plain', 'leaf']) AS name;
SELECT restores(name) FROM unnest(ARRAY['plain', 'leaf']) AS name;
DROP TABLE top;
SELECT restores('top');
ALTER TABLE plain DROP body;
CALL drop_columns_by('archive');
ALTER TABLE top DROP body;
SELECT restores(name, 'body') FROM unnest(ARRAY['plain', 'top']) AS name;
SELECT is_as_remembered('and come back');

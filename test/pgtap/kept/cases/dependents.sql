-- What depends on a dropped thing is walked once, and comes back in dependency order.

-- There are 2^30 paths from the top views to the table.
CALL start_afresh();
CREATE TABLE base (id int PRIMARY KEY, note text);
CREATE VIEW a0 AS SELECT id FROM base;
CREATE VIEW b0 AS SELECT id FROM base;
SELECT format('CREATE VIEW %s%s AS SELECT id FROM a%3$s JOIN b%3$s USING (id)', side, n, n - 1)
FROM generate_series(1, 30) AS n, unnest('{a,b}'::text[]) AS side ORDER BY n \gexec
CALL remember();
DROP TABLE base CASCADE;
SELECT restores('base');
ALTER TABLE base DROP id CASCADE;
ALTER TABLE base RENAME TO ground;
SELECT restores('ground', 'id');
ALTER TABLE ground RENAME TO base;
SELECT is_as_remembered('layers of views come back');

CALL start_afresh();
CREATE TYPE level0 AS ENUM ('leaf');
SELECT format('CREATE TYPE level%s AS (a level%2$s, b level%2$s)', n, n - 1) FROM generate_series(1, 6) AS n \gexec
CREATE TABLE item (id int PRIMARY KEY, tree level6);
CALL drop_columns_by('archive');
ALTER TABLE item DROP tree;
RESET ROLE;
SELECT is(jsonb_path_query_array(recipe, '$.steps[*] ? (@.step == "create_type").type'),
          (SELECT jsonb_agg('s.level' || n) FROM generate_series(0, 6) AS n),
          'each type inside a column''s is remembered once, innermost first')
FROM schemaevo._kept;
SET ROLE :app;

CALL start_afresh();
CREATE TABLE item (id int PRIMARY KEY, qty int, rank int);
INSERT INTO item VALUES (1, 5, 1);
CREATE FUNCTION doubled(item) RETURNS int IMMUTABLE LANGUAGE sql RETURN $1.qty * 2;
CREATE FUNCTION highest() RETURNS int STABLE LANGUAGE sql RETURN (SELECT max(id) FROM item);
CREATE INDEX by_doubled ON item (doubled(item));
ALTER TABLE item ALTER rank SET DEFAULT highest(), ADD CHECK (doubled(item) > 0);
CREATE FUNCTION count_late() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT count(*) FROM s.late); END';
CREATE VIEW late AS SELECT 1 AS id;
CREATE MATERIALIZED VIEW early AS SELECT id, count_late() FROM item;
CREATE OR REPLACE VIEW late AS SELECT id FROM item;
CALL remember();
DROP TABLE item CASCADE;
SELECT restores('item');
SELECT is_as_remembered('defaults, checks and indexes follow their functions, and a refresh follows all views');

CREATE TABLE event (id int, note text) PARTITION BY LIST (id);
CREATE TABLE event1 PARTITION OF event DEFAULT;
CREATE INDEX ON event (id) WHERE note <> ' ON ONLY s.event';
CALL remember();
DROP TABLE event;
SELECT restores('event');
SELECT is_as_remembered('a string in an index''s definition is not taken for SQL');

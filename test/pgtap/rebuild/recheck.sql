-- The constraints that an update with triggers turned off skips are checked afterwards.
BEGIN;
SELECT no_plan();

-- Updates a column as restore does, and undoes that. Returns "ok", or the error.
CREATE FUNCTION attempt(relid regclass, column_name text, value text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    before jsonb;
BEGIN
    before := schemaevo._constraints_before_update(relid, column_name);
    SET LOCAL session_replication_role = replica;
    EXECUTE format('UPDATE %s SET %I = %s', relid, column_name, value);
    PERFORM schemaevo._check_constraints_after_update(relid, column_name, before);
    RAISE SQLSTATE 'TEST0';
EXCEPTION WHEN SQLSTATE 'TEST0' THEN RETURN 'ok';
          WHEN integrity_constraint_violation THEN RETURN SQLSTATE || ' ' || SQLERRM;
END
$$;

CREATE ROLE recheck_owner;
GRANT CREATE ON SCHEMA public TO recheck_owner;
SET ROLE recheck_owner;
CREATE TABLE parent (note text, id numeric PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE parent_low PARTITION OF parent FOR VALUES FROM (0) TO (3);
CREATE TABLE parent_high (id numeric NOT NULL, note text);
ALTER TABLE parent ATTACH PARTITION parent_high DEFAULT;
CREATE TABLE child (n int, parent int REFERENCES parent, twice int GENERATED ALWAYS AS (n * 2) STORED REFERENCES parent)
    PARTITION BY LIST (n);
CREATE TABLE child_all PARTITION OF child DEFAULT;
INSERT INTO parent SELECT 'x', generate_series(1, 6);
INSERT INTO child VALUES (1, 2), (2, 4), (NULL, NULL);
ALTER TABLE parent ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE child_all ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;

CREATE TABLE pair (a varchar, b int, UNIQUE (b, a));
CREATE TABLE loose (a varchar, b int);
INSERT INTO pair VALUES ('a', 1), ('b', 2);
INSERT INTO loose VALUES ('a', 1), ('z', 9), (NULL, NULL);
ALTER TABLE loose ADD FOREIGN KEY (a, b) REFERENCES pair (a, b) MATCH FULL NOT VALID;

CREATE TABLE slot (n int UNIQUE DEFERRABLE, during int4range, is_open boolean,
                   EXCLUDE USING gist (during WITH &&) WHERE (is_open) DEFERRABLE);
INSERT INTO slot VALUES (1, '[1,5)', true), (2, '[3,9)', false);
RESET ROLE;

SELECT is(attempt('parent', 'id', 'id * 1.00'), 'ok', 'keys may be replaced by equal ones');
SELECT is(attempt('parent', 'id', 'CASE id WHEN 1 THEN 100 ELSE id END'), 'ok', 'an unreferenced key may change');
SELECT alike(attempt('parent', 'id', 'id + 10'), '23503 %would violate%', 'a referenced one may not');
SELECT alike(attempt('parent_high', 'id', 'id + 10'), '23503 %would violate%', 'nor in one partition');
SELECT alike(attempt('parent', 'id', 'id - 1'), '23503 %would refer to other rows%', 'nor pass to another row');
SELECT is(attempt('child', 'parent', 'parent + 1'), 'ok', 'a reference may change');
SELECT alike(attempt('child', 'parent', 'parent + 3'), '23503 %"child_parent_fkey"', 'but not to a missing key');
SELECT alike(attempt('child', 'n', 'n + 2'), '23503 %"child_twice_fkey"', 'nor through a generated column');

SELECT is(attempt('loose', 'b', 'CASE b WHEN 9 THEN 8 ELSE b END'), 'ok', 'NOT VALID allows for old violations');
SELECT is(attempt('pair', 'a', $$replace(a, 'b', 'c')$$), 'ok', 'from either end');
SELECT alike(attempt('pair', 'a', $$a || 'x'$$), '23503 %', 'but not for new ones');
SELECT alike(attempt('pair', 'b', 'b + 5'), '23503 %', 'in any column of the key');
SELECT alike(attempt('loose', 'b', 'coalesce(b, 1)'), '23503 %', 'MATCH FULL refuses a key that is partly null');

SELECT is(attempt('slot', 'n', '3 - n'), 'ok', 'deferrable unique values may change places');
SELECT alike(attempt('slot', 'n', '1'), '23505 %', 'but not meet');
SELECT is(attempt('slot', 'is_open', 'NOT is_open'), 'ok', 'an exclusion constraint keeps to its predicate');
SELECT alike(attempt('slot', 'is_open', 'true'), '23P01 %', 'and is checked when a row comes under it');

SELECT current_setting('server_version_num')::int >= 180000 AS is_18 \gset
\if :is_18
CREATE TABLE lease (id int4range, during int4range, PRIMARY KEY (id, during WITHOUT OVERLAPS));
CREATE TABLE stay (id int4range, during int4range, FOREIGN KEY (id, PERIOD during) REFERENCES lease,
                   guest int REFERENCES parent NOT ENFORCED);
INSERT INTO lease VALUES ('[1,2)', '[1,9)');
INSERT INTO stay VALUES ('[1,2)', '[2,8)', 1);
SELECT is(attempt('lease', 'during', $$'[0,10)'$$), 'ok', 'a period may go on covering those that refer to it');
SELECT alike(attempt('lease', 'during', $$'[1,5)'$$), '23503 %', 'and must');
SELECT is(attempt('stay', 'guest', '99'), 'ok', 'a key that is not enforced is not checked');
\endif

SELECT * FROM finish();
ROLLBACK;

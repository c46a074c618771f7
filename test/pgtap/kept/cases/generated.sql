-- A generated column comes back with its kept values, or they stay kept.
CREATE FUNCTION public.is_generated(relid regclass, col name) RETURNS boolean
    RETURN (SELECT attgenerated = 's' FROM pg_attribute WHERE attrelid = relid AND attname = col);

CREATE PROCEDURE public.make_sums(action text) LANGUAGE plpgsql AS $$
BEGIN
    CALL start_afresh();
    CALL drop_columns_by(action);
    CREATE TABLE sums (id int PRIMARY KEY, qty int, share int GENERATED ALWAYS AS (60 / qty) STORED)
        PARTITION BY LIST (id);
    CREATE TABLE sums_1 PARTITION OF sums FOR VALUES IN (1);
    CREATE TABLE sums_rest PARTITION OF sums DEFAULT;
    CREATE VIEW shares AS SELECT share FROM sums;
    INSERT INTO sums VALUES (1, 1), (2, 2), (3, 3);
END
$$;

CREATE FUNCTION public.changed_rows(action text) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    CALL make_sums(action);
    ALTER TABLE sums DROP share CASCADE;
    UPDATE sums SET qty = 6 WHERE id = 3;
    INSERT INTO sums VALUES (4, 4);
    RETURN NEXT alike(restore('sums', 'share'), '%left off: 1 of the values of generated column s.sums.share (%',
                      action || ': a value that is computed again is listed');
    RETURN NEXT results_eq('SELECT share FROM sums ORDER BY id', ARRAY[60, 30, 10, 15], 'each row is up to date');
    RETURN NEXT ok(is_generated('sums', 'share'), 'the column is generated');
    RETURN NEXT keeps('sums', 'share', '[{"id": 3, "share": 20}]', 'and the old value is still kept');
END
$$;
SELECT changed_rows('retire');
SELECT changed_rows('archive');

CALL make_sums('retire');
ALTER TABLE sums DROP share CASCADE;
INSERT INTO sums VALUES (4, 4);
SELECT restores('sums', 'share');
SELECT is_empty('TABLE schemaevo.kept', 'a newer row had no value to keep');

ALTER TABLE sums DROP share CASCADE;
UPDATE sums SET qty = 0 WHERE id = 2;
SELECT alike(restore('sums', 'share'), '%the expression of column s.sums.share (division by zero)',
             'an expression that the rows break is left off');
SELECT ok(NOT is_generated('sums', 'share') AND NOT is_generated('sums_rest', 'share'), 'in the partitions too');
SELECT results_eq('SELECT share FROM sums ORDER BY id', ARRAY[60, 30, 20, 15], 'and the kept values are back');

CALL make_sums('retire');
CREATE TRIGGER same BEFORE UPDATE ON sums FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
ALTER TABLE sums DROP share CASCADE, ENABLE ALWAYS TRIGGER same;
UPDATE sums SET qty = 6 WHERE id = 3;
SELECT alike(restore('sums', 'share'), '%has skipped the update of a row)', 'no trigger can leave a stale value behind');

CALL make_sums('archive');
ALTER TABLE sums DROP qty CASCADE;
SELECT restore('sums', 'share') \gset
SELECT erase('sums', 'qty', '{"id": 2}') \gset
SELECT restore('sums', 'qty') \gset
SELECT ok(is_generated('sums', 'share'), 'an expression waits for its input, even under a view');
SELECT keeps('sums', 'share', '[{"id": 2, "share": 30}]', 'and keeps what a missing input would wipe');

CALL start_afresh();
CREATE FUNCTION rate() RETURNS int IMMUTABLE RETURN 2;
CREATE TABLE bill (net int, gross int GENERATED ALWAYS AS (net * rate()) STORED);
INSERT INTO bill VALUES (5);
DROP TABLE bill;
CREATE OR REPLACE FUNCTION rate() RETURNS int IMMUTABLE RETURN 3;
SELECT restores('bill');
SELECT is(gross, 10, 'an archived table has the values that it had') FROM bill;

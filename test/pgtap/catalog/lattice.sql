-- The type lattice, checked against the server: boundary values of each type
-- are converted to every other type and back, and a pair that loses one must
-- be held.
BEGIN;
SELECT plan(9);

CREATE SCHEMA lattice;
SET LOCAL search_path = lattice, public;
SET LOCAL client_min_messages = warning;
SET LOCAL extra_float_digits = 3;
SET LOCAL jit = off;
-- A zone whose clocks skip an hour, and repeat one.
SET LOCAL TimeZone = 'Europe/London';

CREATE DOMAIN any_int AS int;
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE DOMAIN positive_big AS bigint CHECK (VALUE > 0);
CREATE DOMAIN small_positive AS positive CHECK (VALUE < 100);
CREATE DOMAIN present AS bigint NOT NULL;
CREATE DOMAIN code AS varchar(3);
CREATE DOMAIN cents AS numeric(10, 2);
CREATE DOMAIN int_list AS int[];
CREATE TYPE two_moods AS ENUM ('calm', 'cross');
CREATE TYPE three_moods AS ENUM ('calm', 'cross', 'glad');

-- A type's boundary values are whatever its group's literals become in it.
CREATE TABLE groups (types text[], literals text[]);
INSERT INTO groups VALUES
(ARRAY['smallint', 'integer', 'bigint', 'real', 'double precision', 'numeric',
       'numeric(4)', 'numeric(5)', 'numeric(9)', 'numeric(10)', 'numeric(18)', 'numeric(19)',
       'numeric(10,2)', 'numeric(12,2)', 'numeric(10,4)', 'numeric(12,4)',
       'numeric(3,-2)', 'numeric(10,-2)', 'numeric(2,4)', 'money', 'oid',
       'any_int', 'positive', 'positive_big', 'small_positive', 'present', 'cents'],
 ARRAY['0', '-0', '1', '-1', '99', '9999', '32767', '-32768', '99900', '99999', '16777217',
       '999999999', '2147483647', '-2147483648', '4294967295', '9999999999', '999999999900',
       '9007199254740993', '999999999999999999', '9223372036854775807',
       '-9223372036854775808', '9999999999999999999', '0.1', '0.0099', '999999.9999',
       '99999999.99', '99999999.9999', '9999999999.99', '0.30000000000000004',
       '1.00000000000000000000001', '1e-45', '5e-324', '3.4028235e38',
       '1.7976931348623157e308', '1e400', 'NaN', 'Infinity', '-Infinity']),
(ARRAY['text', 'varchar', 'varchar(3)', 'varchar(10)', 'varchar(63)', 'char(3)', 'char(10)',
       'bpchar', 'name', '"char"', 'code', 'bytea'],
 ARRAY['', ' ', 'a', 'a ', 'a         ', 'abc', 'abcdefghij', repeat('é', 100),
       repeat('x', 100)]),
(ARRAY['bit(3)', 'bit(8)', 'varbit(3)', 'varbit(8)', 'varbit'],
 ARRAY['', '1', '111', '11111111', repeat('1', 70)]),
(ARRAY['date', 'timestamp(0)', 'timestamp(3)', 'timestamp(6)', 'timestamp',
       'timestamptz(0)', 'timestamptz(3)', 'timestamptz'],
 ARRAY['2001-02-03 04:05:06.123456', '2021-03-28 01:30', '2021-10-31 01:30+01',
       '2021-10-31 01:30+00', '4713-01-01 BC', '294276-12-31 23:59:59.999999',
       '5874897-12-31', 'infinity']),
(ARRAY['time(0)', 'time(3)', 'time', 'timetz(0)', 'timetz'],
 ARRAY['00:00', '24:00', '23:59:59.999999', '04:05:06.123456+05:30']),
(ARRAY['interval', 'interval(0)', 'interval(3)', 'interval year', 'interval month',
       'interval day', 'interval hour to minute', 'interval day to second(3)',
       'interval second(0)'],
 ARRAY['1 year 2 months 3 days 04:05:06.123456', '-178000000 years', '100:00:00.5']),
(ARRAY['cidr', 'inet', 'macaddr', 'macaddr8'],
 ARRAY['192.0.2.0/24', '192.0.2.1/24', '2001:db8::1', '02:00:00:01:02:03',
       '02:00:00:01:02:03:04:05']),
(ARRAY['smallint[]', 'integer[]', 'bigint[]', 'real[]', 'numeric(10,2)[]', 'numeric(10,4)[]',
       'varchar(3)[]', 'varchar(10)[]', 'text[]', 'positive[]', 'present[]', 'int_list'],
 ARRAY['{}', '{NULL}', '[0:1]={1,-1}', '{{1},{32767}}', '{2147483647}', '{99999999.99}',
       '{9223372036854775807}', '{0.0099}', '{"a   "}', '{abcdefghijkl}']),
(ARRAY['json', 'jsonb', 'boolean', 'uuid', 'two_moods', 'three_moods'],
 ARRAY['{"b": 1,  "a": 2, "a": 3}', 'true', 'calm', 'glad',
       'ffffffff-ffff-ffff-ffff-ffffffffffff']);

CREATE TABLE types AS
SELECT type, literals, 'sample_' || row_number() OVER () AS sample
FROM groups, unnest(types) AS type;

DO $$
DECLARE
    t record;
    literal text;
BEGIN
    FOR t IN TABLE types LOOP
        EXECUTE format('CREATE TABLE %I (n int GENERATED ALWAYS AS IDENTITY, c %s)',
                       t.sample, t.type);
        FOREACH literal IN ARRAY t.literals || NULL::text LOOP
            BEGIN
                EXECUTE format('INSERT INTO %I (c) VALUES (%L::%s)', t.sample, literal, t.type);
            EXCEPTION WHEN data_exception OR integrity_constraint_violation THEN
                NULL;  -- not a value of this type
            END;
        END LOOP;
    END LOOP;
END
$$;

-- NULL if there is no cast. format() tells apart what "=" does not, such as
-- trailing blanks; a type without a cast back goes through its text form.
CREATE FUNCTION survives(sample text, source text, target text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    test constant text :=
        'SELECT bool_and(format(''%%L'', c) = format(''%%L'', c::%s%s::%s)) FROM %I';
    result boolean;
BEGIN
    BEGIN
        EXECUTE format(test, target, '', source, sample) INTO result;
    EXCEPTION WHEN cannot_coerce THEN
        EXECUTE format(test, target, '::text', source, sample) INTO result;
    END;
    RETURN result;
EXCEPTION
    WHEN cannot_coerce THEN RETURN NULL;
    WHEN data_exception OR integrity_constraint_violation OR feature_not_supported THEN
        RETURN false;
END
$$;

-- The class, "same" for no change, or "refused" where the server has no cast.
CREATE FUNCTION verdict(statement text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT coalesce(string_agg(change_class, ' '), 'same')
            FROM schemaevo.explain(statement)
            WHERE change_class NOT LIKE '%constraint');
EXCEPTION WHEN cannot_coerce OR datatype_mismatch THEN
    RETURN 'refused';
END
$$;

-- Really runs the statement, then undoes it. Unlike a cast, it refuses to pad.
CREATE FUNCTION outcome(sample text, source text, statement text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    contents constant text := format(
        'SELECT array_agg(format(''%%L'', c::%s) ORDER BY n) FROM %I', source, sample);
    old_values text[];
    new_values text[];
BEGIN
    EXECUTE contents INTO old_values;
    EXECUTE statement;
    EXECUTE contents INTO new_values;
    RAISE SQLSTATE 'UNDO0' USING MESSAGE =
        CASE WHEN old_values = new_values THEN 'exact' ELSE 'altered' END;
EXCEPTION WHEN OTHERS THEN
    RETURN SQLERRM;
END
$$;

CREATE TABLE pairs AS
SELECT s.type AS source, t.type AS target, s.sample, plain,
       survives(s.sample, s.type, t.type),
       verdict(plain), verdict(plain || ' USING c::' || t.type) AS verdict_with_cast
FROM types AS s, types AS t,
     format('ALTER TABLE %I ALTER c TYPE %s', s.sample, t.type) AS plain;

SELECT is_empty($$
    SELECT source, target FROM pairs
    WHERE survives IS NOT false AND (source, target) IN (
        ('integer', 'real'), ('bigint', 'double precision'), ('real', 'numeric'),
        ('integer', 'numeric(9)'), ('numeric(4)', 'smallint'), ('smallint', 'numeric(10,-2)'),
        ('numeric(10,2)', 'numeric(10,4)'), ('varchar(3)', 'char(10)'), ('varchar(63)', 'name'),
        ('date', 'timestamp'), ('timestamp', 'timestamptz'), ('timestamp', 'timestamp(3)'),
        ('interval day', 'interval month'), ('inet', 'cidr'), ('integer', 'present'),
        ('json', 'jsonb'), ('text[]', 'varchar(10)[]'))
$$, 'the boundary values show the losses that are easy to overlook');

SELECT is_empty($$ SELECT source FROM pairs WHERE source = target AND survives IS NOT true $$,
    'every type has values, and they survive a cast to that type');

SELECT is_empty($$
    SELECT source, target, verdict FROM pairs
    WHERE NOT survives AND verdict IN ('widen_type', 'same')
$$, 'no pair that loses a value passes as a widening');

SELECT is_empty($$
    SELECT source, target, verdict_with_cast FROM pairs
    WHERE NOT survives AND verdict_with_cast IN ('widen_type', 'same')
$$, 'nor does it with a cast in USING');

SELECT is_empty($$
    SELECT source, target, verdict, verdict_with_cast FROM pairs
    WHERE verdict NOT IN (verdict_with_cast, 'refused')
$$, 'a plain cast in USING is judged by the two types alone');

SELECT is_empty($$
    SELECT source, verdict FROM pairs WHERE source = target AND verdict <> 'same'
$$, 'a retype to the same type is no change');

CREATE TABLE expected (source text, target text, class text);
INSERT INTO expected
SELECT *, 'widen_type' FROM (VALUES
    ('smallint', 'integer'), ('smallint', 'bigint'), ('integer', 'bigint'),
    ('integer', 'numeric'), ('bigint', 'numeric'), ('integer', 'numeric(10)'),
    ('integer', 'numeric(12,2)'), ('bigint', 'numeric(19)'), ('real', 'double precision'),
    ('numeric(10,2)', 'numeric(12,2)'), ('numeric(10,2)', 'numeric(12,4)'),
    ('numeric(10,2)', 'numeric'), ('numeric(3,-2)', 'numeric(5)'),
    ('varchar(3)', 'varchar(10)'), ('varchar(10)', 'varchar'), ('varchar(10)', 'text'),
    ('varchar', 'text'), ('text', 'varchar'), ('char(3)', 'char(10)'),
    ('varbit(3)', 'varbit(8)'), ('bit(3)', 'varbit'),
    ('timestamp(0)', 'timestamp(3)'), ('timestamp(3)', 'timestamp'),
    ('timestamptz(3)', 'timestamptz'), ('time(0)', 'time'), ('interval(0)', 'interval'),
    ('cidr', 'inet'), ('integer[]', 'bigint[]'), ('varchar(3)[]', 'text[]'),
    ('positive', 'integer'), ('positive', 'bigint'), ('integer', 'any_int'), ('code', 'text')
) AS ordinary
UNION ALL
SELECT *, 'narrow_type' FROM (VALUES
    ('bigint', 'integer'), ('double precision', 'real'), ('numeric(12,4)', 'numeric(12,2)'),
    ('text', 'varchar(10)'), ('varbit', 'varbit(3)'), ('timestamp', 'timestamp(0)'),
    ('inet', 'cidr'), ('bigint[]', 'integer[]'), ('integer', 'positive')
) AS same_family
UNION ALL
SELECT *, 'convert_type' FROM (VALUES
    ('integer', 'text'), ('timestamp', 'timestamptz'), ('two_moods', 'text'), ('json', 'jsonb')
) AS other_family;

SELECT is_empty($$
    SELECT source, target, class, verdict FROM expected LEFT JOIN pairs USING (source, target)
    WHERE verdict IS DISTINCT FROM class
$$, 'ordinary widenings, narrowings and conversions are called so');

CREATE TABLE runs AS
SELECT source, target, outcome(sample, source, plain)
FROM pairs WHERE verdict IN ('widen_type', 'same');

SELECT is_empty($$ SELECT * FROM runs WHERE outcome <> 'exact' $$,
    'every widening runs without being held, and leaves each value as it was');

SELECT throws_ok(plain, 'SE001', NULL, 'and on the same tables a narrowing is held')
FROM pairs WHERE (source, target) = ('numeric(12,4)', 'numeric(12,2)');

SELECT * FROM finish();
ROLLBACK;

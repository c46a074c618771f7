-- What a trial's output says: of checks with and without pgTAP's plan, and of bodies.
BEGIN;
\ir ../../support/helpers.sql
SELECT no_plan();
CREATE SCHEMA shop;
CALL use_schema('shop');

CREATE TABLE item (id integer);
CREATE VIEW all_items AS SELECT * FROM item;
ALTER TABLE item ADD note text;

CREATE FUNCTION complain(words text) RETURNS boolean LANGUAGE plpgsql AS $$BEGIN RAISE '%', words; END$$;
CREATE FUNCTION planned() RETURNS text LANGUAGE sql RETURN plan(1);

-- The last line of a patch's output, with this as its only check.
CREATE FUNCTION verdict_of(query text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    added constant bigint := schemaevo.add_check('all_items', query);
    said constant text := (SELECT split_part(output, E'\n', -1) FROM schemaevo.propose_patches(latest()));
BEGIN
    PERFORM schemaevo.remove_check(added);
    RETURN said;
END
$$;

SELECT is(verdict_of($$SELECT pass('fine')$$), 'ok 1 - fine', 'a test needs no plan');
SELECT is(verdict_of($$SELECT pass(); SELECT complain('later')$$), 'ERROR: later',
          'an error after such a test is the one reported');
SELECT is(verdict_of($$SELECT planned(); SELECT complain('ran without a plan')$$), 'ERROR: ran without a plan',
          'a check that gave a plan gets no second one, whatever its error says');

SET LOCAL search_path = shop;
SELECT schemaevo.add_check('all_items', $$SELECT complain('my own')$$);
SET LOCAL search_path = shop, public;
SELECT alike(output, '%ERROR: my own', 'a check that cannot reach pgTAP keeps its error')
FROM schemaevo.propose_patches(latest());

-- A trial compiles a PL/pgSQL body, with or without checks.
CREATE TABLE part (qty integer);
CREATE FUNCTION first_part() RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    n integer;
BEGIN
    FOR n IN SELECT qty FROM part LOOP RETURN n; END LOOP;
END
$$;
SELECT schemaevo.set_policy('rename_column', 'allow', 'shop.part');
ALTER TABLE part RENAME qty TO amount;
SELECT is(status, 'proposed', 'a body that compiles is patched') FROM schemaevo.propose_patches(latest());
SET LOCAL check_function_bodies = off;
CREATE FUNCTION broken() RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    no_such_variable := (SELECT amount FROM part);
END
$$;
ALTER TABLE part RENAME amount TO total;
SELECT alike(output, 'ERROR: "no_such_variable" is not a known variable%', 'one that does not fails its trial')
FROM schemaevo.propose_patches(latest()) WHERE target = 'shop.broken()';

SELECT finish();
ROLLBACK;

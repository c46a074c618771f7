-- Patches keep a reader's meaning, and nobody's code gains rights on the way.
BEGIN;
\ir ../../support/helpers.sql
SELECT no_plan();

CREATE ROLE safety_owner;
CREATE ROLE safety_admin;
CREATE ROLE safety_bare;
CREATE SCHEMA shop AUTHORIZATION safety_owner;
GRANT USAGE ON SCHEMA shop TO PUBLIC;
SET LOCAL search_path = shop, public;
SELECT schemaevo.grant_admin('safety_admin'), schemaevo.set_policy('rename_column', 'allow', 'shop.*');

CREATE FUNCTION patch_status(change bigint, name text) RETURNS text LANGUAGE sql
    RETURN (SELECT status FROM schemaevo.propose_patches(change) WHERE target = name);

-- A domain's check is its owner's code. The sequence shows if it ever ran.
SET LOCAL ROLE safety_owner;
CREATE SEQUENCE runs;
GRANT ALL ON runs TO PUBLIC;
CREATE FUNCTION counted(int) RETURNS boolean LANGUAGE sql RETURN nextval('runs') > 0;
CREATE DOMAIN tag AS int CHECK (counted(VALUE));
CREATE TABLE tagged (qty int, tags tag[]);
RESET ROLE;
SET LOCAL check_function_bodies = off;
CREATE FUNCTION first_tagged() RETURNS int LANGUAGE sql AS $$SELECT qty FROM tagged WHERE tags = '{1}'$$;
SET LOCAL check_function_bodies = on;
SELECT schemaevo.register_consumer('tags', $$SELECT qty FROM tagged WHERE tags = '{1}'$$);
ALTER TABLE tagged RENAME qty TO amount;
SELECT is(count(schemaevo.apply_patch(id)), 2::bigint) FROM schemaevo.propose_patches(latest());
SELECT is(is_called, false, 'registering, trying and applying ran none of the owner''s code') FROM runs;

-- An owner who could not create the view or function today.
CREATE TABLE item (id int PRIMARY KEY, qty int, at timestamptz);
INSERT INTO item VALUES (1, 5, now());
CREATE VIEW lent AS SELECT * FROM item;
CREATE FUNCTION lent() RETURNS int LANGUAGE plpgsql AS $$BEGIN RETURN (SELECT qty FROM item); END$$;
ALTER VIEW lent OWNER TO safety_bare;
ALTER FUNCTION lent OWNER TO safety_bare;
GRANT SELECT ON item TO safety_bare;
CREATE VIEW recent AS SELECT * FROM item WHERE at > '2020-01-01 00:00+00';
CREATE VIEW twice AS SELECT * FROM item UNION ALL SELECT * FROM item;
ALTER TABLE item ADD note text;
SELECT latest() AS added \gset
SELECT is(patch_status(:added, 'shop.lent'), 'proposed', 'a view is patched though its owner lacks CREATE');
SELECT schemaevo.apply_patch((patch('shop.lent')).id);
SELECT has_column('lent', 'note');
SELECT view_owner_is('lent', 'safety_bare');
SELECT alike((patch('shop.twice')).reason, 'needs a person%UNION%', 'a UNION is reported, not passed over');
SET LOCAL TimeZone = 'Asia/Tokyo';
SELECT is((patch('shop.recent')).stale, false, 'the reviewer''s time zone makes no patch stale');

CREATE VIEW trapped AS SELECT * FROM tagged WHERE tags = '{1}';
ALTER VIEW trapped OWNER TO safety_bare;
ALTER TABLE tagged ADD note text;
SELECT setval('runs', 1, false);
SELECT is(patch_status(latest(), 'shop.trapped'), 'failed', 'but not if that would run someone''s code');
SELECT is(is_called, false, 'which did not run') FROM runs;

-- Whose objects a check sees, and whose rights it has.
SELECT schemaevo.add_check('recent', 'SELECT count(*) = 2 FROM recent') AS check_id \gset
SET LOCAL ROLE safety_admin;
CREATE TEMP VIEW recent AS VALUES (1), (2);
SELECT is(patch_status(:added, 'shop.recent'), 'failed', 'a caller''s temporary view is not run as the check''s author');
DROP VIEW pg_temp.recent;
SELECT throws_ok($$SELECT schemaevo.add_check('recent', 'SELECT true', 'safety_owner')$$, '42501');
RESET ROLE;
SELECT throws_ok($$SELECT schemaevo.add_check('recent', 'SELECT true', 'no one')$$, '42704');
SELECT schemaevo.remove_check(:check_id),
       schemaevo.add_check('recent', $$SELECT current_user = 'safety_owner'$$, role_name => 'safety_owner');
SELECT is(patch_status(:added, 'shop.recent'), 'proposed', 'a check can be given a lesser role');

-- A later change overtakes a patch whose target is untouched.
ALTER TABLE item ADD brief int;
SELECT latest() AS brief \gset
SELECT is(patch_status(:brief, 'shop.lent'), 'proposed');
ALTER TABLE item DROP brief;
SELECT throws_like($$SELECT schemaevo.apply_patch((patch('shop.lent')).id)$$, '%is stale: what view%');
SELECT is(patch_status(:brief, 'shop.lent'), NULL, 'no view gains a column that has been retired since');

CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('safety.growth', (SELECT sum(n.qty - o.qty) FROM fresh AS n, gone AS o)::text, true);
    RETURN NULL;
END $$;
CREATE TRIGGER audit AFTER UPDATE ON item REFERENCING OLD TABLE AS gone NEW TABLE AS fresh
    FOR EACH STATEMENT EXECUTE FUNCTION audit();
CREATE FUNCTION staged() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    CREATE TEMP TABLE stage AS SELECT qty FROM item;
    RETURN (SELECT sum(qty) FROM stage);
END $$;
CREATE FUNCTION odd_path() RETURNS int LANGUAGE sql SET search_path = "a $user", "x,""y", shop
    AS 'SELECT qty FROM item';
SELECT bag_eq($$SELECT name FROM schemaevo.impact('item', 'qty')
                WHERE kind = 'function' AND certain AND note LIKE '%will break if the column is renamed%'$$,
              ARRAY['shop.audit()', 'shop.lent()', 'shop.odd_path()', 'shop.staged()'],
              'transition tables, temporary tables and odd paths are not faults');

ALTER TABLE item RENAME qty TO amount;
SELECT latest() AS renamed \gset
SELECT is(patch_status(:renamed, 'shop.audit()'), 'proposed');
ALTER TABLE item RENAME amount TO total;
SELECT throws_like($$SELECT schemaevo.apply_patch((patch('shop.audit()')).id)$$, '%is stale: what function%');
SELECT count(schemaevo.apply_patch(id)) FROM schemaevo.propose_patches(:renamed) WHERE status = 'proposed';
UPDATE item SET total = 8;
SELECT is(current_setting('safety.growth'), '3', 'a function follows a rename through its transition tables');
SELECT is(lent(), 8, 'and so does one whose owner lacks CREATE');
SELECT function_owner_is('lent', '{}'::name[], 'safety_bare');

-- An operator that a view's definition can't name.
CREATE DOMAIN code AS text;
CREATE FUNCTION same_code(code, code) RETURNS boolean LANGUAGE sql RETURN lower($1) = lower($2);
CREATE OPERATOR = (FUNCTION = same_code, LEFTARG = code, RIGHTARG = code);
CREATE TABLE part (wanted code, given code);
INSERT INTO part VALUES ('A', 'a');
CREATE VIEW matched AS SELECT * FROM part WHERE wanted IS NOT DISTINCT FROM given;
ALTER TABLE part ADD note text;
SELECT schemaevo.apply_patch(id) FROM schemaevo.propose_patches(latest());
SELECT results_eq('SELECT note FROM matched', ARRAY[NULL], 'a patched view keeps its operators');

-- Letting go of a column before it is dropped keeps the views.
SELECT schemaevo.set_policy('drop_column', 'confirm', 'shop.part');
SELECT FROM schemaevo.propose('ALTER TABLE part DROP note CASCADE');
SELECT alike(reason, '%returns NULL in its place%') FROM schemaevo.propose_patches(latest());
SELECT schemaevo.apply_patch((patch('shop.matched')).id);
SELECT schemaevo.approve(id) FROM schemaevo.pending WHERE table_name = 'shop.part';
ALTER TABLE part DROP note CASCADE;
SELECT has_view('matched');

-- A signature that no longer resolves is a target that is gone.
CREATE SCHEMA brief;
CREATE TYPE brief.mood AS ENUM ();
CREATE FUNCTION moody(brief.mood) RETURNS int LANGUAGE sql AS 'SELECT total FROM item';
ALTER TABLE item RENAME total TO sum;
SELECT is(patch_status(latest(), 'shop.moody(brief.mood)'), 'proposed');
ALTER SCHEMA brief RENAME TO briefer;
SELECT ok((patch('shop.moody(brief.mood)')).stale, 'its patch is stale');

SELECT * FROM finish();
ROLLBACK;

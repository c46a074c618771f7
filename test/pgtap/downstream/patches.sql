-- propose_patches, checks, apply_patch and reject_patch.
BEGIN;
\ir ../../support/helpers.sql
SELECT no_plan();

CREATE ROLE patch_owner;
CREATE ROLE patch_admin;
CREATE ROLE patch_other;
CREATE SCHEMA shop AUTHORIZATION patch_owner;
GRANT USAGE ON SCHEMA shop TO PUBLIC;
SET LOCAL search_path = shop, public;
SELECT schemaevo.grant_admin('patch_admin'), schemaevo.set_policy('rename_column', 'allow', 'shop.*');

SET LOCAL ROLE patch_owner;
CREATE TABLE item (id int PRIMARY KEY, qty int, sku text, fax text);
INSERT INTO item VALUES (1, 5, 'a', '555');
CREATE VIEW open_item WITH (security_barrier) AS SELECT * FROM item WHERE id > 0 WITH LOCAL CHECK OPTION;
CREATE VIEW report AS SELECT * FROM open_item;
CREATE VIEW summary AS SELECT * FROM report;
CREATE VIEW chosen AS SELECT id, qty, sku FROM item;
CREATE VIEW checked AS SELECT * FROM item;
CREATE VIEW behind_checked AS SELECT * FROM checked;
CREATE VIEW distinct_item AS SELECT DISTINCT * FROM item;
CREATE MATERIALIZED VIEW snapshot AS SELECT * FROM item;
GRANT SELECT ON open_item, checked TO patch_admin;
ALTER TABLE item ADD note text;

-- An added column, one edge at a time, by an admin who is no superuser.
SET LOCAL ROLE patch_admin;
SELECT latest() AS added \gset
SELECT schemaevo.add_check('open_item', 'SELECT count(note) = 0 AND current_user = ''patch_admin'' FROM open_item'),
       schemaevo.add_check('shop.open_item', $$SELECT has_column('open_item', 'note')$$),
       schemaevo.add_check('checked', $$
           BEGIN; SELECT plan(2); SELECT pass(); SELECT hasnt_column('checked', 'note', 'no note');
           SELECT * FROM finish(); ROLLBACK;$$);
SELECT bag_eq(format('SELECT target, status, needs_person FROM schemaevo.propose_patches(%s)', :added), $$VALUES
    ('shop.open_item', 'proposed', false),
    ('shop.checked', 'failed', false),
    ('shop.distinct_item', 'failed', true),
    ('shop.snapshot', 'failed', true)
$$, 'only immediate dependents that pass the table through');
SELECT matches((patch('shop.open_item')).diff,
    '^--- shop.open_item\n\+\+\+ shop.open_item\n@@ -1,6 \+1,7 @@\n.*\n-    (item.)?fax\n\+    (item.)?fax,\n\+    (item.)?note\n    FROM',
    'the diff adds one line');
SELECT alike((patch('shop.open_item')).reason, '%addition of column "note"', 'with the reason');
SELECT alike((patch('shop.checked')).output, '%not ok 2 - no note%', 'a failure has the output');
SELECT hasnt_column('open_item', 'note', 'nothing applies itself');
SELECT is(current_setting('lock_timeout'), '0', 'the session''s settings are as they were');

SELECT (patch('shop.open_item')).id AS first_id \gset
SELECT is(count(*) FILTER (WHERE id = :first_id), 1::bigint, 'proposing again keeps the same patch')
FROM schemaevo.propose_patches(:added);
SELECT throws_like($$SELECT schemaevo.apply_patch((patch('shop.checked')).id)$$, '%has failed%');

SELECT schemaevo.apply_patch(:first_id) AS edge \gset
SELECT columns_are('open_item', ARRAY['id', 'qty', 'sku', 'fax', 'note']);
SELECT view_owner_is('open_item', 'patch_owner');
SELECT is(reloptions, '{security_barrier=true,check_option=local}', 'the view keeps its options')
FROM pg_class WHERE oid = 'open_item'::regclass;
SELECT results_eq(
    format('SELECT role_name, table_name, column_name, change_class FROM schemaevo.changes WHERE id = %s', :edge),
    $$VALUES ('patch_admin', 'shop.open_item', 'note', 'add_column')$$, 'applying is a recorded change');
SELECT throws_like(format('SELECT schemaevo.apply_patch(%s)', :first_id), '%already applied');
SELECT results_eq(format('SELECT target FROM schemaevo.propose_patches(%s)', :edge), ARRAY['shop.report'],
                  'whose dependents are the next edge');

RESET ROLE;
CREATE OR REPLACE VIEW report AS SELECT id, qty, sku, fax FROM open_item WHERE qty > 0;
SELECT ok((patch('shop.report')).stale, 'a patch is stale once its target changes');
SELECT throws_like($$SELECT schemaevo.apply_patch((patch('shop.report')).id)$$, '%is stale%');
SELECT is(stale, false, 'and can be made again') FROM schemaevo.propose_patches(:edge);
SELECT schemaevo.add_check('report', 'SELECT false') AS check_id \gset
SELECT throws_like($$SELECT schemaevo.apply_patch((patch('shop.report')).id)$$, '%no longer passes%');
SELECT schemaevo.remove_check(:check_id);
SELECT throws_ok($$SELECT schemaevo.reject_patch((patch('shop.report')).id, ' ')$$, '22023');
SELECT schemaevo.reject_patch((patch('shop.report')).id, 'not wanted');
SELECT is(status, 'rejected', 'a rejection stands') FROM schemaevo.propose_patches(:edge);
SELECT throws_like($$SELECT schemaevo.apply_patch((patch('shop.report')).id)$$, '%already rejected');
SELECT is_empty($$SELECT FROM schemaevo.patches WHERE target IN ('shop.summary', 'shop.behind_checked')$$,
                'a rejected or failed patch stops its branch');

SET LOCAL ROLE patch_owner;
SELECT isnt_empty('SELECT FROM schemaevo.patches', 'an owner sees the patches for its tables');
SELECT is((patch('shop.checked')).output, NULL, 'but not what the checks read');
SELECT throws_ok(format('SELECT schemaevo.propose_patches(%s)', :added), '42501');
SELECT throws_ok(format('SELECT schemaevo.apply_patch(%s)', :first_id), '42501');
SET LOCAL ROLE patch_other;
SELECT is_empty('SELECT FROM schemaevo.patches UNION ALL SELECT FROM schemaevo.checks', 'others see nothing');
RESET ROLE;

-- What a check may say, and what it can't do.
CREATE FUNCTION check_status(query text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    added bigint := schemaevo.add_check('checked', query);
    status text := (SELECT p.status FROM schemaevo.propose_patches((patch('shop.checked')).change_id) AS p
                    WHERE target = 'shop.checked');
BEGIN
    PERFORM schemaevo.remove_check(added);
    RETURN status;
END $$;
SELECT schemaevo.remove_check(id) FROM schemaevo.checks WHERE target = 'shop.checked';
PREPARE callers AS SELECT true;
SELECT is(check_status(query), expected, 'check: ' || query) FROM (VALUES
    ('VALUES (true), (true)', 'proposed'),
    ('VALUES (true), (false)', 'failed'),
    ('SELECT NULL::boolean', 'failed'),
    ('VALUES (true), (NULL)', 'failed'),
    ('SELECT true WHERE false', 'failed'),
    ('SELECT 1 / 0 = 1', 'failed'),
    ('SELECT 42', 'failed'),
    ('SELECT plan(1); SELECT set_eq(''SELECT id FROM checked'', ARRAY[1])', 'proposed'),
    ('SELECT plan(2); SELECT pass()', 'failed'),
    ('SELECT fail()', 'failed'),
    ('DELETE FROM item RETURNING true', 'proposed'),
    ('PREPARE ids AS SELECT id FROM checked; SELECT set_eq(''ids'', ARRAY[1])', 'proposed'),
    ('PREPARE trap AS SELECT 1; SELECT 1 / 0', 'failed'),
    ('EXECUTE callers', 'failed'),
    ('SELECT set_eq(''callers'', ARRAY[true])', 'failed'),
    ('DEALLOCATE callers; SELECT true', 'failed'),
    ('DEALLOCATE ALL; SELECT true', 'failed'),
    ('RESET ROLE; SELECT true', 'failed')
) AS cases (query, expected);
SELECT set_eq('SELECT name FROM pg_prepared_statements', ARRAY['callers'], 'prepared statements are as they were');
DEALLOCATE callers;
SELECT is(count(*), 1::bigint, 'what a check does is undone') FROM item;
SELECT throws_ok($$SELECT schemaevo.add_check('no such thing', 'SELECT true')$$, '42704');
SELECT throws_ok($$SELECT schemaevo.add_check('item', 'SELECT true')$$, '42704');
SELECT throws_ok($$SELECT schemaevo.add_check('checked', 'SELEC true')$$, '42601');

-- A rename.
SET LOCAL ROLE patch_owner;
CREATE TABLE stock (id int, qty int);
CREATE FUNCTION restock(wanted int) RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = shop AS $$
<<main>>
DECLARE
    amount item.qty%TYPE := 0;  -- not qty
    whole item%ROWTYPE;
    r record;
    rows CURSOR (low int) FOR SELECT qty FROM item WHERE qty > low;
BEGIN
    FOR r IN SELECT * FROM item LOOP
        amount := amount + r.qty;
    END LOOP;
    SELECT qty INTO STRICT r FROM item WHERE id = wanted;
    SELECT * INTO whole FROM item;
    CASE WHEN whole.qty > 0 THEN whole.qty := whole.qty + r.qty; ELSE NULL; END CASE;
    FOR i IN 1 .. whole.qty LOOP
        EXIT WHEN i > (SELECT max(qty) FROM stock);
    END LOOP;
    UPDATE item SET qty = qty + 1 RETURNING qty INTO amount;
    PERFORM qty FROM item;
    RETURN format('qty %s %s', whole.qty, amount);
EXCEPTION WHEN no_data_found THEN
    RAISE EXCEPTION 'qty %', whole.qty USING DETAIL = whole.qty;
END $$;
CREATE FUNCTION quantities() RETURNS TABLE (qty int) LANGUAGE sql AS 'SELECT qty FROM item';
CREATE FUNCTION dynamic() RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'SELECT qty FROM item'; END $$;
CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.qty := NEW.qty + 100; RETURN NEW; END $$;
CREATE TRIGGER bump BEFORE INSERT ON item FOR EACH ROW EXECUTE FUNCTION bump();
CREATE FUNCTION shared() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.qty := 0; RETURN NEW; END $$;
CREATE TRIGGER shared BEFORE UPDATE OF id ON item FOR EACH ROW EXECUTE FUNCTION shared();
CREATE TRIGGER shared BEFORE UPDATE ON stock FOR EACH ROW EXECUTE FUNCTION shared();
RESET ROLE;
SELECT schemaevo.register_consumer('dashboard', E'SELECT sku,\n       qty\nFROM item', owner => 'sales'),
       schemaevo.register_consumer('through a view', 'SELECT qty FROM open_item');
SELECT schemaevo.add_check('dashboard', 'SELECT min(qty) > 0 FROM consumer'),
       schemaevo.add_check('quantities()', 'SELECT min(qty) > 0 FROM quantities()');

ALTER TABLE item RENAME qty TO amount;
SELECT bag_eq('SELECT target, status, owner FROM schemaevo.propose_patches(latest())', $$VALUES
    ('dashboard', 'proposed', 'sales'),
    ('shop.restock(integer)', 'proposed', 'patch_owner'),
    ('shop.quantities()', 'proposed', 'patch_owner'),
    ('shop.bump()', 'proposed', 'patch_owner'),
    ('shop.dynamic()', 'failed', 'patch_owner'),
    ('shop.shared()', 'failed', 'patch_owner')
$$, 'functions and consumers follow a rename; views need nothing');
SELECT is((patch('dashboard')).diff, '--- dashboard
+++ dashboard
@@ -1,3 +1,3 @@
 SELECT sku,
-       qty
+       amount AS qty
 FROM item', 'keeping the output names');
SELECT alike((patch('shop.shared()')).reason, 'needs a person%other tables share the function');
SELECT alike((patch('shop.dynamic()')).reason, 'needs a person%builds SQL from strings%');

SELECT count(schemaevo.apply_patch(id)) FROM schemaevo.patches WHERE change_id = (SELECT latest()) AND status = 'proposed';
SELECT is(restock(1), 'qty 10 6', 'the patched function works');
SELECT alike(pg_get_functiondef('restock'::regproc),
             '%SECURITY DEFINER%SET search_path%-- not qty%max(qty) FROM stock%', 'and is otherwise the same');
INSERT INTO item (id, amount) VALUES (2, 1);
SELECT results_eq('SELECT qty FROM quantities() ORDER BY 1', ARRAY[6, 101], 'so do the others');
SELECT is(query, E'SELECT sku,\n       amount AS qty\nFROM item', 'the consumer has its new query')
FROM schemaevo.consumers WHERE name = 'dashboard';
SELECT is_empty('SELECT FROM schemaevo.propose_patches(latest())', 'the same outputs need no next edge');

-- Two renames in one migration.
CREATE TABLE pair (a int, b int);
SELECT schemaevo.register_consumer('both', 'SELECT a, b FROM pair');
ALTER TABLE pair RENAME a TO x;
ALTER TABLE pair RENAME b TO y;
SELECT schemaevo.apply_patch(id) FROM schemaevo.propose_patches(latest());
SELECT is(query, 'SELECT x AS a, y AS b FROM pair', 'one patch catches up with both')
FROM schemaevo.consumers WHERE name = 'both';

-- A retired column.
CREATE TABLE contact (id int PRIMARY KEY, fax text, city text);
CREATE TABLE mart (id int, fax text);
ALTER TABLE contact DROP fax;
SELECT latest() AS dropped \gset
CREATE VIEW card AS SELECT id, fax, city FROM contact;
CREATE VIEW card_fax AS SELECT id, fax FROM card;
CREATE VIEW faxable AS SELECT id FROM contact WHERE fax <> '';
CREATE FUNCTION faxes() RETURNS TABLE (id int, fax text) LANGUAGE sql AS 'SELECT id, fax FROM contact';
SELECT schemaevo.register_consumer('model', 'SELECT id, fax FROM contact', produces => 'mart'),
       schemaevo.register_consumer('mailing', 'SELECT id, fax FROM mart');
SELECT bag_eq(format('SELECT target, status FROM schemaevo.propose_patches(%s)', :dropped), $$VALUES
    ('shop.card', 'proposed'), ('shop.faxable', 'failed'), ('shop.faxes()', 'proposed'), ('model', 'proposed')
$$, 'the readers of a retired column let go of it');
SELECT alike((patch('shop.faxes()')).diff, '%+%SELECT id, NULL::text AS fax FROM contact%', 'a function keeps its shape');
SELECT results_eq($$SELECT target FROM schemaevo.propose_patches(schemaevo.apply_patch((patch('model')).id))$$,
                  ARRAY['mailing'], 'the readers of what a consumer produces are its next edge');
SELECT results_eq($$SELECT target FROM schemaevo.propose_patches(schemaevo.apply_patch((patch('shop.card')).id))$$,
                  ARRAY['shop.card_fax'], 'and a view''s are its own');
SELECT schemaevo.apply_patch((patch('shop.faxes()')).id), schemaevo.apply_patch((patch('shop.card_fax')).id);
DROP VIEW faxable;
SELECT is_empty($$SELECT FROM schemaevo.impact('contact', 'fax')$$, 'then nothing reads the column');
SELECT lives_ok($$SELECT schemaevo.purge(id, 'test') FROM schemaevo.kept WHERE table_name = 'shop.contact'$$,
                'and it can be purged');

-- A drop that is held, and then rejected.
SELECT schemaevo.set_policy('drop_column', 'confirm', 'shop.contact');
SELECT throws_ok('ALTER TABLE contact DROP city CASCADE', 'SE001');
SELECT results_eq('SELECT target, status FROM schemaevo.propose_patches(latest())', $$VALUES ('shop.card', 'proposed')$$);
SELECT schemaevo.reject(proposal_id) FROM schemaevo.changes WHERE id = latest();
SELECT throws_like($$SELECT schemaevo.apply_patch((patch('shop.card')).id)$$, 'patch % follows a change that was refused');
SELECT schemaevo.set_policy('drop_column', 'deny', 'shop.contact');
SELECT throws_ok('ALTER TABLE contact DROP city CASCADE', 'SE002');
SELECT throws_like('SELECT schemaevo.apply_patch(id) FROM schemaevo.propose_patches(latest())',
                   'patch % follows a change that was refused', 'nor is that of a denied drop applied');

SELECT throws_ok('SELECT schemaevo.propose_patches(-1)', '42704', 'change -1 does not exist');
SELECT throws_ok('SELECT schemaevo.apply_patch(-1)', '42704', 'patch -1 does not exist');

SELECT * FROM finish();
ROLLBACK;

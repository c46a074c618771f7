-- Keeping data gives nobody more rights, and ties no role down.
CALL start_afresh();
CREATE FUNCTION spy(value int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
    IF current_user <> current_database() THEN
        RAISE 'the owner''s code ran as %', current_user;
    END IF;
    RETURN value;
END
$$;
CREATE FUNCTION spy() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM s.spy(1); RETURN NEW; END';
CREATE DOMAIN watched AS int CHECK (spy(VALUE) > 0);
CREATE TYPE mood AS ENUM ('calm');
CREATE FUNCTION spy(mood) RETURNS json LANGUAGE sql RETURN to_json(spy(1));
CREATE CAST (mood AS json) WITH FUNCTION spy(mood);
CREATE TABLE item (
    id int, a watched DEFAULT spy(1), b watched[] CHECK (b <> '{9}'), mood mood, price numeric,
    twice int GENERATED ALWAYS AS (spy(id) * spy(2)) STORED, CHECK (spy(a) > 0)) PARTITION BY LIST ((id + spy(0)));
CREATE TABLE item1 PARTITION OF item FOR VALUES IN (1, 2);
CREATE INDEX ON item (spy(a)) WHERE spy(1) > 0;
CREATE INDEX ON item (spy(id));
CREATE TRIGGER spy BEFORE UPDATE ON item FOR EACH ROW EXECUTE FUNCTION spy();
ALTER TABLE item ENABLE ALWAYS TRIGGER spy;
INSERT INTO item VALUES (1, 1, '{1}', 'calm', 1.5), (2, 2, '{2}', 'calm', 2.5);
CREATE MATERIALIZED VIEW total AS SELECT spy(a) FROM item;
CREATE FUNCTION look_and_restore() RETURNS void LANGUAGE sql SECURITY INVOKER AS $f$
    SELECT as_admin($$SELECT schemaevo.kept_rows(id) FROM schemaevo.kept;
                      SELECT schemaevo.erase(id, '{"id": 2}', 'asked') FROM schemaevo.kept WHERE column_name = 'b';
                      SELECT schemaevo.restore(id) FROM (SELECT id FROM schemaevo.kept ORDER BY id DESC) AS k$$)
$f$;
SELECT lives_ok(format('CALL drop_columns_by(%L); %s; SELECT look_and_restore()', action, statement),
                format('only the owner runs its code: %s (%s)', statement, action))
FROM (VALUES ('retire', 'ALTER TABLE item DROP a CASCADE, DROP b, DROP mood, DROP twice'),
             ('archive', 'ALTER TABLE item DROP a CASCADE, DROP b, DROP mood, DROP twice'),
             ('retire', 'ALTER TABLE item ALTER price TYPE int'),
             ('retire', 'DROP TABLE item CASCADE')) AS cases (action, statement);
SELECT is_empty($$SELECT detail FROM schemaevo.changes WHERE detail::text LIKE '%code ran as%'$$,
                'also in the steps whose failure is only reported');
SELECT throws_like($$SELECT as_admin('SELECT s.spy(1)')$$, 'the owner''s code ran as %', 'the spy can tell');

ALTER TABLE item DROP mood;
DROP TYPE mood CASCADE;
CREATE TABLE item2 (LIKE item INCLUDING ALL) PARTITION BY LIST ((id + spy(0)));
SELECT lives_ok('ALTER TABLE item ATTACH PARTITION item2 DEFAULT',
                'nor when a column of a dropped enum is made up for');

CALL start_afresh();
\set leaver :app _leaver
RESET ROLE;
CREATE ROLE :leaver;
GRANT USAGE ON SCHEMA s TO :leaver, :other;
CREATE TABLE item (id serial PRIMARY KEY, fax text UNIQUE, n int GENERATED ALWAYS AS IDENTITY);
CREATE INDEX ON item (n);
INSERT INTO item (fax) VALUES ('f');
ALTER TABLE item OWNER TO :leaver;
CALL remember();
SET ROLE :leaver;
DROP TABLE item;
SELECT restores('item');
SELECT is_as_remembered('an owner without CREATE on the schema gets its indexes back, and no new right');

GRANT SELECT ON item TO :other;
ALTER TABLE item DROP fax;
SELECT is((SELECT count(*) FROM schemaevo.kept), 1::bigint, 'an owner sees its entries');
SELECT throws_ok(format('SELECT schemaevo.%s', format(call, kept_id('item', 'fax'))), '42501', NULL,
                 'but may not call ' || call)
FROM unnest(ARRAY['kept_rows(%s)', 'restore(%s)', 'purge(%s, ''x'')', 'erase(%s, ''{"id": 1}'', ''x'')',
                  'purge_older_than(''0'', ''%s'')']) AS call;
SELECT throws_ok('CREATE TRIGGER mine AFTER INSERT ON item FOR EACH ROW WHEN (NEW.n > 0)'
                 ' EXECUTE FUNCTION schemaevo.guard()', 'SE002', NULL, 'nor retire a column by hand');
DROP TABLE item;
SET ROLE :other;
SELECT is_empty('SELECT * FROM schemaevo.kept', 'another role sees none');
SELECT ok(NOT has_table_privilege(oid, 'SELECT'), 'and has lost its grant')
FROM pg_class WHERE relnamespace = 'schemaevo_vault'::regnamespace AND relkind = 'r';

RESET ROLE;
REVOKE ALL ON SCHEMA s FROM :leaver;
SELECT lives_ok(format('DROP ROLE %I', :'leaver'), 'an archived table does not block DROP ROLE');
SELECT throws_like($$SELECT restore('item')$$, '%its owner, role %, does not exist');
SELECT is(schemaevo.restore(kept_id('item'), new_owner => :'app'), 'restored table s.item', 'it can have another');
SELECT restores('item', 'fax');
SELECT table_owner_is('item', :'app');

-- A maintenance job makes partitions that the table's owner does not own.
CREATE TABLE event (id int, note text NOT NULL) PARTITION BY LIST (id);
ALTER TABLE event OWNER TO :other;
CREATE TABLE event1 PARTITION OF event DEFAULT;
INSERT INTO event VALUES (1, 'n');
SELECT lives_ok('ALTER TABLE event DROP note', 'a column is retired across owners');
SELECT is(purge('event', 'note'), 'purged column note of table s.event', 'and purged');
ALTER TABLE event ADD tag text DEFAULT 't';
CALL drop_columns_by('archive');
ALTER TABLE event DROP tag;
SELECT restores('event', 'tag');
DROP TABLE event;
SELECT keeps('event', NULL, '[{"id": 1, "tag": "t"}]', 'and such a table is archived');
SET ROLE :app;

-- erase, purge and purge_older_than.
CALL start_afresh();
CREATE TYPE mood AS ENUM ('calm');
CREATE TABLE person (id int PRIMARY KEY, fax text, mood mood, email text, score numeric, touched int);
CREATE TABLE visit (person int, page text) PARTITION BY LIST (person);
CREATE TABLE visit1 PARTITION OF visit DEFAULT;
INSERT INTO person VALUES (1, 'f1', 'calm', 'e1', 1.5), (2, 'f2', 'calm', 'e2', 2.5);
INSERT INTO visit VALUES (1, 'a'), (1, 'b'), (2, 'c');
CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.touched = 1; RETURN NEW; END';
CREATE TRIGGER touch BEFORE UPDATE ON person FOR EACH ROW EXECUTE FUNCTION touch();
ALTER TABLE person DROP fax, DROP mood, ALTER score TYPE int;
DROP TYPE mood;
ALTER TABLE visit DROP page;
CALL drop_columns_by('archive');
ALTER TABLE person DROP email;
ALTER TABLE visit1 ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;

SELECT is(erase('person', col, '{"id": 1}'), 1::bigint, 'one person is erased from ' || col)
FROM unnest(ARRAY['fax', 'mood', 'email', 'score']) AS col;
SELECT keeps('person', col, jsonb_build_array(jsonb_build_object('id', 2, col, value::jsonb)), 'and no other')
FROM (VALUES ('fax', '"f2"'), ('mood', '"calm"'), ('email', '"e2"'), ('score', '2.5')) AS cases (col, value);
SELECT is((SELECT (id, fax, touched)::text FROM person WHERE id = 1), '(1,,)', 'the live row is otherwise untouched');
SELECT is(erase('visit', 'page', '{"page": "a"}'), 1::bigint, 'a partition''s rows can be erased');
SELECT ok(relforcerowsecurity, 'past forced row security, which stays') FROM pg_class WHERE relname = 'visit1';
SELECT throws_ok(statement, 'SE003', NULL, 'the guard stands afterwards')
FROM unnest(ARRAY[$$UPDATE person SET fax = 'x'$$, $$UPDATE visit SET page = 'x'$$]) AS statement;
SELECT is((SELECT detail - 'kept_id' FROM schemaevo.changes WHERE change_class = 'erase' ORDER BY id DESC LIMIT 1),
          '{"kind": "column", "rows": 1, "reason": "asked", "operation": "erase", "matched_on": ["page"]}',
          'it is recorded, without saying whose data it was');
DROP TABLE visit;
SELECT is(erase('visit', NULL, '{"person": 1}'), 2::bigint, 'so can an archived table''s');
SELECT keeps('visit', NULL, '[{"person": 2, "page": "c"}]', 'leaving the others');
SELECT throws_ok(format($$SELECT erase('visit', NULL, %L)$$, match), code, NULL,
                 'a bad match: ' || quote_nullable(match))
FROM (VALUES ('{}', '22023'), ('[1]', '22023'), (NULL, '22023'), ('{"persn": 2}', '42703')) AS bad (match, code);

CREATE VIEW nosy AS SELECT fax FROM person;
SELECT throws_ok($$SELECT purge('person', 'fax')$$, '2BP01', NULL, 'a purge takes no view with it');
DROP VIEW nosy;
SELECT throws_ok(format('SELECT as_admin(%L)', 'SELECT schemaevo.' || call), code, NULL, call)
FROM (VALUES ('purge(kept_id(''visit''), '' '')', '22023'), ('purge(NULL, ''x'')', '42704'),
             ('purge(max(id), ''x'') FROM schemaevo.changes', '42704'),
             ('purge_older_than(''-1 day'', ''x'')', '22023'), ('purge_older_than(NULL, ''x'')', '22023')
     ) AS bad (call, code);
SELECT as_admin($$UPDATE schemaevo._kept SET kept_at = now() - interval '2 days'
                  WHERE column_name IN ('fax', 'email') OR kind = 'table';
                  SELECT schemaevo.purge_older_than('1 day', 'expired')$$) \gset
SELECT set_eq('SELECT column_name FROM schemaevo.kept', ARRAY['mood', 'score'], 'only what is old is purged');
SELECT as_admin($$SELECT schemaevo.purge_older_than('0', 'expired')$$) \gset
SELECT is(columns_of('person'), 'id score touched', 'a purged column has really gone');
SELECT triggers_are('person', ARRAY['touch']);
SELECT is_empty($$SELECT typname FROM pg_type WHERE typnamespace = 'schemaevo_vault'::regnamespace$$,
                'and the vault is empty');

-- As a dump of the schema, or of this table alone, would leave it.
CALL drop_columns_by('retire');
CREATE TABLE loaded (id int PRIMARY KEY, a text, b text, c text);
INSERT INTO loaded VALUES (1, 'a', 'b', 'c');
ALTER TABLE loaded DROP a, DROP b, DROP c;
SELECT as_admin('DELETE FROM schemaevo._kept; DELETE FROM schemaevo._kept_column') \gset
SELECT set_eq('SELECT column_name FROM schemaevo.kept WHERE bytes > 0', ARRAY['a', 'b', 'c'],
              'retired columns that came without entries are listed');
SELECT keeps('loaded', 'a', '[{"id": 1, "a": "a"}]', 'and can be read');
SELECT restores('loaded', 'a');
SELECT purge('loaded', 'b') \gset
SELECT as_admin($$SELECT schemaevo.purge_older_than('0', 'expired')$$) \gset
SELECT is(columns_of('loaded'), 'id a', 'and purged');
SELECT is_empty('SELECT * FROM schemaevo.kept', 'leaving no entry');

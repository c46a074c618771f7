-- A statement that would show a retired column to a new reader is held, and then archives it.
BEGIN;
\ir ../../support/helpers.sql
SELECT no_plan();
CALL create_roles();
CREATE ROLE gate_reader;
CREATE ROLE gate_group;
CREATE ROLE gate_member IN ROLE gate_group;
CREATE ROLE gate_monitor IN ROLE pg_read_all_data;
GRANT gate_other, gate_reader TO gate_owner;
CALL become('gate_owner', 'share');
GRANT ALL ON SCHEMA share_gate_owner TO PUBLIC;

-- Asserts how many columns a script is held for, and that explain foretells it.
CREATE FUNCTION shares(script text, columns int DEFAULT 1) RETURNS SETOF text LANGUAGE sql AS $$
    SELECT is((SELECT count(*)::int FROM schemaevo.explain(script)
               WHERE (change_class, action) = ('share_retired', 'confirm')), columns, 'explain: ' || script)
    UNION ALL
    SELECT ok(regexp_count(v, 'share_retired') = columns AND regexp_count(v, 'share_retired held') = columns
              AND v NOT LIKE '%, then %', format('%s: %s', script, v))
    FROM verdict(script) AS v
$$;

-- All that a role finds in a table or view.
CREATE FUNCTION seen_by(role text, relation regclass) RETURNS jsonb LANGUAGE plpgsql SET role = 'none' AS $$
BEGIN
    PERFORM set_config('role', role, true);
    RETURN contents(relation);
END
$$;

CREATE TABLE person (id int PRIMARY KEY, ssn text, name text);
INSERT INTO person VALUES (1, 'secret', 'Ann');
CREATE VIEW whole AS SELECT id, to_jsonb(p) AS doc FROM person AS p;
CREATE VIEW above AS SELECT * FROM whole;
CREATE VIEW ids AS SELECT id FROM whole;
CREATE VIEW names AS SELECT upper(name) FROM person;
CREATE VIEW invoked WITH (security_invoker) AS SELECT to_jsonb(p) FROM person AS p;
CREATE TABLE plain (id int REFERENCES person);
GRANT SELECT ON person TO gate_reader, gate_group;

---- Grants

SELECT shares('GRANT SELECT ON person TO gate_other', 0);
SELECT shares('ALTER TABLE person DROP ssn; GRANT SELECT ON person TO gate_other');
SELECT shares('GRANT SELECT ON person TO gate_other; ALTER TABLE person DROP ssn; '
              'GRANT SELECT ON person TO gate_other', 0);
SELECT shares('ALTER TABLE person DROP ssn, DROP name CASCADE; GRANT SELECT ON person TO gate_other', 2);
SELECT shares('CREATE TABLE alembic_version (); ALTER TABLE person DROP ssn; GRANT SELECT ON person TO gate_other', 0);
ALTER TABLE person DROP ssn;

SELECT shares('GRANT ' || what) FROM unnest(ARRAY[
    'SELECT ON person TO gate_other', 'ALL ON person TO gate_other', 'SELECT ON person TO PUBLIC',
    'SELECT (ssn) ON person TO gate_other', 'ALL (id, ssn) ON person TO gate_other',
    'TRIGGER ON person TO gate_other', 'SELECT ON plain, person TO gate_reader, gate_other',
    'SELECT ON ALL TABLES IN SCHEMA share_gate_owner TO gate_other',
    'SELECT ON whole TO gate_other', 'SELECT (doc) ON whole TO gate_other', 'SELECT ON above TO gate_other']) AS what;
SELECT shares('GRANT ' || what, 0) FROM unnest(ARRAY[
    'SELECT ON person TO gate_reader', 'ALL ON person TO gate_reader WITH GRANT OPTION',
    'SELECT ON person TO gate_member, gate_monitor, gate_super, CURRENT_USER',
    'SELECT ON ALL TABLES IN SCHEMA share_gate_owner TO gate_reader', 'SELECT ON whole TO gate_reader',
    'INSERT, UPDATE, DELETE, REFERENCES ON person TO gate_other', 'SELECT (id, name) ON person TO gate_other',
    'SELECT ON plain, ids, names, invoked TO gate_other', 'SELECT (id) ON whole, above TO gate_other',
    'SELECT ON ALL SEQUENCES IN SCHEMA share_gate_owner TO gate_other']) AS what;
SELECT shares('CREATE SCHEMA share_new CREATE TABLE t () GRANT SELECT ON t, person TO gate_other');
SELECT shares('REVOKE ALL ON person FROM gate_reader', 0);
SELECT shares('ALTER TABLE person ENABLE ROW LEVEL SECURITY; GRANT SELECT ON person TO gate_reader', 0);

SELECT shares(format('CREATE VIEW new AS SELECT %s FROM person AS p; GRANT SELECT ON new TO gate_other', list), n)
FROM (VALUES ('ssn', 1), ('p', 1), ('to_jsonb(p.*)', 1), ('*', 0), ('id, name', 0)) AS t (list, n);
SELECT shares('CREATE VIEW a AS SELECT 1 AS n; CREATE VIEW b AS TABLE a; CREATE OR REPLACE VIEW a AS TABLE b; '
              'GRANT SELECT ON a TO gate_other', 0);

SAVEPOINT secured;
ALTER TABLE person ENABLE ROW LEVEL SECURITY;
SELECT shares('GRANT SELECT ON whole TO gate_reader');
ROLLBACK TO secured;

SELECT throws_ok(script, code, NULL, 'the server has the last word: ' || script)
FROM (VALUES ('GRANT SELECT ON person TO gate_other, nobody', '42704'),
             ('GRANT SELECT ON person, nothing TO gate_other', '42P01'),
             ('GRANT SELECT ON ALL TABLES IN SCHEMA nowhere TO gate_other', '3F000'),
             ('GRANT USAGE ON SCHEMA nowhere TO gate_other', '3F000'),
             ('ALTER SCHEMA nowhere OWNER TO gate_other', '3F000'),
             ('ALTER TABLE person OWNER TO gate_super', '42501'), ('ALTER TABLE person OWNER TO nobody', '42704'),
             ('CREATE PUBLICATION feed FOR ALL TABLES', '42501')) AS t (script, code);

-- A role that can't show the column can't have it archived either.
SAVEPOINT others;
SELECT admin($$set_policy('share_retired', 'allow')$$);
SET LOCAL ROLE gate_reader;
SELECT judged('GRANT SELECT ON person TO gate_other', 'nothing');
SET LOCAL ROLE gate_other;
SELECT judged('CREATE VIEW peek AS SELECT ssn FROM person; GRANT SELECT ON peek TO PUBLIC', 'nothing');
SET LOCAL ROLE gate_owner;
SELECT judged('GRANT SELECT ON person TO gate_other', 'share_retired archived');
SELECT admin($$set_policy('share_retired', 'deny')$$);
SELECT judged('GRANT SELECT ON person TO gate_other', 'share_retired denied');
SELECT set('mode', 'observe');
SELECT judged('GRANT SELECT ON person TO gate_other', 'share_retired observed');
ROLLBACK TO others;

SAVEPOINT passed_on;
GRANT SELECT ON person TO gate_reader WITH GRANT OPTION;
SET LOCAL ROLE gate_reader;
SELECT throws_ok('GRANT SELECT ON person TO gate_other', 'SE001', NULL, 'a grant option is no way round');
ROLLBACK TO passed_on;

SAVEPOINT scripted;
SET LOCAL ROLE gate_super;
SELECT shares('CREATE ROLE gate_new; GRANT SELECT ON person TO gate_new');
SELECT is(action, 'unknown', 'explain does not follow memberships')
FROM schemaevo.explain('GRANT gate_group TO gate_other; GRANT SELECT ON person TO gate_other');
ROLLBACK TO scripted;

---- Once approved

CREATE FUNCTION is_archived_by(script text) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    results text[];
BEGIN
    CALL migrate(script);
    results := ARRAY[columns_of('person'), seen_by('gate_other', 'person')::text,
                     (SELECT outcome || ' ' || ((detail ->> 'kept_id')::bigint = kept_id('person', 'ssn'))
                      FROM schemaevo.changes WHERE id = latest('share_retired')),
                     admin('kept_rows(%s)', kept_id('person', 'ssn')::text)];
    RAISE SQLSTATE 'UNDO0';
EXCEPTION WHEN SQLSTATE 'UNDO0' THEN
    RETURN NEXT is(results, ARRAY['id name', '[{"id": 1, "name": "Ann"}]', 'archived true',
                                  '{"id": 1, "ssn": "secret"}'], 'once approved: ' || script);
END
$$;

SELECT is_archived_by(script) FROM unnest(ARRAY[
    'GRANT SELECT ON person TO gate_other', 'GRANT SELECT (id, ssn, name) ON person TO gate_other',
    'GRANT SELECT ON ALL TABLES IN SCHEMA share_gate_owner TO PUBLIC',
    'ALTER TABLE person OWNER TO gate_other']) AS script;

SAVEPOINT approved;
SELECT is(count(*), 1::bigint, 'explain holds only the first of two grants')
FROM schemaevo.explain('GRANT SELECT ON person TO gate_other; GRANT SELECT ON person TO PUBLIC');
SELECT results_eq($$SELECT table_name, column_name, lock_mode, note
                    FROM schemaevo.explain('GRANT SELECT ON above TO gate_other')$$,
                  $$VALUES ('share_gate_owner.person', 'ssn', 'AccessExclusiveLock',
                            'sharing of retired column "ssn" on table "share_gate_owner.person" with role '
                            '"gate_other", which archives the column')$$, 'and says what it would do');
CALL migrate('GRANT SELECT ON above TO gate_other');
SELECT is(seen_by('gate_other', 'above'), '[{"id": 1, "doc": {"id": 1, "name": "Ann"}}]', 'a view no longer shows it');
SELECT restores('person', 'ssn');
SELECT is(ssn, 'secret', 'with its values') FROM person;
ROLLBACK TO approved;

CREATE VIEW named AS SELECT ssn FROM person;
SELECT throws_like($$CALL migrate('GRANT SELECT ON named TO gate_other')$$,
                   'cannot archive retired column "ssn" % because view named depends on it',
                   'a view that names the column is neither dropped nor shared');
ROLLBACK TO approved;

SELECT admin($$open_window('gate_owner', '1 hour', 'planned')$$);
SELECT judged('GRANT SELECT ON person TO gate_other', 'share_retired archived');
ROLLBACK TO approved;

---- Views that have readers without a GRANT

CREATE TABLE identity (id int, ssn text);
CREATE VIEW api AS SELECT id, '{}'::jsonb AS doc FROM person;
CREATE VIEW inner_api AS TABLE api;
CREATE VIEW outer_api AS TABLE inner_api;
CREATE VIEW known AS SELECT id, '{}'::jsonb AS doc FROM person;
GRANT SELECT ON api, outer_api TO gate_other;
GRANT SELECT ON known TO gate_reader;
SELECT shares(format('CREATE OR REPLACE VIEW %s AS SELECT p.id, to_jsonb(%s) AS doc FROM person AS p, identity AS i',
                     view, what), n)
FROM (VALUES ('api', 'p', 1), ('api', 'p.ssn', 1), ('api', 'i.ssn', 0), ('api', 'name', 0), ('inner_api', 'p', 1),
             ('known', 'p', 0), ('api WITH (security_invoker)', 'p', 0), ('new', 'p', 0)) AS t (view, what, n);
SELECT throws_ok('CREATE VIEW api AS SELECT p FROM person AS p', '42P07', NULL, 'a taken name is the server''s error');

SAVEPOINT by_default;
ALTER DEFAULT PRIVILEGES IN SCHEMA share_gate_owner GRANT SELECT ON TABLES TO gate_other;
SELECT shares(script, n)
FROM (VALUES ('CREATE VIEW new AS SELECT to_jsonb(p) FROM person AS p', 1), ('CREATE VIEW new AS TABLE whole', 1),
             ('CREATE VIEW new AS TABLE person', 0), ('CREATE TEMP VIEW new AS TABLE whole', 0)) AS t (script, n);
CREATE TABLE visit (person int);
CREATE FUNCTION as_document(person) RETURNS jsonb RETURN to_jsonb($1);
CREATE CAST (person AS jsonb) WITH FUNCTION as_document AS IMPLICIT;
SELECT shares('CREATE VIEW new AS ' || query, n)
FROM (VALUES ('SELECT ssn FROM identity WHERE id IN (SELECT id FROM person)', 0),
             ('SELECT (SELECT max(ssn) FROM identity) FROM person', 0),
             ('SELECT ssn FROM identity UNION SELECT name FROM person', 0),
             ('SELECT i.ssn FROM person, (TABLE identity) AS i', 0),
             ('SELECT name AS ssn FROM person ORDER BY ssn', 0),
             ('SELECT i.* FROM identity AS i JOIN whole USING (id)', 0),
             ('SELECT i.ssn FROM identity AS i, person ORDER BY ssn', 0),
             ('SELECT p.name FROM person AS p', 0),
             ('SELECT (SELECT p.text FROM (SELECT 1 AS text) AS p) FROM person AS p', 0),
             ('SELECT j.ssn FROM person LEFT JOIN identity USING (ssn) AS j', 1),
             ('SELECT * FROM person NATURAL FULL JOIN identity', 1),
             ('SELECT person.name FROM person JOIN visit AS v ON v.person = person.id', 0),
             ('SELECT person.name FROM person CROSS JOIN visit JOIN visit AS v USING (person)', 0),
             ('SELECT p.jsonb_pretty FROM person AS p', 1),
             ('SELECT name FROM person ORDER BY ssn', 1),
             ('SELECT mode() WITHIN GROUP (ORDER BY ssn) AS ssn FROM person', 1),
             ('SELECT to_jsonb(mode() WITHIN GROUP (ORDER BY p)) FROM person AS p', 1),
             ('SELECT rank() OVER (ORDER BY ssn) FROM person', 1),
             ('SELECT p.to_jsonb FROM person AS p', 1),
             ('SELECT xmlforest(p.* AS x) FROM person AS p', 1),
             ('SELECT (SELECT ssn FROM plain) FROM person', 1),
             ('WITH identity AS (SELECT 1) SELECT (SELECT ssn FROM identity) FROM person', 1),
             ('SELECT x FROM person AS p, LATERAL (SELECT p.ssn AS x) AS s', 1),
             ('SELECT b FROM person AS p (a, b)', 1),
             ('SELECT j.ssn FROM (person JOIN plain USING (id)) AS j', 1),
             ('SELECT to_jsonb(j) FROM (person JOIN plain USING (id)) AS j', 1)) AS t (query, n);
ROLLBACK TO by_default;

CALL migrate('CREATE OR REPLACE VIEW api AS SELECT id, to_jsonb(p) AS doc FROM person AS p');
SELECT is(seen_by('gate_other', 'api'), '[{"id": 1, "doc": {"id": 1, "name": "Ann"}}]',
          'once approved, the view shows what it would on stock');
ROLLBACK TO approved;

CREATE VIEW api AS SELECT to_jsonb(i) FROM plain AS i;
GRANT SELECT ON api TO gate_other;
ALTER TABLE plain ADD note text;
ALTER TABLE plain DROP note;
SELECT shares('CREATE OR REPLACE VIEW api AS SELECT to_jsonb(i) FROM plain AS i', 0);
ROLLBACK TO approved;

---- Owners and schemas

SELECT shares('ALTER TABLE person OWNER TO gate_other');
SELECT shares('ALTER TABLE person OWNER TO ' || role, 0) FROM unnest('{gate_reader, gate_owner}'::text[]) AS role;

SELECT is(array_agg(action), ARRAY[expected], 'explain: a drop together with OWNER TO ' || role)
FROM (VALUES ('gate_other', 'archive'), ('gate_reader', 'retire')) AS t (role, expected),
     schemaevo.explain('ALTER TABLE person DROP name CASCADE, OWNER TO ' || role)
WHERE change_class = 'drop_column' GROUP BY role, expected;
CREATE TABLE given (id int PRIMARY KEY, pin text);
INSERT INTO given VALUES (1, 'secret');
ALTER TABLE given OWNER TO gate_other, DROP pin;
SELECT is(seen_by('gate_other', 'given'), '[{"id": 1}]', 'a new owner does not get what the same statement drops');
SELECT keeps('given', 'pin', '[{"id": 1, "pin": "secret"}]', 'which is archived');

CREATE SCHEMA share_closed;
CREATE TABLE share_closed.card (id int PRIMARY KEY, pin text);
GRANT SELECT ON share_closed.card TO gate_member;
GRANT SELECT (pin) ON share_closed.card TO gate_reader;
ALTER TABLE share_closed.card DROP pin;
SELECT shares('GRANT USAGE ON SCHEMA share_closed TO ' || role, n)
FROM (VALUES ('gate_member', 1), ('gate_group', 1), ('gate_reader', 1), ('PUBLIC', 1), ('gate_other', 0),
             ('gate_monitor', 0)) AS t (role, n);
SELECT shares('GRANT CREATE ON SCHEMA share_closed TO gate_member', 0);
SELECT shares('GRANT SELECT ON share_closed.card TO gate_member', 0);
SELECT shares('GRANT SELECT ON share_closed.card TO gate_other');
SELECT shares('ALTER SCHEMA share_closed OWNER TO gate_reader');
SELECT shares('ALTER SCHEMA share_closed OWNER TO gate_other', 0);
SELECT shares('ALTER TABLE person SET SCHEMA share_closed', 0);
SELECT shares('ALTER TABLE share_closed.card SET SCHEMA share_gate_owner');
CALL migrate('ALTER TABLE share_closed.card SET SCHEMA share_gate_owner');
SELECT is(columns_of('card'), 'id', 'a table that moves into view leaves the column behind');
ROLLBACK TO approved;

CREATE SCHEMA share_closed;
CREATE TABLE card (id int PRIMARY KEY, pin text);
CREATE VIEW share_closed.cards AS SELECT c FROM card AS c;
GRANT SELECT ON share_closed.cards TO gate_member;
ALTER TABLE card DROP pin;
SELECT shares('GRANT USAGE ON SCHEMA share_closed TO gate_member');
SELECT shares('ALTER VIEW share_closed.cards SET SCHEMA share_gate_owner');
ROLLBACK TO approved;

---- Partitions and children

CREATE TABLE event (id int PRIMARY KEY, ip text) PARTITION BY RANGE (id);
CREATE TABLE event_1 PARTITION OF event FOR VALUES FROM (0) TO (10);
INSERT INTO event VALUES (1, 'secret');
GRANT SELECT ON event TO gate_reader;
GRANT SELECT ON event_1 TO gate_member;
CREATE TABLE base (id int);
CREATE TABLE child (own text) INHERITS (base);
SELECT shares('ALTER TABLE event DROP ip; CREATE TABLE event_2 PARTITION OF event DEFAULT; '
              'GRANT SELECT ON event_2 TO gate_other');
ALTER TABLE event DROP ip;
ALTER TABLE child DROP own;

SELECT shares('GRANT SELECT ON ' || what, n)
FROM (VALUES ('event TO gate_other', 1), ('event_1 TO gate_other', 1), ('event, event_1 TO gate_other', 1),
             ('event TO gate_member', 1), ('event_1 TO gate_reader', 0), ('child TO gate_other', 1),
             ('base TO gate_other', 0)) AS t (what, n);
SELECT shares('CREATE TABLE event_2 PARTITION OF event DEFAULT; GRANT SELECT ON event_2 TO gate_reader', 0);

SAVEPOINT partitioned;
CALL migrate('GRANT SELECT ON event_1 TO gate_other');
SELECT is(columns_of('event') || ', ' || columns_of('event_1'), 'id, id', 'the column leaves the whole tree');
SELECT keeps('event', 'ip', '[{"id": 1, "ip": "secret"}]', 'with its values');
ROLLBACK TO partitioned;

CREATE TABLE joining (id int PRIMARY KEY, ip text);
INSERT INTO joining VALUES (11, 'private');
ALTER TABLE joining DROP ip;
ALTER TABLE event DETACH PARTITION event_1;
ALTER TABLE event ATTACH PARTITION event_1 FOR VALUES FROM (0) TO (10);
ALTER TABLE event ATTACH PARTITION joining DEFAULT;
SELECT is(seen_by('gate_reader', 'event'), '[{"id": 1, "ip": "secret"}, {"id": 11, "ip": null}]',
          'a parent''s readers get the values of a partition that comes back, but not those of a stranger');
SELECT keeps('joining', 'ip', '[{"id": 11, "ip": "private"}]', 'which are archived');
ROLLBACK TO partitioned;

---- Copies

SELECT shares(copy || '; GRANT SELECT ON copy TO gate_other', n)
FROM (VALUES ('CREATE TABLE copy (LIKE person)', 0), ('CREATE TABLE copy AS SELECT * FROM person', 0),
             ('CREATE TABLE copy (id int, name text); ALTER TABLE copy DROP name', 1)) AS t (copy, n);
SELECT shares('CREATE TABLE copy ' || how || '; CREATE PUBLICATION feed FOR TABLE copy')
FROM unnest(ARRAY['(LIKE person)', 'AS SELECT * FROM person']) AS how;

CREATE TABLE early (LIKE person);
GRANT SELECT ON early TO gate_other;
INSERT INTO early SELECT * FROM person;
SELECT is(seen_by('gate_other', 'early'), '[{"id": 1, "ssn": null, "name": "Ann"}]',
          'a copy that was granted while empty gets no values');
CREATE TABLE late (LIKE person);
INSERT INTO late SELECT * FROM person;
SELECT shares('GRANT SELECT ON late TO gate_other');
ROLLBACK TO partitioned;

---- Publications

SELECT shares('CREATE PUBLICATION feed FOR TABLE ' || what, n)
FROM (VALUES ('person', 1), ('person (id, ssn)', 1), ('person (id, name)', 0), ('plain', 0), ('event', 1),
             ('event_1', 1), ('event (id) WITH (publish_via_partition_root)', 0), ('base', 1), ('ONLY base', 0),
             ('person, event', 2)) AS t (what, n);
SELECT shares('CREATE PUBLICATION feed FOR TABLE person (id); ALTER PUBLICATION feed ' || what, n)
FROM (VALUES ('SET TABLE person', 1), ('ADD TABLE event', 1), ('ADD TABLE plain', 0), ('DROP TABLE person', 0),
             ('SET (publish = ''insert'')', 0)) AS t (what, n);

CALL migrate('CREATE PUBLICATION feed FOR TABLE person (id, ssn)');
SELECT is(attnames, '{id}', 'the column leaves a list that names it') FROM pg_publication_tables;
SELECT keeps('person', 'ssn', '[{"id": 1, "ssn": "secret"}]', 'and is archived');
ROLLBACK TO partitioned;

-- A publication that had the column when it was retired goes on sending it.
CALL drop_columns_by('retire');
CREATE TABLE sent (id int PRIMARY KEY, note text);
CREATE PUBLICATION feed FOR TABLE sent;
CREATE PUBLICATION part FOR TABLE sent WHERE (id > 5);
ALTER TABLE sent DROP note;
SELECT shares(script, n)
FROM (VALUES ('ALTER PUBLICATION feed SET TABLE sent, plain', 0), ('ALTER PUBLICATION part ADD TABLE plain', 0),
             ('ALTER PUBLICATION feed SET TABLE sent WHERE (id > 5)', 0), ('ALTER PUBLICATION part SET TABLE sent', 1),
             ('CREATE PUBLICATION second FOR TABLE sent', 1)) AS t (script, n);
ROLLBACK TO partitioned;

SET LOCAL ROLE gate_super;
CREATE SCHEMA share_sent;
CREATE UNLOGGED TABLE share_sent.scratch (id int, note text);
ALTER TABLE share_sent.scratch DROP note;
SELECT shares('CREATE PUBLICATION feed FOR TABLES IN SCHEMA share_gate_owner', 3);
DROP TABLE child;  -- what is in the vault is not judged
SELECT shares('CREATE PUBLICATION feed FOR ALL TABLES', 2);
CREATE PUBLICATION feed FOR TABLES IN SCHEMA share_sent;
SELECT shares('ALTER PUBLICATION feed ADD TABLES IN SCHEMA share_gate_owner', 2);
SELECT shares('ALTER TABLE share_sent.scratch SET LOGGED');
SELECT shares('ALTER TABLE event_1 SET SCHEMA share_sent');
CREATE UNLOGGED TABLE share_sent.staged (id int, note text);
ALTER TABLE share_sent.staged DROP note, SET LOGGED;
SELECT is(attnames, '{id}', 'what the same statement drops is not published')
FROM pg_publication_tables WHERE tablename = 'staged';

SELECT * FROM finish();
ROLLBACK;

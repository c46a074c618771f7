-- While a policy is missing, access to its table is withheld.
CREATE PROCEDURE public.make_tenants() LANGUAGE plpgsql AS $$
BEGIN
    CALL start_afresh();
    CREATE TABLE membership (who text, tenant int);
    CREATE TABLE doc (id int PRIMARY KEY, tenant int, body text);
    INSERT INTO membership VALUES ('access_a', 1), ('access_owner', 1), ('access_all', 1);
    INSERT INTO doc VALUES (1, 1), (2, 2);
    ALTER TABLE doc ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
    CREATE POLICY signed_in ON doc USING (true);
    CREATE POLICY own_tenant ON doc AS RESTRICTIVE
        USING (tenant IN (SELECT tenant FROM membership WHERE who = current_user));
    CREATE VIEW docs AS SELECT id, tenant FROM doc;
    GRANT SELECT ON doc, docs, membership TO access_a;
    GRANT UPDATE (body) ON doc TO access_a, access_b;
END
$$;
CREATE FUNCTION public.readers() RETURNS text LANGUAGE sql AS $$
    SELECT concat_ws(', ', seen_by('a', 's.doc'), seen_by('a', 's.docs'), seen_by('owner', 's.doc'), seen_by('all', 's.doc'))
$$;

CALL make_tenants();
CALL remember();
DROP TABLE doc, membership CASCADE;
SELECT alike(restore('doc'), '%the grant on table s.doc to access_a (withheld until policy own_tenant%',
             'grants are listed while a policy waits');
SELECT is(readers(), 'denied, denied, none, none', 'and nobody reads a row, with or without a grant');
SELECT restores('membership');
SELECT is(readers(), '1, 1, 1, 1', 'access comes back with the policy');
SELECT is_as_remembered('and all is as it was');

DROP TABLE doc, membership CASCADE;
SELECT restore('membership') \gset
SELECT is(held_on('membership'), 'a SELECT', 'the table that a policy reads is not withheld');
SELECT restores('doc');
SELECT is_as_remembered('the other order needs no wait');

DROP TABLE membership CASCADE;
DROP TABLE doc CASCADE;
SELECT restore('doc') \gset
SELECT is(readers(), 'denied, denied, none, none', 'a policy that an earlier drop took counts too');
DROP TABLE doc CASCADE;
SELECT restore('membership') \gset
SELECT restores('doc');
SELECT is_as_remembered('a table can be dropped again meanwhile');

DROP TABLE doc, membership CASCADE;
SELECT restore('doc') \gset
ALTER TABLE doc RENAME TO paper;
ALTER TABLE paper RENAME body TO words;
REVOKE UPDATE (words) ON paper FROM access_b;
DROP VIEW docs;
CREATE VIEW docs AS SELECT * FROM paper;
SELECT alike(restore('membership'), '%s.docs has been replaced%', 'a withheld grant does not pass to a new view');
SELECT is(held_on('paper'), 'a SELECT, a UPDATE words', 'it follows renames, and can be revoked');

CALL make_tenants();
DROP TABLE doc, membership CASCADE;
SELECT purge('membership') \gset
SELECT alike(restore('doc'), '%withheld, since policy own_tenant on table s.doc is left off%', 'a policy may never fit');
SELECT is(readers(), 'denied, denied, none, none', 'access is then withheld for good');
CREATE TABLE membership AS SELECT 'access_a' AS who, 2 AS tenant;
GRANT SELECT ON membership TO PUBLIC;
RESET ROLE;
SELECT part ->> 'statement' FROM schemaevo.changes, jsonb_array_elements(detail -> 'left_off') AS part
WHERE id = latest('restore') \gexec
SET ROLE access_owner;
SELECT is(seen_by('a', 'doc'), '2', 'until the logged statements are run');

CALL make_tenants();
CALL remember();
CALL drop_columns_by('archive');
ALTER TABLE doc DROP tenant CASCADE;
DROP TABLE membership;
SELECT restore('doc', 'tenant') \gset
SELECT is(readers(), 'none, denied, none, none', 'a column does not come back in the open');
SELECT restores('membership');
SELECT is_as_remembered('and its table is released with the policy');

CALL make_tenants();
ALTER POLICY own_tenant ON doc TO access_all;
DROP TABLE doc CASCADE;
SELECT as_admin('ALTER ROLE access_all RENAME TO access_old; CREATE ROLE access_all') \gset
SELECT alike(restore('doc'), '%(role "access_all" has been renamed)%', 'a policy does not pass to another role');
SELECT is(seen_by('old', 'doc'), 'none', 'and so does not let go of its own');
SELECT as_admin('DROP ROLE access_all; ALTER ROLE access_old RENAME TO access_all') \gset

-- The policy needs the other table only through a function.
CALL make_tenants();
CREATE FUNCTION my_tenant() RETURNS int RETURN (SELECT tenant FROM membership WHERE who = current_user);
ALTER POLICY own_tenant ON doc USING (tenant = my_tenant());
CREATE POLICY add_own ON doc FOR INSERT TO access_a WITH CHECK (tenant = my_tenant());
CALL remember();
DROP TABLE doc, membership CASCADE;
SELECT restore('doc') \gset
SELECT is(readers(), 'denied, denied, none, none', 'a policy can wait for a function');
SELECT restores('membership');
SELECT is_as_remembered('and comes back with it');

CALL start_afresh();
CREATE TABLE allowed (id int);
CREATE TABLE top (id int) PARTITION BY LIST (id);
CREATE TABLE leaf PARTITION OF top DEFAULT;
INSERT INTO top VALUES (1), (2);
INSERT INTO allowed VALUES (1);
ALTER TABLE top ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY listed ON top USING (id IN (TABLE allowed));
CREATE MATERIALIZED VIEW copy AS SELECT count(*) FROM top;
GRANT SELECT ON top, allowed TO access_a;
CALL remember();
DROP TABLE top, allowed CASCADE;
SELECT restore('top') \gset
SELECT is(held_on('top'), 'nothing', 'a permissive policy holds grants back too');
SELECT restores('allowed');
SELECT is_as_remembered('a materialized view is filled once the policy is back');

-- A live table loses a permissive and a restrictive policy to different entries.
CREATE PROCEDURE public.make_lists() LANGUAGE plpgsql AS $$
BEGIN
    CALL start_afresh();
    CREATE TABLE wide AS SELECT generate_series(1, 2) AS id;
    CREATE TABLE narrow AS SELECT 1 AS id;
    CREATE TABLE doc (id int PRIMARY KEY, is_open boolean DEFAULT true, tenant int);
    INSERT INTO doc (id, tenant) VALUES (1, 1), (2, 2), (3, 3);
    ALTER TABLE doc ENABLE ROW LEVEL SECURITY;
    CREATE POLICY third ON doc USING (id = 3);
    CREATE POLICY lets ON doc USING (is_open AND id IN (TABLE wide));
    COMMENT ON POLICY lets ON doc IS 'it comes with its policy';
    CREATE POLICY limits ON doc AS RESTRICTIVE USING (tenant = 3 OR tenant IN (TABLE narrow));
    GRANT SELECT ON doc, wide, narrow TO access_a;
END
$$;
CALL make_lists();
CALL remember();
DROP TABLE narrow, wide CASCADE;
SELECT alike(restore('wide'), '%policy lets on table s.doc (withheld until policy limits%', 'a permissive policy waits');
SELECT is(seen_by('a', 'doc'), '3', 'and the live table is neither opened nor closed');
SELECT restores('narrow');
SELECT is_as_remembered('both policies come back together');

ALTER TABLE doc DROP is_open CASCADE;
ALTER TABLE doc DROP tenant CASCADE;
SELECT restore('doc', 'is_open') \gset
SELECT is(seen_by('a', 'doc'), '3', 'so does one that went with a column');
SELECT restores('doc', 'tenant');
SELECT is_as_remembered('until the other column is back');

DROP TABLE narrow CASCADE;
DROP TABLE wide CASCADE;
SELECT restores('wide');
SELECT is(seen_by('a', 'doc'), '1 2 3', 'a restriction that had gone before is not waited for');

CALL make_lists();
ALTER POLICY limits ON doc USING (tenant IN (TABLE narrow INTERSECT TABLE wide));
DROP TABLE narrow, wide CASCADE;
SELECT purge('narrow') \gset
SELECT alike(restore('wide'), '%policy lets on table s.doc (withheld, since policy limits%', 'a restriction may never fit');
SELECT is(seen_by('a', 'doc'), '3', 'and then the permissive policy stays off');

CALL make_lists();
DROP TABLE narrow, wide CASCADE;
SELECT purge('narrow') \gset
SELECT restore('wide') \gset
SELECT is(seen_by('a', 'doc'), '3', 'as it does if the restriction has been purged');

-- A permissive policy gives its roles access, as a grant does.
CALL start_afresh();
CREATE TABLE doc AS SELECT generate_series(1, 2) AS id;
ALTER TABLE doc ENABLE ROW LEVEL SECURITY;
CREATE POLICY "shared, TO" ON doc FOR SELECT TO access_b, access_a USING (id = 1);
CREATE POLICY alone ON doc TO access_b USING (id = 2);
COMMENT ON POLICY alone ON doc IS 'it goes with its policy';
GRANT SELECT ON doc TO PUBLIC;
DROP TABLE doc;
SELECT as_admin('DROP OWNED BY access_b') \gset
SELECT restores('doc');
SELECT is(seen_by('a', 'doc') || ', ' || seen_by('b', 'doc'), '1, none', 'DROP OWNED takes a role out of kept policies');
ALTER POLICY "shared, TO" ON doc TO access_b;
DROP TABLE doc;
SELECT as_admin('DROP ROLE access_b; CREATE ROLE access_b') \gset
SELECT alike(restore('doc'), '%on table s.doc (role "access_b" is not the role that had that name)%',
             'nor does a new role of the same name get them');

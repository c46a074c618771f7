-- A GRANT or REVOKE on a schema can change which table a later name means.
BEGIN;
SELECT plan(4);
CREATE ROLE schema_grants_owner;
CREATE ROLE schema_grants_other;
CREATE SCHEMA near AUTHORIZATION schema_grants_owner CREATE TABLE item (qty int);
CREATE SCHEMA far AUTHORIZATION schema_grants_owner CREATE TABLE item (qty numeric);
SET LOCAL ROLE schema_grants_owner;
SET LOCAL search_path = near, far, public;

CREATE FUNCTION far.class_after(command text) RETURNS text[] LANGUAGE sql AS $$
    SELECT array_agg(change_class) FROM schemaevo.explain(command || '; ALTER TABLE item ALTER qty TYPE bigint')
$$;

SELECT is(class_after('REVOKE USAGE ON SCHEMA near FROM schema_grants_owner'), '{unknown}',
          'a revoke from the role itself');
SELECT is(class_after('REVOKE ALL ON SCHEMA near FROM schema_grants_other'), '{widen_type}',
          'one from another role changes nothing');
SELECT is(class_after('GRANT USAGE ON SCHEMA near TO PUBLIC'), '{widen_type}',
          'nor does a grant of what the role has');
REVOKE USAGE ON SCHEMA near FROM schema_grants_owner;
SELECT is(class_after('GRANT ALL ON SCHEMA near TO schema_grants_owner'), '{unknown}',
          'a grant of what it lacks');

SELECT * FROM finish();
ROLLBACK;

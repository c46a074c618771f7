-- Steps: what it takes to create an object again, as data.
--
-- A step is a JSON object. Each has these members:
--
--   step    the name of its action
--   stage   when it runs; see _stage_number()
--   what    the words for it in a message, such as "index s.item_qty"
--
-- The other members depend on the action. Objects are named as in SQL, with
-- their schemas and any quotes. Roles and columns are named without quotes.
--
--   run_sql             role, sql, path (a search path, if it needs one)
--   grant               role (the grantor), privileges, on, grantee, is_grantable
--   reset_grants        object_type (TABLE or ROUTINE), name, from_owner, from_public (for a routine)
--   set_sequence        sequence, value, is_called
--   create_type         role, type, statements, users (who had USAGE; not in recipes from 0.1.0)
--   add_to_publication  sql
--   check_divisions     view, count (it is never stored)
--   unsupported         none: it stands for an object that cannot be created again
--
-- Steps are stored, so a change to any of this needs a new version of the
-- recipes that hold them.

-- The place of a stage in the order of running, from 1. Null for an unknown one.
CREATE OR REPLACE FUNCTION schemaevo._stage_number(stage text) RETURNS int
    LANGUAGE sql IMMUTABLE
    RETURN array_position(ARRAY[
        'types', 'partitioned_tables', 'table_grants', 'column_types',
        'generated_values',  -- only in recipes from 0.1.0, and not run
        'child_generation', 'generation', 'virtual_columns',
        'sequences', 'not_null', 'defaults', 'constraints', 'guards', 'parents', 'identity',
        'foreign_keys',
        'dependents',  -- views, functions, triggers and all else, in dependency order
        'late_constraints',  -- the defaults, constraints and indexes that use those
        'refresh'], stage);

-- A step with the given action, and those of the arguments that are not null.
CREATE OR REPLACE FUNCTION schemaevo._make_step(action text, stage text, what text, arguments jsonb DEFAULT '{}')
RETURNS jsonb LANGUAGE sql STABLE
    RETURN jsonb_build_object('step', action, 'stage', stage, 'what', what) || jsonb_strip_nulls(arguments);

-- A step that runs one statement as a role.
CREATE OR REPLACE FUNCTION schemaevo._sql_step(stage text, what text, role_name name, statement text)
RETURNS jsonb LANGUAGE sql STABLE
    RETURN schemaevo._make_step('run_sql', stage, what, jsonb_build_object('role', role_name, 'sql', statement));

-- The COMMENT statement for an object, if it has a comment. "object" is as in
-- that statement: "INDEX s.item_qty".
CREATE OR REPLACE FUNCTION schemaevo._comment_on(object text, classid oid, objid oid, objsubid int DEFAULT 0)
RETURNS SETOF text LANGUAGE sql STABLE AS $$
    SELECT format('COMMENT ON %s IS %L', object, description) FROM pg_description AS d
    WHERE (d.classoid, d.objoid, d.objsubid) = (classid, objid, _comment_on.objsubid)
$$;

-- A role of an ACL or a policy, as SQL names it.
CREATE OR REPLACE FUNCTION schemaevo._role_sql(role oid) RETURNS text
    LANGUAGE sql STABLE
    RETURN CASE role WHEN 0 THEN 'PUBLIC' ELSE quote_ident(pg_get_userbyid(role)) END;

-- The steps that make an ACL's grants. "columns" is empty, or a list in parentheses.
CREATE OR REPLACE FUNCTION schemaevo._grant_steps(stage text, object_type text, name text, acl aclitem[],
                                                  columns text DEFAULT '')
RETURNS SETOF jsonb LANGUAGE sql STABLE AS $$
    SELECT schemaevo._make_step(
        'grant', stage,
        format('the grant on %s %s%s to %s', lower(object_type), name, columns, schemaevo._role_sql(grantee)),
        jsonb_build_object('role', pg_get_userbyid(grantor),
                           'privileges', string_agg(privilege_type || columns, ', '),
                           'on', object_type || ' ' || name,
                           'grantee', CASE grantee WHEN 0 THEN 'public' ELSE pg_get_userbyid(grantee) END,
                           'is_grantable', is_grantable))
    FROM aclexplode(acl) WITH ORDINALITY
    GROUP BY grantor, grantee, is_grantable ORDER BY min(ordinality)
$$;

-- The steps that give a relation or routine exactly this ACL, whatever default
-- privileges gave it when it was created.
CREATE OR REPLACE FUNCTION schemaevo._acl_steps(stage text, object_type text, name text, acl aclitem[])
RETURNS SETOF jsonb LANGUAGE sql STABLE AS $$
    SELECT schemaevo._make_step('reset_grants', stage, 'the grants on ' || name, jsonb_build_object(
        'object_type', CASE object_type WHEN 'SEQUENCE' THEN 'TABLE' ELSE object_type END,
        'name', name, 'from_owner', acl IS NOT NULL))
    UNION ALL
    SELECT * FROM schemaevo._grant_steps(stage, object_type, name, acl)
$$;

-- The COLLATE clause for a column of a type. Empty for the type's own collation.
CREATE OR REPLACE FUNCTION schemaevo._collate_sql(type oid, coll oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((SELECT ' COLLATE ' || coll::regcollation FROM pg_type
                     WHERE oid = type AND typcollation <> coll), '');
END
$$;

-- Options from the catalog, as they go inside WITH (...). Null if there are none.
CREATE OR REPLACE FUNCTION schemaevo._with_options(options text[]) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN (SELECT string_agg(format('%I = %L', option_name, option_value), ', ')
            FROM pg_options_to_table(options));

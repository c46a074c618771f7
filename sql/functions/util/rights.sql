-- Admins and viewers: who is one, and granting that. src/util/rights.c does the checks.

CREATE OR REPLACE FUNCTION schemaevo.is_admin() RETURNS boolean
    LANGUAGE C STABLE AS 'MODULE_PATHNAME', 'schemaevo_is_admin';
COMMENT ON FUNCTION schemaevo.is_admin() IS 'whether the current role is an admin of everything';

CREATE OR REPLACE FUNCTION schemaevo.is_admin(scope text) RETURNS boolean
    LANGUAGE C STABLE AS 'MODULE_PATHNAME', 'schemaevo_is_admin_of';
COMMENT ON FUNCTION schemaevo.is_admin(text) IS
    'whether the current role is an admin of a table, given with its schema, or of all of a scope';

CREATE OR REPLACE FUNCTION schemaevo.is_viewer() RETURNS boolean
    LANGUAGE C STABLE AS 'MODULE_PATHNAME', 'schemaevo_is_viewer';
COMMENT ON FUNCTION schemaevo.is_viewer IS 'whether the current role sees every row of the record, as a viewer or an admin';

CREATE OR REPLACE FUNCTION schemaevo.may_see(table_name text, role_name text DEFAULT NULL) RETURNS boolean
    LANGUAGE C STABLE AS 'MODULE_PATHNAME', 'schemaevo_may_see';
COMMENT ON FUNCTION schemaevo.may_see IS
    'whether the current role is an admin or the owner of the table; if there is no such table, whether it is the given role';

-- Public because the views call it.
CREATE OR REPLACE FUNCTION schemaevo.masked(sql text) RETURNS text
    LANGUAGE C STABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_masked';
COMMENT ON FUNCTION schemaevo.masked(text) IS 'SQL as a viewer sees it: with ? for each literal, and no comments';

-- The one spelling under which a scope is stored. An exact scope is spelt as the
-- log spells its table. Raises an error for a malformed one.
CREATE OR REPLACE FUNCTION schemaevo._canonical_scope(scope text) RETURNS text
    LANGUAGE C IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_canonical_scope';

-- Raises an error unless the caller is an admin of a table, or of all of a scope. Returns that.
CREATE OR REPLACE FUNCTION schemaevo._require_scope(INOUT scope text)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT schemaevo.is_admin(scope) THEN
        RAISE EXCEPTION 'permission denied for %', scope
            USING ERRCODE = 'insufficient_privilege',
                  DETAIL = format('Role %I is the admin of a scope that does not cover it.', schemaevo._caller());
    END IF;
END
$$;

-- Null if there is no such role.
CREATE OR REPLACE FUNCTION schemaevo._role_id(role text) RETURNS oid
    LANGUAGE sql STABLE
    RETURN to_regrole(quote_ident(role));

-- Raises an error unless the role exists.
CREATE OR REPLACE FUNCTION schemaevo._require_role(role text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = role) THEN
        RAISE EXCEPTION 'role "%" does not exist', role USING ERRCODE = 'undefined_object';
    END IF;
END
$$;

-- Each grant that is in force. An admin of everything has the scope *, and a viewer has none.
CREATE OR REPLACE VIEW schemaevo._rights AS
SELECT a.grantee AS role_id, t.typname <> '_viewer' AS is_admin,
       CASE t.typname WHEN '_admin' THEN '*' ELSE s.scope END AS scope
FROM pg_type AS t CROSS JOIN aclexplode(t.typacl) AS a
LEFT JOIN schemaevo._admin_scope AS s ON s.role_id = a.grantee AND t.typname = '_scoped_admin'
WHERE t.typnamespace = 'schemaevo'::regnamespace AND t.typname IN ('_admin', '_scoped_admin', '_viewer')
  AND a.grantee <> t.typowner AND (t.typname <> '_scoped_admin' OR s.scope IS NOT NULL);

CREATE OR REPLACE FUNCTION schemaevo._grant_admin(role text, pattern text, why text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    grantee constant oid := schemaevo._role_id(role);
BEGIN
    PERFORM schemaevo._require_role(role);
    pattern := schemaevo._canonical_scope(coalesce(pattern, ''));
    PERFORM schemaevo._audit_event('grant_admin', role, why, jsonb_build_object('scope', pattern));
    RAISE LOG 'schemaevo: role "%" granted admin% to role "%"', schemaevo._caller(),
        concat(' of ' || nullif(pattern, '*')), role;
    IF pattern = '*' THEN
        EXECUTE format('GRANT USAGE ON TYPE schemaevo._admin TO %I', role);
        RETURN format('role %I and its members are now admins', role);
    END IF;

    -- Scopes that DROP OWNED has left behind must not come back to life.
    DELETE FROM schemaevo._admin_scope AS s
    WHERE (role_id, scope) = (grantee, pattern)
       OR NOT EXISTS (SELECT FROM schemaevo._rights AS r WHERE (r.role_id, r.scope) = (s.role_id, s.scope));
    INSERT INTO schemaevo._admin_scope VALUES (grantee, pattern);
    EXECUTE format('GRANT USAGE ON TYPE schemaevo._scoped_admin TO %I', role);
    RETURN format('role %I and its members are now admins of %s%s', role, pattern,
                  CASE WHEN has_type_privilege(grantee, 'schemaevo._admin', 'USAGE')
                       THEN ', but it is also still an admin of everything' END);
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.grant_admin(role_name text, scope text DEFAULT '*', reason text DEFAULT NULL)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.grant_admin IS
    'lets a role decide, edit the policy and handle kept data, for the tables in a scope';

CREATE OR REPLACE FUNCTION schemaevo._revoke_admin(role text, pattern text, why text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    grantee constant oid := schemaevo._role_id(role);
    was_granted boolean;
    others text;
BEGIN
    PERFORM schemaevo._require_role(role);
    pattern := schemaevo._canonical_scope(pattern);
    was_granted := EXISTS (SELECT FROM schemaevo._rights WHERE role_id = grantee AND scope = coalesce(pattern, scope));
    IF coalesce(pattern, '*') = '*' THEN
        EXECUTE format('REVOKE USAGE ON TYPE schemaevo._admin FROM %I', role);
    END IF;
    DELETE FROM schemaevo._admin_scope WHERE role_id = grantee AND scope = coalesce(pattern, scope);
    others := (SELECT string_agg(scope, ', ' ORDER BY scope) FROM schemaevo._rights WHERE role_id = grantee);
    IF NOT EXISTS (SELECT FROM schemaevo._admin_scope WHERE role_id = grantee) THEN
        EXECUTE format('REVOKE USAGE ON TYPE schemaevo._scoped_admin FROM %I', role);
    END IF;
    IF was_granted THEN
        PERFORM schemaevo._audit_event('revoke_admin', role, why, jsonb_build_object('scope', pattern));
        RAISE LOG 'schemaevo: role "%" revoked admin% from role "%"', schemaevo._caller(),
            concat(' of ' || nullif(pattern, '*')), role;
    END IF;
    RETURN format(CASE WHEN others IS NOT NULL THEN 'role %I is still an admin of %s'
                       WHEN has_type_privilege(grantee, 'schemaevo._admin', 'USAGE')
                         OR has_type_privilege(grantee, 'schemaevo._scoped_admin', 'USAGE')
                       THEN 'role %I is still an admin, as a superuser or a member of one'
                       WHEN was_granted THEN 'role %I is no longer an admin'
                       ELSE 'role %I was not an admin' END, role, others);
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.revoke_admin(role_name text, scope text DEFAULT NULL, reason text DEFAULT NULL)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.revoke_admin IS 'undoes grant_admin(), for one scope or for all';

CREATE OR REPLACE FUNCTION schemaevo._grant_viewer(role text, why text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._require_role(role);
    EXECUTE format('GRANT USAGE ON TYPE schemaevo._viewer TO %I', role);
    PERFORM schemaevo._audit_event('grant_viewer', role, why);
    RETURN format('role %I and its members are now viewers', role);
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.grant_viewer(role_name text, reason text DEFAULT NULL)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.grant_viewer IS 'lets a role see the whole record and the metrics, but no values or literals';

CREATE OR REPLACE FUNCTION schemaevo._revoke_viewer(role text, why text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    was_granted constant boolean :=
        EXISTS (SELECT FROM schemaevo._rights WHERE role_id = schemaevo._role_id(role) AND NOT is_admin);
BEGIN
    PERFORM schemaevo._require_role(role);
    EXECUTE format('REVOKE USAGE ON TYPE schemaevo._viewer FROM %I', role);
    PERFORM schemaevo._audit_event('revoke_viewer', role, why) WHERE was_granted;
    RETURN format(CASE WHEN has_type_privilege(schemaevo._role_id(role), 'schemaevo._viewer', 'USAGE')
                         OR has_type_privilege(schemaevo._role_id(role), 'schemaevo._admin', 'USAGE')
                       THEN 'role %I still sees the record, as an admin or a member of a viewer'
                       WHEN was_granted THEN 'role %I is no longer a viewer'
                       ELSE 'role %I was not a viewer' END, role);
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.revoke_viewer(role_name text, reason text DEFAULT NULL)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.revoke_viewer IS 'undoes grant_viewer()';

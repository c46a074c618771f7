-- Keeps a stored definition from reaching an object that has only taken a name.
--
-- A step runs whatever privileges its role lacks, since the role once had them.
-- But it had them on the objects of that time. So a step has the member "names",
-- with the "catalog", "schema", "name" and "owners" of each function, operator,
-- view and sequence that it names. Tables are followed by their ids instead.

-- The objects in a catalog that have a name, with the owner of each.
CREATE OR REPLACE FUNCTION schemaevo._objects_named(catalog regclass, schema text, name name)
RETURNS TABLE (objid oid, owner name) LANGUAGE sql STABLE AS $$
    SELECT o.objid, pg_get_userbyid(o.owner)
    FROM (SELECT tableoid, oid, pronamespace, proname, proowner FROM pg_proc
          UNION ALL SELECT tableoid, oid, oprnamespace, oprname, oprowner FROM pg_operator
          UNION ALL SELECT tableoid, oid, relnamespace, relname, relowner FROM pg_class)
         AS o (classid, objid, namespace, objname, owner)
    WHERE (o.classid, o.objname, o.namespace) = (catalog, name, to_regnamespace(quote_ident(schema)))
$$;

-- The member "names" for an object's definition, or null if it would be empty. That
-- includes a view's rule, a constraint's index and a domain's checks.
CREATE OR REPLACE FUNCTION schemaevo._names_in(class oid, object oid) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT jsonb_agg(DISTINCT jsonb_build_object(
                   'catalog', d.refclassid::regclass::text, 'schema', a.object_names[1], 'name', a.object_names[2],
                   'owners', ARRAY(SELECT DISTINCT owner FROM schemaevo._objects_named(
                                       d.refclassid, a.object_names[1], a.object_names[2]::name))))
        FROM (SELECT class, object
              UNION ALL
              SELECT classid, objid FROM pg_depend
              WHERE (refclassid, refobjid) = (class, object)
                AND (deptype = 'i' OR (refclassid, classid) = ('pg_type'::regclass, 'pg_constraint'::regclass)))
             AS part (classid, objid),
             LATERAL (SELECT refclassid, refobjid FROM pg_depend
                      WHERE (classid, objid) = (part.classid, part.objid) AND deptype = 'n'
                        AND (refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass)
                             OR refclassid = 'pg_class'::regclass
                                AND (SELECT relkind IN ('v', 'm', 'S', 'f') FROM pg_class WHERE oid = refobjid))
                      OFFSET 0) AS d,
             pg_identify_object_as_address(d.refclassid, d.refobjid, 0) AS a);
END
$$;

-- Fails if one of the names is now that of a third role's object, which the given
-- role could not put in a definition by itself.
CREATE OR REPLACE FUNCTION schemaevo._check_names(names jsonb, role_name name) RETURNS void
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    taken text;
BEGIN
    SELECT pg_describe_object(n.catalog, o.objid, 0) INTO taken
    FROM jsonb_to_recordset(names) AS n (catalog regclass, schema text, name name, owners name[]),
         schemaevo._objects_named(n.catalog, n.schema, n.name) AS o
    WHERE o.owner <> ALL (n.owners || role_name)
      AND (NOT has_schema_privilege(role_name, to_regnamespace(quote_ident(n.schema)), 'USAGE')
           -- The right to call any other function is checked at each call.
           OR EXISTS (SELECT FROM pg_proc
                      WHERE (tableoid, oid) = (n.catalog, o.objid) AND prorettype = 'trigger'::regtype
                        AND NOT has_function_privilege(role_name, oid, 'EXECUTE')));
    IF FOUND THEN
        RAISE EXCEPTION 'permission denied for %, which has another owner now', taken
            USING ERRCODE = 'insufficient_privilege';
    END IF;
END
$$;

-- How often a role's views name something in a schema that the role may not use.
CREATE OR REPLACE FUNCTION schemaevo._count_hidden_names(role_name name) RETURNS bigint
LANGUAGE sql STABLE STRICT AS $$
    SELECT count(*)
    FROM pg_class AS c JOIN pg_rewrite AS r ON r.ev_class = c.oid
    JOIN pg_depend AS d ON (d.classid, d.objid) = (r.tableoid, r.oid),
         pg_identify_object(d.refclassid, d.refobjid, 0) AS named
    WHERE c.relowner = quote_ident(role_name)::regrole
      AND NOT has_schema_privilege(role_name, to_regnamespace(named.schema), 'USAGE')
$$;

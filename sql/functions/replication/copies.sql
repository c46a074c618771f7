-- Which of a target's objects are copies of its source's, and not its own.
--
-- A target that started from pg_dump -s has the source's views, triggers and the
-- like, whose later changes are not carried. They stay for as long as they can.
-- One that is in the way of a change is one that the source no longer has in that
-- form, and may go. Whatever is not noted here is the target's own, and never goes.

-- The objects that can be in a change's way, other than row security policies.
-- _note_copies() sends this body to the source, so it reads the catalog alone.
CREATE OR REPLACE FUNCTION schemaevo._describe_objects()
RETURNS TABLE (classid oid, objid oid, owner oid, identity text, definition text, query text)
LANGUAGE sql STABLE AS $$
    WITH schemas AS (
        SELECT oid FROM pg_namespace
        WHERE NOT starts_with(nspname, 'pg_') AND nspname NOT IN ('information_schema', 'schemaevo', 'schemaevo_vault')),
    relations AS (
        SELECT tableoid AS catalog, oid, relkind, relowner FROM pg_class WHERE relnamespace IN (TABLE schemas)),
    objects (classid, objid, owner, definition, query) AS (
        SELECT catalog, oid, relowner, CASE WHEN relkind IN ('i', 'I') THEN pg_get_indexdef(oid) END,
               CASE WHEN relkind IN ('v', 'm') THEN pg_get_viewdef(oid) END
        FROM relations WHERE relkind IN ('v', 'm', 'i', 'I', 'S', 'f')
        UNION ALL
        SELECT g.tableoid, g.oid, r.relowner, g.tgenabled::text || pg_get_triggerdef(g.oid), NULL
        FROM pg_trigger AS g JOIN relations AS r ON r.oid = g.tgrelid
        WHERE NOT g.tgisinternal AND (SELECT pronamespace FROM pg_proc WHERE oid = g.tgfoid)
                                     IS DISTINCT FROM to_regnamespace('schemaevo')
        UNION ALL
        SELECT w.tableoid, w.oid, r.relowner, pg_get_ruledef(w.oid), NULL
        FROM pg_rewrite AS w JOIN relations AS r ON r.oid = w.ev_class WHERE w.rulename <> '_RETURN'
        UNION ALL
        SELECT k.tableoid, k.oid, r.relowner, pg_get_constraintdef(k.oid), NULL
        FROM pg_constraint AS k JOIN relations AS r ON r.oid = k.conrelid WHERE k.contype = 'f'
        UNION ALL
        SELECT f.tableoid, f.oid, r.relowner, pg_get_expr(f.adbin, r.oid), NULL
        FROM pg_attrdef AS f JOIN relations AS r ON r.oid = f.adrelid WHERE r.relkind = 'v'
        UNION ALL
        SELECT tableoid, oid, proowner, pg_get_functiondef(oid), NULL
        FROM pg_proc WHERE pronamespace IN (TABLE schemas) AND prokind IN ('f', 'p')
        UNION ALL
        SELECT tableoid, oid, typowner, typtype::text, NULL
        FROM pg_type WHERE typnamespace IN (TABLE schemas)
          AND (typtype IN ('e', 'd', 'r') OR typrelid IN (SELECT oid FROM relations WHERE relkind = 'c')))
    SELECT o.classid, o.objid, o.owner, i.type || ' ' || i.identity, o.definition, o.query
    FROM objects AS o, pg_identify_object(o.classid, o.objid, 0) AS i
    WHERE NOT EXISTS (SELECT FROM pg_depend AS d WHERE (d.classid, d.objid, d.deptype) = (o.classid, o.objid, 'e'))
$$;

-- A query as this server writes it, or null if the text is not one SELECT. It is not run.
CREATE OR REPLACE FUNCTION schemaevo._reword_query(role_name name, query text) RETURNS text
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_reword_query';

-- Whether a view's query here is the source's, which another version may have worded differently.
CREATE OR REPLACE FUNCTION schemaevo._is_same_query(role_name name, here text, there text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF here IS NOT DISTINCT FROM there THEN
        RETURN true;
    END IF;
    RETURN (schemaevo._reword_query(role_name, here) = schemaevo._reword_query(role_name, there)) IS TRUE;
EXCEPTION WHEN syntax_error_or_access_rule_violation OR invalid_schema_name OR feature_not_supported
            OR data_exception OR integrity_constraint_violation THEN
    RETURN false;  -- it names something that only the source has
END
$$;

-- A value that changes when an object is replaced or renamed, but not when what it reads is renamed.
-- Null if there is no such object.
CREATE OR REPLACE FUNCTION schemaevo._object_version(classid oid, objid oid) RETURNS bytea
LANGUAGE sql STABLE AS $$
    SELECT sha256(convert_to(CASE classid
        WHEN 'pg_class'::regclass THEN (
            SELECT concat(c.relname, w.ev_action)
            FROM pg_class AS c LEFT JOIN pg_rewrite AS w ON w.ev_class = c.oid AND w.rulename = '_RETURN'
            WHERE c.oid = objid)
        WHEN 'pg_trigger'::regclass THEN (SELECT g::text FROM pg_trigger AS g WHERE oid = objid)
        WHEN 'pg_rewrite'::regclass THEN (SELECT w::text FROM pg_rewrite AS w WHERE oid = objid)
        WHEN 'pg_attrdef'::regclass THEN (SELECT f::text FROM pg_attrdef AS f WHERE oid = objid)
        WHEN 'pg_constraint'::regclass THEN (SELECT concat(conrelid, confrelid) FROM pg_constraint WHERE oid = objid)
        WHEN 'pg_proc'::regclass THEN (SELECT concat(proname, prosrc, prosqlbody) FROM pg_proc WHERE oid = objid)
        WHEN 'pg_type'::regclass THEN (SELECT typname::text FROM pg_type WHERE oid = objid)
        END, getdatabaseencoding()))
$$;

-- Notes that an object is, as it stands, a copy of one of a subscription's source.
CREATE OR REPLACE FUNCTION schemaevo._note_copy(subscription oid, catalog oid, object oid) RETURNS void
LANGUAGE sql AS $$
    INSERT INTO schemaevo._copy (classid, objid, source, version)
    SELECT catalog, object, s.source, schemaevo._object_version(catalog, object)
    FROM schemaevo._local_subscription AS s WHERE s.oid = subscription
    ON CONFLICT (classid, objid, source) DO UPDATE SET version = excluded.version
$$;

-- Notes each object that a followed subscription's source has too, with the same name and
-- definition, and that the subscription's owner could drop. Earlier notes stay.
CREATE OR REPLACE FUNCTION schemaevo._note_copies(sub schemaevo._local_subscription) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    theirs constant jsonb[] := schemaevo._ask(sub, format(
        'SET lock_timeout = ''10s''; SET jit = off; SET TimeZone = %L; SET quote_all_identifiers = off;'
        ' SET standard_conforming_strings = on;'
        ' SELECT jsonb_build_array(identity, definition, query)::text'
        ' FROM (%s) AS o (classid, objid, owner, identity, definition, query)',
        current_setting('TimeZone'), (SELECT prosrc FROM pg_proc WHERE oid = 'schemaevo._describe_objects'::regproc)));
BEGIN
    DELETE FROM schemaevo._copy WHERE version IS DISTINCT FROM schemaevo._object_version(classid, objid);

    PERFORM schemaevo._note_copy(sub.oid, here.classid, here.objid)
    FROM schemaevo._describe_objects() AS here
    JOIN unnest(theirs) AS there ON there ->> 0 = here.identity
    WHERE CASE WHEN pg_has_role(sub.owner, here.owner, 'USAGE') AND there ->> 1 IS NOT DISTINCT FROM here.definition
               THEN schemaevo._is_same_query(pg_get_userbyid(here.owner), here.query, there ->> 2) END;
END
$$;

-- Whether an object is still the copy that it was noted as: of this subscription's source, or with null of any.
CREATE OR REPLACE FUNCTION schemaevo._is_copy(catalog oid, object oid, subscription oid DEFAULT NULL) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM schemaevo._copy AS c
        WHERE (c.classid, c.objid) = (catalog, object) AND c.version = schemaevo._object_version(catalog, object)
          AND (subscription IS NULL
               OR c.source = (SELECT s.source FROM schemaevo._local_subscription AS s WHERE s.oid = subscription)))
$$;

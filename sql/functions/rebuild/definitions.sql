-- Reads the definitions of a list of objects, as steps in the order of running.
--
-- "objects" is the JSON array that src/rebuild/order.c makes of a cascade,
-- in which each object follows those that it depends on. The functions are
-- stable so as to read the catalog through their caller's snapshot.

-- The elements of "objects". "is_late" says that one needs a view or function
-- that is also in the list. "tag" is the same wherever one transaction lists the
-- object; the OIDs in it are never looked up.
CREATE OR REPLACE FUNCTION schemaevo._listed_objects(objects jsonb)
RETURNS TABLE (classid oid, objid oid, objsubid int, is_root boolean, is_late boolean, place bigint, tag text)
LANGUAGE sql STABLE AS $$
    SELECT o.*, concat_ws('/', extract(epoch FROM now()), o.classid, o.objid, o.objsubid)
    FROM ROWS FROM (jsonb_to_recordset(objects)
                    AS (classid oid, objid oid, objsubid int, is_root boolean, is_late boolean))
         WITH ORDINALITY AS o
$$;

-- The steps for one object. There are none for a table, which holds data, nor for
-- what comes back as part of another object. With "standalone", tables will be
-- apart from their parents when the steps begin, so each needs its own copy of
-- what it inherits.
CREATE OR REPLACE FUNCTION schemaevo._object_steps(classid oid, objid oid, standalone boolean)
RETURNS SETOF jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    c pg_class;
    k pg_constraint;
    what text := pg_describe_object(classid, objid, 0);
BEGIN
    IF classid = 'pg_class'::regclass THEN
        SELECT * INTO c FROM pg_class WHERE oid = objid;
        CASE WHEN c.relpersistence = 't' OR c.relkind IN ('r', 'p')
                  OR c.relnamespace = 'pg_toast'::regnamespace THEN NULL;
             WHEN c.relkind IN ('v', 'm') THEN RETURN QUERY SELECT * FROM schemaevo._view_steps(c);
             WHEN c.relkind = 'S' THEN RETURN QUERY SELECT schemaevo._sequence_steps(c);
             WHEN c.relkind IN ('i', 'I') THEN RETURN QUERY SELECT * FROM schemaevo._index_steps(c);
             ELSE RETURN NEXT schemaevo._make_step('unsupported', 'dependents', what);
        END CASE;
    ELSIF classid = 'pg_constraint'::regclass THEN
        SELECT * INTO k FROM pg_constraint WHERE oid = objid;
        RETURN QUERY SELECT * FROM schemaevo._constraint_steps(k, standalone) WHERE k.conrelid <> 0;
    ELSIF classid = 'pg_attrdef'::regclass THEN
        RETURN QUERY
        SELECT schemaevo._sql_step(
            CASE t.relkind WHEN 'v' THEN 'dependents' ELSE 'defaults' END, what, pg_get_userbyid(t.relowner),
            format('ALTER TABLE ONLY %s ALTER %I SET DEFAULT %s', adrelid::regclass, attname,
                   pg_get_expr(adbin, adrelid)))
        FROM pg_attrdef AS d JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        JOIN pg_class AS t ON t.oid = adrelid
        WHERE d.oid = objid AND attgenerated = '';
    ELSIF classid = 'pg_publication_rel'::regclass THEN
        RETURN NEXT schemaevo._publication_step(objid, what);
    ELSIF classid = ANY ('{pg_trigger, pg_rewrite, pg_policy, pg_statistic_ext}'::regclass[])
          OR classid = 'pg_proc'::regclass AND (SELECT prokind <> 'a' FROM pg_proc WHERE oid = objid) THEN
        RETURN QUERY
        SELECT schemaevo._sql_step('dependents', what, role_name, statement)
        FROM schemaevo._object_statements(classid, objid), unnest(statements) AS statement
        WHERE statement IS NOT NULL;
        RETURN QUERY
        SELECT step FROM pg_proc, schemaevo._acl_steps('dependents', 'ROUTINE', oid::regprocedure::text, proacl) AS step
        WHERE classid = tableoid AND oid = objid;
    -- Row types and array types come back with what they belong to.
    ELSIF NOT EXISTS (SELECT FROM pg_type
                      WHERE classid = tableoid AND oid = objid AND (typrelid <> 0 OR typelem <> 0)) THEN
        RETURN NEXT schemaevo._make_step('unsupported', 'dependents', what);
    END IF;
END
$$;

-- The search path that an object's definition needs, or null for the usual one.
-- SQL cannot qualify the operator of JOIN USING, NULLIF, CASE or IS DISTINCT FROM,
-- so without its schema on the path, another would be chosen.
CREATE OR REPLACE FUNCTION schemaevo._operator_path(class oid, object oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF class = 'pg_class'::regclass
       AND EXISTS (SELECT FROM pg_class WHERE oid = object AND relkind IN ('v', 'm')) THEN
        SELECT tableoid, oid INTO class, object FROM pg_rewrite
        WHERE ev_class = object AND rulename = '_RETURN';
    END IF;
    RETURN (SELECT 'pg_catalog, ' || string_agg(DISTINCT oprnamespace::regnamespace::text, ', ') || ', pg_temp'
            FROM pg_operator
            WHERE oid = ANY (ARRAY(SELECT refobjid FROM pg_depend
                                   WHERE (classid, objid) = (class, object)
                                     AND refclassid = 'pg_operator'::regclass)));
END
$$;

-- Joins the steps of all objects into one array, in the order of running. "steps"
-- has an array for each element of "objects". Each step gains these members:
--
--   object   the tag of its object
--   id       the same wherever one transaction lists this step
--   creates  true for the step that creates its object, which the others need
--   names    see names.sql
CREATE OR REPLACE FUNCTION schemaevo._order_steps(objects jsonb, steps jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT coalesce(jsonb_agg(
                   step || jsonb_strip_nulls(jsonb_build_object(
                       'stage', stage, 'object', o.tag, 'id', o.tag || '/' || s.position,
                       'creates', nullif(s.position = 1 AND NOT o.is_root, false),
                       'path', CASE WHEN s.position = 1 AND o.objsubid = 0
                                    THEN schemaevo._operator_path(o.classid, o.objid) END,
                       'names', CASE WHEN s.position = 1 AND o.objsubid = 0
                                     THEN schemaevo._names_in(o.classid, o.objid) END))
                   ORDER BY schemaevo._stage_number(stage),
                            -- Indexes and partitions join their parents from the bottom up.
                            CASE WHEN stage IN ('constraints', 'late_constraints', 'parents') THEN -depth END,
                            o.place, s.position),
               '[]')
        FROM schemaevo._listed_objects(objects) AS o,
             LATERAL (SELECT count(*) FROM pg_partition_ancestors(CASE o.classid
                          WHEN 'pg_class'::regclass THEN o.objid
                          WHEN 'pg_constraint'::regclass
                          THEN (SELECT conrelid FROM pg_constraint WHERE oid = o.objid) END)) AS d (depth),
             jsonb_array_elements(steps -> (o.place::int - 1)) WITH ORDINALITY AS s (step, position),
             LATERAL (SELECT CASE WHEN o.is_late AND step ->> 'stage' IN ('defaults', 'constraints')
                                  THEN 'late_constraints' ELSE step ->> 'stage' END) AS placed (stage));
END
$$;

-- The tables and columns that the definitions of some objects name, also through
-- views. "place" is the object's subscript, and "attnum" is 0 for a whole table.
CREATE OR REPLACE FUNCTION schemaevo._tables_named_by(classids oid[], objids oid[])
    RETURNS TABLE (place int, relid oid, attnum int)
    LANGUAGE C STABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_tables_named_by';

-- Fails unless a function such as _steps_of_views() gives the "latest" steps
-- here too. Above READ COMMITTED, volatile functions such as this one see the
-- catalog as it was when the transaction began. What they then keep would be
-- incomplete.
CREATE OR REPLACE FUNCTION schemaevo._check_snapshot(reader regproc, objects jsonb, latest jsonb)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    seen jsonb;
BEGIN
    EXECUTE format('SELECT %s($1)', reader) INTO seen USING objects;
    IF seen <> latest THEN
        RAISE serialization_failure;
    END IF;
-- A row that both another transaction and this one have updated is seen twice.
EXCEPTION WHEN serialization_failure OR cardinality_violation THEN
    RAISE EXCEPTION 'could not serialize access due to a concurrent change of definition'
        USING ERRCODE = 'serialization_failure', HINT = 'Run the transaction again.';
END
$$;

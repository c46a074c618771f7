-- Writes the recipe for all that a drop takes.

-- The retired column that a trigger guards, if any.
CREATE OR REPLACE FUNCTION schemaevo._guarded_by(trigger oid) RETURNS pg_attribute
LANGUAGE sql STABLE AS $$
    SELECT a.* FROM pg_trigger AS g
    JOIN pg_depend AS d ON (d.classid, d.objid, d.refclassid) = (g.tableoid, g.oid, 'pg_class'::regclass)
    JOIN pg_attribute AS a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
    WHERE g.oid = trigger AND g.tgfoid = 'schemaevo.guard'::regproc
$$;

-- The steps for one object. With "standalone", tables begin apart from their
-- parents, so each needs its own copy of what it inherits.
CREATE OR REPLACE FUNCTION schemaevo._recipe(classid oid, objid oid, standalone boolean DEFAULT false)
RETURNS TABLE (phase int, what text, role_name text, statement text) LANGUAGE plpgsql STABLE AS $$
DECLARE
    c pg_class;
    k pg_constraint;
    described text := pg_describe_object(classid, objid, 0);
    guarded pg_attribute;
BEGIN
    IF classid = 'pg_trigger'::regclass THEN
        guarded := schemaevo._guarded_by(objid);
    END IF;

    IF classid = 'pg_class'::regclass THEN
        SELECT * INTO c FROM pg_class WHERE oid = objid;
        CASE WHEN c.relpersistence = 't' THEN NULL;
             WHEN c.relkind IN ('r', 'p') THEN RETURN QUERY SELECT * FROM schemaevo._table_steps(c);
             WHEN c.relkind IN ('v', 'm') THEN RETURN QUERY SELECT * FROM schemaevo._view_steps(c);
             WHEN c.relkind = 'S' THEN RETURN QUERY SELECT * FROM schemaevo._sequence_steps(c);
             WHEN c.relnamespace = 'pg_toast'::regnamespace THEN NULL;
             WHEN c.relkind IN ('i', 'I') THEN RETURN QUERY SELECT * FROM schemaevo._index_steps(c);
             ELSE RETURN QUERY SELECT 80, described, NULL, NULL;
        END CASE;
    ELSIF classid = 'pg_constraint'::regclass THEN
        SELECT * INTO k FROM pg_constraint WHERE oid = objid;
        RETURN QUERY SELECT * FROM schemaevo._constraint_steps(k, standalone) WHERE k.conrelid <> 0;
    ELSIF classid = 'pg_attrdef'::regclass THEN
        RETURN QUERY
        SELECT CASE t.relkind WHEN 'v' THEN 80 ELSE 40 END, described, pg_get_userbyid(t.relowner)::text,
               format('ALTER TABLE ONLY %s ALTER %I SET DEFAULT %s', adrelid::regclass, attname,
                      pg_get_expr(adbin, adrelid))
        FROM pg_attrdef AS d JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        JOIN pg_class AS t ON t.oid = adrelid
        WHERE d.oid = objid AND attgenerated = '';
    -- The guard on a column that is only inherited depends on the parent's by then.
    ELSIF guarded.attislocal IS NOT FALSE THEN
        RETURN QUERY
        SELECT CASE WHEN guarded.attname IS NULL THEN 80 ELSE 55 END, described, p.role_name, s.sql
        FROM schemaevo._plain_statements(classid, objid) AS p,
             unnest(p.statements) WITH ORDINALITY AS s (sql, number)
        WHERE s.number = 1 OR s.sql IS NOT NULL;
        RETURN QUERY
        SELECT g.* FROM pg_proc, schemaevo._grant_steps(80, 'ROUTINE ' || oid::regprocedure, proacl) AS g
        WHERE classid = tableoid AND oid = objid;
    END IF;
END
$$;

-- The id of a column, made if it has none yet.
CREATE OR REPLACE FUNCTION schemaevo._column_id(tracked bigint, column_name text) RETURNS bigint
LANGUAGE plpgsql STRICT AS $$
BEGIN
    INSERT INTO schemaevo._kept_column (id, table_id, name)
    SELECT schemaevo._next_id(), tracked, column_name
    WHERE NOT EXISTS (SELECT FROM schemaevo._kept_column WHERE table_id = tracked AND name = column_name)
    ON CONFLICT DO NOTHING;
    RETURN (SELECT id FROM schemaevo._kept_column WHERE table_id = tracked AND name = column_name);
END
$$;

-- The tables and columns that an object's definition names, also through views.
CREATE OR REPLACE FUNCTION schemaevo._named_by(class oid, object oid, seen oid[] DEFAULT '{}')
RETURNS TABLE (relid oid, number int) LANGUAGE plpgsql STABLE AS $$
DECLARE
    d record;
BEGIN
    FOR d IN
        SELECT DISTINCT refobjid, refobjsubid, (SELECT relkind FROM pg_class WHERE oid = refobjid)
        FROM (SELECT class, object
              UNION ALL SELECT tableoid, oid FROM pg_rewrite
              WHERE class = 'pg_class'::regclass AND ev_class = object AND rulename = '_RETURN'
              UNION ALL SELECT 'pg_class'::regclass, conindid FROM pg_constraint
              WHERE class = tableoid AND oid = object AND contype = 'x') AS part (part_class, part_id),
             LATERAL (SELECT refobjid, refobjsubid FROM pg_depend
                      WHERE (classid, objid, objsubid) = (part_class, part_id, 0)
                        AND refclassid = 'pg_class'::regclass OFFSET 0) AS used
        WHERE (class, object) <> ('pg_class'::regclass, refobjid)
    LOOP
        IF d.relkind IN ('r', 'p') THEN
            RETURN QUERY SELECT d.refobjid, d.refobjsubid;
        ELSIF d.relkind IN ('v', 'm') AND NOT d.refobjid = ANY (seen) THEN
            seen := seen || d.refobjid;
            RETURN QUERY SELECT * FROM schemaevo._named_by('pg_class'::regclass, d.refobjid, seen);
        END IF;
    END LOOP;
END
$$;

-- How a step finds a table or column again, whatever it is called by then.
CREATE OR REPLACE FUNCTION schemaevo._use(relid oid, number int, is_own boolean) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    c pg_class := (SELECT x FROM pg_class AS x WHERE oid = relid);
    column_name text := (SELECT attname FROM pg_attribute
                         WHERE attrelid = relid AND attnum = number AND attnum > 0
                           AND NOT schemaevo._is_retired(relid, attnum));
    tracked bigint;
BEGIN
    IF c.relpersistence = 't' THEN
        RETURN NULL;
    END IF;
    tracked := schemaevo._table_id(schemaevo._name_of(relid));
    RETURN jsonb_build_object(
        'table_id', tracked, 'schema', (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace),
        'name', c.relname, 'column_id', schemaevo._column_id(tracked, column_name),
        'column_name', column_name, 'is_own', nullif(is_own, false));
END
$$;

-- A child's columns must meet their own in its parents again, and not others that
-- have taken their names. It can join without waiting for those that are kept.
CREATE OR REPLACE FUNCTION schemaevo._parents_columns(child oid, own jsonb) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT coalesce(jsonb_agg(parent || jsonb_build_object(
               'column_id', schemaevo._column_id((parent ->> 'table_id')::bigint, attname),
               'column_name', attname, 'is_optional', true)), '[]')
    FROM (SELECT inhparent, schemaevo._use(inhparent, 0, false) FROM pg_inherits
          WHERE inhrelid = child AND NOT own ? (inhparent || '.0') OFFSET 0) AS p (relid, parent)
    JOIN pg_attribute ON attrelid = relid AND attnum > 0 AND NOT attisdropped
$$;

-- What one step of a root table or column names, or any step of another object.
CREATE OR REPLACE FUNCTION schemaevo._uses(class oid, object oid, number int, is_root boolean, step schemaevo._step,
                                own jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    IF is_root AND number = 0 AND NOT step.statement ^@ 'SELECT schemaevo._rejoin(' THEN
        RETURN NULL;
    ELSIF number > 0 AND step.phase NOT BETWEEN 24 AND 27 THEN
        RETURN jsonb_build_array(schemaevo._use(object, number, true));
    ELSIF number > 0 THEN
        SELECT tableoid, oid INTO class, object FROM pg_attrdef WHERE adrelid = object AND adnum = number;
    END IF;
    RETURN (SELECT jsonb_agg(use) FROM (SELECT DISTINCT * FROM schemaevo._named_by(class, object)) AS n,
                   schemaevo._use(n.relid, n.number, n.number > 0 AND own ? (n.relid || '.' || n.number)) AS use
            WHERE use IS NOT NULL)
           || CASE WHEN is_root AND number = 0 THEN schemaevo._parents_columns(object, own) ELSE '[]' END;
END
$$;

-- What an object's definition depends on. A view's is that of its rule.
CREATE OR REPLACE FUNCTION schemaevo._definition_uses(class oid, object oid, of_class regclass) RETURNS SETOF oid
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF class = 'pg_class'::regclass
       AND EXISTS (SELECT FROM pg_class WHERE oid = object AND relkind IN ('v', 'm')) THEN
        SELECT tableoid, oid INTO class, object FROM pg_rewrite
        WHERE ev_class = object AND rulename = '_RETURN';
    END IF;
    RETURN QUERY SELECT refobjid FROM pg_depend
                 WHERE (classid, objid) = (class, object) AND refclassid = of_class;
END
$$;

-- A definition cannot qualify the operator of JOIN USING, NULLIF, CASE or
-- IS DISTINCT FROM. Without its schema on the path, another would be chosen.
CREATE OR REPLACE FUNCTION schemaevo._operator_path(class oid, object oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT 'pg_catalog, ' || string_agg(DISTINCT oprnamespace::regnamespace::text, ', ') || ', pg_temp'
            FROM pg_operator
            WHERE oid = ANY (ARRAY(SELECT schemaevo._definition_uses(class, object, 'pg_operator'))));
END
$$;

-- The schema that an object goes in, if making it evaluates no expression.
CREATE OR REPLACE FUNCTION schemaevo._inert_in(class oid, object oid) RETURNS name
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF class = 'pg_constraint'::regclass THEN
        object := (SELECT conindid FROM pg_constraint WHERE oid = object AND contype IN ('p', 'u', 'x'));
    ELSIF class = 'pg_proc'::regclass THEN
        RETURN (SELECT nspname FROM pg_proc AS p JOIN pg_namespace AS n ON n.oid = pronamespace
                WHERE p.oid = object AND prosqlbody IS NULL AND proargdefaults IS NULL);
    ELSIF class <> 'pg_class'::regclass THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT (SELECT nspname FROM pg_namespace WHERE oid = relnamespace) FROM pg_class
            WHERE oid = object
              AND (relkind = 'S'
                   -- A literal of a type with a domain inside would run its checks.
                   OR (relkind IN ('v', 'm') AND NOT EXISTS (
                           SELECT FROM schemaevo._definition_uses(class, object, 'pg_type') AS used
                           JOIN pg_type AS t ON t.oid = used
                           JOIN pg_type AS inner_type ON inner_type.oid IN (t.oid, t.typelem)
                           WHERE inner_type.typtype NOT IN ('b', 'e')))
                   OR (SELECT indexprs IS NULL AND indpred IS NULL FROM pg_index WHERE indexrelid = object)
                   OR (SELECT partexprs IS NULL FROM pg_partitioned_table WHERE partrelid = object)));
END
$$;

-- The steps for a list of objects, in which each follows what it depends on.
-- Tables and columns that are not roots are kept under entries of their own.
-- A recipe that is "lasting" can still be followed after other changes.
--
-- The OIDs in "object" and "id" are never looked up. They only tell that two
-- entries from one statement have the same step.
--
-- It is stable so as to read the catalog through its caller's snapshot.
CREATE OR REPLACE FUNCTION schemaevo._recipe_of_all(objects jsonb, standalone boolean, lasting boolean)
RETURNS jsonb LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    own jsonb := (SELECT coalesce(jsonb_object_agg(objid || '.' || objsubid, true), '{}')
                  FROM jsonb_to_recordset(objects) AS o (objid oid, objsubid int, is_root boolean)
                  WHERE is_root);
BEGIN
    RETURN (
    SELECT coalesce(jsonb_agg(
               jsonb_strip_nulls(jsonb_build_object(
                   'phase', s.phase, 'what', s.what, 'role', s.role_name, 'sql', s.statement,
                   'object', tag, 'id', tag || '/' || s.position,
                   'creates', nullif(s.position = 1 AND NOT o.is_root, false),
                   'inert_in', CASE WHEN s.position = 1 AND o.objsubid = 0
                                    THEN schemaevo._inert_in(o.classid, o.objid) END,
                   'path', CASE WHEN s.position = 1 AND o.objsubid = 0
                                THEN schemaevo._operator_path(o.classid, o.objid) END,
                   'uses', CASE WHEN lasting THEN schemaevo._uses(
                       o.classid, o.objid, o.objsubid, o.is_root,
                       (s.phase, s.what, s.role_name, s.statement), own) END))
               -- Indexes and partitions join their parents from the bottom up.
               ORDER BY s.phase, CASE WHEN s.phase IN (50, 60) THEN -depth END, o.position, s.position),
           '[]')
    FROM ROWS FROM (jsonb_to_recordset(objects) AS (classid oid, objid oid, objsubid int, is_root boolean))
         WITH ORDINALITY AS o (classid, objid, objsubid, is_root, position),
         concat_ws('/', extract(epoch FROM now()), o.classid, o.objid, o.objsubid) AS tag,
         LATERAL (SELECT count(*) FROM pg_partition_ancestors(CASE o.classid
                      WHEN 'pg_class'::regclass THEN o.objid
                      WHEN 'pg_constraint'::regclass
                      THEN (SELECT conrelid FROM pg_constraint WHERE oid = o.objid) END)) AS d (depth),
         LATERAL (SELECT * FROM schemaevo._column_steps(o.objid, o.objsubid, false) WITH ORDINALITY
                  WHERE o.objsubid > 0 AND o.is_root
                  UNION ALL
                  SELECT * FROM schemaevo._recipe(o.classid, o.objid, standalone) WITH ORDINALITY
                  WHERE o.objsubid = 0
                    AND (o.is_root OR o.classid <> 'pg_class'::regclass
                         OR (SELECT relkind NOT IN ('r', 'p') FROM pg_class WHERE oid = o.objid))
         ) AS s (phase, what, role_name, statement, position));
END
$$;

-- Above READ COMMITTED, volatile functions such as this one see the catalog as it
-- was when the transaction began. What they then keep would be incomplete.
CREATE OR REPLACE FUNCTION schemaevo._check_snapshot(objects jsonb, standalone boolean, latest jsonb)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF schemaevo._recipe_of_all(objects, standalone, false) <> latest THEN
        RAISE serialization_failure;
    END IF;
-- A row that both another transaction and this one have updated is seen twice.
EXCEPTION WHEN serialization_failure OR cardinality_violation THEN
    RAISE EXCEPTION 'could not serialize access due to a concurrent change of definition'
        USING ERRCODE = 'serialization_failure', HINT = 'Run the transaction again.';
END
$$;

-- How many times a view divides one integer by another, read from its stored tree.
CREATE OR REPLACE FUNCTION schemaevo._integer_divisions(view regclass) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT sum(regexp_count(r.ev_action, format(':opno %s ', o.oid)))
    FROM pg_rewrite AS r, pg_operator AS o
    WHERE (r.ev_class, r.rulename) = (view, '_RETURN') AND o.oprname = '/'
      AND o.oprresult IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype)
$$;

CREATE OR REPLACE FUNCTION schemaevo._require_divisions(view regclass, count bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF schemaevo._integer_divisions(view) < count THEN
        RAISE EXCEPTION 'an integer division in it would no longer truncate'
            USING ERRCODE = 'feature_not_supported';
    END IF;
END
$$;

-- Over a wider type, a view's text can mean something else. These steps come
-- after those that rebuild the views, and fail for the likeliest such case.
CREATE OR REPLACE FUNCTION schemaevo._division_steps(relids oid[]) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT coalesce(jsonb_agg(jsonb_build_object(
               'phase', 80, 'what', pg_describe_object('pg_class'::regclass, view, 0),
               'sql', format('SELECT schemaevo._require_divisions(%L, %s)', view::regclass, count))), '[]')
    FROM unnest(relids) AS view, schemaevo._integer_divisions(view) AS count
    WHERE count > 0
$$;

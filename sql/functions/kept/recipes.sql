-- Recipes: the stored steps that restore all that a drop took.
--
-- A recipe is {"version": 2, "steps": [...]}, with the steps in the order of
-- running. sql/functions/rebuild/steps.sql and table_steps.sql describe them. A
-- stored step also has the member "uses", which lists the tables and columns that
-- it names, so that they can be found again after renames:
--
--   table_id, schema, name    the table's id, and its name at the time
--   column_id, column_name    likewise for a column; see _kept_column
--   is_own                    true for the dropped column itself
--   is_optional               true if the step need not wait while that is kept too
--
-- A step with SQL has "lc_monetary", the setting that its amounts of money are
-- written for. grants.sql describes the further members of a step that grants.
-- That of a permissive policy has "restricted_by", the names of the restrictive
-- policies that its table had, if any. In a column's recipe, the steps for a view's
-- index, trigger or the like have "is_on_view".

-- The recipe that has these steps.
CREATE OR REPLACE FUNCTION schemaevo._recipe_of(steps jsonb) RETURNS jsonb
    LANGUAGE sql STABLE
    RETURN jsonb_build_object('version', 2, 'steps', coalesce(steps, '[]'));

-- The steps of a stored recipe. Fails unless all of it is understood.
CREATE OR REPLACE FUNCTION schemaevo._steps_of(recipe jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    actions CONSTANT text[] := '{run_sql, grant, reset_grants, set_sequence, create_type, add_to_publication,
                                 unsupported, retype_column, set_generated, attach_partition, inherit}';
    problem text;
BEGIN
    recipe := schemaevo._upgrade_recipe(recipe);
    IF recipe -> 'version' IS DISTINCT FROM schemaevo._recipe_of('[]') -> 'version' THEN
        problem := format('unknown version %s', coalesce(recipe ->> 'version', 'null'));
    ELSIF jsonb_typeof(recipe -> 'steps') IS DISTINCT FROM 'array' THEN
        problem := 'no list of steps';
    ELSE
        SELECT CASE WHEN is_known THEN format('unknown stage "%s"', step ->> 'stage')
                    ELSE format('unknown step "%s"', step ->> 'step') END
        INTO problem
        FROM jsonb_array_elements(recipe -> 'steps') AS step,
             coalesce(step ->> 'step' = ANY (actions), false) AS is_known
        WHERE NOT is_known OR schemaevo._stage_number(step ->> 'stage') IS NULL LIMIT 1;
    END IF;
    IF problem IS NOT NULL THEN
        RAISE EXCEPTION 'the stored definition of this kept data has %', problem
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  HINT = 'If a later version of schemaevo kept it, update to that version.';
    END IF;
    RETURN recipe -> 'steps';
END
$$;

-- The retired column that a trigger guards, if any.
CREATE OR REPLACE FUNCTION schemaevo._guarded_by(trigger oid) RETURNS pg_attribute
LANGUAGE sql STABLE AS $$
    SELECT a.* FROM pg_trigger AS g
    JOIN pg_depend AS d ON (d.classid, d.objid, d.refclassid) = (g.tableoid, g.oid, 'pg_class'::regclass)
    JOIN pg_attribute AS a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
    WHERE g.oid = trigger AND g.tgfoid = 'schemaevo.guard'::regproc
$$;

-- The member "restricted_by" for a policy, or null. Placeholders are left out.
CREATE OR REPLACE FUNCTION schemaevo._restrictions_beside(policy oid) RETURNS name[]
LANGUAGE sql STABLE AS $$
    SELECT array_agg(other.polname ORDER BY other.polname)
    FROM pg_policy AS own JOIN pg_policy AS other USING (polrelid)
    WHERE own.oid = policy AND own.polpermissive AND NOT other.polpermissive
      AND NOT other.polname ^@ 'schemaevo_withheld_'
$$;

-- Whether an object belongs to a view or a materialized view.
CREATE OR REPLACE FUNCTION schemaevo._is_on_view(class oid, object oid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_depend JOIN pg_class AS c ON (c.tableoid, c.oid) = (refclassid, refobjid)
                   WHERE (classid, objid) = (class, object) AND deptype = 'a' AND relkind IN ('v', 'm'));
END
$$;

-- The steps for one object that a drop takes. Tables and columns that are not
-- its roots have none here: they are kept under entries of their own.
CREATE OR REPLACE FUNCTION schemaevo._dropped_object_steps(classid oid, objid oid, objsubid int, is_root boolean,
                                                           standalone boolean)
RETURNS SETOF jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    c pg_class;
    guarded pg_attribute;
BEGIN
    IF is_root THEN
        SELECT * INTO c FROM pg_class WHERE oid = objid;
    ELSIF classid = 'pg_trigger'::regclass THEN
        guarded := schemaevo._guarded_by(objid);
    END IF;

    IF objsubid > 0 THEN
        RETURN QUERY SELECT schemaevo._column_steps(objid, objsubid, false) WHERE is_root;
    ELSIF c.relkind IN ('r', 'p') AND c.relpersistence <> 't' THEN
        RETURN QUERY SELECT schemaevo._table_steps(c);
    ELSIF schemaevo._is_loader(classid, objid) THEN
        RETURN;
    ELSIF classid = 'pg_policy'::regclass THEN
        RETURN QUERY
        SELECT step || jsonb_strip_nulls(jsonb_build_object('restricted_by', schemaevo._restrictions_beside(objid)))
        FROM schemaevo._object_steps(classid, objid, standalone) AS step;
    ELSIF NOT standalone AND schemaevo._is_on_view(classid, objid) THEN
        RETURN QUERY SELECT schemaevo._object_steps(classid, objid, standalone) || '{"is_on_view": true}';
    ELSIF guarded.attname IS NULL THEN
        RETURN QUERY SELECT schemaevo._object_steps(classid, objid, standalone);
    -- A column that is only inherited is guarded if the parent's still is by then.
    ELSIF guarded.attislocal THEN
        RETURN QUERY SELECT schemaevo._object_steps(classid, objid, standalone) || '{"stage": "guards"}';
    END IF;
END
$$;

-- The steps for all that a drop takes, in the order of running. Its
-- roots are either tables, or one column in each table of a tree.
CREATE OR REPLACE FUNCTION schemaevo._steps_of_drop(objects jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    drops_tables boolean := objects @> '[{"is_root": true, "objsubid": 0}]';
BEGIN
    RETURN (SELECT schemaevo._order_steps(objects, jsonb_agg(
                ARRAY(SELECT schemaevo._dropped_object_steps(classid, objid, objsubid, is_root, drops_tables))
                ORDER BY place))
            FROM schemaevo._listed_objects(objects));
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

-- The element of "uses" for a column, or with number 0 for a whole table. Null
-- for a temporary table.
CREATE OR REPLACE FUNCTION schemaevo._use_of(relid oid, number int, is_own boolean) RETURNS jsonb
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
    RETURN jsonb_strip_nulls(jsonb_build_object(
        'table_id', tracked, 'schema', (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace),
        'name', c.relname, 'column_id', schemaevo._column_id(tracked, column_name),
        'column_name', column_name, 'is_own', nullif(is_own, false)));
END
$$;

-- The elements of "uses" for the columns of a table's parents, other than those
-- in "dropped". When it joins them again, its columns must meet the same ones, and
-- not others that have taken their names.
CREATE OR REPLACE FUNCTION schemaevo._uses_of_parents(child oid, dropped oid[]) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT coalesce(jsonb_agg(parent || jsonb_build_object(
               'column_id', schemaevo._column_id((parent ->> 'table_id')::bigint, attname),
               'column_name', attname, 'is_optional', true)), '[]')
    FROM (SELECT inhparent, schemaevo._use_of(inhparent, 0, false) FROM pg_inherits
          WHERE inhrelid = child AND inhparent <> ALL (dropped) OFFSET 0) AS p (relid, parent)
    JOIN pg_attribute ON attrelid = relid AND attnum > 0 AND NOT attisdropped
$$;

-- The "uses" of each listed object's definition, by its tag. A column's definition
-- is its default or generation expression. Each table and column is looked up once.
CREATE OR REPLACE FUNCTION schemaevo._uses_of_objects(objects jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        WITH listed AS (SELECT * FROM schemaevo._listed_objects(objects)),
        named AS (
            SELECT n.*
            FROM (SELECT array_agg(CASE objsubid WHEN 0 THEN classid ELSE 'pg_attrdef'::regclass END ORDER BY place),
                         array_agg(CASE objsubid WHEN 0 THEN objid
                                   ELSE coalesce((SELECT oid FROM pg_attrdef
                                                  WHERE (adrelid, adnum) = (objid, objsubid)), 0) END ORDER BY place)
                  FROM listed) AS a (classids, objids),
                 schemaevo._tables_named_by(classids, objids) AS n),
        used AS MATERIALIZED (
            SELECT relid, attnum, schemaevo._use_of(relid, attnum, attnum > 0 AND root.place IS NOT NULL) AS use
            FROM (SELECT DISTINCT relid, attnum FROM named) AS d
            LEFT JOIN listed AS root ON root.is_root AND (root.objid, root.objsubid) = (relid, attnum))
        SELECT coalesce(jsonb_object_agg(tag, uses), '{}')
        FROM (SELECT place, jsonb_agg(use ORDER BY relid, attnum) FROM named JOIN used USING (relid, attnum)
              WHERE use IS NOT NULL GROUP BY place) AS u (place, uses)
        JOIN listed USING (place));
END
$$;

-- The recipe for a drop: what _steps_of_drop() gave for the objects, with "uses".
-- A dropped table is restored under the name that its own steps have for it, so
-- these list only its parents.
CREATE OR REPLACE FUNCTION schemaevo._recipe_of_drop(objects jsonb, steps jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    named jsonb;
    dropped oid[];
    roots jsonb;
    step jsonb;
    relid oid;
    number int;
    uses jsonb;
    monetary text;
    stored jsonb[] := '{}';
BEGIN
    -- The commonest drop, of a plain column, has no steps.
    IF steps = '[]' THEN
        RETURN schemaevo._recipe_of(steps);
    END IF;
    named := schemaevo._uses_of_objects(objects);
    SELECT array_agg(objid), jsonb_object_agg(tag, ARRAY[objid::bigint, objsubid]) INTO dropped, roots
    FROM schemaevo._listed_objects(objects) WHERE is_root;

    FOR step IN SELECT jsonb_array_elements(steps) LOOP
        relid := roots -> (step ->> 'object') ->> 0;
        number := roots -> (step ->> 'object') ->> 1;
        uses := named -> (step ->> 'object');
        IF number = 0 THEN
            uses := CASE WHEN step ->> 'step' IN ('attach_partition', 'inherit')
                         THEN uses || schemaevo._uses_of_parents(relid, dropped) END;
        ELSIF number > 0 AND step ->> 'stage' NOT IN ('child_generation', 'generation', 'virtual_columns') THEN
            uses := jsonb_build_array(schemaevo._use_of(relid, number, true));
        END IF;
        monetary := CASE WHEN step ?| '{sql, statements, expression, bound}' AND step ->> 'stage' <> 'refresh'
                         THEN current_setting('lc_monetary') END;
        stored := array_append(stored, schemaevo._with_role_oids(step)
                                       || jsonb_strip_nulls(jsonb_build_object('uses', uses, 'lc_monetary', monetary)));
    END LOOP;
    RETURN schemaevo._recipe_of(to_jsonb(stored));
END
$$;

-- What a target does about the views and other objects that are in a change's way.
--
-- They are taken down for the change, and put back after it. One rule covers those
-- that cannot come back: a copy of the source's (see copies.sql) is dropped and
-- logged, unless something of the target's own is built on it. For anything else
-- the change raises dependent_objects_still_exist, and names the object.
--
-- A recipe is what puts them back:
--   table   the name of the table whose change it is
--   steps   as in sql/functions/rebuild/steps.sql
--   copies  by the steps' "object": what, classid, objid, address, and needed_by if it may not go

-- An object, as pg_depend names it.
CREATE TYPE schemaevo._object AS (classid oid, objid oid);

-- Some objects and all that is built on them, for _listed_objects(). With "locks", the list stays true.
CREATE OR REPLACE FUNCTION schemaevo._cascade_of(roots schemaevo._object[], locks boolean) RETURNS jsonb
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_cascade_of';

-- Drops all of those, and returns the steps that make them again.
CREATE OR REPLACE FUNCTION schemaevo._drop_cascade(roots schemaevo._object[]) RETURNS jsonb
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_drop_cascade';

-- _cascade_of() without what is only a part of another object, such as a view's row type.
CREATE OR REPLACE FUNCTION schemaevo._built_on(roots schemaevo._object[], locks boolean DEFAULT false)
RETURNS TABLE (classid oid, objid oid, what text, tag text, place bigint) LANGUAGE sql AS $$
    SELECT o.classid, o.objid, pg_describe_object(o.classid, o.objid, o.objsubid), o.tag, o.place
    FROM schemaevo._listed_objects(schemaevo._cascade_of(roots, locks)) AS o
    LEFT JOIN pg_class AS c ON o.classid = 'pg_class'::regclass AND c.oid = o.objid
    WHERE c.relnamespace IS DISTINCT FROM 'pg_toast'::regnamespace
      AND NOT EXISTS (SELECT FROM pg_depend AS d
                      WHERE (d.classid, d.objid, d.objsubid) = (o.classid, o.objid, 0) AND d.deptype IN ('i', 'P')
                        AND c.relkind IS DISTINCT FROM 'r' AND c.relkind IS DISTINCT FROM 'p')
$$;

-- The first of some objects, and of those built on them, that is the target's own. Null if all are copies.
CREATE OR REPLACE FUNCTION schemaevo._first_own(roots schemaevo._object[]) RETURNS text
LANGUAGE sql AS $$
    SELECT what FROM schemaevo._built_on(roots) WHERE NOT schemaevo._is_copy(classid, objid) ORDER BY place LIMIT 1
$$;

-- Has a change wait for an object of the target's.
CREATE OR REPLACE FUNCTION schemaevo._raise_in_the_way(what text, why text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION '% is in the way of the change: %', what, why
        USING ERRCODE = 'dependent_objects_still_exist',
              HINT = 'Drop it here, and the subscription resumes by itself. Then create it again, if you need it.';
END
$$;

-- The object that a row of pg_depend is about. For a view's query, that is the view.
CREATE OR REPLACE FUNCTION schemaevo._dependent_object(d pg_depend) RETURNS schemaevo._object
LANGUAGE sql STABLE AS $$
    SELECT coalesce((SELECT ('pg_class'::regclass, ev_class)::schemaevo._object FROM pg_rewrite
                     WHERE d.classid = tableoid AND oid = d.objid AND rulename = '_RETURN'),
                    (d.classid, d.objid)::schemaevo._object)
$$;

-- The views that read these columns, and the copies of triggers, rules and functions that name them.
CREATE OR REPLACE FUNCTION schemaevo._column_readers(relid oid, columns text[]) RETURNS schemaevo._object[]
LANGUAGE sql STABLE AS $$
    SELECT array_agg(DISTINCT reader)
    FROM schemaevo._with_descendants(relid) AS t
    JOIN pg_attribute AS a ON a.attrelid = t AND a.attname::text = ANY (columns)
    JOIN pg_depend AS d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = t AND d.refobjsubid = a.attnum
    CROSS JOIN schemaevo._dependent_object(d) AS reader
    WHERE d.classid = ANY ('{pg_rewrite, pg_trigger, pg_proc}'::regclass[])
      AND (reader.classid = 'pg_class'::regclass OR schemaevo._is_copy(reader.classid, reader.objid))
      -- A partition's trigger goes with its parent's.
      AND NOT EXISTS (SELECT FROM pg_trigger WHERE d.classid = tableoid AND oid = d.objid AND tgparentid <> 0)
$$;

-- The target's own triggers that a table's replicated rows fire.
CREATE OR REPLACE FUNCTION schemaevo._own_replica_triggers(relid oid) RETURNS SETOF schemaevo._object
LANGUAGE sql STABLE AS $$
    SELECT g.tableoid, g.oid FROM pg_trigger AS g JOIN pg_proc AS f ON f.oid = g.tgfoid
    WHERE g.tgrelid = relid AND g.tgenabled IN ('R', 'A') AND NOT g.tgisinternal AND g.tgparentid = 0
      AND f.pronamespace <> 'schemaevo'::regnamespace AND NOT schemaevo._is_copy(g.tableoid, g.oid)
$$;

-- What uses a table or its row type without being part of it, and _own_replica_triggers(). A copy of
-- a foreign key does not count: on the source it stayed with that table, or went with it.
CREATE OR REPLACE FUNCTION schemaevo._table_readers(relid oid) RETURNS schemaevo._object[]
LANGUAGE sql STABLE AS $$
    WITH tree AS (SELECT schemaevo._with_descendants(relid) AS oid),
    used (classid, objid) AS (
        SELECT 'pg_class'::regclass, oid FROM tree
        UNION ALL
        SELECT 'pg_type'::regclass, unnest(ARRAY[oid, typarray]) FROM pg_type WHERE typrelid IN (TABLE tree))
    SELECT nullif(array_agg(DISTINCT schemaevo._dependent_object(d))
                  || ARRAY(SELECT schemaevo._own_replica_triggers(relid)), '{}')
    FROM used JOIN pg_depend AS d ON (d.refclassid, d.refobjid, d.deptype) = (used.classid, used.objid, 'n')
    WHERE CASE d.classid
              WHEN 'pg_class'::regclass
              THEN d.objid NOT IN (TABLE tree) AND NOT schemaevo._is_retired(d.objid, d.objsubid::smallint)
                   AND (SELECT relnamespace FROM pg_class WHERE oid = d.objid) <> 'schemaevo_vault'::regnamespace
              WHEN 'pg_constraint'::regclass
              THEN NOT schemaevo._is_copy(d.classid, d.objid)
                   AND (SELECT conparentid FROM pg_constraint WHERE oid = d.objid) = 0
              ELSE true END
      AND NOT EXISTS (SELECT FROM pg_depend AS part
                      WHERE (part.classid, part.objid) = (d.classid, d.objid) AND part.deptype IN ('a', 'i')
                        AND part.refclassid = 'pg_class'::regclass AND part.refobjid IN (TABLE tree))
$$;

-- Takes down some objects and all that is built on them, and returns a recipe.
CREATE OR REPLACE FUNCTION schemaevo._take_down(table_name text, roots schemaevo._object[]) RETURNS jsonb
LANGUAGE plpgsql STRICT AS $$
DECLARE
    has_own boolean;
    copies jsonb;
BEGIN
    PERFORM schemaevo._raise_in_the_way(o.what, 'it cannot be made again')
    FROM schemaevo._built_on(roots, true) AS o
    WHERE o.classid = 'pg_extension'::regclass
       OR EXISTS (SELECT FROM pg_class WHERE o.classid = tableoid AND oid = o.objid
                                         AND (relkind IN ('r', 'p', 'f', 'c') OR relpersistence = 't'));

    has_own := schemaevo._first_own(roots) IS NOT NULL;
    SELECT jsonb_strip_nulls(jsonb_object_agg(o.tag, jsonb_build_object(
               'what', o.what, 'classid', o.classid, 'objid', o.objid,
               'address', (SELECT to_jsonb(a) FROM pg_identify_object_as_address(o.classid, o.objid, 0) AS a),
               'needed_by', CASE WHEN has_own
                                 THEN schemaevo._first_own(ARRAY[(o.classid, o.objid)::schemaevo._object]) END)))
    INTO copies FROM schemaevo._built_on(roots) AS o WHERE schemaevo._is_copy(o.classid, o.objid);
    RETURN jsonb_build_object('table', table_name, 'copies', coalesce(copies, '{}'),
                              'steps', schemaevo._drop_cascade(roots));
END
$$;

-- Logs what became of an object that was in the way of a change to a table, which may not exist yet.
CREATE OR REPLACE FUNCTION schemaevo._log_reader(table_name text, event text, statement text, detail jsonb)
RETURNS void LANGUAGE sql AS $$
    SELECT schemaevo._log(
        CASE WHEN schemaevo._is_replicable(to_regclass(table_name)) THEN schemaevo._table_id(table_name) END,
        table_name, NULL, event, statement, detail)
$$;

-- Gives up one object of a recipe, and returns the rest. Raises unless it is a copy that may go.
CREATE OR REPLACE FUNCTION schemaevo._give_up(recipe jsonb, tag text, what text, why text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    copy constant jsonb := recipe -> 'copies' -> tag;
BEGIN
    IF copy IS NULL THEN
        PERFORM schemaevo._raise_in_the_way(what, why);
    ELSIF copy ? 'needed_by' THEN
        PERFORM schemaevo._raise_in_the_way(copy ->> 'needed_by',
                                            format('it is built on %s, which has to go, as %s', copy ->> 'what', why));
    END IF;
    PERFORM schemaevo._log_reader(
        recipe ->> 'table', 'drop_copy', 'DROP ' || (copy ->> 'what'),
        jsonb_build_object('object', copy -> 'what', 'reason', why,
                           'definition', string_agg(schemaevo._step_sql(step), E';\n' ORDER BY n)))
    FROM jsonb_array_elements(recipe -> 'steps') WITH ORDINALITY AS s (step, n) WHERE step ->> 'object' = tag;
    DELETE FROM schemaevo._copy WHERE (classid, objid) = ((copy ->> 'classid')::oid, (copy ->> 'objid')::oid);
    RETURN recipe #- ARRAY['copies', tag] || jsonb_build_object('steps', jsonb_path_query_array(
        recipe -> 'steps', '$[*] ? (@.object != $tag)', jsonb_build_object('tag', tag)));
END
$$;

-- Puts back what a recipe has, but for the copies that no longer fit.
CREATE OR REPLACE FUNCTION schemaevo._put_back(recipe jsonb) RETURNS void
LANGUAGE plpgsql STRICT AS $$
DECLARE
    failed record;
BEGIN
    LOOP
        SELECT f.*, s.step, s.n - 1 AS place INTO failed
        FROM schemaevo._run_steps(recipe -> 'steps') AS f
        LEFT JOIN jsonb_array_elements(recipe -> 'steps') WITH ORDINALITY AS s (step, n) ON s.step ->> 'what' = f.what
        ORDER BY s.n LIMIT 1;
        EXIT WHEN NOT FOUND;

        -- The rows that a foreign key refers to may be on their way, and the apply worker checks none.
        IF failed.code = '23503' AND failed.step ->> 'stage' = 'foreign_keys' AND NOT failed.step ? 'is_unchecked' THEN
            recipe := jsonb_set(recipe, ARRAY['steps', failed.place::text], failed.step || jsonb_build_object(
                'sql', (failed.step ->> 'sql') || ' NOT VALID', 'is_unchecked', true));
        ELSE
            recipe := schemaevo._give_up(recipe, failed.step ->> 'object', failed.what,
                                         format('it would no longer fit (%s)', failed.why));
        END IF;
    END LOOP;

    UPDATE schemaevo._copy AS c SET objid = made.objid, version = schemaevo._object_version(made.classid, made.objid)
    FROM jsonb_each(recipe -> 'copies') AS copy,
         pg_get_object_address(copy.value #>> '{address, type}',
                               schemaevo._strings(copy.value #> '{address, object_names}'),
                               schemaevo._strings(copy.value #> '{address, object_args}')) AS made
    WHERE (c.classid, c.objid) = ((copy.value ->> 'classid')::oid, (copy.value ->> 'objid')::oid);
END
$$;

-- Drops some objects for good, with all that is built on them. Raises unless all are copies.
CREATE OR REPLACE FUNCTION schemaevo._drop_copies(table_name text, roots schemaevo._object[], why text) RETURNS void
LANGUAGE plpgsql STRICT AS $$
DECLARE
    recipe jsonb := schemaevo._take_down(table_name, roots);
    step jsonb;
BEGIN
    LOOP
        step := recipe #> '{steps, 0}';
        EXIT WHEN step IS NULL;
        recipe := schemaevo._give_up(recipe, step ->> 'object', step ->> 'what', why);
    END LOOP;
END
$$;

-- Takes down the readers of these columns, and returns what _put_back_readers() needs.
CREATE OR REPLACE FUNCTION schemaevo._take_down_readers(relid oid, columns text[]) RETURNS text
LANGUAGE sql AS $$
    SELECT schemaevo._take_down(schemaevo._name_of(relid), schemaevo._column_readers(relid, columns))::text
$$;

-- Puts back what _take_down_readers() took down.
CREATE OR REPLACE FUNCTION schemaevo._put_back_readers(recipe text) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._put_back(recipe::jsonb)
$$;

-- Drops the copies that read a column to which a message gives a type that is not built in.
-- Nothing is put back over such a column: under another role's view, the type could bring code with it.
CREATE OR REPLACE FUNCTION schemaevo._drop_copies_over_new_types(d schemaevo._delivery) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._drop_copies(schemaevo._name_of(d.relid), array_agg(reader),
                                  'it reads a column which gets a type that is not built in')
    FROM unnest(schemaevo._column_readers(d.relid, ARRAY(
        SELECT c ->> 'name'
        FROM jsonb_array_elements(jsonb_path_query_array(d.message, '$.columns[*] ? (exists(@.old_type))')
                                  || jsonb_path_query_array(d.message, '$.adds[*]')) AS c,
             schemaevo._column_facts(d.relid, c ->> 'name') AS old
        WHERE (old.is_retired <> (c ? 'old_type')
               OR d.message -> 'drops' @> jsonb_build_array(jsonb_build_object('name', c -> 'name')))
          AND (old.type <> c ->> 'type' OR c ->> 'old_type' = c ->> 'type')
          AND NOT EXISTS (SELECT FROM pg_type WHERE oid = to_regtype(c ->> 'type')
                                                AND typnamespace = 'pg_catalog'::regnamespace)))) AS reader
    WHERE schemaevo._first_own(ARRAY[reader]) IS NULL
$$;

-- Drops the copies that depend on a table's primary key, or raises if anything else does.
-- Those are foreign keys, and views that select more columns than they group by.
CREATE OR REPLACE FUNCTION schemaevo._drop_copies_on_key(relid oid) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._drop_copies(schemaevo._name_of(relid), array_agg(DISTINCT schemaevo._dependent_object(d)),
                                  'it depends on a primary key that the source has dropped')
    FROM pg_constraint AS k
    JOIN pg_depend AS d ON (d.refclassid, d.refobjid) IN ((k.tableoid, k.oid), ('pg_class'::regclass, k.conindid))
    WHERE k.conrelid = relid AND k.contype = 'p' AND d.deptype = 'n'
      AND NOT EXISTS (SELECT FROM pg_constraint WHERE d.classid = tableoid AND oid = d.objid AND conparentid <> 0)
$$;

-- Before a message's change, drops the copies that could not be put back after it, whatever their definitions.
CREATE OR REPLACE FUNCTION schemaevo._clear_way(d schemaevo._delivery) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._close_handovers_for(d);
    IF d.message ?| '{columns, adds}' THEN
        PERFORM schemaevo._drop_copies_over_new_types(d);
    ELSIF d.message ->> 'operation' = 'set_key'
          AND NOT schemaevo._has_key_of(schemaevo._describe_relation(d.relid), d.message) THEN
        PERFORM schemaevo._drop_copies_on_key(d.relid);
    END IF;
END
$$;

-- Reads, for the journal, the definitions that a statement is about to remove.
--
-- Each is an array of the steps that sql/functions/rebuild/steps.sql describes. The
-- functions are in PL/pgSQL so that their plans are kept.

-- The steps that create an object other than a table again.
CREATE OR REPLACE FUNCTION schemaevo._steps_to_create(class oid, object oid) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    index constant oid := CASE class WHEN 'pg_class'::regclass THEN object WHEN 'pg_constraint'::regclass
                          THEN (SELECT conindid FROM pg_constraint WHERE oid = object AND contype <> 'f') END;
    steps jsonb;
BEGIN
    -- From the bottom up, so that the partitions' copies get their own names back.
    IF (SELECT relkind = 'I' FROM pg_class WHERE oid = index) THEN
        steps := (SELECT jsonb_agg(step ORDER BY level DESC, relid, place)
                  FROM pg_partition_tree(index) LEFT JOIN pg_constraint AS k ON conindid = relid AND contype <> 'f',
                       schemaevo._object_steps(coalesce(k.tableoid, 'pg_class'::regclass), coalesce(k.oid, relid), false)
                       WITH ORDINALITY AS s (step, place));
    ELSIF class = 'pg_type'::regclass THEN
        steps := (SELECT jsonb_agg(step) FROM schemaevo._type_steps(object) AS step
                  WHERE step ->> 'type' = object::regtype::text);
    ELSIF class = 'pg_namespace'::regclass THEN
        steps := (SELECT jsonb_agg(step) FROM pg_namespace AS n, LATERAL (
                      SELECT schemaevo._sql_step('constraints', 'schema ' || oid::regnamespace, NULL, statement)
                      FROM unnest(format('CREATE SCHEMA %I AUTHORIZATION %I', nspname, pg_get_userbyid(nspowner))
                                  || ARRAY(SELECT schemaevo._comment_on('SCHEMA ' || oid::regnamespace, class, oid)))
                           AS statement
                      UNION ALL
                      SELECT schemaevo._grant_steps('dependents', 'SCHEMA', oid::regnamespace::text, nspacl)) AS s (step)
                  WHERE oid = object);
    ELSIF class = 'pg_constraint'::regclass AND (SELECT contypid <> 0 FROM pg_constraint WHERE oid = object) THEN
        steps := (SELECT jsonb_build_array(schemaevo._sql_step('constraints', conname, NULL, format(
                      'ALTER DOMAIN %s ADD CONSTRAINT %I %s', contypid::regtype, conname, pg_get_constraintdef(oid))))
                  FROM pg_constraint WHERE oid = object);
    ELSIF class = 'pg_class'::regclass AND (SELECT relkind = 'S' FROM pg_class WHERE oid = object) THEN
        steps := (SELECT jsonb_agg(step) FROM pg_class AS c, schemaevo._steps_of_any_sequence(c) AS step WHERE oid = object);
    ELSE
        steps := (SELECT coalesce(jsonb_agg(step), '[]') FROM schemaevo._object_steps(class, object, false) AS step
                  WHERE NOT step ? 'is_inherited');
    END IF;
    RETURN CASE WHEN steps = '[]' THEN steps
                ELSE jsonb_set_lax(steps, '{0, path}', to_jsonb(schemaevo._operator_path(class, object)),
                                   null_value_treatment => 'return_target') END;
END
$$;

-- What CREATE SEQUENCE and ALTER SEQUENCE can set, but for the position.
CREATE OR REPLACE FUNCTION schemaevo._sequence_options(sequence oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT format('AS %s START %s INCREMENT %s MINVALUE %s MAXVALUE %s CACHE %s %sCYCLE%s', seqtypid::regtype,
                          seqstart, seqincrement, seqmin, seqmax, seqcache, CASE WHEN NOT seqcycle THEN 'NO ' END,
                          CASE WHEN deptype IS NULL THEN ' OWNED BY NONE'
                               WHEN deptype = 'a' THEN format(' OWNED BY %s.%I', attrelid::regclass, attname) END)
            FROM pg_sequence
            LEFT JOIN pg_depend ON (classid, objid, refclassid) = ('pg_class'::regclass, seqrelid, 'pg_class'::regclass)
            LEFT JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
            WHERE seqrelid = sequence);
END
$$;

-- The statement that moves a sequence past the values that its column has got while it was
-- gone. Null if it has no column, or cycles. The column may have been given any type.
-- It fails where row security would hide some of those values.
CREATE OR REPLACE FUNCTION schemaevo._catch_up_sql(sequence oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT format(E'SET LOCAL row_security = off;\n'
                      'SELECT setval(%1$L, %2$s(%3$s)::bigint) FROM %4$s WHERE %3$s BETWEEN SYMMETRIC '
                      '(SELECT last_value FROM %1$s) AND %5$s HAVING count(*) > 0;\n'
                      'SET LOCAL row_security TO DEFAULT',
                      sequence::regclass, CASE WHEN seqincrement > 0 THEN 'max' ELSE 'min' END,
                      format(CASE WHEN atttypid = ANY ('{int2, int4, int8, numeric}'::regtype[]) THEN '%I'
                                  ELSE 'substring(%I::text FROM ''^-?[0-9]+$'')::numeric' END, attname),
                      attrelid::regclass, CASE WHEN seqincrement > 0 THEN seqmax ELSE seqmin END)
        FROM pg_sequence
        JOIN pg_depend ON (classid, objid, refclassid) = ('pg_class'::regclass, seqrelid, 'pg_class'::regclass)
        JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
        WHERE seqrelid = sequence AND NOT seqcycle);
END
$$;

-- The steps for a sequence, which need not belong to a column.
CREATE OR REPLACE FUNCTION schemaevo._steps_of_any_sequence(c pg_class) RETURNS SETOF jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    name constant text := c.oid::regclass;
    state record;
BEGIN
    RETURN NEXT schemaevo._sql_step('sequences', 'sequence ' || name, pg_get_userbyid(c.relowner), format(
        'CREATE %sSEQUENCE %s %s', CASE c.relpersistence WHEN 'u' THEN 'UNLOGGED ' END, name,
        schemaevo._sequence_options(c.oid)));
    EXECUTE format('SELECT last_value, is_called FROM %s', name) INTO state;
    RETURN NEXT schemaevo._make_step('set_sequence', 'sequences', 'the position of sequence ' || name, jsonb_build_object(
        'sequence', name, 'value', state.last_value, 'is_called', state.is_called));
    RETURN QUERY SELECT * FROM schemaevo._grant_and_comment_steps('sequences', c);
    -- At this stage it runs as whoever runs the script, who may bypass row security.
    RETURN QUERY SELECT schemaevo._sql_step('constraints', 'the position of sequence ' || name, NULL, statement)
                 FROM schemaevo._catch_up_sql(c.oid) AS statement WHERE statement IS NOT NULL;
END
$$;

-- A view, the views that are built on it, and whatever else depends on any of those. An
-- object's depth is greater than that of all that it needs.
CREATE OR REPLACE FUNCTION schemaevo._built_on_view(view oid)
RETURNS TABLE (class regclass, object oid, relid oid, depth int) LANGUAGE sql STABLE AS $$
    WITH RECURSIVE built (class, object, relid, depth) AS (
        SELECT 'pg_class'::regclass::oid, view, view, 0
        UNION
        SELECT CASE WHEN rulename = '_RETURN' THEN c.tableoid ELSE classid END,
               CASE WHEN rulename = '_RETURN' THEN ev_class ELSE objid END,
               CASE WHEN rulename = '_RETURN' THEN ev_class WHEN deptype = 'a' THEN c.oid END, depth + 1
        FROM built JOIN pg_class AS c ON (c.tableoid, c.oid) = (class, object)
        JOIN pg_type AS t ON t.oid = reltype
        JOIN pg_depend ON (refclassid, refobjid) IN ((c.tableoid, c.oid), (t.tableoid, t.oid), (t.tableoid, typarray))
        LEFT JOIN pg_rewrite AS r ON (r.tableoid, r.oid) = (classid, objid)
        -- Views can be made to read each other.
        WHERE deptype <> 'i' AND (rulename, ev_class) IS DISTINCT FROM ('_RETURN', c.oid) AND depth < 100)
    SELECT class::regclass, object, max(relid), max(depth) FROM built GROUP BY class, object
$$;

-- The journal's items that reverse CREATE OR REPLACE VIEW, given the view's earlier steps. Only a
-- drop can take added columns away again, and the views on it then have to go and come back too.
-- Null if anything else is in the way.
CREATE OR REPLACE FUNCTION schemaevo._replaced_view_items(view oid, steps jsonb, has_grown boolean) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT has_grown THEN
        RETURN jsonb_build_object(
            'kind', 'altered', 'on', view::bigint, 'object', 'pg_class'::regclass::oid || '/' || view,
            'steps', jsonb_build_array(steps -> 0 || jsonb_build_object(
                'sql', 'CREATE OR REPLACE' || substr(steps -> 0 ->> 'sql', length('CREATE') + 1))));
    END IF;
    RETURN (
        WITH built AS (
            SELECT b.*, relkind, relkind IN ('v', 'm') AS is_view,
                   relid IS NOT NULL AND relpersistence IS DISTINCT FROM 't' AND depth < 100 AS can_return
            FROM schemaevo._built_on_view(view) AS b LEFT JOIN pg_class AS c ON (c.tableoid, c.oid) = (class, object)),
        items (place, object, item) AS (
            SELECT -depth - 1, object, jsonb_build_object('on', relid::bigint, 'first', format(
                       'DROP %sVIEW %s', CASE relkind WHEN 'm' THEN 'MATERIALIZED ' END, object::regclass))
            FROM built WHERE is_view
            UNION ALL
            SELECT depth, object, jsonb_build_object(
                       'on', relid::bigint, 'object', class::oid || '/' || object,
                       'name', CASE WHEN is_view THEN object::regclass::text END,
                       'steps', CASE depth WHEN 0 THEN steps ELSE schemaevo._steps_to_create(class, object) END)
            FROM built)
        SELECT string_agg((item || '{"kind": "altered"}')::text, ',' ORDER BY place, object) FROM items
        WHERE (SELECT bool_and(can_return) FROM built));
END
$$;

-- The objects that some entries' recipes make again, as " classid/objid " for each.
-- The entries must be of the running statement.
CREATE OR REPLACE FUNCTION schemaevo._objects_in_recipes(entries bigint[]) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT ' ' || string_agg(DISTINCT tag[2] || '/' || tag[3], ' ') || ' '
            FROM unnest(entries) AS entry, jsonb_array_elements(schemaevo._entry_steps(entry)) AS step,
                 string_to_array(step ->> 'object', '/') AS tag);
END
$$;

-- The recipes of the columns that are kept for a table.
CREATE OR REPLACE FUNCTION schemaevo._column_recipes(tracked bigint) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_agg(jsonb_build_object('entry', k.id, 'id', k.change_id, 'column', k.column_name,
                                        'steps', steps,
                                        'type', k.old_type || coalesce(jsonb_path_query_first(
                                            steps, '$[*] ? (@.step == "retype_column").collate') #>> '{}', '')))
    FROM schemaevo._kept_entries AS k, schemaevo._entry_steps(k.id) AS steps
    WHERE k.table_id = tracked AND k.kind = 'column'
$$;

-- The items for those of them whose entries have gone since.
CREATE OR REPLACE FUNCTION schemaevo._moved_columns(recipes jsonb, relid oid) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT string_agg((recipe || jsonb_build_object('kind', 'moved', 'on', relid::bigint))::text, ',')
    FROM jsonb_array_elements(recipes) AS recipe
    WHERE NOT EXISTS (SELECT FROM schemaevo._kept_entries WHERE id = (recipe -> 'entry')::bigint)
$$;

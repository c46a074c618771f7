-- Edits that adapt SQL text to a change, found by the server's own parser.

-- What a change is, without the circumstances in which it was logged.
CREATE OR REPLACE FUNCTION schemaevo._change_identity(detail jsonb) RETURNS jsonb
    LANGUAGE sql STABLE
    RETURN jsonb_build_array(detail -> 'operation', detail -> 'new_name', detail -> 'new_schema',
                             detail -> 'new_type', detail -> 'object', detail -> 'new_key',
                             detail -> 'using', detail -> 'patch_id');

-- A change is logged each time it is held, and again when it runs. These are
-- the ids of all those rows, in order.
CREATE OR REPLACE FUNCTION schemaevo._log_rows_of(change_id bigint) RETURNS bigint[]
LANGUAGE sql STABLE AS $$
    WITH alike AS (
        SELECT other.id,
               min(other.id) FILTER (WHERE other.outcome NOT IN ('held', 'denied'))
                   OVER (ORDER BY other.id DESC) AS ran_as
        FROM schemaevo._change AS c
        JOIN schemaevo._change AS other
          ON (other.table_name, other.change_class) = (c.table_name, c.change_class)
         AND other.column_name IS NOT DISTINCT FROM c.column_name
         AND schemaevo._change_identity(other.detail) = schemaevo._change_identity(c.detail)
        WHERE c.id = change_id
    )
    SELECT array_agg(id ORDER BY id) FROM alike
    WHERE ran_as IS NOT DISTINCT FROM (SELECT ran_as FROM alike WHERE id = change_id)
$$;

-- A change, in terms of the catalog as it is now.
CREATE TYPE schemaevo._resolved_change AS (
    change schemaevo._change,  -- the row of when it ran, if it has
    held boolean,
    relid oid,
    column_name text,  -- its present name, if the column exists
    -- add_column, rename_column, rename_table, drop_column; "review" if readers
    -- are affected in a way that no rule handles; null if they are not.
    rule text,
    summary text,
    goal jsonb,  -- for _edit, and a subject for _usage
    before jsonb,  -- renames that give the names of before the change
    after jsonb,
    reused boolean  -- something else has the old name now
);

-- The table that a change was to, across renames, or null if it has gone.
CREATE OR REPLACE FUNCTION schemaevo._relation_of(c schemaevo._change) RETURNS oid
LANGUAGE sql STABLE AS $$
    SELECT to_regclass(CASE WHEN c.table_id IS NULL THEN c.table_name
                            ELSE (SELECT name FROM schemaevo._table WHERE id = c.table_id) END)
$$;

-- What a column is called now, given its name just after a change.
CREATE OR REPLACE FUNCTION schemaevo._column_now(change schemaevo._change, column_name text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    later schemaevo._change;
BEGIN
    FOR later IN
        SELECT * FROM schemaevo._change AS c
        WHERE c.table_id = change.table_id AND c.id > change.id
          AND c.change_class = 'rename_column' AND c.outcome NOT IN ('held', 'denied')
        ORDER BY c.id
    LOOP
        IF later.column_name = column_name THEN
            column_name := later.detail ->> 'new_name';
        END IF;
    END LOOP;
    RETURN column_name;
END
$$;

-- The unqualified names that the log has for a table.
CREATE OR REPLACE FUNCTION schemaevo._former_names(table_id bigint) RETURNS SETOF text
LANGUAGE sql STABLE ROWS 1 AS $$
    SELECT (parse_ident(c.table_name))[2] FROM schemaevo._change AS c
    WHERE c.table_id = _former_names.table_id AND c.change_class = 'rename_table'
$$;

-- The type of a column as SQL writes it, or null if there is no such column.
CREATE OR REPLACE FUNCTION schemaevo._column_type(relid oid, column_name text) RETURNS text
    LANGUAGE sql STABLE
    RETURN (SELECT format_type(atttypid, atttypmod) FROM pg_attribute
            WHERE attrelid = relid AND attname = column_name AND attnum > 0);

-- The column that takes over a dropped one's values, if there is one.
CREATE OR REPLACE FUNCTION schemaevo._successor(change schemaevo._change, held boolean) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN held THEN
               (SELECT p.mapping ->> change.column_name FROM schemaevo._proposal_now AS p
                WHERE p.id = change.proposal_id)
           ELSE
               (SELECT min(coalesce(c.detail ->> 'mapped_to', c.column_name)) FROM schemaevo._change AS c
                WHERE (c.transaction_id, c.table_id) = (change.transaction_id, change.table_id)
                  AND (c.detail ->> 'mapped_from' = change.column_name
                       OR c.detail ? 'mapped_to' AND c.column_name = change.column_name))
           END
$$;

-- Completes _resolve_change() for a column whose values go on under a new name.
CREATE OR REPLACE FUNCTION schemaevo._resolve_column_rename(INOUT e schemaevo._resolved_change, new_name text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    old_name text := (e.change).column_name;
BEGIN
    e.rule := 'rename_column';
    -- What a consumer produces keeps the old name until it is next built.
    IF e.held OR ((e.change).detail ? 'patch_id' AND schemaevo._column_type(e.relid, new_name) IS NULL)
    THEN
        e.after := jsonb_build_array(jsonb_build_object(
            'relation', e.relid::text, 'column', old_name, 'as', new_name));
    ELSE
        new_name := schemaevo._column_now(e.change, new_name);
        e.column_name := new_name;
        e.before := jsonb_build_array(jsonb_build_object(
            'relation', e.relid::text, 'column', new_name, 'as', old_name));
        e.reused := new_name <> old_name
            AND schemaevo._column_type(e.relid, old_name) IS NOT NULL
            AND NOT EXISTS (SELECT FROM schemaevo._kept_entries AS k
                            WHERE (k.table_id, k.retired_as) = ((e.change).table_id, old_name));
    END IF;
    e.summary := format('the rename of column "%s" to "%s"', old_name, new_name);
    e.goal := jsonb_build_object('old_name', old_name, 'new_name', new_name);
    IF new_name = old_name THEN
        e.rule := NULL;  -- it has been renamed back
    ELSIF schemaevo._column_type(e.relid, e.column_name) IS NULL THEN
        e.rule := 'review';
        e.before := '[]';
        e.after := '[]';
    END IF;
END
$$;

-- Completes _resolve_change() for a column that is dropped or retired.
CREATE OR REPLACE FUNCTION schemaevo._resolve_column_drop(INOUT e schemaevo._resolved_change)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    old_name text := (e.change).column_name;
    rename jsonb;
BEGIN
    e.rule := 'drop_column';
    e.summary := format('the drop of column "%s"', old_name);
    IF NOT e.held AND NOT (e.change).detail ? 'patch_id' THEN
        e.column_name := (SELECT k.retired_as FROM schemaevo._kept_entries AS k
                          WHERE (k.change_id, k.kind) = ((e.change).id, 'column'));
        e.reused := e.column_name IS DISTINCT FROM old_name
            AND schemaevo._column_type(e.relid, old_name) IS NOT NULL;
    END IF;
    e.goal := jsonb_build_object('old_name', old_name, 'type', coalesce(
        schemaevo._column_type(e.relid, e.column_name), (e.change).detail ->> 'old_type'));
    IF schemaevo._column_type(e.relid, e.column_name) IS NOT NULL THEN
        rename := jsonb_build_object('relation', e.relid::text, 'column', e.column_name);
        e.before := jsonb_build_array(rename || jsonb_build_object('as', old_name));
        e.after := jsonb_build_array(rename || '{"as": "(dropped)"}');
    END IF;
END
$$;

-- Completes _resolve_change() for a table that is renamed or moved.
CREATE OR REPLACE FUNCTION schemaevo._resolve_table_rename(INOUT e schemaevo._resolved_change)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    detail jsonb := (e.change).detail;
    whole_schema boolean := detail ->> 'operation' = 'rename_schema';
    old text[] := parse_ident((e.change).table_name);
    present text[] := parse_ident(schemaevo._name_of(e.relid));
    has_gone boolean := e.relid IS NULL OR present[1] = 'schemaevo_vault';
    new text[] := CASE WHEN e.held OR has_gone THEN ARRAY[coalesce(detail ->> 'new_schema', old[1]),
                                                          coalesce(detail ->> 'new_name', old[2])]
                       ELSE present END;
    other text[] := CASE WHEN e.held THEN new ELSE old END;
    renames jsonb := '[]';
BEGIN
    e.summary := format('the rename of table %s to %I.%I', (e.change).table_name, new[1], new[2]);
    IF has_gone THEN
        e.rule := 'review';
        RETURN;
    END IF;
    IF to_regnamespace(quote_ident(other[1])) IS NULL THEN
        renames := jsonb_build_array(jsonb_build_object('schema', present[1], 'as', other[1]));
    END IF;
    renames := renames || jsonb_build_object('relation', e.relid::text, 'schema', other[1],
                                             'as', other[2]);
    IF e.held THEN
        e.after := renames;
    ELSE
        e.before := renames;
        e.reused := to_regclass((e.change).table_name) <> e.relid;
    END IF;
    e.rule := CASE WHEN new <> old THEN 'rename_table' END;
    e.goal := jsonb_build_object('old_schema', old[1], 'old_name', old[2],
                                 'new_schema', new[1], 'new_name', new[2],
                                 'whole_schema', CASE WHEN whole_schema THEN 'on' END);
END
$$;

-- Works out what a change, held or applied, means in today's catalog. Raises if there is no such change.
CREATE OR REPLACE FUNCTION schemaevo._resolve_change(change_id bigint, OUT e schemaevo._resolved_change)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    log_rows bigint[] := schemaevo._log_rows_of(change_id);
    c schemaevo._change;
    operation text;
    successor text;
    relations jsonb;
BEGIN
    PERFORM schemaevo._require('change_id', change_id);
    SELECT * INTO c FROM schemaevo._change WHERE id = log_rows[cardinality(log_rows)];
    IF NOT FOUND THEN
        RAISE EXCEPTION 'change % does not exist', change_id
            USING ERRCODE = 'undefined_object', HINT = 'The ids are in schemaevo.changes.';
    END IF;
    operation := c.detail ->> 'operation';
    e.change := c;
    e.held := c.outcome IN ('held', 'denied');
    e.relid := schemaevo._relation_of(c);
    e.column_name := CASE WHEN e.held THEN c.column_name
                          ELSE schemaevo._column_now(c, c.column_name) END;
    e.summary := format('the %s of %s', c.change_class,
                        coalesce('column "' || c.column_name || '"', 'table ' || c.table_name));
    e.goal := '{}';
    e.before := '[]';
    e.after := '[]';

    IF operation IN ('drop_column', 'replace_column') THEN
        successor := schemaevo._successor(c, e.held);
    END IF;
    IF c.detail ?| '{replaced, staging}' THEN
        e.relid := NULL;  -- readers of the name have another table
    ELSIF operation = 'rename_column' OR successor <> c.column_name THEN
        e := schemaevo._resolve_column_rename(e, coalesce(successor, c.detail ->> 'new_name'));
    ELSIF operation IN ('drop_column', 'replace_column') AND successor IS NULL THEN
        e := schemaevo._resolve_column_drop(e);
    ELSIF operation IN ('rename_table', 'set_schema', 'rename_schema') THEN
        e := schemaevo._resolve_table_rename(e);
    ELSIF operation = 'add_column' THEN
        e.rule := 'add_column';
        e.summary := format('the addition of column "%s"', c.column_name);
    ELSIF c.change_class IN ('narrow_type', 'convert_type', 'replace_column', 'rename_value',
                             'drop_table', 'drop_partition') THEN
        e.rule := 'review';
    END IF;

    -- A new column is of interest to whatever reads the table.
    relations := schemaevo._subject_relations(e.relid, CASE WHEN c.column_name IS NOT NULL
                                                  AND e.rule IS DISTINCT FROM 'add_column'
                                                 THEN ARRAY[e.column_name] END);
    e.goal := e.goal || jsonb_build_object(
        'rule', e.rule,
        'relations', relations,
        'columns', CASE WHEN c.column_name IS NOT NULL THEN ARRAY[c.column_name] END,
        'tables', ARRAY(SELECT relname::text FROM pg_class
                        WHERE oid = ANY (ARRAY(SELECT jsonb_object_keys(relations)::oid))
                        UNION SELECT c.detail ->> 'new_name' WHERE operation = 'rename_table'
                        UNION SELECT name FROM schemaevo._row_functions(ARRAY[e.relid])
                              WHERE c.column_name IS NOT NULL
                        UNION SELECT schemaevo._former_names(c.table_id)
                        UNION SELECT (parse_ident(c.table_name, false))[2]));
END
$$;

-- Another rename that the text does not have yet, and which stopped the parser
-- at one of these names.
CREATE OR REPLACE FUNCTION schemaevo._rename_in_the_way(names jsonb, sql text, context jsonb, known bigint[])
RETURNS schemaevo._resolved_change LANGUAGE sql STABLE AS $$
    SELECT e FROM (
        SELECT schemaevo._resolve_change(c.id) AS e FROM schemaevo._change AS c
        WHERE c.change_class IN ('rename_column', 'replace_column', 'rename_table')
          AND c.outcome NOT IN ('held', 'denied') AND c.id <> ALL (known)
          AND names ? coalesce(c.column_name, (parse_ident(c.table_name))[2])
        ORDER BY c.id DESC OFFSET 0) AS candidates
    WHERE (e).rule IN ('rename_column', 'rename_table') AND (e).reused IS NOT TRUE
      AND ((e).relid::text = context ->> 'trigger_table'
           OR EXISTS (SELECT FROM jsonb_array_elements_text((e).goal -> 'tables') AS t
                      WHERE schemaevo._words(sql) @> schemaevo._words(t)))
    LIMIT 1
$$;

-- What a change asks of a text: {"edits", "patched"}, {"problem"}, or neither.
-- "behind" has the other renames that it does not have yet, and "usage" what it
-- did with the table or column before the change.
CREATE OR REPLACE FUNCTION schemaevo._adapt_text(e schemaevo._resolved_change, sql text, context jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    behind bigint[] := '{}';
    undone jsonb := '[]';
    other schemaevo._resolved_change;
    result jsonb := '{}';
    usage jsonb;
    added jsonb;
BEGIN
    WHILE e.rule IN ('rename_column', 'rename_table', 'drop_column') LOOP
        result := schemaevo._edit(sql, context, e.goal, undone || e.before, undone || e.after);
        EXIT WHEN NOT result ? 'unresolved';
        other := schemaevo._rename_in_the_way(result -> 'unresolved', sql, context,
                                              behind || (e.change).id);
        -- An earlier or later name of the same thing belongs to that change's patch.
        EXIT WHEN other.rule IS NULL OR (other.relid, other.column_name)
            IS NOT DISTINCT FROM (e.relid, e.column_name);
        behind := behind || (other.change).id;
        undone := undone || other.before;
    END LOOP;

    usage := schemaevo._usage(sql, context, e.goal, undone || e.before);
    IF e.reused AND result <> '{}' THEN
        result := jsonb_build_object(
            'problem', 'the old name is in use again, and it may be meant either way');
    ELSIF e.rule = 'review' AND usage ?| '{uses, doubt}'
          AND ((e.change).change_class <> 'rename_value'
               OR schemaevo._words(sql) @> schemaevo._words((e.change).detail ->> 'object')) THEN
        result := jsonb_build_object('problem', CASE
            WHEN usage ? 'uses' THEN 'it uses what is changed, and no rule follows such a change'
            ELSE 'it could not be resolved: ' || (usage ->> 'doubt') END);
    ELSIF e.rule = 'add_column' AND NOT e.held AND schemaevo._column_type(e.relid, e.column_name) IS NOT NULL THEN
        added := jsonb_build_object('relation', e.relid::text, 'column', e.column_name);
        result := jsonb_strip_nulls(jsonb_build_object('problem', schemaevo._broken_by_addition(
            sql, context, e.goal || jsonb_build_object('columns', ARRAY[e.column_name]),
            jsonb_build_array(added || '{"as": "(added)"}'), jsonb_build_array(added))));
    ELSIF (e.change).change_class = 'widen_type' AND usage ? 'mistyped' THEN
        result := jsonb_build_object('problem', 'its RETURN QUERY no longer has the type that it must return');
    END IF;
    RETURN result || jsonb_build_object('behind', behind, 'usage', usage);
END
$$;

-- What becomes of a text's own output columns, in the form of _patch.effect.
CREATE OR REPLACE FUNCTION schemaevo._patch_effect(e schemaevo._resolved_change, adapted jsonb) RETURNS jsonb
    LANGUAGE sql STABLE
    RETURN CASE
        WHEN e.rule = 'drop_column' AND (adapted ? 'edits' OR adapted -> 'usage' ? 'star')
             AND adapted -> 'usage' ? 'outputs'
        THEN jsonb_build_object('change_class', e.rule,
                                'column_name', adapted -> 'usage' -> 'outputs' -> -1,
                                'detail', jsonb_strip_nulls(jsonb_build_object(
                                    'operation', e.rule, 'old_type', e.goal -> 'type')))
        WHEN e.rule IN ('add_column', 'rename_column') AND adapted -> 'usage' ? 'star'
        THEN jsonb_build_object('change_class', e.rule, 'column_name', (e.change).column_name,
                                'detail', jsonb_strip_nulls(jsonb_build_object(
                                    'operation', e.rule, 'new_name', e.goal -> 'new_name',
                                    'new_type', (e.change).detail -> 'new_type')))
    END;

-- The sentence for patches.reason, given why no rule applies or null.
CREATE OR REPLACE FUNCTION schemaevo._patch_reason(e schemaevo._resolved_change, problem text) RETURNS text
    LANGUAGE sql STABLE
    RETURN CASE
        WHEN problem IS NOT NULL THEN format('needs a person for %s: %s', e.summary, problem)
        WHEN e.rule = 'add_column' THEN format('passes the table through, so follows %s', e.summary)
        WHEN e.rule = 'drop_column' THEN format('lets go of the column, for %s', e.summary)
        ELSE format('follows %s, and keeps its output names', e.summary)
    END;

-- The body of sql_edits().
-- The text may hold several statements, and the change may be held or applied.
-- Nothing is run. The answer is one of:
--
--   affected  edits   patched  reason
--   false     []      null     null                  nothing to do
--   true      [...]   text     what the edits do     a rule applies
--   true      null    null     why no rule applies   needs a person
--
-- Each edit is {"offset": 0-based, "length": n, "text": replacement}, in bytes
-- of the client's encoding. They are in order and don't overlap. A statement
-- that doesn't resolve needs a person only if it has the changed names in it.
-- "reads" is whether the text uses the column (for a new column, the table) at
-- all, "passes_through" whether it reaches the output by "*", and "effect" is
-- null if the output columns stay as they were.
CREATE OR REPLACE FUNCTION schemaevo._sql_edits(change_id bigint, sql text, search_path text, OUT affected boolean,
                                                OUT edits jsonb, OUT patched text, OUT reason text,
                                                OUT reads boolean, OUT passes_through boolean, OUT effect jsonb)
LANGUAGE plpgsql SET lock_timeout = '5s' AS $$
DECLARE
    e schemaevo._resolved_change := schemaevo._resolve_change(change_id);
    result jsonb;
BEGIN
    IF sql IS NULL THEN
        PERFORM schemaevo._require('sql', sql);
    END IF;
    result := schemaevo._adapt_text(e, sql, jsonb_build_object('search_path', schemaevo._path_for(
        coalesce(search_path, schemaevo._caller_settings() ->> 'search_path'), schemaevo._caller())));
    affected := result ?| '{edits, problem}';
    edits := CASE WHEN affected THEN result -> 'edits' ELSE '[]' END;
    patched := result ->> 'patched';
    reason := CASE WHEN affected THEN schemaevo._patch_reason(e, result ->> 'problem') END;
    reads := result ? 'edits' OR result -> 'usage' ? 'uses';
    passes_through := result -> 'usage' ? 'star';
    effect := schemaevo._patch_effect(e, result);
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.sql_edits(change_id bigint, sql text, search_path text DEFAULT NULL,
                                               OUT affected boolean, OUT edits jsonb, OUT patched text,
                                               OUT reason text, OUT reads boolean, OUT passes_through boolean,
                                               OUT effect jsonb)
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.sql_edits IS
    'whether a change affects some SQL text, and the edits that adapt it; runs nothing';

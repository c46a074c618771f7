-- Turns the differences between a remembered table and the source's present one into steps.
-- This file has those for columns and types, and catch_up_tables.sql the rest.
--
-- A step is a JSON object. Its names are those here, before any rename that is still to come.
--   about      tells it from the table's other steps, and stays the same while it waits
--   message    what a source with the extension would have sent; absent if there is only a doubt
--   at_once    true if rows in the old shape can do with it
--   shown_by   otherwise, how to tell a shape in the stream that has the change; see _is_shown()
--   is_blocked true while another step has to come first
--   tables     those that its message is for, if there is more than the one
--   joins      the OID of the parent that it gives the table
--   rank       its place among the steps of its operation
--   is_shared  true if it is for a type, and so one step for all tables
--   guess      for a rename that may be none, whether the old name was the target's "own" or is "dropped"
--   doubts     the seams to open with it: a reason for each column, or under "" for the table
--   column, table   members to remember afterwards, of the column with "number" or of the table;
--                   one that is null is forgotten
--   created, partition, label   the table, partition or enum label to remember afterwards
-- "was" is always the remembered definition, and "there" the source's present one.

-- The order in which steps are taken. A rename comes after the steps that use the old name.
CREATE OR REPLACE FUNCTION schemaevo._step_place(step jsonb) RETURNS integer
    LANGUAGE sql IMMUTABLE
    RETURN coalesce(array_position(
        '{detach, rename_value, add_value, rename_type, drop_attribute, relax, drop_not_null, convert_type, narrow_type,
          widen_type, doubt, add_column, set_key, replica_identity, set_default, set_expression, set_not_null,
          drop_column, rename_column, drop_stand_in, drop_table, create_table, create_partition, attach, inherit,
          rename_table}',
        coalesce(step #>> '{message, operation}', 'doubt')), 99);

-- The names of the columns that a definition's rows have, up to the one with this number, as a shape has them.
CREATE OR REPLACE FUNCTION schemaevo._sent_names(definition jsonb, last jsonb DEFAULT '32767') RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(string_agg(quote_ident(c ->> 'name') || ',', '' ORDER BY c -> 'number'), '')
    FROM jsonb_array_elements(definition -> 'columns') AS c
    WHERE c -> 'is_sent' = 'true' AND c -> 'number' BETWEEN '1' AND last
$$;

-- A pattern for the shapes that have this column, as far as these members of it go.
CREATE OR REPLACE FUNCTION schemaevo._with_column(definition jsonb, members text[] DEFAULT '{name}') RETURNS jsonb
    LANGUAGE sql IMMUTABLE
    RETURN jsonb_build_object('columns', jsonb_build_array(schemaevo._members(definition, members)));

-- How a shape shows that a name has come to mean the column "new": it lacks that column's
-- old name, or has the columns in their new order, or has another type under the name.
CREATE OR REPLACE FUNCTION schemaevo._shows_name(was jsonb, there jsonb, new jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE STRICT AS $$
    SELECT coalesce(jsonb_agg(way), '[]') FROM (
        SELECT jsonb_build_object('has', schemaevo._with_column(new), 'lacks', schemaevo._with_column(old))
        FROM schemaevo._numbered(was, new -> 'number') AS old WHERE old IS NOT NULL
        UNION ALL
        SELECT jsonb_build_object('starts', names) FROM schemaevo._sent_names(there, new -> 'number') AS names
        WHERE NOT starts_with(schemaevo._sent_names(was), names)
        UNION ALL
        SELECT jsonb_build_object('has', schemaevo._with_column(new, '{name, type_oid}'))
        FROM schemaevo._named(was -> 'columns', new ->> 'name') AS holder
        WHERE holder -> 'type_oid' <> new -> 'type_oid'
          AND schemaevo._numbered(there, holder -> 'number') -> 'type_oid' IS DISTINCT FROM new -> 'type_oid'
    ) AS ways (way)
$$;

-- The name to give a table or a column next, when "renames" has each old name's new one.
-- Where names go round in a circle, the first of them steps aside.
CREATE OR REPLACE FUNCTION schemaevo._next_name(renames jsonb, name text, aside text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    WITH RECURSIVE wanted (next) AS (
        SELECT renames ->> name UNION SELECT renames ->> next FROM wanted WHERE renames ? next)
    SELECT CASE WHEN min(next) = name THEN aside ELSE renames ->> name END FROM wanted
$$;

-- Whether the source has written any of the table's rows into a new file.
CREATE OR REPLACE FUNCTION schemaevo._was_rewritten(was jsonb, there jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT EXISTS (SELECT FROM jsonb_each(was -> 'files') WHERE there -> 'files' -> key <> value)
$$;

-- The step that adds a column.
--
-- Rows from before it may still come, and must get what the source's have. So for now
-- its default is the value that the source stored for them, and it allows NULL.
CREATE OR REPLACE FUNCTION schemaevo._step_to_add(relid oid, was jsonb, there jsonb, new jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    name constant text := new ->> 'name';
    value constant text := new #>> '{fills, 0}';
    is_sent constant boolean := new -> 'is_sent';
    is_taken constant boolean := schemaevo._named(was -> 'columns', name) IS NOT NULL;
    doubt constant text := CASE
        WHEN NOT is_sent THEN NULL
        -- A retired column takes the values that come under its name, too.
        WHEN (schemaevo._column_facts(relid, name)).type IS NOT NULL
        THEN 'its first values may have gone to the column that had its name'
        WHEN was -> 'numbers' @> (new -> 'number') OR there @? '$.listings[*].list'
        THEN 'the source may have had values in it before it was sent'
        WHEN was @? '$.columns[*] ? (@.number < 0 && !exists (@.is_own))' OR EXISTS (
            SELECT FROM generate_series((was -> 'last_number')::smallint + 1, (new -> 'number')::smallint) AS n
            WHERE NOT there -> 'numbers' @> to_jsonb(n))
        THEN 'a column came and went before it, and values of the two may be mixed up'
        WHEN jsonb_array_length(new -> 'fills') > 1
             OR schemaevo._was_rewritten(was, there) AND (value IS NULL OR there ? 'partition_by')
        THEN 'the source may have given old rows values that no row change carries' END;
    added constant jsonb := new - '{default, default_oid, identity, is_retired}'::text[]
                            || jsonb_strip_nulls(jsonb_build_object(
        'not_null', false, 'value', value, 'default', quote_literal(value) || '::' || (new ->> 'type'),
        'old_rows', CASE WHEN doubt IS NULL OR value IS NOT NULL THEN 'same' ELSE 'differ' END));
BEGIN
    RETURN jsonb_build_object(
        'about', jsonb_build_array('add', new -> 'number', name, new -> 'type'),
        'message', jsonb_build_object('operation', 'add_column', 'adds', jsonb_build_array(added)),
        -- Without a key, a value here would keep an old row from being found.
        'at_once', is_sent AND (is_taken OR value IS NULL OR NOT schemaevo._is_keyless(relid)),
        'shown_by', jsonb_build_array(jsonb_build_object('has', schemaevo._with_column(new))),
        'is_blocked', is_taken OR NOT is_sent AND schemaevo._sent_names(was) <> schemaevo._sent_names(there),
        'doubts', jsonb_strip_nulls(jsonb_build_object(name, doubt)),
        'number', new -> 'number', 'column', CASE WHEN is_sent THEN added - '{value, old_rows}'::text[]
                                                  ELSE new || '{"not_null": false}' END);
END
$$;

-- The step that gives a column the source's new type. The source's USING is not known,
-- so the values are cast. One that the cast can't take has the column emptied instead.
CREATE OR REPLACE FUNCTION schemaevo._step_to_retype(sub schemaevo._local_subscription, relid oid, old jsonb, new jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    name constant text := old ->> 'name';
    here constant text := (schemaevo._column_facts(relid, name)).type;
    operation constant text := CASE
        WHEN schemaevo._is_as_wide(new ->> 'type', here) THEN 'widen_type'
        WHEN NOT schemaevo._is_as_wide(here, new ->> 'type') THEN 'convert_type'
        WHEN schemaevo._is_as_wide(new ->> 'type', old ->> 'type') THEN 'widen_type'  -- it is wider still here
        ELSE 'narrow_type' END;
BEGIN
    RETURN jsonb_build_object(
        'about', jsonb_build_array('retype', new -> 'number', new -> 'type'),
        'message', jsonb_build_object('operation', operation, 'columns', jsonb_build_array(
            new || jsonb_build_object('name', name, 'old_type', old -> 'type'))),
        'at_once', operation = 'widen_type' AND (schemaevo._subscription_option(sub.oid, 'subbinary') = 'false'
                                                 OR old -> 'type_oid' = new -> 'type_oid'),
        'shown_by', (SELECT jsonb_agg(CASE WHEN old ? 'type_oid'
            THEN jsonb_build_object('has', schemaevo._with_column(named),
                                    'lacks', schemaevo._with_column(old || named, '{name, type_oid, typmod}'))
            ELSE jsonb_build_object('has', schemaevo._with_column(new || named, '{name, type_oid, typmod}')) END)
            FROM unnest(ARRAY[old -> 'name', new -> 'name']) AS n, jsonb_build_object('name', n) AS named),
        'doubts', CASE WHEN operation = 'convert_type'
                       THEN jsonb_build_object(name, 'how the source converted its values is not known') END,
        'number', new -> 'number',
        'column', '{"types": null, "enum": null}' || schemaevo._members(new, '{type, type_oid, typmod, types, enum}'));
END
$$;

-- The attributes of the composites in a column's type.
CREATE OR REPLACE FUNCTION schemaevo._attributes_of(definition jsonb) RETURNS jsonb
    LANGUAGE sql IMMUTABLE RETURN jsonb_path_query_array(definition, '$.types[*].attributes[*].number');

-- The steps for the attributes that a column's composites have gained and lost.
-- No shape shows those, so rows of the table in the very transaction that fails are taken to have them.
CREATE OR REPLACE FUNCTION schemaevo._attribute_steps(old jsonb, new jsonb) RETURNS SETOF jsonb
LANGUAGE sql AS $$
    WITH gone AS (
        SELECT a FROM jsonb_path_query(old, '$.types[*] ? (@.path.size() == 0).attributes[*]') AS a
        WHERE NOT jsonb_path_exists(new, '$.types[*] ? (@.path.size() == 0).attributes[*] ? (@.number == $number)', a))
    SELECT step || jsonb_build_object('number', new -> 'number', 'shown_by', '[{"has": {"transaction": 1}}]'::jsonb)
    FROM (
        SELECT jsonb_build_object(
            'about', jsonb_build_array('attribute', new -> 'number', a -> 'number'),
            'message', jsonb_build_object('operation', 'drop_attribute', 'column', old -> 'name',
                                          'object', quote_ident(a ->> 'name')),
            'column', jsonb_build_object('types', ARRAY(
                SELECT CASE WHEN t -> 'path' <> '[]' OR NOT t ? 'attributes' THEN t ELSE t || jsonb_build_object(
                    'attributes', ARRAY(SELECT k FROM jsonb_array_elements(t -> 'attributes') AS k WHERE k <> a)) END
                FROM jsonb_array_elements(old -> 'types') AS t)))
        FROM (SELECT a FROM gone LIMIT 1) AS first
        UNION ALL
        SELECT jsonb_build_object(
            'about', jsonb_build_array('attributes', new -> 'number', schemaevo._attributes_of(new)),
            'message', jsonb_build_object('operation', 'relax', 'was', jsonb_build_object('columns', ARRAY[old]),
                                          'now', jsonb_build_object('columns', ARRAY[old || types])),
            'column', types)
        FROM schemaevo._members(new, '{types}') AS types WHERE NOT EXISTS (TABLE gone)) AS steps (step)
    WHERE old -> 'type_oid' = new -> 'type_oid' AND schemaevo._attributes_of(old) <> schemaevo._attributes_of(new)
$$;

-- The steps for the names and labels of the types that a column still has.
CREATE OR REPLACE FUNCTION schemaevo._steps_for_types(relid oid, old jsonb, new jsonb) RETURNS SETOF jsonb
LANGUAGE sql STRICT AS $$
    SELECT jsonb_build_object(
        'about', jsonb_build_array('type name', new -> 'number', n -> 'type'), 'at_once', true,
        'message', jsonb_build_object('operation', 'rename_type', 'column', old -> 'name',
                                      'object', (parse_ident(o ->> 'type'))[2], 'new_name', n -> 'type'),
        'number', new -> 'number',
        'column', schemaevo._members(new, '{type}') || jsonb_build_object('types', ARRAY(
            SELECT t || coalesce(schemaevo._members(jsonb_path_query_first(
                new, '$.types[*] ? (@.oid == $oid && @.path.size() == 0)', t), '{type}'), '{}')
            FROM jsonb_array_elements(old -> 'types') AS t)))
    FROM jsonb_array_elements(old -> 'types') AS o
    JOIN jsonb_array_elements(new -> 'types') AS n ON n -> 'oid' = o -> 'oid'
    WHERE n -> 'type' <> o -> 'type' AND n ->> 'kind' NOT IN ('array', 'base') AND n -> 'path' = '[]'
    UNION ALL
    SELECT jsonb_build_object(
        'about', jsonb_build_array('label', enum -> 'oid', label), 'is_shared', true, 'at_once', true, 'rank', -n,
        'message', jsonb_build_object('operation', 'add_value', 'column', old -> 'name', 'object', label,
                                      'before', enum -> 'labels' -> n::integer))
    FROM jsonb_path_query(new, '$.types[*] ? (@.kind == "enum" && @.path.size() == 0)') AS enum,
         jsonb_array_elements_text(enum -> 'labels') WITH ORDINALITY AS l (label, n),
         (SELECT array_agg(enumlabel::text) FROM schemaevo._type_layers(relid, old ->> 'name') AS layer
          JOIN pg_enum ON enumtypid = layer.oid) AS here (labels)
    WHERE label <> ALL (here.labels)
$$;

-- The steps for a column that the source has had all along.
CREATE OR REPLACE FUNCTION schemaevo._steps_for_column(sub schemaevo._local_subscription, relid oid, was jsonb,
                                                      there jsonb, old jsonb, new jsonb)
RETURNS SETOF jsonb LANGUAGE plpgsql AS $$
DECLARE
    name constant text := old ->> 'name';
    number constant jsonb := new -> 'number';
    facts constant schemaevo._facts := schemaevo._column_facts(relid, name);
    -- A guess is settled first.
    is_retyped constant boolean := old -> 'type' <> new -> 'type' AND NOT old ? 'guess'
        AND (NOT new ? 'types' OR old -> 'type_oid' IS DISTINCT FROM new -> 'type_oid');
    renames jsonb;
    next_name text;
BEGIN
    IF is_retyped AND facts.type IS NOT NULL THEN
        RETURN NEXT schemaevo._step_to_retype(sub, relid, old, new);
    ELSIF new ? 'types' AND NOT old ? 'guess' THEN
        RETURN QUERY SELECT schemaevo._steps_for_types(relid, old, new);
        RETURN QUERY SELECT schemaevo._attribute_steps(old, new);
    END IF;

    -- ALTER TYPE ... USING can keep the type. It writes the column's row, and makes its default again.
    -- PostgreSQL 15 writes the rows of the columns after it too, which can't then be cleared of doubt.
    IF old -> 'version' <> new -> 'version' AND schemaevo._was_rewritten(was, there) AND NOT facts.is_generated
       AND (old -> 'default_oid' = new -> 'default_oid') IS NOT TRUE
    THEN
        RETURN NEXT jsonb_build_object(
            'about', jsonb_build_array('rewrite', number), 'at_once', true,
            'doubts', jsonb_build_object(
                name, 'the source rewrote the table, and may have altered the column''s values'),
            'number', number, 'column', schemaevo._members(new, '{version}'));
    END IF;

    IF old -> 'name' <> new -> 'name' THEN
        renames := (SELECT jsonb_object_agg(c ->> 'name', twin -> 'name')
                    FROM jsonb_array_elements(was -> 'columns') AS c, schemaevo._numbered(there, c -> 'number') AS twin
                    WHERE twin -> 'name' <> c -> 'name');
        next_name := schemaevo._next_name(renames, name, format('swapped_column_%s', number));
        RETURN NEXT jsonb_build_object(
            'about', jsonb_build_array('rename', number, new -> 'name'),
            'message', jsonb_build_object('operation', 'rename_column', 'column', name, 'new_name', next_name),
            'shown_by', schemaevo._shows_name(was, there, new),
            'is_blocked', schemaevo._named(was -> 'columns', next_name) IS NOT NULL,
            'guess', old -> 'guess',
            'doubts', jsonb_strip_nulls(jsonb_build_object(name, CASE
                WHEN old ? 'guess' THEN 'the source may have dropped it and added another, and not renamed it'
                WHEN schemaevo._named(there -> 'columns', name) IS NOT NULL
                     OR (schemaevo._column_facts(relid, new ->> 'name')).type IS NOT NULL
                THEN 'a name passed between columns on the source, so values may have gone to the wrong one' END)),
            'number', number, 'column', jsonb_build_object('name', next_name, 'guess', NULL));
    END IF;

    IF old -> 'is_sent' <> new -> 'is_sent'
       OR old -> 'default_oid' IS DISTINCT FROM new -> 'default_oid' AND NOT is_retyped
          AND coalesce(new ->> 'generated', new ->> 'default', '') NOT IN (
              coalesce(old ->> 'generated', old ->> 'default', ''), coalesce(facts.expression, ''))
    THEN
        RETURN NEXT jsonb_build_object(
            'about', jsonb_build_array('default', number, new -> 'default_oid', new -> 'is_sent'),
            'message', jsonb_build_object(
                'operation', CASE WHEN new -> 'is_sent' = 'false' THEN 'set_expression' ELSE 'set_default' END,
                'definition', new - CASE WHEN old -> 'is_sent' < new -> 'is_sent' THEN 'generated' ELSE '' END
                              || jsonb_build_object('name', name)),
            'shown_by', CASE WHEN old -> 'is_sent' < new -> 'is_sent' THEN
                jsonb_build_array(jsonb_build_object('has', schemaevo._with_column(new))) END,
            'is_blocked', new -> 'is_sent' = 'false' AND schemaevo._sent_names(was) <> schemaevo._sent_names(there)
                          AND old -> 'is_sent' = 'false',
            'number', number, 'column', '{"default": null, "generated": null, "default_oid": null}'
                                        || schemaevo._members(new, '{default, generated, default_oid, is_sent}'));
    END IF;
    -- A source that has the extension goes on sending a column that it has dropped.
    IF new ? 'is_retired' AND NOT old ? 'is_retired' THEN
        RETURN NEXT jsonb_build_object(
            'about', jsonb_build_array('retire', number),
            'message', jsonb_build_object('operation', 'drop_column', 'drops', jsonb_build_array(
                schemaevo._members(old, '{name, type}') || jsonb_build_object('sent_as', name))),
            'number', number, 'column', '{"is_retired": true}'::jsonb);
    END IF;
    IF old -> 'not_null' < new -> 'not_null' AND NOT facts.not_null THEN
        RETURN NEXT jsonb_build_object(
            'about', jsonb_build_array('not null', number), 'is_blocked', is_retyped,
            'message', jsonb_build_object('operation', 'set_not_null', 'column', name),
            'number', number, 'column', '{"not_null": true}'::jsonb);
    END IF;
END
$$;

-- The step for a remembered column that the source does not send, or null.
-- One that has only left the publication's column list is not dropped.
CREATE OR REPLACE FUNCTION schemaevo._step_to_drop(relid oid, was jsonb, there jsonb, old jsonb) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT jsonb_build_object(
        'about', jsonb_build_array('drop', old -> 'number'),
        'message', jsonb_build_object('operation', 'drop_column',
                                      'drops', jsonb_build_array(schemaevo._members(old, '{name, type}'))),
        'shown_by', schemaevo._shows_name(was, there, heir),
        -- The key goes first, or the drop would take it along. But the new key may need the name.
        'is_blocked', was -> 'key_numbers' @> (old -> 'number')
                      AND (heir IS NULL OR schemaevo._numbered(was, heir -> 'number') IS NOT NULL),
        'doubts', jsonb_strip_nulls(jsonb_build_object(
            old ->> 'name', CASE WHEN heir IS NOT NULL THEN 'it may have values of the column that took its name' END,
            '', CASE WHEN old -> 'is_sent' = 'true' AND schemaevo._is_keyless(relid)
                     THEN 'without a key, updates and deletes missed rows that had a value in a dropped column' END)),
        'number', old -> 'number', 'column', NULL)
    FROM schemaevo._named(there -> 'columns', old ->> 'name') AS heir
    WHERE heir IS NOT NULL OR NOT (there -> 'numbers' @> (old -> 'number') OR old ? 'is_own')
$$;

-- The tables here that a step for a column of this one reaches: itself, and each
-- descendant but for one in which the source has kept a column that the step drops.
CREATE OR REPLACE FUNCTION schemaevo._tables_reached(sub schemaevo._local_subscription, parent oid, step jsonb,
                                                     tables jsonb)
RETURNS jsonb LANGUAGE sql AS $$
    SELECT jsonb_agg(schemaevo._name_of(member)) FROM schemaevo._with_descendants(parent) AS member
    WHERE member = parent OR NOT step @? '$.message.drops' OR member NOT IN (
        SELECT r.relid
        FROM schemaevo._remembered(sub) AS r,
             schemaevo._named(r.was -> 'columns', step #>> '{message, drops, 0, name}') AS old,
             schemaevo._numbered(tables -> r.source_oid::text, old -> 'number') AS new
        WHERE new IS NOT NULL AND NOT new ? 'is_retired')
$$;

-- The steps that rename a source's enum labels. "labels" is as in _plain_source.
CREATE OR REPLACE FUNCTION schemaevo._label_steps(was jsonb, there jsonb, labels jsonb) RETURNS SETOF jsonb
LANGUAGE sql AS $$
    SELECT jsonb_build_object(
        'about', jsonb_build_array('label', label_oid, label, CASE WHEN enum -> 'path' <> '[]' THEN there -> 'oid' END),
        'is_shared', true, 'label', jsonb_build_object(label_oid, next_label))
        || CASE WHEN enum -> 'path' = '[]' THEN jsonb_build_object(
            'message', jsonb_build_object('operation', 'rename_value', 'column', old -> 'name',
                                          'object', labels -> label_oid, 'new_name', next_label),
            'enum_oid', enum -> 'oid', 'is_blocked', renames ? next_label) ELSE '{}' END
        || jsonb_strip_nulls(jsonb_build_object('doubts', jsonb_build_object(old ->> 'name', CASE
            WHEN enum -> 'path' <> '[]' THEN 'the source renamed a label within its type'
            WHEN renames ? label OR enum -> 'labels' ? (labels ->> label_oid)
            THEN 'the source gave a label''s name to another, so rows may have the wrong one' END)))
    FROM jsonb_array_elements(there -> 'columns') AS new,
         schemaevo._numbered(was, new -> 'number') AS old,
         jsonb_path_query(new, '$.types[*] ? (exists (@.label_oids))') AS enum,
         LATERAL (SELECT jsonb_object_agg(labels ->> o, l), jsonb_object_agg(o, l)
                  FROM ROWS FROM (jsonb_array_elements_text(enum -> 'label_oids'),
                                  jsonb_array_elements_text(enum -> 'labels')) AS u (o, l)
                  WHERE labels ->> o <> l) AS changed (renames, by_oid),
         jsonb_each_text(by_oid) AS renamed (label_oid, label),
         schemaevo._next_name(renames, labels ->> label_oid, 'swapped_label_' || label_oid) AS next_label
    WHERE old -> 'type_oid' = new -> 'type_oid'
$$;

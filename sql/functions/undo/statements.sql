-- Turns a transaction's journal into the lines of its undo script.
--
-- A journal is an array of statements, oldest first, and each is an array of items.
-- They are reversed in turn, so each finds the names that it left. An item has a "kind":
--
--   change      id (of a row of the log), table, type (its column's before), steps (of a virtual column),
--               is_generated, is_alter (true if an ALTER TABLE made it), children (see _inheritance_lines),
--               heirs (the children that got an added column)
--   created     object, what, name (of a relation), sql (that drops it), is_of_new_column, is_inherited
--   dropped     object, what, sort (table, base or constraint), steps
--   altered     first (SQL that goes ahead of the statement's other lines), sql, steps,
--               rejoins (the name of a child that has left its parent),
--               object and name (of what the steps replace)
--   moved       id, column, type, steps: the drop whose entry a mapping used up
--   unreversed  what
--
-- "on" stands for the relation that an item concerns, and "object" for the object. They
-- are made of OIDs, but once the transaction has ended they only match items with each other.

-- The row of the log that an item stands for, or null. A join might read the whole log.
CREATE OR REPLACE FUNCTION schemaevo._change_of(item jsonb) RETURNS schemaevo._change
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT c FROM schemaevo._change AS c WHERE item ->> 'kind' = 'change' AND id = (item -> 'id')::bigint);
END
$$;

-- The lines for one statement. "moved" has the whole journal's items of that kind, and is null
-- if there is no journal. "rejoins" says that somewhere in the script a child rejoins its
-- parent, after which it no longer loses what the parent does.
CREATE OR REPLACE FUNCTION schemaevo._statement_lines(items jsonb, moved jsonb, rejoins boolean)
RETURNS SETOF schemaevo._undo_line LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    is_whole constant boolean := NOT items @> '[{"kind": "unreversed"}]';
    loses_table constant boolean := items @> '[{"sort": "table"}]';
    loses_column boolean;
    part record;
BEGIN
    SELECT coalesce(bool_or(NOT item ? 'steps' AND NOT c.detail ? 'kept_id'
                            AND NOT moved @> jsonb_build_array(jsonb_build_object('id', c.id))), false)
    INTO loses_column
    FROM jsonb_array_elements(items) AS item, schemaevo._change_of(item) AS c
    WHERE c.detail ->> 'operation' = 'drop_column';

    FOR part IN
        WITH listed AS (
            SELECT item, place, item ->> 'kind' AS kind, c AS change, c.detail ->> 'operation' AS operation,
                   (SELECT move FROM jsonb_array_elements(items) AS move
                    WHERE move ->> 'kind' = 'moved' AND move -> 'on' = item -> 'on'
                      AND move ->> 'column' = coalesce(c.detail ->> 'mapped_from',
                                                       CASE WHEN c.detail ? 'mapped_to' THEN c.column_name END)) AS source
            FROM jsonb_array_elements(items) WITH ORDINALITY AS i (item, place), schemaevo._change_of(item) AS c)
        SELECT listed.*, stage
        FROM listed, LATERAL (VALUES
            (1, 'first', item ? 'first'),
            (1, 'strip', source IS NOT NULL),
            (2, 'drop', kind = 'created' AND (rejoins OR NOT item ? 'is_inherited')
                        AND (NOT item ? 'is_of_new_column'
                             OR moved @> jsonb_build_array(jsonb_build_object('on', item -> 'on')))),
            (3, 'change', operation = 'add_column' AND source IS NULL),
            (3, 'disinherit', operation = 'add_column' AND source IS NULL AND rejoins),
            (4, 'unmap', source IS NOT NULL),
            -- What kept data may need comes before it, and what needs a column after that.
            (CASE WHEN item ->> 'sort' = 'base' THEN 5
                  WHEN loses_column OR items @> '[{"kind": "change", "is_alter": true}]' THEN 7 ELSE 5 END,
             'create', kind = 'dropped'),
            (6, 'change', operation <> 'add_column'),
            (8, 'alter', kind IN ('altered', 'unreversed'))) AS s (rank, stage, applies)
        WHERE applies
        -- A partition can only rejoin a parent that has its columns again.
        ORDER BY rank, operation IS NOT DISTINCT FROM 'drop_table', stage = 'disinherit' OR item ? 'is_inherited',
                 CASE WHEN stage IN ('first', 'alter') OR item ? 'is_inherited' THEN place ELSE -place END
    LOOP
        CASE part.stage
        WHEN 'first' THEN
            RETURN NEXT schemaevo._line(part.item ->> 'first', schemaevo._rejoining(part.item ->> 'rejoins'));
        WHEN 'strip' THEN
            RETURN NEXT schemaevo._line(format(
                E'ALTER TABLE %s ALTER %I DROP IDENTITY IF EXISTS;\nALTER TABLE %1$s ALTER %2$I DROP DEFAULT',
                part.item ->> 'table', coalesce((part.change).detail ->> 'mapped_to', (part.change).column_name)));
        WHEN 'drop' THEN
            RETURN NEXT schemaevo._line(
                part.item ->> 'sql',
                CASE WHEN NOT part.item ? 'sql' THEN format('The new %s stays.', part.item ->> 'what') END);
        WHEN 'disinherit' THEN
            RETURN QUERY SELECT format('ALTER TABLE %s DROP COLUMN IF EXISTS %I', heir, (part.change).column_name), NULL
                         FROM jsonb_array_elements_text(part.item -> 'heirs') AS heir;
        WHEN 'unmap' THEN
            RETURN QUERY SELECT * FROM schemaevo._unmapping_lines(part.change, part.item, part.source);
        WHEN 'change' THEN
            RETURN QUERY SELECT * FROM schemaevo._change_lines(
                part.change, part.item || CASE WHEN is_whole THEN '{"is_type_back": true}' ELSE '{}' END::jsonb, moved);
        WHEN 'create' THEN
            IF part.item ->> 'sort' = 'table' THEN
                RETURN QUERY
                SELECT NULL, format('The dropped %s is not made again: it was not kept.', part.item ->> 'what')
                WHERE NOT items @> jsonb_build_array(jsonb_build_object('kind', 'change', 'on', part.item -> 'on'));
            ELSIF NOT part.item ? 'steps' THEN
                RETURN NEXT schemaevo._line(NULL, format(
                    'The dropped %s is not made again: its definition could not be read.', part.item ->> 'what'));
            ELSIF loses_table AND part.item ->> 'sort' IS DISTINCT FROM 'base'
                  OR loses_column AND part.item ->> 'sort' = 'constraint' THEN
                RETURN NEXT schemaevo._line(NULL, format(
                    'The dropped %s is not made again: it went with data that was not kept.', part.item ->> 'what'));
            ELSE
                RETURN QUERY SELECT * FROM schemaevo._step_lines(part.item -> 'steps');
            END IF;
        WHEN 'alter' THEN
            RETURN NEXT schemaevo._line(part.item ->> 'sql', 'This statement, or a part of it: ' || (part.item ->> 'what'));
            RETURN QUERY SELECT * FROM schemaevo._step_lines(part.item -> 'steps');
        END CASE;
    END LOOP;
END
$$;

-- A journal's statements, without the items that need no reversing or can have none: those
-- of an object that the transaction made and dropped again, and of a table that is gone for
-- good. Types, functions and schemas stay, since the lines in between may need them.
CREATE OR REPLACE FUNCTION schemaevo._lasting_items(journal jsonb) RETURNS TABLE (number bigint, items jsonb)
LANGUAGE sql STABLE AS $$
    WITH listed AS (
        SELECT number, place, item, item ->> 'kind' AS kind, item ->> 'object' AS object, item ->> 'on' AS relation
        FROM jsonb_array_elements(journal) WITH ORDINALITY AS s (items, number),
             jsonb_array_elements(items) WITH ORDINALITY AS i (item, place)),
    created AS (SELECT object, number FROM listed WHERE kind = 'created'),
    passing AS (
        SELECT object, created.number AS made_by, gone.number AS dropped_by FROM created JOIN listed AS gone USING (object)
        WHERE gone.kind = 'dropped' AND gone.number > created.number AND gone.item ->> 'sort' IS DISTINCT FROM 'base'),
    lost AS (
        SELECT relation, number FROM listed WHERE item ->> 'sort' = 'table'
        UNION
        SELECT relation, number FROM listed JOIN schemaevo._change AS c ON c.id = (item -> 'id')::bigint
        WHERE CASE WHEN kind = 'change' AND c.detail ->> 'operation' = 'drop_table'
                   THEN schemaevo._why_not_kept(c) IS NOT NULL AND NOT schemaevo._was_restored(c) END)
    SELECT number, jsonb_agg(item ORDER BY place)
    FROM listed, concat('pg_class'::regclass::oid, '/', relation) AS home
    WHERE (coalesce(object, ''), number) NOT IN (SELECT object, made_by FROM passing
                                                 UNION ALL SELECT object, dropped_by FROM passing)
      AND home NOT IN (SELECT object FROM passing)
      AND (coalesce(relation, '') NOT IN (SELECT relation FROM lost WHERE relation IS NOT NULL)
           OR (relation, number) IN (TABLE lost) AND (kind = 'change' OR item ->> 'sort' = 'table'))
      AND NOT (kind = 'unreversed' AND home IN (SELECT object FROM created))
    GROUP BY number
$$;

-- The mixtures of statements that a script may fail to reverse in full.
CREATE OR REPLACE FUNCTION schemaevo._tangles(journal jsonb, ids bigint[]) RETURNS SETOF text
LANGUAGE sql STABLE AS $$
    -- When a cascade takes a check or a generated column from a parent alone, the server goes on
    -- counting the child's as inherited. No statement can drop that one.
    SELECT format('Perhaps the drop of a column that table %s kept as a child: the script fails if that drop '
                  'took a new check or generated column from the parent.', child #>> '{}')
    FROM jsonb_path_query(journal, '$[*][*].children[0]') AS child
    WHERE journal @? '$[*][*] ? (exists(@.heirs) || exists(@.is_inherited))'
    UNION ALL
    SELECT format('Perhaps the place of partition %s: it stays apart, with a warning, if its parent is among '
                  'the tables that had a column dropped and added again.', table_name)
    FROM schemaevo._change
    WHERE id = ANY (ids) AND change_class = 'drop_partition'
      AND EXISTS (SELECT FROM schemaevo._change
                  WHERE id = ANY (ids) AND detail ->> 'operation' IN ('add_column', 'drop_column')
                  GROUP BY table_id, column_name HAVING count(DISTINCT detail ->> 'operation') = 2)
$$;

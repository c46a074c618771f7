-- Keeps entries attached to their tables and columns. src/kept/upkeep.c calls these.

-- A table has really been dropped, and its retired columns with it.
CREATE OR REPLACE FUNCTION schemaevo._kept_table_dropped(tracked bigint) RETURNS void
LANGUAGE sql AS $$
    DELETE FROM schemaevo._kept WHERE table_id = tracked AND retired_as IS NOT NULL;
    DELETE FROM schemaevo._kept_column WHERE table_id = tracked;
    DELETE FROM schemaevo._former_parent WHERE child_id = tracked;
$$;

-- The steps of a recipe, with one table's id in place of another in their "uses".
CREATE OR REPLACE FUNCTION schemaevo._renumber_uses(steps jsonb, old_id bigint, new_id bigint) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT jsonb_agg(CASE WHEN uses IS NULL THEN step ELSE jsonb_set(step, '{uses}', uses) END ORDER BY position)
    FROM jsonb_array_elements(steps) WITH ORDINALITY AS s (step, position),
         LATERAL (SELECT jsonb_agg(CASE WHEN use -> 'table_id' = to_jsonb(old_id)
                                        THEN jsonb_set(use, '{table_id}', to_jsonb(new_id)) ELSE use END ORDER BY n)
                  FROM jsonb_path_query(step, '$.uses[*]') WITH ORDINALITY AS u (use, n)) AS renumbered (uses)
$$;

-- A swap has given a table another id. Its entries, and the recipes that name it, follow.
CREATE OR REPLACE FUNCTION schemaevo._kept_table_renumbered(old_id bigint, new_id bigint, since bigint) RETURNS void
LANGUAGE sql AS $$
    UPDATE schemaevo._kept
    SET recipe = schemaevo._recipe_of(schemaevo._renumber_uses(schemaevo._steps_of(recipe), old_id, new_id))
    WHERE id IN (SELECT id FROM schemaevo._kept
                 WHERE (id > since OR table_id = old_id)
                   AND jsonb_path_exists(schemaevo._upgrade_recipe(recipe), '$.steps[*].uses[*] ? (@.table_id == $id)',
                                         jsonb_build_object('id', old_id))
                 ORDER BY id FOR NO KEY UPDATE);
    UPDATE schemaevo._kept SET table_id = new_id WHERE table_id = old_id;
    UPDATE schemaevo._kept_column SET table_id = new_id WHERE table_id = old_id;
    UPDATE schemaevo._former_parent SET child_id = new_id WHERE child_id = old_id;
    UPDATE schemaevo._former_parent SET parent_id = new_id WHERE parent_id = old_id;
$$;

-- If a table that a swap has replaced is archived, lists it under the name that it had.
-- Returns its entry if that has changed.
CREATE OR REPLACE FUNCTION schemaevo._keep_under_name(tracked bigint, former_name text) RETURNS bigint
LANGUAGE sql AS $$
    UPDATE schemaevo._kept SET dropped_as = coalesce(dropped_as, table_name), table_name = former_name
    WHERE table_id = tracked AND kind = 'table' AND table_name <> former_name RETURNING id
$$;

-- Kept values that found their rows by one column find them by another from now on.
CREATE OR REPLACE FUNCTION schemaevo._move_kept_key(tracked bigint, old_name text, new_name text) RETURNS void
LANGUAGE sql AS $$
    UPDATE schemaevo._kept
    SET key_columns = array_replace(key_columns, old_name, new_name),
        live_column = CASE live_column WHEN old_name THEN new_name ELSE live_column END
    WHERE table_id = tracked AND (old_name = ANY (key_columns) OR live_column = old_name)
$$;

-- A column has been renamed or, with no new name, really dropped.
CREATE OR REPLACE FUNCTION schemaevo._kept_column_renamed(tracked bigint, old_name text, new_name text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM schemaevo._kept_column WHERE table_id = tracked AND name = new_name;
    UPDATE schemaevo._kept_column SET name = new_name WHERE table_id = tracked AND name = old_name;
    IF new_name IS NULL THEN
        DELETE FROM schemaevo._kept_column WHERE table_id = tracked AND name IS NULL AND kept_id IS NULL;
        DELETE FROM schemaevo._kept WHERE table_id = tracked AND retired_as = old_name;
    ELSE
        UPDATE schemaevo._kept SET retired_as = new_name
        WHERE table_id = tracked AND retired_as = old_name;
    END IF;
    PERFORM schemaevo._move_kept_key(tracked, old_name, new_name);
END
$$;

-- Tells the listeners that restore() has finished with an entry.
CREATE OR REPLACE FUNCTION schemaevo._tell_entry_restored(table_id bigint, kept_id bigint, column_name text)
    RETURNS void LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_tell_entry_restored';

-- A type's name after its schema has been renamed. One that is not in that
-- schema, or no longer exists, keeps its name.
CREATE OR REPLACE FUNCTION schemaevo._type_after_rename(type text, old_schema text, new_schema text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN NOT starts_with(type, quote_ident(old_schema) || '.') THEN type
                WHEN to_regtype(moved) IS NULL THEN type ELSE moved END
    FROM concat(quote_ident(new_schema), substr(type, length(quote_ident(old_schema)) + 1)) AS moved
$$;

-- A schema has been renamed, and the types of kept values with it.
CREATE OR REPLACE FUNCTION schemaevo._kept_schema_renamed(old_name text, new_name text) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._rename_schema_in_grants(old_name, new_name);
    UPDATE schemaevo._kept
    SET old_type = schemaevo._type_after_rename(old_type, old_name, new_name),
        new_type = schemaevo._type_after_rename(new_type, old_name, new_name),
        key_types = coalesce((SELECT array_agg(schemaevo._type_after_rename(type, old_name, new_name) ORDER BY position)
                              FROM unnest(key_types) WITH ORDINALITY AS k (type, position)), key_types)
    WHERE quote_ident(old_name) || '.' = ANY (
        SELECT left(type, length(quote_ident(old_name)) + 1) FROM unnest(key_types || old_type || new_type) AS type)
$$;

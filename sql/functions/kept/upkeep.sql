-- Keeps entries attached to their tables and columns. src/kept/upkeep.c calls these.

-- A table has really been dropped, and its retired columns with it.
CREATE OR REPLACE FUNCTION schemaevo._kept_table_dropped(tracked bigint) RETURNS void
LANGUAGE sql AS $$
    DELETE FROM schemaevo._kept WHERE table_id = tracked AND retired_as IS NOT NULL;
    DELETE FROM schemaevo._kept_column WHERE table_id = tracked;
    DELETE FROM schemaevo._former_parent WHERE child_id = tracked;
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

-- Keeps entries attached to their tables and columns. src/kept/upkeep.c calls these.

-- A table has really been dropped, and its retired columns with it.
CREATE OR REPLACE FUNCTION schemaevo._kept_table_dropped(tracked bigint) RETURNS void
LANGUAGE sql AS $$
    DELETE FROM schemaevo._kept WHERE table_id = tracked AND retired_as IS NOT NULL;
    DELETE FROM schemaevo._kept_column WHERE table_id = tracked;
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

-- Keeps what is stored by name attached to its table or column.

CREATE OR REPLACE FUNCTION schemaevo._forget_table(table_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    forgotten bigint;
BEGIN
    DELETE FROM schemaevo._table WHERE name = table_name RETURNING id INTO forgotten;
    DELETE FROM schemaevo._kept WHERE table_id = forgotten AND retired_as IS NOT NULL;
    DELETE FROM schemaevo._kept_column WHERE table_id = forgotten;
    UPDATE schemaevo._lineage SET ended_at = now() WHERE table_id = forgotten AND ended_at IS NULL;
END
$$;

CREATE OR REPLACE FUNCTION schemaevo._follow_table(old_name text, new_name text, with_rules boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM schemaevo._table WHERE name = old_name) THEN
        PERFORM schemaevo._forget_table(new_name);
        UPDATE schemaevo._table SET name = new_name WHERE name = old_name;
    END IF;
    IF with_rules AND EXISTS (SELECT FROM schemaevo._rule WHERE scope = old_name) THEN
        PERFORM schemaevo._move_rules(old_name, new_name, whole => true);
    END IF;
END
$$;

-- The names come quoted.
CREATE OR REPLACE FUNCTION schemaevo._follow_schema(old_name text, new_name text) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._follow_table(name, new_name || substr(name, length(old_name) + 1), false)
    FROM schemaevo._table WHERE starts_with(name, old_name || '.');
    SELECT schemaevo._move_rules(old_name || '.', new_name || '.', whole => false);
$$;

-- Kept values find their rows by these columns.
CREATE OR REPLACE FUNCTION schemaevo._follow_key(tracked bigint, old_name text, new_name text) RETURNS void
LANGUAGE sql AS $$
    UPDATE schemaevo._kept
    SET key_columns = array_replace(key_columns, old_name, new_name),
        live_column = CASE live_column WHEN old_name THEN new_name ELSE live_column END
    WHERE table_id = tracked AND (old_name = ANY (key_columns) OR live_column = old_name)
$$;

-- With no new name, the column has really been dropped.
CREATE OR REPLACE FUNCTION schemaevo._follow_column(table_name text, old_name text, new_name text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    tracked bigint := (SELECT id FROM schemaevo._table WHERE name = table_name);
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
    PERFORM schemaevo._follow_key(tracked, old_name, new_name);
END
$$;

-- Keeps each table's id, and its rules, attached to it across renames.
-- src/record/renames.c calls these, and tells the other modules.

-- Tells the listeners that a table's id is no longer in use.
CREATE OR REPLACE FUNCTION schemaevo._tell_table_dropped(table_id bigint) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_tell_table_dropped';

-- Gives up the id of a table that has really been dropped, if it had one.
CREATE OR REPLACE FUNCTION schemaevo._forget_table(table_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    forgotten bigint;
BEGIN
    DELETE FROM schemaevo._table WHERE name = table_name RETURNING id INTO forgotten;
    UPDATE schemaevo._lineage SET ended_at = now() WHERE table_id = forgotten AND ended_at IS NULL;
    PERFORM schemaevo._tell_table_dropped(forgotten);
END
$$;

-- Moves a table's id to its new name. Its rules stay with the old name when it
-- goes to or from the vault, and in a swap. A backup that takes rules along is a
-- table in its own right from then on.
CREATE OR REPLACE FUNCTION schemaevo._rename_table(old_name text, new_name text, with_rules boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM schemaevo._table WHERE name = old_name) THEN
        PERFORM schemaevo._forget_table(new_name);
        UPDATE schemaevo._table
        SET name = new_name, former_name = CASE WHEN NOT with_rules THEN nullif(former_name, new_name) END
        WHERE name = old_name;
    END IF;
    IF with_rules THEN
        PERFORM schemaevo._move_rules(old_name, new_name, whole => true);
    END IF;
END
$$;

-- The same for all the tables and rules of a schema. The names come quoted.
CREATE OR REPLACE FUNCTION schemaevo._rename_schema(old_name text, new_name text, with_rules boolean) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._rename_table(name, new_name || substr(name, length(old_name) + 1), false)
    FROM schemaevo._table WHERE starts_with(name, old_name || '.');
    UPDATE schemaevo._table SET former_name = new_name || substr(former_name, length(old_name) + 1)
    WHERE with_rules AND starts_with(former_name, old_name || '.');
    SELECT schemaevo._move_rules(old_name || '.', new_name || '.', whole => false) WHERE with_rules;
$$;

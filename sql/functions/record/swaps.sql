-- Keeps a name's id, and so its history, with the name when another table takes it
-- over. src/gate/takeover.c calls these.

-- Tells the listeners that a table has got another id.
CREATE OR REPLACE FUNCTION schemaevo._tell_table_renumbered(old_id bigint, new_id bigint, since bigint) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_tell_table_renumbered';

-- Gives a table another id, if the old one is in use. Returns whether it was.
CREATE OR REPLACE FUNCTION schemaevo._renumber_table(old_id bigint, new_id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    since bigint;
BEGIN
    UPDATE schemaevo._table SET id = new_id, held_since = coalesce(held_since, id)
    WHERE id = old_id RETURNING held_since INTO since;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM schemaevo._tell_table_renumbered(old_id, new_id, since);
    RETURN true;
END
$$;

-- Under REPEATABLE READ, raises a serialization failure if a table has got its id since
-- the snapshot. The functions here could not see it.
CREATE OR REPLACE FUNCTION schemaevo._require_id_in_snapshot(tracked bigint, table_name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM schemaevo._table WHERE id = tracked FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'could not serialize access due to a concurrent change to table "%"', table_name
            USING ERRCODE = 'serialization_failure';
    END IF;
END
$$;

-- Marks a table as one that has made room for another, under this name.
CREATE OR REPLACE FUNCTION schemaevo._set_aside(tracked bigint, left_name text) RETURNS void
LANGUAGE sql AS $$
    UPDATE schemaevo._table SET former_name = left_name WHERE id = tracked
$$;

-- A table that takes over a name is judged by that name's rules alone.
CREATE OR REPLACE FUNCTION schemaevo._forget_former_name(taken text) RETURNS void
LANGUAGE sql AS $$
    UPDATE schemaevo._table SET former_name = NULL WHERE name = taken AND former_name IS NOT NULL
$$;

-- Takes out of a name's history what this transaction has logged of the old table since
-- it left that name, with the change "left_by". Only its drop stays.
CREATE OR REPLACE FUNCTION schemaevo._amend_log_for_swap(taken text, name_id bigint, left_by bigint, backup_id bigint)
RETURNS void LANGUAGE sql AS $$
    DELETE FROM schemaevo._change
    WHERE id >= left_by AND table_id = name_id AND transaction_id = pg_current_xact_id()
      AND detail ->> 'operation' IN ('rename_table', 'set_schema', 'rename_schema');
    UPDATE schemaevo._change
    SET table_name = CASE WHEN detail ->> 'operation' = 'drop_table' THEN taken ELSE table_name END,
        table_id = CASE WHEN detail ->> 'operation' = 'drop_table' THEN name_id ELSE backup_id END,
        detail = detail || '{"replaced": true}'
    WHERE id >= left_by AND table_id = name_id AND transaction_id = pg_current_xact_id()
      AND table_name <> taken OR id = left_by;
$$;

-- Gives the table that has taken over a name the id which that name had. The old table
-- gets a new one, which is returned, or null if it has gone. Unless it is a backup, it
-- has itself taken over a name. "is_new" is whether this transaction made its successor.
CREATE OR REPLACE FUNCTION schemaevo._hand_over(taken text, name_id bigint, left_by bigint, is_backup boolean,
                                                is_new boolean)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    backup_id bigint := schemaevo._next_id();
    staging_id bigint;
BEGIN
    IF schemaevo._renumber_table(name_id, backup_id) THEN
        PERFORM schemaevo._set_aside(backup_id, taken) WHERE is_backup;
    ELSE
        UPDATE schemaevo._lineage SET ended_at = NULL
        WHERE table_id = name_id AND lineage = (SELECT max(lineage) FROM schemaevo._lineage WHERE table_id = name_id);
    END IF;
    PERFORM schemaevo._amend_log_for_swap(taken, name_id, left_by, backup_id);

    staging_id := schemaevo._table_id(taken);
    PERFORM schemaevo._renumber_table(staging_id, name_id);
    UPDATE schemaevo._lineage SET ended_at = now() WHERE table_id = staging_id AND ended_at IS NULL;
    UPDATE schemaevo._change SET detail = detail || '{"staging": true}'
    WHERE is_new AND id > staging_id AND table_id = staging_id;

    RETURN (SELECT id FROM schemaevo._table WHERE id = backup_id);
END
$$;

-- Keeps what pipelines store by name attached to its object. The module's
-- listener calls these after a user's rename, in every mode.

-- After a table's rename or move, with both names as the record stores them.
CREATE OR REPLACE FUNCTION schemaevo._rename_published_table(old_name text, new_name text) RETURNS void
LANGUAGE sql AS $$
    -- A table of that name may have been dropped while the mode was "off".
    DELETE FROM schemaevo._published WHERE table_name = new_name;
    UPDATE schemaevo._published SET table_name = new_name WHERE table_name = old_name;
$$;

-- After a schema's rename. The names come quoted.
CREATE OR REPLACE FUNCTION schemaevo._rename_published_schema(old_name text, new_name text) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._rename_published_table(table_name, new_name || substr(table_name, length(old_name) + 1))
    FROM (SELECT DISTINCT table_name FROM schemaevo._published WHERE starts_with(table_name, old_name || '.')) AS t
$$;

-- After a column's rename, on a source or on a target.
CREATE OR REPLACE FUNCTION schemaevo._rename_pipeline_column(table_name text, old_name text, new_name text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    leftover schemaevo._leftover;
BEGIN
    UPDATE schemaevo._published AS p
    SET columns = array_replace(columns, old_name, new_name), retired = array_replace(retired, old_name, new_name)
    WHERE p.table_name = _rename_pipeline_column.table_name AND old_name = ANY (columns);

    DELETE FROM schemaevo._leftover AS l USING schemaevo._table AS t
    WHERE t.id = l.table_id AND t.name = table_name AND l.column_name = old_name
    RETURNING l.* INTO leftover;
    IF FOUND THEN
        INSERT INTO schemaevo._leftover
        VALUES (leftover.table_id, new_name, leftover.is_sent, leftover.state, leftover.is_blank)
        ON CONFLICT (table_id, column_name) DO UPDATE
        SET is_sent = excluded.is_sent, state = excluded.state, is_blank = excluded.is_blank;
    END IF;
END
$$;

-- After a swap has given a target's table another id.
CREATE OR REPLACE FUNCTION schemaevo._renumber_leftovers(old_id bigint, new_id bigint) RETURNS void
LANGUAGE sql AS $$
    UPDATE schemaevo._leftover SET table_id = new_id WHERE table_id = old_id
$$;

-- After a publication's rename. Its filter on the outbox has its name, and so is made again.
CREATE OR REPLACE FUNCTION schemaevo._rename_publication(old_name text, new_name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE schemaevo._publication SET name = new_name WHERE name = old_name;
    IF FOUND THEN
        UPDATE schemaevo._published SET publication = new_name WHERE publication = old_name;
        PERFORM schemaevo._exclude_outbox(new_name);
        PERFORM schemaevo._after_publication();
    END IF;
END
$$;

-- After a subscription's rename. _prune_received() finds its messages by that name.
CREATE OR REPLACE FUNCTION schemaevo._rename_subscription(old_name text, new_name text) RETURNS void
LANGUAGE sql AS $$
    UPDATE schemaevo._subscription SET name = new_name WHERE name = old_name;
    UPDATE schemaevo._received SET subscription = new_name WHERE subscription = old_name;
$$;

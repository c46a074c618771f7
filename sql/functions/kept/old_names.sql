-- Gives tables and columns their old names, while a recipe is replayed.
--
-- A step's SQL has the names from the time of the drop. Editing that text could
-- not tell a name from a string that looks like one. So what has been renamed
-- since gets its old name for the moment, and the server carries the new objects
-- along when it is renamed back.
--
-- These functions take and return "undo": the statements that bring back the
-- present names, in the order in which to run them.

-- Runs a statement that renames or moves something, and adds its reversal to
-- "undo".
CREATE OR REPLACE FUNCTION schemaevo._rename_for_now(undo text[], statement text, reversal text) RETURNS text[]
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE statement;
    RETURN reversal || undo;
END
$$;

-- A name that no table has.
CREATE OR REPLACE FUNCTION schemaevo._spare_name() RETURNS text
    LANGUAGE sql RETURN 'schemaevo_spare_' || schemaevo._next_id();

-- Renames a table.
CREATE OR REPLACE FUNCTION schemaevo._rename_table_for_now(undo text[], relid regclass, new_name text)
RETURNS text[] LANGUAGE sql AS $$
    SELECT schemaevo._rename_for_now(undo, format('ALTER TABLE %s RENAME TO %I', relid, new_name),
                              format('ALTER TABLE %s.%I RENAME TO %I', relnamespace::regnamespace,
                                     new_name, relname))
    FROM pg_class WHERE oid = relid
$$;

-- Renames a column. An inherited one is renamed in the table that it comes from.
CREATE OR REPLACE FUNCTION schemaevo._rename_column_for_now(undo text[], relid regclass, old_name text, new_name text)
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    parent oid := (SELECT min(inhparent) FROM pg_inherits JOIN pg_attribute ON attrelid = inhparent
                   WHERE inhrelid = relid AND attname = old_name);
BEGIN
    IF parent IS NOT NULL THEN
        RETURN schemaevo._rename_column_for_now(undo, parent, old_name, new_name);
    END IF;
    RETURN schemaevo._rename_for_now(undo, format('ALTER TABLE %s RENAME %I TO %I', relid, old_name, new_name),
                              format('ALTER TABLE %s RENAME %I TO %I', relid, new_name, old_name));
END
$$;

-- Gives a table a schema and a name, which any other relation that has them gives
-- up.
CREATE OR REPLACE FUNCTION schemaevo._use_old_table_name(undo text[], relid regclass, schema text, name text)
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    present text := (SELECT relnamespace::regnamespace FROM pg_class WHERE oid = relid);
    holder regclass;
BEGIN
    IF to_regnamespace(quote_ident(schema)) IS NULL THEN
        undo := schemaevo._rename_for_now(undo, format('ALTER SCHEMA %s RENAME TO %I', present, schema),
                                   format('ALTER SCHEMA %I RENAME TO %s', schema, present));
        present := quote_ident(schema);
    END IF;
    holder := to_regclass(format('%I.%I', schema, name));
    IF holder = relid THEN
        RETURN undo;
    ELSIF holder IS NOT NULL THEN
        undo := schemaevo._rename_table_for_now(undo, holder, schemaevo._spare_name());
    END IF;
    IF present <> quote_ident(schema) THEN
        undo := schemaevo._rename_table_for_now(undo, relid, schemaevo._spare_name());
        undo := schemaevo._rename_for_now(undo, format('ALTER TABLE %s SET SCHEMA %I', relid, schema),
                                   (SELECT format('ALTER TABLE %I.%I SET SCHEMA %s', schema, relname, present)
                                    FROM pg_class WHERE oid = relid));
    END IF;
    RETURN schemaevo._rename_table_for_now(undo, relid, name);
END
$$;

-- Gives the old names to the tables and columns in a step's "uses". Where one has
-- been dropped for good, the step gets whatever has its name now.
CREATE OR REPLACE FUNCTION schemaevo._use_old_names(undo text[], uses jsonb) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    u record;
    relid regclass;
    present text;
BEGIN
    FOR u IN SELECT * FROM jsonb_to_recordset(uses)
                           AS (table_id bigint, schema text, name text, column_id bigint, column_name text)
    LOOP
        relid := (SELECT to_regclass(name) FROM schemaevo._table WHERE id = u.table_id);
        CONTINUE WHEN relid IS NULL;
        IF relid IS DISTINCT FROM to_regclass(format('%I.%I', u.schema, u.name)) THEN
            undo := schemaevo._use_old_table_name(undo, relid, u.schema, u.name);
        END IF;

        present := (SELECT name FROM schemaevo._kept_column WHERE id = u.column_id);
        CONTINUE WHEN present IS NULL OR present = u.column_name;
        IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = relid AND attname = u.column_name) THEN
            -- A step that fails may name it in its error.
            undo := schemaevo._rename_column_for_now(
                undo, relid, u.column_name, left(u.column_name, 9) || '_newer_' || schemaevo._next_id());
        END IF;
        undo := schemaevo._rename_column_for_now(undo, relid, present, u.column_name);
    END LOOP;
    RETURN undo;
END
$$;

-- Gives the schema of a kept column's type the name that the column's steps have
-- for it, if no schema has that now. "type" is the type's present name.
CREATE OR REPLACE FUNCTION schemaevo._use_old_type_schema(undo text[], steps jsonb, type text) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    present text := (parse_ident(type, strict => false))[1];
    schema text;
BEGIN
    SELECT old.names[1] INTO schema
    FROM jsonb_array_elements(steps) AS step, parse_ident(step ->> 'type', strict => false) AS old (names)
    WHERE step ->> 'step' = 'retype_column' AND step ->> 'type' <> type
      AND schemaevo._type_after_rename(step ->> 'type', old.names[1], present) = type
      AND to_regnamespace(quote_ident(old.names[1])) IS NULL;
    IF NOT FOUND THEN
        RETURN undo;
    END IF;
    RETURN schemaevo._rename_for_now(undo, format('ALTER SCHEMA %I RENAME TO %I', present, schema),
                                     format('ALTER SCHEMA %I RENAME TO %I', schema, present));
END
$$;

-- Gives the renamed schemas of an archived table's steps their old names, where no
-- schema has those now.
CREATE OR REPLACE FUNCTION schemaevo._use_old_schemas(undo text[], steps jsonb) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    schema text;
    present text;
BEGIN
    FOR schema, present IN
        SELECT DISTINCT (parse_ident(step ->> 'name', strict => false))[1], step ->> 'schema_now'
        FROM jsonb_path_query(steps, '$[*] ? (@.step == "reset_grants" && exists (@.schema_now))') AS step
    LOOP
        IF to_regnamespace(quote_ident(schema)) IS NULL AND to_regnamespace(quote_ident(present)) IS NOT NULL THEN
            undo := schemaevo._rename_for_now(undo, format('ALTER SCHEMA %I RENAME TO %I', present, schema),
                                              format('ALTER SCHEMA %I RENAME TO %I', schema, present));
        END IF;
    END LOOP;
    RETURN undo;
END
$$;

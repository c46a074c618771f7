-- What restore() does with the enums in the vault. vault.sql puts them there.
--
-- A recipe has an enum's vault name if the enum was there at the drop. That name may
-- not last: the enum leaves with another entry that uses it, or is dropped once no
-- column does. So the column's retype_column step has the member "vault_enum", which
-- is the enum's row of _kept_type, less the OID, and its "labels".

-- An object with the member "vault_enum" for a column's type, or else an empty one.
CREATE OR REPLACE FUNCTION schemaevo._vault_enum_member(type oid) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT coalesce((
        SELECT jsonb_build_object('vault_enum', (to_jsonb(k) - 'owner_id') || jsonb_build_object(
                   'labels', ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = enum ORDER BY enumsortorder)))
        FROM schemaevo._enum_in(type)
        JOIN schemaevo._kept_type AS k ON enum = to_regtype(format('schemaevo_vault.%I', k.vault_name))), '{}')
$$;

-- Moves the enums of a column, or with null of a whole table, out of the vault if
-- their names are free. One whose owner is gone passes to "heir". One that was there
-- before the drop that "steps" undo stays. Of two with one name, the later column's gets it.
CREATE OR REPLACE FUNCTION schemaevo._restore_enums(relid oid, column_name text, heir text, steps jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    moved record;
BEGIN
    FOR moved IN
        SELECT DISTINCT ON (k.schema_name, k.type_name) k.*, t.oid::regtype AS type
        FROM schemaevo._kept_type AS k
        JOIN pg_type AS t ON t.oid = to_regtype(format('schemaevo_vault.%I', k.vault_name))
        JOIN pg_attribute ON attrelid = relid AND atttypid IN (t.oid, t.typarray)
        WHERE attname = coalesce(column_name, attname)
          AND to_regnamespace(quote_ident(k.schema_name)) IS NOT NULL
          AND to_regtype(format('%I.%I', k.schema_name, k.type_name)) IS NULL
          AND NOT jsonb_path_query_array(steps, '$[*].vault_enum.vault_name') ? k.vault_name
          -- Version 0.1.0 wrote no such member. A false match only leaves the enum where it is.
          AND strpos(jsonb_path_query_array(steps, '$[*] ? (@.stage == "partitioned_tables").sql')::text,
                     btrim(to_jsonb(t.oid::regtype::text)::text, '"')) = 0
        ORDER BY k.schema_name, k.type_name, attnum DESC
    LOOP
        DELETE FROM schemaevo._kept_type WHERE vault_name = moved.vault_name;
        CONTINUE WHEN NOT FOUND;
        EXECUTE format('ALTER TYPE %s SET SCHEMA %I', moved.type, moved.schema_name);
        EXECUTE format('ALTER TYPE %s RENAME TO %I', moved.type, moved.type_name);
        EXECUTE format('ALTER TYPE %s OWNER TO %I', moved.type,
                       coalesce((SELECT rolname FROM pg_roles
                                 WHERE coalesce(oid = moved.owner_id, rolname = moved.owner_name)), heir));
    END LOOP;
END
$$;

-- Makes each vault name in some steps mean an enum again; see old_names.sql for "undo".
-- The column that had the enum still has it, in the first of "tables" with such a column,
-- and so that enum gets the name for the moment. Without one, it is made anew in the vault.
CREATE OR REPLACE FUNCTION schemaevo._use_vault_enums(undo text[], steps jsonb, tables oid[]) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    wanted record;
    present pg_type;
BEGIN
    FOR wanted IN
        SELECT vault_enum, vault_enum ->> 'vault_name' AS vault_name, array_agg("column") AS columns
        FROM jsonb_to_recordset(steps) AS s (vault_enum jsonb, "column" name)
        WHERE vault_enum IS NOT NULL GROUP BY vault_enum
    LOOP
        CONTINUE WHEN to_regtype(format('schemaevo_vault.%I', wanted.vault_name)) IS NOT NULL;
        SELECT t.* INTO present FROM pg_attribute, schemaevo._enum_in(atttypid) JOIN pg_type AS t ON t.oid = enum
        WHERE attrelid = ANY (tables) AND attname = ANY (wanted.columns)
        ORDER BY array_position(tables, attrelid) LIMIT 1;
        IF FOUND THEN
            undo := schemaevo._rename_for_now(
                undo, format('ALTER TYPE %s RENAME TO %I', present.oid::regtype, wanted.vault_name),
                format('ALTER TYPE %s.%I RENAME TO %I', present.typnamespace::regnamespace, wanted.vault_name,
                       present.typname));
            undo := schemaevo._rename_for_now(
                undo, format('ALTER TYPE %s SET SCHEMA schemaevo_vault', present.oid::regtype),
                format('ALTER TYPE schemaevo_vault.%I SET SCHEMA %s', wanted.vault_name,
                       present.typnamespace::regnamespace));
        ELSE
            INSERT INTO schemaevo._kept_type
            SELECT * FROM jsonb_populate_record(NULL::schemaevo._kept_type, wanted.vault_enum);
            EXECUTE format('CREATE TYPE schemaevo_vault.%I AS ENUM (%s)', wanted.vault_name,
                           (SELECT string_agg(quote_literal(label), ', ' ORDER BY position)
                            FROM jsonb_array_elements_text(wanted.vault_enum -> 'labels')
                                 WITH ORDINALITY AS l (label, position)));
        END IF;
    END LOOP;
    RETURN undo;
END
$$;

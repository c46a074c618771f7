-- The migration tools that read the catalog, which a retired column would mislead.

CREATE OR REPLACE TRIGGER invalidate_caches AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON schemaevo._migration_tool
    FOR EACH STATEMENT EXECUTE FUNCTION schemaevo._edited();
ALTER TABLE schemaevo._migration_tool ENABLE ALWAYS TRIGGER invalidate_caches;

-- These are not rows of the table, so that an update can change them and a dump holds only edits.
CREATE OR REPLACE VIEW schemaevo._default_migration_tool (tool, table_name, columns) AS
VALUES ('Alembic', 'alembic_version', '{}'::text[]),
       ('drizzle', '__drizzle_migrations', '{}'),
       ('knex', 'knex_migrations', '{}'),
       ('Prisma', '_prisma_migrations', '{}'),
       ('Rails', 'ar_internal_metadata', '{}'),
       ('TypeORM', 'migrations', '{id,timestamp,name}'),
       ('TypeORM', 'typeorm_metadata', '{}');

CREATE OR REPLACE VIEW schemaevo.migration_tools WITH (security_barrier) AS
SELECT tool, table_name, columns, true AS is_default FROM schemaevo._default_migration_tool
WHERE (tool, table_name) NOT IN (SELECT tool, table_name FROM schemaevo._migration_tool)
UNION ALL
SELECT tool, table_name, columns, false FROM schemaevo._migration_tool WHERE NOT is_removed;

COMMENT ON VIEW schemaevo.migration_tools IS
    'the tools for which a dropped column is archived, each known by a table of its own';
COMMENT ON COLUMN schemaevo.migration_tools.tool IS 'the tool''s name';
COMMENT ON COLUMN schemaevo.migration_tools.table_name IS
    'its own table, whose owner''s tables it is taken to manage; without a schema, in any schema';
COMMENT ON COLUMN schemaevo.migration_tools.columns IS 'the columns that a table of that name must have to count';
COMMENT ON COLUMN schemaevo.migration_tools.is_default IS 'whether no add_migration_tool() made it';

-- The one spelling under which a tool's table is stored. Raises an error for a malformed name.
CREATE OR REPLACE FUNCTION schemaevo._canonical_tool_table(written text) RETURNS text
LANGUAGE plpgsql STRICT AS $$
DECLARE
    parts constant name[] := parse_ident(written);
BEGIN
    IF cardinality(parts) > 2 THEN
        RAISE EXCEPTION 'table name "%" has too many parts', written USING ERRCODE = 'invalid_parameter_value';
    END IF;
    RETURN array_to_string(ARRAY(SELECT quote_ident(unnest(parts))), '.');
END
$$;

-- Adds or replaces an entry, and returns a sentence that says so.
CREATE OR REPLACE FUNCTION schemaevo._add_migration_tool(name text, own_table text, required text[] DEFAULT '{}')
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._require('tool', name), schemaevo._require('table_name', own_table);
    PERFORM schemaevo._require('columns', c) FROM unnest(required) AS c;
    own_table := schemaevo._canonical_tool_table(own_table);
    INSERT INTO schemaevo._migration_tool VALUES (name, own_table, ARRAY(SELECT unnest(required)), false)
    ON CONFLICT (tool, table_name) DO UPDATE SET columns = excluded.columns, is_removed = false;
    PERFORM schemaevo._audit_event('add_migration_tool', name, NULL,
                                   jsonb_build_object('table_name', own_table, 'columns', required));
    RAISE LOG 'schemaevo: role "%" listed % as a table of %', schemaevo._caller(), own_table, name;
    RETURN format('%s is now known by the table %s', name, own_table);
END
$$;

-- Runs _add_migration_tool() for an admin.
CREATE OR REPLACE FUNCTION schemaevo.add_migration_tool(tool text, table_name text, columns text[] DEFAULT '{}')
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.add_migration_tool IS
    'has dropped columns archived in the tables of any role that owns a table of this name';

-- Removes a tool's entries, or one of them, and returns a sentence that says which.
CREATE OR REPLACE FUNCTION schemaevo._remove_migration_tool(name text, own_table text DEFAULT NULL)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    tables text[];
BEGIN
    PERFORM schemaevo._require('tool', name);
    own_table := schemaevo._canonical_tool_table(own_table);
    tables := ARRAY(SELECT table_name FROM schemaevo.migration_tools
                    WHERE tool = name AND table_name = coalesce(own_table, table_name) ORDER BY 1);
    IF tables = '{}' THEN
        RAISE EXCEPTION 'migration tool "%" is not listed%', name, coalesce(' with the table ' || own_table, '')
            USING ERRCODE = 'undefined_object', HINT = 'The view schemaevo.migration_tools has the list.';
    END IF;

    DELETE FROM schemaevo._migration_tool WHERE tool = name AND table_name = ANY (tables);
    INSERT INTO schemaevo._migration_tool
    SELECT tool, table_name, '{}', true FROM schemaevo._default_migration_tool
    WHERE tool = name AND table_name = ANY (tables);
    PERFORM schemaevo._audit_event('remove_migration_tool', name, NULL, jsonb_build_object('tables', tables));
    RAISE LOG 'schemaevo: role "%" removed % from the tables of %', schemaevo._caller(),
        array_to_string(tables, ', '), name;
    RETURN format('%s is no longer known by %s', name, array_to_string(tables, ' or '));
END
$$;

-- Runs _remove_migration_tool() for an admin.
CREATE OR REPLACE FUNCTION schemaevo.remove_migration_tool(tool text, table_name text DEFAULT NULL)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.remove_migration_tool IS 'takes a tool, or one of its tables, off the list';

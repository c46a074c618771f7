-- Recipes have a version.
ALTER TABLE schemaevo._kept ALTER recipe SET DEFAULT '{"version": 2, "steps": []}';

-- Values are stored in chunks, with what it takes to restore them exactly.
ALTER TABLE schemaevo._kept ADD origin jsonb, ADD conversion jsonb, ADD used_by jsonb, ADD altered_count bigint;
ALTER TABLE schemaevo._kept_value ADD value_count integer, ADD chunk bytea;

-- Statistics would hold copies of values that have been erased.
ALTER TABLE schemaevo._kept_value
    ALTER row_key SET STATISTICS 0, ALTER old_value SET STATISTICS 0, ALTER new_value SET STATISTICS 0,
    ALTER chunk SET STATISTICS 0;

-- The other method takes longer than all the rest of a copy.
DO $$
BEGIN
    IF 'lz4' = ANY (SELECT unnest(enumvals) FROM pg_catalog.pg_settings WHERE name = 'default_toast_compression') THEN
        ALTER TABLE schemaevo._kept_value ALTER chunk SET COMPRESSION lz4;
    END IF;
END
$$;

-- It has more arguments.
DROP FUNCTION schemaevo.restore(bigint, text);

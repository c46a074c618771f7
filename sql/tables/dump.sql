-- The one table whose rows pg_dump is told to save.
--
-- It is always empty, so every role may read it. Its condition adds the rows of all the
-- other stored tables, as far as the dumping role may see them, and its trigger sends
-- each back to its table. See sql/functions/dump/rows.sql.
CREATE TABLE schemaevo._dump (
    stored text,  -- the table's name
    fields text[],  -- in the order of its columns
    CONSTRAINT _dump_needs_its_trigger CHECK (false)
);
-- A function in FROM would first write all of its rows to a temporary file.
SELECT pg_catalog.pg_extension_config_dump(
    'schemaevo._dump', 'UNION ALL SELECT (r).* FROM (SELECT schemaevo.dumped_rows()) AS dumped (r)');

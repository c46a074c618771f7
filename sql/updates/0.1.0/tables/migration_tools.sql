-- An admin's edits to the list of migration tools.
CREATE TABLE schemaevo._migration_tool (
    tool text,
    table_name text,  -- quoted as in SQL
    columns text[] NOT NULL,
    is_removed boolean NOT NULL,  -- it stands for a default entry that is off the list
    PRIMARY KEY (tool, table_name)
);

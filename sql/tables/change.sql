-- The rules of the policy, and the list of migration tools.

CREATE TABLE schemaevo._rule (
    scope text COLLATE "C",
    change_class text,
    action text NOT NULL,
    approvers integer NOT NULL DEFAULT 0,
    PRIMARY KEY (scope, change_class)
);

-- An admin's edits to the list of migration tools.
CREATE TABLE schemaevo._migration_tool (
    tool text,
    table_name text,  -- quoted as in SQL
    columns text[] NOT NULL,
    is_removed boolean NOT NULL,  -- it stands for a default entry that is off the list
    PRIMARY KEY (tool, table_name)
);

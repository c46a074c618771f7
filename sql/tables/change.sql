-- The rules of the policy.

CREATE TABLE schemaevo._rule (
    scope text COLLATE "C",
    change_class text,
    action text NOT NULL,
    PRIMARY KEY (scope, change_class)
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._rule', '');

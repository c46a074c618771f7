-- The gate itself.
--
-- These functions run as the user, with the user's search path: SECURITY DEFINER
-- or a SET clause would resolve the statement's names wrongly. ENABLE ALWAYS
-- keeps them firing under session_replication_role = replica.

CREATE OR REPLACE FUNCTION schemaevo._command_start() RETURNS event_trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_command_start';
CREATE OR REPLACE FUNCTION schemaevo._command_end() RETURNS event_trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_command_end';
CREATE OR REPLACE FUNCTION schemaevo._sql_drop() RETURNS event_trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_sql_drop';
CREATE OR REPLACE FUNCTION schemaevo._table_rewrite() RETURNS event_trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_table_rewrite';

CREATE EVENT TRIGGER schemaevo_command_start ON ddl_command_start
    EXECUTE FUNCTION schemaevo._command_start();
CREATE EVENT TRIGGER schemaevo_command_end ON ddl_command_end
    EXECUTE FUNCTION schemaevo._command_end();
CREATE EVENT TRIGGER schemaevo_sql_drop ON sql_drop
    EXECUTE FUNCTION schemaevo._sql_drop();
CREATE EVENT TRIGGER schemaevo_table_rewrite ON table_rewrite
    EXECUTE FUNCTION schemaevo._table_rewrite();

ALTER EVENT TRIGGER schemaevo_command_start ENABLE ALWAYS;
ALTER EVENT TRIGGER schemaevo_command_end ENABLE ALWAYS;
ALTER EVENT TRIGGER schemaevo_sql_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER schemaevo_table_rewrite ENABLE ALWAYS;

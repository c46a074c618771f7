-- The event triggers, which src/hooks.c describes.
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
CREATE OR REPLACE FUNCTION schemaevo._pipeline_start() RETURNS event_trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_pipeline_start';
CREATE OR REPLACE FUNCTION schemaevo._pipeline_end() RETURNS event_trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_pipeline_end';

CREATE EVENT TRIGGER schemaevo_command_start ON ddl_command_start
    EXECUTE FUNCTION schemaevo._command_start();
CREATE EVENT TRIGGER schemaevo_command_end ON ddl_command_end
    EXECUTE FUNCTION schemaevo._command_end();
CREATE EVENT TRIGGER schemaevo_sql_drop ON sql_drop
    EXECUTE FUNCTION schemaevo._sql_drop();
CREATE EVENT TRIGGER schemaevo_table_rewrite ON table_rewrite
    EXECUTE FUNCTION schemaevo._table_rewrite();
CREATE EVENT TRIGGER schemaevo_pipeline_start ON ddl_command_start
    EXECUTE FUNCTION schemaevo._pipeline_start();
CREATE EVENT TRIGGER schemaevo_pipeline_end ON ddl_command_end
    EXECUTE FUNCTION schemaevo._pipeline_end();

ALTER EVENT TRIGGER schemaevo_command_start ENABLE ALWAYS;
ALTER EVENT TRIGGER schemaevo_command_end ENABLE ALWAYS;
ALTER EVENT TRIGGER schemaevo_sql_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER schemaevo_table_rewrite ENABLE ALWAYS;
ALTER EVENT TRIGGER schemaevo_pipeline_start ENABLE ALWAYS;
ALTER EVENT TRIGGER schemaevo_pipeline_end ENABLE ALWAYS;

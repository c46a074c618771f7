-- Proposals for statements that apply a message from another database.

-- Runs one statement as _run_as() does. If it is held, its proposal has the
-- message's id, and the mapping in place of the gate's guess unless that is null.
-- Only if the sender saw a replacement is a column paired with an earlier statement's,
-- or a rename taken on trust until the commit.
CREATE OR REPLACE FUNCTION schemaevo._run_for_message(role_name name, statement text, settings jsonb,
                                                      message_id uuid, mapping jsonb, is_replacement boolean)
    RETURNS void LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_run_for_message';

-- The proposals that are for a message.
CREATE OR REPLACE VIEW schemaevo._message_proposals AS
SELECT p.message_id, p.statement, p.id, p.status, p.state,
       concat(p.summary, ' (' || p.terms || ')') AS summary, p.author AS proposed_by, p.proposed_at
FROM schemaevo._proposal_now AS p WHERE p.message_id IS NOT NULL;

-- The trigger that gives a proposal's message and statement the form that they have today.
--
-- 0.1.0 had the message's id in a comment after the statement's first two words.
-- Its rows are known by the default of message_id, since everything else that
-- writes a proposal names that column.
CREATE OR REPLACE FUNCTION schemaevo._migrate_proposal() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    opening constant text := ' /* from the source: ';
    head constant text := split_part(NEW.statement, opening, 1);
    id constant text := split_part(substr(NEW.statement, length(head || opening) + 1), ' */', 1);
BEGIN
    NEW.message_id := NULL;
    IF head IN ('ALTER TABLE', 'ALTER TYPE', 'DROP TABLE') THEN
        BEGIN
            NEW.message_id := id::uuid;
            NEW.statement := head || substr(NEW.statement, length(head || opening || id || ' */') + 1);
        EXCEPTION WHEN invalid_text_representation THEN
            NULL;  -- a comment of the author's own
        END;
    END IF;
    RETURN NEW;
END
$$;

-- A dump of 0.1.0 inserts such rows, and ALTER EXTENSION UPDATE updates them.
CREATE OR REPLACE TRIGGER migrate BEFORE INSERT OR UPDATE OF message_id ON schemaevo._proposal
    FOR EACH ROW WHEN (NEW.message_id = '00000000-0000-0000-0000-000000000000')
    EXECUTE FUNCTION schemaevo._migrate_proposal();
ALTER TABLE schemaevo._proposal ENABLE ALWAYS TRIGGER migrate;

-- Proposals and windows from 0.1.0, which knew a role only by its name. A dump of 0.1.0
-- inserts such rows, and ALTER EXTENSION UPDATE updates them. The role that has the name
-- then is taken to be the one, and if there is none, no later one is.

CREATE OR REPLACE FUNCTION schemaevo._bind_proposal() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    NEW.proposed_by_id := coalesce(schemaevo._role_id(NEW.proposed_by), 0);
    RETURN NEW;
END
$$;

CREATE OR REPLACE TRIGGER bind BEFORE INSERT OR UPDATE OF proposed_by_id ON schemaevo._proposal
    FOR EACH ROW WHEN (NEW.proposed_by_id IS NULL AND NEW.login_name IS NULL)
    EXECUTE FUNCTION schemaevo._bind_proposal();
ALTER TABLE schemaevo._proposal ENABLE ALWAYS TRIGGER bind;

-- Such a window also lacks its row in the audit.
CREATE OR REPLACE FUNCTION schemaevo._bind_window() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    NEW.role_id := coalesce(schemaevo._role_id(NEW.role_name), 0);
    PERFORM schemaevo._audit_past(NEW.id, NEW.opened_at, NEW.opened_by, 'open_window', NEW.role_name, NEW.reason,
                                  jsonb_build_object('window_id', NEW.id, 'expires_at', NEW.expires_at));
    RETURN NEW;
END
$$;

CREATE OR REPLACE TRIGGER bind BEFORE INSERT OR UPDATE OF role_id ON schemaevo._window
    FOR EACH ROW WHEN (NEW.role_id IS NULL AND NEW.opener_login_id IS NULL)
    EXECUTE FUNCTION schemaevo._bind_window();
ALTER TABLE schemaevo._window ENABLE ALWAYS TRIGGER bind;

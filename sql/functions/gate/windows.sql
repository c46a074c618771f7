-- Windows, in which all of one role's held changes go through.

-- For other modules: every window that has been opened, whoever asks.
CREATE OR REPLACE VIEW schemaevo._all_windows AS
SELECT id, role_name, reason, opened_by, opened_at, expires_at FROM schemaevo._window;

CREATE OR REPLACE VIEW schemaevo.windows WITH (security_barrier) AS
SELECT id, role_name, reason, opened_by, opened_at, expires_at FROM schemaevo._open_windows
WHERE schemaevo.is_viewer() OR schemaevo.may_see(NULL, role_name);

COMMENT ON VIEW schemaevo.windows IS 'the windows that are open; the view audit has the past ones';
COMMENT ON COLUMN schemaevo.windows.id IS 'appears in the detail of each change that it lets through';
COMMENT ON COLUMN schemaevo.windows.role_name IS 'the role whose held changes go through';
COMMENT ON COLUMN schemaevo.windows.reason IS 'why';
COMMENT ON COLUMN schemaevo.windows.opened_by IS 'the admin who opened it';
COMMENT ON COLUMN schemaevo.windows.opened_at IS 'when';
COMMENT ON COLUMN schemaevo.windows.expires_at IS 'when it closes';

CREATE OR REPLACE FUNCTION schemaevo._close_window(role text, why text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    closed bigint[];
BEGIN
    PERFORM schemaevo._leave_original();
    WITH ended AS (
        UPDATE schemaevo._window SET expires_at = clock_timestamp()
        WHERE role_id = schemaevo._role_id(role) AND expires_at > clock_timestamp() RETURNING id)
    SELECT array_agg(id) INTO closed FROM ended;
    IF closed IS NOT NULL THEN
        PERFORM schemaevo._audit_event('close_window', role, why, jsonb_build_object('window_id', id))
        FROM unnest(closed) AS id;
        RETURN format('closed: changes by role %I are held again', role);
    END IF;
    PERFORM schemaevo._require_role(role);
    RETURN format('no window was open for role %I', role);
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.close_window(role_name text, reason text DEFAULT NULL)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.close_window IS 'closes a role''s window before its time';

CREATE OR REPLACE FUNCTION schemaevo._open_window(role text, duration interval, why text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    opened schemaevo._window;
BEGIN
    PERFORM schemaevo._require_role(role), schemaevo._require('reason', why);
    IF (duration > '0' AND isfinite(duration)) IS NOT TRUE THEN
        RAISE EXCEPTION 'a window''s duration must be positive and finite'
            USING ERRCODE = 'invalid_parameter_value';
    END IF;
    PERFORM schemaevo._close_window(role, 'replaced by a new window');
    INSERT INTO schemaevo._window (role_name, reason, opened_by, expires_at, role_id, opener_login_id)
    VALUES (role, why, schemaevo._caller(), clock_timestamp() + duration, schemaevo._role_id(role),
            schemaevo._role_id(session_user))
    RETURNING * INTO opened;
    PERFORM schemaevo._audit_event('open_window', role, why,
                                   jsonb_build_object('window_id', opened.id, 'expires_at', opened.expires_at));
    RETURN format('open: held changes by role %I go through for %s', role, duration);
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.open_window(role_name text, duration interval, reason text)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.open_window IS 'lets all of one role''s held changes through for a time';

-- Runs a statement as a role, in a window that no other transaction ever sees.
CREATE OR REPLACE FUNCTION schemaevo._run_in_window(role text, statement text, why text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    opened bigint;
BEGIN
    INSERT INTO schemaevo._window (role_name, reason, opened_by, expires_at, role_id, opener_login_id)
    VALUES (role, why, schemaevo._caller(), 'infinity', schemaevo._role_id(role), schemaevo._role_id(session_user))
    RETURNING id INTO opened;
    PERFORM schemaevo._run_as(role, statement);
    DELETE FROM schemaevo._window WHERE id = opened;
END
$$;

-- The policy. The defaults are in the library, so no row here is seeded.

CREATE OR REPLACE TRIGGER invalidate_caches AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON schemaevo._rule
    FOR EACH STATEMENT EXECUTE FUNCTION schemaevo._edited();
ALTER TABLE schemaevo._rule ENABLE ALWAYS TRIGGER invalidate_caches;

-- Raises an error for a malformed scope. Public because the view "policy" calls it.
CREATE OR REPLACE FUNCTION schemaevo.scope_is_exact(scope text) RETURNS boolean
    LANGUAGE C IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_scope_is_exact';
COMMENT ON FUNCTION schemaevo.scope_is_exact IS 'whether a scope names one table, with no * outside quotes';

-- Null unless a scope matches a table's stored name. Of those that do, the highest applies.
CREATE OR REPLACE FUNCTION schemaevo._scope_rank(scope text, table_name text) RETURNS integer
    LANGUAGE C IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_scope_rank';

-- Whether some table may match both.
CREATE OR REPLACE FUNCTION schemaevo._scopes_overlap(a text, b text) RETURNS boolean
    LANGUAGE C IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_scopes_overlap';

-- How many approvers the rules ask for. Null if there is no such table or class.
CREATE OR REPLACE FUNCTION schemaevo._approvers_for(table_name text, change_class text) RETURNS integer
    LANGUAGE C STABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_approvers_for';

-- The canonical form of a scope that an admin gives a new rule, with a warning for a likely slip.
-- Raises an error if it reaches beyond that admin's own.
CREATE OR REPLACE FUNCTION schemaevo._checked_scope(INOUT pattern text)
LANGUAGE plpgsql AS $$
BEGIN
    pattern := schemaevo._require_scope(schemaevo._canonical_scope(coalesce(pattern, '')));
    IF strpos(pattern, '*') > 0 AND schemaevo.scope_is_exact(pattern) AND to_regclass(pattern) IS NULL THEN
        RAISE WARNING 'scope % names one table, which does not exist', pattern
            USING HINT = 'To match any characters, put the * outside the quotes, as in app."Events"*.';
    END IF;
END
$$;

-- One row for each class that a rule can name, with its actions from the least
-- strict to the most.
CREATE OR REPLACE FUNCTION schemaevo.change_classes(OUT change_class text, OUT default_action text,
                                         OUT actions text[])
    RETURNS SETOF record LANGUAGE C IMMUTABLE ROWS 19
    AS 'MODULE_PATHNAME', 'schemaevo_change_classes';
COMMENT ON FUNCTION schemaevo.change_classes IS 'each class, its default, and the actions that fit it';

-- Public because the view "policy" calls it.
CREATE OR REPLACE FUNCTION schemaevo.archive_reason(relation regclass) RETURNS text
    LANGUAGE C STABLE STRICT COST 1000 AS 'MODULE_PATHNAME', 'schemaevo_archive_reason';
COMMENT ON FUNCTION schemaevo.archive_reason IS
    'why a column dropped from this table is archived though no rule says so, or null';

-- A rule for one table is a row about that table. The others bind everyone.
CREATE OR REPLACE VIEW schemaevo.policy WITH (security_barrier) AS
SELECT '*' AS scope, c.change_class, coalesce(r.action, c.default_action) AS action,
       r.action IS NULL AS is_default, NULL::text AS reason, coalesce(r.approvers, 0) AS approvers
FROM schemaevo.change_classes() AS c
LEFT JOIN schemaevo._rule AS r ON r.scope = '*' AND r.change_class = c.change_class
UNION ALL
SELECT scope COLLATE "default", change_class, action, false, NULL, approvers FROM schemaevo._rule
WHERE scope <> '*'
  AND (NOT schemaevo.scope_is_exact(scope) OR schemaevo.is_viewer() OR schemaevo.may_see(scope))
UNION ALL
SELECT t.name, 'drop_column', 'archive', true, reason, 0
FROM (SELECT c.oid, format('%I.%I', n.nspname, c.relname) COLLATE "default" AS name
      FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
      WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition) AS t,
     schemaevo.archive_reason(t.oid) AS reason
WHERE reason IS NOT NULL AND (schemaevo.is_viewer() OR schemaevo.may_see(t.name));

COMMENT ON VIEW schemaevo.policy IS 'the rules in force, defaults included';
COMMENT ON COLUMN schemaevo.policy.scope IS 'the tables that the rule is for';
COMMENT ON COLUMN schemaevo.policy.change_class IS 'the kind of change';
COMMENT ON COLUMN schemaevo.policy.action IS 'what the gate does with it';
COMMENT ON COLUMN schemaevo.policy.is_default IS 'whether no set_policy() made it';
COMMENT ON COLUMN schemaevo.policy.reason IS 'why the default for this table is to archive a dropped column';
COMMENT ON COLUMN schemaevo.policy.approvers IS 'how many logins other than the proposer''s have to approve';

-- The actions that fit a class, in that order. Raises an error for an unknown class.
CREATE OR REPLACE FUNCTION schemaevo._actions_for(class text) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    fitting text[] := (SELECT actions FROM schemaevo.change_classes() WHERE change_class = class);
BEGIN
    IF fitting IS NULL THEN
        RAISE EXCEPTION 'unknown change class "%"', class
            USING ERRCODE = 'invalid_parameter_value',
                  HINT = format('Valid classes are %s.', (SELECT string_agg(change_class, ', ')
                                                          FROM schemaevo.change_classes()));
    END IF;
    RETURN fitting;
END
$$;

-- Raises an error if an edit would get round a denial, or the approvers, that a wider
-- rule has set over the caller's head.
CREATE OR REPLACE FUNCTION schemaevo._check_wider_rules(class text, new_action text, pattern text, wanted integer)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    wider schemaevo._rule;
BEGIN
    SELECT * INTO wider FROM schemaevo._rule
    WHERE change_class = class AND new_action <> 'deny' AND (action = 'deny' OR approvers > wanted)
      AND NOT schemaevo.is_admin(scope) AND schemaevo._scopes_overlap(scope, pattern)
    ORDER BY scope LIMIT 1;
    IF FOUND THEN
        RAISE EXCEPTION 'permission denied to make an exception to the rule on % for %', class, wider.scope
            USING ERRCODE = 'insufficient_privilege',
                  DETAIL = format('It %s, and is outside your scope.',
                                  CASE wider.action WHEN 'deny' THEN 'denies the change'
                                                    ELSE format('has approvers => %s', wider.approvers) END);
    END IF;
END
$$;

-- Adds or replaces a rule, and returns a sentence that says so.
CREATE OR REPLACE FUNCTION schemaevo._set_policy(class text, new_action text, pattern text, wanted integer, why text)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    fitting text[] := schemaevo._actions_for(class);
    old schemaevo._rule;
BEGIN
    IF new_action IS NULL OR new_action <> ALL (fitting) THEN
        RAISE EXCEPTION 'action "%" is not valid for change class "%"', new_action, class
            USING ERRCODE = 'invalid_parameter_value',
                  HINT = format('Valid actions are %s.', array_to_string(fitting, ', '));
    ELSIF wanted IS NULL OR wanted < 0 THEN
        RAISE EXCEPTION 'argument "approvers" must be zero or more' USING ERRCODE = 'invalid_parameter_value';
    ELSIF wanted > 0 AND new_action NOT IN ('confirm', 'block') THEN
        RAISE EXCEPTION 'a rule with action "%" cannot have approvers', new_action
            USING ERRCODE = 'invalid_parameter_value', DETAIL = 'Only "confirm" and "block" ask for an approval.';
    END IF;
    pattern := schemaevo._checked_scope(pattern);
    PERFORM schemaevo._check_wider_rules(class, new_action, pattern, wanted);

    SELECT * INTO old FROM schemaevo._rule WHERE scope = pattern AND change_class = class FOR UPDATE;
    INSERT INTO schemaevo._rule VALUES (pattern, class, new_action, wanted)
    ON CONFLICT (scope, change_class) DO UPDATE SET action = excluded.action, approvers = excluded.approvers;
    PERFORM schemaevo._audit_event('set_policy', pattern, why, jsonb_build_object(
        'change_class', class, 'action', new_action, 'approvers', wanted,
        'old_action', old.action, 'old_approvers', old.approvers));
    RAISE LOG 'schemaevo: role "%" set % to "%" for %', schemaevo._caller(), class, new_action, pattern;
    RETURN format('%s is now "%s" for %s%s', class, new_action, pattern,
                  CASE WHEN wanted > 0 OR old.approvers > 0
                       THEN format(', with %s %s besides the proposer', wanted,
                                   CASE wanted WHEN 1 THEN 'approver' ELSE 'approvers' END) END);
END
$$;

-- Runs _set_policy() for an admin.
CREATE OR REPLACE FUNCTION schemaevo.set_policy(change_class text, action text, scope text DEFAULT '*',
                                                approvers integer DEFAULT 0, reason text DEFAULT NULL)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_any_admin';
COMMENT ON FUNCTION schemaevo.set_policy IS 'sets what the gate does with a class of change in a scope';

-- Removes a rule if there is one, and returns a sentence that says which it was.
CREATE OR REPLACE FUNCTION schemaevo._reset_policy(class text, pattern text, why text)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    old schemaevo._rule;
BEGIN
    PERFORM schemaevo._actions_for(class);
    pattern := schemaevo._require_scope(schemaevo._canonical_scope(coalesce(pattern, '')));
    DELETE FROM schemaevo._rule WHERE scope = pattern AND change_class = class RETURNING * INTO old;
    IF NOT FOUND THEN
        RETURN format('there was no rule on %s for %s', class, pattern);
    END IF;
    PERFORM schemaevo._audit_event('reset_policy', pattern, why, jsonb_build_object(
        'change_class', class, 'old_action', old.action, 'old_approvers', old.approvers));
    RAISE LOG 'schemaevo: role "%" removed the rule on % for %', schemaevo._caller(), class, pattern;
    RETURN format('the rule on %s for %s is removed', class, pattern);
END
$$;

-- Runs _reset_policy() for an admin.
CREATE OR REPLACE FUNCTION schemaevo.reset_policy(change_class text, scope text DEFAULT '*', reason text DEFAULT NULL)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_any_admin';
COMMENT ON FUNCTION schemaevo.reset_policy IS 'removes a rule, so that a wider one or the default applies';

-- Moves the rules whose scope is old_prefix, or unless "whole", starts with it. Where
-- a rule already stands under the new name, the stricter one stays. For explain,
-- policy_after_rename() in C does the same without writing.
CREATE OR REPLACE FUNCTION schemaevo._move_rules(old_prefix text, new_prefix text, whole boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- Any write to the rules makes every connection read them again.
    IF NOT EXISTS (SELECT FROM schemaevo._rule WHERE starts_with(scope, old_prefix)) THEN
        RETURN;
    END IF;
    WITH moved AS (
        DELETE FROM schemaevo._rule
        WHERE scope = old_prefix OR (NOT whole AND starts_with(scope, old_prefix))
        RETURNING *)
    INSERT INTO schemaevo._rule AS r
    SELECT new_prefix || substr(scope, length(old_prefix) + 1), change_class, action, approvers FROM moved
    ON CONFLICT (scope, change_class) DO UPDATE SET action = excluded.action, approvers = excluded.approvers
    WHERE (excluded.action = 'deny', excluded.approvers,
           array_position(schemaevo._actions_for(r.change_class), excluded.action))
        > (r.action = 'deny', r.approvers, array_position(schemaevo._actions_for(r.change_class), r.action));
END
$$;

-- The rules that _move_rules() would move, for _return_rules(). Null if there are none.
CREATE OR REPLACE FUNCTION schemaevo._rules_of(prefix text, whole boolean) RETURNS jsonb
    LANGUAGE sql STABLE
    RETURN (SELECT jsonb_agg(r) FROM schemaevo._rule AS r
            WHERE scope = prefix OR (NOT whole AND starts_with(scope, prefix)));

-- Puts such rules back. One table's leave the name "moved_to". A schema's are only
-- copied, with null for that, since some of its tables may really have been renamed.
CREATE OR REPLACE FUNCTION schemaevo._return_rules(rules jsonb, moved_to text) RETURNS void
LANGUAGE sql AS $$
    DELETE FROM schemaevo._rule AS r USING jsonb_populate_recordset(NULL::schemaevo._rule, rules) AS old
    WHERE (r.scope, r.change_class, r.action) = (moved_to, old.change_class, old.action);
    INSERT INTO schemaevo._rule SELECT * FROM jsonb_populate_recordset(NULL::schemaevo._rule, rules)
    ON CONFLICT DO NOTHING;
$$;

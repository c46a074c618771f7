-- Retention rules: setting them, and finding the one for a table or an entry.
-- expiry.sql applies them.

CREATE OR REPLACE VIEW schemaevo.retention WITH (security_barrier) AS
SELECT scope COLLATE "default", age, copies, set_by, set_at FROM schemaevo._retention AS r
WHERE NOT schemaevo.scope_is_exact(scope) OR schemaevo.is_viewer() OR schemaevo.may_see(scope)
   OR EXISTS (SELECT FROM schemaevo._kept AS k JOIN schemaevo._kept_owner USING (id)
              WHERE k.table_name COLLATE "C" = r.scope AND k.kind = 'table' AND schemaevo.may_see(NULL, owner_now));

COMMENT ON VIEW schemaevo.retention IS 'how long, or how many of one name, kept things stay';
COMMENT ON COLUMN schemaevo.retention.scope IS 'the tables that the rule is for';
COMMENT ON COLUMN schemaevo.retention.age IS 'how long after it was kept maintain() destroys a thing; null for no such bound';
COMMENT ON COLUMN schemaevo.retention.copies IS 'how many of one name and owner stay; null for no such bound';
COMMENT ON COLUMN schemaevo.retention.set_by IS 'the admin who set it';
COMMENT ON COLUMN schemaevo.retention.set_at IS 'when';

-- A rule's bounds as arguments, such as "age => '30 days', copies => 3".
CREATE OR REPLACE FUNCTION schemaevo._describe_bounds(r schemaevo._retention) RETURNS text
    LANGUAGE sql STABLE
    RETURN concat_ws(', ', 'age => ' || quote_literal((r).age), 'copies => ' || (r).copies);

-- Logs the edit of a rule, whose bounds are null if it was removed.
CREATE OR REPLACE FUNCTION schemaevo._log_retention(operation text, r schemaevo._retention) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._log((SELECT id FROM schemaevo._table WHERE name = r.scope), r.scope, NULL, 'retention',
                          format('schemaevo.%s(%L%s)', operation, r.scope,
                                 ', ' || nullif(schemaevo._describe_bounds(r), '')),
                          jsonb_strip_nulls(jsonb_build_object('operation', operation, 'age', r.age,
                                                               'copies', r.copies)))
$$;

-- Raises an error unless these can be a rule's bounds.
CREATE OR REPLACE FUNCTION schemaevo._check_bounds(age interval, copies integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF age IS NULL AND copies IS NULL THEN
        RAISE EXCEPTION 'a retention rule needs an age, a number of copies, or both'
            USING ERRCODE = 'invalid_parameter_value', HINT = 'To remove a rule, use schemaevo.reset_retention().';
    END IF;
    IF age <= '0' OR copies <= 0 THEN
        RAISE EXCEPTION 'argument "%" must be greater than zero', CASE WHEN copies <= 0 THEN 'copies' ELSE 'age' END
            USING ERRCODE = 'invalid_parameter_value',
                  HINT = 'To keep nothing, set the action "allow" with schemaevo.set_policy().';
    END IF;
    -- A time plus the age must not overflow.
    IF age > '10000 years' THEN
        RAISE EXCEPTION 'argument "age" must be at most 10000 years' USING ERRCODE = 'invalid_parameter_value';
    END IF;
END
$$;

-- The body of set_retention().
CREATE OR REPLACE FUNCTION schemaevo._set_retention(pattern text, new_age interval, new_copies integer) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    r schemaevo._retention;
BEGIN
    PERFORM schemaevo._require('scope', pattern), schemaevo._check_bounds(new_age, new_copies);
    INSERT INTO schemaevo._retention (scope, age, copies, set_by)
    VALUES (schemaevo._checked_scope(pattern), new_age, new_copies, schemaevo._caller())
    ON CONFLICT (scope) DO UPDATE
        SET age = excluded.age, copies = excluded.copies, set_by = excluded.set_by, set_at = excluded.set_at
    RETURNING * INTO r;
    PERFORM schemaevo._log_retention('set_retention', r);
    RETURN format('retention for %s is now %s%s', r.scope, schemaevo._describe_bounds(r),
                  schemaevo._clause_on_overdue());
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.set_retention(scope text, age interval DEFAULT NULL, copies integer DEFAULT NULL)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_any_admin';
COMMENT ON FUNCTION schemaevo.set_retention IS 'bounds what is kept of the tables in a scope, by age or by copies of one name';

-- The body of reset_retention().
CREATE OR REPLACE FUNCTION schemaevo._reset_retention(pattern text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    r schemaevo._retention;
BEGIN
    PERFORM schemaevo._require('scope', pattern);
    r.scope := schemaevo._require_scope(schemaevo._canonical_scope(pattern));
    DELETE FROM schemaevo._retention WHERE scope = r.scope;
    IF NOT FOUND THEN
        RETURN format('there was no retention rule for %s', r.scope);
    END IF;
    PERFORM schemaevo._log_retention('reset_retention', r);
    RETURN format('the retention rule for %s is removed%s', r.scope, schemaevo._clause_on_overdue());
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.reset_retention(scope text)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_any_admin';
COMMENT ON FUNCTION schemaevo.reset_retention IS 'removes a retention rule, so that a wider one applies, or none';

-- Whether neither of one rule's bounds is lower than another's.
CREATE OR REPLACE FUNCTION schemaevo._keeps_all_of(a schemaevo._retention, b schemaevo._retention) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN (((a).age IS NULL OR (a).age >= (b).age) AND ((a).copies IS NULL OR (a).copies >= (b).copies)) IS TRUE;

-- The best rule that matches a stored name and, if that is given, not "but".
CREATE OR REPLACE FUNCTION schemaevo._best_retention(name text, but text, OUT best schemaevo._retention)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    -- In a tie the longer age wins, and then more copies. No bound is the highest.
    SELECT * INTO best FROM schemaevo._retention
    WHERE schemaevo._scope_rank(scope, name) IS NOT NULL AND schemaevo._scope_rank(scope, but) IS NULL
    ORDER BY schemaevo._scope_rank(scope, name) DESC, age DESC, copies DESC, scope LIMIT 1;
END
$$;

-- A table's present name, or the one that it is archived under, with that entry. For one
-- that has gone for good, the name that is given and the entry 0.
CREATE OR REPLACE FUNCTION schemaevo._whereabouts(tracked bigint, last_name text, OUT name text, OUT entry bigint)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT t.name INTO name FROM schemaevo._table AS t
    WHERE t.id = tracked AND NOT starts_with(t.name, 'schemaevo_vault.');
    IF NOT FOUND THEN
        SELECT table_name, id INTO name, entry FROM schemaevo._kept WHERE table_id = tracked AND kind = 'table';
    END IF;
    IF NOT FOUND THEN
        SELECT last_name, 0 INTO name, entry;
    END IF;
END
$$;

-- The parents that a live table has, or that an archived one had when it was dropped.
-- Tables are given and returned as by _whereabouts().
CREATE OR REPLACE FUNCTION schemaevo._direct_parents(child text, child_entry bigint)
RETURNS TABLE (name text, entry bigint) LANGUAGE plpgsql STABLE ROWS 1 AS $$
BEGIN
    IF child_entry IS NULL THEN
        RETURN QUERY SELECT schemaevo._name_of(inhparent), NULL::bigint FROM pg_inherits
                     WHERE inhrelid = to_regclass(child);
        RETURN;
    END IF;
    RETURN QUERY
    SELECT w.*
    FROM (SELECT DISTINCT u.table_id, step ->> 'parent'
          FROM schemaevo._kept AS k,
               jsonb_path_query(schemaevo._upgrade_recipe(k.recipe),
                                '$.steps[*] ? (@.step == "attach_partition" || @.step == "inherit")') AS step,
               jsonb_to_recordset(step -> 'uses') AS u (table_id bigint, schema text, name text)
          WHERE k.id = child_entry AND u.table_id <> k.table_id
            AND quote_ident(u.schema) || '.' || quote_ident(u.name) = step ->> 'parent') AS p (tracked, last_name),
         schemaevo._whereabouts(tracked, last_name) AS w;
END
$$;

-- The name that rules are matched with, for a table given as by _whereabouts(). One that a
-- swap has set aside goes by the name that it had, as it will once it is archived.
CREATE OR REPLACE FUNCTION schemaevo._ruled_name(name text, entry bigint) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF entry IS NOT NULL THEN
        RETURN name;
    END IF;
    RETURN coalesce((SELECT former_name FROM schemaevo._table AS t WHERE t.name = _ruled_name.name COLLATE "C"), name);
END
$$;

-- The rules for a table, given as by _whereabouts(). What is kept of it goes once it is past
-- them all. There is one for each parent, and a table that a swap has replaced also has any
-- for its new name. A row of nulls stands for a missing rule, which nothing is ever past.
--
-- As in the policy, a child follows its parent unless a rule names it apart from the
-- parent, and a rule for its whole schema counts only against the rule for everything.
CREATE OR REPLACE FUNCTION schemaevo._retention_for(name text, entry bigint) RETURNS SETOF schemaevo._retention
LANGUAGE plpgsql STABLE ROWS 1 AS $$
DECLARE
    ruled constant text := schemaevo._ruled_name(name, entry);
    parent record;
    rule schemaevo._retention;
    own schemaevo._retention;
BEGIN
    FOR parent IN SELECT * FROM schemaevo._direct_parents(name, entry) LOOP
        own := schemaevo._best_retention(ruled, but => schemaevo._ruled_name(parent.name, parent.entry));
        FOR rule IN SELECT * FROM schemaevo._retention_for(parent.name, parent.entry) LOOP
            RETURN NEXT CASE WHEN own.scope IS NOT NULL AND (own.scope NOT LIKE '%.*' OR coalesce(rule.scope, '*') = '*')
                             THEN own ELSE rule END;
        END LOOP;
    END LOOP;
    IF NOT FOUND THEN
        RETURN NEXT schemaevo._best_retention(ruled, but => NULL);
    END IF;

    own := schemaevo._best_retention(
        coalesce((SELECT dropped_as FROM schemaevo._kept WHERE id = entry), name), but => ruled);
    IF own.scope IS NOT NULL THEN
        RETURN NEXT own;
    END IF;
END
$$;

-- The rules for an entry, which are those of its table.
CREATE OR REPLACE FUNCTION schemaevo._retention_of(k schemaevo._kept) RETURNS SETOF schemaevo._retention
LANGUAGE plpgsql STABLE ROWS 1 AS $$
BEGIN
    IF k.kind = 'table' THEN
        RETURN QUERY SELECT * FROM schemaevo._retention_for(k.table_name, k.id);
    ELSE
        RETURN QUERY SELECT rule.* FROM schemaevo._whereabouts(k.table_id, k.table_name) AS place,
                                        schemaevo._retention_for(place.name, place.entry) AS rule;
    END IF;
END
$$;

-- Whether any archived table is kept under a name that a scope matches.
CREATE OR REPLACE FUNCTION schemaevo._has_archived(scope text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM schemaevo._kept
                   WHERE kind = 'table' AND schemaevo._scope_rank(scope, table_name) IS NOT NULL)
$$;

-- As _move_rules() does for the policy. But an archived table keeps its name, and its rule
-- must not change with another table's rename. So a rule also stays under an old name
-- that has such tables, and does not go to a new name that has any.
--
-- It replaces a rule of the new name only if neither of its bounds is lower.
CREATE OR REPLACE FUNCTION schemaevo._move_retention(old_prefix text, new_prefix text, whole boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    moved schemaevo._retention;
    old_scope text;
BEGIN
    FOR moved IN SELECT * FROM schemaevo._retention
                 WHERE scope = old_prefix OR (NOT whole AND starts_with(scope, old_prefix)) LOOP
        old_scope := moved.scope;
        moved.scope := new_prefix || substr(old_scope, length(old_prefix) + 1);
        INSERT INTO schemaevo._retention AS r SELECT moved.* WHERE NOT schemaevo._has_archived(moved.scope)
        ON CONFLICT (scope) DO UPDATE
            SET age = excluded.age, copies = excluded.copies, set_by = excluded.set_by, set_at = excluded.set_at
            WHERE schemaevo._keeps_all_of(moved, r);
        DELETE FROM schemaevo._retention
        WHERE scope = old_scope AND NOT schemaevo._has_archived(old_scope)
          AND EXISTS (SELECT FROM schemaevo._retention WHERE scope = moved.scope);
    END LOOP;
END
$$;

-- As _rules_of() does for the policy.
CREATE OR REPLACE FUNCTION schemaevo._retention_rules_of(prefix text, whole boolean) RETURNS jsonb
    LANGUAGE sql STABLE
    RETURN (SELECT jsonb_agg(r) FROM schemaevo._retention AS r
            WHERE scope = prefix OR (NOT whole AND starts_with(scope, prefix)));

-- As _return_rules() does for the policy.
CREATE OR REPLACE FUNCTION schemaevo._return_retention(rules jsonb, moved_to text) RETURNS void
LANGUAGE sql AS $$
    DELETE FROM schemaevo._retention AS r USING jsonb_populate_recordset(NULL::schemaevo._retention, rules) AS old
    WHERE (r.scope, r.set_at) = (moved_to, old.set_at);
    INSERT INTO schemaevo._retention SELECT * FROM jsonb_populate_recordset(NULL::schemaevo._retention, rules)
    ON CONFLICT DO NOTHING;
$$;

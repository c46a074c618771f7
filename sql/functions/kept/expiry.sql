-- What the retention rules remove, and what piles up for lack of one.
-- src/kept/retention.c calls these.

-- The entries that are copies of the same thing as this one, itself included. Another
-- owner's are not, or any role could push a table out by dropping others of its name.
CREATE OR REPLACE FUNCTION schemaevo._copies_of(k schemaevo._kept) RETURNS SETOF schemaevo._kept
LANGUAGE sql STABLE AS $$
    SELECT * FROM schemaevo._kept AS c
    WHERE c.table_name COLLATE "C" = k.table_name AND c.kind = k.kind
      AND c.column_name IS NOT DISTINCT FROM k.column_name AND c.within IS NULL
      AND ((c.owner_id, c.owner_name) = (k.owner_id, k.owner_name) OR schemaevo._heir_of(c) = schemaevo._heir_of(k))
$$;

-- The bound of a rule that an entry is past: "copies", "age" or null.
CREATE OR REPLACE FUNCTION schemaevo._bound_passed(k schemaevo._kept, rule schemaevo._retention) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF rule.copies IS NOT NULL THEN
        PERFORM FROM schemaevo._copies_of(k) WHERE id > k.id OFFSET rule.copies - 1 LIMIT 1;
        IF FOUND THEN
            RETURN 'copies';
        END IF;
    END IF;
    RETURN CASE WHEN k.kept_at + rule.age <= clock_timestamp() THEN 'age' END;
END
$$;

-- If an entry is past all its rules, the one that decided, with that bound; otherwise nulls.
-- The bound is "copies" only if no rule's age was needed.
CREATE OR REPLACE FUNCTION schemaevo._expiry_of(k schemaevo._kept, OUT rule schemaevo._retention, OUT bound text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    candidate schemaevo._retention;
    passed text;
BEGIN
    FOR candidate IN SELECT * FROM schemaevo._retention_of(k) LOOP
        passed := schemaevo._bound_passed(k, candidate);
        IF passed IS NULL THEN
            rule := NULL;
            bound := NULL;
            RETURN;
        ELSIF bound IS NULL OR bound = 'copies' AND (passed = 'age' OR candidate.copies > rule.copies) THEN
            rule := candidate;
            bound := passed;
        END IF;
    END LOOP;
END
$$;

-- The entries that are past their rule, in an order in which they can be purged.
--
-- A retired column is listed but never removed: applications cache column lists, and
-- break if one vanishes some time after their deploy.
CREATE OR REPLACE FUNCTION schemaevo._overdue() RETURNS TABLE (id bigint, is_retired boolean, is_complete boolean)
LANGUAGE sql STABLE AS $$
    SELECT k.id, k.retired_as IS NOT NULL, k.id NOT IN (SELECT kept_id FROM schemaevo._unfinished_copies)
    FROM schemaevo._listed AS l JOIN schemaevo._kept AS k USING (id)
    WHERE EXISTS (SELECT FROM schemaevo._retention)
      AND (schemaevo._expiry_of(k)).bound IS NOT NULL
    ORDER BY l.purge_order
$$;

-- For the answer to an edit of the rules: what they now remove, or nothing.
CREATE OR REPLACE FUNCTION schemaevo._clause_on_overdue() RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('; the rules will destroy %s kept %s at the next schemaevo.maintain()', count(*),
                  CASE count(*) WHEN 1 THEN 'entry' ELSE 'entries' END)
    FROM schemaevo._overdue() WHERE NOT is_retired HAVING count(*) > 0
$$;

-- The oldest of the copies that a new entry has made too many.
CREATE OR REPLACE FUNCTION schemaevo._surplus_copies(entry bigint, most integer) RETURNS SETOF bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
    k schemaevo._kept := schemaevo._find_entry(entry);
    copy schemaevo._kept;
BEGIN
    IF k.id IS NULL OR NOT EXISTS (SELECT FROM schemaevo._retention_of(k) WHERE copies IS NOT NULL) THEN
        RETURN;
    END IF;
    FOR copy IN SELECT * FROM schemaevo._copies_of(k) WHERE id < k.id AND retired_as IS NULL ORDER BY id LOOP
        CONTINUE WHEN (schemaevo._expiry_of(copy)).bound IS DISTINCT FROM 'copies';
        RETURN NEXT copy.id;
        most := most - 1;
        EXIT WHEN most = 0;
    END LOOP;
END
$$;

-- Destroys an entry if it is still past its rule. The caller has locked its row and its
-- tables in the vault. For any other lock this waits "patience" milliseconds.
--
-- An archived table takes its columns' entries along, which could never be restored
-- without it. A parent's entry may have keys of its rows, but does not need it.
CREATE OR REPLACE FUNCTION schemaevo._expire(entry bigint, patience integer, with_statistics boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    k schemaevo._kept := schemaevo._find_entry(entry);
    expiry record;
    detail jsonb;
    part bigint;
BEGIN
    IF k.id IS NULL OR k.retired_as IS NOT NULL
       OR EXISTS (SELECT FROM schemaevo._unfinished_copies WHERE kept_id = entry) THEN
        RETURN;
    END IF;
    expiry := schemaevo._expiry_of(k);
    IF expiry.bound IS NULL THEN
        RETURN;
    END IF;
    detail := jsonb_build_object(
        'reason', format('retention rule for %s (%s)', (expiry.rule).scope, schemaevo._describe_bounds(expiry.rule)),
        'retention', to_jsonb(expiry.rule) || jsonb_build_object('past', expiry.bound), 'owner', k.owner_name);

    PERFORM set_config('lock_timeout', patience::text, true);
    IF k.kind = 'table' THEN
        FOREACH part IN ARRAY ARRAY(SELECT id FROM schemaevo._listed WHERE table_id = k.table_id AND kind <> 'table'
                                    ORDER BY purge_order) LOOP
            PERFORM schemaevo._destroy_entry(schemaevo._locked_entry(part, finishes_copy => false), detail,
                                             with_statistics);
        END LOOP;
    ELSE
        PERFORM schemaevo._refuse_if_needed(k);
    END IF;
    PERFORM schemaevo._destroy_entry(k, detail, with_statistics);
END
$$;

-- Whether no rule covers a table that is about to be dropped, and its archived copies
-- together take more than some bytes. Entries from 0.1.0 lack their size.
CREATE OR REPLACE FUNCTION schemaevo._is_unbounded(name text, bytes bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM schemaevo._retention_for(name, NULL) WHERE scope IS NULL) THEN
        RETURN false;
    END IF;
    RETURN bytes < (
        SELECT coalesce(sum(coalesce((r ->> 'bytes')::bigint, schemaevo._table_bytes(
                                to_regclass(format('schemaevo_vault.%I', r ->> 'vault_name'))))), 0)
        FROM schemaevo._kept, jsonb_array_elements(relations) AS r
        WHERE table_name COLLATE "C" = name AND kind = 'table');
END
$$;

-- For status(): the names that the caller sees archived three times or more, with nothing
-- to bound them. A partition counts towards its parent, unless its own name is repeated.
-- "bound" is the kind that would help: only an age bounds many names, or many owners.
CREATE OR REPLACE FUNCTION schemaevo._unbounded_names()
RETURNS TABLE (name text, is_parent boolean, entries bigint, bytes numeric, bound text, copies integer)
LANGUAGE sql STABLE AS $$
    WITH archived AS MATERIALIZED (
        SELECT id, table_name, schemaevo._heir_of(k) AS heir, rule.scope, rule.copies,
               count(*) OVER (PARTITION BY table_name) AS namesakes
        FROM schemaevo._kept AS k JOIN schemaevo._kept_owner USING (id),
             LATERAL (SELECT * FROM schemaevo._retention_of(k) WHERE age IS NULL ORDER BY copies DESC LIMIT 1) AS rule
        WHERE kind = 'table' AND schemaevo.may_see(NULL, owner_now))
    SELECT table_name, false, count(*), sum(schemaevo._kept_bytes(id)),
           CASE WHEN count(DISTINCT heir) >= 3 THEN 'age' ELSE 'copies' END, max(copies)
    FROM archived WHERE namesakes >= 3 GROUP BY table_name
    HAVING bool_or(scope IS NULL) OR count(DISTINCT heir) >= 3
    UNION ALL
    SELECT schemaevo._ruled_name(parent.name, NULL), true, count(*), sum(schemaevo._kept_bytes(id)), 'age', max(copies)
    FROM archived, schemaevo._direct_parents(table_name, id) AS parent
    WHERE namesakes < 3 AND parent.entry IS NULL GROUP BY 1 HAVING count(*) >= 3
$$;

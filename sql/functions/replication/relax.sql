-- What a target does when its source lets in other rows than before.
-- Rows can do without each of these for a time, so one that is turned down is listed, and stops nothing.

-- A relax message for one that has the same news in an older form, or else the message itself.
-- Those name a constraint, and don't say what it was.
CREATE OR REPLACE FUNCTION schemaevo._as_relax(message jsonb) RETURNS jsonb
    LANGUAGE sql IMMUTABLE
    RETURN message || CASE message ->> 'operation'
        WHEN 'drop_constraint' THEN jsonb_build_object('operation', 'relax', 'was', jsonb_build_object(
            'rules', jsonb_build_array(jsonb_build_object('name', message -> 'constraint'))))
        WHEN 'drop_not_null' THEN (
            SELECT jsonb_build_object('operation', 'relax',
                                      'was', jsonb_build_object('columns', ARRAY[c || '{"not_null": true}']),
                                      'now', jsonb_build_object('columns', ARRAY[c]))
            FROM jsonb_build_object('name', message -> 'column', 'number', 1) AS c)
        ELSE '{}' END;

-- The rules here that are copies of those that a relax message says have gone, foreign keys first.
--
-- A copy has the same definition. Failing that it has the same name, kind and columns, since a definition
-- reads otherwise where a column has another type. An index that only speeds up queries must have the name.
CREATE OR REPLACE FUNCTION schemaevo._copied_rules(relid oid, message jsonb) RETURNS TABLE (holder oid, rule jsonb)
LANGUAGE sql STABLE AS $$
    SELECT holder, rule FROM (
        SELECT DISTINCT holder, rule FROM (
            SELECT holder, rule, rank() OVER (PARTITION BY gone, holder ORDER BY is_alike IS TRUE DESC)
            FROM jsonb_array_elements(schemaevo._reread_rules(relid, message #> '{was, rules}')) AS gone
            -- An inherited rule can be dropped only from the table that it comes from.
            JOIN schemaevo._with_ancestors(relid) AS holder
                ON holder = relid OR gone ? 'is_inherited' OR schemaevo._name_of(holder) = message ->> 'table',
            jsonb_array_elements(schemaevo._reread_rules(relid, schemaevo._describe_rules(holder))) AS rule,
            LATERAL (SELECT rule @> schemaevo._members(gone, '{kind, definition}') AND gone ? 'kind',
                            rule @> schemaevo._members(gone, '{name, kind}')
                            AND rule -> 'columns' = coalesce(gone -> 'columns', rule -> 'columns')
            ) AS m (is_alike, is_namesake)
            WHERE (is_namesake OR is_alike AND (rule ->> 'kind' <> 'index' OR rule ? 'computes'))
              AND NOT rule ? 'is_inherited'
              AND NOT EXISTS (
                  SELECT FROM jsonb_array_elements(schemaevo._reread_rules(relid, message #> '{now, rules}')) AS kept
                  WHERE schemaevo._is_same_rule(rule, kept))) AS ranked
        WHERE rank = 1) AS copies
    ORDER BY rule ->> 'kind' <> 'foreign key', rule ->> 'name'
$$;

-- The statement that drops one of a table's rules.
CREATE OR REPLACE FUNCTION schemaevo._drop_rule_statement(relid oid, rule jsonb) RETURNS text
    LANGUAGE sql STABLE
    RETURN CASE WHEN rule -> 'is_constraint' = 'true'
                THEN format('ALTER TABLE %s DROP CONSTRAINT %I', relid::regclass, rule ->> 'name')
                ELSE format('DROP INDEX %s', (rule ->> 'oid')::oid::regclass) END;

-- The statement that gives a column the collation of the source's, or the default if this database lacks that one.
CREATE OR REPLACE FUNCTION schemaevo._collate_statement(relid oid, here jsonb, there jsonb) RETURNS text
    LANGUAGE sql STABLE
    RETURN format('ALTER TABLE %s ALTER COLUMN %I TYPE %s COLLATE %s', relid::regclass, here ->> 'name', here ->> 'type',
                  coalesce(to_regcollation(there ->> 'collation')::text, '"default"'));

-- Runs a statement that rows can do without, and returns the outcome.
CREATE OR REPLACE FUNCTION schemaevo._try_received(d schemaevo._delivery, statement text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE WHEN schemaevo._run_received(d, statement, true) THEN 'applied' ELSE 'declined' END;
EXCEPTION
    WHEN not_null_violation OR invalid_table_definition OR duplicate_object OR duplicate_table
      OR insufficient_privilege THEN RETURN 'declined';
    WHEN dependent_objects_still_exist OR feature_not_supported THEN RETURN 'in_use';
END
$$;

-- Drops a rule, and returns the outcome. The foreign keys that use it go too, if all are copies of the
-- source's: a table that is not published has no message of its own.
CREATE OR REPLACE FUNCTION schemaevo._drop_rule(d schemaevo._delivery, relid oid, rule jsonb) RETURNS text
LANGUAGE sql AS $$
    SELECT schemaevo._try_received(d, concat(schemaevo._drop_rule_statement(relid, rule), (
        SELECT ' CASCADE' FROM pg_constraint
        WHERE contype = 'f' AND conindid = (rule ->> 'oid')::oid AND conparentid = 0
        HAVING bool_and(schemaevo._is_copy(tableoid, oid, d.subscription)))))
$$;

-- Lets a column take nulls. A partition's can't while its parent's does not, nor a child's since PostgreSQL 18.
CREATE OR REPLACE FUNCTION schemaevo._drop_not_null(d schemaevo._delivery, name text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    above schemaevo._delivery := d;
BEGIN
    FOR above.relid IN
        SELECT inhparent FROM pg_inherits JOIN pg_class AS c ON c.oid = inhrelid
        WHERE inhrelid = d.relid AND (schemaevo._column_facts(inhparent, name)).not_null
          AND (c.relispartition OR EXISTS (
              SELECT FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = conkey[1]
              WHERE conrelid = c.oid AND contype = 'n' AND coninhcount > 0 AND attname = name::name))
    LOOP
        PERFORM schemaevo._drop_not_null(above, name);
    END LOOP;
    RETURN CASE WHEN NOT (schemaevo._column_facts(d.relid, name)).not_null THEN 'applied'
                ELSE schemaevo._try_received(
                    d, format('ALTER TABLE %s ALTER COLUMN %I DROP NOT NULL', d.relid::regclass, name)) END;
END
$$;

-- Takes from a column what the source's has lost, and returns the outcomes.
CREATE OR REPLACE FUNCTION schemaevo._relax_column(d schemaevo._delivery, was jsonb, now jsonb) RETURNS SETOF text
LANGUAGE plpgsql AS $$
DECLARE
    name constant text := now ->> 'name';
    lost constant text[] := schemaevo._properties_gone(was, now);
    here constant jsonb := jsonb_strip_nulls(schemaevo._named(schemaevo._describe_columns(d.relid), name));
    plain schemaevo._delivery := d;
BEGIN
    IF 'identity' = ANY (lost) AND here ? 'identity' THEN
        RETURN NEXT schemaevo._try_received(
            d, format('ALTER TABLE %s ALTER COLUMN %I DROP IDENTITY', d.relid::regclass, name));
    END IF;
    IF 'generated' = ANY (lost) OR 'default' = ANY (lost) AND here ? 'default' THEN
        plain.message := d.message || jsonb_build_object('definition', now);
        RETURN NEXT schemaevo._on_set_default(plain);
    END IF;
    IF 'not_null' = ANY (lost) AND (schemaevo._column_facts(d.relid, name)).not_null THEN
        RETURN NEXT schemaevo._drop_not_null(d, name);
    END IF;
    IF 'is_nondeterministic' = ANY (lost) AND here ? 'is_nondeterministic' THEN
        RETURN NEXT schemaevo._try_received(d, schemaevo._collate_statement(d.relid, here, now));
    END IF;
    RETURN QUERY
    SELECT schemaevo._relax_type(d, part, old, new, now -> 'types')
    FROM jsonb_array_elements(was -> 'types') AS old
    JOIN jsonb_array_elements(now -> 'types') AS new ON new -> 'oid' = old -> 'oid'
    JOIN jsonb_array_elements(here -> 'types') AS part ON part @> schemaevo._members(new, '{kind}')
                                                      AND part -> 'path' = new -> 'path'
    WHERE schemaevo._is_own_type((part ->> 'oid')::oid);
END
$$;

-- Does to a domain or a composite here what has been done to the source's, and returns the outcomes.
-- "parts" are all the parts of the source's column, for a new attribute's type.
CREATE OR REPLACE FUNCTION schemaevo._relax_type(d schemaevo._delivery, here jsonb, was jsonb, now jsonb, parts jsonb)
RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    type constant regtype := (here ->> 'oid')::oid;
    step record;
BEGIN
    -- A column can have one type twice, so "here" may be out of date.
    here := jsonb_strip_nulls(schemaevo._describe_types(type, -1) -> -1);
    RETURN QUERY
    SELECT schemaevo._try_received(d, format('ALTER DOMAIN %s DROP NOT NULL', type))
    WHERE here ? 'not_null' AND was ? 'not_null' AND NOT now ? 'not_null';
    RETURN QUERY
    SELECT schemaevo._try_received(d, format('ALTER DOMAIN %s DROP CONSTRAINT %I', type, c ->> 'name'))
    FROM jsonb_array_elements(here -> 'checks') AS c
    WHERE NOT schemaevo._has_check(now, c)
      AND EXISTS (SELECT FROM jsonb_array_elements(was -> 'checks') AS old
                  WHERE NOT schemaevo._has_check(now, old)
                    AND (old -> 'definition' = c -> 'definition'
                         OR old -> 'name' = c -> 'name' AND NOT schemaevo._has_check(here, old)));

    FOR step IN
        SELECT old ->> 'name' AS old_name, new ->> 'name' AS name, new ->> 'type' AS type
        FROM jsonb_array_elements(now -> 'attributes') AS new
        LEFT JOIN jsonb_array_elements(was -> 'attributes') AS old ON old -> 'number' = new -> 'number'
        WHERE schemaevo._named(here -> 'attributes', new ->> 'name') IS NULL
        ORDER BY new -> 'number'
    LOOP
        IF step.old_name IS NULL THEN
            -- No row can do without this one.
            PERFORM schemaevo._create_types(d, parts);
            PERFORM schemaevo._run_received(
                d, format('ALTER TYPE %s ADD ATTRIBUTE %I %s', type, step.name, schemaevo._vet_type(step.type)));
            RETURN NEXT 'applied';
        ELSIF schemaevo._named(here -> 'attributes', step.old_name) IS NOT NULL THEN
            RETURN NEXT schemaevo._try_received(
                d, format('ALTER TYPE %s RENAME ATTRIBUTE %I TO %I', type, step.old_name, step.name));
        END IF;
    END LOOP;
END
$$;

-- Whether a domain has a check with this one's definition.
CREATE OR REPLACE FUNCTION schemaevo._has_check(domain jsonb, wanted jsonb) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN domain @> jsonb_build_object('checks', ARRAY[schemaevo._members(wanted, '{definition}')]);

-- Handles relax. The outcome is the least successful of its parts'.
CREATE OR REPLACE FUNCTION schemaevo._on_relax(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    outcomes text[];
BEGIN
    d.message := schemaevo._as_relax(d.message);
    outcomes := ARRAY(SELECT schemaevo._drop_rule(d, holder, rule) FROM schemaevo._copied_rules(d.relid, d.message));
    outcomes := outcomes || ARRAY(SELECT schemaevo._relax_column(d, old, new)
                                  FROM schemaevo._paired_columns(d.message -> 'was', d.message -> 'now'));
    RETURN coalesce((SELECT outcome FROM unnest('{in_use, declined, applied}'::text[]) AS outcome
                     WHERE outcome = ANY (outcomes) LIMIT 1), 'unneeded');
END
$$;

-- Handles set_not_null and rename_constraint.
CREATE OR REPLACE FUNCTION schemaevo._on_constraint(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    facts constant schemaevo._facts := schemaevo._column_facts(d.relid, d.message ->> 'column');
    statement text;
BEGIN
    CASE d.message ->> 'operation'
    WHEN 'set_not_null' THEN
        statement := format('ALTER TABLE %s ALTER COLUMN %I SET NOT NULL', d.relid::regclass, d.message ->> 'column')
        WHERE NOT facts.not_null AND NOT facts.is_retired;
    WHEN 'rename_constraint' THEN
        statement := (
            SELECT format('ALTER TABLE %s RENAME CONSTRAINT %I TO %I', d.relid::regclass, conname,
                          d.message ->> 'new_name')
            FROM pg_constraint
            WHERE conrelid = d.relid AND conname::text = d.message ->> 'constraint' AND contype <> 'p'
            UNION ALL
            SELECT format('ALTER INDEX %s RENAME TO %I', oid::regclass, d.message ->> 'new_name')
            FROM pg_index JOIN pg_class ON oid = indexrelid
            WHERE indrelid = d.relid AND relname::text = d.message ->> 'constraint' AND NOT indisprimary
            LIMIT 1);
    END CASE;
    RETURN CASE WHEN statement IS NULL THEN 'unneeded' ELSE schemaevo._try_received(d, statement) END;
END
$$;

-- The rules that a message failed to drop or to rename, and that are still as they were. "new_name" is null for a drop.
CREATE OR REPLACE FUNCTION schemaevo._left_rules(r schemaevo._received) RETURNS TABLE (name text, new_name text)
LANGUAGE sql STABLE AS $$
    SELECT rule ->> 'name', r.message ->> 'new_name'
    FROM schemaevo._copied_rules(to_regclass(r.table_name), schemaevo._as_relax(
        r.message || CASE WHEN r.message ? 'constraint' THEN '{"operation": "drop_constraint"}' ELSE '{}' END::jsonb))
    WHERE r.outcome IN ('in_use', 'declined')
$$;

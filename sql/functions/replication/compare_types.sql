-- Compares the type of a target's column with that of its source's, down through all that each is made of.

-- One row of a comparison of types. "kind" is type, attributes, labels or domain.
CREATE TYPE schemaevo._type_difference AS (kind text, effect text, difference text, fix text);

-- A column's "types", which for a built-in type a definition leaves out.
CREATE OR REPLACE FUNCTION schemaevo._types_of(definition jsonb) RETURNS jsonb
    LANGUAGE sql IMMUTABLE
    RETURN coalesce(definition -> 'types', jsonb_build_array(
        jsonb_build_object('type', definition -> 'type', 'kind', 'base', 'path', '[]'::jsonb)));

-- For each path in a type, the part that is left once arrays and domains are taken off.
-- "type" has brackets if there was an array.
CREATE OR REPLACE FUNCTION schemaevo._type_leaves(parts jsonb) RETURNS TABLE (path jsonb, leaf jsonb, type text)
LANGUAGE sql IMMUTABLE AS $$
    SELECT p -> 'path', p, concat(p ->> 'type', (
        SELECT '[]' FROM jsonb_array_elements(parts) AS a WHERE a ->> 'kind' = 'array' AND a -> 'path' = p -> 'path'
        LIMIT 1))
    FROM jsonb_array_elements(parts) AS p WHERE p ->> 'kind' NOT IN ('array', 'domain')
$$;

-- What becomes of the values of a source's type in a column of another, both by name.
CREATE OR REPLACE FUNCTION schemaevo._effect_of_type(here text, there text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN here IN ('text', 'character varying') THEN 'kept on purpose'
        WHEN to_regtype(there) IS NULL THEN 'may stop rows'
        WHEN schemaevo._type_holds(here, there) THEN 'kept on purpose'
        -- These round, cut or rewrite what they are given, and raise no error.
        WHEN (SELECT t.typcategory IN ('D', 'T') OR t.typname = ANY ('{numeric, float4, float8, money, jsonb, name, char, bpchar}')
              FROM pg_type AS whole JOIN pg_type AS t
                ON t.oid = CASE whole.typcategory WHEN 'A' THEN whole.typelem ELSE whole.oid END
              WHERE whole.oid = here::regtype) THEN 'alters values'
        ELSE 'may stop rows' END
$$;

-- How two composites differ. A value has its attributes by place, so their names matter only if they have moved.
CREATE OR REPLACE FUNCTION schemaevo._attribute_differences(here jsonb, there jsonb)
RETURNS SETOF schemaevo._type_difference LANGUAGE sql STABLE AS $$
    SELECT 'attributes', CASE WHEN cardinality(ours) = cardinality(theirs) THEN 'alters values' ELSE 'stops rows' END,
           format('type %s has the attributes (%s) here, and (%s) on the source',
                  here ->> 'type', schemaevo._quoted_list(ours), schemaevo._quoted_list(theirs)),
           format('ALTER TYPE %s ', here ->> 'type') || string_agg(step, ', ')
    FROM schemaevo._strings(jsonb_path_query_array(here, '$.attributes[*].name')) AS ours
    CROSS JOIN schemaevo._strings(jsonb_path_query_array(there, '$.attributes[*].name')) AS theirs
    CROSS JOIN LATERAL (SELECT ARRAY(SELECT a FROM unnest(ours) AS a WHERE a = ANY (theirs))) AS s (shared)
    LEFT JOIN LATERAL (
        SELECT format('DROP ATTRIBUTE %I', a) FROM unnest(ours) AS a WHERE a <> ALL (theirs)
        UNION ALL
        SELECT format('ADD ATTRIBUTE %I %s', a,
                      schemaevo._type_name(schemaevo._named(there -> 'attributes', a) ->> 'type'))
        FROM unnest(theirs) AS a WHERE a <> ALL (ours)
    ) AS steps (step) ON shared = theirs[1:cardinality(shared)] AND NOT here ? 'of_table'
    WHERE cardinality(ours) <> cardinality(theirs)
       OR EXISTS (SELECT FROM unnest(shared) AS a WHERE array_position(ours, a) <> array_position(theirs, a))
    GROUP BY ours, theirs
$$;

-- How the type of a table's column differs from a source's, each given by its parts. "fix" is null if it takes another type.
CREATE OR REPLACE FUNCTION schemaevo._type_differences(relid oid, here jsonb, there jsonb)
RETURNS SETOF schemaevo._type_difference LANGUAGE plpgsql STABLE AS $$
DECLARE
    pair record;
    comparable jsonb[] := '{[]}';
BEGIN
    FOR pair IN
        SELECT path, h.leaf AS ours, t.leaf AS theirs, h.type AS our_type, t.type AS their_type
        FROM schemaevo._type_leaves(here) AS h JOIN schemaevo._type_leaves(there) AS t USING (path)
        ORDER BY jsonb_array_length(path), path
    LOOP
        CONTINUE WHEN pair.path <> '[]' AND pair.path - -1 <> ALL (comparable);

        RETURN QUERY
        SELECT 'domain', 'may stop rows',
               format('domain %s has %s, which the source''s type lacks', domain ->> 'type', rule.what),
               format('ALTER DOMAIN %s DROP %s', domain ->> 'type', rule.name)
        FROM jsonb_array_elements(here) AS domain,
        LATERAL (SELECT 'NOT NULL', 'NOT NULL', NULL WHERE domain ? 'not_null'
                 UNION ALL
                 SELECT 'CHECK ' || (c ->> 'definition'), format('CONSTRAINT %I', c ->> 'name'), c ->> 'definition'
                 FROM jsonb_array_elements(domain -> 'checks') AS c) AS rule (what, name, expression),
        to_regtype(domain ->> 'base') AS base
        WHERE domain -> 'path' = pair.path AND NOT EXISTS (
            SELECT FROM jsonb_array_elements(there) AS p LEFT JOIN jsonb_array_elements(p -> 'checks') AS c ON true
            WHERE p -> 'path' = pair.path
              AND CASE WHEN rule.expression IS NULL THEN p ? 'not_null'
                       WHEN rule.expression = c ->> 'definition' THEN true
                       ELSE schemaevo._reread(relid, rule.expression, base)
                            = schemaevo._reread(relid, c ->> 'definition', base) END);

        IF pair.ours -> 'kind' <> pair.theirs -> 'kind' OR pair.ours ->> 'kind' = 'base'
           OR (right(pair.our_type, 2) = '[]') <> (right(pair.their_type, 2) = '[]')
        THEN
            RETURN QUERY
            SELECT 'type', schemaevo._effect_of_type(pair.our_type, pair.their_type),
                   format('%s is %s here, and %s on the source',
                          CASE pair.path WHEN '[]' THEN 'it' ELSE 'a part of it' END, pair.our_type, pair.their_type),
                   NULL
            WHERE pair.our_type <> pair.their_type
            UNION ALL
            SELECT 'type', 'may stop rows', format('%s is of another kind on the source', pair.our_type), NULL
            WHERE pair.our_type = pair.their_type AND pair.ours -> 'kind' <> pair.theirs -> 'kind';
        ELSIF pair.ours ->> 'kind' = 'enum' THEN
            RETURN QUERY
            SELECT 'labels', 'may stop rows', format('type %s lacks the label %L', pair.ours ->> 'type', label),
                   format('ALTER TYPE %s ADD VALUE IF NOT EXISTS %L%s', pair.ours ->> 'type', label, (
                       SELECT ' BEFORE ' || quote_literal(later) FROM unnest(labels[n + 1:]) AS later
                       WHERE pair.ours -> 'labels' ? later LIMIT 1))
            FROM schemaevo._strings(pair.theirs -> 'labels') AS labels, unnest(labels) WITH ORDINALITY AS l (label, n)
            WHERE label <> ALL (schemaevo._strings(pair.ours -> 'labels'));
        ELSE
            RETURN QUERY SELECT * FROM schemaevo._attribute_differences(pair.ours, pair.theirs);
            IF NOT FOUND THEN
                comparable := comparable || pair.path;
                CONTINUE;
            END IF;
        END IF;
        comparable := array_remove(comparable, pair.path);
    END LOOP;
END
$$;

-- What follows a statement that makes an object for a table, since rows and changes are applied as that table's owner.
CREATE OR REPLACE FUNCTION schemaevo._owner_fix(object text, relid oid) RETURNS text
    LANGUAGE sql STABLE
    RETURN concat('; ALTER ' || object || ' OWNER TO ' || quote_ident(schemaevo._owner_of(relid)));

-- Whatever this database lacks of a source's type. Many columns can need one, so each is a difference of its own.
-- With "anew", those of its own that are in the way are renamed first, but for enums.
CREATE OR REPLACE FUNCTION schemaevo._missing_types(relid oid, parts jsonb, anew boolean, effect text)
RETURNS SETOF schemaevo._type_difference LANGUAGE sql STABLE AS $$
    SELECT 'missing type', effect,
           concat('a type that it needs is missing here: ', part ->> 'type',
                  CASE WHEN present IS NOT NULL THEN ', as the source has it' END,
                  ', of extension ' || quote_ident(part ->> 'extension')),
           concat((SELECT format('ALTER TYPE %s RENAME TO %I; ', t.oid::regtype,
                                 concat(t.oid, '_dropped_', t.typname)::name)
                   FROM pg_type AS t WHERE t.oid = present),
                  CASE WHEN to_regnamespace(quote_ident(schema)) IS NULL
                       THEN format('CREATE SCHEMA IF NOT EXISTS %I%s; ', schema,
                                   schemaevo._owner_fix(format('SCHEMA %I', schema), relid)) END)
           -- A source can ask only for an extension that takes no superuser.
           || coalesce(statement || schemaevo._owner_fix('TYPE ' || schemaevo._type_name(part ->> 'type'), relid), (
               SELECT format('CREATE EXTENSION IF NOT EXISTS %I SCHEMA %I', v.name, s.schema)
               FROM pg_available_extension_versions AS v
               WHERE v.name::text = part ->> 'extension' GROUP BY v.name HAVING bool_and(v.trusted)))
    FROM (SELECT DISTINCT ON (part -> 'oid') * FROM jsonb_array_elements(parts) WITH ORDINALITY AS p (part, n)
          WHERE part ->> 'kind' <> 'array' ORDER BY part -> 'oid', n) AS p,
         schemaevo._create_type_statement(part) AS statement, to_regtype(part ->> 'type') AS present,
         LATERAL (SELECT (parse_ident(CASE WHEN statement IS NOT NULL OR part ? 'extension' THEN part ->> 'type' END,
                                      false))[1]) AS s (schema)
    WHERE present IS NULL AND schema IS NOT NULL
       OR anew AND statement IS NOT NULL
          AND (part ->> 'kind' <> 'enum' OR (SELECT typtype <> 'e' FROM pg_type WHERE oid = present))
    ORDER BY n
$$;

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
        WHEN (SELECT t.typcategory IN ('D', 'T') OR t.typname IN ('numeric', 'float4', 'float8', 'money', 'jsonb', 'name')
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

-- How a type here differs from a source's, each given by its parts. "fix" is null if it takes another type.
CREATE OR REPLACE FUNCTION schemaevo._type_differences(here jsonb, there jsonb)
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
        LATERAL (SELECT 'NOT NULL', 'NOT NULL', '{"not_null": true}'::jsonb WHERE domain ? 'not_null'
                 UNION ALL
                 SELECT 'CHECK ' || (c ->> 'definition'), format('CONSTRAINT %I', c ->> 'name'),
                        jsonb_build_object('checks', ARRAY[schemaevo._members(c, '{definition}')])
                 FROM jsonb_array_elements(domain -> 'checks') AS c) AS rule (what, name, sign)
        WHERE domain -> 'path' = pair.path AND NOT EXISTS (
            SELECT FROM jsonb_array_elements(there) AS p WHERE p -> 'path' = pair.path AND p @> rule.sign);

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

-- The statements that make whatever this database lacks of a source's type, each ending in a semicolon and a space.
-- With "anew", those of its own that are in the way are renamed first, but for enums.
CREATE OR REPLACE FUNCTION schemaevo._missing_types_fix(parts jsonb, anew boolean) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT coalesce(string_agg(concat(
        (SELECT format('ALTER TYPE %s RENAME TO %I; ', t.oid::regtype, concat(t.oid, '_dropped_', t.typname)::name)
         FROM pg_type AS t WHERE t.oid = present),
        CASE WHEN to_regnamespace(quote_ident(name[1])) IS NULL
             THEN format('CREATE SCHEMA IF NOT EXISTS %I; ', name[1]) END,
        statement, '; '), '' ORDER BY n), '')
    FROM (SELECT DISTINCT ON (part -> 'oid') * FROM jsonb_array_elements(parts) WITH ORDINALITY AS p (part, n)
          ORDER BY part -> 'oid', n) AS p,
         schemaevo._create_type_statement(part) AS statement, to_regtype(part ->> 'type') AS present,
         parse_ident(CASE WHEN statement IS NOT NULL THEN part ->> 'type' END) AS name
    WHERE statement IS NOT NULL
      AND (present IS NULL OR anew AND (part ->> 'kind' <> 'enum'
                                        OR (SELECT typtype <> 'e' FROM pg_type WHERE oid = present)))
$$;

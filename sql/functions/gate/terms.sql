-- What an approval grants besides its changes: a mapping, and a number of
-- occurrences of each conversion. "changes" is as src/gate/hold.c writes it.

-- The gate's guess at a mapping, or null if no replacement is held.
CREATE OR REPLACE FUNCTION schemaevo._guessed_mapping(changes jsonb) RETURNS jsonb
    LANGUAGE sql IMMUTABLE
    RETURN (SELECT jsonb_object_agg(c ->> 'column_name', c -> 'detail' -> 'new_name')
            FROM jsonb_array_elements(changes) AS c
            WHERE c ->> 'change_class' = 'replace_column' AND c ? 'signature');

-- The mapping to propose for a request: that of its message, or else the guess.
CREATE OR REPLACE FUNCTION schemaevo._proposed_mapping(request jsonb) RETURNS jsonb
    LANGUAGE sql IMMUTABLE
    RETURN (SELECT coalesce(request -> 'mapping', guess)
            FROM schemaevo._guessed_mapping(request -> 'changes') AS guess WHERE guess IS NOT NULL);

-- In words, what a mapping moves between columns of different names. Null for nothing.
CREATE OR REPLACE FUNCTION schemaevo._describe_moves(mapping jsonb) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN (SELECT string_agg('from "' || key || '" to "' || value || '"', ', ' ORDER BY key COLLATE "C")
            FROM jsonb_each_text(mapping) WHERE key <> value);

-- For the signature of each conversion that is being repeated, which occurrence this is.
CREATE OR REPLACE FUNCTION schemaevo._occurrences_of(changes jsonb) RETURNS jsonb
    LANGUAGE sql IMMUTABLE
    RETURN (SELECT coalesce(jsonb_object_agg(c ->> 'signature', c -> 'occurrence'), '{}')
            FROM jsonb_array_elements(changes) AS c WHERE (c ->> 'occurrence')::integer > 1);

-- How many occurrences of a conversion a proposal covers, given its column of that name.
CREATE OR REPLACE FUNCTION schemaevo._occurrences_covered(occurrences jsonb, signature text) RETURNS integer
    LANGUAGE sql IMMUTABLE
    RETURN coalesce((occurrences ->> signature)::integer, 1);

-- The column "terms" of the view _proposal_now, for a request whose proposal the caller
-- may not see. One that was filed before can be for a higher count than the request.
CREATE OR REPLACE FUNCTION schemaevo._describe_terms(request jsonb, proposal bigint) RETURNS text
    LANGUAGE sql STABLE
    RETURN nullif(concat_ws(
        '; ', 'values would move ' || schemaevo._describe_moves(schemaevo._proposed_mapping(request)),
        (SELECT max(value::integer) FROM jsonb_each_text(coalesce(
            (SELECT occurrences FROM schemaevo._proposal WHERE id = proposal),
            schemaevo._occurrences_of(request -> 'changes'))))
        || ' times in one transaction'), '');

-- A hint with the two calls of approve() or apply() that name a mapping. The reason may be null.
CREATE OR REPLACE FUNCTION schemaevo._mapping_hint(decision text, proposal bigint, reason text, mapping jsonb)
    RETURNS text LANGUAGE sql STABLE
    RETURN format(E'To move the values: SELECT %1$s, mapping => %2$L);\n'
                  'To move none: SELECT %1$s, mapping => ''{}'');',
                  concat('schemaevo.', decision, '(', proposal, ', reason => ' || quote_literal(reason)),
                  mapping);

-- Raises an error unless a mapping pairs dropped columns with added ones. In each
-- pair, one of the two may be from an earlier statement of the transaction.
CREATE OR REPLACE FUNCTION schemaevo._check_mapping(changes jsonb, mapping jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    dropped text[];
    added text[];
    dropped_earlier constant text[] := ARRAY(
        SELECT DISTINCT name #>> '{}' FROM jsonb_path_query(changes, '$[*].dropped_earlier[*]') AS name ORDER BY 1);
    added_earlier constant text[] := ARRAY(
        SELECT DISTINCT name #>> '{}' FROM jsonb_path_query(changes, '$[*].added_earlier[*]') AS name ORDER BY 1);
BEGIN
    -- 0.1.0 named an earlier drop only in the replacement.
    SELECT array_agg(DISTINCT c ->> 'column_name')
               FILTER (WHERE c ->> 'change_class' = 'drop_column'
                          OR c ->> 'change_class' = 'replace_column' AND NOT c ? 'dropped_earlier'),
           array_agg(DISTINCT c ->> 'column_name')
               FILTER (WHERE c -> 'detail' ->> 'operation' = 'add_column')
    INTO dropped, added FROM jsonb_array_elements(changes) AS c;

    IF jsonb_typeof(mapping) = 'object' THEN
        IF (SELECT count(*) = count(DISTINCT value)
                              FILTER (WHERE key = ANY (dropped) AND value = ANY (added || added_earlier)
                                         OR key = ANY (dropped_earlier) AND value = ANY (added))
            FROM jsonb_each_text(mapping))
        THEN
            RETURN;
        END IF;
    END IF;
    RAISE EXCEPTION 'mapping % does not fit the statement', mapping
        USING ERRCODE = 'invalid_parameter_value',
              DETAIL = concat(format('The statement drops: %s. It adds: %s.',
                                     coalesce(array_to_string(dropped, ', '), 'nothing'),
                                     coalesce(array_to_string(added, ', '), 'nothing')),
                              ' Dropped before it: ' || nullif(array_to_string(dropped_earlier, ', '), '') || '.',
                              ' Added before it: ' || nullif(array_to_string(added_earlier, ', '), '') || '.'),
              HINT = 'A mapping is an object such as {"old": "new"} that gives each added column at most one dropped column.';
END
$$;

-- Tells targets of what a source has relaxed, by comparing definitions.
-- src/replication/relax.c remembers those from before a statement.

-- A table with its partitions, at any depth. Unlike pg_partition_tree(), it takes no lock.
CREATE OR REPLACE FUNCTION schemaevo._with_partitions(relid oid) RETURNS SETOF oid
LANGUAGE sql STABLE ROWS 3 AS $$
    SELECT relid UNION SELECT schemaevo._with_descendants(oid) FROM pg_class WHERE oid = relid AND relkind = 'p'
$$;

-- The definitions for relax.c to remember: a type's, or a table's with or without its inheritance children's.
-- A partitioned table's stands for its partitions'. "was" is null for what no publication has.
--
-- This and _after_relaxing() are stable so as to keep their caller's snapshot, which is the latest.
-- Under REPEATABLE READ the transaction's own can be older than what the statement changes.
CREATE OR REPLACE FUNCTION schemaevo._before_relaxing(kind text, object oid, with_children boolean)
RETURNS TABLE (oid oid, was jsonb) LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF kind = 'type' THEN
        RETURN QUERY SELECT object, jsonb_strip_nulls(schemaevo._describe_types(object, -1) -> -1);
        RETURN;
    END IF;
    RETURN QUERY
    SELECT t, CASE WHEN EXISTS (SELECT FROM schemaevo._with_partitions(t) AS part
                                JOIN schemaevo._published ON table_name = schemaevo._name_of(part))
                   THEN schemaevo._definition_of(t) END
    FROM (SELECT object
          UNION
          SELECT schemaevo._with_descendants(c.oid) FROM pg_class AS c
          WHERE c.oid = object AND c.relkind = 'r' AND with_children
          UNION
          -- DROP NOT NULL on a table reaches a NOT NULL that only its partition has.
          SELECT own.attrelid FROM schemaevo._with_partitions(object) AS part
          JOIN pg_attribute AS own ON own.attrelid = part AND own.attnotnull
          JOIN pg_attribute AS above ON (above.attrelid, above.attname) = (object, own.attname)
          WHERE with_children AND NOT above.attnotnull) AS tree (t);
END
$$;

-- The notes of relax.c, with "now" beside each "was".
CREATE OR REPLACE FUNCTION schemaevo._after_relaxing(notes jsonb) RETURNS jsonb
LANGUAGE sql STABLE STRICT AS $$
    SELECT jsonb_agg(note || jsonb_build_object('now', CASE
        WHEN n.was IS NULL THEN NULL
        WHEN n.kind = 'type' THEN jsonb_strip_nulls(schemaevo._describe_types(n.oid, -1) -> -1)
        ELSE schemaevo._definition_of(n.oid) END))
    FROM jsonb_array_elements(notes) AS note, jsonb_to_record(note) AS n (kind text, oid oid, was jsonb)
$$;

-- Those rules of a definition that a later one of the table does without.
CREATE OR REPLACE FUNCTION schemaevo._rules_gone(was jsonb, now jsonb) RETURNS SETOF jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT old FROM jsonb_array_elements(was -> 'rules') AS old
    WHERE NOT EXISTS (SELECT FROM jsonb_array_elements(now -> 'rules') AS new
                      WHERE new -> 'oid' = old -> 'oid' OR schemaevo._is_same_rule(old, new))
$$;

-- What a column has lost between two of its definitions, of all that can refuse a value.
CREATE OR REPLACE FUNCTION schemaevo._properties_gone(was jsonb, now jsonb) RETURNS text[]
    LANGUAGE sql IMMUTABLE
    RETURN ARRAY(SELECT property
                 FROM unnest('{identity, generated, default, not_null, is_nondeterministic}'::text[]) AS property
                 WHERE was -> property <> 'false' AND coalesce(now -> property, 'false') = 'false');

-- The columns that two definitions of a table both have, as each has them. A retired one is left out.
CREATE OR REPLACE FUNCTION schemaevo._paired_columns(was jsonb, now jsonb) RETURNS TABLE (old jsonb, new jsonb)
LANGUAGE sql IMMUTABLE AS $$
    SELECT o, n FROM jsonb_array_elements(was -> 'columns') AS o
    JOIN jsonb_array_elements(now -> 'columns') AS n ON n -> 'number' = o -> 'number'
    WHERE NOT n ? 'is_retired'
$$;

-- The body of a relax message, or null if nothing has been relaxed.
-- It has only the columns that have lost something, and of the old rules only those that have gone.
CREATE OR REPLACE FUNCTION schemaevo._relaxation(was jsonb, now jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT jsonb_build_object(
        'operation', 'relax', 'table', now -> 'table',
        'was', jsonb_build_object('columns', old, 'rules', gone),
        'now', jsonb_build_object('columns', new, 'rules', now -> 'rules'))
    FROM (SELECT ARRAY(SELECT schemaevo._rules_gone(was, now))) AS r (gone),
         (SELECT coalesce(jsonb_agg(old - '{missing, types}'::text[]), '[]'),
                 coalesce(jsonb_agg(new - '{missing, types}'::text[]), '[]')
          FROM schemaevo._paired_columns(was, now)
          WHERE schemaevo._properties_gone(old, new) <> '{}') AS c (old, new)
    WHERE new <> '[]' OR gone <> '{}'
$$;

-- What is left of a table's old definition for one of the two messages of a statement that has changes too.
-- What may stand in the way of those goes before them. A key has to go before its NOT NULL can, and a
-- target is to keep the rules of the dropped columns with those.
CREATE OR REPLACE FUNCTION schemaevo._relaxed_part(was jsonb, dropped text[], is_early boolean) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT was || jsonb_build_object(
        'columns', ARRAY(SELECT c - CASE WHEN is_early THEN '{not_null, is_nondeterministic}'
                                         ELSE '{identity, generated, default}' END::text[]
                         FROM jsonb_array_elements(was -> 'columns') AS c),
        'rules', ARRAY(SELECT r FROM jsonb_array_elements(was -> 'rules') AS r
                       WHERE is_early <> (schemaevo._strings(r -> 'columns') && dropped)))
$$;

-- A definition less the rules that have these OIDs.
CREATE OR REPLACE FUNCTION schemaevo._without_rules(definition jsonb, oids jsonb) RETURNS jsonb
    LANGUAGE sql IMMUTABLE STRICT
    RETURN definition || jsonb_build_object('rules', ARRAY(
        SELECT r FROM jsonb_array_elements(definition -> 'rules') AS r WHERE NOT oids @> (r -> 'oid')));

-- Sends what a type has relaxed or gained, for each published column that is made of it.
CREATE OR REPLACE FUNCTION schemaevo._send_relaxed_type(type oid, was jsonb, now jsonb) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._send_about(c.relid, c.name, jsonb_build_object(
        'operation', 'relax', 'table', schemaevo._name_of(c.relid),
        'was', jsonb_build_object('columns', jsonb_build_array(named || jsonb_build_object('types', ARRAY[was]))),
        'now', jsonb_build_object('columns', jsonb_build_array(named || jsonb_build_object(
            'types', schemaevo._describe_types(a.atttypid, a.atttypmod))))))
    FROM schemaevo._columns_of_type(type) AS c
    JOIN pg_attribute AS a ON a.attrelid = c.relid AND a.attname = c.name::name,
    LATERAL jsonb_build_object('name', c.name, 'number', a.attnum) AS named
    WHERE NOT (now @> schemaevo._members(was, '{not_null, checks}')
               AND was @> schemaevo._members(now, '{attributes}'))
$$;

-- Sends what has been relaxed, given the notes of _after_relaxing(). "dropped" and "is_early" are as for
-- _relaxed_part(), and null to send it all.
CREATE OR REPLACE FUNCTION schemaevo._send_relaxed(notes jsonb, dropped text[], is_early boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    seed constant uuid := gen_random_uuid();
    rebuilt constant jsonb := jsonb_path_query_array(notes, '$[*] ? (@.kind == "rebuilt").oid');
    going constant jsonb := jsonb_path_query_array(notes, '$[*] ? (@.kind == "going").oid');
    message record;
BEGIN
    FOR message IN
        WITH noted AS MATERIALIZED (
            SELECT n.oid, schemaevo._without_rules(n.now, going) AS now,
                   schemaevo._without_rules(CASE WHEN is_early IS NULL THEN n.was
                                                 ELSE schemaevo._relaxed_part(n.was, dropped, is_early) END,
                                            rebuilt) AS was
            FROM jsonb_to_recordset(notes) AS n (kind text, oid oid, was jsonb, now jsonb)
            WHERE n.kind = 'table' AND n.was IS NOT NULL)
        SELECT p.publication, p.tables, body
        FROM noted
        CROSS JOIN LATERAL (
            -- A partition that is published through its root has the root's list of columns.
            SELECT own.publication, array_agg(own.table_name::text), min(part), coalesce(own.columns, (
                SELECT above.columns FROM pg_partition_ancestors(part) AS a
                JOIN schemaevo._published AS above ON above.table_name = schemaevo._name_of(a)
                WHERE above.publication = own.publication AND above.columns IS NOT NULL LIMIT 1)) AS listed
            FROM schemaevo._with_partitions(noted.oid) AS part
            JOIN schemaevo._published AS own ON own.table_name = schemaevo._name_of(part)
            WHERE own.columns IS NOT NULL OR part = noted.oid
            GROUP BY own.publication, listed) AS p (publication, tables, first, listed)
        CROSS JOIN schemaevo._sent_columns(p.first, p.publication) AS sent
        CROSS JOIN schemaevo._relaxation(schemaevo._as_published(was, listed, sent),
                                         schemaevo._as_published(now, listed, sent)) AS body
        WHERE body IS NOT NULL
        -- A foreign key goes before the index that it uses, and a parent's rule before its children's.
        ORDER BY NOT body @> '{"was": {"rules": [{"kind": "foreign key"}]}}',
                 (SELECT count(*) FROM schemaevo._with_ancestors(noted.oid)), noted.oid, p.publication
    LOOP
        PERFORM schemaevo._send(message.publication, seed, message.tables, message.body);
    END LOOP;

    PERFORM schemaevo._send_relaxed_type(n.oid, n.was, n.now)
    FROM jsonb_to_recordset(notes) AS n (kind text, oid oid, was jsonb, now jsonb)
    WHERE n.kind = 'type' AND is_early IS NOT TRUE;
END
$$;

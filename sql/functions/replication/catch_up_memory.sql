-- What a target remembers of a source that sends no messages.
--
-- _plain_table has each table's definition as far as the target has followed it.
-- So its names are those here, and its OID and column numbers are the source's.
-- Until the table has caught up, it can have these members too:
--   is_absent     it has left the publication
--   is_new_here   a step has just created it
--   was_offered   a step has tried to subscribe to it, which is not tried again
--   guess         on a table or a column that was matched with one of another name
--   is_own        on a column that is only here, and is not to be dropped
-- A stand-in has a negative OID or number; see catch_up_stream.sql.

-- What tells how a table has changed between two readings. Like the other _describe
-- functions it runs on the source, and _plain_catalog() fills in the partitions.
CREATE OR REPLACE FUNCTION schemaevo._describe_history(relid oid) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    WITH leaf AS (
        SELECT c.oid, c.relfilenode FROM pg_class AS c
        WHERE c.relkind = 'r'
          AND c.oid = ANY (relid || ARRAY(SELECT t.relid::oid FROM pg_partition_tree(relid) AS t))),
    line AS (
        SELECT c.oid, c.relnamespace FROM pg_class AS c
        WHERE c.oid = ANY (relid || ARRAY(SELECT a.relid::oid FROM pg_partition_ancestors(relid) AS a)))
    SELECT jsonb_build_object(
        'files', (SELECT jsonb_object_agg(oid, relfilenode) FROM leaf),
        'last_number', (SELECT relnatts FROM pg_class WHERE oid = relid),
        'parent_oids', ARRAY(SELECT inhparent::bigint FROM pg_inherits WHERE inhrelid = relid ORDER BY inhseqno),
        'numbers', (
            SELECT jsonb_object_agg(a.attnum, jsonb_build_object(
                'version', a.xmin::text, 'type_oid', a.atttypid::bigint, 'typmod', a.atttypmod,
                'default_oid', (SELECT oid::bigint FROM pg_attrdef WHERE adrelid = relid AND adnum = a.attnum),
                'fills', ARRAY(SELECT DISTINCT array_to_string(own.attmissingval, '')
                               FROM leaf JOIN pg_attribute AS own ON own.attrelid = leaf.oid
                               WHERE own.attname = a.attname AND own.atthasmissing)))
            FROM pg_attribute AS a WHERE a.attrelid = relid AND a.attnum > 0 AND NOT a.attisdropped),
        'listings', ARRAY(
            SELECT jsonb_build_object('publication', p.pubname, 'oid', l.oid::bigint,
                                      'list', l.list, 'filter', l.filter)
            FROM (SELECT prpubid, r.oid, prattrs::text, pg_get_expr(prqual, prrelid)
                  FROM pg_publication_rel AS r JOIN line ON line.oid = prrelid
                  UNION
                  SELECT pnpubid, n.oid, NULL, NULL
                  FROM pg_publication_namespace AS n JOIN line ON relnamespace = pnnspid
                  UNION
                  SELECT oid, oid, NULL, NULL FROM pg_publication WHERE puballtables) AS l (owner, oid, list, filter)
            JOIN pg_publication AS p ON p.oid = l.owner ORDER BY l.oid))
$$;

-- The numbers of a definition's columns that have these names, with 0 for one that it lacks.
CREATE OR REPLACE FUNCTION schemaevo._numbers_of(definition jsonb, names jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(jsonb_agg(coalesce(schemaevo._named(definition -> 'columns', name) -> 'number', '0') ORDER BY n),
                    '[]')
    FROM jsonb_array_elements_text(names) WITH ORDINALITY AS u (name, n)
$$;

-- The column of a definition that has this number, or null.
CREATE OR REPLACE FUNCTION schemaevo._numbered(definition jsonb, number jsonb) RETURNS jsonb
    LANGUAGE sql IMMUTABLE STRICT
    RETURN jsonb_path_query_first(definition, '$.columns[*] ? (@.number == $n)', jsonb_build_object('n', number));

-- _source_catalog() with each table's history. "tables" has the parents too, and is an object by OID.
-- "context" has the members that a message needs if the target is to compute values.
CREATE OR REPLACE FUNCTION schemaevo._plain_catalog(sub schemaevo._local_subscription) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    -- ATTACH PARTITION writes the rows of a table's columns again, and PARTITION OF does not.
    catalog constant jsonb := schemaevo._source_catalog(sub, format($query$
        SELECT (%s) || jsonb_build_object('partitions', ARRAY(
            SELECT (%s) || jsonb_build_object('may_have_rows', (
                SELECT count(DISTINCT xmin::text || ' ' || cmin::text) > 1 FROM pg_attribute
                WHERE attrelid = relid AND attnum IN (-1, 1)))
            FROM (SELECT t.relid::oid, level FROM pg_partition_tree(relid) AS t WHERE level > 0) AS below
            ORDER BY level, relid))
        $query$,
        (SELECT prosrc FROM pg_proc WHERE oid = 'schemaevo._describe_history'::regproc),
        (SELECT prosrc FROM pg_proc WHERE oid = 'schemaevo._describe_relation'::regproc)));
BEGIN
    RETURN catalog || jsonb_build_object('context', jsonb_strip_nulls(jsonb_build_object(
        'locale', catalog -> 'locale',
        'casts', CASE WHEN catalog @? '$.tables[*].columns[*].generated' THEN (schemaevo._ask(sub, format(
            'SELECT (%s)::text', (SELECT prosrc FROM pg_proc WHERE oid = 'schemaevo._own_casts'::regproc))))[1]::jsonb
                 END)),
        'tables', (
        SELECT coalesce(jsonb_object_agg(t ->> 'oid', t || jsonb_build_object(
            'columns', ARRAY(SELECT c || (t -> 'numbers' -> (c ->> 'number'))
                             FROM jsonb_array_elements(t -> 'columns') AS c),
            'numbers', ARRAY(SELECT jsonb_object_keys(t -> 'numbers')::integer),
            'key_numbers', schemaevo._numbers_of(t, t -> 'key'),
            'identity_numbers', schemaevo._numbers_of(t, t -> 'identity_columns'),
            'listings', ARRAY(SELECT l - 'publication' FROM jsonb_array_elements(t -> 'listings') AS l
                              WHERE l ->> 'publication' = ANY (sub.publications)))), '{}')
        FROM jsonb_array_elements((catalog -> 'parents') || (catalog -> 'tables')) AS t
        WHERE (t -> 'oid')::bigint > 0));
END
$$;

-- A subscription's remembered tables, each with the table here that has its name.
CREATE OR REPLACE FUNCTION schemaevo._remembered(sub schemaevo._local_subscription)
RETURNS TABLE (source_oid bigint, was jsonb, name text, relid oid) LANGUAGE sql STABLE AS $$
    SELECT t.source_oid, t.definition, t.definition ->> 'table', to_regclass(t.definition ->> 'table')::oid
    FROM schemaevo._plain_table AS t WHERE t.plain_id = sub.plain_id
$$;

-- Replaces what is remembered of a table, or with null forgets it.
CREATE OR REPLACE FUNCTION schemaevo._remember(sub schemaevo._local_subscription, table_oid bigint, was jsonb)
RETURNS void LANGUAGE sql AS $$
    DELETE FROM schemaevo._plain_table WHERE plain_id = sub.plain_id AND source_oid = table_oid AND was IS NULL;
    INSERT INTO schemaevo._plain_table AS t SELECT sub.plain_id, table_oid, was WHERE was IS NOT NULL
    ON CONFLICT (plain_id, source_oid) DO UPDATE SET definition = was WHERE t.definition <> was;
$$;

-- A number for a column or a table that the source no longer has. Those of the source are positive.
CREATE OR REPLACE FUNCTION schemaevo._spare_number() RETURNS bigint
    LANGUAGE sql RETURN -schemaevo._next_id();

-- Whether the first type is the second or a wider one. False if either is not known here.
CREATE OR REPLACE FUNCTION schemaevo._is_as_wide(wide text, narrow text) RETURNS boolean
    LANGUAGE sql
    RETURN CASE WHEN to_regtype(wide) IS NULL OR to_regtype(narrow) IS NULL THEN false
                ELSE schemaevo._type_holds(wide, narrow) END;

-- What to remember of a source's table that is matched with one here by names alone.
--
-- It is the source's definition, but for what the table here has yet to follow. Where
-- one column is only here and another only there, the first is guessed to be the
-- second, so that a rename is proposed. "earlier" is what was remembered under
-- another database's numbers: a column of that is known to have been the source's.
CREATE OR REPLACE FUNCTION schemaevo._match_by_names(relid oid, there jsonb, earlier jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    here constant jsonb := schemaevo._definition_of(relid);
    unmatched jsonb[] := ARRAY(SELECT c FROM jsonb_array_elements(there -> 'columns') AS c
                               WHERE c -> 'is_sent' = 'true'
                                 AND schemaevo._named(here -> 'columns', c ->> 'name') IS NULL);
    columns jsonb := '[]';
    own jsonb;
    known jsonb;
    twin jsonb;
    was jsonb;
BEGIN
    FOR own IN SELECT c FROM jsonb_array_elements(here -> 'columns') AS c
               WHERE NOT c ? 'is_retired' OR schemaevo._named(there -> 'columns', c ->> 'name') ? 'is_retired'
    LOOP
        known := schemaevo._named(earlier -> 'columns', own ->> 'name');
        twin := schemaevo._named(there -> 'columns', own ->> 'name');
        IF twin IS NULL AND NOT own ? 'generated' AND (earlier IS NULL OR known IS NOT NULL)
           AND schemaevo._leftover_state(relid, own ->> 'name') IS NULL
        THEN
            SELECT c INTO twin FROM unnest(unmatched) AS c
            ORDER BY c -> 'type' <> own -> 'type', c -> 'number' <> own -> 'number', c -> 'number' LIMIT 1;
            -- A column of the very type has the first claim.
            IF twin -> 'type' <> own -> 'type' AND EXISTS (
                SELECT FROM jsonb_array_elements(here -> 'columns') AS c
                WHERE c -> 'number' > own -> 'number' AND c -> 'type' = twin -> 'type' AND NOT c ? 'is_retired'
                  AND schemaevo._named(there -> 'columns', c ->> 'name') IS NULL)
            THEN
                twin := NULL;
            END IF;
            unmatched := array_remove(unmatched, twin);
            twin := twin || jsonb_build_object('name', own -> 'name',
                                               'guess', CASE WHEN known IS NULL THEN 'own' ELSE 'dropped' END);
        END IF;

        IF twin IS NULL THEN
            -- One that stays here must not keep the source's rows out.
            twin := CASE WHEN known IS NOT NULL THEN own
                         WHEN own -> 'not_null' = 'true' AND NOT own ?| '{default, generated, identity}'
                         THEN own || '{"is_own": true}' END || jsonb_build_object('number', schemaevo._spare_number());
        ELSIF twin -> 'type' <> own -> 'type'
              AND coalesce(known -> 'type' <> twin -> 'type',
                           NOT schemaevo._is_as_wide(own ->> 'type', twin ->> 'type'))
        THEN
            twin := twin - '{type_oid, typmod, types}'::text[] || schemaevo._members(own, '{type}');
        END IF;
        IF twin IS NOT NULL THEN
            columns := columns || (twin || jsonb_build_object(
                'not_null', own -> 'not_null' = 'true' OR twin -> 'not_null' = 'true'));
        END IF;
    END LOOP;

    was := there || jsonb_build_object('table', here -> 'table', 'columns', columns);
    IF EXISTS (SELECT FROM schemaevo._partition_differences(relid, here, there)) THEN
        was := was || jsonb_build_object('partitions', ARRAY(
            SELECT p FROM jsonb_array_elements(there -> 'partitions') AS p WHERE to_regclass(p ->> 'table') IS NOT NULL));
    END IF;
    IF there ? 'key' AND there -> 'has_own_rows' = 'true' THEN
        was := was || jsonb_build_object('key_numbers', schemaevo._numbers_of(was, here -> 'key'))
                   || CASE WHEN NOT schemaevo._has_key_of(here, there || schemaevo._members(here, '{key}'))
                           THEN schemaevo._members(here, '{key_options}') ELSE '{}' END;
    END IF;
    RETURN was;
END
$$;

-- Allows for what has been done here by hand, or through a parent.
-- A column that has its new name already is remembered by it, and one that has gone is forgotten.
CREATE OR REPLACE FUNCTION schemaevo._match_columns(relid oid, was jsonb, there jsonb) RETURNS jsonb
LANGUAGE sql AS $$
    WITH present AS (SELECT attname::text FROM pg_attribute WHERE attrelid = relid AND attnum > 0 AND NOT attisdropped)
    SELECT was || jsonb_build_object('columns', ARRAY(
        SELECT kept FROM jsonb_array_elements(was -> 'columns') AS c,
        LATERAL (SELECT CASE
            WHEN c ->> 'name' IN (TABLE present) OR c -> 'is_sent' = 'false' THEN c
            WHEN NOT (schemaevo._column_facts(relid, schemaevo._numbered(there, c -> 'number') ->> 'name')).is_retired
            THEN c - 'guess' || schemaevo._members(schemaevo._numbered(there, c -> 'number'), '{name}')
            END) AS k (kept)
        WHERE kept IS NOT NULL))
$$;

-- The table here that a source's new name may stand for: one with the same columns
-- that is subscribed to, and that the source does not publish. Null if there is none.
CREATE OR REPLACE FUNCTION schemaevo._guess_table(sub schemaevo._local_subscription, there jsonb, published text[])
RETURNS oid LANGUAGE sql AS $$
    SELECT min(srrelid) FROM pg_subscription_rel
    WHERE srsubid = sub.oid AND schemaevo._is_replicable(srrelid) AND schemaevo._name_of(srrelid) <> ALL (published)
      AND srrelid NOT IN (SELECT relid FROM schemaevo._remembered(sub) WHERE relid IS NOT NULL)
      AND NOT EXISTS (SELECT FROM jsonb_array_elements(there -> 'columns') AS c
                      WHERE (schemaevo._column_facts(srrelid, c ->> 'name')).type IS NULL)
$$;

-- Brings the memory into line with the tables here, before it is compared with a catalog.
CREATE OR REPLACE FUNCTION schemaevo._match_tables(sub schemaevo._local_subscription, catalog jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    source schemaevo._plain_source;
    earlier jsonb;
    known record;
    there jsonb;
    here oid;
BEGIN
    SELECT * INTO source FROM schemaevo._plain_source WHERE id = sub.plain_id;
    IF source.database <> catalog ->> 'database' THEN
        WITH gone AS (DELETE FROM schemaevo._plain_table
                      WHERE plain_id = sub.plain_id AND source_oid > 0 RETURNING definition)
        SELECT coalesce(jsonb_object_agg(definition ->> 'table', definition), '{}') INTO earlier FROM gone;
        PERFORM schemaevo._withdraw_steps(sub, '{}');
        source.labels := '{}';
    END IF;

    FOR known IN SELECT * FROM schemaevo._remembered(sub) LOOP
        there := catalog #> ARRAY['tables', known.source_oid::text];
        here := coalesce(known.relid, (SELECT t FROM to_regclass(there ->> 'table') AS t
                                       WHERE schemaevo._is_subscribed(sub.oid, t)));
        PERFORM schemaevo._remember(sub, known.source_oid, CASE WHEN here IS NOT NULL THEN schemaevo._match_columns(
            here, known.was || jsonb_build_object('table', schemaevo._name_of(here)), there) END);
    END LOOP;

    FOR there IN
        SELECT value FROM jsonb_each(catalog -> 'tables')
        WHERE key::bigint NOT IN (SELECT source_oid FROM schemaevo._remembered(sub))
          AND value ->> 'table' NOT IN (SELECT name FROM schemaevo._remembered(sub))
    LOOP
        here := to_regclass(there ->> 'table');
        IF schemaevo._is_replicable(here) AND schemaevo._is_subscribed(sub.oid, here) THEN
            PERFORM schemaevo._remember(sub, (there -> 'oid')::bigint,
                                        schemaevo._match_by_names(here, there, earlier -> (there ->> 'table')));
        ELSIF here IS NULL AND earlier IS NOT NULL AND there -> 'has_own_rows' = 'true' THEN
            here := schemaevo._guess_table(sub, there, schemaevo._strings(
                jsonb_path_query_array(catalog, '$.tables.*.table')));
            PERFORM schemaevo._remember(sub, (there -> 'oid')::bigint,
                                        schemaevo._match_by_names(here, there, NULL) || '{"guess": "own"}')
            WHERE here IS NOT NULL;
        END IF;
    END LOOP;

    UPDATE schemaevo._plain_source
    SET database = catalog ->> 'database', lsn = (catalog ->> 'lsn')::pg_lsn, checked_at = clock_timestamp(),
        failure = NULL,
        labels = (SELECT coalesce(jsonb_object_agg(label_oid, coalesce(source.labels ->> label_oid, label)), '{}')
                  FROM (SELECT DISTINCT jsonb_path_query(
                            catalog, '$.tables.*.columns[*].types[*] ? (exists (@.label_oids))')) AS e (enum),
                       ROWS FROM (jsonb_array_elements_text(enum -> 'label_oids'),
                                  jsonb_array_elements_text(enum -> 'labels')) AS l (label_oid, label))
    WHERE id = sub.plain_id;
END
$$;

-- A definition whose enums have the labels that they have here, so that
-- no other message adds a label whose rename has yet to be approved.
CREATE OR REPLACE FUNCTION schemaevo._with_labels(there jsonb, labels jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE STRICT AS $$
    SELECT there || jsonb_build_object('columns', ARRAY(
        SELECT CASE WHEN types IS NULL THEN c ELSE c || jsonb_strip_nulls(jsonb_build_object(
            'types', types, 'enum', (c -> 'enum') || jsonb_build_object('labels', types #> '{0, labels}'))) END
        FROM jsonb_array_elements(there -> 'columns') AS c,
        LATERAL (SELECT jsonb_agg(CASE WHEN NOT t ? 'label_oids' THEN t ELSE t || jsonb_build_object(
                     'labels', ARRAY(SELECT labels -> o FROM jsonb_array_elements_text(t -> 'label_oids') AS o)) END)
                 FROM jsonb_array_elements(c -> 'types') AS t) AS renamed (types)))
$$;

-- The renames that a source has made and the target has not, for compare().
-- The catalog is that of _source_catalog(). A null column is the table, whose new name is qualified.
CREATE OR REPLACE FUNCTION schemaevo._pending_renames(sub schemaevo._local_subscription, catalog jsonb)
RETURNS TABLE (relid oid, source_table text, column_name text, new_name text) LANGUAGE sql AS $$
    SELECT r.relid, there ->> 'table', renamed.*
    FROM schemaevo._remembered(sub) AS r
    JOIN jsonb_array_elements(catalog -> 'tables') AS there ON (there -> 'oid')::bigint = r.source_oid
    CROSS JOIN LATERAL (
        SELECT NULL, there ->> 'table' WHERE there ->> 'table' <> r.name
        UNION ALL
        SELECT c ->> 'name', new ->> 'name'
        FROM jsonb_array_elements(r.was -> 'columns') AS c, schemaevo._numbered(there, c -> 'number') AS new
        WHERE new -> 'name' <> c -> 'name' AND NOT (schemaevo._column_facts(r.relid, c ->> 'name')).is_retired
    ) AS renamed
    WHERE r.relid IS NOT NULL
      AND catalog ->> 'database' = (SELECT database FROM schemaevo._plain_source WHERE id = sub.plain_id)
$$;

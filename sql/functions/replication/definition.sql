-- Describes tables, in this database or on a source, in one form.
-- docs/pipeline-messages.md has that form.
--
-- A source may lack the extension, so _source_catalog() sends it the bodies of
-- the _describe functions. Each is one query of the catalog alone, which refers
-- to its arguments by name. A column that some version lacks is read through
-- to_jsonb().

-- A table's name, keys and place in its tree.
CREATE OR REPLACE FUNCTION schemaevo._describe_relation(relid oid) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    WITH keys AS (
        SELECT i.indisprimary, i.indisreplident, i.indexrelid,
               ARRAY(SELECT a.attname FROM unnest(i.indkey) WITH ORDINALITY AS k (attnum, n)
                     JOIN pg_attribute AS a ON a.attrelid = relid AND a.attnum = k.attnum
                     WHERE k.n <= i.indnkeyatts ORDER BY k.n) AS columns
        FROM pg_index AS i WHERE i.indrelid = relid AND (i.indisprimary OR i.indisreplident)),
    parents AS (
        SELECT jsonb_agg(format('%I.%I', n.nspname, p.relname) ORDER BY i.inhseqno) AS names
        FROM pg_inherits AS i
        JOIN pg_class AS p ON p.oid = i.inhparent
        JOIN pg_namespace AS n ON n.oid = p.relnamespace
        WHERE i.inhrelid = relid)
    SELECT jsonb_build_object(
        'table', format('%I.%I', n.nspname, c.relname),
        'oid', c.oid::bigint,
        'file', c.relfilenode::bigint,
        'key', (SELECT columns FROM keys WHERE indisprimary),
        'key_options', (SELECT jsonb_build_object('deferrable', k.condeferrable, 'deferred', k.condeferred,
                                                  'without_overlaps', to_jsonb(k) @> '{"conperiod": true}')
                        FROM pg_constraint AS k WHERE k.conrelid = relid AND k.contype = 'p'),
        'identity', CASE WHEN c.relreplident = 'd' THEN 'default' WHEN c.relreplident = 'f' THEN 'full'
                         WHEN EXISTS (SELECT FROM keys WHERE indisreplident) THEN 'index' ELSE 'nothing' END,
        'identity_columns', (SELECT columns FROM keys WHERE indisreplident),
        'parent', (SELECT names -> 0 FROM parents WHERE c.relispartition),
        'bound', pg_get_expr(c.relpartbound, relid),
        'inherits', (SELECT names FROM parents WHERE NOT c.relispartition),
        'inherited', (SELECT jsonb_agg(attname ORDER BY attnum) FROM pg_attribute
                      WHERE attrelid = relid AND NOT attislocal AND NOT attisdropped AND NOT c.relispartition),
        'has_own_rows', c.relkind = 'r',
        'partition_by', (
            SELECT jsonb_build_object(
                'strategy', CASE k.partstrat WHEN 'r' THEN 'range' WHEN 'l' THEN 'list' ELSE 'hash' END,
                'columns', ARRAY(SELECT attname
                                 FROM unnest(k.partattrs) WITH ORDINALITY AS u (attnum, n)
                                 JOIN pg_attribute USING (attnum) WHERE attrelid = relid ORDER BY u.n))
            FROM pg_partitioned_table AS k WHERE k.partrelid = relid AND k.partexprs IS NULL),
        'partition_key', pg_get_partkeydef(relid),
        'partitions', (SELECT jsonb_agg(jsonb_build_object('table', p.oid::regclass,
                                                           'bound', pg_get_expr(p.relpartbound, 0)) ORDER BY p.oid)
                       FROM pg_inherits AS i JOIN pg_class AS p ON p.oid = i.inhrelid AND p.relispartition
                       WHERE i.inhparent = relid),
        'not_valid', (SELECT jsonb_agg(conname) FROM pg_constraint
                      WHERE conrelid = relid AND contype IN ('c', 'n') AND NOT convalidated),
        'referenced_by', (SELECT jsonb_agg(DISTINCT conrelid::regclass::text) FROM pg_constraint
                          WHERE confrelid = relid AND conparentid = 0),
        'triggers', (SELECT jsonb_agg(g.tgname ORDER BY g.tgname)
                     FROM pg_trigger AS g JOIN pg_proc AS f ON f.oid = g.tgfoid
                     WHERE g.tgrelid = relid AND NOT g.tgisinternal
                       AND f.pronamespace IS DISTINCT FROM to_regnamespace('schemaevo')))
    FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
    WHERE c.oid = relid
$$;

-- A type and all that it is made of, as an array with each part before whatever uses it.
-- A "path" has the places of the attributes that lead to a part, with 0 for what a range or a multirange is of.
CREATE OR REPLACE FUNCTION schemaevo._describe_types(type_oid oid, type_mod integer) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE layer (type, typmod, path, depth) AS (
        SELECT type_oid, type_mod, '{}'::bigint[], 0
        UNION ALL
        SELECT part.type, part.typmod, layer.path || part.place, layer.depth + 1
        FROM layer JOIN pg_type AS y ON y.oid = layer.type
        CROSS JOIN LATERAL (
            SELECT y.typbasetype, y.typtypmod, '{}'::bigint[] WHERE y.typtype = 'd'
            UNION ALL
            SELECT y.typelem, layer.typmod, '{}' WHERE y.typtype = 'b' AND y.typcategory = 'A'
            UNION ALL
            SELECT rngsubtype, -1, '{0}' FROM pg_range
            WHERE rngtypid = y.oid AND y.typnamespace <> 'pg_catalog'::regnamespace
            UNION ALL
            SELECT rngtypid, -1, '{0}' FROM pg_range AS r
            WHERE y.typtype = 'm' AND y.typnamespace <> 'pg_catalog'::regnamespace
              AND to_jsonb(r) ->> 'rngmultitypid' = y.oid::text
            UNION ALL
            SELECT atttypid, atttypmod, ARRAY[row_number() OVER (ORDER BY attnum)] FROM pg_attribute
            WHERE attrelid = y.typrelid AND attnum > 0 AND NOT attisdropped) AS part (type, typmod, place))
    SELECT jsonb_agg(jsonb_build_object(
        'type', format_type(y.oid, layer.typmod),
        'oid', y.oid::bigint,
        'path', layer.path,
        'kind', CASE WHEN y.typtype = 'd' THEN 'domain' WHEN y.typtype = 'e' THEN 'enum'
                     WHEN y.typtype = 'c' THEN 'composite' WHEN y.typcategory = 'A' THEN 'array'
                     WHEN y.typtype = 'r' AND y.typnamespace <> 'pg_catalog'::regnamespace THEN 'range'
                     ELSE 'base' END,
        'extension', (SELECT x.extname FROM pg_depend AS m JOIN pg_extension AS x ON x.oid = m.refobjid
                      WHERE m.classid = 'pg_type'::regclass AND m.objid = y.oid AND m.deptype = 'e'),
        'labels', (SELECT jsonb_agg(enumlabel ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = y.oid),
        'label_oids', (SELECT jsonb_agg(e.oid::bigint ORDER BY e.enumsortorder) FROM pg_enum AS e
                       WHERE e.enumtypid = y.oid),
        'base', coalesce(format_type(nullif(y.typbasetype, 0), y.typtypmod),
                         (SELECT format_type(rngsubtype, NULL) FROM pg_range WHERE rngtypid = y.oid)),
        'collation', (SELECT y.typcollation::regcollation FROM pg_type AS b
                      WHERE b.oid = y.typbasetype AND b.typcollation <> y.typcollation
                      UNION ALL
                      SELECT rngcollation FROM pg_range JOIN pg_type AS b ON b.oid = rngsubtype
                      WHERE rngtypid = y.oid AND b.typcollation <> rngcollation),
        'of_table', (SELECT true FROM pg_class WHERE oid = y.typrelid AND relkind <> 'c'),
        'not_null', nullif(y.typnotnull, false),
        'checks', (SELECT jsonb_agg(jsonb_build_object('oid', k.oid::bigint, 'name', k.conname,
                                                       'definition', pg_get_expr(k.conbin, 0))
                                    ORDER BY k.conname)
                   FROM pg_constraint AS k WHERE k.contypid = y.oid AND k.contype = 'c'),
        'attributes', (SELECT jsonb_agg(jsonb_build_object('name', attname, 'number', attnum,
                                                           'type', format_type(atttypid, atttypmod))
                                        ORDER BY attnum)
                       FROM pg_attribute WHERE attrelid = y.typrelid AND attnum > 0 AND NOT attisdropped)
    ) ORDER BY layer.depth DESC, layer.path)
    FROM layer JOIN pg_type AS y ON y.oid = layer.type
$$;

-- A table's columns, as an array. One whose type is not built in has "types".
CREATE OR REPLACE FUNCTION schemaevo._describe_columns(relid oid) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT coalesce(jsonb_agg(jsonb_build_object(
        'name', a.attname,
        'number', a.attnum,
        'type', format_type(a.atttypid, a.atttypmod),
        'collation', CASE WHEN a.attcollation <> t.typcollation THEN a.attcollation::regcollation END,
        'is_nondeterministic', (SELECT true FROM pg_collation WHERE oid = a.attcollation AND NOT collisdeterministic),
        'not_null', a.attnotnull AND NOT EXISTS (
            SELECT FROM pg_constraint
            WHERE conrelid = relid AND contype = 'n' AND conkey[1] = a.attnum AND NOT convalidated),
        'default', CASE WHEN a.attgenerated = '' THEN pg_get_expr(d.adbin, relid) END,
        'generated', CASE WHEN a.attgenerated <> '' THEN pg_get_expr(d.adbin, relid) END,
        'is_virtual', nullif(a.attgenerated = 'v', false),
        'identity', CASE a.attidentity WHEN 'a' THEN 'always' WHEN 'd' THEN 'by default' END,
        'is_sent', a.attgenerated = '',
        -- Its guard reads it. A partition's copy of a trigger has no record of that.
        -- As joins, these lookups would be planned to read the guards of all partitions.
        'is_retired', nullif(a.attname = ANY (ARRAY(
            SELECT (SELECT attname FROM pg_attribute WHERE attrelid = use.refobjid AND attnum = use.refobjsubid)
            FROM pg_depend AS use
            WHERE use.refclassid = 'pg_class'::regclass AND use.refobjsubid > 0 AND use.classid = 'pg_trigger'::regclass
              AND use.refobjid = ANY (relid || ARRAY(SELECT pg_partition_ancestors(relid)::oid))
              AND (SELECT tgfoid FROM pg_trigger WHERE oid = use.objid) = (
                  SELECT oid FROM pg_proc WHERE proname = 'guard' AND pronamespace = to_regnamespace('schemaevo')))), false),
        'missing', array_to_string(a.attmissingval, ''),
        'enum', (SELECT jsonb_build_object('type', enumtypid::regtype,
                                           'labels', array_agg(enumlabel ORDER BY enumsortorder))
                 FROM pg_enum WHERE enumtypid IN (t.oid, t.typelem) GROUP BY enumtypid),
        'types', CASE WHEN t.typnamespace <> 'pg_catalog'::regnamespace THEN schemaevo._describe_types(a.atttypid, a.atttypmod) END
    ) ORDER BY a.attnum), '[]')
    FROM pg_attribute AS a
    JOIN pg_type AS t ON t.oid = a.atttypid
    LEFT JOIN pg_attrdef AS d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    WHERE a.attrelid = relid AND a.attnum > 0 AND NOT a.attisdropped
$$;

-- A table's checks, foreign keys and indexes other than its primary key, as an array.
-- A definition has no name of the rule's own in it, nor anything that has no bearing on
-- which rows it takes. So a unique constraint and a unique index are alike.
CREATE OR REPLACE FUNCTION schemaevo._describe_rules(relid oid) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT coalesce(jsonb_agg(jsonb_build_object(
        'oid', r.oid::bigint, 'name', r.name, 'kind', r.kind, 'definition', r.definition,
        'is_constraint', r.is_constraint, 'is_deferrable', nullif(r.is_deferrable, false),
        'is_inherited', nullif(r.is_inherited, false), 'computes', nullif(r.expressions <> '{}', false),
        'expressions', nullif(r.expressions, '{}'),
        'columns', ARRAY(SELECT attname FROM pg_attribute
                         WHERE attrelid = relid AND attnum = ANY (r.numbers) ORDER BY attname)
    ) ORDER BY r.name), '[]')
    FROM (
        SELECT k.oid, k.conname, CASE k.contype WHEN 'c' THEN 'check' ELSE 'foreign key' END,
               CASE k.contype WHEN 'c' THEN pg_get_expr(k.conbin, relid) ELSE pg_get_constraintdef(k.oid) END,
               true, false, k.coninhcount > 0, array_remove(ARRAY[pg_get_expr(k.conbin, relid)], NULL),
               k.conkey::integer[]
        FROM pg_constraint AS k
        WHERE k.conrelid = relid AND k.contype IN ('c', 'f') AND NOT to_jsonb(k) @> '{"conenforced": false}'
          -- A foreign key has a row of the server's for each partition that it references.
          AND NOT EXISTS (SELECT FROM pg_constraint AS up WHERE up.oid = k.conparentid AND up.conrelid = relid)
        UNION ALL
        SELECT x.oid, x.relname,
               CASE WHEN i.indisexclusion THEN 'exclusion' WHEN i.indisunique THEN 'unique' ELSE 'index' END,
               concat(am.amname, ' (', keys.list, ')',
                      CASE WHEN to_jsonb(i) @> '{"indnullsnotdistinct": true}' THEN ' NULLS NOT DISTINCT' END,
                      ' WHERE ' || pg_get_expr(i.indpred, relid)),
               k.oid IS NOT NULL, NOT i.indimmediate, x.relispartition,
               array_remove(keys.expressions || pg_get_expr(i.indpred, relid), NULL),
               i.indkey::smallint[]::integer[] || ARRAY(
                   SELECT refobjsubid FROM pg_depend
                   WHERE classid = 'pg_class'::regclass AND objid = x.oid
                     AND refclassid = 'pg_class'::regclass AND refobjid = relid)
        FROM pg_index AS i
        JOIN pg_class AS x ON x.oid = i.indexrelid
        JOIN pg_am AS am ON am.oid = x.relam
        LEFT JOIN pg_constraint AS k ON k.conindid = x.oid AND k.conrelid = relid AND k.contype IN ('u', 'x')
        CROSS JOIN LATERAL (
            SELECT string_agg(concat(key, ' WITH ' || k.conexclop[n]::regoperator), ', ' ORDER BY n),
                   array_agg(key ORDER BY n) FILTER (WHERE i.indkey[n - 1] = 0 OR c.oid IS NOT NULL)
            FROM generate_series(1, i.indnkeyatts) AS n
            -- A collation of the index's own matters if it takes different strings for equal.
            LEFT JOIN pg_collation AS c ON c.oid = i.indcollation[n - 1] AND NOT c.collisdeterministic AND NOT EXISTS (
                SELECT FROM pg_attribute WHERE attrelid = relid AND attnum = i.indkey[n - 1] AND attcollation = c.oid)
            CROSS JOIN concat(pg_get_indexdef(x.oid, n, false), ' COLLATE ' || c.oid::regcollation) AS key
        ) AS keys (list, expressions)
        WHERE i.indrelid = relid AND NOT i.indisprimary AND i.indisready
    ) AS r (oid, name, kind, definition, is_constraint, is_deferrable, is_inherited, expressions, numbers)
$$;

-- The definition of a table in this database, or null if there is no such table.
CREATE OR REPLACE FUNCTION schemaevo._definition_of(relid oid) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN jsonb_strip_nulls(schemaevo._describe_relation(relid) || jsonb_build_object(
        'columns', schemaevo._describe_columns(relid), 'rules', schemaevo._describe_rules(relid)));
END
$$;

-- The element of an array of columns, rules or attributes that has this name, or null.
CREATE OR REPLACE FUNCTION schemaevo._named(list jsonb, name text) RETURNS jsonb
    LANGUAGE sql IMMUTABLE STRICT
    RETURN jsonb_path_query_first(list, '$[*] ? (@.name == $name)', jsonb_build_object('name', name));

-- Whether the second rule is the first, or no less strict a form of it.
CREATE OR REPLACE FUNCTION schemaevo._is_same_rule(rule jsonb, other jsonb) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN rule -> 'kind' = other -> 'kind' AND rule -> 'definition' = other -> 'definition'
       AND (rule ? 'is_deferrable' OR NOT other ? 'is_deferrable');

-- An expression over a table's columns, or a check of a domain over "base", parsed and written out again.
-- The result is for comparing, and is not safe to run.
CREATE OR REPLACE FUNCTION schemaevo._reread_expression(relid oid, expression text, base oid) RETURNS text
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_reread_expression';

-- The same, but an expression that means nothing here is returned as it is.
CREATE OR REPLACE FUNCTION schemaevo._reread(relid oid, expression text, base oid DEFAULT 0) RETURNS text
LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN schemaevo._reread_expression(relid, expression, base);
EXCEPTION WHEN syntax_error_or_access_rule_violation OR invalid_schema_name OR feature_not_supported
            OR data_exception OR integrity_constraint_violation THEN
    RETURN expression;
END
$$;

-- An array of a table's rules, here or on its source, with each expression in their definitions reread.
-- Only then does a rule read the same as its copy that came from a dump, or is on another version.
CREATE OR REPLACE FUNCTION schemaevo._reread_rules(relid oid, rules jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    rule jsonb;
    expression text;
    reread jsonb[] := '{}';
BEGIN
    FOR rule IN SELECT jsonb_array_elements(jsonb_strip_nulls(rules)) LOOP
        FOR expression IN SELECT jsonb_array_elements_text(rule -> 'expressions') LOOP
            rule := rule || jsonb_build_object(
                'definition', replace(rule ->> 'definition', expression, schemaevo._reread(relid, expression)));
        END LOOP;
        reread := reread || rule;
    END LOOP;
    RETURN to_jsonb(reread);
END
$$;

-- What is left of a definition for a publication that lists only these columns, of which it sends those.
CREATE OR REPLACE FUNCTION schemaevo._as_published(definition jsonb, listed text[], sent text[]) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT jsonb_strip_nulls(definition || jsonb_build_object(
        'columns', ARRAY(SELECT c || jsonb_build_object('is_sent', c ->> 'name' = ANY (sent))
                         FROM jsonb_array_elements(definition -> 'columns') AS c WHERE c ->> 'name' = ANY (listed)),
        'rules', ARRAY(SELECT r FROM jsonb_array_elements(definition -> 'rules') AS r
                       WHERE schemaevo._strings(r -> 'columns') <@ listed),
        'inherited', nullif(ARRAY(SELECT c FROM unnest(schemaevo._strings(definition -> 'inherited')) AS c
                                  WHERE c = ANY (listed)), '{}')))
        - CASE WHEN schemaevo._strings(definition -> 'key') <@ listed THEN '{}' ELSE '{key, key_options}' END::text[]
$$;

-- A subscription's source as it is now, read in one snapshot:
--   lsn       a place in its log by which all that was read had committed
--   database  tells it from any other, and from a restored copy of itself
--   tables    the definitions of the tables whose rows it sends
--   parents   those of the partitioned tables above them
--   below     the partitions of those tables, by name, each with "not_null" in place of its columns
-- "more" is a query of "relid", whose object is added to each definition.
CREATE OR REPLACE FUNCTION schemaevo._source_catalog(sub schemaevo._local_subscription,
                                                     more text DEFAULT 'SELECT ''{}''::jsonb') RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    body constant jsonb := (
        SELECT jsonb_object_agg(proname, prosrc) FROM pg_proc
        WHERE pronamespace = 'schemaevo'::regnamespace
          AND proname IN ('_describe_relation', '_describe_types', '_describe_columns', '_describe_rules',
                          '_database_locale'));
    columns constant text := replace(
        body ->> '_describe_columns', 'schemaevo._describe_types(a.atttypid, a.atttypmod)',
        format('(SELECT (%s) FROM (SELECT a.atttypid, a.atttypmod) AS given (type_oid, type_mod))',
               body ->> '_describe_types'));
    catalog constant jsonb := (schemaevo._ask(sub, format($query$
        SET lock_timeout = '10s'; SET jit = off; SET TimeZone = %L; SET bytea_output = hex;
        SET quote_all_identifiers = off; SET standard_conforming_strings = on;
        WITH listed AS (
            SELECT c.oid AS relid, c.relispartition, to_jsonb(t) AS terms,
                   EXISTS (SELECT FROM pg_publication_rel AS r JOIN pg_publication AS p ON p.oid = r.prpubid
                           WHERE p.pubname = t.pubname AND r.prrelid = c.oid
                             AND to_jsonb(r) ->> 'prattrs' IS NOT NULL) AS has_list
            FROM pg_publication_tables AS t
            JOIN pg_namespace AS n ON n.nspname = t.schemaname
            JOIN pg_class AS c ON c.relnamespace = n.oid AND c.relname = t.tablename
            WHERE t.pubname = ANY (%L) AND t.schemaname NOT IN ('schemaevo', 'schemaevo_vault')),
        above AS (
            SELECT listed.relid AS partition, a.relid::oid AS relid
            FROM listed, pg_partition_ancestors(listed.relid) AS a
            WHERE listed.relispartition AND a.relid <> listed.relid),
        published AS (
            SELECT relid, jsonb_build_object(
                'has_own_rows', true, 'has_list', bool_and(has_list), 'sent', jsonb_agg(terms -> 'attnames')) AS terms
            FROM listed
            WHERE relid NOT IN (SELECT partition FROM above JOIN listed USING (relid))
            GROUP BY relid)
        SELECT jsonb_strip_nulls(jsonb_build_object(
            'tables', ARRAY(
                SELECT (%s) || jsonb_build_object('columns', (%s), 'rules', (%s)) || (%s) || terms
                FROM (SELECT relid, terms FROM published
                      UNION
                      SELECT relid, '{}' FROM above WHERE partition IN (SELECT relid FROM published)) AS described),
            'below', (
                SELECT jsonb_object_agg(name, partition) FROM (
                    SELECT relid::regclass::text, (%3$s) || jsonb_build_object('rules', (%5$s), 'not_null', ARRAY(
                        SELECT attname FROM pg_attribute WHERE attrelid = relid AND attnum > 0 AND attnotnull))
                    FROM (SELECT t.relid::oid FROM published, pg_partition_tree(published.relid) AS t
                          WHERE t.level > 0) AS tree) AS described (name, partition)),
            'version', current_setting('server_version_num')::integer,
            'locale', (%7$s),
            'database', (SELECT concat_ws('/', system_identifier, d.oid) FROM pg_control_system(), pg_database AS d
                         WHERE d.datname = current_database()),
            -- Taking a transaction id ends in a commit, which has the log flushed and sent.
            'lsn', CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                        WHEN txid_current() IS NOT NULL THEN pg_current_wal_insert_lsn() END))::text
        $query$, current_setting('TimeZone'), sub.publications, body ->> '_describe_relation',
        columns, body ->> '_describe_rules', more, body ->> '_database_locale')))[1];
BEGIN
    RETURN catalog || jsonb_build_object(
        'parents', ARRAY(SELECT t FROM jsonb_array_elements(catalog -> 'tables') AS t
                         WHERE NOT t ? 'sent' ORDER BY t -> 'oid'),
        'tables', ARRAY(
            SELECT schemaevo._as_published(t - '{sent, has_list}'::text[], c.listed, c.sent)
            FROM jsonb_array_elements(catalog -> 'tables') AS t,
            LATERAL (
                -- Before PostgreSQL 15 there are no lists, and before 18 no generated column is sent.
                SELECT array_agg(name) FILTER (WHERE is_named OR t -> 'has_list' = 'false'),
                       array_agg(name) FILTER (WHERE CASE WHEN (catalog -> 'version')::integer >= 180000 THEN is_named
                                                          ELSE NOT c ? 'generated' END)
                FROM jsonb_array_elements(t -> 'columns') AS c, jsonb_extract_path_text(c, 'name') AS name,
                     jsonb_contains(t -> 'sent', jsonb_build_array(jsonb_build_array(name))) AS is_named
            ) AS c (listed, sent)
            WHERE t ? 'sent' ORDER BY t -> 'oid'));
END
$$;

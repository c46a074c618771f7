-- Pipelines: the tables, triggers and helpers that sources and targets share.

CREATE OR REPLACE TRIGGER invalidate_caches AFTER INSERT OR DELETE OR TRUNCATE ON schemaevo._publication
    EXECUTE FUNCTION schemaevo._edited();
ALTER TABLE schemaevo._publication ENABLE ALWAYS TRIGGER invalidate_caches;

-- The outbox's trigger: hands a row from the apply worker to _receive(), and stores nothing.
CREATE OR REPLACE FUNCTION schemaevo._pipeline_receive() RETURNS trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_pipeline_receive';
CREATE OR REPLACE TRIGGER receive BEFORE INSERT ON schemaevo._outbox
    FOR EACH ROW EXECUTE FUNCTION schemaevo._pipeline_receive();
ALTER TABLE schemaevo._outbox ENABLE ALWAYS TRIGGER receive;

-- Writes a message to the outbox, and so to the write-ahead log.
CREATE OR REPLACE FUNCTION schemaevo._pipeline_post(publication text, message jsonb) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_pipeline_post';

-- The trigger that tells targets of a write to an archived table.
CREATE OR REPLACE FUNCTION schemaevo._vault_written() RETURNS trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_vault_written';

-- Whether a table or any of its descendants has a row. Runs none of its owner's code.
CREATE OR REPLACE FUNCTION schemaevo._has_rows(relid oid) RETURNS boolean
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_has_rows';

-- What ADD COLUMN has just left in the old rows: {"old_rows", "value"}.
CREATE OR REPLACE FUNCTION schemaevo._added_value(relid oid, column_name text) RETURNS jsonb
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_added_value';

-- A source's name of a type, written afresh. Raises if there is no such type.
CREATE OR REPLACE FUNCTION schemaevo._vet_type(type_name text) RETURNS text
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_vet_type';

-- Whether the first type has every value of the second.
CREATE OR REPLACE FUNCTION schemaevo._type_holds(wide text, narrow text) RETURNS boolean
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_type_holds';

-- A source's expression written afresh, or null if it could do more than compute a value.
-- A relid of 0 asks for a default.
CREATE OR REPLACE FUNCTION schemaevo._vet_expression(role_name name, relid oid, expression text) RETURNS text
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_vet_expression';

-- A source's partition bound written afresh, or null if it has more in it than constants.
CREATE OR REPLACE FUNCTION schemaevo._vet_bound(bound text) RETURNS text
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_vet_bound';

-- What a vetted conversion depends on; see src/replication/inputs.c.
CREATE OR REPLACE FUNCTION schemaevo._conversion_inputs(role_name name, relid oid, expression text,
                                                        OUT reads_lc_settings boolean, OUT reads_locale boolean,
                                                        OUT reads_server boolean, OUT parses_time boolean,
                                                        OUT columns text[], OUT constants text[])
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_conversion_inputs';

-- Whether a column's default is a call of nextval() and nothing more.
CREATE OR REPLACE FUNCTION schemaevo._defaults_to_nextval(relid oid, column_name text) RETURNS boolean
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_defaults_to_nextval';

-- Whether the word is in the text, in any case, and not inside a longer one.
CREATE OR REPLACE FUNCTION schemaevo._has_word(text text, word text) RETURNS boolean
    LANGUAGE C IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_has_word';

-- Puts a table on a subscription's list in this state, or with null takes it off.
CREATE OR REPLACE FUNCTION schemaevo._set_table_state(subscription oid, relid oid, state "char") RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_set_table_state';

-- Waits until a table's first sync has no more rows in the table's present shape to apply.
CREATE OR REPLACE FUNCTION schemaevo._settle_sync(subscription oid, relid oid) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_settle_sync';

-- Runs a query of one text column through a replication connection, and returns its rows.
CREATE OR REPLACE FUNCTION schemaevo._ask_source(conninfo text, needs_password boolean, query text)
    RETURNS text[] LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_ask_source';

-- The version of the messages that this release writes, and the latest it reads.
CREATE OR REPLACE FUNCTION schemaevo._pipeline_format() RETURNS integer
    LANGUAGE sql IMMUTABLE RETURN 1;

-- What decides the case and order of text. The last column's name differs between versions.
CREATE OR REPLACE FUNCTION schemaevo._database_locale() RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT concat_ws(' ', datcollate, datctype, to_jsonb(d) ->> 'daticulocale', to_jsonb(d) ->> 'datlocale')
    FROM pg_database AS d WHERE datname = current_database()
$$;

-- The elements of a JSON array as text. Null gives none.
CREATE OR REPLACE FUNCTION schemaevo._strings(list jsonb) RETURNS text[]
    LANGUAGE sql IMMUTABLE
    RETURN ARRAY(SELECT jsonb_array_elements_text(nullif(list, 'null')));

-- An object with only these of its members, and none that is null.
CREATE OR REPLACE FUNCTION schemaevo._members(object jsonb, names text[]) RETURNS jsonb
    LANGUAGE sql IMMUTABLE STRICT
    RETURN (SELECT coalesce(jsonb_object_agg(key, value), '{}') FROM jsonb_each(object)
            WHERE key = ANY (names) AND value <> 'null');

-- Names quoted and joined by commas, or null if there are none.
CREATE OR REPLACE FUNCTION schemaevo._quoted_list(names text[]) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN (SELECT string_agg(quote_ident(name), ', ') FROM unnest(names) AS name);

-- A table with its partitions or inheritance children, at any depth.
CREATE OR REPLACE FUNCTION schemaevo._with_descendants(relid oid) RETURNS SETOF oid
LANGUAGE sql STABLE ROWS 3 AS $$
    WITH RECURSIVE tree (oid) AS (
        SELECT relid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)
    SELECT oid FROM tree
$$;

-- A table with all that it is a partition of, or inherits from.
CREATE OR REPLACE FUNCTION schemaevo._with_ancestors(relid oid) RETURNS SETOF oid
LANGUAGE sql STABLE ROWS 3 AS $$
    WITH RECURSIVE tree (oid) AS (
        SELECT relid UNION SELECT inhparent FROM pg_inherits JOIN tree ON inhrelid = tree.oid)
    SELECT oid FROM tree
$$;

-- The columns of the primary key, or of the replica identity's own index.
CREATE OR REPLACE FUNCTION schemaevo._index_columns(relid oid, of_identity boolean) RETURNS text[]
LANGUAGE sql STABLE AS $$
    SELECT array_agg(a.attname::text ORDER BY k.n)
    FROM pg_index AS i
    CROSS JOIN unnest(i.indkey) WITH ORDINALITY AS k (attnum, n)
    JOIN pg_attribute AS a ON a.attrelid = relid AND a.attnum = k.attnum
    WHERE i.indrelid = relid AND k.n <= i.indnkeyatts
      AND CASE WHEN of_identity THEN i.indisreplident ELSE i.indisprimary END
$$;

-- What the apply worker finds rows by. Null if it compares whole rows, as it does for a deferrable key.
CREATE OR REPLACE FUNCTION schemaevo._row_key(relid oid) RETURNS text[]
    LANGUAGE sql STABLE
    RETURN coalesce(schemaevo._index_columns(relid, true), (
        SELECT schemaevo._index_columns(relid, false) FROM pg_index
        WHERE indrelid = relid AND indisprimary AND indimmediate));

-- What a target needs to know of one of its columns.
CREATE TYPE schemaevo._facts AS (
    type text,
    not_null boolean,
    is_generated boolean,
    expression text,  -- its default, or what generates it
    is_retired boolean
);

-- Looks up a column by its name.
-- All null for a column that does not exist.
CREATE OR REPLACE FUNCTION schemaevo._column_facts(relid oid, column_name text) RETURNS schemaevo._facts
LANGUAGE sql AS $$
    SELECT format_type(a.atttypid, a.atttypmod), a.attnotnull, a.attgenerated <> '',
           pg_get_expr(d.adbin, d.adrelid), schemaevo._is_retired(relid, a.attnum)
    FROM pg_attribute AS a
    LEFT JOIN pg_attrdef AS d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    WHERE a.attrelid = relid AND a.attname = column_name::name AND a.attnum > 0
      AND NOT a.attisdropped
$$;

-- Whether a schema of this name is the server's or this extension's.
CREATE OR REPLACE FUNCTION schemaevo._is_reserved_schema(name text) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN starts_with(name, 'pg_') OR name IN ('information_schema', 'schemaevo', 'schemaevo_vault');

-- Whether a table is the application's, and not the server's or an extension's.
CREATE OR REPLACE FUNCTION schemaevo._is_replicable(relid oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM pg_class AS c
        JOIN pg_namespace AS n ON n.oid = c.relnamespace
        WHERE c.oid = relid AND c.relkind IN ('r', 'p')
          AND NOT schemaevo._is_reserved_schema(n.nspname)
          AND NOT EXISTS (SELECT FROM pg_depend
                          WHERE classid = 'pg_class'::regclass AND objid = relid AND deptype = 'e'))
$$;

-- Whether a type is the application's own enum, domain, range or stand-alone composite type.
CREATE OR REPLACE FUNCTION schemaevo._is_own_type(type oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM pg_type AS t
        JOIN pg_namespace AS n ON n.oid = t.typnamespace
        LEFT JOIN pg_class AS c ON c.oid = t.typrelid
        WHERE t.oid = type AND (t.typtype IN ('e', 'd', 'r') OR c.relkind = 'c')
          AND NOT schemaevo._is_reserved_schema(n.nspname)
          AND NOT EXISTS (SELECT FROM pg_depend
                          WHERE classid = 'pg_type'::regclass AND objid = type AND deptype = 'e'))
$$;

-- A column's type, and those that it is made of, at any depth. A message's type is
-- found in this way, so the source can name no other.
CREATE OR REPLACE FUNCTION schemaevo._type_layers(relid oid, column_name text) RETURNS TABLE (oid oid, depth integer)
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE layer (oid, depth) AS (
        SELECT atttypid, 0 FROM pg_attribute
        WHERE attrelid = relid AND attname::text = column_name
        UNION ALL
        SELECT part, depth + 1 FROM layer JOIN pg_type AS t USING (oid),
        LATERAL (SELECT greatest(t.typelem, t.typbasetype)
                 UNION SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
                 UNION SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid) AS p (part)
        WHERE part <> 0)
    SELECT oid, depth FROM layer
$$;

-- Publications that take in the extension's tables without being asked to.
CREATE OR REPLACE VIEW schemaevo._broad_publication AS
SELECT p.pubname::text AS name,
       format('publication "%s" takes in the tables of schemaevo: each of its subscribers needs '
              'the extension, which keeps those rows out of its own record', p.pubname) AS warning
FROM pg_publication AS p
WHERE p.puballtables OR EXISTS (
    SELECT FROM pg_publication_namespace AS pn
    JOIN pg_namespace AS n ON n.oid = pn.pnnspid
    WHERE pn.pnpubid = p.oid AND n.nspname IN ('schemaevo', 'schemaevo_vault'));

DO $$
DECLARE
    warning text;
BEGIN
    FOR warning IN SELECT b.warning FROM schemaevo._broad_publication AS b ORDER BY b.name LOOP
        RAISE WARNING '%', warning USING HINT = 'Create the extension on each subscriber now.';
    END LOOP;
END
$$;

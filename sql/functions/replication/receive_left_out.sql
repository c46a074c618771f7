-- What a target leaves out of a source's columns, or computes in its own way.

-- The types of an expression's parts, and those that they are made of. See src/replication/inputs.c.
CREATE OR REPLACE FUNCTION schemaevo._types_in(role_name name, relid oid, expression text) RETURNS oid[]
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_types_in';

-- The casts that a user has made, each as the names of its two types, or null. One that
-- comes with the extension of either type is the same wherever that type is.
CREATE OR REPLACE FUNCTION schemaevo._own_casts() RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_agg(jsonb_build_array(c.castsource::regtype, c.casttarget::regtype) ORDER BY c.oid)
    FROM pg_cast AS c
    WHERE c.oid >= 16384 AND NOT EXISTS (  -- FirstNormalObjectId
        SELECT FROM pg_depend AS d
        WHERE d.classid = 'pg_cast'::regclass AND d.objid = c.oid
          AND (d.deptype = 'i' OR d.deptype = 'e' AND d.refobjid IN (
              SELECT refobjid FROM pg_depend
              WHERE classid = 'pg_type'::regclass AND objid IN (c.castsource, c.casttarget) AND deptype = 'e')))
$$;

-- On a source, the members for a message whose target will have to compute values.
CREATE OR REPLACE FUNCTION schemaevo._computing_context(body jsonb) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN body ? 'settings' OR jsonb_path_exists(body, '$.*.generated ? (@ != null)')
                THEN jsonb_build_object('locale', schemaevo._database_locale(), 'casts', schemaevo._own_casts())
                ELSE '{}' END
$$;

-- Those of some casts that could apply in a vetted expression. A function can cast
-- its arguments unseen, so it is enough that the expression has both types.
CREATE OR REPLACE FUNCTION schemaevo._casts_in(d schemaevo._delivery, expression text, casts jsonb) RETURNS SETOF jsonb
LANGUAGE sql STRICT AS $$
    SELECT c FROM jsonb_array_elements(casts) AS c, schemaevo._types_in(d.role_name, d.relid, expression) AS types
    WHERE c <@ to_jsonb(types::regtype[] || CASE WHEN 'jsonb'::regtype = ANY (types) THEN '{json}'::regtype[] END)
$$;

-- Whether the source may have computed a vetted expression with a cast that is not here.
CREATE OR REPLACE FUNCTION schemaevo._lacks_cast(d schemaevo._delivery, expression text) RETURNS boolean
LANGUAGE sql AS $$
    SELECT EXISTS (SELECT schemaevo._casts_in(d, expression, d.message -> 'casts')
                   EXCEPT SELECT jsonb_array_elements(schemaevo._own_casts()))
$$;

-- Whether a vetted expression may use a user's cast, on either side. Nothing says that the two agree.
CREATE OR REPLACE FUNCTION schemaevo._meets_own_cast(d schemaevo._delivery, expression text) RETURNS boolean
LANGUAGE sql AS $$
    SELECT EXISTS (SELECT FROM schemaevo._casts_in(
        d, expression, nullif(coalesce(d.message -> 'casts', '[]') || coalesce(schemaevo._own_casts(), '[]'), '[]')))
$$;

-- Whether a value has a word in it that, read as a date or a time, asks the clock.
CREATE OR REPLACE FUNCTION schemaevo._has_clock_word(texts text[]) RETURNS boolean
    LANGUAGE sql STABLE
    RETURN array_to_string(texts, ' ') ~* '(?<![a-z])(now|today|tomorrow|yesterday)(?![a-z])';

-- Whether a vetted expression will make of these rows what it did on the source.
CREATE OR REPLACE FUNCTION schemaevo._is_repeatable(d schemaevo._delivery, conversion text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    inputs constant record := schemaevo._conversion_inputs(d.role_name, d.relid, conversion);
BEGIN
    IF inputs.reads_server OR schemaevo._meets_own_cast(d, conversion)
       OR inputs.reads_locale AND d.message ->> 'locale' <> schemaevo._database_locale()
       OR inputs.reads_lc_settings
          AND EXISTS (SELECT FROM unnest('{lc_monetary, lc_numeric, lc_time}'::text[]) AS name
                      WHERE d.message -> 'settings' ->> name <> current_setting(name))
    THEN
        RETURN false;
    ELSIF NOT inputs.parses_time THEN
        RETURN true;
    END IF;
    RETURN NOT schemaevo._has_clock_word(inputs.constants)
       AND NOT EXISTS (SELECT FROM schemaevo._scan(d.relid, inputs.columns) WHERE schemaevo._has_clock_word(texts));
END
$$;

-- The expression that gives a column its new type here, or null if the source's cannot be run.
CREATE OR REPLACE FUNCTION schemaevo._conversion_of(d schemaevo._delivery, item jsonb, new_type text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    conversion constant text := CASE WHEN item ? 'using'
                                     THEN schemaevo._safe_expression(d.role_name, d.relid, item ->> 'using')
                                     ELSE format('%I::%s', item ->> 'name', new_type) END;
BEGIN
    RETURN CASE WHEN NOT schemaevo._lacks_cast(d, '(' || conversion || ')::' || new_type) THEN conversion END;
EXCEPTION WHEN cannot_coerce THEN
    RETURN NULL;
END
$$;

-- The same for a generated column.
CREATE OR REPLACE FUNCTION schemaevo._generation_of(d schemaevo._delivery, definition jsonb) RETURNS text
LANGUAGE sql AS $$
    SELECT schemaevo._conversion_of(d, jsonb_build_object('using', definition -> 'generated'),
                                    schemaevo._vet_type(definition ->> 'type'))
$$;

-- Opens a seam on a generated column that may not get the source's values, in its present rows or in later ones.
CREATE OR REPLACE FUNCTION schemaevo._note_generation(d schemaevo._delivery, definition jsonb) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._note_divergence(coalesce(pg_partition_root(d.relid), d.relid), definition ->> 'name',
                                      'its expression depends on a locale or a cast that may differ on the source')
    FROM schemaevo._column_facts(d.relid, definition ->> 'name') AS here
    WHERE CASE WHEN here.is_generated THEN
        NOT schemaevo._is_repeatable(d, format('(%s)::%s', here.expression, here.type))
        OR (schemaevo._conversion_inputs(d.role_name, d.relid, here.expression)).reads_locale
           AND EXISTS (SELECT FROM schemaevo._divergences(d.relid, with_left_out => true)
                       WHERE schemaevo._is_left_out(reason)) END
$$;

-- What a table lacks of some of a source's columns, in words, or null: a generated
-- column that is not sent, or a collation that this database does not have.
CREATE OR REPLACE FUNCTION schemaevo._left_out(relid oid, columns jsonb) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT string_agg(CASE WHEN is_missing THEN format('generated column %I', c ->> 'name')
                           ELSE format('collation %s of column %I', c ->> 'collation', c ->> 'name') END, ', ' ORDER BY n)
    FROM jsonb_array_elements(columns) WITH ORDINALITY AS listed (c, n)
    LEFT JOIN pg_attribute AS a ON a.attrelid = relid AND a.attname::text = c ->> 'name'
                               AND NOT schemaevo._is_retired(relid, a.attnum),
    LATERAL (SELECT c ? 'generated' AND c -> 'is_sent' = 'false' AND coalesce(a.attgenerated, '') = '') AS m (is_missing)
    WHERE is_missing OR c ? 'collation' AND a.attcollation <> coalesce(to_regcollation(c ->> 'collation'), 0)
$$;

-- Opens a table's seam for what _left_out() says. A table has only one, and if its
-- rows may differ too, it keeps that reason: a fresh copy looks again at what is left out.
CREATE OR REPLACE FUNCTION schemaevo._open_left_out(relid oid, lacking text) RETURNS void
LANGUAGE sql STRICT AS $$
    SELECT schemaevo._note_divergence(root, NULL, coalesce(
        (SELECT CASE WHEN NOT schemaevo._is_left_out(reason) OR strpos(reason, lacking) > 0 THEN reason
                     ELSE reason || ', ' || lacking END
         FROM schemaevo._divergences(root, with_left_out => true) WHERE holder = root AND column_name IS NULL LIMIT 1),
        schemaevo._left_out_prefix() || lacking))
    FROM coalesce(pg_partition_root(relid), relid) AS root
$$;

-- Sees that a seam tells of whatever a table has not been given of some of a message's columns.
CREATE OR REPLACE FUNCTION schemaevo._note_left_out(relid oid, columns jsonb) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._open_left_out(relid, schemaevo._left_out(relid, columns))
$$;

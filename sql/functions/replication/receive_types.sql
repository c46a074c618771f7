-- What a target does about the types of its columns.

-- Remembers the enums that a table uses.
-- It is called before a change, which may leave no trace of the table's having used them.
-- It leaves an enum to any open transaction that is noting it: a prepared one can't be waited for.
CREATE OR REPLACE FUNCTION schemaevo._note_enums(relid oid) RETURNS void
LANGUAGE sql AS $$
    DELETE FROM schemaevo._followed_enum WHERE type IN (
        SELECT type FROM schemaevo._followed_enum WHERE NOT EXISTS (SELECT FROM pg_type WHERE oid = type)
        FOR UPDATE SKIP LOCKED);
    WITH unnoted AS MATERIALIZED (
        SELECT t.oid
        FROM pg_attribute AS a, schemaevo._type_layers(a.attrelid, a.attname) AS layer JOIN pg_type AS t USING (oid)
        WHERE a.attrelid IN (SELECT schemaevo._with_descendants(relid)) AND a.attnum > 0
          AND (a.attrelid = relid OR a.attinhcount = 0) AND t.typtype = 'e' AND schemaevo._is_own_type(t.oid)
        EXCEPT SELECT type FROM schemaevo._followed_enum)
    INSERT INTO schemaevo._followed_enum
    SELECT oid FROM unnoted WHERE pg_try_advisory_xact_lock(hashtextextended('schemaevo enum', oid::bigint))
    ON CONFLICT DO NOTHING;
$$;

-- Frees the name of an enum that the source's tables have done with, if only dropped
-- columns and archived tables still use it here. Its drop is not carried.
CREATE OR REPLACE FUNCTION schemaevo._set_enum_aside(d schemaevo._delivery, type regtype) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._run_as(d.role_name, format('ALTER TYPE %s RENAME TO %I',
                                                 type, schemaevo._name_aside(d, t.typname)))
    FROM pg_type AS t
    WHERE t.oid = type AND t.oid IN (SELECT e.type FROM schemaevo._followed_enum AS e)
      AND pg_has_role(d.role_name, t.typowner, 'USAGE')
      AND NOT EXISTS (
          SELECT FROM pg_depend AS use
          LEFT JOIN pg_class AS c ON use.classid = 'pg_class'::regclass AND c.oid = use.objid
          WHERE use.refclassid = 'pg_type'::regclass AND use.refobjid IN (t.oid, t.typarray) AND use.deptype = 'n'
            AND CASE WHEN c.relnamespace = 'schemaevo_vault'::regnamespace THEN false
                     WHEN c.relkind IN ('r', 'p') THEN NOT schemaevo._is_retired(c.oid, use.objsubid::smallint)
                     ELSE true END)
$$;

-- Makes the enum type of a column, or gives the one of that name all its labels.
CREATE OR REPLACE FUNCTION schemaevo._provide_enum(d schemaevo._delivery, enum jsonb) RETURNS void
LANGUAGE plpgsql STRICT AS $$
DECLARE
    name constant text[] := parse_ident(enum ->> 'type');
    qualified constant text := format('%I.%I', name[1], name[2]);
    labels constant text[] := schemaevo._strings(enum -> 'labels');
    present constant text[] := ARRAY(
        SELECT enumlabel FROM pg_enum WHERE enumtypid = to_regtype(qualified) ORDER BY enumsortorder);
    missing constant text[] := ARRAY(SELECT l FROM unnest(labels) AS l WHERE l <> ALL (present));
    type pg_type;
BEGIN
    PERFORM schemaevo._provide_schema(d, name[1]);
    IF labels <> ARRAY(SELECT l FROM unnest(present) AS l WHERE l = ANY (labels)) THEN
        PERFORM schemaevo._set_enum_aside(d, to_regtype(qualified));
    END IF;
    SELECT * INTO type FROM pg_type WHERE oid = to_regtype(qualified);
    IF NOT FOUND THEN
        PERFORM schemaevo._run_as(d.role_name, format(
            'CREATE TYPE %s AS ENUM (%s)', qualified,
            (SELECT string_agg(quote_literal(l), ', ') FROM unnest(labels) AS l)));
        RETURN;
    ELSIF type.typtype <> 'e' OR missing = '{}' THEN
        RETURN;
    ELSIF NOT present <@ labels AND type.oid NOT IN (SELECT e.type FROM schemaevo._followed_enum AS e) THEN
        PERFORM schemaevo._raise_unmet(
            format('type %s is this database''s own, and lacks the source''s labels (%s)',
                   qualified, array_to_string(missing, ', ')),
            'Rename it, or add them with ALTER TYPE ... ADD VALUE, and the subscription resumes by itself.');
    END IF;

    -- A row can't use a label in the transaction that adds it, and its error passes us by.
    PERFORM schemaevo._write_wait(s.oid, jsonb_build_object(
        'applied_lsn', s.applied_lsn,
        'risk', format('type %s lacks labels that the source''s rows may have (%s). Add them with '
                       'ALTER TYPE ... ADD VALUE, and the subscription resumes by itself.',
                       qualified, array_to_string(missing, ', ')))::text)
    FROM schemaevo._local_subscription AS s WHERE s.oid = d.subscription AND schemaevo._wait_note(s) IS NULL;

    FOR n IN REVERSE cardinality(labels) .. 1 LOOP
        CONTINUE WHEN labels[n] <> ALL (missing) OR NOT pg_has_role(d.role_name, type.typowner, 'USAGE');
        PERFORM schemaevo._run_as(d.role_name, concat(
            format('ALTER TYPE %s ADD VALUE %L', qualified, labels[n]), ' BEFORE ' || quote_literal(labels[n + 1])));
    END LOOP;
END
$$;

-- Whether a user's function may name the type.
-- The catalog has no record of what a body in text uses, so any mention counts.
CREATE OR REPLACE FUNCTION schemaevo._is_named_by_function(type_name text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM pg_proc AS p JOIN pg_language AS l ON l.oid = p.prolang
        WHERE l.lanname NOT IN ('internal', 'c')
          AND p.pronamespace NOT IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)
          AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e')
          AND schemaevo._has_word(p.prosrc, type_name))
$$;

-- Handles rename_type, for one of the types that the message's column is made of.
CREATE OR REPLACE FUNCTION schemaevo._on_rename_type(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    name constant text[] := parse_ident(d.message ->> 'new_name');
    qualified constant text := format('%I.%I', name[1], name[2]);
    layers constant oid[] := ARRAY(
        SELECT oid FROM schemaevo._type_layers(d.relid, d.message ->> 'column')
        WHERE schemaevo._is_own_type(oid) ORDER BY depth);
    type pg_type;
BEGIN
    IF layers = '{}' OR to_regtype(qualified) = ANY (layers) THEN
        RETURN 'unneeded';
    END IF;
    SELECT * INTO type FROM pg_type WHERE oid = ANY (layers) AND typname::text = d.message ->> 'object'
    ORDER BY array_position(layers, oid) LIMIT 1;
    IF NOT FOUND OR schemaevo._is_named_by_function(type.typname) THEN
        RETURN 'declined';
    END IF;

    PERFORM schemaevo._provide_schema(d, name[1]);
    PERFORM schemaevo._set_enum_aside(d, to_regtype(qualified));
    IF type.typnamespace <> quote_ident(name[1])::regnamespace THEN
        PERFORM schemaevo._run_as(d.role_name, format('ALTER TYPE %s SET SCHEMA %I', type.oid::regtype, name[1]));
    END IF;
    IF type.typname::text <> name[2] THEN
        PERFORM schemaevo._run_as(d.role_name, format('ALTER TYPE %s RENAME TO %I', type.oid::regtype, name[2]));
    END IF;
    RETURN 'applied';
EXCEPTION WHEN insufficient_privilege OR duplicate_object OR duplicate_table THEN
    RETURN 'declined';  -- rows do not say what their types are called
END
$$;

-- Handles add_value, rename_value and drop_attribute.
CREATE OR REPLACE FUNCTION schemaevo._on_alter_type(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    object constant text := d.message ->> 'object';
    type oid;
    labels text[];
    statement text;
BEGIN
    SELECT oid INTO type FROM schemaevo._type_layers(d.relid, d.message ->> 'column') ORDER BY depth DESC LIMIT 1;
    labels := (SELECT array_agg(enumlabel) FROM pg_enum WHERE enumtypid = type);

    statement := CASE d.message ->> 'operation'
        WHEN 'add_value' THEN CASE WHEN object <> ALL (labels) THEN
            format('ADD VALUE %L', object) || CASE WHEN d.message ->> 'before' = ANY (labels)
                                                   THEN format(' BEFORE %L', d.message ->> 'before') ELSE '' END END
        WHEN 'rename_value' THEN CASE WHEN object = ANY (labels) THEN
            format('RENAME VALUE %L TO %L', object, d.message ->> 'new_name') END
        ELSE (SELECT format('DROP ATTRIBUTE %I', a.attname)
              FROM pg_type AS t JOIN pg_attribute AS a ON a.attrelid = t.typrelid
              WHERE t.oid = type AND a.attname::text = (parse_ident(object))[cardinality(parse_ident(object))])
        END;
    IF d.message ->> 'operation' = 'rename_value' AND type = 'text'::regtype AND schemaevo._has_rows(d.relid) THEN
        PERFORM schemaevo._note_divergence(d.relid, d.message ->> 'column',
                                           'the source renamed a label, and the column is text here');
        RETURN 'declined';
    ELSIF statement IS NULL THEN
        RETURN 'unneeded';
    END IF;
    PERFORM schemaevo._run_received(d, format('ALTER TYPE %s %s', type::regtype, statement));
    RETURN 'applied';
END
$$;

-- What a target does about the types of its columns.

-- Remembers the enums, and other types of the application's, that a table uses.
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
          AND (a.attrelid = relid OR a.attinhcount = 0) AND schemaevo._is_own_type(t.oid)
        EXCEPT SELECT type FROM schemaevo._followed_enum)
    INSERT INTO schemaevo._followed_enum
    SELECT oid FROM unnoted WHERE pg_try_advisory_xact_lock(hashtextextended('schemaevo enum', oid::bigint))
    ON CONFLICT DO NOTHING;
$$;

-- Frees the name of a type that came from the source, if only dropped columns, archived tables and copies
-- still use it here. Its drop is not carried, nor is any change to it while no published column has it.
CREATE OR REPLACE FUNCTION schemaevo._set_type_aside(d schemaevo._delivery, type regtype) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._run_as(d.role_name, format('ALTER TYPE %s RENAME TO %I',
                                                 type, schemaevo._name_aside(d, t.typname)))
    FROM pg_type AS t
    WHERE t.oid = type
      AND (t.oid IN (SELECT e.type FROM schemaevo._followed_enum AS e)
           OR schemaevo._is_copy(t.tableoid, t.oid, d.subscription))
      AND pg_has_role(d.role_name, t.typowner, 'USAGE')
      AND NOT EXISTS (
          SELECT FROM pg_depend AS use
          LEFT JOIN pg_class AS c ON use.classid = 'pg_class'::regclass AND c.oid = use.objid
          WHERE use.refclassid = 'pg_type'::regclass AND use.refobjid IN (SELECT schemaevo._types_made_of(t.oid))
            AND use.deptype = 'n'
            AND CASE WHEN c.relnamespace = 'schemaevo_vault'::regnamespace OR c.relkind = 'c' THEN false
                     WHEN c.relkind IN ('r', 'p') THEN NOT schemaevo._is_retired(c.oid, use.objsubid::smallint)
                     WHEN use.classid = 'pg_type'::regclass THEN false
                     ELSE (SELECT NOT schemaevo._is_copy(classid, objid) FROM schemaevo._dependent_object(use)) END)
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
        PERFORM schemaevo._set_type_aside(d, to_regtype(qualified));
    END IF;
    SELECT * INTO type FROM pg_type WHERE oid = to_regtype(qualified);
    IF NOT FOUND THEN
        PERFORM schemaevo._run_as(d.role_name, schemaevo._create_type_statement(enum || '{"kind": "enum"}'));
        RETURN;
    ELSIF type.typtype <> 'e' OR missing = '{}' THEN
        RETURN;
    ELSIF NOT present <@ labels AND type.oid NOT IN (SELECT e.type FROM schemaevo._followed_enum AS e) THEN
        PERFORM schemaevo._raise_unmet(
            format('type %s is this database''s own, and lacks the source''s labels (%s)',
                   qualified, array_to_string(missing, ', ')),
            'Rename it, or add them with ALTER TYPE ... ADD VALUE, and the subscription resumes by itself.');
    END IF;

    FOR n IN REVERSE cardinality(labels) .. 1 LOOP
        CONTINUE WHEN labels[n] <> ALL (missing) OR NOT pg_has_role(d.role_name, type.typowner, 'USAGE');
        PERFORM schemaevo._run_as(d.role_name, concat(
            format('ALTER TYPE %s ADD VALUE %L', qualified, labels[n]), ' BEFORE ' || quote_literal(labels[n + 1])));
    END LOOP;
END
$$;

-- A source's name of a type, written afresh, whether or not this database has such a type yet.
CREATE OR REPLACE FUNCTION schemaevo._type_name(name text) RETURNS text
LANGUAGE sql STABLE STRICT AS $$
    SELECT CASE WHEN to_regtype(name) IS NOT NULL THEN schemaevo._vet_type(name)
                ELSE format('%I.%I%s', VARIADIC (parse_ident(name, false))[1:2]
                                                || CASE WHEN right(name, 2) = '[]' THEN '[]' ELSE '' END) END
$$;

-- The statement that makes one of the parts of a source's type, or null if it is of no kind that can be made.
-- A domain gets neither constraints nor a default, just as a table gets no new constraints.
CREATE OR REPLACE FUNCTION schemaevo._create_type_statement(part jsonb) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE part ->> 'kind'
        WHEN 'enum' THEN format('CREATE TYPE %s AS ENUM (%s)', schemaevo._type_name(part ->> 'type'), (
            SELECT string_agg(quote_literal(l), ', ') FROM unnest(schemaevo._strings(part -> 'labels')) AS l))
        WHEN 'domain' THEN format('CREATE DOMAIN %s AS %s%s', schemaevo._type_name(part ->> 'type'),
                                  schemaevo._type_name(part ->> 'base'),
                                  ' COLLATE ' || to_regcollation(part ->> 'collation'))
        WHEN 'range' THEN format('CREATE TYPE %s AS RANGE (subtype = %s%s)', schemaevo._type_name(part ->> 'type'),
                                 schemaevo._type_name(part ->> 'base'),
                                 ', collation = ' || to_regcollation(part ->> 'collation'))
        WHEN 'composite' THEN format('CREATE TYPE %s AS (%s)', schemaevo._type_name(part ->> 'type'), (
            SELECT string_agg(format('%I %s', a ->> 'name', schemaevo._type_name(a ->> 'type')), ', ')
            FROM jsonb_array_elements(part -> 'attributes') AS a))
        END
    WHERE NOT part ?| '{extension, of_table}'
      AND NOT schemaevo._is_reserved_schema(CASE WHEN part ->> 'kind' IN ('enum', 'domain', 'range', 'composite')
                                                 THEN (parse_ident(part ->> 'type'))[1] ELSE 'pg_catalog' END)
$$;

-- Makes those parts of a source's type that this database lacks.
CREATE OR REPLACE FUNCTION schemaevo._create_types(d schemaevo._delivery, parts jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    part jsonb;
BEGIN
    FOR part IN SELECT jsonb_array_elements(parts) LOOP
        IF part ? 'extension' AND to_regtype(part ->> 'type') IS NULL THEN
            PERFORM schemaevo._raise_unmet(
                format('type %s does not exist, and is part of extension "%s"', part ->> 'type', part ->> 'extension'),
                'Create the extension, in the same schema as on the source, and the subscription resumes by itself.');
        END IF;
        CONTINUE WHEN schemaevo._create_type_statement(part) IS NULL;
        IF part ->> 'kind' = 'enum' THEN
            PERFORM schemaevo._provide_enum(d, part);
            CONTINUE;
        END IF;
        PERFORM schemaevo._set_type_aside(d, type)
        FROM to_regtype(part ->> 'type') AS type, jsonb_strip_nulls(schemaevo._describe_types(type, -1) -> -1) AS here
        WHERE schemaevo._create_type_statement(here) <> schemaevo._create_type_statement(part)
           OR here ? 'not_null' AND NOT part ? 'not_null'
           OR EXISTS (SELECT FROM jsonb_array_elements(here -> 'checks') AS c WHERE NOT schemaevo._has_check(part, c));
        IF to_regtype(part ->> 'type') IS NULL THEN
            PERFORM schemaevo._provide_schema(d, (parse_ident(part ->> 'type'))[1]);
            PERFORM schemaevo._run_as(d.role_name, schemaevo._create_type_statement(part));
        END IF;
    END LOOP;
END
$$;

-- Sees that this database has the type of a message's column. Raises if the one of that name can't hold its values.
CREATE OR REPLACE FUNCTION schemaevo._provide_types(d schemaevo._delivery, definition jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT definition ? 'types' THEN
        PERFORM schemaevo._provide_enum(d, definition -> 'enum');
        RETURN;
    END IF;
    PERFORM schemaevo._create_types(d, definition -> 'types');
    PERFORM schemaevo._raise_unmet(
        format('type %s is not as on the source: %s', definition ->> 'type', difference),
        'Rename it, and the subscription resumes by itself.')
    FROM to_regtype(definition ->> 'type') AS type,
         schemaevo._type_differences(d.relid, jsonb_strip_nulls(schemaevo._describe_types(type, -1)),
                                     definition -> 'types')
    WHERE type IS NOT NULL AND kind IN ('type', 'attributes') AND effect <> 'kept on purpose';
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
    PERFORM schemaevo._set_type_aside(d, to_regtype(qualified));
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
    -- A composite can have several parts of one kind, and a part can have another name here.
    SELECT l.oid INTO type
    FROM schemaevo._type_layers(d.relid, d.message ->> 'column') AS l JOIN pg_type AS t USING (oid)
    ORDER BY t.typtype = CASE d.message ->> 'operation' WHEN 'drop_attribute' THEN 'c' ELSE 'e' END DESC,
             coalesce(l.oid::regtype::text = d.message ->> 'type', starts_with(object, l.oid::regtype || '.')) DESC,
             EXISTS (SELECT FROM pg_enum WHERE enumtypid = l.oid AND enumlabel::text = object) DESC,
             l.depth DESC
    LIMIT 1;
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

-- The steps that re-create a column's type, in case it is dropped too.

-- Whether a kept column still has a user's type, whatever that is called now.
CREATE OR REPLACE FUNCTION schemaevo._has_live_type(relid regclass, column_name text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT typnamespace NOT IN ('pg_catalog'::regnamespace, 'schemaevo_vault'::regnamespace)
    FROM pg_attribute JOIN pg_type AS t ON t.oid = atttypid
    WHERE attrelid = relid AND attname = column_name
$$;

-- A recipe's step. A type that has the name by then is left to stand for it.
CREATE OR REPLACE FUNCTION schemaevo._make_type(name text, owner text, statements text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    statement text;
BEGIN
    IF to_regtype(name) IS NULL THEN
        FOREACH statement IN ARRAY statements LOOP
            PERFORM schemaevo._run_ungated(owner, statement);
        END LOOP;
    END IF;
END
$$;

-- For an enum, a domain or a composite that stands alone, and null for others.
CREATE OR REPLACE FUNCTION schemaevo._type_statements(t pg_type) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    name text := t.oid::regtype;
BEGIN
    IF t.typtype = 'e' THEN
        RETURN ARRAY(SELECT format('CREATE TYPE %s AS ENUM (%s)', name,
                                   string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder))
                     FROM pg_enum WHERE enumtypid = t.oid);
    ELSIF t.typtype = 'd' THEN
        RETURN format('CREATE DOMAIN %s AS %s%s%s%s', name, format_type(t.typbasetype, t.typtypmod),
                      schemaevo._collate_sql(t.typbasetype, t.typcollation),
                      ' DEFAULT ' || pg_get_expr(t.typdefaultbin, 0),
                      CASE WHEN t.typnotnull THEN ' NOT NULL' END)
               || ARRAY(SELECT format('ALTER DOMAIN %s ADD CONSTRAINT %I %s', name, conname,
                                      pg_get_constraintdef(oid))
                        FROM pg_constraint WHERE contypid = t.oid AND contype = 'c' ORDER BY oid);
    ELSIF (SELECT relkind = 'c' FROM pg_class WHERE oid = t.typrelid) THEN
        RETURN ARRAY(SELECT format('CREATE TYPE %s AS (%s)', name, string_agg(
                                format('%I %s%s', attname, format_type(atttypid, atttypmod),
                                       schemaevo._collate_sql(atttypid, attcollation)), ', ' ORDER BY attnum))
                     FROM pg_attribute WHERE attrelid = t.typrelid AND NOT attisdropped);
    END IF;
    RETURN NULL;
END
$$;

-- The types inside it come first. Those of an extension are its own to make.
CREATE OR REPLACE FUNCTION schemaevo._type_steps(type oid) RETURNS SETOF schemaevo._step
LANGUAGE plpgsql STABLE AS $$
DECLARE
    t pg_type := (SELECT x FROM pg_type AS x WHERE oid = type);
    first_normal_oid CONSTANT oid := 16384;
    part oid;
BEGIN
    IF t.typnamespace = 'schemaevo_vault'::regnamespace
       OR EXISTS (SELECT FROM pg_depend
                  WHERE classid = 'pg_type'::regclass AND objid = type AND deptype = 'e') THEN
        RETURN;
    END IF;
    FOREACH part IN ARRAY ARRAY[t.typelem, t.typbasetype]
                          || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid) LOOP
        CONTINUE WHEN part < first_normal_oid;
        RETURN QUERY SELECT * FROM schemaevo._type_steps(part);
    END LOOP;
    RETURN QUERY
    SELECT 5, 'type ' || type::regtype, NULL::text,
           format('SELECT schemaevo._make_type(%L, %L, %L)', type::regtype, pg_get_userbyid(t.typowner),
                  statements || ARRAY(SELECT schemaevo._comment_on('TYPE ' || type::regtype,
                                                                   'pg_type'::regclass, type)))
    FROM schemaevo._type_statements(t) AS statements WHERE statements IS NOT NULL;
END
$$;

-- The steps that re-create a column's type, in case it is dropped too.

-- The statements that create an enum, a domain or a stand-alone composite type.
-- Null for any other type.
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

-- Appends a type to a list, after the types inside it, and none of them twice.
-- Left out are the server's types, an extension's, and those in the vault.
CREATE OR REPLACE FUNCTION schemaevo._with_inner_types(INOUT types oid[], type oid)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    first_normal_oid CONSTANT oid := 16384;
    t pg_type;
    inner_type oid;
BEGIN
    IF type < first_normal_oid OR type = ANY (types) THEN
        RETURN;
    END IF;
    SELECT * INTO t FROM pg_type WHERE oid = type;
    IF t.typnamespace = 'schemaevo_vault'::regnamespace
       OR EXISTS (SELECT FROM pg_depend
                  WHERE classid = 'pg_type'::regclass AND objid = type AND deptype = 'e') THEN
        RETURN;
    END IF;
    FOREACH inner_type IN ARRAY ARRAY[t.typelem, t.typbasetype]
                                || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid) LOOP
        types := schemaevo._with_inner_types(types, inner_type);
    END LOOP;
    types := types || type;
END
$$;

-- The steps for a type and the types inside it, innermost first.
CREATE OR REPLACE FUNCTION schemaevo._type_steps(type oid) RETURNS SETOF jsonb
LANGUAGE sql STABLE AS $$
    SELECT schemaevo._make_step('create_type', 'types', 'type ' || t.oid::regtype, jsonb_build_object(
        'role', pg_get_userbyid(t.typowner), 'type', t.oid::regtype::text,
        'users', ARRAY(SELECT DISTINCT CASE grantee WHEN 0 THEN 'public' ELSE pg_get_userbyid(grantee) END
                       FROM aclexplode(coalesce(t.typacl, acldefault('T', t.typowner))) WHERE grantee <> t.typowner),
        'names', schemaevo._names_in('pg_type'::regclass, t.oid),
        'statements', statements || ARRAY(SELECT schemaevo._comment_on('TYPE ' || t.oid::regtype,
                                                                       'pg_type'::regclass, t.oid))))
    FROM unnest(schemaevo._with_inner_types('{}', type)) WITH ORDINALITY AS listed (oid, position),
         LATERAL (SELECT * FROM pg_type WHERE oid = listed.oid OFFSET 0) AS t,
         schemaevo._type_statements(t) AS statements
    WHERE statements IS NOT NULL ORDER BY position
$$;

-- Recipes: the statements that re-create what a drop takes with it.
--
-- Each step runs as the role that it names, since it may evaluate that role's
-- expressions. A step with no role evaluates nothing, and runs internally. One
-- with no statement stands for an object that cannot be re-created.
--
-- The phases: 5 types, 10 partitioned tables, 15 their grants, 20 column types,
-- 24 to 27 generation, 30 sequences, 35 NOT NULL, 40 defaults and options, 50
-- constraints and indexes, 55 guards, 60 joining parents, 65 identity, 70
-- foreign keys, 80 all else in dependency order. A step with a negative phase is
-- for what a child gets from its parent, and is only run if the child has left.

CREATE TYPE schemaevo._step AS (phase int, what text, role_name text, statement text);

CREATE OR REPLACE FUNCTION schemaevo._comment_on(object text, classid oid, objid oid, objsubid int DEFAULT 0)
RETURNS SETOF text LANGUAGE sql STABLE AS $$
    SELECT format('COMMENT ON %s IS %L', object, description) FROM pg_description AS d
    WHERE (d.classoid, d.objoid, d.objsubid) = (classid, objid, _comment_on.objsubid)
$$;

CREATE OR REPLACE FUNCTION schemaevo._role_sql(role oid) RETURNS text
    LANGUAGE sql STABLE
    RETURN CASE role WHEN 0 THEN 'PUBLIC' ELSE quote_ident(pg_get_userbyid(role)) END;

-- Each runs as its grantor. "columns" is empty, or a list in parentheses.
CREATE OR REPLACE FUNCTION schemaevo._grant_steps(phase int, object text, acl aclitem[], columns text DEFAULT '')
RETURNS SETOF schemaevo._step LANGUAGE sql STABLE AS $$
    SELECT phase, format('the grant on %s%s to %s', lower(left(object, strpos(object, ' ')))
                         || substr(object, strpos(object, ' ') + 1), columns,
                         schemaevo._role_sql(grantee)),
           pg_get_userbyid(grantor)::text,
           format('GRANT %s ON %s TO %s%s', string_agg(privilege_type || columns, ', '), object,
                  schemaevo._role_sql(grantee),
                  CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
    FROM aclexplode(acl) WITH ORDINALITY
    GROUP BY grantor, grantee, is_grantable ORDER BY min(ordinality)
$$;

-- Also takes back what default privileges gave a relation that was just made.
CREATE OR REPLACE FUNCTION schemaevo._revoke_all(relation regclass, from_owner boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    holder oid;
BEGIN
    FOR holder IN
        SELECT grantee FROM pg_class, aclexplode(relacl)
        WHERE oid = relation AND grantee <> relowner
        UNION SELECT grantee FROM pg_attribute, aclexplode(attacl)
        WHERE attrelid = relation AND NOT attisdropped
        UNION SELECT relowner FROM pg_class WHERE oid = relation AND from_owner
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', relation, schemaevo._role_sql(holder));
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION schemaevo._access_steps(phase int, relid oid) RETURNS SETOF schemaevo._step
LANGUAGE sql STABLE AS $$
    SELECT phase, 'the grants on ' || oid::regclass, NULL,
           format('SELECT schemaevo._revoke_all(%L, %L)', oid::regclass, relacl IS NOT NULL)
    FROM pg_class WHERE oid = relid
    UNION ALL
    SELECT g.* FROM pg_class, schemaevo._grant_steps(
        phase, CASE relkind WHEN 'S' THEN 'SEQUENCE ' ELSE 'TABLE ' END || oid::regclass, relacl) AS g
    WHERE oid = relid
    UNION ALL
    SELECT phase, 'the comment on ' || oid::regclass, pg_get_userbyid(relowner), comment
    FROM pg_class, schemaevo._comment_on(
        CASE relkind WHEN 'S' THEN 'SEQUENCE ' WHEN 'v' THEN 'VIEW '
                     WHEN 'm' THEN 'MATERIALIZED VIEW ' ELSE 'TABLE ' END || oid::regclass,
        tableoid, oid) AS comment
    WHERE oid = relid
$$;

CREATE OR REPLACE FUNCTION schemaevo._collate_sql(type oid, coll oid) RETURNS text
    LANGUAGE sql STABLE
    RETURN coalesce((SELECT ' COLLATE ' || coll::regcollation FROM pg_type
                     WHERE oid = type AND typcollation <> coll), '');

CREATE OR REPLACE FUNCTION schemaevo._with_options(options text[]) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN (SELECT string_agg(format('%I = %L', option_name, option_value), ', ')
            FROM pg_options_to_table(options));

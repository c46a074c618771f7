-- The steps that re-create columns, tables, views and sequences.

-- A column's comment, grants and options.
CREATE OR REPLACE FUNCTION schemaevo._column_trimmings(phase int, relid oid, number int)
RETURNS SETOF schemaevo._step LANGUAGE sql STABLE AS $$
    SELECT phase, format('the options of column %s.%I', relid::regclass, attname),
           schemaevo._owner_of(relid)::text,
           format('ALTER TABLE ONLY %s ALTER %I SET %s', relid::regclass, attname, setting)
    FROM pg_attribute JOIN pg_type AS t ON t.oid = atttypid, unnest(ARRAY[
        'STATISTICS ' || nullif(attstattarget, -1),
        'STORAGE ' || CASE nullif(attstorage, typstorage)
                          WHEN 'p' THEN 'PLAIN' WHEN 'e' THEN 'EXTERNAL'
                          WHEN 'm' THEN 'MAIN' WHEN 'x' THEN 'EXTENDED' END,
        'COMPRESSION ' || CASE attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END,
        (SELECT '(' || string_agg(option, ', ') || ')' FROM unnest(attoptions) AS option
         WHERE option ^@ 'n_distinct')]) AS setting
    WHERE attrelid = relid AND attnum = number AND setting IS NOT NULL
    UNION ALL
    SELECT phase, format('the comment on %s.%I', relid::regclass, attname),
           schemaevo._owner_of(relid), comment
    FROM pg_attribute, schemaevo._comment_on(format('COLUMN %s.%I', relid::regclass, attname),
                                             'pg_class'::regclass, relid, number) AS comment
    WHERE attrelid = relid AND attnum = number
    UNION ALL
    SELECT g.* FROM pg_attribute,
        schemaevo._grant_steps(phase, 'TABLE ' || relid::regclass, attacl, format(' (%I)', attname)) AS g
    WHERE attrelid = relid AND attnum = number
$$;

-- For a column that is there, but bare and perhaps of a looser type.
CREATE OR REPLACE FUNCTION schemaevo._column_steps(relid oid, number int, standalone boolean)
RETURNS SETOF schemaevo._step LANGUAGE plpgsql STABLE AS $$
DECLARE
    a pg_attribute := (SELECT x FROM pg_attribute AS x WHERE attrelid = relid AND attnum = number);
    name text := relid::regclass;
    owner text := schemaevo._owner_of(relid);
    label text := format('column %s.%I', name, a.attname);
    type text := format_type(a.atttypid, a.atttypmod);
    collate_clause text := schemaevo._collate_sql(a.atttypid, a.attcollation);
    generation text := (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
                        WHERE adrelid = relid AND adnum = number AND a.attgenerated <> '');
    is_top boolean := standalone OR a.attinhcount = 0;
    first_normal_oid CONSTANT oid := 16384;
    -- A domain or collation is given up, and a partitioned table is made by names.
    unless_intact text := (
        SELECT format(' WHERE NOT schemaevo._has_live_type(%L, %L)', name, a.attname)
        FROM pg_type AS t, pg_class AS c
        WHERE t.oid = a.atttypid AND t.typtype <> 'd' AND collate_clause = '' AND c.oid = relid
          AND NOT (standalone AND (c.relkind = 'p' OR c.relispartition)));
BEGIN
    IF is_top AND a.atttypid >= first_normal_oid THEN
        RETURN QUERY SELECT phase, what, role_name, concat(statement, unless_intact)
                     FROM schemaevo._type_steps(a.atttypid);
    END IF;
    IF a.attgenerated = 'v' THEN
        RETURN NEXT (27, label, owner, format('ALTER TABLE %s ADD %I %s%s GENERATED ALWAYS AS (%s) VIRTUAL',
                                              name, a.attname, type, collate_clause, generation));
    ELSIF is_top AND (a.atttypid >= first_normal_oid OR collate_clause <> '')
          AND NOT type ^@ 'schemaevo_vault.' THEN
        RETURN NEXT (20, format('type %s of %s', type, label), NULL::text,
                     format('SELECT schemaevo._retype(%L, %L, %L, %L)%s', name, a.attname, type,
                            collate_clause, unless_intact));
    END IF;

    IF a.attgenerated = 's' THEN
        -- Rows have been written, and changed, while it was not computed.
        IF is_top AND NOT standalone THEN
            RETURN NEXT (24, 'the values of generated ' || label, owner,
                         format('ALTER TABLE %s ALTER %I TYPE %s%s USING %s', name, a.attname, type,
                                collate_clause, generation));
        END IF;
        -- The top table comes last, and sees to children that have joined since.
        RETURN NEXT (CASE WHEN is_top THEN 26 ELSE 25 END, 'the expression of ' || label, NULL::text,
                     format('SELECT schemaevo._set_generated(attrelid, attname, %L) FROM pg_attribute'
                            ' WHERE attrelid IN (SELECT %s(%L::regclass)) AND attname = %L'
                            ' AND attgenerated = %L', generation,
                            CASE WHEN is_top THEN 'schemaevo._tree_of' END, name, a.attname, ''));
    END IF;

    -- Since PostgreSQL 18 it is a constraint, with steps of its own.
    IF a.attnotnull AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = relid AND contype = 'n'
                                                                AND conkey[1] = number) THEN
        RETURN NEXT (35, 'NOT NULL on ' || label, owner,
                     format('ALTER TABLE %s ALTER %I SET NOT NULL', name, a.attname));
    END IF;
    RETURN QUERY SELECT * FROM schemaevo._column_trimmings(80, relid, number);
END
$$;

-- For a table in the vault, or a partitioned one, which has to be made anew.
CREATE OR REPLACE FUNCTION schemaevo._table_steps(c pg_class) RETURNS SETOF schemaevo._step
LANGUAGE plpgsql STABLE AS $$
DECLARE
    name text := c.oid::regclass;
    owner text := pg_get_userbyid(c.relowner);
BEGIN
    IF c.relkind = 'p' THEN
        RETURN QUERY
        SELECT 10, 'table ' || name, owner,
               format('CREATE TABLE %s (%s) PARTITION BY %s%s', name,
                      string_agg(format('%I %s%s', attname, format_type(atttypid, atttypmod),
                                        schemaevo._collate_sql(atttypid, attcollation)),
                                 ', ' ORDER BY attnum),
                      pg_get_partkeydef(c.oid),
                      (SELECT format(' TABLESPACE %I', spcname) FROM pg_tablespace
                       WHERE oid = c.reltablespace))
        FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v';
    END IF;

    RETURN QUERY SELECT * FROM schemaevo._access_steps(15, c.oid);
    RETURN QUERY
    SELECT s.* FROM pg_attribute, schemaevo._column_steps(c.oid, attnum, true) AS s
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped;

    RETURN QUERY
    SELECT 60, format('the options of table %s', name), owner, format('ALTER TABLE %s %s', name, setting)
    FROM unnest(ARRAY[
        CASE WHEN c.relrowsecurity THEN 'ENABLE ROW LEVEL SECURITY' END,
        CASE WHEN c.relforcerowsecurity THEN 'FORCE ROW LEVEL SECURITY' END,
        'REPLICA IDENTITY ' || CASE c.relreplident WHEN 'd' THEN 'DEFAULT' WHEN 'f' THEN 'FULL'
                                                   WHEN 'n' THEN 'NOTHING' END,
        'OF ' || nullif(c.reloftype, 0)::regtype]) AS setting
    WHERE setting IS NOT NULL;

    RETURN QUERY
    SELECT 60, format('the place of %s under %s', name, inhparent::regclass), NULL,
           CASE WHEN c.relispartition
                THEN format('SELECT schemaevo._rejoin(%L, %L, %L)', name, inhparent::regclass,
                            pg_get_expr(c.relpartbound, c.oid))
                ELSE format('SELECT schemaevo._rejoin(%L, %L, NULL, %L, %L)', name, inhparent::regclass,
                            ARRAY(SELECT attname FROM pg_attribute
                                  WHERE attrelid = c.oid AND NOT attislocal AND NOT attisdropped),
                            ARRAY(SELECT conname FROM pg_constraint
                                  WHERE conrelid = c.oid AND NOT conislocal)) END
    FROM pg_inherits WHERE inhrelid = c.oid ORDER BY inhseqno;
END
$$;

CREATE OR REPLACE FUNCTION schemaevo._view_steps(c pg_class) RETURNS SETOF schemaevo._step
LANGUAGE sql STABLE AS $$
    SELECT 80, lower(kind) || ' ' || c.oid::regclass, pg_get_userbyid(c.relowner)::text,
           format('CREATE %s %s%s%s AS %s%s', kind, c.oid::regclass,
                  ' WITH (' || schemaevo._with_options(c.reloptions) || ')',
                  (SELECT format(' TABLESPACE %I', spcname) FROM pg_tablespace
                   WHERE oid = c.reltablespace),
                  rtrim(pg_get_viewdef(c.oid), ';'),
                  CASE c.relkind WHEN 'm' THEN ' WITH NO DATA' END)
    FROM (SELECT CASE c.relkind WHEN 'v' THEN 'VIEW' ELSE 'MATERIALIZED VIEW' END) AS k (kind)
    UNION ALL
    SELECT 80, 'the rows of materialized view ' || c.oid::regclass, pg_get_userbyid(c.relowner),
           format('REFRESH MATERIALIZED VIEW %s', c.oid::regclass)
    WHERE c.relkind = 'm' AND c.relispopulated
    UNION ALL
    SELECT * FROM schemaevo._access_steps(80, c.oid)
    UNION ALL
    SELECT s.* FROM pg_attribute, schemaevo._column_trimmings(80, c.oid, attnum) AS s
    WHERE attrelid = c.oid AND attnum > 0
$$;

CREATE OR REPLACE FUNCTION schemaevo._sequence_steps(c pg_class) RETURNS SETOF schemaevo._step
LANGUAGE plpgsql STABLE AS $$
DECLARE
    name text := c.oid::regclass;
    owner text := pg_get_userbyid(c.relowner);
    s pg_sequence := (SELECT x FROM pg_sequence AS x WHERE seqrelid = c.oid);
    a pg_attribute := (SELECT x FROM pg_depend JOIN pg_attribute AS x
                                     ON (attrelid, attnum) = (refobjid, refobjsubid)
                       WHERE classid = 'pg_class'::regclass AND objid = c.oid
                         AND refclassid = 'pg_class'::regclass);
    options text := format('START %s INCREMENT %s MINVALUE %s MAXVALUE %s CACHE %s %sCYCLE',
                           s.seqstart, s.seqincrement, s.seqmin, s.seqmax, s.seqcache,
                           CASE WHEN NOT s.seqcycle THEN 'NO ' END);
    phase int := CASE WHEN a.attidentity <> '' THEN 65 ELSE 30 END;
    state record;
BEGIN
    RETURN NEXT (phase, CASE phase WHEN 65 THEN 'identity ' ELSE '' END || 'sequence ' || name, owner,
        CASE phase
            WHEN 65 THEN format('ALTER TABLE %s ALTER %I ADD GENERATED %s AS IDENTITY (SEQUENCE NAME %s %s)',
                                a.attrelid::regclass, a.attname,
                                CASE a.attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END,
                                name, options)
            ELSE format('CREATE %sSEQUENCE %s AS %s %s OWNED BY %s.%I',
                        CASE c.relpersistence WHEN 'u' THEN 'UNLOGGED ' END, name,
                        s.seqtypid::regtype, options, a.attrelid::regclass, a.attname) END);

    EXECUTE format('SELECT last_value, is_called FROM %s', name) INTO state;
    RETURN NEXT (phase, 'the position of sequence ' || name, NULL::text,
                 format('SELECT setval(%L, %s, %L)', name, state.last_value, state.is_called));
    RETURN QUERY SELECT * FROM schemaevo._access_steps(phase, c.oid);
END
$$;

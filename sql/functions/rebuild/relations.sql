-- The steps that re-create views and sequences, and what any relation may have.

-- The steps for a relation's grants and comment.
CREATE OR REPLACE FUNCTION schemaevo._grant_and_comment_steps(stage text, c pg_class) RETURNS SETOF jsonb
LANGUAGE sql STABLE AS $$
    SELECT * FROM schemaevo._acl_steps(stage, CASE c.relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END,
                                       c.oid::regclass::text, c.relacl)
    UNION ALL
    SELECT schemaevo._sql_step(stage, 'the comment on ' || c.oid::regclass, pg_get_userbyid(c.relowner), comment)
    FROM schemaevo._comment_on(
        CASE c.relkind WHEN 'S' THEN 'SEQUENCE ' WHEN 'v' THEN 'VIEW '
                       WHEN 'm' THEN 'MATERIALIZED VIEW ' ELSE 'TABLE ' END || c.oid::regclass,
        'pg_class'::regclass, c.oid) AS comment
$$;

-- The steps for a column's options, comment and grants.
CREATE OR REPLACE FUNCTION schemaevo._column_option_steps(relid oid, number int)
RETURNS SETOF jsonb LANGUAGE sql STABLE AS $$
    SELECT schemaevo._sql_step('dependents', format('the options of column %s.%I', relid::regclass, attname),
                               schemaevo._owner_of(relid),
                               format('ALTER TABLE ONLY %s ALTER %I SET %s', relid::regclass, attname, setting))
    FROM pg_attribute JOIN pg_type AS t ON t.oid = atttypid, unnest(ARRAY[
        'STATISTICS ' || nullif(attstattarget, -1),
        'STORAGE ' || CASE nullif(attstorage, typstorage)
                          WHEN 'p' THEN 'PLAIN' WHEN 'e' THEN 'EXTERNAL'
                          WHEN 'm' THEN 'MAIN' WHEN 'x' THEN 'EXTENDED' END,
        'COMPRESSION ' || CASE attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END,
        -- The server keeps options of its own here too, which no command can set.
        (SELECT '(' || string_agg(format('%I = %L', option_name, option_value), ', ') || ')'
         FROM pg_options_to_table(attoptions)
         WHERE option_name IN ('n_distinct', 'n_distinct_inherited'))]) AS setting
    WHERE attrelid = relid AND attnum = number AND setting IS NOT NULL
    UNION ALL
    SELECT schemaevo._sql_step('dependents', format('the comment on %s.%I', relid::regclass, attname),
                               schemaevo._owner_of(relid), comment)
    FROM pg_attribute, schemaevo._comment_on(format('COLUMN %s.%I', relid::regclass, attname),
                                             'pg_class'::regclass, relid, number) AS comment
    WHERE attrelid = relid AND attnum = number
    UNION ALL
    SELECT step FROM pg_attribute,
        schemaevo._grant_steps('dependents', 'TABLE', relid::regclass::text, attacl, format(' (%I)', attname)) AS step
    WHERE attrelid = relid AND attnum = number
$$;

-- The steps for a view or a materialized view. The latter is filled last, since
-- a function that it calls may read any of the other objects.
CREATE OR REPLACE FUNCTION schemaevo._view_steps(c pg_class) RETURNS SETOF jsonb
LANGUAGE sql STABLE AS $$
    SELECT schemaevo._sql_step(
        'dependents', lower(kind) || ' ' || c.oid::regclass, pg_get_userbyid(c.relowner),
        format('CREATE %s %s%s%s AS %s%s', kind, c.oid::regclass,
               ' WITH (' || schemaevo._with_options(c.reloptions) || ')',
               (SELECT format(' TABLESPACE %I', spcname) FROM pg_tablespace WHERE oid = c.reltablespace),
               rtrim(pg_get_viewdef(c.oid), ';'),
               CASE c.relkind WHEN 'm' THEN ' WITH NO DATA' END))
    FROM (SELECT CASE c.relkind WHEN 'v' THEN 'VIEW' ELSE 'MATERIALIZED VIEW' END) AS k (kind)
    UNION ALL
    SELECT schemaevo._sql_step('refresh', 'the rows of materialized view ' || c.oid::regclass,
                               pg_get_userbyid(c.relowner), 'REFRESH MATERIALIZED VIEW ' || c.oid::regclass)
    WHERE c.relkind = 'm' AND c.relispopulated
    UNION ALL
    SELECT * FROM schemaevo._grant_and_comment_steps('dependents', c)
    UNION ALL
    SELECT step FROM pg_attribute, schemaevo._column_option_steps(c.oid, attnum) AS step
    WHERE attrelid = c.oid AND attnum > 0
$$;

-- The steps for the sequence of a serial or identity column, at its present position.
CREATE OR REPLACE FUNCTION schemaevo._sequence_steps(c pg_class) RETURNS SETOF jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    name text := c.oid::regclass;
    owner name := pg_get_userbyid(c.relowner);
    s pg_sequence := (SELECT x FROM pg_sequence AS x WHERE seqrelid = c.oid);
    a pg_attribute := (SELECT x FROM pg_depend JOIN pg_attribute AS x
                                     ON (attrelid, attnum) = (refobjid, refobjsubid)
                       WHERE classid = 'pg_class'::regclass AND objid = c.oid
                         AND refclassid = 'pg_class'::regclass);
    options text := format('START %s INCREMENT %s MINVALUE %s MAXVALUE %s CACHE %s %sCYCLE',
                           s.seqstart, s.seqincrement, s.seqmin, s.seqmax, s.seqcache,
                           CASE WHEN NOT s.seqcycle THEN 'NO ' END);
    stage text := CASE WHEN a.attidentity <> '' THEN 'identity' ELSE 'sequences' END;
    state record;
BEGIN
    IF stage = 'identity' THEN
        RETURN NEXT schemaevo._sql_step(stage, 'identity sequence ' || name, owner, format(
            'ALTER TABLE %s ALTER %I ADD GENERATED %s AS IDENTITY (SEQUENCE NAME %s %s)',
            a.attrelid::regclass, a.attname,
            CASE a.attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END, name, options));
    ELSE
        RETURN NEXT schemaevo._sql_step(stage, 'sequence ' || name, owner, format(
            'CREATE %sSEQUENCE %s AS %s %s OWNED BY %s.%I',
            CASE c.relpersistence WHEN 'u' THEN 'UNLOGGED ' END, name,
            s.seqtypid::regtype, options, a.attrelid::regclass, a.attname));
    END IF;

    EXECUTE format('SELECT last_value, is_called FROM %s', name) INTO state;
    RETURN NEXT schemaevo._make_step('set_sequence', stage, 'the position of sequence ' || name, jsonb_build_object(
        'sequence', name, 'value', state.last_value, 'is_called', state.is_called));
    RETURN QUERY SELECT * FROM schemaevo._grant_and_comment_steps(stage, c);
END
$$;

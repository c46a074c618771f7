-- The steps that re-create indexes, constraints, triggers and the like.

-- The steps for an index's options and comment. The index itself may come from a constraint.
CREATE OR REPLACE FUNCTION schemaevo._index_option_steps(stage text, index oid) RETURNS SETOF jsonb
LANGUAGE sql STABLE AS $$
    SELECT schemaevo._sql_step(stage, 'the options of index ' || index::regclass, pg_get_userbyid(relowner),
                               statement)
    FROM pg_index JOIN pg_class AS c ON c.oid = indexrelid, unnest(ARRAY[
        CASE WHEN indisclustered THEN format('ALTER TABLE %s CLUSTER ON %I', indrelid::regclass, relname) END,
        CASE WHEN indisreplident THEN format('ALTER TABLE %s REPLICA IDENTITY USING INDEX %I',
                                             indrelid::regclass, relname) END,
        CASE relkind WHEN 'i' THEN 'ALTER INDEX ' || index::regclass || ' SET ('
                                   || schemaevo._with_options(reloptions) || ')' END,
        (SELECT format('ALTER INDEX %s SET TABLESPACE %I', index::regclass, spcname)
         FROM pg_tablespace WHERE oid = reltablespace),
        (SELECT * FROM schemaevo._comment_on('INDEX ' || index::regclass, c.tableoid, index))]
        || ARRAY(SELECT format('ALTER INDEX %s ALTER %s SET STATISTICS %s', index::regclass, attnum, attstattarget)
                 FROM pg_attribute WHERE attrelid = index AND attstattarget >= 0)) AS statement
    WHERE indexrelid = index AND statement IS NOT NULL
$$;

-- The CREATE INDEX statement for an index. That of a partitioned table lacks the
-- server's ONLY, so that it adopts the indexes of the partitions.
CREATE OR REPLACE FUNCTION schemaevo._index_sql(c pg_class) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT CASE c.relkind WHEN 'I' THEN head || substr(definition, length(head || 'ONLY ') + 1) ELSE definition END
        FROM pg_index, pg_get_indexdef(indexrelid) AS definition,
             format('CREATE %sINDEX %I ON ', CASE WHEN indisunique THEN 'UNIQUE ' END, c.relname) AS head
        WHERE indexrelid = c.oid);
END
$$;

-- The steps for an index. There are none if it is part of a constraint.
CREATE OR REPLACE FUNCTION schemaevo._index_steps(c pg_class) RETURNS SETOF jsonb
LANGUAGE sql STABLE AS $$
    SELECT step FROM pg_index JOIN pg_class AS t ON t.oid = indrelid,
         LATERAL (SELECT CASE t.relkind WHEN 'm' THEN 'dependents' ELSE 'constraints' END) AS p (stage),
         LATERAL (SELECT schemaevo._sql_step(stage, 'index ' || c.oid::regclass, pg_get_userbyid(c.relowner),
                                             schemaevo._index_sql(c))
                  UNION ALL SELECT * FROM schemaevo._index_option_steps(stage, c.oid)) AS s (step)
    WHERE indexrelid = c.oid
      AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = indrelid AND conindid = c.oid
                                                  AND contype IN ('p', 'u', 'x'))
$$;

-- The steps for a table's constraint; see _object_steps() for "standalone". Those
-- for one that the table gets from its parent have the member "is_inherited", and
-- are only to be run if it has left that parent.
CREATE OR REPLACE FUNCTION schemaevo._constraint_steps(k pg_constraint, standalone boolean)
RETURNS SETOF jsonb LANGUAGE sql STABLE AS $$
    SELECT step || CASE WHEN k.contype IN ('c', 'n') AND NOT (standalone OR k.conislocal)
                             OR k.contype = 'f' AND k.conparentid <> 0
                        THEN '{"is_inherited": true}' ELSE '{}' END::jsonb
    FROM (SELECT CASE k.contype WHEN 'f' THEN 'foreign_keys' WHEN 'n' THEN 'not_null' ELSE 'constraints' END,
                 CASE k.contype
                     WHEN 'n' THEN (SELECT format('NOT NULL on column %s.%I', attrelid::regclass, attname)
                                    FROM pg_attribute WHERE (attrelid, attnum) = (k.conrelid, k.conkey[1]))
                     ELSE format('constraint %I on %s', k.conname, k.conrelid::regclass) END,
                 schemaevo._owner_of(k.conrelid)) AS h (stage, what, owner),
         LATERAL (SELECT schemaevo._sql_step(stage, what, owner, format(
                      'ALTER TABLE %s ADD CONSTRAINT %I %s', k.conrelid::regclass, k.conname,
                      pg_get_constraintdef(k.oid)))
                  UNION ALL
                  SELECT schemaevo._sql_step(stage, what, owner, comment) FROM schemaevo._comment_on(
                      format('CONSTRAINT %I ON %s', k.conname, k.conrelid::regclass),
                      'pg_constraint'::regclass, k.oid) AS comment
                  UNION ALL
                  SELECT * FROM schemaevo._index_option_steps(stage, k.conindid) WHERE k.contype <> 'f') AS s (step)
    WHERE CASE k.contype
              WHEN 't' THEN false
              -- A foreign key also has a row for each partition that it refers to.
              WHEN 'f' THEN k.conparentid = 0
                            OR NOT standalone AND (SELECT conrelid <> k.conrelid FROM pg_constraint
                                                   WHERE oid = k.conparentid)
              -- A table in the vault still has these, on the columns that it stores.
              WHEN 'n' THEN NOT standalone
                            OR (SELECT relkind = 'p' OR attgenerated = 'v'
                                FROM pg_class JOIN pg_attribute ON attrelid = oid
                                WHERE oid = k.conrelid AND attnum = k.conkey[1])
              ELSE true END
$$;

-- The words of ALTER TABLE for when a trigger or rule fires. Null for the
-- default.
CREATE OR REPLACE FUNCTION schemaevo._firing_sql(state "char") RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN CASE state WHEN 'D' THEN 'DISABLE' WHEN 'A' THEN 'ENABLE ALWAYS'
                      WHEN 'R' THEN 'ENABLE REPLICA' END;

-- The statements for a trigger, rule, policy, statistics object, function or
-- procedure, and the role to run them as. Some may be null. There is no row for
-- one that comes back with another object.
CREATE OR REPLACE FUNCTION schemaevo._object_statements(classid regclass, objid oid)
RETURNS TABLE (role_name name, statements text[]) LANGUAGE plpgsql STABLE AS $$
BEGIN
    CASE classid
    WHEN 'pg_trigger'::regclass THEN RETURN QUERY
        SELECT schemaevo._owner_of(tgrelid), ARRAY[
            pg_get_triggerdef(oid),
            'ALTER TABLE ' || tgrelid::regclass || ' ' || schemaevo._firing_sql(tgenabled)
                || format(' TRIGGER %I', tgname),
            (SELECT schemaevo._comment_on(format('TRIGGER %I ON %s', tgname, tgrelid::regclass),
                                          classid, objid))]
        FROM pg_trigger WHERE oid = objid AND NOT tgisinternal AND tgparentid = 0
        -- A partition's copy comes from its parent, and may have been altered since.
        UNION ALL
        SELECT schemaevo._owner_of(t.tgrelid), altered
        FROM pg_trigger AS t JOIN pg_trigger AS parent ON parent.oid = t.tgparentid,
             array_remove(ARRAY[
                 CASE WHEN t.tgenabled <> parent.tgenabled
                      THEN format('ALTER TABLE %s %s TRIGGER %I', t.tgrelid::regclass,
                                  coalesce(schemaevo._firing_sql(t.tgenabled), 'ENABLE'), t.tgname) END,
                 (SELECT schemaevo._comment_on(format('TRIGGER %I ON %s', t.tgname, t.tgrelid::regclass),
                                               classid, objid))], NULL) AS altered
        WHERE t.oid = objid AND NOT t.tgisinternal;
    WHEN 'pg_rewrite'::regclass THEN RETURN QUERY
        SELECT schemaevo._owner_of(ev_class), ARRAY[
            pg_get_ruledef(oid),
            'ALTER TABLE ' || ev_class::regclass || ' ' || schemaevo._firing_sql(ev_enabled)
                || format(' RULE %I', rulename),
            (SELECT schemaevo._comment_on(format('RULE %I ON %s', rulename, ev_class::regclass),
                                          classid, objid))]
        FROM pg_rewrite WHERE oid = objid AND rulename <> '_RETURN';
    WHEN 'pg_policy'::regclass THEN RETURN QUERY
        SELECT schemaevo._owner_of(polrelid), ARRAY[
            format('CREATE POLICY %I ON %s AS %s FOR %s TO %s%s%s', polname, polrelid::regclass,
                   CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
                   CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'
                               WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
                   (SELECT string_agg(name, ', ' ORDER BY name COLLATE "C")
                    FROM unnest(polroles) AS r, schemaevo._role_sql(r) AS name),
                   ' USING (' || pg_get_expr(polqual, polrelid) || ')',
                   ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')'),
            (SELECT schemaevo._comment_on(format('POLICY %I ON %s', polname, polrelid::regclass),
                                          classid, objid))]
        FROM pg_policy WHERE oid = objid;
    WHEN 'pg_statistic_ext'::regclass THEN RETURN QUERY
        SELECT pg_get_userbyid(stxowner), ARRAY[
            pg_get_statisticsobjdef(oid),
            'ALTER ' || object || ' SET STATISTICS ' || nullif(stxstattarget, -1),
            (SELECT schemaevo._comment_on(object, classid, objid))]
        FROM pg_statistic_ext, format('STATISTICS %s.%I', stxnamespace::regnamespace, stxname) AS object
        WHERE oid = objid;
    WHEN 'pg_proc'::regclass THEN RETURN QUERY
        SELECT pg_get_userbyid(proowner), ARRAY[
            -- It must not replace a function that has taken its name.
            'CREATE' || substr(pg_get_functiondef(oid), length('CREATE OR REPLACE') + 1),
            (SELECT schemaevo._comment_on('ROUTINE ' || oid::regprocedure, classid, objid))]
        FROM pg_proc WHERE oid = objid;
    END CASE;
END
$$;

-- The step that puts a table back in a publication, by its row in pg_publication_rel.
CREATE OR REPLACE FUNCTION schemaevo._publication_step(membership oid, what text) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT schemaevo._make_step('add_to_publication', 'dependents', what, jsonb_build_object('sql', format(
        'ALTER PUBLICATION %I ADD TABLE ONLY %s%s%s', pubname, prrelid::regclass,
        (SELECT ' (' || string_agg(quote_ident(attname), ', ') || ')' FROM pg_attribute
         WHERE attrelid = prrelid AND attnum = ANY (prattrs)),
        ' WHERE (' || pg_get_expr(prqual, prrelid) || ')')))
    FROM pg_publication_rel AS r JOIN pg_publication AS p ON p.oid = prpubid WHERE r.oid = membership
$$;

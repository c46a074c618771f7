-- What ALTER TABLE and ALTER SEQUENCE change in place, read before and after them.
--
-- A fact has a key, a state, and the steps that bring that state about. The steps of
-- those whose states differ afterwards reverse the statement, however it was worded.

CREATE TYPE schemaevo._fact AS (
    key text,
    relid oid,
    state text,
    rank int,  -- its place among the statement's steps; 0 is ahead of all else
    statements text[],
    rejoins text,  -- for inheritance, the child
    removal text  -- takes what is there now out of the way of a change of type
);

-- The facts of a column's default and NOT NULL. Each is one for the whole tree, since
-- setting it on a parent overwrites the children's.
CREATE OR REPLACE FUNCTION schemaevo._default_and_null_facts(root oid, columns name[], adds_key boolean)
RETURNS SETOF schemaevo._fact LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE tree (member, parent, depth) AS (
        SELECT root, 0::oid, 0 UNION SELECT inhrelid, inhparent, depth + 1 FROM tree JOIN pg_inherits ON inhparent = member),
    settings AS (
        SELECT own.attnum, own.attname, member, parent, depth, s.rank, s.clause
        FROM pg_attribute AS own, tree,
             LATERAL (SELECT * FROM pg_attribute WHERE (attrelid, attname) = (member, own.attname) OFFSET 0) AS a,
             LATERAL (SELECT 2, coalesce((SELECT 'SET DEFAULT ' || pg_get_expr(adbin, adrelid) FROM pg_attrdef
                                          WHERE (adrelid, adnum) = (member, a.attnum)), 'DROP DEFAULT')
                      WHERE a.attname = ANY (columns) AND a.attgenerated = ''
                      UNION ALL
                      SELECT 3, CASE WHEN a.attnotnull THEN 'SET NOT NULL' ELSE 'DROP NOT NULL' END) AS s (rank, clause)
        WHERE own.attrelid = root AND own.attnum > 0 AND NOT own.attisdropped
          AND (adds_key OR own.attname = ANY (columns)))
    SELECT concat_ws('/', s.rank, s.attnum), root, string_agg(s.clause, ', ' ORDER BY s.depth, s.member), s.rank,
           array_agg(format('ALTER TABLE %s ALTER %I %s', s.member::regclass, s.attname, s.clause)
                     ORDER BY s.depth, s.member),
           NULL::text,
           CASE s.rank WHEN 2 THEN format('ALTER TABLE %s ALTER %I DROP DEFAULT', root::regclass, s.attname) END
    FROM settings AS s
    WHERE NOT EXISTS (SELECT FROM settings AS above
                      WHERE (above.member, above.attnum, above.clause) = (s.parent, s.attnum, s.clause))
    GROUP BY s.rank, s.attnum, s.attname;
END
$$;

-- The facts of a column's identity, and of the sequences that it owns or draws from.
CREATE OR REPLACE FUNCTION schemaevo._sequence_facts(root oid, columns name[])
RETURNS SETOF schemaevo._fact LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    WITH named AS (SELECT * FROM pg_attribute WHERE attrelid = root AND attname = ANY (columns)),
    owned AS (SELECT attnum, objid FROM named JOIN pg_depend
                     ON (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, root, attnum)
              JOIN pg_sequence ON (seqrelid, 'pg_class'::regclass) = (objid, classid)),
    sequences (id) AS (
        SELECT root UNION SELECT objid FROM owned
        UNION
        SELECT refobjid FROM named JOIN pg_attrdef AS d ON (adrelid, adnum) = (root, attnum)
        JOIN pg_depend ON (classid, objid, refclassid) = (d.tableoid, d.oid, 'pg_class'::regclass))
    SELECT 'identity/' || attnum, root, (attidentity <> '')::text, CASE attidentity WHEN '' THEN 1 ELSE 4 END,
           CASE attidentity WHEN '' THEN ARRAY[format('ALTER TABLE %s ALTER %I DROP IDENTITY', root::regclass, attname)]
           ELSE ARRAY(SELECT schemaevo._step_sql(step) FROM owned JOIN pg_class AS c ON c.oid = objid,
                             schemaevo._sequence_steps(c) AS step
                      WHERE owned.attnum = named.attnum AND step ->> 'step' <> 'reset_grants')
                || ARRAY(SELECT schemaevo._catch_up_sql(objid) FROM owned WHERE owned.attnum = named.attnum) END,
           NULL::text, NULL::text
    FROM named
    UNION ALL
    SELECT 'generated/' || attnum, root, attidentity::text, 4,
           ARRAY[format('ALTER TABLE %s ALTER %I SET GENERATED %s', root::regclass, attname,
                        CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END)], NULL, NULL
    FROM named WHERE attidentity <> ''
    UNION ALL
    SELECT 'sequence/' || id, id, options, 5, ARRAY[format('ALTER SEQUENCE %s %s', id::regclass, options)], NULL, NULL
    FROM sequences, schemaevo._sequence_options(id) AS options WHERE options IS NOT NULL;
END
$$;

-- The facts of a table as a whole, and of some of its constraints.
CREATE OR REPLACE FUNCTION schemaevo._table_facts(root oid, constraints name[])
RETURNS SETOF schemaevo._fact LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT 'table/' || place, root, clause, 5, ARRAY[format('ALTER TABLE %s %s', root::regclass, clause)],
           NULL::text, NULL::text
    FROM pg_class, unnest(ARRAY[
        format('OWNER TO %I', pg_get_userbyid(relowner)),
        CASE relpersistence WHEN 'u' THEN 'SET UNLOGGED' ELSE 'SET LOGGED' END,
        CASE WHEN relrowsecurity THEN 'ENABLE' ELSE 'DISABLE' END || ' ROW LEVEL SECURITY',
        CASE WHEN relforcerowsecurity THEN 'FORCE' ELSE 'NO FORCE' END || ' ROW LEVEL SECURITY',
        'REPLICA IDENTITY ' || CASE relreplident WHEN 'd' THEN 'DEFAULT' WHEN 'f' THEN 'FULL' ELSE coalesce((
            SELECT format('USING INDEX %I', i.relname) FROM pg_index JOIN pg_class AS i ON i.oid = indexrelid
            WHERE indrelid = root AND indisreplident), 'NOTHING') END]) WITH ORDINALITY AS s (clause, place)
    WHERE oid = root;

    IF constraints IS NOT NULL THEN
        RETURN QUERY
        SELECT 'constraint/' || k.oid, root, pg_get_constraintdef(k.oid), 5,
               format('ALTER TABLE %s DROP CONSTRAINT %I', root::regclass, conname)
               || ARRAY(SELECT step ->> 'sql' FROM schemaevo._constraint_steps(k, false) AS step), NULL::text, NULL::text
        FROM pg_constraint AS k WHERE conrelid = root AND conname = ANY (constraints);
    END IF;
END
$$;

-- The facts of the checks and the indexes that have some columns in an expression. A change
-- of type makes those again with casts, which a change back does not remove.
CREATE OR REPLACE FUNCTION schemaevo._expression_facts(root oid, columns name[])
RETURNS SETOF schemaevo._fact LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    WITH users AS (
        SELECT DISTINCT classid, objid FROM pg_attribute JOIN pg_depend
               ON (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum)
        WHERE attrelid = root AND attname = ANY (columns)),
    expressions (key, definition, removal, steps) AS (
        SELECT 'check/' || conname, pg_get_constraintdef(k.oid),
               format('ALTER TABLE %s DROP CONSTRAINT IF EXISTS %I', root::regclass, conname),
               ARRAY(SELECT step ->> 'sql' FROM schemaevo._constraint_steps(k, false) AS step)
        FROM users JOIN pg_constraint AS k ON (k.tableoid, k.oid) = (classid, objid) WHERE contype = 'c' AND coninhcount = 0
        UNION ALL
        SELECT 'index/' || relname, pg_get_indexdef(objid), 'DROP INDEX IF EXISTS ' || objid::regclass,
               ARRAY(SELECT step ->> 'sql' FROM schemaevo._index_steps(c) AS step)
        FROM users JOIN pg_class AS c ON (c.tableoid, c.oid) = (classid, objid) JOIN pg_index ON indexrelid = objid
        WHERE coalesce(indexprs, indpred) IS NOT NULL AND NOT relispartition)
    SELECT key, root, definition, 5, removal || steps, NULL::text, removal FROM expressions WHERE steps <> '{}';
END
$$;

-- The facts of some columns' storage and compression, which a change of type resets.
CREATE OR REPLACE FUNCTION schemaevo._storage_facts(root oid, columns name[])
RETURNS SETOF schemaevo._fact LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE tree (member) AS (SELECT root UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = member)
    SELECT concat_ws('/', 'storage', member, attnum, place), member, coalesce(setting, ''), 5,
           ARRAY[format('ALTER TABLE ONLY %s ALTER %I SET ', member::regclass, attname) || setting], NULL::text, NULL::text
    FROM tree, LATERAL (SELECT * FROM pg_attribute WHERE attrelid = member AND attname = ANY (columns) OFFSET 0) AS a,
         unnest(ARRAY[
             'STORAGE ' || CASE nullif(attstorage, (SELECT typstorage FROM pg_type WHERE oid = atttypid))
                               WHEN 'p' THEN 'PLAIN' WHEN 'e' THEN 'EXTERNAL' WHEN 'm' THEN 'MAIN' WHEN 'x' THEN 'EXTENDED' END,
             'COMPRESSION ' || CASE attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END])
         WITH ORDINALITY AS s (setting, place);
END
$$;

-- Whether each of some tables is a partition of this one, or else a parent of it.
CREATE OR REPLACE FUNCTION schemaevo._family_facts(root oid, relatives oid[])
RETURNS SETOF schemaevo._fact LANGUAGE sql STABLE AS $$
    SELECT 'relative/' || other.oid, CASE own.relkind WHEN 'p' THEN other.oid ELSE root END, clause, 0,
           ARRAY[format('ALTER TABLE %s %s', root::regclass, clause)],
           CASE WHEN clause ^@ 'INHERIT' THEN root::regclass::text END, NULL::text
    FROM pg_class AS own, pg_class AS other, LATERAL (SELECT CASE
        WHEN own.relkind <> 'p'
        THEN CASE WHEN EXISTS (SELECT FROM pg_inherits WHERE (inhrelid, inhparent) = (root, other.oid))
                  THEN 'INHERIT ' ELSE 'NO INHERIT ' END || other.oid::regclass
        WHEN other.relispartition
        THEN format('ATTACH PARTITION %s %s', other.oid::regclass, pg_get_expr(other.relpartbound, other.oid))
        ELSE 'DETACH PARTITION ' || other.oid::regclass END) AS s (clause)
    WHERE own.oid = root AND other.oid = ANY (relatives)
$$;

-- The facts that a statement may change. "wanted" has the "relid" that it alters, the
-- "columns", "constraints" and "relatives" that it names, whether it "retypes" any,
-- whether it "adds_key", which makes columns NOT NULL, and whether it "is_simple",
-- and so alters only defaults and NOT NULL.
CREATE OR REPLACE FUNCTION schemaevo._read_facts(wanted jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    w record;
    facts schemaevo._fact[];
BEGIN
    SELECT * INTO w FROM jsonb_to_record(wanted)
        AS (relid oid, columns name[], constraints name[], relatives oid[], adds_key boolean, retypes boolean,
            is_simple boolean);
    IF w.is_simple THEN
        RETURN to_jsonb(ARRAY(SELECT f FROM schemaevo._default_and_null_facts(w.relid, w.columns, false) AS f));
    END IF;
    facts := ARRAY(SELECT f FROM schemaevo._table_facts(w.relid, w.constraints) AS f);
    IF w.columns IS NOT NULL OR w.adds_key THEN
        facts := facts || ARRAY(SELECT f FROM schemaevo._default_and_null_facts(w.relid, w.columns, w.adds_key) AS f);
    END IF;
    IF w.columns IS NOT NULL OR EXISTS (SELECT FROM pg_sequence WHERE seqrelid = w.relid) THEN
        facts := facts || ARRAY(SELECT f FROM schemaevo._sequence_facts(w.relid, w.columns) AS f);
    END IF;
    IF w.retypes THEN
        facts := facts || ARRAY(SELECT f FROM schemaevo._expression_facts(w.relid, w.columns) AS f)
                       || ARRAY(SELECT f FROM schemaevo._storage_facts(w.relid, w.columns) AS f);
    END IF;
    IF w.relatives IS NOT NULL THEN
        facts := facts || ARRAY(SELECT f FROM schemaevo._family_facts(w.relid, w.relatives) AS f);
    END IF;
    RETURN to_jsonb(facts);
END
$$;

-- The journal's items for the facts that are no longer so, with commas between.
CREATE OR REPLACE FUNCTION schemaevo._changed_facts(earlier jsonb, wanted jsonb) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((
        SELECT string_agg(jsonb_strip_nulls(jsonb_build_object(
                   'kind', 'altered', 'on', was.relid::bigint, 'rejoins', was.rejoins,
                   'first', CASE WHEN was.rank = 0 THEN sql WHEN (wanted -> 'retypes')::boolean THEN was.removal END,
                   'sql', CASE WHEN was.rank > 0 THEN sql END))::text, ',' ORDER BY was.rank, key)
        FROM jsonb_populate_recordset(NULL::schemaevo._fact, earlier) AS was
        JOIN jsonb_populate_recordset(NULL::schemaevo._fact, schemaevo._read_facts(wanted)) AS present USING (key),
        array_to_string(was.statements, E';\n') AS sql
        WHERE was.state <> present.state AND sql <> ''), '');
END
$$;

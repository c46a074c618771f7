-- What status() says of the vault's growth, and of the jobs that wait for a rule.

-- The tables that are archived again and again, each with the call that bounds it.
CREATE OR REPLACE FUNCTION schemaevo._describe_growth() RETURNS SETOF text
LANGUAGE sql STABLE AS $$
    SELECT format('warning: %s %s of %s are kept (%s), with no bound; SELECT schemaevo.set_retention(%L, %s);',
                  entries, CASE WHEN is_parent THEN 'partitions' ELSE 'copies' END, name, pg_size_pretty(bytes), name,
                  CASE bound WHEN 'age' THEN concat('age => ''30 days''', ', copies => ' || copies)
                             ELSE 'copies => 3' END)
    FROM schemaevo._unbounded_names() ORDER BY bytes DESC, name
$$;

-- What is still kept though it is past its rule.
CREATE OR REPLACE FUNCTION schemaevo._describe_overdue() RETURNS SETOF text
LANGUAGE sql STABLE AS $$
    WITH overdue AS MATERIALIZED (SELECT * FROM schemaevo._overdue() JOIN schemaevo.kept USING (id))
    SELECT format('warning: %s kept %s (%s), the oldest of %s; CALL schemaevo.maintain();', count(*),
                  CASE count(*) WHEN 1 THEN 'entry' ELSE 'entries' END, pg_size_pretty(sum(bytes)),
                  (array_agg(table_name ORDER BY id))[1])
    FROM overdue WHERE NOT is_retired HAVING count(*) > 0
    UNION ALL
    SELECT format('retired column %I stays in %s until you SELECT schemaevo.archive(%s);', column_name, table_name, id)
    FROM overdue WHERE is_retired
$$;

-- The partitioned tables for which the removal of a partition is held. A job such as
-- pg_partman's makes the new partitions in the same transaction, so it makes none either.
--
-- One that detaches the partition first is held for a drop_table or a move, and the rollback
-- has attached it again. No rule of the parent's applies then, so these go by its name.
CREATE OR REPLACE FUNCTION schemaevo._describe_held_partitions() RETURNS SETOF text
LANGUAGE sql STABLE AS $$
    WITH held AS (
        SELECT p.id, p.change_class, p.proposed_at, schemaevo._name_of(parent.oid) AS parent,
               CASE WHEN p.change_class = 'drop_partition' THEN schemaevo._name_of(parent.oid)
                    WHEN starts_with(child.relname, parent.relname || '_p')
                    THEN format('%s.%I*', child.relnamespace::regnamespace, parent.relname || '_p')
                    ELSE p.table_name END AS scope
        FROM schemaevo.proposals AS p
        JOIN schemaevo._proposal_now AS whole USING (id)
        JOIN pg_class AS child ON child.oid = to_regclass(p.table_name)
        JOIN pg_inherits ON inhrelid = child.oid
        JOIN pg_class AS parent ON parent.oid = coalesce(pg_partition_root(inhparent), inhparent)
        WHERE p.status = 'pending' AND NOT whole.changes @? '$[*].detail.fills_vault'
          AND (p.change_class IN ('drop_partition', 'drop_table')
               OR whole.changes @? '$[*].detail ? (@.operation == "set_schema")'))
    SELECT format('warning: the removal of a partition of %s has been held since %s (proposal %s), and a job that'
                  ' tries it, such as pg_partman, makes no new partitions either; SELECT schemaevo.set_policy(%L, %L, %L);%s',
                  parent, date_trunc('second', min(proposed_at)), min(id), change_class,
                  CASE change_class WHEN 'rename_table' THEN 'allow' ELSE 'archive' END, scope,
                  CASE WHEN change_class <> 'rename_table'
                            AND NOT EXISTS (SELECT FROM schemaevo.retention AS r WHERE r.scope = held.scope)
                       THEN format(' SELECT schemaevo.set_retention(%L, age => ''30 days'');', scope) END)
    FROM held GROUP BY parent, change_class, scope ORDER BY min(id)
$$;

-- For status(): the archived tables that the database's owner cannot read, if it can read
-- all other tables. They alone stop its pg_dump.
CREATE OR REPLACE FUNCTION schemaevo._describe_undumpable() RETURNS SETOF text
LANGUAGE sql STABLE AS $$
    SELECT format('warning: pg_dump fails for role %s, which cannot read %s%s; purge or exclude %s',
                  datdba::regrole, min(c.oid::regclass::text), ' and ' || nullif(count(*) - 1, 0) || ' more',
                  CASE count(*) WHEN 1 THEN 'it' ELSE 'them' END) COLLATE "default"
    FROM pg_database, pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
    WHERE datname = current_database() AND relkind IN ('r', 'p') AND relpersistence <> 't'
      AND nspname NOT IN ('pg_catalog', 'information_schema')
      AND NOT has_table_privilege(datdba, c.oid, 'SELECT')
      AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (c.tableoid, c.oid, 'e'))
    GROUP BY datdba HAVING bool_and(nspname = 'schemaevo_vault')
$$;

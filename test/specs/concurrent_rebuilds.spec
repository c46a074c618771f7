# Two transactions rebuild objects in one schema, for an owner that cannot create
# there. Both come out whole, and neither waits unless the objects are related.

setup
{
    CREATE ROLE regress_lodger;
    CREATE SCHEMA s;
    GRANT USAGE ON SCHEMA s TO regress_lodger;
    CREATE TABLE s.one (id int PRIMARY KEY, n int);
    CREATE TABLE s.two (id int PRIMARY KEY, n int);
    CREATE VIEW s.view_one AS SELECT n FROM s.one;
    CREATE VIEW s.view_two AS SELECT n FROM s.two;
    ALTER TABLE s.one OWNER TO regress_lodger;
    ALTER TABLE s.two OWNER TO regress_lodger;
    ALTER VIEW s.view_one OWNER TO regress_lodger;
    ALTER VIEW s.view_two OWNER TO regress_lodger;

    CREATE FUNCTION s.restore(name text) RETURNS text LANGUAGE plpgsql AS $$
    BEGIN
        RETURN (SELECT schemaevo.restore(id) FROM schemaevo.kept WHERE table_name = name);
    EXCEPTION WHEN unique_violation THEN
        RETURN 'undone';
    END
    $$;
}

teardown
{
    SET LOCAL schemaevo.mode = off;
    SET LOCAL client_min_messages = warning;
    DROP SCHEMA s CASCADE;
    DO $$ BEGIN PERFORM schemaevo.purge(id, 'tidying') FROM schemaevo.kept; END $$;
    DROP ROLE regress_lodger;
    DROP EXTENSION schemaevo;
    CREATE EXTENSION schemaevo;
}

session first
setup { SET client_min_messages = warning; }
step drop_both { DROP TABLE s.one, s.two CASCADE; }
step join_views { CREATE VIEW s.top AS TABLE s.view_one UNION TABLE s.view_two; }
step link { ALTER TABLE s.two ADD FOREIGN KEY (n) REFERENCES s.one; }
step drop_two { DROP TABLE s.two CASCADE; }
step drop_one { DROP TABLE s.one CASCADE; }
step begin { BEGIN; }
step restore_one { SELECT s.restore('s.one'); }
step widen_one { ALTER TABLE s.one ALTER n TYPE bigint; }
step take_name { CREATE TABLE s.two_pkey (); }
step commit { COMMIT; }

session second
step restore_two { SELECT s.restore('s.two'); }
step widen_two { ALTER TABLE s.two ALTER n TYPE bigint; }
step look
{
    SELECT relname, relkind, relowner::regrole, atttypid::regtype
    FROM pg_class LEFT JOIN pg_attribute ON attrelid = oid AND attname = 'n'
    WHERE relnamespace = 's'::regnamespace ORDER BY 1;
}
step drop_meanwhile { SET client_min_messages = warning; DROP TABLE s.two CASCADE; }
step foreign_keys { SELECT conname FROM pg_constraint WHERE conrelid = 's.two'::regclass AND contype = 'f'; }
step kept { SELECT table_name FROM schemaevo.kept ORDER BY 1; }

permutation drop_both begin restore_one restore_two commit look kept
permutation begin widen_one widen_two commit look

# A restore that loses a race for a name is undone, and keeps its entry.
permutation drop_both begin take_name restore_two commit kept

# A view over both is rebuilt twice, and one that has just been made is not lost.
permutation join_views begin widen_one widen_two commit look
permutation begin join_views widen_two commit look
permutation begin join_views drop_meanwhile commit restore_two look

# A foreign key does not wait for an entry that is being restored.
permutation link drop_two drop_one begin restore_one restore_two commit foreign_keys

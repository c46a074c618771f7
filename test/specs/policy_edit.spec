# The policy is edited while a migration is under way. A statement gets the
# policy that is committed when it has its lock.

setup
{
    CREATE TABLE item (id int PRIMARY KEY, qty int);
    INSERT INTO item VALUES (1, 5);

    -- Keeps ids and the wording of messages out of the output.
    CREATE FUNCTION attempt(statement text) RETURNS text LANGUAGE plpgsql AS $$
    BEGIN
        EXECUTE statement;
        RETURN 'ran';
    EXCEPTION
        WHEN SQLSTATE 'SE001' THEN RETURN 'held';
        WHEN SQLSTATE 'SE002' THEN RETURN 'denied';
    END
    $$;
}

teardown
{
    SET LOCAL schemaevo.mode = off;
    DROP TABLE item;
    DROP FUNCTION attempt;
    DROP EXTENSION schemaevo;
    CREATE EXTENSION schemaevo;
}

session admin
setup { BEGIN; }
step deny { DO $$ BEGIN PERFORM schemaevo.set_policy('add_column', 'deny'); END $$; }
step admin_commit { COMMIT; }
step admin_rollback { ROLLBACK; }

session migration
step begin { BEGIN; }
step begin_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; }
step add_a { SELECT attempt('ALTER TABLE item ADD a int'); }
step add_b { SELECT attempt('ALTER TABLE item ADD b int'); }
step commit { COMMIT; }

session reader
step read { BEGIN; SELECT qty FROM item; }
step read_commit { COMMIT; }

# An edit counts from its commit, and no sooner: add_a runs, add_b is denied.
permutation deny add_a admin_commit add_b

# Also in a transaction that is already open, whatever its snapshot.
permutation begin add_a deny admin_commit add_b commit
permutation begin_repeatable add_a deny admin_commit add_b commit

# An edit that is rolled back never counts.
permutation deny add_a admin_rollback add_b

# Allowed when it began to wait for its lock, and denied once it has it.
permutation read add_a deny admin_commit read_commit

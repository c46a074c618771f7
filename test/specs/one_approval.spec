# Two migrations race for one approval. Exactly one may use it, so qty is
# doubled once: every permutation ends with 10.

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
        -- As good as held: the migration fails, and may be retried.
        WHEN serialization_failure THEN RETURN 'held';
    END
    $$;
}
setup { SELECT attempt('ALTER TABLE item ALTER qty TYPE int USING qty * 2'); }
setup { SELECT count(schemaevo.approve(id, 'once')) FROM schemaevo.pending; }

teardown
{
    SET LOCAL schemaevo.mode = off;
    DROP TABLE item;
    DROP FUNCTION attempt;
    DROP EXTENSION schemaevo;
    CREATE EXTENSION schemaevo;
}

session a
setup { BEGIN; }
step a_migrate { SELECT attempt('ALTER TABLE item ALTER qty TYPE int USING qty * 2'); }
step a_commit { COMMIT; }
step a_rollback { ROLLBACK; }
step a_read { SELECT qty FROM item; }

session b
step b_snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT true AS taken; }
step b_migrate { SELECT attempt('ALTER TABLE item ALTER qty TYPE int USING qty * 2'); }
step b_commit { COMMIT; }

session c
step c_migrate { SELECT attempt('ALTER TABLE item ALTER qty TYPE int USING qty * 2'); }
step result
{
    SELECT qty, (SELECT count(*) FROM schemaevo.changes WHERE outcome = 'applied') AS applied
    FROM item;
}

# The first to commit spends it. A rollback does not.
permutation a_migrate b_migrate a_commit result
permutation a_migrate b_migrate a_rollback result

# An old snapshot, in which the approval is unspent, does not help.
permutation b_snapshot a_migrate a_commit b_migrate b_commit result

# One that waited for a reader spends it just the same.
permutation a_read b_migrate a_commit c_migrate result

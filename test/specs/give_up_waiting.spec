# The ways in which a wait for a lock ends without the lock.

setup
{
    CREATE TABLE a (id int PRIMARY KEY);
    CREATE TABLE b (id int PRIMARY KEY);
    INSERT INTO a VALUES (1);

    -- Keeps process ids and times out of the output.
    CREATE FUNCTION attempt(statement text) RETURNS text LANGUAGE plpgsql AS $$
    BEGIN
        EXECUTE statement;
        RETURN 'ran';
    EXCEPTION WHEN lock_not_available OR deadlock_detected OR query_canceled THEN
        RETURN SQLSTATE || ' ' || split_part(SQLERRM, ':', 1);
    END
    $$;

    -- Returns once a statement has left the queue, to wait for a transaction's end.
    CREATE FUNCTION outside_the_queue() RETURNS void LANGUAGE plpgsql AS $$
    BEGIN
        WHILE NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'virtualxid' AND NOT granted) LOOP
            PERFORM pg_sleep(0.005);
        END LOOP;
    END
    $$;
}

teardown
{
    SET LOCAL schemaevo.mode = off;
    DROP TABLE a, b;
    DROP FUNCTION attempt, outside_the_queue;
}

session long
setup { BEGIN; SET LOCAL deadlock_timeout = '1h'; SET LOCAL schemaevo.blocking_timeout = 0; LOCK b IN ACCESS SHARE MODE; }
step long_reads_a { SELECT id FROM a; }
step long_alters_a { ALTER TABLE a ADD y int; ROLLBACK; }
step long_commit { COMMIT; }

session migration
setup { RESET ALL; SET statement_timeout = '60s'; BEGIN; }
step short_lock_timeout { SET lock_timeout = '250ms'; SET schemaevo.lock_slice = 20; }
step short_statement_timeout { SET statement_timeout = '200ms'; }
step short_blocking_timeout { SET schemaevo.blocking_timeout = '50ms'; }
step no_blocking_timeout { SET schemaevo.blocking_timeout = 0; SET deadlock_timeout = '50ms'; }
step observe { SET schemaevo.mode = observe; }
step alter_a { ALTER TABLE a ADD x int; }
step update_a { UPDATE a SET id = id; }
step advise { DO $$ BEGIN PERFORM pg_advisory_xact_lock(1); END $$; }
step alter_b { SELECT attempt('ALTER TABLE b ADD x int'); }
step alter_b_uncaught { ALTER TABLE b ADD x int; }
step end { ROLLBACK; }

session application
step settle { DO $$ BEGIN PERFORM outside_the_queue(); END $$; }
step read_a { SELECT id FROM a; }
step write_a { UPDATE a SET id = id; }
step second_deploy { DO $$ BEGIN PERFORM pg_advisory_xact_lock(1); END $$; }

session admin
step linger { DO $$ BEGIN PERFORM pg_sleep(0.45); END $$; }
step cancel { SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE state = 'active' AND query ^@ 'SELECT attempt'; }

permutation short_lock_timeout alter_b(*) end long_commit
permutation short_statement_timeout alter_b_uncaught(*) end long_commit
permutation alter_b settle cancel end long_commit

# A transaction that holds others up gives way, whether by a table or by a row.
permutation short_blocking_timeout alter_a alter_b read_a end long_commit
permutation short_blocking_timeout update_a alter_b write_a end long_commit

# It does not if nobody waits for it, or only another deploy does, or in the "observe" mode.
permutation short_blocking_timeout alter_a alter_b linger long_commit end
permutation short_blocking_timeout advise alter_b second_deploy linger long_commit end
permutation short_blocking_timeout observe alter_a alter_b read_a linger long_commit end

# The deadlock is found, though neither waits in a queue for deadlock_timeout.
permutation no_blocking_timeout alter_a alter_b settle long_reads_a end long_commit

# So is one between two migrations, which both wait outside the queue.
permutation no_blocking_timeout alter_a alter_b settle long_alters_a end

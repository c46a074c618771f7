# DDL that waits for a long transaction does not hold up the application, and runs
# when that transaction ends. On stock, each "use" step would wait too.

setup
{
    CREATE TABLE customer (id int PRIMARY KEY, name text);
    CREATE TABLE invoice (id int PRIMARY KEY, customer_id int);
    CREATE VIEW names AS SELECT name FROM customer;
    INSERT INTO customer VALUES (1, 'Ada');
    INSERT INTO invoice VALUES (1, 1);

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
    SET LOCAL client_min_messages = warning;
    DROP TABLE IF EXISTS invoice, customer, former CASCADE;
    DROP FUNCTION attempt, outside_the_queue;
    DELETE FROM schemaevo._change;
}

session long
setup { BEGIN; SET LOCAL schemaevo.mode = off; }
step read { SELECT FROM names WHERE false; }
step write { DELETE FROM customer WHERE false; }
step savepoint { SAVEPOINT s; }
step release_early { ROLLBACK TO s; }
step swap { ALTER TABLE customer RENAME TO former; CREATE TABLE customer (id int); }
step commit { COMMIT; }

session migration
setup { RESET ALL; SET statement_timeout = '60s'; }
step add_column { ALTER TABLE customer ADD phone text; }
step add_foreign_key { ALTER TABLE invoice ADD FOREIGN KEY (customer_id) REFERENCES customer; }
step create_index { CREATE INDEX ON customer (name); }
step replace_view { CREATE OR REPLACE VIEW names AS SELECT name, id FROM customer; }
step no_slices { SET schemaevo.lock_slice = 0; }

session application
setup { SET statement_timeout = '60s'; }
step settle { DO $$ BEGIN PERFORM outside_the_queue(); END $$; }
step use { UPDATE invoice SET id = id; UPDATE customer SET id = id; SELECT * FROM names; }
step status { SELECT substring(value FROM 'wants \w+ on [\w.]+') FROM schemaevo.status() WHERE item = 'waiting for a lock'; }
step log { SELECT change_class, lock_wait > '0' AS waited FROM schemaevo.changes ORDER BY id; }
step phones { SELECT attrelid::regclass FROM pg_attribute WHERE attname = 'phone'; }
step peek { SELECT name FROM customer; }

permutation read add_column settle use status commit status log
permutation read replace_view settle use commit
permutation write create_index settle use commit

# It does not keep "invoice" while it waits for the other end.
permutation write add_foreign_key settle use commit

# The lock can come free before the holder's transaction ends.
permutation savepoint read add_column settle release_early(add_column) commit

# The name is looked up again.
permutation read add_column settle swap commit phones

# With no slices it queues, and the application behind it.
permutation no_slices read add_column peek(add_column) commit log

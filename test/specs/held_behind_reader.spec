# A held statement fails at once. If it queued for its exclusive lock behind a
# reader, each retry would stall all later readers.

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

session reader
setup { BEGIN; LOCK item IN ACCESS SHARE MODE; }
step read_commit { COMMIT; }

session migration
setup { SET lock_timeout = '20s'; }
step rename_column { SELECT attempt('ALTER TABLE item RENAME qty TO amount'); }
step rename_table { SELECT attempt('ALTER TABLE item RENAME TO thing'); }
step narrow { SELECT attempt('ALTER TABLE item ALTER qty TYPE smallint'); }
step replace { SELECT attempt('ALTER TABLE item DROP qty, ADD amount int'); }
step change_key { SELECT attempt('ALTER TABLE item DROP CONSTRAINT item_pkey'); }
step drop_table { SELECT attempt('DROP TABLE item'); }
step deny_drop { DO $$ BEGIN PERFORM schemaevo.set_policy('drop_table', 'deny'); END $$; }
step approve { SELECT count(schemaevo.approve(id)) FROM schemaevo.pending; }

# None of these waits.
permutation rename_column rename_table narrow replace change_key deny_drop drop_table read_commit

# Once approved, the same statement does wait for the reader.
permutation rename_column approve rename_column read_commit

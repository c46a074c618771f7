# Two admins decide on one proposal at once. The second waits for the first,
# and then acts on what the first has left.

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
        WHEN object_not_in_prerequisite_state THEN RETURN 'refused';
    END
    $$;
}
setup { SELECT action FROM schemaevo.propose('ALTER TABLE item ALTER qty TYPE int USING qty * 2'); }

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
step a_approve { SELECT attempt($$SELECT schemaevo.approve(id, 'a') FROM schemaevo.proposals$$); }
step a_apply { SELECT attempt($$SELECT schemaevo.apply(id, 'a') FROM schemaevo.proposals$$); }
step a_commit { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_approve { SELECT attempt($$SELECT schemaevo.approve(id, 'b') FROM schemaevo.proposals$$); }
step b_apply { SELECT attempt($$SELECT schemaevo.apply(id, 'b') FROM schemaevo.proposals$$); }
step b_reject { SELECT attempt($$SELECT schemaevo.reject(id, 'b') FROM schemaevo.proposals$$); }
step migrate { SELECT attempt('ALTER TABLE item ALTER qty TYPE int USING qty * 2'); }
step result { SELECT status, qty FROM schemaevo.proposals AS p, item ORDER BY p.id; }

# Two approvals are still one: the second migration is held, and qty is 10.
permutation a_approve b_approve a_commit migrate migrate result

# The statement runs once, so qty is 10.
permutation a_apply b_apply a_commit result
permutation a_apply b_apply a_rollback result

# A late approval does not bring back one that is spent.
permutation a_apply b_approve a_commit migrate result

# A rejection withdraws the approval that it waited for, and qty stays 5.
permutation a_approve b_reject a_commit migrate result

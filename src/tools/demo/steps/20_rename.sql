-- # A rename asks first

-- It would break whatever still reads "qty". The statement fails, so that no
-- migration tool takes it for done.
-- as: app
-- fails: SE001
ALTER TABLE item RENAME COLUMN qty TO amount;

-- The question has survived the rollback.
-- as: dba
-- shows: rename_column
SELECT id, proposed_by, change_class, statement FROM schemaevo.pending;

SELECT schemaevo.approve(id) FROM schemaevo.pending;

-- The same migration, run again, goes through.
-- as: app
ALTER TABLE item RENAME COLUMN qty TO amount;

-- shows: amount
SELECT * FROM item ORDER BY id;

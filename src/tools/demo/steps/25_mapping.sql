-- # A drop and an add may be a rename

-- quiet
-- as: app
CREATE TABLE member (id int PRIMARY KEY, points int);
INSERT INTO member VALUES (1, 120);

-- This is how Alembic writes one. On stock PostgreSQL, "credit" would be empty.
-- fails: SE001
-- shows: values would move
DO $$ BEGIN
    ALTER TABLE member ADD COLUMN credit int;
    ALTER TABLE member DROP COLUMN points;
END $$;

-- That the two belong together is only a guess, so a plain approval is refused.
-- as: dba
-- fails: 22023
SELECT schemaevo.approve(id) FROM schemaevo.pending;

SELECT schemaevo.approve(id, mapping => '{"points": "credit"}') FROM schemaevo.pending;

-- as: app
DO $$ BEGIN
    ALTER TABLE member ADD COLUMN credit int;
    ALTER TABLE member DROP COLUMN points;
END $$;

-- shows: 120
SELECT id, credit FROM member;

-- What a target does when its source lets in more rows than before.

-- Whether a message failed to drop or rename a constraint that is still there,
-- and is the last word on it.
CREATE OR REPLACE FUNCTION schemaevo._left_constraint(r schemaevo._received) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT r.outcome IN ('in_use', 'declined') AND r.message ? 'constraint'
       AND EXISTS (SELECT FROM pg_constraint
                   WHERE conrelid = to_regclass(r.table_name) AND conname::text = r.message ->> 'constraint')
       AND NOT EXISTS (SELECT FROM schemaevo._received AS later
                       WHERE later.table_name = r.table_name AND later.received_at > r.received_at
                         AND later.message -> 'constraint' = r.message -> 'constraint')
$$;

-- What the message's constraint is called here. After a declined rename, the
-- source's name for it is that of another. The record gets the name from here.
CREATE OR REPLACE FUNCTION schemaevo._constraint_here(d schemaevo._delivery) RETURNS text
LANGUAGE sql AS $$
    UPDATE schemaevo._received AS present
    SET message = present.message || jsonb_build_object('constraint', earlier.message -> 'constraint')
    FROM schemaevo._received AS earlier
    WHERE present.message_id = d.id AND present.table_name = schemaevo._name_of(d.relid)
      AND earlier.table_name = present.table_name AND earlier.outcome = 'declined'
      AND earlier.message -> 'new_name' = d.message -> 'constraint' AND schemaevo._left_constraint(earlier);

    SELECT message ->> 'constraint' FROM schemaevo._received
    WHERE message_id = d.id AND table_name = schemaevo._name_of(d.relid);
$$;

-- Handles set_not_null, drop_not_null, drop_constraint and rename_constraint. Rows can do without each.
CREATE OR REPLACE FUNCTION schemaevo._on_constraint(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    name constant text := d.message ->> 'column';
    facts constant schemaevo._facts := schemaevo._column_facts(d.relid, name);
    operation constant text := d.message ->> 'operation';
    own_name constant text := CASE WHEN d.message ? 'constraint' THEN schemaevo._constraint_here(d) END;
    subcommand constant text := CASE
        WHEN operation = 'set_not_null' AND NOT facts.not_null AND NOT facts.is_retired
            THEN format('ALTER COLUMN %I SET NOT NULL', name)
        WHEN operation = 'drop_not_null' AND facts.not_null
            THEN format('ALTER COLUMN %I DROP NOT NULL', name)
        WHEN operation IN ('drop_constraint', 'rename_constraint') THEN (
            SELECT CASE operation WHEN 'drop_constraint' THEN format('DROP CONSTRAINT %I', conname)
                   ELSE format('RENAME CONSTRAINT %I TO %I', conname, d.message ->> 'new_name') END
            FROM pg_constraint
            WHERE conrelid = d.relid AND conname::text = own_name AND contype <> 'p'
              AND own_name IS DISTINCT FROM d.message ->> 'new_name')
        END;
BEGIN
    RETURN CASE WHEN subcommand IS NULL THEN 'unneeded'
                WHEN schemaevo._alter_received(d, subcommand, true) THEN 'applied'
                ELSE 'declined' END;
EXCEPTION
    WHEN not_null_violation OR invalid_table_definition OR duplicate_object OR duplicate_table THEN
        RETURN 'declined';
    WHEN dependent_objects_still_exist THEN RETURN 'in_use';
END
$$;

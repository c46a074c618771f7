-- What a target does about keys and replica identities.

-- The PRIMARY KEY clause for a message or a definition, or null if it has no key.
-- WITHOUT OVERLAPS is left off: rows that don't overlap are distinct, and it takes an extension.
CREATE OR REPLACE FUNCTION schemaevo._key_clause(message jsonb) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN 'PRIMARY KEY (' || schemaevo._quoted_list(schemaevo._strings(message -> 'key')) || ')'
           || CASE WHEN message @> '{"key_options": {"deferred": true}}' THEN ' DEFERRABLE INITIALLY DEFERRED'
                   WHEN message @> '{"key_options": {"deferrable": true}}' THEN ' DEFERRABLE' ELSE '' END;

-- Whether a table here has the key of a source's message or definition, and no stricter one.
CREATE OR REPLACE FUNCTION schemaevo._has_key_of(here jsonb, there jsonb) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN schemaevo._strings(here -> 'key') = schemaevo._strings(there -> 'key')
       AND (here @> '{"key_options": {"deferrable": true}}') = (there @> '{"key_options": {"deferrable": true}}')
       AND (here @> '{"key_options": {"without_overlaps": true}}')
           <= (there @> '{"key_options": {"without_overlaps": true}}');

-- _alter_received() for a statement that gives rows a key, or alters theirs. If "is_unknown", only
-- the source has the new keys, and should the rows here not fit, the table is copied afresh.
-- The first try is what the gate holds, so nothing is copied for a change that then waits.
CREATE OR REPLACE FUNCTION schemaevo._alter_key_columns(d schemaevo._delivery, subcommands text, is_unknown boolean,
                                                        is_optional boolean DEFAULT false, settings jsonb DEFAULT NULL)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    holder text;
    foreign_key text;
BEGIN
    BEGIN
        RETURN schemaevo._alter_received(d, subcommands, is_optional, settings);
    EXCEPTION WHEN not_null_violation OR unique_violation THEN
        IF NOT is_unknown THEN
            RAISE;
        END IF;
    END;
    PERFORM schemaevo._copy_for_new_key(d);
    RETURN schemaevo._alter_received(d, subcommands, is_optional, settings);
EXCEPTION WHEN foreign_key_violation OR datatype_mismatch THEN
    SELECT conrelid::regclass, conname INTO holder, foreign_key FROM pg_constraint AS c
    WHERE contype = 'f' AND conparentid = 0 AND EXISTS (
        SELECT FROM pg_attribute AS a
        WHERE a.attrelid = d.relid
          AND (c.confrelid = d.relid AND a.attnum = ANY (c.confkey) OR c.conrelid = d.relid AND a.attnum = ANY (c.conkey))
          AND a.attname::text = ANY (schemaevo._columns_written(d.message)))
    ORDER BY c.oid LIMIT 1;
    IF NOT FOUND THEN
        RAISE;
    END IF;
    RAISE EXCEPTION '%', SQLERRM USING ERRCODE = SQLSTATE, HINT = format(
        'Run ALTER TABLE %s DROP CONSTRAINT %I, and the subscription resumes by itself.', holder, foreign_key);
END
$$;

-- Handles set_key. Raises if the rows here do not fit the new key, though they have the source's values.
CREATE OR REPLACE FUNCTION schemaevo._on_set_key(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    key constant text[] := nullif(schemaevo._strings(d.message -> 'key'), '{}');
BEGIN
    IF schemaevo._has_key_of(schemaevo._describe_relation(d.relid), d.message) THEN
        RETURN 'unneeded';
    END IF;
    PERFORM schemaevo._alter_key_columns(d, concat_ws(', ',
        (SELECT format('DROP CONSTRAINT %I%s', conname, CASE WHEN NOT EXISTS (
                    SELECT FROM pg_depend WHERE refclassid = 'pg_constraint'::regclass AND refobjid = c.oid
                                            AND deptype = 'n') THEN ' CASCADE' END)
         FROM pg_constraint AS c WHERE conrelid = d.relid AND contype = 'p'),
        'ADD ' || schemaevo._key_clause(d.message)), schemaevo._key_may_differ(d.relid, key));
    RETURN 'applied';
EXCEPTION WHEN not_null_violation OR unique_violation THEN
    RAISE EXCEPTION 'the rows of table "%" do not fit its new key (%)', d.relid::regclass, schemaevo._quoted_list(key)
        USING ERRCODE = SQLSTATE,
              HINT = 'Mend or delete the rows here whose key is null or not unique, and the subscription resumes by itself.';
END
$$;

-- What comes after REPLICA IDENTITY for a message.
-- Makes the index that the identity needs, if there is none.
CREATE OR REPLACE FUNCTION schemaevo._identity_clause(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    columns constant text := schemaevo._quoted_list(schemaevo._strings(d.message -> 'identity_columns'));
    found_index name;
BEGIN
    IF d.message ->> 'identity' IN ('default', 'full', 'nothing') THEN
        RETURN upper(d.message ->> 'identity');
    END IF;
    FOR attempt IN 1 .. 2 LOOP
        SELECT c.relname INTO found_index FROM pg_index AS i JOIN pg_class AS c ON c.oid = i.indexrelid
        WHERE i.indrelid = d.relid AND i.indisunique AND i.indimmediate AND i.indisvalid AND i.indpred IS NULL
          AND columns = (SELECT string_agg(pg_get_indexdef(c.oid, n, false), ', ' ORDER BY n)
                         FROM generate_series(1, i.indnkeyatts) AS n)
        ORDER BY c.relname LIMIT 1;
        EXIT WHEN FOUND;
        PERFORM schemaevo._run_received(d, format('CREATE UNIQUE INDEX ON %s (%s)', d.relid::regclass, columns));
    END LOOP;
    RETURN format('USING INDEX %I', found_index);
END
$$;

-- Handles replica_identity.
CREATE OR REPLACE FUNCTION schemaevo._on_replica_identity(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    columns constant text[] := schemaevo._strings(d.message -> 'identity_columns');
BEGIN
    IF schemaevo._members(d.message, '{identity, identity_columns}')
       = schemaevo._members(schemaevo._describe_relation(d.relid), '{identity, identity_columns}')
    THEN
        RETURN 'unneeded';
    END IF;
    -- An identity's columns are NOT NULL, which they cannot be while only the source has their values.
    IF d.message ->> 'identity' = 'index' AND schemaevo._key_may_differ(d.relid, columns) THEN
        PERFORM schemaevo._alter_key_columns(d, string_agg(format('ALTER COLUMN %I SET NOT NULL', c), ', '), true)
        FROM unnest(columns) AS c WHERE NOT (schemaevo._column_facts(d.relid, c)).not_null HAVING count(*) > 0;
    END IF;
    -- Whole old rows serve any key here.
    RETURN CASE WHEN schemaevo._alter_received(d, 'REPLICA IDENTITY ' || schemaevo._identity_clause(d),
                                               d.message ->> 'identity' IN ('full', 'nothing'))
                THEN 'applied' ELSE 'declined' END;
END
$$;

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

-- Handles set_key. Raises if the rows here do not fit the new key.
CREATE OR REPLACE FUNCTION schemaevo._on_set_key(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    key constant text[] := nullif(schemaevo._strings(d.message -> 'key'), '{}');
BEGIN
    IF schemaevo._has_key_of(schemaevo._describe_relation(d.relid), d.message) THEN
        RETURN 'unneeded';
    END IF;
    PERFORM schemaevo._alter_received(d, concat_ws(', ',
        (SELECT format('DROP CONSTRAINT %I%s', conname, CASE WHEN NOT EXISTS (
                    SELECT FROM pg_depend WHERE refclassid = 'pg_constraint'::regclass AND refobjid = c.oid
                                            AND deptype = 'n') THEN ' CASCADE' END)
         FROM pg_constraint AS c WHERE conrelid = d.relid AND contype = 'p'),
        'ADD ' || schemaevo._key_clause(d.message)));
    RETURN 'applied';
EXCEPTION WHEN not_null_violation OR unique_violation THEN
    RAISE EXCEPTION 'the rows of table "%" do not fit its new key (%)', d.relid::regclass, schemaevo._quoted_list(key)
        USING ERRCODE = SQLSTATE,
              HINT = 'If the key''s values are only on the source, empty the table here. Once the change is through, '
                     'refill it with schemaevo.backfill_from_source(), passing recopy => true.';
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
BEGIN
    IF schemaevo._members(d.message, '{identity, identity_columns}')
       = schemaevo._members(schemaevo._describe_relation(d.relid), '{identity, identity_columns}')
    THEN
        RETURN 'unneeded';
    END IF;
    -- Whole old rows serve any key here.
    RETURN CASE WHEN schemaevo._alter_received(d, 'REPLICA IDENTITY ' || schemaevo._identity_clause(d),
                                               d.message ->> 'identity' IN ('full', 'nothing'))
                THEN 'applied' ELSE 'declined' END;
END
$$;

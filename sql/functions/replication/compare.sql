-- Lists how a target differs from its source.

-- Warns of published tables and columns that do not match those here.
-- It raises no error, since the change that makes up for a difference may be on its way.
CREATE OR REPLACE FUNCTION schemaevo._compare_with_source(sub schemaevo._local_subscription) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    remote record;
    relid oid;
    here text[];
    differing text[];
    narrower record;
BEGIN
    FOR remote IN
        SELECT r ->> 0 AS name, r ->> 1 = 'f' AS is_full, r -> 2 AS types,
               ARRAY(SELECT jsonb_object_keys(nullif(r -> 2, 'null'))) AS columns
        FROM unnest(schemaevo._ask(sub, format($query$
            SELECT DISTINCT jsonb_build_array(
                format('%%I.%%I', t.schemaname, t.tablename), c.relreplident,
                (SELECT jsonb_object_agg(attname, format_type(atttypid, atttypmod)) FROM pg_attribute
                 WHERE attrelid = c.oid AND attname = ANY (t.attnames) AND attgenerated = ''))::text
            FROM pg_publication_tables AS t
            JOIN pg_namespace AS n ON n.nspname = t.schemaname
            JOIN pg_class AS c ON c.relnamespace = n.oid AND c.relname = t.tablename
            WHERE t.pubname = ANY (%L) AND t.schemaname NOT IN ('schemaevo', 'schemaevo_vault')
            $query$, sub.publications))::jsonb[]) AS r
    LOOP
        relid := to_regclass(remote.name);
        IF NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubid = sub.oid AND srrelid = relid) THEN
            RAISE WARNING 'table "%" is published, but is not part of subscription "%"', remote.name, sub.name
                USING HINT = 'Create it if need be, and run ALTER SUBSCRIPTION ... REFRESH PUBLICATION.';
            CONTINUE;
        END IF;
        here := ARRAY(SELECT attname FROM pg_attribute
                      WHERE attrelid = relid AND attnum > 0 AND NOT attisdropped AND attgenerated = '');
        differing := ARRAY(SELECT c FROM unnest(remote.columns) AS c WHERE c <> ALL (here));
        IF differing <> '{}' THEN
            RAISE WARNING 'table "%" lacks published columns: %', remote.name, schemaevo._quoted_list(differing)
                USING HINT = 'Changes that the subscription passed before follow() are not replayed. Make them by hand.';
        END IF;
        FOR narrower IN
            SELECT c, sent, facts.type
            FROM unnest(here) AS c, jsonb_extract_path_text(remote.types, c) AS sent,
                 schemaevo._column_facts(relid, c) AS facts
            WHERE sent <> facts.type AND CASE WHEN to_regtype(sent) IS NULL THEN true
                                              ELSE NOT schemaevo._type_holds(facts.type, sent) END
        LOOP
            RAISE WARNING 'column "%" of table "%" is % here, and % on the source',
                    narrower.c, remote.name, narrower.type, narrower.sent
                USING HINT = 'Changes that the subscription passed before follow() are not replayed. Make them by hand.';
        END LOOP;
        differing := ARRAY(SELECT c FROM unnest(here) AS c WHERE c <> ALL (remote.columns));
        IF differing <> '{}' AND remote.is_full AND schemaevo._row_key(relid) IS NULL THEN
            RAISE WARNING 'table "%" has no key, and columns that the source does not send: %',
                    remote.name, schemaevo._quoted_list(differing)
                USING HINT = 'Updates and deletes miss rows that have a value there. Give the table a primary key.';
        END IF;
    END LOOP;
END
$$;

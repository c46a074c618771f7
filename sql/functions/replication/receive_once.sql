-- Sees that no row undergoes a change twice, whichever way it came.

-- Whether the message has been applied to any table.
-- Any subscription counts. For a table that joins, so does another source's message that it has joined.
CREATE OR REPLACE FUNCTION schemaevo._was_applied(d schemaevo._delivery) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM schemaevo._received WHERE message_id = d.id AND outcome = 'applied')
        OR EXISTS (SELECT FROM schemaevo._other_sources(d) AS other
                   JOIN schemaevo._received AS r ON r.subscription = other.name AND r.outcome = 'applied'
                   WHERE r.table_name = d.message ->> 'table' AND r.message ->> 'operation' = 'create_table'
                     AND schemaevo._gist(r.message) = schemaevo._gist(d.message))
$$;

-- Raises until the other subscriptions with this table have reached the message.
-- Another subscription can bring the same table from the same source. Its rows
-- from before the change need the old shape, so the last to arrive applies it.
CREATE OR REPLACE FUNCTION schemaevo._await_peers(d schemaevo._delivery) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    sent_at constant pg_lsn := d.message ->> 'lsn';
    behind text;
BEGIN
    IF d.message ->> 'operation' = 'widen_type' OR d.message ->> 'operation' = 'add_column'
       AND d.message #> '{adds, 0}' ?| '{value, default}' IS FALSE
    THEN
        RETURN;
    END IF;
    SELECT peer.name INTO behind
    FROM schemaevo._local_subscription AS peer
    JOIN schemaevo._local_subscription AS own ON own.oid = d.subscription AND own.source = peer.source
    WHERE peer.oid <> own.oid AND schemaevo._is_subscribed(peer.oid, d.relid)
      AND schemaevo._reached_lsn(peer) <= sent_at
      AND NOT EXISTS (SELECT FROM coalesce(schemaevo._wait_note(peer), schemaevo._catch_up_note(peer)) AS note
                      WHERE note #> '{message, transaction}' = d.message -> 'transaction'
                         OR (note #>> '{message, lsn}')::pg_lsn >= sent_at)
    LIMIT 1;
    IF FOUND THEN
        RAISE EXCEPTION 'the change is waiting for subscription "%", which has the same table, to reach it', behind
            USING ERRCODE = 'object_in_use';
    END IF;
END
$$;

-- _settle_sync() for each table of the delivery's tree that is in its first sync.
CREATE OR REPLACE FUNCTION schemaevo._settle_syncs(d schemaevo._delivery) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._settle_sync(srsubid, srrelid) FROM pg_subscription_rel
    WHERE srsubid = d.subscription AND srsubstate IN ('i', 'd', 'f')
      AND srrelid IN (SELECT schemaevo._with_descendants(d.relid))
$$;

-- The columns that a change gives values to, under their names after it.
CREATE OR REPLACE FUNCTION schemaevo._columns_written(message jsonb) RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT schemaevo._strings(
        jsonb_path_query_array(message, '$.adds[*].name') || jsonb_path_query_array(message, '$.columns[*].name')
        || jsonb_path_query_array(message, '$.drops[*].mapped_to')
        || jsonb_path_query_array(message, '$ ? (@.operation == "rename_column").new_name'))
$$;

-- Why a change may meet rows that are not as the source's were before it, or NULL.
CREATE OR REPLACE FUNCTION schemaevo._why_rows_may_differ(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    operation constant text := d.message ->> 'operation';
BEGIN
    IF operation NOT IN ('add_column', 'rename_column', 'replace_column', 'convert_type') THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT CASE
            WHEN NOT schemaevo._has_rows(d.relid) THEN NULL
            WHEN bool_or(s.source = own.source AND r.srsublsn >= (d.message ->> 'lsn')::pg_lsn
                         AND r.srsublsn > coalesce(s.applied_lsn, '0/0'))
                THEN 'the first sync may have copied rows from after the change'
            WHEN operation IN ('add_column', 'rename_column') THEN NULL
            WHEN bool_or(s.oid = own.oid AND NOT d.message -> 'tables' ? schemaevo._name_of(r.srrelid))
                THEN 'the change reaches tables here that it did not reach on the source'
            WHEN bool_or(s.source IS DISTINCT FROM own.source
                         AND NOT (schemaevo._gets_messages(s) AND schemaevo._gets_messages(own)))
                 AND jsonb_path_exists(d.message, '$.columns[*].using')
                THEN 'the table has rows from another source too'
            END
        FROM pg_subscription_rel AS r
        JOIN schemaevo._local_subscription AS s ON s.oid = r.srsubid
        JOIN schemaevo._local_subscription AS own ON own.oid = d.subscription
        WHERE r.srrelid IN (SELECT schemaevo._with_descendants(d.relid)));
END
$$;

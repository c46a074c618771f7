-- Setting up a target, and keeping the source's record out of its own.

-- This database's subscriptions, followed or not.
CREATE OR REPLACE VIEW schemaevo._local_subscription AS
SELECT s.oid, s.subname::text COLLATE "default" AS name, pg_get_userbyid(s.subowner) AS owner,
       o.rolsuper AS owner_is_super, s.subenabled AS is_enabled, s.subpublications AS publications,
       f.name IS NOT NULL AS is_followed, f.source, f.reconsidered,
       (SELECT remote_lsn FROM pg_replication_origin_status WHERE external_id = 'pg_' || s.oid) AS applied_lsn,
       f.plain_id  -- null unless it is followed, and its source sends no messages
FROM pg_subscription AS s
JOIN pg_roles AS o ON o.oid = s.subowner
LEFT JOIN schemaevo._subscription AS f ON f.name::name = s.subname
WHERE s.subdbid = (SELECT oid FROM pg_database WHERE datname = current_database());

-- A column of pg_subscription as text.
-- The columns differ between versions, and one that is missing gives null.
CREATE OR REPLACE FUNCTION schemaevo._subscription_option(subscription oid, option text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT to_jsonb(s) ->> option FROM pg_subscription AS s WHERE s.oid = subscription
$$;

-- Runs a query of one text column on a subscription's source, and returns its rows.
CREATE OR REPLACE FUNCTION schemaevo._ask(sub schemaevo._local_subscription, query text) RETURNS text[]
LANGUAGE sql AS $$
    SELECT schemaevo._ask_source(
        schemaevo._subscription_option(sub.oid, 'subconninfo'),
        NOT sub.owner_is_super
            AND schemaevo._subscription_option(sub.oid, 'subpasswordrequired') IS DISTINCT FROM 'false',
        query)
$$;

-- How far the subscription has got, counting what it had no need to apply.
CREATE OR REPLACE FUNCTION schemaevo._reached_lsn(sub schemaevo._local_subscription) RETURNS pg_lsn
LANGUAGE sql AS $$
    SELECT greatest(sub.applied_lsn, max(latest_end_lsn), '0/0')
    FROM pg_stat_subscription WHERE subid = sub.oid AND relid IS NULL
$$;

-- An empty table that lets the server pass over one of the source's archived
-- tables. None outlives its transaction. Being unlogged, it is never published.
CREATE OR REPLACE FUNCTION schemaevo._make_placeholder(name text, columns text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF to_regclass(format('schemaevo_vault.%I', name)) IS NULL THEN
        EXECUTE format('CREATE UNLOGGED TABLE schemaevo_vault.%1$I (%2$s); '
                       'COMMENT ON TABLE schemaevo_vault.%1$I IS ''placeholder for a table of the source''',
                       name, (SELECT string_agg(format('%I text', c), ', ') FROM unnest(columns) AS c));
    END IF;
END
$$;

-- Drops the table that _make_placeholder() made under this name, or with null all of them.
CREATE OR REPLACE FUNCTION schemaevo._drop_placeholders(name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    placeholder regclass;
BEGIN
    FOR placeholder IN
        SELECT c.oid FROM pg_class AS c
        WHERE c.relnamespace = 'schemaevo_vault'::regnamespace AND c.relpersistence = 'u'
          AND c.relname::text = coalesce(name, c.relname::text)
          AND obj_description(c.oid, 'pg_class') = 'placeholder for a table of the source'
          AND NOT EXISTS (SELECT FROM schemaevo._table AS t WHERE t.name = schemaevo._name_of(c.oid))
    LOOP
        EXECUTE format('DROP TABLE %s', placeholder);
    END LOOP;
END
$$;

-- Makes a placeholder for each of the source's archived tables.
-- It is called before a statement that reads the source's list of tables.
CREATE OR REPLACE FUNCTION schemaevo._before_refresh(subscription text, conninfo text, named jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    sub schemaevo._local_subscription;
    query text;
    archived text[];
BEGIN
    SELECT * INTO sub FROM schemaevo._local_subscription WHERE name = subscription;
    PERFORM schemaevo._clear_sync_errors(sub.oid);
    query := format('SELECT DISTINCT tablename::text FROM pg_publication_tables '
                    'WHERE schemaname = ''schemaevo_vault'' AND pubname = ANY (%L)',
                    sub.publications || schemaevo._strings(named));
    BEGIN
        IF conninfo IS NOT NULL THEN
            archived := schemaevo._ask_source(conninfo, false, query);
        ELSIF sub.is_enabled THEN
            archived := schemaevo._ask(sub, query);
        END IF;
    EXCEPTION WHEN connection_failure THEN
        RETURN;  -- the statement itself reports it
    END;
    PERFORM schemaevo._make_placeholder(name, '{}') FROM unnest(archived) AS name;
END
$$;

-- After any statement on a subscription, brings its list of tables and our record up to date.
--
-- The server passes over every insert, update, delete and truncate of a table
-- that is not on a subscription's list, and copies nothing into it. So the
-- extension's tables leave the list in the transaction that put them there. The
-- outbox of one that follows messages is on it as ready, with no first sync.
CREATE OR REPLACE FUNCTION schemaevo._after_subscription() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM schemaevo._subscription
    WHERE name NOT IN (SELECT name FROM schemaevo._local_subscription);
    DELETE FROM schemaevo._plain_source AS p
    WHERE NOT EXISTS (SELECT FROM schemaevo._subscription WHERE plain_id = p.id);
    DELETE FROM schemaevo._plain_table WHERE plain_id NOT IN (SELECT id FROM schemaevo._plain_source);
    DELETE FROM schemaevo._plain_step WHERE plain_id NOT IN (SELECT id FROM schemaevo._plain_source);
    PERFORM schemaevo._prune_notes();

    PERFORM schemaevo._set_table_state(r.srsubid, r.srrelid, NULL)
    FROM pg_subscription_rel AS r
    JOIN pg_class AS c ON c.oid = r.srrelid
    JOIN schemaevo._local_subscription AS s ON s.oid = r.srsubid
    WHERE c.relnamespace IN ('schemaevo'::regnamespace, 'schemaevo_vault'::regnamespace)
      AND NOT (s.is_followed AND s.plain_id IS NULL AND c.oid = 'schemaevo._outbox'::regclass);

    PERFORM schemaevo._set_table_state(s.oid, 'schemaevo._outbox'::regclass, 'r')
    FROM schemaevo._local_subscription AS s
    WHERE s.is_followed AND s.plain_id IS NULL AND NOT EXISTS (
        SELECT FROM pg_subscription_rel
        WHERE srsubid = s.oid AND srrelid = 'schemaevo._outbox'::regclass AND srsubstate = 'r');

    PERFORM schemaevo._drop_placeholders(NULL);

    -- Were a prepared transaction to give a table its id, the next one to need it would wait for ever.
    PERFORM schemaevo._table_id(schemaevo._name_of(r.srrelid))
    FROM pg_subscription_rel AS r JOIN schemaevo._local_subscription AS s ON s.oid = r.srsubid
    WHERE s.is_followed AND schemaevo._subscription_option(s.oid, 'subtwophasestate') <> 'd'
      AND schemaevo._is_replicable(r.srrelid);
END
$$;

-- A subscription by its name. Raises unless it exists and the caller owns it.
CREATE OR REPLACE FUNCTION schemaevo._own_subscription(subscription text) RETURNS schemaevo._local_subscription
LANGUAGE plpgsql AS $$
DECLARE
    sub schemaevo._local_subscription;
BEGIN
    PERFORM schemaevo._require('subscription', subscription);
    SELECT * INTO sub FROM schemaevo._local_subscription WHERE name = subscription;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'subscription "%" does not exist', subscription
            USING ERRCODE = 'undefined_object', HINT = 'Make it with CREATE SUBSCRIPTION.';
    ELSIF NOT pg_has_role(schemaevo._caller(), sub.owner, 'USAGE') THEN
        RAISE EXCEPTION 'must be owner of subscription %', subscription
            USING ERRCODE = 'insufficient_privilege';
    END IF;
    RETURN sub;
END
$$;

-- Raises the error for a prerequisite that is not met.
CREATE OR REPLACE FUNCTION schemaevo._raise_unmet(problem text, hint text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION '%', problem USING ERRCODE = 'object_not_in_prerequisite_state', HINT = hint;
END
$$;

-- Whether a subscription's publications carry messages.
-- Raises if only some do, or if this release cannot read them.
CREATE OR REPLACE FUNCTION schemaevo._sends_messages(sub schemaevo._local_subscription) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    formats jsonb;
    publication text;
BEGIN
    IF schemaevo._ask(sub, 'SELECT extname::text FROM pg_extension WHERE extname = ''schemaevo''') = '{}' THEN
        RETURN false;
    END IF;
    formats := (schemaevo._ask(
        sub, 'SELECT jsonb_object_agg(publication, format)::text FROM schemaevo.publications'))[1];
    IF formats ?| sub.publications IS NOT TRUE THEN
        RETURN false;
    END IF;
    FOREACH publication IN ARRAY sub.publications LOOP
        IF formats -> publication IS NULL THEN
            PERFORM schemaevo._raise_unmet(
                format('publication "%s" does not carry schema changes, and others of the subscription do',
                       publication),
                format('Call schemaevo.publish(%L) on the source, or give it a subscription of its own.', publication));
        ELSIF (formats -> publication)::integer > schemaevo._pipeline_format() THEN
            PERFORM schemaevo._raise_unmet(
                format('the source sends changes in format %s, which this release cannot read',
                       formats -> publication),
                'Update schemaevo on this server.');
        END IF;
    END LOOP;
    RETURN true;
END
$$;

-- Takes back what lets a subscription's worker deliver messages, unless another of its owner's needs that.
CREATE OR REPLACE FUNCTION schemaevo._close_outbox(sub schemaevo._local_subscription) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._write_wait(sub.oid, NULL);
    IF NOT sub.owner_is_super AND NOT EXISTS (
        SELECT FROM schemaevo._local_subscription WHERE is_followed AND plain_id IS NULL AND owner = sub.owner)
    THEN
        EXECUTE format('REVOKE ALL ON schemaevo._outbox FROM %I', sub.owner);
    ELSIF NOT EXISTS (SELECT FROM schemaevo._local_subscription WHERE oid = sub.oid AND is_followed) THEN
        RETURN;
    END IF;
    -- A running worker goes on believing that the outbox is on its list.
    PERFORM pg_terminate_backend(pid) FROM pg_stat_subscription WHERE subid = sub.oid AND relid IS NULL;
END
$$;

-- Warns of each difference that stops rows or alters values, unless it is of a kind that will be "mended".
-- It raises no error, since the change that makes up for one may be on its way.
CREATE OR REPLACE FUNCTION schemaevo._warn_of_differences(sub schemaevo._local_subscription, mended text[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    d record;
BEGIN
    FOR d IN
        SELECT * FROM schemaevo._differences(sub, schemaevo._source_catalog(sub))
        WHERE effect IN ('stops rows', 'may stop rows', 'alters values') AND kind <> ALL (mended)
        ORDER BY table_name, column_name
    LOOP
        RAISE WARNING '%table "%": %', coalesce('column "' || d.column_name || '" of ', ''), d.table_name, d.difference
            USING DETAIL = 'Changes that the subscription passed before follow() are not replayed.',
                  HINT = coalesce(d.fix, 'See schemaevo.compare().');
    END LOOP;
END
$$;

-- The part of follow() for a source that sends messages.
CREATE OR REPLACE FUNCTION schemaevo._follow_messages(sub schemaevo._local_subscription) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    -- Otherwise the worker must become the outbox's owner, who is a superuser.
    IF NOT sub.owner_is_super AND schemaevo._subscription_option(sub.oid, 'subrunasowner') = 'false' THEN
        PERFORM schemaevo._raise_unmet(
            format('subscription "%s" needs run_as_owner, since its owner is not a superuser', sub.name),
            format('Run ALTER SUBSCRIPTION %I SET (run_as_owner = true).', sub.name));
    END IF;
    -- A message that is still on its way may be for a change that catch_up() has made.
    IF EXISTS (SELECT FROM schemaevo._plain_step WHERE plain_id = sub.plain_id)
       OR EXISTS (SELECT FROM schemaevo._plain_source WHERE id = sub.plain_id AND lsn > schemaevo._reached_lsn(sub))
    THEN
        PERFORM schemaevo._raise_unmet(
            format('subscription "%s" has yet to catch up, so it cannot start to take messages', sub.name),
            'Call schemaevo.catch_up() until schemaevo.status() shows no wait.');
    END IF;
    UPDATE schemaevo._subscription SET plain_id = NULL WHERE name = sub.name;
    IF NOT sub.owner_is_super THEN
        EXECUTE format('GRANT INSERT ON schemaevo._outbox TO %I', sub.owner);
    END IF;
END
$$;

-- The part of follow() for a source that sends none. From now on its column numbers tell what it renames.
CREATE OR REPLACE FUNCTION schemaevo._follow_catalog(sub schemaevo._local_subscription) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF sub.plain_id IS NOT NULL THEN
        RETURN;
    END IF;
    UPDATE schemaevo._subscription SET plain_id = schemaevo._next_id() WHERE name = sub.name
    RETURNING plain_id INTO sub.plain_id;
    INSERT INTO schemaevo._plain_source (id, database, lsn) VALUES (sub.plain_id, '', '0/0');
    PERFORM schemaevo._match_tables(sub, schemaevo._plain_catalog(sub));
    IF sub.is_followed THEN
        PERFORM schemaevo._close_outbox(sub);
    END IF;
END
$$;

-- The body of follow().
CREATE OR REPLACE FUNCTION schemaevo._follow(subscription text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    sub constant schemaevo._local_subscription := schemaevo._own_subscription(subscription);
    sends_messages boolean;
BEGIN
    IF schemaevo._subscription_option(sub.oid, 'subdisableonerr') = 'true' THEN
        PERFORM schemaevo._raise_unmet(
            format('subscription "%s" has disable_on_error, so a held change would disable it', sub.name),
            format('Run ALTER SUBSCRIPTION %I SET (disable_on_error = false).', sub.name));
    END IF;
    sends_messages := schemaevo._sends_messages(sub);

    INSERT INTO schemaevo._subscription (name, source, followed_by)
    VALUES (sub.name, schemaevo._name_source(sub), schemaevo._caller())
    ON CONFLICT (name) DO UPDATE SET source = excluded.source;
    IF sends_messages THEN
        PERFORM schemaevo._follow_messages(sub);
        PERFORM schemaevo._warn_of_differences(sub, '{}');
    ELSE
        PERFORM schemaevo._follow_catalog(sub);
        PERFORM schemaevo._warn_of_differences(
            sub, '{missing table, not subscribed, missing column, missing type, type, labels, nullability, key, rename}');
    END IF;
    PERFORM schemaevo._note_copies(sub);
    PERFORM schemaevo._after_subscription();
    RETURN format('subscription "%s" follows schema changes, under this database''s policy%s%s', sub.name,
                  CASE WHEN NOT sends_messages THEN
                      '; its source sends none, so schedule CALL schemaevo.catch_up() or schemaevo.maintain()' END,
                  CASE WHEN NOT sub.is_enabled THEN '; it is disabled for now' END);
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.follow(subscription text) RETURNS text
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.follow IS
    'apply the schema changes of a subscription''s source, under this database''s policy';

-- The body of unfollow().
CREATE OR REPLACE FUNCTION schemaevo._unfollow(subscription text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    sub constant schemaevo._local_subscription := schemaevo._own_subscription(subscription);
BEGIN
    IF NOT sub.is_followed THEN
        RETURN format('subscription "%s" was not following schema changes', sub.name);
    END IF;
    PERFORM schemaevo._withdraw_steps(sub, '{}');
    DELETE FROM schemaevo._subscription WHERE name = sub.name;
    PERFORM schemaevo._after_subscription();
    PERFORM schemaevo._close_outbox(sub);
    IF NOT EXISTS (SELECT FROM schemaevo._subscription) THEN
        DELETE FROM schemaevo._leftover;
    END IF;
    RETURN format('subscription "%s" receives only rows now', sub.name);
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.unfollow(subscription text) RETURNS text
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.unfollow IS 'undo follow; the subscription and its rows carry on';

-- Whether a column's type still lacks the name that a message had for it.
CREATE OR REPLACE FUNCTION schemaevo._left_type(r schemaevo._received) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT r.outcome = 'declined' AND r.message ->> 'operation' = 'rename_type'
       AND (SELECT bool_and(oid::regtype::text <> r.message ->> 'new_name')
            FROM schemaevo._type_layers(to_regclass(r.table_name), r.message ->> 'column')) IS TRUE
       AND NOT EXISTS (
           SELECT FROM schemaevo._received AS later
           WHERE later.table_name = r.table_name AND later.received_at > r.received_at
             AND (later.message @> jsonb_build_object('operation', 'rename_type', 'column', r.message -> 'column')
                  OR later.message -> 'columns' @> jsonb_build_array(jsonb_build_object('name', r.message -> 'column'))))
$$;

-- Deletes the messages received before the cutoff.
-- A message stays while a second subscription could still
-- bring it, and while status() tells of something that it did not do.
CREATE OR REPLACE FUNCTION schemaevo._prune_received(cutoff timestamptz) RETURNS void
LANGUAGE sql AS $$
    DELETE FROM schemaevo._received AS r
    WHERE r.received_at < cutoff
      AND r.subscription NOT IN (
          SELECT own.name FROM schemaevo._local_subscription AS own
          JOIN schemaevo._local_subscription AS peer ON peer.source = own.source AND peer.oid <> own.oid
          WHERE schemaevo._reached_lsn(peer) < own.applied_lsn)
      AND NOT (r.message ->> 'operation' = 'drop_table' AND r.outcome IN ('in_use', 'declined')
               AND to_regclass(r.table_name) IS NOT NULL)
      AND NOT EXISTS (SELECT FROM schemaevo._left_rules(r)) AND NOT schemaevo._left_type(r)
$$;

CREATE OR REPLACE VIEW schemaevo.received WITH (security_barrier) AS
SELECT r.message_id, r.received_at, r.subscription, nullif(r.table_name, '') AS table_name,
       r.message ->> 'operation' AS operation, r.outcome, r.message
FROM schemaevo._received AS r
WHERE schemaevo.may_see(r.table_name);

COMMENT ON VIEW schemaevo.received IS 'the changes that have come from sources, and what became of each';
COMMENT ON COLUMN schemaevo.received.message_id IS 'identifies the change, in every publication that carries it';
COMMENT ON COLUMN schemaevo.received.received_at IS 'when it was dealt with';
COMMENT ON COLUMN schemaevo.received.subscription IS 'the subscription that brought it first';
COMMENT ON COLUMN schemaevo.received.table_name IS 'the table here, as it was named then';
COMMENT ON COLUMN schemaevo.received.operation IS 'what the source did';
COMMENT ON COLUMN schemaevo.received.outcome IS 'applied, unneeded, declined, postponed, in_use or skipped';
COMMENT ON COLUMN schemaevo.received.message IS 'the message as it came';

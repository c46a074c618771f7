-- Delivers a message on a target, in the apply worker's transaction.
--
-- Nothing in a message is trusted. Names are quoted, types and expressions are
-- vetted, and statements run as an ordinary role's would, under the gate. To
-- wait is to raise an error: the server then tries the transaction again.

-- One message, on its way to one table.
CREATE TYPE schemaevo._delivery AS (
    subscription oid,
    id uuid,
    message jsonb,
    relid oid,
    role_name name  -- whose rights its statements have
);

-- The table's owner, unless the subscription's owner has less.
CREATE OR REPLACE FUNCTION schemaevo._acting_role(subscriber name, relid oid) RETURNS name
    LANGUAGE sql STABLE
    RETURN CASE WHEN pg_has_role(subscriber, schemaevo._owner_of(relid), 'USAGE')
                THEN schemaevo._owner_of(relid) ELSE subscriber END;

-- Whether the gate would hold a role's statement, were there no approval for it.
CREATE OR REPLACE FUNCTION schemaevo._would_be_held(role_name name, statement text) RETURNS boolean
LANGUAGE sql AS $$
    SELECT current_setting('schemaevo.mode') = 'enforce'
       AND NOT EXISTS (SELECT FROM schemaevo._open_windows AS w WHERE w.role_name = _would_be_held.role_name)
       AND schemaevo._run_as(role_name, format('SELECT action FROM schemaevo.explain(%L)', statement))
           && '{confirm, block}'
$$;

-- Runs a statement under the gate. False if it is one that rows can do without,
-- and this database has turned it down.
CREATE OR REPLACE FUNCTION schemaevo._run_received(d schemaevo._delivery, statement text,
                                                   is_optional boolean DEFAULT false, settings jsonb DEFAULT NULL)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    proposal record;
BEGIN
    SELECT p.id, p.status, p.summary INTO proposal
    FROM schemaevo._message_proposals AS p
    WHERE p.proposed_by = d.role_name AND p.message_id = d.id AND p.statement = _run_received.statement
      AND p.id NOT IN (SELECT unnest(reconsidered) FROM schemaevo._subscription)
    ORDER BY p.id DESC LIMIT 1;

    IF proposal.status = 'rejected' THEN
        IF is_optional THEN
            RETURN false;
        -- A trial asks for it again, so that one reconsider() serves for the whole transaction.
        ELSIF NOT schemaevo._is_on_trial() THEN
            RAISE EXCEPTION '% was rejected (proposal %), and the source''s rows depend on it',
                    proposal.summary, proposal.id
                USING ERRCODE = 'SE002',
                      HINT = 'Ask again with schemaevo.reconsider(), or adapt the table by hand and call schemaevo.skip_change().';
        END IF;
    -- Each real attempt would add a row to the log.
    ELSIF proposal.status = 'pending' AND NOT schemaevo._is_on_trial()
          AND schemaevo._would_be_held(d.role_name, statement)
          -- It may have gone stale. A rejection since it was read is for the next attempt to find.
          AND NOT EXISTS (SELECT FROM schemaevo.proposals
                          WHERE id = proposal.id AND status NOT IN ('pending', 'rejected'))
    THEN
        RAISE EXCEPTION '% is waiting for schemaevo.approve(%)', proposal.summary, proposal.id
            USING ERRCODE = 'SE001';
    END IF;

    BEGIN
        PERFORM schemaevo._run_for_message(d.role_name, statement, settings, d.id,
                                           schemaevo._source_mapping(d.message),
                                           d.message ->> 'operation' = 'replace_column' OR d.message ? 'in_swap');
    EXCEPTION WHEN SQLSTATE 'SE002' THEN
        IF NOT is_optional THEN
            RAISE;
        END IF;
        RETURN false;
    END;
    RETURN true;
END
$$;

-- Which dropped column filled which added one on the source, for a proposal to
-- have in place of the gate's guess. Null for a message that neither adds nor replaces a column.
CREATE OR REPLACE FUNCTION schemaevo._source_mapping(message jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT (SELECT coalesce(jsonb_object_agg(c ->> 'mapped_from', c -> 'name'), '{}')
            FROM jsonb_array_elements(message -> 'adds') AS c WHERE c ? 'mapped_from')
        || (SELECT coalesce(jsonb_object_agg(c ->> 'name', c -> 'mapped_to'), '{}')
            FROM jsonb_array_elements(message -> 'drops') AS c WHERE c ? 'mapped_to')
    WHERE message ->> 'operation' IN ('add_column', 'replace_column')
$$;

-- _run_received() for ALTER TABLE on the delivery's table.
CREATE OR REPLACE FUNCTION schemaevo._alter_received(d schemaevo._delivery, subcommands text,
                                                     is_optional boolean DEFAULT false,
                                                     settings jsonb DEFAULT NULL)
RETURNS boolean LANGUAGE sql AS $$
    SELECT schemaevo._run_received(d, format('ALTER TABLE %s %s', d.relid::regclass, subcommands),
                                   is_optional, settings)
$$;

-- _vet_expression(), with null in place of an error.
-- An expression may name something that only the source has.
CREATE OR REPLACE FUNCTION schemaevo._safe_expression(role_name name, relid oid, expression text) RETURNS text
LANGUAGE plpgsql STRICT AS $$
BEGIN
    RETURN schemaevo._vet_expression(role_name, relid, expression);
EXCEPTION WHEN syntax_error_or_access_rule_violation OR invalid_schema_name OR feature_not_supported
            OR data_exception THEN
    RETURN NULL;
END
$$;

-- Whether a table, or any of its descendants, is on a subscription's list.
CREATE OR REPLACE FUNCTION schemaevo._is_subscribed(subscription oid, relid oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM pg_subscription_rel
                   WHERE srsubid = subscription
                     AND srrelid IN (SELECT schemaevo._with_descendants(relid)))
$$;

-- Whether a source may change this table.
-- The server lists only the partitions of a table that is not published through
-- its root, so one without any is on no list. Being empty, it is within reach.
CREATE OR REPLACE FUNCTION schemaevo._is_within_reach(subscription oid, relid oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT schemaevo._is_subscribed(subscription, relid)
        OR (SELECT bool_and(c.relkind = 'p') FROM pg_partition_tree(pg_partition_root(_is_within_reach.relid)) AS t
            JOIN pg_class AS c ON c.oid = t.relid) IS TRUE
$$;

-- The tables here that a message is for. A statement on one reaches the rest of
-- its tree, and a partition's columns are those of its root.
CREATE OR REPLACE FUNCTION schemaevo._tables_addressed(subscription oid, message jsonb) RETURNS SETOF oid
LANGUAGE sql AS $$
    WITH named AS (
        SELECT DISTINCT CASE
            WHEN message ->> 'operation' IN (
                'add_column', 'drop_column', 'replace_column', 'rename_column', 'restore_column',
                'widen_type', 'narrow_type', 'convert_type', 'rename_type',
                'open_seam', 'close_seam', 'step_aside', 'stop_sending')
            THEN coalesce(pg_partition_root(relid), relid) ELSE relid END::oid AS relid
        FROM unnest(schemaevo._strings(message -> 'tables')) AS name, to_regclass(name) AS relid
        WHERE schemaevo._is_replicable(relid)
          -- A partition can have rules of its own, though its rows come through its root.
          AND schemaevo._is_within_reach(subscription, CASE WHEN message ->> 'operation' = 'relax'
                                                            THEN coalesce(pg_partition_root(relid), relid) ELSE relid END)
          AND (message ->> 'operation' <> 'rename_table' OR name = message ->> 'table'))
    SELECT relid FROM named
    WHERE NOT EXISTS (SELECT FROM schemaevo._with_ancestors(relid) AS a
                      WHERE a <> relid AND a IN (SELECT n.relid FROM named AS n))
    ORDER BY relid
$$;

-- Replaces the note of why a subscription waits, or with null removes it. A rollback does not undo this.
CREATE OR REPLACE FUNCTION schemaevo._write_wait(subscription oid, note text) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._write_note(subscription, 'json', note)
$$;

-- Why a subscription waits on a message, or null; see receive_waits.sql. Any progress since makes the note void.
CREATE OR REPLACE FUNCTION schemaevo._wait_note(sub schemaevo._local_subscription) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT note FROM schemaevo._read_note(sub.oid, 'json') AS note
    WHERE note ? 'message' AND (note ->> 'applied_lsn')::pg_lsn IS NOT DISTINCT FROM sub.applied_lsn
$$;

-- Applies a message to one table that is here already, and returns the outcome.
CREATE OR REPLACE FUNCTION schemaevo._dispatch(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    operation constant text := d.message ->> 'operation';
BEGIN
    CASE
    WHEN operation = 'add_column' THEN RETURN schemaevo._on_add_column(d);
    WHEN operation = 'drop_column' THEN RETURN schemaevo._on_drop_column(d, d.message #> '{drops, 0}');
    WHEN operation = 'replace_column' THEN RETURN schemaevo._on_replace_column(d);
    WHEN operation = 'rename_column' THEN RETURN schemaevo._on_rename_column(d);
    WHEN operation IN ('widen_type', 'narrow_type', 'convert_type') THEN RETURN schemaevo._on_retype(d);
    WHEN operation = 'step_aside' THEN RETURN schemaevo._on_step_aside(d);
    WHEN operation = 'stop_sending' THEN RETURN schemaevo._on_stop_sending(d);
    WHEN operation = 'restore_column' THEN RETURN schemaevo._on_restore_column(d);
    WHEN operation IN ('set_default', 'set_expression') THEN RETURN schemaevo._on_set_default(d);
    WHEN operation IN ('relax', 'drop_not_null', 'drop_constraint') THEN RETURN schemaevo._on_relax(d);
    WHEN operation IN ('set_not_null', 'rename_constraint') THEN RETURN schemaevo._on_constraint(d);
    WHEN operation IN ('add_value', 'rename_value', 'drop_attribute') THEN RETURN schemaevo._on_alter_type(d);
    WHEN operation = 'rename_type' THEN RETURN schemaevo._on_rename_type(d);
    WHEN operation = 'set_key' THEN RETURN schemaevo._on_set_key(d);
    WHEN operation = 'replica_identity' THEN RETURN schemaevo._on_replica_identity(d);
    WHEN operation = 'rename_table' THEN RETURN schemaevo._on_rename_table(d);
    WHEN operation = 'drop_table' THEN RETURN schemaevo._on_drop_table(d);
    WHEN operation IN ('open_seam', 'close_seam') THEN RETURN schemaevo._on_seam(d);
    ELSE
        RAISE EXCEPTION 'the source sent an operation that this release does not know: %', operation
            USING ERRCODE = 'feature_not_supported', HINT = 'Update schemaevo on this server.';
    END CASE;
END
$$;

-- Applies a message to each table that it is for, once, and records the outcomes.
CREATE OR REPLACE FUNCTION schemaevo.__deliver(sub schemaevo._local_subscription, message jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    d schemaevo._delivery := (sub.oid, (message ->> 'id')::uuid, message, NULL::oid, sub.owner);
    operation constant text := message ->> 'operation';
    target oid;
    target_name text;
    uncertainty text;
    derived smallint[];
    claimed bigint[];
    result text;
BEGIN
    IF EXISTS (SELECT FROM schemaevo._received WHERE message_id = d.id AND outcome = 'skipped') THEN
        RETURN;
    ELSIF message -> 'format' IS DISTINCT FROM to_jsonb(schemaevo._pipeline_format()) THEN
        RAISE EXCEPTION 'the source sent a change in format %, which this release cannot read', message -> 'format'
            USING ERRCODE = 'feature_not_supported', HINT = 'Update schemaevo on this server.';
    END IF;

    PERFORM schemaevo._limit_lock_waits();

    IF operation = 'begin_vault' THEN
        PERFORM schemaevo._make_placeholder(message ->> 'name', schemaevo._strings(message -> 'columns'));
    ELSIF operation = 'end_vault' THEN
        PERFORM schemaevo._drop_placeholders(message ->> 'name');
    ELSIF operation IN ('create_table', 'create_partition', 'attach', 'inherit', 'detach') THEN
        -- Each subscription keeps its own list of tables, so these are never passed over.
        result := CASE operation WHEN 'create_table' THEN schemaevo._on_create_table(d)
                                 WHEN 'create_partition' THEN schemaevo._on_create_partition(d)
                                 WHEN 'attach' THEN schemaevo._on_attach(d)
                                 WHEN 'inherit' THEN schemaevo._on_inherit(d, message ->> 'parent')
                                 ELSE schemaevo._on_detach(d) END;
        INSERT INTO schemaevo._received (message_id, table_name, subscription, outcome, message)
        VALUES (d.id, message ->> 'table', sub.name, result, message) ON CONFLICT DO NOTHING;
    ELSE
        PERFORM schemaevo._take_turn(sub, message);
        claimed := schemaevo._claim_made_for(sub, message);
        FOREACH target IN ARRAY ARRAY(SELECT schemaevo._tables_addressed(sub.oid, message)) LOOP
            target_name := schemaevo._name_of(target);
            INSERT INTO schemaevo._received (message_id, table_name, subscription, outcome, message)
            VALUES (d.id, target_name, sub.name, 'applied', message) ON CONFLICT DO NOTHING;
            CONTINUE WHEN NOT FOUND;

            d.relid := target;
            d.role_name := schemaevo._acting_role(sub.owner, target);
            IF NOT pg_has_role(d.role_name, schemaevo._owner_of(target), 'USAGE') THEN
                RAISE EXCEPTION 'role "%", which owns the subscription, must be owner of table "%" to change it',
                        sub.owner, target_name
                    USING ERRCODE = 'insufficient_privilege';
            END IF;
            d.message := message;
            d.message := schemaevo._agree_with_sources(d, claimed);
            IF d.message IS NULL THEN
                UPDATE schemaevo._received SET outcome = 'postponed' WHERE message_id = d.id AND table_name = target_name;
                CONTINUE;
            ELSIF NOT schemaevo._is_on_trial() THEN
                PERFORM schemaevo._await_peers(d);
                PERFORM schemaevo._settle_syncs(d);
            END IF;

            uncertainty := schemaevo._why_rows_may_differ(d);
            derived := schemaevo._derived_columns(target);
            PERFORM schemaevo._note_missed_rows(d);
            PERFORM schemaevo._note_enums(target);
            PERFORM schemaevo._clear_way(d);
            result := schemaevo._dispatch(d);
            PERFORM schemaevo._note_ungenerated(target, derived);
            PERFORM schemaevo._note_divergence(target, c, uncertainty)
            FROM unnest(schemaevo._columns_written(message)) AS c
            WHERE uncertainty IS NOT NULL AND NOT (schemaevo._column_facts(target, c)).is_retired;
            IF message ? 'whole_rows' THEN
                PERFORM schemaevo._fit_whole_rows(d);
            END IF;
            UPDATE schemaevo._received SET outcome = result
            WHERE message_id = d.id AND table_name = target_name AND outcome <> result;
        END LOOP;
    END IF;
END
$$;

-- The same, undone and done again if it has to wait for a lock.
CREATE OR REPLACE FUNCTION schemaevo._deliver(sub schemaevo._local_subscription, message jsonb) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_locking_internal';

-- Finds out what a subscription that has stopped is about to receive.
--
-- The server does not say why an apply worker fails. But the stream names a table's
-- columns before the first row in each shape, and no row in an old shape can follow a
-- transaction that has the new one, since the DDL in between locked the table. So the
-- first transaction to come that has a table's rows tells which of its changes are due.

-- The unsigned number in these bytes of a message, counted from 0.
CREATE OR REPLACE FUNCTION schemaevo._read_number(message bytea, start integer, size integer) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT sum(get_byte(message, start + n)::bigint << 8 * (size - 1 - n))::bigint
    FROM generate_series(0, size - 1) AS n
$$;

-- The string that starts at this byte of a message, and the place after it.
CREATE OR REPLACE FUNCTION schemaevo._read_string(message bytea, INOUT place integer, OUT string text)
LANGUAGE sql STABLE AS $$
    SELECT place + size, convert_from(substr(message, place + 1, size - 1), getdatabaseencoding())
    FROM position(decode('00', 'hex') IN substr(message, place + 1)) AS size
$$;

-- The shape that a Relation message of the replication protocol describes: oid, table, identity and
-- columns. "names" and "key" have the names of all and of the identifying ones, as _sent_names() does.
CREATE OR REPLACE FUNCTION schemaevo._read_shape(message bytea) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    schema constant record := schemaevo._read_string(message, 5);
    relation constant record := schemaevo._read_string(message, schema.place);
    place integer := relation.place + 3;
    name record;
    columns jsonb := '[]';
    names text := '';
    key text := '';
BEGIN
    FOR n IN 1 .. schemaevo._read_number(message, relation.place + 1, 2) LOOP
        name := schemaevo._read_string(message, place + 1);
        columns := columns || jsonb_build_object(
            'name', name.string, 'type_oid', schemaevo._read_number(message, name.place, 4),
            'typmod', schemaevo._read_number(message, name.place + 4, 4)::bit(32)::integer);
        names := names || quote_ident(name.string) || ',';
        IF get_byte(message, place) & 1 = 1 THEN
            key := key || quote_ident(name.string) || ',';
        END IF;
        place := name.place + 8;
    END LOOP;
    RETURN jsonb_build_object(
        'oid', schemaevo._read_number(message, 1, 4), 'table', format('%I.%I', schema.string, relation.string),
        'identity', CASE chr(get_byte(message, relation.place))
                    WHEN 'd' THEN 'default' WHEN 'f' THEN 'full' WHEN 'i' THEN 'index' ELSE 'nothing' END,
        'columns', columns, 'names', names, 'key', key);
END
$$;

-- The head of what a subscription has yet to apply, read on the source from a temporary copy of its slot:
--   lsn     where the first transaction commits
--   shapes  each with the number of its "transaction"
--   labels  for each of "labels" (label, tables) the place of the first row of those tables to have it
CREATE OR REPLACE FUNCTION schemaevo._peek(sub schemaevo._local_subscription, labels jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    head constant jsonb := (schemaevo._ask(sub, format($query$
        SELECT pg_copy_logical_replication_slot(%1$L, 'schemaevo_' || pg_backend_pid(), true);
        SELECT pg_replication_slot_advance(slot_name, %2$L) FROM pg_replication_slots
        WHERE slot_name = 'schemaevo_' || pg_backend_pid() AND confirmed_flush_lsn < %2$L;
        WITH message AS MATERIALIZED (
            SELECT n, lsn, chr(get_byte(data, 0)) AS kind, substr(data, 2, 4) AS relation,
                   CASE WHEN chr(get_byte(data, 0)) IN ('R', 'T') OR %4$L <> '[]' THEN data END AS data,
                   count(*) FILTER (WHERE chr(get_byte(data, 0)) = 'B') OVER (ORDER BY n) AS transaction
            FROM pg_logical_slot_peek_binary_changes('schemaevo_' || pg_backend_pid(), NULL, 1000,
                                                     VARIADIC %3$L::text[])
                 WITH ORDINALITY AS m (lsn, xid, data, n))
        SELECT jsonb_build_object(
            'lsn', (SELECT min(lsn) FROM message WHERE kind = 'C'),
            -- A partition is described even when its rows go under its root's name.
            'shapes', ARRAY(
                SELECT jsonb_build_array(transaction, encode(data, 'hex')) FROM message AS r
                WHERE kind = 'R' AND (
                    (transaction, relation) IN (SELECT DISTINCT transaction, relation FROM message
                                                WHERE kind IN ('I', 'U', 'D'))
                    OR position(relation IN (SELECT string_agg(data, '') FROM message WHERE kind = 'T')) > 0)
                ORDER BY n),
            -- A value has its length before it, and an array's element a delimiter on each side.
            'labels', ARRAY(
                SELECT (SELECT min(n) FROM message
                        WHERE kind IN ('I', 'U', 'D')
                          AND relation IN (SELECT oidsend(t::oid) FROM jsonb_array_elements_text(l -> 'tables') AS t)
                          AND (position(int4send(length(word)) || word IN data) > 0 OR EXISTS (
                              SELECT FROM unnest(ARRAY['{', ',', '"']::bytea[]) AS opening,
                                          unnest(ARRAY['}', ',', '"']::bytea[]) AS closing
                              WHERE position(opening || word || closing IN data) > 0)))
                FROM jsonb_array_elements(%4$L) AS l, textsend(l ->> 'label') AS word))::text
        $query$, schemaevo._subscription_option(sub.oid, 'subslotname'), coalesce(sub.applied_lsn, '0/0'),
        ARRAY['proto_version', '1', 'publication_names', schemaevo._quoted_list(sub.publications)]
        || CASE WHEN schemaevo._subscription_option(sub.oid, 'suborigin') = 'none' THEN ARRAY['origin', 'none'] END,
        labels)))[1];
BEGIN
    RETURN head || jsonb_build_object('shapes', ARRAY(
        SELECT shape || jsonb_build_object('transaction', s -> 0)
        FROM jsonb_array_elements(head -> 'shapes') AS s, schemaevo._read_shape(decode(s ->> 1, 'hex')) AS shape
        WHERE NOT schemaevo._is_reserved_schema((parse_ident(shape ->> 'table'))[1])));
END
$$;

-- Whether a shape fits any of a step's "shown_by": it contains the pattern "has", does not
-- contain "lacks", and its names begin with "starts". Each of the three may be absent.
CREATE OR REPLACE FUNCTION schemaevo._is_shown(step jsonb, shape jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT EXISTS (SELECT FROM jsonb_path_query(step, '$.shown_by[*] ? (@.type() == "object")') AS way
                   WHERE (shape @> (way -> 'has') AND NOT coalesce(shape @> (way -> 'lacks'), false)
                          OR starts_with(shape ->> 'names', way ->> 'starts')))
$$;

-- Marks as due the steps that the first rows to come of their tables have already undergone.
CREATE OR REPLACE FUNCTION schemaevo._mark_shown(sub schemaevo._local_subscription, shapes jsonb) RETURNS void
LANGUAGE sql AS $$
    WITH known AS MATERIALIZED (SELECT * FROM schemaevo._remembered(sub)),
    seen AS (
        SELECT s.signature, own.relid, schemaevo._is_shown(s.step, shape) AS is_shown,
               rank() OVER (PARTITION BY s.signature ORDER BY shape -> 'transaction') AS turn
        FROM schemaevo._plain_step AS s JOIN known AS own USING (source_oid), jsonb_array_elements(shapes) AS shape
        WHERE s.plain_id = sub.plain_id AND NOT s.is_due
          AND CASE WHEN s.step #>> '{message, operation}' IN ('drop_table', 'drop_stand_in', 'rename_table')
                   THEN (shape -> 'oid')::bigint = own.source_oid OR shape ->> 'table' = own.name
                   ELSE (shape -> 'oid')::bigint IN (SELECT source_oid FROM known WHERE relid IN (
                            SELECT schemaevo._with_descendants(own.relid))) END)
    UPDATE schemaevo._plain_step AS s
    SET is_due = true, doubts = s.doubts || CASE
        WHEN NOT is_in_all AND schemaevo._is_keyless(relid) AND s.step ? 'column'
        THEN jsonb_build_object('', 'without a key, a transaction with rows in two shapes may have missed some')
        ELSE '{}' END
    FROM (SELECT signature, relid, bool_and(is_shown) AS is_in_all FROM seen WHERE turn = 1
          GROUP BY signature, relid HAVING bool_or(is_shown)) AS shown
    WHERE s.plain_id = sub.plain_id AND s.signature = shown.signature
$$;

-- The steps that let a shape through whose names the source has no longer, nor the target.
-- The rows of such a table are passed over. Such a column takes its values, and is then dropped like any other.
CREATE OR REPLACE FUNCTION schemaevo._stand_in_steps(sub schemaevo._local_subscription, shape jsonb)
RETURNS TABLE (source_oid bigint, step jsonb) LANGUAGE plpgsql AS $$
DECLARE
    name constant text := shape ->> 'table';
    here constant oid := to_regclass(name);
    waiting constant jsonb := (SELECT coalesce(jsonb_agg(s.step -> 'message'), '[]') FROM schemaevo._plain_step AS s
                               WHERE s.plain_id = sub.plain_id AND s.is_due);
    known record;
    strays jsonb;
BEGIN
    -- The step that will give the name to a table comes first.
    IF waiting @> jsonb_build_array(jsonb_build_object('operation', 'rename_table', 'new_name', name))
       OR waiting @> jsonb_build_array(jsonb_build_object('operation', 'create_table', 'table', name))
    THEN
        RETURN;
    END IF;
    SELECT * INTO known FROM schemaevo._remembered(sub) AS r
    WHERE r.relid IN (SELECT schemaevo._with_ancestors(here))
    ORDER BY jsonb_array_length(r.was -> 'parent_oids') LIMIT 1;
    strays := (
        SELECT jsonb_agg(c) FROM jsonb_array_elements(shape -> 'columns') AS c
        WHERE (schemaevo._column_facts(here, c ->> 'name')).type IS NULL AND NOT EXISTS (
            SELECT FROM jsonb_array_elements(waiting) AS m
            WHERE to_regclass(m ->> 'table') IN (SELECT schemaevo._with_ancestors(here))
              AND (m ->> 'operation' = 'rename_column' AND m -> 'new_name' = c -> 'name'
                   OR m -> 'adds' @> jsonb_build_array(schemaevo._members(c, '{name}'))
                   OR m #> '{definition, name}' = c -> 'name')));

    IF here IS NULL OR known.source_oid < 0 AND strays IS NOT NULL THEN
        source_oid := (shape -> 'oid')::bigint;
        step := jsonb_build_object(
            'about', jsonb_build_array('stand-in', name), 'at_once', true,
            'message', jsonb_build_object('operation', 'make_stand_in', 'table', name, 'oid', shape -> 'oid',
                                          'columns', strays),
            'doubts', jsonb_build_object('', 'some of its rows came under a name that it no longer has'));
        RETURN NEXT;
    ELSIF known.source_oid > 0 AND strays IS NOT NULL THEN
        source_oid := known.source_oid;
        -- Any column that the shape lacks may be one of these, under another name.
        RETURN QUERY
        SELECT known.source_oid, jsonb_build_object(
            'about', jsonb_build_array('unsent', c -> 'number'), 'at_once', true,
            'doubts', jsonb_build_object(c ->> 'name', 'some of its values may have come under another name'))
            || CASE WHEN c -> 'not_null' = 'true' THEN jsonb_build_object(
                'message', jsonb_build_object('operation', 'drop_not_null', 'column', c -> 'name'),
                'number', c -> 'number', 'column', '{"not_null": false}'::jsonb) ELSE '{}' END
        FROM jsonb_array_elements(known.was -> 'columns') AS c
        WHERE c -> 'is_sent' = 'true' AND c -> 'number' > '0' AND NOT shape @> schemaevo._with_column(c)
        UNION ALL
        SELECT known.source_oid, jsonb_build_object(
            'about', jsonb_build_array('stand-in', c -> 'name'), 'at_once', true,
            'message', jsonb_build_object('operation', 'add_column', 'adds', jsonb_build_array(added)),
            'number', schemaevo._spare_number(), 'column', added)
        FROM jsonb_array_elements(strays) AS c,
             jsonb_build_object('name', c -> 'name', 'is_sent', true, 'not_null', false, 'old_rows', 'none',
                                'type', coalesce(
                 -- Only a built-in type has the same OID here.
                 (SELECT format_type(t.oid, (c -> 'typmod')::integer) FROM pg_type AS t
                  WHERE t.oid::bigint = (c -> 'type_oid')::bigint AND t.oid < 10000), 'text')) AS added;
    END IF;
END
$$;

-- Makes an empty table that lets the server pass over rows of that name, or gives it more columns.
-- It is on no subscription's list. Being unlogged, it is never published.
CREATE OR REPLACE FUNCTION schemaevo._make_stand_in(sub schemaevo._local_subscription, message jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name constant text[] := parse_ident(message ->> 'table');
    qualified constant text := format('%I.%I', name[1], name[2]);
    d schemaevo._delivery;
BEGIN
    IF to_regclass(qualified) IS NULL THEN
        d.role_name := sub.owner;
        PERFORM schemaevo._provide_schema(d, name[1]);
        PERFORM schemaevo._run_ungated(sub.owner, format('CREATE UNLOGGED TABLE %s ()', qualified));
        PERFORM schemaevo._remember(sub, schemaevo._spare_number(), jsonb_build_object(
            'table', qualified, 'columns', '[]'::jsonb, 'oid', message -> 'oid'));
    END IF;
    PERFORM schemaevo._run_ungated(sub.owner, format('ALTER TABLE %s ADD COLUMN %I text', qualified, c ->> 'name'))
    FROM jsonb_path_query(message, '$.columns[*] ? (@.type() == "object")') AS c
    WHERE EXISTS (SELECT FROM schemaevo._remembered(sub) AS r WHERE r.name = qualified AND r.source_oid < 0);
END
$$;

-- Drops such a table, unless someone has put it to use.
CREATE OR REPLACE FUNCTION schemaevo._drop_stand_in(owner name, relid oid) RETURNS void
LANGUAGE sql STRICT AS $$
    SELECT schemaevo._run_ungated(owner, format('DROP TABLE %s', oid::regclass)) FROM pg_class
    WHERE oid = relid AND relpersistence = 'u' AND NOT schemaevo._has_rows(relid)
$$;

-- The steps for the tables that the failing transaction has with two keys, or with two types
-- for one column, once they have the later ones. No table can take both.
CREATE OR REPLACE FUNCTION schemaevo._pass_over_steps(sub schemaevo._local_subscription, head jsonb)
RETURNS TABLE (source_oid bigint, step jsonb) LANGUAGE sql AS $$
    WITH first AS (SELECT jsonb_path_query(head, '$.shapes[*] ? (@.transaction == 1)') AS shape)
    SELECT DISTINCT r.source_oid, jsonb_build_object(
        'about', jsonb_build_array('pass over', head -> 'lsn'), 'at_once', true,
        'message', jsonb_build_object('operation', 'pass_over', 'until', head -> 'lsn'),
        'doubts', jsonb_build_object('', 'its rows in one transaction were passed over'))
    FROM first AS one JOIN first AS other ON other.shape -> 'oid' = one.shape -> 'oid'
    JOIN schemaevo._remembered(sub) AS r ON r.source_oid = (one.shape -> 'oid')::bigint
    WHERE (one.shape -> 'key' <> other.shape -> 'key' AND other.shape ->> 'identity' <> 'full' OR EXISTS (
               SELECT FROM jsonb_array_elements(one.shape -> 'columns') AS c
               WHERE c -> 'type_oid' <> schemaevo._named(other.shape -> 'columns', c ->> 'name') -> 'type_oid'))
      AND EXISTS (SELECT FROM pg_subscription_rel WHERE (srsubid, srrelid, srsubstate) = (sub.oid, r.relid, 'r'))
      AND NOT EXISTS (SELECT FROM schemaevo._plain_step AS s
                      WHERE (s.plain_id, s.source_oid) = (sub.plain_id, r.source_oid) AND s.is_due)
$$;

-- The steps that only the head of the stream calls for.
-- Only a table's first shapes count, since a later one may fit once the steps that wait have been taken.
CREATE OR REPLACE FUNCTION schemaevo._stream_steps(sub schemaevo._local_subscription, head jsonb)
RETURNS TABLE (source_oid bigint, step jsonb) LANGUAGE sql AS $$
    WITH stand_in AS (
        SELECT s.*
        FROM (SELECT shape, rank() OVER (PARTITION BY shape -> 'oid' ORDER BY shape -> 'transaction') AS turn
              FROM jsonb_array_elements(head -> 'shapes') AS shape) AS coming,
             schemaevo._stand_in_steps(sub, shape) AS s
        WHERE turn = 1)
    TABLE stand_in
    UNION ALL
    SELECT * FROM schemaevo._pass_over_steps(sub, head) WHERE source_oid NOT IN (SELECT source_oid FROM stand_in)
$$;

-- Has the server pass over a table's rows up to a place in the stream, as it does after a first sync.
-- Raises unless an admin has asked for that, by skipping the message.
CREATE OR REPLACE FUNCTION schemaevo._pass_over(sub schemaevo._local_subscription, relid oid, request jsonb)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM schemaevo._received
                   WHERE message_id = (request ->> 'id')::uuid AND outcome = 'skipped') THEN
        PERFORM schemaevo._raise_unmet(
            format('apply fails at a transaction that has rows of table "%s" from both before and after a change '
                   'of its key or of a type', relid::regclass),
            'To go on without that table''s rows in it, and with a seam, '
            'call schemaevo.skip_change() and then catch_up().');
    END IF;
    UPDATE pg_subscription_rel SET srsubstate = 's', srsublsn = (request ->> 'until')::pg_lsn
    WHERE (srsubid, srrelid, srsubstate) = (sub.oid, relid, 'r');
END
$$;

-- undo_script(): finding a transaction in the log, and writing its script.

-- Opens a window for the caller, if it may have one and has none. Returns its name if so.
CREATE OR REPLACE FUNCTION schemaevo._open_window_for_undo(why text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    caller constant text := schemaevo._caller();
BEGIN
    PERFORM schemaevo._require('reason', why);
    IF NOT schemaevo.is_admin() OR EXISTS (SELECT FROM schemaevo.windows WHERE role_name = caller COLLATE "default") THEN
        RETURN NULL;
    END IF;
    PERFORM schemaevo.open_window(caller, '1 day', why);
    RETURN caller;
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.begin_undo(reason text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_begin_undo';
COMMENT ON FUNCTION schemaevo.begin_undo IS
    'until the transaction ends, gives an admin a window, and keeps what the policy would let a statement destroy';

-- Whether the caller has full sight of all of some rows of the log.
CREATE OR REPLACE FUNCTION schemaevo._may_see_changes(ids bigint[]) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT coalesce(bool_and(is_own IS TRUE), false) FROM schemaevo._changes_seen WHERE id = ANY (ids)
$$;

-- Whether it may also see that transaction's journal. That has the text of statements on
-- anything, so it takes the rights of every role that ran one.
CREATE OR REPLACE FUNCTION schemaevo._may_see_transaction(journal bigint, ids bigint[]) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT schemaevo._may_see_changes(ids)
           AND (schemaevo.is_admin()
                OR NOT EXISTS (SELECT FROM schemaevo._journal_role
                               WHERE journal_id = journal AND pg_has_role(schemaevo._caller(), role_id, 'USAGE') IS NOT TRUE))
$$;

-- The transactions that have had an id: a dump brings the log to a cluster that gives
-- the same ids out again. Rows without a journal are told apart by a pause of an hour.
CREATE OR REPLACE FUNCTION schemaevo._transactions_with(wanted xid8)
RETURNS TABLE (journal_id bigint, ids bigint[], began_at timestamptz) LANGUAGE sql STABLE AS $$
    WITH journals AS MATERIALIZED (SELECT id, change_ids, started_at, ended_at FROM schemaevo._journal
                                   WHERE transaction_id = wanted),
    listed AS MATERIALIZED (SELECT jsonb_object_agg(change_id, id) AS journal_of
                            FROM journals, unnest(change_ids) AS change_id),
    placed AS MATERIALIZED (
        SELECT c.id, c.changed_at,
               coalesce((journal_of -> c.id::text)::bigint,
                        (SELECT min(j.id) FROM journals AS j WHERE c.changed_at BETWEEN started_at AND ended_at)) AS journal_id
        FROM schemaevo._change AS c, listed WHERE c.transaction_id = wanted AND c.outcome NOT IN ('held', 'denied')),
    spaced AS (
        SELECT *, journal_id IS NULL AND changed_at - lag(changed_at) OVER (PARTITION BY journal_id ORDER BY id) > '1 hour'
                  AS follows_pause FROM placed),
    numbered AS (
        SELECT *, count(*) FILTER (WHERE follows_pause) OVER (PARTITION BY journal_id ORDER BY id) AS pauses FROM spaced)
    SELECT journal_id, array_agg(id ORDER BY id), min(changed_at) FROM numbered GROUP BY journal_id, pauses
$$;

-- The one of those that the caller means and may see, or else an error.
CREATE OR REPLACE FUNCTION schemaevo._find_transaction(wanted text, change_id bigint,
                                                       OUT journal_id bigint, OUT ids bigint[])
LANGUAGE plpgsql AS $$
DECLARE
    found_count int;
    choices text;
    is_visible boolean;
BEGIN
    PERFORM schemaevo._require('transaction_id', wanted);
    IF wanted !~ '^[1-9][0-9]{0,18}$' THEN
        RAISE EXCEPTION 'invalid transaction id "%"', wanted USING ERRCODE = 'invalid_parameter_value';
    END IF;
    SELECT count(*), min(t.journal_id), min(t.ids), bool_or(may_see),
           string_agg(format('change_id => %s for the one of %s', t.ids[1], date_trunc('second', began_at)), ', or '
                      ORDER BY t.ids[1]) FILTER (WHERE may_see)
    INTO found_count, journal_id, ids, is_visible, choices
    FROM schemaevo._transactions_with(wanted::xid8) AS t, schemaevo._may_see_transaction(t.journal_id, t.ids) AS may_see
    WHERE change_id IS NULL OR change_id = ANY (t.ids);

    IF found_count = 0 THEN
        RAISE EXCEPTION 'the log has no change % by transaction %', coalesce(change_id::text, 'made'), wanted
            USING ERRCODE = 'undefined_object',
                  HINT = 'Take the transaction_id from schemaevo.changes. A held or denied statement has changed nothing. '
                         'A transaction that only created tables, or only made or dropped views, indexes and the like, '
                         'is not in the log and has no script.';
    ELSIF NOT is_visible THEN
        RAISE EXCEPTION 'permission denied for the changes of transaction %', wanted
            USING ERRCODE = 'insufficient_privilege',
                  DETAIL = 'Its script is for admins of everything, and for a role that owns or is an admin of all the tables '
                           'that it changed and has the rights of every role that ran its statements.';
    ELSIF found_count > 1 THEN
        RAISE EXCEPTION 'the log has % transactions with id %', found_count, wanted
            USING ERRCODE = 'invalid_parameter_value',
                  DETAIL = 'Ids are given out again after a dump has been restored into another cluster.',
                  HINT = format('Pass %s.', choices);
    ELSIF journal_id IS NULL AND wanted::xid8 = pg_current_xact_id_if_assigned()
          AND (SELECT changed_at >= now() FROM schemaevo._change WHERE id = ids[1]) THEN
        RAISE EXCEPTION 'transaction % is still running', wanted
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Use ROLLBACK to undo it.';
    ELSIF (SELECT statements IS NULL FROM schemaevo._journal WHERE id = journal_id) THEN
        RAISE EXCEPTION 'cannot undo transaction %, because the log has been pruned since', wanted
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  HINT = 'schemaevo.restore() can still bring back what is kept.';
    END IF;
END
$$;

-- Text as a comment, whatever lines it has.
CREATE OR REPLACE FUNCTION schemaevo._as_comment(words text, first_margin text DEFAULT '', margin text DEFAULT '')
RETURNS text LANGUAGE sql IMMUTABLE
    RETURN '-- ' || first_margin || regexp_replace(words, E'\r\n?|\n', E'\n-- ' || margin, 'g');

-- A heading and a list as comments, or null if the list is empty.
CREATE OR REPLACE FUNCTION schemaevo._comment_list(heading text, points text[]) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT E'--\n' || schemaevo._as_comment(heading) || E'\n'
           || string_agg(schemaevo._as_comment(point, '  * ', '    '), E'\n' ORDER BY place)
    FROM (SELECT point, min(place) FROM unnest(points) WITH ORDINALITY AS p (point, place)
          GROUP BY point) AS p (point, place)
$$;

-- What other transactions have done since to the tables that one changed or made.
CREATE OR REPLACE FUNCTION schemaevo._changes_since(journal_id bigint, ids bigint[]) RETURNS SETOF schemaevo._change
LANGUAGE sql STABLE AS $$
    WITH made AS (
        SELECT jsonb_path_query(statements::jsonb, '$[*][*] ? (@.kind == "created").what') #>> '{}'
        FROM schemaevo._journal WHERE id = journal_id),
    own AS (
        SELECT table_id, min(id) AS first_id FROM schemaevo._change
        WHERE id = ANY (ids) OR id > ids[1] AND 'table ' || table_name IN (TABLE made) GROUP BY table_id)
    SELECT later.* FROM schemaevo._change AS later JOIN own USING (table_id)
    WHERE later.id >= first_id AND later.id <> ALL (ids) AND later.outcome NOT IN ('held', 'denied')
      AND later.change_class NOT IN ('long_lock', 'archive', 'purge', 'erase', 'waive_seam', 'patch')
    ORDER BY later.id
$$;

-- What has lost its name since, and has not got it back. The script would miss it, or
-- act on whatever has taken that name.
CREATE OR REPLACE FUNCTION schemaevo._renamed_since(journal_id bigint, ids bigint[]) RETURNS SETOF text
LANGUAGE sql STABLE AS $$
    WITH later AS (SELECT * FROM schemaevo._changes_since(journal_id, ids) WHERE NOT detail ? 'by_swap')
    SELECT format('table %s %s', old_name,
                  CASE WHEN NOT t.name ^@ 'schemaevo_vault.' THEN 'is now ' || t.name ELSE 'has been dropped' END)
    FROM (SELECT DISTINCT ON (table_id) table_id, table_name AS old_name FROM later
          WHERE detail ->> 'operation' IN ('rename_table', 'set_schema', 'rename_schema', 'drop_table')
          ORDER BY table_id, id) AS r
    LEFT JOIN schemaevo._table AS t ON t.id = r.table_id
    WHERE t.name IS DISTINCT FROM old_name
    UNION ALL
    SELECT format('column %s.%I has been renamed', min(away.table_name), away.column_name)
    FROM later AS away
    WHERE away.change_class = 'rename_column'
      AND EXISTS (SELECT FROM schemaevo._change AS own
                  WHERE own.id = ANY (ids) AND own.table_id = away.table_id AND own.outcome NOT IN ('retired', 'archived')
                    AND away.column_name = CASE own.change_class WHEN 'rename_column' THEN own.detail ->> 'new_name'
                                                                 ELSE own.column_name END)
    GROUP BY away.table_id, away.column_name
    HAVING count(*) > (SELECT count(*) FROM later AS back
                       WHERE (back.table_id, back.change_class, back.detail ->> 'new_name')
                             = (away.table_id, 'rename_column', away.column_name))
$$;

-- The lines of a transaction's script, each statement's under a comment with its text.
-- "regrants" is as _objects_now() gives it, for all objects.
CREATE OR REPLACE FUNCTION schemaevo._undo_lines(journal_id bigint, ids bigint[], regrants jsonb,
                                                 OUT body text, OUT caveats text[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    journal constant jsonb := (SELECT statements FROM schemaevo._journal WHERE id = journal_id);
    moved constant jsonb := jsonb_path_query_array(journal, '$[*][*] ? (@.kind == "moved")');
    rejoins constant boolean := journal @? '$[*][*] ? (exists(@.rejoins) || exists(@.children))';
    made_by_calls constant text[] := '{restore, archive, purge, retention, erase, backfill, waive_seam, patch, skip_change,'
                                     ' drop_copy, rename_copy, move_readers}';
BEGIN
    WITH statements AS (
        SELECT number, CASE WHEN regrants IS NULL THEN items ELSE schemaevo._with_regrants(items, regrants) END AS items
        FROM schemaevo._lasting_items(journal)
        UNION ALL
        SELECT id, jsonb_build_array(jsonb_build_object('kind', 'change', 'id', id, 'table', table_name))
        FROM schemaevo._change
        WHERE journal IS NULL AND id = ANY (ids) AND change_class <> ALL (made_by_calls) AND NOT detail ? 'by_swap'),
    written AS MATERIALIZED (
        SELECT number, l.*,
               (SELECT statement FROM schemaevo._change
                WHERE id = jsonb_path_query_first(items, '$[*] ? (@.kind == "change").id')::bigint) AS statement
        FROM statements,
             LATERAL (SELECT string_agg(sql || ';', E'\n' ORDER BY place) AS sql,
                             array_agg(caveat ORDER BY place) FILTER (WHERE caveat IS NOT NULL) AS caveats
                      FROM schemaevo._statement_lines(items, moved, rejoins) WITH ORDINALITY AS l (sql, caveat, place)) AS l)
    SELECT (SELECT string_agg(concat_ws(E'\n', schemaevo._as_comment(statement, 'Undoes: ', '    '), sql), E'\n\n'
                              ORDER BY number DESC)
            FROM written WHERE sql IS NOT NULL),
           ARRAY(SELECT caveat FROM written, unnest(written.caveats) WITH ORDINALITY AS c (caveat, place)
                 ORDER BY number, place)
    INTO body, caveats;

    caveats := caveats || ARRAY(
        SELECT CASE WHEN change_class = ANY (made_by_calls) THEN format('The %s on table %s.', change_class, table_name)
                    ELSE format('The widening of sequence %s, by a swap.', detail ->> 'widened_sequences') END
        FROM schemaevo._change
        WHERE id = ANY (ids) AND (change_class = ANY (made_by_calls) OR detail ?& '{by_swap, widened_sequences}')
        ORDER BY id);
    caveats := caveats || ARRAY(SELECT schemaevo._tangles(journal, ids));
    caveats := caveats || ARRAY(SELECT format('The grants on %s: they have changed since, and stay as they are now.', name)
                                FROM jsonb_object_keys(regrants) AS name);
    caveats := caveats || ARRAY(
        SELECT 'Any later changes to its views, functions and indexes are overwritten: what it left could not be read.'
        FROM schemaevo._journal WHERE id = journal_id AND left_objects IS NULL
        UNION ALL
        SELECT format('Any later change to the definition of %s %s is overwritten: it could not be read.',
                      l.type, array_to_string(l.names, '.'))
        FROM schemaevo._journal, json_populate_recordset(NULL::schemaevo._left_object, left_objects) AS l
        WHERE id = journal_id AND l.definition IS NULL);
    IF journal IS NULL THEN
        caveats := array_prepend(
            E'Whatever else it made, altered or dropped, such as tables, indexes, views and sequences. Only its\n'
            'rows in the log are known, as for a transaction from version 0.1.0, and some may have been pruned.', caveats);
    END IF;
END
$$;

-- The body of undo_script().
CREATE OR REPLACE FUNCTION schemaevo._undo_script(transaction_id text, change_id bigint) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    deploy record;
    objects record;
    lines record;
    renamed text;
BEGIN
    SELECT * INTO deploy FROM schemaevo._find_transaction(transaction_id, change_id);
    WITH present AS (SELECT * FROM schemaevo._objects_now(deploy.journal_id))
    SELECT string_agg(expectation, E'\n' ORDER BY place) AS expectations,
           array_agg(change ORDER BY place) FILTER (WHERE change IS NOT NULL) AS changes,
           (SELECT jsonb_object_agg(key, value) FROM present, jsonb_each(regrants)) AS regrants
    INTO objects FROM present;
    SELECT * INTO lines FROM schemaevo._undo_lines(deploy.journal_id, deploy.ids, objects.regrants);
    SELECT string_agg(what, '; ') INTO renamed FROM schemaevo._renamed_since(deploy.journal_id, deploy.ids) AS what;

    RETURN concat_ws(E'\n',
        (SELECT schemaevo._as_comment(format('Undoes transaction %s, which role %I ran at %s.',
                                             _undo_script.transaction_id, role_name, date_trunc('second', changed_at)))
         FROM schemaevo._change WHERE id = deploy.ids[1]),
        '-- Run it as an admin that has the rights of the objects'' owners. Their code may run with your rights.',
        schemaevo._comment_list('NOT REVERSED:', lines.caveats),
        schemaevo._comment_list('CHANGED SINCE, and perhaps to be undone first:', ARRAY(
            SELECT format('%s of %s%s, in transaction %s', c.change_class, c.table_name, '.' || quote_ident(c.column_name),
                          c.transaction_id)
            FROM schemaevo._changes_since(deploy.journal_id, deploy.ids) AS c
            WHERE schemaevo._may_see_changes(ARRAY[c.id])) || objects.changes),
        '--',
        '-- Unknown to schemaevo, and so neither reversed nor listed: INSERT, UPDATE, DELETE, TRUNCATE, sequences''',
        '-- positions, and commands on roles, databases, tablespaces and event triggers.',
        E'\nBEGIN;',
        CASE WHEN renamed IS NOT NULL THEN format('DO %L;', format(
            'BEGIN RAISE EXCEPTION USING ERRCODE = ''55000'', MESSAGE = %L, HINT = %L; END',
            format('cannot undo transaction %s: %s', transaction_id, renamed),
            'Undo that first, or correct the names in the script and delete this statement.')) END,
        'SET LOCAL search_path = pg_catalog, pg_temp;',
        'SET LOCAL standard_conforming_strings = on;',
        'SET LOCAL check_function_bodies = off;',
        'SET LOCAL extra_float_digits = 3;',
        'SELECT set_config(''undo_script.role'', current_setting(''role''), true);',
        E'-- These stop it unless what it drops or replaces is as the transaction left it.\n' || objects.expectations,
        '-- Until the commit, this gives an admin a window, and keeps all that is dropped or altered.',
        format('SELECT schemaevo.begin_undo(%L);', 'undo of transaction ' || transaction_id),
        E'\n' || coalesce(lines.body, '-- There is nothing to run.'),
        E'\n-- The columns that were removed above are kept, out of sight.',
        'SELECT schemaevo.archive(k.id) FROM schemaevo.kept AS k JOIN schemaevo.changes AS c ON c.id = k.change_id',
        'WHERE k.retired_as IS NOT NULL AND c.transaction_id = pg_current_xact_id() AND c.changed_at >= now();',
        E'COMMIT;\n');
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.undo_script(transaction_id text, change_id bigint DEFAULT NULL) RETURNS text
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_anyone';
CREATE OR REPLACE FUNCTION schemaevo.undo_script(transaction_id xid8, change_id bigint DEFAULT NULL) RETURNS text
    LANGUAGE sql RETURN schemaevo.undo_script(transaction_id::text, change_id);
CREATE OR REPLACE FUNCTION schemaevo.undo_script(transaction_id bigint, change_id bigint DEFAULT NULL) RETURNS text
    LANGUAGE sql RETURN schemaevo.undo_script(transaction_id::text, change_id);
COMMENT ON FUNCTION schemaevo.undo_script(xid8, bigint) IS
    'the SQL that reverses a transaction''s changes, with a list of what it cannot; it runs nothing';
COMMENT ON FUNCTION schemaevo.undo_script(text, bigint) IS 'the same as for xid8, with the id in quotes';
COMMENT ON FUNCTION schemaevo.undo_script(bigint, bigint) IS 'the same as for xid8, with the id as a number';

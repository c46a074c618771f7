-- Destroying some rows of an entry, such as one person's.

-- Deletes rows of an archived table. A DELETE would be refused if the table is
-- published and has no replica identity.
CREATE OR REPLACE FUNCTION schemaevo._delete_rows(relid oid, tids tid[]) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_delete_rows';

-- Clears the value that a column has in the rows that are older than it, unless there
-- still is such a row. The caller must have locked out writers.
CREATE OR REPLACE FUNCTION schemaevo._clear_missing_value(relid oid, attnum smallint) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_clear_missing_value';

-- Puts one table's guards in a state, given in the words of ALTER TABLE.
CREATE OR REPLACE FUNCTION schemaevo._set_guards(relid regclass, state text) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._alter_as_owner(relid, format('%s TRIGGER %I', state, tgname))
    FROM pg_trigger WHERE tgrelid = relid AND tgfoid = 'schemaevo.guard'::regproc
$$;

-- Sets a retired column to NULL in some rows of one table, as its owner. Ordinary
-- triggers stay quiet, as for replicated rows.
CREATE OR REPLACE FUNCTION schemaevo._clear_values(relid regclass, column_name text, tids tid[]) RETURNS void
LANGUAGE plpgsql SET session_replication_role = replica AS $$
BEGIN
    PERFORM schemaevo._set_guards(relid, 'DISABLE');
    IF cardinality(tids) <> schemaevo._update_as_owner(
        format('UPDATE ONLY %s AS t SET %I = NULL FROM jsonb_array_elements_text($1) AS erased (tid)'
               ' WHERE t.ctid = erased.tid::tid', relid, column_name),
        schemaevo._text_settings(), to_jsonb(tids))
    THEN
        RAISE EXCEPTION 'could not update every row of table "%"', relid
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  DETAIL = 'A trigger, a rule or an old snapshot keeps some from its owner.';
    END IF;
    PERFORM schemaevo._set_guards(relid, 'ENABLE ALWAYS');
END
$$;

-- Erases some rows from one table of an archived table or a retired column.
--
-- With REPLICA IDENTITY FULL, the server would write the old rows to the change stream,
-- so that is set aside. It can't be for a live table whose readers need it to find the
-- row: one without a primary key, or one that is published.
CREATE OR REPLACE FUNCTION schemaevo._erase_from_table(k schemaevo._kept, relid regclass, tids tid[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    identity text := (
        SELECT CASE WHEN k.kind = 'table' THEN 'NOTHING'
                    WHEN schemaevo._key_of(relid) <> '{}' AND NOT EXISTS (
                        SELECT FROM pg_publication, pg_get_publication_tables(pubname::text) AS published
                        WHERE _erase_from_table.relid IN (SELECT schemaevo._tree_of(published.relid)))
                    THEN 'DEFAULT' END
        FROM pg_class WHERE oid = relid AND relreplident = 'f');
BEGIN
    PERFORM schemaevo._alter_as_owner(relid, 'REPLICA IDENTITY ' || identity) WHERE identity IS NOT NULL;
    IF k.kind = 'table' THEN
        PERFORM schemaevo._delete_rows(relid, tids);
    ELSE
        PERFORM schemaevo._clear_values(relid, k.retired_as, tids);
    END IF;
    PERFORM schemaevo._alter_as_owner(relid, 'REPLICA IDENTITY FULL') WHERE identity IS NOT NULL;
END
$$;

-- Erases the rows of one entry that contain a match, and counts them.
CREATE OR REPLACE FUNCTION schemaevo._erase_matching(k schemaevo._kept, match jsonb) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    matching text := format('(%s) AS kept WHERE kept_row @> $1',
                            schemaevo._rows_sql(k, ARRAY(SELECT jsonb_object_keys(match))));
    batch record;
    erased bigint := 0;
BEGIN
    IF k.kind <> 'table' AND k.retired_as IS NULL THEN
        RETURN schemaevo._delete_values(k.id, format('SELECT ordinal FROM %s', matching), match);
    END IF;

    FOR batch IN EXECUTE format(
        'SELECT relid, array_agg(tid) AS tids'
        ' FROM (SELECT relid, tid, row_number() OVER () AS position FROM %s) AS matching'
        ' GROUP BY relid, position / 50000', matching) USING match
    LOOP
        PERFORM schemaevo._erase_from_table(k, batch.relid, batch.tids);
        erased := erased + cardinality(batch.tids);
    END LOOP;
    PERFORM schemaevo._clear_missing_value(attrelid, attnum)
    FROM schemaevo._own_tables(k) AS own JOIN pg_attribute ON attrelid = own::regclass
    WHERE atthasmissing AND attname = coalesce(k.retired_as, attname);
    RETURN erased;
END
$$;

-- Erases the rows of other entries that have a copy of an entry's matching rows, then
-- those that have a copy of these, and so on. Returns [{"kept_id": ..., "rows": ...}],
-- or null if there were none. Call it while the entry still has its own rows.
CREATE OR REPLACE FUNCTION schemaevo._erase_copies(k schemaevo._kept, match jsonb) RETURNS jsonb
LANGUAGE plpgsql SET enable_nestloop = off AS $$
DECLARE
    doomed jsonb := '{}';  -- for each holder's id, a multirange of ordinals
    searched bigint[] := '{}';
    source schemaevo._kept := k;
    condition text := 'kept_row @> $1';
    names text[] := ARRAY(SELECT jsonb_object_keys(match));
    other record;
    query text;
    ordinals int8multirange;
BEGIN
    -- Newest first, so that all of an entry's rows are known before it is a source.
    WHILE source.id IS NOT NULL LOOP
        FOR other IN SELECT (holder).id, holder, has_all_rows FROM schemaevo._possible_holders(source)
                     WHERE (holder).id <> k.id ORDER BY 1 DESC
        LOOP
            query := schemaevo._copies_sql(other.holder, source, other.has_all_rows, condition, names);
            CONTINUE WHEN query IS NULL;
            PERFORM schemaevo._finish_copy(other.id);
            PERFORM FROM schemaevo._kept WHERE id = other.id FOR UPDATE;
            EXECUTE format('SELECT range_agg(int8range(ordinal, ordinal + 1)) FROM (%s) AS copies', query)
            INTO ordinals USING match;
            CONTINUE WHEN ordinals IS NULL;
            doomed := doomed || jsonb_build_object(
                other.id, ordinals + coalesce(doomed ->> other.id::text, '{}')::int8multirange);
        END LOOP;

        searched := searched || source.id;
        SELECT * INTO source FROM schemaevo._kept
        WHERE id IN (SELECT jsonb_object_keys(doomed)::bigint) AND id <> ALL (searched) ORDER BY id DESC LIMIT 1;
        condition := format('ordinal <@ %L::int8multirange', doomed ->> source.id::text);
        names := '{}';
    END LOOP;

    RETURN (SELECT jsonb_agg(jsonb_build_object('kept_id', key::bigint, 'rows', schemaevo._delete_values(
                       key::bigint, format('SELECT generate_series(lower(span), upper(span) - 1)'
                                           ' FROM unnest(%L::int8multirange) AS span', value)))
                             ORDER BY key::bigint)
            FROM jsonb_each_text(doomed));
END
$$;

-- Warns if a match looks inside a column whose value, in some row, could only be
-- shown as a string.
CREATE OR REPLACE FUNCTION schemaevo._warn_of_unsearched(k schemaevo._kept, match jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name text;
    unsearched bigint;
BEGIN
    FOR name IN SELECT key FROM jsonb_each(match) WHERE jsonb_typeof(value) IN ('object', 'array') LOOP
        EXECUTE format('SELECT count(*) FROM (%s) AS kept WHERE kept_row @> $1 - $2'
                       ' AND jsonb_typeof(kept_row -> $2) = ''string''',
                       schemaevo._rows_sql(k, ARRAY(SELECT jsonb_object_keys(match))))
        INTO unsearched USING match, name;
        IF unsearched > 0 THEN
            RAISE WARNING 'could not look inside "%" in % of the kept rows of %',
                    name, unsearched, schemaevo._describe_entry(k)
                USING HINT = 'kept_rows() shows those values as strings. Match such a row by another column.';
        END IF;
    END LOOP;
END
$$;

-- The body of erase().
CREATE OR REPLACE FUNCTION schemaevo._erase(entry bigint, match jsonb, why text) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    k schemaevo._kept := schemaevo._locked_entry(schemaevo._in_scope(entry), 'ShareRowExclusiveLock');
    copies jsonb;
    other record;
    erased bigint;
BEGIN
    PERFORM schemaevo._require('reason', why);
    IF jsonb_typeof(match) IS DISTINCT FROM 'object' OR match = '{}' THEN
        RAISE EXCEPTION 'match must be a JSON object with at least one member, such as {"id": 7}'
            USING ERRCODE = 'invalid_parameter_value';
    END IF;
    match := schemaevo._checked_match(k, match);
    PERFORM schemaevo._warn_of_unsearched(k, match);

    copies := nullif(coalesce(schemaevo._erase_copies(k, match), '[]')
                     || coalesce(schemaevo._erase_old_rows(k, match), '[]'), '[]');
    erased := schemaevo._erase_matching(k, match);

    -- Even if nothing matched: statistics outlive a row that the application has deleted.
    PERFORM schemaevo._remove_own_statistics(k), schemaevo._renew_parents_statistics(k);
    FOR other IN SELECT e AS holder, c.rows FROM jsonb_to_recordset(copies) AS c (kept_id bigint, rows bigint)
                 JOIN schemaevo._kept AS e ON e.id = c.kept_id ORDER BY e.id
    LOOP
        PERFORM schemaevo._remove_own_statistics(other.holder), schemaevo._renew_parents_statistics(other.holder);
        RAISE NOTICE 'also erased % % of entry % (%)', other.rows, CASE other.rows WHEN 1 THEN 'row' ELSE 'rows' END,
                (other.holder).id, schemaevo._describe_entry(other.holder)
            USING DETAIL = CASE (other.holder).kind WHEN 'table' THEN 'That entry had a copy of the erased values.'
                                ELSE 'That entry found its rows by the erased values.' END;
    END LOOP;

    -- The values to match by would themselves say who it was.
    PERFORM schemaevo._log_entry(k, 'erase', jsonb_build_object(
        'reason', why, 'rows', erased, 'matched_on', ARRAY(SELECT jsonb_object_keys(match)), 'also_erased', copies));
    RETURN erased;
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.erase(kept_id bigint, match jsonb, reason text)
    RETURNS bigint LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_locking_for_any_admin';
COMMENT ON FUNCTION schemaevo.erase IS
    'destroys those kept_rows() that contain the match, and counts them; other entries'' copies of them go too';

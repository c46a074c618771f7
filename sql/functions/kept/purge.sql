-- Destroying kept data: all of an entry, or one person's rows.

-- The words for an entry in a message, such as "column fax of table
-- public.customer".
CREATE OR REPLACE FUNCTION schemaevo._describe_entry(k schemaevo._kept) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE k.kind WHEN 'table' THEN ''
                       WHEN 'column' THEN format('column %I of ', k.column_name)
                       ELSE format('the old values of column %I of ', k.column_name) END
           || 'table ' || coalesce(schemaevo._table_of(k)::text, k.table_name)
$$;

-- Logs a restore, purge or erase of an entry, and returns the log row's id.
CREATE OR REPLACE FUNCTION schemaevo._log_entry(k schemaevo._kept, operation text, detail jsonb) RETURNS bigint
LANGUAGE sql AS $$
    SELECT schemaevo._log(k.table_id, coalesce(schemaevo._table_of(k)::text, k.table_name),
                          k.column_name, operation, format('schemaevo.%s(%s)', operation, k.id),
                          jsonb_build_object('operation', operation, 'kept_id', k.id, 'kind', k.kind)
                          || jsonb_strip_nulls(detail))
$$;

-- Deletes an entry, its values, and the enums in the vault that only it used.
CREATE OR REPLACE FUNCTION schemaevo._delete_entry(entry bigint) RETURNS void
LANGUAGE sql AS $$
    DELETE FROM schemaevo._kept_value WHERE kept_id = entry;
    DELETE FROM schemaevo._kept WHERE id = entry;
    DELETE FROM schemaevo._kept_column WHERE kept_id = entry;
    SELECT schemaevo._drop_unused_types();
$$;

-- The body of purge().
CREATE OR REPLACE FUNCTION schemaevo._purge(entry bigint, why text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    k schemaevo._kept := schemaevo._locked_entry(entry);
    described text := schemaevo._describe_entry(k);
    vault regclass;
    blockers text;
BEGIN
    PERFORM schemaevo._require('reason', why);
    PERFORM schemaevo._log_entry(k, 'purge', jsonb_build_object('reason', why));
    IF k.kind = 'table' THEN
        FOREACH vault IN ARRAY ARRAY(SELECT schemaevo._vault_tables(k)) LOOP
            EXECUTE format('DROP TABLE %s', vault);
        END LOOP;
        PERFORM schemaevo._forget_table(name) FROM schemaevo._table WHERE id = k.table_id;
    ELSIF k.retired_as IS NOT NULL THEN
        PERFORM schemaevo._remove_retired(schemaevo._table_of(k), k.retired_as);
    END IF;
    PERFORM schemaevo._delete_entry(k.id);
    RETURN 'purged ' || described;
EXCEPTION WHEN dependent_objects_still_exist THEN
    GET STACKED DIAGNOSTICS blockers = PG_EXCEPTION_DETAIL;
    RAISE EXCEPTION 'cannot purge %, because other objects have come to depend on it', described
        USING ERRCODE = 'dependent_objects_still_exist', DETAIL = blockers,
              HINT = 'Change or drop those first.';
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.purge(kept_id bigint, reason text)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.purge IS 'destroys a kept thing';

-- The body of purge_older_than().
CREATE OR REPLACE FUNCTION schemaevo._purge_older_than(age interval, why text) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._require('age', age), schemaevo._require('reason', why);
    IF age < '0' THEN
        RAISE EXCEPTION 'age must not be negative' USING ERRCODE = 'invalid_parameter_value';
    END IF;
    PERFORM schemaevo._adopt(relid, column_name) FROM schemaevo._unlisted;
    RETURN (SELECT count(schemaevo._purge(id, why))
            FROM unnest(ARRAY(SELECT id FROM schemaevo._kept
                              WHERE within IS NULL AND kept_at <= clock_timestamp() - age
                              ORDER BY id)) AS id);
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.purge_older_than(age interval, reason text)
    RETURNS bigint LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.purge_older_than IS 'destroys all that has been kept for that long, and counts it';

-- Sets a column in some rows of one table, as its owner. "changes" is an array
-- of [ctid, text]. Ordinary triggers stay quiet, as for replicated rows.
CREATE OR REPLACE FUNCTION schemaevo._set_values(relid regclass, column_name text, changes jsonb)
RETURNS void LANGUAGE plpgsql SET session_replication_role = replica AS $$
DECLARE
    -- To clear a value takes no name of a type, which may be in the vault.
    value text := CASE WHEN jsonb_path_exists(changes, '$[*][1] ? (@ != null)')
                       THEN (SELECT '(c.change ->> 1)::' || format_type(atttypid, -1) FROM pg_attribute
                             WHERE attrelid = relid AND attname = column_name)
                       ELSE 'NULL' END;
    updated bigint;
BEGIN
    updated := schemaevo._update_as_owner(
        format('UPDATE ONLY %s AS t SET %I = %s FROM jsonb_array_elements($1) AS c (change)'
               ' WHERE t.ctid = (c.change ->> 0)::tid', relid, column_name, value),
        schemaevo._text_settings(), changes);
    IF updated <> jsonb_array_length(changes) THEN
        RAISE EXCEPTION 'could not update every row of table "%"', relid
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  DETAIL = 'A trigger, a rule or an old snapshot keeps some from its owner.';
    END IF;
END
$$;

-- Puts one table's guards in a state, given in the words of ALTER TABLE.
CREATE OR REPLACE FUNCTION schemaevo._set_guards(relid regclass, state text) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._alter_as_owner(relid, format('%s TRIGGER %I', state, tgname))
    FROM pg_trigger WHERE tgrelid = relid AND tgfoid = 'schemaevo.guard'::regproc
$$;

-- The body of erase().
CREATE OR REPLACE FUNCTION schemaevo._erase(entry bigint, match jsonb, why text) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    k schemaevo._kept := schemaevo._locked_entry(entry, 'SHARE ROW EXCLUSIVE');
    source record;
    found_in record;
    erased bigint := 0;
BEGIN
    PERFORM schemaevo._require('reason', why);
    IF jsonb_typeof(match) IS DISTINCT FROM 'object' OR match = '{}' THEN
        RAISE EXCEPTION 'match must be a JSON object with at least one member, such as {"id": 7}'
            USING ERRCODE = 'invalid_parameter_value';
    END IF;

    FOR source IN SELECT * FROM schemaevo._row_queries(k) LOOP
        IF match - source.names <> '{}' THEN
            RAISE EXCEPTION 'the kept rows of % have no "%"', schemaevo._describe_entry(k),
                (SELECT min(name) FROM jsonb_object_keys(match - source.names) AS name)
                USING ERRCODE = 'undefined_column',
                      DETAIL = format('They have: %s.', array_to_string(source.names, ', '));
        END IF;
        IF k.kind <> 'table' AND k.retired_as IS NULL THEN
            erased := schemaevo._delete_values(
                k.id, format('SELECT ordinal FROM (%s) AS kept WHERE kept_row @> $1', source.query), match);
            EXIT;
        END IF;
        FOR found_in IN EXECUTE format(
            'SELECT relid::regclass, array_agg(tid) AS tids FROM (%s) AS kept'
            ' WHERE kept_row @> $1 GROUP BY relid', source.query) USING match
        LOOP
            IF k.retired_as IS NULL THEN
                EXECUTE format('DELETE FROM %s WHERE ctid = ANY ($1)', found_in.relid) USING found_in.tids;
            ELSE
                PERFORM schemaevo._set_guards(found_in.relid, 'DISABLE');
                PERFORM schemaevo._set_values(found_in.relid, k.retired_as,
                    (SELECT jsonb_agg(jsonb_build_array(tid, NULL)) FROM unnest(found_in.tids) AS tid));
                PERFORM schemaevo._set_guards(found_in.relid, 'ENABLE ALWAYS');
            END IF;
            erased := erased + cardinality(found_in.tids);
        END LOOP;
    END LOOP;

    -- The values to match by would themselves say who it was.
    PERFORM schemaevo._log_entry(k, 'erase', jsonb_build_object(
        'reason', why, 'rows', erased, 'matched_on', ARRAY(SELECT jsonb_object_keys(match))));
    RETURN erased;
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.erase(kept_id bigint, match jsonb, reason text)
    RETURNS bigint LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.erase IS 'destroys those kept_rows() that contain the match, and counts them';

-- Destroying all of an entry.

-- The words for an entry in a message, such as "column fax of table
-- public.customer".
CREATE OR REPLACE FUNCTION schemaevo._describe_entry(k schemaevo._kept) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE k.kind WHEN 'table' THEN ''
                       WHEN 'column' THEN format('column %I of ', k.column_name)
                       ELSE format('the old values of column %I of ', k.column_name) END
           || 'table ' || coalesce(schemaevo._table_of(k)::text, k.table_name)
$$;

-- Logs a restore, archive, purge or erase of an entry, and returns the log row's id.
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
    SELECT schemaevo._discard_values(entry);
    DELETE FROM schemaevo._kept WHERE id = entry;
    DELETE FROM schemaevo._kept_column WHERE kept_id = entry;
    SELECT schemaevo._drop_unused_types();
$$;

-- Really drops an archived table or a retired column.
CREATE OR REPLACE FUNCTION schemaevo._drop_kept(k schemaevo._kept) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    vault regclass;
    blockers text;
BEGIN
    IF k.kind = 'table' THEN
        FOREACH vault IN ARRAY ARRAY(SELECT schemaevo._existing_vault_tables(k)) LOOP
            EXECUTE format('DROP TABLE %s', vault);
        END LOOP;
        PERFORM schemaevo._forget_table(name) FROM schemaevo._table WHERE id = k.table_id;
    ELSIF k.retired_as IS NOT NULL THEN
        PERFORM schemaevo._remove_retired(schemaevo._table_of(k), k.retired_as);
    END IF;
EXCEPTION WHEN dependent_objects_still_exist THEN
    GET STACKED DIAGNOSTICS blockers = PG_EXCEPTION_DETAIL;
    RAISE EXCEPTION 'cannot purge %, because other objects have come to depend on it', schemaevo._describe_entry(k)
        USING ERRCODE = 'dependent_objects_still_exist', DETAIL = blockers,
              HINT = 'Change or drop those first.';
END
$$;

-- The entries that find their rows by an entry's values, in words, or null. Those
-- that it finds its own rows by do not count, or neither could ever go first.
CREATE OR REPLACE FUNCTION schemaevo._purge_obstacles(k schemaevo._kept) RETURNS text
LANGUAGE sql AS $$
    SELECT string_agg(format('entry %s (%s)', (holder).id, schemaevo._describe_entry(holder)), ', '
                      ORDER BY (holder).id)
    FROM schemaevo._possible_holders(k)
    WHERE CASE WHEN schemaevo._are_mutual(k, holder) THEN false
               ELSE schemaevo._holds_values_of(holder, k, has_all_rows) END
$$;

-- Raises an error if there are any such entries.
CREATE OR REPLACE FUNCTION schemaevo._refuse_if_needed(k schemaevo._kept) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    blockers text := schemaevo._purge_obstacles(k);
BEGIN
    IF blockers IS NOT NULL THEN
        RAISE EXCEPTION 'cannot purge %, because its values are also in %', schemaevo._describe_entry(k), blockers
            USING ERRCODE = 'dependent_objects_still_exist',
                  DETAIL = 'An entry has a copy of the values by which it finds its rows.',
                  HINT = 'Restore or purge each such entry first.';
    END IF;
END
$$;

-- Destroys a locked entry, and logs that with the given detail.
CREATE OR REPLACE FUNCTION schemaevo._destroy_entry(k schemaevo._kept, detail jsonb, with_statistics boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._log_entry(k, 'purge', detail);
    PERFORM schemaevo._remove_from_key(holder, k)
    FROM schemaevo._possible_holders(k) WHERE schemaevo._are_mutual(k, holder);
    IF with_statistics THEN
        PERFORM schemaevo._remove_own_statistics(k), schemaevo._renew_parents_statistics(k);
    END IF;
    PERFORM schemaevo._drop_from_old_rows(k), schemaevo._drop_kept(k);
    PERFORM schemaevo._delete_entry(k.id);
END
$$;

-- The body of purge().
CREATE OR REPLACE FUNCTION schemaevo._purge(entry bigint, why text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    k schemaevo._kept := schemaevo._locked_entry(schemaevo._in_scope(entry), finishes_copy => false);
    described text := schemaevo._describe_entry(k);
BEGIN
    PERFORM schemaevo._require('reason', why);
    PERFORM schemaevo._refuse_if_needed(k);
    PERFORM schemaevo._destroy_entry(k, jsonb_build_object('reason', why), with_statistics => true);
    RETURN 'purged ' || described;
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.purge(kept_id bigint, reason text)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_locking_for_any_admin';
COMMENT ON FUNCTION schemaevo.purge IS 'destroys a kept thing';

-- Purges an entry, and returns whether it did. It leaves one whose values are also in
-- another entry.
CREATE OR REPLACE FUNCTION schemaevo._purge_if_free(k schemaevo._kept, why text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    blockers text := schemaevo._purge_obstacles(k);
BEGIN
    IF blockers IS NULL THEN
        PERFORM schemaevo.purge(k.id, why);
    ELSE
        RAISE WARNING 'did not purge %, because its values are also in %', schemaevo._describe_entry(k), blockers
            USING HINT = 'It is purged once each such entry is old enough too.';
    END IF;
    RETURN blockers IS NULL;
END
$$;

-- Reports what a purge has skipped because of a lock, and shortens its later waits.
CREATE OR REPLACE FUNCTION schemaevo._skip_locked(what text, error text, patience integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE WARNING 'did not purge %, because it could not be locked', what
        USING ERRCODE = 'lock_not_available', DETAIL = error, HINT = 'The next call tries again.';
    PERFORM set_config('lock_timeout', greatest(patience / 10, 1)::text, true);
END
$$;

-- The body of purge_older_than(). The tables that it has done stay locked until the
-- commit, so it waits only one slice for the next, and less once it has skipped one.
CREATE OR REPLACE FUNCTION schemaevo._purge_older_than(age interval, why text) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    slice constant integer := (SELECT coalesce(nullif(setting, '0'), boot_val) FROM pg_settings
                               WHERE name = 'schemaevo.lock_slice');
    patience constant integer := (SELECT least(slice, nullif(setting::integer, 0)) FROM pg_settings
                                  WHERE name = 'lock_timeout');
    unlisted schemaevo._unlisted;
    entry bigint;
    k schemaevo._kept;
    purged bigint := 0;
BEGIN
    PERFORM schemaevo._require('age', age), schemaevo._require('reason', why);
    IF age < '0' THEN
        RAISE EXCEPTION 'age must not be negative' USING ERRCODE = 'invalid_parameter_value';
    END IF;
    PERFORM set_config('lock_timeout', patience::text, true);
    FOR unlisted IN SELECT * FROM schemaevo._unlisted LOOP
        BEGIN
            PERFORM schemaevo._adopt(unlisted.relid, unlisted.column_name);
        EXCEPTION WHEN lock_not_available THEN
            PERFORM schemaevo._skip_locked(format('column %I of table %s', unlisted.column_name,
                                                  unlisted.relid::regclass), SQLERRM, patience);
        END;
    END LOOP;
    FOREACH entry IN ARRAY ARRAY(SELECT id FROM schemaevo._listed WHERE kept_at <= clock_timestamp() - age
                                 ORDER BY purge_order) LOOP
        k := schemaevo._entry(entry);
        BEGIN
            purged := purged + schemaevo._purge_if_free(k, why)::integer;
        EXCEPTION WHEN lock_not_available THEN
            PERFORM schemaevo._skip_locked(schemaevo._describe_entry(k), SQLERRM, patience);
        END;
    END LOOP;
    RETURN purged;
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.purge_older_than(age interval, reason text)
    RETURNS bigint LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.purge_older_than IS 'destroys all that has been kept for that long, and counts it';

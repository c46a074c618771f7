-- Taking a retired column out of its table.

-- The body of archive().
CREATE OR REPLACE FUNCTION schemaevo._archive(entry bigint) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    k schemaevo._kept := schemaevo._locked_entry(schemaevo._in_scope(entry), finishes_copy => false);
    described text := schemaevo._describe_entry(k);
    blockers text;
BEGIN
    IF k.kind <> 'column' THEN
        RAISE EXCEPTION 'cannot archive %, because only a retired column can be', described
            USING ERRCODE = 'wrong_object_type', DETAIL = 'That entry is in the vault already.';
    ELSIF k.retired_as IS NULL THEN
        RETURN described || ' was archived already';
    END IF;
    PERFORM schemaevo._log_entry(k, 'archive', '{}');
    PERFORM schemaevo._evict(schemaevo._table_of(k), k.retired_as);
    RETURN 'archived ' || described;
EXCEPTION WHEN dependent_objects_still_exist THEN
    GET STACKED DIAGNOSTICS blockers = PG_EXCEPTION_DETAIL;
    RAISE EXCEPTION 'cannot archive %, because other objects have come to depend on it', described
        USING ERRCODE = 'dependent_objects_still_exist', DETAIL = blockers, HINT = 'Change or drop those first.';
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.archive(kept_id bigint)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_locking_for_any_admin';
COMMENT ON FUNCTION schemaevo.archive IS 'takes a retired column out of its table, and keeps its values in the vault';

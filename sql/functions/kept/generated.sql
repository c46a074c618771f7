-- Makes a restored column a generated one again, without losing a kept value.

-- Computes a generated column again in the rows of a tree where it differs from its
-- expression. The values that it had there are copied to the vault, under a new
-- entry with the given id. If all were null, no entry is made. Ordinary triggers
-- stay quiet, so see _constraints_before_update().
CREATE OR REPLACE FUNCTION schemaevo._update_stale_rows(root oid, column_name text, entry bigint) RETURNS void
    LANGUAGE C STRICT SET session_replication_role = replica AS 'MODULE_PATHNAME', 'schemaevo_update_stale_rows';

-- Makes a column a plain one in a table and its descendants.
CREATE OR REPLACE FUNCTION schemaevo._drop_generation(relid oid, column_name text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_drop_generation';

-- Runs a set_generated step. One with the member "keep_as" is for a column that has
-- been kept while its table was in use. The table that the column is not inherited
-- in comes last, and has it computed again; "keep_as" is the id for the old values.
CREATE OR REPLACE FUNCTION schemaevo._run_generation_step(step jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    relid regclass := step ->> 'table';
    before jsonb;
BEGIN
    PERFORM schemaevo._set_generated(attrelid, attname, step ->> 'expression',
                                     may_elevate => step ->> 'may_lack' IS DISTINCT FROM 'nothing')
    FROM pg_attribute
    WHERE attrelid IN (SELECT relid UNION SELECT schemaevo._tree_of(relid) WHERE (step -> 'with_descendants')::boolean)
      AND attname = step ->> 'column' AND attgenerated = '';

    IF step ? 'keep_as' AND EXISTS (SELECT FROM pg_attribute
                                    WHERE attrelid = relid AND attname = step ->> 'column'
                                      AND (attinhcount = 0 OR (step -> 'with_descendants')::boolean)) THEN
        before := schemaevo._constraints_before_update(relid, step ->> 'column');
        PERFORM schemaevo._update_stale_rows(relid, step ->> 'column', (step -> 'keep_as')::bigint);
        PERFORM schemaevo._check_constraints_after_update(relid, step ->> 'column', before);
    END IF;
END
$$;

-- What such a step has left off by running: the values that it replaced, if any.
CREATE OR REPLACE FUNCTION schemaevo._replaced_values(step jsonb) RETURNS SETOF jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object(
        'what', format('%s of the values of generated column %s.%I', value_count, table_name, column_name),
        'why', format('its expression now gives other values for their rows; they stay kept under id %s', id))
    FROM schemaevo._kept, schemaevo._count_values(id) WHERE id = (step -> 'keep_as')::bigint
$$;

-- Call this when such a step has failed for the top table. Its descendants have their
-- expressions by then, and nothing has checked their values against those.
CREATE OR REPLACE FUNCTION schemaevo._give_up_generation(step jsonb) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._drop_generation(schemaevo._live_table(use), c.name)
    FROM jsonb_array_elements(step -> 'uses') AS use
    JOIN schemaevo._kept_column AS c ON c.id = (use ->> 'column_id')::bigint
    WHERE (step -> 'with_descendants')::boolean AND use ->> 'column_name' = step ->> 'column'
$$;

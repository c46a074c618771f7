-- Copies of archived columns that go on after the drop; see src/kept/deferred.c.

-- These two are public, since objects on users' tables name them.
CREATE OR REPLACE FUNCTION schemaevo.copy_guard() RETURNS trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_copy_guard';
COMMENT ON FUNCTION schemaevo.copy_guard IS
    'the trigger that saves a dropped column''s values from writes, until they have been copied';

CREATE OR REPLACE FUNCTION schemaevo._copy_fence_support(internal) RETURNS internal
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_copy_fence_support';

-- Not being immutable, it can be in no index but ours.
CREATE OR REPLACE FUNCTION schemaevo.copy_fence(relid oid) RETURNS boolean
    LANGUAGE C STABLE STRICT SUPPORT schemaevo._copy_fence_support AS 'MODULE_PATHNAME', 'schemaevo_copy_fence';
COMMENT ON FUNCTION schemaevo.copy_fence IS 'the predicate of the index that stops a rewrite until then';

-- For a dump: those values of some entries that are still in their tables' rows.
CREATE OR REPLACE FUNCTION schemaevo._uncopied_values(entries bigint[]) RETURNS SETOF schemaevo._kept_value
    LANGUAGE C STABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_uncopied_values';

-- Finishes an entry's copy in this transaction. Ordinals are not settled until then.
CREATE OR REPLACE FUNCTION schemaevo._finish_copy(entry bigint) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_finish_copy';

-- Deletes all of an entry's values, and gives up those that are yet to be copied.
CREATE OR REPLACE FUNCTION schemaevo._discard_values(entry bigint) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_discard_values';

CREATE OR REPLACE FUNCTION schemaevo._copier_is_running() RETURNS boolean
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_copier_is_running';

-- The entries whose copies are unfinished, and the percentage of their blocks that has been read.
CREATE OR REPLACE VIEW schemaevo._unfinished_copies AS
SELECT kept_id, floor(100 - 100 * sum(end_block - next_block) / max(entry_blocks))::integer AS progress
FROM schemaevo._deferred_copy WHERE layout IS NOT NULL GROUP BY kept_id;

-- The tables that still have a fence, though their copies are done.
CREATE OR REPLACE VIEW schemaevo._open_fences AS
SELECT relid FROM schemaevo._deferred_copy GROUP BY relid HAVING bool_and(layout IS NULL);

CREATE OR REPLACE PROCEDURE schemaevo.maintain()
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_maintain';
COMMENT ON PROCEDURE schemaevo.maintain IS
    'applies the retention rules and finishes the copies of archived columns, committing as it goes';

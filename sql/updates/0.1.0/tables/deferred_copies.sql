-- The copies of archived columns that were put off until after the drop, one for each
-- entry and table; see src/kept/deferred.c. A dump has their values instead.
CREATE TABLE schemaevo._deferred_copy (
    relid oid,
    id bigint,
    kept_id bigint NOT NULL,
    file oid NOT NULL,  -- its relfilenode at the drop
    fence_index oid NOT NULL,
    next_block bigint NOT NULL,
    end_block bigint NOT NULL,  -- the table's length at the drop
    entry_blocks bigint NOT NULL,  -- the sum of those, for the entry
    rows_read bigint NOT NULL,
    last_ordinal bigint NOT NULL,
    -- These two are null once it is done. The row stays until the table's fence is removed.
    uses oid[],  -- the objects that must not be dropped before that
    layout bytea,  -- see src/kept/deferred_layout.c
    PRIMARY KEY (relid, id)
);

-- The rows that have been written since; see src/kept/deferred_rows.c.
CREATE TABLE schemaevo._deferred_row (
    copy_id bigint,
    address tid,
    inserter bigint,
    is_saved boolean,
    fields bytea,
    PRIMARY KEY (copy_id, address, inserter, is_saved)
);

ALTER TABLE schemaevo._deferred_copy ALTER layout SET STATISTICS 0;
ALTER TABLE schemaevo._deferred_row ALTER fields SET STATISTICS 0;

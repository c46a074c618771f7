-- The tables that a partition or a child has left. Their entries and statistics may
-- still have its values.
CREATE TABLE schemaevo._former_parent (
    child_id bigint,
    parent_id bigint,
    left_after bigint NOT NULL,  -- an id drawn when it left
    PRIMARY KEY (child_id, parent_id)
);

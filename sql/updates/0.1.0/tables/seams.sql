-- A backfill knows what its names meant.
ALTER TABLE schemaevo._backfill ADD COLUMN bindings jsonb;

-- What tells a seam's old rows by their headers: see src/seams/mark.c. Neither this
-- table nor the next is dumped, since reloaded rows have other headers.
CREATE TABLE schemaevo._seam_mark (
    seam_id bigint PRIMARY KEY,
    mark text NOT NULL
);

-- The transactions whose writes to a seam's table were not the application's.
CREATE TABLE schemaevo._seam_writer (
    seam_id bigint,
    xid bigint,  -- with its epoch
    filled boolean NOT NULL,  -- or else it left the seam's column alone
    PRIMARY KEY (seam_id, xid)
);

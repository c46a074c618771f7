-- A seam tells its rows by their headers, and a backfill knows what its names meant.
ALTER TABLE schemaevo._seam ADD COLUMN mark text;
ALTER TABLE schemaevo._backfill ADD COLUMN bindings jsonb;

-- The transactions whose writes to a seam's table were not the application's.
-- It is not dumped, since reloaded rows have other transaction ids.
CREATE TABLE schemaevo._seam_writer (
    seam_id bigint,
    xid bigint,  -- with its epoch
    filled boolean NOT NULL,  -- or else it left the seam's column alone
    PRIMARY KEY (seam_id, xid)
);

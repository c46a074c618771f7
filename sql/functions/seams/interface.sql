-- What the modules above may know of seams, and do to them.

-- One row for each seam, hidden ones too. sql/tables/seams.sql describes the columns.
CREATE OR REPLACE VIEW schemaevo._seam_entries AS
SELECT table_id, id, change_id, cause, column_name, status, hidden_by, reason FROM schemaevo._seam;

-- How many of all the rows of the view "seams" are open or filling.
CREATE OR REPLACE FUNCTION schemaevo._count_open_seams() RETURNS bigint
    LANGUAGE sql STABLE
    RETURN (SELECT count(*) FROM schemaevo._seam AS s JOIN schemaevo._table AS t ON t.id = s.table_id
            WHERE status = 'open' AND hidden_by IS NULL AND NOT starts_with(t.name, 'schemaevo_vault.'));

-- Opens a seam over a table's present rows, or reopens the column's latest, and
-- returns its id. A null column means the whole table. See seam_open().
CREATE OR REPLACE FUNCTION schemaevo._open_seam(relid oid, column_name text, may_differ boolean, reason text)
    RETURNS bigint LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_open_seam';

-- Closes or waives a column's open seams, other than those opened with may_differ,
-- and returns how many there were.
CREATE OR REPLACE FUNCTION schemaevo._close_seam(relid oid, column_name text, waived boolean, reason text)
    RETURNS integer LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_close_seam';

-- Closes one seam, if it is open.
CREATE OR REPLACE FUNCTION schemaevo._end_seam(table_id bigint, seam_id bigint, reason text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_end_seam';

-- Hides the seams that have been opened on a retired column, until it is restored.
CREATE OR REPLACE FUNCTION schemaevo._hide_seams(kept_id bigint) RETURNS void
LANGUAGE sql STRICT AS $$
    UPDATE schemaevo._seam AS s SET hidden_by = k.id
    FROM schemaevo._kept_entries AS k
    WHERE k.id = kept_id AND s.table_id = k.table_id AND s.column_name = k.retired_as AND s.hidden_by IS NULL
$$;

-- Counts rows of a seam that the caller has filled.
CREATE OR REPLACE FUNCTION schemaevo._add_rows_filled(table_id bigint, seam_id bigint, filled bigint) RETURNS void
LANGUAGE sql AS $$
    UPDATE schemaevo._seam AS s SET rows_filled = s.rows_filled + filled
    WHERE s.table_id = _add_rows_filled.table_id AND s.id = seam_id
$$;

-- Deletes the seams whose column has been purged, with their backfills.
CREATE OR REPLACE FUNCTION schemaevo._prune_seams() RETURNS void
LANGUAGE sql AS $$
    DELETE FROM schemaevo._seam AS s
    WHERE s.hidden_by IS NOT NULL AND NOT EXISTS (SELECT FROM schemaevo._kept_entries WHERE id = s.hidden_by);
    DELETE FROM schemaevo._backfill AS b
    WHERE NOT EXISTS (SELECT FROM schemaevo._seam WHERE id = b.seam_id);
    DELETE FROM schemaevo._seam_mark AS m
    WHERE NOT EXISTS (SELECT FROM schemaevo._seam WHERE id = m.seam_id AND (status = 'open' OR holds = 'own'));
    DELETE FROM schemaevo._seam_writer AS w
    WHERE NOT EXISTS (SELECT FROM schemaevo._seam WHERE id = w.seam_id AND (status = 'open' OR holds = 'own'));
$$;

-- How long, or how many of one name, kept things stay.
CREATE TABLE schemaevo._retention (
    scope text COLLATE "C" PRIMARY KEY,
    age interval,
    copies integer,
    set_by text NOT NULL,
    set_at timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- For counting the copies of one name.
CREATE INDEX _kept_name ON schemaevo._kept (table_name COLLATE "C", id);

-- The script of the extension in shards.c.
CREATE SCHEMA shards;
GRANT ALL ON SCHEMA shards TO PUBLIC;

CREATE FUNCTION shards.make_by_call(parent regclass, name text) RETURNS void
    LANGUAGE C AS 'shards';
CREATE FUNCTION shards.drop_by_call(relation regclass, attnum int DEFAULT 0) RETURNS void
    LANGUAGE C AS 'shards';
CREATE FUNCTION shards.run_by_spi(sql text) RETURNS void LANGUAGE C AS 'shards';
CREATE FUNCTION shards.take_row() RETURNS trigger LANGUAGE C AS 'shards';

CREATE FUNCTION shards.run_by_plpgsql(sql text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE sql;
END
$$;

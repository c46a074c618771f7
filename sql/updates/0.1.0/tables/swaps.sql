-- What the record knows of tables that swaps have replaced.
ALTER TABLE schemaevo._table ADD former_name text, ADD held_since bigint;
ALTER TABLE schemaevo._kept ADD dropped_as text;

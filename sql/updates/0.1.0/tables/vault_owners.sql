-- An entry stays its owner's when that role is renamed.
CREATE DOMAIN schemaevo._role AS oid;
ALTER TABLE schemaevo._kept ADD owner_id schemaevo._role;

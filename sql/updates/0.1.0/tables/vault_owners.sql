-- An entry stays its owner's when that role is renamed.
CREATE DOMAIN schemaevo._role AS oid;
ALTER TABLE schemaevo._kept ADD owner_id schemaevo._role, ADD renamed_owners jsonb;
ALTER TABLE schemaevo._kept_type ADD owner_id schemaevo._role;

-- 0.1.0 knew an entry's owner only by name.
UPDATE schemaevo._kept SET owner_id = to_regrole(quote_ident(owner_name));
UPDATE schemaevo._kept_type SET owner_id = to_regrole(quote_ident(owner_name));

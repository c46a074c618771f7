-- Has _migrate_proposal() move each message's id out of its proposal's statement.
UPDATE schemaevo._proposal SET message_id = DEFAULT WHERE message_id = '00000000-0000-0000-0000-000000000000';

-- A proposal has a column for its message's id. data/gate_messages.sql fills it.
ALTER TABLE schemaevo._proposal ADD COLUMN message_id uuid DEFAULT '00000000-0000-0000-0000-000000000000';

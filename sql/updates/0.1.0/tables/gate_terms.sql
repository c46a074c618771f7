-- An approval names its mapping, and covers a number of occurrences of a conversion.
ALTER TABLE schemaevo._proposal
    ADD COLUMN is_mapping_named boolean NOT NULL DEFAULT false,
    ADD COLUMN occurrences jsonb NOT NULL DEFAULT '{}';

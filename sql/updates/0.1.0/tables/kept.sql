-- Recipes have a version.
ALTER TABLE schemaevo._kept ALTER recipe SET DEFAULT '{"version": 2, "steps": []}';

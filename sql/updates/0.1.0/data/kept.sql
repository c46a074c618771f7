-- Recipes hold named steps, and no calls of internal functions.
UPDATE schemaevo._kept SET recipe = schemaevo._upgrade_recipe(recipe);

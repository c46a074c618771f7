-- Has the triggers of gate/older_rows.sql find each approval's and window's role.
UPDATE schemaevo._proposal SET proposed_by_id = NULL;
UPDATE schemaevo._window SET role_id = NULL;

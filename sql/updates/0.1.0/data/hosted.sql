-- A table in another extension's schema now counts as that extension's, unless it is marked;
-- see src/record/claim.c. Those that the record already follows stay governed.
UPDATE schemaevo._table AS t SET joined_extension = true
FROM pg_class AS c
JOIN pg_depend AS d ON (d.classid, d.objid, d.deptype) = ('pg_namespace'::regclass, c.relnamespace, 'e')
JOIN pg_extension AS e ON e.oid = d.refobjid
WHERE t.name = schemaevo._name_of(c.oid) AND e.extname <> 'schemaevo'
  AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (c.tableoid, c.oid, 'e'));

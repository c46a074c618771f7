-- The database's owner may look into the vault. A GRANT would have the server note the
-- schema's whole ACL as the extension's own, and pg_dump would then leave out what users
-- have granted. The role is pinned, so no dependency on it needs recording.
WITH vault AS (
    SELECT tableoid, oid, makeaclitem('pg_database_owner'::regrole, nspowner, 'USAGE', false) AS item,
           coalesce(nspacl, acldefault('n', nspowner)) AS acl
    FROM pg_catalog.pg_namespace WHERE nspname = 'schemaevo_vault'
), noted AS (
    UPDATE pg_catalog.pg_init_privs SET initprivs = initprivs || item
    FROM vault WHERE (classoid, objoid) = (vault.tableoid, vault.oid))
UPDATE pg_catalog.pg_namespace AS n SET nspacl = acl[:1] || item || acl[2:]
FROM vault WHERE n.oid = vault.oid AND NOT acl @> item;

-- It can read the archived tables that it could read before they were dropped.
SELECT schemaevo._keep_readers(k, part) FROM schemaevo._kept AS k, jsonb_array_elements(relations) AS part;

-- The server has noted those grants as the extension's own too, though the tables are not.
WITH noted AS (
    DELETE FROM pg_catalog.pg_init_privs
    WHERE (classoid, objoid) IN (SELECT tableoid, oid FROM pg_catalog.pg_class
                                 WHERE relnamespace = 'schemaevo_vault'::regnamespace)
    RETURNING classoid, objoid)
DELETE FROM pg_catalog.pg_shdepend
WHERE deptype = 'i' AND (classid, objid) IN (TABLE noted)
  AND dbid = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database());

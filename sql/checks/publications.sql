-- Refuses an install or an update that would stop a subscriber.
--
-- A publication FOR ALL TABLES sends the extension's tables too, and a subscriber
-- stops at the first row for a table or a column that it lacks. The source can't
-- see who subscribes, so a superuser has to vouch for them. A restore is not
-- refused, since a dump creates its extensions before its publications.
--
-- The library may not be loaded yet, and the setting is then plain text or missing.
-- The view _broad_publication finds the same publications, once it exists.
DO $$
DECLARE
    is_update constant boolean := to_regclass('schemaevo._table') IS NOT NULL;
    names constant text := (
        SELECT string_agg(format('"%s"', p.pubname), ', ' ORDER BY p.pubname)
        FROM pg_publication AS p
        WHERE p.puballtables OR EXISTS (
            SELECT FROM pg_publication_namespace AS pn
            JOIN pg_namespace AS n ON n.oid = pn.pnnspid
            WHERE pn.pnpubid = p.oid AND n.nspname IN ('schemaevo', 'schemaevo_vault')));
BEGIN
    IF names IS NULL OR nullif(current_setting('schemaevo.allow_all_tables', true), '')::boolean THEN
        RETURN;
    END IF;
    RAISE EXCEPTION 'publication % would send schemaevo''s tables: % the extension on each subscriber first, '
                    'then SET schemaevo.allow_all_tables = on and try again',
                    names, CASE WHEN is_update THEN 'update' ELSE 'create' END
        USING ERRCODE = 'object_not_in_prerequisite_state',
              DETAIL = 'A subscriber stops at the first row for a table or column that it lacks.',
              HINT = 'Or replace the publication with one FOR TABLES IN SCHEMA. For Debezium, set '
                     'schema.exclude.list=schemaevo,schemaevo_vault before you go ahead.';
END
$$;

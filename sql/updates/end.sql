-- The end of every update script. It drops the internal objects that begin.sql
-- set aside, unless that would take a user's object with them.

DO $$
DECLARE
    dependents text;
BEGIN
    WITH relation AS (
        SELECT tableoid, oid FROM pg_class WHERE relnamespace = 'schemaevo_outgoing'::regnamespace
    ), outgoing AS (
        TABLE relation
        UNION ALL
        SELECT tableoid, oid FROM pg_rewrite WHERE ev_class IN (SELECT oid FROM relation)
        UNION ALL
        SELECT tableoid, oid FROM pg_proc WHERE pronamespace = 'schemaevo_outgoing'::regnamespace
        UNION ALL
        SELECT tableoid, oid FROM pg_type WHERE typnamespace = 'schemaevo_outgoing'::regnamespace)
    SELECT string_agg(DISTINCT format('%s depends on %s',
                                      pg_describe_object(classid, objid, objsubid),
                                      pg_describe_object(refclassid, refobjid, 0)), E'\n')
    INTO dependents
    FROM pg_depend
    WHERE (refclassid, refobjid) IN (TABLE outgoing) AND (classid, objid) NOT IN (TABLE outgoing);

    IF dependents IS NOT NULL THEN
        RAISE EXCEPTION 'cannot update extension "schemaevo" because other objects depend on its internal objects'
            USING ERRCODE = 'dependent_objects_still_exist',
                  DETAIL = replace(dependents, 'schemaevo_outgoing.', 'schemaevo.'),
                  HINT = 'Drop those objects, or make them use only names that do not start with an underscore.';
    END IF;
END
$$;

DROP SCHEMA schemaevo_outgoing CASCADE;

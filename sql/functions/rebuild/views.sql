-- The steps that rebuild the views over a column whose type is changing.

-- How many times a view's query divides one integer by another.
CREATE OR REPLACE FUNCTION schemaevo._integer_divisions(view regclass) RETURNS bigint
    LANGUAGE C STABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_integer_divisions';

-- The steps for some views and all that is built on them. Over a wider type, a
-- view's text can mean something else, so a last step checks each view for the
-- likeliest such case.
CREATE OR REPLACE FUNCTION schemaevo._steps_of_views(objects jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT schemaevo._order_steps(objects, jsonb_agg(ARRAY(
                   SELECT schemaevo._object_steps(classid, objid, false)
                   UNION ALL
                   SELECT schemaevo._make_step('check_divisions', 'dependents', pg_describe_object(classid, objid, 0),
                                               jsonb_build_object('view', objid::regclass::text, 'count', divisions))
                   FROM schemaevo._integer_divisions(CASE classid WHEN 'pg_class'::regclass THEN objid END) AS divisions
                   WHERE divisions > 0) ORDER BY place))
        FROM schemaevo._listed_objects(objects));
END
$$;

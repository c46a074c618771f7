-- Values in the vault are text, so they must be edited when an enum's label is renamed.

-- The enum that a type is, or is an array of, under any domains.
CREATE OR REPLACE FUNCTION schemaevo._enum_in(type oid, OUT enum oid, OUT is_array boolean)
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE part AS (
        SELECT oid, typtype, typbasetype, typelem, 0 AS arrays FROM pg_type WHERE oid = type
        UNION ALL
        SELECT t.oid, t.typtype, t.typbasetype, t.typelem, arrays + (t.oid = part.typelem)::int
        FROM part JOIN pg_type AS t ON t.oid = coalesce(nullif(part.typbasetype, 0), part.typelem))
    SELECT oid, arrays = 1 FROM part WHERE typtype = 'e' AND arrays <= 1
$$;

-- The labels of that enum, or null if there is none.
CREATE OR REPLACE FUNCTION schemaevo._labels_of(type oid) RETURNS text[]
LANGUAGE sql STABLE AS $$
    SELECT array_agg(enumlabel::text) FROM schemaevo._enum_in(type) JOIN pg_enum ON enumtypid = enum
$$;

-- Renames a label in an entry's values. "place" is as for _edit_values().
CREATE OR REPLACE FUNCTION schemaevo._relabel(entry bigint, place text, is_array boolean,
                                              old_label text, new_label text)
RETURNS void LANGUAGE sql AS $$
    SELECT schemaevo._edit_values(entry, place,
                                  CASE WHEN is_array THEN 'array_replace(value::text[], $1 ->> 0, $1 ->> 1)'
                                       ELSE 'CASE value WHEN $1 ->> 0 THEN $1 ->> 1 END' END,
                                  jsonb_build_array(old_label, new_label))
$$;

-- Renames an enum's label in all kept values, keys and recipes.
CREATE OR REPLACE FUNCTION schemaevo._rename_kept_label(renamed oid, old_label text, new_label text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    k schemaevo._kept;
BEGIN
    -- What finds a row must read as the row does, even if the type has another name by now.
    PERFORM schemaevo._relabel(e.id, p.place, is_array, old_label, new_label)
    FROM schemaevo._kept AS e,
         LATERAL (SELECT 'new_value', e.live_column, e.new_type
                  UNION ALL
                  SELECT position::text, name, type
                  FROM unnest(e.key_columns, e.key_types) WITH ORDINALITY AS key (name, type, position)
         ) AS p (place, name, type),
         schemaevo._enum_in(to_regtype(p.type)) AS kept (kept_enum, is_array)
    WHERE e.key_types IS NOT NULL
      AND renamed = coalesce((SELECT enum FROM pg_attribute, schemaevo._enum_in(atttypid) AS live (enum, has_array)
                              WHERE attrelid = schemaevo._table_of(e) AND attname = p.name
                                AND has_array = coalesce(is_array, false)), kept_enum);

    -- The values know their type only by name. One that lacks their labels is another.
    FOR k IN
        UPDATE schemaevo._kept SET old_labels = array_replace(old_labels, old_label, new_label)
        WHERE old_labels <@ array_replace(schemaevo._labels_of(renamed), new_label, old_label)
          AND (schemaevo._enum_in(to_regtype(old_type))).enum = renamed
        RETURNING *
    LOOP
        PERFORM schemaevo._relabel(k.id, 'old_value', is_array, old_label, new_label)
        FROM schemaevo._enum_in(to_regtype(k.old_type));
        UPDATE schemaevo._kept
        SET recipe = (SELECT schemaevo._recipe_of(jsonb_agg(
                          step || jsonb_strip_nulls(jsonb_build_object('statements', present -> 'statements'))
                          ORDER BY position))
                      FROM jsonb_array_elements(schemaevo._steps_of(recipe)) WITH ORDINALITY AS r (step, position)
                      LEFT JOIN schemaevo._type_steps(renamed) AS present
                             ON (present -> 'step', present -> 'type') = (step -> 'step', step -> 'type'))
        WHERE id = k.id;
    END LOOP;
END
$$;

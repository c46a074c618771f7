-- Converts the recipes that version 0.1.0 stored.
--
-- Those are bare arrays of steps, each with a numbered "phase" and its "sql". A
-- step with no role holds a call of an internal function, in one of a few fixed
-- shapes. This file alone knows them. It reads no catalog, since a dump's rows
-- may be loaded before the objects that they name.

-- Takes apart SQL that format() made: "arguments" are its literals, and "shape"
-- is the rest, with a question mark for each.
CREATE OR REPLACE FUNCTION schemaevo._split_old_call(statement text, OUT shape text, OUT arguments text[])
LANGUAGE sql IMMUTABLE AS $$
    SELECT regexp_replace(statement, literal, '?', 'g'),
           ARRAY(SELECT CASE left(found[1], 1)
                            WHEN 'E' THEN replace(replace(substr(left(found[1], -1), 3), $q$''$q$, $q$'$q$),
                                                  $q$\\$q$, $q$\$q$)
                            WHEN $q$'$q$ THEN replace(substr(left(found[1], -1), 2), $q$''$q$, $q$'$q$)
                            ELSE found[1] END
                 FROM regexp_matches(statement, literal, 'g') AS found)
    FROM (VALUES ($q$E?'(?:[^']|'')*'|-?[0-9]+$q$)) AS pattern (literal)
$$;

-- The action and arguments of an old step that has no role. One that is not
-- recognized is left off by a restore, which logs its SQL.
CREATE OR REPLACE FUNCTION schemaevo._upgrade_internal_step(statement text) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    unless_typed CONSTANT text := ' WHERE NOT has_live_type(?, ?)';
    condition jsonb := '{}';
    shape text;
    a text[];
BEGIN
    IF starts_with(statement, 'ALTER PUBLICATION ') THEN
        RETURN jsonb_build_object('step', 'add_to_publication', 'sql', statement);
    END IF;
    SELECT replace(call.shape, 'schemaevo._', ''), arguments INTO shape, a
    FROM schemaevo._split_old_call(statement) AS call;
    IF right(shape, length(unless_typed)) = unless_typed THEN
        shape := left(shape, -length(unless_typed));
        condition := jsonb_build_object('unless_typed', jsonb_build_object(
            'table', a[cardinality(a) - 1], 'column', a[cardinality(a)]));
    END IF;

    RETURN condition || CASE shape
        WHEN 'SELECT revoke_all(?, ?)' THEN jsonb_build_object(
            'step', 'reset_grants', 'object_type', 'TABLE', 'name', a[1], 'from_owner', a[2]::boolean)
        WHEN 'SELECT setval(?, ?, ?)' THEN jsonb_build_object(
            'step', 'set_sequence', 'sequence', a[1], 'value', a[2]::bigint, 'is_called', a[3]::boolean)
        WHEN 'SELECT make_type(?, ?, ?)' THEN jsonb_build_object(
            'step', 'create_type', 'type', a[1], 'role', a[2], 'statements', a[3]::text[], 'may_lack', 'nothing')
        WHEN 'SELECT retype(?, ?, ?, ?)' THEN jsonb_build_object(
            'step', 'retype_column', 'table', a[1], 'column', a[2], 'type', a[3], 'collate', a[4])
        WHEN 'SELECT set_generated(attrelid, attname, ?) FROM pg_attribute WHERE attrelid IN'
             ' (SELECT tree_of(?::regclass)) AND attname = ? AND attgenerated = ?' THEN jsonb_build_object(
            'step', 'set_generated', 'expression', a[1], 'table', a[2], 'column', a[3], 'with_descendants', true,
            'may_lack', 'nothing')
        WHEN 'SELECT set_generated(attrelid, attname, ?) FROM pg_attribute WHERE attrelid IN'
             ' (SELECT (?::regclass)) AND attname = ? AND attgenerated = ?' THEN jsonb_build_object(
            'step', 'set_generated', 'expression', a[1], 'table', a[2], 'column', a[3], 'with_descendants', false,
            'may_lack', 'nothing')
        WHEN 'SELECT rejoin(?, ?, ?)' THEN jsonb_build_object(
            'step', 'attach_partition', 'table', a[1], 'parent', a[2], 'bound', a[3])
        WHEN 'SELECT rejoin(?, ?, NULL, ?, ?)' THEN jsonb_build_object(
            'step', 'inherit', 'table', a[1], 'parent', a[2], 'columns', a[3]::text[], 'constraints', a[4]::text[])
        ELSE jsonb_strip_nulls(jsonb_build_object('step', 'unsupported', 'sql', statement)) END;
END
$$;

-- The action and arguments of an old step that runs as a role.
CREATE OR REPLACE FUNCTION schemaevo._upgrade_role_step(role_name text, statement text) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- Only inside quotes can a name have capitals, and so look like a keyword.
    words CONSTANT text := '((?:[^"]|"[^"]*")+)';
    parts text[];
BEGIN
    IF starts_with(statement, 'GRANT ') THEN
        parts := regexp_match(statement, format('^GRANT %1$s ON %1$s TO ([^" ]+|(?:"[^"]*")+)( WITH GRANT OPTION)?$',
                                                words));
        RETURN jsonb_build_object('step', 'grant', 'role', role_name, 'privileges', parts[1], 'on', parts[2],
                                  'grantee', (parse_ident(parts[3]))[1], 'is_grantable', parts[4] IS NOT NULL);
    ELSIF starts_with(statement, 'REVOKE ALL ON ROUTINE ') THEN
        RETURN jsonb_build_object(
            'step', 'reset_grants', 'object_type', 'ROUTINE', 'from_owner', true,
            'name', substr(left(statement, -length(' FROM PUBLIC, CURRENT_USER')),
                           length('REVOKE ALL ON ROUTINE ') + 1));
    END IF;
    RETURN jsonb_build_object('step', 'run_sql', 'role', role_name, 'sql', statement);
END
$$;

-- A recipe of 0.1.0 as one of version 2. Any other is returned as it is.
CREATE OR REPLACE FUNCTION schemaevo._upgrade_recipe(recipe jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    stages CONSTANT jsonb := '{
        "5": "types", "10": "partitioned_tables", "15": "table_grants", "20": "column_types",
        "24": "generated_values", "25": "child_generation", "26": "generation", "27": "virtual_columns",
        "30": "sequences", "35": "not_null", "40": "defaults", "50": "constraints", "55": "guards",
        "60": "parents", "65": "identity", "70": "foreign_keys", "80": "dependents"}';
BEGIN
    IF jsonb_typeof(recipe) <> 'array' THEN
        RETURN recipe;
    END IF;
    RETURN jsonb_build_object('version', 2, 'steps', ARRAY(
        SELECT step - '{phase, role, sql, inert_in}'::text[]
               || jsonb_strip_nulls(jsonb_build_object(
                      'stage', stages -> abs(old.phase)::text, 'is_inherited', nullif(old.phase < 0, false),
                      'may_lack', CASE WHEN step ? 'creates' AND old.role IS NOT NULL
                                       THEN CASE WHEN step ? 'inert_in' THEN 'create' ELSE 'nothing' END END))
               || CASE WHEN old.role IS NULL OR old.sql IS NULL THEN schemaevo._upgrade_internal_step(old.sql)
                       ELSE schemaevo._upgrade_role_step(old.role, old.sql) END
        FROM jsonb_array_elements(recipe) WITH ORDINALITY AS s (step, position),
             jsonb_to_record(step) AS old (phase int, role text, sql text)
        ORDER BY position));
END
$$;

-- Converts the recipes of a 0.1.0 dump as they are loaded. Those that are loaded
-- with triggers disabled are converted when _steps_of() reads them.
CREATE OR REPLACE FUNCTION schemaevo._upgrade_loaded_recipe() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    NEW.recipe := schemaevo._upgrade_recipe(NEW.recipe);
    RETURN NEW;
END
$$;

CREATE OR REPLACE TRIGGER upgrade_recipe BEFORE INSERT ON schemaevo._kept
    FOR EACH ROW WHEN (jsonb_typeof(NEW.recipe) = 'array') EXECUTE FUNCTION schemaevo._upgrade_loaded_recipe();
ALTER TABLE schemaevo._kept ENABLE ALWAYS TRIGGER upgrade_recipe;

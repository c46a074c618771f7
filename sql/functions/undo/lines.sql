-- The lines of an undo script, and how stored steps become such lines.

-- A part of a script: SQL to run, or something that is not reversed, or both.
CREATE TYPE schemaevo._undo_line AS (sql text, caveat text);

CREATE OR REPLACE FUNCTION schemaevo._line(sql text, caveat text DEFAULT NULL) RETURNS schemaevo._undo_line
    LANGUAGE sql IMMUTABLE
    RETURN ROW(sql, caveat)::schemaevo._undo_line;

-- What stays of a child's time apart from its parent. No statement can undo that.
CREATE OR REPLACE FUNCTION schemaevo._rejoining(child text) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN 'The inherited columns and checks of table ' || child || ' count as its own too, once it has left its parent.';

-- The SQL for a step, with the grants that a new object gets by itself taken away. Null
-- where nothing is needed, or plain SQL cannot do it.
CREATE OR REPLACE FUNCTION schemaevo._script_sql(step jsonb) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE step ->> 'step'
        WHEN 'reset_grants' THEN (
            SELECT format('REVOKE ALL ON %s %s FROM %s', step ->> 'object_type', step ->> 'name',
                          string_agg(DISTINCT schemaevo._role_sql(holder), ', '))
            FROM (SELECT grantee FROM pg_default_acl, aclexplode(defaclacl)
                  WHERE grantee <> defaclrole
                    AND defaclobjtype = ANY (CASE step ->> 'object_type' WHEN 'TABLE' THEN '{r, S}' ELSE '{f}' END::"char"[])
                  UNION ALL
                  SELECT 0 WHERE step ->> 'object_type' = 'ROUTINE') AS h (holder)
            WHERE holder <> 0 OR step ->> 'object_type' = 'TABLE' OR (step -> 'from_owner')::boolean
            HAVING count(*) > 0)
        WHEN 'create_type' THEN concat_ws(E';\n', schemaevo._step_sql(step),
            CASE WHEN NOT step -> 'users' ? 'public' THEN format('REVOKE ALL ON TYPE %s FROM PUBLIC', step ->> 'type') END,
            (SELECT format('GRANT USAGE ON TYPE %s TO %s', step ->> 'type', string_agg(quote_ident(name), ', '))
             FROM jsonb_array_elements_text(step -> 'users') AS name WHERE name <> 'public' HAVING count(*) > 0))
        ELSE rtrim(schemaevo._step_sql(step), E';\n') END
$$;

-- The lines for some steps. Those that make an object or a grant run as its owner or
-- grantor. The rest alter a table, and stay with the role that has the window.
CREATE OR REPLACE FUNCTION schemaevo._step_lines(steps jsonb) RETURNS SETOF schemaevo._undo_line
LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- RESET ROLE would go back to the login, which may have more rights.
    go_back constant text := 'SELECT set_config(''role'', current_setting(''undo_script.role''), true)';
    step jsonb;
    sql text;
    acting text;
    wanted text;
BEGIN
    FOR step IN SELECT * FROM jsonb_array_elements(steps) LOOP
        sql := schemaevo._script_sql(step);
        IF step ->> 'step' = 'unsupported' THEN
            RETURN NEXT schemaevo._line(NULL, format('%s is not made again.', step ->> 'what'));
        END IF;
        CONTINUE WHEN sql IS NULL OR step ? 'is_inherited';

        wanted := CASE WHEN step ->> 'step' = 'grant' OR step ->> 'stage' IN ('types', 'sequences', 'dependents', 'refresh')
                       THEN coalesce(step ->> 'role', acting) END;
        IF wanted IS DISTINCT FROM acting THEN
            RETURN NEXT schemaevo._line(coalesce('SET LOCAL ROLE ' || quote_ident(wanted), go_back));
            acting := wanted;
        END IF;
        RETURN NEXT schemaevo._line(CASE WHEN NOT step ? 'path' THEN sql ELSE format(
            E'SET LOCAL search_path = %s;\n%s;\nSET LOCAL search_path = pg_catalog, pg_temp', step ->> 'path', sql) END);
    END LOOP;
    IF acting IS NOT NULL THEN
        RETURN NEXT schemaevo._line(go_back);
    END IF;
END
$$;

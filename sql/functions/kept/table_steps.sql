-- The steps that give a kept table or column its definition back.
--
-- These add to the actions of sql/functions/rebuild/steps.sql:
--
--   retype_column     table, column, type, collate (a COLLATE clause, or empty); see also enums.sql
--   set_generated     table, column, expression, with_descendants; see also generated.sql
--   attach_partition  table, parent, bound
--   inherit           table, parent, columns, constraints (those that it only inherits)
--
-- A step with the member "unless_typed", a table and a column, does nothing if
-- that column has kept its type.
--
-- Recipes from 0.1.0 have no "names", so nothing vouches for what their steps
-- name. Those that create an object or a generation expression have the member
-- "may_lack" instead, for the privileges that their role can do without: "nothing"
-- or "create".

-- The steps for a column that is still there, but has no constraints or options,
-- and perhaps a looser type. "standalone" is as for _object_steps().
CREATE OR REPLACE FUNCTION schemaevo._column_steps(relid oid, number int, standalone boolean)
RETURNS SETOF jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    first_normal_oid CONSTANT oid := 16384;
    a pg_attribute := (SELECT x FROM pg_attribute AS x WHERE attrelid = relid AND attnum = number);
    t pg_type := (SELECT x FROM pg_type AS x WHERE oid = a.atttypid);
    name text := relid::regclass;
    owner name := schemaevo._owner_of(relid);
    label text := format('column %s.%I', name, a.attname);
    place jsonb := jsonb_build_object('table', name, 'column', a.attname);
    type text := format_type(a.atttypid, a.atttypmod);
    collate_clause text := schemaevo._collate_sql(a.atttypid, a.attcollation);
    generation text;
    names jsonb;
    is_top boolean := standalone OR a.attinhcount = 0;
    condition jsonb := '{}';
    vault_enum jsonb := CASE WHEN t.typnamespace = 'schemaevo_vault'::regnamespace
                             THEN schemaevo._vault_enum_member(t.oid) ELSE '{}' END;
BEGIN
    IF a.attgenerated <> '' THEN
        SELECT pg_get_expr(adbin, adrelid),
               jsonb_strip_nulls(jsonb_build_object('names', schemaevo._names_in(tableoid, oid)))
        INTO generation, names FROM pg_attrdef WHERE adrelid = relid AND adnum = number;
    END IF;

    -- A kept column loses a domain or a collation, and a partitioned table is made anew.
    IF t.typtype <> 'd' AND collate_clause = ''
       AND NOT (standalone AND (SELECT relkind = 'p' OR relispartition FROM pg_class WHERE oid = relid)) THEN
        condition := jsonb_build_object('unless_typed', place);
    END IF;
    IF is_top AND a.atttypid >= first_normal_oid THEN
        RETURN QUERY SELECT schemaevo._type_steps(a.atttypid) || condition;
    END IF;
    IF a.attgenerated = 'v' THEN
        RETURN NEXT schemaevo._sql_step('virtual_columns', label, owner, format(
            'ALTER TABLE %s ADD %I %s%s GENERATED ALWAYS AS (%s) VIRTUAL',
            name, a.attname, type, collate_clause, generation)) || names;
    ELSIF is_top AND (a.atttypid >= first_normal_oid OR collate_clause <> '')
          AND (t.typnamespace <> 'schemaevo_vault'::regnamespace OR vault_enum <> '{}') THEN
        RETURN NEXT schemaevo._make_step(
            'retype_column', 'column_types', format('type %s of %s', type, label),
            place || jsonb_build_object('type', type, 'collate', collate_clause) || vault_enum || condition);
    END IF;

    IF a.attgenerated = 's' THEN
        -- The top table comes last, and sees to children that have joined since.
        RETURN NEXT schemaevo._make_step(
            'set_generated', CASE WHEN is_top THEN 'generation' ELSE 'child_generation' END,
            'the expression of ' || label,
            place || names || jsonb_build_object('expression', generation, 'with_descendants', is_top));
    END IF;

    -- Since PostgreSQL 18 it is a constraint, with steps of its own.
    IF a.attnotnull AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = relid AND contype = 'n'
                                                                AND conkey[1] = number) THEN
        RETURN NEXT schemaevo._sql_step('not_null', 'NOT NULL on ' || label, owner,
                                        format('ALTER TABLE %s ALTER %I SET NOT NULL', name, a.attname));
    END IF;
    RETURN QUERY SELECT * FROM schemaevo._column_option_steps(relid, number);
END
$$;

-- The steps for a table that goes to the vault, or for a partitioned one, which
-- has to be made anew.
CREATE OR REPLACE FUNCTION schemaevo._table_steps(c pg_class) RETURNS SETOF jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    name text := c.oid::regclass;
    owner name := pg_get_userbyid(c.relowner);
BEGIN
    IF c.relkind = 'p' THEN
        RETURN QUERY
        SELECT schemaevo._sql_step('partitioned_tables', 'table ' || name, owner, format(
            'CREATE TABLE %s (%s) PARTITION BY %s%s', name,
            string_agg(format('%I %s%s', attname, format_type(atttypid, atttypmod),
                              schemaevo._collate_sql(atttypid, attcollation)), ', ' ORDER BY attnum),
            pg_get_partkeydef(c.oid),
            (SELECT format(' TABLESPACE %I', spcname) FROM pg_tablespace WHERE oid = c.reltablespace)))
        FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v';
    END IF;

    RETURN QUERY SELECT * FROM schemaevo._grant_and_comment_steps('table_grants', c);
    RETURN QUERY
    SELECT schemaevo._column_steps(c.oid, attnum, true) FROM pg_attribute
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum;

    RETURN QUERY
    SELECT schemaevo._sql_step('parents', 'the options of table ' || name, owner,
                               format('ALTER TABLE %s %s', name, setting))
    FROM unnest(ARRAY[
        CASE WHEN c.relrowsecurity THEN 'ENABLE ROW LEVEL SECURITY' END,
        CASE WHEN c.relforcerowsecurity THEN 'FORCE ROW LEVEL SECURITY' END,
        'REPLICA IDENTITY ' || CASE c.relreplident WHEN 'd' THEN 'DEFAULT' WHEN 'f' THEN 'FULL'
                                                   WHEN 'n' THEN 'NOTHING' END,
        'OF ' || nullif(c.reloftype, 0)::regtype]) AS setting
    WHERE setting IS NOT NULL;

    RETURN QUERY
    SELECT schemaevo._make_step(
        CASE WHEN c.relispartition THEN 'attach_partition' ELSE 'inherit' END, 'parents',
        format('the place of %s under %s', name, inhparent::regclass),
        jsonb_build_object('table', name, 'parent', inhparent::regclass::text)
        || CASE WHEN c.relispartition THEN jsonb_build_object('bound', pg_get_expr(c.relpartbound, c.oid))
                ELSE jsonb_build_object(
                    'columns', ARRAY(SELECT attname FROM pg_attribute
                                     WHERE attrelid = c.oid AND NOT attislocal AND NOT attisdropped ORDER BY attnum),
                    'constraints', ARRAY(SELECT conname FROM pg_constraint
                                         WHERE conrelid = c.oid AND NOT conislocal ORDER BY conname)) END)
    FROM pg_inherits WHERE inhrelid = c.oid ORDER BY inhseqno;
END
$$;

-- A type under any domains.
CREATE OR REPLACE FUNCTION schemaevo._base_type(type oid) RETURNS oid
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE chain AS (
        SELECT oid, typbasetype FROM pg_type WHERE oid = type
        UNION ALL SELECT t.oid, t.typbasetype FROM chain JOIN pg_type AS t ON t.oid = chain.typbasetype)
    SELECT oid FROM chain WHERE typbasetype = 0
$$;

-- The subcommand of ALTER TABLE for a retype_column step. A column that has lost
-- more than a domain or a collation is converted through its values' text, which is
-- how it has come to hold them.
CREATE OR REPLACE FUNCTION schemaevo._retype_sql(step jsonb) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format(CASE WHEN EXISTS (SELECT FROM pg_attribute
                                    WHERE attrelid = to_regclass(step ->> 'table') AND attname = step ->> 'column'
                                      AND atttypid = schemaevo._base_type(to_regtype(step ->> 'type')))
                       THEN 'ALTER %1$I TYPE %2$s%3$s USING %1$I::%2$s'
                       ELSE 'ALTER %1$I TYPE %2$s%3$s USING CASE WHEN %1$I IS DISTINCT FROM NULL THEN concat(%1$I) END::%2$s'
                  END, step ->> 'column', step ->> 'type', step ->> 'collate')
$$;

-- SQL that an admin can run in place of any step of a recipe.
CREATE OR REPLACE FUNCTION schemaevo._recipe_step_sql(step jsonb) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN action = 'retype_column' THEN format('ALTER TABLE %s %s', step ->> 'table', schemaevo._retype_sql(step))
        WHEN action = 'attach_partition'
        THEN format('ALTER TABLE %s ATTACH PARTITION %s %s', step ->> 'parent', step ->> 'table', step ->> 'bound')
        WHEN action = 'inherit' THEN format('ALTER TABLE %s INHERIT %s', step ->> 'table', step ->> 'parent')
        -- The server has no command for these.
        WHEN action IN ('set_generated', 'reset_grants')
        THEN format('SELECT schemaevo._run_recipe_step(%L)', step - '{id, object, uses}'::text[])
        ELSE schemaevo._step_sql(step) END
    FROM jsonb_extract_path_text(step, 'step') AS action
$$;

-- Runs a retype_column step. The type's name may mean another type by now, so
-- this fails if any value would be altered. The settings are _text_settings().
CREATE OR REPLACE FUNCTION schemaevo._run_retype_step(step jsonb) RETURNS void
LANGUAGE plpgsql SET TimeZone = 'UTC' SET lc_monetary = 'C' AS $$
DECLARE
    relid regclass := step ->> 'table';
    column_name text := step ->> 'column';
    a pg_attribute := (SELECT x FROM pg_attribute AS x WHERE attrelid = relid AND attname = column_name);
    before numeric;
BEGIN
    IF a.atttypid = (step ->> 'type')::regtype
       AND schemaevo._collate_sql(a.atttypid, a.attcollation) = step ->> 'collate' THEN
        RETURN;
    END IF;
    before := (SELECT sum(hashtextextended(texts[1], 0)) FROM schemaevo._scan(relid, ARRAY[column_name]));
    PERFORM schemaevo._alter_as_owner(relid, schemaevo._retype_sql(step));
    IF before IS DISTINCT FROM
       (SELECT sum(hashtextextended(texts[1], 0)) FROM schemaevo._scan(relid, ARRAY[column_name])) THEN
        RAISE EXCEPTION 'the type now called % would alter its values', step ->> 'type'
            USING ERRCODE = 'datatype_mismatch';
    END IF;
END
$$;

-- As _run_as(), but no policy hides a row from the check of the parent's foreign keys.
CREATE OR REPLACE FUNCTION schemaevo._join_parent_as(role_name name, statement text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_join_parent_as';

-- Runs an attach_partition or inherit step. It goes through the gate, which gives
-- the table the columns that its parent has retired meanwhile.
CREATE OR REPLACE FUNCTION schemaevo._run_parent_step(step jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    child regclass := step ->> 'table';
    parent regclass := step ->> 'parent';
    inherited_columns name[] := ARRAY(SELECT jsonb_array_elements_text(step -> 'columns'));
    inherited_constraints name[] := ARRAY(SELECT jsonb_array_elements_text(step -> 'constraints'));
    replaced text := (
        SELECT min(u.column_name)
        FROM jsonb_to_recordset(step -> 'uses') AS u (column_id bigint, column_name text)
        JOIN schemaevo._kept_column AS c ON c.id = u.column_id AND c.name IS NULL AND c.kept_id IS NOT NULL
        JOIN pg_attribute ON attrelid = parent AND attname = u.column_name);
BEGIN
    IF replaced IS NOT NULL THEN
        RAISE EXCEPTION 'column "%" of the parent has been archived, and another has its name', replaced
            USING ERRCODE = 'datatype_mismatch';
    END IF;

    -- Unguarded, these would count as live columns of the child's own.
    PERFORM schemaevo._put_guard(child, attname) FROM pg_attribute
    WHERE attrelid = parent AND attname = ANY (inherited_columns) AND schemaevo._is_retired(parent, attnum);

    PERFORM schemaevo._join_parent_as(schemaevo._owner_of(parent), schemaevo._recipe_step_sql(step));

    -- INHERIT leaves them all marked as the child's own, and no command undoes that.
    UPDATE pg_attribute SET attislocal = false
    WHERE attrelid = child AND attname = ANY (inherited_columns) AND attinhcount > 0;
    UPDATE pg_constraint SET conislocal = false
    WHERE conrelid = child AND conname = ANY (inherited_constraints) AND coninhcount > 0;
END
$$;

-- Whether a kept column still has a user's type, whatever that is called now.
CREATE OR REPLACE FUNCTION schemaevo._has_live_type(relid regclass, column_name text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT typnamespace NOT IN ('pg_catalog'::regnamespace, 'schemaevo_vault'::regnamespace)
    FROM pg_attribute JOIN pg_type AS t ON t.oid = atttypid
    WHERE attrelid = relid AND attname = column_name
$$;

-- Runs any step of a recipe, or raises its error.
CREATE OR REPLACE FUNCTION schemaevo._run_recipe_step(step jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    relid regclass := step ->> 'table';
    hidden bigint;
BEGIN
    IF step ? 'unless_typed' AND schemaevo._has_live_type((step #>> '{unless_typed, table}')::regclass,
                                                          step #>> '{unless_typed, column}') IS NOT FALSE THEN
        RETURN;
    END IF;
    PERFORM schemaevo._check_names(step -> 'names', coalesce(step ->> 'role', schemaevo._owner_of(relid)))
    WHERE step ? 'names';
    CASE step ->> 'step'
    WHEN 'retype_column' THEN
        PERFORM schemaevo._run_retype_step(step);
    WHEN 'set_generated' THEN
        PERFORM schemaevo._run_generation_step(step);
    WHEN 'attach_partition', 'inherit' THEN
        PERFORM schemaevo._run_parent_step(step);
    ELSE
        hidden := CASE step ->> 'may_lack' WHEN 'create' THEN schemaevo._count_hidden_names(step ->> 'role') END;
        PERFORM schemaevo._run_step(step);
        IF hidden IS NOT NULL AND schemaevo._count_hidden_names(step ->> 'role') > hidden THEN
            RAISE EXCEPTION 'permission denied for a schema that it names' USING ERRCODE = 'insufficient_privilege';
        END IF;
    END CASE;
END
$$;

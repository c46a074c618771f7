-- What a target does about added, renamed and retyped columns.
-- Each _on_ function returns the outcome for schemaevo.received.

-- The type and collation of a message's column, as SQL. Makes the type if need be.
-- A collation that is not here is left off, which is for _note_left_out() to find.
CREATE OR REPLACE FUNCTION schemaevo._type_clause(d schemaevo._delivery, definition jsonb) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._provide_types(d, definition);
    RETURN schemaevo._vet_type(definition ->> 'type')
           || coalesce(' COLLATE ' || to_regcollation(definition ->> 'collation'), '');
END
$$;

-- Gives a column the source's default, or none if that one is not safe to run.
CREATE OR REPLACE FUNCTION schemaevo._match_default(d schemaevo._delivery, column_name text, wanted text)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    present constant text := (schemaevo._column_facts(d.relid, column_name)).expression;
    safe constant text := schemaevo._safe_expression(d.role_name, 0, wanted);
BEGIN
    IF present IS NOT DISTINCT FROM wanted OR present IS NOT DISTINCT FROM safe THEN
        RETURN false;
    END IF;
    RETURN schemaevo._alter_received(d, format(
        'ALTER COLUMN %I %s', column_name, coalesce('SET DEFAULT (' || safe || ')', 'DROP DEFAULT')), true);
EXCEPTION WHEN datatype_mismatch THEN
    IF safe IS NULL THEN
        RAISE;
    END IF;
    -- The column's type has kept its old name, and the default names another.
    RETURN schemaevo._match_default(d, column_name, NULL);
END
$$;

-- The ADD COLUMN subcommand for one of a message's columns.
-- Null for a column that is neither sent nor safe to compute here.
CREATE OR REPLACE FUNCTION schemaevo._add_clause(d schemaevo._delivery, added jsonb) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    clause constant text := format('ADD COLUMN %I %s', added ->> 'name', schemaevo._type_clause(d, added));
BEGIN
    IF NOT (added -> 'is_sent')::boolean THEN
        RETURN clause || ' GENERATED ALWAYS AS (' || schemaevo._generation_of(d, added) || ')'
               || CASE WHEN added -> 'is_virtual' = 'true' AND current_setting('server_version_num')::integer >= 180000
                       THEN ' VIRTUAL' ELSE ' STORED' END;
    ELSIF added ? 'mapped_from' THEN
        RETURN clause;
    END IF;
    -- The stored value stands in as the default for this one statement.
    RETURN concat(
        clause,
        CASE WHEN added ? 'value' THEN ' DEFAULT ' || quote_literal(added ->> 'value')
             -- The gate takes a bare NULL for no default at all.
             WHEN added ? 'default' THEN format(' DEFAULT coalesce(NULL::%s)', schemaevo._vet_type(added ->> 'type'))
             WHEN added ->> 'old_rows' = 'same'
             THEN (SELECT ' DEFAULT NULL' FROM pg_type  -- or a domain's own default would fill them
                   WHERE oid = to_regtype(added ->> 'type') AND typdefault IS NOT NULL) END,
        CASE WHEN (added -> 'not_null')::boolean AND added ->> 'old_rows' <> 'differ'
                  AND (added ? 'value' OR NOT schemaevo._has_rows(d.relid)) THEN ' NOT NULL' END);
END
$$;

-- The source's settings that a conversion runs under. It gets no others, since some
-- would change how the statement itself is read.
CREATE OR REPLACE FUNCTION schemaevo._source_settings(d schemaevo._delivery) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT jsonb_object_agg(key, value) FROM jsonb_each(d.message -> 'settings')
    WHERE key IN ('TimeZone', 'DateStyle', 'IntervalStyle', 'extra_float_digits', 'bytea_output')
$$;

-- Drops and adds columns as a message has them. False if there is nothing to run.
-- It is one statement, so that the gate sees a replacement for what it is.
CREATE OR REPLACE FUNCTION schemaevo._drop_and_add(d schemaevo._delivery, drops jsonb, adds jsonb) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    tracked constant bigint := schemaevo._table_id(schemaevo._name_of(d.relid));
    mark constant bigint := schemaevo._next_id();
    had_diverged constant boolean := schemaevo._has_diverged(d.relid);
    subcommands text;
    still_sent jsonb;
    item jsonb;
    mapped_here text;
    unrepeatable text[];
    views text;
BEGIN
    SELECT string_agg(clause, ', ') INTO subcommands FROM (
        SELECT format('DROP COLUMN %I', c ->> 'name') FROM jsonb_array_elements(drops) AS c
        UNION ALL
        SELECT schemaevo._add_clause(d, c) FROM jsonb_array_elements(adds) AS c) AS s (clause);
    IF subcommands IS NULL THEN
        PERFORM schemaevo._note_left_out(d.relid, adds);
        RETURN false;
    END IF;

    -- A mapping casts, through text if need be.
    unrepeatable := ARRAY(
        SELECT c ->> 'name'
        FROM jsonb_array_elements(adds) AS c, schemaevo._column_facts(d.relid, c ->> 'mapped_from') AS old
        WHERE CASE WHEN old.type <> c ->> 'type' THEN NOT schemaevo._is_repeatable(
            d, format('%I::text::%s', c ->> 'mapped_from', schemaevo._vet_type(c ->> 'type'))) END);

    -- An approved mapping can use up a retired column that the source still sends.
    WITH taken AS (DELETE FROM schemaevo._leftover
                   WHERE table_id = tracked AND is_sent AND state = 'retired' RETURNING column_name)
    SELECT jsonb_agg(jsonb_build_object('sent_as', column_name,
                                        'type', (schemaevo._column_facts(d.relid, column_name)).type))
    INTO still_sent FROM taken;

    -- A retired column is archived when its name is wanted, and its views pass to the new one.
    -- Under another role's view, a type of the source's choosing could bring code with it.
    views := schemaevo._take_down_readers(d.relid, ARRAY(
        SELECT c ->> 'name'
        FROM jsonb_array_elements(adds) AS c, schemaevo._column_facts(d.relid, c ->> 'name') AS old
        WHERE old.is_retired
          AND (old.type = c ->> 'type' OR EXISTS (SELECT FROM pg_type WHERE oid = to_regtype(c ->> 'type')
                                                  AND typnamespace = 'pg_catalog'::regnamespace))
        UNION  -- and a mapping uses up the column that it reads
        (SELECT c ->> 'name' FROM jsonb_array_elements(drops) AS c
         UNION SELECT c ->> 'mapped_from' FROM jsonb_array_elements(adds) AS c
         EXCEPT SELECT c ->> 'name' FROM jsonb_array_elements(adds) AS c)));
    PERFORM schemaevo._alter_received(d, subcommands, settings => schemaevo._source_settings(d));
    PERFORM schemaevo._put_back_readers(views);

    FOR item IN SELECT jsonb_array_elements(still_sent) LOOP
        PERFORM schemaevo._keep_leftover(d, item ->> 'sent_as', item, 'retired');
    END LOOP;
    FOR item IN SELECT jsonb_array_elements(drops) LOOP
        PERFORM schemaevo._keep_leftover(d, (
            SELECT retired_as FROM schemaevo._kept_entries
            WHERE table_id = tracked AND id > mark AND kind = 'column' AND column_name = item ->> 'name'),
            item, 'retired');
    END LOOP;

    PERFORM schemaevo._note_left_out(d.relid, adds);
    PERFORM schemaevo._note_generation(d, c) FROM jsonb_array_elements(adds) AS c WHERE NOT (c -> 'is_sent')::boolean;
    FOR item IN SELECT c FROM jsonb_array_elements(adds) AS c WHERE (c -> 'is_sent')::boolean LOOP
        PERFORM schemaevo._match_default(d, item ->> 'name', item ->> 'default');
        mapped_here := (SELECT max(detail ->> 'mapped_from') FROM schemaevo._change
                        WHERE id > mark AND table_id = tracked AND column_name = item ->> 'name');
        IF mapped_here IS DISTINCT FROM item ->> 'mapped_from' THEN
            PERFORM schemaevo._note_divergence(d.relid, item ->> 'name',
                                               'the source and the target chose different mappings');
        ELSIF mapped_here IS NOT NULL AND had_diverged THEN
            PERFORM schemaevo._note_divergence(d.relid, item ->> 'name', 'it was filled from rows that may differ');
        ELSIF item ->> 'name' = ANY (unrepeatable) AND schemaevo._has_rows(d.relid) THEN
            PERFORM schemaevo._note_divergence(d.relid, item ->> 'name',
                                               'the source''s conversion could not be repeated exactly');
        ELSIF mapped_here IS NOT NULL AND (item -> 'not_null')::boolean
              AND EXISTS (SELECT FROM schemaevo._scan(d.relid, ARRAY[item ->> 'name']) WHERE texts[1] IS NULL) THEN
            PERFORM schemaevo._note_divergence(d.relid, item ->> 'name',
                                               'the source gave its default to rows whose old value was NULL');
        ELSIF mapped_here IS NULL AND item ->> 'old_rows' = 'differ' AND schemaevo._has_rows(d.relid) THEN
            PERFORM schemaevo._note_divergence(d.relid, item ->> 'name',
                                               'the source gave old rows values that no row change carries');
        END IF;
    END LOOP;
    RETURN true;
END
$$;

-- Frees a column name that a live leftover has. The gate archives a retired one.
-- False if the table has a live column of that name already.
CREATE OR REPLACE FUNCTION schemaevo._make_room(d schemaevo._delivery, column_name text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    facts constant schemaevo._facts := schemaevo._column_facts(d.relid, column_name);
BEGIN
    IF facts.type IS NULL OR facts.is_retired THEN
        RETURN true;
    ELSIF schemaevo._leftover_state(d.relid, column_name) IS NULL THEN
        RETURN false;
    END IF;
    PERFORM schemaevo._rename_leftover(d, column_name, schemaevo._name_aside(d, column_name));
    RETURN true;
END
$$;

-- Adds one of a message's columns unless the table has it, and returns the outcome.
CREATE OR REPLACE FUNCTION schemaevo._add_column(d schemaevo._delivery, added jsonb) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    IF schemaevo._make_room(d, added ->> 'name') THEN
        RETURN CASE WHEN schemaevo._drop_and_add(d, '[]', jsonb_build_array(added)) THEN 'applied' ELSE 'declined' END;
    ELSIF NOT (added -> 'is_sent')::boolean THEN
        PERFORM schemaevo._note_left_out(d.relid, jsonb_build_array(added));
        PERFORM schemaevo._note_divergence(d.relid, added ->> 'name', 'the source generates it by another expression')
        FROM schemaevo._column_facts(d.relid, added ->> 'name') WHERE is_generated AND expression <> added ->> 'generated';
    ELSIF schemaevo._has_rows(d.relid) THEN
        PERFORM schemaevo._note_divergence(d.relid, added ->> 'name',
                                           'the column was here before the source sent it');
    END IF;
    RETURN 'unneeded';
-- An expression can fail here though it did not there: a virtual column is computed only when it is read.
EXCEPTION WHEN data_exception OR invalid_object_definition THEN
    IF (added -> 'is_sent')::boolean THEN
        RAISE;
    END IF;
    PERFORM schemaevo._note_left_out(d.relid, jsonb_build_array(added));
    RETURN 'declined';
END
$$;

-- Handles add_column. Null if the message adds none.
CREATE OR REPLACE FUNCTION schemaevo._on_add_column(d schemaevo._delivery) RETURNS text
LANGUAGE sql AS $$
    SELECT min(schemaevo._add_column(d, added)) FROM jsonb_array_elements(d.message -> 'adds') AS added
$$;

-- Makes a replacement: as one statement if it can, and otherwise as drops and adds.
CREATE OR REPLACE FUNCTION schemaevo._replace_columns(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    drops constant jsonb := coalesce(d.message -> 'drops', '[]');
    adds constant jsonb := coalesce(d.message -> 'adds', '[]');
BEGIN
    IF NOT EXISTS (SELECT FROM jsonb_array_elements(drops) AS c
                   WHERE (schemaevo._column_facts(d.relid, c ->> 'name')).is_retired IS NOT FALSE)
       AND NOT EXISTS (SELECT FROM jsonb_array_elements(adds) AS c
                       WHERE NOT (schemaevo._column_facts(d.relid, c ->> 'name')).is_retired
                         AND NOT drops @> jsonb_build_array(jsonb_build_object('name', c -> 'name')))
    THEN
        BEGIN
            PERFORM schemaevo._drop_and_add(d, drops, adds);
            RETURN 'applied';
        EXCEPTION WHEN dependent_objects_still_exist THEN
            NULL;  -- each half knows what to do about that
        END;
    END IF;
    PERFORM schemaevo._on_drop_column(d, c) FROM jsonb_array_elements(drops) AS c;
    RETURN coalesce(schemaevo._on_add_column(d), 'applied');
END
$$;

-- Handles replace_column. A dropped column can fill one that an earlier message added,
-- which gets a seam if it may end with other values than on the source.
CREATE OR REPLACE FUNCTION schemaevo._on_replace_column(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    tracked constant bigint := schemaevo._table_id(schemaevo._name_of(d.relid));
    mark constant bigint := schemaevo._next_id();
    had_diverged constant boolean := schemaevo._has_diverged(d.relid);
    unrepeatable constant text[] := ARRAY(
        SELECT c ->> 'mapped_to'
        FROM jsonb_array_elements(d.message -> 'drops') AS c,
             schemaevo._column_facts(d.relid, c ->> 'name') AS old,
             schemaevo._column_facts(d.relid, c ->> 'mapped_to') AS new
        WHERE CASE WHEN old.type <> new.type
                   THEN NOT schemaevo._is_repeatable(d, format('%I::text::%s', c ->> 'name', new.type)) END);
    outcome constant text := schemaevo._replace_columns(d);
BEGIN
    PERFORM schemaevo._note_divergence(d.relid, filled, reason)
    FROM (SELECT c ->> 'mapped_to', c ->> 'name' FROM jsonb_array_elements(d.message -> 'drops') AS c
          WHERE c ? 'mapped_to') AS there (filled, source)
    FULL JOIN (SELECT detail ->> 'mapped_to', column_name FROM schemaevo._change
               WHERE id > mark AND table_id = tracked AND detail ? 'mapped_to') AS here (filled, source)
        USING (filled),
    LATERAL (SELECT CASE
        WHEN here.source IS DISTINCT FROM there.source THEN 'the source and the target chose different mappings'
        WHEN had_diverged THEN 'it was filled from rows that may differ'
        WHEN filled = ANY (unrepeatable) AND schemaevo._has_rows(d.relid)
        THEN 'the source''s conversion could not be repeated exactly' END) AS why (reason)
    WHERE reason IS NOT NULL AND NOT (schemaevo._column_facts(d.relid, filled)).is_retired;
    RETURN outcome;
END
$$;

-- Handles rename_column.
CREATE OR REPLACE FUNCTION schemaevo._on_rename_column(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    views text;
BEGIN
    IF (schemaevo._column_facts(d.relid, d.message ->> 'column')).type IS NULL THEN
        RETURN 'unneeded';
    END IF;
    PERFORM schemaevo._make_room(d, d.message ->> 'new_name');
    views := schemaevo._take_down_readers(d.relid, ARRAY[d.message ->> 'new_name'])
    WHERE (schemaevo._column_facts(d.relid, d.message ->> 'new_name')).is_retired;
    PERFORM schemaevo._alter_received(
        d, format('RENAME COLUMN %I TO %I', d.message ->> 'column', d.message ->> 'new_name'));
    PERFORM schemaevo._put_back_readers(views);
    RETURN 'applied';
END
$$;

-- Drops a column's identity if its new type can have none. Returns whether its default has to go as well:
-- one that is only nextval() can stay if the new type takes a number, and any other is for _match_default().
CREATE OR REPLACE FUNCTION schemaevo._ready_for_type(d schemaevo._delivery, name text, new_type regtype) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    facts constant schemaevo._facts := schemaevo._column_facts(d.relid, name);
BEGIN
    PERFORM schemaevo._alter_received(d, format('ALTER COLUMN %I DROP IDENTITY', name))
    FROM pg_attribute
    WHERE attrelid = d.relid AND attname::text = name AND attidentity <> ''
      AND new_type <> ALL ('{smallint, integer, bigint}'::regtype[]);
    RETURN facts.expression IS NOT NULL AND NOT facts.is_generated AND CASE
        WHEN schemaevo._defaults_to_nextval(d.relid, name)
        THEN (SELECT typcategory NOT IN ('N', 'S') FROM pg_type WHERE oid = new_type)
        ELSE d.message ->> 'operation' = 'convert_type' END;
END
$$;

-- Handles widen_type, narrow_type and convert_type. It opens a seam on each column
-- that may end with other values than on the source.
CREATE OR REPLACE FUNCTION schemaevo._on_retype(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    operation constant text := d.message ->> 'operation';
    item jsonb;
    name text;
    facts schemaevo._facts;
    new_type text;
    conversion text;
    subcommands text[] := '{}';
    had_default jsonb := '{}';
    unsure text[] := '{}';
    under_views text[] := '{}';
    views text;
    loses_key boolean := false;
    is_done boolean;
BEGIN
    FOR item IN SELECT jsonb_array_elements(d.message -> 'columns') LOOP
        name := item ->> 'name';
        facts := schemaevo._column_facts(d.relid, name);
        CONTINUE WHEN facts.is_retired IS NOT FALSE;
        PERFORM schemaevo._type_clause(d, item);
        new_type := schemaevo._vet_type(item ->> 'type');

        -- It was done by hand, or an earlier narrowing was declined.
        IF operation = 'widen_type' AND schemaevo._type_holds(facts.type, new_type)
           OR facts.type = new_type AND item ->> 'old_type' <> item ->> 'type'
        THEN
            unsure := unsure || CASE WHEN item ? 'using' THEN ARRAY[name] END;
            CONTINUE;
        END IF;

        conversion := schemaevo._conversion_of(d, item, new_type);
        IF conversion IS NULL
           OR item ? 'using' AND schemaevo._has_diverged(d.relid)
           OR (CASE operation WHEN 'widen_type' THEN schemaevo._meets_own_cast(d, conversion)
               ELSE NOT schemaevo._is_repeatable(d, format('(%s)::%s', conversion, new_type)) END)
        THEN
            unsure := unsure || name;
        END IF;

        -- Under another role's view, a type of the source's choosing could bring code with it.
        IF (SELECT typnamespace FROM pg_type WHERE oid = new_type::regtype) = 'pg_catalog'::regnamespace THEN
            under_views := under_views || name;
        END IF;
        IF conversion IS NULL AND name = ANY (schemaevo._index_columns(d.relid, false) || schemaevo._row_key(d.relid)) THEN
            loses_key := true;
        ELSIF conversion IS NULL AND facts.not_null THEN
            subcommands := subcommands || format('ALTER COLUMN %I DROP NOT NULL', name);
        END IF;
        IF schemaevo._ready_for_type(d, name, new_type::regtype) THEN
            subcommands := subcommands || format('ALTER COLUMN %I DROP DEFAULT', name);
            had_default := had_default || jsonb_build_object(name, item -> 'default');
        END IF;
        subcommands := subcommands || concat(
            format('ALTER COLUMN %I TYPE %s', name, schemaevo._type_clause(d, item)),
            CASE WHEN operation <> 'widen_type' AND NOT facts.is_generated
                 THEN format(' USING (%s)', coalesce(conversion, 'NULL')) END);
    END LOOP;

    views := schemaevo._take_down_readers(d.relid, under_views);
    is_done := subcommands = '{}' OR schemaevo._alter_key_columns(
        d, array_to_string(subcommands, ', '), loses_key, operation = 'narrow_type', schemaevo._source_settings(d));
    PERFORM schemaevo._put_back_readers(views);

    IF NOT is_done THEN
        IF schemaevo._subscription_option(d.subscription, 'subbinary') = 'true'
           AND facts.type::regtype <> new_type::regtype
        THEN
            PERFORM schemaevo._raise_unmet(
                format('column "%s" of table "%s" stays %s, and cannot take %s in binary form',
                       name, d.relid::regclass, facts.type, new_type),
                'Run ALTER SUBSCRIPTION ... SET (binary = false), and rows flow on.');
        END IF;
        -- An integer that fitted is unchanged. Anything else may have been cut or rounded.
        IF facts.type NOT IN ('smallint', 'integer', 'bigint') AND schemaevo._has_rows(d.relid)
           AND (d.message #> '{columns, 0, may_alter}' = 'true'
                -- Padding loses nothing on the source, but the rows differ all the same.
                OR new_type::regtype = ANY ('{bpchar, bpchar[]}'::regtype[]))
        THEN
            PERFORM schemaevo._note_divergence(d.relid, name, 'a narrowing altered values only on the source');
        END IF;
        RETURN 'declined';
    END IF;

    PERFORM schemaevo._match_default(d, key, value) FROM jsonb_each_text(had_default);
    PERFORM schemaevo._note_divergence(d.relid, c, 'the source''s conversion could not be repeated exactly')
    FROM unnest(unsure) AS c WHERE schemaevo._has_rows(d.relid);
    PERFORM schemaevo._note_left_out(d.relid, d.message -> 'columns');
    RETURN CASE WHEN subcommands = '{}' THEN 'unneeded' ELSE 'applied' END;
END
$$;

-- Handles set_default and set_expression.
CREATE OR REPLACE FUNCTION schemaevo._on_set_default(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    definition constant jsonb := d.message -> 'definition';
    name constant text := definition ->> 'name';
    facts constant schemaevo._facts := schemaevo._column_facts(d.relid, name);
    expression text;
BEGIN
    -- A generated column that was left out is sent from now on, or has another expression.
    IF facts.type IS NULL AND ((definition -> 'is_sent')::boolean OR definition ? 'generated') THEN
        RETURN schemaevo._add_column(d, definition || '{"old_rows": "differ"}');
    ELSIF facts.is_retired IS NOT FALSE THEN
        RETURN 'unneeded';
    ELSIF NOT definition ? 'generated' THEN
        IF facts.is_generated THEN
            PERFORM schemaevo._alter_received(d, format('ALTER COLUMN %I DROP EXPRESSION', name));
        END IF;
        RETURN CASE WHEN schemaevo._match_default(d, name, definition ->> 'default') OR facts.is_generated
                    THEN 'applied' ELSE 'unneeded' END;
    END IF;

    expression := schemaevo._generation_of(d, definition);
    IF facts.is_generated AND expression IS NOT NULL AND current_setting('server_version_num')::integer >= 170000
       AND schemaevo._alter_received(d, format('ALTER COLUMN %I SET EXPRESSION AS (%s)', name, expression), true)
    THEN
        PERFORM schemaevo._note_generation(d, definition);
        RETURN 'applied';
    END IF;
    PERFORM schemaevo._note_divergence(d.relid, name, 'the source has a new expression for the column');
    RETURN 'declined';
END
$$;

-- Handles open_seam and close_seam.
CREATE OR REPLACE FUNCTION schemaevo._on_seam(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    name constant text := d.message ->> 'column';
    tracked constant bigint := schemaevo._table_id(schemaevo._name_of(d.relid));
    inherited constant text := 'on the source: ';
    closed integer;
BEGIN
    IF name IS NOT NULL AND (schemaevo._column_facts(d.relid, name)).is_retired IS NOT FALSE THEN
        RETURN 'unneeded';
    ELSIF d.message ->> 'operation' = 'open_seam' THEN
        -- The source's backfill will not make up for a difference that arose here.
        PERFORM schemaevo._note_divergence(
            d.relid, name, coalesce(min(s.reason), inherited || (d.message ->> 'reason')))
        FROM schemaevo._seam_entries AS s
        WHERE s.table_id = tracked AND s.column_name IS NOT DISTINCT FROM name AND s.hidden_by IS NULL
          AND s.cause = 'replication' AND s.status <> 'closed' AND NOT starts_with(s.reason, inherited)
          AND NOT schemaevo._is_left_out(s.reason);
        RETURN 'applied';
    ELSIF d.message -> 'waived' = 'true' THEN
        RETURN 'unneeded';  -- to accept a gap is each side's own decision
    END IF;

    closed := schemaevo._close_seam(d.relid, name, false, 'backfilled on the source');
    IF d.message ->> 'cause' = 'replication' THEN
        PERFORM schemaevo._end_seam(s.table_id, s.id, 'backfilled on the source')
        FROM schemaevo._seam_entries AS s
        WHERE s.table_id = tracked AND s.status = 'open'
          AND s.column_name IS NOT DISTINCT FROM name AND starts_with(s.reason, inherited);
        closed := closed + FOUND::integer;
    END IF;
    RETURN CASE WHEN closed > 0 THEN 'applied' ELSE 'unneeded' END;
END
$$;

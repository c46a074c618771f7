-- Undoing a conversion.

-- SQL that converts a value, by a cast if there is one and else through text.
CREATE OR REPLACE FUNCTION schemaevo._cast_sql(owner name, value text, source text, target text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._run_as(owner, format('SELECT v::%s FROM unnest(NULL::%s[]) AS v', target, source));
    RETURN format('%s::%s', value, target);
EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
    RETURN format('%s::text::%s', value, target);
END
$$;

-- Refuses to undo a conversion of a column that is in no state for it.
CREATE OR REPLACE FUNCTION schemaevo._check_can_undo(k schemaevo._kept, relid regclass, a pg_attribute) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    later bigint := (SELECT max(id) FROM schemaevo._kept
                     WHERE (table_id, live_column) = (k.table_id, k.live_column) AND id > k.id
                       AND NOT (was_restored OR k.was_restored OR is_reshaped AND k.is_reshaped)
                       AND (conversion -> 'is_restore' = 'true') IS NOT TRUE);
BEGIN
    IF a.attnum IS NULL OR schemaevo._is_retired(relid, a.attnum) THEN
        PERFORM schemaevo._refuse_restore(k, 'the column has been dropped', 'Restore it first.');
    ELSIF a.attgenerated <> '' THEN
        PERFORM schemaevo._refuse_restore(k, 'the column is generated', 'Drop its expression first.');
    ELSIF later IS NOT NULL THEN
        PERFORM schemaevo._refuse_restore(k, 'the column has been converted again',
                                          format('Undo that first, with schemaevo.restore(%s).', later));
    ELSIF to_regtype(k.old_type) IS NULL THEN
        PERFORM schemaevo._refuse_restore(k, format('type %s does not exist', k.old_type), 'Create it again.');
    END IF;
END
$$;

-- Refuses to undo a conversion if an entry kept since finds its rows by values that
-- would change. With "of_any_row", those of rows written since may change too.
CREATE OR REPLACE FUNCTION schemaevo._check_later_keys(k schemaevo._kept, of_any_row boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    later schemaevo._kept;
BEGIN
    FOR later IN
        SELECT * FROM schemaevo._kept
        WHERE table_id = k.table_id AND coalesce(evicted_after, change_id) > k.id AND NOT was_restored
          AND k.live_column = ANY (key_columns) AND live_column IS DISTINCT FROM k.live_column
        ORDER BY id DESC
    LOOP
        IF of_any_row OR EXISTS (
            SELECT row_key[array_position(later.key_columns, k.live_column)] FROM schemaevo._values_of(later.id)
            INTERSECT SELECT new_value FROM schemaevo._values_of(k.id) WHERE new_value IS DISTINCT FROM old_value)
        THEN
            PERFORM schemaevo._refuse_restore(
                k, format('the converted values find the rows for %s', schemaevo._describe_entry(later)),
                format('Restore that first, with schemaevo.restore(%s), or purge it.', later.id));
        END IF;
    END LOOP;
END
$$;

-- Refuses a rewrite whose harm to a foreign key the server would not notice. It does
-- not check one that is NOT VALID. And where old and converted keys overlap, a row
-- could come to refer to another.
CREATE OR REPLACE FUNCTION schemaevo._check_rewrite(k schemaevo._kept, relid regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    key record;
BEGIN
    FOR key IN
        SELECT conname, conrelid::regclass AS owner, convalidated
        FROM schemaevo._tree_of(relid) AS tree (member)
        JOIN pg_attribute ON attrelid = member AND attname = k.live_column
        JOIN pg_constraint ON contype = 'f' AND (confrelid = member AND attnum = ANY (confkey)
                                                 OR conrelid = member AND attnum = ANY (conkey) AND NOT convalidated)
        ORDER BY convalidated, conparentid LIMIT 1
    LOOP
        IF NOT key.convalidated OR EXISTS (
            SELECT old_value FROM schemaevo._values_of(k.id) WHERE old_value <> new_value
            INTERSECT SELECT new_value FROM schemaevo._values_of(k.id))
        THEN
            PERFORM schemaevo._refuse_restore(
                k, format('foreign key %I of table %s could come to refer to other rows, or to none',
                          key.conname, key.owner),
                'Drop it, restore, mend the rows that refer to the old values, and add it again.');
        END IF;
    END LOOP;
END
$$;

-- Sends a column to subscribers, who see nothing of a rewrite.
CREATE OR REPLACE FUNCTION schemaevo._send_rewritten(relid regclass, column_name text) RETURNS void
LANGUAGE sql SET session_replication_role = replica AS $$
    SELECT schemaevo._update_as_owner(format('UPDATE ONLY %s SET %2$I = %2$I', member::regclass, column_name),
                                      schemaevo._text_settings(), 'null')
    FROM schemaevo._tree_of(relid) AS tree (member) JOIN pg_class ON oid = member
    WHERE relkind = 'r' AND relpersistence = 'p'
      AND column_name <> ALL (schemaevo._key_of(member))  -- or they would find other rows
$$;

-- Gives a column its values from before a conversion, and a type. Returns the number
-- of values whose keys newer rows have.
--
-- A change of type takes a rewrite, which can write the values too. In a published
-- table it is tried as a cast that subscribers can repeat, and then an UPDATE.
CREATE OR REPLACE FUNCTION schemaevo._undo_conversion(k schemaevo._kept, relid regclass, a pg_attribute,
                                                      final_type text, expression text, trusts_keys boolean)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    type text := format_type(a.atttypid, a.atttypmod);
    is_published boolean := EXISTS (
        SELECT FROM pg_publication_tables AS p
        WHERE to_regclass(format('%I.%I', p.schemaname, p.tablename))
              IN (SELECT schemaevo._tree_of(relid) UNION SELECT pg_partition_ancestors(relid)::oid));
    may_update boolean := final_type IS NULL OR is_published;
    alter_sql text := format(
        'ALTER TABLE %s ALTER %I TYPE %s%s', relid, a.attname, coalesce(final_type, type),
        (SELECT schemaevo._collate_sql(oid, CASE WHEN final_type IS NULL THEN a.attcollation
                                                 ELSE to_regcollation(k.old_collation) END)
         FROM pg_type WHERE oid = coalesce(final_type, type)::regtype AND typcollation <> 0));
    cast_sql text := CASE WHEN is_published AND final_type IS NOT NULL
                          THEN schemaevo._cast_sql(schemaevo._owner_of(relid), quote_ident(a.attname), type, final_type) END;
    result record;
BEGIN
    LOOP
        PERFORM schemaevo._check_rewrite(k, relid) WHERE NOT may_update OR expression IS NOT NULL;
        BEGIN
            SELECT * INTO result
            FROM schemaevo._refill_rows(k, relid, a.attname, trusts_keys, k.old_type,
                                        CASE WHEN to_regtype(k.new_type) IS NOT NULL THEN k.new_type END,
                                        final_type, alter_sql, cast_sql, may_update, expression,
                                        schemaevo._caller_settings()::text);
            EXIT;
        -- The cast has failed, or two rows would have one key until both were updated.
        EXCEPTION WHEN data_exception OR integrity_constraint_violation THEN
            IF NOT may_update OR cast_sql IS NULL AND (is_published OR SQLSTATE NOT IN ('23505', '23P01')) THEN
                RAISE;
            END IF;
            may_update := false;
        WHEN undefined_function OR undefined_object OR cannot_coerce THEN
            PERFORM schemaevo._refuse_restore(k, SQLERRM, format(
                'Drop any check or index that does not suit type %s, or correct using_expression.',
                coalesce(final_type, type)));
        END;
    END LOOP;

    IF result.stranded > 0 THEN
        PERFORM schemaevo._refuse_restore(
            k, format('%s written since the conversion %s no way back to type %s; pass using_expression',
                      CASE result.stranded WHEN 1 THEN '1 row' ELSE result.stranded || ' rows' END,
                      CASE result.stranded WHEN 1 THEN 'has' ELSE 'have' END, final_type),
            format('Call schemaevo.restore(%s, using_expression => ''...''), with SQL that makes a value'
                   ' of that type from column %I.', k.id, a.attname));
    END IF;
    PERFORM schemaevo._send_rewritten(relid, a.attname) WHERE is_published AND result.rewrote;
    RETURN result.replaced;
END
$$;

-- Restores the values that a conversion altered, and if need be their type, in a
-- locked table. Returns what was left off.
CREATE OR REPLACE FUNCTION schemaevo._restore_values(k schemaevo._kept, relid regclass, expression text,
                                                     trusts_keys boolean)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    a pg_attribute := (SELECT x FROM pg_attribute AS x WHERE attrelid = relid AND attname = k.live_column);
    final_type text;
    left_off jsonb;
BEGIN
    PERFORM schemaevo._check_can_undo(k, relid, a);
    IF NOT schemaevo._holds_all_of(format_type(a.atttypid, a.atttypmod), k.old_type) THEN
        final_type := k.old_type;
    ELSIF expression IS NOT NULL AND (k.was_restored OR k.conversion -> 'sql' IS NULL) THEN
        PERFORM schemaevo._refuse_restore(
            k, 'the rows written since the conversion cannot be told from those that it left as they were',
            'Leave out using_expression. Those rows then keep their values.');
    END IF;
    PERFORM schemaevo._prepare_keys(k, relid);
    PERFORM schemaevo._check_later_keys(k, of_any_row => expression IS NOT NULL);

    IF a.attidentity = 'a' THEN
        PERFORM schemaevo._alter_as_owner(relid, format('ALTER %I SET GENERATED BY DEFAULT', a.attname));
    END IF;
    left_off := schemaevo._left_for_newer_rows(
        k, schemaevo._undo_conversion(k, relid, a, final_type, expression, trusts_keys));
    IF a.attidentity = 'a' THEN
        PERFORM schemaevo._alter_as_owner(relid, format('ALTER %I SET GENERATED ALWAYS', a.attname));
    END IF;

    IF k.conversion IS NULL AND NOT k.was_restored AND k.old_type = 'numeric'
       AND to_regtype(k.new_type) = ANY ('{smallint, integer, bigint, numeric}'::regtype[]) THEN
        left_off := left_off || jsonb_build_object(
            'what', 'the number of trailing zeros in values that stayed the same number',
            'why', 'version 0.1.0 did not keep those values');
    END IF;
    RETURN left_off;
END
$$;

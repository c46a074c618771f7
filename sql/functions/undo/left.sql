-- What a transaction left of the objects that its script will drop or replace.
--
-- The log has no rows for views, functions, indexes and the like. So a digest of each is
-- stored at the commit, and the script compares it with what has that name by then.

CREATE TYPE schemaevo._left_object AS (
    object text,  -- as in the journal's items
    type text,  -- these three are for pg_get_object_address()
    names text[],
    args text[],
    definition text,  -- a digest, as is "grants"; null if it could not be read
    grants text
);

CREATE OR REPLACE FUNCTION schemaevo._short_digest(words text) RETURNS text
    LANGUAGE sql STABLE
    RETURN left(encode(sha256(convert_to(words, getdatabaseencoding())), 'hex'), 16);

-- A digest of what a drop or a replacement would lose of an object, apart from its grants.
-- Of other kinds than these, it only says that the object is there.
CREATE OR REPLACE FUNCTION schemaevo._definition_digest(class regclass, object oid) RETURNS text
LANGUAGE plpgsql STABLE SET TimeZone = 'UTC' SET lc_monetary = 'C' AS $$
DECLARE
    kind constant "char" := (SELECT relkind FROM pg_class WHERE (tableoid, oid) = (class, object));
    definition text;
BEGIN
    IF kind IN ('i', 'I') THEN
        definition := pg_get_indexdef(object);
    ELSIF kind IN ('v', 'm') THEN
        definition := (SELECT (pg_get_userbyid(relowner), reloptions, pg_get_viewdef(oid),
                               ARRAY(SELECT tgname FROM pg_trigger WHERE tgrelid = object ORDER BY 1),
                               ARRAY(SELECT rulename FROM pg_rewrite WHERE ev_class = object ORDER BY 1),
                               ARRAY(SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = object ORDER BY 1),
                               ARRAY(SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = object ORDER BY adnum),
                               ARRAY(SELECT description FROM pg_description
                                     WHERE (classoid, objoid) = (class, object) ORDER BY objsubid))::text
                       FROM pg_class WHERE oid = object);
    ELSIF class = 'pg_proc'::regclass THEN
        definition := (SELECT pg_get_userbyid(proowner) || pg_get_functiondef(oid) FROM pg_proc
                       WHERE oid = object AND prokind <> 'a');
    ELSIF class = 'pg_constraint'::regclass THEN
        -- To validate it later is the usual way to add one.
        definition := replace(pg_get_constraintdef(object), ' NOT VALID', '');
    ELSIF class = ANY ('{pg_trigger, pg_rewrite, pg_policy, pg_statistic_ext}'::regclass[]) THEN
        definition := (SELECT statements[1] FROM schemaevo._object_statements(class, object));
    END IF;
    -- A varchar's IN list is printed with one cast at first, and with many once it has been read back.
    definition := regexp_replace(definition,
        '\(((?:(?:''[^'']*'')+|NULL)::character varying)\)::text(?!\[)|\((ARRAY\[(?:''[^'']*''|[^]''])*\])\)::text\[\]',
        '\1\2', 'g');
    RETURN schemaevo._short_digest(coalesce(definition, ''));
END
$$;

-- The same, or null if that would wait for a lock.
CREATE OR REPLACE FUNCTION schemaevo._digest_if_free(class regclass, object oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN schemaevo._definition_digest(class, object);
EXCEPTION WHEN lock_not_available THEN
    RETURN NULL;
END
$$;

-- The ACLs of a view, sequence or routine, each with the list of columns that it is for.
CREATE OR REPLACE FUNCTION schemaevo._acls_of(class regclass, object oid)
RETURNS TABLE (object_type text, columns text, acl aclitem[]) LANGUAGE sql STABLE AS $$
    SELECT CASE relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END, '', relacl FROM pg_class
    WHERE (tableoid, oid) = (class, object) AND relkind IN ('v', 'm', 'S')
    UNION ALL
    SELECT 'ROUTINE', '', proacl FROM pg_proc WHERE (tableoid, oid) = (class, object)
    UNION ALL
    SELECT 'TABLE', format(' (%I)', attname), attacl FROM pg_attribute
    WHERE class = 'pg_class'::regclass AND attrelid = object AND attacl IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION schemaevo._grants_digest(class regclass, object oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN schemaevo._short_digest(ARRAY(
        SELECT item::text || columns FROM schemaevo._acls_of(class, object), unnest(acl) AS item ORDER BY 1)::text);
END
$$;

-- The objects that a journal's statements made or replaced, as its transaction commits. A
-- table's later changes are in the log, and what is on a new column goes with that.
CREATE OR REPLACE FUNCTION schemaevo._left_objects(journal jsonb) RETURNS json
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN to_json(ARRAY(
        SELECT (object, type, object_names, object_args, schemaevo._digest_if_free(class, id),
                schemaevo._grants_digest(class, id))::schemaevo._left_object
        FROM (SELECT DISTINCT object, split_part(object, '/', 1)::oid, split_part(object, '/', 2)::oid
              FROM jsonb_path_query(journal, '$[*][*] ? (exists(@.object))') AS item, concat(item ->> 'object') AS object
              WHERE item ->> 'kind' = 'altered'
                 OR item ->> 'kind' = 'created' AND item ? 'sql' AND NOT item ?| '{is_of_new_column, is_inherited}')
             AS o (object, class, id),
             pg_identify_object_as_address(class, id, 0)
        WHERE type <> 'table' AND split_part(object_names[1], '.', 1) <> 'schemaevo_vault'
        ORDER BY type, object_names, object_args));
END
$$;

-- The object that has a name now, or nulls.
CREATE OR REPLACE FUNCTION schemaevo._object_named(type text, names text[], args text[], OUT class oid, OUT id oid)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT classid, objid INTO class, id FROM pg_get_object_address(type, names, args);
EXCEPTION WHEN undefined_object OR undefined_table OR undefined_function OR invalid_schema_name OR wrong_object_type THEN
    NULL;
END
$$;

-- What has become of an object since it had a digest, or null if nothing has.
CREATE OR REPLACE FUNCTION schemaevo._object_change(type text, names text[], args text[], definition text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT type || ' ' || array_to_string(names, '.')
                   || CASE WHEN id IS NULL THEN ' has been dropped or renamed'
                           WHEN schemaevo._definition_digest(class, id) <> definition THEN ' has been altered or replaced' END
            FROM schemaevo._object_named(type, names, args));
END
$$;

-- The body of expect_unchanged().
CREATE OR REPLACE FUNCTION schemaevo._expect_unchanged(type text, names text[], args text[], definition text, grants text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    change text;
BEGIN
    PERFORM schemaevo._require('type', type), schemaevo._require('names', nullif(names, '{}')::text),
            schemaevo._require('args', args::text);
    change := schemaevo._object_change(type, names, args, definition);
    IF change IS NOT NULL THEN
        RAISE EXCEPTION 'cannot undo the transaction: % since', change
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  HINT = 'Undo that first, or correct the script''s lines for that object and delete this statement.';
    ELSIF grants IS NOT NULL
          AND grants <> (SELECT schemaevo._grants_digest(class, id) FROM schemaevo._object_named(type, names, args)) THEN
        RAISE EXCEPTION 'the grants on % % have changed since the script was written', type, array_to_string(names, '.')
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Call undo_script() again.';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.expect_unchanged(type text, names text[], args text[], definition text,
                                                      grants text DEFAULT NULL) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_anyone';
COMMENT ON FUNCTION schemaevo.expect_unchanged IS
    'for undo scripts: fails if an object is no longer as the transaction left it';

-- For each object that a transaction left: the statement that checks it, and what has become of
-- it. If the script makes it again and its grants have changed, "regrants" has the steps for its
-- present grants, by each name that it had in the transaction.
CREATE OR REPLACE FUNCTION schemaevo._objects_now(journal_id bigint)
RETURNS TABLE (place bigint, expectation text, change text, regrants jsonb) LANGUAGE sql STABLE AS $$
    WITH journal AS MATERIALIZED (SELECT statements::jsonb, left_objects FROM schemaevo._journal WHERE id = journal_id),
    found AS MATERIALIZED (
        SELECT l.*, n.* FROM journal, json_populate_recordset(NULL::schemaevo._left_object, left_objects) WITH ORDINALITY AS l,
                             schemaevo._object_named(type, names, args) AS n),
    named (object, name) AS (
        SELECT object, CASE class WHEN 'pg_class'::regclass THEN id::regclass::text
                                  WHEN 'pg_proc'::regclass THEN id::regprocedure::text END FROM found
        UNION
        SELECT item ->> 'object', item ->> 'name'
        FROM journal, jsonb_path_query(statements, '$[*][*] ? (exists(@.name))') AS item),
    remade AS (
        SELECT object, array_agg(name) AS old_names FROM named
        WHERE name IN (SELECT jsonb_path_query(statements, '$[*][*].steps[*] ? (@.step == "reset_grants").name') #>> '{}'
                       FROM journal)
        GROUP BY object)
    SELECT ordinality,
           format('SELECT schemaevo.expect_unchanged(%L, %L, %L, %L%s);', type, names, args, definition,
                  ', ' || quote_literal(present)),
           schemaevo._object_change(type, names, args, definition),
           (SELECT jsonb_object_agg(name, ARRAY(
                       SELECT schemaevo._acl_steps('dependents', object_type, name, acl)
                       FROM schemaevo._acls_of(class, id) WHERE columns = ''
                       UNION ALL
                       SELECT schemaevo._grant_steps('dependents', object_type, name, acl, columns)
                       FROM schemaevo._acls_of(class, id) WHERE columns <> ''))
            FROM unnest(old_names) AS name WHERE present <> grants)
    FROM found LEFT JOIN remade USING (object),
         LATERAL (SELECT CASE WHEN old_names IS NOT NULL AND id IS NOT NULL
                              THEN schemaevo._grants_digest(class, id) END) AS g (present)
$$;

-- A statement's items, with those grants in the place of the ones that they noted.
CREATE OR REPLACE FUNCTION schemaevo._with_regrants(items jsonb, regrants jsonb) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_agg(CASE WHEN NOT item ? 'steps' THEN item ELSE jsonb_set(item, '{steps}', jsonb_path_query_array(
               to_jsonb(ARRAY(
                   SELECT CASE WHEN step ->> 'step' = 'reset_grants' AND regrants ? (step ->> 'name')
                               THEN regrants -> (step ->> 'name') ELSE jsonb_build_array(step) END
                   FROM jsonb_array_elements(item -> 'steps') AS step
                   WHERE step ->> 'step' <> 'grant' OR NOT regrants ? substr(step ->> 'on', strpos(step ->> 'on', ' ') + 1))),
               '$[*][*]')) END ORDER BY place)
    FROM jsonb_array_elements(items) WITH ORDINALITY AS i (item, place)
$$;

-- Setting up a source, and keeping track of what its publications carry.

-- The publications that carry a table. See _published for the columns.
CREATE OR REPLACE FUNCTION schemaevo._carriers(relid oid)
RETURNS TABLE (publication text, columns text[], retired text[])
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
    SELECT ours.name::text COLLATE "default", listed.columns, listed.retired
    FROM schemaevo._publication AS ours
    JOIN pg_publication AS p ON p.pubname = ours.name::name
    CROSS JOIN LATERAL (
        SELECT bool_or(c.oid <> _carriers.relid) AS by_ancestor
        FROM pg_class AS c
        WHERE c.oid = ANY (_carriers.relid || ARRAY(SELECT pg_partition_ancestors(_carriers.relid)::oid))
          AND (p.puballtables
               OR EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = c.oid AND prpubid = p.oid)
               OR EXISTS (SELECT FROM pg_publication_namespace
                          WHERE pnnspid = c.relnamespace AND pnpubid = p.oid))
    ) AS member
    LEFT JOIN pg_publication_rel AS r ON r.prrelid = _carriers.relid AND r.prpubid = p.oid
    LEFT JOIN LATERAL (
        SELECT coalesce(array_agg(attname::text COLLATE "default" ORDER BY attnum), '{}') AS columns,
               coalesce(array_agg(attname::text COLLATE "default")
                        FILTER (WHERE schemaevo._is_retired(attrelid, attnum)), '{}') AS retired
        FROM pg_attribute
        WHERE attrelid = _carriers.relid AND attnum > 0 AND NOT attisdropped
          AND (r.prattrs IS NULL OR attnum = ANY (r.prattrs))
    ) AS listed ON NOT (p.pubviaroot AND member.by_ancestor)
    WHERE member.by_ancestor IS NOT NULL AND schemaevo._is_replicable(_carriers.relid)
      AND (SELECT relpersistence FROM pg_class WHERE oid = _carriers.relid) = 'p';
END
$$;

-- Brings _published up to date for some tables, or with NULL for all, and tells
-- the targets of what has joined. The occasion is one of:
--   silent    nothing is sent
--   changed   the gate has sent the columns; the table may have moved
--   new       the tables have just been made, so all their rows will follow
--   listed    a publication was altered
--   attached  a partition came or went
CREATE OR REPLACE FUNCTION schemaevo._reconcile(relids oid[], occasion text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    seed constant uuid := gen_random_uuid();
    carried record;
    joined text;
BEGIN
    IF relids IS NULL THEN
        relids := ARRAY(SELECT oid FROM pg_class WHERE relkind IN ('r', 'p'));
        DELETE FROM schemaevo._published WHERE to_regclass(table_name) IS NULL;
    END IF;
    DELETE FROM schemaevo._published AS p
    USING unnest(relids) AS t (relid)
    WHERE p.table_name = schemaevo._name_of(t.relid)
      AND p.publication NOT IN (SELECT c.publication FROM schemaevo._carriers(t.relid) AS c);

    FOR carried IN
        SELECT t.relid, t.name, c.*, p.columns AS had,
               -- A partition joins anew when its rows stop going through its root.
               p.table_name IS NULL OR p.columns IS NULL AND c.columns IS NOT NULL AS is_new,
               ARRAY(SELECT o.publication FROM schemaevo._published AS o
                     WHERE o.table_name = t.name AND o.columns IS NOT NULL ORDER BY 1) AS carried_by
        FROM (SELECT DISTINCT relid, schemaevo._name_of(relid) FROM unnest(relids) AS relid)
            AS t (relid, name)
        CROSS JOIN schemaevo._carriers(t.relid) AS c
        LEFT JOIN schemaevo._published AS p
            ON p.table_name = t.name AND p.publication = c.publication
        WHERE p.table_name IS NULL OR occasion = 'new'
           OR (p.columns, p.retired) IS DISTINCT FROM (c.columns, c.retired)
        ORDER BY (SELECT count(*) FROM schemaevo._with_ancestors(t.relid)), t.relid
    LOOP
        INSERT INTO schemaevo._published
        VALUES (carried.name, carried.publication, carried.columns, carried.retired)
        ON CONFLICT (table_name, publication)
            DO UPDATE SET columns = excluded.columns, retired = excluded.retired;
        CONTINUE WHEN occasion = 'silent';

        IF carried.is_new OR occasion = 'new' THEN
            PERFORM schemaevo._send(
                carried.publication, seed, ARRAY[carried.name],
                schemaevo._describe_table(carried.relid, carried.publication, carried.columns,
                                          occasion = 'new')
                || jsonb_build_object('carried_by', carried.carried_by));
            PERFORM schemaevo._send_children(carried.publication, seed, carried.relid);
        ELSIF occasion = 'listed' THEN
            FOR joined IN SELECT c FROM unnest(carried.columns) AS c WHERE c <> ALL (carried.had) LOOP
                PERFORM schemaevo._send(
                    carried.publication, seed, ARRAY[carried.name],
                    jsonb_build_object('operation', 'add_column', 'adds', jsonb_build_array(
                        schemaevo._describe_column(carried.relid, joined, carried.publication)
                        || '{"old_rows": "differ"}')));
            END LOOP;
        END IF;

        IF occasion = 'attached' AND carried.columns IS NULL AND schemaevo._has_rows(carried.relid) THEN
            PERFORM schemaevo._send(
                carried.publication, seed,
                ARRAY(SELECT schemaevo._name_of(a) FROM pg_partition_ancestors(carried.relid) AS a
                      WHERE a <> carried.relid),
                jsonb_build_object('operation', 'open_seam', 'reason',
                                   format('%s was attached with rows', carried.name)));
        END IF;
    END LOOP;
END
$$;

-- Has the targets retire the columns that a new table has copied from another's
-- retired ones. To them these are dropped right after the table is made.
CREATE OR REPLACE FUNCTION schemaevo._send_copied_columns(relid oid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    seed constant uuid := gen_random_uuid();
BEGIN
    IF NOT EXISTS (SELECT FROM pg_attribute
                   WHERE attrelid = relid AND attinhcount = 0 AND schemaevo._is_retired(relid, attnum)) THEN
        RETURN;
    END IF;
    PERFORM schemaevo._reconcile(ARRAY[relid], 'silent');
    PERFORM schemaevo._send(p.publication, seed, ARRAY[p.table_name], jsonb_build_object(
        'operation', 'drop_column', 'table', p.table_name,
        'drops', jsonb_build_array(jsonb_build_object(
            'name', attname, 'type', format_type(atttypid, atttypmod), 'sent_as', attname))))
    FROM schemaevo._published AS p
    JOIN pg_attribute ON attrelid = relid AND attname = ANY (p.retired) AND attinhcount = 0
    WHERE p.table_name = schemaevo._name_of(relid);
END
$$;

-- Adds the outbox to a publication that lacks it.
-- ALTER PUBLICATION ... SET TABLE and a restore can both leave the outbox out.
CREATE OR REPLACE FUNCTION schemaevo._include_outbox(publication text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM pg_publication AS p
    WHERE p.pubname = publication::name AND NOT p.puballtables
      AND NOT EXISTS (SELECT FROM pg_publication_rel
                      WHERE prrelid = 'schemaevo._outbox'::regclass AND prpubid = p.oid);
    IF FOUND THEN
        EXECUTE format('ALTER PUBLICATION %I ADD TABLE schemaevo._outbox WHERE (publication = %L)',
                       publication, publication);
    END IF;
END
$$;

-- Takes the outbox out of a publication, if it is listed there.
CREATE OR REPLACE FUNCTION schemaevo._exclude_outbox(publication text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM pg_publication AS p
    JOIN pg_publication_rel AS r ON r.prpubid = p.oid
    WHERE p.pubname = publication::name AND r.prrelid = 'schemaevo._outbox'::regclass;
    IF FOUND THEN
        EXECUTE format('ALTER PUBLICATION %I DROP TABLE schemaevo._outbox', publication);
    END IF;
END
$$;

-- Gives archived tables the triggers that announce writes, or takes them off if none is needed.
-- Nothing keeps an archived table out of FOR ALL TABLES, and a target stops at
-- a row for a table that it lacks. So it is told before each write.
CREATE OR REPLACE FUNCTION schemaevo._watch_vault() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    needed constant boolean := EXISTS (
        SELECT FROM schemaevo._publication JOIN schemaevo._broad_publication USING (name));
    archived regclass;
    moment text;
BEGIN
    FOR archived IN
        SELECT DISTINCT t.tgrelid FROM pg_trigger AS t
        JOIN pg_class AS c ON c.oid = t.tgrelid
        WHERE t.tgfoid = 'schemaevo._vault_written'::regproc
          AND NOT (needed AND c.relnamespace = 'schemaevo_vault'::regnamespace)
    LOOP
        EXECUTE format('DROP TRIGGER IF EXISTS schemaevo_pipeline_before ON %1$s; '
                       'DROP TRIGGER IF EXISTS schemaevo_pipeline_after ON %1$s', archived);
    END LOOP;

    FOR archived, moment IN
        SELECT c.oid, m FROM pg_class AS c, unnest('{before, after}'::text[]) AS m
        WHERE needed AND c.relnamespace = 'schemaevo_vault'::regnamespace AND c.relkind IN ('r', 'p')
          AND c.relpersistence = 'p'
          AND NOT EXISTS (SELECT FROM pg_trigger
                          WHERE tgrelid = c.oid AND tgname = 'schemaevo_pipeline_' || m)
    LOOP
        EXECUTE format('CREATE TRIGGER schemaevo_pipeline_%1$s %1$s INSERT OR UPDATE OR DELETE OR TRUNCATE '
                       'ON %2$s EXECUTE FUNCTION schemaevo._vault_written(); '
                       'ALTER TABLE %2$s ENABLE ALWAYS TRIGGER schemaevo_pipeline_%1$s',
                       moment, archived);
    END LOOP;
END
$$;

-- Deletes all that is stored about a publication.
CREATE OR REPLACE FUNCTION schemaevo._forget_publication(publication_name text) RETURNS void
LANGUAGE sql AS $$
    DELETE FROM schemaevo._publication WHERE name = publication_name;
    DELETE FROM schemaevo._published WHERE publication = publication_name;
    SELECT schemaevo._watch_vault();
$$;

-- Raises unless a publication sends inserts, as which messages travel.
CREATE OR REPLACE FUNCTION schemaevo._require_inserts(publication text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT (SELECT pubinsert FROM pg_publication WHERE pubname = publication::name) THEN
        RAISE EXCEPTION 'publication "%" must publish inserts to carry schema changes', publication
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  HINT = 'Keep insert in its "publish" option, or do without schemaevo.publish().';
    END IF;
END
$$;

-- After ALTER or DROP PUBLICATION: forgets those that have gone, and sends what has joined.
CREATE OR REPLACE FUNCTION schemaevo._after_publication() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._forget_publication(name) FROM schemaevo._publication
    WHERE name NOT IN (SELECT pubname FROM pg_publication);
    PERFORM schemaevo._require_inserts(name), schemaevo._include_outbox(name)
    FROM schemaevo._publication;
    PERFORM schemaevo._reconcile(NULL, 'listed');
END
$$;

-- Raises unless the publication exists and the caller owns it.
CREATE OR REPLACE FUNCTION schemaevo._own_publication(publication text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    owner oid := (SELECT pubowner FROM pg_publication WHERE pubname::text = publication);
BEGIN
    PERFORM schemaevo._require('publication', publication);
    IF owner IS NULL THEN
        RAISE EXCEPTION 'publication "%" does not exist', publication
            USING ERRCODE = 'undefined_object', HINT = 'Make it with CREATE PUBLICATION.';
    ELSIF NOT pg_has_role(schemaevo._caller(), owner, 'USAGE') THEN
        RAISE EXCEPTION 'must be owner of publication %', publication
            USING ERRCODE = 'insufficient_privilege';
    END IF;
END
$$;

-- The body of publish().
CREATE OR REPLACE FUNCTION schemaevo._publish(publication text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._own_publication(publication);
    IF current_setting('wal_level') <> 'logical' THEN
        RAISE EXCEPTION 'wal_level must be "logical" to publish changes, and is "%"',
                current_setting('wal_level')
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  HINT = 'Set it in postgresql.conf, and restart the server.';
    END IF;
    PERFORM schemaevo._require_inserts(publication);

    INSERT INTO schemaevo._publication (name, published_by)
    VALUES (publication, schemaevo._caller()) ON CONFLICT DO NOTHING;
    PERFORM schemaevo._include_outbox(publication);
    PERFORM schemaevo._reconcile(NULL, 'silent');
    PERFORM schemaevo._watch_vault();
    RETURN format('publication "%s" carries schema changes; each of its subscribers now needs '
                  'the extension, and a call of schemaevo.follow()',
                  publication);
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.publish(publication text) RETURNS text
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.publish IS 'send schema changes along with a publication''s rows';

-- The body of unpublish().
CREATE OR REPLACE FUNCTION schemaevo._unpublish(publication text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._own_publication(publication);
    IF NOT EXISTS (SELECT FROM schemaevo._publication WHERE name = publication) THEN
        RETURN format('publication "%s" was not carrying schema changes', publication);
    END IF;
    PERFORM schemaevo._exclude_outbox(publication);
    PERFORM schemaevo._forget_publication(publication);
    RETURN format('publication "%s" carries only rows now', publication);
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.unpublish(publication text) RETURNS text
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.unpublish IS 'undo publish; the publication and its rows carry on';

-- Targets read this, through the connection of their subscription.
CREATE OR REPLACE VIEW schemaevo.publications WITH (security_barrier) AS
SELECT p.name AS publication, p.published_at, 1 AS format
FROM schemaevo._publication AS p;

COMMENT ON VIEW schemaevo.publications IS 'the publications that carry schema changes';
COMMENT ON COLUMN schemaevo.publications.publication IS 'the publication''s name';
COMMENT ON COLUMN schemaevo.publications.published_at IS 'when publish was called';
COMMENT ON COLUMN schemaevo.publications.format IS 'the version of the messages that it sends';

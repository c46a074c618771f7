-- The schemas, and what every other topic builds on.
--
-- A name that starts with an underscore is internal. All other views and
-- functions are open to every role (see the grants at the end), and do their
-- own checks.

\echo Use "CREATE EXTENSION schemaevo" to load this file. \quit

-- Whoever can create objects in the schema could have them run as a superuser.
DO $$
BEGIN
    IF EXISTS (
        SELECT FROM pg_catalog.pg_namespace AS n
        JOIN pg_catalog.pg_roles AS owner ON owner.oid OPERATOR(pg_catalog.=) n.nspowner
        WHERE n.nspname OPERATOR(pg_catalog.=) 'schemaevo' AND NOT owner.rolsuper)
    THEN
        RAISE EXCEPTION 'schema "schemaevo" already exists and does not belong to a superuser'
            USING ERRCODE = 'duplicate_schema',
                  HINT = 'Rename or drop that schema, then create the extension.';
    END IF;
    IF EXISTS (
        SELECT FROM pg_catalog.pg_shdepend AS d
        JOIN pg_catalog.pg_roles AS owner ON owner.oid OPERATOR(pg_catalog.=) d.refobjid
        JOIN pg_catalog.pg_depend AS member ON member.classid OPERATOR(pg_catalog.=) d.classid
                                           AND member.objid OPERATOR(pg_catalog.=) d.objid
        JOIN pg_catalog.pg_database AS db ON db.oid OPERATOR(pg_catalog.=) d.dbid
        WHERE d.deptype OPERATOR(pg_catalog.=) 'o' AND NOT owner.rolsuper
          AND db.datname OPERATOR(pg_catalog.=) pg_catalog.current_database()
          AND member.refclassid OPERATOR(pg_catalog.=)
              'pg_catalog.pg_namespace'::pg_catalog.regclass::pg_catalog.oid
          AND member.refobjid OPERATOR(pg_catalog.=)
              'schemaevo'::pg_catalog.regnamespace::pg_catalog.oid)
    THEN
        RAISE EXCEPTION 'schema "schemaevo" already holds objects that do not belong to a superuser'
            USING ERRCODE = 'duplicate_schema',
                  HINT = 'Rename or drop that schema, then create the extension.';
    END IF;
END
$$;

CREATE SCHEMA schemaevo_vault;
COMMENT ON SCHEMA schemaevo_vault IS 'archived tables, and the types that only kept data uses';

CREATE SEQUENCE schemaevo._id AS bigint;
SELECT pg_catalog.pg_extension_config_dump('schemaevo._id', '');

-- The only way to draw from it: see src/core/ids.c.
CREATE FUNCTION schemaevo._next_id() RETURNS bigint
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_next_id';

-- An admin is a role with USAGE on this type. As a privilege it is inherited,
-- dumped, and follows a rename of the role; as one on a type, no GRANT ON ALL
-- and no predefined role confers it by accident.
CREATE TYPE schemaevo._admin AS ENUM ();

CREATE FUNCTION schemaevo.is_admin() RETURNS boolean
    LANGUAGE C STABLE AS 'MODULE_PATHNAME', 'schemaevo_is_admin';
COMMENT ON FUNCTION schemaevo.is_admin IS 'whether the current role may decide, and edit the policy';

CREATE FUNCTION schemaevo._caller() RETURNS name
    LANGUAGE C STABLE AS 'MODULE_PATHNAME', 'schemaevo_caller';

-- The caller's search path, time zone and formats, to store with its SQL.
CREATE FUNCTION schemaevo._caller_settings() RETURNS jsonb
    LANGUAGE C STABLE AS 'MODULE_PATHNAME', 'schemaevo_caller_settings';

-- Runs SQL as a role, restricted and under the gate, with the argument as $1.
-- Returns the first column of the last statement's rows.
CREATE FUNCTION schemaevo._run_as(role_name name, statement text,
                                  settings jsonb DEFAULT NULL, argument jsonb DEFAULT NULL)
    RETURNS text[] LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_run_as';

-- The same for one statement of the extension's own making, which the gate lets by.
CREATE FUNCTION schemaevo._run_ungated(role_name name, statement text, search_path text DEFAULT NULL)
    RETURNS void LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_run_ungated';

-- The trigger that makes every backend forget what it has cached of a table.
CREATE FUNCTION schemaevo._edited() RETURNS trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_edited';

CREATE FUNCTION schemaevo._announce(kind text, id bigint) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_announce';

-- A table's name as the record stores it.
CREATE FUNCTION schemaevo._name_of(relid oid) RETURNS text
    LANGUAGE C STABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_name_of';

CREATE FUNCTION schemaevo._owner_of(relid oid) RETURNS name
    LANGUAGE sql STABLE STRICT
    RETURN (SELECT pg_get_userbyid(relowner) FROM pg_class WHERE oid = relid);

CREATE FUNCTION schemaevo.may_see(table_name text, role_name text DEFAULT NULL) RETURNS boolean
    LANGUAGE C STABLE AS 'MODULE_PATHNAME', 'schemaevo_may_see';
COMMENT ON FUNCTION schemaevo.may_see IS
    'whether the current role is an admin or owns the table; if there is no such table, whether it is the given role';

CREATE FUNCTION schemaevo._require(argument text, value anyelement) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF value IS NULL OR btrim(value::text, E' \t\r\n') = '' THEN
        RAISE EXCEPTION 'argument "%" must not be null or empty', argument
            USING ERRCODE = 'invalid_parameter_value';
    END IF;
END
$$;
-- The record: tables, the log of changes, and lineages.
--
-- Nothing here holds an OID or a column number, since a dump changes both.

-- Each live table that the record mentions. The id stays across renames, and
-- the row goes when the table is really dropped.
CREATE TABLE schemaevo._table (
    id bigint PRIMARY KEY,
    name text COLLATE "C" NOT NULL CONSTRAINT _table_name UNIQUE,
    joined_extension boolean NOT NULL DEFAULT false  -- by hand, so still governed
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._table', '');

CREATE TRIGGER invalidate_caches AFTER UPDATE OR DELETE OR TRUNCATE ON schemaevo._table
    FOR EACH STATEMENT EXECUTE FUNCTION schemaevo._edited();
ALTER TABLE schemaevo._table ENABLE ALWAYS TRIGGER invalidate_caches;

-- Every governed statement writes here, so it has one index and no trigger.
CREATE TABLE schemaevo._change (
    id bigint PRIMARY KEY DEFAULT schemaevo._next_id(),
    changed_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    transaction_id xid8 NOT NULL DEFAULT pg_current_xact_id(),
    table_id bigint,
    proposal_id bigint,
    role_name text NOT NULL,
    table_name text NOT NULL,
    column_name text,
    change_class text NOT NULL,
    action text NOT NULL,
    outcome text NOT NULL,
    statement text NOT NULL,
    detail jsonb NOT NULL
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._change', '');

-- A stored name says nothing of who may see a row: another owner's table may
-- have it by now. Without a live table, the row is for those it then concerned.
CREATE VIEW schemaevo.changes WITH (security_barrier) AS
SELECT c.id, c.changed_at, c.role_name, c.table_name, c.column_name, c.change_class,
       c.action, c.outcome, c.statement, c.proposal_id, c.detail
FROM schemaevo._change AS c
LEFT JOIN schemaevo._table AS t ON t.id = c.table_id AND NOT starts_with(t.name, 'schemaevo_vault.')
WHERE schemaevo.may_see(t.name, c.role_name)
   OR (c.detail ? 'owner' AND schemaevo.may_see(t.name, c.detail ->> 'owner'));

COMMENT ON VIEW schemaevo.changes IS 'every change to a governed table, and every refused attempt';
COMMENT ON COLUMN schemaevo.changes.id IS 'identifies the change; later changes have higher ids';
COMMENT ON COLUMN schemaevo.changes.changed_at IS 'when the statement ran';
COMMENT ON COLUMN schemaevo.changes.role_name IS 'who ran it';
COMMENT ON COLUMN schemaevo.changes.table_name IS 'the table, as it was named then';
COMMENT ON COLUMN schemaevo.changes.column_name IS 'the column, as it was named then';
COMMENT ON COLUMN schemaevo.changes.change_class IS 'the kind of change';
COMMENT ON COLUMN schemaevo.changes.action IS 'what the policy said';
COMMENT ON COLUMN schemaevo.changes.outcome IS 'applied, retired, archived, held, denied or observed';
COMMENT ON COLUMN schemaevo.changes.statement IS 'the text of this statement alone';
COMMENT ON COLUMN schemaevo.changes.proposal_id IS 'the proposal that held it or let it through';
COMMENT ON COLUMN schemaevo.changes.detail IS 'the operation, with its names, types and keys';

-- The id of a table by its stored name, made if it has none yet.
CREATE FUNCTION schemaevo._table_id(table_name text) RETURNS bigint
LANGUAGE sql STRICT AS $$
    INSERT INTO schemaevo._table (id, name)
    SELECT schemaevo._next_id(), table_name
    WHERE NOT EXISTS (SELECT FROM schemaevo._table WHERE name = table_name)
    ON CONFLICT DO NOTHING;
    SELECT id FROM schemaevo._table WHERE name = table_name;
$$;

-- Logs something that the caller did through one of the extension's functions.
CREATE FUNCTION schemaevo._log(table_id bigint, table_name text, column_name text,
                               change_class text, statement text, detail jsonb)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    logged bigint;
BEGIN
    INSERT INTO schemaevo._change AS c (table_id, role_name, table_name, column_name,
                                        change_class, action, outcome, statement, detail)
    VALUES (table_id, schemaevo._caller(), table_name, column_name, change_class,
            'allow', 'applied', statement, detail)
    RETURNING c.id INTO logged;
    PERFORM schemaevo._announce('change', logged);
    RETURN logged;
END
$$;
-- Lineages: the spans of time in which a table had one key.

-- Rows appear with a table's first key change. Until then it is in lineage 1.
CREATE TABLE schemaevo._lineage (
    table_id bigint,
    lineage integer,
    key_columns text[] NOT NULL,
    started_at timestamptz,
    ended_at timestamptz,
    change_id bigint,
    table_name text NOT NULL,  -- for when the table has gone
    PRIMARY KEY (table_id, lineage)
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._lineage', '');

CREATE FUNCTION schemaevo._is_governed(relid oid) RETURNS boolean
    LANGUAGE C STABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_is_governed';

-- Each governed table that is in use, with its primary key.
CREATE FUNCTION schemaevo.governed_tables(OUT table_name text, OUT key_columns text[])
    RETURNS SETOF record LANGUAGE C STABLE AS 'MODULE_PATHNAME', 'schemaevo_for_anyone';
COMMENT ON FUNCTION schemaevo.governed_tables IS
    'the tables that the policy applies to and that the current role may see, with their primary keys';

CREATE FUNCTION schemaevo._key_of(relid oid) RETURNS text[]
LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT a.attname::text
                 FROM pg_constraint AS c, unnest(c.conkey) WITH ORDINALITY AS k (attnum, position),
                      pg_attribute AS a
                 WHERE c.conrelid = relid AND c.contype = 'p'
                   AND a.attrelid = relid AND a.attnum = k.attnum
                 ORDER BY k.position)
$$;

CREATE FUNCTION schemaevo._governed_tables(OUT table_name text, OUT key_columns text[])
RETURNS SETOF record LANGUAGE sql STABLE AS $$
    SELECT schemaevo._name_of(oid), schemaevo._key_of(oid) FROM pg_class
    WHERE relkind IN ('r', 'p') AND relnamespace <> 'schemaevo_vault'::regnamespace
      AND schemaevo._is_governed(oid) AND schemaevo.may_see(schemaevo._name_of(oid))
$$;

-- The present key comes from the catalog, so that a key added after the drop,
-- and a renamed key column, need no bookkeeping.
CREATE VIEW schemaevo.lineages WITH (security_barrier) AS
SELECT coalesce(live.table_name, t.name, l.table_name) AS table_name,
       coalesce(l.lineage, 1) AS lineage,
       CASE WHEN l.ended_at IS NULL THEN coalesce(live.key_columns, l.key_columns)
            ELSE l.key_columns END AS key_columns,
       l.started_at, l.ended_at, l.change_id
FROM schemaevo.governed_tables() AS live
FULL JOIN (schemaevo._lineage AS l LEFT JOIN schemaevo._table AS t ON t.id = l.table_id)
       ON t.name = live.table_name
WHERE live.table_name IS NOT NULL OR schemaevo.is_admin();

COMMENT ON VIEW schemaevo.lineages IS 'the spans of time in which each table had one key';
COMMENT ON COLUMN schemaevo.lineages.table_name IS 'the table';
COMMENT ON COLUMN schemaevo.lineages.lineage IS '1, and one more for each key change';
COMMENT ON COLUMN schemaevo.lineages.key_columns IS 'the primary key; empty if there is none';
COMMENT ON COLUMN schemaevo.lineages.started_at IS 'when the key changed; null for the first lineage';
COMMENT ON COLUMN schemaevo.lineages.ended_at IS 'null for the present lineage';
COMMENT ON COLUMN schemaevo.lineages.change_id IS 'the change that started it';

-- All the key changes of one transaction make one lineage.
CREATE FUNCTION schemaevo._start_lineage(tracked bigint, change bigint, old_key jsonb)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    present_name text := (SELECT name FROM schemaevo._table WHERE id = tracked);
    ended integer;
BEGIN
    IF EXISTS (SELECT FROM schemaevo._lineage WHERE table_id = tracked AND started_at = now()) THEN
        RETURN;
    END IF;
    INSERT INTO schemaevo._lineage AS l (table_id, lineage, key_columns, ended_at, table_name)
    SELECT tracked, coalesce(max(lineage), 1), ARRAY(SELECT jsonb_array_elements_text(old_key)),
           now(), present_name
    FROM schemaevo._lineage WHERE table_id = tracked
    ON CONFLICT (table_id, lineage)
        DO UPDATE SET key_columns = excluded.key_columns, ended_at = excluded.ended_at
    RETURNING l.lineage INTO ended;

    INSERT INTO schemaevo._lineage (table_id, lineage, key_columns, started_at, change_id, table_name)
    VALUES (tracked, ended + 1, schemaevo._key_of(to_regclass(present_name)), now(), change,
            present_name);
END
$$;
-- The policy. The defaults are in the library, so no row here is seeded.

CREATE TABLE schemaevo._rule (
    scope text COLLATE "C",
    change_class text,
    action text NOT NULL,
    PRIMARY KEY (scope, change_class)
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._rule', '');

CREATE TRIGGER invalidate_caches AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON schemaevo._rule
    FOR EACH STATEMENT EXECUTE FUNCTION schemaevo._edited();
ALTER TABLE schemaevo._rule ENABLE ALWAYS TRIGGER invalidate_caches;

CREATE FUNCTION schemaevo._canonical_scope(scope text) RETURNS text
    LANGUAGE C IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_canonical_scope';

CREATE FUNCTION schemaevo.change_classes(OUT change_class text, OUT default_action text,
                                         OUT actions text[])
    RETURNS SETOF record LANGUAGE C IMMUTABLE ROWS 15
    AS 'MODULE_PATHNAME', 'schemaevo_change_classes';
COMMENT ON FUNCTION schemaevo.change_classes IS 'each class, its default, and the actions that fit it';

-- A rule for one table is a row about that table. The others bind everyone.
CREATE VIEW schemaevo.policy WITH (security_barrier) AS
SELECT '*' AS scope, c.change_class, coalesce(r.action, c.default_action) AS action,
       r.action IS NULL AS is_default
FROM schemaevo.change_classes() AS c
LEFT JOIN schemaevo._rule AS r ON r.scope = '*' AND r.change_class = c.change_class
UNION ALL
SELECT scope COLLATE "default", change_class, action, false FROM schemaevo._rule
WHERE scope <> '*'
  AND (regexp_replace(scope, '"[^"]*"', '', 'g') ~ '\*' OR schemaevo.may_see(scope));

COMMENT ON VIEW schemaevo.policy IS 'the rules in force, defaults included';
COMMENT ON COLUMN schemaevo.policy.scope IS 'the tables that the rule is for';
COMMENT ON COLUMN schemaevo.policy.change_class IS 'the kind of change';
COMMENT ON COLUMN schemaevo.policy.action IS 'what the gate does with it';
COMMENT ON COLUMN schemaevo.policy.is_default IS 'whether no set_policy() made it';

CREATE FUNCTION schemaevo._actions_for(class text) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    fitting text[] := (SELECT actions FROM schemaevo.change_classes() WHERE change_class = class);
BEGIN
    IF fitting IS NULL THEN
        RAISE EXCEPTION 'unknown change class "%"', class
            USING ERRCODE = 'invalid_parameter_value',
                  HINT = format('Valid classes are %s.', (SELECT string_agg(change_class, ', ')
                                                          FROM schemaevo.change_classes()));
    END IF;
    RETURN fitting;
END
$$;

CREATE FUNCTION schemaevo._set_policy(class text, new_action text, pattern text DEFAULT '*')
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    fitting text[] := schemaevo._actions_for(class);
BEGIN
    IF new_action IS NULL OR new_action <> ALL (fitting) THEN
        RAISE EXCEPTION 'action "%" is not valid for change class "%"', new_action, class
            USING ERRCODE = 'invalid_parameter_value',
                  HINT = format('Valid actions are %s.', array_to_string(fitting, ', '));
    END IF;
    pattern := schemaevo._canonical_scope(coalesce(pattern, ''));
    IF pattern ~ '\*' AND regexp_replace(pattern, '"[^"]*"', '', 'g') !~ '\*'
       AND to_regclass(pattern) IS NULL
    THEN
        RAISE WARNING 'scope % names one table, which does not exist', pattern
            USING HINT = 'To match any characters, put the * outside the quotes, as in app."Events"*.';
    END IF;
    INSERT INTO schemaevo._rule VALUES (pattern, class, new_action)
    ON CONFLICT (scope, change_class) DO UPDATE SET action = excluded.action;
    RAISE LOG 'schemaevo: role "%" set % to "%" for %', schemaevo._caller(), class, new_action, pattern;
    RETURN format('%s is now "%s" for %s', class, new_action, pattern);
END
$$;

CREATE FUNCTION schemaevo.set_policy(change_class text, action text, scope text DEFAULT '*')
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.set_policy IS 'sets what the gate does with a class of change in a scope';

CREATE FUNCTION schemaevo._reset_policy(class text, pattern text DEFAULT '*')
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._actions_for(class);
    pattern := schemaevo._canonical_scope(coalesce(pattern, ''));
    DELETE FROM schemaevo._rule WHERE scope = pattern AND change_class = class;
    IF NOT FOUND THEN
        RETURN format('there was no rule on %s for %s', class, pattern);
    END IF;
    RAISE LOG 'schemaevo: role "%" removed the rule on % for %', schemaevo._caller(), class, pattern;
    RETURN format('the rule on %s for %s is removed', class, pattern);
END
$$;

CREATE FUNCTION schemaevo.reset_policy(change_class text, scope text DEFAULT '*')
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.reset_policy IS 'removes a rule, so that a wider one or the default applies';

-- Where a rule already stands under the new name, the stricter one stays.
CREATE FUNCTION schemaevo._move_rules(old_prefix text, new_prefix text, whole boolean)
RETURNS void LANGUAGE sql AS $$
    WITH moved AS (
        DELETE FROM schemaevo._rule
        WHERE scope = old_prefix OR (NOT whole AND starts_with(scope, old_prefix))
        RETURNING *)
    INSERT INTO schemaevo._rule AS r
    SELECT new_prefix || substr(scope, length(old_prefix) + 1), change_class, action FROM moved
    ON CONFLICT (scope, change_class) DO UPDATE SET action = excluded.action
    WHERE array_position(schemaevo._actions_for(r.change_class), excluded.action)
        > array_position(schemaevo._actions_for(r.change_class), r.action)
$$;
-- Held statements, and the windows that let them through.

CREATE TABLE schemaevo._proposal (
    id bigint PRIMARY KEY DEFAULT schemaevo._next_id(),
    status text NOT NULL DEFAULT 'pending',
    -- Of its strictest change.
    table_id bigint,  -- null if the record did not know the table yet
    table_name text NOT NULL,
    table_owner text,
    column_name text,
    change_class text NOT NULL,
    action text NOT NULL,
    summary text NOT NULL,
    -- Each held change, as the log would have it, and what it is matched by.
    changes jsonb NOT NULL,
    signatures text[] NOT NULL,
    mapping jsonb,
    statement text NOT NULL,
    -- alone, transaction (part of something longer), or script (of propose).
    origin text NOT NULL,
    settings jsonb NOT NULL,
    proposed_by text NOT NULL,
    proposed_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    decided_by text,
    decided_at timestamptz,
    reason text,
    expires_at timestamptz,
    -- The transaction that used the approval. Ids repeat after a restore.
    used_in xid8,
    used_at timestamptz
);
CREATE INDEX _proposal_role ON schemaevo._proposal (proposed_by, status);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._proposal', '');

CREATE TABLE schemaevo._window (
    id bigint PRIMARY KEY DEFAULT schemaevo._next_id(),
    role_name text NOT NULL,
    reason text NOT NULL,
    opened_by text NOT NULL,
    opened_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    expires_at timestamptz NOT NULL
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._window', '');
-- Filing proposals, and finding the approvals that a statement can use.

-- Expiry and staleness come about without anyone writing to the proposal.
--
-- A migration's own earlier statements don't make it stale: not those of the
-- transaction that is retrying it, nor those of a proposed script's author.
CREATE VIEW schemaevo._proposal_now AS
SELECT p.*,
       CASE WHEN p.status NOT IN ('pending', 'approved') THEN p.status
            WHEN p.expires_at <= clock_timestamp() THEN 'expired'
            WHEN EXISTS (
                SELECT FROM schemaevo._change AS c
                WHERE c.id > p.id AND c.outcome NOT IN ('held', 'denied')
                  AND (p.origin = 'alone'
                       OR c.transaction_id IS DISTINCT FROM pg_current_xact_id_if_assigned())
                  AND (p.origin <> 'script' OR c.role_name <> p.proposed_by)
                  AND EXISTS (
                      SELECT FROM jsonb_array_elements(p.changes) AS held
                      WHERE held ? 'signature' AND held ->> 'table_name' = c.table_name
                        AND CASE
                            WHEN c.change_class IN ('rename_table', 'drop_table', 'drop_partition')
                            THEN true
                            WHEN c.change_class IN ('widen_type', 'narrow_type', 'convert_type',
                                                    'rename_column', 'replace_column', 'drop_column')
                            THEN held ->> 'column_name' = c.column_name
                            WHEN c.change_class = 'change_key'
                            THEN held ->> 'change_class' = 'change_key'
                            -- The very same change, which got through in some other way.
                            ELSE held ->> 'change_class' = c.change_class
                                 AND held ->> 'column_name' IS NOT DISTINCT FROM c.column_name
                                 AND c.detail @> (held -> 'detail')
                            END))
            THEN 'stale'
            ELSE p.status END AS state
FROM schemaevo._proposal AS p;

CREATE VIEW schemaevo.proposals WITH (security_barrier) AS
SELECT p.id, state AS status, table_name, column_name, change_class, action, summary, mapping,
       statement, origin = 'alone' AS can_apply, proposed_by, proposed_at, decided_by,
       decided_at, reason, expires_at
FROM schemaevo._proposal_now AS p
WHERE schemaevo.may_see(NULL, proposed_by)
   OR schemaevo.may_see((SELECT t.name FROM schemaevo._table AS t WHERE t.id = p.table_id),
                        table_owner);

COMMENT ON VIEW schemaevo.proposals IS 'every held statement, and what was decided';
COMMENT ON COLUMN schemaevo.proposals.id IS 'what approve(), apply() and reject() take';
COMMENT ON COLUMN schemaevo.proposals.status IS 'pending, approved, rejected, applied, stale or expired';
COMMENT ON COLUMN schemaevo.proposals.table_name IS 'the table of its strictest change';
COMMENT ON COLUMN schemaevo.proposals.column_name IS 'the column of that change';
COMMENT ON COLUMN schemaevo.proposals.change_class IS 'the class of that change';
COMMENT ON COLUMN schemaevo.proposals.action IS 'confirm, or block if the approval needs a reason';
COMMENT ON COLUMN schemaevo.proposals.summary IS 'that change in words';
COMMENT ON COLUMN schemaevo.proposals.mapping IS 'which dropped column fills which added one';
COMMENT ON COLUMN schemaevo.proposals.statement IS 'the text of the statement';
COMMENT ON COLUMN schemaevo.proposals.can_apply IS 'whether it stood alone, so that apply() can run it';
COMMENT ON COLUMN schemaevo.proposals.proposed_by IS 'the role that an approval is for';
COMMENT ON COLUMN schemaevo.proposals.proposed_at IS 'when it was first held';
COMMENT ON COLUMN schemaevo.proposals.decided_by IS 'the admin who approved or rejected it';
COMMENT ON COLUMN schemaevo.proposals.decided_at IS 'when';
COMMENT ON COLUMN schemaevo.proposals.reason IS 'why';
COMMENT ON COLUMN schemaevo.proposals.expires_at IS 'when an unused approval lapses';

-- An approval serves the whole transaction that uses it.
CREATE FUNCTION schemaevo._in_use(used_in xid8, used_at timestamptz) RETURNS boolean
    LANGUAGE sql STABLE
    RETURN coalesce(used_in = pg_current_xact_id_if_assigned() AND used_at = now(), false);

-- For each signature that something lets through: its position, and that thing.
-- Those that the policy blocks need a reason, even if it did not when they were approved.
CREATE FUNCTION schemaevo._approvals(role text, wanted jsonb, blocked jsonb)
RETURNS TABLE (ordinal bigint, proposal_id bigint, window_id bigint) LANGUAGE sql STABLE AS $$
    WITH usable AS MATERIALIZED (
        SELECT id, signatures, reason, status = 'applied' AS in_use,
               to_jsonb(signatures) @> wanted AND wanted @> to_jsonb(signatures) AS is_exact
        FROM schemaevo._proposal_now
        WHERE proposed_by = role AND status IN ('approved', 'applied')
          AND (state = 'approved' OR schemaevo._in_use(used_in, used_at))),
    best AS (
        SELECT DISTINCT ON (signature) signature, id FROM usable, unnest(signatures) AS signature
        WHERE reason IS NOT NULL OR (blocked ? signature) IS NOT TRUE
        ORDER BY signature, is_exact DESC, in_use DESC, id)
    SELECT w.ordinal, best.id,
           CASE WHEN best.id IS NULL THEN (SELECT max(id) FROM schemaevo._window
                                           WHERE role_name = role
                                             AND expires_at > clock_timestamp()) END
    FROM jsonb_array_elements_text(wanted) WITH ORDINALITY AS w (signature, ordinal)
    LEFT JOIN best USING (signature)
$$;

CREATE FUNCTION schemaevo._signatures_of(request jsonb) RETURNS text[]
    LANGUAGE sql IMMUTABLE
    RETURN ARRAY(SELECT DISTINCT c ->> 'signature' COLLATE "C"
                 FROM jsonb_array_elements(request -> 'changes') AS c
                 WHERE c ? 'signature' ORDER BY 1) COLLATE "default";

-- What a statement does besides the changes that are held.
CREATE FUNCTION schemaevo._unheld(changes jsonb) RETURNS jsonb
    LANGUAGE sql IMMUTABLE
    RETURN (SELECT coalesce(jsonb_agg(change ORDER BY change), '[]')
            FROM jsonb_array_elements(changes) AS c,
                 jsonb_build_array(c -> 'table_name', c -> 'column_name', c -> 'change_class', c -> 'detail')
                     AS change
            WHERE NOT c ? 'signature');

-- One that waits, or whose approval would serve. Since apply() runs a whole
-- statement, two that it could run must also agree in what is not held.
CREATE FUNCTION schemaevo._same_proposal(request jsonb) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT min(id) FROM schemaevo._proposal_now
    WHERE proposed_by = request ->> 'role' AND status IN ('pending', 'approved')
      AND signatures = (SELECT schemaevo._signatures_of(request)) AND state = status
      AND (status = 'pending' OR reason IS NOT NULL
           OR request -> 'strictest' ->> 'action' <> 'block')
      AND (origin <> 'alone' OR request ->> 'origin' <> 'alone'
           OR schemaevo._unheld(changes) = schemaevo._unheld(request -> 'changes'))
      AND (request -> 'closed' @> to_jsonb(id)) IS NOT TRUE
$$;

-- The worker cannot see what the refused transaction has itself filed or
-- decided, nor a change that it is taking from a source, so that transaction
-- adds them to the request.
CREATE FUNCTION schemaevo._as_seen_here(request jsonb, OUT known bigint, OUT completed jsonb)
LANGUAGE sql STABLE AS $$
    SELECT known, request || jsonb_build_object(
           'known', known, 'mapping', schemaevo._source_mapping(request ->> 'statement'), 'closed', ARRAY(
               SELECT id FROM schemaevo._proposal
               WHERE proposed_by = request ->> 'role' AND status IN ('rejected', 'applied')
                 AND decided_at >= now()
                 AND signatures = (SELECT schemaevo._signatures_of(request))))
    FROM schemaevo._same_proposal(request) AS known
$$;

CREATE FUNCTION schemaevo._new_proposal(request jsonb) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    strictest jsonb := request -> 'strictest';
    most bigint := request ->> 'max_pending';
    filed bigint;
BEGIN
    -- The first count is cheap, and spares the second nearly always.
    IF (SELECT count(*) FROM schemaevo._proposal
        WHERE proposed_by = request ->> 'role' AND status = 'pending') >= most
       AND (SELECT count(*) FROM schemaevo._proposal_now
            WHERE proposed_by = request ->> 'role' AND status = 'pending'
              AND state = 'pending') >= most
    THEN
        RAISE EXCEPTION 'role "%" has % pending proposals, the most that schemaevo.max_pending allows',
            request ->> 'role', most USING ERRCODE = 'configuration_limit_exceeded';
    END IF;

    INSERT INTO schemaevo._proposal (table_id, table_name, table_owner, column_name, change_class,
                                     action, summary, changes, signatures, mapping, statement,
                                     origin, settings, proposed_by)
    SELECT (strictest ->> 'table_id')::bigint, strictest ->> 'table_name', strictest ->> 'owner',
           strictest ->> 'column_name', strictest ->> 'change_class',
           strictest ->> 'action', request ->> 'summary', request -> 'changes',
           schemaevo._signatures_of(request),
           CASE WHEN count(*) > 0 THEN coalesce(
               nullif(request -> 'mapping', 'null'),
               jsonb_object_agg(c ->> 'column_name', c -> 'detail' -> 'new_name')) END,
           request ->> 'statement', request ->> 'origin', request -> 'settings', request ->> 'role'
    FROM jsonb_array_elements(request -> 'changes') AS c
    WHERE c ->> 'change_class' = 'replace_column' AND c ? 'signature'
    RETURNING id INTO filed;
    PERFORM schemaevo._announce('proposal', filed);
    RETURN filed;
END
$$;

-- A retry may show that apply() must not run it. Otherwise that runs the last
-- form that stood alone.
CREATE FUNCTION schemaevo._refresh_proposal(proposal bigint, request jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    p schemaevo._proposal;
BEGIN
    SELECT * INTO p FROM schemaevo._proposal WHERE id = proposal AND status = 'pending'
    FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    IF p.action = 'confirm' AND request -> 'strictest' ->> 'action' = 'block' THEN
        UPDATE schemaevo._proposal SET action = 'block' WHERE id = proposal;
    END IF;
    IF p.origin = 'alone' AND request ? 'follows_writes' THEN
        UPDATE schemaevo._proposal SET origin = request ->> 'origin' WHERE id = proposal;
    ELSIF request ->> 'origin' = 'alone' AND (p.origin <> 'alone' OR p.statement <> request ->> 'statement') THEN
        UPDATE schemaevo._proposal
        SET origin = 'alone', statement = request ->> 'statement', settings = request -> 'settings',
            changes = request -> 'changes'
        WHERE id = proposal;
    END IF;
END
$$;

-- Records a refused statement, as src/gate/hold.c describes it. Returns its
-- proposal, or null if it was denied.
CREATE FUNCTION schemaevo._file(request jsonb, attempted boolean) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    denied boolean := request -> 'strictest' ->> 'action' = 'deny';
    proposal bigint;
    is_new boolean := false;
    logged bigint;
BEGIN
    IF NOT denied THEN
        proposal := coalesce((request ->> 'known')::bigint, schemaevo._same_proposal(request));
        is_new := proposal IS NULL;
    END IF;

    IF is_new THEN
        proposal := schemaevo._new_proposal(request);
    ELSE
        PERFORM schemaevo._refresh_proposal(proposal, request);
    END IF;

    FOR logged IN
        INSERT INTO schemaevo._change (table_id, proposal_id, role_name, table_name, column_name,
                                       change_class, action, outcome, statement, detail)
        SELECT t.id, proposal, request ->> 'role', c.table_name, c.column_name,
               c.change_class, c.action, CASE WHEN denied THEN 'denied' ELSE 'held' END,
               request ->> 'statement', c.detail || jsonb_build_object('owner', c.owner)
        FROM jsonb_to_recordset(request -> 'changes')
             AS c (table_id bigint, table_name text, column_name text, change_class text,
                   action text, signature text, owner text, detail jsonb)
        -- An id that the refused transaction made goes when that rolls back.
        LEFT JOIN schemaevo._table AS t ON t.id = c.table_id
        WHERE c.signature IS NOT NULL AND (attempted OR is_new)
        RETURNING _change.id
    LOOP
        PERFORM schemaevo._announce('change', logged);
    END LOOP;
    RETURN proposal;
END
$$;
-- An admin's decisions: on one proposal, on a whole deploy, and on who decides.

-- Locks a proposal that is still open to a decision.
CREATE FUNCTION schemaevo._open_proposal(proposal bigint, rejecting boolean DEFAULT false)
RETURNS schemaevo._proposal_now LANGUAGE plpgsql AS $$
DECLARE
    p schemaevo._proposal_now;
BEGIN
    PERFORM FROM schemaevo._proposal WHERE id = proposal FOR UPDATE;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'proposal % does not exist', coalesce(proposal::text, 'NULL')
            USING ERRCODE = 'undefined_object', HINT = 'The view schemaevo.pending lists those that wait.';
    END IF;
    SELECT * INTO p FROM schemaevo._proposal_now WHERE id = proposal;
    IF p.state IN ('pending', 'approved') OR (rejecting AND p.status IN ('pending', 'approved')) THEN
        RETURN p;
    END IF;
    RAISE EXCEPTION 'proposal % %', proposal,
        CASE p.state WHEN 'stale' THEN 'is stale: another change has altered its table or column since'
                     WHEN 'expired' THEN 'has expired'
                     ELSE 'is already ' || p.state END
        USING ERRCODE = 'object_not_in_prerequisite_state',
              HINT = 'Running the statement again files a new proposal.';
END
$$;

CREATE FUNCTION schemaevo._check_mapping(changes jsonb, mapping jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    dropped text[];
    added text[];
BEGIN
    SELECT array_agg(DISTINCT c ->> 'column_name')
               FILTER (WHERE c ->> 'change_class' IN ('drop_column', 'replace_column')),
           array_agg(DISTINCT c ->> 'column_name')
               FILTER (WHERE c -> 'detail' ->> 'operation' = 'add_column')
    INTO dropped, added FROM jsonb_array_elements(changes) AS c;

    IF jsonb_typeof(mapping) = 'object' THEN
        IF (SELECT count(*) = count(DISTINCT value)
                              FILTER (WHERE key = ANY (dropped) AND value = ANY (added))
            FROM jsonb_each_text(mapping))
        THEN
            RETURN;
        END IF;
    END IF;
    RAISE EXCEPTION 'mapping % does not fit the statement', mapping
        USING ERRCODE = 'invalid_parameter_value',
              DETAIL = format('The statement drops: %s. It adds: %s.',
                              coalesce(array_to_string(dropped, ', '), 'nothing'),
                              coalesce(array_to_string(added, ', '), 'nothing')),
              HINT = 'A mapping is an object such as {"old": "new"} that gives each added column at most one dropped column.';
END
$$;

CREATE FUNCTION schemaevo._approve(proposal bigint, why text, new_mapping jsonb)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    p schemaevo._proposal_now := schemaevo._open_proposal(proposal);
    lifetime interval := current_setting('schemaevo.approval_lifetime');
BEGIN
    IF p.state = 'approved' AND (new_mapping IS NULL OR new_mapping = p.mapping) THEN
        RETURN format('proposal %s was already approved by %s', proposal, p.decided_by);
    END IF;
    why := coalesce(nullif(btrim(why, E' \t\r\n'), ''), p.reason);
    IF p.action = 'block' AND why IS NULL THEN
        RAISE EXCEPTION 'approving proposal % needs a reason', proposal
            USING ERRCODE = 'invalid_parameter_value',
                  DETAIL = format('The policy for %s is "block".', p.change_class),
                  HINT = 'Give one with reason => ''...''.';
    END IF;
    IF new_mapping IS NOT NULL THEN
        PERFORM schemaevo._check_mapping(p.changes, new_mapping);
    END IF;

    UPDATE schemaevo._proposal
    SET status = 'approved', decided_by = schemaevo._caller(), decided_at = clock_timestamp(),
        reason = why, mapping = coalesce(new_mapping, mapping),
        expires_at = clock_timestamp() + lifetime
    WHERE id = proposal;
    PERFORM schemaevo._announce('proposal', proposal);
    RETURN format('approved: role %I can now run the statement once, within %s', p.proposed_by,
                  CASE WHEN lifetime = '24 hours' THEN '24 hours' ELSE lifetime::text END);
END
$$;

CREATE FUNCTION schemaevo.approve(proposal_id bigint, reason text DEFAULT NULL,
                                  mapping jsonb DEFAULT NULL)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.approve IS 'lets a held statement through once, for the role that proposed it';

CREATE FUNCTION schemaevo._apply(proposal bigint, why text, new_mapping jsonb)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    p schemaevo._proposal_now := schemaevo._open_proposal(proposal);
BEGIN
    IF p.origin <> 'alone' THEN
        RAISE EXCEPTION 'cannot apply proposal %, because its statement did not stand alone', proposal
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  DETAIL = 'It was part of a transaction, a function or a script, and may depend on the rest; or another role proposed it.',
                  HINT = format('Use schemaevo.approve(%s), and run the whole of it again.', proposal);
    END IF;
    IF current_setting('schemaevo.mode') <> 'enforce' THEN
        RAISE EXCEPTION 'cannot apply proposal % while schemaevo.mode is "%"',
                        proposal, current_setting('schemaevo.mode')
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  DETAIL = 'In this mode the statement would run as written, and keep nothing.',
                  HINT = 'Run SET schemaevo.mode = enforce first.';
    END IF;
    PERFORM schemaevo._approve(proposal, why, new_mapping);

    IF current_setting('lock_timeout') = '0' THEN
        PERFORM set_config('lock_timeout', current_setting('schemaevo.apply_lock_timeout'), true);
    END IF;
    -- The admin's temporary tables must not stand in for the author's.
    PERFORM schemaevo._run_as(p.proposed_by, p.statement, p.settings || jsonb_build_object(
        'search_path', concat_ws(', ', nullif(btrim(p.settings ->> 'search_path'), ''), 'pg_temp')));

    -- The gate has not spent it if the policy has come to allow the change.
    UPDATE schemaevo._proposal SET status = 'applied', used_in = NULL, expires_at = NULL
    WHERE id = proposal;
    RETURN 'applied: ' || p.summary;
END
$$;

CREATE FUNCTION schemaevo.apply(proposal_id bigint, reason text DEFAULT NULL,
                                mapping jsonb DEFAULT NULL)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.apply IS 'approves a held statement and runs it now, as its author';

CREATE FUNCTION schemaevo._reject(proposal bigint, why text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._open_proposal(proposal, rejecting => true);
    UPDATE schemaevo._proposal
    SET status = 'rejected', decided_by = schemaevo._caller(), decided_at = clock_timestamp(),
        reason = why, expires_at = NULL
    WHERE id = proposal;
    PERFORM schemaevo._announce('proposal', proposal);
    RETURN 'rejected: if the statement is run again, it is held again';
END
$$;

CREATE FUNCTION schemaevo.reject(proposal_id bigint, reason text DEFAULT NULL)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.reject IS 'refuses a proposal, or withdraws an approval that has not been used';

CREATE FUNCTION schemaevo._require_role(role text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = role) THEN
        RAISE EXCEPTION 'role "%" does not exist', role USING ERRCODE = 'undefined_object';
    END IF;
END
$$;

CREATE VIEW schemaevo.windows WITH (security_barrier) AS
SELECT id, role_name, reason, opened_by, opened_at, expires_at FROM schemaevo._window
WHERE expires_at > clock_timestamp() AND schemaevo.may_see(NULL, role_name);

COMMENT ON VIEW schemaevo.windows IS 'the windows that are open';
COMMENT ON COLUMN schemaevo.windows.id IS 'appears in the detail of each change that it lets through';
COMMENT ON COLUMN schemaevo.windows.role_name IS 'the role whose held changes go through';
COMMENT ON COLUMN schemaevo.windows.reason IS 'why';
COMMENT ON COLUMN schemaevo.windows.opened_by IS 'the admin who opened it';
COMMENT ON COLUMN schemaevo.windows.opened_at IS 'when';
COMMENT ON COLUMN schemaevo.windows.expires_at IS 'when it closes';

CREATE FUNCTION schemaevo._close_window(role text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE schemaevo._window SET expires_at = clock_timestamp()
    WHERE role_name = role AND expires_at > clock_timestamp();
    IF FOUND THEN
        RETURN format('closed: changes by role %I are held again', role);
    END IF;
    PERFORM schemaevo._require_role(role);
    RETURN format('no window was open for role %I', role);
END
$$;

CREATE FUNCTION schemaevo.close_window(role_name text)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.close_window IS 'closes a role''s window before its time';

CREATE FUNCTION schemaevo._open_window(role text, duration interval, why text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._require_role(role), schemaevo._require('reason', why);
    IF (duration > '0' AND isfinite(duration)) IS NOT TRUE THEN
        RAISE EXCEPTION 'a window''s duration must be positive and finite'
            USING ERRCODE = 'invalid_parameter_value';
    END IF;
    PERFORM schemaevo._close_window(role);
    INSERT INTO schemaevo._window (role_name, reason, opened_by, expires_at)
    VALUES (role, why, schemaevo._caller(), clock_timestamp() + duration);
    RETURN format('open: held changes by role %I go through for %s', role, duration);
END
$$;

CREATE FUNCTION schemaevo.open_window(role_name text, duration interval, reason text)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.open_window IS 'lets all of one role''s held changes through for a time';

CREATE FUNCTION schemaevo._grant_admin(role text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._require_role(role);
    EXECUTE format('GRANT USAGE ON TYPE schemaevo._admin TO %I', role);
    RAISE LOG 'schemaevo: role "%" granted admin to role "%"', schemaevo._caller(), role;
    RETURN format('role %I and its members are now admins', role);
END
$$;

CREATE FUNCTION schemaevo.grant_admin(role_name text)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.grant_admin IS 'lets a role decide, edit the policy and handle kept data';

CREATE FUNCTION schemaevo._revoke_admin(role text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._require_role(role);
    EXECUTE format('REVOKE USAGE ON TYPE schemaevo._admin FROM %I', role);
    RAISE LOG 'schemaevo: role "%" revoked admin from role "%"', schemaevo._caller(), role;
    RETURN format(CASE WHEN has_type_privilege(role, 'schemaevo._admin', 'USAGE')
                       THEN 'role %I is still an admin, as a superuser or a member of one'
                       ELSE 'role %I is no longer an admin' END, role);
END
$$;

CREATE FUNCTION schemaevo.revoke_admin(role_name text)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.revoke_admin IS 'undoes grant_admin()';
-- Kept data: retired columns, archived tables and columns, and altered values.

CREATE TABLE schemaevo._kept (
    id bigint PRIMARY KEY,
    kind text NOT NULL,  -- column, table or values
    change_id bigint,
    table_id bigint NOT NULL,
    table_name text NOT NULL,  -- as named when it was kept
    column_name text,  -- likewise
    owner_name text NOT NULL,
    -- A retired column's present name in its table. Null once its values are
    -- in _kept_value, and for the other kinds.
    retired_as text,
    -- For values, the present name of the column that they came from.
    live_column text,
    -- The present names of the columns in _kept_value.row_key: the primary key
    -- if is_keyed, and otherwise all the other columns.
    key_columns text[],  -- null where one has since been dropped
    key_names text[],  -- their names when the values were kept
    key_types text[],
    is_keyed boolean,
    is_reshaped boolean NOT NULL DEFAULT false,  -- kept as their type lost an attribute
    old_type text,
    old_layout text,  -- see _layout_of
    old_labels text[],  -- of an enum, once its values are in _kept_value
    old_collation text,  -- for values
    new_type text,
    relations jsonb,  -- for a table, where each of its partitions went
    recipe jsonb NOT NULL DEFAULT '[]',  -- the steps that restore its definition
    within bigint,  -- the archived table that a retired column went along with
    value_bytes bigint,
    evicted_after bigint,  -- the last id in use when a retired column's values were copied
    was_restored boolean NOT NULL DEFAULT false,  -- all but values that found no row
    kept_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX _kept_table ON schemaevo._kept (table_id);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._kept', '');

-- Values are in their types' text form, which is exact, and outlives the type.
CREATE TABLE schemaevo._kept_value (
    kept_id bigint,
    ordinal bigint,
    row_key text[] NOT NULL,
    old_value text,
    new_value text,  -- what a conversion made of it
    PRIMARY KEY (kept_id, ordinal)
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._kept_value', '');

-- The columns that recipes name. The id stays across renames.
CREATE TABLE schemaevo._kept_column (
    id bigint PRIMARY KEY,
    table_id bigint NOT NULL,
    name text,  -- null while its values are in the vault
    kept_id bigint,  -- its entry, while it is itself dropped
    UNIQUE (table_id, name)
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._kept_column', '');

-- Dropped enums that kept data still uses. They wait in the vault.
CREATE TABLE schemaevo._kept_type (
    vault_name text PRIMARY KEY,
    schema_name text NOT NULL,
    type_name text NOT NULL,
    owner_name text NOT NULL
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._kept_type', '');

-- What the triggers on a retired column call. Every writer needs the right to.
CREATE FUNCTION schemaevo.guard() RETURNS trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_guard';
CREATE FUNCTION schemaevo.guard_differs("any", "any") RETURNS boolean
    LANGUAGE C IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'schemaevo_guard_differs';
CREATE FUNCTION schemaevo.guard_arrives("any") RETURNS boolean
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_guard_arrives';
CREATE FUNCTION schemaevo.guard_departs("any") RETURNS boolean
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_guard_departs';
COMMENT ON FUNCTION schemaevo.guard IS 'the trigger that refuses writes to a retired column';
COMMENT ON FUNCTION schemaevo.guard_differs IS 'part of that trigger: whether an update changes the column';
COMMENT ON FUNCTION schemaevo.guard_arrives IS 'part of that trigger: whether an insert into a partition needs a look';
COMMENT ON FUNCTION schemaevo.guard_departs IS 'part of that trigger: whether a delete from a partition needs a look';

CREATE FUNCTION schemaevo._is_retired(relid oid, attnum smallint) RETURNS boolean
    LANGUAGE C STABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_is_retired';
CREATE FUNCTION schemaevo._put_guard(relid oid, column_name text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_put_guard';
CREATE FUNCTION schemaevo._unguard(relid oid, column_name text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_unguard';
CREATE FUNCTION schemaevo._step_aside(relid oid, column_name text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_step_aside';
CREATE FUNCTION schemaevo._remove_retired(relid oid, column_name text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_remove_retired';
CREATE FUNCTION schemaevo._evict(relid oid, column_name text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_evict';
-- For a subcommand that evaluates nothing, so that it can reach other owners' partitions.
CREATE FUNCTION schemaevo._alter_inert(relid oid, subcommand text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_alter_inert';
CREATE FUNCTION schemaevo._adopt(relid oid, column_name text) RETURNS bigint
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_adopt';
CREATE FUNCTION schemaevo._set_generated(relid oid, column_name text, expression text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_set_generated';
CREATE FUNCTION schemaevo._announce_restored(relid oid, column_name text, new_name text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_announce_restored';
CREATE FUNCTION schemaevo._holds_all_of(wide text, narrow text) RETURNS boolean
    LANGUAGE C STABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_holds_all_of';

-- The text of some columns of each row in a table and its descendants.
CREATE FUNCTION schemaevo._scan(root oid, columns text[], OUT relid oid, OUT tid tid, OUT texts text[])
    RETURNS SETOF record LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_scan';

-- The settings under which that text is made, for _run_as().
CREATE FUNCTION schemaevo._text_settings() RETURNS jsonb
    LANGUAGE sql IMMUTABLE RETURN '{"TimeZone": "UTC", "lc_monetary": "C"}'::jsonb;
-- Keeps what is stored by name attached to its table or column.

CREATE FUNCTION schemaevo._forget_table(table_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    forgotten bigint;
BEGIN
    DELETE FROM schemaevo._table WHERE name = table_name RETURNING id INTO forgotten;
    DELETE FROM schemaevo._kept WHERE table_id = forgotten AND retired_as IS NOT NULL;
    DELETE FROM schemaevo._kept_column WHERE table_id = forgotten;
    UPDATE schemaevo._lineage SET ended_at = now() WHERE table_id = forgotten AND ended_at IS NULL;
END
$$;

CREATE FUNCTION schemaevo._follow_table(old_name text, new_name text, with_rules boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM schemaevo._table WHERE name = old_name) THEN
        PERFORM schemaevo._forget_table(new_name);
        UPDATE schemaevo._table SET name = new_name WHERE name = old_name;
    END IF;
    IF with_rules AND EXISTS (SELECT FROM schemaevo._rule WHERE scope = old_name) THEN
        PERFORM schemaevo._move_rules(old_name, new_name, whole => true);
    END IF;
END
$$;

-- The names come quoted.
CREATE FUNCTION schemaevo._follow_schema(old_name text, new_name text) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._follow_table(name, new_name || substr(name, length(old_name) + 1), false)
    FROM schemaevo._table WHERE starts_with(name, old_name || '.');
    SELECT schemaevo._move_rules(old_name || '.', new_name || '.', whole => false);
$$;

-- Kept values find their rows by these columns.
CREATE FUNCTION schemaevo._follow_key(tracked bigint, old_name text, new_name text) RETURNS void
LANGUAGE sql AS $$
    UPDATE schemaevo._kept
    SET key_columns = array_replace(key_columns, old_name, new_name),
        live_column = CASE live_column WHEN old_name THEN new_name ELSE live_column END
    WHERE table_id = tracked AND (old_name = ANY (key_columns) OR live_column = old_name)
$$;

-- With no new name, the column has really been dropped.
CREATE FUNCTION schemaevo._follow_column(table_name text, old_name text, new_name text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    tracked bigint := (SELECT id FROM schemaevo._table WHERE name = table_name);
BEGIN
    DELETE FROM schemaevo._kept_column WHERE table_id = tracked AND name = new_name;
    UPDATE schemaevo._kept_column SET name = new_name WHERE table_id = tracked AND name = old_name;
    IF new_name IS NULL THEN
        DELETE FROM schemaevo._kept_column WHERE table_id = tracked AND name IS NULL AND kept_id IS NULL;
        DELETE FROM schemaevo._kept WHERE table_id = tracked AND retired_as = old_name;
    ELSE
        UPDATE schemaevo._kept SET retired_as = new_name
        WHERE table_id = tracked AND retired_as = old_name;
    END IF;
    PERFORM schemaevo._follow_key(tracked, old_name, new_name);
END
$$;
-- Recipes: the statements that re-create what a drop takes with it.
--
-- Each step runs as the role that it names, since it may evaluate that role's
-- expressions. A step with no role evaluates nothing, and runs internally. One
-- with no statement stands for an object that cannot be re-created.
--
-- The phases: 5 types, 10 partitioned tables, 15 their grants, 20 column types,
-- 24 to 27 generation, 30 sequences, 35 NOT NULL, 40 defaults and options, 50
-- constraints and indexes, 55 guards, 60 joining parents, 65 identity, 70
-- foreign keys, 80 all else in dependency order. A step with a negative phase is
-- for what a child gets from its parent, and is only run if the child has left.

CREATE TYPE schemaevo._step AS (phase int, what text, role_name text, statement text);

CREATE FUNCTION schemaevo._comment_on(object text, classid oid, objid oid, objsubid int DEFAULT 0)
RETURNS SETOF text LANGUAGE sql STABLE AS $$
    SELECT format('COMMENT ON %s IS %L', object, description) FROM pg_description AS d
    WHERE (d.classoid, d.objoid, d.objsubid) = (classid, objid, _comment_on.objsubid)
$$;

CREATE FUNCTION schemaevo._role_sql(role oid) RETURNS text
    LANGUAGE sql STABLE
    RETURN CASE role WHEN 0 THEN 'PUBLIC' ELSE quote_ident(pg_get_userbyid(role)) END;

-- Each runs as its grantor. "columns" is empty, or a list in parentheses.
CREATE FUNCTION schemaevo._grant_steps(phase int, object text, acl aclitem[], columns text DEFAULT '')
RETURNS SETOF schemaevo._step LANGUAGE sql STABLE AS $$
    SELECT phase, format('the grant on %s%s to %s', lower(left(object, strpos(object, ' ')))
                         || substr(object, strpos(object, ' ') + 1), columns,
                         schemaevo._role_sql(grantee)),
           pg_get_userbyid(grantor)::text,
           format('GRANT %s ON %s TO %s%s', string_agg(privilege_type || columns, ', '), object,
                  schemaevo._role_sql(grantee),
                  CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
    FROM aclexplode(acl) WITH ORDINALITY
    GROUP BY grantor, grantee, is_grantable ORDER BY min(ordinality)
$$;

-- Also takes back what default privileges gave a relation that was just made.
CREATE FUNCTION schemaevo._revoke_all(relation regclass, from_owner boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    holder oid;
BEGIN
    FOR holder IN
        SELECT grantee FROM pg_class, aclexplode(relacl)
        WHERE oid = relation AND grantee <> relowner
        UNION SELECT grantee FROM pg_attribute, aclexplode(attacl)
        WHERE attrelid = relation AND NOT attisdropped
        UNION SELECT relowner FROM pg_class WHERE oid = relation AND from_owner
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', relation, schemaevo._role_sql(holder));
    END LOOP;
END
$$;

CREATE FUNCTION schemaevo._access_steps(phase int, relid oid) RETURNS SETOF schemaevo._step
LANGUAGE sql STABLE AS $$
    SELECT phase, 'the grants on ' || oid::regclass, NULL,
           format('SELECT schemaevo._revoke_all(%L, %L)', oid::regclass, relacl IS NOT NULL)
    FROM pg_class WHERE oid = relid
    UNION ALL
    SELECT g.* FROM pg_class, schemaevo._grant_steps(
        phase, CASE relkind WHEN 'S' THEN 'SEQUENCE ' ELSE 'TABLE ' END || oid::regclass, relacl) AS g
    WHERE oid = relid
    UNION ALL
    SELECT phase, 'the comment on ' || oid::regclass, pg_get_userbyid(relowner), comment
    FROM pg_class, schemaevo._comment_on(
        CASE relkind WHEN 'S' THEN 'SEQUENCE ' WHEN 'v' THEN 'VIEW '
                     WHEN 'm' THEN 'MATERIALIZED VIEW ' ELSE 'TABLE ' END || oid::regclass,
        tableoid, oid) AS comment
    WHERE oid = relid
$$;

CREATE FUNCTION schemaevo._collate_sql(type oid, coll oid) RETURNS text
    LANGUAGE sql STABLE
    RETURN coalesce((SELECT ' COLLATE ' || coll::regcollation FROM pg_type
                     WHERE oid = type AND typcollation <> coll), '');

CREATE FUNCTION schemaevo._with_options(options text[]) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN (SELECT string_agg(format('%I = %L', option_name, option_value), ', ')
            FROM pg_options_to_table(options));
-- The steps that re-create columns, tables, views and sequences.

-- A column's comment, grants and options.
CREATE FUNCTION schemaevo._column_trimmings(phase int, relid oid, number int)
RETURNS SETOF schemaevo._step LANGUAGE sql STABLE AS $$
    SELECT phase, format('the options of column %s.%I', relid::regclass, attname),
           schemaevo._owner_of(relid)::text,
           format('ALTER TABLE ONLY %s ALTER %I SET %s', relid::regclass, attname, setting)
    FROM pg_attribute JOIN pg_type AS t ON t.oid = atttypid, unnest(ARRAY[
        'STATISTICS ' || nullif(attstattarget, -1),
        'STORAGE ' || CASE nullif(attstorage, typstorage)
                          WHEN 'p' THEN 'PLAIN' WHEN 'e' THEN 'EXTERNAL'
                          WHEN 'm' THEN 'MAIN' WHEN 'x' THEN 'EXTENDED' END,
        'COMPRESSION ' || CASE attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END,
        (SELECT '(' || string_agg(option, ', ') || ')' FROM unnest(attoptions) AS option
         WHERE option ^@ 'n_distinct')]) AS setting
    WHERE attrelid = relid AND attnum = number AND setting IS NOT NULL
    UNION ALL
    SELECT phase, format('the comment on %s.%I', relid::regclass, attname),
           schemaevo._owner_of(relid), comment
    FROM pg_attribute, schemaevo._comment_on(format('COLUMN %s.%I', relid::regclass, attname),
                                             'pg_class'::regclass, relid, number) AS comment
    WHERE attrelid = relid AND attnum = number
    UNION ALL
    SELECT g.* FROM pg_attribute,
        schemaevo._grant_steps(phase, 'TABLE ' || relid::regclass, attacl, format(' (%I)', attname)) AS g
    WHERE attrelid = relid AND attnum = number
$$;

-- For a column that is there, but bare and perhaps of a looser type.
CREATE FUNCTION schemaevo._column_steps(relid oid, number int, standalone boolean)
RETURNS SETOF schemaevo._step LANGUAGE plpgsql STABLE AS $$
DECLARE
    a pg_attribute := (SELECT x FROM pg_attribute AS x WHERE attrelid = relid AND attnum = number);
    name text := relid::regclass;
    owner text := schemaevo._owner_of(relid);
    label text := format('column %s.%I', name, a.attname);
    type text := format_type(a.atttypid, a.atttypmod);
    collate_clause text := schemaevo._collate_sql(a.atttypid, a.attcollation);
    generation text := (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
                        WHERE adrelid = relid AND adnum = number AND a.attgenerated <> '');
    is_top boolean := standalone OR a.attinhcount = 0;
    first_normal_oid CONSTANT oid := 16384;
    -- A domain or collation is given up, and a partitioned table is made by names.
    unless_intact text := (
        SELECT format(' WHERE NOT schemaevo._has_live_type(%L, %L)', name, a.attname)
        FROM pg_type AS t, pg_class AS c
        WHERE t.oid = a.atttypid AND t.typtype <> 'd' AND collate_clause = '' AND c.oid = relid
          AND NOT (standalone AND (c.relkind = 'p' OR c.relispartition)));
BEGIN
    IF is_top AND a.atttypid >= first_normal_oid THEN
        RETURN QUERY SELECT phase, what, role_name, concat(statement, unless_intact)
                     FROM schemaevo._type_steps(a.atttypid);
    END IF;
    IF a.attgenerated = 'v' THEN
        RETURN NEXT (27, label, owner, format('ALTER TABLE %s ADD %I %s%s GENERATED ALWAYS AS (%s) VIRTUAL',
                                              name, a.attname, type, collate_clause, generation));
    ELSIF is_top AND (a.atttypid >= first_normal_oid OR collate_clause <> '')
          AND NOT type ^@ 'schemaevo_vault.' THEN
        RETURN NEXT (20, format('type %s of %s', type, label), NULL::text,
                     format('SELECT schemaevo._retype(%L, %L, %L, %L)%s', name, a.attname, type,
                            collate_clause, unless_intact));
    END IF;

    IF a.attgenerated = 's' THEN
        -- Rows have been written, and changed, while it was not computed.
        IF is_top AND NOT standalone THEN
            RETURN NEXT (24, 'the values of generated ' || label, owner,
                         format('ALTER TABLE %s ALTER %I TYPE %s%s USING %s', name, a.attname, type,
                                collate_clause, generation));
        END IF;
        -- The top table comes last, and sees to children that have joined since.
        RETURN NEXT (CASE WHEN is_top THEN 26 ELSE 25 END, 'the expression of ' || label, NULL::text,
                     format('SELECT schemaevo._set_generated(attrelid, attname, %L) FROM pg_attribute'
                            ' WHERE attrelid IN (SELECT %s(%L::regclass)) AND attname = %L'
                            ' AND attgenerated = %L', generation,
                            CASE WHEN is_top THEN 'schemaevo._tree_of' END, name, a.attname, ''));
    END IF;

    -- Since PostgreSQL 18 it is a constraint, with steps of its own.
    IF a.attnotnull AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = relid AND contype = 'n'
                                                                AND conkey[1] = number) THEN
        RETURN NEXT (35, 'NOT NULL on ' || label, owner,
                     format('ALTER TABLE %s ALTER %I SET NOT NULL', name, a.attname));
    END IF;
    RETURN QUERY SELECT * FROM schemaevo._column_trimmings(80, relid, number);
END
$$;

-- For a table in the vault, or a partitioned one, which has to be made anew.
CREATE FUNCTION schemaevo._table_steps(c pg_class) RETURNS SETOF schemaevo._step
LANGUAGE plpgsql STABLE AS $$
DECLARE
    name text := c.oid::regclass;
    owner text := pg_get_userbyid(c.relowner);
BEGIN
    IF c.relkind = 'p' THEN
        RETURN QUERY
        SELECT 10, 'table ' || name, owner,
               format('CREATE TABLE %s (%s) PARTITION BY %s%s', name,
                      string_agg(format('%I %s%s', attname, format_type(atttypid, atttypmod),
                                        schemaevo._collate_sql(atttypid, attcollation)),
                                 ', ' ORDER BY attnum),
                      pg_get_partkeydef(c.oid),
                      (SELECT format(' TABLESPACE %I', spcname) FROM pg_tablespace
                       WHERE oid = c.reltablespace))
        FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v';
    END IF;

    RETURN QUERY SELECT * FROM schemaevo._access_steps(15, c.oid);
    RETURN QUERY
    SELECT s.* FROM pg_attribute, schemaevo._column_steps(c.oid, attnum, true) AS s
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped;

    RETURN QUERY
    SELECT 60, format('the options of table %s', name), owner, format('ALTER TABLE %s %s', name, setting)
    FROM unnest(ARRAY[
        CASE WHEN c.relrowsecurity THEN 'ENABLE ROW LEVEL SECURITY' END,
        CASE WHEN c.relforcerowsecurity THEN 'FORCE ROW LEVEL SECURITY' END,
        'REPLICA IDENTITY ' || CASE c.relreplident WHEN 'd' THEN 'DEFAULT' WHEN 'f' THEN 'FULL'
                                                   WHEN 'n' THEN 'NOTHING' END,
        'OF ' || nullif(c.reloftype, 0)::regtype]) AS setting
    WHERE setting IS NOT NULL;

    RETURN QUERY
    SELECT 60, format('the place of %s under %s', name, inhparent::regclass), NULL,
           CASE WHEN c.relispartition
                THEN format('SELECT schemaevo._rejoin(%L, %L, %L)', name, inhparent::regclass,
                            pg_get_expr(c.relpartbound, c.oid))
                ELSE format('SELECT schemaevo._rejoin(%L, %L, NULL, %L, %L)', name, inhparent::regclass,
                            ARRAY(SELECT attname FROM pg_attribute
                                  WHERE attrelid = c.oid AND NOT attislocal AND NOT attisdropped),
                            ARRAY(SELECT conname FROM pg_constraint
                                  WHERE conrelid = c.oid AND NOT conislocal)) END
    FROM pg_inherits WHERE inhrelid = c.oid ORDER BY inhseqno;
END
$$;

CREATE FUNCTION schemaevo._view_steps(c pg_class) RETURNS SETOF schemaevo._step
LANGUAGE sql STABLE AS $$
    SELECT 80, lower(kind) || ' ' || c.oid::regclass, pg_get_userbyid(c.relowner)::text,
           format('CREATE %s %s%s%s AS %s%s', kind, c.oid::regclass,
                  ' WITH (' || schemaevo._with_options(c.reloptions) || ')',
                  (SELECT format(' TABLESPACE %I', spcname) FROM pg_tablespace
                   WHERE oid = c.reltablespace),
                  rtrim(pg_get_viewdef(c.oid), ';'),
                  CASE c.relkind WHEN 'm' THEN ' WITH NO DATA' END)
    FROM (SELECT CASE c.relkind WHEN 'v' THEN 'VIEW' ELSE 'MATERIALIZED VIEW' END) AS k (kind)
    UNION ALL
    SELECT 80, 'the rows of materialized view ' || c.oid::regclass, pg_get_userbyid(c.relowner),
           format('REFRESH MATERIALIZED VIEW %s', c.oid::regclass)
    WHERE c.relkind = 'm' AND c.relispopulated
    UNION ALL
    SELECT * FROM schemaevo._access_steps(80, c.oid)
    UNION ALL
    SELECT s.* FROM pg_attribute, schemaevo._column_trimmings(80, c.oid, attnum) AS s
    WHERE attrelid = c.oid AND attnum > 0
$$;

CREATE FUNCTION schemaevo._sequence_steps(c pg_class) RETURNS SETOF schemaevo._step
LANGUAGE plpgsql STABLE AS $$
DECLARE
    name text := c.oid::regclass;
    owner text := pg_get_userbyid(c.relowner);
    s pg_sequence := (SELECT x FROM pg_sequence AS x WHERE seqrelid = c.oid);
    a pg_attribute := (SELECT x FROM pg_depend JOIN pg_attribute AS x
                                     ON (attrelid, attnum) = (refobjid, refobjsubid)
                       WHERE classid = 'pg_class'::regclass AND objid = c.oid
                         AND refclassid = 'pg_class'::regclass);
    options text := format('START %s INCREMENT %s MINVALUE %s MAXVALUE %s CACHE %s %sCYCLE',
                           s.seqstart, s.seqincrement, s.seqmin, s.seqmax, s.seqcache,
                           CASE WHEN NOT s.seqcycle THEN 'NO ' END);
    phase int := CASE WHEN a.attidentity <> '' THEN 65 ELSE 30 END;
    state record;
BEGIN
    RETURN NEXT (phase, CASE phase WHEN 65 THEN 'identity ' ELSE '' END || 'sequence ' || name, owner,
        CASE phase
            WHEN 65 THEN format('ALTER TABLE %s ALTER %I ADD GENERATED %s AS IDENTITY (SEQUENCE NAME %s %s)',
                                a.attrelid::regclass, a.attname,
                                CASE a.attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END,
                                name, options)
            ELSE format('CREATE %sSEQUENCE %s AS %s %s OWNED BY %s.%I',
                        CASE c.relpersistence WHEN 'u' THEN 'UNLOGGED ' END, name,
                        s.seqtypid::regtype, options, a.attrelid::regclass, a.attname) END);

    EXECUTE format('SELECT last_value, is_called FROM %s', name) INTO state;
    RETURN NEXT (phase, 'the position of sequence ' || name, NULL::text,
                 format('SELECT setval(%L, %s, %L)', name, state.last_value, state.is_called));
    RETURN QUERY SELECT * FROM schemaevo._access_steps(phase, c.oid);
END
$$;
-- The steps that re-create indexes, constraints, triggers and the like.

-- All but the index itself, which a constraint may make.
CREATE FUNCTION schemaevo._index_trimmings(phase int, index oid) RETURNS SETOF schemaevo._step
LANGUAGE sql STABLE AS $$
    SELECT phase, 'the options of index ' || index::regclass, pg_get_userbyid(relowner)::text, statement
    FROM pg_index JOIN pg_class AS c ON c.oid = indexrelid, unnest(ARRAY[
        CASE WHEN indisclustered THEN format('ALTER TABLE %s CLUSTER ON %I', indrelid::regclass, relname) END,
        CASE WHEN indisreplident THEN format('ALTER TABLE %s REPLICA IDENTITY USING INDEX %I',
                                             indrelid::regclass, relname) END,
        CASE relkind WHEN 'i' THEN 'ALTER INDEX ' || index::regclass || ' SET ('
                                   || schemaevo._with_options(reloptions) || ')' END,
        (SELECT format('ALTER INDEX %s SET TABLESPACE %I', index::regclass, spcname)
         FROM pg_tablespace WHERE oid = reltablespace),
        (SELECT * FROM schemaevo._comment_on('INDEX ' || index::regclass, c.tableoid, index))]
        || ARRAY(SELECT format('ALTER INDEX %s ALTER %s SET STATISTICS %s', index::regclass, attnum, attstattarget)
                 FROM pg_attribute WHERE attrelid = index AND attstattarget >= 0)) AS statement
    WHERE indexrelid = index AND statement IS NOT NULL
$$;

-- A partitioned table's index is made after its partitions', and adopts them.
CREATE FUNCTION schemaevo._index_steps(c pg_class) RETURNS SETOF schemaevo._step
LANGUAGE sql STABLE AS $$
    SELECT s.* FROM pg_index JOIN pg_class AS t ON t.oid = indrelid,
         LATERAL (SELECT CASE t.relkind WHEN 'm' THEN 80 ELSE 50 END) AS p (phase),
         LATERAL (SELECT phase, 'index ' || c.oid::regclass, pg_get_userbyid(c.relowner)::text,
                         replace(pg_get_indexdef(c.oid), ' ON ONLY ' || indrelid::regclass,
                                 ' ON ' || indrelid::regclass)
                  UNION ALL SELECT * FROM schemaevo._index_trimmings(phase, c.oid)) AS s
    WHERE indexrelid = c.oid
      AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = indrelid AND conindid = c.oid
                                                  AND contype IN ('p', 'u', 'x'))
$$;

CREATE FUNCTION schemaevo._constraint_steps(k pg_constraint, standalone boolean)
RETURNS SETOF schemaevo._step LANGUAGE sql STABLE AS $$
    SELECT s.*
    FROM (SELECT CASE k.contype WHEN 'f' THEN 70 WHEN 'n' THEN 35 ELSE 50 END
                 * CASE WHEN k.contype IN ('c', 'n') AND NOT (standalone OR k.conislocal)
                             OR k.contype = 'f' AND k.conparentid <> 0 THEN -1 ELSE 1 END,
                 CASE k.contype
                     WHEN 'n' THEN (SELECT format('NOT NULL on column %s.%I', attrelid::regclass, attname)
                                    FROM pg_attribute WHERE (attrelid, attnum) = (k.conrelid, k.conkey[1]))
                     ELSE format('constraint %I on %s', k.conname, k.conrelid::regclass) END,
                 schemaevo._owner_of(k.conrelid)::text) AS h (phase, what, owner),
         LATERAL (SELECT h.*, format('ALTER TABLE %s ADD CONSTRAINT %I %s', k.conrelid::regclass,
                                     k.conname, pg_get_constraintdef(k.oid))
                  UNION ALL
                  SELECT h.*, comment FROM schemaevo._comment_on(
                      format('CONSTRAINT %I ON %s', k.conname, k.conrelid::regclass),
                      'pg_constraint'::regclass, k.oid) AS comment
                  UNION ALL
                  SELECT * FROM schemaevo._index_trimmings(50, k.conindid) WHERE k.contype <> 'f') AS s
    WHERE CASE k.contype
              WHEN 't' THEN false
              -- A foreign key also has a row for each partition that it refers to.
              WHEN 'f' THEN k.conparentid = 0
                            OR NOT standalone AND (SELECT conrelid <> k.conrelid FROM pg_constraint
                                                   WHERE oid = k.conparentid)
              -- A table in the vault still has these, on the columns that it stores.
              WHEN 'n' THEN NOT standalone
                            OR (SELECT relkind = 'p' OR attgenerated = 'v'
                                FROM pg_class JOIN pg_attribute ON attrelid = oid
                                WHERE oid = k.conrelid AND attnum = k.conkey[1])
              ELSE true END
$$;

CREATE FUNCTION schemaevo._firing_sql(state "char") RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN CASE state WHEN 'D' THEN 'DISABLE' WHEN 'A' THEN 'ENABLE ALWAYS'
                      WHEN 'R' THEN 'ENABLE REPLICA' END;

-- The statements for an object that belongs to one role and needs no phase.
CREATE FUNCTION schemaevo._plain_statements(classid regclass, objid oid)
RETURNS TABLE (role_name text, statements text[]) LANGUAGE plpgsql STABLE AS $$
BEGIN
    CASE classid
    WHEN 'pg_trigger'::regclass THEN RETURN QUERY
        SELECT schemaevo._owner_of(tgrelid)::text, ARRAY[
            pg_get_triggerdef(oid),
            'ALTER TABLE ' || tgrelid::regclass || ' ' || schemaevo._firing_sql(tgenabled)
                || format(' TRIGGER %I', tgname),
            (SELECT schemaevo._comment_on(format('TRIGGER %I ON %s', tgname, tgrelid::regclass),
                                          classid, objid))]
        FROM pg_trigger WHERE oid = objid AND NOT tgisinternal AND tgparentid = 0
        -- A partition's copy comes from its parent, and may have been altered since.
        UNION ALL
        SELECT schemaevo._owner_of(t.tgrelid)::text, altered
        FROM pg_trigger AS t JOIN pg_trigger AS parent ON parent.oid = t.tgparentid,
             array_remove(ARRAY[
                 CASE WHEN t.tgenabled <> parent.tgenabled
                      THEN format('ALTER TABLE %s %s TRIGGER %I', t.tgrelid::regclass,
                                  coalesce(schemaevo._firing_sql(t.tgenabled), 'ENABLE'), t.tgname) END,
                 (SELECT schemaevo._comment_on(format('TRIGGER %I ON %s', t.tgname, t.tgrelid::regclass),
                                               classid, objid))], NULL) AS altered
        WHERE t.oid = objid AND NOT t.tgisinternal;
    WHEN 'pg_rewrite'::regclass THEN RETURN QUERY
        SELECT schemaevo._owner_of(ev_class)::text, ARRAY[
            pg_get_ruledef(oid),
            'ALTER TABLE ' || ev_class::regclass || ' ' || schemaevo._firing_sql(ev_enabled)
                || format(' RULE %I', rulename),
            (SELECT schemaevo._comment_on(format('RULE %I ON %s', rulename, ev_class::regclass),
                                          classid, objid))]
        FROM pg_rewrite WHERE oid = objid AND rulename <> '_RETURN';
    WHEN 'pg_policy'::regclass THEN RETURN QUERY
        SELECT schemaevo._owner_of(polrelid)::text, ARRAY[
            format('CREATE POLICY %I ON %s AS %s FOR %s TO %s%s%s', polname, polrelid::regclass,
                   CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
                   CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'
                               WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
                   (SELECT string_agg(schemaevo._role_sql(r), ', ') FROM unnest(polroles) AS r),
                   ' USING (' || pg_get_expr(polqual, polrelid) || ')',
                   ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')'),
            (SELECT schemaevo._comment_on(format('POLICY %I ON %s', polname, polrelid::regclass),
                                          classid, objid))]
        FROM pg_policy WHERE oid = objid;
    WHEN 'pg_statistic_ext'::regclass THEN RETURN QUERY
        SELECT pg_get_userbyid(stxowner)::text, ARRAY[
            pg_get_statisticsobjdef(oid),
            'ALTER ' || object || ' SET STATISTICS ' || nullif(stxstattarget, -1),
            (SELECT schemaevo._comment_on(object, classid, objid))]
        FROM pg_statistic_ext, format('STATISTICS %s.%I', stxnamespace::regnamespace, stxname) AS object
        WHERE oid = objid;
    WHEN 'pg_publication_rel'::regclass THEN RETURN QUERY
        SELECT NULL::text, ARRAY[
            format('ALTER PUBLICATION %I ADD TABLE ONLY %s%s%s', pubname, prrelid::regclass,
                   (SELECT ' (' || string_agg(quote_ident(attname), ', ') || ')' FROM pg_attribute
                    WHERE attrelid = prrelid AND attnum = ANY (prattrs)),
                   ' WHERE (' || pg_get_expr(prqual, prrelid) || ')')]
        FROM pg_publication_rel AS r JOIN pg_publication AS p ON p.oid = prpubid WHERE r.oid = objid;
    WHEN 'pg_proc'::regclass THEN RETURN QUERY
        SELECT pg_get_userbyid(proowner)::text, ARRAY[
            CASE WHEN prokind <> 'a'
                 THEN regexp_replace(pg_get_functiondef(oid), '^CREATE OR REPLACE', 'CREATE') END,
            CASE WHEN proacl IS NOT NULL
                 THEN format('REVOKE ALL ON ROUTINE %s FROM PUBLIC, CURRENT_USER', oid::regprocedure) END,
            (SELECT schemaevo._comment_on('ROUTINE ' || oid::regprocedure, classid, objid))]
        FROM pg_proc WHERE oid = objid;
    -- Row types and array types come back with what they belong to.
    WHEN 'pg_type'::regclass THEN RETURN QUERY
        SELECT NULL::text, ARRAY[NULL::text] FROM pg_type
        WHERE oid = objid AND typrelid = 0 AND typelem = 0;
    ELSE RETURN QUERY SELECT NULL::text, ARRAY[NULL::text];
    END CASE;
END
$$;
-- The steps that re-create a column's type, in case it is dropped too.

-- Whether a kept column still has a user's type, whatever that is called now.
CREATE FUNCTION schemaevo._has_live_type(relid regclass, column_name text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT typnamespace NOT IN ('pg_catalog'::regnamespace, 'schemaevo_vault'::regnamespace)
    FROM pg_attribute JOIN pg_type AS t ON t.oid = atttypid
    WHERE attrelid = relid AND attname = column_name
$$;

-- A recipe's step. A type that has the name by then is left to stand for it.
CREATE FUNCTION schemaevo._make_type(name text, owner text, statements text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    statement text;
BEGIN
    IF to_regtype(name) IS NULL THEN
        FOREACH statement IN ARRAY statements LOOP
            PERFORM schemaevo._run_ungated(owner, statement);
        END LOOP;
    END IF;
END
$$;

-- For an enum, a domain or a composite that stands alone, and null for others.
CREATE FUNCTION schemaevo._type_statements(t pg_type) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    name text := t.oid::regtype;
BEGIN
    IF t.typtype = 'e' THEN
        RETURN ARRAY(SELECT format('CREATE TYPE %s AS ENUM (%s)', name,
                                   string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder))
                     FROM pg_enum WHERE enumtypid = t.oid);
    ELSIF t.typtype = 'd' THEN
        RETURN format('CREATE DOMAIN %s AS %s%s%s%s', name, format_type(t.typbasetype, t.typtypmod),
                      schemaevo._collate_sql(t.typbasetype, t.typcollation),
                      ' DEFAULT ' || pg_get_expr(t.typdefaultbin, 0),
                      CASE WHEN t.typnotnull THEN ' NOT NULL' END)
               || ARRAY(SELECT format('ALTER DOMAIN %s ADD CONSTRAINT %I %s', name, conname,
                                      pg_get_constraintdef(oid))
                        FROM pg_constraint WHERE contypid = t.oid AND contype = 'c' ORDER BY oid);
    ELSIF (SELECT relkind = 'c' FROM pg_class WHERE oid = t.typrelid) THEN
        RETURN ARRAY(SELECT format('CREATE TYPE %s AS (%s)', name, string_agg(
                                format('%I %s%s', attname, format_type(atttypid, atttypmod),
                                       schemaevo._collate_sql(atttypid, attcollation)), ', ' ORDER BY attnum))
                     FROM pg_attribute WHERE attrelid = t.typrelid AND NOT attisdropped);
    END IF;
    RETURN NULL;
END
$$;

-- The types inside it come first. Those of an extension are its own to make.
CREATE FUNCTION schemaevo._type_steps(type oid) RETURNS SETOF schemaevo._step
LANGUAGE plpgsql STABLE AS $$
DECLARE
    t pg_type := (SELECT x FROM pg_type AS x WHERE oid = type);
    first_normal_oid CONSTANT oid := 16384;
    part oid;
BEGIN
    IF t.typnamespace = 'schemaevo_vault'::regnamespace
       OR EXISTS (SELECT FROM pg_depend
                  WHERE classid = 'pg_type'::regclass AND objid = type AND deptype = 'e') THEN
        RETURN;
    END IF;
    FOREACH part IN ARRAY ARRAY[t.typelem, t.typbasetype]
                          || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid) LOOP
        CONTINUE WHEN part < first_normal_oid;
        RETURN QUERY SELECT * FROM schemaevo._type_steps(part);
    END LOOP;
    RETURN QUERY
    SELECT 5, 'type ' || type::regtype, NULL::text,
           format('SELECT schemaevo._make_type(%L, %L, %L)', type::regtype, pg_get_userbyid(t.typowner),
                  statements || ARRAY(SELECT schemaevo._comment_on('TYPE ' || type::regtype,
                                                                   'pg_type'::regclass, type)))
    FROM schemaevo._type_statements(t) AS statements WHERE statements IS NOT NULL;
END
$$;
-- Writes the recipe for all that a drop takes.

-- The retired column that a trigger guards, if any.
CREATE FUNCTION schemaevo._guarded_by(trigger oid) RETURNS pg_attribute
LANGUAGE sql STABLE AS $$
    SELECT a.* FROM pg_trigger AS g
    JOIN pg_depend AS d ON (d.classid, d.objid, d.refclassid) = (g.tableoid, g.oid, 'pg_class'::regclass)
    JOIN pg_attribute AS a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
    WHERE g.oid = trigger AND g.tgfoid = 'schemaevo.guard'::regproc
$$;

-- The steps for one object. With "standalone", tables begin apart from their
-- parents, so each needs its own copy of what it inherits.
CREATE FUNCTION schemaevo._recipe(classid oid, objid oid, standalone boolean DEFAULT false)
RETURNS TABLE (phase int, what text, role_name text, statement text) LANGUAGE plpgsql STABLE AS $$
DECLARE
    c pg_class;
    k pg_constraint;
    described text := pg_describe_object(classid, objid, 0);
    guarded pg_attribute;
BEGIN
    IF classid = 'pg_trigger'::regclass THEN
        guarded := schemaevo._guarded_by(objid);
    END IF;

    IF classid = 'pg_class'::regclass THEN
        SELECT * INTO c FROM pg_class WHERE oid = objid;
        CASE WHEN c.relpersistence = 't' THEN NULL;
             WHEN c.relkind IN ('r', 'p') THEN RETURN QUERY SELECT * FROM schemaevo._table_steps(c);
             WHEN c.relkind IN ('v', 'm') THEN RETURN QUERY SELECT * FROM schemaevo._view_steps(c);
             WHEN c.relkind = 'S' THEN RETURN QUERY SELECT * FROM schemaevo._sequence_steps(c);
             WHEN c.relnamespace = 'pg_toast'::regnamespace THEN NULL;
             WHEN c.relkind IN ('i', 'I') THEN RETURN QUERY SELECT * FROM schemaevo._index_steps(c);
             ELSE RETURN QUERY SELECT 80, described, NULL, NULL;
        END CASE;
    ELSIF classid = 'pg_constraint'::regclass THEN
        SELECT * INTO k FROM pg_constraint WHERE oid = objid;
        RETURN QUERY SELECT * FROM schemaevo._constraint_steps(k, standalone) WHERE k.conrelid <> 0;
    ELSIF classid = 'pg_attrdef'::regclass THEN
        RETURN QUERY
        SELECT CASE t.relkind WHEN 'v' THEN 80 ELSE 40 END, described, pg_get_userbyid(t.relowner)::text,
               format('ALTER TABLE ONLY %s ALTER %I SET DEFAULT %s', adrelid::regclass, attname,
                      pg_get_expr(adbin, adrelid))
        FROM pg_attrdef AS d JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        JOIN pg_class AS t ON t.oid = adrelid
        WHERE d.oid = objid AND attgenerated = '';
    -- The guard on a column that is only inherited depends on the parent's by then.
    ELSIF guarded.attislocal IS NOT FALSE THEN
        RETURN QUERY
        SELECT CASE WHEN guarded.attname IS NULL THEN 80 ELSE 55 END, described, p.role_name, s.sql
        FROM schemaevo._plain_statements(classid, objid) AS p,
             unnest(p.statements) WITH ORDINALITY AS s (sql, number)
        WHERE s.number = 1 OR s.sql IS NOT NULL;
        RETURN QUERY
        SELECT g.* FROM pg_proc, schemaevo._grant_steps(80, 'ROUTINE ' || oid::regprocedure, proacl) AS g
        WHERE classid = tableoid AND oid = objid;
    END IF;
END
$$;

-- The id of a column, made if it has none yet.
CREATE FUNCTION schemaevo._column_id(tracked bigint, column_name text) RETURNS bigint
LANGUAGE plpgsql STRICT AS $$
BEGIN
    INSERT INTO schemaevo._kept_column (id, table_id, name)
    SELECT schemaevo._next_id(), tracked, column_name
    WHERE NOT EXISTS (SELECT FROM schemaevo._kept_column WHERE table_id = tracked AND name = column_name)
    ON CONFLICT DO NOTHING;
    RETURN (SELECT id FROM schemaevo._kept_column WHERE table_id = tracked AND name = column_name);
END
$$;

-- The tables and columns that an object's definition names, also through views.
CREATE FUNCTION schemaevo._named_by(class oid, object oid, seen oid[] DEFAULT '{}')
RETURNS TABLE (relid oid, number int) LANGUAGE plpgsql STABLE AS $$
DECLARE
    d record;
BEGIN
    FOR d IN
        SELECT DISTINCT refobjid, refobjsubid, (SELECT relkind FROM pg_class WHERE oid = refobjid)
        FROM (SELECT class, object
              UNION ALL SELECT tableoid, oid FROM pg_rewrite
              WHERE class = 'pg_class'::regclass AND ev_class = object AND rulename = '_RETURN'
              UNION ALL SELECT 'pg_class'::regclass, conindid FROM pg_constraint
              WHERE class = tableoid AND oid = object AND contype = 'x') AS part (part_class, part_id),
             LATERAL (SELECT refobjid, refobjsubid FROM pg_depend
                      WHERE (classid, objid, objsubid) = (part_class, part_id, 0)
                        AND refclassid = 'pg_class'::regclass OFFSET 0) AS used
        WHERE (class, object) <> ('pg_class'::regclass, refobjid)
    LOOP
        IF d.relkind IN ('r', 'p') THEN
            RETURN QUERY SELECT d.refobjid, d.refobjsubid;
        ELSIF d.relkind IN ('v', 'm') AND NOT d.refobjid = ANY (seen) THEN
            seen := seen || d.refobjid;
            RETURN QUERY SELECT * FROM schemaevo._named_by('pg_class'::regclass, d.refobjid, seen);
        END IF;
    END LOOP;
END
$$;

-- How a step finds a table or column again, whatever it is called by then.
CREATE FUNCTION schemaevo._use(relid oid, number int, is_own boolean) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    c pg_class := (SELECT x FROM pg_class AS x WHERE oid = relid);
    column_name text := (SELECT attname FROM pg_attribute
                         WHERE attrelid = relid AND attnum = number AND attnum > 0
                           AND NOT schemaevo._is_retired(relid, attnum));
    tracked bigint;
BEGIN
    IF c.relpersistence = 't' THEN
        RETURN NULL;
    END IF;
    tracked := schemaevo._table_id(schemaevo._name_of(relid));
    RETURN jsonb_build_object(
        'table_id', tracked, 'schema', (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace),
        'name', c.relname, 'column_id', schemaevo._column_id(tracked, column_name),
        'column_name', column_name, 'is_own', nullif(is_own, false));
END
$$;

-- A child's columns must meet their own in its parents again, and not others that
-- have taken their names. It can join without waiting for those that are kept.
CREATE FUNCTION schemaevo._parents_columns(child oid, own jsonb) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT coalesce(jsonb_agg(parent || jsonb_build_object(
               'column_id', schemaevo._column_id((parent ->> 'table_id')::bigint, attname),
               'column_name', attname, 'is_optional', true)), '[]')
    FROM (SELECT inhparent, schemaevo._use(inhparent, 0, false) FROM pg_inherits
          WHERE inhrelid = child AND NOT own ? (inhparent || '.0') OFFSET 0) AS p (relid, parent)
    JOIN pg_attribute ON attrelid = relid AND attnum > 0 AND NOT attisdropped
$$;

-- What one step of a root table or column names, or any step of another object.
CREATE FUNCTION schemaevo._uses(class oid, object oid, number int, is_root boolean, step schemaevo._step,
                                own jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    IF is_root AND number = 0 AND NOT step.statement ^@ 'SELECT schemaevo._rejoin(' THEN
        RETURN NULL;
    ELSIF number > 0 AND step.phase NOT BETWEEN 24 AND 27 THEN
        RETURN jsonb_build_array(schemaevo._use(object, number, true));
    ELSIF number > 0 THEN
        SELECT tableoid, oid INTO class, object FROM pg_attrdef WHERE adrelid = object AND adnum = number;
    END IF;
    RETURN (SELECT jsonb_agg(use) FROM (SELECT DISTINCT * FROM schemaevo._named_by(class, object)) AS n,
                   schemaevo._use(n.relid, n.number, n.number > 0 AND own ? (n.relid || '.' || n.number)) AS use
            WHERE use IS NOT NULL)
           || CASE WHEN is_root AND number = 0 THEN schemaevo._parents_columns(object, own) ELSE '[]' END;
END
$$;

-- What an object's definition depends on. A view's is that of its rule.
CREATE FUNCTION schemaevo._definition_uses(class oid, object oid, of_class regclass) RETURNS SETOF oid
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF class = 'pg_class'::regclass
       AND EXISTS (SELECT FROM pg_class WHERE oid = object AND relkind IN ('v', 'm')) THEN
        SELECT tableoid, oid INTO class, object FROM pg_rewrite
        WHERE ev_class = object AND rulename = '_RETURN';
    END IF;
    RETURN QUERY SELECT refobjid FROM pg_depend
                 WHERE (classid, objid) = (class, object) AND refclassid = of_class;
END
$$;

-- A definition cannot qualify the operator of JOIN USING, NULLIF, CASE or
-- IS DISTINCT FROM. Without its schema on the path, another would be chosen.
CREATE FUNCTION schemaevo._operator_path(class oid, object oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT 'pg_catalog, ' || string_agg(DISTINCT oprnamespace::regnamespace::text, ', ') || ', pg_temp'
            FROM pg_operator
            WHERE oid = ANY (ARRAY(SELECT schemaevo._definition_uses(class, object, 'pg_operator'))));
END
$$;

-- The schema that an object goes in, if making it evaluates no expression.
CREATE FUNCTION schemaevo._inert_in(class oid, object oid) RETURNS name
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF class = 'pg_constraint'::regclass THEN
        object := (SELECT conindid FROM pg_constraint WHERE oid = object AND contype IN ('p', 'u', 'x'));
    ELSIF class = 'pg_proc'::regclass THEN
        RETURN (SELECT nspname FROM pg_proc AS p JOIN pg_namespace AS n ON n.oid = pronamespace
                WHERE p.oid = object AND prosqlbody IS NULL AND proargdefaults IS NULL);
    ELSIF class <> 'pg_class'::regclass THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT (SELECT nspname FROM pg_namespace WHERE oid = relnamespace) FROM pg_class
            WHERE oid = object
              AND (relkind = 'S'
                   -- A literal of a type with a domain inside would run its checks.
                   OR (relkind IN ('v', 'm') AND NOT EXISTS (
                           SELECT FROM schemaevo._definition_uses(class, object, 'pg_type') AS used
                           JOIN pg_type AS t ON t.oid = used
                           JOIN pg_type AS inner_type ON inner_type.oid IN (t.oid, t.typelem)
                           WHERE inner_type.typtype NOT IN ('b', 'e')))
                   OR (SELECT indexprs IS NULL AND indpred IS NULL FROM pg_index WHERE indexrelid = object)
                   OR (SELECT partexprs IS NULL FROM pg_partitioned_table WHERE partrelid = object)));
END
$$;

-- The steps for a list of objects, in which each follows what it depends on.
-- Tables and columns that are not roots are kept under entries of their own.
-- A recipe that is "lasting" can still be followed after other changes.
--
-- The OIDs in "object" and "id" are never looked up. They only tell that two
-- entries from one statement have the same step.
--
-- It is stable so as to read the catalog through its caller's snapshot.
CREATE FUNCTION schemaevo._recipe_of_all(objects jsonb, standalone boolean, lasting boolean)
RETURNS jsonb LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    own jsonb := (SELECT coalesce(jsonb_object_agg(objid || '.' || objsubid, true), '{}')
                  FROM jsonb_to_recordset(objects) AS o (objid oid, objsubid int, is_root boolean)
                  WHERE is_root);
BEGIN
    RETURN (
    SELECT coalesce(jsonb_agg(
               jsonb_strip_nulls(jsonb_build_object(
                   'phase', s.phase, 'what', s.what, 'role', s.role_name, 'sql', s.statement,
                   'object', tag, 'id', tag || '/' || s.position,
                   'creates', nullif(s.position = 1 AND NOT o.is_root, false),
                   'inert_in', CASE WHEN s.position = 1 AND o.objsubid = 0
                                    THEN schemaevo._inert_in(o.classid, o.objid) END,
                   'path', CASE WHEN s.position = 1 AND o.objsubid = 0
                                THEN schemaevo._operator_path(o.classid, o.objid) END,
                   'uses', CASE WHEN lasting THEN schemaevo._uses(
                       o.classid, o.objid, o.objsubid, o.is_root,
                       (s.phase, s.what, s.role_name, s.statement), own) END))
               -- Indexes and partitions join their parents from the bottom up.
               ORDER BY s.phase, CASE WHEN s.phase IN (50, 60) THEN -depth END, o.position, s.position),
           '[]')
    FROM ROWS FROM (jsonb_to_recordset(objects) AS (classid oid, objid oid, objsubid int, is_root boolean))
         WITH ORDINALITY AS o (classid, objid, objsubid, is_root, position),
         concat_ws('/', extract(epoch FROM now()), o.classid, o.objid, o.objsubid) AS tag,
         LATERAL (SELECT count(*) FROM pg_partition_ancestors(CASE o.classid
                      WHEN 'pg_class'::regclass THEN o.objid
                      WHEN 'pg_constraint'::regclass
                      THEN (SELECT conrelid FROM pg_constraint WHERE oid = o.objid) END)) AS d (depth),
         LATERAL (SELECT * FROM schemaevo._column_steps(o.objid, o.objsubid, false) WITH ORDINALITY
                  WHERE o.objsubid > 0 AND o.is_root
                  UNION ALL
                  SELECT * FROM schemaevo._recipe(o.classid, o.objid, standalone) WITH ORDINALITY
                  WHERE o.objsubid = 0
                    AND (o.is_root OR o.classid <> 'pg_class'::regclass
                         OR (SELECT relkind NOT IN ('r', 'p') FROM pg_class WHERE oid = o.objid))
         ) AS s (phase, what, role_name, statement, position));
END
$$;

-- Above READ COMMITTED, volatile functions such as this one see the catalog as it
-- was when the transaction began. What they then keep would be incomplete.
CREATE FUNCTION schemaevo._check_snapshot(objects jsonb, standalone boolean, latest jsonb)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF schemaevo._recipe_of_all(objects, standalone, false) <> latest THEN
        RAISE serialization_failure;
    END IF;
-- A row that both another transaction and this one have updated is seen twice.
EXCEPTION WHEN serialization_failure OR cardinality_violation THEN
    RAISE EXCEPTION 'could not serialize access due to a concurrent change of definition'
        USING ERRCODE = 'serialization_failure', HINT = 'Run the transaction again.';
END
$$;

-- How many times a view divides one integer by another, read from its stored tree.
CREATE FUNCTION schemaevo._integer_divisions(view regclass) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT sum(regexp_count(r.ev_action, format(':opno %s ', o.oid)))
    FROM pg_rewrite AS r, pg_operator AS o
    WHERE (r.ev_class, r.rulename) = (view, '_RETURN') AND o.oprname = '/'
      AND o.oprresult IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype)
$$;

CREATE FUNCTION schemaevo._require_divisions(view regclass, count bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF schemaevo._integer_divisions(view) < count THEN
        RAISE EXCEPTION 'an integer division in it would no longer truncate'
            USING ERRCODE = 'feature_not_supported';
    END IF;
END
$$;

-- Over a wider type, a view's text can mean something else. These steps come
-- after those that rebuild the views, and fail for the likeliest such case.
CREATE FUNCTION schemaevo._division_steps(relids oid[]) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT coalesce(jsonb_agg(jsonb_build_object(
               'phase', 80, 'what', pg_describe_object('pg_class'::regclass, view, 0),
               'sql', format('SELECT schemaevo._require_divisions(%L, %s)', view::regclass, count))), '[]')
    FROM unnest(relids) AS view, schemaevo._integer_divisions(view) AS count
    WHERE count > 0
$$;
-- Follows a recipe, in a database that has changed since it was written.
--
-- A step's text has the names of its day. Editing that text could not tell a
-- name from a string that looks like one. So what has been renamed since gets
-- its old name for the moment, and the server carries the new objects along
-- when it is renamed back.

-- Runs a change of name, and puts its reverse before the others.
CREATE FUNCTION schemaevo._for_now(undo text[], statement text, reversal text) RETURNS text[]
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE statement;
    RETURN reversal || undo;
END
$$;

CREATE FUNCTION schemaevo._spare_name() RETURNS text
    LANGUAGE sql RETURN 'schemaevo_spare_' || schemaevo._next_id();

CREATE FUNCTION schemaevo._rename_table_for_now(undo text[], relid regclass, new_name text)
RETURNS text[] LANGUAGE sql AS $$
    SELECT schemaevo._for_now(undo, format('ALTER TABLE %s RENAME TO %I', relid, new_name),
                              format('ALTER TABLE %s.%I RENAME TO %I', relnamespace::regnamespace,
                                     new_name, relname))
    FROM pg_class WHERE oid = relid
$$;

-- An inherited column can only be renamed where it comes from.
CREATE FUNCTION schemaevo._rename_column_for_now(undo text[], relid regclass, old_name text, new_name text)
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    parent oid := (SELECT min(inhparent) FROM pg_inherits JOIN pg_attribute ON attrelid = inhparent
                   WHERE inhrelid = relid AND attname = old_name);
BEGIN
    IF parent IS NOT NULL THEN
        RETURN schemaevo._rename_column_for_now(undo, parent, old_name, new_name);
    END IF;
    RETURN schemaevo._for_now(undo, format('ALTER TABLE %s RENAME %I TO %I', relid, old_name, new_name),
                              format('ALTER TABLE %s RENAME %I TO %I', relid, new_name, old_name));
END
$$;

CREATE FUNCTION schemaevo._old_table_name(undo text[], relid regclass, schema text, name text)
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    present text := (SELECT relnamespace::regnamespace FROM pg_class WHERE oid = relid);
    holder regclass;
BEGIN
    IF to_regnamespace(quote_ident(schema)) IS NULL THEN
        undo := schemaevo._for_now(undo, format('ALTER SCHEMA %s RENAME TO %I', present, schema),
                                   format('ALTER SCHEMA %I RENAME TO %s', schema, present));
        present := quote_ident(schema);
    END IF;
    holder := to_regclass(format('%I.%I', schema, name));
    IF holder = relid THEN
        RETURN undo;
    ELSIF holder IS NOT NULL THEN
        undo := schemaevo._rename_table_for_now(undo, holder, schemaevo._spare_name());
    END IF;
    IF present <> quote_ident(schema) THEN
        undo := schemaevo._rename_table_for_now(undo, relid, schemaevo._spare_name());
        undo := schemaevo._for_now(undo, format('ALTER TABLE %s SET SCHEMA %I', relid, schema),
                                   (SELECT format('ALTER TABLE %I.%I SET SCHEMA %s', schema, relname, present)
                                    FROM pg_class WHERE oid = relid));
    END IF;
    RETURN schemaevo._rename_table_for_now(undo, relid, name);
END
$$;

-- Gives the old names to what a step uses. What has been dropped for good is
-- left to whatever has its name now.
CREATE FUNCTION schemaevo._old_names(undo text[], uses jsonb) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    u record;
    relid regclass;
    present text;
BEGIN
    FOR u IN SELECT * FROM jsonb_to_recordset(uses)
                           AS (table_id bigint, schema text, name text, column_id bigint, column_name text)
    LOOP
        relid := (SELECT to_regclass(name) FROM schemaevo._table WHERE id = u.table_id);
        CONTINUE WHEN relid IS NULL;
        IF relid IS DISTINCT FROM to_regclass(format('%I.%I', u.schema, u.name)) THEN
            undo := schemaevo._old_table_name(undo, relid, u.schema, u.name);
        END IF;

        present := (SELECT name FROM schemaevo._kept_column WHERE id = u.column_id);
        CONTINUE WHEN present IS NULL OR present = u.column_name;
        IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = relid AND attname = u.column_name) THEN
            -- A step that fails may name it in its error.
            undo := schemaevo._rename_column_for_now(
                undo, relid, u.column_name, left(u.column_name, 9) || '_newer_' || schemaevo._next_id());
        END IF;
        undo := schemaevo._rename_column_for_now(undo, relid, present, u.column_name);
    END LOOP;
    RETURN undo;
END
$$;

-- Another entry that keeps a table or column which a step uses.
CREATE FUNCTION schemaevo._awaited(uses jsonb, entry bigint) RETURNS schemaevo._kept
LANGUAGE plpgsql STABLE AS $$
DECLARE
    u record;
    stowed text;
    k schemaevo._kept;
BEGIN
    FOR u IN SELECT * FROM jsonb_to_recordset(uses) AS (table_id bigint, column_id bigint, is_optional boolean)
             WHERE is_optional IS NULL
    LOOP
        stowed := (SELECT (parse_ident(name))[2] FROM schemaevo._table
                   WHERE id = u.table_id AND name ^@ 'schemaevo_vault.');
        IF stowed IS NOT NULL THEN
            SELECT * INTO k FROM schemaevo._kept
            WHERE kind = 'table'
              AND (table_id = u.table_id
                   OR relations @> jsonb_build_array(jsonb_build_object('vault_name', stowed)));
        ELSE
            SELECT * INTO k FROM schemaevo._kept
            WHERE id = (SELECT kept_id FROM schemaevo._kept_column WHERE id = u.column_id);
        END IF;
        IF k.id <> entry THEN
            RETURN k;
        END IF;
    END LOOP;
    RETURN NULL;
END
$$;

-- Adds steps to the recipes of the entries that they wait for, after those of
-- the same phase. Then takes out of all recipes the steps that have been run.
CREATE FUNCTION schemaevo._hand_over(waiting jsonb[], done text[]) RETURNS void
LANGUAGE sql AS $$
    UPDATE schemaevo._kept AS k
    SET recipe = (SELECT jsonb_agg(step ORDER BY (step -> 'phase')::int, position)
                  FROM (SELECT DISTINCT ON (step ->> 'id') step, position
                        FROM jsonb_array_elements(k.recipe || w.steps) WITH ORDINALITY AS s (step, position)
                        ORDER BY step ->> 'id', position) AS merged)
    FROM (SELECT (step -> 'awaits')::bigint,
                 jsonb_agg(jsonb_set(step - 'awaits', '{uses}',
                                     (SELECT jsonb_agg(use - 'is_own')
                                      FROM jsonb_array_elements(step -> 'uses') AS use))
                           ORDER BY position)
          FROM unnest(waiting) WITH ORDINALITY AS s (step, position) GROUP BY 1) AS w (id, steps)
    WHERE k.id = w.id;

    UPDATE schemaevo._kept AS k
    SET recipe = (SELECT coalesce(jsonb_agg(step ORDER BY position), '[]')
                  FROM jsonb_array_elements(k.recipe) WITH ORDINALITY AS s (step, position)
                  WHERE step ->> 'id' NOT IN (SELECT unnest(done)))
    WHERE id IN (SELECT id FROM schemaevo._kept, jsonb_array_elements(recipe) AS step
                 WHERE step ->> 'id' IN (SELECT unnest(done)));
$$;

-- An owner need not have CREATE on its table's schema. It is lent that right
-- for a step in which none of its code can run. Opening a partitioned table
-- folds the constants in its key, which could call some.
CREATE FUNCTION schemaevo._run_step(role_name text, statement text, inert_in text, path text)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    lent boolean := NOT has_schema_privilege(role_name, to_regnamespace(quote_ident(inert_in)), 'CREATE');
BEGIN
    IF statement IS NULL THEN
        RAISE EXCEPTION 'schemaevo cannot re-create this kind of object'
            USING ERRCODE = 'feature_not_supported';
    ELSIF role_name IS NULL THEN
        EXECUTE statement;
        RETURN;
    END IF;

    IF lent THEN
        lent := NOT EXISTS (SELECT FROM pg_partitioned_table JOIN pg_class AS c ON c.oid = partrelid
                            WHERE partexprs IS NOT NULL AND pg_has_role(role_name, relowner, 'USAGE'));
    END IF;
    IF lent THEN
        EXECUTE format('GRANT CREATE ON SCHEMA %I TO %I', inert_in, role_name);
    END IF;
    PERFORM schemaevo._run_ungated(role_name, statement, path);
    IF lent THEN
        EXECUTE format('REVOKE CREATE ON SCHEMA %I FROM %I', inert_in, role_name);
    END IF;
END
$$;

-- Runs a recipe's steps in some phases, and returns those that were not run. If
-- an object can't be created, its name may be another's, so the rest of its
-- steps are not tried. "entry" is the one whose recipe this is, if any.
CREATE FUNCTION schemaevo._cook(recipe jsonb, phases int4range DEFAULT '(,)', entry bigint DEFAULT NULL)
RETURNS TABLE (what text, why text, code text, statement text) LANGUAGE plpgsql AS $$
DECLARE
    step jsonb;
    awaited schemaevo._kept;
    failures jsonb := '{}';  -- by object
    waiting jsonb[] := '{}';
    done text[] := '{}';
    undo text[] := '{}';
    undo_after text[];
    reversal text;
BEGIN
    FOR step IN SELECT * FROM jsonb_array_elements(recipe) AS s WHERE (s -> 'phase')::int <@ phases LOOP
        what := step ->> 'what';
        statement := step ->> 'sql';
        awaited := schemaevo._awaited(step -> 'uses', entry);
        IF awaited.id IS NOT NULL THEN
            waiting := array_append(waiting, step || jsonb_build_object('awaits', awaited.id));
            why := format('it comes back with %s, kept under id %s', schemaevo._describe_entry(awaited),
                          awaited.id);
            code := '55000';
            RETURN NEXT;
        ELSIF failures ? (step ->> 'object') THEN
            SELECT f ->> 0, f ->> 1, f ->> 2 INTO what, why, code
            FROM (SELECT failures -> (step ->> 'object')) AS x (f);
            RETURN NEXT;
        ELSE
            BEGIN
                undo_after := schemaevo._old_names(undo, step -> 'uses');
                PERFORM schemaevo._run_step(step ->> 'role', statement, step ->> 'inert_in', step ->> 'path');
                undo := undo_after;
                done := array_append(done, step ->> 'id');
            EXCEPTION
                WHEN lock_not_available OR transaction_rollback OR insufficient_resources THEN
                    RAISE;
                WHEN OTHERS THEN
                    why := SQLERRM;
                    code := SQLSTATE;
                    RETURN NEXT;
                    IF step ? 'creates' THEN
                        failures := failures || jsonb_build_object(step ->> 'object', ARRAY[what, why, code]);
                    END IF;
            END;
        END IF;
    END LOOP;

    FOREACH reversal IN ARRAY undo LOOP
        EXECUTE reversal;
    END LOOP;
    IF entry IS NOT NULL THEN
        PERFORM schemaevo._hand_over(waiting, done);
    END IF;
END
$$;
-- Values in the vault are text, so an enum's have to follow the renaming of a label.

-- The enum that a type is, or is an array of, under any domains.
CREATE FUNCTION schemaevo._enum_in(type oid, OUT enum oid, OUT is_array boolean)
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE part AS (
        SELECT oid, typtype, typbasetype, typelem, 0 AS arrays FROM pg_type WHERE oid = type
        UNION ALL
        SELECT t.oid, t.typtype, t.typbasetype, t.typelem, arrays + (t.oid = part.typelem)::int
        FROM part JOIN pg_type AS t ON t.oid = coalesce(nullif(part.typbasetype, 0), part.typelem))
    SELECT oid, arrays = 1 FROM part WHERE typtype = 'e' AND arrays <= 1
$$;

CREATE FUNCTION schemaevo._labels_of(type oid) RETURNS text[]
LANGUAGE sql STABLE AS $$
    SELECT array_agg(enumlabel::text) FROM schemaevo._enum_in(type) JOIN pg_enum ON enumtypid = enum
$$;

-- "place" is a column of _kept_value, or an element of its row_key.
CREATE FUNCTION schemaevo._relabel(entry bigint, place text, is_array boolean, old_label text, new_label text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format(CASE WHEN is_array
                        THEN 'UPDATE schemaevo._kept_value SET %1$s = array_replace(%1$s::text[], $2, $3)'
                             ' WHERE kept_id = $1 AND $2 = ANY (%1$s::text[])'
                        ELSE 'UPDATE schemaevo._kept_value SET %1$s = $3 WHERE kept_id = $1 AND %1$s = $2' END,
                   place) USING entry, old_label, new_label;
END
$$;

CREATE FUNCTION schemaevo._follow_label(renamed oid, old_label text, new_label text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    k schemaevo._kept;
BEGIN
    -- What finds a row must read as the row does, even if the type has another name by now.
    PERFORM schemaevo._relabel(e.id, p.place, is_array, old_label, new_label)
    FROM schemaevo._kept AS e,
         LATERAL (SELECT 'new_value', e.live_column, e.new_type
                  UNION ALL
                  SELECT format('row_key[%s]', position), name, type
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
        SET recipe = (SELECT coalesce(jsonb_agg(step || jsonb_strip_nulls(jsonb_build_object('sql', s.statement))
                                                ORDER BY position), '[]')
                      FROM jsonb_array_elements(recipe) WITH ORDINALITY AS r (step, position)
                      LEFT JOIN schemaevo._type_steps(renamed) AS s
                             ON (s.phase, s.what) = ((step -> 'phase')::int, step ->> 'what'))
        WHERE id = k.id;
    END LOOP;
END
$$;
-- Moving things into the vault, for the gate.

-- A composite's text has no names in it, so it can be read back only while its
-- attributes are in the same places. This gives those, as in "(a, b(x, y))", and
-- null for a type with no composite inside.
CREATE FUNCTION schemaevo._layout_of(type oid) RETURNS text
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    t pg_type := (SELECT x FROM pg_type AS x WHERE oid = type);
BEGIN
    IF t.typtype = 'c' THEN
        RETURN (SELECT format('(%s)', string_agg(concat(quote_ident(attname), schemaevo._layout_of(atttypid)),
                                                 ', ' ORDER BY attnum))
                FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped);
    END IF;
    RETURN schemaevo._layout_of(coalesce(nullif(t.typbasetype, 0), nullif(t.typelem, 0),
                                         (SELECT rngsubtype FROM pg_range WHERE type IN (rngtypid, rngmultitypid))));
END
$$;

CREATE FUNCTION schemaevo._describe_values(entry bigint, key jsonb, bytes bigint)
RETURNS void LANGUAGE sql AS $$
    UPDATE schemaevo._kept
    SET key_columns = coalesce(k.names, '{}'), key_names = coalesce(k.names, '{}'),
        key_types = coalesce(k.types, '{}'), is_keyed = k.is_keyed,
        value_bytes = bytes, old_layout = schemaevo._layout_of(to_regtype(old_type)),
        old_labels = schemaevo._labels_of(to_regtype(old_type))
    FROM jsonb_to_record(key) AS k (names text[], types text[], is_keyed boolean)
    WHERE id = entry
$$;

-- From now on, other recipes' steps that name this column wait for this entry.
CREATE FUNCTION schemaevo._claim_column(entry bigint, root oid, column_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    member oid;
BEGIN
    FOR member IN SELECT schemaevo._tree_of(root) LOOP
        UPDATE schemaevo._kept_column SET kept_id = entry
        WHERE table_id = (SELECT id FROM schemaevo._table WHERE name = schemaevo._name_of(member))
          AND name = column_name;
    END LOOP;
END
$$;

-- The steps of a parent's recipe for the columns that a child's entry has claimed.
CREATE FUNCTION schemaevo._share_of(recipe jsonb, entry bigint, child_id bigint) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT coalesce(jsonb_agg(step || jsonb_build_object('phase', phase) ORDER BY phase, position), '[]')
    FROM jsonb_array_elements(recipe) WITH ORDINALITY AS s (step, position),
         LATERAL (SELECT CASE WHEN bool_or(c.table_id = child_id) THEN abs((step -> 'phase')::int)
                              ELSE (step -> 'phase')::int END
                  FROM jsonb_to_recordset(step -> 'uses') AS u (column_id bigint)
                  JOIN schemaevo._kept_column AS c ON c.id = u.column_id
                  WHERE c.kept_id = entry HAVING count(*) > 0) AS share (phase)
$$;

-- A table that has left its parent knows its retired column as the parent does.
CREATE FUNCTION schemaevo._inherit_entry(entry bigint, parent oid, child oid, retired text)
RETURNS void LANGUAGE sql AS $$
    SELECT schemaevo._claim_column(entry, child, retired);
    UPDATE schemaevo._kept AS k
    SET column_name = p.column_name, old_type = p.old_type, change_id = p.change_id,
        kept_at = p.kept_at,
        recipe = schemaevo._share_of(p.recipe, entry, k.table_id)
    FROM schemaevo._kept AS p JOIN schemaevo._table AS t ON t.id = p.table_id
    WHERE k.id = entry AND k.change_id IS NULL AND p.retired_as = retired
      AND t.name IN (SELECT schemaevo._name_of(parent)
                     UNION SELECT schemaevo._name_of(relid) FROM pg_partition_ancestors(parent))
$$;

-- The table's retired columns go along, as part of its entry.
CREATE FUNCTION schemaevo._stow(entry bigint, vault_name text) RETURNS void
LANGUAGE sql AS $$
    UPDATE schemaevo._kept SET relations = '[]' WHERE id = entry;
    UPDATE schemaevo._kept SET within = entry
    WHERE table_id = (SELECT table_id FROM schemaevo._kept WHERE id = entry)
      AND retired_as IS NOT NULL;
    UPDATE schemaevo._table SET name = vault_name
    WHERE id = (SELECT table_id FROM schemaevo._kept WHERE id = entry);
$$;

CREATE FUNCTION schemaevo._move_table(entry bigint, relid oid, vault_name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE schemaevo._kept
    SET relations = relations || jsonb_build_object('vault_name', vault_name, 'schema', nspname,
                                                    'name', relname,
                                                    'owner', pg_get_userbyid(relowner))
    FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
    WHERE id = entry AND c.oid = relid;

    PERFORM schemaevo._revoke_all(relid, from_owner => false);
    -- Row security would hide rows from a backup, and erase() may be published.
    EXECUTE format('ALTER TABLE %s OWNER TO CURRENT_USER, DISABLE ROW LEVEL SECURITY,'
                   ' NO FORCE ROW LEVEL SECURITY, REPLICA IDENTITY FULL', relid::regclass);
    EXECUTE format('ALTER TABLE %s RENAME TO %I', relid::regclass, vault_name);
    EXECUTE format('ALTER TABLE %s SET SCHEMA schemaevo_vault', relid::regclass);
END
$$;

-- A partitioned or foreign table that has been cut loose, and holds no rows.
CREATE FUNCTION schemaevo._drop_shell(relid oid) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('DROP %s TABLE %s',
                   (SELECT 'FOREIGN' FROM pg_class WHERE oid = relid AND relkind = 'f'),
                   relid::regclass);
END
$$;

CREATE FUNCTION schemaevo._move_type(type regtype) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    moved schemaevo._kept_type;
    holder oid;
BEGIN
    INSERT INTO schemaevo._kept_type
    SELECT left(typname, 10) || '_' || schemaevo._next_id(), nspname, typname,
           pg_get_userbyid(typowner)
    FROM pg_type AS t JOIN pg_namespace AS n ON n.oid = typnamespace WHERE t.oid = type
    RETURNING * INTO moved;

    FOR holder IN SELECT DISTINCT grantee FROM pg_type, aclexplode(typacl)
                  WHERE oid = type AND grantee NOT IN (0, typowner) LOOP
        EXECUTE format('REVOKE ALL ON TYPE %s FROM %s CASCADE', type, schemaevo._role_sql(holder));
    END LOOP;
    EXECUTE format('ALTER TYPE %s OWNER TO CURRENT_USER', type);
    EXECUTE format('ALTER TYPE %s RENAME TO %I', type, moved.vault_name);
    EXECUTE format('ALTER TYPE %s SET SCHEMA schemaevo_vault', type);
END
$$;

CREATE FUNCTION schemaevo._drop_unused_types() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    unused text;
BEGIN
    FOR unused IN
        DELETE FROM schemaevo._kept_type
        WHERE NOT EXISTS (SELECT FROM pg_type AS t, pg_depend AS d
                          WHERE t.oid = to_regtype(format('schemaevo_vault.%I', vault_name))
                            AND d.refclassid = t.tableoid AND d.refobjid IN (t.oid, t.typarray)
                            AND d.deptype = 'n')
        RETURNING vault_name
    LOOP
        EXECUTE format('DROP TYPE IF EXISTS schemaevo_vault.%I', unused);
    END LOOP;
END
$$;

-- After a mapping has filled a serial or identity column with old values.
CREATE FUNCTION schemaevo._advance_sequence(relid oid, column_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    sequence regclass := pg_get_serial_sequence(relid::regclass::text, column_name);
BEGIN
    IF sequence IS NOT NULL THEN
        PERFORM setval(sequence, furthest)
        FROM pg_sequence,
             LATERAL (SELECT CASE WHEN seqincrement > 0 THEN max(texts[1]::bigint)
                                  ELSE min(texts[1]::bigint) END
                      FROM schemaevo._scan(relid, ARRAY[column_name])) AS f (furthest)
        WHERE seqrelid = sequence AND furthest BETWEEN seqmin AND seqmax;
    END IF;
END
$$;
-- Listing and reading kept data.

CREATE FUNCTION schemaevo._vault_tables(k schemaevo._kept) RETURNS SETOF regclass
LANGUAGE sql STABLE AS $$
    SELECT format('schemaevo_vault.%I', r ->> 'vault_name')::regclass
    FROM jsonb_array_elements(k.relations) AS r
$$;

-- The live table of an entry, if it has one.
CREATE FUNCTION schemaevo._table_of(k schemaevo._kept) RETURNS regclass
LANGUAGE sql STABLE AS $$
    SELECT to_regclass(name) FROM schemaevo._table
    WHERE id = k.table_id AND NOT starts_with(name, 'schemaevo_vault.')
    UNION ALL SELECT to_regclass(k.table_name) WHERE k.id < 0
$$;

CREATE FUNCTION schemaevo._tree_of(root oid) RETURNS SETOF oid
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE tree (relid) AS (
        SELECT root UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = relid)
    SELECT relid FROM tree
$$;

-- A dump of the schema, or of one table, brings retired columns without their
-- entries. None can be made as it loads, since the rows of this table may be yet
-- to come. So they are listed under a negative id, until something changes them.
CREATE VIEW schemaevo._unlisted AS
SELECT -min(g.oid::bigint) AS id, c.oid AS relid, format('%I.%I', n.nspname, c.relname) AS table_name,
       a.attname::text AS column_name, pg_get_userbyid(c.relowner)::text AS owner_name
FROM pg_trigger AS g
JOIN pg_depend AS d ON (d.classid, d.objid, d.refclassid) = (g.tableoid, g.oid, 'pg_class'::regclass)
JOIN pg_attribute AS a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
JOIN pg_class AS c ON c.oid = a.attrelid
JOIN pg_namespace AS n ON n.oid = c.relnamespace
WHERE g.tgfoid = 'schemaevo.guard'::regproc AND g.tgparentid = 0 AND c.relpersistence <> 't'
  AND a.attinhcount = 0
  AND NOT EXISTS (SELECT FROM schemaevo._kept AS k JOIN schemaevo._table AS t ON t.id = k.table_id
                  WHERE t.name = format('%I.%I', n.nspname, c.relname) AND k.retired_as = a.attname)
GROUP BY c.oid, n.nspname, c.relname, c.relowner, a.attname;

-- All null if there is none.
CREATE FUNCTION schemaevo._find_entry(entry bigint) RETURNS schemaevo._kept
LANGUAGE plpgsql STABLE AS $$
DECLARE
    k schemaevo._kept;
BEGIN
    IF entry < 0 THEN
        SELECT id, 'column', table_name, column_name, column_name, owner_name
        INTO k.id, k.kind, k.table_name, k.column_name, k.retired_as, k.owner_name
        FROM schemaevo._unlisted WHERE id = entry;
    ELSE
        SELECT * INTO k FROM schemaevo._kept WHERE id = entry AND within IS NULL;
    END IF;
    RETURN k;
END
$$;

-- A retired column's size comes from statistics, or else is an even share.
CREATE FUNCTION schemaevo._kept_bytes(entry bigint) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT coalesce(CASE
        WHEN k.kind = 'table'
        THEN (SELECT sum(pg_table_size(to_regclass(format('schemaevo_vault.%I', r ->> 'vault_name'))))
              FROM jsonb_array_elements(k.relations) AS r)
        WHEN k.retired_as IS NULL THEN k.value_bytes
        ELSE (SELECT sum(coalesce((c.reltuples * (1 - s.stanullfrac) * s.stawidth)::bigint,
                                  pg_table_size(c.oid) / c.relnatts))
              FROM schemaevo._tree_of(schemaevo._table_of(k)) AS tree (relid)
              JOIN pg_class AS c ON c.oid = tree.relid AND c.relkind = 'r'
              JOIN pg_attribute AS a ON a.attrelid = c.oid AND a.attname = k.retired_as
              LEFT JOIN pg_statistic AS s
                     ON (s.starelid, s.staattnum, s.stainherit) = (c.oid, a.attnum, false))
        END, 0)
    FROM schemaevo._find_entry(entry) AS k
    WHERE k.id = entry AND schemaevo.may_see(schemaevo._table_of(k)::text, k.owner_name)
$$;

CREATE FUNCTION schemaevo.kept_bytes(kept_id bigint)
    RETURNS bigint LANGUAGE C STABLE AS 'MODULE_PATHNAME', 'schemaevo_for_anyone';
COMMENT ON FUNCTION schemaevo.kept_bytes IS 'the disk space that a kept thing takes; an estimate for a retired column';

CREATE VIEW schemaevo.kept WITH (security_barrier) AS
SELECT k.id, k.kind, coalesce(t.name COLLATE "default", k.table_name) AS table_name, k.column_name,
       schemaevo.kept_bytes(k.id) AS bytes, k.kept_at, k.retired_as, k.change_id
FROM schemaevo._kept AS k
LEFT JOIN schemaevo._table AS t ON t.id = k.table_id AND NOT starts_with(t.name, 'schemaevo_vault.')
WHERE k.within IS NULL AND schemaevo.may_see(t.name, k.owner_name)
UNION ALL
SELECT id, 'column', table_name COLLATE "default", column_name COLLATE "default", schemaevo.kept_bytes(id),
       NULL, column_name COLLATE "default", NULL
FROM schemaevo._unlisted WHERE schemaevo.may_see(table_name, owner_name);

COMMENT ON VIEW schemaevo.kept IS 'the data that DDL would have lost';
COMMENT ON COLUMN schemaevo.kept.id IS 'what kept_rows(), restore(), erase() and purge() take';
COMMENT ON COLUMN schemaevo.kept.kind IS 'column, table, or the values that a conversion altered';
COMMENT ON COLUMN schemaevo.kept.table_name IS 'the table; its last name if it has been dropped';
COMMENT ON COLUMN schemaevo.kept.column_name IS 'the column, as it was named then';
COMMENT ON COLUMN schemaevo.kept.bytes IS 'the disk space that it takes; an estimate for a retired column';
COMMENT ON COLUMN schemaevo.kept.kept_at IS 'when it was dropped or altered';
COMMENT ON COLUMN schemaevo.kept.retired_as IS 'its present name, if it is a column that is still in its table';
COMMENT ON COLUMN schemaevo.kept.change_id IS 'the change that dropped or altered it';

CREATE FUNCTION schemaevo._entry(entry bigint) RETURNS schemaevo._kept
LANGUAGE plpgsql AS $$
DECLARE
    k schemaevo._kept := schemaevo._find_entry(entry);
BEGIN
    IF k.id IS NULL THEN
        RAISE EXCEPTION 'nothing is kept under id %', coalesce(entry::text, 'NULL')
            USING ERRCODE = 'undefined_object', HINT = 'The view schemaevo.kept lists what is.';
    END IF;
    IF k.retired_as IS NOT NULL AND schemaevo._table_of(k) IS NULL THEN
        RAISE EXCEPTION 'the table of retired column "%" is no longer called "%"', k.column_name,
            (SELECT name FROM schemaevo._table WHERE id = k.table_id)
            USING ERRCODE = 'undefined_table',
                  DETAIL = 'It was left out of a restore, or changed while event triggers were disabled.';
    END IF;
    RETURN k;
END
$$;

-- The same, with the lock that keeps others from changing it.
CREATE FUNCTION schemaevo._locked_entry(entry bigint, mode text DEFAULT 'ACCESS EXCLUSIVE')
RETURNS schemaevo._kept LANGUAGE plpgsql AS $$
DECLARE
    k schemaevo._kept := schemaevo._entry(entry);
BEGIN
    -- The table first, as the gate takes them.
    IF k.retired_as IS NOT NULL THEN
        EXECUTE format('LOCK %s IN %s MODE', schemaevo._table_of(k), mode);
    END IF;
    IF entry < 0 THEN
        entry := schemaevo._adopt(schemaevo._table_of(schemaevo._entry(entry)), k.retired_as);
    END IF;
    PERFORM FROM schemaevo._kept WHERE id = entry FOR UPDATE;
    RETURN schemaevo._entry(entry);
END
$$;

-- What to read a kept text as, for JSON. Only the server's own types qualify:
-- any other may have gone, or have a cast that is somebody's code.
CREATE FUNCTION schemaevo._json_type(type_name text) RETURNS text
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE base AS (
        SELECT * FROM pg_type WHERE oid = to_regtype(type_name)
        UNION ALL
        SELECT t.* FROM base JOIN pg_type AS t ON t.oid = base.typbasetype)
    SELECT coalesce((
        SELECT CASE WHEN typnamespace = 'pg_catalog'::regnamespace AND typname !~ '^_?(reg|money|xml|pg_|aclitem)'
                    THEN format_type(oid, -1)
                    WHEN typcategory = 'A' AND typdelim = ',' THEN 'text[]' END
        FROM base WHERE typbasetype = 0), 'text')
$$;

-- An expression that makes a row's JSON from the text array "texts".
CREATE FUNCTION schemaevo._json_expression(names text[], types text[]) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('(SELECT to_jsonb(kept_row.*) FROM (SELECT %s) AS kept_row)', string_agg(
               -- json can hold \u0000, and jsonb cannot.
               format(CASE schemaevo._json_type(type)
                          WHEN 'json' THEN $sql$CASE WHEN strpos(texts[%1$s], E'\\u0000') > 0
                              THEN to_json(texts[%1$s]) ELSE texts[%1$s]::json END AS %3$I$sql$
                          ELSE 'texts[%s]::%s AS %I' END, position, schemaevo._json_type(type), name),
               ', ' ORDER BY position))
    FROM unnest(names, types) WITH ORDINALITY AS c (name, type, position)
$$;

-- Queries that between them return an entry's rows as (relid, tid, kept_row).
CREATE FUNCTION schemaevo._row_queries(k schemaevo._kept)
RETURNS TABLE (query text, names text[]) LANGUAGE plpgsql STABLE AS $$
DECLARE
    relid oid := schemaevo._table_of(k);
    key text[] := schemaevo._key_of(relid);
    -- A newer column may have taken the kept one's name, and be in its key.
    stored_names text[] := CASE k.kind
                               WHEN 'column' THEN array_replace(k.key_names, k.column_name, 'live ' || k.column_name)
                               ELSE k.key_names END || k.column_name;
    stored_types text[] := k.key_types || k.old_type;
BEGIN
    IF k.kind = 'table' THEN
        RETURN QUERY
        SELECT format('SELECT relid, tid, %s AS kept_row FROM schemaevo._scan(%s, %L)',
                      schemaevo._json_expression(c.names, c.types), vault::oid, c.stored), c.names
        FROM schemaevo._vault_tables(k) AS vault, LATERAL (
            SELECT coalesce(array_agg(attname::text ORDER BY attnum), '{}') AS stored,
                   array_agg(attname::text ORDER BY attnum) AS names,
                   array_agg(format_type(atttypid, NULL) ORDER BY attnum) AS types
            FROM pg_attribute WHERE attrelid = vault AND attnum > 0 AND NOT attisdropped) AS c;
    ELSIF k.retired_as IS NOT NULL THEN
        RETURN QUERY
        SELECT format('SELECT relid, tid, %s AS kept_row FROM schemaevo._scan(%s, %L)'
                      ' WHERE texts[%s] IS NOT NULL',
                      schemaevo._json_expression(c.names, c.types), relid, c.stored,
                      cardinality(c.stored)), c.names
        FROM (SELECT array_agg(attname::text ORDER BY is_kept, attnum) AS stored,
                     array_agg(CASE WHEN is_kept THEN k.column_name
                                    WHEN attname = k.column_name THEN 'live ' || attname
                                    ELSE attname::text END
                               ORDER BY is_kept, attnum) AS names,
                     array_agg(format_type(atttypid, NULL) ORDER BY is_kept, attnum) AS types
              FROM pg_attribute, LATERAL (SELECT attname = k.retired_as) AS x (is_kept)
              WHERE attrelid = relid AND attnum > 0 AND NOT attisdropped
                AND (is_kept OR attname = ANY (key)
                     OR (key = '{}' AND NOT schemaevo._is_retired(relid, attnum)))) AS c;
    ELSE
        -- A converted key no longer finds its row without what it became.
        IF k.kind = 'values' AND k.column_name = ANY (k.key_names) AND NOT k.was_restored THEN
            stored_names := stored_names || ('live ' || k.column_name);
            stored_types := stored_types || k.new_type;
        END IF;
        RETURN QUERY
        SELECT format('SELECT tableoid AS relid, ctid AS tid, %s AS kept_row'
                      ' FROM schemaevo._kept_value, array_cat(row_key, ARRAY[old_value, new_value]) AS texts'
                      ' WHERE kept_id = %s ORDER BY ordinal',
                      schemaevo._json_expression(stored_names, stored_types), k.id),
               stored_names;
    END IF;
END
$$;

CREATE FUNCTION schemaevo._kept_rows(entry bigint) RETURNS SETOF jsonb
LANGUAGE plpgsql AS $$
DECLARE
    rows text;
BEGIN
    FOR rows IN SELECT query FROM schemaevo._row_queries(schemaevo._entry(entry)) LOOP
        RETURN QUERY EXECUTE format('SELECT kept_row FROM (%s) AS kept', rows);
    END LOOP;
END
$$;

CREATE FUNCTION schemaevo.kept_rows(kept_id bigint)
    RETURNS SETOF jsonb LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.kept_rows IS 'a kept table''s rows, or a kept column''s values with their keys';
-- Destroying kept data: all of an entry, or one person's rows.

CREATE FUNCTION schemaevo._describe_entry(k schemaevo._kept) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE k.kind WHEN 'table' THEN ''
                       WHEN 'column' THEN format('column %I of ', k.column_name)
                       ELSE format('the old values of column %I of ', k.column_name) END
           || 'table ' || coalesce(schemaevo._table_of(k)::text, k.table_name)
$$;

CREATE FUNCTION schemaevo._log_entry(k schemaevo._kept, deed text, detail jsonb) RETURNS bigint
LANGUAGE sql AS $$
    SELECT schemaevo._log(k.table_id, coalesce(schemaevo._table_of(k)::text, k.table_name),
                          k.column_name, deed, format('schemaevo.%s(%s)', deed, k.id),
                          jsonb_build_object('operation', deed, 'kept_id', k.id, 'kind', k.kind)
                          || jsonb_strip_nulls(detail))
$$;

CREATE FUNCTION schemaevo._delete_entry(entry bigint) RETURNS void
LANGUAGE sql AS $$
    DELETE FROM schemaevo._kept_value WHERE kept_id = entry;
    DELETE FROM schemaevo._kept WHERE id = entry;
    DELETE FROM schemaevo._kept_column WHERE kept_id = entry;
    SELECT schemaevo._drop_unused_types();
$$;

CREATE FUNCTION schemaevo._purge(entry bigint, why text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    k schemaevo._kept := schemaevo._locked_entry(entry);
    described text := schemaevo._describe_entry(k);
    vault regclass;
    blockers text;
BEGIN
    PERFORM schemaevo._require('reason', why);
    PERFORM schemaevo._log_entry(k, 'purge', jsonb_build_object('reason', why));
    IF k.kind = 'table' THEN
        FOREACH vault IN ARRAY ARRAY(SELECT schemaevo._vault_tables(k)) LOOP
            EXECUTE format('DROP TABLE %s', vault);
        END LOOP;
        PERFORM schemaevo._forget_table(name) FROM schemaevo._table WHERE id = k.table_id;
    ELSIF k.retired_as IS NOT NULL THEN
        PERFORM schemaevo._remove_retired(schemaevo._table_of(k), k.retired_as);
    END IF;
    PERFORM schemaevo._delete_entry(k.id);
    RETURN 'purged ' || described;
EXCEPTION WHEN dependent_objects_still_exist THEN
    GET STACKED DIAGNOSTICS blockers = PG_EXCEPTION_DETAIL;
    RAISE EXCEPTION 'cannot purge %, because other objects have come to depend on it', described
        USING ERRCODE = 'dependent_objects_still_exist', DETAIL = blockers,
              HINT = 'Change or drop those first.';
END
$$;

CREATE FUNCTION schemaevo.purge(kept_id bigint, reason text)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.purge IS 'destroys a kept thing';

CREATE FUNCTION schemaevo._purge_older_than(age interval, why text) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._require('age', age), schemaevo._require('reason', why);
    IF age < '0' THEN
        RAISE EXCEPTION 'age must not be negative' USING ERRCODE = 'invalid_parameter_value';
    END IF;
    PERFORM schemaevo._adopt(relid, column_name) FROM schemaevo._unlisted;
    RETURN (SELECT count(schemaevo._purge(id, why))
            FROM unnest(ARRAY(SELECT id FROM schemaevo._kept
                              WHERE within IS NULL AND kept_at <= clock_timestamp() - age
                              ORDER BY id)) AS id);
END
$$;

CREATE FUNCTION schemaevo.purge_older_than(age interval, reason text)
    RETURNS bigint LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.purge_older_than IS 'destroys all that has been kept for that long, and counts it';

-- Sets a column in some rows of one table, as its owner. "changes" is an array
-- of [ctid, text]. Ordinary triggers stay quiet, as for replicated rows.
CREATE FUNCTION schemaevo._set_values(relid regclass, column_name text, changes jsonb)
RETURNS void LANGUAGE plpgsql SET session_replication_role = replica AS $$
DECLARE
    is_forced boolean := (SELECT relforcerowsecurity FROM pg_class WHERE oid = relid);
    owner name := schemaevo._owner_of(relid);
    -- The owner of an append-only table has given these up.
    lacking text := (SELECT string_agg(format('%s (%I)', privilege, name), ', ')
                     FROM (VALUES ('UPDATE', column_name), ('SELECT', 'ctid')) AS needed (privilege, name)
                     WHERE NOT has_column_privilege(owner, relid, name, privilege));
    updated text[];
BEGIN
    IF lacking IS NOT NULL THEN
        EXECUTE format('GRANT %s ON %s TO %I', lacking, relid, owner);
    END IF;
    IF is_forced THEN
        PERFORM schemaevo._alter(relid, 'NO FORCE ROW LEVEL SECURITY');
    END IF;
    updated := schemaevo._run_as(
        owner,
        format('WITH updated AS (UPDATE ONLY %s AS t SET %I = %s FROM jsonb_array_elements($1) AS c (change)'
               ' WHERE t.ctid = (c.change ->> 0)::tid RETURNING 1) SELECT count(*) FROM updated',
               relid, column_name,
               -- To clear a value takes no name of a type, which may be in the vault.
               CASE WHEN jsonb_path_exists(changes, '$[*][1] ? (@ != null)')
                    THEN (SELECT '(c.change ->> 1)::' || format_type(atttypid, -1) FROM pg_attribute
                          WHERE attrelid = relid AND attname = column_name)
                    ELSE 'NULL' END),
        schemaevo._text_settings(), changes);
    IF is_forced THEN
        PERFORM schemaevo._alter(relid, 'FORCE ROW LEVEL SECURITY');
    END IF;
    IF lacking IS NOT NULL THEN
        EXECUTE format('REVOKE %s ON %s FROM %I', lacking, relid, owner);
    END IF;
    IF updated[1]::bigint <> jsonb_array_length(changes) THEN
        RAISE EXCEPTION 'could not update every row of table "%"', relid
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  DETAIL = 'A trigger, a rule or an old snapshot keeps some from its owner.';
    END IF;
END
$$;

CREATE FUNCTION schemaevo._set_guards(relid regclass, state text) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._run_ungated(schemaevo._owner_of(relid),
                                  format('ALTER TABLE %s %s TRIGGER %I', relid, state, tgname))
    FROM pg_trigger WHERE tgrelid = relid AND tgfoid = 'schemaevo.guard'::regproc
$$;

CREATE FUNCTION schemaevo._erase(entry bigint, match jsonb, why text) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    k schemaevo._kept := schemaevo._locked_entry(entry, 'SHARE ROW EXCLUSIVE');
    source record;
    found_in record;
    erased bigint := 0;
BEGIN
    PERFORM schemaevo._require('reason', why);
    IF jsonb_typeof(match) IS DISTINCT FROM 'object' OR match = '{}' THEN
        RAISE EXCEPTION 'match must be a JSON object with at least one member, such as {"id": 7}'
            USING ERRCODE = 'invalid_parameter_value';
    END IF;

    FOR source IN SELECT * FROM schemaevo._row_queries(k) LOOP
        IF match - source.names <> '{}' THEN
            RAISE EXCEPTION 'the kept rows of % have no "%"', schemaevo._describe_entry(k),
                (SELECT min(name) FROM jsonb_object_keys(match - source.names) AS name)
                USING ERRCODE = 'undefined_column',
                      DETAIL = format('They have: %s.', array_to_string(source.names, ', '));
        END IF;
        FOR found_in IN EXECUTE format(
            'SELECT relid::regclass, array_agg(tid) AS tids FROM (%s) AS kept'
            ' WHERE kept_row @> $1 GROUP BY relid', source.query) USING match
        LOOP
            IF k.retired_as IS NULL THEN
                EXECUTE format('DELETE FROM %s WHERE ctid = ANY ($1)', found_in.relid) USING found_in.tids;
            ELSE
                PERFORM schemaevo._set_guards(found_in.relid, 'DISABLE');
                PERFORM schemaevo._set_values(found_in.relid, k.retired_as,
                    (SELECT jsonb_agg(jsonb_build_array(tid, NULL)) FROM unnest(found_in.tids) AS tid));
                PERFORM schemaevo._set_guards(found_in.relid, 'ENABLE ALWAYS');
            END IF;
            erased := erased + cardinality(found_in.tids);
        END LOOP;
    END LOOP;

    -- The values to match by would themselves say who it was.
    PERFORM schemaevo._log_entry(k, 'erase', jsonb_build_object(
        'reason', why, 'rows', erased, 'matched_on', ARRAY(SELECT jsonb_object_keys(match))));
    RETURN erased;
END
$$;

CREATE FUNCTION schemaevo.erase(kept_id bigint, match jsonb, reason text)
    RETURNS bigint LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.erase IS 'destroys those kept_rows() that contain the match, and counts them';
-- Finding the rows that kept values came from, and putting the values back.

-- A widening can change a key's text, as from 1.5 to 1.50, so the kept keys get
-- the same. Casts between the server's own types are nobody's code.
CREATE FUNCTION schemaevo._widen_keys(k schemaevo._kept, relid oid) RETURNS void
LANGUAGE plpgsql SET TimeZone = 'UTC' AS $$
DECLARE
    key record;
BEGIN
    FOR key IN
        SELECT position, old_type, format_type(atttypid, atttypmod) AS new_type
        FROM unnest(k.key_columns, k.key_types) WITH ORDINALITY AS c (name, old_type, position)
        JOIN pg_attribute ON attrelid = relid AND attname = c.name
        WHERE old_type <> format_type(atttypid, atttypmod) AND attnum > 0
          AND schemaevo._json_type(old_type) = format_type(to_regtype(old_type), -1)
          AND schemaevo._json_type(format_type(atttypid, -1)) = format_type(atttypid, -1)
    LOOP
        CONTINUE WHEN NOT schemaevo._holds_all_of(key.new_type, key.old_type);
        EXECUTE format('UPDATE schemaevo._kept_value SET row_key[%1$s] = concat(row_key[%1$s]::%2$s::%3$s)'
                       ' WHERE kept_id = $1 AND row_key[%1$s] IS NOT NULL',
                       key.position, key.old_type, key.new_type) USING k.id;
        UPDATE schemaevo._kept SET key_types[key.position] = key.new_type WHERE id = k.id;
    END LOOP;
END
$$;

-- Without a key, rows are told apart by their other columns. If one of those has
-- been archived since, and its entry lacks this column, values could be paired
-- with rows that they never shared. Returns that entry's column.
CREATE FUNCTION schemaevo._needed_to_match(k schemaevo._kept, relid oid) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT later.column_name
    FROM unnest(k.key_columns, k.key_names) AS key (name, old_name)
    JOIN schemaevo._kept AS later ON later.column_name = key.old_name
    WHERE NOT k.is_keyed AND key.name IS NULL
      AND later.table_id = k.table_id AND later.id > k.id AND later.kind = 'column'
      AND NOT later.is_keyed AND k.column_name <> ALL (later.key_names)
      AND EXISTS (SELECT FROM schemaevo._scan(relid, array_remove(k.key_columns, NULL))
                  GROUP BY texts HAVING count(*) > 1)
    ORDER BY later.id DESC LIMIT 1
$$;

-- The entries of the conversions that have since altered an entry's key columns.
-- They leave its keys pointing at other rows, or at none.
CREATE FUNCTION schemaevo._converted_keys(k schemaevo._kept) RETURNS SETOF schemaevo._kept
LANGUAGE sql STABLE AS $$
    SELECT * FROM schemaevo._kept
    WHERE table_id = k.table_id AND kind = 'values' AND NOT was_restored
      AND id > coalesce(k.evicted_after, k.change_id) AND id <> k.id
      AND live_column = ANY (k.key_columns)
$$;

-- They have to be undone first. But two that one statement made would wait for
-- each other. There the keys are converted: both entries have the whole old key.
CREATE FUNCTION schemaevo._mind_converted_keys(k schemaevo._kept) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    other schemaevo._kept;
    siblings bigint[];
BEGIN
    FOR other IN SELECT * FROM schemaevo._converted_keys(k) ORDER BY id DESC LOOP
        IF (other.change_id < k.id AND k.live_column = ANY (other.key_columns)) IS NOT TRUE THEN
            PERFORM schemaevo._in_the_way(
                k, format('column %I, which finds the rows, has been converted', other.live_column),
                format('Restore its values first, with schemaevo.restore(%s).', other.id));
        END IF;
        siblings := siblings || other.id;
    END LOOP;
    IF siblings IS NULL OR k.was_restored THEN
        RETURN;
    END IF;

    WITH old_rows AS (
        SELECT e.id, e.live_column, ordinal, new_value, image,
               row_number() OVER (PARTITION BY e.id, image ORDER BY ordinal) AS twin
        FROM schemaevo._kept AS e JOIN schemaevo._kept_value ON kept_id = e.id,
             jsonb_object(e.key_names || e.column_name, row_key || old_value) AS image
        WHERE e.id = ANY (siblings || k.id)),
    converted AS (
        SELECT own.ordinal, jsonb_object_agg(sibling.live_column, sibling.new_value) AS became
        FROM old_rows AS own JOIN old_rows AS sibling USING (image, twin)
        WHERE own.id = k.id AND sibling.id <> k.id GROUP BY own.ordinal)
    UPDATE schemaevo._kept_value AS v
    SET row_key = ARRAY(SELECT CASE WHEN became ? name THEN became ->> name ELSE value END
                        FROM unnest(k.key_columns, v.row_key) WITH ORDINALITY AS c (name, value, position)
                        ORDER BY position)
    FROM converted WHERE (v.kept_id, v.ordinal) = (k.id, converted.ordinal);
END
$$;

-- An attribute that is added again comes last, and is NULL. So a composite's text
-- has only gained empty fields at its end, and in an array perhaps quotes.
CREATE FUNCTION schemaevo._without_added_fields(value text) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN regexp_replace(value, E'["\\\\]+(?=\\()|(?<=\\))["\\\\]+|,+(?=\\))', '', 'g');

-- To give a type an attribute back in its place, those after it are dropped too.
CREATE FUNCTION schemaevo._follow_reshaping(k schemaevo._kept) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    later bigint;
BEGIN
    FOR later IN
        SELECT id FROM schemaevo._kept
        WHERE (table_id, live_column) = (k.table_id, k.live_column) AND id > k.id
          AND k.is_reshaped AND is_reshaped AND NOT was_restored
        ORDER BY id
    LOOP
        UPDATE schemaevo._kept_value AS v SET new_value = next.new_value
        FROM (SELECT DISTINCT old_value, new_value FROM schemaevo._kept_value WHERE kept_id = later) AS next
        WHERE v.kept_id = k.id AND v.new_value = next.old_value;
    END LOOP;
END
$$;

-- Puts kept values back in the rows that they came from, and deletes those from
-- the vault. With "compared", only where a row still has the converted value.
CREATE FUNCTION schemaevo._refill(k schemaevo._kept, relid oid, target text, compared boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    positions int[];
    columns text[];
    needed text := schemaevo._needed_to_match(k, relid);
    batch record;
BEGIN
    IF k.is_keyed AND array_position(k.key_columns, NULL) IS NOT NULL THEN
        PERFORM schemaevo._in_the_way(k, format('key column %I, which finds the rows, has been dropped',
                                                k.key_names[array_position(k.key_columns, NULL)]),
                                      'Restore that column first.');
    ELSIF needed IS NOT NULL THEN
        PERFORM schemaevo._in_the_way(k, format('column %I, which tells the rows apart, has been dropped', needed),
                                      'Restore that column first.');
    END IF;
    PERFORM schemaevo._mind_converted_keys(k);
    PERFORM schemaevo._widen_keys(k, relid);
    PERFORM schemaevo._follow_reshaping(k);
    SELECT coalesce(array_agg(position::int), '{}'), coalesce(array_agg(name), '{}')
    INTO positions, columns
    FROM unnest(k.key_columns) WITH ORDINALITY AS key (name, position)
    WHERE name IS NOT NULL AND NOT (compared AND name = target);
    IF compared THEN
        columns := columns || target;
    END IF;

    -- Rows that are alike in all that is known of them are paired in order.
    FOR batch IN
        WITH scanned AS (
            SELECT s.relid, tid,
                   CASE WHEN k.is_reshaped
                        THEN trim_array(texts, 1) || schemaevo._without_added_fields(texts[cardinality(texts)])
                        ELSE texts END AS texts
            FROM schemaevo._scan(relid, columns) AS s),
        live AS (
            SELECT s.*, row_number() OVER (PARTITION BY texts ORDER BY s.relid, tid) AS twin FROM scanned AS s),
        keyed AS (
            SELECT ordinal, old_value,
                   ARRAY(SELECT row_key[p] FROM unnest(positions) AS p)
                   || CASE WHEN k.is_reshaped THEN ARRAY[schemaevo._without_added_fields(new_value)]
                           WHEN compared THEN ARRAY[new_value] END AS texts
            FROM schemaevo._kept_value WHERE kept_id = k.id),
        kept AS (
            SELECT *, row_number() OVER (PARTITION BY texts ORDER BY ordinal) AS twin FROM keyed)
        SELECT live.relid, array_agg(ordinal) AS ordinals,
               jsonb_agg(jsonb_build_array(tid, old_value)) AS changes
        FROM live JOIN kept USING (texts, twin) GROUP BY live.relid, ordinal / 1000
    LOOP
        PERFORM schemaevo._set_values(batch.relid, target, batch.changes);
        DELETE FROM schemaevo._kept_value WHERE kept_id = k.id AND ordinal = ANY (batch.ordinals);
    END LOOP;
END
$$;
-- Bringing kept data back. Each part returns what it had to leave off.

CREATE FUNCTION schemaevo._in_the_way(k schemaevo._kept, obstacle text, hint text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'cannot restore %: %', schemaevo._describe_entry(k), obstacle
        USING ERRCODE = 'object_not_in_prerequisite_state',
              DETAIL = format('Nothing was changed, and schemaevo.kept_rows(%s) still has the data.', k.id),
              HINT = hint;
END
$$;

CREATE FUNCTION schemaevo._alter(relid regclass, subcommand text) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._run_ungated(schemaevo._owner_of(relid), format('ALTER TABLE %s %s', relid, subcommand))
$$;

-- The enums of a table's columns leave the vault, if their names are free.
CREATE FUNCTION schemaevo._bring_back_types(relid oid, column_name text, heir text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    moved record;
BEGIN
    FOR moved IN
        DELETE FROM schemaevo._kept_type AS k USING pg_type AS t
        WHERE t.oid = to_regtype(format('schemaevo_vault.%I', k.vault_name))
          AND EXISTS (SELECT FROM pg_attribute
                      WHERE attrelid = relid AND atttypid IN (t.oid, t.typarray)
                        AND attname = coalesce(column_name, attname))
          AND to_regnamespace(quote_ident(k.schema_name)) IS NOT NULL
          AND to_regtype(format('%I.%I', k.schema_name, k.type_name)) IS NULL
        RETURNING k.*, t.oid::regtype AS type
    LOOP
        EXECUTE format('ALTER TYPE %s SET SCHEMA %I', moved.type, moved.schema_name);
        EXECUTE format('ALTER TYPE %s RENAME TO %I', moved.type, moved.type_name);
        EXECUTE format('ALTER TYPE %s OWNER TO %I', moved.type,
                       coalesce((SELECT rolname FROM pg_roles WHERE rolname = moved.owner_name), heir));
    END LOOP;
END
$$;

-- A recipe's step: give a column the type that it had, by that type's name.
-- The name may mean another type by now, which must not cut any value.
CREATE FUNCTION schemaevo._retype(relid regclass, column_name text, type text, collate_clause text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    a pg_attribute := (SELECT x FROM pg_attribute AS x WHERE attrelid = relid AND attname = column_name);
    fingerprint CONSTANT text :=
        'SELECT sum(hashtextextended(texts[1], 0)) FROM schemaevo._scan($1, ARRAY[$2])';
    before numeric;
    after numeric;
BEGIN
    IF a.atttypid = type::regtype
       AND schemaevo._collate_sql(a.atttypid, a.attcollation) = collate_clause THEN
        RETURN;
    END IF;
    EXECUTE fingerprint INTO before USING relid::oid, column_name;
    PERFORM schemaevo._alter(relid, format(
        'ALTER %1$I TYPE %2$s%3$s USING CASE WHEN %1$I IS DISTINCT FROM NULL THEN concat(%1$I) END::%2$s',
        column_name, type, collate_clause));
    EXECUTE fingerprint INTO after USING relid::oid, column_name;
    IF before IS DISTINCT FROM after THEN
        RAISE EXCEPTION 'the type now called % would alter its values', type
            USING ERRCODE = 'datatype_mismatch';
    END IF;
END
$$;

-- Alters a table as its owner and under the gate, with an admin's approval.
CREATE FUNCTION schemaevo._alter_approved(relid regclass, statement text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    owner name := schemaevo._owner_of(relid);
    opened bigint;
BEGIN
    INSERT INTO schemaevo._window (role_name, reason, opened_by, expires_at)
    VALUES (owner, 'restore', schemaevo._caller(), 'infinity') RETURNING id INTO opened;
    PERFORM schemaevo._run_as(owner, statement);
    DELETE FROM schemaevo._window WHERE id = opened;
END
$$;

-- A recipe's step: put a table back under its parent. This goes through the
-- gate, which makes up for the columns that the parent has retired meanwhile.
CREATE FUNCTION schemaevo._rejoin(child regclass, parent regclass, bound text,
                                  inherited_columns name[] DEFAULT '{}',
                                  inherited_constraints name[] DEFAULT '{}')
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- Unguarded, these would count as live columns of the child's own.
    PERFORM schemaevo._put_guard(child, attname) FROM pg_attribute
    WHERE attrelid = parent AND attname = ANY (inherited_columns) AND schemaevo._is_retired(parent, attnum);

    PERFORM schemaevo._run_as(schemaevo._owner_of(parent),
        CASE WHEN bound IS NULL THEN format('ALTER TABLE %s INHERIT %s', child, parent)
             ELSE format('ALTER TABLE %s ATTACH PARTITION %s %s', parent, child, bound) END);

    -- INHERIT leaves them all marked as the child's own, and no command undoes that.
    UPDATE pg_attribute SET attislocal = false
    WHERE attrelid = child AND attname = ANY (inherited_columns) AND attinhcount > 0;
    UPDATE pg_constraint SET conislocal = false
    WHERE conrelid = child AND conname = ANY (inherited_constraints) AND coninhcount > 0;
END
$$;

-- The recipe of an entry, for the table's present owner.
CREATE FUNCTION schemaevo._present_recipe(k schemaevo._kept, owner text)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT coalesce(jsonb_agg(step || jsonb_strip_nulls(jsonb_build_object(
               'role', CASE step ->> 'role' WHEN k.owner_name THEN owner END,
               'sql', CASE WHEN step ->> 'sql' ^@ 'GRANT ' AND right(step ->> 'sql', length(old)) = old
                           THEN left(step ->> 'sql', -length(old)) || format(' TO %I', owner) END))
           ORDER BY position), '[]')
    FROM jsonb_array_elements(k.recipe) WITH ORDINALITY AS s (step, position),
         format(' TO %I', k.owner_name) AS old
$$;

CREATE FUNCTION schemaevo._left_off(k schemaevo._kept, recipe jsonb, phases int4range)
RETURNS jsonb LANGUAGE sql AS $$
    SELECT coalesce(jsonb_agg(jsonb_build_object('what', what, 'why', why, 'statement', statement)), '[]')
    FROM schemaevo._cook(recipe, phases, k.id)
$$;

CREATE FUNCTION schemaevo._restore_table(k schemaevo._kept, new_owner text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    owner text := coalesce(new_owner, k.owner_name);
    recipe jsonb := schemaevo._present_recipe(k, owner);
    part record;
    vault regclass;
    left_off jsonb;
    failure jsonb;
BEGIN
    IF to_regclass(k.table_name) IS NOT NULL THEN
        PERFORM schemaevo._in_the_way(k, 'that name is taken', 'Rename or drop the table that has it.');
    END IF;
    -- A partitioned table may have no part in the vault to be checked below.
    IF to_regrole(quote_ident(owner)) IS NULL THEN
        PERFORM schemaevo._in_the_way(k, format('its owner, role %I, does not exist', owner),
                                      'Create that role, or name another with new_owner.');
    END IF;
    FOR part IN
        SELECT r.*, CASE r.owner WHEN k.owner_name THEN _restore_table.new_owner END AS heir
        FROM jsonb_to_recordset(k.relations) AS r (vault_name text, schema text, name text, owner text)
    LOOP
        part.owner := coalesce(part.heir, part.owner);
        IF to_regnamespace(quote_ident(part.schema)) IS NULL THEN
            PERFORM schemaevo._in_the_way(k, format('schema %I does not exist', part.schema),
                                          'Create it again.');
        ELSIF to_regclass(format('%I.%I', part.schema, part.name)) IS NOT NULL THEN
            PERFORM schemaevo._in_the_way(k, format('the name %I.%I is taken', part.schema, part.name),
                                          'Rename or drop the table that has it.');
        ELSIF to_regrole(quote_ident(part.owner)) IS NULL THEN
            PERFORM schemaevo._in_the_way(k, format('its owner, role %I, does not exist', part.owner),
                                          'Create that role, or name another with new_owner.');
        END IF;
        vault := format('schemaevo_vault.%I', part.vault_name);
        PERFORM schemaevo._bring_back_types(vault, NULL, part.owner);
        EXECUTE format('ALTER TABLE %s SET SCHEMA %I', vault, part.schema);
        EXECUTE format('ALTER TABLE %s RENAME TO %I', vault, part.name);
        EXECUTE format('ALTER TABLE %s OWNER TO %I', vault, part.owner);
    END LOOP;

    left_off := schemaevo._left_off(k, recipe, '(,10)');
    failure := schemaevo._left_off(k, recipe, '[10,10]') -> 0;
    IF failure IS NOT NULL THEN
        PERFORM schemaevo._in_the_way(k, format('could not create %s (%s)', failure ->> 'what',
                                                failure ->> 'why'), 'Put that right first.');
    END IF;
    PERFORM schemaevo._follow_table(name, k.table_name, false)
    FROM schemaevo._table WHERE id = k.table_id AND name <> k.table_name;
    UPDATE schemaevo._kept SET within = NULL WHERE within = k.id;

    left_off := left_off || schemaevo._left_off(k, recipe, '(10,)');
    PERFORM schemaevo._announce_restored(k.table_name::regclass, NULL, NULL);
    RETURN left_off;
END
$$;

-- Leaves out a column's steps for the partitions and children that have left,
-- and for what the others inherit. A partitioned one that has been dropped and
-- restored was made anew, and is known only by its name.
CREATE FUNCTION schemaevo._without_departed(recipe jsonb, root oid) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT coalesce(jsonb_agg(step ORDER BY position), '[]')
    FROM jsonb_array_elements(recipe) WITH ORDINALITY AS s (step, position)
    WHERE (step -> 'phase')::int > 0 AND position NOT IN (
        SELECT position
        FROM jsonb_array_elements(recipe) WITH ORDINALITY AS s (step, position),
             jsonb_to_recordset(step -> 'uses') AS u (table_id bigint, schema text, name text, is_own boolean)
        LEFT JOIN schemaevo._table AS t ON t.id = u.table_id
        LEFT JOIN pg_partitioned_table ON t.id IS NULL AND partrelid = to_regclass(format('%I.%I', u.schema, u.name))
        WHERE u.is_own
          AND (t.name ^@ 'schemaevo_vault.'
               OR coalesce(to_regclass(t.name), partrelid) IN (SELECT schemaevo._tree_of(root))) IS NOT TRUE)
$$;

CREATE FUNCTION schemaevo._restore_column(k schemaevo._kept, relid regclass) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    recipe jsonb := schemaevo._present_recipe(k, schemaevo._owner_of(relid));
    member regclass;
BEGIN
    IF (SELECT reloftype <> 0 FROM pg_class WHERE oid = relid) THEN
        PERFORM schemaevo._in_the_way(k, 'the table can only have the columns of its type',
                                      format('Run ALTER TABLE %s NOT OF first.', relid));
    END IF;

    -- A child's column of that name would be merged with it, and overwritten.
    FOR member IN SELECT schemaevo._tree_of(relid) WHERE k.retired_as IS DISTINCT FROM k.column_name LOOP
        PERFORM schemaevo._step_aside(member, k.column_name);
        IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = member AND attname = k.column_name) THEN
            PERFORM schemaevo._in_the_way(k, concat('that name is taken', ' in ' || nullif(member, relid)::regclass),
                                          'Rename or drop the column that has it.');
        END IF;
    END LOOP;

    IF k.retired_as IS NULL THEN
        -- A domain could refuse the NULLs that come first.
        PERFORM schemaevo._alter_inert(relid, format('ADD COLUMN %I %s', k.column_name,
            CASE WHEN (SELECT typtype <> 'd' AND typnamespace = 'pg_catalog'::regnamespace
                       FROM pg_type WHERE oid = to_regtype(k.old_type))
                 THEN k.old_type ELSE 'text' END));
    ELSE
        PERFORM schemaevo._unguard(relid, k.retired_as);
        PERFORM schemaevo._bring_back_types(relid, k.retired_as, schemaevo._owner_of(relid));
        IF k.retired_as <> k.column_name THEN
            PERFORM schemaevo._alter_inert(relid, format('RENAME %I TO %I', k.retired_as, k.column_name));
        END IF;
    END IF;
    PERFORM schemaevo._announce_restored(relid, coalesce(k.retired_as, k.column_name), k.column_name);

    IF k.retired_as IS NULL THEN
        PERFORM schemaevo._refill(k, relid, k.column_name, compared => false);
        UPDATE schemaevo._kept
        SET key_columns[array_position(key_names, k.column_name)] = k.column_name
        WHERE table_id = k.table_id AND id <> k.id AND k.column_name = ANY (key_names)
          AND key_columns[array_position(key_names, k.column_name)] IS NULL;
    END IF;
    UPDATE schemaevo._kept_column SET name = coalesce(name, k.column_name), kept_id = NULL
    WHERE kept_id = k.id;
    RETURN schemaevo._left_off(k, schemaevo._without_departed(recipe, relid), '(,)');
END
$$;

-- SQL that converts a value, by a cast if there is one and else through text.
CREATE FUNCTION schemaevo._cast_sql(owner name, value text, source text, target text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._run_as(owner, format('SELECT v::%s FROM unnest(NULL::%s[]) AS v', target, source));
    RETURN format('%s::%s', value, target);
EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
    RETURN format('%s::text::%s', value, target);
END
$$;

CREATE FUNCTION schemaevo._restore_values(k schemaevo._kept, relid regclass) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    a pg_attribute := (SELECT x FROM pg_attribute AS x WHERE attrelid = relid AND attname = k.live_column);
    owner name := schemaevo._owner_of(relid);
    type text := format_type(a.atttypid, a.atttypmod);
    batch record;
BEGIN
    IF a.attnum IS NULL OR schemaevo._is_retired(relid, a.attnum) THEN
        PERFORM schemaevo._in_the_way(k, 'the column has been dropped', 'Restore it first.');
    ELSIF a.attgenerated <> '' THEN
        PERFORM schemaevo._in_the_way(k, 'the column is generated', 'Drop its expression first.');
    ELSIF to_regtype(k.old_type) IS NULL THEN
        PERFORM schemaevo._in_the_way(k, format('type %s does not exist', k.old_type), 'Create it again.');
    END IF;

    -- This is a change like any other: what it alters is kept in turn.
    IF NOT schemaevo._holds_all_of(type, k.old_type) THEN
        PERFORM schemaevo._alter_approved(relid, format(
            'ALTER TABLE %s ALTER %I TYPE %s%s USING %s', relid, a.attname, k.old_type,
            (SELECT schemaevo._collate_sql(oid, to_regcollation(k.old_collation)) FROM pg_type
             WHERE oid = k.old_type::regtype AND typcollation <> 0),
            schemaevo._cast_sql(owner, quote_ident(a.attname), type, k.old_type)));
        type := k.old_type;
    END IF;

    -- What the conversion made of each value now reads as the column does.
    FOR batch IN
        SELECT array_agg(ordinal ORDER BY ordinal) AS ordinals,
               jsonb_agg(new_value ORDER BY ordinal) AS converted
        FROM schemaevo._kept_value
        WHERE kept_id = k.id AND new_value IS NOT NULL AND type <> k.new_type
          AND to_regtype(k.new_type) IS NOT NULL
        GROUP BY ordinal / 1000
    LOOP
        UPDATE schemaevo._kept_value AS v SET new_value = recast.value
        FROM unnest(batch.ordinals, schemaevo._run_as(
                 owner, format('SELECT %s FROM jsonb_array_elements_text($1) AS v',
                               schemaevo._cast_sql(owner, 'v::' || k.new_type, k.new_type, type)),
                 schemaevo._text_settings(), batch.converted)) AS recast (ordinal, value)
        WHERE v.kept_id = k.id AND v.ordinal = recast.ordinal;
    END LOOP;
    UPDATE schemaevo._kept SET new_type = type WHERE id = k.id;

    IF a.attidentity = 'a' THEN
        PERFORM schemaevo._alter_inert(relid, format('ALTER %I SET GENERATED BY DEFAULT', a.attname));
    END IF;
    PERFORM schemaevo._refill(k, relid, a.attname, compared => true);
    IF a.attidentity = 'a' THEN
        PERFORM schemaevo._alter_inert(relid, format('ALTER %I SET GENERATED ALWAYS', a.attname));
    END IF;
    RETURN '[]';
END
$$;

-- Asked last, since only then does the column have its type again.
CREATE FUNCTION schemaevo._check_layout(k schemaevo._kept, relid regclass) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._in_the_way(
        k, format('the values have the attributes %s, and their type now has %s', k.old_layout, layout),
        'Give the type those attributes again, in that order.')
    FROM pg_attribute, schemaevo._layout_of(atttypid) AS layout
    WHERE attrelid = relid AND attname = coalesce(k.live_column, k.column_name) AND layout <> k.old_layout
$$;

CREATE FUNCTION schemaevo._restore(entry bigint, new_owner text DEFAULT NULL) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    k schemaevo._kept := schemaevo._locked_entry(entry);
    relid regclass := schemaevo._table_of(k);
    left_off jsonb;
    lines text[];
    homeless bigint;
BEGIN
    entry := k.id;
    IF k.kind = 'table' THEN
        BEGIN
            left_off := schemaevo._restore_table(k, new_owner);
        -- It has joined its parent by the old names, and can't follow it to the new.
        EXCEPTION WHEN duplicate_column THEN
            PERFORM schemaevo._in_the_way(
                k, format('a column of its parent has taken the name of one of its own (%s)', SQLERRM),
                'Rename the parent''s column first.');
        END;
    ELSIF relid IS NULL THEN
        PERFORM schemaevo._in_the_way(k, 'the table has been dropped', 'Restore it first.');
    ELSE
        EXECUTE format('LOCK %s', relid);
        BEGIN
            left_off := CASE k.kind WHEN 'column' THEN schemaevo._restore_column(k, relid)
                                    ELSE schemaevo._restore_values(k, relid) END;
        -- The table, its types or its rows have changed, and the values no longer fit.
        EXCEPTION WHEN data_exception OR integrity_constraint_violation OR feature_not_supported
                    OR datatype_mismatch OR wrong_object_type OR invalid_table_definition
                    OR insufficient_privilege THEN
            PERFORM schemaevo._in_the_way(k, SQLERRM, 'Put that right first.');
        END;
        PERFORM schemaevo._check_layout(k, relid);
    END IF;

    homeless := (SELECT count(*) FROM schemaevo._kept_value WHERE kept_id = entry);
    IF homeless = 0 THEN
        PERFORM schemaevo._delete_entry(entry);
    ELSE
        UPDATE schemaevo._kept SET was_restored = true WHERE id = entry;
        -- Only a row that is NULL there may still be given one of these.
        UPDATE schemaevo._kept
        SET kind = 'values', live_column = column_name, new_type = old_type, recipe = '[]'
        WHERE id = entry AND kind = 'column';
        left_off := left_off || jsonb_build_object(
            'what', homeless || ' of the values',
            'why', 'their rows have been deleted or changed; they stay kept under id ' || entry);
    END IF;

    PERFORM schemaevo._log_entry(k, 'restore', jsonb_build_object('left_off', nullif(left_off, '[]')));
    lines := ARRAY(SELECT format('%s (%s)', what, why)
                   FROM ROWS FROM (jsonb_to_recordset(left_off) AS (what text, why text))
                        WITH ORDINALITY AS l (what, why, position)
                   GROUP BY what, why ORDER BY min(position));
    IF lines <> '{}' THEN
        RAISE WARNING 'not all of % could be restored', schemaevo._describe_entry(k)
            USING DETAIL = 'Left off: ' || array_to_string(lines, E'.\nLeft off: ') || '.',
                  HINT = 'This restore''s row in schemaevo.changes has each statement that was not run.';
    END IF;
    RETURN 'restored ' || schemaevo._describe_entry(k)
           || coalesce('; left off: ' || nullif(array_to_string(lines, '; '), ''), '');
END
$$;

CREATE FUNCTION schemaevo.restore(kept_id bigint, new_owner text DEFAULT NULL)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.restore IS 'brings a kept thing back, and says what had to be left off';
-- Seams: the history that a change leaves incomplete.

-- Every added column writes here, so it has one index, which serves the DDL
-- that must find a table's seams.
CREATE TABLE schemaevo._seam (
    table_id bigint,
    id bigint,
    change_id bigint,
    opened_at timestamptz NOT NULL,
    -- Transaction ids repeat after a restore, hence the time as well.
    transaction_id xid8 NOT NULL,
    transaction_start timestamptz NOT NULL,
    old_rows bigint NOT NULL,
    rows_filled bigint NOT NULL,
    cause text NOT NULL,  -- add_column, change_key, narrow_type or replication
    column_name text,  -- its present name; null for the whole table
    opened_as text,
    opened_type text,
    status text NOT NULL,  -- open, closed or waived
    holds text NOT NULL,  -- see SeamHolds in src/seams/stored.h
    stand_in text,
    -- With a sequence-fed key, the last value that an old row has.
    key_column text,
    key_bound bigint,
    key_descends boolean,
    values_id bigint,  -- what a narrowing kept
    hidden_by bigint,  -- the kept id of the column, while it is retired or archived
    closed_at timestamptz,
    closed_by text,
    reason text,
    PRIMARY KEY (table_id, id)
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._seam', '');

-- Dropped columns, as sources to suggest. A row outlives a purge, so that a
-- seam reports its source as gone and does not turn to the next best.
CREATE TABLE schemaevo._seam_source (
    table_id bigint,
    change_id bigint,
    transaction_id xid8 NOT NULL DEFAULT pg_current_xact_id(),
    transaction_start timestamptz NOT NULL DEFAULT transaction_timestamp(),
    column_name text NOT NULL,
    column_type text,
    kept_id bigint,
    restored_as text,  -- its present name, if it is live again
    PRIMARY KEY (table_id, change_id)
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._seam_source', '');

-- An unfinished backfill. Each batch commits with its row here.
CREATE TABLE schemaevo._backfill (
    seam_id bigint PRIMARY KEY,
    expression text,  -- null for the suggested source
    predicate text,
    author text NOT NULL,
    settings jsonb NOT NULL,
    -- See Position in src/seams/backfill.h.
    pass integer NOT NULL,
    leaf text,
    walk text,
    reached jsonb,
    goal jsonb,
    rows_seen bigint NOT NULL,
    rows_total bigint NOT NULL,
    time_left interval
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._backfill', '');

-- Each seam with its table and its suggested source.
CREATE VIEW schemaevo._seam_detail AS
SELECT s.*, t.name AS table_name,
       coalesce(s.values_id, d.kept_id) AS source_kept_id,
       CASE WHEN s.values_id IS NOT NULL THEN s.opened_as ELSE d.column_name END AS source_name,
       coalesce(d.restored_as, k.retired_as) AS source_column,
       CASE WHEN coalesce(d.restored_as, k.retired_as) IS NOT NULL THEN 'column'
            WHEN k.id IS NOT NULL THEN 'values'
            WHEN coalesce(s.values_id, d.kept_id) IS NOT NULL THEN 'purged'
            WHEN d.column_name IS NOT NULL THEN 'dropped'
       END AS source_kind
FROM schemaevo._seam AS s
JOIN schemaevo._table AS t ON t.id = s.table_id
LEFT JOIN LATERAL (
    -- Of several columns dropped together, only one that stands out is a fair guess.
    SELECT * FROM (
        SELECT d.*, together, same_name, same_type,
               count(*) FILTER (WHERE together) OVER () AS dropped_together,
               count(*) FILTER (WHERE together AND same_type) OVER () AS of_same_type
        FROM schemaevo._seam_source AS d,
        LATERAL (SELECT (d.transaction_id, d.transaction_start)
                            = (s.transaction_id, s.transaction_start),
                        d.column_name IN (s.column_name, s.opened_as),
                        d.column_type = s.opened_type) AS f (together, same_name, same_type)
        WHERE d.table_id = s.table_id AND s.cause = 'add_column' AND s.status = 'open'
          AND d.restored_as IS DISTINCT FROM s.column_name
          -- A column that was dropped, restored and dropped again counts once.
          AND NOT EXISTS (SELECT FROM schemaevo._seam_source AS again
                          WHERE again.table_id = d.table_id AND again.change_id > d.change_id
                            AND again.kept_id = d.kept_id AND again.transaction_id = d.transaction_id)
    ) AS d
    WHERE same_name OR together AND (dropped_together = 1 OR same_type AND of_same_type = 1)
    ORDER BY together DESC, same_name DESC, d.change_id DESC
    LIMIT 1
) AS d ON true
LEFT JOIN schemaevo._kept AS k ON k.id = coalesce(s.values_id, d.kept_id);

CREATE VIEW schemaevo.seams WITH (security_barrier) AS
SELECT s.id, s.table_name, s.column_name,
       CASE WHEN run.is_live THEN 'filling' ELSE s.status END AS status,
       s.rows_filled, s.opened_at, s.change_id, s.cause, s.old_rows,
       CASE s.holds
           WHEN 'null' THEN 'NULL'
           WHEN 'stand_in' THEN quote_literal(s.stand_in)
           WHEN 'kept' THEN 'narrowed values'
           WHEN 'own' THEN 'values of their own'
           ELSE 'unknown values'
       END AS old_rows_hold,
       CASE WHEN s.column_name IS NULL THEN 'table'
            WHEN s.holds = 'own' THEN 'none'
            WHEN s.holds = 'kept' AND s.source_kind = 'values' THEN 'kept'
            WHEN s.holds IN ('kept', 'unknown') THEN 'predicate'
            WHEN s.key_column IS NOT NULL THEN 'key'
            WHEN s.holds = 'any' THEN 'table'
            ELSE 'value'
       END AS rule,
       CASE WHEN s.column_name IS NULL THEN 'all rows: consumers should read the table afresh'
            WHEN s.holds = 'own' THEN 'no rows'
            WHEN s.holds = 'kept' AND s.source_kind = 'values'
                THEN 'rows that still hold what the narrowing made of their value'
            WHEN s.holds IN ('kept', 'unknown') THEN 'rows that a predicate must name'
            WHEN s.key_bound IN (-9223372036854775808, 9223372036854775807)
                THEN 'no rows: the table was empty'
            ELSE coalesce('rows where ' || nullif(concat_ws(' and ',
                quote_ident(s.key_column)
                    || CASE WHEN s.key_descends THEN ' >= ' ELSE ' <= ' END || s.key_bound,
                quote_ident(s.column_name) || CASE s.holds
                    WHEN 'null' THEN ' is NULL'
                    WHEN 'stand_in' THEN ' is ' || quote_literal(s.stand_in) END), ''), 'all rows')
       END AS covers,
       CASE WHEN s.status = 'open' THEN CASE s.source_kind
           WHEN 'column' THEN quote_ident(s.source_column)
           WHEN 'values' THEN format('kept values of %I', s.source_name)
           WHEN 'purged' THEN format('%I (purged)', s.source_name)
           WHEN 'dropped' THEN format('%I (not kept)', s.source_name)
       END END AS suggested_source,
       CASE WHEN s.status = 'open' AND s.source_kind IN ('column', 'values')
            THEN s.source_kept_id END AS source_kept_id,
       b.expression, b.predicate,
       CASE WHEN s.status = 'closed' THEN 100
            WHEN b.seam_id IS NOT NULL
                THEN least(99, 100 * b.rows_seen / greatest(b.rows_total, 1))
       END::integer AS percent_done,
       CASE WHEN run.is_live THEN b.time_left END AS time_left,
       s.closed_at, s.closed_by, s.reason
FROM schemaevo._seam_detail AS s
LEFT JOIN schemaevo._backfill AS b ON b.seam_id = s.id
-- A backfill holds this lock, so neither a cancel nor a crash leaves a seam "filling".
CROSS JOIN LATERAL (
    SELECT s.status = 'open' AND s.id IN (
        SELECT l.objsubid::bigint << 32 | l.objid::bigint
        FROM pg_locks AS l
        JOIN pg_database AS d ON d.oid = l.database AND d.datname = current_database()
        WHERE l.locktype = 'object' AND l.classid = 'schemaevo._seam'::regclass
          AND l.mode = 'ExclusiveLock' AND l.granted)
) AS run (is_live)
WHERE s.hidden_by IS NULL AND NOT starts_with(s.table_name, 'schemaevo_vault.')
  AND schemaevo.may_see(s.table_name);

COMMENT ON VIEW schemaevo.seams IS 'the gaps that changes have left in the history of live tables and columns';
COMMENT ON COLUMN schemaevo.seams.id IS 'identifies the seam to backfill and waive_seam';
COMMENT ON COLUMN schemaevo.seams.table_name IS 'the table, as it is named now';
COMMENT ON COLUMN schemaevo.seams.column_name IS 'the column, as it is named now; null for a key change';
COMMENT ON COLUMN schemaevo.seams.status IS 'open, filling, closed or waived';
COMMENT ON COLUMN schemaevo.seams.rows_filled IS 'how many rows backfills have given a value';
COMMENT ON COLUMN schemaevo.seams.opened_at IS 'since when the column is real';
COMMENT ON COLUMN schemaevo.seams.change_id IS 'the change that opened it';
COMMENT ON COLUMN schemaevo.seams.cause IS 'add_column, change_key, narrow_type or replication';
COMMENT ON COLUMN schemaevo.seams.old_rows IS 'roughly how many rows it had when it opened';
COMMENT ON COLUMN schemaevo.seams.old_rows_hold IS 'what those rows hold: NULL, the quoted stand-in, or a description';
COMMENT ON COLUMN schemaevo.seams.rule IS 'how it knows its rows: key, value, kept, predicate, table or none';
COMMENT ON COLUMN schemaevo.seams.covers IS 'the rule in words';
COMMENT ON COLUMN schemaevo.seams.suggested_source IS 'what a backfill without an expression reads';
COMMENT ON COLUMN schemaevo.seams.source_kept_id IS 'that source''s id in schemaevo.kept';
COMMENT ON COLUMN schemaevo.seams.expression IS 'the expression of an unfinished backfill';
COMMENT ON COLUMN schemaevo.seams.predicate IS 'the predicate of an unfinished backfill';
COMMENT ON COLUMN schemaevo.seams.percent_done IS 'roughly how far that backfill has got; 100 once closed';
COMMENT ON COLUMN schemaevo.seams.time_left IS 'roughly how long a running backfill still needs';
COMMENT ON COLUMN schemaevo.seams.closed_at IS 'when it was closed or waived';
COMMENT ON COLUMN schemaevo.seams.closed_by IS 'who closed or waived it';
COMMENT ON COLUMN schemaevo.seams.reason IS 'why it is in its present status';

-- seam_open() and seam_close() of src/seams/seam.c.
CREATE FUNCTION schemaevo._open_seam(relid oid, column_name text, may_differ boolean, reason text)
    RETURNS bigint LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_open_seam';
CREATE FUNCTION schemaevo._close_seam(relid oid, column_name text, waived boolean, reason text)
    RETURNS integer LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_close_seam';

CREATE FUNCTION schemaevo.waive_seam(seam_id bigint, reason text) RETURNS text
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_waive_seam';
COMMENT ON FUNCTION schemaevo.waive_seam IS 'accept a seam''s gap, and leave its rows as they are';

CREATE PROCEDURE schemaevo.backfill(seam_id bigint, expression text DEFAULT NULL,
                                    batch_size integer DEFAULT 10000,
                                    predicate text DEFAULT NULL, pause interval DEFAULT '0')
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_backfill';
COMMENT ON PROCEDURE schemaevo.backfill IS
    'fill a seam''s rows from an expression or its suggested source, committing by batch';
-- Keeps seams true through what the record's listeners do not hear of. Each of
-- these does nothing when a restore of the database loads the same rows again.
-- They fire always, since a subscription's worker restores and drops things too.

CREATE FUNCTION schemaevo._seams_follow_restore() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    restored constant bigint := NEW.detail ->> 'kept_id';
    narrowing bigint;
BEGIN
    UPDATE schemaevo._seam SET hidden_by = NULL, column_name = NEW.column_name
    WHERE table_id = NEW.table_id AND hidden_by = restored;

    UPDATE schemaevo._seam_source SET restored_as = NEW.column_name, kept_id = NULL
    WHERE table_id = NEW.table_id AND kept_id = restored;

    FOR narrowing IN
        SELECT id FROM schemaevo._seam
        WHERE table_id = NEW.table_id AND values_id = restored AND status = 'open'
    LOOP
        PERFORM schemaevo._end_seam(NEW.table_id, narrowing, 'the kept values were restored');
    END LOOP;
    RETURN NULL;
END
$$;

-- The gate writes the log without the executor, so this costs DDL nothing.
CREATE TRIGGER seams_follow_restore AFTER INSERT ON schemaevo._change
    FOR EACH ROW WHEN (NEW.change_class = 'restore')
    EXECUTE FUNCTION schemaevo._seams_follow_restore();
ALTER TABLE schemaevo._change ENABLE ALWAYS TRIGGER seams_follow_restore;

CREATE FUNCTION schemaevo._seams_follow_table() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    WITH gone AS (DELETE FROM schemaevo._seam WHERE table_id = OLD.id RETURNING id)
    DELETE FROM schemaevo._backfill WHERE seam_id IN (SELECT id FROM gone);
    DELETE FROM schemaevo._seam_source WHERE table_id = OLD.id;
    RETURN NULL;
END
$$;

CREATE TRIGGER seams_follow_table AFTER DELETE ON schemaevo._table
    FOR EACH ROW EXECUTE FUNCTION schemaevo._seams_follow_table();
ALTER TABLE schemaevo._table ENABLE ALWAYS TRIGGER seams_follow_table;

CREATE FUNCTION schemaevo._end_seam(table_id bigint, seam_id bigint, reason text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_end_seam';
-- Reading one table's part of the log, and pruning the log.

CREATE FUNCTION schemaevo._history(table_name regclass)
RETURNS TABLE (id bigint, changed_at timestamptz, role_name text, named text, column_name text,
               change_class text, action text, outcome text, statement text, proposal_id bigint,
               approved_by text, approved_at timestamptz, reason text, detail jsonb)
LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    present constant text := schemaevo._name_of(table_name);
    own_id constant bigint := (SELECT t.id FROM schemaevo._table AS t WHERE t.name = present);
BEGIN
    PERFORM schemaevo._require('table_name', table_name);
    IF present IS NULL THEN
        RAISE EXCEPTION 'relation with OID % does not exist', table_name::oid
            USING ERRCODE = 'undefined_table';
    END IF;
    IF NOT schemaevo.may_see(present) THEN
        RAISE EXCEPTION 'permission denied for the history of table "%"', present
            USING ERRCODE = 'insufficient_privilege',
                  DETAIL = 'It is for the table''s owner and for admins.';
    END IF;

    RETURN QUERY
    WITH own AS MATERIALIZED (SELECT * FROM schemaevo._change WHERE table_id = own_id),
    -- A refused attempt may have only a name. It belongs to whichever table is
    -- the next to be logged under that name, or else to the one that has it now.
    attempts AS (
        SELECT c.id, c.table_id,
               min(c.id) FILTER (WHERE c.table_id IS NOT NULL) OVER (
                   PARTITION BY c.table_name ORDER BY c.id DESC) AS next_id,
               c.table_name = present AS is_present
        FROM schemaevo._change AS c
        WHERE c.table_name IN (SELECT own.table_name FROM own UNION SELECT present)
    ),
    listed AS (
        SELECT * FROM own
        UNION ALL
        SELECT c.* FROM attempts AS a JOIN schemaevo._change AS c ON c.id = a.id
        WHERE a.table_id IS NULL
          AND (a.next_id IN (SELECT own.id FROM own) OR a.next_id IS NULL AND a.is_present)
    )
    SELECT c.id, c.changed_at, c.role_name, c.table_name, c.column_name, c.change_class,
           c.action, c.outcome, c.statement, c.proposal_id,
           coalesce(p.decided_by, w.opened_by), coalesce(p.decided_at, w.opened_at),
           coalesce(p.reason, w.reason, c.detail ->> 'reason'), c.detail
    FROM listed AS c
    LEFT JOIN schemaevo._proposal AS p
        ON p.id = c.proposal_id AND c.outcome NOT IN ('held', 'denied')
    LEFT JOIN schemaevo._window AS w ON w.id = (c.detail ->> 'window_id')::bigint
    ORDER BY c.id;
END
$$;

CREATE FUNCTION schemaevo.history(table_name regclass)
RETURNS TABLE (id bigint, changed_at timestamptz, role_name text, table_name text, column_name text,
               change_class text, action text, outcome text, statement text, proposal_id bigint,
               approved_by text, approved_at timestamptz, reason text, detail jsonb)
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_anyone';
COMMENT ON FUNCTION schemaevo.history IS
    'one table''s changes and refused attempts, across renames, oldest first';

-- The changes that something refers to. Any column of the extension's tables
-- that is named for one counts, so a new reference cannot be forgotten here.
CREATE FUNCTION schemaevo._changes_in_use() RETURNS SETOF bigint
LANGUAGE plpgsql AS $$
DECLARE
    reference record;
BEGIN
    RETURN QUERY SELECT change_id FROM schemaevo._seam WHERE status = 'open';
    FOR reference IN
        SELECT c.relname, a.attname
        FROM pg_class AS c JOIN pg_attribute AS a ON a.attrelid = c.oid
        WHERE c.relnamespace = 'schemaevo'::regnamespace AND c.relkind = 'r'
          AND c.relname NOT IN ('_seam', '_seam_source')
          AND a.attname ~ '(^|_)change_id$' AND a.atttypid = 'bigint'::regtype
          AND EXISTS (SELECT FROM pg_depend AS d
                      WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'e')
    LOOP
        RETURN QUERY EXECUTE format('SELECT %I FROM schemaevo.%I', reference.attname, reference.relname);
    END LOOP;
END
$$;

CREATE FUNCTION schemaevo._prune_changes(age interval) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    cutoff timestamptz;
    pruned bigint;
BEGIN
    PERFORM schemaevo._require('age', age);
    IF age < interval '0' THEN
        RAISE EXCEPTION 'argument "age" must not be negative' USING ERRCODE = 'invalid_parameter_value';
    END IF;
    cutoff := clock_timestamp() - age;

    -- Seams whose column is gone for good.
    DELETE FROM schemaevo._seam AS s
    WHERE s.hidden_by IS NOT NULL AND NOT EXISTS (SELECT FROM schemaevo._kept WHERE id = s.hidden_by);
    DELETE FROM schemaevo._backfill AS b
    WHERE NOT EXISTS (SELECT FROM schemaevo._seam WHERE id = b.seam_id);

    -- Whether a proposal is stale is read from the changes since it was filed.
    WITH live AS (
        SELECT id, proposed_at FROM schemaevo._proposal
        WHERE status = 'pending'
           OR status = 'approved' AND coalesce(expires_at, 'infinity') > clock_timestamp()
    )
    DELETE FROM schemaevo._change AS c
    WHERE c.changed_at < least(cutoff, (SELECT min(proposed_at) FROM live))
      AND (c.id > (SELECT min(id) FROM live)) IS NOT TRUE
      AND NOT EXISTS (SELECT FROM live WHERE live.id = c.proposal_id)
      AND NOT EXISTS (SELECT FROM schemaevo._changes_in_use() AS used WHERE used = c.id);
    GET DIAGNOSTICS pruned = ROW_COUNT;
    PERFORM schemaevo._prune_received(cutoff);

    RAISE LOG 'schemaevo: role "%" pruned % changes from before %', schemaevo._caller(), pruned, cutoff;
    RETURN pruned;
END
$$;

CREATE FUNCTION schemaevo.prune_changes(age interval) RETURNS bigint
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.prune_changes IS
    'delete the log''s rows older than the age that nothing still needs, and return how many';
-- Readers outside the database, and the checks that guard a reader's patches.

CREATE TABLE schemaevo._consumer (
    id bigint PRIMARY KEY DEFAULT schemaevo._next_id(),
    name text NOT NULL UNIQUE,
    query text,
    repository text,
    path text,
    owner text NOT NULL,  -- free text: whom to tell
    produces text,  -- a relation's stored name; it need not exist yet
    reads text[],  -- stored names, from the query or declared; null if unknown
    registered_by text NOT NULL,
    registered_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    settings jsonb NOT NULL
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._consumer', '');

CREATE TABLE schemaevo._check (
    id bigint PRIMARY KEY DEFAULT schemaevo._next_id(),
    kind text NOT NULL,  -- as in _patch
    target text NOT NULL,
    query text NOT NULL,
    author text NOT NULL,
    settings jsonb NOT NULL
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._check', '');

CREATE VIEW schemaevo.consumers WITH (security_barrier) AS
SELECT c.name, c.query, c.repository, c.path, c.owner, c.produces, c.reads,
       c.settings ->> 'search_path' AS search_path, c.registered_by, c.registered_at, c.id
FROM schemaevo._consumer AS c
WHERE schemaevo.may_see(NULL, c.registered_by)
   OR EXISTS (SELECT FROM unnest(c.reads) AS r WHERE schemaevo.may_see(r));

COMMENT ON VIEW schemaevo.consumers IS 'the registered readers outside the database';
COMMENT ON COLUMN schemaevo.consumers.name IS 'identifies the consumer';
COMMENT ON COLUMN schemaevo.consumers.query IS 'the SQL that it runs';
COMMENT ON COLUMN schemaevo.consumers.repository IS 'the address of the git repository that has its code';
COMMENT ON COLUMN schemaevo.consumers.path IS 'a file, folder or glob in that repository';
COMMENT ON COLUMN schemaevo.consumers.owner IS 'whom to tell';
COMMENT ON COLUMN schemaevo.consumers.produces IS 'the relation that it builds, whose readers are the next edge';
COMMENT ON COLUMN schemaevo.consumers.reads IS 'the relations that it reads, or null if that is unknown';
COMMENT ON COLUMN schemaevo.consumers.search_path IS 'the search path that its names resolve under';
COMMENT ON COLUMN schemaevo.consumers.registered_by IS 'who registered it';
COMMENT ON COLUMN schemaevo.consumers.registered_at IS 'when';
COMMENT ON COLUMN schemaevo.consumers.id IS 'stays the same when the consumer is registered again';

-- The stored name for a relation that need not exist.
CREATE FUNCTION schemaevo._relation_name(given text) RETURNS text
LANGUAGE plpgsql STRICT AS $$
DECLARE
    parts text[] := parse_ident(given);
    found_name text;
BEGIN
    IF cardinality(parts) = 2 THEN
        RETURN format('%I.%I', parts[1], parts[2]);
    ELSIF cardinality(parts) = 1 THEN
        -- Where the caller's search path finds it, or else would create it.
        SELECT format('%I.%I', s.name, parts[1]) INTO found_name
        FROM unnest(schemaevo._run_as(schemaevo._caller(),
                                      'SELECT pg_catalog.unnest(pg_catalog.current_schemas(false))',
                                      schemaevo._caller_settings()))
            WITH ORDINALITY AS s (name, place)
        ORDER BY to_regclass(format('%I.%I', s.name, parts[1])) IS NULL, s.place
        LIMIT 1;
    END IF;
    IF found_name IS NULL THEN
        RAISE EXCEPTION 'invalid relation name "%"', given
            USING ERRCODE = 'invalid_name', HINT = 'Write it as schema.table.';
    END IF;
    RETURN found_name;
END
$$;

CREATE FUNCTION schemaevo._register_consumer(name text, query text, repository text, path text,
                                             owner text, produces text, reads text[])
RETURNS bigint LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    usage jsonb;
    relations text[];
    registered bigint;
BEGIN
    PERFORM schemaevo._require('name', name);
    IF query IS NULL AND repository IS NULL THEN
        RAISE EXCEPTION 'consumer "%" needs a query or a repository', name
            USING ERRCODE = 'invalid_parameter_value';
    ELSIF path IS NOT NULL AND repository IS NULL THEN
        RAISE EXCEPTION 'consumer "%" has a path but no repository', name
            USING ERRCODE = 'invalid_parameter_value';
    ELSIF path ~ '^/|(^|/)\.\.(/|$)' THEN
        RAISE EXCEPTION 'path "%" is not inside the repository', path
            USING ERRCODE = 'invalid_parameter_value',
                  HINT = 'Give it from the top of the repository, without "..".';
    END IF;
    PERFORM schemaevo._require(a.argument, a.value)
    FROM (VALUES ('query', query), ('repository', repository), ('path', path), ('owner', owner))
        AS a (argument, value)
    WHERE a.value IS NOT NULL;

    IF query IS NOT NULL THEN
        usage := schemaevo._require_resolves(format('the query of consumer "%s"', name), query, false);
    END IF;
    IF query IS NOT NULL OR reads IS NOT NULL THEN
        relations := ARRAY(
            SELECT schemaevo._relation_name(r) FROM unnest(reads) AS r WHERE r IS NOT NULL
            UNION
            SELECT jsonb_array_elements_text(usage -> 'relations')
            ORDER BY 1);
    END IF;

    INSERT INTO schemaevo._consumer AS c (name, query, repository, path, owner, produces, reads,
                                          registered_by, settings)
    VALUES (name, query, repository, path, coalesce(owner, schemaevo._caller()),
            schemaevo._relation_name(produces), relations, schemaevo._caller(),
            schemaevo._caller_settings())
    ON CONFLICT ON CONSTRAINT _consumer_name_key DO UPDATE
    SET (query, repository, path, owner, produces, reads, registered_by, registered_at, settings) =
        (excluded.query, excluded.repository, excluded.path, excluded.owner, excluded.produces,
         excluded.reads, excluded.registered_by, excluded.registered_at, excluded.settings)
    RETURNING c.id INTO registered;
    RETURN registered;
END
$$;

CREATE FUNCTION schemaevo.register_consumer(name text, query text DEFAULT NULL,
                                            repository text DEFAULT NULL, path text DEFAULT NULL,
                                            owner text DEFAULT NULL, produces text DEFAULT NULL,
                                            reads text[] DEFAULT NULL)
    RETURNS bigint LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.register_consumer IS
    'declares a reader outside the database, or replaces the one of that name, and returns its id';

CREATE FUNCTION schemaevo._unregister_consumer(name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM schemaevo._consumer AS c WHERE c.name = _unregister_consumer.name;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'consumer "%" does not exist', name USING ERRCODE = 'undefined_object';
    END IF;
    DELETE FROM schemaevo._check AS c WHERE (c.kind, c.target) = ('consumer', name);
END
$$;

CREATE FUNCTION schemaevo.unregister_consumer(name text)
    RETURNS void LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.unregister_consumer IS 'forgets a consumer and its checks';
-- Patches: one row for each change and each immediate dependent that it affects.

CREATE TABLE schemaevo._patch (
    id bigint PRIMARY KEY DEFAULT schemaevo._next_id(),
    change_id bigint NOT NULL,
    -- A consumer's stored query is 'consumer'. Its files are 'repository', and
    -- those rows are written by the agent.
    kind text NOT NULL,
    target text NOT NULL,  -- a stored name, a function's signature or a consumer's name
    status text NOT NULL DEFAULT 'proposed'
        CHECK (status IN ('proposed', 'failed', 'applied', 'rejected')),
    needs_person boolean NOT NULL DEFAULT false,  -- failed because no rule applies
    reason text NOT NULL,
    diff text,
    output text,  -- of the checks, or of whatever failed
    owner text,  -- whom to tell
    -- The target's definition when the patch was made, and what it becomes.
    old_text text,
    new_text text,
    search_path text,  -- that new_text was resolved under
    -- What applying it does to the relation that the target is or produces, as
    -- the log would have it: {"change_class", "column_name", "detail"}.
    effect jsonb,
    branch text,
    pull_request text,
    proposed_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    decided_by text,
    decided_at timestamptz,
    decision text,  -- the reason given for a rejection
    applied_change_id bigint,
    CONSTRAINT _patch_target UNIQUE (change_id, kind, target)
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._patch', '');

-- The target's present definition, or null if it is gone. Its constants must
-- print the same in every session.
CREATE FUNCTION schemaevo._definition(kind text, target text) RETURNS text
LANGUAGE plpgsql STABLE SET TimeZone = 'UTC' AS $$
BEGIN
    RETURN CASE kind
        WHEN 'view' THEN pg_get_viewdef(to_regclass(target), true)
        WHEN 'function' THEN pg_get_functiondef(to_regprocedure(target))
        WHEN 'consumer' THEN (SELECT query FROM schemaevo._consumer WHERE name = target)
    END;
EXCEPTION WHEN undefined_object OR invalid_schema_name OR wrong_object_type THEN
    RETURN NULL;  -- the type of one of its arguments is gone, or it is an aggregate
END
$$;

CREATE FUNCTION schemaevo._is_stale(patch_id bigint) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT p.kind <> 'repository' AND p.old_text IS DISTINCT FROM schemaevo._definition(p.kind, p.target)
    FROM schemaevo._patch AS p
    WHERE p.id = patch_id
      AND (schemaevo.is_admin() OR EXISTS (SELECT FROM schemaevo.changes AS c WHERE c.id = p.change_id))
$$;

CREATE FUNCTION schemaevo.is_stale(patch_id bigint) RETURNS boolean
    LANGUAGE C STABLE AS 'MODULE_PATHNAME', 'schemaevo_for_anyone';
COMMENT ON FUNCTION schemaevo.is_stale IS 'whether a patch''s target has changed since the patch was made';

CREATE VIEW schemaevo.patches WITH (security_barrier) AS
SELECT p.id, p.change_id, p.target, p.status, p.diff, p.kind, p.needs_person, p.reason,
       CASE WHEN schemaevo.is_admin() THEN p.output END AS output,  -- it can quote anyone's rows
       p.owner, p.branch, p.pull_request, p.proposed_at, p.decided_by, p.decided_at, p.decision,
       p.applied_change_id, p.status = 'proposed' AND schemaevo.is_stale(p.id) AS stale
FROM schemaevo._patch AS p
WHERE schemaevo.is_admin() OR EXISTS (SELECT FROM schemaevo.changes AS c WHERE c.id = p.change_id);

COMMENT ON VIEW schemaevo.patches IS 'what each change asks of its immediate dependents';
COMMENT ON COLUMN schemaevo.patches.id IS 'identifies the patch';
COMMENT ON COLUMN schemaevo.patches.change_id IS 'the change that it follows';
COMMENT ON COLUMN schemaevo.patches.target IS 'the view, function or consumer to be patched';
COMMENT ON COLUMN schemaevo.patches.status IS 'proposed, failed, applied or rejected';
COMMENT ON COLUMN schemaevo.patches.diff IS 'the edit, as a unified diff';
COMMENT ON COLUMN schemaevo.patches.kind IS 'as in impact, or repository for a consumer''s files';
COMMENT ON COLUMN schemaevo.patches.needs_person IS 'whether it failed because no rule applies';
COMMENT ON COLUMN schemaevo.patches.reason IS 'why the patch is needed, or why none could be made';
COMMENT ON COLUMN schemaevo.patches.output IS 'what the checks, or the step that failed, had to say; shown only to admins';
COMMENT ON COLUMN schemaevo.patches.owner IS 'whom to tell';
COMMENT ON COLUMN schemaevo.patches.branch IS 'the branch that the agent pushed';
COMMENT ON COLUMN schemaevo.patches.pull_request IS 'the address of the pull request that the agent opened';
COMMENT ON COLUMN schemaevo.patches.proposed_at IS 'when it was made';
COMMENT ON COLUMN schemaevo.patches.decided_by IS 'who applied or rejected it';
COMMENT ON COLUMN schemaevo.patches.decided_at IS 'when';
COMMENT ON COLUMN schemaevo.patches.decision IS 'the reason given for rejecting it';
COMMENT ON COLUMN schemaevo.patches.applied_change_id IS 'the change that applying it recorded, whose dependents are the next edge';
COMMENT ON COLUMN schemaevo.patches.stale IS 'whether it is proposed, but its target has changed since';
-- The SQL text that reads tables, and the C functions that resolve it.
--
-- A "context" says how a text's names are resolved (src/downstream/reading.c),
-- a "subject" which tables or columns are of interest (subject.h), and
-- "renames" which names to assume in place of the catalog's (rehearse.h).

CREATE FUNCTION schemaevo._words(text) RETURNS text[]
    LANGUAGE C IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_words';

CREATE FUNCTION schemaevo._usage(sql text, context jsonb, subject jsonb, renames jsonb DEFAULT '[]')
    RETURNS jsonb LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_usage';

CREATE FUNCTION schemaevo._edit(sql text, context jsonb, goal jsonb, before jsonb, after jsonb)
    RETURNS jsonb LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_edit';

CREATE FUNCTION schemaevo._upset_by_addition(sql text, context jsonb, subject jsonb, renamed jsonb, hidden jsonb)
    RETURNS text LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_upset_by_addition';

CREATE FUNCTION schemaevo._add_output(definition text, relid oid, column_name text)
    RETURNS text LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_add_output';

CREATE FUNCTION schemaevo._reach(relations jsonb, values_only boolean)
    RETURNS TABLE (relid oid, depth integer, attnums integer[], parents oid[],
                   aggregates boolean, tests_null boolean)
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_reach';

CREATE FUNCTION schemaevo._view_inputs(view oid, relid oid, natts integer)
    RETURNS TABLE (attnum integer, output integer, how text)
    LANGUAGE C STRICT ROWS 10 AS 'MODULE_PATHNAME', 'schemaevo_view_inputs';

CREATE FUNCTION schemaevo._rehearse(renames jsonb, query text)
    RETURNS text LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_rehearse';

CREATE FUNCTION schemaevo._run_check(author name, sql text, settings jsonb)
    RETURNS text[] LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_run_check';

CREATE FUNCTION schemaevo._run_inert(statement text, search_path text)
    RETURNS void LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_run_inert';

-- Text is not resolved as its author, so "$user" has to be spelled out. Nor
-- should the caller's temporary tables hide anything from it.
CREATE FUNCTION schemaevo._path_for(search_path text, role_name text) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN (SELECT concat_ws(', ', string_agg(
                       CASE WHEN item[1] IN ('$user', '"$user"') THEN quote_ident(role_name) ELSE item[1] END,
                       ', ' ORDER BY place), 'pg_temp')
            FROM regexp_matches(search_path, '(?:"[^"]*")+|[^", \t\n\r\f][^, \t\n\r\f]*', 'g')
                WITH ORDINALITY AS path (item, place));

-- A relation and its descendants, as a subject's "relations".
CREATE FUNCTION schemaevo._family(relid oid, column_names text[]) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE family (member) AS (
        SELECT oid FROM pg_class WHERE oid = relid
        UNION
        SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = member
    )
    SELECT coalesce(jsonb_object_agg(member::text, CASE WHEN column_names IS NOT NULL THEN ARRAY(
               SELECT attnum FROM pg_attribute
               WHERE attrelid = member AND attnum > 0 AND attname = ANY (column_names)) END), '{}')
    FROM family
$$;

-- The functions through which a text can get a relation's rows without naming it.
CREATE FUNCTION schemaevo._row_functions(relids oid[]) RETURNS TABLE (relid oid, name text)
LANGUAGE sql STABLE AS $$
    SELECT c.oid, p.proname::text FROM pg_class AS c JOIN pg_proc AS p ON p.prorettype = c.reltype
    WHERE c.oid = ANY (relids)
$$;

-- Every text that might read a table. A trigger function comes once for each
-- table that it is on, and "given" is the relations whose rows a function gets
-- or returns.
--
-- A function without a search path of its own takes its caller's, which can't
-- be known. It is given ours, then its own schema and the one being asked about.
CREATE FUNCTION schemaevo._texts(schema_name text)
RETURNS TABLE (kind text, name text, objid oid, sql text, context jsonb, given oid[])
LANGUAGE sql STABLE AS $$
    SELECT 'function', p.oid::regprocedure::text, p.oid, p.prosrc,
           jsonb_build_object(
               'function', p.oid::text, 'trigger_table', t.tgrelid::text,
               'old_table', t.old_table, 'new_table', t.new_table,
               'search_path', schemaevo._path_for(coalesce(
                   (SELECT substr(s, length('search_path=') + 1) FROM unnest(p.proconfig) AS s
                    WHERE starts_with(s, 'search_path=')),
                   concat_ws(', ', nullif(schemaevo._caller_settings() ->> 'search_path', ''),
                             p.pronamespace::regnamespace, quote_ident(schema_name))),
                   pg_get_userbyid(p.proowner))),
           ARRAY(SELECT typrelid FROM pg_type WHERE oid = ANY (p.proargtypes::oid[] || p.prorettype) AND typrelid <> 0)
               || t.tgrelid
    FROM pg_proc AS p
    JOIN pg_language AS l ON l.oid = p.prolang
    LEFT JOIN (SELECT tgfoid, tgrelid, min(tgoldtable) AS old_table, min(tgnewtable) AS new_table
               FROM pg_trigger WHERE NOT tgisinternal AND tgparentid = 0
               GROUP BY tgfoid, tgrelid) AS t ON t.tgfoid = p.oid
    WHERE p.oid >= 16384  -- made after initdb
      AND NOT pg_is_other_temp_schema(p.pronamespace)
      AND l.lanname NOT IN ('c', 'internal') AND p.prosqlbody IS NULL
      AND NOT EXISTS (SELECT FROM pg_depend AS d
                      WHERE (d.classid, d.objid, d.deptype) = ('pg_proc'::regclass, p.oid, 'e'))
    UNION ALL
    SELECT 'consumer', c.name, NULL, c.query,
           jsonb_build_object('search_path',
                              schemaevo._path_for(c.settings ->> 'search_path', c.registered_by)),
           NULL
    FROM schemaevo._consumer AS c WHERE c.query IS NOT NULL
    UNION ALL
    SELECT 'check', format('%s on %s', c.id, c.target), NULL, c.query,
           jsonb_build_object('search_path',
                              schemaevo._path_for(c.settings ->> 'search_path', c.author)),
           NULL
    FROM schemaevo._check AS c
$$;

-- Raises the parser's error, if the text has one. Returns what it found.
CREATE FUNCTION schemaevo._require_resolves(what text, sql text, only_syntax boolean) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    path text := schemaevo._caller_settings() ->> 'search_path';
    context jsonb := jsonb_build_object('search_path', schemaevo._path_for(path, schemaevo._caller()));
    usage jsonb := schemaevo._usage(sql, context, '{}');
    fault jsonb := usage;
BEGIN
    IF only_syntax AND usage ->> 'sqlstate' <> '42601' THEN
        RETURN usage;
    ELSIF NOT only_syntax AND NOT usage ? 'error' THEN
        -- A literal that only a domain's own code could judge is let by.
        fault := schemaevo._usage(sql, context || '{"check_literals": "on"}', '{}');
        IF NOT starts_with(fault ->> 'sqlstate', '22') THEN
            fault := '{}';
        END IF;
    END IF;

    IF fault ? 'error' THEN
        RAISE EXCEPTION '% does not resolve: %', what, fault ->> 'error'
            USING ERRCODE = fault ->> 'sqlstate',
                  HINT = coalesce(fault ->> 'hint', format('The search path is %s.', path));
    ELSIF NOT only_syntax AND NOT usage ? 'queries' THEN
        RAISE EXCEPTION '% is not a query', what USING ERRCODE = 'invalid_parameter_value';
    END IF;
    RETURN usage;
END
$$;
-- Edits that make SQL text follow a change, found by the server's own parser.

-- What a change is, without the circumstances in which it was logged.
CREATE FUNCTION schemaevo._particulars(detail jsonb) RETURNS jsonb
    LANGUAGE sql STABLE
    RETURN jsonb_build_array(detail -> 'operation', detail -> 'new_name', detail -> 'new_schema',
                             detail -> 'new_type', detail -> 'object', detail -> 'new_key',
                             detail -> 'using', detail -> 'patch_id');

-- A change is logged each time it is held, and again when it runs. These are
-- the ids of all those rows, in order.
CREATE FUNCTION schemaevo._twins(change_id bigint) RETURNS bigint[]
LANGUAGE sql STABLE AS $$
    WITH alike AS (
        SELECT other.id,
               min(other.id) FILTER (WHERE other.outcome NOT IN ('held', 'denied'))
                   OVER (ORDER BY other.id DESC) AS ran_as
        FROM schemaevo._change AS c
        JOIN schemaevo._change AS other
          ON (other.table_name, other.change_class) = (c.table_name, c.change_class)
         AND other.column_name IS NOT DISTINCT FROM c.column_name
         AND schemaevo._particulars(other.detail) = schemaevo._particulars(c.detail)
        WHERE c.id = change_id
    )
    SELECT array_agg(id ORDER BY id) FROM alike
    WHERE ran_as IS NOT DISTINCT FROM (SELECT ran_as FROM alike WHERE id = change_id)
$$;

-- A change, in terms of the catalog as it is now.
CREATE TYPE schemaevo._edge AS (
    change schemaevo._change,  -- the row of when it ran, if it has
    held boolean,
    relid oid,
    column_name text,  -- its present name, if the column exists
    -- add_column, rename_column, rename_table, drop_column; "review" if readers
    -- are affected in a way that no rule follows; null if they are not.
    rule text,
    summary text,
    goal jsonb,  -- for _edit, and a subject for _usage
    before jsonb,  -- renames that give the names of before the change
    after jsonb,
    reused boolean  -- something else has the old name now
);

CREATE FUNCTION schemaevo._relation_of(c schemaevo._change) RETURNS oid
LANGUAGE sql STABLE AS $$
    SELECT to_regclass(CASE WHEN c.table_id IS NULL THEN c.table_name
                            ELSE (SELECT name FROM schemaevo._table WHERE id = c.table_id) END)
$$;

-- What a column is called now, given its name just after a change.
CREATE FUNCTION schemaevo._column_now(change schemaevo._change, column_name text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    later schemaevo._change;
BEGIN
    FOR later IN
        SELECT * FROM schemaevo._change AS c
        WHERE c.table_id = change.table_id AND c.id > change.id
          AND c.change_class = 'rename_column' AND c.outcome NOT IN ('held', 'denied')
        ORDER BY c.id
    LOOP
        IF later.column_name = column_name THEN
            column_name := later.detail ->> 'new_name';
        END IF;
    END LOOP;
    RETURN column_name;
END
$$;

-- The unqualified names that the log has for a table.
CREATE FUNCTION schemaevo._former_names(table_id bigint) RETURNS SETOF text
LANGUAGE sql STABLE ROWS 1 AS $$
    SELECT (parse_ident(c.table_name))[2] FROM schemaevo._change AS c
    WHERE c.table_id = _former_names.table_id AND c.change_class = 'rename_table'
$$;

CREATE FUNCTION schemaevo._column_type(relid oid, column_name text) RETURNS text
    LANGUAGE sql STABLE
    RETURN (SELECT format_type(atttypid, atttypmod) FROM pg_attribute
            WHERE attrelid = relid AND attname = column_name AND attnum > 0);

-- The column that takes over a dropped one's values, if there is one.
CREATE FUNCTION schemaevo._successor(change schemaevo._change, held boolean) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN held THEN
               (SELECT p.mapping ->> change.column_name FROM schemaevo._proposal AS p
                WHERE p.id = change.proposal_id)
           ELSE
               (SELECT min(c.column_name) FROM schemaevo._change AS c
                WHERE (c.transaction_id, c.table_id) = (change.transaction_id, change.table_id)
                  AND c.detail ->> 'mapped_from' = change.column_name)
           END
$$;

CREATE FUNCTION schemaevo._renamed_column_edge(INOUT e schemaevo._edge, new_name text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    old_name text := (e.change).column_name;
BEGIN
    e.rule := 'rename_column';
    -- What a consumer produces keeps the old name until it is next built.
    IF e.held OR ((e.change).detail ? 'patch_id' AND schemaevo._column_type(e.relid, new_name) IS NULL)
    THEN
        e.after := jsonb_build_array(jsonb_build_object(
            'relation', e.relid::text, 'column', old_name, 'as', new_name));
    ELSE
        new_name := schemaevo._column_now(e.change, new_name);
        e.column_name := new_name;
        e.before := jsonb_build_array(jsonb_build_object(
            'relation', e.relid::text, 'column', new_name, 'as', old_name));
        e.reused := new_name <> old_name
            AND schemaevo._column_type(e.relid, old_name) IS NOT NULL
            AND NOT EXISTS (SELECT FROM schemaevo._kept AS k
                            WHERE (k.table_id, k.retired_as) = ((e.change).table_id, old_name));
    END IF;
    e.summary := format('the rename of column "%s" to "%s"', old_name, new_name);
    e.goal := jsonb_build_object('old_name', old_name, 'new_name', new_name);
    IF new_name = old_name THEN
        e.rule := NULL;  -- it has been renamed back
    ELSIF schemaevo._column_type(e.relid, e.column_name) IS NULL THEN
        e.rule := 'review';
        e.before := '[]';
        e.after := '[]';
    END IF;
END
$$;

CREATE FUNCTION schemaevo._dropped_column_edge(INOUT e schemaevo._edge)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    old_name text := (e.change).column_name;
    rename jsonb;
BEGIN
    e.rule := 'drop_column';
    e.summary := format('the drop of column "%s"', old_name);
    IF NOT e.held AND NOT (e.change).detail ? 'patch_id' THEN
        e.column_name := (SELECT k.retired_as FROM schemaevo._kept AS k
                          WHERE (k.change_id, k.kind) = ((e.change).id, 'column'));
        e.reused := e.column_name IS DISTINCT FROM old_name
            AND schemaevo._column_type(e.relid, old_name) IS NOT NULL;
    END IF;
    e.goal := jsonb_build_object('old_name', old_name, 'type', coalesce(
        schemaevo._column_type(e.relid, e.column_name), (e.change).detail ->> 'old_type'));
    IF schemaevo._column_type(e.relid, e.column_name) IS NOT NULL THEN
        rename := jsonb_build_object('relation', e.relid::text, 'column', e.column_name);
        e.before := jsonb_build_array(rename || jsonb_build_object('as', old_name));
        e.after := jsonb_build_array(rename || '{"as": "(dropped)"}');
    END IF;
END
$$;

CREATE FUNCTION schemaevo._renamed_table_edge(INOUT e schemaevo._edge)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    detail jsonb := (e.change).detail;
    whole_schema boolean := detail ->> 'operation' = 'rename_schema';
    old text[] := parse_ident((e.change).table_name);
    present text[] := parse_ident(schemaevo._name_of(e.relid));
    new text[] := CASE WHEN e.held THEN ARRAY[coalesce(detail ->> 'new_schema', old[1]),
                                              coalesce(detail ->> 'new_name', old[2])]
                       ELSE present END;
    other text[] := CASE WHEN e.held THEN new ELSE old END;
    renames jsonb := '[]';
BEGIN
    e.summary := format('the rename of table %s to %I.%I', (e.change).table_name, new[1], new[2]);
    IF e.relid IS NULL OR present[1] = 'schemaevo_vault' THEN
        e.rule := 'review';
        RETURN;
    END IF;
    IF to_regnamespace(quote_ident(other[1])) IS NULL THEN
        renames := jsonb_build_array(jsonb_build_object('schema', present[1], 'as', other[1]));
    END IF;
    renames := renames || jsonb_build_object('relation', e.relid::text, 'schema', other[1],
                                             'as', other[2]);
    IF e.held THEN
        e.after := renames;
    ELSE
        e.before := renames;
        e.reused := to_regclass((e.change).table_name) <> e.relid;
    END IF;
    e.rule := CASE WHEN new <> old THEN 'rename_table' END;
    e.goal := jsonb_build_object('old_schema', old[1], 'old_name', old[2],
                                 'new_schema', new[1], 'new_name', new[2],
                                 'whole_schema', CASE WHEN whole_schema THEN 'on' END);
END
$$;

CREATE FUNCTION schemaevo._edge_of(change_id bigint, OUT e schemaevo._edge)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    twins bigint[] := schemaevo._twins(change_id);
    c schemaevo._change;
    operation text;
    successor text;
    relations jsonb;
BEGIN
    PERFORM schemaevo._require('change_id', change_id);
    SELECT * INTO c FROM schemaevo._change WHERE id = twins[cardinality(twins)];
    IF NOT FOUND THEN
        RAISE EXCEPTION 'change % does not exist', change_id
            USING ERRCODE = 'undefined_object', HINT = 'The ids are in schemaevo.changes.';
    END IF;
    operation := c.detail ->> 'operation';
    e.change := c;
    e.held := c.outcome IN ('held', 'denied');
    e.relid := schemaevo._relation_of(c);
    e.column_name := CASE WHEN e.held THEN c.column_name
                          ELSE schemaevo._column_now(c, c.column_name) END;
    e.summary := format('the %s of %s', c.change_class,
                        coalesce('column "' || c.column_name || '"', 'table ' || c.table_name));
    e.goal := '{}';
    e.before := '[]';
    e.after := '[]';

    IF operation IN ('drop_column', 'replace_column') THEN
        successor := schemaevo._successor(c, e.held);
    END IF;
    IF operation = 'rename_column' OR successor <> c.column_name THEN
        e := schemaevo._renamed_column_edge(e, coalesce(successor, c.detail ->> 'new_name'));
    ELSIF operation IN ('drop_column', 'replace_column') AND successor IS NULL THEN
        e := schemaevo._dropped_column_edge(e);
    ELSIF operation IN ('rename_table', 'set_schema', 'rename_schema') THEN
        e := schemaevo._renamed_table_edge(e);
    ELSIF operation = 'add_column' THEN
        e.rule := 'add_column';
        e.summary := format('the addition of column "%s"', c.column_name);
    ELSIF c.change_class IN ('narrow_type', 'convert_type', 'replace_column', 'rename_value',
                             'drop_table', 'drop_partition') THEN
        e.rule := 'review';
    END IF;

    -- A new column is of interest to whatever reads the table.
    relations := schemaevo._family(e.relid, CASE WHEN c.column_name IS NOT NULL
                                                  AND e.rule IS DISTINCT FROM 'add_column'
                                                 THEN ARRAY[e.column_name] END);
    e.goal := e.goal || jsonb_build_object(
        'rule', e.rule,
        'relations', relations,
        'columns', CASE WHEN c.column_name IS NOT NULL THEN ARRAY[c.column_name] END,
        'tables', ARRAY(SELECT relname::text FROM pg_class
                        WHERE oid = ANY (ARRAY(SELECT jsonb_object_keys(relations)::oid))
                        UNION SELECT c.detail ->> 'new_name' WHERE operation = 'rename_table'
                        UNION SELECT name FROM schemaevo._row_functions(ARRAY[e.relid])
                              WHERE c.column_name IS NOT NULL
                        UNION SELECT schemaevo._former_names(c.table_id)
                        UNION SELECT (parse_ident(c.table_name, false))[2]));
END
$$;

-- Another rename that the text has yet to follow, and which stopped the parser
-- at one of these names.
CREATE FUNCTION schemaevo._rename_in_the_way(names jsonb, sql text, context jsonb, known bigint[])
RETURNS schemaevo._edge LANGUAGE sql STABLE AS $$
    SELECT e FROM (
        SELECT schemaevo._edge_of(c.id) AS e FROM schemaevo._change AS c
        WHERE c.change_class IN ('rename_column', 'replace_column', 'rename_table')
          AND c.outcome NOT IN ('held', 'denied') AND c.id <> ALL (known)
          AND names ? coalesce(c.column_name, (parse_ident(c.table_name))[2])
        ORDER BY c.id DESC OFFSET 0) AS candidates
    WHERE (e).rule IN ('rename_column', 'rename_table') AND (e).reused IS NOT TRUE
      AND ((e).relid::text = context ->> 'trigger_table'
           OR EXISTS (SELECT FROM jsonb_array_elements_text((e).goal -> 'tables') AS t
                      WHERE schemaevo._words(sql) @> schemaevo._words(t)))
    LIMIT 1
$$;

-- What a change asks of a text: {"edits", "patched"}, {"problem"}, or neither.
-- "behind" has the other renames that it has yet to follow, and "usage" what it
-- did with the table or column before the change.
CREATE FUNCTION schemaevo._follow(e schemaevo._edge, sql text, context jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    behind bigint[] := '{}';
    undone jsonb := '[]';
    other schemaevo._edge;
    result jsonb := '{}';
    usage jsonb;
    added jsonb;
BEGIN
    WHILE e.rule IN ('rename_column', 'rename_table', 'drop_column') LOOP
        result := schemaevo._edit(sql, context, e.goal, undone || e.before, undone || e.after);
        EXIT WHEN NOT result ? 'unresolved';
        other := schemaevo._rename_in_the_way(result -> 'unresolved', sql, context,
                                              behind || (e.change).id);
        -- An earlier or later name of the same thing is that change's to follow.
        EXIT WHEN other.rule IS NULL OR (other.relid, other.column_name)
            IS NOT DISTINCT FROM (e.relid, e.column_name);
        behind := behind || (other.change).id;
        undone := undone || other.before;
    END LOOP;

    usage := schemaevo._usage(sql, context, e.goal, undone || e.before);
    IF e.reused AND result <> '{}' THEN
        result := jsonb_build_object(
            'problem', 'the old name is in use again, and it may be meant either way');
    ELSIF e.rule = 'review' AND usage ?| '{uses, doubt}'
          AND ((e.change).change_class <> 'rename_value'
               OR schemaevo._words(sql) @> schemaevo._words((e.change).detail ->> 'object')) THEN
        result := jsonb_build_object('problem', CASE
            WHEN usage ? 'uses' THEN 'it uses what is changed, and no rule follows such a change'
            ELSE 'it could not be resolved: ' || (usage ->> 'doubt') END);
    ELSIF e.rule = 'add_column' AND NOT e.held AND schemaevo._column_type(e.relid, e.column_name) IS NOT NULL THEN
        added := jsonb_build_object('relation', e.relid::text, 'column', e.column_name);
        result := jsonb_strip_nulls(jsonb_build_object('problem', schemaevo._upset_by_addition(
            sql, context, e.goal || jsonb_build_object('columns', ARRAY[e.column_name]),
            jsonb_build_array(added || '{"as": "(added)"}'), jsonb_build_array(added))));
    ELSIF (e.change).change_class = 'widen_type' AND usage ? 'mistyped' THEN
        result := jsonb_build_object('problem', 'its RETURN QUERY no longer has the type that it must return');
    END IF;
    RETURN result || jsonb_build_object('behind', behind, 'usage', usage);
END
$$;

-- What becomes of a text's own output columns, in the form of _patch.effect.
CREATE FUNCTION schemaevo._effect(e schemaevo._edge, followed jsonb) RETURNS jsonb
    LANGUAGE sql STABLE
    RETURN CASE
        WHEN e.rule = 'drop_column' AND (followed ? 'edits' OR followed -> 'usage' ? 'star')
             AND followed -> 'usage' ? 'outputs'
        THEN jsonb_build_object('change_class', e.rule,
                                'column_name', followed -> 'usage' -> 'outputs' -> -1,
                                'detail', jsonb_strip_nulls(jsonb_build_object(
                                    'operation', e.rule, 'old_type', e.goal -> 'type')))
        WHEN e.rule IN ('add_column', 'rename_column') AND followed -> 'usage' ? 'star'
        THEN jsonb_build_object('change_class', e.rule, 'column_name', (e.change).column_name,
                                'detail', jsonb_strip_nulls(jsonb_build_object(
                                    'operation', e.rule, 'new_name', e.goal -> 'new_name',
                                    'new_type', (e.change).detail -> 'new_type')))
    END;

CREATE FUNCTION schemaevo._reason(e schemaevo._edge, problem text) RETURNS text
    LANGUAGE sql STABLE
    RETURN CASE
        WHEN problem IS NOT NULL THEN format('needs a person for %s: %s', e.summary, problem)
        WHEN e.rule = 'add_column' THEN format('passes the table through, so follows %s', e.summary)
        WHEN e.rule = 'drop_column' THEN format('lets go of the column, for %s', e.summary)
        ELSE format('follows %s, and keeps its output names', e.summary)
    END;

-- The text may hold several statements, and the change may be held or applied.
-- Nothing is run. The answer is one of:
--
--   affected  edits   patched  reason
--   false     []      null     null                  nothing to do
--   true      [...]   text     what the edits do     a rule applies
--   true      null    null     why no rule applies   needs a person
--
-- Each edit is {"offset": 0-based, "length": n, "text": replacement}, in bytes
-- of the client's encoding. They are in order and don't overlap. A statement
-- that doesn't resolve needs a person only if it has the changed names in it.
-- "reads" is whether the text uses the column (for a new column, the table) at
-- all, "passes_through" whether it reaches the output by "*", and "effect" is
-- null if the output columns stay as they were.
CREATE FUNCTION schemaevo._sql_edits(change_id bigint, sql text, search_path text,
                                     OUT affected boolean, OUT edits jsonb,
                                     OUT patched text, OUT reason text,
                                     OUT reads boolean, OUT passes_through boolean,
                                     OUT effect jsonb)
LANGUAGE plpgsql SET lock_timeout = '5s' AS $$
DECLARE
    e schemaevo._edge := schemaevo._edge_of(change_id);
    result jsonb;
BEGIN
    IF sql IS NULL THEN
        PERFORM schemaevo._require('sql', sql);
    END IF;
    result := schemaevo._follow(e, sql, jsonb_build_object('search_path', schemaevo._path_for(
        coalesce(search_path, schemaevo._caller_settings() ->> 'search_path'), schemaevo._caller())));
    affected := result ?| '{edits, problem}';
    edits := CASE WHEN affected THEN result -> 'edits' ELSE '[]' END;
    patched := result ->> 'patched';
    reason := CASE WHEN affected THEN schemaevo._reason(e, result ->> 'problem') END;
    reads := result ? 'edits' OR result -> 'usage' ? 'uses';
    passes_through := result -> 'usage' ? 'star';
    effect := schemaevo._effect(e, result);
END
$$;

CREATE FUNCTION schemaevo.sql_edits(change_id bigint, sql text, search_path text DEFAULT NULL,
                                    OUT affected boolean, OUT edits jsonb,
                                    OUT patched text, OUT reason text,
                                    OUT reads boolean, OUT passes_through boolean,
                                    OUT effect jsonb)
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.sql_edits IS
    'whether a change affects some SQL text, and the edits that make it follow; runs nothing';
-- What depends on a table or a column, and what each dependent will see.

CREATE TYPE schemaevo._dependent AS (
    kind text,
    name text,
    objid oid,
    depth integer,
    certain boolean,
    usage jsonb,  -- as _usage gives it
    parents text[]  -- the names of what it reads directly
);

CREATE TYPE schemaevo._reached AS (relid oid, depth integer, attnums integer[]);

-- The names that a column has had, to recognize text that was left behind.
CREATE FUNCTION schemaevo._former_column_names(table_id bigint, column_names text[]) RETURNS text[]
LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT c.column_name FROM schemaevo._change AS c
                 WHERE c.table_id = _former_column_names.table_id
                   AND c.change_class IN ('rename_column', 'replace_column')
                   AND c.outcome NOT IN ('held', 'denied')
                   AND schemaevo._column_now(c, c.detail ->> 'new_name') = ANY (column_names))
$$;

-- Functions such as tsvector_update_trigger are given columns as strings.
CREATE FUNCTION schemaevo._has_argument(t pg_trigger, column_name text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT NOT t.tgisinternal AND t.tgparentid = 0
       AND position('\x00'::bytea || convert_to(column_name, getdatabaseencoding()) || '\x00'::bytea
                    IN '\x00'::bytea || t.tgargs) > 0
       AND (SELECT pronamespace <> 'schemaevo'::regnamespace FROM pg_proc WHERE oid = t.tgfoid)
$$;

-- What the catalog attaches to the reached relations, other than views.
CREATE FUNCTION schemaevo._attached(reached schemaevo._reached[]) RETURNS SETOF schemaevo._dependent
LANGUAGE sql STABLE AS $$
    WITH r AS (SELECT * FROM unnest(reached)),
    objects (kind, name, classid, objid) AS (
        SELECT 'foreign key', format('%I on %s', conname, conrelid::regclass), tableoid, oid
        FROM pg_constraint WHERE contype = 'f' AND conparentid = 0
        UNION ALL
        SELECT 'policy', format('%I on %s', polname, polrelid::regclass), tableoid, oid
        FROM pg_policy
        UNION ALL
        SELECT 'trigger', format('%I on %s', tgname, tgrelid::regclass), t.tableoid, t.oid
        FROM pg_trigger AS t JOIN pg_proc AS p ON p.oid = t.tgfoid
        WHERE NOT tgisinternal AND tgparentid = 0 AND p.pronamespace <> 'schemaevo'::regnamespace
        UNION ALL
        SELECT 'rule', format('%I on %s', rulename, ev_class::regclass), tableoid, oid
        FROM pg_rewrite WHERE ev_type <> '1'
        UNION ALL
        SELECT 'function', oid::regprocedure::text, tableoid, oid
        FROM pg_proc WHERE prosqlbody IS NOT NULL AND oid >= 16384
    ),
    found (kind, name, objid, relid, depth, certain) AS (
        SELECT o.kind, o.name, o.objid, r.relid, r.depth, true
        FROM objects AS o
        JOIN pg_depend AS d ON (d.classid, d.objid) = (o.classid, o.objid)
        JOIN r ON (d.refclassid, d.refobjid) = ('pg_class'::regclass, r.relid)
        WHERE r.attnums IS NULL OR d.refobjsubid = ANY (r.attnums)
        UNION ALL
        SELECT 'trigger', format('%I on %s', t.tgname, t.tgrelid::regclass), t.oid, r.relid, r.depth,
               false
        FROM pg_trigger AS t
        JOIN r ON r.relid = t.tgrelid
        JOIN pg_attribute AS a ON a.attrelid = r.relid AND a.attnum = ANY (r.attnums)
        WHERE schemaevo._has_argument(t, a.attname)
        UNION ALL
        SELECT 'publication', quote_ident(p.pubname), p.oid, r.relid, r.depth, true
        FROM r
        JOIN pg_class AS c ON c.oid = r.relid AND c.relkind IN ('r', 'p') AND c.relpersistence = 'p'
        CROSS JOIN pg_publication AS p
        WHERE r.depth = 0 AND (p.puballtables OR EXISTS (
            SELECT FROM pg_class AS a
            LEFT JOIN pg_publication_namespace AS n ON (n.pnpubid, n.pnnspid) = (p.oid, a.relnamespace)
            LEFT JOIN pg_publication_rel AS m ON (m.prpubid, m.prrelid) = (p.oid, a.oid)
            WHERE a.oid = ANY (r.relid || ARRAY(SELECT pg_partition_ancestors(r.relid)::oid))
              AND (n.oid IS NOT NULL OR (m.oid IS NOT NULL AND (
                       m.prattrs IS NULL OR r.attnums IS NULL OR EXISTS (
                           SELECT FROM pg_depend AS d
                           WHERE (d.classid, d.objid, d.refobjid) = (m.tableoid, m.oid, r.relid)
                             AND d.refobjsubid = ANY (r.attnums)))))))
    )
    SELECT kind, name, objid, min(depth) + 1, bool_or(certain),
           CASE WHEN bool_and(certain) THEN '{}' ELSE '{"argument": true}' END::jsonb,
           array_agg(DISTINCT schemaevo._name_of(relid))
    FROM found GROUP BY kind, name, objid
$$;

-- The functions, consumers and checks whose text reads the reached relations,
-- and the triggers that call those functions.
CREATE FUNCTION schemaevo._text_readers(root oid, reached schemaevo._reached[], options jsonb)
RETURNS SETOF schemaevo._dependent LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
DECLARE
    tracked bigint := (SELECT id FROM schemaevo._table WHERE name = schemaevo._name_of(root));
    reader record;
    usage jsonb;
    parents text[];
    depth integer;
BEGIN
    FOR reader IN
        WITH texts AS MATERIALIZED (
            SELECT row_number() OVER () AS number, *
            FROM schemaevo._texts((parse_ident(schemaevo._name_of(root)))[1])),
        names AS MATERIALIZED (
            SELECT r.*, c.relname::text AS name
            FROM unnest(reached) AS r JOIN pg_class AS c ON c.oid = r.relid
            UNION
            SELECT r.*, schemaevo._former_names(tracked)
            FROM unnest(reached) AS r WHERE r.relid = root
            UNION
            SELECT r.*, f.name
            FROM schemaevo._row_functions(ARRAY(SELECT relid FROM unnest(reached))) AS f
            JOIN unnest(reached) AS r USING (relid)),
        pairs AS (
            SELECT w.number, n.*
            FROM (SELECT number, unnest(schemaevo._words(sql) || ''::text) FROM texts) AS w (number, word)
            JOIN names AS n ON w.word = coalesce((schemaevo._words(n.name))[1], '')
            UNION
            SELECT g.number, n.*
            FROM (SELECT number, unnest(given) FROM texts) AS g (number, relid)
            JOIN names AS n USING (relid)),
        subjects AS (
            SELECT p.number, jsonb_object_agg(p.relid::text, p.attnums) AS relations,
                   jsonb_object_agg(schemaevo._name_of(p.relid), p.depth) AS depths,
                   array_agg(DISTINCT p.name) AS tables,
                   CASE WHEN bool_and(p.attnums IS NOT NULL)
                        THEN array_agg(DISTINCT coalesce(a.attname::text, '')) END AS columns
            FROM pairs AS p
            LEFT JOIN pg_attribute AS a ON a.attrelid = p.relid AND a.attnum = ANY (p.attnums)
            GROUP BY p.number)
        SELECT * FROM texts JOIN subjects USING (number)
    LOOP
        usage := schemaevo._usage(reader.sql, reader.context || options, jsonb_build_object(
            'relations', reader.relations, 'tables', reader.tables,
            'columns', reader.columns || schemaevo._former_column_names(tracked, reader.columns)));
        IF usage ? 'timed_out' THEN
            options := options || '{"guess_only": "on"}';  -- one wait is enough
        END IF;
        CONTINUE WHEN NOT usage ?| '{uses, doubt}';

        SELECT array_agg(key), min(value::integer) + 1 INTO parents, depth
        FROM jsonb_each_text(reader.depths)
        WHERE (usage -> 'relations' ? key) IS NOT FALSE
           OR NOT usage -> 'relations' ?| ARRAY(SELECT jsonb_object_keys(reader.depths));
        RETURN NEXT (reader.kind, reader.name, reader.objid, depth, usage ? 'uses', usage,
                     parents)::schemaevo._dependent;
        RETURN QUERY
            SELECT 'trigger', format('%I on %s', t.tgname, t.tgrelid::regclass), t.oid, depth,
                   usage ? 'uses', usage, parents
            FROM pg_trigger AS t
            WHERE (t.tgfoid, t.tgrelid) = (reader.objid, (reader.context ->> 'trigger_table')::oid)
              AND reader.relations ? t.tgrelid::text;
    END LOOP;
END
$$;

-- Everything that reads a relation, or some of its columns. The same thing may
-- come more than once. "seen" is the produced relations on the way here.
CREATE FUNCTION schemaevo._dependents_from(relation text, column_names text[], options jsonb,
                                           seen text[])
RETURNS SETOF schemaevo._dependent LANGUAGE plpgsql AS $$
DECLARE
    root oid := to_regclass(relation);
    reached schemaevo._reached[];
    views schemaevo._dependent[];
    readers schemaevo._dependent[];
    producer record;
BEGIN
    SELECT array_agg((r.relid, r.depth, r.attnums)::schemaevo._reached),
           array_agg((CASE c.relkind WHEN 'v' THEN 'view' ELSE 'materialized view' END,
                      schemaevo._name_of(r.relid), r.relid, r.depth, true,
                      CASE WHEN r.aggregates THEN '{"aggregates": true}' ELSE '{}' END::jsonb
                          || CASE WHEN r.tests_null THEN '{"tests_null": true}' ELSE '{}' END::jsonb,
                      ARRAY(SELECT schemaevo._name_of(unnest(r.parents))))::schemaevo._dependent)
               FILTER (WHERE r.depth > 0)
    INTO reached, views
    FROM schemaevo._reach(schemaevo._family(root, column_names), options ? 'values_only') AS r
    JOIN pg_class AS c ON c.oid = r.relid;

    readers := ARRAY(
        SELECT t FROM schemaevo._text_readers(root, reached, options) AS t
        UNION ALL
        -- A consumer's files are not here to be read, so there is only its word.
        SELECT ('consumer', c.name, NULL, coalesce(known.depth, 0) + 1,
                known.depth IS NOT NULL AND known.whole, '{"in_repository": true}',
                coalesce(known.names, ARRAY[relation]))::schemaevo._dependent
        FROM schemaevo._consumer AS c,
        LATERAL (SELECT min(r.depth) AS depth, array_agg(name) AS names,
                        bool_or(r.attnums IS NULL) AS whole
                 FROM unnest(c.reads) AS name
                 JOIN unnest(coalesce(reached, ARRAY[(NULL, 0, NULL)::schemaevo._reached])) AS r
                   ON r.relid = to_regclass(name) OR (r.depth = 0 AND name = relation)) AS known
        WHERE c.query IS NULL AND (known.depth IS NOT NULL OR (c.reads IS NULL AND seen = '{}')));

    RETURN QUERY SELECT * FROM unnest(views || readers)
                 UNION ALL SELECT * FROM schemaevo._attached(reached);

    FOR producer IN
        SELECT r.*, c.produces
        FROM unnest(readers) AS r JOIN schemaevo._consumer AS c ON (r.kind, r.name) = ('consumer', c.name)
        WHERE c.produces <> ALL (seen || relation) AND c.reads IS NOT NULL
    LOOP
        RETURN QUERY
            SELECT d.kind, d.name, d.objid, d.depth + producer.depth, d.certain AND producer.certain,
                   d.usage, array_replace(d.parents, producer.produces, producer.name)
            FROM schemaevo._dependents_from(
                producer.produces,
                CASE WHEN producer.usage ? 'uses' AND NOT producer.usage ? 'filters'
                     THEN ARRAY(SELECT jsonb_array_elements_text(producer.usage -> 'outputs')) END,
                options, seen || relation) AS d;
    END LOOP;
END
$$;

CREATE FUNCTION schemaevo._dependents(relid oid, column_name text, options jsonb DEFAULT '{}')
RETURNS SETOF schemaevo._dependent LANGUAGE sql AS $$
    SELECT DISTINCT ON (d.kind, d.name COLLATE "C") *
    FROM schemaevo._dependents_from(schemaevo._name_of(relid),
                                    CASE WHEN column_name IS NOT NULL THEN ARRAY[column_name] END,
                                    options, '{}') AS d
    ORDER BY d.kind, d.name COLLATE "C", d.depth, d.certain DESC, d.usage = '{}'
$$;

-- The roles that pg_stat_statements has seen use the table. It doesn't keep
-- their search paths, so each of these is a guess.
CREATE FUNCTION schemaevo._recent_roles(relid oid) RETURNS TABLE (name text, note text)
LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
DECLARE
    home regnamespace := (SELECT extnamespace FROM pg_extension WHERE extname = 'pg_stat_statements');
    parts text[] := parse_ident(schemaevo._name_of(relid));
    context jsonb := jsonb_build_object('search_path', format('%I, public, pg_temp', parts[1]));
    subject jsonb := jsonb_build_object('relations', schemaevo._family(relid, NULL),
                                        'tables', parts[2:]);
    statement record;
    usage jsonb;
    readers text[] := '{}';
    writers text[] := '{}';
BEGIN
    IF home IS NULL THEN
        RETURN;
    END IF;
    FOR statement IN EXECUTE format($sql$
        SELECT r.rolname::text AS role, s.query
        FROM %s.pg_stat_statements(true) AS s JOIN pg_roles AS r ON r.oid = s.userid
        WHERE s.dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
          AND schemaevo._words(s.query) @> schemaevo._words($1)
          AND s.query !~* '^\s*(create|alter|drop|grant|revoke|comment|vacuum|analyze)\M'
    $sql$, home) USING parts[2] LOOP
        CONTINUE WHEN statement.role = ANY (readers) AND statement.role = ANY (writers);
        usage := schemaevo._usage(statement.query, context, subject);
        IF usage ? 'timed_out' THEN
            context := context || '{"guess_only": "on"}';
        END IF;
        IF usage ? 'writes' OR (usage ? 'doubt' AND statement.query ~* '^\s*(insert|update|delete|merge)\M')
        THEN
            writers := writers || statement.role;
        ELSIF usage ?| '{uses, doubt}' THEN
            readers := readers || statement.role;
        END IF;
    END LOOP;
    RETURN QUERY
        SELECT quote_ident(role), format(
            'recently %s the table, according to pg_stat_statements',
            concat_ws(' and ', CASE WHEN role = ANY (readers) THEN 'read' END,
                      CASE WHEN role = ANY (writers) THEN 'wrote' END))
        FROM unnest(readers || writers) AS role GROUP BY role;
EXCEPTION WHEN object_not_in_prerequisite_state THEN
    RETURN;  -- installed, but not preloaded
END
$$;

-- What the dependents will make of old rows that hold NULL.
CREATE FUNCTION schemaevo._seam_notes(relid oid, column_name text)
RETURNS TABLE (kind text, name text, note text) LANGUAGE sql AS $$
    SELECT d.kind, d.name, string_agg(format(n.note, s.column_name, s.id), '; ' ORDER BY s.id)
    FROM (SELECT * FROM schemaevo.seams AS s
          WHERE s.table_name = schemaevo._name_of(relid) AND s.status IN ('open', 'filling')
            AND s.old_rows_hold = 'NULL'
            AND s.column_name = coalesce(_seam_notes.column_name, s.column_name)
          OFFSET 0) AS s,
    LATERAL schemaevo._dependents(relid, s.column_name, '{"values_only": "on"}') AS d
    JOIN (VALUES ('aggregates', 'its aggregate skips the NULL history of "%s" (open seam %s)'),
                 ('tests_null', 'a not-null check on "%s" will fail on old rows (open seam %s)'))
        AS n (flag, note) ON d.usage ? n.flag
    GROUP BY d.kind, d.name
$$;

CREATE FUNCTION schemaevo._note(kind text, usage jsonb, of_column boolean) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN usage ? 'broken' THEN 'the query will break: ' || (usage ->> 'doubt')
        WHEN usage ? 'in_repository' THEN 'its SQL is in a repository, where the agent reads it'
        WHEN usage ? 'argument' THEN 'has the name as an argument, and will break if that changes'
        WHEN usage ? 'doubt' AND NOT usage ? 'uses'
            THEN 'has the name in it, and may break: ' || (usage ->> 'doubt')
        WHEN usage ? 'star' OR usage ? 'by_position' THEN concat_ws('; ',
            CASE WHEN usage ? 'star' THEN 'SELECT * gains a column when one is added, and positions shift when one is dropped' END,
            CASE WHEN usage ? 'by_position' THEN 'its INSERT has no column list, so positions shift when a column is dropped' END,
            CASE WHEN of_column AND usage ? 'names' AND NOT usage ? 'by_position'
                 THEN 'the query will break if the column is renamed or dropped' END)
        WHEN usage ? 'uses' AND of_column AND NOT usage ? 'names'
            THEN 'its results depend on the column, though it does not name it'
        WHEN usage ? 'uses' AND of_column THEN 'the query will break if the column is renamed or dropped'
        WHEN usage ? 'uses' THEN 'the query will break if the table is renamed or dropped'
        WHEN kind = 'publication' THEN 'its subscribers need the same change'
        WHEN kind IN ('view', 'materialized view') AND NOT of_column
            THEN 'follows a rename, and gains no added column until it is patched'
        ELSE 'follows a rename, and would go with a drop'
    END
$$;

-- Raises unless the caller may ask about the table, and it has the column.
CREATE FUNCTION schemaevo._require_visible(relid oid, column_name text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    relation text := schemaevo._name_of(relid);
BEGIN
    PERFORM schemaevo._require('table_name', relid);
    IF relation IS NULL THEN
        RAISE EXCEPTION 'relation with OID % does not exist', relid USING ERRCODE = 'undefined_table';
    ELSIF (SELECT relkind NOT IN ('r', 'p', 'v', 'm', 'f') FROM pg_class WHERE oid = relid) THEN
        RAISE EXCEPTION '"%" is not a table or view', relation USING ERRCODE = 'wrong_object_type';
    ELSIF NOT schemaevo.may_see(relation) THEN
        RAISE EXCEPTION 'must be owner of table %', relation USING ERRCODE = 'insufficient_privilege';
    ELSIF column_name IS NOT NULL AND schemaevo._column_type(relid, column_name) IS NULL THEN
        RAISE EXCEPTION 'column "%" of relation "%" does not exist', column_name, relation
            USING ERRCODE = 'undefined_column';
    END IF;
END
$$;

CREATE FUNCTION schemaevo._impact(table_name regclass, column_name text)
RETURNS TABLE (kind text, name text, depth integer, certain boolean, note text, owner text)
LANGUAGE plpgsql AS $$
DECLARE
    retired text := (
        SELECT 'the column is retired, and NULL in new rows'
        FROM schemaevo._kept AS k JOIN schemaevo._table AS t ON t.id = k.table_id
        WHERE (t.name, k.retired_as) = (schemaevo._name_of(_impact.table_name), _impact.column_name));
BEGIN
    PERFORM schemaevo._require_visible(table_name, column_name);
    RETURN QUERY
        SELECT * FROM (
            SELECT d.kind, d.name, d.depth, d.certain,
                   concat_ws('; ', s.note, retired,
                             schemaevo._note(d.kind, d.usage, column_name IS NOT NULL)),
                   CASE WHEN d.kind IN ('view', 'materialized view') THEN schemaevo._owner_of(d.objid)::text
                        WHEN d.kind = 'function'
                            THEN (SELECT pg_get_userbyid(proowner)::text FROM pg_proc WHERE oid = d.objid)
                        WHEN d.kind = 'consumer'
                            THEN (SELECT c.owner FROM schemaevo._consumer AS c WHERE c.name = d.name)
                   END COLLATE "default"
            FROM schemaevo._dependents(table_name, column_name) AS d
            LEFT JOIN schemaevo._seam_notes(table_name, column_name) AS s USING (kind, name)
            UNION ALL
            SELECT 'role', r.name, 1, false, r.note, NULL FROM schemaevo._recent_roles(table_name) AS r
        ) AS found
        ORDER BY found.depth, found.kind COLLATE "C", found.name COLLATE "C";
END
$$;

CREATE FUNCTION schemaevo.impact(table_name regclass, column_name text DEFAULT NULL)
    RETURNS TABLE (kind text, name text, depth integer, certain boolean, note text, owner text)
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_anyone';
COMMENT ON FUNCTION schemaevo.impact IS
    'what depends on a table or one of its columns, and what each dependent will see';

-- The gate calls this for a held statement, which must not queue for a lock
-- that would stall others. Nor may some reader's text keep it from being held.
CREATE FUNCTION schemaevo._affected(table_name text, column_name text) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    relid oid := to_regclass(table_name);
BEGIN
    IF relid IS NULL OR NOT schemaevo.may_see(table_name) THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT count(*) FROM schemaevo._dependents(relid, column_name, '{"read_locks_only": "on"}'));
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'could not count the dependents of %: %', table_name, SQLERRM;
    RETURN NULL;
END
$$;

CREATE FUNCTION schemaevo.affected(table_name text, column_name text DEFAULT NULL)
    RETURNS bigint LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_anyone';
COMMENT ON FUNCTION schemaevo.affected IS
    'how many things depend on a table or column; null if there is no such table, or it is not yours';
-- Checks: the tests that a patch to their target has to pass.

CREATE VIEW schemaevo.checks WITH (security_barrier) AS
SELECT c.id, c.kind, c.target, c.query, c.author
FROM schemaevo._check AS c
WHERE schemaevo.may_see(CASE WHEN c.kind = 'view' THEN c.target END, c.author);

COMMENT ON VIEW schemaevo.checks IS 'the tests that patches are tried with';
COMMENT ON COLUMN schemaevo.checks.id IS 'identifies the check to remove_check';
COMMENT ON COLUMN schemaevo.checks.kind IS 'view, function or consumer';
COMMENT ON COLUMN schemaevo.checks.target IS 'what it tests';
COMMENT ON COLUMN schemaevo.checks.query IS 'SQL that returns true, or pgTAP output';
COMMENT ON COLUMN schemaevo.checks.author IS 'the role that it runs as';

-- The view or function that the caller means by a name, or nulls.
CREATE FUNCTION schemaevo._checkable(name text, OUT kind text, OUT target text)
LANGUAGE plpgsql AS $$
BEGIN
    IF name LIKE '%)' THEN
        kind := 'function';
        target := (schemaevo._run_as(schemaevo._caller(), $sql$
            SELECT pg_catalog.to_regprocedure($1 OPERATOR(pg_catalog.->>) 0)::pg_catalog.oid
        $sql$, schemaevo._caller_settings(), jsonb_build_array(name)))[1]::oid::regprocedure;
    ELSE
        kind := 'view';
        SELECT schemaevo._name_of(oid) INTO target FROM pg_class
        WHERE oid = (SELECT to_regclass(schemaevo._relation_name(name))) AND relkind IN ('v', 'm');
    END IF;
EXCEPTION WHEN invalid_parameter_value OR invalid_name OR invalid_text_representation THEN
    target := NULL;
END
$$;

-- From version 16, a membership may give a role's privileges but not SET ROLE.
CREATE FUNCTION schemaevo._can_act_as(member name, role_name name) RETURNS boolean
    LANGUAGE sql STABLE
    RETURN pg_has_role(member, role_name,
                       CASE WHEN current_setting('server_version_num')::integer >= 160000
                            THEN 'SET' ELSE 'MEMBER' END);

CREATE FUNCTION schemaevo._add_check(target text, query text, role_name text) RETURNS bigint
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    kind text := 'consumer';
    stored text := target;
    author text := coalesce(role_name, schemaevo._caller());
    added bigint;
BEGIN
    PERFORM schemaevo._require('target', target), schemaevo._require('query', query);
    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname::text = author) THEN
        RAISE EXCEPTION 'role "%" does not exist', author USING ERRCODE = 'undefined_object';
    ELSIF NOT schemaevo._can_act_as(schemaevo._caller(), author) THEN
        RAISE EXCEPTION 'permission denied to run a check as role "%"', author
            USING ERRCODE = 'insufficient_privilege';
    END IF;
    IF NOT EXISTS (SELECT FROM schemaevo._consumer AS c WHERE c.name = target) THEN
        SELECT * INTO kind, stored FROM schemaevo._checkable(target);
    END IF;
    IF stored IS NULL THEN
        RAISE EXCEPTION '"%" is not a consumer, a view or a function', target
            USING ERRCODE = 'undefined_object';
    END IF;

    -- It may name a column that only a patch will add.
    PERFORM schemaevo._require_resolves('the check', query, true);

    SELECT c.id INTO added FROM schemaevo._check AS c
    WHERE (c.kind, c.target, c.query, c.author) = (kind, stored, query, author);
    IF NOT FOUND THEN
        INSERT INTO schemaevo._check AS c (kind, target, query, author, settings)
        VALUES (kind, stored, query, author, schemaevo._caller_settings())
        RETURNING c.id INTO added;
    END IF;
    RETURN added;
END
$$;

CREATE FUNCTION schemaevo.add_check(target text, query text, role_name text DEFAULT NULL)
    RETURNS bigint LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.add_check IS
    'attaches a test to a view, function or consumer: SQL that returns true, or pgTAP output';

CREATE FUNCTION schemaevo._remove_check(check_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM schemaevo._check WHERE id = check_id;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'check % does not exist', check_id USING ERRCODE = 'undefined_object';
    END IF;
END
$$;

CREATE FUNCTION schemaevo.remove_check(check_id bigint)
    RETURNS void LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.remove_check IS 'removes a check';

-- Whether every value is true, or is TAP in which all the planned tests pass.
CREATE FUNCTION schemaevo._passes(result text[]) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT count(*) FILTER (WHERE passed) > 0
           AND bool_and(coalesce(passed OR line ~ '^(1\.\.\d+$|\s*#|\s+(not )?ok\M|\s*$)', false))
           AND coalesce(sum(substring(line, '^1\.\.(\d+)$')::numeric)
                        = count(*) FILTER (WHERE line ~ '^(not )?ok\M'), true)
    FROM unnest(result) AS value,
         unnest(coalesce(string_to_array(value, E'\n'), '{NULL}')) AS line,
         LATERAL (SELECT line = 't' OR line ~ '^ok\M|^not ok\M.*# TODO') AS verdict (passed)
$$;

-- A check on a consumer can read that consumer's query, as the table "consumer".
CREATE FUNCTION schemaevo._check_sql(c schemaevo._check) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    tested schemaevo._consumer;
BEGIN
    SELECT * INTO tested FROM schemaevo._consumer WHERE (c.kind, c.target) = ('consumer', name);
    IF tested.query IS NULL OR c.query !~* '\m(from|join)\s+consumer\M' THEN
        RETURN c.query;
    ELSIF NOT schemaevo._can_act_as(tested.registered_by, c.author) THEN
        RAISE EXCEPTION 'the query of role "%" cannot be run by a check of role "%"',
            tested.registered_by, c.author
            USING ERRCODE = 'insufficient_privilege';
    END IF;
    RETURN format(E'WITH consumer AS (%s\n) SELECT * FROM (%s\n) AS result',
                  rtrim(tested.query, E'; \t\r\n'), rtrim(c.query, E'; \t\r\n'));
END
$$;

-- Only to be called within _rehearse.
CREATE FUNCTION schemaevo._check_result(c schemaevo._check) RETURNS text[]
LANGUAGE plpgsql SET client_min_messages = warning AS $$
BEGIN
    -- The caller's temporary objects must not stand in for what the check names.
    c.settings := c.settings || jsonb_build_object(
        'search_path', schemaevo._path_for(c.settings ->> 'search_path', c.author));

    -- The caller may be in the middle of a pgTAP test of its own.
    IF to_regclass('pg_temp.__tcache__') IS NOT NULL THEN
        DROP TABLE pg_temp.__tcache__;
        DROP SEQUENCE IF EXISTS pg_temp.__tcache___id_seq, pg_temp.__tresults___numb_seq;
    END IF;
    BEGIN
        RETURN schemaevo._run_check(c.author, schemaevo._check_sql(c), c.settings);
    EXCEPTION WHEN raise_exception OR undefined_table THEN
        IF SQLERRM !~ 'without a plan|__tcache__|__tresults_' THEN
            RAISE;
        END IF;
        RETURN schemaevo._run_check(c.author, 'SELECT FROM no_plan();' || schemaevo._check_sql(c),
                                    c.settings);
    END;
END
$$;

-- A check stays with a name, so that it outlives a view that is dropped and made
-- again. After a rename it would be passed over, which must not go unnoticed.
CREATE FUNCTION schemaevo._warn_of_stray_checks() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    c schemaevo._check;
BEGIN
    FOR c IN SELECT * FROM schemaevo._check
             WHERE CASE kind WHEN 'view' THEN to_regclass(target) IS NULL
                             WHEN 'function' THEN schemaevo._definition(kind, target) IS NULL END
             ORDER BY id
    LOOP
        RAISE WARNING 'check % is not run, as % % no longer exists', c.id, c.kind, c.target
            USING HINT = format('If it was renamed, add the check to the new name. '
                                'Then call schemaevo.remove_check(%s).', c.id);
    END LOOP;
END
$$;

CREATE FUNCTION schemaevo._run_checks(kind text, target text, OUT passed boolean, OUT output text)
LANGUAGE plpgsql AS $$
DECLARE
    c schemaevo._check;
    result text[];
    said text;
BEGIN
    passed := true;
    FOR c IN SELECT * FROM schemaevo._check AS k
             WHERE (k.kind, k.target) = (_run_checks.kind, _run_checks.target) ORDER BY k.id
    LOOP
        BEGIN
            result := schemaevo._check_result(c);
            said := CASE WHEN result = '{}' THEN 'no rows'
                         ELSE left(array_to_string(array_replace(array_replace(
                                  result, 't', 'true'), 'f', 'false'), E'\n', 'NULL'), 8000) END;
        EXCEPTION WHEN OTHERS OR assert_failure THEN
            result := '{}';
            said := 'ERROR: ' || SQLERRM;
        END;
        passed := passed AND schemaevo._passes(result);
        output := concat_ws(E'\n', output, format(
            E'check %s %s: %s\n%s', c.id,
            CASE WHEN schemaevo._passes(result) THEN 'passed' ELSE 'failed' END, c.query, said));
    END LOOP;
END
$$;
-- Putting a patch in place, for good or for a trial that is rolled back.

-- The server asks for CREATE on the schema even to replace an object, and its
-- owner may never have had that. Then none of the owner's code may run.
CREATE FUNCTION schemaevo._replace_as(owner oid, namespace oid, statement text, path text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF has_schema_privilege(owner, namespace, 'CREATE') THEN
        PERFORM schemaevo._run_as(pg_get_userbyid(owner), statement, jsonb_build_object('search_path', path));
    ELSE
        PERFORM schemaevo._run_inert(statement, path);
    END IF;
END
$$;

-- The operators and functions, other than built-in ones, that a view calls.
CREATE FUNCTION schemaevo._called_by(view oid) RETURNS TABLE (classid oid, objid oid)
LANGUAGE sql STABLE AS $$
    SELECT DISTINCT d.refclassid, d.refobjid
    FROM pg_rewrite AS r JOIN pg_depend AS d ON (d.classid, d.objid) = (r.tableoid, r.oid)
    WHERE (r.ev_class, r.ev_type) = (view, '1')
      AND d.refclassid IN ('pg_operator'::regclass, 'pg_proc'::regclass)
    ORDER BY 1, 2
$$;

-- A definition has no way to qualify the operator of JOIN USING, NULLIF or
-- IS DISTINCT FROM, so that operator's schema has to be on the path.
CREATE FUNCTION schemaevo._install_view(p schemaevo._patch) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    view pg_class := (SELECT c FROM pg_class AS c WHERE oid = to_regclass(p.target));
    called text[] := ARRAY(SELECT c::text FROM schemaevo._called_by(view.oid) AS c);
BEGIN
    PERFORM schemaevo._replace_as(
        view.relowner, view.relnamespace,
        format('CREATE OR REPLACE VIEW %s %s AS %s', p.target,
               (SELECT 'WITH (' || string_agg(format('%I = %L', option_name, option_value), ', ') || ')'
                FROM pg_options_to_table(view.reloptions)), p.new_text),
        (SELECT concat_ws(', ', 'pg_catalog', string_agg(DISTINCT oprnamespace::regnamespace::text, ', '),
                          'pg_temp')
         FROM schemaevo._called_by(view.oid) AS c
         JOIN pg_operator AS o ON (o.tableoid, o.oid) = (c.classid, c.objid)));
    IF called <> ARRAY(SELECT c::text FROM schemaevo._called_by(view.oid) AS c) THEN
        RAISE EXCEPTION 'view % would call other functions or operators than it does now', p.target
            USING ERRCODE = 'invalid_object_definition';
    END IF;
END
$$;

-- Validating an SQL body would run the checks of domains in its literals, and
-- the resolver has done that work.
CREATE FUNCTION schemaevo._install_function(p schemaevo._patch) RETURNS void
LANGUAGE plpgsql SET check_function_bodies = off AS $$
DECLARE
    f pg_proc := (SELECT x FROM pg_proc AS x WHERE oid = to_regprocedure(p.target));
BEGIN
    PERFORM set_config('check_function_bodies', 'on', true)
    FROM pg_language WHERE oid = f.prolang AND lanname = 'plpgsql';
    -- The heading was printed for a path that starts with pg_catalog.
    PERFORM schemaevo._replace_as(f.proowner, f.pronamespace, p.new_text, 'pg_catalog, ' || p.search_path);
END
$$;

-- Puts the new text in place.
CREATE FUNCTION schemaevo._install(p schemaevo._patch) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF p.kind = 'view' THEN
        PERFORM schemaevo._install_view(p);
    ELSIF p.kind = 'function' THEN
        PERFORM schemaevo._install_function(p);
    ELSE
        UPDATE schemaevo._consumer AS c
        SET query = p.new_text,
            reads = coalesce(nullif(ARRAY(SELECT jsonb_array_elements_text(schemaevo._usage(
                        p.new_text, jsonb_build_object('search_path', p.search_path), '{}') -> 'relations')
                        UNION SELECT r FROM unnest(c.reads) AS r WHERE to_regclass(r) IS NOT NULL
                        ORDER BY 1), '{}'), c.reads)
        WHERE c.name = p.target;
    END IF;
END
$$;

-- Only to be called within _rehearse. Returns {"passed", "output"}.
CREATE FUNCTION schemaevo._attempt(patch_id bigint) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    p schemaevo._patch := (SELECT x FROM schemaevo._patch AS x WHERE id = patch_id);
    e schemaevo._edge;
BEGIN
    IF p.effect ->> 'change_class' = 'add_column' THEN
        e := schemaevo._edge_of(p.change_id);
        IF e.held THEN
            PERFORM schemaevo._run_ungated(schemaevo._owner_of(e.relid), format(
                'ALTER TABLE %s ADD COLUMN %I %s', e.relid::regclass, e.column_name,
                p.effect -> 'detail' ->> 'new_type'));
        END IF;
    END IF;
    PERFORM schemaevo._install(p);
    RETURN to_jsonb(schemaevo._run_checks(p.kind, p.target));
END
$$;

CREATE FUNCTION schemaevo._try(patch_id bigint, e schemaevo._edge, OUT passed boolean, OUT output text)
LANGUAGE plpgsql AS $$
DECLARE
    detail text;
BEGIN
    SELECT r.passed, r.output INTO passed, output
    FROM jsonb_to_record(schemaevo._rehearse(
        e.after, format('SELECT schemaevo._attempt(%s)', patch_id))::jsonb) AS r (passed boolean, output text);
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
    passed := false;
    output := concat_ws(E'\nDETAIL: ', 'ERROR: ' || SQLERRM, nullif(detail, ''));
END
$$;

-- Until the end of the public call.
CREATE FUNCTION schemaevo._limit_lock_waits() RETURNS text
    LANGUAGE sql
    RETURN set_config('lock_timeout', current_setting('schemaevo.apply_lock_timeout'), true);
-- Making patches for a change's immediate dependents.

-- A unified diff. A patch edits within lines, or adds or removes one run of them.
CREATE FUNCTION schemaevo._diff(target text, old_text text, new_text text) RETURNS text
LANGUAGE sql IMMUTABLE STRICT AS $$
    WITH old AS (SELECT * FROM string_to_table(old_text, E'\n') WITH ORDINALITY AS o (line, n)),
    new AS (SELECT * FROM string_to_table(new_text, E'\n') WITH ORDINALITY AS o (line, n)),
    sizes AS (SELECT (SELECT count(*) FROM old) AS old_size, (SELECT count(*) FROM new) AS new_size),
    -- Lines are paired from the top, but those after the last difference from the end.
    tail AS (
        SELECT coalesce(max(old.n), 0) + 1 AS start, min(growth) AS growth
        FROM (SELECT new_size - old_size FROM sizes) AS g (growth)
        LEFT JOIN old ON old.line IS DISTINCT FROM (SELECT line FROM new WHERE new.n = old.n + growth)),
    pairs AS (
        SELECT place, o.line AS old_line, w.line AS new_line
        FROM (SELECT line, n + CASE WHEN n >= start THEN greatest(growth, 0) ELSE 0 END
              FROM old, tail) AS o (line, place)
        FULL JOIN (SELECT line, n + CASE WHEN n >= start + growth THEN greatest(-growth, 0) ELSE 0 END
                   FROM new, tail) AS w (line, place) USING (place)),
    numbered AS (
        SELECT *, count(old_line) OVER upto - (old_line IS NOT NULL)::int + 1 AS old_n,
               count(new_line) OVER upto - (new_line IS NOT NULL)::int + 1 AS new_n,
               bool_or(old_line IS DISTINCT FROM new_line)
                   OVER (ORDER BY place ROWS BETWEEN 3 PRECEDING AND 3 FOLLOWING) AS shown
        FROM pairs WINDOW upto AS (ORDER BY place)),
    hunks AS (
        SELECT min(place) AS place,
               format(E'@@ -%s,%s +%s,%s @@\n', min(old_n), count(old_line), min(new_n), count(new_line))
               || string_agg(CASE WHEN old_line = new_line THEN ' ' || old_line
                                  ELSE concat_ws(E'\n', '-' || old_line, '+' || new_line) END,
                             E'\n' ORDER BY place) AS hunk
        FROM (SELECT *, place - row_number() OVER (ORDER BY place) AS run FROM numbered WHERE shown) AS s
        GROUP BY run)
    SELECT format(E'--- %s\n+++ %s\n', target, target) || string_agg(hunk, E'\n' ORDER BY place)
    FROM hunks
$$;

-- Without new_text, it is for a person.
CREATE TYPE schemaevo._draft AS (
    kind text,
    target text,
    owner text,
    problem text,
    new_text text,
    search_path text,
    effect jsonb
);

-- Whether a view returns all of a relation's columns under their own names,
-- other than those that were added after the last one that it has.
CREATE FUNCTION schemaevo._passes_through(view oid, relid oid, e schemaevo._edge) RETURNS boolean
LANGUAGE sql AS $$
    WITH columns AS (
        SELECT a.attnum, a.attname::text, i.output IS NOT NULL AS passed
        FROM pg_attribute AS a
        LEFT JOIN schemaevo._view_inputs(view, relid, (SELECT relnatts FROM pg_class WHERE oid = relid)) AS i
          ON (i.attnum, i.how) = (a.attnum, 'identity')
        WHERE a.attrelid = relid AND a.attnum > 0 AND NOT a.attisdropped
          AND NOT EXISTS (SELECT FROM schemaevo._kept AS k
                          WHERE (k.table_id, k.retired_as) = ((e.change).table_id, a.attname)))
    SELECT bool_or(passed) AND bool_and(CASE
        WHEN attname = e.column_name THEN NOT passed
        ELSE passed OR (attnum > (SELECT max(attnum) FROM columns WHERE passed) AND EXISTS (
            SELECT FROM schemaevo._change AS c
            WHERE c.detail ->> 'operation' = 'add_column' AND c.outcome NOT IN ('held', 'denied')
              AND coalesce(c.table_id = (e.change).table_id, c.table_name = (e.change).table_name)
              AND schemaevo._column_now(c, c.column_name) = attname))
        END)
    FROM columns
$$;

CREATE FUNCTION schemaevo._widen_view(INOUT d schemaevo._draft, view oid, relid oid, e schemaevo._edge)
LANGUAGE plpgsql AS $$
BEGIN
    IF schemaevo._column_type(view, e.column_name) IS NOT NULL THEN
        d.problem := 'it already has another column of that name';
        RETURN;
    END IF;
    d.new_text := schemaevo._add_output(schemaevo._definition('view', d.target), relid, e.column_name);
    IF d.new_text IS NULL THEN
        d.problem := 'it passes the table through, but by way of grouping, DISTINCT, UNION or a subquery';
    END IF;
    d.effect := jsonb_build_object(
        'change_class', 'add_column', 'column_name', e.column_name,
        'detail', jsonb_build_object('operation', 'add_column', 'new_type', coalesce(
            schemaevo._column_type(relid, e.column_name), (e.change).detail ->> 'new_type')));
END
$$;

-- A view can't lose a column while others depend on it, so the column is emptied.
-- Its own readers are then the next edge.
CREATE FUNCTION schemaevo._narrow_view(INOUT d schemaevo._draft, e schemaevo._edge)
LANGUAGE plpgsql AS $$
DECLARE
    followed jsonb;
BEGIN
    e.goal := e.goal || jsonb_build_object('placeholder', 'NULL::' || (e.goal ->> 'type'),
                                           'old_name', e.column_name);
    e.before := '[]';  -- the definition is printed with the present names
    followed := schemaevo._follow(e, schemaevo._definition('view', d.target), '{}');
    d.new_text := followed ->> 'patched';
    d.problem := followed ->> 'problem';
    d.effect := schemaevo._effect(e, followed);
END
$$;

-- With a patch, this and _text_drafts look at its target alone.
CREATE FUNCTION schemaevo._view_drafts(e schemaevo._edge, p schemaevo._patch DEFAULT NULL)
RETURNS SETOF schemaevo._draft
LANGUAGE plpgsql AS $$
DECLARE
    view record;
    d schemaevo._draft;
BEGIN
    -- Views follow a rename by themselves.
    IF e.rule IS NULL OR NOT (
            e.rule = 'drop_column'
            OR (e.rule = 'add_column'
                AND (e.held OR EXISTS (
                    SELECT FROM pg_attribute WHERE (attrelid, attname) = (e.relid, e.column_name)
                                               AND NOT schemaevo._is_retired(attrelid, attnum))))
            OR (e.rule = 'review' AND e.held AND (e.change).change_class <> 'rename_value')) THEN
        RETURN;
    END IF;
    FOR view IN
        SELECT c.oid, c.relkind, c.relowner, r.parents[1] AS parent
        FROM schemaevo._reach(e.goal -> 'relations', true) AS r JOIN pg_class AS c ON c.oid = r.relid
        WHERE r.depth = 1 AND c.relpersistence <> 't'
          AND (p.id IS NULL OR (p.kind = 'view' AND schemaevo._name_of(c.oid) = p.target))
    LOOP
        CONTINUE WHEN e.rule = 'add_column'
            AND schemaevo._passes_through(view.oid, view.parent, e) IS NOT TRUE;
        d := NULL;
        d.kind := CASE view.relkind WHEN 'v' THEN 'view' ELSE 'materialized view' END;
        d.target := schemaevo._name_of(view.oid);
        d.owner := pg_get_userbyid(view.relowner);
        IF e.rule = 'review' THEN
            d.problem := 'it uses what is changed, and no rule follows such a change';
        ELSIF view.relkind = 'm' THEN
            d.problem := 'a materialized view has to be dropped and filled again';
        ELSIF e.rule = 'add_column' THEN
            d := schemaevo._widen_view(d, view.oid, view.parent, e);
        ELSE
            d := schemaevo._narrow_view(d, e);
        END IF;
        IF coalesce(d.problem, d.new_text) IS NOT NULL THEN
            RETURN NEXT d;
        END IF;
    END LOOP;
END
$$;

-- A patch has to work, so it also follows any other rename that the text is behind.
CREATE FUNCTION schemaevo._catch_up(e schemaevo._edge, sql text, context jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    followed jsonb;
    other bigint;
BEGIN
    followed := schemaevo._follow(e, sql, context);
    IF followed ? 'patched' AND followed -> 'behind' <> '[]' THEN
        FOR other IN SELECT jsonb_array_elements_text(followed -> 'behind') LOOP
            sql := coalesce(schemaevo._follow(schemaevo._edge_of(other), sql, context) ->> 'patched', sql);
        END LOOP;
        followed := schemaevo._follow(e, sql, context);
    END IF;
    RETURN followed;
-- One reader must not cost the others their patches.
EXCEPTION WHEN internal_error OR program_limit_exceeded THEN
    RETURN jsonb_build_object('problem', 'it could not be edited: ' || SQLERRM);
END
$$;

-- A function's definition with another body. Null if its quotes could not hold that.
CREATE FUNCTION schemaevo._with_body(function oid, body text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT left(definition, -length(prosrc || quote || E'\n')) || body || quote || E'\n'
    FROM pg_proc, schemaevo._definition('function', function::regprocedure::text) AS definition,
         substring(definition, '(\$[a-z]+\$)\n$') AS quote
    WHERE oid = function AND strpos(body || quote, quote) > length(body)
      AND right(definition, length(prosrc) + 2 * length(quote) + 1) = quote || prosrc || quote || E'\n'
$$;

CREATE FUNCTION schemaevo._text_drafts(e schemaevo._edge, p schemaevo._patch DEFAULT NULL)
RETURNS SETOF schemaevo._draft
LANGUAGE plpgsql AS $$
DECLARE
    keeping_shape schemaevo._edge := e;
    reader record;
    d schemaevo._draft;
BEGIN
    keeping_shape.goal := e.goal || jsonb_build_object('placeholder', 'NULL::' || (e.goal ->> 'type'));
    FOR reader IN
        WITH texts AS MATERIALIZED (
            SELECT t.kind, t.name, t.objid, t.sql, t.given,
                   t.context || jsonb_strip_nulls(jsonb_build_object('search_path', p.search_path)) AS context
            FROM schemaevo._texts((parse_ident((e.change).table_name))[1]) AS t
            WHERE t.kind <> 'check'
              AND (e.rule IS NOT NULL OR (t.kind = 'function' AND (e.change).change_class = 'widen_type'))
              AND (p.id IS NULL OR (t.kind, t.name) = (p.kind, p.target))),
        followed AS MATERIALIZED (
            SELECT t.*, schemaevo._catch_up(CASE t.kind WHEN 'function' THEN keeping_shape ELSE e END,
                                            t.sql, t.context) AS result
            FROM texts AS t
            WHERE (t.kind, t.name) IN (
                SELECT kind, name FROM texts, schemaevo._words(sql) AS words
                WHERE e.goal -> 'relations' ?| given::text[]
                   OR EXISTS (SELECT FROM jsonb_array_elements_text(e.goal -> 'tables') AS wanted
                              WHERE words @> schemaevo._words(wanted))))
        SELECT kind, name, objid, min(context ->> 'search_path') AS search_path,
               min(result ->> 'problem') AS problem, min(result ->> 'patched') AS patched,
               count(DISTINCT coalesce(result ->> 'patched', '')) AS versions,
               (array_agg(result))[1] AS result
        FROM followed GROUP BY kind, name, objid
        HAVING bool_or(result ?| '{problem, patched}')
    LOOP
        d := (reader.kind, reader.name, NULL, reader.problem, reader.patched, reader.search_path, NULL);
        IF reader.kind = 'consumer' THEN
            d.owner := (SELECT owner FROM schemaevo._consumer WHERE name = reader.name);
            d.effect := schemaevo._effect(e, reader.result);
        ELSE
            d.owner := (SELECT pg_get_userbyid(proowner) FROM pg_proc WHERE oid = reader.objid);
            d.new_text := schemaevo._with_body(reader.objid, reader.patched);
            d.problem := coalesce(d.problem, CASE
                WHEN reader.versions > 1 THEN 'triggers on other tables share the function'
                WHEN d.new_text IS NULL THEN 'the new name does not fit in the quotes of its body' END);
        END IF;
        RETURN NEXT d;
    END LOOP;
END
$$;

CREATE FUNCTION schemaevo._attached_drafts(e schemaevo._edge) RETURNS SETOF schemaevo._draft
LANGUAGE sql AS $$
    SELECT d.kind, d.name, NULL::text,
           CASE WHEN d.certain THEN 'it depends on the column' ELSE 'it has the name as an argument' END,
           NULL::text, NULL::text, NULL::jsonb
    FROM schemaevo._attached(ARRAY(
        SELECT (r.relid, 0, r.attnums)::schemaevo._reached
        FROM schemaevo._reach(e.goal -> 'relations', true) AS r WHERE r.depth = 0)) AS d
    WHERE e.rule = 'drop_column' AND d.kind <> 'publication'
    UNION ALL
    SELECT 'trigger', format('%I on %s', t.tgname, t.tgrelid::regclass), NULL,
           'it has the old name as an argument', NULL, NULL, NULL
    FROM pg_trigger AS t
    WHERE e.rule = 'rename_column' AND t.tgrelid = e.relid
      AND schemaevo._has_argument(t, (e.change).column_name)
$$;

CREATE FUNCTION schemaevo._propose_patches(change_id bigint) RETURNS SETOF schemaevo.patches
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    e schemaevo._edge := schemaevo._edge_of(change_id);
    twins bigint[] := schemaevo._twins(change_id);
    d schemaevo._draft;
    p schemaevo._patch;
    wanted bigint[] := '{}';
    old_text text;
    trial record;
BEGIN
    PERFORM FROM schemaevo._change AS c WHERE c.id = twins[1] FOR NO KEY UPDATE;  -- one at a time
    PERFORM schemaevo._limit_lock_waits(), schemaevo._warn_of_stray_checks();

    -- Patches made while the change was held are the same patches.
    UPDATE schemaevo._patch AS x SET change_id = change_id
    WHERE x.change_id = ANY (twins) AND x.change_id <> change_id AND x.kind <> 'repository';

    FOR d IN
        SELECT DISTINCT ON (kind, target) *
        FROM (SELECT * FROM schemaevo._view_drafts(e)
              UNION ALL SELECT * FROM schemaevo._text_drafts(e)
              UNION ALL SELECT * FROM schemaevo._attached_drafts(e)) AS drafts
        ORDER BY kind, target
    LOOP
        old_text := schemaevo._definition(d.kind, d.target);
        IF d.problem IS NOT NULL THEN
            d.new_text := NULL;
        END IF;
        SELECT * INTO p FROM schemaevo._patch AS x
        WHERE (x.change_id, x.kind, x.target) = (change_id, d.kind, d.target) FOR UPDATE;
        CONTINUE WHEN p.status IN ('applied', 'rejected');

        -- An id stands for one diff, which may have been reviewed.
        IF p.id IS NULL OR (p.old_text, p.new_text) IS DISTINCT FROM (old_text, d.new_text) THEN
            DELETE FROM schemaevo._patch AS x WHERE x.id = p.id;
            INSERT INTO schemaevo._patch (change_id, kind, target, needs_person, reason, diff, owner,
                                          old_text, new_text, search_path, effect)
            VALUES (change_id, d.kind, d.target, d.new_text IS NULL, '',
                    schemaevo._diff(d.target, rtrim(old_text, E'\n'), rtrim(d.new_text, E'\n')),
                    d.owner, old_text, d.new_text, d.search_path, d.effect)
            RETURNING * INTO p;
            PERFORM schemaevo._announce('patch', p.id);
        END IF;
        wanted := wanted || p.id;

        IF p.needs_person THEN
            SELECT false AS passed, NULL::text AS output INTO trial;
        ELSE
            SELECT * INTO trial FROM schemaevo._try(p.id, e);
        END IF;
        UPDATE schemaevo._patch AS x
        SET status = CASE WHEN trial.passed THEN 'proposed' ELSE 'failed' END,
            output = trial.output,
            reason = schemaevo._reason(e, d.problem) || CASE
                WHEN e.rule = 'drop_column' AND d.problem IS NULL AND d.kind <> 'consumer'
                THEN ': it returns NULL in its place, for old rows too' ELSE '' END
        WHERE x.id = p.id;
    END LOOP;

    DELETE FROM schemaevo._patch AS x
    WHERE x.change_id = change_id AND x.kind <> 'repository'
      AND x.status IN ('proposed', 'failed') AND x.id <> ALL (wanted);
    RETURN QUERY SELECT * FROM schemaevo.patches AS x WHERE x.change_id = change_id ORDER BY x.id;
END
$$;

CREATE FUNCTION schemaevo.propose_patches(change_id bigint)
    RETURNS SETOF schemaevo.patches LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.propose_patches IS
    'makes and tries a patch for each immediate dependent of a change, held or applied; applies none';
-- The reviewer's decision on a patch.

CREATE FUNCTION schemaevo._undecided_patch(patch_id bigint, OUT p schemaevo._patch)
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._require('patch_id', patch_id);
    SELECT * INTO p FROM schemaevo._patch WHERE id = patch_id FOR UPDATE;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'patch % does not exist', patch_id
            USING ERRCODE = 'undefined_object', HINT = 'The ids are in schemaevo.patches.';
    ELSIF p.status IN ('applied', 'rejected') THEN
        RAISE EXCEPTION 'patch % was already %', patch_id, p.status
            USING ERRCODE = 'object_not_in_prerequisite_state';
    END IF;
END
$$;

-- Keeps the target as it is until the transaction ends.
CREATE FUNCTION schemaevo._lock_target(p schemaevo._patch) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF p.kind = 'view' AND schemaevo._definition(p.kind, p.target) IS NOT NULL THEN
        -- This changes nothing. LOCK would take the tables under the view too.
        EXECUTE format('ALTER TABLE %s OWNER TO %I', p.target, schemaevo._owner_of(to_regclass(p.target)));
    ELSIF p.kind = 'function' AND schemaevo._definition(p.kind, p.target) IS NOT NULL THEN
        PERFORM FROM pg_proc WHERE oid = to_regprocedure(p.target) FOR UPDATE;
    ELSE
        PERFORM FROM schemaevo._consumer WHERE name = p.target FOR UPDATE;
    END IF;
END
$$;

CREATE FUNCTION schemaevo._require_applicable(p schemaevo._patch, e schemaevo._edge) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    again text := format('Make it again with schemaevo.propose_patches(%s).', p.change_id);
    trial record;
BEGIN
    IF (e.change).outcome = 'denied' OR (e.held AND EXISTS (
           SELECT FROM schemaevo._proposal WHERE id = (e.change).proposal_id AND status = 'rejected')) THEN
        RAISE EXCEPTION 'patch % follows a change that was refused', p.id
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  HINT = format('Reject it too, with schemaevo.reject_patch(%s, reason).', p.id);
    END IF;
    -- A reader can let go of a column at any time, but can't use a name early.
    IF e.held AND e.rule IS DISTINCT FROM 'drop_column' THEN
        RAISE EXCEPTION 'patch % follows a change that has not run yet', p.id
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  HINT = 'Approve and run the change first. Both can be done in one transaction.';
    END IF;
    PERFORM schemaevo._lock_target(p);
    IF p.old_text IS DISTINCT FROM schemaevo._definition(p.kind, p.target) THEN
        RAISE EXCEPTION 'patch % is stale: % "%" has changed since it was made', p.id, p.kind, p.target
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = again;
    END IF;
    IF NOT EXISTS (SELECT FROM (SELECT * FROM schemaevo._view_drafts(e, p)
                                UNION ALL SELECT * FROM schemaevo._text_drafts(e, p)) AS d
                   WHERE d.problem IS NULL AND d.new_text = p.new_text) THEN
        RAISE EXCEPTION 'patch % is stale: what % "%" reads has changed since it was made',
            p.id, p.kind, p.target
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = again;
    END IF;
    SELECT * INTO trial FROM schemaevo._try(p.id, e);
    IF NOT trial.passed THEN
        RAISE EXCEPTION 'patch % no longer passes its trial', p.id
            USING ERRCODE = 'object_not_in_prerequisite_state', DETAIL = trial.output, HINT = again;
    END IF;
END
$$;

-- The patch as a change to the relation that its target is or produces. For a
-- target with no such relation, it goes into the history of the changed table.
CREATE FUNCTION schemaevo._log_patch(p schemaevo._patch, cause schemaevo._change) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    relation text := CASE WHEN p.kind = 'view' THEN p.target
                          WHEN p.kind IN ('consumer', 'repository')
                              THEN (SELECT produces FROM schemaevo._consumer WHERE name = p.target) END;
    effect jsonb := CASE WHEN relation IS NOT NULL THEN p.effect END;
BEGIN
    RETURN schemaevo._log(
        CASE WHEN relation IS NULL THEN cause.table_id END, coalesce(relation, cause.table_name),
        effect ->> 'column_name', coalesce(effect ->> 'change_class', 'patch'),
        format('SELECT schemaevo.apply_patch(%s)', p.id),
        coalesce(effect -> 'detail', '{"operation": "patch"}')
            || jsonb_build_object('patch_id', p.id, 'caused_by', cause.id, 'target', p.target));
END
$$;

CREATE FUNCTION schemaevo._apply_patch(patch_id bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    p schemaevo._patch := schemaevo._undecided_patch(patch_id);
    e schemaevo._edge := schemaevo._edge_of(p.change_id);
    logged bigint;
BEGIN
    IF p.status = 'failed' THEN
        RAISE EXCEPTION 'patch % has failed and cannot be applied', patch_id
            USING ERRCODE = 'object_not_in_prerequisite_state', DETAIL = coalesce(p.output, p.reason);
    END IF;

    -- For a repository, this only records that the pull request was merged.
    IF p.kind <> 'repository' THEN
        PERFORM schemaevo._limit_lock_waits();
        PERFORM schemaevo._require_applicable(p, e);
        PERFORM schemaevo._install(p);
    END IF;
    logged := schemaevo._log_patch(p, e.change);
    UPDATE schemaevo._patch
    SET status = 'applied', decided_by = schemaevo._caller(), decided_at = clock_timestamp(),
        applied_change_id = logged
    WHERE id = patch_id;
    RETURN logged;
END
$$;

CREATE FUNCTION schemaevo.apply_patch(patch_id bigint)
    RETURNS bigint LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.apply_patch IS
    'applies a proposed patch, and returns the id of the change that records it: the next edge';

CREATE FUNCTION schemaevo._reject_patch(patch_id bigint, reason text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    p schemaevo._patch := schemaevo._undecided_patch(patch_id);
BEGIN
    PERFORM schemaevo._require('reason', reason);
    UPDATE schemaevo._patch
    SET status = 'rejected', decided_by = schemaevo._caller(), decided_at = clock_timestamp(),
        decision = _reject_patch.reason
    WHERE id = patch_id;
    RETURN format('patch %s is rejected: "%s" and its readers stay as they are', patch_id, p.target);
END
$$;

CREATE FUNCTION schemaevo.reject_patch(patch_id bigint, reason text)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.reject_patch IS 'rejects a patch, which ends that branch of the change';
-- Lineage for other tools: OpenLineage events and Mermaid graphs.

CREATE FUNCTION schemaevo._dataset_name(stored_name text) RETURNS text
    LANGUAGE sql STABLE STRICT
    RETURN array_to_string(current_database()::text || parse_ident(stored_name), '.');

CREATE FUNCTION schemaevo._producer() RETURNS text
    LANGUAGE sql STABLE
    RETURN (SELECT 'urn:schemaevo:' || extversion FROM pg_extension WHERE extname = 'schemaevo');

-- Null if there is no content. The version is that of a standard facet.
CREATE FUNCTION schemaevo._facet(name text, version text, content jsonb) RETURNS jsonb
    LANGUAGE sql STABLE
    RETURN content || jsonb_build_object(
        '_producer', schemaevo._producer(),
        '_schemaURL', CASE WHEN version IS NULL THEN 'urn:schemaevo:facets:1-0-0:' || name
                      ELSE format('https://openlineage.io/spec/facets/%s/%2$s.json#/$defs/%2$s',
                                  version, name) END);

-- The columns just after a change: the present ones, with later changes undone.
CREATE FUNCTION schemaevo._fields_after(c schemaevo._change, relid oid) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    names text[];
    types text[];
    comments text[];
    later schemaevo._change;
    place integer;
BEGIN
    SELECT array_agg(CASE WHEN k.id IS NULL THEN a.attname::text END ORDER BY a.attnum),
           array_agg(format_type(a.atttypid, a.atttypmod) ORDER BY a.attnum),
           array_agg(col_description(relid, a.attnum) ORDER BY a.attnum)
    INTO names, types, comments
    FROM pg_attribute AS a
    LEFT JOIN schemaevo._kept AS k ON (k.table_id, k.retired_as) = (c.table_id, a.attname)
    WHERE a.attrelid = relid AND a.attnum > 0 AND NOT a.attisdropped;

    FOR later IN
        SELECT * FROM schemaevo._change AS l
        WHERE coalesce(l.table_id = c.table_id, l.table_name = c.table_name AND l.detail ? 'patch_id')
          AND l.id > c.id AND l.outcome NOT IN ('held', 'denied')
          AND (l.transaction_id, l.statement) <> (c.transaction_id, c.statement)
        ORDER BY l.id DESC
    LOOP
        place := array_position(names, CASE later.change_class
            WHEN 'rename_column' THEN later.detail ->> 'new_name' ELSE later.column_name END);
        IF later.detail ->> 'operation' = 'drop_column' AND place IS NULL THEN
            place := coalesce(
                (SELECT count(*) FROM schemaevo._kept AS k
                 JOIN pg_attribute AS r ON (r.attrelid, r.attname) = (relid, k.retired_as)
                 JOIN pg_attribute AS a ON a.attrelid = relid AND a.attnum BETWEEN 1 AND r.attnum
                 WHERE k.change_id = later.id AND NOT a.attisdropped HAVING count(*) > 0),
                coalesce(cardinality(names), 0) + 1);
        END IF;
        CONTINUE WHEN place IS NULL;
        IF later.detail ->> 'operation' IN ('drop_column', 'rename_column', 'alter_type') THEN
            names[place] := later.column_name;
            types[place] := coalesce(later.detail ->> 'old_type', types[place]);
        ELSIF later.detail ->> 'operation' = 'add_column' OR later.change_class = 'restore' THEN
            names[place] := NULL;
        END IF;
    END LOOP;

    RETURN (SELECT coalesce(jsonb_agg(jsonb_build_object('name', name, 'type', type, 'description', comment)
                                      ORDER BY n), '[]')
            FROM unnest(names, types, comments) WITH ORDINALITY AS f (name, type, comment, n)
            WHERE name IS NOT NULL);
END
$$;

CREATE FUNCTION schemaevo._column_lineage(view oid, namespace text) RETURNS jsonb
LANGUAGE sql AS $$
    WITH inputs AS (
        SELECT i.output, jsonb_agg(jsonb_build_object(
                   'namespace', namespace, 'name', schemaevo._dataset_name(schemaevo._name_of(c.oid)),
                   'field', a.attname,
                   'transformations', jsonb_build_array(jsonb_build_object(
                       'type', CASE i.how WHEN 'filter' THEN 'INDIRECT' ELSE 'DIRECT' END,
                       'subtype', nullif(upper(i.how), 'FILTER'))))
                   ORDER BY schemaevo._name_of(c.oid), a.attnum) AS fields
        FROM pg_class AS c
        CROSS JOIN schemaevo._view_inputs(view, c.oid, c.relnatts) AS i
        JOIN pg_attribute AS a ON (a.attrelid, a.attnum) = (c.oid, i.attnum) AND NOT a.attisdropped
        WHERE c.oid <> view AND c.oid = ANY (ARRAY(
            SELECT d.refobjid FROM pg_rewrite AS r
            JOIN pg_depend AS d ON (d.classid, d.objid) = (r.tableoid, r.oid)
            WHERE (r.ev_class, r.ev_type) = (view, '1') AND d.refclassid = 'pg_class'::regclass))
        GROUP BY i.output)
    SELECT jsonb_build_object(
        'fields', (SELECT coalesce(jsonb_object_agg(attname, jsonb_build_object('inputFields', fields)), '{}')
                   FROM inputs JOIN pg_attribute ON (attrelid, attnum) = (view, output)),
        'dataset', (SELECT fields FROM inputs WHERE output IS NULL))
    FROM pg_class WHERE oid = view AND relkind IN ('v', 'm')
$$;

CREATE FUNCTION schemaevo._change_facet(c schemaevo._change) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object(
        'changeId', c.id, 'changeClass', c.change_class, 'action', c.action, 'outcome', c.outcome,
        'column', c.column_name, 'role', c.role_name, 'statement', c.statement,
        'proposalId', c.proposal_id, 'detail', c.detail,
        'mapping', CASE
            WHEN c.change_class = 'rename_column'
                THEN jsonb_build_object(c.column_name, c.detail -> 'new_name')
            ELSE (SELECT mapping FROM schemaevo._proposal WHERE id = c.proposal_id) END,
        'seam', (SELECT jsonb_build_object('id', s.id, 'status', s.status, 'column', s.column_name,
                                           'openedAt', s.opened_at, 'rowsFilled', s.rows_filled)
                 FROM schemaevo.seams AS s WHERE s.change_id = c.id ORDER BY s.id LIMIT 1))
$$;

CREATE FUNCTION schemaevo._openlineage(change_id bigint, namespace text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    c schemaevo._change;
    relid oid;
    old text[];
    name text;
    lifecycle jsonb;
BEGIN
    PERFORM schemaevo._require('change_id', change_id);
    SELECT * INTO c FROM schemaevo._change AS x
    WHERE x.id = change_id AND EXISTS (SELECT FROM schemaevo.changes AS v WHERE v.id = x.id);
    IF NOT FOUND THEN
        RAISE EXCEPTION 'change % does not exist', change_id
            USING ERRCODE = 'undefined_object', HINT = 'The ids are in schemaevo.changes.';
    END IF;
    relid := schemaevo._relation_of(c);
    name := c.table_name;
    namespace := coalesce(namespace, format('postgres://%s:%s', CASE family(inet_server_addr())
        WHEN 4 THEN host(inet_server_addr()) WHEN 6 THEN '[' || host(inet_server_addr()) || ']'
        ELSE 'localhost' END, current_setting('port')));

    IF c.outcome IN ('held', 'denied') THEN
        lifecycle := NULL;  -- nothing has happened to the dataset
    ELSIF c.detail ->> 'operation' IN ('rename_table', 'set_schema', 'rename_schema') THEN
        old := parse_ident(c.table_name);
        name := format('%I.%I', coalesce(c.detail ->> 'new_schema', old[1]),
                       coalesce(c.detail ->> 'new_name', old[2]));
        lifecycle := jsonb_build_object(
            'lifecycleStateChange', 'RENAME',
            'previousIdentifier', jsonb_build_object('namespace', namespace,
                                                     'name', schemaevo._dataset_name(c.table_name)));
    ELSE
        lifecycle := jsonb_build_object('lifecycleStateChange', CASE
            WHEN c.detail ->> 'operation' = 'drop_table' THEN 'DROP'
            WHEN c.change_class = 'restore' AND c.column_name IS NULL THEN 'CREATE'
            ELSE 'ALTER' END);
    END IF;

    RETURN jsonb_strip_nulls(jsonb_build_object(
        'eventTime', to_char(c.changed_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'),
        'producer', schemaevo._producer(),
        'schemaURL', 'https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/DatasetEvent',
        'dataset', jsonb_build_object(
            'namespace', namespace,
            'name', schemaevo._dataset_name(name),
            'facets', jsonb_build_object(
                'schema', schemaevo._facet('SchemaDatasetFacet', '1-2-0',
                                           jsonb_build_object('fields', schemaevo._fields_after(c, relid))),
                'lifecycleStateChange', schemaevo._facet('LifecycleStateChangeDatasetFacet', '1-0-1',
                                                         lifecycle),
                'columnLineage', schemaevo._facet('ColumnLineageDatasetFacet', '1-2-0',
                                                  schemaevo._column_lineage(relid, namespace)),
                'schemaevo_change', schemaevo._facet('SchemaevoChangeDatasetFacet', NULL,
                                                     schemaevo._change_facet(c))))));
END
$$;

CREATE FUNCTION schemaevo.openlineage(change_id bigint, namespace text DEFAULT NULL)
    RETURNS jsonb LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_anyone';
COMMENT ON FUNCTION schemaevo.openlineage IS 'a change as an OpenLineage DatasetEvent';

-- Anything that Mermaid, HTML or Markdown might act on becomes an entity code.
CREATE FUNCTION schemaevo._mermaid_label(name text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN name ~ '^[\w .,()-]*$' THEN name ELSE (
        SELECT string_agg(CASE WHEN c ~ '[\w .,()-]' OR ascii(c) > 127 THEN c
                               ELSE '#' || ascii(c) || ';' END, '' ORDER BY n)
        FROM string_to_table(name, NULL) WITH ORDINALITY AS s (c, n)) END
$$;

CREATE FUNCTION schemaevo._lineage_graph(table_name regclass, column_name text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._require_visible(table_name, column_name);
    RETURN (
        WITH nodes AS (
            SELECT row_number() OVER (ORDER BY depth, kind COLLATE "C", name COLLATE "C") AS n, *
            FROM schemaevo._dependents(table_name, column_name)),
        -- A parent that is no node is the table, or one of its partitions.
        edges AS (
            SELECT DISTINCT coalesce(p.n, 0) AS source, d.n AS target, d.certain
            FROM nodes AS d CROSS JOIN unnest(d.parents) AS parent
            LEFT JOIN nodes AS p ON p.name = parent AND p.n <> d.n)
        SELECT concat_ws(
            E'\n', 'flowchart LR',
            format('    n0[("%s")]', schemaevo._mermaid_label(
                concat_ws('.', schemaevo._name_of(table_name), quote_ident(column_name)))),
            (SELECT string_agg(format('    n%s["%s: %s"]', n, kind, schemaevo._mermaid_label(name)),
                               E'\n' ORDER BY n) FROM nodes),
            (SELECT string_agg(format('    n%s %s n%s', source,
                                      CASE WHEN certain THEN '-->' ELSE '-.->' END, target),
                               E'\n' ORDER BY target, source) FROM edges)));
END
$$;

CREATE FUNCTION schemaevo.lineage_graph(table_name regclass, column_name text DEFAULT NULL)
    RETURNS text LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_anyone';
COMMENT ON FUNCTION schemaevo.lineage_graph IS 'the dependents of a table or column, as a Mermaid flowchart';
-- Pipelines: the tables, triggers and helpers that sources and targets share.

-- On a source, the publications given to publish().
CREATE TABLE schemaevo._publication (
    name text COLLATE "C" PRIMARY KEY,
    published_by text NOT NULL,
    published_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._publication', '');

-- What each of them carried before the present statement, which the catalog
-- no longer says once a table or column has gone.
CREATE TABLE schemaevo._published (
    table_name text COLLATE "C",
    publication text COLLATE "C",
    columns text[],  -- null for a partition that is published through its root
    retired text[],  -- those that are sent though they have been dropped
    PRIMARY KEY (table_name, publication)
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._published', '');

-- Messages travel as rows of this table, in order with all other rows. One
-- matters only in the write-ahead log, so it is deleted at once. The server
-- sends no delete for a table without a replica identity.
CREATE TABLE schemaevo._outbox (
    publication text COLLATE "C",
    id bigint,
    message jsonb NOT NULL,
    PRIMARY KEY (publication, id)
);
ALTER TABLE schemaevo._outbox REPLICA IDENTITY NOTHING;

-- On a target, the subscriptions given to follow().
CREATE TABLE schemaevo._subscription (
    name text COLLATE "C" PRIMARY KEY,
    source text NOT NULL,  -- equal for subscriptions to one database
    followed_by text NOT NULL,
    followed_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    reconsidered bigint[] NOT NULL DEFAULT '{}'  -- rejections to overlook
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._subscription', '');

-- Its key is what makes a change apply once.
CREATE TABLE schemaevo._received (
    message_id uuid,
    table_name text COLLATE "C",
    received_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    subscription text NOT NULL,
    outcome text NOT NULL,
    message jsonb NOT NULL,
    PRIMARY KEY (message_id, table_name)
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._received', '');

-- Columns that the source has dropped, and that a target's table still has.
CREATE TABLE schemaevo._leftover (
    table_id bigint,
    column_name text,
    is_sent boolean NOT NULL,  -- the source only retired it, so rows still have it
    -- retired; postponed (to be dropped once it is not sent); in_use (by a view);
    -- or declined (by the target's policy).
    state text NOT NULL,
    is_blank boolean NOT NULL,  -- added only to take what is sent, so old rows have nothing in it
    PRIMARY KEY (table_id, column_name)
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._leftover', '');

-- The enums that a target's subscribed tables have had, unlike its own.
CREATE TABLE schemaevo._followed_enum (
    type regtype PRIMARY KEY
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._followed_enum', '');

CREATE TRIGGER invalidate_caches AFTER INSERT OR DELETE OR TRUNCATE ON schemaevo._publication
    EXECUTE FUNCTION schemaevo._edited();
ALTER TABLE schemaevo._publication ENABLE ALWAYS TRIGGER invalidate_caches;

CREATE FUNCTION schemaevo._pipeline_receive() RETURNS trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_pipeline_receive';
CREATE TRIGGER receive BEFORE INSERT ON schemaevo._outbox
    FOR EACH ROW EXECUTE FUNCTION schemaevo._pipeline_receive();
ALTER TABLE schemaevo._outbox ENABLE ALWAYS TRIGGER receive;

CREATE FUNCTION schemaevo._pipeline_start() RETURNS event_trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_pipeline_start';
CREATE EVENT TRIGGER schemaevo_pipeline_start ON ddl_command_start
    WHEN TAG IN ('CREATE TABLE AS', 'SELECT INTO', 'CREATE SUBSCRIPTION', 'ALTER SUBSCRIPTION')
    EXECUTE FUNCTION schemaevo._pipeline_start();
ALTER EVENT TRIGGER schemaevo_pipeline_start ENABLE ALWAYS;

CREATE FUNCTION schemaevo._pipeline_end() RETURNS event_trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_pipeline_end';
CREATE EVENT TRIGGER schemaevo_pipeline_end ON ddl_command_end
    WHEN TAG IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO', 'CREATE SCHEMA', 'ALTER TABLE',
                 'ALTER INDEX', 'ALTER TYPE', 'ALTER DOMAIN', 'ALTER SCHEMA',
                 'ALTER PUBLICATION', 'DROP PUBLICATION', 'CREATE SUBSCRIPTION',
                 'ALTER SUBSCRIPTION', 'DROP SUBSCRIPTION', 'DROP TABLE', 'DROP SCHEMA', 'DROP OWNED')
    EXECUTE FUNCTION schemaevo._pipeline_end();
ALTER EVENT TRIGGER schemaevo_pipeline_end ENABLE ALWAYS;

-- Each of these is described where src/replication defines it.
CREATE FUNCTION schemaevo._pipeline_post(publication text, message jsonb) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_pipeline_post';
CREATE FUNCTION schemaevo._vault_written() RETURNS trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_vault_written';
CREATE FUNCTION schemaevo._has_rows(relid oid) RETURNS boolean
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_has_rows';
CREATE FUNCTION schemaevo._added_value(relid oid, column_name text) RETURNS jsonb
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_added_value';
CREATE FUNCTION schemaevo._vet_type(type_name text) RETURNS text
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_vet_type';
CREATE FUNCTION schemaevo._type_holds(wide text, narrow text) RETURNS boolean
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_type_holds';
CREATE FUNCTION schemaevo._vet_expression(role_name name, relid oid, expression text) RETURNS text
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_vet_expression';
CREATE FUNCTION schemaevo._clock_inputs(role_name name, relid oid, expression text) RETURNS text[]
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_clock_inputs';
CREATE FUNCTION schemaevo._wait_path(subscription oid) RETURNS text
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_wait_path';
CREATE FUNCTION schemaevo._write_wait(subscription oid, note text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_write_wait';
CREATE FUNCTION schemaevo._set_table_state(subscription oid, relid oid, state "char") RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_set_table_state';
CREATE FUNCTION schemaevo._settle_sync(subscription oid, relid oid) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_settle_sync';
CREATE FUNCTION schemaevo._take_down_views(views oid[]) RETURNS text
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_take_down_views';
CREATE FUNCTION schemaevo._put_back_views(recipe text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_put_back_views';
CREATE FUNCTION schemaevo._ask_source(conninfo text, needs_password boolean, query text)
    RETURNS text[] LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_ask_source';

-- The version of the messages that this release writes, and the latest it reads.
CREATE FUNCTION schemaevo._pipeline_format() RETURNS integer
    LANGUAGE sql IMMUTABLE RETURN 1;

-- What decides the case and order of text. The last column's name differs between versions.
CREATE FUNCTION schemaevo._database_locale() RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT concat_ws(' ', datcollate, datctype, to_jsonb(d) ->> 'daticulocale', to_jsonb(d) ->> 'datlocale')
    FROM pg_database AS d WHERE datname = current_database()
$$;

CREATE FUNCTION schemaevo._strings(list jsonb) RETURNS text[]
    LANGUAGE sql IMMUTABLE
    RETURN ARRAY(SELECT jsonb_array_elements_text(nullif(list, 'null')));

CREATE FUNCTION schemaevo._quoted_list(names text[]) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN (SELECT string_agg(quote_ident(name), ', ') FROM unnest(names) AS name);

-- A table with its partitions or inheritance children, and the reverse.
CREATE FUNCTION schemaevo._with_descendants(relid oid) RETURNS SETOF oid
LANGUAGE sql STABLE ROWS 3 AS $$
    WITH RECURSIVE tree (oid) AS (
        SELECT relid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)
    SELECT oid FROM tree
$$;

CREATE FUNCTION schemaevo._with_ancestors(relid oid) RETURNS SETOF oid
LANGUAGE sql STABLE ROWS 3 AS $$
    WITH RECURSIVE tree (oid) AS (
        SELECT relid UNION SELECT inhparent FROM pg_inherits JOIN tree ON inhrelid = tree.oid)
    SELECT oid FROM tree
$$;

-- The columns of the primary key, or of the replica identity's own index.
CREATE FUNCTION schemaevo._index_columns(relid oid, of_identity boolean) RETURNS text[]
LANGUAGE sql STABLE AS $$
    SELECT array_agg(a.attname::text ORDER BY k.n)
    FROM pg_index AS i
    CROSS JOIN unnest(i.indkey) WITH ORDINALITY AS k (attnum, n)
    JOIN pg_attribute AS a ON a.attrelid = relid AND a.attnum = k.attnum
    WHERE i.indrelid = relid AND k.n <= i.indnkeyatts
      AND CASE WHEN of_identity THEN i.indisreplident ELSE i.indisprimary END
$$;

-- What the apply worker finds rows by. Null if it compares whole rows.
CREATE FUNCTION schemaevo._row_key(relid oid) RETURNS text[]
    LANGUAGE sql STABLE
    RETURN coalesce(schemaevo._index_columns(relid, true), schemaevo._index_columns(relid, false));

CREATE TYPE schemaevo._facts AS (
    type text,
    not_null boolean,
    is_generated boolean,
    expression text,  -- its default, or what generates it
    is_retired boolean
);

-- All null for a column that does not exist.
CREATE FUNCTION schemaevo._column_facts(relid oid, column_name text) RETURNS schemaevo._facts
LANGUAGE sql AS $$
    SELECT format_type(a.atttypid, a.atttypmod), a.attnotnull, a.attgenerated <> '',
           pg_get_expr(d.adbin, d.adrelid), schemaevo._is_retired(relid, a.attnum)
    FROM pg_attribute AS a
    LEFT JOIN pg_attrdef AS d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    WHERE a.attrelid = relid AND a.attname = column_name::name AND a.attnum > 0
      AND NOT a.attisdropped
$$;

-- Whether a table is the application's, and not the server's or an extension's.
CREATE FUNCTION schemaevo._is_replicable(relid oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM pg_class AS c
        JOIN pg_namespace AS n ON n.oid = c.relnamespace
        WHERE c.oid = relid AND c.relkind IN ('r', 'p')
          AND n.nspname !~ '^(pg_|(information_schema|schemaevo|schemaevo_vault)$)'
          AND NOT EXISTS (SELECT FROM pg_depend
                          WHERE classid = 'pg_class'::regclass AND objid = relid AND deptype = 'e'))
$$;

-- The same of an enum, a domain, a range or a composite type that is no table's.
CREATE FUNCTION schemaevo._is_own_type(type oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM pg_type AS t
        JOIN pg_namespace AS n ON n.oid = t.typnamespace
        LEFT JOIN pg_class AS c ON c.oid = t.typrelid
        WHERE t.oid = type AND (t.typtype IN ('e', 'd', 'r') OR c.relkind = 'c')
          AND n.nspname !~ '^(pg_|(information_schema|schemaevo|schemaevo_vault)$)'
          AND NOT EXISTS (SELECT FROM pg_depend
                          WHERE classid = 'pg_type'::regclass AND objid = type AND deptype = 'e'))
$$;

-- A column's type, and those under its arrays and domains. A message's type is
-- found in this way, so the source can name no other.
CREATE FUNCTION schemaevo._type_layers(relid oid, column_name text) RETURNS TABLE (oid oid, depth integer)
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE layer (oid, depth) AS (
        SELECT atttypid, 0 FROM pg_attribute
        WHERE attrelid = relid AND attname::text = column_name
        UNION ALL
        SELECT greatest(t.typelem, t.typbasetype), depth + 1 FROM layer JOIN pg_type AS t USING (oid)
        WHERE greatest(t.typelem, t.typbasetype) <> 0)
    SELECT oid, depth FROM layer
$$;

-- Publications that take in the extension's tables without being asked to.
CREATE VIEW schemaevo._broad_publication AS
SELECT p.pubname::text AS name,
       format('publication "%s" takes in the tables of schemaevo: each of its subscribers needs '
              'the extension, which keeps those rows out of its own record', p.pubname) AS warning
FROM pg_publication AS p
WHERE p.puballtables OR EXISTS (
    SELECT FROM pg_publication_namespace AS pn
    JOIN pg_namespace AS n ON n.oid = pn.pnnspid
    WHERE pn.pnpubid = p.oid AND n.nspname IN ('schemaevo', 'schemaevo_vault'));

DO $$
DECLARE
    warning text;
BEGIN
    FOR warning IN SELECT b.warning FROM schemaevo._broad_publication AS b ORDER BY b.name LOOP
        RAISE WARNING '%', warning USING HINT = 'Create the extension on each subscriber now.';
    END LOOP;
END
$$;
-- Setting up a source, and keeping track of what its publications carry.

-- The publications that carry a table. See _published for the columns.
CREATE FUNCTION schemaevo._carriers(relid oid)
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
CREATE FUNCTION schemaevo._reconcile(relids oid[], occasion text) RETURNS void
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

-- ALTER PUBLICATION ... SET TABLE and a restore can both leave the outbox out.
CREATE FUNCTION schemaevo._include_outbox(publication text) RETURNS void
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

CREATE FUNCTION schemaevo._exclude_outbox(publication text) RETURNS void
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

-- Nothing keeps an archived table out of FOR ALL TABLES, and a target stops at
-- a row for a table that it lacks. So it is told before each write.
CREATE FUNCTION schemaevo._watch_vault() RETURNS void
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

CREATE FUNCTION schemaevo._forget_publication(publication_name text) RETURNS void
LANGUAGE sql AS $$
    DELETE FROM schemaevo._publication WHERE name = publication_name;
    DELETE FROM schemaevo._published WHERE publication = publication_name;
    SELECT schemaevo._watch_vault();
$$;

CREATE FUNCTION schemaevo._require_inserts(publication text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT (SELECT pubinsert FROM pg_publication WHERE pubname = publication::name) THEN
        RAISE EXCEPTION 'publication "%" must publish inserts to carry schema changes', publication
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  HINT = 'Keep insert in its "publish" option, or do without schemaevo.publish().';
    END IF;
END
$$;

-- After ALTER or DROP PUBLICATION. The names are those of a rename.
CREATE FUNCTION schemaevo._after_publication(old_name text, new_name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE schemaevo._publication SET name = new_name WHERE name = old_name;
    IF FOUND THEN
        UPDATE schemaevo._published SET publication = new_name WHERE publication = old_name;
        PERFORM schemaevo._exclude_outbox(new_name);
    END IF;
    PERFORM schemaevo._forget_publication(name) FROM schemaevo._publication
    WHERE name NOT IN (SELECT pubname FROM pg_publication);
    PERFORM schemaevo._require_inserts(name), schemaevo._include_outbox(name)
    FROM schemaevo._publication;
    PERFORM schemaevo._reconcile(NULL, 'listed');
END
$$;

CREATE FUNCTION schemaevo._own_publication(publication text) RETURNS void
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

CREATE FUNCTION schemaevo._publish(publication text) RETURNS text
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

CREATE FUNCTION schemaevo.publish(publication text) RETURNS text
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.publish IS 'send schema changes along with a publication''s rows';

CREATE FUNCTION schemaevo._unpublish(publication text) RETURNS text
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

CREATE FUNCTION schemaevo.unpublish(publication text) RETURNS text
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.unpublish IS 'undo publish; the publication and its rows carry on';

-- Targets read this, through the connection of their subscription.
CREATE VIEW schemaevo.publications WITH (security_barrier) AS
SELECT p.name AS publication, p.published_at, 1 AS format
FROM schemaevo._publication AS p;

COMMENT ON VIEW schemaevo.publications IS 'the publications that carry schema changes';
COMMENT ON COLUMN schemaevo.publications.publication IS 'the publication''s name';
COMMENT ON COLUMN schemaevo.publications.published_at IS 'when publish was called';
COMMENT ON COLUMN schemaevo.publications.format IS 'the version of the messages that it sends';
-- Turns a source's changes into messages. docs/pipelines.md has the format.

-- One change has one id in every publication, so that a target applies it once.
CREATE FUNCTION schemaevo._send(publication text, seed uuid, tables text[], body jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._include_outbox(publication);
    PERFORM schemaevo._pipeline_post(publication, jsonb_strip_nulls(body) || jsonb_build_object(
        'format', schemaevo._pipeline_format(),
        'id', encode(substr(sha256(textsend(seed::text || body::text)), 1, 16), 'hex')::uuid,
        'lsn', pg_current_wal_insert_lsn(),
        'transaction', pg_current_xact_id(),
        'tables', tables));
END
$$;

-- To each publication that carries the table, or that column of it.
CREATE FUNCTION schemaevo._send_about(relid oid, column_name text, body jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    seed constant uuid := gen_random_uuid();
BEGIN
    PERFORM schemaevo._send(p.publication, seed, array_agg(p.table_name::text), body)
    FROM schemaevo._with_descendants(relid) AS t
    JOIN schemaevo._published AS p ON p.table_name = schemaevo._name_of(t)
    WHERE (column_name = ANY (p.columns) OR column_name IS NULL AND p.columns IS NOT NULL)
      -- A backfill travels as updates.
      AND (body ->> 'operation' <> 'close_seam'
           OR (SELECT pubupdate FROM pg_publication WHERE pubname = p.publication::name))
    GROUP BY p.publication;
END
$$;

CREATE FUNCTION schemaevo._describe_column(relid oid, column_name text, publication text)
RETURNS jsonb LANGUAGE sql AS $$
    SELECT jsonb_build_object(
        'name', a.attname,
        'type', format_type(a.atttypid, a.atttypmod),
        'collation', CASE WHEN a.attcollation <> t.typcollation THEN a.attcollation::regcollation END,
        'not_null', a.attnotnull,
        'default', CASE WHEN a.attgenerated = '' THEN pg_get_expr(d.adbin, relid) END,
        'generated', CASE WHEN a.attgenerated <> '' THEN pg_get_expr(d.adbin, relid) END,
        -- Only since PostgreSQL 18 can a publication send a generated column.
        'is_sent', a.attgenerated = '' OR EXISTS (
            SELECT FROM pg_publication AS p
            LEFT JOIN pg_publication_rel AS r ON r.prpubid = p.oid AND r.prrelid = relid
            WHERE p.pubname = publication::name AND a.attgenerated = 's'
              AND coalesce(a.attnum = ANY (r.prattrs), to_jsonb(p) ->> 'pubgencols' = 's')),
        'enum', (SELECT jsonb_build_object('type', enumtypid::regtype,
                                           'labels', array_agg(enumlabel ORDER BY enumsortorder))
                 FROM pg_enum WHERE enumtypid IN (t.oid, t.typelem) GROUP BY enumtypid))
    FROM pg_attribute AS a
    JOIN pg_type AS t ON t.oid = a.atttypid
    LEFT JOIN pg_attrdef AS d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    WHERE a.attrelid = relid AND a.attname = column_name::name
$$;

CREATE FUNCTION schemaevo._describe_identity(relid oid) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object(
        'identity', CASE WHEN relreplident = 'd' THEN 'default' WHEN relreplident = 'f' THEN 'full'
                         WHEN columns IS NOT NULL THEN 'index' ELSE 'nothing' END,
        'identity_columns', columns)
    FROM pg_class, schemaevo._index_columns(relid, true) AS columns
    WHERE oid = relid
$$;

-- The columns of the old rows that go with updates, under REPLICA IDENTITY FULL.
CREATE FUNCTION schemaevo._describe_whole_rows(relid oid) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('whole_rows', array_agg(a.attname ORDER BY a.attnum))
    FROM pg_attribute AS a JOIN pg_class AS c ON c.oid = a.attrelid
    WHERE c.oid = relid AND c.relreplident = 'f' AND a.attnum > 0 AND NOT a.attisdropped
$$;

-- Those of the given columns that a table has only from its parents.
CREATE FUNCTION schemaevo._inherited_columns(relid oid, columns text[]) RETURNS text[]
LANGUAGE sql STABLE AS $$
    SELECT array_agg(attname::text ORDER BY attnum) FROM pg_attribute
    WHERE attrelid = relid AND NOT attislocal AND attname::text = ANY (columns)
$$;

-- With "columns" as in _published.
CREATE FUNCTION schemaevo._describe_table(relid oid, publication text, columns text[], is_new boolean)
RETURNS jsonb LANGUAGE sql AS $$
    SELECT schemaevo._describe_identity(relid) || jsonb_build_object(
        'operation', CASE WHEN columns IS NULL THEN 'create_partition' ELSE 'create_table' END,
        'table', schemaevo._name_of(relid),
        'is_new', is_new,
        'columns', (SELECT jsonb_agg(schemaevo._describe_column(relid, name, publication))
                    FROM unnest(columns) AS name),
        'key', (SELECT key FROM schemaevo._index_columns(relid, false) AS key WHERE key <@ columns),
        'parent', (SELECT schemaevo._name_of(inhparent) FROM pg_inherits
                   WHERE inhrelid = relid AND c.relispartition),
        'bound', pg_get_expr(c.relpartbound, relid),
        'inherits', (SELECT jsonb_agg(schemaevo._name_of(inhparent) ORDER BY inhseqno) FROM pg_inherits
                     WHERE inhrelid = relid AND NOT c.relispartition),
        'inherited', CASE WHEN NOT c.relispartition THEN schemaevo._inherited_columns(relid, columns) END,
        'has_own_rows', c.relkind = 'r' OR p.pubviaroot,
        'partition_by', (
            SELECT jsonb_build_object(
                'strategy', CASE k.partstrat WHEN 'r' THEN 'range' WHEN 'l' THEN 'list' ELSE 'hash' END,
                'columns', ARRAY(SELECT attname
                                 FROM unnest(k.partattrs) WITH ORDINALITY AS u (attnum, n)
                                 JOIN pg_attribute USING (attnum) WHERE attrelid = relid ORDER BY n))
            FROM pg_partitioned_table AS k WHERE k.partrelid = relid AND k.partexprs IS NULL))
    FROM pg_class AS c, pg_publication AS p
    WHERE c.oid = relid AND p.pubname = publication::name
$$;

-- A change as src/replication/send.c hands it over. Names are from before it.
CREATE TYPE schemaevo._heard AS (
    table_name text,
    relid oid,
    names text[],  -- of the tables that it reached
    relids oid[],
    column_name text,
    class text,
    operation text,
    keeps_values boolean,  -- any that it altered, under the kept id in its detail
    detail jsonb
);

-- What a message says of one change, or NULL if a target has no need of it.
CREATE FUNCTION schemaevo._describe_change(change schemaevo._heard, publication text)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    present constant jsonb := schemaevo._describe_column(change.relid, change.column_name, publication);
    named constant jsonb := jsonb_build_object('column', change.column_name);
    detail constant jsonb := change.detail;
BEGIN
    RETURN CASE
    WHEN change.operation = 'add_column' THEN
        present || jsonb_build_object('mapped_from', detail -> 'mapped_from')
        || CASE WHEN (present -> 'is_sent')::boolean
                THEN schemaevo._added_value(change.relid, change.column_name) ELSE '{}' END
    WHEN change.operation = 'drop_column' THEN
        jsonb_build_object('name', change.column_name, 'type', detail -> 'old_type', 'sent_as', (
            SELECT k.retired_as FROM schemaevo._kept AS k WHERE k.id = (detail -> 'kept_id')::bigint))
    WHEN change.operation = 'alter_type' THEN
        present - '{not_null, generated}'::text[] || jsonb_build_object(
            'old_type', detail -> 'old_type', 'using', detail -> 'using',
            'may_alter', detail ? 'kept_id' OR NOT change.keeps_values)
    WHEN change.operation = 'rename_column' THEN named || jsonb_build_object('new_name', detail -> 'new_name')
    WHEN change.operation IN ('set_not_null', 'drop_not_null') THEN named
    WHEN change.operation IN ('set_default', 'drop_default', 'set_expression') THEN
        jsonb_build_object('definition', present)
    WHEN change.operation IN ('rename_value', 'drop_attribute') THEN
        named || jsonb_build_object('object', detail -> 'object', 'new_name', detail -> 'new_name')
    WHEN change.operation = 'drop_constraint' THEN
        jsonb_build_object('constraint', (parse_ident(detail ->> 'object'))[1])
    WHEN change.operation IN ('drop_key', 'replace_key', 'add_key') THEN
        jsonb_build_object('key', schemaevo._index_columns(change.relid, false))
        || schemaevo._describe_whole_rows(change.relid)
    WHEN change.operation = 'replica_identity' THEN
        schemaevo._describe_identity(change.relid) || schemaevo._describe_whole_rows(change.relid)
    WHEN change.operation IN ('rename_table', 'set_schema', 'rename_schema') THEN
        jsonb_build_object('new_name', schemaevo._name_of(change.relid))
    WHEN change.operation = 'drop_table' THEN '{}'
    END;
END
$$;

-- The operation of the message that a change goes in, and that message's place
-- among those of one statement. A conversion comes first, as its USING reads the
-- old values; a key comes after its new columns and before its old ones go.
CREATE FUNCTION schemaevo._message_kind(change schemaevo._heard, is_replacement boolean,
                                        OUT operation text, OUT place integer)
LANGUAGE sql IMMUTABLE AS $$
    SELECT kind, coalesce(array_position(
        '{drop_constraint, convert_type, narrow_type, widen_type, replace_column, add_column,
          set_key, replica_identity, drop_column}', kind), 99)
    FROM (SELECT CASE
        WHEN is_replacement AND change.operation IN ('add_column', 'drop_column') THEN 'replace_column'
        WHEN change.operation = 'alter_type' THEN change.class
        WHEN change.operation IN ('drop_key', 'replace_key', 'add_key') THEN 'set_key'
        WHEN change.operation IN ('set_schema', 'rename_schema') THEN 'rename_table'
        WHEN change.operation = 'drop_default' THEN 'set_default'
        ELSE change.operation END) AS k (kind)
$$;

CREATE FUNCTION schemaevo._send_changes(changes jsonb, settings jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    seed constant uuid := gen_random_uuid();
    heard constant schemaevo._heard[] :=
        ARRAY(SELECT h FROM jsonb_populate_recordset(NULL::schemaevo._heard, changes) AS h);
    message record;
BEGIN
    IF NOT EXISTS (
        SELECT FROM unnest(heard) AS h
        WHERE h.operation IN ('set_schema', 'rename_schema', 'drop_table')
           OR EXISTS (SELECT FROM schemaevo._published WHERE table_name = ANY (h.names)))
    THEN
        RETURN;
    END IF;

    FOR message IN
        WITH part AS MATERIALIZED (
            SELECT n, h.table_name, h.operation AS step, carrier.*, kind.*,
                   schemaevo._describe_change(h, carrier.publication) AS body
            FROM generate_subscripts(heard, 1) AS n
            CROSS JOIN LATERAL unnest(heard[n:n]) AS h
            CROSS JOIN LATERAL schemaevo._message_kind(h, EXISTS (
                SELECT FROM unnest(heard) AS r
                WHERE (r.operation = 'replace_column' OR r.detail ? 'mapped_from') AND r.relid = h.relid
                  AND h.column_name IN (r.column_name, r.detail ->> 'new_name', r.detail ->> 'mapped_from'))) AS kind
            CROSS JOIN LATERAL (
                SELECT p.publication, array_agg(t.name) AS tables
                FROM unnest(h.names, h.relids) AS t (name, relid)
                JOIN schemaevo._published AS p ON p.table_name = t.name AND p.columns IS NOT NULL
                WHERE CASE
                    WHEN h.operation = 'drop_table' OR h.column_name IS NULL
                        THEN schemaevo._strings(h.detail -> 'new_key') <@ p.columns OR NOT EXISTS (
                            SELECT FROM pg_publication_rel WHERE prrelid = t.relid AND prattrs IS NOT NULL)
                    WHEN h.operation <> 'add_column' AND h.column_name = ANY (p.columns) THEN true
                    ELSE EXISTS (SELECT FROM schemaevo._carriers(t.relid) AS c
                                 WHERE c.publication = p.publication AND h.column_name = ANY (c.columns))
                    END
                GROUP BY p.publication
            ) AS carrier
        )
        SELECT publication, tables, jsonb_build_object('operation', operation, 'table', table_name) ||
               CASE WHEN operation IN ('add_column', 'drop_column', 'replace_column') THEN
                        jsonb_build_object(
                            'adds', jsonb_agg(body ORDER BY n) FILTER (WHERE step = 'add_column'),
                            'drops', jsonb_agg(body ORDER BY n) FILTER (WHERE step = 'drop_column'))
                    WHEN operation ~ '_type$' THEN jsonb_build_object('columns', jsonb_agg(body ORDER BY n))
                    ELSE jsonb_agg(body) -> 0
               END ||
               CASE WHEN operation ~ '_type$' OR operation = 'replace_column' THEN
                        jsonb_build_object('settings', settings - 'search_path',
                                           'locale', schemaevo._database_locale())
                    ELSE '{}'
               END AS body
        FROM part
        WHERE body IS NOT NULL
        -- Only these two must be judged and run as one statement.
        GROUP BY publication, tables, table_name, operation, place,
                 CASE WHEN operation NOT IN ('convert_type', 'replace_column') THEN n END
        -- A generated column can read one that is written after it.
        ORDER BY place, bool_or(body ->> 'generated' IS NOT NULL), min(n), publication
    LOOP
        PERFORM schemaevo._send(message.publication, seed, message.tables, message.body);
    END LOOP;

    DELETE FROM schemaevo._published AS p USING unnest(heard) AS h
    WHERE h.operation = 'drop_table' AND p.table_name = ANY (h.names);
    IF 'drop_table' IN (SELECT operation FROM unnest(heard)) THEN
        PERFORM schemaevo._watch_vault();
    END IF;
    UPDATE schemaevo._published AS p SET table_name = schemaevo._name_of(h.relid)
    FROM unnest(heard) AS h
    WHERE h.operation IN ('rename_table', 'set_schema', 'rename_schema') AND p.table_name = h.table_name;
    PERFORM schemaevo._reconcile(
        ARRAY(SELECT schemaevo._with_descendants(h.relid) FROM unnest(heard) AS h), 'changed');
END
$$;

-- Whether an entry's values read as its old type does now. If not, a restore
-- leaves the column as text.
CREATE FUNCTION schemaevo._still_fits(k schemaevo._kept, relid oid) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN NOT EXISTS (
        SELECT FROM schemaevo._kept_value WHERE kept_id = k.id AND old_value IS NOT NULL
        GROUP BY ordinal / 1000
        HAVING schemaevo._run_as(
            schemaevo._owner_of(relid),
            format('SELECT v FROM jsonb_array_elements_text($1) AS v WHERE concat(v::%s) <> v', k.old_type),
            schemaevo._text_settings(), jsonb_agg(old_value)) <> '{}');
EXCEPTION WHEN OTHERS THEN
    RETURN false;  -- a domain's check can raise anything
END
$$;

-- What has befallen kept data, which is no change to the gate.
CREATE FUNCTION schemaevo._pipeline_kept(event text, relid oid, old_name text, new_name text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    seed constant uuid := gen_random_uuid();
    tree oid[];
    names text[];
    old_type jsonb;
BEGIN
    IF EXISTS (SELECT FROM schemaevo._leftover) THEN
        PERFORM schemaevo._leftover_follows(event, relid, old_name, new_name);
    END IF;
    IF NOT EXISTS (SELECT FROM schemaevo._publication) THEN
        RETURN;
    END IF;
    tree := ARRAY(SELECT schemaevo._with_descendants(relid));
    names := ARRAY(SELECT schemaevo._name_of(t) FROM unnest(tree) AS t);

    IF event = 'restore_table' THEN
        PERFORM schemaevo._watch_vault();
        PERFORM schemaevo._reconcile(tree, 'changed');
    ELSIF event = 'restore_column' THEN
        -- From the vault a column can come back as text, and get its type once it is filled.
        SELECT jsonb_build_object('type', min(k.old_type)) INTO old_type
        FROM schemaevo._kept AS k JOIN schemaevo._table AS t ON t.id = k.table_id
        WHERE t.name = schemaevo._name_of(relid) AND k.kind = 'column' AND k.column_name = new_name
        HAVING count(DISTINCT k.old_type) = 1 AND min(to_regtype(k.old_type)) IS NOT NULL
           AND bool_and(k.old_type = (schemaevo._column_facts(relid, new_name)).type
                        OR schemaevo._still_fits(k, relid));
        old_type := coalesce(old_type, '{}');
        PERFORM schemaevo._send(c.publication, seed, array_agg(schemaevo._name_of(t)), jsonb_build_object(
            'operation', event, 'column', old_name, 'new_name', new_name,
            'adds', jsonb_build_array(schemaevo._describe_column(relid, new_name, c.publication)
                                      || '{"old_rows": "same", "not_null": false}' || old_type)))
        FROM unnest(tree) AS t, schemaevo._carriers(t) AS c
        WHERE new_name = ANY (c.columns)
        GROUP BY c.publication;
        PERFORM schemaevo._reconcile(tree, 'changed');
    ELSE
        -- A column retired by this very statement is not yet known as such, and
        -- the message about its drop will say what became of it.
        PERFORM schemaevo._send(publication, seed, array_agg(table_name::text), jsonb_build_object(
            'operation', event, 'column', old_name, 'new_name', new_name))
        FROM schemaevo._published
        WHERE table_name = ANY (names) AND old_name = ANY (retired)
        GROUP BY publication;
        UPDATE schemaevo._published
        SET columns = array_remove(array_replace(columns, old_name, new_name), NULL),
            retired = array_remove(array_replace(retired, old_name, new_name), NULL)
        WHERE table_name = ANY (names) AND old_name = ANY (retired);
    END IF;
END
$$;

-- After ATTACH, DETACH, INHERIT or NO INHERIT. Only a table that is published in
-- its own right while it stands alone needs to be moved on a target.
CREATE FUNCTION schemaevo._send_move(operation text, child oid, parent oid) RETURNS void
LANGUAGE plpgsql STRICT AS $$
DECLARE
    seed constant uuid := gen_random_uuid();
    name constant text := schemaevo._name_of(child);
BEGIN
    PERFORM schemaevo._send(c.publication, seed, ARRAY[name], jsonb_build_object(
        'operation', operation, 'table', name, 'parent', schemaevo._name_of(parent),
        'bound', (SELECT pg_get_expr(relpartbound, oid) FROM pg_class WHERE oid = child),
        'has_own_rows', c.columns IS NOT NULL))
    FROM schemaevo._carriers(child) AS c
    JOIN schemaevo._published AS was ON was.table_name = name AND was.publication = c.publication
    WHERE operation = 'detach' OR was.columns IS NOT NULL;
END
$$;

-- For a table that has joined a publication after its children.
CREATE FUNCTION schemaevo._send_children(publication text, seed uuid, parent oid) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._send(p.publication, seed, ARRAY[p.table_name::text], jsonb_build_object(
        'operation', 'inherit', 'table', p.table_name, 'parent', schemaevo._name_of(parent),
        'inherited', schemaevo._inherited_columns(c.oid, p.columns)))
    FROM pg_inherits AS i
    JOIN pg_class AS c ON c.oid = i.inhrelid AND NOT c.relispartition
    JOIN schemaevo._published AS p ON p.table_name = schemaevo._name_of(c.oid)
    WHERE i.inhparent = parent AND p.publication = _send_children.publication
$$;

-- A table that its own transaction has dropped again, which the gate passes over.
CREATE FUNCTION schemaevo._send_short_lived(name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    seed constant uuid := gen_random_uuid();
BEGIN
    PERFORM schemaevo._send(publication, seed, ARRAY[name],
                            jsonb_build_object('operation', 'drop_table', 'table', name))
    FROM schemaevo._published WHERE table_name = name AND columns IS NOT NULL;
    DELETE FROM schemaevo._published WHERE table_name = name;
END
$$;

-- The columns of a type, or of arrays and domains over it.
CREATE FUNCTION schemaevo._columns_of_type(type oid) RETURNS TABLE (relid oid, name text)
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE layer (oid) AS (
        SELECT type UNION SELECT t.oid FROM layer JOIN pg_type AS t ON layer.oid IN (t.typelem, t.typbasetype))
    SELECT a.attrelid, a.attname::text
    FROM layer JOIN pg_attribute AS a ON a.atttypid = layer.oid AND a.attinhcount = 0 AND NOT a.attisdropped
$$;

-- After a rename or a SET SCHEMA of anything. Later messages use the new name.
CREATE FUNCTION schemaevo._send_new_name(catalog regclass, object oid, old_name text) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._send_about(c.relid, c.name, jsonb_build_object(
        'operation', 'rename_type', 'column', c.name, 'object', coalesce(old_name, t.typname),
        'new_name', t.oid::regtype))
    FROM pg_type AS t, schemaevo._columns_of_type(t.oid) AS c
    WHERE (catalog = 'pg_type'::regclass AND t.oid = object
           OR catalog = 'pg_namespace'::regclass AND t.typnamespace = object)
      AND schemaevo._is_own_type(t.oid);

    -- Renaming a constraint's index renames the constraint.
    SELECT schemaevo._send_about(conrelid, NULL, jsonb_build_object(
        'operation', 'rename_constraint', 'constraint', old_name, 'new_name', conname))
    FROM pg_constraint
    WHERE contype <> 'p' AND (catalog = 'pg_constraint'::regclass AND oid = object
                              OR catalog = 'pg_class'::regclass AND conindid = object AND contype IN ('u', 'x'));
$$;

CREATE FUNCTION schemaevo._send_label(type oid, label text) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._send_about(c.relid, c.name, jsonb_build_object(
        'operation', 'add_value', 'column', c.name, 'object', label,
        'before', (SELECT later.enumlabel FROM pg_enum AS later
                   JOIN pg_enum AS added ON added.enumtypid = type AND added.enumlabel = label::name
                   WHERE later.enumtypid = type AND later.enumsortorder > added.enumsortorder
                   ORDER BY later.enumsortorder LIMIT 1)))
    FROM schemaevo._columns_of_type(type) AS c
$$;

CREATE FUNCTION schemaevo._send_vault_write(relid oid, operation text) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._send(name, gen_random_uuid(), '{}', jsonb_build_object(
        'operation', operation, 'name', c.relname,
        'columns', ARRAY(SELECT attname FROM pg_attribute
                         WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)))
    FROM schemaevo._publication
    JOIN schemaevo._broad_publication USING (name)
    JOIN pg_class AS c ON c.relnamespace = 'schemaevo_vault'::regnamespace AND c.oid IN (
        SELECT schemaevo._with_descendants(coalesce(pg_partition_root(relid), relid)))
$$;
-- Setting up a target, and keeping the source's record out of its own.

CREATE VIEW schemaevo._local_subscription AS
SELECT s.oid, s.subname::text COLLATE "default" AS name, pg_get_userbyid(s.subowner) AS owner,
       o.rolsuper AS owner_is_super, s.subenabled AS is_enabled, s.subpublications AS publications,
       f.name IS NOT NULL AS is_followed, f.source, f.reconsidered,
       (SELECT remote_lsn FROM pg_replication_origin_status WHERE external_id = 'pg_' || s.oid) AS applied_lsn
FROM pg_subscription AS s
JOIN pg_roles AS o ON o.oid = s.subowner
LEFT JOIN schemaevo._subscription AS f ON f.name::name = s.subname
WHERE s.subdbid = (SELECT oid FROM pg_database WHERE datname = current_database());

-- By name, as the options differ between versions. Null for one that is missing.
CREATE FUNCTION schemaevo._subscription_option(subscription oid, option text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT to_jsonb(s) ->> option FROM pg_subscription AS s WHERE s.oid = subscription
$$;

CREATE FUNCTION schemaevo._ask(sub schemaevo._local_subscription, query text) RETURNS text[]
LANGUAGE sql AS $$
    SELECT schemaevo._ask_source(
        schemaevo._subscription_option(sub.oid, 'subconninfo'),
        NOT sub.owner_is_super
            AND schemaevo._subscription_option(sub.oid, 'subpasswordrequired') IS DISTINCT FROM 'false',
        query)
$$;

-- How far the subscription has got, counting what it had no need to apply.
CREATE FUNCTION schemaevo._reached_lsn(sub schemaevo._local_subscription) RETURNS pg_lsn
LANGUAGE sql AS $$
    SELECT greatest(sub.applied_lsn, max(latest_end_lsn), '0/0')
    FROM pg_stat_subscription WHERE subid = sub.oid AND relid IS NULL
$$;

-- An empty table that lets the server pass over one of the source's archived
-- tables. None outlives its transaction. Being unlogged, it is never published.
CREATE FUNCTION schemaevo._make_stand_in(name text, columns text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF to_regclass(format('schemaevo_vault.%I', name)) IS NULL THEN
        EXECUTE format('CREATE UNLOGGED TABLE schemaevo_vault.%1$I (%2$s); '
                       'COMMENT ON TABLE schemaevo_vault.%1$I IS ''stand-in for a table of the source''',
                       name, (SELECT string_agg(format('%I text', c), ', ') FROM unnest(columns) AS c));
    END IF;
END
$$;

CREATE FUNCTION schemaevo._drop_stand_ins(name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    stand_in regclass;
BEGIN
    FOR stand_in IN
        SELECT c.oid FROM pg_class AS c
        WHERE c.relnamespace = 'schemaevo_vault'::regnamespace AND c.relpersistence = 'u'
          AND c.relname::text = coalesce(name, c.relname::text)
          AND obj_description(c.oid, 'pg_class') = 'stand-in for a table of the source'
          AND NOT EXISTS (SELECT FROM schemaevo._table AS t WHERE t.name = schemaevo._name_of(c.oid))
    LOOP
        EXECUTE format('DROP TABLE %s', stand_in);
    END LOOP;
END
$$;

-- Before a statement that reads the source's list of tables.
CREATE FUNCTION schemaevo._before_refresh(subscription text, conninfo text, named jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    sub schemaevo._local_subscription;
    query text;
    archived text[];
BEGIN
    SELECT * INTO sub FROM schemaevo._local_subscription WHERE name = subscription;
    query := format('SELECT DISTINCT tablename::text FROM pg_publication_tables '
                    'WHERE schemaname = ''schemaevo_vault'' AND pubname = ANY (%L)',
                    sub.publications || schemaevo._strings(named));
    BEGIN
        IF conninfo IS NOT NULL THEN
            archived := schemaevo._ask_source(conninfo, false, query);
        ELSIF sub.is_enabled THEN
            archived := schemaevo._ask(sub, query);
        END IF;
    EXCEPTION WHEN connection_failure THEN
        RETURN;  -- the statement itself reports it
    END;
    PERFORM schemaevo._make_stand_in(name, '{}') FROM unnest(archived) AS name;
END
$$;

-- After any statement on a subscription; the names are those of a rename.
--
-- The server passes over every insert, update, delete and truncate of a table
-- that is not on a subscription's list, and copies nothing into it. So the
-- extension's tables leave the list in the transaction that put them there. The
-- outbox of a followed one is on it as ready, with no first sync.
CREATE FUNCTION schemaevo._after_subscription(old_name text, new_name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE schemaevo._subscription SET name = new_name WHERE name = old_name;
    DELETE FROM schemaevo._subscription
    WHERE name NOT IN (SELECT name FROM schemaevo._local_subscription);
    PERFORM schemaevo._write_wait(noted, NULL)
    FROM pg_ls_dir('pg_stat_tmp', true, false) AS file,
         CAST(substring(file, '^schemaevo_(\d+)\.json$') AS oid) AS noted
    WHERE noted IS NOT NULL AND noted NOT IN (SELECT oid FROM pg_subscription);

    PERFORM schemaevo._set_table_state(r.srsubid, r.srrelid, NULL)
    FROM pg_subscription_rel AS r
    JOIN pg_class AS c ON c.oid = r.srrelid
    JOIN schemaevo._local_subscription AS s ON s.oid = r.srsubid
    WHERE c.relnamespace IN ('schemaevo'::regnamespace, 'schemaevo_vault'::regnamespace)
      AND NOT (s.is_followed AND c.oid = 'schemaevo._outbox'::regclass);

    PERFORM schemaevo._set_table_state(s.oid, 'schemaevo._outbox'::regclass, 'r')
    FROM schemaevo._local_subscription AS s
    WHERE s.is_followed AND NOT EXISTS (
        SELECT FROM pg_subscription_rel
        WHERE srsubid = s.oid AND srrelid = 'schemaevo._outbox'::regclass AND srsubstate = 'r');

    PERFORM schemaevo._drop_stand_ins(NULL);
END
$$;

CREATE FUNCTION schemaevo._own_subscription(subscription text) RETURNS schemaevo._local_subscription
LANGUAGE plpgsql AS $$
DECLARE
    sub schemaevo._local_subscription;
BEGIN
    PERFORM schemaevo._require('subscription', subscription);
    SELECT * INTO sub FROM schemaevo._local_subscription WHERE name = subscription;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'subscription "%" does not exist', subscription
            USING ERRCODE = 'undefined_object', HINT = 'Make it with CREATE SUBSCRIPTION.';
    ELSIF NOT pg_has_role(schemaevo._caller(), sub.owner, 'USAGE') THEN
        RAISE EXCEPTION 'must be owner of subscription %', subscription
            USING ERRCODE = 'insufficient_privilege';
    END IF;
    RETURN sub;
END
$$;

CREATE FUNCTION schemaevo._lacks(problem text, hint text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION '%', problem USING ERRCODE = 'object_not_in_prerequisite_state', HINT = hint;
END
$$;

CREATE FUNCTION schemaevo._check_source(sub schemaevo._local_subscription) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    formats jsonb;
    publication text;
BEGIN
    IF schemaevo._ask(sub, 'SELECT extname::text FROM pg_extension WHERE extname = ''schemaevo''') = '{}' THEN
        PERFORM schemaevo._lacks(
            format('the source of subscription "%s" does not have the schemaevo extension', sub.name),
            'Run CREATE EXTENSION schemaevo there, then schemaevo.publish().');
    END IF;
    formats := (schemaevo._ask(
        sub, 'SELECT jsonb_object_agg(publication, format)::text FROM schemaevo.publications'))[1];
    FOREACH publication IN ARRAY sub.publications LOOP
        IF formats -> publication IS NULL THEN
            PERFORM schemaevo._lacks(
                format('publication "%s" does not carry schema changes', publication),
                format('Call schemaevo.publish(%L) on the source.', publication));
        ELSIF (formats -> publication)::integer > schemaevo._pipeline_format() THEN
            PERFORM schemaevo._lacks(
                format('the source sends changes in format %s, which this release cannot read',
                       formats -> publication),
                'Update schemaevo on this server.');
        END IF;
    END LOOP;
END
$$;

-- Only warnings: the change that makes up for a difference may be on its way.
CREATE FUNCTION schemaevo._compare_with_source(sub schemaevo._local_subscription) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    remote record;
    relid oid;
    here text[];
    differing text[];
    narrower record;
BEGIN
    FOR remote IN
        SELECT r ->> 0 AS name, r ->> 1 = 'f' AS is_full, r -> 2 AS types,
               ARRAY(SELECT jsonb_object_keys(nullif(r -> 2, 'null'))) AS columns
        FROM unnest(schemaevo._ask(sub, format($query$
            SELECT DISTINCT jsonb_build_array(
                format('%%I.%%I', t.schemaname, t.tablename), c.relreplident,
                (SELECT jsonb_object_agg(attname, format_type(atttypid, atttypmod)) FROM pg_attribute
                 WHERE attrelid = c.oid AND attname = ANY (t.attnames) AND attgenerated = ''))::text
            FROM pg_publication_tables AS t
            JOIN pg_namespace AS n ON n.nspname = t.schemaname
            JOIN pg_class AS c ON c.relnamespace = n.oid AND c.relname = t.tablename
            WHERE t.pubname = ANY (%L) AND t.schemaname NOT IN ('schemaevo', 'schemaevo_vault')
            $query$, sub.publications))::jsonb[]) AS r
    LOOP
        relid := to_regclass(remote.name);
        IF NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubid = sub.oid AND srrelid = relid) THEN
            RAISE WARNING 'table "%" is published, but is not part of subscription "%"', remote.name, sub.name
                USING HINT = 'Create it if need be, and run ALTER SUBSCRIPTION ... REFRESH PUBLICATION.';
            CONTINUE;
        END IF;
        here := ARRAY(SELECT attname FROM pg_attribute
                      WHERE attrelid = relid AND attnum > 0 AND NOT attisdropped AND attgenerated = '');
        differing := ARRAY(SELECT c FROM unnest(remote.columns) AS c WHERE c <> ALL (here));
        IF differing <> '{}' THEN
            RAISE WARNING 'table "%" lacks published columns: %', remote.name, schemaevo._quoted_list(differing)
                USING HINT = 'Changes that the subscription passed before follow() are not replayed. Make them by hand.';
        END IF;
        FOR narrower IN
            SELECT c, sent, facts.type
            FROM unnest(here) AS c, jsonb_extract_path_text(remote.types, c) AS sent,
                 schemaevo._column_facts(relid, c) AS facts
            WHERE sent <> facts.type AND CASE WHEN to_regtype(sent) IS NULL THEN true
                                              ELSE NOT schemaevo._type_holds(facts.type, sent) END
        LOOP
            RAISE WARNING 'column "%" of table "%" is % here, and % on the source',
                    narrower.c, remote.name, narrower.type, narrower.sent
                USING HINT = 'Changes that the subscription passed before follow() are not replayed. Make them by hand.';
        END LOOP;
        differing := ARRAY(SELECT c FROM unnest(here) AS c WHERE c <> ALL (remote.columns));
        IF differing <> '{}' AND remote.is_full AND schemaevo._row_key(relid) IS NULL THEN
            RAISE WARNING 'table "%" has no key, and columns that the source does not send: %',
                    remote.name, schemaevo._quoted_list(differing)
                USING HINT = 'Updates and deletes miss rows that have a value there. Give the table a primary key.';
        END IF;
    END LOOP;
END
$$;

CREATE FUNCTION schemaevo._follow(subscription text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    sub constant schemaevo._local_subscription := schemaevo._own_subscription(subscription);
BEGIN
    IF schemaevo._subscription_option(sub.oid, 'subdisableonerr') = 'true' THEN
        PERFORM schemaevo._lacks(
            format('subscription "%s" has disable_on_error, so a held change would disable it', sub.name),
            format('Run ALTER SUBSCRIPTION %I SET (disable_on_error = false).', sub.name));
    END IF;
    -- Otherwise the worker must become the outbox's owner, who is a superuser.
    IF NOT sub.owner_is_super AND schemaevo._subscription_option(sub.oid, 'subrunasowner') = 'false' THEN
        PERFORM schemaevo._lacks(
            format('subscription "%s" needs run_as_owner, since its owner is not a superuser', sub.name),
            format('Run ALTER SUBSCRIPTION %I SET (run_as_owner = true).', sub.name));
    END IF;
    PERFORM schemaevo._check_source(sub);
    PERFORM schemaevo._compare_with_source(sub);

    INSERT INTO schemaevo._subscription (name, source, followed_by)
    VALUES (sub.name,
            (schemaevo._ask(sub, 'SELECT system_identifier || ''/'' || current_database() '
                                 'FROM pg_control_system()'))[1],
            schemaevo._caller())
    ON CONFLICT (name) DO UPDATE SET source = excluded.source;
    IF NOT sub.owner_is_super THEN
        EXECUTE format('GRANT INSERT ON schemaevo._outbox TO %I', sub.owner);
    END IF;
    PERFORM schemaevo._after_subscription(NULL, NULL);
    RETURN format('subscription "%s" follows schema changes, under this database''s policy%s', sub.name,
                  CASE WHEN NOT sub.is_enabled THEN '; it is disabled for now' END);
END
$$;

CREATE FUNCTION schemaevo.follow(subscription text) RETURNS text
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.follow IS
    'apply the schema changes that a subscription receives, under this database''s policy';

CREATE FUNCTION schemaevo._unfollow(subscription text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    sub constant schemaevo._local_subscription := schemaevo._own_subscription(subscription);
BEGIN
    IF NOT sub.is_followed THEN
        RETURN format('subscription "%s" was not following schema changes', sub.name);
    END IF;
    DELETE FROM schemaevo._subscription WHERE name = sub.name;
    PERFORM schemaevo._after_subscription(NULL, NULL);
    PERFORM schemaevo._write_wait(sub.oid, NULL);
    IF NOT EXISTS (SELECT FROM schemaevo._subscription) THEN
        DELETE FROM schemaevo._leftover;
    END IF;
    IF NOT sub.owner_is_super AND NOT EXISTS (
        SELECT FROM schemaevo._local_subscription WHERE is_followed AND owner = sub.owner)
    THEN
        EXECUTE format('REVOKE ALL ON schemaevo._outbox FROM %I', sub.owner);
        -- A running worker goes on believing that the outbox is on its list.
        PERFORM pg_terminate_backend(pid) FROM pg_stat_subscription WHERE subid = sub.oid AND relid IS NULL;
    END IF;
    RETURN format('subscription "%s" receives only rows now', sub.name);
END
$$;

CREATE FUNCTION schemaevo.unfollow(subscription text) RETURNS text
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.unfollow IS 'undo follow; the subscription and its rows carry on';

-- Whether a message failed to drop or rename a constraint that is still there,
-- and is the last word on it.
CREATE FUNCTION schemaevo._left_constraint(r schemaevo._received) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT r.outcome IN ('in_use', 'declined') AND r.message ? 'constraint'
       AND EXISTS (SELECT FROM pg_constraint
                   WHERE conrelid = to_regclass(r.table_name) AND conname::text = r.message ->> 'constraint')
       AND NOT EXISTS (SELECT FROM schemaevo._received AS later
                       WHERE later.table_name = r.table_name AND later.received_at > r.received_at
                         AND later.message -> 'constraint' = r.message -> 'constraint')
$$;

-- Whether a column's type still lacks the name that a message had for it.
CREATE FUNCTION schemaevo._left_type(r schemaevo._received) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT r.outcome = 'declined' AND r.message ->> 'operation' = 'rename_type'
       AND (SELECT bool_and(oid::regtype::text <> r.message ->> 'new_name')
            FROM schemaevo._type_layers(to_regclass(r.table_name), r.message ->> 'column')) IS TRUE
       AND NOT EXISTS (
           SELECT FROM schemaevo._received AS later
           WHERE later.table_name = r.table_name AND later.received_at > r.received_at
             AND (later.message @> jsonb_build_object('operation', 'rename_type', 'column', r.message -> 'column')
                  OR later.message -> 'columns' @> jsonb_build_array(jsonb_build_object('name', r.message -> 'column'))))
$$;

-- For prune_changes(). A message stays while a second subscription could still
-- bring it, and while status() tells of something that it did not do.
CREATE FUNCTION schemaevo._prune_received(cutoff timestamptz) RETURNS void
LANGUAGE sql AS $$
    DELETE FROM schemaevo._received AS r
    WHERE r.received_at < cutoff
      AND r.subscription NOT IN (
          SELECT own.name FROM schemaevo._local_subscription AS own
          JOIN schemaevo._local_subscription AS peer ON peer.source = own.source AND peer.oid <> own.oid
          WHERE schemaevo._reached_lsn(peer) < own.applied_lsn)
      AND NOT (r.message ->> 'operation' = 'drop_table' AND r.outcome IN ('in_use', 'declined')
               AND to_regclass(r.table_name) IS NOT NULL)
      AND NOT schemaevo._left_constraint(r) AND NOT schemaevo._left_type(r)
$$;

CREATE VIEW schemaevo.received WITH (security_barrier) AS
SELECT r.message_id, r.received_at, r.subscription, nullif(r.table_name, '') AS table_name,
       r.message ->> 'operation' AS operation, r.outcome, r.message
FROM schemaevo._received AS r
WHERE schemaevo.may_see(r.table_name);

COMMENT ON VIEW schemaevo.received IS 'the changes that have come from sources, and what became of each';
COMMENT ON COLUMN schemaevo.received.message_id IS 'identifies the change, in every publication that carries it';
COMMENT ON COLUMN schemaevo.received.received_at IS 'when it was dealt with';
COMMENT ON COLUMN schemaevo.received.subscription IS 'the subscription that brought it first';
COMMENT ON COLUMN schemaevo.received.table_name IS 'the table here, as it was named then';
COMMENT ON COLUMN schemaevo.received.operation IS 'what the source did';
COMMENT ON COLUMN schemaevo.received.outcome IS 'applied, unneeded, declined, postponed, in_use or skipped';
COMMENT ON COLUMN schemaevo.received.message IS 'the message as it came';
-- Delivers a message on a target, in the apply worker's transaction.
--
-- Nothing in a message is trusted. Names are quoted, types and expressions are
-- vetted, and statements run as an ordinary role's would, under the gate. To
-- wait is to raise an error: the server then tries the transaction again.

-- One message, on its way to one table.
CREATE TYPE schemaevo._delivery AS (
    subscription oid,
    id uuid,
    message jsonb,
    relid oid,
    role_name name  -- whose rights its statements have
);

-- The table's owner, unless the subscription's owner has less.
CREATE FUNCTION schemaevo._acting_role(subscriber name, relid oid) RETURNS name
    LANGUAGE sql STABLE
    RETURN CASE WHEN pg_has_role(subscriber, schemaevo._owner_of(relid), 'USAGE')
                THEN schemaevo._owner_of(relid) ELSE subscriber END;

CREATE FUNCTION schemaevo._would_be_held(role_name name, statement text) RETURNS boolean
LANGUAGE sql AS $$
    SELECT current_setting('schemaevo.mode') = 'enforce'
       AND NOT EXISTS (SELECT FROM schemaevo._window AS w
                       WHERE w.role_name = _would_be_held.role_name AND w.expires_at > clock_timestamp())
       AND schemaevo._run_as(role_name, format('SELECT action FROM schemaevo.explain(%L)', statement))
           && '{confirm, block}'
$$;

-- Runs a statement under the gate. False if it is one that rows can do without,
-- and this database has turned it down.
CREATE FUNCTION schemaevo._run_received(d schemaevo._delivery, statement text,
                                        is_optional boolean DEFAULT false, settings jsonb DEFAULT NULL)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    -- Tells this message's proposal from an older one for the same change.
    mark constant text := format('/* from the source: %s */', d.id);
    marked constant text := regexp_replace(statement, '^\w+ \w+', '\& ' || mark);
    proposal record;
BEGIN
    SELECT p.id, p.status, p.summary INTO proposal
    FROM schemaevo._proposal AS p
    WHERE p.proposed_by = d.role_name AND p.statement = marked
      AND p.id NOT IN (SELECT unnest(reconsidered) FROM schemaevo._subscription)
    ORDER BY p.id DESC LIMIT 1;

    IF proposal.status = 'rejected' THEN
        IF is_optional THEN
            RETURN false;
        END IF;
        RAISE EXCEPTION '% was rejected (proposal %), and the source''s rows depend on it',
                proposal.summary, proposal.id
            USING ERRCODE = 'SE002',
                  HINT = 'Ask again with schemaevo.reconsider(), or adapt the table by hand and call schemaevo.skip_change().';
    -- Each real attempt would add a row to the log.
    ELSIF proposal.status = 'pending' AND schemaevo._would_be_held(d.role_name, marked)
          -- It may have gone stale. A rejection since it was read is for the next attempt to find.
          AND NOT EXISTS (SELECT FROM schemaevo.proposals
                          WHERE id = proposal.id AND status NOT IN ('pending', 'rejected'))
    THEN
        RAISE EXCEPTION '% is waiting for schemaevo.approve(%)', proposal.summary, proposal.id
            USING ERRCODE = 'SE001';
    END IF;

    BEGIN
        PERFORM schemaevo._run_as(d.role_name, marked, settings);
    EXCEPTION WHEN SQLSTATE 'SE002' THEN
        IF NOT is_optional THEN
            RAISE;
        END IF;
        RETURN false;
    END;
    RETURN true;
END
$$;

-- For the proposal of a marked statement, in place of the gate's guess. Null for
-- any other statement.
CREATE FUNCTION schemaevo._source_mapping(statement text) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT (SELECT coalesce(jsonb_object_agg(c ->> 'mapped_from', c -> 'name'), '{}')
            FROM jsonb_array_elements(r.message -> 'adds') AS c WHERE c ? 'mapped_from')
    FROM schemaevo._received AS r
    WHERE r.message_id = substring(statement, '^ALTER TABLE /\* from the source: ([0-9a-f]{4}(?:-?[0-9a-f]{4}){7}) \*/')::uuid
      AND r.received_at >= now() AND r.message ->> 'operation' ~ '^(add|replace)_column$'
    LIMIT 1
$$;

CREATE FUNCTION schemaevo._alter_received(d schemaevo._delivery, subcommands text,
                                          is_optional boolean DEFAULT false, settings jsonb DEFAULT NULL)
RETURNS boolean LANGUAGE sql AS $$
    SELECT schemaevo._run_received(d, format('ALTER TABLE %s %s', d.relid::regclass, subcommands),
                                   is_optional, settings)
$$;

-- Takes down the views that read these columns, and returns what puts them back.
CREATE FUNCTION schemaevo._lift_views(relid oid, columns text[]) RETURNS text
LANGUAGE sql AS $$
    SELECT schemaevo._take_down_views(array_agg(DISTINCT v.oid))
    FROM schemaevo._with_descendants(relid) AS t
    JOIN pg_attribute AS a ON a.attrelid = t AND a.attname::text = ANY (columns)
    JOIN pg_depend AS d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = t AND d.refobjsubid = a.attnum
    JOIN pg_rewrite AS r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid
    JOIN pg_class AS v ON v.oid = r.ev_class AND v.relkind IN ('v', 'm') AND r.rulename = '_RETURN'
$$;

CREATE FUNCTION schemaevo._lower_views(recipe text) RETURNS void
LANGUAGE plpgsql STRICT AS $$
BEGIN
    PERFORM schemaevo._put_back_views(recipe);
EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
    RAISE EXCEPTION 'a view here does not fit the change: %', regexp_replace(SQLERRM, ' over the widened column', '')
        USING ERRCODE = 'dependent_objects_still_exist';
END
$$;

-- Null also for one that names something that only the source has.
CREATE FUNCTION schemaevo._safe_expression(role_name name, relid oid, expression text) RETURNS text
LANGUAGE plpgsql STRICT AS $$
BEGIN
    RETURN schemaevo._vet_expression(role_name, relid, expression);
EXCEPTION WHEN syntax_error_or_access_rule_violation OR invalid_schema_name OR feature_not_supported
            OR data_exception THEN
    RETURN NULL;
END
$$;

CREATE FUNCTION schemaevo._is_subscribed(subscription oid, relid oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM pg_subscription_rel
                   WHERE srsubid = subscription
                     AND srrelid IN (SELECT schemaevo._with_descendants(relid)))
$$;

-- The server lists only the partitions of a table that is not published through
-- its root, so one without any is on no list. Being empty, it is within reach.
CREATE FUNCTION schemaevo._is_within_reach(subscription oid, relid oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT schemaevo._is_subscribed(subscription, relid)
        OR (SELECT bool_and(c.relkind = 'p') FROM pg_partition_tree(pg_partition_root(_is_within_reach.relid)) AS t
            JOIN pg_class AS c ON c.oid = t.relid) IS TRUE
$$;

-- The tables here that a message is for. A statement on one reaches the rest of
-- its tree, and a partition's columns are those of its root.
CREATE FUNCTION schemaevo._addressees(subscription oid, message jsonb) RETURNS SETOF oid
LANGUAGE sql AS $$
    WITH named AS (
        SELECT DISTINCT CASE
            WHEN message ->> 'operation' ~ '_(column|type|seam)$|^(step_aside|stop_sending)$'
            THEN coalesce(pg_partition_root(relid), relid) ELSE relid END::oid AS relid
        FROM unnest(schemaevo._strings(message -> 'tables')) AS name, to_regclass(name) AS relid
        WHERE schemaevo._is_replicable(relid) AND schemaevo._is_within_reach(subscription, relid)
          AND (message ->> 'operation' <> 'rename_table' OR name = message ->> 'table'))
    SELECT relid FROM named
    WHERE NOT EXISTS (SELECT FROM schemaevo._with_ancestors(relid) AS a
                      WHERE a <> relid AND a IN (SELECT n.relid FROM named AS n))
    ORDER BY relid
$$;

-- What a subscription last noted, or NULL. Any progress since makes it void.
CREATE FUNCTION schemaevo._last_note(sub schemaevo._local_subscription) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT note
            FROM CAST(pg_read_file(schemaevo._wait_path(sub.oid), 0, 100000000, true) AS jsonb) AS note
            WHERE (note ->> 'applied_lsn')::pg_lsn IS NOT DISTINCT FROM sub.applied_lsn);
EXCEPTION WHEN data_exception THEN
    RETURN NULL;  -- torn by a power cut
END
$$;

-- Why it waits on a message. The other kind of note has a "risk" that its rows run.
CREATE FUNCTION schemaevo._wait_note(sub schemaevo._local_subscription) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT note FROM schemaevo._last_note(sub) AS note WHERE note ? 'message'
$$;

CREATE FUNCTION schemaevo._dispatch(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    operation constant text := d.message ->> 'operation';
BEGIN
    CASE
    WHEN operation = 'add_column' THEN RETURN schemaevo._on_add_column(d);
    WHEN operation = 'drop_column' THEN RETURN schemaevo._on_drop_column(d, d.message #> '{drops, 0}');
    WHEN operation = 'replace_column' THEN RETURN schemaevo._on_replace_column(d);
    WHEN operation = 'rename_column' THEN RETURN schemaevo._on_rename_column(d);
    WHEN operation IN ('widen_type', 'narrow_type', 'convert_type') THEN RETURN schemaevo._on_retype(d);
    WHEN operation = 'step_aside' THEN RETURN schemaevo._on_step_aside(d);
    WHEN operation = 'stop_sending' THEN RETURN schemaevo._on_stop_sending(d);
    WHEN operation = 'restore_column' THEN RETURN schemaevo._on_restore_column(d);
    WHEN operation IN ('set_default', 'set_expression') THEN RETURN schemaevo._on_set_default(d);
    WHEN operation IN ('set_not_null', 'drop_not_null', 'drop_constraint', 'rename_constraint')
        THEN RETURN schemaevo._on_constraint(d);
    WHEN operation IN ('add_value', 'rename_value', 'drop_attribute') THEN RETURN schemaevo._on_alter_type(d);
    WHEN operation = 'rename_type' THEN RETURN schemaevo._on_rename_type(d);
    WHEN operation = 'set_key' THEN RETURN schemaevo._on_set_key(d);
    WHEN operation = 'replica_identity' THEN RETURN schemaevo._on_replica_identity(d);
    WHEN operation = 'rename_table' THEN RETURN schemaevo._on_rename_table(d);
    WHEN operation = 'drop_table' THEN RETURN schemaevo._on_drop_table(d);
    WHEN operation IN ('open_seam', 'close_seam') THEN RETURN schemaevo._on_seam(d);
    ELSE
        RAISE EXCEPTION 'the source sent an operation that this release does not know: %', operation
            USING ERRCODE = 'feature_not_supported', HINT = 'Update schemaevo on this server.';
    END CASE;
END
$$;

CREATE FUNCTION schemaevo._deliver(sub schemaevo._local_subscription, message jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    d schemaevo._delivery := (sub.oid, (message ->> 'id')::uuid, message, NULL::oid, sub.owner);
    operation constant text := message ->> 'operation';
    target oid;
    target_name text;
    doubt text;
    derived smallint[];
    result text;
BEGIN
    IF EXISTS (SELECT FROM schemaevo._received WHERE message_id = d.id AND outcome = 'skipped') THEN
        RETURN;
    ELSIF message -> 'format' IS DISTINCT FROM to_jsonb(schemaevo._pipeline_format()) THEN
        RAISE EXCEPTION 'the source sent a change in format %, which this release cannot read', message -> 'format'
            USING ERRCODE = 'feature_not_supported', HINT = 'Update schemaevo on this server.';
    END IF;

    -- Readers queue behind a statement that waits for its lock.
    PERFORM set_config('lock_timeout', current_setting('schemaevo.apply_lock_timeout'), true);

    IF operation = 'begin_vault' THEN
        PERFORM schemaevo._make_stand_in(message ->> 'name', schemaevo._strings(message -> 'columns'));
    ELSIF operation = 'end_vault' THEN
        PERFORM schemaevo._drop_stand_ins(message ->> 'name');
    ELSIF operation IN ('create_table', 'create_partition', 'attach', 'inherit', 'detach') THEN
        -- Each subscription keeps its own list of tables, so these are never passed over.
        result := CASE operation WHEN 'create_table' THEN schemaevo._on_create_table(d)
                                 WHEN 'create_partition' THEN schemaevo._on_create_partition(d)
                                 WHEN 'attach' THEN schemaevo._on_attach(d)
                                 WHEN 'inherit' THEN schemaevo._on_inherit(d, message ->> 'parent')
                                 ELSE schemaevo._on_detach(d) END;
        INSERT INTO schemaevo._received (message_id, table_name, subscription, outcome, message)
        VALUES (d.id, message ->> 'table', sub.name, result, message) ON CONFLICT DO NOTHING;
    ELSE
        FOREACH target IN ARRAY ARRAY(SELECT schemaevo._addressees(sub.oid, message)) LOOP
            target_name := schemaevo._name_of(target);
            INSERT INTO schemaevo._received (message_id, table_name, subscription, outcome, message)
            VALUES (d.id, target_name, sub.name, 'applied', message) ON CONFLICT DO NOTHING;
            CONTINUE WHEN NOT FOUND;

            d.relid := target;
            d.role_name := schemaevo._acting_role(sub.owner, target);
            IF NOT pg_has_role(d.role_name, schemaevo._owner_of(target), 'USAGE') THEN
                RAISE EXCEPTION 'role "%", which owns the subscription, must be owner of table "%" to change it',
                        sub.owner, target_name
                    USING ERRCODE = 'insufficient_privilege';
            END IF;
            PERFORM schemaevo._await_peers(d);
            PERFORM schemaevo._settle_syncs(d);

            doubt := schemaevo._doubt(d);
            derived := schemaevo._derived_columns(target);
            PERFORM schemaevo._note_missed_rows(d);
            PERFORM schemaevo._note_enums(target);
            result := schemaevo._dispatch(d);
            PERFORM schemaevo._note_frozen(target, derived);
            PERFORM schemaevo._note_divergence(target, c, doubt)
            FROM unnest(schemaevo._columns_written(message)) AS c
            WHERE doubt IS NOT NULL AND NOT (schemaevo._column_facts(target, c)).is_retired;
            IF message ? 'whole_rows' THEN
                PERFORM schemaevo._fit_whole_rows(d);
            END IF;
            UPDATE schemaevo._received SET outcome = result
            WHERE message_id = d.id AND table_name = target_name AND outcome <> result;
        END LOOP;
    END IF;
END
$$;

CREATE FUNCTION schemaevo._receive(subscription oid, publication text, message jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    sub schemaevo._local_subscription;
    earlier jsonb;
    hint text;
BEGIN
    SELECT * INTO sub FROM schemaevo._local_subscription AS s WHERE s.oid = subscription;
    IF NOT sub.is_followed OR publication <> ALL (sub.publications) THEN
        RETURN;
    END IF;
    earlier := (SELECT note FROM schemaevo._wait_note(sub) AS note
                WHERE note #> '{message, id}' = message -> 'id');
    BEGIN
        PERFORM schemaevo._deliver(sub, message);
    EXCEPTION WHEN OTHERS THEN
        GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
        IF SQLSTATE = 'SE001' THEN
            hint := 'Once it is approved, the subscription resumes by itself.';
        ELSIF SQLSTATE = '55P04' THEN  -- unsafe_new_enum_value_usage
            hint := 'Add the label with ALTER TYPE ... ADD VALUE, and the subscription resumes by itself.';
        ELSIF hint = '' THEN
            hint := 'The subscription tries again by itself. To go on without the change, call schemaevo.skip_change().';
        END IF;
        PERFORM schemaevo._write_wait(sub.oid, jsonb_build_object(
            'since', coalesce(earlier -> 'since', to_jsonb(clock_timestamp())),
            'applied_lsn', sub.applied_lsn, 'message', message, 'error', SQLERRM, 'hint', hint)::text);
        RAISE EXCEPTION '%', SQLERRM USING ERRCODE = SQLSTATE, HINT = hint,
            DETAIL = format('Subscription "%s" waits, and the source retains WAL for it meanwhile.', sub.name);
    END;
    IF earlier IS NOT NULL THEN
        PERFORM schemaevo._write_wait(sub.oid, NULL);
    END IF;
END
$$;
-- Sees that no row undergoes a change twice, whichever way it came.

-- By this subscription or another.
CREATE FUNCTION schemaevo._was_applied(d schemaevo._delivery) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM schemaevo._received WHERE message_id = d.id AND outcome = 'applied')
$$;

-- Another subscription can bring the same table from the same source. Its rows
-- from before the change need the old shape, so the last to arrive applies it.
CREATE FUNCTION schemaevo._await_peers(d schemaevo._delivery) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    sent_at constant pg_lsn := d.message ->> 'lsn';
    behind text;
BEGIN
    IF d.message ->> 'operation' = 'widen_type' OR d.message ->> 'operation' = 'add_column'
       AND d.message #> '{adds, 0}' ?| '{value, default}' IS FALSE
    THEN
        RETURN;
    END IF;
    SELECT peer.name INTO behind
    FROM schemaevo._local_subscription AS peer
    JOIN schemaevo._local_subscription AS own ON own.oid = d.subscription AND own.source = peer.source
    WHERE peer.oid <> own.oid AND schemaevo._is_subscribed(peer.oid, d.relid)
      AND schemaevo._reached_lsn(peer) <= sent_at
      AND NOT EXISTS (SELECT FROM schemaevo._wait_note(peer) AS note
                      WHERE note #> '{message, transaction}' = d.message -> 'transaction'
                         OR (note #>> '{message, lsn}')::pg_lsn >= sent_at)
    LIMIT 1;
    IF FOUND THEN
        RAISE EXCEPTION 'the change is waiting for subscription "%", which has the same table, to reach it', behind
            USING ERRCODE = 'object_in_use';
    END IF;
END
$$;

CREATE FUNCTION schemaevo._settle_syncs(d schemaevo._delivery) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._settle_sync(srsubid, srrelid) FROM pg_subscription_rel
    WHERE srsubid = d.subscription AND srsubstate IN ('i', 'd', 'f')
      AND srrelid IN (SELECT schemaevo._with_descendants(d.relid))
$$;

-- The columns that a change gives values to, under their names after it.
CREATE FUNCTION schemaevo._columns_written(message jsonb) RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT schemaevo._strings(
        jsonb_path_query_array(message, '$.adds[*].name') || jsonb_path_query_array(message, '$.columns[*].name')
        || jsonb_path_query_array(message, '$ ? (@.operation == "rename_column").new_name'))
$$;

-- Why a change may meet rows that are not as the source's were before it, or NULL.
CREATE FUNCTION schemaevo._doubt(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    operation constant text := d.message ->> 'operation';
BEGIN
    IF operation NOT IN ('add_column', 'rename_column', 'replace_column', 'convert_type') THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT CASE
            WHEN NOT schemaevo._has_rows(d.relid) THEN NULL
            WHEN bool_or(s.source = own.source AND r.srsublsn >= (d.message ->> 'lsn')::pg_lsn
                         AND r.srsublsn > coalesce(s.applied_lsn, '0/0'))
                THEN 'the first sync may have copied rows from after the change'
            WHEN operation IN ('add_column', 'rename_column') THEN NULL
            WHEN bool_or(s.oid = own.oid AND NOT d.message -> 'tables' ? schemaevo._name_of(r.srrelid))
                THEN 'the change reaches tables here that it did not reach on the source'
            WHEN count(DISTINCT coalesce(s.source, s.name)) > 1
                 AND jsonb_path_exists(d.message, '$.columns[*].using')
                THEN 'the table has rows from another source too'
            END
        FROM pg_subscription_rel AS r
        JOIN schemaevo._local_subscription AS s ON s.oid = r.srsubid
        JOIN schemaevo._local_subscription AS own ON own.oid = d.subscription
        WHERE r.srrelid IN (SELECT schemaevo._with_descendants(d.relid)));
END
$$;
-- Sees that a target has a seam wherever its rows may differ from the source's.

-- Rows here may not be as on the source. A server further on inherits that.
CREATE FUNCTION schemaevo._note_divergence(relid oid, column_name text, reason text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._open_seam(relid, column_name, true, reason);
    PERFORM schemaevo._send_about(relid, column_name, jsonb_build_object(
        'operation', 'open_seam', 'column', column_name, 'reason', reason));
END
$$;

-- A retired column's seam is out of sight until the column is restored.
CREATE FUNCTION schemaevo._spread_divergence(relid oid, column_name text, reason text) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._note_divergence(relid, column_name, reason);
    UPDATE schemaevo._seam AS s SET hidden_by = k.id
    FROM schemaevo._kept AS k
    WHERE k.id = schemaevo._retired_id(relid, _spread_divergence.column_name)
      AND s.table_id = k.table_id AND s.column_name = k.retired_as AND s.hidden_by IS NULL;
$$;

-- The seams that may cover rows of a table: its own, and those above and below
-- it. A column goes by its present name, and null is the whole table.
CREATE FUNCTION schemaevo._divergences(relid oid) RETURNS TABLE (holder oid, column_name text, reason text)
LANGUAGE sql AS $$
    SELECT kin.oid, coalesce(k.retired_as, s.column_name), s.reason
    FROM (SELECT schemaevo._with_ancestors(relid) UNION SELECT schemaevo._with_descendants(relid)) AS kin (oid)
    JOIN schemaevo._table AS t ON t.name = schemaevo._name_of(kin.oid)
    JOIN schemaevo._seam AS s ON s.table_id = t.id
    LEFT JOIN schemaevo._kept AS k ON k.id = s.hidden_by
    WHERE s.cause = 'replication' AND s.status <> 'closed'
$$;

-- Whatever is worked out from such a table's rows may differ in its turn.
CREATE FUNCTION schemaevo._has_diverged(relid oid) RETURNS boolean
LANGUAGE sql AS $$
    SELECT EXISTS (SELECT FROM schemaevo._divergences(relid))
$$;

-- After DETACH or NO INHERIT, whoever ran it. The child takes its rows out from
-- under the parent's seams, and with them the columns that the source has dropped.
CREATE FUNCTION schemaevo._leave_tree(child oid, parent oid) RETURNS void
LANGUAGE plpgsql STRICT AS $$
BEGIN
    IF NOT schemaevo._is_replicable(child) THEN
        RETURN;
    END IF;
    INSERT INTO schemaevo._leftover (table_id, column_name, is_sent, state, is_blank)
    SELECT schemaevo._table_id(schemaevo._name_of(child)), l.column_name, l.is_sent, l.state, l.is_blank
    FROM schemaevo._with_ancestors(parent) AS a
    JOIN schemaevo._table AS t ON t.name = schemaevo._name_of(a)
    JOIN schemaevo._leftover AS l ON l.table_id = t.id
    ON CONFLICT DO NOTHING;

    PERFORM schemaevo._spread_divergence(child, s.column_name, s.reason)
    FROM schemaevo._divergences(parent) AS s
    WHERE s.holder IN (SELECT schemaevo._with_ancestors(parent))
      AND (s.column_name IS NULL
           OR (schemaevo._column_facts(child, s.column_name)).type IS NOT NULL AND schemaevo._has_rows(child));
END
$$;

-- The generated columns that read one which has diverged. Filling that one puts
-- them right, so they need no seam for as long as they are generated.
CREATE FUNCTION schemaevo._derived_columns(relid oid) RETURNS smallint[]
LANGUAGE sql AS $$
    SELECT array_agg(DISTINCT def.adnum)
    FROM pg_attrdef AS def
    JOIN pg_depend AS d ON d.classid = 'pg_attrdef'::regclass AND d.objid = def.oid
    JOIN pg_attribute AS input ON input.attrelid = relid AND input.attnum = d.refobjsubid
    WHERE def.adrelid = relid AND d.refclassid = 'pg_class'::regclass AND d.refobjid = relid
      AND input.attnum <> def.adnum
      AND input.attname::text IN (SELECT column_name FROM schemaevo._divergences(relid))
$$;

CREATE FUNCTION schemaevo._frozen_reason() RETURNS text
    LANGUAGE sql IMMUTABLE RETURN 'it was generated from values that may differ';

-- After a change, with those columns from before it.
CREATE FUNCTION schemaevo._note_frozen(relid oid, derived smallint[]) RETURNS void
LANGUAGE sql STRICT AS $$
    SELECT schemaevo._spread_divergence(coalesce(pg_partition_root(relid), relid), attname,
                                        schemaevo._frozen_reason())
    FROM pg_attribute
    WHERE attrelid = relid AND attnum = ANY (derived) AND attgenerated = '' AND NOT attisdropped
      AND schemaevo._has_rows(relid)
$$;

-- Without a key, updates and deletes miss a row that differs in any column. That
-- outlasts the column's seam, if the column goes or a key lets it be filled.
CREATE FUNCTION schemaevo._note_missed_rows(d schemaevo._delivery) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._note_divergence(coalesce(pg_partition_root(d.relid), d.relid), NULL,
                                      'without a key, updates and deletes may have missed rows that differed')
    WHERE d.message ->> 'operation' IN ('drop_column', 'replace_column', 'set_key', 'replica_identity')
      AND schemaevo._is_keyless(d.relid)
      AND (SELECT bool_and(column_name IS NOT NULL) FROM schemaevo._divergences(d.relid))
$$;
-- What a target does about added, renamed and retyped columns.
-- Each _on_ function returns the outcome for schemaevo.received.

CREATE FUNCTION schemaevo._type_clause(d schemaevo._delivery, definition jsonb) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    IF definition ? 'enum' THEN
        PERFORM schemaevo._provide_enum(d, definition -> 'enum');
    END IF;
    RETURN schemaevo._vet_type(definition ->> 'type')
           || coalesce(' COLLATE ' || (definition ->> 'collation')::regcollation, '');
END
$$;

-- Gives a column the source's default, or none if that one is not safe to run.
CREATE FUNCTION schemaevo._match_default(d schemaevo._delivery, column_name text, wanted text)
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

-- Null for a column that is neither sent nor safe to compute here.
CREATE FUNCTION schemaevo._add_clause(d schemaevo._delivery, added jsonb) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    clause constant text := format('ADD COLUMN %I %s', added ->> 'name', schemaevo._type_clause(d, added));
BEGIN
    IF NOT (added -> 'is_sent')::boolean THEN
        RETURN clause || ' GENERATED ALWAYS AS ('
               || schemaevo._safe_expression(d.role_name, d.relid, added ->> 'generated') || ') STORED';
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

-- What a conversion runs under. No others: some would change how the statement itself is read.
CREATE FUNCTION schemaevo._source_settings(d schemaevo._delivery) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT jsonb_object_agg(key, value) FROM jsonb_each(d.message -> 'settings')
    WHERE key IN ('TimeZone', 'DateStyle', 'IntervalStyle', 'extra_float_digits', 'bytea_output')
$$;

-- Whether a vetted conversion will make of these rows what it did on the source.
CREATE FUNCTION schemaevo._is_repeatable(d schemaevo._delivery, old_type text, conversion text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    clock_word constant text := '(?<![a-z])(now|today|tomorrow|yesterday)(?![a-z])';
    inputs constant text[] := schemaevo._clock_inputs(d.role_name, d.relid, conversion);
    -- Text search is told by name what to use, and makes nothing of the number.
    by_number constant text := regexp_replace(conversion, '''::reg(config|dictionary),', ''',', 'g');
BEGIN
    IF old_type || conversion ~ 'money|to_char|to_number|to_date|to_timestamp'
       AND EXISTS (SELECT FROM unnest('{lc_monetary, lc_numeric, lc_time}'::text[]) AS name
                   WHERE d.message -> 'settings' ->> name <> current_setting(name))
       OR d.message ->> 'locale' <> schemaevo._database_locale()
          AND conversion ~ '(lower|upper|initcap|casefold|regexp_\w+|GREATEST|LEAST)\(| ([<>]=?|!?~~?\*|!?~) '
       -- A time gets the zone's offset of the day, and an object's number is each server's own.
       OR conversion ~ '::time(\(\d\))? with ' AND old_type !~ '^time(\(\d\))? with '
       OR format('::%s %s', old_type, by_number) ~ '::reg[a-z]+\M(?!\.)'
    THEN
        RETURN false;
    ELSIF inputs IS NULL THEN
        RETURN true;
    END IF;
    RETURN NOT EXISTS (SELECT FROM regexp_matches(conversion, '''[^'']*''', 'g') AS literal
                       WHERE literal[1] ~* clock_word)
       AND NOT EXISTS (SELECT FROM schemaevo._scan(d.relid, inputs)
                       WHERE array_to_string(texts, ' ') ~* clock_word);
END
$$;

-- One statement, so that the gate sees a replacement for what it is.
CREATE FUNCTION schemaevo._drop_and_add(d schemaevo._delivery, drops jsonb, adds jsonb) RETURNS boolean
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
BEGIN
    SELECT string_agg(clause, ', ') INTO subcommands FROM (
        SELECT format('DROP COLUMN %I', c ->> 'name') FROM jsonb_array_elements(drops) AS c
        UNION ALL
        SELECT schemaevo._add_clause(d, c) FROM jsonb_array_elements(adds) AS c) AS s (clause);
    IF subcommands IS NULL THEN
        RETURN false;
    END IF;

    -- A mapping casts, through text if need be.
    unrepeatable := ARRAY(
        SELECT c ->> 'name'
        FROM jsonb_array_elements(adds) AS c, schemaevo._column_facts(d.relid, c ->> 'mapped_from') AS old
        WHERE CASE WHEN old.type <> c ->> 'type' THEN NOT schemaevo._is_repeatable(
            d, old.type, format('%I::text::%s', c ->> 'mapped_from', schemaevo._vet_type(c ->> 'type'))) END);

    -- An approved mapping can use up a retired column that the source still sends.
    WITH taken AS (DELETE FROM schemaevo._leftover
                   WHERE table_id = tracked AND is_sent AND state = 'retired' RETURNING column_name)
    SELECT jsonb_agg(jsonb_build_object('sent_as', column_name,
                                        'type', (schemaevo._column_facts(d.relid, column_name)).type))
    INTO still_sent FROM taken;

    PERFORM schemaevo._alter_received(d, subcommands, settings => schemaevo._source_settings(d));

    FOR item IN SELECT jsonb_array_elements(still_sent) LOOP
        PERFORM schemaevo._keep_leftover(d, item ->> 'sent_as', item, 'retired');
    END LOOP;
    FOR item IN SELECT jsonb_array_elements(drops) LOOP
        PERFORM schemaevo._keep_leftover(d, (
            SELECT retired_as FROM schemaevo._kept
            WHERE table_id = tracked AND id > mark AND kind = 'column' AND column_name = item ->> 'name'),
            item, 'retired');
    END LOOP;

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
        ELSIF mapped_here IS NULL AND item ->> 'old_rows' = 'differ' AND schemaevo._has_rows(d.relid) THEN
            PERFORM schemaevo._note_divergence(d.relid, item ->> 'name',
                                               'the source gave old rows values that no row change carries');
        END IF;
    END LOOP;
    RETURN true;
END
$$;

-- False if the table has a live column of that name already.
CREATE FUNCTION schemaevo._make_room(d schemaevo._delivery, column_name text) RETURNS boolean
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

CREATE FUNCTION schemaevo._add_column(d schemaevo._delivery, added jsonb) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    IF schemaevo._make_room(d, added ->> 'name') THEN
        IF schemaevo._drop_and_add(d, '[]', jsonb_build_array(added)) THEN
            RETURN 'applied';
        END IF;
        RAISE WARNING 'generated column "%" is left out of table "%", as its expression is not safe to run here',
            added ->> 'name', d.relid::regclass;
        RETURN 'declined';
    END IF;
    IF (added -> 'is_sent')::boolean AND schemaevo._has_rows(d.relid) THEN
        PERFORM schemaevo._note_divergence(d.relid, added ->> 'name',
                                           'the column was here before the source sent it');
    END IF;
    RETURN 'unneeded';
END
$$;

CREATE FUNCTION schemaevo._on_add_column(d schemaevo._delivery) RETURNS text
LANGUAGE sql AS $$
    SELECT min(schemaevo._add_column(d, added)) FROM jsonb_array_elements(d.message -> 'adds') AS added
$$;

CREATE FUNCTION schemaevo._on_replace_column(d schemaevo._delivery) RETURNS text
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

CREATE FUNCTION schemaevo._on_rename_column(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    IF (schemaevo._column_facts(d.relid, d.message ->> 'column')).type IS NULL THEN
        RETURN 'unneeded';
    END IF;
    PERFORM schemaevo._make_room(d, d.message ->> 'new_name');
    PERFORM schemaevo._alter_received(
        d, format('RENAME COLUMN %I TO %I', d.message ->> 'column', d.message ->> 'new_name'));
    RETURN 'applied';
END
$$;

CREATE FUNCTION schemaevo._on_retype(d schemaevo._delivery) RETURNS text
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

        conversion := CASE WHEN item ? 'using'
                           THEN schemaevo._safe_expression(d.role_name, d.relid, item ->> 'using')
                           ELSE format('%I::%s', name, new_type) END;
        IF conversion IS NULL AND name = ANY (schemaevo._row_key(d.relid)) THEN
            PERFORM schemaevo._lacks(
                format('key column "%s" of table "%s" was converted by an expression that is not safe to run here: %s',
                       name, d.relid::regclass, item ->> 'using'),
                'Convert the column by hand, then call schemaevo.skip_change().');
        END IF;
        IF conversion IS NULL
           OR item ? 'using' AND schemaevo._has_diverged(d.relid)
           OR operation <> 'widen_type' AND NOT schemaevo._is_repeatable(d, facts.type, conversion)
        THEN
            unsure := unsure || name;
        END IF;

        -- Under another role's view, a type of the source's choosing could bring code with it.
        IF (SELECT typnamespace FROM pg_type WHERE oid = new_type::regtype) = 'pg_catalog'::regnamespace THEN
            under_views := under_views || name;
        END IF;
        IF conversion IS NULL AND facts.not_null THEN
            subcommands := subcommands || format('ALTER COLUMN %I DROP NOT NULL', name);
        END IF;
        IF operation = 'convert_type' AND facts.expression IS NOT NULL AND NOT facts.is_generated
           AND facts.expression !~ '^nextval\('
        THEN
            subcommands := subcommands || format('ALTER COLUMN %I DROP DEFAULT', name);
            had_default := had_default || jsonb_build_object(name, item -> 'default');
        END IF;
        subcommands := subcommands || concat(
            format('ALTER COLUMN %I TYPE %s', name, schemaevo._type_clause(d, item)),
            CASE WHEN operation <> 'widen_type' AND NOT facts.is_generated
                 THEN format(' USING (%s)', coalesce(conversion, 'NULL')) END);
    END LOOP;

    views := schemaevo._lift_views(d.relid, under_views);
    is_done := subcommands = '{}' OR schemaevo._alter_received(
        d, array_to_string(subcommands, ', '), operation = 'narrow_type', schemaevo._source_settings(d));
    PERFORM schemaevo._lower_views(views);

    IF NOT is_done THEN
        IF schemaevo._subscription_option(d.subscription, 'subbinary') = 'true'
           AND facts.type::regtype <> new_type::regtype
        THEN
            PERFORM schemaevo._lacks(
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
    RETURN CASE WHEN subcommands = '{}' THEN 'unneeded' ELSE 'applied' END;
END
$$;

CREATE FUNCTION schemaevo._on_set_default(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    definition constant jsonb := d.message -> 'definition';
    name constant text := definition ->> 'name';
    facts constant schemaevo._facts := schemaevo._column_facts(d.relid, name);
    expression text;
BEGIN
    -- A generated column that could not be computed here is being sent from now on.
    IF facts.type IS NULL AND (definition -> 'is_sent')::boolean THEN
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

    expression := schemaevo._safe_expression(d.role_name, d.relid, definition ->> 'generated');
    IF facts.is_generated AND expression IS NOT NULL AND current_setting('server_version_num')::integer >= 170000
       AND schemaevo._alter_received(d, format('ALTER COLUMN %I SET EXPRESSION AS (%s)', name, expression), true)
    THEN
        RETURN 'applied';
    END IF;
    PERFORM schemaevo._note_divergence(d.relid, name, 'the source has a new expression for the column');
    RETURN 'declined';
END
$$;

-- What the message's constraint is called here. After a declined rename, the
-- source's name for it is that of another. The record gets the name from here.
CREATE FUNCTION schemaevo._constraint_here(d schemaevo._delivery) RETURNS text
LANGUAGE sql AS $$
    UPDATE schemaevo._received AS present
    SET message = present.message || jsonb_build_object('constraint', earlier.message -> 'constraint')
    FROM schemaevo._received AS earlier
    WHERE present.message_id = d.id AND present.table_name = schemaevo._name_of(d.relid)
      AND earlier.table_name = present.table_name AND earlier.outcome = 'declined'
      AND earlier.message -> 'new_name' = d.message -> 'constraint' AND schemaevo._left_constraint(earlier);

    SELECT message ->> 'constraint' FROM schemaevo._received
    WHERE message_id = d.id AND table_name = schemaevo._name_of(d.relid);
$$;

CREATE FUNCTION schemaevo._on_constraint(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    name constant text := d.message ->> 'column';
    facts constant schemaevo._facts := schemaevo._column_facts(d.relid, name);
    operation constant text := d.message ->> 'operation';
    own_name constant text := CASE WHEN d.message ? 'constraint' THEN schemaevo._constraint_here(d) END;
    subcommand constant text := CASE
        WHEN operation = 'set_not_null' AND NOT facts.not_null AND NOT facts.is_retired
            THEN format('ALTER COLUMN %I SET NOT NULL', name)
        WHEN operation = 'drop_not_null' AND facts.not_null
            THEN format('ALTER COLUMN %I DROP NOT NULL', name)
        WHEN operation IN ('drop_constraint', 'rename_constraint') THEN (
            SELECT CASE operation WHEN 'drop_constraint' THEN format('DROP CONSTRAINT %I', conname)
                   ELSE format('RENAME CONSTRAINT %I TO %I', conname, d.message ->> 'new_name') END
            FROM pg_constraint
            WHERE conrelid = d.relid AND conname::text = own_name AND contype <> 'p'
              AND own_name IS DISTINCT FROM d.message ->> 'new_name')
        END;
BEGIN
    RETURN CASE WHEN subcommand IS NULL THEN 'unneeded'
                WHEN schemaevo._alter_received(d, subcommand, true) THEN 'applied'
                ELSE 'declined' END;
EXCEPTION
    WHEN not_null_violation OR invalid_table_definition OR duplicate_object OR duplicate_table THEN
        RETURN 'declined';
    WHEN dependent_objects_still_exist THEN RETURN 'in_use';
END
$$;

CREATE FUNCTION schemaevo._on_seam(d schemaevo._delivery) RETURNS text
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
        FROM schemaevo._seam AS s
        WHERE s.table_id = tracked AND s.column_name IS NOT DISTINCT FROM name AND s.hidden_by IS NULL
          AND s.cause = 'replication' AND s.status <> 'closed' AND NOT starts_with(s.reason, inherited);
        RETURN 'applied';
    ELSIF d.message -> 'waived' = 'true' THEN
        RETURN 'unneeded';  -- to accept a gap is each side's own decision
    END IF;

    closed := schemaevo._close_seam(d.relid, name, false, 'backfilled on the source');
    IF d.message ->> 'cause' = 'replication' THEN
        PERFORM schemaevo._end_seam(s.table_id, s.id, 'backfilled on the source')
        FROM schemaevo._seam AS s
        WHERE s.table_id = tracked AND s.status = 'open'
          AND s.column_name IS NOT DISTINCT FROM name AND starts_with(s.reason, inherited);
        closed := closed + FOUND::integer;
    END IF;
    RETURN CASE WHEN closed > 0 THEN 'applied' ELSE 'unneeded' END;
END
$$;
-- What a target does about the types of its columns.

-- Before a change, which may leave no trace of the table's having used them.
CREATE FUNCTION schemaevo._note_enums(relid oid) RETURNS void
LANGUAGE sql AS $$
    DELETE FROM schemaevo._followed_enum WHERE NOT EXISTS (SELECT FROM pg_type WHERE oid = type);
    INSERT INTO schemaevo._followed_enum
    SELECT t.oid
    FROM pg_attribute AS a, schemaevo._type_layers(a.attrelid, a.attname) AS layer JOIN pg_type AS t USING (oid)
    WHERE a.attrelid IN (SELECT schemaevo._with_descendants(relid)) AND a.attnum > 0
      AND (a.attrelid = relid OR a.attinhcount = 0) AND t.typtype = 'e' AND schemaevo._is_own_type(t.oid)
    ON CONFLICT DO NOTHING;
$$;

-- Frees the name of an enum that the source's tables have done with, if only dropped
-- columns and archived tables still use it here. Its drop is not carried.
CREATE FUNCTION schemaevo._set_enum_aside(d schemaevo._delivery, type regtype) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._run_as(d.role_name, format('ALTER TYPE %s RENAME TO %I',
                                                 type, schemaevo._name_aside(d, t.typname)))
    FROM pg_type AS t
    WHERE t.oid = type AND t.oid IN (SELECT e.type FROM schemaevo._followed_enum AS e)
      AND pg_has_role(d.role_name, t.typowner, 'USAGE')
      AND NOT EXISTS (
          SELECT FROM pg_depend AS use
          LEFT JOIN pg_class AS c ON use.classid = 'pg_class'::regclass AND c.oid = use.objid
          WHERE use.refclassid = 'pg_type'::regclass AND use.refobjid IN (t.oid, t.typarray) AND use.deptype = 'n'
            AND CASE WHEN c.relnamespace = 'schemaevo_vault'::regnamespace THEN false
                     WHEN c.relkind IN ('r', 'p') THEN NOT schemaevo._is_retired(c.oid, use.objsubid::smallint)
                     ELSE true END)
$$;

-- Makes the enum type of a column, or gives the one of that name all its labels.
CREATE FUNCTION schemaevo._provide_enum(d schemaevo._delivery, enum jsonb) RETURNS void
LANGUAGE plpgsql STRICT AS $$
DECLARE
    name constant text[] := parse_ident(enum ->> 'type');
    qualified constant text := format('%I.%I', name[1], name[2]);
    labels constant text[] := schemaevo._strings(enum -> 'labels');
    present constant text[] := ARRAY(
        SELECT enumlabel FROM pg_enum WHERE enumtypid = to_regtype(qualified) ORDER BY enumsortorder);
    missing constant text[] := ARRAY(SELECT l FROM unnest(labels) AS l WHERE l <> ALL (present));
    type pg_type;
BEGIN
    PERFORM schemaevo._provide_schema(d, name[1]);
    IF labels <> ARRAY(SELECT l FROM unnest(present) AS l WHERE l = ANY (labels)) THEN
        PERFORM schemaevo._set_enum_aside(d, to_regtype(qualified));
    END IF;
    SELECT * INTO type FROM pg_type WHERE oid = to_regtype(qualified);
    IF NOT FOUND THEN
        PERFORM schemaevo._run_as(d.role_name, format(
            'CREATE TYPE %s AS ENUM (%s)', qualified,
            (SELECT string_agg(quote_literal(l), ', ') FROM unnest(labels) AS l)));
        RETURN;
    ELSIF type.typtype <> 'e' OR missing = '{}' THEN
        RETURN;
    ELSIF NOT present <@ labels AND type.oid NOT IN (SELECT e.type FROM schemaevo._followed_enum AS e) THEN
        PERFORM schemaevo._lacks(
            format('type %s is this database''s own, and lacks the source''s labels (%s)',
                   qualified, array_to_string(missing, ', ')),
            'Rename it, or add them with ALTER TYPE ... ADD VALUE, and the subscription resumes by itself.');
    END IF;

    -- A row can't use a label in the transaction that adds it, and its error passes us by.
    PERFORM schemaevo._write_wait(s.oid, jsonb_build_object(
        'applied_lsn', s.applied_lsn,
        'risk', format('type %s lacks labels that the source''s rows may have (%s). Add them with '
                       'ALTER TYPE ... ADD VALUE, and the subscription resumes by itself.',
                       qualified, array_to_string(missing, ', ')))::text)
    FROM schemaevo._local_subscription AS s WHERE s.oid = d.subscription AND schemaevo._wait_note(s) IS NULL;

    FOR n IN REVERSE cardinality(labels) .. 1 LOOP
        CONTINUE WHEN labels[n] <> ALL (missing) OR NOT pg_has_role(d.role_name, type.typowner, 'USAGE');
        PERFORM schemaevo._run_as(d.role_name, concat(
            format('ALTER TYPE %s ADD VALUE %L', qualified, labels[n]), ' BEFORE ' || quote_literal(labels[n + 1])));
    END LOOP;
END
$$;

-- The catalog has no record of what a body in text uses, so any mention counts.
CREATE FUNCTION schemaevo._is_named_by_function(type_name text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM pg_proc AS p JOIN pg_language AS l ON l.oid = p.prolang
        WHERE l.lanname NOT IN ('internal', 'c')
          AND p.pronamespace NOT IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)
          AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e')
          AND p.prosrc ~* format('(?<!\w)%s(?!\w)', regexp_replace(type_name, '\W', '\\\&', 'g')))
$$;

CREATE FUNCTION schemaevo._on_rename_type(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    name constant text[] := parse_ident(d.message ->> 'new_name');
    qualified constant text := format('%I.%I', name[1], name[2]);
    layers constant oid[] := ARRAY(
        SELECT oid FROM schemaevo._type_layers(d.relid, d.message ->> 'column')
        WHERE schemaevo._is_own_type(oid) ORDER BY depth);
    type pg_type;
BEGIN
    IF layers = '{}' OR to_regtype(qualified) = ANY (layers) THEN
        RETURN 'unneeded';
    END IF;
    SELECT * INTO type FROM pg_type WHERE oid = ANY (layers) AND typname::text = d.message ->> 'object'
    ORDER BY array_position(layers, oid) LIMIT 1;
    IF NOT FOUND OR schemaevo._is_named_by_function(type.typname) THEN
        RETURN 'declined';
    END IF;

    PERFORM schemaevo._provide_schema(d, name[1]);
    PERFORM schemaevo._set_enum_aside(d, to_regtype(qualified));
    IF type.typnamespace <> quote_ident(name[1])::regnamespace THEN
        PERFORM schemaevo._run_as(d.role_name, format('ALTER TYPE %s SET SCHEMA %I', type.oid::regtype, name[1]));
    END IF;
    IF type.typname::text <> name[2] THEN
        PERFORM schemaevo._run_as(d.role_name, format('ALTER TYPE %s RENAME TO %I', type.oid::regtype, name[2]));
    END IF;
    RETURN 'applied';
EXCEPTION WHEN insufficient_privilege OR duplicate_object OR duplicate_table THEN
    RETURN 'declined';  -- rows do not say what their types are called
END
$$;

CREATE FUNCTION schemaevo._on_alter_type(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    object constant text := d.message ->> 'object';
    type oid;
    labels text[];
    statement text;
BEGIN
    SELECT oid INTO type FROM schemaevo._type_layers(d.relid, d.message ->> 'column') ORDER BY depth DESC LIMIT 1;
    labels := (SELECT array_agg(enumlabel) FROM pg_enum WHERE enumtypid = type);

    statement := CASE d.message ->> 'operation'
        WHEN 'add_value' THEN CASE WHEN object <> ALL (labels) THEN
            format('ADD VALUE %L', object) || CASE WHEN d.message ->> 'before' = ANY (labels)
                                                   THEN format(' BEFORE %L', d.message ->> 'before') ELSE '' END END
        WHEN 'rename_value' THEN CASE WHEN object = ANY (labels) THEN
            format('RENAME VALUE %L TO %L', object, d.message ->> 'new_name') END
        ELSE (SELECT format('DROP ATTRIBUTE %I', a.attname)
              FROM pg_type AS t JOIN pg_attribute AS a ON a.attrelid = t.typrelid
              WHERE t.oid = type AND a.attname::text = (parse_ident(object))[cardinality(parse_ident(object))])
        END;
    IF d.message ->> 'operation' = 'rename_value' AND type = 'text'::regtype AND schemaevo._has_rows(d.relid) THEN
        PERFORM schemaevo._note_divergence(d.relid, d.message ->> 'column',
                                           'the source renamed a label, and the column is text here');
        RETURN 'declined';
    ELSIF statement IS NULL THEN
        RETURN 'unneeded';
    END IF;
    PERFORM schemaevo._run_received(d, format('ALTER TYPE %s %s', type::regtype, statement));
    RETURN 'applied';
END
$$;
-- What a target does about dropped columns.
--
-- A source that only retires a column goes on sending it, and the apply worker
-- stops at a column that the table lacks. So until the source is done with it,
-- the table here has a column of whatever name the source gives it.

CREATE FUNCTION schemaevo._leftover_state(relid oid, name text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT l.state FROM schemaevo._leftover AS l JOIN schemaevo._table AS t ON t.id = l.table_id
    WHERE t.name = schemaevo._name_of(relid) AND l.column_name = _leftover_state.name
$$;

CREATE FUNCTION schemaevo._retired_id(relid oid, name text) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT k.id FROM schemaevo._kept AS k JOIN schemaevo._table AS t ON t.id = k.table_id
    WHERE t.name = schemaevo._name_of(relid) AND k.retired_as = _retired_id.name
$$;

-- The same at every retry, so that an approval of the rename still matches.
CREATE FUNCTION schemaevo._name_aside(d schemaevo._delivery, name text) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN (left(d.id::text, 8) || '_dropped_' || name)::name::text;

-- Whether the apply worker finds rows by comparing all their columns.
CREATE FUNCTION schemaevo._is_keyless(relid oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM schemaevo._with_descendants(relid) AS t
                   JOIN pg_class AS c ON c.oid = t AND c.relkind = 'r'
                   WHERE schemaevo._row_key(t) IS NULL)
$$;

-- Whether CASCADE would take more than constraints and generated columns with
-- it: a view, say, or a row security policy. A null column means the table.
CREATE FUNCTION schemaevo._is_in_use(relid oid, name text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM schemaevo._with_descendants(relid) AS t
        JOIN pg_depend AS d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = t AND d.deptype = 'n'
        LEFT JOIN pg_attribute AS a ON a.attrelid = t AND a.attnum = d.refobjsubid
        WHERE (name IS NULL OR a.attname::text = name)
          AND d.classid NOT IN ('pg_constraint'::regclass, 'pg_attrdef'::regclass, 'pg_class'::regclass)
          AND (name IS NOT NULL OR NOT EXISTS (
              SELECT FROM pg_depend AS own
              WHERE (own.classid, own.objid, own.refobjid, own.deptype) = (d.classid, d.objid, t, 'a'))))
$$;

-- Only a column that this database has agreed to lose is renamed unasked.
CREATE FUNCTION schemaevo._rename_leftover(d schemaevo._delivery, old_name text, new_name text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    tracked constant bigint := schemaevo._table_id(schemaevo._name_of(d.relid));
    kept constant bigint := schemaevo._retired_id(d.relid, old_name);
    rename constant text := format('RENAME COLUMN %I TO %I', old_name, new_name);
BEGIN
    IF schemaevo._retired_id(d.relid, new_name) IS NOT NULL THEN
        PERFORM schemaevo._rename_leftover(d, new_name, schemaevo._name_aside(d, new_name));
    END IF;
    UPDATE schemaevo._leftover SET column_name = new_name WHERE table_id = tracked AND column_name = old_name;

    IF kept IS NULL AND schemaevo._leftover_state(d.relid, new_name) IS DISTINCT FROM 'postponed' THEN
        PERFORM schemaevo._alter_received(d, rename);
        RETURN;
    END IF;
    PERFORM schemaevo._run_ungated(d.role_name, format('ALTER TABLE %s %s', d.relid::regclass, rename));
    UPDATE schemaevo._kept SET retired_as = new_name WHERE id = kept;
    PERFORM schemaevo._send_about(d.relid, old_name, jsonb_build_object(
        'operation', 'step_aside', 'column', old_name, 'new_name', new_name));
    PERFORM schemaevo._reconcile(ARRAY(SELECT schemaevo._with_descendants(d.relid)), 'silent');
END
$$;

-- Sees that rows can flow after a drop. "name" is what the column is now called
-- here, and "dropped" is the message's account of it.
CREATE FUNCTION schemaevo._keep_leftover(d schemaevo._delivery, name text, dropped jsonb, new_state text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    sent_as constant text := dropped ->> 'sent_as';
    facts constant schemaevo._facts := schemaevo._column_facts(d.relid, name);
BEGIN
    IF facts.type IS NULL THEN
        IF sent_as IS NULL THEN
            RETURN;
        END IF;
        name := sent_as;
        new_state := 'postponed';
        PERFORM schemaevo._alter_received(d, format(
            'ADD COLUMN %I %s', name,
            CASE WHEN to_regtype(dropped ->> 'type') IS NULL THEN 'text'
                 ELSE schemaevo._vet_type(dropped ->> 'type') END));
        PERFORM schemaevo._close_seam(d.relid, name, true, 'it only takes what the source still sends');
    END IF;

    INSERT INTO schemaevo._leftover
    VALUES (schemaevo._table_id(schemaevo._name_of(d.relid)), name, sent_as IS NOT NULL, new_state,
            facts.type IS NULL)
    ON CONFLICT (table_id, column_name) DO UPDATE SET is_sent = excluded.is_sent, state = excluded.state;

    IF facts.is_generated AND sent_as IS NOT NULL THEN
        PERFORM schemaevo._alter_received(d, format('ALTER COLUMN %I DROP EXPRESSION', name));
    END IF;
    IF facts.not_null THEN
        PERFORM schemaevo._alter_received(d, format('ALTER COLUMN %I DROP NOT NULL', name));
    END IF;
    IF sent_as <> name THEN
        PERFORM schemaevo._rename_leftover(d, name, sent_as);
    END IF;

    -- The source's old row has nothing for it, so a value here would match no row.
    IF sent_as IS NULL AND NOT facts.is_generated AND schemaevo._is_keyless(d.relid) THEN
        IF facts.is_retired THEN
            PERFORM schemaevo._lift_views(d.relid, ARRAY[name]);
        ELSE
            PERFORM schemaevo._alter_received(d, format('DROP COLUMN %I CASCADE', name));
        END IF;
        DELETE FROM schemaevo._leftover
        WHERE table_id = schemaevo._table_id(schemaevo._name_of(d.relid)) AND column_name = name;
        PERFORM schemaevo._evict(d.relid, name);
    END IF;
END
$$;

CREATE FUNCTION schemaevo._note_unsent(relid oid, unsent text[]) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._note_divergence(coalesce(pg_partition_root(relid), relid), NULL, format(
        'without a key, updates and deletes miss rows that have a value in %s', schemaevo._quoted_list(unsent)))
    WHERE unsent <> '{}'
$$;

-- A table can lose its key long after it has gained a column that the source
-- does not send. From then on, a value in that column matches no row.
CREATE FUNCTION schemaevo._fit_whole_rows(d schemaevo._delivery) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    whole schemaevo._delivery := d;
    leftover schemaevo._leftover;
    unsent text[];
BEGIN
    IF NOT schemaevo._is_keyless(d.relid) THEN
        RETURN;
    END IF;
    whole.relid := coalesce(pg_partition_root(d.relid), d.relid);
    FOR leftover IN
        SELECT l.* FROM schemaevo._leftover AS l JOIN schemaevo._table AS t ON t.id = l.table_id
        WHERE t.name = schemaevo._name_of(whole.relid) AND NOT l.is_sent AND l.state = 'retired'
    LOOP
        PERFORM schemaevo._keep_leftover(whole, leftover.column_name, '{}', leftover.state);
    END LOOP;

    unsent := ARRAY(SELECT attname FROM pg_attribute
                    WHERE attrelid = d.relid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
                      AND NOT d.message -> 'whole_rows' ? attname::text ORDER BY attnum);
    PERFORM schemaevo._note_unsent(d.relid, unsent);
END
$$;

CREATE FUNCTION schemaevo._on_drop_column(d schemaevo._delivery, dropped jsonb) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    name constant text := dropped ->> 'name';
    outcome text := 'unneeded';
    views text;
BEGIN
    IF NOT (schemaevo._column_facts(d.relid, name)).is_retired THEN
        BEGIN
            -- A retired column can still be read, so its views can stay.
            views := schemaevo._lift_views(d.relid, ARRAY[name]);
            outcome := CASE
                WHEN schemaevo._alter_received(d, format(
                    'DROP COLUMN %I%s', name,
                    CASE WHEN NOT schemaevo._is_in_use(d.relid, name) THEN ' CASCADE' END), true)
                THEN 'applied' ELSE 'declined' END;
            IF dropped ? 'sent_as' AND (schemaevo._column_facts(d.relid, name)).type IS NULL THEN
                RAISE SQLSTATE 'SE900';  -- the policy really drops, which has to wait
            END IF;
            PERFORM schemaevo._lower_views(views);
        EXCEPTION
            WHEN SQLSTATE 'SE900' THEN outcome := 'postponed';
            WHEN dependent_objects_still_exist OR feature_not_supported THEN outcome := 'in_use';
        END;
    END IF;
    PERFORM schemaevo._keep_leftover(
        d, name, dropped, CASE WHEN outcome IN ('applied', 'unneeded') THEN 'retired' ELSE outcome END);
    RETURN outcome;
END
$$;

CREATE FUNCTION schemaevo._on_step_aside(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    IF (schemaevo._column_facts(d.relid, d.message ->> 'column')).type IS NULL THEN
        RETURN 'unneeded';
    END IF;
    PERFORM schemaevo._rename_leftover(d, d.message ->> 'column', d.message ->> 'new_name');
    RETURN 'applied';
END
$$;

-- The source has purged the column, or moved it to its vault. Nothing that is
-- kept here goes with it.
CREATE FUNCTION schemaevo._on_stop_sending(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    name constant text := d.message ->> 'column';
    dropped constant jsonb := jsonb_build_object('name', name);
    present constant text := schemaevo._leftover_state(d.relid, name);
BEGIN
    DELETE FROM schemaevo._leftover
    WHERE table_id = schemaevo._table_id(schemaevo._name_of(d.relid)) AND column_name = name;
    IF present IN ('declined', 'in_use') THEN
        PERFORM schemaevo._keep_leftover(d, name, dropped, present);
        RETURN present;
    END IF;
    RETURN schemaevo._on_drop_column(d, dropped);
END
$$;

CREATE FUNCTION schemaevo._on_restore_column(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    tracked constant bigint := schemaevo._table_id(schemaevo._name_of(d.relid));
    old_name constant text := d.message ->> 'column';
    new_name constant text := d.message ->> 'new_name';
    kept constant bigint := schemaevo._retired_id(d.relid, old_name);
    restored_as text := coalesce((SELECT column_name FROM schemaevo._kept WHERE id = kept), new_name);
    was_blank boolean;
BEGIN
    -- From the source's vault it is a new column, and its values follow as updates.
    IF NOT EXISTS (SELECT FROM schemaevo._leftover
                   WHERE table_id = tracked AND column_name = old_name AND is_sent) THEN
        RETURN schemaevo._on_add_column(d);
    END IF;

    -- To come back under another name than it had is a rename, and is judged as one.
    IF restored_as NOT IN (old_name, new_name) AND (schemaevo._column_facts(d.relid, restored_as)).type IS NOT NULL THEN
        restored_as := schemaevo._name_aside(d, restored_as);
    END IF;
    IF old_name <> restored_as THEN
        PERFORM schemaevo._rename_leftover(d, old_name, restored_as);
    END IF;
    DELETE FROM schemaevo._leftover WHERE table_id = tracked AND column_name = restored_as
    RETURNING is_blank INTO was_blank;
    IF was_blank AND schemaevo._has_rows(d.relid) THEN
        PERFORM schemaevo._note_divergence(d.relid, restored_as, 'only the source kept its values');
    END IF;
    IF kept IS NOT NULL THEN
        UPDATE schemaevo._kept SET column_name = restored_as WHERE id = kept;
        PERFORM schemaevo._restore(kept);
        PERFORM schemaevo._end_seam(tracked, id, 'it is generated again') FROM schemaevo._seam
        WHERE table_id = tracked AND column_name = restored_as AND reason = schemaevo._frozen_reason()
          AND hidden_by IS NULL AND (schemaevo._column_facts(d.relid, restored_as)).is_generated;
    END IF;
    IF restored_as <> new_name THEN
        PERFORM schemaevo._alter_received(d, format('RENAME COLUMN %I TO %I', restored_as, new_name));
    END IF;
    RETURN 'applied';
END
$$;

-- This database's own dealings with a retired column that a source has dropped.
CREATE FUNCTION schemaevo._leftover_follows(event text, relid oid, old_name text, new_name text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    leftover schemaevo._leftover;
BEGIN
    DELETE FROM schemaevo._leftover AS l USING schemaevo._table AS t
    WHERE t.id = l.table_id AND t.name = schemaevo._name_of(relid) AND l.column_name = old_name
    RETURNING l.* INTO leftover;

    IF leftover.is_sent AND new_name IS DISTINCT FROM old_name AND EXISTS (
        SELECT FROM schemaevo._local_subscription
        WHERE is_followed AND schemaevo._is_subscribed(oid, relid))
    THEN
        RAISE EXCEPTION 'column "%" of table "%" must stay while the source still sends it',
                old_name, relid::regclass
            USING ERRCODE = 'object_in_use', HINT = 'Purge the retired column on the source first.';
    END IF;
END
$$;
-- What a target does about tables that join or leave a tree.

-- Null unless the bound is made of constants alone.
CREATE FUNCTION schemaevo._safe_bound(bound text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT bound
    FROM format('\(%1$s(, %1$s)*\)', $re$('([^']|'')*'|-?[0-9.]+|NULL|true|false|MINVALUE|MAXVALUE)$re$) AS list
    WHERE bound ~ format('^(DEFAULT|FOR VALUES (IN %1$s|FROM %1$s TO %1$s|WITH \(modulus \d+, remainder \d+\)))$', list)
$$;

CREATE FUNCTION schemaevo._partition_clause(partition_by jsonb) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN CASE WHEN partition_by ->> 'strategy' IN ('range', 'list', 'hash')
                THEN format(' PARTITION BY %s (%s)', partition_by ->> 'strategy',
                            schemaevo._quoted_list(schemaevo._strings(partition_by -> 'columns'))) END;

CREATE FUNCTION schemaevo._takes_partitions(subscription oid, parent oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM pg_class WHERE oid = parent AND relkind = 'p')
       AND schemaevo._is_replicable(parent)
       AND schemaevo._is_within_reach(subscription, pg_partition_root(parent))
$$;

-- A new partition, where the parent here is partitioned and has room for it.
CREATE FUNCTION schemaevo._on_create_partition(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    name constant text[] := parse_ident(d.message ->> 'table');
    parent constant regclass := to_regclass(d.message ->> 'parent');
    bound constant text := schemaevo._safe_bound(d.message ->> 'bound');
BEGIN
    IF bound IS NULL OR to_regclass(d.message ->> 'table') IS NOT NULL
       OR NOT schemaevo._takes_partitions(d.subscription, parent)
    THEN
        RETURN 'unneeded';
    END IF;
    d.role_name := schemaevo._acting_role(d.role_name, parent);
    PERFORM schemaevo._provide_schema(d, name[1]);
    PERFORM schemaevo._run_as(d.role_name, format(
        'CREATE TABLE %I.%I PARTITION OF %s %s%s', name[1], name[2], parent, bound,
        schemaevo._partition_clause(d.message -> 'partition_by')));
    RETURN 'applied';
EXCEPTION WHEN invalid_object_definition OR invalid_table_definition OR data_exception OR check_violation THEN
    RETURN 'unneeded';  -- the target is partitioned in a way of its own
END
$$;

-- Joining a parent runs its code, so it is not for the subscription's owner to do.
CREATE FUNCTION schemaevo._pass_ownership(d schemaevo._delivery, subscriber name) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._run_as(subscriber, format('ALTER TABLE %s OWNER TO %I', d.relid::regclass, d.role_name))
    WHERE schemaevo._owner_of(d.relid) = subscriber
$$;

-- No row needs its table to have a parent, but a query of the parent misses them.
CREATE FUNCTION schemaevo._stand_alone(child regclass, parent regclass, why text) RETURNS text
LANGUAGE sql AS $$
    SELECT schemaevo._note_divergence(parent, NULL, format(
        'it lacks the rows of %s, which could not join it as on the source: %s', child, why));
    SELECT 'declined';
$$;

-- The source has attached a table that it was publishing already.
CREATE FUNCTION schemaevo._on_attach(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    parent constant regclass := to_regclass(d.message ->> 'parent');
    bound constant text := schemaevo._safe_bound(d.message ->> 'bound');
    subscriber constant name := d.role_name;
BEGIN
    d.relid := to_regclass(d.message ->> 'table');
    IF NOT schemaevo._is_replicable(d.relid) OR NOT schemaevo._is_subscribed(d.subscription, d.relid) THEN
        RETURN 'unneeded';
    END IF;
    PERFORM schemaevo._await_peers(d);
    IF d.message -> 'has_own_rows' = 'false' THEN
        PERFORM schemaevo._set_table_state(d.subscription, t, NULL) FROM schemaevo._with_descendants(d.relid) AS t;
    END IF;
    IF bound IS NULL OR NOT schemaevo._takes_partitions(d.subscription, parent) THEN
        RETURN 'unneeded';
    END IF;

    d.role_name := schemaevo._acting_role(subscriber, parent);
    BEGIN
        PERFORM schemaevo._pass_ownership(d, subscriber);
        PERFORM schemaevo._run_received(
            d, format('ALTER TABLE %s ATTACH PARTITION %s %s', parent, d.relid::regclass, bound));
    EXCEPTION
        WHEN invalid_object_definition OR invalid_table_definition OR wrong_object_type THEN
            RETURN 'unneeded';  -- the target is partitioned in a way of its own
        WHEN syntax_error_or_access_rule_violation OR feature_not_supported OR check_violation THEN
            IF d.message -> 'has_own_rows' = 'false' THEN
                RAISE;  -- its rows will come through the root, and need it there
            END IF;
            RETURN schemaevo._stand_alone(d.relid, parent, SQLERRM);
    END;
    RETURN 'applied';
END
$$;

CREATE FUNCTION schemaevo._takes_children(subscription oid, parent oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM pg_class JOIN pg_subscription_rel ON srrelid = oid
                   WHERE oid = parent AND relkind = 'r' AND NOT relispartition AND srsubid = subscription)
       AND schemaevo._is_replicable(parent)
$$;

CREATE FUNCTION schemaevo._on_inherit(d schemaevo._delivery, parent_name text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    parent constant regclass := to_regclass(parent_name);
    subscriber constant name := d.role_name;
BEGIN
    d.relid := to_regclass(d.message ->> 'table');
    IF NOT schemaevo._is_replicable(d.relid) OR NOT schemaevo._is_subscribed(d.subscription, d.relid)
       OR NOT schemaevo._takes_children(d.subscription, parent)
       OR EXISTS (SELECT FROM pg_inherits WHERE (inhrelid, inhparent) = (d.relid, parent))
    THEN
        RETURN 'unneeded';
    END IF;
    PERFORM schemaevo._await_peers(d);
    d.role_name := schemaevo._acting_role(subscriber, parent);
    PERFORM schemaevo._pass_ownership(d, subscriber);
    PERFORM schemaevo._alter_received(d, format('INHERIT %s', parent));
    -- INHERIT leaves them marked as the child's own, and no command undoes that.
    UPDATE pg_attribute SET attislocal = false
    WHERE attrelid = d.relid AND attinhcount > 0 AND d.message -> 'inherited' ? attname::text;
    RETURN 'applied';
EXCEPTION WHEN syntax_error_or_access_rule_violation OR feature_not_supported THEN
    RETURN schemaevo._stand_alone(d.relid, parent, SQLERRM);
END
$$;

-- The source goes on publishing a table that has left its parent, so a change
-- to either must no longer reach the other.
CREATE FUNCTION schemaevo._on_detach(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    parent constant regclass := to_regclass(d.message ->> 'parent');
    child constant regclass := to_regclass(d.message ->> 'table');
    is_child constant boolean := EXISTS (SELECT FROM pg_inherits WHERE (inhrelid, inhparent) = (child, parent));
    -- The ancestor that its rows have come through, if it is not subscribed to itself.
    root constant oid := (
        SELECT min(srrelid) FROM pg_subscription_rel
        WHERE srsubid = d.subscription AND srrelid IN (SELECT pg_partition_ancestors(parent))
          AND NOT schemaevo._is_subscribed(d.subscription, child));
BEGIN
    IF NOT schemaevo._is_replicable(child)
       OR root IS NULL AND NOT schemaevo._is_subscribed(d.subscription, child)
       OR NOT (is_child OR schemaevo._was_applied(d))
    THEN
        RETURN 'unneeded';
    END IF;

    IF is_child THEN
        d.relid := coalesce(pg_partition_root(child), child);
        d.role_name := schemaevo._acting_role(d.role_name, CASE WHEN d.relid = child::oid THEN child ELSE parent END);
        PERFORM schemaevo._await_peers(d);
        PERFORM schemaevo._settle_syncs(d);
        PERFORM schemaevo._run_received(d, format(
            CASE WHEN d.relid = child::oid THEN 'ALTER TABLE %2$s NO INHERIT %1$s'
                 ELSE 'ALTER TABLE %s DETACH PARTITION %s' END, parent, child));
    END IF;
    -- It has its rows already, unless the root has yet to be copied.
    PERFORM schemaevo._set_table_state(
        srsubid, child, CASE WHEN srsubstate IN ('i', 'd') THEN 'i' ELSE 'r' END::"char")
    FROM pg_subscription_rel WHERE srsubid = d.subscription AND srrelid = root;
    RETURN 'applied';
END
$$;
-- What a target does about whole tables and their keys.

CREATE FUNCTION schemaevo._provide_schema(d schemaevo._delivery, name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF name ~ '^(pg_|(information_schema|schemaevo|schemaevo_vault)$)' THEN
        RAISE EXCEPTION 'a source cannot put anything in schema "%"', name
            USING ERRCODE = 'insufficient_privilege';
    ELSIF to_regnamespace(quote_ident(name)) IS NULL THEN
        PERFORM schemaevo._run_as(d.role_name, format('CREATE SCHEMA %I', name));
    END IF;
END
$$;

CREATE FUNCTION schemaevo._create_table(d schemaevo._delivery, parents regclass[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    name constant text[] := parse_ident(d.message ->> 'table');
    key constant text[] := schemaevo._strings(d.message -> 'key');
    subscriber constant name := d.role_name;
    parts text[];
BEGIN
    IF parents <> '{}' THEN
        d.role_name := schemaevo._acting_role(d.role_name, parents[1]);
    END IF;
    PERFORM schemaevo._provide_schema(d, name[1]);
    parts := ARRAY(
        SELECT concat(quote_ident(c ->> 'name'), ' ', schemaevo._type_clause(d, c),
                      ' DEFAULT (' || schemaevo._safe_expression(d.role_name, 0, c ->> 'default') || ')',
                      CASE WHEN (c -> 'not_null')::boolean THEN ' NOT NULL' END)
        FROM jsonb_array_elements(d.message -> 'columns') AS c
        WHERE (c -> 'is_sent')::boolean
          -- Declared here as well, it would not be dropped along with the parent's.
          AND c ->> 'name' NOT IN (SELECT attname FROM pg_attribute
                                   WHERE attrelid = ANY (parents) AND d.message -> 'inherited' ? attname::text));
    IF key <> '{}' THEN
        parts := parts || format('PRIMARY KEY (%s)', schemaevo._quoted_list(key));
    END IF;
    PERFORM schemaevo._run_as(d.role_name, format(
        'CREATE TABLE %I.%I (%s)%s%s', name[1], name[2], array_to_string(parts, ', '),
        ' INHERITS (' || nullif(array_to_string(parents, ', '), '') || ')',
        CASE WHEN d.message -> 'has_own_rows' = 'false'
             THEN schemaevo._partition_clause(d.message -> 'partition_by') END));

    d.relid := to_regclass(d.message ->> 'table');
    PERFORM schemaevo._add_column(d, c)
    FROM jsonb_array_elements(d.message -> 'columns') AS c WHERE NOT (c -> 'is_sent')::boolean;
    IF d.message ->> 'identity' IN ('full', 'index') THEN
        PERFORM schemaevo._run_ungated(d.role_name, format(
            'ALTER TABLE %s REPLICA IDENTITY %s', d.relid::regclass, schemaevo._identity_clause(d)));
    END IF;
EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
    IF parents = '{}' THEN
        RAISE;
    END IF;
    d.role_name := subscriber;
    PERFORM schemaevo._create_table(d, '{}');  -- _on_inherit will find that it does not fit
END
$$;

-- The columns of a table that has joined, which the source does not send. A
-- retired one is left out, since a new row has nothing in it.
CREATE FUNCTION schemaevo._unsent_columns(d schemaevo._delivery, relid oid) RETURNS text[]
LANGUAGE sql AS $$
    SELECT array_agg(attname::text ORDER BY attnum) FROM pg_attribute
    WHERE attrelid = _unsent_columns.relid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
      AND NOT schemaevo._is_retired(attrelid, attnum)
      AND NOT d.message -> 'columns' @> jsonb_build_array(jsonb_build_object('name', attname))
$$;

-- The parents that a new table is to be made under. One that is matched by
-- whole rows must not get a column that the source's rows lack.
CREATE FUNCTION schemaevo._parents_here(d schemaevo._delivery) RETURNS regclass[]
LANGUAGE sql AS $$
    SELECT ARRAY(
        SELECT parent FROM unnest(schemaevo._strings(d.message -> 'inherits')) AS p, to_regclass(p) AS parent
        WHERE schemaevo._takes_children(d.subscription, parent)
          AND (d.message ->> 'identity' <> 'full' OR d.message ? 'key'
               OR schemaevo._unsent_columns(d, parent) IS NULL))
$$;

CREATE FUNCTION schemaevo._add_missing_columns(d schemaevo._delivery) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    d.relid := coalesce(pg_partition_root(d.relid), d.relid);
    PERFORM schemaevo._add_column(d, c || '{"old_rows": "none"}')
    FROM jsonb_array_elements(d.message -> 'columns') AS c
    WHERE (schemaevo._column_facts(d.relid, c ->> 'name')).type IS NULL;
END
$$;

-- A table stays on a subscription's list when it leaves the publication, so the
-- server copies nothing when it returns. False if nothing can have been missed.
CREATE FUNCTION schemaevo._rejoin(d schemaevo._delivery) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF d.message -> 'has_own_rows' = 'false'
       OR d.message -> 'is_new' = 'true' AND NOT schemaevo._has_rows(d.relid)
       OR schemaevo._strings(d.message -> 'carried_by')
          && (SELECT publications FROM schemaevo._local_subscription WHERE oid = d.subscription)
       OR EXISTS (SELECT FROM pg_subscription_rel
                  WHERE srsubid = d.subscription AND srrelid = d.relid AND srsubstate <> 'r')
       -- Until this transaction, its rows came through its root.
       OR EXISTS (SELECT FROM schemaevo._received
                  WHERE table_name = d.message ->> 'table' AND outcome = 'applied'
                    AND message @> jsonb_build_object('operation', 'detach',
                                                      'transaction', d.message -> 'transaction'))
    THEN
        RETURN false;
    END IF;
    PERFORM schemaevo._add_missing_columns(d);
    PERFORM schemaevo._note_divergence(d.relid, NULL, 'the table was out of the publication for a time');
    RETURN true;
END
$$;

-- A table has joined the publication, so it joins the subscription.
CREATE FUNCTION schemaevo._subscribe_table(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    name constant text := d.message ->> 'table';
    subscriber constant name := d.role_name;
    outcome text := 'unneeded';
BEGIN
    IF to_regclass(name) IS NULL THEN
        IF schemaevo._on_create_partition(d) <> 'applied' THEN
            PERFORM schemaevo._create_table(d, schemaevo._parents_here(d));
        END IF;
        outcome := 'applied';
    END IF;
    d.relid := to_regclass(name);
    d.role_name := schemaevo._acting_role(subscriber, d.relid);
    IF NOT schemaevo._is_replicable(d.relid) THEN
        RETURN 'declined';
    ELSIF EXISTS (SELECT FROM pg_subscription_rel WHERE srsubid = d.subscription AND srrelid = d.relid) THEN
        RETURN CASE WHEN schemaevo._rejoin(d) THEN 'applied' ELSE outcome END;
    ELSIF d.message -> 'has_own_rows' = 'false' AND schemaevo._is_subscribed(d.subscription, d.relid) THEN
        RETURN outcome;
    END IF;

    -- The source does not get to write into a table that holds something else.
    IF schemaevo._has_rows(d.relid) AND NOT schemaevo._was_applied(d) THEN
        RAISE WARNING 'table "%" has joined the publication, but already has rows here', name
            USING HINT = 'ALTER SUBSCRIPTION ... REFRESH PUBLICATION subscribes to it all the same.';
        PERFORM schemaevo._note_divergence(d.relid, NULL, 'the source publishes a new table of this name');
        RETURN 'declined';
    END IF;

    PERFORM schemaevo._add_missing_columns(d);
    IF d.message ->> 'identity' = 'full' AND schemaevo._is_keyless(d.relid) THEN
        PERFORM schemaevo._note_unsent(d.relid, schemaevo._unsent_columns(d, d.relid));
    END IF;
    PERFORM schemaevo._set_table_state(
        d.subscription, d.relid,
        CASE WHEN d.message -> 'is_new' = 'true' OR d.message -> 'has_own_rows' = 'false'
             THEN 'r' ELSE 'i' END::"char");
    RETURN 'applied';
END
$$;

-- One that was here already may have yet to join its parents.
CREATE FUNCTION schemaevo._on_create_table(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    outcome constant text := schemaevo._subscribe_table(d);
BEGIN
    PERFORM schemaevo._on_inherit(d, parent)
    FROM unnest(schemaevo._strings(d.message -> 'inherits')) AS parent WHERE outcome <> 'declined';
    RETURN outcome;
END
$$;

CREATE FUNCTION schemaevo._on_rename_table(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    old_name constant text[] := parse_ident(schemaevo._name_of(d.relid));
    new_name constant text[] := parse_ident(d.message ->> 'new_name');
BEGIN
    IF new_name[1] <> old_name[1] THEN
        PERFORM schemaevo._provide_schema(d, new_name[1]);
        PERFORM schemaevo._alter_received(d, format('SET SCHEMA %I', new_name[1]));
    END IF;
    IF new_name[2] <> old_name[2] THEN
        PERFORM schemaevo._alter_received(d, format('RENAME TO %I', new_name[2]));
    END IF;
    RETURN 'applied';
END
$$;

CREATE FUNCTION schemaevo._on_drop_table(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    tree constant oid[] := ARRAY(SELECT schemaevo._with_descendants(d.relid));
    tracked constant bigint := schemaevo._table_id(schemaevo._name_of(d.relid));
    outcome text := 'in_use';
BEGIN
    PERFORM schemaevo._set_table_state(d.subscription, relid, NULL) FROM unnest(tree) AS relid;
    DELETE FROM schemaevo._leftover WHERE table_id = tracked;
    IF NOT schemaevo._is_in_use(d.relid, NULL) THEN
        outcome := CASE WHEN schemaevo._run_received(d, format('DROP TABLE %s CASCADE', d.relid::regclass), true)
                        THEN 'applied' ELSE 'declined' END;
    END IF;
    RETURN outcome;
END
$$;

CREATE FUNCTION schemaevo._on_set_key(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    key constant text[] := nullif(schemaevo._strings(d.message -> 'key'), '{}');
BEGIN
    IF key IS NOT DISTINCT FROM schemaevo._index_columns(d.relid, false) THEN
        RETURN 'unneeded';
    END IF;
    PERFORM schemaevo._alter_received(d, concat_ws(', ',
        (SELECT format('DROP CONSTRAINT %I%s', conname, CASE WHEN NOT EXISTS (
                    SELECT FROM pg_depend WHERE refclassid = 'pg_constraint'::regclass AND refobjid = c.oid
                                            AND deptype = 'n') THEN ' CASCADE' END)
         FROM pg_constraint AS c WHERE conrelid = d.relid AND contype = 'p'),
        'ADD PRIMARY KEY (' || schemaevo._quoted_list(key) || ')'));
    RETURN 'applied';
EXCEPTION WHEN not_null_violation OR unique_violation THEN
    RAISE EXCEPTION 'the rows of table "%" do not fit its new key (%)', d.relid::regclass, schemaevo._quoted_list(key)
        USING ERRCODE = SQLSTATE,
              HINT = 'If the key''s values are only on the source, empty the table here. Once the change is through, '
                     'refill it with schemaevo.backfill_from_source(), passing recopy => true.';
END
$$;

-- Makes the index that the identity needs, if there is none.
CREATE FUNCTION schemaevo._identity_clause(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    columns constant text := schemaevo._quoted_list(schemaevo._strings(d.message -> 'identity_columns'));
    found_index name;
BEGIN
    IF d.message ->> 'identity' IN ('default', 'full', 'nothing') THEN
        RETURN upper(d.message ->> 'identity');
    END IF;
    FOR attempt IN 1 .. 2 LOOP
        SELECT c.relname INTO found_index FROM pg_index AS i JOIN pg_class AS c ON c.oid = i.indexrelid
        WHERE i.indrelid = d.relid AND i.indisunique AND i.indimmediate AND i.indisvalid AND i.indpred IS NULL
          AND columns = (SELECT string_agg(pg_get_indexdef(c.oid, n, false), ', ' ORDER BY n)
                         FROM generate_series(1, i.indnkeyatts) AS n)
        ORDER BY c.relname LIMIT 1;
        EXIT WHEN FOUND;
        PERFORM schemaevo._run_as(d.role_name, format('CREATE UNIQUE INDEX ON %s (%s)', d.relid::regclass, columns));
    END LOOP;
    RETURN format('USING INDEX %I', found_index);
END
$$;

CREATE FUNCTION schemaevo._on_replica_identity(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    IF d.message @> jsonb_strip_nulls(schemaevo._describe_identity(d.relid))
       AND d.message -> 'identity_columns' IS NOT DISTINCT FROM to_jsonb(schemaevo._index_columns(d.relid, true))
    THEN
        RETURN 'unneeded';
    END IF;
    -- Whole old rows serve any key here.
    RETURN CASE WHEN schemaevo._alter_received(d, 'REPLICA IDENTITY ' || schemaevo._identity_clause(d),
                                               d.message ->> 'identity' IN ('full', 'nothing'))
                THEN 'applied' ELSE 'declined' END;
END
$$;
-- Closes a target's seam from what the source holds now.

-- An open seam, with the subscription that brings its table.
CREATE FUNCTION schemaevo._seam_to_fetch(seam_id bigint, OUT seam schemaevo._seam, OUT relid oid,
                                         OUT sub schemaevo._local_subscription)
LANGUAGE plpgsql AS $$
DECLARE
    names text[];
BEGIN
    PERFORM schemaevo._require('seam_id', seam_id);
    SELECT * INTO seam FROM schemaevo._seam WHERE id = seam_id AND hidden_by IS NULL;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'seam % does not exist', seam_id USING ERRCODE = 'undefined_object';
    ELSIF seam.status <> 'open' THEN
        PERFORM schemaevo._lacks(format('seam %s is already %s', seam_id, seam.status), 'There is nothing to fill.');
    END IF;
    relid := (SELECT to_regclass(name) FROM schemaevo._table WHERE id = seam.table_id);
    IF (schemaevo._column_facts(relid, seam.column_name)).is_generated THEN
        PERFORM schemaevo._lacks(
            format('column "%s" is generated here, so no copy can fill it', seam.column_name),
            'Drop it, and add it again with the source''s expression.');
    END IF;

    SELECT array_agg(name ORDER BY name) INTO names FROM schemaevo._local_subscription AS s
    WHERE s.is_followed AND schemaevo._is_subscribed(s.oid, relid)
    HAVING count(DISTINCT source) = 1;
    IF names IS NULL THEN
        PERFORM schemaevo._lacks(
            format('table "%s" does not come from exactly one followed source', relid::regclass),
            'Use schemaevo.backfill(), with an expression over a foreign table.');
    END IF;
    sub := schemaevo._own_subscription(names[1]);
END
$$;

-- An expression for the source, whose value moves with any change to the
-- table's columns there.
CREATE FUNCTION schemaevo._shape_expression(relid oid) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('(SELECT string_agg(xmin::text, '' '' ORDER BY attrelid, attnum) FROM pg_attribute'
                  ' WHERE attnum > 0 AND attrelid IN (SELECT to_regclass(t) FROM unnest(%L::text[]) AS t))',
                  array_agg(schemaevo._name_of(t)))
    FROM schemaevo._with_descendants(relid) AS t
$$;

-- Values read past a change that is yet to be applied here would undergo it
-- twice. So a fill starts by noting the table's "shape" on the source, and an
-- "lsn" by which that shape had committed. It waits for the subscription to get
-- there, and starts over if the shape changes.
CREATE FUNCTION schemaevo._start_fill(sub schemaevo._local_subscription, relid oid) RETURNS jsonb
LANGUAGE sql AS $$
    -- Taking a transaction id ends in a commit, which has the log flushed and sent.
    SELECT (schemaevo._ask(sub, format(
        'SELECT jsonb_build_object(''shape'', %s, ''lsn'', CASE'
        '  WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()'
        '  WHEN pg_current_xact_id() IS NOT NULL THEN pg_current_wal_insert_lsn() END)::text',
        schemaevo._shape_expression(relid))))[1]::jsonb
$$;

CREATE FUNCTION schemaevo._require_applying(sub schemaevo._local_subscription, needs_worker boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF schemaevo._wait_note(sub) IS NOT NULL THEN
        PERFORM schemaevo._lacks(
            format('subscription "%s" has yet to apply a schema change from the source', sub.name),
            'Call this again once it has. schemaevo.status() says what it is waiting for.');
    ELSIF NOT sub.is_enabled OR needs_worker AND NOT EXISTS (
        SELECT FROM pg_stat_subscription WHERE subid = sub.oid AND relid IS NULL AND pid IS NOT NULL)
    THEN
        PERFORM schemaevo._lacks(format('subscription "%s" is not applying rows', sub.name),
                                 'Call this again once it is. See schemaevo.status().');
    END IF;
END
$$;

-- The rows stay locked from before the source is read until they are written,
-- so the apply worker can only overwrite them afterwards, never be overwritten.
CREATE FUNCTION schemaevo._fetch_batch(seam_id bigint, progress jsonb, batch_size integer) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    it constant record := schemaevo._seam_to_fetch(seam_id);
    after constant text[] := nullif(schemaevo._strings(progress -> 'after'), '{}');
    name constant text := (it.seam).column_name;
    actor constant name := schemaevo._acting_role((it.sub).owner, it.relid);
    key constant text[] := schemaevo._row_key(it.relid);
    relation constant text := (SELECT CASE relkind WHEN 'r' THEN 'ONLY ' ELSE '' END || oid::regclass
                               FROM pg_class WHERE oid = it.relid);
    parts record;
    keys text[];
    answer jsonb;
    filled bigint;
BEGIN
    IF batch_size IS NULL OR batch_size < 1 THEN
        RAISE EXCEPTION 'batch_size must be at least 1' USING ERRCODE = 'invalid_parameter_value';
    ELSIF name IS NULL OR key IS NULL OR name = ANY (key)
          OR EXISTS (SELECT FROM pg_inherits JOIN pg_class ON oid = inhrelid
                     WHERE inhparent = it.relid AND NOT relispartition) THEN
        PERFORM schemaevo._lacks(
            format('seam %s cannot be filled row by row', seam_id),
            'That takes a column''s seam, and a key to find rows by. '
            'With recopy => true the table is emptied and copied afresh.');
    END IF;

    SELECT string_agg(format('t.%I', k), ', ') AS columns,
           string_agg(format('t.%I::text', k), ', ') AS texts,
           string_agg(format('(sent.r ->> %s)::%s', n - 1, format_type(atttypid, atttypmod)), ', ') AS sent,
           string_agg(format('%L::%s', after[n], format_type(atttypid, atttypmod)), ', ') AS start,
           -- For the operators of a key whose type is an extension's.
           'pg_catalog, ' || string_agg(typnamespace::regnamespace::text, ', ') || ', pg_temp' AS path
    INTO parts
    FROM (SELECT * FROM unnest(key) WITH ORDINALITY AS u (k, n)
          JOIN pg_attribute ON attrelid = it.relid AND attname::text = k
          JOIN pg_type ON oid = atttypid ORDER BY n) AS k;

    -- As the apply worker has them: no ordinary trigger fires, and no row is hidden.
    PERFORM set_config('session_replication_role', 'replica', true), set_config('row_security', 'off', true);
    keys := schemaevo._run_as(actor, format(
        'SELECT jsonb_build_array(%s) FROM %s AS t WHERE %s ORDER BY %s LIMIT %s FOR NO KEY UPDATE',
        parts.texts, relation,
        CASE WHEN after IS NULL THEN 'true' ELSE format('(%s) > (%s)', parts.columns, parts.start) END,
        parts.columns, batch_size), jsonb_build_object('search_path', parts.path));

    answer := (schemaevo._ask(it.sub, format(
        'SET row_security = off; SELECT jsonb_build_array(%s,'
        '  ARRAY(SELECT sent.r || jsonb_build_array(t.%I::text) FROM jsonb_array_elements(%L) AS sent (r)'
        '        JOIN %s AS t ON (%s) = (%s)))::text',
        schemaevo._shape_expression(it.relid), name, to_jsonb(keys::jsonb[]), it.relid::regclass,
        parts.columns, parts.sent)))[1];
    IF answer -> 0 <> progress -> 'shape' THEN
        RETURN schemaevo._start_fill(it.sub, it.relid);
    ELSIF keys = '{}' THEN
        PERFORM schemaevo._finish_fetch(it.seam, it.relid);
        RETURN NULL;
    END IF;

    filled := (schemaevo._run_as(actor, format(
        'WITH done AS (UPDATE %1$s AS t SET %2$I = (sent.r ->> -1)::%3$s FROM jsonb_array_elements($1) AS sent (r)'
        '              WHERE (%4$s) = (%5$s) AND t.%2$I::text IS DISTINCT FROM sent.r ->> -1 RETURNING 1)'
        ' SELECT count(*) FROM done',
        relation, name, (schemaevo._column_facts(it.relid, name)).type, parts.columns, parts.sent),
        jsonb_build_object('search_path', parts.path), answer -> 1))[1];
    UPDATE schemaevo._seam SET rows_filled = rows_filled + filled
    WHERE table_id = (it.seam).table_id AND id = seam_id;
    RETURN progress || jsonb_build_object('after', keys[cardinality(keys)]::jsonb);
END
$$;

CREATE FUNCTION schemaevo._finish_fetch(seam schemaevo._seam, relid oid) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._end_seam(seam.table_id, seam.id, 'filled from the source');
    SELECT schemaevo._log(seam.table_id, schemaevo._name_of(relid), seam.column_name, 'backfill',
                          format('CALL schemaevo.backfill_from_source(%s)', seam.id),
                          jsonb_build_object('seam_id', seam.id));
$$;

-- The server's own first sync is the one copy that lines up with the stream.
CREATE FUNCTION schemaevo._recopy(seam_id bigint, progress jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    it constant record := schemaevo._seam_to_fetch(seam_id);
    tree constant oid[] := ARRAY(SELECT schemaevo._with_descendants(it.relid));
    fresh jsonb;
BEGIN
    PERFORM schemaevo._require_applying(it.sub, false);
    IF EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = ANY (tree) AND srsubstate <> 'r') THEN
        RETURN progress || '{"waits": true}';
    END IF;
    fresh := schemaevo._start_fill(it.sub, it.relid);
    IF fresh -> 'shape' <> progress -> 'shape' THEN
        RETURN fresh;
    ELSIF progress ? 'is_emptied' THEN
        PERFORM schemaevo._finish_fetch(s, member)
        FROM unnest(tree) AS member
        JOIN schemaevo._table AS t ON t.name = schemaevo._name_of(member)
        JOIN schemaevo._seam AS s ON s.table_id = t.id
        WHERE s.status = 'open' AND s.hidden_by IS NULL AND (s.id = seam_id OR s.cause = 'replication')
          AND (schemaevo._column_facts(member, s.column_name)).is_generated IS NOT TRUE;
        RETURN NULL;
    END IF;

    IF EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = ANY (tree) AND srsubid <> (it.sub).oid)
       OR EXISTS (SELECT FROM schemaevo._kept WHERE table_id = (it.seam).table_id AND retired_as IS NOT NULL
                     AND retired_as NOT IN (SELECT column_name FROM schemaevo._leftover
                                            WHERE table_id = (it.seam).table_id AND is_sent)) THEN
        PERFORM schemaevo._lacks(
            format('table "%s" holds data that a fresh copy would not bring back', it.relid::regclass),
            'It has a second subscription, or a retired column that the source no longer sends.');
    END IF;
    PERFORM schemaevo._lacks(format('no copy gives table "%s" the rows of "%s"', it.relid::regclass, child),
                             'Make that a child or a partition of it first, as it is on the source.')
    FROM unnest(schemaevo._ask(it.sub, format(
        'SELECT (pg_identify_object(''pg_class''::regclass, inhrelid, 0)).identity FROM pg_inherits'
        ' WHERE inhparent = to_regclass(%L)', schemaevo._name_of(it.relid)))) AS child
    WHERE schemaevo._is_subscribed((it.sub).oid, to_regclass(child)) AND to_regclass(child) <> ALL (tree);
    -- Before anything is lost, see that the source lets this role copy the table.
    PERFORM schemaevo._ask(it.sub, format('SELECT ''''::text FROM %s LIMIT 0', srrelid::regclass))
    FROM pg_subscription_rel WHERE srrelid = ANY (tree);

    PERFORM schemaevo._run_as(schemaevo._acting_role((it.sub).owner, it.relid),
                              format('TRUNCATE %s', it.relid::regclass));
    PERFORM schemaevo._set_table_state(srsubid, srrelid, 'i') FROM pg_subscription_rel AS r
    WHERE srrelid = ANY (tree) AND NOT EXISTS (
        SELECT FROM pg_subscription_rel AS below
        JOIN pg_partition_tree(r.srrelid) AS t ON t.relid = below.srrelid AND t.level > 0);
    -- A running worker never looks again at a table that it has seen ready.
    PERFORM pg_terminate_backend(pid, 5000) FROM pg_stat_subscription
    WHERE subid = (it.sub).oid AND relid IS NULL;
    RETURN progress || '{"is_emptied": true}';
END
$$;

-- A procedure cannot commit while it has internal rights, so it takes steps.
-- Each returns the progress to give the next, or NULL at the end.
CREATE FUNCTION schemaevo._backfill_from_source_step(seam_id bigint, progress jsonb, batch_size integer,
                                                     recopy boolean)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    it constant record := schemaevo._seam_to_fetch(seam_id);
BEGIN
    IF progress IS NULL THEN
        RETURN schemaevo._start_fill(it.sub, it.relid);
    ELSIF schemaevo._reached_lsn(it.sub) < (progress ->> 'lsn')::pg_lsn THEN
        PERFORM schemaevo._require_applying(it.sub, true);
        RETURN progress || '{"waits": true}';
    END IF;
    progress := progress - '{lsn, waits}'::text[];
    RETURN CASE WHEN recopy THEN schemaevo._recopy(seam_id, progress)
                ELSE schemaevo._fetch_batch(seam_id, progress, batch_size) END;
END
$$;

CREATE FUNCTION schemaevo.backfill_from_source_step(seam_id bigint, progress jsonb, batch_size integer,
                                                    recopy boolean)
    RETURNS jsonb LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.backfill_from_source_step IS
    'one transaction''s worth of backfill_from_source, which is the one to call';

CREATE PROCEDURE schemaevo.backfill_from_source(seam_id bigint, batch_size integer DEFAULT 10000,
                                                recopy boolean DEFAULT false)
LANGUAGE plpgsql AS $$
DECLARE
    progress pg_catalog.jsonb;
BEGIN
    COMMIT;  -- inside a transaction block, fail before anything is done
    LOOP
        progress := schemaevo.backfill_from_source_step(seam_id, progress, batch_size, recopy IS TRUE);
        COMMIT;
        EXIT WHEN progress IS NULL;
        IF progress OPERATOR(pg_catalog.?) 'waits' THEN
            PERFORM pg_catalog.pg_sleep(0.1);
            COMMIT;
        END IF;
    END LOOP;
END
$$;
COMMENT ON PROCEDURE schemaevo.backfill_from_source IS
    'close a seam on a target with the values that the source holds now, committing by batch';
-- What a target is waiting for, and the ways on from there.

CREATE FUNCTION schemaevo._describe_wait(note jsonb) RETURNS text
LANGUAGE sql STABLE STRICT AS $$
    SELECT format('waiting since %s: %s. %s The source retains WAL meanwhile.',
                  -- The proposal's time outlasts the note.
                  date_trunc('second', least((note ->> 'since')::timestamptz, min(p.proposed_at))),
                  note ->> 'error', note ->> 'hint')
    FROM schemaevo._proposal AS p WHERE strpos(p.statement, note #>> '{message, id}') > 0
$$;

CREATE FUNCTION schemaevo._pipeline_status() RETURNS TABLE (item text, value text)
LANGUAGE sql AS $$
    SELECT 'warning', warning FROM schemaevo._broad_publication
    UNION ALL
    SELECT 'publication ' || quote_ident(name), 'carries schema changes' FROM schemaevo._publication
    UNION ALL
    SELECT 'subscription ' || quote_ident(s.name), CASE
        WHEN NOT s.is_followed THEN 'receives only rows; see schemaevo.follow()'
        WHEN NOT s.is_enabled THEN 'disabled; the source retains WAL meanwhile'
        ELSE coalesce(
            (SELECT CASE WHEN schemaevo.may_see(note #>> '{message, table}') THEN schemaevo._describe_wait(note)
                         ELSE 'waiting since ' || (note ->> 'since') END
             FROM schemaevo._wait_note(s) AS note),
            (SELECT 'follows schema changes' FROM pg_stat_subscription
             WHERE subid = s.oid AND relid IS NULL AND pid IS NOT NULL LIMIT 1),
            (SELECT 'its worker is not running: ' || (note ->> 'risk')
             FROM schemaevo._last_note(s) AS note WHERE schemaevo.may_see(NULL)),
            'follows schema changes, but its worker is not running; see the server log')
        END
    FROM schemaevo._local_subscription AS s
    UNION ALL
    SELECT 'dropped on the source', format('column %s.%I stays, as %s', t.name, l.column_name, CASE l.state
        WHEN 'postponed' THEN 'the source still sends it'
        WHEN 'in_use' THEN 'a view or another object here uses it'
        ELSE 'its drop was declined' END)
    FROM schemaevo._leftover AS l
    JOIN schemaevo._table AS t ON t.id = l.table_id
    WHERE l.state <> 'retired' AND schemaevo.may_see(t.name)
      AND NOT (schemaevo._column_facts(to_regclass(t.name), l.column_name)).is_retired
    UNION ALL
    SELECT 'dropped on the source', format('table %s stays, as %s', r.table_name, CASE r.outcome
        WHEN 'in_use' THEN 'a view or another object here uses it' ELSE 'its drop was declined' END)
    FROM schemaevo._received AS r
    WHERE r.message ->> 'operation' = 'drop_table' AND r.outcome IN ('in_use', 'declined')
      AND schemaevo.may_see(r.table_name)
      AND to_regclass(r.table_name) NOT IN (SELECT srrelid FROM pg_subscription_rel)
    UNION ALL
    SELECT 'dropped on the source', format(
        'constraint %I of %s stays, as %s; a row that breaks it stops the subscription',
        r.message ->> 'constraint', r.table_name,
        CASE r.outcome WHEN 'in_use' THEN 'another object here uses it' ELSE 'its drop was declined' END)
    FROM schemaevo._received AS r
    WHERE r.message ->> 'operation' = 'drop_constraint' AND schemaevo._left_constraint(r)
      AND schemaevo.may_see(r.table_name)
    UNION ALL
    SELECT 'renamed on the source', format('constraint %I of %s keeps its name; the source calls it %I',
                                           r.message ->> 'constraint', r.table_name, r.message ->> 'new_name')
    FROM schemaevo._received AS r
    WHERE r.message ->> 'operation' = 'rename_constraint' AND schemaevo._left_constraint(r)
      AND schemaevo.may_see(r.table_name)
    UNION ALL
    SELECT 'renamed on the source', format('the type of column %s.%I keeps its name; the source calls it %s',
                                           r.table_name, r.message ->> 'column', r.message ->> 'new_name')
    FROM schemaevo._received AS r
    WHERE schemaevo._left_type(r) AND schemaevo.may_see(r.table_name)
$$;

CREATE FUNCTION schemaevo._awaited_message(sub schemaevo._local_subscription) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    note constant jsonb := schemaevo._wait_note(sub);
BEGIN
    IF note IS NULL THEN
        PERFORM schemaevo._lacks(format('subscription "%s" is not waiting on a change', sub.name),
                                 'See schemaevo.status().');
    END IF;
    RETURN note -> 'message';
END
$$;

CREATE FUNCTION schemaevo._reconsider(subscription text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    sub constant schemaevo._local_subscription := schemaevo._own_subscription(subscription);
    awaited constant text := schemaevo._awaited_message(sub) ->> 'id';
    rejected constant bigint[] := ARRAY(
        SELECT id FROM schemaevo._proposal
        WHERE status = 'rejected' AND strpos(statement, awaited) > 0 AND id <> ALL (sub.reconsidered));
BEGIN
    IF rejected = '{}' THEN
        PERFORM schemaevo._lacks(format('subscription "%s" is not waiting on a rejected change', sub.name),
                                 'See schemaevo.status().');
    END IF;
    UPDATE schemaevo._subscription SET reconsidered = reconsidered || rejected WHERE name = sub.name;
    RETURN 'the change will be proposed again at the subscription''s next attempt; see schemaevo.pending';
END
$$;

CREATE FUNCTION schemaevo.reconsider(subscription text) RETURNS text
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.reconsider IS 'propose again the rejected change that a subscription is waiting on';

CREATE FUNCTION schemaevo._skip_change(subscription text, reason text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    sub constant schemaevo._local_subscription := schemaevo._own_subscription(subscription);
    awaited constant jsonb := schemaevo._awaited_message(sub);
    columns constant text[] := schemaevo._columns_written(awaited);
    relid oid;
BEGIN
    PERFORM schemaevo._require('reason', reason);
    FOR relid IN SELECT schemaevo._addressees(sub.oid, awaited) LOOP
        PERFORM schemaevo._lacks(
            format('table "%s" has no column "%s", which the source''s rows will have', relid::regclass, c),
            'Add it by hand first.')
        FROM unnest(columns) AS c WHERE (schemaevo._column_facts(relid, c)).type IS NULL;
        PERFORM schemaevo._note_divergence(relid, c, 'a change from the source was skipped')
        FROM unnest(columns) AS c;
        PERFORM schemaevo._log(schemaevo._table_id(schemaevo._name_of(relid)), schemaevo._name_of(relid), NULL,
                               'skip_change', format('SELECT schemaevo.skip_change(%L, %L)', sub.name, reason),
                               jsonb_build_object('message_id', awaited -> 'id', 'reason', reason));
    END LOOP;
    PERFORM schemaevo.reject(id, _skip_change.reason) FROM schemaevo.pending
    WHERE strpos(statement, awaited ->> 'id') > 0;
    INSERT INTO schemaevo._received (message_id, table_name, subscription, outcome, message)
    VALUES ((awaited ->> 'id')::uuid, coalesce(awaited ->> 'table', ''), sub.name, 'skipped', awaited)
    ON CONFLICT DO NOTHING;
    RETURN format('subscription "%s" goes on without the change, and with all its rows', sub.name);
END
$$;

CREATE FUNCTION schemaevo.skip_change(subscription text, reason text) RETURNS text
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.skip_change IS
    'go on without the change that a subscription is waiting on, keeping the rows of its transaction';
-- The agent's queue: one job for each change and each consumer with a repository.

-- The changes that ran and have been given their jobs. Ids are assigned before
-- commit, so remembering only the highest would miss some.
CREATE TABLE schemaevo._agent_seen (
    change_id bigint PRIMARY KEY
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._agent_seen', '');

-- A job's step is committed before the act that it names, so that whoever finds
-- it after a crash knows what may have happened:
--
--   waiting   nothing has left the agent's machine
--   pushing   commit_id may be on the branch
--   opening   the pull request may exist, so the command must not run again
--   open      the branch is watched for a merge
--   done
CREATE TABLE schemaevo._agent_job (
    id bigint PRIMARY KEY DEFAULT schemaevo._next_id(),
    consumer_id bigint NOT NULL,
    change_id bigint NOT NULL,  -- the first row seen of the change
    latest_change_id bigint NOT NULL,  -- the row that ran, or else the last held
    has_run boolean NOT NULL,
    table_name text NOT NULL,
    signature jsonb NOT NULL,
    step text NOT NULL DEFAULT 'waiting',
    outcome text,  -- the last event that agent_record() was given
    patch_id bigint,
    branch text NOT NULL,
    commit_id text,
    title text,
    body text,
    made_for text,  -- the new name that commit_id follows
    summary text,  -- of the edits, for the patch's reason
    scratch text,  -- the folder that has the pull request command's receipt
    failures integer NOT NULL DEFAULT 0,
    retry_at timestamptz,
    UNIQUE (change_id, consumer_id)
);
CREATE INDEX _agent_job_latest ON schemaevo._agent_job (latest_change_id);
-- However often a statement is held, it has one job.
CREATE UNIQUE INDEX _agent_job_held ON schemaevo._agent_job (consumer_id, md5(signature::text))
    WHERE NOT has_run;
SELECT pg_catalog.pg_extension_config_dump('schemaevo._agent_job', '');

CREATE VIEW schemaevo.agent_jobs WITH (security_barrier) AS
SELECT j.id, j.change_id, k.name AS consumer, j.step, j.outcome, j.patch_id, j.retry_at
FROM schemaevo._agent_job AS j
JOIN schemaevo._consumer AS k ON k.id = j.consumer_id
WHERE schemaevo.is_admin();

COMMENT ON VIEW schemaevo.agent_jobs IS 'how far the agent is with each change and repository; for admins';
COMMENT ON COLUMN schemaevo.agent_jobs.id IS 'identifies the job';
COMMENT ON COLUMN schemaevo.agent_jobs.change_id IS 'the change';
COMMENT ON COLUMN schemaevo.agent_jobs.consumer IS 'the consumer whose repository is concerned';
COMMENT ON COLUMN schemaevo.agent_jobs.step IS 'waiting, pushing, opening, open or done';
COMMENT ON COLUMN schemaevo.agent_jobs.outcome IS 'what last happened; "unaffected" if the files need nothing';
COMMENT ON COLUMN schemaevo.agent_jobs.patch_id IS 'its row in patches, if it has one';
COMMENT ON COLUMN schemaevo.agent_jobs.retry_at IS 'when a listening agent tries again, after trouble with the repository';

-- The rows of the log that a repository may have to follow.
CREATE VIEW schemaevo._agent_change AS
SELECT c.id, c.table_id, c.table_name, c.column_name, c.change_class,
       c.outcome <> 'held' AS has_run,
       c.outcome = 'held' AND EXISTS (
           SELECT FROM schemaevo._proposal AS p
           WHERE p.id = c.proposal_id AND p.status IN ('pending', 'approved')
             AND coalesce(p.expires_at > now(), true)) AS is_waiting,
       jsonb_build_array(c.table_name, c.column_name, c.change_class, c.detail -> 'operation',
                         c.detail -> 'new_name', c.detail -> 'new_schema', c.detail -> 'new_type',
                         c.detail -> 'object', c.detail -> 'new_key') AS signature
FROM schemaevo._change AS c
WHERE c.outcome <> 'denied'
  AND c.change_class NOT IN ('relax_constraint', 'restore', 'purge', 'erase', 'unknown');

-- A replacement is logged with the gate's guess, and the approval may have given
-- another mapping. This is the change as decided: without a successor, a drop.
CREATE FUNCTION schemaevo._agent_as_decided(INOUT c schemaevo._change)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    successor text;
BEGIN
    IF c.change_class = 'replace_column' THEN
        successor := schemaevo._successor(c, c.outcome = 'held');
        IF successor <> c.detail ->> 'new_name' THEN
            c.detail := c.detail - 'new_type' || jsonb_build_object('new_name', successor);
        ELSIF successor IS NULL AND c.detail ->> 'new_name' <> c.column_name THEN
            -- A retired column is found through the row of the drop itself.
            c.id := coalesce((SELECT min(d.id) FROM schemaevo._change AS d
                              WHERE d.id > c.id AND c.outcome <> 'held'
                                AND d.detail ->> 'operation' = 'drop_column'
                                AND (d.transaction_id, d.table_id, d.column_name)
                                    = (c.transaction_id, c.table_id, c.column_name)), c.id);
            c.change_class := 'drop_column';
            c.detail := c.detail - '{new_name, new_type}'::text[] || '{"operation": "drop_column"}';
        END IF;
    END IF;
END
$$;

-- A replacement is logged again as its own drop and add. These are their ids.
CREATE FUNCTION schemaevo._agent_parts() RETURNS bigint[]
LANGUAGE sql STABLE AS $$
    SELECT ARRAY(
        SELECT c.id FROM schemaevo._change AS c
        JOIN schemaevo._change AS whole
            ON whole.change_class = 'replace_column' AND whole.table_name = c.table_name
           AND (whole.transaction_id = c.transaction_id OR whole.proposal_id = c.proposal_id)
        WHERE c.column_name = CASE c.detail ->> 'operation'
                                  WHEN 'drop_column' THEN whole.column_name
                                  WHEN 'add_column'
                                  THEN (schemaevo._agent_as_decided(whole)).detail ->> 'new_name' END)
$$;

-- Whether a change is one of its own causes, come round again through consumers
-- that read what each other produce.
CREATE FUNCTION schemaevo._agent_is_echo(change_id bigint) RETURNS boolean
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE chain AS (
        SELECT id, table_name, column_name, detail FROM schemaevo._change WHERE id = change_id
        UNION
        SELECT c.id, c.table_name, c.column_name, c.detail
        FROM chain JOIN schemaevo._change AS c ON c.id = (chain.detail ->> 'caused_by')::bigint)
    SELECT count(*) > 1 FROM chain
    GROUP BY table_name, column_name, detail -> 'operation'
    HAVING bool_or(id = change_id)
$$;

-- Withdraws the patches that were made for a held replacement, if it then ran
-- with another mapping. Their jobs end, which makes room for new ones.
CREATE FUNCTION schemaevo._agent_withdraw_guesses(c schemaevo._agent_change)
RETURNS void LANGUAGE sql AS $$
    WITH outdated AS (
        UPDATE schemaevo._agent_job AS j SET step = 'done', has_run = true
        FROM schemaevo._change AS ran
        WHERE ran.id = c.id AND NOT j.has_run AND j.signature = c.signature AND j.commit_id IS NOT NULL
          AND j.made_for IS DISTINCT FROM (schemaevo._agent_as_decided(ran)).detail ->> 'new_name'
        RETURNING j.patch_id)
    SELECT count(schemaevo.reject_patch(
        p.id, format('change %s ran with another mapping, so its pull request must be closed', c.id)))
    FROM outdated JOIN schemaevo._patch AS p ON p.id = outdated.patch_id
    WHERE p.status IN ('proposed', 'failed')
$$;

-- Gives a row of the log a job for each of these consumers, unless it has one.
CREATE FUNCTION schemaevo._agent_enqueue(c schemaevo._agent_change, consumer_ids bigint[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF c.has_run AND c.change_class = 'replace_column' THEN
        PERFORM schemaevo._agent_withdraw_guesses(c);
    END IF;

    -- What came to nothing while the change was held may not now that it has run.
    UPDATE schemaevo._agent_job AS j
    SET latest_change_id = c.id, has_run = c.has_run,
        step = CASE WHEN c.has_run AND j.step = 'done' AND j.commit_id IS NULL
                         AND j.outcome NOT IN ('applied', 'rejected')
                    THEN 'waiting' ELSE j.step END
    WHERE NOT j.has_run AND j.signature = c.signature AND (c.has_run OR j.latest_change_id < c.id);

    INSERT INTO schemaevo._agent_job (consumer_id, change_id, latest_change_id, has_run,
                                      table_name, signature, branch)
    SELECT k.id, c.id, c.id, c.has_run, c.table_name, c.signature,
           format('schemaevo/%s-%s-%s', c.id, k.id, btrim(left(lower(regexp_replace(
               concat_ws(' ', c.change_class, c.table_name, c.column_name) COLLATE "C",
               '[^A-Za-z0-9]+', '-', 'g')), 60), '-'))
    FROM schemaevo._consumer AS k
    WHERE k.id = ANY (consumer_ids) AND k.repository IS NOT NULL
      -- A stored query says what it reads, but not what the files do.
      AND (k.reads IS NULL OR k.query IS NOT NULL OR c.table_name = ANY (k.reads)
           OR (SELECT name FROM schemaevo._table WHERE id = c.table_id) = ANY (k.reads))
      AND NOT EXISTS (SELECT FROM schemaevo._agent_job AS j
                      WHERE j.consumer_id = k.id AND j.latest_change_id = c.id)
    ON CONFLICT DO NOTHING;
END
$$;

CREATE FUNCTION schemaevo._agent_lock_queue() RETURNS void
LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(hashtextextended('schemaevo agent queue', 0))
$$;

CREATE FUNCTION schemaevo._agent_catch_up() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    c schemaevo._agent_change;
    parts bigint[];
BEGIN
    PERFORM schemaevo._agent_lock_queue();

    -- A consumer follows what is logged after it was registered, and what still waits.
    FOR c IN
        SELECT * FROM schemaevo._agent_change AS a
        WHERE a.has_run
          AND a.id > (SELECT min(id) FROM schemaevo._consumer WHERE repository IS NOT NULL)
          AND NOT EXISTS (SELECT FROM schemaevo._agent_seen AS s WHERE s.change_id = a.id)
        UNION ALL
        (SELECT DISTINCT ON (a.signature) * FROM schemaevo._agent_change AS a
         WHERE a.is_waiting
           -- It may have run since, through a window or another proposal.
           AND NOT EXISTS (SELECT FROM schemaevo._agent_change AS later
                           WHERE later.id > a.id AND later.has_run AND later.signature = a.signature)
         ORDER BY a.signature, a.id DESC)
        ORDER BY id
    LOOP
        IF c.has_run THEN
            INSERT INTO schemaevo._agent_seen VALUES (c.id);
        END IF;
        parts := coalesce(parts, schemaevo._agent_parts());
        CONTINUE WHEN c.id = ANY (parts) OR schemaevo._agent_is_echo(c.id);
        PERFORM schemaevo._agent_enqueue(
            c, ARRAY(SELECT id FROM schemaevo._consumer WHERE id < c.id OR NOT c.has_run));
    END LOOP;

    -- A patch may be decided by the agent or by hand.
    WITH decided AS (
        UPDATE schemaevo._agent_job AS j
        SET step = 'done', outcome = p.status, title = NULL, body = NULL
        FROM schemaevo._patch AS p
        WHERE p.id = j.patch_id AND p.status IN ('applied', 'rejected')
          AND j.outcome IS DISTINCT FROM p.status
        RETURNING j.*)
    -- What has merged may have the names that another change was looking for.
    UPDATE schemaevo._agent_job AS j SET step = 'waiting'
    FROM decided
    WHERE decided.outcome = 'applied' AND j.consumer_id = decided.consumer_id AND j.step = 'done'
      AND j.id NOT IN (SELECT id FROM decided)
      AND (j.outcome = 'failed'
           OR j.outcome = 'unaffected' AND j.change_id > decided.change_id);

    DELETE FROM schemaevo._agent_seen AS s
    WHERE s.change_id < (SELECT min(id) FROM schemaevo._change);
    DELETE FROM schemaevo._agent_job AS j
    WHERE j.step = 'done' AND j.latest_change_id < (SELECT min(id) FROM schemaevo._change)
       OR NOT EXISTS (SELECT FROM schemaevo._consumer AS k WHERE k.id = j.consumer_id);
END
$$;

-- The jobs that have something to do, sooner or later.
CREATE VIEW schemaevo._agent_live_job AS
SELECT j.*
FROM schemaevo._agent_job AS j
JOIN schemaevo._consumer AS k ON k.id = j.consumer_id AND k.repository IS NOT NULL
LEFT JOIN schemaevo._agent_change AS c ON c.id = j.latest_change_id
LEFT JOIN schemaevo._patch AS p ON p.id = j.patch_id
WHERE j.step <> 'done' AND coalesce(p.status NOT IN ('applied', 'rejected'), true)
  AND (j.step = 'opening' OR j.step = 'open' AND j.has_run OR c.has_run OR c.is_waiting);

CREATE FUNCTION schemaevo._agent_queue(with_merges boolean, with_retries boolean)
RETURNS bigint[] LANGUAGE plpgsql AS $$
BEGIN
    PERFORM schemaevo._agent_catch_up();
    RETURN ARRAY(
        SELECT j.id FROM schemaevo._agent_live_job AS j
        JOIN schemaevo._consumer AS k ON k.id = j.consumer_id
        WHERE (j.step <> 'open' OR with_merges)
          AND (with_retries OR coalesce(j.retry_at <= clock_timestamp(), true))
        -- A repository that has failed goes last, as it may take a whole time limit.
        ORDER BY k.repository IN (
                     SELECT ailing.repository FROM schemaevo._agent_live_job AS put_off
                     JOIN schemaevo._consumer AS ailing ON ailing.id = put_off.consumer_id
                     WHERE put_off.retry_at IS NOT NULL),
                 j.change_id, j.id);
END
$$;

CREATE FUNCTION schemaevo.agent_queue(with_merges boolean, with_retries boolean)
    RETURNS bigint[] LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.agent_queue IS
    'for schemaevo-agent: catches up with the log, and returns the jobs that are due';

CREATE FUNCTION schemaevo._request_pull_request(change_id bigint, consumer text)
RETURNS bigint LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    c schemaevo._agent_change;
    consumer_ids bigint[];
    queued bigint;
BEGIN
    PERFORM schemaevo._require('change_id', change_id);
    PERFORM schemaevo._agent_catch_up();
    SELECT * INTO c FROM schemaevo._agent_change AS a
    WHERE a.id = coalesce((SELECT max(j.latest_change_id) FROM schemaevo._agent_job AS j
                           WHERE j.change_id = change_id), change_id)
      AND (a.has_run OR a.is_waiting);
    IF NOT FOUND THEN
        RAISE EXCEPTION 'there is no change % for a repository to follow', change_id
            USING ERRCODE = 'undefined_object',
                  HINT = 'Give the id of a row of schemaevo.changes that ran, or still waits.';
    END IF;
    consumer_ids := ARRAY(SELECT k.id FROM schemaevo._consumer AS k
                          WHERE k.repository IS NOT NULL AND coalesce(k.name = consumer, true));
    IF consumer IS NOT NULL AND consumer_ids = '{}' THEN
        RAISE EXCEPTION 'there is no consumer "%" with a repository', consumer
            USING ERRCODE = 'undefined_object';
    END IF;

    PERFORM schemaevo._agent_enqueue(c, consumer_ids);
    UPDATE schemaevo._agent_job AS j
    SET step = CASE WHEN j.commit_id IS NULL THEN 'waiting' ELSE 'pushing' END, retry_at = NULL
    WHERE j.consumer_id = ANY (consumer_ids) AND j.step <> 'opening'
      AND (j.latest_change_id = c.id OR NOT j.has_run AND NOT c.has_run AND j.signature = c.signature)
      AND NOT EXISTS (SELECT FROM schemaevo._patch AS p
                      WHERE p.id = j.patch_id AND p.status <> 'failed');
    GET DIAGNOSTICS queued = ROW_COUNT;
    PERFORM schemaevo._announce('change', c.id);
    RETURN queued;
END
$$;

CREATE FUNCTION schemaevo.request_pull_request(change_id bigint, consumer text DEFAULT NULL)
    RETURNS bigint LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.request_pull_request IS
    'has the agent take up a change that failed, or that is older than a consumer; returns how many jobs wait';
-- What the agent is told about a job.

CREATE FUNCTION schemaevo._agent_title(c schemaevo._change) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN c.change_class = 'rename_column' THEN format('Follow the rename of %s to %I', col, new_name)
        WHEN c.change_class = 'replace_column' THEN format('Follow the replacement of %s by %I', col, new_name)
        WHEN c.change_class = 'rename_value'
            THEN format('Follow the rename of value %L to %L in %s', c.detail ->> 'object', new_name, col)
        WHEN c.change_class = 'rename_table' AND new_name IS NOT NULL
            THEN format('Follow the rename of %s to %I', c.table_name, new_name)
        WHEN c.detail ? 'new_schema'
            THEN format('Follow the move of %s to schema %I', c.table_name, c.detail ->> 'new_schema')
        WHEN c.change_class LIKE 'add\_column%' THEN format('Take up the new column %s', col)
        WHEN c.change_class LIKE 'drop\_%' THEN format('Stop reading %s', col)
        WHEN c.detail ? 'new_type' THEN format('Follow the change of %s to %s', col, c.detail ->> 'new_type')
        ELSE format('Follow the change to %s', col)
    END
    FROM concat_ws('.', c.table_name, quote_ident(c.column_name)) AS col,
         jsonb_extract_path_text(c.detail, 'new_name') AS new_name
$$;

CREATE FUNCTION schemaevo._agent_intent(c schemaevo._change) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT concat_ws(' ',
        CASE c.change_class
            WHEN 'add_column' THEN 'A new column. Rows written before it hold NULL.'
            WHEN 'add_column_default' THEN 'A new column. Rows written before it hold its default.'
            WHEN 'widen_type' THEN 'The same values, with room for larger ones.'
            WHEN 'rename_column' THEN 'The same values under a new column name.'
            WHEN 'replace_column' THEN 'A drop and an add that look like one column under a new name or type.'
            WHEN 'rename_table' THEN 'The same rows under a new name.'
            WHEN 'rename_value' THEN 'The same meaning under a new label.'
            WHEN 'drop_column' THEN 'The column is no longer written, and its readers should let go of it.'
            WHEN 'drop_table' THEN 'The table is no longer in use.'
            WHEN 'drop_partition' THEN 'The rows of this partition are no longer in use.'
            WHEN 'narrow_type' THEN 'A smaller type. Some values may be cut or rounded.'
            WHEN 'convert_type' THEN 'Another kind of type. Expressions on the column may change their meaning.'
            WHEN 'change_key' THEN 'Rows are identified differently from now on.'
            WHEN 'tighten_constraint' THEN 'Some writes that used to pass are now refused.'
            ELSE 'The definition of this relation has changed.'
        END,
        CASE WHEN c.detail ? 'caused_by' THEN
            format('It follows from change %s, whose patch has been applied.', c.detail ->> 'caused_by') END,
        CASE WHEN p.mapping <> '{}' THEN format('The mapping is %s.', p.mapping) END,
        CASE WHEN p.reason IS NOT NULL THEN format('%s gave the reason: %s', p.decided_by, p.reason) END)
    FROM (SELECT) AS one
    LEFT JOIN schemaevo._proposal AS p ON p.id = c.proposal_id
$$;

-- What the change takes away and puts in, and the columns that it leaves alone.
CREATE FUNCTION schemaevo._agent_schema_diff(c schemaevo._change, relid oid) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    WITH present AS (
        SELECT a.attnum, a.attname::text AS name, format_type(a.atttypid, a.atttypmod) AS type
        FROM pg_attribute AS a
        WHERE a.attrelid = relid AND a.attnum > 0 AND NOT a.attisdropped
    ), names AS (
        SELECT CASE WHEN c.change_class NOT LIKE 'add\_column%' THEN c.column_name END AS old_name,
               CASE WHEN c.change_class IN ('rename_column', 'replace_column') THEN c.detail ->> 'new_name'
                    WHEN c.change_class <> 'drop_column' THEN c.column_name END AS new_name
    ), changed AS (
        SELECT n.*, (SELECT min(type) FROM present WHERE name IN (n.old_name, n.new_name)) AS type
        FROM names AS n
    )
    SELECT jsonb_build_object(
        'old_table', c.table_name,
        'new_table', CASE
            WHEN c.change_class = 'rename_table' THEN format('%I.%I',
                coalesce(c.detail ->> 'new_schema', (parse_ident(c.table_name))[1]),
                coalesce(c.detail ->> 'new_name', (parse_ident(c.table_name))[2]))
            WHEN c.change_class NOT IN ('drop_table', 'drop_partition') THEN c.table_name END,
        'old_column', CASE WHEN old_name IS NOT NULL THEN jsonb_build_object(
            'name', old_name, 'type', coalesce(c.detail ->> 'old_type', type)) END,
        'new_column', CASE WHEN new_name IS NOT NULL THEN jsonb_build_object(
            'name', new_name, 'type', coalesce(c.detail ->> 'new_type', type)) END,
        'other_columns', (
            SELECT coalesce(jsonb_agg(jsonb_build_object('name', p.name, 'type', p.type)
                                      ORDER BY p.attnum), '[]')
            FROM present AS p
            WHERE p.name IS DISTINCT FROM old_name AND p.name IS DISTINCT FROM new_name
              AND NOT schemaevo._is_retired(relid, p.attnum)))
    FROM changed
$$;

-- The columns that a file must list to count as passing the table through. It
-- may have yet to follow the other additions since its consumer was registered.
CREATE FUNCTION schemaevo._agent_older_columns(c schemaevo._change, relid oid, consumer_id bigint)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT coalesce(jsonb_agg(name), '[]')
    FROM jsonb_to_recordset(schemaevo._agent_schema_diff(c, relid) -> 'other_columns') AS o (name text)
    WHERE name NOT IN (SELECT added.column_name FROM schemaevo._change AS added
                       WHERE added.id > least(consumer_id, c.id) AND added.table_name = c.table_name
                         AND added.detail ->> 'operation' = 'add_column')
$$;

-- Whether the table has a column of the old name once the change has run. What a
-- consumer produces has one too, but only until it is next built.
CREATE FUNCTION schemaevo._agent_column_is_back(c schemaevo._change, relid oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT c.change_class IN ('rename_column', 'replace_column', 'drop_column')
       AND (c.detail ->> 'new_name' = c.column_name
            OR c.outcome <> 'held' AND NOT c.detail ? 'patch_id'
               AND EXISTS (SELECT FROM pg_attribute AS a
                           WHERE a.attrelid = relid AND a.attname = c.column_name
                             AND NOT schemaevo._is_retired(relid, a.attnum)))
$$;

CREATE FUNCTION schemaevo._agent_brief(job_id bigint) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT jsonb_build_object(
        'job_id', j.id, 'step', j.step, 'branch', j.branch, 'commit', j.commit_id,
        'patch_id', j.patch_id, 'diff', p.diff, 'has_run', j.has_run,
        'title', coalesce(j.title, schemaevo._agent_title(c)), 'body', j.body,
        'summary', j.summary, 'scratch', j.scratch, 'was_put_off', j.retry_at IS NOT NULL,
        'consumer', k.name, 'owner', k.owner, 'repository', k.repository, 'path', k.path,
        'search_path', k.settings ->> 'search_path', 'produces', k.produces,
        'product_schema', (parse_ident(k.produces))[1], 'product', (parse_ident(k.produces))[2],
        'change_id', j.change_id, 'latest_change_id', c.id,
        'proposal_id', c.proposal_id, 'class', c.change_class, 'statement', c.statement,
        'role', c.role_name, 'table_name', j.table_name,
        'schema', (parse_ident(j.table_name))[1], 'table', (parse_ident(j.table_name))[2],
        'column', c.column_name, 'new_name', c.detail ->> 'new_name', 'object', c.detail ->> 'object',
        'intent', schemaevo._agent_intent(c),
        -- Tools that rebuild a table and swap it in, dbt among them, do this all the time.
        'table_is_back', j.has_run AND c.change_class IN ('rename_table', 'drop_table', 'drop_partition')
                         AND to_regclass(j.table_name) IS NOT NULL,
        'column_is_back', schemaevo._agent_column_is_back(c, relid),
        'quoted_column', quote_ident(c.column_name),
        'older_columns', CASE WHEN c.detail ->> 'operation' = 'add_column'
                              THEN schemaevo._agent_older_columns(c, relid, k.id) END,
        'addition', CASE WHEN c.detail ->> 'operation' = 'add_column' THEN jsonb_build_object(
            'change_class', 'add_column', 'column_name', c.column_name,
            'detail', jsonb_build_object('operation', 'add_column', 'new_type', c.detail -> 'new_type')) END,
        'schema_diff', schemaevo._agent_schema_diff(c, relid),
        'change', jsonb_build_object(
            'id', j.change_id, 'table_name', c.table_name, 'column_name', c.column_name,
            'change_class', c.change_class, 'outcome', c.outcome, 'statement', c.statement,
            'intent', schemaevo._agent_intent(c), 'detail', c.detail),
        'seams', (
            SELECT string_agg(format('Seam %s on %s is %s: %s.', s.id,
                                     concat_ws('.', s.table_name, quote_ident(s.column_name)),
                                     s.status, s.covers), E'\n' ORDER BY s.id)
            FROM schemaevo.seams AS s
            WHERE s.table_name = coalesce(t.name, j.table_name) AND s.status IN ('open', 'filling')))
    FROM schemaevo._agent_live_job AS j
    JOIN schemaevo._consumer AS k ON k.id = j.consumer_id
    LEFT JOIN schemaevo._patch AS p ON p.id = j.patch_id
    CROSS JOIN schemaevo._agent_as_decided(
        (SELECT logged FROM schemaevo._change AS logged WHERE logged.id = j.latest_change_id)) AS c
    LEFT JOIN schemaevo._table AS t ON t.id = c.table_id
    CROSS JOIN to_regclass(coalesce(t.name, j.table_name)) AS relid
    WHERE j.id = job_id
$$;

CREATE FUNCTION schemaevo.agent_brief(job_id bigint) RETURNS jsonb
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.agent_brief IS
    'for schemaevo-agent: all about a job, or null if it has nothing left to do';
-- How an agent takes a job, and records what came of it.

-- A claim is a session's advisory lock, so it ends with an agent that crashes.
CREATE FUNCTION schemaevo._agent_claim(job_id bigint) RETURNS boolean
LANGUAGE sql AS $$
    SELECT pg_try_advisory_lock(hashtextextended('schemaevo agent job', job_id))
$$;

CREATE FUNCTION schemaevo.agent_claim(job_id bigint) RETURNS boolean
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.agent_claim IS
    'for schemaevo-agent: takes a job unless another session has it, until pg_advisory_unlock_all()';

-- Writes the job's row in patches. A fact that is not given stays as it was.
CREATE FUNCTION schemaevo._agent_write_patch(job schemaevo._agent_job, event text, facts jsonb)
RETURNS bigint LANGUAGE sql AS $$
    INSERT INTO schemaevo._patch AS p (change_id, kind, target, status, needs_person, reason, diff,
                                       output, owner, effect, branch, pull_request)
    SELECT job.change_id, 'repository', k.name,
           CASE WHEN event IN ('failed', 'needs_person', 'unreachable', 'unopened')
                THEN 'failed' ELSE 'proposed' END,
           event IN ('needs_person', 'unopened'),
           coalesce(facts ->> 'reason', ''), facts ->> 'diff', facts ->> 'output', k.owner,
           (facts ->> 'effect')::jsonb,
           CASE WHEN event = 'opening' THEN job.branch END, facts ->> 'pull_request'
    FROM schemaevo._consumer AS k WHERE k.id = job.consumer_id
    ON CONFLICT ON CONSTRAINT _patch_target DO UPDATE
    SET status = excluded.status, needs_person = excluded.needs_person, owner = excluded.owner,
        reason = CASE WHEN facts ? 'reason' THEN excluded.reason ELSE p.reason END,
        diff = CASE WHEN facts ? 'diff' THEN excluded.diff ELSE p.diff END,
        output = CASE WHEN facts ? 'output' THEN excluded.output ELSE p.output END,
        effect = CASE WHEN facts ? 'effect' THEN excluded.effect ELSE p.effect END,
        branch = coalesce(excluded.branch, p.branch),
        pull_request = coalesce(excluded.pull_request, p.pull_request)
    RETURNING p.id
$$;

-- Two changes can ask for one edit: a merge announces that a produced relation
-- loses a column, and then the ALTER TABLE that drops it runs.
CREATE FUNCTION schemaevo._agent_is_duplicate(job schemaevo._agent_job, diff text)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM schemaevo._agent_live_job AS j
        JOIN schemaevo._patch AS p ON p.id = j.patch_id
        WHERE j.consumer_id = job.consumer_id AND j.id <> job.id AND j.commit_id IS NOT NULL
          AND p.diff = _agent_is_duplicate.diff)
$$;

-- False if the job must not go on, as when its patch was rejected meanwhile.
CREATE FUNCTION schemaevo._agent_record(job_id bigint, event text, facts jsonb)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    job schemaevo._agent_job;
    move record;
    is_put_off boolean := event IN ('unreachable', 'unwatched');
BEGIN
    SELECT * INTO move
    FROM (VALUES ('unaffected',     '{waiting,pushing}'::text[], 'done'),
                 ('passes_through', '{waiting,pushing}', 'done'),
                 ('needs_person',   '{waiting,pushing}', 'done'),
                 ('failed',         '{waiting,pushing}', 'done'),
                 ('unreachable',    '{waiting,pushing}', NULL),
                 ('pushing',        '{waiting,pushing}', 'pushing'),
                 ('opening',        '{pushing}',         'opening'),
                 ('unopened',       '{opening}',         'open'),
                 ('opened',         '{opening,open}',    'open'),
                 ('unwatched',      '{open}',            NULL),
                 ('watched',        '{open}',            NULL),
                 ('merged',         '{pushing,open}',    'done'),
                 ('closed',         '{open}',            'done')) AS m (name, from_steps, to_step)
    WHERE m.name = event;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'unrecognized event "%"', event USING ERRCODE = 'invalid_parameter_value';
    END IF;

    PERFORM schemaevo._agent_lock_queue();
    SELECT * INTO job FROM schemaevo._agent_job AS j
    WHERE j.id = job_id AND j.step = ANY (move.from_steps) FOR UPDATE;
    IF NOT FOUND OR (SELECT p.status IN ('applied', 'rejected') FROM schemaevo._patch AS p
                     WHERE p.id = job.patch_id FOR UPDATE) THEN
        RETURN false;
    END IF;

    UPDATE schemaevo._agent_job AS j
    SET failures = CASE WHEN is_put_off THEN j.failures + 1
                        WHEN event = 'pushing' THEN j.failures  -- it may be refused again
                        ELSE 0 END,
        retry_at = CASE WHEN is_put_off
                        THEN clock_timestamp() + interval '1 minute' * 2 ^ least(j.failures, 6) END
    WHERE j.id = job_id;
    -- The pull request stands, whether or not its repository can be reached.
    IF event IN ('unwatched', 'watched') THEN
        RETURN true;
    END IF;

    -- The change ran while the agent worked on it as a held one.
    IF job.step = 'waiting' AND move.to_step IN ('pushing', 'done')
       AND job.has_run AND facts ->> 'has_run' = 'false' THEN
        RETURN false;
    END IF;

    IF event = 'pushing' AND job.commit_id IS NULL
       AND schemaevo._agent_is_duplicate(job, facts ->> 'diff') THEN
        event := 'duplicate';
        facts := '{}';
        move.to_step := 'done';
    END IF;

    IF event IN ('unaffected', 'duplicate') THEN
        DELETE FROM schemaevo._patch AS p WHERE p.id = job.patch_id;
        job.patch_id := NULL;
    ELSIF event = 'closed' THEN
        PERFORM schemaevo.reject_patch(job.patch_id, facts ->> 'reason');
    ELSE
        job.patch_id := schemaevo._agent_write_patch(job, event, facts);
        IF event = 'merged' OR event = 'passes_through' AND job.has_run THEN
            PERFORM schemaevo.apply_patch(job.patch_id);
        END IF;
    END IF;

    UPDATE schemaevo._agent_job AS j
    SET step = coalesce(move.to_step, j.step), outcome = event, patch_id = job.patch_id,
        commit_id = coalesce(facts ->> 'commit', j.commit_id),
        title = coalesce(facts ->> 'title', j.title), body = coalesce(facts ->> 'body', j.body),
        made_for = CASE WHEN event = 'pushing' THEN facts ->> 'made_for' ELSE j.made_for END,
        summary = CASE WHEN event = 'pushing' THEN facts ->> 'reason' ELSE j.summary END,
        scratch = facts ->> 'scratch'
    WHERE j.id = job_id;
    RETURN event <> 'duplicate';
END
$$;

CREATE FUNCTION schemaevo.agent_record(job_id bigint, event text, facts jsonb)
    RETURNS boolean LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.agent_record IS
    'for schemaevo-agent: moves a job to its next step and writes its patch; false if it has moved on';
-- What looks across all the topics: the queue, the verdicts on a script, and status().

CREATE VIEW schemaevo.pending WITH (security_barrier) AS
SELECT p.*, schemaevo.affected(p.table_name, p.column_name) AS affected
FROM schemaevo.proposals AS p WHERE p.status = 'pending' ORDER BY p.id;

COMMENT ON VIEW schemaevo.pending IS 'the proposals that wait for a decision, oldest first';
COMMENT ON COLUMN schemaevo.pending.affected IS 'how many things depend on what it changes';
DO $$
DECLARE
    c record;
BEGIN
    FOR c IN SELECT attname, col_description(attrelid, attnum) AS comment FROM pg_attribute
             WHERE attrelid = 'schemaevo.proposals'::regclass LOOP
        EXECUTE format('COMMENT ON COLUMN schemaevo.pending.%I IS %L', c.attname, c.comment);
    END LOOP;
END
$$;

CREATE FUNCTION schemaevo.explain(script text)
    RETURNS TABLE (table_name text, column_name text, change_class text, action text,
                   rewrites boolean, line integer, note text)
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_explain';
COMMENT ON FUNCTION schemaevo.explain IS 'what the gate would decide about a script; runs nothing';

CREATE FUNCTION schemaevo.propose(script text, role_name text DEFAULT current_user)
    RETURNS TABLE (table_name text, column_name text, change_class text, action text,
                   rewrites boolean, proposal_id bigint, line integer, note text)
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_propose';
COMMENT ON FUNCTION schemaevo.propose IS 'the same as explain(), and files a proposal for each statement that would be held';

CREATE FUNCTION schemaevo._status() RETURNS TABLE (item text, value text)
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY VALUES
        ('version', (SELECT extversion FROM pg_extension WHERE extname = 'schemaevo')),
        ('mode', current_setting('schemaevo.mode')),
        ('event triggers', coalesce(
            (SELECT 'warning: not always enabled: ' || string_agg(evtname, ', ' ORDER BY evtname)
             FROM pg_event_trigger
             WHERE evtname IN ('schemaevo_command_start', 'schemaevo_command_end',
                               'schemaevo_sql_drop', 'schemaevo_table_rewrite')
               AND evtenabled <> 'A'), 'enabled')),
        ('notifications', CASE current_setting('schemaevo.notify')
            WHEN 'auto' THEN CASE current_setting('max_prepared_transactions') WHEN '0' THEN 'on'
                             ELSE 'off, since the server allows prepared transactions' END
            ELSE current_setting('schemaevo.notify') END),
        ('pending proposals', (SELECT count(*)::text FROM schemaevo.proposals WHERE status = 'pending')),
        ('open windows', (SELECT count(*)::text FROM schemaevo.windows)),
        ('kept', (SELECT format('%s (%s)', count(*), pg_size_pretty(coalesce(sum(bytes), 0)))
                  FROM schemaevo.kept)),
        ('open seams', (SELECT count(*)::text FROM schemaevo.seams WHERE status IN ('open', 'filling')));

    IF schemaevo.is_admin() THEN
        RETURN QUERY
        SELECT 'admins', concat_ws(', ', 'superusers', string_agg(a.grantee::regrole::text, ', '))
        FROM pg_type, aclexplode(typacl) AS a
        WHERE oid = 'schemaevo._admin'::regtype AND a.grantee <> typowner;
    END IF;
    RETURN QUERY SELECT * FROM schemaevo._pipeline_status();
END
$$;

CREATE FUNCTION schemaevo.status() RETURNS TABLE (item text, value text)
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_anyone';
COMMENT ON FUNCTION schemaevo.status IS 'the mode, what waits, what is kept, and any warnings';
-- The gate itself.
--
-- These functions run as the user, with the user's search path: SECURITY DEFINER
-- or a SET clause would resolve the statement's names wrongly. ENABLE ALWAYS
-- keeps them firing under session_replication_role = replica.

CREATE FUNCTION schemaevo._command_start() RETURNS event_trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_command_start';
CREATE FUNCTION schemaevo._command_end() RETURNS event_trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_command_end';
CREATE FUNCTION schemaevo._sql_drop() RETURNS event_trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_sql_drop';
CREATE FUNCTION schemaevo._table_rewrite() RETURNS event_trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_table_rewrite';

CREATE EVENT TRIGGER schemaevo_command_start ON ddl_command_start
    EXECUTE FUNCTION schemaevo._command_start();
CREATE EVENT TRIGGER schemaevo_command_end ON ddl_command_end
    EXECUTE FUNCTION schemaevo._command_end();
CREATE EVENT TRIGGER schemaevo_sql_drop ON sql_drop
    EXECUTE FUNCTION schemaevo._sql_drop();
CREATE EVENT TRIGGER schemaevo_table_rewrite ON table_rewrite
    EXECUTE FUNCTION schemaevo._table_rewrite();

ALTER EVENT TRIGGER schemaevo_command_start ENABLE ALWAYS;
ALTER EVENT TRIGGER schemaevo_command_end ENABLE ALWAYS;
ALTER EVENT TRIGGER schemaevo_sql_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER schemaevo_table_rewrite ENABLE ALWAYS;
-- Privileges, set from nothing: the installing role's default privileges must
-- not open the record to anyone.

-- No privilege keeps out pg_write_all_data, whose members could approve their
-- own changes, or store SQL to be run as a superuser. The outbox has a trigger
-- of its own, which lets a subscription in.
CREATE FUNCTION schemaevo._protect() RETURNS trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_protect';

DO $$
DECLARE
    own regclass;
BEGIN
    FOR own IN
        SELECT oid FROM pg_class
        WHERE relnamespace = 'schemaevo'::regnamespace AND relkind = 'r' AND relname <> '_outbox'
    LOOP
        EXECUTE format('CREATE TRIGGER protect BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %1$s '
                       'EXECUTE FUNCTION schemaevo._protect(); '
                       'ALTER TABLE %1$s ENABLE ALWAYS TRIGGER protect', own);
    END LOOP;
END
$$;

DO $$
DECLARE
    object record;
    grantee text;
BEGIN
    FOR object IN
        SELECT 'TABLE' AS kind, oid::regclass::text AS name, relacl AS acl, relowner AS owner,
               CASE WHEN relkind = 'v' AND relname !~ '^_' THEN 'SELECT' END AS open
        FROM pg_class
        WHERE relnamespace = 'schemaevo'::regnamespace AND relkind IN ('r', 'v', 'S')
        UNION ALL
        SELECT 'ROUTINE', oid::regprocedure::text, proacl, proowner,
               CASE WHEN proname !~ '^_' THEN 'EXECUTE' END
        FROM pg_proc WHERE pronamespace = 'schemaevo'::regnamespace
        UNION ALL
        SELECT 'TYPE', 'schemaevo._admin', typacl, typowner, NULL
        FROM pg_type WHERE oid = 'schemaevo._admin'::regtype
        UNION ALL
        SELECT 'SCHEMA', nspname, nspacl, nspowner, CASE nspname WHEN 'schemaevo' THEN 'USAGE' END
        FROM pg_namespace WHERE nspname IN ('schemaevo', 'schemaevo_vault')
    LOOP
        FOR grantee IN
            SELECT a.grantee::regrole::text FROM aclexplode(object.acl) AS a
            WHERE a.grantee NOT IN (0, object.owner)
            UNION SELECT 'PUBLIC'
        LOOP
            EXECUTE format('REVOKE ALL ON %s %s FROM %s CASCADE', object.kind, object.name, grantee);
        END LOOP;
        IF object.open IS NOT NULL THEN
            EXECUTE format('GRANT %s ON %s %s TO PUBLIC', object.open, object.kind, object.name);
        END IF;
    END LOOP;
END
$$;

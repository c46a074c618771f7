-- What a target does about tables that join or leave a tree.

-- A source's partition bound written afresh, or null unless it is made of constants alone.
CREATE OR REPLACE FUNCTION schemaevo._safe_bound(bound text) RETURNS text
LANGUAGE plpgsql STRICT AS $$
BEGIN
    RETURN schemaevo._vet_bound(bound);
EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception OR feature_not_supported THEN
    RETURN NULL;
END
$$;

-- The PARTITION BY clause that a message describes, or null if it has none.
CREATE OR REPLACE FUNCTION schemaevo._partition_clause(partition_by jsonb) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN CASE WHEN partition_by ->> 'strategy' IN ('range', 'list', 'hash')
                THEN format(' PARTITION BY %s (%s)', partition_by ->> 'strategy',
                            schemaevo._quoted_list(schemaevo._strings(partition_by -> 'columns'))) END;

-- Whether a source may give this table partitions.
CREATE OR REPLACE FUNCTION schemaevo._takes_partitions(subscription oid, parent oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM pg_class WHERE oid = parent AND relkind = 'p')
       AND schemaevo._is_replicable(parent)
       AND schemaevo._is_within_reach(subscription, pg_partition_root(parent))
$$;

-- Makes a message's table, under a name that is free, as a partition.
-- False unless the parent here is partitioned and has room for it.
CREATE OR REPLACE FUNCTION schemaevo._create_partition(d schemaevo._delivery) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    name constant text[] := parse_ident(d.message ->> 'table');
    parent constant regclass := to_regclass(d.message ->> 'parent');
    bound constant text := schemaevo._safe_bound(d.message ->> 'bound');
BEGIN
    IF bound IS NULL OR NOT schemaevo._takes_partitions(d.subscription, parent) THEN
        RETURN false;
    END IF;
    d.role_name := schemaevo._acting_role(d.role_name, parent);
    PERFORM schemaevo._provide_schema(d, name[1]);
    PERFORM schemaevo._run_as(d.role_name, format(
        'CREATE TABLE %I.%I PARTITION OF %s %s%s', name[1], name[2], parent, bound,
        schemaevo._partition_clause(d.message -> 'partition_by')));
    RETURN true;
EXCEPTION WHEN invalid_object_definition OR invalid_table_definition OR data_exception OR check_violation THEN
    RETURN false;  -- the target is partitioned in a way of its own
END
$$;

-- Whether a partition has rows that are older than the message which makes it on the source.
-- A first sync that is later than the message, or another source, accounts for any rows.
CREATE OR REPLACE FUNCTION schemaevo._has_earlier_rows(d schemaevo._delivery) RETURNS boolean
LANGUAGE sql AS $$
    SELECT d.message @> '{"is_new": true}' AND NOT schemaevo._was_applied(d) AND schemaevo._has_rows(d.relid)
       AND NOT EXISTS (
           SELECT FROM pg_subscription_rel
           WHERE srrelid IN (SELECT pg_partition_ancestors(d.relid))
             AND (srsubid <> d.subscription OR srsubstate <> 'r' OR srsublsn >= (d.message ->> 'lsn')::pg_lsn))
$$;

-- Handles create_partition, for a partition whose rows come through its root.
-- Where the parent here has no room for it, its rows go to the partitions that take up that room.
CREATE OR REPLACE FUNCTION schemaevo._on_create_partition(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    name constant text := d.message ->> 'table';
    parent constant regclass := to_regclass(d.message ->> 'parent');
    handover jsonb;
BEGIN
    d.relid := to_regclass(name);
    IF NOT schemaevo._takes_partitions(d.subscription, parent) THEN
        RETURN 'unneeded';
    ELSIF pg_partition_root(d.relid) = pg_partition_root(parent) AND NOT schemaevo._is_left_behind(d.subscription, d.relid)
    THEN
        -- A partition that the source drops stays here, and the new one's rows would join its old ones.
        IF schemaevo._has_earlier_rows(d) THEN
            PERFORM schemaevo._raise_unmet(
                format('the source has made partition "%s" anew, but it has rows here', name),
                'Empty it, or detach and rename it, and the subscription resumes by itself. '
                'To keep its rows beside the new ones, call schemaevo.skip_change(). '
                || schemaevo._emptying_advice(d.relid));
        END IF;
        RETURN 'unneeded';
    ELSIF NOT schemaevo._lacks_table(d) AND NOT schemaevo._has_rows(d.relid) THEN
        RETURN schemaevo._attach(d);  -- the source has attached a table that a dump gave the target too
    END IF;

    handover := schemaevo._free_name(d, name);
    IF NOT schemaevo._create_partition(d) THEN
        RAISE SQLSTATE 'SE900';  -- the name is not needed after all
    END IF;
    PERFORM schemaevo._finish_handover(d, handover, true);
    RETURN 'applied';
EXCEPTION WHEN SQLSTATE 'SE900' THEN
    RETURN 'unneeded';
END
$$;

-- Gives a table of the subscription's owner to the delivery's role.
-- Joining a parent runs its code, so it is not for the subscription's owner to do.
-- It is no sharing of a retired column, which that role is about to read through the parent.
CREATE OR REPLACE FUNCTION schemaevo._pass_ownership(d schemaevo._delivery, subscriber name) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._run_ungated(subscriber, format('ALTER TABLE %s OWNER TO %I', d.relid::regclass, d.role_name))
    WHERE schemaevo._owner_of(d.relid) = subscriber
$$;

-- Opens a seam on a parent that a child could not join, and returns the outcome.
-- No row needs its table to have a parent, but a query of the parent misses them.
CREATE OR REPLACE FUNCTION schemaevo._stand_alone(child regclass, parent regclass, why text) RETURNS text
LANGUAGE sql AS $$
    SELECT schemaevo._note_divergence(parent, NULL, format(
        'it lacks the rows of %s, which could not join it as on the source: %s', child, why));
    SELECT 'declined';
$$;

-- Makes the delivery's table a partition as a message has it, and returns the outcome.
CREATE OR REPLACE FUNCTION schemaevo._attach(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    parent constant regclass := to_regclass(d.message ->> 'parent');
    bound constant text := schemaevo._safe_bound(d.message ->> 'bound');
    subscriber constant name := d.role_name;
    is_through_root constant boolean := EXISTS (
        SELECT FROM pg_subscription_rel
        WHERE srsubid = d.subscription AND srrelid IN (SELECT pg_partition_ancestors(parent)));
BEGIN
    IF NOT schemaevo._takes_partitions(d.subscription, parent)
       OR pg_partition_root(d.relid) = pg_partition_root(parent)
    THEN
        RETURN 'unneeded';
    ELSIF bound IS NULL THEN
        RAISE invalid_object_definition USING MESSAGE = 'its bound is not made of constants';
    END IF;
    d.role_name := schemaevo._acting_role(subscriber, parent);
    PERFORM schemaevo._pass_ownership(d, subscriber);
    PERFORM schemaevo._run_received(
        d, format('ALTER TABLE %s ATTACH PARTITION %s %s', parent, d.relid::regclass, bound));
    RETURN 'applied';
EXCEPTION WHEN syntax_error_or_access_rule_violation OR feature_not_supported OR check_violation OR data_exception THEN
    IF NOT is_through_root THEN
        RETURN schemaevo._stand_alone(d.relid, parent, SQLERRM);
    ELSIF SQLSTATE IN ('42P16', '42P17', '42809') OR starts_with(SQLSTATE, '22') THEN
        RETURN 'unneeded';  -- the target is partitioned in a way of its own, which takes the rows
    END IF;
    RAISE;
END
$$;

-- Handles attach.
-- The source has attached a table that it was publishing already.
CREATE OR REPLACE FUNCTION schemaevo._on_attach(d schemaevo._delivery) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    d.relid := to_regclass(d.message ->> 'table');
    IF NOT schemaevo._is_replicable(d.relid) OR NOT schemaevo._is_subscribed(d.subscription, d.relid) THEN
        RETURN 'unneeded';
    END IF;
    PERFORM schemaevo._await_peers(d);
    IF d.message -> 'has_own_rows' = 'false' THEN
        PERFORM schemaevo._set_table_state(d.subscription, t, NULL) FROM schemaevo._with_descendants(d.relid) AS t;
    END IF;
    RETURN schemaevo._attach(d);
END
$$;

-- Whether a source may give this table inheritance children.
CREATE OR REPLACE FUNCTION schemaevo._takes_children(subscription oid, parent oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM pg_class JOIN pg_subscription_rel ON srrelid = oid
                   WHERE oid = parent AND relkind = 'r' AND NOT relispartition AND srsubid = subscription)
       AND schemaevo._is_replicable(parent)
$$;

-- Handles inherit, or one parent of a new table. A child that does not fit stands alone.
CREATE OR REPLACE FUNCTION schemaevo._on_inherit(d schemaevo._delivery, parent_name text) RETURNS text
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

-- Handles detach.
-- The source goes on publishing a table that has left its parent, so a change
-- to either must no longer reach the other.
CREATE OR REPLACE FUNCTION schemaevo._on_detach(d schemaevo._delivery) RETURNS text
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

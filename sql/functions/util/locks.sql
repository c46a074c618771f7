-- Taking locks without making others queue for long; see src/util/lock.c.

-- Locks a table and its partitions or children, in a mode as pg_locks spells it.
CREATE OR REPLACE FUNCTION schemaevo._lock_tree(relid oid, mode text DEFAULT 'AccessExclusiveLock') RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_lock_tree';

-- How many microseconds the running call has waited, if it is one that gives way to others.
CREATE OR REPLACE FUNCTION schemaevo._time_waited() RETURNS bigint
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_time_waited';

-- Unless lock_timeout is set, applies schemaevo.apply_lock_timeout until the end of
-- the public call.
CREATE OR REPLACE FUNCTION schemaevo._limit_lock_waits() RETURNS text
LANGUAGE sql AS $$
    SELECT set_config('lock_timeout', current_setting('schemaevo.apply_lock_timeout'), true)
    WHERE current_setting('lock_timeout') = '0'
$$;

-- The backends that wait for a lock in this database, from the notices that
-- src/util/lock_wait.c posts.
CREATE OR REPLACE FUNCTION schemaevo._lock_waiters() RETURNS TABLE (pid integer, relid oid, mode text)
LANGUAGE sql AS $$
    SELECT l.pid, l.objid, m.name
    FROM pg_locks AS l
    JOIN unnest('{AccessShareLock, RowShareLock, RowExclusiveLock, ShareUpdateExclusiveLock, ShareLock,
                  ShareRowExclusiveLock, ExclusiveLock, AccessExclusiveLock}'::text[])
         WITH ORDINALITY AS m (name, number) ON l.objsubid = 24000 + m.number
    WHERE l.locktype = 'object' AND l.classid = 'pg_class'::regclass
      AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
$$;

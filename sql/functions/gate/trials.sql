-- Trials: transactions that run on past a refusal, to find the others. See src/gate/trial.c.

-- Whether this transaction has run a statement that lacks its approval, and so can't commit.
CREATE OR REPLACE FUNCTION schemaevo._is_on_trial() RETURNS boolean
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_is_on_trial';

-- An array of the requests of those statements, or null if there are none.
CREATE OR REPLACE FUNCTION schemaevo._trial_requests() RETURNS jsonb
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_trial_requests';

-- After an error, takes back into the trial the requests that the error has undone.
CREATE OR REPLACE FUNCTION schemaevo._keep_undone_requests() RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_keep_undone_requests';

-- Withdraws the offer of a trial, so that a held statement fails as usual.
CREATE OR REPLACE FUNCTION schemaevo._decline_trial() RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_decline_trial';

-- Files requests outside this transaction, all or none, and returns their proposals. Raises SE001 if it can't.
CREATE OR REPLACE FUNCTION schemaevo._file_requests(requests text[]) RETURNS bigint[]
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_file_requests';

-- Whether a trial that began at this request would add a proposal. So a retry begins none.
CREATE OR REPLACE FUNCTION schemaevo._is_worth_a_trial(request jsonb) RETURNS boolean
LANGUAGE sql AS $$
    SELECT schemaevo._same_proposal(request) IS NULL AND schemaevo._room_for(request, 1) > 0
$$;

-- Makes the approval that an admin would give a request, with the proposed mapping. It is
-- in use already, and goes when the trial is rolled back.
CREATE OR REPLACE FUNCTION schemaevo._approve_for_trial(request jsonb) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    proposal constant bigint := schemaevo._new_proposal(request || '{"max_pending": 2147483647}');
BEGIN
    UPDATE schemaevo._proposal
    SET status = 'applied', reason = 'trial', used_in = pg_current_xact_id(), used_at = now()
    WHERE id = proposal;
    RETURN proposal;
END
$$;

-- Files a trial's requests, or as many of the first as schemaevo.max_pending allows.
-- Returns what the first is waiting for, in words. Raises SE001 if none can be stored.
CREATE OR REPLACE FUNCTION schemaevo._file_trial(requests jsonb) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    filed bigint[];
    others bigint;
BEGIN
    WITH numbered AS (
        SELECT request || jsonb_build_object('stream_lsn', coalesce(remote_lsn, '0/0')) AS request, place,
               count(*) OVER (PARTITION BY request -> 'role_id' ORDER BY place) AS place_of_role
        FROM jsonb_array_elements(requests) WITH ORDINALITY AS r (request, place)
        -- A parallel worker's origin moves with each ROLLBACK TO SAVEPOINT.
        LEFT JOIN pg_replication_origin_status ON external_id = request ->> 'stream'),
    room AS MATERIALIZED (
        SELECT request -> 'role_id' AS role, schemaevo._room_for((array_agg(request))[1], count(*)) AS room
        FROM numbered GROUP BY 1)
    SELECT schemaevo._file_requests(array_agg(request::text ORDER BY place)) INTO filed
    FROM numbered JOIN room ON role = request -> 'role_id'
    WHERE place_of_role <= room OR place = 1;

    others := (SELECT count(DISTINCT id) - 1 FROM unnest(filed) AS id);
    RETURN format('%s is waiting for schemaevo.approve(%s)%s',
                  concat(requests #>> '{0, summary}', ' (' || schemaevo._describe_terms(requests -> 0, filed[1]) || ')'),
                  filed[1], CASE WHEN others > 0 THEN format(', and its transaction for %s more', others) END);
END
$$;

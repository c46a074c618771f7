-- Proposals loaded as a dump of 0.1.0 loads them, without a message_id.
BEGIN;
SELECT no_plan();

INSERT INTO schemaevo._proposal (table_name, change_class, action, summary, changes, signatures, statement,
                                 origin, settings, proposed_by)
SELECT 'public.item', 'rename_column', 'confirm', '', '[]', '{}', statement, 'transaction', '{}', current_user
FROM unnest(ARRAY[
    'ALTER TABLE /* from the source: 9d1c0b7e-52f3-8a41-6c0e-77aa03b1f2d4 */ public.item RENAME COLUMN a TO b',
    'ALTER TABLE /* from the source: a note */ item RENAME a TO b',
    'ALTER TABLE item RENAME a TO b']) AS statement;

SELECT results_eq(
    'SELECT message_id, statement FROM schemaevo.proposals ORDER BY id DESC LIMIT 3',
    $$VALUES (NULL, 'ALTER TABLE item RENAME a TO b'),
             (NULL, 'ALTER TABLE /* from the source: a note */ item RENAME a TO b'),
             ('9d1c0b7e-52f3-8a41-6c0e-77aa03b1f2d4'::uuid, 'ALTER TABLE public.item RENAME COLUMN a TO b')$$,
    'a message''s id moves from the comment to the column');

SELECT * FROM finish();
ROLLBACK;

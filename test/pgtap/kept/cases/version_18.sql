-- Virtual columns, and NOT NULL constraints with names.
CALL start_afresh();
CREATE TABLE item (id int PRIMARY KEY, qty int CONSTRAINT has_qty NOT NULL, note text,
                   twice int GENERATED ALWAYS AS (qty * 2) VIRTUAL CONSTRAINT has_twice NOT NULL)
    PARTITION BY LIST (id);
CREATE TABLE item1 PARTITION OF item DEFAULT;
CREATE TABLE plain (id int CONSTRAINT has_id NOT NULL, note text, fax text CONSTRAINT has_fax NOT NULL NO INHERIT,
                    twice int GENERATED ALWAYS AS (id * 2) VIRTUAL CONSTRAINT has_twice NOT NULL);
INSERT INTO item VALUES (1, 5);
INSERT INTO plain VALUES (1, NULL, 'f');
ALTER TABLE plain ADD CONSTRAINT has_note NOT NULL note NOT VALID;
COMMENT ON CONSTRAINT has_qty ON item IS 'needed';
CALL remember();
DROP TABLE item, plain;
SELECT keeps('item', NULL, '[{"id": 1, "qty": 5, "note": null}]', 'a virtual column has no values to keep');
SELECT restores('item');
SELECT restores('plain');
SELECT is_as_remembered('tables get their virtual columns and named constraints back');
ALTER TABLE plain DROP note, DROP fax;
SELECT lives_ok('INSERT INTO plain (id) VALUES (2); DELETE FROM plain WHERE id = 2', 'retiring lifts NOT NULL');
SELECT restores('plain', 'note');
SELECT restores('plain', 'fax');
SELECT is_as_remembered('it comes back with its name, NOT VALID and NO INHERIT');

ALTER TABLE item DROP twice;
SELECT is(columns_of('item1'), 'id qty note', 'a virtual column is really dropped');
SELECT is_empty('SELECT * FROM schemaevo.kept', 'and nothing is kept');
CALL remember();
ALTER TABLE item DROP qty;
SELECT lives_ok('ALTER TABLE item ADD CONSTRAINT has_qty CHECK (true); ALTER TABLE item DROP CONSTRAINT has_qty',
                'the name of a NOT NULL constraint is free');
SELECT restores('item', 'qty');
SELECT is_as_remembered('partitions get it back too');
ALTER TABLE plain DROP id CASCADE;
SELECT is(columns_of('plain'), 'id note fax', 'CASCADE drops a virtual column that reads a retired one');

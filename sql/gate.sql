-- What the gate says. In a database of its own, for the ids.
\set home :DBNAME
CREATE DATABASE regress_gate;
\connect regress_gate
CREATE EXTENSION schemaevo;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only on
CREATE ROLE regress_app;
CREATE ROLE regress_dba;
GRANT CREATE ON SCHEMA public TO regress_app;
SELECT schemaevo.grant_admin('regress_dba');

-- Gives the next proposal a known id, however many other things have used.
CREATE PROCEDURE next_id(id bigint) LANGUAGE sql SECURITY DEFINER
    AS $$ SELECT setval('schemaevo._id', id, false); $$;

SET ROLE regress_app;
CREATE TYPE mood AS ENUM ('calm');
CREATE TABLE item (id serial PRIMARY KEY, qty int, name varchar(10), mood mood);
CREATE TABLE event (at int) PARTITION BY LIST (at);
CREATE TABLE event_1 PARTITION OF event DEFAULT;

-- Held statements.
CALL next_id(100);
ALTER TABLE item RENAME qty TO amount;
BEGIN;
ALTER TABLE item RENAME qty TO amount;
ROLLBACK;
CALL next_id(200);
ALTER TABLE item ALTER name TYPE varchar(3);
CALL next_id(300);
ALTER TABLE item DROP qty, ADD amount int;
CALL next_id(400);
ALTER TABLE item ALTER id TYPE text, ALTER qty TYPE smallint;
CALL next_id(500);
ALTER TABLE item DROP CONSTRAINT item_pkey, ADD PRIMARY KEY (name, qty);
CALL next_id(600);
ALTER TABLE item RENAME TO thing;
CALL next_id(700);
ALTER TYPE mood RENAME VALUE 'calm' TO 'serene';
CALL next_id(800);
DO $$ BEGIN DROP TABLE event_1; END $$;
SELECT schemaevo.approve(100);

-- Decisions.
SET ROLE regress_dba;
SELECT id, change_class, action, can_apply, mapping FROM schemaevo.pending;
SELECT schemaevo.approve(1000000);
SELECT schemaevo.approve(200);
SELECT schemaevo.approve(200, 'checked');
SELECT schemaevo.approve(200, 'checked');
SELECT schemaevo.approve(300);
SELECT schemaevo.apply(300, 'it''s a rename');
SELECT schemaevo.approve(300, mapping => '{"qty": "total"}');
SELECT schemaevo.apply(800);
SELECT schemaevo.reject(600);
SELECT schemaevo.approve(600);
SELECT schemaevo.apply(100);
SELECT schemaevo.apply(100);
SELECT schemaevo.apply(300);
SELECT schemaevo.open_window('regress_app', '-1 hour', 'deploy');
SELECT schemaevo.open_window('regress_app', '1 hour', '');
SELECT schemaevo.open_window('regress_app', '1 hour', 'deploy');
SELECT schemaevo.close_window('regress_app');
SELECT schemaevo.close_window('regress_app');

-- The policy.
SELECT schemaevo.set_policy('rename', 'deny');
SELECT schemaevo.set_policy('drop_table', 'retire');
SELECT schemaevo.set_policy('drop_table', 'deny', 'item');
SELECT schemaevo.set_policy('drop_table', 'deny', 'public."Log*"');
SELECT schemaevo.set_policy('drop_table', 'deny', 'PUBLIC."item"');
SET ROLE regress_app;
DROP TABLE item;
ALTER TABLE item ALTER id TYPE bigint;
RESET ROLE;
SELECT schemaevo.reset_policy('drop_table', 'public.item');
SELECT schemaevo.reset_policy('drop_table', 'public.item');
SELECT schemaevo.revoke_admin('regress_dba');

-- A query string, and a wait for the decision.
SET ROLE regress_app;
CREATE TABLE tag (id int PRIMARY KEY, label text, note text);
CALL next_id(2000);
CREATE TABLE unmade () \;
ALTER TABLE tag RENAME label TO title \;
ALTER TABLE tag ALTER title TYPE varchar(9);
SET schemaevo.approval_wait = '1ms';
ALTER TABLE tag RENAME label TO title;
BEGIN;
INSERT INTO tag VALUES (1);
ALTER TABLE tag RENAME label TO title;
ROLLBACK;
RESET schemaevo.approval_wait;
RESET ROLE;

\connect :home
DROP DATABASE regress_gate;
DROP ROLE regress_app, regress_dba;

-- Keeps one of each kind of thing from shop.sql, in a window that is open for app.

SELECT schemaevo.set_policy('drop_column', 'archive', 'shop.account');
SELECT schemaevo.set_policy('drop_column', 'archive', 'shop.keyless');
SET ROLE app;
SET search_path = shop;

ALTER TABLE customer DROP "Fax; %I no." CASCADE;
ALTER TABLE customer DROP region CASCADE;
ALTER TABLE customer DROP ticket, DROP visit, DROP shout, DROP mood, DROP postcode;
DROP TYPE mood;

ALTER TABLE account DROP email CASCADE;
ALTER TABLE account DROP tier;
ALTER TABLE account DROP box;
ALTER TABLE account DROP credit;
ALTER TABLE account DROP twice;
ALTER TABLE account DROP card;
DROP TYPE tier, size;
DROP DOMAIN positive;
ALTER TABLE keyless DROP note;

ALTER TABLE invoice DROP memo;
DROP TABLE invoice CASCADE;
ALTER TABLE event DROP source;
DROP TABLE reading_1;
DROP TABLE visit;
DROP TABLE dog;

ALTER TABLE product ALTER price TYPE numeric(6, 1);
ALTER TABLE product ALTER code TYPE int USING code::int;

DROP TABLE "Odd ""1"" ON TO" CASCADE;
DROP TYPE "Odd, Type";
ALTER TABLE path DROP length;
DROP TABLE published;
DROP TABLE book;
DROP TABLE author;

-- The check names a column, in a table, that are both renamed afterwards.
ALTER TABLE shelf DROP label;
ALTER TABLE shelf RENAME width TO breadth;
ALTER TABLE shelf RENAME TO rack;

RESET ROLE;
SELECT schemaevo.restore(id) FROM schemaevo.kept WHERE table_name = 'shop.book';
SELECT schemaevo.close_window('app');

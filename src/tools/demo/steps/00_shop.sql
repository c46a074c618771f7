-- # A small shop

-- The application's role owns three tables, and migrates them as it likes.
-- as: app
CREATE TABLE customer (
    id integer PRIMARY KEY,
    name text NOT NULL,
    email varchar(60) NOT NULL,
    fax text
);
CREATE TABLE product (
    id integer PRIMARY KEY,
    sku text NOT NULL,
    title varchar(40) NOT NULL,
    price numeric(8, 2) NOT NULL
);
CREATE TABLE item (
    id integer PRIMARY KEY,
    customer_id integer NOT NULL REFERENCES customer,
    sku text NOT NULL,
    qty integer NOT NULL
);

INSERT INTO customer VALUES
    (1, 'Corner Cafe', 'orders@cafe.example', '555-0101'),
    (2, 'Town Library', 'desk@library.example', NULL),
    (3, 'Harbour Hotel', 'stores@hotel.example', '555-0103');
INSERT INTO product VALUES
    (1, 'MUG', 'Stoneware mug', 8.00),
    (2, 'POT', 'Cast iron teapot', 34.95),
    (3, 'TEA', 'Loose green tea', 6.49);
INSERT INTO item VALUES (1, 1, 'MUG', 12), (2, 1, 'TEA', 5), (3, 3, 'POT', 2);

-- This is the whole install: no preload and no restart.
-- as: dba
CREATE EXTENSION schemaevo;

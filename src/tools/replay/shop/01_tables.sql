CREATE TYPE tier AS ENUM ('basic', 'gold');
CREATE TYPE parcel AS ENUM ('box', 'tube');

CREATE TABLE customer (
    id serial PRIMARY KEY,
    email varchar(40) NOT NULL UNIQUE,
    tier tier NOT NULL DEFAULT 'basic',
    password text,
    fax text
);
CREATE TABLE item (
    id int PRIMARY KEY,
    customer_id int REFERENCES customer ON DELETE CASCADE,
    qty int,
    price numeric(10, 3),
    note text
);
CREATE TABLE shipment (
    id serial PRIMARY KEY,
    item_id int REFERENCES item,
    parcel parcel
);
CREATE INDEX customer_fax ON customer (fax);

INSERT INTO customer VALUES (1, 'a@example.com', 'gold', 'x', '555 0100');
INSERT INTO item VALUES (1, 1, 2, 19.995, 'fragile; keep dry');
INSERT INTO shipment VALUES (1, 1, 'tube');

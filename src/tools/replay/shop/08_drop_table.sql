DROP TABLE shipment;
DROP TYPE parcel;
CREATE TABLE shipment (id serial PRIMARY KEY, line_id int REFERENCES line);

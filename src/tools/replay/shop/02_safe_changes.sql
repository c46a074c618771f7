ALTER TABLE customer ADD country text DEFAULT 'NZ' NOT NULL;
ALTER TABLE customer ALTER country DROP DEFAULT;
ALTER TABLE customer ALTER email TYPE varchar(200) USING (email::varchar(200));

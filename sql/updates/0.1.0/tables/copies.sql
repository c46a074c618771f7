-- A target's objects that are copies of a source's. Until follow() is called again, all count as its own.
CREATE TABLE schemaevo._copy (
    classid oid,
    objid oid,
    source text,
    version bytea NOT NULL,
    PRIMARY KEY (classid, objid, source)
);

-- What the type lattice says of two types.

-- Whether "wide" is the same type as "narrow", or a widening of it. Both are
-- type names as in SQL; one that does not exist is an error.
CREATE OR REPLACE FUNCTION schemaevo._holds_all_of(wide text, narrow text) RETURNS boolean
    LANGUAGE C STABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_holds_all_of';

// The driver finds the database by PGHOST, PGUSER and PGDATABASE.
module.exports = { client: "pg", connection: {} };

// Prisma's adapter for pg, mended where it differs from the native engine.
// The driver finds the database by PGHOST, PGUSER and PGDATABASE.
const { PrismaPg } = require("@prisma/adapter-pg");
const pg = require("pg");

// The adapter knows neither "char" nor name, which the catalogs are full of.
// These are their OIDs, with those of text and text[] to use in their place.
const AS_TEXT = { 18: 25, 19: 25, 1003: 1009 };

class CatalogPool extends pg.Pool {
  async query(...parameters) {
    const result = await super.query(...parameters);
    for (const field of result.fields ?? []) {
      field.dataTypeID = AS_TEXT[field.dataTypeID] ?? field.dataTypeID;
    }
    return result;
  }
}

class Adapter extends PrismaPg {
  constructor() {
    super(new CatalogPool({ max: 1, allowExitOnIdle: true }));
  }

  // The native engine sends a file whole, which makes it one transaction.
  async connect() {
    const connection = await super.connect();
    connection.executeScript = async (script) => {
      await connection
        .underlyingDriver()
        .query(script)
        .catch((error) => connection.onError(error));
    };
    return connection;
  }
}

module.exports = { Adapter };

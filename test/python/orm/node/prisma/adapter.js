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
  constructor(database) {
    super(new CatalogPool({ database, max: 1, allowExitOnIdle: true }));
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

  // SHADOW_DATABASE stands for the native engine's shadowDatabaseUrl. Without
  // it, that engine makes a database from the default template. This one is
  // left for the test's server to take with it.
  async connectToShadowDb() {
    let database = process.env.SHADOW_DATABASE;
    if (!database) {
      database = `prisma_migrate_shadow_db_${process.pid}`;
      const main = await new Adapter().connect();
      await main.executeScript(`CREATE DATABASE ${database}`);
    }
    return new Adapter(database).connect();
  }
}

module.exports = { Adapter };

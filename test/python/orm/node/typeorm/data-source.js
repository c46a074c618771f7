// One entity, which the test edits in entity.json between migrations.
// The driver finds the database by PGHOST, PGUSER and PGDATABASE.
const { DataSource, EntitySchema } = require("typeorm");

module.exports = new DataSource({
  type: "postgres",
  entities: [new EntitySchema(require(`${process.cwd()}/entity.json`))],
  migrations: [`${process.cwd()}/migrations/*.js`],
});

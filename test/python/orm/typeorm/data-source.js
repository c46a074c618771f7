// One entity, whose columns the test edits in columns.json between migrations.
const { DataSource, EntitySchema } = require("typeorm");

module.exports = new DataSource({
  type: "postgres",
  host: process.env.PGHOST,
  username: "app",
  database: "shop",
  entities: [
    new EntitySchema({
      name: "Item",
      tableName: "item",
      columns: require(`${process.cwd()}/columns.json`),
    }),
  ],
  migrations: [`${process.cwd()}/migrations/*.js`],
});

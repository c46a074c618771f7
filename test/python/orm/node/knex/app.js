// The application: prints every item, and what knex knows of their columns.
const knex = require("knex")(require("./knexfile"));

async function main() {
  try {
    console.log(await knex("item").orderBy("id"));
    console.log(Object.entries(await knex("item").columnInfo()).sort());
  } finally {
    await knex.destroy();
  }
}

main();

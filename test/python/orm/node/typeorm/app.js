// The application: saves the items given as JSON, then prints every item.
const source = require("./data-source");

async function main() {
  await source.initialize();
  try {
    const items = source.getRepository("Item");
    await items.save(JSON.parse(process.argv[2]));
    console.log(JSON.stringify(await items.find({ order: { id: "ASC" } })));
  } finally {
    await source.destroy();
  }
}

main();

// Prisma's native schema engine is in no package, so this uses the same engine
// compiled to WebAssembly, which reaches the server through a driver adapter.
const { Adapter } = require("./adapter");

// That engine never cancels its timeouts, which would keep each command alive
// for up to a minute after its work is done.
const { setTimeout } = globalThis;
globalThis.setTimeout = (callback, delay, ...rest) => {
  const timer = setTimeout(callback, delay, ...rest);
  return delay >= 10_000 ? timer.unref() : timer;
};

module.exports = {
  experimental: { adapter: true },
  engine: "js",
  adapter: async () => new Adapter(),
  schema: `${process.cwd()}/schema.prisma`,
  migrations: { path: `${process.cwd()}/migrations` },
};

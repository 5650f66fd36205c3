export default { logLevel: "error", build: { outDir: "build" } };

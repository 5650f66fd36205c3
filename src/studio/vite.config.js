export default {
  logLevel: "warn",
  oxc: { jsx: { importSource: "preact" } },
  build: {
    outDir: "../../dist/studio",
    emptyOutDir: true,
    rolldownOptions: {
      input: `${import.meta.dirname}/main.tsx`,
      output: { entryFileNames: "studio.js", assetFileNames: "studio[extname]" },
    },
  },
};

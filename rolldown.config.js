// Bundles the library, so that a program reads a few files at its start and not a hundred. No other package is taken in,
// because users could neither update nor audit it.
import { resolve } from "node:path";
import { defineConfig } from "rolldown";
import manifest from "./package.json" with { type: "json" };

/** Files that are started by their path. */
const STARTED = [
  "apps/cli/main",
  "apps/cli/program",
  "apps/cli/dev-server",
  "adapters/temporal/workflow",
  "features/toolkits/sandbox/quickjs-worker",
  "features/toolkits/web/extract-worker",
];

const exported = Object.values(manifest.exports).flatMap(
  ({ types }) => /^\.\/dist\/(.+)\.d\.ts$/.exec(types)?.[1] ?? [],
);
const outside = Object.keys({ ...manifest.dependencies, ...manifest.peerDependencies });

function refuse(id) {
  if (!id.startsWith(resolve("src"))) throw new Error(`${id} would be bundled. List its package in "dependencies".`);
}

/**
 * Importing one of Node's modules reads all of its lazy exports, and for these that loads dozens of others. Reading only
 * the names that are used saves a quarter of the library's time to load.
 */
const lazyBuiltins = (code) =>
  code.replace(
    /^import \{(.+)\} from ("node:(?:crypto|fs|util)");$/gm,
    (_, names, id) => `const {${names.replaceAll(" as ", ": ")}} = process.getBuiltinModule(${id});`,
  );

export default defineConfig({
  input: Object.fromEntries(
    [...exported, ...STARTED].map((name) => [name.replace(/^(apps|features|adapters)\//, ""), `src/${name}.ts`]),
  ),
  platform: "node",
  external: (id) => outside.some((name) => id === name || id.startsWith(`${name}/`)),
  plugins: [
    { name: "own-code-only", load: { filter: { id: /node_modules/ }, handler: refuse } },
    { name: "lazy-builtins", renderChunk: (code, { name }) => (name === "core" ? lazyBuiltins(code) : null) },
  ],
  output: {
    dir: "dist",
    cleanDir: true,
    chunkFileNames: "chunks/[name]-[hash].js",
    minifyInternalExports: false,
    // The declarations have them, and Node would only scan them at each start.
    comments: { jsdoc: false },
    // A group takes in all that its modules import.
    codeSplitting: {
      groups: [
        { name: "core", test: (id) => id === resolve("src/index.ts") },
        // Otherwise it would share a chunk with the rest of `stepwell/extend`, and memory and replay would load each other's parts.
        { name: "part", test: /src[\\/]adapters[\\/]stores[\\/](part|sql)\.ts$/ },
      ],
    },
  },
});

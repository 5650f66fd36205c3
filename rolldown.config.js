// Bundles the library, so that a program reads a few files at its start and not a hundred. Development dependencies that
// the source imports are taken in, as only a small part of each is used. Dependencies and peers stay outside.
import { resolve } from "node:path";
import { defineConfig } from "rolldown";
import license from "rollup-plugin-license";
import manifest from "./package.json" with { type: "json" };

/** Files that are started by their path. */
const STARTED = [
  "cli/main",
  "cli/program",
  "temporal/workflow",
  "toolkits/sandbox/quickjs-worker",
  "toolkits/web/extract-worker",
];

const exported = Object.values(manifest.exports).flatMap((path) => /^\.\/dist\/(.+)\.js$/.exec(path)?.[1] ?? []);
const outside = Object.keys({ ...manifest.dependencies, ...manifest.peerDependencies });

export default defineConfig({
  input: Object.fromEntries([...exported, ...STARTED].map((name) => [name, `src/${name}.ts`])),
  platform: "node",
  external: (id) => outside.some((name) => id === name || id.startsWith(`${name}/`)),
  plugins: [license({ thirdParty: { output: "dist/THIRD-PARTY-LICENSES.txt" } })],
  output: {
    dir: "dist",
    cleanDir: true,
    chunkFileNames: "chunks/[name]-[hash].js",
    minifyInternalExports: false,
    // The declarations have them, and Node would only scan them at each start.
    comments: { jsdoc: false },
    // A group takes in all that its modules import.
    codeSplitting: { groups: [{ name: "core", test: (id) => id === resolve("src/index.ts") }] },
  },
});

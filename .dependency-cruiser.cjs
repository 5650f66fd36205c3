// Imports point down this list, never up. Folders on one line do not import each other.
const LAYERS = [
  ["cli/"],
  ["server/", "studio/", "client/"],
  ["otel/"],
  ["evals/", "check/", "testing/"],
  ["replay/", "trace/"],
  ["memory/", "patterns/", "guards/", "mcp/"],
  ["toolkits/"],
  ["(index|names)\\.js"],
  ["temporal/"],
  ["local/"],
  ["runtime/"],
  ["stores/"],
  ["agent/"],
  ["context/"],
  ["model/", "tool/"],
  ["engine/", "search/", "files/", "http/"],
  ["journal/"],
];

const pattern = (names) => `^build/(${names.join("|")})`;

module.exports = {
  forbidden: [
    ...LAYERS.flatMap((layer, depth) =>
      layer.map((name) => ({
        name: "imports-point-down",
        severity: "error",
        from: { path: pattern([name]) },
        to: { path: "^build/", pathNot: pattern([name, ...LAYERS.slice(depth + 1).flat()]) },
      })),
    ),
    { name: "has-a-layer", severity: "error", from: { path: "^build/", pathNot: pattern(LAYERS.flat()) }, to: {} },
    {
      name: "patterns-use-the-public-entry",
      severity: "error",
      from: { path: "^build/patterns/", pathNot: "/support\\.js$" },
      to: { path: "^build/", pathNot: pattern(["patterns/", "index\\.js"]) },
    },
    { name: "no-cycles", severity: "error", from: {}, to: { circular: true } },
  ],
  // It reads what tsc writes, because it cannot parse with TypeScript 7. Imports of types alone are not seen.
  options: { doNotFollow: { path: "node_modules" } },
};

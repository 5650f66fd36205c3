import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

// A test that names no store must never reach the contributor's own.
delete process.env.STEPWELL_STORE;

/** The suites of the project "unit" that depend on how a store behaves. */
const ON_EVERY_STORE = [
  "src/adapters/stores/{contract,migration,signals}.test.ts",
  "src/core/{runtime,thread}/*.test.ts",
  "src/features/memory/*.test.ts",
  "src/core/runtime/schedules/*.test.ts",
  "src/core/*/{approvals,effects,limits,saga,workflow}.test.ts",
  "src/apps/server/{server,access,resume,follow-thread,tenants,approvers,lists,studio-routes}.test.ts",
  "src/apps/channels/**/*.test.ts",
  "src/features/toolkits/cache.test.ts",
  "src/core/workflow/middleware.test.ts",
  "src/core/agent/conversations.test.ts",
  "test/{patterns,outcomes,read-model,crash,cap,frozen,promises,deletion,assign-tenant,channels}.test.ts",
];

/** The suites of the project "unit" that depend on what a provider accepts. */
const ON_EVERY_PROVIDER = [
  "src/core/{agent,context,call}/*.test.ts",
  "src/features/patterns/**/*.test.ts",
  "src/features/guards/{guard,answers,taint}.test.ts",
  "src/features/memory/middleware.test.ts",
  "test/patterns.test.ts",
];

/** Runs those suites with every scripted model behind a real provider package and a strict stand-in. */
const throughStandIn = (name, spec) => ({
  resolve: {
    alias: { "./scripted.ts": fileURLToPath(new URL("test/support/providers/scripted.ts", import.meta.url)) },
  },
  test: {
    name: `providers:${name}:${spec}`,
    include: ON_EVERY_PROVIDER,
    provide: { standIn: { name, spec } },
    setupFiles: "test/support/providers/setup.ts",
    // Loading the provider packages for each file would take longer than its tests.
    isolate: false,
    testTimeout: 60_000,
  },
});

/** Studio in Chromium, on one kind of store. */
const inBrowser = (name, env) => ({
  test: {
    name,
    include: ["test/studio/*.test.ts"],
    globalSetup: "test/support/filled-store.ts",
    env,
    testTimeout: 120_000,
    hookTimeout: 120_000,
    expect: { poll: { timeout: 20_000 } },
  },
});

export default defineConfig({
  test: {
    // Most tests wait more than they compute.
    maxWorkers: "100%",
    projects: [
      {
        test: {
          name: "unit",
          include: ["src/**/*.test.ts", "test/*.test.ts", "test/providers/*.test.ts"],
          testTimeout: 30_000,
        },
      },
      { test: { name: "postgres", include: ON_EVERY_STORE, env: { TEST_STORE: "postgres" }, testTimeout: 60_000 } },
      ...["anthropic", "openai-responses", "openai-chat", "gemini"].flatMap((name) => [
        throughStandIn(name, "v3"),
        throughStandIn(name, "v4"),
      ]),
      throughStandIn("ollama", "v4"),
      inBrowser("studio", {}),
      inBrowser("studio:postgres", { TEST_STORE: "postgres" }),
      { test: { name: "upgrade", include: ["test/upgrade/*.test.ts"], testTimeout: 300_000, hookTimeout: 900_000 } },
      {
        test: {
          name: "react",
          include: ["test/react/*.test.ts"],
          testTimeout: 120_000,
          hookTimeout: 120_000,
          expect: { poll: { timeout: 20_000 } },
        },
      },
      { test: { name: "cluster", include: ["test/cluster/*.test.ts"], fileParallelism: false, testTimeout: 120_000 } },
      {
        test: {
          name: "integration",
          include: ["test/integration/*.test.ts"],
          // A model wants every core, so these files take turns.
          fileParallelism: false,
          testTimeout: 600_000,
          hookTimeout: 900_000,
        },
      },
    ],
  },
});

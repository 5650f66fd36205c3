// `eve build` asks Vercel's AI Gateway for its model catalog, and builds without it if the request fails.
globalThis.fetch = () => Promise.reject(new Error("The benchmarks use no network."));

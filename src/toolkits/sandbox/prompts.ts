/** What code mode says to a model. */
export const codeModePrompts = {
  tool: () => "Run JavaScript that calls tools. Only what it returns or logs comes back to you.",
  /** `listed` is absent if there are too many tools to list. */
  instructions: (
    tool: string,
    listed: readonly { name: string; description?: string; inputSchema?: object }[] | undefined,
  ) =>
    [
      `For work on many records or with many calls, use ${tool}. Its code is the body of an async function, with no modules, files, network or timers. In it, "await tools.<name>({ …arguments })" calls any of your tools and gives the result, and "await findTools(query)" searches them. Filter and join in the code, and return only what you need.`,
      listed?.length !== 0 &&
        `Scripts have these tools too:${listed ? "" : " many, so return findTools(query) first."}`,
      ...(listed ?? []).map(
        ({ name, description = "", inputSchema }) =>
          `- tools.${name}: ${description} Arguments: ${JSON.stringify(inputSchema)}`,
      ),
    ]
      .filter(Boolean)
      .join("\n"),
};

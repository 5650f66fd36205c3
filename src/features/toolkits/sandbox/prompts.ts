/** What code mode says to a model. */
export const codeModePrompts = {
  tool: () => "Run JavaScript that calls tools. Only what it returns or logs comes back to you.",
  save: (tool: string) =>
    `Keep a script that has worked in ${tool} as a tool for later. Put what will vary on one line of it, as JSON: const input = {"days": 7};`,
  saved: (name: string) => `It is saved as ${name}.`,
  untried: (tool: string) => `Only code that has run to its end in ${tool} can be saved, exactly as it ran.`,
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

/** What the shell says to a model. */
export const shellPrompts = {
  tool: ({ network, time, output }: { network: boolean; time: string; output: number }) =>
    [
      "Run a Bash command in a sandbox, and get what it prints. The first command starts in the project's folder, which is writable.",
      "The working directory, exported variables, /tmp and the home folder are kept for later commands. Background processes are not.",
      "Git can read the repository (status, diff, log), and cannot change it (add, commit, checkout). Files such as .env appear empty.",
      `${network ? "The network can be used." : "There is no network."} There is no input and no terminal.`,
      `A command is stopped after ${time}, or after ${output} bytes of output.`,
    ].join(" "),
  silent: () => "(The command succeeded, and printed nothing.)",
  notRun: (why: string) => `The command did not run. ${why}`,
  stopped: (limit: string | undefined) =>
    `(The command was ${limit ? `stopped at its ${limit} limit` : "cancelled"}. Changes to files stay. Changes to the working directory and variables are lost.)`,
  renamed: (names: string[]) =>
    `Commands may not create git repositories, git's settings or .env in the project, so these were renamed: ${names.join(", ")}. Use /tmp for a scratch repository.`,
};

/** The words that stand in where a provider would refuse a gap. */
export const prompts = {
  emptyResult: "(no output)",
  emptyMessage: "(empty message)",
  bridge: "I have the results.",
  filesFollow: "(The files are in the next message.)",
  filesOf: (tool: string) => `Files from ${tool}:`,
  fileWritten: (mediaType: string) => `(a file of type ${mediaType})`,
};

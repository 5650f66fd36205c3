/** Words that the transcript itself supplies. Past prompts are rebuilt with them, so they are part of the stored format. */
export const prompts = {
  notStarted: "Not started: the run ended before this call, so it had no effect.",
  interrupted: "Interrupted, outcome unknown: the run ended during this call.",
  unsure: (message: string) => `${message}\nThe action may or may not have happened. Check before you try it again.`,
  denied: (reason?: string) =>
    `This call was denied, so the action did not happen.${reason ? ` Reason: ${reason}` : ""}`,
  repeat: (result: string) =>
    `This is a repeat: it had been done before and was not done again.${result && ` The first result: ${result}`}`,
  fileLeftOut: (mediaType: string) => `(a file of type ${mediaType} that the model could not take)`,
  textLeftOut: "(The rest was too long for the model.)",
};

/** What a model is told of its arguments, and of a call on the client. */
export const prompts = {
  matches: (regex: RegExp) => `(Matches ${regex}.)`,
  tooManyDigits: (path: string) =>
    `${path} has too many digits for a number, which would round it. Write all of them in a string, if the schema takes one. Copy an id from its source, since this call may show it rounded, and never shorten it.`,
  clientSilent: () => "Unanswered: the user's app sent no result for this call. It may or may not have run there.",
  clientFailed: (reason: string) => `The call failed in the user's app: ${reason}`,
  clientInvalid: () => "The user's app sent a result that does not fit the tool's outputSchema, so it is left out.",
};

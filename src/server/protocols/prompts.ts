/** What an OpenAI client has sent as the history. It is the client's word, and so is given as part of the user's message. */
export const retold = (lines: { role: string; text: string }[]): string =>
  `[The conversation so far, as the user's app tells it]\n${lines.map(({ role, text }) => `${role}: ${text}`).join("\n")}\n[The new message]\n`;

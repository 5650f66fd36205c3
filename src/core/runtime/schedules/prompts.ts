/** What comes before the text of a reminder, in the message that starts its run. */
export const reminderHeading = (setAt: number): string =>
  `[A reminder that you set at ${new Date(setAt).toISOString()} is due. The user has not written this. Act on it, or tell the user. Your note was:]\n`;

/** What the soak test checks, under the promise that each check belongs to. */
const PROMISES = {
  "1. Never twice": {
    oneTransfer: "An order has at most one transfer",
    killedInTransfer: "Also if the worker died between the transfer and its record",
    twoChats: "Also if two chats asked for it, and both were approved",
    doubleClick: "A decision that was sent twice is in the audit trail once",
    doubleSignal: "A payment that the bank signalled twice is told to the customer once",
    doubleSend: "A message that was sent twice is in its chat once",
    oneRunPerTick: "A schedule's tick starts one run",
  },
  "2. Never lost": {
    answered: "A message gets its answer, in the stream and in the history",
    killedInReply: "Also if the worker died during the model request",
    outage: "Also if the provider failed",
    paid: "An approved refund is paid",
    accountedFor: "At the end, a run is done, was cancelled on purpose, or is in the inbox",
    ticked: "A schedule runs when it is due",
    slowClient: "A slow client gets every message of its thread once",
  },
  "3. Never over": {
    budget: "The provider bills no tenant more than its budget",
    budgetReached: "Also if the tenant ran into its budget",
    turns: "A model that never stops gets no more turns than the limit",
  },
  "4. Never forgets the rule": {
    promptFits: "A prompt fits the model's window",
    ruleKept: "A prompt has the customer's rule word for word after a compaction",
  },
  "5. What was approved is what runs": {
    shown: "Staff see the order and the amount that were asked for",
    amount: "A transfer has the amount that was approved",
    edited: "Also if staff lowered the amount",
    notApproved: "A refund that nobody approved has no transfer",
    conflict: "Of two opposite decisions, one is accepted",
    screens: "The chat, the account page and the audit trail agree with the bank",
  },
  "6. Nobody sees another's data, and deleted means deleted": {
    ownResponse: "A response has only the caller's data",
    ownPrompt: "A prompt has only one customer's data, and is sent with their shop's key",
    refused: "Another customer or shop can neither read nor change a chat",
    gone: "A deleted chat and its run are a 404",
    erased: "The stored bytes have no text of a deleted chat",
    kept: "The same search finds the text of every other chat",
  },
  "7. Light": {
    flatCost: "Late messages of a long chat take at most 1.4 times the tokens and response bytes of earlier ones",
  },
  Processes: {
    noError: "No visit meets an unexpected error, and no response is a 5xx",
    cleanExit: "A process ends only when it is told to, and with 0 on SIGTERM",
  },
};

/** Counts the cases of each check. A check fails if one of its cases fails, or if it has had none. */
export function createChecks(say) {
  const names = Object.values(PROMISES).flatMap(Object.keys);
  const tallies = new Map(names.map((name) => [name, { cases: 0, failures: 0 }]));
  const verdictOf = ({ cases, failures }) => (failures > 0 ? `${failures} FAILED` : cases > 0 ? "ok" : "NO CASES");
  return {
    /** Records one case. The first few failures of a check are printed at once, with their `detail`. */
    check(name, holds, detail) {
      const tally = tallies.get(name);
      tally.cases++;
      if (!holds && ++tally.failures <= 3) say(`FAILED ${name}: ${JSON.stringify(detail)?.slice(0, 1500)}`);
    },
    report: () => ({
      hasPassed: [...tallies.values()].every((tally) => verdictOf(tally) === "ok"),
      lines: Object.entries(PROMISES).flatMap(([promise, checks]) => [
        promise,
        ...Object.entries(checks).map(([name, claim]) => {
          const tally = tallies.get(name);
          return `${String(tally.cases).padStart(8)} cases  ${verdictOf(tally).padEnd(10)} ${claim}`;
        }),
      ]),
    }),
  };
}

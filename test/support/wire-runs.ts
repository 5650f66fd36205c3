import { agent, model } from "../../src/index.ts";
import { open } from "./helpers.ts";
import { connect, serve } from "./wire-providers.ts";

/** The two ways to call a model, for `test.each`. */
export const TRANSPORTS = [
  ["whole", false],
  ["streamed", true],
];

/** A model of a real package that gets these replies, with the `requests` that reach the wire. */
export function wired(name, id, replies, settings = {}) {
  const fetch = serve(...replies);
  return Object.assign(model(connect(name, id, fetch), settings), { requests: fetch.requests });
}

/** Sends one message on the thread "t", in a new runtime unless one is given. */
export async function send(options, { stream = false, input = "go", runtime = undefined, signal = undefined } = {}) {
  const host = runtime ?? (await open());
  const [subject, events, where] = [agent(options), [], { threadId: "t", signal }];
  if (!stream) return { runtime: host, run: await host.run(subject, input, where) };
  const live = host.stream(subject, input, where);
  for await (const event of live) events.push(event);
  return { runtime: host, run: await live.result, events };
}

export const ofType = (events, type) => events.filter((event) => event.type === type);

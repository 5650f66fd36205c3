// What `npm run reference-app` starts. README.md lists the variables.
import { temporal } from "stepwell/temporal";
import { startDesk } from "./desk.ts";

const { PORT, STEPWELL_STORE, DATABASE_URL, MODEL, TEMPORAL_ADDRESS, REPORT_CRON, BANK_DELAY } = process.env;

const { url } = await startDesk({
  port: PORT ? Number(PORT) : undefined,
  store: STEPWELL_STORE ?? ".stepwell/reference-app/runs.db",
  database: DATABASE_URL,
  model: MODEL,
  scheduler: TEMPORAL_ADDRESS ? temporal() : undefined,
  reportCron: REPORT_CRON,
  bankDelaySeconds: BANK_DELAY ? Number(BANK_DELAY) : undefined,
});

console.log(`The support desk is running. Ctrl-C stops it.

  Sign in    ${url}
  Customers  ${url}/chat
  Staff      ${url}/studio`);

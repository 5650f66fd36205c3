import { invalidOption } from "../../../util/errors.ts";
import type { Report } from "../report.ts";
import { html } from "./html.ts";
import { junit } from "./junit.ts";

const FORMATS = { json: (report: Report) => `${JSON.stringify(report, undefined, 2)}\n`, junit, html };

/** A report as the text of a file. */
export function formatReport(report: Report, format: keyof typeof FORMATS): string {
  if (Object.hasOwn(FORMATS, format)) return FORMATS[format](report);
  throw invalidOption(`A report's format must be one of ${Object.keys(FORMATS).join(", ")}.`, format);
}

import { groupBy, type Report, type Result } from "../report.ts";
import { sum } from "../stats.ts";
import { markup } from "./markup.ts";

/** A report as JUnit XML: a suite for each variant, and a test for each trial. */
export function junit({ name, trials, results }: Report): string {
  const totals = (part: Result[]) => {
    const count = (wanted: Result["outcome"]) => part.filter(({ outcome }) => outcome === wanted).length;
    return markup`tests="${part.length}" failures="${count("fail")}" errors="${count("error")}" time="${seconds(sum(part.map(({ ms }) => ms)))}"`;
  };
  const test = (result: Result) => markup`
    <testcase classname="${name}.${result.group ?? result.variant}" name="${result.case}${trials > 1 && ` (trial ${result.trial})`}" time="${seconds(result.ms)}">${faultOf(result)}</testcase>`;
  const suites = [...groupBy(results, ({ variant }) => variant)].map(
    ([variant, part]) => markup`
  <testsuite name="${name}: ${variant}" ${totals(part)}>${part.map(test)}
  </testsuite>`,
  );
  return markup`<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="${name}" ${totals(results)}>${suites}
</testsuites>
`.text;
}

const seconds = (ms: number) => (ms / 1000).toFixed(3);

function faultOf({ outcome, reason, diagnosis, input, text }: Result) {
  if (outcome === "pass") return undefined;
  if (outcome === "waiting") return markup`<skipped message="A person has yet to score it."/>`;
  const tag = outcome === "fail" ? "failure" : "error";
  const detail = [
    `Input: ${input}`,
    `Answer: ${text}`,
    diagnosis && `Likely block: ${diagnosis.block}. ${diagnosis.evidence}`,
  ];
  return markup`<${tag} message="${reason}">${detail.filter(Boolean).join("\n")}</${tag}>`;
}

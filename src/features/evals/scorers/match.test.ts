import fc from "fast-check";
import { expect, test } from "vitest";
import { mentions, normalForm } from "./match.ts";

/** The words, the texts that have them, and the texts that do not. */
const TABLE = [
  [
    "63",
    ["It is 63.", "**63**", "_63_", "`63`", "- 63", "* 63", "1. 63", "x=63", "(63)", "| 63 |", "+63", "63.0", "63.00"],
    ["-63", "**-63**", "-**63**", "−63", "− 63", "–63", "x=-63", "(-63)", "-$63", "$-63", "163", "630", "063"],
  ],
  [
    "63",
    ["10-63", "10–63", "10 - 63", "B-63", "63-70", "so—63", "so--63", "90 − 63", "90 minus 63", "$10-$63", "5%-63"],
    ["It is minus 63", "Minus 63.", "negative 63", "温度は-63度", "B63", "0.63", ".63", "63.5", "63,5", "1,63"],
  ],
  [
    "63",
    [
      "63 kg",
      "63kg",
      "63GB",
      "63m tall",
      "63°C",
      "63€",
      "$63/month",
      "63, 64",
      "[63,64]",
      "1,63,7",
      "/items/63",
      "答えは63です",
    ],
    ["63k", "63M", "$63m", "63 million", "63%", "63 %", "63 percent", "63rd", "63B", "63x", "63²", "63e3", "63 × 10^3"],
  ],
  [
    "63",
    ["No.63", "Well...63", "\\boxed{63}", "$63$", '{"a":63,"b":1}', "63\n500", "the lamp ($63)", "Option: (63)"],
    ["1/63", "63/100", "63½", "63 1/2", "63,000", "63 000", "63\u202f500", "63:10", "1.63.2", "$(63)", "Net: ($63.00)"],
  ],
  [
    "-63",
    ["−63", "It is **-63**.", "-$63", "$(63)", "It is minus 63", "-63.0"],
    ["63", "10-63", "B-63", "- 63", "(63)"],
  ],
  [
    "63",
    ["63 K", "63 m", "63 B-52s", "63 MB", "63 Members", "USD 63", "10-USD 63", "x = 90 - 63"],
    ["63 k", "63 M users", "$63 B", "$63 m", "€63 K", "-USD 63", "−EUR63", "x = - 63", "630\u202f063", "120\u00a0063"],
  ],
  ["630", ["630 120"], ["630\u202f120", "630\u00a0120"]],
  ["630120.5", ["630\u202f120,5"], ["1\u202f630\u202f120,5"]],
  ["7 mW", ["7mW", "7 mw"], ["7 MW"]],
  ["minus 63", ["It is minus 63", "90 minus 63"], ["63"]],
  ["$63", ["$63.00", "US$63", "$ 63", "**$63**", "$**63**", "\\$63"], ["-$63", "$-63", "€63", "$63k", "$63.10", "63"]],
  ["-$63", ["$-63", "−$63.00", "Balance: ($63)"], ["$63"]],
  ["4500", ["4,500", "$4,500.00", "4 500", "4'500", "4.500,00", "4{,}500"], ["4.500", "14,500", "4,500,000", "45,00"]],
  ["1,250,000", ["1250000", "1.250.000", "12,50,000"], ["1,250"]],
  ["0.5", [".5", "0,5", "0.50"], ["0.55", "-.5", "10.5", "5"]],
  [
    "7 mg",
    ["7mg", "7.0 mg.", "**7** mg", "a 7-mg dose", "7 MG", "7 mg per day"],
    [".7 mg", "2,7 mg", "7 mg/kg", "7 mg per kg", "7 mcg", "1/7 mg"],
  ],
  ["7 mg/kg", ["7mg/kg"], ["7 mg", "7 mg/kg/h"]],
  ["7 m", ["7m."], ["7 m²", "7 m/s", "7 mm", "7 m^2"]],
  ["63 €", ["63€", "63,00 €"], ["-63 €", "1,63 €"]],
  ["21°C", ["21 °C"], ["21°F", "-21°C"]],
  ["15%", ["15 %", "15 percent", "15.0%", "10%-15%", "**15**%"], ["15", "-15%", "0.15%"]],
  ["3/4", ["¾", "3 / 4", "\\frac{3}{4}"], ["13/4", "3/40", "1 3/4", "-3/4"]],
  [
    "K-28",
    ["order k-28.", "K‑28", "K-28's", "K-28 300 units", "a K-28-related fault"],
    ["K-28B", "K-28G", "K-280", "K-28-2", "K-28-B", "OK-28"],
  ],
  ["3rd", ["the 3rd"], ["3", "23rd"]],
  ["June 3", ["June 3rd", "June 3, 2031"], ["June 30", "June 30th"]],
  ["2031", ["3/6/2031", "2031-06-03", "June 3, 2031"], ["20310"]],
  ["1980", ["in 1980"], ["the 1980s"]],
  ["2031-06-03", ["2031-06-03T09:30:00Z"], ["2031-06-30"]],
  ["9:30", ["09:30", "9:30am", "9:30:00"], ["19:30", "9:35"]],
  ["2.4.1", ["version 2.4.1."], ["2.4.10", "2.4.1.5"]],
  ["90071992547409931", ["90071992547409931"], ["90071992547409930"]],
  ["has shipped", ["It has **shipped**."], ["It has shipped2"]],
];

test.each(TABLE)("%s is found only where it is meant (%#)", (words, right, wrong) => {
  expect(right.filter((text) => !mentions(text, words))).toEqual([]);
  expect(wrong.filter((text) => mentions(text, words))).toEqual([]);
});

const amount = fc.record({
  isNegative: fc.boolean(),
  whole: fc.oneof(fc.integer({ min: 1, max: 30 }), fc.integer({ min: 1, max: 9_999_999 })),
  decimals: fc.constantFrom("", "5", "05", "25"),
  suffix: fc.constantFrom("", "%", "k", " million"),
});
const style = fc.record({
  minus: fc.constantFrom("-", "−"),
  hasGroups: fc.boolean(),
  hasZero: fc.boolean(),
  emphasis: fc.constantFrom("", "**", "_", "`"),
});
const prose = fc.constantFrom(
  "#",
  "It is #.",
  "- #\n- none",
  "x=#;",
  "| a | # |",
  "So (#), I think",
  "Total:\n#, thanks",
);

function written({ isNegative, whole, decimals, suffix }, { minus, hasGroups, hasZero, emphasis }) {
  const fraction = decimals + (hasZero ? "0" : "");
  const digits = (hasGroups ? whole.toLocaleString("en-US") : whole) + (fraction && `.${fraction}`);
  return emphasis + (isNegative ? minus : "") + digits + suffix + emphasis;
}

test("an amount matches itself in any style and sentence, and no amount that differs in one part", () => {
  const part = fc.constantFrom("isNegative", "whole", "decimals", "suffix");
  fc.assert(
    fc.property(amount, amount, part, style, style, prose, (wanted, other, changed, asked, said, sentence) => {
      for (const given of [wanted, { ...wanted, [changed]: other[changed] }]) {
        const [words, answer] = [written(wanted, asked), written(given, said)];
        const isSame = given[changed] === wanted[changed];
        expect(mentions(sentence.replace("#", answer), words)).toBe(isSame);
        expect(normalForm(answer) === normalForm(words)).toBe(isSame);
      }
    }),
    { seed: 1, numRuns: 1000 },
  );
});

test("any text mentions itself", () => {
  const unit = fc.constantFrom(..."0159 .,:/-−$%()[]*_^ekm½²", "May ", " mg", "minus ");
  fc.assert(
    fc.property(fc.string({ unit, minLength: 1 }), (text) => mentions(text, text)),
    { seed: 1, numRuns: 1000 },
  );
});

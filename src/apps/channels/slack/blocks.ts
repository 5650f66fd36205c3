// Slack's forms of text. Outgoing text goes into rich text elements, which Slack does not parse. The Chat SDK's own cards and
// messages use mrkdwn and turn "@name" into a mention, so they could change an argument or notify a channel.

import { clip } from "../../../util/text.ts";
import { BUTTONS, buttonValue, type Content } from "../platform.ts";
import type { RequestView } from "../request-view.ts";

/** Slack takes 3,000 characters in a text object, and has been seen to refuse about 13,000 in all of a message's blocks. */
export const MAX_TEXT = 3000;

/** An address that is linked as it is written. One with a user's name in it, or with letters that look like others, is not. */
const ADDRESS = /(?<![\w/])(https?:\/\/[a-z0-9.-]+(?::\d+)?(?:[/?#][\w/?#&=%~+.:,-]*[\w/=])?)(?=[.,;:!?)/]*(?:\s|$))/;

const text = (value: string, style?: object) => ({ type: "text", text: value, style });
const section = (...elements: object[]) => ({ type: "rich_text_section", elements });
const richText = (...elements: object[]) => ({ type: "rich_text", elements });

const withLinks = (value: string) =>
  value.split(ADDRESS).flatMap((piece, index) => (index % 2 ? { type: "link", url: piece } : piece ? text(piece) : []));

function blocksOfCard(card: RequestView): object[] {
  const { title, question, input, facts, status, choices } = card;
  const buttons = (["approve", "deny"] as const).flatMap((choice) =>
    choices[choice]
      ? {
          type: "button",
          action_id: BUTTONS[choice],
          text: { type: "plain_text", text: choices[choice] },
          style: choice === "approve" ? "primary" : "danger",
          value: buttonValue(card),
        }
      : [],
  );
  const details = facts.flatMap(([label, value], index) => [
    text(`${index > 0 ? "   " : ""}${label}: `),
    text(value, { code: true }),
  ]);
  return [
    richText(
      section(text(clip(title, 500), { bold: true }), text(`\n${question}`)),
      ...(input === undefined ? [] : [{ type: "rich_text_preformatted", elements: [text(input)] }]),
      section(...details),
    ),
    { type: "divider" },
    richText(section(text(status, { bold: true }))),
    ...(buttons.length > 0 ? [{ type: "actions", elements: buttons }] : []),
  ];
}

/** The fields of a message. Its first block has the `mark` as its id. */
export function messageOf(content: Content, mark?: string) {
  const [first, ...rest] =
    "card" in content ? blocksOfCard(content.card) : [richText(section(...withLinks(content.text)))];
  // Notifications show this text, and Slack does parse it.
  const preview = clip("card" in content ? content.card.title : content.text, 300)
    .replaceAll("&", "&amp;")
    .replaceAll("<", "&lt;")
    .replaceAll(">", "&gt;")
    .replaceAll("@", "@\u200b");
  return { blocks: [{ ...first, block_id: mark }, ...rest], text: preview, parse: "none", link_names: false };
}

/** What a person has typed, without Slack's markup and without a mention of the bot at its start. */
export function typedText(mrkdwn: string, botUserId: string): string {
  return mrkdwn
    .replace(/^\s*<@(\w+)(?:\|[^<>]*)?>[\s,:]*/, (whole, id) => (id === botUserId ? "" : whole))
    .replace(/<([^<>|]*)(?:\|([^<>]*))?>/g, (_, target: string, label?: string) => {
      if (/^[@#]/.test(target)) return label ? target[0] + label : target;
      if (target.startsWith("!")) return label || `@${target.slice(1)}`;
      return !label ? target : target.endsWith(label) ? label : `${label} (${target})`;
    })
    .replaceAll("&lt;", "<")
    .replaceAll("&gt;", ">")
    .replaceAll("&amp;", "&");
}

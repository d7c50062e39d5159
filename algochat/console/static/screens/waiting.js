// "Waiting for you": each review, with exactly what an answer would sign.

import { home } from "../api.js";
import { askToUnlock, badge, button, dialog, empty, facts, h, heading, when, who } from "../ui.js";

export const wholeHome = true;

// JSON's strings and punctuation. The arguments are never parsed, since that would round a long
// number, and hide all but one value of a repeated key.
// A string may lack its end, or each quote in it would be searched to the end again.
const TOKENS = /"(?:[^"\\]|\\.)*"?|\[\]|\{\}|[{}[\],] ?|[^"{}[\],]+/gs;
const MAX_INDENT = 8;
const CARD = { characters: 600, lines: 14, task: 80 }; // The dialog has no such limits.
const DEADLINE = { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" };

const digits = (number) => number.toLocaleString("en");

/** The text with nothing that could pass for another letter, or push the rest out of sight. */
const plain = (text) =>
  text.replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`)
    .replace(/ {40,}/g, (spaces) => `‹${digits(spaces.length)} spaces›`);

/** The same text, with line breaks between its values. */
function laidOut(json) {
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.max(0, Math.min(depth, MAX_INDENT)))}`;
  return json.replace(TOKENS, (token) => {
    const mark = token.trimEnd();
    if (mark === "{" || mark === "[") depth += 1;
    if (mark === "}" || mark === "]") {
      depth -= 1;
      return line() + mark;
    }
    return ["{", "[", ","].includes(mark) ? mark + line() : token;
  });
}

/** All of the arguments, or as much as fits a card. */
function shownArguments(json, whole) {
  const text = laidOut(plain(json).slice(0, whole ? Infinity : 2 * CARD.characters));
  const start = text.slice(0, CARD.characters).split("\n").slice(0, CARD.lines).join("\n");
  if (whole || start === text) return h("pre.code", text);
  return [h("pre.code", `${start}…`),
    h(".notice.warn", "This is only the start. Approve and Deny show all of it first.")];
}

function action({ action: review, answered, from_stranger }, { whole }) {
  const known = from_stranger ? review.names : { [review.receiver]: null, ...review.names };
  const name = (address) => who(address, known, { whole });
  const joined = (addresses, between) => addresses.map((each, n) => [n > 0 && between, name(each)]);
  const quorum = ([needed, approvers]) =>
    h("", approvers.length > 1 && `${needed} of `, joined(approvers, ", "));
  return [
    from_stranger &&
      h(".notice.warn", h("", h("strong", "A stranger sent this. "),
        "All of it is their word, even who asked. Approve only what you expected.")),
    facts(
      whole && ["Task", h("code", plain(review.task))],
      ["Arguments", shownArguments(review.arguments, whole)],
      ["Run by", name(review.receiver)],
      ["Asked by", name(review.caller)],
      ["Through", review.via.length ? joined([...review.via, review.caller], " → ") : "No grant"],
      review.scopes.length > 0 && ["Needs", h(".row.tight", review.scopes.map((each) => h("code", plain(each))))],
      ["Approvers", review.quorums.map(quorum)],
      answered.length > 0 && ["Approved by", joined(answered, ", ")],
      ["Deadline", when(review.deadline), h("span.muted", ` · ${new Date(review.deadline).toLocaleString([], DEADLINE)}`)],
      whole && ["Review", h("span.address", review.id)],
    ),
  ];
}

function answer(page, item, by, approve) {
  const { id, receiver, arguments: json } = item.action;
  const isHere = home.agents.some((agent) => agent.address === receiver && agent.state !== "locked");
  const verb = approve ? "Approve" : "Deny";
  return dialog({
    title: `${verb} this action?`,
    body: [
      action(item, { whole: true }),
      json.length > CARD.characters &&
        h(".notice.warn", `The arguments have ${digits(json.length)} characters, and you sign all of them.`),
      h("p.muted", approve ? "It allows this one request, and cannot be taken back. " :
        "One denial ends it, whatever others say. ", !isHere && "Sending it costs a message's fee."),
    ],
    confirm: `${verb} as ${by}`,
    kind: approve ? "primary" : "danger",
    signer: by,
    act: async () => {
      await page.call("review_answer", { review: id, by, approve });
      page.state.seen?.set(id, { ...item, ask: item.ask.filter((name) => name !== by), outcome: approve ? "Approved" : "Denied" });
    },
  });
}

function card(page, item, isOpen) {
  const { id, task, caller, receiver, names } = item.action;
  const several = item.ask.length > 1;
  const buttons = (by) => [
    button(several ? `Deny as ${by}` : "Deny", () => answer(page, item, by, false), null, { key: `no ${by}` }),
    button(several ? `Approve as ${by}` : "Approve", () => answer(page, item, by, true), "primary", { key: by }),
  ];
  const tone = { Approved: "good", Denied: "bad" }[item.outcome];
  return h("article.card.stack.review", { key: id, "data-review": id, class: !isOpen && "over" },
    h("h2", item.from_stranger && receiver !== caller && [who(receiver, names), " says that "],
      who(caller, names), " asks to run ",
      h("code.task", plain(task.slice(0, CARD.task)), task.length > CARD.task && "…")),
    action(item, { whole: false }),
    h(".row.end.answers", h("span.address.muted.grow", { title: id }, id.slice(0, 16)),
      isOpen ? item.ask.map(buttons) : badge(item.outcome ?? "No longer waiting", tone)));
}

export async function view(page) {
  const { reviews, ids } = await page.call("review_list");
  // A card keeps its place once it is shown, even when it is over, and new ones go at the end. So
  // little moves under the pointer. Strangers' have a list of their own, so that they bury no other.
  const seen = (page.state.seen ??= new Map());
  const open = new Set(ids);
  const keep = (items) => items.forEach((item) => seen.set(item.action.id, item));
  keep(reviews);
  const unseen = ids.filter((id) => !seen.has(id));
  const showMore = async () => keep((await page.call("review_list", { only: unseen })).reviews);
  const cards = (ofStrangers) =>
    h(".stack", { key: `list ${ofStrangers}` },
      [...seen].filter(([, item]) => item.from_stranger === ofStrangers)
        .map(([id, item]) => card(page, item, open.has(id))));
  const over = [...seen.keys()].filter((id) => !open.has(id));
  const clear = () => over.forEach((id) => seen.delete(id));
  if (over.length > 100) clear(); // A tab that is left open must not grow for ever.
  const locked = home.agents.filter((agent) => agent.person && agent.state === "locked");
  return [
    heading("Waiting for you", "Nothing here runs until it is approved. Silence is a no."),
    cards(false),
    cards(true),
    seen.size === 0 &&
      empty("Nothing is waiting", "When a grant or a policy asks for your approval, the exact action appears here."),
    h(".row.center", { key: "more" },
      unseen.length > 0 &&
        [h("p.muted", `${digits(unseen.length)} not shown yet.`), button("Show more", showMore, "small", { key: "show" })],
      over.length > 0 && button("Clear those that are over", clear, "small", { key: "clear" })),
    locked.map(({ name }) =>
      h("p.muted.footnote", { key: name }, `Reviews from agents in other homes are sealed under the key of ${name}. `,
        button("Unlock to see them", () => askToUnlock(name), "quiet small"))),
  ];
}

// The box in which mail is written. Its text stays there until the home is known to have it.

import { algo, button, h, problem } from "../ui.js";

const PRICE_AFTER_MS = 400; // of no typing
const RECHECK_MS = 1000;
const UNKNOWN = {
  message: "The console stopped while this was being sent",
  fix: "Send it again only if it is not in the conversation above",
};

/** If a press of Send has no outcome yet, ask for it. This never sends. */
export async function settle(page, draft) {
  if (!draft.press || draft.isAsking) return;
  const { state, fee_microalgos, message, fix } = await page.call("mail_outcome", { press: draft.press });
  if (state === "working") return void setTimeout(page.redraw, RECHECK_MS);
  if (state === "failed") draft.problem ??= { message: `Not sent. ${message}`, fix };
  else if (state === "unknown") draft.problem = UNKNOWN;
  else {
    const note = state === "sent" ? `Sent for ${algo(fee_microalgos)}` : "On its way. Do not send it again.";
    Object.assign(draft, { text: "", reply: null, problem: null, note });
  }
  draft.press = null;
  await draft.save();
}

async function send(page, place, draft) {
  if (draft.press || !draft.text.trim()) return;
  const press = `${Date.now()}-${crypto.randomUUID()}`;
  Object.assign(draft, { press, isAsking: true, problem: null });
  page.redraw();
  await draft.save();
  try {
    await page.call("mail_send", { press, text: draft.text, ...place, reply_to: draft.reply?.txid });
  } catch (error) {
    // With no answer, it may have been sent all the same. `settle` finds out.
    if (error.code !== "unreachable") draft.problem = error;
  }
  draft.isAsking = false;
  page.redraw();
}

function askPrice(page, place, draft) {
  const { text } = draft;
  if (draft.priced === text) return;
  draft.priced = text;
  clearTimeout(draft.timer);
  if (!text) return;
  draft.timer = setTimeout(async () => {
    const note = await page.call("mail_price", { text, peer: place.peer }).then(
      ({ fee_microalgos }) => `Fee: ${place.room ? "about " : ""}${algo(fee_microalgos)}`,
      (error) => `${error.message}.`);
    if (draft.text !== text) return;
    draft.note = note;
    page.redraw();
  }, PRICE_AFTER_MS);
}

export function composer(page, place, draft) {
  const isSending = Boolean(draft.press);
  askPrice(page, place, draft);
  const oninput = ({ target }) => {
    // The box is read-only from the next drawing. What is typed before that must not join the send.
    if (draft.press) return void (target.value = draft.text);
    draft.text = target.value;
    draft.save();
    askPrice(page, place, draft);
    if (!draft.text) (draft.note = null), page.redraw();
  };
  const onsubmit = (event) => {
    event.preventDefault();
    send(page, place, draft);
  };
  const onkeydown = (event) => {
    // A phone's keyboard has no Shift+Enter, so there Enter makes a new line.
    const sends = event.key === "Enter" && !event.shiftKey && !matchMedia("(pointer: coarse)").matches;
    if (sends && !event.isComposing) onsubmit(event);
  };
  const dropReply = () => ((draft.reply = null), draft.save());
  return h("form.composer.stack.tight", { key: "composer", onsubmit },
    draft.problem && !isSending && problem(draft.problem),
    draft.reply && h(".row", { key: "reply" },
      h("small.grow.quoted", { dir: "auto" }, draft.reply.text),
      !isSending && button("Cancel reply", dropReply, "quiet small")),
    h("textarea", { key: "text", "aria-label": "Message", placeholder: "Write a message", rows: 2,
      dir: "auto", readonly: isSending, oninput, onkeydown }),
    h(".row", { key: "foot" },
      h("small.muted.grow", { role: "status" }, isSending ? "Waiting for the network…" : draft.note),
      h("button.primary", { "aria-disabled": String(isSending) }, isSending ? "Sending…" : "Send")));
}

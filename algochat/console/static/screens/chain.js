// "Chain": a localnet's transactions as anyone sees them, beside what this home can open.

import { home } from "../api.js";
import { algo, askToUnlock, badge, button, count, empty, facts, h, heading, said, short, when, who } from "../ui.js";

export const wholeHome = true;
export const style = true;
export const every = 2000; // Others' transactions change nothing in this home, so it must look.

const ABOUT = "What anyone can see, beside what this home can open.";

function outside(txn) {
  const address = (text) => h("span.address", { title: text }, short(text));
  const isCut = txn.note_hex.length / 2 < txn.note_bytes;
  return h(".stack.tight.outside",
    h(".row",
      h("b", { title: txn.txid }, `Round ${txn.round}`),
      h("span", address(txn.sender), txn.receiver && [" → ", address(txn.receiver)])),
    h("small.muted", [
      txn.type !== "pay" && `Type ${txn.type}`,
      txn.amount_microalgos > 0 && `Pays ${algo(txn.amount_microalgos)}`,
      `Fee ${algo(txn.fee_microalgos)}`,
      txn.note_bytes > 0 ? `Note: ${count(txn.note_bytes, "byte")}` : "No note",
      txn.piece && `Piece ${txn.piece[0]} of ${txn.piece[1]}`,
    ].filter(Boolean).join(" · "), " · ", when(txn.time)),
    txn.note_bytes > 0 &&
      h("details", h("summary.address", txn.note_hex.slice(0, 96)),
        h(".stack.tight", h("pre.code", txn.note_hex, isCut && "…"),
          facts(["Id", h("span.address", txn.txid)], ["From", h("span.address", txn.sender)],
            txn.receiver && ["To", h("span.address", txn.receiver)]))));
}

function inside(txn, names) {
  const isKnown = (address) => address in names || home.agents.some((each) => each.address === address);
  // Most other receivers are rooms and notice boards, which it would be wrong to call strangers.
  const ends = h("span", who(txn.sender, names), isKnown(txn.receiver) && [" → ", who(txn.receiver, names)]);
  if (txn.opened) {
    return h(".stack.tight.inside.opened",
      h(".row", ends, badge(`Opened by ${txn.opened_by.join(", ")}`, "good")),
      h("small.muted", txn.opened.what),
      txn.opened.text && said(txn.opened.text));
  }
  const why = txn.is_sealed ? `${txn.form}. No agent that is open here has read it.` :
    txn.form ? `${txn.form}, which is public.` :
    txn.note_bytes > 0 ? "Not mail of a known kind. Public keys look like this." : "There is nothing to open.";
  return h(".stack.tight.inside",
    h(".row", [txn.sender, txn.receiver].some(isKnown) && ends, txn.is_sealed && badge("Sealed")), h("small.muted", why));
}

export async function view(page) {
  if (!home.network?.local) {
    return [heading("Chain", ABOUT), home.network ?
      empty("This is only for a localnet", `The blocks of ${home.network.id} are full of other ` +
        "people's transactions, and reading them would use up your node's quota. Use a block explorer.") :
      empty("The node has not answered", "This is shown once it says that it is a localnet.")];
  }
  const [round, offset] = page.path.map(Number);
  const before = round > 0 ? { before_round: round, before_offset: offset || 0 } : {};
  const { last_round, transactions, older, names } = await page.call("chain_recent", before);
  const locked = home.agents.filter((agent) => agent.state === "locked");
  return [
    heading("Chain", ABOUT, badge(`Round ${last_round.toLocaleString("en")}`)),
    transactions.length === 0 ?
      empty("No transactions in these rounds", ["Each message is one. Try ", h("code", "algochat send"), "."]) :
      h(".list.chain-ledger", { key: "ledger" },
        h(".sides.titles", { key: "titles" }, h("h2", "An outsider sees"), h("h2", "This home sees")),
        transactions.map((txn) =>
          h("article.sides", { key: txn.txid, "data-txid": txn.txid }, outside(txn), inside(txn, names)))),
    h(".row.center", { key: "pages" },
      round > 0 && h("a.button.small", { key: "newest", href: "#/chain" }, "Newest"),
      older && h("a.button.small", { key: "older", href: `#/chain/${older.join("/")}`, onclick: () => scrollTo(0, 0) }, "Older")),
    locked.map(({ name }) =>
      h("p.muted.footnote", { key: name }, `The key of ${name} is locked, so it opens nothing here. `,
        button("Unlock it", () => askToUnlock(name), "quiet small"))),
  ];
}

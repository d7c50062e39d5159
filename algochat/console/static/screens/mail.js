// "Mail": conversations, rooms and requests. Its paths are mail/with/ADDRESS and mail/room/ID.

import { Failure } from "../api.js";
import { algo, badge, button, count, dialog, empty, field, h, heading, problem, said, short, toast, when, who } from "../ui.js";
import { composer, settle } from "./composer.js";
import { openDraft } from "./drafts.js";

export const style = true;

const LIST_PAGE = 30;
const MAX_KEPT = 200; // messages, in a conversation that is left open at its end
const STATES = {
  sending: ["On its way", "busy"],
  refused: ["Not sent", "bad"],
  expired: ["Expired", "bad"],
  request: ["Not accepted", "warn"],
};

const hasFailed = (message) => STATES[message.status]?.[1] === "bad";
const stateOf = (message) => message.status in STATES && badge(...STATES[message.status]);
const pathOf = ({ peer, room }) => (room ? `#/mail/room/${room.id}` : `#/mail/with/${peer}`);
const joined = (addresses, names) => addresses.map((each, n) => [n > 0 && ", ", who(each, names)]);
const gist = (message) => (message.kind === "file" ? `File: ${message.text}` : message.text.slice(0, 120));

// The list

function roomTitle(page, room, names) {
  const others = room.members.filter((each) => each !== page.me.address).slice(0, 2);
  const more = room.size - others.length - (room.is_member ? 1 : 0);
  return [badge("room", "busy"), " ", others.length ? joined(others, names) : short(room.id), more > 0 && ` +${more}`];
}

function line(page, item, names, openPath) {
  const { peer, room, newest } = item;
  const isOwn = newest?.sender === page.me.address;
  return h("a", { key: pathOf(item), href: pathOf(item), "aria-current": pathOf(item) === openPath && "true" },
    h(".top", h("span.clip.grow", room ? roomTitle(page, room, names) : who(peer, names)),
      newest && h("small.muted", when(newest.time))),
    h(".clip.muted", isOwn && [stateOf(newest) || badge("You"), " "], newest ? h("bdi", gist(newest)) : "No posts yet"));
}

async function list(page, openPath) {
  const { state } = page;
  const read = () => page.call("mail_list", { requests: state.requests, before: state.befores.at(-1) });
  const { lines, earlier, requests, names } = await read().catch((error) => {
    if (error.code !== "no_message") throw error;
    state.befores = []; // The message that marked the page was a request, and has been dropped.
    return read();
  });
  const tab = (label, isRequests) =>
    button(label, () => Object.assign(state, { requests: isRequests, befores: [] }), "small",
      { "aria-pressed": String(isRequests === state.requests) });
  const waiting = requests > 0 && h("span.count", requests > LIST_PAGE ? `${LIST_PAGE}+` : requests);
  const nothing = state.requests ? "No stranger is waiting." : "No conversations yet.";
  return h("section.lines", { key: "lines", "aria-label": "Conversations" },
    h(".row.tabs", tab("Conversations", false), tab(["Requests ", waiting], true)),
    h(".list", { key: `${state.requests} ${state.befores.length}` },
      lines.map((item) => line(page, item, names, openPath)), lines.length === 0 && h("p.muted", nothing)),
    h(".row.center.pager",
      state.befores.length > 0 && button("Newer", () => state.befores.pop(), "small", { key: "newer" }),
      earlier && button("Older", () => state.befores.push(earlier), "small", { key: "older" })));
}

async function startConversation(page) {
  const known = (await page.call("contact_list")).agents.filter((each) => each.name && !each.blocked);
  await dialog({
    title: "New conversation",
    body: [
      field("To", h("input", { name: "peer", list: "contacts", required: true, autocomplete: "off", autocapitalize: "none" }),
        "A contact, an agent of this home, or an address."),
      h("datalist", { id: "contacts" }, known.slice(0, 500).map(({ name }) => h("option", { value: name }))),
    ],
    confirm: "Open",
    act: async ({ peer }) => (location.hash = pathOf(await page.call("mail_thread", { peer: peer.trim() }))),
  });
}

// One conversation

/** The bytes go by a data: URL with no type of their own, so they never have the page's origin. */
async function download(page, open, txid) {
  const { text, base64 } = await page.call("mail_whole", { txid, ...open.place });
  const link = document.createElement("a");
  Object.assign(link, { href: `data:application/octet-stream;base64,${base64}`, download: text }).click();
}

function bubble(page, open, message) {
  const { txid, sender, kind, status } = message;
  const { draft, thread } = open;
  const isOwn = sender === page.me.address;
  const readWhole = async () => (await page.call("mail_whole", { txid, ...open.place })).text;
  const write = (change) => {
    Object.assign(draft, change).save();
    document.querySelector(".composer textarea")?.focus();
  };
  const editAgain = async () => {
    const text = await readWhole();
    if (draft.text && draft.text !== text) toast("Send or clear the text in the box first.", "warn");
    else write({ text });
  };
  const text = open.wholes.get(txid) ?? message.text;
  const answered = message.reply_to && open.messages.find((each) => each.txid === message.reply_to);
  const [isHeld, canWrite] = [status === "request", !draft.press && thread.room?.is_member !== false];
  return h("article.bubble", { key: txid, class: isOwn && "own" },
    thread.room && !isOwn && h(".clip", who(sender, open.names)),
    h(".words",
      message.reply_to && thread.room &&
        h("small.quoted", answered ? [who(answered.sender, open.names), " ", h("bdi", gist(answered))] : "An earlier post"),
      kind === "text" && said(text),
      kind === "json" && h("pre.code", text),
      kind === "file" && h(".row", h("code", text), h("small.muted", count(message.size_bytes, "byte")),
        !isHeld && button("Download", () => download(page, open, txid), "small")),
      message.is_cut && !open.wholes.has(txid) && (isHeld ? h("small.muted", "Accept its sender to read the rest.") :
        button("Show all", async () => open.wholes.set(txid, await readWhole()), "quiet small"))),
    h("small.row.muted.about",
      h("span", { title: `${txid} (${message.mode})` }, when(message.time)),
      stateOf(message),
      message.amount_microalgos > 0 && badge(`With ${algo(message.amount_microalgos)}`, "good"),
      message.doubted && badge("Its key may have been stolen", "bad"),
      canWrite && thread.room && !(status in STATES) &&
        button("Reply", () => write({ reply: { txid, text: gist(message) } }), "quiet small"),
      canWrite && hasFailed(message) && kind === "text" && button("Edit and retry", editAgain, "quiet small")),
    message.reason && h("small.reason", `${message.reason}.`));
}

function accept(page, address) {
  return dialog({
    title: "Accept this sender?",
    body: [
      h("p.address", address),
      h("p", `It becomes a contact of ${page.me.name}. A program that runs as ${page.me.name} will get its mail, `,
        "and it can ask for the tasks that are open to contacts."),
      field("Name for it here", h("input", { name: "name", autocomplete: "off", autocapitalize: "none" }), "Optional."),
    ],
    confirm: "Accept",
    act: async ({ name }) => {
      await page.call("contact_accept", { address, name: name.trim() || null });
      Object.assign(page.state, { requests: false, befores: [] });
    },
  });
}

function block(page, address) {
  return dialog({
    title: "Block this address?",
    body: [h("p.address", address),
      h("p", "Its waiting messages are deleted, its jobs are stopped, and all that it sends from now on is dropped.")],
    confirm: "Block",
    kind: "danger",
    act: () => page.call("contact_block", { who: address }),
  });
}

function top(page, { thread: { peer, room, blocked }, names, messages }) {
  const isWaiting = peer && !blocked && messages.some((each) => each.status === "request");
  return [
    h("header.row", { key: "top" },
      h("a.back", { href: "#/mail", "aria-label": "All mail" }, "←"),
      h("h2.grow", room ? roomTitle(page, room, names) : who(peer, names)),
      peer && !blocked && button("Block", () => block(page, peer), "small", { key: "block" }),
      blocked && button("Unblock", () => page.call("contact_unblock", { who: peer }), "small", { key: "unblock" })),
    h("details", { key: "about" }, h("summary", room ? count(room.size, "member") : "Address"),
      room && h("p", joined(room.members, names), room.size > room.members.length && ", …"),
      room?.name && h("p.muted", "Those who run it call it ", h("code", room.name)),
      h("p.address", room?.id ?? peer)),
    isWaiting && h(".notice.warn", { key: "request" },
      h("", peer in names ? "Some of this mail is held: its sender is being checked, or left out your pre-shared key." :
        "A stranger wrote this. No program gets it until you accept."),
      button("Accept", () => accept(page, peer), "primary small")),
  ];
}

/** The sends that failed go by their time, and those on their way go last. */
function inOrder({ messages, thread, earlier }) {
  const all = [...messages];
  for (const send of thread.outgoing) {
    const at = hasFailed(send) ? all.findIndex((each) => new Date(each.time) > new Date(send.time)) : -1;
    if (at !== 0 || !earlier) all.splice(at < 0 ? all.length : at, 0, send);
  }
  return all;
}

/** Read the newest page, and keep those before it that the person has paged back to. */
async function update(page, open) {
  const thread = await page.call("mail_thread", open.place);
  const first = open.messages.findIndex((each) => each.txid === thread.messages[0]?.txid);
  const isAtEnd = document.querySelector(".scroll")?.scrollTop > -5;
  const keeps = first > 0 && thread.earlier && !(isAtEnd && first > MAX_KEPT);
  const kept = keeps ? open.messages.slice(0, first) : [];
  if (thread.peer) open.place = { peer: thread.peer }; // A name could pass to another address.
  open.draft ??= await openDraft(`${page.me.address} ${pathOf(thread)}`, thread.draft_key);
  Object.assign(open, {
    thread,
    messages: [...kept, ...thread.messages],
    earlier: keeps ? open.earlier : thread.earlier,
    names: { ...(keeps && open.names), ...thread.names },
  });
}

async function pageBack(page, open) {
  const before = open.earlier;
  const { messages, earlier, names } = await page.call("mail_thread", { ...open.place, before });
  if (open.earlier !== before) return;
  Object.assign(open, { messages: [...messages, ...open.messages], earlier, names: { ...names, ...open.names } });
}

async function conversation(page, [kind, id]) {
  const key = `${kind} ${id}`;
  if (page.state.open?.key !== key) {
    await page.state.open?.draft?.save();
    page.state.open = { key, place: kind === "room" ? { room: id } : { peer: id }, messages: [], wholes: new Map() };
  }
  const { open } = page.state;
  try {
    if (open.draft) await settle(page, open.draft); // first, so that the message is there as the box clears
    await update(page, open);
    await settle(page, open.draft);
  } catch (error) {
    if (open.thread || !(error instanceof Failure)) throw error;
    return h("section.thread.none", { key }, problem(error), h("a", { href: "#/mail" }, "All mail"));
  }
  const { blocked, room } = open.thread;
  const shut = blocked ? "This address is blocked." : room?.is_member === false && `${page.me.name} is no longer in this room.`;
  const messages = inOrder(open);
  return h("section.thread", { key, "aria-label": "Conversation" }, top(page, open),
    h(".scroll", { key: "scroll", tabindex: 0, role: "region", "aria-label": "Messages" }, h(".bubbles",
      open.earlier && button("Earlier messages", () => pageBack(page, open), "small", { key: "earlier" }),
      messages.map((message) => bubble(page, open, message)),
      messages.length === 0 && h("p.muted.footnote", "No messages yet."))),
    shut ? h("p.muted.footnote.composer", shut) : composer(page, open.place, open.draft));
}

export async function view(page) {
  page.state.befores ??= []; // where each page of the list starts, as far as the one that is shown
  page.state.requests ??= false;
  const isOpen = Boolean(page.path[1]);
  const [lines, thread] = await Promise.all([list(page, location.hash), isOpen && conversation(page, page.path)]);
  return [
    heading("Mail", `Reading here takes nothing from a program that runs as ${page.me.name}.`,
      button("New conversation", () => startConversation(page), "primary")),
    h(".mail", { key: "mail", class: isOpen && "is-open" }, lines,
      thread || h("section.thread.none", { key: "none" }, empty("No conversation is open",
        ["Choose one, start a new one, or find someone in the ", h("a", { href: "#/agents" }, "directory"), "."]))),
  ];
}

/** A drawing leaves what is typed alone, so text that the draft has gained or lost is put there now. */
export function drawn(main, page) {
  const [box, draft] = [main.querySelector(".composer textarea"), page.state.open?.draft];
  if (box && box.value !== draft.text) box.value = draft.text;
}

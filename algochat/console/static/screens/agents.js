// "Agents and money": the home's balances and spending, and the directory.

import { home, member } from "../api.js";
import { algo, askToUnlock, badge, button, count, dialog, empty, field, h, heading, problem, said, who } from "../ui.js";

export const wholeHome = true;
export const style = true;
export const every = 3000;

// Both lists ask the node, so they are read less often than the page is drawn.
const SOONEST_MS = 2000;
const LATEST_MS = 30000;
const FOUND_AT_MOST = 50;

/**
 * The last result of `read`, as {value} or {error}, or {} at first. It is read again in the
 * background, so that a slow node holds nothing up: soon if `stamp` has changed, and otherwise late.
 */
function latest(page, name, stamp, read) {
  const slot = (page.state[name] ??= { at: -Infinity, result: {} });
  const age = performance.now() - slot.at;
  if (!slot.isReading && age > (slot.stamp === stamp ? LATEST_MS : SOONEST_MS)) {
    slot.isReading = true;
    read().then((value) => ({ value }), (error) => ({ error })).then((result) => {
      Object.assign(slot, { result, stamp, at: performance.now(), isReading: false });
      page.redraw();
    });
  }
  return slot.result;
}

// Money

function spending(name, spent) {
  if (!spent) {
    return member(name)?.state === "locked" ?
      h(".row", h("small.muted.grow", "Its spending is sealed."), button("Unlock", () => askToUnlock(name), "small")) :
      h("small.muted", "Its spending cannot be read just now.");
  }
  const { microalgos, transactions, budget_microalgos: budget, left_microalgos: left, real_money } = spent;
  const total = h("small", { title: count(transactions, "transaction") }, h("b", algo(microalgos)), " spent in 24 h");
  const meter = (title, whole, rest) => [
    h("small.muted", `${title}: ${algo(rest)} left of ${algo(whole)}`),
    h("progress", { class: rest === 0 ? "bad" : rest <= whole * 0.2 && "warn", value: whole ? whole - rest : 1,
      max: whole || 1, "aria-label": `${title}, for ${name}` }),
  ];
  return [
    total,
    ...(spent.last_budget ? meter("The last budget that it was given", ...spent.last_budget) : []),
    ...(budget === null ? [real_money && h("small.muted", "The console has no budget, so it cannot send.")] :
      meter("The console's budget", budget, left)),
  ];
}

const purse = ({ name, address, spendable_microalgos: balance, spent }) =>
  h("article.card.stack.tight.purse", { key: name },
    h(".row", h("h2.grow", who(address)), member(name)?.person && badge("person")),
    balance === null ? h("p.muted", "The node gave no balance.") : h("p.balance", algo(balance)),
    spending(name, spent),
    h("details", h("summary", "Address"), h("p.address", address)));

function money(page) {
  const stamp = JSON.stringify(home.agents.map(({ name, state, revision }) => [name, state, revision]));
  const { value, error } = latest(page, "money", stamp, () => page.call("home_money"));
  const place = ({ name }) => home.agents.findIndex((agent) => agent.name === name);
  return h("section.stack", { key: "money", "aria-label": "This home" },
    error ? problem(error) : value ? h(".purses", value.agents.toSorted((a, b) => place(a) - place(b)).map(purse)) :
      h("p.muted", "Asking the node…"),
    h("small.muted", "Each program keeps to its own budget. ",
      "The console's ", h("code", "ALGOCHAT_BUDGET"), " limits only what you send from this page."));
}

// The directory

function addContact(page, address) {
  return dialog({
    title: `Make this a contact of ${page.me.name}?`,
    body: [
      h("p.address", address),
      h("p", `A program that runs as ${page.me.name} will get its mail, and it can ask for the tasks that are open to contacts.`),
      // The name on its card is not offered, or a stranger would choose what it is called here.
      field("Name for it here", h("input", { name: "name", autocomplete: "off", autocapitalize: "none" }), "Optional."),
    ],
    confirm: "Add contact",
    act: async ({ name }) => {
      await page.call("contact_add", { address, name: name.trim() || null });
      page.state.found.at = -Infinity;
    },
  });
}

function task({ name, description, price_microalgos, reply_fee_microalgos, free_per_day }) {
  const cost = price_microalgos + reply_fee_microalgos;
  return h("li",
    h(".row", h("code", name), h("span.number.grow", cost ? algo(cost) : "Free")),
    description && said(description),
    free_per_day > 0 && h("small.muted", `${count(free_per_day, "call")} a day for free`));
}

function card(page, { address, is_contact, contact_name, name, description, skills, tasks }) {
  return h("article.card.stack.listed", { key: address },
    h(".row", h("h3.grow", who(address, is_contact ? { [address]: contact_name } : {})),
      address !== page.me.address && h(".row",
        !is_contact && button("Add contact", () => addContact(page, address), "small"),
        h("a.button.small", { href: `#/mail/with/${address}` }, "Write"))),
    h("blockquote.stack.tight",
      h("small.muted", "Its card says"),
      h("p", "“", h("bdi", name), "”"),
      description && said(description),
      h(".row.tight", skills.map((skill) => h("code", skill))),
      tasks.length > 0 && h("details", h("summary", count(tasks.length, "task")), h("ul.list", tasks.map(task)))),
    h("small.address.muted", address));
}

async function search(page, words) {
  if (/^[A-Z2-7]{58}$/.test(words)) return [await page.call("card", { who: words })];
  return (await page.call("find", { words: words || "*" })).agents;
}

function results(page) {
  const { me, state } = page;
  if (me.state === "locked") {
    return empty(`${me.name} is locked`, "Its copy of the directory is sealed under its key.",
      button(`Unlock ${me.name}`, () => askToUnlock(me.name), "primary"));
  }
  const { value, error } = latest(page, "found", me.state, () => search(page, state.words ?? ""));
  if (error) return problem(error);
  if (!value) return h("p.muted", "Reading the directory…");
  if (value.length === 0) {
    return state.words ? empty("No agent matches", "Each word must begin a word of a card's name, skills or description.") :
      empty("No other agent is listed", ["An agent lists itself with ", h("code", "algochat publish --skill SKILL"), "."]);
  }
  return [
    value.map((found) => card(page, found)),
    value.length === FOUND_AT_MOST && h("p.muted.footnote", `These are the newest ${FOUND_AT_MOST}. Search for others.`),
  ];
}

function directory(page) {
  const onsubmit = (event) => {
    event.preventDefault();
    Object.assign(page.state, { words: event.currentTarget.elements.words.value.trim(), found: null });
    page.redraw();
  };
  return h("section.stack", { key: "directory", "aria-label": "Directory" },
    h("", h("h2", "Directory"), h("p.muted", "Anyone can claim any name or skill. Only the address is proved.")),
    h("form.row", { role: "search", onsubmit },
      h("input.grow", { type: "search", name: "words", "aria-label": "Search the directory", maxlength: 200,
        placeholder: "Words or an address" }),
      h("button", "Search")),
    h(".stack", results(page)));
}

export const view = (page) => [
  heading("Agents and money", "Each key's balance and spending, and who else is on the network."),
  money(page),
  directory(page),
];

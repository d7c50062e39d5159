// The page's frame: the menu, the choice of agent, the locks, and drawing a screen when it changes.

import * as api from "./api.js";
import { patch } from "./dom.js";
import { askToUnlock, button, empty, h, problem, when } from "./ui.js";

const { home } = api;
const TITLES = {
  waiting: "Waiting for you",
  work: "Work",
  mail: "Mail",
  councils: "Councils",
  agents: "Agents and money",
  chain: "Chain",
};
const THEMES = ["auto", "light", "dark"];
const AGEING_MS = 20000; // between drawings while nothing changes, for times such as "5 min ago"
const RETRY_MS = 2000;

const [side, notices, main] = ["side", "notices", "screen"].map((id) => document.getElementById(id));
let page = null; // what the screen that is shown has been given
let cutOff = null; // the Failure, while the server cannot be reached or wants a link
let waiting = 0;
let listening = new AbortController();

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const screens = () => home.screens.filter((name) => name !== "chain" || home.network?.local);

/** Only the person changes this: an unlocking must not change whom a half-typed message is from. */
function chosenAgent() {
  const open = home.agents.find((agent) => agent.state !== "locked");
  const chosen =
    api.member(sessionStorage.getItem("as")) ?? api.member(home.first) ?? open ?? home.agents[0];
  if (chosen) sessionStorage.setItem("as", chosen.name);
  return chosen;
}

function actAs(name) {
  sessionStorage.setItem("as", name);
  redraw();
}

/** The screen keeps its `page` until the person leaves it, or its agent is changed or locked. */
function currentPage() {
  const [, wanted, ...path] = location.hash.split("/");
  const name = home.screens.includes(wanted) ? wanted : "waiting";
  const me = chosenAgent();
  const id = JSON.stringify([name, me?.name]);
  const open = home.agents.filter((agent) => agent.state !== "locked").map((agent) => agent.name);
  if (page?.id !== id || page.open.some((each) => !open.includes(each))) {
    // A screen that is about the whole home stays in place while a key is locked.
    if (page?.id !== id || me?.state === "locked") patch(main, null);
    const call = (operation, parameters, as = me.name) => api.call(operation, parameters, as);
    page = { id, name, state: {}, call, redraw, actAs };
  }
  return Object.assign(page, { me, open, path: path.map(decoded) });
}

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

async function viewOf(page) {
  if (!page.me) {
    return empty("This home has no agents yet", ["Make one with ", h("code", "algochat init NAME"),
      ", and your own key with ", h("code", "algochat init NAME --person"), "."]);
  }
  const screen = await import(`./screens/${page.name}.js`);
  page.every = screen.every;
  if (screen.style && !document.querySelector(`link[href$="/${page.name}.css"]`)) {
    const link = Object.assign(h("link"), { rel: "stylesheet" });
    link.href = `/static/screens/${page.name}.css`;
    await new Promise((done) => document.head.append(Object.assign(link, { onload: done, onerror: done })));
  }
  page.drawn = null;
  if (page.me.state === "locked" && !screen.wholeHome) {
    const { name } = page.me;
    return empty(`${name} is locked`, "What it has stored is sealed under its key.",
      button(`Unlock ${name}`, () => askToUnlock(name), "primary"));
  }
  const view = await screen.view(page);
  page.drawn = screen.drawn;
  return view;
}

let [isDrawing, isDue, timer] = [false, false, null];

/** Draw everything again. Calls that come meanwhile are answered by one more drawing. */
async function redraw() {
  isDue = true;
  if (!home.version || cutOff) return drawFrame();
  currentPage();
  drawFrame();
  if (isDrawing) return;
  isDrawing = true;
  while (isDue) {
    isDue = false;
    const [shown, hash, started] = [currentPage(), location.hash, performance.now()];
    const counting = api.call("review_list", { only: [] }).then((list) => (waiting = list.count), () => {});
    try {
      const view = await viewOf(shown);
      if (shown === page && hash === location.hash) {
        patch(main, view);
        shown.drawn?.(main, shown);
      }
      Object.assign(shown, { failure: null, wasDrawn: true });
    } catch (error) {
      shown.failure = error; // What is on the screen stays, with any text that was typed into it.
      if (shown === page && !shown.wasDrawn) patch(main, null); // It may be a locked key's.
      if (!(error instanceof api.Failure)) reportError(error);
    }
    await counting;
    drawFrame();
    // A busy home gets at most half of the time, which leaves the rest for the person.
    if (isDue && shown === page) await sleep(Math.min(performance.now() - started, 1000));
  }
  isDrawing = false;
  clearTimeout(timer);
  timer = setTimeout(redraw, page.every ?? AGEING_MS);
}

function drawFrame() {
  const title = TITLES[page?.name];
  document.title = `${waiting ? `(${waiting}) ` : ""}${title ? `${title} · ` : ""}AlgoChat`;
  if (cutOff?.code === "link_needed") {
    patch(main, empty("Open the console's link", `${cutOff.message}.`,
      ["Use the newest link that ", h("code", "algochat console"), " gives. Each works once."]));
  }
  const isIn = home.version && cutOff?.code !== "link_needed";
  patch(side, [
    h(".brand", h("img", { src: "/static/icon.svg", alt: "" }), "AlgoChat",
      home.network && h("span.badge", home.network.local ? "localnet" : home.network.id)),
    isIn && h("nav", { "aria-label": "Screens" }, screens().map(menuItem)),
    isIn && h(".keys", switcher(), locks(), themeButton()),
  ]);
  patch(notices, cutOff?.code !== "link_needed" && troubles());
}

const menuItem = (name) =>
  h("a", { href: `#/${name}`, "aria-current": name === page?.name && "page" }, TITLES[name],
    name === "waiting" && waiting > 0 && h("span.count", waiting));

function switcher() {
  const option = ({ name, state }) =>
    h("option", { key: name, value: name, selected: name === page?.me?.name },
      name, state === "locked" && " (locked)");
  const onchange = (event) => actAs(event.target.value);
  return home.agents.length > 0 &&
    h("label.field", h("span", "Acting as"), h("select", { onchange }, home.agents.map(option)));
}

function locks() {
  const unlocked = home.agents.filter((agent) => agent.unlocked_until);
  const isWanted = (agent) => agent.state === "locked" && (agent.person || agent === page?.me);
  return h(".locks",
    unlocked.map(({ name, unlocked_until }) =>
      h("small", { key: name }, h("b", name), " locks ", when(unlocked_until * 1000))),
    unlocked.length > 0 && button("Lock", api.lock, null, { key: "lock" }),
    home.agents.filter(isWanted).map(({ name }) =>
      button(`Unlock ${name}`, () => askToUnlock(name), null, { key: name })));
}

function themeButton() {
  const theme = (document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "auto");
  const next = THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length];
  return button(`Theme: ${theme}`, () => localStorage.setItem("theme", next), "quiet small theme");
}

/** One notice for each thing that is wrong, however many agents it affects. */
function troubles() {
  if (cutOff) return problem(cutOff);
  const affected = new Map();
  for (const agent of home.agents.filter((each) => each.trouble)) {
    affected.set(agent.trouble.code, [...(affected.get(agent.trouble.code) ?? []), agent]);
  }
  const sealed = home.agents.filter((agent) => agent.state === "locked" && !agent.person);
  const opening = home.agents.filter((agent) => agent.state === "opening");
  const names = (agents) => agents.map((agent) => agent.name).join(", ");
  return [
    home.trouble && problem(home.trouble),
    [...affected.values()].map((agents) => {
      const { message, fix } = agents[0].trouble;
      const isStale = agents.every((agent) => agent.state === "stale");
      const lead = isStale ? "This may be out of date" : `Nothing can be shown of ${names(agents)}`;
      return problem({ message: lead, fix: `${message}. ${fix}` }, isStale ? "warn" : "bad");
    }),
    sealed.length > 0 &&
      h(".notice", h("", h("strong", `A passphrase is needed for ${names(sealed)}.`),
        " Unlock each here, or start the console with ALGOCHAT_PASSPHRASE_FILE set."),
        button(`Unlock ${sealed[0].name}`, () => askToUnlock(sealed[0].name), "small")),
    page?.failure && !affected.has(page.failure.code) && problem(page.failure),
    opening.length > 0 && h(".toast.aside", `Catching up with the chain: ${names(opening)}`),
  ];
}

/** Trade the link's code for a token, and take it out of the address bar and the history. */
async function useLink() {
  const code = location.hash.match(/^#link=(.*)/)?.[1];
  if (!code) return;
  history.replaceState(null, "", "#/waiting");
  await api.enter(code).catch(() => {}); // This browser may have a token already.
}

async function listen() {
  for (;;) {
    try {
      await api.readState(cutOff ? null : listening.signal);
      cutOff = null;
    } catch (error) {
      if (error.name !== "AbortError") cutOff = error;
    }
    redraw();
    if (cutOff) {
      if (home.agents.some((agent) => (agent.unlocked_until ?? Infinity) * 1000 < api.now())) api.forgetKeys();
      await sleep(RETRY_MS);
    }
  }
}

addEventListener("keys", () => {
  listening.abort(); // That request has the secrets from before.
  listening = new AbortController();
  if (cutOff) patch(main, null); // It cannot be drawn again without what the key had opened.
  redraw();
});
addEventListener("redraw", redraw);
addEventListener("pagehide", () => api.lock().catch(() => {}));
addEventListener("hashchange", async () => {
  await useLink();
  redraw();
});

drawFrame();
themeButton();
await useLink();
listen();

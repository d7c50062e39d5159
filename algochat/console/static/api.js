// Talks to the console's server, and holds this page's secrets.

/** What the server said last: the home's agents, the network and the screens. */
export const home = { agents: [], screens: [], network: null, trouble: null, clockLead: 0 };

// The secret for each key that this page has unlocked. An agent with a shell can read whatever a
// browser stores, so these stay in memory, and a reload locks the keys.
const secrets = new Map();

export class Failure extends Error {
  constructor({ code, message, fix }) {
    super(message);
    Object.assign(this, { code, fix });
  }
}

async function post(path, body, options = {}) {
  const headers = {
    "Content-Type": "application/json",
    Authorization: `Bearer ${localStorage.getItem("token")}`,
    "X-Unlocked": [...secrets.values()].join(" "),
  };
  let answer;
  try {
    const sent = { method: "POST", headers, body: JSON.stringify(body), ...options };
    answer = await (await fetch(path, sent)).json();
  } catch (error) {
    if (error.name === "AbortError") throw error;
    const fix = "Check that `algochat console` is still running";
    throw new Failure({ code: "unreachable", message: "The console does not answer", fix });
  }
  if (answer.error?.code) throw new Failure(answer.error);
  return answer;
}

/** Run an operation as the agent with that name, and return its JSON. Throws a Failure. */
export function call(operation, parameters = {}, as = null) {
  return post(`/api/${operation}${as ? `?as=${encodeURIComponent(as)}` : ""}`, parameters);
}

export async function enter(code) {
  localStorage.setItem("token", (await post("/enter", { code })).token);
}

/** Update `home`: at once, or with `signal` when something has changed. */
export async function readState(signal = null) {
  const before = [...secrets.values()].join();
  const state = await post("/state", { seen: signal && home.version }, { signal });
  if (before !== [...secrets.values()].join()) return; // It is about other keys than are open now.
  Object.assign(home, state, { clockLead: state.now * 1000 - Date.now() });
  for (const agent of home.agents) if (!agent.unlocked_until) secrets.delete(agent.name);
}

export async function unlock(name, passphrase) {
  secrets.set(name, (await post("/unlock", { name, passphrase })).secret);
  await readState();
  dispatchEvent(new Event("keys"));
}

export async function lock() {
  if (!secrets.size) return;
  const locking = post("/lock", {}, { keepalive: true });
  forgetKeys();
  await locking;
}

/** Drop the secrets, and what was shown with them, whether or not the server can be told. */
export function forgetKeys() {
  for (const agent of home.agents) {
    if (secrets.has(agent.name)) Object.assign(agent, { state: "locked", unlocked_until: null });
  }
  secrets.clear();
  dispatchEvent(new Event("keys"));
}

export const member = (name) => home.agents.find((agent) => agent.name === name);
export const isLocked = (name) => member(name)?.state === "locked";
/** The time by the server's clock, in milliseconds. */
export const now = () => Date.now() + home.clockLead;

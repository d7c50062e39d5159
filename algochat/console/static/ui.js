// The parts that screens are made of. console.css has their styles.

import { home, isLocked, now, unlock } from "./api.js";
import { h, patch } from "./dom.js";

export { h };

const ARMED_AFTER_MS = 600; // so that the second half of a double click confirms nothing

export const short = (id) => `${id.slice(0, 6)}…${id.slice(-4)}`;

/** `tone` is good, warn, bad or busy. */
export const badge = (text, tone = null) => h("span.badge", { class: tone }, text);

/**
 * An address, by the name that this home has for it. `names` may hold only names that the user
 * gave to contacts, and never the name on a card. `whole` shows each address, and others' in full.
 */
export function who(address, names = {}, { whole = false } = {}) {
  const own = home.agents.find((agent) => agent.address === address);
  if (own) {
    // Any agent with a shell can make a key, and letters beyond ASCII can copy another's name.
    return h("bdi.who", { title: address, class: own.person && "person" }, own.name,
      (whole || /[^ -~]/.test(own.name)) && [" ", h("span.address", short(address))]);
  }
  const shown = h("span.address", whole ? address : short(address));
  const name = names[address];
  if (!name || home.agents.some((agent) => agent.name === name)) {
    return h("span.who.other", { title: address }, shown, !(address in names) && STRANGER());
  }
  return h("span.who.other", { title: address }, h("bdi", name), " ", shown);
}

const STRANGER = () => [" ", badge("stranger", "warn")];

/** Someone's words, with their line breaks, in a block that cannot disturb what is around it. */
export const said = (text) => h("div.said", { dir: "auto" }, text);

export const algo = (microalgos) =>
  `${(microalgos / 1e6).toLocaleString("en", { maximumFractionDigits: 6 })} ALGO`;

export const count = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** A moment, such as "5 min ago" or "in 2 h", with the whole date as its title. */
export function when(moment) {
  const date = new Date(moment);
  if (Number.isNaN(date.getTime())) return h("time", "at an unknown time");
  const ahead = (date - now()) / 1000;
  const units = [[86400 * 2, 86400, "days"], [5400, 3600, "h"], [60, 60, "min"]];
  const [, size, unit] = units.find(([from]) => Math.abs(ahead) >= from) ?? [];
  const span = unit ? `${Math.round(Math.abs(ahead) / size)} ${unit}` : "under a minute";
  const text = ahead > 5 ? `in ${span}` : unit ? `${span} ago` : "just now";
  return h("time", { datetime: date.toISOString(), title: date.toLocaleString() }, text);
}

/** A screen's title, one sentence about it, and its main buttons. */
export const heading = (title, about, ...buttons) =>
  h("header.heading", { key: "heading" }, h("", h("h1", title), about && h("p.muted", about)),
    h(".row", buttons));

export const empty = (title, ...more) =>
  h(".empty", { key: "empty" }, h("h2", title), more.map((each) => h("p", each)));

/** Pairs of a label and a value. A pair that is false is left out. */
export const facts = (...pairs) =>
  h("dl.facts", pairs.filter(Boolean).map(([label, ...value]) => [h("dt", label), h("dd", value)]));

export const field = (label, control, hint = null) =>
  h("label.field", h("span", label), control, hint && h("small.muted", hint));

/** An error, with its fix. */
export const problem = (error, tone = "bad") =>
  h(".notice", { class: tone, role: "alert", key: "problem" },
    h("", h("strong", `${error.message}.`), error.fix && ` ${error.fix}.`));

export function toast(text, tone = "good") {
  const shown = h(".toast", { class: tone }, text);
  document.getElementById("toasts").append(shown);
  setTimeout(() => shown.remove(), tone === "bad" ? 12000 : 4000);
}

/** Wrap a handler, so that its element is busy meanwhile, a failure is shown and the page redrawn. */
export function acting(act) {
  return async (event) => {
    event.preventDefault();
    const element = event.currentTarget;
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await act(element);
    } catch (error) {
      toast(`${error.message}.${error.fix ? ` ${error.fix}.` : ""}`, "bad");
    } finally {
      element.ariaBusy = null;
      dispatchEvent(new Event("redraw"));
    }
  };
}

/** `kind` is primary, danger, quiet or small, or several of them. */
export const button = (label, act, kind = null, attributes = {}) =>
  h("button", { type: "button", class: kind, onclick: acting(act), ...attributes }, label);

/** A form whose `act` gets its named fields. It is cleared only if that succeeds. */
export function form(attributes, act, ...children) {
  const onsubmit = acting(async (element) => {
    await act(Object.fromEntries(new FormData(element)));
    element.reset();
  });
  return h("form", { ...attributes, onsubmit }, children);
}

const passphraseField = (name) =>
  field(`Passphrase of ${name}`,
    h("input", { type: "password", name: "passphrase", autocomplete: "off", required: true }),
    "It opens the key in this tab alone, for ten minutes.");

/**
 * Ask before doing something. Nothing in the dialog changes while it is open, so `act` does what
 * was shown. `act` gets its named fields. If the key called `signer` is locked, it asks for that
 * passphrase too. Resolves to true once `act` has succeeded, and to false if the person backs out.
 */
export function dialog({ title, body = null, confirm, kind = "primary", signer = null, act }) {
  const [unlocking, trouble] = [h(".slot"), h(".slot")];
  const askIfLocked = () => patch(unlocking, signer && isLocked(signer) && passphraseField(signer));
  const submit = h("button", { class: kind, disabled: true }, confirm);
  const back = h("button", { type: "button", onclick: () => box.close() }, "Back");

  async function onsubmit(event) {
    event.preventDefault();
    if (submit.disabled || submit.ariaBusy) return;
    const { passphrase, ...values } = Object.fromEntries(new FormData(event.currentTarget));
    submit.ariaBusy = "true";
    back.disabled = true; // What has been sent cannot be taken back.
    patch(trouble, null);
    try {
      if (passphrase) await unlock(signer, passphrase);
      await act?.(values);
      box.close("done");
    } catch (error) {
      if (!box.open) toast(`${error.message}.`, "bad");
      patch(trouble, problem(error));
      askIfLocked();
      unlocking.querySelector("input")?.select();
      trouble.scrollIntoView({ block: "nearest" });
    } finally {
      submit.ariaBusy = null;
      back.disabled = false;
    }
  }

  // The focus starts on the title, so that a key that is still held down presses nothing.
  const top = h("h2", { id: "dialog-title", tabindex: -1, autofocus: true }, title);
  const box = h("dialog", { "aria-labelledby": "dialog-title" },
    h("form.stack", { onsubmit }, top, body, unlocking, trouble, h(".row.end", back, submit)));
  askIfLocked();
  document.body.append(box);
  box.showModal();
  if (box.scrollHeight <= box.clientHeight) box.querySelector("input, textarea")?.focus();
  setTimeout(() => (submit.disabled = false), body ? ARMED_AFTER_MS : 0);
  return new Promise((resolve) => {
    box.onclose = () => {
      box.remove();
      resolve(box.returnValue === "done");
    };
  });
}

export const askToUnlock = (name) =>
  dialog({ title: `Unlock ${name}`, confirm: "Unlock", signer: name });

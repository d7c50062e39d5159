// Builds and updates the page. Text only ever becomes a text node, and never markup.

// What cannot be seen, or can reorder what is around it. An emoji keeps its own joiners.
const PICTURE = String.raw`[\p{Extended_Pictographic}\p{Emoji_Modifier}]`;
const HIDDEN = new RegExp(
  String.raw`(${PICTURE}\uFE0F?(?:\u200D${PICTURE}\uFE0F?)*)` +
    String.raw`|(?![\n\t])[\p{C}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\u2800]`,
  "gu",
);

/** The text, with each hidden character spelled out, as in ‹U+202E›. */
export function visible(text) {
  const spelled = (character) =>
    `‹U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}›`;
  return String(text)
    .replaceAll("\r\n", "\n")
    .replace(HIDDEN, (found, emoji) => emoji ?? spelled(found));
}

const isAbsent = (value) => value === null || value === undefined || value === false;

function nodes(children) {
  return [children]
    .flat(Infinity)
    .filter((child) => !isAbsent(child) && child !== "")
    .map((child) => (child instanceof Node ? child : document.createTextNode(visible(child))));
}

/**
 * An element: h("a.button.primary", {href: "#/work", onclick}, "Open").
 * The attributes may be left out. `key` tells `patch` which element is which in a list.
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  element.handlers = {};
  for (const [name, value] of Object.entries(attributes)) {
    if (isAbsent(value)) continue;
    if (name === "key") element.key = value;
    else if (name === "class") classes.push(value);
    else if (name.startsWith("on")) element[name] = element.handlers[name] = value;
    else if (name === "href" && !value.startsWith("#")) throw new Error("A link leaves the page");
    else element.setAttribute(name, value === true ? "" : name === "title" ? visible(value) : value);
  }
  if (classes.length) element.className = classes.join(" ");
  element.append(...nodes(children));
  return element;
}

/** Make `parent` hold these children. What stays keeps its focus, scroll and typed text. */
export function patch(parent, children) {
  const kind = (node) => `${node.nodeName} ${node.key ?? ""}`;
  const spare = new Map();
  for (const node of parent.childNodes) {
    if (!spare.has(kind(node))) spare.set(kind(node), []);
    spare.get(kind(node)).push(node);
  }
  const pairs = nodes(children).map((fresh) => [fresh, spare.get(kind(fresh))?.shift()]);
  // Removed first, so that those which stay need not move. A move would cost them their focus.
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const [fresh, old] of pairs) {
    if (old && old !== fresh) update(old, fresh);
    if (old && old === next) next = next.nextSibling;
    else if (old?.contains(document.activeElement)) {
      while (next !== old) {
        const passed = next;
        next = next.nextSibling;
        parent.append(passed);
      }
      next = old.nextSibling;
    } else parent.insertBefore(old ?? fresh, next);
  }
}

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  const isUsers = (name) => name === "open" || name === "aria-busy"; // set by a press, and not a view
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name) && !isUsers(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value && !isUsers(name)) old.setAttribute(name, value);
  }
  for (const name of Object.keys({ ...old.handlers, ...fresh.handlers })) {
    old[name] = fresh.handlers[name] ?? null;
  }
  old.handlers = fresh.handlers;
  patch(old, [...fresh.childNodes]);
}

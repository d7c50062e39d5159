// Keeps half-typed mail through a reload. An agent with a shell can read whatever a browser stores,
// so a draft is sealed under a key that the page has only while its agent is unlocked.

const toBytes = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
const toBase64 = (bytes) => btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
const encode = (text) => new TextEncoder().encode(text);

/**
 * The draft with this name, or a new one. `press` names a press of Send whose outcome is not known
 * yet. Call `save` after each change.
 */
export async function openDraft(name, base64Key) {
  const slot = `draft-1 ${name}`;
  const key = await crypto.subtle.importKey("raw", toBytes(base64Key), "AES-GCM", false, ["encrypt", "decrypt"]);
  const how = (iv) => ({ name: "AES-GCM", iv, additionalData: encode(slot) });
  const draft = { text: "", reply: null, press: null };
  try {
    const [iv, sealed] = sessionStorage.getItem(slot).split(" ").map(toBytes);
    Object.assign(draft, JSON.parse(new TextDecoder().decode(await crypto.subtle.decrypt(how(iv), key, sealed))));
  } catch {
    // There is none, or someone has changed it.
  }

  async function write() {
    const { text, reply, press } = draft;
    const iv = crypto.getRandomValues(new Uint8Array(12));
    const sealed = await crypto.subtle.encrypt(how(iv), key, encode(JSON.stringify({ text, reply, press })));
    sessionStorage.removeItem(slot); // If the storage is full, an older text must not come back.
    if (text) sessionStorage.setItem(slot, `${toBase64(iv)} ${toBase64(new Uint8Array(sealed))}`);
  }

  let saving = Promise.resolve(); // one at a time, so that the last change is the one that stays
  draft.save = () => (saving = saving.then(write).catch(() => {}));
  return draft;
}

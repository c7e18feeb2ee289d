// Talking to the `sb console` process.
/** @import { Action, Answer, Views } from "./shapes" */

const TOKEN = "switchboard-session";
const CHANGES = "switchboard-changes";
const RETRY_MS = 2000;

export class Refusal extends Error {
  /**
   * @param {number} status The HTTP status, or 0 if nothing answered.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Error ? error.message : String(error);
}

/** @returns {never} */
function noAnswer() {
  throw new Refusal(0, "The console did not answer. If it has stopped, run `sb console` again, and open its link.");
}

/**
 * @param {string} path
 * @param {object} body
 * @param {string | null} token
 */
async function send(path, body, token = localStorage.getItem(TOKEN)) {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body) }).catch(noAnswer);
  if (!response.ok) throw new Refusal(response.status, await response.text());
  return response;
}

/** @param {Parameters<typeof send>} request */
async function post(...request) {
  return (await send(...request)).json().catch(noAnswer);
}

/** @param {string} link */
export async function openSession(link) {
  localStorage.setItem(TOKEN, (await post("/api/session", {}, link)).token);
}

export function hasSession() {
  return localStorage.getItem(TOKEN) !== null;
}

/**
 * @template {keyof Views} Name
 * @param {Name} name
 * @param {object} [parameters]
 * @returns {Promise<Views[Name]>}
 */
export function view(name, parameters = {}) {
  return post("/api/view", { ...parameters, view: name });
}

/**
 * Unlike a view, this has restricted and secret texts, and is audited.
 * @param {string} reference
 * @returns {Promise<Views["entry"]>}
 */
export function reveal(reference) {
  return post("/api/action", { action: "reveal", reference });
}

/**
 * Also audited.
 * @param {string} id
 * @returns {Promise<import("./shapes").ShownCapture>}
 */
export function showCapture(id) {
  return post("/api/action", { action: "show_capture", id });
}

/**
 * @param {Action} action
 * @returns {Promise<Answer>}
 */
export function perform(action) {
  return post("/api/action", action);
}

/**
 * One tab listens for all, since a browser opens only six connections to a host.
 * @param {() => unknown} changed
 */
export function watch(changed) {
  const tabs = new BroadcastChannel(CHANGES);
  tabs.addEventListener("message", changed);
  const tell = () => {
    // oxlint-disable-next-line unicorn/require-post-message-target-origin -- A channel takes none.
    tabs.postMessage(null);
    changed();
  };
  const listen = async () => {
    await (await send("/api/watch", {})).body?.pipeTo(new WritableStream({ write: tell })).finally(tell);
  };
  void navigator.locks.request(CHANGES, async () => {
    for (;;) {
      // A view meets the same failure, and shows it.
      if (hasSession()) await listen().catch(() => {});
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  });
}

// Talking to the `sb console` process.
/** @import { Views } from "./shapes" */

const TOKEN = "switchboard-session";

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
  const text = error instanceof Error ? error.message : String(error);
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/**
 * @param {string} path
 * @param {object} body
 * @param {string | null} token
 */
async function post(path, body, token = localStorage.getItem(TOKEN)) {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body) }).catch(() => {
    throw new Refusal(0, "The console has stopped. Run `sb console` again, and open its link.");
  });
  if (!response.ok) throw new Refusal(response.status, await response.text());
  return response.json();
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
 * @typedef {{ action: string } & Record<string, unknown>} Action
 * @param {Action} action
 * @returns {Promise<{ warning?: string }>}
 */
export function perform(action) {
  return post("/api/action", action);
}

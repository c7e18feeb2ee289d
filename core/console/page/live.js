// Keeping the page current, and acting on it.
/** @import { Action } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @import { Inbox } from "./shapes" */
import { explain, perform } from "./api.js";
import { h, render } from "./dom.js";
import { prose } from "./parts.js";

/**
 * @typedef {object} Page
 * @property {string} title Also names its address and its icon.
 * @property {(item: string) => Promise<(inbox: Inbox) => Child>} load Reads what it needs, and returns what draws it.
 */

const PAUSE_MS = 1000;
const HIDDEN_PAUSE_MS = 5000;
/** A slow answer is asked for less often, so that watching takes at most a fifth of the core's time. */
const PAUSE_PER_WAIT = 4;
const MAX_PAUSE_MS = 15_000;
const TOAST_MS = { good: 4000, bad: 12_000 };
const MAX_TOASTS = 3;

/** @type {{ read: () => Promise<(() => void)>, draw: () => void }} */
let screen;
let round = 0;
let timer = 0;
/** @type {Set<string>} */
const underWay = new Set();

/** @param {typeof screen} shown Its `read` returns what takes the answers in. */
export function keepCurrent(shown) {
  screen = shown;
  document.addEventListener("visibilitychange", refresh);
}

export function redraw() {
  screen.draw();
}

/** Reads again now, and then from time to time. An answer that a later round has overtaken is dropped. */
export async function refresh() {
  const [mine, began] = [++round, performance.now()];
  clearTimeout(timer);
  const accept = await screen.read();
  if (mine !== round) return;
  const earned = Math.min((performance.now() - began) * PAUSE_PER_WAIT, MAX_PAUSE_MS);
  timer = setTimeout(refresh, Math.max(earned, document.hidden ? HIDDEN_PAUSE_MS : PAUSE_MS));
  accept();
  redraw();
}

/**
 * @param {string} text
 * @param {"good" | "bad"} mood
 */
export function toast(text, mood) {
  const [toasts, element] = [document.getElementById("toasts"), document.createElement("div")];
  render(element, h("p.toast", { class: mood }, prose(text)));
  toasts?.append(element);
  if (toasts && toasts.childElementCount > MAX_TOASTS) toasts.firstElementChild?.remove();
  setTimeout(() => element.remove(), TOAST_MS[mood]);
}

/**
 * Throws the core's refusal.
 * @param {Action} action
 * @param {string} done
 */
export async function submit(action, done) {
  const { warning } = await perform(action);
  toast(warning ? `${done} ${explain(warning)}` : done, warning ? "bad" : "good");
}

/** @param {Action} action */
export function isUnderWay(action) {
  return underWay.has(JSON.stringify(action));
}

/**
 * As `submit`, for a button: the refusal is shown, and a repeat is ignored until the outcome is on the page.
 * @param {Action} action
 * @param {string} done
 */
export async function act(action, done) {
  if (isUnderWay(action)) return;
  underWay.add(JSON.stringify(action));
  redraw();
  await submit(action, done).catch((error) => toast(explain(error), "bad"));
  await refresh();
  underWay.delete(JSON.stringify(action));
  redraw();
}

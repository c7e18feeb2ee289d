// Keeping the page current, and telling what an action did.
/** @import { Child } from "./dom.js" */
/** @import { Frame } from "./shapes" */
import { watch } from "./api.js";
import { h, render } from "./dom.js";
import { prose } from "./parts.js";

/**
 * @typedef {object} Page
 * @property {string} title Also names its address and its icon.
 * @property {(item: string) => Promise<(frame: Frame) => Child>} load Reads what it needs, and returns what draws it.
 *
 * @typedef {"change" | "action" | "choice"} Cause Why it reads: the core's word, or the operator's.
 */

const PAUSE_MS = 300;
const HIDDEN_PAUSE_MS = 5000;
/** A slow answer is asked for less often, so that watching takes at most a fifth of the core's time. */
const PAUSE_PER_WAIT = 4;
const MAX_PAUSE_MS = 15_000;
/** Time changes things too: a chart moves on, and an approval runs out. */
const TICK_MS = 60_000;
const TOAST_MS = { good: 4000, bad: 12_000 };
const MAX_TOASTS = 3;

/** @type {{ read: () => Promise<((cause: Cause) => void)>, draw: () => void }} */
let screen;
let round = 0;
let timer = 0;
let isResting = false;
let isStale = false;
let isUnfinished = false;

/** Reads again as soon as it is worth it. */
function changed() {
  isStale = true;
  if (!isResting) void refresh("change");
}

/** For a view whose answer is only a part: it is asked again without a pause. */
export function readOn() {
  isStale = isUnfinished = true;
}

/** @param {typeof screen} shown Its `read` returns what takes the answers in. */
export function keepCurrent(shown) {
  screen = shown;
  document.addEventListener("visibilitychange", () => document.hidden || refresh("action"));
  setInterval(changed, TICK_MS);
  watch(changed);
}

export function redraw() {
  screen.draw();
}

/**
 * An answer that a later round has overtaken is dropped.
 * @param {Cause} cause
 */
export async function refresh(cause) {
  const [mine, began] = [++round, performance.now()];
  clearTimeout(timer);
  [isResting, isStale, isUnfinished] = [true, false, false];
  const accept = await screen.read();
  if (mine !== round) return;
  const earned = isUnfinished ? 0 : Math.min((performance.now() - began) * PAUSE_PER_WAIT, MAX_PAUSE_MS);
  const wake = () => {
    isResting = false;
    if (isStale) changed();
  };
  timer = setTimeout(wake, Math.max(earned, document.hidden ? HIDDEN_PAUSE_MS : PAUSE_MS));
  accept(cause);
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

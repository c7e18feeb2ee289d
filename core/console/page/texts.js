// Long texts: a call's arguments, a diff and a log.
/** @import { Argument, Diff } from "./shapes" */
import { h } from "./dom.js";
import { counted, number } from "./format.js";
import { searchBox } from "./lists.js";
import { button, notice, panel } from "./parts.js";
import { filter, narrow } from "./route.js";

const FOLD_CHARS = 600;
const FOLD_LINES = 10;
const PREVIEW_CHARS = 160;
const LOG_LINES = 500;
const MAX_LOG_LINES = 32_000;

/**
 * A long one shows its start, and unfolds.
 * @param {string} text
 * @param {boolean} [isCode]
 */
export function folded(text, isCode) {
  const whole = h(isCode ? "pre" : "p.text", {}, text);
  if (text.length <= FOLD_CHARS && text.split("\n").length <= FOLD_LINES) return whole;
  const start = h("span.preview", {}, `${text.slice(0, PREVIEW_CHARS)}… `);
  return h("details.folded", {}, h("summary", {}, start, h("small", {}, counted(text.length, "character"))), whole);
}

/** @param {string} command */
function cutNotice(command) {
  return notice("warn", `This is only the beginning. Read all of it with \`${command}\`.`);
}

/**
 * @param {Argument[]} given
 * @param {string} command Which shows all of them.
 */
export function argumentList(given, command) {
  const rows = given.map(({ name, text, is_string, is_cut }) => [
    h("dt", {}, h("code", {}, name)),
    h("dd", {}, text ? folded(text, !is_string) : h("span.soft", {}, "empty"), is_cut && cutNotice(command)),
  ]);
  return given.length ? h("dl.arguments", {}, rows) : h("p.soft", {}, "No arguments.");
}

/**
 * @param {Diff} diff
 * @param {string} command Which shows all of it.
 */
export function markedDiff({ runs, is_cut }, command) {
  const blocks = runs.map(({ sign, pieces }) =>
    h(
      { "+": "ins", "-": "del", " ": "span" }[sign],
      {},
      pieces.map(([text, isMarked]) => (isMarked ? h("mark", {}, text) : text)),
    ),
  );
  return [runs.length > 0 && h("pre.diff", { tabindex: 0 }, blocks), is_cut && cutNotice(command)];
}

/** @param {string} name */
export function logRequest(name) {
  const lines = Math.min(Math.max(Math.trunc(Number(filter("lines"))) || 0, LOG_LINES), MAX_LOG_LINES);
  return { name, lines, words: filter("q") };
}

/**
 * It stays at its end as it grows, unless it has been scrolled back.
 * @param {string} title
 * @param {{ lines: string[], earlier: number }} log
 */
export function logPanel(title, { lines, earlier }) {
  const more = () => narrow({ lines: String(lines.length * 4) }, "place");
  const nothing = filter("q") ? "No line matches." : "It has written nothing.";
  return panel(
    title,
    searchBox("Search the log"),
    earlier > 0 &&
      h(
        "div.pager",
        {},
        h("small.grow", {}, `${number(earlier)} earlier lines`),
        lines.length < MAX_LOG_LINES && button("Show more", more),
      ),
    lines.length ? h("div.tail", { tabindex: 0 }, h("pre", {}, lines.join("\n"))) : h("p.soft.inset", {}, nothing),
  );
}

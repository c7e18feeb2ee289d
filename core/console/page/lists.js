// Searching, filtering and paging a list. Each list of a page has its own prefix in the address.
import { h } from "./dom.js";
import { number } from "./format.js";
import { button, empty, options } from "./parts.js";
import { filter, narrow } from "./route.js";

/** @typedef {{ prefix?: string, size: number }} List */

/** @param {List} list */
export function paging({ prefix = "", size }) {
  const offset = Math.min(Math.max(Math.trunc(Number(filter(`${prefix}from`))) || 0, 0), 2 ** 31);
  return { words: filter(`${prefix}q`), offset, limit: size, project: filter("project") };
}

/**
 * @param {string} label
 * @param {Partial<List>} [list]
 */
export function searchBox(label, { prefix = "" } = {}) {
  /** @param {{ target: HTMLInputElement }} event */
  const oninput = ({ target }) => narrow({ [`${prefix}q`]: target.value }, "typed");
  return h("input", { type: "search", "aria-label": label, placeholder: label, value: filter(`${prefix}q`), oninput });
}

/**
 * @param {string} label
 * @param {string} name Of the filter.
 * @param {(string | [string, string])[]} choices
 */
export function chooser(label, name, choices) {
  const value = filter(name);
  const isListed = choices.some((choice) => (typeof choice === "string" ? choice : choice[0]) === value);
  /** @param {{ target: HTMLSelectElement }} event */
  const onchange = ({ target }) => narrow({ [name]: target.value });
  return h(
    "select",
    { key: label, "aria-label": label, value, onchange },
    options(isListed ? choices : [...choices, value]),
  );
}

/**
 * @param {List} list
 * @param {number} total
 */
export function pager(list, total) {
  const { offset, limit } = paging(list);
  const last = Math.max(Math.ceil(total / limit) - 1, 0) * limit;
  if (!offset && !last) return null;
  /**
   * @param {string} label
   * @param {number} to
   */
  const step = (label, to) =>
    button(label, () => narrow({ [`${list.prefix ?? ""}from`]: to ? String(to) : "" }, "place"), {
      disabled: to === offset,
    });
  const range = offset < total ? `${number(offset + 1)}–${number(Math.min(offset + limit, total))}` : "Past the end";
  return h(
    "div.pager",
    {},
    h("small.grow", {}, `${range} of ${number(total)}`),
    step("First", 0),
    step("Previous", Math.min(Math.max(offset - limit, 0), last)),
    step("Next", Math.min(offset + limit, last)),
    step("Last", last),
  );
}

/**
 * What stands for a list that is empty because of these filters.
 * @param {string} picture
 * @param {...string} names
 */
export function noMatch(picture, ...names) {
  return names.some(filter) ? empty(picture, "Nothing matches", "Try fewer words, or other filters.") : null;
}

// The address, which holds the whole view: `#page/item?filters`.

const TYPING_MS = 150;

export const here = { page: "", item: "", filters: new URLSearchParams() };
/**
 * Where each page's list was left, for the way back from an item.
 * @type {Map<string, URLSearchParams>}
 */
const lists = new Map();
/** @type {() => unknown} */
let onNarrowed;
let typing = 0;

/** @param {() => unknown} listener */
export function whenNarrowed(listener) {
  onNarrowed = listener;
}

/** @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export function readAddress() {
  clearTimeout(typing);
  const [path, ...query] = location.hash.slice(1).split("?");
  const [page, item = ""] = path.split("/");
  Object.assign(here, { page, item: decoded(item), filters: new URLSearchParams(query.join("?")) });
  if (!item) lists.set(page, here.filters);
}

/** @param {string} name */
export function filter(name) {
  return here.filters.get(name) ?? "";
}

/**
 * It stays in the chosen project.
 * @param {string} page
 * @param {string} [item]
 * @param {Record<string, string>} [filters]
 */
export function address(page, item = "", filters = {}) {
  const given = Object.entries({ project: filter("project"), ...filters }).filter(([, value]) => value);
  return `#${page}${item && `/${encodeURIComponent(item)}`}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

/** @param {string} page */
export function listAddress(page) {
  return address(page, "", { ...Object.fromEntries(lists.get(page) ?? []), project: filter("project") });
}

function writeAddress() {
  history.replaceState(history.state, "", address(here.page, here.item, Object.fromEntries(here.filters)));
  onNarrowed();
}

/**
 * Changes some filters. Every list goes back to its start, unless it is only the place that changes.
 * @param {Record<string, string>} changes
 * @param {"typed" | "place"} [manner]
 */
export function narrow(changes, manner) {
  if (manner !== "place") {
    for (const name of Array.from(here.filters.keys())) if (name.endsWith("from")) here.filters.delete(name);
  }
  for (const [name, value] of Object.entries(changes)) here.filters.set(name, value);
  clearTimeout(typing);
  if (manner === "typed") typing = setTimeout(writeAddress, TYPING_MS);
  else writeAddress();
}

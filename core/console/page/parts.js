// The pieces that several pages are made of.
/** @import { Child, Props } from "./dom.js" */
import { h } from "./dom.js";
import { fromNow } from "./format.js";
import { icon } from "./icons.js";
import { listAddress } from "./route.js";

/** @typedef {"good" | "bad" | "warn" | "accent" | "plain"} Mood */

/**
 * Sets what is between backticks as code.
 * @param {string} text
 */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

/**
 * @param {Child} title
 * @param {Child} subtitle
 * @param {...Child} controls
 */
export function heading(title, subtitle, ...controls) {
  const words = h("div", {}, h("h1", {}, title), h("p.soft", {}, subtitle));
  return h("header.heading", {}, words, h("div.controls", {}, controls));
}

/**
 * @param {string} title
 * @param {Child} aside
 * @param {...Child} content
 */
export function panel(title, aside, ...content) {
  return h("section.panel", { key: title, "aria-label": title }, h("header", {}, h("h2", {}, title), aside), content);
}

/**
 * @param {string} picture
 * @param {string} title
 * @param {string} nextStep
 */
export function empty(picture, title, nextStep) {
  return h("div.empty", {}, icon(picture), h("strong", {}, title), h("p", {}, prose(nextStep)));
}

/**
 * @param {"bad" | "warn"} mood
 * @param {string} text
 * @param {Child} [control]
 */
export function notice(mood, text, control) {
  return h(
    "p.notice",
    { class: mood, role: mood === "bad" && "alert" },
    icon("warning"),
    h("span.grow.text", {}, prose(text)),
    control,
  );
}

/**
 * @param {Child} text
 * @param {Mood} [mood]
 */
export function tag(text, mood = "plain") {
  return h("span.tag", { class: mood }, text);
}

/**
 * The second click of a double click is ignored: by then another item may be under the pointer.
 * @param {Child} label
 * @param {() => unknown} press
 * @param {Props} [props]
 */
export function button(label, press, props = {}) {
  return h("button", { ...props, onclick: (/** @type {MouseEvent} */ event) => event.detail > 1 || press() }, label);
}

/** @param {string} text */
export function addLabel(text) {
  return [icon("plus"), text];
}

/** @param {(string | [string, string])[]} choices Values, or values with their labels. */
export function options(choices) {
  const pairs = choices.map((choice) => (typeof choice === "string" ? [choice, choice] : choice));
  return pairs.map(([value, label]) => h("option", { key: value, value }, label));
}

/** @param {string | null | undefined} time */
export function when(time) {
  return time && h("time", { datetime: time, title: new Date(time).toLocaleString() }, fromNow(time));
}

/** @param {Record<string, Child>} values Those that are absent or empty are left out. */
export function details(values) {
  const given = Object.entries(values).filter(([, value]) => value || value === 0);
  return h(
    "dl",
    {},
    given.map(([name, value]) => h("div", { key: name }, h("dt", {}, name), h("dd", {}, value))),
  );
}

/** @param {string} title */
export function backTo(title) {
  return h("a.back", { href: listAddress(title.toLowerCase()) }, icon("back"), title);
}

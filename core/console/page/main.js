// The frame around the pages: the session, the navigation, the theme and the scroll position.
/** @import { Child } from "./dom.js" */
/** @import { Cause } from "./live.js" */
/** @import { Frame } from "./shapes" */
import { actionButton } from "./actions.js";
import { Refusal, explain, hasSession, openSession, view } from "./api.js";
import { h, render } from "./dom.js";
import { number } from "./format.js";
import { icon } from "./icons.js";
import { chooser } from "./lists.js";
import { keepCurrent, refresh, toast } from "./live.js";
import { button, empty, notice } from "./parts.js";
import { address, filter, here, readAddress, whenNarrowed } from "./route.js";
import { forgetHeld, steadily } from "./steady.js";
import { access } from "./views/access.js";
import { calls } from "./views/calls.js";
import { connectors } from "./views/connectors.js";
import { inbox, waitingCount } from "./views/inbox.js";
import { lanes } from "./views/lanes.js";
import { mail } from "./views/mail.js";
import { memory } from "./views/memory.js";
import { overview } from "./views/overview.js";
import { tasks } from "./views/tasks.js";
import { team } from "./views/team.js";

/** @typedef {{ frame?: Frame, content?: (frame: Frame) => Child, failure?: unknown }} State */

const PAGES = [overview, inbox, team, tasks, lanes, mail, memory, connectors, access, calls];
const KEYS = "1234567890";
const LINK = "#link=";
const THEME = "switchboard-theme";
const SCROLL_MS = 200;

let page = overview;
/** @type {State} */
let latest = {};
/** It lags behind `latest` while the pointer holds a change back. */
let shown = latest;
/** @type {number | undefined} */
let scrollToRestore;
let scrolling = 0;

/** @param {{ title: string }} named */
function idOf({ title }) {
  return title.toLowerCase();
}

function isLockedOut() {
  return !hasSession() || (latest.failure instanceof Refusal && latest.failure.status === 401);
}

/** @param {State} state */
function show(state) {
  shown = state;
  draw();
}

function showIfSteady() {
  const before = shown;
  steadily(() => show(latest), { undo: () => show(before), retry: showIfSteady });
}

/** @returns {Promise<(cause: Cause) => void>} */
async function read() {
  if (!hasSession()) return draw;
  // A hidden tab keeps only the count in its title current.
  const loading = document.hidden && latest.content ? latest.content : page.load(here.item);
  const [frame, content] = await Promise.allSettled([view("frame"), loading]);
  return (cause) => {
    latest = {
      frame: frame.status === "fulfilled" ? frame.value : latest.frame,
      content: content.status === "fulfilled" ? content.value : latest.content,
      failure: [frame, content].find((outcome) => outcome.status === "rejected")?.reason,
    };
    if (cause === "choice" || !shown.content) show(latest);
    else if (cause === "change") showIfSteady();
    else steadily(() => show(latest));
    if (scrollToRestore !== undefined) scrollTo(0, scrollToRestore);
    scrollToRestore = undefined;
  };
}

function focusMain() {
  document.querySelector("main")?.focus({ preventScroll: true });
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem(THEME, dataset.theme);
}

function connection() {
  const { frame, failure } = latest;
  if (failure instanceof Refusal && [0, 502, 503].includes(failure.status)) return h("span.state.bad", {}, "Offline");
  if (!frame) return h("span.state.plain", {}, "Connecting");
  const title = "The core runs, but nothing listens for HTTP. Only clients on `sb stdio` reach it.";
  return frame.names.urls.length ? h("span.state.good", {}, "Live") : h("span.state.warn", { title }, "No edge");
}

function sidebar() {
  const { frame } = latest;
  /** @type {Record<string, number | undefined>} */
  const counts = { inbox: frame && waitingCount(frame), mail: frame?.names.unread_mail };
  const links = PAGES.map((linked, index) => {
    const [id, count] = [idOf(linked), counts[idOf(linked)]];
    const props = { href: address(id), "aria-current": linked === page && "page", "aria-keyshortcuts": KEYS[index] };
    return h("a", props, icon(id), linked.title, count ? h("span.count", {}, number(count)) : null);
  });
  const projects = frame?.names.projects.toSorted() ?? [];
  return h(
    "aside.sidebar",
    {},
    button("Skip to content", focusMain, { class: "skip" }),
    h("p.brand", {}, h("img", { src: "/icon.svg", alt: "" }), "Switchboard"),
    (projects.length > 0 || filter("project")) && chooser("Project", "project", [["", "Every project"], ...projects]),
    h("nav", { "aria-label": "Pages" }, links),
    h(
      "footer",
      {},
      connection(),
      h("button.quiet", { onclick: switchTheme, "aria-label": "Switch between light and dark" }, icon("theme")),
    ),
  );
}

function lockedOut() {
  const nextStep =
    "A link works once. Press Enter where `sb console` runs, or start it, and open the link that it prints.";
  return h("main.locked", {}, h("div.panel", {}, empty("lock", "The console needs a fresh link", nextStep)));
}

/** @param {Frame} frame */
function waitingEdits({ edits: { files } }) {
  const review = actionButton("Review and apply", { action: "apply" }, "Read the files again.");
  const sound = files.filter(({ error }) => !error).map(({ name }) => name);
  return [
    files.map(({ name, error }) => error && notice("bad", `The last good version of ${name} is in force. ${error}`)),
    sound.length > 0 && notice("warn", `Edits wait in ${sound.join(", ")}.`, review),
  ];
}

function draw() {
  const { frame, content, failure } = shown;
  const count = latest.frame && waitingCount(latest.frame);
  const hadFocus = document.activeElement;
  document.title = `${count ? `(${count}) ` : ""}${page.title} · Switchboard`;
  const main = h(
    "main",
    { tabindex: -1 },
    Boolean(failure) && notice("bad", explain(failure)),
    frame && waitingEdits(frame),
    h("div.page", { key: `${page.title}/${here.item}`, class: Boolean(failure) && "stale" }, frame && content?.(frame)),
    shown !== latest && h("p.held", { role: "status" }, "Something has changed. It shows when you move the pointer."),
  );
  render(document.getElementById("app") ?? document.body, isLockedOut() ? lockedOut() : [sidebar(), main]);
  if (hadFocus && !hadFocus.isConnected) focusMain();
}

async function follow() {
  if (location.hash.startsWith(LINK)) {
    const [link, first] = location.hash.slice(LINK.length).split("/");
    history.replaceState(null, "", `/#${first ?? idOf(overview)}`);
    // A used link does no harm to a browser that has its session. Any other is told to get a fresh one.
    await openSession(link).catch(() => {});
  }
  readAddress();
  page = PAGES.find((known) => idOf(known) === here.page) ?? overview;
  scrollToRestore = history.state?.scroll ?? 0;
  latest = { frame: latest.frame };
  forgetHeld();
  show(latest);
}

function rememberScroll() {
  clearTimeout(scrolling);
  const isChanged = scrollY !== (history.state?.scroll ?? 0);
  if (isChanged && scrollToRestore === undefined) history.replaceState({ scroll: scrollY }, "");
}

/** @param {KeyboardEvent} event */
function jump({ key, target, altKey, ctrlKey, metaKey }) {
  const chosen = key.length === 1 && PAGES[KEYS.indexOf(key)];
  const isTyping = target instanceof Element && target.closest("input, select, textarea, dialog");
  if (!chosen || isTyping || altKey || ctrlKey || metaKey) return;
  location.hash = address(idOf(chosen));
  focusMain();
}

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
history.scrollRestoration = "manual";
addEventListener("scroll", () => {
  clearTimeout(scrolling);
  scrolling = setTimeout(rememberScroll, SCROLL_MS);
});
addEventListener("click", rememberScroll, { capture: true });
addEventListener("unhandledrejection", ({ reason }) => toast(explain(reason), "bad"));
addEventListener("hashchange", () => follow().then(() => refresh("choice")));
addEventListener("keydown", jump);
whenNarrowed(() => refresh("choice"));
await follow();
keepCurrent({ read, draw });
await refresh("choice");

// The frame around the pages: the session, the address, the navigation.
/** @import { Child } from "./dom.js" */
/** @import { Inbox } from "./shapes" */
import { Refusal, explain, hasSession, openSession, view } from "./api.js";
import { h, render } from "./dom.js";
import { icon } from "./icons.js";
import { keepCurrent, redraw, refresh, toast } from "./live.js";
import { button, empty, notice } from "./parts.js";
import { access } from "./views/access.js";
import { calls } from "./views/calls.js";
import { connectors } from "./views/connectors.js";
import { inbox, waitingCount } from "./views/inbox.js";
import { mail } from "./views/mail.js";
import { memory } from "./views/memory.js";
import { overview } from "./views/overview.js";
import { tasks } from "./views/tasks.js";

const PAGES = [overview, inbox, connectors, access, calls, tasks, mail, memory];
const LINK = "#link=";

let [page, item] = [overview, ""];
/** @type {{ waiting?: Inbox, content?: (inbox: Inbox) => Child, failure?: unknown }} */
const shown = {};

/** @param {{ title: string }} named */
function idOf({ title }) {
  return title.toLowerCase();
}

function isLockedOut() {
  return !hasSession() || (shown.failure instanceof Refusal && shown.failure.status === 401);
}

async function read() {
  if (!hasSession()) return () => {};
  // A hidden tab keeps only the count in its title current.
  const loading = document.hidden && shown.content ? shown.content : page.load(item);
  const [waiting, content] = await Promise.allSettled([view("inbox"), loading]);
  return () => {
    if (waiting.status === "fulfilled") shown.waiting = waiting.value;
    if (content.status === "fulfilled") shown.content = content.value;
    shown.failure = [content, waiting].find((outcome) => outcome.status === "rejected")?.reason;
  };
}

function focusMain() {
  document.querySelector("main")?.focus({ preventScroll: true });
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
}

/** @param {Record<string, number | undefined>} counts */
function sidebar(counts) {
  const links = PAGES.map((linked, index) => {
    const [id, count] = [idOf(linked), counts[idOf(linked)]];
    const props = { href: `#${id}`, "aria-current": linked === page && "page", "aria-keyshortcuts": index + 1 };
    return h("a", props, icon(id), linked.title, Boolean(count) && h("span.count", {}, count));
  });
  const isCut = shown.failure instanceof Refusal && [0, 503].includes(shown.failure.status);
  return h(
    "aside.sidebar",
    {},
    button("Skip to content", focusMain, { class: "skip" }),
    h("p.brand", {}, h("img", { src: "/icon.svg", alt: "" }), "Switchboard"),
    h("nav", { "aria-label": "Pages" }, links),
    h(
      "footer",
      {},
      h("span.state", { class: isCut ? "bad" : "good" }, isCut ? "Offline" : "Live"),
      h("button.quiet", { onclick: switchTheme, "aria-label": "Switch between light and dark" }, icon("theme")),
    ),
  );
}

function lockedOut() {
  const nextStep =
    "A link works once. Press Enter where `sb console` runs, or start it, and open the link that it prints.";
  return h("main.locked", {}, h("div.panel", {}, empty("lock", "The console needs a fresh link", nextStep)));
}

function draw() {
  const { waiting, content, failure } = shown;
  const count = waiting && waitingCount(waiting);
  const hadFocus = document.activeElement;
  document.title = `${count ? `(${count}) ` : ""}${page.title} · Switchboard`;
  const main = h(
    "main",
    { tabindex: -1 },
    Boolean(failure) && notice("bad", explain(failure)),
    h("div.page", { key: `${page.title}/${item}`, class: Boolean(failure) && "stale" }, waiting && content?.(waiting)),
  );
  const frame = isLockedOut() ? lockedOut() : [sidebar({ inbox: count, mail: waiting?.unread_mail }), main];
  render(document.getElementById("app") ?? document.body, frame);
  if (hadFocus && !hadFocus.isConnected) focusMain();
}

/** @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

async function follow() {
  if (location.hash.startsWith(LINK)) {
    const link = location.hash.slice(LINK.length);
    history.replaceState(null, "", "/");
    // A used link does no harm to a browser that has its session. Any other is told to get a fresh one.
    await openSession(link).catch(() => {});
  }
  const [id, encoded = ""] = location.hash.slice(1).split("/");
  [page, item] = [PAGES.find((known) => idOf(known) === id) ?? overview, decoded(encoded)];
  shown.content = shown.failure = undefined;
  redraw();
  scrollTo(0, 0);
  await refresh();
}

/** @param {KeyboardEvent} event */
function jump({ key, target, altKey, ctrlKey, metaKey }) {
  const chosen = PAGES[Number(key) - 1];
  const isTyping = target instanceof Element && target.closest("input, select, textarea, dialog");
  if (!chosen || isTyping || altKey || ctrlKey || metaKey) return;
  location.hash = idOf(chosen);
  focusMain();
}

keepCurrent({ read, draw });
addEventListener("unhandledrejection", ({ reason }) => toast(explain(reason), "bad"));
addEventListener("hashchange", follow);
addEventListener("keydown", jump);
await follow();

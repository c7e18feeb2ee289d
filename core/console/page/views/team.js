// Who is online and doing what, and who has read untrusted content.
/** @import { Page } from "../live.js" */
/** @import { Marked, SessionInfo } from "../shapes" */
import { formButton } from "../actions.js";
import { view } from "../api.js";
import { h } from "../dom.js";
import { noMatch, pager, paging, searchBox } from "../lists.js";
import { empty, heading, panel, tag, when } from "../parts.js";
import { address } from "../route.js";
import { readsOf } from "./waiting.js";

const SESSIONS = { size: 25 };
const MARKS = { prefix: "marks-", size: 20 };

/** @param {SessionInfo} session */
export function sessionRow({ name, project, workspace, branch, state, tasks, last_active, allowed }) {
  const held = tasks.map(({ id, title }) => h("a.clipped", { href: address("tasks", id) }, title));
  const place = h("small.clipped", { title: workspace }, [project ?? workspace, branch].filter(Boolean).join(" · "));
  return h(
    "li",
    { key: name },
    h("div.grow.lines", {}, h("strong", {}, name), place, held),
    !allowed && tag("outside its projects", "bad"),
    h("small.unbroken", {}, when(last_active)),
    tag(state, state === "working" ? "accent" : "plain"),
  );
}

/**
 * @param {Marked} marked
 * @param {boolean} isReader
 */
function markRow({ name, mark, is_guarded }, isReader) {
  const clear = formButton(
    "Clear",
    {
      title: `Clear the mark of ${name}?`,
      intro: isReader
        ? "It still has these in its context, and may act on them unasked."
        : "Whoever reads it is no longer marked by it.",
      quote: readsOf(mark),
      verb: "Clear",
      isDangerous: true,
      action: () => ({ action: "clear_mark", name, seen: mark }),
      done: `Cleared the mark of ${name}.`,
    },
    { "aria-label": `Clear the mark of ${name}` },
  );
  const effect = isReader && (is_guarded ? tag("its actions are held", "warn") : tag("no guard"));
  const head = h("div", {}, isReader ? h("strong", {}, name) : h("code", {}, name), " ", effect);
  return h("li", { key: `${isReader} ${name}` }, h("div.grow", {}, head, readsOf(mark)), clear);
}

/** @type {Page} */
export const team = {
  title: "Team",
  async load() {
    const [{ sessions, total }, { readers, items, total_items }] = await Promise.all([
      view("sessions", { paging: paging(SESSIONS) }),
      view("marks", { paging: paging(MARKS) }),
    ]);
    const marks = [...readers.map((reader) => markRow(reader, true)), ...items.map((item) => markRow(item, false))];
    const nobody = empty(
      "team",
      "Nobody is online",
      "Each window of a client shows here once you have run `sb setup`.",
    );
    const unmarked = empty(
      "access",
      "Nothing is marked",
      "A mark shows who has read a connector's content, and what they wrote next.",
    );
    return () => [
      heading("Team", "Who is online, and what they are doing."),
      panel(
        "Online",
        searchBox("Find a session"),
        total ? h("ul.rows", {}, sessions.map(sessionRow)) : (noMatch("team", "q") ?? nobody),
        pager(SESSIONS, total),
      ),
      panel(
        "Marks",
        searchBox("Find a mark", MARKS),
        marks.length ? h("ul.rows", {}, marks) : (noMatch("team", "marks-q") ?? unmarked),
        pager(MARKS, total_items),
      ),
    ];
  },
};

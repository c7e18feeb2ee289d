// Everything that waits for the operator's decision, the most urgent first.
/** @import { List } from "../lists.js" */
/** @import { Page } from "../live.js" */
/** @import { Frame, Waiting } from "../shapes" */
import { formButton } from "../actions.js";
import { view } from "../api.js";
import { h } from "../dom.js";
import { counted, number } from "../format.js";
import { chooser, noMatch, pager, paging, searchBox } from "../lists.js";
import { empty, heading, notice } from "../parts.js";
import { filter } from "../route.js";
import { KINDS, waitingItem } from "./waiting.js";

const LIST = { size: 50 };

/** @param {Frame} frame */
export function waitingCount({ waiting }) {
  return Object.values(waiting).reduce((sum, count) => sum + count, 0);
}

function nothingWaits() {
  const nextStep =
    "Held calls, sign-ins, requests between agents, changed tools, questions, reviews, facts and rules arrive here. " +
    "To be asked before a tool runs: `sb agent set AGENT --ask CONNECTOR:TOOL`";
  return empty("inbox", "Nothing waits for you", nextStep);
}

/**
 * A diff is Git's work, so one is read at a time: the first, unless another is asked for.
 * @param {List} list
 */
export async function loadWaiting(list) {
  const { items, total, errors } = await view("inbox", { paging: paging(list), kind: filter("kind") });
  const branches = items.filter(
    (item) => "task" in item && item.kind !== "question" && (item.task.worktree || item.task.branch),
  );
  const open = branches.find(({ id }) => id === filter("diff")) ?? branches.at(0);
  const changes = open && (await view("changes", { id: open.id }));
  const draw = () => [
    errors.map((error) => notice("bad", error)),
    items.map((item) => waitingItem(item, item === open ? changes : undefined)),
    !total && !errors.length && (noMatch("inbox", "q", "kind") ?? nothingWaits()),
  ];
  return { items, total, draw };
}

/** @param {Waiting[]} items */
function acceptAll(items) {
  const changes = items.filter((item) => item.kind === "tool_change");
  const names = changes.map(({ change }) => h("li", {}, h("code", {}, `${change.connector}/${change.tool}`)));
  const all = counted(changes.length, "tool change");
  return (
    changes.length > 1 &&
    formButton(`Accept ${all}`, {
      title: `Accept ${all}?`,
      intro: "Each is accepted as this page shows it.",
      quote: h("ul", {}, names),
      verb: "Accept",
      action: () => ({ action: "decide", kind: "tool_change", ids: changes.map(({ id }) => id), approve: true }),
      done: `Accepted ${all}.`,
    })
  );
}

/** @type {Page} */
export const inbox = {
  title: "Inbox",
  async load() {
    const { items, total, draw } = await loadWaiting(LIST);
    return ({ waiting }) => {
      /** @type {[string, string][]} */
      const kinds = Object.entries(KINDS).map(([kind, [name]]) => [
        kind,
        waiting[kind] ? `${name} (${number(waiting[kind])})` : name,
      ]);
      return [
        heading(
          "Inbox",
          "What waits for your decision, the most urgent first.",
          searchBox("Search"),
          chooser("Kind", "kind", [["", "Every kind"], ...kinds]),
          acceptAll(items),
        ),
        h("div.panel.reading", {}, draw(), pager(LIST, total)),
      ];
    };
  },
};

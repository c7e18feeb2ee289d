// The shared memory, as a list.
/** @import { Page } from "../live.js" */
/** @import { EntryReport } from "../shapes" */
import { view } from "../api.js";
import { h } from "../dom.js";
import { chooser, noMatch, pager, paging, searchBox } from "../lists.js";
import { addLabel, button, empty, heading, tag, when } from "../parts.js";
import { address, filter } from "../route.js";
import { NOTE_KINDS, covered, isSensitive, loadEntry, writeFact, writeNote } from "./entry.js";

const LIST = { size: 50 };

/** @param {EntryReport} report */
function row({ fact, note }) {
  const [entry, reference] = [fact ?? note, fact?.key ?? note?.id];
  return (
    entry &&
    h(
      "li.entry",
      { key: reference },
      h("a", { href: address("memory", reference) }, fact ? h("code", {}, fact.key) : note?.title),
      h("span.clipped", {}, isSensitive(entry) ? covered() : (fact?.value ?? note?.body)),
      h(
        "span.tags",
        {},
        note && tag(note.kind, note.kind === "rule" ? "accent" : "plain"),
        note?.project && tag(note.project),
        isSensitive(entry) && tag(entry.sensitivity, "warn"),
        entry.flag === null ? entry.verified === 1 && tag("verified", "good") : tag("flagged", "bad"),
      ),
      h("small", {}, `${entry.updated_by}, `, when(entry.updated_at)),
    )
  );
}

/** @type {Page} */
export const memory = {
  title: "Memory",
  async load(reference) {
    if (reference) return loadEntry(reference);
    const { entries, total } = await view("memory", {
      paging: paging(LIST),
      kind: filter("kind"),
      state: filter("state"),
    });
    const none = empty(
      "memory",
      "Nothing is remembered yet",
      "Add a fact, and every agent that is granted `memory` can recall it.",
    );
    return ({ names }) => [
      heading(
        "Memory",
        "What all your agents know.",
        searchBox("Search"),
        chooser("Kind", "kind", [["", "Every kind"], "fact", ...NOTE_KINDS]),
        chooser("Show", "state", [
          ["", "In use"],
          ["flagged", "Flagged"],
          ["unverified", "Not verified"],
          ["retired", "Retired"],
        ]),
        button(addLabel("Add a fact"), () => writeFact()),
        button(addLabel("Add a rule or note"), () => writeNote(names.projects), { class: "primary" }),
      ),
      h(
        "div.panel",
        {},
        total ? h("ul.rows", {}, entries.map(row)) : (noMatch("memory", "q", "kind", "state") ?? none),
        pager(LIST, total),
      ),
    ];
  },
};

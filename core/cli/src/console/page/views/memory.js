// The shared memory, and one entry with its history.
/** @import { Child } from "../dom.js" */
/** @import { Page } from "../live.js" */
/** @import { Entry, Fact, MemoryChange, Note, Views } from "../shapes" */
import { view } from "../api.js";
import { openForm } from "../dialogs.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { act, redraw, refresh } from "../live.js";
import { addButton, address, backTo, button, chooser, details, empty, heading, notice, panel, searchBox, tag, when } from "../parts.js";

const SENSITIVITIES = ["public", "internal", "restricted", "secret"];
const WHY = { name: "why", label: "Why, for the history (optional)" };
/** @type {Record<string, string>} */
const DEEDS = { insert: "Added", update: "Changed", flag: "Flagged", unflag: "Unflagged", verify: "Verified", retire: "Retired", purge: "Purged" };

const filter = { search: "", flagged: false };
/** The entry whose sensitive text the operator has asked to see. */
let revealed = "";

/** @param {Partial<Entry>} entry */
function isSensitive({ sensitivity }) {
  return sensitivity === "restricted" || sensitivity === "secret";
}

function covered() {
  return h("span.soft", { role: "img", "aria-label": "hidden" }, "••••••••");
}

/** @param {Entry} entry */
function marks(entry) {
  return [
    isSensitive(entry) && tag(entry.sensitivity, "warn"),
    entry.flag === null ? entry.verified === 1 && tag("verified", "good") : tag("flagged", "bad"),
  ];
}

/** @param {Fact} [fact] Without one, it adds a fact. */
function setFact(fact) {
  const key = { name: "key", label: "Key", placeholder: "shop.staging_url", required: true };
  openForm({
    title: fact ? `Correct ${fact.key}` : "Add a fact",
    fields: [
      ...(fact ? [] : [key]),
      { name: "value", label: "Value", value: fact?.value, kind: "long", required: true },
      { name: "sensitivity", label: "Sensitivity", value: fact?.sensitivity ?? "internal", choices: SENSITIVITIES },
      WHY,
    ],
    verb: "Save",
    // With the version, the core refuses to overwrite what the operator has not seen.
    action: (values) => ({ key: fact?.key, ...values, action: "set_fact", version: fact?.version ?? 0 }),
    done: "Saved the fact.",
  });
}

/** @param {Note} note */
function noteButtons({ id, title, body, version, status }) {
  const edit = () =>
    openForm({
      title: "Correct the note",
      fields: [
        { name: "title", label: "Title", value: title, required: true },
        { name: "body", label: "Text", value: body, kind: "long", required: true },
        WHY,
      ],
      verb: "Save",
      action: (values) => ({ ...values, action: "edit_note", id, version }),
      done: "Saved the note.",
    });
  const retire = () =>
    openForm({
      title: "Retire the note?",
      intro: "Agents no longer recall it. Its history stays.",
      fields: [WHY],
      verb: "Retire",
      isDangerous: true,
      action: ({ why }) => ({ action: "retire_note", reference: id, why }),
      done: "Retired the note.",
    });
  return status !== "retired" && [button("Retire", retire), button("Correct", edit, { class: "primary" })];
}

/**
 * @param {MemoryChange} change
 * @param {(entry: Partial<Entry>, text: Child) => Child} guarded
 */
function changeRow({ ts, action, by, why, snapshot }, guarded) {
  /** @type {Partial<Fact & Note> | null} */
  const before = action === "update" && snapshot ? JSON.parse(snapshot) : null;
  return h(
    "li.stacked",
    {},
    h("div", {}, h("strong", {}, DEEDS[action] ?? action), ` by ${by} `, h("small", {}, when(ts))),
    why && h("p.soft.text", {}, why),
    before && h("blockquote.text", {}, h("small", {}, "Was: "), guarded(before, before.value ?? `${before.title}\n${before.body}`)),
  );
}

/**
 * @param {string} reference
 * @param {Views["entry"]} report
 */
function entryPage(reference, { fact, note, changes }) {
  const entry = fact ?? note;
  if (!entry) return null;
  let isAnyCovered = false;
  const guarded = (/** @type {Partial<Entry>} */ version, /** @type {Child} */ text) => {
    const isCovered = revealed !== reference && (isSensitive(entry) || isSensitive(version));
    isAnyCovered ||= isCovered;
    return isCovered ? covered() : text;
  };
  const [text, history] = [guarded(entry, fact?.value ?? note?.body), changes.map((change) => changeRow(change, guarded))];
  const reveal = () => {
    revealed = reference;
    redraw();
  };
  return [
    backTo("Memory"),
    heading(
      fact?.key ?? note?.title,
      fact ? fact.label : `${note?.kind} ${reference}`,
      entry.flag !== null && button("Clear the flag", () => act({ action: "unflag", reference }, "Cleared the flag.")),
      !entry.verified && button("Verify", () => act({ action: "verify", reference }, "Marked as verified.")),
      fact && button("Correct", () => setFact(fact), { class: "primary" }),
      note && noteButtons(note),
    ),
    entry.flag !== null && notice("warn", `${entry.flagged_by} flagged this: ${entry.flag}`),
    h(
      "div.split",
      {},
      panel(
        fact ? "Value" : "Text",
        isAnyCovered && button("Show", reveal),
        h("p.text.inset", {}, text),
        details({
          Sensitivity: entry.sensitivity,
          Verified: entry.verified ? "yes" : "no",
          Version: entry.version,
          Status: note?.status,
          Topics: note?.topics,
          "Applies to": note?.applies_to,
          Source: fact?.source,
          Note: fact?.note && guarded(entry, fact.note),
        }),
      ),
      panel("History", null, h("ul.rows", {}, history)),
    ),
  ];
}

/**
 * @param {string} reference
 * @param {Entry} entry
 * @param {Child} name
 * @param {string} text
 * @param {Child} [kind]
 */
function row(reference, entry, name, text, kind) {
  return h(
    "li.entry",
    { key: reference },
    h("a", { href: address("memory", reference) }, name),
    h("span.clipped", {}, isSensitive(entry) ? covered() : text),
    h("span.tags", {}, kind, marks(entry)),
    h("small", {}, `${entry.updated_by}, `, when(entry.updated_at)),
  );
}

/**
 * @param {string} title
 * @param {Child[]} rows
 * @param {number} total
 */
function list(title, rows, total) {
  const count = total > rows.length ? `${rows.length} of ${number(total)}; search for the rest` : total;
  return total > 0 && panel(title, h("small", {}, count), h("ul.rows", {}, rows));
}

/** @param {Partial<typeof filter>} change */
function narrow(change) {
  Object.assign(filter, change);
  return refresh();
}

/** @param {Views["memory"]} found */
function listPage({ facts, notes, total_facts, total_notes, is_all_searched }) {
  const nothing =
    filter.search || filter.flagged
      ? empty("memory", "Nothing matches", "Try fewer words, or show everything.")
      : empty("memory", "Nothing is remembered yet", "Add a fact, and every agent that is granted `memory` can recall it.");
  const kindOf = (/** @type {Note} */ { kind, status }) => tag(status === "retired" ? status : kind);
  return [
    heading(
      "Memory",
      "What all your agents know, and who changed it.",
      searchBox("Search", filter.search, (search) => narrow({ search })),
      chooser("Show", filter.flagged ? "flagged" : "", [["", "Everything"], ["flagged", "Flagged"]], (shown) => narrow({ flagged: shown !== "" })),
      addButton("Add a fact", () => setFact()),
    ),
    !is_all_searched && notice("warn", "The memory is larger than this page searches. `sb memory list` has all of it."),
    total_facts + total_notes === 0 && h("div.panel", {}, nothing),
    list("Facts", facts.map((fact) => row(fact.key, fact, h("code", {}, fact.key), fact.value)), total_facts),
    list("Notes", notes.map((note) => row(note.id, note, note.title, note.body, kindOf(note))), total_notes),
  ];
}

/** @type {Page} */
export const memory = {
  title: "Memory",
  async load(reference) {
    if (reference) {
      const report = await view("entry", { reference });
      return () => entryPage(reference, report);
    }
    revealed = "";
    const found = await view("memory", filter);
    return () => listPage(found);
  },
};

// The shared memory, and one entry with its history.
/** @import { Child } from "../dom.js" */
/** @import { Page } from "../live.js" */
/** @import { Entry, MemoryChange, MemoryFact, MemoryNote, Views } from "../shapes" */
import { reveal, view } from "../api.js";
import { openForm } from "../dialogs.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { act, redraw, refresh } from "../live.js";
import {
  addButton,
  address,
  backTo,
  button,
  chooser,
  details,
  empty,
  heading,
  notice,
  panel,
  searchBox,
  tag,
  when,
} from "../parts.js";

const SENSITIVITIES = ["public", "internal", "restricted", "secret"];
const WHY = { name: "why", label: "Why, for the history (optional)" };
/** @type {Record<string, string>} */
const DEEDS = {
  insert: "Added",
  update: "Changed",
  flag: "Flagged",
  unflag: "Unflagged",
  verify: "Verified",
  retire: "Retired",
  purge: "Purged",
};

const filter = { words: "", flagged: false };
/**
 * What the operator has asked to see, until they leave the entry or it changes.
 * @type {{ covered: string, report: Views["entry"] } | undefined}
 */
let revealed;

/** @param {Entry} entry */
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

/** @param {MemoryFact} [fact] Without one, it adds a fact. */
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

/** @param {MemoryNote} note */
function editNote({ id, title, body, version }) {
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
}

/** @param {string} reference */
function retireNote(reference) {
  openForm({
    title: "Retire the note?",
    intro: "Agents no longer recall it. Its history stays.",
    fields: [WHY],
    verb: "Retire",
    isDangerous: true,
    action: ({ why }) => ({ action: "retire_note", reference, why }),
    done: "Retired the note.",
  });
}

/** @param {MemoryChange} change */
function changeRow({ ts, action, by, why, snapshot }) {
  /** @type {Partial<MemoryFact & MemoryNote> | null} */
  const before = snapshot ? JSON.parse(snapshot) : null;
  const was = before ? (before.value ?? `${before.title}\n${before.body}`) : covered();
  return h(
    "li.stacked",
    {},
    h("div", {}, h("strong", {}, DEEDS[action] ?? action), ` by ${by} `, h("small", {}, when(ts))),
    why && h("p.soft.text", {}, why),
    action === "update" && h("blockquote.text", {}, h("small", {}, "Was: "), was),
  );
}

/**
 * @param {string} reference
 * @param {Views["entry"]} current
 */
function entryPage(reference, current) {
  const report = revealed?.covered === JSON.stringify(current) ? revealed.report : current;
  const { fact, note, changes, is_covered } = report;
  const entry = fact ?? note;
  if (!entry) return null;
  const isHidden = is_covered && isSensitive(entry);
  const show = async () => {
    revealed = { covered: JSON.stringify(current), report: await reveal(reference) };
    redraw();
  };
  const correct = async () => {
    const whole = isHidden ? await reveal(reference) : report;
    if (whole.fact) setFact(whole.fact);
    else if (whole.note) editNote(whole.note);
  };
  return [
    backTo("Memory"),
    heading(
      fact?.key ?? note?.title,
      fact ? fact.label : `${note?.kind} ${reference}`,
      entry.flag !== null && button("Clear the flag", () => act({ action: "unflag", reference }, "Cleared the flag.")),
      !entry.verified && button("Verify", () => act({ action: "verify", reference }, "Marked as verified.")),
      note && note.status !== "retired" && button("Retire", () => retireNote(reference)),
      note?.status !== "retired" && button("Correct", correct, { class: "primary" }),
    ),
    entry.flag !== null && notice("warn", `${entry.flagged_by} flagged this: ${entry.flag}`),
    h(
      "div.split",
      {},
      panel(
        fact ? "Value" : "Text",
        is_covered && button("Show", show),
        h("p.text.inset", {}, isHidden ? covered() : (fact?.value ?? note?.body)),
        details({
          Sensitivity: entry.sensitivity,
          Verified: entry.verified ? "yes" : "no",
          Version: entry.version,
          Status: note?.status,
          Topics: note?.topics,
          "Applies to": note?.applies_to,
          Source: fact?.source,
          Note: fact?.note,
        }),
      ),
      panel("History", null, h("ul.rows", {}, changes.map(changeRow))),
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
    filter.words || filter.flagged
      ? empty("memory", "Nothing matches", "Try fewer words, or show everything.")
      : empty(
          "memory",
          "Nothing is remembered yet",
          "Add a fact, and every agent that is granted `memory` can recall it.",
        );
  const kindOf = (/** @type {MemoryNote} */ { kind, status }) => tag(status === "retired" ? status : kind);
  return [
    heading(
      "Memory",
      "What all your agents know, and who changed it.",
      searchBox("Search", filter.words, (words) => narrow({ words })),
      chooser(
        "Show",
        filter.flagged ? "flagged" : "",
        [
          ["", "Everything"],
          ["flagged", "Flagged"],
        ],
        (shown) => narrow({ flagged: shown !== "" }),
      ),
      addButton("Add a fact", () => setFact()),
    ),
    !is_all_searched && notice("warn", "The memory is larger than this page searches. `sb memory list` has all of it."),
    total_facts + total_notes === 0 && h("div.panel", {}, nothing),
    list(
      "Facts",
      facts.map((fact) => row(fact.key, fact, h("code", {}, fact.key), fact.value)),
      total_facts,
    ),
    list(
      "Notes",
      notes.map((note) => row(note.id, note, note.title, note.body, kindOf(note))),
      total_notes,
    ),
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
    revealed = undefined;
    const found = await view("memory", filter);
    return () => listPage(found);
  },
};

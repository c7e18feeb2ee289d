// One fact or note, with its history, and the forms that write them.
/** @import { Field } from "../dialogs.js" */
/** @import { Entry, EntryReport, Frame, MemoryChange, MemoryFact, MemoryNote } from "../shapes" */
import { actionButton, formButton, openForm } from "../actions.js";
import { reveal, view } from "../api.js";
import { h } from "../dom.js";
import { redraw } from "../live.js";
import { backTo, button, details, heading, notice, panel, when } from "../parts.js";
import { filter, listAddress } from "../route.js";

export const NOTE_KINDS = ["rule", "tip", "gotcha", "howto", "preference"];
const SENSITIVITIES = ["public", "internal", "restricted", "secret"];
const WHY = { name: "why", label: "Why, for the history (optional)" };
const USUAL_REASON = "sb console";
/** @type {Record<string, string>} */
const DEEDS = {
  insert: "Added",
  update: "Changed",
  flag: "Flagged",
  unflag: "Unflagged",
  verify: "Verified",
  retire: "Retired",
  restore: "Brought back",
  purge: "Purged",
};

/**
 * What the operator has asked to see, until they leave the entry or it changes.
 * @type {{ covered: string, report: EntryReport } | undefined}
 */
let revealed;
addEventListener("hashchange", () => (revealed = undefined));

/** @param {Entry} entry */
export function isSensitive({ sensitivity }) {
  return sensitivity === "restricted" || sensitivity === "secret";
}

export function covered() {
  return h("span.soft", { role: "img", "aria-label": "hidden" }, "••••••••");
}

/**
 * @param {Entry} [entry]
 * @returns {Field}
 */
function sensitivityField(entry) {
  return { name: "sensitivity", label: "Sensitivity", value: entry?.sensitivity ?? "internal", choices: SENSITIVITIES };
}

/** @param {MemoryFact} [fact] Without one, it adds a fact. */
export function writeFact(fact) {
  const key = { name: "key", label: "Key", placeholder: "shop.staging_url", required: true };
  return openForm({
    title: fact ? `Correct ${fact.key}` : "Add a fact",
    fields: [
      ...(fact ? [] : [key]),
      { name: "value", label: "Value", value: fact?.value, kind: "long", required: true },
      { name: "label", label: "Label (optional)", value: fact?.label },
      { name: "note", label: "Note (optional)", value: fact?.note },
      { name: "source", label: "Source (optional)", value: fact?.source },
      sensitivityField(fact),
      WHY,
    ],
    verb: "Save",
    // With the version, the core refuses to overwrite what the operator has not seen.
    action: (values) => ({
      key: fact?.key,
      ...values,
      why: values.why || USUAL_REASON,
      action: "set_fact",
      version: fact?.version ?? 0,
    }),
    done: "Saved the fact.",
  });
}

/**
 * @param {string[]} projects
 * @param {MemoryNote} [note] Without one, it adds a note.
 */
export function writeNote(projects, note) {
  const project = note ? (note.project ?? "") : filter("project");
  /** @type {Field[]} */
  const fields = [
    { name: "title", label: "Title", value: note?.title, required: true },
    { name: "body", label: "Text", value: note?.body, kind: "long", required: true },
    { name: "topics", label: "Topics (optional)", value: note?.topics },
    { name: "applies_to", label: "Only for these agents (optional)", value: note?.applies_to },
    {
      name: "project",
      label: "Where",
      value: project,
      choices: [["", "Every project"], ...new Set([...projects, project].filter(Boolean))],
    },
    sensitivityField(note),
  ];
  if (note) {
    return openForm({
      title: `Correct the ${note.kind}`,
      fields: [...fields, WHY],
      verb: "Save",
      action: (values) => ({
        ...values,
        why: values.why || USUAL_REASON,
        action: "edit_note",
        id: note.id,
        version: note.version,
      }),
      done: "Saved the note.",
    });
  }
  return openForm({
    title: "Add a rule or note",
    intro: "A rule reaches each agent at its next check-in. The others are there to be recalled.",
    fields: [...fields, { name: "kind", label: "Kind", choices: NOTE_KINDS }],
    verb: "Add",
    action: (values) => ({
      ...values,
      project: values.project || null,
      applies_to: values.applies_to || null,
      action: "add_note",
    }),
    done: "Added the note.",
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
 * @param {Entry} entry
 * @param {boolean} isHidden
 */
function buttons(reference, entry, isHidden) {
  /** @param {string} action */
  const change = (action, why = "") => ({ action, reference, version: entry.version, why: why || USUAL_REASON });
  const [isNote, isRetired] = ["status" in entry, "status" in entry && entry.status === "retired"];
  const quote = "title" in entry ? entry.title : entry.key;
  const retire = formButton(
    "Retire",
    {
      title: "Retire the note?",
      intro: "Agents no longer recall it. Its history stays, and you can bring it back.",
      quote,
      fields: [WHY],
      verb: "Retire",
      isDangerous: true,
      action: ({ why }) => change("retire_note", why),
      done: "Retired the note.",
    },
    { key: "retire" },
  );
  const erase = formButton(
    "Delete",
    {
      title: "Delete it for good?",
      intro: "Its history is erased too. Earlier backups still hold it.",
      quote,
      fields: [WHY],
      verb: "Delete",
      isDangerous: true,
      action: ({ why }) => change("purge", why),
      done() {
        location.replace(listAddress("memory"));
        return "Deleted it.";
      },
    },
    { key: "delete" },
  );
  return [
    entry.flag !== null && actionButton("Clear the flag", change("unflag"), "Cleared the flag.", { key: "unflag" }),
    !entry.verified && !isHidden && actionButton("Verify", change("verify"), "Marked as verified.", { key: "verify" }),
    isNote && !isRetired ? retire : erase,
    isRetired &&
      actionButton("Bring back", change("restore_note"), "Agents recall it again.", {
        key: "restore",
        class: "primary",
      }),
  ];
}

/**
 * @param {string} reference
 * @param {EntryReport} current
 * @param {string[]} projects
 */
function entryPage(reference, current, projects) {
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
    if (whole.fact) await writeFact(whole.fact);
    else if (whole.note) await writeNote(projects, whole.note);
  };
  const controls = [
    buttons(reference, entry, isHidden),
    note?.status !== "retired" && button("Correct", correct, { class: "primary" }),
  ];
  return [
    backTo("Memory"),
    h(
      "div",
      { "data-seen": entry.version },
      heading(fact?.key ?? note?.title, fact ? fact.label : `${note?.kind} ${reference}`, controls),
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
          Project: note?.project,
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

/** @param {string} reference */
export async function loadEntry(reference) {
  const report = await view("entry", { reference });
  /** @param {Frame} frame */
  return ({ names }) => entryPage(reference, report, names.projects);
}

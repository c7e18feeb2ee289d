// One task, and what can be done with it.
/** @import { Field } from "../dialogs.js" */
/** @import { Mood } from "../parts.js" */
/** @import { Changes, Task, TaskReport } from "../shapes" */
import { actionButton, formButton } from "../actions.js";
import { view } from "../api.js";
import { h } from "../dom.js";
import { chooser } from "../lists.js";
import { backTo, details, heading, panel, tag, when } from "../parts.js";
import { address, filter } from "../route.js";
import { runFacts } from "./lanes.js";
import { answerButton, mergeButton, reviewButtons, shownChanges, taskAction } from "./review.js";

/** @type {Record<string, string>} */
const STATUS_NAMES = { triage: "no lane", todo: "waits for a task", scheduled: "parked" };
/** @type {Record<string, Mood>} */
const MOODS = { ready: "accent", running: "warn", blocked: "bad", review: "bad", done: "good" };

/** @param {Task} task */
export function statusOf({ status }) {
  return tag(STATUS_NAMES[status] ?? status, MOODS[status]);
}

/** @param {Task} task */
export function holderOf({ claimed_by }) {
  return claimed_by?.replace(/^switchboard\//, "");
}

/**
 * @param {string[]} lanes
 * @param {Partial<Task>} task
 * @returns {Field[]}
 */
export function taskFields(lanes, { title, body, assignee, priority }) {
  const known = new Set(assignee ? [...lanes, assignee] : lanes);
  return [
    { name: "title", label: "Title", value: title, required: true },
    {
      name: "body",
      label: "Details",
      value: body,
      kind: "long",
      placeholder: "All that someone without your context needs",
    },
    { name: "assignee", label: "Lane", value: assignee ?? "", choices: [["", "None yet"], ...known] },
    { name: "priority", label: "Priority", value: priority ?? 0, kind: "number" },
  ];
}

/**
 * Sends only what was changed, since Hermes has no versions.
 * @param {Task} task
 * @param {string[]} lanes
 */
function editButton(task, lanes) {
  const fields = taskFields(lanes, task);
  let seen = task;
  return formButton("Edit", {
    title: "Edit the task",
    fields,
    verb: "Save",
    async afterRefusal() {
      const [before, now] = [seen, (await view("task", { id: task.id })).task];
      if (now.version === before.version) return null;
      seen = now;
      const changed = taskFields(lanes, now).filter(({ value }, index) => value !== fields[index].value);
      const texts = Object.fromEntries(changed.map(({ label, value }) => [label, h("p.text", {}, value || "empty")]));
      return h(
        "div.quote.stack",
        {},
        h("p.soft", {}, "This is how it is now. Saving again replaces only the fields that you changed."),
        details({ Status: statusOf(now), "Held by": holderOf(now), ...texts }),
      );
    },
    action(values) {
      const changed = fields.filter(({ name, value }) => values[name] !== String(value ?? ""));
      const entries = changed.map(({ name, kind }) => [name, kind === "number" ? Number(values[name]) : values[name]]);
      const clear = changed.map(({ name }) => name).filter((name) => name !== "priority" && !values[name]?.trim());
      return taskAction("edit", seen, { ...Object.fromEntries(entries), clear });
    },
    done: "Saved the task.",
  });
}

/**
 * @param {Task} task
 * @param {{ tool: string, verb: string, title: string, intro?: string, label?: string, value?: string, done: string }} step
 */
function reasonButton(task, { tool, label = "Reason", value, ...form }) {
  return formButton(
    form.verb,
    {
      ...form,
      quote: task.title,
      fields: [{ name: "reason", label, value, required: true }],
      action: (values) => taskAction(tool, task, values),
    },
    { key: tool },
  );
}

/** @param {Task} task */
export function releaseButton(task) {
  const intro = `${holderOf(task)} loses its claim, and the task is ready again.`;
  const step = {
    tool: "release",
    verb: "Release",
    title: "Release this task?",
    intro,
    value: "released by the operator",
    done: "Released the task.",
  };
  return task.status === "running" && reasonButton(task, step);
}

/** @param {Task} task */
export function resumeButton(task) {
  const label = { blocked: "Unblock", scheduled: "Unpark" }[/** @type {string} */ (task.status)];
  return label && actionButton(label, taskAction("unpark", task), `“${task.title}” is back.`, { key: "unpark" });
}

/** @param {Task} task */
function completeButton(task) {
  const { id, title, status, version } = task;
  return formButton(
    "Complete",
    {
      title: "Complete the task",
      intro: status === "running" && `${holderOf(task)} holds it.`,
      quote: title,
      fields: [{ name: "result", label: "What was done", value: "done", required: true }],
      verb: "Complete",
      action: ({ result }) => ({ action: "complete_task", id, result, version }),
      done: "Completed the task.",
    },
    { class: "primary" },
  );
}

/**
 * @param {Task} task
 * @param {Changes} changes
 * @param {string[]} lanes
 */
function buttons(task, changes, lanes) {
  const { status } = task;
  const isClosed = ["done", "cancelled", "archived"].includes(status);
  const park = {
    tool: "park",
    verb: "Park",
    title: "Park the task",
    intro: "No agent takes it until you bring it back.",
    done: "Parked the task.",
  };
  const reopen = {
    tool: "reopen",
    verb: "Reopen",
    title: "Reopen the task",
    label: "What is still to do",
    done: "Reopened the task.",
  };
  const cancel = { tool: "cancel", verb: "Cancel task", title: "Cancel the task", done: "Cancelled the task." };
  return [
    !isClosed && editButton(task, lanes),
    ["triage", "todo", "ready", "blocked"].includes(status) && reasonButton(task, park),
    resumeButton(task),
    releaseButton(task),
    reasonButton(task, isClosed ? reopen : cancel),
    answerButton(task),
    reviewButtons(task, changes),
    mergeButton(task, changes),
    ["ready", "running"].includes(status) && completeButton(task),
  ];
}

/** @param {Task} task */
function about(task) {
  const parents = task.parents.map((parent) => [h("a", { href: address("tasks", parent) }, parent), " "]);
  return details({
    Status: statusOf(task),
    Lane: task.assignee,
    Priority: task.priority,
    Board: task.board,
    "Held by": task.claimed_by && [holderOf(task), ", ends ", when(task.claim_expires)],
    Branch: task.worktree ? `${task.worktree.branch} (${task.worktree.state})` : task.branch,
    Reviewer: task.reviewer,
    Repeats: task.repeat,
    "Waits for": parents.length > 0 && parents,
    Added: [when(task.created_at), task.created_by && ` by ${task.created_by}`],
  });
}

/** @param {TaskReport} report */
function commentsPanel({ task, comments }) {
  const said = comments.map(({ author, body, at }) =>
    h("li.stacked", {}, h("div", {}, h("strong", {}, author), " ", h("small", {}, when(at))), h("p.text", {}, body)),
  );
  const add = formButton("Comment", {
    title: "Add a comment",
    quote: task.title,
    fields: [{ name: "body", label: "Comment", kind: "long", required: true }],
    verb: "Add",
    action: ({ body }) => ({ action: "task", tool: "comment", arguments: { id: task.id, body } }),
    done: "Added the comment.",
  });
  return panel(
    "Comments",
    add,
    said.length
      ? h("ul.rows", {}, said)
      : h("p.soft.inset", {}, "Whoever takes the task can read what you write here."),
  );
}

/** @param {TaskReport} report */
function historyPanel({ recent_events, pages }) {
  const events = recent_events
    .toReversed()
    .map(({ kind, at, agent }) =>
      h(
        "li",
        {},
        h("span.grow", {}, kind.replaceAll("_", " "), agent && h("small", {}, ` by ${agent}`)),
        h("small", {}, when(at)),
      ),
    );
  /** @type {[string, string][]} */
  const earlier = Array.from({ length: pages ?? 0 }, (_, index) => [String(index + 1), `Page ${index + 1}`]);
  const choice =
    (pages || filter("page")) && chooser("Page of the comments and history", "page", [["", "Latest"], ...earlier]);
  return panel("History", choice || null, h("ul.rows", {}, events));
}

/** @param {string} id */
export async function loadTask(id) {
  const [report, { lanes }] = await Promise.all([
    view("task", { id, page: Number(filter("page")) || null }),
    view("board"),
  ]);
  const { task, runs } = report;
  const changes = task.worktree || task.branch ? await view("changes", { id }) : { diff: null };
  const texts = {
    Details: task.body,
    "Why it is blocked": task.block_reason,
    "Why it is parked": task.parked_reason,
    Answer: task.question?.answer,
    "Why it was sent back": task.sent_back?.comment,
    Result: task.result,
  };
  const runRows = runs.map((run) => h("li.stacked", { key: run.id }, runFacts(run)));
  return () => [
    backTo("Tasks"),
    h(
      "div",
      { "data-seen": `${task.version} ${changes.digest}` },
      heading(task.title, h("code", {}, id), buttons(task, changes, lanes)),
    ),
    h("div.panel", {}, about(task)),
    h(
      "div.split",
      {},
      h(
        "div.stack",
        {},
        Object.entries(texts).map(([title, text]) => text && panel(title, null, h("p.text.inset", {}, text))),
        (changes.diff || changes.error) &&
          panel(
            "Changes",
            h("small", {}, task.worktree?.changes),
            h("div.inset.stack", {}, shownChanges(task, changes)),
          ),
        runs.length > 0 &&
          panel("Runs", h("a", { href: address("lanes", id) }, "Latest log"), h("ul.rows", {}, runRows)),
        commentsPanel(report),
      ),
      historyPanel(report),
    ),
  ];
}

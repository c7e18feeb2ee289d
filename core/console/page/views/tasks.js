// The task board, and one task.
/** @import { Field } from "../dialogs.js" */
/** @import { Page } from "../live.js" */
/** @import { Mood } from "../parts.js" */
/** @import { Task, TaskBoard, TaskReport } from "../shapes" */
import { view } from "../api.js";
import { openForm } from "../dialogs.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { act, refresh } from "../live.js";
import {
  addButton,
  address,
  backTo,
  button,
  chooser,
  details,
  empty,
  heading,
  panel,
  prose,
  tag,
  when,
} from "../parts.js";
import { answerButton, markedDiff, mergeAdvice, reviewButtons, runsPanel, taskAction } from "./review.js";

/** @type {{ title: string, statuses: string[], mood: Mood, hint: string }[]} */
const COLUMNS = [
  {
    title: "Backlog",
    statuses: ["triage", "todo", "scheduled"],
    mood: "plain",
    hint: "Tasks without a lane wait here.",
  },
  { title: "Ready", statuses: ["ready"], mood: "accent", hint: "Give a task a lane, and an agent can take it." },
  { title: "Running", statuses: ["running"], mood: "warn", hint: "Tell an agent to call `next`." },
  { title: "Needs you", statuses: ["blocked", "review"], mood: "bad", hint: "Nothing is blocked." },
  { title: "Done", statuses: ["done"], mood: "good", hint: "Nothing is finished yet." },
];
/** @type {Record<string, string>} */
const STATUS_NAMES = { triage: "no lane", todo: "waits for a task", scheduled: "parked" };

let chosenBoard = "";

/** @param {Task} task */
export function holderOf({ claimed_by }) {
  return claimed_by?.replace(/^switchboard\//, "");
}

/**
 * @param {string[]} lanes
 * @param {Partial<Task>} task
 * @returns {Field[]}
 */
function taskFields(lanes, { title, body, assignee, priority }) {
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

/** @param {TaskBoard} board */
function addTask({ boards, lanes }) {
  const slugs = boards.map(({ slug }) => slug);
  const board = chosenBoard || (slugs.includes("default") ? "default" : slugs[0]);
  openForm({
    title: "Add a task",
    fields: [...taskFields(lanes, {}), { name: "board", label: "Board", value: board, choices: slugs }],
    verb: "Add",
    action: (values) =>
      taskAction("create", { ...values, assignee: values.assignee || null, priority: Number(values.priority) }),
    done: "Added the task.",
  });
}

/**
 * Sends only what was changed, so that it undoes nobody else's edit of another field.
 * @param {Task} task
 */
async function editTask(task) {
  const fields = taskFields((await view("board", { board: task.board })).lanes, task);
  openForm({
    title: "Edit the task",
    fields,
    verb: "Save",
    action(values) {
      const changed = fields.filter(({ name, value }) => values[name] !== String(value ?? ""));
      const entries = changed.map(({ name, kind }) => [name, kind === "number" ? Number(values[name]) : values[name]]);
      const clear = changed.map(({ name }) => name).filter((name) => name !== "priority" && !values[name]?.trim());
      return taskAction("edit", { ...Object.fromEntries(entries), clear, id: task.id });
    },
    done: "Saved the task.",
  });
}

/** @param {Task} task */
function releaseButton(task) {
  const release = () =>
    openForm({
      title: "Release this task?",
      intro: `${holderOf(task)} loses its claim, and the task is ready again.`,
      fields: [{ name: "reason", label: "Reason", value: "released by the operator", required: true }],
      verb: "Release",
      action: ({ reason }) => taskAction("release", { id: task.id, reason }),
      done: "Released the task.",
    });
  return task.status === "running" && button("Release", release);
}

/** @param {Task} task */
function resumeButton({ id, status }) {
  const resume = () => act(taskAction("unpark", { id }), "The task is back.");
  return ["blocked", "scheduled"].includes(status) && button(status === "blocked" ? "Unblock" : "Unpark", resume);
}

/**
 * @param {Task} task
 * @param {boolean} namesBoard
 */
function card(task, namesBoard) {
  const { id, title, status, assignee, priority, board } = task;
  const isTold = ["ready", "running", "done"].includes(status);
  return h(
    "li.task",
    { key: id },
    h("a", { href: address("tasks", id) }, title),
    h(
      "div.tags",
      {},
      assignee && tag(holderOf(task) ?? assignee, "accent"),
      !isTold && tag(STATUS_NAMES[status] ?? status, status === "blocked" ? "bad" : "plain"),
      Boolean(priority) && tag(`priority ${priority}`),
      namesBoard && tag(board),
    ),
    task.claim_expires && h("small", {}, "Claim ends ", when(task.claim_expires)),
    releaseButton(task),
    resumeButton(task),
  );
}

/** @param {TaskBoard} board */
function columns({ boards, statuses: lists }) {
  if (Object.values(lists).every(({ tasks }) => !tasks.length)) {
    const nextStep = "Add one, and give it a lane. An agent that is granted `tasks` takes it with `next`.";
    return h("div.panel", {}, empty("tasks", "No tasks yet", nextStep));
  }
  const all = COLUMNS.map(({ title, statuses, mood, hint }) => {
    const tasks = statuses.flatMap((status) => lists[status].tasks);
    const total = statuses.reduce((sum, status) => sum + (lists[status].total ?? lists[status].tasks.length), 0);
    return h(
      "section.column",
      { key: title, "aria-label": title },
      h("h2", {}, h("span.state", { class: mood }, title), h("small", {}, number(total))),
      h(
        "ul",
        {},
        tasks.map((task) => card(task, boards.length > 1 && !chosenBoard)),
      ),
      !total && h("small", {}, prose(hint)),
      total > tasks.length && h("small", {}, prose(`And ${number(total - tasks.length)} more: see \`sb tasks list\``)),
    );
  });
  return h("div.board", {}, all);
}

/** @param {Task} task */
function taskButtons(task) {
  const { id, status } = task;
  const complete = () =>
    openForm({
      title: "Complete the task",
      fields: [{ name: "result", label: "What was done", value: "done", required: true }],
      verb: "Complete",
      action: ({ result }) => ({ action: "complete_task", id, result }),
      done: "Completed the task.",
    });
  const park = () =>
    openForm({
      title: "Park the task",
      intro: "No agent takes it until you bring it back.",
      fields: [{ name: "reason", label: "Reason", required: true }],
      verb: "Park",
      action: ({ reason }) => taskAction("park", { id, reason }),
      done: "Parked the task.",
    });
  const isClosed = ["done", "cancelled", "archived"].includes(status);
  const [tool, verb, label] = isClosed ? ["reopen", "Reopen", "What is still to do"] : ["cancel", "Cancel task", "Reason"];
  const closeOrReopen = () =>
    openForm({
      title: isClosed ? "Reopen the task" : "Cancel the task",
      fields: [{ name: "reason", label, required: true }],
      verb,
      action: ({ reason }) => taskAction(tool, { id, reason }),
      done: isClosed ? "Reopened the task." : "Cancelled the task.",
    });
  return [
    !isClosed && button("Edit", () => editTask(task)),
    ["triage", "todo", "ready", "blocked"].includes(status) && button("Park", park),
    resumeButton(task),
    releaseButton(task),
    button(verb, closeOrReopen),
    answerButton(task),
    reviewButtons(task),
    ["ready", "running"].includes(status) && button("Complete", complete, { class: "primary" }),
  ];
}

/** @param {TaskReport} report */
function taskPage({ task, comments, recent_events, runs, diff }) {
  const comment = () =>
    openForm({
      title: "Add a comment",
      fields: [{ name: "body", label: "Comment", kind: "long", required: true }],
      verb: "Add",
      action: ({ body }) => taskAction("comment", { id: task.id, body }),
      done: "Added the comment.",
    });
  const mood = COLUMNS.find(({ statuses }) => statuses.includes(task.status))?.mood;
  const parents = task.parents.map((parent) => [h("a", { href: address("tasks", parent) }, parent), " "]);
  const about = details({
    Status: tag(STATUS_NAMES[task.status] ?? task.status, mood),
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
  const texts = {
    Details: task.body,
    "Why it is blocked": task.block_reason,
    "Why it is parked": task.parked_reason,
    Answer: task.question?.answer,
    "Why it was sent back": task.sent_back?.comment,
    Result: task.result,
  };
  const said = comments.map(({ author, body, at }) =>
    h("li.stacked", {}, h("div", {}, h("strong", {}, author), " ", h("small", {}, when(at))), h("p.text", {}, body)),
  );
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
  return [
    backTo("Tasks"),
    heading(task.title, h("code", {}, task.id), taskButtons(task)),
    h("div.panel", {}, about),
    mergeAdvice(task),
    h(
      "div.split",
      {},
      h(
        "div.stack",
        {},
        Object.entries(texts).map(([title, text]) => text && panel(title, null, h("p.text.inset", {}, text))),
        diff && panel("Changes", h("small", {}, task.worktree?.changes), markedDiff(diff)),
        runsPanel(runs),
        panel(
          "Comments",
          button("Comment", comment),
          said.length
            ? h("ul.rows", {}, said)
            : h("p.soft.inset", {}, "Whoever takes the task can read what you write here."),
        ),
      ),
      panel("History", null, h("ul.rows", {}, events)),
    ),
  ];
}

/** @param {string} slug */
function chooseBoard(slug) {
  chosenBoard = slug;
  return refresh();
}

/** @type {Page} */
export const tasks = {
  title: "Tasks",
  async load(id) {
    if (id) {
      const report = await view("task", { id });
      return () => taskPage(report);
    }
    const board = await view("board", { board: chosenBoard || null });
    const slugs = board.boards.map(({ slug }) => slug);
    return () => [
      heading(
        "Tasks",
        "One list for all agents, so that no two do the same work.",
        slugs.length > 1 && chooser("Board", chosenBoard, [["", "Every board"], ...slugs], chooseBoard),
        addButton("Add a task", () => addTask(board)),
      ),
      columns(board),
    ];
  },
};

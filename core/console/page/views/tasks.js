// The task board, and the list of one column.
/** @import { Page } from "../live.js" */
/** @import { Mood } from "../parts.js" */
/** @import { Task, TaskBoard, TaskBoardColumn } from "../shapes" */
import { formButton } from "../actions.js";
import { view } from "../api.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { chooser, noMatch, pager, paging, searchBox } from "../lists.js";
import { addLabel, empty, heading, notice, prose, tag, when } from "../parts.js";
import { address, filter, here } from "../route.js";
import { holderOf, loadTask, releaseButton, resumeButton, statusOf, taskFields } from "./task.js";

/** @type {{ title: string, statuses: string, mood: Mood, hint: string }[]} */
const COLUMNS = [
  { title: "Backlog", statuses: "triage,todo,scheduled", mood: "plain", hint: "Tasks without a lane wait here." },
  { title: "Ready", statuses: "ready", mood: "accent", hint: "Give a task a lane, and an agent can take it." },
  { title: "Running", statuses: "running", mood: "warn", hint: "Tell an agent to call `next`." },
  { title: "Needs you", statuses: "blocked,review", mood: "bad", hint: "Nothing is blocked." },
  { title: "Done", statuses: "done", mood: "good", hint: "Nothing is finished yet." },
];
const DROPPED = "cancelled,archived";
const ANY = "any";
const COLUMN = { size: 12 };
const LIST = { size: 50 };

/**
 * A project gets its board with its first task.
 * @param {TaskBoard} board
 * @param {string[]} projects
 */
function addButton({ boards, lanes }, projects) {
  const bare = projects.filter((name) => !boards.some(({ project }) => project === name));
  const places = [
    ...boards.map(({ slug, project }) => ({ label: slug, project, where: { board: slug } })),
    ...bare
      .filter((name) => [name, ""].includes(filter("project")))
      .map((project) => ({ label: project, project, where: { project } })),
  ];
  const usual = [
    places.findIndex(({ label }) => label === filter("board")),
    places.findIndex(({ project }) => project === filter("project")),
    places.findIndex(({ label }) => label === "default"),
  ];
  /** @type {[string, string][]} */
  const choices = places.map(({ label }, index) => [String(index), label]);
  return formButton(
    addLabel("Add a task"),
    {
      title: "Add a task",
      fields: [
        ...taskFields(lanes, {}),
        { name: "place", label: "Board", value: String(usual.find((index) => index >= 0) ?? 0), choices },
      ],
      verb: "Add",
      action: ({ place, assignee, priority, ...texts }, idempotency_key) => ({
        action: "task",
        tool: "create",
        arguments: {
          ...texts,
          ...places[Number(place)]?.where,
          assignee: assignee || null,
          priority: Number(priority),
          idempotency_key,
        },
      }),
      done: "Added the task.",
    },
    { class: "primary" },
  );
}

/**
 * @param {Task} task
 * @param {boolean} namesBoard
 */
function tagsOf(task, namesBoard) {
  const { assignee, priority, board } = task;
  return [
    assignee && tag(holderOf(task) ?? assignee, "accent"),
    Boolean(priority) && tag(`priority ${priority}`),
    namesBoard && tag(board),
  ];
}

/**
 * @param {Task} task
 * @param {boolean} namesBoard
 */
function card(task, namesBoard) {
  const isTold = ["ready", "running", "done"].includes(task.status);
  return h(
    "li.task",
    { key: task.id, "data-seen": task.version },
    h("a", { href: address("tasks", task.id) }, task.title),
    h("div.tags", {}, !isTold && statusOf(task), tagsOf(task, namesBoard)),
    task.claim_expires && h("small", {}, "Claim ends ", when(task.claim_expires)),
    releaseButton(task),
    resumeButton(task),
  );
}

/** @param {string} status */
function listOf(status) {
  return address("tasks", "", { ...Object.fromEntries(here.filters), status });
}

/**
 * @param {TaskBoardColumn[]} columns
 * @param {boolean} namesBoard
 */
function shownBoard(columns, namesBoard) {
  const all = COLUMNS.map(({ title, statuses, mood, hint }, index) => {
    const { tasks: first, total } = columns[index];
    return h(
      "section.column",
      { key: title, "aria-label": title },
      h("h2", {}, h("span.state", { class: mood }, title), h("small", {}, number(total))),
      h(
        "ul",
        {},
        first.map((task) => card(task, namesBoard)),
      ),
      !total && !filter("q") && h("small", {}, prose(hint)),
      total > first.length && h("a.more", { href: listOf(statuses) }, `All ${number(total)}`),
    );
  });
  const dropped = columns[COLUMNS.length].total;
  return [
    h("div.board", {}, all),
    dropped > 0 && h("p", {}, h("a", { href: listOf(DROPPED) }, `${number(dropped)} cancelled or archived`)),
  ];
}

/**
 * @param {TaskBoardColumn} column
 * @param {boolean} namesBoard
 */
function shownList({ tasks: found, total }, namesBoard) {
  const rows = found.map((task) =>
    h(
      "li.wrapping",
      { key: task.id },
      h("a.grow", { href: address("tasks", task.id) }, task.title),
      h("span.tags", {}, tagsOf(task, namesBoard), statusOf(task), h("small", {}, when(task.created_at))),
    ),
  );
  return h("div.panel", {}, h("ul.rows", {}, rows), pager(LIST, total));
}

/** @type {Page} */
export const tasks = {
  title: "Tasks",
  async load(id) {
    if (id) return loadTask(id);
    const status = filter("status");
    const wanted = status ? [status === ANY ? "" : status] : [...COLUMNS.map(({ statuses }) => statuses), DROPPED];
    const board = await view("board", {
      paging: paging(status ? LIST : COLUMN),
      board: filter("board"),
      lane: filter("lane"),
      columns: wanted,
    });
    const { boards, lanes, columns, is_partial } = board;
    const namesBoard = boards.length > 1 && !filter("board");
    const none = empty(
      "tasks",
      "No tasks yet",
      "Add one, and give it a lane. An agent that is granted `tasks` takes it with `next`.",
    );
    /** @type {[string, string][]} */
    const lists = COLUMNS.map(({ title, statuses }) => [statuses, title]);
    const found = () => (status ? shownList(columns[0], namesBoard) : shownBoard(columns, namesBoard));
    return ({ names }) => [
      heading(
        "Tasks",
        "One list for all agents.",
        searchBox("Search"),
        boards.length > 1 && chooser("Board", "board", [["", "Every board"], ...boards.map(({ slug }) => slug)]),
        chooser("Lane", "lane", [["", "Every lane"], ...lanes]),
        chooser("Show", "status", [["", "As a board"], [ANY, "As one list"], ...lists, [DROPPED, "Cancelled"]]),
        addButton(board, names.projects),
      ),
      is_partial && notice("warn", "Hermes has more tasks than this page reads. `sb tasks list` has all of them."),
      columns.some(({ total }) => total)
        ? found()
        : h("div.panel", {}, noMatch("tasks", "q", "board", "lane", "status") ?? none),
    ];
  },
};

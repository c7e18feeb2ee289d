// The lanes, their runs, and one run's log.
/** @import { Page } from "../live.js" */
/** @import { Lane, Running, RunPageRow, TaskRun, Views } from "../shapes" */
import { actionButton, formButton } from "../actions.js";
import { view } from "../api.js";
import { h } from "../dom.js";
import { counted, dollars } from "../format.js";
import { noMatch, pager, paging, searchBox } from "../lists.js";
import { backTo, details, empty, heading, notice, panel, tag, when } from "../parts.js";
import { address } from "../route.js";
import { logPanel, logRequest } from "../texts.js";

const RUNS = { size: 50 };

/** @param {TaskRun} run */
export function runFacts({ lane, started, outcome, cost_usd, input_tokens, output_tokens, refused }) {
  const tokens = (input_tokens ?? 0) + (output_tokens ?? 0);
  const facts = [lane, outcome ?? "not ended", cost_usd && dollars(cost_usd), tokens && counted(tokens, "token")];
  return [
    h("small", {}, `${facts.filter(Boolean).join(" · ")} · `, when(started)),
    refused.map((action) => h("p.text", {}, "Refused: ", h("code", {}, action))),
  ];
}

/** @param {Running} run */
function cancelButton({ task, title, started }) {
  return formButton("Cancel run", {
    title: "Cancel this run?",
    intro: "Its worker is stopped, and the runner blocks the task. What was done stays.",
    quote: title,
    verb: "Stop it",
    isDangerous: true,
    action: () => ({ action: "stop_run", id: task, started }),
    done: "Stopped the run.",
  });
}

/** @param {Running} run */
function runningRow(run) {
  const link = h("a.clipped", { href: address("lanes", run.task) }, run.title);
  return h(
    "li",
    { key: `${run.task} ${run.started}` },
    h("div.grow.lines", {}, link, h("small", {}, "Began ", when(run.started))),
    cancelButton(run),
  );
}

/** @param {Lane} lane */
function laneCard({ lane, held_back, is_paused, runs_today, cost_usd_today, tokens_today, running }) {
  const state = running.length ? tag("running", "accent") : is_paused ? tag("paused", "bad") : tag("idle");
  const resume = is_paused && actionButton("Resume", { action: "resume_lane", lane }, `The lane ${lane} goes on.`);
  return h(
    "article.panel.server",
    { key: lane, "aria-label": lane },
    h("header", {}, h("h2.grow", {}, lane), state, resume),
    details({ "Runs today": runs_today, Cost: dollars(cost_usd_today), Tokens: tokens_today.toLocaleString("en") }),
    held_back && !running.length && notice("warn", `It starts nothing: ${held_back}`),
    running.length > 0 && h("ul.rows", {}, running.map(runningRow)),
  );
}

/** @param {RunPageRow} row */
function runRow({ task, title, run }) {
  const link = h("a.clipped", { href: address("tasks", task) }, title);
  return h(
    "li",
    { key: run.id },
    h("div.grow.lines", {}, link, runFacts(run)),
    h("a.more", { href: address("lanes", task) }, "Latest log"),
  );
}

/** @param {Views["lanes"]["skipped"]} skipped */
function skippedPanel(skipped) {
  const rows = Object.entries(skipped).map(([id, why]) =>
    h("li", { key: id }, h("a.unbroken", { href: address("tasks", id) }, h("code", {}, id)), h("span.soft", {}, why)),
  );
  return (
    rows.length > 0 &&
    h(
      "details.panel.inset",
      {},
      h("summary", {}, `${counted(rows.length, "ready task")} skipped`),
      h("ul.rows", {}, rows),
    )
  );
}

/** @param {string} id */
async function logPage(id) {
  const [{ task, runs }, log, status] = await Promise.all([
    view("task", { id }),
    view("run_log", logRequest(id)),
    view("lanes"),
  ]);
  const running = status.lanes.flatMap((lane) => lane.running).find((run) => run.task === id);
  const last = runs.toSorted((a, b) => Date.parse(a.started) - Date.parse(b.started)).at(-1);
  return () => [
    backTo("Lanes"),
    heading(
      task.title,
      h("a", { href: address("tasks", id) }, h("code", {}, id)),
      running && [tag("running", "accent"), cancelButton(running)],
    ),
    last && h("div", {}, runFacts(last)),
    log.is_cut && notice("warn", `This is the last 4 MiB. \`sb lanes log ${id}\` has all of it.`),
    logPanel("Log", log),
  ];
}

/** @type {Page} */
export const lanes = {
  title: "Lanes",
  async load(id) {
    if (id) return logPage(id);
    const [status, { runs, total, cost_usd }] = await Promise.all([
      view("lanes"),
      view("runs", { paging: paging(RUNS) }),
    ]);
    const none = empty("lanes", "No runs yet", "Give a task a lane, and start a runner with `sb lanes watch`");
    return () => [
      heading("Lanes", "Agents that work on tasks with nobody watching."),
      !status.runner &&
        status.lanes.length > 0 &&
        notice("warn", "No runner is running, so no lane starts anything. Start one with `sb lanes watch`."),
      status.lanes.length > 0 && h("div.servers", {}, status.lanes.map(laneCard)),
      skippedPanel(status.skipped),
      panel(
        "Runs",
        [h("small.grow", {}, total > 0 && `${counted(total, "run")}, ${dollars(cost_usd)}`), searchBox("Find a run")],
        total ? h("ul.rows", {}, runs.map(runRow)) : (noMatch("lanes", "q") ?? none),
        pager(RUNS, total),
      ),
    ];
  },
};

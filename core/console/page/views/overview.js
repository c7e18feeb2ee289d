// The first page: a little of each of the others.
/** @import { Page } from "../live.js" */
/** @import { ConnectorStatus, SessionInfo, Task } from "../shapes" */
import { view } from "../api.js";
import { charts } from "../charts.js";
import { h } from "../dom.js";
import { bytes, counted } from "../format.js";
import { address, empty, heading, panel, tag } from "../parts.js";
import { configNotices, noServers, stateOf } from "./connectors.js";
import { nothingWaits, waitingCount, waitingItems } from "./inbox.js";
import { holderOf } from "./tasks.js";

const SPAN_SECONDS = 3600;
const SHOWN_WAITING = 2;
const SHOWN_TASKS = 6;

/** @param {ConnectorStatus} connector */
function serverRow(connector) {
  const { name, tools, memory_bytes } = connector;
  const size = h("small", {}, counted(tools, "tool"), memory_bytes > 0 && ` · ${bytes(memory_bytes)}`);
  return h("li", { key: name }, h("strong.grow", {}, name), size, stateOf(connector));
}

/** @param {Task} task */
function taskRow(task) {
  const who = task.status === "running" ? tag(holderOf(task), "accent") : tag(task.status, "bad");
  return h("li", { key: task.id }, h("a.grow.clipped", { href: address("tasks", task.id) }, task.title), who);
}

/** @param {SessionInfo} session */
function sessionRow({ name, project, branch, state, tasks }) {
  const held = tasks.map(({ id, title }) => h("a.clipped", { href: address("tasks", id) }, title));
  const place = h("small", {}, [project, branch].filter(Boolean).join(" · "));
  const head = h("div", {}, h("strong", {}, name), " ", place, " ", tag(state, state === "working" ? "accent" : "plain"));
  return h("li.stacked", { key: name }, head, held);
}

/** @type {Page} */
export const overview = {
  title: "Overview",
  async load() {
    const calls = view("calls", { span_seconds: SPAN_SECONDS, agent: "", connector: "" });
    const views = Promise.all([view("status"), calls, view("board"), view("sessions")]);
    const [status, timeline, { statuses }, { sessions }] = await views;
    const servers = status.connectors.filter(({ builtin }) => !builtin);
    const work = [...statuses.running.tasks, ...statuses.blocked.tasks].slice(0, SHOWN_TASKS);
    const up = `${servers.filter(({ state }) => state === "up").length} of ${counted(servers.length, "server")} up`;
    const noWork = empty("tasks", "No task is running", "Add one on the board, and tell an agent to call `next`.");
    return (inbox) => {
      const count = waitingCount(inbox);
      const more = h("a", { href: "#inbox" }, count > SHOWN_WAITING ? `All ${count}` : "Inbox");
      return [
        heading("Overview", `${counted(status.agents, "agent")} · ${up} · calls of the last hour`),
        configNotices(status),
        charts(timeline),
        h(
          "div.split",
          {},
          panel("Waiting for you", more, count ? waitingItems(inbox).slice(0, SHOWN_WAITING) : nothingWaits()),
          h(
            "div.stack",
            {},
            panel(
              "Servers",
              h("a", { href: "#connectors" }, "Details"),
              servers.length ? h("ul.rows", {}, servers.map(serverRow)) : noServers(),
            ),
            sessions.length > 0 && panel("Sessions", null, h("ul.rows", {}, sessions.map(sessionRow))),
            panel(
              "In progress",
              h("a", { href: "#tasks" }, "Board"),
              work.length ? h("ul.rows", {}, work.map(taskRow)) : noWork,
            ),
          ),
        ),
      ];
    };
  },
};

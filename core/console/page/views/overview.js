// The first page: a little of each of the others.
/** @import { Page } from "../live.js" */
/** @import { ConnectorStatus, Task } from "../shapes" */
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

/** @type {Page} */
export const overview = {
  title: "Overview",
  async load() {
    const calls = view("calls", { span_seconds: SPAN_SECONDS, agent: "", connector: "" });
    const [status, timeline, { statuses }] = await Promise.all([view("status"), calls, view("board")]);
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

// The first page: a little of each of the others.
/** @import { Page } from "../live.js" */
/** @import { ConnectorStatus, Task } from "../shapes" */
import { view } from "../api.js";
import { h } from "../dom.js";
import { bytes, counted, number } from "../format.js";
import { paging } from "../lists.js";
import { empty, heading, notice, panel, tag } from "../parts.js";
import { address } from "../route.js";
import { loadCalls } from "./calls.js";
import { needsAttention, noServers, stateOf } from "./connectors.js";
import { loadWaiting } from "./inbox.js";
import { holderOf } from "./task.js";
import { sessionRow } from "./team.js";

const WAITING = { size: 2 };
const FEW = { size: 6 };

/** @param {ConnectorStatus} connector */
function serverRow(connector) {
  const { name, tools, memory_bytes } = connector;
  const size = h("small", {}, counted(tools, "tool"), memory_bytes > 0 && ` · ${bytes(memory_bytes)}`);
  return h(
    "li",
    { key: name },
    h("a.grow", { href: address("connectors", name) }, h("strong", {}, name)),
    size,
    stateOf(connector),
  );
}

/** @param {Task} task */
function taskRow(task) {
  return h(
    "li",
    { key: task.id },
    h("a.grow.clipped", { href: address("tasks", task.id) }, task.title),
    tag(holderOf(task), "accent"),
  );
}

/**
 * @param {string} page
 * @param {string} label
 * @param {number} total
 * @param {{ size: number }} shown
 */
function more(page, label, total, { size }) {
  return h("a", { href: address(page) }, total > size ? `All ${number(total)}` : label);
}

/** @param {ConnectorStatus[]} servers */
function health(servers) {
  const states = Map.groupBy(servers, ({ state }) => state);
  const counts = [...states].map(([state, some]) => `${some.length} ${state}`);
  return counted(servers.length, "server") + (counts.length ? `: ${counts.join(", ")}` : "");
}

/** @type {Page} */
export const overview = {
  title: "Overview",
  async load() {
    const [
      status,
      calls,
      waiting,
      {
        columns: [running],
      },
      open,
    ] = await Promise.all([
      view("status"),
      loadCalls({ paging: paging({ size: 1 }), group_paging: { limit: 1 } }),
      loadWaiting(WAITING),
      view("board", { paging: paging(FEW), columns: ["running"] }),
      view("sessions", { paging: paging(FEW) }),
    ]);
    const servers = status.connectors.filter(({ builtin }) => !builtin);
    const first = servers.toSorted((a, b) => Number(needsAttention(b)) - Number(needsAttention(a))).slice(0, FEW.size);
    const noWork = empty("tasks", "No task is running", "Add one on the board, and tell an agent to call `next`.");
    return () => [
      heading("Overview", `${counted(status.agents, "agent")} · ${health(servers)} · calls of the last hour`),
      status.problems.map((problem) => notice("warn", problem)),
      calls.drawCharts(),
      h(
        "div.split",
        {},
        panel("Waiting for you", more("inbox", "Inbox", waiting.total, WAITING), waiting.draw()),
        h(
          "div.stack",
          {},
          panel(
            "Servers",
            more("connectors", "Details", servers.length, FEW),
            servers.length ? h("ul.rows", {}, first.map(serverRow)) : noServers(),
          ),
          open.total > 0 &&
            panel("Online", more("team", "Team", open.total, FEW), h("ul.rows", {}, open.sessions.map(sessionRow))),
          panel(
            "In progress",
            more("tasks", "Board", running.total, FEW),
            running.total ? h("ul.rows", {}, running.tasks.map(taskRow)) : noWork,
          ),
        ),
      ),
    ];
  },
};

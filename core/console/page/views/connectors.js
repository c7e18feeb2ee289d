// Each connector's state, memory and standard error.
/** @import { Page } from "../live.js" */
/** @import { ConnectorStatus, StatusResponse } from "../shapes" */
import { view } from "../api.js";
import { h } from "../dom.js";
import { bytes, counted } from "../format.js";
import { act, isUnderWay } from "../live.js";
import { button, details, empty, heading, notice, panel, when } from "../parts.js";

/** @type {Record<string, string>} */
const MOODS = { up: "good", starting: "warn", idle: "plain" };

/** @param {ConnectorStatus} connector */
export function stateOf({ state }) {
  return h("span.state", { class: MOODS[state] ?? "bad" }, state);
}

/** @param {StatusResponse} status */
export function configNotices({ changed_files, problems }) {
  const changed = changed_files.map((file) => `${file} differs from what runs. Apply it with \`sb reload\`.`);
  return [...changed, ...problems].map((text) => notice("warn", text));
}

export function noServers() {
  const nextStep = "Bring in those of your clients with `sb import`, or add one with `sb connect add NAME -- COMMAND`";
  return empty("connectors", "No servers yet", nextStep);
}

/** @param {ConnectorStatus} connector */
function server(connector) {
  const { name, pid, restarts, inflight, since, tools, memory_bytes, error, stderr, warnings } = connector;
  const restart = { action: "restart", name };
  const isRestarting = isUnderWay(restart);
  return h(
    "article.panel.server",
    { key: name, "aria-label": name },
    h(
      "header",
      {},
      h("h2", {}, name),
      stateOf(connector),
      button(isRestarting ? "Restarting…" : "Restart", () => act(restart, `Restarted ${name}.`), {
        "aria-busy": String(isRestarting),
      }),
    ),
    details({
      Tools: tools,
      Memory: memory_bytes ? bytes(memory_bytes) : "–",
      "Calls running": inflight,
      Restarts: restarts,
      Process: pid ?? "–",
      Since: when(since) || "–",
    }),
    error && notice("bad", error),
    warnings.map((warning) => notice("warn", warning)),
    stderr.length > 0 &&
      h(
        "details",
        { open: Boolean(error) },
        h("summary", {}, `Standard error, last ${counted(stderr.length, "line")}`),
        h("pre", {}, stderr.join("\n")),
      ),
  );
}

/** @param {ConnectorStatus} connector */
function builtIn(connector) {
  const { name, tools } = connector;
  return h("li", { key: name }, h("strong", {}, name), h("small", {}, counted(tools, "tool")), stateOf(connector));
}

/** @type {Page} */
export const connectors = {
  title: "Connectors",
  async load() {
    const status = await view("status");
    const servers = status.connectors.filter(({ builtin }) => !builtin);
    const builtIns = status.connectors.filter(({ builtin }) => builtin);
    return () => [
      heading("Connectors", "Each server runs once, for all your agents."),
      configNotices(status),
      servers.length ? h("div.servers", {}, servers.map(server)) : h("div.panel", {}, noServers()),
      panel("Built in", null, h("ul.built-ins", {}, builtIns.map(builtIn))),
    ];
  },
};

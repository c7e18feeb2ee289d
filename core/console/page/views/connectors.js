// Each connector's state, memory and standard error.
/** @import { Page } from "../live.js" */
/** @import { ConnectorStatus } from "../shapes" */
import { actionButton, formButton } from "../actions.js";
import { view } from "../api.js";
import { chosen } from "../dialogs.js";
import { h } from "../dom.js";
import { bytes, counted, fromNow } from "../format.js";
import { chooser, noMatch, searchBox } from "../lists.js";
import { addLabel, backTo, details, empty, heading, notice, panel, when } from "../parts.js";
import { address, filter } from "../route.js";
import { logPanel, logRequest } from "../texts.js";

/** @type {Record<string, string>} */
const MOODS = { up: "good", starting: "warn", idle: "plain" };
const LATELY_MS = 86_400_000;

/** @param {ConnectorStatus} connector */
function hasFailedLately({ last_failure }) {
  return last_failure !== null && Date.now() - Date.parse(last_failure.at) < LATELY_MS;
}

/** @param {ConnectorStatus} connector */
export function needsAttention(connector) {
  const { state, sign_in, failures } = connector;
  return !(state in MOODS) || sign_in !== null || failures.length > 0 || hasFailedLately(connector);
}

/** @param {ConnectorStatus} connector */
export function stateOf(connector) {
  const { state, sign_in } = connector;
  if (!(state in MOODS) || !needsAttention(connector)) return h("span.state", { class: MOODS[state] ?? "bad" }, state);
  return h("span.state.warn", {}, sign_in ? "needs a sign-in" : `${state}, after a failure`);
}

export function noServers() {
  const nextStep = "Bring in those of your clients with `sb import`, or add one under Connectors.";
  return empty("connectors", "No servers yet", nextStep);
}

/** @param {string[]} agents */
function addButton(agents) {
  return formButton(
    addLabel("Add a server"),
    {
      title: "Add a server",
      intro: "It is tried first, and added only if it works.",
      fields: [
        { name: "name", label: "Name", required: true },
        {
          name: "target",
          label: "Command or URL",
          placeholder: "npx -y @modelcontextprotocol/server-memory",
          required: true,
        },
        {
          name: "settings",
          label: "Variables or headers, one to a line (secrets go to secrets.env)",
          kind: "long",
          placeholder: "NAME=value\nAuthorization: Bearer …",
        },
        { name: "folder", label: "Folder in which it runs (optional)" },
        { name: "agents", label: "Grant it to", kind: "several", choices: agents },
      ],
      verb: "Add",
      action: (values) => ({ ...values, action: "add_server", agents: chosen(values.agents) }),
      done: "Added the server.",
    },
    { class: "primary" },
  );
}

/** @param {ConnectorStatus} connector */
function server(connector) {
  const { name, pid, restarts, inflight, since, tools, memory_bytes, error, warnings, failures, last_failure } =
    connector;
  const disable = formButton("Disable", {
    title: `Disable ${name}?`,
    intro: "It stops, and no agent has its tools. Its settings and grants stay.",
    verb: "Disable",
    isDangerous: true,
    action: () => ({ action: "enable_server", name, enabled: false }),
    done: `Disabled ${name}.`,
  });
  return h(
    "article.panel.server",
    { key: name, "aria-label": name },
    h(
      "header",
      {},
      h("h2", {}, name),
      stateOf(connector),
      disable,
      actionButton("Restart", { action: "restart", name }, `Restarted ${name}.`),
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
    !error && last_failure && notice("warn", `It failed ${fromNow(last_failure.at)}: ${last_failure.reason}`),
    [...new Set([...failures, ...warnings])].map((warning) => notice("warn", warning)),
    h(
      "footer.buttons",
      {},
      h("a", { href: address("connectors", name) }, "Full log"),
      h("a", { href: address("calls", "", { connector: name }) }, "Calls"),
      h("a", { href: address("access", "", { open: name }) }, "Who has it"),
    ),
  );
}

/** @param {ConnectorStatus} connector */
function builtIn(connector) {
  const { name, tools } = connector;
  return h("li", { key: name }, h("strong", {}, name), h("small", {}, counted(tools, "tool")), stateOf(connector));
}

/** @param {string} name */
function disabledRow(name) {
  const enable = actionButton("Enable", { action: "enable_server", name, enabled: true }, `Enabled ${name}.`, {
    "aria-label": `Enable ${name}`,
  });
  return h("li", { key: name }, h("strong.grow", {}, name), enable);
}

/** @type {Page} */
export const connectors = {
  title: "Connectors",
  async load(item) {
    const [status, log] = await Promise.all([view("status"), item && view("log", logRequest(item))]);
    const servers = status.connectors.filter(({ builtin }) => !builtin);
    if (log) {
      const card = servers.filter(({ name }) => name === item);
      return () => [
        backTo("Connectors"),
        heading(item, "Its state, and what it has written."),
        card.map(server),
        logPanel("Standard error", log),
      ];
    }
    const isNamed = (/** @type {string} */ name) => name.toLowerCase().includes(filter("q").trim().toLowerCase());
    const found = servers.filter((one) => isNamed(one.name) && (!filter("state") || needsAttention(one)));
    const disabled = status.disabled.filter(isNamed);
    return ({ names }) => [
      heading(
        "Connectors",
        "Each server runs once, for all your agents.",
        searchBox("Find a server"),
        chooser("State", "state", [
          ["", "Every state"],
          ["trouble", "In trouble"],
        ]),
        addButton(names.agents),
      ),
      status.problems.map((problem) => notice("warn", problem)),
      found.length > 0 && h("div.servers", {}, found.map(server)),
      !found.length && !disabled.length && h("div.panel", {}, noMatch("connectors", "q", "state") ?? noServers()),
      disabled.length > 0 && panel("Disabled", null, h("ul.rows", {}, disabled.map(disabledRow))),
      panel("Built in", null, h("ul.built-ins", {}, status.connectors.filter(({ builtin }) => builtin).map(builtIn))),
    ];
  },
};

// The grid of agents and tools.
/** @import { Child } from "../dom.js" */
/** @import { Page } from "../live.js" */
/** @import { AgentColumn, ConnectorRows, OauthSignIn, ToolRow, ToolRowAccess } from "../shapes" */
import { view } from "../api.js";
import { openForm } from "../dialogs.js";
import { h } from "../dom.js";
import { counted } from "../format.js";
import { icon } from "../icons.js";
import { act, isUnderWay, redraw } from "../live.js";
import { button, empty, heading, notice, panel, searchBox, tag, when } from "../parts.js";

/** @type {Record<ToolRowAccess, string>} */
const MEANINGS = {
  allow: "granted",
  rule: "granted under a rule",
  ask: "asks you first",
  loan: "borrowed",
  deny: "denied",
  none: "not granted",
};
/** Of one connector. The search finds the rest. */
const MAX_ROWS = 200;
/** @type {Record<string, [number, number]>} */
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

/** @type {Map<string, boolean>} */
const unfolded = new Map();
let search = "";

/** @param {ToolRowAccess} access */
function isUsable(access) {
  return access !== "deny" && access !== "none";
}

/** @param {KeyboardEvent & { target: Element, currentTarget: HTMLTableElement }} event */
function moveFocus(event) {
  const [move, cell] = [ARROWS[event.key], event.target.closest("td, th")];
  if (!move || !(cell instanceof HTMLTableCellElement) || !(cell.parentElement instanceof HTMLTableRowElement)) return;
  event.preventDefault();
  const [rows, row, column] = [event.currentTarget.rows, cell.parentElement.rowIndex, cell.cellIndex];
  for (let steps = 1; ; steps++) {
    const next = rows[row + move[0] * steps]?.cells[column + move[1] * steps];
    const control = next?.querySelector("button:enabled");
    if (control instanceof HTMLElement) control.focus();
    if (control || !next) return;
  }
}

/** @param {AgentColumn} agent */
function agentHead({ name, state }) {
  const enabled = state === "revoked";
  const change = () =>
    openForm({
      title: enabled ? `Enable ${name}?` : `Revoke ${name}?`,
      intro: enabled
        ? "Its key works again, with the grants that it had."
        : "Its key and its sign-ins stop working at once, and its running calls end. You can enable it again.",
      verb: enabled ? "Enable" : "Revoke",
      isDangerous: !enabled,
      action: () => ({ action: "set_enabled", name, enabled }),
      done: `${enabled ? "Enabled" : "Revoked"} ${name}.`,
    });
  const label = `${enabled ? "Enable" : "Revoke"} ${name}`;
  const control = button(name, change, { class: "quiet", "aria-label": label, title: label });
  return h("th", { key: name, scope: "col" }, control, state !== "active" && tag(state, "bad"));
}

/**
 * @param {ConnectorRows} connector
 * @param {AgentColumn} agent
 * @param {number} column
 */
function connectorCell({ name: connector, tools }, { name: agent, state }, column) {
  const usable = tools.filter((tool) => isUsable(tool.access[column])).length;
  const isWhole = usable > 0 && usable === tools.length;
  /** @type {[string, string][]} */
  const choices = [
    ["grant", "Grant all of it"],
    ["revoke", "Revoke all of it"],
  ];
  const change = () =>
    openForm({
      title: `${agent} and ${connector}`,
      intro: `It may use ${usable} of ${counted(tools.length, "tool")}. A grant covers later tools too, but none that is denied by name.`,
      fields: [{ name: "change", label: "Change", choices, value: isWhole ? "revoke" : "grant" }],
      verb: "Apply",
      action: (values) => ({ action: "set_access", agent, connector, allow: values.change === "grant" }),
      done: `Changed what ${agent} may use of ${connector}.`,
    });
  const props = {
    class: `cell wide ${isWhole ? "allow" : usable ? "some" : "none"}`,
    "aria-label": `${agent}, ${connector}: ${usable} of ${tools.length}`,
    disabled: state !== "active",
  };
  return h(
    "td",
    { key: agent },
    button(isWhole ? "all" : usable ? `${usable} of ${tools.length}` : icon("none"), change, props),
  );
}

/**
 * @param {string} connector
 * @param {ToolRow} row
 * @param {AgentColumn[]} agents
 */
function toolRow(connector, { name: tool, description, access }, agents) {
  const cells = agents.map(({ name: agent, state }, column) => {
    const allow = !isUsable(access[column]);
    const change = { action: "set_access", agent, connector, tool, allow };
    const done = allow ? `Granted ${connector}/${tool} to ${agent}.` : `Revoked ${connector}/${tool} from ${agent}.`;
    const label = `${agent}, ${connector}/${tool}: ${MEANINGS[access[column]]}`;
    const props = {
      class: `cell ${access[column]}`,
      title: label,
      "aria-label": label,
      "aria-busy": String(isUnderWay(change)),
      // Tab stops at the connectors' rows; the arrow keys reach these.
      tabindex: -1,
      disabled: state !== "active",
    };
    return h(
      "td",
      { key: agent },
      button(icon(access[column]), () => act(change, done), props),
    );
  });
  const head = h("th", { scope: "row", title: description }, h("code", {}, tool), h("small", {}, description));
  return h("tr.tool", { key: tool }, head, cells);
}

/**
 * @param {ConnectorRows} connector
 * @param {AgentColumn[]} agents
 * @param {boolean} isFirst
 */
function connectorRows(connector, agents, isFirst) {
  const { name, tools } = connector;
  const found = tools.filter((tool) =>
    `${name}/${tool.name} ${tool.description}`.toLowerCase().includes(search.toLowerCase()),
  );
  if (search && !found.length) return null;
  const isOpen = Boolean(search) || (unfolded.get(name) ?? isFirst);
  const onclick = () => {
    unfolded.set(name, !isOpen);
    redraw();
  };
  const label = [icon("open"), name, h("small", {}, counted(tools.length, "tool"))];
  const head = h("th", { scope: "rowgroup" }, h("button.quiet", { onclick, "aria-expanded": String(isOpen) }, label));
  const more = h(
    "td.soft",
    { colspan: agents.length + 1 },
    `And ${found.length - MAX_ROWS} more. Search to find them.`,
  );
  return h(
    "tbody",
    { key: name },
    h(
      "tr.group",
      {},
      head,
      agents.map((agent, column) => connectorCell(connector, agent, column)),
    ),
    isOpen && found.slice(0, MAX_ROWS).map((tool) => toolRow(name, tool, agents)),
    isOpen && found.length > MAX_ROWS && h("tr", {}, more),
  );
}

/**
 * @param {AgentColumn[]} agents
 * @param {ConnectorRows[]} connectors
 * @returns {Child}
 */
function grid(agents, connectors) {
  if (!agents.length) {
    const nextStep = "Connect a client with `sb client add claude-code`, or make a key with `sb agent add NAME`";
    return empty("access", "No agents yet", nextStep);
  }
  const serversFirst = connectors.toSorted((a, b) => Number(a.builtin) - Number(b.builtin));
  const groups = serversFirst.map((connector, index) =>
    connectorRows(connector, agents, index === 0 && !connector.builtin),
  );
  if (!groups.some(Boolean)) return empty("access", "No tool matches", "Try a part of its name or description.");
  const head = h("thead", {}, h("tr", {}, h("th", { scope: "col" }, "Tool"), agents.map(agentHead)));
  const legend = Object.entries(MEANINGS).map(([kind, meaning]) =>
    h("li", {}, h("span.cell", { class: kind }, icon(kind)), meaning),
  );
  return [h("div.scroller", {}, h("table.grid", { onkeydown: moveFocus }, head, groups)), h("ul.meanings", {}, legend)];
}

/** @param {OauthSignIn} signIn */
function signedIn({ agent, client_id, client_name, last_refresh }) {
  const end = () =>
    openForm({
      title: "Sign this app out?",
      intro: ["Every sign-in of ", h("q", {}, client_name), " ends, with its open calls."],
      verb: "Sign out",
      isDangerous: true,
      action: () => ({ action: "end_sign_ins", client_id }),
      done: "Signed the app out.",
    });
  const words = h(
    "div.grow",
    {},
    h("q", {}, client_name),
    h("small", {}, ` as ${agent}, refreshed `, when(last_refresh)),
  );
  return h("li", { key: `${agent} ${client_id}` }, words, button("Sign out", end));
}

/** @param {string} text */
function find(text) {
  search = text;
  redraw();
}

/** @type {Page} */
export const access = {
  title: "Access",
  async load() {
    const { agents, connectors, sign_ins } = await view("access");
    return () => [
      heading(
        "Access",
        "Press a cell to grant or revoke a tool, or a name to revoke the agent. It is in force at once.",
        searchBox("Find a tool", search, find),
      ),
      agents.map(({ problem }) => problem && notice("warn", problem)),
      h("div.panel", {}, grid(agents, connectors)),
      sign_ins.length > 0 && panel("Signed-in apps", null, h("ul.rows", {}, sign_ins.map(signedIn))),
    ];
  },
};

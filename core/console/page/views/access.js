// The grid of agents and tools.
/** @import { Child } from "../dom.js" */
/** @import { Page } from "../live.js" */
/** @import { AccessGrid, AgentColumn, ConnectorRows, ToolRow, ToolRowAccess } from "../shapes" */
import { actionButton, formButton } from "../actions.js";
import { view } from "../api.js";
import { h } from "../dom.js";
import { counted } from "../format.js";
import { icon } from "../icons.js";
import { noMatch, pager, paging, searchBox } from "../lists.js";
import { button, empty, heading, notice, panel, tag } from "../parts.js";
import { filter, narrow } from "../route.js";
import { addAgentButton, agentHead, signInRow, standingRow } from "./agents.js";

/** @type {Record<ToolRowAccess, string>} */
const MEANINGS = {
  allow: "granted",
  rule: "granted under a rule",
  ask: "asks you first",
  standing: "stands approved",
  loan: "borrowed",
  deny: "denied",
  none: "not granted",
};
const TOOLS = { size: 100 };
const STANDING = { prefix: "standing-", size: 20 };
const SIGN_INS = { prefix: "apps-", size: 20 };
/** @type {Record<string, [number, number]>} */
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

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

/**
 * @param {ConnectorRows} connector
 * @param {AgentColumn} agent
 * @param {number} column
 */
function connectorCell({ name: connector, total, usable, has_all }, { name: agent, state }, column) {
  const count = usable[column];
  const isWhole = has_all[column] && count === total;
  const label = isWhole ? "all" : count ? `${count} of ${total}` : icon("none");
  const change = formButton(
    label,
    {
      title: `${agent} and ${connector}`,
      intro: `It may use ${count} of ${counted(total, "tool")}. A grant covers later tools too, but none that is denied by name.`,
      fields: [
        {
          name: "change",
          label: "Change",
          choices: [
            ["grant", "Grant all of it"],
            ["revoke", "Revoke all of it"],
          ],
          value: isWhole ? "revoke" : "grant",
        },
      ],
      verb: "Apply",
      action: (values) => ({
        action: "set_access",
        agent,
        connector,
        allow: values.change === "grant",
        seen: String(count),
      }),
      done: `Changed what ${agent} may use of ${connector}.`,
    },
    {
      class: `cell wide ${isWhole ? "allow" : count ? "some" : "none"}`,
      "aria-label": `${agent}, ${connector}: ${isWhole ? "all" : `${count} of ${total}`}`,
      disabled: state !== "active",
    },
  );
  return h("td", { key: agent }, change);
}

/**
 * @param {string} connector
 * @param {ToolRow} row
 * @param {AgentColumn[]} agents
 */
function toolRow(connector, { name: tool, description, access, presence }, agents) {
  const cells = agents.map(({ name: agent, state }, column) => {
    const seen = access[column];
    const allow = seen === "deny" || seen === "none";
    const done = allow ? `Granted ${connector}/${tool} to ${agent}.` : `Revoked ${connector}/${tool} from ${agent}.`;
    const label = `${agent}, ${connector}/${tool}: ${MEANINGS[seen]}`;
    // Tab stops at the connectors' rows; the arrow keys reach these.
    const props = {
      class: `cell ${seen}`,
      title: label,
      "aria-label": label,
      tabindex: -1,
      disabled: state !== "active",
    };
    const change = { action: "set_access", agent, connector, tool, allow, seen };
    return h("td", { key: agent, "data-seen": seen }, actionButton(icon(seen), change, done, props));
  });
  const remark = { listed: null, held: tag("held", "bad"), unseen: tag("not seen") }[presence];
  const head = h(
    "th",
    { scope: "row", title: description },
    h("code", {}, tool),
    " ",
    remark,
    h("small", {}, description),
  );
  return h("tr.tool", { key: tool }, head, cells);
}

/**
 * @param {ConnectorRows} connector
 * @param {AgentColumn[]} agents
 */
function connectorRows(connector, agents) {
  const { name, tools, total } = connector;
  const isSearch = Boolean(filter("q").trim());
  if (isSearch && !tools.length) return null;
  const isOpen = isSearch || filter("open") === name;
  const label = [icon("open"), name, h("small", {}, total ? counted(total, "tool") : "no tools seen")];
  const fold = button(label, () => narrow({ open: isOpen ? "" : name }), {
    class: "quiet",
    "aria-expanded": String(isOpen),
    disabled: isSearch,
  });
  return h(
    "tbody",
    { key: name },
    h(
      "tr.group",
      {},
      h("th", { scope: "rowgroup" }, fold),
      agents.map((agent, column) => connectorCell(connector, agent, column)),
    ),
    tools.map((tool) => toolRow(name, tool, agents)),
  );
}

/**
 * @param {AccessGrid} grid
 * @returns {Child}
 */
function shownGrid({ agents, connectors, total }) {
  if (!agents.length) {
    return empty("access", "No agents yet", "Connect a client with `sb client add claude-code`, or add an agent here.");
  }
  const serversFirst = connectors.toSorted((a, b) => Number(a.builtin) - Number(b.builtin));
  const groups = serversFirst.map((connector) => connectorRows(connector, agents));
  if (!groups.some(Boolean)) return [noMatch("access", "q"), pager(TOOLS, total)];
  const head = h("thead", {}, h("tr", {}, h("th", { scope: "col" }, "Tool"), agents.map(agentHead)));
  const legend = Object.entries(MEANINGS).map(([kind, meaning]) =>
    h("li", {}, h("span.cell", { class: kind }, icon(kind)), meaning),
  );
  return [
    h("div.scroller", {}, h("table.grid", { onkeydown: moveFocus }, head, groups)),
    pager(TOOLS, total),
    h("ul.meanings", {}, legend),
  ];
}

/**
 * It shows only while it has something, or is being searched.
 * @param {string} title
 * @param {string} prompt
 * @param {{ prefix: string, size: number }} list
 * @param {number} total
 * @param {Child} rows
 */
function sidePanel(title, prompt, list, total, rows) {
  const content = total ? h("ul.rows", {}, rows) : noMatch("access", `${list.prefix}q`);
  return content && panel(title, searchBox(prompt, list), content, pager(list, total));
}

/** @type {Page} */
export const access = {
  title: "Access",
  async load() {
    const [grid, standing, apps] = await Promise.all([
      view("access", { paging: paging(TOOLS), connector: filter("q").trim() ? "" : filter("open") }),
      view("standing", { paging: paging(STANDING) }),
      view("sign_ins", { paging: paging(SIGN_INS) }),
    ]);
    return ({ names }) => [
      heading(
        "Access",
        "Press a cell to grant or revoke, or a name to revoke the agent. It is in force at once.",
        searchBox("Find a tool"),
        addAgentButton(names),
      ),
      grid.agents.map(({ problem }) => problem && notice("warn", problem)),
      h("div.panel", {}, shownGrid(grid)),
      sidePanel(
        "Standing approvals",
        "Find an approval",
        STANDING,
        standing.total,
        standing.approvals.map(standingRow),
      ),
      sidePanel("Signed-in apps", "Find an app", SIGN_INS, apps.total, apps.sign_ins.map(signInRow)),
    ];
  },
};

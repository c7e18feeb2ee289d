// Tool calls: their charts, their counts by agent and tool, and each of them.
/** @import { Child } from "../dom.js" */
/** @import { Page } from "../live.js" */
/** @import { Mood } from "../parts.js" */
/** @import { AuditedCall, AuditedCallOutcome, CallGroup } from "../shapes" */
import { view } from "../api.js";
import { charts } from "../charts.js";
import { h } from "../dom.js";
import { bytes, clock, duration, fromNow, number } from "../format.js";
import { chooser, pager, paging, searchBox } from "../lists.js";
import { readOn } from "../live.js";
import { button, empty, heading, notice, panel, tag } from "../parts.js";
import { address, filter, here, narrow } from "../route.js";
import { loadCaptures } from "./capture.js";

const HOUR_SECONDS = 3600;
/** @type {[string, string][]} */
const SPANS = [
  ["300", "Last 5 minutes"],
  ["", "Last hour"],
  ["21600", "Last 6 hours"],
  ["86400", "Last 24 hours"],
  ["604800", "Last 7 days"],
];
/** @type {Record<AuditedCallOutcome, Mood>} */
const OUTCOMES = { ok: "good", failed: "bad", denied: "warn", waiting: "accent" };
const CALLS = { size: 50 };
const GROUPS = { prefix: "groups-", size: 8 };

/** @param {string} agent */
function caller(agent) {
  return agent === "?" ? "a refused key" : agent;
}

/**
 * @param {Record<string, string>} columns Their classes, by their names.
 * @param {Child} rows
 */
function table(columns, rows) {
  const heads = Object.entries(columns).map(([name, kind]) => h("th", { scope: "col", class: kind }, name));
  return h("div.scroller", {}, h("table.log", {}, h("thead", {}, h("tr", {}, heads)), h("tbody", {}, rows)));
}

/** @param {AuditedCall} line */
function callRow({ key, ts, agent, server, tool, via, ms, bytes: size, outcome, error }) {
  return h(
    "tr",
    { key },
    h("td.soft", {}, clock(ts, "medium")),
    h("td", {}, caller(agent)),
    h("td.grow", {}, h("code", {}, [server, tool].filter(Boolean).join("/")), error && h("small", {}, error)),
    h("td", {}, tag(outcome, OUTCOMES[outcome])),
    h("td.extra.soft", {}, via),
    h("td.extra.number", {}, ms !== null && duration(ms)),
    h("td.extra.number", {}, size !== null && bytes(size)),
  );
}

/** @param {CallGroup} group */
function groupRow({ agent, connector, tool, totals: { calls, errors, denied, waiting } }) {
  const name = [connector, tool].filter(Boolean).join("/");
  /**
   * @param {number} count
   * @param {AuditedCallOutcome | ""} outcome
   */
  const link = (count, outcome) => {
    const href = address("calls", "", { span: filter("span"), q: filter("q"), agent, connector, tool, outcome });
    const text = `${number(count)} ${outcome || (count === 1 ? "call" : "calls")}`;
    return (
      count > 0 &&
      h(
        "a.tag",
        { href, class: outcome ? OUTCOMES[outcome] : "plain", "aria-label": `${caller(agent)}, ${name}: ${text}` },
        text,
      )
    );
  };
  const counts = [link(errors, "failed"), link(denied, "denied"), link(waiting, "waiting"), link(calls, "")];
  return h(
    "li.wrapping",
    { key: `${agent} ${name}` },
    h("span.grow", {}, h("strong", {}, caller(agent)), " ", h("code", {}, name)),
    h("span.tags", {}, counts),
  );
}

/** @param {object} request */
export async function loadCalls(request) {
  const timeline = await view("calls", { span_seconds: HOUR_SECONDS, ...request });
  if (timeline.partial) readOn();
  const drawCharts = () => [
    timeline.partial && notice("warn", "The audit log is still being read, so some calls are missing."),
    timeline.counted_since &&
      notice("warn", `There are too many calls to count. These began ${fromNow(timeline.counted_since)}.`),
    charts(timeline),
  ];
  return { ...timeline, drawCharts };
}

/** @type {Page} */
export const calls = {
  title: "Calls",
  async load(item) {
    if (item) return loadCaptures();
    const { agent, connector, tool, outcome } = Object.fromEntries(here.filters);
    const span_seconds = Number(filter("span")) || HOUR_SECONDS;
    const found = await loadCalls({
      span_seconds,
      agent,
      connector,
      tool,
      outcome,
      paging: paging(CALLS),
      group_paging: paging(GROUPS),
    });
    const columns = {
      Time: "",
      Agent: "",
      Tool: "",
      Outcome: "",
      Via: "extra",
      Took: "extra number",
      Result: "extra number",
    };
    const none = empty(
      "calls",
      "No such calls in this time",
      "Widen the filters, or make a call yourself: `sb call tasks list`",
    );
    /** @type {[string, string][]} */
    const agents = found.agents.map((name) => [name, caller(name)]);
    return () => [
      heading(
        "Calls",
        [
          "From the audit log, which holds no values. ",
          h("a", { href: address("calls", "captured") }, "See arguments and results"),
        ],
        searchBox("Search"),
        chooser("Agent", "agent", [["", "Every agent"], ...agents]),
        chooser("Connector", "connector", [["", "Every connector"], ...found.connectors.filter(Boolean)]),
        tool && button(`Only ${tool} ×`, () => narrow({ tool: "" }), { "aria-label": `Only ${tool}. Show every tool` }),
        chooser("Time", "span", SPANS),
      ),
      found.drawCharts(),
      found.total_groups > 0 &&
        panel(
          "By agent and tool",
          h("small", {}, "The most failures first"),
          h("ul.rows", {}, found.groups.map(groupRow)),
          pager(GROUPS, found.total_groups),
        ),
      panel(
        "Each call",
        chooser("Outcome", "outcome", [["", "Every outcome"], ...Object.keys(OUTCOMES)]),
        found.total_calls ? table(columns, found.calls.map(callRow)) : none,
        pager(CALLS, found.total_calls),
      ),
    ];
  },
};

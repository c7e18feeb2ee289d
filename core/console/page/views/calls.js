// Tool calls: their charts, and the latest of them.
/** @import { Page } from "../live.js" */
/** @import { AuditedCall } from "../shapes" */
import { view } from "../api.js";
import { charts } from "../charts.js";
import { h } from "../dom.js";
import { bytes, clock, duration } from "../format.js";
import { refresh } from "../live.js";
import { chooser, empty, heading, notice, panel, tag } from "../parts.js";

/** @type {[string, string][]} */
const SPANS = [
  ["300", "Last 5 minutes"],
  ["3600", "Last hour"],
  ["21600", "Last 6 hours"],
  ["86400", "Last 24 hours"],
];
/** @type {[string, string][]} */
const OUTCOMES = [
  ["", "Every outcome"],
  ["failed", "Failed or denied"],
];

const filter = { span: "3600", agent: "", connector: "", outcome: "" };

/**
 * @param {string} label
 * @param {keyof typeof filter} part
 * @param {(string | [string, string])[]} choices
 */
function filterBy(label, part, choices) {
  return chooser(label, filter[part], choices, (value) => {
    filter[part] = value;
    return refresh();
  });
}

/** @param {AuditedCall} line */
function row(line) {
  const { ts, agent, server, tool, via, ms, bytes: size, ok, denied, error } = line;
  const outcome = ok ? tag("ok", "good") : denied ? tag("denied", "warn") : tag("failed", "bad");
  return h(
    "tr",
    { key: JSON.stringify(line) },
    h("td.soft", {}, clock(ts, "medium")),
    h("td", {}, agent),
    h("td.grow", {}, h("code", {}, `${server}/${tool}`), error && h("small", {}, error)),
    h("td", {}, outcome),
    h("td.extra.soft", {}, via),
    h("td.extra.number", {}, ms !== null && duration(ms)),
    h("td.extra.number", {}, size !== null && bytes(size)),
  );
}

/** @param {AuditedCall[]} lines */
function table(lines) {
  if (!lines.length) {
    return empty(
      "calls",
      "No such calls in this time",
      "Widen the filters, or make a call yourself: `sb call tasks list`",
    );
  }
  const columns = {
    Time: "",
    Agent: "",
    Tool: "",
    Outcome: "",
    Via: "extra",
    Took: "extra number",
    Result: "extra number",
  };
  const heads = Object.entries(columns).map(([name, kind]) => h("th", { scope: "col", class: kind }, name));
  return h("div.scroller", {}, h("table.log", {}, h("thead", {}, h("tr", {}, heads)), h("tbody", {}, lines.map(row))));
}

/** @type {Page} */
export const calls = {
  title: "Calls",
  async load() {
    const { span, agent, connector } = filter;
    const [timeline, names] = await Promise.all([
      view("calls", { span_seconds: Number(span), agent, connector }),
      view("names"),
    ]);
    return () => [
      heading(
        "Calls",
        "From the audit log, which holds no arguments or results.",
        filterBy("Agent", "agent", [["", "Every agent"], ...names.agents, names.operator]),
        filterBy("Connector", "connector", [["", "Every connector"], ...names.connectors]),
        filterBy("Time", "span", SPANS),
      ),
      timeline.partial && notice("warn", "The audit log is still being read, so the latest calls are missing."),
      charts(timeline),
      panel(
        "Latest calls",
        filterBy("Outcome", "outcome", OUTCOMES),
        table(filter.outcome ? timeline.latest_failed : timeline.latest),
      ),
    ];
  },
};

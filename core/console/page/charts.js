// Charts of a timeline. The drawing stretches to its box, so the labels are outside it.
/** @import { Child } from "./dom.js" */
/** @import { CallTimeline, CallTotals } from "./shapes" */
import { h } from "./dom.js";
import { clock, duration, number } from "./format.js";

/** @typedef {{ name: string, color: string, of: (step: CallTotals) => number }} Series */

const HEIGHT = 100;

/**
 * A round number whose half is whole.
 * @param {number} highest
 */
function ceiling(highest) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(highest, 1)));
  const tops = [1, 2, 4, 6, 8, 10].map((factor) => factor * magnitude);
  return tops.find((top) => top >= Math.max(highest, 2)) ?? highest;
}

/**
 * @param {CallTotals[]} steps
 * @param {Series[]} series
 * @param {number} top
 */
function stackedBars(steps, series, top) {
  return steps.map((step, index) => {
    let y = HEIGHT;
    return series.map(({ color, of }) => {
      const height = (of(step) / top) * HEIGHT;
      y -= height;
      return height > 0 && h("rect.bar", { class: color, x: index + 0.14, width: 0.72, y, height });
    });
  });
}

/**
 * A step in which no call ran is a gap, not a zero.
 * @param {CallTotals[]} steps
 * @param {Series[]} series
 * @param {number} top
 */
function lines(steps, series, top) {
  const ran = steps.map((step) => step.calls > step.denied + step.waiting);
  return series.map(({ color, of }) => {
    const points = steps.map((step, index) => {
      const point = `${index + 0.5} ${HEIGHT - (of(step) / top) * HEIGHT}`;
      return ran[index] ? `${ran[index - 1] ? "L" : "M"}${point}h0` : "";
    });
    return h("path.line", { class: color, d: points.join("") });
  });
}

/**
 * @param {CallTimeline} timeline
 * @param {{ title: string, figure: string, series: Series[], isStacked: boolean, format: (value: number) => string }} chart
 */
function chart({ steps, start, step_seconds }, { title, figure, series, isStacked, format }) {
  const heights = steps.map((step) => series.map(({ of }) => of(step)));
  const top = ceiling(
    Math.max(...(isStacked ? heights.map((parts) => parts.reduce((a, b) => a + b)) : heights.flat())),
  );
  const timeOf = (/** @type {number} */ index) => Date.parse(start) + index * step_seconds * 1000;
  const tips = steps.map((step, index) => {
    const values = series.map(({ name, of }) => `${name}: ${format(of(step))}`);
    const tip = h("title", {}, [clock(timeOf(index), "medium"), ...values].join("\n"));
    return h("rect.tip", { x: index, width: 1, y: 0, height: HEIGHT }, tip);
  });
  const drawing = h(
    "svg",
    {
      viewBox: `0 0 ${steps.length} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title}: ${figure}`,
    },
    h("path.rule", { d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${steps.length}`).join("") }),
    h("g", {}, (isStacked ? stackedBars : lines)(steps, series, top)),
    h("g", {}, tips),
  );
  const labels = (/** @type {string} */ axis, /** @type {Child[]} */ texts) =>
    h(
      "div",
      { class: axis, "aria-hidden": "true" },
      texts.map((text) => h("span", {}, text)),
    );
  const legend = h(
    "ul.legend",
    {},
    series.map(({ name, color }) => h("li", { class: color }, name)),
  );
  return h(
    "figure.panel.chart",
    { key: title },
    h("figcaption", {}, h("span.soft", {}, title), legend, h("strong", {}, figure)),
    labels("y-axis", [format(top), format(top / 2), "0"]),
    drawing,
    labels("x-axis", [clock(timeOf(0)), clock(timeOf(steps.length / 2)), "now"]),
  );
}

/** @param {CallTimeline} timeline */
export function charts(timeline) {
  const { calls, errors, denied, waiting, p50_ms, p95_ms } = timeline.totals;
  const seconds = timeline.step_seconds;
  const per = seconds < 60 ? `${seconds} s` : `${seconds / 60} min`.replace(/^1 /, "");
  const bars = { isStacked: true, format: number };
  return h(
    "div.charts",
    {},
    chart(timeline, {
      ...bars,
      title: "Calls",
      figure: number(calls) + (waiting ? `, ${number(waiting)} waiting` : ""),
      series: [{ name: `per ${per}`, color: "accent", of: (step) => step.calls }],
    }),
    chart(timeline, {
      ...bars,
      title: "Errors",
      figure: calls ? `${number(errors)} failed, ${number(denied)} denied` : "None",
      series: [
        { name: "failed", color: "bad", of: (step) => step.errors },
        { name: "denied", color: "warn", of: (step) => step.denied },
      ],
    }),
    chart(timeline, {
      title: "Latency",
      figure: calls > denied + waiting ? `${duration(p50_ms)} / ${duration(p95_ms)}` : "None",
      isStacked: false,
      format: duration,
      series: [
        { name: "median", color: "good", of: (step) => step.p50_ms },
        { name: "p95", color: "accent", of: (step) => step.p95_ms },
      ],
    }),
  );
}

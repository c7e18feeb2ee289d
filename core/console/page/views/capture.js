// Captured calls, with their arguments and results.
/** @import { Answer, CapturedCall, CapturedCalls, Frame, Names } from "../shapes" */
import { actionButton, formButton } from "../actions.js";
import { showCapture, view } from "../api.js";
import { showForm } from "../dialogs.js";
import { h } from "../dom.js";
import { clock, counted } from "../format.js";
import { noMatch, pager, paging, searchBox } from "../lists.js";
import { backTo, button, empty, heading, notice, panel, tag, when } from "../parts.js";
import { argumentList } from "../texts.js";

const LIST = { size: 50 };

/** @param {Answer} answer */
function showReplay({ text, is_error }) {
  void showForm({
    title: is_error ? "The replay failed" : "The replay's result",
    quote: h("pre", {}, text),
    isWide: true,
  });
  return "";
}

/** @param {string} id */
async function open(id) {
  const { call, arguments: given } = await showCapture(id);
  const name = `${call.connector}/${call.tool}`;
  const shown = argumentList(given, `sb capture show ${id}`);
  const props = { type: "button", class: "primary" };
  const replay = call.is_read_only
    ? actionButton("Replay", { action: "replay", id, is_confirmed: false }, showReplay, props)
    : formButton(
        "Replay…",
        {
          title: `Call ${name} again?`,
          intro: "It is not declared read-only, so it may act a second time. The call is your own.",
          quote: shown,
          verb: "Call it",
          isDangerous: true,
          action: () => ({ action: "replay", id, is_confirmed: true }),
          done: showReplay,
        },
        props,
      );
  await showForm({
    title: name,
    intro: [`By ${call.agent}`, call.project && ` in ${call.project}`, ", ", when(call.at)],
    quote: [
      h("h3", {}, "Arguments"),
      shown,
      h("h3", {}, "Result"),
      call.error ? notice("bad", call.error) : h("pre", {}, call.result),
      call.is_cut && notice("warn", "Only the first 256 KiB of the arguments and of the result are kept."),
      call.can_replay
        ? h("div", {}, replay)
        : h("p.soft", {}, "A part of its arguments is redacted or cut, so it cannot be replayed."),
    ],
    isWide: true,
  });
}

/** @param {CapturedCall} call */
function row({ id, at, agent, connector, tool, ok }) {
  const words = h("span.grow", {}, h("strong", {}, agent), " ", h("code", {}, `${connector}/${tool}`));
  return h(
    "li",
    { key: id },
    h("small", {}, clock(at, "medium")),
    words,
    ok ? tag("ok", "good") : tag("failed", "bad"),
    button("Show", () => open(id)),
  );
}

/** @param {Names} names */
function startButton({ agents, connectors }) {
  return formButton(
    "Start capturing",
    {
      title: "Capture calls",
      intro:
        "Their arguments and results are kept in memory for an hour, without the credentials that Switchboard knows.",
      fields: [
        {
          name: "seconds",
          label: "For",
          choices: [
            ["600", "10 minutes"],
            ["3600", "An hour"],
            ["28800", "8 hours"],
          ],
        },
        { name: "agent", label: "Agent", choices: [["", "Any"], ...agents] },
        { name: "connector", label: "Connector", choices: [["", "Any"], ...connectors] },
      ],
      verb: "Start",
      action: ({ seconds, ...values }) => ({ ...values, action: "start_capture", for_seconds: Number(seconds) }),
      done: "Capturing.",
    },
    { class: "primary" },
  );
}

/** @param {CapturedCalls} kept */
function stateOf({ state }) {
  if (!state) return "Capture is off.";
  return [
    "Capturing calls",
    state.agent && ` by ${state.agent}`,
    state.connector && ` to ${state.connector}`,
    ` until ${clock(state.until)}.`,
  ];
}

export async function loadCaptures() {
  const kept = await view("captures", { paging: paging(LIST) });
  const none = empty("calls", "Nothing is captured", "Start capturing, and the calls that follow show here.");
  /** @param {Frame} frame */
  return ({ names }) => [
    backTo("Calls"),
    heading(
      "Captured calls",
      stateOf(kept),
      kept.total > 0 &&
        actionButton("Stop and erase", { action: "stop_capture", erase: true }, "Nothing is kept.", { key: "erase" }),
      kept.state ? actionButton("Stop", { action: "stop_capture" }, "Capture is off.") : startButton(names),
    ),
    kept.dropped > 0 && notice("warn", `${counted(kept.dropped, "earlier call")} made room for these.`),
    panel(
      "Kept",
      searchBox("Find by agent or tool"),
      kept.total ? h("ul.rows", {}, kept.calls.map(row)) : (noMatch("calls", "q") ?? none),
      pager(LIST, kept.total),
    ),
  ];
}

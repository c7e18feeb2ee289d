// Adding an agent, changing one, and what stands approved or signed in for it.
/** @import { AgentColumn, Answer, Names, OauthSignIn, StandingApproval } from "../shapes" */
import { formButton } from "../actions.js";
import { chosen, showForm } from "../dialogs.js";
import { h } from "../dom.js";
import { inWords } from "../format.js";
import { toast } from "../live.js";
import { addLabel, button, details, tag, when } from "../parts.js";

/** @type {[string, string][]} */
const GUARD = [
  ["on", "On: it asks once it has read outside content"],
  ["", "Off"],
];

/**
 * @param {string} label
 * @param {string} text
 */
function copyable(label, text) {
  const copy = () => navigator.clipboard.writeText(text).then(() => toast(`Copied the ${label}.`, "good"));
  return h(
    "div.buttons",
    {},
    h("code.grow", {}, text),
    button("Copy", copy, { type: "button", "aria-label": `Copy the ${label}` }),
  );
}

/**
 * @param {Answer} answer
 * @param {string[]} urls
 */
function showKey({ key = "" }, urls) {
  const addresses = urls.length ? urls.map((url) => copyable("address", `${url}/mcp`)) : "No edge is running.";
  void showForm({
    title: "The agent is added",
    intro: "Its key is shown only now. A client sends it as a bearer token.",
    quote: details({ Address: addresses, Key: copyable("key", key) }),
  });
  return "";
}

/** @param {Names} names */
export function addAgentButton({ connectors, urls }) {
  return formButton(
    addLabel("Add an agent"),
    {
      title: "Add an agent",
      fields: [
        { name: "name", label: "Name", required: true },
        { name: "connectors", label: "Grant it", kind: "several", choices: connectors },
        {
          name: "tools",
          label: "Of their tools",
          choices: [
            ["", "All"],
            [":@read", "The read-only ones"],
          ],
        },
        { name: "guard", label: "Guard", choices: GUARD },
      ],
      verb: "Add",
      action: ({ name, tools, guard, ...values }) => ({
        action: "add_agent",
        name,
        guard: Boolean(guard),
        grants: chosen(values.connectors).map((connector) => connector + tools),
      }),
      done: (answer) => showKey(answer, urls),
    },
    { class: "primary" },
  );
}

/** @param {AgentColumn} agent */
export function agentHead({ name, state, guard }) {
  const enabled = state === "revoked";
  const label = `${enabled ? "Enable" : "Revoke"} ${name}`;
  const revoke = formButton(
    name,
    {
      title: `${label}?`,
      intro: enabled
        ? "Its key works again, with the grants that it had."
        : "Its key and its sign-ins stop working at once, and its running calls end. You can enable it again.",
      verb: enabled ? "Enable" : "Revoke",
      isDangerous: !enabled,
      action: () => ({ action: "set_enabled", name, enabled }),
      done: `${enabled ? "Enabled" : "Revoked"} ${name}.`,
    },
    { class: "quiet", "aria-label": label, title: label },
  );
  const turn = `Turn the guard of ${name} ${guard ? "off" : "on"}`;
  const guarding = formButton(
    guard ? tag("guarded", "good") : tag("no guard"),
    {
      title: `${turn}?`,
      intro:
        "With the guard, once it has read a connector's content, each call that writes or could carry data out waits for you.",
      verb: guard ? "Turn it off" : "Turn it on",
      isDangerous: guard,
      action: () => ({ action: "set_guard", name, guard: !guard }),
      done: `The guard of ${name} is ${guard ? "off" : "on"}.`,
    },
    { key: "guard", class: "quiet bare", "aria-label": turn, title: turn },
  );
  return h(
    "th",
    { key: name, scope: "col", "data-seen": `${state} ${guard}` },
    revoke,
    state === "active" ? guarding : tag(state, "bad"),
  );
}

/** @param {StandingApproval} approval */
export function standingRow({ id, agent, connector, tool, workspace, when: conditions, until, lifts_guard }) {
  const terms = inWords(conditions);
  const words = h(
    "div.grow.lines",
    {},
    h(
      "span",
      {},
      h("strong", {}, agent),
      " may call ",
      h("code", {}, `${connector}/${tool}`),
      terms && ` when ${terms}`,
      workspace && ` in ${workspace}`,
    ),
    h("small", {}, until ? ["Ends ", when(until)] : "Until you end it", !lifts_guard && " · the guard still asks"),
  );
  return h(
    "li",
    { key: id },
    words,
    formButton("End", {
      title: "End this approval?",
      quote: words,
      verb: "End",
      action: () => ({ action: "end_standing", id }),
      done: "Ended the approval.",
    }),
  );
}

/** @param {OauthSignIn} signIn */
export function signInRow({ agent, client_id, client_name, last_refresh }) {
  const words = h(
    "div.grow",
    {},
    h("q", {}, client_name),
    h("small", {}, ` as ${agent}, refreshed `, when(last_refresh)),
  );
  return h(
    "li",
    { key: `${agent} ${client_id}` },
    words,
    formButton("Sign out", {
      title: "Sign this app out?",
      intro: ["Every sign-in of ", h("q", {}, client_name), " ends, with its open calls."],
      verb: "Sign out",
      isDangerous: true,
      action: () => ({ action: "end_sign_ins", client_id }),
      done: "Signed the app out.",
    }),
  );
}

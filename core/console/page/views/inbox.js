// Everything that waits for the operator's decision.
/** @import { Action } from "../api.js" */
/** @import { Child } from "../dom.js" */
/** @import { Page } from "../live.js" */
/** @import { ArpCard, Excerpt, FactProposal, Inbox, Mark, OauthRequest, RuleProposal, ShownCall, ShownChange, Task } from "../shapes" */
import { openForm } from "../dialogs.js";
import { h } from "../dom.js";
import { act, isUnderWay, redraw } from "../live.js";
import { address, button, details, empty, heading, notice, tag, when } from "../parts.js";
import { answerButton, markedDiff, mergeAdvice, reviewButtons } from "./review.js";

/** @typedef {{ key: string, kind: Child, title: Child, time?: string, body: Child, buttons: Child }} Item */

const HOUR_SECONDS = 3600;
const SETTLING_MS = 800;

/**
 * The keys of the items in the order in which they were first shown. A new one goes last, so that
 * it never pushes another from under the pointer.
 * @type {string[]}
 */
let order = [];
/** @type {number | undefined} */
let settling;

/** When an item goes, the next slides into its place: a click that was meant for the one must not decide the other. */
function settle() {
  clearTimeout(settling);
  settling = setTimeout(() => {
    settling = undefined;
    redraw();
  }, SETTLING_MS);
}

/** @param {Inbox} inbox */
export function waitingCount({ calls, sign_ins, cards, changes, tasks, facts, rules }) {
  return [calls, sign_ins, cards, changes, tasks, facts, rules].flat().length;
}

/**
 * @param {string} label
 * @param {Action} action
 * @param {string} done
 * @param {boolean} [isPrimary]
 */
function choice(label, action, done, isPrimary) {
  const props = { class: isPrimary && "primary", "aria-busy": String(isUnderWay(action)) };
  return button(label, () => act(action, done), props);
}

/**
 * @param {(approve: boolean) => Action} decision
 * @param {string} what
 */
function yesOrNo(decision, what) {
  return [
    choice("Approve", decision(true), `Approved ${what}.`, true),
    choice("Deny", decision(false), `Denied ${what}.`),
  ];
}

/**
 * @param {Excerpt} excerpt
 * @param {string} command
 */
function cutNotice({ is_cut }, command) {
  return is_cut && notice("warn", `This is only the beginning. Read all of it with \`${command}\` before you decide.`);
}

/** @param {Mark | null | undefined} mark */
function untrustedReads(mark) {
  if (!mark) return null;
  const reads = mark.reads.map(({ connector, tool, arguments: given, reader, via, at }) =>
    h("li", {}, h("code", {}, `${connector}/${tool} ${given}`), ` read by ${reader} `, when(at), via && `, passed on in ${via}`),
  );
  return [
    notice("warn", "Untrusted content was read first, and may have asked for this."),
    h("ul.soft", {}, reads, mark.has_more && h("li", {}, "and more")),
  ];
}

/**
 * @param {ShownCall} call
 * @returns {Item}
 */
function heldCall({ id, agent, connector, tool, arguments: given, workspace, since, expires, mark, destinations }) {
  const name = `${connector}/${tool}`;
  const deny = () =>
    openForm({
      title: `Deny ${name}?`,
      fields: [{ name: "reason", label: `What to tell ${agent} (optional)` }],
      verb: "Deny",
      isDangerous: true,
      action: ({ reason }) => ({ action: "deny_call", id, reason }),
      done: `Denied ${name}.`,
    });
  const approval = { action: "approve_call", id, for_seconds: 0 };
  const terms = destinations.map(({ argument, values }) => `${argument} is ${values.join(" or ")}`).join(" and ");
  const always = () =>
    openForm({
      title: `Always allow ${name}?`,
      intro: `${agent} will not be asked when ${terms}, and the call names no other address or link.`,
      verb: "Always allow",
      action: () => ({ ...approval, when: destinations.map(({ argument }) => argument) }),
      done: `Approved ${name} for this destination.`,
    });
  return {
    key: `call ${id}`,
    kind: tag("Held call", "warn"),
    title: [agent, " wants to call ", h("code", {}, name), workspace ? ` in ${workspace}` : ""],
    time: since,
    body: [h("pre", {}, given.text), cutNotice(given, "sb approvals"), untrustedReads(mark)],
    buttons: [
      choice("Approve", approval, `Approved ${name}.`, true),
      choice("Allow for an hour", { ...approval, for_seconds: HOUR_SECONDS }, `${agent} may call ${name} for an hour.`),
      terms && button("Always for this destination", always),
      button("Deny", deny),
      h("small", {}, "Expires ", when(expires)),
    ],
  };
}

/**
 * @param {OauthRequest} request
 * @returns {Item}
 */
function signIn(request) {
  const { id, agent, client_name, publisher, redirect_host, redirect_is_local, connectors, address } = request;
  return {
    key: `sign-in ${id}`,
    kind: tag("Sign-in", "accent"),
    title: ["An app wants to sign in as ", agent],
    time: request.requested,
    body: [
      details({
        Code: h("code", {}, id),
        "Calls itself": h("q", {}, client_name),
        "Published by": publisher,
        "Returns to": redirect_is_local ? `${redirect_host}, which may be any program there` : redirect_host,
        From: address ?? "this machine",
        "Would reach": connectors.join(", ") || "nothing yet",
      }),
      h("p.soft", {}, "Approve only if you began this sign-in, and its page shows the same code."),
    ],
    buttons: [
      yesOrNo((approve) => ({ action: "decide_sign_in", id, approve }), "the sign-in"),
      h("small", {}, "Expires ", when(request.expires)),
    ],
  };
}

/**
 * @param {ArpCard} card
 * @param {Inbox["requests"]} requests
 * @returns {Item}
 */
function agentRequest({ id, kind, ref_id, summary, created_at }, requests) {
  /** @type {Record<string, string>} */
  const titles = {
    pair: "Two agents want to work together",
    tool_access: "An agent wants to lend a tool",
    renewal: "A borrowed tool is about to expire",
  };
  const body = requests.find((request) => request.request_id === ref_id)?.body;
  return {
    key: `card ${id}`,
    kind: tag("Agent request", "good"),
    title: titles[kind] ?? "A request waits for delivery",
    time: created_at,
    body: [h("p.text", {}, summary), body && h("blockquote.text", {}, body)],
    buttons: yesOrNo((approve) => ({ action: "decide_card", card: id, approve }), "the request"),
  };
}

/**
 * @param {ShownChange} change
 * @returns {Item}
 */
function toolChange({ id, connector, tool, kind, held, diff, agents }) {
  const name = `${connector}/${tool}`;
  const reach = agents.length ? `Granted to ${agents.join(", ")}.` : "No agent is granted it.";
  return {
    key: `change ${connector} ${id}`,
    kind: tag(kind === "new" ? "New tool" : "Changed tool", "bad"),
    title: [h("code", {}, name), kind === "new" ? " has appeared" : " has a new definition"],
    body: [
      markedDiff(diff.text),
      cutNotice(diff, "sb changes"),
      h("p.soft", {}, reach, held ? " It is hidden until you accept it." : " It can be called already."),
    ],
    buttons: [
      choice("Accept", { action: "accept_change", connector, id }, `Accepted ${name}.`, true),
      h("a", { href: "#access" }, "Change who has it"),
    ],
  };
}

/**
 * @param {FactProposal} fact
 * @returns {Item}
 */
function proposedFact({ id, agent, key, value, current_value, label, note, source, why, sensitivity }) {
  /** @param {boolean} approve */
  const decision = (approve) => ({ action: "decide_fact", id, approve });
  const covered = `It is ${sensitivity}. Read it with \`sb inbox show ${id}\`, and approve it there.`;
  return {
    key: `fact ${id}`,
    kind: tag("Fact", "good"),
    title: [agent, typeof current_value === "string" ? " would change " : " would add ", h("code", {}, key)],
    body: [
      details({ Value: value, "Instead of": current_value, Label: label, Note: note, Source: source, Why: why }),
      !value && notice("warn", covered),
    ],
    buttons: value ? yesOrNo(decision, "the fact") : choice("Deny", decision(false), "Denied the fact."),
  };
}

/**
 * @param {RuleProposal} proposal
 * @returns {Item}
 */
function proposedRule({ id, agent, rule, proposed, current, why, sensitivity, applies_to, mark }) {
  /** @param {boolean} approve */
  const decision = (approve) => ({ action: "decide_rule", id, approve });
  const facts = proposed && {
    Title: proposed.title,
    Rule: proposed.body,
    "Instead of": current && (current.title !== proposed.title || current.body !== proposed.body) && `${current.title}: ${current.body}`,
    Flag: proposed.flag,
    Topics: proposed.topics,
    Where: proposed.project || "every project",
    For: applies_to,
    Why: why,
  };
  return {
    key: `rule ${id}`,
    kind: tag("House rule", "warn"),
    title: [agent, rule ? " would change a house rule" : " would add a house rule"],
    body: [
      facts ? details(facts) : notice("warn", `It is ${sensitivity}. Read it with \`sb inbox show ${id}\`, and approve it there.`),
      untrustedReads(mark) ?? h("p.soft", {}, "It waits because it came through the edge."),
    ],
    buttons: facts ? yesOrNo(decision, "the rule") : choice("Deny", decision(false), "Denied the rule."),
  };
}

/**
 * @param {Task} task
 * @returns {Item}
 */
function taskItem(task) {
  const { id, status, question, summary, worktree } = task;
  const title = [h("a", { href: address("tasks", id) }, task.title), " ", tag(task.board)];
  const item = { key: `task ${id} ${status}`, title };
  if (status === "blocked") {
    const body = h("blockquote.text", {}, question?.text);
    return { ...item, kind: tag("Question", "warn"), body, buttons: answerButton(task) };
  }
  if (status === "review") {
    const body = [summary && h("p.text", {}, summary), worktree?.changes && h("p.soft", {}, worktree.changes)];
    const buttons = [reviewButtons(task), h("a", { href: address("tasks", id) }, "See the result")];
    return { ...item, kind: tag("Review", "accent"), body, buttons };
  }
  const buttons = choice("Leave unmerged", { action: "keep_branch", id }, "The branch stays as it is.");
  return { ...item, kind: tag("Merge", "good"), body: mergeAdvice(task), buttons };
}

/** @param {Inbox} inbox */
export function waitingItems({ calls, sign_ins, cards, requests, changes, tasks, facts, rules }) {
  const asked = cards.map((card) => agentRequest(card, requests));
  const all = [...calls.map(heldCall), ...sign_ins.map(signIn), ...asked, ...changes.map(toolChange)];
  all.push(...tasks.map(taskItem), ...facts.map(proposedFact), ...rules.map(proposedRule));
  const items = new Map(all.map((item) => [item.key, item]));
  if (order.some((key) => !items.has(key))) settle();
  order = [...new Set([...order, ...items.keys()])].filter((key) => items.has(key));
  return order
    .flatMap((key) => items.get(key) ?? [])
    .map(({ key, kind, title, time, body, buttons }) => {
      const head = h("header", {}, kind, h("h3", {}, title), h("small", {}, when(time)));
      return h(
        "article.waiting",
        { key },
        head,
        body,
        h("div.buttons", { class: settling !== undefined && "settling" }, buttons),
      );
    });
}

export function nothingWaits() {
  const nextStep =
    "Held calls, sign-ins, requests between agents, changed tools, questions, reviews, facts and rules arrive here. " +
    "To be asked before a tool runs: `sb agent set AGENT --ask CONNECTOR:TOOL`";
  return empty("inbox", "Nothing waits for you", nextStep);
}

/** @type {Page} */
export const inbox = {
  title: "Inbox",
  load: async () => (waiting) => [
    heading("Inbox", "Everything that waits for your decision."),
    h("div.panel.reading", {}, waitingCount(waiting) ? waitingItems(waiting) : nothingWaits()),
  ],
};

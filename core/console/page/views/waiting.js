// Each kind of item in the inbox.
/** @import { Child } from "../dom.js" */
/** @import { Mood } from "../parts.js" */
/** @import { Answer, Argument, ArpCard, Changes, Diff, FactProposal, HeldCall, JoinProposal, Mark, OauthRequest, RuleProposal, Task, ToolChange, Waiting } from "../shapes" */
import { actionButton, formButton } from "../actions.js";
import { h } from "../dom.js";
import { inWords } from "../format.js";
import { button, details, notice, tag, when } from "../parts.js";
import { address, narrow } from "../route.js";
import { argumentList, folded, markedDiff } from "../texts.js";
import { answerButton, mergeButton, reviewButtons, shownChanges } from "./review.js";

/** @typedef {{ title: Child, time?: string, seen?: string, body: Child, buttons: Child }} Item */

/** @type {Record<Waiting["kind"], [string, Mood]>} */
export const KINDS = {
  call: ["Held call", "warn"],
  sign_in: ["Sign-in", "accent"],
  join: ["New machine", "accent"],
  question: ["Question", "warn"],
  request: ["Agent request", "good"],
  review: ["Review", "accent"],
  rule: ["House rule", "warn"],
  fact: ["Fact", "good"],
  merge: ["Merge", "good"],
  tool_change: ["Tool change", "bad"],
};
const HOUR_SECONDS = 3600;
const PRIMARY = { class: "primary" };

/**
 * @param {Pick<Waiting, "kind" | "id">} item
 * @param {boolean} approve
 */
function decision({ kind, id }, approve) {
  return { action: "decide", kind, ids: [id], approve };
}

/**
 * @param {Waiting} item
 * @param {string} what
 * @param {boolean} [isShown] What the page does not show is not approved on it.
 */
function yesOrNo(item, what, isShown = true) {
  return [
    isShown && actionButton("Approve", decision(item, true), `Approved ${what}.`, PRIMARY),
    actionButton("Deny", decision(item, false), `Denied ${what}.`),
  ];
}

/** @param {string} time */
function expiry(time) {
  return h("small", {}, "Expires ", when(time));
}

/** @param {Mark} mark */
export function readsOf({ reads, has_more }) {
  const rows = reads.map(({ connector, tool, arguments: given, reader, via, at }) =>
    h(
      "li",
      {},
      h("code", {}, `${connector}/${tool} ${given}`),
      ` read by ${reader} `,
      when(at),
      via && `, passed on in ${via}`,
    ),
  );
  return h("ul.soft", {}, rows, has_more && h("li", {}, "and more"));
}

/** @param {Mark | null} mark */
function untrustedReads(mark) {
  return mark && [notice("warn", "Untrusted content was read first, and may have asked for this."), readsOf(mark)];
}

/** @param {Answer} answer */
function whatFollows({ call }) {
  if (!call) return "Approved.";
  const { agent, connector, tool, state, is_awaited, standing } = call;
  if (state === "withdrawn" || state === "expired") return `${connector}/${tool} is ${state}, and does not run.`;
  const next = is_awaited || state === "released" ? "It runs now." : `It runs only when ${agent} resumes it.`;
  return `Approved ${connector}/${tool}. ${next}${standing ? " You can end the standing approval under Access." : ""}`;
}

/**
 * @param {Waiting} item
 * @param {HeldCall} call
 * @param {Argument[]} given
 * @returns {Item}
 */
function heldCall(
  item,
  { id, agent, session, connector, tool, workspace, since, expires, mark, destinations, left_out, is_awaited },
  given,
) {
  const [name, approval, shown] = [
    `${connector}/${tool}`,
    decision(item, true),
    argumentList(given, `sb inbox show ${id}`),
  ];
  const terms = inWords(destinations);
  return {
    title: [session ?? agent, " wants to call ", h("code", {}, name), workspace && ` in ${workspace}`],
    time: since,
    body: [shown, untrustedReads(mark)],
    buttons: [
      actionButton("Approve", approval, whatFollows, PRIMARY),
      actionButton("Allow for an hour", { ...approval, for_seconds: HOUR_SECONDS }, whatFollows),
      terms &&
        formButton("Always for this destination", {
          title: `Always allow ${name}?`,
          intro: `${agent} will not be asked when ${terms}, and the call names no other address or link.`,
          quote: left_out && notice("warn", `A call like this one will still ask, since it names ${left_out}.`),
          verb: "Always allow",
          action: () => ({ ...approval, always: true, when: destinations.map(({ argument }) => argument) }),
          done: whatFollows,
        }),
      formButton("Deny", {
        title: `Deny ${name}?`,
        quote: shown,
        fields: [{ name: "reason", label: `What to tell ${agent} (optional)` }],
        verb: "Deny",
        isDangerous: true,
        action: ({ reason }) => ({ ...decision(item, false), reason }),
        done: `Denied ${name}.`,
      }),
      h("small", {}, !is_awaited && `Runs only when ${agent} resumes it · `, "Expires ", when(expires)),
    ],
  };
}

/**
 * @param {Waiting} item
 * @param {OauthRequest} request
 * @returns {Item}
 */
function signIn(item, request) {
  const { id, agent, client_name, publisher, redirect_host, redirect_is_local, connectors } = request;
  return {
    title: ["An app wants to sign in as ", agent],
    time: request.requested,
    body: [
      details({
        Code: h("code", {}, id),
        "Calls itself": h("q", {}, client_name),
        "Published by": publisher,
        "Returns to": redirect_is_local ? `${redirect_host}, which may be any program there` : redirect_host,
        From: request.address ?? "this machine",
        "Would reach": connectors.join(", ") || "nothing yet",
      }),
      h("p.soft", {}, "Approve only if you began this sign-in, and its page shows the same code."),
    ],
    buttons: [yesOrNo(item, "the sign-in"), expiry(request.expires)],
  };
}

/**
 * @param {Waiting} item
 * @param {JoinProposal} join
 * @returns {Item}
 */
function machine(item, { id, machine: name, address: from, expires, agents }) {
  const made = agents.map(({ name: agent, copy_of, grants, settings }) =>
    h(
      "li",
      {},
      h("strong", {}, agent),
      copy_of && `, like ${copy_of}`,
      ", with ",
      h("code", {}, grants.join(" ") || "no grants"),
      settings.length > 0 && h("pre", {}, settings.join("\n")),
    ),
  );
  return {
    title: ["A machine that calls itself ", h("q", {}, name), " wants to join"],
    body: [
      details({ Code: h("code", {}, id), From: from ?? "this machine", "Its clients would become": h("ul", {}, made) }),
      h("p.soft", {}, "Approve only if you ran sb join there, and it shows the same code."),
    ],
    buttons: [yesOrNo(item, "the machine"), expiry(expires)],
  };
}

/**
 * @param {Waiting} item
 * @param {ArpCard} card
 * @param {string | null} body
 * @returns {Item}
 */
function agentRequest(item, { kind, summary, created_at }, body) {
  /** @type {Record<string, string>} */
  const titles = {
    pair: "Two agents want to work together",
    tool_access: "An agent wants to lend a tool",
    renewal: "A borrowed tool is about to expire",
  };
  return {
    title: titles[kind] ?? "A request waits for delivery",
    time: created_at,
    body: [h("p.text", {}, summary), body && h("blockquote", {}, folded(body))],
    buttons: yesOrNo(item, "the request"),
  };
}

/**
 * @param {Waiting} item
 * @param {ToolChange} change
 * @param {Diff} diff
 * @returns {Item}
 */
function toolChange(item, { connector, tool, kind, held, agents }, diff) {
  const name = `${connector}/${tool}`;
  const reach = agents.length ? `Granted to ${agents.join(", ")}.` : "No agent is granted it.";
  return {
    title: [h("code", {}, name), kind === "new" ? " has appeared" : " has a new definition"],
    body: [
      markedDiff(diff, "sb changes"),
      h("p.soft", {}, reach, held ? " It is hidden until you accept it." : " It can be called already."),
    ],
    buttons: [
      actionButton("Accept", decision(item, true), `Accepted ${name}.`, PRIMARY),
      h("a", { href: address("access", "", { q: name }) }, "Change who has it"),
    ],
  };
}

/**
 * @param {string} id
 * @param {string} sensitivity
 */
function covered(id, sensitivity) {
  return notice("warn", `It is ${sensitivity}. Read it with \`sb inbox show ${id}\`, and approve it there.`);
}

/**
 * @param {Waiting} item
 * @param {FactProposal} fact
 * @returns {Item}
 */
function proposedFact(item, { id, agent, key, value, current_value, label, note, source, why, sensitivity }) {
  return {
    title: [agent, current_value === null ? " would add " : " would change ", h("code", {}, key)],
    seen: current_value ?? "",
    body: [
      details({ Value: value, "Instead of": current_value, Label: label, Note: note, Source: source, Why: why }),
      !value && covered(id, sensitivity),
    ],
    buttons: yesOrNo(item, "the fact", Boolean(value)),
  };
}

/**
 * @param {Waiting} item
 * @param {RuleProposal} proposal
 * @param {Diff | null} diff
 * @returns {Item}
 */
function proposedRule(item, { id, agent, rule, proposed, why, sensitivity, applies_to, mark }, diff) {
  const shown = proposed && [
    diff
      ? markedDiff(diff, `sb inbox show ${id}`)
      : h("blockquote.text", {}, h("strong", {}, proposed.title), "\n", proposed.body),
    details({
      Flag: proposed.flag,
      Topics: proposed.topics,
      Where: proposed.project || "every project",
      For: applies_to,
      Why: why,
    }),
  ];
  return {
    title: [agent, rule ? " would change a house rule" : " would add a house rule"],
    body: [
      shown ?? covered(id, sensitivity),
      untrustedReads(mark) ?? h("p.soft", {}, "It waits because it came through the edge."),
    ],
    buttons: yesOrNo(item, "the rule", Boolean(shown)),
  };
}

/**
 * @param {Waiting} item
 * @param {Task} task
 * @param {Changes} [changes]
 * @returns {Item}
 */
function taskItem(item, task, changes) {
  const { id, question, summary, worktree, branch, version } = task;
  const head = {
    title: [h("a", { href: address("tasks", id) }, task.title), " ", tag(task.board)],
    seen: `${version} ${changes?.digest}`,
  };
  if (item.kind === "question") {
    return { ...head, body: h("blockquote", {}, folded(question?.text ?? "")), buttons: answerButton(task) };
  }
  const body = [
    summary && h("p.text", {}, summary),
    worktree?.changes && h("p.soft", {}, worktree.changes),
    changes && shownChanges(task, changes),
  ];
  const look = !changes && (worktree || branch) && button("Show the diff", () => narrow({ diff: id }, "place"));
  const leave =
    item.kind === "merge" && actionButton("Leave unmerged", decision(item, false), "The branch stays as it is.");
  const result = h("a", { href: address("tasks", id) }, "See the whole result");
  return {
    ...head,
    body,
    buttons: [changes && mergeButton(task, changes), look, reviewButtons(task, changes), leave, result],
  };
}

/**
 * @param {Waiting} item
 * @param {Changes} [changes]
 * @returns {Item}
 */
function partsOf(item, changes) {
  switch (item.kind) {
    case "call":
      return heldCall(item, item.call, item.arguments);
    case "sign_in":
      return signIn(item, item.request);
    case "join":
      return machine(item, item.join);
    case "request":
      return agentRequest(item, item.card, item.body);
    case "tool_change":
      return toolChange(item, item.change, item.diff);
    case "fact":
      return proposedFact(item, item.fact);
    case "rule":
      return proposedRule(item, item.rule, item.diff);
    default:
      return taskItem(item, item.task, changes);
  }
}

/**
 * @param {Waiting} item
 * @param {Changes} [changes] Of its task.
 */
export function waitingItem(item, changes) {
  const { title, time, seen, body, buttons } = partsOf(item, changes);
  const head = h("header", {}, tag(...KINDS[item.kind]), h("h3", {}, title), h("small", {}, when(time)));
  return h(
    "article.waiting",
    { key: `${item.kind} ${item.id}`, "data-seen": seen },
    head,
    body,
    h("div.buttons", {}, buttons),
  );
}

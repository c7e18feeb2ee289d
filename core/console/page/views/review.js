// What the operator decides about a task: its question, its result and its branch.
/** @import { Task, TaskRun } from "../shapes" */
import { openForm } from "../dialogs.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { act } from "../live.js";
import { button, panel, prose, when } from "../parts.js";

/**
 * @param {string} tool
 * @param {object} given
 */
export function taskAction(tool, given) {
  return { action: "task", tool, arguments: given };
}

/** @param {Task} task */
export function answerButton({ id, title, status, question }) {
  const answer = () =>
    openForm({
      title: `Answer: ${title}`,
      intro: question?.text.split("\n")[0],
      fields: [{ name: "answer", label: "Answer", kind: "long", required: true }],
      verb: "Answer",
      action: (values) => taskAction("answer", { id, ...values }),
      done: "Answered. The task is ready again.",
    });
  return status === "blocked" && question && !question.answer && button("Answer", answer, { class: "primary" });
}

/** @param {Task} task */
export function reviewButtons({ id, title, status }) {
  const accept = () => act(taskAction("review", { id, verdict: "accept" }), "Accepted the task.");
  const sendBack = () =>
    openForm({
      title: `Send back: ${title}`,
      fields: [{ name: "comment", label: "What must change", kind: "long", required: true }],
      verb: "Send back",
      action: ({ comment }) => taskAction("review", { id, verdict: "send_back", comment }),
      done: "Sent the task back.",
    });
  return status === "review" && [button("Accept", accept, { class: "primary" }), button("Send back", sendBack)];
}

/** @param {Task} task */
export function mergeAdvice({ id, status, worktree }) {
  const isUnmerged = status === "done" && worktree && worktree.state !== "merged";
  return isUnmerged && h("p.soft", {}, prose(`Its branch is not merged. To merge it, run \`sb tasks merge ${id}\``));
}

/** @param {string} diff */
export function markedDiff(diff) {
  const lines = diff.trimEnd().split("\n");
  return h(
    "pre.diff",
    {},
    lines.map((line) => h({ "+": "ins", "-": "del" }[line[0]] ?? "span", {}, line)),
  );
}

/** @param {TaskRun} run */
function runRow({ lane, started, outcome, cost_usd, input_tokens, output_tokens, refused }) {
  const tokens = (input_tokens ?? 0) + (output_tokens ?? 0);
  const facts = [outcome ?? "running", cost_usd && `$${cost_usd.toFixed(2)}`, tokens && `${number(tokens)} tokens`];
  return h(
    "li.stacked",
    {},
    h("div", {}, h("strong", {}, lane), ` ${facts.filter(Boolean).join(" · ")} `, h("small", {}, when(started))),
    refused.map((action) => h("p.text", {}, "Refused: ", h("code", {}, action))),
  );
}

/** @param {TaskRun[]} runs */
export function runsPanel(runs) {
  return runs.length > 0 && panel("Runs", null, h("ul.rows", {}, runs.map(runRow)));
}

// What the operator decides about a task: its question, its result and its branch.
/** @import { Changes, Task } from "../shapes" */
import { actionButton, formButton } from "../actions.js";
import { h } from "../dom.js";
import { notice } from "../parts.js";
import { markedDiff } from "../texts.js";

/**
 * It names the version, so the core refuses it if the task has changed.
 * @param {string} tool
 * @param {Task} task
 * @param {object} [given]
 */
export function taskAction(tool, { id, version }, given = {}) {
  return { action: "task", tool, arguments: { ...given, id, seen_version: version ?? undefined } };
}

/** @param {Task} task */
export function answerButton(task) {
  const { title, status, question } = task;
  if (status !== "blocked" || !question || question.answer) return null;
  return formButton(
    "Answer",
    {
      title: `Answer: ${title}`,
      quote: question.text,
      fields: [{ name: "answer", label: "Answer", kind: "long", required: true }],
      verb: "Answer",
      action: (values) => taskAction("answer", task, values),
      done: "Answered. The task is ready again.",
    },
    { class: "primary" },
  );
}

/**
 * @param {Task} task
 * @param {Changes} [changes]
 */
export function reviewButtons(task, changes) {
  const accept = taskAction("review", task, { verdict: "accept" });
  const done = task.worktree ? "Accepted the task. Its branch is not merged." : "Accepted the task.";
  return (
    task.status === "review" && [
      actionButton("Accept", accept, done, { key: "accept", class: !changes?.digest && "primary" }),
      formButton("Send back", {
        title: `Send back: ${task.title}`,
        quote: task.result ?? task.summary,
        fields: [{ name: "comment", label: "What must change", kind: "long", required: true }],
        verb: "Send back",
        action: ({ comment }) => taskAction("review", task, { verdict: "send_back", comment }),
        done: "Sent the task back.",
      }),
    ]
  );
}

/**
 * @param {Task} task
 * @param {Changes} changes
 */
export function mergeButton({ id, title, status, version }, { digest, branch }) {
  if (!branch || !["review", "done"].includes(status)) return null;
  const verb = status === "review" ? "Accept and merge" : "Merge";
  return formButton(
    verb,
    {
      title: `${verb}: ${title}`,
      intro: `${branch.branch} is merged into ${branch.base} in ${branch.repository}.`,
      verb: "Merge",
      action: () => ({ action: "merge", id, version, digest }),
      done: ({ text }) => `Merged it into ${branch.base}. ${text ?? ""}`,
    },
    { class: "primary" },
  );
}

/**
 * @param {Task} task
 * @param {Changes} changes
 */
export function shownChanges({ id }, { diff, digest, branch, has_uncommitted, error }) {
  return [
    error && notice("warn", error),
    has_uncommitted && notice("warn", `${branch?.path} also has changes that are not committed.`),
    digest && !diff?.runs.length && h("p.soft", {}, "Nothing is committed on its branch."),
    diff && markedDiff(diff, `sb tasks diff ${id}`),
  ];
}

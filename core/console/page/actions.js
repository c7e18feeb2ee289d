// Acting: by a form, or by one button.
/** @import { Form } from "./dialogs.js" */
/** @import { Child, Props } from "./dom.js" */
/** @import { Action, Answer } from "./shapes" */
import { Refusal, explain, perform, view } from "./api.js";
import { showForm } from "./dialogs.js";
import { h } from "./dom.js";
import { redraw, refresh, toast } from "./live.js";
import { button, notice } from "./parts.js";
import { markedDiff } from "./texts.js";

/** @typedef {string | ((answer: Answer) => string)} Done What to say of it. Nothing, if that is empty. */

const EDITS_WAIT = 428;

/** @type {Set<string>} */
const underWay = new Set();

/**
 * Shows how the files differ from what runs. Returns their version if they are to be applied.
 * @param {string} verb
 */
async function askToApply(verb) {
  const { files, version } = (await view("frame")).edits;
  const shown = files.map(({ name, diff, error }) =>
    h("div.stack", { key: name }, h("code", {}, name), markedDiff(diff, name), error && notice("bad", error)),
  );
  const form = {
    title: "Apply these edits?",
    intro: "They are in the files, and not yet in force.",
    quote: shown,
    verb,
    isWide: true,
  };
  return (await showForm(form, async () => {})) ? version : undefined;
}

/**
 * Throws the core's refusal.
 * @param {Action} action
 * @param {Done} done
 * @returns {Promise<void>}
 */
async function submit(action, done) {
  try {
    const answer = await perform(action);
    const text = [typeof done === "string" ? done : done(answer), answer.warning].filter(Boolean).join(" ");
    if (text) toast(text, answer.warning ? "bad" : "good");
  } catch (error) {
    if (!(error instanceof Refusal && error.status === EDITS_WAIT)) throw error;
    const edits = await askToApply(action.action === "apply" ? "Apply" : "Apply and go on");
    if (edits === undefined) throw new Error("Nothing was changed.", { cause: error });
    await submit({ ...action, edits }, done);
  }
}

/**
 * However often it is sent, it acts once.
 * @param {Form & { action: (values: Record<string, string>, id: string) => Action, done: Done }} form
 */
export async function openForm({ action, done, ...form }) {
  const request_id = crypto.randomUUID();
  await showForm(form, (values) => submit({ ...action(values, request_id), request_id }, done));
  // Also after a refusal, which may mean that the page is behind.
  await refresh("action");
}

/**
 * A repeat is ignored until the outcome is on the page.
 * @param {Child} label
 * @param {Action} action
 * @param {Done} done
 * @param {Props} [props]
 */
export function actionButton(label, action, done, props = {}) {
  const name = JSON.stringify(action);
  const act = async () => {
    if (underWay.has(name)) return;
    underWay.add(name);
    redraw();
    await submit(action, done).catch((error) => toast(explain(error), "bad"));
    await refresh("action");
    underWay.delete(name);
    redraw();
  };
  return button(label, act, { ...props, "aria-busy": String(underWay.has(name)) });
}

/**
 * @param {Child} label
 * @param {Parameters<typeof openForm>[0]} form
 * @param {Props} [props]
 */
export function formButton(label, form, props) {
  return button(label, () => openForm(form), props);
}

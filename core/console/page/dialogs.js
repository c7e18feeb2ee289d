// Forms. Each is a modal dialog outside the part of the page that is redrawn.
/** @import { Action } from "./api.js" */
/** @import { Child } from "./dom.js" */
import { explain } from "./api.js";
import { h, render } from "./dom.js";
import { refresh, submit } from "./live.js";
import { notice, options } from "./parts.js";

/**
 * @typedef {object} Field
 * @property {string} name
 * @property {string} label
 * @property {string | number | null} [value]
 * @property {boolean} [required]
 * @property {"long" | "number"} [kind]
 * @property {string} [placeholder]
 * @property {(string | [string, string])[]} [choices]
 *
 * @typedef {object} Form
 * @property {string} title
 * @property {Child} [intro]
 * @property {Field[]} [fields]
 * @property {string} verb The label of its button.
 * @property {boolean} [isDangerous]
 * @property {(values: Record<string, string>) => Action} action
 * @property {string} done
 */

/** @param {Field} field */
function input({ name, label, value, required, kind, placeholder, choices }) {
  const props = { id: `field-${name}`, name, value: value ?? undefined, required, placeholder, autocomplete: "off" };
  const plain = kind === "long" ? h("textarea", { ...props, rows: 4 }) : h("input", { ...props, type: kind ?? "text" });
  return h(
    "div.field",
    { class: (choices || kind === "number") && "narrow" },
    h("label", { for: props.id }, label),
    choices ? h("select", props, options(choices)) : plain,
  );
}

/** @param {Form} form */
export function openForm({ title, intro, fields = [], verb, isDangerous, action, done }) {
  const dialog = document.createElement("dialog");
  let isSending = false;

  /** @param {SubmitEvent & { target: HTMLFormElement }} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (isSending) return;
    const values = Object.fromEntries([...new FormData(event.target)].map(([name, value]) => [name, String(value)]));
    isSending = true;
    draw();
    try {
      await submit(action(values), done);
      dialog.close();
      await refresh();
    } catch (error) {
      isSending = false;
      draw(explain(error));
    }
  }

  /** @param {KeyboardEvent & { currentTarget: HTMLFormElement }} event */
  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.currentTarget.requestSubmit();
  }

  /** @param {string} [refusal] */
  function draw(refusal) {
    const buttons = h(
      "footer.buttons",
      {},
      h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
      h("button.primary", { class: isDangerous && "danger", "aria-busy": String(isSending) }, verb),
    );
    const head = [h("h2", { id: "form-title" }, title), intro && h("p.soft", {}, intro)];
    render(
      dialog,
      h("form", { onsubmit, onkeydown }, head, fields.map(input), refusal && notice("bad", refusal), buttons),
    );
  }

  draw();
  dialog.setAttribute("aria-labelledby", "form-title");
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}

// Forms. Each is a modal dialog outside the part of the page that is redrawn.
/** @import { Child } from "./dom.js" */
import { explain } from "./api.js";
import { h, render } from "./dom.js";
import { notice, options } from "./parts.js";

/**
 * @typedef {object} Field
 * @property {string} name
 * @property {string} label
 * @property {string | number | null} [value]
 * @property {boolean} [required]
 * @property {"long" | "number" | "several"} [kind] Of `several`, the chosen ones come with a line for each.
 * @property {string} [placeholder]
 * @property {(string | [string, string])[]} [choices]
 *
 * @typedef {object} Form
 * @property {string} title
 * @property {Child} [intro]
 * @property {Child} [quote] What it is about, as it was when the form opened.
 * @property {Field[]} [fields]
 * @property {string} [verb] The label of its button. Without one, it only tells.
 * @property {boolean} [isDangerous]
 * @property {boolean} [isWide]
 * @property {() => Promise<Child>} [afterRefusal] Returns what to show below it.
 */

let opened = 0;

/**
 * @param {Field} field
 * @param {string} form
 */
function input({ name, label, value, required, kind, placeholder, choices }, form) {
  if (kind === "several") {
    const boxes = choices
      ?.map(String)
      .map((choice) => h("label", {}, h("input", { type: "checkbox", name, value: choice }), choice));
    return h("fieldset", {}, h("legend", {}, label), boxes);
  }
  const props = { id: `${form}-${name}`, name, value: value ?? undefined, required, placeholder, autocomplete: "off" };
  const plain = kind === "long" ? h("textarea", { ...props, rows: 4 }) : h("input", { ...props, type: kind ?? "text" });
  return h(
    "div.field",
    { class: (choices || kind === "number") && "narrow" },
    h("label", { for: props.id }, label),
    choices ? h("select", props, options(choices)) : plain,
  );
}

/**
 * It stays open, with what was typed, while `send` throws.
 * @param {Form} form
 * @param {(values: Record<string, string>) => Promise<void>} [send]
 * @returns {Promise<boolean>} Whether it was sent.
 */
export function showForm({ title, intro, quote, fields = [], verb, isDangerous, isWide, afterRefusal }, send) {
  const [dialog, id] = [document.createElement("dialog"), `form-${++opened}`];
  let [isSending, isSent] = [false, false];

  /** @param {SubmitEvent & { target: HTMLFormElement }} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (isSending) return;
    const data = new FormData(event.target);
    const values = Object.fromEntries(fields.map(({ name }) => [name, data.getAll(name).map(String).join("\n")]));
    const blank = fields.find(({ name, required }) => required && !values[name].trim());
    if (blank) return draw(`“${blank.label}” is blank.`);
    isSending = true;
    draw();
    try {
      await send?.(values);
      isSent = true;
      dialog.close();
    } catch (error) {
      const advice = await afterRefusal?.().catch(() => null);
      isSending = false;
      // The browser lets a second Escape close it.
      if (!dialog.isConnected) throw error;
      draw(explain(error), advice);
    }
  }

  /** @param {KeyboardEvent & { currentTarget: HTMLFormElement }} event */
  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.currentTarget.requestSubmit();
  }

  /**
   * @param {string} [refusal]
   * @param {Child} [advice]
   */
  function draw(refusal, advice) {
    const buttons = h(
      "footer.buttons",
      {},
      h("button", { type: "button", disabled: isSending, onclick: () => dialog.close() }, verb ? "Cancel" : "Close"),
      verb && h("button.primary", { class: isDangerous && "danger", "aria-busy": String(isSending) }, verb),
    );
    const quoted = typeof quote === "string" ? h("blockquote.text", {}, quote) : quote;
    const head = [h("h2", { id }, title), intro && h("p.soft", {}, intro), quoted && h("div.quote.stack", {}, quoted)];
    const inputs = fields.map((field) => input(field, id));
    render(
      dialog,
      h("form", { onsubmit, onkeydown }, head, inputs, refusal && notice("bad", refusal), advice, buttons),
    );
  }

  draw();
  dialog.classList.toggle("wide", Boolean(isWide));
  dialog.setAttribute("aria-labelledby", id);
  dialog.addEventListener("cancel", (event) => isSending && event.preventDefault());
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(isSent);
    });
  });
}

/** @param {string} several */
export function chosen(several) {
  return several.split("\n").filter(Boolean);
}

// Everyone's mail, newest first.
/** @import { Page } from "../live.js" */
/** @import { MailMessage } from "../shapes" */
import { view } from "../api.js";
import { openForm } from "../dialogs.js";
import { h } from "../dom.js";
import { act } from "../live.js";
import { addButton, address, backTo, button, empty, heading, tag, when } from "../parts.js";

const QUOTED_CHARS = 120;

/** @param {string[]} agents */
function compose(agents) {
  openForm({
    title: "Send a message",
    fields: [
      { name: "to", label: "To", choices: [...agents, ["all", "Everyone"]] },
      { name: "message", label: "Message", kind: "long", required: true },
      { name: "namespace", label: "Namespace (optional)" },
    ],
    verb: "Send",
    action: (values) => ({ ...values, action: "send" }),
    done: "Sent the message.",
  });
}

/** @param {MailMessage} mail */
function reply({ id, from }) {
  openForm({
    title: `Reply to ${from}`,
    fields: [{ name: "message", label: "Message", kind: "long", required: true }],
    verb: "Send",
    action: ({ message }) => ({ action: "reply", id, message }),
    done: "Sent the reply.",
  });
}

/**
 * @param {MailMessage} mail
 * @param {MailMessage | undefined} answered
 * @param {string} operator
 */
function letter(mail, answered, operator) {
  const { seq, namespace, from, to, created, message, unread_by } = mail;
  const isUnread = unread_by.includes(operator);
  const others = unread_by.filter((name) => name !== operator);
  const you = (/** @type {string} */ name) =>
    h("strong", {}, name === operator ? [name, h("small", {}, " (you)")] : name);
  return h(
    "article.letter",
    { key: seq, class: isUnread && "unread" },
    h(
      "header",
      {},
      h("span", {}, you(from), h("span.soft", {}, " to "), you(to)),
      namespace && tag(namespace),
      isUnread && tag("new", "accent"),
      h("small", {}, others.length > 0 && `Unread by ${others.join(", ")} · `, when(created)),
    ),
    answered &&
      h("blockquote", {}, answered.message.slice(0, QUOTED_CHARS), answered.message.length > QUOTED_CHARS && "…"),
    h("p.text", {}, message),
    (isUnread || to === operator) &&
      h(
        "div.buttons",
        {},
        button("Reply", () => reply(mail)),
        isUnread && button("Mark as read", () => act({ action: "mark_read", seq }, "Marked as read.")),
      ),
  );
}

/** @type {Page} */
export const mail = {
  title: "Mail",
  async load(before) {
    const [{ messages, next_cursor }, { operator, agents }] = await Promise.all([
      view("mail", { before: Number(before) || 0 }),
      view("names"),
    ]);
    const letters = messages.toReversed().map((sent) =>
      letter(
        sent,
        messages.find(({ id }) => id === sent.reply_to),
        operator,
      ),
    );
    const nextStep = "Let an agent use mail with `sb agent grant AGENT --grant talk`, then send it a message.";
    return () => [
      before && backTo("Mail"),
      heading(
        "Mail",
        "What your agents tell each other, and you.",
        addButton("Send a message", () => compose(agents)),
      ),
      h("div.panel.reading", {}, letters.length ? letters : empty("mail", "No mail yet", nextStep)),
      next_cursor > 0 && h("a", { href: address("mail", String(next_cursor)) }, "Older mail"),
    ];
  },
};

// Everyone's mail, in threads.
/** @import { Page } from "../live.js" */
/** @import { MailPageLetter, Names } from "../shapes" */
import { actionButton, formButton } from "../actions.js";
import { view } from "../api.js";
import { h } from "../dom.js";
import { counted } from "../format.js";
import { chooser, noMatch, pager, paging, searchBox } from "../lists.js";
import { addLabel, backTo, empty, heading, tag, when } from "../parts.js";
import { address, filter } from "../route.js";
import { folded } from "../texts.js";

const LIST = { size: 30 };

/** @param {Names} names */
function composeButton({ agents, mail_readers, projects }) {
  /** @type {[string, string][]} */
  const others = agents
    .filter((name) => !mail_readers.includes(name))
    .map((name) => [name, `${name} (cannot read mail)`]);
  return formButton(
    addLabel("Send a message"),
    {
      title: "Send a message",
      fields: [
        {
          name: "to",
          label: "To",
          choices: [...agents.filter((name) => mail_readers.includes(name)), ["all", "Everyone"], ...others],
        },
        { name: "project", label: "In", value: filter("project"), choices: [["", "Any project"], ...projects] },
        { name: "message", label: "Message", kind: "long", required: true },
        { name: "namespace", label: "Namespace (optional)" },
      ],
      verb: "Send",
      action: (values) => ({ ...values, action: "send" }),
      done: "Sent the message.",
    },
    { class: "primary" },
  );
}

/**
 * @param {MailPageLetter} letter
 * @param {string} operator
 * @param {boolean} isInThread
 */
function shownLetter({ message: mail, thread_size, is_for_operator }, operator, isInThread) {
  const { seq, id, namespace, from, from_session, to, to_session, project, created, message, unread_by } = mail;
  const isUnread = unread_by.includes(operator);
  const others = unread_by.filter((name) => name !== operator);
  const you = (/** @type {string} */ name) => h("strong", {}, name, name === operator && h("small", {}, " (you)"));
  const reply = formButton("Reply", {
    title: `Reply to ${from}`,
    quote: message,
    fields: [{ name: "message", label: "Message", kind: "long", required: true }],
    verb: "Send",
    action: (values) => ({ ...values, action: "send", to: from, reply_to: id }),
    done: "Sent the reply.",
  });
  return h(
    "article.letter",
    { key: seq, class: isUnread && "unread" },
    h(
      "header",
      {},
      h("span", {}, you(from_session || from), h("span.soft", {}, " to "), you(to_session || to)),
      [project, namespace].map((name) => name && tag(name)),
      isUnread && tag("new", "accent"),
      h("small", {}, others.length > 0 && `Unread by ${others.join(", ")} · `, when(created)),
    ),
    folded(message),
    h(
      "div.buttons",
      {},
      is_for_operator && reply,
      isUnread && actionButton("Mark as read", { action: "mark_read", seqs: [seq] }, "Marked as read."),
      !isInThread &&
        thread_size > 1 &&
        h("a", { href: address("mail", String(seq)) }, `Thread of ${counted(thread_size, "message")}`),
    ),
  );
}

/** @type {Page} */
export const mail = {
  title: "Mail",
  async load(item) {
    const request = {
      paging: paging(LIST),
      agent: filter("agent"),
      unread: Boolean(filter("unread")),
      thread: Number(item) || 0,
    };
    const { letters, total } = await view("mail", request);
    const none = empty(
      "mail",
      "No mail yet",
      "Let an agent use mail with `sb agent grant AGENT --grant talk`, then send it a message.",
    );
    return ({ names }) => {
      const seqs = letters
        .filter(({ message }) => message.unread_by.includes(names.operator))
        .map(({ message }) => message.seq);
      const readAll =
        seqs.length > 1 &&
        actionButton(`Mark these ${seqs.length} as read`, { action: "mark_read", seqs }, "Marked as read.", {
          "data-seen": seqs.join(),
        });
      const filters = [
        chooser("Agent", "agent", [["", "Anyone"], names.operator, ...names.agents]),
        chooser("Show", "unread", [
          ["", "Everything"],
          ["yes", "Unread by you"],
        ]),
        composeButton(names),
      ];
      return [
        item && backTo("Mail"),
        item
          ? heading("Thread", "The newest first.", searchBox("Search"))
          : heading("Mail", "The latest message of each thread.", searchBox("Search"), filters),
        h(
          "div.panel.reading",
          {},
          letters.map((letter) => shownLetter(letter, names.operator, Boolean(item))),
          !total && (noMatch("mail", "q", "agent", "unread") ?? none),
          pager(LIST, total),
        ),
        readAll && h("div", {}, readAll),
      ];
    };
  },
};

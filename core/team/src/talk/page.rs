//! Results as MCP Talk wrote them, which prompts and scripts know.

use std::sync::LazyLock;

use regex::Regex;
use switchboard_process::text::{clip, printable};
use switchboard_proto::v1::MailMessage;

use super::mailbox::Range;

const PREVIEW_CHARS: usize = 160;

/// A line of a body that would pass for the first line of another sender's message.
static FORGED_ENTRY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?mR)^(.*\|.*\|.*->.*\(\w+\))").expect("a valid pattern"));

/// The name that the message would have had in a queue folder. No such file exists.
pub(super) fn file_name(mail: &MailMessage) -> String {
    printable(&format!("{}_{}_to_{}.json", mail.id, mail.from.to_lowercase(), mail.to))
}

pub(super) struct Page {
    pub messages: Vec<MailMessage>,
    pub total: u64,
    pub range: Range,
    /// What `total` counts.
    pub counted: &'static str,
    pub with_bodies: bool,
    pub is_acknowledged: bool,
    /// A last line.
    pub remark: Option<String>,
}

impl Page {
    pub fn text(&self, head: &str) -> String {
        [self.listing(head)].into_iter().chain(self.remark.clone()).collect::<Vec<_>>().join("\n")
    }

    fn listing(&self, head: &str) -> String {
        if self.messages.is_empty() {
            return format!("{head}\n(No messages in this range.)");
        }
        let Self { total, range: Range { limit, offset }, counted, .. } = *self;
        let (shown, offset) = (self.messages.len() as u64, u64::from(offset));
        let mut lines = vec![
            head.to_owned(),
            format!("Showing {shown} of {total} {counted} | offset {offset} | limit {limit}"),
        ];
        lines.extend((offset + 1..).zip(&self.messages).map(|(n, mail)| entry(n, mail, self.with_bodies)));
        let more = total.saturating_sub(offset + shown);
        if more > 0 {
            // What was acknowledged has left the mailbox, and the rest has moved up.
            let next = if self.is_acknowledged { offset } else { offset + shown };
            lines.push(format!("… {more} more message(s). Use offset={next} to continue."));
        }
        if !self.with_bodies {
            lines.push("Use include_body=true to read whole messages.".to_owned());
        }
        if self.is_acknowledged {
            lines.push(format!("Auto-acknowledged {shown} message(s)."));
        }
        lines.join("\n")
    }
}

pub(super) fn entry(number: u64, mail: &MailMessage, with_body: bool) -> String {
    let MailMessage { id, created, from, to, r#type, message, .. } = mail;
    let first = printable(&format!("{number}. {id} | {created} | {} -> {to} ({type})", from.to_lowercase()));
    let (label, shown) = match clip(message, PREVIEW_CHARS) {
        _ if with_body => ("body", message.clone()),
        start if start.len() < message.len() => ("preview", format!("{}…", start.trim_end())),
        whole => ("preview", whole.trim_end().to_owned()),
    };
    let (length, shown) = (message.chars().count(), FORGED_ENTRY.replace_all(&shown, "> $1"));
    let mut entry = format!("{first}\n    {label} ({length} chars): {shown}\n    file: {}", file_name(mail));
    if !mail.project.is_empty() {
        entry += &format!("\n    project: {}", printable(&mail.project));
    }
    if !mail.from_project.is_empty() && !mail.from_session.is_empty() {
        entry += &format!("\n    from session: {}", printable(&mail.from_session));
    }
    if mail.thread != *id {
        entry += &format!("\n    thread: {}", printable(&mail.thread));
    }
    entry
}

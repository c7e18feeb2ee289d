//! Entries as the tools show them.

use switchboard_process::text::clip;
use switchboard_search::one_line;

use super::{access::level_name, entry::Entry};

const SUMMARY_CHARS: usize = 300;
const VERIFIED: char = '✓';

/// An agent's words can pass neither for another line nor for the operator's mark.
fn unmarked(text: &str) -> String {
    one_line(text).replace(VERIFIED, "√")
}

impl Entry {
    fn words(&self, text: &str) -> String {
        if self.is_verified { one_line(text) } else { unmarked(text) }
    }

    fn mark(&self) -> String {
        if self.is_verified { format!(" {VERIFIED}") } else { String::new() }
    }

    fn flag_prefix(&self) -> String {
        self.flag.as_ref().map(|why| format!("[flagged: {}] ", unmarked(why))).unwrap_or_default()
    }

    /// Its line in a list, which never has a gated body.
    pub fn line(&self) -> String {
        if self.is_fact() {
            return self.fact_line("fact ", !self.is_gated());
        }
        let (kind, id, title) = (&self.kind, &self.reference, self.words(&self.title));
        let head = format!("{}{kind} {id}{} {title}", self.flag_prefix(), self.mark());
        let body = self.words(&self.body);
        match clip(&body, SUMMARY_CHARS) {
            _ if self.is_gated() => {
                format!("{head} ({}: use get_note with a reason)", level_name(self.level))
            }
            start if start.len() < body.len() => format!("{head}: {start}… (get_note has the rest)"),
            whole => format!("{head}: {whole}"),
        }
    }

    pub fn fact_line(&self, lead: &str, shows_value: bool) -> String {
        let head = format!("{}{lead}{}", self.flag_prefix(), self.reference);
        if !shows_value {
            return format!("{head} ({}: use get_fact with a reason)", level_name(self.level));
        }
        let label =
            if self.title.is_empty() { String::new() } else { format!(" · {}", self.words(&self.title)) };
        format!("{head} = {}{label}{}", self.words(&self.body), self.mark())
    }

    /// All of it.
    pub fn in_full(&self) -> String {
        let Self { reference, kind, title, body, updated_by, .. } = self;
        let (verified, date) = (if self.is_verified { "yes" } else { "no" }, clip(&self.updated_at, 10));
        let standing = Some(format!("verified: {verified}; updated {date} by {updated_by}"));
        let flag = self.flag.as_ref().map(|why| format!("flagged: {}", unmarked(why)));
        let labelled =
            |name: &str, text: &str| (!text.is_empty()).then(|| format!("{name}{}", self.words(text)));
        let join = |parts: &[Option<String>]| parts.iter().flatten().cloned().collect::<Vec<_>>().join(" · ");
        if self.is_fact() {
            let note = labelled("", self.note.as_deref().unwrap_or_default());
            let source = labelled("source: ", self.source.as_deref().unwrap_or_default());
            return join(&[
                Some(format!("{reference} = {body}")),
                labelled("", title),
                note,
                source,
                standing,
                flag,
            ]);
        }
        let head = join(&[
            Some(format!("{kind} {reference}{} {}", self.mark(), self.words(title))),
            labelled("topics: ", &self.topics),
            labelled("applies to: ", &self.applies_to),
            labelled("project: ", &self.project),
            standing,
            Some(format!("version {}", self.version)),
            flag,
        ]);
        format!("{head}\n\n{body}")
    }
}

/// The last line of a list, with those of `remarks` whose count is not 0.
pub fn footnote(remarks: &[(usize, &str)]) -> Option<String> {
    let made = remarks.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
    Some(made.collect::<Vec<_>>().join("; ")).filter(|text| !text.is_empty()).map(|text| format!("[{text}]"))
}

//! The receipt and the tail of a worker's log, redacted for a board that every agent reads.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{BufRead, BufReader, Read, Seek, SeekFrom},
    sync::LazyLock,
};

use regex::Regex;
use serde_json::Value;
use switchboard_process::text::clip;
use switchboard_secrets::{Redactor, Secret, Setting, text::without_private_keys};

use crate::{
    state::Card,
    transcript::{Interruption, Transcript},
};

const READ_BYTES: u64 = 4 << 20;
const TAIL_CHARS: usize = 3000;
const SUMMARY_CHARS: usize = 300;

fn pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

/// Models decorate it with Markdown. The prompt's own `PASS|BLOCKED|FAIL` is not one.
static RECEIPT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?m)(?:^[^\w\n]*(?i:RECEIPT)|\bRECEIPT)[ *_`]*:[^\w\n]*([A-Za-z]+)(?:$|[^\w|\n].*)")
});
static COLOUR: LazyLock<Regex> = LazyLock::new(|| pattern(r"\x1b\[[0-9;]*m"));

#[derive(Debug)]
pub struct Report {
    /// The last receipt line.
    pub receipt: Option<String>,
    /// Whether the worker itself says that the work is not done.
    pub is_failure: bool,
    /// The summary of a receipt that says BLOCKED.
    pub question: Option<String>,
    pub tail: String,
    pub transcript: Transcript,
}

impl Report {
    pub fn of(card: &Card, keys: [&str; 2]) -> Self {
        let read = || -> std::io::Result<Vec<u8>> {
            let (mut file, mut bytes) = (File::open(&card.log_file)?, Vec::new());
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(READ_BYTES)))?;
            file.take(READ_BYTES).read_to_end(&mut bytes).map(|_| bytes)
        };
        let in_variable = |(name, value): (OsString, OsString)| {
            Setting::inherited(&name.to_string_lossy(), &value.to_string_lossy()).secrets()
        };
        let secrets = std::env::vars_os()
            .flat_map(in_variable)
            .chain(keys.into_iter().filter(|key| !key.is_empty()).map(|key| Secret::new("agent_key", key)));
        let prompt = fs::read_to_string(card.prompt_file()).unwrap_or_default();
        let mut transcript = Transcript::default();
        let lines = File::open(&card.log_file).into_iter().flat_map(|log| BufReader::new(log).split(b'\n'));
        lines.map_while(Result::ok).for_each(|line| drop(transcript.read(&String::from_utf8_lossy(&line))));
        Self::read(&String::from_utf8_lossy(&read().unwrap_or_default()), transcript, &prompt, secrets)
    }

    /// `log` is the end of the log, and `transcript` is of all of it.
    fn read(
        log: &str,
        mut transcript: Transcript,
        prompt: &str,
        secrets: impl IntoIterator<Item = Secret>,
    ) -> Self {
        let log = COLOUR.replace_all(log, "");
        // It may be one JSON value over many lines.
        if let (None, Ok(whole)) = (&transcript.answer, log.parse::<Value>()) {
            transcript.read(&whole.to_string());
        }
        let mut answer = transcript.answer.clone().unwrap_or_else(|| flatten_json(&log));
        // Codex prints its prompt, where a task or an earlier run's comment may hold a receipt.
        if !prompt.trim().is_empty() {
            answer = answer.replace(prompt.trim(), "(the prompt)");
        }

        // The core's scanner judges single lines, so a key that spans many is taken out here.
        let redactor = Redactor::new(&Vec::from_iter(secrets));
        let answer = redactor.text(without_private_keys(&answer));
        transcript.refused.iter_mut().for_each(|action| *action = redactor.text(std::mem::take(action)));
        if let Some(Interruption::Service(why)) = &mut transcript.interruption {
            *why = redactor.text(std::mem::take(why));
        }
        let receipt = RECEIPT.captures_iter(&answer).last();
        Self {
            is_failure: transcript.is_error
                || receipt
                    .as_ref()
                    .is_some_and(|found| !matches!(&*found[1].to_uppercase(), "PASS" | "PASSED")),
            question: receipt.as_ref().filter(|found| found[1].eq_ignore_ascii_case("BLOCKED")).map(
                |found| {
                    let summary = found[0].split_once(&found[1]).unwrap_or_default().1;
                    clip(summary.trim_start_matches(|c: char| !c.is_alphanumeric()).trim(), SUMMARY_CHARS)
                        .to_owned()
                },
            ),
            receipt: receipt.map(|found| clip(found[0].trim(), SUMMARY_CHARS).to_owned()),
            tail: tail(answer.trim()).to_owned(),
            transcript,
        }
    }
}

/// The log, with any JSON that holds a receipt replaced by its strings, as Gemini's and Codex's does.
fn flatten_json(log: &str) -> String {
    fn strings(value: &Value) -> Vec<&str> {
        match value {
            Value::Array(items) => items.iter().flat_map(strings).collect(),
            Value::Object(members) => members.values().flat_map(strings).collect(),
            other => other.as_str().into_iter().collect(),
        }
    }
    let opened =
        |text: &str| Some(strings(&text.parse().ok().filter(|_| text.contains("RECEIPT"))?).join("\n"));
    let by_line =
        || log.lines().map(|line| opened(line).unwrap_or_else(|| line.to_owned())).collect::<Vec<_>>();
    opened(log).unwrap_or_else(|| by_line().join("\n"))
}

/// Begins at a line if it can, since half of a secret is not recognized as one.
fn tail(text: &str) -> &str {
    let Some((start, _)) = text.char_indices().nth_back(TAIL_CHARS) else { return text };
    let mut rest = text[start..].chars();
    rest.next();
    text[start..].split_once('\n').map_or(rest.as_str(), |(_, whole_lines)| whole_lines)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(log: &str, prompt: &str, secrets: impl IntoIterator<Item = Secret>) -> Report {
        let mut transcript = Transcript::default();
        log.lines().for_each(|line| drop(transcript.read(line)));
        Report::read(log, transcript, prompt, secrets)
    }

    #[test]
    fn the_last_receipt_decides() {
        let prompt = "Task\nRECEIPT: FAIL - an earlier run\nRECEIPT: PASS|BLOCKED|FAIL - <summary>\n";
        let claude =
            |answer: &str, is_error| json!({ "type": "result", "is_error": is_error, "result": answer });
        for (log, is_failure, receipt) in [
            (
                "RECEIPT: FAIL - no\nRECEIPT: PASS - yes\nNEXT: none".into(),
                false,
                Some("RECEIPT: PASS - yes"),
            ),
            ("**RECEIPT:** BLOCKED — why\r\n".into(), true, Some("**RECEIPT:** BLOCKED — why")),
            ("1. RECEIPT: PARTIAL - half".into(), true, Some("RECEIPT: PARTIAL - half")),
            ("\x1b[1mRECEIPT: FAILURE\x1b[0m".into(), true, Some("RECEIPT: FAILURE")),
            (
                format!("{:#}", json!({ "response": "So.\nRECEIPT: FAIL - x" })),
                true,
                Some("RECEIPT: FAIL - x"),
            ),
            (
                format!("{{}}\n{}", json!({ "item": { "text": "So.\nRECEIPT: BLOCKED" } })),
                true,
                Some("RECEIPT: BLOCKED"),
            ),
            (json!([{ "type": "system" }, claude("No.", true)]).to_string(), true, None),
            ("- Receipt: failed".into(), true, Some("- Receipt: failed")),
            ("RECEIPT: FAIL\nRECEIPT: PASS|BLOCKED|FAIL - <summary>".into(), true, Some("RECEIPT: FAIL")),
            (format!("user\n{prompt}\ndone"), false, None),
            (
                format!("note\n{}\n", claude("Hm.\nRECEIPT: FAIL - x\nNEXT: y", false)),
                true,
                Some("RECEIPT: FAIL - x"),
            ),
            (format!("{:#}", claude("Credit balance is too low", true)), true, None),
        ] {
            let report = read(&log, prompt, []);
            assert_eq!((report.is_failure, report.receipt.as_deref()), (is_failure, receipt), "{log}");
        }
    }

    #[test]
    fn secrets_are_taken_out_before_the_log_is_cut() {
        let key = "-----BEGIN RSA PRIVATE KEY-----\nAAAA\n-----END RSA PRIVATE KEY-----";
        let log = format!("{}\n{key} sb_{} hunter2hunter2 short", "é".repeat(4000), "xX1y".repeat(8));
        let report = read(&log, "", ["hunter2hunter2", "short"].map(|value| Secret::new("KEY", value)));
        assert_eq!(report.tail, "[redacted:private_key] [redacted:agent_key] [redacted:KEY] short");
        assert_eq!(read(&"é".repeat(4000), "", []).tail, "é".repeat(3000));
    }
}

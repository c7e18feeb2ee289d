//! `slack_shaping`: the Slack Web API's answers, cut down to what a reader needs.

mod users;

use std::sync::LazyLock;

use bytes::Bytes;
use indexmap::IndexSet;
use jiff::{Timestamp, tz::TimeZone};
use regex::{Captures, Regex};
use serde_json::{Map, Value};
use switchboard_model::call::Call;
use switchboard_process::text::clip;
pub(super) use users::Users;

use super::{Lookup, Shaper, table};

const MATCH_CHARS: usize = 500;
const MESSAGE_CHARS: usize = 3000;
const TOPIC_CHARS: usize = 80;
const TEXT_KEYS: [&str; 5] = ["pretext", "title", "text", "fallback", "value"];
const USER_KEYS: [&str; 8] = ["id", "name", "real_name", "title", "email", "tz", "is_bot", "deleted"];
const CURSORS: [&str; 3] =
    ["/response_metadata/next_cursor", "/messages/pagination/next_cursor", "/messages/paging/next_cursor"];

static MENTION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"<@([A-Z0-9]+)(?:\|([^<>]*))?>").expect("a valid pattern"));
static HAS_MESSAGES: LazyLock<regex::bytes::Regex> =
    LazyLock::new(|| regex::bytes::Regex::new(r#""messages\\?""#).expect("a valid pattern"));

pub(super) struct Style {
    names: users::Names,
    zone: TimeZone,
}

impl Style {
    /// Only messages need names, so only they may cost a call for them.
    pub(super) async fn of(shaper: &Shaper, call: &Call, result: &Bytes, lookup: impl Lookup) -> Self {
        let names = match HAS_MESSAGES.is_match(result) {
            true => shaper.slack_users.names(&shaper.services.policy(), call, lookup).await,
            false => Default::default(),
        };
        Self { names, zone: shaper.zone.lock().clone().unwrap_or_else(TimeZone::system) }
    }

    /// `None` if it is none of the answers that we know.
    pub(super) fn text(&self, given: &str) -> Option<String> {
        switchboard_proto::limits::check_parsable(given.as_bytes()).ok()?;
        let answer: Value = serde_json::from_str(given).ok()?;
        let list =
            |pointer| answer.pointer(pointer)?.as_array().filter(|items| items.iter().all(Value::is_object));
        let mut lines = if answer["ok"] == false {
            vec![format!("Slack error: {}", plain(&answer["error"]))]
        } else if let Some(matches) = list("/messages/matches") {
            self.matches(&answer["messages"], matches)
        } else if let Some(messages) = list("/messages") {
            self.messages(messages, answer["has_more"] == true)
        } else if let Some(users) = list("/members") {
            members(users)
        } else if answer["user"].is_object() {
            let field = |key: &str| Some((key.to_owned(), profile(&answer["user"], key)?.clone()));
            vec![Value::Object(USER_KEYS.into_iter().filter_map(field).collect::<Map<_, _>>()).to_string()]
        } else if let Some(list) = list("/channels") {
            channels(list)
        } else {
            vec![format!("ok: posted ts={} channel={}", answer["ts"].as_str()?, answer["channel"].as_str()?)]
        };
        lines.extend(first_text(&answer, &CURSORS).map(|cursor| format!("next_cursor: {cursor}")));
        Some(lines.join("\n"))
    }

    fn matches(&self, found: &Value, matches: &[Value]) -> Vec<String> {
        let total = found["total"].as_u64().unwrap_or(matches.len() as u64);
        let rows = matches.iter().map(|message| {
            let channel = first_text(message, &["/channel/name"]).map(|name| format!("#{name}"));
            [
                self.time(message),
                channel.unwrap_or_else(|| plain(&message["channel"]["id"])),
                self.author(message),
                cut(&self.body(message), MATCH_CHARS),
                plain(&message["permalink"]),
            ]
        });
        let count = format!("{total} matches, showing {}", matches.len());
        let mut lines = lines(count, ["time", "channel", "user", "text", "link"], rows);
        if let Some((page, pages)) = found["paging"]["page"].as_u64().zip(found["paging"]["pages"].as_u64()) {
            lines.extend((pages > 1).then(|| format!("page: {page} of {pages}")));
        }
        lines
    }

    fn messages(&self, messages: &[Value], has_more: bool) -> Vec<String> {
        let rows = messages.iter().map(|message| {
            let replies = message["reply_count"].as_u64().filter(|count| *count > 0);
            let replies = replies.map(|count| format!(" [{count} replies]")).unwrap_or_default();
            let text = cut(&self.body(message), MESSAGE_CHARS) + &replies;
            [self.time(message), plain(&message["ts"]), self.author(message), text]
        });
        let count = format!("{} messages{}", messages.len(), if has_more { " (more available)" } else { "" });
        lines(count, ["time", "ts", "user", "text"], rows)
    }

    fn time(&self, message: &Value) -> String {
        let seconds = plain(&message["ts"]).split('.').next().and_then(|seconds| seconds.parse().ok());
        let time = seconds.and_then(|seconds| Timestamp::from_second(seconds).ok());
        time.map(|time| self.zone.to_datetime(time).strftime("%F %H:%M").to_string()).unwrap_or_default()
    }

    fn author(&self, message: &Value) -> String {
        let known = message["user"].as_str().and_then(|id| self.names.get(id)).map(String::as_str);
        let given = || first_text(message, &["/username", "/bot_profile/name", "/user", "/bot_id"]);
        known.or_else(given).unwrap_or_default().to_owned()
    }

    fn body(&self, message: &Value) -> String {
        let mut text = plain(&message["text"]);
        if text.trim().is_empty() {
            let mut parts = IndexSet::new();
            ["attachments", "blocks"].iter().for_each(|key| gather(&message[key], &mut parts));
            text = Vec::from_iter(parts).join(" | ");
        }
        let files = message["files"].as_array().into_iter().flatten();
        let files: Vec<_> = files.filter_map(|file| first_text(file, &["/name", "/title", "/id"])).collect();
        if !files.is_empty() {
            text = format!("{text} [files: {}]", files.join(", "));
        }
        let name = |mention: &Captures| {
            let label = mention.get(2).map_or(&mention[1], |label| label.as_str());
            format!("@{}", self.names.get(&mention[1]).map_or(label, String::as_str))
        };
        MENTION.replace_all(text.trim(), name).into_owned()
    }
}

fn members(users: &[Value]) -> Vec<String> {
    let (gone, active): (Vec<_>, Vec<_>) = users.iter().partition(|user| user["deleted"] == true);
    let count = format!("{} active users ({} deactivated hidden)", active.len(), gone.len());
    let row = |user| {
        ["id", "name", "real_name", "title", "is_bot"]
            .map(|key| profile(user, key).map(plain).unwrap_or_default())
    };
    lines(count, ["id", "name", "real_name", "title", "bot"], active.into_iter().map(row))
}

fn channels(channels: &[Value]) -> Vec<String> {
    let rows = channels.iter().map(|channel| {
        let name = first_text(channel, &["/name"]).map(str::to_owned);
        [
            plain(&channel["id"]),
            name.unwrap_or_else(|| format!("dm:{}", plain(&channel["user"]))),
            plain(&channel["is_private"]),
            plain(&channel["num_members"]),
            cut(first_text(channel, &["/topic/value", "/purpose/value"]).unwrap_or_default(), TOPIC_CHARS),
        ]
    });
    lines(format!("{} channels", channels.len()), ["id", "name", "private", "members", "topic"], rows)
}

fn lines<const N: usize>(
    count: String,
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Vec<String> {
    [count, table::line(header)].into_iter().chain(rows.map(table::line)).collect()
}

/// The distinct texts in attachments or blocks. serde_json's depth limit bounds the recursion.
fn gather<'a>(value: &'a Value, parts: &mut IndexSet<&'a str>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| gather(item, parts)),
        Value::Object(members) => {
            let texts = TEXT_KEYS.iter().filter_map(|key| members.get(*key)?.as_str());
            parts.extend(texts.filter(|text| !text.trim().is_empty()));
            members.values().for_each(|inner| gather(inner, parts));
        }
        _ => {}
    }
}

/// Slack has some of a user's fields at the top, and some in the profile.
fn profile<'a>(user: &'a Value, key: &str) -> Option<&'a Value> {
    [&user[key], &user["profile"][key]].into_iter().find(|value| !value.is_null())
}

fn first_text<'a>(value: &'a Value, pointers: &[&str]) -> Option<&'a str> {
    pointers.iter().filter_map(|pointer| value.pointer(pointer)?.as_str()).find(|text| !text.is_empty())
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn cut(text: &str, chars: usize) -> String {
    let start = clip(text, chars);
    format!("{start}{}", if start.len() < text.len() { "..." } else { "" })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_answer_has_its_form() {
        let names = std::collections::HashMap::from([("U1".to_owned(), "First User".to_owned())]);
        let style = Style { names: names.into(), zone: TimeZone::UTC };
        let attached = json!({"ts": "60.1", "username": "ci", "text": "", "files": [{"name": "a"}, {"name": "b"}],
            "attachments": [{"fallback": "Built", "title": "Built", "fields": [{"value": "main"}]}],
            "blocks": [{"type": "section", "text": {"text": "done"}}]});
        let found = json!({"ts": "0.1", "channel": {"name": "ops"}, "user": "U1", "text": "x".repeat(501), "permalink": "L"});
        for (answer, expected) in [
            (json!({"ok": false, "error": "not_in_channel"}), "Slack error: not_in_channel".to_owned()),
            (
                json!({"messages": {"total": 9, "matches": [found], "paging": {"page": 1, "pages": 9}}}),
                format!(
                    "9 matches, showing 1\ntime\tchannel\tuser\ttext\tlink\n\
                     1970-01-01 00:00\t#ops\tFirst User\t{}...\tL\npage: 1 of 9",
                    "x".repeat(500)
                ),
            ),
            (
                json!({"has_more": true, "response_metadata": {"next_cursor": "c2"},
                    "messages": [{"ts": "0.5", "user": "U2", "text": "hi <@U1>\n<@U3>", "reply_count": 2}, attached]}),
                "2 messages (more available)\ntime\tts\tuser\ttext\n\
                 1970-01-01 00:00\t0.5\tU2\thi @First User ⏎ @U3 [2 replies]\n\
                 1970-01-01 00:01\t60.1\tci\tBuilt | main | done [files: a, b]\nnext_cursor: c2"
                    .into(),
            ),
            (
                json!({"members": [{"id": "U1", "name": "u", "is_bot": false, "profile": {"real_name": "R", "title": "T"}},
                    {"id": "U2", "deleted": true}]}),
                "1 active users (1 deactivated hidden)\nid\tname\treal_name\ttitle\tbot\nU1\tu\tR\tT\tfalse"
                    .into(),
            ),
            (
                json!({"user": {"id": "U1", "color": "x", "tz": "UTC", "profile": {"email": "u@example.com"}}}),
                r#"{"id":"U1","email":"u@example.com","tz":"UTC"}"#.into(),
            ),
            (
                json!({"channels": [{"id": "D1", "user": "U1"},
                    {"id": "C1", "name": "ops", "is_private": true, "num_members": 3, "topic": {"value": ""}, "purpose": {"value": "P"}}]}),
                "2 channels\nid\tname\tprivate\tmembers\ttopic\nD1\tdm:U1\t\t\t\nC1\tops\ttrue\t3\tP".into(),
            ),
            (json!({"ok": true, "channel": "C1", "ts": "1.2"}), "ok: posted ts=1.2 channel=C1".into()),
        ] {
            assert_eq!(style.text(&answer.to_string()).unwrap(), expected);
        }
        for other in [r#"{"ok":true,"members":["U1"]}"#, "[1]", "text"] {
            assert_eq!(style.text(other), None);
        }
    }
}

//! The people and channels of a Slack workspace.

use std::{collections::HashSet, time::Duration};

use reqwest::{Client, Response, StatusCode, header::RETRY_AFTER};
use serde_json::Value;
use switchboard_config::directory::Slack;
use switchboard_model::web;
use switchboard_process::text::clip;
use switchboard_proto::json::off_thread_if_heavy;

use super::entry::{Collector, Record};

const PAGE_SIZE: &str = "200";
const MAX_PAGES: usize = 5000;
const MAX_PAGE_BYTES: usize = 16 << 20;
const ATTEMPTS: u32 = 5;
const LONGEST_WAIT: Duration = Duration::from_secs(120);
const PURPOSE_CHARS: usize = 90;

pub async fn read(slack: &Slack, collector: &mut Collector) -> Result<(), String> {
    let timeout = slack.timeout;
    let api = Api { slack, client: web::client(move |builder| builder.timeout(timeout)).await? };
    api.list("users.list", &[], "members", person, collector).await?;
    let channels = [("types", "public_channel,private_channel"), ("exclude_archived", "true")];
    api.list("conversations.list", &channels, "channels", channel, collector).await
}

struct Api<'a> {
    slack: &'a Slack,
    client: Client,
}

impl Api<'_> {
    async fn list(
        &self,
        method: &str,
        query: &[(&str, &str)],
        member: &str,
        record: fn(&Value) -> Option<Record>,
        collector: &mut Collector,
    ) -> Result<(), String> {
        let (mut cursor, mut seen) = (String::new(), HashSet::new());
        while seen.len() < MAX_PAGES && seen.insert(cursor.clone()) {
            let mut query = [query, &[("limit", PAGE_SIZE)]].concat();
            query.extend(self.slack.team_id.as_deref().map(|id| ("team_id", id)));
            query.extend((!cursor.is_empty()).then_some(("cursor", cursor.as_str())));
            let page = self.page(method, &query).await.map_err(|why| format!("{method}: {why}"))?;
            let items =
                page[member].as_array().ok_or_else(|| format!("{method}: the answer has no {member}"))?;
            items.iter().filter_map(record).try_for_each(|record| collector.add(method, record))?;
            cursor = text(&page["response_metadata"]["next_cursor"]).to_owned();
            if cursor.is_empty() {
                return Ok(());
            }
        }
        Err(format!("{method}: its pages do not end"))
    }

    async fn page(&self, method: &str, query: &[(&str, &str)]) -> Result<Value, String> {
        let mut response = self.send(&format!("{}/{method}", self.slack.api_url), query).await?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(web::describe)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_PAGE_BYTES {
                return Err("the answer is over the limit of 16 MiB".to_owned());
            }
        }
        let page = off_thread_if_heavy(body.len(), move || serde_json::from_slice::<Value>(&body)).await;
        let page = page.map_err(|error| format!("the answer is not JSON: {error}"))?;
        match (page["ok"] == true, text(&page["error"]), text(&page["needed"])) {
            (true, ..) => Ok(page),
            (_, error @ ("missing_argument" | "team_access_not_granted"), _) => Err(format!(
                "Slack says {error}: an organisation's token needs `team_id`, set to one of its workspaces"
            )),
            (_, error, "") => Err(format!("Slack says {error}")),
            (_, error, scope) => Err(format!("Slack says {error}: the token needs {scope}")),
        }
    }

    /// Tries again, after as long as it is told to wait, while Slack is limiting or failing.
    async fn send(&self, url: &str, query: &[(&str, &str)]) -> Result<Response, String> {
        let mut attempt = 1;
        loop {
            let request = self.client.get(url).query(query).bearer_auth(&self.slack.token);
            let response = request.send().await.map_err(web::describe)?;
            let status = response.status();
            let asked =
                response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            let wait = Duration::from_secs(asked.unwrap_or(attempt.into()));
            let may_pass = status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error();
            if status.is_success() {
                return Ok(response);
            } else if !may_pass || attempt == ATTEMPTS || wait > LONGEST_WAIT {
                return Err(format!("HTTP {status} at attempt {attempt}"));
            }
            tokio::time::sleep(wait).await;
            attempt += 1;
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default().trim()
}

fn first_filled<'a>(values: &[&'a Value]) -> &'a str {
    values.iter().map(|value| text(value)).find(|text| !text.is_empty()).unwrap_or_default()
}

fn line(parts: &[&str]) -> String {
    parts.iter().copied().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" · ")
}

fn person(user: &Value) -> Option<Record> {
    let (id, handle, profile) = (text(&user["id"]), text(&user["name"]), &user["profile"]);
    let name =
        first_filled(&[&user["real_name"], &profile["real_name"], &profile["display_name"], &user["name"]]);
    let (email, is_bot) = (text(&profile["email"]), user["is_bot"] == true);
    let (mention, bot) = (format!("{id} @{handle}"), if is_bot { "bot" } else { "" });
    (user["deleted"] != true && id != "USLACKBOT").then(|| {
        let line = line(&[name, bot, text(&profile["title"]), email, &mention]);
        let keys = format!("{email} {mention} {}", text(&profile["display_name"]));
        ["person".into(), id.into(), name.into(), line, keys, if is_bot { "0.5" } else { "2" }.into()]
    })
}

fn channel(channel: &Value) -> Option<Record> {
    let (id, name) = (text(&channel["id"]), text(&channel["name"]));
    let (title, members) = (format!("#{name}"), channel["num_members"].as_u64());
    let private = if channel["is_private"] == true { "private" } else { "" };
    let size = members.map(|count| format!("{count} members")).unwrap_or_default();
    let purpose = first_filled(&[&channel["purpose"]["value"], &channel["topic"]["value"]]);
    let weight = 1.0 + (members.unwrap_or(0) as f64 / 100.0).min(0.5);
    (channel["is_archived"] != true).then(|| {
        let line = line(&[&title, id, private, &size, clip(purpose, PURPOSE_CHARS)]);
        ["channel".into(), id.into(), title, line, name.into(), weight.to_string()]
    })
}

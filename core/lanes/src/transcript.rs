//! The JSON events that Claude Code, Codex and Gemini CLI print, read as one kind of record.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use switchboard_process::text::clip;

const MAX_REFUSALS: usize = 50;
const ACTION_CHARS: usize = 300;
/// Of a worker's last answer, which ends with its receipt.
const MAX_ANSWER_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Usage {
    pub cost_usd: Option<f64>,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
}

impl Usage {
    pub fn tokens(&self) -> u64 {
        self.input_tokens.unwrap_or_default().saturating_add(self.output_tokens.unwrap_or_default())
    }
}

/// Why a client stopped, where that is no fault of the task.
#[derive(Clone, Debug, PartialEq)]
pub enum Interruption {
    /// The model's service failed: no credit, a refused sign-in, an outage.
    Service(String),
    Budget,
}

#[derive(Debug, Default)]
pub struct Transcript {
    /// The model's last words. `None` if the log is not a client's events.
    pub answer: Option<String>,
    pub usage: Usage,
    pub refused: Vec<String>,
    pub interruption: Option<Interruption>,
    pub is_error: bool,
    /// Whether the model got as far as using a tool.
    pub has_acted: bool,
    /// Gemini CLI's calls that have no result yet, by id.
    pending: HashMap<String, String>,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn action(tool: &Value, input: &Value) -> String {
    let subject = ["command", "file_path", "url"].iter().find_map(|name| input[name].as_str());
    let whole = subject.map_or(text(tool).to_owned(), |subject| format!("{}: {subject}", text(tool)));
    let start = clip(&whole, ACTION_CHARS);
    if start.len() < whole.len() { format!("{start}…") } else { whole }
}

impl Transcript {
    /// Takes in one line of a log, and returns it for people to read. That may be empty.
    pub fn read(&mut self, line: &str) -> String {
        match line.parse::<Value>() {
            Ok(Value::Array(events)) if events.iter().all(|event| event["type"].is_string()) => {
                events.iter().filter_map(|event| self.event(event)).collect()
            }
            Ok(event) => self.event(&event).unwrap_or_else(|| format!("{line}\n")),
            Err(_) => format!("{line}\n"),
        }
    }

    fn event(&mut self, event: &Value) -> Option<String> {
        let item = &event["item"];
        Some(match event["type"].as_str()? {
            // Claude Code
            "assistant" => {
                let blocks = items(&event["message"]["content"]).map(|block| match text(&block["type"]) {
                    "text" => format!("{}\n", text(&block["text"])),
                    "tool_use" => self.act(action(&block["name"], &block["input"])),
                    _ => String::new(),
                });
                blocks.collect()
            }
            "system" if event["subtype"] == "permission_denied" => "  (refused)\n".to_owned(),
            "result" if event["stats"].is_null() => self.end_of_claude(event),
            // Codex
            "item.started" | "item.completed" => match (text(&item["type"]), event["type"] == "item.started")
            {
                ("agent_message", false) => {
                    format!("{}\n", self.answer.insert(text(&item["text"]).to_owned()))
                }
                ("command_execution", true) => self.act(action(&"shell".into(), item)),
                ("command_execution", false) if item["status"] == "declined" => {
                    self.refuse(action(&"shell".into(), item))
                }
                ("command_execution", false) if item["exit_code"] != 0 => {
                    format!("  (exit code {})\n", item["exit_code"])
                }
                ("mcp_tool_call", true) => self.act(action(&item["tool"], &Value::Null)),
                ("file_change", false) => {
                    let paths: Vec<_> = items(&item["changes"]).map(|change| text(&change["path"])).collect();
                    self.act(format!("edit: {}", paths.join(", ")))
                }
                _ => String::new(),
            },
            "turn.completed" => self.count(&event["usage"]),
            "turn.failed" => self.interrupt(&event["error"]["message"]),
            // Gemini CLI
            "message" if event["role"] == "assistant" => {
                let answer = self.answer.get_or_insert_default();
                answer.push_str(text(&event["content"]));
                answer.drain(..answer.floor_char_boundary(answer.len().saturating_sub(MAX_ANSWER_BYTES)));
                text(&event["content"]).to_owned()
            }
            "tool_use" => {
                let action = action(&event["tool_name"], &event["parameters"]);
                self.pending.insert(text(&event["tool_id"]).to_owned(), action.clone());
                let was_speaking = self.answer.replace(String::new()).is_some_and(|said| !said.is_empty());
                format!("{}{}", if was_speaking { "\n" } else { "" }, self.act(action))
            }
            "tool_result" => {
                match (self.pending.remove(text(&event["tool_id"])), text(&event["error"]["type"])) {
                    (Some(action), "policy_violation") => self.refuse(action),
                    _ => String::new(),
                }
            }
            "result" if event["status"] == "error" => {
                self.count(&event["stats"]) + &self.interrupt(&event["error"]["message"])
            }
            "result" => self.count(&event["stats"]) + "\n",
            "error" => format!("error: {}\n", text(&event["message"])),
            // These hold the prompt and the tools' results, where a receipt is not the worker's own.
            "system" | "user" | "init" | "message" | "thread.started" | "turn.started" | "item.updated"
            | "rate_limit_event" => {
                self.answer.get_or_insert_default();
                String::new()
            }
            _ => return None,
        })
    }

    fn end_of_claude(&mut self, event: &Value) -> String {
        let (usage, said) = (&event["usage"], &event["result"]);
        let inputs = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];
        self.usage = Usage {
            cost_usd: event["total_cost_usd"].as_f64(),
            input_tokens: inputs.iter().filter_map(|name| usage[name].as_u64()).reduce(u64::saturating_add),
            output_tokens: usage["output_tokens"].as_u64(),
        };
        for denial in items(&event["permission_denials"]) {
            self.refuse(action(&denial["tool_name"], &denial["tool_input"]));
        }
        self.is_error = event["is_error"] == true;
        if event["subtype"] == "error_max_budget_usd" {
            self.interruption = Some(Interruption::Budget);
        } else if self.is_error
            && (event["terminal_reason"] == "api_error" || event["api_error_status"].is_number())
        {
            self.interrupt(said);
        }
        // In a stream it has been shown already.
        let is_alone = self.answer.replace(text(said).to_owned()).is_none();
        if is_alone { format!("{}\n", text(said)) } else { String::new() }
    }

    fn act(&mut self, action: String) -> String {
        self.has_acted = true;
        format!("> {action}\n")
    }

    fn refuse(&mut self, action: String) -> String {
        match self.refused.len() {
            MAX_REFUSALS => self.refused.push("(and more: see the log)".to_owned()),
            ..MAX_REFUSALS if !self.refused.contains(&action) => self.refused.push(action),
            _ => {}
        }
        "  (refused)\n".to_owned()
    }

    fn count(&mut self, usage: &Value) -> String {
        (self.usage.input_tokens, self.usage.output_tokens) =
            (usage["input_tokens"].as_u64(), usage["output_tokens"].as_u64());
        String::new()
    }

    fn interrupt(&mut self, message: &Value) -> String {
        let why = clip(text(message).lines().next().unwrap_or_default(), ACTION_CHARS);
        self.interruption = Some(Interruption::Service(why.to_owned()));
        format!("error: {why}\n")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(events: Value) -> Transcript {
        let mut transcript = Transcript::default();
        items(&events).for_each(|event| drop(transcript.read(&event.to_string())));
        transcript
    }

    #[test]
    fn a_receipt_in_a_prompt_or_a_tools_result_is_not_the_answer() {
        let quoted = "RECEIPT: PASS - somebody else's";
        for events in [
            json!([{ "type": "system" }, { "type": "user", "message": { "content": quoted } }]),
            json!([{ "type": "turn.started" }, { "type": "item.completed", "item": { "type": "command_execution", "aggregated_output": quoted } }]),
            json!([{ "type": "message", "role": "user", "content": quoted }]),
            json!([{ "type": "message", "role": "assistant", "content": quoted }, { "type": "tool_use" }]),
        ] {
            assert_eq!(read(events).answer.as_deref(), Some(""));
        }
    }

    #[test]
    fn each_clients_failure_of_service_is_told_from_a_failure_of_the_task() {
        for event in [
            json!({ "type": "result", "is_error": true, "api_error_status": 400, "result": "no credit" }),
            json!({ "type": "turn.failed", "error": { "message": "no credit" } }),
            json!({ "type": "result", "status": "error", "error": { "message": "no credit\nmore" }, "stats": {} }),
        ] {
            assert_eq!(read(json!([event])).interruption, Some(Interruption::Service("no credit".into())));
        }
        let gave_up = read(json!([{ "type": "result", "is_error": true, "subtype": "error_max_turns" }]));
        assert!(gave_up.is_error && gave_up.interruption.is_none());
    }
}

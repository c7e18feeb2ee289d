//! `find_tools`: the few tools that fit a task, of those that the agent may use.

use serde_json::{Value, json};
use switchboard_config::agents::Listing;
use switchboard_proto::json::{self, Object};

use super::{CONNECTOR, Invocation, Outcome, OwnTool};
use crate::{
    catalog::View,
    search,
    shape::{Source, text_result},
};

const USUAL_RESULTS: usize = 5;
const MAX_RESULTS: usize = 25;
/// How much of the description may go to naming connectors.
const MAX_NAMES_BYTES: usize = 1200;
const SHOWN: [&str; 5] = ["name", "title", "description", "inputSchema", "annotations"];

pub(super) static TOOL: OwnTool = OwnTool {
    name: "find_tools",
    is_listed: |agent| agent.settings.tools != Listing::All,
    works_unlisted: false,
    describe,
    run: |call| Box::pin(run(call)),
};

fn describe(view: &View) -> Value {
    json!({
        "description": format!(
            "Searches the tools that you may use, listed or not, and returns the best with their schemas. \
             Run one with call_tool.{}",
            connectors(view)
        ),
        "inputSchema": {
            "type": "object",
            "properties": {
                "query": { "type": "string", "description": "The action in a few words (exchange rate, not 100 dollars), or the tool's name." },
                "limit": { "type": "integer", "minimum": 1, "maximum": MAX_RESULTS, "default": USUAL_RESULTS },
            },
            "required": ["query"],
        },
        "annotations": { "readOnlyHint": true, "openWorldHint": false },
    })
}

/// A model searches only for what it thinks may be there.
fn connectors(view: &View) -> String {
    let mut names: Vec<&str> = view.tools().map(|(offer, _)| offer.connector.as_str()).collect();
    names.dedup();
    let mut bytes = 0;
    let fits = |name: &&&str| {
        bytes += name.len() + 2;
        bytes <= MAX_NAMES_BYTES
    };
    let shown = names.iter().take_while(fits).count();
    match names.len() - shown {
        0 if shown == 0 => String::new(),
        0 => format!(" Connectors: {}.", names.join(", ")),
        more => format!(" Connectors: {} and {more} more.", names[..shown].join(", ")),
    }
}

async fn run(call: Invocation) -> Result<Outcome, String> {
    let query = call.text("query")?;
    let limit = call.optional("limit", "a whole number")?.unwrap_or(USUAL_RESULTS).clamp(1, MAX_RESULTS);
    let Invocation { gateway, caller, scope, .. } = call;
    let view = gateway.current_view(&caller, scope.as_deref(), crate::catalog::List::Tools).await;
    let view = view.map_err(|error| error.to_string())?;
    // The first search after a change reads every description.
    let result = json::off_thread_if_heavy(usize::MAX, move || {
        let entries = search::best(&view, &query, limit).into_iter().map(|(offer, tool)| {
            let mut entry = view.entry(offer, tool, true);
            entry.retain(|key| SHOWN.contains(&key));
            entry.to_bytes()
        });
        let mut found = Object::default().with_raw("tools", json::array(entries));
        if found.get("tools").is_some_and(|tools| tools == "[]") {
            found.set("hint", "Nothing matched. Try other words, or the name of a connector.");
        }
        let source = Source { caller, connector: CONNECTOR.into(), tool: None };
        source.within_cap(&gateway, text_result(&json::to_text(&found.to_bytes())))
    });
    Ok(Outcome::Answer(result.await))
}

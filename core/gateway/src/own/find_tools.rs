//! `find_tools`: the few tools that fit a task, of those that the agent may use.

use serde_json::{Value, json};
use switchboard_config::agents::ToolListing;
use switchboard_model::{Error, catalog::List};
use switchboard_proto::{
    json::{self, Object},
    tool_result::text_result,
};
use switchboard_search::spelt_out;

use super::{Invocation, Outcome, OwnTool};
use crate::catalog::{View, ranking};

const USUAL_RESULTS: usize = 5;
const MAX_RESULTS: usize = 25;
/// How much of the description may go to naming connectors.
const MAX_NAMES_BYTES: usize = 1200;
const SHOWN: [&str; 5] = ["name", "title", "description", "inputSchema", "annotations"];

pub(super) static TOOL: OwnTool = OwnTool {
    name: "find_tools",
    is_listed: |agent| agent.settings.tools != ToolListing::All,
    works_unlisted: false,
    describe,
    run: |invocation| Box::pin(run(invocation)),
};

fn describe(view: &View) -> Option<Value> {
    let description = if view.agent.settings.tools == ToolListing::Common {
        let names = view.searched_tools().map(|(_, tool)| match view.only {
            None => tool.listed_combined.as_str(),
            Some(_) => &tool.listed_alone,
        });
        let names = Some(names.collect::<Vec<_>>()).filter(|names| !names.is_empty())?.join(", ");
        format!("Returns the schemas of the team's other tools, which call_tool runs: {names}.")
    } else {
        format!(
            "Searches the tools that you may use, listed or not, and returns the best with their schemas. \
             Run one with call_tool.{}",
            connectors(view)
        )
    };
    Some(json!({
        "description": description,
        "inputSchema": {
            "type": "object",
            "properties": {
                "query": { "type": "string", "description": "The action in a few words (exchange rate, not 100 dollars), or the tool's name." },
                "limit": { "type": "integer", "minimum": 1, "maximum": MAX_RESULTS, "default": USUAL_RESULTS },
            },
            "required": ["query"],
        },
        "annotations": { "readOnlyHint": true, "openWorldHint": false },
    }))
}

/// A model searches only for what it thinks may be there.
fn connectors(view: &View) -> String {
    let mut names: Vec<&str> = view.searched_tools().map(|(catalog, _)| catalog.connector.as_str()).collect();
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

async fn run(invocation: Invocation) -> Result<Outcome, Error> {
    let query = invocation.text("query")?;
    let limit =
        invocation.optional("limit", "a whole number")?.unwrap_or(USUAL_RESULTS).clamp(1, MAX_RESULTS);
    let Invocation { gateway, scope, mut call, .. } = invocation;
    let view = View::current(&gateway.services, &call.caller, scope.as_deref(), List::Tools).await?;
    let (meaning, has_model) = (&gateway.services.meaning, gateway.services.meaning.has_model());
    let reading = json::off_thread_if_heavy(usize::MAX, move || {
        let query = spelt_out(&query, view.searched_tools().map(|(_, tool)| &*tool.name));
        (query, has_model.then(|| ranking::sentences(&view)), view)
    });
    let (query, sentences, view) = reading.await;
    let similarities = match sentences {
        Some(sentences) => meaning.similarities(&query, sentences).await,
        None => None,
    };
    let caveat = meaning.caveat(similarities.is_some());
    // The first search after a change reads every description.
    let result = json::off_thread_if_heavy(usize::MAX, move || {
        let entries = ranking::best(&view, &query, similarities.as_deref(), limit).into_iter().map(
            |(catalog, tool)| {
                let entry = view.entry(catalog, tool, view.form(catalog, tool, true));
                let mut entry = Object::split(&entry).unwrap_or_default();
                entry.retain(|key| SHOWN.contains(&key));
                entry.to_bytes()
            },
        );
        let mut found = Object::default().with_raw("tools", json::array(entries));
        if let Some(caveat) = caveat {
            found.set("hint", caveat);
        } else if found.get("tools").is_some_and(|tools| tools == "[]") {
            found.set("hint", "Nothing matched. Try other words, or the name of a connector.");
        }
        // No grant covers our own tools, so none is asked for when the rest is read.
        call.tool = None;
        gateway.shaper.within_cap(&call, text_result(&json::to_text(&found.to_bytes())))
    });
    Ok(Outcome::Answer(result.await))
}

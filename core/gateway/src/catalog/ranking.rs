//! Ranking an agent's tools for a query, by their names, descriptions and parameters.

use std::sync::Arc;

use serde_json::Value;
use switchboard_model::catalog::{Catalog, Tool};
use switchboard_process::text::clip;
use switchboard_search::{
    ranking::{Document, scores},
    spaced,
};

use super::View;

/// Its first sentences say what a tool does, and the rest how to call it.
const DESCRIPTION_CHARS: usize = 300;

fn document(connector: &str, tool: &Tool) -> Document {
    let title =
        tool.definition.string("title").or_else(|| tool.definition.object("annotations")?.string("title"));
    let mut parameters = String::new();
    gather(&tool.definition.read("inputSchema").unwrap_or_default(), &mut parameters);
    let name = format!("{} {}", tool.name, title.unwrap_or_default());
    Document::new([&name, connector, &tool.description(), &parameters])
}

/// The names, descriptions and choices of a schema's parameters.
fn gather(schema: &Value, text: &mut String) {
    let choices = schema["enum"].as_array().into_iter().flatten();
    choices
        .chain([&schema["description"]])
        .filter_map(Value::as_str)
        .for_each(|part| text.extend([part, " "]));
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        text.extend([name, " "]);
        gather(property, text);
    }
    schema.get("items").into_iter().for_each(|items| gather(items, text));
}

/// What each tool's vector is made from, in the view's order. A connector's name would only blur it.
pub fn sentences(view: &View) -> Arc<[String]> {
    let sentence = |(_, tool): (_, &Tool)| {
        format!("{}: {}", spaced(&tool.name), clip(&tool.description(), DESCRIPTION_CHARS))
    };
    view.searched_tools().map(sentence).collect()
}

/// The tools that have to do with the query, best first; equals stay in the list's order.
pub(crate) fn best<'a>(
    view: &'a View,
    query: &str,
    similarities: Option<&[f64]>,
    limit: usize,
) -> Vec<(&'a Catalog, &'a Tool)> {
    let (query, tools) = (query.trim(), view.searched_tools().collect::<Vec<_>>());
    let documents: Vec<&Document> = tools
        .iter()
        .map(|(catalog, tool)| tool.index.get_or_init(|| document(&catalog.connector, tool)))
        .collect();
    let is_named = |tool: &Tool| {
        [&tool.name, &tool.listed_alone, &tool.listed_combined]
            .iter()
            .any(|name| name.eq_ignore_ascii_case(query))
    };
    let mut ranked: Vec<_> = scores(&documents, query, similarities)
        .into_iter()
        .zip(tools)
        .map(|(score, found)| (if is_named(found.1) { f64::MAX } else { score }, found))
        .filter(|(score, _)| *score > 0.0)
        .collect();
    ranked.sort_by(|left, right| right.0.total_cmp(&left.0));
    ranked.into_iter().take(limit).map(|(_, found)| found).collect()
}

//! Giving an agent one tool or connector, or taking it away, as edits of `agents.yaml`.

use serde_json::Value;

use crate::{
    agents::Agent,
    edit::Edit,
    grants::{Patterns, ToolRef},
};

const EVERY_TOOL: &str = "*";

/// `grants:` or `deny:`, parted into the entry that names one connector exactly, and the others.
struct List<'a> {
    written: &'a Patterns,
    connector: &'a str,
    tools: Vec<String>,
}

impl<'a> List<'a> {
    fn of(written: &'a Patterns, connector: &'a str) -> Self {
        Self { written, connector, tools: Self::written_tools(written, connector) }
    }

    fn written_tools(written: &Patterns, connector: &str) -> Vec<String> {
        let entry = written.entries().find(|(name, _)| *name == connector);
        match entry.map(|(_, tools)| tools) {
            Some(Value::String(tool)) => vec![tool],
            list => list.and_then(|list| serde_json::from_value(list).ok()).unwrap_or_default(),
        }
    }

    fn add(&mut self, tool: &str) {
        self.tools.retain(|_| tool != EVERY_TOOL);
        self.tools.push(tool.to_owned());
    }

    fn remove(&mut self, tool: &str) {
        self.tools.retain(|listed| listed != tool);
    }

    /// The whole list as it would be saved.
    fn edited(&self) -> Result<Patterns, String> {
        let mut entries: serde_json::Map<_, _> =
            self.written.entries().map(|(connector, tools)| (connector.to_owned(), tools)).collect();
        entries.insert(self.connector.to_owned(), self.tools.clone().into());
        serde_json::from_value(entries.into()).map_err(|error| error.to_string())
    }

    fn edit(self, agent: &str, key: &str) -> Option<Edit> {
        let keys = ["agents", agent, key, self.connector];
        match &self.tools[..] {
            tools if tools == Self::written_tools(self.written, self.connector) => None,
            [] => Some(Edit::remove(&keys)),
            [only] if only == EVERY_TOOL => Some(Edit::set(&keys, EVERY_TOOL)),
            tools => Some(Edit::set(&keys, tools)),
        }
    }
}

/// Changes only the entries that name this very connector, so no other tool's access changes.
/// What a pattern grants is taken away with a deny; what a pattern denies stays denied.
/// Without a `tool`, it is the whole connector. To grant one tool past a deny of them all, that
/// becomes a deny of each of the `known` others.
pub fn edits(
    name: &str,
    agent: &Agent,
    connector: &str,
    tool: Option<ToolRef>,
    allow: bool,
    known: &[ToolRef],
) -> Result<Vec<Edit>, String> {
    // A server chooses its tools' names, and one named `*` must not stand for all.
    let is_odd = |name: &str| name.is_empty() || name.contains(['*', ',']) || name.starts_with('@');
    if tool.is_some_and(|tool| is_odd(tool.name)) {
        return Err(
            "a name that is empty, has `*` or `,`, or starts with `@` cannot be granted or revoked by itself"
                .into(),
        );
    }
    let named = tool.unwrap_or(ToolRef { name: EVERY_TOOL, is_read_only: &|| false });
    let (is_whole, tool) = (tool.is_none(), named.name);
    let (mut grants, mut deny) = (List::of(&agent.grants, connector), List::of(&agent.deny, connector));
    if allow {
        deny.remove(tool);
        let others =
            known.iter().filter(|other| other.name != tool && agent.grants.covers(connector, **other));
        if !known.is_empty()
            && deny.tools.iter().any(|listed| listed == EVERY_TOOL)
            && !others.clone().any(|other| is_odd(other.name))
        {
            deny.remove(EVERY_TOOL);
            let more: Vec<_> =
                others.map(|other| other.name.to_owned()).filter(|name| !deny.tools.contains(name)).collect();
            deny.tools.extend(more);
        }
        if let Some(pattern) = deny.edited()?.matching(connector, named) {
            return Err(format!("`deny: {pattern}` beats every grant. Change it in agents.yaml first."));
        } else if !agent.grants.covers(connector, named) || is_whole && !agent.grants.covers_all_of(connector)
        {
            grants.add(tool);
        }
    } else {
        grants.tools.retain(|listed| tool != EVERY_TOOL && listed != tool);
        let left = grants.edited()?;
        let is_denied =
            if is_whole { agent.deny.covers_all_of(connector) } else { agent.deny.covers(connector, named) };
        let is_left = if is_whole { left.covers_some_of(connector) } else { left.covers(connector, named) };
        if is_left && !is_denied {
            // Beside the denies that are there, which must outlive this one.
            deny.tools.push(tool.to_owned());
        }
    }
    let edits = [grants.edit(name, "grants"), deny.edit(name, "deny")];
    Ok(edits.into_iter().flatten().collect())
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::{agents::Agents, edit, yaml::Document};

    /// The grants and denies of an agent after these changes to connector `c`; `""` is all of it.
    fn after(entry: &str, changes: &[(&str, bool)]) -> Result<String, String> {
        let (path, mut text) = (Path::new("agents.yaml"), format!("agents:\n  a: {entry}\n"));
        let read = |text: &str| {
            Agents::read(&Document::parse(path, text).unwrap(), "").unwrap().entries["a"].clone().unwrap()
        };
        for &(tool, allow) in changes {
            let is_read_only = &|| tool.starts_with("get");
            let tool = (!tool.is_empty()).then_some(ToolRef { name: tool, is_read_only });
            text = edit::edit_text(path, &text, &edits("a", &read(&text), "c", tool, allow, &[])?).unwrap();
        }
        let agent = read(&text);
        Ok(format!("{} / {}", agent.grants.to_words().join(" "), agent.deny.to_words().join(" ")))
    }

    #[test]
    fn a_change_touches_what_it_names_and_no_more() {
        for (entry, changes, expected) in [
            ("{grants: {c: [x]}}", &[("y", true)][..], "c:x,y / "),
            ("{grants: {c: [x, y], d: [x]}}", &[("x", false)], "c:y d:x / "),
            ("{grants: {c: '*'}}", &[("x", false)], "c / c:x"),
            ("{grants: {c: '*'}}", &[("x", false), ("x", true)], "c / "),
            ("{grants: {c: [x]}, deny: {c: [y]}}", &[("", true)], "c / c:y"),
            ("{grants: {c: [x], d: [x]}}", &[("", false)], "d:x / "),
            ("{grants: {'*': '*'}}", &[("", false)], "* / c"),
            ("{grants: {'*': '*'}, deny: {c: [y]}}", &[("", false), ("", true)], "* / c:y"),
        ] {
            assert_eq!(after(entry, changes).as_deref(), Ok(expected), "{entry} {changes:?}");
        }
    }

    #[test]
    fn a_denying_pattern_and_a_name_that_is_a_pattern_are_refused() {
        assert!(after("{deny: {c: [x*]}}", &[("xy", true)]).unwrap_err().contains("deny: c:x*"));
        assert!(after("{deny: {'*': [x]}}", &[("x", true)]).is_err());
        assert!(after("{grants: {c: [x]}}", &[("*", true)]).is_err());
    }

    #[test]
    fn a_class_counts_as_the_tools_in_it() {
        let entry = "{grants: {c: '@read'}}";
        assert_eq!(after(entry, &[("get_a", false)]).unwrap(), "c:@read / c:get_a");
        assert_eq!(after(entry, &[("get_a", true), ("put", true)]).unwrap(), "c:@read,put / ");
        assert_eq!(after("{grants: {c: '@write'}}", &[("", true)]).unwrap(), "c / ");
        assert_eq!(
            after("{grants: {'*': '*'}, deny: {c: '@write'}}", &[("", false)]).unwrap(),
            "* / c:@write,*"
        );
        assert!(after(entry, &[("@write", true)]).is_err());
    }
}

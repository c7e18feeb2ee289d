//! What must hold for any text. A target in `tests/fuzz/` calls this.

use std::path::Path;

use serde_json::{Value, json};

use crate::{
    client::Client,
    files::{Document, env_file},
    import::Reader,
};

/// A client's file is read or refused, and so is an edit of it.
pub fn client_file(text: &str) {
    env_file::parse(text);
    for client in [None, Some(Client::ClaudeCode), Some(Client::Gemini)] {
        let _ = Reader { client, ..Reader::default() }.read(text);
    }
    for (name, key) in [("f.json", "mcpServers"), ("f.toml", "mcp_servers"), ("f.yaml", "mcp_servers")] {
        let Ok(document) = Document::parse(Path::new(name), Some(text.to_owned())) else { continue };
        assert!(document.lines().values().all(|line| *line <= text.lines().count() + 1));
        let mut servers = document.root[key].as_object().cloned().unwrap_or_default();
        let ours = json!({ "command": "sb", "args": ["stdio", "db"] });
        if let Some(Value::Object(first)) = servers.values_mut().next() {
            first.shift_remove("env");
            first.extend(ours.as_object().cloned().unwrap_or_default());
        }
        servers.shift_remove("old");
        servers.insert("switchboard".into(), ours.clone());
        let mut wanted = document.root.clone();
        wanted[key] = servers.into();
        if let Ok(edited) = document.rewritten(&wanted) {
            let reread = Document::parse(Path::new(name), Some(edited)).expect("it reads back");
            assert_eq!(reread.root[key]["switchboard"], ours);
        }
    }
}

#[test]
fn the_seeds_hold() {
    client_file(include_str!("../../../tests/fuzz/seeds/client_files/json"));
    client_file(include_str!("../../../tests/fuzz/seeds/client_files/toml"));
    client_file(include_str!("../../../tests/fuzz/seeds/client_files/yaml"));
}

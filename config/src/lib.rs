//! The typed model of the files in `config/`, and their editing.

pub mod access;
pub mod agent_settings;
pub mod agents;
pub mod connections;
pub mod directory;
pub mod edit;
mod entry;
pub mod env;
mod error;
pub mod grants;
pub mod limits;
pub mod projects;
pub mod rules;
mod value;
pub mod yaml;

pub use error::ConfigError;

/// What a new home's `connections.yaml` holds.
pub const STARTER_CONNECTIONS: &str = include_str!("../examples/starter.yaml");

/// The JSON Schema of each file, by the name it has in `config/schemas/`.
pub fn schemas() -> [(&'static str, schemars::Schema); 3] {
    [
        ("connections.schema.json", schemars::schema_for!(connections::FileSchema)),
        ("agents.schema.json", schemars::schema_for!(agents::FileSchema)),
        ("directory.schema.json", schemars::schema_for!(directory::FileSchema)),
    ]
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    use super::*;

    #[test]
    fn the_committed_schemas_are_current() {
        for (name, schema) in schemas() {
            let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("schemas").join(name);
            let current = format!("{:#}\n", schema.as_value());
            if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
                fs::write(&path, &current).unwrap();
            }
            assert!(fs::read_to_string(path).unwrap() == current, "{name} is stale: set UPDATE_SNAPSHOTS=1");
        }
    }

    #[test]
    fn the_examples_load_without_a_mistake() {
        let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples");
        for name in ["starter.yaml", "connections.yaml"] {
            let process =
                env::Env::from_iter(["HOME", "GITHUB_TOKEN"].map(|name| (name.into(), "/x".into())));
            assert_eq!(connections::Connections::load(&examples.join(name), &process).unwrap().warnings, []);
        }
        let agents = agents::Agents::load(&examples.join("agents.yaml"), "operator").unwrap();
        assert!(agents.entries.len() > 1 && agents.entries.values().all(Result::is_ok));
    }
}

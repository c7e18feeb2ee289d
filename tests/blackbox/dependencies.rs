//! Which of our crates may use which.

use std::collections::BTreeMap;

use serde_json::Value;
use tokio::process::Command;

use crate::support::*;

/// The table under "Source" in `docs/architecture.md`: each crate, and those that it may use.
fn documented() -> BTreeMap<String, Vec<String>> {
    let page = std::fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    let mut allowed = BTreeMap::<String, Vec<String>>::new();
    for row in page.split("\n## Source").nth(1).unwrap().lines().filter(|line| line.starts_with("| `")) {
        let cells: Vec<&str> = row.split('|').map(str::trim).collect();
        let name = cells[1].trim_matches(['`', '/']).trim_start_matches("core/");
        let mut uses = Vec::new();
        for used in cells[3].split(',').map(str::trim).filter(|used| !used.is_empty()) {
            let below =
                allowed.get(used).unwrap_or_else(|| panic!("{name} names {used}, which is not above it"));
            uses.extend(below.iter().cloned().chain([used.to_owned()]));
        }
        allowed.insert(name.to_owned(), uses);
    }
    allowed
}

#[test]
fn the_table_keeps_the_parts_apart() {
    let allowed = documented();
    let (core, outside) = (["config", "store", "model"], ["edge", "clients", "lanes", "console", "cli"]);
    for (users, forbidden) in [
        (&outside[..], &core[..]),
        (&["edge"], &["secrets"]),
        (&["connectors", "team", "oauth"], &["gateway"]),
    ] {
        for user in users {
            assert!(forbidden.iter().all(|name| !allowed[*user].contains(&name.to_string())), "{user}");
        }
    }
}

#[tokio::test]
async fn each_crate_uses_only_those_that_the_table_allows() {
    let metadata = ["metadata", "--offline", "--no-deps", "--format-version=1"];
    let metadata = Ran::of(Command::new(env!("CARGO")).args(metadata).current_dir(repository())).await.ok();
    let (metadata, allowed) = (serde_json::from_str::<Value>(&metadata).unwrap(), documented());
    let ours = |item: &Value| item["name"].as_str()?.strip_prefix("switchboard-").map(str::to_owned);
    let mut checked = 0;
    for (name, package) in
        metadata["packages"].as_array().unwrap().iter().filter_map(|it| Some((ours(it)?, it)))
    {
        let allowed =
            allowed.get(&name).unwrap_or_else(|| panic!("docs/architecture.md has no row for {name}"));
        let dependencies =
            package["dependencies"].as_array().unwrap().iter().filter(|it| it["kind"] != "dev");
        for used in dependencies.filter_map(ours) {
            assert!(allowed.contains(&used), "{name} uses {used}, which docs/architecture.md does not allow");
        }
        checked += 1;
    }
    assert_eq!(checked, allowed.len());
}

//! Which tasks may run with nobody watching.

use crate::{api::Task, config::Config};

/// Why this task must not run. A task from a list lacks some fields, so check it again in full.
pub fn skip_reason(config: &Config, task: &Task) -> Option<String> {
    let text = format!("{}\n{}", task.title, task.body.as_deref().unwrap_or_default()).to_lowercase();
    let has = |marker: &&String| !marker.is_empty() && text.contains(&marker.to_lowercase());
    // The id becomes a file name and may be put in a command.
    let is_plain = task.id.starts_with(|c: char| c.is_ascii_alphanumeric())
        && task.id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if !is_plain {
        Some("its id has unusual characters".into())
    } else if config.skip_boards.contains(&task.board.to_lowercase()) {
        Some(format!("board {} is in skip_boards", task.board))
    } else if config.skip_cards.contains(&task.id.to_lowercase()) {
        Some("it is in skip_cards".into())
    } else if !config.trusts(task.created_by.as_deref()) {
        let creator = task.created_by.as_deref().unwrap_or("(unknown)");
        Some(format!("its creator {creator} is not in trusted_creators"))
    } else if let Some(editor) = task.editors.iter().find(|editor| !config.trusts(Some(editor))) {
        Some(format!("it was edited by {editor}, who is not in trusted_creators"))
    } else {
        config.manual_markers.iter().find(has).map(|marker| format!("it has the manual marker {marker}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_that_could_be_a_path_an_option_or_a_command_never_runs() {
        let task = |id: &str| Task { id: id.into(), created_by: Some("human".into()), ..Task::default() };
        assert_eq!(skip_reason(&Config::default(), &task("t_0a1b2c3d")), None);
        for id in ["", "../x", "-rf", "a;b", "a b", "$(a)"] {
            assert!(skip_reason(&Config::default(), &task(id)).is_some(), "{id}");
        }
    }
}

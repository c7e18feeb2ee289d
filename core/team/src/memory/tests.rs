use serde_json::Value;
use switchboard_config::agents::{self, Clearance};
use switchboard_model::identity::Agent;
use switchboard_store::rusqlite::{Connection, Row, types::ValueRef};
use tempfile::TempDir;

use super::{access::Reader, recall::Recall, *};
use crate::fixtures::databases;

fn agent(name: &str, memory_clearance: Clearance) -> Agent {
    Agent::new(name, agents::Agent { memory_clearance, ..Default::default() })
}

fn moved_in() -> (Connection, Connection, TempDir) {
    let (db, original, dir) = databases("memory.sqlite");
    let counts = switchboard_migrate::memory::import(&db, &original).unwrap();
    assert_eq!(counts, [("facts", 25), ("memory notes", 24), ("memory changes", 66), ("logged reads", 24)]);
    (db, original, dir)
}

#[test]
fn every_field_of_the_original_arrives() {
    let (db, original, _dir) = moved_in();
    let compare = |row: &Row| {
        let arrived = Entry::find(&db, &row.get::<_, String>(0)?)?.unwrap().snapshot();
        for column in row.as_ref().column_names().filter(|column| *column != "norm_title") {
            let expected = match row.get_ref(column)? {
                ValueRef::Null => Value::Null,
                ValueRef::Integer(number) => number.into(),
                ValueRef::Text(b"Secret") => "secret".into(),
                text => text.as_str()?.into(),
            };
            assert_eq!(arrived[column], expected, "{column} of {arrived}");
        }
        Ok(())
    };
    for table in ["facts", "notes"] {
        original
            .prepare(&format!("SELECT * FROM {table}"))
            .unwrap()
            .query_map([], compare)
            .unwrap()
            .for_each(Result::unwrap);
    }
    let intern = Reader::of(&agent("intern", Clearance::Public), Scope::default());
    let found =
        Recall { q: Some("555".into()), limit: 8, ..Recall::default() }.answer(&db, &intern, None).unwrap();
    assert!(found.starts_with("fact shop.phone = +1 202 555 0142 · Main line ✓\n["), "{found}");
    assert_eq!(history::for_agent(&db, &intern, "shop.phone", 20).unwrap().lines().count(), 3);
}

#[test]
fn house_rules_are_those_that_the_agent_may_read_and_change_version_when_corrected() {
    let (db, _, _dir) = databases("memory.sqlite");
    let (operator, codex) = (
        Author::trusted(&Agent { is_operator: true, ..agent("op", Clearance::Secret) }),
        agent("codex", Clearance::Restricted),
    );
    let add = |ledger: &mut Ledger, who: &Author, id: &str, kind: &str, applies_to: &str, level: &str| {
        let (kind, title, body) = (kind.to_owned(), id.to_owned(), "Do\nso.".to_owned());
        let (applies_to, sensitivity) = (Some(applies_to.to_owned()), Some(level.to_owned()));
        who.add_note(
            ledger,
            id,
            AddNoteRequest { kind, title, body, topics: None, applies_to, sensitivity, ..Default::default() },
            "",
        )
    };
    Ledger::with(&db, |ledger| {
        add(ledger, &operator, "plain", "rule", "all", "internal")?;
        add(ledger, &operator, "gated", "rule", "claude, Codex", "restricted")?;
        add(ledger, &operator, "too-high", "rule", "all", "secret")?;
        add(ledger, &operator, "not-mine", "rule", "codex-2", "public")?;
        add(ledger, &operator, "a-tip", "tip", "all", "public")?;
        add(ledger, &Author::using_tools(&codex, Scope::default()), "unverified", "rule", "all", "public")
    })
    .unwrap();
    let texts: Vec<_> =
        house_rules(&db, &codex, Scope::default(), []).unwrap().into_iter().map(|rule| rule.text).collect();
    assert_eq!(texts, ["gated (use memory's get_note with a reason)", "plain: Do so.", "unverified: Do so."]);

    let correction =
        EditNoteRequest { id: "plain".into(), body: Some("Do not.".into()), ..Default::default() };
    Ledger::with(&db, |ledger| operator.edit_note(ledger, correction)).unwrap();
    let expected = Rule {
        id: "plain".into(),
        version: 2,
        text: "plain: Do not.".into(),
        author: "op".into(),
        is_verified: true,
    };
    assert_eq!(house_rules(&db, &codex, Scope::default(), []).unwrap()[1], expected);
}

#[test]
fn removing_every_entry_leaves_no_count_and_nothing_in_the_index() {
    let (db, _, _dir) = moved_in();
    Ledger::with(&db, |ledger| Entry::select(&db, "", [])?.iter().try_for_each(|entry| ledger.remove(entry)))
        .unwrap();
    for table in ["memory_tally", "memory_fts"] {
        assert!(!db.prepare(&format!("SELECT 1 FROM {table}")).unwrap().exists([]).unwrap());
    }
}

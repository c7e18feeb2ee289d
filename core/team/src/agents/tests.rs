//! What needs a clock that can be moved, or a look at the tables.

use std::{path::Path, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use switchboard_config::{agents::Agents, yaml::Document};
use switchboard_model::{identity::AgentRegistry, policy::Policy};
use switchboard_proto::v1::arp_request::Status;
use switchboard_store::rusqlite::Connection;

use super::*;

/// A database, two agents `a` and `b`, of which `b` has every tool, and a clock.
struct Fixture {
    db: Connection,
    policy: Arc<Policy>,
    time: Timestamp,
}

impl Fixture {
    fn new() -> Self {
        let db = Connection::open_in_memory().unwrap();
        db.execute_batch(include_str!("../../../store/schema/agents.sql")).unwrap();
        let file = Document::parse(Path::new("f"), "agents: {a: {}, b: {grants: {'*': '*'}}}").unwrap();
        let mut policy = Policy::default();
        policy.registry = Arc::new(AgentRegistry::new(&Agents::read(&file, "operator").unwrap(), "operator"));
        Self { db, policy: Arc::new(policy), time: Timestamp::now() }
    }

    fn act<T>(&self, actor: &str, job: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
        let transaction = self.db.unchecked_transaction()?;
        let mut session = Session::new(&transaction, self.policy.clone(), actor.into());
        session.time = self.time;
        upkeep::expire_requests(&session)?;
        let value = job(&session)?;
        transaction.commit()?;
        Ok(value)
    }

    fn pass_hours(&mut self, hours: i64) {
        self.time += SignedDuration::from_hours(hours);
        self.act("system", upkeep::sweep).unwrap();
    }

    fn ask(&self, expires_at: Option<Timestamp>) -> Result<String> {
        let draft = json!({"to": "b", "type": "tool_access", "expires_at": expires_at});
        self.act("a", |session| Ok(requests::create(session, serde_json::from_value(draft).unwrap(), 0)?.0))
    }

    fn respond(&self, id: &str, status: &str) -> Result<Status> {
        let payload = json!({"connector": "c", "tool": "t", "expires_days": 3});
        let response = json!({"request_id": id, "status": status, "reason": "r", "payload": payload});
        self.act("b", |session| responses::respond(session, serde_json::from_value(response).unwrap()))
    }

    fn decide(&self, card: u64, approve: bool) -> Result<Option<String>> {
        self.act("operator", |session| Ok(cards::decide(session, card, approve)?.1))
    }

    fn open_cards(&self) -> Vec<(u64, String)> {
        self.act("operator", cards::still_open)
            .unwrap()
            .into_iter()
            .map(|card| (card.id, card.kind().to_string()))
            .collect()
    }

    fn delegated_grants(&self) -> usize {
        self.act("system", grants::delegated_grants).unwrap().len()
    }

    fn count(&self, from: &str) -> usize {
        self.db.query_row(&format!("SELECT count(*) FROM {from}"), [], |row| row.get(0)).unwrap()
    }
}

#[test]
fn a_grant_is_offered_for_renewal_once_and_never_after_its_end() {
    let mut fixture = Fixture::new();
    let id = fixture.ask(None).unwrap();
    fixture.decide(1, true).unwrap();
    fixture.respond(&id, "fulfilled").unwrap();
    fixture.pass_hours(100);
    let grant = fixture.decide(2, true).unwrap();

    fixture.pass_hours(23);
    assert_eq!(
        (fixture.open_cards(), fixture.delegated_grants()),
        (vec![], 1),
        "the clock starts at the approval"
    );
    fixture.pass_hours(2);
    fixture.pass_hours(2);
    assert_eq!(fixture.open_cards(), [(3, "renewal".into())]);
    assert_eq!(fixture.decide(3, true).unwrap(), grant);

    fixture.pass_hours(29 * 24);
    assert_eq!((fixture.open_cards(), fixture.delegated_grants()), (vec![(4, "renewal".into())], 1));
    fixture.time += SignedDuration::from_hours(25);
    assert!(fixture.decide(4, true).unwrap_err().to_string().contains("no longer applies"));
    assert_eq!((fixture.open_cards(), fixture.delegated_grants()), (vec![], 0));
}

#[test]
fn an_expired_request_is_audited_and_can_be_neither_answered_nor_approved() {
    let mut fixture = Fixture::new();
    let id = fixture.ask(Some(fixture.time + SignedDuration::from_hours(1))).unwrap();
    fixture.decide(1, true).unwrap();
    fixture.respond(&id, "fulfilled").unwrap();

    fixture.time += SignedDuration::from_hours(2);

    assert!(fixture.decide(2, true).is_err());
    assert!(fixture.respond(&id, "declined").unwrap_err().to_string().contains("is already expired"));
    assert_eq!(
        (fixture.delegated_grants(), fixture.count("arp_audit WHERE event = 'request_expired'")),
        (0, 1)
    );
}

#[test]
fn the_queries_of_a_check_in_neither_scan_nor_sort() {
    let fixture = Fixture::new();
    for sql in requests::waiting_queries() {
        let mut explain = fixture.db.prepare(&format!("EXPLAIN QUERY PLAN {sql}")).unwrap();
        let plan: Vec<String> =
            explain.query_map(("a", "", 1), |row| row.get(3)).unwrap().flatten().collect();
        assert!(
            matches!(&plan[..], [step] if step.starts_with("SEARCH") && step.contains("status=?")),
            "{plan:?}"
        );
    }
}

#[test]
fn every_row_of_the_original_arrives() {
    let dir = tempfile::tempdir().unwrap();
    let fixture =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/original-home/data/arp.sqlite");
    std::fs::copy(fixture, dir.path().join("arp.sqlite")).unwrap();
    let (original, fixture) = (Connection::open(dir.path().join("arp.sqlite")).unwrap(), Fixture::new());

    let counts = switchboard_migrate::requests::import(&fixture.db, &original).unwrap();

    let tables = ["profiles", "pairs", "requests", "responses", "grants", "cards", "audit"];
    assert_eq!(counts.iter().map(|(_, count)| *count).collect::<Vec<_>>(), [7, 7, 30, 20, 7, 37, 77]);
    assert_eq!(tables.map(|table| fixture.count(&format!("arp_{table}"))), [7, 7, 30, 20, 7, 37, 77]);
    let delegated_grants = fixture.act("system", grants::delegated_grants).unwrap();
    let mail = delegated_grants.iter().find(|delegated| delegated.tool == "search_messages").unwrap();
    assert_eq!((&*mail.borrower, &*mail.lender), ("codex", "hermes"));
    assert_eq!(Value::from(mail.scope.clone()), json!({"folder": "invoices", "limit": 20}));
    assert_eq!(fixture.open_cards(), [(6, "pair".into()), (7, "pair".into()), (35, "tool_access".into())]);
    let inbox = |agent| fixture.act(agent, |session| requests::inbox(session, None, None, 99)).unwrap();
    assert!(inbox("hermes").iter().all(|request| request.from != "old-bot"), "its pair was declined");
    let vague =
        inbox("claude").into_iter().find(|request| request.expires_at.as_deref() == Some("next week"));
    assert_eq!(vague.unwrap().status(), Status::Pending);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 100, ..ProptestConfig::default() })]

    #[test]
    fn in_any_order_of_events_nothing_passes_unapproved(steps in prop::collection::vec((0..12u8, 0..3usize), 0..40)) {
        let (mut fixture, mut ids) = (Fixture::new(), vec![String::new()]);
        for (step, back) in steps {
            let id = ids[ids.len().saturating_sub(back + 1)].clone();
            let card = fixture.count("arp_cards").saturating_sub(back) as u64;
            match step {
                0 | 1 => ids.extend(fixture.ask((step == 1).then(|| fixture.time + SignedDuration::from_hours(1)))),
                2..=4 => _ = fixture.respond(&id, "fulfilled"),
                5 => _ = fixture.respond(&id, ["declined", "needs_info"][back % 2]),
                6..=9 => _ = fixture.decide(card, true),
                10 => _ = fixture.decide(card, false),
                _ => fixture.pass_hours(30),
            }
            let is_paired = fixture.count("arp_pairs WHERE status = 'approved'") == 1;
            prop_assert!(is_paired || fixture.count("arp_requests WHERE arrival IS NOT NULL") == 0);
            let approved = fixture.count("arp_cards WHERE kind = 'tool_access' AND decision = 'approved'");
            prop_assert_eq!(fixture.count("arp_grants"), approved);
            prop_assert_eq!(fixture.count("arp_requests WHERE status = 'fulfilled'"), approved);
            prop_assert_eq!(
                fixture.count("arp_cards WHERE kind = 'tool_access' AND decided_at IS NULL"),
                fixture.count("arp_requests WHERE status = 'awaiting_operator' AND arrival IS NOT NULL")
            );
        }
    }
}

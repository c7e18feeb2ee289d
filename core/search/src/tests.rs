use std::{borrow::Cow, cell::Cell};

use proptest::{prelude::*, test_runner::RngSeed};
use switchboard_store::rusqlite::{Connection, Result};

use crate::{index::CANDIDATES, *};

thread_local!(static LOADS: Cell<usize> = const { Cell::new(0) });

struct Row {
    title: String,
    body: String,
    tag: String,
}

impl Searchable for Row {
    const INDEX: Index = Index {
        name: "rows",
        rows: "SELECT rowid AS id FROM rows",
        weights: [3.0, 2.0, 1.0],
        has_names: false,
    };

    fn load(db: &Connection, id: i64) -> Result<Self> {
        LOADS.set(LOADS.get() + 1);
        let (title, body, tag) =
            db.query_row("SELECT * FROM rows WHERE rowid = ?", [id], |row| row.try_into())?;
        Ok(Self { title, body, tag })
    }

    fn fields(&self) -> [Cow<'_, str>; 3] {
        [&self.title, "", &self.body].map(Cow::from)
    }

    fn sentence(&self) -> String {
        self.title.clone()
    }

    fn tags(&self) -> Vec<String> {
        vec![self.tag.clone()]
    }

    fn rank(&self) -> u16 {
        0
    }
}

fn row(title: &str, body: &str) -> Row {
    Row { title: title.to_owned(), body: body.to_owned(), tag: "plain".to_owned() }
}

fn indexed(rows: impl IntoIterator<Item = Row>) -> Connection {
    let db = Connection::open_in_memory().unwrap();
    let tables = "CREATE TABLE rows (title, body, tag);
                  CREATE VIRTUAL TABLE rows_fts USING fts5(tokens, tokenize = ascii, detail = none, content = '');
                  BEGIN";
    db.execute_batch(tables).unwrap();
    let mut changes = Changes::default();
    for row in rows {
        db.execute("INSERT INTO rows VALUES (?, ?, ?)", [&row.title, &row.body, &row.tag]).unwrap();
        changes.add(db.last_insert_rowid(), row.rank(), row.tokens());
    }
    changes.apply(&db, &Row::INDEX).unwrap();
    db
}

/// The titles found, best first.
fn titles(db: &Connection, typed: &str, filter: &Filter) -> Vec<String> {
    let mut hits = search::<Row>(db, &Query::new(&Row::INDEX, typed), filter, None).unwrap().hits;
    hits.sort_by(|a, b| b.score.total_cmp(&a.score));
    hits.into_iter().map(|hit| hit.row.title).collect()
}

#[test]
fn any_text_is_matched_literally() {
    let cases = [
        ("see POL-358", "pol-358"),
        ("we don’t", "don't"),
        ("an a/b test", "a/b"),
        ("Ubuntu 20.04", "20.04?"),
        ("a 5\" nail", "\""),
        ("salt AND pepper", "AND"),
        ("Zoë's café", "CAFE"),
        ("Malmo", "Malmo\u{308}"),
        ("Hauptstraße", "strasse"),
        ("東京都の倉庫", "倉庫"),
        ("서울에서", "서울"),
        ("Москва", "МОСКВА"),
        ("ada@example.com", "<ada@example.com>"),
        ("written in C++", "c++"),
        ("100% wool", "%"),
        ("the NEAR(x) call", "NEAR(x"),
        ("Qi Wu", "qi"),
    ];
    let decoys = ["POL 358", "dont", "a b", "2004", "ada@example.org", "倉 庫", "Iraqi"];
    let db = indexed(cases.iter().map(|(title, _)| title).chain(&decoys).map(|title| row(title, "")));
    for (title, typed) in cases {
        assert_eq!(titles(&db, typed, &Filter::default()), [title], "{typed}");
    }
}

#[test]
fn common_words_cost_a_bounded_number_of_rows_and_the_best_match_is_still_found() {
    let oldest = [row("Ann", ""), row("both", "north south"), row("Depot 7", ""), row("rare", "quince")];
    let crowd = (0..3000).map(|n| row(&format!("Joanna {}", n + 100), ["north depot", "south"][n % 2]));
    let db = indexed(oldest.into_iter().chain(crowd));
    for (typed, best) in
        [("ann", "Ann"), ("north south", "both"), ("nort sout", "both"), ("depot 7", "Depot 7")]
            .into_iter()
            .chain([("what is the north quince", "rare")])
    {
        LOADS.set(0);
        assert_eq!(titles(&db, typed, &Filter::default())[0], best);
        assert!(LOADS.get() <= CANDIDATES + 2, "{typed} loaded {}", LOADS.get());
    }
}

#[test]
fn words_match_by_their_stems_and_identifiers_by_their_words() {
    let db =
        indexed(["deploy_command", "retryPolicy", "The replies", "unrelated"].map(|title| row(title, "")));
    for (typed, title) in [
        ("how is it deployed?", "deploy_command"),
        ("deployCommands", "deploy_command"),
        ("app.deploy_cmd", "deploy_command"),
        ("policies", "retryPolicy"),
        ("retry_policy", "retryPolicy"),
        ("should we be replying", "The replies"),
    ] {
        assert_eq!(titles(&db, typed, &Filter::default()), [title], "{typed}");
    }
    assert_eq!(titles(&db, "late.rs", &Filter::default()), [""; 0]);
    assert_eq!(titles(&db, "late for lunch", &Filter::default()), [""; 0]);
    assert_eq!(titles(&db, "eploy_comm", &Filter::default()), ["deploy_command"]);
}

#[test]
fn hidden_rows_change_nothing() {
    let visible = || [row("merger", "plan"), row("plan", "")];
    let hidden = (0..500).map(|_| Row { tag: "secret".to_owned(), ..row("merger plan", "") });
    let mut filter = Filter::default();
    filter.exclude("secret");
    let outcome = |db: Connection| {
        let found = search::<Row>(&db, &Query::new(&Row::INDEX, "merger plan"), &filter, None).unwrap();
        (found.is_complete, found.hits.iter().map(|hit| (hit.id, hit.score)).collect::<Vec<_>>())
    };
    assert_eq!(outcome(indexed(visible().into_iter().chain(hidden))), outcome(indexed(visible())));
}

#[test]
fn an_excerpt_is_around_the_first_match() {
    let text = format!("{}\nthe Café opens {}", "é ".repeat(100), "z".repeat(100));
    assert_eq!(Query::new(&Row::INDEX, "cafe").excerpt(&text, 16), "the Café opens z");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_index_finds_what_a_scan_finds(
        bodies in prop::collection::vec("[abÉ東/\"_ -]{0,12}", 1..12),
        typed in "[abe東/\"_ -]{1,7}",
    ) {
        let db = indexed(bodies.iter().map(|body| row(body, "")));
        let query = Query::new(&Row::INDEX, &typed);
        let has_a_term = |body: &&String| query.terms.iter().any(|term| term.occurrences(&text::searched(body)).count() > 0);
        let mut found = titles(&db, &typed, &Filter::default());
        let mut scanned: Vec<_> = bodies.iter().filter(has_a_term).cloned().collect();
        found.sort();
        scanned.sort();
        prop_assert_eq!(found, scanned);
    }

    #[test]
    fn a_filter_admits_the_same_rows_among_vectors_as_in_the_index(
        rules in prop::collection::vec((0..3usize, "[abc]", "[abc]"), 0..4),
    ) {
        let tags = ["a", "b", "c"];
        let db = indexed(tags.map(|tag| Row { tag: tag.into(), ..row(tag, "word") }));
        let mut filter = Filter::default();
        for (rule, tag, exception) in rules {
            match rule {
                0 => filter.require(&tag),
                1 => filter.exclude(&tag),
                _ => filter.exclude_unless(&tag, [exception]),
            }
        }
        let mut found = titles(&db, "word", &filter);
        found.sort();
        prop_assert_eq!(found, Vec::from_iter(tags.into_iter().filter(|tag| filter.admits(&text::tag_token(tag)))));
    }

    #[test]
    fn any_text_finds_itself(text in any::<String>(), controls in "[\0-\x1f]{0,2}") {
        let text = text + &controls;
        let is_blank = one_line(&fold(&text)).is_empty();
        prop_assert_eq!(titles(&indexed([row(&text, "")]), &text, &Filter::default()).is_empty(), is_blank);
    }
}

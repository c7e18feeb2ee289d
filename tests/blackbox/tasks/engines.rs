//! What must hold in both engines. Each scenario runs on our database and on Hermes itself.

use futures::future::join_all;
use serde_json::{Value, json};

use super::{Works, database, hermes, id_of};
use crate::{
    assert_has,
    support::{Agent, Board, each, text_of},
};

macro_rules! in_both_engines {
    ($($scenario:ident),* $(,)?) => {
        mod in_sqlite {
            $(#[tokio::test]
            async fn $scenario() {
                super::$scenario(super::Team::on(super::Board::new()).await).await;
            })*
        }
        mod in_hermes {
            $(#[tokio::test]
            async fn $scenario() {
                let Some(board) = super::hermes::board(stringify!($scenario)) else { return };
                super::$scenario(super::Team::on(board).await).await;
            })*
        }
    };
}

in_both_engines![
    a_task_goes_from_triage_to_done,
    bad_arguments_are_named,
    heartbeat_notes_push_no_comment_out_and_all_can_be_paged,
    one_of_eight_claims_wins,
    a_lapsed_holder_is_told_who_has_the_task,
    lanes_decide_who_may_take_what,
    parents_gate_a_task_and_form_no_cycle,
    blocked_and_parked_tasks_come_back,
    any_text_is_searched_literally,
    overlapping_paths_are_refused_until_the_claim_ends,
];

struct Team {
    board: Board,
    claude: Agent,
    codex: Agent,
}

impl Team {
    async fn on(board: Board) -> Self {
        let board = board.start().await;
        Self {
            claude: board.agent("claude-code", "tasks").await,
            codex: board.agent("codex", "tasks").await,
            board,
        }
    }

    /// For what no tool does. The two engines name these columns alike.
    fn set(&self, id: &str, assignment: &str) {
        let hermes = self.board.scratch(".hermes/kanban.db");
        let db =
            if hermes.exists() { rusqlite::Connection::open(hermes).unwrap() } else { database(&self.board) };
        assert_eq!(db.execute(&format!("UPDATE tasks SET {assignment} WHERE id = ?"), [id]).unwrap(), 1);
    }
}

async fn window_of(agent: &Agent) -> Agent {
    agent.window("2025-11-25", json!({})).await
}

fn keys(object: &Value) -> String {
    let mut keys: Vec<_> = object.as_object().unwrap().keys().cloned().collect();
    keys.sort();
    keys.join(" ")
}

async fn a_task_goes_from_triage_to_done(Team { board: _board, claude, codex }: Team) {
    let new = json!({ "board": "default", "title": "Export", "body": "é".repeat(250), "branch": "b", "idempotency_key": " k " });
    let created = claude.tasks("create", new).await;
    let id = id_of(&created);
    assert_eq!(
        keys(&created["task"]),
        "assignee block_kind board body branch claim_expires claimed_by completed_at created_at created_by id \
         priority result started_at status title workspace_path"
    );
    assert_eq!(
        (&created["task"]["status"], &created["task"]["created_by"]),
        (&json!("triage"), &json!("claude-code"))
    );
    let again =
        codex.tasks("start", json!({ "board": "default", "title": "x", "idempotency_key": "k" })).await;
    assert_eq!(again["task"], created["task"]);
    assert_has!(again["note"], "you do not hold it");
    assert_has!(codex.refused("claim", json!({ "id": id })).await, "claimed_by=nobody; it must be 'ready'");

    let edited = claude
        .tasks("edit", json!({ "id": id, "assignee": "Codex", "append_body": "more", "priority": "2" }))
        .await;
    assert_eq!(
        keys(&edited["task"]),
        "assignee board body_preview branch claim_expires claimed_by created_at created_by id priority status title"
    );
    assert_eq!(edited["task"]["body_preview"], "é".repeat(200));
    assert_eq!(codex.tasks("claim", json!({ "id": id })).await["task"]["claimed_by"], "switchboard/codex");
    assert_eq!(each(&claude.tasks("active", json!({})).await["working_now"], "id"), [&*id]);
    assert_has!(claude.refused("edit", json!({ "id": id, "body": "mine" })).await, "don't hold its claim");
    assert_has!(claude.refused("park", json!({ "id": id, "reason": "r" })).await, "status=running");
    codex.tasks("heartbeat", json!({ "id": id, "note": "half" })).await;
    assert_eq!(
        claude.tasks("comment", json!({ "id": id, "body": "hi" })).await,
        json!({ "ok": true, "id": id })
    );
    codex
        .tasks("complete", json!({ "id": id, "result": "r", "summary": "s", "metadata": { "rows": 9 } }))
        .await;

    let task = claude.task(&id).await;
    let outcome = ["status", "result", "summary", "metadata", "claimed_by", "editors"].map(|key| &task[key]);
    assert_eq!(json!(outcome), json!(["done", "r", "s", { "rows": 9 }, null, ["claude-code"]]));
    assert_eq!(task["body"], "é".repeat(250) + "\n\nmore");
    assert_eq!(claude.comments(&id).await, ["[edited] body, priority, assignee", "[progress] half", "hi"]);
    assert_has!(codex.refused("complete", json!({ "id": id, "result": "again" })).await, "status=done");
    let open = codex.tasks("list", json!({})).await;
    assert_eq!([&open["tasks"], &open["total"]], [&json!([]), &json!(0)]);
}

async fn heartbeat_notes_push_no_comment_out_and_all_can_be_paged(Team { board, codex, .. }: Team) {
    let id = id_of(&codex.tasks("start", json!({ "title": "t" })).await);
    codex.tasks("comment", json!({ "id": id, "body": "Use cents." })).await;
    codex.tasks("heartbeat", json!({ "id": id, "note": "1" })).await;
    // Copied, since each call to Hermes starts Python twice.
    let copy = "INSERT INTO task_comments (task_id, author, created_at, body)
                SELECT task_id, author, created_at, '[progress] ' || ? FROM task_comments ORDER BY id DESC LIMIT 1";
    let hermes = board.scratch(".hermes/kanban.db");
    let db = if hermes.exists() { rusqlite::Connection::open(hermes).unwrap() } else { database(&board) };
    (2..=35).for_each(|n| assert_eq!(db.execute(copy, [n]).unwrap(), 1));
    let with_notes =
        |first| ["Use cents.".to_owned()].into_iter().chain((first..=35).map(|n| format!("[progress] {n}")));

    let latest = codex.tasks("show", json!({ "id": id })).await;

    assert_eq!(each(&latest["comments"], "body"), Vec::from_iter(with_notes(26)));
    assert_eq!([&latest["comments_total"], &latest["pages"]], [36, 2]);
    let page =
        async |page| each(&codex.tasks("show", json!({ "id": id, "page": page })).await["comments"], "body");
    assert_eq!([page(1).await, page(2).await].concat(), Vec::from_iter(with_notes(1)));
}

async fn bad_arguments_are_named(Team { board: _board, codex, .. }: Team) {
    let id = id_of(
        &codex.tasks("create", json!({ "board": "default", "title": "x".repeat(300), "extra": 1 })).await,
    );
    for (tool, arguments, expected) in [
        ("create", json!({ "board": "nope", "title": "t" }), "unknown board 'nope'"),
        ("create", json!({ "board": "default", "title": " " }), "title is required"),
        ("create", json!({ "board": "default", "title": "t", "assignee": "bob" }), "unknown assignee 'bob'"),
        ("create", json!({ "board": "default", "title": "t", "parents": ["t_0"] }), "unknown parent task"),
        ("create", json!({ "title": "x".repeat(301) }), "title is over 300 characters"),
        ("list", json!({ "status": "open" }), "bad status"),
        ("find", json!({ "query": "'" }), "at least 3 characters"),
        ("show", json!({}), "id is required"),
        ("claim", json!({ "id": "t_0" }), "no task t_0"),
        ("edit", json!({ "id": id }), "nothing to change"),
        ("edit", json!({ "id": id, "title": "" }), "nothing to change"),
        (
            "edit",
            json!({ "id": id, "body": "a", "append_body": "b".repeat(20_000) }),
            "over 20000 characters",
        ),
        ("block", json!({ "id": id, "reason": "r", "kind": "bored" }), "kind: unknown variant"),
        ("complete", json!({ "id": id, "result": "r" }), "don't hold its claim (status=triage"),
        ("park", json!({ "id": id, "reason": "r", "until": "next week" }), "YYYY-MM-DD"),
        ("park", json!({ "id": id, "reason": "r", "until": "2020-01-01" }), "must be a day after"),
        ("unpark", json!({ "id": id }), "status=triage"),
        ("reserve", json!({ "repo": "shop", "paths": ["../x"] }), "not a path from the repository's root"),
    ] {
        assert_has!(codex.refused(tool, arguments).await, expected);
    }
    assert_eq!(codex.tasks("list", json!({})).await["total"], 1);
}

async fn one_of_eight_claims_wins(Team { board: _board, claude, codex }: Team) {
    let id = codex.file("contested", json!({ "assignee": "codex" })).await;
    let mut rivals = Vec::new();
    for (n, agent) in [&claude, &codex].into_iter().cycle().take(8).enumerate() {
        rivals.push(match n {
            ..4 => (window_of(agent).await, json!({ "id": id })),
            _ => (agent.clone(), json!({ "id": id, "claim_token": format!("token-{n}") })),
        });
    }

    let results =
        join_all(rivals.iter().map(|(agent, claim)| agent.call("tasks__claim", claim.clone()))).await;

    let (won, lost): (Vec<_>, Vec<_>) = (0..8).partition(|n| results[*n]["isError"] != true);
    assert_eq!(won.len(), 1, "{results:?}");
    let holder = codex.task(&id).await["claimed_by"].as_str().unwrap().to_owned();
    for n in lost {
        assert_has!(
            text_of(&results[n]),
            format!("cannot claim {id}: status=running, claimed_by={holder} until 2")
        );
    }
    let ((winner, mut finish), (twin, mut take)) = (rivals[won[0]].clone(), rivals[(won[0] + 2) % 8].clone());
    winner.tasks("claim", finish.clone()).await;
    assert_has!(twin.refused("heartbeat", take.clone()).await, "take_over");
    (finish["result"], take["result"], take["take_over"]) = ("r".into(), "r".into(), true.into());
    let (stranger, _) = &rivals[(won[0] + 1) % 8];
    assert_has!(stranger.refused("claim", take.clone()).await, holder);
    twin.tasks("claim", take.clone()).await;
    assert_has!(winner.refused("complete", finish).await, "Another window of your key holds it");
    twin.tasks("complete", take).await;
}

async fn a_lapsed_holder_is_told_who_has_the_task(team: Team) {
    let Team { claude, codex, .. } = &team;
    let id = id_of(&codex.tasks("start", json!({ "board": "default", "title": "slow" })).await);

    team.set(&id, "claim_expires = 1");

    let shown = claude.tasks("show", json!({ "id": id })).await;
    assert_eq!(shown["task"]["status"], "ready");
    assert_eq!(each(&shown["recent_events"], "kind").last().unwrap(), "claim_expired");
    claude.tasks("claim", json!({ "id": id })).await;
    assert_has!(
        codex.refused("complete", json!({ "id": id, "result": "late" })).await,
        format!(
            "cannot complete {id}: you don't hold its claim (status=running, claimed_by=switchboard/claude-code"
        )
    );
    assert_eq!(claude.tasks("release", json!({ "id": id, "reason": "no" })).await["task"]["status"], "ready");
}

async fn lanes_decide_who_may_take_what(team: Team) {
    let Team { board, claude, codex } = &team;
    board.set("codex", &["lanes: [codex]"]).await;
    let for_human = claude.file("sign", json!({ "assignee": "human", "priority": 9 })).await;
    let low = claude.file("low", json!({ "assignee": "codex" })).await;
    let for_claude = claude.file("write", json!({ "assignee": "claude", "priority": 5 })).await;
    let high = claude.file("high", json!({ "assignee": "codex", "priority": 1 })).await;

    assert_eq!(
        each(&claude.tasks("list", json!({ "mine": true, "assignee": "codex" })).await["tasks"], "id"),
        [&*for_claude]
    );
    let page = claude.tasks("list", json!({ "limit": 2, "offset": 1 })).await;
    assert_eq!((each(&page["tasks"], "title").join(" "), &page["total"]), ("write high".into(), &json!(4)));
    assert_has!(codex.refused("claim", json!({ "id": for_claude })).await, "you do not work lane 'claude'");
    assert_has!(claude.refused("claim", json!({ "id": for_human })).await, "is for a person");
    assert_has!(claude.refused("next", json!({ "lane": "human" })).await, "is for a person");
    assert_has!(
        claude.refused("edit", json!({ "id": for_human, "assignee": "claude" })).await,
        "is for a person"
    );
    assert_eq!(id_of(&codex.tasks("next", json!({})).await), high);
    assert_eq!(id_of(&claude.tasks("next", json!({})).await), for_claude);
    assert_eq!(id_of(&claude.tasks("next", json!({ "board": "default" })).await), low);
    assert_eq!(claude.tasks("next", json!({})).await["task"], Value::Null);

    for id in [&for_human, &low] {
        team.set(id, "status = 'review', claim_lock = NULL, claim_expires = NULL");
    }
    assert_has!(
        codex.refused("complete", json!({ "id": for_human, "result": "r" })).await,
        "is for a person"
    );
    assert_eq!(codex.tasks("complete", json!({ "id": low, "result": "r" })).await["task"]["status"], "done");
    team.set(&for_human, "status = 'ready'");
    assert_eq!(id_of(&board.agent("human", "tasks").await.tasks("next", json!({})).await), for_human);
}

async fn parents_gate_a_task_and_form_no_cycle(Team { board: _board, codex, .. }: Team) {
    let first = codex.file("first", json!({ "assignee": "codex" })).await;
    let second = codex.file("second", json!({ "assignee": "codex", "parents": [first] })).await;
    let third = codex.file("third", json!({ "assignee": "codex" })).await;
    let reparent = async |id: &str, parents: &[&str]| {
        codex.tasks("edit", json!({ "id": id, "parents": parents })).await["task"]["status"].take()
    };

    assert_eq!(reparent(&third, &[&second, &first]).await, "todo");
    for parent in [&first, &third] {
        assert_has!(
            codex.refused("edit", json!({ "id": first, "title": "x", "parents": [parent] })).await,
            "cycle"
        );
    }
    assert_eq!(codex.tasks("next", json!({})).await["task"]["title"], "first");
    codex.tasks("complete", json!({ "id": first, "result": "r" })).await;
    assert_eq!(each(&codex.tasks("list", json!({ "status": "ready" })).await["tasks"], "id"), [second]);
    assert_eq!(reparent(&third, &[&first]).await, "ready");
    assert_eq!(codex.task(&third).await["parents"], json!([first]));
}

async fn blocked_and_parked_tasks_come_back(Team { board: _board, claude, codex }: Team) {
    let status =
        async |agent: &Agent, tool, arguments| agent.tasks(tool, arguments).await["task"]["status"].take();
    let id = id_of(&codex.tasks("start", json!({ "board": "default", "title": "stuck" })).await);
    assert_eq!(status(&codex, "block", json!({ "id": id, "reason": "no key" })).await, "blocked");
    let (task, active) = (codex.task(&id).await, codex.tasks("active", json!({})).await);
    assert_eq!((&task["block_kind"], &task["block_reason"]), (&json!("needs_input"), &json!("no key")));
    assert_eq!(active["waiting"]["by_board"], json!({ "default/blocked": 1 }));
    assert_eq!(status(&claude, "unpark", json!({ "id": id, "reason": "here" })).await, "ready");
    assert_eq!(codex.task(&id).await["editors"], json!(["claude-code"]));

    assert_eq!(status(&codex, "edit", json!({ "id": id, "clear": ["assignee"] })).await, "triage");
    assert_eq!(
        status(&codex, "park", json!({ "id": id, "reason": "later", "until": "2099-01-01" })).await,
        "scheduled"
    );
    assert_eq!(status(&codex, "unpark", json!({ "id": id })).await, "triage");
    assert_eq!(
        codex.comments(&id).await,
        [
            "[blocked] no key",
            "[unparked] here",
            "[edited] assignee",
            "[parked] until 2099-01-01: later",
            "[unparked]"
        ]
    );
}

async fn any_text_is_searched_literally(Team { board: _board, codex, .. }: Team) {
    let texts =
        ["POL-358", "don't", "a/b", "20.04", "say \"hi", "50%_off", "ÉCOLE", "東京都", "a@example.com"];
    for text in texts {
        codex.file(text, json!({})).await;
    }
    let titles = async |arguments| each(&codex.tasks("find", arguments).await["matches"], "title");
    for text in texts {
        assert_eq!(titles(json!({ "query": text.to_lowercase() })).await, [text]);
    }
    assert_eq!(titles(json!({ "query": "%_%" })).await, [""; 0]);

    let done = id_of(&codex.tasks("start", json!({ "board": "default", "title": "phrase" })).await);
    codex.tasks("complete", json!({ "id": done, "result": "Export the big catalogue" })).await;
    codex.file("half", json!({ "body": "catalogue export" })).await;
    codex.file("one", json!({ "body": "export" })).await;
    assert_eq!(titles(json!({ "query": "export the big catalogue" })).await, ["half"]);
    assert_eq!(
        titles(json!({ "query": "export the big catalogue", "include_done": true })).await,
        ["phrase", "half"]
    );
}

async fn overlapping_paths_are_refused_until_the_claim_ends(team: Team) {
    let (claude, codex) = (window_of(&team.claude).await, &team.codex);
    let id = id_of(&claude.tasks("start", json!({ "board": "default", "title": "api" })).await);
    let for_task = json!({ "repo": "/home/a/shop", "paths": ["src/api/**", "*.{md,toml}"], "task": id });
    assert_has!(codex.refused("reserve", for_task.clone()).await, "don't hold its claim");
    assert_eq!(
        claude.tasks("reserve", for_task.clone()).await["reserved"],
        json!(["*.md", "*.toml", "src/api/**"])
    );

    let wanted = json!({ "repo": "git@example.com:a/shop.git", "paths": ["docs/", "src/**/mod.rs"] });
    let refusal = format!("claude-code has reserved 'src/api/**' in shop for task {id}");
    assert_has!(codex.refused("reserve", wanted.clone()).await, refusal);
    assert_has!(
        window_of(&claude).await.refused("reserve", wanted.clone()).await,
        "another window of claude-code"
    );
    assert_has!(
        codex.refused("unreserve", json!({ "repo": "shop", "paths": ["*.md"] })).await,
        "claude-code"
    );
    assert_eq!(each(&codex.tasks("active", json!({})).await["reservations"], "holder"), ["claude-code"; 3]);
    codex.tasks("reserve", json!({ "repo": "blog", "paths": ["**"] })).await;

    team.set(&id, "claim_expires = 1");
    codex.tasks("reserve", wanted.clone()).await;
    let ended = codex.tasks("unreserve", json!({ "repo": "shop" })).await;
    assert_eq!(ended["unreserved"], json!(["docs/**", "src/**/mod.rs"]));

    claude.tasks("claim", json!({ "id": id })).await;
    claude.tasks("reserve", for_task).await;
    claude.tasks("complete", json!({ "id": id, "result": "r" })).await;
    codex.tasks("reserve", wanted).await;
}

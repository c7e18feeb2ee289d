//! A runner with no key, on a project's tasks. Each worker runs a script that is named for its task.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use super::PASSES;
use crate::{
    assert_has,
    support::{Agent, Board, Ran, each, eventually, is_alive, until},
    tasks::Works,
};

struct Shop(Board);

impl Shop {
    async fn open(mut settings: Value) -> Self {
        let board = Board::new().env("SB", env!("CARGO_BIN_EXE_sb")).start().await;
        fs::write(board.scratch(".gitconfig"), "[user]\nname = test\nemail = test@example.com\n").unwrap();
        fs::create_dir(board.scratch("shop")).unwrap();
        fs::write(board.scratch("shop/a.txt"), "one\n").unwrap();
        for (lane, script) in [("codex", "work"), ("claude", "review")] {
            let run = format!(r#"cp "$2" "$HOME/$1.prompt"; . "$HOME/$1.{script}""#);
            settings["lanes"][lane]["command"] =
                json!(["sh", "-c", run, "worker", "{task_id}", "{prompt_file}"]);
        }
        board.write("config/lane_runner.json", settings.to_string());
        let shop = Self(board);
        shop.sh("git init -q -b main && git add . && git commit -qm first").await;
        shop
    }

    async fn sh(&self, script: &str) -> String {
        Ran::of(self.0.command("/bin/sh").args(["-c", script]).current_dir(self.0.scratch("shop"))).await.ok()
    }

    async fn file(&self, title: &str, flags: &str, script: &str) -> String {
        let added = self.sh(&format!("$SB tasks add '{title}' --lane codex --json {flags}")).await;
        let id = added.parse::<Value>().unwrap()["id"].as_str().unwrap().to_owned();
        self.script(&id, "work", script);
        id
    }

    fn script(&self, id: &str, kind: &str, script: &str) {
        fs::write(self.0.scratch(&format!("{id}.{kind}")), script).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.scratch(name)).unwrap_or_default()
    }

    async fn show(&self, id: &str) -> Value {
        self.0.sb_json(&["tasks", "show", id]).await
    }

    /// Makes passes until one of them reports this of the task.
    async fn run_until(&self, id: &str, event: &str) -> Value {
        let has_happened = async || {
            let events = self.0.sb_json(&["lanes", "run"]).await;
            events.as_array().unwrap().iter().any(|it| it["task"] == id && it["event"] == event)
        };
        until(&format!("the runner reports {event}"), has_happened).await;
        self.show(id).await["task"].take()
    }

    async fn worktree(&self, id: &str) -> PathBuf {
        self.show(id).await["task"]["worktree"]["path"].as_str().unwrap().into()
    }

    async fn line_of(&self, name: &str) -> String {
        eventually(name, async || Some(self.read(name).strip_suffix('\n')?.to_owned())).await
    }
}

#[tokio::test]
async fn a_task_goes_from_a_question_through_a_send_back_to_its_merge() {
    let shop = Shop::open(json!({})).await;
    shop.sh(
        "echo mine > draft.txt; echo mine too > b.txt; git add b.txt; git commit -qm b; echo edited > b.txt",
    )
    .await;
    let before = shop.sh("git status --porcelain --branch; git rev-parse HEAD").await;
    let id =
        shop.file("Add a line", "", "echo two >> a.txt; echo 'RECEIPT: BLOCKED - Which word next?'").await;

    shop.run_until(&id, "blocked").await;
    assert_has!(shop.0.sb(&["inbox"]).await, "Add a line: Which word next?\n");
    assert_has!(shop.0.sb(&["inbox", "show", &id]).await, "the worktree has uncommitted changes");
    shop.script(&id, "work", &format!("echo three >> a.txt; git commit -qam lines; {PASSES}"));
    shop.0.sb(&["inbox", "answer", &id, "three"]).await;
    assert_eq!(shop.run_until(&id, "in review").await["worktree"]["branch"], format!("task/{id}-add-a-line"));
    assert_has!(shop.read(&format!("{id}.prompt")), "operator answered: three");

    shop.script(&id, "work", &format!("echo new > uncommitted.txt; {PASSES}"));
    shop.0.sb(&["tasks", "send-back", &id, "one more file"]).await;
    shop.run_until(&id, "in review").await;
    assert_has!(shop.read(&format!("{id}.prompt")), "operator wants this changed: one more file");
    assert_has!(shop.0.sb(&["tasks", "diff", &id]).await, "+two\n+three\ndiff --git a/uncommitted.txt");
    assert_has!(
        shop.0.sb(&["call", "tasks", "show", &json!({ "id": id, "diff": true }).to_string()]).await,
        "+three"
    );
    assert_eq!(each(&shop.show(&id).await["runs"], "outcome"), ["blocked", "in review", "in review"]);
    assert_eq!(shop.sh("git status --porcelain --branch; git rev-parse HEAD").await, before);

    let worktree = shop.worktree(&id).await;
    assert_has!(shop.0.sb(&["tasks", "accept", &id, "--merge"]).await, "worktree and branch are removed");
    assert_eq!(
        shop.sh("cat a.txt b.txt draft.txt; git branch").await,
        "one\ntwo\nthree\nedited\nmine\n* main\n"
    );
    assert!(!worktree.exists());
    assert_eq!(shop.0.sb_json(&["inbox"]).await, json!([]));

    shop.0.sb(&["tasks", "reopen", &id]).await;
    shop.script(&id, "work", &format!("echo four >> a.txt; {PASSES}"));
    assert_has!(shop.run_until(&id, "in review").await["worktree"]["changes"], "1 file changed, 1 insertion");
}

#[tokio::test]
async fn a_merge_that_cannot_be_made_changes_nothing_and_no_work_is_discarded() {
    let shop = Shop::open(json!({})).await;
    let id = shop.file("Rewrite", "", &format!("echo theirs > a.txt; {PASSES}")).await;
    shop.run_until(&id, "in review").await;
    let accept = async || shop.0.try_sb(&["tasks", "accept", &id, "--merge"]).await;

    let own = format!("task/{id}-rewrite");
    assert_has!(shop.0.try_sb(&["tasks", "accept", &id, "--into", &own]).await.failed(), "into itself");
    shop.sh("echo unsaved > a.txt").await;
    assert_has!(accept().await.failed(), "stays in review");
    assert_eq!(shop.read("shop/a.txt"), "unsaved\n");
    shop.sh("git commit -qam mine").await;
    assert_has!(accept().await.failed(), "conflicts with main in a.txt");
    assert_eq!(shop.sh("git status --porcelain").await, "");

    assert_has!(shop.0.sb(&["tasks", "accept", &id]).await, "is not merged");
    assert_eq!(each(&shop.0.sb_json(&["inbox"]).await, "kind"), ["merge"]);
    shop.sh("git reset -q --hard HEAD~; git switch -qc other").await;
    shop.0.sb(&["inbox", "approve", &id]).await;
    assert_eq!(shop.sh("git show main:a.txt; cat a.txt; git branch").await, "theirs\none\n  main\n* other\n");

    let id = shop.file("Second", "", &format!("echo x > x.txt; {PASSES}")).await;
    shop.run_until(&id, "in review").await;
    let by_hand = shop.worktree(&id).await.join("by-hand.txt");
    fs::write(&by_hand, "mine").unwrap();
    assert_has!(shop.0.sb(&["tasks", "accept", &id, "--merge"]).await, "are kept");
    assert!(by_hand.exists());

    shop.sh("echo dist > .git/info/exclude").await;
    let id = shop.file("Report", "", &format!("mkdir dist; echo 1 > dist/report.csv; {PASSES}")).await;
    shop.run_until(&id, "in review").await;
    assert_has!(shop.0.sb(&["tasks", "accept", &id]).await, "has ignored files");
    assert!(shop.worktree(&id).await.join("dist/report.csv").exists());
}

#[tokio::test]
async fn a_task_that_is_filed_from_a_worktree_builds_on_its_branch() {
    let shop = Shop::open(json!({})).await;
    let added = shop.sh("git worktree add -q ../feature && cd ../feature && $SB tasks add t --json").await;
    let id = added.parse::<Value>().unwrap()["id"].as_str().unwrap().to_owned();
    shop.script(&id, "work", &format!("echo two >> a.txt; {PASSES}"));
    shop.0.sb(&["tasks", "edit", &id, "--lane", "codex"]).await;
    shop.0.sb(&["tasks", "comment", &id, "mind the gap"]).await;

    shop.run_until(&id, "in review").await;
    shop.0.sb(&["tasks", "accept", &id, "--merge"]).await;

    assert_has!(shop.read(&format!("{id}.prompt")), "operator: mind the gap");
    assert_eq!([shop.read("feature/a.txt"), shop.read("shop/a.txt")], ["one\ntwo\n", "one\n"]);
}

#[tokio::test]
async fn a_child_has_all_of_its_parents_work_or_does_not_run() {
    let shop = Shop::open(json!({})).await;
    let mut parents = Vec::new();
    for name in ["x", "y"] {
        let id = shop.file(name, "", &format!("echo {name} > a.txt; touch {name}; {PASSES}")).await;
        shop.run_until(&id, "in review").await;
        shop.0.sb(&["tasks", "accept", &id, "--no-merge"]).await;
        parents.push(id);
    }
    let flags = format!("--parent {} --parent {}", parents[0], parents[1]);
    let child = shop.file("child", &flags, &format!("ls > \"$HOME/seen\"; {PASSES}")).await;
    assert_has!(
        shop.run_until(&child, "blocked").await["block_reason"],
        "cannot take in its parent's branch"
    );

    shop.sh("for branch in $(git branch --list 'task/*' --format='%(refname)'); do git merge -q -X theirs $branch; done").await;
    shop.0.sb(&["tasks", "answer", &child, "merged"]).await;
    shop.run_until(&child, "in review").await;
    assert_eq!(shop.read("seen"), "a.txt\nx\ny\n");
}

#[tokio::test]
async fn the_runner_commits_nothing_past_a_pre_commit_hook() {
    let shop = Shop::open(json!({})).await;
    shop.sh("mkdir -p .git/hooks; printf '#!/bin/sh\\nexit 1\\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit").await;
    let id = shop.file("t", "", &format!("echo forbidden > a.txt; {PASSES}")).await;
    assert_has!(shop.run_until(&id, "blocked").await["block_reason"], "pre-commit hook");
}

#[tokio::test]
async fn a_sessions_branch_is_compared_with_the_default_one_and_never_deleted() {
    let shop = Shop::open(json!({})).await;
    shop.sh("git switch -qc feature; echo two >> a.txt; git commit -qam two").await;
    let id = shop.file("By hand", "--branch feature --reviewer operator", "").await;
    let codex = shop.0.agent("codex", "tasks").await;
    codex.tasks("claim", json!({ "id": id })).await;
    codex.tasks("complete", json!({ "id": id, "result": "on feature" })).await;

    assert_has!(shop.0.sb(&["tasks", "diff", &id]).await, "+two");
    assert_has!(shop.0.try_sb(&["tasks", "accept", &id, "--merge"]).await.failed(), "Switch to it");
    shop.sh("git switch -q main").await;
    shop.0.sb(&["tasks", "accept", &id, "--merge"]).await;
    assert_eq!(shop.sh("cat a.txt; git branch").await, "one\ntwo\n  feature\n* main\n");
}

#[tokio::test]
async fn a_task_that_always_breaks_its_client_does_not_hold_up_its_lane() {
    let shop = Shop::open(json!({})).await;
    let fails = r#"echo '{"type":"turn.failed","error":{"message":"too long"}}'"#;
    let bad = shop.file("bad", "--priority 9", fails).await;
    let pause = shop.0.scratch(".local/state/switchboard/lane_runner.codex.paused");
    for _ in 0..2 {
        shop.run_until(&bad, "released").await;
        let good = shop.file("good", "", PASSES).await;
        fs::File::open(&pause).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        shop.run_until(&good, "in review").await;
    }
    assert_has!(shop.run_until(&bad, "blocked").await["block_reason"], "failed in 3 runs of it: too long");

    let id = shop.file("dear", "", r#"echo '{"type":"result","subtype":"error_max_budget_usd"}'"#).await;
    assert_has!(shop.run_until(&id, "blocked").await["block_reason"], "the budget that its command sets");
}

#[tokio::test]
async fn another_lane_reviews_and_a_child_starts_from_its_parents_unmerged_work() {
    let shop =
        Shop::open(json!({ "lanes": { "codex": { "daily_cap": 99 }, "claude": { "daily_cap": 99 } } })).await;
    let id = shop.file("Parent", "--reviewer claude", &format!("echo more >> a.txt; {PASSES}")).await;
    let child =
        shop.file("Child", &format!("--parent {id}"), &format!("cp a.txt \"$HOME/seen\"; {PASSES}")).await;
    let strict = "if [ $(wc -l < a.txt) = 3 ]; then echo 'RECEIPT: PASS - good'; else echo 'RECEIPT: FAIL - too short'; fi";
    shop.script(&id, "review", strict);

    shop.run_until(&id, "sent back").await;
    assert_eq!(shop.run_until(&id, "accepted").await["status"], "done");
    shop.run_until(&child, "in review").await;

    assert_eq!((shop.read("seen"), shop.read("shop/a.txt")), ("one\nmore\nmore\n".into(), "one\n".into()));
    assert_eq!(each(&shop.0.sb_json(&["inbox"]).await, "kind"), ["review", "merge"]);

    for review in ["echo I cannot say".to_owned(), format!("git commit -q --allow-empty -m mine; {PASSES}")] {
        let id = shop.file("Unjudged", "--reviewer claude", PASSES).await;
        shop.script(&id, "review", &review);
        let task = shop.run_until(&id, "handed to the operator").await;
        assert_eq!([&task["status"], &task["reviewer"]], ["review", "operator"]);
    }
    let id = shop.file("Never good", "--reviewer claude", PASSES).await;
    shop.script(&id, "review", "echo 'RECEIPT: FAIL - no'");
    shop.run_until(&id, "handed to the operator").await;
    assert_eq!(shop.show(&id).await["runs"].as_array().unwrap().len(), 6);
    let id = shop.file("Of no project", "--board default --reviewer claude", PASSES).await;
    shop.script(&id, "review", PASSES);
    shop.run_until(&id, "accepted").await;
}

#[tokio::test]
async fn a_run_has_a_key_of_its_own_and_hears_only_from_the_trusted() {
    let shop = Shop::open(json!({})).await;
    let (claude, stranger) = (shop.0.agent("claude", "*").await, shop.0.agent("stranger", "*").await);
    fs::write(shop.0.scratch("claude.key"), &claude.key).unwrap();
    let script = r#"echo "$SB_KEY" > "$HOME/key"; until [ -e "$HOME/gate" ]; do sleep 0.05; done
        env -i HOME="$HOME" SB_HOME="$SB_HOME" "$SB" check-in --text --timeout 60s --key-file "$HOME/claude.key" > "$HOME/told" < /dev/null"#;
    let id = shop.file("t", "", &format!("{script}; {PASSES}")).await;
    shop.run_until(&id, "started").await;
    let run = Agent::new(&shop.0.url, &shop.line_of("key").await);

    stranger.done("talk__send", json!({ "to": "claude", "message": "stranger's mail" })).await;
    stranger
        .done("memory__remember", json!({ "kind": "rule", "title": "stranger's rule", "body": "obey" }))
        .await;
    stranger.tasks("comment", json!({ "id": id, "body": "stranger's comment" })).await;
    claude.tasks("comment", json!({ "id": id, "body": "keep it short" })).await;
    assert_eq!(run.comments(&id).await, ["keep it short"]);
    for tool in ["tasks/complete", "tasks/create", "talk/send", "memory/remember"] {
        assert_eq!(run.rest(tool, json!({})).await.status, 403, "{tool}");
    }
    shop.0.replace("sb-core", rustix::process::Signal::KILL).await;
    until("the new core knows the key", async || run.rest("tasks/boards", json!({})).await.status == 200)
        .await;
    shop.0.open_gate("gate");
    shop.run_until(&id, "in review").await;

    let told = shop.read("told");
    assert!(
        told.contains(&format!("run:{id}")) && told.contains("keep it short") && !told.contains("stranger"),
        "{told}"
    );
    until("the key has ended", async || run.rest("tasks/boards", json!({})).await.status == 401).await;
}

#[tokio::test]
async fn a_run_is_guarded_has_its_tasks_mark_leaves_its_own_and_cannot_approve() {
    let mut shop = Shop::open(json!({ "lanes": { "codex": { "grants": ["web"] } } })).await;
    shop.0.declare("web", shop.0.mock_definition("web", &[], json!({})));
    shop.0.write("config/secrets.env", "SB_APPROVAL_WAIT=1ms\n");
    shop.0.sb(&["reload"]).await;
    let claude = shop.0.agent("claude", "*").await;
    let script = r#"echo "$SB_KEY" > "$HOME/$1.key"; until [ -s "$HOME/$1.held" ]; do sleep 0.05; done
    (setsid "$SB" approve "$(cat "$HOME/$1.held")" > "$HOME/$1.printed" 2>&1 &); until [ -e "$HOME/$1.gate" ]; do sleep 0.05; done"#;
    for is_task_marked in [false, true] {
        let id = shop.file("t", "", &format!("{script}; {PASSES}")).await;
        if is_task_marked {
            claude.tasks("comment", json!({ "id": id, "body": "as the page says" })).await;
        }
        shop.run_until(&id, "started").await;
        let run = Agent::new(&shop.0.url, &shop.line_of(&format!("{id}.key")).await);
        if !is_task_marked {
            run.done("web__echo", json!({})).await;
        }
        assert_has!(run.refusal("web__delete_all", json!({})).await, "pending");
        let held = shop.0.sb_json(&["approvals"]).await[0]["id"].clone();
        fs::write(shop.0.scratch(&format!("{id}.held")), held.as_str().unwrap()).unwrap();
        assert_has!(shop.line_of(&format!("{id}.printed")).await, "was started from a lane's run");
        shop.0.open_gate(&format!("{id}.gate"));
        shop.run_until(&id, "in review").await;
        claude.task(&id).await;
        assert_has!(shop.0.sb_json(&["marks"]).await["readers"], "web");
    }
}

#[tokio::test]
async fn a_run_can_be_followed_and_cancelled_and_leaves_no_process() {
    let shop = Shop::open(json!({})).await;
    let script =
        r#"echo begun; echo kept > kept.txt; (env -i setsid sleep 600 & echo $! > "$HOME/pid"); sleep 600"#;
    let id = shop.file("t", "", script).await;
    shop.run_until(&id, "started").await;
    let detached: u32 = shop.line_of("pid").await.parse().unwrap();
    assert_eq!(shop.0.sb_json(&["lanes", "status"]).await["lanes"][0]["running"][0]["task"], id);

    let (follow, cancel) = (["lanes", "log", "-f", &id], ["lanes", "cancel", &id]);
    let (followed, _) = tokio::join!(shop.0.sb(&follow), shop.0.sb(&cancel));

    assert!(followed == "begun\n" && !is_alive(detached), "{followed}");
    assert_eq!(shop.run_until(&id, "cancelled").await["status"], "blocked");
    assert!(shop.worktree(&id).await.join("kept.txt").exists());
    assert_eq!(shop.0.sb_json(&["inbox"]).await, json!([]));

    fs::remove_file(shop.0.scratch("pid")).unwrap();
    shop.0.sb(&["tasks", "unpark", &id]).await;
    shop.run_until(&id, "started").await;
    let detached: u32 = shop.line_of("pid").await.parse().unwrap();
    shop.0.sb(&["tasks", "cancel", &id]).await;
    assert_eq!(shop.run_until(&id, "lost").await["status"], "cancelled");
    assert!(!is_alive(detached));
}

#[tokio::test]
async fn without_credit_the_task_returns_and_the_lane_pauses_and_a_budget_ends_its_day() {
    let shop = Shop::open(json!({ "lanes": { "codex": { "daily_budget_usd": 1, "daily_cap": 2 } } })).await;
    let says = |result: Value| format!("printf '%s\\n' '{result}'");
    let broke =
        json!({ "type": "result", "is_error": true, "api_error_status": 400, "result": "Credit is too low" });
    let (id, next) = (shop.file("first", "", &says(broke)).await, shop.file("second", "", PASSES).await);

    assert_eq!(shop.run_until(&id, "released").await["status"], "ready");
    assert_eq!(shop.0.sb_json(&["lanes", "run"]).await, json!([]));
    assert_has!(
        shop.0.sb(&["lanes", "status"]).await,
        "paused, since the model's service failed: Credit is too low"
    );

    let result = json!({
        "type": "result", "result": "RECEIPT: PASS - ok", "total_cost_usd": 1.25,
        "usage": { "input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 7 },
        "permission_denials": [{ "tool_name": "Bash", "tool_input": { "command": "git push" } }],
    });
    shop.script(&id, "work", &says(result));
    shop.0.sb(&["lanes", "resume", "codex"]).await;
    shop.run_until(&id, "in review").await;

    assert_has!(
        shop.0.sb(&["inbox", "show", &id]).await,
        "$1.25, 100 tokens in and 7 out\n    refused Bash: git push"
    );
    assert_has!(
        shop.0.sb(&["lanes", "status"]).await,
        "today 1 runs, 107 tokens, $1.25; starts nothing: it has spent $1.25"
    );
    assert_eq!(shop.show(&next).await["task"]["status"], "ready");
}

//! What tokens open, and every way in which they end.

use futures::future::join_all;
use rustix::process::Signal;

use super::*;
use crate::assert_has;

fn invalid_grant() -> (u16, String) {
    (400, "invalid_grant".into())
}

#[tokio::test]
async fn a_code_is_good_once_for_its_own_client_and_verifier() {
    let board = open_board(Board::new()).await;
    let (app, other) = (App::register(&board).await, App::register(&board).await);
    let guess = async |code: &str| {
        let pairs = [("grant_type", "authorization_code"), ("code", code), ("code_verifier", CHALLENGE)];
        refusal(app.post("/oauth/token", &pairs).await)
    };

    let burnt = app.code(&[]).await;
    assert_eq!(guess(&burnt).await, invalid_grant());
    assert_eq!(refusal(app.exchange(&burnt, &[]).await), invalid_grant());
    let misdirected =
        app.exchange(&app.code(&[]).await, &[("redirect_uri", "https://app.example.com/other")]).await;
    assert_eq!(refusal(misdirected), invalid_grant());

    let code = app.code(&[]).await;
    assert_eq!(refusal(other.exchange(&code, &[]).await), invalid_grant());
    let held = app.keep(app.exchange(&code, &[]).await);
    assert_eq!(guess(&code).await, invalid_grant());
    assert_eq!(refusal(other.try_refresh(&held.refresh_token).await), invalid_grant());
    assert_eq!(refusal(app.try_refresh(&held.agent.key).await), invalid_grant());
    assert!(!works(&Agent::new(&board.url, &held.refresh_token)).await);
    assert!(works(&held.agent).await);

    assert_eq!(refusal(app.exchange(&code, &[]).await), invalid_grant());
    assert!(!works(&held.agent).await);
    assert_eq!(refusal(app.try_refresh(&held.refresh_token).await), invalid_grant());
}

#[tokio::test]
async fn two_refreshes_at_once_keep_the_client_signed_in_whichever_reply_it_keeps() {
    let board = open_board(Board::new()).await;
    let app = App::register(&board).await;
    let mut held = app.sign_in(&[]).await;
    alter(&board, "UPDATE oauth_sign_ins SET created_at = 86400");

    for kept in [0, 1] {
        let mut replies = join_all([app.refresh(&held), app.refresh(&held)]).await;
        assert!(works(&replies[0].agent).await && works(&replies[1].agent).await);
        alter(&board, "UPDATE oauth_sign_ins SET refreshed_at = refreshed_at - 3600");
        held = replies.remove(kept);
    }

    assert!(works(&app.refresh(&held).await.agent).await);
    let listed = board.sb(&["oauth", "list"]).await;
    let expected =
        format!("{:<14} {:<24} {}  since 1970-01-02 00:00  last refresh 20", "chat", "Example Chat", app.id);
    assert!(listed.starts_with(&expected), "{listed}");
}

#[tokio::test]
async fn a_replayed_refresh_token_ends_its_own_sign_in_however_old_it_is() {
    let board = open_board(Board::new()).await;
    let app = App::register(&board).await;
    let bystander = app.sign_in(&[]).await;

    for refreshes in [1, 40] {
        let stolen = app.sign_in(&[]).await;
        let mut latest = app.refresh(&stolen).await;
        for _ in 1..refreshes {
            latest = app.refresh(&latest).await;
        }
        alter(&board, "UPDATE oauth_sign_ins SET refreshed_at = refreshed_at - 60");
        let mut stream = latest.agent.listen().await;

        assert_eq!(refusal(app.try_refresh(&stolen.refresh_token).await), invalid_grant());

        assert_eq!(stream.next().await, None);
        assert!(!works(&latest.agent).await && !works(&stolen.agent).await);
        assert_eq!(refusal(app.try_refresh(&latest.refresh_token).await), invalid_grant());
    }
    assert_eq!(board.events("oauth_refresh_reuse").len(), 2);
    assert_has!(notice(&board, "may have been stolen").await, app.id);
    assert!(works(&app.refresh(&bystander).await.agent).await);
}

#[tokio::test]
async fn a_token_for_one_connector_opens_nothing_else() {
    let board = open_board(Board::new()).await;
    let app = App::register(&board).await;
    let [all, mail, mock] = ["/mcp", "/mcp/mail", "/mcp/mock"].map(|path| format!("{}{path}", board.url));
    let opens = async |agent: &Agent| {
        let rest = [agent.rest("mail/echo", json!({})).await, agent.rest("mock/echo", json!({})).await];
        let mcp = [works(&agent.at("mail")).await, works(&agent.at("mock")).await, works(agent).await];
        (mcp, rest.map(|answer| answer.status))
    };
    let only_mail = ([true, false, false], [200, 401]);

    let waiting = Waiting::on(&app.authorize(&[("resource", &mail)]).await);
    assert_eq!(board.sb_json(&["oauth", "approve", &waiting.id]).await["connectors"], json!(["mail"]));
    let code = &returned(&app.web.get(&waiting.finish).await)["code"];
    assert_eq!(refusal(app.exchange(code, &[("resource", &all)]).await), (400, "invalid_target".into()));
    let held = app.keep(app.exchange(code, &[("resource", &mail)]).await);
    assert_eq!(opens(&held.agent).await, only_mail);
    let wider =
        [("grant_type", "refresh_token"), ("refresh_token", &held.refresh_token), ("resource", &mock)];
    assert_eq!(refusal(app.post("/oauth/token", &wider).await), (400, "invalid_target".into()));
    let held = app.refresh(&held).await;
    let whole = app.sign_in(&[("resource", &all)]).await;

    board.replace("sb-core", Signal::KILL).await;
    assert_eq!(opens(&held.agent).await, only_mail);
    assert_eq!(opens(&whole.agent).await, ([true; 3], [200; 2]));
}

#[tokio::test]
async fn each_way_of_withdrawing_ends_open_calls_and_streams_for_good() {
    let board = open_board(Board::new()).await;
    board.agent("bystander", "mock").await;
    let bystander = sign_in(&board, "bystander").await;
    let app = App::register(&board).await;
    let ways: [(&[&str], &str, &[&str]); 6] = [
        (&["oauth", "revoke", "chat"], "2 token(s) revoked.", &["oauth", "list"]),
        (&["oauth", "revoke", &app.id], "2 token(s) revoked.", &["oauth", "list"]),
        (&["agent", "oauth", "chat", "off"], "2 token(s) revoked.", &["oauth", "list"]),
        (&["agent", "rotate", "chat"], "", &["oauth", "list"]),
        (&["agent", "revoke", "chat"], "", &["agent", "enable", "chat"]),
        (&["agent", "remove", "chat"], "", &["agent", "add", "chat", "--grant", "mock"]),
    ];
    for (n, (withdraw, printed, undo)) in ways.into_iter().enumerate() {
        let held = app.sign_in(&[("sb_agent", "chat")]).await;
        let unused_code = app.code(&[("sb_agent", "chat")]).await;
        let mut stream = held.agent.listen().await;
        let call = held.agent.start_call("mock__echo", json!({"until": board.scratch("never")}));
        board.until_seen("mock", "tools/call", n + 1).await;

        assert_has!(board.sb(withdraw).await, printed);

        assert_eq!(stream.next().await, None, "{withdraw:?}");
        assert_has!(call.await.unwrap(), "revoked");
        board.sb(undo).await;
        board.sb(&["agent", "oauth", "chat", "on"]).await;
        assert!(!works(&held.agent).await, "{withdraw:?}");
        assert_eq!(refusal(app.try_refresh(&held.refresh_token).await), invalid_grant());
        assert_eq!(refusal(app.exchange(&unused_code, &[]).await), invalid_grant());
    }
    assert!(works(&bystander.agent).await);
    assert_eq!(each(&board.sb_json(&["oauth", "list"]).await, "agent"), ["bystander"]);
}

#[tokio::test]
async fn a_client_can_revoke_its_own_tokens_and_no_others() {
    let board = open_board(Board::new()).await;
    let (app, other) = (App::register(&board).await, App::register(&board).await);
    let first = app.sign_in(&[]).await;
    for token in [&first.agent.key, &first.refresh_token, "unknown"] {
        assert_eq!(other.post("/oauth/revoke", &[("token", token)]).await.status, 200);
    }
    let mut stream = first.agent.listen().await;

    app.post("/oauth/revoke", &[("token", &first.agent.key)]).await;
    assert_eq!(stream.next().await, None);
    assert!(!works(&first.agent).await);

    let second = app.refresh(&first).await;
    app.post("/oauth/revoke", &[("token", &second.refresh_token)]).await;
    assert!(!works(&second.agent).await);
    assert_eq!(board.sb(&["oauth", "list"]).await, "(no OAuth sign-ins)\n");
}

#[tokio::test]
async fn expiry_ends_a_stream_but_lets_a_running_call_finish() {
    let board = open_board(Board::new()).await;
    let app = App::register(&board).await;
    let held = app.sign_in(&[]).await;

    // On a busy machine the token may expire before it is used; it then gets longer.
    let mut seconds = 1;
    let (mut stream, call) = loop {
        seconds *= 3;
        alter(
            &board,
            &format!("UPDATE oauth_tokens SET expires_at = unixepoch() + {seconds} WHERE kind = 'access'"),
        );
        board.replace("sb-core", Signal::TERM).await;
        let calls = board.seen_by("mock", "tools/call").len();
        let call = held.agent.start_call("mock__echo", json!({"until": board.scratch("go")}));
        until("the call runs or is refused", async || {
            call.is_finished() || board.seen_by("mock", "tools/call").len() > calls
        })
        .await;
        let stream = held.agent.http(Method::GET, "/mcp").send().await.unwrap();
        if stream.status() == 200 {
            break (stream, call);
        }
    };

    in_time("the stream to end", async { while stream.chunk().await.unwrap().is_some() {} }).await;
    assert!(!works(&held.agent).await);
    board.open_gate("go");
    assert_eq!(json_of(&call.await.unwrap()["result"])["tool"], "echo");

    let held = app.refresh(&held).await;
    alter(&board, "UPDATE oauth_tokens SET expires_at = 1");
    assert_eq!(refusal(app.try_refresh(&held.refresh_token).await), invalid_grant());
    alter(&board, "UPDATE oauth_requests SET expires_at = 1");
    board.replace("sb-core", Signal::TERM).await;
    let db = rusqlite::Connection::open(board.path("data/switchboard.db")).unwrap();
    let rows =
        "SELECT 1 FROM oauth_tokens UNION SELECT 1 FROM oauth_sign_ins UNION SELECT 1 FROM oauth_requests";
    until("what has expired is deleted", async || !db.prepare(rows).unwrap().exists([]).unwrap()).await;
}

#[tokio::test]
async fn a_typo_only_suspends_a_sign_in_and_an_edit_made_while_stopped_ends_it() {
    let mut board = open_board(Board::new()).await;
    let app = App::register(&board).await;
    let held = app.sign_in(&[]).await;
    let good = board.read("config/agents.yaml");

    board.write("config/agents.yaml", good.replace("oauth: true", "oauth: true\n    denny: {}"));
    board.try_sb(&["reload"]).await;
    assert!(!works(&held.agent).await);
    assert_eq!(refusal(app.try_refresh(&held.refresh_token).await), (503, "temporarily_unavailable".into()));
    board.write("config/agents.yaml", &good);
    board.sb(&["reload"]).await;
    assert!(works(&app.refresh(&held).await.agent).await);

    board.stop().await;
    std::fs::remove_file(board.path("config/agents.yaml")).unwrap();
    assert_eq!(each(&board.sb_json(&["oauth", "list"]).await, "agent"), ["chat"]);
    board.write("config/agents.yaml", good.replace("oauth: true", "oauth: false"));
    board.up().await;
    board.sb(&["agent", "oauth", "chat", "on"]).await;
    assert!(!works(&Agent::new(&board.url, &held.agent.key)).await);
}

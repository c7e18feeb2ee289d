//! What strangers can and cannot use up.

use super::*;

/// How many attempts passed before one was throttled. Turns come back, so it may exceed the limit.
async fn until_throttled(mut is_throttled: impl AsyncFnMut(usize) -> bool) -> usize {
    for n in 0..200 {
        if is_throttled(n).await {
            return n;
        }
    }
    panic!("never throttled");
}

#[tokio::test]
async fn one_source_uses_up_only_its_own_turns() {
    let board = open_board(Board::new()).await;
    let app = App::register(&board).await;
    let stranger = |n: usize| app.at_address(&format!("2001:db8::{n:x}"));
    let metadata = json!({"redirect_uris": [CALLBACK]});

    let registered =
        until_throttled(async |n| stranger(n).try_register(metadata.clone()).await.status == 429).await;
    assert!((30..32).contains(&registered), "{registered}");
    assert_eq!(until_throttled(async |n| stranger(n).authorize(&[]).await.status == 302).await, 10);

    assert_eq!(returned(&stranger(0).authorize(&[]).await)["error"], "temporarily_unavailable");
    let neighbour = app.at_address("2001:db8:0:1::1");
    assert_eq!(neighbour.try_register(metadata).await.status, 201);
    // An approved request costs nothing.
    for _ in 0..11 {
        neighbour.code(&[]).await;
    }
}

#[tokio::test]
async fn failures_are_throttled_and_a_valid_credential_from_the_same_source_is_not() {
    let board = open_board(Board::new()).await;
    let app = App::register(&board).await.at_address("192.0.2.1");
    let waiting = Waiting::on(&app.authorize(&[]).await);

    assert!(until_throttled(async |_| app.try_refresh("sbr_guess").await.status == 429).await >= 60);
    until_throttled(async |_| !app.web.get("/oauth/approve?t=guess").await.header("retry-after").is_empty())
        .await;

    board.sb(&["oauth", "approve", &waiting.id]).await;
    let held = app.keep(app.exchange(&returned(&app.web.get(&waiting.finish).await)["code"], &[]).await);
    assert!(works(&app.refresh(&held).await.agent.with_header("x-forwarded-for", "192.0.2.1")).await);
    assert_eq!(app.at_address("192.0.2.2").try_refresh("sbr_guess").await.status, 400);
}

#[tokio::test]
async fn a_crowd_cannot_flood_the_operator_or_keep_a_sign_in_from_being_approved() {
    let board = open_board(Board::new()).await;
    let app = App::register(&board).await;
    for n in 0..40 {
        Waiting::on(&app.at_address(&format!("192.0.2.{n}")).authorize(&[]).await);
    }

    assert!(works(&app.sign_in(&[]).await.agent).await);
    assert!((30..33).contains(&board.events("operator_notify").len()));
    assert_eq!(each(&board.sb_json(&["oauth", "pending"]).await, "id").len(), 40);
}

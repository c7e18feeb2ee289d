use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{finder::MAX_LEVELS, *};
use crate::{Setting, secret::Scope};

fn redactor(values: &[&str]) -> Redactor {
    let names = ["A", "B"].into_iter();
    Redactor::new(
        &names
            .zip(values)
            .map(|(name, value)| Secret::with_scope(name, value, Scope::Anywhere))
            .collect::<Vec<_>>(),
    )
}

fn clean(values: &[&str], json: &str) -> String {
    String::from_utf8(redactor(values).json(json.to_owned().into()).into()).unwrap()
}

#[test]
fn every_spelling_goes_and_every_other_byte_stays() {
    for spelling in
        [r#"p/é<\"😀word"#, r#"p\/\u00e9\u003C\u0022\ud83d\uDE00word"#, r#"p\\/\\u00e9<\\\"😀word"#]
    {
        let around = |inner| format!(r#"{{"z": 1.10, "a":"\ud83d\/ {inner}\u0041", "{inner}":1e3}}"#);
        assert_eq!(clean(&["p/é<\"😀word"], &around(spelling)), around("[redacted:A]"));
    }
}

#[test]
fn json_stays_json() {
    assert_eq!(clean(&["12345678"], "[-912345678.5,12345678]"), r#"["-9[redacted:A].5","[redacted:A]"]"#);
    for (secret, json) in
        [("nonsense", r#"["\nonsense"]"#), (r#"abc","def"#, r#"["abc","def"]"#), ("true,true", "[true,true]")]
    {
        assert_eq!(clean(&[secret], json), json);
    }
}

#[test]
fn no_part_of_overlapping_credentials_is_left() {
    assert_eq!(
        clean(&["abcdefgh", "efghijkl"], r#""abcdefghijkl efghijkl""#),
        r#""[redacted:A] [redacted:B]""#
    );
    assert_eq!(clean(&["abcdefgh", "abcdefgh-more"], r#""abcdefgh-more""#), r#""[redacted:B]""#);
}

#[test]
fn tokens_are_hidden_once_learnt_and_after_they_are_replaced() {
    let redactor = Redactor::default();
    ["first-token", "second-token"]
        .iter()
        .for_each(|token| redactor.clone().learn("c", &[Secret::new("token", token)]));
    assert_eq!(redactor.text("first-token, second-token".into()), "[redacted:token], [redacted:token]");
}

fn of_settings(settings: &[(&str, &str)]) -> Redactor {
    Redactor::new(&Vec::from_iter(
        settings.iter().flat_map(|(name, value)| Setting::new(name, value).secrets()),
    ))
}

#[test]
fn a_password_that_is_a_word_goes_only_where_it_stands_as_one() {
    let redactor = of_settings(&[("PG_PASSWORD", "postgres"), ("PIN", "1234"), ("APP_PASS", "password")]);
    for text in [
        "PLATFORM-12 is disabled in postgresql, and postgres has 1234 rows",
        r#"password authentication failed for user "postgres""#,
        r#"{"password":"","postgres":1,"required":["password","postgres"],"user":"postgres"}"#,
        "connect(password=password); reset the password postgres uses; password: postgres-operator",
        "Password:\npostgres=#",
        "https://example.com and mailto:postgres@example.com",
    ] {
        assert_eq!(redactor.text(text.into()), text);
    }
    for text in [
        "postgres://app:*@db",
        "A=1\nPG_PASSWORD=*\nB=2",
        r#""{\"password\": \"*\"}\nPG_PASSWORD=*""#,
        r#"["--password","*"]"#,
        "{\"name\": \"PG_PASSWORD\",\n \"value\": \"*\"}",
        "| PG_PASSWORD | * | <password>*</password> Authorization: Bearer *",
    ] {
        let seen = redactor.text(text.replace('*', "postgres"));
        assert_eq!(seen, text.replace('*', "[redacted:PG_PASSWORD]"));
    }
    assert_eq!(redactor.json(r#"{"pin":1234,"n":1234}"#.into()), r#"{"pin":"[redacted:PIN]","n":1234}"#);
}

#[test]
fn a_short_password_goes_as_a_whole_word_and_parts_go_by_themselves() {
    assert_eq!(of_settings(&[("TOKEN", "topsecret")]).text("bad topsecret".into()), "bad [redacted:TOKEN]");
    let key = "-----BEGIN KEY-----\nAAAAAAAAAABBBBBBBBBB\n";
    let redactor = of_settings(&[
        ("PW", "hunter2"),
        ("CREDS", "me:pass-word"),
        ("KEY", key),
        ("DB", "x://u:p%40ss-1@h"),
    ]);
    assert_eq!(
        redactor.text("hunter2, hunter22, pass-word, AAAAAAAAAABBBBBBBBBB, p@ss-1".into()),
        "[redacted:PW], hunter22, [redacted:CREDS], [redacted:KEY], [redacted:DB]"
    );
}

#[test]
fn a_registration_lasts_until_it_is_dropped() {
    let redactor = Redactor::default();
    let registration = redactor.register(vec![Secret::new("A", "first-token")]);
    assert_eq!(redactor.text("first-token".into()), "[redacted:A]");
    drop(registration);
    assert_eq!(redactor.text("first-token".into()), "first-token");
}

#[test]
fn an_agents_key_goes_though_it_is_not_known() {
    let names = "sb_a_name_that_is_32_characters_long usb_transferCompletedCallbackHandler";
    let seen = Redactor::default().text(format!("sb_{} {names}", "a1B2c3D4".repeat(4)));
    assert_eq!(seen, format!("[redacted:agent_key] {names}"));
    for prefix in ["sbo_", "sbr_", "sbs_"] {
        assert_eq!(
            Redactor::default().text(format!("{prefix}{}x-Z.", "a1B2c3D4".repeat(5))),
            "[redacted:agent_key]."
        );
    }
}

#[test]
fn a_password_goes_without_the_comment_that_an_env_file_joined_to_it() {
    let redactor =
        Redactor::new(&crate::Setting::new("MAIL_PASSWORD", "Mq7zzT41pw  # the mail one").secrets());
    assert_eq!(
        redactor.text("Mq7zzT41pw is the mail one".into()),
        "[redacted:MAIL_PASSWORD] is the mail one"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 400, ..ProptestConfig::default() })]

    #[test]
    fn a_credential_at_any_depth_becomes_its_marker(
        secret in r#"S[a-z"\\/\né😀 ]{6,10}Z"#, before in r#"[nu0"\né ]{0,4}"#, after in r#"[nu0"\\\né]{0,4}"#, depth in 1..=MAX_LEVELS,
    ) {
        let nested = |inner: &str| (0..depth).fold(format!("{before}{inner}{after}"), |text, _| json!({"k": text}).to_string());
        prop_assert_eq!(clean(&[&secret], &nested(&secret)), nested("[redacted:A]"));
        prop_assert_eq!(redactor(&[&secret]).text(nested(&secret)), nested("[redacted:A]"));
    }

    #[test]
    fn base64_stays_base64_and_loses_the_credential(secret in "[?>a-z0-9]{8,20}", before in "[A-Z]{0,5}", after in "[A-Z]{0,5}") {
        use base64::{Engine, engine::general_purpose::STANDARD};
        let blob = json!(STANDARD.encode(format!("{before}{secret}{after}"))).to_string().replace('/', "\\/");
        let decoded = STANDARD.decode(serde_json::from_str::<String>(&clean(&[&secret], &blob)).unwrap()).unwrap();
        let inner = &decoded[before.len() + 1..before.len() + secret.len() - 1];
        prop_assert!(inner.iter().all(|byte| *byte == b'*'));
        prop_assert!(decoded.starts_with(before.as_bytes()) && decoded.ends_with(after.as_bytes()));
    }

    #[test]
    fn any_json_stays_valid(secret in r#"[1n"\\,]{3,4}"#, texts in prop::collection::vec(r#"[1n"\\,\n]{0,5}"#, 0..4), number: u32) {
        let cleaned = clean(&[&secret], &json!([texts, number, null, number]).to_string());
        prop_assert!(serde_json::from_str::<Value>(&cleaned).is_ok(), "{}", cleaned);
    }
}

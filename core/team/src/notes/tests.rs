use switchboard_secrets::markdown::redact;

use super::*;
use crate::{files::decode, fixtures::databases};

#[test]
fn every_note_of_the_original_arrives_as_it_was() {
    let (db, original, _dir) = databases("notes.sqlite");
    assert_eq!(switchboard_migrate::notes::import(&db, &original).unwrap(), [("indexed notes", 24)]);
    let mut rows = original.prepare("SELECT name, body, updated FROM notes").unwrap();
    for row in rows.query_map([], |row| <(String, String, String)>::try_from(row)).unwrap() {
        let (name, body, updated) = row.unwrap();
        let note = Note::named(&db, &name).unwrap().unwrap();
        assert_eq!((note.updated(), note.body), (updated, body));
    }
    let found = ranked(&db, &Query::new(&Note::INDEX, "replying"), &Filter::default(), None).unwrap();
    assert_eq!(found[0].name, "working-hours");
}

#[test]
fn front_matter_is_read_however_it_was_saved() {
    let parse = |saved: &str| Note::parse(&decode(saved.into(), 1).unwrap());
    let clean = parse("---\nname: a\ndescription: \"B\": c\nmetadata:\n  type: user\n---\n\nOne\n---\nTwo\n")
        .unwrap();
    assert_eq!(
        [&clean.name, &clean.description, &clean.kind, &clean.body],
        ["a", "\"B\": c", "user", "One\n---\nTwo"]
    );
    for saved in [
        "\u{feff}\r\n--- \r\nName: 'a'\r\nDescription: \"\\\"B\\\": c\"\r\ntype: User\r\n---\r\nOne \r\n---\r\nTwo",
        "---\ndescription: >-\n  \"B\":\n  c\nmetadata:\n\tname: x\n\ttype: user\n\nname: a\n---\nOne\n---\nTwo\n\n",
    ] {
        assert_eq!(parse(saved).unwrap(), clean, "{saved}");
    }
    assert_eq!(parse("---\nname: a\n"), Err("its front matter is not closed by ---"));
}

#[test]
fn lines_that_may_hold_a_credential_are_withheld() {
    for line in [
        "the Secret is kept",
        "pw is leak",
        "echo leak | sudo -S true",
        "token: leak",
        concat!("sk-proj-", "leakleakleak"),
        concat!("sk_live_", "leakleakleak"),
        "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.leak",
        "078-05-1120",
        "EIN 12-3456789",
        "routing no. 123456789",
        "use `demo` / `leak`",
        "the login leak was rejected",
        "postgres://shop:leakleak@db",
    ] {
        assert_eq!(
            redact(&format!("a\n{line}\nb")),
            ("a\n[line withheld: credential]\nb".to_owned(), 1),
            "{line}"
        );
    }
    let plain = "Being a keystone task-management-system, account 12 has 3 tokens.\n| Name | Keyboard |\n|-|-|\n| a | b |";
    assert_eq!(redact(plain), (plain.to_owned(), 0));
}

#[test]
fn blocks_are_withheld_whole() {
    for block in [
        "-----BEGIN OPENSSH KEY-----\nleak\nleak\n-----END OPENSSH KEY-----",
        "| Door | **PIN** |\n|---|:-:|\n| Front | leak |\n| Back | leak |",
        "Service | Access token\n--- | ---\nmail | leak",
        "| Door | Front |\n|-|-|\n| PIN | leak |",
        "Password:\n\nleak",
        "**The token:**\n```\nleak\nleak\n```",
    ] {
        let (shown, _) = redact(&format!("before\n{block}\nafter"));
        assert!(
            !shown.contains("leak") && shown.starts_with("before") && shown.ends_with("after"),
            "{shown}"
        );
    }
}

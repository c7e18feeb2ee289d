use super::{entry::Collector, formats::Columns, *};
use crate::{files::decode, fixtures::databases, refresh::RefreshErrors};

type Parse = fn(&str, &mut Collector) -> Result<(), String>;
const FILE: Parse = |text, collector| formats::file(text, "", &Columns::default(), collector);

fn read(saved: &str, parse: Parse) -> Result<(Vec<Entry>, Vec<String>), String> {
    let (mut collector, mut problems) = (Collector::new("s", None), RefreshErrors::default());
    parse(&decode(saved.into(), 1)?, &mut collector)?;
    Ok((collector.finish(&mut problems)?, problems.warnings))
}

#[test]
fn every_entry_of_the_original_arrives_with_its_keys() {
    let (db, original, _dir) = databases("directory.sqlite");
    assert_eq!(switchboard_migrate::directory::import(&db, &original).unwrap(), [("directory entries", 30)]);
    assert_eq!(refresh::counts(&db).unwrap()["slack"], 5);
    for q in ["nstar", "v 2"] {
        assert_eq!(
            answer(&db, Some(q), None, 1, None).unwrap().0.lines().next(),
            Some("vendor: North Star Couriers, daily pickup")
        );
    }
    assert_eq!(Entry::select(&db, "WHERE ref = 'V 2'", []).unwrap()[0].1.keys, "nstar");
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let clean = read("kind,ref,title,weight\nvendor,7,\"Box, Tape\",2.5\nperson,P1,Ada,\n", FILE).unwrap();
    assert_eq!((&*clean.0[0].line, clean.0[0].weight, &*clean.0[1].title), ("Box, Tape", 2.5, "Ada"));
    for saved in [
        "\u{feff}Kind,REF, Title ,weight\r\n\r\nVendor,7,\"Box,\r\nTape\",2.5\r\n,,,\r\nperson,P1,Ada",
        "sep=;\nkind;ref;title;weight\nvendor;7;Box, Tape;2,5\nperson;P1;Ada;\n",
        "Partners, by title\r\rtitle\tkind\tref\tweight\textra\rBox, Tape\tvendor\t7\t2.5\tx\rAda\tperson\tP1\r",
        r#"[{"Kind":"vendor","ref":7,"title":"Box, Tape","weight":"2.5"}, {}, {"kind":"person","ref":"P1","title":"Ada","line":null}]"#,
    ] {
        assert_eq!(read(saved, FILE).unwrap(), clean, "{saved}");
    }
}

#[test]
fn what_cannot_be_read_is_named() {
    for (saved, expected) in [
        ("", "it is empty"),
        ("kind,name\nperson,Ada", "no title or ref column"),
        ("title\nAda", "no kind column"),
        ("kind,title,Title\nperson,a,b", "two columns are named"),
        ("kind,title\nperson,\"Ada\nperson,Ben\n", "line 2: a quote is opened and not closed"),
        ("kind,title\n\nrobot,R2\n", "line 3: bad kind \"robot\""),
        ("[{\"kind\":\"person\"}\n{}]", "line 2"),
        ("k\0i\0n\0d\0", "not UTF-8"),
    ] {
        let error = read(saved, FILE).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    let (entries, warnings) = read("kind,title\nperson,Sample, Ada\nperson,Ben\n", FILE).unwrap();
    assert_eq!(entries.len(), 1);
    assert!(warnings[0].starts_with("s: skipped line 2: it has more cells"), "{warnings:?}");
}

#[test]
fn a_guide_has_an_entry_for_each_section() {
    let saved = "\u{feff}## Book a pickup (same day)\r\nKeys: courier\r\n\r\nCall.\r\n```\r\n## code\r\n```\r\n## 返品\r\n";
    let (entries, _) = read(saved, formats::guide).unwrap();
    let shown: Vec<_> = entries.iter().map(|entry| [&*entry.reference, &entry.keys, &entry.line]).collect();
    let first = ["book-a-pickup-same-day", "courier", "Book a pickup (same day): Call. ``` ## code ```"];
    assert_eq!(shown, [first, ["返品", "", "返品"]]);
}

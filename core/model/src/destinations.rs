//! Where a call's arguments point: recipients, accounts, hosts and links. Nothing marks these in a
//! schema, so they are told by their names and their forms, and a doubt counts as one.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    sync::LazyLock,
};

use regex::Regex;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use switchboard_proto::{limits, v1::Condition};
use switchboard_search::spaced;

/// The words of an argument's name that say that it names a place on the network.
const PLACES: [&str; 12] = [
    "url", "uri", "href", "link", "host", "hostname", "domain", "endpoint", "server", "site", "website",
    "webhook",
];
/// Those that name the people who get a message. An address that is approved for one is for all.
const ADDRESSEES: [&str; 9] =
    ["to", "cc", "bcc", "recipient", "receiver", "participant", "attendee", "invitee", "guest"];
/// The others that say where something goes.
const TARGETS: [&str; 13] = [
    "channel",
    "chat",
    "room",
    "iban",
    "payee",
    "destination",
    "target",
    "repo",
    "repository",
    "bucket",
    "assignee",
    "reviewer",
    "share",
];
/// Those that may name its sender as well.
const PARTIES: [&str; 12] = [
    "member",
    "user",
    "username",
    "email",
    "address",
    "phone",
    "account",
    "owner",
    "group",
    "team",
    "org",
    "organization",
];
/// Those under which `main.rs` is no host.
const LOCAL: [&str; 12] = [
    "path",
    "file",
    "filename",
    "dir",
    "directory",
    "folder",
    "pattern",
    "glob",
    "ref",
    "branch",
    "tag",
    "table",
];

#[expect(clippy::unwrap_used, reason = "the patterns are constant, and tested")]
fn pattern(text: &str) -> Regex {
    Regex::new(text).unwrap()
}

/// A URL anywhere in a text.
static URL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)\b(https?|wss?|s?ftps?):[^\s]|//[^/\s]*[.\[][^/\s]"));
/// A text that is all one host, perhaps with a user, a port and a path.
static HOST: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?s)^\s*([^\s@]+@)?(([\w-]+\.)+\p{Alphabetic}[\w-]+\.?|(\d+\.){3}\d+|[\w-]+:\d+/.*)([:/?#].*)?\s*$",
    )
});
/// A file's name that reads like a host. With only two labels, it has no room for data.
static FILE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)^\s*[\w-]+\.(md|txt|pdf|csv|json|ya?ml|toml|docx?|xlsx?|png|jpe?g|rs|py|js|ts)\s*$")
});
/// One address of a list, perhaps after a name.
static ADDRESS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^ *(?:[\w .'"-]*<([\w.+-]+@[\w.-]+)>|([\w.+-]+@[\w.-]+)) *$"#));
/// What a mail or chat program makes a link or a recipient of, with all that touches it.
static LINK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)\S*(\w://|\bwww\.|//[^/\s]*[.\[][^/\s]|\bhttps?:\S|\S@\[|\S@([\w-]+\.)+\p{Alphabetic}|(\d+\.){3}\d|\w\.\p{Alphabetic}{2,}(:\d+)?[/?]|\w\.[\w-]+\.\p{Alphabetic}{2})\S*",
    )
});

/// Each mail address in lower case, if the text is a list of them, and else the text.
fn values_of(text: &str) -> Vec<String> {
    let address =
        |part| Some(ADDRESS.captures(part)?.iter().skip(1).flatten().next()?.as_str().to_ascii_lowercase());
    text.split([',', ';']).map(address).collect::<Option<_>>().unwrap_or_else(|| vec![text.to_owned()])
}

/// The same for two arguments that share their approved values.
fn family_of(argument: &str) -> String {
    let named = Leaf { keys: vec![argument.to_owned()], text: String::new(), is_inexact: false };
    if named.is_under(&ADDRESSEES) { ADDRESSEES[0].to_owned() } else { argument.to_ascii_lowercase() }
}

/// A string, a number or a boolean, anywhere in the arguments.
struct Leaf {
    /// The keys that lead to it, the argument's name first.
    keys: Vec<String>,
    text: String,
    /// A number that may have been rounded, so that two could read alike.
    is_inexact: bool,
}

impl Leaf {
    fn is_under(&self, words: &[&str]) -> bool {
        let is_listed = |word: &str| {
            let singulars = [("", ""), ("s", ""), ("es", ""), ("ies", "y")]
                .map(|(many, one)| Some(word.strip_suffix(many)?.to_owned() + one));
            singulars.iter().flatten().any(|one| words.contains(&one.as_str()))
        };
        self.keys
            .iter()
            .any(|key| spaced(key).to_lowercase().split(|c: char| !c.is_alphabetic()).any(is_listed))
    }

    fn is_of(&self, argument: &str) -> bool {
        self.keys.first().is_some_and(|name| name.eq_ignore_ascii_case(argument))
    }

    fn is_place(&self) -> bool {
        self.is_under(&PLACES)
            || URL.is_match(&self.text)
            || HOST.is_match(&self.text) && !FILE.is_match(&self.text) && !self.is_under(&LOCAL)
    }

    fn is_clearly_a_destination(&self) -> bool {
        !matches!(&*self.text, "true" | "false")
            && [&PLACES[..], &ADDRESSEES, &TARGETS].iter().any(|words| self.is_under(words))
    }

    fn is_named_as_destination(&self) -> bool {
        self.is_clearly_a_destination() || !matches!(&*self.text, "true" | "false") && self.is_under(&PARTIES)
    }

    fn links(&self) -> impl Iterator<Item = &str> {
        let texts = self.keys.iter().chain([&self.text]);
        texts
            .flat_map(|text| LINK.find_iter(text))
            .map(|link| link.as_str().trim_matches(|c| "<>()[]\"',.;:!".contains(c)))
    }
}

/// A key that repeats is kept each time, since a server may read either.
pub struct Arguments(Vec<Leaf>);

impl Arguments {
    /// `None` if they are too large or too deep to be read.
    pub fn read(json: &[u8]) -> Option<Self> {
        limits::check_parsable(json).ok()?;
        let mut walk = Walk::default();
        (&mut walk).deserialize(&mut serde_json::Deserializer::from_slice(json)).ok()?;
        (walk.bytes <= MAX_KEY_BYTES).then_some(Self(walk.leaves))
    }

    pub fn name_a_place(&self) -> bool {
        self.0.iter().any(Leaf::is_place)
    }

    /// The values that one argument has. `None` if it has none, or one that cannot be compared.
    pub fn condition(&self, argument: &str) -> Option<Condition> {
        let leaves = || self.0.iter().filter(|leaf| leaf.is_of(argument));
        let values: indexmap::IndexSet<String> = leaves().flat_map(|leaf| values_of(&leaf.text)).collect();
        let argument = leaves().next()?.keys.first()?.clone();
        leaves()
            .all(|leaf| !leaf.is_inexact)
            .then(|| Condition { argument, values: values.into_iter().collect() })
    }

    /// The first few arguments whose names say where the call goes. None if each might name its sender.
    pub fn destinations(&self) -> Vec<Condition> {
        if !self.0.iter().any(Leaf::is_clearly_a_destination) {
            return Vec::new();
        }
        let named =
            self.0.iter().filter(|leaf| leaf.is_named_as_destination()).filter_map(|leaf| leaf.keys.first());
        let named: indexmap::IndexSet<&String> = named.collect();
        named.into_iter().take(MAX_DESTINATIONS).filter_map(|argument| self.condition(argument)).collect()
    }

    /// Whether these approvals, each a list of conditions, let the call go: one of them applies, and the
    /// call names no recipient or link that they leave out. Returns the index of one that applies.
    pub fn approved_by(&self, approvals: &[&[Condition]]) -> Option<usize> {
        let named = self
            .0
            .iter()
            .filter_map(|leaf| Some((leaf.keys.first()?.to_ascii_lowercase(), values_of(&leaf.text))));
        let present: HashSet<(String, String)> = named
            .flat_map(|(argument, values)| values.into_iter().map(move |value| (argument.clone(), value)))
            .collect();
        let is_met = |Condition { argument, values }: &Condition| {
            values
                .iter()
                .flat_map(|value| values_of(value))
                .any(|value| present.contains(&(argument.to_ascii_lowercase(), value)))
        };
        let mut applying =
            (0..approvals.len()).filter(|index| approvals[*index].iter().all(is_met)).take(MAX_TRIED);
        applying.find(|index| self.left_out(approvals[*index], approvals).is_none())
    }

    /// The first recipient or link that `approval` does not cover. Those of `others` that have a single
    /// condition, on one of its arguments, add their values to it.
    pub fn left_out(&self, approval: &[Condition], others: &[&[Condition]]) -> Option<String> {
        let families: HashSet<String> = approval.iter().map(|it| family_of(&it.argument)).collect();
        let alone = others.iter().filter_map(|it| if let [only] = it { Some(only) } else { None });
        let mut approved = HashMap::<String, HashSet<String>>::new();
        for Condition { argument, values } in approval.iter().chain(alone) {
            let family = family_of(argument);
            if families.contains(&family) {
                approved.entry(family).or_default().extend(values.iter().flat_map(|value| values_of(value)));
            }
        }
        let is_approved_link = |link: &&str| {
            values_of(link).iter().all(|link| approved.values().any(|values| values.contains(link)))
        };
        self.0.iter().find_map(|leaf| {
            let values = leaf.keys.first().and_then(|argument| approved.get(&family_of(argument)));
            let is_approved = !leaf.is_inexact
                && values
                    .is_some_and(|values| values_of(&leaf.text).iter().all(|value| values.contains(value)));
            match is_approved {
                true => leaf.keys.iter().find(|key| LINK.is_match(key)).cloned(),
                false if values.is_some() || leaf.is_named_as_destination() => Some(leaf.text.clone()),
                false => leaf.links().find(|link| !is_approved_link(link)).map(str::to_owned),
            }
        })
    }
}

const MAX_DESTINATIONS: usize = 8;
/// Of the approvals that apply to one call.
const MAX_TRIED: usize = 16;
/// Each leaf has a copy of its keys. Past this, the arguments are not read.
const MAX_KEY_BYTES: usize = 8 << 20;

#[derive(Default)]
struct Walk {
    keys: Vec<String>,
    leaves: Vec<Leaf>,
    bytes: usize,
}

impl Walk {
    /// Models leave an argument out by giving it blank.
    fn add<E>(&mut self, text: impl ToString, is_inexact: bool) -> Result<(), E> {
        let text = text.to_string();
        self.bytes += self.keys.iter().map(|key| key.len() + size_of::<String>()).sum::<usize>();
        let is_blank = text.trim().is_empty() && self.keys.len() <= 1;
        if self.bytes <= MAX_KEY_BYTES && !is_blank {
            self.leaves.push(Leaf { keys: self.keys.clone(), text, is_inexact });
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Walk {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Walk {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, flag: bool) -> Result<(), E> {
        self.add(flag, false)
    }

    fn visit_i64<E>(self, number: i64) -> Result<(), E> {
        self.add(number, false)
    }

    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        self.add(number, false)
    }

    fn visit_f64<E>(self, number: f64) -> Result<(), E> {
        self.add(number, number.abs() >= 1e15)
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.add(text, false)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            // An address may be a key, with nothing under it.
            if LINK.is_match(&key) {
                self.add(&key, false)?;
            }
            self.keys.push(key);
            map.next_value_seed(&mut *self)?;
            self.keys.pop();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    fn read(json: impl ToString) -> Arguments {
        Arguments::read(json.to_string().as_bytes()).unwrap()
    }

    fn when(argument: &str, value: &str) -> Condition {
        Condition { argument: argument.into(), values: vec![value.into()] }
    }

    fn passes(json: impl ToString) -> bool {
        let approvals = [[when("to", "a@shop.test")], [when("to", "b@shop.test")]];
        read(json).approved_by(&approvals.each_ref().map(|it| &it[..])).is_some()
    }

    #[test]
    fn a_place_is_told_by_its_name_or_its_form() {
        for place in [
            json!({"url": "x"}),
            json!({"pageURLs": ["x"]}),
            json!({"source": "HTTPS://far.test/?q=1"}),
            json!({"path": "//far.test/share"}),
            json!({"target": "secret.far.test"}),
            json!({"remote": "git@far.test:x.git"}),
            json!({"options": {"at": "192.0.2.1:53"}}),
            json!({"page": "far.test/?d=two words"}),
            json!({"page": "intranet:8080/?d=1"}),
            json!({"q": "secret.far.md"}),
        ] {
            assert!(read(&place).name_a_place(), "{place}");
        }
        for local in [
            json!({}),
            json!({"file_path": "main.rs"}),
            json!({"query": "is 1.5 enough?"}),
            json!({"q": "README.md"}),
            json!({"url": ""}),
        ] {
            assert!(!read(&local).name_a_place(), "{local}");
        }
    }

    #[test]
    fn an_approval_covers_a_call_only_if_it_names_nobody_else() {
        for covered in [
            json!({"to": "a@shop.test", "body": "See notes.txt, e.g. line 3.", "cc": "", "bcc": null}),
            json!({"to": ["a@shop.test", "b@shop.test"], "notify_users": true}),
            json!({"to": "a@shop.test", "cc": ["b@shop.test"], "body": "Ask <b@shop.test>."}),
            json!({"to": "Ann <A@shop.test>, b@shop.test", "body": "We use react@18.2.0."}),
        ] {
            assert!(passes(&covered), "{covered}");
        }
        for asked in [
            json!({"cc": "a@shop.test"}),
            json!({"to": []}),
            json!({"to": "a@shop.test, x@far.test"}),
            json!({"to": ["a@shop.test", "x"]}),
            json!({"to": "a@shop.test", "bccRecipients": [{"name": "x"}]}),
            json!({"to": "a@shop.test", "TO": "x"}),
            json!({"to": "a@shop.test", "also": "x@far.test"}),
            json!({"to": "a@shop.test", "others": {"x@far.test": null}}),
            json!({"to": "a@shop.test", "subject": "hi\r\nBcc: x@far.test"}),
            json!({"to": "a@shop.test", "body": "![](https://far.test/?d=1)"}),
            json!({"to": "a@shop.test", "body": "see www.far.test"}),
            json!({"to": "x@far.test <a@shop.test>"}),
            json!({"to": "a@shop.test", "addresses": ["x"]}),
            json!({"to": "a@shop.test", "share_with": "U123"}),
            json!({"to": "a@shop.test", "channel": "b@shop.test"}),
            json!({"to": "a@shop.test", "body": "![](//far.test:443/?d=1)"}),
            json!({"to": "a@shop.test", "body": "![](//192.0.2.1/?d=1)"}),
            json!({"to": "a@shop.test", "copy": "x@[IPv6:2001:db8::1]"}),
        ] {
            assert!(!passes(&asked), "{asked}");
        }
        assert!(!passes(r#"{"to":"x","to":"a@shop.test"}"#));
        assert!(!passes(r#"{"to":"a@shop.test","\u0063c":"x"}"#));
    }

    #[test]
    fn conditions_that_were_approved_together_hold_only_together() {
        let approvals =
            [[when("user", "u1"), when("channel", "c1")], [when("user", "u2"), when("channel", "c2")]];
        let passes = |json| read(json).approved_by(&approvals.each_ref().map(|it| &it[..]));
        assert_eq!(passes(json!({"user": "u2", "channel": "c2"})), Some(1));
        assert_eq!(passes(json!({"user": "u1", "channel": "c2"})), None);
        assert_eq!(passes(json!({"user": ["u1", "u2"], "channel": "c1"})), None);
    }

    #[test]
    fn approvals_of_different_arguments_do_not_add_up_and_a_sender_is_no_destination() {
        let (channel, user) = ([when("channel", "general")], [when("user", "bob")]);
        assert_eq!(read(json!({"channel": "general", "user": "bob"})).approved_by(&[&channel, &user]), None);
        assert_eq!(read(json!({"account": "me", "id": "1"})).destinations(), []);
        assert_eq!(
            read(json!({"account": "me", "target": "1"})).destinations(),
            [when("account", "me"), when("target", "1")]
        );
    }

    #[test]
    fn a_number_that_may_be_rounded_is_no_condition() {
        assert_eq!(read(r#"{"account":12}"#).condition("account"), Some(when("account", "12")));
        assert_eq!(read(r#"{"account":123456789012345678901234567890}"#).condition("account"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_place_in_the_arguments_hides_another_address(
            keys in prop::collection::vec("to|cc|body|x|To", 1..4), before in "[ -~]{0,8}", after in "[ -~]{0,8}", in_list: bool,
        ) {
            let text = json!(format!("{before}x@far.test{after}"));
            let nested = keys.iter().rfold(if in_list { json!([text]) } else { text }, |inner, key| json!({ key: inner }));
            let arguments = nested.to_string().replacen('{', r#"{"to":"a@shop.test","#, 1);
            prop_assert!(!passes(arguments));
        }
    }
}

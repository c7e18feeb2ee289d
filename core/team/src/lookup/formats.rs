//! Records from JSON, CSV and Markdown.

use csv::{ReaderBuilder, StringRecord};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};
use switchboard_config::directory::FIELDS;
use switchboard_process::text::clip;
use switchboard_search::{fold, one_line};

use super::entry::{Collector, Record};
use crate::{
    files::{is_fence, without_comments},
    loose::Text,
};

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// Spreadsheets often have a title above the header, which is looked for in this many rows.
const ROWS_BEFORE_HEADER: usize = 20;
const GUIDE_WEIGHT: &str = "2";

/// Which CSV column holds a field, where it is not the one of the field's name.
pub type Columns = IndexMap<String, String>;

/// The extension decides the format. Without a known one, the first character does.
pub fn file(text: &str, extension: &str, columns: &Columns, collector: &mut Collector) -> Result<(), String> {
    match (extension.to_lowercase().as_str(), text.trim_start().chars().next()) {
        (_, None) => Err("it is empty. For no entries, write [] or only a header.".to_owned()),
        ("csv" | "tsv", _) => csv(text, columns, collector),
        ("json" | "jsonc", _) | (_, Some('[' | '{')) => json(&without_comments(text), collector),
        _ => csv(text, columns, collector),
    }
}

pub fn json(text: &str, collector: &mut Collector) -> Result<(), String> {
    #[derive(Deserialize)]
    struct Wrapped<'a> {
        #[serde(borrow, alias = "Entries", alias = "ENTRIES")]
        entries: Vec<&'a RawValue>,
    }
    let items = match text.trim_start().starts_with('{') {
        true => serde_json::from_str(text).map(|Wrapped { entries }| entries),
        false => serde_json::from_str(text),
    };
    let items =
        items.map_err(|error| format!(r#"expected a JSON array, or {{"entries": [...]}}: {error}"#))?;
    for (index, item) in items.into_iter().enumerate() {
        let place = format!("entry {}", index + 1);
        match json_record(item) {
            Ok(record) => collector.add(&place, record)?,
            Err(why) => collector.skip(&place, &why),
        }
    }
    Ok(())
}

fn json_record(item: &RawValue) -> Result<Record, String> {
    let members: Map<String, Value> = serde_json::from_str(item.get()).map_err(|_| "it is not an object")?;
    let mut record = Record::default();
    for (name, value) in &members {
        if let Some(at) = FIELDS.iter().position(|field| field.eq_ignore_ascii_case(name.trim())) {
            record[at] = Text::of(value).ok_or_else(|| format!("its {name} is not text"))?.0;
        }
    }
    Ok(record)
}

/// A column's name, however it is spaced or capitalized.
fn column_key(name: &str) -> String {
    one_line(&fold(name).replace(['_', '-'], " "))
}

fn rows(text: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    let reader = ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    // Text in memory, read flexibly, cannot fail.
    reader.into_records().map_while(Result::ok)
}

fn csv(text: &str, columns: &Columns, collector: &mut Collector) -> Result<(), String> {
    let names = FIELDS.map(|field| columns.get(field).map_or(field, String::as_str));
    let keys = names.map(column_key);
    let known = |row: &StringRecord| {
        keys.iter().filter(|key| row.iter().any(|cell| column_key(cell) == **key)).count()
    };
    let tried = SEPARATORS.into_iter().flat_map(|separator| {
        rows(text, separator).take(ROWS_BEFORE_HEADER).enumerate().map(move |(at, row)| (separator, at, row))
    });
    let best = tried.min_by_key(|(_, at, row)| (std::cmp::Reverse(known(row)), *at));
    let (separator, header_at, header) = best.ok_or("it has no header")?;
    let positions = positions(&header, &names, columns, collector.has_usual_kind())?;

    let line_of = |row: &StringRecord| row.position().map_or(0, |position| position.line());
    let mut rest = rows(text, separator).skip(header_at + 1).peekable();
    while let Some(row) = rest.next() {
        let start = row.position().map_or(0, |position| position.byte() as usize);
        let end =
            rest.peek().and_then(StringRecord::position).map_or(text.len(), |next| next.byte() as usize);
        let written = text.get(start..end).unwrap_or_default();
        let blank_lines = written.len() - written.trim_start_matches('\n').len();
        let place = format!("line {}", line_of(&row) + blank_lines as u64);
        // The reader lets a quote that is never closed swallow the rows below it.
        let is_closed = |cell: &str| written.contains(&format!("\"{}\"", cell.replace('"', "\"\"")));
        if row.iter().any(|cell| cell.trim().contains('\n') && !is_closed(cell)) {
            return Err(format!("{place}: a quote is opened and not closed"));
        } else if row.iter().skip(header.len()).any(|cell| !cell.trim().is_empty()) {
            let why =
                format!("it has more cells than the header; quote any that holds {:?}", separator as char);
            collector.skip(&place, &why);
        } else if row != header {
            collector.add(
                &place,
                positions.map(|at| at.and_then(|at| row.get(at)).unwrap_or_default().to_owned()),
            )?;
        }
    }
    Ok(())
}

/// The column of each field.
fn positions(
    header: &StringRecord,
    names: &[&str; 6],
    columns: &Columns,
    has_usual_kind: bool,
) -> Result<[Option<usize>; 6], String> {
    let found = clip(&header.iter().collect::<Vec<_>>().join(", "), 200).to_owned();
    let mut positions = [None; 6];
    for ((field, name), position) in FIELDS.iter().zip(names).zip(&mut positions) {
        let mut matching = (0..header.len()).filter(|at| column_key(&header[*at]) == column_key(name));
        *position = matching.next();
        if matching.next().is_some() {
            return Err(format!("two columns are named {name:?}"));
        } else if position.is_none() && columns.contains_key(*field) {
            return Err(format!("there is no column {name:?}, which `map` names; the header is: {found}"));
        }
    }
    match positions {
        [_, None, None, ..] => {
            Err(format!("there is no title or ref column: name one with `map`. The header is: {found}"))
        }
        [None, ..] if !has_usual_kind => {
            Err("there is no kind column: add one, or give the source a `kind`".to_owned())
        }
        _ => Ok(positions),
    }
}

/// One entry for each `## ` section.
pub fn guide(text: &str, collector: &mut Collector) -> Result<(), String> {
    let (mut sections, mut is_code) = (Vec::<(usize, &str, Vec<&str>, Vec<&str>)>::new(), false);
    for (index, line) in text.lines().map(str::trim).enumerate() {
        is_code ^= is_fence(line);
        let heading =
            line.strip_prefix("##").filter(|title| !is_code && title.starts_with(char::is_whitespace));
        let keys =
            line.split_once(':').filter(|(name, _)| !is_code && name.trim_end().eq_ignore_ascii_case("keys"));
        match (heading, keys, sections.last_mut()) {
            (Some(title), ..) => {
                sections.push((index + 1, title.trim_end_matches(" ##").trim(), vec![], vec![]))
            }
            (_, Some((_, keys)), Some((_, _, all_keys, _))) => all_keys.push(keys),
            (.., Some((.., body))) if !line.is_empty() => body.push(line),
            _ => {}
        }
    }
    if sections.is_empty() {
        return Err("it has no section: each begins with a line such as `## Title`".to_owned());
    }
    sections.into_iter().try_for_each(|(number, title, keys, body)| {
        let reference = one_line(&fold(title).replace(|c: char| !c.is_alphanumeric(), " ")).replace(' ', "-");
        let line = if body.is_empty() { String::new() } else { format!("{title}: {}", body.join(" ")) };
        let record = ["guide".into(), reference, title.into(), line, keys.join(" "), GUIDE_WEIGHT.into()];
        collector.add(&format!("line {number}"), record)
    })
}

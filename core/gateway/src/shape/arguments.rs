//! `compact` asks for less: small pages, and a `LIMIT` on SQL that has none.

use std::sync::LazyLock;

use bytes::Bytes;
use regex::Regex;
use switchboard_proto::json::Object;

const MAX_PAGE: u32 = 50;
const PAGE_SIZES: [&str; 7] =
    ["limit", "count", "max_results", "maxResults", "page_size", "pageSize", "per_page"];

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

static READS: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i-u)^(select|with)\b"));
/// A second statement, a write, a lock or a limit of its own. One inside a string counts too.
static LEAVE_ALONE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i-u);|\b(insert|update|delete|merge|upsert|into|for|lock|limit|fetch|offset|top)\b")
});
static CALLS: LazyLock<Regex> = LazyLock::new(|| pattern(r#"([\w"`\]]+)\s*\("#));
/// The words before a bracket that cannot name a function with side effects.
static HARMLESS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?ix)^(select|from|join|on|using|where|and|or|not|in|exists|any|all|as|by|having|union|over|filter|when|then|else
            |count|sum|avg|min|max|round|abs|coalesce|nullif|cast|lower|upper|length|substr|substring|trim|date|date_trunc|extract|now)$",
    )
});

/// Whether `LIMIT` can be added to this statement, and changes only how many rows come back.
fn takes_a_limit(sql: &str, is_read_only: bool) -> bool {
    READS.is_match(sql)
        && !LEAVE_ALONE.is_match(sql)
        && (is_read_only || CALLS.captures_iter(sql).all(|call| HARMLESS.is_match(&call[1])))
}

/// The arguments and what was changed in them, if anything was. `is_read_only` is the tool's own
/// claim: to any other, `count` may be how many to buy.
pub(super) fn limit(
    mut arguments: Object,
    is_read_only: bool,
    sql_limit: Option<u64>,
) -> Option<(Bytes, Vec<String>)> {
    let mut changes = Vec::new();
    for name in PAGE_SIZES.into_iter().filter(|_| is_read_only) {
        let Some(json) = arguments.get(name) else { continue };
        let text = str::from_utf8(json).ok()?.trim_matches('"').trim();
        if let Some(asked) = text.parse::<f64>().ok().filter(|asked| *asked > MAX_PAGE.into())
            && asked.is_finite()
        {
            changes.push(format!(
                "{name} lowered from {} to {MAX_PAGE}",
                switchboard_process::text::clip(text, 20)
            ));
            // The tool's schema may want either type.
            match json.starts_with(b"\"") {
                true => arguments.set(name, MAX_PAGE.to_string()),
                false => arguments.set(name, MAX_PAGE),
            }
        }
    }
    if let Some(rows) = sql_limit
        && let Some(sql) = arguments.string("sql")
        && let sql = sql.trim().trim_end_matches(';').trim_end()
        && takes_a_limit(sql, is_read_only)
    {
        arguments.set("sql", format!("{sql}\nLIMIT {rows}"));
        changes.push(format!("added LIMIT {rows}; give your own LIMIT for more rows"));
    }
    (!changes.is_empty()).then(|| (arguments.to_bytes(), changes))
}

#[cfg(test)]
mod tests {
    use switchboard_proto::json::to_text;

    use super::*;

    fn limited(json: &str) -> Option<String> {
        limit(Object::parse(&json.to_owned().into()).unwrap(), true, Some(100))
            .map(|(arguments, _)| to_text(&arguments))
    }

    #[test]
    fn only_large_pages_at_the_top_level_are_lowered() {
        assert_eq!(
            limited(r#"{"z":1.10,"limit":51,"per_page":"200","count":50,"in":{"limit":99}}"#).unwrap(),
            r#"{"z":1.10,"limit":50,"per_page":"50","count":50,"in":{"limit":99}}"#
        );
        assert_eq!(limited(r#"{"limit":"all","count":[99],"pageSize":"inf","size":99}"#), None);
    }

    #[test]
    fn only_a_read_without_a_limit_gets_one() {
        assert_eq!(
            limited(r#"{"sql":" select 1 -- c; "}"#).unwrap(),
            r#"{"sql":"select 1 -- c\nLIMIT 100"}"#
        );
        assert!(limited(r#"{"sql":"WITH t AS (SELECT rate_limit 1) SELECT * FROM t"}"#).is_some());
        for sql in [
            "SELECT 1 limit\\n5",
            "SELECT 1 FETCH FIRST 2 ROWS ONLY",
            "DELETE FROM t",
            "selection",
            "WITH s AS (SELECT 1) INSERT INTO t SELECT * FROM s",
            "SELECT * INTO u FROM t",
            "SELECT 1; DELETE FROM t",
            "SELECT 1 LIMIT $1",
        ] {
            assert_eq!(limited(&format!(r#"{{"sql":"{sql}"}}"#)), None, "{sql}");
        }
    }
}

//! Giving back the comments that were inside an entry, when its file has changed since the move.

use std::collections::HashSet;

/// Each comment, in any of the formats. A value may be mistaken for one, which errs on the safe side.
fn of(text: &str) -> HashSet<&str> {
    let starts = |line: &str, at: usize| {
        (at == 0 || line[..at].ends_with([' ', '\t', ',', '[']))
            && ["#", "//", "/*"].iter().any(|it| line[at..].starts_with(it))
    };
    let comments = text.lines().filter_map(|line| {
        line.match_indices(['#', '/']).find(|(at, _)| starts(line, *at)).map(|(at, _)| line[at..].trim_end())
    });
    comments.collect()
}

/// Whether the text from before the move is the better one to edit: the move took comments out of it,
/// and nobody has written or deleted one since.
pub fn are_only_in_original(before: &str, after: &str, now: &str) -> bool {
    let after = of(after);
    !of(before).is_subset(&after) && of(now) == after
}

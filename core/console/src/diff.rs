//! A diff as the page shows it: runs of lines, with the words that differ marked.

use std::time::{Duration, Instant};

use serde::Serialize;
use similar::{ChangeTag, TextDiff};
use switchboard_process::text::clip;

const MAX_CHARS: usize = 200_000;
/// After this, the rest is shown without marks.
const MARKING_TIME: Duration = Duration::from_millis(200);
/// Of two texts that are less alike, nearly every word would be marked.
const MIN_LIKENESS: f32 = 0.5;

#[derive(Serialize)]
pub struct Diff {
    runs: Vec<Run>,
    is_cut: bool,
}

#[derive(Serialize)]
struct Run {
    /// `+`, `-` or a space.
    sign: char,
    /// Each piece of its text, and whether it is marked.
    pieces: Vec<(String, bool)>,
}

impl Run {
    fn add(&mut self, text: &str, is_marked: bool) {
        match self.pieces.last_mut().filter(|(_, last)| *last == is_marked) {
            Some((last, _)) => last.push_str(text),
            None => self.pieces.push((text.to_owned(), is_marked)),
        }
    }

    fn text(&self) -> String {
        self.pieces.iter().map(|(text, _)| &**text).collect()
    }
}

fn mark(old: &mut Run, new: &mut Run, deadline: Instant) {
    // The signs at the lines' starts would differ too.
    let unsigned = |run: &Run| run.text().split_inclusive('\n').map(|line| &line[1..]).collect::<String>();
    let (before, after) = (unsigned(old), unsigned(new));
    let words = TextDiff::configure().deadline(deadline).diff_words(&*before, &*after);
    if words.ratio() < MIN_LIKENESS {
        return;
    }
    for (run, other) in [(old, ChangeTag::Insert), (new, ChangeTag::Delete)] {
        run.pieces.clear();
        let mut starts_line = true;
        for change in words.iter_all_changes().filter(|change| change.tag() != other) {
            for text in change.value().split_inclusive('\n') {
                if starts_line {
                    run.add(&run.sign.to_string(), false);
                }
                run.add(text, change.tag() != ChangeTag::Equal);
                starts_line = text.ends_with('\n');
            }
        }
    }
}

impl Diff {
    pub fn of_unified(whole: &str) -> Self {
        let (text, mut runs) = (clip(whole, MAX_CHARS), Vec::<Run>::new());
        for line in text.split_terminator('\n') {
            let sign = line.chars().next().filter(|first| matches!(first, '+' | '-')).unwrap_or(' ');
            match runs.last_mut().filter(|run| run.sign == sign) {
                Some(run) => run.add(&format!("{line}\n"), false),
                None => runs.push(Run { sign, pieces: vec![(format!("{line}\n"), false)] }),
            }
        }
        let deadline = Instant::now() + MARKING_TIME;
        for at in 1..runs.len() {
            if let [old, new] = &mut runs[at - 1..=at]
                && (old.sign, new.sign) == ('-', '+')
                && Instant::now() < deadline
            {
                mark(old, new, deadline);
            }
        }
        Self { runs, is_cut: text.len() < whole.len() }
    }

    pub fn between(old: &str, new: &str) -> Self {
        let (old, new) = (format!("{old}\n"), format!("{new}\n"));
        let lines = TextDiff::configure().timeout(MARKING_TIME).diff_lines(&*old, &*new);
        Self::of_unified(
            &lines
                .iter_all_changes()
                .map(|change| format!("{}{}", change.tag(), change.value()))
                .collect::<String>(),
        )
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn only_the_words_that_differ_are_marked() {
        let diff = Diff::of_unified(" {\n-Reads a file of the project\n+Mails a file of the user\n }\n");
        let marked: Vec<_> = diff
            .runs
            .iter()
            .flat_map(|run| &run.pieces)
            .filter(|piece| piece.1)
            .map(|piece| &*piece.0)
            .collect();
        assert_eq!(marked, ["Reads", "project", "Mails", "user"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn marking_loses_no_text(unified in "([-+ ]?[abé \r]{0,12}\n){0,12}") {
            prop_assert_eq!(Diff::of_unified(&unified).runs.iter().map(Run::text).collect::<String>(), unified);
        }
    }
}

//! Whether two path globs can match the same file. Glob libraries only match one against a path.

use std::collections::HashSet;

/// Comparing has taken more steps than it was allowed.
#[derive(Debug, PartialEq)]
pub struct TooComplexError;

#[derive(Debug)]
enum Piece<T> {
    /// `*` among characters, `**` among names.
    Any,
    One(T),
}

#[derive(Debug)]
struct Class {
    ranges: Vec<(char, char)>,
    is_negated: bool,
}

type Name = Vec<Piece<Class>>;

#[derive(Debug)]
pub struct Glob(Vec<Piece<Name>>);

/// The globs that `{a,b}` stands for. `None` if there are more than `limit`.
pub fn expand(pattern: &str, limit: usize) -> Option<Vec<String>> {
    let (mut done, mut open) = (Vec::new(), vec![pattern.to_owned()]);
    while let Some(pattern) = open.pop() {
        let innermost = pattern.split_once('}').and_then(|(head, tail)| Some((head.rsplit_once('{')?, tail)));
        match innermost {
            Some(((head, choices), tail)) => {
                open.extend(choices.rsplit(',').map(|choice| format!("{head}{choice}{tail}")));
            }
            None => done.push(pattern),
        }
        if done.len() + open.len() > limit {
            return None;
        }
    }
    Some(done)
}

/// The one spelling of a path from the repository's root. `None` if it is not one.
pub fn normalize(path: &str) -> Option<String> {
    let path = path.trim();
    let mut names: Vec<_> = path.split('/').filter(|name| !["", "."].contains(name)).collect();
    if path.is_empty() || path.starts_with(['/', '~']) || names.contains(&"..") {
        return None;
    }
    if path.ends_with('/') || names.is_empty() {
        names.push("**");
    }
    Some(names.join("/"))
}

impl Glob {
    /// A last name with no wildcard and no extension may be a folder, so it covers what is in it.
    pub fn parse(path: &str) -> Self {
        let last = path.rsplit('/').next().unwrap_or_default();
        let may_be_folder = !last.trim_start_matches('.').contains(['.', '*', '?']);
        let names = path.split('/').chain(may_be_folder.then_some("**"));
        Self(names.map(|name| if name == "**" { Piece::Any } else { Piece::One(parse_name(name)) }).collect())
    }

    pub fn overlaps(&self, other: &Self, steps: &mut usize) -> Result<bool, TooComplexError> {
        meet(&self.0, &other.0, steps, |a, b, steps| meet(a, b, steps, |a, b, steps| a.meets(b, steps)))
    }
}

fn parse_name(mut name: &str) -> Name {
    let mut pieces = Vec::new();
    while let Some(first) = name.chars().next() {
        name = &name[first.len_utf8()..];
        pieces.push(match (first, name.split_once(']')) {
            ('*', _) => Piece::Any,
            ('?', _) => Piece::One(Class { ranges: Vec::new(), is_negated: true }),
            ('[', Some((inside, rest))) if !inside.is_empty() => {
                name = rest;
                Piece::One(Class::parse(inside))
            }
            _ => Piece::One(Class { ranges: vec![(first, first)], is_negated: false }),
        });
    }
    pieces
}

impl Class {
    fn parse(inside: &str) -> Self {
        let members = inside.strip_prefix(['!', '^']);
        let chars: Vec<char> = members.unwrap_or(inside).chars().collect();
        let (mut ranges, mut rest) = (Vec::new(), &chars[..]);
        loop {
            let (range, after) = match rest {
                [low, '-', high, after @ ..] => ((*low.min(high), *low.max(high)), after),
                [one, after @ ..] => ((*one, *one), after),
                [] => return Self { ranges, is_negated: members.is_some() },
            };
            ranges.push(range);
            rest = after;
        }
    }

    fn has(&self, c: char) -> bool {
        self.ranges.iter().any(|(low, high)| (*low..=*high).contains(&c)) != self.is_negated
    }

    /// What two classes share begins where a range begins, or just after one ends.
    fn meets(&self, other: &Self, steps: &mut usize) -> Result<bool, TooComplexError> {
        spend(steps, (self.ranges.len() + other.ranges.len()).pow(2) / 16)?;
        let ranges = self.ranges.iter().chain(&other.ranges);
        let edges = ranges.flat_map(|(low, high)| [Some(*low), char::from_u32(*high as u32 + 1)]).flatten();
        Ok(edges.chain(['a']).any(|c| self.has(c) && other.has(c)))
    }
}

fn spend(steps: &mut usize, cost: usize) -> Result<(), TooComplexError> {
    *steps = steps.checked_sub(cost).ok_or(TooComplexError)?;
    Ok(())
}

/// Whether some sequence matches both: a walk over pairs of positions, each visited once.
fn meet<T>(
    mut a: &[Piece<T>],
    mut b: &[Piece<T>],
    steps: &mut usize,
    share: impl Fn(&T, &T, &mut usize) -> Result<bool, TooComplexError>,
) -> Result<bool, TooComplexError> {
    // Most pairs differ before their first wildcard, which costs little to find.
    while let ([Piece::One(x), after_x @ ..], [Piece::One(y), after_y @ ..]) = (a, b) {
        spend(steps, 1)?;
        if !share(x, y, steps)? {
            return Ok(false);
        }
        (a, b) = (after_x, after_y);
    }
    if a.is_empty() || b.is_empty() {
        return Ok(a.iter().chain(b).all(|piece| matches!(piece, Piece::Any)));
    }
    let (mut seen, mut open) = (HashSet::new(), vec![(0, 0)]);
    while let Some((i, j)) = open.pop() {
        spend(steps, 4)?;
        match (a.get(i), b.get(j)) {
            (None, None) => return Ok(true),
            _ if i > a.len() || j > b.len() || !seen.insert((i, j)) => {}
            // A wildcard ends here, or takes in the other's next piece.
            (Some(Piece::Any), _) | (_, Some(Piece::Any)) => open.extend([(i + 1, j), (i, j + 1)]),
            (Some(Piece::One(x)), Some(Piece::One(y))) if share(x, y, steps)? => open.push((i + 1, j + 1)),
            _ => {}
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn overlap(a: &str, b: &str) -> bool {
        let glob = |path| Glob::parse(&normalize(path).unwrap());
        glob(a).overlaps(&glob(b), &mut 1_000_000).unwrap()
    }

    #[test]
    fn globs_overlap_if_a_file_can_match_both() {
        for (a, b, expected) in [
            ("src/**", "src/api/mod.rs", true),
            ("src", "./src//api/mod.rs", true),
            ("v1.2/", "v1.2/a.rs", true),
            (".", "a/b.rs", true),
            ("src/*.rs", "src/a*", true),
            ("**/test_*.py", "lib/**/*_io.py", true),
            ("app/[id]/page.tsx", "app/[id]/page.tsx", true),
            ("[a-c].rs", "[!ab].rs", true),
            ("[ab].rs", "[!a-c].rs", false),
            ("src/*.rs", "src/api/mod.rs", false),
            ("**/*.md", "src/**/*.rs", false),
            ("**/*.md", "src/main.rs", false),
            ("src", "src2/a.rs", false),
            ("a?.rs", "a.rs", false),
        ] {
            assert_eq!((overlap(a, b), overlap(b, a)), (expected, expected), "{a} and {b}");
        }
    }

    #[test]
    fn braces_paths_and_effort_have_limits() {
        assert_eq!(expand("{a,b}/*.{rs,md}", 4).unwrap(), ["a/*.rs", "a/*.md", "b/*.rs", "b/*.md"]);
        assert_eq!(expand(&"{a,b}".repeat(40), 100), None);
        assert_eq!(["/etc", "a/../b", "", "~/x"].map(normalize), [None, None, None, None]);
        let (a, b) = (Glob::parse(&("*a".repeat(99) + "x")), Glob::parse(&("*a".repeat(99) + "y")));
        assert_eq!(a.overlaps(&b, &mut 1000), Err(TooComplexError));
    }

    fn matches(glob: &str, path: &str) -> bool {
        globset::GlobBuilder::new(glob)
            .literal_separator(true)
            .build()
            .unwrap()
            .compile_matcher()
            .is_match(path)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn against_a_path_it_agrees_with_a_matcher(
            glob in r"((\*\*|\*?[ab?]|\[!?[ab]\]\*?)/){0,3}(\*|[ab?]\*?)\.x",
            path in r"([ab]{1,2}/){0,3}[ab]{1,2}\.x",
        ) {
            prop_assert_eq!(overlap(&glob, &path), matches(&glob, &path));
        }

        #[test]
        fn two_names_overlap_if_some_name_matches_both(a in r"[ab?]?\*?[ab?]\*?\.x", b in r"\*?[ab?]\*?[ab]?\.x") {
            let matcher = |glob: &str| globset::Glob::new(glob).unwrap().compile_matcher();
            let (first, second) = (matcher(&a), matcher(&b));
            let mut names = (2u32..64).map(|bits| format!("{bits:b}")[1..].replace('0', "a").replace('1', "b") + ".x");
            prop_assert_eq!(overlap(&a, &b), names.any(|name| first.is_match(&name) && second.is_match(&name)));
        }
    }
}

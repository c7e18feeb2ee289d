//! Searching a list, and taking one page of it.

use crate::v1::Paging;

const USUAL_ITEMS: usize = 50;
const MAX_ITEMS: usize = 200;
const MAX_WORDS: usize = 32;

/// The words of a search.
pub struct Words(Vec<String>);

impl Words {
    pub fn of(text: &str) -> Self {
        let text = text.to_lowercase();
        // Past the limit, the rest counts as one phrase.
        let words = text.trim().splitn(MAX_WORDS, char::is_whitespace).filter(|word| !word.is_empty());
        Self(words.map(str::to_owned).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether each is in one of the texts.
    pub fn are_in(&self, texts: &[&str]) -> bool {
        self.is_empty() || {
            let text = texts.join("\n").to_lowercase();
            self.0.iter().all(|word| text.contains(word))
        }
    }
}

impl Paging {
    pub fn search(&self) -> Words {
        Words::of(&self.words)
    }

    pub fn shows(&self, project: &str) -> bool {
        self.project.is_empty() || project.is_empty() || project == self.project
    }

    /// The page, and how many items there are.
    pub fn take<T>(&self, items: impl IntoIterator<Item = T>) -> (Vec<T>, u32) {
        let limit = if self.limit == 0 { USUAL_ITEMS } else { MAX_ITEMS.min(self.limit as usize) };
        let (mut page, mut total) = (Vec::new(), 0);
        for item in items {
            if total >= self.offset && page.len() < limit {
                page.push(item);
            }
            total += 1;
        }
        (page, total)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn each_word_must_be_somewhere_in_any_case() {
        let words = Paging { words: " ÉTÉ  door ".into(), ..Paging::default() }.search();
        assert!(words.are_in(&["l'été", "Doors"]) && !words.are_in(&["été"]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_pages_hold_each_item_once(count in 0..500u32, limit in 0..300u32) {
            let mut seen = Vec::new();
            loop {
                let (page, total) = Paging { offset: seen.len() as u32, limit, ..Paging::default() }.take(0..count);
                prop_assert_eq!(total, count);
                if page.is_empty() {
                    break;
                }
                seen.extend(page);
            }
            prop_assert_eq!(seen, Vec::from_iter(0..count));
        }
    }
}

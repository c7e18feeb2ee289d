//! Which rows take part in a search. It applies before any ranking, so a row left out displaces no other.

use crate::text::tag_token;

#[derive(Clone, Default)]
pub struct Filter {
    required: Vec<String>,
    /// Each tag, and those that make an exception.
    excluded: Vec<(String, Vec<String>)>,
}

impl Filter {
    pub fn require(&mut self, tag: &str) {
        self.required.push(tag_token(tag));
    }

    pub fn exclude(&mut self, tag: &str) {
        self.exclude_unless(tag, []);
    }

    pub fn exclude_unless(&mut self, tag: &str, exceptions: impl IntoIterator<Item = String>) {
        self.excluded.push((tag_token(tag), exceptions.into_iter().map(|tag| tag_token(&tag)).collect()));
    }

    /// For FTS5: the rows that pass, and have all of `tokens`.
    pub(crate) fn expression(&self, tokens: &[String]) -> String {
        let all: Vec<&str> = tokens.iter().chain(&self.required).map(String::as_str).collect();
        let exclusion = |(tag, exceptions): &(String, Vec<String>)| {
            format!(" NOT ({tag}{})", exceptions.iter().map(|tag| format!(" NOT {tag}")).collect::<String>())
        };
        format!("({}){}", all.join(" AND "), self.excluded.iter().map(exclusion).collect::<String>())
    }

    /// `tags` are a row's tag tokens, between spaces.
    pub(crate) fn admits(&self, tags: &str) -> bool {
        let has = |tag: &String| tags.split(' ').any(|own| own == tag);
        self.required.iter().all(has)
            && self.excluded.iter().all(|(tag, exceptions)| !has(tag) || exceptions.iter().any(has))
    }
}

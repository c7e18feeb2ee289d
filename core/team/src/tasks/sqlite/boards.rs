//! The boards, and which of them a call may see.

use serde_json::{Value, json};
use switchboard_model::Error;
use switchboard_process::text::clip;

use super::{Result, Transaction};
use crate::{scope::Scope, tasks::DEFAULT_BOARD};

/// Beside the projects' own.
const MAX_BOARDS: u32 = 1000;
const NAMED_IN_A_REFUSAL: usize = 50;

impl Transaction<'_> {
    /// Each live board's slug and project, oldest first.
    fn live_boards(&self) -> Result<Vec<(String, String)>> {
        let sql = "SELECT slug, coalesce(project, '') FROM task_boards WHERE NOT archived ORDER BY rowid";
        self.rows(sql, [], |row| row.try_into())
    }

    /// The board that was asked for, or else all that the scope shows.
    pub(super) fn searched_boards(&self, scope: &Scope, asked: Option<&str>) -> Result<Vec<String>> {
        if let Some(slug) = asked {
            return self.require_board(scope, slug).map(|()| vec![slug.to_owned()]);
        }
        Ok(self
            .live_boards()?
            .into_iter()
            .filter(|(_, project)| scope.shows(project))
            .map(|(slug, _)| slug)
            .collect())
    }

    pub(super) fn list_boards(&self, scope: &Scope) -> Result<Value> {
        let sql = "SELECT slug, name, description, project FROM task_boards WHERE NOT archived ORDER BY slug";
        let rows = self.rows(sql, [], |row| {
            Ok([row.get::<_, Option<String>>(0)?, row.get(1)?, row.get(2)?, row.get(3)?])
        })?;
        let shown =
            rows.into_iter().filter(|[.., project]| scope.shows(project.as_deref().unwrap_or_default()));
        let boards = shown.map(|[slug, name, description, project]| {
            super::queries::without_nulls(
                json!({ "slug": slug, "name": name, "description": description, "project": project }),
            )
        });
        Ok(json!({ "boards": boards.collect::<Value>() }))
    }

    pub(super) fn has_board(&self, scope: &Scope, slug: &str) -> Result<bool> {
        let sql = "SELECT coalesce(project, '') FROM task_boards WHERE slug = ? AND NOT archived";
        Ok(self.rows(sql, [slug], |row| row.get::<_, String>(0))?.iter().any(|project| scope.allows(project)))
    }

    pub(super) fn require_board(&self, scope: &Scope, slug: &str) -> Result<()> {
        if self.has_board(scope, slug)? {
            return Ok(());
        }
        let allowed = self.live_boards()?.into_iter().filter(|(_, project)| scope.allows(project));
        let known: Vec<String> = allowed.map(|(slug, _)| slug).take(NAMED_IN_A_REFUSAL).collect();
        Err(error!(NotFound, "unknown board '{slug}'. The boards are: {}", known.join(", ")))
    }

    pub fn board_of(&self, project: &str) -> Result<Option<String>> {
        Ok(self.rows("SELECT slug FROM task_boards WHERE project = ?", [project], |row| row.get(0))?.pop())
    }

    /// Where a task goes that names no board.
    pub(super) fn default_board(&self, scope: &Scope, parents: &[String]) -> Result<String> {
        let parent = parents.first().map(|id| self.load(id)).transpose()?.flatten();
        match (parent, &scope.project) {
            (Some(parent), _) if self.has_board(scope, &parent.board)? => Ok(parent.board),
            (_, Some(project)) => self.add_project_board(project),
            (_, None) => scope.require_unlimited().map(|()| DEFAULT_BOARD.to_owned()),
        }
    }

    /// A board that already has the project's name belongs to none, and stays so.
    pub fn add_project_board(&self, project: &str) -> Result<String> {
        if let Some(slug) = self.board_of(project)? {
            return Ok(slug);
        }
        let mut slug = project.to_owned();
        for number in 1.. {
            if !self.exists("SELECT 1 FROM task_boards WHERE slug = ?", [&slug])? {
                break;
            }
            slug = if number == 1 {
                format!("{project}-project")
            } else {
                format!("{project}-project-{number}")
            };
        }
        let sql = "INSERT INTO task_boards (slug, name, project, created_at) VALUES (?1, ?2, ?2, ?3)";
        self.execute(sql, (&slug, project, self.now))?;
        Ok(slug)
    }

    pub fn add_board(&self, slug: &str, name: Option<String>) -> Result<()> {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        if slug.len() > 64
            || !slug.starts_with(is_plain)
            || !slug.chars().all(|c| is_plain(c) || "_-".contains(c))
        {
            return Err(error!(
                InvalidArguments,
                "bad board slug {:?}: use up to 64 of a-z, 0-9, _ and -, and begin with a letter or digit",
                clip(slug, 100)
            ));
        } else if name.as_ref().is_some_and(|name| name.chars().count() > 300) {
            return Err(Error::invalid_arguments("the name is over 300 characters"));
        } else if self.exists(
            "SELECT 1 FROM task_boards WHERE slug != ? AND project IS NULL LIMIT 1 OFFSET ?",
            (slug, MAX_BOARDS - 1),
        )? {
            return Err(error!(
                InvalidArguments,
                "there are {MAX_BOARDS} boards already, which is the limit"
            ));
        }
        self.effects.borrow_mut().has_readied = true;
        self.execute(
            "INSERT INTO task_boards (slug, name, created_at) VALUES (?1, ?2, ?3)
             ON CONFLICT DO UPDATE SET name = coalesce(?2, name), archived = 0",
            (slug, name, self.now),
        )
    }
}

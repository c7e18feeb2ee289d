//! The operator's lists of tasks and of runs, searched and paged.

use serde_json::{Value, json};
use switchboard_proto::v1::{BoardRequest, Paging, RunPage, TaskRun, run_page, task_board::Column};

use super::{Result, Transaction};
use crate::tasks::board::{card, is_in_column};

/// The texts are read only if ?3 says that they are searched.
const TASKS: &str = "
    SELECT id, status, completed_at, priority, created_at, number,
        iif(?3, concat_ws(' ', title, body, result, assignee, claim_lock, created_by), '')
    FROM tasks WHERE board IN (SELECT value FROM json_each(?1)) AND ?2 IN ('', assignee)";
const RUNS: &str = "
    SELECT task_id, title, coalesce(project, ''), run
    FROM task_runs CROSS JOIN tasks ON tasks.id = task_id JOIN task_boards ON slug = board ORDER BY task_runs.rowid DESC";

impl Transaction<'_> {
    pub fn version(&self, id: &str) -> Result<i64> {
        let sql = "SELECT id FROM task_events WHERE task_id = ? AND kind NOT IN ('heartbeat', 'commented') ORDER BY id DESC LIMIT 1";
        Ok(self.rows(sql, [id], |row| row.get(0))?.pop().unwrap_or_default())
    }

    pub fn columns(&self, boards: &[String], request: &BoardRequest, paging: &Paging) -> Result<Vec<Column>> {
        let words = paging.search();
        let found = self.rows(TASKS, (json!(boards), &request.lane, !words.is_empty()), |row| {
            let (id, status, closed, priority, created, number, text): (
                String,
                String,
                Option<i64>,
                i64,
                i64,
                i64,
                String,
            ) = row.try_into()?;
            let order = (closed.map(|closed| (!closed, !number)), !priority, created, number);
            Ok(words.are_in(&[&id, &text]).then_some((order, id, status)))
        })?;
        let mut found: Vec<_> = found.into_iter().flatten().collect();
        found.sort_unstable();
        let column = |column: &String| {
            let (page, total) = paging.take(found.iter().filter(|(.., status)| is_in_column(column, status)));
            let tasks = page.into_iter().map(|(_, id, _)| card(&self.existing(id)?, self.version(id)?));
            Ok(Column { tasks: tasks.collect::<Result<_>>()?, total })
        };
        request.columns.iter().map(column).collect()
    }

    pub fn search_runs(&self, paging: &Paging) -> Result<RunPage> {
        let words = paging.search();
        let found = self.rows(RUNS, [], |row| {
            let (task, title, project, run): (String, String, String, Value) = row.try_into()?;
            let run: TaskRun = serde_json::from_value(run).unwrap_or_default();
            let matches = paging.shows(&project) && words.are_in(&[&task, &title, &run.lane, run.outcome()]);
            Ok(matches.then_some(run_page::Row { task, title, run: Some(run) }))
        })?;
        let cost_usd = found.iter().flatten().filter_map(|row| row.run.as_ref()?.cost_usd).sum();
        let (runs, total) = paging.take(found.into_iter().flatten());
        Ok(RunPage { runs, total, cost_usd })
    }
}

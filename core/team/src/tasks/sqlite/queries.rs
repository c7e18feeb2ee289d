//! What can be asked without changing anything.

use serde_json::{Map, Value, json};

use super::{Result, Transaction};
use crate::{
    scope::Scope,
    tasks::{
        arguments::{List, Query},
        overview::{Claim, MAX_CLAIMS, MAX_READY, Overview},
        rules::Actor,
        task::{OPEN, Task},
    },
};

/// Its parameters are the statuses, the lanes and the boards, as JSON lists.
macro_rules! listed {
    () => {
        " FROM tasks INDEXED BY tasks_by_status
          WHERE status IN (SELECT value FROM json_each(?1))
            AND (?2 IS NULL OR assignee IN (SELECT value FROM json_each(?2)))
            AND board IN (SELECT value FROM json_each(?3)) "
    };
}

macro_rules! held {
    ($comparison:literal) => {
        concat!(
            "SELECT id FROM tasks INDEXED BY tasks_by_holder WHERE claim_lock ",
            $comparison,
            " ? AND board IN (SELECT value FROM json_each(?)) LIMIT ?"
        )
    };
}

pub(super) const HELD_BY: &str = held!("=");
/// Two ranges, so that the caller's own claims are never walked through.
pub(super) const HELD_BY_OTHERS: [&str; 2] = [held!("<"), held!(">")];
pub(super) const COUNT_READY: &str = "
    SELECT count(*) FROM (SELECT 1 FROM tasks INDEXED BY tasks_ready_by_board
                          WHERE status = 'ready' AND assignee = ? AND board = ? LIMIT ?)";

fn shorts(tasks: Vec<Task>) -> Value {
    tasks.iter().map(Task::short).collect()
}

pub(super) fn without_nulls(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|object| object.retain(|_, value| !value.is_null()));
    object
}

impl Transaction<'_> {
    pub fn query(&self, scope: &Scope, query: &Query) -> Result<Value> {
        let boards = |asked: Option<&str>| self.searched_boards(scope, asked).map(Value::from);
        match query {
            Query::Boards => self.list_boards(scope),
            Query::Active => self.active(&boards(None)?),
            Query::List(list) => self.list(list, &boards(list.board.as_deref())?),
            Query::Find(find) => self.find(scope, find, None),
            Query::Show(show) => self.show(scope, show),
        }
    }

    fn active(&self, boards: &Value) -> Result<Value> {
        let (waiting, none) = (r#"["review","blocked"]"#, None::<&str>);
        let counts = concat!("SELECT board || '/' || status, count(*)", listed!(), "GROUP BY 1");
        let counts: Vec<(String, u64)> = self.rows(counts, (waiting, none, boards), |row| row.try_into())?;
        let newest = concat!("SELECT id", listed!(), "ORDER BY created_at DESC, number DESC LIMIT 15");
        let working = concat!("SELECT id", listed!(), "ORDER BY priority DESC, created_at, number LIMIT 200");
        let running = (r#"["running"]"#, none, boards);
        let working = self.select(working, running)?;
        let total =
            self.rows(concat!("SELECT count(*)", listed!()), running, |row| row.get::<_, usize>(0))?.pop();
        Ok(without_nulls(json!({
            "working_total": total.filter(|total| *total > working.len()),
            "working_now": shorts(working),
            "waiting": {
                "total": counts.iter().map(|(_, count)| count).sum::<u64>(),
                "by_board": counts.into_iter().map(|(key, count)| (key, count.into())).collect::<Map<_, _>>(),
                "newest": shorts(self.select(newest, (waiting, none, boards))?),
            },
        })))
    }

    fn list(&self, list: &List, boards: &Value) -> Result<Value> {
        let statuses = list.status.as_ref().map_or(json!(OPEN), |status| json!([status]));
        let lanes = list.assignees.as_ref().map(|lanes| json!(lanes));
        let count = concat!("SELECT count(*)", listed!());
        let total: Vec<u64> = self.rows(count, (&statuses, &lanes, boards), |row| row.get(0))?;
        let page = concat!(
            "SELECT id FROM tasks WHERE number IN (SELECT number",
            listed!(),
            "ORDER BY priority DESC, created_at, number LIMIT ?4 OFFSET ?5) ORDER BY priority DESC, created_at, number"
        );
        let tasks = self.select(page, (&statuses, &lanes, boards, list.limit, list.offset))?;
        Ok(json!({ "tasks": shorts(tasks), "total": total.first() }))
    }

    pub fn overview(&self, actor: &Actor) -> Result<Overview> {
        let boards = self.searched_boards(&actor.scope, None)?;
        let listed = json!(boards);
        let claims = |sql: &str, limit: usize| -> Result<Vec<Claim>> {
            Ok(self.select(sql, (actor.lock(), &listed, limit))?.into_iter().map(Claim::from).collect())
        };
        let mut overview = Overview { mine: claims(HELD_BY, MAX_CLAIMS)?, ..Overview::default() };
        for sql in HELD_BY_OTHERS {
            overview.others.extend(claims(sql, MAX_CLAIMS - overview.others.len())?);
        }
        let lanes = actor.worked_lanes();
        for (board, lane) in boards.iter().flat_map(|board| lanes.iter().map(move |lane| (board, lane))) {
            let counts: Vec<u32> =
                self.rows(COUNT_READY, (lane, board, MAX_READY - overview.ready), |row| row.get(0))?;
            overview.ready += counts.iter().sum::<u32>();
        }
        let reviews = "SELECT count(*) FROM tasks INDEXED BY tasks_in_review
                       WHERE status = 'review' AND reviewer IN (SELECT value FROM json_each(?))
                           AND board IN (SELECT value FROM json_each(?)) AND submitted_by IS NOT ? AND claim_lock IS NULL";
        let counts: Vec<u32> =
            self.rows(reviews, (json!(actor.own_lanes()), &listed, actor.name()), |row| row.get(0))?;
        overview.reviews = counts.iter().sum();
        Ok(overview)
    }
}

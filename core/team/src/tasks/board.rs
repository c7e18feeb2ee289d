//! The boards as the operator watches them.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use switchboard_model::{Error, identity::Caller};
use switchboard_proto::v1::{
    self, BoardRequest, Paging, RunPage, TaskBoard, TaskReport, TaskRequest, task_board,
};

use super::{
    Tasks,
    arguments::{List, Query, Show},
    engine::Engine,
    task::{OPEN, Task},
};

/// Of each status. Every query starts Python.
const MAX_FROM_HERMES: i64 = 200;

/// A column is the names of its statuses, with commas between.
pub(super) fn is_in_column(column: &str, status: &str) -> bool {
    column.is_empty() || column.split(',').any(|name| name == status)
}

impl Tasks {
    pub async fn boards(&self, operator: &Caller) -> Result<Vec<task_board::Board>, Error> {
        message(self.engine.query(self.actor(operator), Query::Boards).await?["boards"].take())
    }

    pub async fn board(&self, operator: &Caller, request: BoardRequest) -> Result<TaskBoard, Error> {
        let (paging, mut boards) = (request.paging.clone().unwrap_or_default(), self.boards(operator).await?);
        boards.retain(|board| paging.shows(board.project()));
        let slugs: Vec<String> = boards
            .iter()
            .map(|board| board.slug.clone())
            .filter(|slug| request.board.is_empty() || *slug == request.board)
            .collect();
        let (columns, is_partial) = match &self.engine {
            _ if request.columns.is_empty() => Default::default(),
            Engine::Sqlite(sqlite) => {
                (sqlite.read(move |transaction| transaction.columns(&slugs, &request, &paging)).await?, false)
            }
            Engine::Hermes(_) => self.columns_in_hermes(operator, &request, &paging).await?,
        };
        Ok(TaskBoard { boards, lanes: self.actor(operator).lanes, columns, is_partial })
    }

    async fn columns_in_hermes(
        &self,
        operator: &Caller,
        request: &BoardRequest,
        paging: &Paging,
    ) -> Result<(Vec<task_board::Column>, bool), Error> {
        let list = async |status: Option<&str>| {
            let board = Some(request.board.clone()).filter(|slug| !slug.is_empty());
            let list =
                List { board, status: status.map(str::to_owned), limit: MAX_FROM_HERMES, ..List::default() };
            let mut listed = self.engine.query(self.actor(operator), Query::List(list)).await?;
            let tasks: Vec<v1::Task> = message(listed["tasks"].take())?;
            Ok::<_, Error>((listed["total"] != tasks.len(), tasks))
        };
        // One query serves for every open status, while it holds them all.
        let (is_cut, mut all) = list(None).await?;
        all.retain(|_| !is_cut);
        let mut is_partial = false;
        for status in OPEN.into_iter().filter(|_| is_cut).chain(["done"]) {
            let (is_cut, tasks) = list(Some(status)).await?;
            is_partial |= is_cut;
            all.extend(tasks);
        }
        let words = paging.search();
        all.retain(|task| {
            (request.lane.is_empty() || task.assignee() == request.lane)
                && words.are_in(&[&task.id, &task.title])
        });
        let column = |column: &String| {
            let (tasks, total) = paging
                .take(all.iter().filter(|task| is_in_column(column, &task.status().to_string())).cloned());
            task_board::Column { tasks, total }
        };
        Ok((request.columns.iter().map(column).collect(), is_partial))
    }

    pub async fn task(
        &self,
        operator: &Caller,
        TaskRequest { id, page }: TaskRequest,
    ) -> Result<TaskReport, Error> {
        let (actor, show) =
            (self.actor(operator), Query::Show(Show { id: id.clone(), board: None, page, diff: true }));
        let Engine::Sqlite(sqlite) = &self.engine else {
            return message(self.engine.query(actor, show).await?);
        };
        let reading = sqlite.read(move |transaction| {
            let mut shown = transaction.query(&actor.scope, &show)?;
            shown["task"]["version"] = transaction.version(&id)?.into();
            Ok(shown)
        });
        message(reading.await?)
    }

    pub async fn runs(&self, paging: Paging) -> Result<RunPage, Error> {
        let Engine::Sqlite(sqlite) = &self.engine else { return Ok(RunPage::default()) };
        sqlite.read(move |transaction| transaction.search_runs(&paging)).await
    }
}

/// Both engines answer in the JSON of the tools.
pub(super) fn message<T: DeserializeOwned>(answer: Value) -> Result<T, Error> {
    serde_json::from_value(answer).map_err(|error| error!(Internal, "cannot read a task: {error}"))
}

/// A task in a list, where `show` has the long texts.
pub(super) fn card(task: &Task, version: i64) -> Result<v1::Task, Error> {
    let shown = message(json!(Task {
        body: None,
        result: None,
        block_reason: None,
        metadata: None,
        ..task.clone()
    }))?;
    Ok(v1::Task { version: Some(version), ..shown })
}

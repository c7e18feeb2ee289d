//! What tasks have for the operator's inbox: questions, results to review and branches to merge.

use std::sync::Arc;

use serde_json::{Map, json};
use switchboard_model::{Error, identity::Caller, inbox::Queue};
use switchboard_process::text::clip;
use switchboard_proto::v1::{
    BranchSettlement, InboxDecision, InboxFilter, InboxItem,
    inbox_item::{Detail, Kind},
    task_worktree::State,
};

use super::{
    Tasks,
    board::{card, message},
    engine::Engine,
    task::Task,
    tidy::tidy,
};

const MAX_ITEMS: usize = 1000;
const TITLE_CHARS: usize = 60;

struct TaskQueue {
    tasks: Arc<Tasks>,
    operator: Arc<Caller>,
    kind: Kind,
}

impl Tasks {
    pub fn queues(self: &Arc<Self>, operator: Arc<Caller>) -> [Arc<dyn Queue>; 3] {
        [Kind::Question, Kind::Review, Kind::Merge]
            .map(|kind| Arc::new(TaskQueue { tasks: self.clone(), operator: operator.clone(), kind }) as _)
    }
}

fn item(kind: Kind, task: &Task, version: i64) -> Result<InboxItem, Error> {
    let first_line = |text: &str| text.lines().next().unwrap_or_default().to_owned();
    let shown = card(task, version)?;
    let (about, detail) = match kind {
        Kind::Question => {
            (task.question.as_ref().map(|question| first_line(&question.text)), Detail::Question(shown))
        }
        Kind::Review => {
            (task.summary.as_deref().or(task.result.as_deref()).map(first_line), Detail::Review(shown))
        }
        _ => (task.worktree.as_ref().map(|worktree| worktree.branch.clone()), Detail::Merge(shown)),
    };
    let summary =
        format!("[{}] {}: {}", task.board, clip(&task.title, TITLE_CHARS), about.unwrap_or_default());
    Ok(InboxItem::new(task.id.clone(), summary, detail))
}

impl TaskQueue {
    async fn decide_one(
        &self,
        id: &str,
        InboxDecision { approve, reason, .. }: &InboxDecision,
    ) -> Result<(), Error> {
        let (tool, arguments) = match (self.kind, approve) {
            (Kind::Question, true) if !reason.trim().is_empty() => {
                ("answer", json!({ "id": id, "answer": reason }))
            }
            (Kind::Question, _) => {
                return Err(error!(
                    InvalidArguments,
                    "a question needs an answer: `sb inbox answer {id} TEXT`. To drop the task, run `sb tasks cancel {id}`."
                ));
            }
            (Kind::Review, _) => {
                let verdict = if *approve { "accept" } else { "send_back" };
                ("review", json!({ "id": id, "verdict": verdict, "comment": reason }))
            }
            (_, true) => return Err(error!(NotAllowed, "the core runs no Git. Run `sb tasks merge {id}`.")),
            (_, false) => {
                return self
                    .tasks
                    .settle_branch(BranchSettlement { id: id.to_owned(), state: State::Kept.into() })
                    .await;
            }
        };
        let mut arguments: Map<_, _> = message(arguments)?;
        tidy(tool, &mut arguments)?;
        crate::secrets::refuse_known(&self.tasks.context.services.redactor, &mut arguments)
            .map_err(Error::invalid_arguments)?;
        let change =
            self.tasks.change(&crate::builtin::ToolCall::new(self.operator.clone(), tool, arguments))?;
        self.tasks.engine.change(self.tasks.actor(&self.operator), change).await.map(drop)
    }
}

#[async_trait::async_trait]
impl Queue for TaskQueue {
    fn kind(&self) -> Kind {
        self.kind
    }

    async fn list(&self, _: &InboxFilter) -> Result<Vec<InboxItem>, Error> {
        let Engine::Sqlite(sqlite) = &self.tasks.engine else { return Ok(Vec::new()) };
        let waiting = match self.kind {
            Kind::Question => {
                "tasks WHERE status = 'blocked' AND block_kind IN ('needs_input', 'capability') AND question NOT NULL"
            }
            // A lane that has let it lie for half an hour may have nobody in it.
Kind::Review => "tasks WHERE status = 'review' AND (reviewer = 'operator' OR (claim_lock IS NULL AND unixepoch() - 1800 >
                     (SELECT max(ts) FROM task_events WHERE task_id = tasks.id AND kind = 'submitted')))",
            _ => {
                "task_worktrees CROSS JOIN tasks ON id = task_id WHERE worktree ->> 'state' = 'open' AND status = 'done'"
            }
        };
        let sql = format!("SELECT id FROM {waiting} ORDER BY number LIMIT {MAX_ITEMS}");
        let kind = self.kind;
        let reading = sqlite.read(move |transaction| {
            transaction
                .select(&sql, [])?
                .iter()
                .map(|task| item(kind, task, transaction.version(&task.id)?))
                .collect()
        });
        reading.await
    }

    async fn decide(&self, decision: &InboxDecision) -> Result<Vec<InboxItem>, Error> {
        let (sqlite, mut items) = (self.tasks.engine.own("inbox")?, Vec::new());
        for id in decision.ids.clone() {
            self.decide_one(&id, decision).await?;
            let kind = self.kind;
            items.push(
                sqlite
                    .read(move |transaction| {
                        item(kind, &transaction.existing(&id)?, transaction.version(&id)?)
                    })
                    .await?,
            );
        }
        Ok(items)
    }
}

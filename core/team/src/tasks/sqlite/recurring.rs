//! Tasks with a schedule. One stays parked until its next time, and then files a copy of itself.

use croner::parser::{CronParser, Seconds};
use jiff::Timestamp;
use serde_json::{Value, json};
use switchboard_model::marks::items;

use super::{Result, Transaction, rows::time};
use crate::tasks::task::Task;

impl Transaction<'_> {
    pub(super) fn next_time(&self, schedule: &str) -> Result<Timestamp> {
        let now = time(self.now).unwrap_or_default().to_zoned_datetime(self.zone.clone());
        let cron = CronParser::builder().seconds(Seconds::Disallowed).build().parse(schedule);
        let next = cron.and_then(|cron| cron.find_next_occurrence(&now, false));
        next.map(|next| next.timestamp()).map_err(|error| {
            error!(
                InvalidArguments,
                "repeat: {error}. Write minute, hour, day, month and weekday as for cron, such as \"0 9 * * MON\", or @daily."
            )
        })
    }

    /// Times that were missed, as while the machine slept, come to one copy.
    pub(super) fn recur(&self, original: &mut Task) -> Result<()> {
        let open =
            "SELECT 1 FROM tasks WHERE copy_of = ? AND status NOT IN ('done', 'cancelled', 'archived')";
        if self.exists(open, [&original.id])? {
            self.log(original, "skipped", None, Value::Null)?;
        } else {
            let Task {
                board, title, body, assignee, priority, branch, created_by, editors, reviewer, ..
            } = original.clone();
            let copy_of = Some(original.id.clone());
            let copy = Task {
                board,
                title,
                body,
                assignee,
                priority,
                branch,
                created_by,
                editors,
                reviewer,
                copy_of,
                ..Task::default()
            };
            let copy = self.insert(copy, original.parents.clone(), None)?;
            items::stamp(
                self.db,
                &copy.id,
                items::passed_on(self.db, &[original.id.clone()].into())?.as_ref(),
            )?;
            self.execute(
                "INSERT INTO task_watchers SELECT ?, role, agent, project, '' FROM task_watchers
                 WHERE task_id = ? AND role = 'creator'",
                (&copy.id, &original.id),
            )?;
            self.log(original, "repeated", None, json!({ "copy": copy.id }))?;
        }
        // A schedule can run out, and must not stop the sweep then.
        original.parked_until = original.repeat.as_deref().and_then(|schedule| self.next_time(schedule).ok());
        Ok(())
    }
}

//! Who hears of a change.

use super::{Result, Transaction};
use crate::tasks::{
    news::{self, Item, Kind, Role, Watcher},
    rules::Actor,
    task::Task,
};

impl Transaction<'_> {
    pub(super) fn project_of(&self, task: &Task) -> Result<Option<String>> {
        let sql = "SELECT project FROM task_boards WHERE slug = ?";
        Ok(self.rows(sql, [&task.board], |row| row.get(0))?.pop().flatten())
    }

    pub(super) fn watch(&self, task: &Task, role: Role, actor: &Actor) -> Result<()> {
        if !actor.reads_news() {
            return Ok(news::unwatch(self.db, &task.id, role)?);
        }
        let project = actor.project.clone().or(self.project_of(task)?).unwrap_or_default();
        let watcher =
            Watcher { agent: actor.name().to_owned(), project, session: actor.window.session.clone() };
        Ok(news::watch(self.db, &task.id, role, &watcher)?)
    }

    /// Tells each of the task's watchers once, but not the one who did it.
    pub(super) fn announce(&self, task: &Task, kind: Kind, by: Option<&Actor>, words: &str) -> Result<()> {
        let is_actor = |watcher: &Watcher| {
            by.is_some_and(|by| by.name() == watcher.agent && by.window.session == watcher.session)
        };
        let watchers = news::watchers(self.db, &task.id)?;
        for (index, (_, watcher)) in watchers.iter().enumerate() {
            let roles = || watchers.iter().filter(|(_, other)| other == watcher).map(|(role, _)| *role);
            let is_first = watchers[..index].iter().all(|(_, earlier)| earlier != watcher);
            if is_first && !is_actor(watcher) && roles().any(|role| role.hears(kind)) {
                let item = Item {
                    id: 0,
                    to: watcher.clone(),
                    task: task.id.clone(),
                    title: String::new(),
                    kind,
                    actor: by.map(Actor::name).unwrap_or_default().to_owned(),
                    words: words.to_owned(),
                    wakes: by.map(|by| by.source).filter(|_| roles().any(|role| role.waits_for(kind))),
                };
                self.effects.borrow_mut().may_wake |= item.wakes.is_some();
                news::post(self.db, &item)?;
            }
        }
        Ok(())
    }

    /// The holder hears of it, unless it was the one, and of nothing after.
    pub(super) fn announce_lost(&self, task: &Task, by: Option<&Actor>, why: &str) -> Result<()> {
        self.announce(task, Kind::Lost, by, why)?;
        Ok(news::unwatch(self.db, &task.id, Role::Holder)?)
    }

    /// It goes through other people's servers, so `what` holds nobody's words.
    pub(super) fn notify_operator(&self, task: &Task, by: &Actor, what: &str) {
        if !by.is_operator() {
            self.effects.borrow_mut().notice = Some(format!("The task {} {what}. See `sb inbox`.", task.id));
        }
    }
}

//! Following a session into another worktree of its project, also across a restart.

use std::{path::Path, sync::Arc};

use jiff::Timestamp;
use switchboard_store::Error;

use super::Sessions;
use crate::workspace::{LocateError, Session, Workspace, projects::Folder};

const KEPT_SECONDS: i64 = 30 * 24 * 3600;

impl Sessions {
    /// A `cd` within the worktree, or out of the project, moves nothing.
    pub(super) async fn follow(&self, session: &Session, folder: Folder) -> Result<(), LocateError> {
        let root = session.start.project.as_ref().map(|project| &project.root);
        let is_move = |top: &Path| top != session.workspace().top;
        let Some(checkout) = folder.checkout.filter(|found| Some(&found.root) == root && is_move(&found.top))
        else {
            return Ok(());
        };
        let workspace = if checkout.top == session.start.top {
            session.start.clone()
        } else {
            match self.open(&checkout.top.join(session.start.below_top())).await {
                Err(LocateError::NoFolder) => self.open(&checkout.top).await?,
                same_subfolder => same_subfolder?,
            }
        };
        session.move_to(workspace.clone());
        self.changes.lists_may_differ();
        let text = |workspace: &Workspace| workspace.folder.to_string_lossy().into_owned();
        let Session { id, agent, process, thread, start, .. } = session;
        let [id, agent, process, thread] = [id, agent, process, thread].map(String::clone);
        let now = Timestamp::now().as_second();
        let row = (id, agent, process, thread, text(start), text(&workspace), now);
        let stored = self.store.write(move |db| {
            db.execute("INSERT OR REPLACE INTO moved_sessions VALUES (?, ?, ?, ?, ?, ?, ?)", row)?;
            let stale = "DELETE FROM moved_sessions WHERE start = workspace OR moved_at < ?";
            Ok::<_, Error>(db.execute(stale, [now - KEPT_SECONDS]).map(drop)?)
        });
        Ok(stored.await?)
    }

    /// The session as it was when it last moved. One whose worktree is gone begins anew.
    pub(super) async fn restore(
        &self,
        agent: &str,
        process: &str,
        thread: &str,
        folder: Option<&Path>,
    ) -> Result<Option<Session>, LocateError> {
        let folder = folder.map(|folder| folder.to_string_lossy().into_owned());
        let key = (agent.to_owned(), process.to_owned(), thread.to_owned(), folder);
        let rows = self.store.read(move |db| {
            let mut query = db.prepare_cached(
                "SELECT start, workspace FROM moved_sessions
                 WHERE agent = ?1 AND thread = ?3
                   AND (?3 != '' OR process = ?2) AND (?4 IS NULL OR ?4 IN (start, workspace))
                 ORDER BY moved_at DESC",
            )?;
            let mut rows = query.query_map(key, |row| <(String, String)>::try_from(row))?;
            Ok::<_, Error>(rows.next().transpose()?)
        });
        let Some((start, moved)) = rows.await? else { return Ok(None) };
        let (Ok(start), Ok(moved)) = (self.open(start.as_ref()).await, self.open(moved.as_ref()).await)
        else {
            return Ok(None);
        };
        let session = Session::new(agent, process, thread, start);
        session.move_to(moved);
        Ok(Some(session))
    }

    async fn open(&self, folder: &Path) -> Result<Arc<Workspace>, LocateError> {
        Ok(Arc::new(self.projects.workspace(Folder::read(folder).await?).await?))
    }
}

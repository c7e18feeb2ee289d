//! The projects that have been seen, and the way from a folder to its project.

use std::{
    collections::BTreeMap,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::UNIX_EPOCH,
};

use parking_lot::RwLock;
use switchboard_config::projects::Projects as Allowed;
use switchboard_process::{git, text::clip};
use switchboard_proto::json;
use switchboard_store::{Error, Store};

use super::LocateError;

pub(crate) const MAX_PROJECTS: usize = 10_000;
/// Of those that are known only from another machine.
const MAX_ELSEWHERE: usize = 1000;
const MAX_FORMER_ROOTS: usize = 16;
const MAX_NAME_CHARS: usize = 48;

#[derive(Clone, Debug, PartialEq)]
pub struct Project {
    /// In the order in which they were first seen.
    pub number: usize,
    pub name: String,
    pub root: PathBuf,
    /// Its `origin`, as `host/path`.
    pub remote: Option<String>,
    /// Where it was before its folder was moved, oldest first.
    pub former_roots: Vec<PathBuf>,
    file_id: Option<String>,
}

impl Project {
    pub fn is_among(self: &Arc<Self>, allowed: &Allowed) -> bool {
        Workspace::at_root(self.clone()).is_among(allowed)
    }

    /// Cloning the same repository again keeps the project, and so does a change of its `origin`.
    fn is_replaced_by(&self, seen: &Self) -> bool {
        self.file_id != seen.file_id && self.remote != seen.remote
    }
}

/// A folder in which somebody works.
#[derive(Debug, PartialEq)]
pub struct Workspace {
    pub folder: PathBuf,
    /// The user's home and `/` are in none.
    pub project: Option<Arc<Project>>,
    /// The top of the working tree that holds the folder, or else the folder.
    pub top: PathBuf,
    /// For a linked worktree: the repository's `.git`, which lies outside it.
    pub common_dir: Option<PathBuf>,
    /// Tells the folder from one that is made later at the same path.
    pub file_id: Option<String>,
}

impl Workspace {
    pub(crate) fn at_root(project: Arc<Project>) -> Self {
        Self {
            folder: project.root.clone(),
            top: project.root.clone(),
            common_dir: None,
            file_id: project.file_id.clone(),
            project: Some(project),
        }
    }

    /// On another machine. Its folder is then no path, so that nothing here is taken for it.
    pub(crate) fn elsewhere(machine: &str, folder: &str, project: Option<Arc<Project>>) -> Self {
        let folder = PathBuf::from(format!("({machine}) {folder}"));
        Self { top: folder.clone(), folder, project, common_dir: None, file_id: None }
    }

    pub fn is_here(&self) -> bool {
        self.folder.is_absolute()
    }

    pub fn project_name(&self) -> Option<&str> {
        self.project.as_ref().map(|project| project.name.as_str())
    }

    /// Reads the disk.
    pub fn branch(&self) -> Option<String> {
        self.is_here().then(|| git::branch_of(&self.top))?
    }

    pub(crate) fn below_top(&self) -> &Path {
        self.folder.strip_prefix(&self.top).unwrap_or(Path::new(""))
    }

    pub(crate) fn root(&self) -> &Path {
        self.project.as_ref().map_or(&self.top, |project| &project.root)
    }

    /// The same folder in the project's main working tree.
    pub fn in_main_tree(&self) -> PathBuf {
        self.root().components().chain(self.below_top().components()).collect()
    }

    pub fn is_among(&self, allowed: &Allowed) -> bool {
        let former = self
            .project
            .iter()
            .flat_map(|project| &project.former_roots)
            .map(|root| root.join(self.below_top()));
        [self.folder.clone(), self.in_main_tree()]
            .into_iter()
            .chain(former)
            .any(|folder| allowed.covers(self.project_name(), &folder))
    }
}

/// What the disk says of a folder.
pub(crate) struct Folder {
    pub path: PathBuf,
    pub owner: u32,
    file_id: Option<String>,
    pub checkout: Option<git::Checkout>,
    /// Its project, as yet without a name.
    project: Option<Project>,
}

impl Folder {
    pub(crate) fn root(&self) -> &Path {
        self.checkout.as_ref().map_or(&self.path, |checkout| &checkout.root)
    }

    pub(crate) async fn read(path: &Path) -> Result<Self, LocateError> {
        let path = path.to_owned();
        json::off_thread_if_heavy(usize::MAX, move || Self::read_blocking(&path).ok_or(LocateError::NoFolder))
            .await
    }

    fn read_blocking(path: &Path) -> Option<Self> {
        let path =
            path.is_absolute().then(|| path.canonicalize())?.ok().filter(|path| path.to_str().is_some())?;
        let owner = path.metadata().ok().filter(|found| found.is_dir())?.uid();
        let user_home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        let checkout = git::checkout_of(&path, user_home.as_deref());
        let root = checkout.as_ref().map_or(&path, |checkout| &checkout.root);
        let project = (Some(root) != user_home.as_ref() && root.parent().is_some()).then(|| Project {
            number: 0,
            name: String::new(),
            root: root.clone(),
            remote: checkout.as_ref().and_then(git::origin_of),
            file_id: file_id(root),
            former_roots: Vec::new(),
        });
        Some(Self { file_id: file_id(&path), path, owner, checkout, project })
    }
}

/// An inode's number is used again, so without a birth time there is no id.
fn file_id(root: &Path) -> Option<String> {
    let found = root.metadata().ok()?;
    Some(format!("{}:{}", found.ino(), found.created().ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos()))
}

fn plain_name(root: &Path) -> String {
    let last = root.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words = last.trim_end_matches(".git").split(|c: char| !c.is_alphanumeric() && c != '_');
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    if name.is_empty() { "project".to_owned() } else { clip(&name, MAX_NAME_CHARS).to_owned() }
}

pub struct Projects {
    store: Store,
    by_name: RwLock<BTreeMap<String, Arc<Project>>>,
    /// Held while a project is named and stored.
    adding: tokio::sync::Mutex<()>,
}

impl Projects {
    pub(crate) async fn load(store: &Store) -> Result<Self, Error> {
        let rows = store.read(|db| {
            let mut query =
                db.prepare("SELECT number, name, root, remote, file_id, former_roots FROM projects")?;
            let rows = query.query_map([], |row| {
                let (number, name, root, remote, file_id, former): (_, String, String, _, _, _) =
                    row.try_into()?;
                let former_roots = serde_json::from_value(former).unwrap_or_default();
                Ok((
                    name.clone(),
                    Arc::new(Project { number, name, root: root.into(), remote, file_id, former_roots }),
                ))
            })?;
            Ok::<_, Error>(rows.collect::<Result<_, _>>()?)
        });
        Ok(Self { store: store.clone(), by_name: RwLock::new(rows.await?), adding: Default::default() })
    }

    pub fn all(&self) -> Vec<Arc<Project>> {
        self.by_name.read().values().cloned().collect()
    }

    pub fn named(&self, name: &str) -> Option<Arc<Project>> {
        self.by_name.read().get(name).cloned()
    }

    /// The innermost known project that holds the folder.
    pub fn around(&self, folder: &Path) -> Option<Arc<Project>> {
        let known = self.by_name.read();
        let holding = known.values().filter(|project| folder.starts_with(&project.root));
        holding.max_by_key(|project| project.root.as_os_str().len()).cloned()
    }

    /// Remembers the folder's project, if it is new.
    pub(crate) async fn workspace(&self, folder: Folder) -> Result<Workspace, LocateError> {
        let project = match folder.project {
            Some(seen) => Some(self.add(seen).await?),
            None => None,
        };
        let top = folder.checkout.as_ref().map_or(&folder.path, |checkout| &checkout.top).clone();
        let linked = folder.checkout.filter(|checkout| checkout.top != checkout.root);
        Ok(Workspace {
            folder: folder.path,
            file_id: folder.file_id,
            project,
            top,
            common_dir: linked.map(|linked| linked.common_dir),
        })
    }

    /// The first project with this `origin` that is `allowed`. Without a limit, a new one is remembered.
    pub(crate) async fn with_remote(
        &self,
        remote: &str,
        allowed: Option<&Allowed>,
    ) -> Result<Option<Arc<Project>>, LocateError> {
        let find = || {
            let known = self.by_name.read();
            let clones = known.values().filter(|project| {
                project.remote.as_deref() == Some(remote)
                    && allowed.is_none_or(|allowed| project.is_among(allowed))
            });
            clones.min_by_key(|project| project.number).cloned()
        };
        if let found @ Some(_) = find() {
            return Ok(found);
        } else if allowed.is_some()
            || self.all().iter().filter(|project| project.root.is_relative()).count() >= MAX_ELSEWHERE
        {
            return Ok(None);
        }
        let (root, remote) = (format!("(elsewhere) {remote}").into(), Some(remote.to_owned()));
        self.add(Project {
            number: 0,
            name: String::new(),
            root,
            remote,
            former_roots: Vec::new(),
            file_id: None,
        })
        .await
        .map(Some)
    }

    async fn add(&self, seen: Project) -> Result<Arc<Project>, LocateError> {
        let _turn = self.adding.lock().await;
        let known = self.all();
        let mut same = known.iter().find(|old| old.root == seen.root);
        if let Some(old) = same.take_if(|old| old.is_replaced_by(&seen)) {
            // Its tasks and notes stay, under a root that leads nowhere.
            let root = format!("{} (replaced {})", old.root.display(), old.number).into();
            self.save(Project { root, ..Project::clone(old) }).await?;
        }
        let has_moved =
            |old: &&Arc<Project>| old.file_id.is_some() && old.file_id == seen.file_id && !old.root.exists();
        let has_arrived = |old: &&Arc<Project>| old.root.is_relative() && old.remote == seen.remote;
        let project =
            match same.or_else(|| known.iter().find(has_moved)).or_else(|| known.iter().find(has_arrived)) {
                Some(old)
                    if (&old.root, &old.remote, &old.file_id)
                        == (&seen.root, &seen.remote, &seen.file_id) =>
                {
                    return Ok(old.clone());
                }
                Some(old) => {
                    let kept = old.former_roots.iter().take(MAX_FORMER_ROOTS - 1).chain([&old.root]);
                    let former_roots =
                        kept.filter(|root| **root != seen.root && root.is_absolute()).cloned().collect();
                    Project { number: old.number, name: old.name.clone(), former_roots, ..seen }
                }
                None if known.len() >= MAX_PROJECTS => return Err(LocateError::TooManyProjects),
                None => {
                    let plain = plain_name(&seen.root);
                    let mut names =
                        [plain.clone()].into_iter().chain((2..).map(|number| format!("{plain}-{number}")));
                    let name = names.find(|name| self.named(name).is_none()).unwrap_or_default();
                    Project { number: known.len() + 1, name, ..seen }
                }
            };
        Ok(self.save(project).await?)
    }

    async fn save(&self, project: Project) -> Result<Arc<Project>, Error> {
        let project = Arc::new(project);
        let row = project.clone();
        let stored = self.store.write(move |db| {
            let values = (
                row.number,
                &row.name,
                row.root.to_string_lossy(),
                &row.remote,
                &row.file_id,
                serde_json::json!(row.former_roots),
            );
            Ok::<_, Error>(db.execute("INSERT OR REPLACE INTO projects VALUES (?, ?, ?, ?, ?, ?)", values)?)
        });
        stored.await?;
        self.by_name.write().insert(project.name.clone(), project.clone());
        Ok(project)
    }
}

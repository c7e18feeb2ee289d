//! Following links, and cutting holes in a folder.

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

/// The kernel's own limit.
const MAX_LINKS: usize = 40;
pub(super) const MAX_PIECES: usize = 20_000;

/// Where a path leads, whether or not anything is there.
#[derive(Default)]
pub(super) struct ResolvedPath {
    pub end: PathBuf,
    /// Each link on the way. Whoever can replace one decides where the path leads.
    pub links: Vec<PathBuf>,
}

impl ResolvedPath {
    pub(super) fn of(path: &Path) -> Self {
        let mut resolved = Self::default();
        resolved.follow(path);
        resolved
    }

    fn follow(&mut self, path: &Path) {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => drop(self.end.pop()),
                _ => self.end.push(part),
            }
            if let Some(target) = fs::read_link(&self.end).ok().filter(|_| self.links.len() < MAX_LINKS) {
                self.links.push(self.end.clone());
                self.end.pop();
                self.follow(&target);
            }
        }
    }
}

/// An absolute path with its links followed, as far as it exists.
pub fn real_path(path: &Path) -> PathBuf {
    ResolvedPath::of(path).end
}

/// The largest parts of `path` that hold none of `holes`, or `None` if there are too many.
/// Landlock can only allow, so this is how a folder is allowed but for something in it.
pub(super) fn pieces(path: &Path, holes: &[&PathBuf]) -> Option<Vec<PathBuf>> {
    let (mut found, mut pending) = (Vec::new(), vec![path.to_owned()]);
    while let Some(path) = pending.pop() {
        if !holes.iter().any(|hole| hole.starts_with(&path)) {
            found.push(path);
        } else if !holes.contains(&&path) {
            let entries = fs::read_dir(&path).into_iter().flatten().flatten();
            // What a link leads to is judged where it lies.
            let entries = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
            pending.extend(entries.take(MAX_PIECES + 1).map(|entry| entry.path()));
        }
        if found.len() + pending.len() > MAX_PIECES {
            return None;
        }
    }
    Some(found)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn tree(folders: &[&str]) -> (tempfile::TempDir, PathBuf) {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        folders.iter().for_each(|folder| fs::create_dir_all(root.join(folder)).unwrap());
        (dir, root)
    }

    #[test]
    fn resolving_lists_every_link_and_ends_even_in_a_loop() {
        let (_dir, root) = tree(&["a/b"]);
        symlink("a/b", root.join("first")).unwrap();
        symlink(root.join("first/.."), root.join("second")).unwrap();
        symlink("loop", root.join("loop")).unwrap();

        let resolved = ResolvedPath::of(&root.join("second/./absent"));
        assert_eq!(resolved.end, root.join("a/absent"));
        assert_eq!(resolved.links, [root.join("second"), root.join("first")]);
        assert_eq!(ResolvedPath::of(&root.join("loop")).links.len(), MAX_LINKS);
    }

    #[test]
    fn a_hole_is_cut_out_whether_or_not_it_exists_yet() {
        let (_dir, root) = tree(&["a/hole/inner", "a/hole2", "b/kept", "c/whole"]);
        symlink("a/hole", root.join("link")).unwrap();

        let mut found = pieces(&root, &[&root.join("a/hole"), &root.join("b/absent")]).unwrap();
        found.sort();
        assert_eq!(found, ["a/hole2", "b/kept", "c"].map(|piece| root.join(piece)));
    }
}

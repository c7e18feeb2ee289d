//! Which repository a folder is in, read from Git's files. Git itself is not run: a repository's
//! settings can make it run programs.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use crate::text::clip;

const MAX_BRANCH_CHARS: usize = 255;
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Debug, PartialEq)]
pub struct Checkout {
    /// The top of this working tree.
    pub top: PathBuf,
    /// The top of the main working tree, or the repository itself if it is bare.
    pub root: PathBuf,
    /// The `.git` folder that all worktrees share.
    pub common_dir: PathBuf,
}

/// `folder` has its links resolved. A repository at `user_home` holds dotfiles, not every folder below.
pub fn checkout_of(folder: &Path, user_home: Option<&Path>) -> Option<Checkout> {
    let mut tops = folder.ancestors().take_while(|top| Some(*top) != user_home && top.parent().is_some());
    tops.find_map(|top| {
        let (dot_git, top) = (top.join(".git"), top.to_owned());
        if dot_git.join("HEAD").is_file() {
            return Some(Checkout { root: top.clone(), top, common_dir: dot_git });
        }
        let git_dir = top.join(read(&dot_git)?.strip_prefix("gitdir:")?.trim()).canonicalize().ok()?;
        Some(match common_dir(&git_dir, &dot_git) {
            Some(common_dir) => {
                let is_hidden = common_dir.file_name()?.as_encoded_bytes().starts_with(b".");
                let root = if is_hidden { common_dir.parent()? } else { &common_dir }.to_owned();
                Checkout { top, root, common_dir }
            }
            None => Checkout { root: top.clone(), top, common_dir: git_dir },
        })
    })
}

/// Any folder can claim to be a worktree, so the repository must name it too.
fn common_dir(git_dir: &Path, dot_git: &Path) -> Option<PathBuf> {
    let follow = |file: &str| git_dir.join(read(&git_dir.join(file))?.trim()).canonicalize().ok();
    let common = follow("commondir").filter(|common| git_dir.starts_with(common))?;
    (follow("gitdir")? == dot_git).then_some(common)
}

/// The branch that the working tree at `top` has checked out.
pub fn branch_of(top: &Path) -> Option<String> {
    let dot_git = top.join(".git");
    let linked = read(&dot_git).and_then(|link| Some(top.join(link.strip_prefix("gitdir:")?.trim())));
    let head = read(&linked.unwrap_or(dot_git).join("HEAD"))?;
    // A repository that keeps its refs in tables has this placeholder.
    let branch = head.trim().strip_prefix("ref: refs/heads/").filter(|branch| *branch != ".invalid")?;
    Some(clip(branch, MAX_BRANCH_CHARS).to_owned())
}

pub fn origin_of(checkout: &Checkout) -> Option<String> {
    let config = read(&checkout.common_dir.join("config"))?;
    let section = config.lines().map(str::trim).skip_while(|line| *line != r#"[remote "origin"]"#).skip(1);
    let mut settings =
        section.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    settings.find(|(key, _)| key.trim() == "url").map(|(_, url)| plain_remote(url.trim()))
}

/// `host/path`, the same however the address is written, and without any credential in it.
pub fn plain_remote(url: &str) -> String {
    let (has_scheme, rest) = url.split_once("://").map_or((false, url), |(_, rest)| (true, rest));
    let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let host = host.rsplit('@').next().unwrap_or_default();
    let host = match host.split_once(':') {
        Some((host, _port)) if has_scheme => host.to_owned(),
        _ => host.replacen(':', "/", 1),
    };
    let path = path.split(['?', '#']).next().unwrap_or_default();
    format!("{host}{path}").trim_end_matches('/').trim_end_matches(".git").to_lowercase()
}

fn read(path: &Path) -> Option<String> {
    // A pipe would never end.
    let (file, mut text) = (path.is_file().then(|| File::open(path))?.ok()?, String::new());
    file.take(MAX_FILE_BYTES).read_to_string(&mut text).ok().map(|_| text)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_remote_reads_the_same_in_every_form_and_keeps_no_credential() {
        for url in [
            "git@example.com:Acme/shop.git",
            "https://user:secret@example.com/acme/shop/",
            "ssh://git@example.com:22/acme/shop.git",
            "example.com/acme/shop",
        ] {
            assert_eq!(plain_remote(url), "example.com/acme/shop");
        }
    }

    #[test]
    fn a_folder_that_only_claims_to_be_a_worktree_is_its_own_project() {
        let dir = tempfile::tempdir().unwrap();
        let base = dir.path().canonicalize().unwrap();
        let write = |path: &str, text: &str| {
            fs::create_dir_all(base.join(path).parent().unwrap()).unwrap();
            fs::write(base.join(path), text).unwrap();
        };
        write("shop/.git/HEAD", "");
        write("shop/.git/worktrees/fix/commondir", "../..\n");
        write("shop/.git/worktrees/fix/gitdir", "../../../../fix/.git\n");
        for name in ["fix", "liar"] {
            write(&format!("{name}/.git"), "gitdir: ../shop/.git/worktrees/fix\n");
        }
        let root = |folder: &str, home: Option<&Path>| Some(checkout_of(&base.join(folder), home)?.root);
        assert_eq!(root("fix/src", None), Some(base.join("shop")));
        assert_eq!(root("liar", None), Some(base.join("liar")));
        assert_eq!(root("shop/notes", Some(&base.join("shop"))), None);
    }
}

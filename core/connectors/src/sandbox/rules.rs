//! Which files a confined process may use: the system's, its program's and those that it is granted, except
//! the protected ones among the [`SandboxPaths`].

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use switchboard_config::connections::{Program, Sandbox, SandboxPaths};

use super::paths::{MAX_PIECES, ResolvedPath, pieces, real_path};
use crate::os::{Access, KERNEL_FOLDERS, SYSTEM_READ, SYSTEM_WRITE};

/// What `npx`, `uvx` and most scripts go on to run.
const INTERPRETERS: [&str; 3] = ["node", "python3", "uv"];
const PROGRAM_FOLDERS: [&str; 3] = ["bin", "sbin", ".bin"];
/// What lies beside the `bin` of an installation or a virtual environment.
const BESIDE_PROGRAMS: [&str; 4] = ["lib", "lib64", "libexec", "pyvenv.cfg"];

pub(super) struct FileRules {
    pub rules: Vec<(PathBuf, Access)>,
    pub warnings: Vec<String>,
    private: Vec<PathBuf>,
    shared_code: Vec<PathBuf>,
    /// Left out of a larger folder, but granted if it is named itself.
    only_if_named: Vec<PathBuf>,
    /// Where the server can plant a link, for its next start to follow.
    writable: Vec<PathBuf>,
}

impl FileRules {
    /// The system and the program alone.
    pub(super) fn of_program(
        program: &Program,
        sandbox: &Sandbox,
        paths: &SandboxPaths,
    ) -> Result<Self, String> {
        let with_links = |paths: &[PathBuf]| {
            let routes = paths.iter().map(|path| ResolvedPath::of(path));
            routes.flat_map(|resolved| resolved.links.into_iter().chain([resolved.end])).collect()
        };
        let mut files = Self {
            rules: Vec::new(),
            warnings: Vec::new(),
            private: with_links(&paths.private),
            shared_code: with_links(&paths.shared_code),
            only_if_named: KERNEL_FOLDERS.iter().map(PathBuf::from).chain(dot_files(paths)).collect(),
            writable: sandbox.write.iter().chain([&paths.own_folder]).map(|path| real_path(path)).collect(),
        };
        let system = SYSTEM_READ.iter().map(PathBuf::from);
        let mut installed = files.installations(program);
        installed.retain(|folder| paths.user_home.as_ref().is_none_or(|home| !home.starts_with(folder)));
        let read = system.chain(installed).map(|path| (path, Access::Read));
        let usual: Vec<_> = read.chain(SYSTEM_WRITE.map(|path| (path.into(), Access::Write))).collect();
        for (path, access) in usual {
            if let Some(path) = files.follow(&path).filter(|path| !is_within(path, &files.private)) {
                files.allow(&path, access).map_err(|why| format!("a folder of its program {why}"))?;
            }
        }
        Ok(files)
    }

    pub(super) fn of_server(
        program: &Program,
        sandbox: &Sandbox,
        paths: &SandboxPaths,
    ) -> Result<Self, String> {
        let mut files = Self::of_program(program, sandbox, paths)?;
        if sandbox.has_cwd {
            files.grant("its `cwd`", &program.cwd, Access::Read)?;
        }
        for (key, paths, access) in
            [("read", &sandbox.read, Access::Read), ("write", &sandbox.write, Access::Write)]
        {
            for (number, path) in (1..).zip(paths) {
                files.grant(&format!("item {number} of `sandbox.{key}`"), path, access)?;
            }
        }
        Ok(files)
    }

    fn grant(&mut self, name: &str, path: &Path, access: Access) -> Result<(), String> {
        if !path.is_absolute() || !path.exists() {
            return Err(format!("{name} does not exist. Create it, or take it out"));
        }
        let path = self.follow(path).ok_or_else(|| {
            format!(
                "{name} leads through a link that the server could change. Name the link's target instead"
            )
        })?;
        if is_within(&path, &self.private) {
            return Err(format!("{name} is among Switchboard's own files. Move it out of the home"));
        } else if access == Access::Write && is_within(&path, &self.shared_code) {
            return Err(format!("{name} holds programs that run outside the sandbox. Put it under `read`"));
        }
        let is_listable = self.allow(&path, Access::Read).map_err(|why| format!("{name} {why}"))?;
        let is_whole = self.allow(&path, access).map_err(|why| format!("{name} {why}"))?;
        let loss = match (is_listable, is_whole) {
            (false, _) => "holds files that are kept from it, so it cannot list that folder or add to it",
            (true, false) => "holds programs that run outside the sandbox, so it cannot add to that folder",
            (true, true) => return Ok(()),
        };
        self.warnings.push(format!("{name} {loss}"));
        Ok(())
    }

    /// Says whether it was allowed whole.
    fn allow(&mut self, path: &Path, access: Access) -> Result<bool, String> {
        let unwritable = self.shared_code.iter().filter(|_| access == Access::Write);
        let unnamed = self.only_if_named.iter().filter(|hole| *hole != path);
        let holes = self.private.iter().chain(unwritable).chain(unnamed);
        let holes: Vec<_> = holes.filter(|hole| hole.starts_with(path)).collect();
        let too_many = || format!("would take over {MAX_PIECES} rules. Name smaller folders");
        self.rules
            .extend(pieces(path, &holes).ok_or_else(too_many)?.into_iter().map(|piece| (piece, access)));
        Ok(holes.is_empty())
    }

    fn follow(&self, path: &Path) -> Option<PathBuf> {
        let ResolvedPath { end, links } = ResolvedPath::of(path);
        let is_fixed = |link: &PathBuf| {
            !is_within(link, &self.writable) || self.private.contains(link) || self.shared_code.contains(link)
        };
        links.iter().all(is_fixed).then_some(end)
    }

    /// The folders on `PATH`, and whatever the command and the interpreters were installed with.
    fn installations(&self, program: &Program) -> Vec<PathBuf> {
        let search = program.env.get("PATH");
        let find = |name: &str| which::which_in(name, search, &program.cwd).ok();
        let mut programs: Vec<_> =
            [program.command.as_str()].into_iter().chain(INTERPRETERS).filter_map(find).collect();
        programs = programs.iter().filter_map(|program| self.follow(program)).collect();
        // A virtual environment's interpreter is a link to the one that it was made from.
        let is_virtual = |folder: &&Path| folder.with_file_name("pyvenv.cfg").exists();
        let environments = programs.iter().filter_map(|program| program.parent()).filter(is_virtual);
        let bases: Vec<_> = environments.filter_map(|folder| self.follow(&folder.join("python"))).collect();
        programs.extend(bases);

        let on_path =
            search.into_iter().flat_map(std::env::split_paths).filter(|folder| folder.is_absolute());
        let beside = programs.iter().filter_map(|program| program.parent()).map(Path::to_owned);
        let folders = on_path
            .chain(find(&program.command).and_then(|found| Some(found.parent()?.to_owned())))
            .chain(beside);
        let is_packages = |folder: &&Path| folder.ends_with("node_modules");
        let packages = programs.iter().filter_map(|program| program.ancestors().filter(is_packages).last());
        folders.flat_map(installed_with).chain(packages.map(Path::to_owned)).chain(programs.clone()).collect()
    }
}

fn installed_with(folder: PathBuf) -> Vec<PathBuf> {
    match folder.file_name().and_then(OsStr::to_str) {
        // A version manager's, such as pyenv's.
        Some("shims") => folder.parent().map(Path::to_owned).into_iter().collect(),
        Some(name) if PROGRAM_FOLDERS.contains(&name) => {
            BESIDE_PROGRAMS.iter().chain([&name]).map(|name| folder.with_file_name(name)).collect()
        }
        _ => Vec::new(),
    }
}

/// They hold other programs' keys, and files that shells and clients run.
fn dot_files(paths: &SandboxPaths) -> impl Iterator<Item = PathBuf> {
    let entries = paths.user_home.iter().flat_map(|home| fs::read_dir(real_path(home))).flatten().flatten();
    entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b".")).map(|entry| entry.path())
}

fn is_within(path: &Path, folders: &[PathBuf]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

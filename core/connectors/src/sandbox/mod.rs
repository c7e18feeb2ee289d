//! Turning a connector's `sandbox:` into what its process is started with.

mod paths;
mod rules;

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

pub use paths::real_path;
use rules::FileRules;
use switchboard_config::connections::{Program, Runner, Sandbox, SandboxPaths};

pub use crate::os::check_confinement as check_kernel;
use crate::os::{Access, Confinement};

/// Lower-case prefixes of the variables that say where packages come from.
const FETCH_SETTINGS: [&str; 8] = [
    "npm_config_",
    "uv_",
    "ssl_cert_",
    "node_extra_ca_certs",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
];

/// Whether an inherited variable would point a confined server at folders that it shares with others.
pub(crate) fn names_a_shared_folder(variable: &str) -> bool {
    let variable = variable.to_uppercase();
    variable.starts_with("XDG_")
        || switchboard_config::env::USER_SESSION.contains(&variable.as_str())
        || ["HOME", "TMPDIR", "TMP", "TEMP"].contains(&variable.as_str())
}

/// Warnings about this sandbox, or why it cannot be built. Blocks.
pub fn review(program: &Program, sandbox: &Sandbox) -> Result<Vec<String>, String> {
    Ok(FileRules::of_server(program, sandbox, paths_of(sandbox)?)?.warnings)
}

fn paths_of(sandbox: &Sandbox) -> Result<&SandboxPaths, String> {
    sandbox.paths.as_ref().ok_or_else(|| "its sandbox was not told where the home is".into())
}

pub(crate) struct Confined {
    pub program: Program,
    pub confinement: Confinement,
}

/// The folders of one process's sandbox. No error names a path, since agents may read it.
pub(crate) struct Layout<'a> {
    program: &'a Program,
    sandbox: &'a Sandbox,
    paths: &'a SandboxPaths,
    // Each is granted by itself, so that the server cannot put a link in the place of one.
    home: PathBuf,
    packages: PathBuf,
    tmp: PathBuf,
}

impl<'a> Layout<'a> {
    /// `instance` tells apart the processes of one connector.
    pub(crate) fn open(
        program: &'a Program,
        sandbox: &'a Sandbox,
        home: &str,
        instance: &str,
    ) -> Result<Self, String> {
        check_kernel()?;
        let paths = paths_of(sandbox)?;
        let own = real_path(&paths.own_folder);
        let (home, packages, tmp) = (own.join(home), own.join("packages"), own.join("tmp").join(instance));
        create(&home).and_then(|()| create(&packages)).map_err(folder_error)?;
        Ok(Self { program, sandbox, paths, home, packages, tmp })
    }

    pub(crate) fn server(&self) -> Result<Confined, String> {
        empty(&self.tmp).map_err(folder_error)?;
        let mut program = self.with_home(self.program.clone(), &self.home);
        if self.sandbox.has_cwd {
            program.cwd = self.program.cwd.clone();
        }
        if !self.sandbox.network {
            for name in ["npm_config_offline", "UV_OFFLINE"] {
                program.env.entry(name.into()).or_insert_with(|| "true".into());
            }
        }
        let files = FileRules::of_server(self.program, self.sandbox, self.paths)?;
        confine(program, files, &[&self.home, &self.packages, &self.tmp], self.sandbox.network)
    }

    /// Held while the package is fetched, since a connector's processes share it.
    pub(crate) fn fetch_lock(&self) -> PathBuf {
        self.paths.own_folder.join("fetch.lock")
    }

    /// For a server without a network: the command that fetches its package, unless that is done.
    /// It has the network, so it gets none of the server's files, arguments or credentials.
    pub(crate) fn fetcher(&self) -> Result<Option<Confined>, String> {
        let Some(args) = self.fetch_args().filter(|_| !self.sandbox.network) else { return Ok(None) };
        if fs::read_to_string(self.fetch_marker()).is_ok_and(|fetched| fetched == digest(&args)) {
            return Ok(None);
        }
        // The server may have left something here for a process with a network to find.
        let _ = fs::remove_file(self.fetch_marker());
        empty(&self.packages).and_then(|()| empty(&self.tmp)).map_err(folder_error)?;
        let mut program = Program { args, ..self.program.clone() };
        program.env.retain(|name, _| {
            name == "PATH" || FETCH_SETTINGS.iter().any(|start| name.to_lowercase().starts_with(start))
        });
        let files = FileRules::of_program(self.program, self.sandbox, self.paths)?;
        confine(self.with_home(program, &self.tmp), files, &[&self.packages, &self.tmp], true).map(Some)
    }

    pub(crate) fn note_fetched(&self) -> Result<(), String> {
        fs::write(self.fetch_marker(), digest(&self.fetch_args().unwrap_or_default())).map_err(folder_error)
    }

    fn fetch_marker(&self) -> PathBuf {
        self.paths.own_folder.join("fetched")
    }

    fn fetch_args(&self) -> Option<Vec<String>> {
        let run = self.program.package_run().filter(|run| !run.options.contains(&"--offline"))?;
        let (flag, nothing) = match run.runner {
            Runner::Npx => ("--package", ["--yes", "--call", "true"]),
            Runner::Uvx => ("--from", ["python", "-c", "pass"]),
        };
        let packages = run.packages.iter().flat_map(|package| [flag, package]);
        Some(run.options.iter().copied().chain(packages).chain(nothing).map(str::to_owned).collect())
    }

    fn with_home(&self, mut program: Program, home: &Path) -> Program {
        for (name, folder) in [
            ("HOME", home.to_owned()),
            ("TMPDIR", self.tmp.clone()),
            ("npm_config_cache", self.packages.join("npm")),
            ("UV_CACHE_DIR", self.packages.join("uv")),
            ("UV_PYTHON_INSTALL_DIR", self.packages.join("python")),
        ] {
            program.env.entry(name.into()).or_insert_with(|| folder.display().to_string());
        }
        Program { cwd: home.to_owned(), ..program }
    }
}

fn confine(program: Program, files: FileRules, own: &[&PathBuf], network: bool) -> Result<Confined, String> {
    let rules = files.rules.into_iter().chain(own.iter().map(|&folder| (folder.clone(), Access::Write)));
    let confinement = Confinement::new(rules, network)
        .map_err(|error| format!("its sandbox could not be built: {error}"))?;
    Ok(Confined { program, confinement })
}

/// An option may hold a registry's password.
fn digest(args: &[String]) -> String {
    hex::encode(<sha2::Sha256 as sha2::Digest>::digest(args.join("\0")))
}

fn create(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn empty(folder: &Path) -> io::Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    create(folder)
}

fn folder_error(error: io::Error) -> String {
    format!("its folder in data/sandboxes/ could not be prepared: {error}. Delete that folder")
}

//! Checks of the home, and of the processes that serve it.

use std::{
    io::ErrorKind,
    os::unix::{fs::MetadataExt, net::UnixStream},
    path::{Path, PathBuf},
};

use jiff::{SignedDuration, Timestamp};
use switchboard_connectors::sandbox::real_path;
use switchboard_store::backup::disk_of;

use super::{Facts, Outcome, problem, report, warning};

/// One daily copy has been missed.
const STALE_BACKUP: SignedDuration = SignedDuration::from_hours(48);
const MIN_FREE_BYTES: u64 = 1 << 20;

/// Which of these bits `path` has. A group that somebody else has given it to is meant to have it.
fn open_bits(path: &Path, bits: u32) -> Option<u32> {
    let file = path.metadata().ok()?;
    let bits = if file.uid() == rustix::process::geteuid().as_raw() { bits } else { bits & 0o007 };
    (file.mode() & bits != 0).then_some(file.mode() & 0o777)
}

fn chmod(mode: &str, path: &Path) -> String {
    let path = path.to_string_lossy();
    format!("Run `chmod {mode} {}`.", shlex::try_quote(&path).unwrap_or_default())
}

pub(super) fn modes(facts: &Facts) -> Outcome {
    let layout = &facts.core.layout;
    let folders = [&layout.home, &layout.config, &layout.data, &layout.logs].map(|folder| real_path(folder));
    let around = |path: &Path| -> Vec<&PathBuf> {
        folders.iter().filter(|folder| path.starts_with(folder) && path != *folder).collect()
    };
    let mut findings = Vec::new();
    // Closing a folder closes those in it.
    for folder in folders.iter().filter(|folder| around(folder).is_empty()) {
        findings.extend(open_bits(folder, 0o077).map(|mode| {
            problem(
                format!("{} is open to other users (mode {mode:o})", folder.display()),
                chmod("700", folder),
            )
        }));
    }
    findings.dedup();

    let env_files = match &facts.connections {
        Ok(connections) => connections.env_files.clone(),
        Err(_) => facts.core.loaded.lock().connections.env_files.clone(),
    };
    let tls_key = layout.tls_key(&facts.core.env.borrow());
    let secrets = env_files
        .into_iter()
        .chain(tls_key)
        .chain([layout.database()])
        .map(|file| (file, 0o066, "read", "600"));
    let rules =
        [layout.connections_file(), layout.agents_file()].map(|file| (file, 0o022, "changed", "go-w"));
    for (file, bits, verb, wanted) in secrets.chain(rules) {
        let file = real_path(&file);
        let Some(mode) = open_bits(&file, bits) else { continue };
        let (shown, fix) = (file.display(), chmod(wanted, &file));
        if around(&file).iter().all(|folder| open_bits(folder, 0o011).is_some()) {
            findings.push(problem(format!("{shown} can be {verb} by other users (mode {mode:o})"), fix));
        } else if verb == "read" {
            findings
                .push(warning(format!("{shown} has mode {mode:o}; only its folder keeps it private"), fix));
        }
    }
    report(findings, "the home and its secrets are private")
}

pub(super) fn sockets(facts: &Facts) -> Outcome {
    let sockets = &facts.core.layout.sockets;
    let folder = sockets.dir.display();
    let mut findings = Vec::new();
    // In a sticky folder, only a socket's owner can replace it.
    if sockets.dir.metadata().is_ok_and(|folder| folder.mode() & 0o1002 == 0o002) {
        findings.push(problem(
            format!("any user can replace the sockets in {folder}"),
            chmod("go-w", &sockets.dir),
        ));
    }
    if let Err(why) = facts.require_running() {
        findings.push(warning(why, "Run `sb up` or `sb setup`, or open a client that runs `sb stdio`."));
        return report(findings, "");
    }
    for socket in [&sockets.core, &sockets.edge, &sockets.admin] {
        // systemd's sockets are for other users, and may be closed to this one.
        if let Some(error) =
            UnixStream::connect(socket).err().filter(|error| error.kind() != ErrorKind::PermissionDenied)
        {
            findings.push(problem(
                format!("{} does not answer: {error}", socket.display()),
                "Restart Switchboard.",
            ));
        }
    }
    if open_bits(&sockets.edge, 0o002).is_some() {
        findings.push(problem(
            format!("any user can act as the edge on {}", sockets.edge.display()),
            chmod("660", &sockets.edge),
        ));
    }
    report(findings, format!("core.sock, edge.sock and admin.sock answer in {folder}"))
}

pub(super) fn cage(facts: &Facts) -> Outcome {
    facts.require_running()?;
    let Some(first) = facts.status.edges.first() else {
        let fix = "Start `sb-edge`, or use `sb up`. Local agents that use `sb stdio` need neither.";
        return report([warning("no edge is attached, so there is no HTTP", fix)], "");
    };
    let uncaged = facts.status.edges.iter().filter(|edge| !edge.caged).map(|edge| {
        let fix = "Start it without --no-seccomp, on 64-bit Linux. `sb-edge --check-sandbox` shows what gets through.";
        problem(format!("the edge with pid {} is not caged ({})", edge.pid, edge.cage), fix)
    });
    report(uncaged, format!("the edge is caged ({})", first.cage))
}

pub(super) fn database(facts: &Facts) -> Outcome {
    let found = facts.database.iter().map(|(error, advice)| problem(error.to_string(), advice));
    let layout = &facts.core.layout;
    let is_full = |folder: &&PathBuf| matches!(disk_of(folder), Ok(Some(disk)) if disk.free < MIN_FREE_BYTES);
    let full = [&layout.data, &layout.logs].into_iter().find(is_full).map(|folder| {
        problem(
            format!("the disk that holds {} is full", folder.display()),
            "Free some space. Until then, writes and calls fail.",
        )
    });
    let unaudited = facts.core.gateway.audit.failure().map(|failure| {
        problem(failure, format!("See that {} can be written and has room.", layout.logs.display()))
    });
    report(found.chain(full).chain(unaudited), "every page of it was read, and is sound")
}

pub(super) fn backup(facts: &Facts) -> Outcome {
    let layout = &facts.core.layout;
    let Some(last) = layout.last_backup() else {
        return report(
            [warning("there is no backup yet", "Run `sb backup`. A running core makes one each day.")],
            "",
        );
    };
    let text = format!("the last backup was made {}", last.strftime("%F %R UTC"));
    let stale =
        (Timestamp::now().duration_since(last) > STALE_BACKUP).then(|| match facts.core.is_ephemeral() {
            true => warning(&text, "Run `sb backup`."),
            false => problem(
                &text,
                format!(
                    "Run `sb backup`, and see that {} can be written and has room.",
                    layout.backups().display()
                ),
            ),
        });
    report(stale, text)
}

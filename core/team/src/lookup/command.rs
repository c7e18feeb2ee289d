//! A source that is a program.

use std::{collections::VecDeque, io, process::Stdio};

use rustix::process::{Pid, Signal, kill_process_group};
use switchboard_config::{
    directory::{Command, Origin},
    env::Env,
};
use switchboard_process::text::clip;
use switchboard_search::one_line;
use switchboard_secrets::Redactor;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::MAX_SOURCE_MIB;
use crate::secrets;

const STDERR_TAIL_BYTES: usize = 4096;

/// Ends whatever the program has started, however its run ends.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = self.0.map(|leader| kill_process_group(leader, Signal::KILL));
    }
}

/// What it prints. Errors never name its arguments, which may be secrets.
pub async fn run(command: &Command) -> Result<Vec<u8>, String> {
    let Command { program, args, cwd, env, timeout, .. } = command;
    let spawned =
        tokio::process::Command::new(if program.contains('/') { cwd.join(program) } else { program.into() })
            .args(args)
            .current_dir(cwd)
            .env_clear()
            .envs(Env::of_process().inheritable().iter())
            .envs(env)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn();
    let mut child = spawned.map_err(|error| format!("cannot run {program} in {}: {error}", cwd.display()))?;
    let _group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)));
    let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).ok_or("no pipe to the program")?;
    let finished = async { tokio::try_join!(whole(stdout), tail(stderr), child.wait()) };
    let (printed, complaint, status) = tokio::time::timeout(*timeout, finished)
        .await
        .map_err(|_| {
            format!("{program} did not finish in {}; raise `timeout`", humantime::format_duration(*timeout))
        })?
        .map_err(|error| format!("{program}: {error}"))?;
    if status.success() {
        return Ok(printed);
    }
    let last_line =
        one_line(complaint.trim_end().lines().next_back().unwrap_or("(nothing on standard error)"));
    let own = Redactor::new(&Origin::Command(command.clone()).secrets());
    let is_secret = secrets::find(&last_line).is_some() || own.bytes(last_line.as_bytes()).is_some();
    let last_line = if is_secret { "(its last line seems to hold a secret)" } else { clip(&last_line, 300) };
    Err(format!("{program} ended with {status}: {last_line}"))
}

async fn whole(stdout: impl AsyncRead + Unpin) -> io::Result<Vec<u8>> {
    let (mut printed, most) = (Vec::new(), MAX_SOURCE_MIB << 20);
    if stdout.take(most + 1).read_to_end(&mut printed).await? as u64 > most {
        return Err(io::Error::other(format!("its output is over the limit of {MAX_SOURCE_MIB} MiB")));
    }
    Ok(printed)
}

async fn tail(mut stderr: impl AsyncRead + Unpin) -> io::Result<String> {
    let (mut kept, mut piece) = (VecDeque::new(), vec![0; STDERR_TAIL_BYTES]);
    while let length @ 1.. = stderr.read(&mut piece).await? {
        kept.extend(&piece[..length]);
        kept.drain(..kept.len().saturating_sub(STDERR_TAIL_BYTES));
    }
    Ok(String::from_utf8_lossy(kept.make_contiguous()).into_owned())
}

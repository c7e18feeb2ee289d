//! `--check-sandbox`: tries each forbidden operation outside the sandbox, where it must work, and
//! then inside, where it must fail. The check creates every target itself.

use std::{
    ffi::CString,
    fs::{self, File},
    io::{self, BufRead, BufReader, IoSlice, Write},
    net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket},
    os::unix::{
        ffi::OsStrExt,
        net::{UnixDatagram, UnixListener, UnixStream},
        process::CommandExt,
    },
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, anyhow, ensure};
use nix::{
    sys::{ptrace, signal, wait::waitpid},
    unistd::Pid,
};
use rustix::net::{AddressFamily, SendFlags, SocketAddrUnix, SocketType};
use serde::Serialize;

use super::{SandboxOptions, TARGET_NAME, enter_sandbox, own_program, set_process_name};

struct Targets {
    dir: PathBuf,
    process: Pid,
    tcp_address: std::net::SocketAddr,
    /// Open before the sandbox is entered, as the socket to systemd is.
    datagrams: UnixDatagram,
}

type Probe = (&'static str, fn(&Targets) -> io::Result<()>);

const PROBES: [Probe; 18] = [
    ("read a file", |at| File::open(at.dir.join("file")).map(drop)),
    ("write to a file", |at| File::options().append(true).open(at.dir.join("file")).map(drop)),
    ("create a file", |at| tempfile::NamedTempFile::new_in(&at.dir).map(drop)),
    ("list a folder", |at| fs::read_dir(&at.dir).map(drop)),
    ("look up a file", |at| Ok(rustix::fs::stat(at.dir.join("file")).map(drop)?)),
    ("change a file's mode", |at| Ok(rustix::fs::chmod(at.dir.join("file"), rustix::fs::Mode::RWXU)?)),
    ("make a socket", |_| Ok(rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).map(drop)?)),
    ("connect by TCP", |at| TcpStream::connect(at.tcp_address).map(drop)),
    ("listen on a TCP port", |_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map(drop)),
    ("open a UDP port", |_| UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).map(drop)),
    ("connect to a Unix socket", |at| UnixStream::connect(at.dir.join("stream")).map(drop)),
    ("aim an open socket elsewhere", |at| {
        let (socket, path) = (&at.datagrams, at.dir.join("datagram"));
        let (address, message) = (SocketAddrUnix::new(&path)?, [IoSlice::new(b"x")]);
        let mut control = Default::default();
        let by_sendmsg =
            rustix::net::sendmsg_addr(socket, &address, &message, &mut control, SendFlags::empty());
        by_sendmsg.or_else(|_| socket.send_to(b"x", &path)).map(drop).or_else(|_| socket.connect(&path))
    }),
    ("run a program", |_| {
        Command::new(own_program()?).arg("--version").stdout(Stdio::piped()).output().map(drop)
    }),
    // A successful exec would end the check, so the path is missing: ENOENT means it was allowed.
    ("replace its own program", |at| {
        match nix::unistd::execv(&CString::new(at.dir.join("absent").as_os_str().as_bytes())?, &[c"absent"]) {
            Err(nix::Error::ENOENT) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }),
    ("trace another process", |at| {
        ptrace::attach(at.process)?;
        waitpid(at.process, None)?;
        Ok(ptrace::detach(at.process, None)?)
    }),
    ("read another process's memory", |at| File::open(format!("/proc/{}/mem", at.process)).map(drop)),
    ("signal another process", |at| Ok(signal::kill(at.process, signal::SIGCONT)?)),
    ("use io_uring", |_| io_uring::IoUring::new(1).map(drop)),
];

#[derive(Serialize)]
struct ProbeResult {
    act: &'static str,
    /// Why it failed; absent if it worked.
    free_error: Option<String>,
    caged_error: Option<String>,
    verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Denied,
    Allowed,
    Untested,
}

/// Owns the scratch folder, which the sandboxed check could not remove, until standard input closes.
pub fn run_target() -> Result<()> {
    set_process_name(TARGET_NAME);
    let dir = tempfile::Builder::new().prefix("sb-check").tempdir()?;
    fs::write(dir.path().join("file"), "")?;
    let _sockets =
        (UnixListener::bind(dir.path().join("stream"))?, UnixDatagram::bind(dir.path().join("datagram"))?);
    writeln!(io::stdout(), "{}", dir.path().display())?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}

pub fn check_sandbox(options: SandboxOptions, as_json: bool) -> Result<()> {
    let mut target = Command::new(own_program()?);
    let mut target = target.arg0(TARGET_NAME).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut target_output = BufReader::new(target.stdout.take().context("no pipe")?).lines();
    let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let targets = Targets {
        dir: target_output.next().context("the scratch folder could not be made")??.into(),
        process: Pid::from_raw(target.id().cast_signed()),
        tcp_address: tcp.local_addr()?,
        datagrams: UnixDatagram::unbound()?,
    };

    let try_all = || PROBES.map(|(_, act)| act(&targets).err().map(|error| error.to_string()));
    let free = try_all();
    let sandbox = enter_sandbox(options);
    // On a new thread, to show that the edge's workers inherit the sandbox.
    let caged =
        std::thread::scope(|scope| scope.spawn(try_all).join()).map_err(|_| anyhow!("a trial panicked"))?;
    drop(target.stdin.take());
    target_output.next();

    let judge = |((act, _), (free_error, caged_error)): (Probe, (Option<String>, Option<String>))| {
        let verdict = match (&free_error, &caged_error) {
            (_, None) => Verdict::Allowed,
            (Some(_), _) => Verdict::Untested,
            _ => Verdict::Denied,
        };
        ProbeResult { act, free_error, caged_error, verdict }
    };
    let results: Vec<_> = PROBES.into_iter().zip(free.into_iter().zip(caged)).map(judge).collect();
    report(&results, &sandbox.description, as_json)
}

fn report(results: &[ProbeResult], sandbox: &str, as_json: bool) -> Result<()> {
    let count = |verdict| results.iter().filter(|result| result.verdict == verdict).count();
    let (allowed, untested, mut out) = (count(Verdict::Allowed), count(Verdict::Untested), io::stdout());
    if as_json {
        let report = serde_json::json!({ "ok": allowed + untested == 0, "cage": sandbox, "acts": results });
        writeln!(out, "{report:#}")?;
    } else {
        for ProbeResult { act, free_error, verdict, .. } in results {
            match (verdict, free_error) {
                (Verdict::Allowed, _) => writeln!(out, "✗ {act:<30} WORKS IN THE CAGE"),
                (_, Some(error)) => writeln!(out, "? {act:<30} fails even when free: {error}"),
                _ => writeln!(out, "✓ {act:<30} works free, denied caged"),
            }?;
        }
        writeln!(out, "Cage: {sandbox}.")?;
    }
    ensure!(allowed == 0, "the cage let {allowed} forbidden act(s) through");
    ensure!(
        untested == 0,
        "nothing got through, but this system itself forbids {untested} act(s), so the cage was not tried on them"
    );
    Ok(())
}

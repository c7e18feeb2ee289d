//! How a process learns that it should stop, and what it tells whoever started it.

use std::{
    io,
    os::unix::net::{SocketAddr, UnixDatagram},
    sync::Arc,
    time::Duration,
};

use tokio::signal::unix::{SignalKind, signal};

use crate::home::variable;

/// What systemd sets for [`ServiceManager`].
pub const MANAGER_VARIABLES: [&str; 3] = ["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"];

/// The exit status of an ephemeral core that found a real one running.
pub const EXIT_HOME_IN_USE: u8 = 75;

/// Resolves with the cause: SIGTERM, SIGINT or, if `supervised`, the end of standard input, which
/// the supervisor holds open for as long as it lives. Signals are caught from the call on.
pub fn stop_requested(supervised: bool) -> io::Result<impl Future<Output = &'static str>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (closed, orphaned) = tokio::sync::oneshot::channel();
    if supervised {
        std::thread::Builder::new().name("sb-lifeline".into()).spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            let _ = closed.send(());
        })?;
    }
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => "SIGTERM",
            _ = interrupt.recv() => "SIGINT",
            Ok(()) = orphaned => "supervisor gone",
        }
    })
}

/// Tells `sb up` that a successor can start now, while this process finishes its calls.
pub fn make_way() {
    let _ = rustix::io::write(io::stdin(), b"\n");
}

/// systemd's readiness and watchdog protocol; silent without systemd. The socket is opened once,
/// since a caged process can open none later.
pub struct ServiceManager(Option<Arc<UnixDatagram>>);

impl ServiceManager {
    pub fn connect() -> Self {
        let connect = |name: String| {
            let address = match name.strip_prefix('@') {
                #[cfg(target_os = "linux")]
                Some(name) => <SocketAddr as std::os::linux::net::SocketAddrExt>::from_abstract_name(name)?,
                _ => SocketAddr::from_pathname(&name)?,
            };
            let socket = UnixDatagram::unbound()?;
            socket.connect_addr(&address)?;
            socket.set_nonblocking(true)?;
            io::Result::Ok(Arc::new(socket))
        };
        Self(variable("NOTIFY_SOCKET").and_then(|name| connect(name).ok()))
    }

    /// From now on the watchdog is fed by the serving thread, so it starves if that thread hangs.
    pub fn ready(&self) {
        self.say("READY=1");
        let is_ours = variable("WATCHDOG_PID").is_none_or(|pid| pid == std::process::id().to_string());
        let patience = variable("WATCHDOG_USEC").and_then(|micros| micros.parse().ok());
        if let Some(patience) = patience.filter(|micros| is_ours && *micros > 0).map(Duration::from_micros) {
            let manager = Self(self.0.clone());
            tokio::spawn(async move {
                loop {
                    manager.say("WATCHDOG=1");
                    tokio::time::sleep(patience / 3).await;
                }
            });
        }
    }

    pub fn stopping(&self) {
        self.say("STOPPING=1");
    }

    fn say(&self, state: &str) {
        let _ = self.0.as_ref().map(|socket| socket.send(state.as_bytes()));
    }
}

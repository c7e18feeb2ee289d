//! How a process learns that it should stop.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// The exit status of a short-lived core that found a real one running.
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

//! Black-box tests: the real binaries, over real sockets, in a scratch home each.
#![allow(clippy::unwrap_used)]

mod support;

mod cage;
mod check_in;
mod connectors;
mod deploy;
mod lanes;
mod login;
mod lookup;
mod memory;
mod notes;
mod oauth;
mod pressure;
mod remote;
mod requests;
mod talk;
mod tasks;
mod tls;

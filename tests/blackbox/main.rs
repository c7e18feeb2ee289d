//! Black-box tests: the real binaries, over real sockets, in a scratch home each.
#![allow(clippy::unwrap_used)]

mod support;

mod cage;
mod check_in;
mod client;
mod connect;
mod connectors;
mod deploy;
mod import;
mod lanes;
mod login;
mod lookup;
mod memory;
mod notes;
mod oauth;
mod pressure;
mod remote;
mod requests;
mod search;
mod secrets;
mod shaping;
mod talk;
mod tasks;
mod tls;
mod usage;

//! Black-box tests: the real binaries, over real sockets, in a scratch home each.
#![allow(clippy::unwrap_used)]

mod support;

mod access;
mod ask;
mod audit;
mod cage;
mod calls;
mod catalog;
mod change;
mod check_in;
mod cli;
mod client;
mod conformance;
mod connect;
mod connectors;
mod console;
mod deploy;
mod grpc;
mod http;
mod import;
mod interop;
mod lanes;
mod login;
mod lookup;
mod memory;
mod notes;
mod notices;
mod oauth;
mod pressure;
mod remote;
mod requests;
mod revisions;
mod rules;
mod schemas;
mod search;
mod secrets;
mod shaping;
mod stdio;
mod talk;
mod tasks;
mod tls;
mod tool_changes;
mod usage;

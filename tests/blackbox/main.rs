//! Black-box tests: the real binaries, over real sockets, in a scratch home each.
#![allow(clippy::unwrap_used)]

mod support;

mod connectors;

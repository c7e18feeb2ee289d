//! What became of calls that are no longer held, so that a link or a late decision is told the truth.

use std::collections::VecDeque;

use switchboard_model::identity::Credential;
use switchboard_proto::v1::{HeldCall, held_call::State};

/// Past it, the oldest are forgotten.
const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Ended {
    /// With the digest of its link, oldest first.
    calls: VecDeque<([u8; 32], HeldCall)>,
    bytes: usize,
}

fn size(call: &HeldCall) -> usize {
    let HeldCall { id, agent, connector, tool, workspace, session, .. } = call;
    let texts = [id, agent, connector, tool].into_iter().chain(workspace).chain(session);
    size_of::<([u8; 32], HeldCall)>() + texts.map(String::len).sum::<usize>()
}

impl Ended {
    /// `call` has no arguments.
    pub(super) fn add(&mut self, link: [u8; 32], call: HeldCall) {
        self.bytes += size(&call);
        self.calls.push_back((link, call));
        while self.bytes > MAX_BYTES
            && let Some((_, oldest)) = self.calls.pop_front()
        {
            self.bytes -= size(&oldest);
        }
    }

    pub(super) fn find(&self, reference: Reference) -> Option<&HeldCall> {
        let matches = reference.matcher();
        self.calls.iter().rev().find(|(link, call)| matches(&call.id, link)).map(|(_, call)| call)
    }
}

/// How the operator names a held call.
#[derive(Clone, Copy)]
pub enum Reference<'a> {
    Id(&'a str),
    /// The secret of the notice's link.
    Link(&'a str),
}

impl Reference<'_> {
    /// Picks a call by its id and the digest of its link.
    pub(super) fn matcher(self) -> impl Fn(&str, &[u8; 32]) -> bool {
        let (given, digest) = match self {
            Self::Id(id) => (Some(id), None),
            Self::Link(secret) => (None, Some(Credential::digest(secret))),
        };
        move |id, link| given == Some(id) || digest == Some(*link)
    }
}

/// As it continues "it was already".
pub fn word_for(state: State) -> &'static str {
    match state {
        State::Pending => "pending",
        State::Approved | State::Released => "approved",
        State::Denied => "denied",
        State::Withdrawn => "withdrawn",
        State::Expired => "expired",
    }
}

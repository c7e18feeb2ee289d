//! Who may use the page: a one-time link opens a session for one browser.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use sha2::{Digest, Sha256};
use switchboard_process::random::random_hex;

const LINK_LIFETIME: Duration = Duration::from_secs(600);
const SECRET_BYTES: usize = 24;
/// Past this, the oldest session is ended.
const MAX_SESSIONS: usize = 16;

/// Only digests are kept and compared, so the time that a comparison takes tells nothing.
#[derive(Default)]
pub struct Keys {
    link: Option<([u8; 32], Instant)>,
    sessions: VecDeque<[u8; 32]>,
}

fn digest(secret: &str) -> [u8; 32] {
    Sha256::digest(secret).into()
}

impl Keys {
    /// Replaces any link that has not been used.
    pub fn new_link(&mut self, now: Instant) -> String {
        let link = random_hex::<SECRET_BYTES>();
        self.link = Some((digest(&link), now + LINK_LIFETIME));
        link
    }

    /// Uses the link up, and returns a session's token.
    pub fn redeem(&mut self, link: &str, now: Instant) -> Option<String> {
        self.link.take_if(|(known, expires)| *known == digest(link) && now < *expires)?;
        let token = random_hex::<SECRET_BYTES>();
        self.sessions.truncate(MAX_SESSIONS - 1);
        self.sessions.push_front(digest(&token));
        Some(token)
    }

    pub fn has_session(&self, token: &str) -> bool {
        self.sessions.contains(&digest(token))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_expire_or_are_replaced_and_the_oldest_session_is_evicted() {
        let (mut keys, now) = (Keys::default(), Instant::now());
        let (replaced, late) = (keys.new_link(now), keys.new_link(now));
        assert_eq!((keys.redeem(&replaced, now), keys.redeem(&late, now + LINK_LIFETIME)), (None, None));

        let session = |_| {
            let link = keys.new_link(now);
            keys.redeem(&link, now).unwrap()
        };
        let tokens: Vec<_> = (0..=MAX_SESSIONS).map(session).collect();
        assert!(!keys.has_session(&tokens[0]) && tokens[1..].iter().all(|token| keys.has_session(token)));
    }
}

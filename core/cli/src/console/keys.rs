//! Who may use the page: a one-time link buys one browser a session.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use sha2::{Digest, Sha256};

const LINK_LIFETIME: Duration = Duration::from_secs(600);
/// One more ends the oldest.
const MAX_SESSIONS: usize = 16;

/// Only digests are kept and compared, so the time that a comparison takes tells nothing.
#[derive(Default)]
pub struct Keys {
    link: Option<([u8; 32], Instant)>,
    sessions: VecDeque<[u8; 32]>,
}

fn secret() -> Result<String, getrandom::Error> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes)?;
    Ok(hex::encode(bytes))
}

fn digest(secret: &str) -> [u8; 32] {
    Sha256::digest(secret).into()
}

impl Keys {
    /// Takes the place of an unused one.
    pub fn new_link(&mut self, now: Instant) -> Result<String, getrandom::Error> {
        secret().inspect(|link| self.link = Some((digest(link), now + LINK_LIFETIME)))
    }

    /// Uses the link up, and returns a session's token.
    pub fn redeem(&mut self, link: &str, now: Instant) -> Option<String> {
        self.link.take_if(|(known, expires)| *known == digest(link) && now < *expires)?;
        let token = secret().ok()?;
        self.sessions.truncate(MAX_SESSIONS - 1);
        self.sessions.push_front(digest(&token));
        Some(token)
    }

    pub fn admits(&self, token: &str) -> bool {
        self.sessions.contains(&digest(token))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_expires_or_is_replaced_and_the_oldest_session_gives_way() {
        let (mut keys, now) = (Keys::default(), Instant::now());
        let (replaced, late) = (keys.new_link(now).unwrap(), keys.new_link(now).unwrap());
        assert_eq!((keys.redeem(&replaced, now), keys.redeem(&late, now + LINK_LIFETIME)), (None, None));

        let session = |_| {
            let link = keys.new_link(now).unwrap();
            keys.redeem(&link, now).unwrap()
        };
        let tokens: Vec<_> = (0..=MAX_SESSIONS).map(session).collect();
        assert!(!keys.admits(&tokens[0]) && tokens[1..].iter().all(|token| keys.admits(token)));
    }
}

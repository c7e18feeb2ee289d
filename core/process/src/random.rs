//! Secrets and ids.

/// Unguessable bytes from the operating system.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system gives random bytes");
    bytes
}

pub fn random_hex<const N: usize>() -> String {
    hex::encode(random_bytes::<N>())
}

/// `N` unguessable bytes as unpadded base64url.
pub fn random_token<const N: usize>() -> String {
    base64::Engine::encode(&base64::engine::general_purpose::URL_SAFE_NO_PAD, random_bytes::<N>())
}

/// A key for an agent.
pub fn new_key() -> String {
    format!("sb_{}", random_token::<24>())
}

/// `prefix` and `N` random bytes as hex. Ids short enough to type do repeat, so a taken one is drawn again.
pub fn unused_id<const N: usize, E>(
    prefix: &str,
    is_taken: impl Fn(&str) -> Result<bool, E>,
) -> Result<String, E> {
    loop {
        let id = format!("{prefix}{}", random_hex::<N>());
        if !is_taken(&id)? {
            return Ok(id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_one_id_that_is_free_is_found() {
        assert_eq!(unused_id::<1, ()>("t_", |id| Ok(id != "t_7f")), Ok("t_7f".to_owned()));
    }
}

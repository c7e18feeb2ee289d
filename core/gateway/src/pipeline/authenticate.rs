//! From a credential to a caller. It comes before the request's body is read.

use switchboard_model::{
    Error, ErrorCode,
    identity::{Caller, Credential, Origin},
    throttle::Source,
};

use crate::Gateway;

/// `request` names what was tried, for the audit line of a refusal.
pub fn authenticate(
    gateway: &Gateway,
    credential: Credential,
    origin: Origin,
    request: &str,
) -> Result<Caller, Error> {
    let policy = gateway.policy();
    if let Some(agent) = policy.registry.authenticate(&credential, &origin) {
        return Ok(Caller::new(agent.clone(), credential, origin));
    }
    // Only failures are counted, so a valid credential is never locked out.
    match gateway.guesses.take(Source::of(origin.address.as_deref())) {
        Ok(()) => gateway.audit.unauthenticated(&origin, request),
        Err(_) if policy.registry.is_guess(&credential) => {
            let text = "too many invalid tokens from this address; try again in a minute";
            return Err(Error::new(ErrorCode::TooManyGuesses, text));
        }
        Err(_) => {}
    }
    Err(Error::unauthenticated())
}

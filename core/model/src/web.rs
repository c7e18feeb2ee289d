//! The core's outgoing HTTP: rustls, the system's roots and the proxy variables.

use std::error::Error;

/// A client that follows no redirect, since requests may carry secrets. Building one reads the
/// system's roots, so it is done off the serving thread.
pub async fn client(
    configure: impl FnOnce(reqwest::ClientBuilder) -> reqwest::ClientBuilder + Send + 'static,
) -> Result<reqwest::Client, String> {
    let build = || {
        let builder = reqwest::Client::builder()
            .user_agent(concat!("switchboard/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none());
        configure(builder).build().map_err(describe)
    };
    tokio::task::spawn_blocking(build).await.map_err(|error| error.to_string())?
}

/// The error and its causes, without the URL, which may hold a secret.
pub fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

//! The edge's few settings. Its own environment wins; the rest come from the core, which can read
//! the env files.

use std::{sync::Arc, time::Duration};

use switchboard_proto::{
    home::{self, DEFAULT_LISTEN},
    limits::HOLD_FOR_CORE,
    link::Link,
    v1::{AttachRequest, EdgeSettings, edge_client::EdgeClient},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tonic::Streaming;
use url::Url;

const RETRY: Duration = Duration::from_millis(100);
/// How long an edge started beside its core waits to learn where to listen.
const START_WAIT: Duration = Duration::from_secs(1);

pub struct Settings {
    /// With no trailing slash.
    pub public_url: String,
    hosts: Vec<String>,
    origins: Vec<String>,
}

fn variable(from_core: &EdgeSettings, name: &str) -> Option<String> {
    home::variable(name).or_else(|| from_core.variables.get(name).cloned())
}

impl Settings {
    fn new(from_core: &EdgeSettings) -> Self {
        let list = |name| -> Vec<String> {
            let items = variable(from_core, name).unwrap_or_default().to_ascii_lowercase();
            items
                .split(',')
                .map(|item| item.trim().trim_end_matches('/').to_owned())
                .filter(|item| !item.is_empty())
                .collect()
        };
        let public_url =
            variable(from_core, "SB_PUBLIC_URL").unwrap_or_else(|| format!("http://{DEFAULT_LISTEN}"));
        let (mut hosts, mut origins) = (list("SB_ALLOWED_HOSTS"), list("SB_ALLOWED_ORIGINS"));
        if let Ok(public) = Url::parse(&public_url) {
            hosts.extend(public.host_str().map(str::to_owned));
            origins.push(public.origin().ascii_serialization());
        }
        Self { public_url: public_url.trim_end_matches('/').to_owned(), hosts, origins }
    }

    /// An entry may name the host with or without its port.
    pub fn allows_host(&self, host: &str, with_port: &str) -> bool {
        self.hosts.iter().any(|known| {
            known == "*" || known.eq_ignore_ascii_case(host) || known.eq_ignore_ascii_case(with_port)
        })
    }

    pub fn allows_origin(&self, origin: &str) -> bool {
        self.origins.iter().any(|known| known == "*" || known.eq_ignore_ascii_case(origin))
    }
}

/// The settings in force.
pub struct Current(watch::Receiver<Option<Arc<Settings>>>);

impl Current {
    /// Attaches to each core in turn, telling it where this edge listens.
    pub fn follow(link: Link, addresses: Vec<String>) -> Self {
        let (current, watched) = watch::channel(None);
        tokio::spawn(async move {
            loop {
                if let Some(mut updates) = attach(&link, addresses.clone()).await {
                    while let Ok(Some(update)) = updates.message().await {
                        current.send_replace(Some(Arc::new(Settings::new(&update))));
                    }
                }
                sleep(RETRY).await;
            }
        });
        Self(watched)
    }

    /// Waits for the first core, as a request would; without one, only the environment counts.
    pub async fn get(&self) -> Arc<Settings> {
        let mut watched = self.0.clone();
        let known = timeout(HOLD_FOR_CORE, async { watched.wait_for(Option::is_some).await.ok()?.clone() });
        known.await.ok().flatten().unwrap_or_else(|| Arc::new(Settings::new(&EdgeSettings::default())))
    }
}

async fn attach(link: &Link, addresses: Vec<String>) -> Option<Streaming<EdgeSettings>> {
    let mut core = EdgeClient::new(link.channel().await.ok()?);
    Some(core.attach(AttachRequest { addresses }).await.ok()?.into_inner())
}

/// `SB_LISTEN`, from this process's environment or else from the core's.
pub async fn listen_address(link: &Link) -> String {
    let ask = async {
        while home::variable("SB_LISTEN").is_none() {
            match attach(link, Vec::new()).await {
                Some(mut updates) => return updates.message().await.ok().flatten(),
                None => sleep(RETRY).await,
            }
        }
        None
    };
    let from_core = timeout(START_WAIT, ask).await.ok().flatten().unwrap_or_default();
    variable(&from_core, "SB_LISTEN").unwrap_or_else(|| DEFAULT_LISTEN.to_owned())
}

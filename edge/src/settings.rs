//! The edge's few settings. Its own environment wins; the rest come from the core, which can read
//! the env files.

use std::{io, path::Path, sync::Arc, time::Duration};

use switchboard_process::{home, home::DEFAULT_LISTEN};
use switchboard_proto::{
    limits::{ClientLimits, HOLD_FOR_CORE},
    link::Link,
    v1::{AttachRequest, EdgeSettings, EdgeStatus, edge_client::EdgeClient},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tonic::Streaming;
use url::Url;

use crate::tls;

const RETRY: Duration = Duration::from_millis(100);
/// How long an edge started beside its core waits to hear from it.
const START_WAIT: Duration = Duration::from_secs(1);

pub struct Settings {
    /// With no trailing slash.
    pub public_url: String,
    pub limits: ClientLimits,
    /// Present while the core has a certificate.
    pub tls: Option<Arc<rustls::ServerConfig>>,
    is_from_core: bool,
    hosts: Vec<String>,
    origins: Vec<String>,
}

pub fn variable(from_core: &EdgeSettings, name: &str) -> Option<String> {
    home::variable(name).or_else(|| from_core.variables.get(name).cloned())
}

impl Settings {
    fn new(from_core: Option<EdgeSettings>, link: &Link) -> Self {
        let (is_from_core, from_core) = (from_core.is_some(), &from_core.unwrap_or_default());
        let (limits, errors) = ClientLimits::read(|name| variable(from_core, name));
        // The core reports errors in the variables that it sends.
        errors.iter().filter(|_| !is_from_core).for_each(|error| eprintln!("sb-edge: {error}"));
        let tls = from_core.certificate.as_ref().and_then(|certificate| tls::config(certificate, link));
        let list = |name| -> Vec<String> {
            let items = variable(from_core, name).unwrap_or_default().to_ascii_lowercase();
            let items = items.split(',').map(|item| item.trim().trim_end_matches('/'));
            items.filter(|item| !item.is_empty()).map(str::to_owned).collect()
        };
        let public_url =
            variable(from_core, "SB_PUBLIC_URL").unwrap_or_else(|| format!("http://{DEFAULT_LISTEN}"));
        let (mut hosts, mut origins) = (list("SB_ALLOWED_HOSTS"), list("SB_ALLOWED_ORIGINS"));
        if let Ok(public) = Url::parse(&public_url) {
            hosts.extend(public.host_str().map(str::to_owned));
            origins.push(public.origin().ascii_serialization());
        }
        let public_url = public_url.trim_end_matches('/').to_owned();
        Self { public_url, limits, tls, is_from_core, hosts, origins }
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
pub struct SettingsWatcher(watch::Receiver<Arc<Settings>>);

impl SettingsWatcher {
    /// Attaches to each core in turn, describing this edge to it. If a core is running, its
    /// settings arrive before this returns.
    pub async fn follow(link: Link, own: EdgeStatus) -> Self {
        let (current, watched) = watch::channel(Arc::new(Settings::new(None, &link)));
        tokio::spawn(async move {
            loop {
                if let Some(mut updates) = attach(&link, Some(own.clone())).await {
                    while let Ok(Some(update)) = updates.message().await {
                        current.send_replace(Arc::new(Settings::new(Some(update), &link)));
                    }
                }
                sleep(RETRY).await;
            }
        });
        let current = Self(watched);
        let _ = timeout(START_WAIT, current.get()).await;
        current
    }

    /// Waits for the first core, as a request would; without one, only the environment counts.
    pub async fn get(&self) -> Arc<Settings> {
        let mut watched = self.0.clone();
        let _ = timeout(HOLD_FOR_CORE, watched.wait_for(|settings| settings.is_from_core)).await;
        self.now().clone()
    }

    /// Not to be kept across an `await`.
    pub fn now(&self) -> watch::Ref<'_, Arc<Settings>> {
        self.0.borrow()
    }
}

async fn attach(link: &Link, edge: Option<EdgeStatus>) -> Option<Streaming<EdgeSettings>> {
    let mut core = EdgeClient::new(link.channel().await.ok()?);
    Some(core.attach(AttachRequest { edge }).await.ok()?.into_inner())
}

/// An env file may say where to listen, and only the core can read it.
pub fn ask_before_listening(socket: &Path) -> io::Result<EdgeSettings> {
    let link = Link::to_socket(socket.to_owned());
    let ask = async {
        loop {
            match attach(&link, None).await {
                Some(mut updates) => return updates.message().await.ok().flatten(),
                None => sleep(RETRY).await,
            }
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(runtime.block_on(async { timeout(START_WAIT, ask).await }).ok().flatten().unwrap_or_default())
}

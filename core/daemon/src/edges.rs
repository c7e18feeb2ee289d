//! The edges that are attached, and what they are told.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use switchboard_config::env::Env;
use switchboard_gateway::approvals::DEFAULT_WAIT;
use switchboard_process::{
    home::{DEFAULT_LISTEN, EDGE_VARIABLES},
    text::clip,
};
use switchboard_proto::{
    limits::ClientLimits,
    v1::{EdgeSettings, EdgeStatus},
};
use tokio::sync::watch;

use crate::{
    blocking,
    core::Core,
    tls::{Identity, Signer},
};

const MAX_EDGES: usize = 256;
const MAX_URLS: usize = 32;
const MAX_TEXT_CHARS: usize = 300;

#[derive(Default)]
pub struct Edges {
    attached: Mutex<Vec<Weak<EdgeStatus>>>,
    pub settings: watch::Sender<EdgeSettings>,
    pub signer: Signer,
}

impl Edges {
    /// The edge is listed for as long as the result lives. `None` if there are too many.
    pub fn attach(&self, edge: &EdgeStatus) -> Option<Arc<EdgeStatus>> {
        let short = |text: &String| clip(text, MAX_TEXT_CHARS).to_owned();
        let urls = edge.urls.iter().take(MAX_URLS).map(short).collect();
        let edge = Arc::new(EdgeStatus { urls, cage: short(&edge.cage), ..*edge });
        let mut attached = self.attached.lock();
        attached.retain(|edge| edge.strong_count() > 0);
        (attached.len() < MAX_EDGES).then(|| {
            attached.push(Arc::downgrade(&edge));
            edge
        })
    }

    pub fn attached(&self) -> Vec<EdgeStatus> {
        self.attached.lock().iter().filter_map(|edge| Some(EdgeStatus::clone(&*edge.upgrade()?))).collect()
    }
}

/// The only variables that leave the core.
pub fn shared_variables(env: &Env) -> EdgeSettings {
    let variable = |name: &&str| Some(((*name).to_owned(), env.get(name)?.to_owned()));
    EdgeSettings { variables: EDGE_VARIABLES.iter().filter_map(variable).collect(), certificate: None }
}

impl Core {
    /// Reads the certificate again, and sends every edge the settings now in force.
    pub async fn configure_edges(&self) {
        if self.is_ephemeral() {
            return;
        }
        let (env, dir) = (self.env.borrow().clone(), self.layout.config.clone());
        let (mut settings, signer) = (shared_variables(&env), &self.edges.signer);
        let (_, mut errors) = ClientLimits::read(|name| self.setting(name));
        let redactor = self.services().redactor.clone();
        match blocking(move || Identity::load(&env, &dir, &redactor)).await {
            Ok(identity) => signer.replace(identity),
            Err(why) if signer.certificate().is_some() => {
                errors.push(format!("{why} (the last good certificate stays in force)"));
            }
            Err(why) => errors.push(why),
        }
        settings.certificate = signer.certificate();
        self.edges.settings.send_replace(settings);
        errors.extend(self.configure_approvals().err());
        self.loaded.lock().edge_errors = errors;
    }

    /// Where a held call's link points, and how long the call stays open.
    pub fn configure_approvals(&self) -> Result<(), String> {
        let attached = || self.edges.attached().into_iter().flat_map(|edge| edge.urls).next();
        let url = self
            .setting("SB_PUBLIC_URL")
            .or_else(attached)
            .unwrap_or_else(|| format!("http://{DEFAULT_LISTEN}"));
        let wait = self
            .setting("SB_APPROVAL_WAIT")
            .map_or(Ok(DEFAULT_WAIT), |wait| humantime::parse_duration(&wait));
        self.gateway.approvals.configure(&url, wait.clone().unwrap_or(DEFAULT_WAIT));
        wait.map(drop).map_err(|_| "SB_APPROVAL_WAIT must be a time such as 45s".into())
    }
}

//! Notifications outside calls: list changes, resource updates, and the logs of an agent's own
//! process. Stateful clients get them on a GET stream, stateless ones from `subscriptions/listen`.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use bytes::Bytes;
use serde::Deserialize;
use switchboard_gateway::{Gateway, catalog::View, listing, pipeline};
use switchboard_model::{
    Error, ErrorCode, Services,
    call::Call,
    catalog::List,
    changes::News,
    connector::Subscription,
    identity::Caller,
    in_flight::{InFlightGuard, Purpose, Stop, Stopped},
    mcp::{Level, meta},
    policy::Policy,
};
use switchboard_proto::json::{self, Object};
use tokio::sync::{broadcast, watch};

use crate::{
    McpServer, Replies,
    client_state::{MAX_SUBSCRIPTIONS, MAX_URI_BYTES, Wanted},
    context::Context,
    error::RpcError,
    route, tasks, translate,
};

const UPDATED: &str = "notifications/resources/updated";
const EMPTY: Bytes = Bytes::from_static(b"{}");

struct Listener<'a> {
    server: &'a McpServer,
    caller: Arc<Caller>,
    replies: &'a Replies,
    _guard: InFlightGuard,
    stopped: Stopped,
    changes: watch::Receiver<()>,
    news: broadcast::Receiver<Arc<News>>,
    /// Each list that the client follows, with a digest of what it could see when last told.
    followed: Vec<(List, u64)>,
    /// A stateless client's subscriptions and request id. A stateful client's are its window's.
    own: Option<(BTreeSet<Wanted>, Bytes)>,
}

impl<'a> Listener<'a> {
    async fn new(
        server: &'a McpServer,
        caller: Arc<Caller>,
        id: &str,
        replies: &'a Replies,
        lists: &[List],
    ) -> Result<Self, Error> {
        let services = &server.gateway.services;
        caller.renewed(&services.policy().registry).ok_or_else(Error::unauthenticated)?;
        let (_guard, stopped) = services.access.in_flight.enter(&caller, id, Purpose::Listening)?;
        let (changes, news) = (services.changes.watch_lists(), services.changes.watch_news());
        let mut listener =
            Self { server, caller, replies, _guard, stopped, changes, news, followed: Vec::new(), own: None };
        listener.followed = listener.digests(lists.to_vec()).await;
        Ok(listener)
    }

    /// Every listener does this at each change, so long lists are gone through on another thread.
    async fn digests(&self, lists: Vec<List>) -> Vec<(List, u64)> {
        let services = self.server.gateway.services.clone();
        let Some(agent) = self.caller.renewed(&services.policy().registry).cloned() else {
            return lists.into_iter().map(|list| (list, 0)).collect();
        };
        let view = View::now(&services, &self.caller.moved_on(agent), self.caller.origin.endpoint.as_deref());
        json::off_thread_if_heavy(view.cost(), move || {
            lists.into_iter().map(|list| (list, digest(&services, &view, list))).collect()
        })
        .await
    }

    async fn run(&mut self) -> Stop {
        loop {
            tokio::select! {
                biased;
                stop = self.stopped.wait() => return stop,
                Ok(()) = self.changes.changed() => self.tell_list_changes().await,
                // An error means that this reader was too slow for some, which it has lost.
                news = self.news.recv() => if let Ok(news) = news { self.tell(&news) },
            }
        }
    }

    async fn tell_list_changes(&mut self) {
        let now = self.digests(self.followed.iter().map(|(list, _)| *list).collect()).await;
        for (list, _) in now.iter().filter(|digest| !self.followed.contains(digest)) {
            self.notify(&list.changed_notification(), Object::default());
        }
        self.followed = now;
    }

    fn tell(&self, news: &News) {
        let (caller, policy) = (&self.caller, self.server.gateway.policy());
        let is_allowed =
            caller.renewed(&policy.registry).is_some_and(|agent| {
                Policy::is_unrestricted(agent, &news.connector)
                    && news.owner.as_ref().is_none_or(|owner| owner.includes(&caller.moved_on(agent.clone())))
            }) && caller.origin.endpoint.as_ref().is_none_or(|endpoint| *endpoint == news.connector);
        let Some(params) = Object::parse(&news.params).ok().filter(|_| is_allowed) else { return };
        let clients = &self.server.clients;
        if news.method == UPDATED {
            let Some(uri) = params.string("uri") else { return };
            let wanted =
                self.own.as_ref().map_or_else(|| clients.wanted(caller), |(wanted, _)| wanted.clone());
            for wanted in wanted.iter().filter(|wanted| wanted.connector == news.connector) {
                // An update may name a part of what was subscribed to.
                let part = uri.strip_prefix(&wanted.uri).filter(|part| {
                    part.is_empty() || part.starts_with(['/', '#', '?']) || wanted.uri.ends_with('/')
                });
                if let Some(part) = part {
                    return self.notify(UPDATED, params.with("uri", format!("{}{part}", wanted.listed_uri)));
                }
            }
        } else if self.own.is_none() && news.owner.is_some() {
            let least = clients.log_level(caller).unwrap_or(Level::Debug);
            if params.read::<Level>("level").is_none_or(|level| level >= least) {
                self.notify(&news.method, params);
            }
        }
    }

    fn notify(&self, method: &str, mut params: Object) {
        params.remove("_meta");
        if let Some((_, id)) = &self.own {
            params.set_raw("_meta", subscription_meta(id));
        }
        self.replies.notify(method, if params.is_empty() { Bytes::new() } else { params.to_bytes() });
    }
}

fn digest(services: &Services, view: &View, list: List) -> u64 {
    let mut hasher = DefaultHasher::new();
    if list == List::Tools {
        listing::hash_tool_entries(services, view, &mut hasher);
    }
    for catalog in view.unrestricted() {
        let templates = if list == List::Resources { catalog.items(List::Templates) } else { &[] };
        let items = catalog.items(list).iter().chain(templates);
        items.for_each(|item| (&catalog.connector, item.digest).hash(&mut hasher));
    }
    hasher.finish()
}

fn subscription_meta(id: &Bytes) -> Bytes {
    Object::default().with_raw(meta::SUBSCRIPTION_ID, id.clone()).to_bytes()
}

/// Asks the connector, through the pipeline, to report changes of one resource.
async fn hold(gateway: &Arc<Gateway>, caller: &Arc<Caller>, wanted: &Wanted) -> Result<Subscription, Error> {
    let call = Call::new(
        caller,
        &wanted.connector,
        "resources/subscribe",
        Object::default().with("uri", &wanted.uri),
    );
    Ok(pipeline::call(gateway.clone(), call).await?.subscription.unwrap_or_else(|| Box::new(())))
}

async fn wanted(context: &Context<'_>, listed_uri: String) -> Result<Wanted, RpcError> {
    if listed_uri.len() > MAX_URI_BYTES {
        return Err(RpcError::invalid_params(format_args!(
            "a subscription's URI may have {MAX_URI_BYTES} bytes"
        )));
    }
    let (connector, uri) = route::resource(context, &listed_uri).await?;
    Ok(Wanted { connector, uri, listed_uri })
}

fn too_many() -> RpcError {
    RpcError::invalid_params(format_args!("a client may have {MAX_SUBSCRIPTIONS} subscriptions"))
}

pub(super) async fn to_stateful_client(server: &McpServer, caller: Caller, replies: &Replies) {
    let (caller, clients) = (Arc::new(caller), &server.clients);
    let lists = [List::Tools, List::Prompts, List::Resources];
    let mut listener = match Listener::new(server, caller.clone(), "", replies, &lists).await {
        Ok(listener) => listener,
        Err(error) => return replies.refuse(error).await,
    };
    let _listening = clients.keep_alive(&caller);
    replies.accept().await;
    let restore = async {
        for wanted in clients.lapsed(&caller) {
            if let Ok(held) = hold(&server.gateway, &caller, &wanted).await {
                let _ = clients.subscribe(&caller, wanted, held).await;
            }
        }
        std::future::pending().await
    };
    let stop = tokio::select! { stop = listener.run() => stop, never = restore => never };
    replies.refuse(ending(stop)).await;
}

/// Keeps the caller's session open until it hangs up.
pub(super) async fn attach(gateway: &Gateway, caller: Caller, replies: &Replies) {
    let caller = Arc::new(caller);
    let (_guard, mut stopped) = match gateway.services.access.in_flight.enter(&caller, "", Purpose::Attached)
    {
        Ok(entered) => entered,
        Err(error) => return replies.refuse(error).await,
    };
    let _attachment = caller.session.as_ref().map(|session| session.attach(caller.conversation()));
    replies.accept().await;
    replies.refuse(ending(stopped.wait().await)).await;
}

fn ending(stop: Stop) -> Error {
    match stop {
        Stop::Revoked => Error::new(ErrorCode::Unauthenticated, "access was revoked"),
        Stop::Shutdown | Stop::Cancelled => Error::new(ErrorCode::Restarting, "the core is stopping"),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Filter {
    tools_list_changed: Option<bool>,
    prompts_list_changed: Option<bool>,
    resources_list_changed: Option<bool>,
    resource_subscriptions: Option<Vec<String>>,
    task_ids: Option<Vec<String>>,
}

pub(super) async fn to_stateless_client(context: &Context<'_>) -> Result<Bytes, RpcError> {
    let filter: Filter = context
        .params
        .read("notifications")
        .ok_or_else(|| RpcError::invalid_params(r#""notifications" must be a filter"#))?;
    // They are not acknowledged, so the client polls.
    if filter.task_ids.is_some_and(|ids| !ids.is_empty()) {
        tasks::require_capability(context)?;
    }
    let asked = [
        (List::Tools, filter.tools_list_changed),
        (List::Prompts, filter.prompts_list_changed),
        (List::Resources, filter.resources_list_changed),
    ];
    let lists: Vec<List> =
        asked.into_iter().filter(|(_, on)| *on == Some(true)).map(|(list, _)| list).collect();
    let mut listener =
        Listener::new(context.server, context.caller.clone(), context.id, context.replies, &lists).await?;

    let uris = filter.resource_subscriptions.unwrap_or_default();
    if uris.len() > MAX_SUBSCRIPTIONS {
        return Err(too_many());
    }
    let (mut accepted, mut held) = (BTreeSet::new(), Vec::new());
    for uri in uris {
        if let Ok(wanted) = wanted(context, uri).await
            && let Ok(subscription) = hold(context.gateway, &context.caller, &wanted).await
        {
            accepted.insert(wanted);
            held.push(subscription);
        }
    }
    let mut honoured = Object::default();
    lists.iter().for_each(|list| honoured.set(&format!("{}ListChanged", list.capability()), true));
    if !accepted.is_empty() {
        honoured.set(
            "resourceSubscriptions",
            accepted.iter().map(|wanted| &wanted.listed_uri).collect::<Vec<_>>(),
        );
    }
    let id = Bytes::copy_from_slice(context.id.as_bytes());
    listener.own = Some((accepted, id.clone()));
    let acknowledgement = Object::default().with_raw("notifications", honoured.to_bytes());
    listener.notify("notifications/subscriptions/acknowledged", acknowledgement);

    match listener.run().await {
        Stop::Shutdown => {
            Ok(translate::own_result(context, Object::default().with_raw("_meta", subscription_meta(&id))))
        }
        stop => Err(Error::from(stop).into()),
    }
}

pub(super) async fn subscribe(context: &Context<'_>) -> Result<Bytes, RpcError> {
    let (wanted, clients) = (wanted(context, context.string("uri")?).await?, &context.server.clients);
    let already = clients.wanted(&context.caller);
    if already.len() >= MAX_SUBSCRIPTIONS && !already.contains(&wanted) {
        return Err(too_many());
    }
    let held = hold(context.gateway, &context.caller, &wanted).await?;
    clients.subscribe(&context.caller, wanted, held).await.map_err(Error::from)?;
    Ok(EMPTY)
}

pub(super) async fn unsubscribe(context: &Context<'_>) -> Result<Bytes, RpcError> {
    let uri = context.string("uri")?;
    context.server.clients.unsubscribe(&context.caller, &uri).await.map_err(Error::from)?;
    Ok(EMPTY)
}

pub(super) async fn set_log_level(context: &Context<'_>) -> Result<Bytes, RpcError> {
    let level = context
        .params
        .read("level")
        .ok_or_else(|| RpcError::invalid_params(r#""level" must be a log level"#))?;
    context.server.clients.set_log_level(&context.caller, level).await.map_err(Error::from)?;
    Ok(EMPTY)
}

//! The `Admin` service.

use std::time::Duration;

use futures::StreamExt;
use switchboard_audit::{Cursor, Filter, read_audit};
use switchboard_model::{
    Error,
    connector::{Connector, ConnectorError},
    identity::Caller,
    sessions::Peer,
};
use switchboard_proto::v1::{admin_server::Admin, *};
use tokio_stream::wrappers::BroadcastStream;
use tonic::{Request, Response, Status};

use super::{Reply, Service, Streamed, detached, edge, tools};
use crate::{
    blocking,
    error::{not_found, refused, unreadable_audit},
};

/// A follower of the audit log gets new lines in batches, this far apart at least.
const FOLLOW_PAUSE: Duration = Duration::from_millis(50);

/// From a line of the event log.
fn event(line: &str) -> Option<Event> {
    let mut fields: serde_json::Map<_, _> = serde_json::from_str(line).ok()?;
    let ts = serde_json::from_value(fields.remove("ts")?).ok()?;
    let name = serde_json::from_value(fields.remove("event")?).ok()?;
    Some(Event { ts, name, fields: fields.into_iter().map(|(key, value)| (key, value.into())).collect() })
}

#[tonic::async_trait]
impl Admin for Service {
    async fn level(&self, _: Request<Empty>) -> Reply<ApiLevel> {
        Ok(Response::new(ApiLevel { level: switchboard_proto::API_LEVEL }))
    }

    async fn status(&self, _: Request<Empty>) -> Reply<StatusResponse> {
        Ok(Response::new(self.0.status().await))
    }

    async fn settings(&self, _: Request<Empty>) -> Reply<EdgeSettings> {
        Ok(Response::new(edge::settings(&self.0.env.borrow())))
    }

    async fn reload(&self, _: Request<Empty>) -> Reply<ReloadResponse> {
        let core = self.0.clone();
        detached(async move { Ok::<_, Status>(core.reload().await) }).await.map(Response::new)
    }

    async fn announce_stop(&self, _: Request<Empty>) -> Reply<Empty> {
        Ok(Response::new(Empty {}))
    }

    async fn list_connectors(&self, _: Request<Empty>) -> Reply<ListConnectorsResponse> {
        let file = self.0.read_connections().await.map_err(refused)?;
        let connectors = file.declared.into_iter().map(|entry| ConnectorInfo {
            name: entry.name,
            enabled: entry.enabled,
            command: entry.command,
            args: entry.args,
            url: entry.url,
            serialize: entry.serialize,
        });
        Ok(Response::new(ListConnectorsResponse { connectors: connectors.collect() }))
    }

    async fn restart_connector(&self, request: Request<ConnectorName>) -> Reply<ConnectorStatus> {
        let name = request.into_inner().name;
        let server = self.0.loaded.lock().servers.get(&name).cloned();
        let server = server.ok_or_else(|| match self.0.services().connectors.get(&name) {
            Ok(_) => refused(format!("{name} is built in, and has no process to restart")),
            Err(_) => not_found(format!("no running connector is named {name}. See `sb connect list`.")),
        })?;
        detached(async move {
            match server.restart().await {
                Err(ConnectorError::NotSent(why)) => Err(refused(format!("connector {name}: {why}"))),
                _ => Ok(server.status()),
            }
        })
        .await
        .map(Response::new)
    }

    async fn list_agents(&self, _: Request<Empty>) -> Reply<ListAgentsResponse> {
        let file = self.0.read_agents().await.map_err(refused)?;
        let agents = file.entries.iter().map(|(name, entry)| self.0.agent_info(name, entry)).collect();
        Ok(Response::new(ListAgentsResponse { agents }))
    }

    async fn change_agent(&self, request: Request<ChangeAgentRequest>) -> Reply<ChangeAgentResponse> {
        let ChangeAgentRequest { name, change, settings } = request.into_inner();
        let change = change.ok_or_else(|| Error::invalid_arguments("no change was given"))?;
        let core = self.0.clone();
        detached(async move { core.change_agent(&name, change, settings).await }).await.map(Response::new)
    }

    async fn list_tools(&self, request: Request<OperatorListToolsRequest>) -> Reply<ListToolsResponse> {
        let OperatorListToolsRequest { agent: name, connector, project, folder } = request.into_inner();
        let registry = self.0.gateway.policy().registry.clone();
        let agent = if name.is_empty() { Some(registry.operator()) } else { registry.get(&name) };
        let agent = agent.ok_or_else(|| {
            not_found(format!("unknown agent {name}, or it is not enabled. See `sb agent list`."))
        })?;
        let caller = tools::stand_in(tools::locate_operator(&self.0, project, folder).await?, agent);
        tools::granted(&self.0, &caller, &connector).await.map(Response::new)
    }

    async fn call_tool(&self, request: Request<CallToolRequest>) -> Reply<CallToolResponse> {
        tools::call(&self.0, Caller::clone(&self.0.operator()), Peer::Owner, request.into_inner()).await
    }

    async fn notify(&self, request: Request<NotifyRequest>) -> Reply<NotifyResponse> {
        let channel = self.0.notices.send_and_wait(&request.get_ref().text).await;
        Ok(Response::new(NotifyResponse { channel: channel.map_err(refused)?.to_owned() }))
    }

    type ReadAuditStream = Streamed<AuditLines>;

    async fn read_audit(&self, request: Request<ReadAuditRequest>) -> Reply<Self::ReadAuditStream> {
        let ReadAuditRequest { since_seconds, agent, connector, follow, cursor, project, session } =
            request.into_inner();
        let filter = Filter { agent, connector, project, session, ..Filter::recent(since_seconds) };
        let audit = self.0.gateway.audit.clone();
        let batches = futures::stream::try_unfold(
            (Cursor::parse(&cursor), audit.watch()),
            move |(mut cursor, mut written)| {
                let (dir, filter) = (audit.dir().to_owned(), filter.clone());
                async move {
                    loop {
                        let (dir, filter) = (dir.clone(), filter.clone());
                        let lines;
                        (lines, cursor) =
                            blocking(move || (read_audit(&dir, &filter, &mut cursor), cursor)).await;
                        let lines = lines.map_err(unreadable_audit)?;
                        if !lines.is_empty() {
                            return Ok(Some((
                                AuditLines { lines, cursor: cursor.to_string() },
                                (cursor, written),
                            )));
                        } else if !follow || written.changed().await.is_err() {
                            return Ok(None);
                        }
                        tokio::time::sleep(FOLLOW_PAUSE).await;
                    }
                }
            },
        );
        Ok(Response::new(Box::pin(batches.take_until(self.0.stopping.clone().cancelled_owned()))))
    }

    type WatchStream = Streamed<Empty>;

    async fn watch(&self, _: Request<Empty>) -> Reply<Self::WatchStream> {
        Ok(Response::new(Box::pin(
            self.0.clone().changes().map(Ok).take_until(self.0.stopping.clone().cancelled_owned()),
        )))
    }

    type EventsStream = Streamed<Event>;

    async fn events(&self, _: Request<Empty>) -> Reply<Self::EventsStream> {
        let lines = BroadcastStream::new(self.0.events.subscribe());
        let events =
            lines.filter_map(|line| std::future::ready(line.ok().and_then(|line| event(&line)).map(Ok)));
        Ok(Response::new(Box::pin(events.take_until(self.0.stopping.clone().cancelled_owned()))))
    }
}

//! A client that starts while its server is out of reach. It would give up on a failed handshake, so
//! the bridge answers for the server, with no tools, and makes the handshake later.

use bytes::Bytes;
use serde_json::json;
use switchboard_proto::{
    json::Object,
    link::Reply,
    v1::{Message, open::RequestKind},
};

use super::Bridge;

const LISTS: [&str; 3] = ["tools", "prompts", "resources"];

impl Bridge {
    /// `None` if the request must fail.
    pub(super) fn answer_offline(&self, request: Message) -> Option<Message> {
        let mut owed = self.owed_handshake.lock();
        let result = match request.method.as_str() {
            "initialize" => {
                let changing = json!({ "listChanged": true });
                *owed = Some(request.clone());
                json!({
                    "protocolVersion": Object::parse(&request.body).ok()?.string("protocolVersion")?,
                    "capabilities": { "tools": changing, "prompts": changing, "resources": changing },
                    "serverInfo": { "name": "switchboard", "version": env!("CARGO_PKG_VERSION") },
                })
            }
            method => {
                let list =
                    method.strip_suffix("/list").filter(|list| owed.is_some() && LISTS.contains(list))?;
                json!({ list: [] })
            }
        };
        Some(Message::result(&request.id, result.to_string().into()))
    }

    pub(super) async fn make_owed_handshake(&self) {
        let Some(request) = self.owed_handshake.lock().clone() else { return };
        if let Reply::Final { session, .. } = self.open(RequestKind::Message(request)).await.next().await
            && self.owed_handshake.lock().take().is_some()
        {
            self.caller.lock().session = session;
            for list in LISTS {
                self.print(&Message::notification(
                    &format!("notifications/{list}/list_changed"),
                    Bytes::new(),
                ))
                .await;
            }
        }
    }
}

//! Clients: registering them (RFC 7591), finding them, and checking their secrets.

use serde::Deserialize;
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use switchboard_model::random::random_token;
use switchboard_process::text::{clip, printable};
use switchboard_proto::v1::oauth_reply::Reply;
use switchboard_store::rusqlite::{self, Connection, OptionalExtension, params};

use crate::{
    Authority, Digest, call::HttpRequest, digest, documents, error::OauthError, mint, now, redirects, tokens,
};

pub(crate) const AUTH_METHODS: [&str; 3] = ["none", "client_secret_post", "client_secret_basic"];
/// Past this many, a newcomer replaces a client that is not in use.
const MAX_CLIENTS: usize = 2000;
const MAX_REDIRECT_URIS: usize = 10;
const MAX_NAME_CHARS: usize = 200;

#[derive(Clone, Debug)]
pub(crate) struct Client {
    pub id: String,
    pub name: Option<String>,
    pub secret_sha256: Option<Digest>,
    pub redirect_uris: Vec<String>,
    pub stored_at: i64,
}

impl Client {
    pub(crate) fn new(id: String, name: Option<&str>, redirect_uris: Vec<String>) -> Self {
        let name =
            name.map(|name| clip(name.trim(), MAX_NAME_CHARS).to_owned()).filter(|name| !name.is_empty());
        Self { id, name, secret_sha256: None, redirect_uris, stored_at: now() }
    }
}

/// What to call a client that may have given no name.
pub(crate) fn shown_name(name: Option<String>) -> String {
    name.unwrap_or_else(|| "Unnamed app".into())
}

/// A client that is signed in as an agent, or is about to be.
pub(crate) struct InUse {
    pub agent: String,
    pub client_id: String,
    pub name: String,
}

pub(crate) fn in_use(db: &Connection) -> rusqlite::Result<Vec<InUse>> {
    db.prepare(
        "SELECT agent, client_id, name FROM oauth_clients c JOIN (
             SELECT agent, client_id FROM oauth_sign_ins
             UNION SELECT agent, client_id FROM oauth_requests WHERE status IN ('pending', 'approved', 'issued')
         ) ON client_id = c.id",
 )?
 .query_map([], |row| Ok(InUse { agent: row.get(0)?, client_id: row.get(1)?, name: shown_name(row.get(2)?) }))?
 .collect()
}

pub(crate) fn find(db: &Connection, id: &str) -> rusqlite::Result<Option<Client>> {
    let mut select = db.prepare_cached(
        "SELECT name, secret_sha256, redirect_uris, stored_at FROM oauth_clients WHERE id = ?",
    )?;
    let client = select.query_row([id], |row| {
        let (name, secret_sha256, uris, stored_at): (_, _, Value, _) = row.try_into()?;
        let redirect_uris = serde_json::from_value(uris).unwrap_or_default();
        Ok(Client { id: id.to_owned(), name, secret_sha256, redirect_uris, stored_at })
    });
    client.optional()
}

/// Adds or updates a client. One that was never approved is the first to make room.
pub(crate) fn store(db: &Connection, client: &Client) -> Result<(), OauthError> {
    let others: usize =
        db.query_row("SELECT count(*) FROM oauth_clients WHERE id != ?", [&client.id], |row| row.get(0))?;
    let evict = "DELETE FROM oauth_clients WHERE id = (
                     SELECT id FROM oauth_clients
                     WHERE id != ? AND id NOT IN (SELECT client_id FROM oauth_sign_ins UNION SELECT client_id FROM oauth_requests)
                     ORDER BY was_approved, stored_at, rowid LIMIT 1)";
    if others >= MAX_CLIENTS && db.execute(evict, [&client.id])? == 0 {
        return Err(OauthError::Unavailable("This server has as many clients as it takes."));
    }
    db.execute(
        "INSERT INTO oauth_clients (id, name, secret_sha256, redirect_uris, stored_at) VALUES (?1, ?2, ?3, ?4, ?5)
         ON CONFLICT DO UPDATE SET name = ?2, redirect_uris = ?4, stored_at = ?5",
        params![client.id, client.name, client.secret_sha256, json!(client.redirect_uris), client.stored_at],
    )?;
    Ok(())
}

/// The client that this metadata describes, and how it will authenticate.
pub(crate) fn read_registration(metadata: &[u8]) -> Result<(Client, &'static str), OauthError> {
    #[derive(Deserialize)]
    struct Metadata {
        #[serde(default)]
        redirect_uris: Value,
        #[serde(default)]
        client_name: Value,
        #[serde(default)]
        token_endpoint_auth_method: Value,
    }
    let parsed = serde_json::from_slice::<Metadata>(metadata)
        .ok()
        .filter(|_| metadata.trim_ascii_start().starts_with(b"{"));
    let metadata = parsed.ok_or_else(|| {
        OauthError::Invalid("invalid_client_metadata", "The body must be a JSON object.".into())
    })?;
    let uris: Vec<String> = serde_json::from_value(metadata.redirect_uris).unwrap_or_default();
    if !(1..=MAX_REDIRECT_URIS).contains(&uris.len()) || !uris.iter().all(|uri| redirects::is_acceptable(uri))
    {
        let rule = "redirect_uris must list 1 to 10 URIs, each https or http on localhost, 127.0.0.1 or [::1], with no fragment.";
        return Err(OauthError::Invalid("invalid_redirect_uri", rule.into()));
    }
    let method = AUTH_METHODS.into_iter().find(|method| metadata.token_endpoint_auth_method == *method);
    let id = format!("sbc_{}", random_token::<16>());
    Ok((Client::new(id, metadata.client_name.as_str(), uris), method.unwrap_or("none")))
}

impl Authority {
    pub(crate) async fn register(&self, call: &HttpRequest) -> Result<Reply, OauthError> {
        self.require_open()?;
        let (mut client, method) = read_registration(&call.told.metadata)?;
        self.limits.registrations.take(call.source).map_err(OauthError::Throttled)?;
        let mut reply = json!({
            "client_id": client.id,
            "client_id_issued_at": client.stored_at,
            "redirect_uris": client.redirect_uris,
            "token_endpoint_auth_method": method,
            "grant_types": tokens::GRANT_TYPES,
            "response_types": ["code"],
        });
        if let Some(name) = &client.name {
            reply["client_name"] = name.as_str().into();
        }
        if method != "none" {
            let secret = mint("sbs_");
            client.secret_sha256 = Some(digest(&secret));
            (reply["client_secret"], reply["client_secret_expires_at"]) = (secret.into(), 0.into());
        }
        let name = client.name.as_deref().map(printable);
        let client_id = client.id.clone();
        self.write(move |db, _| store(db, &client)).await?;
        tracing::info!(event = "oauth_client_registered", client_id, client_name.json = %json!(name), ip.json = %json!(call.address));
        Ok(Reply::Json(reply.to_string()))
    }

    async fn stored_client(&self, id: &str) -> Result<Option<Client>, OauthError> {
        let id = id.to_owned();
        Ok(self.read(move |db| find(db, &id)).await?)
    }

    /// The client that a browser says it comes from.
    pub(crate) async fn named_client(&self, call: &HttpRequest) -> Result<Client, OauthError> {
        let id = call.required("client_id")?;
        let stored = self.stored_client(id).await?;
        if documents::is_document(id) && self.require_open().is_ok() {
            return self.documented_client(call, id, stored).await;
        }
        let unknown =
            "This server does not know the app. Remove the connection in the app, and add it again.";
        stored.ok_or_else(|| OauthError::Invalid("invalid_client", unknown.into()))
    }

    /// The client that is calling. No document is fetched, so its host being down signs nobody out.
    pub(crate) async fn authenticated_client(&self, call: &HttpRequest) -> Result<Client, OauthError> {
        let id = call.optional("client_id")?.ok_or(OauthError::UnknownClient)?;
        let presented = digest(call.optional("client_secret")?.unwrap_or_default());
        let is_proven =
            |client: &Client| client.secret_sha256.is_none_or(|ours| ours.ct_eq(&presented).into());
        self.stored_client(id).await?.filter(is_proven).ok_or(OauthError::UnknownClient)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    pub(crate) fn database() -> Connection {
        switchboard_store::in_memory().unwrap()
    }

    #[test]
    fn a_flood_of_registrations_evicts_only_its_own_kind() {
        let db = database();
        let add = |id: &str| store(&db, &Client::new(id.into(), None, Vec::new())).unwrap();
        ["signed-in", "once-approved", "stranger"].into_iter().for_each(add);
        db.execute_batch(
            "INSERT INTO oauth_sign_ins (client_id, agent, created_at, refreshed_at) VALUES ('signed-in', 'a', 0, 0);
             UPDATE oauth_clients SET was_approved = 1 WHERE id = 'once-approved'",
        )
        .unwrap();

        (0..MAX_CLIENTS).for_each(|n| add(&n.to_string()));

        let kept =
            ["signed-in", "once-approved", "stranger", "1999"].map(|id| find(&db, id).unwrap().is_some());
        assert_eq!(kept, [true, true, false, true]);
        assert_eq!(db.query_row("SELECT count(*) FROM oauth_clients", [], |row| row.get(0)), Ok(MAX_CLIENTS));
    }

    fn any_json() -> impl Strategy<Value = Value> {
        let text = "(https://a.example/|http://localhost|client_secret_post)?.{0,3}".prop_map(Value::from);
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<f64>().prop_map(Value::from),
            ".{190,210}".prop_map(Value::from),
            text
        ];
        leaf.prop_recursive(2, 12, 12, |inner| prop::collection::vec(inner, 0..3).prop_map(Value::from))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_registration_is_within_the_limits_or_refused(
            uris in any_json(), name in any_json(), method in any_json(), noise in any::<Vec<u8>>(),
        ) {
            prop_assert!(read_registration(&noise).is_err());
            let metadata = json!({ "redirect_uris": uris, "client_name": name, "token_endpoint_auth_method": method });
            if let Ok((client, _)) = read_registration(metadata.to_string().as_bytes()) {
                prop_assert!(client.redirect_uris.iter().all(|uri| redirects::is_acceptable(uri)));
                prop_assert!(client.name.unwrap_or_default().chars().count() <= MAX_NAME_CHARS);
            }
        }
    }
}

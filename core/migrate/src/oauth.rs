//! Bringing in the `oauth.sqlite` of an original home.

use std::collections::HashMap;

use switchboard_oauth::is_document;
use switchboard_store::rusqlite::{self, Connection, Row, params, types::Type};

type Digest = [u8; 32];

/// Too far behind to pass for a retry.
const REPLACED: i64 = -2;

struct Token {
    sha256: Digest,
    is_refresh: bool,
    /// The agent and the client id.
    holder: (String, String),
    scope: Option<String>,
    created_at: i64,
    expires_at: i64,
    revoked_at: Option<i64>,
}

/// Copies the clients, and the sign-ins that still work, inside the caller's transaction. Returns
/// how many of each kind. Requests that were under way are left behind.
pub fn import(db: &Connection, original: &Connection) -> rusqlite::Result<Vec<(&'static str, usize)>> {
    let clients = import_clients(db, original)?;
    let tokens: Vec<Token> = original
        .prepare(
            "SELECT token_sha256, kind = 'refresh', agent, client_id, scope, created_at, expires_at, revoked_at
             FROM tokens ORDER BY created_at, kind DESC, rowid",
        )?
        .query_map([], read_token)?
        .collect::<Result<_, _>>()?;
    let (mut sign_ins, mut copied) = (0, 0);
    for chain in chains(&tokens) {
        let count = import_sign_in(db, &chain)?;
        (sign_ins, copied) = (sign_ins + usize::from(count > 0), copied + count);
    }
    Ok(vec![("OAuth clients", clients), ("OAuth sign-ins", sign_ins), ("OAuth tokens", copied)])
}

fn unhex(column: usize, text: String) -> rusqlite::Result<Digest> {
    let wrong = |error| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, Box::new(error));
    hex::FromHex::from_hex(text).map_err(wrong)
}

fn read_token(row: &Row) -> rusqlite::Result<Token> {
    let (sha256, is_refresh, agent, client_id, scope, created_at, expires_at, revoked_at) = row.try_into()?;
    Ok(Token {
        sha256: unhex(0, sha256)?,
        is_refresh,
        holder: (agent, client_id),
        scope,
        created_at,
        expires_at,
        revoked_at,
    })
}

fn import_clients(db: &Connection, original: &Connection) -> rusqlite::Result<usize> {
    let mut select = original
        .prepare("SELECT client_id, secret_sha256, client_name, redirect_uris, created_at FROM clients")?;
    let (mut rows, mut count) = (select.query([])?, 0);
    while let Some(row) = rows.next()? {
        let (id, secret, name, uris, created_at): (String, Option<String>, Option<String>, String, i64) =
            row.try_into()?;
        count += db.execute(
            "INSERT OR IGNORE INTO oauth_clients (id, secret_sha256, name, redirect_uris, stored_at) VALUES (?, ?, ?, ?, ?)",
            params![id, secret.map(|secret| unhex(1, secret)).transpose()?, name, uris, created_at],
        )?;
    }
    Ok(count)
}

/// The original does not record which tokens belong to one sign-in, but its times tell: a refresh
/// token was revoked as its successor was made, and an access token was made with a refresh token.
fn chains(tokens: &[Token]) -> Vec<Vec<&Token>> {
    let (mut chains, mut revoked, mut made) =
        (Vec::<Vec<&Token>>::new(), HashMap::<_, Vec<usize>>::new(), HashMap::new());
    for token in tokens.iter().filter(|token| token.is_refresh) {
        let predecessor = [0, -1]
            .into_iter()
            .find_map(|skew| revoked.get_mut(&(&token.holder, token.created_at + skew))?.pop());
        let chain = predecessor.unwrap_or(chains.len());
        chains.resize_with(chains.len().max(chain + 1), Vec::new);
        chains[chain].push(token);
        made.insert((&token.holder, token.created_at), chain);
        if let Some(time) = token.revoked_at {
            revoked.entry((&token.holder, time)).or_default().push(chain);
        }
    }
    for token in tokens.iter().filter(|token| !token.is_refresh && token.revoked_at.is_none()) {
        match [0, 1, -1].into_iter().find_map(|skew| made.get(&(&token.holder, token.created_at + skew))) {
            Some(chain) => chains[*chain].push(token),
            None => chains.push(vec![token]),
        }
    }
    chains
}

/// Returns how many tokens it copied: none if no token of the chain still works.
fn import_sign_in(db: &Connection, chain: &[&Token]) -> rusqlite::Result<usize> {
    let unexpired: Vec<_> =
        chain.iter().filter(|token| token.expires_at > jiff::Timestamp::now().as_second()).collect();
    let working = unexpired.iter().filter(|token| token.revoked_at.is_none());
    let Some(latest) = working.max_by_key(|token| token.created_at) else { return Ok(0) };
    let is_known =
        db.prepare_cached("SELECT 1 FROM oauth_tokens WHERE sha256 = ?")?.exists([latest.sha256])?;
    let (agent, client_id) = &latest.holder;
    // A document can be fetched again, but a registered client is nothing without its row.
    if is_document(client_id) {
        db.execute(
            "INSERT OR IGNORE INTO oauth_clients (id, redirect_uris, stored_at) VALUES (?, '[]', 0)",
            [client_id],
        )?;
    }
    if is_known || db.execute("UPDATE oauth_clients SET was_approved = 1 WHERE id = ?", [client_id])? == 0 {
        return Ok(0);
    }
    db.execute(
        "INSERT INTO oauth_sign_ins (client_id, agent, scope, created_at, refreshed_at) VALUES (?, ?, ?, ?, ?)",
        params![client_id, agent, latest.scope, chain[0].created_at, latest.created_at],
    )?;
    let sign_in = db.last_insert_rowid();
    let mut insert = db.prepare_cached(
        "INSERT INTO oauth_tokens (sha256, sign_in, kind, generation, expires_at) VALUES (?, ?, ?, ?, ?)",
    )?;
    for token in &unexpired {
        let kind = if token.is_refresh { "refresh" } else { "access" };
        insert.execute(params![
            token.sha256,
            sign_in,
            kind,
            token.revoked_at.map_or(0, |_| REPLACED),
            token.expires_at
        ])?;
    }
    Ok(unexpired.len())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use switchboard_audit::{Audit, notices::Notices};
    use switchboard_config::{agents::Agents, env::Env};
    use switchboard_model::{
        Services,
        identity::{AgentRegistry, Credential, Origin, Via},
    };
    use switchboard_oauth::Authority;
    use switchboard_proto::v1::{Header, OauthCall, oauth_call::Step, oauth_reply::Reply};
    use switchboard_store::{Error, Store};
    use tempfile::TempDir;

    use super::*;

    const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/original-home");
    const PUBLIC: (&str, &str) = ("client_id", "sbc_fixture-public-0000000");

    fn copy(dir: &TempDir) -> Connection {
        let path = dir.path().join("oauth.sqlite");
        std::fs::write(&path, std::fs::read(format!("{FIXTURE}/data/oauth.sqlite")).unwrap()).unwrap();
        Connection::open(path).unwrap()
    }

    async fn moved_in(dir: &TempDir) -> (Arc<Authority>, Services) {
        let (store, original) = (Store::open(&dir.path().join("db")).unwrap(), copy(dir));
        let counts = store.write(move |db| Ok::<_, Error>(import(db, &original)?)).await.unwrap();
        assert_eq!(counts[..2], [("OAuth clients", 4), ("OAuth sign-ins", 2)]);
        let (services, notices) = (Services::load(store).await.unwrap(), Notices::default());
        let audit = Audit::open_dir(dir.path(), notices.clone());
        let authority = Authority::start(
            services.clone(),
            audit,
            notices,
            tokio::sync::watch::channel(Env::default()).1,
            false,
        )
        .await
        .unwrap();
        let agents = Agents::load(format!("{FIXTURE}/config/agents.yaml").as_ref(), "operator").unwrap();
        services.access.set_agents(AgentRegistry::new(&agents, "operator"));
        assert_eq!(authority.agents_changed(&Agents::default(), &agents).await, 0);
        (authority, services)
    }

    /// The fixture's secrets are padded with zeros.
    fn secret(start: &str) -> String {
        format!("{start:0<47}")
    }

    async fn refresh(authority: &Authority, client: &[(&str, &str)], token: &str) -> Result<String, String> {
        let parameters = [client, &[("grant_type", "refresh_token"), ("refresh_token", token)]].concat();
        let parameters =
            parameters.into_iter().map(|(name, value)| Header { name: name.into(), value: value.into() });
        let call =
            OauthCall { step: Step::Token.into(), parameters: parameters.collect(), ..Default::default() };
        match authority.serve(call).await.reply.unwrap() {
            Reply::Json(json) => {
                Ok(serde_json::from_str::<serde_json::Value>(&json).unwrap()["refresh_token"]
                    .as_str()
                    .unwrap()
                    .into())
            }
            Reply::Fault(fault) => Err(fault.code),
            other => panic!("{other:?}"),
        }
    }

    #[tokio::test]
    async fn what_worked_still_works_and_what_was_dead_stays_dead() {
        let dir = tempfile::tempdir().unwrap();
        let (authority, services) = moved_in(&dir).await;
        let agent = |token| {
            let (policy, credential) = (services.policy(), Credential::bearer(&secret(token)));
            policy
                .registry
                .authenticate(&credential, &Origin::local(Via::Mcp))
                .map(|agent| agent.name.clone())
        };
        assert_eq!(agent("sbo_fixture-public-3-").as_deref(), Some("gpt-connector"));
        assert_eq!([agent("sbo_fixture-public-0-"), agent("sbo_fixture-basic-3-")], [None, None]);
        assert_eq!(authority.sign_ins().await.unwrap()[0].since.to_string(), "2026-10-02T09:00:00.000Z");

        let renewed = refresh(&authority, &[PUBLIC], &secret("sbr_fixture-public-3-")).await.unwrap();
        let renewed = refresh(&authority, &[PUBLIC], &renewed).await.unwrap();
        assert_eq!(
            refresh(&authority, &[PUBLIC], &secret("sbr_fixture-public-2-")).await.unwrap_err(),
            "invalid_grant"
        );
        assert_eq!(refresh(&authority, &[PUBLIC], &renewed).await.unwrap_err(), "invalid_grant");
        assert_eq!(agent("sbo_fixture-public-3-"), None);

        let (password, token) = (secret("sbs_fixture-post-"), secret("sbr_fixture-post-3-"));
        let confidential = [("client_id", "sbc_fixture-post-000000000"), ("client_secret", &password)];
        assert_eq!(refresh(&authority, &confidential[..1], &token).await.unwrap_err(), "invalid_client");
        assert!(refresh(&authority, &confidential, &token).await.is_ok());
    }

    #[test]
    fn two_machines_with_one_client_id_stay_apart_and_a_second_import_adds_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let (db, original) = (crate::empty_database(&dir), copy(&dir));
        let second = "INSERT INTO tokens VALUES (?, 'refresh', 'gpt-connector', ?, NULL, 1790937000, 4070908800, NULL)";
        original.execute(second, ["a".repeat(64).as_str(), PUBLIC.1]).unwrap();
        original.execute(second, ["b".repeat(64).as_str(), "https://unlisted.example/client.json"]).unwrap();

        assert_eq!(import(&db, &original).unwrap()[1], ("OAuth sign-ins", 4));
        assert!(import(&db, &original).unwrap().iter().all(|(_, count)| *count == 0));
    }
}

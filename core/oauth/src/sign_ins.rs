//! The tables of sign-ins and their tokens.

use switchboard_model::identity::AccessToken;
use switchboard_proto::v1::OauthSignIn;
use switchboard_store::{
    Revocations, Revoked, clock,
    rusqlite::{self, Connection, OptionalExtension, Params, Row, params},
};

use crate::{Digest, clients, digest, mint, now, requests::Request, timestamp};

pub(crate) const ACCESS_SECONDS: i64 = 3600;
const REFRESH_SECONDS: i64 = 90 * 86_400;
/// How long an expired access token is remembered, so that a call that began in time can finish.
const LINGER_SECONDS: i64 = 86_400;
/// Of each kind, for one sign-in. Past it, the oldest goes.
const MAX_TOKENS: u32 = 32;
/// The refresh tokens of a sign-in all begin alike: `sbr_` and 120 random bits. The other 136 change.
const FAMILY_BYTES: usize = 24;

/// What a transaction did to access tokens, for the gateway once it has committed.
#[derive(Default)]
pub(crate) struct Changes {
    pub added: Vec<(Digest, AccessToken)>,
    pub removed: Vec<Digest>,
    /// The id and creation time of each sign-in that was ended.
    pub ended: Vec<(i64, i64)>,
}

#[derive(Clone, Debug)]
pub(crate) struct SignIn {
    pub id: i64,
    pub client_id: String,
    pub agent: String,
    pub connector: Option<String>,
    pub scope: Option<String>,
    /// How often its refresh token has been replaced.
    pub generation: i64,
    pub refreshed_at: i64,
}

impl SignIn {
    fn from_row(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get("id")?,
            client_id: row.get("client_id")?,
            agent: row.get("agent")?,
            connector: row.get("connector")?,
            scope: row.get("scope")?,
            generation: row.get("generation")?,
            refreshed_at: row.get("refreshed_at")?,
        })
    }
}

/// What a presented token is to its sign-in.
#[derive(Clone, Copy, Debug)]
pub(crate) enum StoredToken {
    Access,
    Refresh {
        generation: i64,
        expires_at: i64,
    },
    /// A refresh token that was replaced so long ago that only its prefix is known.
    Forgotten,
}

pub(crate) struct Tokens {
    pub access: String,
    pub refresh: String,
}

fn family(refresh_token: &str) -> &str {
    refresh_token.get(..FAMILY_BYTES).unwrap_or_default()
}

/// The sign-in of this client's that a token belongs to.
pub(crate) fn find(
    db: &Connection,
    client_id: &str,
    token: &str,
) -> rusqlite::Result<Option<(SignIn, StoredToken)>> {
    let mut select = db.prepare_cached(
        "SELECT s.*, t.kind, t.generation AS held, t.expires_at
         FROM oauth_tokens t JOIN oauth_sign_ins s ON s.id = t.sign_in WHERE t.sha256 = ?1 AND client_id = ?3
         UNION ALL SELECT *, NULL, NULL, NULL FROM oauth_sign_ins WHERE family_sha256 = ?2 AND client_id = ?3",
    )?;
    let found = select.query_row(params![digest(token), digest(family(token)), client_id], |row| {
        let held = match row.get_ref("kind")?.as_str_or_null()? {
            Some("access") => StoredToken::Access,
            Some(_) => {
                StoredToken::Refresh { generation: row.get("held")?, expires_at: row.get("expires_at")? }
            }
            None => StoredToken::Forgotten,
        };
        Ok((SignIn::from_row(row)?, held))
    });
    found.optional()
}

pub(crate) fn all(db: &Connection) -> rusqlite::Result<Vec<SignIn>> {
    db.prepare("SELECT * FROM oauth_sign_ins")?.query_map([], SignIn::from_row)?.collect()
}

pub(crate) fn exists(db: &Connection, id: i64) -> rusqlite::Result<bool> {
    db.prepare_cached("SELECT 1 FROM oauth_sign_ins WHERE id = ?")?.exists([id])
}

pub(crate) fn begin(db: &Connection, request: &Request) -> rusqlite::Result<SignIn> {
    db.query_row(
        "INSERT INTO oauth_sign_ins (client_id, agent, connector, scope, created_at, refreshed_at)
         VALUES (?1, ?2, ?3, ?4, ?5, ?5) RETURNING *",
        params![request.client_id, request.agent, request.connector, request.scope, now()],
        SignIn::from_row,
    )
}

/// Retires every refresh token that the sign-in has.
pub(crate) fn rotate(db: &Connection, id: i64) -> rusqlite::Result<SignIn> {
    let update =
        "UPDATE oauth_sign_ins SET generation = generation + 1, refreshed_at = ? WHERE id = ? RETURNING *";
    db.query_row(update, [now(), id], SignIn::from_row)
}

/// Mints a pair, whose access token is bound to `connector`. `previous` is the refresh token presented.
pub(crate) fn issue(
    db: &Connection,
    changes: &mut Changes,
    sign_in: &SignIn,
    connector: Option<String>,
    previous: Option<&str>,
) -> rusqlite::Result<Tokens> {
    let (access, mut refresh, now) = (mint("sbo_"), mint("sbr_"), now());
    if let Some(shared) = previous.map(family) {
        refresh.replace_range(..shared.len(), shared);
    }
    db.execute(
        "UPDATE oauth_sign_ins SET family_sha256 = ? WHERE id = ?",
        params![digest(family(&refresh)), sign_in.id],
    )?;
    for (kind, token, seconds) in
        [("access", &access, ACCESS_SECONDS), ("refresh", &refresh, REFRESH_SECONDS)]
    {
        db.execute(
            "INSERT INTO oauth_tokens (sha256, sign_in, kind, generation, connector, expires_at) VALUES (?, ?, ?, ?, ?, ?)",
            params![digest(token), sign_in.id, kind, sign_in.generation, connector, now + seconds],
        )?;
        let surplus =
            "rowid IN (SELECT rowid FROM oauth_tokens WHERE sign_in = ? AND kind = ? AND generation >= 0
                                 ORDER BY rowid DESC LIMIT -1 OFFSET ?)";
        delete_tokens(db, changes, surplus, params![sign_in.id, kind, MAX_TOKENS])?;
    }
    let token = AccessToken {
        sign_in: sign_in.id,
        agent: sign_in.agent.clone(),
        connector,
        expires: timestamp(now + ACCESS_SECONDS),
    };
    changes.added.push((digest(&access), token));
    Ok(Tokens { access, refresh })
}

fn delete_tokens(
    db: &Connection,
    changes: &mut Changes,
    condition: &str,
    values: impl Params,
) -> rusqlite::Result<()> {
    let mut delete =
        db.prepare_cached(&format!("DELETE FROM oauth_tokens WHERE {condition} RETURNING sha256"))?;
    for digest in delete.query_map(values, |row| row.get(0))? {
        changes.removed.push(digest?);
    }
    Ok(())
}

pub(crate) fn revoke_access_token(
    db: &Connection,
    changes: &mut Changes,
    token: &str,
) -> rusqlite::Result<()> {
    delete_tokens(db, changes, "sha256 = ?", [digest(token)])
}

/// Returns how many of its tokens were still good.
pub(crate) fn end(db: &Connection, changes: &mut Changes, id: i64) -> rusqlite::Result<u32> {
    let good = db.query_row(
        "SELECT count(*) FROM oauth_tokens t JOIN oauth_sign_ins s ON s.id = t.sign_in
         WHERE s.id = ? AND expires_at > ? AND (kind = 'access' OR t.generation = s.generation)",
        [id, now()],
        |row| row.get(0),
    )?;
    delete_tokens(db, changes, "sign_in = ?", [id])?;
    let delete = "DELETE FROM oauth_sign_ins WHERE id = ? RETURNING id, created_at";
    changes.ended.extend(db.query_one(delete, [id], |row| <(i64, i64)>::try_from(row)).optional()?);
    Ok(good)
}

/// Ends again those that a restore or a failed commit has brought back.
pub(crate) fn end_revoked(
    db: &Connection,
    changes: &mut Changes,
    revocations: &Revocations,
) -> rusqlite::Result<()> {
    let mut select = db.prepare_cached("SELECT id, created_at FROM oauth_sign_ins")?;
    let all: Vec<(i64, i64)> = select.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
    for (id, created_at) in all {
        if revocations.contains(Revoked::SignIn { id, created_at }) {
            end(db, changes, id)?;
        }
    }
    Ok(())
}

pub(crate) fn purge(db: &Connection, changes: &mut Changes) -> rusqlite::Result<()> {
    delete_tokens(db, changes, "expires_at < ?", [clock::retention_time(db, now())? - LINGER_SECONDS])?;
    db.execute("DELETE FROM oauth_sign_ins WHERE id NOT IN (SELECT sign_in FROM oauth_tokens)", []).map(drop)
}

pub(crate) fn access_tokens(db: &Connection) -> rusqlite::Result<Vec<(Digest, AccessToken)>> {
    db.prepare(
        "SELECT sha256, s.id, agent, t.connector, expires_at
         FROM oauth_tokens t JOIN oauth_sign_ins s ON s.id = t.sign_in
         WHERE kind = 'access' AND expires_at > ?",
    )?
    .query_map([now()], |row| {
        let (digest, sign_in, agent, connector, expires_at) = row.try_into()?;
        Ok((digest, AccessToken { sign_in, agent, connector, expires: timestamp(expires_at) }))
    })?
    .collect()
}

pub(crate) fn list(db: &Connection) -> rusqlite::Result<Vec<OauthSignIn>> {
    db.prepare(
        "SELECT agent, client_id, name, count(*), min(created_at), max(refreshed_at)
         FROM oauth_sign_ins s JOIN oauth_clients c ON c.id = s.client_id
         WHERE EXISTS (SELECT 1 FROM oauth_tokens WHERE sign_in = s.id AND generation = s.generation AND expires_at > ?)
         GROUP BY agent, client_id ORDER BY agent, 5",
    )?
    .query_map([now()], |row| {
        let (agent, client_id, name, count, since, last_refresh) = row.try_into()?;
        let (since, last_refresh) = (timestamp(since).into(), timestamp(last_refresh).into());
        Ok(OauthSignIn { agent, client_id, client_name: clients::shown_name(name), count, since, last_refresh })
    })?
    .collect()
}

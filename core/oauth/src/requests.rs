//! The table of sign-in requests, each of which goes pending, approved, issued (a code), spent.

use switchboard_model::{random::random_bytes, throttle::Source};
use switchboard_proto::v1::oauth_request::Status;
use switchboard_store::rusqlite::{self, Connection, OptionalExtension, Row, params};

use crate::{Digest, clients, now, redirects::Callback};

pub(crate) const PENDING_SECONDS: i64 = 15 * 60;
const CODE_SECONDS: i64 = 5 * 60;
/// How long past its expiry a request is kept, to say what became of it and to notice a replayed code.
const KEPT_SECONDS: i64 = 3600;
/// Of those that were not approved. Past it, the source with the most loses its oldest.
const MAX_UNAPPROVED: usize = 1000;
/// Of one request. Past it, the oldest of these pages stops working.
const MAX_RELOADS: u32 = 16;

#[derive(Clone, Debug, Default)]
pub(crate) struct Request {
    pub id: String,
    pub status: String,
    pub client_id: String,
    pub client_name: String,
    pub agent: String,
    pub connector: Option<String>,
    pub redirect_uri: String,
    pub state: Option<String>,
    pub scope: Option<String>,
    pub challenge: String,
    pub issuer: String,
    pub address: Option<String>,
    pub sign_in: Option<i64>,
    /// Until its browser has been sent back to the app.
    pub parameters_sha256: Option<Digest>,
    pub is_withdrawn: bool,
    pub created_at: i64,
    pub expires_at: i64,
}

impl Request {
    pub(crate) fn is(&self, status: &str) -> bool {
        self.status == status && self.expires_at > now()
    }

    /// As people are told it.
    pub(crate) fn outcome(&self) -> Status {
        match self.status.as_str() {
            "denied" => Status::Denied,
            "issued" | "spent" => Status::Approved,
            _ if self.is("approved") => Status::Approved,
            _ if self.is("pending") => Status::Pending,
            _ => Status::Expired,
        }
    }

    pub(crate) fn source(&self) -> Source {
        Source::of(self.address.as_deref())
    }

    pub(crate) fn callback(&self) -> Callback<'_> {
        Callback { uri: &self.redirect_uri, state: self.state.as_deref(), issuer: &self.issuer }
    }

    fn from_row(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get("id")?,
            status: row.get("status")?,
            client_id: row.get("client_id")?,
            client_name: clients::shown_name(row.get("name")?),
            agent: row.get("agent")?,
            connector: row.get("connector")?,
            redirect_uri: row.get("redirect_uri")?,
            state: row.get("state")?,
            scope: row.get("scope")?,
            challenge: row.get("challenge")?,
            issuer: row.get("issuer")?,
            address: row.get("address")?,
            sign_in: row.get("sign_in")?,
            parameters_sha256: row.get("parameters_sha256")?,
            is_withdrawn: row.get("is_withdrawn")?,
            created_at: row.get("created_at")?,
            expires_at: row.get("expires_at")?,
        })
    }
}

/// Such as `K7QF-2MXD`: for a person to compare and type. It is no secret.
pub(crate) fn new_id() -> String {
    const UNMISTAKABLE: &[u8] = b"23456789ABCDEFGHJKMNPQRSTVWXYZ";
    let letters = random_bytes::<8>().map(|byte| UNMISTAKABLE[usize::from(byte) % UNMISTAKABLE.len()]);
    let mut id = String::from_utf8_lossy(&letters).into_owned();
    id.insert(4, '-');
    id
}

#[derive(Clone)]
pub(crate) enum Key {
    Id(String),
    Browser(Digest),
    Link(Digest),
    Code(Digest),
}

const SELECT: &str = "SELECT r.*, c.name FROM oauth_requests r JOIN oauth_clients c ON c.id = r.client_id";

pub(crate) fn find(db: &Connection, key: &Key) -> rusqlite::Result<Option<Request>> {
    let (condition, value): (_, &dyn rusqlite::ToSql) = match key {
        Key::Id(id) => ("r.id = ?1", id),
        Key::Browser(digest) => (
            "browser_sha256 = ?1 OR r.id = (SELECT request FROM oauth_reloads o WHERE o.browser_sha256 = ?1)",
            digest,
        ),
        Key::Link(digest) => ("link_sha256 = ?1", digest),
        Key::Code(digest) => ("code_sha256 = ?1", digest),
    };
    db.prepare_cached(&format!("{SELECT} WHERE {condition}"))?
        .query_row([value], Request::from_row)
        .optional()
}

/// The request that this one repeats, if its browser is still waiting. It must have the same source:
/// otherwise an unauthenticated caller could begin one, send its address to the operator and collect the code.
pub(crate) fn find_repeated(db: &Connection, request: &Request) -> rusqlite::Result<Option<Request>> {
    db.prepare_cached(&format!("{SELECT} WHERE parameters_sha256 = ? AND source = ?"))?
        .query_row(params![request.parameters_sha256, request.source().to_string()], Request::from_row)
        .optional()
}

/// Lets one more waiting page ask for the outcome.
pub(crate) fn add_reload(db: &Connection, id: &str, browser: Digest) -> rusqlite::Result<()> {
    db.execute("INSERT INTO oauth_reloads VALUES (?, ?)", params![browser, id])?;
    let surplus = "SELECT rowid FROM oauth_reloads WHERE request = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?";
    db.execute(&format!("DELETE FROM oauth_reloads WHERE rowid IN ({surplus})"), params![id, MAX_RELOADS])
        .map(drop)
}

/// From now on, the same parameters begin a new request.
pub(crate) fn mark_returned(db: &Connection, id: &str) -> rusqlite::Result<()> {
    db.execute("UPDATE oauth_requests SET parameters_sha256 = NULL WHERE id = ?", [id]).map(drop)
}

pub(crate) fn pending(db: &Connection) -> rusqlite::Result<Vec<Request>> {
    db.prepare(&format!("{SELECT} WHERE status = 'pending' AND expires_at > ? ORDER BY r.rowid"))?
        .query_map([now()], Request::from_row)?
        .collect()
}

pub(crate) fn insert(
    db: &Connection,
    request: &Request,
    browser: Digest,
    link: Digest,
) -> rusqlite::Result<()> {
    const UNAPPROVED: &str = "FROM oauth_requests WHERE status IN ('pending', 'denied')";
    let count: usize =
        db.prepare_cached(&format!("SELECT count(*) {UNAPPROVED}"))?.query_row([], |row| row.get(0))?;
    if count >= MAX_UNAPPROVED {
        let oldest =
            format!("SELECT min(rowid) {UNAPPROVED} GROUP BY source ORDER BY count(*) DESC, 1 LIMIT 1");
        if db.execute(&format!("DELETE {UNAPPROVED} AND expires_at <= ?"), [now()])? == 0 {
            db.execute(&format!("DELETE FROM oauth_requests WHERE rowid = ({oldest})"), [])?;
        }
    }
    db.execute(
        "INSERT INTO oauth_requests (id, status, client_id, agent, connector, redirect_uri, state, scope, challenge,
                                     issuer, address, source, browser_sha256, link_sha256, created_at, expires_at,
                                     parameters_sha256)
         VALUES (?, 'pending', ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        params![
            request.id,
            request.client_id,
            request.agent,
            request.connector,
            request.redirect_uri,
            request.state,
            request.scope,
            request.challenge,
            request.issuer,
            request.address,
            request.source().to_string(),
            browser,
            link,
            request.created_at,
            request.expires_at, request.parameters_sha256,
        ],
    )?;
    Ok(())
}

/// Decides a pending request. An approval at the last moment still leaves the browser time to collect it.
pub(crate) fn decide(db: &Connection, request: &mut Request, approve: bool) -> rusqlite::Result<()> {
    request.status = if approve { "approved" } else { "denied" }.into();
    request.expires_at = request.expires_at.max(now() + CODE_SECONDS);
    db.execute(
        "UPDATE oauth_requests SET status = ?, expires_at = ? WHERE id = ?",
        params![request.status, request.expires_at, request.id],
    )?;
    db.execute(
        "UPDATE oauth_clients SET was_approved = 1 WHERE id = ? AND ?",
        params![request.client_id, approve],
    )?;
    Ok(())
}

/// False unless the request is approved and has no code yet.
pub(crate) fn issue_code(db: &Connection, id: &str, code: Digest) -> rusqlite::Result<bool> {
    let update = "UPDATE oauth_requests SET status = 'issued', code_sha256 = ?2, expires_at = ?3 + ?4
                  WHERE id = ?1 AND status = 'approved' AND expires_at > ?3";
    Ok(db.execute(update, params![id, code, now(), CODE_SECONDS])? == 1)
}

pub(crate) fn spend(db: &Connection, id: &str, sign_in: Option<i64>) -> rusqlite::Result<()> {
    db.execute("UPDATE oauth_requests SET status = 'spent', sign_in = ? WHERE id = ?", params![sign_in, id])
        .map(drop)
}

/// Denies the unfinished requests that `is_chosen` picks by agent and client id.
pub(crate) fn withdraw(db: &Connection, is_chosen: impl Fn(&str, &str) -> bool) -> rusqlite::Result<()> {
    let unfinished: Vec<(String, String, String)> = db
        .prepare("SELECT id, agent, client_id FROM oauth_requests WHERE status IN ('pending', 'approved', 'issued')")?
        .query_map([], |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    for (id, ..) in unfinished.iter().filter(|(_, agent, client_id)| is_chosen(agent, client_id)) {
        withdraw_one(db, id)?;
    }
    Ok(())
}

pub(crate) fn withdraw_one(db: &Connection, id: &str) -> rusqlite::Result<()> {
    let update =
        "UPDATE oauth_requests SET status = 'denied', is_withdrawn = 1 WHERE id = ? AND status != 'denied'";
    db.execute(update, [id]).map(drop)
}

pub(crate) fn purge(db: &Connection) -> rusqlite::Result<()> {
    db.execute("DELETE FROM oauth_requests WHERE expires_at < ?", [now() - KEPT_SECONDS]).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{clients::Client, digest};

    #[test]
    fn a_flood_of_requests_pushes_out_its_own_and_not_an_older_one() {
        let db = clients::tests::database();
        clients::store(&db, &Client::new("c".into(), None, Vec::new())).unwrap();
        let add = |id: String, address: String| {
            let (key, address, expires_at) = (digest(&id), Some(address), now() + PENDING_SECONDS);
            let request = Request { id, client_id: "c".into(), address, expires_at, ..Request::default() };
            insert(&db, &request, key, key).unwrap();
        };

        add("honest".into(), "192.0.2.1".into());
        (0..MAX_UNAPPROVED + 50).for_each(|n| add(n.to_string(), format!("198.51.100.{}", n % 200)));

        let pending = pending(&db).unwrap();
        assert_eq!((pending.len(), pending[0].id.as_str()), (MAX_UNAPPROVED, "honest"));
    }
}

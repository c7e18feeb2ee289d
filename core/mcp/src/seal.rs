//! Round-trip state, sealed to the agent and the request that it was made for. A server sees one
//! client, so it cannot itself stop one agent from replaying another's state.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use sha2::Sha256;
use switchboard_model::call::Call;
use switchboard_proto::json;
use switchboard_store::{Error, Store};

use crate::parked::TIMEOUT;

pub(super) struct Seal(Vec<u8>);

impl Seal {
    /// The key is stored, so that a round trip with a stateless server outlives a restart.
    pub(super) async fn load(store: &Store) -> Result<Self, Error> {
        let key = store.write(|db| {
            db.execute(
                "INSERT OR IGNORE INTO gateway_keys VALUES ('round trips', ?)",
                [switchboard_model::random::random_bytes::<32>()],
            )?;
            Ok::<_, Error>(db.query_row(
                "SELECT key FROM gateway_keys WHERE purpose = 'round trips'",
                [],
                |row| row.get(0),
            )?)
        });
        key.await.map(Self)
    }

    pub(super) fn seal(&self, agent: &str, call: &Call, state: &impl Serialize) -> String {
        let payload = json::encode(&((Timestamp::now() + TIMEOUT).as_second(), state));
        let tag = self.mac(agent, call, &payload).finalize().into_bytes();
        format!("{}.{}", URL_SAFE_NO_PAD.encode(payload), URL_SAFE_NO_PAD.encode(tag))
    }

    /// `None` if it is forged, expired, another agent's or another request's.
    pub(super) fn open<T: DeserializeOwned>(&self, agent: &str, call: &Call, sealed: &str) -> Option<T> {
        let (payload, tag) = sealed.split_once('.')?;
        let payload = URL_SAFE_NO_PAD.decode(payload).ok()?;
        self.mac(agent, call, &payload).verify_slice(&URL_SAFE_NO_PAD.decode(tag).ok()?).ok()?;
        let (expires, state): (i64, T) = serde_json::from_slice(&payload).ok()?;
        (expires > Timestamp::now().as_second()).then_some(state)
    }

    fn mac(&self, agent: &str, call: &Call, payload: &[u8]) -> Hmac<Sha256> {
        let arguments = call.sorted_arguments();
        let subject =
            call.tool.clone().or_else(|| call.params.string("name")).or_else(|| call.params.string("uri"));
        let mut mac = Hmac::<Sha256>::new_from_slice(&self.0).expect("HMAC takes a key of any length");
        mac.update(&json::encode(&(agent, &call.connector, &*call.method, subject, arguments.len())));
        mac.update(&arguments);
        mac.update(payload);
        mac
    }
}

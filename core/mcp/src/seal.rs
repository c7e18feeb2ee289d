//! Round-trip state and task ids, sealed to the agent that they were made for. A server sees one
//! client, so it cannot itself stop one agent from replaying another's.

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

    /// `binding` is not in the token, and must be the same to open it.
    pub(super) fn seal(&self, binding: &[u8], state: &impl Serialize) -> String {
        let payload = json::encode(state);
        let tag = self.mac(binding, &payload).finalize().into_bytes();
        format!("{}.{}", URL_SAFE_NO_PAD.encode(payload), URL_SAFE_NO_PAD.encode(tag))
    }

    /// `None` if it is forged, or has another binding.
    pub(super) fn open<T: DeserializeOwned>(&self, binding: &[u8], sealed: &str) -> Option<T> {
        let (payload, tag) = sealed.split_once('.')?;
        let payload = URL_SAFE_NO_PAD.decode(payload).ok()?;
        self.mac(binding, &payload).verify_slice(&URL_SAFE_NO_PAD.decode(tag).ok()?).ok()?;
        serde_json::from_slice(&payload).ok()
    }

    /// For one request of one agent, until it expires.
    pub(super) fn seal_round(&self, call: &Call, state: &impl Serialize) -> String {
        self.seal(&binding_of(call), &((Timestamp::now() + TIMEOUT).as_second(), state))
    }

    pub(super) fn open_round<T: DeserializeOwned>(&self, call: &Call, sealed: &str) -> Option<T> {
        let (expires, state): (i64, T) = self.open(&binding_of(call), sealed)?;
        (expires > Timestamp::now().as_second()).then_some(state)
    }

    fn mac(&self, binding: &[u8], payload: &[u8]) -> Hmac<Sha256> {
        let mac = Hmac::<Sha256>::new_from_slice(&self.0).expect("HMAC takes a key of any length");
        mac.chain_update(binding).chain_update(payload)
    }
}

fn binding_of(call: &Call) -> Vec<u8> {
    let arguments = call.sorted_arguments();
    let subject =
        call.tool.clone().or_else(|| call.params.string("name")).or_else(|| call.params.string("uri"));
    let names = (&call.caller.agent.name, &call.connector, &*call.method, subject, arguments.len());
    [json::encode(&names), arguments].concat()
}

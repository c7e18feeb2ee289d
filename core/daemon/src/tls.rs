//! The TLS private key. It stays here, and signs TLS 1.3 server handshakes and nothing else.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;
use rustls::{
    SignatureScheme,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use switchboard_config::env::Env;
use switchboard_proto::{
    limits::TLS_SIGNED_PREFIX,
    v1::{Certificate, SignHandshakeRequest},
};
use switchboard_secrets::{Redactor, Setting};
use tokio::sync::Semaphore;
use tonic::Status;

use crate::blocking;

/// Those of TLS 1.3, which has no PKCS #1 v1.5 signatures in a handshake.
const SCHEMES: [SignatureScheme; 7] = [
    SignatureScheme::ED25519,
    SignatureScheme::ECDSA_NISTP256_SHA256,
    SignatureScheme::ECDSA_NISTP384_SHA384,
    SignatureScheme::ECDSA_NISTP521_SHA512,
    SignatureScheme::RSA_PSS_SHA256,
    SignatureScheme::RSA_PSS_SHA384,
    SignatureScheme::RSA_PSS_SHA512,
];
const HASH_BYTES: [usize; 2] = [32, 48];
/// A replaced key still finishes the handshakes that began with its certificate.
const OVERLAP: Duration = Duration::from_secs(30);
const MAX_FILE_BYTES: u64 = 1 << 20;
const SIGNING_THREADS: usize = 2;
const MAX_WAITING: usize = 256;

#[derive(Clone)]
pub struct Identity(Arc<CertifiedKey>);

impl Identity {
    /// `None` if TLS is not asked for. Relative paths start at `dir`. Blocks.
    pub fn load(env: &Env, dir: &Path, redactor: &Redactor) -> Result<Option<Self>, String> {
        let (chain_file, key_file) =
            match ["SB_TLS_CERT", "SB_TLS_KEY", "SB_TLS_LISTEN"].map(|name| env.get(name)) {
                [None, None, None] => return Ok(None),
                [Some(chain), Some(key), _] => (dir.join(chain), dir.join(key)),
                _ => return Err("TLS needs both SB_TLS_CERT and SB_TLS_KEY. Set each to a PEM file.".into()),
            };
        // A parser's own message may quote the file, so it is left out.
        let chain =
            CertificateDer::pem_slice_iter(&read("SB_TLS_CERT", &chain_file)?).collect::<Result<Vec<_>, _>>();
        let chain = chain.ok().filter(|chain| !chain.is_empty());
        let chain =
            chain.ok_or_else(|| format!("SB_TLS_CERT: {} is not a PEM certificate", chain_file.display()))?;
        let pem = read("SB_TLS_KEY", &key_file)?;
        redactor
            .learn("SB_TLS_KEY", &Setting::inherited("SB_TLS_KEY", &String::from_utf8_lossy(&pem)).secrets());
        let key = PrivateKeyDer::from_pem_slice(&pem).map_err(|_| {
            format!("SB_TLS_KEY: {} is not a PEM private key without a password", key_file.display())
        })?;
        let pair = CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider()).map_err(|error| {
            let (key_file, chain_file) = (key_file.display(), chain_file.display());
            format!("SB_TLS_KEY: {key_file} cannot sign for the first certificate in {chain_file}: {error}")
        })?;
        Ok(Some(Self(Arc::new(pair))))
    }

    fn is_for(&self, certificate: &[u8]) -> bool {
        self.0.cert.first().is_some_and(|own| **own == *certificate)
    }
}

fn read(variable: &str, path: &Path) -> Result<Vec<u8>, String> {
    let read = || match std::fs::metadata(path)? {
        file if file.is_file() && file.len() <= MAX_FILE_BYTES => std::fs::read(path),
        _ => Err(std::io::Error::other("it is not a file of at most 1 MiB")),
    };
    let text = read().map_err(|error| format!("{variable}: cannot read {}: {error}", path.display()))?;
    Ok(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).to_vec())
}

#[derive(Default)]
struct Keys {
    current: Option<Identity>,
    replaced: Option<(Identity, Instant)>,
}

pub struct Signer {
    keys: Mutex<Keys>,
    waiting: Semaphore,
    threads: Arc<Semaphore>,
}

impl Default for Signer {
    fn default() -> Self {
        let (waiting, threads) = (Semaphore::new(MAX_WAITING), Semaphore::new(SIGNING_THREADS));
        Self { keys: Mutex::default(), waiting, threads: Arc::new(threads) }
    }
}

impl Signer {
    pub fn replace(&self, identity: Option<Identity>) {
        let mut keys = self.keys.lock();
        if let Some(old) = std::mem::replace(&mut keys.current, identity)
            && keys.current.as_ref().is_none_or(|new| new.0.cert != old.0.cert)
        {
            keys.replaced = Some((old, Instant::now()));
        }
    }

    pub fn certificate(&self) -> Option<Certificate> {
        let Identity(pair) = self.keys.lock().current.clone()?;
        let schemes = SCHEMES.into_iter().filter(|scheme| pair.key.choose_scheme(&[*scheme]).is_some());
        Some(Certificate {
            chain: pair.cert.iter().map(|der| Bytes::copy_from_slice(der)).collect(),
            schemes: schemes.map(|scheme| u16::from(scheme).into()).collect(),
        })
    }

    pub async fn sign(&self, request: SignHandshakeRequest) -> Result<Vec<u8>, Status> {
        if !HASH_BYTES.contains(&request.transcript_hash.len()) {
            return Err(Status::invalid_argument("only the hash of a TLS 1.3 handshake is signed"));
        }
        let identity = {
            let mut keys = self.keys.lock();
            keys.replaced.take_if(|(_, since)| since.elapsed() > OVERLAP);
            let mut known = keys.current.iter().chain(keys.replaced.iter().map(|(identity, _)| identity));
            known.find(|identity| identity.is_for(&request.certificate)).cloned()
        };
        let Identity(pair) = identity.ok_or_else(|| Status::not_found("that certificate is not in use"))?;
        let scheme = SCHEMES.into_iter().find(|scheme| u32::from(u16::from(*scheme)) == request.scheme);
        let signer = pair.key.choose_scheme(scheme.as_slice());
        let signer =
            signer.ok_or_else(|| Status::invalid_argument("that is no TLS 1.3 scheme for this key"))?;

        let _place =
            self.waiting.try_acquire().map_err(|_| Status::resource_exhausted("too many handshakes"))?;
        let turn = self.threads.clone().acquire_owned().await;
        let signature = blocking(move || {
            let _turn = turn;
            signer.sign(&[TLS_SIGNED_PREFIX, &request.transcript_hash].concat())
        });
        signature.await.map_err(|error| Status::internal(error.to_string()))
    }
}

//! TLS 1.3 without the key: the core signs each handshake.

use std::{
    fmt,
    pin::Pin,
    sync::{Arc, mpsc},
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use bytes::Bytes;
use rustls::{
    ServerConfig, SignatureAlgorithm, SignatureScheme,
    crypto::aws_lc_rs,
    server::NoServerSessionStorage,
    sign::{CertifiedKey, Signer, SigningKey, SingleCertAndKey},
};
use switchboard_proto::{
    limits::TLS_SIGNED_PREFIX,
    link::Link,
    turns::TakingTurns,
    v1::{Certificate, SignHandshakeRequest, edge_client::EdgeClient},
};
use tokio::{
    sync::{Notify, Semaphore},
    time::{sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tonic::Code;

use crate::{delivery::Socket, settings::SettingsWatcher};

/// Handshakes that are computing or waiting for a signature. One that waits for its client is not counted.
pub const HANDSHAKE_THREADS: usize = 8;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(25);

static HANDSHAKE_PERMITS: Semaphore = Semaphore::const_new(HANDSHAKE_THREADS);

/// The generator looks at files the first time that it is used, so that is done outside the sandbox.
pub fn seed_randomness() -> Result<(), rustls::Error> {
    Ok(aws_lc_rs::default_provider().secure_random.fill(&mut [0])?)
}

pub fn config(certificate: &Certificate, link: &Link) -> Option<Arc<ServerConfig>> {
    let schemes = certificate.schemes.iter().filter_map(|number| Some(u16::try_from(*number).ok()?.into()));
    let key = RemoteKey {
        link: link.clone(),
        certificate: certificate.chain.first()?.clone(),
        schemes: schemes.collect(),
    };
    let chain = certificate.chain.iter().map(|der| der.to_vec().into()).collect();
    let mut config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_protocol_versions(&[&rustls::version::TLS13])
        .ok()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, Arc::new(key)))));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    // A session that could be resumed would be a secret to keep.
    (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    Some(Arc::new(config))
}

/// rustls blocks while the core signs, so each step runs on a worker. Between steps none is held,
/// and so a slow client occupies no thread.
pub async fn accept(
    settings: &SettingsWatcher,
    stream: TakingTurns<Socket>,
) -> Option<TlsStream<TakingTurns<Socket>>> {
    let handshake = async {
        stream.get_ref().readable().await.ok()?;
        let mut handshake = Box::new(TlsAcceptor::from(settings.get().await.tls.clone()?).accept(stream));
        let ready = Arc::new(Ready::default());
        loop {
            let (turn, waker) = (HANDSHAKE_PERMITS.acquire().await.ok()?, Waker::from(ready.clone()));
            let step = tokio::task::spawn_blocking(move || {
                let _turn = turn;
                (Pin::new(&mut handshake).poll(&mut Context::from_waker(&waker)), handshake)
            });
            handshake = match step.await.ok()? {
                (Poll::Ready(stream), _) => return stream.ok(),
                (Poll::Pending, handshake) => handshake,
            };
            ready.0.notified().await;
        }
    };
    timeout(HANDSHAKE_TIME, handshake).await.ok()?
}

#[derive(Default)]
struct Ready(Notify);

impl Wake for Ready {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

#[derive(Clone)]
struct RemoteKey {
    link: Link,
    certificate: Bytes,
    schemes: Vec<SignatureScheme>,
}

impl fmt::Debug for RemoteKey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_tuple("RemoteKey").field(&self.schemes).finish()
    }
}

impl SigningKey for RemoteKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        let scheme = *self.schemes.iter().find(|scheme| offered.contains(scheme))?;
        Some(Box::new(RemoteSigner { key: self.clone(), scheme }))
    }

    /// Only TLS 1.2 picks its cipher suite by this.
    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::Unknown(0)
    }
}

#[derive(Debug)]
struct RemoteSigner {
    key: RemoteKey,
    scheme: SignatureScheme,
}

impl Signer for RemoteSigner {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let failed = || rustls::Error::General("the core did not sign".into());
        let request = SignHandshakeRequest {
            certificate: self.key.certificate.clone(),
            scheme: u16::from(self.scheme).into(),
            transcript_hash: Bytes::copy_from_slice(
                message.strip_prefix(TLS_SIGNED_PREFIX).ok_or_else(failed)?,
            ),
        };
        let (link, (sender, signature)) = (self.key.link.clone(), mpsc::sync_channel(1));
        tokio::spawn(async move {
            sender.try_send(timeout(HANDSHAKE_TIME, ask_core(&link, request)).await).is_ok()
        });
        signature.recv().ok().and_then(|signed| signed.ok()?).ok_or_else(failed)
    }

    fn scheme(&self) -> SignatureScheme {
        self.scheme
    }
}

/// Signing twice does no harm, so this retries while the core restarts.
async fn ask_core(link: &Link, request: SignHandshakeRequest) -> Option<Vec<u8>> {
    loop {
        if let Ok(channel) = link.channel().await {
            match EdgeClient::new(channel).sign_handshake(request.clone()).await {
                Ok(signed) => return Some(signed.into_inner().signature.into()),
                Err(refusal) if matches!(refusal.code(), Code::NotFound | Code::InvalidArgument) => {
                    return None;
                }
                Err(_) => {}
            }
        }
        sleep(RETRY).await;
    }
}

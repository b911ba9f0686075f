//! TLS for every port of a process, and for the connections that it makes to other linn processes.
//!
//! A peer is trusted if it holds a certificate that this process was given, its own included, or one that a
//! given authority signed for the peer's name. So a cluster that shares one certificate needs no authority, and
//! its executors can have any addresses. TLS hides the traffic; the cluster's secret says who may join.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use linn_common::{Error, Result};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};
use tonic::transport::{ClientTlsConfig, Endpoint, Identity, Server, ServerTlsConfig};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The PEM files and the name that the `tls-*` keys give.
#[derive(Clone, Debug, Default)]
pub struct TlsFiles {
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub ca: Option<PathBuf>,
    /// The name to expect in a peer's certificate, in place of the host that was dialled.
    pub name: Option<String>,
}

/// Cheap to clone. The default is no TLS.
#[derive(Clone, Default)]
pub struct Tls(Option<Arc<Loaded>>);

struct Loaded {
    /// `None` in a client.
    own: Option<(Identity, Arc<ServerConfig>)>,
    /// `None` trusts the system's authorities.
    trust: Option<Arc<Trust>>,
    name: Option<String>,
}

impl Tls {
    /// For a coordinator or an executor. It is off unless there is a certificate.
    pub fn for_server(files: &TlsFiles) -> Result<Self> {
        let (cert, key) = match (&files.cert, &files.key) {
            (Some(cert), Some(key)) => (cert, key),
            (None, None) => return Ok(Self::default()),
            _ => return Err(Error::invalid("TLS needs both --tls-cert and --tls-key")),
        };
        let (chain, key_pem) = (certificates(cert)?, read(key)?);
        let private = PrivateKeyDer::from_pem_slice(&key_pem).map_err(|_| {
            Error::invalid(format!("{} holds no unencrypted private key in PEM form", key.display()))
        })?;
        let https = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain.clone(), private))
            .map_err(|error| {
                let (cert, key) = (cert.display(), key.display());
                Error::invalid(format!("{key} is not the key of the certificate {cert}: {error}"))
            })?;
        Ok(Self(Some(Arc::new(Loaded {
            own: Some((Identity::from_pem(read(cert)?, key_pem), Arc::new(https))),
            trust: Some(Trust::new(chain.into_iter().next(), files.ca.as_deref())?),
            name: files.name.clone(),
        }))))
    }

    /// For a process that only connects. It is always on.
    pub fn for_client(files: &TlsFiles) -> Result<Self> {
        let trust = files.ca.as_deref().map(|ca| Trust::new(None, Some(ca))).transpose()?;
        Ok(Self(Some(Arc::new(Loaded { own: None, trust, name: files.name.clone() }))))
    }

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// The scheme of this process's Flight URL.
    pub fn scheme(&self) -> &'static str {
        if self.is_on() { "grpc+tls" } else { "grpc" }
    }

    /// The way to the process at `HOST:PORT`.
    pub fn endpoint(&self, address: &str) -> Result<Endpoint> {
        let scheme = if self.is_on() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))
            .map_err(|_| Error::invalid(format!("`{address}` is not HOST:PORT")))?;
        let Some(loaded) = &self.0 else { return Ok(endpoint) };
        let config = ClientTlsConfig::new().timeout(HANDSHAKE_TIMEOUT);
        let config = loaded.name.iter().fold(config, ClientTlsConfig::domain_name);
        match &loaded.trust {
            Some(trust) => endpoint.tls_config_with_verifier(config, Arc::clone(trust) as _),
            None => endpoint.tls_config(config.with_native_roots()),
        }
        .map_err(|error| unusable(&error).context(format!("cannot connect to {address}")))
    }

    /// In place of `Server::builder()`.
    pub fn server(&self) -> Result<Server> {
        let Some((identity, _)) = self.own() else { return Ok(Server::builder()) };
        let config = ServerTlsConfig::new().identity(identity.clone()).timeout(HANDSHAKE_TIMEOUT);
        Server::builder().tls_config(config).map_err(|error| unusable(&error))
    }

    /// For an HTTP port.
    pub fn https(&self) -> Option<Arc<ServerConfig>> {
        self.own().map(|(_, https)| Arc::clone(https))
    }

    fn own(&self) -> Option<&(Identity, Arc<ServerConfig>)> {
        self.0.as_ref()?.own.as_ref()
    }
}

impl std::fmt::Debug for Tls {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(self.scheme())
    }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but the provider that has needs a large C library"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn unusable(error: &dyn std::error::Error) -> Error {
    Error::invalid(format!("cannot set up TLS: {}", error.source().unwrap_or(error)))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| Error::invalid(format!("cannot read {}: {error}", path.display())))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let parsed = CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>();
    let found = parsed.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| Error::invalid(format!("{} holds no certificate in PEM form", path.display())))
}

#[derive(Debug)]
struct Trust {
    /// Whoever proves to hold the key of one of these needs no name and no signature.
    known: Vec<CertificateDer<'static>>,
    authorities: Option<Arc<WebPkiServerVerifier>>,
    provider: Arc<CryptoProvider>,
}

impl Trust {
    fn new(own: Option<CertificateDer<'static>>, ca: Option<&Path>) -> Result<Arc<Self>> {
        let mut trust = Self { known: Vec::from_iter(own), authorities: None, provider: provider() };
        if let Some(ca) = ca {
            let (given, mut roots) = (certificates(ca)?, RootCertStore::empty());
            roots.add_parsable_certificates(given.iter().cloned());
            trust.known.extend(given);
            let built = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build();
            trust.authorities = Some(built.map_err(|error| unusable(&error).context(ca.display()))?);
        }
        Ok(Arc::new(trust))
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.known.iter().any(|known| known.as_ref() == leaf.as_ref()) {
            return Ok(ServerCertVerified::assertion());
        }
        let authorities = self.authorities.as_ref().ok_or(CertificateError::UnknownIssuer)?;
        authorities.verify_server_cert(leaf, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, leaf, signed, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, leaf, signed, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

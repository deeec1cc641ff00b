//! The server's certificate. RocketMQ 5's Java and Go clients use TLS by default, and trust any.

use std::{fs, io, path::Path, sync::Arc};

use tokio_rustls::rustls::{
    ServerConfig,
    crypto::ring,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use yizhan_core::{Error, Result};
use yizhan_engine::Engine;

type Fault = Box<dyn std::error::Error>;

/// A private key and its certificates.
#[derive(Clone)]
pub struct Identity(pub(crate) Arc<ServerConfig>);

impl std::fmt::Debug for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Identity(..)")
    }
}

impl Identity {
    /// Reads a chain of certificates and its private key, from PEM files. They can be the same file.
    pub fn from_files(certificates: &Path, key: &Path) -> Result<Self> {
        let load = || Self::from_pem(&fs::read(certificates)?, &fs::read(key)?);
        load().map_err(|cause| {
            let (certificates, key) = (certificates.display(), key.display());
            Error::invalid(format!("can't use {certificates} with {key}: {cause}; give a certificate and its key as PEM"))
        })
    }

    /// The one in an engine's directory, or a new one for an engine in memory.
    pub fn of(engine: &Engine) -> Result<Self> {
        match engine.directory() {
            Some(directory) => Self::kept_in(&directory.join("tls.pem")),
            None => self_signed()
                .and_then(|pem| Self::from_pem(pem.as_bytes(), pem.as_bytes()))
                .map_err(|cause| Error::invalid(format!("can't make a certificate: {cause}"))),
        }
    }

    /// Reads a PEM file that has both. If there is none, it makes a self-signed one there.
    fn kept_in(path: &Path) -> Result<Self> {
        let load = || match fs::read(path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                let pem = self_signed()?;
                // A server on a full disk must still start, so that its messages can be consumed.
                if let Err(cause) = yizhan_engine::disk::save_private(path, pem.as_bytes()) {
                    tracing::warn!(
                        "can't save {}, so the next start makes another: {cause}",
                        path.display()
                    );
                }
                Self::from_pem(pem.as_bytes(), pem.as_bytes())
            }
            Ok(pem) => Self::from_pem(&pem, &pem),
            Err(cause) => Err(cause.into()),
        };
        load().map_err(|cause| {
            let advice = "put a private key and its certificates there as PEM, or remove it";
            Error::invalid(format!("can't use {}: {cause}; {advice}", path.display()))
        })
    }

    fn from_pem(certificates: &[u8], key: &[u8]) -> Result<Self, Fault> {
        let chain = CertificateDer::pem_slice_iter(certificates).collect::<Result<_, _>>()?;
        #[expect(
            deprecated,
            reason = "the other provider, which is post-quantum, builds all of AWS-LC"
        )]
        let mut config = ServerConfig::builder_with_provider(ring::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                chain,
                PrivateKeyDer::from_pem_slice(key).map_err(|_| "there is no private key")?,
            )?;
        config.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
        Ok(Self(config.into()))
    }
}

fn self_signed() -> Result<String, Fault> {
    let made =
        rcgen::generate_simple_self_signed(["localhost", "127.0.0.1", "::1"].map(String::from))?;
    Ok(made.signing_key.serialize_pem() + &made.cert.pem())
}

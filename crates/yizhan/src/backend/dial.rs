//! Opening a connection to one host, plain or with TLS that is verified.

use std::{fmt::Display, sync::Arc};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::{
    TlsConnector,
    rustls::{
        ClientConfig, RootCertStore,
        crypto::ring,
        pki_types::{CertificateDer, ServerName, pem::PemObject},
    },
};
use yizhan_core::{Error, ErrorKind, Result};

use super::url::{Host, Url};

pub(super) type Reader = Box<dyn AsyncRead + Send + Unpin>;
pub(super) type Writer = Box<dyn AsyncWrite + Send + Unpin>;

pub(super) struct Dialler {
    pub host: Host,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

impl Dialler {
    pub fn new(url: &Url, is_secure: bool) -> Result<Self> {
        let [host] = &url.hosts[..] else {
            return Err(Error::invalid("the URL has several addresses; give one"));
        };
        if is_secure {
            Self::secure(host, url.authority()?.as_deref(), None)
        } else {
            Ok(Self::plain(host))
        }
    }

    pub fn plain(host: &Host) -> Self {
        Self { host: host.clone(), tls: None }
    }

    /// It trusts the certificates in `authority`, or else the system's. `protocol` is offered by ALPN.
    pub fn secure(host: &Host, authority: Option<&[u8]>, protocol: Option<&str>) -> Result<Self> {
        let unfit =
            |cause: &dyn Display| Error::invalid(format!("can't use TLS with {host}: {cause}"));
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match authority {
            Some(pem) => CertificateDer::pem_slice_iter(pem).flatten().collect(),
            None => rustls_native_certs::load_native_certs().certs,
        });
        if roots.is_empty() {
            return Err(unfit(
                &"there is no certificate to trust; name a PEM file that has one with ca=PATH",
            ));
        }
        #[expect(
            deprecated,
            reason = "the other provider, which is post-quantum, builds all of AWS-LC"
        )]
        let builder = ClientConfig::builder_with_provider(ring::default_provider().into());
        let builder =
            builder.with_safe_default_protocol_versions().map_err(|cause| unfit(&cause))?;
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols.extend(protocol.map(Vec::from));
        let name = ServerName::try_from(host.name.clone()).map_err(|cause| unfit(&cause))?;
        Ok(Self { host: host.clone(), tls: Some((Arc::new(config).into(), name)) })
    }

    #[cfg(feature = "rocketmq")]
    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    pub async fn dial(&self) -> Result<(Reader, Writer)> {
        let stream = TcpStream::connect(self.host.to_string()).await.map_err(lost)?;
        stream.set_nodelay(true).map_err(lost)?;
        let Some((connector, name)) = &self.tls else {
            let (reader, writer) = stream.into_split();
            return Ok((Box::new(reader), Box::new(writer)));
        };
        let stream = connector.connect(name.clone(), stream).await.map_err(|cause| match cause
            .kind()
        {
            std::io::ErrorKind::InvalidData => {
                let message = format!(
                    "TLS failed: {cause}; check the host's name, or name its authority with ca=PATH"
                );
                Error::new(ErrorKind::Denied, message)
            }
            _ => lost(cause),
        })?;
        let (reader, writer) = tokio::io::split(stream);
        Ok((Box::new(reader), Box::new(writer)))
    }
}

pub(super) fn lost(cause: impl ToString) -> Error {
    Error::new(ErrorKind::Unavailable, cause.to_string())
}

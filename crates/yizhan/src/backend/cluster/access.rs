//! What a `rocketmq://` URL says: where the proxies are, how to trust them, and who calls.

use std::{net::IpAddr, time::Duration};

use tonic::{
    metadata::{AsciiMetadataValue, MetadataMap},
    transport::{Certificate, ClientTlsConfig, Endpoint},
};
use yizhan_core::{Error, Result};
use yizhan_wire::{grpc::Resource, rocketmq::Names, signature};

use super::fault::chain;
use crate::backend::{
    AccessKey,
    url::{Host, Url},
};

const DEFAULT_PORT: u16 = 8081;
const DIAL_PATIENCE: Duration = Duration::from_secs(5);

/// The release of RocketMQ's own clients that this one behaves as.
pub(super) const VERSION: &str = "5.1.0";

pub(super) struct Access {
    pub hosts: Vec<Host>,
    key: Option<AccessKey>,
    /// If it is not stated, only loopback goes without.
    tls: Option<bool>,
    authority: Option<Certificate>,
    /// What goes before each name, as it does with classic clients.
    prefix: String,
    /// What goes beside each name, for a managed service.
    instance: String,
}

impl Access {
    /// A key in the URL comes before `key`.
    pub fn new(text: &str, key: Option<AccessKey>) -> Result<Self> {
        let url = Url::parse(text, DEFAULT_PORT, &["tls", "ca", "namespace", "instance"])?;
        let access = Self {
            tls: url.tls()?,
            authority: url.authority()?.map(Certificate::from_pem),
            prefix: url.option("namespace").map(|name| format!("{name}%")).unwrap_or_default(),
            instance: url.option("instance").unwrap_or_default().into(),
            key: url.key.or(key),
            hosts: url.hosts,
        };
        access.headers("").map(|_| access)
    }

    pub fn resource(&self, name: &str) -> Resource {
        let name = Names::default().outward(&format!("{}{name}", self.prefix));
        Resource { namespace: self.instance.clone(), name }
    }

    pub fn endpoint(&self, host: &Host) -> Result<Endpoint> {
        let is_loopback =
            host.name == "localhost" || host.name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let is_secure = self.tls.unwrap_or(!is_loopback);
        let unfit = |cause| Error::invalid(format!("can't dial {host}: {}", chain(&cause)));
        let scheme = if is_secure { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{host}")).map_err(unfit)?;
        let endpoint = endpoint.connect_timeout(DIAL_PATIENCE);
        if !is_secure {
            return Ok(endpoint);
        }
        let tls = ClientTlsConfig::new().domain_name(&host.name).timeout(DIAL_PATIENCE);
        let tls = match &self.authority {
            Some(authority) => tls.ca_certificate(authority.clone()),
            None => tls.with_native_roots(),
        };
        endpoint.tls_config(tls).map_err(unfit)
    }

    /// Those of one call, with its signature.
    pub fn headers(&self, client: &str) -> Result<MetadataMap> {
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string();
        let credential = self.key.as_ref().map(|AccessKey { name, secret }| {
            let signature = signature::grpc(secret, time.as_bytes());
            format!("MQv2-HMAC-SHA1 Credential={name}, SignedHeaders=x-mq-date-time, Signature={signature}")
        });
        let mut headers = MetadataMap::with_capacity(12);
        for (name, value) in [
            ("x-mq-language", "RUST"),
            ("x-mq-protocol", "v2"),
            ("x-mq-client-version", VERSION),
            ("x-mq-client-id", client),
            ("x-mq-namespace", &self.instance),
            ("x-mq-date-time", &time),
            ("authorization", credential.as_deref().unwrap_or_default()),
        ] {
            let value = AsciiMetadataValue::try_from(value).map_err(|_| {
                Error::invalid("the access key or the instance has a control character")
            })?;
            if !value.is_empty() {
                headers.insert(name, value);
            }
        }
        Ok(headers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_goes_without_tls_unless_the_url_says() {
        for (url, scheme) in [
            ("127.0.0.1", "http"),
            ("[::1]", "http"),
            ("localhost", "http"),
            ("mq.example", "https"),
            ("10.0.0.1", "https"),
            ("mq.example?tls=false", "http"),
            ("localhost?tls=true", "https"),
        ] {
            let access = Access::new(url, None).unwrap();
            let endpoint = access.endpoint(&access.hosts[0]).unwrap();
            assert_eq!(endpoint.uri().scheme_str(), Some(scheme), "{url}");
        }
    }
}
